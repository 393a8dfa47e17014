"""How a statement's axes are cut into loops, tiles and vectors.

A tile is the block of entries that one pass of the innermost loop computes, and fits in registers.
Its lanes are filled from the last axes. A group of sequences is one more axis, after all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.tensors import Axis, Entry, parts_of
from symbcpd.kernels.loops.form import Builder, Operand
from symbcpd.kernels.loops.memory import Index


@dataclass(frozen=True)
class Target:
    """`width` floats fill a vector register, and `lanes` sequences run side by side.

    With width 1 nothing is unrolled, and the result reads as a person would write it.
    """

    width: int = 1
    lanes: int = 1

    @property
    def along_axes(self) -> bool:
        """Whether vectors must be filled from the axes of one sequence."""
        return self.width > 1 and self.lanes == 1

    @property
    def span(self) -> int:
        """The widest value. Operating on several registers at once interleaves their chains of work."""
        return 1 if self.width == 1 else 4 * self.width


Lanes = dict[Axis, Index]
"""Where each axis stands in each lane of one vector."""

Tile = dict[Axis, tuple[Index, int]]
"""Each axis's first position and count."""


class Cut(NamedTuple):
    """`axis` runs over `range(extent)`, `side` positions to a tile."""

    axis: Axis
    side: int
    extent: int


def cut(axes: Sequence[Axis], registers: int, width: int) -> list[Cut]:
    """Tiles of about `registers` vectors of `width`, as even as the axes allow."""
    cuts: list[Cut] = []
    room = registers * width
    for axis in reversed(axes):
        unit = width if not cuts and axis.size > width else 1
        units, most = -(-axis.size // unit), max(room // unit, 1)
        count = -(-units // most)
        exact = [side for side in range(most, most // 3, -1) if units % side == 0]
        side = unit * (exact[0] if exact and count > 1 else -(-units // count))
        fills_vectors = cuts or _is_power_of_two(axis.size)
        occupied = axis.size if fills_vectors else -(-axis.size // width) * width
        room = room // occupied if count == 1 else 1
        cuts.insert(0, Cut(axis, min(side, axis.size), axis.size))
    return cuts


def is_whole(cuts: Sequence[Cut]) -> bool:
    """Whether one tile covers everything."""
    return all(side == extent for _, side, extent in cuts)


def join_loops(cuts: Sequence[Cut], formulas: Sequence[sp.Basic]) -> list[Cut]:
    """One loop in place of several, for axes that lie next to each other in every entry.

    The outer axis stays at 0 while the inner runs past its end, which gives the same addresses.
    """
    parts = [part for formula in formulas for part in parts_of(formula)]
    computed = {operand for part in parts if isinstance(part, Apply) for operand in part.operands} | {
        *formulas
    }
    joined = list(cuts)
    for at, (outer, inner) in enumerate(pairwise(cuts)):
        pair = (outer.axis, inner.axis)
        if (
            outer.side == 1
            and inner.extent % inner.side == 0
            and computed.isdisjoint(pair)
            and all(_are_neighbours(pair, part) for part in parts if isinstance(part, Entry))
        ):
            joined[at + 1] = inner._replace(extent=inner.extent * joined[at].extent)
            joined[at] = outer._replace(extent=1)
    return joined


def _are_neighbours(pair: tuple[Axis, Axis], entry: Entry) -> bool:
    places = [at for at, index in enumerate(entry.index) if index in pair]
    if not places:
        return True
    first, inner = places[0], places[-1]
    # A last axis may be padded, or cut into panels.
    is_dense = inner < len(entry.index) - 1 and entry.tensor.shape[inner] == pair[1].size
    return entry.index[first : inner + 1] == pair and is_dense


def tiles(
    build: Builder, cuts: Sequence[Cut], unroll: bool = False, backwards: Operand | None = None
) -> Iterator[Tile]:
    """Each distinct tile, while `build` stands inside the loops that repeat it.

    The outermost loop runs from its end if `backwards` is true.
    """
    if not cuts:
        yield {}
        return
    (axis, side, extent), *rest = cuts
    whole = extent // side
    starts = range(0, extent, side)
    if whole > 1 and not unroll:
        with build.loop(axis.name, 0, whole) as counter:
            position: Operand = counter
            if backwards:
                position = build.apply("where", backwards, build.apply("sub", whole - 1, counter), counter)
            for tile in tiles(build, rest):
                yield {axis: (Index(((position, side),)), side), **tile}
        starts = starts[whole:]
    for start in starts:
        for tile in tiles(build, rest, unroll):
            yield {axis: (Index((), (start,)), min(side, extent - start)), **tile}


def vectors(tile: Tile, width: int, span: int) -> list[Lanes]:
    """The tile's entries in order, as vectors of a power of two up to `span`, or of less than `width`."""
    counts = [count for _, count in tile.values()]
    run = run_of(counts)
    points = list(product(*map(range, counts)))
    result = []
    start = 0
    while start < prod(counts):
        left = run - start % run
        size = min(span, left if left < width else 1 << left.bit_length() - 1)
        columns = zip(*points[start : start + size], strict=True)
        result.append(
            {
                axis: first.plus(Index((), column if len(set(column)) > 1 else column[:1]))
                for (axis, (first, _)), column in zip(tile.items(), columns, strict=True)
            }
        )
        start += size
    return result


def run_of(counts: Sequence[int]) -> int:
    """How many entries vectors may be cut from: the last axes, up to the first that is no power of two."""
    run = 1
    for count in reversed(counts):
        run *= count
        if not _is_power_of_two(run):
            break
    return run


def width_of(lanes: Lanes) -> int:
    return max((len(index.offsets) for index in lanes.values()), default=1)


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0
