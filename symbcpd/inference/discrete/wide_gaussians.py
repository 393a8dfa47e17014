"""Observed Gaussian vectors, whose log-densities and gradients are matrix products outside the kernel.

The kernel takes a table of log-densities and gives back their posterior weights w, so what is compiled does
not grow with the vector. For a covariance C = (W'W)^-1 and whitened residuals z = W (y - B x), the gradient
is W' (sum of w z x') in B, and W' (sum of w (z z' - I)) W / 2 in C. Missing elements are integrated out by
projecting z off their columns of W.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import log, pi, prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.missing import steps_of
from symbcpd.inference.core.parameter_map import ParameterMap, ParameterVector
from symbcpd.inference.core.problem import Situation, integral_of
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.discrete.components import with_component_nodes, without_counter
from symbcpd.inference.discrete.plan.planner import Problem, build_problem
from symbcpd.inference.discrete.recursions.gaussians import whitening_matrices
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations

_WIDE = {"Normal": 64, "MultivariateNormal": 12}
"""From these sizes on, matrix products are about as fast as a kernel with a formula for each element."""
_WIDE_IN_SMALL_DATA, SMALL_DATA = {"Normal": 8, "MultivariateNormal": 4}, 5000
"""In up to so many rows of data, they save more in compiling than they lose in running."""
_NEGLIGIBLE = 2.0**-80  # a step's share in the sums, relative to the mean weight
_ENTRIES_AT_ONCE = 2**15  # so that a batch stays in the cache
_ENTRIES_KEPT = 2**18


def is_wide(distribution: Distribution, rows: int) -> bool:
    least = (_WIDE_IN_SMALL_DATA if rows <= SMALL_DATA else _WIDE).get(distribution.family)
    return least is not None and (distribution.size or 1) >= least


class WideCpd(NamedTuple):
    """A CPD whose mean is a matrix of coefficients times `features` of the numeric parents."""

    node: Node
    key: str
    features: list[sp.Expr]
    formulas: dict[str, list[list[sp.Expr]]]
    """By the name of their array: the counters, coefficients and spreads of each distribution."""

    def hidden_parents(self, data: Observations) -> tuple[str, ...]:
        parents = (each.name for each in getattr(self.node, self.key).finite)
        return tuple(name for name in parents if name not in data.columns or name in data.incomplete)

    def positions(self, parameter_map: ParameterMap) -> Arrays:
        """Each array's positions in the map, with shape (rows of the CPD, entries)."""
        cpd = getattr(self.node, self.key)
        finite, rows = cpd.finite if cpd.shared is not None else (), prod(cpd.shape)
        return {
            name: parameter_map.add_all([each for line in lines for each in line], finite).reshape(rows, -1)
            for name, lines in self.formulas.items()
        }

    def whitening(self, spreads: np.ndarray) -> np.ndarray:
        """W for each row of the CPD, or its diagonal for independent elements; NaN where it is singular."""
        size: Any = self.node.size
        if spreads.shape[1] == size:
            return np.where(spreads > 0, 1 / spreads, np.nan)
        return whitening_matrices(spreads.reshape(-1, size, size))


class WideProblem(NamedTuple):
    """A sum over finite nodes, for its gradient. It reads each of `cpds` as a table over hidden parents."""

    problem: Problem
    cpds: list[WideCpd]

    def densities(self, data: Observations) -> tuple[dict[Tensor, "WideDensity"], Arrays]:
        """What fills each table, and the other columns that the problem reads."""
        densities, columns = {}, dict(data.columns)
        for at, cpd in enumerate(self.cpds):
            hidden = cpd.hidden_parents(data)
            table, rank = integral_of(at, [self.problem.network.nodes[name] for name in hidden])
            densities[table] = WideDensity(cpd, hidden, data)
            columns[rank.name] = np.zeros((data.rows, *rank.shape))
        return densities, columns


def wide_problem(network: Network, data: Observations) -> WideProblem:
    """It reads only the `form` of the data."""
    network = with_component_nodes(network, data.columns, partial(is_wide, rows=data.rows))
    network, cpds = _wide_cpds(network, data)
    tables = tuple(each.hidden_parents(data) for each in cpds)
    situation = Situation(tuple(data.columns), data.incomplete, derived=True, integrals=tables)
    return WideProblem(build_problem(network, situation), cpds)


def _wide_cpds(network: Network, data: Observations) -> tuple[Network, list[WideCpd]]:
    """The network with its wide Gaussians as inputs, and their CPDs. Those with point masses stay in it."""
    nodes, found = dict(network.nodes), list[WideCpd]()
    for node in (network.nodes[name] for name in data.columns if name in network.nodes):
        own: list[Any] = [_read(node, key, cpd, data) for key, cpd in node.cpds()] if node.size else []
        if own and all(own) and all(_is_regular(each, network) for each in own):
            nodes[node.name] = replace(node, parents=(), cpd=None, initial=None)
            found += own
    return replace(network, nodes=nodes) if found else network, found


