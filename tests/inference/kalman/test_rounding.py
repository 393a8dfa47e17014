"""Models at which doubles lose their digits, and ordinary ones at which they must not seem to."""

import math
import runpy
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import symbcpd as sc
from symbcpd.inference.kalman import reruns
from tests.inference.kalman.test_against_joint import assert_moments, stages
from tests.oracles.gaussian import Law, Part, layout

LOG_2PI = math.log(2 * math.pi)


def model(nodes, **parameters):
    return sc.Model.from_dict({"nodes": nodes} | ({"parameters": parameters} if parameters else {}))


def state_space(move, look, start, drift, noise):
    n, m = len(move), len(look)
    nodes = {
        "X": {"size": n, "parents": ["X[t-1]"], "cpd": "MultivariateNormal(F @ X[t-1], Q)"},
        "Y": {"size": m, "parents": ["X"], "cpd": "MultivariateNormal(H @ X, R)"},
    }
    nodes["X"]["initial"] = f"MultivariateNormal({[0] * n}, P)"
    return model(nodes, F=move, H=look, P=start, Q=drift, R=noise).compile(backend="numpy")


@pytest.fixture
def precise_steps(monkeypatch):
    """The length of each sequence that runs in high precision."""
    lengths, settled = [0], reruns._converged

    def counted(program, numbers, inputs, rows, *bits):
        lengths.append(rows)
        return settled(program, numbers, inputs, rows, *bits)

    monkeypatch.setattr(reruns, "_converged", counted)
    return lengths


@pytest.mark.parametrize(("wide", "narrow", "noise"), [(1e30, 1e20, 1), (1e10, 1000, 1e-6)])
def test_a_query_with_two_wide_priors(wide, narrow, noise):
    nodes = {
        "A": {"cpd": f"Normal(0, {wide})"},
        "B": {"cpd": f"Normal(0, {narrow})"},
        "U": {"parents": ["A", "B"], "cpd": f"Normal(A + B, {noise})"},
        "V": {"parents": ["B"], "cpd": f"Normal(B, {noise})"},
    }
    found = model(nodes).query(["A"], {"U": 3, "V": 1})["A"]
    assert (found.mean, found.sd) == pytest.approx((2, math.sqrt(2) * noise), rel=1e-9, abs=0)


def test_a_tiny_weight_under_a_diffuse_start():
    kernel = state_space(np.eye(2), [[1, 1e-7], [0, 1]], 1e60 * np.eye(2), np.eye(2), np.eye(2))
    step = stats.multivariate_normal.logpdf([-3, -4], cov=[[3 + 1e-14, 1e-7], [1e-7, 3]])
    found = kernel.filter({"Y": [[3, 3], [0, -1]]})
    assert found.loglik == pytest.approx(step - LOG_2PI - 2 * math.log(1e30), abs=1e-8)
    assert found["X"].sd[0] == pytest.approx([1, 1])


def test_a_repeated_exact_reading_adds_nothing():
    look, seen = np.array([[-900, 0.5, 1], [-0.6, 0, 100]]), [1574.63, -76.95]
    start = np.array([[2.42, -0.65, -1.35], [-0.65, 0.34, -0.22], [-1.35, -0.22, 4.38]])
    kernel = state_space(np.eye(3), look, start, np.zeros((3, 3)), np.zeros((2, 2)))
    right = stats.multivariate_normal.logpdf(seen, cov=look @ start @ look.T)
    assert kernel.loglik({"Y": [seen] * 2}) == pytest.approx(right, abs=1e-8)
    stream = kernel.stream()
    for _ in range(4):
        stream.update({"Y": seen})
    assert stream.loglik == pytest.approx(right, abs=1e-8)
    with pytest.raises(sc.Error, match=r"row 5 .* impossible"):
        stream.update({"Y": [1574.63, -76.95000001]})


def test_a_repeated_zero_is_possible():
    look = np.array([[-1.1, -0.3], [-0.1, 0]])
    kernel = state_space(np.eye(2), look, np.eye(2), np.zeros((2, 2)), np.zeros((2, 2)))
    right = stats.multivariate_normal.logpdf([-0.36, 0], cov=look @ look.T)
    assert kernel.loglik({"Y": [[-0.36, 0], [None, 0]]}) == pytest.approx(right, abs=1e-8)


