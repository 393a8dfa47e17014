"""The integrands of a divergence or an entropy, with the bounds that proved quadrature needs of them.

p and q are weighted sums of the same densities, on one chart (a change of variable). Each class meets the
`Integrand` protocol of `quadrature.panels`. All bounds are formed from logs, which stay in range.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from operator import mul
from typing import Any, NamedTuple

import sympy as sp
from flint import acb, arb

from symbcpd.caching import cached_property
from symbcpd.divergence.shares import ComponentWeights, kl_term
from symbcpd.quadrature.arithmetics import BALLS, Ellipse, Range, TaylorModel, TreeFunction, finite
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.growth import FAR, Horizon, TailGrowth
from symbcpd.quadrature.trees import Arithmetic, Tree, bind
from symbcpd.symbolic.balls import per_precision

_RIGHT_ANGLE = 1.57
_LEAST_SUM = 0.125


class MixtureWeight(NamedTuple):
    at: int  # the index of its density
    value: arb
    log: arb  # the log of its absolute value


_Terms = list[MixtureWeight]
_Function = Callable[[Any], Any]
Parts = Sequence[tuple[Tree, ComponentWeights]]  # each log-density, with the log-Jacobian, and its weights


class _Weights(NamedTuple):
    p: _Terms
    q: _Terms
    difference: _Terms


class _ZeroFreeSum(NamedTuple):
    """A mixture on an ellipse, as exp(`lead`) times a sum of real part >= `least` and modulus <= `most`."""

    lead: TaylorModel
    least: arb
    most: arb


def _exp(log_density: arb) -> arb:
    return log_density.upper().exp().upper()


class LogRatio:
    needs_p = True  # whether `simplified` must keep a component of p

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._fewer: dict[tuple[int, ...], LogRatio] = {}

    @property
    @per_precision
    def log_densities(self) -> list[TreeFunction]:
        return [TreeFunction(tree) for tree, _ in self.parts]

    @property
    @per_precision
    def weights(self) -> _Weights:
        rows = [share.balls() for _, share in self.parts]

        def terms(side: int, log: Callable[[arb], arb]) -> _Terms:
            column = enumerate(row[side] for row in rows)
            return [MixtureWeight(at, ball, log(ball)) for at, ball in column if not ball.is_zero()]

        return _Weights(terms(0, arb.log), terms(1, arb.log), terms(2, lambda ball: ball.abs_upper().log()))

    def simplified(self, span: Range, tolerance: arb) -> tuple["LogRatio", arb]:
        """Without the components that are negligible on `span`, and a bound on what that changes.

        Off the real line such a component may be huge, which would force small panels. Leaving it out is up
        to twice as fast.
        """
        ranges = [function.over(span) for function in self.log_densities]
        p, q, difference = self.weights
        if not p or len(self.parts) <= (2 if self.needs_p else 1):
            return self, arb(0)
        leads = [max(side, key=lambda each: (each.log + ranges[each.at].low).mid()).at for side in (p, q)]
        log_p, log_q = _log_range(p, ranges), _log_range(q, ranges)
        ratio = (log_p.high - log_q.low).max(log_q.high - log_p.low)
        # While the leads stay, either form changes by at most these times the change in p and in q.
        sensitivities = (ratio + 2).log(), (log_p.high - log_q.low).max(arb(0)) + 1
        effects = [arb(0)] * len(self.parts)
        for side, sensitivity in zip((p, q), sensitivities, strict=True):
            for at, _, log in side:
                effects[at] += _exp(log + ranges[at].high + sensitivity)
        small = {at for at, effect in enumerate(effects) if effect * len(effects) < tolerance} - {leads[1]}
        if self.needs_p or any(weight.at not in small for weight in p):
            small.discard(leads[0])
        if not small or all(weight.at in small for weight in difference):
            return self, arb(0)
        kept = tuple(at for at in range(len(effects)) if at not in small)
        if kept not in self._fewer:
            self._fewer[kept] = type(self)([self.parts[at] for at in kept])
        return self._fewer[kept], sum((effects[at] for at in small), arb(0))

    def function(self, arithmetic: Arithmetic) -> _Function:
        if arithmetic is BALLS:
            return self._in_balls()
        return self._function(arithmetic, [bind(tree, arithmetic) for tree, _ in self.parts])

    @per_precision
    def _in_balls(self) -> Callable[[arb], arb]:
        return self._function(BALLS, [function.at for function in self.log_densities])

    def _function(self, arithmetic: Arithmetic, log_densities: list[_Function]) -> _Function:
        p, q, _ = (_Mixture(weights, arithmetic) for weights in self.weights)
        exp = arithmetic.functions["exp"]

        def value(t: Any) -> Any:
            logs = [log_density(t) for log_density in log_densities]
            densities = list(map(exp, logs))
            mass = p.at(densities)
            return mass * (p.log(mass, logs) - q.log(q.at(densities), logs))

        return value

    def real_bound(self, span: Range) -> arb:
        """A bound on the integrand's absolute value on a real interval."""
        ranges = [function.over(span) for function in self.log_densities]
        p, q = (_log_range(weights, ranges) for weights in self.weights[:2])
        return _exp(p.high) * (p.high - q.low).max(q.high - p.low)

    def complex_bound(self, ellipse: Ellipse) -> arb:
        """A bound on its modulus on a complex ellipse; `Undefined` unless it is analytic there."""
        taylors = [function.taylor(ellipse) for function in self.log_densities]
        p, q = (_zero_free(weights, taylors, ellipse) for weights in self.weights[:2])
        return _size(self.weights.p, taylors, ellipse) * _log_ratio(p, q, ellipse)

    def tail(self, horizon: Horizon) -> arb:
        """A bound on its integral beyond the horizon."""
        tails = _Tails(self, horizon)
        mass = tails.mass(self.weights.p)
        # By Jensen's inequality, where p is under q it adds at most P log(1 + 1/P) for its mass P there.
        return tails.excess() + mass * (1 / mass).log1p()

    def diverges(self) -> bool:
        """Whether q falls so much faster than p, toward the end of the chart, that it provably diverges."""
        tails, weights = _Tails(self, Horizon(arb(FAR))), self.weights
        shared = {weight.at for weight in weights.q}
        for own in (weight.at for weight in weights.p if weight.at not in shared):
            with suppress(Undefined):
                log_own = tails.log_density(own)
                density = log_own.exp(at_least=True)
                if all((density * (log_own - tails.log_density(other))).diverges() for other in shared):
                    return True
        return False


