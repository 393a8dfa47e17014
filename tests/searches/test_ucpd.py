from tests.searches.ucpd import search


def test_no_widest_bump_is_contradicted():
    assert search(6) == {"right": 6}
