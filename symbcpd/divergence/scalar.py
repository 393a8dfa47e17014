"""The divergence between two mixtures of scalar densities or counts, by proved quadrature."""

from collections.abc import Iterator

import sympy as sp
from flint import arb

from symbcpd.caching import cached_property
from symbcpd.divergence import tables
from symbcpd.divergence.integrands import GeneralisedKl, LogRatio, NegativeEntropy, Parts
from symbcpd.divergence.result import PrecisionRequest, TrialValue, added
from symbcpd.divergence.shapes import SmoothInterval, has_mass, is_same_throughout, split
from symbcpd.divergence.shares import NEARLY_EQUAL, ComponentWeights, Infinite, Shares
from symbcpd.divergence.signs import vanishing_factors
from symbcpd.network.distributions.base import Distribution
from symbcpd.quadrature.charts import ChangeOfVariable, as_fmpq, charts, span
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.quadrature.formulas import LOG_OF_COUNT
from symbcpd.quadrature.panels import Segment, plan
from symbcpd.quadrature.trees import ZERO
from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.writing import write

_SPARE_BITS = 8192
_Charted = tuple[SmoothInterval, ChangeOfVariable, Parts]


class ScalarMixtures:
    """KL between two scalar mixtures: a sum over point masses, plus integrals over smooth intervals."""

    def __init__(self, shares: Shares[Distribution], request: PrecisionRequest) -> None:
        self.shares, self.request, self._cancels = shares, request, False
        self.is_count = next(iter(shares)).kind != "continuous"
        self.points, self.intervals = split(shares)

    def check_finite(self) -> None:
        """Raise `Infinite` if the supports or the tails show that it is."""
        for place, share in self.points.items():  # a mass with symbols is left to the closed form
            if share.q == 0 and vanishing_factors(share.p) == []:
                raise Infinite(f"p has mass at {place}, where q has none")
        uncovered = [each for each in self.intervals if all(share.q == 0 for share in each.parts.values())]
        for interval in uncovered:
            if self.is_count or has_mass(interval):
                raise Infinite(f"p has mass {_place(interval, self.is_count)}, where q has none")
        if uncovered:
            raise UnboundedError(
                f"it cannot be told whether p has mass {_place(uncovered[0], False)}, where q has none. "
                "Give the limits between which p is positive, as in Density(formula, x, lo, hi)."
            )
        with precision(128):
            for interval, chart, parts in self._charts:
                endless = chart.stop is None and any(share.q == 0 for share in interval.parts.values())
                if endless and LogRatio(parts).diverges():
                    raise Infinite(f"toward {write(chart.end)}, q falls so fast that the integral diverges")

    def is_zero(self) -> bool:
        """Whether p and q are the same, also where they are written differently."""
        return self.points.are_same() and all(map(is_same_throughout, self.differing))

    @cached_property
    def differing(self) -> list[SmoothInterval]:
        """The intervals on which p and q are not the same formula."""
        return [interval for interval in self.intervals if not interval.parts.are_same()]

    @cached_property
    def _charts(self) -> list[_Charted]:
        return [charted for interval in self.differing for charted in _charted(interval, self.is_count)]

    def attempt(self, bits: int) -> TrialValue:
        entries = self.points.balls()
        on_points = [tables.summed(entries, in_mpmath=self.request.in_mpmath)] if entries else []
        if not self.differing:
            return added(on_points)
        # The plain integrand is up to twice as fast, and serves unless its integral turns out to cancel.
        if not self._cancels and not self.shares.are_nearly_equal():
            rest = TrialValue(self.shares.surplus() - self.points.surplus(), "")
            found = added([*on_points, rest, self._integrate(LogRatio, bits, arb(16 * NEARLY_EQUAL))])
            if found.ball > NEARLY_EQUAL:
                return found
            self._cancels = True
        known = on_points[0].ball if entries else arb(0)
        return added([*on_points, self._integrate(GeneralisedKl, bits, known)])

    def _integrate(self, form: type[LogRatio], bits: int, known: arb) -> TrialValue:
        charts = (each for each in self._charts if form is GeneralisedKl or each[0].parts.sides()[0])
        segments = [_segment(form, each, self.is_count) for each in charts]
        return integrate(segments, bits, self.request, known, self.is_count)


def integrate(
    segments: list[Segment], bits: int, request: PrecisionRequest, known: arb, is_count: bool
) -> TrialValue:
    """The integral, or for counts the sum. Its accuracy is relative to the total with the `known` part."""
    planned = plan(segments, bits, request.deadline, _SPARE_BITS, known)
    in_mpmath = planned.evaluate_in_mpmath(request.deadline) if request.in_mpmath else None
    ball = planned.evaluate(request.deadline)
    return TrialValue(ball, "sum" if is_count else "quadrature", in_mpmath=in_mpmath)


def negative_entropy_segments(intervals: list[SmoothInterval], is_count: bool) -> Iterator[Segment]:
    """The integral of p log p, as that of p log(p/q) with q = 1."""
    for interval in intervals:
        parts = Shares([*interval.parts.items(), (ZERO, ComponentWeights(q=sp.S.One))])
        for charted in _charted(interval._replace(parts=parts), is_count):
            yield _segment(NegativeEntropy, charted, is_count)


def _charted(interval: SmoothInterval, is_count: bool) -> Iterator[_Charted]:
    """The interval under each of its changes of variable. An unbounded count needs one only for its tail."""
    if not is_count:
        found = charts(list(interval.parts), interval.low, interval.high)
    else:
        found = [span(interval.low, interval.high) if interval.high.is_finite else LOG_OF_COUNT]
    for chart in found:
        parts = interval.parts.items()
        yield interval, chart, [(chart.carry(tree) + chart.log_jacobian, share) for tree, share in parts]


def _segment(form: type[LogRatio], charted: _Charted, is_count: bool) -> Segment:
    interval, chart, parts = charted
    integrand = form(parts)
    if is_count:
        terms = form(list(interval.parts.items()))
        return Segment(terms, as_fmpq(interval.low), chart.stop, integrand.tail, whole=True)
    return Segment(integrand, chart.start, chart.stop, integrand.tail)


def _place(interval: SmoothInterval, is_count: bool) -> str:
    if is_count and interval.high - interval.low == 1:
        return f"at {interval.low}"
    return f"from {write(interval.low)} to {write(interval.high - int(is_count))}"
