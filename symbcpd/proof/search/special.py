"""The moves on an integral whose value is a special function, or whose body holds one."""

from collections.abc import Iterator
from contextlib import suppress

from flint import fmpq

from symbcpd.proof.checker.arithmetic import tidy
from symbcpd.proof.checker.forms import ONE, ZERO, Form, expression
from symbcpd.proof.checker.limits import limit
from symbcpd.proof.checker.meaning import holds
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import (
    INFINITIES,
    OO,
    Term,
    Unproved,
    as_term,
    build,
    fresh,
    relation,
    replaced,
    symbol,
)
from symbcpd.proof.search.antiderivatives import antiderivative, special_antiderivative
from symbcpd.proof.search.univariate import Goal, Move, function_factors

_ZERO, _ONE = as_term(0), as_term(1)
_V = symbol("v")
WITH_SIMPLE_DERIVATIVES = ("erf", "lowergamma", "uppergamma", "lowerbeta", "Ei", "polylog")
# Each function as a weight times a series or an integral in j; and a bound, if the terms alternate.
_EXPANSIONS = {
    "besseli": ("(z/2)^v", "Sum((z^2/4)^j/(gamma(j + 1)*gamma(j + v + 1)), (j, 0, oo))"),
    "besselj": ("(z/2)^v", "Sum((-z^2/4)^j/(gamma(j + 1)*gamma(j + v + 1)), (j, 0, oo))"),
    "besselk": ("(z/2)^v/2", "Integral(j^(-v - 1)*exp(-j - z^2/(4*j)), (j, 0, oo))"),
}


def axioms(goal: Goal) -> Iterator[Move]:
    """The integral that defines a special function, if the goal is a multiple of one."""
    facts, x, kernel = goal.facts, goal.power(1), goal.separate(goal.form)[1]
    g, a = goal.exponent(kernel), expression(goal.exponent_of(kernel, goal.atom)) + 1
    rates = goal.pieces(g)
    others = [atom for atom in goal.all_bases(kernel) if atom != goal.atom]
    if goal.runs(_ZERO, OO) and set(rates) == {x, goal.power(-1)}:
        yield from goal.fitting("bessel_k_integral", a, *(-expression(rates[n]) for n in (x, goal.power(-1))))
    elif (
        goal.runs(_ZERO, OO)
        and len(others) == 1
        and set(parts := goal.pieces(others[0].form)) == {ONE, facts.exp(x)}
    ):
        yield from goal.fitting(
            "polylog_integral", a, -expression(facts.divide(parts[ONE], parts[facts.exp(x)]))
        )
    elif goal.runs(_ZERO, OO) and len(others) == 1 and (line := goal.polynomial(others[0].form, 1)):
        yield from goal.fitting("bessel_k_edge_integral", a - fmpq(1, 2), -expression(goal.centre(line)) / 2)
    elif goal.runs(_ZERO, _ONE):
        (end,) = facts.subtract(ONE, x).factors
        b, others = expression(goal.exponent_of(kernel, end)) + 1, [atom for atom in others if atom != end]
        if g == ZERO and len(kernels := goal.pieces(facts.multiply(kernel, end.form))) == 2:
            yield from goal.fitting(
                "digamma_integral", *(expression(goal.exponent_of(k, goal.atom)) + 1 for k in kernels)
            )
        elif set(rates) == {x} and not others:
            yield from goal.fitting("kummer_integral", a, b, expression(rates[x]))
        elif len(others) == 1 and (line := goal.polynomial(others[0].form, 1)) and 0 in line:
            c, z = goal.exponent_of(kernel, others[0]), facts.divide(line[1], line[0])
            yield from goal.fitting("euler_integral", a, b, -expression(c), -expression(z))


def incomplete(goal: Goal) -> Iterator[Move]:
    """An antiderivative that holds an incomplete gamma or beta function, Ei or a polylogarithm."""
    if (found := special_antiderivative(goal, goal.form)) is not None:
        yield "antiderivative", (goal.constant * found,)


def carried(goal: Goal, form: Form, *heads: str) -> Form:
    """The factors of a form that are, or are sums with, calls of these functions."""
    return Form(1, {atom: n for atom, n in form.factors.items() if goal.calls(atom.form, *heads)})


