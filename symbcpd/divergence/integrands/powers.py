"""The terms of Rényi's, Hellinger's and the Jensen-Shannon divergence.

Each has an *overlap*, which is quick and small where p and q lie apart, and a *gap*: what the overlap falls
short of a sum of p and q by, which is small where they are near.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.divergence.integrands.base import Function, Term
from symbcpd.divergence.integrands.mixtures import OnEllipse, OnInterval, exp_above
from symbcpd.divergence.integrands.tails import Tails, least
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import held_log
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.programs import Arithmetic
from symbcpd.symbolic.balls import per_precision, sharp, sign
from symbcpd.symbolic.numbers import build

_SERIES_BITS = 8
_NEARLY_PI = 3


class Overlap(Term):
    """p^order q^(1 - order), for an order that is not negative and not 1."""

    def __init__(self, order: sp.Expr) -> None:
        self.order, self.is_above_one = order, sign(order - 1) == 1
        self.without_q = sp.oo if self.is_above_one else sp.S.Zero

    @property
    @per_precision
    def exponents(self) -> tuple[arb, arb]:
        """The powers of p and of q."""
        return sharp(self.order), sharp(1 - self.order)

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        return build(sp.Pow, p, self.order) * build(sp.Pow, q, 1 - self.order).xreplace({sp.zoo: sp.oo})

    def function(self, arithmetic: Arithmetic) -> Function:
        exp, (of_p, of_q) = arithmetic.functions["exp"], map(arithmetic.ball, self.exponents)
        return lambda log_p, log_q: exp(log_p * of_p + log_q * of_q)

    def envelope(self, log_p: arb, log_q: arb) -> arb:
        of_p, of_q = self.exponents
        return of_p * log_p + of_q * log_q

    def real_bound(self, on: OnInterval) -> arb:
        of_p, of_q = self.exponents
        return exp_above(of_p * on.p.high + of_q * (on.q.low if self.is_above_one else on.q.high))

    def complex_bound(self, on: OnEllipse) -> arb:
        return on.power(self.exponents[0])

    def tail(self, tails: Tails) -> arb:
        p, q, _ = tails.weights
        if self.is_above_one:
            return tails.power(p, self.order)
        of_p, of_q = self.exponents
        return tails.mass(p) ** of_p * tails.mass(q) ** of_q  # Hölder's inequality

    def diverges(self, tails: Tails) -> bool:
        return self.is_above_one and tails.diverges(
            lambda own, other: tails.log_power(own, other, self.order).exp(at_least=True)
        )


class PowerGap(Overlap):
    """(a p + (1 - a) q - p^a q^(1 - a)) / (1 - a) for the order a, and at 1 its limit. It rises with a.

    With r = q/p - 1 it is p (c2 r^2 + c3 r^3 + ...), where |ck| is at most max(1, a)^(k - 1) / k.
    """

    is_gap = True
    without_p = sp.S.One

    def __init__(self, order: sp.Expr) -> None:
        super().__init__(order)
        self.is_below_one = sign(order - 1) == -1
        self.without_q = order / (1 - order) if self.is_below_one else sp.oo

    def counts(self, shares: Iterable[ComponentWeights]) -> bool:
        return super().counts(shares) if self.order != 0 else all(share.p == 0 for share in shares)

    def function(self, arithmetic: Arithmetic) -> Function:
        (order, rest), bits = self.exponents, ctx.prec
        growth = order.max(arb(1))
        coefficients = [order / 2]
        for k in range(2, bits // _SERIES_BITS + 3):
            coefficients.append(coefficients[-1] * (rest - k) / (k + 1))
        series = list(map(arithmetic.ball, coefficients))
        small, power = arithmetic.ball(arb(2) ** -_SERIES_BITS / growth), arithmetic.ball(rest)
        truncation = arithmetic.ball(arb(1, arb(2) ** -bits))  # holds the terms left out
        expm1, is_kl, spread = arithmetic.functions["expm1"], rest.is_zero(), float(growth.upper())

        def function(p: Any, q: Any, difference: Any, log_ratio: Callable[[], Any]) -> Any:
            if not abs(difference) < small * p:
                return difference - p * (log_ratio() if is_kl else expm1(power * log_ratio()) / power)
            r = difference / p
            size = spread * (float(abs(r)) + float(r.rad()) if isinstance(r, arb) else float(abs(r)))
            smallness = -math.frexp(size)[1] if size > 1e-300 else 990
            total = 0
            for coefficient in reversed(series[: bits // max(smallness, _SERIES_BITS) + 2]):
                total = coefficient + r * total
            return difference * r * total * truncation

        return function

    def real_bound(self, on: OnInterval) -> arb:
        order, rest = self.exponents
        log_ratio = (on.p.high - on.q.low).max(arb(0))
        crude, square = exp_above(on.difference.high), 2 * on.difference.high - on.q.low
        if self.is_below_one:
            crude = (crude / rest).min(crude + exp_above(on.p.high) * log_ratio)
        else:
            crude += exp_above(on.p.high - rest * log_ratio) * log_ratio
        if not order <= 2:  # up to that order it is at most (q - p)^2/q
            square += (order / 2).log() + (order - 2) * log_ratio
        return crude if square > 0 and not square < crude.log() else crude.min(exp_above(square))

    def complex_bound(self, on: OnEllipse) -> arb:
        p, difference, growth = on.p, on.weights.difference, self.exponents[0].max(arb(1))
        r = on.size(difference, p.lead) / p.least
        if not growth * r < 0.5:
            return self._crude_bound(on)
        # It is at most a multiple of |q - p|^2/|p|, which may be flat where both fall by thousands of orders.
        scaled = on.size(difference, p.lead.times(arb(0.5)))
        return growth * (on.size(on.weights.p) * r * r).min(scaled * scaled / p.least)

    def _crude_bound(self, on: OnEllipse) -> arb:
        size = on.size(on.weights.p)
        size = size if self.order == 1 else size.max(on.power(self.exponents[0]))
        return on.size(on.weights.difference) + size * on.log_ratio()

    def tail(self, tails: Tails) -> arb:
        (p, q, difference), (order, rest) = tails.weights, self.exponents

        def quadratic() -> arb:
            chi_square = tails.power(difference, sp.Integer(2))
            if order <= 2:
                return chi_square
            return order * 2 ** (order - 3) * (chi_square + tails.power(difference, self.order))

        def crude() -> arb:
            if self.is_below_one:
                return tails.mass(difference) / rest
            return tails.mass(q) + (
                tails.power(p, self.order) / -rest if self.is_above_one else tails.excess()
            )

        return least(quadratic, crude)


class ShannonOverlap(Overlap):
    """(p log(1 + q/p) + q log(1 + p/q)) / 2, which is at most sqrt(p q)."""

    def __init__(self) -> None:
        super().__init__(sp.S.Half)

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        return (p * held_log(1 + q / p) + q * held_log(1 + p / q)) / 2

    def function(self, arithmetic: Arithmetic) -> Function:
        exp, log1p, half = (
            arithmetic.functions["exp"],
            arithmetic.functions["log1p"],
            arithmetic.ball(arb(0.5)),
        )

        def function(log_p: Any, log_q: Any) -> Any:
            top, below = (log_p, log_q - log_p) if log_p > log_q else (log_q, log_p - log_q)
            ratio = exp(below)
            log = log1p(ratio)
            return exp(top) * (log + ratio * (log - below)) * half

        return function

    def complex_bound(self, on: OnEllipse) -> arb:
        (p, q, _), between, log_ratio = on.weights, on.between_leads, on.log_ratio()
        if between.real + (on.p.most / on.q.least).log() < -0.5:
            return on.size(p) * (log_ratio + 2)
        if between.real - (on.q.most / on.p.least).log() > 0.5:
            return on.size(q) * (log_ratio + 2)
        if len(p) == len(q) == 1:  # 1 + p/q vanishes only at a phase of pi
            if not abs(between.imag) < _NEARLY_PI:
                raise Undefined
            return (on.size(p) + on.size(q)) * (log_ratio + 6)
        total = on.zero_free(p + q)
        to_total = total.lead.minus(on.p.lead).on(on.ellipse).abs_upper() + total.slack + on.p.slack
        return (on.size(p) + on.size(q)) * (to_total + log_ratio)


class ShannonGap(PowerGap):
    """(p log(p/m) + q log(q/m)) / 2 for m = (p + q)/2. The bounds of order 1/2 hold for it."""

    def __init__(self) -> None:
        super().__init__(sp.S.Half)
        self.without_p = self.without_q = sp.log(2) / 2

    def formula(self, p: sp.Expr, q: sp.Expr) -> sp.Expr:
        return (p * held_log(2 * p / (p + q)) + q * held_log(2 * q / (p + q))) / 2

    def function(self, arithmetic: Arithmetic) -> Function:
        kl_term, softplus = PowerGap(sp.S.One).function(arithmetic), arithmetic.functions["softplus"]
        log_two = arithmetic.ball(arb.const_log2())

        def function(p: Any, q: Any, difference: Any, log_ratio: Callable[[], Any]) -> Any:
            from_p = kl_term(p, None, difference / 2, lambda: softplus(log_ratio()) - log_two)
            return (from_p + kl_term(q, None, -difference / 2, lambda: softplus(-log_ratio()) - log_two)) / 2

        return function

    def _crude_bound(self, on: OnEllipse) -> arb:
        return SHANNON_OVERLAP.complex_bound(on) + on.size(on.weights.p + on.weights.q)


SHANNON_OVERLAP = ShannonOverlap()
