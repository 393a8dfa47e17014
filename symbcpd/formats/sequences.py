"""Where one sequence ends and the next begins."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.cells import is_missing_cell, show, tidy, unguarded
from symbcpd.formats.values import CellError


def check_lengths(lengths: Any, rows: int) -> np.ndarray:
    """The lengths as int64, if they are positive and cover the rows exactly."""
    try:
        given = np.asarray(lengths).reshape(-1)
    except ValueError:
        given = np.array([None])
    kind = given.dtype.kind
    if not (kind in "iu" or (kind == "f" and np.array_equal(given, np.floor(given)))) or not len(given):
        raise DataError(f"lengths is {show(lengths)}. Give a whole number of rows for each sequence.")
    shortest = given.argmin()
    if given[shortest] < 1:
        raise DataError(f"lengths[{shortest}] is {given[shortest]}. A sequence needs at least one row.")
    # The first test keeps the sum from wrapping round.
    if given[given.argmax()] > rows or given.sum() != rows:
        raise DataError(
            f"lengths add up to {sum(given.tolist())}, but the data has {rows} rows. Correct them."
        )
    return given.astype(np.int64)


def group(column: np.ndarray) -> tuple[np.ndarray, list[Hashable], np.ndarray | None]:
    """The lengths and labels of the sequences that a column names, in order of first appearance.

    Where they are interleaved, also the order of rows that lays them end to end.

    >>> group(np.array(["b", "a", "b"]))
    (array([2, 1]), ['b', 'a'], array([0, 2, 1]))
    """
    try:
        starts = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]]))
    except (TypeError, ValueError):  # pandas' NA cannot be compared.
        starts = np.arange(len(column))
    numbers: dict[Hashable, int] = {}
    of_run = []
    for start, label in zip(starts.tolist(), column[starts].tolist(), strict=True):
        if isinstance(label, str):
            label = unguarded(tidy(label))
        if not isinstance(label, Hashable) or (label not in numbers and _is_blank(label)):
            raise CellError(
                f"{show(label)} names no sequence. Say in every row which one it belongs to.", start
            )
        of_run.append(numbers.setdefault(label, len(numbers)))
    run_lengths = np.diff(starts, append=len(column))
    if len(numbers) == len(starts):
        return run_lengths, list(numbers), None
    of_row = np.repeat(of_run, run_lengths)
    return np.bincount(of_row), list(numbers), np.argsort(of_row, kind="stable")


def _is_blank(label: Hashable) -> bool:
    # "NA" may be North America.
    return not label if isinstance(label, str) else is_missing_cell(label)