def _read(node: Node, key: str, cpd: Any, data: Observations) -> WideCpd | None:
    counters, rows = zip(*map(without_counter, cpd.distributions), strict=True)
    complete = data.columns.keys() - data.incomplete
    if (
        key == "prior"
        or node.initial == "stationary"
        or (node.reach and node.initial is None)
        or not all(is_wide(row, data.rows) and row.family == rows[0].family for row in rows)
        or not all(each.name in complete or (each.states and not each.lag) for each in cpd.parents)
    ):
        return None
    parents = {symbol for parent in cpd.numeric for symbol in parent.symbols}
    spreads = [list(row.spreads) or [each for line in row.variance for each in line] for row in rows]
    means = [_by_feature(mean, parents) for row in rows for mean in row.mean]
    features = list(dict.fromkeys(feature for mean in means for feature in mean))
    if parents and any(each.free_symbols & parents for line in spreads for each in line):
        return None
    if not all(feature.free_symbols <= parents for feature in features):
        return None
    coefficients = [[mean.get(feature, sp.S.Zero) for feature in features] for mean in means]
    arrays = {"counters": [list(counters)], "coefficients": coefficients, "spreads": spreads}
    return WideCpd(node, key, features, {f"{name} of {key} `{node.name}`": arrays[name] for name in arrays})


