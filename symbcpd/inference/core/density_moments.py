"""The mean and variance of a `Density`, by integration: in ball arithmetic, or if `exact` in closed form."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.closed import integral_of
from symbcpd.errors import LimitError
from symbcpd.inference.core.results import Intractable
from symbcpd.network.distributions.base import BOUND, Density, Distribution, FamilyMember
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.linear_gaussian import affine
from symbcpd.quadrature.errors import UnboundedError, Undefined
from symbcpd.quadrature.formulas import FormulaIntegrand, enclose_integral, enclose_sum, segments_of
from symbcpd.quadrature.growth import FAR, Horizon
from symbcpd.quadrature.trees import lower
from symbcpd.symbolic.balls import precision, to_float, to_rational
from symbcpd.symbolic.numbers import substitute, symbolic

MOST_SHAPES = 1_000
"""The most distinct densities in one step, over all sequences. Each takes three integrals."""
_DIGITS = 20
_MASS_ROUNDING = 1e-9


def summarised(
    distribution: Distribution, values: Mapping[Any, np.ndarray], unknown: Collection[Any], exact: bool
) -> tuple[Distribution, dict[sp.Symbol, np.ndarray]]:
    """The distribution with a moment-matched Normal for each `Density`; and the values of its new symbols.

    The `unknown` symbols may shift a density, but not change its shape.
    """
    found: dict[sp.Symbol, np.ndarray] = {}

    def visit(part: Distribution) -> Distribution:
        if isinstance(part, Mixture):
            return replace(part, args=(part.weights, tuple(map(visit, part.components))))
        if part.mean is not None:
            return part
        shift, shape = _centred(part.as_formula(), frozenset(unknown))
        mean, variance = (sp.Dummy("moment", dummy_index=2000 + len(found) + at) for at in (0, 1))
        found[mean], found[variance] = _tabulated(shape, values, exact)
        return FamilyMember("Normal", (shift + mean, sp.sqrt(variance)))

    return visit(distribution), found


@lru_cache(maxsize=256)
def _centred(density: Density, unknown: frozenset[sp.Symbol]) -> tuple[sp.Expr, Density]:
    """(shift, the density of the value minus that shift), for the shift that leaves the fewest symbols."""
    formula, x, lo, hi = density.args
    lines = [terms for part in formula.atoms(sp.Add) if x in (terms := affine(part, {x}) or {})]
    centres = {sp.expand_mul(-terms.get(None, sp.S.Zero) / terms[x]) for terms in lines}
    centres, options = centres if density.kind == "continuous" else set(), []
    for shift in (sp.S.Zero, *sp.ordered(centres | {end for end in (lo, hi) if not end.is_infinite})):
        moved = substitute(formula, {x: x + shift}).replace(lambda part: part.is_Add, sp.expand_mul)
        ends = (end if end.is_infinite else sp.expand_mul(end - shift) for end in (lo, hi))
        options.append((shift, replace(density, args=(moved, x, *ends))))
    if not (options := [option for option in options if not option[1].free_symbols & unknown]):
        raise Intractable("its Density takes its shape from values not known by then. Predict fewer steps")
    return min(options, key=lambda option: len(option[1].free_symbols))


def _tabulated(shape: Density, values: Mapping[Any, np.ndarray], exact: bool) -> np.ndarray:
    """The mean and the variance, on a first axis, at each of the values of its symbols."""
    symbols = list(sp.ordered(shape.free_symbols))
    arrays = np.broadcast_arrays(np.array(0), *(values[symbol] for symbol in symbols))
    points = [row[1:] for row in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
    if len(distinct := set(points)) > MOST_SHAPES:
        raise Intractable(
            f"its Density takes more than {MOST_SHAPES:,} shapes, the limit. Predict fewer sequences"
        )
    known = {
        point: _moments(shape.substitute(dict(zip(symbols, map(symbolic, point), strict=True))), exact)
        for point in distinct
    }
    moments = np.array([known[point] for point in points], object if exact else float)
    return moments.T.reshape(2, *arrays[0].shape)


@lru_cache(maxsize=4096)
def _moments(density: Density, exact: bool) -> tuple[Any, Any]:
    """(mean, variance). Both are NaN if the mean does not exist, and the variance may be infinite."""

    def expectation(weight: sp.Expr) -> sp.Expr:
        weighted = replace(density, args=(weight * density.args[0], *density.args[1:]))
        if not weighted.free_symbols and _diverges(weighted):
            return sp.oo
        if not exact:
            return _enclosed(weighted)
        if density.kind == "count" or (found := integral_of([(weighted, 1)], *density.support[:2])) is None:
            raise Intractable("no closed form is found for the moments of its Density. Leave out exact=True")
        return found

    try:
        mass = expectation(sp.S.One)
        if mass.is_number and not abs(to_float(mass - 1)) < _MASS_ROUNDING:
            raise Intractable("its Density does not have mass 1 at the values that it reads. Correct it")
        mean = expectation(BOUND) / mass
        moments = (sp.nan, sp.nan) if mean is sp.oo else (mean, expectation((BOUND - mean) ** 2) / mass)
    except LimitError as error:
        raise Intractable(f"its Density cannot be integrated ({error}) Estimate it with particles=") from None
    return moments if exact else (to_float(moments[0]), to_float(moments[1]))


def _enclosed(integrand: Density) -> sp.Expr:
    formula, x, lo, hi = integrand.args
    ball = (enclose_sum if integrand.kind == "count" else enclose_integral)(formula, x, lo, hi, _DIGITS)
    return sp.S.Zero if ball.contains(0) else to_rational(ball)


def _diverges(integrand: Density) -> bool:
    """Whether its integral is proved to be infinite at some end of the support."""
    with precision(128), suppress(UnboundedError):
        for chart, segment in segments_of(lower(*integrand.args[:2]), *integrand.support[:2]):
            if integrand.kind == "count" and not chart.end.is_infinite:
                continue
            with suppress(Undefined):
                tree = cast(FormulaIntegrand, segment.integrand).tree
                if segment.stop is None and Horizon(arb(FAR)).growth(tree).diverges():
                    return True
    return False