def by_parts(goal: Goal, kept: Form) -> Iterator[Move]:
    """Integrate the rest of the body, and differentiate `kept`. The product should vanish at an end."""
    facts, rest = goal.facts, goal.facts.divide(goal.form, kept)
    if kept == ONE or (found := antiderivative(goal, rest, thorough=True)) is None:
        return
    primitive = facts.form(tidy(found))
    ends = ((goal.lo, 1), (goal.hi, -1))
    for shift in (_ZERO, *(_limit(goal, expression(primitive), *end) for end in ends)):
        if shift is not None:
            whole = facts.multiply(kept, shifted := facts.subtract(primitive, facts.form(shift)))
            if all(_limit(goal, expression(whole), *end) is not None for end in ends):
                left = facts.multiply(shifted, goal.derivative(kept)).times(-1)
                yield "antiderivative", (goal.multiple(whole), *goal.parts([left]))
                return


def _limit(goal: Goal, function: Term, end: Term, side: int) -> Term | None:
    with suppress(Unproved):
        return (
            found
            if (found := limit(function, goal.x, end, side, goal.span.outside)) not in INFINITIES
            else None
        )
    return None


def poles_of_exponentials(goal: Goal) -> Iterator[Move]:
    """x^a over a power of exp(c*x) - z: lower the power by parts, or else sum a geometric series."""
    facts, kernel = goal.facts, goal.separate(goal.form)[1]
    poles = {atom: n for atom, n in kernel.sums.items() if n < 0}
    pole = Form(1, dict.fromkeys(poles, 1))
    if len(set(poles.values())) != 1 or not goal.runs(_ZERO, OO) or goal.atom not in goal.all_bases(kernel):
        return
    if len(goal.pieces(pole)) != 2:
        return
    small, large = goal.summands(pole)
    if goal.degree(g := goal.exponent(ratio := facts.divide(small, large))) != 1:
        return
    if not facts.shows(goal.derivative(g), "<"):
        large, ratio = small, facts.raised(ratio, -1)
    if (n := -min(poles.values())) > 1:
        power = facts.power(goal.power(1), goal.exponent_of(kernel, goal.atom))
        yield from by_parts(goal, power)
    j, weight = (
        fresh("j", facts.names),
        facts.multiply(goal.form, facts.raised(facts.divide(pole, large), n)),
    )
    count = Term("gamma", j + n) / (Term("gamma", n) * Term("gamma", j + 1))
    yield _expansion(
        goal, goal.multiple(weight), Term("Sum", count * expression(ratio.times(-1)) ** j, j, 0, OO)
    )


def expansions(goal: Goal) -> Iterator[Move]:
    """Put its series or its integral for a Bessel or hypergeometric function, and exchange the order."""
    j = fresh("j", goal.facts.names)
    for atom, n in function_factors(goal.form).items():
        args = list(map(expression, atom.args))
        if n != 1 or not goal.varies(atom) or any(goal.x in part.symbols for part in args[:-1]):
            continue
        rest = goal.multiple(goal.form.without(atom))
        if atom.head in _EXPANSIONS:
            values = dict(zip(map(symbol, "vzj"), (*args, j), strict=True))
            weight, nested = map(read, _EXPANSIONS[atom.head])
            if atom.head == "besselk":  # which is even in v
                weights = {v: rest * replaced(weight, values | {_V: v}) for v in (args[0], tidy(-args[0]))}
                values[_V] = min(weights, key=lambda v: len(goal.separate(goal.facts.form(weights[v]))[1]))
            body = tidy(replaced(nested.args[0], values))
            yield _expansion(
                goal, rest * replaced(weight, values), Term(nested.head, body, j, *nested.args[2:])
            )
        elif atom.head == "hyper":
            p, *parameters, z = args
            rising = [
                (Term("gamma", a + j) / Term("gamma", a)) ** (1 if at < p.number else -1)
                for at, a in enumerate(parameters)
            ]
            yield _expansion(
                goal, rest, Term("Sum", tidy(build("Mul", *rising, z**j) / Term("gamma", j + 1)), j, 0, OO)
            )


def _expansion(goal: Goal, weight: Term, nested: Term) -> Move:
    """With a bound if a negative base makes the terms alternate."""
    body, j = tidy(nested.args[0]), nested.args[1]
    bound = body
    for part in body.walk():
        if part.head == "Pow" and part.args[1] == j and holds(relation(part.args[0], "<="), goal.facts):
            bound = Term("Abs", weight) * body / part * (-part.args[0]) ** j
    return "expand", (weight, Term(nested.head, body, *nested.args[1:]), *[bound] * (bound != body))
