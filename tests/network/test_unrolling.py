from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given, settings

import symbcpd as sc
from tests.inference.discrete.test_against_enumeration import cases
from tests.inference.discrete.test_variable_elimination import coin, model_of
from tests.oracles import enumeration


@pytest.mark.slow
@settings(max_examples=25)
@given(case=cases())
def test_random_networks_unroll_to_what_enumeration_sums(case):
    network, _, (rows, *_), _ = case
    assume(likelihood := enumeration.likelihood(network, rows))
    static = sc.Model.from_dict(enumeration.as_model(network)).unroll(len(rows))
    evidence = {f"{name}[{t}]": state for t, row in enumerate(rows) for name, state in row.items()}
    result = static.query(evidence=evidence, exact=True)
    assert sp.exp(result.loglik) == likelihood
    for name, table in enumeration.smoothed(network, rows).items():
        for t, expected in enumerate(table):
            assert rows[t].get(name) is not None or result[f"{name}[{t}]"].probabilities.tolist() == expected


def test_both_routes_agree():
    a = coin(0.1, 0.6, parents=["A[t-1]"]) | {"initial": [0.7, 0.3]}
    b = coin(0.1, 0.5, 0.4, 0.9, parents=["A", "B[t-1]"]) | {"initial": [[0.8, 0.2], [0.3, 0.7]]}
    model = model_of(A=a, B=b)
    static = model.unroll(3)
    assert static.query("B[1]", {"B[0]": 1}, exact=True)["B[1]"].probabilities[1] == Fraction(33, 50)
    found = static.query("A[1]", {"B[0]": 1, "B[2]": 0}, exact=True)["A[1]"].probabilities[1]
    assert (
        found == model.smooth({"B": [1, None, 0]}, exact=True)["A"].probabilities[1, 1] == Fraction(204, 869)
    )


SWITCHING = {
    "parameters": {"stay": 0.9, "mu": [-1, 2], "sd": {"value": 0.5, "positive": True}},
    "nodes": {
        "S": {
            "states": ["low", "high"],
            "parents": ["S[t-1]"],
            "initial": "stationary",
            "cpd": [["stay", "1 - stay"], [0.3, 0.7]],
        },
        "K": {"states": [3, 1], "cpd": [0.4, 0.6]},
        "U": {"input": True},
        "V": {
            "size": 2,
            "parents": ["V[t-1]", "S"],
            "initial": "given",
            "cpd": "Normal(V[t-1]/2 + mu[S], sd)",
        },
        "N": {
            "parents": ["S", "K", "V", "U"],
            "cpd": 'Poisson(K + mu[K]^2 + (S == "high")*stay + V[1]^2 + U^2)',
        },
        "W": {
            "parents": ["K", "V[t-2]"],
            "initial": "exp(-Abs(W))/2",
            "cpd": "Normal(K*mu[K], 1 + V[t-2][0]^2)",
        },
    },
}


def test_formulas_keep_their_meaning_and_a_stationary_start_takes_its_parameters_along(tmp_path):
    model, rng = sc.Model.from_dict(SWITCHING), np.random.default_rng(0)
    data = {"U": rng.normal(size=3), "V": rng.normal(size=(3, 2)), "N": [4, 2, 7], "W": rng.normal(size=3)}
    model.unroll(3).save(tmp_path / "m.toml")
    static = sc.load(tmp_path / "m.toml").with_parameters(sd=2)
    result = static.query("S[1]", {f"{name}[{t}]": data[name][t] for name in data for t in range(3)})
    smoothed = model.with_parameters(sd=2).smooth(data)
    assert list(static.parameters) == ["mu", "sd"]
    assert result.loglik == pytest.approx(smoothed.loglik, rel=1e-13)
    assert result["S[1]"].probabilities == pytest.approx(smoothed["S"].probabilities[1], rel=1e-12)


@pytest.mark.parametrize("rows", [0, 1.5, True, "3", 10**9])
def test_a_bad_number_of_rows(rows):
    with pytest.raises(sc.Error, match="rows"):
        sc.load("umbrella").unroll(rows)
