"""Which of a table's columns, or levels of its index, say when each row was observed."""

import re
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.tables import INDEX_PREFIX, DataTable, as_array
from symbcpd.formats.times import dates
from symbcpd.formats.times.dates import DAY, HOUR, TimeColumn
from symbcpd.formats.values import NumberEncoder

_NAME = re.compile(
    r"(?:unix|epoch|utc|local|fiscal|calendar|trad(?:e|ing))?"
    r"(step|t|ts|time|timestamp|timestep|datetime|date|period|year|yr|quarter|qtr|month|yearmonth|week|day|doy"
    r"|datum|fecha|jahr|année|año|dayofyear|hour|hr|minute|second)(?:index|idx|number|num|no|utc|local|s|ms|sec|seconds|min|h)??"
)
_YEAR_OR_DATE = re.compile(r"[12]\d{3}(\d{4})?")
_VERSION = re.compile(r"\d\.\d\.\d\d")
_DATE_LIKE = re.compile(
    r"(?=.*\d\D+\d|.*[^\W\d]{3}).{0,24}(?<!\d)(19|20)\d\d(?!\d).{0,24}|\d\d?[-/. ]+\w{1,12}[-/. ]+\d\d(\s.*)?"
)
"""Short text with a year and a word or another number, or with the shape of 5-sty-24."""
_SYNONYMS = {"yr": "year", "qtr": "quarter", "doy": "day", "dayofyear": "day", "hr": "hour"}
_SYNONYMS |= {"datum": "date", "fecha": "date", "jahr": "year", "année": "year", "año": "year"}
_PERIODS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60, "second": 60}
_WITHIN_A_DAY = {"hour": HOUR, "minute": 60.0, "second": 1.0}
DATES = ("date", "datetime", "timestamp")
YEARS = (1500, 2100)  # The range in which whole numbers may be years.


class Priority(IntEnum):
    """Of several columns that could be the clock, the lowest is."""

    STEP = 0  # A column `step`, which counts the steps themselves.
    NAMED_DATES = 1  # Dates in the index, or under a name such as `date`.
    OTHER_DATES = 2  # Dates under any other name, which may as well be dates of birth.
    COUNTER = 3  # Numbers or times of day under a name such as `day` or `time`.
    YEARS = 4  # A first column of numbers that could be years.
    CYCLIC = 5  # A part of a date that starts again, such as the month.
    UNUSED = 6  # Dates that cannot order the rows.


class Clock(NamedTuple):
    """A column, or several together, that may give the rows' times."""

    name: str  # What a message calls it.
    column: Any
    readings: list[TimeColumn]
    """Each way to read it: two for 01/02/2024, and none if it only looks like dates."""
    priority: Priority
    is_certain: bool = False
    """If not, it may be a measurement such as a duration, and counts only if it advances as a clock does."""
    headers: tuple[Hashable, ...] = ()
    """Of its columns. A level of the index that has no name has an empty one."""


def meaning(header: Hashable) -> str:
    """The unit or word of time that a header is, or "".

    >>> meaning("Time (s)"), meaning("day_number"), meaning("days_left"), meaning("T")
    ('time', 'day', '', '')
    """
    letters = re.sub(r"\(.*\)|\[.*\]|[\W_]", "", str(header))
    match = _NAME.fullmatch(letters.lower()) if letters != "T" else None  # a temperature
    return _SYNONYMS.get(match[1], match[1]) if match else ""


def clocks_of(table: DataTable, unread: Sequence[Hashable], rows: int) -> list[Clock]:
    """The possible clocks among the `unread` columns and the index, and those that they make together."""
    found = ((each[0], _clock(table, *each)) for each in _candidates(table, unread, rows))
    clocks = [(each[0], each[1]._replace(headers=(header,))) for header, each in found if each]
    clocks.sort(key=lambda each: each[1].priority)
    parts = dict(reversed(clocks))
    return [*_combined(parts), *(clock for _, clock in clocks)]


def _clock(table: DataTable, header: Hashable, name: str, column: Any) -> tuple[str, Clock] | None:
    """A column as a clock, after the part of a time that it gives: "date", "time", "year" and so on."""
    word, is_first = meaning(header), header == table.headers[0]
    levels = getattr(getattr(table.frame, "index", None), "names", ())
    is_unnamed = not str(header).strip() or str(header).startswith(INDEX_PREFIX)
    is_named = bool(word) or is_unnamed or header in levels
    may_count = word or (is_first and not is_unnamed) or str(header).lower().endswith("date")
    if not word and _VERSION.fullmatch(_first(column)):
        return None
    if readings := dates.read_dates(column, word in (*DATES, "day", "month")):
        priority = Priority.NAMED_DATES if is_named else Priority.OTHER_DATES
        if readings[0].period:
            return "time", Clock(name, column, readings, Priority.COUNTER if is_named else priority)
        clock = Clock(name, column, readings, priority, is_named or is_first)
    elif may_count and (counted := counter(table, header, column, name, word)):
        clock = counted
    elif word in DATES or _looks_like_dates(column):
        return "", Clock(name, column, [], Priority.UNUSED)
    else:
        return None
    if clock.readings[0].local is not None and word not in _WITHIN_A_DAY:
        return "date", clock
    return "time" if clock.readings[0].period == DAY else word, clock


