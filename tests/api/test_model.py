import pickle
import tomllib
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symbcpd as sc

COIN = {"states": ["a", "b"], "cpd": [0.5, 0.5]}


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def at(expr, **values):
    return expr.subs(
        {symbol: values[symbol.name] for symbol in expr.atoms(sp.Symbol) if symbol.name in values}
    )


ZONE, AGE = (
    {"states": ["lo", "hi, dry"], "cpd": [0.75, 0.25]},
    {"states": [2, 0.5, 1], "cpd": [0.5, 0.3, 0.2]},
)
ROWS = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.4, 0.6], [0.3, 0.7], [0.1, 0.9]]
PAIRS = [(zone, age) for zone in ZONE["states"] for age in AGE["states"]]


@pytest.mark.parametrize(
    "cpd",
    [
        ROWS,
        np.array(ROWS),
        np.array(ROWS, dtype=np.float32),
        np.array(ROWS).reshape(2, 3, 2),
        sp.Matrix(ROWS),
        [f"Categorical({row})" for row in ROWS],
        dict(reversed(list(zip(PAIRS, ROWS, strict=True)))),
        {f"{zone},{age}": row for (zone, age), row in zip(PAIRS, ROWS, strict=True)},
        {
            "hi, dry": dict(zip(["2", "0.50", "1.0"], ROWS[3:], strict=True)),
            "lo": dict(zip([2, 0.5, 1], ROWS, strict=False)),
        },
        {pair: {True: row[1], False: row[0]} for pair, row in zip(PAIRS, ROWS, strict=True)},
        "P",
        "P[Zone, Age]",
        "Categorical(P[Zone][Age])",
        ["P[Zone, Age, 0]", "1 - P[Zone, Age, 0]"],
    ],
    ids=lambda cpd: str(cpd)[:30],
)
def test_every_form_of_a_table_is_the_same_table(cpd):
    table = np.array(ROWS).reshape(2, 3, 2)
    node = {"states": [False, True], "parents": ["Zone", "Age"], "cpd": cpd}
    expr = model({"P": table}, Zone=ZONE, Age=AGE, Y=node)["Y"].cpd
    expr = expr.xreplace(
        {entry: sp.Rational(str(table[tuple(entry.indices)])) for entry in expr.atoms(sp.Indexed)}
    )
    found = [at(expr, Zone=zone, Age=sp.Rational(str(age)), Y=1) for zone in (0, 1) for age in AGE["states"]]
    assert found == [sp.Rational(str(row[1])) for row in ROWS]


def test_numeric_states_are_numbers_in_arithmetic_and_positions_as_indices():
    node = {"parents": ["Age", "Zone"], "cpd": 'Normal(10*Age + [1, 2, 3][Age] + 100*(Zone == "lo"), 1)'}
    expr = model(Age=AGE, Zone=ZONE, Y=node)["Y"].cpd
    assert at(expr, Age=2, Zone=0, Y=121) == at(expr, Age=1, Zone=1, Y=13) == 1 / sp.sqrt(2 * sp.pi)


def test_names_that_sympy_or_python_would_capture_are_ordinary():
    values = {"lambda": "1/4", "S": 80, "I": 10, "N": 200, "E": 0.5}
    found = model(values, Y={"cpd": "Poisson(lambda*S*I/N + E)"})
    assert float(sp.log(at(found["Y"].cpd, Y=3, **found.parameters))) == pytest.approx(-2.07536414490356)


def test_vectors_and_matrix_products():
    found = model(
        {"A": [[0, 1], [-1, 0]]},
        U={"input": True, "size": 2},
        X={
            "size": 2,
            "parents": ["X[t - 1]", "U"],
            "initial": "Normal(0, 1)",
            "cpd": "Normal(A @ X[t-1] + U, [1, 2])",
        },
    )
    assert found["X"].parents == ("X[t-1]", "U")
    mean = found.network.nodes["X"].cpd.shared.substitute(found.network.values).mean
    assert list(map(str, mean)) == ["U[0] + X[t-1][1]", "U[1] - X[t-1][0]"]


