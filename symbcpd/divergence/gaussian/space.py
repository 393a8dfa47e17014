"""The integral of p log(p/q) between Gaussian mixtures in two dimensions or more.

In two it is an iterated integral: on each line both are mixtures again, so the inner integral is `line`'s,
and the outer rule is adaptive Clenshaw-Curtis. In more there are proved bounds, and `sampled` gives digits.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb, arb_mat, ctx

from symbcpd.divergence.gaussian.algebra import Normal, QuadraticForm, balls, log_overlap
from symbcpd.divergence.gaussian.line import GaussianTerm, cuts_across, log_ratio_integral
from symbcpd.divergence.result import PrecisionRequest, TrialValue
from symbcpd.divergence.shares import Shares
from symbcpd.errors import LimitError
from symbcpd.quadrature.rules import sampled_integral
from symbcpd.symbolic.balls import precision, to_mpf

# Where one part of q takes over from another, log q has a near-kink. Inner lines parallel to it would
# leave it in the outer integrand, so the axes are turned by an angle that models seldom have.
_ROTATION = arb_mat([[0.875, 0.46875], [-0.46875, 0.875]])
_NARROW = 1 / 8
_WHITENING_BITS = 1024  # for covariances that are all but singular
_VARIATIONAL_ROUNDS = 20


class _Gaussian2d(NamedTuple):
    mean: arb_mat
    covariance: arb_mat

    def on_line(self, x: arb, log_weight: arb, shift: arb) -> GaussianTerm:
        """Its density on the line whose first coordinate is x, in the second less `shift`."""
        variance, determinant = self.covariance[0, 0], self.covariance.det()
        offset = x - self.mean[0, 0]
        log_height = log_weight - offset * offset / (2 * variance) - (2 * arb.pi() * determinant.sqrt()).log()
        mean = self.mean[1, 0] + self.covariance[0, 1] / variance * offset
        return GaussianTerm(log_height, mean - shift, variance / (2 * determinant))

    def times(self, other: "_Gaussian2d") -> "_Gaussian2d":
        """The Gaussian that is proportional to the product of the two densities."""
        gain = self.covariance * (self.covariance + other.covariance).inv(nonstop=True)
        return _Gaussian2d(self.mean + gain * (other.mean - self.mean), gain * other.covariance)

    def zone(self, nats: float) -> tuple[float, float]:
        """The centre and radius, in the first coordinate, beyond which it falls by exp(-nats)."""
        return float(self.mean[0, 0]), math.sqrt(2 * nats * float(self.covariance[0, 0]))


def plane_integral(shares: Shares[Normal], nats: float, request: PrecisionRequest) -> TrialValue:
    """The integral, to within about exp(-nats)."""
    placed = whitened(shares)
    rows = list(zip(placed, shares.balls(), strict=True))
    p, q = ([(part, row[side].log()) for part, row in rows if row[side] != 0] for side in (0, 1))
    cuts = outer_cuts([part for part, _ in p], placed, nats)
    inner_nats = nats + math.log(cuts[-1] - cuts[0] + 1) + 8

    def on_line(x: arb) -> arb:
        terms = (part.on_line(x, log, arb(0)) for part, log in p)
        shift = max(terms, key=lambda term: term.log_height.mid()).mean.mid()
        top, bottom = ([part.on_line(x, log, shift) for part, log in side] for side in (p, q))
        found = log_ratio_integral(top, bottom, inner_nats, request)
        if found is None:
            wrong = "the components' scales are too far apart for the rule in two dimensions"
            raise LimitError(f"{wrong}. Bring them closer.")
        return found.ball if found.in_mpmath is None else arb(arb(found.in_mpmath), found.ball.rad())

    with precision(ctx.prec + 64):
        beyond = arb(0, arb(-nats).exp())
        ball = sampled_integral(on_line, list(map(arb, cuts)), arb(-nats - 1).exp()) + beyond
    in_mpmath = to_mpf(ball) if request.in_mpmath else None
    return TrialValue(ball, "nested quadrature", proved=False, in_mpmath=in_mpmath)


def whitened(shares: Shares[Normal]) -> list[_Gaussian2d]:
    with precision(ctx.prec + _WHITENING_BITS):
        return _whitened(shares)


def _whitened(shares: Shares[Normal]) -> list[_Gaussian2d]:
    """The parts, in coordinates in which p's narrowest has mean 0 and a spherical covariance."""
    own = min(shares.sides()[0], key=lambda normal: balls(normal.covariance).det().mid())
    covariance = balls(own.covariance)
    first, second = covariance[0, 0].sqrt(), (covariance.det() / covariance[0, 0]).sqrt()
    shear = -covariance[0, 1] / covariance[0, 0] / second
    change = _ROTATION * arb_mat([[1 / first, 0], [shear, 1 / second]])
    moments = ((balls(normal.mean - own.mean), balls(normal.covariance)) for normal in shares)
    return [_Gaussian2d(change * mean, change * spread * change.transpose()) for mean, spread in moments]


