"""Stationary starts in floats, against SciPy's solution of the Lyapunov equation."""

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from symbcpd.inference.kalman.starts import _step_down


@pytest.mark.parametrize("order", [1, 2, 3, 7])
def test_autocovariances(order):
    weights = np.random.default_rng(order).uniform(-0.9, 0.9, order) / order
    window = solve_discrete_lyapunov(
        np.vstack([weights, np.eye(order)[:-1]]), np.diag(2.0 * np.eye(order)[0])
    )
    assert _step_down(weights.tolist(), 2.0) == pytest.approx(window[0])


@pytest.mark.parametrize("weights", [[1.0], [0.5, 0.6], [1.98, -0.9801], [np.nan]])
def test_a_process_near_or_past_a_unit_root_is_left_to_rationals(weights):
    assert _step_down(weights, 1.0) is None
