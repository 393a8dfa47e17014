"""A document as Markdown, with its mathematics in LaTeX as GitHub and notebooks typeset it."""

import re
from collections.abc import Iterator

import sympy as sp

from symbcpd.report.document import (
    Block,
    Code,
    DisplayedFormula,
    DocumentTable,
    Inline,
    Items,
    Paragraph,
    Piece,
    Section,
    Strong,
    pieces,
    printable,
)
from symbcpd.report.mathematics import latex, latex_text

_MARKUP = re.compile(r"[\\`*_\[\]<>|$#~&]|^[-+]|(?<=^\d)[.)](?= )|:(?=//)")
_OPERATORS = {"=": "=", "≈": r"\approx", "≤": r"\le", "≥": r"\ge", "·": r"\cdot", "∝": r"\propto"}


def markdown(*blocks: Block) -> str:
    """The blocks as Markdown.

    >>> print(markdown(Section("a*b", [Paragraph(("c = ", sp.sqrt(2)))])), end="")
    # a\\*b
    <BLANKLINE>
    c = $\\sqrt{2}$
    """
    return "\n\n".join(text for block in blocks for text in _block(block, 1)) + "\n"


def _block(block: Block, level: int) -> Iterator[str]:
    match block:
        case Section(title, blocks):
            yield f"{'#' * min(level, 6)} {_inline(title)}"
            for inner in blocks:
                yield from _block(inner, level + 1)
        case Paragraph(content):
            yield _inline(content)
        case DisplayedFormula(content):
            yield f"$$\n{' '.join(map(_in_mathematics, pieces(content)))}\n$$"
        case Items(items, numbered):
            yield "\n".join(
                f"{f'{at}.' if numbered else '-'} {_inline(item)}" for at, item in enumerate(items, 1)
            )
        case DocumentTable(header, rows):
            lines = [[_inline(cell, in_table=True) for cell in row] for row in (header, *rows)]
            lines.insert(1, ["---"] * len(header))
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _fence(text: str) -> str:
    return "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])


def _inline(content: Inline, in_table: bool = False) -> str:
    return "".join(_piece(piece, in_table) for piece in pieces(content))


def _piece(piece: Piece, in_table: bool) -> str:
    if isinstance(piece, sp.Basic):
        return f"${latex(piece).replace('|', chr(92) + 'vert ')}$"
    if isinstance(piece, Code):
        text = printable(piece.text).replace("|", r"\|" if in_table else "|")
        fence, space = _fence(text), " " * ("`" in text)
        return f"{fence}{space}{text}{space}{fence}"
    if isinstance(piece, Strong):
        return f"**{_piece(piece.text, in_table)}**"
    return _MARKUP.sub(r"\\\g<0>", printable(piece))


def _in_mathematics(piece: Piece) -> str:
    if isinstance(piece, sp.Basic):
        return latex(piece)
    text = piece if isinstance(piece, str) else piece.text
    return _OPERATORS.get(text.strip()) or latex_text(text)
