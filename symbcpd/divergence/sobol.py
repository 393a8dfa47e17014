"""The mean of a function of uniform numbers, with an honest error, from scrambled Sobol points."""

import math
from collections.abc import Callable

import numpy as np
from flint import arb
from scipy.stats.qmc import Sobol

from symbcpd.quadrature.errors import Deadline

_SCRAMBLES, _BLOCK, _DIGITS = 16, 4096, 3
_STANDARD_ERRORS = 4.5  # Student's t with 15 degrees of freedom passes this 4 times in 10,000
_MOST_NUMBERS = 2**26


def sampled_mean(f: Callable[[np.ndarray], np.ndarray], size: int, cost: int, deadline: Deadline) -> arb:
    """`f` takes a row of `size` uniforms for each point, and does about `cost` operations on arrays for each.

    The points are doubled until three digits hold, or for a few seconds' work.
    """
    streams, sums = [Sobol(size, seed=each) for each in range(_SCRAMBLES)], np.zeros(_SCRAMBLES)
    count, largest = 0, 1.0
    while True:
        for _ in range(max(count // _BLOCK, 1)):
            for at, stream in enumerate(streams):
                deadline.check()
                values = f(stream.random(_BLOCK) + 2.0**-31)
                sums[at] += values.sum()
                largest = max(largest, abs(values).max())
            count += _BLOCK
        # What lies where no point fell does not show in the spread. It counts as two more extreme points.
        mean, unseen = sums.mean() / count, 2 * largest / (count * _SCRAMBLES)
        error = _STANDARD_ERRORS * sums.std(ddof=1) / count / math.sqrt(_SCRAMBLES) + unseen
        if not error > 0.4 * abs(mean) * 10.0**-_DIGITS or 2 * count * _SCRAMBLES * cost > _MOST_NUMBERS:
            return arb(mean, error)
