"""Wide vectors, many components and sparse tables, against EM steps written out with SciPy's densities."""

import numpy as np
import pytest
from scipy import stats

from tests.inference.models import close, hmm, model
from tests.learning.checks import ONCE, checked

pytestmark = pytest.mark.filterwarnings("ignore:The fit stopped after")
STEP = ONCE | {"iterations": 1}
START, MOVES = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])


def forward_backward(start, moves, densities):
    """The log-likelihood, each step's posterior, and the expected count of each transition."""
    forward, backward = [start * densities[0]], [np.ones(len(start))]
    for ahead, behind in zip(densities[1:], densities[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * ahead)
        backward.insert(0, moves @ (behind * backward[0]))
    forward, backward, total = np.array(forward), np.array(backward), forward[-1].sum()
    counts = moves * (forward[:-1].T @ (densities * backward)[1:]) / total
    return np.log(total), forward * backward / total, counts


def seen_densities(y, mu, covariances):
    def density(row, mean, covariance):
        seen = ~np.isnan(row)
        own = mean[seen], covariance[np.ix_(seen, seen)]
        return stats.multivariate_normal.pdf(row[seen], *own) if seen.any() else 1

    return np.array([[density(row, *each) for each in zip(mu, covariances, strict=True)] for row in y])


@pytest.mark.parametrize("is_full", [True, False])
def test_a_step_on_wide_vectors_and_their_likelihood_with_missing_elements(is_full):
    rng = np.random.default_rng(0)
    y, mu, sd = rng.normal(size=(40, 8)), rng.normal(0, 0.2, (2, 8)), rng.uniform(1, 1.5, (2, 8))
    covariances = sd[:, None] ** 2 * np.eye(8) + 0.25 * is_full
    cpd = "MultivariateNormal(mu[S], C[S])" if is_full else "Normal(mu[S], C[S])"
    network = hmm({"size": 8, "parents": ["S"], "cpd": cpd}, {"mu": mu, "C": covariances if is_full else sd})
    loglik, posterior, _ = forward_backward(START, MOVES, seen_densities(y, mu, covariances))
    fit = network.fit({"Y": y}, **STEP)
    close(fit.history[0], loglik)
    for state, weights in enumerate(posterior.T):
        spread = np.cov(y.T, aweights=weights, bias=True)
        close(fit.values["mu"][state], weights @ y / weights.sum(), 1e-10)
        close(fit.values["C"][state], spread if is_full else spread.diagonal() ** 0.5, 1e-10)
    y[rng.random(y.shape) < 0.2], y[5] = np.nan, np.nan
    history = network.fit({"Y": y}, **STEP).history
    close(history[0], forward_backward(START, MOVES, seen_densities(y, mu, covariances))[0])
    assert history[1] > history[0]


def test_the_maximum_of_a_wide_vector_with_a_missing_element_is_a_regression():
    y = np.random.default_rng(1).normal(size=(40, 4)) @ np.tri(4)
    y[30:, 3] = np.nan
    network = model({"mu": np.zeros(4), "C": np.eye(4)}, Y={"size": 4, "cpd": "MultivariateNormal(mu, C)"})
    features = np.column_stack([np.ones(40), y[:, :3]])
    expected = (features @ np.linalg.lstsq(features[:30], y[:30, 3])[0]).mean()
    close(checked(network, {"Y": y}, **ONCE).values["mu"], [*y[:, :3].mean(axis=0), expected], 1e-4)


def mixture(count, **values):
    parts = ", ".join(f"Normal(mu[{at}], sd[{at}])" for at in range(count))
    return model(values | {"w": [f"1/{count}"] * count}, Y={"cpd": f"Mixture(w, [{parts}])"})


def test_a_step_on_many_components():
    y, mu = np.random.default_rng(3).normal(0, 3, 50), np.arange(-2, 3)
    posterior = stats.norm.pdf(y[:, None], mu, 2)
    fit = mixture(5, mu=mu, sd=[2] * 5).fit({"Y": y}, **STEP)
    close(fit.history[0], np.log(posterior.mean(axis=1)).sum())
    posterior /= posterior.sum(axis=1, keepdims=True)
    close(
        [fit.values["w"], fit.values["mu"]], [posterior.mean(axis=0), y @ posterior / posterior.sum(axis=0)]
    )


def test_each_of_many_clusters_gets_a_component():
    y = 20 * np.arange(12).repeat(20) + np.random.default_rng(4).normal(size=240)
    fit = mixture(12, mu={"shape": [12]}, sd={"shape": [12]}).fit({"Y": y}, restarts=4, iterations=5)
    close(sorted(fit.values["mu"]), y.reshape(12, 20).mean(axis=1), 1e-8)


def test_a_step_on_a_table_of_durations():
    count, rng = 40, np.random.default_rng(5)
    moves, start = np.eye(count, k=-1), np.full(count, 1 / count)
    moves[0], y, mu = start, rng.normal(size=60), np.linspace(-1, 1, count)
    network = hmm("Normal(mu[S], 1)", {"mu": mu}, initial=start, transitions=moves)
    loglik, _, counts = forward_backward(start, moves, stats.norm.pdf(y[:, None], mu))
    fit = network.fit({"Y": y}, restarts=0, iterations=1)
    close(fit.history[0], loglik)
    close(fit.values["S.cpd"], counts / counts.sum(axis=1, keepdims=True), 1e-10)
    paths = [network.viterbi({"Y": y}, backend=backend)["S"] for backend in ("numpy", "native")]
    np.testing.assert_array_equal(*paths)
