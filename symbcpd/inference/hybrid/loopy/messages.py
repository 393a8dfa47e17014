"""The messages of belief propagation: mixtures of Gaussians, with their weights as logs.

A message on a finite variable is only an array of log-weights. A message to a continuous parent is a
likelihood, which may be flat in some direction, so it is held in information form.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.mixture_reduction import fit, merged, reduce, root_of

_WIDER = 2.0  # a likelihood is approximated well out to this many times its variable's sds


def log_sum(logs: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """log(sum(exp(logs)))."""
    top = np.max(logs, axis=axis, keepdims=True)
    top = np.where(top > -np.inf, top, 0)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


Expansion = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Logs, with their gradients and precisions."""


def _applied(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class DensityMessage(NamedTuple):
    """A mixture of Gaussians: each component's log-weight, mean and covariance, which may be singular."""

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

    def scaled(self, log_weight: float | np.ndarray) -> "DensityMessage":
        return self._replace(logs=self.logs + log_weight)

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
        """The product with a likelihood, which has a component for each pair of theirs."""
        logs, gradients, precisions = likelihood.smoothed(self.means, self.covs)
        covs, size = self.covs[:, None], self.means.shape[1]
        narrowed = np.linalg.solve(np.eye(size) + covs @ likelihood.precisions, covs + 0 * precisions)
        means = self.means[:, None] + _applied(covs, gradients)
        logs = self.logs[:, None] + logs
        return DensityMessage(logs.ravel(), means.reshape(-1, size), narrowed.reshape(-1, size, size))


class LikelihoodMessage(NamedTuple):
    """The sum of exp(log + gradient . d - d . precision d / 2), where d is the distance from `origin`."""

    logs: np.ndarray
    gradients: np.ndarray
    precisions: np.ndarray
    origin: np.ndarray

    def at(self, origin: np.ndarray) -> "LikelihoodMessage":
        """The same function, expanded about another origin."""
        step = origin - self.origin
        curvature = self.precisions @ step
        logs = self.logs + (self.gradients - curvature / 2) @ step
        return LikelihoodMessage(logs, self.gradients - curvature, self.precisions, origin)

    def times(self, other: "LikelihoodMessage") -> "LikelihoodMessage":
        pairs = zip(self[:3], other.at(self.origin)[:3], strict=True)
        logs, gradients, precisions = ((a[:, None] + b).reshape(-1, *a.shape[1:]) for a, b in pairs)
        return LikelihoodMessage(logs, gradients, precisions, self.origin)

    def smoothed(self, means: np.ndarray, covs: np.ndarray) -> Expansion:
        """log E[component] under each Gaussian, with its gradient and precision in that one's mean."""
        covs, deviation = covs[:, None], (means - self.origin)[:, None]
        damper = np.linalg.inv(np.eye(len(self.origin)) + self.precisions @ covs)
        gradients, precisions = _applied(damper, self.gradients), damper @ self.precisions
        curvature = _applied(precisions, deviation)
        gain = np.linalg.slogdet(damper)[1] + (self.gradients * _applied(covs, gradients)).sum(axis=-1)
        logs = self.logs + gain / 2 + ((gradients - curvature / 2) * deviation).sum(axis=-1)
        return logs, gradients - curvature, precisions

    def toward(self, old: "LikelihoodMessage", share: float) -> "LikelihoodMessage":
        """Damping: each component's parameters averaged with an older message's, if they can be paired."""
        if len(old.logs) != len(self.logs):
            return self
        pairs = zip(self[:3], old.at(self.origin)[:3], strict=True)
        logs, gradients, precisions = ((1 - share) * new + share * was for new, was in pairs)
        return LikelihoodMessage(logs, gradients, precisions, self.origin)


class ObservedValue(NamedTuple):
    """The likelihood of an observed vector: a point mass at its value, with NaN where that is missing."""

    value: np.ndarray

    def smoothed(self, means: np.ndarray, covs: np.ndarray) -> Expansion:
        """As a `LikelihoodMessage`'s. It raises LinAlgError where a covariance is singular."""
        known = ~np.isnan(self.value)
        choose = np.eye(len(known))[known]
        root = np.linalg.cholesky(choose @ covs @ choose.T)
        whiten = np.linalg.inv(root) @ choose
        residuals = _applied(whiten, np.where(known, self.value - means, 0))
        scale = np.log(np.diagonal(root, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(axis=1)
        logs, back = -(residuals**2).sum(axis=1) / 2 - scale, whiten.swapaxes(1, 2)
        return logs[:, None], _applied(back, residuals)[:, None], (back @ whiten)[:, None]


class Frame:
    """Whitened coordinates: those in which a variable's density, widened, has mean 0 and covariance I."""

    def __init__(self, density: DensityMessage) -> None:
        self.mean, cov = density.moments
        self.basis, self._whiten = root_of(_WIDER**2 * cov)
        self.size = len(self._whiten)

    def times_standard_normal(self, likelihood: LikelihoodMessage) -> DensityMessage:
        """The likelihood times the standard normal density."""
        logs, gradients, precisions, _ = likelihood.at(self.mean)
        precisions = self.basis.T @ precisions @ self.basis
        own = LikelihoodMessage(logs, gradients @ self.basis, precisions, np.zeros(self.size))
        return DensityMessage(np.zeros(1), np.zeros((1, self.size)), np.eye(self.size)[None]).times(own)

    def as_likelihood(self, mixture: DensityMessage) -> LikelihoodMessage:
        """The inverse of `times_standard_normal`. Variances above 1 are reduced to 1."""
        order = np.argsort(mixture.means[:, 0])
        logs, means, covs = (part[order] for part in mixture)
        values, vectors = np.linalg.eigh(covs)
        values = np.clip(values, np.finfo(float).eps * values.max(axis=1, keepdims=True), 1)
        precisions = vectors / values[:, None] @ vectors.swapaxes(1, 2)
        gradients = _applied(precisions, means)
        logs = logs - (np.log(values) + gradients * means).sum(axis=1) / 2
        precisions = self._whiten.T @ (precisions - np.eye(self.size)) @ self._whiten
        return LikelihoodMessage(logs, gradients @ self._whiten, precisions, self.mean)

    def flat(self, log_weight: float = 0.0) -> LikelihoodMessage:
        logs, size = np.array([log_weight]), len(self.mean)
        return LikelihoodMessage(logs, np.zeros((1, size)), np.zeros((1, size, size)), self.mean)


class MixtureReducer:
    """Reduces each message to `count` components. `lossy` records whether that ever changed one."""

    def __init__(self, count: int) -> None:
        self.count, self.lossy = count, False

    def density(self, mixture: DensityMessage, *, smooth: bool = False) -> DensityMessage:
        """By merging components; or if `smooth`, by EM, which suits the many points of a quadrature rule."""
        mixture = DensityMessage(*(part[mixture.logs > -np.inf] for part in mixture))
        if len(mixture.logs) <= self.count:
            return mixture
        self.lossy, top = True, mixture.logs.max()
        method = fit if smooth else reduce
        weights, means, covs = method(np.exp(mixture.logs - top), *mixture[1:], self.count)
        return DensityMessage(np.log(weights) + top, means, covs)

    def likelihood(self, likelihood: LikelihoodMessage, density: DensityMessage) -> LikelihoodMessage:
        """The reduced likelihood, which is most accurate where `density` has its mass."""
        logs, gradients, precisions = (part[likelihood.logs > -np.inf] for part in likelihood[:3])
        likelihood = LikelihoodMessage(logs, gradients, precisions, likelihood.origin)
        if len(likelihood.logs) <= self.count:
            return likelihood
        self.lossy, frame = True, Frame(density)
        if not frame.size:
            return frame.flat(float(log_sum(likelihood.at(frame.mean).logs)))
        return frame.as_likelihood(self.density(frame.times_standard_normal(likelihood)))
