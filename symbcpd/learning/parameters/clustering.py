"""k-means, from greedy k-means++ seeds, as a start for the locations of hidden states and components."""

import numpy as np

_TRIES, _MAX_ROUNDS = 3, 10


def clusters(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's cluster, in the best of a few tries. The columns should be centred and of equal spread.

    >>> found = clusters(np.array([[-1.0], [1.0], [-0.9]]), 2, np.random.default_rng(0))
    >>> (found == found[0]).tolist()
    [True, False, True]
    """
    squares = (rows**2).sum(axis=1)

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.maximum(squares + ((centres**2).sum(axis=1)[:, None] - 2 * centres @ rows.T), 0)

    def attempt() -> tuple[float, np.ndarray]:
        centres, nearest = np.empty((count, rows.shape[1])), squares + 1
        for at in range(count):
            bounds = np.cumsum(nearest)
            picks = np.searchsorted(bounds, rng.uniform(0, bounds[-1], 2 + count.bit_length()))
            after = np.minimum(distances(rows[picks]), nearest if at else np.inf)
            best = after.sum(axis=1).argmin()
            centres[at], nearest = rows[picks[best]], after[best]
        labels = np.full(len(rows), -1)
        for _ in range(_MAX_ROUNDS):
            before, labels = labels, ((centres**2).sum(axis=1) / 2 - rows @ centres.T).argmin(axis=1)
            if (labels == before).all():
                break
            sizes = np.bincount(labels, minlength=count)[:, None]
            sums = np.stack([np.bincount(labels, column, count) for column in rows.T], axis=1)
            centres = np.where(sizes > 0, sums / np.maximum(sizes, 1), centres)
        return ((rows - centres[labels]) ** 2).sum(), labels

    return min((attempt() for _ in range(_TRIES)), key=lambda each: each[0])[1]
