"""Exports of only some functions, in float32, and of the short Kalman filters."""

import math
import re
import runpy
import shutil
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbcpd as sc
from symbcpd.cli.main import main
from tests.export.running import Loaded, model, output_of, run_c, run_python
from tests.export.test_rounding import loglik_of_differences
from tests.inference.nonlinear.models import (
    DRIFT,
    LINEAR,
    MOVE,
    RADAR,
    radar_readings,
    textbook_tracker,
    tracker,
)
from tests.oracles import nonlinear as textbook

slow = pytest.mark.slow
NAN = math.nan
POSITIONS = "Normal([X[0], X[1]], r)"
TRACKERS = [(POSITIONS, None), (RADAR, "ekf")]
CORTEX_M4 = [
    "arm-none-eabi-gcc",
    "-Os",
    "-mcpu=cortex-m4",
    "-mthumb",
    "-mfloat-abi=hard",
    "-mfpu=fpv4-sp-d16",
]


def assert_moments(found, loglik, means, covariances, tolerance=1e-10):
    for own, expected in zip(found, (loglik, means, covariances), strict=True):
        assert_allclose(np.ravel(own), np.ravel(expected), rtol=tolerance, atol=tolerance)


def test_only_what_is_asked_for_is_written(tmp_path):
    assert (
        main(["export", "umbrella", "--observed", "Umbrella", "--functions", "loglik", "-o", str(tmp_path)])
        == 0
    )
    source = (tmp_path / "umbrella.c").read_text()
    assert source.count("\n") < 120 and re.findall(r"umbrella_(\w+)\(", source) == ["prepare", "loglik"]
    assert all("static const" in line for line in source.splitlines() if re.search(r"\d{7}", line))
    main_c = """
        umbrella_parameters stuck = umbrella_defaults; umbrella_model model; static int64_t seen[1400];
        for (int t = 600; t < 1400; t++) seen[t] = 1;
        stuck.stay = 1; umbrella_prepare(&model, &stuck); show(umbrella_loglik(&model, 1400, seen, NULL));"""
    right = np.logaddexp(600 * math.log(0.9) + 800 * math.log(0.1), 600 * math.log(0.2) + 800 * math.log(0.8))
    assert run_c(tmp_path, "umbrella", main_c) == pytest.approx([right - math.log(2)], rel=1e-12)
    (path,) = sc.load("umbrella").compile(["Umbrella"]).export("numpy", tmp_path, functions="viterbi")
    module = runpy.run_path(str(path))
    module["self_test"]()
    assert "viterbi" in module and not {"loglik", "filter", "smooth"} & module.keys()


def test_a_step_alone_of_a_model_without_time(tmp_path):
    sc.load("paper-2").compile(["V"]).export("c", tmp_path, name="m", functions=["step"])
    main_c = """m_model model; m_state state = {0}; double u[2]; m_prepare(&model, &m_defaults);
        show(m_step(&model, &state, 1, u, NULL)); show(u[0]);"""
    assert_allclose(run_c(tmp_path, "m", main_c), [math.log(0.6), 0.25 / 0.6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"functions": ["filtr"]}, "no function 'filtr'.* 'filter'"),
        ({"functions": []}, "List their names"),
        ({"dtype": "float16"}, "Choose 'float32' or 'float64'"),
    ],
)
def test_a_wrong_choice_writes_nothing(options, message, tmp_path):
    with pytest.raises(sc.Error, match=message):
        sc.load("umbrella").compile(["Umbrella"]).export("c", tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        ("ekf", "float64"),
        pytest.param("ekf", "float32", marks=slow),
        pytest.param("ukf", "float64", marks=slow),
    ],
)
def test_a_tracker_in_c_is_the_textbook_one(method, dtype, tmp_path):
    functions = ["step"] if (method, dtype) == ("ekf", "float64") else ["step", "filter", "smooth"]
    exported, readings = (
        Loaded(tracker().compile(["Z"], method=method), tmp_path, dtype, functions=functions),
        radar_readings(),
    )
    assert exported.prepare(0.25, 0.2, 0.3, 0.05) == 0 and "estimates" in exported.header
    for name in functions:
        expected = (textbook.smoothed if name == "smooth" else textbook.filtered)(
            textbook_tracker(q=0.2), readings, method
        )
        assert_moments(exported(name, readings), *expected, tolerance=1e-10 if dtype == "float64" else 1e-4)
    refused = exported("step", np.insert(readings, 5, [np.inf, 0], axis=0))
    assert np.isnan(refused[1][5]).all() and refused[0] == exported("step", readings)[0]
    assert exported.prepare(0.25, -1, 0.3, 0.05) == -1 and np.isnan(exported("step", readings)[0])


