"""How many steps of a series lie between one row and the next."""

import numpy as np

from symbcpd.formats.times.dates import DAY, HOUR

MONTH = 365.2425 / 12 * DAY
_JITTER, _ROUNDING = 0.25, 0.02  # of a step
_INTERVALS_THAT_SHOW_JITTER = 8
_LONGEST_HOLIDAY = 10  # open days; markets close for up to seven at the Lunar New Year
_NIGHT = 6 * HOUR
_MOST_STEPS_PER_ROW = 12
_RESOLUTIONS = (60, HOUR, DAY)  # to which the times of events are rounded
_USUAL_STEPS = (1, 60, 300, 600, 900, 1800, HOUR, DAY, 7 * DAY, MONTH, 3 * MONTH, 12 * MONTH)
SKIPPED_HOUR = (
    "follows a skipped hour, which may be a dropped row or the start of summer time. It is taken for summer "
    "time, and so for no step. Add the missing rows, or give the times their zone."
)
_Change = dict[tuple[int, int], tuple[int, ...]]
_SUMMER_TIME: dict[str, tuple[_Change, _Change]] = {
    "Europe": ({(3, 25): (2, 3, 4)}, {(10, 25): (1, 2, 3)}),
    "North America": ({(3, 8): (3,)}, {(11, 1): (1,)}),
    "North America before 2007": ({(4, 1): (3,)}, {(10, 25): (1,)}),
    "Australia": ({(10, 1): (3,)}, {(4, 1): (2,)}),
}
"""When clocks go forward and back: on the first Sunday from (month, day), to one of these hours."""


def steps_between(intervals: np.ndarray, ends: np.ndarray | None) -> np.ndarray | None:
    """The number of steps that each positive interval spans; None if the series is not regular.

    `ends` is the local time at the end of each, if they are seconds on a calendar. Times at which the
    series is never observed, such as a market's nights, weekends and holidays, are no steps.

    >>> steps_between(np.array([2.0, 2, 6, 2]), None), steps_between(np.array([2.0, 3, 7, 1]), None)
    (array([1, 1, 3, 1]), None)
    """
    unit, tolerance = step_length(intervals, is_dated=ends is not None)
    ratios, has_pauses = intervals / unit, False
    if ends is not None and unit < DAY:
        before, days = (ends - intervals) // DAY, ends // DAY
        open_days = _open_days(before, days, are_dates=True)
        is_pause = _is_pause(ends - intervals, ends, unit, open_days is not None)
        ratios, has_pauses = np.where(is_pause, 1, ratios), bool(is_pause.any())
        open_days = days - before if open_days is None else open_days
        if (is_skip := is_pause & (open_days > _LONGEST_HOLIDAY + 1)).any():
            per_day = np.median(np.unique(days, return_counts=True)[1]).round()
            ratios = np.where(is_skip, (open_days - 1) * per_day + 1, ratios)
    elif ends is not None and unit < 7 * DAY:
        # A day on which the clocks change is an hour longer or shorter.
        days = np.floor(ends / DAY)
        before = days - np.round(intervals / DAY)
        if unit == DAY and (open_days := _open_days(before, days, are_dates=True)) is not None:
            return _without_holidays(open_days)
        first, last = (each.astype(np.int64).view("M8[D]") for each in (before, days))
        if unit > DAY and np.is_busday([first, last]).all() and not np.ptp(np.busday_count(first, last)):
            return np.ones(len(intervals), np.int64)
    elif ends is None and unit == 1 and intervals.sum() < 1e7:
        days = np.cumsum(intervals)
        if (open_days := _open_days(days - intervals, days, are_dates=False)) is not None:
            return _without_holidays(open_days)
    steps = np.clip(np.round(ratios), 1, 2.0**53)
    is_whole, is_single = np.abs(ratios - steps) <= tolerance, steps == 1
    # A single short interval is weak evidence: a long one may be its multiple by accident.
    if is_whole.mean() >= 0.9 and is_single.mean() >= 1 / 3 and (is_single.sum() > 1 or steps.max() <= 4):
        return steps.astype(np.int64)
    if has_pauses or len(intervals) < _INTERVALS_THAT_SHOW_JITTER or is_schedule(intervals):
        return None
    unit, steps = _grid(intervals, is_dated=ends is not None)
    # Events are not rounded to weeks or months, so such a grid is a series' even if most of it is empty.
    most = _MOST_STEPS_PER_ROW if ends is not None and unit > 1 and unit not in _RESOLUTIONS else 2.3
    return steps.astype(np.int64) if steps.mean() <= most and steps.min() == 1 else None


