"""Integrals and sums as statements of a program. A result that has not converged is NaN.

A range is cut into pieces where the formula may peak, kink or jump. Each piece gets the double-exponential
change of variable of tanh-sinh quadrature, under which a narrow peak, a singularity or a long tail spans many
cells of an even grid. The grid is halved until two sums agree.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Entry, While, axes_of, missing, where
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.symbolic.floats.stable_forms import log_of_density, stable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import VARIABLE, Average, Integrand, Total

_MAX_LANDMARKS = 32
_REACH, _POINTS = sp.Rational(13, 2), 208  # exp(sinh(6.5)) is 1e144, whose square is still a float
_MOST_GRIDS, _FEWEST_GRIDS = 1024, 4
_AGREEMENT = sp.Rational(1, 10**10)  # each halving about doubles the digits, so the last sum has far more
_TERMS, _MOST_BLOCKS = 128, 512
_PROBES, _PROBE_STEP = 64, sp.Rational(1, 4)  # from the 128th term to the billionth
_CELLS, _CELL, _BISECTIONS = 256, sp.Rational(1, 4), 52  # out to 4e13
_FAR_BELOW = 10**4  # in logs, where a probe on a peak's flank may lie
_NEGLIGIBLE = sp.Rational(1, 2**50)
_FAR = sp.Integer(10) ** 30
_DISTANCE = sp.Dummy("distance", positive=True)


def _less(left: object, right: object) -> sp.Basic:
    return sp.Lt(left, right, evaluate=False)


def _equal(left: object, right: object) -> sp.Basic:
    return sp.Eq(left, right, evaluate=False)


def _size(value: sp.Expr) -> sp.Expr:
    return sp.Abs(value, evaluate=False)


class MappedPoint(NamedTuple):
    value: sp.Expr
    derivative: sp.Expr
    from_lo: sp.Expr
    from_hi: sp.Expr
    """The distances from the ends, which `value` may have lost to rounding."""


def double_exponential(block: Block, lo: sp.Expr, hi: sp.Expr, v: sp.Expr) -> MappedPoint:
    """The image of `v` under a map from the line onto (lo, hi), where one end may be infinite."""
    ratio = block.name(sp.exp(block.name(sp.sinh(v))))
    speed = block.name(sp.cosh(v))
    left, right = block.name(ratio / (1 + ratio)), block.name(1 / (1 + ratio))
    width = block.name(hi - lo)
    bounded = _less(width, sp.oo)
    from_lo = block.name(where(bounded, width * left, where(_less(hi, sp.oo), sp.oo, ratio)))
    from_hi = block.name(where(bounded, width * right, where(_less(hi, sp.oo), ratio, sp.oo)))
    value = block.name(where(_less(from_lo, from_hi), lo + from_lo, hi - from_hi))
    return MappedPoint(
        value, block.name(where(bounded, width * left * right, ratio) * speed), from_lo, from_hi
    )


def edges_of(
    block: Block, landmarks: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr, scope: Scope = ()
) -> Entry:
    """The ends of the range and the landmarks, in increasing order along an axis after those of `scope`."""
    count = len(landmarks) + 2
    i, j, place = Axis("`i`", count), Axis("`j`", count), Axis("`place`", count)
    mark: sp.Expr = sp.S.Zero
    for at, landmark in enumerate(landmarks):
        mark = where(sp.Eq(i, at), landmark, mark)
    mark = block.let("landmark", (*scope, i), mark)
    inside = sp.Min(sp.Max(where(_less(abs(mark), _FAR**4), mark, 0), lo, evaluate=False), hi, evaluate=False)
    ends = where(sp.Eq(i, count - 2), lo, where(sp.Eq(i, count - 1), hi, inside))
    points = block.let("points", (*scope, i), ends)
    other = points.xreplace({i: j})
    earlier = _less(other, points) | (_equal(other, points) & _less(j, i))
    rank = block.let("rank", (*scope, i), where(earlier, 1, 0), "sum")
    return block.let("edges", (*scope, place), where(_equal(rank, place), points, -sp.oo), "max")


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


def _marks(block: Block, total: Total) -> list[sp.Expr]:
    """Its landmarks, with the zeros of each curve that is raised to a power, as in (x^3 - a)^2."""
    formula = total.integrand.formula
    bases = {part.args[0] for part in formula.atoms(sp.Pow, sp.Abs) if part.args[0].is_Add}
    curves = [each for each in sp.ordered(bases) if each.diff(VARIABLE).has(VARIABLE)]
    zeros = (
        _outer_zeros(block, total.filled(each), axes_of(total)) for each in curves if not each.is_nonzero
    )
    return [*map(total.filled, landmarks_of(formula, VARIABLE)), *(x for pair in zeros for x in pair)]


def _outer_zeros(block: Block, curve: sp.Expr, scope: Scope) -> list[sp.Expr]:
    """The first and last change of sign, by a scan and bisection in asinh(x); infinite if there is none."""

    def is_negative(block: Block, v: sp.Expr) -> sp.Expr:
        x = block.name(sp.sinh(v))
        value = block.name(substitute(stable(curve), {VARIABLE: x}))
        return block.name(where(missing(value), sp.nan, where(_less(value, 0), 1, 0)))

    def changes(block: Block, v: sp.Expr, width: sp.Expr) -> sp.Basic:
        return _equal(is_negative(block, v) + is_negative(block, v + width), 1)

    start = block.name((Axis("`cell`", _CELLS) - _CELLS // 2) * _CELL)
    has_zero, found = changes(block, start, _CELL), []
    for op, none in (("min", sp.oo), ("max", -sp.oo)):
        left, each = block.let("zero", scope, where(has_zero, start, none), op), block.sibling()
        width = block.let("width", (), _CELL)
        each.set(width, width / 2)
        each.set(left, where(changes(each, left, width), left, left + width))
        block.statements.append(While(sp.true, each.statements, _BISECTIONS))
        found.append(block.name(sp.sinh(left)))
    return found


class _Forms(NamedTuple):
    """An integrand's log and its weight, for floats."""

    log: sp.Expr
    weight: sp.Expr


