"""Adaptive Gauss quadrature with proved error bounds (Petras's method), for integrals and for sums.

The segment with the largest bound is always taken next. It is dropped if that bound is negligible, given a
Gauss rule if the integrand is analytic and moderate on a Bernstein ellipse around it, and otherwise split.
A narrow peak cannot be missed, because the segment that holds it never has a small bound.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from operator import mul
from typing import Any, NamedTuple, Protocol, cast

from flint import arb, ctx, fmpq

from symbcpd.quadrature.arithmetics import BALLS, Ellipse, Range, finite, mpmath_context, mpmath_numbers
from symbcpd.quadrature.errors import Corner, Deadline, UnboundedError, Undefined
from symbcpd.quadrature.growth import Horizon
from symbcpd.quadrature.programs import Arithmetic
from symbcpd.quadrature.rules import gram, legendre, max_degree, round_bits, round_degree
from symbcpd.symbolic.balls import precision

_NOTHING, _INFINITE = arb(0), arb.pos_inf()
_MAX_HORIZON = 2**100
_MAX_DEPTH = 4000
_SLOW_BITS = 512  # past this, the time limit is checked at every node
_FEW_TERMS, _MANY_TERMS = 32, 2048


class Tuning(NamedTuple):
    """How the planner trades its own work for nodes. Stored certificates state bounds from the defaults."""

    guard_bits: int = 24
    ellipses: tuple[float, ...] = (2, 3.5, 6, 12, 40, 400)  # the sum of the semi-axes, over the half-width
    most_nodes: float = 0.45  # of a panel, for each bit
    few_nodes: float = 0  # with so few for each bit, no other ellipse is tried


THOROUGH = Tuning()
FEW_PANELS = Tuning(guard_bits=8, ellipses=(2.4, 1.5), most_nodes=1.1, few_nodes=0.7)
"""For an integrand that costs a microsecond or two, which a panel's bounds cost fifty times."""


class Integrand(Protocol):
    """A function of t. Each method works at flint's current precision; a bound may raise `Undefined`."""

    def function(self, arithmetic: Arithmetic) -> Callable[[Any], Any]:
        """It, as a function of one number of this arithmetic."""

    def simplified(self, span: Range, tolerance: arb) -> tuple["Integrand | None", arb]:
        """An easier integrand (None for 0), and how far it may be from this one on `span`: about `tolerance`.

        It may raise `Corner`, to say where the span should be cut.
        """

    def real_bound(self, span: Range) -> arb:
        """A bound on its size on a real interval."""

    def complex_bound(self, ellipse: Ellipse) -> arb:
        """A bound on its size on an ellipse in which it is analytic."""


class Segment(NamedTuple):
    """An integral from start to stop; or, if `whole`, a sum over start <= k < stop.

    With no stop, `tail` bounds what lies past a horizon: in t for an integral, and in log k for a sum.
    """

    integrand: Integrand
    start: fmpq
    stop: fmpq | None
    tail: Callable[[Horizon], arb] | None = None
    whole: bool = False
    gauge: Integrand | None = None  # for an integrand that is often 0, another with the same integral

    @property
    def width(self) -> fmpq:
        return cast(fmpq, self.stop) - self.start

    @property
    def centre(self) -> fmpq:
        return self.start + (self.width - int(self.whole)) / 2

    @property
    def span(self) -> Range:
        return Range(arb(self.start), arb(self.start + self.width - int(self.whole)))

    def bound(self) -> arb:
        """A bound on the size of its integral or sum, from the integrand's range alone."""
        if self.stop is not None:
            return self.integrand.real_bound(self.span) * self.width
        if self.tail is None or self.start < (_FEW_TERMS if self.whole else 1):
            raise Undefined
        # The bound on a term falls with k, so the sum from k is below the integral from k - 1.
        return self.tail(Horizon(arb(self.start - 1).log() if self.whole else arb(self.start)))

    def size_bound(self) -> arb:
        """`bound` as one exact number, which is infinite if none is found."""
        with suppress(Undefined):
            return finite(self.bound()).abs_upper()
        return _INFINITE

    def halves(self, corner: arb | None = None) -> tuple["Segment", "Segment"]:
        cut = self.start if corner is None else _fraction(corner.floor() + 1 if self.whole else corner)
        if corner is not None and self.start < cut < cast(fmpq, self.stop):
            return self._replace(stop=cut), self._replace(start=cut)
        if self.stop is None:
            cut = max(2 * self.start, fmpq(_FEW_TERMS if self.whole else 1))
        elif self.whole:  # blocks whose sizes are powers of two share their rules
            cut = self.start + 2 ** ((int(self.width) - 1).bit_length() - 1)
        else:
            cut = self.centre
        return self._replace(stop=cut), self._replace(start=cut)


def _at(bits: int) -> AbstractContextManager[None]:
    """`precision`, for the planner, which holds the lock and seldom needs more bits than it has."""
    return nullcontext() if bits == ctx.prec else precision(bits)


def _fraction(exact: arb) -> fmpq:
    mantissa, exponent = exact.mid().man_exp()
    return mantissa * fmpq(2) ** int(exponent)


