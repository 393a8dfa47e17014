"""Static questions through the public API, against enumeration, published figures and a peer."""

import json
import math
import warnings
from collections import defaultdict
from fractions import Fraction
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from symbcpd.inference.discrete.fallbacks import Job
from tests.inference.discrete.test_against_enumeration import random_row
from tests.oracles import enumeration
from tests.oracles.enumeration import Variable


def model_of(**nodes):
    return sc.Model.from_dict({"nodes": nodes})


def coin(*probabilities, parents=()):
    """A binary node with these probabilities of state 1."""
    rows = [[1 - Fraction(str(chance)), Fraction(str(chance))] for chance in probabilities]
    return {"states": 2, "parents": list(parents), "cpd": rows if parents else rows[0]}


def random_network(rng, sizes):
    network = []
    for name, size in sizes.items():
        parents = rng.sample(network, rng.randint(0, min(3, len(network))))
        table = {row: random_row(rng, size) for row in product(*(range(each.size) for each in parents))}
        network.append(Variable(name, size, tuple((each.name, 0) for each in parents), table))
    return network


@st.composite
def questions(draw):
    """(network, cases with gaps, soft evidence, the means of a Gaussian sensor on "A", targets)."""
    rng = draw(st.randoms(use_true_random=True))
    sizes = dict(zip("ABCDEF", draw(st.lists(st.integers(1, 3), min_size=2, max_size=6)), strict=False))
    observed = draw(st.lists(st.sampled_from(list(sizes)), unique=True, min_size=1, max_size=3))
    cases = [
        {name: rng.choice([None, *range(sizes[name]), *range(sizes[name])]) for name in observed}
        for _ in range(draw(st.integers(1, 3)))
    ]
    weighed = draw(st.lists(st.sampled_from(list(sizes)), unique=True, max_size=2))
    soft = {name: [7 * p for p in random_row(rng, sizes[name])] for name in weighed}
    means = [rng.randint(-2, 2) for _ in range(sizes["A"])] if draw(st.booleans()) else None
    targets = [*rng.sample(list(sizes), 2), tuple(rng.sample(list(sizes), 2))]
    return random_network(rng, sizes), cases, soft, means, targets


def weighted_worlds(network, case, soft, means):
    for world, weight in enumeration.worlds(network, [case]):
        states = {name: state for (name, _), state in world.items()}
        weight *= math.prod(weights[states[name]] for name, weights in soft.items())
        if means:
            weight *= math.exp(-((0.5 - means[states["A"]]) ** 2) / 2) / math.sqrt(2 * math.pi)
        yield states, weight


def check_question(question, backend):
    network, cases, soft, means, targets = question
    layout, data = enumeration.as_model(network), {name: [case[name] for case in cases] for name in cases[0]}
    exact = backend == "exact"
    means = None if exact else means
    if means:
        layout["nodes"]["Sensor"] = {"parents": ["A"], "cpd": [f"Normal({mean}, 1)" for mean in means]}
        data["Sensor"] = 0.5
    kernel = sc.Model.from_dict(layout).compile(backend=None if exact else backend)
    worlds = [list(weighted_worlds(network, case, soft, means)) for case in cases]
    totals = [sum(weight for _, weight in each) for each in worlds]

    def agrees(found, expected):
        return list(found) == expected if exact else np.allclose(found, np.array(expected, float), 1e-12, 0)

    def probabilities(logs):
        return [sp.exp(each) for each in logs] if exact else np.exp(logs)

    if not all(totals):
        assert agrees(probabilities(kernel.query([], data, soft=soft, exact=exact).loglik), totals)
        with pytest.raises(sc.DataError, match=f"row {totals.index(0) + 1} .* is impossible"):
            kernel.query(targets, data, soft=soft, exact=exact)
        return
    result, best = (
        kernel.query(targets, data, soft=soft, exact=exact),
        kernel.explain(data, soft=soft, exact=exact),
    )
    assert agrees(probabilities(result.loglik), totals)
    assert agrees(probabilities(best.log_joint), [max(weight for _, weight in each) for each in worlds])
    for row, (each, total) in enumerate(zip(worlds, totals, strict=True)):
        for target in targets:
            table, found = defaultdict(Fraction), result[target].probabilities[row]
            for states, weight in each:
                table[tuple(states[name] for name in target)] += weight / total
            assert agrees(found.ravel(), [table[index] for index in np.ndindex(found.shape)])
        (weight,) = (w for states, w in each if all(states[name] == best[name][row] for name in best))
        assert agrees(probabilities(best.log_joint[[row]]), [weight])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["exact", "numpy"])
