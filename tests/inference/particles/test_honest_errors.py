"""Where a particle filter cannot know its error, it says so; and where it can, the error is honest."""

import math

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc

SWITCH = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.1, 0.9]]}


def model(**nodes):
    return sc.Model.from_dict({"nodes": nodes}).compile(backend="numpy")


def walk(name, *more, sd="1"):
    return {
        "parents": [f"{name}[t-1]", *more],
        "initial": "Normal(0, 1)",
        "cpd": f"Normal({name}[t-1], {sd})",
    }


@pytest.mark.parametrize("noise", ["0", "1e-25"])
@pytest.mark.parametrize("tilt", ["1e-14", "1e-20"])
def test_a_reading_that_rounding_makes_redundant_has_an_unknown_error(tilt, noise):
    """W - Y is tilt*B, so the readings say that B is 0. In doubles W only repeats Y."""
    found = model(
        S=SWITCH,
        A=walk("A", "S", sd="1 + S"),
        B=walk("B"),
        Y={"parents": ["A", "B"], "cpd": "Normal(A + B, 0)"},
        W={"parents": ["A", "B"], "cpd": f"Normal(A + (1 + {tilt})*B, {noise})"},
    ).filter({"Y": [1, 0, 1], "W": [np.nan, 0, np.nan]}, particles=500, seed=0)
    assert found.loglik.stderr == math.inf
    assert np.isfinite(found["B"].stderr).tolist() == [True, False, False]


@pytest.mark.parametrize("lag", [1, 2])
def test_a_reading_that_magnifies_what_an_earlier_step_rounded_away_has_an_unknown_error(lag):
    """Gap is B/1e14, which doubles take for 0. So the filter gives -11.2, which is 1.9 or more too low."""
    found = model(
        S=SWITCH,
        A=walk("A", "S", sd="1 + S"),
        B=walk("B"),
        Sum={"parents": ["A", "B"], "cpd": "Normal(A + B, 0)"},
        Tilted={"parents": ["A", "B"], "cpd": "Normal(A + (1 + 1e-14)*B, 0)"},
        Gap={"parents": ["Sum", "Tilted"], "cpd": "Normal(Tilted - Sum, 0)"},
        Y={"parents": [f"Gap[t-{lag}]"], "initial": "Normal(0, 1)", "cpd": f"Normal(1e14*Gap[t-{lag}], 1)"},
    ).loglik({"Y": [1, 2, 3, 1]}, particles=500, seed=0)
    steps = np.maximum(np.arange(1, 5) - lag, 0)
    right = stats.multivariate_normal.logpdf([1, 2, 3, 1], cov=np.minimum.outer(steps, steps) + np.eye(4))
    assert abs(found - right) < 4 * found.stderr


def test_a_second_exact_reading_of_one_node_is_surely_redundant():
    found = model(
        S=SWITCH,
        X=walk("X", "S", sd="1 + S"),
        Y={"parents": ["X"], "cpd": "Normal(X, 0)"},
        W={"parents": ["X"], "cpd": "Normal(2*X, 0)"},
    ).loglik({"Y": [1, 3], "W": [2, 6]}, particles=500, seed=0)
    right = stats.norm.logpdf(1) + math.log(stats.norm.pdf(2, 0, [1, 2]).mean())
    assert abs(found - right) <= 4 * found.stderr < 0.01


def _with_outliers(peak):
    return f"Density(0.9*{peak} + 0.1*exp(-y^2/200)/sqrt(200*pi), y, -oo, oo)"


