"""The integrals and sums that the checker takes on trust, with their derivatives in a parameter.

Each rule is given a constant multiple and the parameters, and checks that the body is what they make. With
`order`, a series' terms are multiplied by k^order; with `logs`, an integrand by that power of a logarithm.
"""

from collections.abc import Callable

import sympy as sp
from sympy import Basic

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, rule
from symbcpd.proof.expressions import Unproved, replaced

MAX_ORDER = 12
_ZERO, _ONE = sp.S.Zero, sp.S.One
_A, _B = sp.Symbol("`a"), sp.Symbol("`b")

Identity = tuple[sp.Expr, ...]
"""A body and its total, written in _A and _B, followed by the values of those."""


def _axiom(kind: str, lo: sp.Expr, hi: sp.Expr | None) -> Callable[[Callable[..., Identity]], object]:
    """Make a rule of an identity for the range from `lo` to `hi`; None is any upper end."""

    def register(identity: Callable[..., Identity]) -> object:
        def check(checker: Checker, goal: Basic, facts: Facts, multiple: Basic, *given: Basic) -> RuleOutcome:
            if 1 + len(given) != identity.__code__.co_argcount:
                raise Unproved("the rule is given too many or too few expressions")
            span = Span.of(checker, goal, facts)
            checker.require_equal(span.lo, lo, facts)
            if hi is not None:
                checker.require_equal(span.hi, hi, facts)
            body, total, *parameters = identity(span, *given)
            multiple, values = span.parameter(multiple), dict(zip((_A, _B), parameters, strict=False))
            stated, known = (checker.value(f, span.inside) for f in (goal.args[0], replaced(body, values)))
            checker.require_equal(stated, multiple * known, span.inside)
            value = multiple * checker.value(replaced(total, values), facts)
            return RuleOutcome(value, value)

        check.__name__, check.__doc__ = identity.__name__, identity.__doc__
        return rule(kind)(check)

    return register


def _moment(series: sp.Expr, order: Basic) -> sp.Expr:
    """The sum of k^order times the terms of a power series in _A: (z d/dz)^order of it."""
    for _ in range(count(order, MAX_ORDER)):
        series = sp.expand_mul(_A * series.diff(_A), deep=False)
    return series


@_axiom("integral", -sp.oo, sp.oo)
def gaussian_integral(span: Span) -> Identity:
    """exp(-x^2/2) over the line is sqrt(2*pi)."""
    return sp.exp(-(span.x**2) / 2), sp.sqrt(2 * sp.pi)


@_axiom("integral", _ZERO, sp.oo)
def gamma_integral(span: Span, a: Basic, logs: Basic) -> Identity:
    """x^(a - 1) * exp(-x) from 0 to oo is gamma(a), for a > 0. Each derivative in a brings a log(x)."""
    x, order = span.x, count(logs, MAX_ORDER)
    body = x ** (_A - 1) * sp.exp(-x) * sp.log(x) ** order
    return body, sp.gamma(_A).diff(_A, order), span.parameter(a, (">", 0))


@_axiom("integral", _ZERO, _ONE)
def beta_integral(span: Span, a: Basic, b: Basic, a_logs: Basic, b_logs: Basic) -> Identity:
    """x^(a - 1) * (1 - x)^(b - 1) from 0 to 1 is beta(a, b), for a, b > 0. Derivatives bring logs."""
    x, m, n = span.x, count(a_logs, MAX_ORDER), count(b_logs, MAX_ORDER)
    body = x ** (_A - 1) * (1 - x) ** (_B - 1) * sp.log(x) ** m * sp.log(1 - x) ** n
    total = sp.gamma(_A) * sp.gamma(_B) / sp.gamma(_A + _B)
    for parameter in [_A] * m + [_B] * n:
        total = total.diff(parameter)
    return body, total, span.parameter(a, (">", 0)), span.parameter(b, (">", 0))


@_axiom("sum", _ZERO, sp.oo)
def exponential_series(span: Span, z: Basic, order: Basic) -> Identity:
    """z^k/k! from 0 to oo is exp(z). Each z*d/dz brings a factor k."""
    k, total = span.x, _moment(sp.exp(_A), order)
    return k**order * _A**k / sp.gamma(k + 1), total, span.parameter(z)


@_axiom("sum", _ZERO, sp.oo)
def binomial_series(span: Span, z: Basic, r: Basic, order: Basic) -> Identity:
    """gamma(k + r)/(gamma(r)*k!) * z^k from 0 to oo is (1 - z)^-r, for |z| < 1 and r > 0."""
    k, total = span.x, _moment((1 - _A) ** -_B, order)
    body = k**order * _A**k * sp.gamma(k + _B) / (sp.gamma(_B) * sp.gamma(k + 1))
    return body, total, span.parameter(z, (">", -1), ("<", 1)), span.parameter(r, (">", 0))


@_axiom("sum", _ZERO, None)
def binomial_theorem(span: Span, a: Basic, b: Basic, order: Basic) -> Identity:
    """binomial(n, k) * a^k * b^(n - k) from 0 to n is (a + b)^n."""
    k, n = span.x, span.parameter(span.hi, (">=", 0))
    body = k**order * _A**k * _B ** (n - k) * sp.gamma(n + 1) / (sp.gamma(k + 1) * sp.gamma(n - k + 1))
    return body, _moment((_A + _B) ** n, order), span.parameter(a), span.parameter(b)


@_axiom("sum", _ONE, sp.oo)
def logarithm_series(span: Span, z: Basic) -> Identity:
    """z^k/k from 1 to oo is -log(1 - z), for -1 <= z < 1."""
    return _A**span.x / span.x, -sp.log(1 - _A), span.parameter(z, (">=", -1), ("<", 1))


@_axiom("sum", _ONE, sp.oo)
def zeta_series(span: Span, s: Basic) -> Identity:
    """k^-s from 1 to oo is zeta(s), for s > 1."""
    return span.x**-_A, sp.zeta(_A), span.parameter(s, (">", 1))
