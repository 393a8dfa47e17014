"""Where a density is really positive, which for a `Density` may be less than its declared range."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from symbcpd.divergence.signs import known_order, known_sign
from symbcpd.errors import Error
from symbcpd.network.distributions import Density, Distribution
from symbcpd.quadrature.charts import pieces
from symbcpd.quadrature.lowering import lower
from symbcpd.symbolic.numbers import substitute

_CHOICES = (sp.Rel, sp.Abs, sp.sign, sp.Max, sp.Min)


class Region(NamedTuple):
    """An interval, and the density on it."""

    lo: sp.Expr
    hi: sp.Expr
    density: sp.Expr


def regions(distribution: Distribution, x: sp.Symbol) -> list[Region]:
    """In rising order. The density is zero outside them, and may be so inside: see `is_positive`."""
    whole = Region(*distribution.support[:2], distribution.density(x, inside=True))
    if not isinstance(distribution, Density):
        return [whole]
    return [region for region in _split(whole, x) if region.density != 0]


def _split(region: Region, x: sp.Symbol) -> list[Region]:
    """Cut at each Piecewise, Abs, Max and Min whose place can be solved for; the others stay in."""
    for choice in sp.ordered(region.density.atoms(*_CHOICES)):
        test = choice.args[0] - choice.args[1] if len(choice.args) > 1 else choice.args[0]
        if test.has(x) and not test.has(*_CHOICES) and (spans := _signs(test, x, *region[:2])):
            return [
                part
                for lo, hi, side in spans
                for part in _split(Region(lo, hi, substitute(region.density, {choice: _at(choice, side)})), x)
            ]
    return [region]


def _at(choice: sp.Basic, side: int) -> sp.Basic:
    """What `choice` comes to where its test has this sign."""
    first, *others = choice.args
    if choice.is_Relational:
        return choice.func(side, 0)
    if isinstance(choice, sp.Max | sp.Min):
        kept = first if (side > 0) == isinstance(choice, sp.Max) else others[0]
        return choice.func(kept, *others[1:], evaluate=False) if others[1:] else kept
    return side * (first if isinstance(choice, sp.Abs) else sp.S.One)


def _signs(test: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> list[tuple[sp.Expr, sp.Expr, int]]:
    """The intervals on which `test` has one sign; none if they are not known."""
    if test.is_polynomial(x) and not (slope := test.diff(x)).has(x):
        if not (side := known_sign(slope)):
            return []
        root = -substitute(test, {x: sp.S.Zero}) / slope
        below, above = known_order(lo, root), known_order(root, hi)
        if below == above == -1:
            return [(lo, root, -side), (root, hi, side)]
        return [(lo, hi, side)] if below in (0, 1) else [(lo, hi, -side)] if above in (0, 1) else []
    if (test.free_symbols | lo.free_symbols | hi.free_symbols) != {x}:
        return []
    try:
        found = pieces(lower(sp.sign(test, evaluate=False), x), lo, hi)
    except Error:
        return []
    is_settled = all(piece.tree.is_constant for piece in found)
    return [(*piece[:2], int(piece.tree.quadratic[0])) for piece in found] if is_settled else []


def is_positive(distribution: Distribution, region: Region, among: Sequence[Region], x: sp.Symbol) -> bool:
    """Whether it is shown to have mass on every part of `region`, at all legal values of its symbols."""
    if not isinstance(distribution, Density):
        return True
    # A factor of the only region cannot be zero throughout, since the mass is 1.
    return all(_has_few_zeros(factor, x, len(among) == 1) for factor in sp.Mul.make_args(region.density))


def _has_few_zeros(factor: sp.Expr, x: sp.Symbol, is_nonzero: bool) -> bool:
    """Whether its zeros in x are isolated. `is_nonzero` promises that it is not zero for all x."""
    if isinstance(factor, sp.exp) or known_sign(factor):
        return True
    if factor.is_Pow or isinstance(factor, sp.Abs):
        return _has_few_zeros(factor.args[0], x, is_nonzero and not factor.args[-1].free_symbols)
    if factor.is_polynomial(x):
        return is_nonzero or any(map(known_sign, sp.Poly(factor, x).coeffs()))
    calls = (call for call in factor.atoms(sp.Function, sp.Pow) if call.has(x))
    return is_nonzero and all(
        isinstance(call, sp.exp | sp.sin | sp.cos | sp.erf) or (call.is_Pow and call.exp.is_Integer)
        for call in calls
    )
