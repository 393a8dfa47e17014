import pytest

from tests.searches import measures


@pytest.mark.slow
def test_a_few_pairs_of_families():
    assert list(measures.search(list(measures.cases(0))[::101])) == []


@pytest.mark.slow
def test_an_eighth_of_the_cases():
    assert list(measures.search(list(measures.cases(0))[::8])) == []
