"""The table of scalar families. To add a family, add one entry here: every layer reads this table.

`record.Family` says what each field means. A family that `sympy.stats` also has takes the same arguments in
the same order. `tests/network/test_family_proofs.py` proves each entry's mean, variance and stable form from
its density.
"""

from collections.abc import Callable

import sympy as sp
from sympy import exp, gamma, log, oo, pi, polygamma, sqrt
from sympy.codegen.cfunctions import log1p

from symbcpd.network.distributions.record import LOCATION, SPREAD, Condition, Draws, Family, Support, X
from symbcpd.network.distributions.saddle_point import log_gamma_density, log_poisson_mass
from symbcpd.symbolic.floats.operations import Held, Log1pSquare, LogAddExp, Ratio, XLogY, either

_mean, _mu, _x0, _loc, _lo, _hi = sp.symbols("mean mu x0 loc a b", real=True)
_sd, _s, _a, _b, _gamma, _nu = sp.symbols("sd s a b gamma nu", positive=True)
_rate, _shape, _scale, _xm, _alpha = sp.symbols("rate shape scale xm alpha", positive=True)
_count_rate, _n, _p = sp.symbols("rate n p", nonnegative=True)
_ZERO, _ONE, _HALF = sp.S.Zero, sp.S.One, sp.S.Half
_LINE, _HALF_LINE = Support(), Support(_ZERO)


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


def _draw_logistic(draws: Draws, _: object, mu: sp.Expr, s: sp.Expr) -> sp.Expr:
    u = draws.uniform()
    return mu + s * log(u / (1 - u))


