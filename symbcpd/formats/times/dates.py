"""A column of dates or times as seconds, whether it is typed, spelled out or packed into digits.

Arrow reads ISO 8601. Other text is reduced to its words and numbers, and each distinct date is tried against
a list of `strptime` formats. Every format that fits the whole column is kept, so that the caller can see an
ambiguity, where a general parser such as dateutil's would guess cell by cell.
"""

import re
import unicodedata
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from symbcpd.formats.tables import as_array, is_arrow

HOUR, DAY = 3600.0, 86400.0

_YEAR_FIRST = ("%Y %m %d", "%Y %b %d", "%Y %m", "%Y %b", "%G w %V")
_YEAR_LAST = ("%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%m %Y", "%b %Y")
_SHORT_YEAR = ("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y", "%b %y", "%y %b")
_NO_YEAR = ("%b %d", "%d %b", "%m %d", "%d %m")
_FORMATS = (*_YEAR_FIRST, *_YEAR_LAST, *_SHORT_YEAR, "%Y%m%d", *_NO_YEAR)
_NUMERIC = {"%Y %m %d": (0, 1, 2), "%d %m %Y": (2, 1, 0), "%m %d %Y": (2, 0, 1)}
"""Where the year, month and day stand. Without `strptime`, 300,000 hours are read in 107 ms, for 152."""
_UNMISTAKABLE = _FORMATS[:-2]  # 10-12 may be a range or a score
_MONTHS = (
    "january januari janvier janeiro janner enero gennaio",
    "february februari fevrier fevereiro febrero febbraio",
    "march marz mrz mars marts marzo marco maart mrt",
    "april aprile avril abril",
    "may mayo maio maggio maj mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august augusti augustus aout agosto",
    "september septembre septiembre setembro settembre",
    "october octobre octubre oktober outubro ottobre",
    "november novembre noviembre novembro",
    "december decembre dezember desember dezembro diciembre dicembre",
)
MONTH_NAMES = [month.split()[0].title() for month in _MONTHS]
_MONTH_OF = {word[:k]: month[:3] for month in _MONTHS for word in month.split() for k in range(3, 12)}
_NUMBER_OR_LABEL = re.compile(r"\s*-?\d*[.,]?\d*\s*|(set|gen|out|mag|des)\W*\d+", re.IGNORECASE)
_DATE_AND_TIME = r"^\s*(?P<date>.*?)(?:[\sT,_]*(?P<time>\d\d?:\d\d.*?))?\s*$"
_TIME = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*[a-z]*\s*(?:([-+]\d\d):?(\d\d)?)?", re.I
)
_NO_PART_OF_A_DATE = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|de|er|[m年月日년월일г]")
_FIRST_MONTHS = {"q 1": "jan", "q 2": "apr", "q 3": "jul", "q 4": "oct", "h 1": "jan", "h 2": "jul"}
_PART_OF_A_YEAR = re.compile(rf"\b({'|'.join(_FIRST_MONTHS)})\b")
_PEEKED = 12
_EPOCH = date(1970, 1, 1).toordinal()
SERIAL_EPOCH = 25569  # 1970-01-01 in a spreadsheet


class TimeColumn(NamedTuple):
    """One way to read a column as times, with NaN for each cell that is no time."""

    elapsed: np.ndarray
    """The time since some origin: in seconds if there is a `local` time, and else in any unit."""
    local: np.ndarray | None = None  # What a calendar and a wall clock showed, in seconds from 1970.
    has_zone: bool = False
    period: float = 0
    """The highest value before it starts again, as for an hour or a month without its year; or 0."""
    has_year: bool = True  # If not, `local` is in a year that was chosen to fit the days.
    origin: float = 0  # What was subtracted from `elapsed`, so that a float keeps its fractions of a second.


