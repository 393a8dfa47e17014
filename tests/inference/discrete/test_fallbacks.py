"""Underflow, point masses, impossible data and broken constraints."""

import math

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.stats import multivariate_normal

import symbcpd as sc
from tests.inference.models import SYMBOLS, close, hmm, model, on_each_backend

FROZEN = {"initial": [0.5, 0.5], "transitions": [[1, 0], [0, 1]]}


def reference(start, transitions, means, values):
    """(loglik, filtered, smoothed) for unit Gaussians, in numbers whose exponents have no limit."""
    exactly = np.frompyfunc(lambda value: mpmath.mpf(str(value)), 1, 1)
    start, transitions = exactly(start), exactly(transitions)
    densities = [np.array([mpmath.npdf(value, mean) for mean in means]) for value in values]
    forward, backward = [start * densities[0]], [exactly(np.ones(len(means)))]
    for density, later in zip(densities[1:], densities[:0:-1], strict=True):
        forward.append(forward[-1] @ transitions * density)
        backward.insert(0, transitions @ (later * backward[0]))
    forward, total = np.array(forward), forward[-1].sum()
    return mpmath.log(total), forward / forward.sum(axis=1, keepdims=True), forward * backward / total


@on_each_backend
@pytest.mark.parametrize(
    "transitions",
    [
        [[0.8, 0.1, 0.1], [0.3, 0.3, 0.4], [0.2, 0.2, 0.6]],
        [[0.9, 0.1, 0], [0, 0.7, 0.3], [0, 0, 1]],
        [[1, 1e-310, 1e-200], [1e-290, 1, 1e-320], [1e-150, 1e-305, 1]],
    ],
)
def test_hostile_sequences_in_one_batch(backend, transitions):
    rng, means, start = np.random.default_rng(0), [0, 12, 45], [0.5, 0.5, 0]
    sequences = [
        np.repeat(rng.choice([*means, 6, -40, 90], 3), rng.integers(1, 8, 3)) + rng.integers(-1, 2)
        for _ in range(24)
    ]
    kernel = hmm("Normal(mu[S], 1)", {"mu": means}, initial=start, transitions=transitions).compile(
        backend=backend
    )
    data, lengths = {"Y": np.concatenate(sequences)}, list(map(len, sequences))
    logliks, filtered, smoothed = zip(
        *(reference(start, transitions, means, each.tolist()) for each in sequences), strict=True
    )
    close(kernel.loglik(data, lengths), sum(logliks), 1e-14)
    close(kernel.filter(data, lengths)["S"].probabilities, np.concatenate(filtered), 1e-10)
    close(kernel.smooth(data, lengths)["S"].probabilities, np.concatenate(smoothed), 1e-10)
    lagged = [
        reference(start, transitions, means, each[: at + 3].tolist())[2][at]
        for each in sequences[:4]
        for at in range(len(each))
    ]
    close(kernel.smooth(data, lengths, lag=2)["S"].probabilities[: len(lagged)], lagged, 1e-10)


@on_each_backend
def test_a_state_that_died_out_comes_back(backend):
    data = {"Y": [0] * 20 + [10] * 40}
    result = hmm(["Normal(0, 1)", "Normal(10, 1)"], **FROZEN).smooth(data, backend=backend)
    close(result.loglik, -1055.829459172841)
    close(result["S"].probabilities[:, 1], np.ones(60))


def test_computed_transitions_do_not_make_the_message_grow():
    transitions = {
        "states": 4,
        "parents": ["S[t-1]"],
        "initial": [0.25] * 4,
        "cpd": "Softmax([0, 0, 0, S[t-1]/9])",
    }
    kernel = model(S=transitions, Y={"parents": ["S"], "cpd": "Normal(0, 1 + S/1000)"}).compile(
        backend="numpy"
    )
    method = kernel._engines.exact_engine(("Y",))
    scaled = method.likelihood_job(frozenset())[0].attempt(0)
    (found,) = scaled({"data Y": np.zeros(1000)}, np.array([1000]), 1000)["loglik"]
    close(found, -500 * math.log(2 * math.pi), 0.01)


def test_a_probability_below_the_smallest_float():
    rare = hmm({"states": 2, "parents": ["S"], "cpd": [["1 - 10^-400", "10^-400"], [1, 0]]})
    close(rare.loglik({"Y": [1]}), math.log(0.6) - 400 * math.log(10))
    assert list(rare.viterbi({"Y": [1]})["S"]) == [0]


