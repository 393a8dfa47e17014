"""Forecasts, fits and exports of formulas that cancel: the right value or an error, against mpmath."""

import runpy

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from tests.export.running import model
from tests.symbolic.floats.test_rewrite_rules import INPUT, close, many_digits  # noqa: F401

CANCELS = "(cosh(X) - sinh(Abs(X)))"
CHAIN = {"states": [1, 2], "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.5, 0.5], [0.5, 0.5]]}
DRIFT = {"parents": ["Z[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(Z[t-1]/2, 1)"}


def forecast(network, inputs):
    data = {"X": [1.0], "Y": [0.5]}
    return network.predict(data, steps=len(inputs), inputs={"X": inputs}, backend="numpy")


@pytest.mark.parametrize(
    ("formula", "x", "right"),
    [
        (CANCELS, "30", lambda x: mp.exp(-x)),
        ("((1 + X)^a - 1 - a*X)", "1e-12", lambda x: (1 + x) ** (mp.mpf(4) / 3) - 1 - 4 * x / 3),
        ("(3*a*cosh(X) - 4*sinh(X))", "30", lambda x: 4 * mp.exp(-x)),  # needs `a` unrounded
        ("Piecewise((Abs(1 + X) - 1, X <= 1e-20), (X, True))", "1e-20", lambda x: x),
    ],
)
def test_a_forecast_mean_that_cancels(formula, x, right):
    reading = {"parents": ["X", "S"], "cpd": f"Normal({formula}, S)"}
    found = forecast(model({"a": "4/3"}, X=INPUT, S=CHAIN, Y=reading), [0.5, float(x)])
    assert found.guarantee == "exact"
    close(found["Y"].mean, [right(mp.mpf(each)) for each in ("0.5", x)])


def test_a_forecast_sd_and_a_weight_on_an_earlier_forecast():
    cpd = f"Normal(Y[t-1]*{CANCELS}, S*{CANCELS})"
    reading = {"parents": ["X", "S", "Y[t-1]"], "initial": "Normal(0, 1)", "cpd": cpd}
    found, weight = forecast(model(X=INPUT, S=CHAIN, Y=reading), [30.0, 30.0])["Y"], mp.exp(-30)
    close(found.mean, [weight / 2, weight**2 / 2])
    close(found.sd**2, [2.5 * weight**2, 2.5 * (weight**2 + weight**4)])


def test_a_forecast_on_the_grid():
    found = forecast(
        model(X=INPUT, Z=DRIFT, Y={"parents": ["X", "Z"], "cpd": f"Normal({CANCELS}, exp(Z/4))"}), [30.0]
    )
    assert found.method == "grid"
    close(found["Y"].mean, [mp.exp(-30)])


def test_too_many_cases_that_cancel():
    x = sp.Symbol("x", real=True)
    with pytest.raises(sc.LimitError, match="20,001 cases"):
        AccurateFormulas([x], [sp.cosh(x) - sp.sinh(abs(x))])(np.linspace(30, 31, 20_001))


@pytest.mark.slow
def test_a_formula_in_parameters_alone_is_fitted_and_exported(tmp_path):
    network = model({"a": 18}, Y={"cpd": "Exponential(cosh(a) - sinh(Abs(a)))"})
    fit = network.fit({"Y": [float(mp.exp(20))] * 3})
    assert fit.model.parameters["a"] == pytest.approx(20, abs=1e-4)
    close(fit.loglik, -63)
    with pytest.raises(ValueError, match="finite real number"):
        runpy.run_path(str(network["Y"].export("numpy", tmp_path)[0]))["log_density"]({"Y": 0.0})
    mild = network.with_parameters(a=2)["Y"].export("numpy", tmp_path / "mild")
    close(runpy.run_path(str(mild[0]))["log_density"]({"Y": 0.0}), -2)


@pytest.mark.slow
def test_a_regression_on_a_column_that_cancels():
    network = model({"b": 1}, X=INPUT, Y={"parents": ["X"], "cpd": f"Normal(b*{CANCELS}, 1e-15)"})
    inputs = [29.0, 30.0, 31.0]
    fit = network.fit({"X": inputs, "Y": [float(2 * mp.exp(-x)) for x in inputs]})
    assert fit.model.parameters["b"] == pytest.approx(2, rel=1e-8)


def test_belief_propagation_does_not_drop_the_points_that_cancel():
    network = model(X={"cpd": "Normal(10, 3)"}, Y={"parents": ["X"], "cpd": f"Exponential({CANCELS})"})
    with pytest.raises(sc.ModelError, match="whose terms cancel"):
        network.query("X", {"Y": 1e6}, method="loopy")


@pytest.mark.slow
def test_sampling_refuses_a_density_that_cancels():
    lost = "Density(exp(40)*(cosh(x) - sinh(Abs(x))), x, 40, oo)"  # no digit is left, however cosh is rounded
    with pytest.raises(sc.ModelError, match="does not integrate to 1"):
        model(Y={"cpd": lost}).sample(3, seed=0, backend="numpy")
