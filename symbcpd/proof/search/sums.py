"""The moves to try on a sum: a known series, telescoping (after Gosper), a recurrence (after Zeilberger)."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import EULER, MINUS_ONE, ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt, holds
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import (
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    fresh,
    relation,
    replaced,
)
from symbcpd.proof.search import series
from symbcpd.proof.search.antiderivatives import combination
from symbcpd.proof.search.series import ratio_of, shifted
from symbcpd.proof.search.univariate import DeadEnd, Goal, Move, Univariate, cuts

_ZERO, _ONE = as_term(0), as_term(1)
_REACH = 3  # how far an index may be from where its series starts
_POLE_SHIFTS = 4


class _Series(NamedTuple):
    """An axiom that may fit: its parameters, its term at index k - shift, and the range of that index."""

    name: str
    parameters: tuple[Term, ...]
    term: Term
    shift: Term
    start: Term = _ZERO
    stop: Term = OO


def moves(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    if goal.lo == MINUS_OO:
        is_even = goal.hi == -1 and not goal.form.powers
        yield from series.by_axiom(goal) if goal.calls(goal.form, "besseli") else ()
        yield ("split", (_ZERO,)) if goal.hi == OO else ("reindex", (-_ONE, _ZERO if is_even else goal.hi))
        return
    if powers_of_zero := goal.calls(goal.form, "Pow"):
        yield from cuts(goal.span, powers_of_zero[0].args[1])
        return
    is_rational = all(
        not kernel.powers.keys() - {MINUS_ONE} and not goal.calls(kernel) for kernel in goal.pieces(goal.form)
    )
    has_poles = is_rational and any(n < 0 and goal.varies(atom) for atom, n in goal.form.factors.items())
    if has_poles or goal.calls(goal.form, "log", "polygamma", "sin", "cos"):
        yield from _telescoped(goal) if has_poles else ()
        yield from series.telescoped(goal)
    if len(families := goal.families()) > 1:
        yield "linear", goal.parts(families)
    else:
        yield from _by_axiom(goal)
        is_numeric = goal.hi != OO and not goal.span.over(goal.body).symbols
        if any(isinstance(failure, DeadEnd) for failure in failures) or (
            is_numeric and goal.calls(goal.form)
        ):
            return  # a finite sum of numbers is quicker written out
    yield from _every_other_term(goal)
    is_bare = not any(n > 0 and goal.degree(atom.form) for atom, n in goal.form.factors.items())
    if (
        goal.hi != OO
        and is_bare
        and sum(abs(n) for atom, n in goal.form.factors.items() if goal.calls(atom.form)) > 3
    ):
        yield from series.hypergeometric(goal)
    yield from series.by_axiom(goal)
    yield from _telescoped(goal)
    yield from series.telescoped(goal) if not goal.calls(goal.form, "gamma") else ()
    yield from _by_recurrence(goal)
    yield from series.hypergeometric(goal)
    if goal.lo != 0 and goal.hi == OO:
        yield "reindex", (_ONE, goal.lo)


def _every_other_term(goal: Goal) -> Iterator[Move]:
    """Read a series with (2k)! or (2k + 1)! as the even or odd terms of another."""
    lines = [goal.polynomial(atom.args[0]) or {} for atom in goal.calls(goal.form, "gamma")]
    if goal.runs(_ZERO, OO) and [line.get(1) for line in lines] == [Form(2)]:
        for remainder in (_ZERO, _ONE):
            whole = tidy(replaced(goal.body, {goal.x: (goal.x - remainder) / 2}))
            if Term("gamma", goal.x + 1) in whole.walk():
                yield "parity", (whole, remainder)


def _by_axiom(goal: Goal) -> Iterator[Move]:
    """A series that the checker knows, or the next move toward its standard range and form."""
    for known in _likely_series(goal):
        if (term := attempt(tidy(known.term), goal.facts)) is None or goal.facts.form(term) == ZERO:
            continue
        polynomial = goal.polynomial(goal.facts.divide(goal.form, goal.facts.form(term)))
        has_orders = known.start == 0
        if polynomial is None or (max(polynomial) > 0 and not has_orders):
            continue
        parts = [(goal.multiple(c), tidy(goal.x**order * term)) for order, c in polynomial.items()]
        if known.shift != 0:
            yield "reindex", (_ONE, known.shift)
        elif goal.runs(known.start, known.stop) and len(parts) == 1:
            order = [as_term(max(polynomial))] if has_orders else []
            yield known.name, (parts[0][0], *known.parameters, *order)
        elif len(parts) > 1 or goal.body != parts[0][1]:
            yield "linear", tuple(part for pair in parts for part in pair)
        elif not goal.runs(known.start, goal.hi):
            yield "split", (known.start,)
        else:
            yield "reindex", (-_ONE, known.stop)
        return


def _likely_series(goal: Goal) -> Iterator[_Series]:
    """The known series that the goal's powers and gamma functions suggest."""
    facts, k, kernel = goal.facts, goal.x, max(goal.pieces(goal.form), key=len)
    if (bases := _bases(goal, kernel)) is None:
        return
    rising, falling = bases
    z, gammas = tidy(rising / falling), goal.calls(kernel, "gamma")
    lines = [(goal.polynomial(atom.args[0]) or {}, kernel.factors.get(atom, 0)) for atom in gammas]
    if any(max(line, default=0) != 1 or not line[1].is_rational for line, _ in lines):
        return
    shifts = dict.fromkeys([goal.lo, _ZERO, *(tidy(goal.lo - n) for n in range(1, _REACH + 1))])
    for shift in (shift for shift in shifts if holds(relation(shift, "<=", goal.lo), goal.facts)):
        j = k - shift
        if goal.hi != OO:
            for n in (tidy(goal.hi - shift + extra) for extra in range(_REACH if gammas else 0)):
                choose = Term("gamma", n + 1) / (Term("gamma", j + 1) * Term("gamma", n - j + 1))
                term = choose * rising**j * falling ** (n - j)
                yield _Series("binomial_theorem", (rising, falling), term, shift, stop=n)
        elif sum(n * line[1].number for line, n in lines) < 0:
            yield _Series("exponential_series", (z,), z**j / Term("gamma", j + 1), shift)
        elif gammas:
            yield from _negative_binomials(goal, lines, z, shift)
        elif z != 1:
            yield _Series("binomial_series", (z, _ONE), z**j, shift)
            yield _Series("logarithm_series", (z,), z**j / j, shift, start=_ONE)
        elif (index := attempt(j, facts)) is not None and facts.shows(facts.form(index), ">"):
            rate = facts.divide(facts.multiply(goal.derivative(kernel), facts.form(index)), kernel)
            if not goal.varies(rate):
                yield _Series("zeta_series", (-expression(rate),), j ** expression(rate), shift, start=_ONE)


