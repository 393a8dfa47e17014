"""The moves to try on an integral, in order. They bring it nearer to a Gaussian, Gamma or Beta integral."""

from collections.abc import Iterator
from itertools import chain

from sympy.utilities.iterables import uniq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, expression
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt
from symbcpd.proof.checker.terms import (
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    relation,
    replaced,
    sqrt,
)
from symbcpd.proof.checker.terms import PI as PI_TERM
from symbcpd.proof.search import special, waves
from symbcpd.proof.search.antiderivatives import antiderivative, combination
from symbcpd.proof.search.substitutions import candidates, change, new_variable, rationalising
from symbcpd.proof.search.univariate import DeadEnd, Goal, Move, cuts, noting, under_roots

_ZERO, _ONE = as_term(0), as_term(1)


def moves(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    if waves.waves_in(goal, goal.form):
        others = [_elementary_waves(goal), noting(failures, waves.moves(goal))]
    elif _is_simpler_folded(goal):
        others = [iter([goal.reflection()]), *_single_family(goal, failures)]
    else:
        yield from noting(failures, _special(goal))
        if len(families := goal.families()) > 1:
            yield "linear", goal.parts(families)
            others = [
                _antiderivative(goal, thorough=True),
                noting(failures, _by_parts_of_a_power(goal)),
                special.incomplete(goal),
                _changes(goal, failures),
            ]
        else:
            others = _single_family(goal, failures)
        others.append(noting(failures, special.poles_of_exponentials(goal)))
    parts_failed = len(failures)  # the parts may diverge where the whole does not
    for move in chain(*others):
        yield move
        if any(isinstance(failure, DeadEnd) for failure in failures[parts_failed:]):
            del failures[:parts_failed]
            return


def _by_parts_of_a_power(goal: Goal) -> Iterator[Move]:
    """x^a times a sum whose terms diverge alone, such as 1 - exp(-x)."""
    power = goal.exponent_of(goal.form, goal.atom)
    if goal.lo == 0 and goal.facts.shows(goal.facts.add(power, ONE), "<"):
        rest = goal.facts.divide(goal.form, goal.facts.power(goal.power(1), power))
        yield from special.by_parts(goal, rest)


def _elementary_waves(goal: Goal) -> Iterator[Move]:
    """Polynomials in x, exponentials, sines and cosines have elementary antiderivatives."""
    kernels = goal.pieces(goal.form)
    is_plain = all(not goal.bases(k) and goal.degree(goal.exponent(k)) in (0, 1) for k in kernels)
    yield from _antiderivative(goal, thorough=is_plain)


def _is_simpler_folded(goal: Goal) -> bool:
    """Whether the body's even part is zero, lacks a pole that it has, or is all of it and holds x^n."""
    poles = goal.bases(goal.form)
    if not goal.runs(MINUS_OO, OO) and (goal.span.is_infinite or goal.polynomial(goal.form) is not None):
        return False
    if goal.calls(goal.form, "erf") or not goal.runs(-goal.hi, goal.hi):
        return False
    if (image := attempt(replaced(goal.moving, {goal.x: -goal.x}), goal.facts)) is None:
        return False
    even = goal.facts.form(image + goal.moving)
    has_power = goal.atom in under_roots(goal.form) and even == goal.form.times(2)
    return even == ZERO or has_power or (bool(poles) and not goal.bases(even))


def _special(goal: Goal) -> Iterator[Move]:
    """What is best tried first, since a special function stands in the body or must stand in the value."""
    facts, kernel = goal.facts, goal.separate(goal.form)[1]
    kept = special.carried(goal, kernel, *special.WITH_SIMPLE_DERIVATIVES)
    if kept != ONE and goal.degree(goal.exponent(kernel)) != 2:
        if len(groups := goal.families(*special.WITH_SIMPLE_DERIVATIVES)) > 1 and goal.span.is_infinite:
            yield "linear", goal.parts(groups)
        else:
            yield from special.by_parts(goal, kept)
    if goal.calls(kernel, "besseli", "besselj", "besselk", "hyper"):
        yield from _antiderivative(goal, thorough=False)
        if goal.runs(MINUS_OO, OO) and not goal.calls(kernel, "besselk") and len(goal.families()) > 1:
            yield goal.reflection()
        yield from special.expansions(goal) if len(goal.pieces(kernel)) == 1 else [goal.termwise()]
    yield from _unfolded(goal)
    exponents = [goal.exponent_of(kernel, atom) for atom in goal.all_bases(kernel)]
    is_symbolic = not all(exponent.is_rational for exponent in exponents)
    if is_symbolic or goal.runs(_ZERO, OO) or any(term.powers for atom in kernel.sums for term in atom.args):
        yield from special.axioms(goal)
    if (
        is_symbolic
        and not goal.is_complete(kernel)
        and antiderivative(goal, goal.form, thorough=False) is None
    ):
        yield from special.incomplete(goal)
    has_fermi_pole = any(
        len(atom.args) == 2 and facts.shows(facts.divide(*atom.args), ">") for atom in kernel.sums
    )
    if is_symbolic or not has_fermi_pole or len(kernel.sums) > 1:  # whose whole moments are Beta integrals
        yield from special.poles_of_exponentials(goal)
    for atom in goal.bases(kernel) if goal.runs(_ZERO, OO) else ():
        if (parts := goal.polynomial(atom.form, 4)) and set(parts) == {
            0,
            2,
            4,
        }:  # as Cauchy and Schlömilch do
            square = sqrt(expression(facts.divide(parts[0], parts[4])))
            yield "reflect", (sqrt(square), square / goal.x)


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
    if goal.calls(kernel, "log") and (goal.degree(goal.exponent(kernel)) == 1 or is_rational):
        if goal.atom not in bases or len(bases) > 1 or not goal.is_complete(kernel):
            found += [special.incomplete(goal), _logarithm_by_parts(goal, kernel)]
    elif not goal.is_complete(kernel) and goal.exponent(kernel) != ZERO:
        found.append(special.incomplete(goal))
    changes = [noting(failures, rationalising(goal)), _changes(goal, failures)]
    return [*found, *changes, thorough, special.incomplete(goal), special.axioms(goal)]


def _logarithm_by_parts(goal: Goal, kernel: Form) -> Iterator[Move]:
    if goal.exponent(kernel) != ZERO:
        yield from special.by_parts(goal, special.carried(goal, goal.form, "log"))


def _logarithm_of_quadratic(goal: Goal) -> Iterator[Move]:
    """log(1 + t^2*(x - m)^2) times a rational function, by differentiating in t, which leaves no log."""
    facts, logs = goal.facts, goal.calls(goal.form, "log")
    poles = {atom for atom, n in goal.form.sums.items() if n < 0}
    others = [log for log in logs if goal.degree(log.args[0]) == 2 and set(log.args[0].factors) != poles]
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
    family = rest * (Term("log", expression(least)) + Term("log", 1 + t**2 * expression(square)))
    if goal.multiple(goal.separate(goal.form)[0]) != 1:
        yield "linear", goal.parts([goal.form])
    else:
        yield "differentiate", (t, family, _ZERO, sqrt(expression(facts.divide(quadratic[2], least))))


def _mirror(goal: Goal) -> Iterator[Move]:
    """Extend a moment of a logistic form from a half-line to the line, where it has a closed form."""
    is_logistic = any(goal.exponent(term) != ZERO for atom in goal.bases(goal.form) for term in atom.args)
    is_half_line = goal.runs(_ZERO, OO) or goal.runs(MINUS_OO, _ZERO)
    if is_logistic and is_half_line and goal.atom in goal.form.factors:
        yield "mirror", ()


def _unfolded(goal: Goal) -> Iterator[Move]:
    """Extend exp(-z*cosh(x)) from a half-line to the line."""
    rates = {goal.exponent(term) for term in goal.summands(goal.exponent(goal.separate(goal.form)[1]))} - {
        ZERO
    }
    if goal.runs(_ZERO, OO) and len(rates) == 2 and goal.facts.add(*rates) == ZERO:
        yield "mirror", ()


def _changes(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    for u in uniq(candidates(goal, goal.separate(goal.form)[1])):
        yield from noting(failures, change(goal, u))


def _antiderivative(goal: Goal, *, thorough: bool) -> Iterator[Move]:
    found = antiderivative(goal, goal.form, thorough=thorough)
    if found is not None and (thorough or attempt(tidy(found), goal.facts) is not None):
        yield "antiderivative", (goal.constant * found,)


def _axiom(goal: Goal) -> Iterator[Move]:
    """The Gamma or the Beta integral, if each term is one."""
    facts, x = goal.facts, goal.power(1)
    if goal.runs(_ZERO, OO):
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
        shapes = [expression(exponent) + 1 for exponent in exponents]
        if any(orders) and any(facts.shows(facts.form(shape), "<=") for shape in shapes):
            return  # a logarithm may make up for a pole
        found.append((goal.multiple(multiple), *shapes, *map(as_term, orders)))
    if len(found) == 1:
        yield name, found[0]
    elif goal.bases(goal.form) or weight != ONE:
        yield goal.termwise()


def _gaussian(goal: Goal, kernel: Form) -> Iterator[Move]:
    """Moves on a polynomial, and perhaps error functions, times the exponential of a quadratic."""
    facts, quadratic = goal.facts, goal.polynomial(goal.exponent(kernel), 2)
    errors = goal.calls(kernel)
    if not quadratic or goal.bases(kernel) or any(error.head != "erf" for error in errors):
        return
    curvature = quadratic[2].times(-2)  # the exponent is -u^2/2 plus a constant
    ClaimEvaluator().require(relation(expression(curvature), ">"), facts)
    if (u := facts.multiply(facts.power(curvature, HALF), goal.centred(quadratic))) != goal.power(1):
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
    elif goal.runs(MINUS_OO, OO):
        yield "gaussian_integral", (goal.multiple(polynomial[0]),)
    else:
        found = goal.multiple(polynomial[0]) * sqrt(PI_TERM / 2) * Term("erf", goal.x / sqrt(2))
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
    if (line := goal.polynomial(error.args[0], 1)) is None:
        return
    yield from _antiderivative(goal, thorough=False)
    if goal.multiple(constant) != 1:
        yield "linear", goal.parts([goal.form])
        return
    slope, offset = expression(line[1]), expression(line.get(0, ZERO))
    others = expression(facts.divide(kernel, error.form))
    if goal.runs(MINUS_OO, OO) and carried == error.form:
        yield "differentiate", (t, others * Term("erf", slope * goal.x + t), MINUS_OO, offset)
    elif offset == 0:
        yield from cuts(goal.span, goal.power(1))
        yield "differentiate", (t, others * Term("erf", t * goal.x), _ZERO, slope)
