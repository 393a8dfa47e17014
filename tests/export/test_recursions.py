import math
import runpy
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbcpd as sc
from tests.export.running import c_list, model, run_c, run_python
from tests.inference.kalman.test_against_joint import stages
from tests.inference.kalman.test_figures import tracking
from tests.inference.kalman.test_method import dense, series, textbook
from tests.oracles.gaussian import layout

NAN = math.nan
# State 0 falls below the smallest double and then recovers, which rescaling alone cannot follow.
STUCK = model(
    {"mu": [0, 3]},
    S={"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[1, 0], [0, 1]]},
    Y={"parents": ["S"], "cpd": "Normal(mu[S], 1)"},
)
STUCK_LOGLIK, STUCK_POSTERIOR = -88956.954610969, 0.182425523806356

SWITCHING = model(
    {"A": [[0.9, 0.1], [0.25, 0.75]], "mu": [-1, 1], "a": 0.5},
    S={
        "states": ["low", "high"],
        "parents": ["S[t-1]"],
        "initial": "stationary",
        "cpd": "Categorical(A[S[t-1]])",
    },
    Y={"parents": ["S", "Y[t-2]"], "initial": "given", "cpd": "Normal(mu[S] + a*Y[t-2], 1)"},
    N={"parents": ["S"], "cpd": ["Poisson(2)", "Binomial(9, a)"]},
)
CHANGED = {"A": [[0.5, 0.5], [0.0, 1.0]], "a": 0.25}
SERIES = {"Y": [0.5, -1.25, 2.0, 40.0, -0.5, 1.0], "N": [1, NAN, 12, 3, NAN, 0]}

LEVEL = model(
    {"a": 0.5, "sd": 2, "R": [[1, 0.5], [0.5, 2]]},
    X={"parents": ["X[t-1]"], "initial": "stationary", "cpd": "Normal(a*X[t-1], sd)"},
    Y={"size": 2, "parents": ["X"], "cpd": "MultivariateNormal([X, 2*X], R)"},
)
PAIRS = [[1, NAN], [NAN, 3], [2, 5]]
RECURSIONS = ["loglik", "filter", "smooth", "viterbi", "step"]


@pytest.mark.slow
def test_c_keeps_the_guard_and_refuses_bad_data(tmp_path):
    STUCK.compile(["Y"]).export("c", tmp_path, name="stuck")
    main = """
        stuck_model model;
        stuck_parameters leaky = stuck_defaults;
        stuck_state state = {0};
        double y[] = {300, -296.5}, bad[] = {0, INFINITY}, p[4];
        double *work = malloc(sizeof(double) * STUCK_SMOOTH_WORK(2));
        stuck_prepare(&model, &stuck_defaults);
        show(stuck_loglik(&model, 2, y, NULL));
        show(stuck_smooth(&model, 2, y, p, work));
        show(p[0]);
        stuck_step(&model, &state, y[0], p, NULL);
        show(stuck_step(&model, &state, bad[1], p, NULL));
        show(stuck_step(&model, &state, y[1], p, NULL));
        show(p[0]);
        show(stuck_loglik(&model, 2, bad, NULL));
        show(stuck_loglik(&model, 0, NULL, NULL));
        leaky.S_cpd[0] = leaky.S_cpd[1] = 0.5;
        show(stuck_prepare(&model, &leaky));
        free(work);
    """
    expected = [STUCK_LOGLIK, STUCK_LOGLIK, STUCK_POSTERIOR, NAN, STUCK_LOGLIK, STUCK_POSTERIOR, NAN, 0, -1]
    assert_allclose(run_c(tmp_path, "stuck", main), expected, rtol=1e-10)

    source = tmp_path / "stuck.c"
    source.write_text(source.read_text().replace("{0.0, 3.0}, /* mu */", "{0.0, 3.00001},"))
    subprocess.run(["cc", "stuck.c", "stuck_test.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True).returncode == 1
    assert subprocess.run(
        ["cc", "-c", "-ffast-math", "stuck.c"], cwd=tmp_path, capture_output=True
    ).returncode


@pytest.mark.slow
def test_c_takes_parameters_as_arguments(tmp_path):
    SWITCHING.compile(["Y", "N"]).export("c", tmp_path, name="m")
    main = f"""
        m_parameters changed = {{.A_ = {{0.5, 0.5, 0.125, 0.875}}, .mu = {{-1, 1}}, .a = 0.25}};
        m_model model;
        double y[] = {{{c_list(SERIES["Y"])}}}, n[] = {{{c_list(SERIES["N"])}}};
        double p[12], work[M_VITERBI_WORK(6)];
        int64_t path[6];
        m_prepare(&model, &changed);
        show(m_filter(&model, 6, y, n, p, NULL));
        show(m_viterbi(&model, 6, y, n, path, work));
        for (int t = 0; t < 6; t++) show(p[2 * t]), show(path[t]);
    """
    changed = SWITCHING.with_parameters(A=[[0.5, 0.5], [0.125, 0.875]], a=0.25)
    filtered, best = changed.filter(SERIES), changed.viterbi(SERIES)
    rows = np.column_stack([filtered["S"].probabilities[:, 0], best["S"] == "high"])
    assert_allclose(run_c(tmp_path, "m", main), [filtered.loglik, best.log_joint, *rows.ravel()], rtol=1e-11)


@pytest.mark.slow
def test_c_for_several_chains_has_few_nested_loops(tmp_path):
    chain = {"states": 2, "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]}
    chains = {name: chain | {"parents": [f"{name}[t-1]"]} for name in "ABCD"}
    kernel = model(**chains, Y={"parents": list(chains), "cpd": "Normal(A + 2*B - C + D/3, 1)"}).compile(
        ["Y"]
    )
    source = kernel.export("c", tmp_path, functions=RECURSIONS)[1].read_text()
    assert "i < 16" in source and source.count("\n") < 2200
    run_c(tmp_path, "model")


@pytest.mark.slow
def test_c_kalman_filter(tmp_path):
    LEVEL.compile(["Y"]).export("c", tmp_path, name="level")
    main = f"""
        level_parameters changed = level_defaults;
        level_model model;
        double y[] = {{{c_list(PAIRS)}}}, mean[3], variance[3], work[LEVEL_SMOOTH_WORK(3)];
        changed.a = 0.9;
        level_prepare(&model, &changed);
        show(level_smooth(&model, 3, y, mean, variance, work));
        show(mean[0]), show(variance[0]);
        level_viterbi(&model, 3, y, mean, work);
        show(mean[1]);
    """
    smoothed = LEVEL.with_parameters(a=0.9).smooth({"Y": PAIRS})
    expected = [smoothed.loglik, smoothed["X"].mean[0], smoothed["X"].cov[0], smoothed["X"].mean[1]]
    assert_allclose(run_c(tmp_path, "level", main), expected, rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [1e6, 1e30])
def test_a_self_test_passes_under_a_diffuse_start_and_has_all_its_digits(tmp_path, spread):
    parts = tracking((1.0, 1.0, 1.0), spread, 0.5)
    (path,) = sc.Model.from_dict(layout(parts)).compile(["U", "S", "Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    module["self_test"]()
    data = {name: np.array(column) for name, column in module["_TEST_DATA"].items()}
    *_, joint = stages(parts, {"U": np.zeros(len(data["Y"])), "S": np.zeros(len(data["Y"]), int), **data})
    means = [joint.moments(("X", row))[0].astype(float) for row in range(len(data["Y"]))]
    assert_allclose(module["_TEST_RESULTS"]["smooth", "X.mean"], means, rtol=4e-16)


@pytest.mark.slow
def test_c_with_matrices_as_parameters_and_many_states(tmp_path):
    seen = series(3)
    dense().compile(["Y"]).export("c", tmp_path, name="m")
    main = f"""
        static m_model model;
        static double y[] = {{{c_list(seen)}}}, work[M_LOGLIK_WORK(3) + 1];
        m_prepare(&model, &m_defaults);
        show(m_loglik(&model, 3, y, work));
    """
    assert_allclose(run_c(tmp_path, "m", main), [textbook(seen)[0]], rtol=1e-12)

    moves = np.random.default_rng(0).dirichlet(np.ones(48), 48)
    chain = {"states": 48, "parents": ["S[t-1]"], "initial": moves[0], "cpd": moves}
    model(S=chain, Y={"parents": ["S"], "cpd": "Normal(S, 1)"}).compile(["Y"]).export("c", tmp_path)
    run_c(tmp_path, "model")


@pytest.mark.slow
def test_numpy_merges_the_transitions_of_several_chains(tmp_path):
    chains = {
        name: {"states": size, "parents": [f"{name}[t-1]"], "initial": moves[0], "cpd": moves}
        for name, size in zip("ABCD", (3, 4, 2, 5), strict=True)
        for moves in [np.random.default_rng(size).dirichlet(np.ones(size), size)]
    }
    seen = {"parents": list(chains), "cpd": "Normal(A + 2*B - C + D/3, 1)"}
    (path,) = model(**chains, Y=seen).compile(["Y"]).export("numpy", tmp_path, name="m")
    assert ".reshape(24, 24)" in path.read_text()
    run_python(tmp_path, ["m_numpy"], "result = 0")


@pytest.mark.slow
def test_numpy_modules_agree_with_the_kernels(tmp_path):
    for name, each, observed in [
        ("stuck", STUCK, ["Y"]),
        ("m", SWITCHING, ["Y", "N"]),
        ("level", LEVEL, ["Y"]),
    ]:
        each.compile(observed).export("numpy", tmp_path, name=name)
    long = {name: np.resize(column, 4500) for name, column in SERIES.items()}
    script = f"""
nan = np.nan
long = {{name: np.resize(column, 4500) for name, column in {SERIES}.items()}}
refusals = []
for column, parameters in [([np.inf], None), ([[1, 2]], None), ([1], {{"m": 1}}), (np.array([1j]), None)]:
    try:
        stuck_numpy.loglik({{"Y": column}}, parameters)
    except ValueError as error:
        refusals.append(str(error))
result = stuck_numpy.smooth({{"Y": [300, -296.5]}}), m_numpy.smooth(long, {{"a": 0.25}}), refusals
result += (level_numpy.filter({{"Y": {PAIRS}}})[1],)
"""
    stuck, switching, refusals, level = run_python(
        tmp_path, ["stuck_numpy", "m_numpy", "level_numpy"], script
    )
    assert_allclose([stuck[0], stuck[1]["S"][0][0]], [STUCK_LOGLIK, STUCK_POSTERIOR], rtol=1e-10)
    smoothed = SWITCHING.with_parameters(a=0.25).smooth(long, backend="native")
    assert_allclose(switching[0], smoothed.loglik, rtol=1e-12)
    assert_allclose(switching[1]["S"], smoothed["S"].probabilities, rtol=1e-9)
    filtered = LEVEL.filter({"Y": PAIRS})["X"]
    assert_allclose([level["X.mean"], level["X.cov"]], [filtered.mean, filtered.cov], strict=True)
    starts = ["'Y' cannot be inf", "the data must be ", "there is no param", "'Y' must be real"]
    assert [text[:17] for text in refusals] == starts


@pytest.mark.slow
def test_jax_modules_under_jit_vmap_and_grad(tmp_path):
    for name, each, observed in [
        ("stuck", STUCK, ["Y"]),
        ("m", SWITCHING, ["Y", "N"]),
        ("level", LEVEL, ["Y"]),
    ]:
        each.compile(observed).export("jax", tmp_path, name=name)
    series = SERIES | {"N": [1, NAN, 2, 3, NAN, 0]}  # The changed chain never leaves its second state.
    script = f"""
import m_jax, level_jax
nan = np.nan
arrays = lambda mapping: {{name: np.array(values, float) for name, values in mapping.items()}}
batch = np.array([[300, -296.5], [1, nan], [np.inf, 0]])
result = [
    jax.jit(jax.vmap(stuck_jax.loglik))({{"Y": batch}}),
    jax.grad(stuck_jax.loglik)({{"Y": np.array([1.5])}})["Y"],
    jax.jit(jax.grad(m_jax.loglik, 1))(arrays({series}), arrays({CHANGED})),
    jax.grad(level_jax.loglik, 1)(arrays({{"Y": {PAIRS}}}), {{"a": 0.5, "sd": 2.0}}),
]
"""
    logliks, in_data, switching, level = run_python(tmp_path, ["stuck_jax"], script)
    assert_allclose(logliks, [STUCK_LOGLIK, STUCK.loglik({"Y": [1]}), NAN], rtol=1e-10)
    assert in_data == pytest.approx([0], abs=1e-12)
    expected = SWITCHING.with_parameters(CHANGED).gradient(series)
    assert_allclose(switching["a"], expected["a"], rtol=1e-9)
    # Only changes that keep a row's sum have a meaning.
    assert_allclose(np.diff(switching["A"]), np.diff(expected["A"]), rtol=1e-9)
    expected = LEVEL.gradient({"Y": PAIRS})
    assert level == pytest.approx({name: expected[name] for name in level}, rel=1e-9)


HOSTILE = ["*/ exit(3); /*", '""" ; raise SystemExit(3) #\\', "??/\nint", "é", "work", "NAN"]


@pytest.mark.slow
def test_names_neither_break_the_code_nor_run(tmp_path):
    state, seen, parameter, *others = HOSTILE
    nodes = {
        state: {
            "states": HOSTILE[:2],
            "parents": [f"{state}[t-1]"],
            "initial": [0.5, 0.5],
            "cpd": [[0.9, 0.1], [0.2, 0.8]],
        },
        seen: {"states": HOSTILE[1:3], "parents": [state], "cpd": [["`errno`", "1 - `errno`"], [0.5, 0.5]]},
        **{name: {"states": 2, "parents": [state], "cpd": [[0.25, 0.75], [0.5, 0.5]]} for name in others},
    }
    kernel = model({"errno": {}}, title=f"{parameter} {state} {seen}", **nodes).compile([seen, *others])
    assert [path.name for path in kernel.export("c", tmp_path, name="../Math")] == [
        "math_2.h",
        "math_2.c",
        "math_2_test.c",
    ]
    run_c(tmp_path, "math_2", "show(math_2_defaults.errno_2);")
    kernel.export("numpy", tmp_path, name="import")
    assert run_python(tmp_path, ["import_numpy"], "result = list(import_numpy._COLUMNS)") == [seen, *others]


@pytest.mark.parametrize(
    ("target", "observed", "message"),
    [
        ("fortran", ["Y"], "no target 'fortran'"),
        ("numpy", [], "no node is observed"),
        ("c", ["Y"], "not a file that was exported"),
    ],
)
def test_nothing_is_written_after_an_error(tmp_path, target, observed, message):
    (tmp_path / "model.c").write_text("mine")
    with pytest.raises(sc.Error, match=message):
        STUCK.compile(observed).export(target, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.c", "mine")]


@pytest.mark.slow
def test_a_static_network_answers_one_query_for_each_row(tmp_path):
    kernel = sc.load("paper-2").compile(["V"])
    for target in ("c", "numpy"):
        kernel.export(target, tmp_path, name="pair")
    expected = [5 / 8, 3 / 8, 5 / 12, 7 / 12, 1 / 2, 1 / 2]
    script = "result = pair_numpy.filter({'V': [0, 1, -1]})[1]['U'].ravel()"
    assert_allclose(run_python(tmp_path, ["pair_numpy"], script), expected)
    main = """
        pair_model model;
        int64_t seen[] = {0, 1, -1};
        double u[6], work[PAIR_FILTER_WORK(3) + 1];
        pair_prepare(&model, &pair_defaults);
        show(pair_filter(&model, 3, seen, u, work));
        for (int at = 0; at < 6; at++) show(u[at]);
        pair_state state = {0};
        double scratch[PAIR_STEP_WORK + 1];
        for (int at = 0; at < 3; at++) show(pair_step(&model, &state, seen[at], u, scratch)), show(u[0]);
    """
    steps = np.column_stack([np.log([0.4, 0.24, 0.24]), expected[::2]]).ravel()
    assert_allclose(run_c(tmp_path, "pair", main), [math.log(0.4 * 0.6), *expected, *steps])
    assert (tmp_path / "pair.c").read_text().count("(const pair_model *model") == 7 + 6


def test_a_posterior_that_an_outlier_would_round_away_comes_with_nan(tmp_path):
    unreachable = model(
        {"sd": [1, 1, 2]},
        S={"states": 3, "parents": ["S[t-1]"], "initial": [0.3, 0.7, 0], "cpd": np.eye(3)},
        Y={"parents": ["S"], "cpd": "Normal(0, sd[S])"},
    )
    (path,) = unreachable.compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    assert_allclose(module["smooth"]({"Y": [0, 1e3]})[1]["S"], [[0.3, 0.7, 0]] * 2, atol=1e-9)
    assert module["loglik"]({"Y": [0, 1e9]}) == pytest.approx(-5e17, rel=1e-15)
    assert math.isnan(module["smooth"]({"Y": [0, 1e9]})[0])


@pytest.mark.slow
def test_a_self_test_passes_for_a_regression_with_a_diffuse_start(tmp_path):
    nodes = {
        "U": {"input": True},
        "B": {
            "size": 2,
            "parents": ["B[t-1]"],
            "initial": "Normal([0, 0], 1e10)",
            "cpd": "Normal(B[t-1], 0)",
        },
        "Y": {"parents": ["B", "U"], "cpd": "Normal(B[0] + B[1]*U, 1)"},
    }
    (path,) = sc.Model.from_dict({"nodes": nodes}).compile(["U", "Y"]).export("numpy", tmp_path)
    runpy.run_path(str(path))["self_test"]()


@pytest.mark.slow
def test_the_self_test_of_a_large_kalman_filter(tmp_path):
    rng = np.random.default_rng(0)
    values = {"A": rng.normal(0, 0.1, (10, 10)), "H": rng.normal(size=(3, 10)), "start": np.ones(10)}
    hidden = {
        "size": 10,
        "parents": ["X[t-1]"],
        "initial": "Normal(start, 2)",
        "cpd": "Normal(A @ X[t-1], 1)",
    }
    seen = {"size": 3, "parents": ["X"], "cpd": "Normal(H @ X, 1)"}
    paths = model(values, X=hidden, Y=seen).compile(["Y"]).export("c", tmp_path, name="m")
    assert any("by QR factorisation" in path.read_text() for path in paths)
    run_c(tmp_path, "m")
