"""The small pieces of C: identifiers, numbers, arrays, calls and comments."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from textwrap import TextWrapper, wrap

import numpy as np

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
_OURS = "model parameters state work T t larger smaller clamp whole modulo exp_nonpositive log_add"
_CALLED = [name + suffix for name in (*LIBRARY, "fabs") for suffix in ("", "f")]
RESERVED = (*_KEYWORDS.split(), *_MACROS.split(), *_OURS.split(), *_CALLED)

_LONGEST_PLAIN = 9  # characters of a number that needs no explanation
_MATHEMATICAL = {
    math.pi: ("HALF_TURN", "pi"),
    math.tau: ("FULL_TURN", "2 pi"),
    0.15915494309189535: ("TURNS_PER_RADIAN", "1 / (2 pi)"),
    57.29577951308232: ("DEGREES_PER_RADIAN", "180 / pi"),
    0.017453292519943295: ("RADIANS_PER_DEGREE", "pi / 180"),
    1.8378770664093456: ("LOG_TWO_PI", "log(2 pi)"),
    0.9189385332046728: ("LOG_ROOT_TWO_PI", "log(2 pi) / 2"),
    0.3989422804014327: ("NORMAL_PEAK", "1 / sqrt(2 pi)"),
    1.1447298858494002: ("LOG_PI", "log(pi)"),
    0.5723649429247001: ("LOG_ROOT_PI", "log(pi) / 2"),
    1.772453850905516: ("ROOT_PI", "sqrt(pi)"),
    0.5641895835477563: ("INVERSE_ROOT_PI", "1 / sqrt(pi)"),
    math.log(2): ("LOG_TWO", "log(2)"),
    math.log(2) / 2: ("LOG_ROOT_TWO", "log(2) / 2"),
    math.sqrt(2): ("ROOT_TWO", "sqrt(2)"),
    math.sqrt(0.5): ("ROOT_HALF", "sqrt(1/2)"),
    math.e: ("EXP_ONE", "e"),
}


class Identifiers(Names):
    """Names that no header's macro can capture: one without a lower-case letter ends in an underscore."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        super().__init__([*RESERVED, *(each.rstrip("_") for each in reserved)])

    def __call__(self, thing: Hashable, name: str) -> str:
        identifier = super().__call__(thing, name)
        is_macro_like = identifier.isupper() or identifier.startswith(("M_", "PRI", "SCN"))
        return f"{identifier}_" if is_macro_like else identifier


class Syntax:
    """How one file spells types and numbers. It collects the `helpers` and the named constants that it uses.

    `known` names and explains constants, beyond those of mathematics.
    """

    def __init__(self, dtype: str = "float64", known: Mapping[float, tuple[str, str]] | None = None) -> None:
        self.is_single = dtype == "float32"
        self.real, self.suffix, self.size = ("float", "f", 4) if self.is_single else ("double", "", 8)
        self.types = {"real": self.real, "integer": "int64_t", "truth": "int"}
        self.helpers: set[str] = set()
        self._limits = np.finfo(dtype)
        self._known = {
            **_MATHEMATICAL,
            float(self._limits.tiny): ("TINY", "the least normal number"),
            **(known or {}),
        }
        self._used: dict[str, str] = {}

    def type_of(self, tensor: Tensor) -> str:
        return self.types["integer" if tensor.integer else "real"]

    def literal(self, value: float, kind: str = "real") -> str:
        if kind != "real":
            return "INT64_MIN" if value == -(2**63) else str(int(value))
        if not math.isfinite(value):
            return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
        if (
            self.is_single and value
        ):  # A threshold that was meant for doubles becomes the nearest that there is.
            size = min(max(abs(value), float(self._limits.tiny)), float(self._limits.max))
            return f"{np.float32(math.copysign(size, value))!s}f"
        return f"{float(value)!r}{self.suffix}"

    def constant(self, value: float) -> str:
        """A real in a formula: by its name, as a short decimal, or as a ratio."""
        sign, size = "-" * (value < 0), abs(value)
        if size not in self._known and (not math.isfinite(size) or len(repr(size)) <= _LONGEST_PLAIN):
            return self.literal(value)
        fraction, (mantissa, exponent) = Fraction(size).limit_denominator(10**4), math.frexp(size)
        if size in self._known:
            name, meaning = self._known[size]
        elif mantissa == 0.5 and abs(exponent) > _LONGEST_PLAIN:
            name, meaning = f"TWO_TO_{exponent - 1}".replace("-", "MINUS_"), "a threshold on rounding"
        elif fraction.denominator > 1 and float(fraction) == size and fraction < 10**4:
            return f"{sign}({self.literal(fraction.numerator)} / {fraction.denominator})"
        else:
            return self.literal(value)
        power = f"2^{exponent - 1}: " * (mantissa == 0.5)
        self._used[name] = f"static const {self.real} {name} = {self.literal(size)}; /* {power}{meaning} */"
        return sign + name

    @property
    def constants(self) -> list[str]:
        """The definitions of the names that `constant` has given."""
        return list(self._used.values())

    def array(self, declaration: str, values: Sequence[float], kind: str = "real") -> list[str]:
        return self.braced(f"{declaration}[{len(values)}] = ", values, kind, ";")

    def braced(self, before: str, values: Iterable[float], kind: str, after: str) -> list[str]:
        lines = wrap(", ".join(self.literal(value, kind) for value in values), WIDTH - 8)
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
    return (
        f"for ({'int' if isinstance(count, int) else 'int64_t'} i = 0; i < {count}; i++) {statement}".rstrip()
    )


def call(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    return listed(f"{head}(", arguments, f"){tail}")


def listed(head: str, items: Sequence[str], tail: str) -> list[str]:
    """Items with commas, in lines that are broken only between them."""
    text = ", ".join(item.replace(" ", "\0") for item in items)
    wrapper = TextWrapper(WIDTH, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapper.wrap(head.replace(" ", "\0") + text + tail)]


def statement(text: str) -> list[str]:
    """A statement, in lines that are broken before an operator if it is long."""
    if len(text) <= WIDTH:
        return [text]
    wrapper = TextWrapper(
        WIDTH - 4, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False
    )
    breakable = re.sub("((?<=,)\0|\0(?=([-+?:]|&&|[|][|])\0))(?![^][]*[]])", " ", text.replace(" ", "\0"))
    return [line.replace("\0", " ") for line in wrapper.wrap(breakable)]


def governed(head: str, lines: Sequence[str], is_one: bool = False) -> list[str]:
    """A loop or a branch. `is_one` says that its lines are one statement."""
    if (
        len(lines) == 1
        and not lines[0].startswith("for")
        and not (head.startswith("if") and lines[0].startswith("if"))
        and len(head + lines[0]) < WIDTH - 8
    ):
        return [f"{head} {lines[0]}"]
    return [head, *indent(lines)] if is_one or len(lines) == 1 else [f"{head} {{", *indent(lines), "}"]
