"""Fejér's first rule: the mean of the polynomial that interpolates a function at the Chebyshev points.

The mean is over an interval, or over the whole numbers in it. If the function is analytic, and at most M in
size, on the disc of `REACH` times the interval's radius, the rule is within `ERROR` times M (Trefethen,
Approximation Theory and Approximation Practice, theorem 8.2).
"""

import math

import sympy as sp

from symbcpd.kernels.enclosures.rules import REACH
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.tensors import Axis, axes_of

POINTS = 32
NODE, _HALF_DEGREE = Axis("`node`", POINTS), Axis("`degree`", POINTS // 2 - 1)
_RHO = REACH + math.sqrt(REACH**2 - 1)  # of the largest Bernstein ellipse in the disc
ERROR = 4 * _RHO ** (1 - POINTS) / (_RHO - 1)
ROUGH_ERROR = 4
"""For any function, relative to its size on the interval."""


class FejerRule:
    """Writes its tables to `block`. They run along `NODE`."""

    def __init__(self, block: Block) -> None:
        angle = block.name((NODE + sp.S.Half) * sp.pi / POINTS)
        self._degree = block.name(2 * _HALF_DEGREE + sp.S(2))
        self._chebyshev = block.name(sp.cos(self._degree * angle))
        self.nodes = block.name(sp.cos(angle))
        self.weights = self._weights(block, 1 / (1 - self._degree**2))
        self.noise_weights = block.name(
            (sp.cos((POINTS - 1) * angle) + sp.cos((POINTS - 2) * angle)) / POINTS
        )
        """They give the last Chebyshev coefficients, which hold only the rounding of the values."""

    def _weights(self, block: Block, means: sp.Expr) -> sp.Expr:
        """From the mean of each Chebyshev polynomial of even degree."""
        term = self._chebyshev * block.name(means)
        scope = (*(each for each in axes_of(means) if each != _HALF_DEGREE), NODE)
        return block.name((1 + 2 * block.let("cosines", scope, term, "sum")) / POINTS)

    def weights_for_sum(self, block: Block, count: sp.Expr) -> sp.Expr:
        """For the midpoints of `count` equal cells, by the Euler-Maclaurin formula, which here is finite."""
        square, cell = self._degree**2, block.name(4 / count**2)
        series: sp.Expr = sp.S.Zero
        for p in range(_HALF_DEGREE.size, 0, -1):
            ratio = (square - (2 * p - 1) ** 2) * (square - (2 * p) ** 2) / (16 * p**2 - 1)
            series = sp.bernoulli(2 * p, sp.S.Half) / sp.factorial(2 * p) + cell * ratio * series
        return self._weights(block, 1 / (1 - square) + cell * square * series)
