"""The document tree. A `str` in it is never markup, but text that each renderer escapes for its format."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import sympy as sp

PALETTE = ("2563eb", "d97706", "059669", "db2777", "7c3aed", "0891b2", "65a30d", "6b7280")
BOX_HEIGHT = 3.6


class Code(str):
    """Text in the formula language, or a name."""


class Strong(str):
    """Text in bold."""


Piece: TypeAlias = str | sp.Basic
Inline: TypeAlias = Piece | tuple[Piece, ...]  # Running text. SymPy in it is typeset.


class Paragraph(NamedTuple):
    content: Inline


class DisplayedFormula(NamedTuple):
    """Displayed mathematics: its pieces in a row, such as a name, " = " and an expression."""

    content: Inline


class EquationLine(NamedTuple):
    """A line of a chain: any left side, a relation or the sign that continues a formula, and a reason."""

    left: sp.Basic | None
    mark: str
    right: sp.Basic
    reason: tuple[Piece, ...] = ()


class Equations(NamedTuple):
    """Displayed lines, aligned at their relations."""

    lines: Sequence[EquationLine]


class Items(NamedTuple):
    items: Sequence[Inline]
    numbered: bool = False


class DocumentTable(NamedTuple):
    header: Sequence[Inline]
    rows: Sequence[Sequence[Inline]]


class Series(NamedTuple):
    """Points to draw in one of `PALETTE`'s colours. A band fills the space from `y` up to `top`."""

    label: str
    x: np.ndarray
    y: np.ndarray
    colour: int = 0
    style: Literal["line", "wide", "points", "band"] = "line"
    top: np.ndarray | None = None

    @property
    def rgb(self) -> str:
        return PALETTE[self.colour % len(PALETTE)]

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Its finite points in order; for a band, out along `y` and back along `top`."""
        x, y = self.x, self.y
        if self.top is not None:
            x, y = np.concatenate([x, x[::-1]]), np.concatenate([y, self.top[::-1]])
        return x[np.isfinite(y)], y[np.isfinite(y)]


class Chart(NamedTuple):
    """Series on one pair of axes. Ticks, if given, label places on an axis in place of numbers."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_ticks: Mapping[float, str] = {}
    y_ticks: Mapping[float, str] = {}


class Charts(NamedTuple):
    """Charts side by side, or if `wide`, one under another. Formats without pictures leave them out."""

    charts: Sequence[Chart]
    wide: bool = False


class Box(NamedTuple):
    """A node of a diagram, centred at (x, y) in units of one character, with y growing downward."""

    name: str
    label: str
    x: float
    y: float
    width: float
    rounded: bool


class Arrow(NamedTuple):
    """A cubic Bézier curve; one with a label is dashed."""

    points: tuple[tuple[float, float], ...]
    label: str


class PlateFrame(NamedTuple):
    """The rectangle around a plate's nodes. Its label stands inside its upper left corner."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


class Diagram(NamedTuple):
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]
    width: float
    height: float
    frames: Sequence[PlateFrame] = ()


class Section(NamedTuple):
    """A title over blocks. A document is a section. Where a format can fold, a `folded` one starts closed."""

    title: Inline
    blocks: Sequence["Block"]
    folded: bool = False
    name: str = ""  # Where a format has links, a diagram's box or a table's `Code` of this name leads here.


Block: TypeAlias = (
    Paragraph | DisplayedFormula | Equations | Items | DocumentTable | Charts | Diagram | Section
)


def pieces(content: Inline) -> tuple[Piece, ...]:
    return content if isinstance(content, tuple) else (content,)


def separated(items: Iterable[Piece]) -> list[Piece]:
    """The items with commas between them."""
    return [piece for item in items for piece in (", ", item)][1:]


def printable(text: str) -> str:
    """`text` on one line, without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
