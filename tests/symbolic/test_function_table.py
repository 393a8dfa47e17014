"""Every entry of the function table, in every layer that reads it, against mpmath."""

import math
from itertools import pairwise

import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import arb, arb_series
from scipy import special, stats

import symbcpd as sc
from symbcpd.errors import FormulaError, LimitError
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.enclosures.formulas import EnclosureEvaluator
from symbcpd.kernels.enclosures.rules import REACH, Enclosure
from symbcpd.kernels.ir.program import Let, Program, Scan, Tensor, t
from symbcpd.kernels.runners import prepare
from symbcpd.quadrature.formulas import enclose_integral
from symbcpd.symbolic.balls import evaluate, precision
from symbcpd.symbolic.functions import FUNCTIONS, erfcx
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write
from tests.export.running import model, run_c, run_python

mp = mpmath.MPContext()
mp.dps = 60
x = sp.Symbol("x")

# mpmath's own function of the same name is the reference, except for these.
REFERENCES = {
    "Abs": abs,
    "ceiling": mp.ceil,
    "Phi": mp.ncdf,
    "Ei": mp.ei,
    "trigamma": lambda z: mp.psi(1, z),
    "lowergamma": lambda a, z: mp.gammainc(a, 0, z),
    "uppergamma": mp.gammainc,
    "erfcx": lambda z: mp.exp(z * z) * mp.erfc(z),
    "erfcx_derivative": lambda z: mp.diff(REFERENCES["erfcx"], z),
}
# Each is tried on (1/4, 3/4) with any other argument first, unless that is outside its domain.
FIRST_ARGUMENTS = {"atan2": [3], "beta": [3], "binomial": [3], "polygamma": [0]}
FIRST_ARGUMENTS |= {name: [1.25] for name in ("lowergamma", "uppergamma", "besseli", "besselj", "besselk")}
FIRST_ARGUMENTS |= {"betainc": [1.25, 3, 0], "expint": [2], "polylog": [3], "hyper": [[1, 1.25], [3]]}
ABOVE_ONE = {"acosh", "acoth", "asec", "acsc", "zeta"}
NOT_ON_BOXES = {"zeta", "harmonic", "Ei", "expint", "polylog", "hyper"}
NOT_ON_BOXES |= {"betainc", "lowergamma", "uppergamma", "besseli", "besselj", "besselk"}
NOT_IN_INTEGRALS = {"floor", "ceiling", "atan2", "polygamma", "digamma", "trigamma", *NOT_ON_BOXES}

every_function = pytest.mark.parametrize("name", FUNCTIONS)
IN_KERNELS = list(FUNCTIONS)


def argument(name, at):
    return at + 1 if name in ABOVE_ONE else at


def exactly(value):
    return list(map(exactly, value)) if isinstance(value, list) else sp.Rational(value)


def call(name, at=x):
    arguments = *exactly(FIRST_ARGUMENTS.get(name, [])), argument(name, at)
    return FUNCTIONS[name].sympy(*arguments, evaluate=name != "polylog")


def reference(name, at):
    function = REFERENCES.get(name) or getattr(mp, name)
    return function(*FIRST_ARGUMENTS.get(name, []), argument(name, mp.mpf(at)))


def is_close(found, expected, tolerance):
    return abs(mp.mpf(found) - expected) <= tolerance * abs(expected)


@every_function
def test_the_reader_and_the_writer(name):
    entry, text = FUNCTIONS[name], write(call(name))
    if not entry.in_language:
        with pytest.raises(FormulaError, match="not a function of the formula language"):
            parse(text)
        return
    for spelling in (name, *entry.synonyms):
        assert parse(text.replace(f"{name}(", f"{spelling}(")) == call(name)
    with pytest.raises(FormulaError, match=f"Give it {entry.arity}"):
        parse(f"{name}(x, x, x, x, x)")


@every_function
def test_the_ball_and_the_value_in_sympy(name):
    constant, expected = call(name, sp.Rational(5, 16)), reference(name, 5 / 16)
    assert is_close(constant if constant.is_Integer else evaluate(constant, 50), expected, 1e-50)
    assert is_close(str(constant.evalf(40)), expected, 1e-38)


