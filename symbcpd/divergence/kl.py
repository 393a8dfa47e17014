"""The choice of method for KL(p ‖ q) and the entropy: exact 0 and infinity, closed forms, then numbers."""

from dataclasses import replace
from functools import partial
from typing import cast

import sympy as sp
from flint import arb

from symbcpd.divergence import closed, tables
from symbcpd.divergence.closed import MANY_DIGITS, at_values, by_closed_form, closed_form, in_all_cases
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, divergence_formula, with_full_rank
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace, GaussiansOnLine, with_bounds
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, TrialValue, exactly, refine
from symbcpd.divergence.scalar import ScalarMixtures, integrate, negative_entropy_segments
from symbcpd.divergence.shapes import SmoothInterval, exponential, point_masses, split
from symbcpd.divergence.shares import ComponentWeights, Infinite, Shares, Weighted, needs_numbers, shares_of
from symbcpd.divergence.signs import at_most, is_zero, uncancelled
from symbcpd.errors import ModelError
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp
from symbcpd.symbolic.numbers import substitute

Pair = tuple[Distribution, Distribution]
SAME = "p and q are the same distribution"
_ALIKE = 1e-15
_ONE = sp.S.One
_SINGULAR = "p has mass on a point, line or subspace, where it has no density"


def kl(p: Distribution, q: Distribution, request: PrecisionRequest) -> Divergence:
    """The divergence between two distributions that have passed their own checks."""
    if (p.kind == "continuous") != (q.kind == "continuous"):
        kinds = "a density and q is a count" if p.kind == "continuous" else "a count and q is a density"
        raise ModelError(f"p is {kinds}. Compare counts with counts, and densities with densities.")
    if (own := p.size or 1) != (other := q.size or 1):
        raise ModelError(f"p has {own} dimensions and q has {other}. Give both the same number.")
    return between(p, [(_ONE, q)], request)


def between(p: Distribution, q: Weighted, request: PrecisionRequest) -> Divergence:
    """KL from p to the mixture of the (weight, distribution) pairs in `q`, once that is normalised."""
    parts = list(q)

    def shares_at(values: closed.Values) -> Shares[Distribution]:
        others = [(substitute(w, values) if values else w, at_values(part, values)) for w, part in parts]
        return shares_of([(_ONE, at_values(p, values))], others, sp.Add(*(weight for weight, _ in others)))

    shares = shares_at({})
    check_densities(shares, request)
    if not shares.symbols() or shares.are_same():
        return _of_shares(shares, request)
    both = [p, *(part for _, part in parts)]
    return in_all_cases(lambda values: _of_shares(shares_at(values), request), both, request)


