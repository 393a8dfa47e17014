"""The cached score of each family, and the change in it from adding or removing one parent."""

from typing import NamedTuple

import numpy as np

from symbcpd.learning.structure.complete_data import CompleteData, Parents
from symbcpd.learning.structure.counts import FOLDS, Score, TableScores
from symbcpd.learning.structure.regressions import RegressionScores

MAX_TABLE = 2**14
"""The most entries that the search gives a table."""


class Limits(NamedTuple):
    """`allowed[i, j]` says whether variable i may be a parent of node j, and `required` whether it must."""

    allowed: np.ndarray
    required: np.ndarray
    max_parents: int


class Scorer:
    """Scores the families that `limits` allow. `seed` deals the rows into folds."""

    def __init__(self, cases: CompleteData, limits: Limits, score: Score, prior: float, seed: int) -> None:
        self.cases, self.limits, folds = cases, limits, None
        if score == "heldout":
            order = np.random.default_rng(seed).permutation(cases.rows // cases.copies)
            folds = np.tile(order % FOLDS, cases.copies)
        self._tables = TableScores(cases, score, prior, folds)
        self._regressions = RegressionScores(cases, folds)
        self._sizes = np.array([cases.size(at) or 1 for at in range(len(cases.variables))])
        self._scores: dict[tuple[int, Parents], float] = {}
        self._gains: dict[tuple[int, Parents], np.ndarray] = {}

    def score(self, node: int, parents: Parents) -> float:
        if (found := self._scores.get((node, parents))) is None:
            kind = self._tables if self.cases.size(node) else self._regressions
            found = self._scores[node, parents] = kind.score(node, parents)
        return found

    def admits(self, node: int, parents: Parents) -> bool:
        """Whether the family's table is small enough, and for a continuous node whether it can be fitted."""
        is_small = not parents or self.cases.combinations((*parents, node)) <= MAX_TABLE
        return is_small and (bool(self.cases.size(node)) or self.score(node, parents) > -np.inf)

    def gains(self, node: int, parents: Parents) -> np.ndarray:
        """The change in score from adding each variable as a parent, or removing it if it is one."""
        if (found := self._gains.get((node, parents))) is None:
            found = self._gains[node, parents] = self._neighbours(node, parents) - self.score(node, parents)
        return found

    def _neighbours(self, node: int, parents: Parents) -> np.ndarray:
        scores = np.full(len(self._sizes), -np.inf)
        fits = self._sizes * self.cases.combinations((*parents, node)) <= MAX_TABLE
        fits &= self.limits.allowed[:, node]
        fits[list(parents)] = False
        counts = None  # the family's own, which also score it with a parent fewer: 18% quicker on Alarm
        if not self.cases.size(node):
            for other in np.flatnonzero(fits).tolist():
                scores[other] = self.score(node, tuple(sorted((*parents, other))))
        elif fits.any():
            wider, counts = self._tables.extended(node, parents)
            scores[fits] = wider[fits]
            if (node, parents) not in self._scores:
                self._scores[node, parents] = self._tables.score_of(counts)
        for at, parent in enumerate(parents):
            fewer = parents[:at] + parents[at + 1 :]
            if counts is not None and (node, fewer) not in self._scores:
                self._scores[node, fewer] = self._tables.score_of(counts.sum(axis=2 + at))
            scores[parent] = self.score(node, fewer)
        return scores
