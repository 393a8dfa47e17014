"""The rules for integrals, some of which sums share.

Each shows that its goal converges if those that it leaves open do.
"""

from typing import NamedTuple

from flint import arb, fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import POSITIVE, Facts
from symbcpd.proof.checker.limits import Approach, by_continuity, limit
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, pairs, rule
from symbcpd.proof.checker.terms import (
    INFINITIES,
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    relation,
    replaced,
)
from symbcpd.symbolic.precision import precision

MAX_DIGITS = 1000
_ZERO, _ONE = as_term(0), as_term(1)
Part = tuple[Term, Term]  # a coefficient, and an integral or a sum


class Divergent(Unproved):
    """A limit that a step needs is infinite. The integral may still converge: this may be one part of it."""


class SmoothFunction(NamedTuple):
    """A function that is continuously differentiable across a range, where `facts` hold."""

    derivative: Term
    start: Term
    finish: Term
    facts: Facts


def smooth_function(checker: ClaimEvaluator, function: Term, span: Span) -> SmoothFunction:
    """Check that `function` is smooth between the ends, and find its derivative and its limits there."""
    x, facts = span.x, span.inside if span.order == POSITIVE else span.region(">=")
    function = checker.value(function, facts)
    slope = checker.value(derivative(function, x), facts)
    if span.order == POSITIVE:
        ends = [limit(function, x, end, side, span.outside) for end, side in ((span.lo, 1), (span.hi, -1))]
    else:
        ends = [checker.value(replaced(function, {x: end}), span.outside) for end in (span.lo, span.hi)]
    return SmoothFunction(slope, ends[0], ends[1], facts)


def require_finite(*values: Term) -> None:
    if set(values) & set(INFINITIES):
        raise Divergent("an antiderivative that was tried has no finite limit")


def require_one_sign(checker: Checker, value: Term, facts: Facts, marks: tuple[str, str]) -> int:
    """Show that `value` compares with 0 by one of the two marks throughout; return 1 or -1."""
    above, below = (relation(value, mark) for mark in marks)
    is_negative = holds(below, facts)
    checker.require(below if is_negative else above, facts)
    return -1 if is_negative else 1


def require_convergence(body: Term, span: Span) -> None:
    """Show that the body is continuous between the ends, and small enough near each of them."""
    x, facts, body = span.x, span.outside, ClaimEvaluator().value(body, span.inside)
    for end, side in ((span.lo, 1), (span.hi, -1)):
        if by_continuity(body, x, end, facts) is None and not Approach(x, end, side, facts).is_integrable(
            body
        ):
            raise Unproved(f"it is not shown to converge at {end}")


def combined(checker: ClaimEvaluator, facts: Facts, parts: list[Part], closed: Term = _ZERO) -> RuleOutcome:
    """closed + sum(coefficient * part). Every part is evaluated, even one that is multiplied by zero."""
    values = [coefficient * checker.value(part, facts) for coefficient, part in parts]
    return RuleOutcome(build("Add", closed, *(c * part for c, part in parts)), build("Add", closed, *values))


def with_rest(goal: Term, span: Span, known: Term, closed: Term, *rest: Term) -> RuleOutcome:
    """Check that the body is `known`, whose total is `closed`, plus c1*f1 + ... for the pairs in `rest`."""
    checker = span.checker
    parts = [(span.parameter(c), checker.value(body, span.inside)) for c, body in pairs(rest)]
    whole = build("Add", known, *(c * body for c, body in parts))
    checker.require_equal(checker.value(goal.args[0], span.inside), whole, span.inside)
    return combined(checker, span.outside, [(c, span.over(body)) for c, body in parts], closed)


@rule("integral", "sum")
def linear(checker: Checker, goal: Term, facts: Facts, *parts: Term) -> RuleOutcome:
    """Rewrite the body as c1*f1 + c2*f2 + ..., and take each alone. An integral over no length is 0."""
    span = Span.of(checker, goal, facts)
    if span.order == {0} and not span.whole:
        return RuleOutcome(_ZERO, _ZERO)
    return with_rest(goal, span, _ZERO, _ZERO, *parts)


