"""The vector code for the C library's functions, against mpmath and against that library."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special
from sympy.codegen.cfunctions import expm1, log1p

import symbcpd as sc
from symbcpd.kernels.llvm import jit

mp = mpmath.MPContext()
mp.prec = 120
x, y = sp.symbols("x y")


def between(low, high):
    return lambda rng, n: [rng.uniform(low, high, n)]


def sizes(low, high, signs=(-1, 1), offset=0):
    return lambda rng, n: [offset + np.exp(rng.uniform(np.log(low), np.log(high), n)) * rng.choice(signs, n)]


def both(first, second):
    return lambda rng, n: first(rng, n) + second(rng, n)


def near_right_angles(rng, n):
    return [rng.integers(1, 2**29, n) * np.pi / 2]


ANGLES = [between(-7, 7), sizes(1e-20, 1e20), near_right_angles]
UNIT = [between(-1, 1), sizes(1e-20, 1), sizes(1e-15, 1, [-1], 1)]
# function: (units in the last place, mpmath's, NumPy's, where it is tried)
FUNCTIONS = {
    sp.exp(x): (1.1, mp.exp, np.exp, [between(-2, 2), between(-745, 709.7)]),
    expm1(x): (2.5, mp.expm1, np.expm1, [between(-2, 2), sizes(1e-20, 709)]),
    sp.log(x): (2, mp.log, np.log, [between(0, 3), sizes(1e-320, 1e300, [1])]),
    log1p(x): (2, mp.log1p, np.log1p, UNIT),
    x**y: (
        1.5,
        mp.power,
        np.power,
        [both(between(0, 9), between(-9, 9)), both(sizes(1e-300, 1e300, [1]), between(-1, 1))],
    ),
    sp.sin(x): (1.5, mp.sin, np.sin, ANGLES),
    sp.cos(x): (1.5, mp.cos, np.cos, ANGLES),
    sp.tan(x): (3.5, mp.tan, np.tan, ANGLES),
    sp.asin(x): (3, mp.asin, np.arcsin, UNIT),
    sp.acos(x): (3, mp.acos, np.arccos, UNIT),
    sp.atan(x): (2.5, mp.atan, np.arctan, ANGLES),
    sp.atan2(x, y): (
        2.5,
        mp.atan2,
        np.arctan2,
        [both(between(-1, 1), between(-1, 1)), both(sizes(1e-99, 1e99), sizes(1e-99, 1e99))],
    ),
    sp.sinh(x): (3, mp.sinh, np.sinh, [between(-2, 2), sizes(1e-20, 710)]),
    sp.cosh(x): (2, mp.cosh, np.cosh, [between(-2, 2), sizes(1e-20, 710)]),
    sp.tanh(x): (3, mp.tanh, np.tanh, [between(-2, 2), sizes(1e-20, 99)]),
    sp.asinh(x): (3, mp.asinh, np.arcsinh, [between(-2, 2), sizes(1e-20, 1e300)]),
    sp.acosh(x): (3, mp.acosh, np.arccosh, [between(1, 3), sizes(1e-15, 1e300, [1], 1)]),
    sp.atanh(x): (3, mp.atanh, np.arctanh, UNIT),
    sp.erf(x): (2, mp.erf, special.erf, [between(-3, 3), sizes(1e-20, 9)]),
    sp.erfc(x): (4, mp.erfc, special.erfc, [between(-3, 3), between(0, 27)]),
    sp.loggamma(x): (
        7,
        mp.loggamma,
        special.gammaln,
        [between(0, 12), sizes(1e-300, 1e300, [1]), sizes(1e-15, 0.5, offset=1)],
    ),
    sp.gamma(x): (6, mp.gamma, special.gamma, [between(-3, 12), between(0, 171.6)]),
}
EDGES = [
    0,
    -0.0,
    1,
    -1,
    2,
    -3,
    0.5,
    -2.5,
    20,
    710.4,
    -720,
    -746,
    5e-324,
    1e308,
    -1e308,
    np.inf,
    -np.inf,
    np.nan,
]


def worst_error(formula, count):
    _, exact, _, ranges = FUNCTIONS[formula]
    function, rng = sc.lambdify(sorted(formula.free_symbols, key=str), formula), np.random.default_rng(0)
    columns = np.concatenate([draw(rng, count) for draw in ranges], axis=1)
    found = function(*columns)
    errors = [
        float((exact(*point) - value) / np.spacing(abs(value)))
        for value, *point in zip(found, *columns, strict=True)
    ]
    return np.abs(errors).max(), function, columns, found


@pytest.mark.parametrize("formula", FUNCTIONS, ids=str)
def test_accuracy_and_edges(formula):
    error, function, columns, _ = worst_error(formula, 60)
    assert error <= FUNCTIONS[formula][0]
    edges = np.meshgrid(*[EDGES] * len(columns))
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[formula][2](*edges)
    if formula.func is sp.loggamma:  # SciPy's overflows at the least float, and keeps the sign of infinity
        expected[[EDGES.index(5e-324), EDGES.index(-np.inf)]] = 744.4400719213812, np.inf
    np.testing.assert_allclose(function(*edges), expected, rtol=1e-14, atol=2e-323)


@pytest.mark.slow
@pytest.mark.parametrize("formula", FUNCTIONS, ids=str)
def test_many_points_and_each_alone(formula):
    error, function, columns, found = worst_error(formula, 1000)
    assert error <= FUNCTIONS[formula][0]
    assert [function(*point) for point in columns.T.tolist()] == found.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name, features", [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_on_older_processors(name, features, monkeypatch):
    """Narrower vectors, without AVX-512's scaling; and without a fused multiply-add, the C library."""
    if "+avx2" not in (host := jit.host()).features.split(","):
        pytest.skip("this processor cannot run the code")
    monkeypatch.setattr(jit, "host", lambda: jit.Processor(host.triple, name, features))
    for formula in FUNCTIONS:
        test_accuracy_and_edges(formula)
