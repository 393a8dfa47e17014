"""Belief propagation: exact on trees, close elsewhere; and the reduction of its mixtures."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symbcpd as sc
from symbcpd.inference.core.mixture_reduction import fit, merged, reduce
from tests.inference.hybrid.test_estimates import network
from tests.inference.hybrid.test_mixtures import assert_agrees, published
from tests.oracles.hybrid import layout, posterior, random_evidence, random_nodes


def check(seed):
    nodes = random_nodes(seed, tree=True, noiseless=0)
    model, evidence = sc.Model.from_dict(layout(nodes)), random_evidence(nodes, seed)
    loglik, expected = posterior(nodes, evidence)
    if loglik == -math.inf:
        assert model.query([], evidence, method="loopy").loglik == -math.inf
        return
    found = model.query(model.nodes, evidence, method="loopy", components=64)
    assert (found.guarantee, found.converged) == ("exact", True)
    assert_agrees(found, loglik, expected)


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_trees_are_exact(seed):
    check(seed)


def test_zeros_stay_zero():
    nodes = {
        "A": {"states": 2, "cpd": [0.7, 0.3]},
        "B": {"states": 2, "cpd": [0.4, 0.6]},
        "C": {"states": 2, "parents": ["A", "B"], "cpd": [[1, 0], [1, 0], [1, 0], [0, 1]]},
        "D": {"states": 2, "parents": ["C"], "cpd": [[0.8, 0.2], [0.1, 0.9]]},
    }
    model = sc.Model.from_dict({"nodes": nodes})
    with pytest.raises(sc.Error, match=r"impossible: the probability of C=1, A=0 is exactly 0"):
        model.query("D", {"C": 1, "A": 0}, method="loopy")
    assert model.query("B", {"C": 0}, method="loopy")["B"].probabilities[1] == pytest.approx(
        21 / 41, rel=1e-14
    )
    found = model.query(["C", "D"], {"A": [0, None]}, soft={"D": [1, 3]}, method="loopy")
    assert found["C"].probabilities[0].tolist() == [1, 0]
    np.testing.assert_allclose(found.loglik, model.query([], {"A": [0, None]}, soft={"D": [1, 3]}).loglik)


def test_vectors_and_nodes_without_noise_on_a_tree():
    nodes = {
        "X": {"size": 2, "cpd": "MultivariateNormal([1e6, 0], [[1, 1], [1, 1]])"},
        "W": {"cpd": "Normal(0, 1e4)"},
        "Z": {"size": 2, "parents": ["X", "W"], "cpd": "Normal([X[0] + W, 3*X[1]], 0)"},
        "Y": {"size": 2, "parents": ["Z"], "cpd": "Normal(Z, 0.01)"},
    }
    model, evidence = sc.Model.from_dict({"nodes": nodes}), {"Y": [1e6 + 5, None]}
    found, truth = (model.query(["X", "W", "Z"], evidence, method=method) for method in ("loopy", None))
    assert found.guarantee == "exact" and found.loglik == pytest.approx(truth.loglik, abs=1e-9)
    for name in truth:
        np.testing.assert_allclose(found[name].mean, truth[name].mean, atol=1e-8, rtol=1e-12)
        np.testing.assert_allclose(found[name].cov, truth[name].cov, atol=1e-9)


def test_gaussian_loops_give_the_right_means_and_report_their_convergence():
    model = network(
        A=("Normal(0, 1)",),
        B=("Normal(A, 1)", "A"),
        C=("Normal(A + B, 1)", "A", "B"),
        Y=("Normal(C, 1)", "C"),
    )
    found, early = (
        model.query(None, {"Y": 7}, method="loopy", iterations=count, tolerance=1e-10) for count in (None, 2)
    )
    assert (found.guarantee, found.converged, early.converged, early.iterations) == (
        "estimated",
        True,
        False,
        2,
    )
    assert [found[name].mean for name in "ABC"] == pytest.approx([2, 3, 6], rel=1e-8)


def test_the_crop_network_comes_close(public_data):
    model, answers, within = *published(public_data, "crop"), 0.02
    for answer in answers:
        found = model.query(list(answer["posteriors"]), answer["evidence"], method="loopy")
        for node, expected in answer["posteriors"].items():
            if "mean" in expected:
                assert abs(found[node].mean - expected["mean"]) < within * expected["sd"]
            else:
                assert list(found[node].probabilities) == pytest.approx(list(expected.values()), abs=within)


def test_a_point_mass_outranks_a_density():
    model = network(S=([0.01, 0.99],), Y=("Normal(0, S)", "S"))
    assert model.query("S", {"Y": [0, 1]}, method="loopy")["S"].probabilities.tolist() == [[1, 0], [0, 1]]


def test_other_families_come_close():
    found = network(X=("Gamma(3, 2)",), Y=("Poisson(X)", "X")).query("X", {"Y": 4}, method="loopy")
    assert (found["X"].mean, found["X"].cov) == pytest.approx((7 * 2 / 3, 7 * 4 / 9), rel=0.05)


@given(
    st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([5, 40, 300]), st.sampled_from([reduce, fit])
)
@settings(max_examples=20)
def test_a_reduced_mixture_keeps_its_weight_mean_and_covariance(seed, size, count, method):
    rng = np.random.default_rng(seed)
    weights, units = rng.random(count) ** 8 * (np.arange(count) != 1), 10.0 ** rng.integers(-9, 9, size)
    means, roots = rng.normal(size=(count, size)) * units, rng.normal(size=(count, size, 1)) * units[:, None]
    covs = roots @ roots.swapaxes(1, 2) * rng.integers(2, size=(count, 1, 1))
    fewer = method(weights, means, covs, 3)
    assert 1 <= len(fewer[0]) <= 3
    total, mean, cov = (part[0] for part in merged(fewer[0][None], *fewer[1:]))
    assert total == pytest.approx(weights.sum())
    np.testing.assert_allclose(mean / units, np.average(means, 0, weights) / units, atol=1e-9)
    expected = np.average(covs, 0, weights) + np.cov(means.T, aweights=weights, bias=True)
    np.testing.assert_allclose(cov / np.outer(units, units), expected / np.outer(units, units), atol=1e-9)
