"""Fits against published maxima, closed forms, and a general-purpose optimiser."""

import json
import math

import numpy as np
import pytest
from scipy import optimize, stats

import symbcpd as sc
from tests.inference.models import CHAIN, SYMBOLS, close, hmm, model
from tests.learning.checks import ONCE, checked

EVEN = {"initial": [0.5, 0.5], "transitions": [[0.5, 0.5], [0.5, 0.5]]}
RNG = np.random.default_rng(0)


def gaussians(mu, sd, **chain):
    return hmm("Normal(mu[S], sd[S])", {"mu": mu, "sd": sd}, **chain)


def series(public_data, name, column):
    return {"Y": np.genfromtxt(public_data / "series" / f"{name}.csv", delimiter=",", names=True)[column]}


@pytest.mark.parametrize(("states", "maximum"), [(2, -341.878701), (3, -328.527483)])
def test_earthquakes_from_an_even_start(public_data, states, maximum):
    even = [f"1/{states}"] * states
    network = hmm("Poisson(rate[S])", {"rate": [1] * states}, initial=even, transitions=[even] * states)
    data = series(public_data, "earthquakes", "count")
    assert abs(checked(network, data).loglik - maximum) < 1e-5


@pytest.mark.parametrize(("name", "maximum"), [("nile", -640.380540), ("nile_missing", -387.841243)])
def test_nile(public_data, name, maximum):
    network = model(
        {"q": 1, "r": 1},
        X={"parents": ["X[t-1]"], "initial": "Normal(1000, 1000)", "cpd": "Normal(X[t-1], sqrt(q))"},
        Y={"parents": ["X"], "cpd": "Normal(X, sqrt(r))"},
    )
    assert abs(checked(network, series(public_data, name, "volume")).loglik - maximum) < 1e-5


@pytest.mark.slow
def test_hamilton_with_its_standard_errors(public_data):
    layout = sc.load("hamilton").to_dict()
    layout["parameters"] = {"mu": [0, 0], "a": [0] * 4, "variance": 1}
    layout["nodes"]["S"]["cpd"] = EVEN["transitions"]
    fit = checked(sc.Model.from_dict(layout), series(public_data, "hamilton_gnp", "growth"))
    assert abs(fit.loglik + 181.263394) < 1e-5
    # As statsmodels gives them.
    close(fit.stderr["a"], [0.120, 0.138, 0.107, 0.111], 1e-3)
    close(sorted(fit.stderr["mu"]), [0.075, 0.265], 1e-3)
    close(sorted(fit.stderr["S.cpd"][:, 0]), [0.038, 0.097], 1e-3)


def test_counts_with_labels_that_look_missing(tmp_path):
    (path := tmp_path / "x.csv").write_text("X,other\nNone,1\nNA,1\nLow,1\nNone,1\n,1\n")
    fit = checked(model(X={"states": ["None", "NA", "Low"], "cpd": ["1/3"] * 3}), path, **ONCE)
    close(fit.values["X.cpd"], [0.5, 0.25, 0.25])
    close(fit.stderr["X.cpd"], np.sqrt([1 / 16, 3 / 64, 3 / 64]), 1e-5)


def test_the_models_table_as_a_prior_keeps_its_order_of_parents(tmp_path):
    probabilities = np.array([0.1, 0.2, 0.3, 0.6, 0.7, 0.9])
    network = model(
        Zone={"states": ["lo", "hi"], "cpd": [0.75, 0.25]},
        Age={"states": 3, "cpd": [0.5, 0.3, 0.2]},
        Y={
            "states": 2,
            "parents": ["Zone", "Age"],
            "cpd": np.stack([1 - probabilities, probabilities], 1).round(1),
        },
    )
    fit = network.fit({"Zone": ["hi"], "Age": [0], "Y": [1]}, prior=9, fixed=["Zone", "Age"], **ONCE)
    fit.model.save(tmp_path / "fitted.toml")
    saved = sc.load(tmp_path / "fitted.toml")
    assert saved == fit.model
    close(saved.filter({"Zone": ["hi", "lo"], "Age": [0, 2]})["Y"].probabilities[:, 1], [0.64, 0.3])


