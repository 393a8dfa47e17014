"""Missing values: refusing those that an exact engine cannot sum out, and adding steps to be predicted."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.network.observations import MISSING, Observations

Place = Callable[[int], str]
"""Names a row of the data in an error."""


class UnsummableMissingValue(DataError):
    """A missing value that only an approximate method can integrate over."""


class ParentRead(NamedTuple):
    """In steps `first` to `stop` of each sequence, `child` needs the value of `node` from `lag` steps back.

    With no `child`, the node is conditioned on in those steps. An `optional` child needs nothing in the steps
    where it is missing itself.
    """

    node: str
    element: int | None
    lag: int
    child: str | None
    optional: bool
    first: int
    stop: int | None


def steps_of(lengths: np.ndarray) -> np.ndarray:
    """Each row's position in its sequence.

    >>> steps_of(np.array([2, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def is_missing(column: np.ndarray) -> np.ndarray:
    """Elementwise: NaN among floats, or a negative position among a finite node's states."""
    return np.isnan(column) if column.dtype.kind == "f" else column < 0


def check_missing(
    readings: Iterable[ParentRead], data: Observations, place: Place, skip: int = 0, ahead: Any = None
) -> None:
    """Raise for the first missing value that one of `readings` needs, after the first `skip` steps.

    The array `ahead` marks rows that are being predicted, whose values a child may read.
    """
    if not readings:
        return
    steps, faults = steps_of(data.lengths), []
    for reading in readings:
        column = data.columns[reading.node]
        lacking = is_missing(column if reading.element is None else column[:, reading.element])
        incomplete = lacking.reshape(len(steps), -1).any(axis=1)
        if ahead is not None and reading.child is not None:
            incomplete &= ~ahead
        rows = np.flatnonzero(incomplete) + reading.lag
        rows = rows[rows < len(steps)]
        stop = np.inf if reading.stop is None else reading.stop
        rows = rows[(steps[rows] >= max(reading.first, reading.lag, skip)) & (steps[rows] < stop)]
        if reading.child is not None and reading.optional and len(rows):
            rows = rows[~is_missing(data.columns[reading.child][rows]).reshape(len(rows), -1).all(axis=1)]
        if len(rows):
            faults.append((int(rows[0]) - reading.lag, reading))
    if faults:
        row, reading = min(faults, key=lambda fault: fault[0])
        kind = DataError if reading.child is None else UnsummableMissingValue
        raise kind(f"{place(row)}: {_message(reading, data.columns[reading.node].dtype.kind == 'i')}")


def _message(reading: ParentRead, finite: bool) -> str:
    name = reading.node if reading.element is None else f"{reading.node}[{reading.element}]"
    if reading.child is None:
        return f"{name!r} is missing, but the model takes it as given there. Fill it in."
    obstacle = ", which is hidden or has hidden parents that are not finite" if finite else " but not finite"
    return (
        f"{name!r} is missing, and it is a parent of {reading.child!r}{obstacle}, so no exact recursion "
        "can sum over it. Fill it in, split the sequence there, or use particles."
    )


def extend(
    data: Observations, steps: int, inputs: Mapping[str, np.ndarray]
) -> tuple[Observations, np.ndarray, Place]:
    """The data with `steps` empty rows after each sequence; a mask of those rows; and a name for each row."""
    lengths = data.lengths + steps
    ahead = steps_of(lengths) >= np.repeat(data.lengths, lengths)
    columns = {}
    for name, column in data.columns.items():
        columns[name] = np.empty((len(ahead), *column.shape[1:]), column.dtype)
        columns[name][~ahead] = column
        columns[name][ahead] = inputs.get(name, np.nan if column.dtype.kind == "f" else MISSING)

    def place(row: int) -> str:
        last = data.place(int((~ahead[: row + 1]).sum()) - 1)
        return f"the prediction after {last}" if ahead[row] else last

    return Observations(columns, lengths), ahead, place
