"""The panels into which a range is cut, at first and at each split."""

from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import at_most, largest, less, smallest
from symbcpd.kernels.ir.tensors import Axis, Scope, where
from symbcpd.kernels.totals.fejer import POINTS
from symbcpd.kernels.totals.integrands import Integrands
from symbcpd.symbolic.floats.operations import Magnitude
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.totals import Total

PART = Axis("`part`", 8)
FARTHEST, _SMALLEST = sp.Float(2.0**1020), sp.Float(2.0**-1000)
_RESOLUTION = sp.Float(2.0**-47)


class Panel(NamedTuple):
    """The points from anchor + start to anchor + stop. The offsets have one sign. A sum leaves `stop` out."""

    start: sp.Expr
    stop: sp.Expr
    anchor: sp.Expr = sp.S.Zero

    @property
    def reach(self) -> sp.Expr:
        return largest(Magnitude(self.start), Magnitude(self.stop))

    @property
    def is_finest(self) -> sp.Basic:
        """Whether floats are too sparse in it for its parts."""
        return at_most(self.stop - self.start, _RESOLUTION * self.reach + 4 * _SMALLEST)


def first_panels(block: Block, total: Total, integrands: Integrands) -> list[Panel]:
    """The range, cut at 0, and near each singular end."""
    ends = total.integrand[1:3]
    lo, hi = (integrands.fixed(stable(end)) for end in ends)
    lo = block.name(where(less(lo, -FARTHEST), -FARTHEST, lo))
    hi = block.name(where(less(FARTHEST, hi), FARTHEST, hi))
    if total.integrand.is_sum:
        lo, hi = block.name(sp.ceiling(lo, evaluate=False)), block.name(sp.floor(hi, evaluate=False) + 1)
    inner, found = [lo, hi], []
    for at, (end, inward) in enumerate(((lo, 1), (hi, -1))):
        if ends[at] in integrands.singular_ends:
            inner[at] = block.name(end + inward * smallest(hi - lo, Magnitude(end)) / 2)
            start, stop = (sp.S.Zero, block.name(inner[at] - end))[::inward]
            found.append(Panel(start, stop, end))
    middle = block.name(smallest(largest(0, inner[0]), inner[1]))
    return [Panel(inner[0], middle), Panel(middle, inner[1]), *found]


def split(block: Block, whole: Panel, scope: Scope, is_sum: bool) -> Panel:
    """Equal parts, or for a panel that spans orders of magnitude, parts that are equal in asinh(log|x|)."""
    edge = Axis("`edge`", PART.size + 1)
    start, stop, share = whole.start, whole.stop, edge / PART.size
    first, last = (block.name(largest(Magnitude(end), 2 if is_sum else _SMALLEST)) for end in (start, stop))
    low, high = (block.name(sp.asinh(sp.log(end, evaluate=False), evaluate=False)) for end in (first, last))
    spread = where(less(start, 0), -1, 1) * sp.exp(sp.sinh(block.name(low + (high - low) * share)))
    is_wide = less(4 * smallest(first, last), largest(first, last))
    if is_sum:
        is_wide &= less(PART.size * POINTS, stop - start)
    inside = block.name(where(is_wide, spread, start + block.name(stop - start) * share))
    inside = sp.floor(inside, evaluate=False) if is_sum else inside
    ends = where(less(edge, 1), start, where(less(edge, PART.size), inside, stop))
    edges = block.let("edges", (*scope, edge), ends).tensor
    starts, stops = (block.let("end", (*scope, PART), edges[(*scope, PART + at)]) for at in (0, 1))
    return Panel(starts, stops, whole.anchor)