def test_a_models_own_sample_is_possible_where_one_sensor_alone_would_amplify_rounding():
    nodes = {
        "E": {"cpd": "Normal(0, 1)"},
        "A": {"parents": ["B[t-1]", "E"], "initial": "Normal(E, 0)", "cpd": "Normal(0.9*B[t-1] + E, 0)"},
        "B": {"parents": ["E"], "cpd": "Normal(2*E, 0)"},
        "YA": {"parents": ["A"], "cpd": "Normal(A, 0)"},
        "YB": {"parents": ["B"], "cpd": "Normal(B, 0)"},
    }
    shocks = np.random.default_rng(0).normal(size=100)
    data = {"YA": shocks + 0.9 * np.append(0, 2 * shocks[:-1]), "YB": 2 * shocks}
    assert model(nodes).loglik(data, backend="numpy") == pytest.approx(stats.norm.logpdf(shocks).sum())


def test_large_values_long_ago_do_not_excuse_a_miss():
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1e12)", "cpd": "Normal(0.001*X[t-1], 0)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 0)"},
    }
    assert model(nodes).loglik({"Y": [1e12, 1e9, 1e6, 1e3, 1.05]}) == -math.inf
    assert model(nodes).loglik({"Y": [1e12, 1e9, 1e6, 1e3, 1]}) == pytest.approx(
        stats.norm.logpdf(1e12, 0, 1e12)
    )


@pytest.mark.parametrize("is_hidden", [True, False])
def test_a_high_correlation_is_not_one(is_hidden):
    big = 10**13
    start = [[big + 1, big], [big, big + 1]]
    a, b = big + 1 + Fraction(is_hidden, 100), big
    right = -LOG_2PI - math.log(a * a - b * b) / 2 - float((5 * a - 4 * b) / (a * a - b * b)) / 2
    found = model({"Y": {"size": 2, "cpd": f"MultivariateNormal([0, 0], {start})"}})
    if is_hidden:
        found = state_space(np.eye(2), np.eye(2), start, np.zeros((2, 2)), np.eye(2) / 100)
    assert found.loglik({"Y": np.array([[1.0, 2.0]])}) == pytest.approx(right, abs=1e-9)


def test_high_correlations_under_a_hidden_switch():
    big = 10**13
    rows = [f"MultivariateNormal([0, 0], {[[big + own, big], [big, big + own]]})" for own in (1, 2)]
    found = model({"S": {"states": 2, "cpd": [0.5, 0.5]}, "Y": {"size": 2, "parents": ["S"], "cpd": rows}})
    # The sum of the elements has the variance 4*big, and their difference 2*own. The Jacobian is 2.
    joint = stats.norm.pdf(3, 0, math.sqrt(4 * big)) * stats.norm.pdf(1, 0, np.sqrt([2, 4]))
    assert found.query("S", {"Y": [1, 2]})["S"].probabilities == pytest.approx(joint / joint.sum(), rel=1e-9)
    assert found.loglik({"Y": [[1, 2]]}) == pytest.approx(math.log(joint.sum()), rel=1e-10)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("small", [1e-7, 1e-8, 1e-12, 0.0])
def test_a_nearly_singular_covariance_from_data_under_a_hidden_chain(small, backend):
    """Y[1] is Y[0] plus noise of sd U or 2U. Where U is 0, it is a point mass in both states."""
    rows = [f"MultivariateNormal([0, 0], [[1, 1], [1, 1 + ({own}*U)^2]])" for own in (1, 2)]
    chain = {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]}
    found = model({"U": {"input": True}, "S": chain, "Y": {"size": 2, "parents": ["S", "U"], "cpd": rows}})
    data = {"U": [1, small], "Y": [[0, 0.5], [0, 1.5 * small]]}
    first = 0.5 * stats.norm.pdf(0.5, 0, [1, 2])
    joint = first @ chain["cpd"] * (stats.norm.pdf(1.5, 0, [1, 2]) / small if small else 1)
    result = found.filter(data, backend=backend)
    assert result.loglik == pytest.approx(math.log(joint.sum()) - LOG_2PI, rel=1e-9)
    assert result["S"].probabilities[1] == pytest.approx(joint / joint.sum(), rel=1e-9)


