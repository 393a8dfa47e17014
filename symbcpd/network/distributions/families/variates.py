"""Random variates that several families' samplers are made of."""

from collections.abc import Callable

import sympy as sp

from symbcpd.network.distributions.families.saddle_point import log_binomial_mass, log_poisson_mass
from symbcpd.network.distributions.record import Draws
from symbcpd.symbolic.floats.operations import LogAddExp, either


def log_gamma_variate(draws: Draws, shape: sp.Expr) -> sp.Expr:
    """The log of a Gamma(shape, 1) draw, by Marsaglia and Tsang's method; small shapes would underflow."""
    small = shape < 1
    d = draws.let(sp.Piecewise((shape + 1, small), (shape, True)) - sp.Rational(1, 3))

    def attempt() -> tuple[sp.Expr, sp.Basic]:
        z = draws.normal()
        root = draws.let(1 + z / (3 * sp.sqrt(d)))
        log_v = draws.let(3 * sp.log(root))
        return log_v, (root > 0) & (sp.log(draws.uniform()) < z**2 / 2 + d * (1 - root**3 + log_v))

    boost = sp.Piecewise((sp.log(draws.uniform()) / shape, small), (0, True))
    return draws.let(draws.until(attempt) + sp.log(d) + boost)


def log_concave_count(draws: Draws, mode: sp.Expr, log_mass: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """A draw from a log-concave count, by Devroye's rejection method: under five attempts on average."""
    mode = draws.let(mode)
    log_peak = draws.let(log_mass(mode))
    peak = draws.let(sp.exp(log_peak))
    flat = 1 + peak / 2

    def attempt() -> tuple[sp.Expr, sp.Basic]:
        u, is_flat = draws.uniform(), draws.uniform() * (1 + flat) < flat
        reach = draws.let(sp.Piecewise((u * flat, is_flat), (flat - sp.log(u), True)))
        side = sp.Piecewise((1, draws.uniform() < sp.S.Half), (-1, True))
        count = draws.let(mode + side * sp.floor(reach / peak + sp.S.Half))
        envelope = sp.Min(0, flat - reach)
        return count, sp.log(draws.uniform()) + envelope < draws.let(log_mass(count)) - log_peak

    return draws.until(attempt)


def cauchy_variate(draws: Draws) -> sp.Expr:
    return sp.tan(sp.pi * (draws.uniform() - sp.S.Half))


def beta_logit(draws: Draws, a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """log(x / (1 - x)) for a Beta(a, b) draw x."""
    return draws.let(-log_gamma_variate(draws, b) + log_gamma_variate(draws, a))


def logistic(logit: sp.Expr) -> sp.Expr:
    return sp.exp(-LogAddExp(0, -logit))


def poisson_variate(draws: Draws, rate: sp.Expr) -> sp.Expr:
    rate = draws.let(rate)

    def log_mass(k: sp.Expr) -> sp.Expr:
        return either(log_poisson_mass(k, (rate,), k - rate), k >= 0, -sp.oo)

    return log_concave_count(draws, sp.floor(rate), log_mass)


def binomial_variate(draws: Draws, n: sp.Expr, p: sp.Expr) -> sp.Expr:
    n, p = draws.let(n), draws.let(p)

    def log_mass(k: sp.Expr) -> sp.Expr:
        return either(log_binomial_mass(k, n - k, p), (k >= 0) & (k <= n), -sp.oo)

    return log_concave_count(draws, sp.Min(sp.floor((n + 1) * p), n), log_mass)
