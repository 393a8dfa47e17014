"""What a term must state, and the integrand that it makes of two mixtures."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.caching import cached_property
from symbcpd.divergence.integrands.mixtures import (
    OnEllipse,
    OnInterval,
    Parts,
    WeightedSum,
    Weights,
    exp_above,
    log_range,
)
from symbcpd.divergence.integrands.tails import Tails
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.quadrature.arithmetics import BALLS, Box, Ellipse, Range, TreeFunction, finite
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.growth import FAR, Horizon
from symbcpd.quadrature.programs import Arithmetic, ball_of, bind
from symbcpd.quadrature.trees import IntegrandAtom, Tree
from symbcpd.symbolic.balls import per_precision

Function = Callable[..., Any]
_ZERO = sp.S.Zero
_LIMITS = {
    "softplus": _ZERO,
    "log_erfc": sp.log(2),
}  # for z < -1, they are within exp(z) and exp(-z^2) of these


class Term:
    """A function of the densities or masses p and q at a point. Its bounds may assume that neither is 0."""

    without_p: sp.Expr = _ZERO  # where p is 0, it is q times this
    without_q: sp.Expr = _ZERO  # where q is 0, it is p times this, which may be infinite
    is_gap = False
    """Whether it is never negative, is 0 where p = q, and keeps its digits however near they are."""
    is_homogeneous = True  # whether scaling both p and q scales it, so that q too takes a chart's Jacobian

    @property
    def is_cheap(self) -> bool:
        return not self.is_gap

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def function(self, arithmetic: Arithmetic) -> Function:
        """A gap as a function of p, q, q - p and a function giving log(q/p); any other of log p and log q."""
        raise NotImplementedError

    def envelope(self, log_p: arb, log_q: arb) -> arb:
        """About the log of its size. It only guides the first cuts."""
        return log_p + (abs(log_q) + abs(log_p) + 1).log()

    def real_bound(self, on: OnInterval) -> arb:
        raise NotImplementedError

    def complex_bound(self, on: OnEllipse) -> arb:
        raise NotImplementedError

    def tail(self, tails: Tails) -> arb:
        """A bound on the integral of its absolute value beyond the horizon."""
        raise NotImplementedError

    def diverges(self, tails: Tails) -> bool:
        """Whether that integral is shown to be infinite."""
        return False

    def negligible(self, on: OnInterval, tolerance: arb) -> dict[int, arb]:
        """Parts that may be left out on an interval, each with a bound on what that changes."""
        if self.is_gap:
            return {}
        shares = [arb(0)] * len(on.ranges)  # of the sides that hold it
        for side in filter(None, on.weights[:2]):
            least = log_range(side, on.ranges).low
            for at, _, log in side:
                shares[at] += exp_above(log + on.ranges[at].high - least)
        effects = {at: self.effect(on, share * len(shares)) for at, share in enumerate(shares)}
        return {at: effect for at, effect in effects.items() if effect * len(shares) < tolerance}

    def effect(self, on: OnInterval, change: arb) -> arb:
        """A bound on what it does to any term but a gap, if log p and log q change by so much in all."""
        change *= ball_of(getattr(self, "order", _ZERO)) + 1
        return 4 * change * (self.real_bound(on) + exp_above(on.p.high)) if change < 0.125 else arb.pos_inf()

    def counts(self, shares: Iterable[ComponentWeights]) -> bool:
        """Whether it may be other than 0 on a point or an interval whose parts have these weights."""
        weights = list(shares)
        if all(share.p == 0 for share in weights):
            return self.without_p != 0
        if all(share.q == 0 for share in weights):
            return self.without_q != 0
        return not (self.is_gap and all(share.is_same for share in weights))

    def integrand(self, parts: Parts) -> "PairIntegrand":
        if all(share.p == 0 for _, share in parts):
            return PairIntegrand(Mass(self.without_p), [(tree, _swapped(share)) for tree, share in parts])
        if all(share.q == 0 for _, share in parts):
            return PairIntegrand(Mass(self.without_q), parts)
        return PairIntegrand(self, parts)


def _swapped(share: ComponentWeights) -> ComponentWeights:
    return ComponentWeights(share.q / share.total)


class Mass(Term):
    """A multiple of p: what any term comes to where only one side has mass."""

    def __init__(self, multiple: sp.Expr) -> None:
        self.without_q = multiple

    def function(self, arithmetic: Arithmetic) -> Function:
        exp, multiple = arithmetic.functions["exp"], arithmetic.constant(self.without_q)
        return lambda log_p, _: exp(log_p) * multiple

    def real_bound(self, on: OnInterval) -> arb:
        return exp_above(on.p.high) * ball_of(self.without_q)

    def complex_bound(self, on: OnEllipse) -> arb:
        return on.size(on.weights.p) * ball_of(self.without_q)

    def tail(self, tails: Tails) -> arb:
        return tails.mass(tails.weights.p) * ball_of(self.without_q)


class PairIntegrand:
    """A term of two mixtures on one chart (a change of variable), as an `Integrand` for `panels`."""

    def __init__(self, term: Term, parts: Parts) -> None:
        self.term, self.parts = term, parts
        self.boxes_left = 0  # so many complex bounds come from plain boxes, which are quick but loose
        self.gauge: PairIntegrand | None = None  # see `Segment`
        self._fewer: dict[tuple[int, ...], PairIntegrand] = {}

    @property
    @per_precision
    def log_densities(self) -> list[TreeFunction]:
        return [TreeFunction(tree) for tree, _ in self.parts]

    @property
    @per_precision
    def weights(self) -> Weights:
        return Weights.of(self.parts)

    def on_interval(self, span: Range) -> OnInterval:
        return OnInterval(self.weights, [function.over(span) for function in self.log_densities])

    def simplified(self, span: Range, tolerance: arb) -> tuple["PairIntegrand", arb]:
        """Without the components that are negligible on `span`, and a bound on what that changes.

        Off the real line such a component may be huge, which would force small panels. Leaving it out is up
        to twice as fast.
        """
        has_choice = len(self.parts) > 1 if self.term.is_gap else max(map(len, self.weights[:2])) > 1
        if not (small := has_choice and self.term.negligible(self.on_interval(span), tolerance)):
            return self._saturated(span, tolerance) if self._saturating else (self, arb(0))
        kept = tuple(at for at in range(len(self.parts)) if at not in small)
        if kept not in self._fewer:
            self._fewer[kept] = self.term.integrand([self.parts[at] for at in kept])
            self._fewer[kept].boxes_left = self.boxes_left
        fewer, change = self._fewer[kept]._saturated(span, tolerance)
        return fewer, sum(small.values(), change)

    @cached_property
    def _saturating(self) -> list[tuple[int, IntegrandAtom, sp.Expr]]:
        terms = ((at, *term) for at, (tree, _) in enumerate(self.parts) for term in tree.terms)
        return [] if self.term.is_gap else [term for term in terms if term[1].name in _LIMITS]

    def _saturated(self, span: Range, tolerance: arb) -> tuple["PairIntegrand", arb]:
        """With each function that has all but reached its limit on `span` replaced by that.

        Far out on an exponential chart it is analytic only near the real line, and would force small panels.
        """
        changes = {}
        for index, (_, atom, multiple) in enumerate(self._saturating):
            top = TreeFunction(atom.args[0]).over(span).high
            if (top := top * abs(top) if atom.name == "log_erfc" else top) < -ctx.prec:
                changes[index] = abs(ball_of(multiple)) * top.exp()
        if not changes:
            return self, arb(0)
        change = self.term.effect(self.on_interval(span), sum(changes.values(), arb(0)))
        if not change < tolerance:
            return self, arb(0)
        if (key := tuple(-1 - index for index in changes)) not in self._fewer:
            parts = list(self.parts)
            for at, atom, multiple in (self._saturating[index] for index in changes):
                limit = Tree((_LIMITS[atom.name] * multiple, _ZERO, _ZERO), ((atom, -multiple),))
                parts[at] = parts[at][0] + limit, parts[at][1]
            self._fewer[key] = self.term.integrand(parts)
            self._fewer[key].boxes_left = self.boxes_left
        return self._fewer[key], change

    def function(self, arithmetic: Arithmetic) -> Function:
        return self._in_balls() if arithmetic is BALLS else self._function(arithmetic)

    def bound_logs(self, arithmetic: Arithmetic) -> list[Function]:
        return [
            each.at if arithmetic is BALLS else bind(each.tree, arithmetic) for each in self.log_densities
        ]

    @per_precision
    def _in_balls(self) -> Function:
        return self._function(BALLS)

    def _function(self, arithmetic: Arithmetic) -> Function:
        log_densities = self.bound_logs(arithmetic)
        p, q, difference = (WeightedSum(side, arithmetic) for side in self.weights)
        exp, term = arithmetic.functions["exp"], self.term.function(arithmetic)

        if not self.term.is_gap and p.is_plain and q.is_plain:
            of_p, of_q = log_densities[p.terms[0][0]], log_densities[q.terms[0][0]]
            return lambda t: term(of_p(t), of_q(t))

        def of_logs(t: Any) -> Any:
            logs = [log_density(t) for log_density in log_densities]
            return term(p.log(logs), q.log(logs) if q.terms else None)

        def gap(t: Any) -> Any:
            logs = [log_density(t) for log_density in log_densities]
            each = list(map(exp, logs))
            return term(p.at(each), q.at(each), difference.at(each), lambda: q.log(logs) - p.log(logs))

        return gap if self.term.is_gap else of_logs

    def envelope(self, t: arb) -> arb:
        """About the log of its size at a point, whatever its zeros."""
        logs, (p, q, _) = [function.at(t) for function in self.log_densities], self.weights
        return self.term.envelope(*(max(logs[at] + log for at, _, log in side) for side in (p, q or p)))

    def real_bound(self, span: Range) -> arb:
        return self.term.real_bound(self.on_interval(span))

    def complex_bound(self, ellipse: Ellipse) -> arb:
        return self.term.complex_bound(self.on_ellipse(ellipse, range(len(self.parts))))

    def on_ellipse(self, ellipse: Ellipse, wanted: Iterable[int]) -> OnEllipse:
        self.boxes_left -= 1
        functions, models = self.log_densities, dict[int, Any]()
        if self.boxes_left < 0:
            with suppress(Undefined):
                return OnEllipse(self.weights, {at: functions[at].taylor(ellipse) for at in wanted}, ellipse)
        box = ellipse.centre + ellipse.offset
        for at in wanted:
            models[at] = Box(finite(functions[at].on_box(box)))
        return OnEllipse(self.weights, models, ellipse)

    def tail(self, horizon: Horizon) -> arb:
        with suppress(Undefined):
            return finite(self.term.tail(Tails(self.weights, self.log_densities, horizon, rounded=True)))
        return self.term.tail(Tails(self.weights, self.log_densities, horizon))

    def diverges(self) -> bool:
        """Whether q falls so much faster than p, toward the end of the chart, that it provably diverges."""
        far = Horizon(arb(FAR))
        return any(
            self.term.diverges(Tails(self.weights, self.log_densities, far, rounded))
            for rounded in (True, False)
        )
