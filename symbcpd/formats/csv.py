"""Text files of rows and cells, as people, spreadsheets and statistics packages save them.

`parse` finds the header and separator, and then splits the rows with Arrow's reader and the checks it lacks.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute
from pyarrow import csv as arrow_csv

from symbcpd.errors import DataError, LimitError
from symbcpd.formats.arrow import is_filled, rows_of, to_numpy
from symbcpd.formats.cells import Numerals, decimal_marks, infer_numerals, warn
from symbcpd.formats.headers import is_sequence
from symbcpd.formats.tables import DataTable
from symbcpd.formats.text import to_text

_HEADER_LINES = 100  # How far down the header may stand.

_CELLS_AT_ONCE = 1 << 14
_SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)
_SEPARATORS = ";\t|,"  # In a tie the comma loses, since it may be a decimal mark.
_BLOCK_BYTES = 1 << 24
_FOR_SHORT_ROWS = "Give every cell, even an empty one, and delete any notes below the table."
_FOR_LONG_ROWS = "Name every column, and quote each cell that holds the separator, as 1,5 may."


def parse(
    content: bytes, wanted: Callable[[str], bool] | None, is_key: Callable[[str], bool] | None = None
) -> DataTable:
    """Split a file into Arrow columns of text, and find its header and decimal mark.

    A key's column helps to find the header, but its labels, such as 1.10, say nothing of the decimal mark.
    """
    if (decoded := to_text(content)) is None:
        raise DataError("the file is not text, but a workbook or the like. Save it as CSV in UTF-8.")
    text = decoded.encode().replace(b"\0", b"").rstrip(b" \n") + b"\n"
    top = list(islice(io.BytesIO(text), _HEADER_LINES))
    is_known = (lambda header: wanted(header) or is_key(header)) if wanted and is_key else wanted
    position, separator, headers = _find_header([line.decode() for line in top], is_known)
    named = [i for i, header in enumerate(headers) if header.strip()]
    kept = [i for i in named if wanted is None or wanted(headers[i])]
    if not kept and is_key is None:
        return DataTable(tuple(headers), {})

    body = text[sum(map(len, top[: position + 1])) :]
    if not body:
        raise DataError("there are no rows below the header. Give at least one.")
    table, lines = split(body, separator, len(headers), least=named[-1] + 1, first_line=position + 2)
    others = [table[i] for i, header in enumerate(headers) if i not in kept or is_sequence(header)]
    empty = np.ones(len(table), bool)
    for column in table.columns:
        if empty.any():
            empty &= ~is_filled(column)
    _refuse_summary(others if wanted else [table[0]], np.flatnonzero(~empty), lines)
    if empty.any():
        spacers = empty
        # A column such as a date, filled in all other rows, would be filled at a missing step too.
        if empty.all() or not any((is_filled(column) | empty).all() for column in others):
            spacers = _spacers(text, separator, empty, lines) if len(named) > 1 else np.zeros_like(empty)
        table, lines = rows_of(table, np.flatnonzero(~spacers)), lines[~spacers]
    may_have_commas = separator != "," or b'"' in body
    values = [table[i] for i in kept if may_have_commas and not is_sequence(headers[i])]
    columns = {headers[i]: table[i] for i in reversed(range(len(headers)))}
    return DataTable(tuple(headers), columns, lines, _numerals(values, separator), text=body)


def _spacers(text: bytes, separator: str, empty: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The empty rows that only space out a table. One that has its separators is a step of missing values."""
    texts, mark = text.split(b"\n"), separator.encode()
    bare = empty.copy()
    bare[empty] = [mark in texts[line - 1] for line in lines[empty].tolist()]
    first = bare.argmax()
    if bare[first] and empty[first:].all() and not empty.all():
        # Spreadsheets leave such rows below a table, and nothing above shows that they mean a missing step.
        fix = "If they are steps with missing values, write NA in them."
        warn(f"the rows from line {lines[first]} on hold only separators, and were left out. {fix}")
        return empty
    return empty & ~bare


def _refuse_summary(columns: list[Any], filled: np.ndarray, lines: np.ndarray) -> None:
    """Refuse a last row such as a spreadsheet's Total."""
    for column in columns if len(filled) > 1 else ():
        last = column[int(filled[-1])].as_py()
        # "average" may be a label like any other.
        if _SUMMARY.fullmatch(last) and compute.sum(compute.starts_with(column, last)).as_py() == 1:
            line = lines[filled[-1]]
            raise DataError(f"line {line}: {last.strip()!r} marks a summary, not a row of data. Delete it.")