def _of_shares(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    try:
        if shares.are_same():
            return exactly(sp.S.Zero, request, SAME)
        shares = as_scalars(shares)
        return (_of_scalars if next(iter(shares)).size is None else _of_vectors)(shares, request)
    except Infinite as reason:
        return exactly(sp.oo, request, str(reason))


def _are_plain_normals(shares: Shares[Distribution]) -> bool:
    """Whether every component is a normal that is not a point mass."""
    return all(is_gaussian(part) and not is_zero(part.args[1]) for part in shares)


def _single_pair(shares: Shares[Distribution]) -> Pair | None:
    """(p, q), if each is one density or count formula: no mixture, finite row or point mass."""
    p, q = shares.sides()
    are_formulas = all(part.kind != "finite" and len(point_masses(part) or ()) != 1 for part in shares)
    return (p[0], q[0]) if len(p) == len(q) == 1 and are_formulas else None


def _of_scalars(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    pair, symbols = _single_pair(shares), shares.symbols()
    if pair and _are_plain_normals(shares):
        formula = divergence_formula(*map(Normal.of, pair))
        return replace(exactly(formula, request), proving=partial(closed_form, *pair))
    if symbols and pair and (found := by_closed_form(*pair, request)):
        return found
    if symbols and any(point_masses(part) is None for part in shares):
        return exactly(_against_points(shares), request)
    if _are_plain_normals(shares):
        return refine(GaussiansOnLine(shares, request).attempt, request)
    problem = ScalarMixtures(shares, request)
    problem.check_finite()
    if problem.is_zero():
        return exactly(sp.S.Zero, request, SAME)
    if problem.differing:
        if pair:
            return _of_pair(problem, pair, request)
        return replace(refine(problem.attempt, request), closed=partial(_list_against_count, shares))
    formula = partial(tables.closed_form, list(problem.points.values()))
    if symbols:
        return exactly(formula(), request)
    return replace(refine(problem.attempt, request), closed=lambda: Closed(formula()), guarantee="exact")


def _against_points(shares: Shares[Distribution]) -> sp.Expr:
    """The formula where there are symbols, and only some of the components are lists of point masses."""
    p, q = shares.sides()
    listed = {part for part in shares if point_masses(part) is not None}
    spread, is_count = [part for part in p if part not in listed], p[0].kind != "continuous"
    if all(part in listed for part in q):
        count = len({place for part in q for place in point_masses(part) or ()})
        if not is_count or count == 1 or any(at_most(sp.S(count), s.support.hi) is sp.true for s in spread):
            raise Infinite("p has mass beside the points that hold all of q's")
    elif not is_count and len(spread) < len(p) and not any(part in listed for part in q):
        raise Infinite("p has mass at a point, where q has none")
    if (formula := _list_against_count(shares).expr) is None:
        raise needs_numbers(shares.symbols())
    return formula


def _list_against_count(shares: Shares[Distribution]) -> Closed:
    """The closed form, if p is a finite list of masses and q is one count with more values."""
    p, (q, *others) = shares.sides()
    if others or q.kind != "count" or point_masses(q) or not all(map(point_masses, p)):
        return Closed()
    terms = []
    for place, (mass, _, _) in split(Shares((part, shares[part]) for part in p))[0].items():
        usual = sp.oo
        if (within := at_most(place, q.support.hi)) is not sp.false:
            usual = mass * (tables.held_log(mass) - closed.log_of_family(cast(FamilyMember, q), place))
        terms.append(tables.unless_zero(mass, sp.Piecewise((usual, within), (sp.oo, True))))
    return Closed(sp.Add(*terms))


def _of_pair(problem: ScalarMixtures, pair: Pair, request: PrecisionRequest) -> Divergence:
    """For two single formulas. Quadrature is usually quicker, so the closed form is derived lazily."""
    wants_formula = not request.in_mpmath and (request.digits > MANY_DIGITS or _are_alike(*pair))
    if wants_formula and (found := by_closed_form(*pair, request)):
        return found
    try:
        return replace(refine(problem.attempt, request), closed=partial(closed_form, *pair))
    except UnboundedError:
        if found := by_closed_form(*pair, request):
            return found
        raise


def _are_alike(p: Distribution, q: Distribution) -> bool:
    """Whether they differ so little that quadrature would spend most of its digits on cancellation.

    With arguments 1e-200 apart, the closed form is 5 times as fast; with 1e-1000, over 25 times.
    """
    if p.family != q.family or p.entry is None:
        return False
    with precision(64):
        pairs = zip(p.args, q.args, strict=True)
        return all(abs(sharp(a - b)) < _ALIKE * (1 + abs(sharp(a))) for a, b in pairs)


def _of_vectors(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    problem = GaussiansInSpace(shares, request)
    if not problem.groups:
        return exactly(sp.S.Zero, request, SAME)
    if problem.formula is not None:
        return exactly(problem.formula, request)
    if symbols := shares.symbols():
        raise needs_numbers(symbols)
    return with_bounds(refine(problem.attempt, request), problem.bounds, least=0)


def entropy(p: Distribution, request: PrecisionRequest) -> Divergence:
    """-E log p: of a count, or the differential entropy of a density."""
    check_densities(shares_of([(_ONE, p)], []), request)
    if not p.free_symbols:
        return _entropy(p, request)
    return in_all_cases(lambda values: _entropy(at_values(p, values), request), [p], request)


def _entropy(p: Distribution, request: PrecisionRequest) -> Divergence:
    shares = as_scalars(shares_of([(_ONE, p)], []))
    if all(map(is_gaussian, shares)):
        return _entropy_of_normals(shares, request)
    listed = [point_masses(part) is not None for part in shares]
    if p.kind == "continuous" and any(listed):
        return exactly(-sp.oo, request, _SINGULAR)
    if all(listed):
        return _entropy_of_points([share.p for share in split(shares)[0].values()], request)
    alone = next(iter(shares)) if len(shares) == 1 else None
    if symbols := shares.symbols():
        if alone is None or (found := by_closed_form(alone, None, request)) is None:
            raise needs_numbers(symbols)
        return found
    return _entropy_of_intervals(split(shares)[1], p.kind != "continuous", alone, request)


def _entropy_of_points(masses: list[sp.Expr], request: PrecisionRequest) -> Divergence:
    """-sum of m log(m) over a list of masses."""
    formula = sp.Add(*(tables.unless_zero(mass, -mass * tables.held_log(mass)) for mass in masses))
    if formula.free_symbols or len(masses) == 1:
        return exactly(formula, request)

    def attempt(bits: int) -> TrialValue:
        balls = ((mass, sharp(mass, MAX_BITS)) for mass in masses)
        terms = (ball * (uncancelled(mass - 1).log1p() if ball > 0.5 else ball.log()) for mass, ball in balls)
        return TrialValue(-sum(terms, arb(0)), "sum")

    return replace(refine(attempt, request), closed=partial(Closed, formula), guarantee="exact")


def _entropy_of_intervals(
    intervals: list[SmoothInterval], is_count: bool, alone: Distribution | None, request: PrecisionRequest
) -> Divergence:
    """Exactly where the density is constant, and by quadrature elsewhere. `alone` is p, unless a mixture."""
    uniform = [interval for interval in intervals if all(tree.is_constant for tree in interval.parts)]
    known = sp.S.Zero
    for low, high, parts in uniform:
        heights = (share.p * exponential(tree.quadratic[0]) for tree, share in parts.items())
        known -= sp.Add(*((high - low) * height * tables.held_log(height) for height in heights))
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


def _entropy_of_normals(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    """The entropy of the Gaussian with p's mean and covariance, less the divergence from p to it."""
    if (group := with_full_rank(shares)) is None:
        return exactly(-sp.oo, request, _SINGULAR)
    if len(group) == 1:
        return exactly(next(iter(group)).entropy(), request)
    if symbols := shares.symbols():
        raise needs_numbers(symbols)
    p = Mixture("Mixture", (tuple(share.p for share in shares.values()), tuple(shares)))
    matched, is_scalar = Normal.of(p), next(iter(shares)).size is None
    q = matched.scalar() if is_scalar else matched.vector()
    both = Shares([*shares.items(), (q, ComponentWeights(q=_ONE))])
    problem = GaussiansOnLine(both, request) if is_scalar else GaussiansInSpace(both, request)
    most = matched.entropy()
    found = refine(lambda bits: problem.attempt(bits).negated().plus(sharp(most)), request)
    if isinstance(problem, GaussiansInSpace) and problem.bounds is not None:
        return with_bounds(found, sharp(most) - problem.bounds)
    return found
