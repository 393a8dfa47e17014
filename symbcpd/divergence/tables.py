"""The part of a divergence that lies on point masses: a finite sum, as a number or as a formula."""

from collections.abc import Iterable
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.divergence.result import TrialValue
from symbcpd.divergence.shares import ComponentWeights, WeightBalls, kl_term
from symbcpd.divergence.signs import vanishing_factors
from symbcpd.quadrature.arithmetics import BALLS, mpmath_numbers
from symbcpd.quadrature.trees import Arithmetic


def summed(entries: list[WeightBalls], *, in_mpmath: bool = False) -> TrialValue:
    """The sum of p log(p/q) - p + q, of which no term is negative."""

    def total(arithmetic: Arithmetic) -> Any:
        term, log = kl_term(arithmetic), arithmetic.functions["log"]
        rows = (map(arithmetic.ball, entry) for entry in entries)
        terms = (q if p == 0 else term(p, surplus, lambda: log(q / p)) for p, q, surplus in rows)  # noqa: B023
        return sum(terms, arithmetic.ball(arb(0)))

    return TrialValue(total(BALLS), "sum", in_mpmath=total(mpmath_numbers(ctx.prec)) if in_mpmath else None)


def closed_form(shares: Iterable[ComponentWeights], *, covered: bool = False) -> sp.Expr:
    """The sum of p log(p/q), also where symbols make p or q zero. `covered` promises q > 0 wherever p > 0."""

    def term(share: ComponentWeights) -> sp.Expr:
        usual = sp.oo if share.q == 0 else share.p * held_log(share.p * share.total / share.q)
        return unless_zero(share.p, usual if covered else unless_zero(share.q, usual, sp.oo))

    return sp.Add(*(term(share) for share in shares if share.p != 0))


def unless_zero(value: sp.Expr, usual: sp.Expr, otherwise: sp.Expr = sp.S.Zero) -> sp.Expr:
    """`usual`, and `otherwise` wherever symbols make `value` zero."""
    if not value.free_symbols or (factors := vanishing_factors(value)) == []:
        return usual
    if factors is None:
        return otherwise
    return sp.Piecewise((otherwise, sp.Eq(value, 0, evaluate=False)), (usual, True))


def held_log(value: sp.Expr) -> sp.Expr:
    """log(value), left as it is where SymPy would judge the sign of a constant in floats."""
    is_plain = value.is_Atom or (isinstance(value, sp.exp) and value.args[0].is_Rational)
    return sp.log(value, evaluate=is_plain or bool(value.free_symbols))