class Panel(NamedTuple):
    """A segment with the degree and the precision of its rule."""

    segment: Segment
    degree: int  # 0 for a sum that is taken term by term
    bits: int

    def points(self, deadline: Deadline) -> tuple[list[arb], list[arb]]:
        """Its nodes and their weights."""
        segment = self.segment
        if not self.degree:
            count = int(segment.width)
            return [arb(segment.start + k) for k in range(count)], [arb(1)] * count
        if segment.whole:
            rule = gram(self.degree, int(segment.width), self.bits)
        else:
            rule = legendre(self.degree, self.bits, deadline)
        centre, half = arb(segment.centre), arb(segment.width / 2)
        return [centre + half * node for node in rule.nodes], [half * weight for weight in rule.weights]

    def value(self, deadline: Deadline) -> arb:
        """The rule's sum, in balls."""
        if self.bits > _SLOW_BITS or not self.degree or self.segment.whole:
            return sum(self.terms(BALLS, deadline), _NOTHING)
        deadline.check()
        (nodes, weights), f = (
            legendre(self.degree, self.bits, deadline),
            self.segment.integrand.function(BALLS),
        )
        centre, half = arb(self.segment.centre), arb(self.segment.width / 2)
        return sum(map(mul, weights, [f(centre + half * node) for node in nodes])) * half

    def terms(self, numbers: Arithmetic, deadline: Deadline) -> Iterator[Any]:
        """Each weight times the integrand at its node."""
        f = self.segment.integrand.function(numbers)
        for node, weight in zip(*self.points(deadline), strict=True):
            deadline.check()
            yield numbers.ball(weight) * f(numbers.ball(node))


class QuadraturePlan(NamedTuple):
    panels: list[Panel]
    error: arb  # a bound on what the rules miss, tails and dropped parts included
    bits: int

    def evaluate(self, deadline: Deadline) -> arb:
        """A ball that holds the value."""
        parts = [arb(0, self.error)]
        for panel in self.panels:
            with precision(max(panel.bits, self.bits)):
                parts.append(panel.value(deadline))
        with precision(max(self.bits, *(panel.bits for panel in self.panels), 0) + 64):
            return sum(parts, _NOTHING)

    def evaluate_in_mpmath(self, deadline: Deadline) -> Any:
        """The same rules, with every value and sum formed by mpmath."""
        terms: list[Any] = []
        for panel in self.panels:
            with precision(panel.bits):
                terms += panel.terms(mpmath_numbers(panel.bits), deadline)
        return mpmath_context(self.bits).fsum(terms)


def plan(
    segments: Iterable[Segment],
    bits: int,
    deadline: Deadline,
    spare: int,
    known: arb = _NOTHING,
    tuning: Tuning = THOROUGH,
) -> QuadraturePlan:
    """Panels whose error is near 2^-bits of the integral of the absolute value, or of `known` if larger.

    Where the integrand cancels, the precision of a panel rises by up to `spare` bits.
    """
    with precision(round_bits(bits + tuning.guard_bits)):
        return _PanelPlanner(bits, deadline, spare, known, tuning).plan(segments)


class _Fit(NamedTuple):
    """The integrand is at most `size` on the Bernstein ellipse with parameter `rho`."""

    rho: float
    size: arb

    def error(self, segment: Segment, degree: int) -> arb:
        # Twice the rule's mass, times the distance from polynomials of degree 2n - 1 (Bernstein).
        return 4 * segment.width * self.size / ((self.rho - 1) * arb(self.rho) ** (2 * degree - 1))

    def degree(self, segment: Segment, tolerance: arb) -> float:
        """The number of nodes that brings the error down to `tolerance`."""
        if not tolerance > 0:
            return 0.0 if self.size.is_zero() else math.inf
        excess = self.error(segment, 0) / tolerance
        return 0.0 if excess <= 1 else float(excess.upper().log()) / (2 * math.log(self.rho))


