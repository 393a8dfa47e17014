"""The grid beside exact recursions and dense fixed grids."""

import math
from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, signal, special, stats

import symbcpd as sc
from tests.searches.filters import forward

NAN = np.nan
WALK = {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 0.3)"}
STUDENT = "StudentT(4, X, 0.3)", lambda y, x: stats.t.pdf(y, 4, x, 0.3)
OUTLIERS = (
    "Mixture([0.99, 0.01], [Normal(X, 0.3), Normal(0, 10)])",
    lambda y, x: 0.99 * stats.norm.pdf(y, x, 0.3) + 0.01 * stats.norm.pdf(y, 0, 10),
)


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def sensed(sensor, x=WALK):
    return model(X=x, Y={"parents": ["X"], "cpd": sensor})


def on_dense_grid(density, ys, lo=-8, hi=16):
    g, h = np.linspace(lo, hi, 601, retstep=True)
    step = stats.norm.pdf(g, g[:, None], 0.3) * h
    loglik, (means,) = forward(stats.norm.pdf(g) * h, lambda p: p @ step, (density(y, g) for y in ys), [g])
    return loglik, means


def centre(found):
    return found.probabilities if hasattr(found, "probabilities") else found.mean


def assert_agrees(estimate, exact, largest=1e-2):
    """Within the stated errors, which must themselves be small."""
    assert (estimate.method, estimate.guarantee, exact.guarantee) == ("grid", "estimated", "exact")
    assert abs(estimate.loglik - exact.loglik) <= estimate.loglik.stderr < largest
    assert set(exact) <= set(estimate)
    for name in exact:
        found, right = estimate[name], exact[name]
        assert (abs(centre(found) - centre(right)) <= found.stderr + 1e-12).all()
        assert (found.stderr < largest).all()
        if hasattr(right, "cov"):
            assert_allclose(found.cov, right.cov, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("sensor", "ys"),
    [
        (STUDENT, [0] * 5 + [8] * 8),
        (OUTLIERS, [0] * 5 + [5] * 8),
        pytest.param(OUTLIERS, [0] * 5 + [14] * 30, marks=pytest.mark.slow),
    ],
)
def test_a_level_shift_revives_mass_that_was_negligible(sensor, ys):
    loglik, means = on_dense_grid(sensor[1], ys, hi=20)
    found = sensed(sensor[0]).filter({"Y": ys})
    assert found.method == "grid" and found.ess.tolist() == [np.inf] * len(ys) and not found.collapsed.any()
    assert abs(found.loglik - loglik) <= found.loglik.stderr < 1e-2
    assert (abs(found["X"].mean - means) <= found["X"].stderr).all() and found["X"].stderr.max() < 0.1


@pytest.mark.slow
def test_particles_that_miss_a_level_shift_state_no_error():
    ys = [0] * 5 + [5] * 8
    with pytest.warns(sc.CollapseWarning):
        found = sensed(OUTLIERS[0]).filter({"Y": ys}, particles=2000, seed=0)
    assert found.loglik.stderr == math.inf and np.isinf(found["X"].stderr[5:]).all()
    assert (abs(found["X"].mean - on_dense_grid(OUTLIERS[1], ys)[1])[:5] < 5 * found["X"].stderr[:5]).all()
    far_outlier = sensed(OUTLIERS[0]).filter({"Y": [0, 0, 9, 0, 0]}, particles=2000, seed=0)
    assert far_outlier.loglik.stderr < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("ys", [[0] * 5 + [NAN] + [5] * 8, [0] * 5 + [12, NAN, NAN, NAN] * 8])
def test_missing_values_do_not_hide_a_level_shift_from_particles(ys):
    with pytest.warns(sc.CollapseWarning):
        assert sensed(STUDENT[0]).filter({"Y": ys}, particles=2000, seed=0).loglik.stderr == math.inf


