import mpmath
import numpy as np
import pytest
import sympy as sp

from symbcpd.kernels.callables import vectorise
from symbcpd.symbolic.reader import parse

x = sp.Symbol("x")


def reference(expr, at):
    with mpmath.workdps(1200):
        return float(sp.lambdify(x, expr, "mpmath")(mpmath.mpf(at)))


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("exp(x)/(1 + exp(x))", [-800, -30, 0, 800]),
        ("log(exp(x)/(1 + exp(x)))", [-800, 0, 3, 800]),
        ("log(1 - 1/(1 + exp(-x)))", [-40, 0, 800]),
        ("1 - 1/(1 + exp(-x))", [-800, 0, 100]),
        ("180^x*exp(-180)/factorial(x)", [0, 200, 400]),
        ("binomial(1200, x)*0.3^x*0.7^(1200 - x)", [360, 600]),
        ("log((1 + erf(x))/2)", [-50, -26, -3, 0, 0.2]),
        ("log((1 - tanh(x))/2)", [-3, 0, 800]),
        ("log(cosh(x))", [-900, 1, 900]),
        ("(exp(x) - 1)/(exp(x) + 1)", [-800, -1e-9, 0, 1e-9, 800]),
        ("(x*exp(x) - exp(-x))/(exp(x) + 3)", [-300, 0, 2, 800]),
        ("x^401*exp(-x^2)", [-40, 0, 40]),
        ("x^x*exp(-x)/gamma(x + 1/2)", [-3, -2, 0, 500]),
        ("Max(x, sinh(sinh(1)))*gamma(erfc(-1))", [0, 9]),
        ("10^400*exp(-x)", [900]),
        ("1e20*exp(-1e20*x)", [1e-20]),
        ("-x^2/(2*(1 + x)) - 1/x + sec(x) + Max(x, 1, 2*x)", [-3, 2]),
    ],
)
def test_ordinary_values_come_out_whatever_their_parts_do(text, points):
    expr = parse(text)
    expected = [reference(expr, at) for at in points]
    np.testing.assert_allclose(vectorise([x], expr)(points), expected, rtol=5e-12)


def test_the_poisson_mass_at_a_large_count():
    assert vectorise([x], parse("180^x*exp(-180)/factorial(x)"))(200) == pytest.approx(0.0096517405273814)


def test_constants_keep_the_shape_of_the_input():
    assert vectorise([x], sp.Rational(1, 4))([1, 2, 3]).tolist() == [0.25] * 3
    row = vectorise([x], [parse("1/4"), parse("3*x/4"), parse("3*(1 - x)/4")])
    assert row(np.linspace(0, 1, 5)).shape == (5, 3)


def test_names_never_reach_the_source():
    names = [sp.Symbol("lambda"), sp.Symbol("x); raise SystemExit #"), sp.Symbol("x0"), sp.Symbol("numpy")]
    assert vectorise(names, names[0] - 2 * names[1] + names[2] * sp.exp(names[3]))(7, 2, 5, 0) == 8
