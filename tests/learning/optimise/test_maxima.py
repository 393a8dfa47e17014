"""A converged fit is at a maximum, and no standard error comes from differences across a kink."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import symbcpd as sc
from symbcpd.learning.optimise.standard_errors import information_in_one_value
from tests.searches import maxima

slow = pytest.mark.slow
ONCE = {"restarts": 0}
RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(-2, 2, 60), RNG.normal(size=60)


def model(parameters, **nodes):
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


def regression(parameters, cpd, **more):
    return model(parameters, X={"input": True}, Y={"parents": ["X"], "cpd": cpd, **more})


@pytest.mark.parametrize(
    ("gain", "start"),
    [
        ("4/(1 + exp(-a))", -100),
        ("4/(1 + exp(-a))", 1e5),
        ("4/(1 + exp(500 - a))", 100),
        ("a^2", 0),
        pytest.param("5/(1 + exp(-1e6*a))", -1, marks=slow),
        pytest.param("exp(a)", -200, marks=slow),
        pytest.param("2 + tanh(a - 3)", 60, marks=slow),
        pytest.param("a^3", 0, marks=slow),
        pytest.param("Max(0, a)", -50, marks=slow),
        pytest.param("3*exp(-a^2)", 20, marks=slow),
        pytest.param("log(1 + exp(a))", -1000, marks=slow),
    ],
)
def test_a_plateau_or_a_stationary_point_is_left_for_the_maximum(gain, start):
    x = np.array([-2.0, -1, 1, 2])
    fit = regression({"a": start}, f"Normal(X*({gain}), 1)").fit({"X": x, "Y": 2 * x}, **ONCE)
    assert fit.converged and fit.loglik == pytest.approx(-2 * math.log(2 * math.pi), abs=1e-6)
    assert (np.diff(fit.history) >= 0).all()


def test_a_saddle_is_left():
    fit = regression({"a": 0, "b": 0}, "Normal(a*b*X, 1)").fit({"X": X, "Y": 2 * X}, **ONCE)
    assert fit.converged and fit.values["a"] * fit.values["b"] == pytest.approx(2, abs=1e-4)


def mixture(weights, means):
    return model(
        {"mu": means, "sd": 1},
        S={"states": 2, "cpd": weights},
        Y={"parents": ["S"], "cpd": "Normal(mu[S], sd)"},
    )


def test_states_that_start_alike_are_told_apart():
    fit = mixture([0.5, 0.5], [0, 0]).fit({"Y": 4 * np.sign(X) + NOISE}, **ONCE)
    assert fit.converged and sorted(fit.values["mu"]) == pytest.approx([-4, 4], abs=0.4)


def test_a_probability_that_starts_next_to_zero_rises():
    network = model(
        {"p": 1e-30},
        S={"states": 2, "cpd": ["p", "1 - p"]},
        Y={"parents": ["S"], "cpd": "Normal(S - 1/2, 1)"},
    )
    y = np.sign(X) / 2 + NOISE
    right = optimize.minimize_scalar(
        lambda p: -np.log(p * stats.norm.pdf(y, -0.5) + (1 - p) * stats.norm.pdf(y, 0.5)).sum(), bounds=(0, 1)
    )
    fit = network.fit({"Y": y}, **ONCE)
    assert fit.converged and fit.loglik == pytest.approx(-right.fun, abs=1e-6)


def test_values_that_are_put_back_from_a_plateau_are_tested_too():
    assert [maxima.outcome(seed) for seed in (157, 297)] == ["maximum"] * 2


def test_separated_classes_have_no_maximum():
    network = regression({"a": 0, "b": 0}, "Softmax([0, a + b*X])", states=2)
    with pytest.warns(sc.ModelWarning, match="no maximum"):
        fit = network.fit({"X": X, "Y": 1 * (X > 0.5)}, **ONCE)
    assert not fit.converged and fit.loglik > -1e-6


def test_classes_that_are_separated_at_one_level_of_a_factor_have_no_maximum():
    seen = {"states": 2, "parents": ["X", "Z"], "cpd": "Softmax([0, a + b*X + c*Z])"}
    network = model({"a": 0, "b": 0, "c": 0}, X={"input": True}, Z={"input": True}, Y=seen)
    with pytest.warns(sc.ModelWarning, match="levels off as a; b grows"):
        fit = network.fit({"X": 1 * (X > 0), "Z": NOISE, "Y": (X > 0) * np.arange(60) % 2}, **ONCE)
    assert not fit.converged


def test_a_value_that_runs_off_leaves_the_errors_of_the_others():
    with pytest.warns(sc.ModelWarning, match="as nu grows"):
        fit = model({"nu": 5, "m": 0, "s": 1}, Y={"cpd": "StudentT(nu, m, s)"}).fit({"Y": X}, **ONCE)
    assert not fit.converged and math.isnan(fit.stderr["nu"])
    assert fit.stderr["m"] == pytest.approx(X.std() / math.sqrt(len(X)), rel=1e-3)


@pytest.mark.parametrize(
    ("sign", "cpd", "y", "at_zero"),
    [
        ("positive", "Normal(m, 1)", NOISE - 1, stats.norm.logpdf(NOISE - 1)),
        ("negative", "Normal(m, 1)", NOISE + 1, stats.norm.logpdf(NOISE + 1)),
        ("positive", "Poisson(m + 2)", [0, 1], stats.poisson.logpmf([0, 1], 2)),
        ("positive", "Normal(0, sqrt(4 + m))", NOISE, stats.norm.logpdf(NOISE, 0, 2)),
        ("positive", "Cauchy(m, 1)", NOISE - 2, stats.cauchy.logpdf(NOISE - 2)),
    ],
)
def test_a_maximum_on_the_bound_of_a_declared_sign_is_named(sign, cpd, y, at_zero):
    start = 1 if sign == "positive" else -1
    with pytest.warns(sc.ModelWarning, match="highest where m is 0"):
        fit = model({"m": {"value": start, sign: True}}, Y={"cpd": cpd}).fit({"Y": y}, **ONCE)
    assert fit.converged and 0 < start * fit.values["m"] < 1e-6 and math.isnan(fit.stderr["m"])
    assert fit.loglik == pytest.approx(at_zero.sum()) and fit.model.loglik({"Y": y}) == pytest.approx(
        fit.loglik
    )


def test_a_small_positive_maximum_is_not_taken_for_the_bound():
    fit = model({"m": {"value": 1, "positive": True}}, Y={"cpd": "Normal(m, 1)"}).fit({"Y": [-1, 1.002]})
    assert fit.converged and not fit.notes and fit.values["m"] == pytest.approx(1e-3)


@pytest.mark.parametrize("count", [21, 20])
def test_the_error_of_a_laplace_location(count):
    y = stats.laplace.ppf((np.arange(count) + 0.5) / count)
    fit = model({"m": 0.3, "b": 1}, Y={"cpd": "Laplace(m, b)"}).fit(
        {"Y": [*y, *[None] * (count % 2)]}, **ONCE
    )
    right = np.abs(y).mean() / math.sqrt(count)
    assert fit.converged and fit.stderr == pytest.approx({"m": right, "b": right}, rel=1e-4)


def test_least_absolute_deviations_reach_the_linear_program():
    design, y = np.column_stack([X**0, X, X**2]), 1 + X + NOISE
    cost, equalities = [0] * 3 + [1] * 120, np.hstack([design, np.eye(60), -np.eye(60)])
    scale = (
        optimize.linprog(cost, A_eq=equalities, b_eq=y, bounds=[(None, None)] * 3 + [(0, None)] * 120).fun
        / 60
    )
    fit = regression({"w": [0, 0, 0], "b": 1}, "Laplace(w[0] + w[1]*X + w[2]*X^2, b)").fit(
        {"X": X, "Y": y}, **ONCE
    )
    assert fit.converged and fit.loglik == pytest.approx(-60 * (1 + math.log(2 * scale)), abs=1e-6)
    assert fit.stderr["w"] == pytest.approx(
        scale * np.diag(np.linalg.inv(design.T @ design)) ** 0.5, rel=1e-4
    )


@pytest.mark.parametrize(
    "hinge", ["Max(0, X - c)", "(X - c)*(X > c)", pytest.param("(Abs(X - c) + X - c)/2", marks=slow)]
)
def test_the_errors_of_a_broken_stick(hinge):
    data = {"X": X, "Y": 3 * np.maximum(0, X - 0.3) + NOISE / 2}
    fit = regression({"a": 1, "c": 0, "s": 1}, f"Normal(a*{hinge}, s)").fit(data, **ONCE)
    a, c, s = (fit.values[name] for name in "acs")
    jacobian = np.column_stack([np.maximum(0, X - c), -a * (c < X)])
    right = s * np.diag(np.linalg.inv(jacobian.T @ jacobian)) ** 0.5
    assert fit.converged and [fit.stderr["a"], fit.stderr["c"]] == pytest.approx(right, rel=0.05)


def test_a_lag_and_a_state_reach_the_fisher_information():
    states, y = 1 * (X > 0), NOISE.cumsum()
    node = {"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Laplace(a[S]*Y[t-1], 2)"}
    fit = model({"a": [0, 0]}, S={"states": 2, "cpd": [0.5, 0.5]}, Y=node).fit({"S": states, "Y": y}, **ONCE)
    assert fit.stderr["a"] == pytest.approx([2 / np.linalg.norm(y[:-1][states[1:] == at]) for at in (0, 1)])
    assert fit.stderr["S.cpd"][0] == pytest.approx(states.std() / math.sqrt(60))


def test_kinks_under_a_hidden_state_give_no_errors():
    network = model(
        {"m": [-1, 1]}, S={"states": 2, "cpd": [0.5, 0.5]}, Y={"parents": ["S"], "cpd": "Laplace(m[S], 1)"}
    )
    with pytest.warns(sc.ModelWarning, match="no standard errors"):
        fit = network.fit({"Y": 3 * np.sign(X) + NOISE}, **ONCE)
    assert fit.converged and np.isnan(fit.stderr["m"]).all()


def test_a_maximum_on_a_kink_in_the_parameters_has_no_error():
    with pytest.warns(sc.ModelWarning, match="no standard error for a"):
        fit = model({"a": 2, "s": 1}, Y={"cpd": "Normal(5 + Abs(a - 1), s)"}).fit({"Y": NOISE}, **ONCE)
    assert fit.converged and fit.values["a"] == pytest.approx(1) and math.isnan(fit.stderr["a"])
    assert fit.stderr["s"] == pytest.approx(fit.values["s"] / math.sqrt(120), rel=1e-4)


FROZEN = {
    "Normal": (stats.norm, (1, 2)),
    "LogNormal": (lambda mu, sd: stats.lognorm(sd, scale=np.exp(mu)), (1, 0.5)),
    "Laplace": (stats.laplace, (1, 2)),
    "Cauchy": (stats.cauchy, (1, 2)),
    "Logistic": (stats.logistic, (1, 2)),
    "StudentT": (stats.t, (3, 1, 2)),
    "Weibull": (lambda scale, k: stats.weibull_min(k, scale=scale), (2, 3)),
    "Beta": (stats.beta, (2, 3)),
    "Gamma": (lambda k, scale: stats.gamma(k, scale=scale), (3, 2)),
    "Exponential": (lambda rate: stats.expon(scale=1 / rate), (2,)),
}


@pytest.mark.parametrize("family", FROZEN)
def test_the_information_in_one_value_is_the_variance_of_the_score(family):
    build, arguments = FROZEN[family]
    x = build(*arguments).ppf((np.arange(20_000) + 0.5) / 20_000)
    shifts = 1e-6 * np.eye(len(arguments))
    scores = (
        np.array([build(*(arguments + h)).logpdf(x) - build(*(arguments - h)).logpdf(x) for h in shifts])
        / 2e-6
    )
    found = np.zeros(shifts.shape)
    for place, entry in information_in_one_value(family, *np.array(arguments, float)).items():
        found[place] = entry
    assert found == pytest.approx(np.triu(scores @ scores.T) / len(x), rel=0.01, abs=1e-5)


def test_an_intercept_and_a_slope_in_the_year_have_standard_errors():
    years, counts = 2020 + X, np.random.default_rng(1).poisson(np.exp(1 + 0.3 * X))
    fit = regression({"a": 0.0, "b": 0.0}, "Poisson(exp(a + b*X))").fit({"X": years, "Y": counts}, **ONCE)
    rates = np.exp(float(fit.values["a"]) + float(fit.values["b"]) * years)
    centre = np.average(years, weights=rates)
    slope = (rates @ (years - centre) ** 2) ** -0.5
    right = math.hypot(rates.sum() ** -0.5, centre * slope), slope
    assert (fit.stderr["a"], fit.stderr["b"]) == pytest.approx(right, rel=0.01)
