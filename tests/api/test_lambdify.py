"""`sc.lambdify`, against `sympy.lambdify` for its call and against mpmath for its values."""

import copy
import ctypes
import gc
import inspect
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import reduce

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize

import symbcpd as sc
from symbcpd.kernels.formulas import function

x, y, z, t = sp.symbols("x y z t")
i, v, A = sp.Symbol("i", integer=True), sp.IndexedBase("v"), sp.MatrixSymbol("A", 2, 2)
q = sp.Function("q")(t)
XS, YS = np.linspace(0.1, 2, 70), np.linspace(-1, 3, 70)
SQUARE = np.array([[1.0, 2], [3, 4]])


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(function, "can_compile", lambda: False)


def same(found, expected):
    if isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            same(*pair)
    else:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize(
    "args, expr, calls",
    [
        (
            x,
            sp.sin(x) / x,
            [(0.5,), (2,), (XS,), (XS[:3],), (XS[:1],), (XS[::-2],), (XS[:0],), (np.array(2.0),)],
        ),
        ([x, y], x**y + 0.1 * y, [(XS, 2.0), (2, YS), (XS[:, None], YS[:5]), (np.arange(1, 50), YS[:49])]),
        (
            (x, y),
            [x + y, (x * y, [sp.exp(x - y)])],
            [(1.0, 2.0), (XS, YS), (XS.reshape(7, 10).T, YS.reshape(10, 7))],
        ),
        ([x, y], sp.Matrix([[x, y], [x * y, x / y]]), [(1.0, np.float64(2)), (XS, YS)]),
        ([x, y], (sp.Matrix([x, y]), sp.Matrix([[x, y]]), x - y), [(1, 2)]),
        ([t, [x, [y, z]]], x * t + y / z, [(2, [1, (2, 3)]), (XS, [YS, np.array([XS, XS])])]),
        ([sp.Matrix([x, y])], x - y, [(np.array([1.0, 3]),), (SQUARE,)]),
        (A, A * A.T + A, [(SQUARE,)]),
        ([v, x], sp.Sum(v[i] * x**i, (i, 0, 2)), [(np.array([1.0, 2, 3]), 0.5), (np.array([1.0, 2, 3]), XS)]),
        ([q, q.diff(t)], sp.sin(q) * q.diff(t), [(1.0, 2.0)]),
        ([sp.Symbol("x", positive=True), sp.Symbol("lambda")], x / sp.Symbol("lambda"), [(1.0, 4.0)]),
        (
            [x, y],
            sp.Piecewise((x, x < y), (sp.Max(x, 2 * y), y > 0), (sp.sinc(y), True)),
            [(XS, YS), (1.0, 0.0)],
        ),
        ([x], sp.Mod(x, 0.7) + sp.floor(3 * x) + sp.sign(x - 1) * sp.Heaviside(x), [(XS,)]),
        ([], sp.pi, [()]),
    ],
)
def test_the_call_is_that_of_sympy(args, expr, calls, backend):
    ours, theirs = sc.lambdify(args, expr), sp.lambdify(args, expr)
    for values in calls * 2:  # the first call with numbers changes what runs
        same(ours(*values), theirs(*values))


def test_text_names_and_constants():
    assert sc.lambdify(x, 2 * x, "numpy", cse=False, dummify=True, docstring_limit=0)(3) == 6
    f = sc.lambdify("x, rate", ["rate*exp(-rate*x)", "[1, x^2]", 2.5])
    assert f.arguments == tuple(inspect.signature(f).parameters) == ("x", "rate")
    same(f(rate=2, x=Fraction(1, 2)), [2 / math.e, [1, 0.25], 2.5])
    same(f([1, 2], rate=0), [np.zeros(2), [np.ones(2), np.array([1, 4])], np.full(2, 2.5)])
    assert sc.lambdify(["w", "heart rate"], "w[0] + w[2]*`heart rate`")([1, 0, 2], 10) == 21
    assert sc.lambdify("x", "[[x, 1], [0, x]]")(3).tolist() == [[3, 1], [0, 3]]
    assert sc.lambdify(A, [sp.Trace(A), sp.Determinant(A)])(SQUARE) == [5, -2]
    assert sc.lambdify("x", "x + 1")(10**30) == 1e30
    assert sc.lambdify("x", "x + 1")(np.ma.array([1, 2], mask=[0, 1])).tolist()[0] == 2
    assert np.isnan(sc.lambdify([x, y], sp.Max(x, y, 0))([np.nan, 1], [1, np.nan])).all()


