"""The small pieces of C: identifiers, numbers, arrays, calls and comments."""

from collections.abc import Hashable, Iterable, Sequence
from textwrap import TextWrapper, wrap

from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.names import WIDTH, Names, paragraphs
from symbcpd.kernels.ir.primitives import LIBRARY
from symbcpd.kernels.ir.program import Tensor

_KEYWORDS = """
    auto break case char const continue default do double else enum extern float for goto if inline int
    long register restrict return short signed sizeof static struct switch typedef union unsigned void
    volatile while alignas alignof and and_eq asm bitand bitor bool catch char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete
    dynamic_cast explicit export false friend mutable namespace new noexcept not not_eq nullptr operator
    or or_eq private protected public reinterpret_cast requires static_assert static_cast template this
    thread_local throw true try typeid typename typeof typeof_unqual using virtual wchar_t xor xor_eq
"""
_MACROS = """
    complex imaginary noreturn errno stdin stdout stderr linux unix i386 sun math_errhandling L_tmpnam
    P_tmpdir isnan isinf isfinite int64_t
"""
_OURS = "model parameters work T t fabs larger smaller clamp whole modulo are_states are_numbers"
RESERVED = (*_KEYWORDS.split(), *_MACROS.split(), *_OURS.split(), *LIBRARY)

TYPES = {"real": "double", "integer": "int64_t", "truth": "int"}


class Identifiers(Names):
    """Names that no header's macro can capture: one without a lower-case letter ends in an underscore."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        super().__init__([*RESERVED, *reserved])

    def __call__(self, thing: Hashable, name: str) -> str:
        identifier = super().__call__(thing, name)
        is_macro_like = identifier.isupper() or identifier.startswith(("M_", "PRI", "SCN"))
        return f"{identifier}_" if is_macro_like else identifier


def literal(value: float, kind: str = "real") -> str:
    if kind != "real":
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")


def type_of(tensor: Tensor) -> str:
    return TYPES["integer" if tensor.integer else "real"]


def array(declaration: str, values: Sequence[float], kind: str = "real") -> list[str]:
    return braced(f"{declaration}[{len(values)}] = ", values, kind, ";")


def braced(before: str, values: Iterable[float], kind: str, after: str) -> list[str]:
    lines = wrap(", ".join(literal(value, kind) for value in values), WIDTH - 8)
    if len(lines) == 1 and len(before + lines[0]) < WIDTH - 8:
        return [f"{before}{{{lines[0]}}}{after}"]
    return [f"{before}{{", *indent(lines), f"}}{after}"]


def comment(texts: Iterable[str]) -> list[str]:
    first, *rest = paragraphs(texts)
    if not rest:
        return [f"/* {first} */"]
    return [f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"]


def for_each(count: object, statement: str = "") -> str:
    """A loop over `i`; without a `statement`, only its head."""
    return f"for (int64_t i = 0; i < {count}; i++) {statement}".rstrip()


def call(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    return listed(f"{head}(", arguments, f"){tail}")


def listed(head: str, items: Sequence[str], tail: str) -> list[str]:
    """Items with commas, in lines that are broken only between them."""
    text = ", ".join(item.replace(" ", "\0") for item in items)
    wrapper = TextWrapper(WIDTH, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapper.wrap(head.replace(" ", "\0") + text + tail)]