@on_each_backend
def test_a_point_mass_outranks_a_density_only_on_a_possible_path(backend):
    kernel = hmm(["Normal(0, 0)", "Normal(0, 0.001)"], **FROZEN).compile(backend=backend)
    hit = kernel.smooth({"Y": [0, 0]})
    assert hit["S"].probabilities.tolist() == [[1, 0], [1, 0]]
    close(hit.loglik, math.log(0.5))
    later = {"Y": [0, 0.001]}
    assert kernel.filter(later)["S"].probabilities.tolist() == [[1, 0], [0, 1]]
    assert kernel.smooth(later)["S"].probabilities.tolist() == [[0, 1], [0, 1]]
    assert list(kernel.viterbi(later)["S"]) == [1, 1]
    close(kernel.loglik(later), math.log(0.5 / (2e-6 * math.pi)) - 0.5)


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"backend": "native"}, {"exact": True}])
def test_a_point_mass_that_the_data_makes(options):
    network = hmm({"parents": ["S", "U"], "cpd": "Normal(1, U + S)"}, U={"input": True})
    found = network.filter({"Y": [1], "U": [0]}, **options)
    close(found["S"].probabilities, [[1, 0]])
    close(found.loglik, math.log(0.6))


def test_a_point_mass_in_a_mixture_and_in_a_singular_covariance():
    inflated = hmm("Mixture([w[S], 1 - w[S]], [Normal(0, 0), Normal(0, 1)])", {"w": [0.5, 0.1]})
    assert inflated.filter({"Y": [0]}, exact=True)["S"].probabilities[0, 0] == sp.Rational(15, 17)
    close(inflated.filter({"Y": [0]})["S"].probabilities[0, 0], 15 / 17)
    tied = hmm({"size": 2, "parents": ["S"], "cpd": "MultivariateNormal([0, 0], [[1, 1 - S], [1 - S, 1]])"})
    close(tied.filter({"Y": [[2, 2], [2, 3]]}, [1, 1])["S"].probabilities, [[1, 0], [0, 1]])


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"backend": "native"}, {"exact": True}])
def test_impossible_data(options):
    network = hmm({"states": 2, "parents": ["S"], "cpd": [[1, 0], [0, 1]]}, **FROZEN)
    data = {"Y": [0, 0, 1, 1, 0, 1], "sequence": list("aabbbb")}
    assert network.loglik(data, **options) == -math.inf
    for question in (network.filter, network.smooth, network.viterbi, network.predict):
        with pytest.raises(sc.DataError, match=r"row 5 \(index 4\), step 3 of sequence 'b'.*impossible"):
            question(data, **options)


def test_a_value_outside_every_support_in_a_static_model():
    network = model(S={"states": 2, "cpd": [0.5, 0.5]}, Y={"parents": ["S"], "cpd": "Uniform(0, 1 + S)"})
    data = {"Y": np.where(np.arange(200) == 150, 3, 0.5)}
    assert network.loglik(data) == -math.inf
    with pytest.raises(sc.DataError, match="row 151"):
        network.smooth(data)


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"backend": "native"}, {"exact": True}])
def test_a_constraint_that_the_data_breaks(options):
    network = hmm({"parents": ["S", "U"], "cpd": "Normal(0, 1 + S*U)"}, U={"input": True})
    for question in (network.loglik, network.viterbi):
        with pytest.raises(sc.ModelError, match=r"row 3 .*node 'Y': Normal's sd must be 0 or more"):
            question({"Y": [1, 2, 3, 4], "U": [0, 1, -2, -3]}, **options)


@pytest.mark.parametrize(
    ("node", "inputs", "complaint"),
    [
        ({"cpd": "Normal(log(U), 1)"}, [1, -1], "not a number"),
        ({"cpd": "Gamma(U, 1)"}, [1, 0.5], "infinite"),
        ({"states": 2, "cpd": ["U", "1 - U"]}, [0.5, 1.5], "a probability must be 0 or more"),
        ({"states": 2, "cpd": ["1/2", "Piecewise((1/2, U < 1000), (1, True))"]}, [0, 2000], "sum must be 1"),
    ],
)
def test_other_faults_name_the_node_and_the_row(node, inputs, complaint):
    network = model(U={"input": True}, Y={"parents": ["U"], **node})
    with pytest.raises(sc.ModelError, match=f"row 2 .*node 'Y'.*{complaint}"):
        network.loglik({"U": inputs, "Y": [0, 0]})


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"exact": True}])
@pytest.mark.parametrize(
    ("formula", "density"),
    [
        ("Normal(0, Piecewise((1, U > 0), (0, True)))", 1 / math.sqrt(2 * math.pi)),
        ("Uniform(-1, Piecewise((1, U > 0), (3, True)))", 1 / 8),
        ("Normal(exp(U) - exp(U*(U > 0)), U > 0)", 0),
    ],
)
def test_a_choice_among_the_arguments(options, formula, density):
    network = model(U={"input": True}, Y={"parents": ["U"], "cpd": formula})
    close(math.exp(network.loglik({"U": [1, -1], "Y": [0, 0]}, **options)), density)


AUTOREGRESSION = {"parents": ["S", "Y[t-2]"], "initial": "given", "cpd": "Normal(Y[t-2] + S, 1)"}


