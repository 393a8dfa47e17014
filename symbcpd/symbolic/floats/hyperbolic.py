"""Sums of hyperbolic functions and exponentials of one argument, written in exponentials alone.

Far from 0 those are all of different sizes, so nothing is left to cancel: cosh(x) - sinh(x) is exp(-x).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from symbcpd.symbolic.floats.identities import IN_SINH_AND_COSH

_MOST_FACTORS = 12  # of sinh and cosh in one term, over the common denominator
_GROWTH = sp.Dummy("growth", positive=True)  # exp(argument)


class InExponentials(NamedTuple):
    """`terms` of a sum equal `numerator` over `denominator`, which is a product of sinh and cosh."""

    argument: sp.Expr
    terms: list[sp.Expr]
    numerator: sp.Expr
    denominator: sp.Expr
    side: int
    """The sign of the argument at which they cancel; 0 for both."""


class _Product(NamedTuple):
    """A multiple of a power of `_GROWTH`, times powers of sinh and cosh of multiples of the argument."""

    scale: sp.Expr
    powers: Counter[tuple[type, sp.Rational]]


def cancelling_terms(total: sp.Add) -> Iterator[InExponentials]:
    """Each group of terms, alike but for those functions, whose largest exponentials cancel on one side."""
    bases = (factor.as_base_exp()[0] for term in total.args for factor in sp.Mul.make_args(term))
    calls = (base for base in bases if type(base) in IN_SINH_AND_COSH and not base.is_number)
    for argument in dict.fromkeys(_as_multiple(call.args[0])[1] for call in calls):
        groups: dict[sp.Expr, dict[sp.Expr, _Product]] = defaultdict(dict)
        for term in total.args:
            others, product = _factored(term, argument)
            groups[others][term] = product
        for others, group in groups.items():
            if len(group) > 1 and (found := _summed(list(group.values()), argument)):
                yield InExponentials(argument, list(group), others * found[0], *found[1:])


def _as_multiple(argument: sp.Expr) -> tuple[sp.Rational, sp.Expr]:
    multiple, rest = argument.as_content_primitive()
    return (-multiple, -rest) if rest.could_extract_minus_sign() else (multiple, rest)


def _factored(term: sp.Expr, argument: sp.Expr) -> tuple[sp.Expr, _Product]:
    scale, others, powers = sp.S.One, [], Counter[tuple[type, sp.Rational]]()
    for factor in sp.Mul.make_args(term):
        base, power = factor.as_base_exp()
        is_hyperbolic = type(base) in IN_SINH_AND_COSH and power.is_Integer
        multiple, rest = _as_multiple(base.args[0] if is_hyperbolic else power)
        if factor.is_number:
            scale *= factor
        elif rest == argument and base is sp.E:
            scale *= _GROWTH**multiple
        elif rest == argument and is_hyperbolic:
            for function, own in zip((sp.sinh, sp.cosh), IN_SINH_AND_COSH[type(base)], strict=True):
                powers[function, multiple] += own * int(power)
        else:
            others.append(factor)
    return sp.Mul(*others), _Product(scale, powers)


def _summed(products: list[_Product], argument: sp.Expr) -> tuple[sp.Expr, sp.Expr, int] | None:
    """Their sum's numerator, denominator and side; None if the terms that lead on each side remain."""
    below = Counter[tuple[type, sp.Rational]]()
    for _, powers in products:
        below |= -powers
    terms = []
    for scale, powers in products:
        if (above := powers + below).total() > _MOST_FACTORS:
            return None
        pairs = ((_GROWTH**k + (1 if f is sp.cosh else -1) * _GROWTH**-k) / 2 for f, k in above.elements())
        terms.append(sp.expand_mul(sp.expand_multinomial(sp.Mul(scale, *pairs))))
    before, after = _exponents(terms), _exponents([total := sp.Add(*terms)])
    sides = [side for side, lead in ((-1, min(before)), (1, max(before))) if total == 0 or lead not in after]
    if not sides:
        return None
    denominator = sp.Mul(*(f(k * argument) for f, k in below.elements()))
    parts = (term.as_coeff_exponent(_GROWTH) for term in sp.Add.make_args(total))
    return sp.Add(*(scale * sp.exp(k * argument) for scale, k in parts)), denominator, sum(sides)


def _exponents(sums: list[sp.Expr]) -> set[sp.Rational]:
    return {term.as_coeff_exponent(_GROWTH)[1] for each in sums for term in sp.Add.make_args(each)}
