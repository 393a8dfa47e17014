"""The values that the cells may take, read from how they are used, and coordinates that cannot leave them."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.inference.core.parameter_map import ParameterMap, placeholder
from symbcpd.learning.parameters.parameterise import LikelihoodTerm, ParameterisedNetwork
from symbcpd.learning.parameters.roles import form_of
from symbcpd.symbolic.numbers import exact
from symbcpd.symbolic.values import object_array

NEGLIGIBLE_COUNT = 1e-10
"""An expected count below which the data says nothing of a row."""
_TINY = 1e-300
_PLACES = 17
_NUDGE = 1e-3
_MIN_EIGENVALUE = 1e-10  # the least eigenvalue of a correlation matrix


class ParameterSpace:
    """A point is a vector of cells, followed by the remainder of each row written as [p, q, 1 - p - q].

    Free cells are bounded, or are `simplex` of a row with a fixed total, or lie in a covariance matrix.
    """

    def __init__(self, model: ParameterisedNetwork, parameter_map: ParameterMap) -> None:
        self.map, self.vector = parameter_map, parameter_map.vector
        self.given = self.vector.given()
        self.free = np.ones(self.vector.count, bool)
        self.lower, self.upper = np.full(self.vector.count, -np.inf), np.full(self.vector.count, np.inf)
        self.excludes_zero = np.zeros(self.vector.count, bool)
        """The scalars that are declared positive or negative."""
        self._checked: list[np.ndarray] = []
        """The positions of probabilities and spreads that only a check keeps from going negative."""
        self._read_declarations()
        for name in model.tables:
            self.free[self.vector.places[name]] = self.given[self.vector.places[name]] != 0
        for term in model.terms:
            self._read_bounds(term)
        self._read_rows(model.terms)
        self._read_covariances(model.terms)
        self._read_spreads(model.terms)
        self._plain = self.free.copy()
        self._plain[self.simplex] = False
        for matrices in self.covariances:
            self._plain[matrices] = False
        self._limits = np.full(len(self.free), -np.inf)
        """Below these, a spread counts as collapsed."""

    def _read_declarations(self) -> None:
        for name, parameter in self.vector.parameters.items():
            places = self.vector.places[name]
            if parameter.fixed or "integer" in parameter.facts:
                self.free[places] = False
            if {"positive", "nonnegative"} & set(parameter.facts):
                self.lower[places] = 0
            if {"negative", "nonpositive"} & set(parameter.facts):
                self.upper[places] = 0
            self.excludes_zero[places] = bool({"positive", "negative"} & set(parameter.facts))

    def _read_bounds(self, term: LikelihoodTerm) -> None:
        distribution = term.distribution
        signs = []
        for relation, *_ in distribution.conditions:
            if relation.rel_op == "==":  # a whole number
                for leaf in self.vector.leaves(relation):
                    self.free[self.vector.indices(leaf, term.finite)] = False
            else:
                signs.append(relation.gts - relation.lts)
        for formula in distribution.expressions():
            signs += [power.base for power in formula.atoms(sp.Pow) if not power.exp.is_integer]
            signs += [logarithm.args[0] for logarithm in formula.atoms(sp.log)]
        for leaf, form in filter(None, (form_of(sign, self.vector) for sign in dict.fromkeys(signs))):
            if (gradient := form.diff(placeholder(0))).is_Rational and gradient:
                edge, indices = (
                    float(-form.subs(placeholder(0), 0) / gradient),
                    self.vector.indices(leaf, term.finite),
                )
                bound, tighter = (self.lower, np.maximum) if gradient > 0 else (self.upper, np.minimum)
                bound[indices] = tighter(bound[indices], edge)
        for leaf, _ in filter(None, (form_of(spread, self.vector) for spread in distribution.spreads)):
            indices = self.vector.indices(leaf, term.finite)
            self.free[indices] &= (self.given[indices] != 0) | (
                self.lower[indices] != 0
            )  # a point mass stays one

    def _read_rows(self, terms: Iterable[LikelihoodTerm]) -> None:
        found: dict[frozenset[int], tuple[list[int], list[int], int | None, LikelihoodTerm]] = {}
        rows = [(term, row) for term in terms for row in term.distribution.rows[:1]]
        rows = [(term, row) for term, row in rows if not any(map(term.reads_data, row))]
        for term, row in rows:
            if all(self.vector.is_leaf(entry) or entry.is_number for entry in row):
                for places in (
                    self.vector.indices(entry, term.finite) for entry in row if not entry.is_number
                ):
                    self.free[places] &= self.given[places] != 0  # a zero stays zero
        for term, row in rows:
            for indices, held, rest in self._groups(term, row):
                found.setdefault(frozenset(indices), (indices, held, rest, term))
        claims = np.bincount([index for key in found for index in key], minlength=self.vector.count)
        values = self.map.values(self.given)
        groups: list[tuple[list[int], list[int], float]] = []
        size = self.vector.count
        for indices, held, rest, term in found.values():
            if claims[indices].max() > 1 and rest is None:
                raise _unconstrainable_row(term)
            if claims[indices].max() == 1:
                extra = [] if rest is None else [rest]
                groups.append(
                    ([*indices, *range(size, size + len(extra))], indices + extra, 1 - values[held].sum())
                )
                size += len(extra)
        self.simplex = np.array([index for indices, _, _ in groups for index in indices], int)
        self.entries = np.array([position for _, positions, _ in groups for position in positions], int)
        """Where each member stands in the sheet."""
        self.group = np.repeat(np.arange(len(groups)), [len(indices) for indices, _, _ in groups]).astype(int)
        self.totals = np.array([total for _, _, total in groups])
        more = size - self.vector.count
        self.free = np.append(self.free, np.ones(more, bool))
        self.excludes_zero = np.append(self.excludes_zero, np.zeros(more, bool))
        self.given, self.lower, self.upper = (
            np.append(array, np.full(more, padding))
            for array, padding in ((self.given, np.nan), (self.lower, 0.0), (self.upper, 1.0))
        )
        self.given[self.simplex] = values[self.entries]

    def _groups(
        self, term: LikelihoodTerm, row: tuple[sp.Expr, ...]
    ) -> Iterable[tuple[list[int], list[int], int | None]]:
        """For each of its rows: the free cells, the positions of what is held, and that of the remainder."""
        positions = np.stack([self.map.add(entry, term.finite) for entry in row], axis=-1).reshape(
            -1, len(row)
        )
        formulas = [
            at
            for at, entry in enumerate(row)
            if not self.vector.is_leaf(entry) and self.has_free(term, entry)
        ]
        balanced = bool(formulas) and sp.expand(sp.Add(*row)) == 1
        if formulas:
            self._checked.append(positions[:, formulas].ravel())
            if not balanced and all(entry.is_polynomial() for entry in row):
                raise _unconstrainable_row(term)
        if len(formulas) > 1 or (formulas and not balanced):
            return
        for line in positions.tolist():
            rest = line.pop(formulas[0]) if formulas else None
            indices = [at for at in line if at < self.vector.count and self.free[at]]
            if len(set(indices)) < len(indices):
                if rest is None:
                    raise _unconstrainable_row(term)
            elif indices:
                yield indices, [at for at in line if at >= self.vector.count or not self.free[at]], rest

    def has_free(self, term: LikelihoodTerm, formula: sp.Expr) -> bool:
        """Whether the formula holds a free cell."""
        return any(
            self.free[self.vector.indices(leaf, term.finite)].any() for leaf in self.vector.leaves(formula)
        )

    def _read_covariances(self, terms: Iterable[LikelihoodTerm]) -> None:
        found: dict[bytes, np.ndarray] = {}
        for term in terms:
            for matrix in term.distribution.covariances if term.distribution.family != "Mixture" else ():
                if all(self.vector.is_leaf(entry) for line in matrix for entry in line):
                    size = len(matrix)
                    indices = np.stack(
                        [self.vector.indices(entry, term.finite) for line in matrix for entry in line], -1
                    )
                    for each in indices.reshape(-1, size, size):
                        if self._is_any_covariance(each):
                            found[each.tobytes()] = each
        # A Cholesky factor would overwrite a cell that its matrix shares with another.
        claims = Counter(index for each in found.values() for index in np.unique(each).tolist())
        alone = [
            each for each in found.values() if all(claims[index] == 1 for index in each.ravel().tolist())
        ]
        self.covariances = [
            np.array([each for each in alone if len(each) == size]) for size in dict.fromkeys(map(len, alone))
        ]
        """For each size, the cells of all matrices of it."""

    def _is_any_covariance(self, indices: np.ndarray) -> bool:
        """Whether nothing keeps this matrix of cells from any positive definite value."""
        half = indices[np.tril_indices(len(indices))]
        least = np.where(np.eye(len(indices), dtype=bool), 0, -np.inf)
        is_open = self.free[indices] & (self.lower[indices] <= least) & (self.upper[indices] == np.inf)
        return bool(is_open.all()) and len(set(half)) == len(half)

    def _read_spreads(self, terms: Iterable[LikelihoodTerm]) -> None:
        """Take note of those that are formulas. The Kalman recursions would not notice a wrong one."""
        self._formulas: list[np.ndarray] = []
        """The positions of such covariances."""
        for term in (
            term for term in terms if term.counter is None and term.distribution.family != "Mixture"
        ):
            for spread in dict.fromkeys(term.distribution.spreads):
                if self.has_free(term, spread) and not term.reads_data(spread):
                    self._checked.append(self.map.add(spread, term.finite))
            for matrix in term.distribution.covariances:
                entries = [entry for line in matrix for entry in line]
                if any(self.has_free(term, each) for each in entries) and not any(
                    map(term.reads_data, entries)
                ):
                    positions = np.stack([self.map.add(each, term.finite) for each in entries], -1)
                    self._formulas.append(positions.reshape(-1, len(matrix), len(matrix)))

    def clipped(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Within the cells' bounds. The NaN root of a variance rounded below zero gets the least."""
        return np.fmin(np.fmax(values, self.lower[indices]), self.upper[indices])

    def independent(self, point: np.ndarray) -> np.ndarray:
        """The free coordinates, without the one that each row has too many, and half of each covariance."""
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
        found = point < self._limits
        for matrices in self.covariances:
            diagonals = np.diagonal(matrices, axis1=1, axis2=2)
            found[diagonals] |= (least_eigenvalue(point[matrices]) < 2 * _MIN_EIGENVALUE)[:, None]
        return found

    def floored(self, matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Covariances, widened if need be until they are positive definite in floats."""
        values, diagonal = values.copy(), np.arange(matrices.shape[-1])
        values[:, diagonal, diagonal] = np.maximum(values, self.lower[matrices])[:, diagonal, diagonal]
        values[:, diagonal, diagonal] *= (
            1 + np.maximum(_MIN_EIGENVALUE - least_eigenvalue(values), 0)[:, None]
        )
        return values

    @cached_property
    def bounded(self) -> np.ndarray:
        """The coordinates that are logs."""
        found = np.isfinite(self.lower) | np.isfinite(self.upper)
        found[self.simplex] = True
        return found & self.free

    def allows(self, point: np.ndarray, values: np.ndarray) -> bool:
        """Whether the point, with these values in the sheet, meets what the coordinates cannot ensure."""
        return (
            bool(np.isfinite(point).all())
            and all((values[positions] >= 0).all() for positions in self._checked)
            and all(
                (least_eigenvalue(values[matrices]) > -_MIN_EIGENVALUE).all() for matrices in self._formulas
            )
            and all(
                (least_eigenvalue(point[matrices]) > _MIN_EIGENVALUE / 2).all()
                for matrices in self.covariances
            )
        )

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """For each member, the sum of `values` over its row."""
        return np.bincount(self.group, values, len(self.totals))[self.group]

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        """The members' values in proportion to `weights`."""
        return weights / self.row_sums(weights) * self.totals[self.group]

    def interior(self, point: np.ndarray) -> np.ndarray:
        """The point, moved off any edge from which an ascent could not start."""
        point = point.copy()
        room = np.where(np.isfinite(span := self.upper - self.lower), span, 1) * _NUDGE
        point = np.where(self._plain & (point <= self.lower), self.lower + room, point)
        point = np.where(self._plain & (point >= self.upper), self.upper - room, point)
        if (point[self.simplex] <= 0).any():
            point[self.simplex] = self.normalised(
                np.where(point[self.simplex] > 0, point[self.simplex], _NUDGE)
            )
        for matrices in self.covariances:
            diagonals = np.diagonal(matrices, axis1=1, axis2=2)
            point[diagonals] = np.where(point[diagonals] > 0, point[diagonals], 1)
            point[matrices] = self.floored(matrices, point[matrices])
        return point

    def off_zero(self, point: np.ndarray) -> np.ndarray:
        """The point, with a tiny value in each scalar that is 0 but is declared positive or negative."""
        return np.where(self.excludes_zero & (point == 0), np.where(self.upper > 0, _TINY, -_TINY), point)

    def exactly(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that have free cells, as fractions, with rows that sum to just what they must."""
        values = object_array(list(map(exact, self.off_zero(point).tolist())))
        values[self.simplex] = [
            max(round(each, _PLACES), Fraction(int(is_positive), 10**_PLACES))
            for each, is_positive in zip(values[self.simplex], self.excludes_zero[self.simplex], strict=True)
        ]
        for row, total in zip(
            np.split(self.simplex, np.cumsum(np.bincount(self.group))), self.totals, strict=False
        ):
            values[row[point[row].argmax()]] += round(exact(total), _PLACES - 2) - values[row].sum()
        found = {}
        for name, places in self.vector.places.items():
            if self.free[places].any():
                given: Any = self.vector.parameters[name].value
                found[name] = np.where(self.free[places], np.array(values[places], object), given)
        return found

    def _kinds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The plain cells that are bounded below only, above only, and on both sides."""
        below, above = np.isfinite(self.lower) & self._plain, np.isfinite(self.upper) & self._plain
        return below & ~above, above & ~below, below & above

    def coordinates(self, point: np.ndarray) -> np.ndarray:
        """Logs of distances to the edges, and Cholesky factors. Any vector of these is a point."""
        below, above, both = self._kinds()
        found = point.copy()
        found[self.simplex] = _log(point[self.simplex])
        found[below | both] = _log((point - self.lower)[below | both])
        found[above] = 0
        found[above | both] -= _log((self.upper - point)[above | both])
        for matrices in self.covariances:
            factors = np.linalg.cholesky(point[matrices])
            diagonal = np.arange(matrices.shape[-1])
            factors[:, diagonal, diagonal] = np.log(factors[:, diagonal, diagonal])
            found[_upper(matrices)] = 0
            found[_lower(matrices)] = _lower(factors)
        return found

    def point(self, coordinates: np.ndarray) -> np.ndarray:
        below, above, both = self._kinds()
        point = np.where(self.free, coordinates, self.given)
        point[below] = self.lower[below] + np.exp(coordinates[below])
        point[above] = self.upper[above] - np.exp(-coordinates[above])
        point[both] = self.lower[both] + (self.upper - self.lower)[both] * np.exp(
            -np.logaddexp(0, -coordinates[both])
        )
        logs, tops = coordinates[self.simplex], np.full(len(self.totals), -np.inf)
        np.maximum.at(tops, self.group, logs)
        point[self.simplex] = self.normalised(np.exp(logs - tops[self.group]))
        for matrices in self.covariances:
            factors = _factors(coordinates[matrices])
            point[matrices] = factors @ factors.swapaxes(1, 2)
        return point

    def gradient(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the coordinates."""
        below, above, both = self._kinds()
        found = np.where(self.free, gradient, 0)
        found[below | both] *= (point - self.lower)[below | both]
        found[above | both] *= (self.upper - point)[above | both]
        found[both] /= (self.upper - self.lower)[both]
        counts = (point * gradient)[self.simplex]
        found[self.simplex] = counts - point[self.simplex] * self.row_sums(counts) / self.totals[self.group]
        for matrices in self.covariances:
            factors = np.linalg.cholesky(point[matrices])
            in_factors = 2 * symmetric_gradients(matrices, gradient) @ factors
            diagonal = np.arange(matrices.shape[-1])
            in_factors[:, diagonal, diagonal] *= factors[:, diagonal, diagonal]
            found[_upper(matrices)] = 0
            found[_lower(matrices)] = _lower(in_factors)
        return found


def symmetric_gradients(matrices: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The slopes in symmetric matrices of cells, shared between each entry and its mirror image."""
    own, mirrored = gradient[matrices], matrices.swapaxes(-1, -2)
    off_diagonal = ~np.eye(matrices.shape[-1], dtype=bool)
    return np.where(off_diagonal, (own + np.where(matrices == mirrored, 0, gradient[mirrored])) / 2, own)


def least_eigenvalue(covariances: np.ndarray) -> np.ndarray:
    """The least eigenvalue of each one's correlation matrix."""
    sds = np.sqrt(np.maximum(np.diagonal(covariances, axis1=1, axis2=2), _TINY))
    return np.linalg.eigvalsh(np.nan_to_num(covariances / sds[:, :, None] / sds[:, None, :]))[:, 0]


def _lower(matrices: np.ndarray) -> np.ndarray:
    return matrices[(slice(None), *np.tril_indices(matrices.shape[-1]))]


def _upper(matrices: np.ndarray) -> np.ndarray:
    return _lower(matrices.swapaxes(1, 2))


def _factors(coordinates: np.ndarray) -> np.ndarray:
    factors, diagonal = np.tril(coordinates), np.arange(coordinates.shape[-1])
    factors[:, diagonal, diagonal] = np.exp(factors[:, diagonal, diagonal])
    return factors


def _log(values: np.ndarray) -> Any:
    return np.log(np.maximum(values, _TINY))


def _unconstrainable_row(term: LikelihoodTerm) -> ModelError:
    return ModelError(
        f"node {term.node.name!r}: a row sums to 1 only at some values of its parameters, which fitting "
        "cannot keep to. Write one entry as 1 minus the others, or list the parameters in `fixed`."
    )
