"""The grammar of formulas: text in, a small tree out. Nothing here evaluates anything."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from symbcpd.errors import FormulaError, LimitError

MAX_LENGTH = 200_000
MAX_DEPTH = 40

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9](?:_?[0-9])*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*)
      | `(?P<quoted>[^`]+)`
      | (?P<label>"[^"]*"|'[^']*')
      | (?P<mark>\*\*|[=!<>]=|\.T\b|\S)
    )""",
    re.VERBOSE,
)
# What formulas pasted from a paper or a word processor hold.
_TYPESET = {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "≤": "<=", "≥": ">=", "≠": "!=", "**": "^"}
_TYPESET_NAMES = {"π": "pi", "∞": "oo"}
_CHAINS = (  # from the loosest to the tightest
    ("or", ("|", "or")),
    ("and", ("&", "and")),
    ("comparison", ("==", "!=", "<", "<=", ">", ">=")),
    ("sum", ("+", "-")),
    ("product", ("*", "/", "@")),
)
_HINTS = {
    "=": "Write == for an equation.",
    "!": "Write factorial(n).",
    ".": "A formula has no attributes but .T; a name with a dot goes in backquotes.",
    "{": "Group with ( and ).",
    ",": "Decimals take a point, and a list goes in [ and ].",
}


class SyntaxTree(NamedTuple):
    """One piece of a formula.

    `kind` is number, name, quoted, label, call, keyword (a named argument), index, slice, transpose, list,
    power, negative, not, or one of the chains sum, product, comparison, and, or. In a chain, `marks[i]`
    stands between parts i and i + 1.
    """

    kind: str
    text: str = ""
    parts: tuple["SyntaxTree", ...] = ()
    marks: tuple[str, ...] = ()


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def excerpt(text: str, limit: int = 80) -> str:
    """`text`, quoted, on one line and short enough for a message."""
    line = " ".join(text[: 4 * limit].split())
    return repr(line if len(line) <= limit else line[:limit] + "…")


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """' Did you mean …?' for the known name nearest to `name`, or nothing."""
    folded = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(name.casefold()[:100], folded, n=1, cutoff=cutoff)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def parse_tree(text: str, slices: bool = False) -> SyntaxTree:
    """The tree of a formula. With `slices`, an index may be a range such as 1:3.

    >>> parse_tree("a - 2").marks
    ('-',)
    """
    if len(text) > MAX_LENGTH:
        raise LimitError(
            f"it has {len(text):,} characters, past the limit of {MAX_LENGTH:,}. "
            "Move its numbers into an array parameter."
        )
    tree = (parser := _Parser(text, slices)).chain()
    if parser.next.kind != "end":
        raise parser.unexpected("an operator")
    return tree


def names_in(text: str) -> dict[str, bool]:
    """The names in a formula, each with whether it stands in backquotes anywhere."""
    found: dict[str, bool] = {}
    for token in _TOKEN.finditer(text.rstrip()):
        if name := token["name"] or token["quoted"]:
            found[name] = found.get(name, False) or bool(token["quoted"])
    return found


def respelled(text: str, formulas: Mapping[str, str]) -> str:
    """`text` with these formulas in place of bare names.

    >>> respelled("e^2e3", {"e": "exp(1)"})
    'exp(1)^2e3'
    """

    def spelled(token: re.Match[str]) -> str:
        return token[0].replace(name, formulas[name]) if (name := token["name"]) in formulas else token[0]

    return _TOKEN.sub(spelled, text.rstrip())


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text.rstrip()):
        kind = str(found.lastgroup)
        word, at = found[kind], found.start(kind)
        if kind in ("name", "mark") and word in _TYPESET_NAMES:
            kind, word = "name", _TYPESET_NAMES[word]
        elif kind == "name" and not word.isidentifier():
            raise FormulaError(
                f"{excerpt(word)} at character {at + 1} is no name. "
                "Write a power with ^, and put an unusual name in backquotes."
            )
        yield _Token(kind, _TYPESET.get(word, word) if kind == "mark" else word, at)
    yield _Token("end", "", len(text))


