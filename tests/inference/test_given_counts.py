"""The first values of a count that starts as "given" must still be counts, in every engine."""

import math
import runpy

import pytest

import symbcpd as sc
from tests.export.running import model


@pytest.mark.parametrize("options", [{}, {"method": "grid"}, {"particles": 100, "seed": 0}])
def test_estimates_refuse_a_given_count_that_is_negative_or_fractional(options):
    network = model(
        X={"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1]/2, 1)"},
        Y={"parents": ["X", "Y[t-1]"], "initial": "given", "cpd": "Poisson(exp(X) + Y[t-1]^2)"},
    )
    errors = []
    for counts in ([-3, 0], [0, -3]):
        with pytest.raises(sc.Error, match="impossible") as caught:
            network.filter({"Y": counts}, **options)
        errors.append(caught.type)
    assert errors[0] is errors[1]
    with pytest.raises(sc.DataError, match="not a whole number"):
        network.filter({"Y": [0.5, 0]}, **options)


def test_a_negative_count_in_a_given_row_is_impossible(tmp_path):
    network = model(Y={"parents": ["Y[t-1]"], "initial": "given", "cpd": "Poisson(1 + Y[t-1]^2)"})
    exported = runpy.run_path(str(network.compile(["Y"]).export("numpy", tmp_path)[0]))["loglik"]
    for loglik in (network.loglik, exported):
        assert loglik({"Y": [-3, 0]}) == -math.inf
        assert loglik({"Y": [3, 0]}) == pytest.approx(-10, rel=1e-11)
