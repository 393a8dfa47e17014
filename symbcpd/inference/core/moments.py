"""The exact predictive mean and covariance of a continuous or count node, by propagating moments.

Given the finite states, a node's moments follow from its parents' wherever its mean is linear in the future
values, and its variance at most quadratic: in switching autoregressions and ARCH models, say. With J the
Jacobian of the mean, S the parents' covariance and H the Hessian of the variance v, the node's variance is
v(mean) + trace(H S) / 2 + J S J'.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.coefficients import CpdForm, forms_of
from symbcpd.inference.core.problem import Joint
from symbcpd.inference.core.results import Intractable, MeanCov
from symbcpd.kernels.backends.interpreter import to_exact
from symbcpd.network.ancestry import closure
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network, Node
from symbcpd.network.stationary import cpd_at
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.values import object_array

BySymbol = dict[sp.Symbol, Any]
Symbols = tuple[sp.Symbol, ...]
Element = tuple[str, int, int]
"""A scalar in the future: a node, the step, and the position in its vector."""


class Future(NamedTuple):
    """What is known of the steps to be predicted after each sequence."""

    joint: Joint
    probabilities: np.ndarray
    """The predictive distribution of `joint`, of shape (sequences, steps, *states)."""
    columns: Mapping[str, np.ndarray]
    """The data, with the rows to be predicted after each sequence's own."""
    starts: np.ndarray
    """Where in `columns` each sequence's future begins."""
    lengths: np.ndarray
    """The number of rows before that."""


def uncertain_parents(network: Network, name: str, steps: int) -> dict[str, list[Variable]]:
    """The parents that are not finite and lie in the future in some step: the node's, theirs, and so on."""

    def of(child: str) -> list[Variable]:
        parents = (each for each in network.nodes[child].parents if not each.states and each.lag < steps)
        return [each for each in parents if not network.nodes[each.name].input]

    return {child: of(child) for child in closure([name], lambda child: (each.name for each in of(child)))}


def moments(network: Network, name: str, future: Future) -> MeanCov:
    """The node's predictive moments, with one row for each sequence and step. It may raise `Intractable`."""
    reach = max(node.reach for node in network.nodes.values())
    size, (count, steps) = network.nodes[name].size or 1, future.probabilities.shape[:2]
    mean = np.empty((count, steps, size), future.probabilities.dtype)
    cov = np.empty((count, steps, size, size), future.probabilities.dtype)
    # Sequences too short for the lags go on with the first steps' CPDs.
    first_rows = np.minimum(future.lengths, reach)
    for row in np.unique(first_rows).tolist():
        chosen = first_rows == row
        part = future._replace(probabilities=future.probabilities[chosen], starts=future.starts[chosen])
        with np.errstate(all="ignore"):
            mean[chosen], cov[chosen] = _Propagation(network, name, part, row).run()
    return MeanCov(mean.reshape(-1, size), cov.reshape(-1, size, size))


