"""The special functions in floats, over wide ranges of all their arguments, against mpmath."""

import mpmath
import numpy as np
import pytest
import sympy as sp

from symbcpd.kernels.ir.derivatives import derivative
from symbcpd.kernels.ir.program import Let, Program, Scan, Tensor, t
from symbcpd.kernels.runners import prepare
from symbcpd.symbolic.floats import special
from symbcpd.symbolic.floats.stable_forms import stable

mp = mpmath.MPContext()
mp.dps = 60
a, b, c, x = SYMBOLS = sp.symbols("a b c x", real=True)
INF, NAN = np.inf, np.nan


def evaluate(formula, backend="native", **columns):
    tensors = {sp.Symbol(name, real=True): Tensor(name, rows=True) for name in columns}
    out = Tensor("out", rows=True)
    with sp.evaluate(False):
        inside = formula.xreplace({symbol: tensor[t] for symbol, tensor in tensors.items()})
    program = Program(inputs=tensors.values(), body=[Scan([Let(out[t], inside)])], outputs=[out])
    arrays = dict(zip(columns, np.broadcast_arrays(*map(np.atleast_1d, columns.values())), strict=True))
    return prepare(program, backend).bind({})({name: each * 1.0 for name, each in arrays.items()})["out"]


def gamma_tail(a, x, upper):
    """By the series for P, or Legendre's continued fraction for Q."""
    front = a * mp.log(x) - x - mp.loggamma(a)
    if x < a + 30:
        with mp.extradps(25):
            front = a * mp.log(x) - x - mp.loggamma(a)
            log = front + mp.log(mp.hyp1f1(1, a + 1, x, maxterms=10**6) / a)
            return mp.log1p(-mp.exp(log)) if upper else log
    rest = mp.zero
    for n in range(200 + 3 * int(mp.sqrt(a)), 0, -1):
        rest = n * (a - n) / (x - a + 2 * n + 1 + rest)
    log = front - mp.log(x - a + 1 + rest)
    return log if upper else mp.log1p(-mp.exp(log))


def beta_tail(a, b, x, upper):
    """By the continued fraction for the smaller tail."""
    if x > (a + 1) / (a + b + 2):
        a, b, x, upper = b, a, 1 - x, not upper
    rest = mp.zero
    for n in range(200 + 6 * int(mp.sqrt(min(a, b))), 0, -1):
        m = n // 2
        rest = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n) * (1 + rest))
    log = a * mp.log(x) + b * mp.log1p(-x) - mp.log(a * mp.beta(a, b) * (1 + rest))
    return mp.log1p(-mp.exp(log)) if upper else log


def spread(rng, low, high, count):
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def gamma_points(rng, n):
    shape = spread(rng, 1e-3, 1e5, n)
    near = np.abs(shape + 3 * rng.normal(size=n) * np.sqrt(shape))
    return {"a": shape, "x": np.where(rng.random(n) < 0.5, near, shape * spread(rng, 1e-4, 1e2, n))}


def beta_points(rng, n):
    p, q = spread(rng, 3e-2, 1e5, n), spread(rng, 3e-2, 1e5, n)
    odds = p / q * np.exp(rng.normal(size=n) * rng.choice([2, 20], n) * np.sqrt(1 / (p + 9) + 1 / (q + 9)))
    return {"a": p, "b": q, "x": np.minimum(odds / (1 + odds), 1 - 1e-12)}


def bessel_points(rng, n, least=-12):
    order = np.where(rng.random(n) < 0.7, rng.uniform(least, 12, n), spread(rng, 1, 100, n))
    return {"a": np.where(rng.random(n) < 0.3, order.round(), order), "x": spread(rng, 1e-2, 500, n)}


def uniform(**ranges):
    return lambda rng, n: {name: rng.uniform(*ends, n) for name, ends in ranges.items()}


def polylog_points(rng, n):
    return {"a": rng.integers(1, 9, n) * 1.0, "x": 1 - spread(rng, 1e-9, 1e9, n)}


