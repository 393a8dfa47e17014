"""Mass that no draw from the prior would show: narrow peaks, second roots, singular ends and far tails."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import symbcpd as sc
from tests.inference.hybrid.test_estimates import NORMAL, network


def assert_close(value, stderr, right, within=1e-7):
    assert abs(value - right) <= 4 * stderr + 1e-12 and stderr < within


def test_a_sensor_with_outliers():
    model = network(X=NORMAL, Y=("Mixture([0.9, 0.1], [Normal(X^3, 0.01), Normal(0, 10)])", "X"))
    found = model.query("X", {"Y": 2}, backend="numpy")  # against mpmath, cut around the root
    assert_close(found["X"].mean, found["X"].stderr, 1.1302628000390742)
    assert found.loglik == pytest.approx(-3.27009542568, abs=1e-10)


def test_both_roots_of_a_short_support():
    model = network(X=("Normal(0.3, 1)",), Y=("Uniform(X^2 - 0.05, X^2 + 0.05)", "X"))
    ends = np.array([[1.95**0.5, 2.05**0.5], [-(2.05**0.5), -(1.95**0.5)]]) - 0.3
    right = 0.3 - np.diff(stats.norm.pdf(ends)).sum() / np.diff(stats.norm.cdf(ends)).sum()
    found = model.query("X", {"Y": 2}, backend="numpy")["X"]
    assert_close(found.mean, found.stderr, right)


def test_a_vague_gamma_prior_has_mass_below_the_smallest_float():
    found = network(X=("Gamma(0.01, 100)",), Y=("Poisson(X)", "X")).query("X", {"Y": 0}, backend="numpy")
    assert_close(found.loglik, found.stderr, -0.01 * math.log(101))
    assert_close(found["X"].mean, found["X"].stderr, 1 / 101)


def test_a_beta_prior_has_mass_too_near_one_for_floats():
    model = network(X=("Beta(0.02, 0.01)",), Y=("Binomial(3, X)", "X"))
    found = model.query("X", {"Y": [0, 1, 3]}, backend="numpy")
    for loglik, stderr, k in zip(found.loglik, found.stderr, (0, 1, 3), strict=True):
        assert_close(loglik, stderr, stats.betabinom.logpmf(k, 3, 0.02, 0.01), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "quadrature"])
def test_a_singular_end_whose_power_is_hidden_too(method):
    model = network(A=("Uniform(0.002, 0.02)",), X=("Gamma(A, 1)", "A"), Y=("Poisson(X)", "X"))
    found, right = (
        model.query("A", {"Y": 0}, method=method, seed=0),
        (2**-0.002 - 2**-0.02) / math.log(2) / 0.018,
    )
    assert_close(found.loglik, found.stderr, math.log(right), 0.1 if method else 0.01)
    assert found["A"].sd == pytest.approx(0.018 / 12**0.5, rel=0.1)


def test_opposed_steep_factors_do_not_hide_the_peak_between_them():
    found = network(X=("Beta(0.15, 348)",), Y=("Binomial(40, X)", "X")).query("X", {"Y": 40}, backend="numpy")
    assert_close(found.loglik, found.stderr, stats.betabinom.logpmf(40, 40, 0.15, 348))


@pytest.mark.parametrize("method", [None, "importance"])
def test_a_count_far_in_its_prior(method):
    model = network(K=("Poisson(1)",), Y=("Mixture([1 - 1e-7, 1e-7], [Normal(K, 0.5), Normal(0, 100)])", "K"))
    k = np.arange(60)
    weights = stats.poisson.pmf(k, 1) * (
        (1 - 1e-7) * stats.norm.pdf(11, k, 0.5) + 1e-7 * stats.norm.pdf(11, 0, 100)
    )
    found = model.query("K", {"Y": 11}, seed=0, method=method)["K"]
    assert_close(found.mean, found.stderr, weights @ k / weights.sum(), 0.05 if method else 1e-7)


def test_a_count_with_too_many_values_to_list():
    found = network(K=("Poisson(1e10)",), Y=("Binomial(K, 1e-9)", "K")).query("K", {"Y": 4}, backend="numpy")
    assert_close(found.loglik, found.stderr + 1e-4, stats.poisson.logpmf(4, 10), 2e-4)
    assert found["K"].sd == pytest.approx(1e5, rel=1e-4)


def test_a_low_narrow_bump_in_a_mean():
    model = network(X=NORMAL, Z=("Normal(exp(-1e8*(X - 0.7)^2), 1)", "X"))
    found = model.query("Z", backend="numpy")["Z"]
    assert_close(
        found.mean, found.stderr, math.sqrt(math.pi / 1e8) * stats.norm.pdf(0.7, 0, (1 + 5e-9) ** 0.5)
    )


@pytest.mark.slow
def test_a_peak_behind_gaussian_nodes_whose_spread_moves():
    model = network(
        X=NORMAL,
        G=("Normal(X^3, 1e-5*exp(X))", "X"),
        Y=("Mixture([0.9, 0.1], [Normal(G, 1e-5), Normal(0, 10)])", "G"),
    )
    root = 2 ** (1 / 3)
    mass, first = (
        integrate.quad(
            lambda x, n: (
                x**n * stats.norm.pdf(x) * stats.norm.pdf(2, x**3, 1e-5 * math.hypot(1, math.exp(x)))
            ),
            root - 1e-4,
            root + 1e-4,
            (n,),
        )[0]
        for n in (0, 1)
    )
    found = model.query("X", {"Y": 2}, backend="numpy")["X"]
    assert_close(
        found.mean, found.stderr + 1e-10, 0.9 * first / (0.9 * mass + 0.1 * stats.norm.pdf(2, 0, 10))
    )


@pytest.mark.slow
def test_a_peak_behind_nodes_without_noise():
    sensor = "Mixture([0.9, 0.1], [Laplace(D, 1e-7), Normal(0, 10)])"
    model = network(X=NORMAL, C=("Normal(X^3, 0)", "X"), D=("Normal(C - 60, 0)", "C"), Y=(sensor, "D"))
    peak = 0.9 * stats.norm.pdf(4) / 48
    share = peak / (peak + 0.1 * stats.norm.pdf(4, 0, 10))
    found = model.query(["X", "D"], {"Y": 4}, backend="numpy")
    assert_close(found["X"].mean, found["X"].stderr, 4 * share)
    assert_close(found["D"].mean, found["D"].stderr, 64 * share - 60)


@pytest.mark.slow
def test_a_peak_among_too_many_numbers_to_search_leaves_the_error_unknown():
    hidden = {f"X{at}": ("Laplace(0, 1)",) for at in range(14)}
    sensor = f"Mixture([1 - 1e-20, 1e-20], [Normal({' + '.join(hidden)}, 0.01), Normal(0, 100)])"
    assert network(**hidden, Y=(sensor, *hidden)).query("X0", {"Y": 50}, seed=0).stderr == math.inf


def outlier_sensors(count):
    """Each reads one hidden number, or is noise. With the mean of each, and the log-likelihood."""
    cpd = "Mixture([0.9, 0.1], [Normal(X{}, 1e-5), Normal(0, 100)])"
    hidden = {f"X{at}": ("Laplace(0, 1)",) for at in range(count)}
    model = network(**hidden, **{f"Y{at}": (cpd.format(at), f"X{at}") for at in range(count)})
    logs = math.log(0.9 / 2) - 7 + 1e-10 / 2, math.log(0.1) + stats.norm.logpdf(7, 0, 100)
    mean = special.softmax(logs)[0] * (7 - 1e-10)
    return model, {f"Y{at}": 7 for at in range(count)}, mean, count * special.logsumexp(logs)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_narrow_sensors_with_outliers_on_several_numbers(count):
    model, evidence, mean, loglik = outlier_sensors(count)
    found = model.query("X0", evidence, seed=0, method="importance" if count > 2 else None)
    assert_close(found.loglik, found.stderr, loglik, 0.05 if count > 2 else 1e-6)
    assert_close(found["X0"].mean, found["X0"].stderr, mean, 0.2 if count > 2 else 1e-5)


@pytest.mark.slow
def test_a_narrow_ridge_across_two_numbers():
    model = network(
        A=("Gamma(2, 1)",), B=("Gamma(3, 1)",), Y=("Uniform(A + B - 1e-4, A + B + 1e-4)", "A", "B")
    )
    found = model.query("A", {"Y": 20})
    assert_close(
        found.loglik,
        found.stderr,
        math.log(-np.diff(stats.gamma.sf([20 - 1e-4, 20 + 1e-4], 5))[0] / 2e-4),
        1e-4,
    )
    assert_close(found["A"].mean, found["A"].stderr, 8, 1e-3)


def test_the_error_of_a_mean_that_draws_cannot_estimate_is_unknown():
    found = network(X=("LogNormal(0, 8)",)).query("X", method="importance", seed=0)
    assert found["X"].stderr == math.inf


def test_an_event_that_no_draw_meets_is_not_called_impossible():
    rule = ["Piecewise((1, X > 5), (0, True))", "Piecewise((0, X > 5), (1, True))"]
    found = network(X=NORMAL, B=(rule, "X")).query("B", method="importance", seed=0)["B"]
    assert abs(found.probabilities[0] - stats.norm.sf(5)) < found.stderr[0] < 1e-4


def test_a_case_does_not_depend_on_the_others():
    model = network(X=("Laplace(0, 1)",), Y=("Cauchy(X^2, 0.01)", "X")).compile(backend="numpy")
    assert model.query([], {"Y": [1e4, 3, -2]}).loglik[1] == pytest.approx(
        model.query([], {"Y": 3}).loglik, abs=1e-14
    )


def test_impossible_evidence():
    model = network(X=("Uniform(0, 1)",), Y=("Uniform(X, X + 1)", "X")).compile(backend="numpy")
    assert model.query([], {"Y": 3}).loglik == -math.inf
    with pytest.raises(sc.Error, match="impossible, whatever the values of X"):
        model.query("X", {"Y": 3})


def test_the_log_of_a_number_with_mass_below_the_smallest_float():
    model = network(X=("Gamma(0.01, 1)",), Z=("Normal(log(X), 1)", "X"))
    found = model.query("Z", backend="numpy")["Z"]
    assert_close(found.mean, found.stderr, special.digamma(0.01))
    assert found.sd == pytest.approx((1 + special.polygamma(1, 0.01)) ** 0.5, rel=1e-9)


def test_numbers_that_the_evidence_separates_are_integrated_apart():
    nodes = {"S": ("Gamma(2, 1)",)}
    for at in range(3):
        nodes |= {f"X{at}": ("Gamma(2, S)", "S"), f"Y{at}": (f"Poisson(X{at})", f"X{at}")}
    model = network(**nodes).compile(backend="numpy")
    found = model.query(["X0", "X2"], {"S": 3, "Y0": [0, 1], "Y1": [40, None], "Y2": 7})
    logs = stats.gamma.logpdf(3, 2) + stats.nbinom.logpmf([[0, 7], [1, 7]], 2, 1 / 4).sum(axis=1)
    assert found.method == "quadrature"
    assert found.loglik == pytest.approx(logs + np.array([stats.nbinom.logpmf(40, 2, 1 / 4), 0]), abs=1e-10)
    assert found["X0"].mean == pytest.approx([1.5, 2.25]) and found["X2"].mean == pytest.approx([6.75] * 2)


def test_impossible_evidence_in_a_part_that_is_not_asked_about():
    model = network(A=("Gamma(2, 1)",), X=("Uniform(0, 1)",), Y=("Uniform(X, X + 1)", "X"))
    with pytest.raises(sc.Error, match="impossible"):
        model.query("A", {"Y": 3}, backend="numpy")


@pytest.mark.slow
def test_peaks_that_a_run_loses_are_not_given_a_small_error():
    nodes, evidence = {}, {}
    for at in range(3):  # each pair is (1, 2) or (2, 1)
        a, b = f"A{at}", f"B{at}"
        nodes |= {a: ("Logistic(0, 2)",), b: ("Logistic(0, 2)",)}
        nodes |= {f"U{at}": (f"Normal({a}*{b}, 0.001)", a, b), f"V{at}": (f"Normal({a} + {b}, 0.001)", a, b)}
        evidence |= {f"U{at}": 2, f"V{at}": 3}
    found = network(**nodes).query("A0", evidence, method="importance", seed=2)
    right = 3 * (math.log(2) + stats.logistic.logpdf([1, 2], 0, 2).sum())
    assert abs(found.loglik - right) < 4 * found.stderr
    assert abs(found["A0"].mean - 1.5) < 4 * found["A0"].stderr


@pytest.mark.slow
def test_a_vague_hierarchy_has_small_errors_in_queries_and_in_loglik():
    nodes, counts = {"B": ("Gamma(0.1, 1)",)}, {"Y0": 5, "Y1": 14, "Y2": 90}
    for at in range(3):
        nodes |= {f"X{at}": ("Gamma(2, 1/B)", "B"), f"Y{at}": (f"Poisson(50*X{at})", f"X{at}")}
    b = np.exp(np.arange(-20, 5, 0.05))
    logs = sum(stats.nbinom.logpmf(k, 2, b / (b + 50)) for k in counts.values())
    logs += stats.gamma.logpdf(b, 0.1) + np.log(0.05 * b)
    found = (model := network(**nodes)).query("X0", counts, seed=0)["X0"]
    assert_close(found.mean, found.stderr, special.softmax(logs) @ (7 / (b + 50)), 1e-3)
    loglik = model.loglik({name: [k] for name, k in counts.items()}, seed=0)
    assert_close(loglik, loglik.stderr, special.logsumexp(logs), 0.01)
