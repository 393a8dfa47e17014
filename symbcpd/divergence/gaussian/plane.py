"""The integral of p log(p/q) between Gaussian mixtures in two dimensions, one line at a time.

On each line both are mixtures again, so the planned rule of one dimension follows every scale and corner.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from flint import arb, arb_mat, ctx

from symbcpd.divergence.gaussian.algebra import Normal, balls
from symbcpd.divergence.gaussian.line import Bump, log_ratio_integral
from symbcpd.divergence.gaussian.line_panels import cuts_across
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights, sides
from symbcpd.errors import LimitError
from symbcpd.quadrature.sampled import sampled_integral
from symbcpd.symbolic.balls import precision, to_mpf

# Lines that run along a corner of q would leave it sharp in the outer integral; few corners run this way.
_TURN = arb_mat([[0.875, 0.46875], [-0.46875, 0.875]])
_NARROW = 1 / 8
_WHITENING_BITS = 1024  # for covariances that are all but singular


class _Placed(NamedTuple):
    mean: arb_mat
    covariance: arb_mat

    def on_line(self, x: arb, log_weight: arb, shift: arb) -> Bump:
        """Its density on the line whose first coordinate is x, in the second less `shift`."""
        variance, determinant = self.covariance[0, 0], self.covariance.det()
        offset = x - self.mean[0, 0]
        height = log_weight - offset * offset / (2 * variance) - (2 * arb.pi() * determinant.sqrt()).log()
        mean = self.mean[1, 0] + self.covariance[0, 1] / variance * offset
        return Bump(height, mean - shift, variance / (2 * determinant))

    def times(self, other: "_Placed") -> "_Placed":
        gain = self.covariance * (self.covariance + other.covariance).inv(nonstop=True)
        return _Placed(self.mean + gain * (other.mean - self.mean), gain * other.covariance)

    def zone(self, nats: float) -> tuple[float, float]:
        return float(self.mean[0, 0]), math.sqrt(2 * nats * float(self.covariance[0, 0]))


def plane_integral(
    shares: Mapping[Normal, ComponentWeights], nats: float, job: PrecisionRequest
) -> TrialValue:
    """To within about exp(-nats)."""
    with precision(ctx.prec + _WHITENING_BITS):
        placed = _whitened(shares)
    weights = [share.balls() for share in shares.values()]
    p, q = (
        [(part, row[side].log()) for part, row in zip(placed, weights, strict=True) if row[side] != 0]
        for side in (0, 1)
    )
    cuts = _cuts([part for part, _ in p], placed, nats)
    inner_nats = nats + math.log(cuts[-1] - cuts[0] + 1) + 8

    def on_line(x: arb) -> arb:
        tallest = max((part.on_line(x, log, arb(0)) for part, log in p), key=lambda bump: bump.height.mid())
        shift = tallest.mean.mid()
        top, bottom = ([part.on_line(x, log, shift) for part, log in side] for side in (p, q))
        found = log_ratio_integral(top, bottom, inner_nats, job)
        if found is None:
            raise LimitError(
                "the components' scales are too far apart for the rule in two dimensions. Bring them closer."
            )
        return found.ball if found.twin is None else arb(arb(found.twin), found.ball.rad())

    with precision(ctx.prec + 64):
        beyond = arb(0, arb(-nats).exp())
        ball = sampled_integral(on_line, list(map(arb, cuts)), arb(-nats - 1).exp()) + beyond
    return TrialValue(ball, "nested quadrature", proved=False, twin=to_mpf(ball) if job.in_mpmath else None)


def _whitened(shares: Mapping[Normal, ComponentWeights]) -> list[_Placed]:
    """In coordinates in which p's narrowest part is round and at the origin."""
    in_p, _ = sides(shares)
    own = min(in_p, key=lambda normal: balls(normal.covariance).det().mid())
    spread = balls(own.covariance)
    first, second = spread[0, 0].sqrt(), (spread.det() / spread[0, 0]).sqrt()
    change = _TURN * arb_mat([[1 / first, 0], [-spread[0, 1] / spread[0, 0] / second, 1 / second]])
    return [
        _Placed(
            change * balls(normal.mean - own.mean), change * balls(normal.covariance) * change.transpose()
        )
        for normal in shares
    ]


def _cuts(p: list[_Placed], parts: list[_Placed], nats: float) -> list[float]:
    """The range, and cuts around each narrow place: a part of p, or where another part crosses one."""
    apart = max(
        abs(float(part.mean[at, 0])) + 1 / float(part.covariance.det()) for part in parts for at in (0, 1)
    )
    zones = [part.zone(nats + 12 + 2 * math.log1p(apart)) for part in p]
    low = min(centre - radius for centre, radius in zones)
    high = max(centre + radius for centre, radius in zones)
    crossings = [a.times(b).zone(2 * nats + 40) for a, b in product(p, parts) if a is not b]
    cuts = {low, (low + high) / 2, high}
    for centre, radius in zones + crossings:
        if radius < _NARROW * (high - low):
            cuts.update(cut for cut in cuts_across(centre, radius, radius) if low < cut < high)
    return sorted(cuts)
