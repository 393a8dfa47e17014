"""Exported code gives no finite result where the library refuses."""

import runpy

import numpy as np
import pytest

import symbcpd as sc
from tests.export.running import model, run_c, run_python

slow = pytest.mark.slow
SENSOR = {"parents": ["X"], "cpd": "Normal(X, s)"}


def autoregression():
    x = {"parents": ["X[t-1]", "X[t-2]"], "initial": "stationary", "cpd": "Normal(a*X[t-1] + b*X[t-2], 100)"}
    return model({"a": 0.5, "b": 0.2, "s": 10}, X=x, Y=SENSOR)


def chain():
    s = {"states": 2, "parents": ["S[t-1]"], "initial": "stationary", "cpd": [["p", "1 - p"], ["1 - q", "q"]]}
    parameters = {"p": 0.9, "q": 0.8, "rate": [2, 9], "k": {"value": 1, "integer": True}}
    seen = {"states": 2, "parents": ["S"], "cpd": [[0.7, 0.3], [0.4, 0.6]]}
    return model(parameters, S=s, Y={"parents": ["S"], "cpd": "Poisson(k*rate[S])"}, Z=seen)


def vectors():
    x = {
        "size": 3,
        "parents": ["X[t-1]"],
        "initial": "Normal([0, 0, 0], 1)",
        "cpd": "MultivariateNormal(X[t-1]/2, Q)",
    }
    return model({"Q": np.eye(3).tolist()}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0] + X[2], 1)"})


def correlated(r):
    return {"Q": [[1e-20, r * 1e-10, r * 1e-10], [r * 1e-10, 1, r], [r * 1e-10, r, 1]]}


READINGS, COUNTS = {"Y": [1.0, 2, 3]}, {"Y": [1.0, 2, 9], "Z": [0, 1, 1]}
AUTOREGRESSIONS = [{"a": 1.05}, {"a": 0.3, "b": 0.7}, {"a": 0, "b": -1}, {"a": 3, "b": -3}, {"s": -1}]
CHAINS = [{"p": 1, "q": 1}, {"p": 1.1}, {"rate": [2, -1]}, {"k": 1.5}]
CASES = {
    "autoregression": (autoregression, READINGS, [{"a": 1.7, "b": -0.8}, {"b": 0.499999}], AUTOREGRESSIONS),
    "chain": (chain, COUNTS, [{"p": 1}, {"p": 0, "q": 0}, {"rate": [0, 3]}], CHAINS),
    "vectors": (
        vectors,
        READINGS,
        [correlated(1), correlated(-0.5)],
        [correlated(-0.51), correlated(1.01), {"Q": np.tri(3).tolist()}],
    ),
}


def exported(network, observed, folder):
    (path,) = network.compile(list(observed)).export("numpy", folder)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("name", ["autoregression", "chain", pytest.param("vectors", marks=slow)])
def test_numpy_takes_the_parameters_that_the_library_takes(name, tmp_path):
    build, data, valid, invalid = CASES[name]
    network = build()
    module = exported(network, data, tmp_path)
    for values in valid:
        right = network.with_parameters(**values).loglik(data, backend="numpy")
        assert module["loglik"](data, values) == pytest.approx(right, rel=1e-8)
    for values in invalid:
        with pytest.raises(sc.Error):
            network.with_parameters(**values).loglik(data, backend="numpy")
        for function in ("loglik", "filter", "smooth", "viterbi"):
            with pytest.raises(ValueError, match=r"stationary start|must"):
                module[function](data, values)


def test_numpy_checks_tables_and_gives_no_posterior_for_impossible_data(tmp_path):
    module = exported(chain(), COUNTS, tmp_path)
    for table in ([[0.7, 0.7], [0.4, 0.6]], [[1.2, -0.2], [0.4, 0.6]], [[np.nan, 0.3], [0.4, 0.6]]):
        with pytest.raises(ValueError, match=r"Z\.cpd"):
            module["loglik"](COUNTS, {"Z.cpd": table})
    negative = COUNTS | {"Y": [1.0, -2, 9]}
    for function in ("filter", "smooth"):
        loglik, posteriors = module[function](negative)
        assert loglik == -np.inf and np.isnan(posteriors["S"]).all()
    assert module["viterbi"](negative)[1]["S"].tolist() == [-1] * 3


