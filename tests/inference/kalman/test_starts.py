"""Joint stationary starts and diffuse starts, against dense Gaussians and statsmodels."""

import numpy as np
import pytest
from scipy import linalg, stats

import symbcpd as sc

FAST = {"backend": "numpy"}
ARMA = {"c": 0.4, "phi": [0.5, -0.3], "theta": 0.6, "s": 1.3}
Y = np.random.default_rng(0).normal(size=60).cumsum() / 2


def arma(**values):
    mean = "c + phi[0]*Y[t-1] + phi[1]*Y[t-2] + E + theta*E[t-1]"
    y = {"parents": ["Y[t-1]", "Y[t-2]", "E", "E[t-1]"], "initial": "stationary", "cpd": f"Normal({mean}, 0)"}
    return sc.Model.from_dict({"parameters": ARMA | values, "nodes": {"E": {"cpd": "Normal(0, s)"}, "Y": y}})


def arma_moments(rows, c, phi, theta, s):
    """The mean and covariance of Y, and its covariance with E, from the moving average of infinite order."""
    weights = [1, phi[0] + theta]
    for _ in range(300):
        weights.append(phi[0] * weights[-1] + phi[1] * weights[-2])
    covariance = linalg.toeplitz(np.correlate(weights, weights, "full")[len(weights) - 1 :][:rows])
    return (
        np.full(rows, c / (1 - sum(phi))),
        s**2 * covariance,
        s**2 * np.tril(linalg.toeplitz(weights[:rows])),
    )


def differences(loglik, values):
    for name, value in values.items():
        for at in np.ndindex(np.shape(value)):
            step = np.zeros(np.shape(value))
            step[at] = 1e-5
            up, down = (loglik(**values | {name: value + sign * step}) for sign in (1, -1))
            yield name, at, (up - down) / 2e-5


def test_arma_as_typed_is_its_dense_gaussian():
    y, seen = Y[:9].copy(), np.array([1, 2, 3, 5, 6, 7, 8])
    y[[0, 4]] = np.nan

    def loglik(**values):
        mean, covariance, _ = arma_moments(9, **values)
        return stats.multivariate_normal.logpdf(y[seen], mean[seen], covariance[np.ix_(seen, seen)])

    mean, covariance, with_noise = arma_moments(9, **ARMA)
    smoothed, gradient = arma().smooth({"Y": y}, **FAST), arma().gradient({"Y": y}, **FAST)
    assert smoothed.guarantee == "exact" and smoothed.loglik == pytest.approx(loglik(**ARMA), abs=1e-11)
    scores = np.linalg.solve(covariance[np.ix_(seen, seen)], (y - mean)[seen])
    assert np.allclose(smoothed["E"].mean, scores @ with_noise[seen], atol=1e-10)
    for name, at, expected in differences(loglik, ARMA):
        assert np.asarray(gradient[name])[at] == pytest.approx(expected, abs=1e-7)
    static = arma().unroll(9).loglik({f"Y[{at}]": [y[at]] for at in seen}, **FAST)
    assert static == pytest.approx(loglik(**ARMA), abs=1e-10)
    drawn = arma().sample(4, sequences=20_000, seed=0)["Y"].reshape(-1, 4)
    assert np.allclose(drawn.mean(axis=0), mean[:4], atol=0.05)
    assert np.allclose(np.cov(drawn.T), covariance[:4, :4], atol=0.12)


def test_links_within_a_step_have_their_gradient():
    values = {"a": 0.5, "b": -0.7, "c": 0.3, "s": 0.8}
    nodes = {
        "X": {"parents": ["X[t-1]", "Z[t-1]"], "cpd": "Normal(c + a*X[t-1] + Z[t-1]/4, s)"},
        "Z": {"parents": ["X", "Z[t-1]"], "cpd": "Normal(b*X + Z[t-1]/5, 1)"},
    }
    nodes = {name: node | {"initial": "stationary"} for name, node in nodes.items()}

    def loglik(a, b, c, s):
        mixing = np.array([[1, 0], [b, 1]])
        step, noise = mixing @ [[a, 1 / 4], [0, 1 / 5]], mixing @ np.diag([s**2, 1]) @ mixing.T
        start = (
            np.linalg.solve(np.eye(2) - step, mixing[:, 0] * c),
            linalg.solve_discrete_lyapunov(step, noise),
        )
        later = stats.multivariate_normal.logpdf(Y[2:4], mixing[:, 0] * c + step @ Y[:2], noise)
        return stats.multivariate_normal.logpdf(Y[:2], *start) + later

    model = sc.Model.from_dict({"parameters": values, "nodes": nodes})
    gradient = model.gradient({"X": Y[:4:2], "Z": Y[1:4:2]}, **FAST)
    assert gradient.loglik == pytest.approx(loglik(**values), abs=1e-12)
    for name, _, expected in differences(loglik, values):
        assert gradient[name] == pytest.approx(expected, abs=1e-8)


