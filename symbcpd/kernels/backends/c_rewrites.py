"""Rewrites of the array form for C, whose compilers vectorise a loop only if that changes no rounding."""

from dataclasses import replace
from functools import partial

import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.kernels import special
from symbcpd.kernels.ir.primitives import Apply, Reducer, convert, kind_of, substitute
from symbcpd.kernels.ir.program import Axis, Let, Program, Scan, lets, map_lets
from symbcpd.kernels.ir.tensors import count_of, parts_of
from symbcpd.kernels.passes.fusion import fuse
from symbcpd.kernels.passes.hoisting import Temporaries, hoist, make_plain, mark_bounded_exps, prune_and_hoist
from symbcpd.symbolic.floats.operations import LogAddExp

_LARGE_SIDE = 48  # For a matrix this large, AVX2 gains 2x (at 64 states).
_LANES = 8
_FEW = 2  # Up to this many entries, nothing is gained by vectors.


def for_c(program: Program, is_single: bool) -> Program:
    """The plain program, with its short reductions unrolled, its long ones split, and its tables made."""
    program = program.rewritten(body=map_lets(program.body, partial(_with_helpers, Reducer(program.shared))))
    # Only what is repeated is worth hoisting, or a table.
    plain = make_plain(
        prune_and_hoist(program) if any(isinstance(x, Scan) for x in program.body) else program
    )
    formulas = (let.expr for let in lets(plain.statements)) if is_single else ()
    for op in (
        x.op for each in formulas for x in parts_of(each) if isinstance(x, Apply) and special.is_routine(x.op)
    ):
        raise LimitError(f"the special function {special.split(op)[0]} needs float64. Leave `dtype` out.")
    temporaries = Temporaries(plain)
    is_small = all(axis.size <= _FEW for let in lets(plain.body) for axis in let.axes)
    if not (is_single or is_small):
        plain = plain.rewritten(body=mark_bounded_exps(plain.body))
    prelude, body = (map_lets(x, lambda let: _reduced(let, temporaries)) for x in (plain.prelude, plain.body))
    # A temporary with two uses has one, once those have been joined.
    plain = fuse(fuse(plain.rewritten(prelude=prelude, body=body)))
    scans = [each for each in plain.body if isinstance(each, Scan)]
    steady = hoist(plain.rewritten(body=[Scan(each.body) for each in scans]), rearrange=not is_small)
    bodies = (each.body for each in steady.body)  # type: ignore[union-attr]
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
    if _is_product(let, 2 * _LANES) and (terms := next((n for n in (4, 5, 2) if axis.size % n == 0), 0)):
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
