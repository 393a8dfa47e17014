"""The supremum of formulas' absolute values on a range, by branch and bound on the integrator's bounds."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

import sympy as sp
from flint import arb

from symbcpd.quadrature.arithmetics import BALLS, Ellipse, finite
from symbcpd.quadrature.charts import as_fmpq, charts, pieces
from symbcpd.quadrature.errors import UnboundedError, Undefined
from symbcpd.quadrature.formulas import LOG_OF_COUNT, FormulaIntegrand, exponents
from symbcpd.quadrature.growth import FAR, Horizon
from symbcpd.quadrature.panels import Segment
from symbcpd.quadrature.trees import Tree


def searched(tree: Tree, low: sp.Expr, high: sp.Expr, *, whole: bool = False) -> Iterator[Segment]:
    """The segments for `largest` that cover `tree` on (low, high), or at the integers low <= k < high."""
    if whole:
        stop = as_fmpq(high) if high.is_finite else None
        yield Segment(FormulaIntegrand(tree), as_fmpq(low), stop, _Hull(LOG_OF_COUNT.carry(tree)), True)
        return
    for piece in pieces(tree, low, high):
        for chart in charts(exponents(piece.tree), piece.low, piece.high):
            carried = chart.carry(piece.tree)
            yield Segment(FormulaIntegrand(carried), chart.start, chart.stop, _Hull(carried))


class _Hull:
    """A segment's `tail` that bounds the tree's absolute value past a horizon, in place of its integral."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def __call__(self, horizon: Horizon) -> arb:
        ball = horizon.growth(self.tree).hull()
        if ball is None:
            raise Undefined
        return ball.abs_upper()

    def is_endless(self) -> bool:
        with suppress(Undefined):
            return Horizon(arb(FAR)).growth(self.tree).is_endless()
        return False


def largest(segments: Iterable[Segment], bits: int, steps: int, known: arb) -> arb:
    """A ball around the supremum of the segments' sizes and of `known`; it may be exactly infinite.

    It raises `UnboundedError` after `steps` steps, as it will for a formula that is flat only by cancelling.
    """
    best, order = known.abs_lower(), itertools.count()
    waiting: list[tuple[arb, int, Segment]] = []

    def push(segment: Segment) -> None:
        heapq.heappush(waiting, (-_upper_bound(segment), next(order), segment))

    for segment in segments:
        if segment.stop is None and cast(_Hull, segment.tail).is_endless():
            return arb.pos_inf()
        push(segment)
    for _ in range(steps):
        bound = -waiting[0][0] if waiting else best
        if not waiting or bound <= best * (1 + arb(2) ** -bits):
            return best.union(best.max(known.abs_upper()).max(bound))
        segment = heapq.heappop(waiting)[2]
        if segment.stop is not None:
            places = (segment.start, segment.stop - int(segment.whole))
            values = map(segment.integrand.function(BALLS), map(arb, places))
            best = max(best, *(value.abs_lower() if value.is_finite() else best for value in values))
            if segment.whole and segment.width == 1:
                known = known.abs_upper().max(_upper_bound(segment))
                continue
        for half in segment.halves():
            push(half)
    raise UnboundedError("the largest value of a formula could not be bounded.")


def _upper_bound(segment: Segment) -> arb:
    """An upper bound on the absolute value of a segment's formula."""
    bounds = [arb.pos_inf()]
    if segment.stop is None:
        with suppress(Undefined):
            bounds.append(finite(segment.bound()).upper())
        return min(bounds)
    function = cast(FormulaIntegrand, segment.integrand).current
    half = (segment.width - int(segment.whole)) / 2
    with suppress(Undefined):
        bounds.append(function.over(segment.span).size)
    with suppress(Undefined):
        line = Ellipse.with_axes(arb(segment.centre), arb(half), arb(0))
        bounds.append(finite(function.taylor(line).on(line).real).abs_upper())
    return min(bounds)
