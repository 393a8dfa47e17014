from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy.linalg import solve_discrete_lyapunov

import symbcpd as sc
from symbcpd.network.autoregressions import autoregression
from symbcpd.network.stationary import cpd_at


def network(nodes, **parameters):
    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes}).network


def chain(cpd, parents=("S[t-1]",), states=2):
    return {"states": states, "parents": list(parents), "initial": "stationary", "cpd": cpd}


def test_a_stationary_start_is_a_formula_in_the_transitions():
    a, b = sp.symbols("a b")
    start = cpd_at(network({"S": chain([["1 - a", "a"], ["b", "1 - b"]])}, a={}, b={}), "S", 0)
    assert list(start.entries) == [b / (a + b), a / (a + b)]


@pytest.mark.parametrize("floats", [False, True])
def test_transient_states_start_at_exactly_zero(floats):
    table = [[0.5, 0.5, 0], [0, 0.25, 0.75], [0, 0.25, 0.75]]
    start = cpd_at(network({"S": chain(table, states=3)}), "S", 0, floats=floats)
    assert list(start.entries) == [0, Fraction(1, 4), Fraction(3, 4)]


def test_coupled_chains_start_from_their_joint_stationary_distribution():
    first, second = np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([[0.7, 0.3], [0.2, 0.8]])
    model = network({"S": chain(first), "T": chain(second, ["S[t-1]"])})
    moves = [[first[s, u] * second[s, v] for u, v in product(range(2), repeat=2)] for s in (0, 0, 1, 1)]
    expected = np.linalg.matrix_power(np.array(moves), 200)[0].reshape(2, 2)
    found = cpd_at(model, "S", 0).entries[:, None] * cpd_at(model, "T", 0).entries
    np.testing.assert_allclose(found.astype(float), expected)


def test_an_autoregression_starts_from_its_stationary_window():
    node = {"parents": ["X[t-1]", "X[t-2]"], "initial": "stationary"}
    model = network({"X": node | {"cpd": "Normal(1 + 0.5*X[t-1] + 0.25*X[t-2], 2)"}})
    window = solve_discrete_lyapunov(np.array([[0.5, 0.25], [1, 0]]), np.diag([4, 0]))
    first, second = (cpd_at(model, "X", row).shared for row in (0, 1))
    assert (first.mean, float(first.variance)) == (4, pytest.approx(window[0, 0]))
    assert float(second.mean.subs(sp.Symbol("X[t-1]"), 5)) == pytest.approx(4 + window[0, 1] / window[0, 0])
    assert float(second.variance) == pytest.approx(window[0, 0] - window[0, 1] ** 2 / window[0, 0])


@pytest.mark.parametrize(("size", "lags"), [(1, 30), (3, 3), (8, 1)])
def test_a_window_solves_the_lyapunov_equation(size, lags):
    rng, whole = np.random.default_rng(0), size * lags
    weights, offsets, root = (rng.normal(size=shape) for shape in ((size, whole), size, (size, size)))
    companion = np.vstack([weights := weights / (2 * whole), np.eye(whole)[:-size]])
    _, mean, window = autoregression(offsets, weights, noise := root @ root.T)
    expected = solve_discrete_lyapunov(companion, np.pad(noise, (0, whole - size)))
    np.testing.assert_allclose(window.astype(float), expected, atol=1e-11)
    np.testing.assert_allclose(mean[-size:].astype(float), offsets + weights @ mean.astype(float))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (chain([[1, 0], [0, 1]]), "more than one stationary"),
        ({"parents": ["S[t-1]"], "initial": "stationary", "cpd": "Normal(S[t-1], 1)"}, "does not settle"),
        ({"parents": ["S[t-1]"], "initial": "stationary", "cpd": "Normal(sin(S[t-1]), 1)"}, "linear"),
    ],
)
def test_a_start_that_does_not_exist_is_refused(node, cause):
    with pytest.raises(sc.ModelError, match=cause):
        cpd_at(network({"S": node}), "S", 0)
