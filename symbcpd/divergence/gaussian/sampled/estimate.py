"""An integral between Gaussian mixtures, with an honest error, from scrambled Sobol points in each part.

The spread of independent scramblings gives the error. Two things make it small. Each part's axes are turned
so that Sobol's first coordinates, which are the most even, lie where the integrand changes most (gradient
principal components): that saves 4 to 15 times the points. And where q is near p, p log(p/q) changes sign and
nearly cancels, so the points are drawn from both and p log(p/q) - p + q is summed, which is never negative.
Control variates from the parts' own log-densities gain nothing beside those.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from flint import arb

from symbcpd.divergence.gaussian.algebra import Normal
from symbcpd.divergence.gaussian.sampled.kernel import LANES, mixtures_kernel
from symbcpd.divergence.gaussian.sampled.parts import Parts, in_floats
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.divergence.shares import Shares
from symbcpd.divergence.sobol import SCRAMBLES, STANDARD_ERRORS, Points, normal_quantiles, scrambled

FloatTerm = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of log p and log q, where p + q is 1

USUAL_DIGITS, MOST_DIGITS = 3, 6
_PILOT, _FIRST_POINTS, _MOST_POINTS, _BLOCK = 512, 1024, 2**28, 8192
_USUAL_WORK = 2e11  # in products: a few seconds
_PATIENCE = 8  # times that is spent where the digits are in sight
_STEP = 1e-3  # of the differences that stand for gradients


def by_sampling(
    shares: Shares[Normal], request: PrecisionRequest, term: FloatTerm | None = None, seed: int = 0
) -> arb:
    """The integral of p log(p/q) - p + q, or of a `term` that p + q bounds, as a ball that likely holds it.

    It aims at the digits that are asked for if those are at most `MOST_DIGITS`, and else at `USUAL_DIGITS`.
    """
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        parts = in_floats(shares, may_amplify=term is None)
        rng = np.random.default_rng(seed)
        pilot = _blocked(rng.standard_normal((_PILOT, len(parts.roots[0]))))
        forms = [_Integral(parts, term, from_both=True)]
        if term is None and parts.gain == 1:
            forms.append(_Integral(parts, None, from_both=False))
        integral = min(forms, key=lambda form: form.spread(pilot))
        integral.turn(pilot)
        value, error = _refined(integral, request, rng)
        error += parts.rounding(value) + (0 if term is None else 1e-15)
        if math.isfinite(value + error):
            return arb(value, error) / parts.gain**2
    return arb.nan()


def _blocked(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points.reshape(-1, LANES, points.shape[1]).mT)


class _Integral:
    """The integral as `constant` plus, for each part that points are drawn from, a weight times a mean."""

    def __init__(self, parts: Parts, term: FloatTerm | None, from_both: bool) -> None:
        self._term, self._from_both, q = term, from_both, np.exp(parts.log_q)
        # A part of little weight may make all the difference, so the differences are drawn from too.
        apart = abs(parts.surplus) / (abs(parts.surplus).sum() or 1)
        drawn = parts.p + q + apart / 4 if from_both else parts.p
        self.constant = 0.0 if from_both else float(parts.surplus.sum())
        self.weights = drawn[drawn > 0]
        self.count, self.size = parts.roots.shape[:2]
        self._kernel = mixtures_kernel(self.size, self.count)
        shared = {"p": parts.p, "q": q, "log_q": parts.log_q, "surplus": parts.surplus, "drawn": drawn}
        views = map(parts.seen_from, np.flatnonzero(drawn).tolist())
        self._parameters = [
            shared | dict(zip(("scale", "shift", "height"), view, strict=True)) for view in views
        ]
        self._runs = list(map(self._kernel.bind, self._parameters))

    def values(self, part: int, points: np.ndarray) -> np.ndarray:
        found = self._runs[part]({"z": points})
        log_ratio = found["log_ratio"].ravel()
        if not self._from_both:
            return log_ratio
        if self._term is not None:
            return found["share"].ravel() * self._term(
                -np.logaddexp(0, -log_ratio), -np.logaddexp(0, log_ratio)
            )
        half = np.maximum(log_ratio, -100) / 2
        tanh = np.tanh(half)
        return found["share"].ravel() * (half * tanh + (half - tanh) * (abs(half) > 1e-7))

    def spread(self, pilot: np.ndarray) -> float:
        """The sd of one point. Sobol points do about twice as well on the smoother log(p/q) alone."""
        spreads = [self.values(part, pilot).std() for part in range(len(self.weights))]
        return float(np.nan_to_num(self.weights @ spreads, nan=np.inf)) * (2 if self._from_both else 1)

    def turn(self, pilot: np.ndarray) -> None:
        """Turn each part's axes to the principal components of the integrand's gradient."""
        steps = _STEP * np.vstack([np.zeros(self.size), np.eye(self.size)])
        moved = (pilot + steps[:, None, :, None]).reshape(-1, self.size, LANES)
        for part, parameters in enumerate(self._parameters):
            base, *others = self.values(part, moved).reshape(self.size + 1, -1)
            gradients = np.nan_to_num(others - base)
            gradients /= abs(gradients).max() or 1
            axes = np.linalg.eigh(gradients @ gradients.T)[1][:, ::-1]
            self._runs[part] = self._kernel.bind(parameters | {"scale": parameters["scale"] @ axes})

    @property
    def work(self) -> float:
        """What one point costs, in products."""
        return self.count * (self.size**2 + 100) + 100 * self.size


class _Sums:
    """For each part: how many points each scrambling has had, their sums, and the largest value."""

    def __init__(self, integral: _Integral, rng: np.random.Generator) -> None:
        self._integral, parts = integral, len(integral.weights)
        self._streams = [scrambled(integral.size, each) for each in rng.spawn(SCRAMBLES)]
        self.counts, self._sums = np.zeros(parts, np.int64), np.zeros((parts, SCRAMBLES))
        self._lowest, self._highest = np.full(parts, np.inf), np.full(parts, -np.inf)

    def double(self, parts: Sequence[int]) -> None:
        """Double the points of these parts. Those that have had equally many share the next ones."""
        for start in sorted({int(self.counts[part]) for part in parts}, reverse=True):
            group, more = [part for part in parts if self.counts[part] == start], start or _FIRST_POINTS
            for scramble, stream in enumerate(self._streams):
                for points in _normals(stream, start, more):
                    for part in group:
                        values = self._integral.values(part, points)
                        self._sums[part, scramble] += values.sum()
                        self._lowest[part] = min(self._lowest[part], values.min())
                        self._highest[part] = max(self._highest[part], values.max())
            self.counts[group] += more

    def estimate(self, least_range: float) -> tuple[float, float, np.ndarray]:
        """The value, its error, and each part's own error."""
        weights = self._integral.weights
        means = weights[:, None] * self._sums / self.counts[:, None]
        factor = STANDARD_ERRORS / math.sqrt(SCRAMBLES)
        # What lies where no point fell does not show in the spread. It counts as two more extreme points.
        ranges = np.maximum(self._highest - self._lowest, least_range)
        unseen = 2 * weights * ranges / (self.counts * SCRAMBLES)
        error = factor * means.sum(axis=0).std(ddof=1) + np.hypot.reduce(unseen)
        return self._integral.constant + means.sum(axis=0).mean(), error, factor * means.std(axis=1) + unseen


