"""Lines of text to columns of cells: Arrow's reader, with the forms and checks that it lacks."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow
from pyarrow import compute, csv

from symbcpd.errors import DataError, LimitError
from symbcpd.formats.arrow import rows_of, to_numpy

_BLOCK_BYTES = 1 << 24


def split(
    text: bytes, separator: str, width: int, least: int, first_line: int
) -> tuple[pyarrow.Table, np.ndarray]:
    """A table of `width` columns with a row for each of `text`'s, and the line on which each row starts.

    Every line ends in a line feed. A row that holds anything needs `least` cells, and any past `width`
    must be empty.

    >>> table, lines = split(b'1, "a\\nb"\\n\\n2,c,,\\n', ",", 2, 2, first_line=1)
    >>> table[1].to_pylist(), lines.tolist()
    (['a\\nb', '', 'c'], [1, 3, 4])
    """
    if b'"' in text:
        text = _checked_quotes(text, separator, first_line)
    table = _read_ragged(text, separator, width, least, first_line)
    lines = np.arange(first_line, first_line + len(table))
    if len(table) != text.count(b"\n"):
        breaks = sum(to_numpy(compute.count_substring(column, "\n")) for column in table.columns)
        lines[1:] += np.cumsum(breaks)[:-1]
    return table, lines


def _checked_quotes(text: bytes, separator: str, first_line: int) -> bytes:
    """The text without spaces before opening quotes, where Arrow would take the quotes for content.

    It would also let a quote that is never closed swallow the rows below it.
    """
    end = rf"[{separator}\n]"
    quoted, unquoted, inch_mark = r'"[^"]*(?:""[^"]*)*" *', r'[^"]{0,4096}', rf'(?! *")[^{separator}\n]*'
    cells = re.compile(rf" *((?:{quoted}{end}|{unquoted}{end}|{inch_mark}{end}){{1,256}})".encode())
    pieces, position = [], 0
    while position < len(text):
        if not (match := cells.match(text, position)):
            line = first_line + text.count(b"\n", 0, position)
            raise DataError(
                f"line {line}: a quote is not closed at the end of its cell. "
                "Close it there, and double any quote inside the cell."
            )
        pieces.append(match[1])
        position = match.end()
    return b"".join(pieces)


def _read_ragged(text: bytes, separator: str, width: int, least: int, first_line: int) -> pyarrow.Table:
    """Read rows of uneven width. Arrow skips those, so they are padded or trimmed, and put back in place."""
    repaired: dict[int, str] = {}
    bad_rows = []

    def repair(row: Any) -> str:
        held = row.text.rstrip(f"{separator} \t")
        cells = row.actual_columns - row.text.count(separator, len(held))
        if cells > width or (held.strip() and row.actual_columns < least):
            bad_rows.append(row)
            return "error"
        repaired[row.number - 1] = f"{held}{separator * (width - cells)}\n"
        return "skip"

    try:
        table = _read(text, separator, width, repair)
    except pyarrow.ArrowInvalid:
        if not bad_rows:
            raise LimitError(
                f"a row is longer than {_BLOCK_BYTES >> 20} MiB. Leave out the columns that no node reads."
            ) from None
        above, _, _ = (b"\n" + text).partition(f"\n{bad_rows[0].text}\n".encode())
        line = first_line + above.count(b"\n")
        raise _bad_row(line, bad_rows[0].actual_columns, width) from None
    if not repaired:
        return table
    table = pyarrow.concat_tables([table, _read("".join(repaired.values()).encode(), separator, width)])
    is_repaired = np.zeros(len(table), bool)
    is_repaired[list(repaired)] = True
    return rows_of(table, np.argsort(np.argsort(is_repaired, kind="stable"), kind="stable"))


def _bad_row(line: int, cells: int, width: int) -> DataError:
    fix = (
        "Give every cell, even an empty one, and delete any notes below the table."
        if cells < width
        else "Name every column, and quote each cell that holds the separator, as 1,5 may."
    )
    return DataError(f"line {line}: the header has {width} cells, but this line has {cells}. {fix}")


def _read(
    text: bytes, separator: str, width: int, repair: Callable[[Any], str] | None = None
) -> pyarrow.Table:
    names = list(map(str, range(width)))
    return csv.read_csv(
        pyarrow.BufferReader(text),
        # Only a single thread numbers the rows.
        csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=repair,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string()), check_utf8=False),
    )