def test_an_unvisited_state_keeps_its_values_and_is_named():
    network = gaussians([0, 5], [1, 1], initial=[1, 0], transitions=[[1, 0], [0.5, 0.5]])
    for restarts in (0, 2):
        with pytest.warns(sc.ModelWarning, match=r"No data reaches .*node 'Y', row \[S=1\]"):
            fit = checked(network, {"Y": [-1, 0, 1, 2]}, restarts=restarts, backend="numpy")
        close(fit.history[1], -6.12204123544711)
        close([fit.values["mu"], fit.values["sd"] ** 2], [[0.5, 5], [1.25, 1]])
        assert fit.values["S.cpd"].tolist() == [[1, 0], [0.5, 0.5]]
        assert np.isnan(fit.stderr["mu"]).tolist() == [False, True]


def test_standard_errors_of_a_large_table_from_complete_data():
    rng = np.random.default_rng(3)
    a, b = rng.integers(40, size=4000), rng.integers(20, size=4000)
    network = model(
        A={"states": 40, "input": True}, B={"states": 20, "parents": ["A"], "cpd": [["1/20"] * 20] * 40}
    )
    counts = np.bincount(20 * a + b).reshape(40, 20)
    probabilities = counts / (totals := counts.sum(axis=1, keepdims=True))
    expected = np.where(counts, np.sqrt(probabilities * (1 - probabilities) / totals), np.nan)
    close(network.fit({"A": a, "B": b}, **ONCE).stderr["B.cpd"], expected)


def test_a_row_without_data_is_not_named_if_others_inform_its_values():
    network = model(
        {"a": 0, "b": 1}, K={"states": 3, "input": True}, Y={"parents": ["K"], "cpd": "Normal(a + b*K, 1)"}
    )
    fit = checked(network, {"K": [0, 2], "Y": [1, 5]}, **ONCE)
    assert (fit.notes, fit.values) == ((), pytest.approx({"a": 1, "b": 2}))


def test_a_collapsing_spread_is_named_and_is_no_success():
    network, data = gaussians([0, 4], [1, 1], **EVEN), {"Y": [4, 4, 4, -1, 0, 1.5]}
    with pytest.warns(sc.ModelWarning, match="before it had converged"):
        early = [network.fit(data, iterations=count, **ONCE).values["sd"][1] for count in (1, 2)]
    close(early, [0.481096293909886, 0.00164553125696899], 1e-10)
    with pytest.warns(sc.ModelWarning, match=r"no maximum.*node 'Y', row \[S=1\].*floor"):
        fit = network.fit(data, **ONCE)
    assert not fit.converged
    assert math.isfinite(fit.loglik)
    assert 0 < fit.values["sd"][1] < 1e-8


@pytest.mark.parametrize("spread", ["Normal(mu, sd)", "Laplace(2, sd)", "Logistic(2, sd)"])
def test_a_constant_column(spread):
    with pytest.warns(sc.ModelWarning, match="no maximum.*node 'Y'"):
        assert not model({"mu": 0, "sd": 1}, Y={"cpd": spread}).fit({"Y": [2, 2, 2]}, **ONCE).converged


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symbcpd.errors.ModelWarning")
def test_a_collapse_under_a_hidden_gaussian_is_named_but_a_maximum_at_zero_is_none():
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 10)", "cpd": "Normal(X[t-1], q)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, s)"},
    }
    level = sc.Model.from_dict({"parameters": {"q": 1, "s": 1}, "nodes": nodes})
    with pytest.warns(sc.ModelWarning, match="no maximum.*node 'Y'"):
        assert not level.fit({"Y": [2.0] * 10}, restarts=0).converged
    ramp = level.fit({"Y": 0.5 * np.arange(10)}, restarts=0)
    assert ramp.converged
    assert ramp.values == pytest.approx({"q": 0.5, "s": 0}, abs=1e-3)
    assert np.isnan(ramp.stderr["s"])


