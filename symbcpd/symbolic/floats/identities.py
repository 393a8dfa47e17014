"""What each function does in floats, and the identities that keep it from cancelling.

Every entry is optional. A function that is in no table is computed as typed, and `error_bounds` then finds
at run time where that loses digits.
"""

from collections.abc import Callable
from itertools import combinations
from math import factorial

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symbcpd.symbolic.floats.operations import IfNegative, IfSmall, Magnitude
from symbcpd.symbolic.floats.series import Polynomial

SERIES_RADIUS = sp.Rational(1, 1024)
"""Within this of 0, the short series here are right to double precision."""

_ONE = sp.S.One
_LARGE = 1000  # below this a difference of log-gammas is within 1e-12, and above it Stirling's within 1e-18


class Expm1(sp.Function):
    """exp(x) - 1. SymPy's own turns back into that difference if x holds a logarithm."""

    @property
    def definition(self) -> sp.Expr:
        return sp.exp(self.args[0]) - 1

    @property
    def in_floats(self) -> sp.Expr:
        return expm1(self.args[0], evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(self.args[0])


def _erfc(x: sp.Expr) -> sp.Expr:
    return sp.erfc(x, evaluate=False)  # SymPy would write erfc(-x) as 2 - erfc(x)


def _erf_difference(a: sp.Expr, b: sp.Expr, step: sp.Expr) -> sp.Expr:
    """erf(a) - erf(b): by complements in either tail, and by Gauss-Legendre quadrature over a short step."""
    middle, wide = (a + b) / 2, sp.erf(a) - sp.erf(b)
    side = sp.sign(a + b, evaluate=False)
    if middle != 0:
        wide = IfSmall(1 / middle, 2, side * (_erfc(side * b) - _erfc(side * a)), wide)
    heights = (sp.exp(-((middle + way * step / sp.sqrt(12)) ** 2)) for way in (1, -1))
    narrow = step * sp.Add(*heights) / sp.sqrt(sp.pi)
    return IfSmall(step * sp.sqrt(1 + middle**2), SERIES_RADIUS, narrow, wide)


def _tanh_difference(a: sp.Expr, b: sp.Expr, step: sp.Expr) -> sp.Expr:
    """tanh(a) - tanh(b). Over a long step it is by complements, since the quotient's logs would cancel."""
    side = IfNegative(a + b, -1)
    wide = 2 * side * (1 / (1 + sp.exp(2 * side * b)) - 1 / (1 + sp.exp(2 * side * a)))
    return IfSmall(step, 1, sp.sinh(step) / (sp.cosh(a) * sp.cosh(b)), wide)


MINUS_LIMIT: dict[tuple[type, sp.Expr], Callable[[sp.Expr], sp.Expr]] = {
    (sp.exp, _ONE): Expm1,
    (sp.cos, _ONE): lambda x: -2 * sp.sin(x / 2) ** 2,
    (sp.cosh, _ONE): lambda x: 2 * sp.sinh(x / 2) ** 2,
    (sp.sec, _ONE): lambda x: 2 * sp.sin(x / 2) ** 2 / sp.cos(x),
    (sp.sech, _ONE): lambda x: -sp.tanh(x / 2) * sp.tanh(x),
    (sp.tanh, _ONE): lambda x: -2 / (1 + sp.exp(2 * x)),
    (sp.tanh, -_ONE): lambda x: 2 / (1 + sp.exp(-2 * x)),
    (sp.coth, _ONE): lambda x: 2 / Expm1(2 * x),
    (sp.erf, _ONE): lambda x: -_erfc(x),
    (sp.erf, -_ONE): lambda x: _erfc(-x),
    (sp.erfc, _ONE): lambda x: -sp.erf(x),
    (sp.erfc, sp.Integer(2)): lambda x: -_erfc(-x),
    (sp.atan, sp.pi / 2): lambda x: -sp.atan2(1, x, evaluate=False),
    (sp.atan, -sp.pi / 2): lambda x: sp.atan2(1, -x, evaluate=False),
    (sp.acos, sp.pi / 2): lambda x: -sp.asin(x),
}
"""f(x) - c, by the function f and a value c that it tends to."""

SQUARE_MINUS_ONE: dict[type, Callable[[sp.Expr], sp.Expr]] = {
    sp.sin: lambda x: -(sp.cos(x) ** 2),
    sp.cos: lambda x: -(sp.sin(x) ** 2),
    sp.cosh: lambda x: sp.sinh(x) ** 2,
    sp.tanh: lambda x: -(sp.cosh(x) ** -2),
    sp.sech: lambda x: -(sp.tanh(x) ** 2),
}
"""f(x)^2 - 1."""

IN_SINH_AND_COSH: dict[type, tuple[int, int]] = {
    sp.sinh: (1, 0),
    sp.cosh: (0, 1),
    sp.tanh: (1, -1),
    sp.coth: (-1, 1),
    sp.sech: (0, -1),
    sp.csch: (-1, 0),
}
"""The powers of sinh(x) and of cosh(x) whose product is f(x)."""

DIFFERENCES: dict[type, Callable[[sp.Expr, sp.Expr, sp.Expr], sp.Expr]] = {
    sp.sin: lambda a, b, step: 2 * sp.cos((a + b) / 2) * sp.sin(step / 2),
    sp.cos: lambda a, b, step: -2 * sp.sin((a + b) / 2) * sp.sin(step / 2),
    sp.sinh: lambda a, b, step: 2 * sp.cosh((a + b) / 2) * sp.sinh(step / 2),
    sp.cosh: lambda a, b, step: 2 * sp.sinh((a + b) / 2) * sp.sinh(step / 2),
    sp.tanh: _tanh_difference,
    sp.atan: lambda a, b, step: sp.atan2(step, 1 + a * b, evaluate=False),
    sp.erf: _erf_difference,
    sp.erfc: lambda a, b, step: -_erf_difference(a, b, step),
}
"""f(a) - f(b), where `step` is a - b."""


def _log_gamma_near_one(d: sp.Expr) -> sp.Expr:
    series = [-sp.EulerGamma, *(sp.Rational((-1) ** n * float(sp.zeta(n)) / n) for n in range(2, 7))]
    return IfSmall(d, SERIES_RADIUS, d * Polynomial(d, *series), sp.loggamma(1 + d))


NEAR_ONE: dict[type, Callable[[sp.Expr], sp.Expr]] = {
    sp.log: lambda d: log1p(d, evaluate=False),
    sp.acos: lambda d: 2 * sp.asin(sp.sqrt(-d / 2)),
    sp.loggamma: _log_gamma_near_one,
    sp.acosh: lambda d: 2 * sp.asinh(sp.sqrt(d / 2)),
}
"""f(1 + d), for the functions that are 0 at 1."""

OVER_ARGUMENT = {
    Expm1: [sp.Rational(1, factorial(n)) for n in range(1, 7)],
    log1p: [sp.Rational((-1) ** (n + 1), n) for n in range(1, 7)],
    sp.sin: [sp.Rational(n % 2 * (-1) ** (n // 2), factorial(n)) for n in range(1, 8)],
    sp.sinh: [sp.Rational(n % 2, factorial(n)) for n in range(1, 8)],
}
"""The Taylor coefficients of f(x)/x."""

SIGMOIDS = (sp.erf, sp.tanh)
"""These tend to -1 and 1."""
ONE_AT_ZERO = (sp.exp, sp.cos, sp.cosh, sp.erfc)

AS_GAMMAS: dict[type, Callable[..., list[tuple[sp.Expr, int]]]] = {
    sp.gamma: lambda x: [(x, 1)],
    sp.factorial: lambda n: [(n + 1, 1)],
    sp.binomial: lambda n, k: [(n + 1, 1), (k + 1, -1), (n - k + 1, -1)],
    sp.beta: lambda a, b: [(a, 1), (b, 1), (a + b, -1)],
}
"""f as a product of powers of the gamma function: each one's argument and exponent."""

WELL_CONDITIONED = (*SIGMOIDS, sp.exp, Expm1, sp.erfc, sp.sinh, sp.cosh, sp.atan, sp.atan2, sp.Abs, Magnitude)
"""These magnify a relative error by at most about 1,000 wherever their values are floats."""


def with_paired_gammas(total: sp.Expr, log_gamma: type[sp.Function]) -> sp.Expr:
    """The sum, with each log_gamma(x + step) - log_gamma(x) in it by Stirling's series where x is large.

    Its terms, of size x log(x), cancel to one of size log(x).
    Of two terms that could serve as x, as in a binomial coefficient, the larger is chosen at run time.
    """
    terms = dict(term.as_coeff_Mul()[::-1] for term in sp.Add.make_args(total))
    weights = {each.args[0]: weight for each, weight in terms.items() if isinstance(each, log_gamma)}
    free = [each for each in sp.ordered(weights) if not each.is_number]

    def halves(whole: sp.Expr) -> list[sp.Expr]:
        pairs = combinations((x for x in free if weights[x] == -weights[whole]), 2)
        return next(([a, b] for a, b in pairs if (whole - a - b).is_number), [])

    for whole in sorted(free, key=lambda each: (not halves(each), -len(_parts(each)))):
        parts = [x for x in free if weights[x] == -weights[whole] and _parts(x) <= _parts(whole)]
        inside = halves(whole) or parts[-2:]
        if whole not in free or not inside:
            continue
        free = [each for each in free if each not in (whole, *inside)]
        a, b = inside[0], inside[-1]
        x, step = IfSmall(a, b, b, a), IfSmall(a, b, whole - b, whole - a)
        near = (x - sp.S.Half) * log1p(step / x, evaluate=False) + step * (sp.log(whole) - 1)
        near += (1 / whole - 1 / x) / 12 - (1 / whole**3 - 1 / x**3) / 360
        far = log_gamma(whole) - log_gamma(x)
        paired: sp.Expr = IfSmall(4 * Magnitude(step) + 2 * _LARGE, x + Magnitude(x), near, far)
        paired -= log_gamma(IfSmall(a, b, a, b)) if a != b else 0
        total += weights[whole] * paired - sp.Add(*(weights[z] * log_gamma(z) for z in (whole, *inside)))
    return total


def _parts(argument: sp.Expr) -> set[sp.Expr]:
    return {term for term in sp.Add.make_args(argument) if not term.is_number}
