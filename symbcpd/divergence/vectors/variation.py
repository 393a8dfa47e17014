"""The total variation between two multinomials, however near they are and however many their trials.

At an outcome k, log(p/q) is L = k·w + a constant, for w[i] = log(a[i]/b[i]) and the two rows a and b. So
min(p, q) is p on one side of a plane and q on the other. Where the likely outcomes are not too many, they are
summed by meeting in the middle. Elsewhere the sum is a Fourier series in L, to some five digits.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from operator import itemgetter, mul
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from symbcpd.divergence.comparisons import Masses
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.difference import Excess
from symbcpd.divergence.measures import BHATTACHARYYA
from symbcpd.divergence.result import Closed, TrialValue
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.vectors.compositions import MultinomialPair, are_few, outcomes
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp

_MOST_WORK = 1 << 27  # partial outcomes times bits: some two seconds
_SERIES_WORK, _BLOCK, _LEAST_BLOCKS = 1 << 22, 1 << 10, 16  # the work is terms times categories
_TILT, _ALIASING, _ROUNDING = 32, 1e-8, 1e-14

_Partial = tuple[int, arb, arb]  # some categories' share of L in fixed point, and their factors of p and q


class _Category(NamedTuple):
    a: arb
    b: arb

    @property
    def log_ratio(self) -> arb:
        return (self.a / self.b).log()


_Half = list[tuple[_Category, range]]  # about half of the categories, each with its likely counts


class MultinomialVariation(MultinomialPair):
    """Two that differ, with numbers. Its only terms are min(p, q) and max(p - q, 0)."""

    @property
    def _parts(self) -> Shares:
        return Shares([(self.p, ComponentWeights(self.of_p)), (self.q, ComponentWeights(q=self.of_q))])

    def is_exact(self, term: Term) -> bool:
        return are_few(self._parts)

    def formula(self, term: Term) -> Closed:
        if not isinstance(term, Excess):
            return super().formula(term)
        listed = outcomes(self._parts)
        return Closed() if listed is None else Masses(listed, self.request).formula(term)

    def are_near(self) -> bool:
        """Both terms take the same work, and this one raises its precision as it needs."""
        return True

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        trials = int(self.p.args[0])
        bits += self.cancelled_bits() if term.is_gap and self.counts(BHATTACHARYYA) else 0
        with precision(bits + 64 + 2 * trials.bit_length()):
            weights = _Category(sharp(self.of_p), sharp(self.of_q))
            found = _overlap(trials, self._categories(), weights, bits, self.request.deadline)
            return found._replace(ball=weights.a - found.ball) if term.is_gap else found

    def _categories(self) -> list[_Category]:
        """Those that both rows have. Some with one ratio count as one, which changes no divergence."""
        shared = Shares((a / b, ComponentWeights(a, b)) for a, b in self.pairs if a != 0 and b != 0)
        return [_Category(sharp(a, MAX_BITS), sharp(b, MAX_BITS)) for a, b, _ in shared.values()]


def _overlap(
    trials: int, categories: list[_Category], weights: _Category, bits: int, deadline: Deadline
) -> TrialValue:
    """The sum of min(p, q), to 2^-bits of their weights if it can be."""
    windows = [_likely(trials, each, bits) for each in categories]
    left_out = arb(0, 4 * len(categories) * weights.a.max(weights.b) * arb(2) ** -bits)
    if not (windows and all(windows)):
        return TrialValue(left_out, "sum")
    halves: list[_Half] = [[], []]
    for each in sorted(zip(categories, windows, strict=True), key=lambda each: -len(each[1])):
        min(halves, key=_size).append(each)
    if sum(map(_size, halves)) * ctx.prec <= _MOST_WORK:
        return TrialValue(_summed(trials, halves, weights, deadline) + left_out, "sum")
    limit = "these multinomials have too many likely outcomes to sum"
    return TrialValue(_by_series(trials, categories, weights, deadline), "Fourier series", False, limit=limit)


def _size(half: _Half) -> int:
    return math.prod(len(window) for _, window in half)


def _likely(trials: int, category: _Category, bits: int) -> range:
    """A category's counts, less each tail that Chernoff's bound puts under 2^-bits in p or in q."""
    low, high = 0, trials
    for chance in (each for each in category if each < 1):
        mean = _floor(chance * trials)

        def is_rare(count: int, chance: arb = chance) -> bool:
            sides = (count, chance), (trials - count, 1 - chance)
            return sum(k * (k / (each * trials)).log() for k, each in sides if k) > bits * arb.const_log2()

        low = max(low, _first(lambda count: not is_rare(count), 0, mean))
        high = min(high, _first(is_rare, mean + 2, trials + 1) - 1)
    return range(low, max(low, min(high + 1, low + _MOST_WORK)))


def _first(holds: Callable[[int], bool], low: int, high: int) -> int:
    """By bisection, a number in [low, high] at which it holds, or `high`, and before which it does not."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def _floor(ball: arb) -> int:
    mantissa, exponent = map(int, ball.mid().man_exp())
    return mantissa << exponent if exponent > 0 else mantissa >> -exponent


