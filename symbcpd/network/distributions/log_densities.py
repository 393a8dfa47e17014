"""Log-densities, rearranged so that their terms do not cancel in floats.

Near a large count k, the terms of k log(m) - m - log(k!) are of size k log(k), and their sum of size log(k).
Loader's saddle-point form has no such terms. The Gamma, Beta, Binomial and Student's densities are products
of Poisson probabilities, so that it serves for all.
"""

import sympy as sp
from sympy import log, pi
from sympy.codegen.cfunctions import log1p

from symbcpd.symbolic.floats.series import Polynomial
from symbcpd.symbolic.floats.stable_forms import Held, Log1pSquare, LogGamma, Ratio, XLogY, either

# Outside of these bounds the plain formula keeps eleven digits; inside, the two series keep fourteen.
_LARGE = 100
_NEAR = sp.Rational(1, 16)
_STIRLING = [sp.bernoulli(2 * n) / (2 * n * (2 * n - 1)) for n in (1, 2, 3)]
_ATANH = [sp.Rational(2, 2 * n + 1) for n in range(1, 6)]


class Saddle(sp.Function):
    """`plain`, which equals `extra` plus the log of the Poisson probability of k at the mean k - `gap`."""

    @property
    def definition(self) -> sp.Expr:
        return self.args[0]

    @property
    def in_floats(self) -> sp.Expr:
        plain, k, gap, extra = self.args
        if k.is_Rational and k <= _LARGE:
            return plain
        v, inverse = Ratio(gap, sp.Add(2 * k, -gap, evaluate=False)), Ratio(1, k)
        deviance = v * gap + k * v**3 * Polynomial(v**2, *_ATANH)
        peak = -log(2 * pi) / 2 - log(k) / 2 - inverse * Polynomial(inverse**2, *_STIRLING)
        near = sp.Gt(k, _LARGE, evaluate=False) & sp.Lt(v**2, _NEAR**2, evaluate=False)
        return either(extra + peak - deviance, near, plain)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Integer(argindex == 1)


def _count(k: sp.Expr, factors: tuple[sp.Expr, ...], gap: sp.Expr) -> sp.Expr:
    """Poisson, with the product of `factors` as its mean. The caller knows k - mean best: that is `gap`."""
    plain = sp.Add(*(XLogY(k, each) for each in factors)) - sp.Mul(*factors) - LogGamma(k + 1)
    return Saddle(plain, k, gap, 0)


def _waiting(x: sp.Expr, shape: sp.Expr, scale: sp.Expr, gap: sp.Expr) -> sp.Expr:
    """Gamma, where `gap` is shape - x / scale."""
    plain = XLogY(shape - 1, x) - shape * log(scale) - x / scale - LogGamma(shape)
    return Saddle(plain, shape, gap, log(shape) - log(x))


def poisson(x: sp.Expr, rate: sp.Expr) -> sp.Expr:
    return _count(x, (rate,), x - rate)


def binomial(x: sp.Expr, n: sp.Expr, p: sp.Expr) -> sp.Expr:
    gap = x * (1 - p) - (n - x) * p
    return _count(x, (n, p), gap) + _count(n - x, (n, 1 - p), -gap) - _count(n, (n,), sp.S.Zero)


def gamma(x: sp.Expr, shape: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return _waiting(x, shape, scale, shape - x / scale)


def beta(x: sp.Expr, a: sp.Expr, b: sp.Expr) -> sp.Expr:
    gap, scale = a * (1 - x) - b * x, 1 / (a + b)
    whole = _waiting(sp.S.One, a + b, scale, sp.S.Zero)
    return _waiting(x, a, scale, gap) + _waiting(1 - x, b, scale, -gap) - whole


def student(x: sp.Expr, nu: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
    half, one = nu / 2, sp.S.One
    gammas = _waiting(half, half, one, sp.S.Zero) - _waiting(half, half + one / 2, one, one / 2)
    return gammas - log(2 * pi) / 2 - log(scale) - (nu + 1) / 2 * Log1pSquare(x - loc, sp.sqrt(nu) * scale)


def logistic(x: sp.Expr, mu: sp.Expr, s: sp.Expr) -> sp.Expr:
    distance = abs(x - mu) / s
    return -distance - 2 * log1p(sp.exp(-distance)) - log(s)


def weibull(x: sp.Expr, scale: sp.Expr, shape: sp.Expr) -> sp.Expr:
    power = sp.exp(Held(XLogY(shape, x) - shape * log(scale)))
    return log(shape) + XLogY(shape - 1, x) - shape * log(scale) - power
