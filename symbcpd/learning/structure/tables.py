"""Scores and estimates for finite nodes: BIC, BDeu, or the cross-validated log-likelihood."""

from math import log
from typing import Literal

import numpy as np

from symbcpd.learning.structure.complete_data import CompleteData, Parents
from symbcpd.learning.structure.counts import ContingencyCounter

Score = Literal["bic", "bdeu", "heldout"]

FOLDS = 5


class TableScores:
    """`folds` gives each row's fold, for the held-out score; `prior` is BDeu's equivalent sample size."""

    def __init__(self, cases: CompleteData, score: Score, prior: float, folds: np.ndarray) -> None:
        self._cases, self._score, self._prior = cases, score, prior
        self._counter = ContingencyCounter(cases, folds if score == "heldout" else None)
        self._sizes = np.array([*map(cases.size, self._counter.variables)], dtype=int)
        self._n_log_n = np.arange(cases.rows + 1) * np.log(np.arange(cases.rows + 1).clip(min=1))

    def score(self, node: int, parents: Parents) -> float:
        return self.score_of(self._counter.alone((node, *parents)).swapaxes(0, 1))

    def extended(self, node: int, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        """The family's score with each finite variable as one more parent; and the family's own counts.

        The counts have axes for the node, the folds, and each parent.
        """
        counts = self._counter.with_each((node, *parents)).swapaxes(0, 1)
        scores = np.full(len(self._cases.variables), -np.inf)
        flat = counts.reshape(*counts.shape[:2], -1, counts.shape[-1])
        scores[self._counter.variables] = self._scores(flat, self._sizes)
        return scores, counts[..., : self._sizes[0]].sum(axis=-1)

    def score_of(self, counts: np.ndarray) -> float:
        return float(self._scores(counts.reshape(*counts.shape[:2], -1, 1), np.ones(1, int))[0])

    def _scores(self, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """One score for each further parent. The last axis of `counts` runs over their states in turn."""
        states, _, rows, _ = counts.shape
        copies, totals = self._cases.copies, counts.sum(axis=0)
        penalty = np.zeros(len(sizes))
        if self._score == "bic":
            fits = (self._n_log_n[counts].sum(axis=0) - self._n_log_n[totals]) / copies
            penalty = log(self._cases.rows / copies) / 2 * (states - 1) * rows * sizes
        elif self._score == "bdeu":
            from scipy.special import gammaln

            each = self._prior / (states * rows * sizes.repeat(sizes))
            fits = (gammaln(counts / copies + each) - gammaln(each)).sum(axis=0)
            fits -= gammaln(totals / copies + states * each) - gammaln(states * each)
        else:
            others = (counts.sum(axis=1, keepdims=True) - counts) / copies
            others += self._prior / (states * rows * sizes.repeat(sizes))
            fits = (counts * np.log(others / others.sum(axis=0))).sum(axis=0) / copies
        return np.add.reduceat(fits.sum(axis=(0, 1)), sizes.cumsum() - sizes) - penalty


def table(cases: CompleteData, node: int, parents: Parents, prior: float) -> np.ndarray:
    """The posterior mean under BDeu's prior, of shape (rows, states). A row with no data is uniform."""
    rows, states = cases.combinations(parents), cases.size(node)
    counts = np.bincount(cases.codes((*parents, node)), minlength=rows * states).reshape(rows, states)
    weights = counts / cases.copies + prior / (rows * states)
    weights[weights.sum(axis=1) == 0] = 1
    return weights / weights.sum(axis=1, keepdims=True)
