"""Changes of variable in an integral, the likeliest first."""

from collections.abc import Iterator

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.facts import POSITIVE, is_mixed
from symbcpd.proof.checker.forms import ONE, ZERO, Form, FormAtom, expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import ClaimEvaluator
from symbcpd.proof.checker.steps import Span
from symbcpd.proof.checker.terms import (
    INFINITIES,
    Term,
    Unproved,
    as_term,
    fresh,
    relation,
    replaced,
    sqrt,
    symbol,
)
from symbcpd.proof.search.univariate import (
    Goal,
    Move,
    Univariate,
    cuts,
    is_same,
    under_roots,
)

_ZERO, _ONE = as_term(0), as_term(1)


def new_variable(goal: Goal) -> Term:
    taken = goal.facts.names
    return next((name for name in map(symbol, "tuvw") if name not in taken), fresh("t", taken))


def change(goal: Goal, u: Form) -> Iterator[Move]:
    """Substitute t = u(x), after splitting the range wherever u is not monotone."""
    t = new_variable(goal)
    if u == goal.power(1):
        return
    slope = goal.derivative(u)
    signs = goal.facts.signs(slope)
    if is_mixed(signs):
        yield from cuts(goal.span, goal.facts.multiply(u, slope))
        if not goal.varies(slope) or not is_mixed(goal.facts.signs(goal.separate(slope)[1])):
            raise Unproved.for_want_of(relation(expression(goal.separate(slope)[0]), ">"))
        return
    if (x_of_t := goal.solve(u, t)) is not None:
        yield from change_to(goal, expression(u), x_of_t, 1 if 1 in signs else -1)


def rationalising(goal: Goal) -> Iterator[Move]:
    """Euler's substitution t = y + sqrt(y^2 + c), for the root of a quadratic inside a sum."""
    facts, t = goal.facts, new_variable(goal)
    sums = [
        *goal.exponent(goal.form).sums,
        *goal.all_bases(goal.form),
        *(atom for log in goal.calls(goal.exponent(goal.form), "log") for atom in log.args[0].factors),
    ]
    for atom in (atom for whole in sums for term in whole.args for atom in under_roots(term)):
        if (quadratic := goal.polynomial(atom.form, 2)) and facts.shows(quadratic[2], ">"):
            y, monic = goal.centred(quadratic), facts.divide(atom.form, quadratic[2])
            c, centre = (
                expression(facts.subtract(monic, facts.raised(y, 2))),
                expression(goal.centre(quadratic)),
            )
            yield from change_to(goal, expression(y) + sqrt(expression(monic)), centre + (t - c / t) / 2, 1)
            return


def change_to(goal: Goal, u: Term, x_of_t: Term, direction: int) -> Iterator[Move]:
    """Substitute t = u(x), which rises (1) or falls (-1), and whose inverse is `x_of_t`."""
    outside, t = goal.span.outside, new_variable(goal)
    ends = [limit(tidy(u), goal.x, end, side, outside) for end, side in ((goal.lo, 1), (goal.hi, -1))]
    lo, hi = [end if end in INFINITIES else expression(outside.form(end)) for end in ends][::direction]
    new = Univariate(t, Span(ClaimEvaluator(), (t, lo, hi), outside).inside)
    x_of_t = ClaimEvaluator().value(tidy(x_of_t), new.facts)
    stretch = new.derivative(new.facts.form(x_of_t)).times(direction)
    body = new.facts.form(ClaimEvaluator().value(replaced(goal.moving, {goal.x: x_of_t}), new.facts))
    constant, kernel = new.separate(new.facts.multiply(body, stretch))
    yield "substitute", (t, x_of_t, lo, hi, goal.multiple(constant), expression(kernel))


def candidates(goal: Goal, kernel: Form) -> Iterator[Form]:
    """Functions of x worth taking for the variable, the likeliest first."""
    facts, g, bases = goal.facts, goal.exponent(kernel), goal.bases(kernel)
    curved = [atom for atom in bases if goal.degree(atom.form) != 1]
    terms, forms = goal.summands(g), [g, *(atom.form for atom in curved)]
    if {goal.separate(term)[1] for term in terms} - {ONE} == {goal.power(2), goal.power(-2)}:
        yield goal.power(2)
    if len(terms) > 1 and all(
        goal.separate(term)[1] in (ONE, goal.power(-1), goal.power(-2)) for term in terms
    ):
        yield goal.power(-1)
    sums = [atom for atom in bases if atom.head == "Add"]
    if len(sums) > 1 and len({goal.exponent_of(kernel, atom) for atom in sums}) == 1:  # 1 - x^n, in factors
        product = goal.polynomial(facts.multiply(*(atom.form for atom in sums))) or {}
        if len(product) == 2 and 0 in product and goal.atom in bases and goal.lo == 0:
            yield goal.power(max(product))
    inside = [term for atom in sums or kernel.sums for term in atom.args] if not bases else []
    yield from dict.fromkeys(
        _modulus(goal, base.form) for term in inside for base in under_roots(term) if goal.varies(base)
    )
    for form in forms:
        if (polynomial := goal.polynomial(form)) and max(polynomial) > 1:
            yield goal.centred(polynomial)
    logs = list(dict.fromkeys(log.form for form in forms for log in goal.calls(form, "log")))
    if len(logs) in (1, 2):  # in an exponent, a denominator or a root
        yield _modulus(goal, *logs) if len(logs) == 1 else facts.subtract(*logs)
    for atom in curved:
        yield from _ratio_of_terms(goal, atom)
    if not curved and goal.degree(g) == 1 and len(bases) == 2 and not goal.span.is_infinite:
        yield from _to_unit_interval(goal, bases)
    if g != ZERO:
        yield from (_modulus(goal, atom.form) for atom in sums if _end_of(goal, atom))
        inner = [term for term in terms if goal.exponent(term) != ZERO]
        yield from (term.times(-1) for term in inner)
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
