"""An integrand as a sum of terms, each in a form whose log stays in the range of floats.

Bounds on a mixture's terms are sharp where those on its log are not, and a term that is negligible on a panel
need not be smooth there.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import sympy as sp

from symbcpd.symbolic.floats.cancellation import without_cancellation
from symbcpd.symbolic.floats.stable_forms import is_steep, split_scale
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import VARIABLE, products

_MOST_TERMS = 32


class Term(NamedTuple):
    """`formula` is exp(`log_scale`) times each base to its power."""

    formula: sp.Expr
    log_scale: sp.Expr
    powers: list[tuple[sp.Expr, sp.Rational]]


def terms_of(
    formula: sp.Expr, weights: Sequence[sp.Expr], names: Mapping[sp.Basic, sp.Basic]
) -> list[list[Term]]:
    """Those of the formula, and of its product with each weight. The `names` stand for parts of them."""
    mixtures = filter(_is_mixture, sp.Mul.make_args(formula))
    may_cancel = any(term.as_coeff_Mul()[0] < 0 for each in mixtures for term in each.args)
    found = [[formula], *(products(formula, each) for each in weights)]
    if not may_cancel:
        found = [[term for each in own for term in _distributed(each)] for own in found]
    return [[_term(each, names) for each in own] for own in found]


def _term(formula: sp.Expr, names: Mapping[sp.Basic, sp.Basic]) -> Term:
    factor, log_scale = split_scale(without_cancellation(substitute(formula, names)), False)
    parts = (each for each in sp.Mul.make_args(factor) if each is not sp.S.One)
    return Term(
        formula, log_scale, [x.args if x.is_Pow and x.exp.is_Rational else (x, sp.S.One) for x in parts]
    )


def _is_mixture(factor: sp.Expr) -> bool:
    return factor.is_Add and factor.has(VARIABLE) and is_steep(factor)


def _distributed(expr: sp.Expr) -> list[sp.Expr]:
    if _is_mixture(expr):
        return [each for term in expr.args for each in _distributed(term)]
    options = [_distributed(each) if _is_mixture(each) else [each] for each in sp.Mul.make_args(expr)]
    return [expr] if prod(map(len, options)) > _MOST_TERMS else [sp.Mul(*each) for each in product(*options)]
