"""Dictionary encoding: a long column of labels as its distinct cells and a code for each row."""

from typing import Any, NamedTuple

import numpy as np

from symbcpd.formats.tables import is_arrow

_FEW_ROWS = 2000
_SAMPLE = 256
_MOST_LABELS = 32


class Coded(NamedTuple):
    """The column is `cells[codes]`, and every cell occurs in it."""

    cells: np.ndarray
    codes: np.ndarray


def coded(column: Any) -> Coded | None:
    """The dictionary encoding of a long column of text, so that each label is read once; else None.

    >>> cells, codes = coded(np.array(["no", "yes"] * 1000 + ["?"]))
    >>> cells.tolist(), codes[-3:].tolist()
    (['no', 'yes', '?'], [0, 1, 2])
    """
    if type(column) is Coded:
        return column
    if type(column) is np.ndarray:
        is_long_text = column.ndim == 1 and len(column) >= _FEW_ROWS and column.dtype.kind == "U"
        return _from_strings(np.ascontiguousarray(column)) if is_long_text else None
    is_series = hasattr(column, "factorize")
    if (
        not (is_series or (is_arrow(column) and hasattr(column, "__arrow_c_stream__")))
        or len(column) < _FEW_ROWS
    ):
        return None
    if not is_series:
        return _from_arrow(column)
    if column.dtype.kind != "O" or column.dtype == object:  # Only pandas' strings and categories.
        return None
    codes, cells = column.factorize(use_na_sentinel=False)
    return Coded(np.asarray(cells), codes)


def _from_arrow(column: Any) -> Coded | None:
    import pyarrow

    from symbcpd.formats.arrow import distinct, is_text

    array = pyarrow.chunked_array(column)
    kind = array.type.value_type if pyarrow.types.is_dictionary(array.type) else array.type
    return Coded(*distinct(array)) if is_text(kind) else None


def _from_strings(column: np.ndarray) -> Coded | None:
    """Encode NumPy strings by comparing single characters with those of the labels in a sample.

    Against a binary search of the labels, this halves the time to smooth a million steps: 11 ms for 20.
    """
    characters = column.view(np.uint32).reshape(len(column), -1)
    step = len(column) // _SAMPLE | 1
    known, rows = np.unique(characters[::step], axis=0, return_index=True)
    if len(known) > _MOST_LABELS:
        return None
    codes = np.zeros(len(column), np.uint8)
    # A guess from the few characters that tell the known labels apart; it is then checked in full.
    for code, row in enumerate(known[1:], 1):
        match = np.ones(len(column), bool)
        for at in sorted({int(np.argmax(row != other)) for other in known[:code]}):
            match &= characters[:, at] == row[at]
        np.maximum(codes, match.view(np.uint8) * np.uint8(code), out=codes)
    positions = codes.astype(np.intp)
    differs = known.take(positions, axis=0) != characters
    others = np.flatnonzero(differs.any(axis=1)) if differs.any() else positions[:0]
    positions[others] = len(known) + np.arange(len(others))
    return Coded(column[np.concatenate([rows * step, others])], positions)
