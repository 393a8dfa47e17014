"""Data after it has been checked against a network: what every recursion takes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MISSING = -1  # a missing value in a finite node's column


class Observations(NamedTuple):
    """One column per observed node, over sequences laid end to end.

    A finite node's column is int64 state positions, from 0 to K - 1 or `MISSING`. Any other is float64,
    finite or NaN, of shape (rows,) or (rows, size). Columns are C-contiguous and aligned, and may be the
    caller's own arrays, so nothing may write to them.

    >>> data = Observations({"X": np.zeros(3)}, np.array([1, 2]), labels=["ann", "bob"])
    >>> data.place(2)
    "row 3 (index 2), step 2 of sequence 'bob'"
    """

    columns: Mapping[str, np.ndarray]  # by node name, in the order that the network declares its nodes
    lengths: np.ndarray  # the number of rows of each sequence: int64, each at least 1
    incomplete: frozenset[str] = frozenset()  # the nodes whose columns have a missing value
    labels: Sequence[Hashable] | None = None  # each sequence's value in the `sequence` column
    order: np.ndarray | None = None  # each row's position in the user's data; past its end for one `added`
    source: str = ""  # the file that the data came from
    lines: Sequence[int] | np.ndarray | None = None  # the line of that file for each of the user's rows
    pandas_index: Any = None  # of the frame or series that the data came from
    past: "Observations | None" = None  # for the rows of a forecast, the data before them
    added: np.ndarray | None = None  # for each sequence, how many rows stand for steps that the data skips
    owners: np.ndarray | None = None  # each row's sequence, where `lengths` and `order` do not say
    row_index: Any = None  # the columns that stay with results, such as dates: a `formats.index.RowIndex`

    @property
    def rows(self) -> int:
        for column in self.columns.values():
            return len(column)
        return int(self.lengths.sum())

    def form(self) -> "Observations":
        """All that planning reads: the columns' names and number of rows, and which have missing values."""
        columns = {name: np.empty((self.rows, 0)) for name in self.columns}
        return Observations(columns, self.lengths[:1].copy(), self.incomplete)

    @property
    def given_lengths(self) -> np.ndarray:
        """The number of the user's own rows in each sequence."""
        return self.lengths if self.order is None or self.added is None else self.lengths - self.added

    def given_owners(self) -> np.ndarray:
        """The number of the sequence to which each of the user's rows belongs."""
        if self.owners is not None:
            return self.owners
        return self.as_given(np.repeat(np.arange(len(self.lengths)), self.lengths))

    def with_steps(self, name: str, first: Any = 0) -> "Observations":
        """With a column that numbers each sequence's rows, from `first`."""
        starts = np.repeat(np.cumsum(self.lengths) - self.lengths - first, self.lengths)
        return self._replace(columns={**self.columns, name: np.arange(len(starts), dtype=float) - starts})

    def future(self, steps: int) -> "Observations":
        """The layout of a forecast, with so many rows after each sequence."""
        return Observations(self.columns, np.full(len(self.lengths), steps), labels=self.labels, past=self)

    def pairs(self) -> "Observations":
        """The layout of a result with one row per pair of consecutive steps, in the user's order.

        A pair has the index of its later step.
        """
        is_later = np.ones(self.lengths.sum(), bool)
        is_later[np.cumsum(self.lengths) - self.lengths] = False
        kept = np.flatnonzero(self.as_given(is_later))
        return self._replace(
            lengths=self.given_lengths - 1,
            order=None,
            owners=self.given_owners()[kept],
            pandas_index=None if self.pandas_index is None else self.pandas_index[kept],
            row_index=self.row_index and self.row_index.at(kept),
        )

    def place(self, row: int) -> str:
        """Name the row at position `row` of the columns as its author would find it."""
        if self.order is None:
            place = name_row(row, self.lines)
        else:
            before = self.order[: row + 1]
            position = before[before < self.given_lengths.sum()][-1] if self.added is not None else before[-1]
            place = "a skipped step after " if position != before[-1] else ""
            place += name_row(int(position), self.lines)
        if len(self.lengths) > 1:
            ends = np.cumsum(self.lengths)
            sequence = int(np.searchsorted(ends, row, side="right"))
            step = row - int(ends[sequence] - self.lengths[sequence]) + 1
            label = sequence + 1 if self.labels is None else self.labels[sequence]
            place += f", step {step} of sequence {label!r}"
        return f"{self.source}: {place}" if self.source else place

    def as_given(self, result: np.ndarray) -> np.ndarray:
        """Put a result with one entry per row back in the order of the user's rows."""
        if self.order is None:
            return result
        restored = np.empty_like(result)
        restored[self.order] = result
        return restored if self.added is None else restored[: len(restored) - self.added.sum()]


def name_row(position: int, lines: Sequence[int] | np.ndarray | None = None) -> str:
    """Count a row from 1, and add its line in a file or else its index in an array.

    >>> name_row(0), name_row(0, lines=[2, 3])
    ('row 1 (index 0)', 'row 1 (line 2)')
    """
    aside = f"index {position}" if lines is None else f"line {lines[position]}"
    return f"row {position + 1} ({aside})"
