"""A network at a glance: Sugiyama's layered layout, with each parent above its children, and its outline."""

import math
import operator
from collections import defaultdict
from itertools import islice, permutations
from statistics import fmean
from typing import Any

from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network, Node
from symbcpd.report.document import (
    BOX_HEIGHT,
    Arrow,
    Box,
    Code,
    Diagram,
    DocumentTable,
    Inline,
    PlateFrame,
    Section,
    printable,
    shortened,
)
from symbcpd.symbolic.values import spell

_LONGEST_LABEL = 22
_WIDEST_ROW = 150
_SPACING, _MARGIN, _SIDE, _LAYER = 5.0, 8.0, 16.0, 10.0
_ORDERING_PASSES = 4
_OFFSETS = (0, -4, 4, -8, 8, -12, 12, -17, 17)
_MOST_STATES = 6
_FRAME, _MOST_ORDERS = 2.8, 5040


def diagram(network: Network) -> Diagram:
    """The layout. Finite nodes are square and the others round; a lagged arc is dashed, with its lags."""
    labels = {name: printable(shortened(name, _LONGEST_LABEL)) for name in network.nodes}
    widths = {name: max(len(label) + 3.0, 6.0) for name, label in labels.items()}
    if network.plates:
        return _in_plates(network, labels, widths)
    rows = [row for layer in _ordered(network) for row in _wrapped(layer, widths)]
    lengths = [sum(widths[name] + _SPACING for name in row) - _SPACING for row in rows]
    boxes = {}
    for depth, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        left = _SIDE + (max(lengths) - length) / 2
        for name in row:
            place = left + widths[name] / 2, _MARGIN + depth * _LAYER
            boxes[name] = Box(name, labels[name], *place, widths[name], not network.nodes[name].states)
            left += widths[name] + _SPACING
    placed = [[boxes[name] for name in row] for row in rows]
    arrows = []
    for name, node in network.nodes.items():
        lags = defaultdict(list)
        for parent in node.parents:
            lags[parent.name, bool(parent.lag)].append(parent.lag)
        for (parent_name, lagged), steps in lags.items():
            source, target = boxes[parent_name], boxes[name]
            arrows.append(_lagged(source, target, steps) if lagged else _same_step(source, target, placed))
    width, height = max(lengths) + 2 * _SIDE, (len(rows) - 1) * _LAYER + 2 * _MARGIN - 3
    return Diagram(list(boxes.values()), arrows, width, height)


def _in_plates(network: Network, labels: dict[str, str], widths: dict[str, float]) -> Diagram:
    """Plate notation. Each plate has a column, and its frame takes in the plates that link to it."""
    from symbcpd.network.plates.reading import order_of, parents_of

    plates, depths, cells = network.plates, dict[str, int](), defaultdict[tuple[str, int], list[str]](list)
    for name in order_of(network):
        depths[name] = max((depths[each] + 1 for each in parents_of(network, name)), default=0)
        cells[plates.home[name], depths[name]].append(name)
    used = {plate for plate, _ in cells}
    columns, inside = _columns(plates, [plate for plate in plates.plates if plate in used])
    margins = {plate: _FRAME * rank for rank, plate in enumerate(reversed(inside), 1)}
    margin, boxes = max(margins.values(), default=0), dict[str, Box]()
    left = margin + 2
    for plate in [""] * ("" in used) + columns:
        own = {depth: row for (home, depth), row in cells.items() if home == plate}
        for depth, row in own.items():
            x, y = left, margin + BOX_HEIGHT + depth * _LAYER
            for name in row:
                is_round = not network.nodes[name].states
                boxes[name] = Box(name, labels[name], x + widths[name] / 2, y, widths[name], is_round)
                x += widths[name] + _SPACING
        left = max(box.x + box.width / 2 for box in boxes.values()) + 2 * margin + 1
    frames = []
    for plate, held in inside.items():
        within, pad = [box for box in boxes.values() if plates.home[box.name] in held], margins[plate]
        xs = [box.x + side * (box.width / 2 + pad * 0.6) for box in within for side in (-1, 1)]
        ys = [
            box.y + side * (BOX_HEIGHT / 2 + pad * share)
            for box in within
            for side, share in ((-1, 1), (1, 0.6))
        ]
        frames.append(
            PlateFrame(printable(shortened(plate, _LONGEST_LABEL)), min(xs), min(ys), max(xs), max(ys))
        )
    rows = [
        [box for box in boxes.values() if depths[box.name] == depth] for depth in sorted({*depths.values()})
    ]
    arrows = [
        _same_step(boxes[each], boxes[name], rows) for name in boxes for each in parents_of(network, name)
    ]
    for name, node in network.nodes.items():
        for parent in dict.fromkeys(each.name for each in node.parents if each.lag and not node.static):
            lags = [each.lag for each in node.parents if each.lag and each.name == parent]
            arrows.append(_lagged(boxes[parent], boxes[name], lags))
    height = 2 * (margin + BOX_HEIGHT) + (len(rows) - 1) * _LAYER
    return Diagram(list(boxes.values()), arrows, left - margin + 1, height, frames)