def _by_feature(mean: sp.Expr, parents: set[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    found: dict[sp.Expr, sp.Expr] = {}
    for summand in sp.Add.make_args(mean) if parents else [mean]:
        factors = sp.Mul.make_args(summand)
        feature = sp.Mul(*(each for each in factors if each.free_symbols & parents))
        coefficient = sp.Mul(*(each for each in factors if not each.free_symbols & parents))
        found[feature] = found[feature] + coefficient if feature in found else coefficient
    return found


@np.errstate(all="ignore")
def _is_regular(cpd: WideCpd, network: Network) -> bool:
    parameters = ParameterMap(ParameterVector(network.parameters))
    *_, spreads = cpd.positions(parameters).values()
    return bool(np.isfinite(cpd.whitening(parameters.values(parameters.vector.given())[spreads])).all())


class _Batch(NamedTuple):
    """Some steps, with z and the log-determinant of W for each."""

    steps: Any
    whitened: np.ndarray
    logs: Any
    lacks: np.ndarray | None
    """What is missing: a mask for independent elements, and otherwise an orthonormal basis for each step."""


class WideDensity:
    """A `WideCpd` on some data. Its table has an axis for the steps, and one for each of `hidden`."""

    def __init__(self, cpd: WideCpd, hidden: tuple[str, ...], data: Observations) -> None:
        node, own = cpd.node, getattr(cpd.node, cpd.key)
        # Steps are the last axis, along which NumPy's loops are then long.
        self._cpd, self._values = cpd, np.ascontiguousarray(data.columns[node.name].T)
        self._lacks = np.isnan(self._values) if node.name in data.incomplete else None
        earlier = {p: np.roll(data.columns[p.name], p.lag, 0) for p in own.parents if p.name not in hidden}
        symbols = [symbol for parent in own.numeric for symbol in parent.symbols]
        self._features = None
        if cpd.features != [1]:
            columns = (column for parent in own.numeric for column in np.atleast_2d(earlier[parent].T))
            features = AccurateFormulas(symbols, cpd.features)(*columns)
            self._features = np.broadcast_to(features, (data.rows, len(cpd.features))).T.copy()
        is_served = (steps_of(data.lengths) < node.reach) == (cpd.key == "initial")
        is_served &= self._lacks is None or ~self._lacks.all(axis=0)
        self._shape = data.rows, *(len(each.coordinates) for each in own.finite if each.name in hidden)
        self._places: list[tuple[np.ndarray, tuple[int, ...]]] = []
        """For each row of the CPD, its steps and its states of the hidden parents."""
        for row in own.positions():
            states = dict(zip(own.finite, row, strict=True))
            matches = [earlier[each] == at for each, at in states.items() if each in earlier]
            steps = np.flatnonzero(np.all([is_served, *matches], axis=0))
            self._places.append((steps, tuple(at for each, at in states.items() if each not in earlier)))

    def _whitened(self, steps: np.ndarray, coefficients: np.ndarray, root: np.ndarray) -> Iterator[_Batch]:
        logs = np.log(root if root.ndim == 1 else root.diagonal()) - log(2 * pi) / 2
        weights, most = coefficients.reshape(len(root), -1), max(_ENTRIES_AT_ONCE // len(root), 256)
        for first in range(0, len(steps), most):
            own = steps[first : first + most]
            at: Any = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
            residuals = self._values[:, at] - (
                weights if self._features is None else weights @ self._features[:, at]
            )
            lacks = None if self._lacks is None else self._lacks[:, at]
            if lacks is not None:
                residuals[lacks] = 0
            z = residuals * root[:, None] if root.ndim == 1 else root @ residuals
            if lacks is None or root.ndim == 1:
                yield _Batch(at, z, logs.sum() if lacks is None else logs @ ~lacks, lacks)
                continue
            for count in np.flatnonzero(np.bincount(counts := lacks.sum(axis=0))):
                part = z.T[some := np.flatnonzero(counts == count)]
                basis, triangle = np.linalg.qr(
                    root.T[np.nonzero(lacks.T[some])[1].reshape(len(some), count)].swapaxes(1, 2)
                )
                part -= (part[:, None] @ basis @ basis.swapaxes(1, 2))[:, 0]
                lost = np.log(np.abs(triangle.diagonal(0, 1, 2))) - log(2 * pi) / 2
                yield _Batch(own[some], part.T, logs.sum() - lost.sum(axis=1), basis)

    def __call__(self, arrays: Arrays) -> "LogDensities":
        _, coefficients, spreads = map(arrays.__getitem__, self._cpd.formulas)
        roots, table = self._cpd.whitening(spreads), np.zeros(self._shape)
        squares, by_state = np.zeros((len(roots), len(table))), np.moveaxis(table, 0, -1)
        keeps = len(roots) * self._values.size <= _ENTRIES_KEPT
        batches: list[list[_Batch]] = [[] for _ in roots]
        for row, ((steps, states), root) in enumerate(zip(self._places, roots, strict=True)):
            if not np.isfinite(root).all():
                by_state[states][steps] = np.nan
                continue
            for batch in self._whitened(steps, coefficients[row], root):
                squares[row, batch.steps] = square = np.einsum("ij,ij->j", batch.whitened, batch.whitened)
                by_state[states][batch.steps] = batch.logs - square / 2
                batches[row] += [batch] * keeps
        return LogDensities(table, coefficients, roots, squares, batches)

    def _weighty(self, found: "LogDensities", row: int, weights: np.ndarray) -> Iterator[_Batch]:
        """The batches for a row of the CPD, without the steps of no weight if those are many."""
        steps = self._places[row][0]
        least = _NEGLIGIBLE * weights[steps].sum() / max(len(steps), 1)
        matters = (weights * (1 + found.squares[row]))[steps] > least
        steps = steps[matters] if 2 * matters.sum() < len(steps) else steps
        return self._whitened(steps, found.coefficients[row], found.roots[row])

    def gradients(self, found: "LogDensities", posterior: np.ndarray) -> Arrays:
        """The gradient in each of the CPD's arrays, from the posterior weight of each entry of the table."""
        roots, by_state = found.roots, np.moveaxis(posterior, 0, -1).copy()
        counts, second = np.zeros(len(roots)), np.zeros(roots.shape)
        first = np.zeros((len(roots), len(self._values), len(self._cpd.features)))
        for row, (_, states) in enumerate(self._places):
            for at, z, _, lacks in found.batches[row] or self._weighty(found, row, by_state[states]):
                weighted = z * (w := by_state[states][at])
                counts[row] += w.sum()
                first[row] += (
                    (z @ w)[:, None] if self._features is None else weighted @ self._features[:, at].T
                )
                if roots.ndim == 2:
                    seen = w.sum() if lacks is None else ~lacks @ w
                    second[row] += np.einsum("ij,ij->i", weighted, z) - seen
                    continue
                second[row] += weighted @ z.T
                if lacks is not None:
                    second[row] += np.tensordot(lacks * w[:, None, None], lacks, ([0, 2], [0, 2]))
        if roots.ndim == 2:
            in_mean, in_spread = roots[..., None] * first, roots * second
        else:
            second -= counts[:, None, None] * np.eye(roots.shape[1])
            in_mean, in_spread = roots.mT @ first, roots.mT @ second @ roots / 2
        return dict(
            zip(self._cpd.formulas, (counts, in_mean.reshape(len(roots), -1), in_spread), strict=True)
        )


class LogDensities(NamedTuple):
    """A `WideDensity`'s table, with what its gradients need by row of the CPD. `squares` has each z'z."""

    table: np.ndarray
    coefficients: np.ndarray
    roots: np.ndarray
    squares: np.ndarray
    batches: list[list[_Batch]]
    """Empty where they would take too much memory."""
