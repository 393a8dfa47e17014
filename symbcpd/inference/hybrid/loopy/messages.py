"""The messages of belief propagation, each a mixture of Gaussians with its weights as logs.

On a finite variable the components have no width and stand one at each state, so the weights are all there is
to hold. A message to a parent may be flat in some direction, so it is held by its natural parameters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.mixture_reduction import fit, merged, reduce, root_of

_WIDER = 2.0  # a likelihood is approximated well out to this many times its variable's sds


def log_sum(logs: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    top = np.max(logs, axis=axis, keepdims=True)
    top = np.where(top > -np.inf, top, 0)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _applied(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class DensityMessage(NamedTuple):
    """A density. Its covariances may be singular."""

    logs: np.ndarray
    means: np.ndarray
    covs: np.ndarray

    @classmethod
    def of(cls, parts: Sequence["DensityMessage"]) -> "DensityMessage":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        _, (mean,), (cov,) = merged(np.exp(self.logs - self.logs.max())[None], self.means, self.covs)
        return mean, cov

    def scaled(self, level: float | np.ndarray) -> "DensityMessage":
        return self._replace(logs=self.logs + level)

    def normalised(self) -> "DensityMessage":
        return self.scaled(-log_sum(self.logs))

    def plus(self, matrix: np.ndarray, other: "DensityMessage") -> "DensityMessage":
        """The density of this variable plus `matrix` times an independent one."""
        size = self.means.shape[1]
        return DensityMessage(
            (self.logs[:, None] + other.logs).ravel(),
            (self.means[:, None] + other.means @ matrix.T).reshape(-1, size),
            (self.covs[:, None] + matrix @ other.covs @ matrix.T).reshape(-1, size, size),
        )

    def times(self, likelihood: "LikelihoodMessage") -> "DensityMessage":
        logs, slopes, precisions = likelihood.smoothed(self.means, self.covs)
        covs, size = self.covs[:, None], self.means.shape[1]
        narrowed = np.linalg.solve(np.eye(size) + covs @ likelihood.precisions, covs + 0 * precisions)
        means = self.means[:, None] + _applied(covs, slopes)
        return DensityMessage(
            (self.logs[:, None] + logs).ravel(), means.reshape(-1, size), narrowed.reshape(-1, size, size)
        )


class LikelihoodMessage(NamedTuple):
    """The sum of exp(log + slope . d - d . precision d / 2), where d is the distance from `origin`."""

    logs: np.ndarray
    slopes: np.ndarray
    precisions: np.ndarray
    origin: np.ndarray

    def at(self, origin: np.ndarray) -> "LikelihoodMessage":
        step = origin - self.origin
        bend = self.precisions @ step
        return LikelihoodMessage(
            self.logs + (self.slopes - bend / 2) @ step, self.slopes - bend, self.precisions, origin
        )

    def times(self, other: "LikelihoodMessage") -> "LikelihoodMessage":
        pairs = zip(self[:3], other.at(self.origin)[:3], strict=True)
        logs, slopes, precisions = ((a[:, None] + b).reshape(-1, *a.shape[1:]) for a, b in pairs)
        return LikelihoodMessage(logs, slopes, precisions, self.origin)

    def smoothed(self, means: np.ndarray, covs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log of each component's mean under each Gaussian, and its slope and precision in the mean."""
        covs, apart = covs[:, None], (means - self.origin)[:, None]
        damper = np.linalg.inv(np.eye(len(self.origin)) + self.precisions @ covs)
        slopes, precisions = _applied(damper, self.slopes), damper @ self.precisions
        bend = _applied(precisions, apart)
        logs = (
            self.logs
            + (np.linalg.slogdet(damper)[1] + (self.slopes * _applied(covs, slopes)).sum(axis=-1)) / 2
        )
        return logs + ((slopes - bend / 2) * apart).sum(axis=-1), slopes - bend, precisions

    def toward(self, old: "LikelihoodMessage", share: float) -> "LikelihoodMessage":
        """Each component moved part of the way back to an older message's, if they can be paired."""
        if len(old.logs) != len(self.logs):
            return self
        pairs = zip(self[:3], old.at(self.origin)[:3], strict=True)
        logs, slopes, precisions = ((1 - share) * new + share * was for new, was in pairs)
        return LikelihoodMessage(logs, slopes, precisions, self.origin)