class _Propagation:
    """The joint mean and covariance of the future `elements`, for each sequence and state of the joint."""

    def __init__(self, network: Network, name: str, future: Future, first_row: int) -> None:
        self.network, self.name, self.future, self.first_row = network, name, future, first_row
        self.exact, self.steps = future.probabilities.dtype == object, future.probabilities.shape[1]
        self.grid = (len(future.starts), *future.probabilities.shape[2:])
        self.elements: list[Element] = []
        self.mean = np.zeros((*self.grid, 0), future.probabilities.dtype)
        self.cov = np.zeros((*self.grid, 0, 0), future.probabilities.dtype)
        group = uncertain_parents(network, name, self.steps)
        self._reach = dict(sorted((each.name, each.lag) for parents in group.values() for each in parents))
        self.nodes = [network.nodes[member] for member in network.order if member in group]
        self._forms = cache(lambda cpd: forms_of(cpd, cpd.variable.name, network.values))

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        states = tuple(range(1, len(self.grid)))
        oldest = {(node, lag) for node, lag in self.future.joint if (node, lag + 1) not in self.future.joint}
        results = []
        for step in range(self.steps):
            for node in self.nodes:
                self._add(node, step)
            probabilities = self.future.probabilities[:, step]
            own = [at for at, element in enumerate(self.elements) if element[:2] == (self.name, step)]
            mean, cov = self._collapsed(probabilities, states, own)
            results.append((mean.reshape(self.grid[0], -1), cov.reshape(self.grid[0], len(own), -1)))
            self._advance(probabilities, oldest, step)
        means, covs = zip(*results, strict=True)
        return np.stack(means, axis=1), np.stack(covs, axis=1)

    def _collapsed(self, probabilities: np.ndarray, axes: tuple[int, ...], kept: list[int]) -> MeanCov:
        """The moments of the elements `kept`, with the states on `axes` summed out by total variance."""
        totals = probabilities.sum(axis=axes, keepdims=True)
        weights = probabilities / np.where(totals == 0, 1, totals)

        def average(values: np.ndarray) -> np.ndarray:
            shaped = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
            return np.where(shaped == 0, 0, shaped * values).sum(axis=axes, keepdims=True)

        mean = average(self.mean[..., kept])
        offset = self.mean[..., kept] - mean
        spread = offset[..., :, None] * offset[..., None, :]
        return MeanCov(mean, average(self.cov[..., kept, :][..., kept] + spread))

    def _advance(self, probabilities: np.ndarray, oldest: set[tuple[str, int]], step: int) -> None:
        """Forget what no later step reads, and lag each finite variable by one more."""
        kept = [at for at, (name, k, _) in enumerate(self.elements) if k + self._reach.get(name, 0) > step]
        joint = self.future.joint
        mean, cov = self._collapsed(probabilities, tuple(1 + joint.index(each) for each in oldest), kept)
        # The summed axis of each node, now of length 1, stands for its next value.
        sources = [
            (name, lag - 1) if (name, lag - 1) in joint else next(each for each in oldest if each[0] == name)
            for name, lag in joint
        ]
        order = [0, *(1 + joint.index(source) for source in sources)] if kept else range(len(self.grid))
        self.elements = [self.elements[at] for at in kept]
        if not kept:
            mean, cov = self.mean[..., :0], self.cov[..., :0, :0]
        self.mean = np.broadcast_to(mean.transpose(*order, -1), (*self.grid, len(kept)))
        self.cov = np.broadcast_to(cov.transpose(*order, -2, -1), (*self.grid, len(kept), len(kept)))

    def _add(self, node: Node, step: int) -> None:
        """Append the node's elements in this step, with their means and covariances."""
        cpd = cpd_at(self.network, node.name, self.first_row + step)
        if cpd is None:
            raise Intractable(f'{node.name!r} is "given" in the first rows. Give a longer sequence')
        forms, which = self._forms(cpd)
        which = self._gather(which, cpd.finite if which.ndim else (), step)
        found: list[np.ndarray] = []
        for at, form in enumerate(forms):
            parts = self._conditional(node, cpd, form, step)
            found = [
                np.where((which == at).reshape(which.shape + (1,) * (new.ndim - which.ndim)), new, old)
                for new, old in zip(parts, found or parts, strict=True)
            ]
        mean, cross, cov = found
        self.elements += [(node.name, step, at) for at in range(mean.shape[-1])]
        self.mean = np.concatenate([self.mean, mean], axis=-1)
        self.cov = np.block([[self.cov, cross.swapaxes(-1, -2)], [cross, cov]])

    def _parents(self, cpd: Cpd, distribution: Distribution, step: int) -> tuple[BySymbol, BySymbol]:
        """The value or mean of each parent that is read; and where in `elements` the unknown ones are."""
        values, unknown = {}, {}
        for parent in cpd.numeric:
            for at, symbol in enumerate(parent.symbols):
                if symbol not in distribution.free_symbols:
                    continue
                if (element := (parent.name, step - parent.lag, at)) in self.elements:
                    unknown[symbol] = self.elements.index(element)
                    values[symbol] = self.mean[..., unknown[symbol]]
                    continue
                is_given = parent.name in self.future.columns
                known = self._known(parent, step) if is_given else np.array([np.nan])
                if np.isnan(known := known[..., at] if parent.size and known.ndim > 1 else known).any():
                    raise Intractable(f"it depends on a value of {parent.name!r} that the data lacks")
                values[symbol] = to_exact(known) if self.exact else known
        return values, unknown

    def _known(self, variable: Variable, step: int) -> np.ndarray:
        values = self.future.columns[variable.name][self.future.starts + step - variable.lag]
        return values.reshape(len(values), *[1] * (len(self.grid) - 1), *values.shape[1:])

    def _gather(self, array: np.ndarray, finite: Sequence[Variable], step: int) -> np.ndarray:
        """An array over `finite`, indexed and broadcast to the shape (sequences, *states)."""
        places = dict(zip(self.future.joint, np.indices(self.grid, sparse=True)[1:], strict=True))
        index = tuple(
            places[each.name, each.lag] if (each.name, each.lag) in places else self._known(each, step)
            for each in finite
        )
        return np.broadcast_to(array[index], self.grid)

    def _slots(self, form: CpdForm, step: int, exact: bool) -> BySymbol:
        return {
            slot: self._gather(to_exact(each.exact) if exact else each.floats, each.finite, step)
            for slot, each in form.coefficients.items()
        }

    def _conditional(self, node: Node, cpd: Cpd, form: CpdForm, step: int) -> Any:
        """The node's mean, its covariance with `elements`, and its own."""
        distribution = form.distribution
        values, unknown = self._parents(cpd, distribution, step)
        size, count, data = node.size or 1, len(unknown), tuple(values)
        values |= self._slots(form, step, self.exact)
        if distribution.mean is None:
            from symbcpd.inference.core.density_moments import summarised  # with it comes the integrator

            distribution, further = summarised(distribution, values, unknown, self.exact)
            values = values | further
        evaluate = _evaluator(node.name, distribution, tuple(values), data, tuple(unknown), self.exact)
        if isinstance(evaluate, AccurateFormulas) and evaluate.may_cancel:
            values |= self._slots(form, step, True)
        flat = evaluate(*values.values())
        flat = np.broadcast_to(flat, (*self.grid, flat.shape[-1]))
        mean, jacobian, noise, curvature = np.split(flat, np.cumsum([size, size * count, size**2]), axis=-1)
        cov = noise.reshape(*self.grid, size, size)
        if not count:
            return mean, np.zeros((*mean.shape, len(self.elements)), flat.dtype), cov
        jacobian, places = jacobian.reshape(*self.grid, size, count), list(unknown.values())
        cross = jacobian @ self.cov[..., places, :]
        inner = self.cov[..., places, :][..., places].reshape(*self.grid, -1, 1)
        extra = (curvature.reshape(*self.grid, size * size, -1) @ inner).reshape(cov.shape)
        return mean, cross, cov + extra + cross[..., places] @ jacobian.swapaxes(-1, -2)


