"""The terms of the Kullback-Leibler divergence, the entropy and the cross-entropy."""

from collections.abc import Iterable
from functools import partial

import sympy as sp
from flint import arb

from symbcpd.divergence.integrands.base import Function, Term
from symbcpd.divergence.integrands.mixtures import MixtureWeight, OnEllipse, OnInterval, exp_above
from symbcpd.divergence.integrands.powers import PowerGap
from symbcpd.divergence.integrands.tails import Tails
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import held_log
from symbcpd.quadrature.growth import TailGrowth
from symbcpd.quadrature.programs import Arithmetic


class LogRatio(Term):
    """p log(p/q)."""

    without_q = sp.oo

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        return p * held_log(p / q)

    def counts(self, shares: Iterable[ComponentWeights]) -> bool:
        weights = list(shares)
        return super().counts(weights) and not all(share.is_same for share in weights)

    def function(self, arithmetic: Arithmetic) -> Function:
        exp = arithmetic.functions["exp"]
        return lambda log_p, log_q: exp(log_p) * (log_p - log_q)

    def real_bound(self, on: OnInterval) -> arb:
        return exp_above(on.p.high) * (on.p.high - on.q.low).max(on.q.high - on.p.low)

    def complex_bound(self, on: OnEllipse) -> arb:
        return on.log_ratio() * on.size(on.weights.p)

    def tail(self, tails: Tails) -> arb:
        mass = tails.mass(tails.weights.p)
        # By Jensen's inequality, where p is under q it adds at most P log(1 + 1/P) for its mass P there.
        return tails.excess() + mass * (1 / mass).log1p()

    def diverges(self, tails: Tails) -> bool:
        log = tails.log_density
        return tails.diverges(lambda own, other: log(own).exp(at_least=True) * (log(own) - log(other)))

    def negligible(self, on: OnInterval, tolerance: arb) -> dict[int, arb]:
        p, q, difference = on.weights
        leads = [max(side, key=lambda each: (each.log + on.ranges[each.at].low).mid()).at for side in (p, q)]
        ratio = (on.p.high - on.q.low).max(on.q.high - on.p.low)
        # While the leads stay, either form changes by at most these times the change in p and in q.
        sensitivities = (ratio + 2).log(), (on.p.high - on.q.low).max(arb(0)) + 1
        effects = [arb(0)] * len(on.ranges)
        for side, sensitivity in zip((p, q), sensitivities, strict=True):
            for at, _, log in side:
                effects[at] += exp_above(log + on.ranges[at].high + sensitivity)
        small = {at for at, effect in enumerate(effects) if effect * len(effects) < tolerance} - {leads[1]}
        if not self.is_gap or any(weight.at not in small for weight in p):
            small.discard(leads[0])
        return {} if all(weight.at in small for weight in difference) else {at: effects[at] for at in small}


class NegativeEntropy(LogRatio):
    """p log p, which is p log(p/q) with q = 1. That q has no finite mass, so the tail bound differs."""

    def tail(self, tails: Tails) -> arb:
        return 2 * tails.excess()


class GeneralisedKl(PowerGap):
    """p log(p/q) - p + q, which has the same integral: the gap of order 1."""

    def __init__(self) -> None:
        super().__init__(sp.S.One)

    formula = LogRatio.formula  # as -p + q sums to 0
    diverges = LogRatio.diverges
    negligible = LogRatio.negligible


class CrossEntropy(Term):
    """-p log q. No part may be in both, since only p's take the Jacobian."""

    without_q = sp.oo
    is_homogeneous = False

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        return -p * held_log(q)

    def function(self, arithmetic: Arithmetic) -> Function:
        exp = arithmetic.functions["exp"]
        return lambda log_p, log_q: -(exp(log_p) * log_q)

    def real_bound(self, on: OnInterval) -> arb:
        return exp_above(on.p.high) * on.q.size

    def complex_bound(self, on: OnEllipse) -> arb:
        return (on.q.lead.on(on.ellipse).abs_upper() + on.q.slack) * on.size(on.weights.p)

    def tail(self, tails: Tails) -> arb:
        """q is at least any one of its terms, and at most the largest times their number."""
        p, q, _ = tails.weights

        def log_of(term: MixtureWeight) -> TailGrowth:
            return tails.log_density(term.at).plus(term.log)

        def bound(own: int, other: MixtureWeight) -> TailGrowth:
            return tails.density(own) * log_of(other)

        total = sum((value * tails.against_q(partial(bound, at)) for at, value, _ in p), arb(0))
        if len(q) > 1:
            rising = [term for term in q if log_of(term).is_positive() is not False]
            total += tails.mass(p) * arb(len(q)).log()
            total += sum(value * bound(at, term).integral_bound() for at, value, _ in p for term in rising)
        return total

    def diverges(self, tails: Tails) -> bool:
        log = tails.log_density
        return tails.diverges(lambda own, other: log(own).exp(at_least=True) * -log(other))


LOG_RATIO, GENERALISED_KL = LogRatio(), GeneralisedKl()
