"""k-means, from greedy k-means++ seeds, as a start for the locations of hidden states and components."""

import numpy as np

_MAX_ROUNDS, _FEWEST = 10, 4


def clusters(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's cluster. The columns should be centred and of equal spread.

    >>> found = clusters(np.array([[-1.0], [1.0], [-0.9]]), 2, np.random.default_rng(0))
    >>> (found == found[0]).tolist()
    [True, False, True]
    """
    squares, centres = (rows**2).sum(axis=1), np.empty((count, rows.shape[1]))
    nearest, labels = squares + 1, np.full(len(rows), -1)
    for at in range(count):
        bounds = np.cumsum(nearest)
        picks = np.searchsorted(bounds, rng.uniform(0, bounds[-1], 2 + count.bit_length()))
        after = (squares + squares[picks, None] - 2 * rows[picks] @ rows.T).clip(0, nearest if at else None)
        best = after.sum(axis=1).argmin()
        centres[at], nearest = rows[picks[best]], after[best]
    for _ in range(_MAX_ROUNDS):
        before, labels = labels, ((centres**2).sum(axis=1) / 2 - rows @ centres.T).argmin(axis=1)
        if (labels == before).all():
            break
        sizes = np.bincount(labels, minlength=count)[:, None]
        sums = np.stack([np.bincount(labels, column, count) for column in rows.T], axis=1)
        centres = np.where(sizes > 0, sums / np.maximum(sizes, 1), centres)
        # A component would collapse onto a few outliers, so their centre moves to a random row.
        is_small = sizes[:, 0] < min(_FEWEST, len(rows) // (2 * count))
        centres[is_small] = rows[rng.integers(len(rows), size=is_small.sum())]
    return labels