class _PanelPlanner:
    def __init__(self, bits: int, deadline: Deadline, spare: int, known: arb, tuning: Tuning) -> None:
        self.bits, self.deadline, self.spare, self.tuning = bits, deadline, spare, tuning
        self.base = round_bits(bits + tuning.guard_bits)
        self.share = arb(2) ** -bits
        self.scale = known.abs_lower()  # the largest part of the integral found so far
        # A heap of segments and their bits, by (-bound, has a stop, -serial number): the largest bound comes
        # first, and among unbounded ones tails and then the newest, so as to fail early.
        self.waiting: list[tuple[arb, bool, int, Segment, int]] = []
        self.left_out = _NOTHING  # by simplifying the integrand
        self.order = itertools.count()
        self.kept: list[tuple[Segment, _Fit | None, int]] = []

    def plan(self, segments: Iterable[Segment]) -> QuadraturePlan:
        for segment in segments:
            self._push(segment, self.base)
        while self.waiting and not -self.waiting[0][0] <= self.scale * self.share:
            self.deadline.check()
            minus_bound, _, _, segment, bits = heapq.heappop(self.waiting)
            corner = None
            if segment.stop is not None:
                bits, size = self._sample(segment)
                try:
                    if self._keep(segment, bits, size):
                        continue
                except Corner as found:
                    corner = found.place
            _refuse_if_endless(segment, bounded=minus_bound.is_finite(), depth=_MAX_DEPTH + self.bits)
            for half in segment.halves(corner):
                self._push(half, bits)
        error, panels = self.left_out - sum(minus_bound for minus_bound, *_ in self.waiting), []
        for segment, fit, bits in self.kept:
            degree = round_degree(fit.degree(segment, self.scale * self.share)) if fit else 0
            error += fit.error(segment, degree) if fit else 0
            panels.append(Panel(segment, degree, bits))
        return QuadraturePlan(panels, error.abs_upper(), self.base)

    def _push(self, segment: Segment, bits: int) -> None:
        with _at(bits):
            bound = segment.size_bound()
        heapq.heappush(self.waiting, (-bound, segment.stop is not None, -next(self.order), segment, bits))

    def _sample(self, segment: Segment) -> tuple[int, arb]:
        """The precision that the segment needs, and a rough value for it."""
        depth = int(abs(segment.centre / segment.width)).bit_length()  # the bits that tell its ends apart
        guard = self.tuning.guard_bits
        bits = round_bits(self.bits + guard + depth)
        most, step = bits + self.spare, segment.width * fmpq(37, 128)
        places = [segment.centre - step, segment.centre + step]
        if segment.whole:
            places = [fmpq((place + fmpq(1, 2)).floor()) for place in places]
        while True:
            with _at(bits):
                f = (segment.gauge or segment.integrand).function(BALLS)
                size = (abs(f(arb(places[0]))) + abs(f(arb(places[1])))) * segment.width / 2
            if size.is_finite() and size.rad() <= self.share * max(self.scale, size.abs_lower()):
                return bits, size.abs_upper()
            if bits >= most:
                return bits, size.abs_upper() if size.is_finite() else arb(0)
            lacking = self.bits + guard - size.rel_accuracy_bits()
            bits = round_bits(min(most, bits + (lacking if size > 0 else bits)))

    def _keep(self, segment: Segment, bits: int, size: arb) -> bool:
        """Keep the segment as a panel if a rule of moderate degree is accurate enough on it."""
        scale = max(self.scale, size)
        fit, change = None, _NOTHING
        easier: Integrand | None = segment.integrand
        if not (segment.whole and segment.width <= _FEW_TERMS):
            with _at(bits), suppress(Undefined):
                easier, change = segment.integrand.simplified(
                    segment.span, scale * self.share / segment.width
                )
            if easier is not None:
                segment = segment._replace(integrand=easier)
                with _at(bits):
                    fit, degree = _best_fit(segment, scale * self.share, bits, self.tuning)
                if fit is None or degree > min(self.tuning.most_nodes * bits, max_degree(bits)):
                    return False
                if segment.whole and degree > 2 and int(segment.width) < max(_MANY_TERMS, 4 * degree):
                    fit = None
        self.kept += [] if easier is None else [(segment, fit, bits)]
        self.scale, self.left_out = scale, self.left_out + change * segment.width
        return True


@lru_cache(maxsize=256)
def _semi_axes(rho: float, bits: int) -> tuple[arb, arb]:
    return (rho + 1 / arb(rho)) / 2, (rho - 1 / arb(rho)) / 2


def _best_fit(segment: Segment, tolerance: arb, bits: int, tuning: Tuning) -> tuple[_Fit | None, float]:
    """The ellipse that needs the lowest degree, and that degree."""
    centre, half = arb(segment.centre), arb(segment.width / 2)
    best, least = None, math.inf
    is_growing = tuning.ellipses[0] < tuning.ellipses[-1]
    for rho in tuning.ellipses:
        ellipse = Ellipse.with_axes(centre, *map(half.__mul__, _semi_axes(rho, bits)))
        try:
            fit = _Fit(rho, finite(segment.integrand.complex_bound(ellipse)).abs_upper())
        except Undefined:
            if is_growing:
                break
            continue
        if not (degree := fit.degree(segment, tolerance)) < least:
            break
        best, least = fit, degree
        if degree <= max(6, tuning.few_nodes * bits) or (is_growing and degree > bits):
            break
    return best, least


def _refuse_if_endless(segment: Segment, *, bounded: bool, depth: int) -> None:
    """Raise once a tail has receded too far, or a segment has been halved too often."""
    if segment.stop is None and segment.start > _MAX_HORIZON and not (bounded and segment.whole):
        raise UnboundedError(
            "no bound was found for what lies toward one end of the range: it may diverge there, "
            "or fall too slowly. Check the formula's tails."
        )
    if segment.stop is not None and segment.width * 2 ** (depth if bounded else depth // 10) < 1:
        raise UnboundedError(
            "the formula could not be bounded near a point inside the range: it may have a pole there, "
            "or not be real. Check its divisions, roots and logarithms."
        )