def test_a_noise_that_starts_at_its_floor_under_a_hidden_gaussian_rises():
    hidden = {"parents": ["X[t-1]"], "initial": "Normal(0, 10)", "cpd": "Normal(X[t-1], q)"}
    level = model({"q": 1, "s": 1}, X=hidden, Y={"parents": ["X"], "cpd": "Normal(X, s)"})
    data = {"Y": level.sample(50, seed=0)["Y"]}
    close(checked(level.with_parameters(s=2e-9), data, restarts=0).loglik, level.fit(data).loglik, 1e-8)


@pytest.mark.parametrize("start", [(0, 100), (0, 1), (None, None)])
def test_the_ends_of_a_uniform_reach_the_data(start):
    nodes = {"K": {"states": 2, "cpd": [0.5, 0.5]}, "Y": {"parents": ["K"], "cpd": "Uniform(low, high[K])"}}
    model = sc.Model.from_dict({"parameters": {"low": 0, "high": [1, 1]}, "nodes": nodes})
    model = model.with_parameters(low=start[0], high=start[1] and [start[1]] * 2)
    fit = model.fit({"K": [0, 0, 0, 1, 1, 1], "Y": [3, 7, 4, 20, 5, np.nan]})
    assert fit.converged
    assert [fit.values["low"], *fit.values["high"]] == pytest.approx([3, 7, 20], abs=1e-6)
    assert np.isnan(fit.stderr["high"]).all()


def test_a_refusal_names_its_file_once():
    with pytest.raises(sc.Error, match=r"^volatility: there is nothing"):
        sc.load("volatility").fit({"Return": [0.1, -0.2]}, fixed=["mu", "rho", "sigma"])


def test_a_step_on_tiny_values_has_no_hidden_prior():
    network = hmm(
        "Normal(mu[S], sqrt(v[S]))",
        {"mu": [0, 0.005], "v": [4e-6] * 2},
        initial=[0.5, 0.5],
        transitions=[[0.8, 0.2], [0.2, 0.8]],
    )
    fit = network.fit({"Y": [0.001, -0.002, 0, 0.006, 0.004, 0.007]}, iterations=1, **ONCE)
    close(fit.history, [27.3093577181544, 29.4987862360835])


VALUES = RNG.gamma(3, 2, 60)


@pytest.mark.parametrize(
    ("formula", "expected", "is_derived"),
    [
        ("Normal(a, b)", [VALUES.mean(), VALUES.std()], True),
        ("Normal(2*a, exp(b))", [VALUES.mean() / 2, np.log(VALUES.std())], True),
        ("LogNormal(a, sqrt(b))", [np.log(VALUES).mean(), np.log(VALUES).var()], True),
        ("Gamma(a, b)", stats.gamma.fit(VALUES, floc=0)[::2], False),
        ("Weibull(b, a)", stats.weibull_min.fit(VALUES, floc=0)[::2], False),
        (
            "Density(b^a*x^(a - 1)*exp(-b*x)/gamma(a), x, 0, oo)",
            stats.gamma.fit(VALUES, floc=0)[::2] ** np.array([1, -1]),
            False,
        ),
    ],
)
def test_families(formula, expected, is_derived):
    fit = checked(model({"a": 1, "b": 1}, Y={"cpd": formula}), {"Y": VALUES}, restarts=0)
    close([fit.values["a"], fit.values["b"]], expected, 1e-4)
    assert (len(fit.updates) == 2) == is_derived
    if is_derived:
        close(fit.history[1], fit.loglik)


