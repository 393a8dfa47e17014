"""Densities on the circle. Draws lie between 0 and 2 pi, and data may lie in any period."""

import sympy as sp
from sympy import cos, exp, log, pi, sin, sqrt
from sympy.codegen.cfunctions import log1p

from symbcpd.network.distributions.families.table import entry, nonnegative, real
from symbcpd.network.distributions.families.variates import cauchy_variate
from symbcpd.network.distributions.record import LOCATION, SPREAD, Draws, Family, Support, X, under_one
from symbcpd.symbolic.floats.operations import Held
from symbcpd.symbolic.floats.special import LogBesselI0e


def _wrapped(angle: sp.Expr) -> sp.Expr:
    return angle - 2 * pi * sp.floor(angle / (2 * pi))


def _turned(draws: Draws, mu: sp.Expr, tangent: sp.Expr) -> sp.Expr:
    """mu, turned by the angle whose half has this tangent. Rounding must not put it below 0."""
    return sp.Max(_wrapped(draws.let(mu + 2 * sp.atan(tangent))), 0, evaluate=False)


@entry
def WrappedCauchy() -> Family:
    mu, rho = real("mu"), nonnegative("rho")

    def stable_form() -> sp.Expr:
        """1 - rho is read through its log, which is kept where rho is next to 1."""
        square = exp(2 * Held(log(1 - rho)))
        return log(1 - rho) + log1p(rho) - log(2 * pi) - log(square + 4 * rho * sin((X - mu) / 2) ** 2)

    return Family(
        "WrappedCauchy",
        (mu, rho),
        lambda: (1 - rho) * (1 + rho) / (2 * pi * (1 + rho**2 - 2 * rho * cos(X - mu))),
        Support(sp.S.Zero, 2 * pi),
        sample=lambda draws, _, mu, rho: _turned(draws, mu, (1 - rho) / (1 + rho) * cauchy_variate(draws)),
        periodic=True,
        constraints=(under_one(rho),),
        stable_form=stable_form,
        starts={mu: LOCATION, rho: exp(-(SPREAD**2) / 2)},
        information=lambda: {(mu, mu): 2 * rho**2 / (1 - rho**2) ** 2, (rho, rho): 2 / (1 - rho**2) ** 2},
        peak=(_wrapped(mu), 1 - rho),
    )


@entry
def VonMises() -> Family:
    mu, k = real("mu"), nonnegative("k")

    def sample(draws: Draws, _: object, mu: sp.Expr, k: sp.Expr) -> sp.Expr:
        """By rejection from a wrapped Cauchy, as Best and Fisher do, but in the half-angle's tangent."""

        def attempt() -> tuple[sp.Expr, sp.Basic]:
            tangent = draws.let(cauchy_variate(draws) / sqrt(1 + 4 * k))
            y = draws.let(sp.S.Half + 2 * k * tangent**2 / (1 + tangent**2))
            return tangent, draws.uniform() < y * exp(1 - y)

        return _turned(draws, mu, draws.until(attempt))

    def information() -> dict[tuple[sp.Symbol, sp.Symbol], sp.Expr]:
        length = sp.besseli(1, k) / sp.besseli(0, k)
        return {(mu, mu): k * length, (k, k): 1 - length / k - length**2}

    return Family(
        "VonMises",
        (mu, k),
        lambda: exp(k * cos(X - mu)) / (2 * pi * sp.besseli(0, k)),
        Support(sp.S.Zero, 2 * pi),
        sample=sample,
        periodic=True,
        stable_form=lambda: -2 * k * sin((X - mu) / 2) ** 2 - log(2 * pi) - LogBesselI0e(k),
        starts={mu: LOCATION, k: 1 / SPREAD**2},
        information=information,
        peak=(_wrapped(mu), 1 / sqrt(1 + k)),
    )
