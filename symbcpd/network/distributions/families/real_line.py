"""Densities on the whole line."""

import sympy as sp
from sympy import exp, gamma, log, oo, pi, polygamma, sqrt
from sympy.codegen.cfunctions import log1p

from symbcpd.network.distributions.families.in_floats import Clamped, Part
from symbcpd.network.distributions.families.saddle_point import log_gamma_ratio
from symbcpd.network.distributions.families.table import entry, positive, real
from symbcpd.network.distributions.families.tails import (
    beta_tails,
    exponential_tails,
    normal_tails,
)
from symbcpd.network.distributions.families.variates import cauchy_variate, log_gamma_variate, logistic
from symbcpd.network.distributions.record import LOCATION, SPREAD, Draws, Family, Support, Tail, X
from symbcpd.symbolic.floats.operations import Log1pSquare, LogAddExp, LogErfc, Ratio
from symbcpd.symbolic.functions import IfLess, Phi


@entry
def Normal() -> Family:
    mean, sd = real("mean"), positive("sd")
    return Family(
        "Normal",
        (mean, sd),
        lambda: exp(-((X - mean) ** 2) / (2 * sd**2)) / (sqrt(2 * pi) * sd),
        Support(),
        moments=lambda: (mean, sd**2),
        sample=lambda draws, _, mean, sd: mean + sd * draws.normal(),
        point_at_zero=sd,
        starts={mean: LOCATION, sd: SPREAD},
        information=lambda: {(mean, mean): 1 / sd**2, (sd, sd): 2 / sd**2},
        tails=lambda: normal_tails((X - mean) / sd),
    )


@entry
def Laplace() -> Family:
    mu, b = real("mu"), positive("b")

    def lower_tail(z: sp.Expr) -> Tail:
        probability = sp.Piecewise((exp(z) / 2, z < 0), (1 - exp(-z) / 2, True))
        return Tail(probability, IfLess(z, 0, z - log(2), log1p(-exp(-z) / 2)))

    return Family(
        "Laplace",
        (mu, b),
        lambda: exp(-abs(X - mu) / b) / (2 * b),
        Support(),
        moments=lambda: (mu, 2 * b**2),
        sample=lambda draws, _, mu, b: mu + b * log(draws.uniform() / draws.uniform()),
        starts={mu: LOCATION, b: SPREAD},
        information=lambda: {(mu, mu): 1 / b**2, (b, b): 1 / b**2},
        tails=lambda: (lower_tail((X - mu) / b), lower_tail((mu - X) / b)),
    )


@entry
def Logistic() -> Family:
    mu, s = real("mu"), positive("s")

    def sample(draws: Draws, _: object, mu: sp.Expr, s: sp.Expr) -> sp.Expr:
        u = draws.uniform()
        return mu + s * log(u / (1 - u))

    return Family(
        "Logistic",
        (mu, s),
        lambda: exp(-(X - mu) / s) / (s * (1 + exp(-(X - mu) / s)) ** 2),
        Support(),
        moments=lambda: (mu, (pi * s) ** 2 / 3),
        sample=sample,
        stable_form=lambda: -abs(X - mu) / s - 2 * log1p(exp(-abs(X - mu) / s)) - log(s),
        starts={mu: LOCATION, s: SPREAD},
        information=lambda: {(mu, mu): 1 / (3 * s**2), (s, s): (pi**2 + 3) / (9 * s**2)},
        tails=lambda: tuple(Tail(1 / (1 + exp(z)), -LogAddExp(0, z)) for z in ((mu - X) / s, (X - mu) / s)),
    )


@entry
def Cauchy() -> Family:
    x0, width = real("x0"), positive("gamma")
    return Family(
        "Cauchy",
        (x0, width),
        lambda: 1 / (pi * width * (1 + (X - x0) ** 2 / width**2)),
        Support(),
        moments=lambda: (sp.nan, sp.nan),
        sample=lambda draws, _, x0, width: x0 + width * cauchy_variate(draws),
        starts={x0: LOCATION, width: SPREAD},
        information=lambda: {(x0, x0): 1 / (2 * width**2), (width, width): 1 / (2 * width**2)},
        power_tails=True,
        peak=(x0, width),
        tails=lambda: tuple(
            Tail(sp.S.Half + sp.atan(z / width) / pi, log(sp.atan2(width, -z) / pi)) for z in (X - x0, x0 - X)
        ),
    )


