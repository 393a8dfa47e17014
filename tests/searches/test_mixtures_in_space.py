import numpy as np
import pytest

import symbcpd as sc
from tests.searches.mixtures_in_space import case, miss


@pytest.mark.parametrize("seed", range(3))
def test_the_error_holds_the_divergence(seed):
    off, digits = miss(seed, 2, sizes=(3,))
    assert off <= 1 and digits == 2


@pytest.mark.slow
def test_ten_dimensions_get_three_digits():
    found = [miss(seed, 30, sizes=(10,)) for seed in (1, 2, 3)]
    assert all(off <= 1 and digits >= 3 for off, digits in found)


@pytest.mark.slow
def test_parts_too_near_for_floats_keep_their_digits():
    def moved(by):
        parts = f"Normal([{by}, 0, 0], 1), Normal([2, 0, 1], [1, 2 + {by}, 3])"
        return f"Mixture([0.5 + {by}, 0.5 - {by}], [{parts}])"

    near, nearer = (sc.kl(moved(0), moved(by), 3) for by in ("1e-6", "1e-400"))
    assert abs(nearer.value * 10**788 - near.value) < near.error + nearer.error * 10**788
    assert nearer.digits == 3 and near.upper < near.value * 3


def test_a_value_stays_within_a_tight_bound():
    p = "Mixture([0.5, 0.5], [Normal([0, 0, 0], 1), Normal([1e6, 0, 0], [1, 2, 3])])"
    for shift in (1, 2, 3):
        found = sc.kl(p, f"Mixture([0.3, 0.7], [Normal([0, 0, {shift}], 1), Normal([1e6, 0, 0], 2)])", 2)
        assert found.upper - found.error <= found.value <= found.upper


@pytest.mark.slow
def test_differences_that_cancel_to_first_order_get_no_digits():
    def pair(by):
        parts = f"Normal([{by}, 0, 0], 1), Normal([-{by}, 0, 0], 1), Normal([1, 1, 1], 2)"
        return f"Mixture([0.25, 0.25, 0.5], [{parts}])"

    found = sc.kl(pair(0), pair(1e-20), 1, seconds=0.5)
    assert (found.value, found.error, found.guarantee) == (None, None, "bounded")


def test_the_error_is_given_in_bits_and_json_and_is_the_same_each_time():
    p, q, _ = case(0, sizes=(3,))
    nats, bits = sc.kl(p, q), sc.kl(p, q, unit="bits")
    assert float(bits.error) == pytest.approx(float(nats.error) / np.log(2))
    assert float(nats.fields()["error"]) >= nats.error
