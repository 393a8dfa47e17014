"""Structure learning, against scores written out by hand and against planted networks."""

import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import symbcpd as sc
from symbcpd.cli.main import main
from symbcpd.formats.schema import read_without_model
from symbcpd.learning.structure import counts
from symbcpd.learning.structure.complete_data import CompleteData
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable

ARCS = {("A", "C"), ("B", "C"), ("C", "D")}
DRAW = np.random.default_rng(0).integers


def collider(rows):
    rng = np.random.default_rng(0)
    a, b, e = (1 * (rng.random(rows) < p) for p in (0.4, 0.6, 0.5))
    c = 1 * (rng.random(rows) < np.array([[0.1, 0.6], [0.5, 0.95]])[a, b])
    return {"A": a, "B": b, "C": c, "D": 1 * (rng.random(rows) < 0.2 + 0.6 * c), "E": e}


def by_hand(data, edges, score):
    """The score of a graph over binary nodes."""
    total, rows = 0, len(data["A"])
    for name, column in data.items():
        given = [tuple(data[p][row] for p, child in edges if child == name) for row in range(rows)]
        cells, totals, size = Counter(zip(given, column, strict=True)), Counter(given), 2 ** len(given[0])
        if score == "bic":
            total += sum(n * math.log(n / totals[key]) for (key, _), n in cells.items())
            total -= size * math.log(rows) / 2
        else:
            total += sum(math.lgamma(n + 0.5 / size) - math.lgamma(0.5 / size) for n in cells.values())
            total -= sum(math.lgamma(n + 1 / size) - math.lgamma(1 / size) for n in totals.values())
    return total


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_the_best_of_all_graphs_on_three_nodes(score):
    data = {name: column.tolist() for name, column in collider(300).items() if name in "ABC"}
    graphs = product(*([None, pair, pair[::-1]] for pair in combinations("ABC", 2)))
    graphs = [[arc for arc in graph if arc] for graph in graphs]
    acyclic = [graph for graph in graphs if len({child for _, child in graph}) < 3]
    found = sc.learn(data, score=score)
    assert found.score == pytest.approx(by_hand(data, found.edges, score), rel=1e-12)
    assert found.score == pytest.approx(max(by_hand(data, graph, score) for graph in acyclic), rel=1e-12)


@pytest.mark.parametrize("score", ["bic", "bdeu", "heldout"])
def test_a_planted_collider(score):
    found = sc.learn(collider(4000), score=score)
    assert set(found.edges) >= ARCS if score == "heldout" else set(found.edges) == ARCS


def test_counts_by_subtraction_equal_plain_ones():
    rng, sizes = np.random.default_rng(0), [2, 300, 1, 3, 4]
    columns = tuple(rng.binomial(size - 1, 0.7, 500) for size in sizes)
    variables = tuple(Variable(f"V{at}", "finite", tuple(range(size))) for at, size in enumerate(sizes))
    folds = rng.integers(5, size=500)
    data = Observations({f"V{at}": column for at, column in enumerate(columns)}, np.array([500]))
    counter = counts.ContingencyCounter(CompleteData(variables, data, False), folds)
    for family in [(3,), (3, 0), (0, 3), (4, 3, 0), (1, 2), (2,), (2, 4)]:
        expected = [np.zeros((5, *(sizes[at] for at in family), sizes[other])) for other in counter.variables]
        for table, other in zip(expected, counter.variables, strict=True):
            np.add.at(table, (folds, *(columns[at] for at in (*family, other))), 1)
        assert (counter.with_each(family) == np.concatenate(expected, axis=-1)).all()


def test_limits_on_arcs_and_plain_frequencies():
    data = collider(2000)
    found = sc.learn(data, required=[("E", "A")], forbidden=[("C", "D"), ("D", "C")], max_parents=1, prior=0)
    assert ("E", "A") in found.edges and not {("C", "D"), ("D", "C")} & set(found.edges)
    assert max(len(found.model[name].parents) for name in found.model) == 1
    share = data["A"][data["E"] == 1].mean()
    assert float(found.model.network.nodes["A"].cpd.entries[1, 1]) == pytest.approx(share)


def test_an_executor_changes_nothing():
    with ThreadPoolExecutor(2) as pool:
        assert sc.learn(collider(200), restarts=40, executor=pool) == sc.learn(collider(200), restarts=40)


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_mixed_data_in_any_units(unit):
    rng = np.random.default_rng(1)
    s, x = rng.integers(2, size=1000), rng.normal(size=1000)
    y = np.where(s, 3 - 2 * x, x) + rng.normal(size=1000) / 2
    data = {"S": np.array(["None", "some"])[s], "my x": (x + 1e4) * unit, "Y": y * unit}
    found = sc.learn(data, prior=0)
    assert (set(found.edges), found.model["S"].states) == ({("S", "Y"), ("my x", "Y")}, ("None", "some"))
    penalty = (1 + 2 + 6) * math.log(1000) / 2
    assert found.model.loglik(data) == pytest.approx(found.score + penalty, rel=1e-9)
    assert set(sc.learn(data, score="heldout").edges) >= set(found.edges)


