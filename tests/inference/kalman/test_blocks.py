"""Recursions in blocks of steps, against dense conditioning."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import symbcpd as sc
from symbcpd.inference.kalman import blocked_runs, reruns, running
from tests.inference.kalman.test_against_joint import assert_moments, columns, stages
from tests.oracles.gaussian import Law, Part, layout


@pytest.fixture
def only_blocks(monkeypatch):
    monkeypatch.setattr(running, "CheckedAttempt", None)


def lagged_case(start=1, noise=0.5, rows=14):
    """A lag of 9, with coefficients that follow inputs, and missing values."""
    rng = np.random.default_rng(0)
    step = Law([0.5], {("A", 1): [[0.25]], ("A", 9): [[-0.5]]}, [[1]], ("offset", "slopes"))
    sensor = Law([1], {("A", 0): [[2]]}, [[noise]], ("root",))
    data = {"U": rng.choice([-1, 0.5], rows), "S": rng.integers(2, size=rows)}
    data["B"] = np.where(rng.random((rows, 1)) < 0.2, np.nan, rng.integers(-3, 4, (rows, 1)))
    return [Part("A", step, Law([1], {}, [[start]])), Part("B", sensor)], data


def check(parts, data, monkeypatch):
    monkeypatch.setattr(blocked_runs, "_FEWEST_SCALARS", 2)
    model, table = sc.Model.from_dict(layout(parts)), columns(parts, data)
    known = list(stages(parts, data))
    smoothed = [known[-1].moments(("A", row)) for row in range(len(known))]
    found = model.smooth(table, nodes="A")
    assert found.loglik == pytest.approx(known[-1].loglik, rel=1e-9)
    assert_moments(found["A"], smoothed)
    return model, table, known, smoothed


def test_a_long_lag_agrees_with_the_joint(only_blocks, monkeypatch):
    model, table, known, smoothed = check(*lagged_case(), monkeypatch)
    filtered = [joint.moments(("A", row)) for row, joint in enumerate(known)]
    assert_moments(model.filter(table, nodes="A")["A"], filtered)
    assert model.viterbi(table)["A"] == pytest.approx([float(mean[0]) for mean, _ in smoothed])
    past, inputs = (
        {name: each[:-2] for name, each in table.items()},
        {name: table[name][-2:] for name in "US"},
    )
    ahead = [known[-3].moments(("A", row)) for row in (len(known) - 2, len(known) - 1)]
    assert_moments(model.predict(past, steps=2, inputs=inputs)["A"], ahead)


def test_what_blocks_cannot_vouch_for_is_left_to_the_program(monkeypatch):
    check(*lagged_case(start=1e15, noise=1e-6, rows=11), monkeypatch)


def seasonal_loglik(data, lag, a, s, r, c):
    """A stationary X = c + a X[t-lag] + noise of sd s, read with noise of sd r."""
    apart = np.abs(np.subtract.outer(*[np.arange(len(data))] * 2))
    covariance = (apart % lag == 0) * a ** (apart // lag) * s**2 / (1 - a**2) + r**2 * (apart == 0)
    return multivariate_normal.logpdf(data, np.full(len(data), c / (1 - a)), covariance)


@pytest.mark.parametrize("lag", [12, 52])
def test_the_gradient_with_a_long_lag_and_a_stationary_start(only_blocks, lag):
    values, data = {"a": 0.6, "s": 0.8, "r": 0.5, "c": 0.2}, np.random.default_rng(0).normal(size=130)
    hidden = {"parents": [f"X[t-{lag}]"], "initial": "stationary", "cpd": f"Normal(c + a*X[t-{lag}], s)"}
    nodes = {"X": hidden, "Y": {"parents": ["X"], "cpd": "Normal(X, r)"}}
    model = sc.Model.from_dict({"parameters": values, "nodes": nodes})

    def loglik(**changes):
        return sum(seasonal_loglik(part, lag, **values | changes) for part in (data[:100], data[100:]))

    assert model.loglik({"Y": data}, [100, 30]) == pytest.approx(loglik(), rel=1e-11)
    found = model.gradient({"Y": data}, [100, 30])
    for name, value in values.items():
        expected = (loglik(**{name: value + 1e-6}) - loglik(**{name: value - 1e-6})) / 2e-6
        assert found[name] == pytest.approx(expected, rel=1e-6)


def test_an_arma_model_with_a_nearly_known_state_stays_in_doubles(monkeypatch):
    monkeypatch.setattr(reruns, "_converged", None)
    lags = [f"X[t-{k}]" for k in range(1, 8)]
    mean = " + ".join(f"{weight}*{lag}" for weight, lag in zip([0.6, -0.3, *[0.01] * 5], lags, strict=True))
    nodes = {
        "X": {"parents": lags, "initial": "Normal(0, 1)", "cpd": f"Normal({mean}, 1)"},
        "Y": {"parents": ["X", "X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X + b*X[t-1], 0)"},
    }
    data, apart = np.random.default_rng(0).normal(size=30), np.subtract.outer(*[np.arange(30)] * 2)
    weights = np.select([apart == 1, apart == 2, (apart > 2) & (apart < 8)], [0.6, -0.3, 0.01])
    weights[:7] = 0

    def loglik(b):
        root = np.linalg.solve((np.eye(30) - weights).T, (np.eye(30) + b * (apart == 1)).T).T[1:]
        return multivariate_normal.logpdf(data[1:], cov=root @ root.T)

    model = sc.Model.from_dict({"parameters": {"b": 0.01}, "nodes": nodes})
    found = model.gradient({"Y": np.append(np.nan, data[1:])}, backend="numpy")
    assert found["b"] == pytest.approx((loglik(0.01 + 1e-6) - loglik(0.01 - 1e-6)) / 2e-6, rel=1e-6)


def test_paths_with_a_long_lag_have_the_posteriors_moments(only_blocks):
    lag, rows, count = 48, 110, 20_000
    hidden = {"parents": ["X[t-1]", f"X[t-{lag}]"], "initial": "Normal(0, 1)"}
    hidden["cpd"] = f"Normal(0.3*X[t-1] + 0.6*X[t-{lag}], 1)"
    model = sc.Model.from_dict({"nodes": {"X": hidden, "Y": {"parents": ["X"], "cpd": "Normal(X, 2)"}}})
    data, weights = (
        np.random.default_rng(0).normal(size=rows),
        0.3 * np.eye(rows, k=-1) + 0.6 * np.eye(rows, k=-lag),
    )
    weights[:lag] = 0
    precision = (np.eye(rows) - weights).T @ (np.eye(rows) - weights) + np.eye(rows) / 4
    paths, again = (model.sample_paths({"Y": data}, count=count, seed=0)["X"] for _ in range(2))
    assert (paths == again).all()
    whitened = (paths - np.linalg.solve(precision, data / 4)) @ np.linalg.cholesky(precision)
    assert np.abs(whitened.mean(axis=0)).max() < 5 / count**0.5
    assert np.abs(np.cov(whitened.T) - np.eye(rows)).max() < 7 / count**0.5
