"""What the checker takes on trust about each function: one entry for each, in the formula language.

A function is either `_defined` in terms of others, or `_basic`. A basic function is continuous on its domain,
and continuously differentiable wherever the formula for its derivative is defined. The integrals and series
that define the special functions are in `axioms`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from symbcpd.proof.checker import hypergeometric
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import Term, replaced, symbol


class Function(NamedTuple):
    """Some conditions are on spelling, and only pick a normal form.

    `minus(x)`: x has a minus sign. `whole(x)`: it is a literal integer. `above(x, c)` and `below(x, c)`: its
    rational term is above c, or at most c.
    """

    parameters: tuple[str, ...]
    readings: tuple[str, ...] = ()
    """For a defined function: formulas that equal it where they are defined. The first such is taken."""
    ball: Callable[..., Any] | None = None
    """For a basic function: its value in Arb, for real or complex balls."""
    domain: tuple[str, ...] = ()
    """Conditions, any of which makes it a real number."""
    derivatives: Mapping[str, str] = {}
    signs: Mapping[str, str] = {}
    """For a comparison with 0, a condition under which it holds."""
    values: Mapping[str, str] = {}
    """Under each condition, a formula that the normal form puts in its place."""
    reductions: Mapping[str, str] = {}
    """The same, for formulas that hide its sign, and so are tried only if a comparison is left open."""
    series: Mapping[str, tuple[str, ...]] = {}
    """Under "end: condition", the first terms of its expansion as its last argument nears oo, -oo or 0+."""
    bounds: Mapping[str, str] = {}
    """Under "end: condition", a formula that equals it for a `share` from 0 to 1, if its last argument is
    on that side of 0 (or on "any"). In the condition, that argument is its least distance from 0.
    """
    analytic: Callable[..., bool] | None = None
    """Whether `ball` is analytic, but for poles, on a complex box for its last argument."""

    def at(self, formula: str, args: Sequence[Term]) -> Term:
        """One of its formulas, with these arguments."""
        return replaced(read(formula), dict(zip(map(symbol, self.parameters), args, strict=True)))


FUNCTIONS: dict[tuple[str, int], Function] = {}


def _add(call: str, **fields: Any) -> None:
    name, _, rest = call.partition("(")
    parameters = tuple(rest.rstrip(")").split(", "))
    FUNCTIONS[name, len(parameters)] = Function(parameters, **fields)


def _defined(call: str, *readings: str) -> None:
    _add(call, readings=readings)


def _basic(call: str, ball: Callable[..., Any], *domain: str, **fields: Any) -> None:
    _add(call, ball=ball, domain=domain, **fields)


def _everywhere(*args: Any) -> bool:
    return True


def _right_of_zero(*args: Any) -> bool:
    return args[-1].real > 0


def _if_whole_order(v: Any, z: Any) -> bool:
    return v.is_integer() or z.real > 0


_defined("Abs(x)", "Piecewise((x, x >= 0))", "Piecewise((-x, x <= 0))", "sqrt(x^2)")
_defined("sign(x)", "Piecewise((0, x == 0))", "x/Abs(x)")
_defined("Max(x, y)", "(x + y + Abs(x - y))/2")
_defined("Min(x, y)", "(x + y - Abs(x - y))/2")
_defined("ceiling(x)", "-floor(-x)")
_defined("erfc(x)", "1 - erf(x)")
_defined("erfcx(x)", "exp(x^2)*erfc(x)")
_defined("Phi(x)", "(1 + erf(x/sqrt(2)))/2")
_defined("factorial(n)", "gamma(n + 1)")
_defined("loggamma(x)", "log(gamma(x))")
_defined("digamma(x)", "polygamma(0, x)")
_defined("trigamma(x)", "polygamma(1, x)")
_defined("harmonic(n)", "polygamma(0, n + 1) + EulerGamma")
_defined("beta(a, b)", "gamma(a)*gamma(b)/gamma(a + b)")
_defined("betainc(a, b, x, y)", "lowerbeta(a, b, y) - lowerbeta(a, b, x)")
_defined("expint(n, x)", "Piecewise((1/(n - 1), x == 0 and n > 1))", "x^(n - 1)*uppergamma(1 - n, x)")
_defined(
    "binomial(n, k)",
    "Piecewise((0, integer(n) and integer(k) and n >= 0 and (k < 0 or k > n)))",
    "Piecewise(((-1)^k*gamma(k - n)/(gamma(-n)*gamma(k + 1)), n < 0 and integer(k) and k >= 0))",
    "gamma(n + 1)/(gamma(k + 1)*gamma(n - k + 1))",
)
_defined("sinh(x)", "(exp(x) - exp(-x))/2")
_defined("cosh(x)", "(exp(x) + exp(-x))/2")
_defined("tanh(x)", "sinh(x)/cosh(x)")
_defined("coth(x)", "cosh(x)/sinh(x)")
_defined("sech(x)", "1/cosh(x)")
_defined("csch(x)", "1/sinh(x)")
_defined("asinh(x)", "log(x + sqrt(x^2 + 1))")
_defined("acosh(x)", "Piecewise((log(x + sqrt(x^2 - 1)), x >= 1))")
_defined("atanh(x)", "log((1 + x)/(1 - x))/2")
_defined("tan(x)", "sin(x)/cos(x)")
_defined("cot(x)", "cos(x)/sin(x)")
_defined("sec(x)", "1/cos(x)")
_defined("csc(x)", "1/sin(x)")
_defined("asin(x)", "atan(x/sqrt(1 - x^2))", "2*atan(x/(1 + sqrt(1 - x^2)))")
_defined("acos(x)", "pi/2 - asin(x)")
_defined("atan2(y, x)", "Piecewise((atan(y/x), x > 0))", "2*atan(y/(sqrt(y^2 + x^2) + x))")

_basic("exp(x)", lambda x: x.exp(), derivatives={"x": "exp(x)"}, analytic=_everywhere)
_basic("log(x)", lambda x: x.log(), "x > 0", derivatives={"x": "1/x"}, analytic=_right_of_zero)
_basic("floor(x)", lambda x: x.floor())  # `meaning` leaves none, so it need not be continuous
_WAVE = {"bounds": {"any": "2*share - 1"}, "analytic": _everywhere}
_basic("sin(x)", lambda x: x.sin(), derivatives={"x": "cos(x)"}, **_WAVE)
_basic("cos(x)", lambda x: x.cos(), derivatives={"x": "-sin(x)"}, **_WAVE)
_basic(
    "atan(x)",
    lambda x: x.atan(),
    derivatives={"x": "1/(1 + x^2)"},
    series={"oo": ("pi/2", "-1/x", "1/(3*x^3)"), "-oo": ("-pi/2", "-1/x", "1/(3*x^3)")},
    bounds={"oo": "pi/2 - share/x", "-oo": "-pi/2 - share/x"},
    analytic=lambda x: abs(x.imag) < 1 or abs(x.real) > 0,
)
_ERF_TAIL = ("-exp(-x^2)/(sqrt(pi)*x)", "exp(-x^2)/(2*sqrt(pi)*x^3)", "-3*exp(-x^2)/(4*sqrt(pi)*x^5)")
_basic(
    "erf(x)",
    lambda x: x.erf(),
    derivatives={"x": "2*exp(-x^2)/sqrt(pi)"},
    values={"x == 0": "0", "minus(x)": "-erf(-x)"},
    series={"oo": ("1", *_ERF_TAIL), "-oo": ("-1", *_ERF_TAIL)},
    bounds={end: f"{limit} {_ERF_TAIL[0]} + share*{_ERF_TAIL[1]}" for end, limit in (("oo", 1), ("-oo", -1))},
    analytic=_everywhere,
)
_STIRLING = "sqrt(2*pi)*exp((x - 1/2)*log(x) - x)"
_basic(
    "gamma(x)",
    lambda x: x.gamma(),
    "x > -1 and x < 0",
    "~integer(x)",
    "x > 0",
    derivatives={"x": "gamma(x)*polygamma(0, x)"},
    signs={">": "x > 0", "<": "x > -1 and x < 0", "!=": "True"},
    values={"x < 0 and x > -1": "gamma(x + 1)/x"},
    series={"oo": (_STIRLING, f"{_STIRLING}/(12*x)"), "0": ("1/x", "-EulerGamma")},
    bounds={"oo": f"{_STIRLING}*exp(share/(12*x))", "0": "gamma(x + 1)/x"},
    analytic=_everywhere,
)
_basic(
    "polygamma(m, x)",
    lambda m, x: x.digamma() if m == 0 else (-1) ** (m + 1) * (m + 1).gamma() * (m + 1).zeta(x),
    "integer(m) and m >= 0 and x > 0",
    derivatives={"x": "polygamma(m + 1, x)"},
    signs={">": "integer((m + 1)/2)", "<": "integer(m/2) and m > 0"},
    values={
        "m == 0 and x == 1": "-EulerGamma",
        "m == 0 and x == 1/3": "-EulerGamma - pi/sqrt(12) - 3*log(3)/2",
        "m == 0 and x == 1/4": "-EulerGamma - pi/2 - 3*log(2)",
        "m > 0 and x == 1": "(-1)^(m + 1)*gamma(m + 1)*zeta(m + 1)",
    },
    series={
        "oo: m == 0": ("log(x)", "-1/(2*x)", "-1/(12*x^2)"),
        "oo: m > 0": ("-(-1)^m*gamma(m)/x^m", "-(-1)^m*gamma(m + 1)/(2*x^(m + 1))"),
        "0": ("-(-1)^m*gamma(m + 1)/x^(m + 1)", "polygamma(m, 1)"),
    },
    bounds={
        "oo: m == 0": "log(x) - 1/(2*x) - share/(12*x^2)",
        "oo: m > 0": "-(-1)^m*(gamma(m)/x^m + share*gamma(m + 1)/x^(m + 1))",
        "0": "polygamma(m, x + 1) - (-1)^m*gamma(m + 1)/x^(m + 1)",
    },
    analytic=_right_of_zero,
)
_basic(
    "zeta(s)",
    lambda s: s.zeta(),
    "s > 1",
    signs={">": "True"},
    series={"oo": ("1", "2^(-s)")},
    bounds={"oo: s >= 2": "1 + (1 + 2*share)*2^(-s)"},
    analytic=_everywhere,
)
_basic(
    "zeta(s, a)",
    lambda s, a: s.zeta(a),
    "s > 1 and a > 0",
    derivatives={"a": "-s*zeta(s + 1, a)"},
    signs={">": "True"},
    values={"a == 1": "zeta(s)", "whole(s)": "(-1)^s*polygamma(s - 1, a)/gamma(s)"},
    reductions={"a == 1/2": "(2^s - 1)*zeta(s)", "a > 1 and above(a, 0)": "zeta(s, a - 1) - (a - 1)^(-s)"},
    series={"oo": ("a^(1 - s)/(s - 1)", "a^(-s)/2")},
)
_basic(
    "harmonic(n, s)",
    lambda n, s: s.zeta() - s.zeta(n + 1),
    "s > 1 and n > -1",
    "integer(n) and n >= 0",
    signs={">": "n > 0", ">=": "n >= 0"},
    values={"n == 0": "0", "s == 1": "polygamma(0, n + 1) + EulerGamma"},
    reductions={
        "s > 1": "zeta(s) - zeta(s, n + 1)",
        "n >= 1 and above(n, 0)": "harmonic(n - 1, s) + n^(-s)",
    },
)
_basic(
    "lowergamma(a, x)",
    lambda a, x: x.gamma_lower(a),
    "a > 0 and x >= 0",
    derivatives={"x": "x^(a - 1)*exp(-x)"},
    signs={">": "x > 0", ">=": "True"},
    values={"x == 0": "0"},
    reductions={
        "a == 1": "1 - exp(-x)",
        "a == 1/2": "sqrt(pi)*erf(sqrt(x))",
        "a > 1 and above(a, 0)": "(a - 1)*lowergamma(a - 1, x) - x^(a - 1)*exp(-x)",
    },
    series={
        "oo": ("gamma(a)", "-x^(a - 1)*exp(-x)", "-(a - 1)*x^(a - 2)*exp(-x)"),
        "0": ("x^a/a", "-x^(a + 1)/(a + 1)"),
    },
    bounds={"oo": "gamma(a) - uppergamma(a, x)", "0": "x^a*exp(-share*x)/a"},
    analytic=_right_of_zero,
)
_basic(
    "uppergamma(a, x)",
    lambda a, x: x.gamma_upper(a),
    "a > 0 and x >= 0",
    "x > 0",
    derivatives={"x": "-x^(a - 1)*exp(-x)"},
    signs={">": "True"},
    values={"x == 0": "gamma(a)", "a == 0": "-Ei(-x)"},
    reductions={
        "a > 0": "gamma(a) - lowergamma(a, x)",
        "above(a, 0) and x > 0": "(a - 1)*uppergamma(a - 1, x) + x^(a - 1)*exp(-x)",
        "a < 0 and below(a, -1) or a == -1/2": "(uppergamma(a + 1, x) - x^a*exp(-x))/a",
    },
    series={
        "oo": ("x^(a - 1)*exp(-x)", "(a - 1)*x^(a - 2)*exp(-x)"),
        "0: a > 0": ("gamma(a)", "-x^a/a"),
        "0: a < 0": ("-x^a/a",),
    },
    bounds={
        "oo: x >= 2*Abs(a - 1)": "(2 + 4*share)/3*x^(a - 1)*exp(-x)",
        "0: a > 0": "gamma(a) - lowergamma(a, x)",
    },
    analytic=_right_of_zero,
)
_basic(
    "lowerbeta(a, b, x)",  # betainc(a, b, 0, x)
    lambda a, b, x: hypergeometric.if_quick(x).beta_lower(a, b),
    "a > 0 and x >= 0 and x < 1",
    "a > 0 and b > 0 and x >= 0 and x <= 1",
    derivatives={"x": "x^(a - 1)*(1 - x)^(b - 1)"},
    signs={">": "x > 0", ">=": "True"},
    values={"x == 0": "0", "x == 1": "gamma(a)*gamma(b)/gamma(a + b)"},
    reductions={
        "b == 1": "x^a/a",
        "a == 1 and b != 0": "(1 - (1 - x)^b)/b",
        "a == 1/2 and b == 1/2 and x < 1": "2*atan(sqrt(x/(1 - x)))",
        "a > 1 and b > 0 and above(a, 0)": (
            "((a - 1)*lowerbeta(a - 1, b, x) - x^(a - 1)*(1 - x)^b)/(a + b - 1)"
        ),
        "b > 1 and above(b, 0)": "((b - 1)*lowerbeta(a, b - 1, x) + x^a*(1 - x)^(b - 1))/(a + b - 1)",
        "b > 0 and a == b and x == 1/2": "gamma(a)^2/gamma(2*a)/2",
        "b > 0 and (minus(1 - 2*x) or x == 1/2 and minus(a - b))": (
            "gamma(a)*gamma(b)/gamma(a + b) - lowerbeta(b, a, 1 - x)"
        ),
    },
    series={"0": ("x^a/a", "(1 - b)*x^(a + 1)/(a + 1)")},
    bounds={"any: b > 0": "share*gamma(a)*gamma(b)/gamma(a + b)"},
    analytic=lambda a, b, x: 0 < x.real < 1,
)
_basic(
    "Ei(x)",
    lambda x: -(-x).expint(1) if x.real < 0 else x.ei(),
    "x != 0",
    derivatives={"x": "exp(x)/x"},
    signs={"<": "x < 0", ">": "x >= 1/2"},
    series={
        "oo": ("exp(x)/x", "exp(x)/x^2"),
        "-oo": ("exp(x)/x", "exp(x)/x^2"),
        "0": ("log(x) + EulerGamma", "x"),
        "-0": ("log(-x) + EulerGamma", "x"),
    },
    bounds={"-oo": "share*exp(x)/x"},
    analytic=lambda x: abs(x.real) > 0,
)
_basic(
    "polylog(s, z)",
    lambda s, z: z.polylog(s),
    "z >= -1 and z < 1",
    "s > 1 and z <= 1",
    "z < 1",
    derivatives={"z": "polylog(s - 1, z)/z"},
    signs={">": "z > 0", "<": "z < 0 and s > 0"},
    values={
        "z == 0": "0",
        "z == 1": "zeta(s)",
        "s == 1": "-log(1 - z)",
        "s == 0": "z/(1 - z)",
        "s == -1": "z/(1 - z)^2",
        "s == -2": "z*(1 + z)/(1 - z)^3",
        "z == -1 and s > 1": "(2^(1 - s) - 1)*zeta(s)",
        "s == 2 and z == 1/2": "pi^2/12 - log(2)^2/2",
    },
    reductions={
        "s == 2 and z > 0 and z < 1 and minus(1 - 2*z)": "pi^2/6 - log(z)*log(1 - z) - polylog(2, 1 - z)"
    },
    series={"0": ("z", "z^2/2^s"), "-oo: s > 0": ("-log(-z)^s/gamma(s + 1)",)},
    analytic=lambda s, z: z.real < 1,
)
_FIRST_KIND = ("integer(v)", "v >= 0 and z >= 0", "z > 0")
_basic(
    "besseli(v, z)",
    lambda v, z: z.bessel_i(v),
    *_FIRST_KIND,
    derivatives={"z": "(besseli(v - 1, z) + besseli(v + 1, z))/2"},
    signs={
        ">": "v == 0 or z > 0 and (v >= -1 or integer(v)) or z != 0 and integer(v/2)",
        "<": "z < 0 and integer((v + 1)/2)",
        ">=": "z >= 0 and (v >= -1 or integer(v))",
    },
    values={
        "z == 0 and v == 0": "1",
        "z == 0 and v != 0": "0",
        "integer(v) and minus(v)": "besseli(-v, z)",
        "integer(v) and minus(z)": "(-1)^v*besseli(v, -z)",
    },
    reductions={
        "v == 1/2 and z > 0": "(exp(z) - exp(-z))/sqrt(2*pi*z)",
        "v == -1/2": "(exp(z) + exp(-z))/sqrt(2*pi*z)",
        "z != 0 and above(v, 1)": "besseli(v - 2, z) - 2*(v - 1)/z*besseli(v - 1, z)",
        "z != 0 and below(v, -1)": "besseli(v + 2, z) + 2*(v + 1)/z*besseli(v + 1, z)",
    },
    series={
        "oo": ("exp(z)/sqrt(2*pi*z)", "(1 - 4*v^2)*exp(z)/(8*z*sqrt(2*pi*z))"),
        "0: v > -1": ("(z/2)^v/gamma(v + 1)", "(z/2)^(v + 2)/gamma(v + 2)"),
    },
    bounds={
        "oo: v >= 0": "share*exp(z)/sqrt(z)",
        "0: v > -1": "(z/2)^v*hyper([], [v + 1], z^2/4)/gamma(v + 1)",
    },
    analytic=_if_whole_order,
)
_basic(
    "besselj(v, z)",
    lambda v, z: z.bessel_j(v),
    *_FIRST_KIND,
    derivatives={"z": "(besselj(v - 1, z) - besselj(v + 1, z))/2"},
    values={
        "z == 0 and v == 0": "1",
        "z == 0 and v != 0": "0",
        "integer(v) and minus(v)": "(-1)^v*besselj(-v, z)",
        "integer(v) and minus(z)": "(-1)^v*besselj(v, -z)",
    },
    reductions={
        "v == 1/2 and z > 0": "sqrt(2/(pi*z))*sin(z)",
        "v == -1/2": "sqrt(2/(pi*z))*cos(z)",
        "z != 0 and above(v, 1)": "2*(v - 1)/z*besselj(v - 1, z) - besselj(v - 2, z)",
        "z != 0 and below(v, -1)": "2*(v + 1)/z*besselj(v + 1, z) - besselj(v + 2, z)",
    },
    series={"0: v > -1": ("(z/2)^v/gamma(v + 1)", "-(z/2)^(v + 2)/gamma(v + 2)")},
    bounds={"0: v > -1": "(z/2)^v*hyper([], [v + 1], -z^2/4)/gamma(v + 1)", "any: v >= 0": "2*share - 1"},
    analytic=_if_whole_order,
)
_basic(
    "besselk(v, z)",
    lambda v, z: z.bessel_k(v),
    "z > 0",
    derivatives={"z": "-(besselk(v - 1, z) + besselk(v + 1, z))/2"},
    signs={">": "True"},
    values={"minus(v)": "besselk(-v, z)"},
    reductions={
        "v == 1/2": "sqrt(pi/(2*z))*exp(-z)",
        "above(v, 1)": "besselk(v - 2, z) + 2*(v - 1)/z*besselk(v - 1, z)",
        "below(v, -1)": "besselk(v + 2, z) - 2*(v + 1)/z*besselk(v + 1, z)",
    },
    series={
        "oo": ("sqrt(pi/(2*z))*exp(-z)", "(4*v^2 - 1)/(8*z)*sqrt(pi/(2*z))*exp(-z)"),
        "0: v == 0": ("-log(z)", "log(2) - EulerGamma"),
        "0: v > 0": ("gamma(v)*(2/z)^v/2",),
        "0: v < 0": ("gamma(-v)*(z/2)^v/2",),
    },
    bounds={
        "oo": "share*sqrt(pi/(2*z))*exp(v^2/(2*z) - z)",
        "0: v != 0": "share*gamma(Abs(v))*(2/z)^Abs(v)/2",
        "0: v == 0": "share*gamma(1/8)*(2/z)^(1/8)/2",
    },
    analytic=_right_of_zero,
)
NAMES = frozenset(name for name, _ in FUNCTIONS) | {"hyper"}


@cache
def _hypergeometric(p: int, q: int) -> Function:
    return Function(**hypergeometric.fields(p, q))


def entry(head: str, args: Sequence[Term]) -> Function | None:
    """The entry for a call."""
    if head == "hyper":
        return _hypergeometric(int(args[0].number), len(args) - int(args[0].number) - 2)
    return FUNCTIONS.get((head, len(args)))


def readings(call: Term) -> list[Term]:
    """A call of a defined function, rewritten by each of its readings."""
    if call.head in ("Max", "Min") and len(call.args) != 2:
        rest = [Term(call.head, Term(call.head, *call.args[:2]), *call.args[2:])]
        return list(call.args) if len(call.args) == 1 else rest
    function = entry(call.head, call.args)
    return [function.at(text, call.args) for text in function.readings] if function else []