def _numerals(columns: list[Any], separator: str) -> Numerals:
    """Decimal points, unless semicolons stand between the cells or some cell has a comma."""
    if separator == ";" or any(compute.any(compute.match_substring(each, ",")).as_py() for each in columns):
        return infer_numerals(_marked(columns), "," if separator == ";" else ".")
    return Numerals()


def _marked(columns: list[Any]) -> Iterator[str]:
    """The cells that hold a point or a comma."""
    for column in columns:
        for start in range(0, len(column), _CELLS_AT_ONCE):
            cells = column[start : start + _CELLS_AT_ONCE].unique().to_pylist()
            yield from (cell for cell in cells if "," in cell or "." in cell)


class _TextLine(NamedTuple):
    position: int
    separator: str
    cells: list[str]


def _find_header(top: list[str], wanted: Callable[[str], bool] | None) -> _TextLine:
    """The line among a file's first that names the most `wanted` columns; without names, the likeliest.

    Titles and decimal commas can mislead a guess from the shape of the rows; the names of nodes cannot.

    >>> top = ["Rain, by day;;", ";A;B", "1;1,5;2,5"]
    >>> _find_header(top, "A".__eq__) == _find_header(top, None) == (1, ";", ["", "A", "B"])
    True
    """
    lines = []
    for position, text in enumerate(top):
        for separator in _SEPARATORS if text.strip() else "":
            with suppress(csv.Error):
                # numpy.savetxt writes its header as a comment.
                reader = csv.reader([text.removeprefix("# ")], delimiter=separator, skipinitialspace=True)
                lines.append(_TextLine(position, separator, next(reader, [])))
    if not lines:
        raise DataError("the file is empty. It needs a header that names nodes, then a line for each row.")
    is_wanted = cache(wanted or (lambda _: False))
    best = max(lines, key=lambda line: (sum(map(is_wanted, line.cells)), len(line.cells)))
    header = best if any(map(is_wanted, best.cells)) else _by_shape(lines)
    # Where there is one column, a comma can only belong to its cell.
    return header if len(header.cells) > 1 else header._replace(separator="\t")


def _by_shape(lines: list[_TextLine]) -> _TextLine:
    """The first line that fills most of the columns that the usual line has."""
    shapes = Counter((line.separator, len(line.cells)) for line in lines if len(line.cells) > 1)
    usual = max(shapes, key=lambda shape: (shapes[shape], -_SEPARATORS.index(shape[0])), default=("", 0))
    own = [line for line in lines if line.separator == usual[0]]
    if 2 * shapes[usual] < len(own):
        return lines[0]
    # R and pandas leave the first column unnamed, so it does not count.
    filled = [{at for at, cell in enumerate(line.cells) if at and cell.strip()} for line in own]
    used = {at for at in set().union(*filled) if at < usual[1]}
    for line, names in zip(own, filled, strict=True):
        is_number = line.position > 0 and decimal_marks(line.separator.join(line.cells))
        if 2 * len(names) >= len(used) and len(line.cells) > max(used, default=0) and not is_number:
            return line
    return lines[0]


def split(text: bytes, separator: str, width: int, least: int, first_line: int) -> tuple[Any, np.ndarray]:
    """An Arrow table of `width` columns with a row for each of `text`'s, and the line on which each starts.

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
        line, count = first_line + above.count(b"\n"), bad_rows[0].actual_columns
        fix = _FOR_SHORT_ROWS if count < width else _FOR_LONG_ROWS
        message = f"line {line}: the header has {width} cells, but this line has {count}. {fix}"
        raise DataError(message) from None
    if not repaired:
        return table
    table = pyarrow.concat_tables([table, _read("".join(repaired.values()).encode(), separator, width)])
    is_repaired = np.zeros(len(table), bool)
    is_repaired[list(repaired)] = True
    return rows_of(table, np.argsort(np.argsort(is_repaired, kind="stable"), kind="stable"))


def _read(text: bytes, separator: str, width: int, repair: Callable | None = None) -> pyarrow.Table:
    types = {str(at): pyarrow.large_string() for at in range(width)}
    # Only a single thread numbers the rows.
    reading = arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=_BLOCK_BYTES)
    parsing = arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    parsing.newlines_in_values, parsing.invalid_row_handler = b'"' in text, repair
    as_text = arrow_csv.ConvertOptions(column_types=types, check_utf8=False)
    return arrow_csv.read_csv(pyarrow.BufferReader(text), reading, parsing, as_text)
