"""Register tiling: how a statement's axes are cut into loops, tiles and vectors.

A tile is the block of entries that one pass of the innermost loop computes, and fits in registers.
Its lanes are filled from the last axes. A group of sequences is one more axis, after all the others.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.tensors import Axis, Entry, parts_of
from symbcpd.kernels.loops.form import Builder
from symbcpd.kernels.loops.memory import Index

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
        fills_vectors = cuts or axis.size.bit_count() == 1
        occupied = axis.size if fills_vectors else -(-axis.size // width) * width
        room = room // occupied if count == 1 else 1
        cuts.insert(0, Cut(axis, min(side, axis.size), axis.size))
    return cuts


def is_whole(cuts: Sequence[Cut]) -> bool:
    """Whether one tile covers everything."""
    return all(side == extent for _, side, extent in cuts)


def coalesced(cuts: Sequence[Cut], formulas: Sequence[sp.Basic]) -> list[Cut]:
    """Loop coalescing, for axes that lie next to each other in every entry: 1.2x for ten chains.

    The outer axis stays at 0 while the inner runs past its end, which gives the same addresses.
    """
    parts = [part for formula in formulas for part in parts_of(formula)]
    computed = {*formulas, *(each for part in parts if isinstance(part, Apply) for each in part.operands)}
    joined = list(cuts)
    for at, (outer, inner) in enumerate(pairwise(cuts)):
        pair = (outer.axis, inner.axis)
        is_even = outer.side == 1 and inner.extent % inner.side == 0 and computed.isdisjoint(pair)
        if is_even and all(_are_neighbours(pair, part) for part in parts if isinstance(part, Entry)):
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


def tiles(build: Builder, cuts: list[Cut], unroll: bool = False, backwards: bool = False) -> Iterator[Tile]:
    """Each distinct tile, while `build` is in the loops that repeat it. The outermost may be reversed."""
    if not cuts:
        yield {}
        return
    (axis, side, extent), *rest = cuts
    whole = extent // side
    starts = range(0, extent, side)
    if whole > 1 and not unroll:
        with build.loop(axis.name, 0, whole, backwards) as counter:
            for tile in tiles(build, rest):
                yield {axis: (Index(((counter, side),)), side), **tile}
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
