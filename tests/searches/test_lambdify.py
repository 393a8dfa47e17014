from tests.searches.lambdify import faults


def test_a_short_search():
    found, compared = faults(8, 0)
    assert found == []
    assert compared > 30
