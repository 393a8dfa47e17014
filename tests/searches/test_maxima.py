"""A short run of the search for fits that converge short of a maximum."""

import pytest

from tests.searches.maxima import search


@pytest.mark.slow
def test_a_converged_fit_is_a_local_maximum():
    tally = search(10)
    assert tally["wrong"] == 0 and tally["maximum"] >= 7
