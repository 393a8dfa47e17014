"""Log-densities at extreme arguments, against mpmath."""

import math
from itertools import product

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.kernels.callables import vectorise
from symbcpd.network.distributions.base import FamilyMember
from tests.oracles.families import LOG_DENSITY as TRUTH
from tests.oracles.families import log, mp, pi

mp.dps = 350

# Powers of two, so that a mean is a float, and what is left is the error of the formula alone.
SIZES = [2.0**n for n in (-1000, -600, -30, 0, 30, 600, 1000)]
SHAPES = [2.0**-1000, 0.5, 1, 7, 99, 104, 3000, 2.0**20, 2.0**40, 2.0**52, 2.0**100, 2.0**900]
CHANCES = [0, 2.0**-900, 2.0**-33, 0.25, 1 - 2.0**-33, 1]
SDS = (-30, -1.3, 0, 0.7, 8)
SHARES = (0, 2.0**-60, 0.5, 0.88, 0.89, 1.13, 1.14, 3)


def around(mean, sd):
    return [x for x in (*(mean + z * sd for z in SDS), *(mean * s for s in SHARES)) if 0 <= x < math.inf]


def located():
    spots = [(m, s) for m in (0, -3, 2.0**700) for s in SIZES]
    return [(x, m, s) for m, s in spots for x in (m, m + 1.7 * s, m - 40 * s, 1e-300, 1e160, -1e300)]


def binomials():
    for n, p in product([0, 1, 7, 104, 3000, 2**40, 2**52], CHANCES):
        near = around(n * p, math.sqrt(n * p * (1 - p)))
        yield from ((x, n, p) for x in {*map(math.floor, near), 1, n - 1, n} if 0 <= x <= n)


def betas():
    for a, b in product([2.0**-1000, 0.5, 1, 104, 2.0**40, 3 * 2.0**40], repeat=2):
        near = around(a / (a + b), math.sqrt(a / (a + b) * b / (a + b) / (a + b + 1)))
        yield from ((x, a, b) for x in (*near, 1e-300, 1) if x <= 1)


