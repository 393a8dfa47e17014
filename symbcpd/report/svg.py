"""Charts and diagrams as inline SVG. A page can hold hundreds, so each takes about a millisecond."""

import math
from collections.abc import Iterator, Mapping
from html import escape

import numpy as np

from symbcpd.report.diagrams import label_place
from symbcpd.report.document import BOX_HEIGHT, Chart, Diagram, Series, printable

CHARACTER = 8  # pixels in a unit of a diagram
_LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 64, 14, 10, 40, 240
_LONGEST_TICK = 9


def escaped(text: str) -> str:
    return escape(printable(text))


def chart_svg(chart: Chart, width: int) -> str:
    x = _Axis([s.x for s in chart.series], chart.x_ticks, _LEFT, width - _RIGHT)
    heights = [part for s in chart.series for part in (s.y, s.top) if part is not None]
    y = _Axis(heights, chart.y_ticks, _HEIGHT - _BOTTOM, _TOP)
    parts = [f'<svg viewBox="0 0 {width} {_HEIGHT}" role="img" aria-label="{escaped(chart.title)}">']
    for value, label in y.ticks.items():
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value):.1f}H{width - _RIGHT}"/>')
        parts.append(
            f'<text x="{_LEFT - 6}" y="{y(value) + 4:.1f}" text-anchor="end">{escaped(label)}</text>'
        )
    for value, label in x.ticks.items():
        parts.append(f'<text x="{x(value):.1f}" y="{_HEIGHT - _BOTTOM + 16}">{escaped(label)}</text>')
    parts.append(f'<text x="{(_LEFT + width) / 2}" y="{_HEIGHT - 5}">{escaped(chart.x_label)}</text>')
    upright = f"translate(11 {(_HEIGHT - _BOTTOM) / 2}) rotate(-90)"
    parts.append(f'<text transform="{upright}">{escaped(chart.y_label)}</text>')
    parts += (_series(series, x, y) for series in chart.series)
    return "".join(parts) + "</svg>"


class _Axis:
    """Maps values to pixels, and picks round ticks unless some are given."""

    def __init__(
        self, values: list[np.ndarray], ticks: Mapping[float, str], start: float, end: float
    ) -> None:
        known = np.concatenate([*values, list(ticks)])
        known = known[np.isfinite(known)]
        self.lo, self.hi = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        margin = (self.hi - self.lo) * 0.03 or max(abs(self.hi) * 0.1, 0.5)
        self.lo, self.hi, self.start, self.end = self.lo - margin, self.hi + margin, start, end
        short = {
            at: name if len(name) <= _LONGEST_TICK else name[: _LONGEST_TICK - 1] + "…"
            for at, name in ticks.items()
        }
        self.ticks = short or {value: f"{value:.8g}" for value in self._round()}

    def _round(self) -> Iterator[float]:
        rough = (self.hi - self.lo) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= rough)
        return (count * step for count in range(math.ceil(self.lo / step), math.floor(self.hi / step) + 1))

    def __call__(self, value: float | np.ndarray) -> np.ndarray:
        return np.asarray(self.start + (value - self.lo) / (self.hi - self.lo) * (self.end - self.start))


def _series(series: Series, x: _Axis, y: _Axis) -> str:
    across, up = series.outline()
    points = [f"{a:.1f} {b:.1f}" for a, b in zip(x(across), y(up), strict=True)]
    path = "".join(f"M{point}h0" for point in points) if series.style == "points" else "M" + "L".join(points)
    return f'<path class="{series.style}" color="#{series.rgb}" d="{path}"/>' if points else ""


def diagram_svg(diagram: Diagram, anchors: Mapping[str, str]) -> str:
    """Each box links to the anchor of its name, if there is one."""
    size = f'width="{diagram.width * CHARACTER:.0f}" viewBox="0 0 {diagram.width:.1f} {diagram.height:.1f}"'
    parts = [
        f'<svg class="network" {size} role="img" aria-label="The network">'
        '<marker id="head" viewBox="0 0 8 8" '
        'refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>'
    ]
    for arrow in diagram.arrows:
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in arrow.points)
        parts.append(f'<path class="link{" lagged" * bool(arrow.label)}" d="M{start}C{" ".join(rest)}"/>')
        if arrow.label:
            x, y = label_place(arrow)
            parts.append(f'<text class="lag" x="{x:.1f}" y="{y + 0.4:.1f}">{escaped(arrow.label)}</text>')
    for box in diagram.boxes:
        link = f' href="#{anchors[box.name]}"' if box.name in anchors else ""
        parts.append(
            f'<a{link}><title>{escaped(box.name)}</title><rect x="{box.x - box.width / 2:.1f}" '
            f'y="{box.y - BOX_HEIGHT / 2:.1f}" width="{box.width}" height="{BOX_HEIGHT}" '
            f'rx="{BOX_HEIGHT / 2 if box.rounded else 0.3}"/>'
            f'<text x="{box.x:.1f}" y="{box.y + 0.55:.1f}">{escaped(box.label)}</text></a>'
        )
    return "".join(parts) + "</svg>"
