"""Gaussian mixtures in three dimensions or more: proved bounds, and a few digits by quasi-Monte Carlo."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
from flint import arb, arb_mat

from symbcpd.divergence.gaussian.algebra import Normal, QuadraticForm, balls, log_overlap
from symbcpd.divergence.shares import Shares
from symbcpd.quadrature.errors import Deadline

_SCRAMBLES, _LOG_POINTS = 16, 14
_STANDARD_ERRORS = 8


def bounds(shares: Shares[Normal]) -> arb:
    """A ball that holds the integral of p log(p/q), from Jensen's inequality on each pair of parts."""
    origin = next(iter(shares)).mean
    forms = [QuadraticForm.in_balls(normal, origin) for normal in shares]
    p, q, _ = zip(*shares.balls(), strict=True)
    low = high = arb(0)
    for weight, normal, own in zip(p, shares, forms, strict=True):
        if weight.is_zero():
            continue
        exp_minus_kl = [(-_kl_between(normal, own, other, origin)).exp() for other in forms]
        bhattacharyya = [log_overlap([(arb(0.5), own), (arb(0.5), other)], arb.log).exp() for other in forms]
        most_q = (2 * _dot([share.sqrt() for share in q], bhattacharyya).log()).min(sum(q, arb(0)).log())
        low += weight * (_dot(p, exp_minus_kl).log() - most_q)
        # The mean over parts of log(p / part) is bounded through Bhattacharyya's coefficients.
        high += weight * (_dot(p, bhattacharyya).log() - _dot(q, exp_minus_kl).log())
    return low.union(high)


def _dot(weights: Sequence[arb], values: list[arb]) -> arb:
    return sum((weight * value for weight, value in zip(weights, values, strict=True)), arb(0))


def _kl_between(normal: Normal, own: QuadraticForm, other: QuadraticForm, origin: sp.ImmutableMatrix) -> arb:
    """KL from `normal`, whose quadratic form is `own`, to another Gaussian."""
    mean = balls((normal.mean - origin).col_join(sp.ones(1)))
    second = mean * mean.transpose() + balls(sp.diag(normal.covariance, 0))
    expected = ((arb_mat(other.matrix) - arb_mat(own.matrix)) * second).trace()
    return (expected + own.log_determinant - other.log_determinant) / 2


def sampled(shares: Shares[Normal], deadline: Deadline) -> arb:
    """The integral of p log(p/q) by scrambled Sobol points in each part of p, ± eight standard errors."""
    from scipy.special import logsumexp, ndtri
    from scipy.stats.qmc import Sobol

    def floats(matrix: arb_mat) -> np.ndarray:
        return np.array([list(map(float, row)) for row in matrix.tolist()])

    logs_of = [
        [-np.inf if weight == 0 else float(weight.log()) for weight in row[:2]] for row in shares.balls()
    ]
    log_p, log_q = np.array(logs_of).T[:, :, None]
    roots = [np.linalg.cholesky(floats(balls(normal.covariance))) for normal in shares]
    log_constants = np.array([[-np.log(np.diag(root)).sum()] for root in roots])
    size, totals, rare = len(roots[0]), np.zeros(_SCRAMBLES), 0.0
    for normal, root, weight in zip(shares, roots, np.exp(log_p[:, 0]), strict=True):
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
            totals[scramble] += weight * ratios.mean()
            rare += weight * max(1, ratios.std())
    # What lies where no point fell does not show in the spread.
    unseen = rare / _SCRAMBLES * 4 / (_SCRAMBLES << _LOG_POINTS)
    error = _STANDARD_ERRORS * totals.std(ddof=1) / _SCRAMBLES**0.5 + unseen
    return arb(totals.mean(), error + 1e-15 * max(map(np.linalg.cond, roots)) ** 2 * abs(totals.mean()))
