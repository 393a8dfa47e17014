"""Changes of variable that bring an integral nearer to the Gaussian, Gamma or Beta integral."""

from collections.abc import Iterator

import sympy as sp
from flint import fmpq

from symbcpd.proof.checker.facts import POSITIVE, is_mixed
from symbcpd.proof.checker.forms import HALF, ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import INFINITIES, ClaimEvaluator
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import Unproved, fresh, relation, replaced
from symbcpd.proof.search.goals import Goal, cuts, is_same
from symbcpd.proof.search.univariate import Move, Univariate

_NAMES = ("t", "u", "v", "w")


def new_variable(goal: Goal) -> sp.Symbol:
    taken = goal.facts.names
    return next((symbol for symbol in map(sp.Symbol, _NAMES) if symbol not in taken), fresh("t", taken))


def change(goal: Goal, u: Form) -> Iterator[Move]:
    """Substitute t = u(x), after splitting the range wherever u is not monotone."""
    outside, t = goal.span.outside, new_variable(goal)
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
    x_of_t = ClaimEvaluator().value(x_of_t, new.facts)
    stretch = new.derivative(new.facts.form(x_of_t)).times(direction)
    body = new.facts.form(ClaimEvaluator().value(replaced(goal.moving, {goal.x: x_of_t}), new.facts))
    constant, kernel = new.separate(new.facts.multiply(body, stretch))
    yield "substitute", (t, x_of_t, lo, hi, goal.multiple(constant), expression(kernel))


def standardised(goal: Goal, quadratic: dict[int, Form]) -> Form:
    """u(x) such that the quadratic is -u^2/2 plus a constant."""
    facts, curvature = goal.facts, quadratic[2].times(-2)
    ClaimEvaluator().require(relation(expression(curvature), ">"), facts)
    return facts.multiply(facts.power(curvature, HALF), goal.centred(quadratic))


def candidates(goal: Goal, kernel: Form) -> Iterator[Form]:
    """Functions of x worth taking for the variable, the likeliest first."""
    facts, g, bases = goal.facts, goal.exponent(kernel), goal.bases(kernel)
    curved = [atom for atom in bases if goal.degree(atom.form) != 1]
    terms = [facts.multiply(*piece) for piece in goal.pieces(g).items()]
    for form in (g, *(atom.form for atom in curved)):
        if (polynomial := goal.polynomial(form)) and max(polynomial) > 1:
            yield goal.centred(polynomial)
    yield from _logarithms(goal, [g, *(atom.form for atom in curved)])
    for atom in curved:
        yield from _ratio_of_terms(goal, atom)
    if g != ZERO:
        yield from (
            _modulus(goal, atom.form) for atom in bases if atom.head is sp.Add and _end_of(goal, atom)
        )
        yield from (term.times(-1) for term in terms if goal.exponent(term) != ZERO)
        if goal.degree(g) == 1 and not bases and goal.span.is_infinite:
            yield from _from_finite_end(goal, g)
        if len(goal.separate(g)[1].factors) < 2 and (
            goal.degree(g) == 1 or len(terms) == 1 or not goal.polynomial(g)
        ):
            yield g.times(-1) if not facts.shows(g, ">") else g
    elif bases and not curved and goal.span.order == POSITIVE:
        yield from _to_unit_interval(goal, bases)
    for radicand, exponent in kernel.powers.items():
        if goal.varies(radicand) and exponent.is_rational and exponent.number.q <= 4:
            yield facts.root(radicand, Form(fmpq(1, exponent.number.q)))


def _modulus(goal: Goal, form: Form) -> Form:
    return form.times(-1) if goal.facts.shows(form, "<=") else form


def _logarithms(goal: Goal, forms: list[Form]) -> Iterator[Form]:
    """A logarithm that stands in an exponent, a denominator or a root."""
    calls = dict.fromkeys(call for form in forms for call in goal.calls(form, sp.log))
    if len(calls) == 1:
        yield _modulus(goal, next(iter(calls)).form)
    elif len(calls) == 2:
        yield goal.facts.subtract(*(call.form for call in calls))


def _ratio_of_terms(goal: Goal, atom: FormAtom) -> Iterator[Form]:
    """u, where the atom is a multiple of 1 + u or 1 - u; or else an exponential that it holds."""
    facts = goal.facts
    terms = [facts.multiply(*piece) for piece in goal.pieces(atom.form).items()]
    terms.sort(key=goal.varies)
    if len(terms) == 2:
        constant, kernel = goal.separate(facts.divide(terms[1], terms[0]))
        yield facts.multiply(_modulus(goal, constant), _modulus(goal, kernel))
    elif rates := [g for term in terms if goal.degree(g := goal.exponent(term)) == 1]:
        yield facts.exp(min(rates, key=lambda g: (len(g), abs(g.number))))
    elif (
        (polynomial := goal.polynomial(atom.form))
        and max(polynomial) > 2
        and not any(n % 2 for n in polynomial)
    ):
        yield goal.power(2)


def _end_of(goal: Goal, atom: FormAtom) -> bool:
    """Whether a linear atom is zero at an end of the range."""
    outside = goal.span.outside
    roots = goal.roots(atom.form, outside) if goal.degree(atom.form) == 1 else ()
    return any(is_same(root, end, outside) for root in roots for end in (goal.lo, goal.hi))


def _from_finite_end(goal: Goal, g: Form) -> Iterator[Form]:
    """The exponent measured from a finite end of the range."""
    for end in {goal.lo, goal.hi} - set(INFINITIES):
        yield goal.facts.subtract(goal.facts.form(expression(g).subs(goal.x, end)), g)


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
