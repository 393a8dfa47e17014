"""A row's density at an observed value, as a ball."""

from contextlib import suppress
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.divergence.shares import require_numbers
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.vectors import SIMPLEX_TOLERANCE
from symbcpd.symbolic.balls import enclose, precision, sharp

_LARGEST_EXACT = 1000  # a vector's formula has no guard against huge exact factorials and powers
_SPARE_BITS = 256


def density_at(row: Distribution, value: Any) -> arb:
    """It is not finite at a point mass or a pole."""
    require_numbers(row.free_symbols)
    if 0 in row.spreads or row.covariances:
        rank, log_density = row.ranked(value)
        if log_density == -sp.oo:
            return arb(0)
        if rank != 0:
            return arb.nan()
    # Decimals lie on a simplex only within a tolerance.
    inside = bool(row.on_simplex and min(value) >= 0 and abs(sum(value) - 1) <= SIMPLEX_TOLERANCE)
    if row.covariances or not row.size or all(abs(each) <= _LARGEST_EXACT for each in row.expressions()):
        with suppress(LimitError):
            density = sp.S(row.density(value, inside=inside))
            return arb.nan() if density.has(sp.zoo, sp.oo, sp.nan, sp.DiracDelta) else sharp(density)
    return _without_exact_numbers(row, value, inside)


def _without_exact_numbers(row: Distribution, value: Any, inside: bool) -> arb:
    """The formula in symbols, evaluated on balls, since 10^6 to the power 10^6 is too long to write out."""
    numbers: dict[sp.Expr, sp.Expr] = {}

    def named(number: sp.Expr) -> sp.Expr:
        if not number.is_number or number.is_infinite:
            return number
        numbers[symbol := sp.Dummy(real=True)] = number
        return symbol

    formula = row.map(named).density(tuple(map(named, value)) if row.size else named(value), inside=inside)
    with precision(ctx.prec + _SPARE_BITS):
        return enclose(formula, {symbol: sharp(number) for symbol, number in numbers.items()})
