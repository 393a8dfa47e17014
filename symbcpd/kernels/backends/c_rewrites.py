"""Rewrites of the array form for C, whose compilers vectorise a loop only if that changes no rounding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.kernels import special
from symbcpd.kernels.ir.primitives import Apply, Reducer, convert, first_that_holds, kind_of, substitute
from symbcpd.kernels.ir.program import (
    Axis,
    Let,
    Program,
    Scan,
    Statement,
    When,
    lets,
    map_lets,
    needs_doubles,
    read_before_written,
    t,
)
from symbcpd.kernels.ir.tensors import count_of, parts_of
from symbcpd.kernels.passes.fusion import fuse
from symbcpd.kernels.passes.hoisting import Temporaries, hoist, make_plain, mark_bounded_exps, prune_and_hoist
from symbcpd.symbolic.floats.operations import LogAddExp

_LARGE_SIDE = 48  # For a matrix this large, AVX2 gains 2x (at 64 states).
_LANES = 8
_WIDEST_PANEL, _LEAST_IN_PANELS = 64, 80
_FEW = 2  # Up to this many entries, nothing is gained by vectors.


def for_c(program: Program, is_single: bool) -> Program:
    """The plain program, with its short reductions unrolled, its long ones split, and its tables made."""
    program = program.rewritten(
        body=map_lets(_without_unread(program.body), partial(_with_helpers, Reducer(program.shared)))
    )
    # Only what is repeated is worth hoisting, or a table.
    plain = make_plain(
        prune_and_hoist(program) if any(isinstance(x, Scan) for x in program.body) else program
    )
    if is_single and needs_doubles(plain):
        raise LimitError("an integral or a sum with no closed form needs doubles. Leave `dtype` out.")
    formulas = (let.expr for let in lets(plain.statements)) if is_single else ()
    for op in (
        x.op for each in formulas for x in parts_of(each) if isinstance(x, Apply) and special.is_routine(x.op)
    ):
        raise LimitError(f"the special function {special.split(op)[0]} needs float64. Leave `dtype` out.")
    is_small = all(axis.size <= _FEW for let in lets(plain.body) for axis in let.axes)
    plain = plain.rewritten(
        body=[_with_panels(x, Temporaries(plain)) if isinstance(x, Scan) else x for x in plain.body]
    )
    plain = _with_tables(
        fuse(plain if is_single or is_small else plain.rewritten(body=mark_bounded_exps(plain.body))),
        not is_small,
    )
    change = partial(_reduced, temporaries=Temporaries(plain))
    # A temporary with two uses has one, once those have been joined.
    return fuse(
        fuse(plain.rewritten(prelude=map_lets(plain.prelude, change), body=map_lets(plain.body, change)))
    )


def _without_unread(body: Sequence[Statement]) -> list[Statement]:
    """Drop the starting values that the first step overwrites. In C there always is a first step."""
    at, scan = next(((at, x) for at, x in enumerate(body) if isinstance(x, Scan)), (0, None))
    first = scan.first[0] if scan and scan.first and not scan.reverse else ()
    filled = {each.out.tensor for each in first if isinstance(each, Let) and each.fills}
    unread = filled - read_before_written(first) - set().union(*(let.reads for let in lets(body[:at])))
    return [x for k, x in enumerate(body) if not (k < at and isinstance(x, Let) and x.out.tensor in unread)]


def _with_panels(scan: Scan, temporaries: Temporaries) -> Scan:
    """Cut each large product of a vector and a matrix into panels, whose sums stay in registers.

    Hoisting then lays each panel out in the order in which it is read: 1.7x for 256 states. Two panels take
    turns to go first, so that one is still in the cache: 1.3x for 100 states.
    """

    def change(let: Let) -> list[Statement]:
        if not (_is_product(let, _LEAST_IN_PANELS) and len(let.kept) == len(let.reduced) == 1):
            return [let]
        (axis,), panels, joined = let.kept, [], []
        width = -(-axis.size // (-(-axis.size // _WIDEST_PANEL) * _LANES)) * _LANES
        for start in range(0, axis.size, width):
            # The last overlaps the one before, so as to fill whole vectors.
            own = Axis(axis.name, min(width, -(-(axis.size - start) // _LANES) * _LANES))
            shift = sp.Integer(min(start, axis.size - own.size))
            part = temporaries.entry("panel", [own], "real")
            panels.append(Let(part, substitute(let.expr, {axis: Apply("add", own, shift)}), "sum"))
            place = Apply("clamp", Apply("sub", axis, shift), sp.Integer(own.size - 1))
            joined.append((Apply("lt", axis, shift + own.size), part.tensor[place]))
        ordered: list[Statement] = [*panels]
        if len(panels) == 2:
            is_even, is_odd = (Apply("eq", Apply("mod", t, sp.Integer(2)), sp.Integer(at)) for at in (0, 1))
            ordered = [When(is_even, panels[:1]), panels[1], When(is_odd, panels[:1])]
        return [*ordered, Let(let.out, first_that_holds(joined))]

    return replace(scan, body=map_lets(scan.body, change))


def _with_tables(plain: Program, rearrange: bool) -> Program:
    """Hoisting for the steady part of each scan."""
    scans = [Scan(each.body) for each in plain.body if isinstance(each, Scan)]
    steady: Any = hoist(plain.rewritten(body=scans), rearrange=rearrange)
    bodies = (each.body for each in steady.body)
    return steady.rewritten(
        body=[replace(x, body=next(bodies)) if isinstance(x, Scan) else x for x in plain.body]
    )


def _with_helpers(reduce: Reducer, let: Let) -> list[Let]:
    if not isinstance(let.expr, LogAddExp):
        return [let]
    return [let.with_expr(Apply("log_add", *(convert(reduce(each), "real") for each in let.expr.args)))]


def is_wide(program: Program) -> bool:
    """Whether it would gain much from wider vectors."""
    return any(_is_product(let, _LARGE_SIDE) for let in lets(program.body))


def _is_product(let: Let, side: int) -> bool:
    is_product = let.op == "sum" and (let.expr.is_Mul or getattr(let.expr, "op", "") == "mul")
    return is_product and min(count_of(let.kept), count_of(let.reduced)) >= side and let.support is None


def _reduced(let: Let, temporaries: Temporaries) -> list[Let]:
    if len(let.reduced) != 1 or let.op not in ("sum", "max", "min"):
        return [let]
    (axis,), op = let.reduced, "add" if let.op == "sum" else let.op

    def folded(first: sp.Basic, count: int) -> sp.Basic:
        """So many terms from `first` on, as a tree."""
        if count == 1:
            return substitute(let.expr, {axis: first})
        half = sp.Integer(count // 2)
        later = first + half if first.is_Integer else Apply("add", first, half)
        return Apply(op, folded(first, count // 2), folded(later, count - count // 2))

    if axis.size == _FEW:
        return [Let(let.out, folded(sp.S.Zero, _FEW))]
    is_panel = count_of(let.kept) <= _WIDEST_PANEL and axis.size >= _LEAST_IN_PANELS
    if (
        _is_product(let, 2 * _LANES)
        and not is_panel
        and (terms := next((n for n in (4, 5, 2) if axis.size % n == 0), 0))
    ):
        first = Apply("mul", sp.Integer(terms), Axis(axis.name, axis.size // terms))  # This saves stores.
        return [Let(let.out, folded(first, terms), let.op)]
    if not let.kept and axis.size >= 2 * _LANES and let.support is None:  # a partial result in each lane
        lane, rounds = temporaries.axis("lane", _LANES), Axis(axis.name, axis.size // _LANES)
        part = temporaries.entry("partial", [lane], kind_of(let.expr))
        term = substitute(let.expr, {axis: Apply("add", Apply("mul", sp.Integer(_LANES), rounds), lane)})
        found = [Let(part, term, let.op), Let(let.out, part, let.op)]
        if (rest := axis.size % _LANES) and let.out.tensor in let.reads:
            return [let]
        return found + (
            [Let(let.out, Apply(op, let.out, folded(sp.Integer(axis.size - rest), rest)))] if rest else []
        )
    return [let]
