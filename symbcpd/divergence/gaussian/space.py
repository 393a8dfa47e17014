"""The integral of p log(p/q) between Gaussian mixtures in two dimensions or more.

In two it is an iterated integral: on each line both are mixtures again, so the inner integral is `line`'s,
and the outer rule is adaptive Clenshaw-Curtis. In more, quasi-Monte Carlo gives a few digits, within bounds.
"""

import math
from collections.abc import Callable, Sequence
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
from symbcpd.quadrature.errors import Deadline
from symbcpd.quadrature.rules import sampled_integral
from symbcpd.symbolic.balls import precision, to_mpf

# Where one part of q takes over from another, log q has a near-kink. Inner lines parallel to it would
# leave it in the outer integrand, so the axes are turned by an angle that models seldom have.
_ROTATION = arb_mat([[0.875, 0.46875], [-0.46875, 0.875]])
_NARROW = 1 / 8
_WHITENING_BITS = 1024  # for covariances that are all but singular
_SCRAMBLES, _LOG_POINTS = 16, 14
_STANDARD_ERRORS = 8

FloatTerm = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of log p and log q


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
    low = high = arb(0)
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
    return low.union(high)


def _dot(weights: Sequence[arb], values: list[arb]) -> arb:
    return sum((weight * value for weight, value in zip(weights, values, strict=True)), arb(0))


def by_sampling(shares: Shares[Normal], deadline: Deadline, term: FloatTerm | None = None) -> arb:
    """The integral of p log(p/q) by scrambled Sobol points in each part of p, ± eight standard errors.

    For the integral of another `term`, which p + q must bound, the points are drawn from p + q.
    """
    from scipy.special import logsumexp, ndtri
    from scipy.stats.qmc import Sobol

    def floats(matrix: arb_mat) -> np.ndarray:
        return np.array([list(map(float, row)) for row in matrix.tolist()])

    logs_of = [[-np.inf if w == 0 else float(w.log()) for w in row[:2]] for row in shares.balls()]
    log_p, log_q = np.array(logs_of).T[:, :, None]
    roots = [np.linalg.cholesky(floats(balls(normal.covariance))) for normal in shares]
    log_constants = np.array([[-np.log(np.diag(root)).sum()] for root in roots])
    size, totals, rare = len(roots[0]), np.zeros(_SCRAMBLES), 0.0
    drawn = log_p if term is None else np.logaddexp(log_p, log_q)
    for normal, root, weight in zip(shares, roots, np.exp(drawn[:, 0]), strict=True):
        if not weight:
            continue
        offsets = np.array([floats(balls(normal.mean - other.mean)) for other in shares])
        scales, shifts = np.linalg.solve(roots, root[None]), np.linalg.solve(roots, offsets)
        for scramble in range(_SCRAMBLES):
            deadline.check()
            z = ndtri(Sobol(size, seed=scramble).random_base2(_LOG_POINTS).T + 2.0**-31)
            squares = [np.square(a @ z + b).sum(axis=0) for a, b in zip(scales, shifts, strict=True)]
            logs = log_constants - np.array(squares) / 2
            ratios = logsumexp(logs + log_p, axis=0) - logsumexp(logs + log_q, axis=0)
            if term is not None:
                ratios = term(-np.logaddexp(0, -ratios), -np.logaddexp(0, ratios))
            totals[scramble] += weight * ratios.mean()
            rare += weight * max(1, ratios.std())
    # What lies where no point fell does not show in the spread.
    unseen = rare / _SCRAMBLES * 4 / (_SCRAMBLES << _LOG_POINTS)
    error = _STANDARD_ERRORS * totals.std(ddof=1) / _SCRAMBLES**0.5 + unseen
    return arb(totals.mean(), error + 1e-15 * max(map(np.linalg.cond, roots)) ** 2 * abs(totals.mean()))
