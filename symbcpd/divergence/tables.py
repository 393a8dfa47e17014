"""The part of a divergence that lies on point masses: a finite sum, as a number or as a formula."""

from collections.abc import Iterable
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL
from symbcpd.divergence.result import TrialValue
from symbcpd.divergence.shares import ComponentWeights, WeightBalls
from symbcpd.divergence.signs import vanishing_factors
from symbcpd.quadrature.arithmetics import BALLS, mpmath_numbers
from symbcpd.quadrature.programs import Arithmetic


def summed(entries: list[WeightBalls], term: Term = GENERALISED_KL, *, in_mpmath: bool = False) -> TrialValue:
    """The sum of a term, which must be finite; by default of p log(p/q) - p + q, which is never negative."""

    def total(arithmetic: Arithmetic) -> Any:
        function, log = term.function(arithmetic), arithmetic.functions["log"]

        def value(p: Any, q: Any, surplus: Any) -> Any:
            if p == 0 or q == 0:
                return (
                    q * arithmetic.constant(term.without_p)
                    if p == 0
                    else p * arithmetic.constant(term.without_q)
                )
            return function(p, q, surplus, lambda: log(q / p)) if term.is_gap else function(log(p), log(q))

        return sum((value(*map(arithmetic.ball, entry)) for entry in entries), arithmetic.ball(arb(0)))

    return TrialValue(total(BALLS), "sum", in_mpmath=total(mpmath_numbers(ctx.prec)) if in_mpmath else None)


def closed_form(
    shares: Iterable[ComponentWeights], term: Term = GENERALISED_KL, *, covered: bool = False
) -> sp.Expr:
    """The sum of a term's formula, also where symbols make p or q zero. `covered` says q > 0 where p is."""

    def value(p: sp.Expr, q: sp.Expr) -> sp.Expr:
        # The formula for KL leaves out -p + q.
        only_q = sp.S.Zero if term is GENERALISED_KL else q * term.without_p
        only_p = sp.oo if term.without_q is sp.oo else p * term.without_q
        if p == 0:
            return only_q
        usual = only_p if q == 0 else term.formula(p, q)
        return unless_zero(p, usual if covered else unless_zero(q, usual, only_p), only_q)

    return sp.Add(*(value(share.p, share.q / share.total) for share in shares))


def unless_zero(value: sp.Expr, usual: sp.Expr, otherwise: sp.Expr = sp.S.Zero) -> sp.Expr:
    """`usual`, and `otherwise` wherever symbols make `value` zero."""
    if not value.free_symbols or (factors := vanishing_factors(value)) == []:
        return usual
    if factors is None:
        return otherwise
    return sp.Piecewise((otherwise, sp.Eq(value, 0, evaluate=False)), (usual, True))