@rule("integral", "sum", "product")
def inner(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Evaluate the integrals and sums in the body first."""
    span = Span.of(checker, goal, facts)
    body = checker.value(goal.args[0], span.inside)
    return combined(checker, facts, [(_ONE, Term(goal.head, body, span.x, span.lo, span.hi))])


@rule("integral", "sum")
def split(checker: Checker, goal: Term, facts: Facts, point: Term) -> RuleOutcome:
    """Cut the range at a point. A sum may also be started earlier, less the terms that this adds."""
    body, x, lo, hi = goal.args
    point = checker.value(point, facts)
    if goal.head == "Integral":
        first = (_ONE, Term("Integral", body, x, lo, point))
    elif holds(relation(point, "<", start := Span.of(checker, goal, facts).lo), facts):
        first = (-_ONE, Term("Sum", body, x, point, start - 1))
    else:
        first = (_ONE, Term("Sum", body, x, lo, point - 1))
    return combined(checker, facts, [first, (_ONE, Term(goal.head, body, x, point, hi))])


@rule("integral")
def reverse(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Exchange the ends."""
    body, x, lo, hi = goal.args
    return combined(checker, facts, [(-_ONE, Term("Integral", body, x, hi, lo))])


@rule("integral")
def mirror(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """An even function has half of its integral on each side of 0."""
    span = Span.of(checker, goal, facts)
    if {span.lo, span.hi} - set(INFINITIES) != {_ZERO} or not span.is_infinite:
        raise Unproved("the range is not one side of 0")
    line = Span(checker, (span.x, MINUS_OO, OO), facts)
    body, image = (checker.value(replaced(goal.args[0], {span.x: x}), line.inside) for x in (span.x, -span.x))
    checker.require_equal(body, image, line.inside)
    return combined(checker, facts, [(as_term(fmpq(1, 2)), line.over(body))])


@rule("integral")
def reflect(checker: Checker, goal: Term, facts: Facts, centre: Term, opposite: Term) -> RuleOutcome:
    """Fold the range at a centre, by a falling map from the upper part onto the lower, such as -x or 1/x.

    The two parts are equal, or have one sign, or one of them converges absolutely.
    """
    span, centre = Span.of(checker, goal, facts), checker.value(centre, facts)
    checker.require(relation(centre, "<=", span.hi), facts)
    x, half = span.x, Span(checker, (span.x, centre, span.hi), facts)
    fold = smooth_function(checker, opposite, half)
    checker.require(relation(fold.derivative, "<"), fold.facts)
    checker.require_equal(fold.start, centre, facts)
    checker.require_equal(fold.finish, span.lo, facts)
    body = checker.value(goal.args[0], half.inside)
    image = checker.value(-fold.derivative * replaced(goal.args[0], {x: opposite}), half.inside)
    alike = [Term("And", relation(body, mark), relation(image, mark)) for mark in (">=", "<=")]
    if not holds(Term("Or", relation(body, "==", image), *alike), half.inside):
        require_convergence(body, half)
    return combined(checker, facts, [(_ONE, half.over(tidy(body + image)))])


@rule("integral")
def rotate(checker: Checker, goal: Term, facts: Facts, shift: Term, start: Term) -> RuleOutcome:
    """Over a whole period, the body may be shifted and the range started anywhere."""
    span = Span.of(checker, goal, facts)
    x, period, line = span.x, checker.value(span.hi - span.lo, facts), facts.copy(span.x)
    body, shift, start = checker.value(goal.args[0], line), span.parameter(shift), span.parameter(start)
    checker.require_equal(body, replaced(body, {x: x + period}), line)
    turned = Term("Integral", tidy(replaced(body, {x: x + shift})), x, start, tidy(start + period))
    return combined(checker, facts, [(_ONE, turned)])


@rule("integral")
def substitute(
    checker: Checker, goal: Term, facts: Facts, t: Term, x_of_t: Term, lo: Term, hi: Term, *parts: Term
) -> RuleOutcome:
    """Put x = a smooth, strictly monotone function of t, and rewrite the body as c1*f1 + ...."""
    old, new = Span.of(checker, goal, facts), Span(checker, (t, lo, hi), facts)
    change = smooth_function(checker, x_of_t, new)
    direction = require_one_sign(checker, change.derivative, change.facts, (">", "<"))
    for reached, wanted in zip((change.start, change.finish)[::direction], (old.lo, old.hi), strict=True):
        checker.require_equal(reached, wanted, facts)
    if old.is_ordered and not new.is_ordered:
        raise Unproved("the order of the new ends is not known")
    body = replaced(checker.value(goal.args[0], old.inside), {old.x: x_of_t})
    changed = new.over(body * (direction * change.derivative))
    return with_rest(changed, new, _ZERO, _ZERO, *parts)


@rule("integral")
def antiderivative(checker: Checker, goal: Term, facts: Facts, function: Term, *rest: Term) -> RuleOutcome:
    """The body is the derivative of `function`, plus c1*f1 + ... when integrating by parts."""
    span = Span.of(checker, goal, facts)
    found = smooth_function(checker, function, span)
    require_finite(found.start, found.finish)
    return with_rest(goal, span, found.derivative, found.finish - found.start, *rest)


@rule("integral")
def differentiate(
    checker: Checker, goal: Term, facts: Facts, t: Term, family: Term, lo: Term, hi: Term
) -> RuleOutcome:
    """Differentiate under the integral sign: the body is h(x, hi), and dh/dt has one sign (Tonelli)."""
    span, along = Span.of(checker, goal, facts), Span(checker, (t, lo, hi), facts)
    found = smooth_function(checker, family, Span(checker, (t, along.lo, along.hi), span.inside))
    require_finite(found.start, found.finish)
    checker.require_equal(checker.value(goal.args[0], span.inside), found.finish, span.inside)
    require_one_sign(checker, found.derivative, found.facts, (">=", "<="))
    parts = [(_ONE, span.over(found.start)), (_ONE, along.over(span.over(found.derivative)))]
    return combined(checker, facts, parts)


@rule("integral", "sum")
def enclose(checker: Checker, goal: Term, facts: Facts, digits: Term, lo: Term, hi: Term) -> RuleOutcome:
    """Quadrature in ball arithmetic, with proved tails, puts the value between two fractions."""
    if not (lo.is_number and hi.is_number):
        raise Unproved("the bounds are not fractions")
    serial, bits = len(checker.steps), 4 * count(digits, MAX_DIGITS) + 96
    with precision(2 * bits):
        least, most = arb(lo.number), arb(hi.number)
        if not any(
            least <= found <= most for found in checker.enclosures(goal, facts, (most - least) / 16, bits)
        ):
            raise Unproved("the enclosure does not lie within the bounds")
    value = Term("Enclosed", serial, lo, hi)
    return RuleOutcome(value, value)