@slow
@pytest.mark.parametrize(
    ("target", "function", "oracle"),
    [("numpy", "smooth", textbook.smoothed), ("jax", "filter", textbook.filtered)],
)
def test_a_tracker_in_python(target, function, oracle, tmp_path):
    tracker().compile(["Z"], method="ekf").export(target, tmp_path, name="m", functions=[function])
    script = f"nan = np.nan; result = m_{target}.{function}({{'Z': np.array({radar_readings().tolist()})}})"
    loglik, found = run_python(tmp_path, [f"m_{target}"], script)
    assert_moments(
        (loglik, found["X.mean"], found["X.cov"]),
        *oracle(textbook_tracker(), radar_readings(), "ekf"),
    )


def dense(size, sensors):
    rng = np.random.default_rng(0)
    roots = [rng.normal(size=(each, each)) for each in (size, sensors)]
    values = {
        "A": rng.normal(0, 0.3, (size, size)),
        "C": rng.normal(size=(sensors, size)),
        "m": np.ones(size),
    }
    values |= {
        name: np.round(root @ root.T, 2) + np.eye(len(root)) for name, root in zip("QR", roots, strict=True)
    }
    x = {
        "size": size,
        "parents": ["X[t-1]", "U"],
        "prior": "Normal(m, 2)",
        "cpd": "MultivariateNormal(A @ X[t-1] + U, Q)",
    }
    return model(
        values,
        U={"input": True},
        X=x,
        Y={"size": sensors, "parents": ["X"], "cpd": "MultivariateNormal(C @ X, R)"},
    )


def irregular():
    x = {
        "size": 4,
        "parents": ["X[t-1]", "dt"],
        "initial": "Normal([0, 0, 0, 0], 100)",
        "cpd": f"MultivariateNormal({MOVE}, {DRIFT})",
    }
    return model(
        {"q": 0.5, "r": 0.3}, dt={"input": True}, X=x, Y={"size": 2, "parents": ["X"], "cpd": POSITIONS}
    )


def linear_case(name):
    rng = np.random.default_rng(1)
    if name in ("dense", "irregular"):
        readings = rng.normal(size=(90, 2))
        readings[60, 0] = readings[61:63] = NAN  # after the covariance has settled
        inputs = rng.integers(0, 4, 90) / 4
        return (
            (dense(5, 2), {"U": inputs, "Y": readings})
            if name == "dense"
            else (irregular(), {"dt": inputs, "Y": readings})
        )
    nodes, data = (
        dict(LINEAR[name]),
        {"Y": np.array([0.5, 1.5, 0.75 if "parent" in name else NAN, -1, 2, 0.25])},
    )
    if "S" in nodes:
        del nodes["H"]
        nodes["S"], data = {"states": [0, 1], "input": True}, {"S": np.array([1, 0, 0, 1, 1, 0]), **data}
    return model({"a": 0.5, "q": 0.7, "r": 0.4}, **nodes), data


