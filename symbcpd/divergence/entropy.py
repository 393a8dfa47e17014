"""The entropy -E log p: of a count, or the differential entropy of a density."""

from dataclasses import replace
from functools import partial

import sympy as sp
from flint import arb

from symbcpd.divergence.closed import MANY_DIGITS, at_values, by_closed_form, closed_form, in_all_cases
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, entropy_formula, with_full_rank
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace, GaussiansOnLine, with_bounds
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, TrialValue, exactly, refine
from symbcpd.divergence.scalar import integrate, negative_entropy_segments
from symbcpd.divergence.shapes import SmoothInterval, exponential, point_masses, split
from symbcpd.divergence.shares import (
    ComponentWeights,
    Shares,
    needs_numbers,
    require_numbers,
    shares_of,
    symbols_of,
)
from symbcpd.divergence.signs import uncancelled
from symbcpd.divergence.tables import held_log, unless_zero
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp

_SINGULAR = "p has mass on a point, line or subspace, where it has no density"


def entropy(p: Distribution, request: PrecisionRequest) -> Divergence:
    check_densities(shares_of([(sp.S.One, p)], []), request)
    if not p.free_symbols:
        return _entropy(p, request)
    return in_all_cases(lambda values: _entropy(at_values(p, values), request), [p], request)


def _entropy(p: Distribution, request: PrecisionRequest) -> Divergence:
    shares = as_scalars(shares_of([(sp.S.One, p)], []))
    if all(map(is_gaussian, shares)):
        return _of_normals(shares, request)
    listed = [point_masses(part) is not None for part in shares]
    if p.kind == "continuous" and any(listed):
        return exactly(-sp.oo, request, _SINGULAR)
    if all(listed):
        return _of_points([share.p for share in split(shares)[0].values()], request)
    alone = next(iter(shares)) if len(shares) == 1 else None
    if symbols := symbols_of(shares):
        if alone is None or (found := by_closed_form(alone, None, request)) is None:
            raise needs_numbers(symbols)
        return found
    return _of_intervals(split(shares)[1], p.kind != "continuous", alone, request)


def _of_points(masses: list[sp.Expr], request: PrecisionRequest) -> Divergence:
    """-sum of m log(m) over a list of masses."""
    formula = sp.Add(*(unless_zero(mass, -mass * held_log(mass)) for mass in masses))
    if formula.free_symbols or len(masses) == 1:
        return exactly(formula, request)

    def attempt(bits: int) -> TrialValue:
        balls = ((mass, sharp(mass, MAX_BITS)) for mass in masses)
        terms = (ball * (uncancelled(mass - 1).log1p() if ball > 0.5 else ball.log()) for mass, ball in balls)
        return TrialValue(-sum(terms, arb(0)), "sum")

    return replace(refine(attempt, request), closed=partial(Closed, formula), guarantee="exact")


def _of_intervals(
    intervals: list[SmoothInterval], is_count: bool, alone: Distribution | None, request: PrecisionRequest
) -> Divergence:
    """Exactly where the density is constant, and by quadrature elsewhere. `alone` is p, unless a mixture."""
    uniform = [interval for interval in intervals if all(tree.is_constant for tree in interval.parts)]
    known = sp.S.Zero
    for low, high, parts in uniform:
        heights = (share.p * exponential(tree.quadratic[0]) for tree, share in parts.items())
        known -= sp.Add(*((high - low) * height * held_log(height) for height in heights))
    if len(uniform) == len(intervals):
        return exactly(known, request)
    segments = list(negative_entropy_segments([each for each in intervals if each not in uniform], is_count))

    def attempt(bits: int) -> TrialValue:
        return integrate(segments, bits, request, arb(0), is_count).negated().plus(sharp(known, MAX_BITS))

    if alone is None:
        return refine(attempt, request)
    with precision(64):  # a differential entropy may be exactly zero, which no quadrature shows
        wants_formula = request.digits > MANY_DIGITS or (not is_count and attempt(30).ball.contains(0))
    found = by_closed_form(alone, None, request) if wants_formula else None
    return found or replace(refine(attempt, request), closed=partial(closed_form, alone, None))


def _of_normals(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    """The entropy of the Gaussian with p's mean and covariance, less the divergence from p to it."""
    if (group := with_full_rank(shares)) is None:
        return exactly(-sp.oo, request, _SINGULAR)
    if len(group) == 1:
        return exactly(entropy_formula(*group), request)
    require_numbers(symbols_of(shares))
    p = Mixture("Mixture", (tuple(share.p for share in shares.values()), tuple(shares)))
    matched, is_scalar = Normal.of(p), next(iter(shares)).size is None
    q = matched.scalar() if is_scalar else matched.vector()
    both = Shares([*shares.items(), (q, ComponentWeights(q=sp.S.One))])
    problem = GaussiansOnLine(both, request) if is_scalar else GaussiansInSpace(both, request)
    most = entropy_formula(matched)
    found = refine(lambda bits: problem.attempt(bits).negated().plus(sharp(most)), request)
    if isinstance(problem, GaussiansInSpace) and problem.bounds is not None:
        return with_bounds(found, sharp(most) - problem.bounds)
    return found