HARD = [
    (1 - sp.exp(-x), [1e-20, 0.3, 800]),
    (sp.log(1 + x) / x, [1e-18, 5]),
    ((x - sp.sin(x)) / x**3, [1e-9, 0.2, 3]),
    (sp.sqrt(x**2 + 1) - x, [0.5, 1e12]),
    (sp.exp(x) / (1 + sp.exp(x)), [-600, -3, 30, 300]),
    (sp.log(1 + sp.exp(x)), [-200, 0.5, 900]),
    (sp.exp(-(x**2)) / (sp.exp(-(x**2)) + sp.exp(-((x + 0.01) ** 2))), [0.5, 26.5, 27.2, 90]),
    (sp.log(sp.exp(-x) / 3 + x * sp.exp(-2 * x) + sp.exp(-3 * x)), [0.1, 735, 2000]),
    (x**x * sp.exp(-x) / sp.gamma(x + 1), [2.5, 100, 400]),
    (sp.sqrt(sp.exp(x) + sp.exp(2 * x)), [-1000, 1, 600]),
    (sp.binomial(2 * x, x) / 4**x, [5, 700]),
    (sp.log(sp.erfc(x)), [1e-9, 2, 1e4]),
    (sp.tanh(x), [1e-9, 30]),
    (x / (1 + sp.exp(x)), [-800, 0, 400, 800]),
    (1 / (1 + sp.exp(-x)), [-800, -400, 2]),
    (1 / (1 + x**200), [-400, 0.9, 10]),
    (1 / sp.sqrt(1 + sp.exp(x)), [3, 600]),
    (sp.exp(-sp.exp(x)), [1, 800]),
    (sp.log(1 - sp.exp(-sp.exp(x))), [-30, 1, 800]),
    (sp.atan(sp.sinh(x)), [-400, 1, 800]),
    (sp.asinh(-sp.exp(x)), [1, 400, 800]),
    (sp.atan2(sp.exp(x), x * sp.cosh(x)), [1, 400, 800]),
    (sp.sin(3 * x) / x, [1e-9, 3e-4, 2]),
    (sp.sinh(x) / x, [1e-9, 9e-4, 2]),
    (sp.digamma(x), [-3 + 1e-9, 2.5]),
]


@pytest.mark.parametrize("formula, points", HARD, ids=str)
def test_values_and_derivatives_where_floats_cancel_or_overflow(formula, points, backend):
    f, exact = (
        sc.lambdify(x, formula),
        sp.lambdify(x, formula.xreplace({0.01: sp.Rational(1, 100)}), "mpmath"),
    )
    with mpmath.workdps(400):
        values = [float(exact(mpmath.mpf(each))) for each in points]
        slopes = [float(mpmath.diff(exact, mpmath.mpf(each), h=1e-60)) for each in points]
    assert_allclose(f(points), values, rtol=3e-12)
    assert_allclose(f.jacobian(points)[:, 0, 0], slopes, rtol=1e-8)
    assert [f(float(each)) for each in points] == f(np.resize(points, 99))[: len(points)].tolist()


def test_the_jacobian(backend):
    formulas = [sp.atan2(y, x), x * sp.sin(y * z) / (1 + z**2), sp.loggamma(x) * x**y, 3 * z, 1]
    found = sc.lambdify([x, [y, z]], formulas).jacobian(XS[:, None], [YS[:3], 0.7])
    assert found.shape == (70, 3, 5, 3)
    expected = sp.lambdify([x, y, z], sp.Matrix(formulas).jacobian([x, y, z]))
    assert_allclose(found[9, 2], expected(XS[9], YS[2], 0.7), rtol=1e-13)
    assert sc.lambdify([x, y], x * y).jacobian(2, 3).tolist() == [[3, 2]]


