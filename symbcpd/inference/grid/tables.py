"""Arrays with named axes, and variable elimination over such arrays of logs."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.inference.grid.mesh import ORDER, Mesh

MAX_ENTRIES = 3 * 10**7
_PRODUCTS_AN_ENTRY = 100  # a matrix product does so many multiplications in the time of one log-density


class NoGrid(LimitError):
    """The grid does not suit this model or data. Unless it was asked for, particles take over."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}, so a grid cannot serve. Leave out `method`, or give `particles`.")


@dataclass(frozen=True, eq=False)
class GridAxis:
    """One hidden value: a finite node's states, or the nodes of a `mesh`. `key` is (element, step)."""

    key: Any
    size: int
    mesh: Mesh | None = None


RULES = GridAxis("rules", 3)
"""The axis of the three messages: by Kronrod's rule, by Gauss's, and the mass that may be in error."""
KRONROD, GAUSS, ERROR = range(3)


class GridTable(NamedTuple):
    axes: tuple[GridAxis, ...]
    array: np.ndarray

    def along(self, axes: Sequence[GridAxis]) -> np.ndarray:
        """The array, ready to broadcast over `axes`, which include its own."""
        if not self.axes or self.axes == axes:
            return self.array
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        return self.array.transpose(order).reshape([axis.size if axis in self.axes else 1 for axis in axes])

    def spread(self, axes: Sequence[GridAxis]) -> np.ndarray:
        """The array, broadcast to the full shape of `axes`."""
        return np.broadcast_to(self.along(axes), [axis.size for axis in axes])

    def in_panels(self, axes: Sequence[GridAxis]) -> np.ndarray:
        """As `along`, with the last axis split into its panels and their nodes."""
        array = np.atleast_1d(self.along(axes))
        return array.reshape(*array.shape[:-1], -1, ORDER if axes[-1] in self.axes else 1)

    def marginal(self, kept: Collection[GridAxis]) -> "GridTable":
        summed = tuple(at for at, axis in enumerate(self.axes) if axis not in kept)
        rest = tuple(axis for axis in self.axes if axis in kept)
        return GridTable(rest, log_sum(self.array, summed)) if summed else self

    @property
    def has_mesh(self) -> bool:
        return any(axis.mesh is not None for axis in self.axes)

    def at(self, axis: GridAxis, position: int) -> "GridTable":
        if axis not in self.axes:
            return self
        index = (slice(None),) * self.axes.index(axis) + (position,)
        return GridTable(tuple(each for each in self.axes if each is not axis), self.array[index])


def shaped(axes: tuple[GridAxis, ...], entries: np.ndarray) -> GridTable:
    return GridTable(axes, entries.reshape([axis.size for axis in axes]))


def scalar(value: Any) -> GridTable:
    return GridTable((), np.asarray(value))


def size_of(axes: Iterable[GridAxis]) -> int:
    return math.prod(axis.size for axis in axes)


def axes_of(tables: Iterable[GridTable]) -> tuple[GridAxis, ...]:
    return tuple(dict.fromkeys(axis for table in tables for axis in table.axes))


def _check(axes: Iterable[GridAxis]) -> None:
    if size_of(axes) > MAX_ENTRIES:
        raise NoGrid(f"a step needs a table of over {MAX_ENTRIES:,} entries")


def applied(function: Callable[..., Any], *tables: GridTable) -> GridTable:
    """`function` of the tables' arrays, broadcast against each other by their axes."""
    _check(axes := axes_of(tables))
    return GridTable(axes, np.asarray(function(*(table.along(axes) for table in tables))))


def product(tables: Iterable[GridTable]) -> GridTable:
    """The product of factors that are held as logs: the sum of the tables."""
    return applied(lambda *logs: sum(logs[1:], logs[0]) if logs else 0.0, *tables)


def finite_max(logs: np.ndarray, axis: Any) -> np.ndarray:
    """The maximum along `axis`, or 0 where all are -inf: the shift for a log-sum-exp."""
    top = logs.max(axis=axis, keepdims=True)
    return np.where(top > -np.inf, top, 0.0)


def log_sum(logs: np.ndarray, axis: Any) -> np.ndarray:
    top = finite_max(logs, axis)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


class Contractor:
    """Sums products of tables by variable elimination. It counts `work` in entries, up to a limit."""

    def __init__(self, most_work: float = math.inf, work_a_step: float = 0.0) -> None:
        self.work, self.most_work, self._work_a_step = 0.0, most_work, work_a_step

    def allow(self, steps: int) -> None:
        """Raise the limit for these finished steps. So a run that is too slow is given up early."""
        self.most_work += steps * self._work_a_step if steps else 0

    def spend(self, work: float) -> None:
        self.work += work
        if self.work > self.most_work:
            raise NoGrid("it takes too many points")

    def __call__(
        self, tables: Iterable[GridTable], kept: Collection[GridAxis], is_deep: bool = False
    ) -> GridTable:
        """The product of the tables, summed down to `kept`. With `is_deep`, underflows are redone in logs."""
        tables = list(tables)
        while summed := [axis for axis in axes_of(tables) if axis not in kept]:
            axis = min(summed, key=lambda axis: size_of(axes_of(t for t in tables if axis in t.axes)))
            *small, large = sorted((t for t in tables if axis in t.axes), key=lambda t: t.array.size)
            tables = [table for table in tables if axis not in table.axes]
            needed = {*kept, *axes_of(tables)}
            tables.append(self._pair(product(small), large, needed, is_deep))
        self.spend(size_of(axes_of(tables)))
        return product(tables)

    def _pair(self, left: GridTable, right: GridTable, needed: set[GridAxis], is_deep: bool) -> GridTable:
        left, right = left.marginal({*needed, *right.axes}), right.marginal({*needed, *left.axes})
        shared = [axis for axis in left.axes if axis in right.axes]
        batch, inner = ([axis for axis in shared if (axis in needed) == is_kept] for is_kept in (True, False))
        rows, columns = ([axis for axis in each.axes if axis not in shared] for each in (left, right))
        _check(axes := (*batch, *rows, *columns))
        self.spend(left.array.size + right.array.size + size_of(axes) * size_of(inner) / _PRODUCTS_AN_ENTRY)
        a = left.along((*batch, *rows, *inner)).reshape(size_of(batch), size_of(rows), -1)
        b = right.along((*batch, *inner, *columns)).reshape(size_of(batch), -1, size_of(columns))
        a_top, b_top = finite_max(a, 2), finite_max(b, 1)
        sums = np.exp(a - a_top) @ np.exp(b - b_top)
        logs = np.log(sums) + a_top + b_top
        if is_deep and len((lost := np.nonzero(sums < 1e-280))[0]):
            self.spend(entries := len(lost[0]) * a.shape[2])
            for k, i, j in np.array_split(np.array(lost), entries // 2**21 + 1, axis=1):
                logs[k, i, j] = log_sum(a[k, i] + b[k, :, j], 1)
        return shaped(axes, logs)