def read_dates(column: Any, is_named: bool = False) -> list[TimeColumn]:
    """The readings of a column of dates: none if it is not one, and two if all are like 01/02/2024.

    Cells such as 01/02 count as dates only if the column `is_named` as a time.

    >>> [np.diff(each.elapsed) / DAY for each in read_dates(["01/02/2024", "02/02/2024"])]
    [array([1.]), array([31.])]
    """
    is_column = hasattr(column, "__len__") and getattr(column, "ndim", 1) == 1
    if not is_column or isinstance(column, str | Mapping | Set) or not len(column):
        return []
    values: Any = getattr(column, "array", None)
    if hasattr(values, "asi8"):  # pandas
        if hasattr(values, "to_timestamp"):
            values = values.to_timestamp()
        if getattr(values, "tz", None) is None:
            return [_typed(np.asarray(values))]
        return [_typed(np.asarray(values.tz_convert(None)), np.asarray(values.tz_localize(None)))]
    forms = _FORMATS if is_named else _UNMISTAKABLE
    if is_arrow(column):
        return _from_arrow(column, forms)
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if kind in "mM":
        return [_typed(np.asarray(column))]
    if kind not in "OUT" or not hasattr(column, "__getitem__"):
        return []
    first = list(getattr(column, "iloc", column)[:_PEEKED])
    if first and isinstance(first[0], timedelta):
        seconds = [cell.total_seconds() if isinstance(cell, timedelta) else np.nan for cell in column]
        return [TimeColumn(np.array(seconds))]
    if not _may_be_dates(first, forms):
        return []
    import pyarrow

    return _from_text(pyarrow.array(list(map(str, as_array(column).tolist())), pyarrow.large_string()), forms)


def first_cells(column: Any) -> list[str]:
    """The text of a column's first few cells, without those that are no text."""
    if isinstance(column, Mapping | Set) or not hasattr(column, "__getitem__"):
        return []
    cells = as_array(getattr(column, "iloc", column)[:_PEEKED])
    return [cell.strip() for cell in cells if isinstance(cell, str)]


def _typed(values: np.ndarray, local: np.ndarray | None = None) -> TimeColumn:
    """NumPy's dates or durations. With a time zone, `values` are in UTC and `local` on the wall clock."""
    if np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
        values = values.astype(f"{values.dtype.kind}8[s]")
    second = np.timedelta64(1, "s")
    # From the first, so that nanoseconds survive as floats.
    first = values[np.isnat(values).argmin()]
    elapsed, origin = (values - first) / second, float((first - np.zeros_like(first)) / second)
    if values.dtype.kind == "m":
        return TimeColumn(elapsed, origin=origin)
    shown = values if local is None else local
    return TimeColumn(elapsed, (shown - np.datetime64(0, "s")) / second, local is not None, origin=origin)


def _from_arrow(column: Any, forms: tuple[str, ...] = ()) -> list[TimeColumn]:
    import pyarrow
    from pyarrow import compute, types

    from symbcpd.formats.arrow import decoded, is_text, to_filled

    column = decoded(column)
    kind = column.type
    if is_text(kind):
        return _from_text(column, forms) if _may_be_dates(column[:_PEEKED].to_pylist(), forms) else []
    if types.is_date(kind):
        return _from_arrow(column.cast(pyarrow.timestamp("s"), safe=False))
    if types.is_time(kind):
        return _from_text(column.cast(pyarrow.large_string()), forms)
    if not (types.is_timestamp(kind) or types.is_duration(kind)):
        return []

    def values(array: Any) -> np.ndarray:
        counts = to_filled(array.cast(pyarrow.int64()), np.iinfo(np.int64).min)  # which is NaT
        return counts.view(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")

    if getattr(kind, "tz", None) is None:
        return [_typed(values(column))]
    with suppress(pyarrow.ArrowInvalid):  # Arrow may find no table of time zones.
        return [_typed(values(column), values(compute.local_timestamp(column)))]
    return [_typed(values(column), values(column))]


def _may_be_dates(cells: list[Any], forms: tuple[str, ...]) -> bool:
    for text in map(str, cells):
        parts = re.match(_DATE_AND_TIME, text) if len(text) < 60 and re.search(r"\d", text) else None
        if parts and not _NUMBER_OR_LABEL.fullmatch(text):
            words = _words(parts["date"])
            if (parts["time"] and not words) or any(np.isfinite(_day(words, form)) for form in forms):
                return True
    return False


def _from_text(column: Any, forms: tuple[str, ...]) -> list[TimeColumn]:
    import pyarrow

    from symbcpd.formats.arrow import distinct

    with suppress(pyarrow.ArrowInvalid):
        column[:_PEEKED].cast(pyarrow.timestamp("us"))  # A cast is slow to fail on many cells.
        return _from_arrow(column.cast(pyarrow.timestamp("us")))
    (dates, of_row), (times, time_of_row) = map(distinct, _dates_and_times(column))
    of_day, offsets = np.array([_time_of_day(text or "") for text in times]).T[:, time_of_row]
    words = [_words(text or "") for text in dates]
    if np.array([not each for each in words])[of_row].mean() > 0.5:
        has_time = np.array([bool(text) for text in times])[time_of_row]
        return [TimeColumn(np.where(has_time, of_day, np.nan), period=DAY)] if has_time.mean() > 0.5 else []
    sample = words[:: len(words) // _PEEKED + 1]
    readings = {
        form: (_in_some_year if form in _NO_YEAR else _days)(words, form, of_row) * DAY + of_day
        for form in forms
        if any(np.isfinite(_day(each, form)) for each in sample)
    }
    most = max((np.isfinite(each).sum() for each in readings.values()), default=0)
    has_zone = bool(np.isfinite(offsets).any())
    return [
        TimeColumn(local - np.nan_to_num(offsets), local, has_zone, has_year=form not in _NO_YEAR)
        for form, local in readings.items()
        if np.isfinite(local).sum() == most > len(local) / 2
    ]


def _dates_and_times(column: Any) -> list[Any]:
    """A column of text as two: the dates, and the times of day."""
    from pyarrow import compute

    # Splitting at the space, where that will do, reads 300,000 rows in 150 ms, for 320.
    if all(re.match(r"[\d/.-]+ \d\d?:", cell) for cell in first_cells(column)):
        parts = compute.split_pattern(column, " ", max_splits=1)
        if compute.min(compute.list_value_length(parts)).as_py() == 2:
            return [compute.list_element(parts, at) for at in (0, 1)]
    parts = compute.extract_regex(column, _DATE_AND_TIME)
    return [compute.struct_field(parts, at) for at in (0, 1)]


def _words(text: str) -> str:
    """A date as its numbers and English month, with single spaces between them.

    >>> _words("Tuesday, March 5th, 2024"), _words("2024Q3"), _words("2024-01-01/2024-01-07")
    ('mar 5 2024', '2024 jul', '2024 01 01')
    """
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))  # accents
        text = unicodedata.normalize("NFC", text)
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"/\d{4}-\d\d-\d\d$", "", text.lower()))
    if "".join(words).isdigit():
        return " ".join(words)
    kept = " ".join(_MONTH_OF.get(word, word) for word in words if not _NO_PART_OF_A_DATE.fullmatch(word))
    return _PART_OF_A_YEAR.sub(lambda match: _FIRST_MONTHS[match[0]], kept)


