"""The Kalman method through the public calls: long series, the gradient, draws, mixed networks, refusals."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symbcpd as sc
from tests.inference.kalman.test_figures import local_level

RNG = np.random.default_rng(0)
MOVE, LOOK = 0.4 * RNG.normal(size=(3, 3)), RNG.normal(size=(2, 3))
DRIFT, NOISE = np.array([[1, 0.3, 0], [0.3, 0.5, 0.1], [0, 0.1, 0.7]]), np.array([[1, 0.4], [0.4, 2]])


def dense(initial="MultivariateNormal(m, Q)"):
    nodes = {
        "X": {
            "size": 3,
            "parents": ["X[t-1]"],
            "initial": initial,
            "cpd": "MultivariateNormal(F @ X[t-1] + m, Q)",
        },
        "Y": {"size": 2, "parents": ["X"], "cpd": "MultivariateNormal(H @ X, R)"},
    }
    parameters = {"F": MOVE, "H": LOOK, "Q": DRIFT, "R": NOISE, "m": [1, 0, -1]}
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


def textbook(seen):
    """The log-likelihood, and the filtered and smoothed moments, by Kalman's and Rauch's own formulas."""
    shift = np.array([1.0, 0, -1])
    loglik, predicted, filtered = 0.0, [(shift, DRIFT)], []
    for row in seen:
        (mean, cov), known = predicted[-1], ~np.isnan(row)
        if known.any():
            look = LOOK[known]
            spread = look @ cov @ look.T + NOISE[np.ix_(known, known)]
            loglik += stats.multivariate_normal.logpdf(row[known], look @ mean, spread)
            gain = cov @ look.T @ np.linalg.inv(spread)
            mean, cov = mean + gain @ (row[known] - look @ mean), cov - gain @ look @ cov
        filtered.append((mean, cov))
        predicted.append((MOVE @ mean + shift, MOVE @ cov @ MOVE.T + DRIFT))
    smoothed = filtered[-1:]
    for (mean, cov), (ahead, spread) in zip(filtered[-2::-1], predicted[-2:0:-1], strict=True):
        gain, (later, later_cov) = cov @ MOVE.T @ np.linalg.inv(spread), smoothed[0]
        smoothed.insert(0, (mean + gain @ (later - ahead), cov + gain @ (later_cov - spread) @ gain.T))
    return loglik, filtered, smoothed


def assert_close(found, expected, rows=slice(None)):
    for part, values in zip((found.mean, found.cov), zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(part[rows], values, rtol=1e-10, atol=1e-12)


def series(rows, seed=1):
    """Stretches long enough for the covariances to settle, between missing values."""
    seen = np.random.default_rng(seed).normal(size=(rows, 2))
    seen[60:62], seen[130:200, 0] = np.nan, np.nan
    return seen


@pytest.mark.slow
def test_ragged_sequences_side_by_side_agree_with_the_textbook():
    lengths = np.array([1, 2, 260, *range(70, 150, 5)])
    pieces = [series(rows, seed=rows) for rows in lengths]
    kernel, data = dense().compile(backend="native"), {"Y": np.concatenate(pieces)}
    found = kernel.smooth(data, lengths)
    logliks, _, smoothed = zip(*map(textbook, pieces), strict=True)
    assert found.loglik == pytest.approx(sum(logliks), rel=1e-12)
    assert_close(found["X"], [row for piece in smoothed for row in piece])
    assert (found["X"].cov == found["X"].cov.transpose(0, 2, 1)).all()
    np.testing.assert_array_equal(found["Y"].mean[~np.isnan(data["Y"])], data["Y"][~np.isnan(data["Y"])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "lengths"), [("smooth", [3, 140, 1, 50] * 8), ("viterbi", [5] * 16), ("filter", range(1, 20))]
)
def test_sequences_without_missing_values_share_their_covariances(task, lengths):
    pieces = [RNG.normal(size=(rows, 2)) for rows in lengths]
    kernel, data = dense().compile(backend="native"), {"Y": np.concatenate(pieces)}
    found, expected = getattr(kernel, task)(data, lengths), list(map(textbook, pieces))
    if task == "viterbi":
        np.testing.assert_allclose(found["X"], [mean for each in expected for mean, _ in each[2]])
        assert found.log_joint == pytest.approx(dense().viterbi(data, lengths, backend="numpy").log_joint)
    else:
        assert found.loglik == pytest.approx(sum(each[0] for each in expected), rel=1e-12)
        assert_close(found["X"], [row for each in expected for row in each[1 if task == "filter" else 2]])


def test_settled_covariances_serve_filters_and_fixed_lags():
    seen, kernel = series(260), dense().compile(backend="numpy")
    assert_close(kernel.filter({"Y": seen}, nodes="X")["X"], textbook(seen)[1])
    rows = [0, 56, 58, 125, 195, 258]
    assert_close(
        kernel.smooth({"Y": seen}, nodes="X", lag=3)["X"],
        [textbook(seen[: row + 4])[2][row] for row in rows],
        rows,
    )


def assert_gradient(model, data, backend, lengths=None):
    """Against central differences, along a random direction in each parameter that keeps it symmetric."""
    found, rng = model.gradient(data, lengths, backend=backend), np.random.default_rng(2)
    assert found.loglik == pytest.approx(model.loglik(data, lengths, backend=backend))
    for name, value in model.parameters.items():
        step = 1e-6 * rng.normal(size=np.shape(value))
        step = step + step.T if name in "QR" else step
        up, down = (
            model.with_parameters({name: value + way * step}).loglik(data, lengths, backend=backend)
            for way in (1, -1)
        )
        assert np.sum(found[name] * step) == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-11), name


def test_the_gradient_through_a_stationary_start():
    assert_gradient(dense("stationary"), {"Y": series(260)}, "native", [210, 49, 1])


def test_the_gradient_where_inputs_and_states_enter_in_any_way():
    nodes = {
        "U": {"cpd": "Exponential(c)"},
        "S": {
            "states": ["a", "b"],
            "parents": ["S[t-1]"],
            "initial": [0.5, 0.5],
            "cpd": [["p", "1 - p"], [0.2, 0.8]],
        },
        "X": {
            "parents": ["X[t-1]", "U", "S"],
            "prior": "Normal(c, s[0])",
            "cpd": "Normal(sin(a*U)*X[t-1] + c*U, s[S])",
        },
        "Y": {
            "parents": ["X", "X[t-2]", "Y[t-1]", "S", "U"],
            "initial": "Normal(X, c)",
            "cpd": ["Normal(a*X - X[t-2]*p + Y[t-1]/2, exp(a*U))", "Normal(X + c*Y[t-1], 0)"],
        },
    }
    model = sc.Model.from_dict({"parameters": {"a": 0.7, "c": 1.3, "p": 0.6, "s": [0.5, 2]}, "nodes": nodes})
    data = {"U": [1, 2, 0.5, 0.1, 3, 1], "S": list("abbaab"), "Y": [0.3, 1, None, -1, 2, 0.5]}
    assert_gradient(model, data, "numpy")


@pytest.mark.slow
def test_the_gradient_at_a_variance_of_zero_and_under_a_diffuse_start():
    data = {"Y": [1, 2, 4]}
    formula = local_level(0, 1e30, None, None).loglik(data, exact=True)
    found = local_level(0, 1e30, 2, 0).gradient(data)
    q, r = sp.symbols("q r")
    for symbol in (q, r):
        assert found[symbol.name] == pytest.approx(float(formula.diff(symbol).subs({q: 2, r: 0})), rel=1e-12)


def test_drawn_paths_follow_the_posterior():
    model, data = dense(), {"Y": series(4)}
    paths = model.sample_paths(data, 20_000, seed=3, backend="numpy")["X"]
    pairs = model.pairwise(data, backend="numpy")["X"]
    assert paths.shape == (20_000, 4, 3)
    for row in range(3):
        both = paths[:, row : row + 2].reshape(-1, 6)
        assert (np.abs(both.mean(axis=0) - pairs.mean[row]) < 0.03 * pairs.sd[row]).all()
        assert (np.abs(np.cov(both.T) - pairs.cov[row]) < 0.04 * np.outer(pairs.sd[row], pairs.sd[row])).all()
    np.testing.assert_array_equal(paths[:2], model.sample_paths(data, 2, seed=3, backend="numpy")["X"])


def test_a_missing_value_in_a_stationary_autoregression_is_integrated_out():
    cpd = "Normal(1 + 0.5*Y[t-1] + 0.2*Y[t-2], 2)"
    model = sc.Model.from_dict(
        {"nodes": {"Y": {"parents": ["Y[t-1]", "Y[t-2]"], "initial": "stationary", "cpd": cpd}}}
    )
    rho = [1, 0.625, 0.5125, 0.38125]
    cov = (
        np.array(rho)[np.abs(np.subtract.outer([0, 2, 3], [0, 2, 3]))] * 4 / (1 - 0.5 * rho[1] - 0.2 * rho[2])
    )
    expected = stats.multivariate_normal.logpdf([3, 5, 1], np.full(3, 1 / 0.3), cov)
    assert model.loglik({"Y": [3, None, 5, 1]}) == pytest.approx(expected, rel=1e-13)
    stream = model.compile().stream()
    for value in (3, None, 5, 1):
        stream.update({"Y": value})
    assert stream.loglik == pytest.approx(expected, rel=1e-13)


def test_finite_nodes_beside_gaussian_ones_have_their_own_results():
    umbrella, level = sc.load("umbrella"), local_level(0, 1, 1, 1)
    both = sc.Model.from_dict(
        {key: umbrella.to_dict()[key] | level.to_dict()[key] for key in ("parameters", "nodes")}
    )
    weather, heights = {"Umbrella": ["yes", "no", "yes"]}, {"Y": [1, None, 3]}
    for task in ("smooth", "predict"):
        found, rain, gaussian = (
            getattr(model, task)(data)
            for model, data in ((both, weather | heights), (umbrella, weather), (level, heights))
        )
        assert found.loglik == pytest.approx(rain.loglik + gaussian.loglik) and set(found) == {
            *rain,
            *gaussian,
        }
        np.testing.assert_allclose(found["Rain"].probabilities, rain["Rain"].probabilities)
        np.testing.assert_allclose(found["X"].mean, gaussian["X"].mean)
    first = both.compile().stream().update({"Umbrella": "yes", "Y": 1})
    assert (first["Rain"].probabilities[0], first["X"].mean) == pytest.approx((9 / 11, 0.5))


def drifting_regression():
    nodes = {
        "U": {"cpd": "Laplace(0, 1)"},
        "B": {"parents": ["B[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(B[t-1], 1)"},
        "Y": {"parents": ["B", "U"], "cpd": "Normal(B*U, U)"},
    }
    return sc.Model.from_dict({"nodes": nodes})


def test_a_regressor_may_be_missing_only_where_nothing_needs_it():
    model = drifting_regression()
    without, known = (model.loglik({"U": [1, middle, 2], "Y": [1, None, 0]}) for middle in (None, -7))
    assert without == pytest.approx(known + 7 + np.log(2))
    with pytest.raises(sc.Error, match=r"row 2 .* 'U' is missing"):
        model.loglik({"U": [1, None, 2], "Y": [1, 1, 0]}, exact=True)
    with pytest.raises(sc.Error, match=r"row 3 .* node 'Y'.* sd is negative"):
        model.loglik({"U": [1, 1, -2], "Y": [1, 1, 0]})


def test_a_covariance_that_the_data_breaks_is_named():
    nodes = {
        "U": {"input": True},
        "X": {"size": 2, "parents": ["X[t-1]", "U"], "initial": "Normal([0, 0], 1)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X[0], 1)"},
    }
    nodes["X"]["cpd"] = "MultivariateNormal(X[t-1], [[1, U/1000], [U/1000, 1]])"
    with pytest.raises(sc.Error, match=r"row 3 .* node 'X'.* not semidefinite"):
        sc.Model.from_dict({"nodes": nodes}).loglik({"U": [0, 1000, 1001], "Y": [0, 0, 0]})


def test_a_drifting_autoregression_is_predicted_as_far_as_it_is_linear():
    nodes = {
        "A": {"parents": ["A[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(A[t-1], 0)"},
        "Y": {"parents": ["A", "Y[t-1]"], "initial": "given", "cpd": "Normal(A*Y[t-1], 1)"},
    }
    model, data = sc.Model.from_dict({"nodes": nodes}), {"Y": [1, 2]}
    found = model.predict(data)["Y"]
    assert (found.mean[0], found.cov[0]) == pytest.approx((2, 3))
    later = model.predict(data, steps=2)
    np.testing.assert_allclose(later["A"].cov, [0.5, 0.5])
    with pytest.raises(sc.Error, match="does not enter linearly"):
        later["Y"]


def test_the_printed_recursions_are_the_ones_that_run():
    model, seen = dense(), series(3)
    recursions, (_, filtered, smoothed) = model.recursions(), textbook(seen)
    assert recursions.observed == ("Y",) and "K = A*H.T*(H*A*H.T + R)**(-1)" in str(recursions)
    forward = recursions.forward.lambdify()(filtered[1], Y=seen[2])
    backward = recursions.backward.lambdify()((*filtered[1], *smoothed[2]))
    for found, expected in zip((*forward, *backward), (*filtered[2], *smoothed[1]), strict=True):
        np.testing.assert_allclose(found, expected)
    assert sp.Symbol("q") in local_level().recursions().forward.explicit().free_symbols
    assert "Kalman" in model.compile().plan


def test_a_kernel_survives_pickling():
    kernel, data = local_level().compile(), {"Y": [1120, 1160]}
    assert pickle.loads(pickle.dumps(kernel)).loglik(data) == kernel.loglik(data)


@pytest.mark.parametrize(
    ("slope", "same", "value"),
    [
        ("1 + sqrt(2)", "1 + sqrt(2)", 1 + 2**0.5),
        ("log(6)", "log(2) + log(3)", np.log(6)),
        ("1e10*log(1 + 1e-10) - 1/2", "1e10*log(1 + 1e-10) - 1/2", 0.49999999995),
    ],
)
def test_exact_ranks_with_irrational_weights(slope, same, value):
    nodes = {name: {"cpd": "Normal(0, 1)"} for name in "AB"}
    for name, each in (("Y", slope), ("Z", same)):
        nodes[name] = {"parents": ["A", "B"], "cpd": f"Normal(({each})*A + B, 0)"}
    model = sc.Model.from_dict({"nodes": nodes})
    found = model.query(["A"], {"Y": 1, "Z": 1}, exact=True)
    assert float(found.loglik) == pytest.approx(stats.norm.logpdf(1, scale=np.hypot(value, 1)), rel=1e-12)
    assert model.query(["A"], {"Y": 1, "B": 0}, exact=True)["A"].sd == 0
