"""The entropy of a distribution, and the cross-entropy of two."""

from dataclasses import replace
from functools import cache, partial

import sympy as sp
from flint import arb

from symbcpd.divergence import tables
from symbcpd.divergence.cases import in_all_cases
from symbcpd.divergence.closed import MANY_DIGITS, at_values, by_closed_form, closed_form
from symbcpd.divergence.comparisons import Masses
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, with_full_rank
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace, GaussiansOnLine, with_bounds
from symbcpd.divergence.integrands.log_ratios import LOG_RATIO, NegativeEntropy
from symbcpd.divergence.kl import are_plain_normals, between
from symbcpd.divergence.measures import CROSS_ENTROPY
from symbcpd.divergence.result import (
    Attempt,
    Closed,
    Divergence,
    PrecisionRequest,
    TrialValue,
    exactly,
    refine,
    sum_of,
)
from symbcpd.divergence.scalar import Intervals
from symbcpd.divergence.shapes import SmoothInterval, exponential, is_listed, point_masses, split
from symbcpd.divergence.shares import ComponentWeights, Infinite, Shares, needs_numbers, shares_of
from symbcpd.divergence.signs import held_log, uncancelled
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.quadrature.formulas import bits_for
from symbcpd.quadrature.trees import ZERO
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp

_ONE = sp.S.One
_SINGULAR = "p has mass on a point, line or subspace, where it has no density"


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
    if next(iter(shares)).size is not None:
        return _entropy_of_vectors(shares, request)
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
    formula = sp.Add(*(tables.unless_zero(mass, -mass * held_log(mass)) for mass in masses))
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
        known -= sp.Add(*((high - low) * height * held_log(height) for height in heights))
    if len(uniform) == len(intervals):
        return exactly(known, request)
    one = (ZERO, ComponentWeights(q=_ONE))
    rest = [
        each._replace(parts=Shares([*each.parts.items(), one])) for each in intervals if each not in uniform
    ]
    against_one, term = Intervals(rest, is_count, request), NegativeEntropy()

    def attempt(bits: int) -> TrialValue:
        return against_one.total(term, bits, arb(0)).negated().plus(sharp(known, MAX_BITS))

    if alone is None:
        return refine(attempt, request)
    return _by_quadrature(attempt, alone, None, request)


def _by_quadrature(
    attempt: Attempt, p: Distribution, q: Distribution | None, request: PrecisionRequest
) -> Divergence:
    """For single formulas. An entropy may be exactly zero, which only a closed form shows."""
    term, attempt = LOG_RATIO if q is None else CROSS_ENTROPY.careful.term, cache(attempt)
    bits = bits_for(request.digits if request.digits <= MANY_DIGITS else 30)
    with precision(bits + 32):
        wants_formula = attempt(bits).ball.contains(0) or request.digits > MANY_DIGITS
    found = by_closed_form(p, q, request, term) if wants_formula else None
    return found or replace(refine(attempt, request), closed=partial(closed_form, p, q, term=term))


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