@settings(max_examples=25)
@given(question=questions())
def test_random_networks_agree_with_enumeration(backend, question):
    check_question(question, backend)


@settings(max_examples=3)
@given(question=questions())
def test_compiled_code_agrees_with_enumeration(question):
    check_question(question, "native")


@settings(max_examples=30)
@given(question=questions())
def test_a_first_query_of_tables_derives_nothing(question):
    network, (case, *_), soft, _, _ = question
    evidence = {name: state for name, state in case.items() if state is not None and name not in soft}
    worlds = list(weighted_worlds(network, evidence, soft, None))
    if total := sum(weight for _, weight in worlds):
        with patch.object(Job, "attempt", None):
            found = sc.Model.from_dict(enumeration.as_model(network)).query(evidence=evidence, soft=soft)
        assert found.loglik == pytest.approx(math.log(total), abs=1e-12)
        for name, own in found.items():
            sums = [sum(w for states, w in worlds if states[name] == at) for at in range(len(own.states))]
            assert np.allclose(own.probabilities, [float(each / total) for each in sums], 1e-12, 0)


@pytest.mark.parametrize("power", [80, 107, 200, 400])
def test_a_first_query_survives_underflow(power):
    sensors = {name: coin(f"1e-{power}", f"2e-{power}", parents="A") for name in "BCD"}
    found = model_of(A=coin(0.5), **sensors).query("A", dict.fromkeys(sensors, 1))
    assert found["A"].probabilities == pytest.approx([1 / 9, 8 / 9], rel=1e-11)
    assert found.loglik == pytest.approx(math.log(4.5) - 3 * power * math.log(10), rel=1e-13)


def test_a_first_query_rescales_a_long_product():
    nodes = {"A0": coin(0.5)} | {f"A{k}": coin(0, 1, parents=[f"A{k - 1}"]) for k in range(1, 40)}
    nodes |= {f"B{k}": coin("1e-10", "1.1e-10", parents=[f"A{k}"]) for k in range(40)}
    with patch.object(Job, "attempt", None):
        found = model_of(**nodes).query(evidence={f"B{k}": 1 for k in range(40)})
    assert found["A7"].probabilities[0] == pytest.approx(1 / (1 + 1.1**40), rel=1e-12)
    assert found.loglik == pytest.approx(math.log((1 + 1.1**40) / 2) - 400 * math.log(10), rel=1e-14)


def test_the_published_networks(public_data):
    entries = json.loads((public_data / "answers.json").read_text())["networks"]
    assert entries
    for entry in entries:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = sc.load(public_data / entry["file"])
        assert bool(caught) == ("burglary" in entry["file"])
        assert (len(model), sum(len(model[name].parents) for name in model)) == (
            entry["node_count"],
            entry["arc_count"],
        )
        result = model.query(list(entry["posteriors"]), entry["evidence"])
        assert math.exp(result.loglik) == pytest.approx(entry["probability_of_evidence"], rel=1e-12)
        for name, expected in entry["posteriors"].items():
            found = dict(zip(map(str, result[name].states), result[name].probabilities, strict=True))
            assert found == pytest.approx(expected, abs=1e-12)


def test_large_tables_agree_with_pyagrum_in_floats_and_rationals(public_data, tmp_path):
    gum = pytest.importorskip("pyagrum")
    model, evidence = sc.load(public_data / "networks/insurance.bif"), {"PropCost": "Million", "Age": "Adult"}
    model.save(tmp_path / "m.bif")
    peer = gum.LazyPropagation(gum.loadBN(str(tmp_path / "m.bif")))
    peer.setEvidence(evidence)
    floats, rationals = model.query(evidence=evidence), model.query(evidence=evidence, exact=True)
    assert len(floats) == 25
    for name, found in floats.items():
        assert found.probabilities == pytest.approx(peer.posterior(name).toarray(), abs=1e-6)
        assert found.probabilities == pytest.approx(rationals[name].probabilities.astype(float), rel=1e-12)


GATE = model_of(A=coin(0.3), B=coin(0.6), C=coin(0, 0, 0, 1, parents="AB"), D=coin(0.2, 0.9, parents="C"))