def _normals(stream: Points, start: int, count: int) -> Iterator[np.ndarray]:
    for first in range(start, start + count, _BLOCK):
        yield _blocked(normal_quantiles(stream(first, min(count, _BLOCK))).T)


def _refined(integral: _Integral, request: PrecisionRequest, rng: np.random.Generator) -> tuple[float, float]:
    """Double the points where that gains most, until the digits hold or the work or the time is spent."""
    digits = request.digits if request.digits <= MOST_DIGITS else USUAL_DIGITS
    budget = _USUAL_WORK / integral.work / SCRAMBLES if digits <= USUAL_DIGITS else math.inf
    sums, chosen, began = _Sums(integral, rng), np.arange(len(integral.weights)), time.monotonic()
    while True:
        sums.double(chosen.tolist())
        value = sums.estimate(0)[0]
        value, error, errors = sums.estimate(min(1, 10 * abs(value)))
        if not error > (wanted := abs(value) * 0.49 * 10.0**-digits):
            return value, error
        gains = errors**2 / sums.counts
        chosen = np.flatnonzero(gains >= gains.max() / 4)
        done, more, now = sums.counts.sum(), sums.counts[chosen].sum(), time.monotonic()
        is_late = now + 1.5 * (now - began) * more / done > request.deadline.at
        is_in_sight = error * math.sqrt(done / (_PATIENCE * budget)) < wanted
        if is_late or not 0 < more < min(budget * (_PATIENCE if is_in_sight else 1) - done, _MOST_POINTS):
            return value, error
