"""Finite mixtures, whose density, moments, constraints and sampler follow from their components'."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add, mul
from typing import Any, Self

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.network.distributions import base
from symbcpd.network.distributions.base import Distribution, Let, Matrix, Present, Ranked, Vector, select
from symbcpd.network.distributions.record import Condition, Draws, Kind, Support, at_least_zero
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
        return reduce(add, map(mul, self.weights, values))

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

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        signs = tuple(at_least_zero(weight, "a weight") for weight in self.weights)
        return signs + self._gathered("conditions")

    @property
    def rows(self) -> tuple[Vector, ...]:
        return (self.weights, *self._gathered("rows"))

    @property
    def covariances(self) -> tuple[Matrix, ...]:
        return self._gathered("covariances")

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return self._gathered("matrices")

    @property
    def on_simplex(self) -> bool:
        return all(component.on_simplex for component in self.components)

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
        if self.size is None:
            return self._weighted(means)
        return tuple(self._weighted(list(map(sp.Matrix, means))))

    @property
    def variance(self) -> Any:
        if (centre := self.mean) is None:
            return None
        if self.size is None:
            return self._weighted([part.variance + (part.mean - centre) ** 2 for part in self.components])
        moments = ((part.variance, sp.Matrix(part.mean) - sp.Matrix(centre)) for part in self.components)
        total = self._weighted([sp.Matrix(variance) + offset * offset.T for variance, offset in moments])
        return tuple(map(tuple, total.tolist()))

    def density(self, x: Any, *, inside: bool = False) -> sp.Expr:
        parts, whole = self.components, self.support
        return self._weighted([p.density(x, inside=inside and p.support == whole) for p in parts])

    def log_density(self, x: Any, let: Let = base.inline, present: Present = None) -> sp.Expr:
        parts = zip(self.weights, self.components, strict=True)
        return log_sum([let(stable_log(w) + part.log_density(x, let, present)) for w, part in parts])

    def ranked(self, x: Any, let: Let = base.inline, present: Present = None) -> Ranked:
        """Only the components of the highest rank at `x` contribute to the log-density."""
        ranks, logs = [], []
        for weight, part in zip(self.weights, self.components, strict=True):
            rank, log_value = part.ranked(x, let, present)
            logs.append(let(stable_log(weight) + log_value))
            ranks.append(let(select(sp.Ne(logs[-1], -sp.oo, evaluate=logs[-1].is_number), rank, 0)))
        top, pairs = let(sp.Max(*ranks)), zip(ranks, logs, strict=True)
        return top, log_sum([let(select(sp.Eq(rank, top), log_value, -sp.oo)) for rank, log_value in pairs])

    def sample(self, draws: Draws) -> Any:
        which = base.Categorical.of(self.weights).sample(draws)
        options = [part.sample(draws) for part in self.components]
        if self.size is None:
            return base.by_position(which, options, sp.nan)
        return tuple(base.by_position(which, column, sp.nan) for column in zip(*options, strict=True))

    def unrepeated(self) -> Self:
        return replace(self, args=(self.weights, tuple(part.unrepeated() for part in self.components)))

    def rescaled(self) -> Self:
        components = tuple(part.rescaled() for part in self.components)
        return replace(self, args=(base.over_sum(self.weights), components))


def components_of(whole: Distribution, weight: sp.Expr = sp.S.One) -> Iterator[tuple[sp.Expr, Distribution]]:
    """(weight, component) pairs, with nested mixtures flattened. Any other distribution is one component."""
    if isinstance(whole, Mixture):
        for inner, part in zip(whole.weights, whole.components, strict=True):
            yield from components_of(part, inner if weight == 1 else weight * inner)
    else:
        yield weight, whole
