"""Representative values of continuous and count nodes, at which to check or display their children's CPDs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np
import sympy as sp

from symbcpd.network.distributions.base import BOUND, Density, Distribution, over_sum
from symbcpd.network.graph import Network, Node
from symbcpd.network.variables import Variable, shown
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import build, substitute, symbolic

Point = dict[sp.Basic, sp.Basic]

_ROWS_LOOKED_AT = 8
_GENERIC_VALUES = tuple(map(sp.Rational, ("0.37", "1.9", "-0.81", "7.3", "-5.9", "43.1", "-61.7")))


def spelled(point: Mapping[sp.Basic, sp.Basic]) -> str:
    """A point as a message names it."""
    return "at " * bool(point) + ", ".join(f"{symbol} = {shown(value)}" for symbol, value in point.items())


def support_of(network: Network, name: str) -> tuple[sp.Expr, sp.Expr]:
    """An interval with constant ends that holds every value of a continuous or count node."""
    lows, highs = {sp.S.Zero} if network.nodes[name].counts_steps else set(), set()
    for _, cpd in network.nodes[name].cpds():
        for distribution in getattr(cpd, "distributions", ()):
            lo, hi = (substitute(end, network.values) for end in distribution.support[:2])
            is_natural = distribution.kind == "count" and BOUND not in distribution.expressions()
            lows.add(lo if lo.is_number else sp.S.Zero if is_natural else -sp.oo)
            highs.add(hi if hi.is_number else sp.oo)
    return build(sp.Min, *lows or [-sp.oo]), build(sp.Max, *highs or [sp.oo])


def is_on_simplex(network: Network, name: str) -> bool:
    """Whether every value of a node is a vector that sums to 1."""
    rows = [row for _, cpd in network.nodes[name].cpds() for row in getattr(cpd, "distributions", ())]
    return bool(rows) and all(row.on_simplex for row in rows)


def _on_simplices(network: Network, parents: Sequence[Variable], point: Point) -> Point:
    """The point, with each vector that must sum to 1 divided by its sum."""
    for parent in (each for each in parents if each.size and is_on_simplex(network, each.name)):
        point = point | dict(
            zip(parent.symbols, over_sum(tuple(map(point.get, parent.symbols))), strict=True)
        )
    return point


def probes(network: Network, parents: Sequence[Variable]) -> Iterator[Point]:
    """A few generic points, spread over the supports of `parents`, at which to test an identity."""
    spans = [(s, each.kind, *support_of(network, each.name)) for each in parents for s in each.symbols]
    for turn in range(len(_GENERIC_VALUES) if spans else 1):
        point = {}
        for at, (symbol, kind, lo, hi) in enumerate(spans):
            z = _inside(_GENERIC_VALUES[(turn + at) % len(_GENERIC_VALUES)], lo, hi)
            point[symbol] = sp.ceiling(z) if kind == "count" else z
        yield _on_simplices(network, parents, point)


def _inside(z: sp.Expr, lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
    """The image of a real number `z` in the interval from `lo` to `hi`."""
    if lo.is_finite and hi.is_finite:
        return lo + (hi - lo) * (1 + z / (1 + abs(z))) / 2
    return lo + abs(z) if lo.is_finite else hi - abs(z) if hi.is_finite else z


class Typical:
    """Round values near the middle of each continuous or count node, as a reader would choose them."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.moments: dict[sp.Basic, tuple[float, float]] = {}
        for name in network.order:
            if not (node := network.nodes[name]).states:
                self.moments |= zip(node.symbols, self._moments(node), strict=True)

    def points(self, parents: Sequence[Variable]) -> list[Point]:
        """All of `parents` about one sd below their means, at them, and above them."""
        points: list[Point] = [{}, {}, {}]
        for parent in parents:
            span = support_of(self.network, parent.name)
            for symbol, own in zip(parent.symbols, parent.lagged(0).symbols, strict=True):
                for point, value in zip(points, _around(*self.moments[own], *span, parent.kind), strict=True):
                    point[symbol] = value
        points = [_on_simplices(self.network, parents, point) for point in points]
        return [point for at, point in enumerate(points) if point not in points[:at]]

    def _moments(self, node: Node) -> list[tuple[float, float]]:
        """Each element's mean and sd over the CPD's first few rows, with its parents at their means."""
        cpd = next((cpd for _, cpd in reversed(list(node.cpds()))), None)  # its start, if it has one
        if cpd is None:
            return [(0.0, 1.0)] * len(node.symbols)
        pairs = (
            pair for each in cpd.numeric for pair in zip(each.symbols, each.lagged(0).symbols, strict=True)
        )
        centres = {symbol: symbolic(self.moments.get(own, (0.0,))[0]) for symbol, own in pairs}
        rows = map(cpd.row, islice(product(*map(range, cpd.shape)), _ROWS_LOOKED_AT))
        # A `Density` has no moments, and numbers in it would set off the enclosing of its constant.
        filled = (
            x if isinstance(x, Density) else x.substitute(self.network.values).substitute(centres)
            for x in rows
        )
        found = list(map(_row_moments, filled))
        means, variances = np.array(found).transpose(1, 0, 2)
        with np.errstate(all="ignore"):
            mean, sd = means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        mean, sd = np.where(abs(mean) < 1e100, mean, 0), np.where((sd > 0) & (sd < 1e100), sd, 1)
        return list(zip(mean.tolist(), sd.tolist(), strict=True))


def typical_points(network: Network, parents: Sequence[Variable]) -> list[Point]:
    return Typical(network).points(parents) if parents else [{}]


def bulk(row: Distribution) -> tuple[float, float]:
    """An interval that holds most of a scalar distribution's mass."""
    (mean,), (variance,) = _row_moments(row)
    lo, hi = map(to_float, row.support[:2])
    if not (math.isfinite(mean) and 0 < variance < math.inf):
        mean, variance = min(max(mean if math.isfinite(mean) else 0, lo), hi), 4
    return max(lo, mean - 4 * math.sqrt(variance)), min(hi, mean + 4 * math.sqrt(variance))


def _row_moments(row: Distribution) -> tuple[list[float], list[float]]:
    mean, variance = row.mean, row.variance
    if mean is None:
        return [math.nan], [math.nan]
    if row.size is None:
        return [to_float(mean)], [to_float(variance)]
    return list(map(to_float, mean)), [to_float(line[at]) for at, line in enumerate(variance)]


def _around(mean: float, sd: float, lo: sp.Expr, hi: sp.Expr, kind: str) -> list[sp.Expr]:
    """Three round values inside the support, near mean - sd, the mean, and mean + sd."""
    unit = sp.Integer(10) ** math.floor(math.log10(sd * 1.05))
    if kind == "count":
        unit = max(unit, sp.S.One)
    middle, step = (round(symbolic(value) / unit) * unit for value in (mean, max(sd, float(unit))))
    values = [middle - step, middle, middle + step]
    if kind == "count":
        return [build(sp.Min, build(sp.Max, value, lo), hi) for value in values]
    if not (build(sp.Lt, lo, middle) is build(sp.Lt, middle, hi) is sp.true):
        spread = (-1, 0, 1) if lo.is_finite and hi.is_finite else ("1/2", 1, 2)
        return [_inside(z, lo, hi) for z in map(sp.Rational, spread)]
    return [build(sp.Max, values[0], (lo + middle) / 2), middle, build(sp.Min, values[2], (middle + hi) / 2)]
