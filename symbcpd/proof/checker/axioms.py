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
_axiom(
    "vandermonde_theorem a b",
    "Sum(1/(gamma(k + 1)*gamma(n - k + 1)*gamma(a - k + 1)*gamma(b + k + 1)), (k, 0, n))"
    " == gamma(a + b + n + 1)/(gamma(n + 1)*gamma(a + 1)*gamma(b + n + 1)*gamma(a + b + 1))",
    "a > n - 1 and b > -1",
)
_axiom(
    "rising_vandermonde_theorem a b",
    "Sum(gamma(a + k)*gamma(b + n - k)/(gamma(k + 1)*gamma(n - k + 1)), (k, 0, n))"
    " == gamma(a)*gamma(b)*gamma(a + b + n)/(gamma(n + 1)*gamma(a + b))",
    "a > 0 and b > 0",
)
_axiom("coth_series a", "Sum(1/(k^2 + a^2), (k, 1, oo)) == (pi*a*coth(pi*a) - 1)/(2*a^2)", "a != 0")
_axiom("logarithm_series z", "Sum(z^k/k, (k, 1, oo)) == -log(1 - z)", "z >= -1 and z < 1")
_axiom("zeta_series s", "Sum(k^(-s), (k, 1, oo)) == zeta(s)", "s > 1")

# The integrals and series that define the special functions. The incomplete gamma and beta functions, erf and
# Ei are defined by their derivatives, in `functions`.
_axiom(
    "bessel_i_integral n z",
    "Integral(exp(z*cos(x))*cos(n*x), (x, 0, pi)) == pi*besseli(n, z)",
    "integer(n)",
)
_axiom(
    "bessel_j_integral v z",
    "Integral(cos(z*x)*(1 - x^2)^(v - 1/2), (x, 0, 1)) == sqrt(pi)*gamma(v + 1/2)*(2/z)^v*besselj(v, z)/2",
    "v > -1/2 and z > 0",
)
_axiom(
    "bessel_k_integral v a b",
    "Integral(x^(v - 1)*exp(-a*x - b/x), (x, 0, oo)) == 2*(b/a)^(v/2)*besselk(v, 2*sqrt(a*b))",
    "a > 0 and b > 0",
)
_axiom(
    "bessel_k_edge_integral v z",
    "Integral(exp(-x)*(x*(x + 2*z))^(v - 1/2), (x, 0, oo))"
    " == gamma(v + 1/2)*(2*z)^v*exp(z)*besselk(v, z)/sqrt(pi)",
    "v > -1/2 and z > 0",
)
_axiom(
    "kummer_integral a b z",
    "Integral(x^(a - 1)*(1 - x)^(b - 1)*exp(z*x), (x, 0, 1)) == beta(a, b)*hyper([a], [a + b], z)",
    "a > 0 and b > 0",
)
_axiom(
    "euler_integral a b c z",
    "Integral(x^(a - 1)*(1 - x)^(b - 1)*(1 - z*x)^(-c), (x, 0, 1)) == beta(a, b)*hyper([a, c], [a + b], z)",
    "a > 0 and b > 0 and z < 1",
)
_axiom(
    "polylog_integral s z",
    "Integral(z*x^(s - 1)/(exp(x) - z), (x, 0, oo)) == gamma(s)*polylog(s, z)",
    "s > 0 and z <= 1",
)
_axiom(
    "digamma_integral a b",
    "Integral((x^(a - 1) - x^(b - 1))/(1 - x), (x, 0, 1)) == polygamma(0, b) - polygamma(0, a)",
    "a > 0 and b > 0",
)
_axiom(
    "poisson_tail_theorem z",
    "Sum(z^k/gamma(k + 1), (k, 0, n)) == exp(z)*uppergamma(n + 1, z)/gamma(n + 1)",
    "z >= 0",
)
_axiom(
    "binomial_tail_theorem m p",
    "Sum(p^k*(1 - p)^(m - k)*gamma(m + 1)/(gamma(k + 1)*gamma(m - k + 1)), (k, 0, n))"
    " == betainc(m - n, n + 1, 0, 1 - p)/beta(m - n, n + 1)",
    "m > n and p >= 0 and p <= 1",
)
_axiom(
    "negative_binomial_tail_theorem r z",
    "Sum(z^k*gamma(k + r)/(gamma(r)*gamma(k + 1)), (k, 0, n))"
    " == betainc(r, n + 1, 0, 1 - z)/(beta(r, n + 1)*(1 - z)^r)",
    "r > 0 and z >= 0 and z < 1",
)
_axiom("polylog_series s z", "Sum(z^k/k^s, (k, 1, oo)) == polylog(s, z)", "z >= -1 and (s > 0 or z > -1)")
_axiom("harmonic_series s", "Sum(k^(-s), (k, 1, n)) == harmonic(n, s)")
_axiom("bessel_series z t", "Sum(t^k*besseli(k, z), (k, -oo, oo)) == exp(z*(t + 1/t)/2)", "t != 0")

