"""Register tiling: how a statement's axes are cut into loops, tiles and vectors.

A tile is the block of entries that one pass of the innermost loop computes, and fits in registers.
Its lanes are filled from the last axes. A group of sequences is one more axis, after all the others.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from symbcpd.kernels.ir.tensors import Axis
from symbcpd.kernels.loops.form import Builder
from symbcpd.kernels.loops.memory import Index

Lanes = dict[Axis, Index]
"""Where each axis stands in each lane of one vector."""

Tile = dict[Axis, tuple[Index, int]]
"""Each axis's first position and count."""


class Cut(NamedTuple):
    """A tile covers `side` positions of `axis`."""

    axis: Axis
    side: int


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
        fills_vectors = cuts or axis.size.bit_count() == 1
        occupied = axis.size if fills_vectors else -(-axis.size // width) * width
        room = room // occupied if count == 1 else 1
        cuts.insert(0, Cut(axis, min(side, axis.size)))
    return cuts


def is_whole(cuts: Sequence[Cut]) -> bool:
    """Whether one tile covers everything."""
    return all(side == axis.size for axis, side in cuts)


def tiles(build: Builder, cuts: list[Cut], unroll: bool = False, backwards: bool = False) -> Iterator[Tile]:
    """Each distinct tile, while `build` is in the loops that repeat it. The outermost may be reversed."""
    if not cuts:
        yield {}
        return
    (axis, side), *rest = cuts
    whole = axis.size // side
    starts = range(0, axis.size, side)
    if whole > 1 and not unroll:
        with build.loop(axis.name, 0, whole, backwards) as counter:
            for tile in tiles(build, rest):
                yield {axis: (Index(((counter, side),)), side), **tile}
        starts = starts[whole:]
    for start in starts:
        for tile in tiles(build, rest, unroll):
            yield {axis: (Index((), (start,)), min(side, axis.size - start)), **tile}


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
        offsets = (Index((), column if len(set(column)) > 1 else column[:1]) for column in columns)
        result.append({axis: tile[axis][0].plus(each) for axis, each in zip(tile, offsets, strict=True)})
        start += size
    return result


def run_of(counts: Sequence[int]) -> int:
    """What one vector may span: the product of the last `counts`, back to one that is no power of 2."""
    run = 1
    for count in reversed(counts):
        run *= count
        if run.bit_count() > 1:
            break
    return run


def width_of(lanes: Lanes) -> int:
    return max((len(index.offsets) for index in lanes.values()), default=1)
