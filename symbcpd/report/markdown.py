"""A document as Markdown, with its mathematics in LaTeX as GitHub and notebooks typeset it."""

import re
from collections.abc import Iterator

import sympy as sp

from symbcpd.report import document as doc
from symbcpd.report.mathematics import latex, latex_line, latex_text

_MARKUP = re.compile(r"[\\`*_\[\]<>|$#~&]|^[-+]|(?<=^\d)[.)](?= )|:(?=//)")
_OPERATORS = {"=": "=", "≈": r"\approx", "≤": r"\le", "≥": r"\ge", "·": r"\cdot", "∝": r"\propto"}


def markdown(*blocks: doc.Block) -> str:
    """The blocks as Markdown.

    >>> print(markdown(doc.Section("a*b", [doc.Paragraph(("c = ", sp.sqrt(2)))])), end="")
    # a\\*b
    <BLANKLINE>
    c = $\\sqrt{2}$
    """
    return "\n\n".join(text for block in blocks for text in _block(block, 1)) + "\n"


def _block(block: doc.Block, level: int) -> Iterator[str]:
    match block:
        case doc.Section(title, blocks):
            yield f"{'#' * min(level, 6)} {_inline(title)}"
            for inner in blocks:
                yield from _block(inner, level + 1)
        case doc.Paragraph(content):
            yield _inline(content)
        case doc.DisplayedFormula(content):
            yield f"$$\n{' '.join(map(_in_mathematics, doc.pieces(content)))}\n$$"
        case doc.Equations([doc.EquationLine(None, "", formula, ())]):
            yield f"$$\n{latex(formula)}\n$$"
        case doc.Equations(chain):
            body = " \\\\\n".join(map(_equation_line, chain))
            yield f"$$\n\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n$$"
        case doc.Items(items, numbered):
            marks = (f"{at + 1}." if numbered else "-" for at in range(len(items)))
            yield "\n".join(f"{mark} {_inline(item)}" for mark, item in zip(marks, items, strict=True))
        case doc.DocumentTable(header, rows):
            lines = [[_inline(cell, in_table=True) for cell in row] for row in (header, *rows)]
            lines.insert(1, ["---"] * len(header))
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _equation_line(line: doc.EquationLine) -> str:
    reason = "".join(latex(x) if isinstance(x, sp.Basic) else latex_text(x) for x in line.reason)
    return " &".join(latex_line(line)).strip() + f" && {reason}" * bool(reason)


def _inline(content: doc.Inline, in_table: bool = False) -> str:
    return "".join(_piece(piece, in_table) for piece in doc.pieces(content))


def _piece(piece: doc.Piece, in_table: bool) -> str:
    if isinstance(piece, sp.Basic):
        return f"${latex(piece).replace('|', chr(92) + 'vert ')}$"
    if isinstance(piece, doc.Code):
        text = doc.printable(piece).replace("|", r"\|" if in_table else "|")
        fence, space = "`" + max(re.findall("`+", text), default=""), " " * ("`" in text)
        return f"{fence}{space}{text}{space}{fence}"
    if isinstance(piece, doc.Strong):
        return f"**{_piece(str(piece), in_table)}**"
    return _MARKUP.sub(r"\\\g<0>", doc.printable(piece))


def _in_mathematics(piece: doc.Piece) -> str:
    return latex(piece) if isinstance(piece, sp.Basic) else _OPERATORS.get(piece.strip()) or latex_text(piece)
