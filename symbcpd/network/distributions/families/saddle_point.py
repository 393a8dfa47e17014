"""Loader's saddle-point form of the Poisson log-probability, and the stable forms that follow from it.

Near a large count k, the terms of k log(m) - m - log(k!) are of size k log(k), and their sum of size log(k).
The saddle-point form (Loader 2000, "Fast and accurate computation of binomial probabilities") has no such
terms: it is -log(2 pi k)/2 - stirling(k) - deviance(k, m), where stirling(k) is the remainder of Stirling's
formula for log(k!), and deviance(k, m) = k log(k/m) + m - k.
"""

from collections.abc import Iterable

import sympy as sp
from sympy import log, pi

from symbcpd.network.distributions.families.in_floats import Grouped, Identity
from symbcpd.symbolic.floats.operations import IfSmall, LogGamma, Magnitude, Ratio, XLogY, either
from symbcpd.symbolic.floats.series import Polynomial

# Outside of these bounds the plain formula keeps eleven digits; inside, the two series keep fourteen.
_LARGE = 100
_NEAR = sp.Rational(1, 16)
_STIRLING = [sp.Rational(1, each) for each in (12, -360, 1260)]
_ATANH = [sp.Rational(2, 2 * n + 1) for n in range(1, 6)]


class Saddle(Identity):
    """Saddle(plain, k, deviation, extra) is `plain`, in floats by the saddle-point form where k is large.

    `plain` must equal `extra` plus the log of the Poisson probability of k at the mean k - `deviation`.
    """

    @property
    def in_floats(self) -> sp.Expr:
        plain, k, deviation, extra = self.args
        if _is_small(k):
            return plain
        return _IfNear(k, deviation, extra + near_poisson_mass(k, deviation), plain).in_floats

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """The derivative of whichever form floats take, since that of `plain` cancels too."""
        _, k, deviation, _ = self.args
        if _is_small(k):
            return super().fdiff(argindex)
        v, inverse = _half_distance(k, deviation), Ratio(1, k)
        series = Polynomial(inverse**2, *((2 * n + 1) * each for n, each in enumerate(_STIRLING)))
        in_k = 2 * v**2 / (1 - v) - v**3 * Polynomial(v**2, *_ATANH) - inverse / 2 + inverse**2 * series
        return _IfNear(k, deviation, (0, in_k, -2 * v / (1 - v), 1)[argindex - 1], int(argindex == 1))


class _IfNear(sp.Function):
    """_IfNear(k, deviation, near, plain) is `plain`; but in floats `near`, where the series hold."""

    @property
    def definition(self) -> sp.Expr:
        return self.args[3]

    @property
    def in_floats(self) -> sp.Expr:
        k, deviation, near, plain = self.args
        is_close = sp.Lt(_half_distance(k, deviation) ** 2, _NEAR**2, evaluate=False)
        return either(near, sp.Gt(k, _LARGE, evaluate=False) & is_close, plain)


def _is_small(k: sp.Expr) -> bool:
    return bool(k.is_Rational and k <= _LARGE)


def _half_distance(k: sp.Expr, deviation: sp.Expr) -> sp.Expr:
    """(k - mean) / (k + mean)."""
    return Ratio(deviation, sp.Add(2 * k, -deviation, evaluate=False))


def near_poisson_mass(k: sp.Expr, deviation: sp.Expr) -> sp.Expr:
    """The log-probability of a large k at the mean k - `deviation`, where that is near k."""
    v, inverse = _half_distance(k, deviation), Ratio(1, k)
    peak = -log(2 * pi) / 2 - log(k) / 2 - inverse * Polynomial(inverse**2, *_STIRLING)
    if deviation == 0:
        return peak
    return peak - v * deviation - k * v**3 * Polynomial(v**2, *_ATANH)  # the last is 2 k (atanh(v) - v)


def if_near(pairs: Iterable[tuple[sp.Expr, sp.Expr]], near: sp.Expr, plain: sp.Expr) -> sp.Expr:
    """`plain`; but in floats `near`, where `near_poisson_mass` holds for each (k, deviation)."""
    sizes = (Ratio(2 * _LARGE, k + Magnitude(k)) ** 2 + (_half_distance(k, d) / _NEAR) ** 2 for k, d in pairs)
    return IfSmall(sp.Add(*sizes), 1, near, plain)


def log_poisson_mass(k: sp.Expr, factors: tuple[sp.Expr, ...], deviation: sp.Expr) -> sp.Expr:
    """The log-probability of k, where the mean is the product of `factors`.

    `deviation` is k - mean, in whatever form the caller can compute it most accurately.
    """
    plain = sp.Add(*(XLogY(k, each) for each in factors)) - Grouped(sp.Mul(*factors)) - LogGamma(k + 1)
    return Saddle(plain, k, deviation, 0)


def log_gamma_density(x: sp.Expr, shape: sp.Expr, scale: sp.Expr, deviation: sp.Expr) -> sp.Expr:
    """The log-density of Gamma(shape, scale) at x, where `deviation` is shape - x / scale."""
    plain = XLogY(shape - 1, x) - shape * log(scale) - x / scale - LogGamma(shape)
    return Saddle(plain, shape, deviation, log(shape) - log(x))


def log_gamma_ratio(a: sp.Expr, step: sp.Expr) -> sp.Expr:
    """log(gamma(a + step) / (gamma(a) a^step)), as a ratio of gamma densities."""
    return log_gamma_density(a, a, sp.S.One, sp.S.Zero) - log_gamma_density(a, a + step, sp.S.One, step)


def log_binomial_mass(k: sp.Expr, rest: sp.Expr, p: sp.Expr) -> sp.Expr:
    """The log-probability of k successes and `rest` failures: two Poisson counts, given their sum."""
    n, deviation = k + rest, k * (1 - p) - rest * p
    both = log_poisson_mass(k, (n, p), deviation) + log_poisson_mass(rest, (n, 1 - p), -deviation)
    return both - log_poisson_mass(n, (n,), sp.S.Zero)


def log_table_mass(a: sp.Expr, b: sp.Expr, c: sp.Expr, d: sp.Expr) -> sp.Expr:
    """The log-probability of the table [[a, b], [c, d]] given its margins, from four Poisson counts."""
    rows, columns, total = (a + b, c + d), (a + c, b + d), a + b + c + d
    deviation = a * Ratio(d, total) - b * Ratio(c, total)
    cells = (
        log_poisson_mass(cell, (rows[i], Ratio(columns[j], total)), (-1) ** (i + j) * deviation)
        for i, line in enumerate(((a, b), (c, d)))
        for j, cell in enumerate(line)
    )
    *margins, whole = (log_poisson_mass(each, (each,), sp.S.Zero) for each in (*rows, *columns, total))
    return sp.Add(*cells) - sp.Add(*margins) + whole
