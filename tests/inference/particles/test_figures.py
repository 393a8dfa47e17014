"""Estimates beside exact answers: from the exact kernels, from enumeration, and from published figures."""

import json
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import symbcpd as sc
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.dispatch import Dispatcher, no_data
from tests.inference.kalman.test_against_joint import stages
from tests.oracles.gaussian import Law, Part, layout

NAN = np.nan


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def centre(found):
    return found.probabilities if hasattr(found, "probabilities") else found.mean


def assert_agrees(estimate, exact):
    """Within the stated errors, which must themselves be small."""
    assert (estimate.guarantee, exact.guarantee) == ("estimated", "exact")
    assert abs(estimate.loglik - exact.loglik) <= 5 * estimate.loglik.stderr + 1e-9 < 0.5
    for name in exact:
        found, right = estimate[name], exact[name]
        assert (abs(centre(found) - centre(right)) <= 6 * found.stderr + 1e-9).all()
        assert (found.stderr <= 0.1 * getattr(right, "sd", 0.4) + 1e-9).all()
        if hasattr(right, "sd"):
            assert_allclose(found.sd, right.sd, rtol=0.15, atol=1e-9)


FINITE = model(
    A={
        "states": 2,
        "parents": ["A[t-1]", "A[t-2]"],
        "initial": [0.6, 0.4],
        "cpd": [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5], [0.1, 0.9]],
    },
    Y={
        "states": 2,
        "parents": ["A", "Y[t-1]"],
        "prior": [0.3, 0.7],
        "cpd": [[0.9, 0.1], [0.7, 0.3], [0.4, 0.6], [0, 1]],
    },
)
FINITE_DATA = {"Y": [0, 1, None, 1, 0, 0, None, 1, 1, 0, 1]}
LINEAR = model(
    U={"input": True},
    X={
        "size": 2,
        "parents": ["X[t-1]", "U"],
        "initial": "Normal([0, 1], [2, 1])",
        "cpd": "MultivariateNormal([X[t-1][0] + X[t-1][1], 0.5*X[t-1][1] + U], [[1, 0.3], [0.3, 0.5]])",
    },
    Y={"size": 2, "parents": ["X"], "cpd": "MultivariateNormal(X, [[2, 1], [1, 2]])"},
)
LINEAR_DATA = {
    "U": [0, 1, -1, 0, 2, 0],
    "Y": np.array([[1, 0], [NAN, 2], [3, 0], [NAN, NAN], [4, NAN], [6, 1]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("question", ["filter", "smooth"])
def test_a_finite_model_with_lags_missing_values_and_ragged_sequences(question):
    ask = getattr(FINITE, question)
    options = {"particles": 1000, "seed": 0, "backend": "numpy" if question == "filter" else None}
    assert_agrees(ask(FINITE_DATA, [7, 1, 3], **options), ask(FINITE_DATA, [7, 1, 3], backend="numpy"))


@pytest.mark.parametrize(
    ("question", "options"),
    [
        ("filter", {}),
        ("smooth", {"lag": 2}),
        ("smooth", {}),
        ("predict", {"steps": 2, "inputs": {"U": [1, 0]}}),
    ],
)
def test_a_linear_gaussian_model_with_inputs_and_partly_missing_vectors(question, options):
    ask = getattr(LINEAR.compile(backend="numpy" if options or question == "filter" else None), question)
    assert_agrees(ask(LINEAR_DATA, particles=1000, seed=0, **options), ask(LINEAR_DATA, **options))


def test_the_bootstrap_filter_agrees_too():
    ask = LINEAR.compile(backend="numpy").filter
    assert_agrees(ask(LINEAR_DATA, particles=2000, method="bootstrap", seed=0), ask(LINEAR_DATA))


def test_the_likelihood_is_unbiased_and_its_errors_are_honest():
    chain = model(
        S={
            "states": 3,
            "parents": ["S[t-1]"],
            "initial": [1, 0, 0],
            "cpd": [[0.9, 0.099, 0.001], [0.2, 0.7, 0.1], [0, 0.1, 0.9]],
        },
        Y={"parents": ["S"], "cpd": "Normal(S, 1)"},
    )
    data = {"Y": np.random.default_rng(0).normal(np.repeat([0, 2, 1, 0], 15))}
    exact = chain.filter(data, backend="numpy")
    runs = [chain.filter(data, particles=200, seed=seed) for seed in range(300)]
    misses = np.array([run.loglik - exact.loglik for run in runs])
    assert abs(np.exp(misses).mean() - 1) < 4 * stats.sem(np.exp(misses)) < 0.1
    assert 0.75 < misses.std() / np.sqrt(np.mean([run.loglik.stderr**2 for run in runs])) < 1.25
    squares = np.mean([(run["S"].probabilities - exact["S"].probabilities) ** 2 for run in runs])
    assert 0.75 < np.sqrt(squares / np.mean([run["S"].stderr ** 2 for run in runs])) < 1.25


SWITCHING = model(
    {"slope": [1, -0.5], "sd": [0.3, 1.5]},
    S={"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.8, 0.2], [0.3, 0.7]]},
    X={"parents": ["X[t-1]", "S"], "prior": "Normal(1, 1)", "cpd": "Normal(slope[S]*X[t-1], sd[S])"},
    Y={"parents": ["X"], "cpd": "Normal(X, 0.5)"},
)


def every_switching_path(values, noise):
    """The log-likelihood, and in each step P(S = 1) and the mean and sd of X, given all the values.

    Each path of S makes one joint Gaussian, which is conditioned whole.
    """
    values, rows, found = np.array(values), len(values), []
    seen = ~np.isnan(values)
    for path in product([0, 1], repeat=rows):
        level = np.log(0.5) + sum(np.log([[0.8, 0.2], [0.3, 0.7]][a][b]) for a, b in pairwise(path))
        spread = np.linalg.inv(np.eye(rows + 1) - np.diag(np.take([1, -0.5], path), -1))[1:]
        mean, cov = spread[:, 0], spread * np.append(1, np.take([0.09, 2.25], path)) @ spread.T
        total, miss = cov[seen][:, seen] + noise**2 * np.eye(seen.sum()), (values - mean)[seen]
        level -= (miss @ np.linalg.solve(total, miss) + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
        gain = np.linalg.solve(total, cov[seen]).T
        mean = mean + gain @ miss
        found.append((level, path, mean, np.diag(cov - gain @ cov[seen]) + mean**2))
    levels, *parts = map(np.array, zip(*found, strict=True))
    chance, mean, square = (special.softmax(levels) @ part for part in parts)
    return special.logsumexp(levels), chance, mean, np.sqrt(np.maximum(square - mean**2, 0))


def with_lag(values, noise, lag):
    rows = [every_switching_path(values[: row + lag + 1], noise)[1:] for row in range(len(values))]
    return np.array([np.array(found)[:, row] for row, found in enumerate(rows)]).T


SWITCHING_VALUES = [1.2, 0.8, -1, NAN, NAN, 0.3, 2, NAN]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seen", "noise", "lag"), [("Y", 0.5, 0), ("X", 0, 0), ("Y", 0.5, 2), ("X", 0, None)]
)
def test_a_switching_model_and_a_missing_value_in_a_switching_autoregression(seen, noise, lag):
    loglik, *whole = every_switching_path(SWITCHING_VALUES, noise)
    chance, mean, sd = whole if lag is None else with_lag(SWITCHING_VALUES, noise, lag)
    backend = None if lag is None else "numpy"
    found = SWITCHING.smooth({seen: SWITCHING_VALUES}, lag=lag, particles=512, seed=0, backend=backend)
    assert (found.guarantee, found.method) == ("estimated", "particle filter")
    assert abs(found.loglik - loglik) <= 5 * found.loglik.stderr < 0.1
    assert (abs(found["S"].probabilities[:, 1] - chance) <= 5 * found["S"].stderr[:, 1] + 1e-5).all()
    assert (abs(found["X"].mean - mean) <= 5 * found["X"].stderr + 1e-5).all()
    assert found["S"].stderr.max() < 0.02 and found["X"].stderr.max() < 0.05
    assert_allclose(found["X"].sd, sd, rtol=0.05, atol=1e-6)


@pytest.mark.parametrize(("seen", "noise", "lag"), [("Y", 0.5, 0), ("X", 0, 2), ("Y", 0.5, None)])
def test_the_gaussian_mixture_is_exact_with_enough_components_and_close_without(seen, noise, lag):
    values = SWITCHING_VALUES[:-1]
    loglik, *whole = every_switching_path(values, noise)
    right = whole if lag is None else with_lag(values, noise, lag)
    for components, within in ((64, 1e-7), (3, 0.03)):
        found = SWITCHING.smooth({seen: values}, lag=lag, components=components, backend="numpy")
        assert (found.guarantee, found.method) == ("estimated", "Gaussian mixture")
        assert found.loglik == pytest.approx(loglik, abs=within)
        assert_allclose([found["S"].probabilities[:, 1], found["X"].mean, found["X"].sd], right, atol=within)


def test_the_gaussian_mixture_predicts():
    ahead = SWITCHING.predict({"Y": SWITCHING_VALUES[:4]}, components=16, backend="numpy")
    assert_allclose(ahead["X"].mean, every_switching_path(SWITCHING_VALUES[:5], 0.5)[2][-1])


def test_the_gaussian_mixture_predicts_beside_a_sensor_that_it_cannot_hold():
    counts = model(
        S={"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.8, 0.2], [0.3, 0.7]]},
        N={"parents": ["S"], "cpd": "Poisson(1 + 3*S)"},
    ).compile(backend="numpy")
    ahead = counts.predict({"N": [0, 4]}, steps=2, components=1)
    assert_allclose(ahead["S"].probabilities, counts.predict({"N": [0, 4]}, steps=2)["S"].probabilities)
    with pytest.raises(sc.Error, match="needs particles"):
        ahead["N"]


@pytest.mark.slow
def test_fearnhead_clifford_resampling_is_unbiased_and_honest_and_the_mixture_agrees():
    target = sc.load("manoeuvre").compile()
    turns = np.cumsum(np.repeat([0, 0.2, 0, -0.2], 8))
    track = 5 * np.cumsum([np.cos(turns), np.sin(turns)], axis=1).T
    data = {"Radar": track + np.random.default_rng(0).normal(0, 2, track.shape)}
    right = sc.load("manoeuvre").loglik(data, components=12, backend="numpy")
    runs = [target.loglik(data, particles=400, seed=seed) for seed in range(60)]
    misses = np.subtract(runs, right)
    assert abs(np.exp(misses).mean() - 1) < 4 * stats.sem(np.exp(misses)) and misses.std() < 0.15
    assert 0.7 < misses.std() / np.sqrt(np.mean([run.stderr**2 for run in runs])) < 1.4


@pytest.mark.slow
def test_a_linear_part_and_a_finite_part_are_integrated_beside_a_sampled_one():
    """Each part is independent of the others, so the exact kernels know two of them."""
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 3)", "cpd": "Normal(X[t-1], 1)"},
        "Y": {"parents": ["X"], "cpd": "Normal(2*X, 1)"},
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
        "Z": {"parents": ["S", "S[t-1]"], "initial": "Poisson(2)", "cpd": "Poisson(1 + 3*S + S[t-1])"},
    }
    data = {"Y": [1, NAN, 3, 2], "Z": [0, 5, NAN, 1]}
    both = model(**nodes, R={"cpd": "Gamma(2, 0.5)"}, N={"parents": ["R"], "cpd": "Poisson(R)"})
    exact = model(**nodes).filter(data, backend="numpy")
    counts = np.array([0, 2, 1, 4])
    found = both.filter(data | {"N": counts}, seed=0, particles=1000, backend="numpy")
    assert_allclose(found["X"].mean, exact["X"].mean)
    assert_allclose(found["X"].sd, exact["X"].sd)
    assert_allclose(found["S"].probabilities, exact["S"].probabilities)
    assert (abs(found["R"].mean - (2 + counts) / 3) < 5 * found["R"].stderr).all()
    loglik = exact.loglik + stats.nbinom(2, 2 / 3).logpmf(counts).sum()
    assert abs(found.loglik - loglik) < 5 * found.loglik.stderr < 0.5
    exact = model(**nodes).smooth(data, backend="numpy")
    found = model(**nodes, R={"cpd": "Laplace(0, 1)"}).smooth(data, particles=256, seed=0)
    assert (abs(found["X"].mean - exact["X"].mean) < 5 * found["X"].stderr).all()
    assert (abs(found["S"].probabilities - exact["S"].probabilities) < 5 * found["S"].stderr).all()
    assert_allclose(found["X"].sd, exact["X"].sd, rtol=0.1)
    plan = Dispatcher(both.network, Settings()).particle_filter(no_data(("Y", "Z", "N")), None).describe()
    assert "sampled     R\n" in plan and "exact       S, X (" in plan


def test_a_draw_is_conditioned_on_a_precise_sensor():
    """The bootstrap filter would miss it. With so little noise, X is what Y says."""
    growth = model(
        X={"parents": ["X[t-1]"], "initial": "Normal(0, 3)", "cpd": "Normal(5*sin(X[t-1]), 3)"},
        A={"states": 2, "parents": ["X"], "cpd": "Softmax([0, X])"},
        Y={"parents": ["X"], "cpd": "Normal(X, 0.00001)"},
    )
    values = np.array([1.0, 4, -2])
    found = growth.loglik({"A": [1, 1, 1], "Y": values}, particles=100, seed=0, backend="numpy")
    means = np.append(0, 5 * np.sin(values[:-1]))
    assert abs(found - (stats.norm(means, 3).logpdf(values) + special.log_expit(values)).sum()) < 1e-4
    assert found.ess > 99


def coupled_chains(count):
    nodes = {}
    for at in range(count):
        nodes[f"X{at}"] = {
            "states": 2,
            "parents": [f"X{at}[t-1]", f"X{(at - 1) % count}[t-1]"],
            "initial": [0.5, 0.5],
            "cpd": [[0.9, 0.1], [0.7, 0.3], [0.3, 0.7], [0.1, 0.9]],
        }
        nodes[f"Y{at}"] = {"states": 2, "parents": [f"X{at}"], "cpd": [[0.8, 0.2], [0.2, 0.8]]}
    return model(**nodes)


def test_ten_coupled_chains():
    chains, rng = coupled_chains(10).compile(), np.random.default_rng(0)
    data = {f"Y{at}": rng.integers(2, size=6) for at in range(10)}
    assert_agrees(
        chains.filter(data, particles=5000, seed=0), coupled_chains(10).filter(data, backend="numpy")
    )


def test_a_point_mass_outranks_a_density():
    sensor = model(
        S={"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
        Y={"parents": ["S"], "cpd": ["Laplace(0, 1)", "Mixture([0.5, 0.5], [Normal(0, 0), Normal(1, 1)])"]},
    ).compile(backend="numpy")
    data = {"Y": [1, 0, 0.5, 0]}
    found = sensor.filter(data, particles=1000, seed=0)
    assert_agrees(found, sensor.filter(data))
    assert found["S"].probabilities[1, 0] == 0


@pytest.mark.parametrize(
    ("move", "look", "seen", "table", "options"),
    [
        (
            [[0, 0.9, 0], [0, 0, 0], [0, -0.6, -0.1]],
            [[1.3, 0.6, 0.2], [-0.8, 0, -0.1]],
            [[0, NAN], [NAN, 0], [0, NAN], [0, NAN], [0, NAN], [NAN, NAN], [0, 0], [0, 0]],
            [[1, 0], [0, 1]],
            {"particles": 32, "seed": 0},
        ),
        (
            [[0, 0.8, 0], [0.3, 0, 0], [0, -0.6, 1]],
            [[-1.5, -0.2, 0.1], [0, 0.1, -0.4]],
            [[NAN, -0.7], [NAN, -0.56], [0.092, -0.536], [-1.6624, -0.5024], [1.55408, -0.46664]],
            [[0.7, 0.3], [0.4, 0.6]],
            {"components": 1},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*rounding may decide")
def test_rounding_is_no_variance_where_sensors_without_noise_know_the_state(move, look, seen, table, options):
    """A variance of 1e-32 would add 36 to the loglik. The switch changes nothing, so all histories agree."""
    step = Law([0] * 3, {("X", 1): move}, np.diag([1, 0, 0]).tolist())
    sensors = Part("Y", Law([0, 0], {("X", 0): look}, [[0, 0], [0, 0]]))
    parts = [Part("X", step, Law([0] * 3, {}, np.eye(3).tolist())), sensors]
    data = {"U": np.zeros(len(seen)), "Y": np.array(seen)}
    *_, joint = stages(parts, data | {"S": np.zeros(len(seen), int)})
    switch = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": table}
    found = model(**layout(parts)["nodes"] | {"S": switch}).loglik(data, backend="numpy", **options)
    assert float(found) == pytest.approx(joint.loglik, rel=1e-9)


@pytest.mark.slow
def test_the_dead_meter_is_found_at_one_in_a_million():
    battery = sc.load("battery").with_parameters(fail=1e-6)
    dead = battery.filter({"Meter": [5, 4.9, 5.1, 4.8] + [0] * 10}, particles=1000, seed=0)
    assert dead["Broken"].probabilities[-1, 1] > 0.99 and dead["Battery"].mean[-1] > 4.5
    blip = battery.filter({"Meter": [5, 4.9, 0, 0, 4.8]}, particles=1000, seed=0)
    assert blip["Broken"].probabilities[:, 1].max() < 0.01 and blip["Battery"].mean.min() > 4.5


def test_an_enumerated_state_of_one_in_a_million_stays_alive():
    """It takes four steps of evidence to overcome the odds, so it must survive three without."""
    chain = model(
        S={"states": 2, "parents": ["S[t-1]"], "initial": [1, 0], "cpd": [[0.999999, 0.000001], [0, 1]]},
        Y={"states": 2, "parents": ["S"], "cpd": [[0.97, 0.03], [0, 1]]},
    ).compile(backend="numpy")
    data = {"Y": [0, 0, 1, 1, 1, 1, 1, 1]}
    found, exact = chain.filter(data, particles=1000, seed=0)["S"], chain.filter(data)["S"]
    assert (abs(found.probabilities - exact.probabilities) <= 5 * found.stderr + 1e-12).all()
    assert found.probabilities[-1, 1] > 0.99
    assert chain.filter(data, particles=1000, seed=0, method="bootstrap")["S"].probabilities[-1, 1] == 0


@pytest.mark.parametrize("is_discrete", [False, True])
def test_an_enumerated_state_outlives_odds_too_small_for_a_float(is_discrete):
    """The third step speaks against S = 0 by 1,250 nats, and each later one as strongly for it."""
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": [1, 0], "cpd": [[0.99, 0.01], [0, 1]]},
        "Y": {"parents": ["S"], "cpd": "Normal(5*S, 0.1)"},
    }
    values = [0, 0, 5, 0, 0]
    if is_discrete:
        nodes["X"] = {"parents": ["S"], "cpd": "Normal(5*S, 0.06)"}
        nodes["Y"] = {"parents": ["X"], "cpd": "Normal(X, 0.08)"}
    found = model(**nodes).filter({"Y": values}, particles=250, seed=0, backend="numpy")
    loglik = stats.norm(0, 0.1).logpdf(values).sum() + 4 * np.log(0.99)
    assert abs(found.loglik - loglik) < 5 * found.loglik.stderr < 2
    assert_allclose(found["S"].probabilities[[2, 4], 0], [0, 1])


def test_stochastic_volatility_of_the_pound(public_data):
    answers = json.loads((public_data / "answers.json").read_text())["series"]
    right = next(each for each in answers if each["name"] == "gbp_usd_stochastic_volatility")
    returns = np.loadtxt(public_data / right["file"], delimiter=",", skiprows=1, usecols=1)
    found = sc.load("volatility").filter({"Return": returns}, particles=10_000, seed=0)
    assert abs(found.loglik - right["loglik"]) < 3 * found.loglik.stderr < 0.5
    scores = (found["X"].mean - right["filtered_mean"]) / found["X"].stderr
    assert 0.75 < np.sqrt(np.mean(scores**2)) < 1.3
    assert_allclose(found["X"].sd, right["filtered_sd"], atol=0.06)
