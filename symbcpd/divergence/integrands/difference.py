"""The terms of total variation, max(p - q, 0) and min(p, q), whose integrands are cut where p and q cross.

Write p - q as a - b, for mixtures a and b with no part in common. On each panel a Taylor polynomial of
h = log(a/b) shows that it has one sign, or that it is monotone; then Newton's method finds the crossing.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add
from typing import Any

import sympy as sp
from flint import arb, arb_series, ctx

from symbcpd.caching import cached_property
from symbcpd.divergence.integrands.base import Function, PairIntegrand, Term
from symbcpd.divergence.integrands.mixtures import (
    OnInterval,
    Parts,
    Side,
    Weights,
    exp_above,
    log_range,
)
from symbcpd.divergence.integrands.tails import Tails, least
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import known_sign
from symbcpd.quadrature.arithmetics import Ellipse, Range, TreeFunction, finite, real_series
from symbcpd.quadrature.errors import Corner, Undefined
from symbcpd.quadrature.programs import Arithmetic
from symbcpd.quadrature.rules import round_bits
from symbcpd.quadrature.trees import Tree
from symbcpd.symbolic.balls import per_precision, precision

_ORDER, _BITS_PER_ORDER = 3, 3
_MAX_CANCELLED = 8192
_SLACK_BITS = 24


def _surplus_of_p(weights: Weights) -> Side:
    return [weight for weight in weights.difference if not weight.value > 0]


class Excess(Term):
    """max(p - q, 0). It has the integral of |p - q|/2, on half the range."""

    is_gap = is_cheap = True
    without_q: sp.Expr = sp.S.One

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        side = known_sign(p - q)
        return sp.Max(p - q, 0, evaluate=False) if side is None else (p - q) * int(side > 0)

    def function(self, arithmetic: Arithmetic) -> Function:
        return lambda p, q, difference, _: (abs(difference) - difference) / 2

    def counts(self, shares: Iterable[ComponentWeights]) -> bool:
        return not all(share.p == 0 or known_sign(share.surplus) in (0, 1) for share in shares)

    def real_bound(self, on: OnInterval) -> arb:
        return exp_above(log_range(_surplus_of_p(on.weights), on.ranges).high)

    def tail(self, tails: Tails) -> arb:
        return tails.mass(_surplus_of_p(tails.weights))

    def side(self, weights: Weights, is_p_above: bool) -> Side:
        """The sum of densities that the term equals, where p is above q or where it is below."""
        return [each._replace(value=-each.value) for each in weights.difference if is_p_above]

    def integrand(self, parts: Parts) -> PairIntegrand:
        found = _Crossing(self, [(tree, share) for tree, share in parts if not share.is_same])
        found.gauge = PairIntegrand(_HalfDistance(), found.parts)
        return found


class _HalfDistance(Term):
    """|p - q|/2, which is only sampled."""

    is_gap = True

    def function(self, arithmetic: Arithmetic) -> Function:
        return lambda p, q, difference, _: abs(difference) / 2


class Minimum(Excess):
    """min(p, q), which is p less the excess, and dies away with the thinner tail."""

    is_gap = False
    without_q = sp.S.Zero
    counts = Term.counts

    def function(self, arithmetic: Arithmetic) -> Function:
        exp = arithmetic.functions["exp"]
        return lambda a, b: exp(a if a < b else b if b < a else (a + b - abs(a - b)) / 2)

    def real_bound(self, on: OnInterval) -> arb:
        return exp_above(on.p.high.min(on.q.high))

    def envelope(self, log_p: arb, log_q: arb) -> arb:
        return min(log_p, log_q)

    def tail(self, tails: Tails) -> arb:
        return least(lambda: tails.mass(tails.weights.p), lambda: tails.mass(tails.weights.q))

    def side(self, weights: Weights, is_p_above: bool) -> Side:
        return weights.q if is_p_above else weights.p

    def integrand(self, parts: Parts) -> PairIntegrand:
        return _Crossing(self, parts)


class _Sum:
    """A weighted sum of some of an integrand's densities, as the integrand of one panel."""

    def __init__(self, whole: PairIntegrand, side: Callable[[Weights], Side]) -> None:
        self.whole, self.side = whole, side

    def function(self, arithmetic: Arithmetic) -> Function:
        exp, logs = arithmetic.functions["exp"], self.whole.bound_logs(arithmetic)
        terms = [(logs[at], arithmetic.ball(value)) for at, value, _ in self.side(self.whole.weights)]
        if len(terms) == 1:
            ((log_density, weight),) = terms
            return lambda t: exp(log_density(t)) * weight
        return lambda t: reduce(add, [exp(log_density(t)) * weight for log_density, weight in terms])

    def complex_bound(self, ellipse: Ellipse) -> arb:
        side = self.side(self.whole.weights)
        return self.whole.on_ellipse(ellipse, {each.at for each in side}).size(side)


