"""Two Gaussian mixtures in floats, in coordinates in which rounding costs little."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat

from symbcpd.divergence.gaussian.algebra import Normal, balls
from symbcpd.divergence.shares import Shares

_TWINS = 1e-8  # parts that differ by less would cancel in floats
_AMPLIFIED = 1e-7


class Parts(NamedTuple):
    """The parts along a first axis. `offsets[a, b]` is the mean of a less that of b."""

    offsets: np.ndarray
    roots: np.ndarray  # Cholesky factors
    p: np.ndarray
    log_q: np.ndarray
    surplus: np.ndarray  # the weight in q less that in p
    gain: arb
    """What every difference between p and q was multiplied by; 1 unless floats could not hold them."""

    def seen_from(self, drawn: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each part's scale, shift and height, in the coordinates in which part `drawn` is standard."""
        scales = np.linalg.solve(self.roots, self.roots[drawn][None])
        shifts = np.linalg.solve(self.roots, self.offsets[drawn][..., None])[..., 0]
        return scales, shifts, -np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)

    def rounding(self, value: float) -> float:
        """What rounding may cost a divergence of that size; and if amplified, the terms of third order."""
        noise = 1e-15 * len(self.roots[0]) * np.linalg.cond(self.roots).max() ** 2
        in_ratio = noise * abs(self.surplus).sum() + 30 * _AMPLIFIED**2 * (self.gain != 1)
        return noise * abs(value) + in_ratio * (2 * math.sqrt(abs(value)) + in_ratio) + 1e-290


def in_floats(shares: Shares[Normal], may_amplify: bool) -> Parts:
    """It raises `LinAlgError` where a covariance is too near singular, or too large, for floats."""
    normals = list(shares)
    change = _whitening(balls(normals[0].covariance))
    means = [change * balls(normal.mean - normals[0].mean) for normal in normals]
    covariances = [change * balls(normal.covariance) * change.transpose() for normal in normals]
    p, q, surplus = map(list, zip(*shares.balls(), strict=True))
    gain = arb(1)
    if may_amplify and (twins := _twins(shares, change, means, covariances)):
        gain = (_AMPLIFIED / twins.largest).mid()
        for at, (first, mean, covariance) in enumerate(twins.differences):
            means[at], covariances[at] = means[first] + gain * mean, covariances[first] + gain * covariance
            more = q[at] * (gain - 1) * twins.surpluses[first]
            q[at], surplus[at] = q[at] + more, surplus[at] + more
    offsets = np.array([[_floats(own - other)[:, 0] for other in means] for own in means])
    log_q = np.array([float(weight.log()) if weight > 0 else -np.inf for weight in q])
    roots = _cholesky(np.array(list(map(_floats, covariances))))
    return Parts(
        offsets, roots, np.array(list(map(float, p))), log_q, np.array(list(map(float, surplus))), gain
    )


def _floats(matrix: arb_mat) -> np.ndarray:
    return np.array(list(map(float, matrix.entries()))).reshape(matrix.nrows(), matrix.ncols())


def _cholesky(covariances: np.ndarray) -> np.ndarray:
    if not np.isfinite(covariances).all():
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(covariances)


def _whitening(covariance: arb_mat) -> arb_mat:
    """An exact matrix that about whitens it. No invertible map changes a divergence."""
    size = covariance.nrows()
    units = arb_mat(size, size)
    for at in range(size):
        units[at, at] = covariance[at, at].rsqrt().mid()
    return arb_mat(np.linalg.inv(_cholesky(_floats(units * covariance * units))).tolist()) * units


class _Twins(NamedTuple):
    """Each part's first twin with its differences from that; and by first twin, its group's surplus."""

    differences: list[tuple[int, arb_mat, arb_mat]]
    surpluses: dict[int, arb]  # relative to q's weight
    largest: arb


def _twins(
    shares: Shares[Normal], change: arb_mat, means: Sequence[arb_mat], covariances: Sequence[arb_mat]
) -> _Twins | None:
    """The parts in groups of near twins, if p and q give each group nearly the same weight.

    The divergence is then a quadratic form in the differences, and so can be taken at larger ones.
    """
    normals, weights = list(shares), list(shares.values())
    rough = np.array(
        [[*_floats(mean).flat, *_floats(each).flat] for mean, each in zip(means, covariances, strict=True)]
    )
    firsts = [
        int(np.isclose(rough, own, rtol=10 * _TWINS, atol=10 * _TWINS).all(axis=1).argmax()) for own in rough
    ]
    totals = Shares(zip(firsts, weights, strict=True))
    if any(share.p == 0 or share.q == 0 for share in totals.values()) or {firsts[at] for at in totals} != {
        *totals
    }:
        return None
    surpluses = {first: surplus / q for first, (_, q, surplus) in zip(totals, totals.balls(), strict=True)}
    differences, sizes = [], list(map(abs, surpluses.values()))
    for normal, first in zip(normals, firsts, strict=True):
        mean = change * balls(normal.mean - normals[first].mean)
        covariance = change * balls(normal.covariance - normals[first].covariance) * change.transpose()
        own = _whitening(covariances[first])
        entries = [*(own * mean).entries(), *(own * covariance * own.transpose()).entries()]
        sizes.append(sum((entry * entry for entry in entries), arb(0)).abs_upper().sqrt())
        differences.append((first, mean, covariance))
    largest = max(map(arb.upper, sizes))
    return _Twins(differences, surpluses, largest) if 0 < largest < _TWINS else None
