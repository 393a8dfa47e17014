"""Gaussians under hidden finite nodes, at values where doubles lose their noise."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc

CHAIN = {"states": ["a", "b"], "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.5, 0.5], [0.5, 0.5]]}
PLAIN = "MultivariateNormal([0, 0], [[1, 0], [0, 1]])"


def switching(nodes, **parameters):
    return sc.Model.from_dict({"nodes": {"S": CHAIN} | nodes, "parameters": parameters})


def pair(first, second, correlation):
    """The density of a standard bivariate normal, from decimals."""
    x, y, r = map(Fraction, (first, second, correlation))
    return math.exp(-(x**2 + (y - r * x) ** 2 / (1 - r**2)) / 2) / (2 * math.pi * math.sqrt(1 - r**2))


def test_a_computed_mean_without_noise_may_be_off_by_its_rounding():
    sensor = {"parents": ["S", "U"], "cpd": ["Normal(U + 0.2, 0)", "Normal(0, 1)"]}
    found = switching({"U": {"input": True}, "Y": sensor}).filter({"U": [0.1] * 2, "Y": [0.3, 0.3 + 1e-11]})
    assert found["S"].probabilities.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("correlation", ["0.99999999999999", "0.99999999999999999"])
def test_a_nearly_singular_covariance_with_missing_values_and_its_gradient(correlation):
    thin = f"MultivariateNormal([m, 0], [[1, {correlation}], [{correlation}, 1]])"
    model = switching({"Y": {"size": 2, "parents": ["S"], "cpd": [thin, PLAIN]}}, m=0)
    data = {"Y": [[1, 1.00000001], [None, 1]]}
    near, far = pair("1", "1.00000001", correlation), pair("1", "1.00000001", "0")
    assert model.loglik(data) == pytest.approx(math.log((near + far) / 2) + stats.norm.logpdf(1), rel=1e-9)
    r = Fraction(correlation)
    slope = float((1 - r * Fraction("1.00000001")) / (1 - r**2)) * near / (near + far)
    assert model.gradient(data)["m"] == pytest.approx(slope, rel=1e-7)


def test_a_nearly_singular_covariance_that_follows_an_input():
    thin = "MultivariateNormal([0, 0], [[1, U], [U, 1]])"
    model = switching({"U": {"input": True}, "Y": {"size": 2, "parents": ["S", "U"], "cpd": [thin, PLAIN]}})
    expected = math.log((pair("1", "1.0000001", "0.99999999999999") + pair("1", "1.0000001", "0")) / 2)
    assert model.loglik({"U": [0.99999999999999], "Y": [[1, 1.0000001]]}) == pytest.approx(expected, rel=1e-9)


def test_data_that_dwarfs_its_noise():
    walk = {"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Normal(Y[t-1] + 0.1, sd[S])"}
    model, times = switching({"Y": walk}, sd=[0.001, 0.002]), [1700000000.1, 1700000000.201, 1700000000.3]
    expected = 2 * math.log(stats.norm.pdf(0.001, 0, [0.001, 0.002]).mean())
    assert model.loglik({"Y": times}) == pytest.approx(expected, rel=1e-9)


def test_a_long_ordinary_autoregression_is_not_rerun(monkeypatch):
    monkeypatch.delattr("symbcpd.inference.discrete.high_precision.redo")
    walk = {"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Normal(Y[t-1] + 0.1, sd[S])"}
    values = np.random.default_rng(0).normal(size=5000).cumsum()
    expected = np.log(stats.norm.pdf(np.diff(values)[:, None], 0.1, [1, 2]).mean(axis=1)).sum()
    assert switching({"Y": walk}, sd=[1, 2]).loglik({"Y": values}) == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["particles", "mixture"])
def test_redundant_sensors_keep_a_switching_filters_rounding_from_growing(method):
    moves = ["Normal([X[t-1][0] + 0.3*X[t-1][1], 0.9*X[t-1][1]], 0)"]
    moves += ["Normal([X[t-1][0] + 0.3*X[t-1][1], 0.7*X[t-1][1]], [0, 1])"]
    state = {"size": 2, "parents": ["X[t-1]", "S"], "initial": "Normal([0, 0], 1)", "cpd": moves}
    sensors = {"size": 2, "parents": ["X"], "cpd": "Normal([X[0] + 0.1*X[1], 0.3*X[0] - 0.7*X[1]], 0)"}
    model = switching({"X": state, "Y": sensors})
    sample = model.sample(100, seed=0)
    found = model.filter({"Y": sample["Y"]}, method=method)
    assert found["S"].probabilities[1:, 0] == pytest.approx(1.0 * (np.asarray(sample["S"])[1:] == "a"))
    assert found["X"].mean == pytest.approx(sample["X"], abs=1e-9)
    spoilt = sample["Y"].copy()
    spoilt[50, 1] += 1e-7
    with pytest.raises(sc.Error, match="row 51"):
        model.filter({"Y": spoilt}, method=method)