def test_a_sum_of_observed_values_holds_in_decimals():
    nodes = {name: {"cpd": "Normal(0, 1)"} for name in "AB"}
    nodes["C"] = {"parents": ["A", "B"], "cpd": "Normal(A + B, 0)"}
    right = stats.norm.logpdf([0.1, 0.2]).sum()
    assert model(nodes).loglik({"A": [0.1], "B": [0.2], "C": [0.3]}) == pytest.approx(right)
    assert model(nodes).loglik({"A": [0.1], "B": [0.2], "C": [0.30000001]}) == -math.inf


def test_a_large_covariance_that_is_singular_at_one_input_is_not_weighed_as_regular():
    cov = "[[1,U,0,0,0],[U,1,0,0,0],[0,0,1,0,0],[0,0,0,1,0],[0,0,0,0,1]]"
    rows = [f"MultivariateNormal([X,0,0,0,0], {cov})", "Normal([0,0,0,0,0], 1)"]
    nodes = {
        "U": {"input": True},
        "X": {"cpd": "Laplace(0, 1)"},
        "B": {"states": 2, "cpd": [0.5, 0.5]},
        "Y": {"size": 5, "parents": ["X", "U", "B"], "cpd": rows},
    }
    with pytest.raises(sc.Error, match="point mass"):
        model(nodes).query(["B"], {"U": 1, "Y": [1, 0.5, 0, 0, 0]}, backend="numpy")


@pytest.mark.slow
def test_an_arma_process_needs_no_high_precision(precise_steps):
    move, shock = np.array([[0.5, 1, 0], [-0.3, 0, 1], [0.2, 0, 0]]), np.array([1, 0.4, 0.3])
    kernel = state_space(move, [[1, 0, 0]], np.eye(3), np.outer(shock, shock), [[0]])
    seen = np.random.default_rng(0).normal(size=(80, 1)).round(1)
    seen[[30, 31, 50]] = np.nan
    assert not kernel.smooth({"Y": seen}, nodes="X")["X"].sd[:30, 0].any()
    assert max(precise_steps) == 0


@pytest.mark.parametrize(("ma", "spike"), [(0.01, 0), (0.01, 1e15), (-0.3, 1e15)])
def test_a_known_state_keeps_its_digits_long_after_its_covariance_settles(ma, spike):
    """X[t] = Y[t] - ma*X[t-1] exactly, and then Y[t] cancels a spike in X[t-1]."""
    nodes = {"X": {"parents": ["X[t-1]"], "prior": "Normal(0, 0)", "cpd": "Normal(0.5*X[t-1], 1)"}}
    nodes["Y"] = {"parents": ["X", "X[t-1]"], "cpd": f"Normal(X + {ma}*X[t-1], 0)"}
    seen = np.random.default_rng(0).normal(size=60)
    seen[40:42] += spike, ma * spike
    states = [Fraction(0)]
    for value in seen:
        states.append(Fraction(value) - Fraction(str(ma)) * states[-1])
    right = np.array(states, float)
    found = model(nodes).smooth({"Y": seen}, backend="numpy")
    assert found["X"].mean == pytest.approx(right[1:], abs=1e-13 * abs(right).max())
    assert found.loglik == pytest.approx(stats.norm.logpdf(right[1:], right[:-1] / 2).sum(), rel=1e-12)


def _diffuse_seasons(rows):
    """A missing value leaves the slope known before the level, which takes an exact cancellation."""
    move = [[1, 1, 0], [0, 1, 0], [0, 0, -1]]
    step = Law([0] * 3, {("X", 1): move}, np.diag([1, 0.1, 0.3]).tolist())
    parts = [Part("X", step, Law([0] * 3, {}, (1e20 * np.eye(3)).tolist()))]
    parts.append(Part("Y", Law([0], {("X", 0): [[0.7, 0, 0.3]]}, [[1]])))
    seen = np.random.default_rng(0).normal(size=rows).round(1)
    seen[1] = np.nan
    return parts, {"U": np.zeros(rows), "S": np.zeros(rows, int), "Y": seen}


