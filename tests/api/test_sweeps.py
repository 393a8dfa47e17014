"""Many calls of `with_parameters(...).loglik`, against the dense Gaussian density."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import symbcpd as sc
from symbcpd.kernels.runners import can_compile

APART = np.abs(np.subtract.outer(*[np.arange(12)] * 2))


def model(**values):
    hidden = {"parents": ["X[t-1]"], "initial": "stationary", "cpd": "Normal(c + a[0]*X[t-1], exp(s))"}
    nodes = {"X": hidden, "Y": {"parents": ["X"], "cpd": "Normal(a[1]*X, r)"}}
    return sc.Model.from_dict(
        {"parameters": {"a": [0.5, 1], "s": 0, "r": 1, "c": 1} | values, "nodes": nodes}
    )


def dense(series, a, s, r):
    covariance = a[1] ** 2 * np.exp(2 * s) * a[0] ** APART / (1 - a[0] ** 2) + r**2 * (APART == 0)
    seen = ~np.isnan(series)
    return multivariate_normal.logpdf(series[seen] - a[1] / (1 - a[0]), cov=covariance[seen][:, seen])


@pytest.fixture(scope="module")
def swept():
    rng, origin = np.random.default_rng(0), model()
    data = {"Y": rng.normal(size=12)}
    for _ in range(25):
        values = {"a": rng.uniform(-0.9, 0.9, 2), "s": rng.normal(), "r": rng.random()}
        last = origin.with_parameters(values)
        assert last.loglik(data) == pytest.approx(dense(data["Y"], **values), rel=1e-10)
    assert "network" not in vars(last) or not can_compile()
    return origin, data, values


def test_values_at_the_edge_are_answered_or_refused_as_at_first(swept):
    origin, data, values = swept
    for change in ({"r": 0.0}, {"r": 1e-120}, {"a": np.array([0.99999, 1.0])}):
        expected = dense(data["Y"], **values | change)
        assert origin.with_parameters(values | change).loglik(data) == pytest.approx(expected, rel=1e-9)
    for change in ({"r": -1.0}, {"s": np.nan}, {"a": np.ones(3)}, {"a": 0.5}, {"b": 1.0}):
        with pytest.raises(sc.Error):
            origin.with_parameters(values | change)
    for change, cause in (({"a": np.ones(2)}, "settle"), ({"s": -400.0}, "1e-150")):
        with pytest.raises(sc.Error, match=cause):
            origin.with_parameters(values | change).loglik(data)


def test_a_model_from_a_sweep_is_like_any_other(swept):
    origin, _, values = swept
    weights = values["a"].copy()
    found, expected = origin.with_parameters(values | {"a": weights}), model().with_parameters(values)
    weights[:] = 0
    assert pickle.loads(pickle.dumps(found)) == expected and found.parameters["r"] == values["r"]
    assert not hasattr(found, "other")


def test_data_that_is_changed_in_place_is_read_again(swept):
    origin, data, values = swept
    for value in (3.0, np.nan):
        data["Y"][4] = value
        assert origin.with_parameters(values).loglik(data) == pytest.approx(dense(data["Y"], **values))


def test_a_covariance_is_still_checked():
    node = {
        "size": 2,
        "parents": ["X[t-1]"],
        "initial": "Normal([0, 0], 1)",
        "cpd": "MultivariateNormal(X[t-1], Q)",
    }
    origin = sc.Model.from_dict({"parameters": {"Q": np.eye(2)}, "nodes": {"X": node}})
    for scale in range(1, 12):
        origin.with_parameters(Q=scale * np.eye(2))
    for matrix, cause in (([[1.0, 2], [2, 1]], "semidefinite"), ([[1, 0.5], [0, 1]], "symmetric")):
        with pytest.raises(sc.ModelError, match=cause):
            origin.with_parameters(Q=np.array(matrix))


def test_each_sequence_starts_anew():
    origin, series = model(), np.random.default_rng(1).normal(size=(2, 12))
    data, a = {"Y": series.ravel(), "sequence": np.repeat([0, 1], 12)}, np.array([0.8, 1])
    found = [origin.with_parameters(a=a).loglik(data) for _ in range(20)]
    assert found == pytest.approx([sum(dense(each, a, 0, 1) for each in series)] * 20)