def test_one_element_of_an_array_widens_to_a_vector():
    node = {"size": 2, "parents": ["A"], "cpd": "Normal([0, 1], sd[A])"}
    row = model({"sd": [1, 3]}, A=COIN, X=node).network.nodes["X"].cpd.row([1])
    assert str(row) == "Normal([0, 1], [sd[1], sd[1]])"


def test_a_node_without_states_takes_them_from_its_distribution():
    found = model(
        A={"cpd": "Softmax([0, 1, 2])"}, B={"cpd": "Mixture([1], [Poisson(1)])"}, C={"cpd": "Beta(1, 2)"}
    )
    assert [found[name].kind for name in found] == ["finite", "count", "continuous"]
    assert found["A"].states == (0, 1, 2)


def test_a_round_trip_loses_nothing(tmp_path):
    a, level, rate = sp.Symbol("a", positive=True), sp.Symbol("the level[t-1]"), sp.Symbol("rate")
    original = sc.Model.from_dict(
        {
            "title": 'A "model"\nwith ünïcode',
            "parameters": {
                "a": Fraction(1, 3),
                "rate": {},
                "B": {"shape": [2, 3], "fixed": True},
                "v": [1e-300, 0.1],
            },
            "nodes": {
                "S": {"states": [True, "x.y", 2.5], "cpd": [a, 1 - a, 0]},
                "the level": {
                    "parents": [level],
                    "prior": stats.Normal("n", 0, a),
                    "cpd": stats.Laplace("l", sp.E * level, rate),
                },
                "K": {"states": 3, "cpd": np.full(3, 1 / 3)},
            },
        }
    )
    original.save(tmp_path / "m.toml")
    for copy in (sc.load(tmp_path / "m.toml"), pickle.loads(pickle.dumps(original))):
        assert copy == original
        assert [copy[name].cpd for name in copy] == [original[name].cpd for name in original]
        assert (copy.title, copy.parameters["a"], copy["S"].states) == (
            original.title,
            Fraction(1, 3),
            (True, "x.y", 2.5),
        )
        assert copy.network.notes == original.network.notes != {}
    assert a in original["S"].cpd.free_symbols
    assert tomllib.loads((tmp_path / "m.toml").read_text(encoding="utf-8"))["format"] == 1


@pytest.mark.parametrize("name", sc.examples())
def test_each_example_survives_saving(name, tmp_path):
    sc.load(name).save(tmp_path / "copy.toml")
    assert sc.load(tmp_path / "copy.toml") == sc.load(name)


def test_new_values_make_a_new_model_and_are_checked():
    umbrella = sc.load("umbrella")
    assert (umbrella.with_parameters(stay=0.8).parameters["stay"], umbrella.parameters["stay"]) == (0.8, 0.7)
    assert umbrella.with_parameters(stay=None).parameters["stay"] is None
    with pytest.raises(sc.Error, match=r"Rain.*row \[Rain\[t-1\]=yes\].*-0.5"):
        umbrella.with_parameters(stay=1.5)
    with pytest.raises(sc.Error, match="Did you mean 'stay'"):
        umbrella.with_parameters(sty=0.5)
    with pytest.raises(sc.Error, match="shape"):
        umbrella.with_parameters(stay=[0.5, 0.5])


def probabilities(found):
    return list(found.network.nodes["X"].cpd.row(()).substitute(found.network.values).probabilities)


@pytest.mark.parametrize("cpd", [[1 / 3] * 3, "p", ["p[0]", "p[1]/2 + p[2]/2", "p[0]"]], ids=str)
def test_a_row_that_barely_misses_is_rescaled_exactly(cpd, recwarn):
    found = model({"p": [0.3333333] * 3}, X={"states": 3, "cpd": cpd})
    assert probabilities(found) == [sp.Rational(1, 3)] * 3
    assert len(found.network.notes) == 1
    assert not recwarn


def test_a_rounded_row_is_rescaled_with_a_warning():
    with pytest.warns(sc.ModelWarning, match="'X'.*0.99"):
        assert probabilities(model(X={"states": 3, "cpd": [0.33] * 3})) == [sp.Rational(1, 3)] * 3


def child(cpd, **more):
    return {"A": COIN, "X": {"states": 2, "parents": ["A"], "cpd": cpd} | more}


def continuous(cpd, parents=("A", "C")):
    return {"A": COIN, "C": {"cpd": "Normal(0, 1)"}, "X": {"parents": list(parents), "cpd": cpd}}


