import pytest

from tests.searches.hybrid import search


@pytest.mark.slow
def test_a_few_hybrid_queries():
    assert search(range(6)) == {"within 4": 6}


@pytest.mark.slow
def test_more_hybrid_queries():
    tally = search(range(6, 30))
    assert tally["within 4"] >= 22 and not tally["within 10"] + tally["wrong"]


@pytest.mark.slow
def test_a_minor_peak_among_six_numbers_is_found_or_the_error_is_unknown():
    assert search([1117, 1219]).keys() <= {"within 4", "unknown"}