# name: (formula, reference, points, the error allowed as a share of max(|value|, floor), floor)
CASES = {
    "P": (special.LogGammaP(a, x), lambda a, x: gamma_tail(a, x, False), gamma_points, 3e-13, 1e-300),
    "Q": (special.LogGammaQ(a, x), lambda a, x: gamma_tail(a, x, True), gamma_points, 3e-13, 1e-300),
    "I": (special.LogBetaI(a, b, x), lambda *z: beta_tail(*z, False), beta_points, 2e-12, 1e-300),
    "1 - I": (special.LogBetaUpper(a, b, x), lambda *z: beta_tail(*z, True), beta_points, 2e-12, 1e-300),
    "log I0": (
        special.LogBesselI0e(x),
        lambda x: mp.log(mp.besseli(0, x)) - x,
        lambda rng, n: {"x": spread(rng, 1e-8, 1e12, n)},
        1e-14,
        0,
    ),
    "log Phi": (special.LogPhi(x), lambda x: mp.log(mp.ncdf(x)), uniform(x=(-60, 8)), 1e-13, 0),
    "besseli": (sp.besseli(a, x), mp.besseli, bessel_points, 3e-13, 1e-300),
    "besselk": (sp.besselk(a, x), mp.besselk, bessel_points, 3e-13, 1e-300),
    "besselj": (sp.besselj(a, x), mp.besselj, bessel_points, 1e-13, 0.03),
    "small besselj": (sp.besselj(a, x), mp.besselj, uniform(a=(10, 100), x=(0, 10)), 1e-13, 1e-300),
    "uppergamma": (sp.uppergamma(a, x), mp.gammainc, uniform(a=(-9, 9), x=(0, 30)), 1e-13, 0),
    "expint": (sp.expint(a, x), mp.expint, uniform(a=(-3, 9), x=(0, 3)), 1e-13, 0),
    "betainc": (
        sp.betainc(a, b, c, x),
        mp.betainc,
        uniform(a=(0, 30), b=(0, 9), c=(0, 1), x=(0, 1)),
        1e-11,
        0,
    ),
    "Ei": (sp.Ei(x), mp.ei, uniform(x=(-60, 60)), 1e-13, 0),
    "zeta": (sp.zeta(a), mp.zeta, uniform(a=(-30, 30)), 1e-13, 0),
    "Hurwitz": (sp.zeta(a, x), mp.zeta, uniform(a=(0, 12), x=(0, 30)), 1e-13, 0),
    "polygamma": (sp.polygamma(3, x), lambda x: mp.psi(3, x), uniform(x=(-20, 50)), 1e-13, 0),
    "harmonic": (
        sp.harmonic(x, a),
        lambda a, x: mp.zeta(a) - mp.zeta(a, x + 1),
        uniform(a=(-1, 5), x=(0.1, 100)),
        1e-13,
        0,
    ),
    "polylog": (sp.polylog(a, x), lambda a, x: mp.re(mp.polylog(a, x)), polylog_points, 1e-13, 0),
    "real polylog": (sp.polylog(a, x), mp.polylog, uniform(a=(-3, 9), x=(-0.6, 0.75)), 1e-11, 0),
    "0F1": (sp.hyper([], [a], x), mp.hyp0f1, uniform(a=(0.1, 9), x=(-300, 300)), 1e-11, 1e-9),
    "1F1": (sp.hyper([a], [b], x), mp.hyp1f1, uniform(a=(0, 3), b=(1, 9), x=(-900, 600)), 1e-11, 0),
    "2F1": (sp.hyper([a, b], [c], x), mp.hyp2f1, uniform(a=(-3, 3), b=(0, 3), c=(1, 9), x=(-9, 1)), 1e-11, 0),
}


def errors(name, count, backend, seed=0, along=None):
    """Each point's error, as a share of what is allowed; of the derivative, if it is `along` a symbol."""
    formula, reference, draw, allowed, floor = CASES[name]
    points = draw(np.random.default_rng(seed), count)
    found = evaluate(formula if along is None else derivative(formula, along), backend, **points)
    for value, *point in zip(found, *points.values(), strict=True):
        point = list(map(mp.mpf, point))
        right = reference(*point)
        if along is not None:
            at = list(points).index(along.name)
            step = 1e-14 * min(1, abs(point[at]) or 1, abs(1 - point[at]) or 1)
            moved = reference(*point[:at], point[at] + step * mp.mpf(1e-6), *point[at + 1 :])
            size, right = abs(right), (moved - right) / (step * mp.mpf(1e-6))
            is_by_differences = not isinstance(formula, special.ByRoutine | special.LogPhi)
            floor = max(CASES[name][4], size * is_by_differences, 1e-12 * size)
        if abs(right) < 1e300:
            yield float(abs(value - right) / max(abs(right), floor)) / allowed, *map(float, point)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    assert [each for each in errors(name, 8 if backend == "numpy" else 40, backend) if not each[0] <= 1] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_derivatives_in_every_argument(name):
    for symbol in CASES[name][0].free_symbols:
        slack = 30 if isinstance(CASES[name][0], special.ByRoutine) else 1e-9 / CASES[name][3]
        if (name, symbol) != ("polylog", a):  # mpmath has no reference
            assert [each for each in errors(name, 6, "numpy", along=symbol) if not each[0] <= slack] == []


