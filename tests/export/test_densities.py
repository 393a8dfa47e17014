import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symbcpd as sc
from symbcpd.cli.main import main
from tests.export.running import model, run_c, run_python

EPIDEMIC = model(
    {"lambda": 0.25, "S": 80, "I": 10, "N": 200, "E": 0.5}, Y={"cpd": "Poisson(lambda*S*I/N + E)"}
)
SENSOR = model(
    {"w": 0.25},
    Mode={"states": [2, 0, 5], "cpd": [0.5, 0.3, 0.2]},
    Level={"cpd": "Normal(0, 1)"},
    Alarm={"states": ["on", "off"], "parents": ["Mode", "Level"], "cpd": "Softmax([Mode*Level, 0])"},
    Rain={"cpd": "Mixture([w, 1 - w], [Normal(0, 0), Exponential(2)])"},
)


def test_names_of_macros_and_keywords_are_ordinary(tmp_path):
    for target in ("c", "numpy"):
        EPIDEMIC["Y"].export(target, tmp_path)
    c = """
        y_cpd_parameters p = {.lambda = 0.25, .S_ = 80, .I_ = 10, .N_ = 200, .E_ = 0.5};
        y_cpd_model model;
        double y[] = {3, 2.5}, value;
        y_cpd_prepare(&model, &p);
        y_cpd_log_density(&model, 1, y, &value, NULL);
        show(value), show(y_cpd_density(&model, 1, y + 1, &value, NULL));
    """
    assert_allclose(run_c(tmp_path, "y_cpd", c), [-2.07536414490356, -1], rtol=1e-13)
    script = "result = y_cpd_numpy.log_density({'Y': 3}, {'lambda': 0.5, 'I': 5})"
    assert_allclose(run_python(tmp_path, ["y_cpd_numpy"], script), -2.07536414490356, rtol=1e-13)


def test_a_huge_whole_number_keeps_its_value_in_c(tmp_path):
    model(X={"cpd": "Density(10^20*exp(-10^20*x), x, 0, oo)"})["X"].export("c", tmp_path)
    c = """
        x_cpd_model model;
        double x = 1e-20, value;
        x_cpd_prepare(&model, &x_cpd_defaults);
        x_cpd_density(&model, 1, &x, &value, NULL);
        show(value);
    """
    assert_allclose(run_c(tmp_path, "x_cpd", c), [3.67879441171442e19], rtol=1e-13)


def test_cpds_broadcast_and_stay_in_range(tmp_path):
    for node in ("Alarm", "Rain"):
        SENSOR[node].export("numpy", tmp_path)
    script = """
alarm = alarm_cpd_numpy.log_density({"Alarm": 0, "Mode": [[0], [1]], "Level": [-400, 1]})
result = alarm, rain_cpd_numpy.density({"Rain": [-1, 0, 1]})
"""
    alarm, rain = run_python(tmp_path, ["alarm_cpd_numpy", "rain_cpd_numpy"], script)
    assert_allclose(alarm, [[-800, -math.log1p(math.exp(-2))], [math.log(0.5)] * 2], rtol=1e-13)
    assert_allclose(rain, [0, math.inf, 0.75 * stats.expon(scale=0.5).pdf(1)], rtol=1e-13)


@pytest.mark.slow
def test_a_ucpd_with_its_width_as_a_parameter(tmp_path):
    ucpd = sc.unify(SENSOR, "Alarm", width="sigma", scale="mass")
    for target in ("c", "jax"):
        ucpd.export(target, tmp_path)
    run_c(tmp_path, "alarm_ucpd")
    script = """
points = {"Alarm": 0.25, "Mode": np.array([1.5, 5]), "Level": 1}
at = lambda sigma: alarm_ucpd_jax.density(points, {"sigma": sigma})
result = jax.vmap(at)(np.array([0.5, 2])), jax.jit(jax.grad(lambda sigma: at(sigma)[0]))(0.5)
"""
    values, slope = run_python(tmp_path, ["alarm_ucpd_jax"], script)
    function = ucpd.lambdify()
    assert_allclose(values, function(0.25, [1.5, 5], 1, np.array([[0.5], [2]])), rtol=1e-12)
    assert_allclose(slope, np.diff(function(0.25, 1.5, 1, [0.49999, 0.50001]))[0] / 2e-5, rtol=1e-7)


def test_the_command(tmp_path, capsys):
    folder = tmp_path / "new" / "folder"
    for _ in range(2):
        assert (
            main(
                ["export", "umbrella", "--observed", "Umbrella", "--to", "numpy", "-o", str(folder), "--json"]
            )
            == 0
        )
        assert json.loads(capsys.readouterr().out) == {"files": [str(folder / "umbrella_numpy.py")]}
    assert (
        main(["export", "umbrella", "--ucpd", "Rain", "--width", "0.1", "--to", "numpy", "-o", str(folder)])
        == 0
    )
    script = """
result = umbrella_numpy.loglik({"Umbrella": [0, 0]}), rain_ucpd_numpy.density({"Rain": 0, "Rain[t-1]": 0})
"""
    assert_allclose(
        run_python(folder, ["umbrella_numpy", "rain_ucpd_numpy"], script), [math.log(0.3515), 0.7]
    )
    assert main(["export", "umbrella", "--width", "0.1"]) == 2
