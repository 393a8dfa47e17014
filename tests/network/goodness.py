"""Pearson's test of a sampler against a reference distribution function."""

import numpy as np
from scipy import stats

DRAWS = 20_000
_LEVELS = np.r_[0.002, 0.01, np.linspace(0.04, 0.96, 24), 0.99, 0.998]


def assert_fits(model, cdf, statistic=lambda drawn: drawn):
    """Half the draws place the cells, and the rest are counted. A right sampler fails 1 seed in 10^4."""
    pilot, drawn = np.split(statistic(np.asarray(model.sample(2 * DRAWS, seed=0)["Y"])), 2)
    edges = np.unique(np.quantile(pilot, _LEVELS, method="lower"))
    expected = DRAWS * np.diff(cdf(edges), prepend=0, append=1)
    counts = np.bincount(np.searchsorted(edges, drawn), minlength=len(expected))
    is_possible = expected > 1e-6
    assert not counts[~is_possible].any()
    excess = ((counts - expected)[is_possible] ** 2 / expected[is_possible]).sum()
    assert stats.chi2.sf(excess, max(is_possible.sum() - 1, 1)) > 1e-4, (edges, counts, expected)
