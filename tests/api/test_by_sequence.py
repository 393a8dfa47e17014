"""Each sequence's log-likelihood, from every engine, and a fit's information criteria."""

import math

import numpy as np
import pytest
from scipy.stats import norm

import symbcpd as sc

WALK = {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(0.5*X[t-1], 1)"}
CHAIN = {"states": 2, "parents": ["X[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]}
READING, COUNT = {"parents": ["X"], "cpd": "Normal(X, 1)"}, {"cpd": "Poisson(2)"}
DATA = {
    "sequence": np.array(list("babca")),
    "Y": np.array([0.5, 1, -1, 2, 0]),
    "N": np.array([1, 0, 4, 2, 2]),
}


@pytest.mark.parametrize(
    ("hidden", "options"),
    [
        (CHAIN, {}),
        ({"states": 2, "cpd": [0.3, 0.7]}, {}),
        (WALK, {}),
        ({"cpd": "Normal(0, 2)"}, {}),
        ({"cpd": "Laplace(0, 2)"}, {}),
        (WALK, {"method": "grid"}),
        (WALK, {"method": "ekf"}),
        (WALK, {"method": "bootstrap", "particles": 20_000, "seed": 0}),
    ],
)
def test_each_sequence_has_the_likelihood_that_it_has_alone(hidden, options):
    model = sc.Model.from_dict({"nodes": {"X": hidden, "Y": READING, "N": COUNT}})
    alone = [model.loglik({name: DATA[name][DATA["sequence"] == each] for name in "YN"}) for each in "bac"]
    assert alone[0].logliks.tolist() == [alone[0]]
    expected = pytest.approx(alone, abs=0.05 if "seed" in options else 1e-6)
    assert model.loglik(DATA, **options).logliks == expected
    assert model.filter(DATA, **options).logliks == expected


def test_the_information_criteria_count_free_numbers_and_rows_with_data():
    nodes = {"S": {"states": 3, "cpd": [0.2, 0.3, 0.5]}, "Y": {"cpd": "Normal(m, s)"}}
    y = [1.0, 2, 4, 7]
    fit = sc.Model.from_dict({"parameters": {"m": 0, "s": 1}, "nodes": nodes}).fit(
        {"S": [0, 1, 2, 2, None], "Y": [*y, None]}
    )
    loglik = norm.logpdf(y, np.mean(y), np.std(y)).sum() + math.log(1 / 64)
    assert (fit.dimension, fit.aic, fit.bic) == pytest.approx(
        (4, 8 - 2 * loglik, 4 * math.log(4) - 2 * loglik)
    )
