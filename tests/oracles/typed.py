"""Distributions as a user would type their formulas, with their log-densities in mpmath.

Each `Normalised` here has a constant in closed form. Points are as extreme as the families' own.
"""

import math
from typing import Any, NamedTuple

from tests.oracles.families import LOG_DENSITY, lbeta, lgamma, log, mp, pi, xlog


class Typed(NamedTuple):
    cpd: str  # {0}, {1}, ... are its arguments
    log_density: Any
    arguments: Any  # as `Points.arguments`, from the points
    fixed: int = 0  # how many leading arguments are whole
    cancels: bool = False  # no rule rewrites it, so it rests on the bound on rounding errors

    @property
    def is_count(self):
        return "Mass" in self.cpd


def like(family, cpd, fixed=0):
    return Typed(cpd, LOG_DENSITY[family], lambda points: points.arguments(family), fixed)


def _heavy_count(draw):
    return lambda points: ((draw(points),), lambda: 1 + points.count())


def _exponent(points):
    return 1 + points.size(-9, 2.4)


def _logarithmic(k, p):
    return k * log(p) - log(k) - log(-mp.log1p(-p))


def _zipf(k, s):
    return -s * log(k) - log(mp.zeta(s))


def _discrete_weibull(k, q, b):
    return k**b * log(q) + log(-mp.expm1(((k + 1) ** b - k**b) * log(q)))


def _discrete_weibull_points(points):
    return (points.probability(), points.size(-3, 1) % 10), points.count


def _two_sided(points):
    return (points.probability(),), lambda: points.sign() * points.count()


def _quartic(points):
    a = points.size()
    return (a,), lambda: points.z(30) / a**0.25


def _angle(points):
    k = points.shape()
    return (k,), lambda: math.remainder(points.z(3) / math.sqrt(1 + k), 6.28)


def _pearson(points):
    a = 0.5 + points.size(-9, 15)
    return (a,), lambda: points.z() / math.sqrt(a)


def _power_law(points):
    a = points.size(-9, 15)
    excess = points.positive(1 / a, 1 / a)
    return (1 + a,), lambda: 1 + excess()


TYPED = {
    "Mass Poisson": like("Poisson", "Mass({0}^k*exp(-{0})/factorial(k), k)"),
    "Mass geometric": like("Geometric", "Mass({0}*(1 - {0})^(k - 1), k, 1, oo)"),
    "Mass binomial": like("Binomial", "Mass(binomial({0}, k)*{1}^k*(1 - {1})^({0} - k), k, 0, {0})", 1),
    "Mass negative-binomial": like(
        "NegativeBinomial", "Mass(gamma(k + {0})/(gamma({0})*factorial(k))*{1}^{0}*(1 - {1})^k, k)"
    ),
    "Mass beta-binomial": like(
        "BetaBinomial", "Mass(binomial({0}, k)*beta(k + {1}, {0} - k + {2})/beta({1}, {2}), k, 0, {0})", 1
    )._replace(cancels=True),
    "Mass Yule-Simon": Typed(
        "Mass({0}*beta(k, {0} + 1), k, 1, oo)",
        lambda k, a: log(a) + lbeta(k, a + 1),
        _heavy_count(lambda points: points.shape()),
    ),
    "Mass logarithmic": Typed(
        "Mass(-{0}^k/(k*log(1 - {0})), k, 1, oo)",
        _logarithmic,
        _heavy_count(lambda points: points.probability()),
    ),
    "Mass Zipf": Typed("Mass(k^(-{0})/zeta({0}), k, 1, oo)", _zipf, _heavy_count(_exponent)),
    "Mass Borel": Typed(
        "Mass(exp(-{0}*k)*({0}*k)^(k - 1)/factorial(k), k, 1, oo)",
        lambda k, m: xlog(k - 1, m * k) - m * k - lgamma(k + 1),
        _heavy_count(lambda points: points.probability()),
    ),
    "Mass discrete-Weibull": Typed(
        "Mass({0}^(k^{1}) - {0}^((k + 1)^{1}), k)", _discrete_weibull, _discrete_weibull_points, cancels=True
    ),
    "Mass two-sided": Typed(
        "Mass((1 - {0})/(1 + {0})*{0}^Abs(k), k, -oo, oo)",
        lambda k, p: log((1 - p) / (1 + p)) + abs(k) * log(p),
        _two_sided,
    ),
    "Normalised Poisson": like("Poisson", "Normalised(Mass({0}^k/factorial(k), k))"),
    "Normalised geometric": Typed(
        "Normalised(Mass(exp(-{0}*k), k))",
        lambda k, a: log(-mp.expm1(-a)) - a * k,
        _heavy_count(lambda points: points.size()),
    ),
    "Normalised Zipf": Typed("Normalised(Mass(k^(-{0}), k, 1, oo))", _zipf, _heavy_count(_exponent)),
    "Normalised normal": like("Normal", "Normalised(exp(-(x - {0})^2/(2*{1}^2)), x)"),
    "Normalised gamma": like("Gamma", "Normalised(x^({0} - 1)*exp(-x/{1}), x, 0, oo)"),
    "Density inverse-gamma": like(
        "InverseGamma", "Density({1}^{0}*x^(-{0} - 1)*exp(-{1}/x)/gamma({0}), x, 0, oo)"
    ),
    "Density beta": like(
        "Beta", "Density(x^({0} - 1)*(1 - x)^({1} - 1)*gamma({0} + {1})/(gamma({0})*gamma({1})), x, 0, 1)"
    ),
    "Normalised quartic": Typed(
        "Normalised(exp(-{0}*x^4), x)", lambda x, a: log(2) + log(a) / 4 - lgamma(0.25) - a * x**4, _quartic
    ),
    "Normalised von-Mises": Typed(
        "Normalised(exp({0}*cos(x)), x, -pi, pi)",
        lambda x, k: k * mp.cos(x) - log(2 * pi * mp.besseli(0, k)),
        _angle,
        cancels=True,
    ),
    "Density Pearson": Typed(
        "Density((1 + x^2)^(-{0})/beta({0} - 1/2, 1/2), x)",
        lambda x, a: -a * mp.log1p(x**2) - lbeta(a - 0.5, 0.5),
        _pearson,
    ),
    "Normalised power-law": Typed(
        "Normalised(x^(-{0}), x, 1, oo)", lambda x, a: log(a - 1) - a * log(x), _power_law
    ),
}