@slow
@pytest.mark.parametrize(
    "name", ["dense", "irregular", "stationary lags", "initial lags", "an observed parent", "finite parents"]
)
def test_a_short_linear_filter_is_the_librarys(name, tmp_path):
    network, data = linear_case(name)
    exported = Loaded(network.compile(list(data)), tmp_path, functions=["step", "smooth"])
    assert "L diag(d) L'" in exported.header
    for function, question in (("step", network.filter), ("smooth", network.smooth)):
        expected = question(data, backend="numpy")
        assert_moments(
            exported(function, *data.values()), expected.loglik, expected["X"].mean, expected["X"].cov, 1e-9
        )


@slow
def test_a_short_filter_is_right_or_nan_and_a_delicate_model_gets_the_long_one(tmp_path):
    """X[0] - X[1] is a random walk of variance 2 (1 - r), which a sensor of sd s reads."""
    correlated = "MultivariateNormal({}, [[1, r], [r, 1]])".format
    x = {"size": 2, "parents": ["X[t-1]"], "initial": correlated("[0, 0]"), "cpd": correlated("X[t-1]")}
    network = model({"r": 0.5, "s": 1}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0] - X[1], s)"})
    exported = Loaded(network.compile(["Y"]), tmp_path, functions=["step"])
    for r in (0.5, 1, 0.9999999, 0.9999999999999, 0.999999999999999):
        for s in 10.0 ** -np.arange(10):
            data, walk = [float(s), float(-2 * s), float(s / 2)], 2 * (1 - Fraction(str(r)))
            variances = [
                [walk * (1 + min(i, j)) + Fraction(str(s)) ** 2 * (i == j) for j in range(3)]
                for i in range(3)
            ]
            assert exported.prepare(r, s) == 0
            found = exported("step", data)[0]
            is_right = found == pytest.approx(loglik_of_differences(data, variances), rel=1e-8)
            assert is_right or (np.isnan(found) and (s < 1e-3 or r > 0.5)), (r, s)
    header = network.with_parameters(s=0).compile(["Y"]).export("c", tmp_path, functions=["loglik"])[0]
    assert "UD factors" in header.read_text()


@slow
@pytest.mark.parametrize(("sensor", "method"), TRACKERS)
def test_a_step_fits_a_cortex_m4(sensor, method, tmp_path):
    if not shutil.which(CORTEX_M4[0]):
        pytest.skip("gcc-arm-none-eabi is not installed")
    kernel = tracker(sensor).compile(["Z"], method=method)
    header, source, _ = kernel.export("c", tmp_path, name="m", dtype="float32", functions=["step"])
    output_of([*CORTEX_M4, "-Wall", "-Wdouble-promotion", "-fstack-usage", "-c", "m.c"], tmp_path)
    flash = sum(map(int, output_of(["arm-none-eabi-size", "m.o"], tmp_path).splitlines()[1].split()[:2]))
    stacks = dict(re.findall(r":(m_\w+)\t(\d+)", (tmp_path / "m.su").read_text()))
    stated = dict(re.findall(r"(m_\w+) (\d+)", header.read_text().partition("stack:")[2].partition("*/")[0]))
    assert flash <= 2048 and source.read_text().count("\n") <= 250
    assert stacks.keys() == stated.keys() and all(int(stacks[x]) <= int(stated[x]) <= 512 for x in stated)
    assert set(output_of(["arm-none-eabi-nm", "-u", "-j", "m.o"], tmp_path).split()) <= {
        "atan2f",
        "floorf",
        "logf",
        "sqrtf",
    }


MILLION_STEPS = """
    m_parameters precise = m_defaults; m_model model; m_state state = {0};
    float z[2], mean[4], P[16]; double least = 1, error = 0, sum = 0, loglik = 0;
    precise.r = 0.001f; m_prepare(&model, &precise);
    for (int t = 0; t < 1000000; t++) {
        const double x = -10 * cos(t / 50.0), y = 1 + 20 * sin(t / 80.0);
        z[0] = RADAR ? hypot(x, y) : x; z[1] = t % 97 == 5 ? NAN : RADAR ? atan2(y, x) : y;
        m_state alone = state;
        alone.loglik = alone.loglik_lost = 0;
        sum += m_step(&model, &alone, z, mean, P, NULL);
        loglik = m_step(&model, &state, z, mean, P, NULL);
        double A[16];
        for (int i = 0; i < 16; i++) A[i] = P[i];
        for (int k = 0; k < 4; k++) {
            if (!(A[5 * k] / P[5 * k] > least)) least = A[5 * k] / P[5 * k];
            for (int i = k + 1; i < 4; i++)
                for (int j = k + 1; j < 4; j++) A[4 * i + j] -= A[4 * i + k] * A[4 * k + j] / A[5 * k];
        }
        error += hypot(mean[0] - x, mean[1] - y) / 1e6;
    }
    show(least); show(error); show(loglik / sum); show(sizeof model); show(sizeof state);
"""


