"""The divergence between two mixtures of scalar densities or counts, by proved quadrature."""

from collections.abc import Iterator

import sympy as sp
from flint import arb

from symbcpd.caching import cached_property
from symbcpd.divergence import tables
from symbcpd.divergence.integrands import Gap, LogRatio, Surprise, WeightedDensity
from symbcpd.divergence.result import PrecisionRequest, TrialValue, added
from symbcpd.divergence.shapes import SmoothInterval, has_mass, is_even_throughout, split
from symbcpd.divergence.shares import SLIGHT, ComponentWeights, Infinite, Shares, is_slight, surplus_of
from symbcpd.quadrature.charts import ChangeOfVariable, as_fmpq, charts, span
from symbcpd.quadrature.errors import UnboundedError
from symbcpd.quadrature.formulas import LOG_OF_COUNT
from symbcpd.quadrature.panels import Segment, plan
from symbcpd.quadrature.trees import ZERO
from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.writing import write

_SPARE_BITS = 8192


class Scalars:
    """Two mixtures laid out on the line."""

    def __init__(self, shares: Shares, job: PrecisionRequest) -> None:
        self.job = job
        self.whole = next(iter(shares)).kind != "continuous"
        self.points, self.stretches = split(shares)
        self.shares = list(shares.values())
        self._cancels = False

    def check_finite(self) -> None:
        """Raise `Infinite` if the supports or the tails show that it is."""
        tables.check_points(self.points)
        uncovered = [each for each in self.stretches if all(share.q == 0 for share in each.parts.values())]
        for stretch in uncovered:
            if self.whole or has_mass(stretch):
                raise Infinite(f"p has mass {_place(stretch, self.whole)}, where q has none")
        if uncovered:
            raise UnboundedError(
                f"it cannot be told whether p has mass {_place(uncovered[0], self.whole)}, where q has none. "
                "Give the limits between which p is positive, as in Density(formula, x, lo, hi)."
            )
        with precision(128):
            for stretch, chart, parts in self._charts:
                endless = chart.stop is None and any(share.q == 0 for share in stretch.parts.values())
                if endless and LogRatio(parts).diverges():
                    raise Infinite(f"toward {write(chart.end)}, q falls so fast that the integral diverges")

    def is_zero(self) -> bool:
        """Whether p and q are the same, also where they are written differently."""
        if not all(share.is_even for share in self.points.values()):
            return False
        return all(map(is_even_throughout, self.uneven))

    @cached_property
    def uneven(self) -> list[SmoothInterval]:
        """The stretches on which p and q are not the same formula."""
        return [
            stretch
            for stretch in self.stretches
            if not all(share.is_even for share in stretch.parts.values())
        ]

    @cached_property
    def _charts(self) -> list[tuple[SmoothInterval, ChangeOfVariable, list[WeightedDensity]]]:
        return [laid for stretch in self.uneven for laid in _charted(stretch, self.whole)]

    def attempt(self, bits: int) -> TrialValue:
        entries = [share.balls() for share in self.points.values()]
        on_points = [tables.summed(entries, in_mpmath=self.job.in_mpmath)] if entries else []
        if not self.uneven:
            return added(on_points)
        if not self._cancels and not is_slight(share.balls() for share in self.shares):
            rest = TrialValue(surplus_of(share.balls() for share in self.shares) - surplus_of(entries), "")
            found = added([*on_points, rest, self._integrate(LogRatio, bits, arb(16 * SLIGHT))])
            if found.ball > SLIGHT:
                return found
            self._cancels = True
        return added([*on_points, self._integrate(Gap, bits, on_points[0].ball if entries else arb(0))])

    def _integrate(self, form: type[LogRatio], bits: int, known: arb) -> TrialValue:
        segments = [
            _segment(form, stretch, chart, parts, self.whole)
            for stretch, chart, parts in self._charts
            if form is Gap or any(share.p != 0 for share in stretch.parts.values())
        ]
        return integrate(segments, bits, self.job, known, self.whole)


def integrate(
    segments: list[Segment], bits: int, job: PrecisionRequest, known: arb, whole: bool
) -> TrialValue:
    planned = plan(segments, bits, job.deadline, _SPARE_BITS, known)
    twin = planned.evaluate_in_mpmath(job.deadline) if job.in_mpmath else None
    return TrialValue(planned.evaluate(job.deadline), "sum" if whole else "quadrature", twin=twin)


def surprise_segments(stretches: list[SmoothInterval], whole: bool) -> Iterator[Segment]:
    """The integral of p log p, as that of p log(p/q) with q = 1."""
    for stretch in stretches:
        flat = stretch.parts.get(ZERO, ComponentWeights())._replace(q=sp.S.One)
        for laid in _charted(stretch._replace(parts=stretch.parts | {ZERO: flat}), whole):
            yield _segment(Surprise, *laid, whole)


def _charted(
    stretch: SmoothInterval, whole: bool
) -> Iterator[tuple[SmoothInterval, ChangeOfVariable, list[WeightedDensity]]]:
    """The stretch on each of its charts. An endless count has one only for its tail."""
    if not whole:
        found = charts(list(stretch.parts), stretch.low, stretch.high)
    else:
        found = [span(stretch.low, stretch.high) if stretch.high.is_finite else LOG_OF_COUNT]
    for chart in found:
        parts = [
            WeightedDensity(chart.carry(tree) + chart.log_slope, share)
            for tree, share in stretch.parts.items()
        ]
        yield stretch, chart, parts


def _segment(
    form: type[LogRatio],
    stretch: SmoothInterval,
    chart: ChangeOfVariable,
    parts: list[WeightedDensity],
    whole: bool,
) -> Segment:
    integrand = form(parts)
    if whole:
        terms = form([WeightedDensity(*pair) for pair in stretch.parts.items()])
        return Segment(terms, as_fmpq(stretch.low), chart.stop, integrand.tail, whole=True)
    return Segment(integrand, chart.start, chart.stop, integrand.tail)


def _place(stretch: SmoothInterval, whole: bool) -> str:
    if whole and stretch.high - stretch.low == 1:
        return f"at {stretch.low}"
    return f"from {write(stretch.low)} to {write(stretch.high - int(whole))}"