class NegativeEntropy(LogRatio):
    """p log p, which is p log(p/q) with q = 1. That q has no finite mass, so the tail bound differs."""

    def tail(self, horizon: Horizon) -> arb:
        return 2 * _Tails(self, horizon).excess()


class GeneralisedKl(LogRatio):
    """p log(p/q) - p + q. It has the same integral, is never negative, and keeps its digits as q nears p."""

    needs_p = False

    def _function(self, arithmetic: Arithmetic, log_densities: list[_Function]) -> _Function:
        p, q, difference = (_Mixture(weights, arithmetic) for weights in self.weights)
        exp, term = arithmetic.functions["exp"], kl_term(arithmetic)

        def value(t: Any) -> Any:
            logs = [log_density(t) for log_density in log_densities]
            densities = list(map(exp, logs))
            if not p.places:
                return q.at(densities)
            mass, surplus = p.at(densities), difference.at(densities)
            return term(mass, surplus, lambda: q.log(q.at(densities), logs) - p.log(mass, logs))

        return value

    def real_bound(self, span: Range) -> arb:
        ranges, weights = [function.over(span) for function in self.log_densities], self.weights
        q, difference = _log_range(weights.q, ranges), _log_range(weights.difference, ranges)
        if not weights.p:
            return _exp(q.high)
        p = _log_range(weights.p, ranges)
        # It is at most (q - p)^2/q, and at most |q - p| + p log(p/q).
        crude = _exp(difference.high) + _exp(p.high) * (p.high - q.low).max(arb(0))
        square = 2 * difference.high - q.low
        return crude if square > 0 and not square < crude.log() else crude.min(_exp(square))

    def complex_bound(self, ellipse: Ellipse) -> arb:
        taylors, weights = [function.taylor(ellipse) for function in self.log_densities], self.weights
        if not weights.p:
            return _size(weights.q, taylors, ellipse)
        p, size = _zero_free(weights.p, taylors, ellipse), _size(weights.p, taylors, ellipse)
        r = _size(weights.difference, [taylor.minus(p.lead) for taylor in taylors], ellipse) / p.least
        if r < 0.5:
            # It is at most |q - p|^2/|p|, which may be flat where both fall by thousands of orders.
            root = TaylorModel(*(coefficient / 2 for coefficient in p.lead))
            scaled = _size(weights.difference, [taylor.minus(root) for taylor in taylors], ellipse)
            return (size * r * r).min(scaled * scaled / p.least)
        q = _zero_free(weights.q, taylors, ellipse)
        return _size(weights.difference, taylors, ellipse) + size * _log_ratio(p, q, ellipse)

    def tail(self, horizon: Horizon) -> arb:
        tails, bounds = _Tails(self, horizon), []
        with suppress(Undefined):
            bounds.append(tails.chi_square())
        with suppress(Undefined):
            bounds.append(finite(tails.mass(self.weights.q) + tails.excess()).upper())
        return _least(bounds)


class _Mixture:
    """A weighted sum at a point."""

    def __init__(self, weights: _Terms, arithmetic: Arithmetic) -> None:
        self.places = [weight.at for weight in weights]
        self.values = [arithmetic.ball(weight.value) for weight in weights]
        self.logs = [arithmetic.ball(weight.log) for weight in weights]
        self.functions = arithmetic.functions

    def at(self, densities: list[Any]) -> Any:
        return sum(map(mul, self.values, map(densities.__getitem__, self.places)))

    def log(self, value: Any, logs: list[Any]) -> Any:
        """The log of `value`, which is the sum; from the terms' own logs if it is too small to have one."""
        if len(self.places) > 1 and value > 0:
            return self.functions["log"](value)
        terms = (logs[at] + log for at, log in zip(self.places, self.logs, strict=True))
        top, *others = sorted(terms, reverse=True)
        if not others:
            return top
        return top + self.functions["log"](1 + sum(self.functions["exp"](x - top) for x in others))


