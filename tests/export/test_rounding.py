"""Exported Kalman code gives the right number or NaN, where a covariance is singular but for rounding."""

import runpy
from fractions import Fraction
from itertools import product
from math import log, pi

import numpy as np
import pytest

from tests.export.running import model

STEPS = 3


def loglik_of_differences(values, variances):
    """Of a Gaussian vector whose covariance is a matrix of fractions, by elimination."""
    rows = [[*row, Fraction(str(value))] for row, value in zip(variances, values, strict=True)]
    total = 0.0
    for k, row in enumerate(rows):
        total -= (log(2 * pi * row[k]) + row[-1] ** 2 / row[k]) / 2
        for later in rows[k + 1 :]:
            later[:] = [a - later[k] / row[k] * b for a, b in zip(later, row, strict=True)]
    return total


@pytest.mark.parametrize("where", ["noise", "start"])
def test_a_variance_that_rounding_hides_never_gives_a_wrong_likelihood(where, tmp_path):
    """X[0] - X[1] is a random walk, or a constant, of variance 2 (1 - r). A sensor of sd s reads it."""
    correlated = "MultivariateNormal({}, [[1, r], [r, 1]])".format
    x = {"size": 2, "parents": ["X[t-1]"], "initial": correlated("[0, 0]"), "cpd": correlated("X[t-1]")}
    if where == "start":
        x = {"size": 2, "parents": ["X[t-1]"], "prior": correlated("[0, 0]"), "cpd": "Normal(X[t-1], 0)"}
    network = model({"r": 0.5, "s": 1}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0] - X[1], s)"})
    (path,) = network.compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    for r in (0.5, 1, 0.999999999999999, 0.9999999999999):
        for s in (1, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9):
            data, walk, noise = [s, -2 * s, s / 2], 2 * (1 - Fraction(str(r))), Fraction(str(s)) ** 2
            variances = [
                [walk * (1 + min(i, j) * (where == "noise")) + noise * (i == j) for j in range(STEPS)]
                for i in range(STEPS)
            ]
            right = loglik_of_differences(data, variances)
            arguments = {"Y": data}, {"r": r, "s": s}
            found = [
                module["loglik"](*arguments),
                *(module[each](*arguments)[0] for each in ("filter", "smooth")),
            ]
            must_answer = r in (0.5, 1) and s >= 0.1
            for each in found:
                assert each == pytest.approx(right, rel=1e-8) or (np.isnan(each) and not must_answer), (r, s)


@pytest.mark.parametrize("where", ["noise", "start"])
def test_nor_a_wrong_covariance(where, tmp_path):
    """X[0] and X[1] have correlation r. Given X[0] plus noise of sd s, Var X[1] = 1 - r^2 / (1 + s^2)."""
    correlated = "MultivariateNormal([0, 0], [[1, r], [r, 1]])"
    x = {"size": 2, "cpd": correlated}
    if where == "start":
        x = {"size": 2, "parents": ["X[t-1]"], "prior": correlated, "cpd": "Normal(X[t-1], 0)"}
    network = model({"r": 0.5, "s": 1}, X=x, Y={"parents": ["X"], "cpd": "Normal(X[0], s)"})
    (path,) = network.compile(["Y"]).export("numpy", tmp_path)
    module = runpy.run_path(str(path))
    for r, s, function in product((1, 0.999999999999999), 10.0 ** -np.arange(9), ("filter", "smooth")):
        right = float(1 - Fraction(str(r)) ** 2 / (1 + Fraction(str(s)) ** 2))
        found = module[function]({"Y": [0.3]}, {"r": r, "s": s})[1]["X.cov"][0, 1, 1]
        assert found == pytest.approx(right, rel=1e-8, abs=0) or (np.isnan(found) and s < 0.1), (r, s)
