"""Factorial models, whose density is taken in parts, against one chain of all their joint states."""

from functools import reduce

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import symbcpd as sc

SIZES = (4, 2, 3, 3)
NAMES = "ABCD"
SUM = " + ".join(f"w{name}[{name}]" for name in NAMES)


def factorial(mean, sd, size, rng, zeros=False):
    transitions = [rng.dirichlet(np.ones(count), count) for count in SIZES]
    if zeros:
        transitions[1] = np.array([[0.75, 0.25], [0, 1]])
    weights = [rng.normal(size=(count, *size)) for count in SIZES]
    nodes = {
        name: {
            "states": len(transition),
            "parents": [f"{name}[t-1]"],
            "initial": transition[0],
            "cpd": transition,
        }
        for name, transition in zip(NAMES, transitions, strict=True)
    }
    nodes["Y"] = {"parents": list(NAMES), "cpd": f"Normal({mean}, sd)"} | ({"size": size[0]} if size else {})
    parameters = {f"w{name}": each for name, each in zip(NAMES, weights, strict=True)} | {"sd": sd}
    means = np.array([sum(map(np.ndarray.__getitem__, weights, at)) for at in np.ndindex(SIZES)])
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes}), reduce(np.kron, transitions), means


def flattened(transition, means, sd, y):
    """The log-likelihood, and the smoothed probabilities of the first chain."""
    log_densities = norm.logpdf(y[:, None], means, sd).reshape(len(y), len(transition), -1).sum(axis=2)
    with np.errstate(divide="ignore"):
        logs = np.log(transition)
    forward, backward = [logs[0] + log_densities[0]], [np.zeros(len(transition))]
    for early, late in zip(log_densities[1:], log_densities[:0:-1], strict=True):
        forward.append(logsumexp(forward[-1][:, None] + logs, axis=0) + early)
        backward.insert(0, logsumexp(logs + late + backward[0], axis=1))
    loglik = logsumexp(forward[-1])
    return loglik, np.exp(np.add(forward, backward) - loglik).reshape(len(y), SIZES[0], -1).sum(axis=2)


@pytest.mark.parametrize(
    "mean, sd, size, zeros, backend, is_separated",
    [
        (SUM, 0.8, (), False, "native", True),
        (f"{SUM} + 500", 0.8, (), True, "numpy", True),
        (SUM, np.array([0.9, 2.0]), (2,), False, "numpy", True),
        (SUM, np.full(9, 4.0), (9,), False, "numpy", False),
        (SUM, 0.05, (), False, "numpy", False),
        (f"{SUM} + A*B/1e9", 0.8, (), False, "numpy", False),
    ],
)
def test_a_factorial_model_equals_its_flattened_twin(mean, sd, size, zeros, backend, is_separated):
    rng = np.random.default_rng(0)
    model, transition, means = factorial(mean, sd, size, rng, zeros)
    y, tolerance = rng.normal(0, 2, (40, *size)), 1e-11
    y[7] += 30
    if "A*B" in mean:
        means += [at[0] * at[1] / 1e9 for at in np.ndindex(SIZES)]
    if "500" in mean:
        means, y = means + 500, y + 500
    kernel = model.compile(backend=backend)
    loglik, smoothed = flattened(transition, means, sd, y)
    found = kernel.smooth({"Y": y})
    assert found.loglik == pytest.approx(loglik, rel=tolerance / 100)
    np.testing.assert_allclose(
        found["A"].probabilities, smoothed, atol=tolerance * (10 if is_separated else 100)
    )
    job, _ = kernel._engines.exact_engine(("Y",)).usual_job("smooth")
    assert bool(job.semirings[0].separated) == is_separated


@pytest.mark.parametrize(
    "across, down, offset",
    [([2.0**20, 0], [2.0**-20, 0], 0), ([100, 0], [0, 100], 0), ([1, 0], [0, 1], 2.0**40)],
    ids=["unlike effects", "a grid", "far from zero"],
)
def test_no_digit_is_lost_to_large_means(across, down, offset):
    rng, steps, transition = np.random.default_rng(0), np.r_[:8, 9][:, None], np.full((9, 9), 1 / 9)
    a, b = steps * across + offset, steps * down
    nodes = {
        name: {"states": 9, "parents": [f"{name}[t-1]"], "initial": transition[0], "cpd": transition}
        for name in "AB"
    }
    nodes["Y"] = {"size": 2, "parents": ["A", "B"], "cpd": "Normal(a[A] + b[B], 1)"}
    kernel = sc.Model.from_dict({"parameters": {"a": a, "b": b}, "nodes": nodes}).compile(backend="numpy")
    means = (a[:, None] + b).reshape(-1, 2)
    y = rng.normal(rng.choice(means, 10))
    expected = logsumexp(norm.logpdf(y[:, None], means).sum(axis=2), axis=1, b=1 / 81).sum()
    assert kernel.loglik({"Y": y}) == pytest.approx(expected, rel=1e-14)
