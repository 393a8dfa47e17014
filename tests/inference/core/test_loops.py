"""Long vectors, large mixtures and large networks, which run as loops, against NumPy and SciPy."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import symbcpd as sc

RNG = np.random.default_rng(0)
N, K = 17, 20
START, MOVE = np.array([0.25, 0.75]), np.array([[0.875, 0.125], [0.5, 0.5]])
CHAIN = {"states": 2, "parents": ["S[t-1]"], "initial": START, "cpd": MOVE}
A, B = RNG.normal(0, 0.5 / N**0.5, (2, N, N)), RNG.normal(size=(2, N))
ROOTS = RNG.normal(size=(2, N, N))
C, SD = np.round(ROOTS @ ROOTS.swapaxes(1, 2) / N + np.eye(N), 3), RNG.uniform(1, 2, N)
W, MU, SPREAD = np.arange(1, K + 1) / 210, RNG.normal(size=(2, K)), RNG.uniform(1, 2, K)
VALUES = {"A": A, "b": B, "C": C, "sd": SD, "w": W, "mu": MU, "s": SPREAD}


def model(**nodes):
    return sc.Model.from_dict({"parameters": VALUES, "nodes": nodes})


def mixture(component):
    return f"Mixture(w, [{', '.join(component.replace('#', str(k)) for k in range(K))}])"


def forward(log_densities):
    message = np.log(START) + log_densities[0]
    for each in log_densities[1:]:
        message = logsumexp(message[:, None] + np.log(MOVE), axis=0) + each
    return logsumexp(message)


def gaussian(y, mean, covariance):
    seen = ~np.isnan(y)
    if not seen.any():
        return 0
    return stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(y[seen])


VECTORS = {
    "Normal(A[S] @ U + b[S], sd)": lambda y, u, s: gaussian(y, A[s] @ u + B[s], np.diag(SD**2)),
    "Normal(tanh(A[0] @ U), sd*exp(S*U))": lambda y, u, s: gaussian(
        y, np.tanh(A[0] @ u), np.diag((SD * np.exp(s * u)) ** 2)
    ),
    "MultivariateNormal(A[1] @ U + b[S], C[S])": lambda y, u, s: gaussian(y, A[1] @ u + B[s], C[s]),
    "Mixture([0.25, 0.75], [MultivariateNormal(b[S], C[1]), MultivariateNormal(b[0], C[S])])": (
        lambda y, u, s: logsumexp([gaussian(y, B[s], C[1]), gaussian(y, B[0], C[s])], b=[0.25, 0.75])
    ),
}


@pytest.mark.parametrize("backend", ["native", pytest.param("numpy", marks=pytest.mark.slow)])
@pytest.mark.parametrize("cpd", VECTORS)
def test_a_long_vector_with_inputs_and_gaps(cpd, backend):
    u, y = np.random.default_rng(1).normal(size=(2, 6, N))
    y[1], y[3, [0, 5, N - 1]] = np.nan, np.nan
    network = model(S=CHAIN, U={"size": N, "input": True}, Y={"size": N, "parents": ["S", "U"], "cpd": cpd})
    expected = forward([[VECTORS[cpd](*row, s) for s in range(2)] for row in zip(y, u, strict=True)])
    assert network.loglik({"U": u, "Y": y}, backend=backend) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("component", "law"),
    [
        ("Normal(mu[S, #] + U, s[#])", lambda u, s: stats.norm(MU[s] + u, SPREAD)),
        ("Gamma(s[#], U)", lambda u, s: stats.gamma(SPREAD, scale=u)),
    ],
)
def test_a_mixture_of_many_components(component, law):
    u, y = np.random.default_rng(2).uniform(1, 2, (2, 6))
    y[2] = 900  # where every component underflows
    network = model(S=CHAIN, U={"input": True}, Y={"parents": ["S", "U"], "cpd": mixture(component)})
    logs = [[logsumexp(law(a, s).logpdf(b), b=W) for s in range(2)] for a, b in zip(u, y, strict=True)]
    assert network.loglik({"U": u, "Y": y}) == pytest.approx(forward(logs), rel=1e-12)

    drawn = network.sample(5000, seed=0, inputs={"U": np.full(5000, 1.5)})
    shares = law(1.5, drawn["S"]).cdf(drawn["Y"][:, None]) @ W
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


def test_a_constraint_on_one_element_names_its_row():
    cpd = "Normal(A[S] @ U, U)"
    network = model(S=CHAIN, U={"size": N, "input": True}, Y={"size": N, "parents": ["S", "U"], "cpd": cpd})
    u = np.ones((4, N))
    u[2, 11] = -1
    with pytest.raises(sc.ModelError, match=r"row 3 .*node 'Y'.*sd must be 0 or more"):
        network.sample(4, seed=0, inputs={"U": u}, backend="numpy")


@pytest.mark.slow
def test_a_product_that_swamps_the_noise_is_computed_again():
    weights = np.tile(np.resize([0.1, -0.1], 8), (8, 1))
    nodes = {
        "S": CHAIN,
        "U": {"size": 8, "input": True},
        "Y": {"size": 8, "parents": ["S", "U"], "cpd": "Normal(A @ U + S, 0.001)"},
    }
    network = sc.Model.from_dict({"parameters": {"A": weights}, "nodes": nodes})
    u = 1e12 + np.arange(8.0)[None]
    mean = float(sum(Fraction(str(a)) * Fraction(b) for a, b in zip(weights[0], u[0], strict=True)))
    expected = np.log(START[0]) + 8 * stats.norm(mean, 0.001).logpdf(-0.401)
    assert network.loglik({"U": u, "Y": np.full((1, 8), -0.401)}) == pytest.approx(expected, rel=1e-9)


def test_a_switching_vector_autoregression_is_drawn_with_its_covariances():
    cpd = "MultivariateNormal(A[S] @ Y[t-1] + b[S], C[S])"
    seen = {"size": N, "parents": ["S", "Y[t-1]"], "initial": "Normal(b[S], sd)", "cpd": cpd}
    network = model(S=CHAIN, Y=seen)
    drawn = network.sample(20_000, seed=0)
    y, s = drawn["Y"], drawn["S"][1:]
    noise = y[1:] - np.einsum("tij,tj->ti", A[s], y[:-1]) - B[s]
    white = np.linalg.solve(np.linalg.cholesky(C)[s], noise[..., None])[..., 0]
    assert_allclose(white.T @ white / len(white), np.eye(N), atol=0.04)
    assert stats.kstest(white.ravel(), "norm").pvalue > 1e-3
    assert_allclose(network.sample(5, seed=0, backend="numpy")["Y"], y[:5], rtol=1e-9)


def test_a_long_vector_with_a_singular_covariance_stays_in_its_span():
    basis = np.random.default_rng(3).integers(-3, 4, (N, 3))
    nodes = {"Y": {"size": N, "cpd": "MultivariateNormal(b[0], C)"}}
    network = sc.Model.from_dict({"parameters": {"b": B, "C": basis @ basis.T}, "nodes": nodes})
    centred = network.sample(5000, seed=0)["Y"] - B[0]
    factors = np.linalg.lstsq(basis, centred.T)[0]
    assert_allclose(basis @ factors, centred.T, atol=1e-11)
    assert_allclose(np.cov(factors), np.eye(3), atol=0.07)


@pytest.mark.slow
def test_nodes_of_one_form_keep_their_own_parents_numbers_and_draws():
    rng, nodes = np.random.default_rng(4), {"X0": {"cpd": "Normal(0, 1)"}, "X1": {"cpd": "Normal(0, 1)"}}
    links = {k: (*rng.choice(k, 2, replace=False), *rng.uniform(0.2, 0.6, 2).round(2)) for k in range(2, 40)}
    for k, (i, j, a, b) in links.items():
        nodes[f"X{k}"] = {"parents": [f"X{i}", f"X{j}"], "cpd": f"Normal({a}*X{i} - {b}*X{j}, {k})"}
    drawn = model(**nodes).sample(5000, seed=0)
    x = np.array([drawn[f"X{k}"] for k in range(40)])
    white = [x[0], x[1], *((x[k] - a * x[i] + b * x[j]) / k for k, (i, j, a, b) in links.items())]
    assert_allclose(np.cov(white), np.eye(40), atol=0.08)


def test_many_chains_read_earlier_steps_and_name_their_own_faults():
    nodes = {"X0": {"input": True}}
    for k in range(1, 40):
        cpd = f"Normal(X{k - 1}[t-1] + X{k}[t-1], 0)"
        nodes[f"X{k}"] = {"parents": [f"X{k - 1}[t-1]", f"X{k}[t-1]"], "initial": "Normal(0, 0)", "cpd": cpd}
    inputs = {"X0": np.eye(45)[0]}
    drawn = model(**nodes).sample(45, seed=0, inputs=inputs, backend="numpy")
    assert [drawn[f"X{k}"][41] for k in range(1, 40)] == [math.comb(40, k) for k in range(39)]

    nodes |= {
        name: {"parents": [x], "cpd": f"Normal(0, 2 - {x})"} for name, x in [("A1", "X1"), ("A2", "X2")]
    }
    with pytest.raises(sc.ModelError, match=r"row 5 .*node 'A2': Normal's sd"):
        model(**nodes).sample(45, seed=0, inputs=inputs, backend="numpy")


def test_a_logit_that_is_not_a_number_is_refused():
    network = model(X={"cpd": "Normal(0, 1)"}, Y={"parents": ["X"], "cpd": "Softmax([log(X), 0, 1])"})
    with pytest.raises(sc.ModelError, match="node 'Y': its value is not a finite number"):
        network.sample(50, seed=0, backend="numpy")
