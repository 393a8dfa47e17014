"""The extended and unscented filters against textbook ones, and on linear models against the exact filter."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbcpd as sc
from symbcpd.cli.main import main
from tests.inference.nonlinear.models import (
    LINEAR,
    model,
    network,
    radar_readings,
    textbook_tracker,
    tracker,
    walk,
)
from tests.oracles import nonlinear as textbook

slow = pytest.mark.slow
METHODS = ["ekf", "ukf"]
NAN = math.nan
close = partial(assert_allclose, rtol=1e-10, atol=1e-11)
RADAR = {"Z": radar_readings()}


def assert_as_textbook(found, expected, name="X"):
    loglik, means, covariances = expected
    close(found.loglik, loglik)
    close(found[name].mean, means.reshape(found[name].mean.shape))
    close(found[name].cov, covariances.reshape(found[name].cov.shape))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=slow)])
@pytest.mark.parametrize("method", METHODS)
def test_a_bearing_wraps_and_readings_may_be_missing(method, backend):
    kernel, twin = tracker().compile(["Z"], method=method, backend=backend), textbook_tracker()
    assert np.nanmin(RADAR["Z"][:, 1]) < -3 < 3 < np.nanmax(RADAR["Z"][:, 1])
    assert_as_textbook(kernel.filter(RADAR), expected := textbook.filtered(twin, RADAR["Z"], method))
    assert_as_textbook(smoothed := kernel.smooth(RADAR), textbook.smoothed(twin, RADAR["Z"], method))
    close(kernel.loglik({"Z": RADAR["Z"] + [0, 6 * np.pi]}), expected[0])
    assert smoothed.guarantee == smoothed.loglik.guarantee == "estimated" and "Kalman" in smoothed.method


@pytest.mark.parametrize("size", [2, pytest.param(10, marks=slow), pytest.param(15, marks=slow)])
@pytest.mark.parametrize("method", METHODS)
def test_dense_models_with_their_gradients(method, size):
    (dense, values, twin), rng = network(size), np.random.default_rng(1)
    kernel, readings = dense.compile(method=method, backend="numpy"), rng.normal(size=(6, 3))
    readings[2, 1] = NAN
    assert_as_textbook(kernel.smooth({"Z": readings}), textbook.smoothed(twin(**values), readings, method))
    gradient = kernel.gradient({"Z": readings})
    for name, value in values.items():
        change = rng.normal(size=np.shape(value))
        change = 1e-5 * (change + change.T if name in "QR" else change)
        up, down = (
            textbook.filtered(twin(**values | {name: value + x}), readings, method)[0]
            for x in (change, -change)
        )
        assert_allclose(np.sum(gradient[name] * change), (up - down) / 2, rtol=1e-6)
    assert gradient.guarantee == "estimated"


@slow
@pytest.mark.parametrize("method", METHODS)
def test_a_ragged_batch(method):
    lengths = np.random.default_rng(0).integers(1, 25, 40)
    found = tracker().smooth(
        {"Z": np.vstack([RADAR["Z"][:n] for n in lengths])}, lengths, method=method, backend="native"
    )
    logliks, means, covariances = zip(
        *(textbook.smoothed(textbook_tracker(), RADAR["Z"][:n], method) for n in lengths), strict=True
    )
    assert_as_textbook(found, (sum(logliks), np.vstack(means), np.vstack(covariances)))


@pytest.mark.parametrize("method", [pytest.param("ekf", marks=slow), "ukf"])
def test_streams_lags_and_forecasts(method):
    kernel, twin, readings = (
        tracker().compile(["Z"], method=method, backend="numpy"),
        textbook_tracker(),
        RADAR["Z"][:10],
    )
    lagged = [textbook.smoothed(twin, readings[: t + 3], method)[1][t] for t in range(10)]
    close(kernel.smooth({"Z": readings}, lag=2)["X"].mean, lagged)
    stream = kernel.stream(lag=2)
    updates = [stream.update({"Z": each}) for each in readings]
    close([*(each["X"].mean for each in updates[2:]), *stream.pending()["X"].mean], lagged)
    loglik, means, covariances = textbook.filtered(twin, np.vstack([readings, np.full((2, 2), NAN)]), method)
    close(stream.loglik, loglik)
    forecast = kernel.predict({"Z": readings}, steps=2)
    assert_as_textbook(forecast, (loglik, means[10:], covariances[10:]))
    mean, spread, _ = textbook.TRANSFORMS[method](lambda x: twin.look(x, 0), means[-1], covariances[-1], (1,))
    close(forecast["Z"].mean[-1], mean)
    close(forecast["Z"].cov[-1], spread + twin.noise)
    assert stream.loglik.guarantee == forecast.guarantee == "estimated"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("sensor", "unit"),
    [("VonMises(Angle, 25)", 1), ("Normal(180/pi*atan2(sin(Angle), cos(Angle)), 36/pi)", 180 / np.pi)],
)
def test_scalar_nodes_with_an_input_and_an_angle(method, sensor, unit):
    pendulum = model(
        U={"input": True},
        Angle={
            "parents": ["Angle[t-1]", "Rate[t-1]"],
            "initial": "Normal(3, 0.2)",
            "cpd": "Normal(Angle[t-1] + Rate[t-1]/10, 0.01)",
        },
        Rate={
            "parents": ["Angle[t-1]", "Rate[t-1]", "U"],
            "initial": "Normal(2, 1)",
            "cpd": "Normal(Rate[t-1] - sin(Angle[t-1]) + U, 0.1)",
        },
        Y={"parents": ["Angle"], "cpd": sensor},
    )
    pushes, readings = [0, 0.5, -0.25, 1, 0], np.array([3.1, -3, NAN, -2.5, -2])

    def move(x, t):
        return np.array([x[0] + x[1] / 10, x[1] - np.sin(x[0]) + pushes[t]])

    twin = textbook.Textbook(
        [3, 2], np.diag([0.04, 1]), move, np.diag([1e-4, 0.01]), lambda x, _: x[:1], np.eye(1) / 25, (0,)
    )
    loglik, means, covariances = textbook.smoothed(twin, readings, method)
    found = pendulum.smooth({"U": pushes, "Y": unit * readings}, method=method, backend="numpy")
    assert_as_textbook(found, (loglik - 4 * np.log(unit), means[:, 1], covariances[:, 1, 1]), "Rate")


@pytest.mark.parametrize(
    "name", [each if at % 3 == 0 else pytest.param(each, marks=slow) for at, each in enumerate(LINEAR)]
)
def test_on_a_linear_model_it_is_the_kalman_filter(name):
    linear = model({"a": 0.5, "q": 0.7, "r": 0.4}, **LINEAR[name])
    data = {"Y": [0.5, 1.5, NAN, -1, 2, 0.25]} | ({"S": [2, -1, -1, 2, 2, -1]} if "S" in linear.nodes else {})
    ours, exact = (linear.compile(list(data), method=each, backend="numpy") for each in ("ekf", None))
    for question in ("smooth", "predict") if "S" not in data else ("smooth",):
        found, expected = (getattr(each, question)(data) for each in (ours, exact))
        close(found.loglik, expected.loglik)
        for node in expected.keys() - ({"Y"} if question == "smooth" else set()):
            for field, value in expected[node].fields().items():
                assert_allclose(
                    getattr(found[node], field), value, rtol=1e-10, atol=1e-7 if field == "sd" else 1e-11
                )
    close(list(ours.gradient(data).values()), list(exact.gradient(data).values()))
    stream = ours.stream()
    close(
        [
            stream.update(dict(zip(data, row, strict=True)))["X"].mean
            for row in zip(*data.values(), strict=True)
        ],
        exact.filter(data)["X"].mean,
    )


@pytest.mark.parametrize("method", METHODS)
def test_an_observed_parent_is_its_reading_whether_or_not_another_is_missing(method):
    x = {"parents": ["X[t-1]", "W"], "initial": "Normal(1, 1)", "cpd": "Normal(sin(X[t-1])*W^2, 0.3)"}
    network = model(W={"cpd": "Normal(0, 3)"}, X=x, Y={"parents": ["X"], "cpd": "Normal(X^3, 1)"})
    whole, longer = {"W": [1, 2, -1], "Y": [1, 3, 0.5]}, {"W": [1, 2, -1, NAN], "Y": [1, 3, 0.5, 1]}
    first, second = (network.filter(each, method=method, backend="numpy")["X"] for each in (whole, longer))
    close([first.mean, first.cov], [second.mean[:3], second.cov[:3]])


@slow
@pytest.mark.parametrize("method", METHODS)
def test_a_fit_reaches_the_maximum_of_the_textbook_likelihood(method):
    data = {"Z": tracker().sample(120, seed=1)["Z"]}
    fit = tracker().with_parameters(q=1, r=1, b=0.2).fit(data, method=method, restarts=1)

    def loglik(**changes):
        return textbook.filtered(textbook_tracker(**fit.values | changes), data["Z"], method)[0]

    close(fit.loglik, best := loglik())
    assert fit.converged and fit.loglik.guarantee == "estimated" and method.upper() in str(fit)
    for name, value in fit.values.items():
        assert max(loglik(**{name: value * each}) for each in (0.999, 1.001)) < best
        assert 0 < fit.stderr[name] < value


def test_what_it_cannot_do_is_refused():
    counts = model(X=walk("Normal(X[t-1], 1)"), Y={"parents": ["X"], "cpd": "Poisson(exp(X))"})
    with pytest.raises(sc.ModelError, match=r"'Y' .* not Normal"):
        counts.filter({"Y": [1]}, method="ekf")
    with pytest.raises(sc.ModelError, match="nothing for an extended"):
        sc.load("umbrella").loglik({"Umbrella": ["yes"]}, method="ukf")
    with pytest.raises(sc.ModelError, match=r"row 1 .* at the sensor itself"):
        tracker(start="Normal([0, 0, 0, 0], 1)").filter(RADAR, method="ekf", backend="numpy")
    with pytest.raises(sc.Error, match="'grid' has no gradient"):
        tracker().gradient(RADAR, method="grid")
    with pytest.raises(sc.Error, match="no method 'EKF'"):
        tracker().compile(method="EKF")


def test_the_command_line_says_that_it_is_an_estimate(tmp_path, capsys):
    model(X=walk("Normal(X[t-1], 1)"), Y={"parents": ["X"], "cpd": "Normal(X^2, 1)"}).save(
        tmp_path / "m.toml"
    )
    (tmp_path / "y.csv").write_text("Y\n2\n")
    assert main(["loglik", str(tmp_path / "m.toml"), str(tmp_path / "y.csv"), "--method", "ekf"]) == 0
    printed = capsys.readouterr()
    close(float(printed.out), -(math.log(2 * math.pi * 17) + 1 / 17) / 2)
    assert "estimate" in printed.err


@pytest.mark.parametrize(
    "term, start, limit, in_b",
    [("tanh(b*X)", 800, 1, 0), ("exp(-exp(b*X))", 800, 0, 0), ("sin(b*X)/X", 0, 2, 1)],
)
def test_a_mean_at_its_limit_has_the_slopes_of_that_limit(term, start, limit, in_b):
    hidden = {"parents": ["X[t-1]"], "initial": f"Normal({start}, 1)", "cpd": "Normal(X[t-1], 1)"}
    nodes = {"X": hidden, "Y": {"parents": ["X"], "cpd": f"Normal(X + {term}, 1)"}}
    kernel = sc.Model.from_dict({"parameters": {"b": 2}, "nodes": nodes}).compile(["Y"], method="ekf")
    data, error = {"Y": [start + 5]}, 5 - limit
    close(kernel.loglik(data), -(math.log(4 * math.pi) + error**2 / 2) / 2)
    close(kernel.gradient(data)["b"], in_b * error / 2)
