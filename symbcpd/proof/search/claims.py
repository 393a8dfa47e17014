"""The moves to try on a claim, in order."""

from collections.abc import Iterator
from typing import Protocol

import sympy as sp

from symbcpd.proof.checker.facts import Facts, is_mixed
from symbcpd.proof.checker.forms import Form, FormAtom, expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, holds, undecided
from symbcpd.proof.checker.terms import RANGED, Unproved, fresh, relation
from symbcpd.proof.search.goals import gap_of
from symbcpd.proof.search.points import Point, boundaries, failing_point
from symbcpd.proof.search.univariate import Move, Univariate, factors_of, moduli

_TRIES = 12


class SearchState(Protocol):
    """What the choice of moves reads from a `Searcher`, and reports to it."""

    branching: bool
    trail: list[tuple[str, sp.Basic]]
    closed: list[tuple[sp.Basic, Facts]]
    stuck: list[Facts]


class Falsified(Exception):
    """The closed form of the claim is false at this point."""

    def __init__(self, point: Point) -> None:
        self.point = point


def moves(searcher: SearchState, claim: sp.Basic, facts: Facts, failures: list[Unproved]) -> Iterator[Move]:
    """Evaluate integrals and sums, then try algebra, then cases and monotonicity."""
    is_lemma = any(rule == "monotone" for rule, _ in searcher.trail)
    if claim.has(*RANGED):
        closed_before = len(searcher.closed)
        yield "evaluate", ()
        if len(searcher.closed) == closed_before:
            yield from _when_stuck(searcher, facts, failures[-1])
        return
    try:
        closed = ClaimEvaluator().evaluated(claim, facts)
    except Unproved as failure:
        failures.append(failure)
        if not is_lemma:
            yield from _when_stuck(searcher, facts, failure)
        return
    yield "algebra", ()
    if not is_lemma:
        searcher.closed.append((closed, facts))
    if not searcher.branching or not facts.names:
        return
    if (point := failing_point(closed, facts, _TRIES, descending=not is_lemma)) is not None:
        if is_lemma:
            return
        raise Falsified(point)
    if holds(closed, facts, False):
        return
    if isinstance(closed, sp.And):
        yield "each", ()
        return
    for part in undecided(closed, facts):
        if (gap := gap_of(part, facts)) is not None:
            yield from _cases(list(moduli(gap)), facts)
            if part is closed and closed.rel_op not in ("==", "!="):
                yield from _monotone(gap, facts)
            yield from _cases(_variable_parts(gap), facts)


def _when_stuck(searcher: SearchState, facts: Facts, failure: Unproved) -> Iterator[Move]:
    """Split into cases on the condition that could not be shown."""
    searcher.stuck.append(facts)
    if searcher.branching and (gap := gap_of(failure.condition, facts)) is not None:
        yield from _cases([*moduli(gap), *factors_of(gap)], facts)


def _variable_parts(gap: Form) -> list[FormAtom]:
    """The bases and exponents in a form whose possible zeros keep it from simplifying."""
    found = [
        atom
        for radicand, exponent in gap.powers.items()
        if not exponent.is_rational
        for atom in radicand.factors
    ]
    for atom in gap.factors:
        if atom.head is sp.Pow:
            found += atom.args[1].factors
        found += [inner for part in atom.args for inner in _variable_parts(part)]
    return found


def _cases(atoms: list[FormAtom], facts: Facts) -> Iterator[Move]:
    """A split on the sign of the first atom whose sign is unknown."""
    for atom in atoms:
        if atom.symbols and len(facts.signs(atom.form)) > 1:
            yield "cases", (expression(atom.form),)
            return


def _monotone(gap: Form, facts: Facts) -> Iterator[Move]:
    """Arguments by monotonicity in one variable, from a stationary point or an end of its range."""
    t, variables = fresh("t", facts.names), [Univariate(x, facts) for x in sorted(gap.symbols, key=str)]
    derivatives = {in_x: in_x.derivative(gap) for in_x in variables}
    for in_x in sorted(variables, key=lambda in_x: len(derivatives[in_x]))[:2]:
        x = in_x.x
        stationary = [root for root in in_x.roots(derivatives[in_x], facts) if not root.has(x)]
        sides = {root: facts.signs(facts.form(x - root)) for root in stationary}
        if splits := [root for root in stationary if is_mixed(sides[root])]:
            yield "cases", (x - splits[0],)
        ends = boundaries(x, [c for c in facts.assumed if c.has(x)], Facts(facts.names - {x}))
        for start in dict.fromkeys([*stationary, *ends, sp.S.Zero, sp.oo, -sp.oo]):
            if holds(relation(start, "<=", x), facts) or holds(relation(start, ">=", x), facts):
                yield "monotone", (x, start, t)
        if is_mixed(facts.signs(in_x.power(1))):
            yield "cases", (x,)
