"""Published figures, and the cases that break a plain Kalman filter."""

import json
import math

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.inference.kalman.test_against_joint import assert_moments, stages
from tests.oracles.gaussian import Law, Part, layout


def local_level(mean=1000, start=1e6, step=1469.1, noise=15099, seen="Y"):
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(m, sqrt(p))", "cpd": "Normal(X[t-1], sqrt(q))"},
        seen: {"parents": ["X"], "cpd": "Normal(X, sqrt(r))"},
    }
    return sc.Model.from_dict({"parameters": {"m": mean, "p": start, "q": step, "r": noise}, "nodes": nodes})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nile_local_level", "nile_missing_local_level"])
def test_the_nile(public_data, name):
    answers = json.loads((public_data / "answers.json").read_text())["series"]
    (answer,) = (each for each in answers if each["name"] == name)
    kernel, path = local_level(seen="volume").compile(backend="native"), public_data / answer["file"]
    assert kernel.loglik(path) == pytest.approx(answer["loglik"], rel=1e-13)
    results = {
        "filtered": kernel.filter(path)["X"],
        "smoothed": kernel.smooth(path)["X"],
        "forecast_observation": kernel.predict(path, steps=10)["volume"],
    }
    for task, found in results.items():
        np.testing.assert_allclose(found.mean, answer[f"{task}_mean"], rtol=1e-11)
        np.testing.assert_allclose(found.cov, answer[f"{task}_variance"], rtol=1e-11)
        np.testing.assert_allclose(found.sd**2, found.cov)


def test_one_row_is_not_one_column():
    nodes = {
        "X": {"size": 2, "parents": ["X[t-1]"], "cpd": "Normal(X[t-1], 1)"},
        "Y": {"size": 2, "parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    nodes["X"]["initial"] = "MultivariateNormal([0, 0], [[2, 1], [1, 2]])"
    found = sc.Model.from_dict({"nodes": nodes}).smooth({"Y": [[1, 3]]})
    np.testing.assert_allclose(found["X"].mean, [[1, 2]])
    np.testing.assert_allclose(found["X"].cov, [[[5 / 8, 1 / 8], [1 / 8, 5 / 8]]])
    assert (found.loglik, found.method, found.guarantee) == (
        pytest.approx(-4.37759783724926),
        "Kalman",
        "exact",
    )


def test_a_partly_missing_vector_still_informs():
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"},
        "Y": {"size": 2, "parents": ["X"], "cpd": "MultivariateNormal([X, 2*X], [[1, 0.5], [0.5, 2]])"},
    }
    found = sc.Model.from_dict({"nodes": nodes}).smooth({"Y": [[1, None], [None, 3], [2, 5]]}, exact=True)
    assert list(found["X"].mean) == [sp.Rational(top, 29) for top in (24, 43, 61)]
    assert float(found.loglik) == pytest.approx(-7.02668715940636, rel=1e-14)


def test_tiny_variances_get_no_jitter():
    data = {"Y": [2e-6, 3e-6, 1e-6]}
    found = local_level(0, 4e-12, 1e-12, 1e-12).filter(data)
    assert found.loglik == pytest.approx(35.708581442281, rel=1e-13)
    assert found["X"].mean[-1] == pytest.approx(1.56756756756757e-6, rel=1e-13, abs=0)
    found = local_level(0, 4e-12, 1e-12, 0).filter(data)
    assert found.loglik == pytest.approx(34.9965688937189, rel=1e-13)
    np.testing.assert_allclose(found["X"].mean, data["Y"], rtol=1e-15)
    assert not found["X"].cov.any()


def test_a_parameter_without_a_value_gives_formulas():
    found = local_level(0, 1, 1, None).filter({"Y": [1, 2]}, exact=True)["X"]
    r = sp.Symbol("r")
    assert sp.cancel(found.mean[0] - 1 / (1 + r)) == 0
    assert sp.cancel(found.cov[1] - r * (2 * r + 1) / (r**2 + 3 * r + 1)) == 0


def tracking(scales, spread, decay):
    """Three states in units of `scales`. Unless the last decays, it cannot be told from the first."""
    scales = np.array(scales, object)
    move = np.array([[1, 1, 0], [0, 1, 0], [0, 0, decay]]) * scales[:, None] / scales
    step = Law([0] * 3, {("X", 1): move.tolist()}, (np.diag([0.3, 0.1, 0]) * scales).tolist())
    look = Law(
        [0, 0], {("X", 0): (np.array([[0.3, 0, 0.7], [0, 0.9, 0]]) / scales).tolist()}, [[1, 0], [0.5, 0.01]]
    )
    return [Part("X", step, Law([0] * 3, {}, np.diag(spread * scales).tolist())), Part("Y", look)]


@pytest.mark.parametrize("spread", [1e3, 1e7, 1e9, 1e30])
@pytest.mark.parametrize(("scales", "decay"), [((1e-40, 1.0, 1e40), 0.5), ((1.0, 1.0, 1.0), 1)])
def test_diffuse_starts_and_any_units(spread, scales, decay):
    # There, what links the undetermined direction to the data is one unit in the last place of a loading.
    within = 3e-7 if (spread, decay) == (1e9, 1) else 2e-8
    seen = np.array([[1, np.nan], [2, np.nan], [np.nan, np.nan], [5, 1], [6, 1.5]])
    parts, data = tracking(scales, spread, decay), {"U": np.zeros(5), "S": np.zeros(5, int), "Y": seen}
    model, known = sc.Model.from_dict(layout(parts)), list(stages(parts, data))
    for found, joints in (
        (model.filter(data, backend="numpy"), known),
        (model.smooth(data, backend="numpy"), known[-1:] * 5),
    ):
        assert found.loglik == pytest.approx(known[-1].loglik, rel=1e-11)
        assert_moments(found["X"], [joint.moments(("X", row)) for row, joint in enumerate(joints)], within)


def test_a_state_that_dies_away_without_noise_is_still_smoothed():
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(0.3*X[t-1], 0)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    found = sc.Model.from_dict({"nodes": nodes}).smooth({"Y": np.ones(1000)})["X"]
    precision = 1 + 1 / (1 - 0.09)
    assert (found.mean[0], found.cov[0]) == pytest.approx((1 / 0.7 / precision, 1 / precision), rel=1e-12)


def test_a_value_that_is_already_known_is_certain_or_impossible():
    turn = "[0.6*X[t-1][0] - 0.8*X[t-1][1], 0.8*X[t-1][0] + 0.6*X[t-1][1]]"
    nodes = {
        "X": {"size": 2, "parents": ["X[t-1]"], "initial": "Normal([0, 0], 1)", "cpd": f"Normal({turn}, 0)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X[0], 0)"},
    }
    model, seen = sc.Model.from_dict({"nodes": nodes}), ((0.6 + 0.8j) ** np.arange(50)).real
    assert model.loglik({"Y": seen}) == pytest.approx(-math.log(2 * math.pi * 0.8) - 0.5)
    seen[30] += 1e-6
    assert model.loglik({"Y": seen}) == -math.inf
    with pytest.raises(sc.Error, match=r"row 31 .* impossible"):
        model.filter({"Y": seen})


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("move", "look", "noise", "shown"),
    [
        ([[-0.5, 0, 0], [0.4, -0.2, 0], [1, 0.6, 0.4]], [[-1.2, -0.1, 0.9], [0.2, 0, -1.4]], 0, "11 11 11"),
        (
            [[0.6, 0.3, -0.4], [0.1, 0.2, -0.1], [0.3, -0.1, -0.3]],
            [[-0.8, 0, 0.1], [0, 0.1, 0]],
            0,
            "00 10 00 00 11 00 01",
        ),
        (
            [[0, 0.9, 0], [0, 0, 0], [0, -0.6, -0.1]],
            [[1.3, 0.6, 0.2], [-0.8, 0, -0.1]],
            1,
            "10 01 10 10 10 00 11 11",
        ),
    ],
)
def test_rounding_that_is_left_by_several_steps_is_no_innovation(move, look, noise, shown, backend):
    """Sensors without noise come to know the state, and a variance of 1e-32 would add 36 to the loglik."""
    step = Law([0] * 3, {("X", 1): move}, np.diag([noise, 0, 0]).tolist())
    sensors = Part("Y", Law([0, 0], {("X", 0): look}, [[0, 0], [0, 0]]))
    parts = [Part("X", step, Law([0] * 3, {}, np.eye(3).tolist())), sensors]
    seen = np.array([[0 if each == "1" else np.nan for each in row] for row in shown.split()])
    data = {"U": np.zeros(len(seen)), "S": np.zeros(len(seen), int), "Y": seen}
    *_, joint = stages(parts, data)
    assert sc.Model.from_dict(layout(parts)).loglik(data, backend=backend) == pytest.approx(
        joint.loglik, rel=1e-9
    )