def _columns(plates: Any, used: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """An order of the plates, and those in each one's frame. If rectangles cannot nest so, none does."""
    inside = {plate: [each for each in used if plates.reaches(each, plate)] for plate in plates.plates}
    inside = {plate: held for plate, held in inside.items() if held}
    for order in islice(permutations(used), _MOST_ORDERS):
        places = ([order.index(each) for each in held] for held in inside.values())
        if all(max(each) - min(each) < len(each) for each in places):
            return list(order), inside
    return used, {plate: [plate] for plate in used}


def _ordered(network: Network) -> list[list[str]]:
    """Layers by longest path, each ordered by the barycentre heuristic so that few arcs cross."""
    parents = {name: [p.name for p in node.parents if not p.lag] for name, node in network.nodes.items()}
    children: dict[str, list[str]] = {name: [] for name in parents}
    depths: dict[str, int] = {}
    for name in network.order:
        depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
        for parent in parents[name]:
            children[parent].append(name)
    for name in network.order:
        if not parents[name]:  # it sinks to just above its highest child
            depths[name] = min((depths[child] - 1 for child in children[name]), default=0)
    layers: list[list[str]] = [[] for _ in range(max(depths.values()) + 1)]
    for name in network.nodes:
        layers[depths[name]].append(name)
    places = {name: (at + 0.5) / len(layer) for layer in layers for at, name in enumerate(layer)}
    for neighbours, sequence in [(parents, layers), (children, layers[::-1])] * _ORDERING_PASSES:
        for layer in sequence:
            layer.sort(key=lambda name: fmean([places[other] for other in neighbours[name] or [name]]))
            places |= {name: (at + 0.5) / len(layer) for at, name in enumerate(layer)}
    return layers


def _wrapped(layer: list[str], widths: dict[str, float]) -> list[list[str]]:
    count = int(sum(widths[name] + _SPACING for name in layer) // _WIDEST_ROW) + 1
    return [layer[start::count] for start in range(count)]


def _same_step(source: Box, target: Box, rows: list[list[Box]]) -> Arrow:
    """An arc within a step. If it skips layers, it curves aside just enough to miss the boxes between."""
    lean = max(-0.35, min(0.35, (source.x - target.x) / 60)) * target.width
    start, end = (source.x, source.y + BOX_HEIGHT / 2), (target.x + lean, target.y - BOX_HEIGHT / 2)
    between = [row for row in rows if source.y < row[0].y < target.y]
    drop = end[1] - start[1]
    shares = [((row[0].y + edge - start[1]) / drop, row) for row in between for edge in (-2, 2)]

    def curved(offset: float) -> Arrow:
        controls = (start[0] + offset, start[1] + 0.4 * drop), (end[0] + offset + lean, end[1] - 0.4 * drop)
        return Arrow((start, *controls, end), "")

    def crossings(arrow: Arrow) -> int:
        places = ((point_on(arrow, share)[0], row) for share, row in shares)
        return sum(abs(x - box.x) < box.width / 2 + 0.7 for x, row in places for box in row)

    return min(map(curved, _OFFSETS if between else (0,)), key=crossings)


def _lagged(source: Box, target: Box, lags: list[int]) -> Arrow:
    label = f"t-{lags[0]}" if len(lags) == 1 else f"t-{min(lags)}…{max(lags)}"
    top, bottom = source.y - BOX_HEIGHT / 2, source.y + BOX_HEIGHT / 2
    if source is target:
        left = source.x - source.width / 2
        return Arrow(((left, source.y), (left - 5, source.y - 1), (left, top - 5), (left + 2, top)), label)
    if source.y == target.y:
        edge, rise = (top, -4) if source.x < target.x else (bottom, 4)
        start, end = (source.x, edge), (target.x, edge)
        return Arrow((start, (source.x, edge + rise), (target.x, edge + rise), end), label)
    start, end = ((box.x + box.width / 2, box.y) for box in (source, target))
    reach = max(start[0], end[0]) + (5 if source.y < target.y else 12)
    return Arrow((start, (reach, source.y), (reach, target.y), end), label)


def point_on(arrow: Arrow, share: float) -> tuple[float, float]:
    """The point of an arrow's Bézier curve at a parameter from 0 to 1."""
    weights = ((1 - share) ** 3, 3 * share * (1 - share) ** 2, 3 * share**2 * (1 - share), share**3)
    x, y = (sum(map(operator.mul, weights, axis)) for axis in zip(*arrow.points, strict=True))
    return x, y


def label_place(arrow: Arrow) -> tuple[float, float]:
    """The centre of an arrow's label: just outside the middle of its curve."""
    x, y = point_on(arrow, 0.5)
    chord = [(a + b) / 2 for a, b in zip(arrow.points[0], arrow.points[-1], strict=True)]
    angle = math.atan2(y - chord[1], x - chord[0])
    return x + math.cos(angle) * (0.45 * len(arrow.label) + 0.6), y + math.sin(angle) * 1.3


def outline(network: Network) -> Section:
    """A model's diagram and table of nodes, as a notebook shows it."""
    rows = [
        [Code(name), _values(node), ", ".join(parent.label for parent in node.parents), _distribution(node)]
        for name, node in network.nodes.items()
        if not (network.plates and name in network.plates.aggregates)
    ]
    table = DocumentTable(["Node", "Values", "Parents", "CPD"], rows)
    return Section(network.title or "Model", [diagram(network), table])


def plate_table(network: Network) -> DocumentTable:
    """Each plate's links, and what it repeats."""
    plates = network.plates
    rows = [
        [
            Code(name),
            ", ".join(plate.links),
            ", ".join(each for each, home in plates.home.items() if home == name),
        ]
        for name, plate in plates.plates.items()
    ]
    return DocumentTable(["Plate", "Links to", "Each member has"], rows)


def _values(node: Node) -> str:
    if node.states:
        return ", ".join(map(spell, node.states[:_MOST_STATES])) + ", …" * (len(node.states) > _MOST_STATES)
    return f"vectors of {node.size}" if node.size else node.kind


def _distribution(node: Node) -> Inline:
    if node.written is None:
        return "an input"
    if isinstance(node.written, Formulas) and node.written.shared is not None:
        return Code(str(node.written.shared))
    count = math.prod(node.written.shape)
    return f"{count:,} row{'s' * (count > 1)}"