class _Crossing(PairIntegrand):
    """A term that is one sum of densities where p is above q, and another where it is below."""

    term: Excess

    def __init__(self, term: Excess, parts: Parts) -> None:
        super().__init__(term, parts)
        self._monotone: list[tuple[Range, int]] = []  # each with the bits that cancel in h there

    def complex_bound(self, ellipse: Ellipse) -> arb:
        raise Undefined

    @property
    @per_precision
    def _sides(self) -> tuple[Side, Side]:
        """a and b, with the exact logs of their weights."""
        differing = (weight for weight in self.weights.difference if not self.parts[weight.at][1].is_same)
        terms = [weight._replace(log=abs(weight.value).log()) for weight in differing]
        return [each for each in terms if each.value < 0], [each for each in terms if not each.value < 0]

    def simplified(self, span: Range, tolerance: arb) -> Any:
        """The sum that it equals on `span`, without the parts that are negligible there."""
        ranges, miss = self.on_interval(span).ranges, arb(0)
        if all(self._sides):
            above, below = (log_range(side, ranges) for side in self._sides)
            sign = 1 if above.low > below.high else -1 if below.low > above.high else 0
            if not sign:
                most = exp_above(above.high)
                sign, miss = self._sign(span, (tolerance / most).min(arb(1)).lower())
                miss = most * miss.expm1()  # |a - b| is at most a (exp(|h|) - 1)
        else:
            sign = 1 if self._sides[0] else -1
        side = self.term.side(self.weights, sign > 0)
        sizes = {at: exp_above(log + ranges[at].high) for at, _, log in side}
        small = {at for at, size in sizes.items() if size * len(side) < tolerance}
        kept = _Sum(
            self, lambda weights: [each for each in self.term.side(weights, sign > 0) if each.at not in small]
        )
        return kept if len(small) < len(side) else None, sum((sizes[at] for at in small), miss)

    def _sign(self, span: Range, slight: arb) -> tuple[int, arb]:
        """The sign of h on `span`, and how far it may go the other way. It raises if there is no one sign.

        Where |h| is under `slight`, any sign will do.
        """
        within = (bits for known, bits in self._monotone if known.low <= span.low and span.high <= known.high)
        if (cancelled := next(within, None)) is None:
            centre, radius = ((span.low + span.high) / 2).mid(), ((span.high - span.low) / 2).upper()
            cancelled = self._cancelled(centre, radius, slight)
            with precision(round_bits(ctx.prec + cancelled - _SLACK_BITS)):
                order = _ORDER + cancelled // _BITS_PER_ORDER
                last = self._series(span.low.union(span.high), order + 1)[order]
                value, *others = [*self._series(centre, order), last]
                reach = radius + abs(span.low + span.high - 2 * centre)
                sizes = [abs(coefficient) * reach**k for k, coefficient in enumerate(others, 1)]
                if abs(value) > sum(sizes):
                    return 1 if value > 0 else -1, arb(0)
                if (most := sum(sizes, abs(value))) < slight:
                    return -1, most.upper()
                if not sizes[0] > sum(k * size for k, size in enumerate(sizes[1:], 2)):
                    raise Undefined
            self._monotone.append((span, cancelled))
        with precision(round_bits(ctx.prec + cancelled + _SLACK_BITS) if cancelled else ctx.prec):
            first, second = self._h(span.low), self._h(span.high)
            small, large = sorted((first, second), key=arb.abs_upper)
            if not large.contains(0):
                side = 1 if large > 0 else -1
                if small * side > 0:
                    return side, arb(0)
                if small.abs_upper() < abs(large) * arb(2) ** (cancelled + _SLACK_BITS + 16 - ctx.prec):
                    return side, small.abs_upper()
            raise Corner(self._root(span, first, second)) if first * second < 0 else Undefined

    def _cancelled(self, centre: arb, radius: arb, slight: arb) -> int:
        """How many bits are lost because a and b are near on a whole panel; 0 if few are."""
        extra = 0
        while extra <= _MAX_CANCELLED:
            with precision(ctx.prec + extra):
                size = abs(self._h(centre - radius)) + abs(self._h(centre + radius * 0.375))
                size = (finite(size) + slight) / radius.min(arb(1))
            if size.rel_accuracy_bits() > 4:
                return 0 if size > 2.0**-6 else int(-float(size.log()) / 0.693)
            extra = 2 * extra + 256
        raise Undefined

    def _h(self, t: arb) -> arb:
        return self._log_ratio([function.at(t) for function in self._relative], lambda ball: ball)

    @property
    @per_precision
    def _relative(self) -> list[TreeFunction]:
        return list(map(TreeFunction, self._less_shared))

    @cached_property
    def _less_shared(self) -> list[Tree]:
        """The log-densities without the terms that they all have, such as log(k!), which cancel in h."""
        shared = set.intersection(*(set(tree.terms) for tree, _ in self.parts))
        return [
            Tree(tree.quadratic, tuple(each for each in tree.terms if each not in shared)) if shared else tree
            for tree, _ in self.parts
        ]

    def _series(self, t: arb, length: int) -> list[arb]:
        """The first Taylor coefficients of h, at every point of the ball t."""
        with real_series(length):
            variable = arb_series([t, 1], prec=length)
            logs = [function.series(variable) for function in self._relative]
            found = self._log_ratio(logs, lambda series: series[0])
            return [finite(found[k]) for k in range(length)]

    def _log_ratio(self, logs: list[Any], value: Callable[[Any], arb]) -> Any:
        def log_sum(side: Side) -> Any:
            terms = [logs[at] + log for at, _, log in side]
            top, *others = sorted(terms, key=lambda term: value(term).mid(), reverse=True)
            return top + (1 + reduce(add, ((term - top).exp() for term in others))).log() if others else top

        above, below = self._sides
        return log_sum(above) - log_sum(below)

    def _root(self, span: Range, at_low: arb, at_high: arb) -> arb:
        """The zero of a monotone h, to the working precision, by the secant method within a bracket."""
        low, high, is_rising = span.low, span.high, at_high > 0
        before, last = (low, at_low), (high, at_high)
        for _ in range(ctx.prec):
            place = (last[0] - last[1] * (last[0] - before[0]) / (last[1].mid() - before[1].mid())).mid()
            place = place if low < place < high else ((low + high) / 2).mid()
            before, last = last, (place, self._h(place))
            if last[1].contains(0) or last[0] == before[0]:
                break
            low, high = (low, place) if (last[1] > 0) == is_rising else (place, high)
        return last[0]
