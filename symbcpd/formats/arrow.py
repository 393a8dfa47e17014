"""Columns held by Arrow, read without making a Python object of each cell.

Arrow's own conversions to and from NumPy import pandas wherever it is installed, which takes longer than
reading most files. So does passing it a Python scalar. Nothing here does either.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow
from pyarrow import compute

from symbcpd.formats.cells import Numerals

_TEXT_TYPES = ("string", "large_string", "string_view")


def to_numpy(array: Any) -> np.ndarray:
    """An Arrow array of numbers or booleans, without nulls, as a NumPy array."""
    if pyarrow.types.is_boolean(array.type):
        return to_numpy(array.cast(pyarrow.uint8())).view(bool)
    return np.from_dlpack(_joined(array) if isinstance(array, pyarrow.ChunkedArray) else array)


def to_filled(column: Any, blank: float) -> np.ndarray:
    """An Arrow column of numbers as a NumPy array, with `blank` for each null."""
    if not column.null_count:
        return to_numpy(column)
    known = to_numpy(column.drop_null())
    filled = np.full(len(column), blank, np.result_type(known, blank))
    filled[to_numpy(column.is_valid())] = known
    return filled


def is_text(kind: Any) -> bool:
    """Whether an Arrow type is text, or a dictionary of it."""
    return str(kind.value_type if pyarrow.types.is_dictionary(kind) else kind) in _TEXT_TYPES


def decoded(column: Any) -> pyarrow.ChunkedArray:
    """A column without its dictionary or run-end encoding."""
    column = chunked(column)
    kind = column.type
    if pyarrow.types.is_run_end_encoded(kind):
        return decoded(compute.run_end_decode(column))
    if isinstance(kind, pyarrow.BaseExtensionType):
        return pyarrow.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
    if pyarrow.types.is_dictionary(kind):
        kind = pyarrow.large_string() if is_text(kind) else kind.value_type
        chunks = [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks]
        return pyarrow.chunked_array(chunks, kind)
    return column.cast(pyarrow.large_string()) if is_text(kind) else column


def cells_of(column: Any) -> np.ndarray:
    """A column of any type as an array, in which each null is NaN or None.

    Arrow's own conversion gives a null in a dictionary the label of whatever code lies under it.
    """
    column = decoded(column)
    kind, types = column.type, pyarrow.types
    is_whole = types.is_integer(kind)
    if types.is_floating(kind) or is_whole or (types.is_boolean(kind) and not column.null_count):
        numbers = to_filled(column, np.nan)
        if not (is_whole and column.null_count and (np.abs(numbers) >= 2**53).any()):  # or floats lose digits
            return numbers
    if types.is_temporal(kind):
        return np.asarray(column)
    if types.is_fixed_size_list(kind) and not column.null_count:
        return cells_of(_joined(column).flatten()).reshape(len(column), kind.list_size)
    return np.fromiter(column.to_pylist(), object, len(column))


def chunked(column: Any) -> pyarrow.ChunkedArray:
    if isinstance(column, pyarrow.ChunkedArray):
        return column
    return pyarrow.chunked_array([column] if isinstance(column, pyarrow.Array) else column)


def _joined(column: pyarrow.ChunkedArray) -> pyarrow.Array:
    return column.combine_chunks() if column.num_chunks else pyarrow.nulls(0, column.type)


def rows_of(table: Any, positions: np.ndarray) -> Any:
    """The rows of an Arrow table at these positions."""
    buffer = pyarrow.py_buffer(np.ascontiguousarray(positions, np.int64))
    return table.take(pyarrow.Array.from_buffers(pyarrow.int64(), len(positions), [None, buffer]))


def is_filled(column: Any) -> np.ndarray:
    """Whether each cell holds more than spaces."""
    return to_numpy(compute.binary_length(compute.utf8_ltrim_whitespace(column))) > 0


def distinct(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells, with None for a null, and each row's position among them."""
    column = chunked(column)
    is_encoded = pyarrow.types.is_dictionary(column.type)
    outer = _joined(column if is_encoded else decoded(column)).dictionary_encode()
    labels = outer.dictionary.to_pylist()
    if outer.null_count or is_encoded:  # A dictionary may hold labels that no row has, and holds no null.
        outer = outer.indices.dictionary_encode(null_encoding="encode")
        labels = [None if at is None else labels[at] for at in outer.dictionary.to_pylist()]
    return np.array(labels, dtype=object), to_numpy(outer.indices).astype(np.intp)


def numbers(column: Any, numerals: Numerals) -> np.ndarray:
    """`numerals.read` of each cell. Arrow reads the plain numbers, and each other spelling is read once."""
    if numerals.decimal == ".":
        with suppress(pyarrow.ArrowInvalid):
            return to_numpy(column.cast(pyarrow.float64()))
    pattern = rf"^ *-?\d{{1,40}}([{numerals.decimal}]\d*)?([eE][-+]?\d\d?)? *$"
    is_plain = compute.match_substring_regex(column, pattern)
    plain = compute.replace_substring(compute.ascii_trim_whitespace(column.filter(is_plain)), ",", ".")
    cells, codes = distinct(column.filter(compute.invert(is_plain)))
    found, where = np.empty(len(column)), to_numpy(is_plain)
    found[where] = to_numpy(plain.cast(pyarrow.float64()))
    found[~where] = np.fromiter(map(numerals.read, cells), float, len(cells))[codes]
    return found
