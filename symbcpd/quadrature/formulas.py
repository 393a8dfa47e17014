"""Proved enclosures of the integral or the sum of a SymPy formula in one variable."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import sympy as sp
from flint import arb, fmpq

from symbcpd.quadrature import trees
from symbcpd.quadrature.arithmetics import BALLS, Ellipse, Range, TreeFunction
from symbcpd.quadrature.charts import ChangeOfVariable, as_fmpq, charts, compare, pieces
from symbcpd.quadrature.errors import Deadline, UnboundedError
from symbcpd.quadrature.growth import Horizon
from symbcpd.quadrature.lowering import lower
from symbcpd.quadrature.panels import Segment, plan
from symbcpd.quadrature.trees import Arithmetic, Tree, bind
from symbcpd.symbolic.balls import enclose, per_precision, precision, sharp, to_rational

LOG_OF_COUNT = ChangeOfVariable(sp.S.Zero, sp.S.One, 1)  # the tail of a sum is bounded in t = log k
_FEW_TERMS = 200
_CUT_BITS = 4096


class FormulaIntegrand:
    """A tree as an `Integrand` for `panels`."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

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
    side = compare(hi, lo)
    if not side:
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
        ends = list(accumulate((_nearest_whole(part.high) for part in parts), max, initial=lo))
        singles.update(int(end) for end in ends if end is not sp.oo)
        for part, (low, high) in zip(parts, pairwise(ends), strict=True):
            segments += _terms(part.tree, low + 1, high - 1)
    with precision(2 * bits_for(digits) + 64):
        total = sum(
            (enclose(f, {k: arb(single)}) for single in singles), _enclosed(segments, digits, seconds)
        )
    if not total.is_finite():
        raise UnboundedError("a term of the sum is not a real number. Check its divisions and logarithms.")
    return total


def segments_of(tree: Tree, low: sp.Expr, high: sp.Expr) -> list[tuple[ChangeOfVariable, Segment]]:
    """The segments whose integrals add up to that of `tree`, each with its change of variable."""
    found = []
    for piece in pieces(tree, low, high):
        for chart in charts(exponents(piece.tree), piece.low, piece.high):
            carried = _in_chart(piece.tree, chart)
            found.append(
                (chart, Segment(FormulaIntegrand(carried), chart.start, chart.stop, partial(_tail, carried)))
            )
    return found


def _nearest_whole(place: sp.Expr) -> sp.Expr:
    if place.is_Integer or place is sp.oo:
        return place
    with precision(_CUT_BITS):
        ball = sharp(place)
        if not ball.rad() < 0.25:
            raise UnboundedError("a sum's terms have a kink too far out to be placed. Shift the index.")
        return sp.floor(to_rational(ball) + sp.S.Half)


def _terms(tree: Tree, first: sp.Expr, last: sp.Expr) -> Iterator[Segment]:
    """The segment for the terms from `first` to `last`, if there are any."""
    if last is sp.oo:
        yield Segment(
            FormulaIntegrand(tree), as_fmpq(first), None, partial(_tail, _in_chart(tree, LOG_OF_COUNT)), True
        )
    elif first <= last:
        yield Segment(FormulaIntegrand(tree), as_fmpq(first), fmpq(int(last) + 1), whole=True)


def exponents(tree: Tree) -> list[Tree]:
    """`tree` and the polynomials in its exponents, which tell `charts` where its bulk is."""
    return [tree, *(atom.args[0] for atom in tree.atoms() if atom.name == "exp" and not atom.args[0].terms)]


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