@lru_cache(maxsize=256)
def _forms(integrand: Integrand, place: sp.Expr = VARIABLE) -> _Forms:
    formula, weight = (substitute(each, {VARIABLE: place}) for each in (integrand.formula, integrand.weight))
    return _Forms(log_of_density(formula), stable(weight))


def _may_be_singular(integrand: Integrand, end: sp.Expr) -> bool:
    """Whether a root, a pole or a log vanishes at an end other than 0, near which floats are sparse."""
    parts = sp.Tuple(integrand.formula, integrand.weight).atoms(sp.Pow, sp.log)
    bases = (each.args[0] for each in parts if not (each.is_Pow and each.exp.is_Integer and each.exp > 0))
    return end != 0 and not end.is_infinite and any(substitute(x, {VARIABLE: end}) == 0 for x in bases)


class _Sums:
    """Running sums of positive terms, of those times a weight, and of those times its size, over `scope`.

    They are held relative to the largest term so far, whose log is `top`.
    """

    def __init__(self, block: Block, total: Total) -> None:
        self.scope, self._is_average = axes_of(total), isinstance(total, Average)
        self.top = block.let("top", self.scope, -(sp.Integer(10) ** 300))
        self.sums = [block.let("sum", self.scope, 0) for _ in range(3 if self._is_average else 1)]
        self.result = block.let("total", self.scope, sp.nan)

    def add(self, block: Block, log: sp.Expr, weight: sp.Expr, others: Sequence[Entry] = ()) -> list[Entry]:
        """Add the terms exp(log), and give what each sum gained. The `others` keep the sums' scale."""
        largest = block.let("largest", self.scope, log, "max")
        top = block.let("top", self.scope, sp.Max(self.top, largest, evaluate=False))
        rescale, term = block.name(sp.exp(self.top - top)), block.name(sp.exp(log - top))
        weighted = block.name(where(_less(0, term), term * weight, 0)) if self._is_average else term
        terms = (term, weighted, _size(weighted))[: len(self.sums)]
        gains = [block.let("gain", self.scope, each, "sum") for each in terms]
        for each, gain in zip((*self.sums, *others), (*gains, *[0] * len(others)), strict=True):
            block.set(each, each * rescale + gain)
        block.set(self.top, top)
        return gains

    def are_small(self, parts: Sequence[sp.Expr], share: sp.Expr) -> sp.Basic:
        """Whether each of `parts` is at most that share of its sum."""
        sizes = (self.sums[0], self.sums[-1])
        pairs = zip(parts[:2], sizes, strict=False)
        return sp.And(
            _less(0, self.sums[0]), *(sp.Le(_size(x), share * size, evaluate=False) for x, size in pairs)
        )

    def finish(self, block: Block, is_done: sp.Basic, step: sp.Expr) -> None:
        plain = self.sums[0]
        value = self.sums[1] / plain if self._is_average else self.top + sp.log(plain * step)
        block.set(self.result, where(missing(self.result), where(is_done, value, sp.nan), self.result))

    def repeat(self, block: Block, body: Block, limit: int) -> Entry:
        is_open = missing(self.result) & _less(self.sums[0], sp.oo)
        block.statements.append(While(is_open, body.statements, limit))
        return self.result


