"""The integrals and sums that the checker takes on trust, with their derivatives in a parameter.

Each rule is given a constant multiple and the parameters, and checks that the body is what they make. With
`order`, a series' terms are multiplied by k^order; with `logs`, an integrand by that power of a logarithm.
"""

import sympy as sp

from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.steps import Checker, RuleOutcome, Span, count, rule
from symbcpd.proof.checker.terms import relation, replaced

MAX_ORDER = 12
_ZERO, _ONE = sp.S.Zero, sp.S.One
_A, _B = sp.Symbol("`a"), sp.Symbol("`b")


class _Instance:
    """One use of an axiom."""

    def __init__(
        self, checker: Checker, goal: sp.Basic, facts: Facts, lo: sp.Expr, hi: sp.Expr | None = None
    ) -> None:
        self.checker, self.goal, self.facts = checker, goal, facts
        self.span = Span.of(checker, goal, facts)
        checker.require_equal(self.span.lo, lo, facts)
        if hi is not None:
            checker.require_equal(self.span.hi, hi, facts)

    def parameter(self, given: sp.Basic, *bounds: tuple[str, int]) -> sp.Expr:
        """A parameter's value, shown to meet each (comparison, bound)."""
        value = self.checker.value(given, self.facts)
        for mark, bound in bounds:
            self.checker.require(relation(value, mark, sp.Integer(bound)), self.facts)
        return value

    def conclude(self, multiple: sp.Basic, body: sp.Expr, total: sp.Expr, *values: sp.Expr) -> RuleOutcome:
        """Check that the body is `multiple * body`, and give `multiple * total`; _A, _B are `values`."""
        checker, inside, multiple = self.checker, self.span.inside, self.parameter(multiple)
        body, total = (replaced(part, dict(zip((_A, _B), values, strict=False))) for part in (body, total))
        checker.require_equal(
            checker.value(self.goal.args[0], inside), multiple * checker.value(body, inside), inside
        )
        value = multiple * checker.value(total, self.facts)
        return RuleOutcome(value, value)


def _moment(series: sp.Expr, order: sp.Basic) -> sp.Expr:
    """The sum of k^order times the terms of a power series in _A: (z d/dz)^order of it."""
    for _ in range(count(order, MAX_ORDER)):
        series = sp.expand_mul(_A * series.diff(_A), deep=False)
    return series


@rule("integral")
def gaussian_integral(checker: Checker, goal: sp.Basic, facts: Facts, multiple: sp.Basic) -> RuleOutcome:
    """exp(-x^2/2) over the line is sqrt(2*pi)."""
    use = _Instance(checker, goal, facts, -sp.oo, sp.oo)
    return use.conclude(multiple, sp.exp(-(use.span.x**2) / 2), sp.sqrt(2 * sp.pi))


@rule("integral")
def gamma_integral(
    checker: Checker, goal: sp.Basic, facts: Facts, multiple: sp.Basic, a: sp.Basic, logs: sp.Basic
) -> RuleOutcome:
    """x^(a - 1) * exp(-x) from 0 to oo is gamma(a), for a > 0. Each derivative in a brings a log(x)."""
    use, order = _Instance(checker, goal, facts, _ZERO, sp.oo), count(logs, MAX_ORDER)
    x = use.span.x
    body = x ** (_A - 1) * sp.exp(-x) * sp.log(x) ** order
    return use.conclude(multiple, body, sp.gamma(_A).diff(_A, order), use.parameter(a, (">", 0)))


@rule("integral")
def beta_integral(
    checker: Checker,
    goal: sp.Basic,
    facts: Facts,
    multiple: sp.Basic,
    a: sp.Basic,
    b: sp.Basic,
    a_logs: sp.Basic,
    b_logs: sp.Basic,
) -> RuleOutcome:
    """x^(a - 1) * (1 - x)^(b - 1) from 0 to 1 is beta(a, b), for a, b > 0. Derivatives bring logs."""
    use, m, n = (
        _Instance(checker, goal, facts, _ZERO, _ONE),
        count(a_logs, MAX_ORDER),
        count(b_logs, MAX_ORDER),
    )
    x = use.span.x
    body = x ** (_A - 1) * (1 - x) ** (_B - 1) * sp.log(x) ** m * sp.log(1 - x) ** n
    total = sp.gamma(_A) * sp.gamma(_B) / sp.gamma(_A + _B)
    for parameter in [_A] * m + [_B] * n:
        total = total.diff(parameter)
    return use.conclude(multiple, body, total, use.parameter(a, (">", 0)), use.parameter(b, (">", 0)))


@rule("sum")
def exponential_series(
    checker: Checker, goal: sp.Basic, facts: Facts, multiple: sp.Basic, z: sp.Basic, order: sp.Basic
) -> RuleOutcome:
    """z^k/k! from 0 to oo is exp(z). Each z*d/dz brings a factor k."""
    use, total = _Instance(checker, goal, facts, _ZERO, sp.oo), _moment(sp.exp(_A), order)
    k = use.span.x
    return use.conclude(multiple, k**order * _A**k / sp.gamma(k + 1), total, use.parameter(z))


@rule("sum")
def binomial_series(
    checker: Checker,
    goal: sp.Basic,
    facts: Facts,
    multiple: sp.Basic,
    z: sp.Basic,
    r: sp.Basic,
    order: sp.Basic,
) -> RuleOutcome:
    """gamma(k + r)/(gamma(r)*k!) * z^k from 0 to oo is (1 - z)^-r, for |z| < 1 and r > 0."""
    use, total = _Instance(checker, goal, facts, _ZERO, sp.oo), _moment((1 - _A) ** -_B, order)
    k = use.span.x
    body = k**order * _A**k * sp.gamma(k + _B) / (sp.gamma(_B) * sp.gamma(k + 1))
    return use.conclude(
        multiple, body, total, use.parameter(z, (">", -1), ("<", 1)), use.parameter(r, (">", 0))
    )


@rule("sum")
def binomial_theorem(
    checker: Checker,
    goal: sp.Basic,
    facts: Facts,
    multiple: sp.Basic,
    a: sp.Basic,
    b: sp.Basic,
    order: sp.Basic,
) -> RuleOutcome:
    """binomial(n, k) * a^k * b^(n - k) from 0 to n is (a + b)^n."""
    use = _Instance(checker, goal, facts, _ZERO)
    k, n = use.span.x, use.parameter(use.span.hi, (">=", 0))
    body = k**order * _A**k * _B ** (n - k) * sp.gamma(n + 1) / (sp.gamma(k + 1) * sp.gamma(n - k + 1))
    return use.conclude(multiple, body, _moment((_A + _B) ** n, order), use.parameter(a), use.parameter(b))


@rule("sum")
def logarithm_series(
    checker: Checker, goal: sp.Basic, facts: Facts, multiple: sp.Basic, z: sp.Basic
) -> RuleOutcome:
    """z^k/k from 1 to oo is -log(1 - z), for -1 <= z < 1."""
    use = _Instance(checker, goal, facts, _ONE, sp.oo)
    k = use.span.x
    return use.conclude(multiple, _A**k / k, -sp.log(1 - _A), use.parameter(z, (">=", -1), ("<", 1)))


@rule("sum")
def zeta_series(
    checker: Checker, goal: sp.Basic, facts: Facts, multiple: sp.Basic, s: sp.Basic
) -> RuleOutcome:
    """k^-s from 1 to oo is zeta(s), for s > 1."""
    use = _Instance(checker, goal, facts, _ONE, sp.oo)
    return use.conclude(multiple, use.span.x**-_A, sp.zeta(_A), use.parameter(s, (">", 1)))