@pytest.mark.filterwarnings("ignore::symbcpd.CollapseWarning")
@pytest.mark.parametrize(
    ("sensor", "width", "is_known"),
    [
        (_with_outliers("exp(-((y - X)/s)^2/2)/(s*sqrt(2*pi))"), 0.5, True),
        (_with_outliers("exp(-((y - X)/s)^2/2)/(s*sqrt(2*pi))"), 1e-6, False),
        (_with_outliers("exp((2*y*X - y^2 - X^2)/(2*s^2))/(s*sqrt(2*pi))"), 1e-6, False),
    ],
)
def test_a_narrow_peak_of_a_density_is_not_missed_in_silence(sensor, width, is_known):
    sensor = sensor.replace("s)", f"{width})").replace("(s*", f"({width}*").replace("*s^", f"*{width}^")
    kernel = model(X=walk("X"), Y={"parents": ["X"], "cpd": sensor})
    found = kernel.loglik({"Y": [0.3]}, particles=1000, seed=0)
    right = math.log(0.9 * stats.norm.pdf(0.3, 0, math.hypot(1, width)) + 0.1 * stats.norm.pdf(0.3, 0, 10))
    assert math.isfinite(found.stderr) == is_known and abs(found - right) < 4 * found.stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symbcpd.CollapseWarning")
def test_a_level_shift_that_nearly_collapses_a_bootstrap_filter():
    nodes = {"X": walk("X", sd="0.03"), "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"}}
    kernel, misses = sc.Model.from_dict({"nodes": nodes}).compile(), []
    for seed in range(400):
        rng = np.random.default_rng(seed)
        data = {"Y": rng.normal(size=90) + np.repeat([0, rng.uniform(0.8, 1.8)], [40, 50])}
        found = kernel.loglik(data, particles=1000, method="bootstrap", seed=seed)
        misses += [abs(found - kernel.loglik(data)) / found.stderr] * math.isfinite(found.stderr)
    assert len(misses) > 200 and np.quantile(misses, 0.99) < 4 and max(misses) < 10


@pytest.mark.parametrize(
    ("start", "readings"), [("Normal(0, 1e17)", [1e17] * 3), ("Normal(1e17, 1e17)", [1, 2, 3])]
)
def test_means_that_rounding_decides_have_an_unknown_error(start, readings):
    level = walk("X", "S", sd="1 + S") | {"initial": start}
    kernel = model(S=SWITCH, X=level, Y={"parents": ["X"], "cpd": "Normal(X + 0.5, 1)"})
    assert kernel.loglik({"Y": readings}, particles=100, seed=0).stderr == math.inf
    with pytest.warns(sc.CollapseWarning, match="rounding may decide"):
        kernel.loglik({"Y": readings}, components=2)


def test_a_merger_that_loses_a_narrow_direction_is_not_silent():
    a, b = (each | {"initial": "Normal(0, 3e11)"} for each in (walk("A", "S", sd="1 + S"), walk("B")))
    kernel = model(S=SWITCH, A=a, B=b, Y={"parents": ["A", "B"], "cpd": "Normal(A + 0.3*B, 1)"})
    with pytest.warns(sc.CollapseWarning, match="rounding may decide"):
        kernel.loglik({"Y": [1, 2, 3]}, components=1)


def test_a_mean_that_a_few_particles_make_has_an_unknown_error():
    price = {"parents": ["P[t-1]"], "initial": "LogNormal(0, 1)", "cpd": "LogNormal(log(P[t-1]), 4)"}
    kernel = model(P=price, Y={"parents": ["P"], "cpd": "Normal(P, 1)"})
    found = kernel.filter({"Y": [np.nan] * 3}, particles=1000, seed=0)["P"]
    assert (np.abs(found.mean - np.exp([0.5, 8.5, 16.5])) < 4 * found.stderr).all() and found.stderr[0] < 0.1


def test_a_mean_that_does_not_exist_has_an_unknown_error():
    level = walk("X") | {"cpd": "Cauchy(X[t-1], 1)"}
    kernel = model(X=level, Y={"parents": ["X"], "cpd": "Normal(X, 1)"})
    found = kernel.filter({"Y": [0.5, 1, np.nan]}, particles=200, seed=0)
    assert np.isfinite([found["X"].stderr, found["Y"].stderr]).tolist() == [[True, True, False]] * 2


