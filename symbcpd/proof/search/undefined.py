"""Moves that refute a claim at a point, by showing that a part of it is undefined or diverges."""

from collections.abc import Iterator
from itertools import pairwise

import sympy as sp

from symbcpd.proof.checker.facts import Facts, ball
from symbcpd.proof.checker.logic import descend
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import RANGED, Sum, Unproved, relation, shown
from symbcpd.proof.search.points import boundaries
from symbcpd.proof.search.univariate import Move

Route = tuple[sp.Basic, ...]
_FAR = (10, 1000)


def moves(claim: sp.Basic, route: Route = ()) -> Iterator[Move]:
    try:
        part, facts = descend(ClaimEvaluator(), claim, Facts(), route)
    except Unproved:
        return
    if isinstance(part, RANGED):
        yield from _in_range(claim, route, part, facts)
    elif part.args and (not isinstance(part, sp.Expr) or attempt(part, facts) is None):
        for at in range(len(part.args)):
            yield from moves(claim, (*route, sp.Integer(at)))
        yield "undefined", route


def _in_range(claim: sp.Basic, route: Route, part: sp.Basic, facts: Facts) -> Iterator[Move]:
    try:
        span = Span.of(ClaimEvaluator(), part, facts)
    except Unproved:
        for end in (sp.S.One, sp.Integer(2)):
            yield from moves(claim, (*route, end))
        yield "undefined", route
        return
    places = _places(span, part.args[0])
    subintervals = list(_subintervals(span, [] if span.whole else places))
    if isinstance(part, Sum):
        inward = [(index,) for index in (span.lo, span.lo + 1, span.hi, *places) if index.is_Integer]
    else:
        inward = [(lo, hi) for lo, hi, _ in subintervals]
    for entry in dict.fromkeys(inward):
        yield from moves(claim, (*route, sp.S.Zero, *entry))
    for stretch in subintervals:
        yield "diverges", (*stretch, *route)


def _places(span: Span, body: sp.Basic) -> list[sp.Expr]:
    """The points inside the range where a base or an argument is zero, or a condition changes."""
    facts, conditions = span.outside, []
    for part in sp.preorder_traversal(body):
        if part.is_Relational:
            conditions.append(part)
        elif part.is_Pow or isinstance(part, sp.log | sp.Abs | sp.sign):
            conditions.append(relation(shown(part.args[0]), "=="))

    def is_inside(place: sp.Expr) -> bool:
        return holds(relation(span.lo, "<", place), facts) and holds(relation(place, "<", span.hi), facts)

    found = boundaries(span.x, [condition for condition in conditions if condition.has(span.x)], facts)
    inside = [place for place in found if not place.free_symbols and is_inside(place)]
    return sorted(inside, key=lambda place: ball(place).mid())


def _subintervals(span: Span, places: list[sp.Expr]) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr]]:
    """(lo, hi, side) for the subintervals next to each end of the range and to each of the places."""
    marks = [span.lo, *(places or ([sp.S.Zero] if (span.lo, span.hi) == (-sp.oo, sp.oo) else [])), span.hi]
    for lo, hi in pairwise(marks):
        yield from ((lo, hi, sp.Integer(side)) for side in (-1, 1))
        for far in _FAR:
            if hi == sp.oo:
                yield lo + far, hi, -sp.S.One
            if lo == -sp.oo:
                yield lo, hi - far, sp.S.One