@every_function
def test_the_stated_facts(name):
    entry, grid = FUNCTIONS[name], np.arange(-47, 48, 2) / 16
    if not (entry.monotone or entry.undefined or entry.definition):
        return
    values = {at: reference(name, at - (name in ABOVE_ONE)) for at in grid}
    real = [value.real for value in values.values() if not value.imag]
    if entry.monotone:
        assert all(entry.monotone * (b - a) > 0 for a, b in pairwise(real))
    for at, value in values.items():
        if entry.undefined:
            assert bool(entry.undefined(arb(at))) == bool(value.imag)
        if entry.definition and not value.imag:
            exact = entry.definition(*map(sp.S, FIRST_ARGUMENTS.get(name, [])), sp.Rational(at))
            assert is_close(evaluate(exact, 30), value.real, 1e-30)


@every_function
def test_the_derivative_and_the_series(name):
    entry, expected = FUNCTIONS[name], mp.diff(lambda at: reference(name, at), 5 / 16, h=1e-20)
    if entry.series:
        with precision(100):
            assert is_close(float(entry.series(arb_series([5 / 16, 1], prec=2))[1]), expected, 1e-15)
    if expected and name != "zeta":  # SymPy has no derivative of that, or of a step function
        real = sp.Symbol("x", real=True)
        derivative = call(name, real).diff(real).subs(real, sp.Rational(5, 16))
        assert is_close(evaluate(derivative, 30), expected, 1e-30)


@pytest.mark.parametrize("backend", ["numpy", "native", "exact", "multiprecision"])
def test_kernels(backend):
    points, given, out = [0.3125, 0.625], Tensor("x", rows=True), Tensor("out", [len(IN_KERNELS)], rows=True)
    step = [Let(out[t, at], call(name, given[t])) for at, name in enumerate(IN_KERNELS)]
    program = Program(inputs=[given], body=[Scan(step)], outputs=[out])
    if backend == "multiprecision":
        found = Precise(program)({given: np.array(points)}, len(points), 170)["out"]
    else:
        found = prepare(program, backend).bind({})({"x": points})["out"]
    tolerance = 1e-14 if backend in ("numpy", "native") else 1e-45
    for point, values in zip(points, found, strict=True):
        for name, value in zip(IN_KERNELS, values, strict=True):
            digits = str(sp.N(value, 55) if backend == "exact" else value)
            assert is_close(digits, reference(name, point), tolerance), name


@every_function
def test_vectorised_formulas(name):
    assert is_close(float(vectorise([x], call(name))(0.3125)), reference(name, 0.3125), 1e-14)


@pytest.mark.parametrize("target", ["c", "numpy", pytest.param("jax", marks=pytest.mark.slow)])
def test_exports(target, tmp_path):
    """The functions are the means of a Normal, each in one state of its parent."""
    names = [name for name in IN_KERNELS if FUNCTIONS[name].in_language and name not in NOT_ON_BOXES]
    names += ["polygamma", "besselk"]  # the tests of `lambdify` export the other special functions
    means = [write(call(name, sp.Symbol("X"))) for name in names]
    cases = ", ".join(f"({mean}, K == {at})" for at, mean in enumerate(means))
    node = {"parents": ["K", "X"], "cpd": f"Normal(Piecewise({cases}, (0, True)), 1)"}
    model(K={"cpd": "Poisson(3)"}, X={"cpd": "Uniform(0.25, 0.75)"}, Y=node)["Y"].export(target, tmp_path)
    if target == "c":
        main = f"""
            y_cpd_model model;
            double k, x = 0.3125, y = -10, value;
            y_cpd_prepare(&model, &y_cpd_defaults);
            for (k = 0; k < {len(names)}; k++)
                y_cpd_log_density(&model, 1, &y, &k, &x, &value, NULL), show(value);
        """
        found = run_c(tmp_path, "y_cpd", main)
    else:
        data = f"{{'K': np.arange({len(names)}), 'X': 0.3125, 'Y': -10}}"
        found = run_python(tmp_path, [f"y_cpd_{target}"], f"result = y_cpd_{target}.log_density({data})")
    expected = [-((10 + reference(name, 0.3125)) ** 2 + math.log(2 * math.pi)) / 2 for name in names]
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-14)


