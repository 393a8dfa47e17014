"""A result depends on its arguments alone: discrete answers exactly, and numbers to rounding."""

import numpy as np
import pytest

import symbcpd as sc
from symbcpd.inference.core import runtime


@pytest.fixture(autouse=True)
def nothing_compiled():
    runtime.compiled.cache_clear()


def two_states():
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.7, 0.3], [0.3, 0.7]]},
        "Y": {"parents": ["S"], "cpd": ["Normal(0, 1)", "Normal(3, 1)"]},
    }
    return sc.Model.from_dict({"nodes": nodes}).compile(["Y"])


def test_a_long_path_is_the_same_after_a_sequence_that_could_not_be_cut():
    kernel = two_states()
    y = np.round(np.random.default_rng(0).normal(size=41_000) * 2) / 2 + 1.5
    undecided = np.r_[-5, np.full(40_998, 1.5), 9]
    first, _, again = (kernel.viterbi({"Y": each})["S"] for each in (y, undecided, y))
    assert np.array_equal(first, again)


def mirrored():
    """A log-density that the backends round differently, and data that suits both states equally."""
    sensor = {"parents": ["S"], "cpd": "Logistic(S, 0.7)"}
    state = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.1, 0.9]]}
    ties = [{"Y": np.array([percent, 50, 100 - percent]) / 100} for percent in range(1, 100)]
    return sc.Model.from_dict({"nodes": {"S": state, "Y": sensor}}), ties


@pytest.mark.parametrize("compiling_is_slow, decider", [(False, "native"), (True, "numpy")])
def test_one_backend_decides_every_tie(monkeypatch, compiling_is_slow, decider):
    if compiling_is_slow:
        monkeypatch.setattr(runtime, "_LONGEST_COMPILING", 0)
    model, ties = mirrored()
    kernel = model.compile(["Y"])
    first = [kernel.viterbi(each)["S"] for each in ties[2:5]]
    kernel.viterbi({"Y": np.ones(5000)})
    later = [kernel.viterbi(each)["S"] for each in ties]
    expected = [model.viterbi(each, backend=decider)["S"] for each in ties]
    assert np.array_equal(first, expected[2:5])
    assert np.array_equal(later, expected)


def test_a_first_path_without_ties_compiles_nothing(monkeypatch):
    monkeypatch.setattr("symbcpd.kernels.llvm.jit.load", None)
    assert two_states().viterbi({"Y": [0.0, 0.5, 3.0, 4.0]})["S"].tolist() == [0, 0, 1, 1]