class _Parser:
    """Recursive descent through the levels of precedence: the `_CHAINS`, signs, powers and atoms."""

    def __init__(self, text: str, slices: bool) -> None:
        self.tokens, self.slices = _tokens(text), slices
        self.next = next(self.tokens)
        self.depth = 0

    def take(self) -> _Token:
        taken, self.next = self.next, next(self.tokens)
        return taken

    def sees(self, *marks: str) -> bool:
        return self.next.kind in ("mark", "name") and self.next.text in marks

    def unexpected(self, wanted: str) -> FormulaError:
        kind, text, at = self.next
        if kind == "end":
            return FormulaError(f"it ends where {wanted} belongs. Complete the formula.")
        default = "Check the brackets and operators there."
        if kind != "mark" or text == "(":
            default = "Write * for a product, and put a name with spaces in backquotes."
        hint = _HINTS.get(text, default)
        return FormulaError(f"{excerpt(text)} at character {at + 1} stands where {wanted} belongs. {hint}")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LimitError(f"it is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it.")
        yield
        self.depth -= 1

    def chain(self, level: int = 0) -> SyntaxTree:
        if level == len(_CHAINS):
            return self.signed()
        (kind, operators), parts, marks = _CHAINS[level], [self.chain(level + 1)], []
        while self.sees(*operators):
            marks.append(self.take().text)
            parts.append(self.chain(level + 1))
        return SyntaxTree(kind, "", tuple(parts), tuple(marks)) if marks else parts[0]

    def signed(self) -> SyntaxTree:
        if not self.sees("-", "+", "~"):
            return self.power()
        mark = self.take().text
        with self.deeper():
            operand = self.signed()
        return operand if mark == "+" else SyntaxTree("negative" if mark == "-" else "not", "", (operand,))

    def power(self) -> SyntaxTree:
        base = self.suffixed(self.atom())
        if not self.sees("^"):
            return base
        self.take()
        with self.deeper():
            return SyntaxTree("power", "", (base, self.signed()))

    def suffixed(self, base: SyntaxTree) -> SyntaxTree:
        indices = list[SyntaxTree]()
        while self.sees("["):
            indices += self.items("]", self.index)
            if any(each.kind == "slice" for each in indices):  # A[1:][0] is not A[1:, 0].
                with self.deeper():
                    return self.suffixed(SyntaxTree("index", "", (base, *indices)))
        base = SyntaxTree("index", "", (base, *indices)) if indices else base
        if not self.sees(".T"):
            return base
        self.take()
        with self.deeper():
            return self.suffixed(SyntaxTree("transpose", "", (base,)))

    def atom(self) -> SyntaxTree:
        if self.sees("["):
            return SyntaxTree("list", "", self.items("]", least=0))
        if self.sees("("):
            items = self.items(")", least=0)
            return items[0] if len(items) == 1 else SyntaxTree("list", "", items)
        if self.next.kind in ("mark", "end"):
            raise self.unexpected("a number, a name or a bracket")
        kind, text, _ = self.take()
        if kind == "name" and self.sees("("):
            return SyntaxTree("call", text, self.items(")", self.argument))
        return SyntaxTree(kind, text[1:-1] if kind == "label" else text)

    def index(self) -> SyntaxTree:
        """An index, or a slice. That has its start and, unless it runs to the end, its stop."""
        start = SyntaxTree("number", "0") if self.slices and self.sees(":") else self.chain()
        if not (self.slices and self.sees(":")):
            return start
        self.take()
        return SyntaxTree("slice", "", (start,) if self.sees(",", "]") else (start, self.chain()))

    def argument(self) -> SyntaxTree:
        found = self.chain()
        if found.kind != "name" or not self.sees("="):
            return found
        self.take()
        return SyntaxTree("keyword", found.text, (self.chain(),))

    def items(
        self, closing: str, item: Callable[[], SyntaxTree] | None = None, least: int = 1
    ) -> tuple[SyntaxTree, ...]:
        self.take()
        item = item or self.chain
        with self.deeper():
            items = [item()] if least or not self.sees(closing) else []
            while self.sees(","):
                self.take()
                if self.sees(closing):
                    break
                items.append(item())
        if not self.sees(closing):
            raise self.unexpected(f"an operator, a comma or {closing!r}")
        self.take()
        return tuple(items)
