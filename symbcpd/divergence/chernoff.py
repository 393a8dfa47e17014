"""Pairs for which Chernoff's coefficient M(s), the integral of p^s q^(1 - s), has a closed form.

It gives Rényi's and Hellinger's divergence at once. By Mellin's formula, the Jensen-Shannon divergence and
the total variation are integrals of M up a path from s = 1/2, in however many dimensions p and q lie.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy as sp
from flint import acb, arb, ctx, fmpq

from symbcpd.divergence.comparisons import Comparison
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.difference import Excess
from symbcpd.divergence.integrands.powers import Overlap, PowerGap, ShannonGap, ShannonOverlap
from symbcpd.divergence.measures import BHATTACHARYYA
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights, Infinite
from symbcpd.divergence.signs import held_log
from symbcpd.quadrature.arithmetics import Ellipse, Range, finite
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.growth import Horizon
from symbcpd.quadrature.panels import THOROUGH, Segment, Tuning, plan
from symbcpd.quadrature.programs import Arithmetic
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp

_SPARE_BITS = 4096
_IN_A_STRIP = Tuning(guard_bits=8, ellipses=(1.55, 2.3, 4), most_nodes=0.8)
_ON_A_PATH = (ShannonOverlap, ShannonGap, Excess)


class Continuation(NamedTuple):
    """M as a function of a complex s in the upper half-plane, at one precision."""

    at: Callable[[acb, acb], acb]  # (s, z) to M(s) exp(z); not finite on a box that meets a cut
    drift: arb = arb(0)  # c, where |M(s)| goes as exp(c Re s) far out
    beyond: Callable[[acb], arb] | None = None
    """A bound on Re(log M(s) - c s) at s, and on from there along a ray that is within 30° of upright."""
    is_proved: bool = True
    is_costly: bool = False  # then the bounds use only that |M(s)| <= 1 for Re s from 0 to 1


class ChernoffPair(Comparison):
    """One part of p and another of q, with their weights. A subclass gives the closed forms."""

    def __init__(self, weights: ComponentWeights, request: PrecisionRequest) -> None:
        self.of_p, self.of_q, self.request = weights.p, weights.q / weights.total, request

    def symbols(self) -> set[sp.Basic]:
        return self.of_p.free_symbols | self.of_q.free_symbols

    def kl(self) -> sp.Expr:
        raise NotImplementedError

    def log_coefficient(self, order: sp.Expr) -> sp.Expr:
        """log M(order), which may be infinite, or have cases."""
        raise NotImplementedError

    def continuation(self) -> Continuation:
        raise NotImplementedError

    def counts(self, term: Term) -> bool:
        return not (isinstance(term, PowerGap) and term.order == 0)

    def is_exact(self, term: Term) -> bool:
        return not isinstance(term, _ON_A_PATH)

    def formula(self, term: Term) -> Closed:
        if isinstance(term, _ON_A_PATH):
            return Closed()
        if not isinstance(term, Overlap) or term.order == 1:
            return Closed(self.of_p * (self.kl() + held_log(self.of_p / self.of_q)))
        weights = term.order * held_log(self.of_p) + (1 - term.order) * held_log(self.of_q)
        cases = _cases(self.log_coefficient(term.order))
        values = [
            (log if log is sp.oo else sp.exp(log + weights, evaluate=False), test) for log, test in cases
        ]
        return Closed(values[0][0] if len(values) == 1 else sp.Piecewise(*values))

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        if isinstance(term, _ON_A_PATH):
            return self._on_a_path(term, bits)
        if (total := self.formula(term).expr) is sp.oo:
            raise Infinite("q falls so fast that the integral diverges")
        if isinstance(term, PowerGap):
            order, surplus = term.order, self.of_q - self.of_p
            total = surplus + (total if order == 1 else (self.of_p - total) / (1 - order))
        return TrialValue(sharp(total, MAX_BITS), "closed form")

    def cancelled_bits(self) -> int:
        """What a gap loses when found from its overlap. It is at least a third of the gap of order 1/2."""
        least = ChernoffPair.total(self, PowerGap(BHATTACHARYYA.order), ctx.prec, arb(0)).ball
        return 4 + max(0, math.ceil(-float((least / sharp(self.of_p + self.of_q)).log()) / math.log(2)))

    def _on_a_path(self, term: Term, bits: int) -> TrialValue:
        bits += self.cancelled_bits() if term.is_gap else 0
        with precision(bits + 64):
            of_p, of_q, continued = sharp(self.of_p), sharp(self.of_q), self.continuation()
            path = (_Ray if isinstance(term, Excess) else _Line)(continued, of_p.log(), of_q.log())
            segment = Segment(path, fmpq(0), None, path.tail)
            planned = plan(
                [segment],
                bits,
                self.request.deadline,
                _SPARE_BITS,
                of_p.max(of_q),
                _IN_A_STRIP if continued.is_costly else THOROUGH,
            )
            ball = planned.evaluate(self.request.deadline)
            if term.is_gap:
                ball = of_p * sharp(term.without_q) + of_q * sharp(term.without_p) - ball
        return TrialValue(ball, "contour integral", continued.is_proved)


def _cases(value: sp.Expr) -> list[tuple[sp.Expr, Any]]:
    return [case.args for case in value.args] if isinstance(value, sp.Piecewise) else [(value, True)]


@dataclass(eq=False)
class _Line:
    """The Jensen-Shannon overlap: the integral over w > 0 of 2 Re M(1/2 + iw) / ((1 + 4w²) cosh πw)."""

    continued: Continuation
    log_p: arb
    log_q: arb

    def weighted(self, s: acb, shift: Any = 0) -> acb:
        return self.continued.at(s, s * (self.log_p - self.log_q) + self.log_q + shift)

    def at(self, w: acb) -> acb:
        fall = -arb.pi() * w
        numerator = self.weighted(acb(0.5) + acb(0, 1) * w, fall)
        return 4 * numerator / ((1 + 2j * w) * (1 - 2j * w) * (1 + (2 * fall).exp()))

    def tail(self, horizon: Horizon) -> arb:
        return 2 * ((self.log_p + self.log_q) / 2 - arb.pi() * horizon.start).exp()

    def function(self, arithmetic: Arithmetic) -> Callable[[arb], arb]:
        return lambda t: self.at(acb(t)).real

    def simplified(self, span: Range, tolerance: arb) -> tuple["_Line", arb]:
        return self, arb(0)

    def real_bound(self, span: Range) -> arb:
        return self._size(acb(span.low.union(span.high)))

    def complex_bound(self, ellipse: Ellipse) -> arb:
        return self._size(ellipse.centre + ellipse.offset)

    def _size(self, w: acb) -> arb:
        if not self.continued.is_costly:
            return finite(self.at(w)).abs_upper()
        height, nearest = w.imag.abs_upper(), w.real.abs_lower()
        if not height < 0.5:
            raise Undefined
        kernel = (
            (1 - 4 * height * height + 4 * nearest * nearest) * (arb.pi() * nearest).cosh() * height.cos_pi()
        )
        return finite(2 * self.log_p.max(self.log_q).exp() / kernel).abs_upper()


class _Ray(_Line):
    """The integral of min(p, q), as that of M(s) / (2πi s (1 - s)) up a path that leans where M falls.

    The variable is t, for s = 1/2 + direction sinh(t).
    """

    def __init__(self, continued: Continuation, log_p: arb, log_q: arb) -> None:
        super().__init__(continued, log_p, log_q)
        self.drift = self.continued.drift + self.log_p - self.log_q
        self.lean = -0.5 if self.drift > 0 else 0.5 if self.drift < 0 else 0.0
        self.direction = acb(self.lean, 0.875)

    def at(self, w: acb) -> acb:
        s = 0.5 + self.direction * w.sinh()
        return self.weighted(s) * self.direction * w.cosh() / s / (1 - s) / acb(0, arb.pi())

    def tail(self, horizon: Horizon) -> arb:
        reach = horizon.start.sinh()
        if self.lean == 0:  # there |M(s)| is at most M(1/2)
            return ((self.log_p + self.log_q) / 2).exp() / reach
        assert self.continued.beyond is not None  # the pairs without it have another total variation
        s = 0.5 + self.direction * reach
        return (self.continued.beyond(s) + self.drift * s.real + self.log_q).upper().exp() / reach