POINTS = {
    **dict.fromkeys(("Normal", "Laplace", "Logistic", "Cauchy"), located),
    "StudentT": lambda: [
        (x, n, 0, s) for n in SHAPES for s in (2.0**-400, 1, 2.0**500) for x in (0, 1.7 * s, 1e160, -1e300)
    ],
    "Exponential": lambda: product([0, *SIZES], SIZES),
    "Gamma": lambda: [
        (x, k, s) for k in SHAPES for s in (2.0**-20, 1, 2.0**100) for x in around(k * s, math.sqrt(k) * s)
    ],
    "Beta": betas,
    "LogNormal": lambda: product(SIZES, (0, -600), SIZES),
    "Uniform": lambda: [(0, -s, s) for s in SIZES],
    "Weibull": lambda: [
        (x, s, k) for s in SIZES for k in (2.0**-20, 0.5, 1, 7) for x in (0, 1.3 * s, *SIZES)
    ],
    "Pareto": lambda: [
        (x, m, a) for m in SIZES for a in SHAPES for x in (m, m * (1 + 2.0**-40), 1.9 * m, 3 * m, 2.0**1001)
    ],
    "Poisson": lambda: [(math.floor(x), r) for r in (0, *SHAPES) for x in (1, *around(r, math.sqrt(r)))],
    "Binomial": binomials,
    "Bernoulli": lambda: product((0, 1), CHANCES),
    "Geometric": lambda: product((1, 2, 2.0**40, 2.0**900), CHANCES[1:]),
    "NegativeBinomial": lambda: product((0, 1, 7, 3000, 2.0**40), SHAPES, CHANCES[1:]),
    "BetaBinomial": lambda: [
        (x, n, a, b) for n in (0, 7, 2**40) for x in {0, n // 3, n} for a, b in product(SHAPES[::3], repeat=2)
    ],
    "Hypergeometric": lambda: [
        (0, 1, 0, 0),
        (1, 1, 1, 1),
        (0, 2**40, 0, 2**40 - 49),
        (5, 2**52, 2**26, 2**26),
    ],
    "Gumbel": located,
    "SkewNormal": lambda: [(*point, shape) for point in located()[::5] for shape in (0, -3, 2.0**40)],
    "HalfNormal": lambda: product([0, *SIZES], SIZES),
    "ChiSquared": lambda: [(x, k) for k in SHAPES for x in around(k, math.sqrt(2 * k))],
    "InverseGamma": lambda: product(SIZES, SHAPES[:-3], SIZES),
    "InverseGaussian": lambda: product(SIZES[1:-1], SIZES[2:-2], SIZES[1:-1]),
    "VonMises": lambda: product((0, 2.0**-300, 2.0**-20, 3, -40), (0,), (0, *SHAPES)),
    "WrappedCauchy": lambda: product((0, 2.0**-40, 3, -40), (0,), (*CHANCES[:-1], 1 - 2.0**-53)),
}


@pytest.mark.parametrize("name", POINTS)
@mp.workdps(350)
def test_at_the_ends_of_the_range_of_floats(name):
    points = np.array(list(POINTS[name]()), dtype=float)
    symbols = sp.symbols(f"v:{points.shape[1]}")
    found = vectorise(symbols, FamilyMember(name, symbols[1:]).log_density(symbols[0]))(*points.T)
    expected = np.array([float(TRUTH[name](*map(mp.mpf, point))) for point in points.tolist()])
    wrong = ~np.isclose(found, expected, rtol=2e-11, atol=2e-11)
    assert not wrong.any(), np.c_[points, found, expected][wrong].tolist()


def of_input(cpd):
    nodes = {"U": {"input": True}, "Y": {"parents": ["U"], "cpd": cpd}}
    return sc.Model.from_dict({"nodes": nodes})


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("cpd", "u", "y", "expected"),
    [
        ("Poisson(U)", 1e12, 10**12 + 10**6, TRUTH["Poisson"](10**12 + 10**6, mp.mpf(10**12))),
        ("Binomial(4e12, U)", 0.25, 10**12 + 999, TRUTH["Binomial"](10**12 + 999, 4 * 10**12, mp.mpf(0.25))),
        ("StudentT(U)", 3, 1e200, TRUTH["StudentT"](mp.mpf(1e200), mp.mpf(3), 0, 1)),
        ("Normal(0, U)", 1e-200, 3e-200, TRUTH["Normal"](mp.mpf(3e-200), 0, mp.mpf(1e-200))),
        ("Poisson(exp(U))", -800, 2, -1600 - log(2)),
        ("Binomial(3, 1/(1 + exp(-U)))", 50, 1, log(3) - 100),
        ("Bernoulli(1/(1 + exp(-U)))", 800, 0, -800),
        ("Bernoulli(U)", 1e-20, 0, -1e-20),
        ("Geometric(exp(U))", -800, 3, -800),
        ("NegativeBinomial(2, 1/(1 + exp(-U)))", 50, 1, log(2) - 50),
        ("VonMises(0, U)", 1e12, 2e-6, TRUTH["VonMises"](mp.mpf(2e-6), 0, mp.mpf(10**12))),
        ("WrappedCauchy(0, 1/(1 + exp(-U)))", 50, 0, 50 - log(pi)),
        ("Truncated(Normal(U, 1), 0, oo)", -40, 0, log(mp.npdf(40) / mp.ncdf(-40))),
        ("Truncated(Poisson(exp(U)), 1, oo)", -40, 2, -40 - log(2)),
        ("Truncated(Poisson(exp(U)), 1, oo)", -800, 2, -800 - log(2)),
        ("Density(1/(pi*(1 + (x - U)^2)), x, -oo, oo)", 0, 1e200, -log(pi) - 2 * log(1e200)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kernels_keep_the_digits(cpd, u, y, expected, backend):
    found = of_input(cpd).loglik({"U": [u], "Y": [y]}, backend=backend)
    assert found == pytest.approx(float(expected), rel=1e-13, abs=0)


def test_a_gradient_at_a_tiny_scale():
    model = sc.Model.from_dict({"parameters": {"m": 0, "s": 1e-200}, "nodes": {"Y": {"cpd": "Normal(m, s)"}}})
    slopes = model.gradient({"Y": [3e-200]}, backend="numpy")
    assert (slopes["m"], slopes["s"]) == pytest.approx((3e200, 8e200))
