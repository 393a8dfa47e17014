"""Reverse-mode differentiation of statements that overwrite nothing which a derivative needs."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any

import sympy as sp

from symbcpd.inference.core.factors import partials
from symbcpd.inference.core.runtime import gradient_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Let, Tensor, where
from symbcpd.kernels.ir.tensors import axes_of, whole


def write_adjoints(
    block: Block, statements: Sequence[Let], sources: Set[Tensor], seeded: Set[Tensor]
) -> None:
    """Add to the `gradient_of` each of `sources`, given that of each of the `seeded` results."""
    moving = set(sources)
    for let in statements:
        moving |= {let.out.tensor} if let.reads & moving else set()
    arrays = {*sources, *seeded}  # those whose gradients are tensors already
    terms: dict[Tensor, list[sp.Expr]] = defaultdict(list)  # the others, if they are scalars
    overwritten = {let.out.tensor for let in statements if let.fills} & {
        x.out.tensor for x in statements if not x.fills
    }
    for let in reversed(statements):
        tensor = let.out.tensor
        if tensor not in moving or not (tensor in arrays or tensor in terms):
            continue
        outer = gradient_of(tensor)[let.out.index]
        if tensor not in arrays:
            outer = block.name(sp.Add(*terms.pop(tensor)))
        for entry, inner in partials(let.expr).items():
            if entry.tensor not in moving:
                continue
            if not (entry.tensor.shape or entry.tensor in arrays):
                terms[entry.tensor].append(
                    block.let("sum", (), outer * inner, "sum") if let.axes else outer * inner
                )
                continue
            if entry.tensor not in arrays:
                arrays.add(entry.tensor)
                block.set(whole(gradient_of(entry.tensor)), 0)
            _scatter(block, entry, outer * inner)
        if tensor in overwritten and not let.fills:
            block.set(outer, 0)


def _scatter(block: Block, entry: Entry, amount: sp.Expr) -> None:
    """Add `amount`, summed over the axes that `entry` lacks, to that entry's gradient."""
    if axes_of(amount):
        amount = block.let("share", axes_of(entry), amount, "sum")
    places, shape = entry.index, entry.tensor.shape
    moving = [place for place in places if axes_of(place)]
    is_shift = all(len(its := axes_of(each)) == 1 and not axes_of(each - its[0]) for each in moving)
    if not (is_shift and len(moving) == len(axes_of(entry))):  # Each entry looks for the terms that it gets.
        own = tuple(Axis(f"place {at}", size) for at, size in enumerate(shape))
        share = where(sp.And(*map(equal, places, own)), amount, 0)
        out = gradient_of(entry.tensor)[own]
        block.set(out, out + block.let("share", own, share, "sum"))
        return
    index: list[Any] = []
    moved, inside = {}, []
    for at, (place, size) in enumerate(zip(places, shape, strict=True)):
        if not axes_of(place) or (isinstance(place, Axis) and place.size <= size):
            index.append(place)
            continue
        (axis,), whole_axis = axes_of(place), Axis(f"place {at}", size)
        moved[axis] = whole_axis - (place - axis)
        inside += [less(-1, moved[axis]), less(moved[axis], axis.size)]
        index.append(whole_axis)
    out = gradient_of(entry.tensor)[tuple(index)]
    block.set(out, out + where(sp.And(*inside), amount.xreplace(moved), 0))
