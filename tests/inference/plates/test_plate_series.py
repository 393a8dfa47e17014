"""Dynamic models with plates, against ground networks written by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symbcpd as sc
from symbcpd.cli.main import main

QUICK = {"backend": "numpy"}
HERD = {
    "plates": {"Cow": {}},
    "nodes": {
        "Ill": {
            "plate": "Cow",
            "states": 2,
            "parents": ["Ill[t-1]", "Risk"],
            "initial": [0.8, 0.2],
            "cpd": [[0.9, 0.1], [0.6, 0.4], [0.5, 0.5], [0.3, 0.7]],
        },
        "Risk": {
            "states": 2,
            "parents": ["Ill[t-1]"],
            "initial": [0.5, 0.5],
            "cpd": ["0.9 - mean(Ill[t-1])/2", "0.1 + mean(Ill[t-1])/2"],
        },
        "Test": {
            "plate": "Cow",
            "states": ["no", "yes"],
            "parents": ["Ill"],
            "cpd": [[0.9, 0.1], [0.2, 0.8]],
        },
    },
}
TESTS = {"a": ["no", "yes", "yes"], "b": [None, "no", "yes"]}
LONG = pd.DataFrame(
    {"Cow": list("babaa"), "step": [1, 0, 2, 2, 1], "Test": ["no", "no", "yes", "yes", "yes"]}
)


def by_hand():
    nodes = {"Risk": HERD["nodes"]["Risk"] | {"parents": ["a[t-1]", "b[t-1]"]}}
    nodes["Risk"]["cpd"] = [[0.9, 0.1], [0.65, 0.35], [0.65, 0.35], [0.4, 0.6]]
    for cow in "ab":
        nodes[cow] = HERD["nodes"]["Ill"] | {"parents": [f"{cow}[t-1]", "Risk"]}
        nodes[f"test {cow}"] = HERD["nodes"]["Test"] | {"parents": [cow]}
    nodes = {
        name: {key: part for key, part in node.items() if key != "plate"} for name, node in nodes.items()
    }
    return sc.Model.from_dict({"nodes": nodes}).smooth(
        {f"test {cow}": each for cow, each in TESTS.items()}, **QUICK
    )


def test_a_lagged_aggregate_over_a_shuffled_table(tmp_path, capsys):
    herd, wanted = sc.Model.from_dict(HERD), by_hand()
    found = herd.smooth(LONG, **QUICK)
    assert found["Ill"].members == ["b", "a"]
    assert found["Ill"].probabilities[:, 1] == pytest.approx(wanted["a"].probabilities, abs=1e-12)
    assert found["Risk"].probabilities == pytest.approx(wanted["Risk"].probabilities, abs=1e-12)
    dated = LONG.assign(date=pd.to_datetime("2020-01-01") + pd.to_timedelta(LONG.step, "D")).drop(
        columns="step"
    )
    in_turn = {"Cow": list("aaabbb"), "Test": TESTS["a"] + TESTS["b"]}
    for data in (dated, in_turn):
        assert herd.loglik(data, **QUICK) == pytest.approx(wanted.loglik, abs=1e-12)
    herd.save(path := str(tmp_path / "herd.toml"))
    for table in (LONG, dated):
        table.to_csv(data := str(tmp_path / "herd.csv"), index=False)
        assert main(["loglik", path, data, "--backend", "numpy"]) == 0
        assert float(capsys.readouterr().out) == pytest.approx(wanted.loglik, abs=1e-12)
    with pytest.raises(sc.DataError, match=r"row 3.*Cow 'b at step 1' has another Test"):
        herd.loglik(LONG.assign(step=[1, 0, 1, 2, 1]))
    with pytest.raises(sc.DataError, match="from 2 to 3 rows"):
        herd.loglik(LONG.drop(columns="step"))


def test_members_share_a_transition_table():
    node = {
        "plate": "Cow",
        "states": 2,
        "parents": ["Ill[t-1]"],
        "initial": [0.5, 0.5],
        "cpd": [[0.7, 0.3]] * 2,
    }
    chains = sc.Model.from_dict({"plates": {"Cow": {"members": 3}}, "nodes": {"Ill": node}})
    table = chains.sample(40, seed=0, **QUICK)
    paths, counts = table["Ill"].reshape(3, 40), np.zeros((2, 2))
    np.add.at(counts, (paths[:, :-1], paths[:, 1:]), 1)
    fit = chains.fit(table, fixed="Ill.initial", restarts=0, **QUICK)
    assert fit.values["Ill.cpd"] == pytest.approx(counts / counts.sum(axis=1, keepdims=True), abs=1e-5)
    assert fit.model.loglik(table, **QUICK) == pytest.approx(fit.loglik)


def test_members_that_share_nothing_run_as_sequences():
    ill = {
        "plate": "Cow",
        "states": 2,
        "parents": ["Ill[t-1]"],
        "initial": [0.8, 0.2],
        "cpd": [[0.9, 0.1], [0.5, 0.5]],
    }
    cows = sc.Model.from_dict(HERD | {"nodes": {"Ill": ill, "Test": HERD["nodes"]["Test"]}})
    wanted = cows.unroll(LONG).smooth({f"Test[{cow}]": each for cow, each in TESTS.items()}, **QUICK)
    many = pd.concat([LONG.assign(Cow=LONG.Cow + str(copy)) for copy in range(100)])
    found = cows.smooth(many, **QUICK)
    assert found.loglik == pytest.approx(100 * wanted.loglik)
    assert found["Ill"].members[-2:] == ["b99", "a99"]
    assert found["Ill"].probabilities[:, -2] == pytest.approx(wanted["Ill[b]"].probabilities)
    assert cows.predict(many, steps=4, **QUICK)["Test"].probabilities.shape == (4, 200, 2)
    assert list(found.to_pandas().iloc[-1][["Cow", "step"]]) == ["a99", 2]


def test_static_nodes_and_the_step_number_in_a_plate():
    nodes = {
        "Own": {"plate": "Plot", "static": True, "cpd": "Normal(0, 1)"},
        "Weather": {"cpd": "Normal(0, 1)"},
        "Crop": {"plate": "Plot", "parents": ["Own", "Weather"], "cpd": "Normal(Own + Weather + t/10, 1)"},
    }
    plots = sc.Model.from_dict({"plates": {"Plot": {"members": 3}}, "nodes": nodes})
    table = plots.sample(4, seed=0, **QUICK)
    plot, step = table["Plot"], table["step"]
    cov = np.eye(12) + (plot[:, None] == plot) + (step[:, None] == step)
    wanted = stats.multivariate_normal(step / 10, cov).logpdf(table["Crop"])
    assert plots.loglik(table, observed="Crop", **QUICK) == pytest.approx(wanted, abs=1e-9)


WALK = {
    "Level": {"parents": ["Level[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(Level[t-1], 1)"},
    "Sales": {"parents": ["Level"], "cpd": "Normal(Level, 1)"},
}
SALES = pd.DataFrame({"Shop": list("bbbbaaaa"), "Sales": [1, 2, 3, 5, -1, -2, -3, 1.0]})
DAYS = pd.DatetimeIndex([*pd.date_range("2024-01-30", periods=4)] * 2)
SHUFFLED = [2, 7, 0, 5, 3, 4, 1, 6]


@pytest.mark.parametrize(
    "table",
    [
        SALES.assign(month=[11, 12, 1, 2] * 2),
        SALES.set_axis(DAYS).iloc[SHUFFLED],
        SALES.assign(date=DAYS.strftime("%d/%m/%Y")).iloc[SHUFFLED],
        SALES.assign(year=[2023, 2023, 2024, 2024] * 2, month=[11, 12, 1, 2] * 2).iloc[SHUFFLED],
        SALES.assign(date=DAYS, opened=["2001-01-01"] * 4 + ["2005-03-01"] * 4).iloc[SHUFFLED],
        SALES.assign(born=["2001-01-01"] * 4 + ["2005-03-01"] * 4),
        SALES.assign(step=[0, 1, 2, 3] * 2, date=pd.date_range("2024-01-01", periods=8)).iloc[SHUFFLED],
    ],
)
def test_a_members_rows_are_taken_and_given_back_in_time_order(table):
    nodes = {name: node | {"plate": "Shop"} for name, node in WALK.items()}
    found = sc.Model.from_dict({"plates": {"Shop": {}}, "nodes": nodes}).smooth(table, **QUICK)
    walk = np.minimum.outer(range(1, 5), range(1, 5))
    sales = np.array([SALES.Sales[SALES.Shop == shop] for shop in found["Level"].members])
    assert found.loglik == pytest.approx(stats.multivariate_normal(cov=walk + np.eye(4)).logpdf(sales).sum())
    assert found["Level"].mean == pytest.approx(walk @ np.linalg.solve(walk + np.eye(4), sales.T))
    assert found.to_pandas().Shop.tolist() == np.repeat(found["Level"].members, 4).tolist()
