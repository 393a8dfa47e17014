"""The moves to try on a sum, in order."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp
from flint import fmpq

from symbcpd.proof.checker.forms import EULER, ONE, ZERO, Form, expression
from symbcpd.proof.checker.meaning import attempt, holds
from symbcpd.proof.checker.terms import Unproved, relation
from symbcpd.proof.search.goals import Goal, cuts
from symbcpd.proof.search.telescoping import by_recurrence, telescoped
from symbcpd.proof.search.univariate import Move

_ZERO, _ONE = sp.S.Zero, sp.S.One
_REACH = 3  # how far an index may be from where its series starts


class _Series(NamedTuple):
    """An axiom that may fit: its parameters, its term at index k - shift, and the range of that index."""

    name: str
    parameters: tuple[sp.Expr, ...]
    term: sp.Expr
    shift: sp.Expr
    start: sp.Expr = _ZERO
    stop: sp.Expr = sp.oo


def moves(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    if goal.lo == -sp.oo:
        yield ("split", (_ZERO,)) if goal.hi == sp.oo else ("reindex", (-_ONE, goal.hi))
        return
    if powers_of_zero := goal.calls(goal.form, sp.Pow):
        yield from cuts(goal.span, powers_of_zero[0].args[1])
        return
    if len(families := goal.families()) > 1:
        yield "linear", goal.parts(families)
    else:
        yield from _by_axiom(goal)
        if failures or (
            goal.hi != sp.oo and not goal.span.over(goal.body).free_symbols and goal.calls(goal.form)
        ):
            return  # a finite sum of numbers is quicker written out
    yield from _every_other_term(goal)
    yield from telescoped(goal)
    yield from by_recurrence(goal)
    if goal.lo != 0 and goal.hi == sp.oo:
        yield "reindex", (_ONE, goal.lo)


def _every_other_term(goal: Goal) -> Iterator[Move]:
    """Read a series with (2k)! or (2k + 1)! as the even or odd terms of another."""
    lines = [goal.polynomial(atom.args[0]) or {} for atom in goal.calls(goal.form, sp.gamma)]
    if goal.runs(_ZERO, sp.oo) and [line.get(1) for line in lines] == [Form(2)]:
        for remainder in (_ZERO, _ONE):
            whole = goal.body.xreplace({goal.x: (goal.x - remainder) / 2})
            if whole.has(sp.gamma(goal.x + 1)):
                yield "parity", (whole, remainder)


def _by_axiom(goal: Goal) -> Iterator[Move]:
    """A series that the checker knows, or the next move toward its standard range and form."""
    for series in _likely_series(goal):
        if (term := attempt(series.term, goal.facts)) is None or goal.facts.form(term) == ZERO:
            continue
        polynomial = goal.polynomial(goal.facts.divide(goal.form, goal.facts.form(term)))
        has_orders = series.start == 0
        if polynomial is None or (max(polynomial) > 0 and not has_orders):
            continue
        parts = [(goal.multiple(c), goal.x**order * term) for order, c in polynomial.items()]
        if series.shift != 0:
            yield "reindex", (_ONE, series.shift)
        elif goal.runs(series.start, series.stop) and len(parts) == 1:
            order = [sp.Integer(max(polynomial))] if has_orders else []
            yield series.name, (parts[0][0], *series.parameters, *order)
        elif len(parts) > 1 or goal.body != parts[0][1]:
            yield "linear", tuple(part for pair in parts for part in pair)
        elif not goal.runs(series.start, goal.hi):
            yield "split", (series.start,)
        else:
            yield "reindex", (-_ONE, series.stop)
        return


def _likely_series(goal: Goal) -> Iterator[_Series]:
    """The known series that the goal's powers and gamma functions suggest."""
    k, kernel = goal.x, max(goal.pieces(goal.form), key=len)
    if (bases := _bases(goal, kernel)) is None:
        return
    rising, falling = bases
    z, gammas = rising / falling, goal.calls(kernel, sp.gamma)
    lines = [(goal.polynomial(atom.args[0]) or {}, kernel.factors.get(atom, 0)) for atom in gammas]
    if any(max(line, default=0) != 1 or not line[1].is_rational for line, _ in lines):
        return
    shifts = dict.fromkeys([goal.lo, _ZERO, *(goal.lo - n for n in range(1, _REACH + 1))])
    for shift in (shift for shift in shifts if holds(relation(shift, "<=", goal.lo), goal.facts)):
        j = k - shift
        if goal.hi != sp.oo:
            for n in (goal.hi - shift + extra for extra in range(_REACH if gammas else 0)):
                term = (
                    sp.gamma(n + 1) / (sp.gamma(j + 1) * sp.gamma(n - j + 1)) * rising**j * falling ** (n - j)
                )
                yield _Series("binomial_theorem", (rising, falling), term, shift, stop=n)
        elif sum(n * line[1].number for line, n in lines) < 0:
            yield _Series("exponential_series", (z,), z**j / sp.gamma(j + 1), shift)
        elif gammas:
            yield from _negative_binomials(goal, lines, z, shift)
        elif z != 1:
            yield _Series("binomial_series", (z, _ONE), z**j, shift)
            yield _Series("logarithm_series", (z,), z**j / j, shift, start=_ONE)
        elif (index := attempt(j, goal.facts)) is not None and goal.facts.shows(goal.facts.form(index), ">"):
            rate = goal.facts.divide(
                goal.facts.multiply(goal.derivative(kernel), goal.facts.form(index)), kernel
            )
            if not goal.varies(rate):
                yield _Series("zeta_series", (-expression(rate),), j ** expression(rate), shift, start=_ONE)


def _negative_binomials(
    goal: Goal, lines: list[tuple[dict[int, Form], int]], z: sp.Expr, shift: sp.Expr
) -> Iterator[_Series]:
    j = goal.x - shift
    for line, n in lines:
        if n > 0 and line[1].number in (1, 2):  # 2 where the duplication formula was applied
            scale = int(line[1].number)
            ratio, offset = z * scale**scale, expression(line.get(0, ZERO).times(fmpq(1, scale))) + shift
            for r in (offset - sp.Rational(step, scale) for step in range(-1, _REACH)):
                if holds(relation(r, ">"), goal.facts):
                    term = sp.gamma(j + r) / (sp.gamma(r) * sp.gamma(j + 1)) * ratio**j
                    yield _Series("binomial_series", (ratio, r), term, shift)


def _bases(goal: Goal, kernel: Form) -> tuple[sp.Expr, sp.Expr] | None:
    """a and b, where the powers with k in the exponent come to a^k / b^k."""
    sides: tuple[list[Form], list[Form]] = ([], [])
    for radicand, exponent in kernel.powers.items():
        if goal.varies(exponent):
            line = goal.polynomial(exponent)
            if goal.varies(radicand) or line is None or max(line) != 1:
                return None
            is_falling = radicand != EULER and line[1].is_rational and line[1].number < 0
            sides[is_falling].append(goal.facts.root(radicand, line[1].times(-1 if is_falling else 1)))
    rising, falling = (expression(goal.facts.multiply(ONE, *side)) for side in sides)
    return rising, falling
