"""Finite nodes: contingency tables, and their scores by BIC, BDeu or the cross-validated log-likelihood."""

from math import log, prod
from typing import Literal, NamedTuple

import numpy as np

from symbcpd.learning.structure.complete_data import CompleteData, Parents

_BLOCK_STATES = 64
_ENTRIES_KEPT = 2**23
Score = Literal["bic", "bdeu", "heldout"]

FOLDS = 5


class _Rows(NamedTuple):
    """Some rows, with each block's joint state in them."""

    chosen: np.ndarray | slice
    blocks: list[np.ndarray]


class ContingencyCounter:
    """Counts joint states, by fold. Two devices each save time on Alarm with 20,000 cases.

    Small variables are packed into blocks that are counted in one pass; without that it takes 46% longer. A
    family that extends a counted one skips the rows in which the new member has its commonest state, since
    their counts follow by subtraction; without that, 35% longer.
    """

    def __init__(self, cases: CompleteData, folds: np.ndarray | None) -> None:
        self._cases, self._folds = cases, folds
        self._fold_count = 1 if folds is None else int(folds.max()) + 1
        groups: list[Parents] = []
        finite = cases.finite(tuple(range(len(cases.variables))))
        for variable in sorted(finite, key=cases.size, reverse=True):
            roomy = (each for each in groups if cases.combinations((*each, variable)) <= _BLOCK_STATES)
            if (group := next(roomy, None)) is None:
                groups.append((variable,))
            else:
                groups[groups.index(group)] += (variable,)
        self.variables = [variable for group in groups for variable in group]
        self._all = _Rows(slice(None), [*map(cases.codes, groups)])
        self._to_states = [*map(self._marginals, groups)]
        self._width = max(map(cases.combinations, groups), default=1)
        totals = {each: np.bincount(cases.columns[each]) for each in finite}
        self._mode = {each: (int(own.max()), int(own.argmax())) for each, own in totals.items()}
        self._unusual: dict[int, _Rows] = {}
        self._known: dict[Parents, np.ndarray] = {}
        self._kept = 0

    def _marginals(self, group: Parents) -> np.ndarray:
        """From a joint state of the group to each member's state: a matrix of zeros and ones."""
        sizes = [*map(self._cases.size, group)]
        states = np.arange(prod(sizes)) // (prod(sizes) // np.cumprod(sizes))[:, None]
        return np.hstack([np.eye(size)[own % size] for size, own in zip(sizes, states, strict=True)])

    def _places(self, family: Parents, rows: np.ndarray | slice, room: int) -> tuple[np.ndarray, list[int]]:
        """Each row's flat index in the family's table, times `room`; and the shape of that table."""
        cases = self._cases
        codes = cases.codes(family, room)[rows]
        if self._folds is not None:
            codes = codes + self._folds[rows] * cases.combinations(family)
        return codes * room, [self._fold_count, *map(cases.size, family)]

    def alone(self, family: Parents) -> np.ndarray:
        """The family's counts, with an axis for the folds and one for each member."""
        codes, shape = self._places(family, slice(None), 1)
        return np.bincount(codes, minlength=prod(shape)).reshape(shape)

    def with_each(self, family: Parents) -> np.ndarray:
        """As `alone`, with a last axis that runs over the states of all `variables` in turn."""
        ordered = tuple(sorted(family))
        if (found := self._known.get(ordered)) is None:
            found = self._grown(ordered)
            if self._kept > _ENTRIES_KEPT:
                self._known, self._kept = {}, 0
            self._known[ordered], self._kept = found, self._kept + found.size
        return found.transpose(0, *(1 + ordered.index(each) for each in family), -1)

    def _grown(self, family: Parents) -> np.ndarray:
        """`with_each`, by subtraction from the counts of the family less one member, if those are known."""
        for member in sorted(family, key=self._mode.__getitem__, reverse=True):
            at = family.index(member)
            rest = family[:at] + family[at + 1 :]
            if (total := self._known.get(rest) if rest else self.with_each(())) is not None:
                counts = self._counted(family, self._rows_off_mode(member))
                commonest = (slice(None),) * (1 + at) + (self._mode[member][1],)
                counts[commonest] = total - counts.sum(axis=1 + at)
                return counts
        return self._counted(family, self._all)

    def _rows_off_mode(self, variable: int) -> _Rows:
        if (found := self._unusual.get(variable)) is None:
            rows = np.flatnonzero(self._cases.columns[variable] != self._mode[variable][1])
            found = _Rows(rows, [codes[rows] for codes in self._all.blocks])
            if len(self._unusual) * len(found.blocks) * self._cases.rows < 8 * _ENTRIES_KEPT:
                self._unusual[variable] = found
        return found

    def _counted(self, family: Parents, rows: _Rows) -> np.ndarray:
        codes, shape = self._places(family, rows.chosen, self._width)
        entries, parts = prod(shape), []
        for block, to_states in zip(rows.blocks, self._to_states, strict=True):
            joint = np.bincount(codes + block, minlength=entries * self._width).reshape(entries, -1)
            parts.append(joint[:, : len(to_states)].astype(float) @ to_states)
        return np.concatenate(parts, axis=1, dtype=np.int64, casting="unsafe").reshape(*shape, -1)


class TableScores:
    """`folds` gives each row's fold, for the held-out score; `prior` is BDeu's equivalent sample size."""

    def __init__(self, cases: CompleteData, score: Score, prior: float, folds: np.ndarray | None) -> None:
        self._cases, self._score, self._prior = cases, score, prior
        self._counter = ContingencyCounter(cases, folds)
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