def outer_cuts(p: list[_Gaussian2d], parts: list[_Gaussian2d], nats: float) -> list[float]:
    """The outer rule's first cuts: its ends, and around each narrow part of p or overlap with one."""
    apart = max(abs(float(mean[at, 0])) + 1 / float(spread.det()) for mean, spread in parts for at in (0, 1))
    zones = [part.zone(nats + 12 + 2 * math.log1p(apart)) for part in p]
    low = min(centre - radius for centre, radius in zones)
    high = max(centre + radius for centre, radius in zones)
    crossings = [a.times(b).zone(2 * nats + 40) for a, b in product(p, parts) if a is not b]
    cuts = {low, (low + high) / 2, high}
    for centre, radius in zones + crossings:
        if radius < _NARROW * (high - low):
            cuts.update(cut for cut in cuts_across(centre, radius, radius) if low < cut < high)
    return sorted(cuts)


def jensen_bounds(shares: Shares[Normal]) -> arb:
    """A ball that holds the integral of p log(p/q), from Jensen's inequality on each pair of parts."""
    origin = next(iter(shares)).mean
    forms = [QuadraticForm.in_balls(normal, origin) for normal in shares]
    p, q, _ = zip(*shares.balls(), strict=True)
    low, high, rows = arb(0), arb(0), []
    for weight, normal, own in zip(p, shares, forms, strict=True):
        if weight.is_zero():
            continue
        mean = balls((normal.mean - origin).col_join(sp.ones(1)))
        second = mean * mean.transpose() + balls(sp.diag(normal.covariance, 0))
        exp_minus_kl = []  # of the divergence from this part to each
        for other in forms:
            expected = ((arb_mat(other.matrix) - arb_mat(own.matrix)) * second).trace()
            exp_minus_kl.append((-(expected + own.log_determinant - other.log_determinant) / 2).exp())
        bhattacharyya = [log_overlap([(arb(0.5), own), (arb(0.5), other)], arb.log).exp() for other in forms]
        most_q = (2 * _dot([share.sqrt() for share in q], bhattacharyya).log()).min(sum(q, arb(0)).log())
        low += weight * (_dot(p, exp_minus_kl).log() - most_q)
        # The mean over parts of log(p / part) is bounded through Bhattacharyya's coefficients.
        high += weight * (_dot(p, bhattacharyya).log() - _dot(q, exp_minus_kl).log())
        rows.append((weight, exp_minus_kl))
    low = low.max(-shares.surplus()) if low.is_finite() else -shares.surplus()
    return low.union(min(high.upper(), _variational_bound(rows, q), key=_or_infinity))


def _or_infinity(bound: arb) -> arb:
    return bound if bound.is_finite() else arb.pos_inf()


def _variational_bound(rows: list[tuple[arb, list[arb]]], q: Sequence[arb]) -> arb:
    """Hershey and Olsen's upper bound, which is small where p and q have nearly the same parts.

    Each row is a part of p: its weight, and exp(-KL) to every part. Each part of q is shared out among
    those, in any way at all, and the log-sum inequality does the rest.
    """
    p, near = (np.array(each, dtype=object) for each in zip(*rows, strict=True))

    def bound(shares: np.ndarray) -> tuple[arb, np.ndarray]:
        shares = np.frompyfunc(arb.mid, 1, 1)(shares)
        parts = (
            near
            * shares
            * [w / total if total > 0 else arb(0) for w, total in zip(q, shares.sum(axis=0), strict=True)]
        )
        totals = parts.sum(axis=1)
        return _dot(list(p), [(a / b).log() for a, b in zip(p, totals, strict=True)]).upper(), parts * (
            p / totals
        )[:, None]

    middles = np.frompyfunc(arb.mid, 1, 1)(near)
    nearest = np.frompyfunc(arb, 1, 1)(1.0 * (np.arange(len(p))[:, None] == middles.argmax(axis=0)))
    shares = p[:, None] * near
    for _ in range(_VARIATIONAL_ROUNDS):
        found, shares = bound(shares)
    return min(found, bound(nearest)[0], key=_or_infinity)


def _dot(weights: Sequence[arb], values: list[arb]) -> arb:
    return sum((weight * value for weight, value in zip(weights, values, strict=True)), arb(0))
