import pytest

from tests.oracles.typed import TYPED
from tests.searches.families import NAMES, faults

SOME_TYPED = ("Mass Poisson", "Mass binomial", "Mass Zipf", "Mass discrete-Weibull", "Normalised gamma")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name not in TYPED or name in SOME_TYPED])
def test_no_family_loses_its_digits(name):
    assert not list(faults(name, 8, ["native"]))
