"""A density's range, cut into pieces where its formula may peak, kink or jump.

Each piece gets the double-exponential change of variable of tanh-sinh quadrature, under which a narrow peak,
a singularity or a long tail spans many cells of an even grid.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, where

_MAX_LANDMARKS = 32
_FARTHEST = sp.Integer(10) ** 120


class MappedPoint(NamedTuple):
    value: sp.Expr
    derivative: sp.Expr


def double_exponential(block: Block, lo: sp.Expr, hi: sp.Expr, v: sp.Expr) -> MappedPoint:
    """The image of `v` under a map from the line onto (lo, hi), where one end may be infinite."""
    ratio = block.name(sp.exp(block.name(sp.sinh(v))))
    speed = block.name(sp.cosh(v))
    left, right = block.name(ratio / (1 + ratio)), block.name(1 / (1 + ratio))
    width = block.name(hi - lo)
    bounded = less(width, sp.oo)
    from_lo = block.name(where(bounded, width * left, where(less(hi, sp.oo), sp.oo, ratio)))
    from_hi = block.name(where(bounded, width * right, where(less(hi, sp.oo), ratio, sp.oo)))
    value = block.name(where(less(from_lo, from_hi), lo + from_lo, hi - from_hi))
    return MappedPoint(value, block.name(where(bounded, width * left * right, ratio) * speed))


def edges_of(block: Block, landmarks: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> Entry:
    """The ends of the range and the landmarks, in increasing order."""
    count = len(landmarks) + 2
    i, j, place = Axis("`i`", count), Axis("`j`", count), Axis("`place`", count)
    mark: sp.Expr = sp.S.Zero
    for at, landmark in enumerate(landmarks):
        mark = where(sp.Eq(i, at), landmark, mark)
    mark = block.let("landmark", (i,), mark)
    inside = sp.Min(
        sp.Max(where(less(abs(mark), _FARTHEST), mark, 0), lo, evaluate=False), hi, evaluate=False
    )
    ends = where(sp.Eq(i, count - 2), lo, where(sp.Eq(i, count - 1), hi, inside))
    points = block.let("points", (i,), ends)
    other = points.xreplace({i: j})
    earlier = less(other, points) | (equal(other, points) & less(j, i))
    rank = block.let("rank", (i,), where(earlier, 1, 0), "sum")
    return block.let("edges", (place,), where(equal(rank, place), points, -sp.oo), "max")


def landmarks_of(formula: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Where the formula may peak, kink or jump: 0, and the zeros and vertices of its sums and comparisons."""
    log_x = sp.Dummy("log_x")
    found = [sp.S.Zero]
    for part in _differences(formula):
        found += _turning_points(part, x)
        with suppress(ValueError):  # SymPy cannot rebuild a Max of constants that it cannot compare.
            found += map(sp.exp, _turning_points(part.xreplace({sp.log(x): log_x, x: sp.S.Zero}), log_x))
    return list(dict.fromkeys(found))[:_MAX_LANDMARKS]


def _differences(formula: sp.Expr) -> Iterator[sp.Expr]:
    for part in sp.postorder_traversal(formula):
        if part.is_Add:
            yield part
        elif part.is_Relational or isinstance(part, sp.Min | sp.Max):
            yield from (a - b for a, b in combinations(part.args, 2))


def _turning_points(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The zero of a line or the vertex of a parabola, leaving aside the terms that are neither."""
    terms = [term for term in sp.Add.make_args(expr) if term.is_polynomial(x)]
    polynomial = sp.Add(*(term for term in terms if not term.diff(x, 2).has(x)))
    derivative = polynomial.diff(x)
    if derivative.has(x):
        polynomial, derivative = derivative, derivative.diff(x)
    elif len(terms) < len(sp.Add.make_args(expr)):
        return []
    root = -polynomial.xreplace({x: sp.S.Zero}) / derivative
    return [] if root.has(sp.zoo, sp.nan, sp.oo, -sp.oo) else [root]
