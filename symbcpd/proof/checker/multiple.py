"""The rules for one range inside another. Each needs a body of one sign (Tonelli), or a bound (Fubini).

A finite sum can always be taken outside.
"""

import itertools
from collections.abc import Iterator

from symbcpd.proof.checker.arithmetic import parts_of
from symbcpd.proof.checker.calculus import combined, require_one_sign
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, rule
from symbcpd.proof.checker.terms import (
    MINUS_OO,
    OO,
    PI,
    Term,
    Unproved,
    as_term,
    build,
    relation,
    replaced,
    sqrt,
)

_ONE = as_term(1)


def factors_in(term: Term) -> list[Term]:
    """Its factors, however they are bracketed."""
    return [part for each in term.args for part in factors_in(each)] if term.head == "Mul" else [term]


def _branches(term: Term) -> Iterator[Term]:
    """The term with each choice of a branch in each Piecewise."""
    if term.head == "Piecewise":
        yield from (branch for value in term.args[::2] for branch in _branches(value))
    elif term.has("Piecewise") and term.head in ("Add", "Mul"):
        yield from (Term(term.head, *args) for args in itertools.product(*map(_branches, term.args)))
    else:
        yield term


def _require_sign(checker: Checker, body: Term, inside: Facts, outside: Facts) -> None:
    """Show that the body keeps its sign, apart from a constant factor, whatever branches it takes."""
    while body.head == "Integral":  # a third range
        span = Span.of(checker, body, inside)
        checker.require(relation(span.lo, "<=", span.hi), inside)
        body, inside = body.args[0], span.inside
    first, *others = (ClaimEvaluator().value(branch, inside) for branch in _branches(body))
    if others:
        checker.require(Term("And", *(relation(value, ">=") for value in (first, *others))), inside)
    else:
        moving = (part for part in parts_of(first, "Mul") if not part.symbols <= outside.names)
        require_one_sign(checker, build("Mul", *moving), inside, (">=", "<="))


def _exchanged(checker: Checker, outer: Span, nested: Term, bounds: tuple[Term, ...]) -> RuleOutcome:
    """`nested` over the outer range, taken in the other order. The ranges make a rectangle or a triangle."""
    facts, inner = outer.outside, Span.of(checker, nested, outer.inside)
    body, y, x, ends = nested.args[0], inner.x, outer.x, (inner.lo, inner.hi)
    if ends in ((x, outer.hi), (outer.lo, x)) and inner.whole == outer.whole and outer.is_ordered:
        other = Span(checker, (y, outer.lo, outer.hi), facts, whole=inner.whole)
        ends = (outer.lo, y) if ends[0] == x else (y, outer.hi)
    else:
        other, ends = Span.of(checker, nested, facts), (outer.lo, outer.hi)
    head = "Sum" if outer.whole else "Integral"
    if not bounds and not (
        inner.whole and not inner.is_infinite and x not in inner.lo.symbols | inner.hi.symbols
    ):
        _require_sign(checker, body, inner.inside, facts)
    for bound in bounds:
        value, size = (ClaimEvaluator().value(each, inner.inside) for each in (body, bound))
        checker.require(Term("And", relation(size, ">="), relation(size**2, ">=", value**2)), inner.inside)
        checker.value(other.over(Term(head, bound, x, *ends)), facts)
    return combined(checker, facts, [(_ONE, other.over(Term(head, body, x, *ends)))])


@rule("integral", "sum")
def swap(checker: Checker, goal: Term, facts: Facts, *bound: Term) -> RuleOutcome:
    """Change the order of two ranges. Any other factors of the body go inside."""
    outer, factors = Span.of(checker, goal, facts), factors_in(goal.args[0])
    at = next((at for at, part in enumerate(factors) if part.head in ("Integral", "Sum")), None)
    if at is None:
        raise Unproved("the body is no integral or sum")
    nested = factors.pop(at)
    weight = [ClaimEvaluator().value(factor, outer.inside) for factor in factors]
    return _exchanged(
        checker, outer, Term(nested.head, build("Mul", *weight, nested.args[0]), *nested.args[1:]), bound
    )


@rule("integral", "sum")
def expand(
    checker: Checker, goal: Term, facts: Facts, weight: Term, nested: Term, *bound: Term
) -> RuleOutcome:
    """The body is a weight times a series or an integral, which is taken outside."""
    outer = Span.of(checker, goal, facts)
    if nested.head not in ("Integral", "Sum"):
        raise Unproved("the rule needs an integral or a sum")
    body, weight, total = (checker.value(each, outer.inside) for each in (goal.args[0], weight, nested))
    checker.require_equal(body, weight * total, outer.inside)
    return _exchanged(checker, outer, Term(nested.head, weight * nested.args[0], *nested.args[1:]), bound)


def _is_whole_width(checker: Checker, span: Span, reach: Term) -> bool:
    """Whether a range runs from -reach to reach; it must otherwise run from 0 to reach."""
    checker.require_equal(span.hi, reach, span.outside)
    if holds(relation(span.lo, "=="), span.outside):
        return False
    checker.require_equal(span.lo, -reach, span.outside)
    return True


@rule("integral")
def polar(checker: Checker, goal: Term, facts: Facts, r: Term, angle: Term, *colatitude: Term) -> RuleOutcome:
    """Polar coordinates on the plane or a disc, or a half or a quarter of one; or spherical ones on space."""
    spans, body = list[Span](), goal
    for _ in range(2 + len(colatitude[:1])):
        if body.head != "Integral":
            raise Unproved("the rule needs an integral inside the integral")
        spans.append(Span.of(checker, body, spans[-1].inside if spans else facts))
        body = body.args[0]
    (first, second, *third), radius = spans, spans[0].hi
    checker.require(relation(radius, ">"), facts)
    height = OO if radius == OO else checker.value(sqrt(radius**2 - first.x**2), first.inside)
    wide, tall = _is_whole_width(checker, first, radius), _is_whole_width(checker, second, height)
    last = PI if wide else PI / 2
    ranges = [(r, as_term(0), radius), (angle, -last if tall else as_term(0), last)]
    values, size = {first.x: r * Term("cos", angle), second.x: r * Term("sin", angle)}, r
    for span, tilt in zip(third, colatitude, strict=False):
        if (span.lo, span.hi, radius) != (MINUS_OO, OO, OO):
            raise Unproved("spherical coordinates need infinite ranges")
        values = {x: at * Term("sin", tilt) for x, at in values.items()} | {span.x: r * Term("cos", tilt)}
        size = r**2 * Term("sin", tilt)
        ranges.append((tilt, as_term(0), PI))
    body, inside = replaced(body, values) * size, facts
    for limits in ranges:
        inside = Span(checker, limits, inside).inside
    _require_sign(checker, body, inside, facts)
    for limits in reversed(ranges):
        body = Term("Integral", body, *limits)
    return combined(checker, facts, [(_ONE, body)])
