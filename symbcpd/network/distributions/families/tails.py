"""The lower and the upper tail of four standard distributions, from which most families' follow."""

import sympy as sp
from sympy.codegen.cfunctions import expm1

from symbcpd.network.distributions.record import Tail
from symbcpd.symbolic.floats.operations import Held, LogGamma
from symbcpd.symbolic.floats.special import LogBetaI, LogBetaUpper, LogGammaP, LogGammaQ, LogPhi
from symbcpd.symbolic.functions import IfLess, Phi

Tails = tuple[Tail, ...]
_TINY = sp.Rational(1, 10**100)  # below it a first term is exact, and is read through a log that is kept


def plain_tails(*probabilities: sp.Expr) -> Tails:
    """For probabilities that neither cancel nor underflow."""
    return tuple(Tail(each, sp.log(each)) for each in probabilities)


def normal_tails(z: sp.Expr) -> Tails:
    return Tail(Phi(z), LogPhi(z)), Tail(Phi(-z), LogPhi(-z))


def exponential_tails(upper: sp.Expr, x: sp.Expr, log_x: sp.Expr | None = None) -> Tails:
    """Where the upper tail is exp(-x). `log_x` serves where x underflows."""
    log_lower = sp.log(-expm1(Held(-x), evaluate=False))
    log_lower = log_lower if log_x is None else IfLess(log_x, -40, log_x, log_lower)
    return Tail(1 - upper, log_lower), Tail(upper, -x)


def gamma_tails(shape: sp.Expr, x: sp.Expr) -> Tails:
    whole = sp.gamma(shape)
    lower = IfLess(x, _TINY, shape * sp.log(x) - LogGamma(shape + 1), LogGammaP(shape, x))
    return (
        Tail(sp.lowergamma(shape, x) / whole, lower),
        Tail(sp.uppergamma(shape, x) / whole, LogGammaQ(shape, x)),
    )


def beta_tails(a: sp.Expr, b: sp.Expr, x: sp.Expr) -> Tails:
    whole = sp.beta(a, b)
    return (
        Tail(sp.betainc(a, b, 0, x) / whole, LogBetaI(a, b, x)),
        Tail(sp.betainc(a, b, x, 1) / whole, LogBetaUpper(a, b, x)),
    )
