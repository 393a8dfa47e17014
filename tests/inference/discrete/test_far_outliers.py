"""Values so far out, such as a 1e20 that stands for missing, that log-densities round alike in floats."""

import math
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbcpd as sc
from tests.inference.models import model

STICKY = {"states": 2, "parents": ["S[t-1]"], "initial": [0.3, 0.7], "cpd": [[0.9, 0.1], [0.1, 0.9]]}


def sensor(gap):
    return {"parents": ["S"], "cpd": f"Normal({gap}*S, 1)"}


@pytest.mark.parametrize(("value", "gap"), [(1e8, 1e-8), (1e20, 1), (-1e150, 1)])
def test_posteriors_follow_the_difference_of_the_log_densities(value, gap):
    first = 1 / (1 + 7 / 3 * math.exp(min(value * gap - gap**2 / 2, 700)))
    static = model({}, S={"states": 2, "cpd": [0.3, 0.7]}, Y=sensor(gap))
    kernel, data = model({}, S=STICKY, Y=sensor(gap)).compile(["Y"]), {"Y": np.array([value])}
    found = [
        static.query("S", {"Y": value})["S"].probabilities,
        kernel.smooth(data)["S"].probabilities[0],
        kernel.stream().extend(data)["S"].probabilities[0],
    ]
    assert_allclose(found, [[first, 1 - first]] * 3, atol=1e-12)
    assert kernel.viterbi(data)["S"][0] == (first < 0.5)


def test_a_repeated_short_call_and_a_long_block_notice_it_too():
    kernel = model({}, S=STICKY, Y=sensor(1)).compile(["Y"], backend="native")
    for _ in range(3):
        kernel.filter({"Y": np.zeros(2)})
    assert kernel.filter({"Y": np.array([0, 1e20])})["S"].probabilities[1, 1] == 1
    block = np.append(1e20, np.zeros(150))
    assert kernel.stream().extend({"Y": block})["S"].probabilities[0, 1] == 1


def test_a_tie_behind_a_state_that_cannot_be_reached():
    frozen = {"states": 3, "parents": ["S[t-1]"], "initial": [0.3, 0.7, 0], "cpd": np.eye(3)}
    chain = model({"sd": [1, 1, 2]}, S=frozen, Y={"parents": ["S"], "cpd": "Normal(S, sd[S])"})
    assert_allclose(chain.smooth({"Y": [0, 1e20, 0]})["S"].probabilities, [[0, 1, 0]] * 3)


def test_an_export_gives_nan_for_a_tie_but_not_for_a_clear_outlier(tmp_path):
    (path,) = model({}, S=STICKY, Y=sensor(1)).compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    assert_allclose(module["smooth"]({"Y": [1e7]})[1]["S"], [[0, 1]])
    assert all(math.isnan(module[name]({"Y": [0, 1e20]})[0]) for name in ("filter", "smooth", "viterbi"))
    assert module["loglik"]({"Y": [1e20]}) == pytest.approx(-5e39)


def test_a_hybrid_query_refuses_a_tie():
    network = model(
        {},
        S={"states": 2, "cpd": [0.3, 0.7]},
        X=sensor(1),
        Y={"parents": ["X"], "cpd": "Normal(X, 1)"},
    )
    assert_allclose(network.query("S", {"Y": 1e7})["S"].probabilities, [0, 1])
    with pytest.raises(sc.DataError, match="cannot tell which states of S"):
        network.query("S", {"Y": 1e20})


@pytest.mark.slow
def test_quadrature_does_not_state_an_error_that_rounding_exceeds():
    network = model({}, X={"cpd": "Beta(2, 2)"}, Y={"parents": ["X"], "cpd": "Normal(X, 1)"})
    assert network.query("X", {"Y": 1e20})["X"].stderr == math.inf


def test_a_value_whose_square_overflows_is_not_said_to_have_probability_zero():
    with pytest.raises(sc.DataError, match=r"row 2 .*1e\+300 is impossible, or so far out"):
        model({}, S=STICKY, Y=sensor(1)).filter({"Y": [0, 1e300]})
