"""The columns that say which row is which, such as dates and identifiers, and so stay with results."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from symbcpd.formats.tables import INDEX_PREFIX, DataTable, as_array, is_arrow
from symbcpd.formats.times.columns import meaning
from symbcpd.formats.times.timeline import Timeline

_IDENTIFIER = re.compile(r"(?i:id|key|name|label|index|case|row|.*[\W_](id|key|name|date))|.*[a-z]I[Dd]")
_NUMBER = re.compile(r"[-+]?[\d.,' ]*([eE][-+]?\d+)?|nan|None|True|False")


class RowIndex(NamedTuple):
    """Columns as the user gave them, in the user's order of rows."""

    columns: dict[Hashable, Any]
    timeline: Timeline | None = None

    def at(self, rows: np.ndarray) -> "RowIndex":
        return RowIndex({header: taken(column, rows) for header, column in self.columns.items()})


@lru_cache(maxsize=256, typed=True)
def _is_named_as_index(header: Hashable) -> bool:
    return bool(meaning(header) or _IDENTIFIER.fullmatch(str(header).strip()) or is_unnamed(header))


def is_unnamed(header: Hashable) -> bool:
    """As the column is in which pandas saves its index."""
    return not str(header).strip() or str(header).startswith((INDEX_PREFIX, "Unnamed: 0"))


def index_of(table: DataTable, unread: Sequence[Hashable], rows: int, timeline: Timeline | None) -> RowIndex:
    """Of the `unread` columns: the clock, those named as a time or an identifier, and a first of labels."""
    clock, columns = timeline.clock.headers if timeline else (), {}
    levels = getattr(table.pandas_index(rows), "names", ())
    for header in unread:
        is_first, is_named = header == table.headers[0], header in clock or _is_named_as_index(header)
        if header in levels or not (is_first or (is_named and not is_unnamed(header))):
            continue
        column = table.whole_column(header, rows)
        if column is not None and (is_named or not _NUMBER.fullmatch(str(next(iter(column))))):
            # The user may change the data before a result's table is made.
            columns[header] = getattr(column, "array", column)
            columns[header] = columns[header] if is_arrow(column) else _copied(columns[header])
    return RowIndex(columns, timeline)


def _copied(column: Any) -> Any:
    return column.copy() if hasattr(column, "dtype") else as_array(column)


def taken(column: Any, rows: np.ndarray) -> Any:
    """These rows of a column, of the same type."""
    if is_arrow(column):
        from symbcpd.formats.arrow import decoded, rows_of

        return rows_of(decoded(column), rows)
    return getattr(column, "array", column).take(rows) if hasattr(column, "take") else as_array(column)[rows]


def cells(column: Any) -> np.ndarray:
    """A column as an array. A date with a time zone, which NumPy's lack, is a Python object."""
    if is_arrow(column):
        from symbcpd.formats.arrow import decoded

        if getattr((column := decoded(column)).type, "tz", None):
            return np.array(column.to_pylist(), object)
    return as_array(column)


def as_arrow(column: Any) -> Any:
    """A column for Polars, which has no type for a period or a month."""
    import pyarrow

    if is_arrow(column):
        return column
    if hasattr(column, "to_timestamp"):
        column = column.to_timestamp()
    if (
        type(column) is np.ndarray
        and column.dtype.kind == "M"
        and np.datetime_data(column.dtype)[0] in "YMWhm"
    ):
        column = column.astype("M8[s]" if np.datetime_data(column.dtype)[0] in "hm" else "M8[D]")
    try:
        return pyarrow.array(column)
    except pyarrow.ArrowException:  # labels of several types
        return pyarrow.array(map(str, column))


def as_pandas(column: Any) -> Any:
    if is_arrow(column):
        from symbcpd.formats.arrow import chunked

        return chunked(column).to_pandas(date_as_object=False).array
    return column
