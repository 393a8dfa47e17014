"""Unconstrained coordinates for the scalars, so that an optimiser cannot break a constraint.

A bounded scalar becomes a log or a logit, a row of probabilities becomes the input of a softmax, and a
covariance matrix becomes its Cholesky factor with the log of its diagonal.
"""

from contextlib import suppress
from copy import copy
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.learning.parameters.constraints import Constraints
from symbcpd.learning.parameters.parameterise import ParameterisedNetwork
from symbcpd.network.graph import Network
from symbcpd.symbolic.numbers import exact
from symbcpd.symbolic.values import object_array

NEGLIGIBLE_COUNT = 1e-10
"""An expected count below which the data says nothing of a row."""
_TINY = 1e-300
_PLACES = 17  # decimal places of a probability that is made exact
_NUDGE = 1e-3  # how far a start is moved off a bound
_MIN_EIGENVALUE, _AMPLE_EIGENVALUE = 1e-10, 1e-6  # of a correlation matrix


class ParameterSpace(Constraints):
    """The allowed points, and the maps between them and unconstrained coordinates."""

    def __init__(self, model: ParameterisedNetwork) -> None:
        super().__init__(model)
        self._plain = self.free.copy()
        """The free scalars that are in no simplex and no covariance matrix."""
        self._plain[self.simplex] = False
        for matrices in self.covariances:
            self._plain[matrices] = False
        self._limits = np.full(len(self.free), -np.inf)
        """Below these, a spread counts as collapsed."""

    def copy(self) -> "ParameterSpace":
        """The same space, for one fit to narrow to its data and to extend the map of."""
        twin = copy(self)
        twin.map, twin._limits = self.map.copy(), self._limits.copy()
        twin.lower, twin.upper = self.lower.copy(), self.upper.copy()
        return twin

    def clipped(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` within the bounds of these scalars. NaN, from a negative variance, becomes the lower."""
        return np.fmin(np.fmax(values, self.lower[indices]), self.upper[indices])

    def independent(self, point: np.ndarray) -> np.ndarray:
        """A mask of the free coordinates, less each row's largest entry and each upper triangle."""
        found = self.free.copy()
        order = np.lexsort((point[self.simplex], self.group))
        largest = order[np.cumsum(np.bincount(self.group)) - 1] if len(order) else order
        found[self.simplex[largest]] = False
        for matrices in self.covariances:
            found[matrices] = False
            found[_lower(matrices)] = True
        return found

    def set_floor(self, indices: np.ndarray, floor: float, limit: float) -> None:
        """Keep spreads at `floor` or more. Those that end below `limit` have collapsed."""
        self.lower[indices] = np.maximum(self.lower[indices], floor)
        self._limits[indices] = np.where(self.free[indices], limit, -np.inf)

    def collapsed(self, point: np.ndarray) -> np.ndarray:
        """A mask of the spreads that are at their floor, or on the diagonal of a singular covariance."""
        found = point < self._limits
        for matrices in self.covariances:
            found[_diagonal(matrices)] |= (least_eigenvalue(point[matrices]) < 2 * _MIN_EIGENVALUE)[:, None]
        return found

    def floored(self, matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Covariances, widened if need be until they are positive definite in floats."""
        diagonal = _diagonal(values := values.copy())
        diagonal[:] = np.maximum(diagonal, _diagonal(self.lower[matrices]))
        diagonal *= 1 + np.maximum(_MIN_EIGENVALUE - least_eigenvalue(values), 0)[:, None]
        return values

    @cached_property
    def bounded(self) -> np.ndarray:
        """The coordinates that are logs."""
        found = np.isfinite(self.lower) | np.isfinite(self.upper)
        found[self.simplex] = True
        return found & self.free

    def allows(self, point: np.ndarray, values: np.ndarray) -> bool:
        """Whether a point, with its map's `values`, meets the constraints that coordinates cannot."""
        return (
            bool(np.isfinite(point).all())
            and not self.map.diverges(values)
            and all((values[positions] >= 0).all() for positions in self._checked)
            and all((least_eigenvalue(values[each]) > -_MIN_EIGENVALUE).all() for each in self._formulas)
            and all((least_eigenvalue(point[each]) > _MIN_EIGENVALUE / 2).all() for each in self.covariances)
        )

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """For each entry of `simplex`, the sum of `values` over its row."""
        return np.bincount(self.group, values, len(self.totals))[self.group]

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        """Values for `simplex` that are proportional to `weights` and have the right sum in each row."""
        return weights / self.row_sums(weights) * self.totals[self.group]

    def interior(self, point: np.ndarray) -> np.ndarray:
        """The point, moved a little off any bound, since a coordinate would be infinite there."""
        room = np.where(np.isfinite(span := self.upper - self.lower), span, 1) * _NUDGE
        point = np.where(self._plain & (point <= self.lower), self.lower + room, point)
        point = np.where(self._plain & (point >= self.upper), self.upper - room, point)
        if ((probabilities := point[self.simplex]) <= 0).any():
            point[self.simplex] = self.normalised(np.where(probabilities > 0, probabilities, _NUDGE))
        for matrices in self.covariances:
            diagonals = _diagonal(matrices)
            point[diagonals] = np.where(point[diagonals] > 0, point[diagonals], 1)
            point[matrices] = self.floored(matrices, point[matrices])
        return point

    def off_zero(self, point: np.ndarray) -> np.ndarray:
        """The point, with a tiny value in each scalar that is 0 but is declared positive or negative."""
        return np.where(self.excludes_zero & (point == 0), np.where(self.upper > 0, _TINY, -_TINY), point)

    def exactly(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The fitted parameters by name, as fractions, with rows of probabilities that sum to exactly 1."""
        values = np.zeros(len(point), object)
        values[self.free] = object_array(list(map(exact, self.off_zero(point)[self.free].tolist())))
        values[self.simplex] = [
            max(round(each, _PLACES), Fraction(int(is_positive), 10**_PLACES))
            for each, is_positive in zip(values[self.simplex], self.excludes_zero[self.simplex], strict=True)
        ]
        rows = np.split(self.simplex, np.cumsum(np.bincount(self.group)))
        for row, total in zip(rows, self.totals, strict=False):
            values[row[point[row].argmax()]] += round(exact(total), _PLACES - 2) - values[row].sum()
        found = {}
        for name, places in self.vector.places.items():
            if self.free[places].any():
                given: Any = self.vector.parameters[name].value
                found[name] = np.where(self.free[places], np.array(values[places], object), given)
        return found

    @cached_property
    def _kinds(self) -> list[np.ndarray]:
        """The plain scalars that are bounded below only, above only, and on both sides."""
        below, above = np.isfinite(self.lower) & self._plain, np.isfinite(self.upper) & self._plain
        return [np.flatnonzero(mask) for mask in (below & ~above, above & ~below, below & above)]

    def coordinates(self, point: np.ndarray) -> np.ndarray:
        """The unconstrained coordinates of a point. `point` is the inverse."""
        (below, above, both), found = self._kinds, point.copy()
        over, under = point - self.lower, self.upper - point
        found[self.simplex] = _log(point[self.simplex])
        found[below], found[above] = _log(over[below]), -_log(under[above])
        found[both] = _log(over[both]) - _log(under[both])
        for matrices in self.covariances:
            found[matrices] = 0
            found[_lower(matrices)] = _lower(factors := np.linalg.cholesky(point[matrices]))
            found[_diagonal(matrices)] = np.log(_diagonal(factors))
        return found

    def point(self, coordinates: np.ndarray) -> np.ndarray:
        (below, above, both), lower, upper = self._kinds, self.lower, self.upper
        point = np.where(self.free, coordinates, self.given)
        point[below] = lower[below] + np.exp(coordinates[below])
        if len(above) or len(both):
            point[above] = upper[above] - np.exp(-coordinates[above])
            point[both] = lower[both] + (upper - lower)[both] / (1 + np.exp(-coordinates[both]))
        if len(self.simplex):
            logs, tops = coordinates[self.simplex], np.full(len(self.totals), -np.inf)
            np.maximum.at(tops, self.group, logs)
            point[self.simplex] = self.normalised(np.exp(logs - tops[self.group]))
        for matrices in self.covariances:
            factors = np.tril(coordinates[matrices])
            _diagonal(factors)[:] = np.exp(_diagonal(factors))
            point[matrices] = factors @ factors.swapaxes(1, 2)
        return point

    def gradient(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the coordinates, by the chain rule from the `gradient` in the scalars."""
        (below, above, both), found = self._kinds, np.where(self.free, gradient, 0)
        found[below] *= (over := point - self.lower)[below]
        if len(above) or len(both):
            found[above] *= (under := self.upper - point)[above]
            found[both] *= over[both] * (under[both] / (self.upper - self.lower)[both])
        if len(self.simplex):
            counts, shares = (point * gradient)[self.simplex], point[self.simplex] / self.totals[self.group]
            found[self.simplex] = counts - shares * self.row_sums(counts)
        for matrices in self.covariances:
            factors = np.linalg.cholesky(point[matrices])
            found[matrices] = 0
            found[_lower(matrices)] = _lower(2 * symmetric_gradients(matrices, gradient) @ factors)
            found[_diagonal(matrices)] *= _diagonal(factors)
        return found


@lru_cache(maxsize=4)
def space_of(network: Network, fixed: tuple[str, ...], counted: frozenset[str]) -> ParameterSpace:
    """The space that all fits of this network start from; see `ParameterisedNetwork`. They must `copy` it."""
    return ParameterSpace(ParameterisedNetwork(network, fixed, counted))


def symmetric_gradients(matrices: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The gradient in these symmetric matrices of scalars, split evenly between entries ij and ji."""
    own, mirrored = gradient[matrices], matrices.swapaxes(-1, -2)
    off_diagonal = ~np.eye(matrices.shape[-1], dtype=bool)
    return np.where(off_diagonal, (own + np.where(matrices == mirrored, 0, gradient[mirrored])) / 2, own)


def least_eigenvalue(covariances: np.ndarray) -> np.ndarray:
    """For each covariance, the least eigenvalue of its correlations, capped at 1e-6: 0 if it is singular."""
    sds = np.sqrt(np.maximum(_diagonal(covariances), _TINY))
    correlations = covariances / sds[:, :, None] / sds[:, None, :]
    correlations = correlations if np.isfinite(correlations).all() else np.nan_to_num(correlations)
    with suppress(np.linalg.LinAlgError):  # several times as fast as eigenvalues
        np.linalg.cholesky(correlations - _AMPLE_EIGENVALUE * np.eye(sds.shape[1]))
        return np.full(len(sds), _AMPLE_EIGENVALUE)
    return np.minimum(np.linalg.eigvalsh(correlations)[:, 0], _AMPLE_EIGENVALUE)


_lower_triangle = cache(np.tril_indices)


def _lower(matrices: np.ndarray) -> np.ndarray:
    return matrices[(slice(None), *_lower_triangle(matrices.shape[-1]))]


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    """A view of each matrix's diagonal, which can be written to."""
    return np.einsum("kii->ki", matrices)


def _log(values: np.ndarray) -> Any:
    return np.log(np.maximum(values, _TINY))