@pytest.mark.parametrize(
    "text, slopes",
    [
        ("sqrt(Max(0, r - x))", [0, 0]),
        ("Piecewise((sqrt(r - x), r > x), (0, True))", [0, 0]),
        ("Piecewise((r - x, r > x), (0, True))^(1/3) + r", [1, 0]),
        ("exp(-1/Max(0, r - x))", [0, 0]),
        ("acos(Min(1, x/r))", [0, 0]),
        ("sqrt(2*Max(0, r - x) + Max(0, r - x)^2)*r + x", [0, 1]),
        ("Max(0, r - x)^r", [0, 0]),
        ("sqrt(r*(x - 5))", [0, np.inf]),
        ("floor(r)*x", [0, 2]),
    ],
)
def test_derivatives_in_flat_parts(text, slopes):
    assert sc.lambdify("r x", text).jacobian(2, 5).tolist() == [slopes]


@pytest.mark.parametrize("mean", ["sqrt(Max(0, r - X))", "Piecewise((r - X, r > X), (0, True))^(1/2)"])
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_gradient_of_a_model_in_a_flat_part(mean, backend):
    nodes = {"X": {"input": True}, "Y": {"parents": ["X"], "cpd": f"Normal({mean}, 1)"}}
    model = sc.Model.from_dict({"parameters": {"r": 2}, "nodes": nodes})
    found = model.gradient({"X": [1, 5, -2], "Y": [0.5, 0.3, 4]}, backend=backend)["r"]
    assert found == pytest.approx((0.5 - 1) / 2 + (4 - 2) / 4, rel=1e-14)


def test_function_pointers():
    f = sc.lambdify([x, y], sp.exp(x * y) / (1 + sp.exp(x * y)) ** 2)
    pointer, for_scipy = f.ctypes, f.for_scipy()
    assert pointer(0.5, 2) == f(0.5, 2)
    del f
    gc.collect()
    assert pointer(400, 1) == pytest.approx(math.exp(-400), rel=1e-13)
    assert integrate.quad(for_scipy, -np.inf, np.inf, args=(4,))[0] == pytest.approx(0.25)
    out = (ctypes.c_double * 2)()
    sc.lambdify([x, y], x * y).jacobian.ctypes(2, 3, out)
    assert list(out) == [3, 2]


def test_it_serves_scipy():
    assert optimize.curve_fit(sc.lambdify("x a b", "a*exp(b*x)"), XS, 2 * np.exp(-XS))[0] == pytest.approx(
        [2, -1]
    )
    field = sc.lambdify([t, [x, y]], [y, -x])
    assert integrate.solve_ivp(field, (0, np.pi), [1, 0], rtol=1e-9).y[0, -1] == pytest.approx(-1, abs=1e-5)


