"""Loop fission for NumPy: what a step computes from its data alone is computed for a block of steps at once.

That leaves only the recursion itself in the Python loop (2.9x for a Gaussian hidden Markov model of 4
states). `lookahead` does the same for native code. Both take a plain program.
"""

from collections.abc import Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import kind_of, substitute
from symbcpd.kernels.ir.program import Let, Program, ScanSegment, Statement, map_lets, mentioned
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, axes_of, count_of, entries, t, tensors_of
from symbcpd.kernels.passes.hoisting import Temporaries, independent_lets

BLOCK_AXIS = "step in block"
"""The name of the axis over a block's steps. The last block of a sequence may be shorter than its size."""
_MAX_STEPS, _MAX_ENTRIES = 2048, 2**18


class StepBlocks(NamedTuple):
    """A scan's body in two parts. A *block* is a tensor whose first axis runs over up to `size` steps."""

    size: int
    slices: dict[Tensor, tuple[Tensor, int]]
    """The blocks that are slices of the data: each one's source, and its shift in time."""
    ahead: list[Let]
    """The statements that compute the other blocks."""
    stored: dict[Tensor, Tensor]
    """The tensors with rows that take a whole block."""
    fetched: dict[Tensor, Tensor]
    """The tensors that each step takes from its place in a block, before it runs the `rest`."""
    rest: list[Statement]


def name_lookups(program: Program) -> Program:
    """Give each lookup in a table by data, such as `table[y[t], k]`, a statement that can run ahead."""
    temporaries, shared = Temporaries(program), program.shared
    given = shared | {each for each in program.inputs if each.rows}

    def change(let: Let) -> list[Let]:
        found = (each for each in entries(let.expr) if each.tensor in shared and each != let.expr)
        lookups = [each for each in found if not tensors_of(each) <= shared and tensors_of(each) <= given]
        names = {each: temporaries.entry("lookup", axes_of(each), kind_of(each)) for each in lookups}
        fetch = [Let(name, each) for each, name in names.items()]
        return [*fetch, replace(let, expr=substitute(let.expr, names))]

    return program.rewritten(body=map_lets(program.body, change))


def split_into_blocks(program: Program, segment: ScanSegment) -> StepBlocks | None:
    """Divide a segment's statements into those that run ahead, a block of steps at once, and the rest.

    None if nothing can run ahead, or if the segment covers only a sequence's first steps.
    """
    if segment.stop is not None or not (early := _early(program, segment)):
        return None
    largest = max(count_of(let.axes) for let in early)
    axis = Axis(BLOCK_AXIS, min(_MAX_STEPS, -(-_MAX_ENTRIES // largest)))
    data = {(each.tensor, each.shift) for let in early for each in entries(let.expr) if each.tensor.rows}
    blocks = {let.out.tensor: _block_of(let.out.tensor, axis) for let in early}
    rest = [statement for statement in segment.body if statement not in early]
    needed, over_block = mentioned(rest), partial(_over_block, axis=axis, shared=program.shared)
    return StepBlocks(
        size=axis.size,
        slices={_block_of(tensor, axis, shift): (tensor, shift) for tensor, shift in sorted(data, key=str)},
        ahead=[Let(blocks[let.out.tensor][axis, *let.kept], over_block(let.expr), let.op) for let in early],
        stored={tensor: block for tensor, block in blocks.items() if tensor.rows},
        fetched={tensor: block for tensor, block in blocks.items() if not tensor.rows and tensor in needed},
        rest=rest,
    )


def _early(program: Program, segment: ScanSegment) -> list[Let]:
    def can_run_ahead(let: Let) -> bool:
        tensor = let.out.tensor
        return (
            let.out.index == let.kept
            and tuple(axis.size for axis in let.kept) == tensor.shape
            and (tensor.rows or tensor not in program.carried)
            and all(-segment.start <= each.shift <= 0 for each in entries(let.expr) if each.tensor.rows)
            and t not in _over_block(let.expr, Axis(BLOCK_AXIS, 1), program.shared).free_symbols
        )

    given = program.shared | {each for each in program.inputs if each.rows}
    return independent_lets(segment.body, given, can_run_ahead)


def _block_of(tensor: Tensor, axis: Axis, shift: int = 0) -> Tensor:
    suffix = f" {-shift} back" if shift else ""
    return Tensor(f"{tensor.name} block{suffix}", (axis.size, *tensor.shape), integer=tensor.integer)


def _over_block(plain: sp.Basic, axis: Axis, shared: Set[Tensor]) -> sp.Basic:
    """The formula for all steps of a block."""

    def moved(entry: Entry) -> Entry:
        block = _block_of(entry.tensor, axis, entry.shift if entry.tensor.rows else 0)
        return block[axis, *(_over_block(index, axis, shared) for index in entry.index)]

    return substitute(plain, {each: moved(each) for each in entries(plain) if each.tensor not in shared})
