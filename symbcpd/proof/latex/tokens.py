"""LaTeX as tokens: its typography dropped, its simple macros expanded, and its brackets nested."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from symbcpd.errors import FormulaError, LimitError
from symbcpd.proof.latex import notation
from symbcpd.symbolic.parser import MAX_DEPTH

_MAX_TOKENS = 20_000
_PIECE = re.compile(
    r"""%[^\n]*|\\\\\*?(?:\[[-0-9. ]+[a-z]{2}\])?|\\[A-Za-z]+\*?|\\.|\#[1-9]|[A-Za-z]+
    |[0-9]+(?:(?:\{,\}|\\,)[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?|(?<![.\w])\.[0-9]+|\.\.\.|:=|=:|[=<>]=|\s+|.""",
    re.VERBOSE | re.DOTALL,
)
_BRACED_SIZE = re.compile(r"\{\s*\\[bB]igg?[lrm]?\s*(\\[A-Za-z]+|\\?.)\s*\}")  # as in {\bigl (}
_COMMANDS = {*notation.OPEN_FUNCTIONS, *notation.CLOSED_FUNCTIONS} - {"sqrt"}
_WORDS = (_COMMANDS | {"sqrt"}) - {"Li", "Re", "Ei", "tr", "abs", "asin", "acos", "atan", "asinh", "acosh"}


class Token(NamedTuple):
    """A letter, number, word, mark (a sign or a command), set, bracket (with its `parts`) or table.

    A bracket's `text` is its opening, and `closing` its other end. A product's `closing` is × if it is one.
    """

    kind: str
    text: str
    parts: tuple["Token", ...] = ()
    closing: str = ""
    is_bold: bool = False
    is_spaced: bool = False  # whether a space such as \, stands before it

    def is_mark(self, *marks: str) -> bool:
        return self.kind == "mark" and self.text in marks

    def opens(self, *openings: str) -> bool:
        return self.kind == "bracket" and self.text in openings


Tokens = Sequence[Token]


def spelled(tokens: Iterable[Token]) -> str:
    """Tokens as LaTeX again, for a message."""
    texts = []
    for kind, text, parts, closing, *_ in tokens:
        text = f"\\{text}" if kind == "word" or text in notation.GREEK else text
        texts.append(f"{text}{' ' * text[-1:].isalpha() * (len(text) > 1)}{spelled(parts)}{closing}")
    return "".join(texts).strip()


def split(tokens: Tokens, is_cut: Callable[[Token], bool]) -> list[list[Token]]:
    """The runs between the tokens at which to cut."""
    runs: list[list[Token]] = [[]]
    for token in tokens:
        runs.append([]) if is_cut(token) else runs[-1].append(token)
    return runs


def between(tokens: Tokens, *marks: str) -> list[list[Token]]:
    return split(tokens, lambda token: token.is_mark(*marks))


def is_d(token: Token) -> bool:
    return token.text in ("d", r"\partial") and not token.parts


def derivative_variables(denominator: Tokens) -> list[Tokens]:
    """The variables under a derivative's line, each with any order; none if it is a plain denominator."""
    if len(denominator) < 2 or not is_d(denominator[0]) or denominator[1].kind != "letter":
        return []
    runs: list[list[Token]] = []
    for token in denominator:
        runs.append([]) if is_d(token) else runs[-1].append(token)
    return list(runs)


def walk(tokens: Tokens) -> Iterator[Tokens]:
    """The tokens, and the contents of each bracket among them at any depth."""
    yield tokens
    for token in tokens:
        if token.parts:
            yield from walk(token.parts)


def tokens_of(text: str, names: Container[str] = ()) -> list[Token]:
    r"""The tokens of LaTeX. A run of letters is a product, unless it is among `names` or names a function.

    >>> spelled(tokens_of(r"\[ \left( \tfrac{a}{b} \right) \mathrm{e}^x \label{eq:1} \]"))
    '(\\frac {a}{b})e^x'
    """
    return _Nesting(_pieces(text), names).until(None)


def _pieces(text: str) -> deque[str]:
    found = deque(piece for piece in _PIECE.findall(_BRACED_SIZE.sub(r" \1 ", text)) if piece[0] != "%")
    if len(found) > _MAX_TOKENS:
        raise LimitError(f"it has more than {_MAX_TOKENS:,} signs, which is the limit. Split the claim.")
    return found


class _Nesting:
    """Takes pieces of text from the front of a queue, to which macros give theirs back."""

    def __init__(self, pieces: deque[str], names: Container[str]) -> None:
        self.pieces, self.names = pieces, names
        self.macros = {name: list(_pieces(body)) for name, body in notation.CUSTOMARY.items()}
        self.depth = self.expanded = 0

    def take(self) -> str:
        while self.pieces and self.pieces[0].isspace():
            self.pieces.popleft()
        return self.pieces.popleft() if self.pieces else ""

    def give_back(self, pieces: Sequence[str]) -> None:
        self.expanded += len(pieces)
        if self.expanded > 10 * _MAX_TOKENS:
            raise LimitError("its macros expand past the limit, or without end. Write them out.")
        self.pieces.extendleft(reversed(pieces))

    def argument(self) -> list[str]:
        """The pieces of a command's argument: a group's contents, or one character."""
        if (first := self.take()) != "{":
            if not first:
                raise FormulaError("it ends where a command's argument belongs. Complete it.")
            if first[0].isalnum() and len(first) > 1:
                self.give_back([first[1:]])
                first = first[0]
            return [first]
        found, depth = list[str](), 1
        while self.pieces:
            depth += {"{": 1, "}": -1}.get(piece := self.pieces.popleft(), 0)
            if not depth:
                return found
            found.append(piece)
        raise FormulaError("a { is never closed. Add its }.")

    def define(self, command: str) -> None:
        name = "".join(self.argument()).strip()
        while (piece := self.take()) != "{":  # the count of arguments shows in the body
            if not re.fullmatch(r"[][0-9]|#[1-9]", piece):
                raise FormulaError(f"the definition of {name:.40} is not a plain one. Write the macro out.")
        self.give_back([piece])
        body = self.argument()
        self.macros[name] = [r"\operatorname", "{", *body, "}"] if "Operator" in command else body

    def expand(self, body: list[str]) -> None:
        count = max((int(piece[1]) for piece in body if re.fullmatch("#[1-9]", piece)), default=0)
        given = {f"#{at + 1}": self.argument() for at in range(count)}
        self.give_back([part for piece in body for part in given.get(piece, [piece])])

    def nested(self, pieces: Iterable[str]) -> list[Token]:
        self.give_back([*pieces, "}"])
        return self.until("{")[:-1]

    def until(self, opening: str | None) -> list[Token]:
        """The tokens up to the end of the bracket that `opening` began, which comes last."""
        self.depth += 1
        if self.depth > MAX_DEPTH // 2:
            raise LimitError(f"it is nested more than {MAX_DEPTH // 2} deep, which is the limit. Flatten it.")
        found: list[Token] = []
        is_spaced = False
        while piece := self.take():
            if piece.endswith("*") and len(piece) > 2:
                self.give_back(["*"] * (piece[:-1] in (*notation.MARKS, *(f"\\{x}" for x in notation.GREEK))))
                piece = piece[:-1]
            is_cross = piece in (r"\times", "×")
            piece = piece if piece in self.macros else notation.MARKS.get(piece, piece)
            if piece in notation.SPACES:
                is_spaced = True
            elif (closing := self.closing(piece)) is not None:
                if not _closes(opening, closing):
                    before = f"{opening} is closed by" if opening else "nothing opens its"
                    raise FormulaError(f"{before} {closing}. Pair the brackets.")
                self.depth -= 1
                return [*found, Token("mark", closing)]
            elif new := self.tokens(piece, found):
                first = new[0]._replace(closing="×") if is_cross else new[0]
                found += [first._replace(is_spaced=is_spaced), *new[1:]]
                is_spaced = False
        if opening:
            raise FormulaError(f"a {opening} is never closed. Pair the brackets.")
        return found

    def delimiter(self) -> str:
        piece = self.take()
        return {"<": r"\langle", ">": r"\rangle"}.get(piece) or notation.MARKS.get(piece, piece)

    def closing(self, piece: str) -> str | None:
        """The bracket that this piece closes, if it closes one."""
        if piece == r"\right":
            side = self.delimiter()
            if (
                side == "."
            ):  # a bracket that goes on in the next row ends with \right. and resumes with \left.
                return None if self.resumes() else side
            return side
        if piece == r"\end":
            name = "".join(self.argument()).rstrip("*")
            return None if name in notation.DISPLAYS else rf"\end{{{name}}}"
        return piece if piece in notation.BRACKETS.values() else None

    def resumes(self) -> bool:
        """Whether `\\left.` follows in the next row; if so, it is taken out."""
        rest = list(self.pieces)
        for at, piece in enumerate(rest[:-1]):
            if piece == r"\left" and rest[at + 1] == "." and any(x.startswith(r"\\") for x in rest[:at]):
                self.pieces = deque(rest[:at] + rest[at + 2 :])
                return True
        return False

    def bracket(self, opening: str, *, is_sized: bool = False) -> Token:
        *parts, last = self.until(rf"\left{opening}" if is_sized else opening)
        plain = {r"\lvert": "|", r"\rvert": "|", r"\lVert": r"\|", r"\rVert": r"\|"}
        if opening == "{" and parts and parts[0].is_mark(*notation.SWITCHES):
            parts = self.styled(notation.SWITCHES[parts[0].text], parts[1:])
        return Token("bracket", plain.get(opening, opening), tuple(parts), plain.get(last.text, last.text))

    def tokens(self, piece: str, before: list[Token]) -> list[Token]:
        """The tokens that begin with this piece."""
        if piece in self.macros:
            self.expand(self.macros[piece])
        elif piece in notation.DEFINITIONS:
            self.define(piece)
        elif piece in notation.IGNORED_WITH_ARGUMENT:
            self.argument()
            self.give_back(self.argument() if piece in (r"\stackrel", r"\overset") else [])
        elif piece in (r"\underbrace", r"\overbrace"):
            body, mark = self.argument(), self.take()
            self.argument() if mark in ("_", "^") else self.give_back([mark])
            self.give_back(body)
        elif piece in (r"\eqno", r"\leqno"):  # the rest is the equation's number
            self.pieces.clear()
        elif piece == r"\begin":
            return self.environment("".join(self.argument()).rstrip("*"))
        elif piece == r"\left":
            return [self.bracket(self.delimiter(), is_sized=True)]
        elif piece in notation.BRACKETS:
            found = self.bracket(piece)
            if found.opens("{") and not found.parts:
                following = next((piece for piece in self.pieces if not piece.isspace()), "")
                return [Token("mark", r"\prescript")] * (following == "_")
            return list(found.parts) if _is_idle(found, before) else [found]
        elif piece in notation.UPRIGHT:
            return _upright(self.argument(), self.nested)
        elif piece in (*notation.BOLD, *notation.DECORATIVE) or piece[1:] in notation.ACCENTS:
            argument = self.argument()
            if len(argument) == 1 and argument[0] in (*notation.BOLD, *notation.UPRIGHT):
                argument += ["{", *self.argument(), "}"]
            return self.styled(piece, self.nested(argument))
        elif piece not in notation.IGNORED and piece not in (r"\end", r"\right"):
            return self.plain(piece)
        return []

    def environment(self, name: str) -> list[Token]:
        if name not in (*notation.DISPLAYS, *notation.TABLES):
            raise FormulaError(f"the environment {name:.40} is not read. Paste only the equation inside it.")
        if name in ("array", "alignat", "alignedat"):
            self.argument()
        if name in notation.DISPLAYS:
            return []
        return [Token("table", name, tuple(self.until(rf"\begin{{{name}}}")[:-1]))]

    def styled(self, style: str, tokens: Tokens) -> list[Token]:
        if style in notation.BOLD:
            return [token._replace(is_bold=True) for token in tokens]
        if style in notation.UPRIGHT:
            return _upright([token.text for token in tokens], lambda _: list(tokens))
        if not tokens or tokens[0].kind not in ("letter", "number"):
            raise FormulaError(f"{style} stands before no letter. Name the quantity with one.")
        first, *rest = tokens
        if style not in notation.DECORATIVE:
            if rest and not rest[0].is_mark("_"):
                raise FormulaError(f"{style} stands over more than a letter. Name the quantity with one.")
            return [first._replace(text=f"{first.text}_{notation.ACCENTS[style[1:]]}"), *rest]
        font = "bb" if style in (r"\mathbb", r"\mathds", r"\mathbbm") else "cal"
        if word := notation.DECORATED.get(font + first.text):
            return [Token("word", word), *rest]
        return [Token("set", first.text) if font == "bb" else Token("letter", f"{first.text}_cal"), *rest]

    def plain(self, piece: str) -> list[Token]:
        if piece[0].isdigit() or re.match(r"\.[0-9]", piece):
            return [Token("number", re.sub(r"\{,\}|\\,", "", piece))]
        if piece.startswith(r"\\"):
            return [Token("mark", r"\\")]
        if len(piece) == 1 and unicodedata.name(piece, "").startswith("GREEK"):
            name = unicodedata.name(piece).split()[-1].replace("LAMDA", "LAMBDA")
            piece = "\\" + (name.title() if piece.isupper() else name.lower())
        name = piece.removeprefix("\\")
        if name in notation.GREEK or (piece.isalpha() and piece in self.names):
            return [Token("letter", name)]
        if piece in _WORDS or (name != piece and name in _COMMANDS):
            return [Token("word", name)]
        if piece.isalpha() and piece.isascii():
            return [Token("letter", letter) for letter in piece]
        return [Token("mark", piece)]


def _closes(opening: str | None, closing: str) -> bool:
    if opening is None or opening == "{" or closing == "}":
        return opening == "{" and closing == "}"
    if opening.startswith(r"\begin") or closing.startswith(r"\end"):
        return closing == opening.replace(r"\begin", r"\end")
    is_interval = opening in "([" and closing in ")]"
    return opening.startswith(r"\left") or is_interval or notation.BRACKETS[opening] == closing


def _is_idle(group: Token, before: Tokens) -> bool:
    """Whether braces change nothing, as those of {\\rm d} and {\\frac{a}{b}} do."""
    is_second = len(before) > 1 and before[-2].is_mark(r"\frac", r"\binom")
    is_first = bool(before) and before[-1].is_mark("_", "^", r"\frac", r"\binom", r"\sqrt")
    if group.text != "{" or is_first or is_second:
        return False
    parts = group.parts
    is_fraction = len(parts) == 3 and parts[0].is_mark(r"\frac")
    is_whole = not before and any(part.is_mark(*notation.RELATIONS) for part in parts)
    return is_fraction or is_whole or (len(parts) == 1 and parts[0].kind != "number")


def _upright(pieces: Sequence[str], nested: Callable[[Iterable[str]], list[Token]]) -> list[Token]:
    """Upright text: words, a differential, a transposition, or a letter."""
    text = "".join(" " if piece in notation.SPACES else piece for piece in pieces).strip(" \n,:")
    if "$" in text:  # as in \text{for $x > 0$}
        runs = enumerate(text.split("$"))
        marked = (run if at % 2 else re.sub("[A-Za-z]+", r"\\text{\g<0>}", run) for at, run in runs)
        return nested(_pieces(" ".join(marked)))
    if re.fullmatch("d[a-z]?", text):
        return [Token("word", "d"), *(Token("letter", letter) for letter in text[1:])]
    if len(text) < 2 or (not re.search("[A-Za-z]{2}", text) or "\\" in text):
        return [Token("mark", r"\top")] if text == "T" else nested(pieces)
    return [Token("word", " ".join(text.split()))]
