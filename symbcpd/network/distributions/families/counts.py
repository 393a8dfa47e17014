"""Distributions on the whole numbers."""

import sympy as sp
from sympy import binomial, exp, factorial, gamma, log
from sympy.codegen.cfunctions import log1p

from symbcpd.network.distributions.families import variates
from symbcpd.network.distributions.families.in_floats import Grouped
from symbcpd.network.distributions.families.saddle_point import (
    log_binomial_mass,
    log_poisson_mass,
    log_table_mass,
)
from symbcpd.network.distributions.families.table import entry, nonnegative, positive
from symbcpd.network.distributions.families.tails import beta_tails, exponential_tails, gamma_tails
from symbcpd.network.distributions.record import LOCATION, Draws, Family, Support, X, at_most, whole
from symbcpd.symbolic.floats.operations import IfSmall, Times, XLogY

_ZERO, _ONE = sp.S.Zero, sp.S.One


def _log_failures(count: sp.Expr, p: sp.Expr) -> sp.Expr:
    """count log(1 - p), also where p is too small to change 1."""
    return IfSmall(p, sp.S.Half, Times(count, log1p(-p)), XLogY(count, 1 - p))


@entry
def Bernoulli() -> Family:
    p = nonnegative("p")
    return Family(
        "Bernoulli",
        (p,),
        lambda: p**X * (1 - p) ** (1 - X),
        Support(_ZERO, _ONE),
        moments=lambda: (p, p * (1 - p)),
        sample=lambda draws, _, p: sp.Piecewise((1, draws.uniform() < p), (0, True)),
        kind="count",
        constraints=(at_most(p, _ONE),),
        stable_form=lambda: XLogY(X, p) + _log_failures(1 - X, p),
        information=lambda: {(p, p): 1 / (p * (1 - p))},
    )


@entry
def Binomial() -> Family:
    n, p = nonnegative("n p")
    return Family(
        "Binomial",
        (n, p),
        lambda: binomial(n, X) * p**X * (1 - p) ** (n - X),
        Support(_ZERO, n),
        moments=lambda: (n * p, n * p * (1 - p)),
        sample=lambda draws, _, n, p: variates.binomial_variate(draws, n, p),
        kind="count",
        constraints=(at_most(p, _ONE), whole(n)),
        stable_form=lambda: log_binomial_mass(X, n - X, p),
        information=lambda: {(p, p): n / (p * (1 - p))},
        tails=lambda: beta_tails(X + 1, n - X, p)[::-1],
    )


@entry
def BetaBinomial() -> Family:
    n, (a, b) = nonnegative("n"), positive("a b")

    def sample(draws: Draws, _: object, n: sp.Expr, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        return variates.binomial_variate(draws, n, variates.logistic(variates.beta_logit(draws, a, b)))

    def stable_form() -> sp.Expr:
        """The table's factorials are one place away from the density's gamma functions."""
        shifts = log(a) + log(b) + log(n + a + b) - log(a + b) - log(X + a) - log(failures + b)
        return log_table_mass(X, failures, a, b) + shifts

    failures = Grouped(n - X)  # so that a tiny b is not lost beside n
    return Family(
        "BetaBinomial",
        (n, a, b),
        lambda: binomial(n, X) * sp.beta(X + a, n - X + b) / sp.beta(a, b),
        Support(_ZERO, n),
        moments=lambda: (n * a / (a + b), n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1))),
        sample=sample,
        kind="count",
        constraints=(whole(n),),
        stable_form=stable_form,
    )


@entry
def Hypergeometric() -> Family:
    """The number of marked items among n that are drawn from N without replacement, of which m are marked."""
    N, (m, n) = positive("N"), nonnegative("m n")
    return Family(
        "Hypergeometric",
        (N, m, n),
        lambda: binomial(m, X) * binomial(N - m, n - X) / binomial(N, n),
        Support(sp.Max(0, n + m - N), sp.Min(m, n)),
        moments=lambda: (
            n * m / N,
            sp.Piecewise((n * m * (N - m) * (N - n) / (N**2 * (N - 1)), N > 1), (0, True)),
        ),
        sample=lambda draws, log_mass, N, m, n: variates.log_concave_count(
            draws, sp.floor((n + 1) * (m + 1) / (N + 2)), log_mass
        ),
        kind="count",
        constraints=(at_most(m, N), at_most(n, N), whole(N), whole(m), whole(n)),
        stable_form=lambda: log_table_mass(X, n - X, m - X, N - m - n + X),
    )


@entry
def Poisson() -> Family:
    rate = nonnegative("rate")
    return Family(
        "Poisson",
        (rate,),
        lambda: rate**X * exp(-rate) / factorial(X),
        Support(_ZERO),
        moments=lambda: (rate, rate),
        sample=lambda draws, _, rate: variates.poisson_variate(draws, rate),
        kind="count",
        stable_form=lambda: log_poisson_mass(X, (rate,), X - rate),
        starts={rate: LOCATION},
        information=lambda: {(rate, rate): 1 / rate},
        tails=lambda: gamma_tails(X + 1, rate)[::-1],
    )


@entry
def Geometric() -> Family:
    """The number of trials up to and including the first success."""
    p = positive("p")
    return Family(
        "Geometric",
        (p,),
        lambda: p * (1 - p) ** (X - 1),
        Support(_ONE),
        moments=lambda: (1 / p, (1 - p) / p**2),
        sample=lambda draws, _, p: 1 + sp.floor(log(draws.uniform()) / log1p(-p)),
        kind="count",
        constraints=(at_most(p, _ONE),),
        stable_form=lambda: log(p) + _log_failures(X - 1, p),
        starts={p: 1 / LOCATION},
        information=lambda: {(p, p): 1 / (p**2 * (1 - p))},
        tails=lambda: exponential_tails((1 - p) ** X, -_log_failures(X, p)),
    )


@entry
def NegativeBinomial() -> Family:
    """The number of failures before success number r, which need not be whole."""
    r, p = positive("r p")

    def sample(draws: Draws, _: object, r: sp.Expr, p: sp.Expr) -> sp.Expr:
        return variates.poisson_variate(draws, (1 - p) / p * exp(variates.log_gamma_variate(draws, r)))

    return Family(
        "NegativeBinomial",
        (r, p),
        lambda: gamma(X + r) / (gamma(r) * factorial(X)) * p**r * (1 - p) ** X,
        Support(_ZERO),
        moments=lambda: (r * (1 - p) / p, r * (1 - p) / p**2),
        sample=sample,
        kind="count",
        constraints=(at_most(p, _ONE),),
        stable_form=lambda: log_binomial_mass(r, X, p) + log(r) - log(r + X),
        starts={p: 1 / (1 + LOCATION)},
        tails=lambda: beta_tails(r, X + 1, p),
    )