def is_usual_step(intervals: np.ndarray, ends: np.ndarray | None) -> bool:
    """Whether all intervals are one step such as an hour, a trading day or a month."""
    is_weekend = ends is not None and (ends // DAY % 7 == 4) & (np.round(intervals / DAY) == 3)  # to a Monday
    intervals = intervals - 2 * DAY * is_weekend
    return any(np.abs(intervals - step).max() < min(step / 10, 4 * DAY) for step in _USUAL_STEPS)


def is_schedule(intervals: np.ndarray) -> bool:
    """Whether uneven intervals repeat in a short cycle, as those of Monday, Wednesday and Friday do."""
    # Two cycles may be an accident, unless each lasts a day or a week.
    lags = [k for k in range(2, 8) if len(intervals) >= k * (3 - (intervals[:k].sum() in (DAY, 7 * DAY)))]
    return any((intervals[lag:] == intervals[:-lag]).all() for lag in lags)


def _grid(intervals: np.ndarray, is_dated: bool) -> tuple[float, np.ndarray]:
    """The longest step of which all intervals are multiples, and those multiples; infinite without one.

    >>> _grid(np.array([6.0, 15, 9]), False)
    (3.0, array([2., 5., 3.]))
    """
    months = np.round(intervals / MONTH)
    if is_dated and months.min() and np.abs(intervals - months * MONTH).max() < 2.5 * DAY:
        common = int(np.gcd.reduce(months.astype(np.int64)))
        return common * MONTH, months / common
    is_whole = intervals.max() < 2**53 and (intervals == np.round(intervals)).all()
    unit = float(np.gcd.reduce(intervals.astype(np.int64)) if is_whole else intervals.min())
    steps = np.round(intervals / unit)
    return unit, steps if np.abs(intervals / unit - steps).max() < _ROUNDING else steps * np.inf


def _without_holidays(open_days: np.ndarray) -> np.ndarray:
    """The steps in each interval of open days. A few short absences are holidays; many are dropped rows."""
    is_holiday = (open_days > 1) & (open_days <= _LONGEST_HOLIDAY + 1)
    is_holiday &= is_holiday.sum() <= 3 + 0.15 * len(open_days)
    return np.where(is_holiday, 1, np.maximum(open_days, 1))


def step_length(intervals: np.ndarray, is_dated: bool) -> tuple[float, float]:
    """The length of a step, and the share of it by which an interval may be off."""
    short = np.quantile(intervals, 0.25, method="lower")
    single = intervals[np.abs(intervals / short - 1) <= _JITTER]
    unit, is_constant = float(single.mean()), np.ptp(single) == 0
    if is_dated:
        months, days = round(unit / MONTH), round(unit / DAY)
        is_period = months and (12 % months == 0 or months % 12 == 0)
        if is_period and abs(unit / MONTH - months) < 0.12 and not (is_constant and len(single) > 2):
            return months * MONTH, _JITTER
        if days in (1, 7) and abs(unit / DAY - days) < 0.05 * days:
            return days * DAY, _JITTER
    return unit, _JITTER if len(single) >= _INTERVALS_THAT_SHOW_JITTER and not is_constant else _ROUNDING


def _open_days(before: np.ndarray, after: np.ndarray, are_dates: bool) -> np.ndarray | None:
    """The days from `before` to `after`, without weekdays that never have rows; None if all have some."""
    changes = after > before
    first, last = (days.astype(np.int64).view("M8[D]") for days in (before, after))
    seen = np.bincount((np.append(before[:1], after[changes]).astype(np.int64) + 3) % 7, minlength=7)
    short = (after - before > 1) & (after - before <= 5)
    weekdays = np.eye(7, dtype=int)
    skipped = np.array([np.busday_count(first[short] + 1, last[short], day).sum() for day in weekdays])
    never = (seen == 0) & (skipped >= 2)
    closed = (never & np.roll(never, 1)) | (never & np.roll(never, -1))
    closed |= are_dates & (skipped >= 3) & (skipped > 4 * seen)
    has_weekends = are_dates and not seen[5:].any() and skipped[5:].all()
    closed[5:] |= has_weekends
    if not closed.any() or closed.all():
        return None
    open_days = np.busday_count(first, last, ~closed)
    # Where many other days are skipped too, those may have been skipped by accident.
    return open_days if has_weekends or (open_days > 1).sum() <= 0.15 * changes.sum() else None


def _is_pause(starts: np.ndarray, ends: np.ndarray, unit: float, has_closed_days: bool) -> np.ndarray:
    """Which intervals are a night, a weekend, or a break that comes at the same time on most days."""
    is_long, nights = ends - starts > 1.5 * unit, ends // DAY - starts // DAY
    closed = DAY - np.ptp(np.append(starts, ends) % DAY)  # The part of a night in which no day has a row.
    has_nights = closed >= max(_NIGHT, 3 * unit) and (nights > 0).mean() <= 0.5
    closes = closed > 1.5 * unit if has_closed_days else has_nights
    if np.count_nonzero(nights) == 1 and not has_closed_days:
        # One night is an outage, unless two things speak for it: like opening, like closing, and its length.
        shifts = np.array([ends[nights.argmax()] - starts[0], ends[-1] - starts[nights.argmax()]])
        closes &= (shifts % DAY == 0).sum() + (closed > DAY / 2) >= 2
    is_closed = (is_long & (nights > 0) & closes) | ((ends - starts > DAY) & has_closed_days)
    # Summer time moves a market's hours in UTC, but its closings still come a day apart.
    if (is_daily := np.diff(starts[is_long]) == DAY).sum() >= max(10, is_long.sum() / 2):
        is_closed[is_long] |= np.append(is_daily, False) | np.append(False, is_daily)
    _, slots, seen = np.unique(np.round(starts % DAY / unit), return_inverse=True, return_counts=True)
    stops = np.bincount(slots[is_long], minlength=len(seen))
    is_break = is_long & ((stops >= 2) & (stops >= 0.9 * seen))[slots]
    # Rows that are dropped at random also meet at one time of day, but on few days and among many others.
    explains_most = (is_break | is_closed).sum() > 0.75 * is_long.sum() and is_long.mean() <= 0.5
    is_break &= (stops[slots] >= 10) | explains_most
    return is_break | is_closed


def without_clock_changes(intervals: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The intervals between local times, corrected for the hour that summer time skips or repeats.

    The times have no zone, so the rules are those of the one region that explains the most such hours.
    """
    usual = np.median(intervals)
    if not 0 < usual <= HOUR:
        return intervals
    explained: dict[str, list[int]] = {region: [] for region in _SUMMER_TIME}
    for at in np.flatnonzero(np.abs(np.abs(intervals - usual) - HOUR) < usual / 2).tolist():
        time = np.datetime64(int(ends[at]), "s").item()
        for region, (forward, back) in _SUMMER_TIME.items() if time.weekday() == 6 else ():
            rule = forward if intervals[at] > usual else back
            if any(time.hour in rule.get((time.month, time.day - days), ()) for days in range(7)):
                explained[region].append(at)
    corrected = intervals.copy()
    corrected[max(explained.values(), key=len)] = usual
    return corrected