@pytest.mark.slow
def test_a_mode_that_was_light_keeps_its_shape_until_data_revives_it():
    # The sign is hidden, and the drift first favours one sign by about e^100, and then the other.
    x = {"parents": ["X[t-1]"], "initial": "Normal(0, 10)", "cpd": "Normal(X[t-1] + 0.3, 0.3)"}
    sizes = np.r_[12 + 0.5 * np.arange(30), 26.5 - 0.5 * np.arange(1, 36)]
    both = [sensed("Normal(X, 0.1)", x).loglik({"Y": sign * sizes}) for sign in (1, -1)]
    found = sensed("Normal(Abs(X), 0.1)", x).filter({"Y": sizes})
    assert abs(found.loglik - np.logaddexp(*both)) <= found.loglik.stderr < 1e-2
    assert found["X"].mean[30] > 0 > found["X"].mean[-1]


def test_a_mode_revives_under_laplace_transitions():
    # The negative mode falls to e^-50 of the mass, and then takes over. A step of 0.05 would be 0.08 off.
    sizes, step = np.r_[6 + 0.5 * np.arange(10), 10.5 - 0.5 * np.arange(1, 13)], 0.001
    g = step * np.arange(-20_000, 20_001)

    def predict(p):
        """The convolution with a Laplace density is two one-sided recursions, which keep tiny masses."""
        p = np.roll(p, 300)
        up, down = (signal.lfilter([1], [1, -math.exp(-step / 0.1)], each) for each in (p, p[::-1]))
        return (up + down[::-1] - p) * step / 0.2

    seen = (stats.norm.pdf(y, abs(g), 0.1) for y in sizes)
    loglik, (means,) = forward(stats.norm.pdf(g, 0, 10) * step, predict, seen, [g])
    x = {"parents": ["X[t-1]"], "initial": "Normal(0, 10)", "cpd": "Laplace(X[t-1] + 0.3, 0.1)"}
    found = sensed("Normal(Abs(X), 0.1)", x).filter({"Y": sizes})
    assert abs(found.loglik - loglik) <= found.loglik.stderr < 1e-2
    assert (abs(found["X"].mean - means) <= found["X"].stderr).all() and means[9] > 0 > means[-1]


YS = [0.3, NAN, -0.4, 1.1, 0.9, NAN, 0.2, 0.5]
LINEAR = {
    "narrow": (sensed("Normal(X, 1e-6)"), {"Y": YS}),
    "far start": (sensed("Normal(X, 0.5)", WALK | {"initial": "Normal(0, 1e6)"}), {"Y": np.add(YS, 3e6)}),
    "jump of 40 sds": (sensed("Normal(X, 0.3)"), {"Y": [0, 0, 0, 0, 12, 12]}),
    "input and prior": (
        model(
            U={"input": True},
            X={"parents": ["X[t-1]", "U"], "prior": "Normal(1, 2)", "cpd": "Normal(0.8*X[t-1] + U, 0.5)"},
            Y={"parents": ["X", "X[t-1]"], "cpd": "Normal(X - 0.5*X[t-1], 0.6)"},
        ),
        {"Y": YS, "U": np.arange(8) / 4},
    ),
    "missing parent": (
        model(Y={"parents": ["Y[t-1]"], "initial": "given", "cpd": "Normal(0.5*Y[t-1], 0.4)"}),
        {"Y": YS},
    ),
    "random intercept": (
        model(
            X={"parents": ["X[t-1]"], "initial": "Normal(0, 3)", "cpd": "Normal(X[t-1], 0)"},
            Y={"parents": ["X"], "cpd": "Normal(X, 0.1)"},
        ),
        {"Y": YS * 3, "sequence": [0] * 16 + [1] * 5 + [2] * 3},
    ),
    "vector": (
        model(
            X={
                "size": 2,
                "parents": ["X[t-1]"],
                "initial": "MultivariateNormal([0, 1], [[1, 0.3], [0.3, 1]])",
                "cpd": "Normal([0.5*X[t-1][1], 0.5*X[t-1][0]], [1, 0.7])",
            },
            Y={"parents": ["X"], "cpd": "Normal(X[0] + X[1], 1)"},
        ),
        {"Y": YS[:4]},
    ),
    "finite": (sc.load("umbrella"), {"Umbrella": ["yes", None, "no", "yes", "yes"]}),
}


SLOW = ("narrow", "vector", "input and prior", "missing parent", "jump of 40 sds")


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in LINEAR])
def test_every_question_agrees_with_an_exact_recursion(name):
    network, data = LINEAR[name]
    ahead = {"steps": 2, "inputs": {"U": [1, 2]}} if "U" in data else {"steps": 2}
    for question, options in [("filter", {}), ("smooth", {}), ("smooth", {"lag": 2}), ("predict", ahead)]:
        ask = getattr(network, question)
        assert_agrees(ask(data, method="grid", **options), ask(data, backend="numpy", **options), 0.05)


