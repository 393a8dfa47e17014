"""A plain program's reductions and gathers in forms that suit SIMD: argmax by value, sparse sums, selects."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, first_that_holds, kind_of, substitute
from symbcpd.kernels.ir.program import Let, Program, map_lets
from symbcpd.kernels.ir.tensors import Axis, Entry, constant, count_of, entries
from symbcpd.kernels.loops.form import Target
from symbcpd.kernels.passes.hoisting import Temporaries

_FAR_MORE = 16  # times the mean number of terms
_FEW = 4  # up to this many positions are compared one by one


def rewrite_reductions(program: Program, target: Target) -> Program:
    temporaries = Temporaries(program)

    def change(let: Let) -> list[Let]:
        found = _find_by_value(let, temporaries)
        steps = [step for each in found for step in _skip_zeros(each, temporaries, target)]
        return [stage for step in steps for stage in _in_two_stages(step, temporaries, target)]

    return program.rewritten(prelude=map_lets(program.prelude, change), body=map_lets(program.body, change))


def _find_by_value(let: Let, temporaries: Temporaries) -> list[Let]:
    """The position of the best term is the least position whose term equals the best."""
    if let.op not in ("argmax", "argmin"):
        return [let]
    (axis,) = let.reduced
    if isinstance(let.expr, Apply) and any(isinstance(each, Apply) for each in let.expr.operands):
        # Computed twice, a longer formula might be rounded in two ways.
        terms = temporaries.entry("terms", [axis, *let.kept], kind_of(let.expr))
        return [Let(terms, let.expr), *_find_by_value(replace(let, expr=terms), temporaries)]
    best = temporaries.entry("best", let.kept, kind_of(let.expr))
    find_best = Let(best, let.expr, "max" if let.op == "argmax" else "min", let.support)
    is_best = Apply("le", best, let.expr) if let.op == "argmax" else Apply("le", let.expr, best)
    if axis.size <= _FEW:  # No quicker in native code, but in C it is one line in place of a loop.
        choices = [(substitute(is_best, {axis: at}), at) for at in map(sp.Integer, range(axis.size))]
        return [find_best, Let(let.out, first_that_holds(choices))]
    position = Apply("where", is_best, axis, sp.Integer(axis.size - 1))
    return [find_best, Let(let.out, position, "min", let.support)]


def choose_by_comparing(program: Program) -> Program:
    """Replace a gather from a few entries, by each sequence's own index, with selects in all lanes at once.

    That is the backtracking of a batch of Viterbi paths: 2.5x for 2 states.
    """

    def chosen(entry: Entry) -> sp.Basic:
        for index, size in zip(entry.index, entry.tensor.shape, strict=True):
            if not (isinstance(index, Apply) and index.op == "clamp" and size <= _FEW):
                continue
            number = index.operands[0]
            if isinstance(number, Entry) and not number.tensor.rows and number.tensor not in program.shared:
                choices = ((at, substitute(entry, {index: at})) for at in map(sp.Integer, range(size)))
                return first_that_holds([(Apply("eq", number, at), value) for at, value in choices])
        return entry

    def change(let: Let) -> list[Let]:
        return [replace(let, expr=substitute(let.expr, {each: chosen(each) for each in entries(let.expr)}))]

    return program.rewritten(body=map_lets(program.body, change))


def _in_two_stages(let: Let, temporaries: Temporaries, target: Target) -> list[Let]:
    """A small marginal of a large table: first reduce all but the last axes, which fill whole vectors.

    1.3x for the filter of 10 binary chains.
    """
    axes, width = set(let.axes), target.width
    if not target.along_axes or not 1 < count_of(let.kept) <= width or len(let.reduced) < 3:
        return [let]
    whole = [each for each in entries(let.expr) if len(each.index) == len(axes) and set(each.index) == axes]
    inner: list[Axis] = []
    while whole and count_of(inner) < width and len(inner) < len(axes):
        inner.insert(0, whole[0].index[-len(inner) - 1])
    if set(let.reduced) <= set(inner) or set(inner) <= set(let.kept):
        return [let]
    outer = [axis for axis in let.kept if axis not in inner]
    part = temporaries.entry("part", [*outer, *inner], kind_of(let.expr))
    return [Let(part, let.expr, let.op), Let(let.out, part, let.op)]


def _skip_zeros(let: Let, temporaries: Temporaries, target: Target) -> list[Let]:
    """A sparse reduction, in ELLPACK or diagonal format if either halves the work (20x for a narrow band).

    ELLPACK lists each output's nonzero terms, padded with zero ones to a common length.
    """
    if let.support is None:
        return [let]
    summed = [axis for axis in let.reduced if axis in let.support.index]
    kept = [axis for axis in let.kept if axis in let.support.index]
    if not summed or len(summed) + len(kept) != len(let.support.index):
        return [let]
    pattern = let.support.tensor.values[tuple(slice(axis.size) for axis in let.support.index)] != 0
    pattern = pattern.transpose([let.support.index.index(axis) for axis in (*summed, *kept)])
    pattern = pattern.reshape(count_of(summed), -1)
    is_full = pattern.sum(axis=0) > _FAR_MORE * max(pattern.sum(axis=0).mean(), 1)
    if is_full.any():
        return _full_ones_apart(let, kept, is_full, temporaries, target)
    # Lanes along the outputs read a diagonal as one vector (1.4x, left-to-right), but a list entry by entry.
    along_outputs = target.along_axes and bool(kept) and let.kept[-1] in kept
    listed = np.sort(np.argsort(~pattern, axis=0, kind="stable")[: max(pattern.sum(axis=0).max(), 1)], axis=0)
    options = [(len(listed) * (target.width if along_outputs else 1), listed)]
    if along_outputs and pattern.any():
        diagonals = _diagonals(pattern)
        options.append((len(diagonals), diagonals))
    cost, sources = min(options, key=lambda option: option[0])
    if 2 * cost > len(pattern):
        return [let]
    term = temporaries.axis("term", len(sources))
    sources = sources.reshape(len(sources), *(axis.size for axis in kept))
    positions = np.unravel_index(sources, [axis.size for axis in summed])
    tables = (constant(temporaries.name("source"), values)[term, *kept] for values in positions)
    lookups = dict(zip(summed, tables, strict=True))
    return [Let(let.out, substitute(let.expr, lookups), let.op)]


def _full_ones_apart(
    let: Let, kept: list[Axis], is_full: np.ndarray, temporaries: Temporaries, target: Target
) -> list[Let]:
    """Reduce densely the few outputs that have many terms, lest all lists be padded to their length."""
    support: Any = let.support
    which, kind = temporaries.axis("full", int(is_full.sum())), kind_of(let.expr)
    is_full = is_full.reshape([axis.size for axis in kept])
    positions = dict(zip(kept, np.nonzero(is_full), strict=True))
    mask = support.tensor.values.copy()
    mask[tuple(positions.get(axis, slice(None)) for axis in support.index)] = 0
    places = {axis: constant(temporaries.name("place"), each)[which] for axis, each in positions.items()}
    full = temporaries.entry("full", [which, *(axis for axis in let.kept if axis not in kept)], kind)
    others = temporaries.entry("others", let.kept, kind)
    sparse = Let(others, let.expr, let.op, constant(temporaries.name("support"), mask)[support.index])
    flag = constant(temporaries.name("is full"), is_full)[*kept]
    number = constant(
        temporaries.name("number"), np.cumsum(is_full).reshape(is_full.shape) * is_full - is_full
    )
    chosen = Apply("where", Apply("ne", flag, sp.S.Zero), substitute(full, {which: number[*kept]}), others)
    dense = Let(full, substitute(let.expr, places), let.op)
    return [dense, *_skip_zeros(sparse, temporaries, target), Let(let.out, chosen)]


def _diagonals(pattern: np.ndarray) -> np.ndarray:
    """For each column, the rows of the diagonals that hold anything. A diagonal wraps round at the edge."""
    rows, columns = np.nonzero(pattern)
    offsets = np.unique((rows - columns) % len(pattern))
    return (offsets[:, None] + np.arange(pattern.shape[1])) % len(pattern)
