"""Imputing the hidden or missing values that prevent an exact recursion, by enumeration or with draws.

A "unit" is a case of a static network or a sequence of a dynamic one. A "completion" of a unit gives a value
to each of its imputed entries.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.inference.core.missing import UnsummableMissingValue, is_missing, steps_of
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.runtime import Settings
from symbcpd.learning.em.e_step import InferenceProblems, Names, WeightedSequences, cut, cut_groups
from symbcpd.network.ancestry import ancestors
from symbcpd.network.graph import Network
from symbcpd.network.observations import MISSING, Observations

# All completions together may have this many rows, or this many times the data's.
_MAX_ROWS, _MAX_TIMES = 500_000, 64


def nodes_to_impute(network: Network, data: Observations, settings: Settings) -> Names | None:
    """A minimal set of nodes, finite if possible, given which the likelihood is exact; None if none is."""

    def suffice(names: Sequence[str]) -> bool:
        filled = Imputer(network, data, tuple(names)).blank()
        try:
            InferenceProblems(network, filled, settings, ()).check(filled)
        except (NoExactRecursion, UnsummableMissingValue, LimitError):
            return False
        return True

    nodes = network.nodes
    uncertain = ancestors(network, data.columns).difference(data.columns) | data.incomplete
    unknown = [name for name in network.order if name in uncertain and not nodes[name].input]
    for kept in ([name for name in unknown if nodes[name].states], unknown):
        if suffice(kept):
            return tuple(_without_spare(kept, kept, suffice))
    return None


def _without_spare(kept: list[str], tried: list[str], suffice: Callable[[list[str]], bool]) -> list[str]:
    """`kept`, less those of `tried` that are not needed, which it finds by bisection."""
    if suffice(fewer := [name for name in kept if name not in tried]):
        return fewer
    if not (half := len(tried) // 2):
        return kept
    return _without_spare(_without_spare(kept, tried[:half], suffice), tried[half:], suffice)


class Imputer:
    """Makes completions of the data, in which the nodes in `names` are fully observed."""

    def __init__(self, network: Network, data: Observations, names: Names) -> None:
        self.names, self._data, self._network = names, data, network
        self._lengths = data.lengths if network.dynamic else np.ones(data.rows, np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._columns = {
            name: data.columns[name] if name in data.columns else self._empty(name)
            for name in network.nodes
            if name in data.columns or name in names
        }
        self._incomplete = data.incomplete.difference(names)

    def _empty(self, name: str) -> np.ndarray:
        node = self._network.nodes[name]
        shape = (self._data.rows,) if node.size is None else (self._data.rows, node.size)
        return np.full(shape, MISSING if node.states else np.nan)

    def blank(self) -> Observations:
        """The data with 0 for each value to impute, from which to plan the kernels."""
        columns = self._columns
        filled = {name: np.where(is_missing(columns[name]), 0, columns[name]) for name in self.names}
        return self._data._replace(columns=columns | filled, incomplete=self._incomplete)

    def _missing(self) -> np.ndarray:
        """Whether there is a value to impute, by step and node."""
        incomplete = (is_missing(self._columns[name]).reshape(self._data.rows, -1) for name in self.names)
        return np.stack([each.any(axis=1) for each in incomplete], axis=1)

    @property
    def is_open(self) -> np.ndarray:
        """Whether each unit has a value to impute."""
        return np.logical_or.reduceat(self._missing().any(axis=1), self._starts)

    def _copies(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For `counts` copies of each unit: their lengths, and each step's source row and copy number."""
        lengths = self._lengths.repeat(counts)
        sources = self._starts.repeat(counts).repeat(lengths) + steps_of(lengths)
        return lengths, sources, steps_of(counts).repeat(lengths)

    def incomplete_units(self) -> Observations:
        """The original data of the units that have a value to impute."""
        lengths, sources, _ = self._copies(self.is_open.astype(int))
        columns = {name: column[sources] for name, column in self._data.columns.items()}
        return Observations(columns, lengths, self._data.incomplete)

    def _complete_parts(self) -> list[WeightedSequences]:
        complete = self._filled((~self.is_open).astype(int), lambda name, rows, _: self._columns[name][rows])
        return cut(complete, self._network.dynamic) if len(complete.lengths) else []

    def _filled(self, counts: np.ndarray, value: Callable[..., np.ndarray]) -> Observations:
        """`counts` copies of each unit, completed by `value(name, source rows, copy numbers)`."""
        lengths, sources, copies = self._copies(counts)
        columns = {name: column[sources] for name, column in self._columns.items()}
        for name in self.names:
            columns[name] = np.where(is_missing(columns[name]), value(name, sources, copies), columns[name])
        return Observations(columns, lengths, self._incomplete)

    def enumerated(self) -> list[WeightedSequences] | None:
        """Every completion of each unit; None if there are too many."""
        if not self.names:
            return cut(self._data, self._network.dynamic)
        sizes = [len(self._network.nodes[name].states or ()) for name in self.names]
        if not all(sizes):
            return None
        # A copy's number is read in a mixed radix, with a digit for each value to impute in its unit.
        digits = np.log2(np.where(self._missing(), sizes, 1))
        bits = np.add.reduceat(digits.sum(axis=1), self._starts)
        if np.exp2(bits.clip(max=64)) @ self._lengths > max(_MAX_ROWS, _MAX_TIMES * self._data.rows):
            return None
        before = digits.cumsum().reshape(digits.shape) - digits
        before -= before[self._starts, :1].repeat(self._lengths, axis=0)
        strides, counts = (np.rint(np.exp2(each)).astype(np.int64) for each in (before, bits))

        def state(name: str, sources: np.ndarray, copies: np.ndarray) -> np.ndarray:
            at = self.names.index(name)
            return copies // strides[sources, at] % sizes[at]

        is_open = self.is_open
        return self._complete_parts() + cut_groups(self._filled(counts * is_open, state), counts[is_open])

    def drawn(self, draws: Mapping[str, np.ndarray], grouped: bool) -> list[WeightedSequences]:
        """Completions from `draws`, which are indexed by step of `incomplete_units` and by draw.

        If `grouped`, a unit's likelihood is the sum over its draws; else its log-likelihood is their mean.
        """
        is_open, count = self.is_open, draws[self.names[0]].shape[1]
        places = np.cumsum(is_open.repeat(self._lengths)) - 1
        filled = self._filled(count * is_open, lambda name, rows, copies: draws[name][places[rows], copies])
        if grouped:
            return self._complete_parts() + cut_groups(filled, np.full(is_open.sum(), count))
        return self._complete_parts() + cut(filled, self._network.dynamic, 1 / count)