def _day(words: str, form: str) -> float:
    """The days since 1970, or NaN if the words do not have this format."""
    if form.startswith("%G"):
        words, form = f"{words} 1", f"{form} %u"
    elif form in _NO_YEAR:
        words, form = f"{words} 2000", f"{form} %Y"
    try:
        if form in _NUMERIC and len(parts := words.split()) == 3 and len(parts[_NUMERIC[form][0]]) == 4:
            return date(*(int(parts[at]) for at in _NUMERIC[form])).toordinal() - _EPOCH
        return datetime.strptime(words, form).toordinal() - _EPOCH
    except (ValueError, OverflowError):
        return np.nan


def _in_some_year(words: list[str], form: str, of_row: np.ndarray) -> np.ndarray:
    """As `_days`, for dates without a year. They get one that has them all, at best on weekdays."""
    found = np.array([_day(each, form) for each in words])[of_row]
    if not (known := np.isfinite(found)).any():
        return found
    days = found[known].astype(np.int64)
    years = (np.unwrap(days, period=366) - days) // 366
    signs = np.sign(np.diff(days + 366 * years))
    if abs(signs.sum()) < 0.6 * np.abs(signs).sum():  # Unordered, so they start after their longest pause.
        ordered = np.unique(days)
        years = days < ordered[np.diff(ordered, prepend=ordered[-1] - 366).argmax()]
    months = days.view("M8[D]").astype("M8[M]")
    month, day = months.view(np.int64) % 12 + 1, days - months.astype("M8[D]").view(np.int64) + 1

    def misfit(first: int) -> tuple[int, bool, float]:
        placed = from_calendar(first + years, month, day).elapsed / DAY
        overruns = placed >= from_calendar(first + years, month + 1).elapsed / DAY
        return overruns.sum(), ((placed + 3) % 7 >= 5).any(), np.ptp(placed)

    found[known] = from_calendar(min(range(2001, 2029), key=misfit) + years, month, day).elapsed / DAY
    return found


def _days(words: list[str], form: str, of_row: np.ndarray) -> np.ndarray:
    """Each row's days since 1970, where row k has the date `words[of_row[k]]`."""
    days = np.array([_day(each, form) for each in words])
    known = np.sort(days[np.isfinite(days)])
    if "%y" in form and len(known) > 1:
        # strptime reads 68 as 2068 and 69 as 1969. Choose the centuries that make the series shortest.
        at = np.diff(known).argmax()
        if known[at + 1] - known[at] > 36525 - (known[-1] - known[0]):
            days[days > known[at]] -= 36525
    return days[of_row]


