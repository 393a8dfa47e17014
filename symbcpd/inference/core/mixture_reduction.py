"""Gaussian algebra in NumPy: moment matching, roots of covariances, and Runnalls's mixture reduction.

A mixture is weights of shape (n,), means (n, d) and covariances (n, d, d), which may be singular. Reducing it
keeps its total weight, mean and covariance.
"""

import numpy as np

Components = tuple[np.ndarray, np.ndarray, np.ndarray]

# In a mixture with more pairs than this, each component is compared with its neighbours alone.
_MOST_PAIRS, _FEWEST_NEIGHBOURS = 2**16, 16
_EM_STEPS = 25
# A variance below this share of the whole counts as 0 in roots, and in choosing what to merge.
_THINNEST = 1e-12


def merged(shares: np.ndarray, means: np.ndarray, covs: np.ndarray) -> Components:
    """Moment matching: one Gaussian for each row of `shares`, which weights the components."""
    weights = shares.sum(axis=1)
    shares = shares / weights[:, None]
    origin = means[shares.argmax(axis=1)]
    apart = means - origin[:, None]
    shift = (shares[:, None] @ apart)[:, 0]
    apart -= shift[:, None]
    spread = (shares[..., None] * apart).swapaxes(1, 2) @ apart
    return weights, origin + shift, spread + np.tensordot(shares, covs, 1)


def merged_by(owners: np.ndarray, weights: np.ndarray, means: np.ndarray, covs: np.ndarray) -> Components:
    """Moment matching by groups: component i goes into Gaussian `owners[i]`. The groups count from 0."""
    order = owners.argsort(kind="stable")
    owners, weights, means, covs = owners[order], weights[order], means[order], covs[order]
    firsts = owners.searchsorted(np.arange(owners[-1] + 1))
    totals, origins = np.add.reduceat(weights, firsts), means[firsts]
    shares, apart = (weights / totals[owners])[:, None], means - origins[owners]
    shifts = np.add.reduceat(shares * apart, firsts)
    apart -= shifts[owners]
    spreads = shares[..., None] * (covs + apart[..., None] * apart[:, None])
    return totals, origins + shifts, np.add.reduceat(spreads, firsts)


