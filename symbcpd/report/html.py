"""A document as one page that needs nothing else: MathML for formulas, inline SVG for pictures, no script."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from html import escape
from importlib import resources

import numpy as np
import sympy as sp
from latex2mathml.converter import convert

from symbcpd.report import document as doc
from symbcpd.report.diagrams import label_place
from symbcpd.report.mathematics import latex, latex_line, latex_terms

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TALLEST_FRAME = 720
_CHARACTER = 8  # pixels in a unit of a diagram
_LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 64, 14, 10, 40, 240
_LONGEST_TICK = 9


def page(document: doc.Section) -> str:
    """The whole HTML file."""
    style = (resources.files("symbcpd.report") / "page.css").read_text(encoding="utf-8")
    title = "".join(piece for piece in doc.pieces(document.title) if isinstance(piece, str))
    names = (block.name for block in document.blocks if isinstance(block, doc.Section) and block.name)
    body = "\n".join(_block(document, 1, {name: f"part-{count}" for count, name in enumerate(names, 1)}))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="generator" content="symbcpd">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(title)}</title>\n<style>\n{style}</style>\n</head>\n"
        f"<body>\n{body}\n</body>\n</html>\n"
    )


def fragment(document: doc.Section) -> str:
    """The page in a frame of its own, so that its styles stay out of a notebook's."""
    height = sum(_height(block) for block in document.blocks)
    size = f"width:100%;height:{min(height + 130, _TALLEST_FRAME):.0f}px;border:0"
    return f'<iframe sandbox style="{size}" srcdoc="{escape(page(document))}"></iframe>'


def _height(block: doc.Block) -> float:
    if isinstance(block, doc.Diagram):
        return block.height * _CHARACTER
    return 36 * (len(block.rows) + 1) + 24 if isinstance(block, doc.DocumentTable) else 40


@lru_cache(maxsize=4096)
def _mathml(tex: str, displayed: bool = False) -> str:
    # Only a block has its sums' limits below and above; the page still sets it in a line.
    markup = convert(tex, display="block" if displayed else "inline").partition(">")[2]
    return ('<math displaystyle="true">' if displayed else "<math>") + markup


def _block(block: doc.Block, level: int, anchors: Mapping[str, str]) -> Iterator[str]:
    match block:
        case doc.Section(title, blocks, folded, name):
            anchor = f' id="{anchors[name]}"' if name in anchors else ""
            heading, tag = _inline(title), f"h{min(level, 6)}"
            # A link to something inside a closed <details> opens it.
            opening = f"<details><summary>{heading}</summary><div{anchor}>"
            yield opening if folded else f"<section{anchor}><{tag}>{heading}</{tag}>"
            for inner in blocks:
                yield from _block(inner, level + 1, anchors)
            yield "</div></details>" if folded else "</section>"
        case doc.Paragraph(content):
            yield f"<p>{_inline(content)}</p>"
        case doc.DisplayedFormula(content):
            yield f'<div class="formula">{"".join(map(_displayed, doc.pieces(content)))}</div>'
        case doc.Equations(lines):
            yield f'<div class="chain">{"".join(map(_equation_line, lines))}</div>'
        case doc.Items(items, numbered):
            tag = "ol" if numbered else "ul"
            yield f"<{tag}>{''.join(f'<li>{_inline(item)}</li>' for item in items)}</{tag}>"
        case doc.DocumentTable(header, rows):
            yield '<div class="scroll"><table>'
            yield f"<tr>{''.join(f'<th>{_inline(cell)}</th>' for cell in header)}</tr>"
            yield from (f"<tr>{''.join(_cell(cell, anchors) for cell in row)}</tr>" for row in rows)
            yield "</table></div>"
        case doc.Charts(charts, wide):
            yield f'<div class="charts{" wide" * wide}">'
            yield from (_chart(chart, 1000 if wide else 480) for chart in charts)
            yield "</div>"
        case doc.Diagram():
            yield f'<div class="map">{_diagram(block, anchors)}</div>'


def _equation_line(line: doc.EquationLine) -> str:
    left, right = (_mathml(part, displayed=True) if part else "" for part in latex_line(line))
    return f"<div>{left}</div><div>{right}<small>{_inline(line.reason)}</small></div>"


def _cell(content: doc.Inline, anchors: Mapping[str, str]) -> str:
    if isinstance(content, doc.Code) and content in anchors:
        return f'<td><a href="#{anchors[content]}">{_inline(content)}</a></td>'
    return f"<td>{''.join(_piece(piece, displayed=True) for piece in doc.pieces(content))}</td>"


def _inline(content: doc.Inline) -> str:
    return "".join(map(_piece, doc.pieces(content)))


def _piece(piece: doc.Piece, displayed: bool = False) -> str:
    if isinstance(piece, sp.Basic):
        return _mathml(latex(piece), displayed)
    if isinstance(piece, doc.Code | doc.Strong):
        tag = "code" if isinstance(piece, doc.Code) else "strong"
        return f"<{tag}>{_text(piece)}</{tag}>"
    return _text(piece)


def _displayed(piece: doc.Piece) -> str:
    """A sum is set term by term, so that it can wrap."""
    if isinstance(piece, sp.Basic):
        return "".join(_mathml(term, displayed=True) for term in latex_terms(piece))
    return f"<span>{_piece(piece)}</span>"