def _time_of_day(text: str) -> tuple[float, float]:
    """The seconds after midnight, and the offset from UTC in seconds (NaN if none is given)."""
    if not (match := _TIME.fullmatch(text)):
        return np.nan if text else 0.0, np.nan
    hour, minute, second, half, zone_hours, zone_minutes = match.groups()
    hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
    offset = 0.0 if text.endswith(("Z", "UTC")) else np.nan
    if zone_hours:
        offset = int(zone_hours) * HOUR + int(f"{zone_hours[0]}{zone_minutes or 0}") * 60
    return hours * HOUR + int(minute) * 60 + float((second or "0").replace(",", ".")), offset


def month_numbers(names: np.ndarray) -> np.ndarray:
    """The number in each cell such as March, M03, Q1, FY1991 or 1991/92; NaN for any other."""

    def number(text: str) -> float:
        with suppress(ValueError):
            return float(re.sub(r"(?<=\d{4})[-/](\d\d){1,2}$", "", text.strip().lstrip("MQWFYmqw")))
        with suppress(ValueError):
            return datetime.strptime(_words(text), "%b").month
        return np.nan

    texts, of_row = np.unique(list(map(str, names)), return_inverse=True)
    numbers = np.array([number(each) for each in texts.tolist()], float)[of_row]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def from_calendar(year: np.ndarray, month: Any = 1, day: Any = 1) -> TimeColumn:
    """Dates from their parts. `day` may run past the end of its month, as a day of the year does."""
    months = (year - 1970) * 12 + month - 1
    known = np.isfinite(months) & (np.abs(months) < 1e6)
    first = np.where(known, months, 0).astype(np.int64).view("M8[M]").astype("M8[D]").view(np.int64)
    local = np.where(known, first + day - 1, np.nan) * DAY
    return TimeColumn(local, local)


def from_weeks(year: np.ndarray, week: np.ndarray) -> TimeColumn:
    """A running count of weeks. Ways to number them differ, so a year has 52 unless its rows show more."""
    known = np.isfinite(year + week)
    years, of_row = np.unique(year[known], return_inverse=True)
    first, last = np.ones(len(years)), np.full(len(years), 52.0)
    np.minimum.at(first, of_row, week[known])
    np.maximum.at(last, of_row, week[known])
    extra = last - first + 1 - 52
    elapsed = np.full(len(year), np.nan)
    elapsed[known] = (52 * years + np.cumsum(extra) - extra - first)[of_row] + week[known]
    return TimeColumn(elapsed)


def from_digits(numbers: np.ndarray, is_date: bool) -> TimeColumn | None:
    """Numbers that spell dates: 20240131, 202401, 2024.1 for a quarter, or Unix time; else None.

    A spreadsheet's serial dates count only if the column's name says that it `is_date`.
    """
    known = numbers[np.isfinite(numbers)]
    least, most = known.min(), known.max()

    def is_within(values: np.ndarray, low: float, high: float) -> bool:
        return not ((values < low) | (values > high) | (np.abs(values - np.round(values)) > 1e-6)).any()

    for digits in (0, 2, 4, 6):  # of the time of day
        if (1.9e7 if digits else 1.5e7) * 10**digits <= least and most < 2.2e7 * 10**digits:
            days, time = np.divmod(numbers, 10**digits)
            time, month, day = time * 10 ** (6 - digits), days // 100 % 100, days % 100
            if is_within(month, 1, 12) and is_within(day, 1, 31) and is_within(time // 10**4, 0, 24):
                seconds = time // 10**4 * HOUR + time // 100 % 100 * 60 + time % 100
                local = from_calendar(days // 10**4, month, day).elapsed + seconds
                return TimeColumn(local, local)
    for scale, base in ((1, 10), (10, 10), (1, 100), (100, 100)):
        year, part = np.divmod(np.round(numbers * scale, 6), base)
        if is_within(year, 1500, 2200):
            if is_within(part, 1, 4 if base == 10 else 12):
                return from_calendar(year, 3 * part - 2 if base == 10 else part)
            if scale == 1 and base == 100 and is_within(part, 1, 53):
                return from_weeks(year, part)
    for unit in (1.0, 1e-3, 1e-6, 1e-9):  # Unix time, in seconds down to nanoseconds
        if least * unit >= 3e8 and most * unit < 5e9:
            return TimeColumn((numbers - least) * unit, numbers * unit, has_zone=True, origin=least * unit)
    if is_date and least > 1e4 and most < 8e4:
        local = np.round((numbers - SERIAL_EPOCH) * DAY)
        return TimeColumn(local, local)
    return None
