"""Data cut into shards, whose E-steps run in this thread, on an executor or on a Dask cluster."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core.runtime import Arrays
from symbcpd.learning.em.e_step import LoglikGradients, Shard, WeightedSequences
from symbcpd.learning.em.sufficient_statistics import SufficientStatistics
from symbcpd.learning.parallel import Workers
from symbcpd.network.observations import Observations

_ROWS_A_SHARD = 20_000
_MAX_SHARDS = 32


def cut(data: Observations, dynamic: bool, weight: float = 1.0) -> list[WeightedSequences]:
    """Shards of whole sequences, of about equal size. They do not depend on the executor."""
    count = min(max(data.rows // _ROWS_A_SHARD, 1), _MAX_SHARDS)
    if not dynamic:
        data = data._replace(lengths=np.diff(np.linspace(0, data.rows, count + 1).astype(int)))
    return [WeightedSequences(_some(data, *run), weight) for run in _runs(data.lengths, count)]


def cut_groups(data: Observations, groups: np.ndarray) -> list[WeightedSequences]:
    """Like `cut`, for whole groups. Shards stay small, since a gradient is stored for each sequence."""
    edges = np.append(0, np.cumsum(groups))
    sizes = np.add.reduceat(data.lengths, edges[:-1])
    return [
        WeightedSequences(_some(data, edges[first], edges[last]), groups=groups[first:last])
        for first, last in _runs(sizes, max(data.rows // _ROWS_A_SHARD, 1))
    ]


def _runs(sizes: np.ndarray, count: int) -> Iterable[tuple[int, int]]:
    """(first, stop) of up to `count` runs of items, whose `sizes` have about equal sums."""
    edges = np.append(0, np.cumsum(sizes))
    return pairwise(np.unique(np.searchsorted(edges, np.linspace(0, edges[-1], count + 1).astype(int))))


def _some(data: Observations, first: int, last: int) -> Observations:
    rows = slice(data.lengths[:first].sum(), data.lengths[:last].sum())
    columns = {name: column[rows] for name, column in data.columns.items()}
    return Observations(columns, data.lengths[first:last], data.incomplete)


class Shards:
    """Sends coefficients to each shard, and adds up the statistics that come back."""

    def __init__(
        self, make: Callable[[WeightedSequences], Shard], parts: list[WeightedSequences], workers: Workers
    ) -> None:
        self._make, self._parts, self._workers = make, parts, workers

    @cached_property
    def _shards(self) -> list[Any]:
        return [self._workers.place(self._make, part) for part in self._parts]

    def _ask(self, question: Callable[[Shard, Arrays], Any], arrays: Arrays) -> Iterable[Any]:
        return self._workers.map(_evaluate, ((question, shard, arrays) for shard in self._shards))

    def __call__(self, arrays: Arrays) -> LoglikGradients:
        (loglik, gradients), *others = self._ask(Shard.loglik_gradients, arrays)
        for more, found in others:
            loglik += more
            gradients = {name: gradient + found[name] for name, gradient in gradients.items()}
        return loglik, gradients

    def statistics(self, arrays: Arrays) -> dict[int, SufficientStatistics]:
        statistics, *others = self._ask(Shard.statistics, arrays)
        for found in others:
            statistics = {at: each.joined(found[at]) for at, each in statistics.items()}
        return statistics


def _evaluate(question: Callable[[Shard, Arrays], Any], shard: Shard, arrays: Arrays) -> Any:
    with np.errstate(all="ignore"):
        return question(shard, arrays)
