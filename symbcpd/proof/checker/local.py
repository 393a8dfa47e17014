"""The rules for limits and derivatives. Each is given conditions that hold near its point."""

from collections.abc import Iterable

from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import ALLOWED, Facts
from symbcpd.proof.checker.limits import Approach, by_continuity, limit
from symbcpd.proof.checker.meaning import ClaimEvaluator, assuming, holds
from symbcpd.proof.checker.steps import Checker, RuleOutcome, rule
from symbcpd.proof.checker.terms import INFINITIES, OO, Term, Unproved, relation, replaced


def near(x: Term, point: Term, side: int, conditions: Iterable[Term], facts: Facts) -> Facts:
    """Facts that hold for x near the point, on one side of it; with side 0, on both sides and at it."""
    beside = [relation(x, ">" if side > 0 else "<", point)] if side and point not in INFINITIES else []
    found = assuming(facts, beside, x)
    for condition in conditions:
        if condition.head not in ("<", ">", "!="):
            raise Unproved("a condition near a point must be strict")
        margin = ClaimEvaluator().value(condition.args[0] - condition.args[1], found)
        value = by_continuity(margin, x, point, facts)
        at_point = replaced(condition, {x: point}) if value is None else relation(value, condition.head)
        is_met = value is not None and holds(at_point, facts)
        if not (is_met or (side and Approach(x, point, side, facts).sign(margin) in ALLOWED[condition.head])):
            raise Unproved.for_want_of(at_point)
        found = assuming(found, [condition])
    return found


def side_of(goal: Term, point: Term) -> int:
    return int(goal.args[3].number) if point not in INFINITIES else -1 if point == OO else 1


def is_of_a_sequence(goal: Term) -> bool:
    """Whether a limit's variable goes to infinity in an end of a sum or a product, and so is an integer."""
    body, x, point, _ = goal.args
    ends = (end for part in body.walk() if part.head in ("Sum", "Product") for end in part.args[2:])
    return point in INFINITIES and any(x in end.symbols for end in ends)


@rule("derivative")
def chain(checker: Checker, goal: Term, facts: Facts, *conditions: Term) -> RuleOutcome:
    """The body is continuously differentiable around the point, and the chain rule gives its derivative."""
    body, x, point = goal.args
    around = near(x, point := checker.value(point, facts), 0, conditions, facts)
    slope = checker.value(derivative(checker.value(body, around), x), around)
    value = checker.value(replaced(slope, {x: point}), facts)
    return RuleOutcome(value, value)


@rule("limit")
def asymptotics(checker: Checker, goal: Term, facts: Facts, *conditions: Term) -> RuleOutcome:
    """A limit from one side, by continuity or by leading terms."""
    body, x, point, _ = goal.args
    if not (side := side_of(goal, point := checker.end(point, facts))):
        raise Unproved("the limit is from both sides")
    beside = near(x, point, side, conditions, facts)
    if is_of_a_sequence(goal):  # its closed form must also hold between the integers
        body = checker.value(body, assuming(beside, [Term("integer", x)]))
    value = limit(checker.value(body, beside), x, point, side, facts)
    return RuleOutcome(value, value)


@rule("limit")
def sides(checker: Checker, goal: Term, facts: Facts) -> RuleOutcome:
    """The limits from above and from below are equal."""
    above, below = (Term("Limit", *goal.args[:3], side) for side in (1, -1))
    value = checker.end(above, facts)
    checker.require_equal(value, checker.end(below, facts), facts)
    return RuleOutcome(value, value)
