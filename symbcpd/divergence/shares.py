"""Two mixtures p and q as one list of components, each with its share: its exact weight in p and in q.

A component (or part) that both have appears once, so the difference q - p is formed exactly, and never by
subtracting rounded densities.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import sympy as sp
from flint import arb

from symbcpd.divergence.angles import in_one_period
from symbcpd.divergence.signs import is_zero, uncancelled
from symbcpd.errors import ModelError
from symbcpd.network.distributions.base import BOUND, Distribution, Mass
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.quadrature.programs import ball_of
from symbcpd.symbolic.balls import MAX_BITS, per_precision
from symbcpd.symbolic.constants import vanishes

Part = TypeVar("Part", bound=Hashable)
Weighted = Iterable[tuple[sp.Expr, Distribution]]
_ZERO, _ONE = sp.S.Zero, sp.S.One
WeightBalls = tuple[arb, arb, arb]  # a weight or a mass: in p, in q and in q - p
NEARLY_EQUAL = 2.0**-12  # below this divergence, p log(p/q) loses too many digits to cancellation


class Infinite(Exception):
    """The divergence is infinite; the message says why."""


class ComponentWeights(NamedTuple):
    """A part's weight is `p` in p, and `q / total` in q."""

    p: sp.Expr = _ZERO
    q: sp.Expr = _ZERO
    total: sp.Expr = _ONE

    def plus(self, other: "ComponentWeights") -> "ComponentWeights":
        return ComponentWeights(self.p + other.p, self.q + other.q, self.total)

    def times(self, factor: sp.Expr) -> "ComponentWeights":
        return self if factor == 1 else ComponentWeights(self.p * factor, self.q * factor, self.total)

    @property
    def surplus(self) -> sp.Expr:
        """`total` times (the weight in q less the weight in p)."""
        if self.p is _ZERO:
            return self.q
        difference = self.q - self.total * self.p
        return difference if difference.is_Rational else sp.expand_mul(difference)

    @property
    def is_same(self) -> bool:
        return vanishes(self.q if self.p is _ZERO else self.p if self.q is _ZERO else self.surplus)

    def balls(self) -> WeightBalls:
        """The weights in p, q and q - p, each to the working precision."""
        p, q, total = ball_of(self.p, MAX_BITS), ball_of(self.q, MAX_BITS), ball_of(self.total)
        if self.p is _ZERO or self.q is _ZERO:
            return p, q / total, q / total - p
        return p, q / total, uncancelled(self.surplus) / total


class Shares(dict[Part, ComponentWeights]):
    """Two mixtures p and q, as each distinct part with its weights in both. Those of equal parts add up."""

    def __init__(self, pairs: Iterable[tuple[Part, ComponentWeights]] = ()) -> None:
        for part, share in pairs:
            self[part] = self[part].plus(share) if part in self else share

    def sides(self) -> tuple[list[Part], list[Part]]:
        """The parts of p, and those of q."""
        return [part for part in self if self[part].p != 0], [part for part in self if self[part].q != 0]

    def symbols(self: "Shares[Distribution]") -> set[sp.Basic]:
        parts = (expr for part, share in self.items() for expr in (*part.expressions(), *share))
        return set().union(*(expr.free_symbols for expr in parts if not expr.is_Rational)) - {BOUND}

    def are_same(self) -> bool:
        return all(share.is_same for share in self.values())

    @per_precision
    def balls(self) -> list[WeightBalls]:
        return [share.balls() for share in self.values()]

    def surplus(self) -> arb:
        """The mass of q less that of p, which is the integral of what `GeneralisedKl` adds."""
        return sum((difference for _, _, difference in self.balls()), arb(0))

    def are_nearly_equal(self) -> bool:
        """Whether the weights alone show q to be so near p that p log(p/q) would cancel."""
        return sum((abs(difference) for _, _, difference in self.balls()), arb(0)) < NEARLY_EQUAL


def needs_numbers(symbols: set[sp.Basic]) -> ModelError:
    names = ", ".join(sorted(map(str, symbols)))
    return ModelError(
        f"no closed form was found, so every parameter needs a number. Give one for {names:.200}."
    )


def require_numbers(symbols: set[sp.Basic]) -> None:
    if symbols:
        raise needs_numbers(symbols)


def components(weight: sp.Expr, distribution: Distribution) -> Iterator[tuple[sp.Expr, Distribution]]:
    """A distribution's components and their weights times `weight`, without those of weight zero."""
    return ((w, _trimmed(part)) for w, part in components_of(distribution, weight) if not is_zero(w))


def _trimmed(part: Distribution) -> Distribution:
    """A `Mass` without the values at its ends where a factor binomial(a, b) is 0, as b < 0 or 0 <= a < b."""
    if not isinstance(part, Mass) or part.free_symbols:
        return part
    formula, k, lo, hi = part.args
    for factor in (each for each in sp.Mul.make_args(formula) if isinstance(each, sp.binomial)):
        lines = [(each.diff(k), each.xreplace({k: _ZERO})) for each in factor.args]
        if not all(number.is_Integer for line in lines for number in line):
            continue
        (a, c), (b, d) = lines
        is_ordinary = c >= 0 if a == 0 else a * (lo if a > 0 else hi) + c >= 0
        for slope, offset in ((b, d), (a - b, c - d)) if is_ordinary else ():
            lo = max(lo, sp.ceiling(-offset / slope)) if slope > 0 else lo
            hi = min(hi, sp.floor(-offset / slope)) if slope < 0 else hi
    return replace(part, args=(formula, k, lo, hi)) if lo <= hi else part


def shares_of(p: Weighted, q: Weighted, total: sp.Expr = _ONE) -> Shares[Distribution]:
    """The parts of two mixtures. The weights in `q` sum to `total`."""
    in_p = [(part, ComponentWeights(w, _ZERO, total)) for pair in p for w, part in components(*pair)]
    in_q = [(part, ComponentWeights(_ZERO, w, total)) for pair in q for w, part in components(*pair)]
    moved = in_one_period([part for part, _ in in_p + in_q])
    return Shares((moved.get(part, part), share) for part, share in in_p + in_q)
