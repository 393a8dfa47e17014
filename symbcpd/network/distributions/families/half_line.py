"""Densities on a half-line, or on an interval."""

import sympy as sp
from sympy import exp, gamma, log, oo, pi, polygamma, sqrt
from sympy.codegen.cfunctions import log1p

from symbcpd.network.distributions.families.in_floats import Part
from symbcpd.network.distributions.families.saddle_point import Saddle, log_gamma_density
from symbcpd.network.distributions.families.table import entry, positive, real
from symbcpd.network.distributions.families.tails import (
    beta_tails,
    exponential_tails,
    gamma_tails,
    normal_tails,
    plain_tails,
)
from symbcpd.network.distributions.families.variates import beta_logit, log_gamma_variate, logistic
from symbcpd.network.distributions.record import LOCATION, Condition, Draws, Family, Support, Tail, X
from symbcpd.symbolic.floats.operations import IfSmall, LogErfc, LogGamma, Ratio, XLogY
from symbcpd.symbolic.functions import IfLess

_ZERO, _ONE = sp.S.Zero, sp.S.One


@entry
def Exponential() -> Family:
    rate = positive("rate")
    return Family(
        "Exponential",
        (rate,),
        lambda: rate * exp(-rate * X),
        Support(_ZERO),
        moments=lambda: (1 / rate, 1 / rate**2),
        sample=lambda draws, _, rate: -log(draws.uniform()) / rate,
        starts={rate: 1 / LOCATION},
        information=lambda: {(rate, rate): 1 / rate**2},
        tails=lambda: exponential_tails(exp(-rate * X), rate * X, log(rate) + log(X)),
    )


@entry
def Gamma() -> Family:
    shape, scale = positive("shape scale")
    return Family(
        "Gamma",
        (shape, scale),
        lambda: X ** (shape - 1) * exp(-X / scale) / (gamma(shape) * scale**shape),
        Support(_ZERO),
        moments=lambda: (shape * scale, shape * scale**2),
        sample=lambda draws, _, shape, scale: scale * exp(log_gamma_variate(draws, shape)),
        stable_form=lambda: log_gamma_density(X, shape, scale, shape - X / scale),
        starts={scale: LOCATION},
        information=lambda: {
            (shape, shape): polygamma(1, shape),
            (shape, scale): 1 / scale,
            (scale, scale): shape / scale**2,
        },
        tails=lambda: gamma_tails(shape, X / scale),
    )


@entry
def ChiSquared() -> Family:
    k = positive("k")
    return Family(
        "ChiSquared",
        (k,),
        lambda: X ** (k / 2 - 1) * exp(-X / 2) / (gamma(k / 2) * 2 ** (k / 2)),
        Support(_ZERO),
        moments=lambda: (k, 2 * k),
        sample=lambda draws, _, k: 2 * exp(log_gamma_variate(draws, k / 2)),
        stable_form=lambda: log_gamma_density(X, k / 2, sp.Integer(2), (k - X) / 2),
        starts={k: LOCATION},
        information=lambda: {(k, k): polygamma(1, k / 2) / 4},
        tails=lambda: gamma_tails(k / 2, X / 2),
    )


@entry
def InverseGamma() -> Family:
    shape, scale = positive("shape scale")

    def stable_form() -> sp.Expr:
        plain = shape * (log(scale) - log(X)) - log(X) - scale / X - LogGamma(shape)
        return Saddle(plain, shape, shape - scale / X, log(shape) - log(X))

    return Family(
        "InverseGamma",
        (shape, scale),
        lambda: scale**shape * X ** (-shape - 1) * exp(-scale / X) / gamma(shape),
        Support(_ZERO, open=True),
        moments=lambda: (
            sp.Piecewise((scale / (shape - 1), shape > 1), (oo, True)),
            sp.Piecewise((scale**2 / ((shape - 1) ** 2 * (shape - 2)), shape > 2), (oo, True)),
        ),
        sample=lambda draws, _, shape, scale: scale * exp(-log_gamma_variate(draws, shape)),
        stable_form=stable_form,
        starts={scale: LOCATION},
        information=lambda: {
            (shape, shape): polygamma(1, shape),
            (shape, scale): -1 / scale,
            (scale, scale): shape / scale**2,
        },
        power_tails=True,
        peak=(scale / shape, scale / (shape * sqrt(shape + 1))),
        tails=lambda: gamma_tails(shape, scale / X)[::-1],
    )


