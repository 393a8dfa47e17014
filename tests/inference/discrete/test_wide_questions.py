"""Gradients, streams and forecasts of long vectors and large mixtures, against SciPy's densities."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

import symbcpd as sc

SIZE = 30
RNG = np.random.default_rng(0)
MEANS, ROOTS = RNG.normal(0, 0.3, (2, SIZE)), RNG.normal(0, 0.1, (2, SIZE, SIZE))
COVARIANCES = np.round(ROOTS @ ROOTS.mT + np.eye(SIZE), 3)
DATA = RNG.normal(size=(6, SIZE))
DATA[2, 5] = DATA[4] = np.nan


def chain(stay):
    return np.array([[stay, 1 - stay], [0.25, 0.75]])


@pytest.fixture(scope="module")
def model():
    hidden = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5]}
    nodes = {
        "S": hidden | {"cpd": [["stay", "1 - stay"], [0.25, 0.75]]},
        "Y": {"size": SIZE, "parents": ["S"], "cpd": "MultivariateNormal(mu[S], c*C[S])"},
    }
    return sc.Model.from_dict(
        {"parameters": {"stay": 0.6, "mu": MEANS, "c": 1, "C": COVARIANCES}, "nodes": nodes}
    )


def forward(stay=0.6, mu=MEANS, c=1):
    weights = np.array([0.5, 0.5])
    for at, row in enumerate(DATA):
        weights, seen = weights @ chain(stay) if at else weights, ~np.isnan(row)
        if seen.any():
            pairs = zip(mu[:, seen], c * COVARIANCES[:, seen][:, :, seen], strict=True)
            weights = weights * [multivariate_normal(*each).pdf(row[seen]) for each in pairs]
    return np.log(weights.sum()), weights / weights.sum()


def test_the_gradient_of_a_long_vector_equals_differences(model):
    found = model.gradient({"Y": DATA})
    for name, value, step in (("stay", 0.6, 1e-6), ("c", 1, 1e-6), ("mu", MEANS, 1e-6 * ROOTS[0, :2])):
        rise = forward(**{name: value + step})[0] - forward(**{name: value - step})[0]
        assert np.sum(found[name] * 2 * step) == pytest.approx(rise, rel=1e-5)


def test_a_long_vector_streams_and_forecasts(model):
    (loglik, last), stream = forward(), model.compile(["Y"]).stream()
    assert [stream.update({"Y": row}) for row in DATA][-1]["S"].probabilities == pytest.approx(last)
    assert stream.loglik == pytest.approx(loglik, rel=1e-12)
    assert model.predict({"Y": DATA})["Y"].mean[0] == pytest.approx(last @ chain(0.6) @ MEANS)


def test_the_gradient_of_a_large_mixture_equals_its_formula():
    means, y = np.linspace(-3, 3, 50), DATA[:2].ravel()
    parts = ", ".join(f"Normal(mu[{k}], 1)" for k in range(50))
    layout = {"parameters": {"mu": means}, "nodes": {"Y": {"cpd": f"Mixture({[0.02] * 50}, [{parts}])"}}}
    shares = norm.pdf(y[:, None], means)
    expected = (shares / shares.sum(axis=1, keepdims=True) * (y[:, None] - means)).sum(axis=0)
    assert sc.Model.from_dict(layout).gradient({"Y": y})["mu"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_stream_of_a_long_vector_meets_a_point_mass():
    nodes = {
        "U": {"input": True},
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": chain(0.6)},
        "Y": {"size": 70, "parents": ["S", "U"], "cpd": "Normal(mu, U + S)"},
    }
    stream = sc.Model.from_dict({"parameters": {"mu": np.zeros(70)}, "nodes": nodes}).compile().stream()
    assert stream.update({"U": 0.0, "Y": np.zeros(70)})["S"].probabilities.tolist() == [1, 0]


def test_a_sampled_vector_needs_no_covariance_for_each_draw():
    nodes = {
        "X": {"size": 250, "cpd": "Normal(mu, 1)"},
        "Y": {"parents": ["X"], "cpd": "Laplace(X[0] + X[1], 0.5)"},
    }
    model = sc.Model.from_dict({"parameters": {"mu": np.zeros(250)}, "nodes": nodes})
    found = model.query("X", {"Y": 0}, samples=20_000, seed=0)["X"]
    total = np.linspace(-12, 12, 4001)
    variance = np.average(total**2, weights=np.exp(-(total**2) / 4 - 2 * np.abs(total)))
    assert found.cov[0, 1] == pytest.approx(variance / 4 - 0.5, abs=0.04)
    assert found.cov[9, 9] == pytest.approx(1, abs=0.06)