def _negative_binomials(
    goal: Goal, lines: list[tuple[dict[int, Form], int]], z: Term, shift: Term
) -> Iterator[_Series]:
    j = goal.x - shift
    for line, n in lines:
        if n > 0 and line[1].number in (1, 2):  # 2 where the duplication formula was applied
            scale = int(line[1].number)
            ratio, offset = z * scale**scale, expression(line.get(0, ZERO).times(fmpq(1, scale))) + shift
            for r in (offset - fmpq(step, scale) for step in range(-1, _REACH)):
                if holds(relation(r, ">"), goal.facts):
                    term = Term("gamma", j + r) / (Term("gamma", r) * Term("gamma", j + 1)) * ratio**j
                    yield _Series("binomial_series", (ratio, r), term, shift)


def _bases(goal: Goal, kernel: Form) -> tuple[Term, Term] | None:
    """a and b, where the powers with k in the exponent come to a^k / b^k."""
    sides: tuple[list[Form], list[Form]] = ([], [])
    for radicand, exponent in kernel.powers.items():
        if goal.varies(exponent):
            if goal.varies(radicand) or (line := goal.polynomial(exponent, 1)) is None:
                return None
            is_falling = radicand != EULER and line[1].is_rational and line[1].number < 0
            sides[is_falling].append(goal.facts.root(radicand, line[1].times(-1 if is_falling else 1)))
    rising, falling = (expression(goal.facts.multiply(ONE, *side)) for side in sides)
    return rising, falling


