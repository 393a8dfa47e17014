"""The overlap or gap of an order below 1, between Gaussian mixtures in the plane, as an iterated integral."""

import math

from flint import arb, ctx, fmpq

from symbcpd.divergence.gaussian.algebra import Normal
from symbcpd.divergence.gaussian.space import outer_cuts, whitened
from symbcpd.divergence.integrands.powers import Overlap
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.shares import Shares
from symbcpd.quadrature.panels import Segment, plan
from symbcpd.quadrature.rules import sampled_integral
from symbcpd.quadrature.trees import Tree
from symbcpd.symbolic.balls import precision, to_rational

_PROBES = 8  # lines in each first panel, which find the size of the integral
_SPARE_BITS = 8192


def power_integral(
    shares: Shares[Normal], term: Overlap, bits: int, known: arb, request: PrecisionRequest
) -> TrialValue:
    """On each line p and q are mixtures again, for the proved integrator. The outer error is an estimate."""
    size = known.abs_lower()
    nats = bits * math.log(2)
    while True:  # the smaller the integral, the farther out it may lie
        wanted = nats + (max(0, -float(size.log())) if size > 0 else 0)
        with precision(ctx.prec + math.ceil(wanted - nats) * 2):
            lines = _Lines(shares, term, wanted, request)
            found = size.max(lines.rough())
        if size > 0:
            break
        size = found if found > 0 else arb(2) ** -ctx.prec
    with precision(ctx.prec + math.ceil(wanted - nats) * 2):
        tolerance, cuts = found * arb(2) ** -bits, list(map(arb, lines.cuts))
        floor = found / (cuts[-1] - cuts[0])
        ball = sampled_integral(lambda x: lines.across(x, bits + 4, floor), cuts, tolerance / 2)
    return TrialValue(ball + arb(0, tolerance), "nested quadrature", proved=False)


class _Lines:
    """The mixtures, out to where every part has fallen by exp(-nats)."""

    def __init__(self, shares: Shares[Normal], term: Overlap, nats: float, request: PrecisionRequest) -> None:
        self.shares, self.term, self.nats, self.deadline = shares, term, nats + 16, request.deadline
        self.parts = whitened(shares)
        self.cuts = outer_cuts(self.parts, self.parts, nats)

    def rough(self) -> arb:
        """The integral to within a small factor, by the midpoint rule."""
        total = arb(0)
        for low, high in zip(self.cuts, self.cuts[1:], strict=False):
            step = (high - low) / _PROBES
            for k in range(_PROBES):
                total += step * self.across(arb(low + (k + 0.5) * step), 12, total / step).abs_lower()
        return total.abs_lower()

    def across(self, x: arb, bits: int, known: arb) -> arb:
        """The integral along the line at this first coordinate."""
        trees, ends = [], []
        for part in self.parts:
            height, mean, curvature = map(to_rational, part.on_line(x.mid(), arb(0), arb(0)))
            trees.append(Tree((height - curvature * mean**2, 2 * curvature * mean, -curvature)))
            radius = math.sqrt(self.nats / float(curvature))
            ends += [math.floor(mean - radius), math.ceil(mean + radius)]
        integrand = self.term.integrand(list(zip(trees, self.shares.values(), strict=True)))
        segment = Segment(integrand, fmpq(int(min(ends))), fmpq(int(max(ends))))
        return plan([segment], bits, self.deadline, _SPARE_BITS, known).evaluate(self.deadline)
