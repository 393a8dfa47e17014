"""Named columns of cells, from wherever users keep them."""

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.cells import Numerals

INDEX_PREFIX = "__index_level_"
"""How pandas calls, in Arrow and Parquet, a level of the index that has no name."""


class DataTable(NamedTuple):
    """Columns by header, not yet checked against a network."""

    headers: tuple[Hashable, ...]
    columns: Any  # Anything in which `columns[header]` is a column.
    lines: np.ndarray | None = None  # In a text file, the line on which each row starts.
    numerals: Numerals = Numerals()
    frame: Any = None  # The frame that the columns came from, if any.
    text: bytes = b""  # A text file's rows, as they were written.

    def numbers(self, header: Hashable) -> np.ndarray | None:
        """A text file's column as numbers, with NaN where missing; None if a cell is neither."""
        if self.lines is None:
            return None
        from symbcpd.formats.arrow import numbers

        found = numbers(self.columns[header], self.numerals)
        return None if np.isinf(found).any() else found

    def whole_column(self, header: Hashable, rows: int) -> Any:
        """The one column with this header, if it has a single cell for each row; else None."""
        if self.headers.count(header) > 1 and self.lines is None:
            return None
        try:
            column = self.columns[header]
        except KeyError:  # A file's reader has left it out.
            return None
        is_column = (
            hasattr(column, "__len__") and getattr(column, "ndim", 1) == 1 and not isinstance(column, str)
        )
        return column if is_column and len(column) == rows else None

    def pandas_index(self, rows: int) -> Any:
        """The index of a pandas frame, or of the first column that is a series, if it has so many rows."""
        for owner in self.columns.values() if type(self.columns) is dict else [self.frame]:
            if hasattr(owner, "iloc"):
                return owner.index if len(owner) == rows else None
        return None


def from_memory(data: Any) -> DataTable:
    """A mapping, a pandas or Polars frame or named series, an Arrow table or a structured array."""
    if isinstance(data, Mapping):
        return DataTable(tuple(data), data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DataTable(data.dtype.names, data)
    if hasattr(data, "to_frame") and len(data.shape) == 1 and data.name:
        data = data.to_frame()
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "column_names"):
        return from_arrow(data, data.column_names)
    if hasattr(data, "columns"):
        index = getattr(data, "index", None)
        # A level that is also a column gives way to it.
        named = [(at, name) for at, name in enumerate(getattr(index, "names", ())) if name is not None]
        levels = [(name, data.index.get_level_values(at)) for at, name in named if name not in data.columns]
        headers = (*(name for name, _ in levels), *data.columns)
        return DataTable(headers, ChainMap(dict(levels), data) if levels else data, frame=data)
    raise DataError(
        f"the data is a {type(data).__name__}, which has no named columns. Give a mapping such as "
        "{'Node': values}, a pandas or Polars frame, or the path of a CSV, TSV or Parquet file. "
        "For several sequences, join them and add lengths= or a 'sequence' column."
    )


def from_arrow(table: Any, names: Sequence[str]) -> DataTable:
    """An Arrow table with the headers `names`, and the index levels that pandas keeps only as metadata."""
    metadata = getattr(table.schema, "pandas_metadata", None) or {}
    ranges = {
        level["name"]: np.arange(level["start"], level["stop"], level["step"])
        for level in metadata.get("index_columns", ())
        if isinstance(level, dict) and level.get("name") not in (None, *names)
    }
    ranges = {name: values for name, values in ranges.items() if len(values) == len(table)}
    periods = {
        name: _periods(as_array(table[name]), column["numpy_type"].removeprefix("period["))
        for column in metadata.get("columns", ())
        if (name := column.get("field_name")) in table.column_names
        and str(column.get("numpy_type")).startswith("period")
    }
    return DataTable((*ranges, *names), ChainMap(ranges, periods, table) if ranges or periods else table)


def _periods(numbers: np.ndarray, frequency: str) -> np.ndarray:
    """pandas stores a period as its number. Without a date, as a duration it is still known to be a time."""
    known = {"Y-DEC]": "M8[Y]", "Q-DEC]": "M8[3M]", "M]": "M8[M]", "D]": "M8[D]", "h]": "M8[h]"}
    return numbers.astype(known[frequency]).astype("M8[s]") if frequency in known else numbers.astype("m8[s]")


def is_arrow(column: Any) -> bool:
    """Whether Arrow or Polars holds this column."""
    has_interface = hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__")
    is_frame_or_pandas = hasattr(column, "iloc") or hasattr(column, "columns")
    return has_interface and not is_frame_or_pandas and str(getattr(column, "dtype", "")) != "Object"


def as_array(column: Any) -> np.ndarray:
    """A column as an array, with NaN or None where missing, and with no number turned into text."""
    if type(column) is np.ndarray:
        return column
    if isinstance(column, np.ma.MaskedArray):
        if column.dtype.kind == "f":
            return column.filled(np.nan)
        return np.where(np.ma.getmaskarray(column), np.array(None), column.data.astype(object))
    if is_arrow(column):
        from symbcpd.formats.arrow import cells_of

        return cells_of(column)
    if hasattr(column, "isna") and column.ndim == 1 and column.dtype.kind != "f":  # pandas
        return np.asarray(column.astype(object)) if _may_be_rounded(array := np.asarray(column)) else array
    if not isinstance(column, Sequence) or isinstance(column, (str, bytes)):
        return np.asarray(column)
    if column and not isinstance(column[0], str):
        with suppress(ValueError):  # Vectors of unequal size, or None in place of one.
            if (array := np.array(column)).dtype.kind != "U" and not _may_be_rounded(array):
                return array
    return np.fromiter(column, dtype=object, count=len(column))


def _may_be_rounded(array: np.ndarray) -> bool:
    """Whether whole numbers may have lost digits, when a missing value among them made them floats."""
    return array.dtype == float and array.ndim == 1 and bool((np.abs(array) >= 2**53).any())
