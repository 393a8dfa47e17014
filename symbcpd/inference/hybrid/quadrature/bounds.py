"""Bounds on a network's joint density over boxes of a few hidden numbers, with all other nodes summed out.

The log of each component of each CPD is bounded by one linear function on the box, and by another on the
complex polydisc around it. Sums and products of such terms are log-convex, so they are greatest at a corner.
One variable elimination over the values at the corners therefore bounds the whole density.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.hybrid.mixtures import Mixtures
from symbcpd.inference.hybrid.quadrature.gaussian_bounds import GaussianFilter, normal_log_density
from symbcpd.inference.hybrid.structure import asked, refuse_partial
from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator, check_functions
from symbcpd.kernels.enclosures.rules import REACH, ZERO, Enclosure, chosen, power
from symbcpd.network.cpds import Formulas, TableCpd
from symbcpd.network.distributions.base import BOUND, Categorical, Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian, linear
from symbcpd.network.probes import support_of
from symbcpd.network.tabulate import to_floats
from symbcpd.quadrature.boxes import RULE_ERROR, Bounds, BoxAxis
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.stable_forms import stable, stable_log

LARGEST_VALUE = 1e150
"""Past this a value's square may overflow, and it is left out of the moments."""
_MOST_AXES_WITH_CORNERS = 2
_ENTRIES_AT_ONCE = 2**20

Known = dict[Any, Enclosure]
Corners = dict[int, np.ndarray]
"""For each axis that varies, its sign at each corner of a box."""


class _Factor(NamedTuple):
    """Logs of shape (kind of bound, corners, *states of `scope`, boxes)."""

    scope: tuple[str, ...]
    logs: np.ndarray


class _Group(NamedTuple):
    """One node, or a cluster of Gaussian ones, with the hidden finite nodes that it depends on."""

    nodes: list[Node]
    scope: tuple[str, ...]
    shape: tuple[int, ...]


def axis_of(network: Network, name: str) -> BoxAxis:
    """The range of a node, or of each element of it."""
    node = network.nodes[name]
    lo, hi = (0, len(node.coordinates) - 1) if node.states else map(to_float, support_of(network, name))
    return BoxAxis(lo, hi, node.kind != "continuous")