@pytest.mark.slow
def test_a_diffuse_start_in_a_stream():
    parts, data = _diffuse_seasons(6)
    stream, known = (
        sc.Model.from_dict(layout(parts)).compile(backend="numpy").stream(lag=1),
        list(stages(parts, data)),
    )
    found = [stream.update({name: column[row] for name, column in data.items()}) for row in range(6)]
    for row in range(1, 6):
        assert_moments(found[row]["X"], [known[row].moments(("X", row - 1))])
    assert stream.loglik == pytest.approx(known[-1].loglik, rel=1e-12)


@pytest.mark.slow
def test_a_diffuse_start_needs_high_precision_only_in_the_first_steps(precise_steps, monkeypatch):
    seen = _diffuse_seasons(50)[1]["Y"][:, None]
    move, drift = [[1, 1, 0], [0, 1, 0], [0, 0, -1]], np.diag([1, 0.01, 0.1])
    kernel, data = state_space(move, [[0.7, 0, 0.3]], 1e40 * np.eye(3), drift, [[1]]), {"Y": seen}

    def results():
        moments = [kernel.filter(data), kernel.smooth(data), kernel.smooth(data, lag=2), kernel.predict(data)]
        gradient = kernel.gradient(data)
        parts = [part for each in moments for part in (each["X"].mean, each["X"].sd, each.loglik)]
        return [kernel.loglik(data), kernel.viterbi(data)["X"], *parts, *(gradient[name] for name in "FHQR")]

    in_two, paths = results(), kernel.sample_paths(data, 400, seed=0)["X"]
    assert 0 < max(precise_steps) < 12
    smoothed = kernel.smooth(data)["X"]
    assert (np.abs(paths.mean(axis=0) - smoothed.mean) < 0.25 * smoothed.sd).all()
    np.testing.assert_allclose(paths.std(axis=0), smoothed.sd, rtol=0.2)
    monkeypatch.setattr(reruns.CheckedAttempt, "_precise_start", lambda *_: None)
    for found, whole in zip(in_two, results(), strict=True):
        np.testing.assert_allclose(found, whole, rtol=1e-9, atol=1e-11)
    assert max(precise_steps) >= 50


@pytest.mark.slow
def test_a_stream_reruns_after_more_steps_than_it_keeps():
    kernel = state_space([[0.5]], [[1]], [[1]], [[1]], [[1e-24]])
    seen = np.random.default_rng(0).normal(size=(1103, 1))
    seen[1101] = 1e12
    stream = kernel.stream()
    stream.extend({"Y": seen[:1100]})
    means = [stream.update({"Y": row})["X"].mean[0] for row in seen[1100:]]
    assert means == pytest.approx(seen[1100:, 0], abs=1e-10)
    assert stream.loglik == pytest.approx(-(1e24 + 0.25e24) / 2)


@pytest.mark.slow
def test_exported_code_gives_nan_where_the_library_reruns(tmp_path):
    nodes = {
        "X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1e30)", "cpd": "Normal(X[t-1], 1)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"},
    }
    (path,) = model(nodes).compile(["Y"]).export("numpy", tmp_path)
    loglik, near = runpy.run_path(str(path))["loglik"], np.array([1.0, 4, 2])
    assert loglik({"Y": near}) == pytest.approx(model(nodes).loglik({"Y": near + 1e14}), rel=1e-12)
    assert math.isnan(loglik({"Y": near + 1e14}))


@pytest.mark.parametrize(("first", "second", "sd"), [("Far", "Near", 2), ("Near", "Far", 1)])
def test_the_redundant_reading_that_is_declared_first_has_the_density(first, second, sd):
    nodes = {"X": {"cpd": "Normal(0, 1)"}, "Twice": {"parents": ["X"], "cpd": "Normal(2*X, 0)"}}
    sensors = {
        "Far": {"parents": ["Twice"], "cpd": "Normal(Twice, 0)"},
        "Near": {"parents": ["X"], "cpd": "Normal(X, 0)"},
    }
    found = model(nodes | {name: sensors[name] for name in (first, second)})
    assert found.loglik({"Far": [1], "Near": [0.5]}) == pytest.approx(stats.norm.logpdf(sd / 2, 0, sd))
