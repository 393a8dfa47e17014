"""The integrals and sums that the checker takes on trust, with their derivatives in a parameter.

Each rule is given a constant multiple and the parameters, and checks that the body is what they make. With an
`order`, a series' terms are multiplied by k^order; with `logs`, an integrand by that power of a logarithm.
"""

from collections.abc import Callable
from typing import NamedTuple

from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.derivatives import derivative
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, rule
from symbcpd.proof.checker.terms import Term, Unproved, build, replaced, symbol

MAX_ORDER = 12


class Axiom(NamedTuple):
    """An identity in the formula language. A symbol that is its upper end stands for any end."""

    identity: str
    parameters: tuple[Term, ...]
    conditions: str
    orders: dict[Term, Callable[[Term], Term]]
    """For each parameter that is an order: what one step of it does to the total."""

    def at(self, x: Term, values: dict[Term, Term]) -> tuple[Term, Term, Term]:
        """The integral or sum in the variable x, its total, and the conditions, at these values."""
        ranged, total = read(self.identity).args
        for order, step in self.orders.items():
            for _ in range(count(values[order], MAX_ORDER)):
                total = tidy(step(total))
        body, variable, *ends = ranged.args
        body = replaced(body, values | {variable: x})
        ranged = Term(ranged.head, body, x, *(replaced(end, values) for end in ends))
        return ranged, replaced(total, values), replaced(read(self.conditions), values)


AXIOMS: dict[str, Axiom] = {}


def _axiom(call: str, identity: str, conditions: str = "True", **orders: Callable[[Term], Term]) -> None:
    name, *names = call.split()
    steps = {symbol(order): step for order, step in orders.items()}
    AXIOMS[name] = Axiom(identity, tuple(map(symbol, names)), conditions, steps)

    def check(checker: Checker, goal: Term, facts: Facts, multiple: Term, *given: Term) -> RuleOutcome:
        return apply_axiom(AXIOMS[name], checker, goal, facts, multiple, *given)

    check.__name__ = name
    rule(identity.partition("(")[0].lower())(check)


def apply_axiom(axiom: Axiom, checker: Checker, goal: Term, facts: Facts, *given: Term) -> RuleOutcome:
    """Check that the goal is a multiple, the first of `given`, of the axiom at the others."""
    if len(given) != 1 + len(axiom.parameters):
        raise Unproved("the rule is given too many or too few expressions")
    span = Span.of(checker, goal, facts)
    multiple, *parameters = map(span.parameter, given)
    values = dict(zip(axiom.parameters, parameters, strict=True))
    if (end := read(axiom.identity).args[0].args[3]).name:
        values[end] = checker.value(span.hi, facts)
    ranged, total, conditions = axiom.at(span.x, values)
    for stated, known in zip((span.lo, span.hi), ranged.args[2:], strict=True):
        checker.require_equal(stated, checker.end(known, facts), facts)
    checker.require(conditions, facts)
    stated, known = (checker.value(each.args[0], span.inside) for each in (goal, ranged))
    checker.require_equal(stated, multiple * known, span.inside)
    value = multiple * checker.value(total, facts)
    return RuleOutcome(value, value)


def _slope(name: str) -> Callable[[Term], Term]:
    return lambda total: derivative(total, symbol(name))


def _moment(name: str) -> Callable[[Term], Term]:
    """z d/dz, which brings a factor k to a power series in z."""
    z = symbol(name)
    return lambda total: build("Add", *(z * part for part in parts_of(tidy(derivative(total, z)), "Add")))


_axiom("gaussian_integral", "Integral(exp(-x^2/2), (x, -oo, oo)) == sqrt(2*pi)")
_axiom(
    "gamma_integral a logs",
    "Integral(x^(a - 1)*exp(-x)*log(x)^logs, (x, 0, oo)) == gamma(a)",
    "a > 0",
    logs=_slope("a"),
)
_axiom(
    "beta_integral a b m n",
    "Integral(x^(a - 1)*(1 - x)^(b - 1)*log(x)^m*log(1 - x)^n, (x, 0, 1)) == gamma(a)*gamma(b)/gamma(a + b)",
    "a > 0 and b > 0",
    m=_slope("a"),
    n=_slope("b"),
)
_axiom(
    "exponential_series z order", "Sum(k^order*z^k/gamma(k + 1), (k, 0, oo)) == exp(z)", order=_moment("z")
)
_axiom(
    "binomial_series z r order",
    "Sum(k^order*z^k*gamma(k + r)/(gamma(r)*gamma(k + 1)), (k, 0, oo)) == (1 - z)^(-r)",
    "z > -1 and z < 1 and r > 0",
    order=_moment("z"),
)
_axiom(
    "binomial_theorem a b order",
    "Sum(k^order*a^k*b^(n - k)*gamma(n + 1)/(gamma(k + 1)*gamma(n - k + 1)), (k, 0, n)) == (a + b)^n",
    "n >= 0",
    order=_moment("a"),
)
_axiom("logarithm_series z", "Sum(z^k/k, (k, 1, oo)) == -log(1 - z)", "z >= -1 and z < 1")
_axiom("zeta_series s", "Sum(k^(-s), (k, 1, oo)) == zeta(s)", "s > 1")
