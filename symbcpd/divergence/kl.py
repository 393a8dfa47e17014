"""The choice of method for KL(p ‖ q): exact 0 and infinity, closed forms, then numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import sympy as sp

from symbcpd.divergence import closed, tables
from symbcpd.divergence.cases import in_all_cases
from symbcpd.divergence.closed import MANY_DIGITS, at_values, by_closed_form, closed_form
from symbcpd.divergence.comparisons import SAME, measured
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, divergence_formula
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace, GaussiansOnLine, with_bounds
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL
from symbcpd.divergence.measures import KL
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly, refine
from symbcpd.divergence.same_formula import joined
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shapes import is_point, point_masses, split, takes
from symbcpd.divergence.shares import Infinite, Shares, Weighted, needs_numbers, shares_of
from symbcpd.divergence.signs import at_most, held_log, is_zero
from symbcpd.divergence.vectors.theorems import theorem
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.symbolic.numbers import substitute

Pair = tuple[Distribution, Distribution]
_ALIKE = 1e-15
_ONE = sp.S.One


def between(p: Distribution, q: Weighted, request: PrecisionRequest) -> Divergence:
    """KL from p to the mixture of the (weight, distribution) pairs in `q`, once that is normalised."""
    return for_all_values(_of_shares, p, q, request)


def for_all_values(
    compute: Callable[[Shares[Distribution], PrecisionRequest], Divergence],
    p: Distribution,
    q: Weighted,
    request: PrecisionRequest,
) -> Divergence:
    """`compute` on the parts of p and q, once they are checked; with a case wherever symbols need one."""
    parts = list(q)

    def shares_at(values: closed.Values) -> Shares[Distribution]:
        others = [(substitute(w, values) if values else w, at_values(part, values)) for w, part in parts]
        return shares_of([(_ONE, at_values(p, values))], others, sp.Add(*(weight for weight, _ in others)))

    shares = shares_at({})
    check_densities(shares, request)
    if not shares.symbols():
        return compute(joined(shares), request)
    both = [p, *(part for _, part in parts)]
    return in_all_cases(lambda values: compute(joined(shares_at(values)), request), both, request)


def _of_shares(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    try:
        if shares.are_same():
            return exactly(sp.S.Zero, request, SAME)
        shares = as_scalars(shares)
        return (_of_scalars if next(iter(shares)).size is None else _of_vectors)(shares, request)
    except Infinite as reason:
        return exactly(sp.oo, request, str(reason))


def are_plain_normals(shares: Shares[Distribution]) -> bool:
    """Whether every component is a scalar normal that is not a point mass."""
    return all(is_gaussian(part) and not part.size and not is_zero(part.args[1]) for part in shares)


def single_pair(shares: Shares[Distribution]) -> Pair | None:
    """(p, q), if each is one density or count formula: no mixture, finite row or point mass."""
    p, q = shares.sides()
    are_formulas = all(part.kind != "finite" and not is_point(part) for part in shares)
    return (p[0], q[0]) if len(p) == len(q) == 1 and are_formulas else None


def _of_scalars(shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    pair, symbols = single_pair(shares), shares.symbols()
    if pair and are_plain_normals(shares):
        formula = divergence_formula(*map(Normal.of, pair))
        return replace(exactly(formula, request), proving=partial(closed_form, *pair))
    if symbols and pair and (found := by_closed_form(*pair, request)):
        return found
    if symbols and any(point_masses(part) is None for part in shares):
        return exactly(_against_points(shares), request)
    if are_plain_normals(shares):
        return refine(GaussiansOnLine(shares, request).attempt, request)
    problem = ScalarMixtures(shares, request)
    problem.check_finite(GENERALISED_KL)
    if not problem.counts(GENERALISED_KL):
        return exactly(sp.S.Zero, request, SAME)
    if problem.smooth.counts(GENERALISED_KL):
        if pair:
            return _of_pair(problem, pair, request)
        return replace(refine(problem.attempt, request), closed=partial(_list_against_count, shares))
    formula = partial(tables.closed_form, list(problem.points.shares.values()))
    if symbols:
        return exactly(formula(), request)
    found = replace(refine(problem.attempt, request), closed=lambda: Closed(formula()), guarantee="exact")
    return replace(found, proving=partial(closed_form, *pair)) if pair else found


def _against_points(shares: Shares[Distribution]) -> sp.Expr:
    """The formula where there are symbols, and only some of the components are lists of point masses."""
    p, q = shares.sides()
    listed = {part for part in shares if point_masses(part) is not None}
    spread, is_count = [part for part in p if part not in listed], p[0].kind != "continuous"
    if all(part in listed for part in q):
        count = len({place for part in q for place in point_masses(part) or ()})
        if not is_count or any(_has_more(part, count) for part in spread):
            raise Infinite("p has mass beside the points that hold all of q's")
    elif not is_count and len(spread) < len(p) and not any(part in listed for part in q):
        raise Infinite("p has mass at a point, where q has none")
    if (formula := _list_against_count(shares).expr) is None:
        raise needs_numbers(shares.symbols())
    return formula


def _has_more(count: Distribution, values: int) -> bool:
    """Whether a family's member, which is not a point mass, is shown to take more than so many values."""
    lo, hi, _ = count.support
    return isinstance(count, FamilyMember) and (values == 1 or at_most(lo + values, hi) is sp.true)


def _list_against_count(shares: Shares[Distribution]) -> Closed:
    """The closed form, if p is a finite list of masses and q is one count with more values."""
    p, (q, *others) = shares.sides()
    if (
        others
        or q.kind != "count"
        or not isinstance(q, FamilyMember)
        or point_masses(q)
        or not all(map(point_masses, p))
    ):
        return Closed()
    terms = []
    for place, (mass, _, _) in split(Shares((part, shares[part]) for part in p))[0].items():
        usual = sp.oo
        if (within := takes(q, place)) is not sp.false:
            usual = mass * (held_log(mass) - closed.log_of_family(q, place))
        terms.append(tables.unless_zero(mass, sp.Piecewise((usual, within), (sp.oo, True))))
    return Closed(sp.Add(*terms))


def _of_pair(problem: ScalarMixtures, pair: Pair, request: PrecisionRequest) -> Divergence:
    """For two single formulas. Quadrature is usually quicker, so the closed form is derived lazily."""
    if prefers_formula(pair, request) and (found := by_closed_form(*pair, request)):
        return found
    try:
        return replace(refine(problem.attempt, request), closed=partial(closed_form, *pair))
    except UnboundedError:
        if found := by_closed_form(*pair, request):
            return found
        raise


def prefers_formula(pair: Pair, request: PrecisionRequest) -> bool:
    return not request.in_mpmath and (request.digits > MANY_DIGITS or _are_alike(*pair))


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
    is_pair = [len(side) for side in shares.sides()] == [1, 1]
    if not all(map(is_gaussian, shares)):
        from symbcpd.divergence.vectors.choice import compared_vectors

        found = measured(KL, compared_vectors(shares, request, KL), request)
        are_dirichlets = is_pair and all(part.on_simplex for part in shares)
        return replace(found, proving=partial(theorem, "Dirichlet")) if are_dirichlets else found
    problem = GaussiansInSpace(shares, request)
    if not problem.groups:
        return exactly(sp.S.Zero, request, SAME)
    if problem.formula is not None:
        return replace(
            exactly(problem.formula, request), proving=partial(theorem, "Normal") if is_pair else None
        )
    if symbols := shares.symbols():
        raise needs_numbers(symbols)
    return with_bounds(refine(problem.attempt, request), problem.bounds, least=0)
