"""Columns of cells as the arrays that recursions take: state positions, or numbers.

Each encoder returns the array and whether it has missing values. One that is right is only checked.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.cells import Numerals, as_text, is_missing_cell, listing, show, tidy
from symbcpd.formats.headers import nearly
from symbcpd.network.observations import MISSING

Encoded = tuple[np.ndarray, bool]

_UNKNOWN = -2
_FEW_ROWS = 64  # Below this a look-up per cell is quicker: 17 µs for 25, at 10 rows.
_BLOCK = 1 << 16
_INT64, _UINT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.uint64), np.dtype(np.float64)
_TRUTHS = {"true": True, "false": False}


class CellError(DataError):
    """A cell that its node cannot take. Whoever catches it knows the column, and names the place."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class StateEncoder:
    """Encodes the column of a finite node.

    >>> StateEncoder("X", [2, 0, 1]).encode(np.array([0, 2, np.nan]), Numerals())
    (array([ 1,  0, -1]), True)
    """

    def __init__(self, node: str, states: Sequence[Any]) -> None:
        self.node, self.states = node, states
        self.labels = {state: at for at, state in enumerate(states) if isinstance(state, str)}
        self.truths = {state: at for at, state in enumerate(states) if isinstance(state, bool)}
        others = [(state, at) for at, state in enumerate(states) if not isinstance(state, str | bool)]
        self.numbers = {state if isinstance(state, int) else float(state): at for state, at in others}
        self.are_positions = list(self.numbers) == list(range(len(states)))
        self.spellings = _unique(
            (tidy(f(text)), i) for text, i in self.labels.items() for f in (str, as_text)
        )
        # Frames and spreadsheets turn labels such as "True" and "1" into what they spell.
        spelled = [(tidy(label).lower(), position) for label, position in self.labels.items()]
        self.truths = _unique((_TRUTHS[text], i) for text, i in spelled if text in _TRUTHS) | self.truths
        numerals = [(Numerals().read(text), i) for text, i in spelled]
        self.numbers = _unique((number, i) for number, i in numerals if math.isfinite(number)) | self.numbers

    def is_complete(self, column: np.ndarray) -> bool:
        """Whether an int64 column is its own encoding, with nothing missing."""
        unsigned = column.view(_UINT64)  # A negative number becomes a huge one.
        return self.are_positions and unsigned.item(unsigned.argmax()) < len(self.states)

    def encode(self, column: np.ndarray, numerals: Numerals) -> Encoded:
        if column.ndim != 1 or column.dtype == object:
            column = _as_scalars(column)
        is_numbered = self.are_positions and column.dtype.kind in "iu"
        if is_numbered and self.is_complete(positions := _contiguous(column, _INT64)):
            return positions, False
        positions = self._look_up(column, numerals)
        row = positions.argmin()
        if positions[row] == _UNKNOWN:
            raise CellError(self._objection(column[row]), int(row))
        return positions, bool(positions[row] == MISSING)

    def _look_up(self, column: np.ndarray, numerals: Numerals) -> np.ndarray:
        def each(cells: np.ndarray) -> np.ndarray:
            known = _Memo(lambda cell: self._position(cell, numerals, cells.dtype))
            known.update(self.labels)
            try:
                return np.fromiter(map(known.__getitem__, cells.tolist()), _INT64, len(cells))
            except TypeError:  # Some cell is a list or the like.
                return np.array([known[c] if isinstance(c, Hashable) else _UNKNOWN for c in cells], _INT64)

        if len(column) < _FEW_ROWS or column.dtype.kind not in "biufU":
            return each(column)
        # Most cells are among a sample's values, and bisection finds those: 12 ms for 30, at a million rows.
        values = np.unique(column[:: max(1, len(column) // (16 * len(self.states) + 256))])
        nearest = np.searchsorted(values[:-1], column)
        positions = each(values).take(nearest)
        if len(others := np.flatnonzero(values.take(nearest) != column)):
            rare, inverse = np.unique(column[others], return_inverse=True)
            positions[others] = each(rare).take(inverse)
        return positions

    def _position(self, cell: object, numerals: Numerals, dtype: np.dtype) -> int:
        """A cell's position among the states, or `MISSING`, or `_UNKNOWN`."""
        if isinstance(cell, bytes):
            cell = cell.decode(errors="replace")
        if isinstance(cell, str):
            text = tidy(cell)
            if text in self.spellings:
                return self.spellings[text]
            if is_missing_cell(text):
                declared = text and any(text.lower() == label.lower() for label in self.spellings)
                return _UNKNOWN if declared else MISSING
            if text.isascii() and text.removeprefix("-").isdigit() and 15 < len(text) < 40:
                return self._position(int(text), numerals, dtype)
            cell = _TRUTHS.get(text.lower(), numerals.read(text))
        if isinstance(cell, (bool, np.bool_)):
            return self.truths.get(bool(cell), self.numbers.get(float(cell), _UNKNOWN))
        if is_missing_cell(cell):
            return MISSING
        if isinstance(cell, int) and cell in self.numbers:  # It may have more digits than a float.
            return self.numbers[cell]
        if dtype.kind == "f" and dtype.itemsize < 8:  # Single precision's 0.1 means 0.1.
            cell = str(dtype.type(cell))
        return self.numbers.get(_number(cell, numerals), _UNKNOWN)

    def _objection(self, cell: object) -> str:
        close = [label for label in self.labels if isinstance(cell, str) and nearly(cell, label)]
        if close:
            fix = f"Did you mean {close[0]!r}?"
        elif not self.numbers and math.isfinite(_number(cell, Numerals())):
            fix = "Write the state itself: a number is not taken for a position."
        else:
            fix = "Write one of them, or leave a missing value empty (None or NaN)."
        states = listing(s if isinstance(s, (str, int)) else float(s) for s in self.states)
        return f"{show(cell)} is not a state of node {self.node!r}, whose states are {states}. {fix}"


class NumberEncoder:
    """Encodes the column of a continuous node or a count, scalar or vector."""

    def __init__(self, node: str, size: int | None, whole: bool) -> None:
        self.node, self.size, self.whole = node, size, whole

    def is_complete(self, column: np.ndarray) -> bool:
        """Whether a float64 column of the right shape is its own encoding, with nothing missing."""
        if _first(np.isfinite, False, column) is not None:
            return False
        return not self.whole or _first(_is_fractional, True, column) is None

    def encode(self, column: np.ndarray, numerals: Numerals) -> Encoded:
        if self.size is not None:
            column = self._as_vectors(column, self.size)
        elif column.ndim != 1 or column.dtype == object:
            column = _as_scalars(column)
        if (kind := column.dtype.kind) in "biu":
            return _contiguous(column, _FLOAT64), False
        numbers = _contiguous(column, _FLOAT64) if kind == "f" else _parsed(column, numerals)

        has_missing = _first(np.isfinite, False, numbers) is not None
        if has_missing and (at := _first(np.isinf, True, numbers)) is not None:
            cell = column.flat[at]
            raise CellError(f"{show(cell)} {numerals.objection(str(cell))}", at // (self.size or 1))
        if self.whole and (at := _first(_is_fractional, True, numbers)) is not None:
            cause = f"{show(column.flat[at])} is not a whole number, but node {self.node!r} is a count."
            fix = "Correct the value, or give the node a continuous distribution."
            raise CellError(f"{cause} {fix}", at // (self.size or 1))
        return numbers, has_missing

    def _as_vectors(self, column: np.ndarray, size: int) -> np.ndarray:
        if column.ndim == 1 and column.dtype == object and any(map(_is_vector, column)):
            vectors = np.full((len(column), size), None)
            for row, cell in enumerate(column):
                if _is_vector(cell) and len(cell) == size:
                    vectors[row] = np.fromiter(cell, object, size)
                elif not is_missing_cell(cell):
                    raise CellError(f"{show(cell)} is not a vector of {size} numbers. Give {size}.", row)
            return vectors
        if column.ndim == 1 and column.dtype == object and len(column) and all(map(is_missing_cell, column)):
            return np.full((len(column), size), np.nan)
        if column.ndim < 2 and (size == 1 or column.size == size):
            return column.reshape(-1, size)
        if column.ndim != 2 or column.shape[1] != size:
            raise DataError(
                f"node {self.node!r} is a vector of size {size}, but its column has shape {column.shape}. "
                f"Give an array of shape (rows, {size}), or columns '{self.node}[0]' and so on."
            )
        return column


Encoder = StateEncoder | NumberEncoder


class _Memo(dict[Hashable, int]):
    """A dictionary that computes what it lacks."""

    def __init__(self, function: Callable[[Hashable], int]) -> None:
        self.function = function

    def __missing__(self, key: Hashable) -> int:
        self[key] = value = self.function(key)
        return value


def _unique(pairs: Iterator[tuple[Any, int]]) -> dict[Any, int]:
    """Positions by key, without the keys that would stand for two states."""
    found: dict[Any, set[int]] = {}
    for key, position in pairs:
        found.setdefault(key, set()).add(position)
    return {key: positions.pop() for key, positions in found.items() if len(positions) == 1}


def _contiguous(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    column = np.ascontiguousarray(column, dtype)
    return column if column.flags.aligned else column.copy()


def _as_scalars(column: np.ndarray) -> np.ndarray:
    if column.ndim == 0 or column.shape[1:] == (1,):
        column = column.reshape(-1)
    if column.ndim == 1 and not _is_vector(column[0]):
        return column
    raise DataError(
        f"its node takes one value a row, but its first row has shape {np.array(column[0], object).shape}. "
        "For several sequences, join them and add lengths=; for a vector, give the node a size."
    )


def _parsed(column: np.ndarray, numerals: Numerals) -> np.ndarray:
    """Text or objects as numbers, with infinity for each cell that is none."""
    cells = column.ravel().tolist()
    if numerals.decimal == ".":
        with suppress(ValueError, TypeError, OverflowError):
            return np.fromiter(map(float, cells), _FLOAT64, column.size).reshape(column.shape)
    return np.array([_number(cell, numerals) for cell in cells], _FLOAT64).reshape(column.shape)


def _number(cell: Any, numerals: Numerals) -> float:
    if isinstance(cell, str):
        return numerals.read(cell)
    try:
        return float(cell) if isinstance(cell, Number) or not is_missing_cell(cell) else math.nan
    except (ValueError, TypeError, OverflowError):
        return math.inf


def _is_vector(cell: object) -> bool:
    return isinstance(cell, (list, tuple)) or getattr(cell, "ndim", 0) > 0


def _is_fractional(numbers: np.ndarray) -> np.ndarray:
    return numbers > np.floor(numbers)


def _first(test: Callable[[np.ndarray], np.ndarray], outcome: bool, numbers: np.ndarray) -> int | None:
    """The flat position of the first number for which `test` has this outcome, in constant memory."""
    if numbers.size <= _BLOCK:
        at = test(numbers).tobytes().find(outcome)
        return at if at >= 0 else None
    flat = numbers.reshape(-1)
    for start in range(0, len(flat), _BLOCK):
        if (found := _first(test, outcome, flat[start : start + _BLOCK])) is not None:
            return start + found
    return None


class LoglikEncoder(NumberEncoder):
    """Encodes a finite node's `LogLikelihoods`, which unlike other data may be -inf."""

    def encode(self, column: np.ndarray, numerals: Numerals) -> Encoded:
        if column.dtype == object and column.ndim == 1 and all(map(is_missing_cell, column)):
            return np.full((len(column), self.size or 1), np.nan), True
        if column.dtype.kind not in "iuf" or column.shape[1:] != (self.size,):
            raise DataError(
                f"its log-likelihoods are {column.dtype} of shape {column.shape}. Give numbers of shape "
                f"(steps, {self.size}), with a column for each state of node {self.node!r}."
            )
        numbers = _contiguous(column, _FLOAT64)
        if (is_valid := numbers < np.inf).all():
            return numbers, False
        for row in np.flatnonzero(~(is_valid.all(axis=1) | np.isnan(numbers).all(axis=1)))[:1]:
            fix = "Give each state a number or -inf; or for a missing step, NaN in all."
            raise CellError(f"a log-likelihood is {numbers[row][~is_valid[row]][0]}. {fix}", int(row))
        return numbers, True
