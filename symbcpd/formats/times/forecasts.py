"""The times of the steps after each sequence, in the type or spelling that the data's have."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from symbcpd.formats.index import RowIndex, as_arrow, cells, taken
from symbcpd.formats.tables import as_array, is_arrow
from symbcpd.formats.times import spacing
from symbcpd.formats.times.dates import DAY, HOUR, MONTH_NAMES, SERIAL_EPOCH
from symbcpd.formats.times.timeline import Timeline
from symbcpd.network.observations import Observations

_COMPARED = 40  # cells, from which a spelling is told
_WORKING_DAYS = np.array([0, 1, 4, 5, 6])  # 1970 began on a Thursday
_Spelling = Callable[[datetime], str]


class _Future(NamedTuple):
    last: np.ndarray
    """The position among the user's rows of each sequence's last."""
    ahead: np.ndarray
    """[sequence, step]: the time since that row; on a calendar, in seconds of the wall clock."""
    is_elapsed: bool
    """Whether the steps are of equal length even where the clocks change."""


def continued(data: Observations, steps: int) -> tuple[RowIndex, Any]:
    """The index columns and pandas index of a forecast. A time that has no regular step is left out.

    Any other column goes on only if it is constant in each sequence.
    """
    index: RowIndex = data.row_index or RowIndex({})
    future = index.timeline and _future(index.timeline, data.given_owners(), steps)
    clock = index.timeline.clock.headers if index.timeline and future else ()
    owners = data.given_owners()
    firsts = np.unique(owners, return_index=True)[1]

    def onward(header: Any, column: Any) -> Any:
        if index.timeline and future and header in clock:
            return _written(column, index.timeline, future)
        values = cells(column)
        is_constant = len(values) > len(firsts) and list(values) == list(values[firsts[owners]])
        return taken(column, firsts.repeat(steps)) if is_constant else None

    found = {header: onward(header, column) for header, column in index.columns.items()}
    if index.timeline and future and any(found.get(header, ()) is None for header in clock):
        found = {header: each for header, each in found.items() if header not in clock}
        if index.timeline.times.local is not None and index.timeline.times.has_year:
            found[clock[0] if len(clock) == 1 else "date"] = np.datetime_as_string(
                _moments(index.timeline, future), "auto"
            )
    columns, old = {header: each for header, each in found.items() if each is not None}, data.pandas_index
    if old is None or not clock:
        return RowIndex(columns), None
    import pandas

    levels = [onward(name or "", old.get_level_values(at)) for at, name in enumerate(old.names)]
    if any(each is None for each in levels):
        return RowIndex(columns), None
    new = pandas.MultiIndex.from_arrays(levels, names=old.names)
    return RowIndex(columns), new if old.nlevels > 1 else new.get_level_values(0)


def _future(timeline: Timeline, owners: np.ndarray, steps: int) -> _Future | None:
    times, order = timeline.times, timeline.order
    owners, elapsed = owners[order], times.elapsed[order]
    last = order[np.append(owners[1:] != owners[:-1], True)]
    is_pair = (owners[1:] == owners[:-1]) & np.isfinite(np.diff(elapsed))
    intervals, counts = np.diff(elapsed)[is_pair], 1 + timeline.dropped[1:][is_pair]
    if timeline.is_doubtful or times.period or not np.isfinite(times.elapsed[last]).all():
        return None
    onward = np.arange(1, steps + 1)
    if times.local is None:
        unit = np.median(single := intervals / counts)
        is_even = (np.abs(single / unit - 1) < 0.25).all()
        return _Future(last, np.tile(unit * onward, (len(last), 1)), True) if is_even else None
    local, ends = times.local[order][np.isfinite(elapsed)], times.local[last]
    unit = spacing.step_length(intervals, is_dated=True)[0] if timeline.is_regular else intervals.min()
    unit = min(unit, np.median(intervals / counts)) if counts.min() > 1 else unit
    if (months := unit / spacing.MONTH) and abs(months - round(months)) < 1e-9 * months:
        return _Future(last, _months_on(local, ends, round(months) * onward) - ends[:, None], False)
    unit = round(unit / DAY) * DAY if unit > DAY and abs(unit - round(unit / DAY) * DAY) <= HOUR else unit
    if not (intervals / counts > 1.5 * unit).any() and timeline.is_regular:
        return _Future(last, np.tile(unit * onward, (len(last), 1)), unit < DAY)
    ahead = _in_open_hours(local, ends, unit, steps)
    return None if ahead is None else _Future(last, ahead, False)


def _months_on(local: np.ndarray, ends: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Keeps to the first or last day, or working day, of the month if the series does; else to its day."""
    days, last = ((each // DAY).astype(np.int64).view("M8[D]") for each in (local, ends[:, None]))
    day_of_month = (days - days.astype("M8[M]")).max()
    rules: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda month: np.minimum(month + day_of_month, (month + 1).astype("M8[D]") - 1),
        lambda month: np.busday_offset(month.astype("M8[D]"), 0, "forward"),
        lambda month: np.busday_offset((month + 1).astype("M8[D]") - 1, 0, "backward"),
    ]
    rules.insert(0, lambda month: (month + 1).astype("M8[D]") - 1)
    shares = [(rule(days.astype("M8[M]")) == days).mean() for rule in rules]
    if max(shares) < 0.7:
        day_of_month, shares = last - last.astype("M8[M]"), [0, 1]
    found = rules[np.argmax(shares)](last.astype("M8[M]") + months)
    return found.view(np.int64) * DAY + ends[:, None] % DAY


def _in_open_hours(local: np.ndarray, ends: np.ndarray, unit: float, steps: int) -> np.ndarray | None:
    """The next of the weekdays, and times of day, at which the series has rows. It knows no holidays."""
    if unit > 7 * DAY:
        return None
    weekdays, in_day = np.unique(local // DAY % 7), np.unique(local % DAY if unit < DAY else local[-1] % DAY)
    if not (np.diff(local // DAY) > 1).any():  # What closes at night is taken to close at weekends too.
        weekdays = _WORKING_DAYS if {*weekdays} <= {*_WORKING_DAYS} else np.arange(7)
    if len(in_day) > 1 and np.diff(in_day).min() < unit / 2:
        return None
    slots = (weekdays[:, None] * DAY + in_day).ravel()
    within = (ends if unit < DAY else ends // DAY * DAY + in_day[0]) % (7 * DAY)
    weeks, places = np.divmod(np.searchsorted(slots, within, "right")[:, None] + np.arange(steps), len(slots))
    return weeks * 7 * DAY + slots[places] - within[:, None]


def _moments(timeline: Timeline, future: _Future) -> np.ndarray:
    local: Any = timeline.times.local
    return _as_time(local[future.last, None] + future.ahead).ravel().view("M8[us]")


def _as_time(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * 1e6).astype(np.int64).view("m8[us]")


def _written(column: Any, timeline: Timeline, future: _Future) -> Any:
    """One of the clock's columns in the future; None if its spelling is not known."""
    local, column = timeline.times.local, getattr(column, "array", column)
    ends = cells(taken(column, future.last))
    if ends.dtype.kind == "m":
        return (ends[:, None] + _as_time(future.ahead)).ravel()
    if local is None:
        if len(timeline.clock.headers) > 1 or not _are_numbers(ends, timeline.times.elapsed[future.last]):
            return None
        found = (timeline.times.elapsed[future.last, None] + future.ahead).ravel().round(10)
        return found if (found % 1).any() or ends.dtype.kind == "f" else found.astype(np.int64)
    moments = _moments(timeline, future)
    if hasattr(column, "to_timestamp"):
        import pandas

        return pandas.DatetimeIndex(moments).to_period(column.freq).array
    if ends.dtype.kind == "M" or isinstance(ends[0], date):
        return (
            _typed(column, moments, future) if len(timeline.clock.headers) == 1 else moments.astype("M8[D]")
        )
    known = np.flatnonzero(np.isfinite(local))
    known = known[np.unique(np.linspace(0, len(known) - 1, _COMPARED).astype(int))]
    texts = [str(each).strip().removesuffix(".0") for each in cells(taken(column, known))]
    past = _as_time(local[known]).view("M8[us]").tolist()
    fitting = (each for each in _spellings() if all(each(a) == b for a, b in zip(past, texts, strict=True)))
    spell = next(fitting, None)
    if spell is None or moments.max() > np.datetime64("9999-12-31"):
        return None
    return np.array(list(map(spell, moments.tolist())), object).astype(
        ends.dtype if ends.dtype.kind in "iuf" else object
    )


def _are_numbers(cells: np.ndarray, numbers: np.ndarray) -> bool:
    try:
        return [float(str(each).replace(",", ".")) for each in cells] == numbers.tolist()
    except ValueError:
        return False


def _typed(column: Any, moments: np.ndarray, future: _Future) -> Any:
    """Dates of the column's own type and zone."""
    if type(column) is np.ndarray and column.dtype.kind == "M":
        return moments.astype(column.dtype)
    import pyarrow
    from pyarrow import compute

    from symbcpd.formats.arrow import decoded

    old = decoded(as_arrow(column))
    found = pyarrow.array(moments)
    if getattr(old.type, "tz", None) and future.is_elapsed:
        found = pyarrow.array((as_array(taken(old, future.last))[:, None] + _as_time(future.ahead)).ravel())
    elif getattr(old.type, "tz", None):
        found = compute.assume_timezone(found, old.type.tz, ambiguous="earliest", nonexistent="latest")
    found = found.cast(old.type, safe=False)
    return found if is_arrow(column) or type(column) is np.ndarray else found.to_pandas().array


def _spellings() -> Iterator[_Spelling]:
    """Ways to write a time, or one part of it. Where several fit the data, the first is taken."""
    days = [
        mark.join(parts)
        for parts in ("Ymd", "dmY", "mdY", "dmy", "mdy", "dbY", "dby", "Ym", "mY", "bY", "by", "BY", "Yb")
        for mark in ("-", "/", ".", " ", "")
    ]
    days += ["b d, Y", "B d, Y", "d B Y", "YQq", "Y-Qq", "Y Qq", "Qq Y", "Qq-Y", "YMm", "Y.q", "G-WV", "GWV"]
    days += ["Y", "m", "b", "B", "q", "Qq", "d", "j", "b d", "d b", ""]
    times = ["", *(mark + time for mark in (" ", "T", "") for time in ("h:n", "h:n:s", "h:n:sZ", "h"))]
    for time, day, width in product(times, days, (2, 1)):
        yield lambda moment, form=day + time, width=width: _spelled(moment, form, width)  # type: ignore[misc]
    for origin, unit in ((0, 1), (0, 1e-3), (-SERIAL_EPOCH * DAY, DAY)):
        yield lambda moment, origin=origin, unit=unit: (  # type: ignore[misc]
            f"{((moment - datetime(1970, 1, 1)).total_seconds() - origin) / unit:.15g}"
        )


_FIELDS: dict[str, Callable[[datetime, int], str]] = {
    "Y": lambda time, _: str(time.year),
    "y": lambda time, _: f"{time.year % 100:02}",
    "q": lambda time, _: str((time.month + 2) // 3),
    "m": lambda time, width: f"{time.month:0{width}}",
    "b": lambda time, _: MONTH_NAMES[time.month - 1][:3],
    "B": lambda time, _: MONTH_NAMES[time.month - 1],
    "G": lambda time, _: str(time.isocalendar().year),
    "V": lambda time, width: f"{time.isocalendar().week:0{width}}",
    "d": lambda time, width: f"{time.day:0{width}}",
    "j": lambda time, _: str(time.timetuple().tm_yday),
    "h": lambda time, width: f"{time.hour:0{width}}",
    "n": lambda time, _: f"{time.minute:02}",
    "s": lambda time, _: f"{time.second:02}",
}
"""`strftime` has no quarters, names months by the locale, and drops leading zeros only on some systems."""


def _spelled(moment: datetime, form: str, width: int) -> str:
    return "".join(_FIELDS[letter](moment, width) if letter in _FIELDS else letter for letter in form)
