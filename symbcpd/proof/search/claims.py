"""The moves to try on a claim: splits that prove it, and undefined or divergent parts that refute it."""

from collections.abc import Iterator
from itertools import pairwise

import sympy as sp

from symbcpd.proof.checker.facts import Facts, ball, is_mixed
from symbcpd.proof.checker.forms import Form, FormAtom, expression
from symbcpd.proof.checker.logic import Route, descend
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds, undecided
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.expressions import RANGED, Sum, Unproved, fresh, relation, shown
from symbcpd.proof.search.points import boundaries
from symbcpd.proof.search.univariate import Move, Univariate, difference_of, factors_of, moduli

_FAR = (10, 1000)


def splits(closed: sp.Basic, facts: Facts) -> Iterator[Move]:
    """For a closed form that algebra does not settle: its conjuncts, cases, and monotonicity."""
    if holds(closed, facts, False):
        return
    if isinstance(closed, sp.And):
        yield "each", ()
        return
    for part in undecided(closed, facts):
        if (difference := difference_of(part, facts)) is not None:
            yield from _cases(list(moduli(difference)), facts)
            if part is closed and closed.rel_op not in ("==", "!="):
                yield from _monotone(difference, facts)
            yield from _cases(_variable_parts(difference), facts)


def cases_for(condition: sp.Basic | None, facts: Facts) -> Iterator[Move]:
    """A split into cases on a condition that could not be shown."""
    if (difference := difference_of(condition, facts)) is not None:
        yield from _cases([*moduli(difference), *factors_of(difference)], facts)


def _variable_parts(difference: Form) -> list[FormAtom]:
    """The bases and exponents in a form whose possible zeros keep it from simplifying."""
    found = [
        atom for base, power in difference.powers.items() if not power.is_rational for atom in base.factors
    ]
    for atom in difference.factors:
        if atom.head is sp.Pow:
            found += atom.args[1].factors
        found += [inner for part in atom.args for inner in _variable_parts(part)]
    return found


def _cases(atoms: list[FormAtom], facts: Facts) -> Iterator[Move]:
    """A split on the sign of the first atom whose sign is unknown."""
    for atom in atoms:
        if atom.symbols and len(facts.signs(atom.form)) > 1:
            yield "cases", (expression(atom.form),)
            return


def _monotone(difference: Form, facts: Facts) -> Iterator[Move]:
    """Arguments by monotonicity in one variable, from a stationary point or an end of its range."""
    t = fresh("t", facts.names)
    variables = [Univariate(x, facts) for x in sorted(difference.symbols, key=str)]
    derivatives = {in_x: in_x.derivative(difference) for in_x in variables}
    for in_x in sorted(variables, key=lambda in_x: len(derivatives[in_x]))[:2]:
        x = in_x.x
        stationary = [root for root in in_x.roots(derivatives[in_x], facts) if not root.has(x)]
        sides = {root: facts.signs(facts.form(x - root)) for root in stationary}
        if inside := [root for root in stationary if is_mixed(sides[root])]:
            yield "cases", (x - inside[0],)
        ends = boundaries(x, [c for c in facts.assumed if c.has(x)], Facts(facts.names - {x}))
        for start in dict.fromkeys([*stationary, *ends, sp.S.Zero, sp.oo, -sp.oo]):
            if holds(relation(start, "<=", x), facts) or holds(relation(start, ">=", x), facts):
                yield "monotone", (x, start, t)
        if is_mixed(facts.signs(in_x.power(1))):
            yield "cases", (x,)


def refutations(claim: sp.Basic, route: Route = ()) -> Iterator[Move]:
    """Moves that show a part of a claim, at or below `route`, to be undefined or divergent."""
    try:
        part, facts = descend(ClaimEvaluator(), claim, Facts(), route)
    except Unproved:
        return
    if isinstance(part, RANGED):
        yield from _in_range(claim, route, part, facts)
    elif part.args and (not isinstance(part, sp.Expr) or attempt(part, facts) is None):
        for at in range(len(part.args)):
            yield from refutations(claim, (*route, sp.Integer(at)))
        yield "undefined", route


def _in_range(claim: sp.Basic, route: Route, part: sp.Basic, facts: Facts) -> Iterator[Move]:
    try:
        span = Span.of(ClaimEvaluator(), part, facts)
    except Unproved:
        for end in (sp.S.One, sp.Integer(2)):
            yield from refutations(claim, (*route, end))
        yield "undefined", route
        return
    places = _places(span, part.args[0])
    subintervals = list(_subintervals(span, [] if span.whole else places))
    if isinstance(part, Sum):
        inward = [(index,) for index in (span.lo, span.lo + 1, span.hi, *places) if index.is_Integer]
    else:
        inward = [(lo, hi) for lo, hi, _ in subintervals]
    for entry in dict.fromkeys(inward):
        yield from refutations(claim, (*route, sp.S.Zero, *entry))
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
