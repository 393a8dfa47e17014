"""Scores and estimates for continuous nodes: a linear regression for each state of the finite parents."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from symbcpd.learning.structure.complete_data import CompleteData, Parents
from symbcpd.learning.structure.counts import FOLDS

_SPARE_ROWS = 3  # beyond one for each coefficient, without which a variance is unreliable
# Sums of squares of standardised columns cannot tell a smaller share of a variance from zero.
_MIN_VARIANCE = 1e-11
_ENOUGH_TO_FIX = 20  # a group with fewer spare rows could fit exactly by chance, through rounding
_ENTRIES_KEPT = 2**24


class RegressionEstimate(NamedTuple):
    """For each element of a node, an intercept and a coefficient for each element of its parents."""

    intercepts: np.ndarray
    coefficients: np.ndarray
    covariance: np.ndarray
    is_floored: bool


class RegressionScores:
    """Scores linear Gaussian families. A vector's elements are regressed in turn, each on those before.

    A family with collinear parents scores -inf. If the parents determine the node, its variance gets a floor.
    The score is BIC, or with `folds`, which gives each row's fold, the cross-validated log-likelihood.
    """

    def __init__(self, cases: CompleteData, folds: np.ndarray | None = None) -> None:
        self._cases, self._held_out, self._folds = cases, folds is not None, 0 if folds is None else folds
        continuous = [at for at in range(len(cases.variables)) if not cases.size(at)]
        edges = accumulate((cases.variables[at].size or 1 for at in continuous), initial=1)
        self._places = {at: range(*span) for at, span in zip(continuous, pairwise(edges), strict=True)}
        values = np.column_stack([np.ones(cases.rows), *(cases.columns[at] for at in continuous)])
        self._means = np.append(0, values[:, 1:].mean(axis=0))
        values -= self._means
        self._scales = np.abs(values).max(axis=0)
        self._scales[self._scales == 0] = 1
        self._values = values / self._scales
        self._spreads = (self._values**2).mean(axis=0)
        self._known: dict[Parents, np.ndarray] = {}

    def _products(self, finite: Parents) -> np.ndarray:
        """The sums of products of all columns, of shape (folds, combinations, columns, columns)."""
        if (found := self._known.get(finite)) is None:
            rows, width = self._cases.combinations(finite), self._values.shape[1]
            groups = self._cases.codes(finite, FOLDS) + self._folds * rows
            ends = np.bincount(groups, minlength=(FOLDS if self._held_out else 1) * rows).cumsum()
            parts = np.split(self._values[np.argsort(groups, kind="stable")], ends[:-1])
            found = np.array([part.T @ part for part in parts]).reshape(-1, rows, width, width)
            found /= self._cases.copies
            if len(self._known) * found.size > _ENTRIES_KEPT:
                self._known.clear()
            self._known[finite] = found
        return found

    def _family(self, node: int, parents: Parents) -> tuple[list[int], np.ndarray]:
        places = [0, *(place for each in (*parents, node) for place in self._places.get(each, ()))]
        return places, self._products(self._cases.finite(parents))[..., places, :][..., places]

    def score(self, node: int, parents: Parents) -> float:
        cases = self._cases
        if cases.combinations(parents) > cases.rows:
            return -math.inf
        places, tested = self._family(node, parents)
        trained = tested.sum(axis=0) - tested if self._held_out else tested
        seen = tested[..., 0, 0] > 0
        fit, trained, tested, numbers = 0.0, trained[seen], tested[seen], 0
        counts = tested[:, 0, 0]
        for stop in self._stops(node, places):
            if (solved := self._solve(trained[:, :stop, :stop], places[stop - 1], parents)) is None:
                return -math.inf
            weights, variances, floors = solved
            squares = np.einsum("gi,gij,gj->g", weights, tested[:, :stop, :stop], weights)
            spread = np.log(2 * np.pi * variances) + 2 * math.log(self._scales[places[stop - 1]])
            fit -= (counts @ spread + (np.where(squares > floors * counts, squares, 0) / variances).sum()) / 2
            numbers += cases.combinations(parents) * stop
        return float(fit if self._held_out else fit - math.log(cases.rows / cases.copies) / 2 * numbers)

    def _stops(self, node: int, places: list[int]) -> range:
        """For each of the node's elements, how many of the family's columns there are up to it."""
        return range(len(places) - len(self._places[node]) + 1, len(places) + 1)

    def _solve(self, products: np.ndarray, place: int, parents: Parents) -> tuple[np.ndarray, ...] | None:
        """Regress the last column on the others by Cholesky; None if collinear or short of rows.

        For each group: weights w such that w . columns is the residual, its variance, and that one's floor.
        """
        counts, given = products[:, 0, 0], products[:, :-1, :-1]
        if (spare := counts - given.shape[1]).min() < _SPARE_ROWS or not self._spreads[place]:
            return None
        try:
            roots = np.linalg.cholesky(given)
        except np.linalg.LinAlgError:
            return None
        pivots = np.diagonal(roots, axis1=1, axis2=2)
        if (pivots**2 <= _MIN_VARIANCE * np.diagonal(given, axis1=1, axis2=2)).any():
            return None
        inverse = np.linalg.inv(roots)
        explained = inverse @ products[:, :-1, -1:]
        variances = (products[:, -1, -1] - (explained**2).sum(axis=(1, 2))) / counts
        floors = _MIN_VARIANCE * np.maximum(products[:, -1, -1] / counts, self._spreads[place])
        if ((variances <= floors) & (spare < _ENOUGH_TO_FIX)).any() and self._cases.finite(parents):
            return None
        weights = np.column_stack([-(explained.swapaxes(1, 2) @ inverse)[:, 0], np.ones(len(counts))])
        return weights, np.maximum(variances, floors), floors

    def estimates(self, node: int, parents: Parents) -> list[RegressionEstimate]:
        """The regression for each joint state, pooled where it has no data; empty if any one fails."""
        places, by_fold = self._family(node, parents)
        products = by_fold.sum(axis=0)
        products[products[:, 0, 0] == 0] = products.sum(axis=0)
        size, means, scales = len(self._places[node]), self._means[places], self._scales[places]
        weights, variances = np.zeros((len(products), size, len(places))), np.empty((len(products), size))
        floored = np.zeros(len(products), bool)
        for element, stop in enumerate(self._stops(node, places)):
            if (solved := self._solve(products[:, :stop, :stop], places[stop - 1], parents)) is None:
                return []
            weights[:, element, :stop], variances[:, element], floors = solved
            floored |= variances[:, element] == floors
        # The residuals are independent, and the elements are these mixtures of them.
        mixing = scales[-size:, None] * np.linalg.inv(weights[:, :, -size:])
        coefficients = -mixing @ weights[:, :, :-size] / scales[:-size]
        intercepts = means[-size:] + coefficients[:, :, 0] - coefficients @ means[:-size]
        covariances = mixing * variances[:, None] @ mixing.swapaxes(1, 2)
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
        return [*map(RegressionEstimate, intercepts, coefficients[:, :, 1:], covariances, floored.tolist())]
