"""Cancellation that no rule rewrites gives the right value, an error or NaN; never a wrong number."""

import math
import runpy

import mpmath as mp
import numpy as np
import pytest

import symbcpd as sc
from symbcpd.inference.core.coefficients import forms_of
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.network.accuracy import accuracy_conditions
from symbcpd.network.observations import Observations
from tests.export.running import model
from tests.symbolic.floats.test_rewrite_rules import INPUT, close, many_digits  # noqa: F401

UNRULED = [
    ("(1 + X)^a - 1 - a*X", 1e-12, lambda x: (1 + x) ** 1.5 - 1 - 1.5 * x),
    ("cosh(X) - sinh(Abs(X))", 30.0, lambda x: mp.exp(-x)),
    ("atanh(1 - X)", 1e-18, lambda x: mp.log(2 / x - 1) / 2),
    ("Abs(1 + X) - 1", 1e-18, lambda x: x),
    ("sin(pi*(1 - X))", 1e-13, lambda x: mp.sin(mp.pi * x)),
    ("X^2 - 2*X + 1", 1 + 2**-20 * 1e4, lambda x: (x - 1) ** 2),
    ("Piecewise((Abs(1 + X) - 1, X < 1), (X, True))", 1e-15, lambda x: x),
]
CANCELS = "cosh(X) - sinh(Abs(X))"


