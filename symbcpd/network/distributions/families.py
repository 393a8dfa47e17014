"""The scalar families: one entry each. Log-densities, checks and kernels are derived from the entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sympy as sp
from sympy import exp, gamma, log, oo, pi, sqrt

from symbcpd.caching import cached_property
from symbcpd.network.distributions import log_densities
from symbcpd.network.distributions.variates import Draws, log_concave_count, log_gamma_variate
from symbcpd.symbolic.floats.stable_forms import LogAddExp, log_of_density

Kind = Literal["continuous", "count", "finite"]


class Support(NamedTuple):
    """An interval; for a count, the integers in it."""

    lo: sp.Expr = -oo
    hi: sp.Expr = oo
    open: bool = False

    def holds(self, x: sp.Expr) -> sp.Basic:
        above, below = (sp.Gt, sp.Lt) if self.open else (sp.Ge, sp.Le)
        return sp.And(self.lo == -oo or above(x, self.lo), self.hi == oo or below(x, self.hi))


class Condition(NamedTuple):
    """What a distribution asks of its arguments. `relation` is unevaluated, with the subject on its left."""

    relation: sp.Basic
    subject: str
    demand: str

    @property
    def message(self) -> str:
        return f"{self.subject} must be {self.demand}"


def at_least_zero(value: sp.Expr, subject: str) -> Condition:
    return Condition(sp.Ge(value, 0, evaluate=False), subject, "0 or more")


@dataclass(frozen=True, eq=False)
class Family:
    """A density in `X` and the formal `parameters`, which holds on `support`.

    A parameter whose symbol is positive must be positive, unless it is `point_at_zero`: there the
    distribution may shrink to a point mass at its mean. `sample(draws, mass, *args)` gives a draw, where
    `mass` is the log-density as a function. `level(x, *args)` is the log-density rearranged, where the terms
    of the derived one would cancel in floats.
    """

    name: str
    parameters: tuple[sp.Symbol, ...]
    density: sp.Expr
    support: Support
    mean: sp.Expr
    variance: sp.Expr
    sample: Callable[..., sp.Expr]
    kind: Kind = "continuous"
    further: tuple[Condition, ...] = ()
    defaults: tuple[int, ...] = ()
    point_at_zero: sp.Symbol | None = None
    level: Callable[..., sp.Expr] | None = None

    @cached_property
    def log_density(self) -> sp.Expr:
        return self.level(X, *self.parameters) if self.level else log_of_density(self.density, positive=True)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        signs = [
            Condition(sp.Gt(symbol, 0, evaluate=False), symbol.name, "positive")
            if symbol.is_positive and symbol != self.point_at_zero
            else at_least_zero(symbol, symbol.name)
            for symbol in self.parameters
            if symbol.is_nonnegative
        ]
        return (*signs, *self.further)


X = sp.Symbol("x", real=True)
_mean, _mu, _x0, _loc, _lo, _hi = sp.symbols("mean mu x0 loc a b", real=True)
_sd, _s, _a, _b, _gamma, _nu = sp.symbols("sd s a b gamma nu", positive=True)
_rate, _shape, _scale = sp.symbols("rate shape scale", positive=True)
_count_rate, _n, _p = sp.symbols("rate n p", nonnegative=True)
_LINE, _HALF_LINE = Support(), Support(sp.S.Zero)


def _laplace(draws: Draws, _: object, mu: sp.Expr, b: sp.Expr) -> sp.Expr:
    return mu + b * log(draws.uniform() / draws.uniform())


def _logistic(draws: Draws, _: object, mu: sp.Expr, s: sp.Expr) -> sp.Expr:
    u = draws.uniform()
    return mu + s * log(u / (1 - u))


def _student(draws: Draws, _: object, nu: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return loc + scale * draws.normal() * sqrt(nu / 2) * exp(-log_gamma_variate(draws, nu / 2) / 2)


def _beta(draws: Draws, _: object, a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return exp(-LogAddExp(0, log_gamma_variate(draws, b) - log_gamma_variate(draws, a)))


_ENTRIES = (
    Family(
        "Normal",
        (_mean, _sd),
        exp(-((X - _mean) ** 2) / (2 * _sd**2)) / (sqrt(2 * pi) * _sd),
        _LINE,
        mean=_mean,
        variance=_sd**2,
        sample=lambda draws, _, mean, sd: mean + sd * draws.normal(),
        point_at_zero=_sd,
    ),
    Family(
        "Laplace",
        (_mu, _b),
        exp(-abs(X - _mu) / _b) / (2 * _b),
        _LINE,
        mean=_mu,
        variance=2 * _b**2,
        sample=_laplace,
    ),
    Family(
        "Logistic",
        (_mu, _s),
        exp(-(X - _mu) / _s) / (_s * (1 + exp(-(X - _mu) / _s)) ** 2),
        _LINE,
        mean=_mu,
        variance=(pi * _s) ** 2 / 3,
        sample=_logistic,
        level=log_densities.logistic,
    ),
    Family(
        "Cauchy",
        (_x0, _gamma),
        1 / (pi * _gamma * (1 + (X - _x0) ** 2 / _gamma**2)),
        _LINE,
        mean=sp.nan,
        variance=sp.nan,
        sample=lambda draws, _, x0, spread: x0 + spread * sp.tan(pi * (draws.uniform() - sp.S.Half)),
    ),
    Family(
        "StudentT",
        (_nu, _loc, _scale),
        gamma((_nu + 1) / 2)
        / (gamma(_nu / 2) * sqrt(_nu * pi) * _scale)
        * (1 + (X - _loc) ** 2 / (_nu * _scale**2)) ** (-(_nu + 1) / 2),
        _LINE,
        mean=sp.Piecewise((_loc, _nu > 1), (sp.nan, True)),
        variance=sp.Piecewise((_scale**2 * _nu / (_nu - 2), _nu > 2), (oo, _nu > 1), (sp.nan, True)),
        sample=_student,
        defaults=(0, 1),
        level=log_densities.student,
    ),
    Family(
        "Exponential",
        (_rate,),
        _rate * exp(-_rate * X),
        _HALF_LINE,
        mean=1 / _rate,
        variance=1 / _rate**2,
        sample=lambda draws, _, rate: -log(draws.uniform()) / rate,
    ),
    Family(
        "Gamma",
        (_shape, _scale),
        X ** (_shape - 1) * exp(-X / _scale) / (gamma(_shape) * _scale**_shape),
        _HALF_LINE,
        mean=_shape * _scale,
        variance=_shape * _scale**2,
        sample=lambda draws, _, shape, scale: scale * exp(log_gamma_variate(draws, shape)),
        level=log_densities.gamma,
    ),
    Family(
        "Beta",
        (_a, _b),
        X ** (_a - 1) * (1 - X) ** (_b - 1) * gamma(_a + _b) / (gamma(_a) * gamma(_b)),
        Support(sp.S.Zero, sp.S.One),
        mean=_a / (_a + _b),
        variance=_a * _b / ((_a + _b) ** 2 * (_a + _b + 1)),
        sample=_beta,
        level=log_densities.beta,
    ),
    Family(
        "LogNormal",
        (_mu, _sd),
        exp(-((log(X) - _mu) ** 2) / (2 * _sd**2)) / (sqrt(2 * pi) * _sd * X),
        Support(sp.S.Zero, open=True),
        mean=exp(_mu + _sd**2 / 2),
        variance=(exp(_sd**2) - 1) * exp(2 * _mu + _sd**2),
        sample=lambda draws, _, mu, sd: exp(mu + sd * draws.normal()),
    ),
    Family(
        "Uniform",
        (_lo, _hi),
        1 / (_hi - _lo),
        Support(_lo, _hi),
        mean=(_lo + _hi) / 2,
        variance=(_hi - _lo) ** 2 / 12,
        sample=lambda draws, _, a, b: a + (b - a) * draws.uniform(),
        further=(Condition(sp.Gt(_hi - _lo, 0, evaluate=False), "b - a", "positive"),),
    ),
    Family(
        "Weibull",
        (_scale, _shape),
        _shape / _scale * (X / _scale) ** (_shape - 1) * exp(-((X / _scale) ** _shape)),
        _HALF_LINE,
        mean=_scale * gamma(1 + 1 / _shape),
        variance=_scale**2 * (gamma(1 + 2 / _shape) - gamma(1 + 1 / _shape) ** 2),
        sample=lambda draws, _, scale, shape: scale * draws.let(-log(draws.uniform())) ** (1 / shape),
        level=log_densities.weibull,
    ),
    Family(
        "Poisson",
        (_count_rate,),
        _count_rate**X * exp(-_count_rate) / sp.factorial(X),
        _HALF_LINE,
        mean=_count_rate,
        variance=_count_rate,
        sample=lambda draws, mass, rate: log_concave_count(draws, sp.floor(rate), mass),
        kind="count",
        level=log_densities.poisson,
    ),
    Family(
        "Binomial",
        (_n, _p),
        sp.binomial(_n, X) * _p**X * (1 - _p) ** (_n - X),
        Support(sp.S.Zero, _n),
        mean=_n * _p,
        variance=_n * _p * (1 - _p),
        sample=lambda draws, mass, n, p: log_concave_count(draws, sp.Min(sp.floor((n + 1) * p), n), mass),
        kind="count",
        further=(
            Condition(sp.Le(_p, 1, evaluate=False), "p", "at most 1"),
            Condition(sp.Eq(_n, sp.floor(_n), evaluate=False), "n", "a whole number"),
        ),
        level=log_densities.binomial,
    ),
)
FAMILIES = {family.name: family for family in _ENTRIES}
