"""The entries of the gamma function and its relatives."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import gmpy2
import sympy as sp
from flint import acb, arb

from symbcpd.symbolic.functions.entry import FunctionEntry, IfLess, in_c_library, right_of_zero

_MAX_SUMMED = 2000


def _polygamma_ball(order: arb, x: arb) -> arb:
    if order > 0 and order.is_integer() and x < 0:  # Arb's real Hurwitz zeta function stops at 0
        return acb(x).polygamma(order).real
    return x.digamma() if order == 0 else (-1) ** (order + 1) * (order + 1).gamma() * (order + 1).zeta(x)


def _digamma_in_floats(x: sp.Expr) -> sp.Expr:
    """Reflect a negative argument, step up by 10, and sum the asymptotic series."""
    near = IfLess(x, 0, 1 - x, x)
    far = near + 10
    series = sp.S.Zero
    for n in range(14, 0, -2):
        series = (series + sp.bernoulli(n) / n) / far**2
    steps = sp.Add(*(1 / (near + k) for k in range(10)))
    reflection = IfLess(x, 0, sp.pi / sp.tan(sp.pi * x, evaluate=False), sp.S.Zero)
    return sp.log(far, evaluate=False) - 1 / (2 * far) - series - steps - reflection


def _of_gammas(function: sp.FunctionClass, arity: int, formula: Callable[..., Any]) -> FunctionEntry:
    """The entry of `formula(gamma, 1/gamma, *arguments)`. Arb's 1/gamma is finite at the poles of gamma."""
    ball = partial(formula, arb.gamma, arb.rgamma)
    definition = partial(formula, sp.gamma, lambda x: 1 / sp.gamma(x))
    return FunctionEntry(function, ball, arity, definition=definition, is_steep=True)


def _harmonic_ball(n: arb, power: arb | None = None) -> arb:
    if power is None or power == 1:
        return (n + 1).digamma() + arb.const_euler()
    return power.zeta() - power.zeta(n + 1)


def _is_short_sum(n: sp.Expr, power: sp.Expr = sp.S.One) -> bool:
    """Whether SymPy can write out harmonic(n, power) at once."""
    terms, size = (abs(part) if part.is_Integer else 1 for part in (n, power))
    return bool(terms * size <= _MAX_SUMMED and size <= 100 and (power.is_Integer or terms <= 20))


def _betainc_ball(a: arb, b: arb, low: arb, high: arb) -> arb:
    """Arb continues its value to where the integral diverges."""
    if not all((a > 0 or end > 0) and (b > 0 or end < 1) for end in (low, high)):
        return arb.nan()
    return high.beta_lower(a, b) - low.beta_lower(a, b)


def _at_an_end(order: sp.Expr, x: sp.Expr) -> bool:
    return x in (sp.S.Zero, sp.oo) and order.is_positive is True


ENTRIES = (
    in_c_library(
        sp.gamma,
        undefined=lambda x: x <= 0 and x.is_integer(),
        c="tgamma",
        numpy="special.gamma",
        mpfr=gmpy2.gamma,
        is_steep=True,
    ),
    FunctionEntry(
        sp.loggamma,
        arb.lgamma,
        c="lgamma",
        numpy="special.gammaln",
        mpfr=lambda x: gmpy2.lgamma(x)[0],
        series=methodcaller("lgamma"),
        analytic=right_of_zero,
    ),
    _of_gammas(sp.factorial, 1, lambda gamma, _, n: gamma(n + 1)),
    _of_gammas(sp.binomial, 2, lambda gamma, rgamma, n, k: gamma(n + 1) * rgamma(k + 1) * rgamma(n - k + 1)),
    _of_gammas(sp.beta, 2, lambda gamma, rgamma, a, b: gamma(a) * gamma(b) * rgamma(a + b)),
    FunctionEntry(
        sp.polygamma,
        _polygamma_ball,
        arity=2,
        numpy="special.polygamma",
        in_floats=lambda order, x: _digamma_in_floats(x) if order == 0 else None,
    ),
    FunctionEntry(sp.digamma, arb.digamma, definition=partial(sp.polygamma, 0)),
    FunctionEntry(sp.trigamma, partial(_polygamma_ball, arb(1)), definition=partial(sp.polygamma, 1)),
    FunctionEntry(sp.zeta, arb.zeta, optional_arguments=1, numpy="special.zeta"),
    FunctionEntry(sp.harmonic, _harmonic_ball, optional_arguments=1, evaluates=_is_short_sum),
    # Incomplete integrals
    FunctionEntry(
        sp.lowergamma,
        lambda a, x: x.gamma_lower(a) if a > 0 else arb.nan(),
        arity=2,
        evaluates=lambda a, x: x is sp.S.Zero and _at_an_end(a, x),
        mpmath=lambda mp, a, x: mp.gammainc(a, 0, x),
    ),
    FunctionEntry(
        sp.uppergamma,
        lambda a, x: x.gamma_upper(a),
        arity=2,
        evaluates=_at_an_end,
        mpmath=lambda mp, a, x: mp.gammainc(a, x),
    ),
    FunctionEntry(sp.betainc, _betainc_ball, arity=4),
    FunctionEntry(sp.expint, lambda n, x: x.expint(n), arity=2, evaluates=lambda n, x: False),
    FunctionEntry(
        sp.Ei,
        arb.ei,
        undefined=arb.is_zero,
        evaluates=lambda x: not x.is_finite,
        mpmath=lambda mp, x: mp.ei(x),
        series=methodcaller("ei"),
    ),
)
