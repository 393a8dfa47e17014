"""The rules for whole claims: how one is shown to hold, and how it is shown to fail at a point."""

from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.calculus import require_convergence, smooth_function
from symbcpd.proof.checker.facts import ALLOWED, POSITIVE, Facts
from symbcpd.proof.checker.functions import readings
from symbcpd.proof.checker.limits import Approach
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming, holds, undecided
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, pairs, rule, variable
from symbcpd.proof.checker.terms import (
    BINDERS,
    INFINITIES,
    OO,
    PI,
    RANGED,
    TRUE,
    Term,
    Unproved,
    as_term,
    joined,
    negation,
    relation,
    replaced,
)

Route = tuple[Term, ...]


@rule("assumptions")
def witness(checker: Checker, goal: Term, facts: Facts, *point: Term) -> RuleOutcome:
    """The assumptions hold at this point, so they do not contradict each other."""
    values = {variable(name): ClaimEvaluator().value(value, Facts()) for name, value in pairs(point)}
    if set(values) != facts.names or len(values) != len(point) // 2:
        raise Unproved("the point does not give each symbol one value")
    at_point = ClaimEvaluator().evaluated(replaced(goal, values), Facts())
    checker.require(at_point, Facts())
    return RuleOutcome(at_point, values)


@rule("claim")
def evaluate(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Every part is defined, and the integrals and sums have these values."""
    closed = checker.evaluated(goal, facts)
    checker.settle(closed, facts, "claim")
    return RuleOutcome(closed)


@rule("claim")
def algebra(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """The difference of the two sides, in normal form, is zero or has the sign that is claimed."""
    closed = checker.evaluated(goal, facts)
    for part in parts_of(closed, "And"):
        *others, last = parts_of(part, "Or")
        if not holds(part, facts) and not (others and holds(last, assuming(facts, map(negation, others)))):
            raise Unproved.for_want_of(next(undecided(part, facts), part))
    return RuleOutcome(TRUE)


@rule("claim")
def each(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """Each part of a conjunction holds."""
    if goal.head != "And":
        raise Unproved("the claim is no conjunction")
    for part in checker.arranged(goal.args):
        checker.settle(part, facts, "claim")
    return RuleOutcome(goal)


@rule("claim")
def cases(checker: Checker, goal: Term, facts: Facts, value: Term) -> RuleOutcome:
    """The claim holds whether an expression is negative, zero or positive."""
    value = checker.value(value, facts)
    branches = [relation(value, "<"), relation(value, "=="), relation(value, ">")]
    possible = [branch for branch in branches if not holds(branch, facts, False)]
    for branch in possible:
        checker.settle(goal, assuming(facts, [branch]), "claim")
    return RuleOutcome(joined("Or", possible))


@rule("claim")
def monotone(checker: Checker, goal: Term, facts: Facts, x: Term, start: Term, t: Term) -> RuleOutcome:
    """An inequality holds as x nears `start`, and its margin does not shrink on the way from there."""
    if not goal.is_relation or goal.head in ("==", "!="):
        raise Unproved("the claim is no inequality")
    left, right = (checker.value(side, facts) for side in goal.args)
    margin = tidy(left - right if goal.head in (">", ">=") else right - left)
    is_rising = holds(relation(checker.end(start, facts), "<=", checker.value(variable(x), facts)), facts)
    span = Span(checker, (t, start, x) if is_rising else (t, x, start), facts)
    checker.require(relation(span.lo, "<=", span.hi), facts)
    found = smooth_function(checker, replaced(margin, {x: t}), span)
    first, last = (found.start, found.finish) if is_rising else (found.finish, found.start)
    checker.require_equal(last, margin, facts)
    is_strict = goal.head in ("<", ">")
    grows = is_strict and span.order == POSITIVE and holds(relation(first, "=="), facts)
    growth = relation(found.derivative if is_rising else -found.derivative, ">" if grows else ">=")
    checker.settle(growth, found.facts, "claim")
    checker.settle(at_start := relation(first, ">" if is_strict and not grows else ">="), facts, "claim")
    return RuleOutcome(Term("And", growth, at_start))


@rule("claim", "integral", "sum")
def granted(checker: Checker, goal: Term, facts: Facts, condition: Term) -> RuleOutcome:
    """A comparison is proved first, throughout the range if the goal has one, and is then known."""
    if not condition.is_relation or condition.has(*BINDERS):
        raise Unproved("the rule needs a comparison in closed form")
    known = facts.copy()
    region = known if goal.is_condition else Span.of(checker, goal, known).inside
    checker.settle(condition, region, "claim")
    left, right = (region.form(checker.value(side, region)) for side in condition.args)
    region.learn(region.subtract(left, right), ALLOWED[condition.head])
    return RuleOutcome(goal, checker.settle(goal, known, "claim" if goal.is_condition else goal.head.lower()))


@rule("claim")
def angles(checker: Checker, goal: Term, facts: Facts, multiple: Term) -> RuleOutcome:
    """Two angles are equal if a multiple of their difference has the cosine 1, and is less than a turn."""
    if goal.head != "==":
        raise Unproved("the claim is no equation")
    checker.require(relation(multiple := checker.value(multiple, facts), "!="), facts)
    gap = checker.value(multiple * (goal.args[0] - goal.args[1]), facts)
    checker.require_equal(Term("cos", gap), as_term(1), facts)
    checker.require(Term("And", relation(gap, "<", 2 * PI), relation(gap, ">", -2 * PI)), facts)
    return RuleOutcome(TRUE)


@rule("refutation")
def contrary(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """At the point, the opposite of the claim holds."""
    checker.settle(negation(goal), facts, "claim")
    return RuleOutcome(negation(goal))


def descend(checker: ClaimEvaluator, part: Term, facts: Facts, route: Route) -> tuple[Term, Facts]:
    """Follow `route` to a subexpression that must be defined if `part` is; return it, and the facts there.

    Each item of the route is an argument's position. In an integral or a sum, 1 and 2 are the ends and 0 is
    the body. That 0 is followed by a value of the sum's index, or by the two ends of a subinterval.
    """
    if part.head == "Piecewise":
        return descend(checker, checker.branch(part, facts), facts, route)
    if part.head in ("And", "Or", "Max", "Min"):
        part = Term(part.head, *checker.arranged(part.args))
    if len(found := readings(part)) == 1 and len(part.args) < 3:
        return descend(checker, found[0], facts, route)
    if not route:
        return part, facts
    if part.head in ("Limit", "Derivative"):
        raise Unproved("a limit may exist though a part of it is undefined")
    parts = (part.args[0], *part.args[2:]) if part.head in RANGED else part.args
    at, route = count(route[0], len(parts) - 1), route[1:]
    if at or part.head not in RANGED:
        return descend(checker, parts[at], facts, route)
    if part.head == "Integral" or not route:
        return descend(checker, parts[0], _subinterval(checker, part, facts, route[:2]).inside, route[2:])
    span, index = Span.of(checker, part, facts), checker.value(route[0], facts)
    for condition in (Term("integer", index), relation(span.lo, "<=", index), relation(index, "<=", span.hi)):
        checker.require(condition, facts)
    return descend(checker, replaced(parts[0], {span.x: index}), facts, route[1:])


def _subinterval(checker: ClaimEvaluator, ranged: Term, facts: Facts, ends: tuple[Term, ...]) -> Span:
    """The range between `ends`, shown to have positive length and to lie within that of `ranged`."""
    if len(ends) != 2:
        raise Unproved("the way into an integral needs two ends")
    whole = Span.of(checker, ranged, facts)
    part = Span(checker, (whole.x, *ends), facts, whole=whole.whole)
    for left, mark, right in ((whole.lo, "<=", part.lo), (part.lo, "<", part.hi), (part.hi, "<=", whole.hi)):
        checker.require(relation(left, mark, right), facts)
    return part


@rule("refutation")
def undefined(checker: Checker, goal: Term, facts: Facts, *route: Term) -> RuleOutcome:
    """A part of the claim has no real value."""
    part, facts = descend(checker, goal, facts, route)
    faults = []
    if part.head == "Limit" and part.args[3] == 0:
        above, below = (checker.end(Term("Limit", *part.args[:3], side), facts) for side in (1, -1))
        faults = [[relation(above, "!=", below)]]
    elif part.head == "Derivative":  # the difference quotient has no limit, or no finite one
        body, x, point = part.args
        quotient = (body - replaced(body, {x: point})) / (x - point)
        above, below = (checker.end(Term("Limit", quotient, x, point, side), facts) for side in (1, -1))
        faults = [[relation(above, "!=", below)], [relation(above, "==", OO)], [relation(above, "==", -OO)]]
    elif part.head in ("Sum", "Product"):
        ends = [checker.end(end, facts) for end in part.args[2:]]
        faults = [[negation(Term("integer", end))] for end in ends if end not in INFINITIES]
    elif part.head == "Pow":
        base, exponent = (checker.value(operand, facts) for operand in part.args)
        faults.append([relation(base, "=="), relation(exponent, "<")])
        faults.append([relation(base, "<"), negation(Term("integer", exponent))])
    elif part.head in ("log", "gamma"):
        value = checker.value(part.args[0], facts)
        faults.append([relation(value, "<="), *([Term("integer", value)] if part.head == "gamma" else [])])
    for fault in faults:
        if all(holds(condition, facts) for condition in fault):
            checker.conditions += fault
            return RuleOutcome(part)
    raise Unproved("that part is not shown to be undefined")


@rule("refutation")
def diverges(
    checker: Checker, goal: Term, facts: Facts, lo: Term, hi: Term, side: Term, *route: Term
) -> RuleOutcome:
    """An integral or a sum diverges, at the lower (1) or the upper (-1) end of this part of its range."""
    part, facts = descend(checker, goal, facts, route)
    if part.head not in ("Integral", "Sum") or side not in (1, -1):
        raise Unproved("that part is no integral or sum, or the side is neither 1 nor -1")
    span = _subinterval(checker, part, facts, (lo, hi))
    x, body, end = span.x, checker.value(part.args[0], span.inside), span.lo if side == 1 else span.hi
    if span.whole:
        if end not in INFINITIES:
            raise Unproved("a sum can diverge only at an infinite end")
        later = checker.value(replaced(body, {x: x - side}), span.inside)
        is_nonzero = holds(relation(body, "!="), span.inside)
        if is_nonzero and holds(relation((later / body) ** 2, ">=", as_term(1)), span.inside):
            size, later_size = (Term("Abs", term) for term in (body, later))
            checker.conditions.append(relation(later_size, ">=", size))
            return RuleOutcome(part)
        body = checker.value(body, Span(checker, (x, span.lo, span.hi), facts).inside)
    if not Approach(x, end, int(side.number), facts).is_not_integrable(body):
        raise Unproved("it is not shown to diverge there")
    return RuleOutcome(part)


@rule("claim")
def name(checker: Checker, goal: Term, facts: Facts, symbol: Term, ranged: Term) -> RuleOutcome:
    """A sum or an integral converges, so a new symbol may stand for it, with the sign of its body."""
    if ranged.head not in RANGED:
        raise Unproved("the rule needs an integral, a sum or a product")
    span, known = Span.of(checker, ranged, facts), facts.copy(variable(symbol))
    body = ClaimEvaluator().value(ranged.args[0], span.inside)
    if not span.whole or span.is_infinite:
        if ranged.head == "Product" or not span.is_ordered:
            raise Unproved("only a finite product, or a rising range, can be named")
        require_convergence(body, Span(checker, (span.x, span.lo, span.hi), facts))
    is_filled = ranged.head == "Product" or span.order <= ALLOWED[">=" if span.whole else ">"]
    for mark in (">=", ">") if is_filled else (">=",):
        if holds(relation(body, mark), span.inside):
            known.learn(known.form(symbol), ALLOWED[mark])
    known.named = {**facts.named, symbol: Term(ranged.head, body, span.x, span.lo, span.hi)}
    checker.settle(goal, known, "claim")
    return RuleOutcome(relation(symbol, "==", ranged))


@rule("integral", "sum", "product")
def recall(checker: Checker, goal: Term, facts: Facts, symbol: Term, multiple: Term) -> RuleOutcome:
    """The goal is a multiple of one that has a name."""
    ranged, span = facts.named.get(symbol), Span.of(checker, goal, facts)
    if ranged is None or ranged.head != goal.head or (goal.head == "Product" and multiple != 1):
        raise Unproved("that is not the name of such a goal")
    body, x, lo, hi = ranged.args
    known = (multiple := span.parameter(multiple)) * replaced(body, {x: span.x})
    checker.require_equal(span.lo, lo, facts)
    checker.require_equal(span.hi, hi, facts)
    checker.require_equal(checker.value(goal.args[0], span.inside), known, span.inside)
    return RuleOutcome(multiple * symbol, multiple * symbol)