def test_arcs_from_the_row_before():
    rng, x = np.random.default_rng(2), np.zeros(600)
    for t in range(1, 600):
        x[t] = 0.8 * x[t - 1] + rng.normal()
    data = {"X": x, "Y": np.roll(x, 1) + rng.normal(size=600), "sequence": np.arange(600) // 15}
    assert set(sc.learn(data).edges) == {("X[t-1]", "X"), ("X[t-1]", "Y")}
    assert not sc.learn(data, dynamic=False).model.dynamic


def test_missing_values_that_depend_on_other_columns_leave_no_bias():
    data = collider(4000)
    lost = (data["D"] == 1) & (np.arange(4000) % 4 > 0)
    found = sc.learn(data | {"C": np.where(lost, np.nan, data["C"])}, nodes=["A", "B", "C", "D"])
    assert set(found.edges) == ARCS
    assert found.model.query("C")["C"].probabilities[1] == pytest.approx(data["C"].mean(), abs=0.02)


@pytest.mark.slow
def test_missing_values_in_gaussian_columns():
    x, noise = np.random.default_rng(3).normal(size=(2, 500))
    found = sc.learn({"X": x, "Y": np.where(x > 0.5, np.nan, 2 * x + noise)}, required=[("X", "Y")])
    assert found.model.loglik({"X": [1], "Y": [2]}) == pytest.approx(-0.5 - math.log(2 * math.pi), abs=0.15)


@pytest.mark.slow
def test_missing_values_in_finite_and_gaussian_columns_at_once():
    rng = np.random.default_rng(5)
    a = (rng.random(2000) < 0.3).astype(float)
    x = 2 * a + rng.normal(size=2000)
    y = x + rng.normal(size=2000)
    lost = (rng.random((2, 2000)) < 0.6) & (y > 1)
    data = {"A": np.where(lost[0], np.nan, a), "X": np.where(lost[1], np.nan, x), "Y": y}
    found = sc.learn(data, required=[("A", "X")])
    assert set(found.edges) == {("A", "X"), ("X", "Y")}
    at_the_means = math.log(0.3 / (2 * math.pi))
    assert found.model.loglik({"A": [1], "X": [2], "Y": [2]}) == pytest.approx(at_the_means, abs=0.1)


@pytest.mark.slow
def test_a_planted_cause_is_found_and_none_is_invented():
    rng = np.random.default_rng(4)
    cause = rng.integers(2, size=2000)
    found = sc.learn({f"X{at}": rng.random(2000) < 0.15 + 0.7 * cause for at in range(6)}, hidden=1)
    assert (found.hidden, found.model["Hidden1"].states) == (("Hidden1",), (0, 1))
    assert sorted(map(sorted, found.edges)) == [["Hidden1", f"X{at}"] for at in range(6)]
    plain = sc.learn(collider(2000), nodes=["A", "B", "C"], hidden=1)
    assert (plain.hidden, set(plain.edges)) == ((), ARCS - {("C", "D")})


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ({"id": [f"p{at}" for at in range(100)]}, {}, "column 'id'.*identifiers"),
        ({"id": range(100)}, {}, "column 'id'.*identifiers"),
        ({"void": [None] * 100}, {}, "column 'void'.*no value"),
        ({"flat": [0.5] * 100}, {"states": {"flat": None}}, "column 'flat'.*no spread"),
        ({"patient": range(501, 601)}, {}, "column 'patient'.*identifiers"),
        ({"OrderID": range(2001, 2101)}, {}, "column 'OrderID'.*identifiers"),
        ({"patient_id": np.arange(100) // 4}, {}, "column 'patient_id'.*identifiers"),
        ({"Identifier": np.arange(100) // 4}, {}, "column 'Identifier'.*identifiers"),
        ({"cube": np.zeros((100, 2, 2))}, {}, "column 'cube'.*table"),
        ({}, {"held_out": 0.9}, "held_out"),
        ({}, {"required": [("A", "B"), ("B", "A")]}, "cycle"),
        ({}, {"required": [("A", "B")], "forbidden": [("A", "B")]}, "is forbidden"),
        ({}, {"required": [("A", "Z")]}, "'Z'"),
        ({}, {"required": ("A", "B")}, "pairs"),
        ({}, {"nodes": ["Z"]}, "no column 'Z'"),
        ({}, {"score": "aic"}, "no score"),
    ],
)
def test_bad_input_is_named(extra, options, message):
    with pytest.raises(sc.Error, match=message):
        sc.learn(collider(100) | extra, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [30, 300])
def test_whole_measurements_are_no_identifiers(rows):
    rng = np.random.default_rng(6)
    data = {
        "Worth": rng.lognormal(13, 0.5, rows).round(),
        "Paid": rng.normal(1e9, 1e7, rows).round(),
        "Age": rng.integers(18, 90, rows),
        "Sorted": np.sort(rng.normal(60_000, 9_000, rows).round()),
        "Cumulative": rng.integers(1, 900, rows).cumsum(),
        "Mass": rng.normal(2e30, 1e29, rows),
        "Jahr": 2020 - np.arange(rows),
        "day_number": np.arange(rows),
        "Number": rng.poisson(5000, rows),
    }
    for name, column in data.items():
        assert not sc.learn({name: column}, restarts=0).model[name].states


@pytest.mark.parametrize(
    "column", [DRAW(10**8, 10**9, 200), DRAW(2**60, 2**62, 100), np.arange(200) * 2, np.arange(100) * 7 % 131]
)
def test_what_may_be_identifiers_is_kept_and_named(column):
    with pytest.warns(sc.DataWarning, match="column 'Z'.*may be identifiers"):
        assert not sc.learn({"Z": column}).model["Z"].states


def test_a_column_that_others_fix_gets_its_arc_and_is_named():
    rng = np.random.default_rng(7)
    c, on = rng.normal(15, 5, 200), rng.random(200) < 0.5
    data = {
        "C": c,
        "F": 1.8 * c + 32,
        "Sales": c + rng.normal(size=200),
        "On": on,
        "Flow": on * rng.normal(size=200),
    }
    with pytest.warns(sc.ModelWarning, match="is fixed by") as caught:
        found = sc.learn(data, forbidden=[("F", "C"), ("F", "Sales"), ("Sales", "F")])
    assert sorted(map(sorted, found.edges)) == [["C", "F"], ["C", "Sales"], ["Flow", "On"]]
    assert [str(each.message) for each in caught] == list(found.notes)
    assert [note.split(",")[0] for note in found.notes] == [
        "Column 'F' is fixed by 'C'",
        "Column 'Flow' is fixed by 'On'",
    ]
    assert found.model.query("F", {"C": 100})["F"].mean == pytest.approx(212)
    assert math.isfinite(found.model.loglik(data))


@pytest.mark.slow
def test_vector_columns():
    rng = np.random.default_rng(8)
    k, v = rng.integers(2, size=600), rng.normal(size=(600, 2)) @ [[1, 0.5], [0, 1]]
    v += 3 * k[:, None]
    data = {"K": k, "V": v, "Y": v @ [1, -2] + rng.normal(size=600), "W": rng.normal(size=(600, 1))}
    found = sc.learn(data, prior=0)
    assert set(found.edges) == {("K", "V"), ("V", "Y")}
    numbers = 1 + 2 * 5 + 4 + 2
    assert found.model.loglik(data) == pytest.approx(found.score + numbers * math.log(600) / 2, rel=1e-9)
    assert found.model.query("V", {"K": 1})["V"].cov == pytest.approx(np.cov(v[k == 1].T, bias=True))
    assert sc.learn(pd.DataFrame(data | {"V": list(v), "W": list(data["W"])}), prior=0) == found
    holed = np.where(rng.random(v.shape) < 0.1, np.nan, v)
    assert set(sc.learn(data | {"V": holed}, nodes=["K", "V", "Y"]).edges) == set(found.edges)


def test_numpys_own_strings_and_a_first_vector_that_is_missing():
    labels = np.array(["a", "b"] * 10, np.dtypes.StringDType())
    assert sc.learn({"S": labels}).model["S"].states == ("a", "b")
    variables, rows = read_without_model({"V": [np.nan, [1, 2], [3, 5]]}, None, None, {})
    assert (variables[0].size, rows.incomplete) == (2, {"V"})


@pytest.mark.slow
def test_a_cause_of_continuous_columns_with_missing_values():
    rng = np.random.default_rng(9)
    values = 3 * rng.integers(2, size=400) + rng.normal(size=(3, 400))
    values[0, rng.random(400) < 0.2] = np.nan
    found = sc.learn(dict(zip("XYZ", values, strict=True)), hidden=1)
    assert (found.model["Hidden1"].states, set(found.edges)) == (
        (0, 1),
        {("Hidden1", name) for name in "XYZ"},
    )


def test_few_rows_need_none_held_out():
    data = {"X": 8.0 * (np.arange(30) % 2) + np.random.default_rng(10).normal(size=30)}
    with pytest.raises(sc.DataError, match="held_out=0"):
        sc.learn(data, hidden=1)
    assert sc.learn(data, hidden=1, held_out=0).edges == (("Hidden1", "X"),)


def test_no_rows_a_constant_and_a_state_never_seen():
    with pytest.raises(sc.DataError, match="column 'A': it has no rows"):
        sc.learn({"A": []})
    model = sc.learn({"K": ["same"] * 8, "A": ["a"] * 8}, states={"A": ["a", "b"]}).model
    assert model["K"].states == ("same",)
    assert model.network.nodes["A"].cpd.entries.astype(float) == pytest.approx([8.5 / 9, 0.5 / 9])


def test_the_command(tmp_path, capsys):
    data, saved = str(tmp_path / "cases.csv"), str(tmp_path / "m.toml")
    frame = pd.DataFrame(collider(4000))
    frame.assign(D=frame["D"].map({0: "None", 1: "Low"})).to_csv(data)
    assert main(["learn", data, "--required", "C,D", "-o", saved, "--json"]) == 0
    assert set(map(tuple, json.loads(capsys.readouterr().out)["edges"])) == ARCS
    assert sc.load(saved)["D"].states == ("Low", "None")
