"""Text files of rows and cells, as people, spreadsheets and statistics packages save them."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from pyarrow import compute

from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.arrow import is_filled, rows_of
from symbcpd.formats.cells import Numerals, infer_numerals
from symbcpd.formats.csv.header_line import find_header
from symbcpd.formats.csv.splitting import split
from symbcpd.formats.headers import is_sequence
from symbcpd.formats.tables import DataTable
from symbcpd.formats.text import to_text

HEADER_LINES = 100
"""How far down the header may stand."""

_CELLS_AT_ONCE = 1 << 14
_SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)


def parse(content: bytes, wanted: Callable[[str], bool] | None) -> DataTable:
    """Split a file into Arrow columns of text, and find its header and decimal mark."""
    if (decoded := to_text(content)) is None:
        raise DataError("the file is not text, but a workbook or the like. Save it as CSV in UTF-8.")
    text = decoded.encode().replace(b"\0", b"").rstrip(b" \n") + b"\n"
    top = list(islice(io.BytesIO(text), HEADER_LINES))
    position, separator, headers = find_header([line.decode() for line in top], wanted)
    named = [i for i, header in enumerate(headers) if header.strip()]
    kept = [i for i in named if wanted is None or wanted(headers[i])]
    if not kept:
        return DataTable(tuple(headers), {})

    body = text[sum(map(len, top[: position + 1])) :]
    if not body:
        raise DataError("there are no rows below the header. Give at least one.")
    table, lines = split(body, separator, len(headers), least=named[-1] + 1, first_line=position + 2)
    others = [table[i] for i, header in enumerate(headers) if i not in kept or is_sequence(header)]
    empty = _empty_rows(table.columns)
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


def _empty_rows(columns: list[Any]) -> np.ndarray:
    empty = ~is_filled(columns[0])
    for column in columns[1:]:
        if empty.any():
            empty &= ~is_filled(column)
    return empty


def _spacers(text: bytes, separator: str, empty: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The empty rows that only space out a table. One that has its separators is a step of missing values."""
    texts, mark = text.split(b"\n"), separator.encode()
    bare = empty.copy()
    bare[empty] = [mark in texts[line - 1] for line in lines[empty].tolist()]
    first = bare.argmax()
    if bare[first] and empty[first:].all() and not empty.all():
        # Spreadsheets leave such rows below a table, and nothing above shows that they mean a missing step.
        warnings.warn(
            f"the rows from line {lines[first]} on hold only separators, and were left out. "
            "If they are steps with missing values, write NA in them.",
            DataWarning,
            stacklevel=2,
        )
        return empty
    return empty & ~bare


def _refuse_summary(columns: list[Any], filled: np.ndarray, lines: np.ndarray) -> None:
    """Refuse a last row such as a spreadsheet's Total."""
    for column in columns if len(filled) > 1 else ():
        last = column[int(filled[-1])].as_py()
        # "average" may be a label like any other.
        if _SUMMARY.fullmatch(last) and compute.sum(compute.starts_with(column, last)).as_py() == 1:
            raise DataError(
                f"line {lines[filled[-1]]}: {last.strip()!r} marks a summary, not a row of data. "
                "Delete that line."
            )


def _numerals(columns: list[Any], separator: str) -> Numerals:
    """Decimal points, unless semicolons stand between the cells or some cell has a comma."""
    if separator == ";":
        return infer_numerals(_marked(columns), ",")
    if any(compute.any(compute.match_substring(column, ",")).as_py() for column in columns):
        return infer_numerals(_marked(columns), ".")
    return Numerals()


def _marked(columns: list[Any]) -> Iterator[str]:
    """The cells that hold a point or a comma."""
    for column in columns:
        for start in range(0, len(column), _CELLS_AT_ONCE):
            cells = column[start : start + _CELLS_AT_ONCE].unique().to_pylist()
            yield from (cell for cell in cells if "," in cell or "." in cell)
