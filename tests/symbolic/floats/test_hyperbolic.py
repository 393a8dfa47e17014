"""Sums of hyperbolic functions and exponentials keep their digits, and so do their derivatives."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import symbcpd as sc

x, y = sp.symbols("x y")
POINTS = [sign * size for size in (1e-12, 0.3, 0.9, 1.1, 7, 20, 100, 300) for sign in (1, -1)]
USUAL = ["cosh(x) - sinh(x)", "cosh(x)**2 - sinh(x)**2", "exp(x)/2 - cosh(x)", "1 + coth(x)"]
OTHERS = """
cosh(x) + sinh(x); 1 - tanh(x); exp(x) - 2*sinh(x); coth(x) - tanh(x); coth(x)**2 - 1; csch(x) - sech(x)
y*cosh(2*x) - y*sinh(2*x) + exp(-x); cosh(x) - sinh(x) - 1; cosh(2*x) - 2*sinh(x)**2; coth(x) - csch(x)
log(cosh(x*y) - sinh(x*y)); cosh(x) - sinh(x)*tanh(x); exp(x + y)/2 - cosh(x + y); 1 - sech(x)**2 - tanh(x)
exp(x/2)*cosh(x/2) - sinh(x); cosh(y - x) + sinh(y - x); sinh(x)*cosh(x) - sinh(x)**2
""".strip()


@pytest.mark.parametrize(
    "text",
    [*USUAL, *(pytest.param(t, marks=pytest.mark.slow) for t in OTHERS.replace("\n", "; ").split("; "))],
)
def test_lambdify_agrees_with_mpmath(text):
    formula = sp.sympify(text)
    f = sc.lambdify([x, y], formula)
    for found, typed in ((f(POINTS, 1.5), formula), (f.jacobian(POINTS, 1.5)[:, 0, 0], formula.diff(x))):
        with mp.workdps(1000):
            exact = sp.lambdify([x, y], typed, "mpmath")
            right = [float(exact(mp.mpf(point), mp.mpf(1.5))) for point in POINTS]
        np.testing.assert_allclose(found, right, rtol=1e-12, atol=1e-305)
