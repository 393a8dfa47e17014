"""Published figures, and faults that neighbouring tools have had."""

import json
import math

import numpy as np
import pytest
import sympy as sp
from sympy import Rational as R

import symbcpd as sc
from tests.inference.models import SYMBOLS, close, hmm, model, on_each_backend

TWO_DAYS = {"Umbrella": ["yes", "yes"]}


def test_umbrella_in_rationals():
    umbrella = sc.load("umbrella")
    assert list(umbrella.filter(TWO_DAYS, exact=True)["Rain"].probabilities[:, 0]) == [R(9, 11), R(621, 703)]
    smoothed = umbrella.smooth(TWO_DAYS, exact=True)
    assert smoothed["Rain"].probabilities[0, 0] == R(621, 703)
    assert sp.exp(smoothed.loglik) == R(703, 2000)
    assert sp.exp(umbrella.viterbi(TWO_DAYS, exact=True).log_joint) == R(9, 20) * R(63, 100)


def test_umbrella_as_a_formula():
    a = sp.Symbol("stay")
    free = sc.load("umbrella").with_parameters(stay=None)
    found = free.filter(TWO_DAYS, exact=True)["Rain"].probabilities[1, 0]
    assert found == sp.factor(9 * (7 * a + 2) / (49 * a + 36))
    with pytest.raises(sc.Error, match="'stay' has no value"):
        free.filter(TWO_DAYS)


def test_a_long_formula_does_not_swell():
    free = sc.load("umbrella").with_parameters(stay=None)
    data = {"Umbrella": ["yes", "no", "yes"] * 12}
    formula = free.loglik(data, exact=True)
    close(formula.subs(sp.Symbol("stay"), R(7, 10)), sc.load("umbrella").loglik(data))


@on_each_backend
def test_umbrella_in_floats(backend):
    result = sc.load("umbrella").smooth(TWO_DAYS, backend=backend)
    close(result["Rain"].probabilities, [[621 / 703, 82 / 703]] * 2)
    close(result.loglik, math.log(703 / 2000))
    assert result["Rain"].states == ("yes", "no")
    assert (result.observed, result.guarantee, result.method) == (("Umbrella",), "exact", "forward-backward")
    assert (result.loglik.guarantee, result.loglik.stderr) == ("exact", 0)


