import pytest

from tests.searches.hybrid import search


def test_a_few_hybrid_queries():
    assert search(range(6)) == {"within 4": 6}


@pytest.mark.slow
def test_more_hybrid_queries():
    tally = search(range(6, 30))
    assert tally["within 4"] >= 22 and not tally["within 10"] + tally["wrong"]
