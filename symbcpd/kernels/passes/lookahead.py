"""Lanes along time, for a state too small to fill them.

What a row computes from its data alone does not wait for earlier rows. So it is computed for a block of
rows at once, in full vectors, which leaves a short chain of work from one row to the next.
"""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace

import sympy as sp

from symbcpd.kernels.ir.primitives import LIBRARY, Apply, substitute
from symbcpd.kernels.ir.program import (
    Let,
    Program,
    Scan,
    Statement,
    When,
    lets,
    mentioned,
    read_before_written,
    written,
)
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, entries, length, parts_of, t
from symbcpd.kernels.passes.fusion import is_temporary
from symbcpd.kernels.passes.hoisting import Temporaries

_LARGE_TABLE, _LARGEST_SHARING = 2**9, 2**13


def look_ahead(program: Program, rows: int, largest: int) -> Program:
    """For a plain program, in blocks of `rows`, where no result has more than `largest` entries a row.

    They may have more where the rows of a block then share each reading of a large table.
    """
    temporaries = Temporaries(program)
    body: list[Statement] = []
    for at, statement in enumerate(program.body):
        if isinstance(statement, Scan):
            live = read_before_written(program.body[at:]) | set(program.outputs)
            given = program.shared | {each for each in program.tensors if each.rows} - written([statement])
            early = _independent(statement.body, given, live, _LARGEST_SHARING)
            if not any(_reads_large_table(let, program.shared) for let in early):
                early = _independent(statement.body, given, live, largest)
            if any(_is_costly(let) for let in early):
                statement = _in_blocks(statement, early, temporaries.axis("row", rows), temporaries)
        body.append(statement)
    return program.rewritten(body=body)


def _independent(body: Sequence[Statement], given: Set[Tensor], live: Set[Tensor], largest: int) -> list[Let]:
    writes = Counter(let.out.tensor for let in lets(body))
    known, found = set(given), []
    for let in body:
        if not (isinstance(let, Let) and is_temporary(let, live) and writes[let.out.tensor] == 1):
            continue
        if let.reads <= known and let.out.tensor.size <= largest:
            known.add(let.out.tensor)
            found.append(let)
    return found


def _reads_large_table(let: Let, shared: Set[Tensor]) -> bool:
    return bool(let.reduced) and any(tensor.size >= _LARGE_TABLE for tensor in let.reads & shared)


def _is_costly(let: Let) -> bool:
    is_product = len(let.kept) > 0 and len(let.reduced) > 0
    return is_product or any(isinstance(part, Apply) and part.op in LIBRARY for part in parts_of(let.expr))


def _in_blocks(scan: Scan, early: Sequence[Let], ahead: Axis, temporaries: Temporaries) -> Scan:
    slot = Apply("mod", t, sp.Integer(ahead.size))
    row = Apply("add", Apply("sub", t, slot), ahead)
    blocks: dict[Tensor, Tensor] = {}
    fill: list[Statement] = []

    def block_of(tensor: Tensor) -> Tensor:
        name = temporaries.name(f"{tensor.name} ahead")
        return Tensor(name, (*tensor.shape, ahead.size), integer=tensor.integer)

    data: dict[tuple[Tensor, int], Tensor] = {}

    def moved(plain: sp.Basic) -> sp.Basic:
        changes = {t: row}
        for entry in entries(plain):
            if entry.tensor.rows and (entry.tensor, entry.shift) not in data:
                block = data[entry.tensor, entry.shift] = block_of(entry.tensor)
                axes = [temporaries.axis("i", size) for size in entry.tensor.shape]
                wanted = Apply("add", row, sp.Integer(entry.shift))
                fill.append(Let(block[*axes, ahead], Apply("in_row", wanted, entry.tensor[t, *axes])))
            source = data[entry.tensor, entry.shift] if entry.tensor.rows else blocks.get(entry.tensor)
            if source:
                changes[entry] = Entry(source, *map(moved, entry.index), ahead)
        return substitute(plain, changes)

    for let in early:
        formula = moved(let.expr)
        blocks[let.out.tensor] = block_of(let.out.tensor)
        fill.append(Let(blocks[let.out.tensor][*let.kept, ahead], formula, let.op))
    rest = [statement for statement in scan.body if statement not in early]
    needed = mentioned(rest)
    fetch = [
        Let(let.out, blocks[let.out.tensor][*let.kept, slot]) for let in early if let.out.tensor in needed
    ]
    edge, opening = (ahead.size - 1, Apply("sub", length, sp.S.One)) if scan.reverse else (0, len(scan.first))
    is_due = Apply("or", Apply("eq", slot, sp.Integer(edge)), Apply("eq", t, sp.sympify(opening)))
    return replace(scan, body=[When(is_due, fill), *fetch, *rest])
