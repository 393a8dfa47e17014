"""Predictions for a `Density`, against textbook moments and the families with the same density."""

import math

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.inference.models import close, hmm, model

DATA = {"Y": [0.3, 1.4]}


@pytest.mark.parametrize(
    ("density", "family"),
    [
        ("Density(x^(1 + S)*exp(-x/2)/(gamma(2 + S)*2^(2 + S)), x, 0, oo)", "Gamma(2 + S, 2)"),
        ("Density(exp(-Abs(x - Y[t-1]/2 - S)/3)/6, x, -oo, oo)", "Laplace(Y[t-1]/2 + S, 3)"),
        ("Density(1/9, x, Y[t-1] - 4, Y[t-1] + 5)", "Uniform(Y[t-1] - 4, Y[t-1] + 5)"),
        (
            "Mixture([0.2, 0.8], [Normal(S, 1), Density(exp(-x), x, 0, oo)])",
            "Mixture([0.2, 0.8], [Normal(S, 1), Exponential(1)])",
        ),
    ],
)
def test_a_density_predicts_as_its_family_does(density, family):
    def predicted(cpd):
        emission = {"parents": ["S", "Y[t-1]"], "initial": "given", "cpd": cpd}
        return hmm(emission).predict(DATA, steps=3, backend="numpy")["Y"]

    found, expected = predicted(density), predicted(family)
    close(found.mean, expected.mean)
    close(found.sd, expected.sd)


@pytest.mark.parametrize(
    ("density", "mean", "variance"),
    [
        ("Density(2*exp(-x^4)/gamma(1/4), x, -oo, oo)", 0, math.gamma(0.75) / math.gamma(0.25)),
        ("Density(2/x^3, x, 1, oo)", 2, math.inf),
        ("Density(1/(pi*(1 + x^2)), x, -oo, oo)", math.nan, math.nan),
    ],
)
def test_moments_that_may_not_exist(density, mean, variance):
    found = hmm("Normal(S, 1)", D={"cpd": density}).predict(DATA)["D"]
    np.testing.assert_allclose([found.mean[0], found.cov[0]], [mean, variance], rtol=1e-14)


def test_in_closed_form():
    found = hmm("Normal(S, 1)", D={"cpd": "Density(2*x, x, 0, 1)"}).predict({"S": [0]}, exact=True)["D"]
    assert (found.mean[0], found.cov[0]) == (sp.Rational(2, 3), sp.Rational(1, 18))


def test_a_shape_that_follows_the_last_value_is_known_for_one_step():
    cpd = "Density(exp(-x/Y[t-1])/Y[t-1], x, 0, oo)"
    network = model(Y={"parents": ["Y[t-1]"], "initial": "Exponential(1)", "cpd": cpd})
    close(network.predict(DATA)["Y"].sd, [1.4])
    with pytest.raises(sc.Error, match="takes its shape from values not known"):
        network.predict(DATA, steps=2)["Y"]