@every_function
def test_integrals(name):
    ends = sp.Rational(1, 4), sp.Rational(3, 4)
    if name in NOT_IN_INTEGRALS:
        with pytest.raises(LimitError, match="no bounds"):
            enclose_integral(call(name), x, *ends)
        return
    with mp.workdps(20):
        expected = mp.quad(lambda at: reference(name, at), [0.25, 0.75], method="gauss-legendre")
    assert is_close(float(enclose_integral(call(name), x, *ends, 18)), expected, 1e-15)


@every_function
def test_enclosures_on_boxes(name):
    enclosed = EnclosureEvaluator({x: Enclosure.between(np.array([0.3]), np.array([0.31]))})
    if name in NOT_ON_BOXES:
        with pytest.raises(LimitError, match="no bound"):
            enclosed(call(name))
        return
    with np.errstate(all="ignore"):
        found = enclosed(call(name))
    values = [float(reference(name, at)) for at in (0.3, 0.305, 0.31)]
    assert found.lo - 1e-14 <= min(values) <= max(values) <= found.hi + 1e-14
    assert found.hi - found.lo <= max(0.5, 1.01 * np.ptp(values))


@pytest.mark.parametrize(
    "text, expected",
    [
        ("hyper([], [3/2], -400)", lambda: mp.sin(40) / 40),
        ("hyper((), (), 2)", lambda: mp.e**2),
        ("hyper((1,), (2,), -300)", lambda: -mp.expm1(-300) / 300),
        ("harmonic(10^9)", lambda: mp.harmonic(10**9)),
        ("harmonic(10^9, 2)", lambda: mp.zeta(2) - mp.zeta(2, 10**9 + 1)),
        ("lowergamma(10^5, 1)", lambda: mp.gammainc(10**5, 0, 1)),
        ("uppergamma(-2, 3)", lambda: mp.gammainc(-2, 3)),
        ("polylog(5/2, -1)", lambda: -mp.altzeta(2.5)),
        ("besseli(1, -3)", lambda: -mp.besseli(1, 3)),
        ("Ei(-3)", lambda: mp.ei(-3)),
    ],
)
def test_constants_that_sympy_would_stall_on_or_rewrite(text, expected):
    assert is_close(evaluate(parse(text), 30), expected(), 1e-30)
    assert parse(write(parse(text))) == parse(text)


def test_erfcx_keeps_its_digits_at_any_argument():
    points = np.r_[np.linspace(-26, 30, 225), 1e3, 1e8, 1e200, np.inf]
    np.testing.assert_allclose(vectorise([x], erfcx(x))(points), special.erfcx(points), rtol=2e-13)
    np.testing.assert_allclose(vectorise([x], sp.exp(-(x**2)) * erfcx(x))(-40), 2, rtol=1e-12)
    for at in (7.9, 8.1, 1e8):
        assert is_close(float(vectorise([x], erfcx(x).diff(x))(at)), reference("erfcx_derivative", at), 1e-11)


@pytest.mark.parametrize("centre", [-5, -1, 0.5, 1.5, 3, 40])
def test_the_taylor_model_of_erfcx_holds_on_its_disc(centre):
    found = EnclosureEvaluator({x: Enclosure.between(centre - 0.2, centre + 0.2)})(erfcx(x))
    offsets = REACH * np.exp(1j * np.linspace(0, np.pi, 7))
    misses = np.abs(special.erfcx(centre + 0.2 * offsets) - found.mid - found.slopes[0] * offsets)
    assert misses.max() <= found.rest <= 100 * misses.max()


def test_a_model_with_erfcx():
    """The exponentially modified Gaussian, whose two factors underflow and overflow far to the right."""
    density = "Density(exp(-x^2/2)*erfcx((1 - x)/sqrt(2))/2, x, -oo, oo)"
    points = np.array([-40, -3, 0.5, 10, 60])
    found = sc.Model.from_dict({"nodes": {"X": {"cpd": density}}}).loglik({"X": points})
    np.testing.assert_allclose(np.sum(found), stats.exponnorm(1).logpdf(points).sum(), rtol=1e-13)
