import pytest

from tests.searches.filters import search


@pytest.mark.parametrize("seed", [473, *(pytest.param(x, marks=pytest.mark.slow) for x in (2, 11, 421))])
def test_filters_lie_within_their_stated_errors(seed):
    tally = search([seed])
    assert tally["by grid"] == 1 and not tally["filters beyond 4"] and not tally["unknown errors"]
