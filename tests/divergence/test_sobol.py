"""Our Sobol points and normal quantiles, against SciPy's."""

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats.qmc import Sobol

from symbcpd.divergence import sobol


def test_the_direction_numbers_make_scipys_points():
    size, count = 60, 1 << 13
    gray = np.arange(count) ^ np.arange(count) >> 1
    used = gray[:, None, None] >> np.arange(13) & 1
    ours = np.bitwise_xor.reduce(used * sobol.direction_numbers(size)[:, :13], axis=2)
    assert (ours == Sobol(size, scramble=False).random(count) * 2**30).all()


@pytest.mark.parametrize("has_table", [True, False])
def test_scrambled_points_are_a_net_in_any_blocks(has_table, monkeypatch):
    if not has_table:
        monkeypatch.setattr(sobol, "_TABLE", "moved.npz")
        sobol.direction_numbers.cache_clear()
    points, others = (sobol.scrambled(5, np.random.default_rng(seed)) for seed in (0, 1))
    whole = np.hstack([points(0, 512), points(512, 256), points(768, 256)])
    assert (np.sort(np.floor(whole * 1024)) == np.arange(1024)).all()
    assert (np.histogram2d(*whole[:2], bins=32, range=[(0, 1)] * 2)[0] == 1).all()
    assert (points(512, 256) == whole[:, 512:768]).all() and (others(0, 512) != whole[:, :512]).all()


def test_normal_quantiles():
    steps = np.unique(np.geomspace(1, 2**29, 50_000).astype(int)) - 0.5
    uniforms = np.concatenate([steps, 2**30 - steps]) / 2**30
    assert abs(sobol.normal_quantiles(uniforms) - ndtri(uniforms)).max() < 1e-7
