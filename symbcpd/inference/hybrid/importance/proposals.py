"""Mixtures of Student's t distributions, fitted to weighted draws, as proposals for importance sampling."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy
import sympy as sp

from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import Categorical, Distribution, Softmax, over_sum
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.quadrature.boxes import BoxAxis

_DEGREES_OF_FREEDOM = 5
_MOST_COMPONENTS = 12
_DRAWS_FOR_PARAMETER = 10
_EM_STEPS = 20  # it takes many to tell a point from a line or plane through it
_OTHER_STATES = 0.05  # the share of a component that is spread evenly over a finite node's states
_FLATTENING = sp.Rational(1, 8)


class Coordinates(NamedTuple):
    """The coordinates in which a mixture is fitted.

    A row has numbers within `ranges`, followed by the positions of finite nodes with so many `states`. A
    count is spread evenly over the unit interval around it. If `stretched`, a bounded range is mapped to the
    real line by a log or a logit; that suits a skewed posterior, but curves a straight ridge.
    """

    ranges: Sequence[BoxAxis]
    states: Sequence[int]
    stretched: bool

    def _opened(self) -> list[tuple[int, float, float]]:
        pairs = enumerate(self.ranges) if self.stretched else ()
        return [(at, x.lo, x.hi) for at, x in pairs if not x.whole and np.isfinite([x.lo, x.hi]).any()]

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers' coordinates, and the log of the Jacobian that turns their density into the rows'."""
        z, jacobian = rows[:, : len(self.ranges)].copy(), np.zeros(len(rows))
        for at, lo, hi in self._opened():
            above = np.log(z[:, at] - lo) if lo > -np.inf else 0
            below = np.log(hi - z[:, at]) if hi < np.inf else 0
            z[:, at] = above - below
            jacobian += (np.log(hi - lo) if hi - lo < np.inf else 0) - above - below
        return z, jacobian

    def numbers(self, z: np.ndarray) -> np.ndarray:
        """The inverse of `of`."""
        x = z.copy()
        for at, lo, hi in self._opened():
            if hi - lo < np.inf:
                x[:, at] = lo + (hi - lo) * scipy.special.expit(z[:, at])
            else:
                x[:, at] = lo + np.exp(z[:, at]) if lo > -np.inf else hi - np.exp(-z[:, at])
        return x


class _Component(NamedTuple):
    weight: float
    mean: np.ndarray
    root: np.ndarray
    """The lower Cholesky factor of its scale matrix."""
    tables: list[np.ndarray]
    """The probabilities of each finite node's states."""

    def log_density(self, z: np.ndarray, positions: np.ndarray, freedom: float) -> np.ndarray:
        size = len(self.mean)
        inverse = scipy.linalg.solve_triangular(self.root, np.eye(size), lower=True) if size else self.root
        white = (z - self.mean) @ inverse.T
        found = scipy.special.gammaln((freedom + size) / 2) - scipy.special.gammaln(freedom / 2)
        found += np.log(self.weight) - np.log(self.root.diagonal()).sum() - size / 2 * np.log(freedom * np.pi)
        found -= (freedom + size) / 2 * np.log1p(np.einsum("ij,ij->i", white, white) / freedom)
        return found + sum(np.log(table)[own] for table, own in zip(self.tables, positions.T, strict=True))


