"""The rules for integrals and sums. Each shows that its goal converges if those that it leaves open do."""

from typing import NamedTuple

from flint import arb, fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import POSITIVE, Facts
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, pairs, rule, variable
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

MAX_LISTED_TERMS = 2000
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


def _finite(*values: Term) -> None:
    if set(values) & set(INFINITIES):
        raise Divergent("an antiderivative that was tried has no finite limit")


def _require_one_sign(checker: Checker, value: Term, facts: Facts, marks: tuple[str, str]) -> int:
    """Show that `value` compares with 0 by one of the two marks throughout; return 1 or -1."""
    above, below = (relation(value, mark) for mark in marks)
    is_negative = holds(below, facts)
    checker.require(below if is_negative else above, facts)
    return -1 if is_negative else 1


def _combined(checker: ClaimEvaluator, facts: Facts, parts: list[Part], closed: Term = _ZERO) -> RuleOutcome:
    """closed + sum(coefficient * part). Every part is evaluated, even one that is multiplied by zero."""
    values = [coefficient * checker.value(part, facts) for coefficient, part in parts]
    return RuleOutcome(build("Add", closed, *(c * part for c, part in parts)), build("Add", closed, *values))


def _with_rest(goal: Term, span: Span, known: Term, closed: Term, *rest: Term) -> RuleOutcome:
    """Check that the body is `known`, whose total is `closed`, plus c1*f1 + ... for the pairs in `rest`."""
    checker = span.checker
    parts = [(span.parameter(c), checker.value(body, span.inside)) for c, body in pairs(rest)]
    whole = build("Add", known, *(c * body for c, body in parts))
    checker.require_equal(checker.value(goal.args[0], span.inside), whole, span.inside)
    return _combined(checker, span.outside, [(c, span.over(body)) for c, body in parts], closed)


@rule("integral", "sum")
def linear(checker: Checker, goal: Term, facts: Facts, *parts: Term) -> RuleOutcome:
    """Rewrite the body as c1*f1 + c2*f2 + ..., and take each alone. An integral over no length is 0."""
    span = Span.of(checker, goal, facts)
    if span.order == {0} and not span.whole:
        return RuleOutcome(_ZERO, _ZERO)
    return _with_rest(goal, span, _ZERO, _ZERO, *parts)