def test_steps_that_share_a_matrix_agree_with_steps_that_do_not():
    x = WALK | {"parents": ["X[t-1]", "S"], "cpd": ["Normal(0.9*X[t-1], 0.3)", "Normal(1, 0.5)"]}
    s = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.3, 0.7]]}
    switching = model(S=s, X=x | {"initial": "Normal(0, 1)"}, Y={"parents": ["X"], "cpd": "Poisson(exp(X))"})
    ys = np.random.default_rng(0).poisson(2, 45).astype(float)
    ys[7] = NAN
    whole, stream = switching.smooth({"Y": ys}, lag=3), switching.compile(["Y"]).stream(lag=3)
    updates = [stream.update({"Y": y}) for y in ys][3:]
    assert updates[0].method == "grid" and abs(stream.loglik - whole.loglik) < 1e-6
    for name in "SX":
        found = [*(centre(each[name]) for each in updates), *centre(stream.pending()[name])]
        assert_allclose(found, centre(whole[name]), atol=1e-6)


@pytest.mark.slow
def test_a_stream_follows_a_level_shift_and_survives_a_refused_row():
    ys, stream = [0] * 5 + [12] * 25, sensed(OUTLIERS[0]).compile(["Y"]).stream()
    found = [stream.update({"Y": y})["X"] for y in ys]
    loglik, means = on_dense_grid(OUTLIERS[1], ys)
    assert all(abs(each.mean - mean) <= each.stderr < 0.1 for each, mean in zip(found, means, strict=True))
    assert abs(stream.loglik - loglik) <= stream.loglik.stderr < 1e-2
    positive = sensed("Exponential(exp(X))").compile(["Y"]).stream()
    positive.update({"Y": 1.0})
    with pytest.raises(sc.Error, match="row 2 of the stream"):
        positive.update({"Y": -1.0})
    positive.update({"Y": 2.0})
    assert abs(positive.loglik - sensed("Exponential(exp(X))").loglik({"Y": [1, 2]})) < 1e-8


def test_random_intercepts_of_a_logistic_regression():
    u = {"parents": ["U[t-1]"], "initial": "Normal(0, 2)", "cpd": "Normal(U[t-1], 0)"}
    ys = np.random.default_rng(0).random((4, 40)) < np.array([[0.1], [0.5], [0.9], [1]])
    found = model(U=u, Y={"states": 2, "parents": ["U"], "cpd": "Softmax([0, U])"}).loglik(
        {"Y": ys.ravel().astype(int)}, [40] * 4
    )
    g = np.linspace(-20, 20, 4001)
    densities = stats.norm.pdf(g, 0, 2) * np.exp(ys.sum(axis=1)[:, None] * g - 40 * np.logaddexp(0, g))
    assert abs(found - np.log(integrate.trapezoid(densities, g)).sum()) <= found.stderr < 1e-3


def test_shared_steps_find_the_modes_that_a_jump_leads_to():
    x = WALK | {
        "initial": "Normal(0, 0.1)",
        "cpd": "Mixture([0.9, 0.1], [Normal(X[t-1], 0.3), Normal(0, 2)])",
    }
    g, h = np.linspace(-16, 16, 801, retstep=True)
    step = h * (0.9 * stats.norm.pdf(g, g[:, None], 0.3) + 0.1 * stats.norm.pdf(g, 0, 2))
    seen = [stats.norm.pdf(0, np.sin(g), 0.1)] * 6
    loglik, _ = forward(stats.norm.pdf(g, 0, 0.1) * h, lambda p: p @ step, seen, [g])
    found = sensed("Normal(sin(X), 0.1)", x).loglik({"Y": [0] * 6})
    assert abs(found - loglik) <= found.stderr < 1e-3


