"""The moves to try on a limit or a derivative: find the conditions near its point that its body needs."""

from collections.abc import Iterator

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.local import near, side_of
from symbcpd.proof.checker.meaning import ClaimEvaluator
from symbcpd.proof.checker.terms import Term, Unproved
from symbcpd.proof.search.univariate import Move

_MOST_CONDITIONS = 16
_STRICT = {">": (">", "<"), ">=": (">", "<"), "<": ("<", ">"), "<=": ("<", ">"), "==": ("!=",), "!=": ("!=",)}


def moves(goal: Term, facts: Facts, failures: list[Unproved]) -> Iterator[Move]:
    x, point, conditions = goal.args[1], ClaimEvaluator().end(goal.args[2], facts), list[Term]()
    side = side_of(goal, point) if goal.head == "Limit" else 0
    if goal.head == "Limit" and not side:
        yield "sides", ()
        return
    for _ in range(_MOST_CONDITIONS):
        yield "asymptotics" if side else "chain", tuple(conditions)
        wanted = failures[-1].condition
        if wanted is None or not wanted.is_relation or wanted.symbols - facts.names != {x}:
            return
        refusals = []
        for option in (Term(mark, *wanted.args) for mark in _STRICT[wanted.head]):
            try:
                near(x, point, side, [*conditions, option], facts)
            except Unproved as refusal:
                refusals.append(refusal)
            else:
                break
        else:
            raise refusals[0]
        if option in conditions:
            return
        conditions.append(option)