def level(**changes):
    nodes = {
        "L": {"parents": ["L[t-1]"], "initial": "diffuse", "cpd": "Normal(L[t-1], q)"},
        "Y": {"parents": ["L"], "cpd": "Normal(2*L, r)"},
    }
    return sc.Model.from_dict({"parameters": {"q": 0.4, "r": 0.7}, "nodes": nodes | changes})


def test_a_diffuse_level_has_the_likelihood_of_the_differences():
    def loglik(q, r):
        covariance = linalg.toeplitz([4 * q**2 + 2 * r**2, -(r**2), 0, 0])
        return stats.multivariate_normal.logpdf(np.diff(Y[:5]), cov=covariance) - np.log(2 * np.pi * 4) / 2

    data, expected = {"Y": [None, *Y[:5]]}, pytest.approx(loglik(0.4, 0.7), abs=1e-11)
    filtered, gradient = level().filter(data, **FAST), level().gradient(data, **FAST)
    assert filtered.loglik == expected and gradient.loglik == expected
    assert filtered["L"].sd[:2].tolist() == [np.inf, pytest.approx(0.35)]
    for name, _, slope in differences(loglik, {"q": 0.4, "r": 0.7}):
        assert gradient[name] == pytest.approx(slope, abs=1e-7)
    assert level().loglik({"Y": [None, *Y[:5]]}, [1, 5], **FAST).logliks.tolist() == [0, expected]
    stream = level().compile(**FAST).stream()
    stream.extend(data)
    assert stream.loglik == expected


def test_what_cannot_take_these_starts_refuses_them(tmp_path):
    for model, message in ((arma(), "only the Kalman filter"), (level(), "no distribution")):
        for method in ("particles", "grid", "ekf"):
            with pytest.raises(sc.Error, match=message):
                model.loglik({"Y": Y}, method=method)
        with pytest.raises(sc.Error, match=message):
            model.compile(["Y"]).export("numpy", tmp_path)
    counts = level(Y={"parents": ["L"], "cpd": "Poisson(exp(L))"})
    for call in (
        level().sample,
        level().unroll,
        lambda n: counts.loglik({"Y": [n]}),
        lambda n: counts.fit({"Y": [n]}),
    ):
        with pytest.raises(sc.Error, match="no distribution"):
            call(3)
    with pytest.raises(sc.Error, match="does not fix"):
        level().sample_paths({"Y": [np.nan]}, **FAST)
    with pytest.raises(sc.Error, match="up to 1e30"):
        level().with_parameters(q=1e38, r=1e38).loglik({"Y": Y * 1e38}, **FAST)
    with pytest.raises(sc.Error, match="does not settle"):
        arma(phi=[1, 0]).loglik({"Y": Y})


@pytest.mark.slow
def test_arma_matches_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    y = arma().sample(300, seed=1)["Y"]
    theirs = api.tsa.SARIMAX(y, order=(2, 0, 1), trend="c")
    theirs.ssm.tolerance = 0
    assert abs(arma().loglik({"Y": y}) - theirs.loglike([0.4, 0.5, -0.3, 0.6, 1.3**2])) < 1e-10
    fit = arma(c=0, phi=[0, 0], theta=0, s=1).fit({"Y": y})
    assert fit.converged and -1e-7 < fit.loglik - theirs.fit(disp=False).llf < 1e-3


@pytest.mark.slow
def test_the_structural_model_matches_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    model, y = sc.load("trend-and-season"), Y + np.tile([1, -2, 0, 1], 15) + np.sin(np.arange(60) ** 2)
    y[[1, 30]] = np.nan
    theirs = api.tsa.UnobservedComponents(y, "lltrend", seasonal=4, use_exact_diffuse=True)
    theirs.ssm.tolerance = 0
    expected = theirs.smooth([model.parameters[name] ** 2 for name in ("noise", "level", "slope", "season")])
    smoothed = model.smooth({"Y": y})
    assert abs(smoothed.loglik - expected.llf) < 1e-10
    assert np.allclose(smoothed["Level"].mean, expected.level.smoothed, atol=1e-8)
    assert np.allclose(smoothed["Season"].cov, expected.seasonal.smoothed_cov, atol=1e-8)
    fit = model.fit({"Y": y})
    assert fit.loglik > theirs.fit(disp=False).llf - 1e-6
    assert fit.loglik == pytest.approx(fit.model.loglik({"Y": y}), abs=1e-8) == fit.history[-1]