class DensityBounds:
    """Bounds the joint density of the evidence and the `axes`, which are elements of hidden nodes.

    It raises `LimitError` if a formula that moves with the axes has a function that cannot be bounded.
    """

    def __init__(self, network: Network, question: Question, axes: list[tuple[str, int]], exact: Mixtures):
        self._moving = [network.nodes[name].symbols[at] for name, at in axes]
        for name in (name for name, _ in axes if network.nodes[name].kind == "count"):
            if axis_of(network, name).lo == -np.inf:
                raise LimitError(f"node {name!r} is a count with no least value. Use method='importance'.")
        for cpd in filter(None, (node.cpd for node in network.nodes.values())):
            for formula in cpd.formulas():
                check_functions(formula, {*self._moving, BOUND})
            if cpd.variable.size and not all(map(is_gaussian, getattr(cpd, "distributions", ()))):
                refuse_partial(question.incomplete & {cpd.variable.name})
        self.network, self.axes = network, axes
        given = {*question.observed, *(name for name, _ in axes)}
        wanted = [node for node in network.nodes.values() if node.name in asked(question) and not node.states]
        self.quantities = [symbol for node in wanted for symbol in node.symbols]
        """The elements of the targets that are not finite."""
        arrays = {key: to_floats(value) for key, value in network.values.arrays.items()}
        self.arrays = {key: value for key, value in arrays.items() if value.ndim}
        self.parameters = {key: Enclosure.of(value) for key, value in arrays.items() if not value.ndim}
        self.derived: Any = cache(lambda function, *arguments: function(*arguments))
        clusters = [cluster.names for cluster in exact.clusters]
        linked = {name for names in clusters for name in names}
        self._groups = []
        for names in (*clusters, *([name] for name in network.order if name not in linked)):
            nodes = [node for node in map(network.node, network.order) if node.name in names and node.cpd]
            family = [each for node in nodes for each in (*node.parents, node) if each.states]
            sizes = {each.name: len(each.coordinates) for each in family if each.name not in given}
            self._groups += [_Group(nodes, tuple(sizes), tuple(sizes.values()))] * bool(nodes)
        self._chunk = max(1, _ENTRIES_AT_ONCE // max([8, *(8 * prod(each.shape) for each in self._groups)]))

    def __call__(
        self, evidence: Evidence, cases: np.ndarray, places: Sequence[Enclosure], jacobian: Enclosure
    ) -> Bounds:
        """Bounds on the joint density times exp(`jacobian`), for a batch of boxes.

        `places` has each axis's range on every box, and `cases` each box's row of the evidence.
        """
        count = len(cases)
        if count > self._chunk:
            parts = [
                self(evidence, cases[part], [_part(each, part) for each in places], _part(jacobian, part))
                for part in (slice(0, count // 2), slice(count // 2, count))
            ]
            return Bounds(*map(np.concatenate, zip(*parts, strict=True)))
        values, states = dict(self.parameters), {}
        for node in self.network.nodes.values():
            if (column := evidence.cases.columns.get(node.name)) is not None and node.states:
                states[node.name] = column[cases]
            elif column is not None:
                numbers = column[cases].reshape(count, -1).T
                values |= zip(node.symbols, map(Enclosure.of, numbers), strict=True)
        values |= zip(self._moving, places, strict=True)
        varying = sorted({axis for each in places for axis in each.slopes})
        signs = product((-1.0, 1.0), repeat=len(varying)) if len(varying) <= _MOST_AXES_WITH_CORNERS else ()
        corners = dict(zip(varying, np.array(list(signs)).T[..., None, None], strict=False))
        factors, ranges = [_Factor((), _majorant(jacobian, corners)[:, :, 0])], dict(values)
        for group in self._groups:
            terms = _Terms(self, group, values, states, corners)
            logs = np.broadcast_to(logs := terms.logs(), (*logs.shape[:2], prod(group.shape), count))
            factors.append(_Factor(group.scope, logs.reshape(*logs.shape[:2], *group.shape, count)))
            ranges |= terms.ranges
        for name, weights in evidence.soft.items():
            if name in states:
                factors.append(_Factor((), np.log(weights[cases, states[name]])[None, None]))
            else:
                factors.append(_Factor((name,), np.log(weights[cases]).T[None, None]))
        real, analytic, centre = _summed(factors).max(axis=1)
        lows, highs = np.empty((2, count, len(self.quantities)))
        for at, found in enumerate(ranges[symbol] for symbol in self.quantities):
            lows[:, at] = np.fmin.reduce(np.atleast_2d(found.lo))
            highs[:, at] = np.fmax.reduce(np.atleast_2d(found.hi))
        lows, highs = (np.clip(np.nan_to_num(each), -LARGEST_VALUE, LARGEST_VALUE) for each in (lows, highs))
        return Bounds(real, analytic, centre, lows, highs)


class _Terms:
    """One group's factor on some boxes. Enclosures here have the shape (joint states, boxes)."""

    def __init__(self, bounds: DensityBounds, group: _Group, values: Known, states: Arrays, corners: Corners):
        self._bounds, self._nodes, self._corners, self._derived = bounds, group.nodes, corners, bounds.derived
        grid = np.indices(group.shape).reshape(len(group.shape), prod(group.shape), 1)
        self._states, values = states | dict(zip(group.scope, grid, strict=True)), dict(values)
        for each in {each.name: each for node in group.nodes for each in (*node.parents, node)}.values():
            if each.states:
                values[each.position] = Enclosure.of(self._states[each.name])
                values[each.symbol] = Enclosure.of(np.array(each.coordinates, float)[self._states[each.name]])
        self._values, self._value = values, EnclosureEvaluator(values, bounds.arrays)
        self.ranges: dict[sp.Symbol, Enclosure] = {}
        """For each Gaussian element that is a target, an interval that holds its mean plus or minus an sd."""

    def logs(self) -> np.ndarray:
        """The group's `_majorant`: the logs of bounds on the product of its nodes' CPDs."""
        node = self._nodes[0]
        cpd: Any = node.cpd
        if isinstance(cpd, TableCpd):
            numbers, rows = self._derived(_table, cpd)
            logs = _majorant(Enclosure.of(numbers[self._row(node), self._states[node.name]]), {})
        elif all(map(is_gaussian, cpd.distributions)):
            return self._gaussians()
        else:
            logs, rows = np.full((1, 1, 1, 1), -np.inf), dict(enumerate(cpd.distributions))
        for at, row in rows.items():
            if np.any(applies := self._applies(node, at)):
                logs = np.where(applies, _product(self._scalar(row, node), self._validity(row)), logs)
        return logs

    def _row(self, node: Node) -> np.ndarray:
        """The flat position of the CPD's row in each joint state."""
        cpd: Any = node.cpd
        positions = [self._states[each.name] for each in cpd.finite]
        return np.ravel_multi_index(positions, cpd.shape) if positions else np.array(0)

    def _applies(self, node: Node, row: int) -> Any:
        return np.True_ if isinstance(node.cpd, Formulas) and node.cpd.shared else self._row(node) == row

    def _scalar(self, row: Distribution, node: Node) -> np.ndarray:
        """The `_majorant` of one row's density or probability."""
        if isinstance(row, Mixture):
            weights = (self._value(self._derived(stable_log, each)) for each in row.weights)
            parts = zip(weights, row.components, strict=True)
            terms = (_product(_majorant(w, self._corners, 0), self._scalar(part, node)) for w, part in parts)
            return reduce(np.logaddexp, terms)
        if isinstance(row, Categorical):
            log_factor = ZERO
            for at, each in enumerate(self._derived(type(row).log_probabilities, row)):
                if np.any(applies := self._states[node.name] == at):
                    log_factor = chosen(applies, self._value(each), log_factor)
        elif is_gaussian(row) and not row.size:
            mean, sd = (self._value(stable(each)) for each in row.args)
            log_factor = normal_log_density(self._values[node.symbol], mean, power(sd, 2))
        else:
            log_factor = self._value(self._derived(type(row).log_density, row, node.value))
        return _majorant(log_factor, self._corners, np.inf if row.kind == "continuous" else 0)

    def _validity(self, row: Distribution) -> np.ndarray:
        """The `_majorant` of the indicator that the row's arguments are valid, which jumps at the border."""
        logs = np.zeros((3, 1, 1, 1))
        for relation in self._derived(_inequalities, row):
            margin = self._value(stable(relation.gts)) - self._value(stable(relation.lts))
            if not np.all(margin.lo >= 0):
                # An interval alone cannot show that a probability near 1 stays below it.
                is_crossed = (margin.lo < 0) & ~(margin.mid - margin.swing >= -1e-15)
                log_factor = np.where(margin.hi >= -1e-15, 0, -np.inf)
                rest = np.where(is_crossed, np.inf, 0)
                logs = logs + _majorant(Enclosure(log_factor, log_factor, log_factor, {}, rest), {})
        return logs

    def _gaussians(self) -> np.ndarray:
        """The `_majorant` of a cluster's likelihood, with its unknown elements integrated out."""
        values, symbols = self._values, (each for node in self._nodes for each in node.symbols)
        unknown = frozenset(each for each in symbols if each not in values or np.isnan(values[each].lo).any())
        belief, terms = GaussianFilter(), []
        for node in self._nodes:
            cpd: Any = node.cpd
            rows = [self._derived(linear, row, unknown) for row in cpd.distributions]
            means, covariance = [], []
            for i in range(len(node.symbols)):
                own, pick = [row.means[i] for row in rows], partial(self._by_row, node)
                keys = dict.fromkeys(key for each in own for key in each)
                means.append({key: pick([each.get(key, sp.S.Zero) for each in own]) for key in keys})
                covariance.append([pick([row.covariance[i][j] for row in rows]) for j in range(i + 1)])
            log_factors = belief.add(node.symbols, means, covariance, list(map(values.get, node.symbols)))
            terms += [_majorant(log_factor, self._corners) for log_factor in log_factors]
            for at, row in enumerate(cpd.distributions):
                terms.append(np.where(self._applies(node, at), self._validity(row), 0))
        for symbol in (each for each in self._bounds.quantities if each in unknown):
            mean, variance = belief.moments(symbol)
            sd = np.sqrt(np.abs(variance.hi))
            self.ranges[symbol] = Enclosure(mean.lo - sd, mean.hi + sd, mean.mid)
            terms += [_growth(mean), _growth(variance)]
        return reduce(_product, terms)

    def _by_row(self, node: Node, formulas: Sequence[sp.Expr]) -> Enclosure:
        """The enclosure of whichever formula belongs to the CPD's row in each joint state."""
        found = self._value(stable(formulas[0]))
        for at, formula in enumerate(formulas):
            if formula != formulas[0]:
                found = chosen(self._applies(node, at), self._value(stable(formula)), found)
        return found


def _table(cpd: TableCpd) -> tuple[np.ndarray, dict[int, Distribution]]:
    """The logs of a table's numbers, (rows, states), and by their places the rows that have formulas."""
    entries, places = cpd.entries.copy(), np.arange(prod(cpd.shape)).reshape(cpd.shape)
    for row in cpd.formula_rows:
        entries[row] = 0
    logs = np.log(entries.astype(float)).reshape(places.size, -1)
    return logs, {int(places[row]): cpd.row(row) for row in cpd.formula_rows}


def _inequalities(row: Distribution) -> list[Any]:
    relations: Iterator[Any] = (each.relation for each in row.conditions)
    return [each for each in relations if each.free_symbols and not isinstance(each, sp.Eq)]


def _part(x: Enclosure, part: slice) -> Enclosure:
    """The enclosures of some of the boxes."""

    def cut(array: Any) -> Any:
        return array[part] if np.ndim(array) else array

    if x.is_constant:
        return Enclosure.of(cut(x.mid))
    known: Callable[[], Enclosure] | None = x.known_log
    slopes = {axis: cut(slope) for axis, slope in x.slopes.items()}
    known_log = known and (lambda: _part(known(), part))
    return Enclosure(cut(x.lo), cut(x.hi), cut(x.mid), slopes, cut(x.rest), known_log)


def _majorant(log_factor: Enclosure, corners: Corners, most: float = np.inf) -> np.ndarray:
    """Three logs for a factor: its bound on the box, its bound on the polydisc, and its value at the centre.

    The shape is (3, corners, joint states, boxes). `most` is a known bound on the log, as 0 is for a
    probability.
    """
    top = np.where(np.isnan(log_factor.hi), -np.inf, np.minimum(log_factor.hi, most))
    mid, swing, rest = log_factor.mid, log_factor.swing, log_factor.rest
    tilt = sum(corners[axis] * slope for axis, slope in log_factor.slopes.items()) if corners else swing
    is_smooth = (rest < -RULE_ERROR) & np.isfinite(mid + swing) & (top > -np.inf)
    real = np.where(is_smooth & (rest < REACH**2), mid + tilt + rest / REACH**2, top)
    real = real if corners else np.minimum(real, top)
    analytic = np.where(is_smooth, mid + REACH * tilt + rest, top - RULE_ERROR)
    centre = np.where(is_smooth, mid, -np.inf)
    return np.stack([np.array(each, ndmin=3) for each in np.broadcast_arrays(real, analytic, centre)])


def _growth(x: Enclosure) -> np.ndarray:
    """A factor of 1 on the box that grows as x^2 on the polydisc, so that rules suit moments too."""
    ratio = (np.abs(x.mid) + x.radius) / np.maximum(np.abs(x.lo), np.abs(x.hi))
    growth = np.where(x.lo < x.hi, np.fmin(2 * np.log(np.maximum(ratio, 1)), -RULE_ERROR), 0)
    return np.multiply.outer([0, 1, 0], np.array(growth, ndmin=3))


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The log of a product of two factors, in which 0 times an unbounded factor is 0."""
    return np.fmax(a + b, -np.inf)


def _summed(factors: list[_Factor]) -> np.ndarray:
    """The log of the factors' product summed over all finite nodes, by min-degree variable elimination."""

    def around(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for scope, _ in factors if name in scope for each in scope))

    def aligned(factor: _Factor, scope: tuple[str, ...]) -> np.ndarray:
        logs = factor.logs[(..., *[None] * (len(scope) - len(factor.scope)), slice(None))]
        places = [2 + scope.index(each) for each in factor.scope]
        return np.moveaxis(logs, range(2, 2 + len(places)), places)

    while names := dict.fromkeys(name for scope, _ in factors for name in scope):
        scope = around(name := min(names, key=lambda each: len(around(each))))
        logs = reduce(_product, (aligned(each, scope) for each in factors if name in each.scope))
        rest = tuple(each for each in scope if each != name)
        left = _Factor(rest, np.logaddexp.reduce(logs, 2 + scope.index(name)))
        factors = [*(each for each in factors if name not in each.scope), left]
    return reduce(_product, (logs for _, logs in factors))