def written_out(block: Block, total: Total) -> Entry:
    """Write the statements that compute a total, and give the entry that holds it."""
    total = total.func(*map(block.name, total.args))
    return (_sum if total.integrand.is_sum else _integral)(block, total)


def _sum(block: Block, total: Total) -> Entry:
    """Term by term, outward from an end or from 0, until a block is negligible and no peak lies ahead."""
    integrand, sums, each = total.integrand, _Sums(block, total), block.sibling()
    lo, hi = (block.name(total.filled(end)) for end in integrand[1:3])
    done, at = block.let("done", (), 0), Axis("`term`", _TERMS)

    def terms(block: Block, count: sp.Expr, *axes: Axis) -> tuple[Entry, sp.Expr]:
        """The log and the weight of the term that comes after `count` others."""
        half = sp.floor(count / 2)
        outward = where(_equal(2 * half, count), half, -1 - half)
        k = block.name(lo + count if not lo.is_infinite else outward if hi.is_infinite else hi - count)
        log, weight = (substitute(total.filled(form), {VARIABLE: k}) for form in _forms(integrand))
        return block.let("log", (*sums.scope, *axes), where(_less(hi, k), -sp.oo, log)), weight

    # A further peak lies at a landmark, or shows as a rise among terms that lie ever wider apart.
    probe, side, later = Axis("`probe`", _PROBES), Axis("`side`", 2), Axis("`later`", 2)
    count = block.name(2 * sp.floor(_TERMS // 2 * sp.exp((probe + later) * _PROBE_STEP)) + side)
    logs = terms(block, count, probe, side, later)[0]
    first, second = (logs.xreplace({later: sp.S(each)}) for each in (0, 1))
    risen = block.name(where(_less(first, second), second, -sp.oo))
    marks = _marks(block, total)
    edges = edges_of(block, marks, lo, hi, sums.scope)
    nearest = block.name(sp.floor(where(_less(_size(edges), _FAR), edges, 0) + sp.S.Half))
    outward = where(_less(nearest, 0), -1 - 2 * nearest, 2 * nearest)
    before = nearest - lo if not lo.is_infinite else outward if hi.is_infinite else hi - nearest
    before = block.name(sp.Max(before, 0, evaluate=False))
    peaks = [(count.xreplace({later: sp.S.One}), risen), (before, terms(block, before, edges.index[-1])[0])]

    def highest_from(block: Block, start: sp.Expr) -> sp.Expr:
        found = (where(_less(start - 1, place) & ~missing(log), log, -sp.oo) for place, log in peaks)
        return sp.Max(*(block.let("highest", sums.scope, each, "max") for each in found), evaluate=False)

    best, unreached = (highest_from(block, sp.S(start)) for start in (0, _TERMS * _MOST_BLOCKS))
    gains = sums.add(each, *terms(each, done + at, at))
    each.set(done, done + _TERMS)
    is_short = _less(hi - lo, _TERMS * _MOST_BLOCKS)  # then every term is taken
    least = each.name(sp.Max(sums.top, best, evaluate=False) - _FAR_BELOW)
    is_too_far = ~is_short & _less(least, unreached)
    is_past = ~is_short & _less(highest_from(each, done), least) & sums.are_small(gains, _NEGLIGIBLE**2)
    sums.finish(each, _less(hi - lo, done) | is_past, sp.S.One)
    each.set(sums.sums[0], where(is_too_far, sp.oo, sums.sums[0]))
    return sums.repeat(block, each, _MOST_BLOCKS)


def _integral(block: Block, total: Total) -> Entry:
    """The trapezoid rule, as a sum of shifted copies of one grid. It is checked as their number doubles."""
    integrand, sums, each = total.integrand, _Sums(block, total), block.sibling()
    lo, hi = (block.name(stable(total.filled(end))) for end in integrand[1:3])
    marks = _marks(block, total)
    edges = edges_of(block, marks, lo, hi, scope := sums.scope).tensor
    piece, at = Axis("`piece`", len(marks) + 1), Axis("`point`", _POINTS)
    start, stop = edges[(*scope, piece)], edges[(*scope, piece + 1)]
    # `grids` are summed so far, and `coarse` of them were at the last check.
    grids, coarse, step = block.let("grids", (), 0), block.let("coarse", (), 0), 2 * _REACH / _POINTS
    checked = [block.let("checked", scope, 0) for _ in sums.sums[:2]]
    fringe = block.let("fringe", scope, 0)

    shift = each.name(where(_less(0, coarse), (grids - coarse + sp.S.Half) / coarse, 0))
    point = double_exponential(each, start, stop, each.name((at + shift) * step - _REACH))
    log, weight = (substitute(total.filled(form), {VARIABLE: point.value}) for form in _forms(integrand))
    for end, distance, side, is_end in (
        (integrand.lo, point.from_lo, 1, _equal(start, lo) & _less(point.from_lo, point.from_hi)),
        (integrand.hi, point.from_hi, -1, _equal(stop, hi) & _less(point.from_hi, point.from_lo)),
    ):
        if _may_be_singular(integrand, end):
            forms = _forms(integrand, end + side * _DISTANCE)
            near = [substitute(total.filled(form), {_DISTANCE: distance}) for form in forms]
            log, weight = where(is_end, near[0], log), where(is_end, near[1], weight)
    log = each.name(log + sp.log(point.derivative))
    is_extreme = _less(_FAR, point.derivative) | _less(point.derivative * _FAR, 1)  # where oo - oo may arise
    is_void = _equal(start, stop) | (missing(log) & is_extreme)
    log = each.let("log", (*scope, piece, at), where(is_void, -sp.oo, log))
    sums.add(each, log, weight, [*checked, fringe])
    is_outermost = _equal(at, 0) | _equal(at, _POINTS - 1)
    each.set(
        fringe, fringe + each.let("fringe", scope, where(is_outermost, sp.exp(log - sums.top), 0), "sum")
    )

    each.set(grids, grids + 1)
    is_doubled = sp.Ge(grids, 2 * coarse, evaluate=False)
    changes = [new - 2 * old for new, old in zip(sums.sums, checked, strict=False)]
    is_due, has_decayed = is_doubled & _less(_FEWEST_GRIDS - 1, grids), sums.are_small([fringe], _NEGLIGIBLE)
    sums.finish(each, is_due & has_decayed & sums.are_small(changes, _AGREEMENT), step / grids)
    diverges = is_due & _less(_NEGLIGIBLE * sums.sums[0], fringe)  # which no finer grid would cure
    each.set(sums.sums[0], where(diverges, sp.oo, sums.sums[0]))
    for new, old in zip((*sums.sums[:2], grids), (*checked, coarse), strict=True):
        each.set(old, where(is_doubled, new, old))
    return sums.repeat(block, each, _MOST_GRIDS)