@entry
def InverseGaussian() -> Family:
    mean, shape = positive("mean shape")

    def sample(draws: Draws, _: object, mean: sp.Expr, shape: sp.Expr) -> sp.Expr:
        """By the method of Michael, Schucany and Haas, with the root in which nothing cancels."""
        w = draws.let(mean / shape * draws.normal() ** 2 / 2)
        ratio = draws.let(1 + w + draws.let(sqrt(w)) * sqrt(w + 2))
        return sp.Piecewise((mean * ratio, draws.uniform() * (1 + ratio) < 1), (mean / ratio, True))

    def stable_form() -> sp.Expr:
        # The second form has the digits near the mean, and the first those of the derivative far below it.
        gap = IfLess(X, mean / 2, Ratio(X, mean) - 1, Ratio(X - mean, mean))
        z = Ratio(gap, Ratio(sqrt(2 * X), sqrt(shape)))
        return (log(shape) - log(2 * pi) - 3 * log(X)) / 2 - z**2

    return Family(
        "InverseGaussian",
        (mean, shape),
        lambda: sqrt(shape / (2 * pi)) * exp(-shape * (X - mean) ** 2 / (2 * mean**2 * X)) / sqrt(X) ** 3,
        Support(_ZERO, open=True),
        moments=lambda: (mean, mean**3 / shape),
        sample=sample,
        stable_form=stable_form,
        starts={mean: LOCATION, shape: LOCATION},
        information=lambda: {(mean, mean): shape / mean**3, (shape, shape): 1 / (2 * shape**2)},
    )


@entry
def HalfNormal() -> Family:
    sd = positive("sd")

    z = X / (sqrt(2) * sd)
    return Family(
        "HalfNormal",
        (sd,),
        lambda: sqrt(2 / pi) * exp(-(X**2) / (2 * sd**2)) / sd,
        Support(_ZERO),
        moments=lambda: (sqrt(2 / pi) * sd, (1 - 2 / pi) * sd**2),
        sample=lambda draws, _, sd: sd * sp.Abs(draws.normal(), evaluate=False),
        starts={sd: LOCATION},
        information=lambda: {(sd, sd): 2 / sd**2},
        tails=lambda: (*plain_tails(sp.erf(z)), Tail(sp.erfc(z), LogErfc(z))),
    )


@entry
def LogNormal() -> Family:
    mu, sd = real("mu"), positive("sd")
    return Family(
        "LogNormal",
        (mu, sd),
        lambda: exp(-((log(X) - mu) ** 2) / (2 * sd**2)) / (sqrt(2 * pi) * sd * X),
        Support(_ZERO, open=True),
        moments=lambda: (exp(mu + sd**2 / 2), (exp(sd**2) - 1) * exp(2 * mu + sd**2)),
        sample=lambda draws, _, mu, sd: exp(mu + sd * draws.normal()),
        starts={mu: log(LOCATION)},
        information=lambda: {(mu, mu): 1 / sd**2, (sd, sd): 2 / sd**2},
        tails=lambda: normal_tails((log(X) - mu) / sd),
    )


def _log_ratio(x: sp.Expr, unit: sp.Expr) -> sp.Expr:
    """log(x / unit), accurate where they are close and where their ratio overflows."""
    return IfSmall(x - unit, unit / 2, log1p(Ratio(x - unit, unit)), log(x) - log(unit))


