"""The rule that proves a general statement on the way, and then uses an instance of it."""

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.meaning import assuming
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, pairs, rule, variable
from symbcpd.proof.checker.terms import Term, Unproved, replaced, unshadowed


@rule("claim", "integral", "sum", "product")
def lemma(
    checker: Checker, goal: Term, facts: Facts, statement: Term, needs: Term, multiple: Term, *point: Term
) -> RuleOutcome:
    """`statement` holds wherever `needs` does, as the next steps show; and `needs` holds at `point`.

    A claim is then proved with that instance as a fact. Any other goal is a multiple of its left side.
    """
    names = statement.symbols | needs.symbols
    values = {variable(name): checker.value(value, facts) for name, value in pairs(point)}
    if set(values) != names or not (statement.is_condition and needs.is_condition):
        raise Unproved("a lemma is two conditions, and a value for each of their symbols")
    checker.require(checker.evaluated(replaced(needs, values), facts), facts)
    checker.settle(unshadowed(statement, names), assuming(Facts(names), [needs]), "claim")
    instance = replaced(unshadowed(statement, names | facts.names), values)
    if goal.is_condition:
        checker.settle(goal, assuming(facts, [checker.evaluated(instance, facts)]), "claim")
        return RuleOutcome(instance)
    if instance.head != "==" or instance.args[0].head != goal.head:
        raise Unproved("the lemma is about something else")
    (body, x, *ends), span = instance.args[0].args, Span.of(checker, goal, facts)
    for stated, known in zip((span.lo, span.hi), ends, strict=True):
        checker.require_equal(stated, checker.end(known, facts), facts)
    multiple, body = span.parameter(multiple), replaced(body, {x: span.x})
    if goal.head == "Product" and multiple != 1:
        raise Unproved("a multiple does not come out of a product")
    if (multiple, body) != (1, goal.args[0]):
        stated, known = (checker.value(each, span.inside) for each in (goal.args[0], body))
        checker.require_equal(stated, multiple * known, span.inside)
    total = multiple * unshadowed(instance.args[1], facts.names)
    return RuleOutcome(total, checker.value(total, facts))
