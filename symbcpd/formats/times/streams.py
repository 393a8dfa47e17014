"""The dates of rows that go on from earlier ones: a stream's from call to call, and a forecast's inputs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.cells import is_missing_cell, warn
from symbcpd.formats.tables import DataTable
from symbcpd.formats.times.columns import DATES, clocks_of, meaning
from symbcpd.formats.times.dates import TimeColumn
from symbcpd.formats.times.spacing import SKIPPED_HOUR, steps_between, without_clock_changes

_KEPT = 256
_MOST_ADDED = 10_000
_EPOCH = datetime(1970, 1, 1)


class Arrivals(NamedTuple):
    """The times of a stream's latest rows, in order."""

    name: str = ""  # What a message calls their clock.
    times: np.ndarray = np.empty(0)
    shown: np.ndarray = np.empty(0)  # The same on a wall clock; NaN for years that are just numbers.

    def with_row(self, row: Mapping[str, Any], nodes: Collection[str]) -> tuple["Arrivals", int]:
        """As `with_table`, for one row. A `datetime` or ISO text takes a shortcut: 8 µs for 107."""
        others = [header for header in row if header not in nodes]
        when = _plain_time(cell := row[others[0]]) if len(others) == 1 else None
        if when and meaning(others[0]) != "step":
            local = np.array([(when.replace(tzinfo=None) - _EPOCH).total_seconds()])
            times = local if when.tzinfo is None else np.array([when.timestamp()])
            return self._with(f"column {others[0]!r}", TimeColumn(times, local, bool(when.tzinfo)), str(cell))
        if not any(meaning(header) in (*DATES, "year") for header in others):
            return Arrivals(), 0
        return self.with_table(DataTable(tuple(row), {key: [cell] for key, cell in row.items()}), 1, nodes)

    def with_table(self, table: DataTable, rows: int, nodes: Collection[str]) -> tuple["Arrivals", int]:
        """The arrivals after these rows, and the number of steps that have no row just before them."""
        others = [header for header in table.headers if header not in nodes]
        clocks = clocks_of(table, others, rows) if table.headers else []
        clock = min(clocks, key=lambda each: each.priority, default=None)
        if clock is None or not clock.is_certain:
            return Arrivals(), 0
        readings = [each for each in clock.readings if each.has_year and np.isfinite(each.elapsed).all()]
        # Of two readings, only an earlier date can tell the day from the month.
        if not readings or (len(readings) > 1 and not len(self.times)):
            return Arrivals(), 0
        readings = [each._replace(elapsed=each.elapsed + each.origin) for each in readings]
        nearest = min(readings, key=lambda each: np.ptp(np.append(self.times[-1:], each.elapsed)))
        return self._with(clock.name, nearest, "the earliest time")

    def _with(self, name: str, new: TimeColumn, first: str) -> tuple["Arrivals", int]:
        """As `with_table`, given the new rows' times. `first` is what a message calls the earliest."""
        past = self if self.name == name else Arrivals()
        order = np.argsort(new.elapsed)
        local = np.full(len(order), np.nan) if new.local is None else new.local[order]
        times, shown = np.append(past.times, new.elapsed[order]), np.append(past.shown, local)
        after, at = Arrivals(name, times[-_KEPT:], shown[-_KEPT:]), len(past.times) - 1
        if at < 0 or (at and len(order) == 1 and 0 < times[-1] - times[at] == np.diff(past.times).min()):
            return after, 0
        intervals, ends = np.diff(times[: at + _KEPT]), shown[1 : at + _KEPT]
        if new.local is not None and not new.has_zone:
            intervals = without_clock_changes(intervals, ends)
        place, advances, assumed = f"{name}: {first}", intervals > 0, "It is taken for the next step."
        if intervals[at] < 0:
            raise DataError(f"{place} is before that of the stream's last row. Give the rows in time order.")
        if intervals[at] < times[at + 1] - times[at] - 1:
            warn(f"{place} {SKIPPED_HOUR}")
        if not advances[at]:
            warn(f"{place} repeats the time of the row before. {assumed}")
            return after, 0
        steps = steps_between(intervals[advances], None if new.local is None else ends[advances])
        skipped = 0 if steps is None else int(steps[advances[:at].sum()]) - 1
        # The first intervals were each taken for one step, since nothing showed a shorter one.
        earlier = intervals[:at][advances[:at]]
        is_closer = len(earlier) and 1.5 * intervals[advances].min() < earlier.min()
        if is_closer and (steps is None or steps[: len(earlier)].min() > 1):
            warn(
                f"{name}: the rows now come closer together, so the earlier ones may have skipped steps, "
                "which were not counted. Start a new stream, with a row for each step."
            )
        if steps is not None and skipped and (steps == 1).sum() < max(2, len(steps) / 2):
            warn(f"{place} may skip steps, but the rows so far are too few or uneven to tell. {assumed}")
            return after, 0
        if skipped > _MOST_ADDED:
            raise DataError(f"{place} skips {skipped:,} steps. Correct it, or start a new stream.")
        return after, skipped


def check_follows(data: tuple[DataTable, int], inputs: tuple[DataTable, int], nodes: Collection[str]) -> None:
    """Warn if a forecast's inputs do not go on from the data's dates. Each is a table and its rows."""
    if not len(Arrivals().with_table(*inputs, nodes)[0].times):
        return
    past = Arrivals().with_table(*data, nodes)[0]
    assumed = "They are taken for the steps just after the data."
    try:
        if skipped := past.with_table(*inputs, nodes)[1]:
            warn(f"inputs: their dates start {skipped + 1:,} steps after the data's end. {assumed}")
    except DataError:
        warn(f"inputs: their dates do not go on from the data's. {assumed}")


def _plain_time(cell: Any) -> datetime | None:
    if isinstance(cell, date) and not is_missing_cell(cell):
        return cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
    if isinstance(cell, str) and cell[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
    return None
