"""With exact=True, irrational constants are compared by ball arithmetic, however near they are."""

import pytest

import symbcpd as sc

TINY = ["(sqrt(2 + 1e-300) - sqrt(2))", "(1 - cos(1e-100))"]  # both positive


def either(first, second, **node):
    nodes = {"S": {"states": 2, "cpd": [0.5, 0.5]}, "Y": {"parents": ["S"], "cpd": [first, second], **node}}
    return sc.Model.from_dict({"nodes": nodes})


def probabilities(model):
    return [float(each) for each in model.query(["S"], {"Y": 1}, exact=True)["S"].probabilities]


@pytest.mark.parametrize("tiny", TINY)
def test_a_point_mass_that_nearly_meets_the_value_misses_it(tiny):
    assert probabilities(either("Uniform(0, 2)", f"Normal(1 + {tiny}, 0)")) == [1, 0]


@pytest.mark.parametrize("tiny", TINY)
def test_a_value_beside_the_end_of_a_support(tiny):
    assert probabilities(either("Uniform(0, 2)", f"Uniform(0, 1 - {tiny})")) == [1, 0]
    assert probabilities(either("Uniform(0, 2)", f"Uniform(0, 1 + {tiny})")) == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize(("value", "state"), [(1, 1), (-1, 0)])
def test_a_near_tie_is_decided(value, state):
    assert either("Normal(0, 1)", "Normal(1e-200, 1)").explain({"Y": value}, exact=True)["S"] == state


def test_a_tie_in_two_spellings_goes_to_the_first():
    rows = ([each, f"1 - ({each})"] for each in ("500*log(1.001)", "500*log(1001) - 500*log(1000)"))
    assert either(*rows, states=2).explain({"Y": 0}, exact=True)["S"] == 0
