"""Infinity comes from where densities are positive, and a closed form holds at the edges of its symbols."""

import math

import pytest
import sympy as sp
from scipy.integrate import quad
from sympy.stats import Normal

import symbcpd as sc
from symbcpd.cli.main import main

TRIANGLE = "Density(Max(0, 1 - Abs(x)), x, -oo, oo)"  # its entropy is 1/2
X = sp.Symbol("x", real=True)


def at(found, **values):
    return found.expr.subs({symbol: sp.S(values[symbol.name]) for symbol in found.expr.free_symbols})


def test_a_range_declared_too_wide_leaves_the_closed_form_finite():
    assert sc.kl(TRIANGLE, "Uniform(-1, 1)").expr == sp.log(2) - sp.S.Half


def test_a_range_declared_too_wide_leaves_a_symbolic_result_finite():
    found = sc.kl(sp.Piecewise((sp.exp(-X), X > 0), (0, True)), "Exponential(r)")
    assert at(found, r=2) == 1 - sp.log(2)


def test_a_range_declared_too_wide_leaves_many_digits_finite():
    box = "Density(Piecewise((1, (x > 0) & (x < 1)), (0, True)), x, -oo, oo)"
    assert sc.kl(box, "Exponential(1)", digits=201).value == 0.5


@pytest.mark.parametrize(
    ("p", "q", "right"),
    [
        ("Density(Max(0, sin(x))/2, x, 0, 2*pi)", "Uniform(0, pi)", math.log(math.pi) - 1),
        ("Density(x + sqrt(x^2), x, -1, 1)", "Exponential(1)", math.log(2) + 1 / 6),
        ("Density(Max(0, -log(x)), x, 0, oo)", "Uniform(0, 1)", 1 - float(sp.EulerGamma)),
    ],
)
def test_a_density_that_a_function_cuts_off(p, q, right):
    assert float(sc.kl(p, q, 15)) == pytest.approx(right, rel=1e-13)


def test_a_cut_that_cannot_be_solved_for_gives_no_symbolic_infinity():
    with pytest.raises(sc.Error, match="needs a number"):
        sc.kl("Density(Max(0, 1 - x^3 - x)/c, x, 0, oo)", "Uniform(0, 1)")


def test_a_determinant_that_nearly_cancels():
    r = "1 - (log(1 + 1e-30) - 1e-30 + 5e-61)"  # 1 - 1e-90/3
    found = sc.kl(f"MultivariateNormal([0, 0], [[1, {r}], [{r}, 1]])", "Normal([0, 0], 1)")
    assert float(found) == pytest.approx(-math.log(2e-90 / 3) / 2, rel=1e-14)


def test_mass_that_cannot_be_located_is_not_called_infinite():
    box = "Density(Piecewise((1, exp(x) + x > 1), (0, True)), x, -1, 1)"  # Uniform(0, 1)
    with pytest.raises(sc.Error, match="whether p has mass from -1 to 0"):
        sc.kl(box, "Exponential(1)")


def test_a_mass_that_may_be_zero_is_not_called_infinite():
    zero = "(erf(1/2) + erfc(1/2) - 1 + 4*atan(1/5) - atan(1/239) - pi/4)^2"
    with pytest.raises(sc.Error):
        sc.kl(f"Mixture([{zero}, 1 - {zero}], [Uniform(0, 2), Uniform(0, 1)])", "Uniform(0, 1)")


@pytest.mark.parametrize(
    ("p", "q", "values", "right"),
    [
        ("Normal(a, 0)", "Normal(b, 0)", {"a": 1, "b": 1}, 0),
        ("Normal(a, 0)", "Normal(b, 0)", {"a": 1, "b": 2}, sp.oo),
        ("Normal(0, s)", "Normal(0, t)", {"s": 0, "t": 0}, 0),
        ("Normal(0, s)", "Laplace(0, 1)", {"s": 0}, sp.oo),
        ("Poisson(a)", "Poisson(b)", {"a": 0, "b": 3}, 3),
        ("Poisson(a)", "Poisson(2)", {"a": 0}, 2),
        ("Poisson(a)", "Poisson(0)", {"a": 0}, 0),
        ("Poisson(a)", "Binomial(5, 0.5)", {"a": 0}, sp.log(32)),
        ("Binomial(n, a)", "Binomial(n, b)", {"n": 3, "a": 1, "b": "1/2"}, 3 * sp.log(2)),
        ("Categorical([a, 1 - a])", "Categorical([0, 1])", {"a": 0}, 0),
        ("Categorical([a, 1 - a])", "Categorical([b, 1 - b])", {"a": 1, "b": 0}, sp.oo),
        ("Normal([a, 0], [0, 1])", "Normal([0, 1], [0, 1])", {"a": 0}, sp.S.Half),
        (
            "MultivariateNormal([0, 0], [[1, r], [r, 1]])",
            "MultivariateNormal([0, 0], [[1, 1], [1, 1]])",
            {"r": 1},
            0,
        ),
        (TRIANGLE, "Uniform(-a, a)", {"a": 1}, sp.log(2) - sp.S.Half),
        (TRIANGLE, "Uniform(-a, a)", {"a": "9/10"}, sp.oo),
    ],
)
def test_a_closed_form_at_an_edge(p, q, values, right):
    assert at(sc.kl(p, q), **values) == right


