"""No rewrite costs digits: where a rule once did, and in a short run of the search."""

import random

import pytest

from tests.searches.as_typed import faults, parsed, point, search

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        (
            "log((x - y)^2) - log((x - z)^2)",
            [(4.237541866, 4.237541838, 4.237541874), (1e9, 1e9 + 4, 1e9 + 5)],
        ),
        ("tanh(x) - tanh(y)", [(1e10, 2, 0), (-3, -1e20, 0), (1, -1, 0)]),
        ("1/(1 + exp(-x)) - 1/(1 + exp(-y))", [(0.1, -1e9, 0), (-140, 3e9, 0), (50, 300, 0)]),
        ("log(1 - exp(-x^2/2))", [(0.5, 0, 0), (1, 0, 0)]),
        ("(1 - 1/(1 + x))^2", [(1e9, 0, 0), (0.5, 0, 0)]),
        ("1 - 1/(1 + x)^2", [(1e8, 0, 0), (1e98, 0, 0)]),
        ("x - sin(x) + x^3*exp(1000*x - 200)", [(0.19, 0, 0)]),
        pytest.param("2/(1 + exp(-x)) - 1", [(-40, 0, 0)], marks=slow),
        pytest.param("1 - exp(x)/(exp(x) + exp(y) + exp(z))", [(-140, 3e9, 55), (0, 50, 1)], marks=slow),
        pytest.param("1/x^2 - 1/(x + y)^2", [(5e-94, 1e-95, 0), (1e80, 1e78, 0)], marks=slow),
        pytest.param("1/(x - z + 1) - 1/(x - x*y) - 1", [(0.17, 6e9, 0.0013)], marks=slow),
        pytest.param("cosh(x) - cosh(y)", [(4e-9, 0.15, 0)], marks=slow),
    ],
)
def test_values_and_derivatives_where_a_rule_has_no_advantage(formula, points):
    points = [tuple(map(float, each)) for each in points]
    for way in ("vectorise", "lambdify"):
        results = list(faults(parsed(formula), points, way))
        assert len(results) >= len(points)
        assert [each for each in results if each] == []


@slow
def test_a_short_search():
    found, compared = search(25)
    assert found == []
    assert compared > 1000


@slow
@pytest.mark.parametrize("formula", ["tanh(x*y) - tanh(z)", "1 - 1/(1 + x*y)^2"])
def test_likelihoods_and_gradients(formula):
    rng = random.Random(0)
    results = list(faults(parsed(formula), [point(rng) for _ in range(12)], "model"))
    assert len(results) > 5
    assert [each for each in results if each] == []