def test_a_hidden_count_is_summed():
    n = {"parents": ["N[t-1]"], "initial": "Poisson(5)", "cpd": "Poisson(1 + 0.8*N[t-1])"}
    ys, g = [3, 2, 9, 30, 4], np.arange(300)
    step = stats.poisson.pmf(g, 1 + 0.8 * g[:, None])
    seen = (stats.binom.pmf(y, g, 0.5) for y in ys)
    loglik, (means,) = forward(stats.poisson.pmf(g, 5), lambda p: p @ step, seen, [g])
    found = model(N=n, Y={"parents": ["N"], "cpd": "Binomial(N, 0.5)"}).filter({"Y": ys})
    assert found.method == "grid" and abs(found.loglik - loglik) <= found.loglik.stderr < 1e-3
    assert_allclose(found["N"].mean, means, rtol=1e-4)


def test_a_jump_in_the_sensor_and_a_singular_start():
    x = {"parents": ["X[t-1]"], "initial": "Gamma(0.5, 1)", "cpd": "Exponential(1)"}
    found = sensed("Uniform(X - 1, X + 1)", x).loglik({"Y": [0.3, 2.5]})
    right = math.log(stats.gamma.cdf(1.3, 0.5) / 2 * (math.exp(-1.5) - math.exp(-3.5)) / 2)
    assert abs(found - right) <= found.stderr < 1e-3


def test_the_plan_names_the_grid_and_too_much_is_refused():
    assert "on the grid X\n" in sc.load("volatility").compile(["Return"]).plan
    with pytest.raises(sc.LimitError, match="more than 2 numbers"):
        sc.load("manoeuvre").loglik({"Radar": [[0, 0]]}, method="grid")
    with pytest.raises(sc.Error, match="does not take `particles`"):
        sensed(STUDENT[0]).loglik({"Y": [0]}, method="grid", particles=10)


@pytest.mark.slow
def test_a_fit_maximises_and_reports_the_grids_likelihood():
    volatility = sc.load("volatility")
    data = {"Return": volatility.sample(150, seed=1)["Return"]}
    fit = volatility.fit(data, fixed=["rho", "sigma"], restarts=0)
    assert fit.converged and fit.loglik == fit.model.loglik(data) and fit.loglik.stderr < 1e-3
    mu, step = fit.values["mu"], 0.1 * fit.stderr["mu"]
    assert all(volatility.with_parameters(mu=mu + each).loglik(data) < fit.loglik for each in (-step, step))


def test_a_static_model_with_a_narrow_peak_is_integrated():
    sensor = "Mixture([0.5, 0.5], [Normal(X, 1e-6), Normal(0, 10)])"
    static, ys = sensed(sensor, {"cpd": "Normal(0, 1)"}), np.array([0.3, -2.0, 4.0])
    narrow, wide = stats.norm.pdf(ys, 0, math.hypot(1, 1e-6)), stats.norm.pdf(ys, 0, 10)
    found, loglik = static.filter({"Y": ys}), static.loglik({"Y": ys})
    assert abs(loglik - np.log((narrow + wide) / 2).sum()) <= loglik.stderr + 1e-12 < 1e-4
    assert_allclose(found["X"].mean, ys * narrow / (narrow + wide), atol=1e-8)


def bump(x):
    return np.exp(-(((x - 0.73) / 0.002) ** 2))


BUMP = "exp(-((X - 0.73) / 0.002)^2)"
TWO_PARTS = "Density((exp(-((x - {}) / 0.001)^2) / 0.001 + exp(-(x / 3)^2) / 3) / 2 / sqrt(pi), x, -oo, oo)"


def two_parts(x, centre):
    return (stats.norm.pdf(x, centre, 0.001 / 2**0.5) + stats.norm.pdf(x, 0, 3 / 2**0.5)) / 2


def integral(density):
    edges = [-20, 0.7, 0.728, 0.73, 0.732, 0.76, 20, 39.99, 40, 40.01]
    return sum(integrate.quad(density, *ends, epsabs=0, epsrel=1e-9)[0] for ends in pairwise(edges))


def assert_near(found, likelihood):
    assert abs(found - math.log(likelihood)) <= found.stderr < 1e-3


