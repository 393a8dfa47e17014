"""Proved enclosures of the integral, the sum or the largest size of a formula in one variable."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

import sympy as sp
from flint import arb

from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import BALLS, Ellipse, Range, TreeFunction, finite
from symbcpd.quadrature.charts import ChangeOfVariable, as_fmpq, charts, compare, pieces
from symbcpd.quadrature.errors import Deadline, UnboundedError, Undefined
from symbcpd.quadrature.growth import FAR, Horizon
from symbcpd.quadrature.panels import Segment, plan
from symbcpd.quadrature.programs import Arithmetic, bind
from symbcpd.quadrature.trees import Tree, lower
from symbcpd.symbolic.balls import enclose, per_precision, precision, sharp, to_rational

LOG_OF_COUNT = ChangeOfVariable(sp.S.Zero, sp.S.One, 1)  # the tail of a sum is bounded in t = log k
_FEW_TERMS = 200
_CUT_BITS = 4096


@dataclass(eq=False)
class FormulaIntegrand:
    """A tree as an `Integrand` for `panels`."""

    tree: Tree

    @property
    @per_precision
    def current(self) -> TreeFunction:
        """The tree at the working precision."""
        return TreeFunction(self.tree)

    def function(self, arithmetic: Arithmetic) -> Callable[[Any], Any]:
        return self.current.at if arithmetic is BALLS else bind(self.tree, arithmetic)

    def simplified(self, span: Range, tolerance: arb) -> tuple["FormulaIntegrand", arb]:
        return self, arb(0)

    def real_bound(self, span: Range) -> arb:
        return self.current.over(span).size

    def complex_bound(self, ellipse: Ellipse) -> arb:
        return self.current.within(ellipse).abs_upper()


def bits_for(digits: int) -> int:
    """Bits for so many digits, and for the errors of a few thousand panels to add up."""
    return math.ceil(digits * math.log2(10)) + 12


def enclose_integral(
    f: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, digits: int = 30, *, seconds: float = 10.0
) -> arb:
    """A ball that holds the integral of `f`, whose only symbol is `x`, and so proves that it converges.

    The ends are exact constants or infinite. The radius is near 10^-digits of the integral of |f|.
    It raises `UnboundedError` where it cannot bound a tail or a pole, and `TimeLimitError`.

    >>> x = sp.Symbol("x")
    >>> enclose_integral(sp.exp(-x) / sp.sqrt(x), x, 0, sp.oo).str(20, radius=False)
    '1.7724538509055160273'
    """
    lo, hi = sp.S(lo), sp.S(hi)
    if not (side := compare(hi, lo)):
        return arb(0)
    low, high = (lo, hi) if side > 0 else (hi, lo)
    segments = [segment for _, segment in segments_of(lower(f, x), low, high)]
    with precision(bits_for(digits) + 32):
        return side * _enclosed(segments, digits, seconds)


def enclose_sum(
    f: sp.Expr, k: sp.Symbol, lo: sp.Expr, hi: sp.Expr, digits: int = 30, *, seconds: float = 10.0
) -> arb:
    """As `enclose_integral`, for the sum of `f` over the integers lo <= k <= hi; empty if hi < lo.

    >>> k = sp.Symbol("k")
    >>> enclose_sum(1 / sp.factorial(k), k, 0, sp.oo).str(20, radius=False)
    '2.7182818284590452354'
    """
    lo, hi = sp.S(lo), sp.S(hi)
    if lo is -sp.oo:
        left = enclose_sum(f.xreplace({k: -k}), k, sp.Max(-hi, 0), sp.oo, digits, seconds=seconds)
        with precision(bits_for(digits) + 32):
            return left + enclose_sum(f, k, sp.S.One, hi, digits, seconds=seconds)
    if not (lo.is_Integer and (hi.is_Integer or hi is sp.oo)):
        raise UnboundedError(f"a sum runs from {lo} to {hi}. Give it whole numbers as limits.")
    singles: set[int] = set()
    segments: list[Segment] = []
    if hi - lo < _FEW_TERMS:
        singles.update(range(lo, hi + 1))
    else:
        parts = pieces(lower(f, k, whole=True), lo, hi)
        # A cut such as log(8)/log(2) may be whole without showing it, so the term nearest each goes alone.
        ends = list(accumulate((nearest_whole(part.high) for part in parts), max, initial=lo))
        singles.update(int(end) for end in ends if end is not sp.oo)
        for part, (low, high) in zip(parts, pairwise(ends), strict=True):
            terms, first = FormulaIntegrand(part.tree), low + 1
            if high is sp.oo:
                tail = partial(_tail, _in_chart(part.tree, LOG_OF_COUNT))
                segments.append(Segment(terms, as_fmpq(first), None, tail, whole=True))
            elif first < high:
                segments.append(Segment(terms, as_fmpq(first), as_fmpq(high), whole=True))
    with precision(2 * bits_for(digits) + 64):
        alone = (enclose(f, {k: arb(single)}) for single in singles)
        total = sum(alone, _enclosed(segments, digits, seconds))
    if not total.is_finite():
        raise UnboundedError("a term of the sum is not a real number. Check its divisions and logarithms.")
    return total


def _charted(tree: Tree, low: sp.Expr, high: sp.Expr) -> Iterator[tuple[ChangeOfVariable, Tree]]:
    """Changes of variable that cover (low, high), each with the form that `tree` takes there."""
    for start, stop, piece in pieces(tree, low, high):
        # The polynomials in its exponents tell where its bulk is.
        exponents = (atom.args[0] for atom in piece.atoms() if atom.name == "exp" and not atom.args[0].terms)
        yield from ((chart, piece) for chart in charts([piece, *exponents], start, stop))


def segments_of(tree: Tree, low: sp.Expr, high: sp.Expr) -> list[tuple[ChangeOfVariable, Segment]]:
    """The segments whose integrals add up to that of `tree`, each with its change of variable."""
    carried = ((chart, _in_chart(piece, chart)) for chart, piece in _charted(tree, low, high))
    return [(c, Segment(FormulaIntegrand(f), c.start, c.stop, partial(_tail, f))) for c, f in carried]


def nearest_whole(place: sp.Expr) -> sp.Expr:
    if place.is_Integer or place is sp.oo:
        return place
    with precision(_CUT_BITS):
        ball = sharp(place)
        if not ball.rad() < 0.25:
            raise UnboundedError("a sum's terms have a kink too far out to be placed. Shift the index.")
        return sp.floor(to_rational(ball) + sp.S.Half)


def _in_chart(tree: Tree, chart: ChangeOfVariable) -> Tree:
    """The integrand in the new variable, Jacobian included."""
    return chart.carry(tree) * trees.exp(chart.log_jacobian)


def _tail(tree: Tree, horizon: Horizon) -> arb:
    return horizon.growth(tree).integral_bound()


def _enclosed(segments: list[Segment], digits: int, seconds: float) -> arb:
    deadline, bits = Deadline.after(seconds), bits_for(digits)
    ball = plan(segments, bits, deadline, spare=4 * bits).evaluate(deadline)
    if not ball.is_finite():
        raise UnboundedError(
            "the formula is not real somewhere in the range. Check its roots and logarithms."
        )
    return ball


def searched(tree: Tree, low: sp.Expr, high: sp.Expr, *, whole: bool = False) -> Iterator[Segment]:
    """The segments for `largest` that cover `tree` on (low, high), or at the integers low <= k < high."""
    if whole:
        stop = as_fmpq(high) if high.is_finite else None
        yield Segment(FormulaIntegrand(tree), as_fmpq(low), stop, _Hull(LOG_OF_COUNT.carry(tree)), True)
        return
    for chart, piece in _charted(tree, low, high):
        carried = chart.carry(piece)
        yield Segment(FormulaIntegrand(carried), chart.start, chart.stop, _Hull(carried))


@dataclass
class _Hull:
    """A segment's `tail` that bounds the tree's absolute value past a horizon, in place of its integral."""

    tree: Tree

    def __call__(self, horizon: Horizon) -> arb:
        if (ball := horizon.growth(self.tree).hull()) is None:
            raise Undefined
        return ball.abs_upper()

    def is_endless(self) -> bool:
        with suppress(Undefined):
            return Horizon(arb(FAR)).growth(self.tree).is_endless()
        return False


def largest(segments: Iterable[Segment], bits: int, steps: int, known: arb) -> arb:
    """A ball around the supremum of the segments' sizes and of `known`; it may be exactly infinite.

    It is found by branch and bound. It raises `UnboundedError` after `steps` steps, as it will for a formula
    that is flat only by cancelling.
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
    if segment.stop is None:
        return segment.size_bound()
    bounds = [arb.pos_inf()]
    function = cast(FormulaIntegrand, segment.integrand).current
    half = (segment.width - int(segment.whole)) / 2
    with suppress(Undefined):
        bounds.append(function.over(segment.span).size)
    with suppress(Undefined):
        line = Ellipse.with_axes(arb(segment.centre), arb(half), arb(0))
        bounds.append(finite(function.taylor(line).on(line).real).abs_upper())
    return min(bounds)
