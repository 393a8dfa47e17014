"""The moves to try on an integral, in order. They bring it nearer to a Gaussian, Gamma or Beta integral."""

from collections.abc import Iterator
from itertools import chain

from flint import fmpq
from sympy.utilities.iterables import uniq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.facts import POSITIVE, is_mixed
from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import ClaimEvaluator, attempt
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import (
    INFINITIES,
    MINUS_OO,
    OO,
    Term,
    Unproved,
    as_term,
    fresh,
    relation,
    replaced,
    sqrt,
    symbol,
)
from symbcpd.proof.checker.terms import PI as PI_TERM
from symbcpd.proof.search.antiderivatives import antiderivative, combination
from symbcpd.proof.search.univariate import DeadEnd, Goal, Move, Univariate, cuts, is_same, noting

_ZERO, _ONE = as_term(0), as_term(1)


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
    facts, logs = goal.facts, goal.calls(goal.form, "log")
    poles = {atom for atom, n in goal.form.sums.items() if n < 0}
    others = [log for log in logs if goal.degree(log.args[0]) == 2 and set(log.args[0].factors) != poles]
    if not others or not goal.span.is_infinite:
        return
    if goal.form.factors.get(others[0]) != 1:
        if len(goal.pieces(goal.form)) > 1:
            yield goal.termwise()
        return
    quadratic, t = goal.polynomial(others[0].args[0]) or {}, _new_variable(goal)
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


def _changes(goal: Goal, failures: list[Unproved]) -> Iterator[Move]:
    for u in uniq(_candidates(goal, goal.separate(goal.form)[1])):
        yield from noting(failures, _change(goal, u))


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
        yield from _change(goal, u)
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
    facts, t = goal.facts, _new_variable(goal)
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


def _new_variable(goal: Goal) -> Term:
    taken = goal.facts.names
    return next((name for name in map(symbol, "tuvw") if name not in taken), fresh("t", taken))


def _change(goal: Goal, u: Form) -> Iterator[Move]:
    """Substitute t = u(x), after splitting the range wherever u is not monotone."""
    outside, t = goal.span.outside, _new_variable(goal)
    if u == goal.power(1):
        return
    slope = goal.derivative(u)
    signs = goal.facts.signs(slope)
    if is_mixed(signs):
        yield from cuts(goal.span, goal.facts.multiply(u, slope))
        if not goal.varies(slope) or not is_mixed(goal.facts.signs(goal.separate(slope)[1])):
            raise Unproved.for_want_of(relation(expression(goal.separate(slope)[0]), ">"))
        return
    if (x_of_t := goal.solve(u, t)) is None:
        return
    direction = 1 if 1 in signs else -1
    ends = [limit(expression(u), goal.x, end, side, outside) for end, side in ((goal.lo, 1), (goal.hi, -1))]
    lo, hi = [end if end in INFINITIES else expression(outside.form(end)) for end in ends][::direction]
    new = Univariate(t, Span(ClaimEvaluator(), (t, lo, hi), outside).inside)
    x_of_t = ClaimEvaluator().value(tidy(x_of_t), new.facts)
    stretch = new.derivative(new.facts.form(x_of_t)).times(direction)
    body = new.facts.form(ClaimEvaluator().value(replaced(goal.moving, {goal.x: x_of_t}), new.facts))
    constant, kernel = new.separate(new.facts.multiply(body, stretch))
    yield "substitute", (t, x_of_t, lo, hi, goal.multiple(constant), expression(kernel))


def _candidates(goal: Goal, kernel: Form) -> Iterator[Form]:
    """Functions of x worth taking for the variable, the likeliest first."""
    facts, g, bases = goal.facts, goal.exponent(kernel), goal.bases(kernel)
    curved = [atom for atom in bases if goal.degree(atom.form) != 1]
    terms, forms = goal.summands(g), [g, *(atom.form for atom in curved)]
    for form in forms:
        if (polynomial := goal.polynomial(form)) and max(polynomial) > 1:
            yield goal.centred(polynomial)
    logs = list(dict.fromkeys(log.form for form in forms for log in goal.calls(form, "log")))
    if len(logs) in (1, 2):  # in an exponent, a denominator or a root
        yield _modulus(goal, *logs) if len(logs) == 1 else facts.subtract(*logs)
    for atom in curved:
        yield from _ratio_of_terms(goal, atom)
    if g != ZERO:
        sums = (atom for atom in bases if atom.head == "Add")
        yield from (_modulus(goal, atom.form) for atom in sums if _end_of(goal, atom))
        yield from (term.times(-1) for term in terms if goal.exponent(term) != ZERO)
        if goal.degree(g) == 1 and not bases and goal.span.is_infinite:
            for end in {goal.lo, goal.hi} - set(INFINITIES):  # the exponent, measured from there
                yield facts.subtract(facts.form(replaced(expression(g), {goal.x: end})), g)
        is_simple = goal.degree(g) == 1 or len(terms) == 1 or not goal.polynomial(g)
        if is_simple and len(goal.separate(g)[1].factors) < 2:
            yield g.times(-1) if not facts.shows(g, ">") else g
    elif bases and not curved and goal.span.order == POSITIVE:
        yield from _to_unit_interval(goal, bases)
    for radicand, exponent in kernel.powers.items():
        if goal.varies(radicand) and exponent.is_rational and exponent.number.q <= 4:
            yield facts.root(radicand, Form(fmpq(1, exponent.number.q)))


def _modulus(goal: Goal, form: Form) -> Form:
    return form.times(-1) if goal.facts.shows(form, "<=") else form


def _ratio_of_terms(goal: Goal, atom: FormAtom) -> Iterator[Form]:
    """u, where the atom is a multiple of 1 + u or 1 - u; or else an exponential that it holds."""
    facts, terms = goal.facts, sorted(goal.summands(atom.form), key=goal.varies)
    if len(terms) == 2:
        constant, kernel = goal.separate(facts.divide(terms[1], terms[0]))
        yield facts.multiply(_modulus(goal, constant), _modulus(goal, kernel))
    elif rates := [g for term in terms if goal.degree(g := goal.exponent(term)) == 1]:
        yield facts.exp(min(rates, key=lambda g: (len(g), abs(g.number))))
    elif (degrees := goal.polynomial(atom.form)) and max(degrees) > 2 and not any(n % 2 for n in degrees):
        yield goal.power(2)


def _end_of(goal: Goal, atom: FormAtom) -> bool:
    """Whether a linear atom is zero at an end of the range."""
    outside = goal.span.outside
    roots = goal.roots(atom.form, outside) if goal.degree(atom.form) == 1 else ()
    return any(is_same(root, end, outside) for root in roots for end in (goal.lo, goal.hi))


def _to_unit_interval(goal: Goal, bases: list[FormAtom]) -> Iterator[Form]:
    """The Möbius map that takes the ends to 0 and 1, and a third singular point to infinity."""
    facts, x = goal.facts, goal.power(1)
    others = [atom.form for atom in bases if not _end_of(goal, atom)]
    ends = [facts.form(end) for end in (goal.lo, goal.hi) if end not in INFINITIES]
    if len(others) > 1 or not ends or (len(ends) == 1 and not others):
        return
    u = facts.divide(facts.subtract(x, ends[0]), others[0] if others else ONE)
    far, side = (goal.hi, -1) if goal.lo not in INFINITIES else (goal.lo, 1)
    yield facts.divide(u, facts.form(limit(expression(u), goal.x, far, side, goal.span.outside)))
