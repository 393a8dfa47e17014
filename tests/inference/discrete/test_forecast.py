"""Predictions, against hand results and against sums over every path of states."""

from itertools import pairwise, product

import numpy as np
import pytest
from sympy import Rational as R

import symbcpd as sc
from tests.inference.models import CHAIN, SYMBOLS, close, hmm, model, on_each_backend

TRANSITIONS = np.array(CHAIN["cpd"])


@on_each_backend
def test_each_sequence_is_predicted_from_its_own_end(backend):
    network, data = hmm(SYMBOLS), {"Y": [1, 0, 1, 1]}
    last = network.filter(data, [1, 3])["S"].probabilities[[0, 3]]
    expected = [row @ np.linalg.matrix_power(TRANSITIONS, step) for row in last for step in (1, 2, 3)]
    result = network.predict(data, [1, 3], steps=3, backend=backend)
    close(result["S"].probabilities, expected)
    close(result["Y"].probabilities, np.array(expected) @ SYMBOLS["cpd"])
    close(result.loglik, network.loglik(data, [1, 3]))
    assert list(result.lengths) == [3, 3]


def test_in_rationals():
    result = sc.load("umbrella").predict({"Umbrella": ["yes"]}, exact=True)
    assert result["Rain"].probabilities[0, 0] == R(69, 110)
    assert result["Umbrella"].probabilities[0, 0] == R(703, 1100)


def test_moments_of_counts_vectors_and_heavy_tails():
    network = hmm(
        ["Poisson(2)", "Poisson(5)"],
        V={"size": 2, "parents": ["S", "U"], "cpd": "MultivariateNormal([S, U], [[1, 0.5], [0.5, 2]])"},
        U={"input": True},
        C={"cpd": "Cauchy(0, 1)"},
        D={"cpd": "Density(exp(-x), x, 0, oo)"},
    )
    result = network.predict({"Y": [3, 6], "U": [0, 0]}, steps=2, inputs={"U": [7, 8]})
    p = result["S"].probabilities[:, 1]
    close(result["Y"].mean, 2 + 3 * p)
    close(result["Y"].sd, np.sqrt(2 + 3 * p + 9 * p * (1 - p)))
    close(result["V"].mean, np.stack([p, [7, 8]], axis=1))
    close(result["V"].cov, [[[1 + q * (1 - q), 0.5], [0.5, 2]] for q in p])
    assert np.isnan(result["C"].mean).all()
    close(result["D"].sd, [1, 1])


@pytest.mark.parametrize("history", [[0.3], [0.3, 1.4, -0.2]])
def test_a_switching_autoregression(history):
    mu, a, sd, steps = [-1, 2], [0.5, -0.3], [1, 0.5], 4
    emission = {
        "parents": ["S", "S[t-1]", "Y[t-1]", "Y[t-2]"],
        "initial": "Normal(mu[S], 3)",
        "cpd": "Normal(mu[S] + a[S[t-1]]*Y[t-1] + Y[t-2]/5, sd[S])",
    }
    network = hmm(emission, {"mu": mu, "a": a, "sd": sd})
    last = network.filter({"Y": history})["S"].probabilities[-1]
    first, second = np.zeros(steps), np.zeros(steps)
    for path in product(range(2), repeat=steps + 1):
        # Each value as its mean, followed by its weight on each step's noise.
        values = [np.eye(steps + 1)[0] * value for value in history]
        for step, (old, new) in enumerate(pairwise(path)):
            one, noise = np.eye(steps + 1)[[0, step + 1]]
            if len(values) < 2:
                values.append(mu[new] * one + 3 * noise)
            else:
                values.append(mu[new] * one + a[old] * values[-1] + values[-2] / 5 + sd[new] * noise)
        weight = last[path[0]] * np.prod([TRANSITIONS[pair] for pair in pairwise(path)])
        first += weight * np.array(values[-steps:])[:, 0]
        second += weight * (np.array(values[-steps:]) ** 2).sum(axis=1)
    found = network.predict({"Y": history}, steps=steps)["Y"]
    close(found.mean, first)
    close(found.sd, np.sqrt(second - first**2))


def test_a_variance_that_depends_on_the_last_value():
    arch = model(Y={"parents": ["Y[t-1]"], "initial": "given", "cpd": "Normal(0, sqrt(1 + Y[t-1]^2/2))"})
    assert list(arch.predict({"Y": [1, 4]}, steps=3, exact=True)["Y"].cov) == [9, R(11, 2), R(15, 4)]


def test_a_large_mean_does_not_swamp_the_variance():
    walk = model(Y={"parents": ["Y[t-1]"], "initial": "given", "cpd": "Normal(Y[t-1], 0.001)"})
    close(walk.predict({"Y": [1e12]}, steps=4)["Y"].sd, 0.001 * np.sqrt([1, 2, 3, 4]))


def test_what_needs_an_integral_is_withheld_with_the_reason():
    row = ["1/(1 + exp(Y[t-1]))", "1 - 1/(1 + exp(Y[t-1]))"]
    network = hmm(
        {"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Normal(sin(Y[t-1]) + S, 1)"},
        Alarm={"states": 2, "parents": ["Y[t-1]"], "initial": [0.5, 0.5], "cpd": row},
        Siren={"states": 2, "parents": ["Alarm"], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
    )
    data = {"Y": [0.5, 1], "Siren": [0, 1]}
    near, far = network.predict(data), network.predict(data, steps=2)
    close(near["Alarm"].probabilities[0, 0], 1 / (1 + np.e))
    close(near["Y"].mean, np.sin(1) + near["S"].probabilities[:, 1])
    assert list(far) == ["S"]
    close(far["S"].probabilities[0], near["S"].probabilities[0])
    with pytest.raises(sc.Error, match="not linear"):
        far["Y"]
    with pytest.raises(sc.Error, match="fewer steps"):
        far["Siren"]


def test_a_gap_that_a_prediction_reads_through_another_node_is_refused():
    network = model(
        Y={"cpd": "Normal(0, 1)"},
        A={"states": 2, "parents": ["Y[t-1]"], "initial": [0.5, 0.5], "cpd": "Softmax([0, Y[t-1]])"},
        B={"states": 2, "parents": ["A[t-1]"], "initial": [0.5, 0.5], "cpd": [[1, 0], [0, 1]]},
    )
    close(network.predict({"Y": [0, 2]}, steps=2)["B"].probabilities[:, 0], [0.5, 1 / (1 + np.e**2)])
    with pytest.raises(sc.DataError, match=r"row 2 .*'Y' is missing"):
        network.predict({"Y": [0, None]}, steps=2, exact=True)


@pytest.mark.parametrize("steps", [0, -1, 1.5, True, 10**9])
def test_bad_steps(steps):
    with pytest.raises(sc.Error, match="steps"):
        hmm(SYMBOLS).predict({"Y": [0]}, steps=steps)
