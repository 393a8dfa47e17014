"""Random intercepts over many short sequences, against Gauss-Hermite quadrature."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symbcpd as sc
from symbcpd.inference.grid import method

NODES, WEIGHTS = special.roots_hermitenorm(300)


def intercepts(cpd, start="initial", **parameters):
    u = {"parents": ["U[t-1]"], start: "Normal(0, sd)", "cpd": "Normal(U[t-1], 0)"}
    nodes = {"X": {"input": True}, "U": u, "Y": {"parents": ["U", "X"], "cpd": cpd}}
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


def counts(sequences):
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 8, sequences)
    x = rng.normal(size=lengths.sum())
    y = rng.poisson(np.exp(0.5 + 0.4 * x + rng.normal(0, 0.7, sequences).repeat(lengths)))
    return {"X": x, "Y": y.astype(float)}, lengths


def poisson_loglik(data, lengths, a, b, sd):
    x, y = data["X"][:, None], data["Y"][:, None]
    log_rates = a + b * x + sd * NODES
    logs = np.nan_to_num(y * log_rates - np.exp(log_rates) - special.gammaln(y + 1))
    by_sequence = np.add.reduceat(logs, np.cumsum(lengths) - lengths)
    return special.logsumexp(by_sequence, axis=1, b=WEIGHTS / WEIGHTS.sum()).sum()


@pytest.mark.parametrize("start", ["initial", "prior"])
def test_ragged_sequences_with_missing_values_are_integrated_together(start, monkeypatch):
    data, lengths = counts(300)
    data["Y"][::7] = np.nan
    monkeypatch.delattr(method, "GridFilter")
    found = intercepts("Poisson(exp(a + b*X + U))", start, a=0.5, b=0.4, sd=0.7).loglik(data, lengths)
    assert abs(found - poisson_loglik(data, lengths, 0.5, 0.4, 0.7)) <= found.stderr < 1e-3


@pytest.mark.parametrize(("noise", "far"), [(0.3, 0), (1e-4, 0), (0.05, 14)])
def test_narrow_and_distant_modes_under_a_sensor_with_outliers(noise, far):
    centres = np.array([-1.3, 0.2, 0.9, 2.1, far])
    y = centres[:, None] + noise * np.random.default_rng(0).normal(size=(5, 20))
    cpd = f"Mixture([0.9, 0.1], [Normal(U, {noise}), Normal(0, 10)])"
    found = intercepts(cpd, sd=1).loglik({"X": 0 * y.ravel(), "Y": y.ravel()}, [20] * 5)
    u, step = centres[:, None, None] + noise * np.linspace(-8, 8, 1601), noise / 100
    logs = np.log(0.9 * stats.norm.pdf(y[..., None], u, noise) + 0.1 * stats.norm.pdf(y[..., None], 0, 10))
    right = special.logsumexp(logs.sum(axis=1) + stats.norm.logpdf(u[:, 0]), axis=1, b=step).sum()
    assert abs(found - right) <= found.stderr < 1e-2


@pytest.mark.slow
def test_a_fit_of_poisson_random_intercepts():
    data, lengths = counts(300)
    network = intercepts("Poisson(exp(a + b*X + U))", a=0, b=0, sd=1)
    fit = network.fit(data, lengths)
    right = optimize.minimize(lambda point: -poisson_loglik(data, lengths, *point), [0.5, 0.4, 0.7])
    errors = np.sqrt(np.diag(right.hess_inv))
    assert fit.converged and abs(fit.loglik + right.fun) < 0.01
    assert (np.abs([*fit.values.values()] - right.x) < 0.1 * errors).all()
    assert [*fit.stderr.values()] == pytest.approx(errors, rel=0.15)
