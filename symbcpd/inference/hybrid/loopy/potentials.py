"""A node's CPD as a factor of belief propagation: each of its rows, evaluated at many values of its parents.

This is the node's UCPD in the limit of no width, where the bump at each finite state selects one row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, cast

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.inference.core.cases import data_conditions
from symbcpd.inference.core.coefficients import Coefficient, probabilities_of
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.hybrid.loopy.messages import DensityMessage
from symbcpd.inference.hybrid.structure import restricted, with_inputs
from symbcpd.inference.sampling.sampler import Sampler
from symbcpd.kernels.callables import vectorise
from symbcpd.network.accuracy import RANDOM_DIGITS, REWRITE, accuracy_conditions
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian, is_linear_gaussian, linear
from symbcpd.network.probes import support_of
from symbcpd.symbolic.balls import to_float

POINTS = 4096
_DRAWS_A_QUANTILE = 32
_BLUR = 0.03  # of the spread of a node's draws: the width of the bump that stands for one

Values = Mapping[str, Any]
Row = tuple[int, ...]
Formulas = Callable[["Potential", Any], Iterable[sp.Expr]]
"""Derives some formulas from a row's distribution."""


class Potential:
    """One node's CPD, as functions of its numeric parents, for one choice of those that are hidden."""

    def __init__(self, network: Network, node: Node, hidden: frozenset[str], settings: Settings) -> None:
        self.network, self.node, self._settings = network, node, settings
        self.cpd = cast(Any, node.cpd)
        self.switches = [each.name for each in self.cpd.finite if each.name in hidden]
        read = (each for each in self.cpd.numeric if self.cpd.names & {x.name for x in each.symbols})
        self.unknown = [each for each in read if each.name in hidden]
        self.parents = [*self.switches, *(each.name for each in self.unknown)]
        """The hidden parents that it depends on."""
        self.is_linear = is_linear_gaussian(self.cpd, {each.name for each in self.unknown})
        self.is_exact = self.is_linear or not (self.unknown or (node.name in hidden and not node.states))
        self._symbols = [symbol for each in self.cpd.numeric for symbol in each.symbols]
        self.distribution = cache(lambda row: self.cpd.row(row).substitute(network.values))
        self._function = cache(self._compiled)

    @cached_property
    def table(self) -> np.ndarray | None:
        """The logs of a finite node's probabilities, unless they depend on numeric parents."""
        if not self.node.states or (formulas := probabilities_of(self.cpd)) is None:
            return None
        return Coefficient("table", (*self.cpd.finite, self.node), formulas, self.network.values).logs

    @cached_property
    def _sampler(self) -> Sampler:
        names = [each.name for each in self.cpd.parents]
        alone = restricted(with_inputs(self.network, names), {*names, self.node.name})
        return Sampler(alone, self._settings.backend, 1)

    @cached_property
    def supports(self) -> dict[str, list[float]]:
        return {each.name: [*map(to_float, support_of(self.network, each.name))] for each in self.unknown}

    def _compiled(self, row: Row, formulas: Formulas, has_value: bool) -> Callable[..., np.ndarray]:
        """The `formulas`, then 0 or NaN for whether the row is valid, and the same for its accuracy."""
        distribution, own = self.distribution(row), self.node.symbols if has_value else ()
        valid = data_conditions(distribution, {*self._symbols}, digits=None)
        accurate = accuracy_conditions(distribution, self._symbols, own[0] if own else None, RANDOM_DIGITS)
        checks = (sp.And(*(each.relation for each in conditions)) for conditions in (valid, accurate))
        flags = (sp.Piecewise((0, check), (sp.nan, True)) for check in checks)
        return vectorise([*self._symbols, *own], [*formulas(self, distribution), *flags])

    def evaluate(self, row: Row, formulas: Formulas, values: Values, *own: float) -> np.ndarray:
        """The `formulas` of a row's distribution, with the shape (points, formulas); NaN at an invalid point.

        `own` is the node's value, if the formulas use it.
        """
        arrays = (values.get(each.name, np.zeros(each.size or 1)) for each in self.cpd.numeric)
        columns = [column for array in arrays for column in np.atleast_2d(array).T]
        found = np.atleast_2d(self._function(row, formulas, bool(own))(*columns, *own))
        if np.isnan(found[:, -1]).any():  # Such a point has weight, so it cannot be left out.
            raise ModelError(
                f"node {self.node.name!r} has a formula whose terms cancel, to fewer than {RANDOM_DIGITS} "
                f"digits in floats. {REWRITE}"
            )
        return found[:, :-2] + found[:, -2:-1]

    def linear_parts(self, row: Row, values: Values) -> tuple[DensityMessage, dict[str, np.ndarray]]:
        """For a linear-Gaussian row: its Gaussian where all unknown parents are 0, and each one's matrix."""
        found = self.evaluate(row, _coefficients, values).reshape(size := self.node.size or 1, -1)
        if not np.isfinite(found).all():
            raise self.invalid()
        sizes = {each.name: each.size or 1 for each in self.unknown}
        cov, offset, *matrices = np.split(found, np.cumsum([size, 1, *sizes.values()])[:-1], axis=1)
        return DensityMessage(np.zeros(1), offset.T, cov[None]), dict(zip(sizes, matrices, strict=True))

    def gaussians(self, row: Row, values: Values) -> DensityMessage:
        """The node's distribution at each point: its Gaussian, or else a narrow one around a draw from it.

        A point at which the distribution is not valid has the weight 0.
        """
        size = self.node.size or 1
        if is_gaussian(self.distribution(row)):
            found = self.evaluate(row, _moments, values)
            is_valid = np.isfinite(found).all(axis=1)
            found[~is_valid] = [*np.zeros(size), *np.eye(size).flat]
            covs = found[:, size:].reshape(-1, size, size)
            return DensityMessage(np.where(is_valid, 0, -np.inf), found[:, :size], covs)
        # With no unknown parent all draws are alike, and the quantiles of many are more even than a few.
        count = POINTS * (1 if self.unknown else _DRAWS_A_QUANTILE)
        columns = {each.name: np.full(count, at) for each, at in zip(self.cpd.finite, row, strict=True)}
        for each in self.cpd.numeric:
            column = np.broadcast_to(values.get(each.name, 0.0), (count, each.size or 1))
            columns[each.name] = np.ascontiguousarray(column if each.size else column[:, 0])
        draws = self._sampler.draw(0, np.array([count]), columns)[self.node.name].reshape(count, size)
        if not self.unknown:
            draws = np.sort(draws, axis=0)[_DRAWS_A_QUANTILE // 2 :: _DRAWS_A_QUANTILE]
        widths = _BLUR * np.subtract(*np.quantile(draws, [0.9, 0.1], axis=0))
        covs = np.broadcast_to(np.diag(widths**2), (POINTS, size, size))
        return DensityMessage(np.zeros(POINTS), draws, covs)

    def invalid(self) -> ModelError:
        return ModelError(
            f"node {self.node.name!r}: its distribution is not valid at its parents' values. "
            "Correct the formula or the evidence."
        )


def _coefficients(potential: Potential, distribution: Distribution) -> Iterator[sp.Expr]:
    """For each element: its row of the covariance, its mean's constant, and the unknowns' weights in that."""
    symbols = [symbol for each in potential.unknown for symbol in each.symbols]
    parts: Any = linear(distribution, {*symbols})
    for terms, cov in zip(*parts, strict=True):
        yield from (*cov, *(terms.get(key, sp.S.Zero) for key in (None, *symbols)))


def _moments(_: Potential, distribution: Distribution) -> list[sp.Expr]:
    return sp.flatten([distribution.mean, distribution.variance])


def log_masses(_: Potential, distribution: Categorical) -> Iterable[sp.Expr]:
    return distribution.log_probabilities()


def ranked(potential: Potential, distribution: Distribution) -> Iterable[sp.Expr]:
    """The number of point masses that the node's value hits, and its log-density."""
    node = potential.node
    present = [sp.Le(abs(each), np.finfo(float).max) for each in node.symbols]
    return distribution.ranked(node.value, present=present if node.size else None)