def test_a_density_checks_its_parameters(tmp_path):
    network = model({"n": 5, "v": 0.25}, Y={"cpd": "Binomial(n, sqrt(v))"})
    (path,) = network["Y"].export("numpy", tmp_path)
    density = runpy.run_path(str(path))["density"]
    assert density({"Y": 1}) == pytest.approx(5 / 32)
    for values in ({"n": 4.5}, {"v": -1}, {"v": 4}, {"n": np.inf}):
        with pytest.raises(ValueError, match="must"):
            density({"Y": 5}, values)


@slow
def test_jax_gives_nan_throughout(tmp_path):
    chain().compile(list(COUNTS)).export("jax", tmp_path, name="chain")
    alone = model({"Q": np.eye(3).tolist()}, X={"size": 3, "cpd": "MultivariateNormal([0, 0, 0], Q)"})
    alone["X"].export("jax", tmp_path, name="vectors")
    spoilt = [COUNTS | {"Y": [1, each, 9]} for each in (2.5, -2, "inf")] + [COUNTS | {"Z": [0, 2, 1]}]
    calls = [(COUNTS, values) for values in CHAINS] + [(data, {}) for data in spoilt]
    script = f"""
def is_refused(data, values):
    found = [function(data, values) for function in (chain_jax.filter, chain_jax.viterbi)]
    leaves = map(np.asarray, jax.tree.leaves(found))
    return all(np.all(x == -1 if x.dtype.kind == "i" else ~np.isfinite(x)) for x in leaves)
result = [is_refused(*call) for call in {repr(calls).replace("'inf'", "np.inf")}]
slope = jax.grad(lambda p: chain_jax.loglik({COUNTS}, {{"p": p}}))
in_matrix = jax.grad(lambda q: vectors_jax.density({{"X": [1, 2, 3]}}, {{"Q": q}}))(np.eye(3))
result += [np.isnan(slope(1.05)), np.isfinite(slope(0.5)), np.isfinite(in_matrix).all()]
result += [np.isnan(vectors_jax.density({{"X": [1, 2, 3]}}, {correlated(1.01)}))]
"""
    assert run_python(tmp_path, ["chain_jax", "vectors_jax"], script) == [True] * (len(calls) + 4)


@slow
def test_c_leaves_no_finite_result(tmp_path):
    chain().compile(list(COUNTS)).export("c", tmp_path, name="m")
    main = """
    m_parameters given = m_defaults; m_model model; m_state state = {0};
    double y[3] = {1, 2, 9}, s[6], work[999]; int64_t z[3] = {0, 1, 1}, path[3];
    const double counts[4] = {2, 2.5, -2, 2};
    for (int at = 0; at < 4; at++) {
        y[1] = counts[at];
        if (at == 3) given.p = given.q = 1;
        show(m_prepare(&model, &given));
        show(isfinite(m_loglik(&model, 3, y, z, work)) != 0);
        m_smooth(&model, 3, y, z, s, work); show(isfinite(s[5]) != 0);
        m_viterbi(&model, 3, y, z, path, work); show(path[2]);
        s[0] = 0; m_step(&model, &state, y[1], z[1], s, work); show(isfinite(s[0]) != 0);
    }"""
    found = np.reshape(run_c(tmp_path, "m", main), (4, 5)).tolist()
    assert found == [[0, 1, 1, 1, 1], [0, 0, 0, -1, 0], [0, 0, 0, -1, 0], [-1, 0, 0, -1, 0]]


@slow
def test_c_has_no_likelihood_without_a_stationary_start(tmp_path):
    autoregression().compile(["Y"]).export("c", tmp_path, name="m")
    main = """
    m_parameters given = m_defaults; m_model model; double y[3] = {1, 2, 3}, work[M_LOGLIK_WORK(3) + 1];
    given.a = 1.05; show(m_prepare(&model, &given)); show(isnan(m_loglik(&model, 3, y, work)) != 0);"""
    assert run_c(tmp_path, "m", main) == [-1, 1]