@entry
def Weibull() -> Family:
    scale, shape = positive("scale shape")

    def stable_form() -> sp.Expr:
        ratio = Part(_log_ratio(X, scale))
        at_zero = log(shape) + XLogY(shape - 1, X) - shape * log(scale)
        return IfLess(0, X, log(shape) - log(scale) + (shape - 1) * ratio - exp(shape * ratio), at_zero)

    def tails() -> tuple[Tail, ...]:
        log_power = Part(shape * _log_ratio(X, scale))
        return exponential_tails(exp(-((X / scale) ** shape)), exp(log_power), log_power)

    return Family(
        "Weibull",
        (scale, shape),
        lambda: shape / scale * (X / scale) ** (shape - 1) * exp(-((X / scale) ** shape)),
        Support(_ZERO),
        moments=lambda: (
            scale * gamma(1 + 1 / shape),
            scale**2 * (gamma(1 + 2 / shape) - gamma(1 + 1 / shape) ** 2),
        ),
        sample=lambda draws, _, scale, shape: scale * draws.let(-log(draws.uniform())) ** (1 / shape),
        stable_form=stable_form,
        starts={scale: LOCATION},
        information=lambda: {
            (scale, scale): (shape / scale) ** 2,
            (scale, shape): (sp.EulerGamma - 1) / scale,
            (shape, shape): (pi**2 / 6 + (1 - sp.EulerGamma) ** 2) / shape**2,
        },
        tails=tails,
    )


@entry
def Pareto() -> Family:
    xm, alpha = positive("xm alpha")
    return Family(
        "Pareto",
        (xm, alpha),
        lambda: alpha * xm**alpha / X ** (alpha + 1),
        Support(xm),
        moments=lambda: (
            sp.Piecewise((alpha * xm / (alpha - 1), alpha > 1), (oo, True)),
            sp.Piecewise((alpha * xm**2 / ((alpha - 1) ** 2 * (alpha - 2)), alpha > 2), (oo, True)),
        ),
        sample=lambda draws, _, xm, alpha: xm * exp(-log(draws.uniform()) / alpha),
        stable_form=lambda: log(alpha) - log(X) - alpha * _log_ratio(X, xm),
        power_tails=True,
        peak=(xm, xm / alpha),
        tails=lambda: exponential_tails((xm / X) ** alpha, alpha * _log_ratio(X, xm)),
    )


@entry
def Beta() -> Family:
    a, b = positive("a b")

    def stable_form() -> sp.Expr:
        """The density of one of two gamma variables, given that their sum is 1."""
        deviation, scale = a * (1 - X) - b * X, 1 / (a + b)
        both = log_gamma_density(X, a, scale, deviation) + log_gamma_density(1 - X, b, scale, -deviation)
        return both - log_gamma_density(_ONE, a + b, scale, _ZERO)

    return Family(
        "Beta",
        (a, b),
        lambda: X ** (a - 1) * (1 - X) ** (b - 1) * gamma(a + b) / (gamma(a) * gamma(b)),
        Support(_ZERO, _ONE),
        moments=lambda: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
        sample=lambda draws, _, a, b: logistic(beta_logit(draws, a, b)),
        stable_form=stable_form,
        information=lambda: {
            (a, a): polygamma(1, a) - polygamma(1, a + b),
            (a, b): -polygamma(1, a + b),
            (b, b): polygamma(1, b) - polygamma(1, a + b),
        },
        tails=lambda: beta_tails(a, b, X),
    )


@entry
def Uniform() -> Family:
    a, b = real("a b")
    return Family(
        "Uniform",
        (a, b),
        lambda: 1 / (b - a),
        Support(a, b),
        moments=lambda: ((a + b) / 2, (b - a) ** 2 / 12),
        sample=lambda draws, _, a, b: a + (b - a) * draws.uniform(),
        constraints=(Condition(sp.Gt(b - a, 0, evaluate=False), "b - a", "positive"),),
        tails=lambda: plain_tails((X - a) / (b - a), (b - X) / (b - a)),
    )
