"""The moves to try on a claim: splits that prove it, and undefined or divergent parts that refute it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice, pairwise

from flint import fmpq

from symbcpd.proof.checker.balls import ball
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import Facts, is_mixed
from symbcpd.proof.checker.forms import ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.logic import Route, descend
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds, undecided
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    MINUS_OO,
    OO,
    RANGED,
    Term,
    Unproved,
    as_term,
    fresh,
    relation,
    replaced,
)
from symbcpd.proof.search.points import boundaries, is_true_at, points
from symbcpd.proof.search.univariate import (
    Move,
    Univariate,
    difference_of,
    factors_of,
    function_factors,
    is_same,
    moduli,
    noting,
)

_FAR = (10, 1000)
_SAMPLES = 10


def splits(closed: Term, facts: Facts) -> Iterator[Move]:
    """For a closed form that algebra does not settle: its conjuncts, cases, and monotonicity."""
    if holds(closed, facts, False):
        return
    if closed.head == "And":
        yield "each", ()
        return
    yield from angles(closed, facts)
    for part in undecided(closed, facts):
        if (difference := difference_of(part, facts)) is not None:
            yield from _cases(list(moduli(difference)), facts)
            if part is closed and closed.head not in ("==", "!="):
                yield from noting([], _monotone(difference, facts))
            yield from _cases(_variable_parts(difference), facts)
            if part is closed and closed.head == "==":
                yield from _constant_factor(difference, facts)


def _constant_factor(difference: Form, facts: Facts) -> Iterator[Move]:
    """A factor whose derivative is 0, as in a Wronskian, may be shown 0 by monotonicity both ways."""
    for factor in (expression(atom.form) for atom in factors_of(difference) if atom.head == "Add"):
        for x in sorted(factor.symbols, key=str):
            with suppress(Unproved):
                if holds(relation(ClaimEvaluator().value(derivative(factor, x), facts), "=="), facts):
                    yield (
                        "granted",
                        (relation(factor, "<=" if holds(relation(factor, ">="), facts) else ">="),),
                    )
                    return


def angles(closed: Term, facts: Facts) -> Iterator[Move]:
    """For an equation between arctangents: the multiple of it in which their coefficients are whole."""
    if closed.head == "==" and closed.has("atan") and (gap := difference_of(closed, facts)) is not None:
        numbers = [term.number for term in facts.terms(gap) if any(a.head == "atan" for a in term.factors)]
        if numbers:
            yield "angles", (as_term(1 / reduce(fmpq.gcd, numbers, fmpq(0))),)


def cases_for(condition: Term | None, facts: Facts) -> Iterator[Move]:
    """A split into cases on a condition that could not be shown."""
    if condition is not None and condition.head == "integer" and condition.symbols <= facts.names:
        yield from _cases(list(moduli(facts.form(condition.args[0]))), facts)  # as a Max or a Min leaves
    if (difference := difference_of(condition, facts)) is not None:
        yield from _cases([*moduli(difference), *factors_of(difference)], facts)


def naming(claim: Term, facts: Facts) -> Iterator[Move]:
    """A name for an integral or a sum that may cancel against another, or whose sign may be enough."""
    ranged = [part for part in claim.walk() if part.head in RANGED]
    is_of_a_sign = claim.head != "==" and any(side == 0 or side in INFINITIES for side in claim.args)
    plain = (part for part in ranged if not part.args[0].has(*BINDERS) and part.symbols <= facts.names)
    if (len(ranged) > 1 or is_of_a_sign) and not facts.named:
        yield from (
            ("name", (fresh("Z", facts.names.union(claim.walk())), part)) for part in islice(plain, 2)
        )


def recalled(goal: Term, span: Span) -> Iterator[Move]:
    """The move that makes the goal a multiple of what has a name."""
    facts = span.inside
    for name, ranged in facts.named.items():
        body, x, *ends = ranged.args
        if ranged.head == goal.head and all(map(is_same, ends, (span.lo, span.hi), [span.outside] * 2)):
            stated, known = (attempt(each, facts) for each in (goal.args[0], replaced(body, {x: span.x})))
            if stated and known and facts.form(known) != ZERO:
                multiple = facts.divide(facts.form(stated), facts.form(known))
                yield from [("recall", (name, expression(multiple)))] * (span.x not in multiple.symbols)


def lemma_for(condition: Term | None, facts: Facts) -> Iterator[Move]:
    """The move that proves a condition first, if it is too hard for the rules of signs, and seems true."""
    if condition is None or condition.head not in (">", "<", "!=") or not condition.symbols <= facts.names:
        return
    if (gap := difference_of(condition, facts)) is None or not condition.symbols:
        return
    parts = [term for atom in factors_of(gap) for term in atom.args]
    if not any(term.powers or function_factors(term) for term in parts):
        return
    tried = list(points(facts.names, facts.assumed, _SAMPLES))
    for mark in (">", "<") if condition.head == "!=" else (condition.head,):
        lemma = Term(mark, *condition.args)
        if tried and not any(is_true_at(lemma, point, False) for point in tried):
            yield "granted", (lemma,)


def _variable_parts(difference: Form) -> list[FormAtom]:
    """The bases and exponents in a form whose possible zeros keep it from simplifying."""
    found = [
        atom for base, power in difference.powers.items() if not power.is_rational for atom in base.factors
    ]
    found += [atom for power in difference.powers.values() for atom in _variable_parts(power)]
    for atom in difference.factors:
        if atom.head == "Pow":
            found += atom.args[1].factors
        elif atom.head in ("hyper", "besseli", "besselj"):  # whose reductions need a sign
            found += atom.args[-1].factors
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
    derivatives = {}
    for in_x in (Univariate(x, facts) for x in sorted(difference.symbols, key=str)):
        with suppress(Unproved):  # as in the order of a Bessel function
            derivatives[in_x] = in_x.derivative(difference)
    for in_x in sorted(derivatives, key=lambda in_x: len(derivatives[in_x]))[:2]:
        x = in_x.x
        stationary = [root for root in in_x.roots(derivatives[in_x], facts) if x not in root.symbols]
        sides = {root: facts.signs(facts.form(x - root)) for root in stationary}
        if inside := [root for root in stationary if is_mixed(sides[root])]:
            yield "cases", (x - inside[0],)
        ends = boundaries(x, [c for c in facts.assumed if x in c.symbols], Facts(facts.names - {x}))
        for start in dict.fromkeys([*stationary, *ends, as_term(0), OO, MINUS_OO]):
            if holds(relation(start, "<=", x), facts) or holds(relation(start, ">=", x), facts):
                yield "monotone", (x, start, t)
        if is_mixed(facts.signs(in_x.power(1))):
            yield "cases", (x,)


def refutations(claim: Term, route: Route = ()) -> Iterator[Move]:
    """Moves that show a part of a claim, at or below `route`, to be undefined or divergent."""
    try:
        part, facts = descend(ClaimEvaluator(), claim, Facts(), route)
    except Unproved:
        return
    if part.head in RANGED:
        yield from _in_range(claim, route, part, facts)
    elif part.head in ("Limit", "Derivative"):
        yield "undefined", route
    elif part.args and (part.is_condition or attempt(part, facts) is None):
        for at in range(len(part.args)):
            yield from refutations(claim, (*route, as_term(at)))
        yield "undefined", route


def _in_range(claim: Term, route: Route, part: Term, facts: Facts) -> Iterator[Move]:
    try:
        span = Span.of(ClaimEvaluator(), part, facts)
    except Unproved:
        for end in (as_term(1), as_term(2)):
            yield from refutations(claim, (*route, end))
        yield "undefined", route
        return
    places = _places(span, part.args[0])
    subintervals = list(_subintervals(span, [] if span.whole else places))
    inward: list[Route]
    if span.whole:
        inward = [(index,) for index in (span.lo, span.lo + 1, span.hi, *places) if index.is_whole]
    else:
        inward = [(lo, hi) for lo, hi, _ in subintervals]
    for entry in dict.fromkeys(inward):
        yield from refutations(claim, (*route, as_term(0), *entry))
    for stretch in subintervals:
        yield "diverges", (*stretch, *route)


def _places(span: Span, body: Term) -> list[Term]:
    """The points inside the range where a base or an argument is zero, or a condition changes."""
    facts, conditions = span.outside, []
    for part in body.walk():
        if part.is_relation:
            conditions.append(part)
        elif part.head in ("Pow", "log", "Abs", "sign"):
            conditions.append(relation(part.args[0], "=="))

    def is_inside(place: Term) -> bool:
        return holds(relation(span.lo, "<", place), facts) and holds(relation(place, "<", span.hi), facts)

    found = boundaries(span.x, [condition for condition in conditions if span.x in condition.symbols], facts)
    inside = [place for place in found if not place.symbols and is_inside(place)]
    return sorted(inside, key=lambda place: ball(place).mid())


def _subintervals(span: Span, places: list[Term]) -> Iterator[tuple[Term, Term, Term]]:
    """(lo, hi, side) for the subintervals next to each end of the range and to each of the places."""
    marks = [span.lo, *(places or ([as_term(0)] if (span.lo, span.hi) == (MINUS_OO, OO) else [])), span.hi]
    for lo, hi in pairwise(marks):
        yield from ((lo, hi, as_term(side)) for side in (-1, 1))
        for far in _FAR:
            if hi == OO:
                yield lo + far, hi, -as_term(1)
            if lo == MINUS_OO:
                yield lo, hi - far, as_term(1)
