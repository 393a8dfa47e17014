"""The response surface method on noisy values, for functions whose peaks are known."""

from itertools import islice

import numpy as np
import pytest

from symbcpd.learning.optimise import response_surface


def maximised(function, start, scales, noise, seed, widest=np.inf):
    rng = np.random.default_rng(seed)

    def evaluate(points):
        return np.array([[function(point) + noise * rng.normal(), noise] for point in points])

    rounds = response_surface.rounds(
        evaluate, np.array(start, float), np.array(scales), np.full(len(start), widest), rng
    )
    return list(islice(rounds, 40))[-1]


@pytest.mark.parametrize("noise", [0.001, 0.3, 1])
@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_tilted_peak_in_odd_units_from_far_away(size, noise):
    for seed in range(5):
        root = (np.eye(size) + np.tri(size, k=-1) / 2) * np.logspace(-3, 3, size)[:, None]
        whiten, sds = np.linalg.inv(root), np.linalg.norm(root, axis=1)
        last = maximised(lambda x, w=whiten: -((w @ x) ** 2).sum() / 2, 20 * sds, sds / 30, noise, seed)
        assert last.converged
        assert ((whiten @ last.centre) ** 2).sum() / 2 < 0.01 + 0.1 * noise
        assert np.linalg.norm(last.curved, axis=1) == pytest.approx(sds, rel=0.3)


def test_a_wall_and_a_direction_that_does_not_matter():
    def function(point):
        return 20 * np.log(point[0]) - 20 * point[0] if point[0] > 0 else -np.inf

    last = maximised(function, [0.05, 0], [1, 0.1], 0.1, 0, widest=0.7)
    assert last.converged and last.centre[0] == pytest.approx(1, abs=0.05)
    assert last.curved.shape == last.flat.shape == (2, 1)
    assert abs(last.curved[0, 0]) == pytest.approx(20**-0.5, rel=0.15)
