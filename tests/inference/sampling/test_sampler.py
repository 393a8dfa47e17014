import math
import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import symbcpd as sc

DRAWS = 20_000
UNLIKELY = 1e-4


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def assert_follows(values, cdf):
    assert stats.kstest(values, cdf).pvalue > UNLIKELY


def assert_frequencies(values, probabilities):
    counts = Counter(values)
    assert set(counts) <= {value for value, probability in probabilities.items() if probability}
    possible = [value for value, probability in probabilities.items() if probability]
    expected = [float(probabilities[value]) * counts.total() for value in possible]
    assert stats.chisquare([counts[value] for value in possible], expected).pvalue > UNLIKELY


CONTINUOUS = {
    "Normal(1, 2)": stats.norm(1, 2),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "Logistic(1, 2)": stats.logistic(1, 2),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "StudentT(0.7)": stats.t(0.7),
    "StudentT(5, 1, 2)": stats.t(5, 1, 2),
    "Exponential(4)": stats.expon(scale=0.25),
    "Gamma(0.05, 2)": stats.gamma(0.05, scale=2),
    "Gamma(1, 2)": stats.gamma(1, scale=2),
    "Gamma(1e6, 2)": stats.gamma(1e6, scale=2),
    "Beta(0.3, 4)": stats.beta(0.3, 4),
    "LogNormal(1, 2)": stats.lognorm(2, scale=math.e),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "Weibull(2, 0.7)": stats.weibull_min(0.7, scale=2),
    "Mixture([0.3, 0, 0.7], [Normal(0, 1), Cauchy(0, 1), Uniform(2, 3)])": stats.Mixture(
        [stats.Normal(), stats.Uniform(a=2.0, b=3.0)], weights=[0.3, 0.7]
    ),
    "Density(exp(-x^4)/(2*gamma(5/4)), x, -oo, oo)": stats.gennorm(4),
    "Density(exp(-(x - 500)^2/2e-8)/sqrt(2e-8*pi), x, -oo, oo)": stats.norm(500, 1e-4),
    "Density(1/(pi*sqrt(x*(1 - x))), x, 0, 1)": stats.arcsine(),
    "Density(x^(-1.2)/5, x, 1, oo)": stats.pareto(0.2),
    "Density(x^499*exp(-x)/gamma(500), x, 0, oo)": stats.gamma(500),
    "Density(Piecewise((x/2, x < 1), ((4 - x)/6, True)), x, 0, 4)": stats.triang(0.25, scale=4),
}


@pytest.mark.parametrize("text", CONTINUOUS)
def test_each_continuous_family_follows_scipy(text):
    assert_follows(model(X={"cpd": text}).sample(DRAWS, seed=0)["X"], CONTINUOUS[text].cdf)


COUNTS = {
    "Poisson(0.3)": stats.poisson(0.3),
    "Poisson(7)": stats.poisson(7),
    "Poisson(1e7)": stats.poisson(1e7),
    "Binomial(1, 0.5)": stats.binom(1, 0.5),
    "Binomial(10, 0.97)": stats.binom(10, 0.97),
    "Binomial(1e6, 0.2)": stats.binom(10**6, 0.2),
}


@pytest.mark.parametrize("text", COUNTS)
def test_each_count_follows_scipy(text):
    counts, law = model(X={"cpd": text}).sample(DRAWS, seed=0)["X"], COUNTS[text]
    assert counts.dtype == np.int64
    # Spreading each count over its share of the unit interval makes the test exact.
    assert_follows(law.cdf(counts) - np.random.default_rng(0).random(DRAWS) * law.pmf(counts), "uniform")


@pytest.mark.parametrize(
    ("text", "value"),
    [("Poisson(0)", 0), ("Binomial(5, 1)", 5), ("Binomial(5, 0)", 0), ("Normal(0.1, 0)", 0.1)],
)
def test_a_point_mass_gives_its_point(text, value):
    assert set(model(X={"cpd": text}).sample(200, seed=0)["X"]) == {value}


def test_arguments_that_hold_functions_of_one_parameter():
    nodes = {
        "X": {"cpd": "Density(r^a*x^(a - 1)*exp(-r*x)/gamma(a), x, 0, oo)"},
        "Y": {"parents": ["X"], "cpd": "Normal(X^a/gamma(X)^X, 0)"},
    }
    drawn = model({"a": 3, "r": 2}, **nodes).sample(2000, seed=0)
    assert_follows(drawn["X"], stats.gamma(3, scale=0.5).cdf)
    assert_allclose(drawn["Y"], drawn["X"] ** 3 / special.gamma(drawn["X"]) ** drawn["X"], rtol=1e-11)


