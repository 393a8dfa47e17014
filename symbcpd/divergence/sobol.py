"""Scrambled Sobol points, and from them the mean of a function with an honest error.

SciPy has the same points and `ndtri`, but importing those takes ten times as long as a usual integral.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, reduce
from importlib.util import find_spec
from operator import xor
from pathlib import Path
from statistics import NormalDist

import numpy as np
from flint import arb

from symbcpd.quadrature.errors import Deadline

SCRAMBLES = 16
STANDARD_ERRORS = 4.5  # Student's t with 15 degrees of freedom passes this 4 times in 10,000
_BLOCK, _DIGITS = 4096, 3
_MOST_NUMBERS = 2**26
_BITS = 30
_TABLE = "stats/_sobol_direction_numbers.npz"  # Joe and Kuo's, within SciPy
_CELL_BITS = 52 - 10  # a cell is the doubles that differ only in so many last bits
_FIRST_CELL, _LAST_CELL = (
    int(np.float64(end).view(np.int64)) >> _CELL_BITS for end in (2.0 ** -(_BITS + 1), 0.5)
)

Points = Callable[[int, int], np.ndarray]
"""(start, count) to uniforms, a row for each coordinate. `count` is a power of 2 that divides `start`."""


@lru_cache(maxsize=16)
def direction_numbers(size: int) -> np.ndarray:
    """A row for each coordinate, by Bratley and Fox's recurrence."""
    scipy = find_spec("scipy")
    with np.load(Path((scipy and scipy.origin) or "").parent / _TABLE) as table:
        polynomials, firsts = table["poly"][1:size].tolist(), table["vinit"][1:size].tolist()
    rows = [[1] * _BITS]
    for polynomial, first in zip(polynomials, firsts, strict=True):
        degree = polynomial.bit_length() - 1
        rows.append(row := first[:degree])
        while len(row) < _BITS:
            terms = (row[-k] << k for k in range(1, degree + 1) if polynomial >> (degree - k) & 1)
            row.append(reduce(xor, terms, row[-degree]))
    return np.array(rows, np.uint32) << np.arange(_BITS, dtype=np.uint32)[::-1]


def scrambled(size: int, rng: np.random.Generator) -> Points:
    """Sobol's points under a random linear scrambling and a digital shift (Matoušek)."""
    try:
        plain = direction_numbers(size)
    except (OSError, KeyError):  # the table is no public part of SciPy
        return _from_scipy(size, rng)
    bits = np.uint32(1) << np.arange(_BITS, dtype=np.uint32)
    images = bits | rng.integers(bits, size=(size, 1, _BITS), dtype=np.uint32)
    directions = np.bitwise_xor.reduce(images * (plain[:, :, None] & bits > 0), axis=2)
    shift = rng.integers(1 << _BITS, size=size, dtype=np.uint32)

    def points(start: int, count: int) -> np.ndarray:
        found = np.empty((size, count), np.uint32)
        found[:, 0] = shift ^ np.bitwise_xor.reduce(directions[:, start & bits > 0], axis=1)
        for bit in range(count.bit_length() - 1):
            np.bitwise_xor(found[:, : 1 << bit], directions[:, bit, None], out=found[:, 1 << bit : 2 << bit])
        return (found + 0.5) * 2.0**-_BITS

    return points


def _from_scipy(size: int, rng: np.random.Generator) -> Points:
    from scipy.stats.qmc import Sobol

    stream = Sobol(size, bits=_BITS, seed=rng)

    def points(start: int, count: int) -> np.ndarray:
        if stream.num_generated != start:
            stream.reset().fast_forward(start)
        return stream.random(count).T + 2.0 ** -(_BITS + 1)

    return points


@cache
def _chords() -> tuple[np.ndarray, np.ndarray]:
    """The intercept and slope of the normal quantile's chord on each cell."""
    edges = (np.arange(_FIRST_CELL, _LAST_CELL + 1, dtype=np.int64) << _CELL_BITS).view(np.float64)
    quantiles = np.array(list(map(NormalDist().inv_cdf, edges.tolist())))
    slopes = np.diff(quantiles) / np.diff(edges)
    return quantiles[:-1] - slopes * edges[:-1], slopes


def normal_quantiles(uniforms: np.ndarray) -> np.ndarray:
    """Of `Points`, to within 1e-7: by chords on cells that narrow toward each tail."""
    intercepts, slopes = _chords()
    tails = np.minimum(uniforms, 1 - uniforms)
    cells = (tails.view(np.int64) >> _CELL_BITS) - _FIRST_CELL
    tails *= slopes.take(cells)
    tails += intercepts.take(cells)
    return np.copysign(tails, uniforms - 0.5, out=tails)


def sampled_mean(f: Callable[[np.ndarray], np.ndarray], size: int, cost: int, deadline: Deadline) -> arb:
    """`f` takes a row of `size` uniforms for each point, and does about `cost` operations on arrays for each.

    The points are doubled until three digits hold, or for a few seconds' work.
    """
    streams, sums = (
        [scrambled(size, np.random.default_rng(each)) for each in range(SCRAMBLES)],
        np.zeros(SCRAMBLES),
    )
    count, largest = 0, 1.0
    while True:
        for _ in range(max(count // _BLOCK, 1)):
            for at, stream in enumerate(streams):
                deadline.check()
                values = f(stream(count, _BLOCK).T)
                sums[at] += values.sum()
                largest = max(largest, abs(values).max())
            count += _BLOCK
        # What lies where no point fell does not show in the spread. It counts as two more extreme points.
        mean, unseen = sums.mean() / count, 2 * largest / (count * SCRAMBLES)
        error = STANDARD_ERRORS * sums.std(ddof=1) / count / math.sqrt(SCRAMBLES) + unseen
        if not error > 0.4 * abs(mean) * 10.0**-_DIGITS or 2 * count * SCRAMBLES * cost > _MOST_NUMBERS:
            return arb(mean, error)
