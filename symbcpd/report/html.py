"""A document as one page that needs nothing else: MathML for formulas, inline SVG for pictures, no script."""

from collections.abc import Iterator
from functools import lru_cache
from html import escape
from importlib import resources

import sympy as sp
from latex2mathml.converter import convert

from symbcpd.report import svg
from symbcpd.report.document import (
    Block,
    Chart,
    Charts,
    Code,
    Diagram,
    DisplayedFormula,
    DocumentTable,
    Inline,
    Items,
    Paragraph,
    Piece,
    Section,
    Strong,
    pieces,
)
from symbcpd.report.mathematics import latex, latex_terms
from symbcpd.report.svg import escaped

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TALLEST_FRAME = 720
_CHART_WIDTHS = {False: 480, True: 1000}


def page(document: Section) -> str:
    """The whole HTML file."""
    style = (resources.files("symbcpd.report") / "page.css").read_text(encoding="utf-8")
    title = "".join(piece for piece in pieces(document.title) if isinstance(piece, str))
    names = (block.name for block in document.blocks if isinstance(block, Section) and block.name)
    body = _Page({name: f"part-{count}" for count, name in enumerate(names, 1)}).block(document, 1)
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="generator" content="symbcpd">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escaped(title)}</title>\n<style>\n{style}</style>\n</head>\n<body>\n"
        + "\n".join(body)
        + "\n</body>\n</html>\n"
    )


def fragment(document: Section) -> str:
    """The page in a frame of its own, so that its styles stay out of a notebook's."""
    height = sum(_height(block) for block in document.blocks)
    size = f"width:100%;height:{min(height + 130, _TALLEST_FRAME):.0f}px;border:0"
    return f'<iframe sandbox style="{size}" srcdoc="{escape(page(document))}"></iframe>'


def _height(block: Block) -> float:
    if isinstance(block, Diagram):
        return block.height * svg.CHARACTER
    return 36 * (len(block.rows) + 1) + 24 if isinstance(block, DocumentTable) else 40


@lru_cache(maxsize=4096)
def _mathml(tex: str, displayed: bool = False) -> str:
    # Only a block has its sums' limits below and above; the page still sets it in a line.
    markup = convert(tex, display="block" if displayed else "inline").partition(">")[2]
    return ('<math displaystyle="true">' if displayed else "<math>") + markup


class _Page:
    def __init__(self, anchors: dict[str, str]) -> None:
        self.anchors = anchors

    def block(self, block: Block, level: int) -> Iterator[str]:
        match block:
            case Section():
                yield from self.section(block, level)
            case Paragraph(content):
                yield f"<p>{self.inline(content)}</p>"
            case DisplayedFormula(content):
                yield f'<div class="formula">{"".join(map(self.displayed, pieces(content)))}</div>'
            case Items(items, numbered):
                tag = "ol" if numbered else "ul"
                yield f"<{tag}>{''.join(f'<li>{self.inline(item)}</li>' for item in items)}</{tag}>"
            case DocumentTable(header, rows):
                yield '<div class="scroll"><table>'
                yield f"<tr>{''.join(f'<th>{self.inline(cell)}</th>' for cell in header)}</tr>"
                yield from (f"<tr>{''.join(map(self.cell, row))}</tr>" for row in rows)
                yield "</table></div>"
            case Charts(charts, wide):
                yield f'<div class="charts{" wide" * wide}">'
                yield from (_figure(chart, _CHART_WIDTHS[wide]) for chart in charts)
                yield "</div>"
            case Diagram():
                yield f'<div class="map">{svg.diagram_svg(block, self.anchors)}</div>'

    def section(self, section: Section, level: int) -> Iterator[str]:
        anchor = f' id="{self.anchors[section.name]}"' if section.name in self.anchors else ""
        title, tag = self.inline(section.title), f"h{min(level, 6)}"
        # A link to something inside a closed <details> opens it.
        opening = f"<details><summary>{title}</summary><div{anchor}>"
        yield opening if section.folded else f"<section{anchor}><{tag}>{title}</{tag}>"
        for inner in section.blocks:
            yield from self.block(inner, level + 1)
        yield "</div></details>" if section.folded else "</section>"

    def cell(self, content: Inline) -> str:
        if isinstance(content, Code) and content.text in self.anchors:
            return f'<td><a href="#{self.anchors[content.text]}">{self.inline(content)}</a></td>'
        return f"<td>{''.join(self.piece(piece, displayed=True) for piece in pieces(content))}</td>"

    def inline(self, content: Inline) -> str:
        return "".join(map(self.piece, pieces(content)))

    def piece(self, piece: Piece, displayed: bool = False) -> str:
        if isinstance(piece, sp.Basic):
            return _mathml(latex(piece), displayed)
        if isinstance(piece, Code | Strong):
            tag = "code" if isinstance(piece, Code) else "strong"
            return f"<{tag}>{escaped(piece.text)}</{tag}>"
        return escaped(piece)

    def displayed(self, piece: Piece) -> str:
        """A sum is set term by term, so that it can wrap."""
        if isinstance(piece, sp.Basic):
            return "".join(_mathml(term, displayed=True) for term in latex_terms(piece))
        return f"<span>{self.piece(piece)}</span>"


def _figure(chart: Chart, width: int) -> str:
    keys = "".join(
        f'<span><i style="background:#{series.rgb}"></i>{escaped(series.label)}</span>'
        for series in chart.series
        if series.label
    )
    caption = f"<figcaption><b>{escaped(chart.title)}</b>{keys}</figcaption>"
    return f"<figure>{caption}{svg.chart_svg(chart, width)}</figure>"
