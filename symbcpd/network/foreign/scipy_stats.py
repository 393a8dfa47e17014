"""SciPy's distributions in the model language."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError, located
from symbcpd.network.constraints import checked
from symbcpd.network.distributions.base import BOUND
from symbcpd.network.foreign.listed import Listed, text_of
from symbcpd.network.language import DistributionReader
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write

SCALARS = {
    "arcsine": "Beta(1/2, 1/2)",
    "bernoulli": "Bernoulli(p)",
    "beta": "Beta(a, b)",
    "betabinom": "BetaBinomial(n, a, b)",
    "betaprime": "Density(x^(a - 1)*(1 + x)^(-a - b)*gamma(a + b)/(gamma(a)*gamma(b)), x, 0, oo)",
    "binom": "Binomial(n, p)",
    "cauchy": "Cauchy(loc, scale)",
    "chi": "Density(x^(df - 1)*exp(-x^2/2)/(2^(df/2 - 1)*gamma(df/2)), x, 0, oo)",
    "chi2": "Gamma(df/2, 2*scale)",
    "erlang": "Gamma(a, scale)",
    "expon": "Exponential(1/scale)",
    "f": "Density((dfn/dfd)^(dfn/2)*x^(dfn/2 - 1)*(1 + dfn*x/dfd)^(-(dfn + dfd)/2)"
    "*gamma((dfn + dfd)/2)/(gamma(dfn/2)*gamma(dfd/2)), x, 0, oo)",
    "fisk": "Density(c*x^(c - 1)/(1 + x^c)^2, x, 0, oo)",
    "gamma": "Gamma(a, scale)",
    "gennorm": "Density(beta*exp(-Abs(x)^beta)/(2*gamma(1/beta)), x, -oo, oo)",
    "geom": "Geometric(p)",
    "gumbel_l": "Density(exp(x - exp(x)), x, -oo, oo)",
    "gumbel_r": "Gumbel(loc=loc, scale=scale)",
    "halfcauchy": "Density(2/(pi*(1 + x^2)), x, 0, oo)",
    "halfnorm": "HalfNormal(scale)",
    "hypergeom": "Hypergeometric(M, n, N)",
    "invgamma": "InverseGamma(a, scale)",
    "invgauss": "InverseGaussian(mu*scale, scale)",
    "invweibull": "Density(c*x^(-c - 1)*exp(-x^(-c)), x, 0, oo)",
    "kumaraswamy": "Density(a*b*x^(a - 1)*(1 - x^a)^(b - 1), x, 0, 1)",
    "laplace": "Laplace(loc, scale)",
    "levy": "InverseGamma(1/2, scale/2)",
    "logistic": "Logistic(loc, scale)",
    "lognorm": "LogNormal(log(scale), s)",
    "logser": "Mass(-p^k/(k*log(1 - p)), k, 1, oo)",
    "loguniform": "Density(1/(x*log(b/a)), x, a, b)",
    "lomax": "Density(c/(1 + x)^(c + 1), x, 0, oo)",
    "maxwell": "Density(sqrt(2/pi)*x^2*exp(-x^2/2), x, 0, oo)",
    "nakagami": "Density(2*nu^nu*x^(2*nu - 1)*exp(-nu*x^2)/gamma(nu), x, 0, oo)",
    "nbinom": "NegativeBinomial(n, p)",
    "norm": "Normal(loc, scale)",
    "pareto": "Pareto(scale, b)",
    "poisson": "Poisson(mu)",
    "powerlaw": "Beta(a, 1)",
    "randint": "Mass(1/(high - low), k, low, high - 1)",
    "rayleigh": "Weibull(sqrt(2)*scale, 2)",
    "reciprocal": "Density(1/(x*log(b/a)), x, a, b)",
    "skewnorm": "SkewNormal(loc, scale, a)",
    "t": "StudentT(df, loc, scale)",
    "triang": "Density(Piecewise((2*x/c, x < c), (2*(1 - x)/(1 - c), True)), x, 0, 1)",
    "truncexpon": "Truncated(Exponential(1/scale), 0, b*scale)",
    "truncnorm": "Truncated(Normal(loc, scale), loc + a*scale, loc + b*scale)",
    "uniform": "Uniform(loc, loc + scale)",
    "vonmises": "VonMises(loc, kappa)",
    "wald": "InverseGaussian(scale, scale)",
    "weibull_min": "Weibull(scale, c)",
    "wrapcauchy": "WrappedCauchy(loc, c)",
    "zipf": "Mass(k^(-a)/zeta(a), k, 1, oo)",
}
"""In SciPy's names and arguments. An entry without `loc` or `scale` is moved or stretched afterwards."""
_SPECIAL_CASES = {
    ("chi2", "scale", 1): "ChiSquared(df)",
    ("t", "df", sp.oo): "Normal(loc, scale)",
    ("triang", "c", 0): "Beta(1, 2)",
    ("triang", "c", 1): "Beta(2, 1)",
}


def _multinomial(law: Any) -> str:
    """SciPy replaces the last probability by what the others leave, in floats."""
    *others, last = np.atleast_1d(law.p)
    rest = f"1 - ({' + '.join(map(text_of, others))})" if last > 1e-9 else "0"
    return f"Multinomial({text_of(law.n)}, [{', '.join([*map(text_of, others), rest])}])"


