"""Two mixtures p and q of the same densities: their values at points, and bounds on intervals and ellipses.

All bounds are formed from logs, which stay in range.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from flint import acb, arb

from symbcpd.caching import cached_property
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.quadrature.arithmetics import Ellipse, Range, TaylorModel
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.programs import Arithmetic
from symbcpd.quadrature.trees import Tree

_RIGHT_ANGLE = 1.57
_LEAST_SUM = 0.125
_ONE = arb(1)

Parts = Sequence[tuple[Tree, ComponentWeights]]  # each log-density, with the log-Jacobian, and its weights


class MixtureWeight(NamedTuple):
    at: int  # the index of its density
    value: arb
    log: arb  # the log of its absolute value


Side = list[MixtureWeight]


class Weights(NamedTuple):
    """The nonzero weights of p, of q and of q - p."""

    p: Side
    q: Side
    difference: Side

    @classmethod
    def of(cls, parts: Parts) -> "Weights":
        columns = zip(*(share.balls() for _, share in parts), strict=True)
        p, q, difference = ([pair for pair in enumerate(each) if not pair[1].is_zero()] for each in columns)
        return cls(
            [MixtureWeight(at, ball, ball.log()) for at, ball in p],
            [MixtureWeight(at, ball, ball.log()) for at, ball in q],
            [MixtureWeight(at, ball, ball.abs_upper().log()) for at, ball in difference],
        )


def exp_above(log_value: arb) -> arb:
    """An exact number that is at least the exponential."""
    return log_value.upper().exp().upper()


class WeightedSum:
    """One mixture, in an arithmetic of points."""

    def __init__(self, side: Side, arithmetic: Arithmetic) -> None:
        self.terms = [(at, arithmetic.ball(value), arithmetic.ball(log)) for at, value, log in side]
        self.functions, self.zero = arithmetic.functions, arithmetic.ball(arb(0))
        self.is_plain = len(side) == 1 and side[0].value == 1

    def at(self, densities: Sequence[Any]) -> Any:
        return reduce(add, [densities[at] * value for at, value, _ in self.terms] or [self.zero])

    def log(self, logs: Sequence[Any]) -> Any:
        if self.is_plain:
            return logs[self.terms[0][0]]
        terms = [logs[at] + log for at, _, log in self.terms]
        return self.functions["logsumexp"](terms) if len(terms) > 1 else terms[0]


def log_range(side: Side, ranges: Sequence[Range]) -> Range:
    """Bounds on the log of a mixture, from bounds on its components' logs."""
    if len(side) == 1:
        at, value, log = side[0]
        return ranges[at] if value == 1 else Range(ranges[at].low + log, ranges[at].high + log)
    low = max((weight.log + ranges[weight.at].low).lower() for weight in side)
    high = max((weight.log + ranges[weight.at].high).upper() for weight in side)
    return Range(low, high + arb(len(side)).log())


class OnInterval:
    """Bounds on the logs of p, q and |q - p| on a real interval. Of the last, only `high` is one."""

    def __init__(self, weights: Weights, ranges: Sequence[Range]) -> None:
        self.weights, self.ranges = weights, ranges

    @cached_property
    def p(self) -> Range:
        return log_range(self.weights.p, self.ranges)

    @cached_property
    def q(self) -> Range:
        return log_range(self.weights.q, self.ranges)

    @cached_property
    def difference(self) -> Range:
        return log_range(self.weights.difference, self.ranges)


class ZeroFreeSum(NamedTuple):
    """A mixture on an ellipse, as exp(`lead`) times a sum of real part >= `least` and modulus <= `most`."""

    lead: TaylorModel
    least: arb = _ONE
    most: arb = _ONE

    @property
    def slack(self) -> arb:
        """A bound on the modulus of the sum's log."""
        return arb(0) if self.most is _ONE else self.most.log() - self.least.log() + 2


class OnEllipse:
    """Bounds on p and q on a complex ellipse. Each raises `Undefined` unless what it needs is analytic."""

    def __init__(self, weights: Weights, taylors: Mapping[int, TaylorModel], ellipse: Ellipse) -> None:
        self.weights, self.taylors, self.ellipse = weights, taylors, ellipse

    @cached_property
    def p(self) -> ZeroFreeSum:
        return self.zero_free(self.weights.p)

    @cached_property
    def q(self) -> ZeroFreeSum:
        return self.zero_free(self.weights.q)

    @cached_property
    def between_leads(self) -> acb:
        """A box that holds the log of the ratio of p's lead to q's."""
        return self.p.lead.minus(self.q.lead).on(self.ellipse)

    def size(self, side: Side, over: TaylorModel | None = None) -> arb:
        """A bound on the modulus of a mixture, or of it divided by exp(`over`)."""
        models = ((log, self.taylors[at].minus(over) if over else self.taylors[at]) for at, _, log in side)
        return reduce(add, (exp_above(log + model.on(self.ellipse).real) for log, model in models))

    def log_ratio(self) -> arb:
        """A bound on |log(p/q)|."""
        return self.between_leads.abs_upper() + self.p.slack + self.q.slack

    def power(self, order: arb) -> arb:
        """A bound on |p^order q^(1 - order)|, for an order that is not negative."""
        p, q, rest = self.p, self.q, 1 - order
        size = exp_above(p.lead.times(order).plus(q.lead.times(rest)).on(self.ellipse).real)
        if p.most is q.most is _ONE:
            return size
        return size * p.most**order * (q.most**rest).max(q.least**rest)

    def zero_free(self, side: Side) -> ZeroFreeSum:
        """Show that a mixture has no zero here.

        Only a term whose phase differs from the largest term's by over a right angle can cancel it.
        """
        terms = [self.taylors[at] if value == 1 else self.taylors[at].shifted(log) for at, value, log in side]
        if len(terms) == 1:
            return ZeroFreeSum(terms[0])
        lead = max(range(len(terms)), key=lambda at: terms[at].value.real.mid())
        least = most = arb(1)
        for term in terms[:lead] + terms[lead + 1 :]:
            ratio = term.minus(terms[lead]).on(self.ellipse)
            size = exp_above(ratio.real)
            most += size
            least -= 0 if abs(ratio.imag) < _RIGHT_ANGLE else size
        if not least > _LEAST_SUM:
            raise Undefined
        return ZeroFreeSum(terms[lead], least, most)
