"""Which of a table's columns, or levels of its index, say when each row was observed."""

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.tables import INDEX_PREFIX, DataTable, as_array
from symbcpd.formats.times.dates import (
    DAY,
    HOUR,
    TimeColumn,
    month_numbers,
    of_calendar,
    of_weeks,
    read_dates,
    unpacked,
)
from symbcpd.formats.values import NumberEncoder

_NAME = re.compile(
    r"(?:unix|epoch|utc|local|fiscal|calendar|trad(?:e|ing))?"
    r"(step|t|ts|time|timestamp|timestep|datetime|date|period|year|yr|quarter|qtr|month|yearmonth|week|day|doy"
    r"|datum|fecha|jahr|année|año|dayofyear|hour|hr|minute|second)(?:index|idx|number|num|no|utc|local|s|ms|sec|seconds|min|h)??"
)
_YEAR_OR_DATE = re.compile(r"[12]\d{3}(\d{4})?")
_VERSION = re.compile(r"\d\.\d\.\d\d")
_SYNONYMS = {"yr": "year", "qtr": "quarter", "doy": "day", "dayofyear": "day", "hr": "hour"}
_SYNONYMS |= {"datum": "date", "fecha": "date", "jahr": "year", "année": "year", "año": "year"}
_PERIODS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60, "second": 60}
_WITHIN_A_DAY = {"hour": HOUR, "minute": 60.0, "second": 1.0}
DATES = ("date", "datetime", "timestamp")


class Clock(NamedTuple):
    """A column, or several together, that may give the rows' times."""

    name: str
    """As a message gives it."""
    column: Any
    readings: list[TimeColumn]
    is_certain: bool
    """Otherwise it may be something else, such as a duration, and counts only if it runs as a clock does."""
    rank: int
    """Of several that could serve, the lowest does."""


def meaning(header: Hashable) -> str:
    """The unit or word of time that a header is, or "".

    >>> meaning("Time (s)"), meaning("day_number"), meaning("days_left"), meaning("T")
    ('time', 'day', '', '')
    """
    letters = re.sub(r"\(.*\)|\[.*\]|[\W_]", "", str(header))
    match = _NAME.fullmatch(letters.lower()) if letters != "T" else None  # a temperature
    return _SYNONYMS.get(match[1], match[1]) if match else ""


def clocks_of(table: DataTable, unread: Sequence[Hashable], rows: int) -> list[Clock]:
    """Among the `unread` columns, and the levels of the index that have no name."""
    clocks, parts = [], dict[str, Clock]()
    for header, name, column in _candidates(table, unread, rows):
        word = meaning(header)
        is_first = header == table.headers[0]
        is_index = not str(header).strip() or str(header).startswith(INDEX_PREFIX)
        if readings := read_dates(column, word in (*DATES, "day", "month")):
            if not word and _VERSION.fullmatch(_first(column)):
                continue
            is_certain = bool(word or is_first or is_index) and not readings[0].period
            clock = Clock(name, column, readings, is_certain, rank=1 if is_certain else 2)
        elif (word or (is_first and not is_index) or str(header).lower().endswith("date")) and (
            counted := counter(table, header, column, name, word)
        ):
            clock = counted
        else:
            if word in DATES:
                warnings.warn(
                    f"{name} cannot be read as dates, so the rows are taken as they come. "
                    "Write its cells as in 2024-01-31.",
                    DataWarning,
                    stacklevel=2,
                )
            continue
        clocks.append(clock)
        is_dated = clock.readings[0].local is not None and word not in _WITHIN_A_DAY
        parts.setdefault("date" if is_dated else "time" if clock.readings[0].period == DAY else word, clock)
    return [*_combined(parts), *clocks]


def _candidates(
    table: DataTable, unread: Sequence[Hashable], rows: int
) -> Iterator[tuple[Hashable, str, Any]]:
    for header in dict.fromkeys(unread):
        if table.headers.count(header) == 1 or table.lines is not None:
            try:
                column = table.columns[header]
            except KeyError:  # A file's reader has left it out.
                continue
            if hasattr(column, "__len__") and getattr(column, "ndim", 1) == 1 and len(column) == rows:
                yield header, f"column {header!r}", column
    if (index := table.pandas_index(rows)) is not None:
        for level, name in enumerate(index.names):
            if name is None or name not in table.headers:
                values = index.get_level_values(level)
                if name is not None or values.dtype.kind not in "iuf":
                    yield name or "", "the index", values


