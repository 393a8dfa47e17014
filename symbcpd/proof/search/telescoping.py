"""Sums that telescope (after Gosper's algorithm), and sums with a recurrence (after Zeilberger's)."""

import itertools
from collections.abc import Iterator

import sympy as sp

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.forms import ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import fresh, replaced
from symbcpd.proof.search.antiderivatives import combination
from symbcpd.proof.search.goals import Goal
from symbcpd.proof.search.univariate import Move, Univariate

_ZERO = sp.S.Zero
_POLE_SHIFTS = 4


def _shifted(in_x: Univariate, rational: Form, by: int) -> Form:
    return in_x.facts.form(expression(rational).xreplace({in_x.x: in_x.x + by}))


def _ratio(in_x: Univariate, pure: Form) -> Form | None:
    """H(k + 1)/H(k), for a product of powers and gamma functions, if that is a rational function."""
    facts, parts = in_x.facts, []
    for radicand, exponent in pure.powers.items():
        if in_x.varies(radicand) or in_x.degree(exponent) != 1:
            return None
        parts.append(facts.root(radicand, in_x.derivative(exponent)))
    for atom, n in pure.factors.items():
        if (
            atom.head is not sp.gamma
            or not (step := in_x.derivative(atom.args[0])).is_rational
            or step.number.q != 1
        ):
            return None
        size = int(step.number)
        offsets = range(size) if size > 0 else range(size, 0)
        parts += [facts.raised(facts.add(atom.args[0], Form(at)), n if size > 0 else -n) for at in offsets]
    return facts.multiply(*parts)


def _guesses(in_x: Univariate, form: Form) -> dict[Form, Form]:
    """Candidate terms G(k) of an antidifference of `form`, each with G(k + 1) - G(k)."""
    facts, found, kernels = in_x.facts, {}, list(in_x.pieces(form))
    degree = max(kernel.factors.get(in_x.atom, 0) for kernel in kernels)
    poles = Form(1, {atom: n for atom, n in form.factors.items() if n < 0 and in_x.degree(atom.form)})
    for pure in dict.fromkeys(kernel.without(in_x.atom, *kernel.sums) for kernel in kernels):
        if (ratio := _ratio(in_x, pure)) is None:
            continue
        # Poles next to gamma functions are part of them, moved out by the normal form.
        carried = poles if in_x.calls(pure, sp.gamma) else ONE
        whole = facts.multiply(ratio, facts.divide(_shifted(in_x, carried, 1), carried))
        below = Form(1, {atom: -n for atom, n in whole.factors.items() if n < 0 and in_x.varies(atom)})
        lifted = facts.multiply(carried, _shifted(in_x, below, -1))
        rationals = [facts.multiply(lifted, in_x.power(n)) for n in range(max(degree, 0) + 2)]
        for atom, order in facts.divide(poles, carried).factors.items():
            shifts = itertools.product(range(_POLE_SHIFTS), range(order, 0))
            rationals += [_shifted(in_x, Form(1, {atom: n}), shift) for shift, n in shifts]
        for rational in rationals:
            change = facts.subtract(facts.multiply(ratio, _shifted(in_x, rational, 1)), rational)
            found[facts.multiply(pure, rational)] = facts.multiply(pure, change)
    return {guess: change for guess, change in found.items() if change != ZERO}


def _without_poles(form: Form, wider: Facts) -> sp.Expr:
    """`form` with the argument of each gamma raised by one, where that defines it on the wider range."""
    for atom, n in form.factors.items():
        if atom.head is sp.gamma and not wider.shows(atom.args[0], ">"):
            higher = Form(1, {FormAtom(sp.gamma, wider.add(atom.args[0], ONE)): n})
            form = wider.multiply(form.without(atom), higher, wider.raised(atom.args[0], -n))
    return expression(form)


def telescoped(goal: Goal) -> Iterator[Move]:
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


def by_recurrence(goal: Goal) -> Iterator[Move]:
    """A sum from 0 to n whose value at n + 1 is a rational multiple of its value at n."""
    n, k, outside = goal.hi, goal.x, goal.span.outside
    if goal.lo != 0 or not n.is_Symbol or not goal.body.has(n):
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
        yield "recurrence", (n, m, first * closed, expression(amounts[-1]).subs(m, n))


def _product(in_x: Univariate, ratio: Form, n: sp.Symbol) -> sp.Expr | None:
    """ratio(0) * ... * ratio(n - 1), where the ratio splits into linear factors."""
    constant, kernel = in_x.separate(ratio)
    parts = []
    for atom, power in kernel.factors.items():
        line = in_x.polynomial(atom.form)
        if line is None or max(line) != 1:
            return None
        slope, offset = expression(line[1]), expression(in_x.facts.divide(line.get(0, ZERO), line[1]))
        if in_x.facts.shows(in_x.facts.divide(atom.form, line[1]), "<"):
            parts.append((sp.gamma(1 - offset) / sp.gamma(1 - offset - n)) ** power)
            slope = -slope
        else:
            parts.append((sp.gamma(n + offset) / sp.gamma(offset)) ** power)
        constant = in_x.facts.multiply(constant, in_x.facts.form(slope**power))
    return None if kernel.powers else sp.Mul(expression(constant) ** n, *parts)
