"""Every function of the language, on both floating-point backends, against mpmath."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symbcpd.errors import FormulaError
from symbcpd.kernels.ir.program import Axis, Draw, Let, Program, Scan, Tensor, t
from symbcpd.kernels.llvm import intrinsics, jit
from symbcpd.kernels.runners import prepare
from symbcpd.symbolic.floats.operations import LogAddExp, LogErfc, XLogY

x = sp.Symbol("x", real=True)
BACKENDS = ["numpy", "native"]


def evaluate(formulas, points, backend):
    """One column for each formula, with the points spread over the lanes of a vector."""
    i = Axis("i", 4)
    given, out = Tensor("x", [4], rows=True), Tensor("out", [len(formulas), 4], rows=True)
    step = [Let(out[t, at, i], formula.xreplace({x: given[t, i]})) for at, formula in enumerate(formulas)]
    run = prepare(Program(inputs=[given], body=[Scan(step)], outputs=[out]), backend).bind({})
    values = run({"x": np.resize(points, (-(-len(points) // 4), 4))})["out"]
    return values.transpose(0, 2, 1).reshape(-1, len(formulas))[: len(points)]


NAMES = "sin cos tan cot sec csc asin acos atan acot sinh cosh tanh coth sech csch asinh atanh asech acsch"
FORMULAS = [
    *(getattr(sp, name)(x) for name in NAMES.split()),
    *(function(1 / x) for function in (sp.acosh, sp.asec, sp.acsc, sp.acoth)),
    *(function(5 * x - 2) for function in (sp.erf, sp.erfc, sp.gamma, sp.factorial, sp.digamma, sp.exp)),
    *(function(5 * x - 2) for function in (sp.Abs, sp.sign, sp.floor, sp.ceiling, sp.Heaviside, expm1)),
    *(x**power for power in (-3, 2, 7, 40, sp.Rational(-5, 2), sp.Rational(1, 3), sp.pi, x)),
    *(sp.log(x), log1p(x), sp.loggamma(x), sp.beta(x, 3 * x), sp.binomial(7, x), sp.atan2(x, -2), 3**x),
    *(sp.Min(x, 1 - x, x**2), sp.Max(x, sp.S.Half), sp.Mod(-7 * x, 2), 10**20 * x, sp.sqrt(2) * x / sp.pi),
    sp.Piecewise((1, (x > 0.2) & (x < 0.5)), (x, sp.Eq(x, sp.Rational(3, 4)) | (x <= 0.1)), (3, sp.Ne(x, 2))),
    sp.Piecewise((1, ~((x > 0.2) & (x < 0.5))), (2, True)),
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_functions(backend):
    points = [sp.Rational(numerator, 16) for numerator in (1, 5, 9, 12, 15)]
    expected = [[float(formula.subs(x, point).evalf(30)) for formula in FORMULAS] for point in points]
    np.testing.assert_allclose(evaluate(FORMULAS, np.array(points, float), backend), expected, rtol=1e-13)


@pytest.mark.parametrize("backend", BACKENDS)
def test_functions_with_a_definition(backend):
    results = evaluate([LogAddExp(x, 2 * x), XLogY(x, x), LogErfc(x)], [0.0, 800.0], backend)
    expected = [[np.log(2), 0, 0], [1600, 800 * np.log(800), float(mpmath.log(mpmath.erfc(800)))]]
    np.testing.assert_allclose(results, expected, rtol=1e-15)


def test_inline_functions_are_as_accurate_as_stated():
    rng = np.random.default_rng(0)
    wide = np.exp(rng.uniform(-744, 709, 1000))
    for formula, exact, points in [
        (sp.exp(x), mpmath.exp, np.r_[rng.uniform(-707, 709.78, 1000), rng.normal(size=1000), 709.78]),
        (sp.log(x), mpmath.log, np.r_[wide, rng.uniform(0.5, 2, 1000), 1 + rng.normal(size=200) * 1e-9]),
        (log1p(x), mpmath.log1p, np.r_[wide, rng.uniform(-1, 1, 1000), rng.normal(size=200) * 1e-15]),
    ]:
        results = evaluate([formula], points, "native")[:, 0]
        with mpmath.workprec(100):
            errors = [float(exact(point) - result) for point, result in zip(points, results, strict=True)]
        units = 4 + np.abs(points) if formula.func is sp.exp else 2
        assert np.all(np.abs(errors) <= units * np.spacing(np.abs(results))), formula


@pytest.mark.parametrize("divides_quickly, form", [(False, "_exp_nonpositive"), (True, "_exp_by_division")])
def test_either_exp_of_an_entry_less_its_maximum_is_as_accurate(monkeypatch, divides_quickly, form):
    uses, expansion = [], getattr(intrinsics, form)
    monkeypatch.setattr(jit.Processor, "divides_quickly", divides_quickly)
    monkeypatch.setattr(intrinsics, form, lambda *arguments: uses.append(form) or expansion(*arguments))
    i, top = Axis("i", 4), Tensor("top")[()]
    given, out = Tensor("x", [4], rows=True), Tensor("out", [4], rows=True)
    step = [Let(top, given[t, i], "max"), Let(out[t, i], sp.exp(given[t, i] - top))]
    run = prepare(Program(inputs=[given], body=[Scan(step)], outputs=[out]), "native").bind({})

    def decays(points):
        return run({"x": np.insert(np.reshape(points, (-1, 3)), 0, 0, axis=1)})["out"][:, 1:].ravel()

    points = -np.r_[np.linspace(0, 707, 900), np.linspace(0, 1.1, 1200), np.logspace(-20, 0, 60)]
    results = decays(points)
    with mpmath.workprec(100):
        errors = [float(mpmath.exp(point) - result) for point, result in zip(points, results, strict=True)]
    assert uses
    assert np.all(np.abs(errors) <= (4 - points) * np.spacing(results))
    assert results.max() == results[0] == 1
    np.testing.assert_equal(decays([-746, -1e308, -np.inf, np.nan, np.nan, np.nan]), [0] * 3 + [np.nan] * 3)


def test_inline_functions_at_the_edges():
    points = np.array([0, -0.0, -1, -2, np.inf, -np.inf, np.nan, 709.79, 1e308, -746, -1e308, 5e-324, 1])
    formulas = [sp.exp(x), sp.log(x), log1p(x)]
    results = evaluate(formulas, points, "native")
    np.testing.assert_allclose(results, evaluate(formulas, points, "numpy"), rtol=1e-15)
    assert (results[0, 0], results[-1, 1]) == (1, 0)


@pytest.mark.parametrize("backend", [*BACKENDS, "exact"])
def test_what_is_no_integer_is_stored_as_missing(backend):
    given, out = Tensor("x", rows=True), Tensor("out", integer=True, rows=True)
    program = Program(inputs=[given], body=[Scan([Let(out[t], given[t])])], outputs=[out])
    results = prepare(program, backend).bind({})({"x": [2.9, -2.9, np.nan, np.inf, -1e300]})
    assert results["out"].tolist() == [2, -2, -1, -1, -1]


def test_draws_are_uniform_and_unrelated_to_their_neighbours():
    i, out = Axis("i", 4), Tensor("out", [4], rows=True)
    program = Program(body=[Scan([Let(out[t, i], Draw(0, t, i))])], outputs=[out])
    draws = prepare(program).bind({})({}, [100_000])["out"]
    assert 0 < draws.min() < draws.max() < 1
    for first, second in [
        (draws[:, 0], draws[:, 1]),
        (draws[1:, 2], draws[:-1, 2]),
        (draws[1:, 0], draws[:-1, 1]),
    ]:
        counts, *_ = np.histogram2d(first, second, 10, [[0, 1], [0, 1]])
        assert ((counts - 1000) ** 2 / 1000).sum() < 160  # chi-squared with 99 degrees, p = 1e-4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_piecewise_of_hundreds_of_branches(backend):
    given, out = Tensor("x", rows=True), Tensor("out", rows=True)
    steps = sp.Piecewise(*((k, sp.Lt(given[t], k, evaluate=False)) for k in range(400)), evaluate=False)
    run = prepare(Program(inputs=[given], body=[Scan([Let(out[t], steps)])], outputs=[out]), backend).bind({})
    np.testing.assert_equal(run({"x": [-5, 0, 199.5, 398, 399]})["out"], [0, 1, 200, 399, np.nan])


def test_an_unknown_function_is_refused():
    with pytest.raises(FormulaError, match="LambertW cannot be computed"):
        evaluate([sp.LambertW(x)], [2.0], "native")
