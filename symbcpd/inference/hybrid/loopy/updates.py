"""The messages that a factor sends, given those that it gets.

A row that is linear-Gaussian takes mixtures to mixtures exactly. Any other is integrated over a fixed set of
quasi-random points, to which a mixture is then fitted.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.inference.core.mixture_reduction import roots_of
from symbcpd.inference.hybrid.loopy.messages import (
    DensityMessage,
    Expansion,
    Frame,
    LikelihoodMessage,
    MixtureReducer,
    ObservedValue,
    log_sum,
)
from symbcpd.inference.hybrid.loopy.potentials import POINTS, Potential, Row, Values, log_masses, ranked


@cache
def _rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Quasi-random points, uniform and standard normal; each coordinate alone is an even grid."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    uniform = (np.floor(qmc.Sobol(size, seed=0).random(POINTS) * POINTS) + 0.5) / POINTS
    normal = ndtri(uniform)
    return uniform, normal / normal.std(axis=0)


class FactorUpdate:
    """Computes the messages from one factor to its node and its parents, by the sum-product rule.

    `known` has the observed nodes' positions and vectors, and `parents` each hidden parent's density given
    all but this factor. `child` is the message from its own node, if that is hidden and has evidence below.
    """

    def __init__(
        self, potential: Potential, known: Values, parents: Values, child: Any, reducer: MixtureReducer
    ):
        self.potential, self.parents, self.reducer, self.node = potential, parents, reducer, potential.node
        self._index = tuple(known.get(each.name, slice(None)) for each in potential.cpd.finite)
        self._values = {each.name: known[each.name] for each in potential.cpd.numeric if each.name in known}
        self._shape, self._child = tuple(len(parents[name]) for name in potential.switches), child
        if (value := known.get(self.node.name)) is not None and self.node.states:
            self._child = np.where(np.arange(len(self.node.coordinates)) == value, 0, -np.inf)
        elif value is not None:
            self._child = ObservedValue(value)

    def _weights(self, without: str | None = None) -> np.ndarray:
        """The log weight of each joint state of the hidden finite parents."""
        total = np.zeros(self._shape)
        for axis, name in enumerate(self.potential.switches):
            if name != without:
                total += self.parents[name].reshape(-1, *[1] * (len(self._shape) - axis - 1))
        return total

    def _rows(self) -> Iterator[Row]:
        """The CPD's row for each joint state of the hidden finite parents."""
        for states in map(iter, np.ndindex(self._shape)):
            yield tuple(next(states) if isinstance(at, slice) else int(at) for at in self._index)

    def _possible(self) -> Iterator[tuple[Row, float]]:
        return (pair for pair in zip(self._rows(), self._weights().flat, strict=True) if pair[1] > -np.inf)

    @cached_property
    def _linear(self) -> dict[Row, tuple[DensityMessage, dict[str, np.ndarray]]]:
        return {row: self.potential.linear_parts(row, self._values) for row in self._rows()}

    def _sum(self, row: Row, without: str | None = None) -> DensityMessage:
        """A linear row's density, with all unknown parents integrated out except `without`."""
        total, matrices = self._linear[row]
        for name in (name for name in matrices if name != without):
            total = self.reducer.density(total.plus(matrices[name], self.parents[name]))
        return total

    def _points(self, special: tuple[str, Frame] | None = None) -> tuple[np.ndarray, Values, np.ndarray]:
        """Quasi-random draws of the unknown parents: their log-weights, values and coordinates.

        The `special` parent is drawn from the standard normal in its frame; the coordinates are its own.
        """
        unknown, first = self.potential.unknown, 0
        logs, values, own = np.full(POINTS if unknown else 1, 0.0), dict(self._values), np.empty(0)
        columns = sum(1 + (each.size or 1) for each in unknown)
        for parent in unknown:
            uniform, normal = (each[:, first:] for each in _rule(columns))
            first += 1 + (size := parent.size or 1)
            if special and parent.name == special[0]:
                own = normal[:, : special[1].size]
                points = special[1].mean + own @ special[1].basis.T
            else:
                # Each component has equally many points, so that the result is smooth in the weights.
                mixture = self.parents[parent.name]
                mixture = MixtureReducer(mixture.logs.size if len(unknown) < 3 else 1).density(mixture)
                which = (uniform[:, size] * len(mixture.logs)).astype(int)
                roots = roots_of(mixture.covs)[0]
                points = mixture.means[which] + (roots[which] @ normal[:, :size, None])[..., 0]
                logs = logs + mixture.logs[which]
            lo, hi = self.potential.supports[parent.name]
            if parent.kind == "count":
                points = np.round(points)
            else:  # a Gaussian message spills over the ends of a support, so its tails are folded back
                points = np.select([points < lo, points > hi], [2 * lo - points, 2 * hi - points], points)
            values[parent.name] = np.clip(points, lo, hi)
        return logs - log_sum(logs), values, own

    def _at_points(self, row: Row, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """At each point, the rank and the log of the row's integral against the message from its node."""
        rank = np.zeros(1)
        if self.node.states:
            log_weight = log_sum(self._log_probabilities(row, values) + self._child, axis=1)
        elif isinstance(self._child, ObservedValue):
            rank, log_weight = self.potential.evaluate(row, ranked, values, *self._child.value).T
        else:
            logs, means, covs = self.potential.gaussians(row, values)
            log_weight = logs + log_sum(self._child.smoothed(means, covs)[0], axis=1)
            if not self.potential.unknown:
                log_weight = log_sum(log_weight[None], axis=1) - np.log(len(log_weight))
        return rank, self._valid(log_weight)

    def _valid(self, logs: np.ndarray) -> np.ndarray:
        """The logs with -inf where the CPD is not valid, as it may be in a Gaussian message's tails."""
        if (~(logs < np.inf)).all() or (not self.potential.unknown and np.isnan(logs).any()):
            raise self.potential.invalid()
        return np.where(logs < np.inf, logs, -np.inf)

    def _log_probabilities(self, row: Row, values: Values) -> np.ndarray:
        return self._valid(self.potential.evaluate(row, log_masses, values))

    def _smoothed(self, mixture: DensityMessage) -> Expansion:
        try:
            return self._child.smoothed(mixture.means, mixture.covs)
        except np.linalg.LinAlgError:
            raise ModelError(
                f"node {self.node.name!r} is observed with no noise, which fixes a continuous parent, and no "
                "message of belief propagation can say that. Leave out `method`."
            ) from None

    @cached_property
    def log_integrals(self) -> np.ndarray:
        """For each joint state of the hidden finite parents, the log of the integral over all else."""
        potential = self.potential
        if potential.table is not None:
            return log_sum(potential.table[self._index] + self._child, axis=-1)
        if potential.is_linear and (potential.unknown or not isinstance(self._child, ObservedValue)):
            terms = (each.logs[:, None] + self._smoothed(each)[0] for each in map(self._sum, self._rows()))
            return np.reshape(list(map(log_sum, terms)), self._shape)
        logs, values, _ = self._points()
        found = [self._at_points(row, values) for row in self._rows()]
        log_integrals = np.reshape([log_sum(logs + log_weight) for _, log_weight in found], self._shape)
        # A point mass that the evidence hits outranks any density.
        ranks = np.reshape([np.nan_to_num(rank).max() for rank, _ in found], self._shape)
        highest = ranks.max(initial=0, where=log_integrals + self._weights() > -np.inf)
        return np.where(ranks == highest, log_integrals, -np.inf)

    @property
    def log_total(self) -> float:
        """The log of the factor's integral against all its incoming messages."""
        return 0.0 if self._child is None else float(log_sum(self.log_integrals + self._weights()))

    def to_child(self) -> np.ndarray | DensityMessage:
        potential, reducer = self.potential, self.reducer
        if potential.table is not None:
            joint = potential.table[self._index] + self._weights()[..., None]
            return log_sum(joint.reshape(-1, joint.shape[-1]), axis=0)
        rows = list(self._possible())
        if potential.is_linear:
            return reducer.density(DensityMessage.of([self._sum(row).scaled(weight) for row, weight in rows]))
        logs, values, _ = self._points()
        if self.node.states:
            terms = [self._log_probabilities(row, values) + logs[:, None] + weight for row, weight in rows]
            total = log_sum(np.array(terms), axis=(0, 1))
            return total - log_sum(total)
        parts = [(potential.gaussians(row, values).scaled(logs), weight) for row, weight in rows]
        if not all((part.logs > -np.inf).any() for part, _ in parts):
            raise potential.invalid()
        fits = [reducer.density(part, smooth=True).normalised().scaled(weight) for part, weight in parts]
        return reducer.density(DensityMessage.of(fits))

    def to_finite(self, name: str) -> np.ndarray:
        joint = np.moveaxis(self.log_integrals + self._weights(name), self.potential.switches.index(name), 0)
        return log_sum(joint.reshape(len(joint), -1), axis=1)

    def to_continuous(self, name: str, origin: np.ndarray) -> LikelihoodMessage:
        density = self.parents[name]
        if self.potential.is_linear:
            parts = [self._through(row, weight, name, origin) for row, weight in self._possible()]
            logs, gradients, precisions = map(np.concatenate, zip(*parts, strict=True))
            return self.reducer.likelihood(LikelihoodMessage(logs, gradients, precisions, origin), density)
        frame = Frame(density)
        if not frame.size:
            return frame.flat()
        logs, values, own = self._points((name, frame))
        terms = [self._at_points(row, values)[1] + weight for row, weight in self._possible()]
        logs, size = logs + log_sum(np.array(terms), axis=0), frame.size
        if not (logs > -np.inf).any():
            return frame.flat()
        blur = np.broadcast_to(np.eye(size) * POINTS ** (-2 / size), (POINTS, size, size))
        return frame.as_likelihood(self.reducer.density(DensityMessage(logs, own, blur), smooth=True))

    def _through(self, row: Row, weight: float, name: str, origin: np.ndarray) -> tuple[np.ndarray, ...]:
        """A linear row's part of the likelihood message to one parent, in information form about `origin`."""
        others, matrix = self._sum(row, name), self._linear[row][1][name]
        logs, gradients, precisions = self._smoothed(others._replace(means=others.means + matrix @ origin))
        logs, size = weight + others.logs[:, None] + logs, len(origin)
        precisions = matrix.T @ precisions @ matrix
        return logs.ravel(), (gradients @ matrix).reshape(-1, size), precisions.reshape(-1, size, size)