@lru_cache(maxsize=256)
def _evaluator(
    name: str, distribution: Distribution, symbols: Symbols, data: Symbols, unknown: Symbols, exact: bool
) -> Callable[..., np.ndarray]:
    """A function of `symbols`: the mean, its Jacobian in `unknown`, the covariance, and half its Hessian."""
    real = {symbol: sp.Dummy(real=True) for symbol in symbols}
    distribution, unknown = distribution.substitute(real), tuple(real[symbol] for symbol in unknown)
    means, variances = sp.flatten([distribution.mean]), sp.flatten([distribution.variance])
    gradients = [mean.diff(symbol) for mean in means for symbol in unknown]
    curvatures = [sp.expand(each.diff(a, b) / 2) for each in variances for a in unknown for b in unknown]
    functions = sp.Tuple(*means, *variances).atoms(sp.Function)
    if any(each.has(*unknown) for each in (*functions, *gradients, *curvatures)):
        raise Intractable(f"{name!r} is not linear in values that are not known by then. Predict fewer steps")
    formulas, arguments = [*means, *gradients, *variances, *curvatures], list(real.values())
    if not exact:
        return AccurateFormulas(arguments, formulas, [real[symbol] for symbol in data])

    def exactly(*arrays: np.ndarray) -> np.ndarray:
        first, *columns = np.broadcast_arrays(np.array(0), *arrays)
        rows = ([sp.S(column[index]) for column in columns] for index in np.ndindex(first.shape))
        points = (dict(zip(arguments, row, strict=True)) for row in rows)
        found = [substitute(formula, point) for point in points for formula in formulas]
        return object_array(found).reshape(*first.shape, -1)

    return exactly
