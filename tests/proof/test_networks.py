import json

import pytest
import sympy as sp

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.proof import ProofRecord, networks
from symbcpd.proof.networks import family_findings


def verdict_on(node, parent="Normal(0, 1)", **parameters):
    nodes = {"Y": {"cpd": parent}, "X": {"parents": ["Y"], **node}}
    return sc.prove(sc.Model.from_dict({"parameters": parameters, "nodes": nodes}), seconds=60)["X"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_a_distribution(family):
    assert [finding.verdict for finding in family_findings(family)] == ["proved", "proved"]


@pytest.mark.parametrize("example", ["eight-cases", "umbrella", "hamilton", "paper-3", "paper-5"])
def test_the_examples_are_proved(example):
    assert main(["prove", example]) == 0


@pytest.mark.parametrize(
    ("node", "parent", "verdict"),
    [
        ({"cpd": "Normal(0, exp(Y))"}, "Normal(0, 1)", "proved"),
        ({"cpd": "Normal(0, Y + 100)"}, "Normal(0, 1)", "refuted"),
        ({"cpd": "Gamma(Y, 1/Y)"}, "Exponential(1)", "proved"),
        ({"cpd": "Normal(log(Y + 50), 1)"}, "Normal(0, 1)", "refuted"),
        ({"cpd": "Binomial(Y, 0.5)"}, "Poisson(3)", "proved"),
        ({"cpd": "Mixture([Y, 1 - Y], [Normal(0, 1), Laplace(Y, 2)])"}, "Beta(2, 2)", "proved"),
        ({"cpd": "Density(Y*exp(-Y*x), x, 0, oo)"}, "Gamma(2, 1)", "proved"),
        ({"cpd": "Density(2*x/Y^2, x, 0, Y)"}, "Gamma(2, 1)", "proved"),
        ({"cpd": "Density(1/(4*sqrt(Abs(x))), x, -1, 1)"}, "Normal(0, 1)", "proved"),
        ({"states": 2, "cpd": ["Y", "1 - Y"]}, "Uniform(0, 1)", "proved"),
        ({"states": 2, "cpd": ["1/2 + Y/100", "1/2 - Y/100"]}, "Normal(0, 1)", "refuted"),
        ({"size": 2, "cpd": "MultivariateNormal([0, 0], [[1, Y], [Y, 1]])"}, "Beta(2, 2)", "proved"),
        ({"size": 2, "cpd": "MultivariateNormal([0, 0], [[9, Y], [Y, 9]])"}, "Normal(0, 1)", "refuted"),
    ],
)
def test_a_cpd_is_judged_for_every_value_of_its_parents(node, parent, verdict):
    assert verdict_on(node, parent).verdict == verdict


def test_a_bound_that_the_parameters_keep_to_is_stated():
    found = verdict_on({"cpd": "Density(exp(-x/b)/b, x, 0, oo)"}, b=2)
    assert found.verdict == "proved"
    assert found.findings[0].subject == "the Density has mass 1, where b > 0"
    assert verdict_on({"cpd": "Normal(0, a + b*Y^2)"}, a=1, b=2).verdict == "proved"


def test_a_density_that_is_right_only_at_the_present_value_is_refuted():
    found = verdict_on({"cpd": "Density(exp(-x^2/(2*v))/(sqrt(2*pi)*v), x, -oo, oo)"}, v=1)
    assert found.verdict == "refuted"
    assert found.findings[0].coefficient == sp.sqrt(sp.Symbol("v"))


def test_no_coefficient_is_offered_where_only_an_assumption_is_missing():
    mass = verdict_on({"cpd": "Density(Y*exp(-Y*x), x, 0, oo)"}, "Normal(9, 1)").findings[0]
    assert (mass.verdict, mass.proof.missing, mass.coefficient) == ("refuted", ("Y > 0",), None)


def test_an_unnormalised_density_is_caught_and_its_coefficient_offered(tmp_path, capsys):
    path = tmp_path / "quartic.toml"
    path.write_text('[nodes.X]\ncpd = "Density(exp(-x^4), x, -oo, oo)"\n')
    assert main(["prove", str(path)]) == 1
    assert "Multiply the formula by 2/gamma(1/4)" in capsys.readouterr().out
    assert main(["prove", str(path), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["nodes"]["X"]["findings"][0]["coefficient"] == "2/gamma(1/4)"


def test_a_density_of_mass_one_that_dips_below_zero_is_refuted(tmp_path):
    path = tmp_path / "dip.toml"
    path.write_text('[nodes.X]\ncpd = "Density(x/Abs(x), x, -1, 2)"\n')
    mass, positivity = sc.prove(sc.load(path, check_densities=False))["X"].findings
    assert (mass.verdict, positivity.verdict) == ("proved", "refuted")


@pytest.mark.parametrize("order", [1, -1])
def test_a_formula_that_is_negative_on_one_rows_range_is_refuted(tmp_path, order):
    rows = ["Density(x, x, -1, sqrt(3))", "Density(x, x, 0, sqrt(2))"][::order]
    path = tmp_path / "rows.toml"
    path.write_text(f'[nodes.S]\nstates = 2\ncpd = [0.5, 0.5]\n[nodes.X]\nparents = ["S"]\ncpd = {rows}\n')
    assert sc.prove(sc.load(path, check_densities=False)).verdict == "refuted"


def test_one_proof_covers_all_rows():
    nodes = {
        "S": {"states": 250, "cpd": [1 / 250] * 250},
        "Y": {"cpd": "Normal(0, 1)"},
        "X": {"parents": ["S", "Y"], "cpd": "Normal(0, s[S]*exp(a[S]*Y))"},
    }
    parameters = {"a": {"shape": [250]}, "s": {"shape": [250], "positive": True}}
    found = sc.prove(sc.Model.from_dict({"parameters": parameters, "nodes": nodes}))["X"]
    assert (found.verdict, len(found.findings)) == ("proved", 4)


UNIT = {"cpd": "Uniform(0, 1)"}
COIN = {"states": 2, "cpd": [0.5, 0.5]}
STEPS = {"parents": ["X"], "cpd": ["Uniform(0, 1)", "Uniform(1, 2)"]}


@pytest.mark.parametrize(
    ("x", "y", "row", "verdict"),
    [
        (UNIT, {"parents": ["X"], "cpd": "Uniform(0, X)"}, ["Y", "1 - Y"], "proved"),
        (UNIT, {"parents": ["X"], "cpd": "Uniform(0, X)"}, ["2*Y", "1 - 2*Y"], "refuted"),
        (UNIT, {"parents": ["X"], "cpd": "Uniform(X, 1)"}, ["Y - X", "1 - Y + X"], "proved"),
        (UNIT, {"parents": ["X"], "cpd": "Normal(X, 0)"}, ["Y", "1 - Y"], "undecided"),
        (COIN, STEPS, [["Y", "1 - Y"], ["Y - 1", "2 - Y"]], "proved"),
        (COIN, STEPS, [["Y", "1 - Y"], ["Y", "1 - Y"]], "refuted"),
        (COIN | {"cpd": [1, 0]}, STEPS, [["Y", "1 - Y"], ["Y", "1 - Y"]], "undecided"),
    ],
)
def test_a_refutation_is_at_values_that_can_occur(x, y, row, verdict):
    nodes = {"X": x, "Y": y, "Z": {"states": 2, "parents": ["X", "Y"], "cpd": row}}
    assert sc.prove(sc.Model.from_dict({"nodes": nodes}), seconds=60)["Z"].verdict == verdict


@pytest.mark.parametrize(("stay", "verdict"), [(1, "undecided"), (0.9, "refuted")])
def test_a_state_that_a_stationary_chain_never_has_refutes_nothing(stay, verdict):
    moves = [["stay", "1 - stay"], [0.5, 0.5]]
    nodes = {
        "A": {"states": 2, "parents": ["A[t-1]"], "initial": "stationary", "cpd": moves},
        "U": {"cpd": "Uniform(0, 1)"},
        "Z": {"states": 2, "parents": ["A", "U"], "cpd": [["U", "1 - U"], ["2*U", "1 - 2*U"]]},
    }
    assert sc.prove(sc.Model.from_dict({"parameters": {"stay": stay}, "nodes": nodes})).verdict == verdict


def test_a_stationary_autoregression_refutes_a_row():
    nodes = {
        "A": {"parents": ["A[t-1]"], "initial": "stationary", "cpd": "Normal(A[t-1]/2, 1)"},
        "Z": {"states": 2, "parents": ["A"], "cpd": ["A", "1 - A"]},
    }
    assert sc.prove(sc.Model.from_dict({"nodes": nodes})).verdict == "refuted"


@pytest.mark.parametrize(("top", "verdict"), [("1", "proved"), ("1/2", "refuted")])
def test_a_parents_rows_may_end_at_nearly_equal_constants(top, verdict):
    nodes = {
        "S": {"states": 2, "cpd": [0.5, 0.5]},
        "Y": {"parents": ["S"], "cpd": ["Uniform(0, cos(1e-100))", "Uniform(0, 1)"]},
        "Z": {"states": 2, "parents": ["Y"], "cpd": [f"Y/({top})", f"1 - Y/({top})"]},
    }
    assert sc.prove(sc.Model.from_dict({"nodes": nodes})).verdict == verdict


def test_a_theorem_whose_time_ran_out_is_tried_again(monkeypatch):
    size = 11  # of a Softmax that no other test proves
    with monkeypatch.context() as patch:
        patch.setattr(networks, "decide", lambda claim: ProofRecord(claim, (), "undecided"))
        assert {finding.verdict for finding in networks._softmax_findings(size)} == {"undecided"}
    assert {finding.verdict for finding in networks._softmax_findings(size)} == {"proved"}