# Fourier transforms, from which characteristic functions follow.
_axiom("gaussian_wave_integral t", "Integral(cos(t*x)*exp(-x^2/2), (x, 0, oo)) == sqrt(pi/2)*exp(-t^2/2)")
_axiom(
    "gamma_wave_integral a t phase",
    "Integral(x^(a - 1)*exp(-x)*cos(t*x - phase), (x, 0, oo))"
    " == gamma(a)*cos(a*atan(t) - phase)/(1 + t^2)^(a/2)",
    "a > 0",
)
_axiom(
    "exponential_wave_series z t phase",
    "Sum(z^k*cos(t*k - phase)/gamma(k + 1), (k, 0, oo)) == exp(z*cos(t))*cos(z*sin(t) - phase)",
)
_axiom(
    "poisson_kernel_integral n r",
    "Integral(cos(n*x)/(1 - 2*r*cos(x) + r^2), (x, 0, pi)) == pi*r^n/(1 - r^2)",
    "integer(n) and n >= 0 and r > -1 and r < 1",
)
_axiom("sawtooth_series t", "Sum(sin(t*k)/k, (k, 1, oo)) == (pi - t)/2", "t > 0 and t < 2*pi")
_axiom("parabola_series t", "Sum(cos(t*k)/k^2, (k, 1, oo)) == (pi - t)^2/4 - pi^2/12", "t >= 0 and t <= 2*pi")
_axiom("damped_sine_integral t", "Integral(exp(-x)*sin(t*x)/x, (x, 0, oo)) == atan(t)")
_axiom(
    "sine_integral a t",
    "Integral(x^(a - 1)*sin(t*x), (x, 0, oo)) == pi/(2*t^a*gamma(1 - a)*cos(pi*a/2))",
    "a > -1 and a < 1 and t > 0",
)
_axiom(
    "basset_integral v t",
    "Integral(cos(t*x)/(1 + x^2)^(v + 1/2), (x, 0, oo)) == sqrt(pi)*(t/2)^v*besselk(v, t)/gamma(v + 1/2)",
    "v > -1/2 and t > 0",
)
_axiom("sech_wave_integral t", "Integral(cos(t*x)/cosh(x), (x, 0, oo)) == pi/(2*cosh(pi*t/2))")
_axiom(
    "logistic_wave_integral t",
    "Integral(cos(t*x)/cosh(x)^2, (x, 0, oo)) == pi*t/(2*sinh(pi*t/2))",
    "t != 0",
)


@rule("sum")
def hypergeometric_series(
    checker: Checker, goal: Term, facts: Facts, multiple: Term, call: Term
) -> RuleOutcome:
    """The series that defines pFq, for positive parameters, where it converges."""
    if call.head != "hyper":
        raise Unproved("the rule needs a call of hyper")
    p, *names, z = call.args[0], *(symbol(f"a{at}") for at in range(len(call.args) - 1))
    rising = [f"(gamma({a} + k)/gamma({a}))^{1 if at < p.number else -1}" for at, a in enumerate(names)]
    term = "*".join([*rising, f"{z}^k/gamma(k + 1)"])
    conditions = [f"{a} > 0" for a in names] + [f"{z} > -1"] * (2 * p.number == len(names) + 1)
    identity = f"Sum({term}, (k, 0, oo)) == {Term('hyper', p, *names, z)}"
    axiom = Axiom(identity, (*names, z), " and ".join([*conditions, "True"]), {})
    return apply_axiom(axiom, checker, goal, facts, multiple, *call.args[1:])