def test_a_gaussian_vector_has_its_covariance_even_if_singular():
    text = "MultivariateNormal([1, 2, 3], [[4, 1, 5], [1, 2, 3], [5, 3, 8]])"
    x = model(X={"size": 3, "cpd": text}).sample(DRAWS, seed=0)["X"]
    assert_allclose(x[:, 2], x[:, 0] + x[:, 1], atol=1e-6)
    for a, b in [(1, 0), (0, 1), (1, -2)]:
        assert_follows(
            a * x[:, 0] + b * x[:, 1], stats.norm(a + 2 * b, math.sqrt(4 * a**2 + 2 * a * b + 2 * b**2)).cdf
        )


def test_samples_carry_labels_and_follow_their_probabilities():
    labelled = model(
        X={"states": [2, 0, 1], "cpd": [0.5, 0.3, 0.2]},
        Y={"states": [True, False], "parents": ["X"], "cpd": [[0.9, 0.1], [0.2, 0.8], [1, 0]]},
        Z={"states": ["a", "b", "c"], "parents": ["X"], "cpd": "Softmax([0, log(X + 1), -1000])"},
    )
    drawn = labelled.sample(DRAWS, seed=0)
    assert drawn["Y"].dtype == bool
    joint = {(2, True): 0.45, (2, False): 0.05, (0, True): 0.06, (0, False): 0.24, (1, True): 0.2}
    assert_frequencies(zip(drawn["X"], drawn["Y"], strict=True), joint)
    assert_frequencies(drawn["Z"][drawn["X"] == 2], {"a": 0.25, "b": 0.75})


