"""The rules that only sums and products have."""

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.calculus import combined, require_finite, with_rest
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, rule, variable
from symbcpd.proof.checker.terms import (
    INFINITIES,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    replaced,
)

MAX_LISTED_TERMS = 2000
_ZERO, _ONE = as_term(0), as_term(1)


def _after_the_last(checker: Checker, sequence: Term, span: Span) -> Term:
    """A sequence at hi + 1; or its limit, which is taken along the real numbers, for even and odd k apart."""
    k, facts, wider = span.x, span.outside, span.region(">=", beyond=1)
    if span.hi != OO:
        return checker.value(replaced(sequence, {k: span.hi + 1}), facts)
    tail = Span(checker, (k, span.lo, span.hi), facts).inside
    real, signs = attempt(sequence, tail), [sequence]
    if real is None:  # its powers of -1 make it two sequences
        spelled = expression(wider.form(sequence))
        signs = [_with_parity(spelled, k, remainder, wider) for remainder in (0, 1)]
    first, *others = (limit(checker.value(each, tail), k, OO, -1, facts) for each in signs)
    require_finite(first, *others)
    for other in others:
        checker.require_equal(first, other, facts)
    return first


def _with_parity(term: Term, k: Term, remainder: int, facts: Facts) -> Term:
    """With each (-1)^p(k) at its value for all k of this parity, for a polynomial p over the integers."""
    if term.head == "Pow" and term.args[0] == -1 and facts.is_integer(facts.form(term.args[1])):
        return replaced(term, {k: remainder})
    return (
        Term(term.head, *(_with_parity(part, k, remainder, facts) for part in term.args))
        if term.args
        else term
    )


@rule("sum", "product")
def listing(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Write out the terms."""
    span = Span.of(checker, goal, facts)
    if span.length is None or span.length > MAX_LISTED_TERMS:
        raise Unproved(f"the number of terms is not a constant up to {MAX_LISTED_TERMS}")
    values = [checker.value(replaced(goal.args[0], {span.x: span.lo + n}), facts) for n in range(span.length)]
    return RuleOutcome(total := build("Add" if goal.head == "Sum" else "Mul", *values), total)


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
    return combined(checker, facts, [(_ONE, Term("Sum", body, span.x, *ends))])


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
    return combined(checker, facts, parts)


@rule("sum")
def telescope(checker: Checker, goal: Term, facts: Facts, primitive: Term, *rest: Term) -> RuleOutcome:
    """The term is G(k + 1) - G(k), plus c1*f1 + ... when summing by parts."""
    span = Span.of(checker, goal, facts)
    k, primitive = span.x, checker.value(primitive, span.region(">=", beyond=1))
    first = checker.value(replaced(primitive, {k: span.lo}), facts)
    last = _after_the_last(checker, primitive, span)
    step = checker.value(replaced(primitive, {k: k + 1}), span.inside) - primitive
    return with_rest(goal, span, step, last - first, *rest)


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


@rule("product")
def induction(checker: Checker, goal: Term, facts: Facts, partial: Term) -> RuleOutcome:
    """`partial` is the product of the factors before k: it starts at 1, and each factor takes it on."""
    span = Span.of(checker, goal, facts)
    k, partial = span.x, checker.value(partial, span.region(">=", beyond=1))
    checker.require_equal(checker.value(replaced(partial, {k: span.lo}), facts), _ONE, facts)
    factor, later = (
        checker.value(each, span.inside) for each in (goal.args[0], replaced(partial, {k: k + 1}))
    )
    checker.require_equal(later, factor * partial, span.inside)
    return RuleOutcome(value := _after_the_last(checker, partial, span), value)


@rule("product")
def logarithm(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """A product of positive factors is exp of the sum of their logarithms."""
    after = Term("exp", Span.of(checker, goal, facts).over(Term("log", goal.args[0])))
    return RuleOutcome(after, checker.value(after, facts))
