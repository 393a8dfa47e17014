"""One derived M-step of a Gaussian regression, against least squares on posteriors worked out by hand."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc
from symbcpd.symbolic.writing import write
from tests.inference.models import close, model
from tests.learning.checks import ONCE, checked, maximum

pytestmark = pytest.mark.filterwarnings("ignore:The fit stopped after 1 iterations")

STEP = ONCE | {"iterations": 1}
RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(1, 3, 50), RNG.normal(size=50)


def regression(cpd, **parameters):
    return model(parameters, X={"input": True}, Y={"parents": ["X"], "cpd": cpd})


def weighted(features, y, weights):
    root = np.sqrt(weights)
    coefficients = np.linalg.lstsq(features * root[:, None], y * root)[0]
    return coefficients, weights @ (y - features @ coefficients) ** 2


def test_features_and_weights_that_the_data_sets():
    y = 1 + 2 * np.sin(X) + X * NOISE
    fit = checked(regression("Normal(a + b*sin(X), s*X)", a=0, b=0, s=1), {"X": X, "Y": y}, backend="numpy")
    coefficients, squares = weighted(np.column_stack([X**0, np.sin(X)]), y, X**-2)
    close([fit.values[name] for name in "abs"], [*coefficients, np.sqrt(squares / 50)])
    close(fit.history[1], fit.loglik)
    assert fit.starts == 1


def test_an_sd_with_a_factor_collapses_only_on_an_exact_line():
    network = regression("Normal(a + b*X, s*X)", a=0, b=0, s=1)
    with pytest.warns(sc.ModelWarning, match="no maximum.*node 'Y'"):
        assert not network.fit({"X": X, "Y": 1 + 2 * X}, **ONCE).converged
    usual, vast = (checked(network, {"X": X * unit, "Y": X * NOISE}, **ONCE) for unit in (1, 1e12))
    close(vast.values["s"] * 1e12, usual.values["s"])


def test_a_parent_far_from_zero_loses_no_digits():
    y = 3 * X + NOISE
    fit = regression("Normal(a + b*X, s)", a=0, b=0, s=1).fit({"X": X + 1e7, "Y": y}, **STEP)
    close(fit.values["b"], stats.linregress(X, y).slope, 1e-7)


def test_collinear_features_have_a_maximum_but_no_standard_errors():
    y = 3 * X + NOISE
    fit = checked(regression("Normal(a*X + 2*b*X, s)", a=0, b=0, s=1), {"X": X, "Y": y}, **ONCE)
    close(fit.values["a"] + 2 * fit.values["b"], X @ y / (X @ X))
    assert np.isnan([fit.stderr["a"], fit.stderr["b"]]).all()


def test_a_coefficient_keeps_its_declared_sign():
    network = regression("Normal(a + b*X, 1)", a=0, b={"value": 1, "positive": True})
    with pytest.warns(sc.ModelWarning, match="highest where b is 0"):
        fit = checked(network, {"X": X, "Y": NOISE - X}, **ONCE)
    close([fit.values["a"], fit.values["b"]], [(NOISE - X).mean(), 0], 1e-5)


@pytest.mark.slow
def test_a_row_without_noise_holds_only_the_coefficients_that_it_reads():
    k, y = np.arange(50) % 2, 1 + 2 * X + NOISE
    network = model(
        {"a": 1, "b": 0, "s": [0, 1]},
        K={"states": 2, "input": True},
        X={"input": True},
        Y={"parents": ["K", "X"], "cpd": "Normal(a + b*K*X, s[K])"},
    )
    values = checked(network, {"K": k, "X": X, "Y": np.where(k, y, 1)}, **ONCE).values
    close([values["a"], values["b"]], [1, (k * X) @ (y - 1) / (k @ X**2)])


@pytest.mark.filterwarnings("ignore:The likelihood is highest where b is 0")
@pytest.mark.parametrize(
    ("mean", "b"),
    [("[a, b]", {"value": 2, "fixed": True}), ("m", 2), ("[a, b]", {"value": 2, "positive": True})],
    ids=["fixed", "tied", "bounded"],
)
def test_a_mean_vector_of_which_one_element_is_held(mean, b):
    v = np.column_stack([X + NOISE, NOISE - 1])
    cpd = f"MultivariateNormal({mean}, [[2, 1], [1, 1]])"
    if mean == "m":
        network = model({"m": [0, b]}, V={"size": 2, "cpd": cpd}, W={"cpd": "Normal(m[1], 1)"})
        a, b = checked(network, {"V": v, "W": X}, **ONCE).values["m"]
        close(b, (v[:, 1] + X).mean() / 2, 1e-5)
    else:
        network = model({"a": 0, "b": b}, V={"size": 2, "cpd": cpd})
        a, b = checked(network, {"V": v}, **ONCE).model.parameters.values()
        assert b == 2 or 0 <= b < 1e-6
    close(a, X.mean() + 1 + b, 1e-5)


def test_covariances_that_share_their_variances():
    v = np.column_stack([2 * NOISE, X - 2 + NOISE * np.repeat([1, -0.5], 25)])
    cpd = [f"MultivariateNormal([0, 0], [[a, {each}], [{each}, b]])" for each in "cd"]
    network = model(
        {"a": 1, "b": 1, "c": 0, "d": 0},
        K={"states": 2, "input": True},
        V={"size": 2, "parents": ["K"], "cpd": cpd},
    )

    def loglik(a, b, *others):
        slopes = np.repeat(others, 25) / a
        rest = stats.norm.logpdf(v[:, 1], slopes * v[:, 0], np.sqrt(np.maximum(b - a * slopes**2, 1e-9)))
        return (stats.norm.logpdf(v[:, 0], 0, np.sqrt(a)) + rest).sum()

    fit = checked(network, {"K": np.repeat([0, 1], 25), "V": v}, **ONCE)
    close(fit.loglik, maximum(loglik, [4, 1, 1, -1])[1], 1e-8)


def test_a_mean_that_two_spreads_share_has_two_maxima():
    network = model(
        {"m": 10, "s": [1, 1]}, K={"states": 2, "input": True}, Y={"parents": ["K"], "cpd": "Normal(m, s[K])"}
    )
    k = np.arange(50) % 2
    fit = checked(network, {"K": k, "Y": np.where(k, 10 + NOISE, NOISE / 5)}, backend="numpy")
    assert abs(fit.values["m"]) < 0.1


@pytest.mark.filterwarnings("ignore:There is no standard error for c")
def test_a_threshold_is_found_though_it_has_no_gradient():
    y = 4 * (X > 2.4) + NOISE
    fit = checked(regression("Normal(a*(X > c), 1)", a=1, c=1.2), {"X": X, "Y": y}, **ONCE)
    heights = [stats.norm.logpdf(y, (c <= X) * y[c <= X].mean()).sum() for c in X]
    close(fit.loglik, max(heights))
    assert np.isnan(fit.stderr["c"])


def test_a_vector_autoregression_over_two_sequences():
    y = RNG.normal(size=(40, 2)).cumsum(axis=0)
    node = {
        "size": 2,
        "parents": ["Y[t-1]"],
        "initial": "given",
        "cpd": "MultivariateNormal(A @ Y[t-1] + c, C)",
    }
    network = model({"A": np.zeros((2, 2)), "c": [0, 0], "C": np.eye(2)}, Y=node)
    values = network.fit({"Y": y}, [25, 15], **STEP).values
    later = np.delete(np.arange(40), [0, 25])
    features = np.column_stack([y[later - 1], np.ones(38)])
    coefficients = np.linalg.lstsq(features, y[later])[0]
    close(np.column_stack([values["A"], values["c"]]), coefficients.T)
    close(values["C"], np.cov((y[later] - features @ coefficients).T, bias=True))


def test_a_switching_autoregression_with_a_shared_coefficient():
    y, transitions, level, sd = (
        RNG.normal(size=7),
        np.array([[0.8, 0.2], [0.3, 0.7]]),
        np.array([-1, 1]),
        np.array([1, 2]),
    )
    network = model(
        {"c": level, "a": 0.25, "sd": sd},
        S={"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": transitions},
        Y={"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": "Normal(c[S] + a*Y[t-1], sd[S])"},
    )
    paths = np.array(list(product(range(2), repeat=7)))
    now = paths[:, 1:]
    probabilities = (
        transitions[paths[:, :-1], now] * stats.norm.pdf(y[1:], level[now] + y[:-1] / 4, sd[now])
    ).prod(axis=1)
    shares = np.concatenate([probabilities @ (now == state) for state in range(2)]) / probabilities.sum()
    features = np.column_stack([np.eye(2).repeat(6, axis=0), np.tile(y[:-1], 2)])
    coefficients = weighted(features, np.tile(y[1:], 2), shares / sd.repeat(6) ** 2)[0]
    squares = shares * (np.tile(y[1:], 2) - features @ coefficients) ** 2
    values = network.fit({"Y": y}, **STEP).values
    close([*values["c"], values["a"]], coefficients)
    close(values["sd"] ** 2, squares.reshape(2, 6).sum(axis=1) / shares.reshape(2, 6).sum(axis=1))


def test_a_hidden_gaussian_with_a_prior_and_missing_values():
    y = RNG.normal(size=8)
    y[[2, 7]], seen = np.nan, np.array([0, 1, 3, 4, 5, 6])
    network = model(
        {"m": 1, "a": 0.5, "q": 2, "h": 1.5, "r": 1},
        X={"parents": ["X[t-1]"], "prior": "Normal(m, 1)", "cpd": "Normal(a*X[t-1], sqrt(q))"},
        Y={"parents": ["X"], "cpd": "Normal(h*X, sqrt(r))"},
    )
    shocks = np.linalg.inv(np.eye(9) - 0.5 * np.eye(9, k=-1))
    mean, cov, reads = shocks[:, 0], shocks @ np.diag([1] + [2] * 8) @ shocks.T, 1.5 * np.eye(9)[seen + 1]
    gain = cov @ reads.T @ np.linalg.inv(reads @ cov @ reads.T + np.eye(6))
    mean, cov = mean + gain @ (y[seen] - reads @ mean), cov - gain @ reads @ cov
    products = cov + np.outer(mean, mean)
    squares, across = np.diag(products), np.diag(products, 1).sum()
    a, h = across / squares[:-1].sum(), y[seen] @ mean[seen + 1] / squares[seen + 1].sum()
    q, r = (squares[1:].sum() - a * across) / 8, y[seen] @ (y[seen] - h * mean[seen + 1]) / 6
    values = network.fit({"Y": y}, **STEP).values
    close([values[name] for name in "maqhr"], [mean[0], a, q, h, r])


def test_an_sd_that_is_a_formula_stays_positive_under_a_hidden_gaussian():
    network = model(
        {"a": 2, "b": 1}, X={"cpd": "Normal(0, 1)"}, Y={"parents": ["X"], "cpd": "Normal(X, a - b)"}
    )
    values = checked(network, {"Y": 3 * NOISE}, seed=1, backend="numpy").values
    close(values["a"] - values["b"], np.sqrt(9 * (NOISE**2).mean() - 1), 1e-5)


def test_a_row_that_no_data_reaches_under_a_hidden_gaussian_is_named():
    network = model(
        {"b": [1, 7]},
        K={"states": 2, "input": True},
        X={"cpd": "Normal(1, 1)"},
        Y={"parents": ["K", "X"], "cpd": "Normal(b[K]*X, 1)"},
    )
    with pytest.warns(sc.ModelWarning, match=r"No data reaches node 'Y', row \[K=1\]"):
        assert checked(network, {"K": [0] * 50, "Y": X}, **ONCE).values["b"][1] == 7


def test_the_formulas_that_are_shown():
    fit = regression("Normal(a + b*X, s)", a=0, b=0, s=1).fit({"X": X, "Y": NOISE}, **ONCE)
    assert {write(leaf): write(new) for leaf, new in fit.updates.items()} == {
        "a": "E(-X*b + Y)/E(1)",
        "b": "E(X*(Y - a))/E(X**2)",
        "s": "sqrt(E((-X*b + Y - a)**2))/sqrt(E(1))",
    }
    report = str(sc.load("hamilton").report(nodes=["S"], show="fitting"))
    assert all(f"{name} = " in report for name in ("mu[0]", "mu[1]", "a[3]", "variance"))