def test_a_gap_in_a_continuous_parent_is_refused_by_row_in_exact_work():
    with pytest.raises(sc.DataError, match=r"row 3 .*'Y' is missing, and it is a parent of 'Y'"):
        hmm(AUTOREGRESSION).loglik({"Y": [0, 1, None, 1, 2]}, exact=True)


def test_a_gap_that_nothing_present_reads_is_exact():
    network = hmm(AUTOREGRESSION)
    whole = network.loglik({"Y": [0, 1, 2]}) + network.loglik({"Y": [3, 4, 5]})
    close(network.loglik({"Y": [0, 1, 2, None, None, None, 3, 4, 5, None]}, [6, 4]), whole)


def test_hidden_continuous_nodes_are_left_out_unless_they_matter():
    network = hmm(
        SYMBOLS, X={"parents": ["S"], "cpd": "Laplace(S, 1)"}, Z={"parents": ["X"], "cpd": "Laplace(X, 1)"}
    )
    result = network.smooth({"Y": [0, 1]})
    close(result.loglik, math.log(0.2213))
    with pytest.raises(sc.Error, match="not finite"):
        result["X"]
    with pytest.raises(sc.ModelError, match=r"'X' .*no exact recursion"):
        network.loglik({"Z": [0.5]}, exact=True)


def test_a_given_row_cannot_be_missing():
    network = model(
        Y={"states": 2, "parents": ["Y[t-1]"], "initial": "given", "cpd": [[0.7, 0.3], [0.2, 0.8]]}
    )
    close(network.loglik({"Y": [0, None, 1]}), math.log(0.7 * 0.3 + 0.3 * 0.8))
    with pytest.raises(sc.DataError, match=r"row 1 .*takes it as given"):
        network.loglik({"Y": [None, 1]})


@pytest.mark.parametrize("backend, outlier", [("numpy", 1e7), ("numpy", 1e30), ("native", 1e9)])
@pytest.mark.parametrize("row", [0, 5])
def test_an_outlier_that_suits_an_unreachable_state_costs_no_digit(backend, outlier, row):
    """States 0 and 1 have one density, so the outlier tells them no more apart than a gap would."""
    nodes = {
        "S": {"states": 3, "parents": ["S[t-1]"], "initial": [0.3, 0.7, 0]},
        "Y": {"parents": ["S"], "cpd": "Normal(0, sd[S])"},
        "Z": {"states": 2, "parents": ["S"], "cpd": [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]},
    }
    nodes["S"]["cpd"] = [[0.8, 0.2, 0], [0.4, 0.6, 0], [0, 0.5, 0.5]]
    kernel = model({"sd": [1, 1, 2]}, **nodes).compile(backend=backend)
    twin = hmm(
        SYMBOLS | {"cpd": [[0.9, 0.1], [0.2, 0.8]]}, initial=[0.3, 0.7], transitions=[[0.8, 0.2], [0.4, 0.6]]
    )
    seen, y = [1, 1, 0, 0, 1, 1], np.zeros(6)
    y[row] = outlier
    data = {"Y": y, "Z": seen}
    for question in ("filter", "smooth"):
        expected = getattr(twin, question)({"Y": seen}, exact=True)["S"].probabilities
        close(getattr(kernel, question)(data)["S"].probabilities[:, :2], expected)
    assert kernel.viterbi(data)["S"].tolist() == twin.viterbi({"Y": seen}, exact=True)["S"].tolist()
    assert kernel.loglik(data) == pytest.approx(-(outlier**2) / 2, rel=1e-12)
    if backend == "numpy":
        stream = kernel.stream()
        *_, last = (stream.update({"Y": each, "Z": z}) for each, z in zip(y, seen, strict=True))
        close(last["S"].probabilities[:2], expected[-1])


@pytest.mark.parametrize("seed, backend", [(0, "numpy"), (1, "numpy"), (5, "native")])
def test_rounding_does_not_decide_a_singular_covariance(seed, backend):
    rng = np.random.default_rng(seed)
    root = np.round(rng.normal(size=(4, 3)), 2)
    covariance, mean = np.round(root @ root.T, 4), np.round(rng.normal(size=4), 1)
    flat = model({"C": covariance, "mu": mean}, Y={"size": 4, "cpd": "MultivariateNormal(mu, C)"})
    kernel, y = (
        flat.compile(backend=backend),
        np.round(mean + np.round(rng.normal(size=(3, 3)), 2) @ root.T, 4),
    )
    close(
        kernel.loglik({"Y": y}),
        multivariate_normal(mean[:3], covariance[:3, :3]).logpdf(y[:, :3]).sum(),
        1e-10,
    )
    assert kernel.loglik({"Y": y + np.array([0, 0, 0, 1e-6])}) == -np.inf
