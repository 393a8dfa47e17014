"""A question that is asked again takes a shortcut, which must never show."""

import numpy as np
import pytest

import symbcpd as sc

TRANSITION, MEANS = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([-1.0, 2.0])
QUESTIONS = ("loglik", "filter", "smooth", "viterbi")
USUAL = {"Y": np.array([0.5, -1.0, 2.5]), "N": np.array([1.0, 0.0, 4.0]), "C": np.array([0, 2, 1])}


def model(states=3):
    nodes = {
        "S": {"states": ["a", "b"], "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": TRANSITION},
        "Y": {"parents": ["S"], "cpd": "Normal(mu[S], 1)"},
        "N": {"parents": ["S"], "cpd": ["Poisson(1)", "Poisson(3)"]},
        "C": {"states": states, "parents": ["S"], "cpd": [[0.5, 0.5, 0], [0.2, 0.3, 0.5]]},
    }
    return sc.Model.from_dict({"parameters": {"mu": MEANS}, "nodes": nodes})


def outcome(kernel, question, data):
    try:
        found = getattr(kernel, question)(data)
    except sc.Error as error:
        return str(error)
    if question == "loglik":
        return pytest.approx(found), found.guarantee
    values = {
        name: each.tolist() if question == "viterbi" else pytest.approx(each.probabilities.ravel().tolist())
        for name, each in found.items()
    }
    total = found.log_joint if question == "viterbi" else found.loglik
    return values, pytest.approx(total), found.observed, found.lengths.tolist(), repr(found)


def plain(approximate):
    """The same outcome without its tolerances."""
    if isinstance(approximate, tuple):
        return tuple(map(plain, approximate))
    if isinstance(approximate, dict):
        return {name: plain(each) for name, each in approximate.items()}
    return getattr(approximate, "expected", approximate)


CHANGES = [
    {},
    {"Y": np.array([0.5, np.nan, 2.5])},
    {"Y": np.array([0.5, np.inf, 2.5])},
    {"Y": np.array([0.5, -900.0, 2.5])},
    {"Y": np.array([0.5, 1.0])},
    {"Y": np.array([[0.5], [1.0], [2.0]])},
    {"Y": np.array([1, 2, 3])},
    {"Y": np.arange(6.0)[::2]},
    {"Y": np.array([0.5, 1.0, 2.0], ">f8")},
    {"Y": np.ma.array([0.5, 1.0, 2.0], mask=[0, 1, 0])},
    {"Y": np.array(1.0)},
    {"Y": [0.5, 1.0, 2.0]},
    {"N": np.array([1.0, 0.5, 4.0])},
    {"C": np.array([0, 3, 1])},
    {"C": np.array([0, -1, 1])},
    {name: column[:0] for name, column in USUAL.items()},
    {name: column[:1] for name, column in USUAL.items()},
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_repeated_question_answers_and_refuses_as_a_first_one(question):
    practised, twin = model().compile(backend="native"), model().compile(backend="numpy")
    for _ in range(3):
        getattr(practised, question)(USUAL)
    assert practised._shortcut(question, USUAL) is not None
    for change in CHANGES:
        assert plain(outcome(practised, question, USUAL | change)) == outcome(twin, question, USUAL | change)


def test_numbered_states_are_not_taken_for_positions():
    kernel = model(states=[2, 0, 1]).compile(backend="native")
    first, *later = (kernel.loglik(USUAL) for _ in range(4))
    assert later == [first] * 3
    assert first != pytest.approx(model().loglik(USUAL))
