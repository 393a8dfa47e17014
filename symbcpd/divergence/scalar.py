"""Two mixtures of scalar densities or counts, compared by proved quadrature."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import cast

import sympy as sp
from flint import arb, fmpq

from symbcpd.caching import cached_property
from symbcpd.divergence.comparisons import Comparison, Masses, Union, log_ratio_of
from symbcpd.divergence.integrands.base import PairIntegrand, Term
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL, LOG_RATIO
from symbcpd.divergence.integrands.mixtures import Parts
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.same_formula import is_same_throughout
from symbcpd.divergence.shapes import SmoothInterval, has_mass, split
from symbcpd.divergence.shares import NEARLY_EQUAL, ComponentWeights, Infinite, Shares
from symbcpd.network.distributions.base import Distribution
from symbcpd.quadrature import trees
from symbcpd.quadrature.charts import ChangeOfVariable, as_fmpq, charts, is_endless, span
from symbcpd.quadrature.errors import UnboundedError, Undefined
from symbcpd.quadrature.formulas import LOG_OF_COUNT, largest, searched
from symbcpd.quadrature.growth import Horizon
from symbcpd.quadrature.panels import FEW_PANELS, THOROUGH, Segment, plan
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp
from symbcpd.symbolic.writing import write

_SPARE_BITS = 8192
_CHEAP_BITS, _BOXES = 248, 48
_HUGE = 1e4  # the log of an integrand that is not worth probing further
_PROBES = [fmpq(n, 2) for n in (2, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024)]
_STEPS_PER_BIT = 40


class Intervals(Comparison):
    """p and q on intervals where each density is smooth; for counts, on runs of whole numbers."""

    def __init__(self, intervals: list[SmoothInterval], is_count: bool, request: PrecisionRequest) -> None:
        self.given, self.is_count, self.request = intervals, is_count, request
        self.intervals = [run for each in intervals for run in _upward(each)] if is_count else intervals
        self._charts: dict[int, list[tuple[ChangeOfVariable, Parts]]] = {}

    def counts(self, term: Term) -> bool:
        return any(self._counts(term, at) for at in range(len(self.intervals)))

    def _counts(self, term: Term, at: int) -> bool:
        return term.counts(self.intervals[at].parts.values()) and not (term.is_gap and self._are_same[at])

    @cached_property
    def _are_same(self) -> list[bool]:
        """For each interval, whether p and q are equal on it, also where they are written differently."""
        return [each.parts.are_same() or is_same_throughout(each, self.is_count) for each in self.intervals]

    def check_finite(self, term: Term) -> None:
        if term.without_q is not sp.oo:
            return
        alone = [each for each in self.given if all(share.q == 0 for share in each.parts.values())]
        for interval in alone:
            if self.is_count or has_mass(interval):
                raise uncovered(interval.low, interval.high, self.is_count)
        if alone:
            raise UnboundedError(
                f"it cannot be told whether {uncovered(alone[0].low, alone[0].high, False)}. "
                "Give the limits between which p is positive, as in Density(formula, x, lo, hi)."
            )

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        is_cheap = (
            bits <= _CHEAP_BITS and term.is_cheap and all(len(each.parts) <= 2 for each in self.intervals)
        )
        is_cheap &= not self.is_count
        counted = (at for at in range(len(self.intervals)) if self._counts(term, at))
        segments = [segment for at in counted for segment in self._segments_of(term, at, bits, is_cheap)]
        deadline = self.request.deadline
        try:
            planned = plan(segments, bits, deadline, _SPARE_BITS, known, FEW_PANELS if is_cheap else THOROUGH)
        except (UnboundedError, Infinite):  # the first end that diverges gives the reason
            for segment in (each for each in segments if each.stop is None):
                cast(_Tail, segment.tail).check_finite()
            raise
        in_mpmath = planned.evaluate_in_mpmath(deadline) if self.request.in_mpmath else None
        return TrialValue(
            planned.evaluate(deadline), "sum" if self.is_count else "quadrature", True, in_mpmath
        )

    def _charted(self, at: int) -> list[tuple[ChangeOfVariable, Parts]]:
        """An interval under each of its changes of variable. A count needs one only for its tail."""
        if at not in self._charts:
            low, high, parts = self.intervals[at]
            if not self.is_count:
                found = charts(list(parts), low, high, unit=1)
            else:
                found = [span(low, high) if high is not sp.oo else LOG_OF_COUNT]
            self._charts[at] = [(c, [(c.carry(tree), share) for tree, share in parts.items()]) for c in found]
        return self._charts[at]

    def _segments_of(self, term: Term, at: int, bits: int, is_cheap: bool) -> Iterator[Segment]:
        interval = self.intervals[at]
        for chart, parts in self._charted(at):
            integrand = term.integrand(_weighed(term, parts, chart.log_jacobian))
            tail = _Tail(integrand, chart, is_tested=term.without_q is not sp.oo)
            if self.is_count:
                terms = term.integrand(_weighed(term, list(interval.parts.items()), trees.ZERO))
                yield Segment(terms, as_fmpq(interval.low), chart.stop, tail, whole=True, gauge=terms.gauge)
                continue
            integrand.boxes_left = _BOXES * is_cheap
            cuts = _first_cuts(integrand, bits) if is_cheap and chart.stop is None else [chart.start]
            if is_cheap and chart.stop is None and len(cuts) == 1:  # it does not seem to die away
                tail.check_finite()
            yield from (
                Segment(integrand, start, stop, gauge=integrand.gauge) for start, stop in pairwise(cuts)
            )
            yield Segment(integrand, cuts[-1], chart.stop, tail, gauge=integrand.gauge)

    def largest_ratio(self, bits: int) -> TrialValue | sp.Expr:
        within = [each for each in self.intervals if each.parts.sides()[0]]
        flat = [log_ratio_of(*each.parts.values()) for each in within if len(each.parts) == 1]
        formula = max(flat, key=lambda value: sharp(value, MAX_BITS).mid(), default=-sp.oo)
        ratios = ((_ratio(each.parts), *each[:2]) for each in within if len(each.parts) > 1)
        if not (segments := [part for ratio in ratios for part in searched(*ratio, whole=self.is_count)]):
            return formula
        ball = largest(segments, bits + 16, _STEPS_PER_BIT * bits, sharp(formula).exp() if flat else arb(0))
        return TrialValue(ball.log(), "branch and bound") if ball.is_finite() else sp.oo


def uncovered(low: sp.Expr, high: sp.Expr, is_count: bool) -> Infinite:
    """The reason, where only p has mass on an interval or on the counts low <= k < high."""
    is_single = is_count and high - low == 1
    place = f"at {low}" if is_single else f"from {write(low)} to {write(high - int(is_count))}"
    return Infinite(f"p has mass {place}, where q has none")


def _upward(run: SmoothInterval) -> Iterator[SmoothInterval]:
    """A run of counts as runs that have a first one: what comes from -oo is mirrored."""
    if not is_endless(run.low):
        yield run
        return
    stop, mirror = sp.Min(run.high, 0), ChangeOfVariable(sp.S.Zero, sp.S.NegativeOne)
    yield SmoothInterval(1 - stop, sp.oo, Shares((mirror.carry(tree), w) for tree, w in run.parts.items()))
    if stop < run.high:
        yield run._replace(low=stop)


def _first_cuts(integrand: PairIntegrand, bits: int) -> list[fmpq]:
    """Cuts on a half-line, out to where the integrand seems to have died away. That spares tail bounds."""
    with precision(128):
        peak, cuts = float(integrand.envelope(arb(0))), [fmpq(0)]
        for place in _PROBES:
            if (size := float(integrand.envelope(arb(place)))) < peak - 0.7 * bits - 4:
                return [*cuts, place]
            cuts += [place] * (place >= 5 * cuts[-1] and place > 1)
            if not size < _HUGE:
                break
            peak = max(peak, size)
    return [fmpq(0)]


def _weighed(term: Term, parts: Parts, log_jacobian: trees.Tree) -> Parts:
    """The log-densities in a chart's measure."""
    if term.is_homogeneous:
        return [(tree + log_jacobian, share) for tree, share in parts]
    of_p = [(tree + log_jacobian, ComponentWeights(share.p)) for tree, share in parts if share.p != 0]
    return of_p + [(tree, share._replace(p=sp.S.Zero)) for tree, share in parts if share.q != 0]


