import pytest

from tests.searches.divergence import search


@pytest.mark.slow
def test_no_divergence_is_wrong():
    tallies = search(30).values()
    assert not any(tally["WRONG"] for tally in tallies)
    assert sum(tally["right"] for tally in tallies) >= 25
