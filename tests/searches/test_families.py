import pytest

from tests.oracles.typed import TYPED
from tests.searches import family_commands
from tests.searches.families import NAMES, faults

SOME_TYPED = ("Mass Poisson", "Mass binomial", "Mass Zipf", "Mass discrete-Weibull", "Normalised gamma")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name not in TYPED or name in SOME_TYPED])
def test_no_family_loses_its_digits(name):
    assert not list(faults(name, 8, ["native"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NegativeBinomial", "Truncated Binomial", "Mass Zipf", "Mass logarithmic"])
def test_commands_agree_with_scipy(name):
    assert not list(family_commands.faults(name))
