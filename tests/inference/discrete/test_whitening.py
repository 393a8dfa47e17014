"""Wide Gaussian vectors, which run as loops, against SciPy's density and a sum over all paths."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson

import symbcpd as sc

START, TRANSITION, RATES = (
    np.array([0.25, 0.75]),
    np.array([[0.875, 0.125], [0.5, 0.5]]),
    np.array([1.0, 4.0]),
)


@pytest.mark.parametrize(
    "size, cpd, backend",
    [
        (29, "MultivariateNormal(mu[S], C[S])", "native"),
        (13, "MultivariateNormal(mu[S], C[0])", "numpy"),
        (70, "Normal(mu[S], sd[S])", "numpy"),
    ],
)
def test_a_wide_vector_equals_the_sum_over_paths(size, cpd, backend):
    rng = np.random.default_rng(0)
    means, sds, roots = (
        rng.normal(size=(2, size)),
        rng.uniform(1, 2, (2, size)),
        rng.normal(size=(2, size, size)),
    )
    covariances = np.round(roots @ roots.transpose(0, 2, 1) + np.eye(size), 3)
    parameters = {"mu": means, "rate": RATES} | ({"sd": sds} if "sd" in cpd else {"C": covariances})
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": START, "cpd": TRANSITION},
        "Y": {"size": size, "parents": ["S"], "cpd": cpd},
        "N": {"parents": ["S"], "cpd": "Poisson(rate[S])"},
    }
    kernel = sc.Model.from_dict({"parameters": parameters, "nodes": nodes}).compile(backend=backend)
    data = {"Y": rng.normal(size=(10, size)), "N": rng.integers(5, size=10)}
    spreads = sds**2 if "sd" in cpd else covariances if "C[S]" in cpd else covariances[[0, 0]]
    log_densities = np.array(
        [multivariate_normal(*each).logpdf(data["Y"]) for each in zip(means, spreads, strict=True)]
    )
    log_densities += poisson.logpmf(data["N"], RATES[:, None])
    paths = np.array(list(product(range(2), repeat=10)))
    scores = np.log(START[paths[:, 0]] * TRANSITION[paths[:, :-1], paths[:, 1:]].prod(axis=1))
    scores += log_densities[paths, np.arange(10)].sum(axis=1)

    smoothed, best = kernel.smooth(data), kernel.viterbi(data)
    assert smoothed.loglik == pytest.approx(logsumexp(scores), rel=1e-13)
    expected = np.exp(scores - logsumexp(scores)) @ paths
    np.testing.assert_allclose(smoothed["S"].probabilities[:, 1], expected, rtol=1e-9)
    assert best["S"].tolist() == paths[scores.argmax()].tolist()
    job, _ = kernel._engines.exact_engine(("Y", "N")).usual_job("smooth")
    assert [term.node for term in job.semirings[0].looped] == ["Y"]


def independent_rows(mean, covariance, others=()):
    """A kernel in which states are drawn afresh in each row, evenly."""
    nodes = {
        name: {"states": 2, "parents": [f"{name}[t-1]"], "initial": [0.5, 0.5], "cpd": np.full((2, 2), 0.5)}
        for name in "RS"
    }
    nodes["Y"] = {"size": len(covariance), "parents": ["S"], "cpd": "MultivariateNormal(mu[S], C)"}
    model = sc.Model.from_dict({"parameters": {"mu": mean, "C": covariance}, "nodes": nodes | dict(others)})
    return model.compile(backend="numpy")


def evenly_mixed(means, covariance, y):
    return logsumexp([multivariate_normal(each, covariance).logpdf(y) for each in means], 0, b=0.5).sum()


def test_first_rows_may_gather_the_vector_with_other_nodes():
    means, y = np.split(np.random.default_rng(0).normal(size=(6, 12)), [2])
    count = {"parents": ["R", "S", "N[t-1]"], "initial": "Poisson(1)", "cpd": "Poisson(1 + R*S*N[t-1])"}
    found = independent_rows(means, np.eye(12), {"N": count}).loglik({"Y": y, "N": np.zeros(4)})
    assert found == pytest.approx(evenly_mixed(means, np.eye(12), y) - 4, rel=1e-13)


def test_the_elements_units_do_not_matter():
    rng = np.random.default_rng(0)
    means, y, root = np.split(rng.normal(size=(18, 12)), [2, 6])
    covariance, units = np.round(root @ root.T + 20 * np.eye(12), 3), 10.0 ** np.r_[[0] * 11, 20]
    covariance[0, -1] = covariance[-1, 0] = 1e-13
    found = independent_rows(means * units, covariance * units * units[:, None]).loglik({"Y": y * units})
    assert found == pytest.approx(evenly_mixed(means, covariance, y) - 4 * np.log(1e20), rel=1e-13)


@pytest.mark.parametrize("shared, is_looped", [(1.999999, True), (2, False)])
def test_a_singular_covariance_is_left_to_the_rule_for_point_masses(shared, is_looped):
    covariance = 2 * np.eye(12)
    covariance[0, 1] = covariance[1, 0] = shared  # A Cholesky factor rounds the zero to 2e-8.
    job, _ = independent_rows(np.zeros((2, 12)), covariance)._engines.exact_engine(("Y",)).usual_job("loglik")
    assert bool(job.semirings[0].looped) == is_looped