@pytest.mark.parametrize(
    ("sensor", "y", "density"),
    [
        (f"Normal(X + 8 * {BUMP}, 1)", 8.5, lambda x: stats.norm.pdf(8.5, x + 8 * bump(x))),
        (f"Poisson(1 + 20 * {BUMP})", 18, lambda x: stats.poisson.pmf(18, 1 + 20 * bump(x))),
        (TWO_PARTS.format("X"), 0.73, lambda x: two_parts(0.73, x)),
        pytest.param(
            "Normal(Piecewise((4, Abs(X - 0.73) < 0.002), (0, True)), 1)",
            4,
            lambda x: stats.norm.pdf(4, 4 * (abs(x - 0.73) < 0.002)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_sensors_bump_between_the_nodes_is_found(sensor, y, density):
    assert_near(sensed(sensor).loglik({"Y": [y]}), integral(lambda x: stats.norm.pdf(x) * density(x)))


@pytest.mark.parametrize("centre", [0.73, 40])
def test_a_hidden_densitys_narrow_mode_is_found(centre):
    found = sensed("Cauchy(X, 30)", WALK | {"initial": TWO_PARTS.format(centre)}).loglik({"Y": [1]})
    assert_near(found, integral(lambda x: two_parts(x, centre) * stats.cauchy.pdf(1, x, 30)))


def test_loose_bounds_do_not_pass_for_a_bump():
    ys = [0.3, -1.2, 2.5, 0.4, 1.0, -0.5]
    found = sensed("Density(exp(X - y) / (1 + exp(X - y))^2, y, -oo, oo)").loglik({"Y": ys})
    assert_near(found, math.exp(on_dense_grid(stats.logistic.pdf, ys)[0]))


def test_a_transitions_bump_between_the_nodes_is_found():
    jump = WALK | {"cpd": f"Normal(6 * {BUMP.replace('X', 'X[t-1]')}, 0.3)"}
    found = sensed("Normal(X, 0.4)", jump).loglik({"Y": [NAN, 6]})
    assert_near(found, integral(lambda x: stats.norm.pdf(x) * stats.norm.pdf(6, 6 * bump(x), 0.5)))


@pytest.mark.parametrize(
    "logits",
    [
        lambda x: [0 * x, 5000 * (x - 0.728), 10000 * (x - 0.73)],
        lambda x: [0 * x, 5 - 1000000 * (x - 0.73) ** 2, 0 * x],
    ],
    ids=["between two classes", "quadratic"],
)
def test_a_narrow_class_of_a_hidden_softmax_is_found(logits):
    k = {"states": 3, "parents": ["X"], "cpd": f"Softmax({logits(sp.Symbol('X'))})"}
    network = model(
        X=WALK, K=k, Y={"parents": ["K"], "cpd": ["Normal(0, 1)", "Normal(5, 1)", "Normal(0, 1)"]}
    )
    densities = stats.norm.pdf(5, [0, 5, 0])
    right = integral(lambda x: stats.norm.pdf(x) * special.softmax(logits(x)) @ densities)
    assert_near(network.loglik({"Y": [5]}), right)


def test_a_function_without_an_interval_rule_leaves_the_error_unknown():
    found = sensed("Normal(zeta(1.001 + 1e4 * (X - 0.73)^2), 100)").filter({"Y": [800]})
    assert found.method == "grid" and found.loglik.stderr == math.inf and np.isinf(found["X"].stderr).all()


def test_moments_that_lie_beyond_the_grid_are_unknown():
    """With no reading, X is its prior, which has no variance for 1.5 degrees of freedom and 5/3 for 5."""

    def first(freedom):
        x = WALK | {"initial": f"StudentT({freedom})"}
        return sensed("Normal(X, 1)", x).filter({"Y": [NAN, 0.0]}, method="grid")["X"]

    assert np.isnan(first(1.5).sd[0]) and first(1).stderr[0] == math.inf
    assert first(5).sd[0] == pytest.approx(math.sqrt(5 / 3), rel=1e-3)


def test_a_stream_whose_reading_needs_a_third_number_starts_with_particles():
    other = WALK | {"parents": ["Z[t-1]"], "cpd": "Normal(Z[t-1], 1)"}
    sensor = {
        "parents": ["X", "X[t-1]", "Z"],
        "initial": "Laplace(X, 1)",
        "cpd": "Laplace(X - X[t-1] + Z, 1)",
    }
    stream = model(X=WALK, Z=other, Y=sensor).compile(backend="numpy").stream(seed=0)
    assert "particle" in stream.extend({"Y": [0.0, 1.0]}).method