def _looks_like_dates(column: Any) -> bool:
    cells = dates.first_cells(column)
    return 2 * len({cell for cell in cells if _DATE_LIKE.fullmatch(cell)}) > max(len(set(cells)), 2)


def _candidates(table: DataTable, unread: Sequence[Hashable], rows: int) -> Iterator[tuple[Any, str, Any]]:
    """The header, name and cells of each column, and of each level of the index that is no column too."""
    for header in dict.fromkeys(unread):
        if (column := table.whole_column(header, rows)) is not None:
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
            numbers = dates.month_numbers(cells)
    known = numbers[np.isfinite(numbers)]
    if len(known) <= len(numbers) / 2:
        return None
    if not word and known.min() > 1e7:
        spelled = dates.from_digits(numbers, is_date=False)
        return spelled and Clock(name, column, [spelled], Priority.OTHER_DATES)
    if not word:
        are_years = known.min() >= YEARS[0] and known.max() <= YEARS[1] and (known == np.round(known)).all()
        return Clock(name, column, [TimeColumn(numbers)], Priority.YEARS) if are_years else None
    if word != "step" and (spelled := dates.from_digits(numbers, word in DATES)):
        return Clock(name, column, [spelled], Priority.NAMED_DATES, word != "t")
    period = _PERIODS.get(word, 0)
    if known.max() > period:
        period = 366 if word == "day" and known.max() in (365, 366) else 0
    if word == "time" and _is_hhmm(known):
        numbers, period = numbers // 100 * HOUR + numbers % 100 * 60, int(DAY)
    priority = Priority.STEP if word == "step" else Priority.COUNTER
    return Clock(name, column, [TimeColumn(numbers, period=period)], priority, word in ("year", *DATES))


def _first(column: Any) -> str:
    return str(next(iter(column))).strip()


def _is_hhmm(numbers: np.ndarray) -> bool:
    """Whether they are times of day such as 930, 945, 1000, and not hundreds or fifties."""
    hours, minutes = np.divmod(numbers, 100)
    is_valid = 100 <= numbers.max() <= 2400 and minutes.max() < 60 and not (minutes % 1).any()
    return bool(is_valid and np.ptp(minutes) and np.ptp(hours) and minutes.max() != 50)


def _combined(parts: dict[str, Clock]) -> Iterator[Clock]:
    """The clock that several columns make: a year with its month and day, or a date with its time of day."""
    used = []

    def take(word: str, default: Any = None) -> Any:
        if word not in parts or parts[word].readings[0].local is not None:
            return default
        used.append(parts[word])
        return parts[word].readings[0].elapsed

    if "date" in parts:
        used.append(parts["date"])
        readings = list(parts["date"].readings)
    elif (year := take("year")) is None:
        if (day := take("day")) is None or parts["day"].readings[0].period:
            return
        readings = [TimeColumn(day * DAY)]
    elif "month" in parts or ("day" in parts and "week" not in parts):
        readings = [dates.from_calendar(year, take("month", 1), take("day", 1))]
    elif (week := take("week")) is not None:
        readings = [dates.from_weeks(year, week)]
    elif (quarter := take("quarter")) is not None:
        readings = [dates.from_calendar(year, 3 * quarter - 2)]
    elif (period := take("period")) is not None:
        readings = [TimeColumn(year * (np.nanmax(period) - np.nanmin(period) + 1) + period)]
    else:
        return
    first = readings[0].elapsed if readings[0].local is None else readings[0].local
    if not (first % DAY > 0).any():
        within = 0
        if "time" in parts and parts["time"].readings[0].period == DAY:
            within = take("time")
        elif "hour" in parts:
            within = sum(take(word, 0) * size for word, size in _WITHIN_A_DAY.items())
        for at, each in enumerate(readings):
            local = None if each.local is None else each.local + within
            readings[at] = each._replace(elapsed=each.elapsed + within, local=local)
    if len(used) > 1:
        priority = used[0].priority if "date" in parts else Priority.NAMED_DATES
        name, headers = " with ".join(each.name for each in used), tuple(each.headers[0] for each in used)
        yield Clock(name, used[0].column, readings, priority, True, headers)
