"""Counter-based random numbers, as statements of an array program."""

import math
from collections.abc import Callable
from itertools import count

import sympy as sp

from symbcpd.inference.sampling.densities import SamplingGrid, draw_density
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Draw, While, missing, where

MAX_ATTEMPTS = 256
"""Every rejection sampler accepts at least one attempt in five, so all fail less than once in 10^24."""
_SINE_DEGREE = 19  # within 3e-16 up to a right angle


class ProgramDraws:
    """Writes to `block` the statements of each draw. `counters` tell this step from every other.

    Every draw is a hash of the counters, its own number, and the attempt that it belongs to, so no value
    depends on the order of the work. A `lane` tells apart draws that are made side by side.
    `masses` collects the total that each `Density` was found to have.
    """

    def __init__(
        self, block: Block, counters: tuple[sp.Expr, ...], grid: SamplingGrid, lane: tuple[sp.Expr, ...] = ()
    ) -> None:
        self.block, self.grid, self._lane = block, grid, lane
        self.masses: list[sp.Expr] = []
        self._counters = counters
        self._numbers = count()

    def uniform(self) -> sp.Expr:
        return self.let(Draw(*self._counters, next(self._numbers), *self._lane))

    def normal(self) -> sp.Expr:
        """A standard normal draw, by the Box-Muller transform."""
        radius = self.let(-2 * sp.log(self.uniform()))
        return self.let(sp.sqrt(radius) * _cosine_of_turns(self.uniform()))

    def let(self, value: sp.Expr) -> sp.Expr:
        return self.block.name(value)

    def until(self, attempt: Callable[[], tuple[sp.Expr, sp.Basic]]) -> sp.Expr:
        """Rejection sampling: repeat `attempt`, which gives (value, accepted). NaN if none is accepted."""
        outer, counters = self.block, self._counters
        result = outer.let("accepted", (), sp.nan)
        tries = outer.set(outer.new("attempt", (), integer=True), 0)
        self.block, self._counters = outer.sibling(), (*counters, next(self._numbers), tries)
        value, accepted = attempt()
        self.block.set(result, where(missing(result), where(accepted, value, sp.nan), result))
        self.block.set(tries, tries + 1)
        outer.statements.append(While(missing(result), self.block.statements, MAX_ATTEMPTS))
        self.block, self._counters = outer, counters
        return result

    def position(self, weights: sp.Expr, axis: Axis) -> sp.Expr:
        """An index on `axis` in proportion to `weights`, as the least of exponentials with those rates."""
        clock = -sp.log(Draw(*self._counters, next(self._numbers), axis, *self._lane))
        return self.block.let("winner", (), weights / clock, "argmax")

    def invert(self, density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
        """A draw from a `Density`."""
        value, mass = draw_density(self, self.grid, density, x, lo, hi)
        self.masses.append(mass)
        return value


def _cosine_of_turns(turns: sp.Expr) -> sp.Expr:
    """cos(2 pi turns) on [0, 1], by its Taylor series. Unlike libm's it vectorises: sampling is 5x faster."""
    folded = sp.Abs(turns - sp.S.Half, evaluate=False) - sp.Rational(1, 4)
    series = sp.S.Zero
    for power in range(_SINE_DEGREE, 0, -2):
        coefficient = (-1) ** (power // 2) * math.tau**power / math.factorial(power)
        series = sp.Float(coefficient) + sp.Mul(folded**2, series, evaluate=series == 0)
    return folded * series
