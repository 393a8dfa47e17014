"""The moves to try on an integral, in order."""

from collections.abc import Iterator
from itertools import chain

import sympy as sp
from sympy.utilities.iterables import uniq

from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, expression
from symbcpd.proof.checker.meaning import attempt
from symbcpd.proof.checker.terms import Unproved
from symbcpd.proof.search.antiderivatives import antiderivative, combination
from symbcpd.proof.search.goals import DeadEnd, Goal, cuts
from symbcpd.proof.search.substitutions import candidates, change, new_variable, standardised
from symbcpd.proof.search.univariate import Move

_ZERO, _ONE = sp.S.Zero, sp.S.One


def moves(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    if len(families := goal.families()) > 1:
        yield "linear", goal.parts(families)
        others = [_antiderivative(goal, thorough=True), _changes(goal, failures)]
    else:
        others = _single_family(goal, failures)
    parts_failed = len(failures)  # the parts may diverge where the whole does not
    for move in chain(*others):
        yield move
        if any(isinstance(failure, DeadEnd) for failure in failures[parts_failed:]):
            del failures[:parts_failed]
            return


def _single_family(goal: Goal, failures: list[Unproved]) -> list[Iterator[Move]]:
    """The sources of moves on an integrand whose terms differ by powers of x and logarithms only."""
    kernel = max(goal.pieces(goal.form), key=len)
    bases, thorough = goal.bases(kernel), _antiderivative(goal, thorough=True)
    is_plain = not bases and goal.degree(goal.exponent(kernel)) in (0, 1)
    is_rational = not kernel.powers and all(goal.degree(atom.form) in (1, 2) for atom in bases)
    found = [_axiom(goal), _gaussian(goal, kernel), _antiderivative(goal, thorough=False), _mirror(goal)]
    if is_plain or (is_rational and not goal.calls(kernel)):
        found.append(thorough)
    elif is_rational:
        found.append(_logarithm_of_quadratic(goal))
    return [*found, _changes(goal, failures), thorough]


def _logarithm_of_quadratic(goal: Goal) -> Iterator[Move]:
    """log(1 + t^2*(x - m)^2) times a rational function, by differentiating in t, which leaves no log."""
    facts, logs = goal.facts, goal.calls(goal.form, sp.log)
    poles = [atom for atom, n in goal.form.sums.items() if n < 0]
    others = [
        call for call in logs if goal.degree(call.args[0]) == 2 and set(call.args[0].factors) != set(poles)
    ]
    if not others or not goal.span.is_infinite:
        return
    if goal.form.factors.get(others[0]) != 1:
        if len(goal.pieces(goal.form)) > 1:
            yield goal.termwise()
        return
    quadratic, t = goal.polynomial(others[0].args[0]) or {}, new_variable(goal)
    square = facts.raised(goal.centred(quadratic), 2)
    least = facts.subtract(others[0].args[0], facts.multiply(quadratic[2], square))
    rest = goal.constant * expression(goal.form.without(others[0]))
    family = rest * (sp.log(expression(least)) + sp.log(1 + t**2 * expression(square)))
    if goal.multiple(goal.separate(goal.form)[0]) != 1:
        yield "linear", goal.parts([goal.form])
    else:
        yield "differentiate", (t, family, _ZERO, sp.sqrt(expression(facts.divide(quadratic[2], least))))


def _mirror(goal: Goal) -> Iterator[Move]:
    """Extend a moment of a logistic form from a half-line to the line, where it has a closed form."""
    is_logistic = any(goal.exponent(term) != ZERO for atom in goal.bases(goal.form) for term in atom.args)
    if (
        is_logistic
        and (goal.runs(_ZERO, sp.oo) or goal.runs(-sp.oo, _ZERO))
        and goal.atom in goal.form.factors
    ):
        yield "mirror", ()


def _changes(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    """The changes of variable."""
    for u in uniq(candidates(goal, goal.separate(goal.form)[1])):
        try:
            yield from change(goal, u)
        except Unproved as failure:
            failures.append(failure)


def _antiderivative(goal: Goal, *, thorough: bool) -> Iterator[Move]:
    found = antiderivative(goal, goal.form, thorough=thorough)
    if found is not None and (thorough or attempt(found, goal.facts) is not None):
        yield "antiderivative", (goal.constant * found,)


def _axiom(goal: Goal) -> Iterator[Move]:
    """The Gamma or the Beta integral, if each term is one."""
    facts, x = goal.facts, goal.power(1)
    if goal.runs(_ZERO, sp.oo):
        name, bases, weight = "gamma_integral", [x], facts.exp(x.times(-1))
    elif goal.runs(_ZERO, _ONE):
        name, bases, weight = "beta_integral", [x, facts.subtract(ONE, x)], ONE
    else:
        return
    found = []
    for kernel, constant in goal.pieces(goal.form).items():
        exponents, orders, model = [], [], [weight]
        for base in bases:
            (atom,), (logarithm,) = base.factors, facts.log(base).factors
            exponents.append(facts.add(Form(kernel.factors.get(atom, 0)), kernel.powers.get(base, ZERO)))
            orders.append(kernel.factors.get(logarithm, 0))
            model += [facts.power(base, exponents[-1]), Form(1, {logarithm: orders[-1]})]
        multiple = facts.divide(facts.multiply(constant, kernel), facts.multiply(*model))
        if any(map(goal.varies, (multiple, *exponents))) or min(orders) < 0:
            return
        found.append(
            (goal.multiple(multiple), *(expression(e) + 1 for e in exponents), *map(sp.Integer, orders))
        )
    if len(found) == 1:
        yield name, found[0]
    elif goal.bases(goal.form) or weight != ONE:
        yield goal.termwise()


def _gaussian(goal: Goal, kernel: Form) -> Iterator[Move]:
    """Moves on a polynomial, and perhaps error functions, times the exponential of a quadratic."""
    facts, quadratic = goal.facts, goal.polynomial(goal.exponent(kernel))
    errors = goal.calls(kernel)
    if (
        not quadratic
        or max(quadratic) != 2
        or goal.bases(kernel)
        or any(e.head is not sp.erf for e in errors)
    ):
        return
    if (u := standardised(goal, quadratic)) != goal.power(1):
        yield from change(goal, u)
        return
    gaussian = facts.exp(goal.power(2).times(-HALF.number))
    carried = Form(1, {error: kernel.factors[error] for error in errors})
    weighted = facts.divide(goal.form, carried)
    if (polynomial := goal.polynomial(facts.divide(weighted, gaussian))) is None:
        return
    if max(polynomial) > 0:
        yield _by_parts(goal, weighted, carried, gaussian, max(polynomial))
    elif errors:
        yield from _error_function(goal, carried)
    elif goal.runs(-sp.oo, sp.oo):
        yield "gaussian_integral", (goal.multiple(polynomial[0]),)
    else:
        found = goal.multiple(polynomial[0]) * sp.sqrt(sp.pi / 2) * sp.erf(goal.x / sp.sqrt(2))
        yield "antiderivative", (found,)


def _by_parts(goal: Goal, weighted: Form, carried: Form, gaussian: Form, degree: int) -> Move:
    """Integrate by parts: polynomial * exp(-x^2/2) is a derivative plus a multiple of exp(-x^2/2)."""
    facts = goal.facts
    guesses = [facts.multiply(gaussian, goal.power(n)) for n in range(degree)]
    amounts = combination(goal, weighted, [*map(goal.derivative, guesses), gaussian]) or []
    found = facts.multiply(carried, facts.add(*map(facts.multiply, amounts, guesses)))
    rest = facts.subtract(goal.form, goal.derivative(found))
    return "antiderivative", (goal.multiple(found), *goal.parts([rest] if rest != ZERO else []))


def _error_function(goal: Goal, carried: Form) -> Iterator[Move]:
    """erf(a*x + b) * exp(-x^2/2), by differentiating in b or in a, which leaves a Gaussian."""
    facts, t = goal.facts, new_variable(goal)
    constant, kernel = goal.separate(goal.form)
    error = min(carried.factors, key=carried.factors.__getitem__)
    line = goal.polynomial(error.args[0])
    if line is None or max(line) != 1:
        return
    yield from _antiderivative(goal, thorough=False)
    if goal.multiple(constant) != 1:
        yield "linear", goal.parts([goal.form])
        return
    slope, offset = expression(line[1]), expression(line.get(0, ZERO))
    others = expression(facts.divide(kernel, error.form))
    if goal.runs(-sp.oo, sp.oo) and carried == error.form:
        yield "differentiate", (t, others * sp.erf(slope * goal.x + t), -sp.oo, offset)
    elif offset == 0:
        yield from cuts(goal.span, goal.power(1))
        yield "differentiate", (t, others * sp.erf(t * goal.x), _ZERO, slope)
