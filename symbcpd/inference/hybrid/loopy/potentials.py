"""A node's CPD as a factor of belief propagation: each of its rows, evaluated at many values of its parents.

This is the node's UCPD in the limit of no width, where the bump at each finite state selects one row.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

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
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian, is_linear_gaussian, linear
from symbcpd.network.probes import support_of
from symbcpd.symbolic.balls import to_float

POINTS = 4096
_DRAWS_A_QUANTILE = 32
_BLUR = 0.03  # of the spread of a node's draws: the width of the bump that stands for one

Values = Mapping[str, Any]
Row = tuple[int, ...]


class Potential:
    """One node's CPD, as functions of its numeric parents, for one choice of those that are hidden."""

    def __init__(self, network: Network, node: Node, hidden: frozenset[str], settings: Settings) -> None:
        self.network, self.node, self._settings = network, node, settings
        cpd: Any = node.cpd
        self.cpd = cpd
        self.switches = [each.name for each in self.cpd.finite if each.name in hidden]
        self.unknown = [
            each
            for each in self.cpd.numeric
            if each.name in hidden and self.cpd.names & {symbol.name for symbol in each.symbols}
        ]
        self.is_linear = is_linear_gaussian(self.cpd, {each.name for each in self.unknown})
        self.is_exact = self.is_linear or not (self.unknown or (node.name in hidden and not node.states))
        self._symbols = [symbol for each in self.cpd.numeric for symbol in each.symbols]
        self.distribution = cache(self._distribution)
        self._functions: dict[Any, Callable[..., np.ndarray]] = {}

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
    def supports(self) -> dict[str, tuple[float, float]]:
        ends = {each.name: [*map(to_float, support_of(self.network, each.name))] for each in self.unknown}
        return {name: (lo, hi) for name, (lo, hi) in ends.items()}

    def _distribution(self, row: Row) -> Distribution:
        return self.cpd.row(row).substitute(self.network.values)

    def evaluate(
        self, row: Row, formulas: Callable[[Any], list[sp.Expr]], values: Values, *own: float
    ) -> np.ndarray:
        """The `formulas` of a row's distribution, with the shape (points, formulas); NaN at an invalid point.

        `own` is the node's value, if the formulas use it.
        """
        if (key := (row, formulas.__name__)) not in self._functions:
            distribution = self.distribution(row)
            arguments = [*self._symbols, *self.node.symbols[: len(own)]]
            value = self.node.symbols[0] if own else None
            checks = (
                data_conditions(distribution, {*self._symbols}, digits=None),
                accuracy_conditions(distribution, self._symbols, value, RANDOM_DIGITS),
            )
            self._functions[key] = vectorise(arguments, [*formulas(distribution), *map(_zero_if, checks)])
        columns = [
            column
            for each in self.cpd.numeric
            for column in np.atleast_2d(values.get(each.name, np.zeros(each.size or 1))).T
        ]
        found = np.atleast_2d(self._functions[key](*columns, *own))
        if np.isnan(found[:, -1]).any():  # Such a point has weight, so it cannot be left out.
            raise ModelError(
                f"node {self.node.name!r} has a formula whose terms cancel, to fewer than {RANDOM_DIGITS} "
                f"digits in floats. {REWRITE}"
            )
        return found[:, :-2] + found[:, -2:-1]

    def linear_parts(self, row: Row, values: Values) -> tuple[DensityMessage, dict[str, np.ndarray]]:
        """For a linear-Gaussian row: its Gaussian where all unknown parents are 0, and each one's matrix."""
        symbols, size = [symbol for each in self.unknown for symbol in each.symbols], self.node.size or 1

        def coefficients(distribution: Distribution) -> list[sp.Expr]:
            parts: Any = linear(distribution, {*symbols})
            pairs = zip(*parts, strict=True)
            return [
                entry
                for terms, cov in pairs
                for entry in (*cov, *(terms.get(key, sp.S.Zero) for key in (None, *symbols)))
            ]

        found = self.evaluate(row, coefficients, values).reshape(size, -1)
        if not np.isfinite(found).all():
            raise self.invalid()
        cov, offset, *matrices = np.split(
            found, np.cumsum([size, 1, *(each.size or 1 for each in self.unknown)])[:-1], axis=1
        )
        return DensityMessage(np.zeros(1), offset.T, cov[None]), dict(
            zip((each.name for each in self.unknown), matrices, strict=True)
        )

    def gaussians(self, row: Row, values: Values) -> DensityMessage:
        """The node's distribution at each point: its Gaussian, or else a narrow one around a draw from it.

        A point at which the distribution is not valid has the weight 0.
        """
        size = self.node.size or 1

        def moments(distribution: Any) -> list[sp.Expr]:
            if distribution.size is None:
                return [distribution.mean, distribution.variance]
            return [*distribution.mean, *(entry for line in distribution.variance for entry in line)]

        if is_gaussian(self.distribution(row)):
            found = self.evaluate(row, moments, values)
            is_valid = np.isfinite(found).all(axis=1)
            found[~is_valid] = [*np.zeros(size), *np.eye(size).flat]
            return DensityMessage(
                np.where(is_valid, 0, -np.inf), found[:, :size], found[:, size:].reshape(-1, size, size)
            )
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
        return DensityMessage(
            np.zeros(POINTS), draws, np.broadcast_to(np.diag(widths**2), (POINTS, size, size))
        )

    def log_probabilities(self, row: Row, values: Values) -> np.ndarray:
        def logs(distribution: Categorical) -> list[sp.Expr]:
            return list(distribution.log_probabilities())

        return self.evaluate(row, logs, values)

    def ranked_density(self, row: Row, values: Values, value: np.ndarray) -> np.ndarray:
        """For each point, the number of point masses that the node's value hits, and its log-density."""

        def ranked(distribution: Distribution) -> list[sp.Expr]:
            present = [sp.Le(abs(each), np.finfo(float).max) for each in self.node.symbols]
            return list(distribution.ranked(self.node.value, present=present if self.node.size else None))

        return self.evaluate(row, ranked, values, *value)

    def invalid(self) -> ModelError:
        return ModelError(
            f"node {self.node.name!r}: its distribution is not valid at its parents' values. "
            "Correct the formula or the evidence."
        )


def _zero_if(conditions: list[Condition]) -> sp.Expr:
    return sp.Piecewise((0, sp.And(*(each.relation for each in conditions))), (sp.nan, True))
