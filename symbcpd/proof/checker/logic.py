"""The rules for whole claims: how one is shown to hold, and how it is shown to fail at a point."""

import sympy as sp

from symbcpd.proof.checker.calculus import path
from symbcpd.proof.checker.facts import POSITIVE, Facts
from symbcpd.proof.checker.limits import Approach
from symbcpd.proof.checker.meaning import INFINITIES, ClaimEvaluator, assuming, holds, readings, undecided
from symbcpd.proof.checker.steps import Judge, RuleOutcome, Span, count, pairs, rule, variable
from symbcpd.proof.checker.terms import (
    RANGED,
    Integral,
    Sum,
    Unproved,
    Whole,
    literal,
    negation,
    relation,
    replaced,
)

_ZERO = sp.S.Zero


@rule("assumptions")
def witness(judge: Judge, goal: sp.Basic, facts: Facts, *point: sp.Basic) -> RuleOutcome:
    """The assumptions hold at this point, so they do not contradict each other."""
    values = {variable(name): ClaimEvaluator().value(value, Facts()) for name, value in pairs(point)}
    if set(values) != facts.names or len(values) != len(point) // 2:
        raise Unproved("the point does not give each symbol one value")
    at_point = ClaimEvaluator().evaluated(replaced(goal, values), Facts())
    judge.require(at_point, Facts())
    return RuleOutcome(at_point, values)