@pytest.mark.parametrize(("rate", "x", "right"), UNRULED)
def test_what_no_rule_rewrites_is_computed_again_in_high_precision(rate, x, right):
    network = model({"a": 1.5}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    found = network.loglik({"X": [0.5, x], "Y": [0.0, 0.0]}, backend="numpy")
    close(found, mp.log(right(mp.mpf(0.5)) * right(mp.mpf(str(x)))))


@pytest.mark.slow
def test_high_precision_serves_native_code_gradients_and_rates_below_all_floats():
    network = model({"a": 1}, X=INPUT, Y={"parents": ["X"], "cpd": "Exponential(cosh(a*X) - sinh(Abs(a*X)))"})
    data = {"X": [14.0, 750.0], "Y": [0.0, 0.0]}
    close(network.loglik(data, backend="native"), -764)
    close(network.gradient(data, backend="numpy")["a"], -764)
    with pytest.raises(sc.ModelError, match="whose terms cancel"):
        network.loglik({"X": [5000.0], "Y": [0.0]}, backend="numpy")


@pytest.mark.parametrize(
    ("cpd", "y", "right"),
    [
        (f"Normal({CANCELS}, 1e-13)", 0.0, -((math.exp(-30) / 1e-13) ** 2 + math.log(2e-26 * math.pi)) / 2),
        (f"Binomial(1, 1 - ({CANCELS}))", 0, -30),
        (f"Mixture([{CANCELS}, 1 - ({CANCELS})], [Uniform(0, 1), Uniform(2, 3)])", 0.5, -30),
        ("Density(cosh(x) - sinh(Abs(x)), x, 0, oo)", 30.0, -30),
    ],
)
def test_each_kind_of_argument_is_checked(cpd, y, right):
    network = model(X=INPUT, Y={"parents": ["X"] * ("X" in cpd), "cpd": cpd})
    close(network.loglik({"X": [30.0], "Y": [y]}, backend="numpy"), right)


@pytest.mark.slow
def test_a_kalman_filter_whose_weight_cancels():
    network = model(
        X=INPUT, Z={"cpd": "Normal(0, 1e13)"}, Y={"parents": ["X", "Z"], "cpd": f"Normal(Z*({CANCELS}), 1)"}
    )
    variance = 1 + (1e13 * mp.exp(-30)) ** 2
    close(network.loglik({"X": [30.0], "Y": [0.0]}, backend="numpy"), -mp.log(2 * mp.pi * variance) / 2)


def test_where_floats_are_all_there_is_lost_digits_are_an_error_or_nan(tmp_path):
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({CANCELS})"})
    exported = runpy.run_path(str(network["Y"].export("numpy", tmp_path)[0]))["log_density"]
    close(exported({"X": [2.0, 14.0], "Y": 0.0}), [-2, math.nan])
    close(sc.unify(network, "Y").lambdify()(X=[2.0, 14.0], Y=0.0), [math.exp(-2), math.nan])
    with pytest.raises(sc.Error, match="whose terms cancel"):
        network.sample(1, inputs={"X": [14.0]}, seed=0)
    hidden = model(
        X={"parents": ["X[t-1]"], "initial": "Normal(14, 0.1)", "cpd": "Normal(X[t-1], 0.1)"},
        Y={"parents": ["X"], "cpd": f"Exponential({CANCELS})"},
    )
    with pytest.raises(sc.Error, match="whose terms cancel"):
        hidden.loglik({"Y": [1.0]}, backend="numpy")


@pytest.mark.slow
def test_a_query_that_integrates_over_what_cancels():
    rate = {"parents": ["X"], "cpd": "Exponential(Abs(1 + X) - 1)"}
    network = model(X={"cpd": "Uniform(1e-20, 2e-20)"}, Y=rate)
    found = network.query("X", {"Y": 0.0}, method="importance", samples=200, seed=0)
    assert abs(found.loglik - math.log(1.5e-20)) < 0.1


def test_a_zero_that_the_data_explains_is_no_fault(tmp_path):
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": "Normal(cos(X)*cosh(X) - 1, Abs(sin(X) - 0.5) + X)"})
    exported = runpy.run_path(str(network["Y"].export("numpy", tmp_path)[0]))["log_density"]
    assert np.isfinite(exported({"X": [math.pi / 6, 1e-9], "Y": 0.0})).all()


@pytest.mark.parametrize("rate", ["1 - p^X", "-X*log(p)"])
def test_a_parameter_next_to_one_beside_data(rate, tmp_path):
    network = model({"p": "1 - 1e-20"}, X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential({rate})"})
    close(network.loglik({"X": [2.0], "Y": [0.0]}, backend="numpy"), mp.log(mp.mpf("2e-20")))
    with pytest.raises(sc.Error, match="takes its parameters as floats"):
        network["Y"].export("numpy", tmp_path)


@pytest.mark.parametrize(
    "cpd",
    [
        "Normal(a + b*X + a*X*Z, exp(b*Z))",
        "Binomial(1, 1/(1 + exp(-a - b*X)))",
        "Poisson(exp(a + b*X + log(Z)))",
        "Normal(0, sqrt(a + b*X^2 + Z^2))",
    ],
)
def test_ordinary_arguments_are_not_checked_at_run_time(cpd):
    network = model({"a": 1.5, "b": 0.5}, X=INPUT, Z=INPUT, Y={"parents": ["X", "Z"], "cpd": cpd}).network
    node = network.nodes["Y"].cpd
    data = [parent.symbol for parent in node.numeric]
    assert [
        accuracy_conditions(each.distribution, data, None, 9)
        for each in forms_of(node, "", network.values)[0]
    ] == [[]]


def test_rows_too_many_to_tabulate_exactly():
    states = {"states": list(range(300)), "input": True}
    network = model(S=states, Y={"parents": ["S"], "cpd": "Exponential(cosh(S/10) - sinh(Abs(S/10)))"})
    close(network.loglik({"S": [299], "Y": [0.0]}, backend="numpy"), -29.9)


def test_an_invalid_case_does_not_hide_a_later_one_that_cancels():
    rate = {"parents": ["X"], "cpd": "Exponential(Abs(1 + X) - 1)"}
    network = model(X={"input": True}, Y=rate).network
    method = VariableElimination(network, Question((), ("X", "Y")), Settings("numpy"))
    cases = Observations({"X": np.array([-0.5, 1e-20]), "Y": np.zeros(2)}, np.array([2]))
    close(method(Evidence(cases, {}, False), checks=False).loglik, [math.nan, math.log(1e-20)])


@pytest.mark.parametrize(
    ("ends", "x", "y", "right"),
    [("cos(X), 1", 1e-9, 1.0, math.log(2e18)), ("sinh(Abs(X)), cosh(X)", 16.0, math.exp(16) / 2, 16)],
)
def test_a_uniform_whose_ends_are_close(ends, x, y, right):
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": f"Uniform({ends})"})
    close(network.loglik({"X": [x], "Y": [y]}, backend="numpy"), right)


@pytest.mark.parametrize(
    ("comparison", "x"),
    [
        ("exp(X) > 1", 1e-17),
        ("(tanh(X) < 1) & (X > 0)", 25.0),
        ("sqrt(X + 1) > sqrt(X)", 1e17),
        ("sqrt(X) >= sqrt(Abs(X))", 0.0),
        ("sqrt(X) >= 2", 4.0),
        ("cosh(X) > sinh(Abs(X))", 30.0),
        ("sign(cosh(X) - sinh(Abs(X)))", 30.0),
        ("1/(1 + exp(-X)) >= 1/2", 0.0),
    ],
)
def test_a_comparison_of_close_values(comparison, x):
    network = model(X=INPUT, Y={"parents": ["X"], "cpd": f"Exponential(1 + ({comparison}))"})
    close(network.loglik({"X": [x], "Y": [0.0]}, backend="numpy"), math.log(2))