def _guesses(in_x: Univariate, form: Form) -> dict[Form, Form]:
    """Candidate terms G(k) of an antidifference of `form`, each with G(k + 1) - G(k)."""
    facts, found, kernels = in_x.facts, {}, list(in_x.pieces(form))
    degree = max(kernel.factors.get(in_x.atom, 0) for kernel in kernels)
    poles = Form(1, {atom: n for atom, n in form.factors.items() if n < 0 and in_x.degree(atom.form)})
    for pure in dict.fromkeys(kernel.without(in_x.atom, *kernel.sums) for kernel in kernels):
        if (ratio := ratio_of(in_x, pure)) is None:
            continue
        # Poles next to gamma functions are part of them, moved out by the normal form.
        carried = poles if in_x.calls(pure, "gamma") else ONE
        whole = facts.multiply(ratio, facts.divide(shifted(in_x, carried, 1), carried))
        below = Form(1, {atom: -n for atom, n in whole.factors.items() if n < 0 and in_x.varies(atom)})
        lifted = facts.multiply(carried, shifted(in_x, below, -1))
        rationals = [facts.multiply(lifted, in_x.power(n)) for n in range(max(degree, 0) + 2)]
        for atom, order in facts.divide(poles, carried).factors.items():
            shifts = itertools.product(range(_POLE_SHIFTS), range(order, 0))
            rationals += [shifted(in_x, Form(1, {atom: n}), shift) for shift, n in shifts]
        for rational in rationals:
            change = facts.subtract(facts.multiply(ratio, shifted(in_x, rational, 1)), rational)
            found[facts.multiply(pure, rational)] = facts.multiply(pure, change)
    return {guess: change for guess, change in found.items() if change != ZERO}


def _without_poles(form: Form, wider: Facts) -> Term:
    """`form` with the argument of each gamma raised by one, where that defines it on the wider range."""
    for atom, n in form.factors.items():
        if atom.head == "gamma" and not wider.shows(atom.args[0], ">"):
            higher = Form(1, {FormAtom("gamma", wider.add(atom.args[0], ONE)): n})
            form = wider.multiply(form.without(atom), higher, wider.raised(atom.args[0], -n))
    return expression(form)


def _telescoped(goal: Goal) -> Iterator[Move]:
    """Write the term as G(k + 1) - G(k), perhaps plus a multiple of itself without polynomial factors."""
    facts, form, guesses = goal.facts, goal.form, _guesses(goal, goal.form)
    plain = goal.separate(form)[1]
    plain = plain.without(*(atom for atom, n in plain.factors.items() if n > 0 and goal.degree(atom.form)))
    leftover = [plain] if goal.varies(facts.divide(form, plain)) else []
    if guesses and (amounts := combination(goal, form, [*guesses.values(), *leftover])) is not None:
        found = facts.add(*map(facts.multiply, amounts, guesses))
        rest = [facts.multiply(amount, plain) for amount in amounts[len(guesses) :] if amount != ZERO]
        wider = goal.span.region(">=", beyond=1)
        yield "telescope", (goal.constant * _without_poles(found, wider), *goal.parts(rest))


def _by_recurrence(goal: Goal) -> Iterator[Move]:
    """A sum from 0 to n whose value at n + 1 is a rational multiple of its value at n."""
    n, k, outside = goal.hi, goal.x, goal.span.outside
    if goal.lo != 0 or n not in goal.body.symbols:
        return
    m = fresh("m", goal.facts.names)
    between = Univariate(m, Span(ClaimEvaluator(), (m, _ZERO, n - 1), outside, whole=True).inside)
    in_x = Univariate(k, Span(ClaimEvaluator(), (k, _ZERO, m), between.facts, whole=True).inside)
    now, later = (attempt(replaced(goal.body, {n: size}), in_x.facts) for size in (m, m + 1))
    first = attempt(replaced(goal.body, {n: _ZERO, k: _ZERO}), outside)
    if now is None or later is None or first is None:
        return
    terms = [in_x.facts.form(now), in_x.facts.form(later)]
    amounts = combination(in_x, terms[1], [*_guesses(in_x, in_x.facts.add(*terms)).values(), terms[0]])
    if amounts is not None and (closed := _product(between, amounts[-1], n)) is not None:
        yield "recurrence", (n, m, first * closed, replaced(expression(amounts[-1]), {m: n}))


def _product(in_x: Univariate, ratio: Form, n: Term) -> Term | None:
    """ratio(0) * ... * ratio(n - 1), where the ratio splits into linear factors."""
    constant, kernel = in_x.separate(ratio)
    parts = []
    for atom, power in kernel.factors.items():
        if (line := in_x.polynomial(atom.form, 1)) is None:
            return None
        slope, offset = expression(line[1]), expression(in_x.facts.divide(line.get(0, ZERO), line[1]))
        if in_x.facts.shows(in_x.facts.divide(atom.form, line[1]), "<"):
            parts.append((Term("gamma", 1 - offset) / Term("gamma", 1 - offset - n)) ** power)
            slope = -slope
        else:
            parts.append((Term("gamma", n + offset) / Term("gamma", offset)) ** power)
        constant = in_x.facts.multiply(constant, in_x.facts.form(slope**power))
    return None if kernel.powers else build("Mul", expression(constant) ** n, *parts)