@on_each_backend
def test_zeros_in_the_transitions_stay_zeros(backend):
    emission = {"states": 3, "parents": ["S"], "cpd": [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0, 0.1, 0.9]]}
    chain = hmm(emission, initial=[1, 0, 0], transitions=[[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    result = chain.smooth({"Y": [0, 1, 1, 2]}, backend=backend)
    close(result.loglik, math.log(0.0696))
    found = result["S"].probabilities
    close(found[[1, 3]], [[13 / 58, 45 / 58, 0], [0, 13 / 58, 45 / 58]])
    assert found[1, 2] == found[3, 0] == 0


@on_each_backend
def test_a_long_sequence_does_not_underflow(backend):
    data = {"Y": np.tile([0, 0, 1, 1, 1], 2000)}
    kernel = hmm(SYMBOLS).compile(backend=backend)
    close(kernel.loglik(data), -7173.06575889603)
    path = kernel.viterbi(data)
    assert (path["S"] == data["Y"]).all()
    close(path.log_joint, -9379.1814117077)


@on_each_backend
def test_an_outlier_underflows_every_state(backend):
    gaussians = ["Normal(0, 1)", "Normal(3, 1)"]
    close(hmm(gaussians).loglik({"Y": [0.2, 60, 2.5]}, backend=backend), -1629.29203437235)
    frozen = hmm(gaussians, initial=[0.5, 0.5], transitions=[[1, 0], [0, 1]])
    result = frozen.smooth({"Y": [300, -296.5]}, backend=backend)
    close(result.loglik, -88956.954610969)
    close(result["S"].probabilities[:, 0], [0.182425523806356] * 2, 1e-10)


@on_each_backend
def test_gaps_are_summed_over(backend):
    result = hmm(SYMBOLS).smooth({"Y": [0, None, None, 1]}, backend=backend)
    close(result.loglik, math.log(0.290525))
    close(result["S"].probabilities[1, 1], 0.462301006798038)
    close(result["Y"].probabilities[1, 1], 0.1 + 0.65 * 0.462301006798038)


@on_each_backend
def test_ragged_sequences_stay_apart(backend):
    close(hmm(SYMBOLS).loglik({"Y": [1, 0, 1, 1, 1, 0, 0]}, [1, 2, 4], backend=backend), -5.65158693928209)


@on_each_backend
def test_links_within_and_between_slices(backend):
    def binary(*probabilities):
        return [[1 - R(str(probability)), R(str(probability))] for probability in probabilities]

    network = model(
        A={"states": 2, "parents": ["A[t-1]"], "initial": [0.7, 0.3], "cpd": binary(0.1, 0.6)},
        B={
            "states": 2,
            "parents": ["A", "B[t-1]"],
            "initial": binary(0.2, 0.7),
            "cpd": binary(0.1, 0.5, 0.4, 0.9),
        },
    )
    close(network.filter({"B": [1, None]}, backend=backend)["B"].probabilities[1, 1], 33 / 50)
    close(network.smooth({"B": [1, None, 0]}, backend=backend)["A"].probabilities[1, 1], 204 / 869)


@on_each_backend
def test_labels_are_not_positions(backend):
    network = model(
        X={"states": [2, 0, 1], "cpd": [0.5, 0.3, 0.2]},
        Y={"states": [True, False], "parents": ["X"], "cpd": [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]},
    )
    close(network.filter({"X": [0]}, backend=backend)["Y"].probabilities, [[0.2, 0.8]])
    given = network.smooth({"Y": [True, False]}, backend=backend)["X"]
    assert given.states == (2, 0, 1)
    close(given.probabilities[0, 0], 5 / 7)
    assert list(network.viterbi({"Y": [True, False]}, backend=backend)["X"]) == [2, 0]


@on_each_backend
def test_names_are_not_captured(backend):
    values = {"lambda": 0.25, "S": 80, "N": 200, "E": 0.5}
    network = model(values, I={"input": True}, Y={"parents": ["I"], "cpd": "Poisson(lambda*S*I/N + E)"})
    close(network.loglik({"I": [10], "Y": [3]}, backend=backend), -2.07536414490356)


@on_each_backend
def test_ordinary_values_do_not_overflow(backend):
    row = ["exp(X)/(1 + exp(X))", "1 - exp(X)/(1 + exp(X))"]
    logistic = model(X={"input": True}, Y={"states": 2, "parents": ["X"], "cpd": row}).compile(
        backend=backend
    )
    assert logistic.loglik({"X": [800], "Y": [0]}) == 0
    close(logistic.loglik({"X": [-800, 800], "Y": [0, 1]}), -1600)
    close(
        model(Y={"cpd": "Poisson(180)"}).loglik({"Y": [200]}, backend=backend), math.log(0.0096517405273814)
    )


@on_each_backend
def test_a_constant_counts_once_for_each_row(backend):
    close(model(Y={"cpd": "Uniform(0, 4)"}).loglik({"Y": [1, 2, 3]}, backend=backend), -3 * math.log(4))
    network = model(
        X={"input": True}, Y={"states": 3, "parents": ["X"], "cpd": ["1/4", "3*X/4", "3*(1-X)/4"]}
    )
    x = np.linspace(0, 1, 5)
    found = network.filter({"X": x}, backend=backend)["Y"].probabilities
    close(found, np.stack([np.full(5, 1 / 4), 3 * x / 4, 3 * (1 - x) / 4], axis=1))


@on_each_backend
def test_the_best_path_with_two_lags(backend):
    transitions = [[0.6, 0.4], [0.2, 0.8], [0.5, 0.5], [0.4, 0.6]]
    network = model(
        A={"states": 2, "parents": ["A[t-1]", "A[t-2]"], "initial": [0.6, 0.4], "cpd": transitions}
    )
    assert list(network.viterbi({"A": [1, 0, None, 1]}, backend=backend)["A"]) == [1, 0, 1, 1]


def series(public_data, name):
    entry = next(
        e for e in json.loads((public_data / "answers.json").read_text())["series"] if e["name"] == name
    )
    table = np.genfromtxt(public_data / entry["file"], delimiter=",", names=True)
    return entry, {"Y": table[entry["column"]]}


@on_each_backend
@pytest.mark.parametrize("states", [2, 3])
def test_earthquakes(public_data, backend, states):
    entry, data = series(public_data, f"earthquakes_poisson_hmm_{states}")
    values = entry["parameters"]
    chain = hmm(
        "Poisson(rate[S])",
        {"rate": values["rates"]},
        initial=values["initial"],
        transitions=values["transition"],
    )
    kernel = chain.compile(backend=backend)
    assert abs(kernel.loglik(data) - entry["loglik"]) < 1e-9
    close(kernel.filter(data)["S"].probabilities, entry["filtered"], 1e-9)
    close(kernel.smooth(data)["S"].probabilities, entry["smoothed"], 1e-9)
    path = kernel.viterbi(data)
    assert list(path["S"]) == entry["viterbi_path"]
    assert abs(path.log_joint - entry["viterbi_log_joint"]) < 1e-9


@on_each_backend
def test_hamilton(public_data, backend):
    entry, data = series(public_data, "hamilton_switching_ar4")
    kernel = sc.load("hamilton").compile(backend=backend)
    assert abs(kernel.loglik(data) - entry["loglik"]) < 1e-9
    close(kernel.filter(data)["S"].probabilities[4:, 0], entry["filtered_recession"], 1e-9)
    close(kernel.smooth(data)["S"].probabilities[4:, 0], entry["smoothed_recession"], 1e-9)
