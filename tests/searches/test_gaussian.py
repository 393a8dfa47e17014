import pytest

from tests.searches.gaussian import search


@pytest.mark.slow
@pytest.mark.parametrize("first", [30, 230])
def test_a_few_hostile_gaussian_models(first):
    tally = search(range(first, first + 9))
    assert tally["right"] and set(tally) <= {"right", "impossible"}


@pytest.mark.slow
def test_more_structures():
    tally = search([7239]) + search(
        seed for first in range(100, 700, 100) for seed in range(first + 55, first + 75)
    )
    assert tally["right"] and set(tally) <= {"right", "impossible"}