@pytest.mark.parametrize(("unit", "level"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_units_do_not_matter(unit, level):
    x = np.linspace(-1, 2, 40)
    y = level + unit * (1 + 3 * x + np.sin(17 * x))
    network = model(
        {"a": {}, "b": {}, "sd": {}}, X={"input": True}, Y={"parents": ["X"], "cpd": "Normal(a + b*X, sd)"}
    )
    fit, line = checked(network, {"X": x, "Y": y}), stats.linregress(x, y)
    close(np.array([fit.values["a"] - line.intercept, fit.values["b"] - line.slope]) / unit, [0, 0], 1e-4)
    close(fit.stderr["b"] / unit, line.stderr * math.sqrt(38 / 40) / unit, 1e-4)


def test_tied_fixed_and_written_values():
    network = hmm(
        "Normal(mu[S] + 1, sd)",
        {"mu": [-1, 1], "sd": 2, "stay": 0.6, "unused": {"value": 3, "fixed": True}},
        transitions=[["stay", "1 - stay"], ["1 - stay", "stay"]],
    )
    data = network.with_parameters(mu=[-3, 2], sd=1, stay=0.9).sample(80, seed=1)
    data = {"Y": np.where(np.arange(80) % 9 == 0, np.nan, data["Y"])}
    fit = checked(network, data, [50, 30], fixed="S.initial", restarts=0)
    assert list(fit.values) == ["mu", "sd", "stay"]
    assert fit.model.to_dict()["nodes"] == network.to_dict()["nodes"]

    def cost(point):
        return -network.with_parameters(mu=point[:2], sd=point[2], stay=point[3]).loglik(data, [50, 30])

    best = optimize.minimize(
        cost, [-2.5, 2, 1, 0.8], bounds=[(-9, 9), (-9, 9), (0.1, 9), (0.01, 0.99)], tol=1e-12
    )
    close([*fit.values["mu"], fit.values["sd"], fit.values["stay"]], best.x, 1e-4)


def test_rows_of_every_form():
    network = model(
        {"p": 0.2, "q": 0.2, "A": [[0.5, 0.5, 0], [0.2, 0.4, 0.4]], "s": 0.5},
        X={"states": 2, "cpd": [0.5, 0.5]},
        Open={"states": 3, "parents": ["X"], "cpd": [["p", "q", "1 - p - q"], [0.25, 0.25, 0.5]]},
        Array={"states": 3, "parents": ["X"], "cpd": "A"},
        Even={"states": 3, "cpd": ["s", "(1 - s)/2", "(1 - s)/2"]},
    )
    data = {
        "X": [0] * 4 + [1] * 2,
        "Open": [0, 0, 1, 2, 0, 1],
        "Array": [0, 1, 1, 1, 2, 2],
        "Even": [0, 1, 2, 2, 1, 1],
    }
    values = checked(network, data, **ONCE).values
    close([values["p"], values["q"], values["s"]], [0.5, 0.25, 1 / 6], 1e-4)
    close(values["A"], [[0.25, 0.75, 0], [0, 0, 1]], 1e-4)
    close(values["Open.cpd"][1], [0.5, 0.5, 0], 1e-4)


def test_a_full_covariance_in_one_step_and_with_missing_values():
    y = np.random.default_rng(1).normal(size=(30, 2)) @ [[1, 0.5], [0, 2]] + [3, -1]
    network = model({"mu": [0, 0], "C": np.eye(2)}, Y={"size": 2, "cpd": "MultivariateNormal(mu, C)"})
    fit = checked(network, {"Y": y}, restarts=0)
    close(fit.history[1], fit.loglik)
    close(fit.values["C"], np.cov(y.T, bias=True))
    close(fit.stderr["mu"], y.std(axis=0) / math.sqrt(30), 1e-5)
    y[20:, 1] = np.nan
    line = stats.linregress(*y[:20].T)
    close(
        checked(network, {"Y": y}, restarts=0).values["mu"][1],
        line.intercept + line.slope * y[:, 0].mean(),
        1e-4,
    )


def test_a_mixture_with_no_values_equals_a_hidden_node():
    rng = np.random.default_rng(2)
    data = {"Y": np.concatenate([rng.normal(0, 1, 60), rng.normal(4, 0.5, 40)])}
    shapes = {"mu": {"shape": [2]}, "sd": {"shape": [2]}}
    parts = "[Normal(mu[0], sd[0]), Normal(mu[1], sd[1])]"
    mixed = checked(model(shapes | {"w": {}}, Y={"cpd": f"Mixture([w, 1 - w], {parts})"}), data)
    hidden = checked(
        model(
            shapes, S={"states": 2, "cpd": [0.5, 0.5]}, Y={"parents": ["S"], "cpd": "Normal(mu[S], sd[S])"}
        ),
        data,
    )
    close(mixed.loglik, hidden.loglik, 1e-8)
    close(sorted(mixed.values["mu"]), [0, 4], 0.2)


@pytest.mark.slow
def test_a_stationary_table_with_no_values():
    chain = {"states": 2, "parents": ["S[t-1]"], "initial": "stationary", "cpd": "A"}
    values = {"A": [[0.9, 0.1], [0.2, 0.8]], "p": [0.2, 0.7], "n": 10}
    truth = model(values, S=chain, Y={"parents": ["S"], "cpd": "Binomial(n, p[S])"})
    data = {"Y": truth.sample(300, seed=0)["Y"]}
    fit = checked(truth.with_parameters(A=None, p=None), data, restarts=2)
    assert list(fit.values) == ["A", "p"]
    assert not fit.model.network.notes
    slopes = fit.model.gradient(data)
    close([*slopes["p"], *np.diff(slopes["A"]).ravel()], np.zeros(4), 0.02)


def test_the_report_shows_the_derived_step():
    text = str(gaussians([0, 1], [1, 1]).report(nodes=["S"], show="fitting"))
    assert "sd[S] = sqrt(E((Y - mu[S])^2))/sqrt(E(1))" in text


def test_a_node_seen_in_training_is_hidden_in_prediction():
    truth = model(S=CHAIN, Y=SYMBOLS)
    fit = checked(
        hmm(SYMBOLS | {"cpd": EVEN["transitions"]}, **EVEN), truth.sample(20, sequences=300, seed=0)
    )
    assert fit.starts == 1
    data = {"Y": [0, 1, 1]}
    close(fit.model.smooth(data)["S"].probabilities, truth.smooth(data)["S"].probabilities, 0.04)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"fixed": ["mu", "sd", "S"]}, "nothing to fit"),
        ({"fixed": "mus"}, "no parameter, node or table.*mu"),
        ({"restarts": -1}, "restarts"),
        ({"prior": math.nan}, "prior"),
        ({"executor": 4}, "executor"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(sc.Error, match=complaint):
        gaussians([0, 1], [1, 1]).fit({"Y": [0, 1, 2]}, **options)


def test_data_that_no_values_can_explain():
    with pytest.raises(sc.DataError, match=r"row 2 .*impossible"):
        model(X={"states": 3, "cpd": [0.5, 0.5, 0]}).fit({"X": [0, 2]}, **ONCE)
    with pytest.raises(sc.ModelError, match="1 minus the others"):
        model({"a": 0.25, "b": 0.5}, X={"states": 2, "cpd": ["2*a", "b"]}).fit({"X": [0, 1]}, **ONCE)


@pytest.mark.parametrize(
    "cpd", ["Gamma(k, exp(X))", "Weibull(exp(X), k)", "LogNormal(X, k)", "Beta(k, exp(X))"]
)
def test_a_zero_with_no_finite_density_is_refused_by_its_node_and_row(cpd):
    network = model({"k": 1}, X={"cpd": "Normal(0, 1)"}, Y={"parents": ["X"], "cpd": cpd})
    with pytest.raises(sc.DataError, match=r"row 3 .*node 'Y' is 0"):
        network.fit({"Y": [0.5, np.nan, 0]})


@pytest.mark.parametrize("cpd", ["Gamma(1, s)", "Mixture([1/2, 1/2], [Normal(0, 0), Gamma(2, s/2)])"])
def test_a_zero_that_has_a_density_or_a_point_mass_is_fitted(cpd):
    fit = checked(model({"s": 1}, Y={"cpd": cpd}), {"Y": [2, 4, 0]}, **ONCE)
    close(fit.values["s"], 2 if cpd == "Gamma(1, s)" else 3, 1e-4)


def test_the_command(tmp_path, capsys):
    from symbcpd.cli.main import main

    (data := tmp_path / "rain.csv").write_text("Rain\n" + "yes\nyes\nyes\nno\nno\n")
    arguments = [
        "fit",
        "umbrella",
        str(data),
        "--fixed",
        "Rain.prior,Umbrella",
        "-o",
        str(tmp_path / "out.toml"),
    ]
    assert main([*arguments, "--json"]) == 0
    close(json.loads(capsys.readouterr().out)["values"]["stay"], 0.75, 1e-4)
    close(sc.load(tmp_path / "out.toml").parameters["stay"], 0.75, 1e-4)
    assert main(arguments) == 0
    assert "Standard error" in capsys.readouterr().out
