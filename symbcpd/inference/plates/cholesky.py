"""Sparse LDL' factorisation that eliminates an independent set of variables at a time, in array operations.

What remains once that no longer pays is factored densely. Takahashi's recurrence gives the entries of the
inverse where the matrix has entries.
"""

from typing import NamedTuple

import numpy as np

from symbcpd.inference.plates.formulas import NeedsGrounding

MAX_DENSE = 5000
MAX_PAIRS = 15_000_000
_FLOPS_A_PAIR = 100
_LEAST_PIVOT = 1e-7  # as a share of its diagonal entry; below it, too many digits have cancelled


class _Level(NamedTuple):
    pivots: np.ndarray
    edges: np.ndarray  # those that touch a pivot, which is their `owner`
    owner: np.ndarray
    other: np.ndarray
    first: np.ndarray  # with `second`, each pair of these edges that has one owner
    second: np.ndarray
    fill: np.ndarray  # the edge that joins the pair's other ends


class SparsePattern:
    """The order of elimination where the off-diagonal entries are at `keys`: row*size + column, sorted."""

    def __init__(self, size: int, keys: np.ndarray) -> None:
        self.size, self.edges, self.levels = size, len(keys), list[_Level]()
        left, ids, pairs = np.ones(size, bool), np.arange(len(keys)), 0
        ties = np.random.default_rng(0).permutation(size)
        while count := int(left.sum()):
            low, high = np.divmod(keys, size)
            degrees = np.bincount(low, minlength=size) + np.bincount(high, minlength=size)
            rank, chosen = degrees * size + ties, left.copy()
            chosen[np.where(rank[low] > rank[high], low, high)] = False
            pivots = np.flatnonzero(chosen)
            pairs += (added := int((degrees[pivots] * (degrees[pivots] - 1) // 2).sum()))
            is_costly = (added + len(keys)) * _FLOPS_A_PAIR > count**3 - (count - len(pivots)) ** 3
            if count <= MAX_DENSE and (is_costly or pairs > MAX_PAIRS):
                break
            if pairs > MAX_PAIRS:
                raise NeedsGrounding(f"over {MAX_DENSE:,} Gaussian nodes are densely linked")
            is_touched = chosen[low] | chosen[high]
            owner = np.where(chosen[low], low, high)
            touched = np.flatnonzero(is_touched)[np.argsort(owner[is_touched], kind="stable")]
            owner, other = owner[touched], (low + high - owner)[touched]
            later = np.searchsorted(owner, owner, side="right") - np.arange(len(owner)) - 1
            first = np.repeat(np.arange(len(owner)), later)
            second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
            joins = np.minimum(other[first], other[second]) * size + np.maximum(other[first], other[second])
            keys, places = np.unique(np.concatenate([keys[~is_touched], joins]), return_inverse=True)
            kept, numbers = ids[~is_touched], np.full(len(keys), -1)
            numbers[places[: len(kept)]] = kept
            numbers[numbers < 0] = self.edges + np.arange(len(keys) - len(kept))
            self.edges += len(keys) - len(kept)
            fill = numbers[places[len(kept) :]]
            self.levels.append(_Level(pivots, ids[touched], owner, other, first, second, fill))
            ids, left[pivots] = numbers, False
        self.dense, self.dense_edges = np.flatnonzero(left), ids
        self.dense_places = tuple(np.searchsorted(self.dense, ends) for ends in np.divmod(keys, size)[::-1])


class Factorisation:
    """Of the positive definite matrix with this pattern and these entries."""

    def __init__(self, pattern: SparsePattern, diagonal: np.ndarray, entries: np.ndarray) -> None:
        self._pattern, self._pivots, self._multipliers = pattern, diagonal.copy(), list[np.ndarray]()
        pivots, off = self._pivots, np.concatenate([entries, np.zeros(pattern.edges - len(entries))])
        for level in pattern.levels:
            column = off[level.edges]
            self._multipliers.append(ratios := column / pivots[level.owner])
            pivots -= np.bincount(level.other, ratios * column, pattern.size)
            off -= np.bincount(level.fill, ratios[level.first] * column[level.second], pattern.edges)
        if len(pattern.dense):
            from scipy.linalg import lapack

            matrix = np.zeros((len(pattern.dense),) * 2, order="F")
            np.fill_diagonal(matrix, pivots[pattern.dense])
            matrix[pattern.dense_places] = off[pattern.dense_edges]
            self._lapack, (self._lower, failed) = lapack, lapack.dpotrf(matrix, lower=1, overwrite_a=1)
            pivots[pattern.dense] = 0 if failed else self._lower.diagonal() ** 2
        if not (pivots > _LEAST_PIVOT * diagonal).all():
            raise NeedsGrounding("its standard deviations differ too much for floats")
        self.log_determinant = float(np.log(pivots).sum())

    def solve(self, right: np.ndarray) -> np.ndarray:
        pattern, found = self._pattern, right.copy()
        steps = list(zip(pattern.levels, self._multipliers, strict=True))
        for level, ratios in steps:
            found -= np.bincount(level.other, ratios * found[level.owner], pattern.size)
        rest, found = found[pattern.dense], found / self._pivots
        if len(rest):
            found[pattern.dense] = self._lapack.dpotrs(self._lower, rest, lower=1)[0]
        for level, ratios in reversed(steps):
            found -= np.bincount(level.owner, ratios * found[level.other], pattern.size)
        return found

    def inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse's diagonal, and its entry for each edge."""
        pattern = self._pattern
        diagonal, off = 1 / self._pivots, np.zeros(pattern.edges)
        if len(pattern.dense):
            matrix = self._lapack.dpotri(self._lower, lower=1)[0]
            diagonal[pattern.dense], off[pattern.dense_edges] = (
                matrix.diagonal(),
                matrix[pattern.dense_places],
            )
        for level, ratios in zip(pattern.levels[::-1], self._multipliers[::-1], strict=True):
            between, sums = off[level.fill], diagonal[level.other] * ratios
            sums += np.bincount(level.first, between * ratios[level.second], len(sums))
            sums += np.bincount(level.second, between * ratios[level.first], len(sums))
            off[level.edges] = -sums
            diagonal += np.bincount(level.owner, ratios * sums, pattern.size)
        return diagonal, off
