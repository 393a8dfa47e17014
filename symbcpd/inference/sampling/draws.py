"""Counter-based random numbers as statements of a program, and rejection sampling from any `Density`.

The support is cut into pieces and mapped to an even grid, by `pieces`. The envelope is a
staircase over that grid, so a coarse grid costs attempts and not accuracy. A count is a draw's floor, and
its first values have a piece of their own, with one cell each. The mass on the grid must come to 1, which
shows that no peak was missed.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import sympy as sp

from symbcpd.inference.core.factors import rewritten
from symbcpd.inference.sampling.pieces import double_exponential, edges_of, landmarks_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Axis, Draw, While, missing, where
from symbcpd.symbolic.floats.series import Polynomial
from symbcpd.symbolic.floats.stable_forms import stable_log
from symbcpd.symbolic.numbers import substitute

_REACH = 6  # exp(sinh(6)) is 4e87
_HEADROOM = sp.Rational(5, 4)  # for a maximum between two points of the grid
MAX_ATTEMPTS = 256
"""Every rejection sampler accepts at least one attempt in five, so all fail less than once in 10^24."""
_SINE_DEGREE = 19  # within 3e-16 up to a right angle


class SamplingGrid(NamedTuple):
    """`side` squared cells in each piece, on which the mass may miss 1 by `tolerance`."""

    side: int
    tolerance: sp.Rational


GRIDS = (
    SamplingGrid(24, sp.Rational(1, 10**5)),
    SamplingGrid(72, sp.Rational(1, 10**5)),
    SamplingGrid(256, sp.Rational(1, 1000)),
)
"""To be tried in turn. The last allows for a jump inside a piece, at which the sum converges slowly."""


class ProgramDraws:
    """Writes to `block` the statements of each draw. `counters` tell this step from every other.

    Every draw is a hash of the counters, its own number, and the attempt that it belongs to, so no value
    depends on the order of the work. A `lane` tells apart draws that are made side by side.
    `masses` collects the total that each `Density` was found to have.
    """

    def __init__(
        self, block: Block, counters: tuple[sp.Expr, ...], grid: SamplingGrid, lane: tuple[sp.Expr, ...] = ()
    ) -> None:
        self.block, self.grid, self.lane = block, grid, lane
        self.masses: list[sp.Expr] = []
        self._counters = counters
        self._numbers = count()

    def uniform(self) -> sp.Expr:
        return self.let(Draw(*self._counters, next(self._numbers), *self.lane))

    def normal(self) -> sp.Expr:
        """A standard normal draw, by the Box-Muller transform."""
        radius = self.let(-2 * sp.log(self.uniform()))
        return self.let(sp.sqrt(radius) * _cosine_of_turns(self.uniform()))

    def let(self, value: sp.Expr) -> sp.Expr:
        return self.block.name(value)

    def until(
        self,
        attempt: Callable[[], tuple[sp.Expr, sp.Basic]],
        limit: int = MAX_ATTEMPTS,
        otherwise: Callable[[], sp.Expr] | None = None,
    ) -> sp.Expr:
        """Rejection sampling: repeat `attempt`, which gives (value, accepted).

        If none is accepted, the value is drawn by `otherwise`, or is NaN.
        """
        outer, counters = self.block, self._counters
        result = outer.let("accepted", (), sp.nan)
        tries = outer.set(outer.new("attempt", (), integer=True), 0)
        self.block, self._counters = outer.sibling(), (*counters, next(self._numbers), tries)
        value, accepted = attempt()
        self.block.set(result, where(missing(result), where(accepted, value, sp.nan), result))
        self.block.set(tries, tries + 1)
        outer.statements.append(While(missing(result), self.block.statements, limit))
        self.block, self._counters = outer, counters
        if otherwise:
            mass = outer.let("mass", (), 1)
            with outer.when(missing(result)) as self.block:
                value, is_needed = otherwise(), missing(result)
                self.block.set(mass, where(is_needed, self.masses.pop(), 1))
                self.block.set(result, where(is_needed, value, result))
            self.block = outer
            self.masses.append(mass)
        return result

    def position(self, weights: sp.Expr, axis: Axis) -> sp.Expr:
        """An index on `axis` in proportion to `weights`, as the least of exponentials with those rates."""
        clock = -sp.log(Draw(*self._counters, next(self._numbers), axis, *self.lane))
        return self.block.let("winner", (), weights / clock, "argmax")

    def from_formula(
        self, density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_count: bool
    ) -> sp.Expr:
        return self.from_logs(rewritten(density, stable_log), x, lo, hi, is_count, ())

    def from_logs(
        self, logs: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_count: bool, peaks: Sequence[sp.Expr]
    ) -> sp.Expr:
        """A draw from exp(`logs`) in `x` between `lo` and `hi`. The mass that is found joins `masses`."""
        block, side, marks = self.block, self.grid.side, [*peaks, *landmarks_of(logs, x)]
        lo, stop = block.name(lo), block.name(hi + int(is_count))
        if is_count:
            first = (
                lo if not lo.is_infinite else stop - side**2 if not stop.is_infinite else -sp.S(side**2 // 2)
            )
            marks += [first, first + side**2]
        edges = edges_of(block, marks, lo, stop).tensor
        step = sp.Rational(2 * _REACH, side**2)

        def point(block: Block, piece: sp.Expr, cell: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
            """The value at a position on the grid, and the density of that position."""
            place = block.name(cell * step - _REACH)
            value, derivative = double_exponential(block, edges[piece], edges[piece + 1], place)
            if is_count:
                is_own = less(piece, edges.size - 1)  # or else it is the piece of the first values
                value = block.name(sp.floor(block.name(where(is_own, value, first + cell))))
                is_first = less(first - 1, value) & less(value, first + side**2)
                derivative = where(is_first, where(is_own, 0, 1 / step), where(is_own, derivative, 0))
                derivative = block.name(where(less(lo - 1, value) & less(value, stop), derivative, 0))
            height = block.name(sp.exp(block.name(substitute(logs, {x: value}))) * derivative)
            return value, block.name(where(less(height, sp.oo), height, 0))

        piece, mark = Axis("piece", edges.size - 1 + is_count), Axis("mark", side**2 + 1)
        heights = block.let("heights", (piece, mark), point(block, piece, mark)[1])
        mass = block.let("mass", (), step * heights, "sum")

        # Choosing a piece, then a band in it, then a cell in that takes few draws.
        band, cell = Axis("band", side), Axis("cell", side)
        sides = (heights.tensor[piece, band * side + cell + end] for end in (0, 1))
        stairs = block.let("stairs", (piece, band, cell), sp.Max(*sides, evaluate=False))
        bands = block.let("bands", (piece, band), stairs, "sum")
        pieces = block.let("pieces", (piece,), bands, "sum")

        def attempt() -> tuple[sp.Expr, sp.Basic]:
            i = self.position(pieces, piece)
            j = self.position(bands.tensor[i, band], band)
            k = self.position(stairs.tensor[i, j, cell], cell)
            value, height = point(self.block, i, j * side + k + self.uniform())
            accepted = less(self.uniform() * _HEADROOM * stairs.tensor[i, j, k], height)
            # With too little mass the sample is refused anyway, so there is no use in trying again.
            return value, accepted | less(mass, sp.S.Half)

        self.masses.append(mass)
        return self.until(attempt)


def _cosine_of_turns(turns: sp.Expr) -> sp.Expr:
    """cos(2 pi turns) on [0, 1], by its Taylor series. Unlike libm's it vectorises: sampling is 5x faster."""
    folded = sp.Abs(turns - sp.S.Half, evaluate=False) - sp.Rational(1, 4)
    powers = range(1, _SINE_DEGREE + 1, 2)
    coefficients = ((-1) ** (power // 2) * math.tau**power / math.factorial(power) for power in powers)
    return folded * Polynomial(folded**2, *map(sp.Float, coefficients))
