"""Counter-based random numbers as statements of a program, and rejection sampling from any `Density`.

The support is cut into pieces where the formula may peak, kink or jump. Each piece gets the
double-exponential change of variable of tanh-sinh quadrature, under which a narrow peak, a singularity or a
long tail spans many cells of an even grid. The envelope is a staircase over that grid, so a coarse grid costs
attempts and not accuracy. The mass on the grid must come to 1, which shows that no peak was missed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, count
from typing import NamedTuple

import sympy as sp

from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.core.factors import rewritten
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Draw, Tensor, While, missing, where
from symbcpd.symbolic.floats.series import Polynomial
from symbcpd.symbolic.floats.stable_forms import stable_log
from symbcpd.symbolic.numbers import substitute

_REACH = 6  # exp(sinh(6)) is 4e87
_HEADROOM = sp.Rational(5, 4)  # for a maximum between two points of the grid
_MAX_LANDMARKS = 32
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


def _double_exponential(block: Block, lo: sp.Expr, hi: sp.Expr, v: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A map from the line onto (lo, hi), where one end may be infinite: its value and derivative at `v`."""
    ratio = block.name(sp.exp(block.name(sp.sinh(v))))
    speed = block.name(sp.cosh(v))
    left, right = block.name(ratio / (1 + ratio)), block.name(1 / (1 + ratio))
    width = block.name(hi - lo)
    # Measuring from the nearer end keeps the digits of a point that is close to it.
    between = where(less(v, sp.S.Zero), lo + width * left, hi - width * right)
    beyond = where(less(hi, sp.oo), hi - ratio, lo + ratio)
    bounded = less(width, sp.oo)
    derivative = where(bounded, width * left * right, ratio) * speed
    return block.name(where(bounded, between, beyond)), block.name(derivative)


def _edges(block: Block, landmarks: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> Tensor:
    """The ends of the support and the landmarks, in increasing order."""
    count = len(landmarks) + 2
    i, j, place = Axis("i", count), Axis("j", count), Axis("place", count)
    mark: sp.Expr = sp.S.Zero
    for at, landmark in enumerate(landmarks):
        mark = where(sp.Eq(i, at), landmark, mark)
    mark = block.let("landmark", (i,), mark)
    inside = sp.Min(sp.Max(where(less(abs(mark), sp.oo), mark, 0), lo, evaluate=False), hi, evaluate=False)
    points = block.let("points", (i,), where(sp.Eq(i, count - 2), lo, where(sp.Eq(i, count - 1), hi, inside)))
    other = points.tensor[j]
    earlier = less(other, points) | (equal(other, points) & less(j, i))
    rank = block.let("rank", (i,), where(earlier, 1, 0), "sum")
    return block.let("edges", (place,), where(equal(rank, place), points, -sp.oo), "max").tensor


def _landmarks(formula: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Where the formula may peak, kink or jump: 0, and the zeros and vertices of its sums and comparisons."""
    log_x = sp.Dummy("log_x")
    found = [sp.S.Zero]
    for part in _differences(formula):
        found += _turning_points(part, x)
        with suppress(ValueError):  # SymPy cannot rebuild a Max of constants that it cannot compare.
            found += map(sp.exp, _turning_points(part.xreplace({sp.log(x): log_x, x: sp.S.Zero}), log_x))
    return list(dict.fromkeys(found))[:_MAX_LANDMARKS]


def _differences(formula: sp.Expr) -> Iterator[sp.Expr]:
    for part in sp.postorder_traversal(formula):
        if part.is_Add:
            yield part
        elif part.is_Relational or isinstance(part, sp.Min | sp.Max):
            yield from (a - b for a, b in combinations(part.args, 2))


def _turning_points(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The zero of a line or the vertex of a parabola, leaving aside the terms that are neither."""
    terms = [term for term in sp.Add.make_args(expr) if term.is_polynomial(x)]
    polynomial = sp.Add(*(term for term in terms if not term.diff(x, 2).has(x)))
    derivative = polynomial.diff(x)
    if derivative.has(x):
        polynomial, derivative = derivative, derivative.diff(x)
    elif len(terms) < len(sp.Add.make_args(expr)):
        return []
    root = -polynomial.xreplace({x: sp.S.Zero}) / derivative
    return [] if root.has(sp.zoo, sp.nan, sp.oo, -sp.oo) else [root]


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
        clock = -sp.log(Draw(*self._counters, next(self._numbers), axis, *self.lane))
        return self.block.let("winner", (), weights / clock, "argmax")

    def invert(self, density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
        """A draw from `density` in `x` between `lo` and `hi`. The mass that is found joins `masses`."""
        block, side = self.block, self.grid.side
        log_density = rewritten(density, stable_log)
        edges = _edges(block, _landmarks(log_density, x), block.name(lo), block.name(hi))
        step = sp.Rational(2 * _REACH, side**2)

        def point(block: Block, piece: sp.Expr, cell: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
            """The value at a position on the grid, and the density of that position."""
            place = block.name(cell * step - _REACH)
            value, derivative = _double_exponential(block, edges[piece], edges[piece + 1], place)
            height = block.name(sp.exp(block.name(substitute(log_density, {x: value}))) * derivative)
            return value, block.name(where(less(height, sp.oo), height, 0))

        piece, mark = Axis("piece", edges.size - 1), Axis("mark", side**2 + 1)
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