@rule("claim")
def evaluate(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Every part is defined, and the integrals and sums have these values."""
    closed = judge.evaluated(goal, facts)
    judge.settle(closed, facts, "claim")
    return RuleOutcome(closed)


@rule("claim")
def algebra(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """The difference of the two sides, in normal form, is zero or has the sign that is claimed."""
    closed = judge.evaluated(goal, facts)
    if not holds(closed, facts):
        raise Unproved.for_want_of(next(undecided(closed, facts), closed))
    return RuleOutcome(sp.true)


@rule("claim")
def each(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """Each part of a conjunction holds."""
    if not isinstance(goal, sp.And):
        raise Unproved("the claim is no conjunction")
    for part in goal.args:
        judge.settle(part, facts, "claim")
    return RuleOutcome(goal)


@rule("claim")
def cases(judge: Judge, goal: sp.Basic, facts: Facts, value: sp.Basic) -> RuleOutcome:
    """The claim holds whether an expression is negative, zero or positive."""
    value = judge.value(value, facts)
    branches = [relation(value, "<"), relation(value, "=="), relation(value, ">")]
    possible = [branch for branch in branches if not holds(branch, facts, False)]
    for branch in possible:
        judge.settle(goal, assuming(facts, [branch]), "claim")
    return RuleOutcome(literal(sp.Or, *possible))


@rule("claim")
def monotone(
    judge: Judge, goal: sp.Basic, facts: Facts, x: sp.Basic, start: sp.Basic, t: sp.Basic
) -> RuleOutcome:
    """An inequality holds as x nears `start`, and its margin does not shrink on the way from there."""
    if not goal.is_Relational or goal.rel_op in ("==", "!="):
        raise Unproved("the claim is no inequality")
    margin = judge.value(goal.gts, facts) - judge.value(goal.lts, facts)
    is_rising = holds(relation(judge.end(start, facts), "<=", judge.value(variable(x), facts)), facts)
    span = Span(judge, (t, start, x) if is_rising else (t, x, start), facts)
    judge.require(relation(span.lo, "<=", span.hi), facts)
    found = path(judge, replaced(margin, {x: t}), span)
    first, last = (found.start, found.finish) if is_rising else (found.finish, found.start)
    judge.require_equal(last, margin, facts)
    is_strict = goal.rel_op in ("<", ">")
    grows = is_strict and span.order == POSITIVE and holds(relation(first, "=="), facts)
    slope = relation(found.slope if is_rising else -found.slope, ">" if grows else ">=")
    judge.settle(slope, found.facts, "claim")
    judge.settle(at_start := relation(first, ">" if is_strict and not grows else ">="), facts, "claim")
    return RuleOutcome(literal(sp.And, slope, at_start))


@rule("refutation")
def contrary(judge: Judge, goal: sp.Basic, facts: Facts) -> RuleOutcome:
    """At the point, the opposite of the claim holds."""
    judge.settle(negation(goal), facts, "claim")
    return RuleOutcome(negation(goal))


def descend(
    judge: ClaimEvaluator, part: sp.Basic, facts: Facts, way: tuple[sp.Basic, ...]
) -> tuple[sp.Basic, Facts]:
    """A part without which the whole is undefined.

    Each turn of the way is an argument's position; of an integral or a sum, 1 and 2 are the ends. After 0,
    its body, comes a value of the sum's index, or the two ends of a stretch of the integral's range.
    """
    if isinstance(part, sp.Piecewise):
        return descend(judge, judge.branch(part, facts), facts, way)
    if len(found := readings(part.func, part.args)) == 1:
        return descend(judge, found[0], facts, way)
    if not way:
        return part, facts
    parts = (part.args[0], *part.args[1][1:]) if isinstance(part, RANGED) else part.args
    at, way = count(way[0], len(parts) - 1), way[1:]
    if at or not isinstance(part, RANGED):
        return descend(judge, parts[at], facts, way)
    if isinstance(part, Integral) or not way:
        return descend(judge, parts[0], _stretch(judge, part, facts, way[:2]).inside, way[2:])
    span, index = Span.of(judge, part, facts), judge.value(way[0], facts)
    for condition in (Whole(index), relation(span.lo, "<=", index), relation(index, "<=", span.hi)):
        judge.require(condition, facts)
    return descend(judge, replaced(parts[0], {span.x: index}), facts, way[1:])


def _stretch(judge: ClaimEvaluator, ranged: sp.Basic, facts: Facts, ends: tuple[sp.Basic, ...]) -> Span:
    """A part, of some length, of the range."""
    if len(ends) != 2:
        raise Unproved("the way into an integral needs two ends")
    whole = Span.of(judge, ranged, facts)
    part = Span(judge, (whole.x, *ends), facts, whole=whole.whole)
    for left, mark, right in ((whole.lo, "<=", part.lo), (part.lo, "<", part.hi), (part.hi, "<=", whole.hi)):
        judge.require(relation(left, mark, right), facts)
    return part


@rule("refutation")
def undefined(judge: Judge, goal: sp.Basic, facts: Facts, *way: sp.Basic) -> RuleOutcome:
    """A part of the claim has no real value."""
    part, facts = descend(judge, goal, facts, way)
    if isinstance(part, Sum):
        ends = [judge.end(end, facts) for end in part.args[1][1:]]
        faults = [[negation(Whole(end))] for end in ends if end not in INFINITIES]
    elif part.is_Pow:
        base, exponent = (judge.value(operand, facts) for operand in part.args)
        faults = [
            [relation(base, "=="), relation(exponent, "<")],
            [relation(base, "<"), negation(Whole(exponent))],
        ]
    elif part.func in (sp.log, sp.gamma):
        value = judge.value(part.args[0], facts)
        faults = [[relation(value, "<="), Whole(value)] if part.func is sp.gamma else [relation(value, "<=")]]
    else:
        faults = []
    for fault in faults:
        if all(holds(condition, facts) for condition in fault):
            judge.conditions += fault
            return RuleOutcome(part)
    raise Unproved("that part is not shown to be undefined")


@rule("refutation")
def diverges(
    judge: Judge, goal: sp.Basic, facts: Facts, lo: sp.Basic, hi: sp.Basic, side: sp.Basic, *way: sp.Basic
) -> RuleOutcome:
    """An integral or a sum diverges, at the lower (1) or the upper (-1) end of this stretch of its range."""
    part, facts = descend(judge, goal, facts, way)
    if not isinstance(part, RANGED) or side not in (1, -1):
        raise Unproved("that part is no integral or sum, or the side is neither 1 nor -1")
    span = _stretch(judge, part, facts, (lo, hi))
    x, body, end = span.x, judge.value(part.args[0], span.inside), span.lo if side == 1 else span.hi
    if span.whole:
        if end not in INFINITIES:
            raise Unproved("a sum can diverge only at an infinite end")
        later = judge.value(replaced(body, {x: x - side}), span.inside)
        is_nonzero = holds(relation(body, "!="), span.inside)
        if is_nonzero and holds(relation((later / body) ** 2, ">=", sp.S.One), span.inside):
            size, later_size = (sp.Abs(term, evaluate=False) for term in (body, later))
            judge.conditions.append(relation(later_size, ">=", size))
            return RuleOutcome(part)
        body = judge.value(body, Span(judge, (x, span.lo, span.hi), facts).inside)
    if not Approach(x, end, int(side), facts).is_not_integrable(body):
        raise Unproved("it is not shown to diverge there")
    return RuleOutcome(part)
