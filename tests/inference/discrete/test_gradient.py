"""The derived gradient, against differences of the log-likelihood and against exact derivatives."""

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.inference.models import close, hmm, model, on_each_backend

VALUES = np.array([0.4, 1.3, 0.2, 2.1, 0.9, 0.6, 1.7])
STICKY = [["p", "1 - p"], ["1 - q", "q"]]


def check(network, data, lengths=None, backend="numpy"):
    found = network.gradient(data, lengths, backend=backend)
    close(found.loglik, network.loglik(data, lengths, backend="numpy"))
    for name, value in network.parameters.items():
        direction = np.cos(1 + np.arange(np.size(value))).reshape(np.shape(value))
        if name == "A":  # rows must still sum to 1
            direction = (direction - direction[:, ::-1]).round(3)
        if name == "C":
            direction = direction + direction.T
        up, down = (
            network.with_parameters({name: value + step * direction}).loglik(data, lengths, backend="numpy")
            for step in (1e-5, -1e-5)
        )
        close(np.sum(found[name] * direction), (up - down) / 2e-5, 2e-6)


@pytest.mark.parametrize(
    "emission",
    [
        "Normal(mu[S], s)",
        ["Laplace(mu[0], s)", "StudentT(3 + s, mu[1], 2)"],
        "Gamma(s + mu[S], 1/s)",
        "Mixture([s, 1 - s], [Weibull(mu[S], 2*s), LogNormal(mu[S], s)])",
        "Density(mu[S]*exp(-mu[S]*x), x, 0, oo)",
    ],
)
def test_densities(emission):
    network = hmm(emission, {"mu": [0.5, 1.5], "s": 0.7, "p": 0.8, "q": 0.6}, transitions=STICKY)
    check(network, {"Y": np.where(np.arange(7) == 2, np.nan, VALUES)}, [4, 3])


@on_each_backend
def test_hamilton_with_a_stationary_start(backend):
    layout = sc.load("hamilton").to_dict()
    layout["parameters"] |= {"p": 0.75, "q": 0.9}
    layout["nodes"]["S"]["cpd"] = STICKY
    check(sc.Model.from_dict(layout), {"Y": np.tile(VALUES, 2)}, backend=backend)


def test_coupled_stationary_chains_with_two_lags():
    network = model(
        {"A": [[0.7, 0.3], [0.4, 0.6]], "w": [0.3, -0.8]},
        S={"states": 2, "parents": ["S[t-1]"], "initial": "stationary", "cpd": "A"},
        R={
            "states": 2,
            "parents": ["S", "R[t-2]"],
            "initial": "stationary",
            "cpd": "Softmax([w[S], w[R[t-2]]^2])",
        },
        Y={"parents": ["R", "S"], "cpd": "Normal(R + S/2, 1)"},
    )
    check(network, {"Y": VALUES}, [3, 4])


def test_a_stationary_autoregression():
    node = {
        "parents": ["Y[t-1]", "Y[t-2]"],
        "initial": "stationary",
        "cpd": "Normal(c + a[0]*Y[t-1] + a[1]*Y[t-2], s)",
    }
    check(model({"a": [0.5, -0.2], "c": 0.3, "s": 0.8}, Y=node), {"Y": VALUES})


def test_a_partly_missing_vector_and_a_logistic_child():
    network = hmm(
        {"size": 2, "parents": ["S"], "cpd": "MultivariateNormal(mu[S], C)"},
        {"mu": [[0, 1], [1, 0.5]], "C": [[1, 0.3], [0.3, 2]], "w": 0.7},
        X={"input": True},
        Z={"states": 2, "parents": ["X", "S"], "cpd": ["1/(1 + exp(w*X + S))", "1 - 1/(1 + exp(w*X + S))"]},
    )
    check(
        network,
        {"Y": [[0.1, 0.7], [None, 1.2], [0.4, None], [None, None]], "X": VALUES[:4], "Z": [0, 1, None, 1]},
    )


def test_a_point_mass_in_a_mixture():
    network = hmm("Mixture([w[S], 1 - w[S]], [Normal(0, 0), Normal(mu, 1)])", {"w": [0.2, 0.7], "mu": 1})
    check(network, {"Y": [0, 1.2, 0, 0.3]})


@on_each_backend
@pytest.mark.parametrize("stay", [0, 0.7, 1])
def test_at_the_edge_it_is_the_derivative_of_the_formula(backend, stay):
    emission = {"states": 2, "parents": ["S"], "cpd": [["q", "1 - q"], [0.25, 0.75]]}
    network = hmm(emission, {"p": stay, "q": 0.9}, initial=[1, 0], transitions=[["p", "1 - p"], [0.2, 0.8]])
    data = {"Y": [0, 1, None, 1, 0]}
    formula = network.with_parameters(p=None, q=None).loglik(data, exact=True)
    point = {sp.Symbol("p"): stay, sp.Symbol("q"): 0.9}
    found = network.gradient(data, backend=backend)
    close([found["p"], found["q"]], [formula.diff(symbol).subs(point) for symbol in point])


def test_it_holds_where_scaled_floats_fail():
    frozen = hmm(
        "Normal(mu[S], 1)", {"mu": [0, 3], "unused": 1}, initial=[0.5, 0.5], transitions=[[1, 0], [0, 1]]
    )
    found, first = frozen.gradient({"Y": [300, -296.5]}), 0.182425523806356
    close(found["mu"], [first * 3.5, (1 - first) * -2.5], 1e-9)
    assert found["unused"] == 0


def test_a_static_mixture():
    network = model(
        {"p": 0.3, "rate": [1, 4]},
        S={"states": 2, "cpd": ["p", "1 - p"]},
        Y={"parents": ["S"], "cpd": "Poisson(rate[S])"},
    )
    check(network, {"Y": np.arange(150) % 6})
