"""The entries of the gamma function and its relatives."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import gmpy2
import sympy as sp
from flint import acb, arb
from sympy.codegen.cfunctions import expm1

from symbcpd.symbolic.floats.operations import LogGamma, XLogY
from symbcpd.symbolic.floats.special import LogBetaI, LogBetaUpper, LogExpint, LogGammaP, LogGammaQ, Routine
from symbcpd.symbolic.functions.entry import FunctionEntry, IfLess, in_c_library, right_of_zero

_ONE = sp.S.One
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
    turn = x - sp.floor(x + sp.S.Half, evaluate=False)  # exact, so a pole stays a pole
    reflection = IfLess(x, 0, sp.pi / sp.tan(sp.pi * turn, evaluate=False), sp.S.Zero)
    return sp.log(far, evaluate=False) - 1 / (2 * far) - series - steps - reflection


def _zeta_in_floats(s: sp.Expr, a: sp.Expr = _ONE) -> sp.Expr:
    return Routine("hurwitz_zeta[0]", s, a)


def _polygamma_in_floats(order: sp.Expr, x: sp.Expr) -> sp.Expr:
    if order == 0:
        return _digamma_in_floats(x)
    higher = (-1) ** (order + 1) * sp.gamma(order + 1) * _zeta_in_floats(order + 1, x)
    return higher if order.is_positive else IfLess(0, order, higher, _digamma_in_floats(x))


def _by_sign(x: sp.Expr, positive: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
    return positive if x.is_positive else otherwise if x.is_nonpositive else IfLess(0, x, positive, otherwise)


def _split_uppergamma(a: sp.Expr, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return _ONE, _by_sign(a, LogGammaQ(a, x) + LogGamma(a), XLogY(a, x) + LogExpint(1 - a, x))


def _split_expint(n: sp.Expr, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return _ONE, _by_sign(-n, XLogY(n - 1, x) + LogGammaQ(1 - n, x) + LogGamma(1 - n), LogExpint(n, x))


def _split_betainc(a: sp.Expr, b: sp.Expr, low: sp.Expr, high: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """As a difference of the two lower tails or the two upper, whichever are smaller."""
    whole = LogGamma(a) + LogGamma(b) - LogGamma(a + b)
    if low == 0 or high == 1:
        return _ONE, whole + (LogBetaI(a, b, high) if low == 0 else LogBetaUpper(a, b, low))
    up, down = (
        IfLess(low + high, 2 * a / (a + b), LogBetaI(a, b, one), LogBetaUpper(a, b, other))
        for one, other in ((high, low), (low, high))
    )
    top = sp.Max(up, down, -(10**300), evaluate=False)
    return expm1(up - top, evaluate=False) - expm1(down - top, evaluate=False), whole + top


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
    if high.rad() > 1e-6:  # it is monotone, and Arb takes seconds over some wide balls
        return arb.union(*(_betainc_ball(a, b, low, end) for end in (high.lower(), high.upper())))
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
        in_floats=_polygamma_in_floats,
    ),
    FunctionEntry(sp.digamma, arb.digamma, definition=partial(sp.polygamma, 0)),
    FunctionEntry(sp.trigamma, partial(_polygamma_ball, arb(1)), definition=partial(sp.polygamma, 1)),
    FunctionEntry(sp.zeta, arb.zeta, optional_arguments=1, in_floats=_zeta_in_floats),
    FunctionEntry(
        sp.harmonic,
        _harmonic_ball,
        optional_arguments=1,
        evaluates=_is_short_sum,
        in_floats=lambda n, power=_ONE: Routine("harmonic_number[0]", n, power),
    ),
    # Incomplete integrals
    FunctionEntry(
        sp.lowergamma,
        lambda a, x: x.gamma_lower(a) if a > 0 else arb.nan(),
        arity=2,
        evaluates=lambda a, x: x is sp.S.Zero and _at_an_end(a, x),
        mpmath=lambda mp, a, x: mp.gammainc(a, 0, x),
        is_steep=True,
        split=lambda a, x: (_ONE, LogGammaP(a, x) + LogGamma(a)),
    ),
    FunctionEntry(
        sp.uppergamma,
        lambda a, x: x.gamma_upper(a),
        arity=2,
        evaluates=_at_an_end,
        mpmath=lambda mp, a, x: mp.gammainc(a, x),
        is_steep=True,
        split=_split_uppergamma,
    ),
    FunctionEntry(sp.betainc, _betainc_ball, arity=4, is_steep=True, split=_split_betainc),
    FunctionEntry(
        sp.expint,
        lambda n, x: x.expint(n),
        arity=2,
        evaluates=lambda n, x: False,
        is_steep=True,
        split=_split_expint,
    ),
    FunctionEntry(
        sp.Ei,
        arb.ei,
        undefined=arb.is_zero,
        evaluates=lambda x: not x.is_finite,
        mpmath=lambda mp, x: mp.ei(x),
        in_floats=partial(Routine, "exponential_integral[0]"),
        series=methodcaller("ei"),
    ),
)