@rule("integral", "sum")
def inner(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Evaluate the integrals and sums in the body first."""
    span = Span.of(checker, goal, facts)
    return _combined(checker, facts, [(_ONE, span.over(checker.value(goal.args[0], span.inside)))])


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
    return _combined(checker, facts, [first, (_ONE, Term(goal.head, body, x, point, hi))])


@rule("integral")
def reverse(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Exchange the ends."""
    body, x, lo, hi = goal.args
    return _combined(checker, facts, [(-_ONE, Term("Integral", body, x, hi, lo))])


@rule("integral")
def mirror(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """An even function has half of its integral on each side of 0."""
    span = Span.of(checker, goal, facts)
    if {span.lo, span.hi} - set(INFINITIES) != {_ZERO} or not span.is_infinite:
        raise Unproved("the range is not one side of 0")
    line = Span(checker, (span.x, MINUS_OO, OO), facts)
    body, image = (checker.value(replaced(goal.args[0], {span.x: x}), line.inside) for x in (span.x, -span.x))
    checker.require_equal(body, image, line.inside)
    return _combined(checker, facts, [(as_term(fmpq(1, 2)), line.over(body))])


@rule("integral", "sum")
def swap(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Change the order of two ranges, over a body of one sign (Tonelli)."""
    if (nested := goal.args[0]).head not in ("Integral", "Sum"):
        raise Unproved("the body is no integral or sum")
    outer, other = Span.of(checker, goal, facts), Span.of(checker, nested, facts)
    both = Span.of(checker, nested, outer.inside).inside
    _require_one_sign(checker, checker.value(nested.args[0], both), both, (">=", "<="))
    return _combined(checker, facts, [(_ONE, other.over(outer.over(nested.args[0])))])


@rule("integral")
def substitute(
    checker: Checker, goal: Term, facts: Facts, t: Term, x_of_t: Term, lo: Term, hi: Term, *parts: Term
) -> RuleOutcome:
    """Put x = a smooth, strictly monotone function of t, and rewrite the body as c1*f1 + ...."""
    old, new = Span.of(checker, goal, facts), Span(checker, (t, lo, hi), facts)
    change = smooth_function(checker, x_of_t, new)
    direction = _require_one_sign(checker, change.derivative, change.facts, (">", "<"))
    for reached, wanted in zip((change.start, change.finish)[::direction], (old.lo, old.hi), strict=True):
        checker.require_equal(reached, wanted, facts)
    if old.is_ordered and not new.is_ordered:
        raise Unproved("the order of the new ends is not known")
    body = replaced(checker.value(goal.args[0], old.inside), {old.x: x_of_t})
    changed = new.over(body * (direction * change.derivative))
    return _with_rest(changed, new, _ZERO, _ZERO, *parts)


@rule("integral")
def antiderivative(checker: Checker, goal: Term, facts: Facts, function: Term, *rest: Term) -> RuleOutcome:
    """The body is the derivative of `function`, plus c1*f1 + ... when integrating by parts."""
    span = Span.of(checker, goal, facts)
    found = smooth_function(checker, function, span)
    _finite(found.start, found.finish)
    return _with_rest(goal, span, found.derivative, found.finish - found.start, *rest)


@rule("integral")
def differentiate(
    checker: Checker, goal: Term, facts: Facts, t: Term, family: Term, lo: Term, hi: Term
) -> RuleOutcome:
    """Differentiate under the integral sign: the body is h(x, hi), and dh/dt has one sign (Tonelli)."""
    span, along = Span.of(checker, goal, facts), Span(checker, (t, lo, hi), facts)
    found = smooth_function(checker, family, Span(checker, (t, along.lo, along.hi), span.inside))
    _finite(found.start, found.finish)
    checker.require_equal(checker.value(goal.args[0], span.inside), found.finish, span.inside)
    _require_one_sign(checker, found.derivative, found.facts, (">=", "<="))
    parts = [(_ONE, span.over(found.start)), (_ONE, along.over(span.over(found.derivative)))]
    return _combined(checker, facts, parts)


@rule("sum")
def listing(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Write out the terms."""
    span = Span.of(checker, goal, facts)
    if span.length is None or span.length > MAX_LISTED_TERMS:
        raise Unproved(f"the number of terms is not a constant up to {MAX_LISTED_TERMS}")
    values = [checker.value(replaced(goal.args[0], {span.x: span.lo + n}), facts) for n in range(span.length)]
    return RuleOutcome(build("Add", *values), build("Add", *values))


@rule("sum")
def reindex(checker: Checker, goal: Term, facts: Facts, direction: Term, offset: Term) -> RuleOutcome:
    """Put offset + k, or offset - k, for k."""
    span, offset = Span.of(checker, goal, facts), checker.value(offset, facts)
    checker.require(Term("integer", offset), facts)
    if direction not in (1, -1):
        raise Unproved("the direction is neither 1 nor -1")
    ends = [end if end in INFINITIES else tidy(end - offset) for end in (span.lo, span.hi)]
    ends = ends if direction == 1 else [tidy(-end) for end in reversed(ends)]
    body = replaced(goal.args[0], {span.x: offset + direction * span.x})
    return _combined(checker, facts, [(_ONE, Term("Sum", body, span.x, *ends))])


@rule("sum")
def parity(checker: Checker, goal: Term, facts: Facts, whole: Term, remainder: Term) -> RuleOutcome:
    """The terms are the even (0) or odd (1) ones of the series `whole`, which (1 ± (-1)^k)/2 picks out."""
    span, r = Span.of(checker, goal, facts), count(remainder, 1)
    if (span.lo, span.hi) != (0, OO):
        raise Unproved("the sum does not run from 0 to oo")
    k, whole = span.x, checker.value(whole, span.inside)
    term = checker.value(goal.args[0], span.inside)
    chosen = checker.value(replaced(whole, {k: 2 * k + r}), span.inside)
    checker.require_equal(term, chosen, span.inside)
    parts = [
        (as_term(fmpq(1, 2)), span.over(whole)),
        (as_term(fmpq(1, 2)) - r, span.over((-_ONE) ** k * whole)),
    ]
    return _combined(checker, facts, parts)


@rule("sum")
def telescope(checker: Checker, goal: Term, facts: Facts, primitive: Term, *rest: Term) -> RuleOutcome:
    """The term is G(k + 1) - G(k), plus c1*f1 + ... when summing by parts."""
    span = Span.of(checker, goal, facts)
    k, primitive = span.x, checker.value(primitive, span.region(">=", beyond=1))
    first = checker.value(replaced(primitive, {k: span.lo}), facts)
    if span.hi == OO:
        # The limit is taken along the real numbers, so the formula has to hold between the integers too.
        tail = Span(checker, (k, span.lo, span.hi), facts).inside
        last = limit(checker.value(primitive, tail), k, OO, -1, facts)
    else:
        last = checker.value(replaced(primitive, {k: span.hi + 1}), facts)
    _finite(last)
    step = checker.value(replaced(primitive, {k: k + 1}), span.inside) - primitive
    return _with_rest(goal, span, step, last - first, *rest)


@rule("sum")
def recurrence(
    checker: Checker, goal: Term, facts: Facts, n: Term, m: Term, closed: Term, ratio: Term
) -> RuleOutcome:
    """Induction on n: S(n), a sum from 0 to n, and a closed form agree at 0 and in S(m + 1) - ratio*S(m)."""
    body, k, lo, hi = goal.args
    if (lo, hi) != (0, variable(n)):
        raise Unproved("the sum does not run from 0 to that variable")
    between = Span(checker, (m, _ZERO, n - 1), facts, whole=True).inside

    def at(expr: Term, size: Term, index: Term = k) -> Term:
        return replaced(expr, {n: size, k: index})

    first, stated = (checker.value(expr, facts) for expr in (at(body, _ZERO, _ZERO), at(closed, _ZERO)))
    checker.require_equal(first, stated, facts)
    factor = checker.value(at(ratio, m), between)
    gap = Term("Sum", at(body, m + 1) - factor * at(body, m), k, 0, m)
    growth = checker.value(gap, between) + checker.value(at(body, m + 1, m + 1), between)
    now, later = (checker.value(at(closed, size), between) for size in (m, m + 1))
    checker.require_equal(growth, later - factor * now, between)
    return RuleOutcome(closed, checker.value(closed, facts))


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