@entry
def StudentT() -> Family:
    nu, loc, scale = positive("nu"), real("loc"), positive("scale")

    def sample(draws: Draws, _: object, nu: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
        return loc + scale * draws.normal() * sqrt(nu / 2) * exp(-log_gamma_variate(draws, nu / 2) / 2)

    def stable_form() -> sp.Expr:
        height = log_gamma_ratio(nu / 2, sp.S.Half) - log(2 * pi) / 2 - log(scale)
        return height - (nu + 1) / 2 * Log1pSquare(X - loc, sqrt(nu) * scale)

    def tails() -> tuple[Tail, Tail]:
        """By a symmetric beta distribution, which unlike the usual one is smooth at the centre."""
        z, mirrored = (offset / (sqrt(nu) * scale) for offset in (X - loc, loc - X))
        lower, upper = (beta_tails(nu / 2, nu / 2, (1 + u / sqrt(1 + u**2)) / 2)[0] for u in (z, mirrored))
        smaller = Part(beta_tails(nu / 2, nu / 2, logistic(-2 * sp.asinh(IfLess(z, 0, -z, z))))[0].log)
        larger = log1p(-exp(smaller))
        return (
            Tail(lower.probability, IfLess(z, 0, smaller, larger)),
            Tail(upper.probability, IfLess(z, 0, larger, smaller)),
        )

    return Family(
        "StudentT",
        (nu, loc, scale),
        lambda: (
            gamma((nu + 1) / 2)
            / (gamma(nu / 2) * sqrt(nu * pi) * scale)
            * (1 + (X - loc) ** 2 / (nu * scale**2)) ** (-(nu + 1) / 2)
        ),
        Support(),
        moments=lambda: (
            sp.Piecewise((loc, nu > 1), (sp.nan, True)),
            sp.Piecewise((scale**2 * nu / (nu - 2), nu > 2), (oo, nu > 1), (sp.nan, True)),
        ),
        sample=sample,
        defaults=(0, 1),
        stable_form=stable_form,
        starts={loc: LOCATION, scale: SPREAD},
        information=lambda: {  # Lange, Little and Taylor (1989), appendix B
            (nu, nu): (polygamma(1, nu / 2) - polygamma(1, (nu + 1) / 2)) / 4
            - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3)),
            (nu, scale): -2 / ((nu + 1) * (nu + 3) * scale),
            (loc, loc): (nu + 1) / (nu + 3) / scale**2,
            (scale, scale): 2 * nu / (nu + 3) / scale**2,
        },
        power_tails=True,
        peak=(loc, scale),
        tails=tails,
    )


@entry
def Gumbel() -> Family:
    """The distribution of a maximum, with its long tail on the right."""
    loc, scale = real("loc"), positive("scale")

    def stable_form() -> sp.Expr:
        near = Clamped(Ratio(X - loc, scale), -1000, oo)
        return -near - exp(-near) - log(scale)

    z = (X - loc) / scale

    return Family(
        "Gumbel",
        (loc, scale),
        lambda: exp(-(X - loc) / scale - exp(-(X - loc) / scale)) / scale,
        Support(),
        moments=lambda: (loc + sp.EulerGamma * scale, (pi * scale) ** 2 / 6),
        sample=lambda draws, _, loc, scale: loc - scale * log(draws.let(-log(draws.uniform()))),
        needs_names=True,
        stable_form=stable_form,
        starts={loc: LOCATION, scale: SPREAD},
        information=lambda: {
            (loc, loc): 1 / scale**2,
            (loc, scale): (sp.EulerGamma - 1) / scale**2,
            (scale, scale): (pi**2 / 6 + (1 - sp.EulerGamma) ** 2) / scale**2,
        },
        tails=lambda: exponential_tails(exp(-exp(-z)), exp(-z), -z)[::-1],
    )


@entry
def SkewNormal() -> Family:
    loc, scale, shape = real("loc"), positive("scale"), real("shape")

    def moments() -> tuple[sp.Expr, sp.Expr]:
        shift = sqrt(2 / pi) * shape / sqrt(1 + shape**2)
        return loc + scale * shift, scale**2 * (1 - shift**2)

    def sample(draws: Draws, _: object, loc: sp.Expr, scale: sp.Expr, shape: sp.Expr) -> sp.Expr:
        """A normal draw z, reflected with probability 1 - Phi(shape z)."""
        z = draws.normal()
        return loc + scale * sp.Piecewise((z, draws.normal() < shape * z), (-z, True))

    def stable_form() -> sp.Expr:
        z = Ratio(X - loc, scale)
        skew = LogErfc(-shape * Clamped(z, -(2**1000), 2**1000) / sqrt(2))
        return skew - Ratio(X - loc, sqrt(2) * scale) ** 2 - log(scale) - log(2 * pi) / 2

    return Family(
        "SkewNormal",
        (loc, scale, shape),
        lambda: (
            exp(-((X - loc) ** 2) / (2 * scale**2)) * Phi(shape * (X - loc) / scale) * sqrt(2 / pi) / scale
        ),
        Support(),
        moments=moments,
        sample=sample,
        stable_form=stable_form,
        starts={loc: LOCATION, scale: SPREAD},
    )