HYBRID = model(
    {"mu": [-2, 2], "sd": [1, 0.5]},
    Push={"input": True},
    State={"states": 2, "parents": ["State[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
    Level={
        "parents": ["Level[t-1]", "State", "Push"],
        "initial": "Normal(0, 10)",
        "cpd": "Normal(0.9*Level[t-1] + mu[State] + Push, sd[State])",
    },
    Alarm={
        "states": ["on", "off"],
        "parents": ["Level"],
        "cpd": ["1/(1 + exp(-Level))", "1/(1 + exp(Level))"],
    },
    Echo={"parents": ["State", "Level"], "cpd": ["Exponential(exp(Level/9))", "Laplace(Level, 1)"]},
    Blur={"parents": ["Level"], "cpd": "Density(500*exp(-1000*Abs(x - Level)), x, -oo, oo)"},
)
PUSH = {"Push": np.sin(np.arange(DRAWS))}


def test_each_node_of_a_hybrid_network_follows_its_parents():
    drawn = HYBRID.sample(DRAWS, seed=0, inputs=PUSH)
    state, level = drawn["State"], drawn["Level"]
    assert_array_equal(drawn["Push"], PUSH["Push"])
    assert_frequencies(state[1:][state[:-1] == 1], {0: 0.2, 1: 0.8})
    shock = level[1:] - 0.9 * level[:-1] - np.array([-2, 2])[state[1:]] - PUSH["Push"][1:]
    assert_follows(shock / np.array([1, 0.5])[state[1:]], "norm")
    near = abs(level - 1) < 1
    chances = 1 / (1 + np.exp(-level[near]))
    assert abs((drawn["Alarm"][near] == "on").sum() - chances.sum()) < 4 * math.sqrt(chances @ (1 - chances))
    assert_follows((drawn["Echo"] * np.exp(level / 9))[state == 0], "expon")
    assert_follows((drawn["Echo"] - level)[state == 1], "laplace")
    assert_follows(1000 * (drawn["Blur"] - level), "laplace")


@pytest.mark.slow
def test_a_seed_decides_the_sample_whatever_runs_it():
    def draw(steps=40, seed=1, kernel=None, **settings):
        kernel = kernel or HYBRID.compile(**settings)
        return kernel.sample(steps, seed=seed, sequences=3, inputs={"Push": PUSH["Push"][:steps]})["Blur"]

    assert_array_equal(draw(threads=1), draw(threads=2))
    assert_array_equal(draw(), draw(kernel=pickle.loads(pickle.dumps(HYBRID.compile()))))
    assert_allclose(draw(), draw(backend="numpy"), rtol=1e-9)
    assert_array_equal(draw()[:10], draw(steps=10)[:10])
    assert len({*draw(), *draw(seed=2), *draw(seed=None), *draw(seed=None)}) == 4 * 120


def test_each_way_to_start():
    chain = {"states": 2, "cpd": [[0.9, 0.1], [0.3, 0.7]]}
    started = model(
        A=chain | {"parents": ["A[t-1]"], "prior": [0, 1]},
        B=chain | {"parents": ["B[t-1]"], "initial": "stationary"},
        C=chain | {"parents": ["C[t-2]"], "initial": [1, 0]},
        X={"parents": ["X[t-1]"], "initial": "stationary", "cpd": "Normal(0.8*X[t-1], 0.6)"},
        Y={"parents": ["Y[t-1]"], "prior": "Normal(5, 3)", "cpd": "Normal(Y[t-1], 4)"},
        Z={"parents": ["Y[t-1]", "Y"], "cpd": "Normal(Y - Y[t-1], 0)"},
    )
    drawn = {
        name: column.reshape(-1, 3) for name, column in started.sample(3, sequences=DRAWS, seed=0).items()
    }
    assert drawn["sequence"][:2].tolist() == [[1, 1, 1], [2, 2, 2]]
    assert_frequencies(drawn["A"][:, 0], {0: 0.3, 1: 0.7})
    assert_frequencies(drawn["B"][:, 0], {0: 0.75, 1: 0.25})
    assert_frequencies(map(tuple, drawn["C"]), {(0, 0, 0): 0.9, (0, 0, 1): 0.1})
    assert_follows(drawn["X"][:, 0], "norm")
    assert_follows(drawn["Y"][:, 0], stats.norm(5, 5).cdf)
    assert_follows(drawn["Z"][:, 0], stats.norm(0, 4).cdf)


def test_given_rows_are_supplied():
    fibonacci = model(
        F={"parents": ["F[t-1]", "F[t-2]"], "initial": "given", "cpd": "Normal(F[t-1] + F[t-2], 0)"}
    )
    assert fibonacci.sample(6, inputs={"F": [1, 2]})["F"].tolist() == [1, 2, 3, 5, 8, 13]
    starts = {"F": [1, 2, 0, 1], "sequence": [1, 1, 2, 2]}
    assert fibonacci.sample(3, sequences=2, inputs=starts)["F"].tolist() == [1, 2, 3, 0, 1, 1]
    with pytest.raises(sc.Error, match="no distribution for the first 2 rows of 'F'"):
        fibonacci.sample(6)
    for short in ([1], [1, None, 3]):
        with pytest.raises(sc.Error, match="Give its first 2 values"):
            fibonacci.sample(6, inputs={"F": short})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"cpd": "Normal(0, U)"}, "Normal's sd must be 0 or more"),
        ({"cpd": "Poisson(U)"}, "Poisson's rate must be 0 or more"),
        ({"cpd": "Normal(log(U), 1)"}, "its value is not a finite number"),
        ({"cpd": ["U", "1 - U"], "states": 2}, "a probability must be 0 or more"),
        (
            {"cpd": "MultivariateNormal([0, 0], [[1, U], [U, 1]])", "size": 2},
            "its covariance must be positive",
        ),
        (
            {"cpd": "Density(Piecewise((1, U > -2), (3, True)), x, 0, 1)"},
            "its Density does not integrate to 1",
        ),
    ],
)
def test_values_that_break_a_distribution_are_named_by_node_and_row(node, message):
    driven = model(U={"input": True}, X={"parents": ["U"], **node})
    with pytest.raises(sc.Error, match=f"row 301 .* of the sample: node 'X': {message}"):
        driven.sample(302, seed=0, inputs={"U": [0.5] * 300 + [-2.5, -2.5]})


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (0, {}, "`steps` is 0"),
        (10**12, {}, "past the limit"),
        (2, {"seed": -1, "inputs": {"Push": [1, 2]}}, "`seed` is -1"),
        (2, {}, "no distribution for input 'Push'"),
        (2, {"inputs": {"Push": [1, 2, 3]}}, "Give one row for each step"),
    ],
)
def test_bad_requests_are_refused(steps, options, message):
    with pytest.raises(sc.Error, match=message):
        HYBRID.sample(steps, **options)
