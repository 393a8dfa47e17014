"""From a density's values at the nodes of quadrature rules to its mass and moments, with their errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbcpd.inference.hybrid.conditional import Moments, TargetLayout
from symbcpd.quadrature.boxes import SLAB, BoxAxis, Boxes, joined, log_totals

_EPSILON = 2.0**-52
_NEGLIGIBLE = 1e-14
_DIVERGES = 1e-3  # the share of a covariance that may be in doubt past the end of the range
_FLAT = 1e-6  # a tail that falls by less from slab to slab does not fall
_EVEN = 1e-10  # steps that differ by less are equal but for rounding
_POINT = 1e-12  # a box that is no wider, and has no bound, holds a singular point
_NEAR_SINGULARITY = 100  # the error in such a box, as a multiple of its value

Axes = Sequence[BoxAxis]


class Integrals(NamedTuple):
    values: Moments
    """The log of each integral, and the means and covariances under it."""
    errors: np.ndarray
    """(integrals, 1 + features + pairs): of the log, the means and the covariances."""


def concatenated(parts: Sequence[Integrals]) -> Integrals:
    values = Moments(*map(np.concatenate, zip(*(part.values for part in parts), strict=True)))
    return Integrals(values, np.concatenate([part.errors for part in parts]))


def _sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the rows of `values` in each of `count` groups."""
    columns = [np.bincount(groups, column, count) for column in values.T]
    return np.array(columns, float).reshape(values.shape[1], count).T