def _draw_student(draws: Draws, _: object, nu: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return loc + scale * draws.normal() * sqrt(nu / 2) * exp(-log_gamma_variate(draws, nu / 2) / 2)


def _draw_beta(draws: Draws, _: object, a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return exp(-LogAddExp(0, log_gamma_variate(draws, b) - log_gamma_variate(draws, a)))


def _log_student() -> sp.Expr:
    """Its ratio of gamma functions is written as a ratio of gamma densities."""
    half = _nu / 2
    gammas = log_gamma_density(half, half, _ONE, _ZERO) - log_gamma_density(half, half + _HALF, _ONE, _HALF)
    return gammas - log(2 * pi) / 2 - log(_scale) - (_nu + 1) / 2 * Log1pSquare(X - _loc, sqrt(_nu) * _scale)


def _log_beta() -> sp.Expr:
    """The density of one of two gamma variables, given that their sum is 1."""
    deviation, scale = _a * (1 - X) - _b * X, 1 / (_a + _b)
    both = log_gamma_density(X, _a, scale, deviation) + log_gamma_density(1 - X, _b, scale, -deviation)
    return both - log_gamma_density(_ONE, _a + _b, scale, _ZERO)


def _log_weibull() -> sp.Expr:
    power = exp(Held(XLogY(_shape, X) - _shape * log(_scale)))
    return log(_shape) + XLogY(_shape - 1, X) - _shape * log(_scale) - power


def _log_ratio(x: sp.Expr, least: sp.Expr) -> sp.Expr:
    """log(x / least) for x >= least, accurate where they are close and where their ratio overflows."""
    return either(log1p(Ratio(x - least, least)), sp.Lt(x, 2 * least, evaluate=False), log(x) - log(least))


def _log_binomial() -> sp.Expr:
    """The probability of one of two Poisson counts, given that their sum is n."""
    deviation = X * (1 - _p) - (_n - X) * _p
    both = log_poisson_mass(X, (_n, _p), deviation) + log_poisson_mass(_n - X, (_n, 1 - _p), -deviation)
    return both - log_poisson_mass(_n, (_n,), _ZERO)


_ENTRIES = (
    Family(
        "Normal",
        (_mean, _sd),
        lambda: exp(-((X - _mean) ** 2) / (2 * _sd**2)) / (sqrt(2 * pi) * _sd),
        _LINE,
        moments=lambda: (_mean, _sd**2),
        sample=lambda draws, _, mean, sd: mean + sd * draws.normal(),
        point_at_zero=_sd,
        starts={_mean: LOCATION, _sd: SPREAD},
        information=lambda: {(_mean, _mean): 1 / _sd**2, (_sd, _sd): 2 / _sd**2},
    ),
    Family(
        "Laplace",
        (_mu, _b),
        lambda: exp(-abs(X - _mu) / _b) / (2 * _b),
        _LINE,
        moments=lambda: (_mu, 2 * _b**2),
        sample=lambda draws, _, mu, b: mu + b * log(draws.uniform() / draws.uniform()),
        starts={_mu: LOCATION, _b: SPREAD},
        information=lambda: {(_mu, _mu): 1 / _b**2, (_b, _b): 1 / _b**2},
    ),
    Family(
        "Logistic",
        (_mu, _s),
        lambda: exp(-(X - _mu) / _s) / (_s * (1 + exp(-(X - _mu) / _s)) ** 2),
        _LINE,
        moments=lambda: (_mu, (pi * _s) ** 2 / 3),
        sample=_draw_logistic,
        stable_form=lambda: -abs(X - _mu) / _s - 2 * log1p(exp(-abs(X - _mu) / _s)) - log(_s),
        starts={_mu: LOCATION, _s: SPREAD},
        information=lambda: {(_mu, _mu): 1 / (3 * _s**2), (_s, _s): (pi**2 + 3) / (9 * _s**2)},
    ),
    Family(
        "Cauchy",
        (_x0, _gamma),
        lambda: 1 / (pi * _gamma * (1 + (X - _x0) ** 2 / _gamma**2)),
        _LINE,
        moments=lambda: (sp.nan, sp.nan),
        sample=lambda draws, _, x0, spread: x0 + spread * sp.tan(pi * (draws.uniform() - _HALF)),
        starts={_x0: LOCATION, _gamma: SPREAD},
        information=lambda: {(_x0, _x0): 1 / (2 * _gamma**2), (_gamma, _gamma): 1 / (2 * _gamma**2)},
        power_tails=True,
        peak=(_x0, _gamma),
    ),
    Family(
        "StudentT",
        (_nu, _loc, _scale),
        lambda: (
            gamma((_nu + 1) / 2)
            / (gamma(_nu / 2) * sqrt(_nu * pi) * _scale)
            * (1 + (X - _loc) ** 2 / (_nu * _scale**2)) ** (-(_nu + 1) / 2)
        ),
        _LINE,
        moments=lambda: (
            sp.Piecewise((_loc, _nu > 1), (sp.nan, True)),
            sp.Piecewise((_scale**2 * _nu / (_nu - 2), _nu > 2), (oo, _nu > 1), (sp.nan, True)),
        ),
        sample=_draw_student,
        defaults=(0, 1),
        stable_form=_log_student,
        starts={_loc: LOCATION, _scale: SPREAD},
        information=lambda: {  # Lange, Little and Taylor (1989), appendix B
            (_nu, _nu): (polygamma(1, _nu / 2) - polygamma(1, (_nu + 1) / 2)) / 4
            - (_nu + 5) / (2 * _nu * (_nu + 1) * (_nu + 3)),
            (_nu, _scale): -2 / ((_nu + 1) * (_nu + 3) * _scale),
            (_loc, _loc): (_nu + 1) / (_nu + 3) / _scale**2,
            (_scale, _scale): 2 * _nu / (_nu + 3) / _scale**2,
        },
        power_tails=True,
        peak=(_loc, _scale),
    ),
    Family(
        "Exponential",
        (_rate,),
        lambda: _rate * exp(-_rate * X),
        _HALF_LINE,
        moments=lambda: (1 / _rate, 1 / _rate**2),
        sample=lambda draws, _, rate: -log(draws.uniform()) / rate,
        starts={_rate: 1 / LOCATION},
        information=lambda: {(_rate, _rate): 1 / _rate**2},
    ),
    Family(
        "Gamma",
        (_shape, _scale),
        lambda: X ** (_shape - 1) * exp(-X / _scale) / (gamma(_shape) * _scale**_shape),
        _HALF_LINE,
        moments=lambda: (_shape * _scale, _shape * _scale**2),
        sample=lambda draws, _, shape, scale: scale * exp(log_gamma_variate(draws, shape)),
        stable_form=lambda: log_gamma_density(X, _shape, _scale, _shape - X / _scale),
        starts={_scale: LOCATION},
        information=lambda: {
            (_shape, _shape): polygamma(1, _shape),
            (_shape, _scale): 1 / _scale,
            (_scale, _scale): _shape / _scale**2,
        },
    ),
    Family(
        "Beta",
        (_a, _b),
        lambda: X ** (_a - 1) * (1 - X) ** (_b - 1) * gamma(_a + _b) / (gamma(_a) * gamma(_b)),
        Support(_ZERO, _ONE),
        moments=lambda: (_a / (_a + _b), _a * _b / ((_a + _b) ** 2 * (_a + _b + 1))),
        sample=_draw_beta,
        stable_form=_log_beta,
        information=lambda: {
            (_a, _a): polygamma(1, _a) - polygamma(1, _a + _b),
            (_a, _b): -polygamma(1, _a + _b),
            (_b, _b): polygamma(1, _b) - polygamma(1, _a + _b),
        },
    ),
    Family(
        "LogNormal",
        (_mu, _sd),
        lambda: exp(-((log(X) - _mu) ** 2) / (2 * _sd**2)) / (sqrt(2 * pi) * _sd * X),
        Support(_ZERO, open=True),
        moments=lambda: (exp(_mu + _sd**2 / 2), (exp(_sd**2) - 1) * exp(2 * _mu + _sd**2)),
        sample=lambda draws, _, mu, sd: exp(mu + sd * draws.normal()),
        starts={_mu: log(LOCATION)},
        information=lambda: {(_mu, _mu): 1 / _sd**2, (_sd, _sd): 2 / _sd**2},
    ),
    Family(
        "Uniform",
        (_lo, _hi),
        lambda: 1 / (_hi - _lo),
        Support(_lo, _hi),
        moments=lambda: ((_lo + _hi) / 2, (_hi - _lo) ** 2 / 12),
        sample=lambda draws, _, a, b: a + (b - a) * draws.uniform(),
        constraints=(Condition(sp.Gt(_hi - _lo, 0, evaluate=False), "b - a", "positive"),),
    ),
    Family(
        "Weibull",
        (_scale, _shape),
        lambda: _shape / _scale * (X / _scale) ** (_shape - 1) * exp(-((X / _scale) ** _shape)),
        _HALF_LINE,
        moments=lambda: (
            _scale * gamma(1 + 1 / _shape),
            _scale**2 * (gamma(1 + 2 / _shape) - gamma(1 + 1 / _shape) ** 2),
        ),
        sample=lambda draws, _, scale, shape: scale * draws.let(-log(draws.uniform())) ** (1 / shape),
        stable_form=_log_weibull,
        starts={_scale: LOCATION},
        information=lambda: {
            (_scale, _scale): (_shape / _scale) ** 2,
            (_scale, _shape): (sp.EulerGamma - 1) / _scale,
            (_shape, _shape): (pi**2 / 6 + (1 - sp.EulerGamma) ** 2) / _shape**2,
        },
    ),
    Family(
        "Pareto",
        (_xm, _alpha),
        lambda: _alpha * _xm**_alpha / X ** (_alpha + 1),
        Support(_xm),
        moments=lambda: (
            sp.Piecewise((_alpha * _xm / (_alpha - 1), _alpha > 1), (oo, True)),
            sp.Piecewise((_alpha * _xm**2 / ((_alpha - 1) ** 2 * (_alpha - 2)), _alpha > 2), (oo, True)),
        ),
        sample=lambda draws, _, xm, alpha: xm * exp(-log(draws.uniform()) / alpha),
        stable_form=lambda: log(_alpha) - log(X) - _alpha * _log_ratio(X, _xm),
        power_tails=True,
        peak=(_xm, _xm / _alpha),
    ),
    Family(
        "Poisson",
        (_count_rate,),
        lambda: _count_rate**X * exp(-_count_rate) / sp.factorial(X),
        _HALF_LINE,
        moments=lambda: (_count_rate, _count_rate),
        sample=lambda draws, logp, rate: log_concave_count(draws, sp.floor(rate), logp),
        kind="count",
        stable_form=lambda: log_poisson_mass(X, (_count_rate,), X - _count_rate),
        starts={_count_rate: LOCATION},
        information=lambda: {(_count_rate, _count_rate): 1 / _count_rate},
    ),
    Family(
        "Binomial",
        (_n, _p),
        lambda: sp.binomial(_n, X) * _p**X * (1 - _p) ** (_n - X),
        Support(_ZERO, _n),
        moments=lambda: (_n * _p, _n * _p * (1 - _p)),
        sample=lambda draws, logp, n, p: log_concave_count(draws, sp.Min(sp.floor((n + 1) * p), n), logp),
        kind="count",
        constraints=(
            Condition(sp.Le(_p, 1, evaluate=False), "p", "at most 1"),
            Condition(sp.Eq(_n, sp.floor(_n), evaluate=False), "n", "a whole number"),
        ),
        stable_form=_log_binomial,
        information=lambda: {(_p, _p): _n / (_p * (1 - _p))},
    ),
)
FAMILIES = {family.name: family for family in _ENTRIES}
