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
        is_long_text = column.ndim == 1 and len(column) >= _FEW_ROWS and column.dtype.kind in "OU"
        return _from_array(np.ascontiguousarray(column)) if is_long_text else None
    if hasattr(column, "factorize") and len(column) >= _FEW_ROWS and column.dtype.kind == "O":  # pandas
        if column.dtype == object:
            return coded(np.asarray(column))
        codes, cells = column.factorize(use_na_sentinel=False)
        return Coded(np.asarray(cells), codes)
    if is_arrow(column) and hasattr(column, "__arrow_c_stream__") and len(column) >= _FEW_ROWS:
        from symbcpd.formats.arrow import chunked, distinct, is_text

        return Coded(*distinct(column)) if is_text(chunked(column).type) else None
    return None


def _from_array(column: np.ndarray) -> Coded | None:
    """Compare each cell's machine words (its characters, or an object's address) with those of a sample.

    This is twice as quick as a binary search among strings, and five times as quick as hashing objects.
    """
    words = np.frombuffer(column.tobytes(), np.uintp) if column.dtype == object else column.view(np.uint32)
    words = words.reshape(len(column), -1)
    step = len(column) // _SAMPLE | 1
    known, rows = np.unique(words[::step], axis=0, return_index=True)
    if len(known) > _MOST_LABELS:
        return None
    codes = np.zeros(len(column), np.uint8)
    # A guess from the few words that tell the known labels apart; it is then checked in full.
    for code, row in enumerate(known[1:], 1):
        match = np.ones(len(column), bool)
        for at in sorted({int(np.argmax(row != other)) for other in known[:code]}):
            match &= words[:, at] == row[at]
        np.maximum(codes, match.view(np.uint8) * np.uint8(code), out=codes)
    positions = codes.astype(np.intp)
    differs = known.take(positions, axis=0) != words
    others = np.flatnonzero(differs.any(axis=1)) if differs.any() else positions[:0]
    positions[others] = len(known) + np.arange(len(others))
    return Coded(column[np.concatenate([rows * step, others])], positions)