@pytest.mark.parametrize("sd", ["6e-201", "6e200", "U*6e-201"])
def test_an_sd_whose_square_is_no_float_is_refused(sd):
    nodes = {
        "U": {"input": True},
        "X": {"parents": ["U"], "cpd": f"Normal(0, {sd})"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 0)"},
    }
    with pytest.raises(sc.Error, match=r"node 'X'.*1e-150"):
        sc.Model.from_dict({"nodes": nodes}).loglik({"U": [1], "Y": [3e-200]})


def test_cancellation_that_no_single_variance_shows_is_still_noticed():
    """Each sensor sees one element and 30 times the one before, so errors grow along the chain."""
    unit, chain = np.eye(5), (np.eye(5) + 30 * np.eye(5, k=-1)) / 7
    look = Law([0] * 5, {("X", 0): chain.tolist(), ("W", 0): [[0]] * 4 + [[1]]}, (1e-9 * unit).tolist())
    walk = Part("W", Law([0], {("W", 1): [[1]]}, [[1]]), Law([0], {}, [[1]]))
    parts = [walk, Part("X", Law([0] * 5, {}, unit.tolist())), Part("Y", look)]
    data = {"U": np.zeros(1), "S": np.zeros(1, int), "Y": np.ones((1, 5))}
    expected = next(stages(parts, data)).loglik
    assert sc.Model.from_dict(layout(parts)).loglik(data) == pytest.approx(expected, rel=1e-8)


def test_a_turning_state_without_noise_is_smoothed_while_its_covariance_shrinks():
    turn = Law([0, 0], {("X", 1): [[0.6, -0.8], [0.8, 0.6]]}, [[0, 0], [0, 0]])
    look = Law([0, 0], {("X", 0): [[1, 0.5], [0, 2]]}, [[1, 0], [0.5, 1]])
    parts = [Part("X", turn, Law([1, 0], {}, [[2, 0], [1, 1]])), Part("Y", look)]
    data = {"U": np.zeros(4), "S": np.zeros(4, int), "Y": np.array([[1, 2], [0, 1], [np.nan, 3], [-1, 0.5]])}
    *_, joint = stages(parts, data)
    found = sc.Model.from_dict(layout(parts)).smooth(data, nodes="X")["X"]
    assert_moments(found, [joint.moments(("X", row)) for row in range(4)], 1e-13)
