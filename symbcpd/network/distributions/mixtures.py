"""Finite mixtures, whose density, moments, constraints and sampler follow from their components'."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import sympy as sp

from symbcpd.network.distributions.base import (
    Categorical,
    Distribution,
    Let,
    Matrix,
    Present,
    Ranked,
    Vector,
    by_position,
    inline,
    over_sum,
    select,
)
from symbcpd.network.distributions.record import Condition, Kind, Support, at_least_zero
from symbcpd.network.distributions.variates import Draws
from symbcpd.symbolic.floats.operations import log_sum
from symbcpd.symbolic.floats.stable_forms import stable_log
from symbcpd.symbolic.numbers import build


class Mixture(Distribution):
    """`args` is (weights, components). The components are of one kind and size, and not finite."""

    @property
    def weights(self) -> Vector:
        return self.args[0]

    @property
    def components(self) -> tuple[Distribution, ...]:
        return self.args[1]

    def _gathered(self, name: str) -> tuple[Any, ...]:
        return tuple(item for component in self.components for item in getattr(component, name))

    def _weighted(self, values: Sequence[Any]) -> Any:
        return sum(
            (weight * value for weight, value in zip(self.weights[1:], values[1:], strict=True)),
            self.weights[0] * values[0],
        )

    @property
    def kind(self) -> Kind:
        return self.components[0].kind

    @property
    def size(self) -> int | None:
        return self.components[0].size

    @property
    def support(self) -> Support:
        lows, highs, opens = zip(*(component.support for component in self.components), strict=True)
        return Support(build(sp.Min, *lows), build(sp.Max, *highs), all(opens))

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (
            *(at_least_zero(weight, "a weight") for weight in self.weights),
            *self._gathered("conditions"),
        )

    @property
    def rows(self) -> tuple[Vector, ...]:
        return (self.weights, *self._gathered("rows"))

    @property
    def covariances(self) -> tuple[Matrix, ...]:
        return self._gathered("covariances")

    @property
    def spreads(self) -> Vector:
        return self._gathered("spreads")

    def numbers(self) -> Iterator[sp.Expr]:
        return chain(self.weights, *(component.numbers() for component in self.components))

    @property
    def mean(self) -> Any:
        means = [component.mean for component in self.components]
        if any(mean is None for mean in means):
            return None
        return (
            self._weighted(means) if self.size is None else tuple(self._weighted(list(map(sp.Matrix, means))))
        )

    @property
    def variance(self) -> Any:
        if (centre := self.mean) is None:
            return None
        if self.size is None:
            return self._weighted([part.variance + (part.mean - centre) ** 2 for part in self.components])
        offsets = [sp.Matrix(part.mean) - sp.Matrix(centre) for part in self.components]
        total = self._weighted(
            [
                sp.Matrix(part.variance) + offset * offset.T
                for part, offset in zip(self.components, offsets, strict=True)
            ]
        )
        return tuple(map(tuple, total.tolist()))

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        whole = self.support
        return self._weighted(
            [part.density(x, inside=inside and part.support == whole) for part in self.components]
        )

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        parts = zip(self.weights, self.components, strict=True)
        return log_sum(
            [let(stable_log(weight) + part.log_density(x, let, present)) for weight, part in parts]
        )

    def ranked(self, x: Any, let: Let = inline, present: Present = None) -> Ranked:
        """Only the components of the highest rank at `x` contribute to the log-density."""
        ranks, logs = [], []
        for weight, part in zip(self.weights, self.components, strict=True):
            rank, log_value = part.ranked(x, let, present)
            logs.append(let(stable_log(weight) + log_value))
            ranks.append(let(select(sp.Ne(logs[-1], -sp.oo, evaluate=logs[-1].is_number), rank, 0)))
        top = let(sp.Max(*ranks))
        return top, log_sum(
            [
                let(select(sp.Eq(rank, top), log_value, -sp.oo))
                for rank, log_value in zip(ranks, logs, strict=True)
            ]
        )

    def sample(self, draws: Draws) -> Any:
        which = Categorical("Categorical", (self.weights,)).sample(draws)
        options = [part.sample(draws) for part in self.components]
        if self.size is None:
            return by_position(which, options, sp.nan)
        return tuple(by_position(which, column, sp.nan) for column in zip(*options, strict=True))

    def rescaled(self) -> Self:
        return replace(
            self, args=(over_sum(self.weights), tuple(part.rescaled() for part in self.components))
        )


def components_of(whole: Distribution, weight: sp.Expr = sp.S.One) -> Iterator[tuple[sp.Expr, Distribution]]:
    """(weight, component) pairs, with nested mixtures flattened. Any other distribution is one component."""
    if isinstance(whole, Mixture):
        for inner, part in zip(whole.weights, whole.components, strict=True):
            yield from components_of(part, inner if weight == 1 else weight * inner)
    else:
        yield weight, whole