class StudentMixture(NamedTuple):
    coordinates: Coordinates
    components: list[_Component]

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        z, jacobian = self.coordinates.of(rows)
        positions = rows[:, z.shape[1] :].astype(int)
        logs = np.array([each.log_density(z, positions, _DEGREES_OF_FREEDOM) for each in self.components])
        top = logs.max(axis=0)
        return np.nan_to_num(np.log(np.exp(logs - top).sum(axis=0)) + top + jacobian, nan=-np.inf)

    def widened(self, factor: float) -> "StudentMixture":
        return self._replace(components=[each._replace(root=factor * each.root) for each in self.components])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        parts, counts = [], rng.multinomial(count, [each.weight for each in self.components])
        for (_, mean, root, tables), own in zip(self.components, counts, strict=True):
            white = rng.normal(size=(own, len(mean)))
            white *= np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (own, 1)))
            positions = [rng.choice(len(table), own, p=table) for table in tables]
            parts.append(np.column_stack([self.coordinates.numbers(mean + white @ root.T), *positions]))
        return np.concatenate(parts)


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size, (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def fitted(
    coordinates: Coordinates, rows: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> StudentMixture | None:
    """A mixture fitted to weighted draws by EM from k-means++ centres; None if there are too few draws.

    Light components get more than their share, so that a minor mode is still drawn from.
    """
    z = coordinates.of(rows)[0]
    is_kept = (np.abs(z) < 1e100).all(axis=1) & (weights > 1e-12 * weights.max())
    z, positions, weights = z[is_kept], rows[is_kept, z.shape[1] :].astype(int), weights[is_kept]

    def component(own: np.ndarray) -> _Component | None:
        if effective_size(own := np.where(own > 1e-100, own, 0)) < z.shape[1] + 2:
            return None
        shares = own / own.sum()
        deviation = z - (mean := shares @ z)
        cov = (deviation.T * shares) @ deviation
        cov += np.diag(1e-13 * cov.diagonal() + (1e-15 * mean) ** 2 + 1e-300)
        tables = [
            (1 - _OTHER_STATES) * np.bincount(column, shares, size) + _OTHER_STATES / size
            for column, size in zip(positions.T, coordinates.states, strict=True)
        ]
        return _Component(own.sum(), mean, np.linalg.cholesky(cov), tables)

    if (whole := component(weights)) is None:
        return None
    affordable = effective_size(weights) / (_DRAWS_FOR_PARAMETER * (rows.shape[1] + 1))
    count = int(np.clip(affordable, 1, _MOST_COMPONENTS))
    white = np.column_stack([(z - whole.mean) @ np.linalg.inv(whole.root).T, positions])
    nearest, distances = np.zeros(len(white), int), np.full(len(white), 1e100)
    for at in range(count):  # weighted k-means++ seeding
        if (scores := np.sqrt(weights) * distances).any():
            squares = ((white - white[rng.choice(len(white), p=scores / scores.sum())]) ** 2).sum(axis=1)
            nearest[squares < distances], distances = at, np.minimum(squares, distances)
    shares, components = (nearest == np.arange(count)[:, None]).astype(float), [whole]
    for _ in range(_EM_STEPS):
        components = [each for own in shares if (each := component(own * weights))] or [whole]
        shares = scipy.special.softmax([each.log_density(z, positions, 30) for each in components], axis=0)
    evened = scipy.special.softmax([0.7 * np.log(each.weight) for each in components])
    components = [each._replace(weight=share) for each, share in zip(components, evened, strict=True)]
    return StudentMixture(coordinates, components)


def flattened(cpd: Any) -> Cpd | None:
    """The CPD with the eighth root of each probability and weight, normalised; None if it has none."""

    def roots(row: Any) -> tuple[sp.Expr, ...]:
        return over_sum(tuple(sp.Pow(each, _FLATTENING) for each in row))

    def of(row: Distribution) -> Distribution:
        if isinstance(row, Mixture):
            return replace(row, args=(roots(row.weights), tuple(map(of, row.components))))
        if isinstance(row, Softmax):
            return row.map(lambda logit: _FLATTENING * logit)
        return Categorical.of(roots(row.probabilities)) if isinstance(row, Categorical) else row

    if isinstance(cpd, TableCpd) and not cpd.formula_rows:
        shares = np.frompyfunc(lambda p: Fraction(round(2**20 * float(p) ** 0.125)), 1, 1)(cpd.entries)
        return replace(cpd, entries=shares / shares.sum(axis=-1, keepdims=True))
    rows = tuple(map(cpd.row, cpd.positions())) if isinstance(cpd, TableCpd) else cpd.distributions
    flat = tuple(map(of, rows))
    return None if flat == rows else Formulas(cpd.variable, cpd.parents, flat)