def _log_range(weights: _Terms, ranges: list[Range]) -> Range:
    """Bounds on the log of a mixture, from bounds on its components' logs."""
    low = max((weight.log + ranges[weight.at].low).lower() for weight in weights)
    high = max((weight.log + ranges[weight.at].high).upper() for weight in weights)
    return Range(low, high + arb(len(weights)).log())


def _size(weights: _Terms, taylors: list[TaylorModel], ellipse: Ellipse) -> arb:
    """A bound on the modulus of a mixture on an ellipse."""
    return sum((_exp(weight.log + taylors[weight.at].on(ellipse).real) for weight in weights), arb(0))


def _zero_free(weights: _Terms, taylors: list[TaylorModel], ellipse: Ellipse) -> _ZeroFreeSum:
    """Show that a mixture has no zero on an ellipse, or raise `Undefined`.

    Only a term whose phase differs from the largest term's by over a right angle can cancel it.
    """
    terms = [taylors[at]._replace(value=taylors[at].value + acb(log)) for at, _, log in weights]
    lead = max(terms, key=lambda term: term.value.real.mid())
    least = most = arb(1)
    for term in terms:
        if term is not lead:
            ratio = term.minus(lead).on(ellipse)
            size = _exp(ratio.real)
            most += size
            least -= 0 if abs(ratio.imag) < _RIGHT_ANGLE else size
    if not least > _LEAST_SUM:
        raise Undefined
    return _ZeroFreeSum(lead, least, most)


def _log_ratio(p: _ZeroFreeSum, q: _ZeroFreeSum, ellipse: Ellipse) -> arb:
    """A bound on |log(p/q)|: that of the leads, and of the log of each sum."""
    p_slack, q_slack = (side.most.log() - side.least.log() + 2 for side in (p, q))
    return p.lead.minus(q.lead).on(ellipse).abs_upper() + p_slack + q_slack


def _least(bounds: Sequence[arb]) -> arb:
    if not bounds:
        raise Undefined
    return min(bounds)


class _Tails:
    """Bounds on integrals beyond a horizon, from the asymptotic growth of each log-density."""

    def __init__(self, integrand: LogRatio, horizon: Horizon) -> None:
        self.functions, self.weights, self.horizon = integrand.log_densities, integrand.weights, horizon
        self.log_density = cache(lambda at: horizon.growth(integrand.log_densities[at].tree))

    @cached_property
    def _by_size(self) -> _Terms:

        def size(weight: MixtureWeight) -> arb:
            log_density = weight.log + self.functions[weight.at].at(self.horizon.start)
            return log_density.mid() if log_density.is_finite() else arb.neg_inf()

        return sorted(self.weights.q, key=size, reverse=True)

    def _against_q(self, bound: Callable[[MixtureWeight], TailGrowth], also: Sequence[Any] = ()) -> arb:
        """The least integral of `bound(term)`: for q's largest term at which it is finite, and `also`."""

        def integrals(terms: Sequence[MixtureWeight]) -> Iterator[arb]:
            for term in terms:
                with suppress(Undefined):
                    yield finite(bound(term).integral_bound())

        return _least([*islice(integrals(self._by_size), 1), *integrals(also)])

    def mass(self, weights: _Terms) -> arb:
        masses = (value * self.log_density(at).exp().integral_bound() for at, value, _ in weights)
        return sum(masses, arb(0)).upper()

    def excess(self) -> arb:
        """A bound on the positive part of p log(p/q). By the log-sum inequality, any term may stand for q."""
        count = arb(len(self.weights.p)).log()

        def bound(own: MixtureWeight, other: MixtureWeight) -> TailGrowth:
            log_own, apart = self.log_density(own.at), own.log - other.log
            is_itself = other.at == own.at  # a ball less itself is not zero
            ratio = self.horizon.constant(sp.S.Zero) if is_itself else log_own - self.log_density(other.at)
            return log_own.exp() * ratio.plus((apart + count).union(apart))

        return sum((own.value * self._against_q(partial(bound, own)) for own in self.weights.p), arb(0))

    def chi_square(self) -> arb:

        def bound(at: int, other: MixtureWeight) -> TailGrowth:
            log_density = self.log_density(at)
            if other.at != at:
                log_density = log_density.scaled(sp.Integer(2)) - self.log_density(other.at)
            return log_density.exp().scaled(1 / other.value)

        total, differences = arb(0), self.weights.difference
        for at, value, _ in differences:
            itself = [weight for weight in self.weights.q if weight.at == at]
            total += value.abs_upper() ** 2 * self._against_q(partial(bound, at), itself)
        return finite(total * len(differences)).upper()