@pytest.mark.parametrize(
    "formula, columns, expected",
    [
        (
            special.LogGammaP(a, x),
            {"a": [2, 2, 2, -1, NAN], "x": [0, INF, -1, 1, 1]},
            [-INF, 0, NAN, NAN, NAN],
        ),
        (special.LogGammaQ(a, x), {"a": 0.5, "x": [0, INF, NAN]}, [0, -INF, NAN]),
        (derivative(special.LogGammaQ(a, x), a), {"a": 3, "x": 0}, [0]),
        (derivative(special.LogGammaQ(a, x), x), {"a": [1, 3], "x": 0}, [-1, 0]),
        (special.LogGammaP(a, x), {"a": 1e9, "x": 1e9}, [np.log(0.5 + (18e9 * np.pi) ** -0.5)]),
        (special.LogBetaI(a, b, x), {"a": 2, "b": 3, "x": [0, 1, 1.5, -1]}, [-INF, 0, NAN, NAN]),
        (special.LogBetaI(a, a, x), {"a": [1e-9, 1e9], "x": 0.5}, [np.log(0.5)] * 2),
        (special.LogBetaUpper(a, b, x), {"a": 1, "b": 1e30, "x": [0, 1e-30, 1]}, [0, -1, -INF]),
        (special.LogBesselI0e(x), {"x": [0, 1e300]}, [0, -np.log(2 * np.pi * 1e300) / 2]),
        (derivative(special.LogBesselI0e(x), x), {"x": [0, 1e300]}, [-1, -5e-301]),
        (stable(sp.besseli(1, x) / sp.besseli(0, x)), {"x": [0, 2e-9, -1e15]}, [0, 1e-9, -1]),
        (sp.besseli(a, x), {"a": [0, 2, 0.5], "x": [0, 0, -1]}, [1, 0, NAN]),
        (sp.besselj(a, x), {"a": [0, 2, 0.5, 1, 1e4], "x": [0, 0, -1, INF, 1e6]}, [1, 0, NAN, 0, NAN]),
        (sp.besselk(a, x), {"a": 0, "x": [0, -1, 1e-200]}, [INF, NAN, 460.63295011446755]),
        (sp.expint(a, x), {"a": [3, 1, 1], "x": [0, 0, 1e-200]}, [0.5, INF, 459.9398029339076]),
        (sp.Ei(x), {"x": [0, 800, -800]}, [-INF, INF, 0]),
        (sp.harmonic(x), {"x": [0, 1, 4, 1e300]}, [0, 1, 25 / 12, 691.3527435631153]),
        (sp.zeta(a), {"a": [-2, 0, 1, 400]}, [0, -0.5, INF, 1]),
        (
            derivative(sp.zeta(a), a),
            {"a": [-2.5, 0, 0.999, 1 + 2**-30, 1.01, 60]},
            [float(mp.zeta(s, derivative=1)) for s in (-2.5, 0, 0.999, 1 + 2**-30, 1.01, 60)],
        ),
        (sp.polylog(a, x), {"a": [2, 2, 2, 90], "x": [0, 1, 2, 0.5]}, [0, np.pi**2 / 6, NAN, 0.5]),
        (sp.hyper([a, 2], [3], x), {"a": [-1, 0.5], "x": 6}, [-3, NAN]),
        (sp.hyper([a], [1], x), {"a": -60.5, "x": 40}, [NAN]),  # its terms cancel
    ],
)
def test_ends_and_limits(formula, columns, expected):
    np.testing.assert_allclose(evaluate(formula, "numpy", **columns), expected, rtol=1e-11)


@pytest.mark.slow
def test_the_longest_sums_that_the_manual_promises():
    found = evaluate(sp.hyper([1, 1], [2], x), x=[-2000, 0.999])
    np.testing.assert_allclose(found, [np.log(2001) / 2000, np.log(1000) / 0.999], rtol=1e-11)
    debye = -np.log(2e8 * np.pi) / 2 - 2 - 1e-8 + 2 / 3e8 + 1 / 8e8
    np.testing.assert_allclose(evaluate(special.LogBesselI(a, x), a=2e4, x=1e8), [debye], rtol=1e-11)