def _text(text: str) -> str:
    return escape(doc.printable(text))


def _chart(chart: doc.Chart, width: int) -> str:
    """A chart as SVG. A page can hold hundreds, so this takes a millisecond, and needs no Matplotlib."""
    x = _Axis([s.x for s in chart.series], chart.x_ticks, _LEFT, width - _RIGHT)
    heights = [part for s in chart.series for part in (s.y, s.top) if part is not None]
    y = _Axis(heights, chart.y_ticks, _HEIGHT - _BOTTOM, _TOP)
    named = (series for series in chart.series if series.label)
    keys = "".join(f'<span><i style="background:#{s.rgb}"></i>{_text(s.label)}</span>' for s in named)
    caption = f"<figcaption><b>{_text(chart.title)}</b>{keys}</figcaption>"
    parts = [f'<svg viewBox="0 0 {width} {_HEIGHT}" role="img" aria-label="{_text(chart.title)}">']
    for value, label in y.ticks.items():
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value):.1f}H{width - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(value) + 4:.1f}" text-anchor="end">{_text(label)}</text>')
    for value, label in x.ticks.items():
        parts.append(f'<text x="{x(value):.1f}" y="{_HEIGHT - _BOTTOM + 16}">{_text(label)}</text>')
    parts.append(f'<text x="{(_LEFT + width) / 2}" y="{_HEIGHT - 5}">{_text(chart.x_label)}</text>')
    upright = f"translate(11 {(_HEIGHT - _BOTTOM) / 2}) rotate(-90)"
    parts.append(f'<text transform="{upright}">{_text(chart.y_label)}</text>')
    parts += (_series(series, x, y) for series in chart.series)
    return f"<figure>{caption}{''.join(parts)}</svg></figure>"


class _Axis:
    """Maps values to pixels, and picks round ticks unless some are given."""

    def __init__(self, values: list[np.ndarray], ticks: Mapping[float, str], start: int, end: int) -> None:
        known = np.concatenate([*values, list(ticks)])
        known = known[np.isfinite(known)]
        self.lo, self.hi = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        margin = (self.hi - self.lo) * 0.03 or max(abs(self.hi) * 0.1, 0.5)
        self.lo, self.hi, self.start, self.end = self.lo - margin, self.hi + margin, start, end
        self.ticks = {at: doc.shortened(name, _LONGEST_TICK) for at, name in ticks.items()}
        if not ticks:
            rough = (self.hi - self.lo) / 6
            unit = 10.0 ** math.floor(math.log10(rough))
            step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= rough)
            counts = range(math.ceil(self.lo / step), math.floor(self.hi / step) + 1)
            self.ticks = {count * step: f"{count * step:.8g}" for count in counts}

    def __call__(self, value: float | np.ndarray) -> np.ndarray:
        return np.asarray(self.start + (value - self.lo) / (self.hi - self.lo) * (self.end - self.start))


def _series(series: doc.Series, x: _Axis, y: _Axis) -> str:
    across, up = series.outline()
    points = [f"{a:.1f} {b:.1f}" for a, b in zip(x(across), y(up), strict=True)]
    path = "".join(f"M{point}h0" for point in points) if series.style == "points" else "M" + "L".join(points)
    return f'<path class="{series.style}" color="#{series.rgb}" d="{path}"/>' if points else ""


def _diagram(diagram: doc.Diagram, anchors: Mapping[str, str]) -> str:
    """Each box links to the anchor of its name, if there is one."""
    size = f'width="{diagram.width * _CHARACTER:.0f}" viewBox="0 0 {diagram.width:.1f} {diagram.height:.1f}"'
    parts = [
        f'<svg class="network" {size} role="img" aria-label="The network">'
        '<marker id="head" viewBox="0 0 8 8" '
        'refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>'
    ]
    for label, left, top, right, bottom in diagram.frames:
        parts.append(
            f'<rect class="plate" x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
            f'height="{bottom - top:.1f}"/>'
            f'<text x="{left + 0.8 + len(label) / 2:.1f}" y="{top + 1.9:.1f}">{_text(label)}</text>'
        )
    for arrow in diagram.arrows:
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in arrow.points)
        parts.append(f'<path class="link{" lagged" * bool(arrow.label)}" d="M{start}C{" ".join(rest)}"/>')
        if arrow.label:
            x, y = label_place(arrow)
            parts.append(f'<text class="lag" x="{x:.1f}" y="{y + 0.4:.1f}">{_text(arrow.label)}</text>')
    for box in diagram.boxes:
        link = f' href="#{anchors[box.name]}"' if box.name in anchors else ""
        parts.append(
            f'<a{link}><title>{_text(box.name)}</title><rect x="{box.x - box.width / 2:.1f}" '
            f'y="{box.y - doc.BOX_HEIGHT / 2:.1f}" width="{box.width}" height="{doc.BOX_HEIGHT}" '
            f'rx="{doc.BOX_HEIGHT / 2 if box.rounded else 0.3}"/>'
            f'<text x="{box.x:.1f}" y="{box.y + 0.55:.1f}">{_text(box.label)}</text></a>'
        )
    return "".join(parts) + "</svg>"