def _ratio(parts: Shares[trees.Tree]) -> trees.Tree:
    """p/q. Each part of p is divided by q alone, so that what they share cancels exactly."""
    q = [(tree, share.q / share.total) for tree, share in parts.items() if share.q != 0]

    def over_q(own: trees.Tree) -> trees.Tree:
        logs = (tree - own + trees.constant(sp.log(weight)) for tree, weight in q)
        return trees.exp(-reduce(trees.log_add_exp, logs))

    return trees.total(over_q(tree).times(share.p) for tree, share in parts.items() if share.p != 0)


class _Tail:
    """An integrand's bound beyond a horizon. The first time that it has none, it is tested for divergence."""

    def __init__(self, integrand: PairIntegrand, chart: ChangeOfVariable, is_tested: bool) -> None:
        self.integrand, self.chart, self.is_tested = integrand, chart, is_tested

    def __call__(self, horizon: Horizon) -> arb:
        try:
            return self.integrand.tail(horizon)
        except Undefined:
            self.check_finite()
            raise

    def check_finite(self) -> None:
        if not self.is_tested and self.integrand.diverges():
            raise Infinite(f"toward {write(self.chart.end)}, q falls so fast that the integral diverges")
        self.is_tested = True


class ScalarMixtures(Union):
    """Two scalar mixtures: a sum over point masses, plus integrals over smooth intervals."""

    def __init__(self, shares: Shares[Distribution], request: PrecisionRequest) -> None:
        points, intervals = split(shares)
        self.shares, self._cancels = shares, False
        self.points = Masses(points, request)
        self.smooth = Intervals(intervals, next(iter(shares)).kind != "continuous", request)
        super().__init__([self.points, self.smooth] if intervals else [self.points])

    def are_near(self) -> bool:
        return self.shares.are_nearly_equal() or (len(self.parts) == 1 and self.points.are_near())

    def attempt(self, bits: int) -> TrialValue:
        """The integral of p log(p/q) - p + q."""
        # The plain integrand is up to twice as fast, and serves unless its integral turns out to cancel.
        if not self._cancels and self.smooth.counts(GENERALISED_KL) and not self.are_near():
            found = self.total(LOG_RATIO, bits, arb(16 * NEARLY_EQUAL)).plus(self.shares.surplus())
            if found.ball > NEARLY_EQUAL:
                return found
            self._cancels = True
        return self.total(GENERALISED_KL, bits, arb(0))