def cross_entropy(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    """-E log q under p. Among densities, a point mass is infinitely high."""
    shares = as_scalars(shares)
    try:
        if next(iter(shares)).size is not None:
            return _cross_entropy_of_vectors(shares, request)
        return _cross_entropy_of_scalars(shares, request)
    except Infinite as reason:
        return exactly(sp.oo, request, str(reason))


def _cross_entropy_of_scalars(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    term, (p, q) = CROSS_ENTROPY.careful.term, shares.sides()
    listed = Shares((part, share) for part, share in shares.items() if is_listed(part))
    is_count, spread = p[0].kind != "continuous", [part for part in p if part not in listed]
    if len(q) == 1 and are_plain_normals(shares):
        return exactly(_against_normal(shares, q[0]), request)
    known = sp.S.Zero
    if (
        listed
        and not (is_count and spread)
        and (len(listed) == len(shares) or not is_count or shares.symbols())
    ):
        points = Shares((place, share) for place, share in split(listed)[0].items() if share.p != 0)
        densities = [(part, shares[part]._replace(p=sp.S.Zero)) for part in q if part not in listed]
        at = ((place, share.times(part.density(place))) for place in points for part, share in densities)
        is_spike = not is_count and any(share.q != 0 for share in points.values())
        at_points = Masses(Shares([*points.items(), *at]), request)
        at_points.check_finite(term)
        if is_spike or any(share.q.has(sp.zoo) for share in at_points.shares.values()):
            return exactly(-sp.oo, request, "p has mass at a point where q is infinitely high")
        known = tables.closed_form(at_points.shares.values(), term)
        if not spread:
            return exactly(known, request)
    pair = (p[0], q[0]) if len(p) == len(q) == 1 else None
    if symbols := shares.symbols():
        if not is_count and all(part in listed for part in q):
            raise Infinite("p has mass beside the points that hold all of q's")
        if pair is None or (found := by_closed_form(*pair, request, term)) is None:
            raise needs_numbers(symbols)
        return found
    smooth = Intervals([each for each in split(shares)[1] if each.parts.sides()[0]], is_count, request)
    smooth.check_finite(term)
    if len(heights := {_height_of_q(each) for each in smooth.intervals}) == 1 and None not in heights:
        mass = _ONE if is_count else sp.Add(*(shares[part].p for part in spread))
        return exactly(known - mass * held_log(heights.pop()), request)

    def attempt(bits: int) -> TrialValue:
        return smooth.total(term, bits, arb(0)).plus(sharp(known, MAX_BITS))

    return _by_quadrature(attempt, *pair, request) if pair else refine(attempt, request)


def _height_of_q(interval: SmoothInterval) -> sp.Expr | None:
    """q on an interval, if it is constant there."""
    q = [(tree, share.q / share.total) for tree, share in interval.parts.items() if share.q != 0]
    if all(tree.is_constant for tree, _ in q):
        return sp.Add(*(weight * exponential(tree.quadratic[0]) for tree, weight in q))
    return None


def _against_normal(shares: Shares[Distribution], q: Distribution) -> sp.Expr:
    """From each part's mean and covariance alone."""
    return sp.Add(*(share.p * Normal.of(q).cross_entropy(Normal.of(part)) for part, share in shares.items()))


def _cross_entropy_of_vectors(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    q = shares.sides()[1]
    if all(map(is_gaussian, shares)) and len(q) == 1 and with_full_rank(Shares([(q[0], shares[q[0]])])):
        return exactly(_against_normal(shares, q[0]), request)
    p = Mixture("Mixture", (tuple(share.p for share in shares.values()), tuple(shares)))
    divergence = partial(between, p, [(shares[part].q, part) for part in q])
    return sum_of([(_ONE, partial(entropy, p)), (_ONE, divergence)], request)


def _entropy_of_vectors(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    """Of Dirichlet, multinomial and t vectors. A mixture's is the mean of its parts' cross-entropies."""
    from symbcpd.divergence.vectors import compositions, student

    first, *others = shares
    if others:
        whole = [(share.p, part) for part, share in shares.items()]
        terms = [
            (w, each) for w, part in whole for each in (partial(entropy, part), partial(between, part, whole))
        ]
        return sum_of(terms, request)
    if first.on_simplex:
        (a,) = first.args
        return exactly(compositions.log_beta(a) - compositions.mean_log(a, [each - 1 for each in a]), request)
    if first.kind == "continuous":
        return exactly(student.entropy_of(first), request)
    # The mean of log(k!) for an element k is its cross-entropy with Poisson(1), less 1.
    count, row = first.args
    if count == 0 or 1 in row:
        return exactly(sp.S.Zero, request)
    rest = -count * sp.Add(*(tables.unless_zero(each, each * held_log(each)) for each in row if each != 0))
    rest -= sp.loggamma(count + 1, evaluate=False) + len(row)
    unit = [(_ONE, FamilyMember("Poisson", (_ONE,)))]
    elements = (shares_of([(_ONE, FamilyMember("Binomial", (count, each)))], unit) for each in row)
    parts = [partial(exactly, rest), *(partial(cross_entropy, each) for each in elements)]
    return sum_of([(_ONE, part) for part in parts], request)