def test_an_entropy_at_an_edge():
    assert at(sc.entropy("Normal(0, s)"), s=0) == -sp.oo
    assert at(sc.entropy("Categorical([a, 1 - a])"), a=0) == 0


def test_a_case_that_cannot_be_derived_has_no_value():
    found = sc.kl("Normal(sin(a), 0)", "Normal(0, 0)")
    assert (at(found, a=1), at(found, a=0)) == (sp.oo, sp.nan)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ({"states": 2, "cpd": ["1 - r", "r"]}, {"states": 2, "cpd": [1, 0]}),
        ({"cpd": "Normal(r, 0)"}, {"cpd": "Normal(0, 0)"}),
        ({"cpd": "Normal(0, r)"}, {"cpd": "Normal(0, 0)"}),
    ],
)
def test_networks_that_agree_at_one_value_of_a_parameter(p, q):
    found = sc.kl(
        sc.Model.from_dict({"parameters": {"r": {}}, "nodes": {"A": p}}),
        sc.Model.from_dict({"nodes": {"A": q}}),
    )
    assert (at(found, r=0), at(found, r="1/2")) == (0, sp.oo)


def test_a_ucpd_at_a_probability_of_zero():
    model = sc.Model.from_dict(
        {"parameters": {"r": {}}, "nodes": {"A": {"states": 2, "cpd": ["1 - r", "r"]}}}
    )
    assert float(at(sc.unify(model, "A", 1).kl(), r=0)) == pytest.approx(math.log1p(math.exp(-0.5)))


def test_the_command_prints_the_conditions(capsys):
    assert main(["kl", "Normal(0, s)", "Normal(0, 1)"]) == 0
    formula, conditions, *_ = capsys.readouterr().out.splitlines()
    assert formula.endswith("s != 0), (oo, True))") and conditions == "for: s >= 0"


@pytest.mark.parametrize(
    ("formula", "curve", "end"),
    [
        ("Max(0, cos(x) - 1/2)/(sqrt(3) - pi/3), x, -pi, pi", lambda x: math.cos(x) - 0.5, math.pi / 3),
        ("Max(0, exp(-Abs(x)) - 1/2)/(1 - log(2)), x, -oo, oo", lambda x: math.exp(-x) - 0.5, math.log(2)),
    ],
)
def test_a_density_that_vanishes_at_an_irrational_end(formula, curve, end):
    mass = 2 * quad(curve, 0, end)[0]
    right = 2 * quad(lambda x: curve(x) / mass * math.log(4 * curve(x) / mass), 0, end, epsabs=1e-12)[0]
    assert float(sc.kl(f"Density({formula})", "Uniform(-2, 2)", 12)) == pytest.approx(right, rel=1e-9)


@pytest.mark.parametrize(("r", "holds"), [("7/10", True), ("71/100", False), ("2", False)])
def test_the_conditions_keep_a_covariance_semidefinite(r, holds):
    chain = "MultivariateNormal([0, 0, 0], [[1, r, 0], [r, 1, r], [0, r, 1]])"  # eigenvalues 1, 1 ± r √2
    conditions = sc.kl(chain, "Normal([0, 0, 0], 1)").conditions
    assert all(each.subs("r", sp.S(r)) for each in conditions) == holds


def test_a_name_stands_for_one_symbol_in_p_and_q():
    positive, real = sp.Symbol("a", positive=True), sp.Symbol("a", real=True)
    assert sc.kl(Normal("X", positive, 1), "Normal(2*a, 1)").expr == positive**2 / 2
    assert sc.kl("Normal(2*a, 1)", Normal("X", positive, 1)).expr == positive**2 / 2
    with pytest.raises(sc.ModelError, match="two different symbols named a"):
        sc.kl(Normal("X", positive, 1), Normal("Y", real, 1))


def test_a_first_order_term_states_where_it_holds():
    nodes = {
        "S": {"states": 2, "cpd": [0.5, 0.5]},
        "X": {"parents": ["S"], "cpd": ["Poisson(a^2)", "Poisson(a)"]},
    }
    model = sc.Model.from_dict({"parameters": {"a": {}}, "nodes": nodes})
    conditions = sp.And(*sc.unify(model, "X", width="w").kl({"S": 0}).conditions)
    assert [conditions.subs("a", a) for a in (0, 1, 2)] == [False, False, True]  # at 1 the rows are equal
