import pytest

from tests.searches.unified import search


@pytest.mark.slow
def test_no_unified_network_is_contradicted():
    assert search(9) == {"right": 9}