@pytest.mark.parametrize("exact", [False, True])
def test_impossible_evidence_is_named_though_the_target_does_not_need_it(exact):
    with pytest.raises(sc.DataError, match="probability of A=0, C=1 is exactly 0, whatever else"):
        GATE.query(["D"], {"C": 1, "B": 1, "A": 0}, exact=exact)
    with pytest.raises(sc.DataError, match="the soft evidence on A"):
        GATE.explain({"C": 1}, soft={"A": [2, 0]}, exact=exact)
    assert GATE.query([], {"C": 1, "A": 0}, exact=exact).loglik == -math.inf
    assert GATE.query("B", {"C": 0}, exact=exact)["B"].probabilities[1] == pytest.approx(Fraction(21, 41))


@pytest.mark.parametrize("swapped", [False, True])
def test_parents_keep_their_order(swapped, tmp_path):
    yes = np.array([[0.1, 0.2, 0.3], [0.6, 0.7, 0.9]])
    child = coin(*(yes.T if swapped else yes).flat, parents=["Zone", "Age"][:: -1 if swapped else 1])
    zone, age = {"states": ["lo", "hi"], "cpd": [0.75, 0.25]}, {"states": 3, "cpd": [0.5, 0.3, 0.2]}
    for name in ("m.toml", "m.bif"):
        model_of(Y=child, Zone=zone, Age=age).save(tmp_path / name)
        result = sc.load(tmp_path / name).query("Zone", {"Y": 1}, exact=True)
        assert (sp.exp(result.loglik), result["Zone"].probabilities[1]) == (sp.S(3) / 10, sp.S(23) / 40)


def test_labels_are_not_positions():
    y = {"states": [True, False], "parents": ["X"], "cpd": [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]}
    model = model_of(X={"states": [2, 0, 1], "cpd": [0.5, 0.3, 0.2]}, Y=y)
    assert model.query("Y", {"X": 0})["Y"].probabilities == pytest.approx([0.2, 0.8])
    found = model.query("X", {"Y": True})["X"]
    assert (found.states, found.probabilities[0]) == ((2, 0, 1), pytest.approx(5 / 7))
    assert dict(model.explain({"Y": False})) == {"X": 0}


def test_sensitivity_is_a_derivative():
    nodes = {"A": {"states": 2, "cpd": ["1 - p", "p"]}, "B": coin(0.1, 0.9, parents="A")}
    model, p = sc.Model.from_dict({"parameters": {"p": {}}, "nodes": nodes}), sp.Symbol("p")
    posterior = model.query("A", {"B": 1}, exact=True)["A"].probabilities[1]
    assert sp.cancel(posterior.diff(p) - 9 / (8 * p + 1) ** 2) == 0
    with pytest.raises(sc.ModelError, match="'p' has no value"):
        model.query("A", {"B": 1})


def test_many_findings_do_not_underflow():
    """The first half puts state 0 far below the smallest float, and the second half brings it back."""
    count, rare = 150, Fraction(1, 10**6)
    sensors = {f"S{at}": coin(rare, 1 - rare, parents="C") for at in range(count)}
    evidence = {name: int(at < count // 2) for at, name in enumerate(sensors)}
    result = model_of(C=coin(0.3), **sensors).query("C", evidence)
    assert result["C"].probabilities == pytest.approx([0.7, 0.3], rel=1e-11)
    assert result.loglik == pytest.approx(count / 2 * math.log(rare * (1 - rare)), rel=1e-14)


@pytest.mark.slow
def test_a_continuous_finding_informs_its_parents_and_children():
    alarm = {"states": 2, "parents": ["X"], "cpd": "Softmax([0, X])"}
    model = model_of(S=coin(0.5), X={"parents": ["S"], "cpd": "Normal(S, 1)"}, Alarm=alarm)
    result = model.query(["S", "Alarm"], {"X": [2, 60]})
    assert result["S"].probabilities[:, 0] == pytest.approx(1 / (1 + np.exp([1.5, 59.5])), rel=1e-12)
    assert result["Alarm"].probabilities[:, 0] == pytest.approx(1 / (1 + np.exp([2, 60])), rel=1e-12)


def test_an_infeasible_plan_is_refused_and_separate_targets_are_not():
    roots = {f"R{at}": {"states": 10, "cpd": ["1/10"] * 10} for at in range(11)}
    same = [int(a == b) for a in range(10) for b in range(10)]
    links = {a + b: coin(*same, parents=[a, b]) for a in roots for b in roots if a < b}
    model = model_of(**roots, **links)
    with pytest.raises(sc.LimitError, match="table of 10,000,000,000 entries"):
        model.query("R0", dict.fromkeys(links, 1), method="elimination")
    result = model.query(list(links), method="elimination")
    assert [found.probabilities[1] for found in result.values()] == pytest.approx([0.1] * len(links))