@slow
@pytest.mark.parametrize(("sensor", "method"), TRACKERS)
def test_float32_stays_positive_definite_for_a_million_steps(sensor, method, tmp_path):
    """The start's variance is 1e10 times a reading's, which a textbook filter in floats does not survive."""
    kernel = tracker(sensor, "Normal([-10, 1, 0, 0], 100)").compile(["Z"], method=method)
    header = kernel.export("c", tmp_path, name="m", dtype="float32", functions=["step"])[0]
    least, error, ratio, *sizes = run_c(tmp_path, "m", MILLION_STEPS.replace("RADAR", str(int(bool(method)))))
    assert least > 0 and error < 0.2 and ratio == pytest.approx(1, abs=1e-6)
    assert "m_model {:.0f}, m_state {:.0f}".format(*sizes) in header.read_text()


@slow
def test_finite_recursions_and_densities_in_float32(tmp_path):
    s = {"states": 3, "parents": ["S[t-1]"], "initial": [0.2, 0.3, 0.5], "cpd": np.eye(3) * 0.7 + 0.1}
    network = model({"mu": [-2, 0, 3]}, S=s, Y={"parents": ["S"], "cpd": "Normal(mu[S], 0.5)"})
    network.compile(["Y"]).export("c", tmp_path, name="m", dtype=np.float32)
    main_c = """
        static float y[200000], p[3]; m_model model; m_state state = {0}; float last = 0;
        for (int t = 0; t < 200000; t++) y[t] = t == 7 ? 40 : t / 3 % 5 - 2;
        m_prepare(&model, &m_defaults); show(m_loglik(&model, 200000, y, NULL));
        for (int t = 0; t < 200000; t++) last = m_step(&model, &state, y[t], p, NULL);
        show(last);"""
    data = np.where(np.arange(200_000) == 7, 40, np.arange(200_000) // 3 % 5 - 2.0)
    assert_allclose(run_c(tmp_path, "m", main_c), [network.loglik({"Y": data})] * 2, rtol=1e-6)
    network["Y"].export("c", tmp_path, name="cpd", dtype="float32", functions=["density"])
    run_c(tmp_path, "cpd")
    output_of(["cc", "cpd_test.c", "cpd.c", "-lm"], tmp_path)
    measured = float(re.search(r"exact answer: (\S+)", output_of(["./a.out"], tmp_path))[1])
    assert 0 < measured < 1e-6 and "double" not in (tmp_path / "cpd.c").read_text()


@slow
def test_a_large_transition_matrix_in_panels(tmp_path):
    moves = np.random.default_rng(0).dirichlet(np.ones(83), 83)
    s = {"states": 83, "parents": ["S[t-1]"], "initial": moves[0], "cpd": moves}
    network = model(S=s, Y={"parents": ["S"], "cpd": "Normal(S, 9)"})
    network.compile(["Y"]).export("c", tmp_path, name="m", functions=["loglik"])
    main_c = """static double y[5] = {3, 80, NAN, 41, -7}, work[M_LOGLIK_WORK(5)]; static m_model model;
        m_prepare(&model, &m_defaults); show(m_loglik(&model, 5, y, work));"""
    assert_allclose(run_c(tmp_path, "m", main_c), [network.loglik({"Y": [3, 80, NAN, 41, -7]})], rtol=1e-13)
