from tests.searches.dates import search


def test_dated_series_are_read_as_they_were_made():
    assert set(search(60).values()) == {"right"}