class Seen(NamedTuple):
    """A vector's value, with NaN where it is missing: a likelihood with no width."""

    value: np.ndarray

    def smoothed(self, means: np.ndarray, covs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As a `LikelihoodMessage`'s. It raises LinAlgError where a covariance is singular."""
        known = ~np.isnan(self.value)
        choose = np.eye(len(known))[known]
        root = np.linalg.cholesky(choose @ covs @ choose.T)
        whiten = np.linalg.inv(root) @ choose
        misses = _applied(whiten, np.where(known, self.value - means, 0))
        scale = np.log(np.diagonal(root, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(axis=1)
        back = whiten.swapaxes(1, 2)
        return (
            (-(misses**2).sum(axis=1) / 2 - scale)[:, None],
            _applied(back, misses)[:, None],
            (back @ whiten)[:, None],
        )


class Frame:
    """Coordinates in which a variable's density, widened, has mean 0 and covariance I."""

    def __init__(self, density: DensityMessage) -> None:
        self.mean, cov = density.moments
        self.basis, self._whiten = root_of(_WIDER**2 * cov)
        self.size = len(self._whiten)

    def weighed(self, likelihood: LikelihoodMessage) -> DensityMessage:
        """The likelihood times the standard normal density."""
        logs, slopes, precisions, _ = likelihood.at(self.mean)
        own = LikelihoodMessage(
            logs, slopes @ self.basis, self.basis.T @ precisions @ self.basis, np.zeros(self.size)
        )
        return DensityMessage(np.zeros(1), np.zeros((1, self.size)), np.eye(self.size)[None]).times(own)

    def unweighed(self, mixture: DensityMessage) -> LikelihoodMessage:
        """The inverse of `weighed`. A component wider than the standard normal is narrowed to it."""
        order = np.argsort(mixture.means[:, 0])
        logs, means, covs = (part[order] for part in mixture)
        values, vectors = np.linalg.eigh(covs)
        values = np.clip(values, np.finfo(float).eps * values.max(axis=1, keepdims=True), 1)
        precisions = vectors / values[:, None] @ vectors.swapaxes(1, 2)
        slopes = _applied(precisions, means)
        logs = logs - (np.log(values) + slopes * means).sum(axis=1) / 2
        return LikelihoodMessage(
            logs,
            slopes @ self._whiten,
            self._whiten.T @ (precisions - np.eye(self.size)) @ self._whiten,
            self.mean,
        )

    def flat(self, level: float = 0.0) -> LikelihoodMessage:
        size = len(self.mean)
        return LikelihoodMessage(np.array([level]), np.zeros((1, size)), np.zeros((1, size, size)), self.mean)


class Budget:
    """Keeps each message to `count` components, and notes whether that ever changed one."""

    def __init__(self, count: int) -> None:
        self.count, self.lossy = count, False

    def density(self, mixture: DensityMessage, *, smooth: bool = False) -> DensityMessage:
        """With `smooth`, its components are the points of a quadrature rule."""
        mixture = DensityMessage(*(part[mixture.logs > -np.inf] for part in mixture))
        if len(mixture.logs) <= self.count:
            return mixture
        self.lossy, top = True, mixture.logs.max()
        weights, means, covs = (fit if smooth else reduce)(
            np.exp(mixture.logs - top), *mixture[1:], self.count
        )
        return DensityMessage(np.log(weights) + top, means, covs)

    def likelihood(self, likelihood: LikelihoodMessage, density: DensityMessage) -> LikelihoodMessage:
        """It stays accurate where `density` has its mass."""
        kept = likelihood.logs > -np.inf
        likelihood = LikelihoodMessage(
            likelihood.logs[kept], likelihood.slopes[kept], likelihood.precisions[kept], likelihood.origin
        )
        if len(likelihood.logs) <= self.count:
            return likelihood
        self.lossy, frame = True, Frame(density)
        if not frame.size:
            return frame.flat(float(log_sum(likelihood.at(frame.mean).logs)))
        return frame.unweighed(self.density(frame.weighed(likelihood)))