def test_copies_threads_and_memory():
    f = sc.lambdify([x, y], [x + y, sp.Matrix([x, y])])
    number = float("1.5")
    f(number, 2)
    before = sys.getrefcount(number)
    result = f(number, 2)
    assert (sys.getrefcount(number), sys.getrefcount(result), sys.getrefcount(result[1])) == (before, 2, 2)
    for other in (pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        same(other(number, 2), result)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(f, [XS] * 8, [YS] * 8):
            assert_array_equal(found[0], XS + YS)
    kept = weakref.ref(f)
    del f
    gc.collect()
    assert kept() is None


def test_lists_of_numbers_are_checked_at_every_call():
    f, pair = sc.lambdify([t, [x, y]], t * x + y), [float("1.5"), 2]
    before = sys.getrefcount(pair[0])
    assert [f(2, each) for each in (pair, pair, tuple(pair), np.array(pair))] == [5] * 4
    after = sys.getrefcount(pair[0])
    assert after == before
    for wrong in ([1], [1, 2, 3], 1.0, None, [1, "2"]):
        with pytest.raises(sc.DataError):
            f(2, wrong)


def test_a_ucpd_of_many_bumps():
    table = np.random.default_rng(0).dirichlet(np.ones(200), 3)
    nodes = {
        "U": {"states": 3, "cpd": [0.5, 0.25, 0.25]},
        "X": {"states": 200, "parents": ["U"], "cpd": table},
    }
    f = sc.unify(sc.Model.from_dict({"nodes": nodes}), "X", width={"U": 0.5, "X": 2}).lambdify()
    rows, columns = np.exp(-2 * (0.7 - np.arange(3)) ** 2), np.exp(-((90.2 - np.arange(200)) ** 2) / 8)
    assert f(90.2, 0.7) == pytest.approx(rows @ table @ columns, rel=1e-13)
    with pytest.raises(sc.LimitError, match="512 bumps"):
        f.jacobian(1, 1)


def test_every_length_and_alignment():
    f, values = sc.lambdify(x, [2 * x, 7, x + 1]), np.arange(2**20 + 50.0)
    for count in (*range(1, 75), 2**20 + 3):
        part = values[count % 9 :][:count]
        assert_array_equal(f(part), [2 * part, np.full(count, 7), part + 1])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: sc.lambdify([x], x + y), "'y' is not among the arguments"),
        (lambda: sc.lambdify("rate", "rat"), "Did you mean 'rate'"),
        (lambda: sc.lambdify([x, x], x), "listed twice"),
        (lambda: sc.lambdify({x, y}, x), "no order"),
        (lambda: sc.lambdify(x, sp.I * x), "not a real number"),
        (lambda: sc.lambdify(x, sp.LambertW(x)), "LambertW cannot be computed"),
        (lambda: sc.lambdify(x, sp.Integral(x**y, (y, 0, 1))), "cannot be compiled"),
        (lambda: sc.lambdify(x, sp.Sum(1 / i, (i, 1, x))), "whole ends"),
        (lambda: sc.lambdify("w", "w + w[0]"), "both as a number and as an array"),
        (lambda: sc.lambdify("x", "__import__('os')"), "not a function"),
        (lambda: sc.lambdify(x, x, "mpmath"), "`modules`"),
        (lambda: sc.lambdify(x, reduce(lambda p, k: k + x * p, range(1, 400))), "nested too deeply"),
        (lambda: sc.lambdify(x, x)(1j), "argument 'x'.*not real"),
        (lambda: sc.lambdify(x, x)(["1"]), "argument 'x'"),
        (lambda: sc.lambdify(x, x)([None]), "argument 'x'"),
        (lambda: sc.lambdify(x, x)(1, 2), "function of x"),
        (lambda: sc.lambdify([x, y], x)([1, 2], [1, 2, 3]), r"\[2\] and \[3\] do not broadcast"),
        (lambda: sc.lambdify([[x, y]], x)([1, 2, 3]), "does not hold its elements"),
        (lambda: sc.lambdify(x, [x, x]).for_scipy(), "one formula"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sc.Error, match=message):
        call()


def test_a_ucpd_is_the_same_thing():
    u = sc.unify(sc.load("paper-5"), "Z", width=0.4)
    f = u.lambdify()
    assert isinstance(f, sc.CompiledFunction)
    symbols = [next(each for each in u.expr.free_symbols if each.name == name) for name in f.arguments]
    expected = sp.lambdify(symbols, sp.Matrix([u.expr]).jacobian(symbols))(0.5, -1, 1.3)
    assert_allclose(f.jacobian(0.5, -1, 1.3), expected, rtol=1e-13)
    assert pickle.loads(pickle.dumps(f))(0.5, -1, 1.3) == f(0.5, -1, 1.3)


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("exp(x)/(3*exp(x) + exp(y) + 1)", 1 / 3),
        ("3*exp(x)/(2*exp(x) + 1)", 3 / 2),
        ("exp(x + y)/(exp(x) + 1)", np.exp(2)),
    ],
)
def test_a_huge_exponent_cancels_from_a_ratio(formula, limit):
    assert sc.lambdify(["x", "y"], formula)(np.array([1e3, 1e12, 1e20]), 2) == pytest.approx(limit, rel=1e-14)


@pytest.mark.parametrize(
    ("formula", "limit"), [("(exp(x) + 1)/(3*exp(x) + exp(y))", 1 / 3), ("exp(2*x)/(3*exp(x) + y)^2", 1 / 9)]
)
def test_or_else_the_ratio_is_nan_before_it_loses_its_digits(formula, limit):
    found = sc.lambdify(["x", "y"], formula)(np.array([1e3, 1e7, 1e12, 1e20]), 2)
    assert found == pytest.approx([limit, limit, np.nan, np.nan], rel=1e-8, nan_ok=True)
