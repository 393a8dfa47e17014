"""Loop fission for NumPy: what a step computes from its data alone is computed for a block of steps at once.

So is what no later step reads, such as the terms of a gradient. That leaves only the recursion itself in the
Python loop (2.9x for the likelihood of a Gaussian hidden Markov model of 4 states).
`lookahead` does the same for native code. Both take a plain program.
"""

from collections import Counter
from collections.abc import Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, kind_of, substitute
from symbcpd.kernels.ir.program import (
    Let,
    Program,
    ScanSegment,
    Statement,
    formulas,
    lets,
    map_lets,
    mentioned,
    written,
)
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, axes_of, count_of, entries, t, tensors_of
from symbcpd.kernels.passes.hoisting import Temporaries, independent_lets

BLOCK_AXIS = "step in block"
"""The name of the axis over a block's steps. The last block of a sequence may be shorter than its size."""
_MAX_STEPS, _MAX_ENTRIES = 2048, 2**18


class Kept(NamedTuple):
    """A step puts the tensor in its place in the block, for the statements that run after."""

    block: Tensor
    tensor: Tensor


class StepBlocks(NamedTuple):
    """A scan's body in three parts. A *block* is a tensor whose first axis runs over up to `size` steps."""

    size: int
    slices: dict[Tensor, tuple[Tensor, int]]
    """The blocks that are slices of the data: each one's source, and its shift in time."""
    ahead: list[Let]
    """The statements that compute the other blocks."""
    stored: dict[Tensor, Tensor]
    """The tensors with rows that take a whole block."""
    fetched: dict[Tensor, Tensor]
    """The tensors that each step takes from its place in a block, before it runs the `rest`."""
    rest: list[Statement | Kept]
    after: list[Let]
    """The statements that run once the block's steps have."""
    stored_after: dict[Tensor, Tensor]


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
    """Divide a segment's statements into those that run a block of steps at once, and the rest.

    None if there are none of the first, or if the segment covers only a sequence's first steps.
    """
    if segment.stop is not None:
        return None
    early = _early(program, segment)
    late = _late(program, segment, [each for each in segment.body if each not in early])
    if not (moved := [*early, *late]):
        return None
    largest = max(count_of(let.axes) for let in moved)
    axis = Axis(BLOCK_AXIS, min(_MAX_STEPS, -(-_MAX_ENTRIES // largest)))
    blocks = {let.out.tensor: _block_of(let.out.tensor, axis) for let in early}
    over_block, made = partial(_over_block, axis=axis, shared=program.shared), written(moved)
    rest: list[Statement | Kept] = []
    after: list[Let] = []
    copies: dict[Tensor, Tensor] = {}  # of the present values of the recursion's own tensors
    for each in (each for each in segment.body if each not in early):
        if not (isinstance(each, Let) and each in late):
            rest.append(each)
            copies = {tensor: own for tensor, own in copies.items() if tensor not in written([each])}
            continue
        term = _added(each)
        read = tensors_of(each.expr if term is None else term) - made - program.shared
        for tensor in sorted((x for x in read - copies.keys() if not x.rows), key=str):
            copies[tensor] = Tensor(f"{tensor.name} at {len(rest)}", tensor.shape, integer=tensor.integer)
            rest.append(Kept(_block_of(copies[tensor], axis), tensor))
        if term is None:
            whole = _block_of(each.out.tensor, axis)[axis, *each.kept]
            after.append(Let(whole, over_block(each.expr.xreplace(copies)), each.op))
        else:
            total = Tensor(f"sum in block {len(after)}", [x.size for x in each.kept])[each.kept]
            after += [
                Let(total, over_block(term.xreplace(copies)), "sum"),
                Let(each.out, Apply("add", each.out, total)),
            ]
    needed = mentioned([each for each in rest if not isinstance(each, Kept)])
    data = {(each.tensor, each.shift) for let in moved for each in entries(let.expr) if each.tensor.rows}
    return StepBlocks(
        size=axis.size,
        slices={_block_of(tensor, axis, shift): (tensor, shift) for tensor, shift in sorted(data, key=str)},
        ahead=[Let(blocks[let.out.tensor][axis, *let.kept], over_block(let.expr), let.op) for let in early],
        stored={tensor: block for tensor, block in blocks.items() if tensor.rows},
        fetched={tensor: block for tensor, block in blocks.items() if not tensor.rows and tensor in needed},
        rest=rest,
        after=after,
        stored_after={x.out.tensor: _block_of(x.out.tensor, axis) for x in late if x.out.tensor.rows},
    )


def _added(let: Let) -> sp.Basic | None:
    """The term, if the statement adds one to its own tensor."""
    operands = (
        let.expr.operands if isinstance(let.expr, Apply) and let.expr.op == "add" and not let.op else ()
    )
    others = [each for each in operands if each != let.out]
    return others[0] if len(others) == 1 and let.out.tensor not in tensors_of(others[0]) else None


def _late(program: Program, segment: ScanSegment, body: list[Statement]) -> list[Let]:
    """The statements that the recursion does not read, and that can wait for the end of a block."""
    writes = Counter(let.out.tensor for let in lets(body))
    stepwise = {tensor for tensor in writes if tensor.rows}

    def can_wait(let: Let) -> bool:
        tensor, term = let.out.tensor, _added(let)
        if term is None and (writes[tensor] > 1 or (not tensor.rows and tensor in program.carried)):
            return False
        if tensor.rows and isinstance(let.expr, Entry):  # waiting would only copy it twice
            return False
        read = tensors_of(let.expr if term is None else term)
        moves = bool(read - program.shared) and (term is None or {*let.kept} <= {*axes_of(term)})
        return (
            moves
            and not (read & stepwise or (term is not None and tensor.rows))
            and _fits_block(program, segment, let)
        )

    def uses(statement: Statement) -> set[Tensor]:
        """Terms may be added to a total in any order, so adding one does not count."""
        if not isinstance(statement, Let):
            return set().union(*map(tensors_of, formulas(statement)), *map(uses, statement.body))
        return mentioned([statement]) if (term := _added(statement)) is None else tensors_of(term)

    late = [each for each in body if isinstance(each, Let) and can_wait(each)]
    totals = {let.out.tensor for let in late if _added(let) is not None}
    while True:
        used = set().union(*(uses(each) & totals if each in late else uses(each) for each in body))
        if len(fewer := [let for let in late if let.out.tensor not in used]) == len(late):
            return late
        late = fewer


def _fits_block(program: Program, segment: ScanSegment, let: Let) -> bool:
    return (
        let.out.index == let.kept
        and tuple(axis.size for axis in let.kept) == let.out.tensor.shape
        and all(-segment.start <= each.shift <= 0 for each in entries(let.expr) if each.tensor.rows)
        and t not in _over_block(let.expr, Axis(BLOCK_AXIS, 1), program.shared).free_symbols
    )


def _early(program: Program, segment: ScanSegment) -> list[Let]:
    def can_run_ahead(let: Let) -> bool:
        tensor = let.out.tensor
        return (tensor.rows or tensor not in program.carried) and _fits_block(program, segment, let)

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
