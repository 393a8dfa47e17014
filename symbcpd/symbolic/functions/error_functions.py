"""The entries of erf and its relatives."""

from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.symbolic.floats.special import LogPhi
from symbcpd.symbolic.functions.entry import FunctionEntry, IfLess, OwnFunction, everywhere, in_c_library


class Phi(OwnFunction):
    """The standard normal distribution function."""

    def _eval_is_positive(self) -> bool | None:
        return self.args[0].is_real or None

    def _eval_rewrite_as_erfc(self, x: sp.Expr, **hints: Any) -> sp.Expr:
        return sp.erfc(-x / sp.sqrt(2)) / 2

    def _eval_rewrite_as_erf(self, x: sp.Expr, **hints: Any) -> sp.Expr:
        return (1 + sp.erf(x / sp.sqrt(2))) / 2


class erfcx(OwnFunction):
    """The scaled complementary error function, exp(x^2) erfc(x)."""


class erfcx_derivative(OwnFunction):
    """2 x erfcx(x) - 2/sqrt(pi), kept whole because its terms cancel for large x."""


def _erfcx_ball(x: arb) -> arb:
    if x > 8:  # Tricomi's function loses no digits to exp(x^2)
        return (x * x).hypgeom_u(0.5, 0.5) / arb.pi().sqrt()
    return (x * x).exp() * x.erfc()


def _erfcx_in_mpmath(mp: Any, x: Any) -> Any:
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if mp.re(x) > 8 else mp.exp(x * x) * mp.erfc(x)


def _erfcx_excess(x: sp.Expr) -> sp.Expr:
    """sqrt(pi) x erfcx(x) - 1 by its asymptotic series, which reaches double precision for x >= 8."""
    series = sp.S.Zero
    for n in range(20, 0, -1):
        series = (1 - 2 * n) / (2 * x**2) * (1 + series)
    return series


def _erfcx_curvature(centre: Any, radius: Any) -> Any:
    """erfcx is a Laplace transform of a positive function, so |f''(z)| <= f''(Re z), which decreases."""
    x = centre - radius
    return np.where(x > 1, 2 / (np.sqrt(np.pi) * x**3), 8 * (1 + x**2) * np.exp(np.minimum(x, 0) ** 2))


ENTRIES = (
    in_c_library(sp.erf, analytic=everywhere, numpy="special.erf", is_steep=True, monotone=1),
    in_c_library(sp.erfc, analytic=everywhere, numpy="special.erfc", is_steep=True, monotone=-1),
    FunctionEntry(
        erfcx,
        _erfcx_ball,
        definition=lambda x: sp.exp(x**2) * sp.erfc(x, evaluate=False),
        numpy="special.erfcx",
        mpmath=_erfcx_in_mpmath,
        in_floats=lambda x: IfLess(
            x, 8, sp.exp(x**2) * sp.erfc(x, evaluate=False), (1 + _erfcx_excess(x)) / (sp.sqrt(sp.pi) * x)
        ),
        is_steep=True,
        split=lambda x: (
            sp.S.One,
            IfLess(x, -8, x**2 + sp.log(sp.erfc(x, evaluate=False)), sp.log(erfcx(x))),
        ),
        monotone=-1,
        series=lambda x: (x * x).exp() * x.erfc(),
        analytic=everywhere,
        curvature=_erfcx_curvature,
        derivative=erfcx_derivative,
        special_values={sp.S.Zero: sp.S.One, sp.oo: sp.S.Zero, -sp.oo: sp.oo},
    ),
    FunctionEntry(
        erfcx_derivative,
        lambda x: 2 * x * _erfcx_ball(x) - 2 / arb.pi().sqrt(),
        in_language=False,
        definition=lambda x: 2 * x * erfcx(x) - 2 / sp.sqrt(sp.pi),
        in_floats=lambda x: (
            2 / sp.sqrt(sp.pi) * IfLess(x, 8, sp.sqrt(sp.pi) * x * erfcx(x) - 1, _erfcx_excess(x))
        ),
        derivative=lambda x: 2 * erfcx(x) + 2 * x * erfcx_derivative(x),
    ),
    FunctionEntry(
        Phi,
        lambda x: (-x / arb(2).sqrt()).erfc() / 2,
        definition=lambda x: sp.erfc(-x / sp.sqrt(2), evaluate=False) / 2,
        mpmath=lambda mp, x: mp.ncdf(x),
        is_steep=True,
        split=lambda x: (sp.S.One, LogPhi(x)),
        monotone=1,
        series=lambda x: (-x / arb(2).sqrt()).erfc() / 2,
        analytic=everywhere,
        derivative=lambda x: sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi),
        special_values={sp.S.Zero: sp.S.Half, sp.oo: sp.S.One, -sp.oo: sp.S.Zero},
    ),
)
