"""The covariance form that fits try first: it is right, or its bound on rounding says that it may not be."""

from fractions import Fraction

import numpy as np
import pytest

import symbcpd as sc
from symbcpd.formats.data import read
from symbcpd.inference.kalman import covariance_form
from symbcpd.learning.optimise.objective import FitOptions, Objective

NAMES = "a", "b", "c", "drift", "step", "noise"


def model(start):
    lags = ["X[t-1]", "X[t-3]"]
    nodes = {
        "U": {"input": True},
        "L": {"parents": ["L[t-1]"], "initial": f"Normal(1, {start})", "cpd": "Normal(L[t-1], drift)"},
        "X": {
            "parents": [*lags, "U"],
            "initial": f"Normal(0, {start})",
            "cpd": "Normal(a*X[t-1] + b*U*X[t-3] + c*U, step)",
        },
        "Y": {"parents": ["L", "X"], "cpd": "Normal(L + X, noise)"},
        "Z": {"parents": ["Y", "X"], "cpd": "Normal(c + a*Y - X, noise*2)"},
    }
    return sc.Model.from_dict({"parameters": dict.fromkeys(NAMES, 0.5), "nodes": nodes})


def exact_loglik(start, data, a, b, c, drift, step, noise):
    """By conditioning the unrolled joint on one value at a time, in rationals."""
    rows = len(data["U"])
    parts = iter(np.eye(4 * rows + 1, dtype=int).astype(object))
    one, level, x, seen = next(parts), None, [], []
    for row, u in enumerate(map(Fraction, data["U"])):
        level = level + drift * next(parts) if row else one + start * next(parts)
        mean = a * x[-1] + b * u * x[-3] + c * u * one if row >= 3 else 0 * one
        x.append(mean + (step if row >= 3 else start) * next(parts))
        y = level + x[-1] + noise * next(parts)
        z = c * one + a * y - x[-1] + 2 * noise * next(parts)
        pairs = (y, data["Y"][row]), (z, data["Z"][row])
        seen += [own - Fraction(value) * one for own, value in pairs if not np.isnan(value)]
    determinant, squares = Fraction(1), 0
    while seen:
        first = seen.pop()
        variance = Fraction(first[1:] @ first[1:])
        determinant, squares = determinant * variance, squares + first[0] ** 2 / variance
        seen = [each - first * (each[1:] @ first[1:] / variance) for each in seen]
    return determinant, squares


def draw(seed):
    rng = np.random.default_rng(seed)
    data = {name: rng.integers(-8, 8, 6) / 4 for name in "UYZ"}
    data["Y"][rng.integers(6)] = data["Z"][rng.integers(6)] = np.nan
    return data, rng.integers(1, 16, len(NAMES)) / 8 / [1, 1, 1, *2 ** rng.integers(0, 12, 3)]


@pytest.mark.slow
@pytest.mark.parametrize(("start", "expected"), [(1, {True}), (1000, {True, False}), (10**9, {False})])
def test_the_objective_is_right_whichever_form_gives_it(start, expected, monkeypatch):
    network, outcomes, is_right = model(start).network, set(), covariance_form.is_accurate
    monkeypatch.setattr(covariance_form, "is_accurate", lambda *x: outcomes.add(is_right(*x)) or is_right(*x))
    for seed in range(12):
        data, point = draw(seed)
        point[3:] = 1 if seed == 0 else point[3:]
        found = Objective(network, read(network, data), FitOptions())(point)
        values = list(map(Fraction, point))
        determinant, squares = exact_loglik(start, data, *values)
        right = -(np.log(float(determinant)) + float(squares) + 10 * np.log(2 * np.pi)) / 2
        assert found.loglik == pytest.approx(right, rel=1e-9, abs=1e-9)
        at, shift = seed % len(NAMES), Fraction(1, 2**80)
        values[at] += shift
        moved = exact_loglik(start, data, *values)
        slope = -float((moved[0] / determinant - 1 + moved[1] - squares) / shift) / 2
        assert found.gradient[at] == pytest.approx(slope, rel=1e-6, abs=1e-6)
    assert outcomes == expected
