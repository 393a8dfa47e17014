"""The chain rule from coefficients to parameters, against derivatives by hand."""

from fractions import Fraction

import pytest

import symbcpd as sc


def test_a_coefficient_is_differentiated_before_its_parameters_are_rounded():
    # The mean is sqrt(1 - p) = 1e-10, though p rounds to 1. So the score is (y - mean) * -1 / (2 mean).
    layout = {
        "parameters": {"p": 1 - Fraction(1, 10**20)},
        "nodes": {"Y": {"cpd": "Normal(sqrt(1 - p), 1)"}},
    }
    found = sc.Model.from_dict(layout).gradient({"Y": [2.0]})["p"]
    assert found == pytest.approx(-(2 - 1e-10) / 2e-10, rel=1e-12)
