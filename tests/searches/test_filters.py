from tests.searches.filters import search


def test_filters_lie_within_their_stated_errors():
    tally = search([2, 11, 421, 473])
    assert tally["by grid"] == 4 and not tally["filters beyond 4"] and not tally["unknown errors"]