def scaled(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row times its weight, where 0 times infinity or NaN is 0."""
    return np.where((weights[:, None] == 0) | (values == 0), 0, weights[:, None] * values)


def merge_groups(
    layout: TargetLayout, groups: np.ndarray, parts: Moments, count: int
) -> tuple[Moments, np.ndarray]:
    """The total log-weight and the moments of the parts in each of `count` groups, and each part's share."""
    logs = log_totals(groups, parts.logs, count)
    weights = np.exp(parts.logs - np.where(logs > -np.inf, logs, 0)[groups])
    weights /= np.maximum(np.bincount(groups, weights, count), 0.5)[groups]  # large logs are coarse
    means = _sums(groups, weights[:, None] * parts.means, count)
    deviation = parts.means - means[groups]
    spreads = parts.covs + layout.products(deviation)
    return Moments(logs, means, _sums(groups, weights[:, None] * spreads, count)), weights


def deviations(layout: TargetLayout, parts: Moments, means: np.ndarray) -> np.ndarray:
    """For each part, 1 and the sizes of its first and second moments about `means`.

    An error in the part's mass moves the whole mass and the moments by these multiples of itself.
    """
    deviation = parts.means - means
    spreads = parts.covs + layout.products(deviation)
    return np.abs(np.column_stack([np.ones(len(deviation)), deviation, spreads]))


def on_boxes(
    layout: TargetLayout, axes: Axes, places: list[np.ndarray], weights: np.ndarray, points: Moments
) -> Integrals:
    """Each box's integral from the `points` at its nodes. The one column of errors is that of rounding."""
    is_node, count = weights != 0, len(weights)
    box = np.nonzero(is_node)[0]
    weighted = points._replace(logs=points.logs + np.log(weights[is_node]))
    found, shares = merge_groups(layout, box, weighted, count)
    logs, heights = np.zeros((2, *weights.shape))
    logs[is_node], heights[is_node] = np.maximum(points.logs, found.logs[box] - 1e3), shares
    rounding = 4 * _EPSILON * (1 + np.abs(np.nan_to_num(found.logs, neginf=0)))
    for at, (axis, u) in enumerate(zip(axes, places, strict=True), 1):
        if not axis.whole:  # a node that is rounded moves along the gradient
            x, jacobian = axis.at(u)
            shift = _EPSILON * (np.abs(u) + np.abs(x) * np.exp(-jacobian)).max(axis=at, keepdims=True)
            gradient = np.abs(np.diff(logs, axis=at)) / np.maximum(np.diff(u, axis=at), shift)
            moved = np.delete(heights, 0, at) * np.fmax(gradient, 0) * shift
            rounding += np.nan_to_num(moved).reshape(count, -1).sum(axis=1)
    return Integrals(found, rounding[:, None])


def deviation_bounds(layout: TargetLayout, boxes: Boxes, means: np.ndarray) -> np.ndarray:
    """A bound on `deviations` anywhere in each box."""
    reach, own = np.ones_like(means), layout.left[layout.diagonal]
    reach[:, own] = np.maximum(boxes.highs - means[:, own], means[:, own] - boxes.lows)
    return np.column_stack([np.ones(len(reach)), reach, layout.products(reach)])


def total(
    layout: TargetLayout, axes: Axes, parts: Integrals, used: Boxes, dropped: Boxes, count: int
) -> Integrals:
    """Each of `count` integrals, from its `parts` on the `used` boxes, with its error.

    The tail past each end of the range is extrapolated from the last three slabs of boxes there. The error
    adds those of the rules, of rounding and of that extrapolation to the bounds on the `dropped` boxes.
    """
    owner, values = used.owner, parts.values
    plain, weights = merge_groups(layout, owner, values, count)
    logs, means, covs = (each.copy() for each in values)
    errors = np.zeros((count, 1 + layout.size + len(layout.left)))
    for at, axis in enumerate(axes):
        first, last = axis.edges[[0, -1]]
        middle = (used.start + used.stop)[:, at] / 2
        if axis.whole and last <= axis.hi:
            is_last = used.stop[:, at] == last
            errors[owner[is_last & (weights > _NEGLIGIBLE)]] = np.inf
            sizes = scaled(weights, deviations(layout, values, plain.means[owner]))  # a mean may diverge
            errors[
                _sums(owner[is_last], sizes[is_last], count) > _NEGLIGIBLE * _sums(owner, sizes, count)
            ] = np.inf
        for distance in () if axis.whole else (middle - first, last - middle):
            if (is_last := distance < SLAB).any():
                slab = np.minimum(distance // SLAB, 3).astype(int)
                # The change in each mean from slab to slab, where it is constant, as for log(x) near 0.
                slabs = merge_groups(layout, 4 * owner + slab, values, 4 * count)[0]
                last_three = slabs.means.reshape(count, 4, layout.size)[:, :3]
                steps, before = -np.diff(last_three, axis=1).swapaxes(0, 1)
                steps = np.where(np.abs(steps - before) < _EVEN * np.abs(steps), steps, 0)
                levelled = values._replace(means=values.means + (slab % 3)[:, None] * steps[owner])
                sizes = scaled(weights, deviations(layout, levelled, plain.means[owner]))
                ratio, error = _tail(layout, owner, sizes, slab, count)
                # The last slab stands for all that follow, whose number has a geometric distribution.
                lengths = steps / (1 - ratio)
                spreads = layout.products(lengths)
                logs[is_last] -= np.log1p(-ratio[owner[is_last], 0])
                means[is_last] += (ratio * lengths)[owner[is_last]]
                covs[is_last] += (ratio * spreads)[owner[is_last]]
                errors += error
                errors[:, 1:] += scaled(error[:, 0], np.abs(np.hstack([2 * lengths, 6 * spreads])))
    found = merge_groups(layout, owner, Moments(logs, means, covs), count)[0]
    gains = np.nan_to_num(logs - values.logs)
    is_singular = (used.error == np.inf) & ((used.stop - used.start).min(axis=1) < _POINT)
    box_errors = np.where(is_singular, values.logs + np.log(_NEAR_SINGULARITY), used.error) + gains
    box_errors = np.logaddexp(box_errors, values.logs + gains + np.log(parts.errors[:, 0]))
    boxes = joined([used._replace(error=box_errors), dropped._replace(error=dropped.mass)])
    shares = np.nan_to_num(np.exp(boxes.error - found.logs[boxes.owner]), posinf=np.inf)
    bounds = deviation_bounds(layout, boxes, found.means[boxes.owner])
    errors += _sums(boxes.owner, scaled(shares, bounds), count)
    errors[:, 1 : 1 + layout.size] += 8 * _EPSILON * np.abs(found.means)
    errors[errors[:, 0] > 0.5] = np.inf  # the moments' errors are of first order
    return Integrals(found, errors)


def _tail(
    layout: TargetLayout, owner: np.ndarray, sizes: np.ndarray, slab: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ratio of the last two slabs' masses, and the errors of continuing them as a geometric series.

    The errors come from how much the ratio of the two slabs before differs.
    """
    last, second, third = (_sums(owner[slab == at], sizes[slab == at], count) for at in range(3))
    whole = _sums(owner, sizes, count)
    matters, ratio, before = last > _NEGLIGIBLE * whole, last[:, :1] / second[:, :1], second / third
    ratio = np.where(ratio < 1, ratio, 0)
    # A ratio that drifts from slab to slab goes on drifting for as many slabs as the tail is long.
    drift = np.abs(1 / (1 - before) - 1 / (1 - ratio)) * (2 + 1 / (1 - ratio))
    errors = np.where(before < 1 - _FLAT, last * drift, np.inf)
    # A covariance is shown without its error, so it must be about as good as the mass, or not be shown.
    is_doubtful = (errors > _DIVERGES * whole / (1 - ratio)) & (before > ratio + _DIVERGES)
    is_doubtful &= errors[:, :1] < _DIVERGES
    errors[is_doubtful & (np.arange(sizes.shape[1]) > layout.size)] = np.inf
    return ratio, np.where(matters, errors, 0)
