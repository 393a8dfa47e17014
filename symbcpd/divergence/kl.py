"""KL(p ‖ q): the choice of method. It looks for exact 0 and infinity, then closed forms, then numbers."""

from dataclasses import replace
from functools import partial
from typing import cast

import sympy as sp

from symbcpd.divergence import tables
from symbcpd.divergence.closed import (
    MANY_DIGITS,
    Values,
    at_values,
    by_closed_form,
    closed_form,
    in_all_cases,
    log_of_family,
)
from symbcpd.divergence.densities import check_densities
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars, divergence_formula
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace, GaussiansOnLine, with_bounds
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly, refine
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shapes import point_masses, split
from symbcpd.divergence.shares import Infinite, Shares, Weighted, needs_numbers, shares_of, symbols_of
from symbcpd.divergence.signs import at_most, is_zero
from symbcpd.errors import ModelError
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.symbolic.numbers import substitute

Pair = tuple[Distribution, Distribution]
SAME = "p and q are the same distribution"
_ALIKE = 1e-15
_ONE = sp.S.One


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

    def shares_at(values: Values) -> Shares[Distribution]:
        others = [(substitute(w, values) if values else w, at_values(part, values)) for w, part in parts]
        return shares_of([(_ONE, at_values(p, values))], others, sp.Add(*(weight for weight, _ in others)))

    shares = shares_at({})
    check_densities(shares, request)
    if not symbols_of(shares) or shares.are_same():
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
    pair, symbols = _single_pair(shares), symbols_of(shares)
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
        raise needs_numbers(symbols_of(shares))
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
            usual = mass * (tables.held_log(mass) - log_of_family(cast(FamilyMember, q), place))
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
    if symbols := symbols_of(shares):
        raise needs_numbers(symbols)
    return with_bounds(refine(problem.attempt, request), problem.bounds, least=0)
