"""Enclosures in floats hold what mpmath computes, on the interval and on the complex disc around it."""

import mpmath
import numpy as np
import pytest
import sympy as sp

from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator
from symbcpd.kernels.enclosures.rules import REACH, Enclosure
from symbcpd.symbolic.floats.operations import LogAddExp, LogErfc

x = sp.Symbol("x")
UNARY = [
    "exp",
    "log",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "sech",
    "atan",
    "asinh",
    "acosh",
    "atanh",
    "asin",
    "acos",
    "erf",
    "erfc",
    "sqrt",
]
ANALYTIC = [
    *(getattr(sp, name)(x) for name in UNARY),
    *(x**3 - x, 1 / x, 1 / x**2, x / sp.sqrt(sp.exp(x)), 2**x, sp.log(3 * sp.exp(x) * (x**2 + 1))),
    *(sp.gamma(x**2 + 1), LogErfc(3 * x), x - LogAddExp(x, 2 - x)),
]
KINKED = [
    sp.Abs(x**2 - 1),
    sp.Max(x, x**2),
    sp.floor(x),
    sp.atan2(x, 1 - x),
    sp.Piecewise((x, x < 1), (-x, True)),
]
HELPERS = {
    "LogErfc": lambda z: mpmath.log(mpmath.erfc(z)),
    "LogAddExp": lambda a, b: a + mpmath.log1p(mpmath.exp(b - a)),
}


@pytest.mark.parametrize("formula", ANALYTIC + KINKED, ids=str)
def test_values_lie_within_the_enclosure(formula):
    rng = np.random.default_rng(0)
    centres, halves = rng.normal(0, 2, 40), 10 ** rng.uniform(-2, 0.5, 40)
    with np.errstate(all="ignore"):
        found = EnclosureEvaluator({x: Enclosure.between(centres - halves, centres + halves)})(formula)
    exact, smooth = sp.lambdify(x, formula, [HELPERS, "mpmath"]), 0
    parts = np.broadcast_arrays(
        centres, halves, found.lo, found.hi, found.mid, found.slopes.get(0, 0), found.rest
    )
    for centre, half, lo, hi, mid, slope, rest in zip(*parts, strict=True):
        slack, smooth = 1e-11 * (1 + abs(np.nan_to_num(mid))), smooth + (rest < np.inf)
        for t in (-1, -0.3, 0.6, 1):
            if not (value := complex(exact(mpmath.mpf(centre + half * t)))).imag:
                assert lo - slack <= value.real <= hi + slack
                assert not abs(value.real - mid - slope * t) > rest / REACH**2 + slack
        for t in REACH * np.exp([0, 1j, 1.6j, 3j]) if rest < 1 and formula in ANALYTIC else ():
            miss = complex(exact(mpmath.mpc(centre + half * t))) - mid - slope * t
            miss -= 2j * np.pi * round(miss.imag / (2 * np.pi))  # mpmath may take another branch of a log
            assert abs(miss) <= rest + 100 * slack
    assert smooth >= 5
