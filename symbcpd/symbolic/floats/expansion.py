"""Sums of products, multiplied out to find the terms that cancel in them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from math import prod

import sympy as sp

from symbcpd.symbolic.balls import to_float

MILD_POWER = 4
"""Up to this, a power neither overflows at ordinary values nor magnifies rounding much."""
MOST_TERMS = 48

_CLOSE = 1e-2  # constants that differ by less than this share cancel


def is_mild(exponent: sp.Expr) -> bool:
    return bool(exponent.is_Rational and abs(exponent) <= MILD_POWER)


def is_close(a: sp.Expr, b: sp.Expr) -> bool:
    """Whether two constants nearly cancel in a - b. This only chooses between equal formulas."""
    return bool(a.is_number and b.is_number and abs(to_float(a - b)) < _CLOSE * abs(to_float(b)))


def _multiplied_out(factors: Iterable[sp.Expr]) -> list[sp.Expr] | None:
    """The terms of a product of sums. The sums' own terms stay whole, since x - y may be exact in them."""
    sums: list[tuple[sp.Expr, ...]] = []
    for factor in (part for each in factors for part in sp.Mul.make_args(each)):
        base, power = factor.as_base_exp()
        is_power = base.is_Add and power.is_Integer and 0 < power <= MILD_POWER
        sums += [base.args] * int(power) if is_power else [(factor,)]
    return None if prod(map(len, sums)) > MOST_TERMS else [sp.Mul(*each) for each in product(*sums)]


def collected(products: Iterable[Iterable[sp.Expr]]) -> sp.Expr | None:
    """A sum of products, multiplied out; None if no terms cancel in it."""
    multiples: dict[sp.Expr, list[sp.Expr]] = defaultdict(list)
    for factors in products:
        if (terms := _multiplied_out(factors)) is None:
            return None
        for multiple, rest in (part.as_coeff_Mul() for term in terms for part in sp.Add.make_args(term)):
            multiples[rest].append(multiple)
    for first, *others in multiples.values():
        if others and is_close(-sp.Add(*others), first):
            return sp.Add(*(sp.Add(*each) * key for key, each in multiples.items()))
    return None
