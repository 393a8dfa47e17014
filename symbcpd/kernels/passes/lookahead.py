"""Vectorisation along time, by loop fission, for a state too small to fill a vector.

What a step computes from its data alone, such as its emission densities, does not wait for earlier steps.
So it is computed for a block of steps at once, in full vectors (1.8x for 16 Gaussian states).
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import filterfalse

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, substitute
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, When, map_scans, mentioned, written
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, entries, length, parts_of, t
from symbcpd.kernels.passes.fusion import is_temporary
from symbcpd.kernels.passes.hoisting import Temporaries, independent_lets


def look_ahead(program: Program, steps: int, largest: int) -> Program:
    """Rewrite a plain program in blocks of `steps`, for results of up to `largest` entries a step."""
    temporaries = Temporaries(program)

    def in_blocks(scan: Scan, live: Set[Tensor]) -> Scan:
        given = program.shared | {each for each in program.tensors if each.rows} - written([scan])
        small = {each for each in scan.body if is_temporary(each, live) and each.out.tensor.size <= largest}
        early = independent_lets(scan.body, given, small.__contains__)
        if not any(map(_is_costly, early)):
            return scan
        return _in_blocks(scan, early, temporaries.axis("step", steps), temporaries)

    return map_scans(program, in_blocks)


def _is_costly(let: Let) -> bool:
    """Whether it is a matrix product, or calls a function such as exp."""
    is_product = len(let.kept) > 0 and len(let.reduced) > 0
    return is_product or any(isinstance(part, Apply) and part.is_call for part in parts_of(let.expr))


def _in_blocks(scan: Scan, early: Sequence[Let], ahead: Axis, temporaries: Temporaries) -> Scan:
    """The scan that computes `early` for all of `ahead` on entering each block, and fetches from that."""
    slot = Apply("mod", t, sp.Integer(ahead.size))
    row = Apply("add", Apply("sub", t, slot), ahead)
    blocks: dict[Tensor, Tensor] = {}
    fill: list[Statement] = []
    data: dict[tuple[Tensor, int], Tensor] = {}

    def moved(plain: sp.Basic) -> sp.Basic:
        changes = {t: row}
        for entry in entries(plain):
            if entry.tensor.rows and (entry.tensor, entry.shift) not in data:
                block = data[entry.tensor, entry.shift] = temporaries.like(entry.tensor, "ahead", ahead.size)
                axes = [temporaries.axis("i", size) for size in entry.tensor.shape]
                wanted = Apply("add", row, sp.Integer(entry.shift))
                fill.append(Let(block[*axes, ahead], Apply("in_row", wanted, entry.tensor[t, *axes])))
            source = data[entry.tensor, entry.shift] if entry.tensor.rows else blocks.get(entry.tensor)
            if source:
                changes[entry] = Entry(source, *map(moved, entry.index), ahead)
        return substitute(plain, changes)

    for let in early:
        formula = moved(let.expr)
        blocks[let.out.tensor] = temporaries.like(let.out.tensor, "ahead", ahead.size)
        fill.append(Let(blocks[let.out.tensor][*let.kept, ahead], formula, let.op))
    rest = list(filterfalse(set(early).__contains__, scan.body))
    needed, results = mentioned(rest), [(let.out, let.kept) for let in early]
    fetch = [Let(out, blocks[out.tensor][*kept, slot]) for out, kept in results if out.tensor in needed]
    edge, opening = (ahead.size - 1, Apply("sub", length, sp.S.One)) if scan.reverse else (0, len(scan.first))
    is_due = Apply("or", Apply("eq", slot, sp.Integer(edge)), Apply("eq", t, sp.sympify(opening)))
    return replace(scan, body=[When(is_due, fill), *fetch, *rest])
