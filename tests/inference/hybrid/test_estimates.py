"""Quadrature and importance sampling, against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import symbcpd as sc
from tests.inference.hybrid.test_mixtures import assert_agrees
from tests.oracles.hybrid import layout, posterior, random_nodes


def network(**nodes):
    """Each node as (cpd, *parents); a list of probabilities makes it finite."""
    built = {name: {"cpd": cpd, "parents": parents} for name, (cpd, *parents) in nodes.items()}
    finite = {
        name: node | {"states": len(node["cpd"])}
        for name, node in built.items()
        if isinstance(node["cpd"], list)
    }
    return sc.Model.from_dict({"nodes": built | finite})


def assert_integrated(found, loglik, mean, variance):
    assert (found.method, found.guarantee) == ("quadrature", "estimated")
    own, sd = found["X"], math.sqrt(variance)
    assert abs(found.loglik - loglik) <= found.loglik.stderr + 1e-13 < 1e-5
    assert abs(own.mean - mean) <= own.stderr + 1e-13 * abs(mean) < 1e-5 * sd
    assert own.sd == pytest.approx(sd, rel=1e-6)


@pytest.mark.slow
def test_a_density_that_is_infinite_at_its_end_with_many_cases():
    model = network(X=("Gamma(0.3, 2)",), Y=("Poisson(X)", "X"))
    assert_integrated(model.query("X", {"Y": 0}), -0.3 * math.log(3), 0.2, 0.3 * 4 / 9)
    counts = np.array([0, 3, 400])
    found = model.query("X", {"Y": [*counts, None]})
    np.testing.assert_allclose(found.loglik, [*stats.nbinom.logpmf(counts, 0.3, 1 / 3), 0], atol=1e-8)
    np.testing.assert_allclose(found["X"].mean, [*(counts + 0.3) * 2 / 3, 0.6], rtol=1e-8)


def test_a_narrow_peak_far_from_the_prior_and_its_twin():
    found = network(X=("Laplace(0, 1)",), Y=("Normal(Abs(X), 1e-4)", "X")).query("X", {"Y": 500})
    assert_integrated(found, -500 + 1e-8 / 2, 0, (500 - 1e-8) ** 2 + 1e-8)


def test_a_spike_under_a_broad_density_and_a_threshold():
    rule = ["Piecewise((1, X < 0.1), (0, True))", "Piecewise((0, X < 0.1), (1, True))"]
    model = network(X=("Mixture([0.98, 0.02], [Uniform(0, 1), Laplace(0.3, 1e-7)])",), Y=(rule, "X"))
    mass, first, second = 0.98 * 0.9 + 0.02, 0.98 * 0.495 + 0.006, 0.98 * 0.333 + 0.0018
    assert_integrated(
        model.query("X", {"Y": 1}), math.log(mass), first / mass, second / mass - (first / mass) ** 2
    )


@pytest.mark.slow
def test_moments_that_do_not_exist_are_not_numbers():
    cauchy, student = (
        network(X=(cpd,)).query("X", backend="numpy")["X"] for cpd in ("Cauchy(3, 1)", "StudentT(2, 3, 1)")
    )
    assert np.isnan([cauchy.mean, cauchy.sd, student.sd]).all() and student.mean == pytest.approx(3)


@pytest.mark.slow
def test_two_hidden_numbers():
    model = network(X=("Normal(0, 1)",), S=("Exponential(1)",), Y=("Normal(X^2, S)", "X", "S"))

    def moment(power):
        def inner(x):  # the mean over S of a normal density
            return integrate.quad(
                lambda s: math.exp(-s - (x * x - 1) ** 2 / (2 * s * s)) / s,
                0,
                40,
                points=[abs(x * x - 1)],
                limit=200,
            )[0]

        return integrate.quad(
            lambda x: x**power * inner(x) * math.exp(-x * x / 2) / math.pi, 0, 9, points=[1], limit=200
        )[0]

    found = model.query("X", {"Y": 1})
    assert found.method == "quadrature" and found.loglik == pytest.approx(math.log(moment(0)), abs=1e-6)
    assert (found["X"].mean, found["X"].cov) == pytest.approx((0, moment(2) / moment(0)), abs=1e-6)


def three_rates():
    rates = dict.fromkeys("ABC", ("Exponential(1)",))
    return network(
        **rates, X=("Normal(A + B + C, 0)", *"ABC"), Y=("Poisson(X)", "X"), Z=("Normal(X, 1)", "X")
    )


@pytest.mark.slow
def test_standard_errors_are_the_spread_over_seeds():
    model = three_rates()
    runs = [model.query("Z", {"Y": 6}, samples=2000, seed=seed) for seed in range(50)]
    assert runs[0].method == "importance sampling" and 300 < runs[0].ess < 2000
    misses = [
        (
            (each["Z"].mean - 4.5) / each["Z"].stderr,
            (each.loglik - stats.nbinom.logpmf(6, 3, 0.5)) / each.stderr,
        )
        for each in runs
    ]
    assert (np.abs(np.mean(misses, axis=0)) < 0.5).all() and (np.abs(np.std(misses, axis=0) - 1) < 0.3).all()
    assert np.mean([each["Z"].cov for each in runs]) == pytest.approx(9 / 4 + 1, rel=0.03)
    assert model.query("Z", {"Y": 6}, samples=2000, seed=0).loglik == runs[0].loglik
    far = model.query("Z", {"Y": 90}, samples=2000, seed=0)["Z"]
    assert abs(far.mean - 93 / 2) < 4 * far.stderr < 2
    with pytest.raises(sc.Error, match="worth only"):
        model.query("Z", {"Y": 90}, samples=30, seed=0)


def test_sampling_can_stand_in_for_an_exact_method():
    nodes, evidence = random_nodes(5, noiseless=0), {"N5": 1.0}
    found = sc.Model.from_dict(layout(nodes)).query(None, evidence, method="importance", seed=0)
    assert_agrees(found, *posterior(nodes, evidence), within=0.03)


@pytest.mark.slow
def test_a_node_that_needs_sampling_leaves_the_others_alone():
    found = three_rates().query(["Z", "B"], seed=0, samples=1000)
    assert found.method == "quadrature and importance sampling" and list(found) == ["Z", "B"]
    assert found["B"].mean == pytest.approx(1, abs=1e-9) and abs(found["Z"].mean - 3) < 4 * found["Z"].stderr


def test_evidence_on_a_point_mass_is_summed_over_or_refused():
    model = network(A=([0.5, 0.5],), S=(["0.1 + A/2", "0.9 - A/2"], "A"), Y=("Normal(0, S)", "S"))
    found = model.query("A", {"Y": 0}, method="importance", seed=0, samples=5000)["A"]
    assert found.probabilities[1] == pytest.approx(6 / 7, abs=0.02)
    with pytest.raises(sc.Error, match="'Y' is observed, and can follow from 'X' with no noise"):
        network(S=([0.5, 0.5],), X=("Laplace(0, 1)",), Y=("Normal(2*X, S)", "X", "S")).query("S", {"Y": 1})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["quadrature", "importance"])
def test_values_that_fix_a_node_only_together_are_refused(method):
    hidden = {"X": ("Laplace(0, 1)",), "G": ("Normal(0, 1)",), "A": ("Normal(X + G, 0)", "X", "G")}
    model = network(**hidden, B=("Normal(X - G, 0)", "X", "G"))
    with pytest.raises(sc.Error, match="A, B together can fix X"):
        model.query([], {"A": 1, "B": 0.3}, method=method)
    switched = network(**hidden, S=([0.5, 0.5],), B=("Normal(G, S)", "G", "S"))
    with pytest.raises(sc.Error, match="A, B together can fix X"):
        switched.query("S", {"A": 1, "B": 0.3}, method=method)


def test_a_singular_vector_that_fixes_a_node_is_refused():
    cpd = f"MultivariateNormal([X, 0, 0, 0, 0], {[[1] * 5] * 5})"
    nodes = {"X": {"cpd": "Laplace(0, 1)"}, "V": {"size": 5, "parents": ["X"], "cpd": cpd}}
    with pytest.raises(sc.Error, match="with no noise"):
        sc.Model.from_dict({"nodes": nodes}).query([], {"V": [1, 0.3, 0.3, 0.3, 0.3]})


def test_a_point_mass_that_only_some_draws_make_is_refused():
    model = network(
        S=([0.5, 0.5],),
        X=("Laplace(S, 1)", "S"),
        G=("Normal(0, 1)",),
        A=("Normal(G, 0)", "G"),
        B=("Normal(G, S)", "G", "S"),
    )
    with pytest.raises(sc.Error, match="only some values of S, X"):
        model.query("X", {"A": 1, "B": 1}, method="importance", seed=0, samples=1000)


@pytest.mark.parametrize("method", ["quadrature", "importance"])
def test_a_point_mass_in_part_of_the_range_is_refused(method):
    sign = ["Piecewise((1, X < 0), (0, True))", "Piecewise((0, X < 0), (1, True))"]
    switched = network(X=("Normal(0, 1)",), S=(sign, "X"), Y=("Normal(0, S)", "S"))
    for model in switched, network(X=("Normal(0, 1)",), Y=("Normal(0, Max(X, 0))", "X")):
        with pytest.raises(sc.Error, match="point mass at only some values of X"):
            model.query("X", {"Y": 0}, method=method)
    half = switched.query("X", {"Y": 1}, method=method, seed=0)["X"]
    assert half.mean == pytest.approx(math.sqrt(2 / math.pi), abs=0.02)


@pytest.mark.parametrize("method", ["quadrature", "importance"])
@pytest.mark.parametrize(
    "sd",
    [
        "Max(X + 6, 0)",
        "Piecewise((0, 2.5 < X < 2.500001), (1, True))",
        "Piecewise((0, Abs(exp(X) - 5) < 1e-9), (1, True))",
        "Min(1, floor(1e9*(X^3 - 2)^2))",
    ],
)
def test_a_point_mass_that_no_draw_meets_is_refused(sd, method):
    model = network(X=("Normal(0, 1)",), Y=(f"Normal(0, {sd})", "X"))
    with pytest.raises(sc.Error, match="point mass at only some values of X"):
        model.query("X", {"Y": 0}, method=method, seed=0)
    assert model.query("X", {"Y": 1}, method=method, seed=0)["X"].sd == pytest.approx(1, abs=0.05)


RARE = "Piecewise((1, Abs(exp(X) - 5) < 1e-9), (0, True))"
NORMAL = ("Normal(0, 1)",)
HIDDEN_ATOMS = {
    "behind a state": {"X": NORMAL, "S": ([RARE, f"1 - {RARE}"], "X"), "Y": ("Normal(40, S)", "S")},
    "behind a weight": {
        "X": NORMAL,
        "Y": (f"Mixture([{RARE}, 1 - {RARE}], [Normal(40, 0), Normal(40, 1)])", "X"),
    },
    "at a far count": {
        "X": ("Poisson(1)",),
        "Y": ("Mixture([0.5, 0.5], [Normal(X, 0), Normal(40, 1)])", "X"),
    },
    "at a rare count": {"X": ("Poisson(50)",), "Y": ("Normal(40 + X, sqrt(X))", "X")},
    "that moves": {"X": NORMAL, "Y": ("Normal(39 - X, Max(X, 0))", "X")},
    "in a cluster": {"X": NORMAL, "G": (f"Normal(40, 1 - {RARE})", "X"), "Y": ("Normal(G, 0)", "G")},
    "behind a slope": {"X": NORMAL, "G": NORMAL, "Y": (f"Normal(40 + G*(1 - {RARE}), 0)", "G", "X")},
}


@pytest.mark.parametrize("where", HIDDEN_ATOMS)
def test_a_point_mass_is_found_from_the_formulas(where):
    with pytest.raises(sc.Error, match="point mass at only some values of X"):
        network(**HIDDEN_ATOMS[where]).query("X", {"Y": 40}, seed=0, samples=100, backend="numpy")


def test_a_covariance_that_is_singular_in_a_narrow_range():
    cpd = f"MultivariateNormal([0, 0], [[1, {RARE}], [{RARE}, 1]])"
    nodes = {"X": {"cpd": "Normal(0, 1)"}, "V": {"size": 2, "parents": ["X"], "cpd": cpd}}
    with pytest.raises(sc.Error, match="point mass at only some values of X"):
        sc.Model.from_dict({"nodes": nodes}).query("X", {"V": [1, 1]}, backend="numpy")


@pytest.mark.slow
def test_spreads_that_can_be_zero_are_weighed_where_no_point_mass_is_hit():
    counts = np.arange(1, 60)
    total = stats.poisson.pmf(counts, 3) @ stats.norm.pdf(4.5, 2 * counts, np.sqrt(counts))
    compound = network(K=("Poisson(3)",), Y=("Normal(2*K, sqrt(K))", "K"))
    found = compound.query([], {"Y": 4.5}, seed=0, samples=1000, backend="numpy")
    assert abs(found.loglik - math.log(total)) < 4 * found.stderr
    covered = network(X=NORMAL, G=NORMAL, Y=("Normal(G, Piecewise((0, X < 0), (1, True)))", "G", "X"))
    expected = math.log((stats.norm.pdf(1) + stats.norm.pdf(1, 0, math.sqrt(2))) / 2)
    assert covered.query([], {"Y": 1}, backend="numpy").loglik == pytest.approx(expected, abs=1e-7)


def test_an_input_that_takes_the_noise_away_is_refused():
    nodes = {"X": {"cpd": "Normal(0, 1)"}, "U": {"input": True}}
    nodes["Y"] = {"parents": ["X", "U"], "cpd": "Normal(tanh(X), U*(2 + atan(X))*(Abs(X) + sqrt(Abs(X))))"}
    kernel = sc.Model.from_dict({"nodes": nodes}).compile(backend="numpy")
    assert math.isfinite(kernel.query([], {"Y": 0.1, "U": 2}).loglik)
    with pytest.raises(sc.Error, match="point mass at only some values of X"):
        kernel.query([], {"Y": 0.1, "U": 0})


def test_cases_on_a_point_mass_beside_it_and_with_no_evidence():
    cpd = "Mixture([1/(1 + exp(X)), 1/(1 + exp(-X))], [Normal(0, 0), Exponential(1)])"
    found = network(X=NORMAL, Y=(cpd, "X")).query([], {"Y": [0, 1.5, np.nan]}, backend="numpy")
    assert found.loglik == pytest.approx([-math.log(2), -math.log(2) - 1.5, 0], abs=1e-7)


def test_a_hidden_node_that_lacks_noise_in_part_of_the_range_is_drawn():
    model = network(X=NORMAL, Z=("Normal(0, Max(X, 0))", "X"), B=("Softmax([0, Z])", "Z"))
    found = model.query("B", seed=0, samples=1000, backend="numpy")
    assert found.method == "importance sampling" and abs(found.loglik) < 1e-9


def test_values_without_noise_that_leave_a_node_free_are_weighed():
    model = network(
        X=("Laplace(0, 1)",),
        G=("Normal(0, 1)",),
        H=("Normal(X + G, 0)", "X", "G"),
        A=("Normal(H, 0)", "H"),
        B=("Normal(2*H, 0)", "H"),
    )
    density = math.exp(0.5) * (stats.norm.cdf(0) / math.e + math.e * stats.norm.cdf(-2)) / 2
    assert model.query([], {"A": 1, "B": 2}).loglik == pytest.approx(math.log(density), abs=1e-7)


@pytest.mark.slow
def test_too_many_switches_are_drawn_unless_an_exact_answer_is_demanded():
    switches = {f"S{at}": ([0.5, 0.5],) for at in range(21)}
    sums = {f"X{at}": (f"Normal(S{at} + X{at - 1}, 0)", f"S{at}", f"X{at - 1}") for at in range(1, 21)}
    model = network(**switches, X0=("Normal(S0, 0)", "S0"), **sums, Y=("Normal(X20, 1)", "X20"))
    with pytest.raises(sc.Error, match="2,097,152 Gaussians"):
        model.query("S0", {"Y": 12}, method="mixtures")
    found, heads = model.query("S0", {"Y": 12}, seed=0, samples=20_000), np.arange(22)
    weights = special.softmax(stats.binom.logpmf(heads, 21, 0.5) - (heads - 12) ** 2 / 2)
    assert abs(found["S0"].probabilities[1] - weights @ heads / 21) < 4 * found["S0"].stderr[1] < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exact": True}, "no exact answer"),
        ({"method": "quadrature"}, "at most 2"),
        ({"method": "loopy", "exact": True}, "works in floats"),
        ({"method": "gibbs"}, "no method 'gibbs'"),
        ({"damping": 0.5}, "is for method='loopy'"),
        ({"samples": 1.5}, "a whole number"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sc.Error, match=message):
        three_rates().query("Z", {"Y": 6}, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "mean"),
    [
        ({"A": ("Normal(0, 6)",), "X": ("Poisson(exp(A))", "A")}, math.exp(18)),
        ({"A": ("Laplace(0, 1)",), "X": ("Normal(1e9*(A > 15), 1)", "A")}, 1e9 * math.exp(-15) / 2),
        ({"F": ([1 - 1e-7, 1e-7],), "X": ("Gamma(2, 1 + 1e9*F)", "F")}, 202),
        ({"X": ("Mixture([1 - 1e-7, 1e-7], [Gamma(2, 1), Gamma(2, 1 + 1e9)])",)}, 202),
    ],
)
def test_a_mean_that_rare_draws_make_has_an_honest_error(nodes, mean):
    found = network(**nodes).query("X", method="importance", seed=0)["X"]
    assert abs(found.mean - mean) < 4 * found.stderr


def test_a_partly_given_vector_that_would_be_drawn_is_left_to_the_filters():
    nodes = {"V": {"size": 2, "cpd": "Normal([0, 0], 1)"}, "A": {"cpd": "Normal(0, 1)"}}
    nodes["Y"] = {"parents": ["V", "A"], "cpd": "Normal(tanh(A) + tanh(V[1]), 1)"}
    model, a = sc.Model.from_dict({"nodes": nodes}), np.linspace(-8, 8, 401)
    found = model.loglik({"V": [[np.nan, 0]], "Y": [1]}, seed=0, backend="numpy")
    right = np.trapezoid(stats.norm.pdf(a) * stats.norm.pdf(1, np.tanh(a)), a) * stats.norm.pdf(0)
    assert found == pytest.approx(math.log(right), abs=1e-4)
    with pytest.raises(sc.LimitError, match="given in part"):
        model.query("A", {"V": [[np.nan, 0]], "Y": [1]})
