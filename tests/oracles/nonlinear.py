"""Textbook extended and unscented Kalman filters and smoothers, in covariance form (Sarkka, 2013).

Jacobians are by complex steps, so the functions must take complex vectors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Textbook(NamedTuple):
    """x_0 ~ N(start, spread), x_t = move(x_t-1, t) + N(0, drift), y_t = look(x_t, t) + N(0, noise)."""

    start: np.ndarray
    spread: np.ndarray
    move: Callable
    drift: np.ndarray
    look: Callable
    noise: np.ndarray
    angles: tuple[int, ...] = ()
    """The readings whose differences wrap."""


def atan2(y, x):
    """Right to first order in the imaginary parts."""
    turn = (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2)
    return np.arctan2(y.real, x.real) + 1j * turn


def _wrapped(differences, angles):
    differences = differences.copy()
    differences[..., list(angles)] = np.angle(np.exp(1j * differences[..., list(angles)]))
    return differences


def extended(function, mean, covariance, angles=()):
    """The mean and covariance of function(x), and its covariance with x."""
    jacobian = np.array([function(mean + 1e-30j * each).imag * 1e30 for each in np.eye(len(mean))]).T
    return function(mean + 0j).real, jacobian @ covariance @ jacobian.T, covariance @ jacobian.T


def unscented(function, mean, covariance, angles=(), alpha=1, beta=2, kappa=0):
    n = len(mean)
    scale = alpha**2 * (n + kappa)
    root = np.linalg.cholesky(scale * covariance).T
    points = np.vstack([mean, mean + root, mean - root])
    in_mean = np.array([1 - n / scale, *[1 / (2 * scale)] * (2 * n)])
    in_covariance = in_mean + (1 - alpha**2 + beta) * np.eye(2 * n + 1)[0]
    values = np.array([function(each + 0j).real for each in points])
    values = values[0] + _wrapped(values - values[0], angles)
    centred = values - in_mean @ values
    return in_mean @ values, centred.T * in_covariance @ centred, (points - mean).T * in_covariance @ centred


TRANSFORMS = {"ekf": extended, "ukf": unscented}


def filtered(model, readings, method):
    """The log-likelihood, the means and the covariances. NaN is a missing reading."""
    transform, mean, covariance = (
        TRANSFORMS[method],
        np.array(model.start, float),
        np.array(model.spread, float),
    )
    loglik, means, covariances = 0.0, [], []
    for t, reading in enumerate(np.reshape(readings, (len(readings), -1))):
        if t:
            mean, covariance, _ = transform(lambda x, t=t: model.move(x, t), mean, covariance)
            covariance = covariance + model.drift
        expected, spread, cross = transform(lambda x, t=t: model.look(x, t), mean, covariance, model.angles)
        seen = ~np.isnan(reading)
        error = _wrapped(np.where(seen, reading - expected, 0), model.angles)[seen]
        spread = (spread + model.noise)[np.ix_(seen, seen)]
        gain = np.linalg.solve(spread, cross[:, seen].T).T
        loglik -= (error @ np.linalg.solve(spread, error) + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2
        mean, covariance = mean + gain @ error, covariance - gain @ spread @ gain.T
        means.append(mean)
        covariances.append(covariance)
    return loglik, np.array(means), np.array(covariances)


def smoothed(model, readings, method):
    loglik, means, covariances = filtered(model, readings, method)
    for t in reversed(range(len(means) - 1)):
        mean, covariance, cross = TRANSFORMS[method](
            lambda x, t=t: model.move(x, t + 1), means[t], covariances[t]
        )
        gain = np.linalg.solve(covariance + model.drift, cross.T).T
        means[t] += gain @ (means[t + 1] - mean)
        covariances[t] += gain @ (covariances[t + 1] - covariance - model.drift) @ gain.T
    return loglik, means, covariances
