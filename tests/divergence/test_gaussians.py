"""Vectors. A product of mixtures has the sum of their divergences, and no linear map changes that."""

from fractions import Fraction
from functools import reduce
from itertools import product

import mpmath
import pytest
import sympy as sp

import symbcpd as sc
from tests.oracles.divergences import agrees, text_of

HALF, THIRD = Fraction(1, 2), Fraction(1, 3)
OVERLAP = [(HALF, -1, 1), (HALF, 1, HALF)], [(THIRD, 0, 2), (2 * THIRD, 1, 1)]
SPIKES = [(1, 0, 1)], [(HALF, -1, Fraction(1, 100)), (HALF, 1, Fraction(1, 100))]
SKEWED = (
    [(1, 2, Fraction("1.3"))],
    [(Fraction(3, 7), Fraction("-2.9"), Fraction("0.4")), (Fraction(4, 7), Fraction("1.8"), Fraction("0.9"))],
)
PLAIN = [(1, 0, 1)], [(1, 1, 2)]


def joint(factors, side, matrix):
    parts = []
    for chosen in product(*(factor[side] for factor in factors)):
        weights, means, sds = zip(*chosen, strict=True)
        covariance = matrix * sp.diag(*(sd**2 for sd in sds)) * matrix.T
        parts.append(
            (
                reduce(Fraction.__mul__, weights, Fraction(1)),
                "MultivariateNormal",
                (list(matrix * sp.Matrix(means)), covariance.tolist()),
            )
        )
    return text_of(parts)


def scalar(mixture):
    return text_of([(weight, "Normal", args) for weight, *args in mixture])


def summed(factors):
    with mpmath.workdps(40):
        return sum(sc.kl(*map(scalar, factor), certify=True).value for factor in factors)


@pytest.mark.parametrize(
    ("factors", "matrix", "digits"),
    [
        ([OVERLAP, OVERLAP], [[1, 2], [0, 1]], 15),
        ([SKEWED, ([(1, Fraction("-2.3"), 1)], [(1, 2, Fraction("1.3"))])], [[0, -2], [3, -1]], 12),
        ([SPIKES, PLAIN], [[1, 0], [0, 1]], 12),
        ([OVERLAP, PLAIN], [[10**6, 1], [10**6, 2]], 12),
        ([OVERLAP, PLAIN], [[1, 0], [0, 1], [1, 1]], 8),  # a plane in space
    ],
)
def test_mixtures_in_a_plane(factors, matrix, digits):
    found = sc.kl(*(joint(factors, side, sp.Matrix(matrix)) for side in (0, 1)), digits=digits, certify=True)
    assert (found.guarantee, found.digits) == ("estimated", digits)
    assert agrees(found.value, summed(factors), digits + 1)
    assert found.lower <= summed(factors) <= found.upper


def test_directions_in_which_all_parts_agree_cost_no_digits():
    same = [(1, 0, 3)], [(1, 0, 3)]
    matrix = sp.Matrix([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 1]])
    found = sc.kl(*(joint([same, OVERLAP, same, same], side, matrix) for side in (0, 1)), certify=True)
    assert found.guarantee == "enclosed"
    assert agrees(found.value, summed([OVERLAP]), 30)


def test_three_dimensions_give_bounds_and_the_digits_that_hold():
    factors = [OVERLAP, PLAIN, PLAIN]
    found = sc.kl(*(joint(factors, side, sp.eye(3)) for side in (0, 1)))
    assert (found.guarantee, found.method) == ("estimated", "quasi-Monte Carlo")
    assert "3 dimensions" in found.reason
    assert 2 <= found.digits < 30
    assert agrees(found.value, summed(factors), found.digits)
    assert found.lower <= summed(factors) <= found.upper


def test_the_entropy_of_a_product_is_the_sum():
    found = sc.entropy(joint([OVERLAP, PLAIN], 0, sp.Matrix([[2, 1], [0, 3]])), digits=12)
    assert float(found) == pytest.approx(
        float(sc.entropy(scalar(OVERLAP[0])).value + sp.log(2 * sp.pi * sp.E) / 2 + sp.log(6)), rel=1e-12
    )
