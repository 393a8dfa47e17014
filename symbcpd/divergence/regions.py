"""A density's formula between its kinks, which may depend on symbols."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import sympy as sp

from symbcpd.divergence.signs import known_order, known_sign
from symbcpd.errors import Error
from symbcpd.network.distributions.base import Density, Distribution
from symbcpd.quadrature.charts import compare, in_order, pieces
from symbcpd.quadrature.trees import lower
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.functions import ENTIRE
from symbcpd.symbolic.numbers import build, substitute

_CHOICES = (sp.Rel, sp.Abs, sp.sign, sp.Max, sp.Min)
_ENTIRE = (sp.Add, sp.Mul, *ENTIRE)
_MAX_PERIODS = 50

Signs = list[tuple[sp.Expr, sp.Expr, int]]


class Region(NamedTuple):
    """An interval, and the density on it."""

    lo: sp.Expr
    hi: sp.Expr
    density: sp.Expr


def regions(distribution: Distribution, x: sp.Symbol) -> list[Region]:
    """The intervals between its kinks, in rising order. Outside them the density is zero.

    It may be zero inside one too: see `is_positive`.
    """
    whole = Region(*distribution.support[:2], distribution.density(x, inside=True))
    if not isinstance(distribution, Density) or distribution.kind == "count":
        return [whole]
    density = whole.density.replace(
        is_root_of_square, lambda root: sp.Abs(root.base.base, evaluate=False) if root.has(x) else root
    )
    return [region for region in _at_kinks(whole._replace(density=density), x) if region.density != 0]


def is_root_of_square(part: sp.Basic) -> bool:
    return bool(part.is_Pow and part.exp == sp.S.Half and part.base.is_Pow and part.base.exp == 2)


def _at_kinks(region: Region, x: sp.Symbol) -> list[Region]:
    """Cut at each Piecewise, Abs, Max and Min whose place can be solved for; the others stay in."""
    for choice in sp.ordered(region.density.atoms(*_CHOICES)):
        test = choice.args[0] - choice.args[1] if len(choice.args) > 1 else choice.args[0]
        if test.has(x) and not test.has(*_CHOICES) and (spans := _signs(test, x, *region[:2])):
            parts = (Region(a, b, substitute(region.density, {choice: _at(choice, s)})) for a, b, s in spans)
            return [each for part in parts for each in _at_kinks(part, x)]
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


def _signs(test: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """(lo, hi, sign) for each interval on which `test` has one sign; empty if they cannot be found."""
    if test.is_polynomial(x) and not (slope := test.diff(x)).has(x):
        if not (side := known_sign(slope)):
            return []
        root = -substitute(test, {x: sp.S.Zero}) / slope
        below, above = known_order(lo, root), known_order(root, hi)
        if below == above == -1:
            return [(lo, root, -side), (root, hi, side)]
        return [(lo, hi, side)] if below in (0, 1) else [(lo, hi, -side)] if above in (0, 1) else []
    if found := _signs_of_call(test, x, lo, hi):
        return found
    if (test.free_symbols | lo.free_symbols | hi.free_symbols) != {x}:
        return []
    try:
        parts = pieces(lower(sp.sign(test, evaluate=False), x), lo, hi)
    except Error:
        return []
    is_settled = all(piece.tree.is_constant for piece in parts)
    return [(*piece[:2], int(piece.tree.quadratic[0])) for piece in parts] if is_settled else []


def _signs_of_call(test: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """`_signs`, for a constant plus a multiple of one exp, log, root, sine or cosine."""
    constant, term = test.as_independent(x, as_Add=True)
    multiple, call = term.as_independent(x, as_Add=False)
    if not (side := known_sign(multiple)):
        return []
    if (threshold_sign := known_sign(threshold := -constant / multiple)) is None:
        return []
    is_root = call.is_Pow and call.exp.is_Rational and not call.exp.is_Integer and call.exp > 0
    if isinstance(call, sp.exp) and threshold_sign <= 0:
        found = [(lo, hi, 1)]
    elif isinstance(call, sp.exp):
        found = _signs(call.args[0] - build(sp.log, threshold), x, lo, hi)
    elif isinstance(call, sp.log):
        found = _signs(call.args[0] - build(sp.exp, threshold), x, lo, hi)
    elif is_root and threshold_sign > 0:
        found = _signs(call.base - build(sp.Pow, threshold, 1 / call.exp), x, lo, hi)
    elif isinstance(call, sp.sin | sp.cos):
        found = _signs_of_wave(call, threshold, x, lo, hi)
    else:
        return []
    return [(start, stop, side * own) for start, stop, own in found]


def _signs_of_wave(call: sp.Expr, threshold: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Signs:
    """`_signs`, for a sine or cosine of a linear form less `threshold`, over a few periods."""
    angle = call.args[0] + (sp.pi / 2 if isinstance(call, sp.cos) else 0)
    slope, offset = angle.diff(x), substitute(angle, {x: sp.S.Zero})
    has_symbols = slope.free_symbols or threshold.free_symbols
    if not angle.is_polynomial(x) or has_symbols or known_sign(1 - threshold**2) != 1:
        return []
    first, last = sorted(to_float((slope * end + offset) / (2 * sp.pi)) for end in (lo, hi))
    if not (last - first < _MAX_PERIODS and abs(first) < 1e9):
        return []
    phase, periods = build(sp.asin, threshold), range(math.floor(first) - 1, math.ceil(last) + 2)
    roots = ((at + 2 * sp.pi * k - offset) / slope for k in periods for at in (phase, sp.pi - phase))
    cuts = [lo, *in_order(root for root in roots if compare(lo, root) < 0 < compare(hi, root)), hi]
    middles = ((a, b, substitute(call, {x: (a + b) / 2})) for a, b in pairwise(cuts))
    found = [(a, b, known_sign(value - threshold) or 0) for a, b, value in middles]
    return found if all(side for *_, side in found) else []


def is_positive(distribution: Distribution, region: Region, among: Sequence[Region], x: sp.Symbol) -> bool:
    """Whether it is shown to have mass on every part of `region`, at all legal values of its symbols."""
    if not isinstance(distribution, Density):
        return True
    if distribution.kind == "count":
        start = region.lo if region.lo.is_finite else sp.Dummy(integer=True)
        shape = region.density.as_independent(x, as_Add=False)[1]
        return bool(known_sign(shape.xreplace({x: start + sp.Dummy(integer=True, nonnegative=True)})))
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
    parts = (part for part in sp.preorder_traversal(factor) if part.args and part.has(x))
    return is_nonzero and all(isinstance(p, _ENTIRE) or (p.is_Pow and p.exp.is_Integer) for p in parts)


def negative_factors(region: Region, x: sp.Symbol) -> list[sp.Expr]:
    """The bases of the density's factors that are shown to be negative on the whole region."""
    bases = (factor.as_base_exp()[0] for factor in sp.Mul.make_args(region.density))
    return [base for base in bases if base.has(x) and [s for *_, s in _signs(base, x, *region[:2])] == [-1]]