def test_an_unrelated_reading_does_not_give_a_heavy_tailed_node_a_mean():
    level, seen = walk("X") | {"cpd": "Cauchy(X[t-1], 1)"}, {"parents": ["X"], "cpd": "Normal(X, 1)"}
    kernel = model(X=level, Y=seen, W={"cpd": "Normal(0, 1)"})
    found = kernel.filter({"Y": [0.5, np.nan], "W": [0, 0]}, particles=200, seed=0)
    assert found["X"].stderr[1] == math.inf


@pytest.mark.parametrize(("weight", "is_known"), [(1e-6, False), (0.2, True)])
def test_a_component_too_rare_to_be_drawn_makes_the_error_unknown(weight, is_known):
    jump = {"parents": ["X"], "cpd": f"Mixture([1 - {weight}, {weight}], [Normal(X, 1), Normal(1e9, 1)])"}
    kernel = model(X=walk("X"), Z=jump, Y={"parents": ["X"], "cpd": "Laplace(X, 1)"})
    found = kernel.filter({"Y": [0]}, particles=300, seed=0)["Z"]
    assert np.isfinite(found.stderr[0]) == is_known
    assert abs(found.mean[0] - weight * 1e9) < 4 * found.stderr[0]


def test_a_reading_that_no_particle_can_hit_is_not_called_impossible():
    kernel = model(X=walk("X"), Y={"parents": ["X"], "cpd": "Normal(X^3, 0)"})
    with pytest.raises(sc.CollapseError, match="'Y' reads a sampled number without noise"):
        kernel.loglik({"Y": [0.3]}, particles=50, seed=0)


def _exact_sum(**more):
    walks = {"S": SWITCH, "A": walk("A", "S", sd="1 + S"), "B": walk("B")}
    return model(**walks, C={"parents": ["A", "B"], "cpd": "Normal(A + 0.3*B, 0)"}, **more)


def test_a_sum_without_noise_may_be_drawn():
    kernel = _exact_sum(Y={"parents": ["C"], "cpd": "Laplace(C, 1)"})
    found, x = kernel.loglik({"Y": [1]}, particles=300, seed=0), np.linspace(-9, 9, 901)
    right = math.log(np.trapezoid(stats.norm.pdf(x, 0, 1.09**0.5) * stats.laplace.pdf(1, x), x))
    assert abs(found - right) < 4 * found.stderr < 0.3


def test_a_variance_that_shrinks_without_end_does_not_stop_the_filter():
    """The first reading is of C with noise, and each later one leaves a hundredth of C's variance."""
    sensor = {"parents": ["C", "C[t-1]"], "initial": "Normal(C, 1)", "cpd": "Normal(C + 0.1*C[t-1], 0)"}
    kernel, y = _exact_sum(Y=sensor), np.cos(np.arange(18))
    start, right = stats.norm(y[0] * 1.09 / 2.09, (1.09 / 2.09) ** 0.5), stats.norm.logpdf(y[0], 0, 2.09**0.5)
    c, step = np.linspace(-8, 8, 801, retstep=True)
    weights = np.outer(start.pdf(c) * step, [0.5, 0.5])
    for each in y[1:]:
        changes, c = each - 1.1 * c, each - 0.1 * c
        weights = weights @ SWITCH["cpd"] * stats.norm.pdf(changes[:, None], 0, np.sqrt([1.09, 4.09]))
    assert kernel.loglik({"Y": y}, components=4) == pytest.approx(right + math.log(weights.sum()), abs=0.01)


def test_a_mean_that_is_linear_in_one_hidden_node_and_not_in_another():
    sensor = {"parents": ["A", "B"], "cpd": "Normal(0.2 + 0.4*A - 0.3*tanh(B), 1)"}
    found = model(A=walk("A"), B=walk("B"), Y=sensor).loglik({"Y": [2]}, particles=300, seed=0)
    b = np.linspace(-8, 8, 401)
    right = np.trapezoid(stats.norm.pdf(b) * stats.norm.pdf(1.8, -0.3 * np.tanh(b), 1.16**0.5), b)
    assert abs(found - math.log(right)) < 4 * found.stderr < 0.2
