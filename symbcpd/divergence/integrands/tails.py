"""Bounds on integrals of p and q beyond a horizon, from the asymptotic growth of each log-density."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import sympy as sp
from flint import arb

from symbcpd.caching import cached_property
from symbcpd.divergence.integrands.mixtures import MixtureWeight, Side, Weights
from symbcpd.quadrature.arithmetics import TreeFunction, finite
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.growth import Horizon, TailGrowth
from symbcpd.quadrature.programs import ball_of


def least(*bounds: Callable[[], arb]) -> arb:
    """The least of those bounds that can be found."""
    found = []
    for bound in bounds:
        with suppress(Undefined):
            found.append(finite(bound()).upper())
    if not found:
        raise Undefined
    return min(found)


class Tails:
    """p and q beyond a horizon. Each bound raises `Undefined` where it finds none."""

    def __init__(
        self, weights: Weights, functions: Sequence[TreeFunction], horizon: Horizon, rounded: bool = False
    ) -> None:
        self.weights, self.functions, self.horizon, self.rounded = weights, functions, horizon, rounded
        self._logs: dict[int, TailGrowth] = {}
        self._densities: dict[int, TailGrowth] = {}

    def log_density(self, at: int) -> TailGrowth:
        if at not in self._logs:
            self._logs[at] = self.horizon.growth(self.functions[at].tree, rounded=self.rounded)
        return self._logs[at]

    def density(self, at: int) -> TailGrowth:
        if at not in self._densities:
            self._densities[at] = self.log_density(at).exp(roughly=True)
        return self._densities[at]

    @cached_property
    def _by_size(self) -> Side:
        def size(weight: MixtureWeight) -> arb:
            log_density = weight.log + self.functions[weight.at].at(self.horizon.start)
            return log_density.mid() if log_density.is_finite() else arb.neg_inf()

        return sorted(self.weights.q, key=size, reverse=True) if len(self.weights.q) > 1 else self.weights.q

    def against_q(
        self, bound: Callable[[MixtureWeight], TailGrowth], also: Sequence[MixtureWeight] = ()
    ) -> arb:
        """The least integral of `bound(term)`: for q's largest term at which it is finite, and `also`."""

        def integrals(terms: Sequence[MixtureWeight]) -> Iterator[arb]:
            for term in terms:
                with suppress(Undefined):
                    yield finite(bound(term).integral_bound())

        if not (found := [*islice(integrals(self._by_size), 1), *integrals(also)]):
            raise Undefined
        return min(found)

    def mass(self, side: Side) -> arb:
        """A bound on the integral of a mixture's absolute value."""
        return sum((abs(value) * self.density(at).integral_bound() for at, value, _ in side), arb(0)).upper()

    def excess(self) -> arb:
        """A bound on the positive part of p log(p/q). By the log-sum inequality, any term may stand for q."""
        count = arb(len(self.weights.p)).log()

        def bound(own: MixtureWeight, other: MixtureWeight) -> TailGrowth:
            apart = own.log - other.log
            if other.at == own.at:  # a ball less itself is not zero
                return self.density(own.at).scaled((apart + count).union(apart))
            ratio = self.log_density(own.at) - self.log_density(other.at)
            return self.density(own.at) * ratio.plus((apart + count).union(apart))

        return sum((own.value * self.against_q(partial(bound, own)) for own in self.weights.p), arb(0))

    def log_power(self, at: int, other: int, order: sp.Expr) -> TailGrowth:
        """The log of f^order g^(1 - order), for the densities f and g at these places."""
        if at == other:
            return self.log_density(at)
        return self.log_density(at).scaled(order) + self.log_density(other).scaled(1 - order)

    def power(self, side: Side, order: sp.Expr) -> arb:
        """A bound on the integral of |a mixture|^order q^(1 - order), for an order over 1."""
        exponent = ball_of(order)

        def bound(at: int, other: MixtureWeight) -> TailGrowth:
            return self.log_power(at, other.at, order).exp(roughly=True).scaled(other.value ** (1 - exponent))

        total = arb(0)
        for at, value, _ in side:
            itself = [weight for weight in self.weights.q if weight.at == at]
            total += value.abs_upper() ** exponent * self.against_q(partial(bound, at), itself)
        return finite(total * arb(len(side)) ** (exponent - 1)).upper()

    def diverges(self, below: Callable[[int, int], TailGrowth]) -> bool:
        """Whether, for some part that only p has, `below(it, other)` diverges for every part of q."""
        shared = {weight.at for weight in self.weights.q}
        for own in (weight.at for weight in self.weights.p if weight.at not in shared):
            with suppress(Undefined):
                if all(below(own, other).diverges() for other in shared):
                    return True
        return False
