import pytest

import symbcpd as sc


def model(density, **parameters):
    nodes = {
        "S": {"states": [1, 2], "cpd": [0.5, 0.5]},
        "Z": {"cpd": "Normal(0, 1)"},
        "Y": {"parents": ["S", "Z"], "cpd": density},
    }
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


def test_the_mass_is_checked_whenever_values_are_bound():
    right = model("Density(c*exp(-S*Abs(y - Z))*S, y)", c=0.5)
    with pytest.raises(sc.ModelError, match=r"node 'Y': row \[S=1\]: at Z = -1: .* its mass is 1.2"):
        right.with_parameters(c=0.6)


def test_every_row_is_checked():
    with pytest.raises(sc.ModelError, match=r"row \[S=2\].* its mass is 0.5"):
        model("Density(exp(-S*y), y, 0, oo)")


def test_a_negative_part_of_a_mixture_is_refused():
    with pytest.raises(sc.ModelError, match="negative at"):
        model("Mixture([0.5, 0.5], [Normal(0, 1), Density(4*y - 1, y, 0, 1)])")


def test_a_parameter_without_a_value_waits_for_one():
    waiting = model("Density(c*exp(-y), y, 0, oo)", c={"positive": True})
    with pytest.raises(sc.ModelError, match="its mass is 2"):
        waiting.with_parameters(c=2)


def test_a_mass_that_fails_at_some_value_of_an_input_is_pointed_to_normalised():
    nodes = {"U": {"input": True}, "Y": {"parents": ["U"], "cpd": "Mass(U^k*exp(-U)/factorial(k), k)"}}
    with pytest.raises(sc.ModelError, match="If the input never takes this value, write Normalised"):
        sc.Model.from_dict({"nodes": nodes})