def _fixed(value: arb) -> int:
    return _floor(value * arb(2) ** ctx.prec)


def _partials(half: _Half, start: _Partial, deadline: Deadline) -> dict[int, list[_Partial]]:
    """The outcomes of these categories, by their number of trials. A count k has the factor a^k/k!."""
    found = {0: [start]}
    for category, window in half:
        grown, step = defaultdict[int, list[_Partial]](list), _fixed(category.log_ratio)
        a, b = (each**window.start / arb(window.start + 1).gamma() for each in category)
        for count in window:
            deadline.check()
            for used, partials in found.items():
                grown[used + count] += [(score + count * step, p * a, q * b) for score, p, q in partials]
            a, b = a * category.a / (count + 1), b * category.b / (count + 1)
        found = grown
    return found


def _summed(trials: int, halves: list[_Half], weights: _Category, deadline: Deadline) -> arb:
    """The sum of min(p, q) over the windows."""
    starts = (_fixed(weights.log_ratio), *weights), (0, arb(1), arb(1))
    first, second = (_partials(*each, deadline) for each in zip(halves, starts, strict=True))
    total = arb(0)
    for used, partials in first.items():
        deadline.check()
        others = sorted(second.get(trials - used, ()), key=itemgetter(0))
        scores = [score for score, _, _ in others]
        p_below = list(accumulate((p for _, p, _ in others), initial=arb(0)))
        q_above = list(accumulate((q for _, _, q in reversed(others)), initial=arb(0)))
        for score, p, q in partials:
            at = bisect_left(scores, -score)
            total += p * p_below[at] + q * q_above[len(others) - at]
    # An outcome may be put on the wrong side only if L is within the scores' error of 0.
    radius = sum((each.log_ratio.rad() for half in halves for each, _ in half), weights.log_ratio.rad())
    slack = (trials + 1) * (radius + arb(2) ** (2 - ctx.prec))
    return total * arb(trials + 1).gamma() * arb(1, slack.expm1().upper())


def _by_series(trials: int, categories: list[_Category], weights: _Category, deadline: Deadline) -> arb:
    """The sum of min(p, q), which is that of sqrt(p q) exp(-|L|/2). All but the floats' rounding is bounded.

    exp(-|L|/2) is written as its cosine series on [-R, R]. The sum of sqrt(p q) cos(t L) has a closed form.
    """
    roots, logs = [(a * b).sqrt() for a, b in categories], [each.log_ratio for each in categories]
    whole = sum(roots, arb(0))
    chances = [root / whole for root in roots]
    mean = sum(map(mul, chances, logs), arb(0))
    logs, drift = [each - mean for each in logs], trials * mean + weights.log_ratio

    def moment(t: arb) -> arb:
        """The mean of exp(t L), under sqrt(p q) with mass 1."""
        of_one_trial = sum(map(mul, chances, ((t * log).exp() for log in logs)), arb(0))
        return (t * drift + trials * of_one_trial.log()).exp()

    variance = trials * sum(map(mul, chances, (log * log for log in logs)), arb(0))
    reach = (5 * variance.abs_upper().sqrt() + abs(drift)).upper()
    # Past R the series is off by at most |L|/2, whose mean there is at most R/2 times this Chernoff bound.
    while not (beyond := (moment(_TILT / reach) + moment(-_TILT / reach)) / arb(_TILT).exp()) < _ALIASING:
        deadline.check()
        reach = (reach * 1.25).upper()
    count = _BLOCK * max(_SERIES_WORK // (_BLOCK * len(logs)), _LEAST_BLOCKS)
    shares, speeds = np.array(chances, float), np.array([log / reach for log in logs], float)
    n, shift, half, series = float(arb(trials)), float(drift / reach), float(reach) / 2, 0.0
    for first in range(1, count, _BLOCK):
        deadline.check()
        angles = np.pi * (j := np.arange(first, first + _BLOCK))
        phases = np.outer(angles, speeds)
        real, imaginary = (
            -2 * np.sin(phases / 2) ** 2 @ shares,
            np.sin(phases) @ shares,
        )  # of one trial's, less 1
        with np.errstate(all="ignore"):
            sizes = np.exp(n / 2 * np.log1p(np.maximum(real * (2 + real) + imaginary**2, -1)))
        cosines = sizes * np.cos(n * np.arctan2(imaginary, 1 + real) + angles * shift)
        series += cosines @ ((1 - (1 - 2 * (j % 2)) * math.exp(-half)) / (half**2 + angles**2))
    error = 1 / (np.pi**2 * (count - 1)) + _ROUNDING * len(logs) * (1 + n * shares @ abs(speeds))
    mean_of_term = -2 * (-reach / 2).expm1() / reach + reach * (arb(series, error) + arb(0, beyond / 2))
    return whole**trials * (weights.a * weights.b).sqrt() * mean_of_term
