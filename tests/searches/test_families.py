import pytest

from tests.searches.families import NAMES, faults


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_family_loses_its_digits(name):
    assert not list(faults(name, 8, ["native"]))