def _multivariate_t(law: Any) -> str:
    if np.isinf(law.df):
        return _call("MultivariateNormal", law.loc, law.shape)
    return _call("MultivariateT", law.loc, law.shape, law.df)


def _mixture(weights: Any, parts: Any) -> str:
    return f"Mixture({text_of(weights)}, [{', '.join(parts)}])"


def _histogram(law: Any) -> str:
    masses, edges = law._hpdf[1:-1] * np.diff(law._hbins), law._hbins
    return _mixture(masses, (_call("Uniform", *ends) for ends in pairwise(edges)))


def _kernel_estimate(law: Any) -> str:
    if law.d == 1:
        sd = f"sqrt({text_of(law.covariance[0, 0])})"
        return _mixture(law.weights, (f"Normal({text_of(mean)}, {sd})" for mean in law.dataset[0]))
    return _mixture(
        law.weights, (_call("MultivariateNormal", mean, law.covariance) for mean in law.dataset.T)
    )


BY_CLASS: dict[str, Callable[[Any], Any]] = {
    "multivariate_normal_frozen": lambda law: _call("MultivariateNormal", law.mean, law.cov),
    "multivariate_t_frozen": _multivariate_t,
    "dirichlet_frozen": lambda law: _call("Dirichlet", law.alpha),
    "multinomial_frozen": _multinomial,
    "rv_sample": lambda law: Listed(tuple(law.xk.tolist()), tuple(law.pk)),
    "rv_histogram": _histogram,
    "gaussian_kde": _kernel_estimate,
    # SciPy's newer classes
    "StandardNormal": lambda _: "Normal(0, 1)",
    "Normal": lambda law: _call("Normal", law.mu, law.sigma),
    "Logistic": lambda _: "Logistic(0, 1)",
    "Uniform": lambda law: _call("Uniform", law.a, law.b),
    "Binomial": lambda law: _call("Binomial", law.n, law.p),
    "Mixture": lambda law: _mixture(law.weights, map(from_scipy, law.components)),
}
"""The distributions that are classes of their own, by the class's name."""
_ARRAYS = "its arguments are arrays, which make many distributions. Give one, or a list of them."


def from_scipy(law: Any) -> str | Listed:
    """The text of a distribution of `scipy.stats`; or the masses of one that lists them.

    >>> from scipy import stats
    >>> from_scipy(stats.gamma(2, scale=3)), from_scipy(stats.expon(1))
    ('Gamma(2, 3)', 'Density(exp(1 - x), x, 1, oo)')
    """
    if getattr(law, "_shape", ()) != ():
        raise ModelError(_ARRAYS)
    if convert := BY_CLASS.get(type(law).__name__):
        return convert(law)
    name = getattr(kind := getattr(law, "dist", law), "name", type(kind).__name__.removesuffix("_frozen"))
    if type(kind).__name__ in BY_CLASS and not (law.args or law.kwds):
        return from_scipy(kind)
    if name not in SCALARS or not type(kind).__module__.startswith("scipy.stats."):
        raise ModelError(
            f"SciPy's {name!s:.40} has no counterpart here. "
            "Write it as Density(formula, x, lo, hi), as Mass(formula, k, lo, hi) or as a Mixture."
        )
    if kind is law:
        raise ModelError(
            f"SciPy's {name} is a family. Call it with its arguments, as in {name}({law.shapes or ''})."
        )
    with located(f"SciPy's {name}"):
        return _scalar(name, _arguments(law))


def _call(family: str, *arguments: Any) -> str:
    return f"{family}({', '.join(map(text_of, arguments))})"


def _arguments(law: Any) -> dict[str, Any]:
    names = [*re.findall(r"\w+", law.dist.shapes or ""), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, law.args, strict=False)) | law.kwds
    if any(np.size(value) != 1 for value in given.values()):
        raise ModelError(_ARRAYS)
    values = {name: parse(text_of(np.ravel(value)[0])) for name, value in given.items()}
    if not values["scale"] > 0:
        raise ModelError(f"its scale is {given['scale']}. Make it positive.")
    return values


def _scalar(name: str, values: dict[str, Any]) -> str:
    cases = (text for (own, key, at), text in _SPECIAL_CASES.items() if own == name and values[key] == at)
    template = next(cases, SCALARS[name])
    plain = checked(DistributionReader(values, closed=True).read(template))
    loc, scale = (unit if key in template else values[key] for key, unit in (("loc", 0), ("scale", 1)))
    if (loc, scale) == (0, 1):
        return str(plain)
    if plain.entry is not None and plain.entry.periodic:
        raise ModelError("an angle has no scale. Leave it out, and give angles in radians.")
    is_count = plain.kind == "count"
    lo, hi = (write(loc + scale * end) for end in plain.support[:2])
    formula = write(plain.density((BOUND - loc) / scale, inside=True) / scale, {BOUND: "x"})
    return f"{'Mass' if is_count else 'Density'}({formula}, x, {lo}, {hi})"