def roots_of(covs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`root_of` for a stack of covariances. A direction of no variance is 0 in both B and W."""
    sds = np.sqrt(np.diagonal(covs, axis1=-2, axis2=-1))
    units = np.where(sds > 0, sds, 1)[..., None]
    values, vectors = np.linalg.eigh(covs / units / units.swapaxes(-2, -1))
    is_kept = values[..., None, :] > _THINNEST
    roots, vectors = np.sqrt(np.where(is_kept, values[..., None, :], 1)), vectors * is_kept
    return units * vectors * roots, (vectors / roots / units).swapaxes(-2, -1)


def root_of(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(B, W): a root with cov = B B' and rank(cov) columns, and the whitening matrix with W B = I."""
    root, whiten = roots_of(cov)
    is_kept = root.any(axis=0)
    return root[:, is_kept], whiten[is_kept]


def _standardised(weights: np.ndarray, means: np.ndarray, covs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The components in coordinates where the whole has mean 0 and covariance I, and none is singular."""
    _, (mean,), (cov,) = merged(weights[None], means, covs)
    whiten = root_of(cov)[1]
    return (means - mean) @ whiten.T, whiten @ covs @ whiten.T + _THINNEST * np.eye(len(whiten))


def _log_determinant(covs: np.ndarray) -> np.ndarray:
    return np.log(covs[..., 0, 0]) if covs.shape[-1] == 1 else np.linalg.slogdet(covs)[1]


def _costs(mixture: Components, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each pair (a, b), twice Runnalls's upper bound on the KL divergence that merging it would cost."""
    weights, means, covs = mixture
    both = weights[a] + weights[b]
    share, apart = (weights[a] / both)[:, None, None], means[a] - means[b]
    joint = share * covs[a] + (1 - share) * (covs[b] + share * apart[..., None] * apart[:, None])
    own = weights * _log_determinant(covs)
    return both * _log_determinant(joint) - own[a] - own[b]


def _cheapest_pairs(mixture: Components, kinds: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Each component with its best partner of the same kind, cheapest first. `kinds` is sorted."""
    count = len(kinds)
    reach = min(count - 1, max(_MOST_PAIRS // count, _FEWEST_NEIGHBOURS))
    later = np.arange(count)[:, None] + np.arange(1, reach + 1)
    a, steps = np.nonzero((later < kinds.searchsorted(kinds, "right")[:, None]) & (excess[kinds, None] > 0))
    pairs = np.column_stack([a, a + steps + 1])
    pairs = pairs[_costs(mixture, *pairs.T).argsort(kind="stable")]
    best = np.full(count, len(pairs))
    np.minimum.at(best, pairs.ravel(), np.arange(pairs.size) // 2)
    return pairs[np.unique(best[best < len(pairs)])]


def owners_for(
    weights: np.ndarray, means: np.ndarray, covs: np.ndarray, count: int, kinds: np.ndarray
) -> np.ndarray:
    """The groups for `merged_by` that leave at most `count` components of each kind. No weight may be 0."""
    order = np.lexsort([*means.T, kinds])
    owners, kinds = order.argsort(), kinds[order]
    if (excess := np.bincount(kinds) - count).max() <= 0:
        return owners
    mixture = (weights[order], *_standardised(weights[order], means[order], covs[order]))
    while excess.max() > 0:
        # Each round makes the cheapest half of the merges that are still needed.
        needed, groups = ((excess + 1) // 2).tolist(), list(range(len(kinds)))
        for a, b in _cheapest_pairs(mixture, kinds, excess).tolist():
            if needed[kinds[a]] > 0:
                needed[kinds[a]] -= 1
                low, high = sorted((_find(groups, a), _find(groups, b)))
                groups[high] = low
        roots, places = np.unique([_find(groups, at) for at in range(len(groups))], return_inverse=True)
        mixture, owners, kinds = merged_by(places, *mixture), places[owners], kinds[roots]
        excess = np.bincount(kinds) - count
    return owners


def _find(groups: list[int], at: int) -> int:
    """The root of `at` in a union-find forest."""
    while groups[at] != at:
        at = groups[at]
    return at


def reduce(weights: np.ndarray, means: np.ndarray, covs: np.ndarray, count: int) -> Components:
    """At most `count` components, by merging those that are most alike. Those of weight 0 are dropped.

    >>> weights, means, covs = reduce(np.ones(3), np.array([[0.0], [9], [2]]), np.zeros((3, 1, 1)), 2)
    >>> weights.tolist(), means.ravel().tolist(), covs.ravel().tolist()
    ([2.0, 1.0], [1.0, 9.0], [1.0, 0.0])
    """
    weights, means, covs = (part[weights > 0] for part in (weights, means, covs))
    owners = owners_for(weights, means, covs, count, np.zeros(len(weights), int))
    return merged_by(owners, weights, means, covs)


def fit(weights: np.ndarray, means: np.ndarray, covs: np.ndarray, count: int) -> Components:
    """As `reduce`, but by EM: for thousands of narrow components, which greedy merging would leave rippled.

    It takes a fixed number of steps from overlapping quantile slices, so the result is smooth in its input.
    """
    weights, means, covs = (part[weights > 0] for part in (weights, means, covs))
    points, own_covs = _standardised(weights, means, covs)
    if len(weights) <= count or not points.shape[1]:
        return reduce(weights, means, covs, count if points.shape[1] else 1)
    order, ranks = np.argsort(means[:, points.std(axis=0).argmax()], kind="stable"), np.empty(len(weights))
    ranks[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    logs = -2 * (count * ranks - np.arange(count)[:, None] - 0.5) ** 2
    # A Gaussian's mean log-density over a component is linear in these.
    squares = (own_covs + points[..., None] * points[:, None]).reshape(len(points), -1)
    features = np.hstack([np.ones((len(points), 1)), points, squares])
    size = points.shape[1]
    for step in range(_EM_STEPS + 1):
        shares = np.exp(logs - logs.max(axis=0))
        shares *= weights / shares.sum(axis=0)
        shares = shares[shares.sum(axis=1) > _THINNEST * weights.sum()]
        if step == _EM_STEPS:
            break
        totals, centres, seconds = np.split(shares @ features, [1, 1 + size], axis=1)
        centres = centres / totals
        spreads = (seconds / totals).reshape(-1, size, size) - centres[..., None] * centres[:, None]
        precisions = np.linalg.inv(spreads + _THINNEST * np.eye(size))
        linear = (precisions @ centres[..., None])[..., 0]
        offsets = _log_determinant(precisions) - (linear * centres).sum(axis=1)
        constants = np.log(totals) + offsets[:, None] / 2
        logs = np.hstack([constants, linear, -precisions.reshape(len(totals), -1) / 2]) @ features.T
    return merged(shares, means, covs)
