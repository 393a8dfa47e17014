"""Fits in which some nodes are filled in, against likelihoods written out by hand and maximised by SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import symbcpd as sc
from tests.inference.models import close, model
from tests.learning.checks import maximum

NORMAL = stats.norm.logpdf


@pytest.mark.slow
def test_missing_values_in_a_finite_parent_and_in_its_continuous_child_are_exact():
    rng = np.random.default_rng(0)
    k = 1 * (rng.random(120) < 0.4)
    x = 3 * k + rng.normal(size=120)
    y = 2 * x + rng.normal(size=120)
    has_k, has_x = rng.random((2, 120)) < 0.6
    network = model(
        {"p": 0.5, "mu": [0, 1], "s": 1, "b": 1},
        K={"states": 2, "cpd": ["1 - p", "p"]},
        X={"parents": ["K"], "cpd": "Normal(mu[K], s)"},
        Y={"parents": ["X"], "cpd": "Normal(b*X, 1)"},
    )

    def loglik(p, low, high, s, b):
        mu = np.array([[low], [high]])
        logs = np.where(has_x, NORMAL(x, mu, s) + NORMAL(y, b * x), NORMAL(y, b * mu, np.hypot(b * s, 1)))
        allowed = ~has_k | (k == np.array([[0], [1]]))
        return special.logsumexp(logs, axis=0, b=allowed * np.array([[1 - p], [p]])).sum()

    best, height, errors = maximum(loglik, [0.4, 0, 3, 1, 2])
    fit = network.fit({"K": np.where(has_k, k, np.nan), "X": np.where(has_x, x, np.nan), "Y": y}, restarts=0)
    assert fit.converged and fit.loglik.guarantee == "exact" and (np.diff(fit.history) >= 0).all()
    close(fit.loglik, height, 1e-9)
    close(np.hstack(list(fit.values.values())), best, 1e-4)
    close(np.hstack(list(fit.stderr.values())), errors, 1e-4)


@pytest.mark.slow
def test_a_few_missing_values_in_the_switch_of_a_hidden_gaussian_chain_are_exact():
    rng = np.random.default_rng(1)
    k, y = rng.integers(3, size=12), rng.normal(size=12).cumsum()
    gaps, probabilities = [1, 2, 9], np.array([0.5, 0.3, 0.2])
    network = model(
        {"drift": 0, "r": 1},
        K={"states": 3, "cpd": probabilities},
        X={"parents": ["X[t-1]", "K"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1] + drift*K, 1)"},
        Y={"parents": ["X"], "cpd": "Normal(X, r)"},
    )

    def loglik(drift, r):
        cov = np.minimum.outer(*[np.arange(1, 5)] * 2) + r**2 * np.eye(4)
        ways = np.tile(k, (27, 1))
        ways[:, gaps] = list(product(range(3), repeat=3))
        means = drift * (ways.reshape(27, 3, 4) * [0, 1, 1, 1]).cumsum(axis=2)
        logs = stats.multivariate_normal(cov=cov).logpdf(y.reshape(3, 4) - means).sum(axis=1)
        return special.logsumexp(logs + np.log(probabilities[ways]).sum(axis=1))

    best, height, _ = maximum(loglik, [0, 1])
    data = {"K": [None if at in gaps else state for at, state in enumerate(k)], "Y": y}
    fit = network.fit(data, [4, 4, 4], fixed="K", restarts=0, backend="numpy")
    assert fit.loglik.guarantee == "exact"
    close([fit.loglik, fit.values["drift"], fit.values["r"]], [height, best[0], abs(best[1])], 1e-3)


@pytest.mark.slow
def test_a_point_mass_outranks_a_density_when_the_switch_is_missing():
    network = model(
        {"p": 0.5},
        K={"states": 2, "cpd": ["1 - p", "p"]},
        X={"parents": ["K"], "cpd": ["Normal(0, 0)", "Normal(0, 1)"]},
        Y={"parents": ["X"], "cpd": "Normal(X, 1)"},
    )
    data = {"X": [0, 0, 0, 1, None], "Y": [0, 1, 2, 3, 0]}
    best = maximum(lambda p: 3 * np.log(1 - p) + np.log(p) + np.log(1 - p + p / np.sqrt(2)), [0.3])[0]
    close(network.fit(data, restarts=0).values["p"], best[0], 0.01)


def near_enough(fit, loglik, start):
    """The values lose next to nothing against the true maximum, and all stated errors are about right."""
    _, height, errors = maximum(loglik, start)
    reached = loglik(*fit.values.values())
    assert fit.converged and fit.loglik.guarantee == "estimated"
    assert height - reached < 0.1
    assert abs(fit.loglik - reached) < 4 * fit.loglik.stderr < 1
    assert list(fit.stderr.values()) == pytest.approx(errors, rel=0.25)


@pytest.mark.slow
def test_missing_values_in_the_parent_of_a_logistic_node_are_estimated():
    rng = np.random.default_rng(2)
    x = 1 + rng.normal(size=200)
    y, seen = 1 * (rng.random(200) < special.expit(1.5 * x)), rng.random(200) < 0.7
    network = model(
        {"m": 0, "b": 0},
        X={"cpd": "Normal(m, 1)"},
        Y={"states": 2, "parents": ["X"], "cpd": "Softmax([0, b*X])"},
    )
    points, weights = special.roots_hermitenorm(40)

    def loglik(m, b):
        sign = 2 * y - 1
        averaged = special.expit(np.outer(sign, b * (m + points))) @ weights / weights.sum()
        return np.where(seen, NORMAL(x, m) + special.log_expit(sign * b * x), np.log(averaged)).sum()

    fit = network.fit({"X": np.where(seen, x, np.nan), "Y": y}, restarts=0)
    near_enough(fit, loglik, [1, 1])
    assert "estimated, with standard error" in str(fit)


@pytest.mark.slow
def test_the_end_of_a_hidden_uniform_can_grow():
    rng = np.random.default_rng(3)
    y = rng.uniform(0, 10, 60) + rng.normal(size=60)
    network = model({"b": 5}, U={"cpd": "Uniform(0, b)"}, Y={"parents": ["U"], "cpd": "Normal(U, 1)"})
    fit = network.fit({"Y": y}, restarts=0)
    near_enough(fit, lambda b: np.log((special.ndtr(y) - special.ndtr(y - b)) / b).sum(), [10])


@pytest.mark.slow
def test_an_estimated_fit_keeps_the_values_that_no_data_reaches():
    network = model(
        {"m": [0, 7]},
        K={"states": 2, "input": True},
        X={"parents": ["K", "X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(m[K] + X[t-1]/2, 1)"},
        Y={"parents": ["X"], "cpd": "Normal(0, exp(X/2))"},
    )
    with pytest.warns(sc.ModelWarning, match="No data reaches"):
        fit = network.fit({"K": [0] * 30, "Y": np.random.default_rng(4).normal(0, 5, 30)}, restarts=1)
    assert fit.values["m"][1] == 7 and np.isfinite(fit.stderr["m"][0])


@pytest.mark.slow
def test_stochastic_volatility_against_a_filter_on_a_grid():
    network = model(
        {"mu": -1, "sigma": 0.5},
        X={"parents": ["X[t-1]"], "initial": "Normal(0, 2)", "cpd": "Normal(mu + 0.9*(X[t-1] - mu), sigma)"},
        Y={"parents": ["X"], "cpd": "Normal(0, exp(X/2))"},
    )
    y, (grid, step) = network.sample(120, seed=0)["Y"], np.linspace(-8, 8, 161, retstep=True)
    fits = stats.norm.pdf(y[:, None], 0, np.exp(grid / 2))

    def loglik(mu, sigma):
        transitions = step * stats.norm.pdf(grid, mu + 0.9 * (grid[:, None] - mu), sigma)
        belief = step * stats.norm.pdf(grid, 0, 2) * fits[0]
        for row in fits[1:]:
            belief = belief @ transitions * row
        return np.log(belief.sum())

    near_enough(network.with_parameters(mu=0, sigma=0.8).fit({"Y": y}, restarts=0), loglik, [-1, 0.5])


def test_a_constant_column_under_a_hidden_spread_is_named():
    with pytest.raises(sc.DataError, match="column 'Return' is constant"):
        sc.load("volatility").fit({"Return": [0.0] * 20})


def _counts_over_a_hidden_level(gain, start, hidden):
    cpd = f"Poisson(exp({gain}/(1 + exp(-a)) + H/2))"
    return model({"a": start}, H=hidden, Y={"parents": ["H"], "cpd": cpd})


COUNTS = np.array([1, 5, 2, 7, 3, 4, 2, 9, 3, 1, 4, 6] * 3)


@pytest.mark.slow
def test_an_estimated_fit_leaves_a_plateau():
    points, weights = special.roots_hermitenorm(60)

    def loglik(a):
        rates = np.exp(2 * special.expit(a) + points / 2)
        return np.log(stats.poisson.pmf(COUNTS[:, None], rates) @ weights / weights.sum()).sum()

    fit = _counts_over_a_hidden_level(2, -100, {"cpd": "Normal(0, 1)"}).fit({"Y": COUNTS}, restarts=0)
    near_enough(fit, loglik, [0.5])


@pytest.mark.slow
@pytest.mark.parametrize(
    "hidden",
    [
        {"cpd": "Normal(0, 1)"},
        pytest.param(
            {"parents": ["H[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(H[t-1]/2, 1)"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_estimated_fit_names_a_value_that_grows_without_bound(hidden):
    with pytest.warns(sc.ModelWarning, match="levels off as a grows"):
        fit = _counts_over_a_hidden_level(0.3, 0, hidden).fit({"Y": COUNTS}, restarts=0)
    assert not fit.converged and np.isnan(fit.stderr["a"])


@pytest.mark.slow
def test_an_estimated_fit_of_too_many_values_does_not_claim_a_maximum(monkeypatch):
    monkeypatch.setattr("symbcpd.learning.optimise.monte_carlo_em.MAX_SURFACE_SCALARS", 0)
    hidden = {"parents": ["H[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(H[t-1]/2, 1)"}
    with pytest.warns(sc.ModelWarning, match="lost in the noise"):
        fit = _counts_over_a_hidden_level(2, 0, hidden).fit({"Y": COUNTS}, restarts=0)
    assert not fit.converged and np.isnan(fit.stderr["a"])
