"""Formulas that cancel keep their digits: the listed ones, and a short run of the search."""

import pytest

from tests.searches.cancellation import FAR_OUT, NEAR_ZERO, faults, search


@pytest.mark.slow
def test_each_listed_formula_keeps_its_digits_on_both_sides_of_its_switch():
    small, large = [1e-100, 1e-15, 1e-9, 1e-4, 0.03, 0.2, 0.7, 3, 40, 600], [1e-9, 0.5, 2, 5, 12, 25, 300]
    for texts, values in ((NEAR_ZERO, small), (FAR_OUT, large)):
        assert [fault for text in texts for fault in faults(text, values, 1.7)] == []


def test_scaled_and_nested_formulas_keep_their_digits():
    assert search(3) == {"right": 3}


@pytest.mark.slow
def test_a_sum_that_cancels_within_another():
    assert list(faults("(X - log(1 + X)) - sin(X - log(1 + X))", [1e-5, 0.5], 1)) == []


@pytest.mark.slow
def test_nested_formulas_that_the_search_once_found():
    tails = "sqrt(1 - (1 + erf(X^2))*(1 + erf(a*X^2))/4)"
    logistic = "sqrt((1/(1 + exp(-X)) - 1/2) - (1 - exp(-a*(1/(1 + exp(-X)) - 1/2)))/a)"
    assert [*faults(tails, [5.976643714246572], 2.62), *faults(logistic, [1.6e-11], 0.75)] == []