def counter(table: DataTable, header: Hashable, column: Any, name: str, word: str) -> Clock | None:
    """A column of numbers as a clock, given the `meaning` of its header."""
    if not word and not _YEAR_OR_DATE.fullmatch(_first(column)):
        return None
    if (numbers := table.numbers(header)) is None:
        cells = as_array(column)
        try:
            numbers = NumberEncoder("", None, whole=False).encode(cells, table.numerals)[0]
        except DataError:
            if not word or cells.ndim != 1:
                return None
            numbers = month_numbers(cells)
    known = numbers[np.isfinite(numbers)]
    if len(known) <= len(numbers) / 2:
        return None
    if not word and known.min() > 1e7:
        dates = unpacked(numbers, is_date=False)
        return dates and Clock(name, column, [dates], False, 2)
    if not word:
        are_years = known.min() >= 1500 and known.max() <= 2100 and (known == np.round(known)).all()
        return Clock(name, column, [TimeColumn(numbers)], False, 4) if are_years else None
    if word != "step" and (dates := unpacked(numbers, word in DATES)):
        return Clock(name, column, [dates], word != "t", 1)
    period = _PERIODS.get(word, 0)
    if known.max() > period:
        period = 366 if word == "day" and known.max() in (365, 366) else 0
    if word == "time" and _spells_hours_and_minutes(known):
        numbers, period = numbers // 100 * HOUR + numbers % 100 * 60, int(DAY)
    is_certain = word == "year" or word in DATES
    return Clock(name, column, [TimeColumn(numbers, period=period)], is_certain, 0 if word == "step" else 3)


def _first(column: Any) -> str:
    return str(next(iter(column))).strip()


def _spells_hours_and_minutes(numbers: np.ndarray) -> bool:
    """As 930, 945, 1000 do."""
    minutes = numbers % 100
    is_valid = 100 <= numbers.max() <= 2400 and minutes.max() < 60 and (minutes == np.round(minutes)).all()
    return bool(
        is_valid
        and len(np.unique(minutes)) > 1
        and len(np.unique(numbers // 100)) > 1
        and minutes.max() != 50
    )


def _repeats(times: np.ndarray) -> bool:
    return 2 * len(np.unique(times)) <= len(times)


def _combined(parts: dict[str, Clock]) -> Iterator[Clock]:
    """A year with its month and day, or a date with its time of day."""
    used = []

    def take(word: str, default: Any = None) -> Any:
        if word not in parts or parts[word].readings[0].local is not None:
            return default
        used.append(parts[word])
        return parts[word].readings[0].elapsed

    if "date" in parts:
        used.append(parts["date"])
        readings = parts["date"].readings
    elif (year := take("year")) is None:
        if (day := take("day")) is None or parts["day"].readings[0].period:
            return
        readings = [TimeColumn(day * DAY)]
    elif "month" in parts or ("day" in parts and "week" not in parts):
        readings = [of_calendar(year, take("month", 1), take("day", 1))]
    elif (week := take("week")) is not None:
        readings = [of_weeks(year, week)]
    elif (quarter := take("quarter")) is not None:
        readings = [of_calendar(year, 3 * quarter - 2)]
    elif (period := take("period")) is not None:
        readings = [TimeColumn(year * (np.nanmax(period) - np.nanmin(period) + 1) + period)]
    else:
        return
    first = readings[0].elapsed if readings[0].local is None else readings[0].local
    if not (first % DAY > 0).any():
        if "time" in parts and parts["time"].readings[0].period == DAY:
            within = take("time")
        elif (
            "hour" not in parts
            and "date" in parts
            and _repeats(first)
            and (period := take("period")) is not None
        ):
            within = (period - np.nanmin(period)) * DAY / (np.nanmax(period) - np.nanmin(period) + 1)
        else:
            within = (
                sum(take(word, 0) * size for word, size in _WITHIN_A_DAY.items()) if "hour" in parts else 0
            )
        readings = [
            each._replace(
                elapsed=each.elapsed + within, local=None if each.local is None else each.local + within
            )
            for each in readings
        ]
    if len(used) > 1:
        yield Clock(" with ".join(each.name for each in used), used[0].column, readings, True, 1)
