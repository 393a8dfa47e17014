"""The maximum of |a signed sum of Gaussian densities|: a scan in floats, then Newton's method in balls.

On the line the scan resolves every term, so it sees every mode. In more dimensions it runs along the lines
through each two means, near which the modes lie.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat, ctx

from symbcpd.divergence.gaussian.algebra import Normal, balls

_MAX_STEPS, _MAX_HALVINGS, _MAX_PAIRED = 200, 60, 8
_SCAN = np.linspace(-6, 6, 97)
_VISIBLE = 1e-6  # of the tallest term
_SAME_PEAK = 0.05  # in squared sds


class _Term(NamedTuple):
    """height * exp(-(x - mean)' precision (x - mean) / 2)."""

    height: arb
    mean: arb_mat
    precision: arb_mat

    def distance(self, offset: arb_mat) -> arb:
        """The squared Mahalanobis length of `offset`."""
        return (offset.transpose() * self.precision * offset)[0, 0]

    def at(self, x: arb_mat) -> tuple[arb, arb_mat]:
        """Its value, and the gradient of its log."""
        score = self.precision * (self.mean - x)
        return self.height * (-((self.mean - x).transpose() * score)[0, 0] / 2).exp(), score


@lru_cache(maxsize=4096)  # saves a quarter of the time of a UCPD's largest error
def _density(normal: Normal, bits: int) -> _Term:
    """A Gaussian's density as a term. `bits` is the working precision, which keys the cache."""
    covariance = balls(normal.covariance)
    height = ((2 * arb.pi()) ** normal.size * covariance.det()).rsqrt()
    return _Term(height, balls(normal.mean), covariance.inv(nonstop=True))


def largest_mode(sums: Iterable[Mapping[Normal, arb]], bits: int) -> arb:
    """The largest absolute value that any of the weighted sums reaches."""
    starts = []
    for weights in sums:
        densities = ((_density(normal, ctx.prec), weight) for normal, weight in weights.items())
        terms = [term._replace(height=term.height * weight) for term, weight in densities]
        peaks: list[arb_mat] = []
        starts += [(size, x, terms, peaks) for size, x in _scanned(terms)]
    best = arb(0)
    for size, x, terms, peaks in sorted(starts, key=lambda start: -start[0].mid()):
        if size < best * (0.99 if x.nrows() == 1 else 0.25):
            break
        if not any(all(term.distance(x - peak) < _SAME_PEAK for term in terms) for peak in peaks):
            height, peak = _ascended(terms, x, bits)
            best = best.max(height)
            peaks.append(peak)
    return best


def _scanned(terms: list[_Term]) -> Iterator[tuple[arb, arb_mat]]:
    """The rough size and place of each peak along each line."""
    unit = max(abs(term.height).mid() for term in terms)
    seen = [term for term in terms if abs(term.height) > unit * _VISIBLE]
    seen.sort(key=lambda term: -abs(term.height).mid())
    if seen[0].mean.nrows() == 1:
        lines = [(term.mean, arb_mat([[term.precision[0, 0].rsqrt()]])) for term in seen]
    else:
        pairs = combinations(seen[:_MAX_PAIRED], 2)
        lines = [(term.mean, 0 * term.mean) for term in seen]
        lines += [((a.mean + b.mean) / 2, (b.mean - a.mean) / 4) for a, b in pairs]
    for origin, step in lines:
        total = np.zeros_like(_SCAN)
        for term in seen:
            value, score = term.at(origin)
            slope, curvature = float((score.transpose() * step)[0, 0]), float(term.distance(step))
            log_size = float((abs(value) / unit).upper().log())
            with np.errstate(all="ignore"):
                logs = np.fmin(log_size + _SCAN * (slope - curvature / 2 * _SCAN), 0)
                total += float(term.height.sgn()) * np.exp(logs)
        sizes = np.pad(abs(total), 1)
        for at in np.nonzero((sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:]))[0].tolist():
            yield unit * float(sizes[at + 1]), (origin + step * arb(float(_SCAN[at]))).mid()


def _ascended(terms: list[_Term], x: arb_mat, bits: int) -> tuple[arb, arb_mat]:
    """(height, place) of a local maximum of |sum of `terms`|, found by ascent from `x` to about `bits` bits.

    It takes Newton's step where that ascends, and otherwise a preconditioned gradient step.
    """

    def size(point: arb_mat) -> arb:
        return abs(sum((term.at(point)[0] for term in terms), arb(0)))

    height = size(x)
    for _ in range(_MAX_STEPS):
        total, gradient = arb(0), 0 * x
        curvature = majorant = 0 * terms[0].precision
        for term in terms:
            value, score = term.at(x)
            total, gradient = total + value, gradient + score * value
            curvature = curvature + (term.precision - score * score.transpose()) * value
            majorant = majorant + term.precision * abs(value)
        matrices = curvature, majorant * total.mid().sgn()
        newton, uphill = (matrix.mid().solve(gradient.mid(), nonstop=True) for matrix in matrices)
        if abs((gradient.transpose() * uphill)[0, 0]) < height * arb(2) ** (-bits - 40):
            break
        steps = chain([newton], (uphill / 2**halving for halving in range(_MAX_HALVINGS)))
        to_beat = height * (1 + arb(2) ** (-bits - 8))
        step = next((step for step in steps if size((x + step).mid()) > to_beat), None)
        if step is None:
            break
        x = (x + step).mid()
        height = size(x)
    return height * arb(1, arb(2) ** (-bits - 4)), x