MANY = {f"P{count}": COIN for count in range(40)}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"A": COIN | {"parents": ["X"]}, "X": COIN | {"parents": ["A"]}}, "cycle (A -> X -> A|X -> A -> X)"),
        ({"X": COIN | {"parents": ["X"]}}, r"cycle.*X\[t-1\]"),
        ({"Rain": COIN, "X": COIN | {"parents": ["rain"]}}, "'X'.*Did you mean 'Rain'"),
        ({"X": COIN | {"parent": ["A"]}}, "Did you mean 'parents'"),
        ({"X": {"states": 2}}, "no `cpd`"),
        ({"X": {"states": ["a", "a"], "cpd": [1, 0]}}, "twice"),
        ({"X": {"cpd": [0.5, 0.5]}}, "'X'"),
        ({"X": {"states": 2, "cpd": [0.999, 0.01]}}, "sum to 1.009"),
        ({"X": {"states": 2, "cpd": [float("nan"), 1]}}, "not a finite number"),
        (child([[0.5, 0.5]] * 3), "'X'.*3 rows, but needs 2"),
        (child([[0.5, 0.5], [1]]), r"row \[A=b\].*1 entries"),
        (child([[0.5, 0.5], [0.6, 0.6]]), r"'X'.*row \[A=b\].*sum to 1.2"),
        (child([[0.9, 0.3], [0.1, 0.7]]), r"row \[A=a\].*transposed"),
        (child([[1.5, -0.5], [1, 0]]), r"row \[A=a\].*-0.5"),
        (child([[True, False], [1, 0]]), "True stands where a probability belongs"),
        (child({"a": [1, 0]}), r"row \[A=b\] is missing"),
        (child({"a": [1, 0], "c": [1, 0]}), "'A' has no state 'c'"),
        (child({0: [1, 0], 1: [1, 0]}), "'A' has no state '0'"),
        (child(["q", "1 - q"]), r"'q' is unknown.*\[parameters\]"),
        (child("Normal(0, 1)"), "node is finite"),
        (child([1, 0], initial=[1, 0]), "no lagged parent"),
        (child([1, 0], prior=[1, 0]), "never be used"),
        (child([1, 0], parents=["A[t-1]"]), "how it starts"),
        (child([1, 0], parents=["A[t+1]"]), "future"),
        (child([1, 0], parents=["A[t-1]"], initial="stationery"), "Did you mean 'stationary'"),
        (
            child(["1/(1 + exp(C))", "1/(1 + exp(C))"], parents=["C"]) | {"C": {"input": True}},
            "at C = .*not 1",
        ),
        (continuous(["Normal(0, 1)", "Normal(0, -1)"]), r"'X'.*row \[A=b\].*sd is -1"),
        (continuous("Normal(C, sd[A])"), r"row \[A=b\].*sd is -2 \(from sd\[A\]\)"),
        (continuous("Normal(0, -1 - C^2)"), "sd is"),
        (continuous("Normal(sd[2], 1)"), "no entry 2"),
        (continuous("Normal(sd[C], 1)"), "index"),
        (continuous("Normal(1/(sd[A] - 1), 1)"), r"row \[A=a\].*not a finite real"),
        (continuous("Normal(sd[0] @ sd, 1)"), "cannot multiply"),
        (continuous("Normal(Sum(k, (k, 0, C)), 1)"), "belongs in claims"),
        (continuous("Normal(cos(oo), 1)"), "not a finite real"),
        (continuous("Normal(1/0 > C, 1)"), "not real"),
        (continuous("Normal(A, 1)"), "has labels"),
        (continuous("Normal(A == 1, 1)"), "no state 1"),
        (continuous("Normal(A == 'c', 1)"), 'no state "c"'),
        (continuous("Normal(C, 1)", ["A"]), "'C' is not among the parents"),
        (continuous(["Normal(0, 1)", "Poisson(1)"]), "one kind"),
        (continuous("Normal([0, 0], 1)"), "Set size = 2"),
        (continuous("__import__('os').getcwd()"), "'X'.*formula"),
        (continuous("Normal(9^9^9, 1)"), "'X'.*limit"),
        (continuous("Normal(nine^nine^nine, 1)"), "'X'.*limit"),
        (continuous("Normal(" + "(" * 10_000 + "0" + ")" * 10_000 + ", 1)"), "'X'.*nested"),
        (MANY | {"X": COIN | {"parents": list(MANY)}}, "'X'.*1,099,511,627,776 rows"),
        ({"X": {"states": 2**40, "cpd": [1]}}, "limit"),
        ({"sd": COIN}, "both a node and a parameter"),
        ({}, "no nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models_are_refused_by_place_and_cause(nodes, message):
    with pytest.raises(sc.Error, match=message):
        model({"sd": [1, -2], "nine": 9}, **nodes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format = 2\n[nodes.X]\ncpd = 'Normal(0, 1)'", "Upgrade"),
        ("[nodes.X]\nstates = 2\ncpd = [1/3, 2/3]", "line 3.*quotes"),
        ("[nodes.X]\nstates =\xa02", r"line 2.*xa0"),
        ("[nodes.X]\nstates = 2\ncpd = [0.5, 0.6]", "node 'X'"),
        ("[nodes.X]\ncpd = " + "[" * 10_000 + "]" * 10_000, "nested"),
        ("[nodes.X]\nstates = 2\ncpd = [1e999999999, 0]", "limit"),
        ("[nodes.X]\nstates = [2020-01-01]\ncpd = [1]", "cannot be a state"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_in_a_file_name_the_file(content, message, tmp_path):
    (tmp_path / "bad.toml").write_text(content, encoding="utf-8")
    with pytest.raises(sc.Error, match=rf"bad\.toml: .*{message}"):
        sc.load(tmp_path / "bad.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    (tmp_path / "m.toml").write_bytes("[nodes.X]\r\nstates = ['été', 'b']\rcpd = [1, 0]".encode(encoding))
    assert sc.load(tmp_path / "m.toml")["X"].states == ("été", "b")


@pytest.mark.parametrize("state", [Fraction(1, 3), sp.Rational(1, 3), sp.sqrt(2)])
def test_a_number_without_a_decimal_does_not_become_a_label(state):
    with pytest.raises(sc.ModelError, match="no exact decimal"):
        model(X={"states": [state, 2], "cpd": [0.5, 0.5]})


def test_fractions_with_a_decimal_are_numbers_and_text_is_a_label():
    assert at(model(X={"states": [Fraction(1, 4), 2], "cpd": [1, 0]})["X"].cpd, X=sp.Rational(1, 4)) == 1
    assert model(X={"states": ["1/3", "2/3"], "cpd": [1, 0]})["X"].states == ("1/3", "2/3")


def test_floats_of_any_precision_mean_their_shortest_decimal():
    coin = model({"p": 0.5}, X={"states": 2, "cpd": ["p", "1 - p"]})
    with mpmath.workdps(50):
        long = mpmath.mpf("0.1000000000000000000001")
    for value in (mpmath.mpf("0.1"), np.float16(0.1), np.array(0.1, "f2"), np.array(0.1, "f4")):
        assert coin.with_parameters(p=value).parameters["p"] == 0.1
    assert coin.with_parameters(p=long).parameters["p"] == Fraction("0.1000000000000000000001")
    assert sc.unify(coin, "X", width=mpmath.mpf("0.25")).width == sp.Rational(1, 4)


def test_undefined_sympy_functions_are_read_by_name():
    found = model(X={"cpd": sp.Function("Laplace")(0, 1)})
    assert at(found["X"].cpd, X=1) == sp.exp(-1) / 2
    with pytest.raises(sc.Error, match="'f' is not a function"):
        model(X={"cpd": sp.Function("f")(sp.Symbol("X"))})


@pytest.mark.parametrize("observed", [3, [["X"]]])
def test_observed_must_name_nodes(observed):
    with pytest.raises(sc.Error, match="node"):
        model(X=COIN).loglik({"X": ["a"]}, observed=observed)


def test_data_that_holds_only_inputs_has_no_likelihood():
    regression = model(U={"input": True}, Y={"parents": ["U"], "cpd": "Normal(U, 1)"})
    with pytest.raises(sc.DataError, match="only for the inputs"):
        regression.loglik({"U": [1, 2], "response": [1, 2]})
