"""Conditional linear Gaussian networks: published figures, enumeration, and the divergence between two."""

import json
import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from tests.oracles.hybrid import layout, posterior, random_evidence, random_nodes, worlds

seeds = st.integers(0, 2**32)


def published(public_data, name):
    model = sc.Model.from_dict(
        layout(json.loads((public_data / "hybrid" / f"{name}.json").read_text())["nodes"])
    )
    answers = json.loads((public_data / "answers.json").read_text())["hybrid"]
    return model, [answer for answer in answers if name in answer["file"]]


@pytest.mark.parametrize("name", ["waste_incinerator", "healthcare", "ecoli70", "crop"])
def test_the_published_networks(public_data, name):
    model, answers = published(public_data, name)
    assert len(answers) >= 2
    for answer in answers:
        found = model.query(list(answer["posteriors"]), answer["evidence"])
        assert found.guarantee == (
            "estimated" if name == "crop" and "Price" not in answer["evidence"] else "exact"
        )
        assert found.loglik == pytest.approx(answer["log_probability_of_evidence"], abs=1e-9)
        for node, expected in answer["posteriors"].items():
            own = found[node]
            values = (
                {"mean": own.mean, "sd": own.sd}
                if "mean" in expected
                else dict(zip(own.states, own.probabilities, strict=True))
            )
            assert values == pytest.approx(expected, rel=1e-9, abs=0)


def assert_agrees(found, loglik, expected, within=1e-9):
    assert float(found.loglik) == pytest.approx(loglik, abs=within)
    for name, own in found.items():
        values = own.probabilities if hasattr(own, "states") else [own.mean, own.cov]
        assert list(map(float, values)) == pytest.approx(list(expected[name]), abs=within), name


def check(seed, **options):
    nodes = random_nodes(seed)
    model, evidence = sc.Model.from_dict(layout(nodes)), random_evidence(nodes, seed)
    loglik, expected = posterior(nodes, evidence)
    if loglik == -math.inf:
        assert model.query([], evidence, **options).loglik == -math.inf
        with pytest.raises(sc.Error, match="impossible"):
            model.query(model.nodes, evidence, **options)
    else:
        found = model.query(model.nodes, evidence, **options)
        assert found.guarantee == "exact"
        assert_agrees(found, loglik, expected)


@pytest.mark.slow
@settings(max_examples=10)
@given(seeds)
def test_random_networks_agree_with_enumeration(seed):
    check(seed, backend="numpy")


def test_exact_numbers_agree_with_enumeration():
    check(0, exact=True)


@pytest.mark.slow
def test_many_cases_with_gaps_are_each_answered_as_if_alone():
    nodes = random_nodes(5, noiseless=0)
    cases = [random_evidence(nodes, seed) for seed in range(40)]
    cases = [(case, answer) for case in cases if (answer := posterior(nodes, case))[1]]
    model = sc.Model.from_dict(layout(nodes))
    found = model.query(
        None, {name: [case.get(name) for case, _ in cases] for name in model}, backend="native"
    )
    np.testing.assert_allclose(found.loglik, [loglik for _, (loglik, _) in cases], atol=1e-12)
    np.testing.assert_allclose(
        found["N0"].probabilities, [answer["N0"] for _, (_, answer) in cases], atol=1e-12
    )
    np.testing.assert_allclose(
        np.c_[found["N4"].mean, found["N4"].cov], [answer["N4"] for _, (_, answer) in cases], atol=1e-12
    )


def sensor(chance=0.25):
    nodes = {
        "X": {"cpd": "Mixture([p, 1 - p], [Normal(0, 1), Normal(4, 1)])"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    return sc.Model.from_dict({"parameters": {"p": chance}, "nodes": nodes})


def test_a_posterior_is_a_mixture_in_floats_or_formulas():
    found = sensor().query("X", {"Y": 2})["X"]
    assert (found.weights.tolist(), found.components.mean.tolist()) == (pytest.approx([0.25, 0.75]), [1, 3])
    assert (found.mean, found.cov) == pytest.approx((2.5, 0.5 + 0.75))
    assert sp.expand(sensor(None).query("X", {"Y": 2}, exact=True)["X"].mean) == 3 - 2 * sp.Symbol("p")


def test_a_state_that_fits_far_better_but_cannot_be_does_not_drown_the_others():
    nodes = {
        "S": {"states": 3, "cpd": [0, 0.5, 0.5]},
        "X": {"size": 2, "parents": ["S"], "cpd": "Normal([100*S, 0], 1)"},
        "Y": {"size": 2, "parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    found = sc.Model.from_dict({"nodes": nodes}).query(["S", "X"], {"Y": [0, None]})
    assert found.loglik == pytest.approx(math.log(0.5) - 2500 - math.log(4 * math.pi) / 2)
    np.testing.assert_allclose(found["X"].mean, [50, 0])
    np.testing.assert_allclose(found["X"].cov, [[0.5, 0], [0, 1]])


@settings(max_examples=8)
@given(seeds, seeds)
def test_the_divergence_between_networks_is_that_of_their_joints(seed, other):
    p = random_nodes(seed, noiseless=0, count=5)
    shape = [node.get("states") for node in p]
    candidates = (random_nodes(other + at, noiseless=0, count=5) for at in range(10**4))
    q = next(each for each in candidates if [node.get("states") for node in each] == shape)
    theirs, expected = {tuple(world.values()): rest for world, *rest in worlds(q)}, 0.0
    for world, weight, _, mean, cov in worlds(p):
        if tuple(world.values()) not in theirs:
            expected = math.inf
            break
        chance, _, centre, spread = theirs[tuple(world.values())]
        ratio = np.linalg.solve(spread.astype(float), cov.astype(float))
        square = (apart := (mean - centre).astype(float)) @ np.linalg.solve(spread.astype(float), apart)
        expected += weight * (
            math.log(weight / chance)
            + (np.trace(ratio) - len(mean) + square - np.linalg.slogdet(ratio)[1]) / 2
        )
    assert float(sc.kl(*(sc.Model.from_dict(layout(nodes)) for nodes in (p, q)))) == pytest.approx(
        expected, rel=1e-9
    )


def test_the_divergence_with_a_reversed_link_or_no_noise():
    def pair(first, second, root, child):
        return sc.Model.from_dict(
            {"nodes": {first: {"cpd": root}, second: {"parents": [first], "cpd": child}}}
        )

    assert (
        sc.kl(
            pair("X", "Y", "Normal(0, 1)", "Normal(X, 1)"),
            pair("Y", "X", "Normal(0, sqrt(2))", "Normal(Y/2, sqrt(0.5))"),
        ).value
        == 0
    )
    copy = pair("X", "Y", "Normal(0, 0)", "Normal(X, 0)")
    assert sc.kl(copy, pair("X", "Y", "Normal(0, 0)", "Normal(2*X, 0)")).value == 0
    assert sc.kl(copy, pair("X", "Y", "Normal(0, 0)", "Normal(X + 1, 0)")).value == math.inf
    with pytest.raises(sc.Error, match="opposite directions"):
        sc.kl(copy, pair("Y", "X", "Normal(0, 0)", "Normal(Y, 0)"))
