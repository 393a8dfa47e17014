"""The entropy -E log p: of a count, or the differential entropy of a density."""

from dataclasses import replace
from functools import partial

import sympy as sp
from flint import arb

from symbcpd.divergence.cases import at_values, in_all_cases
from symbcpd.divergence.closed import MANY_DIGITS, by_closed_form, closed_form
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, entropy_formula, filling_space
from symbcpd.divergence.gaussian.mixtures import InSpace, OnLine
from symbcpd.divergence.result import (
    Closed,
    Divergence,
    PrecisionRequest,
    TrialValue,
    added,
    earn,
    exactly,
    with_bounds,
)
from symbcpd.divergence.scalar import integrate, surprise_segments
from symbcpd.divergence.shapes import SmoothInterval, exponential, point_masses, split
from symbcpd.divergence.shares import ComponentWeights, Shares, merged, needs_numbers, shares_of, symbols_of
from symbcpd.divergence.signs import uncancelled
from symbcpd.divergence.tables import held_log, unless_zero
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp

_FLAT = "p has mass on a point or a flat, where it has no density"


def entropy(p: Distribution, job: PrecisionRequest) -> Divergence:
    check_densities(shares_of([(sp.S.One, p)], []), job)
    if not p.free_symbols:
        return _entropy(p, job)
    return in_all_cases(lambda values: _entropy(at_values(p, values), job), [p], job)


def _entropy(p: Distribution, job: PrecisionRequest) -> Divergence:
    shares = as_scalars(shares_of([(sp.S.One, p)], []))
    if all(map(is_gaussian, shares)):
        return _of_normals(shares, job)
    listed = [point_masses(part) is not None for part in shares]
    if p.kind == "continuous" and any(listed):
        return exactly(-sp.oo, job, _FLAT)
    if all(listed):
        return _of_points([share.p for share in split(shares)[0].values()], job)
    alone = next(iter(shares)) if len(shares) == 1 else None
    if symbols := symbols_of(shares):
        if alone is None or (found := by_closed_form(alone, None, job)) is None:
            raise needs_numbers(symbols)
        return found
    return _of_stretches(split(shares)[1], p.kind != "continuous", alone, job)


def _of_points(masses: list[sp.Expr], job: PrecisionRequest) -> Divergence:
    formula = sp.Add(*(unless_zero(mass, -mass * held_log(mass)) for mass in masses))
    if formula.free_symbols or len(masses) == 1:
        return exactly(formula, job)

    def attempt(bits: int) -> TrialValue:
        balls = ((mass, sharp(mass, MAX_BITS)) for mass in masses)
        terms = (ball * (uncancelled(mass - 1).log1p() if ball > 0.5 else ball.log()) for mass, ball in balls)
        return TrialValue(-sum(terms, arb(0)), "sum")

    return replace(earn(attempt, job), closed=partial(Closed, formula), guarantee="exact")


def _of_stretches(
    stretches: list[SmoothInterval], whole: bool, alone: Distribution | None, job: PrecisionRequest
) -> Divergence:
    flat = [stretch for stretch in stretches if all(tree.is_constant for tree in stretch.parts)]
    heights = (
        (high - low, share.p * exponential(tree.quadratic[0]))
        for low, high, parts in flat
        for tree, share in parts.items()
    )
    known = -sp.Add(*(length * height * held_log(height) for length, height in heights))
    if len(flat) == len(stretches):
        return exactly(known, job)
    segments = list(surprise_segments([stretch for stretch in stretches if stretch not in flat], whole))

    def attempt(bits: int) -> TrialValue:
        return added(
            [TrialValue(sharp(known, MAX_BITS), ""), integrate(segments, bits, job, arb(0), whole).negated()]
        )

    if alone is None:
        return earn(attempt, job)
    with precision(64):  # a differential entropy may be exactly zero, which no quadrature shows
        wants_formula = job.digits > MANY_DIGITS or (not whole and attempt(30).ball.contains(0))
    found = by_closed_form(alone, None, job) if wants_formula else None
    return found or replace(earn(attempt, job), closed=partial(closed_form, alone, None))


def _of_normals(shares: Shares, job: PrecisionRequest) -> Divergence:
    """The entropy of the Gaussian with p's mean and covariance, less the divergence from p to it."""
    if (group := filling_space(shares)) is None:
        return exactly(-sp.oo, job, _FLAT)
    if len(group) == 1:
        return exactly(entropy_formula(*group), job)
    if symbols := symbols_of(shares):
        raise needs_numbers(symbols)
    matched, is_scalar = _matched(group), next(iter(shares)).size is None
    both = merged(
        [*shares.items(), (matched.scalar() if is_scalar else matched.vector(), ComponentWeights(q=sp.S.One))]
    )
    laid_out = OnLine(both, job) if is_scalar else InSpace(both, job)
    most = entropy_formula(matched)
    found = earn(lambda bits: added([TrialValue(sharp(most), ""), laid_out.attempt(bits).negated()]), job)
    if isinstance(laid_out, InSpace) and laid_out.bounds is not None:
        return with_bounds(found, sharp(most) - laid_out.bounds)
    return found


def _matched(group: dict[Normal, ComponentWeights]) -> Normal:
    size = next(iter(group)).size
    mean = sum((share.p * normal.mean for normal, share in group.items()), sp.zeros(size, 1))
    covariance = sp.zeros(size)
    for normal, share in group.items():
        covariance += share.p * (normal.covariance + (normal.mean - mean) * (normal.mean - mean).T)
    return Normal(sp.ImmutableMatrix(mean), sp.ImmutableMatrix(covariance))
