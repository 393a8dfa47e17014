"""Rows of a dynamic model's data, put in the order of their times and with a step for each dropped row."""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.formats.cells import listing, show, warn
from symbcpd.formats.tables import DataTable, as_array
from symbcpd.formats.times import spacing
from symbcpd.formats.times.columns import Clock, Priority, clocks_of
from symbcpd.formats.times.dates import TimeColumn
from symbcpd.network.observations import MISSING, Observations, name_row

_NUMBER_THEM = "if each row is the next step, add a column 'step' that numbers them"
_EACH_A_STEP = f"Each row, in time order, is one step. Add a row for any step without one; or {_NUMBER_THEM}."
_MOST_ADDED_PER_ROW, _ADDED_FREELY = 20, 10_000


class RowOrder(IntEnum):
    """How the rows came, by their times."""

    FORWARD = 0
    BACKWARD = 1
    SHUFFLED = 2


class Timeline(NamedTuple):
    """The order and spacing that one reading of a clock gives the rows."""

    clock: Clock
    order: np.ndarray  # The position in the user's data of each row, sequence by sequence and in time.
    dropped: np.ndarray  # The number of steps that have no row, just before each of those.
    came: RowOrder = RowOrder.FORWARD
    span: float = 0  # The time that the sequences last, in all.
    is_regular: bool = False
    warning: str = ""  # What was assumed where the times leave it open.
    times: TimeColumn = TimeColumn(np.zeros(0))
    is_doubtful: bool = False  # Whether the times to come are unknown, as those of events are.


def in_time_order(
    data: Observations, table: DataTable, unread: Sequence[Hashable], inputs: Sequence[str], may_repeat: bool
) -> tuple[Observations, Timeline | None]:
    """`data` in the order of its clock, if it has one among the `unread` columns or in its index; and that.

    Each step that has no row gets one of missing values. Where times `may_repeat`, a faulty clock is ignored.
    """
    found, errors = [], []
    for clock in clocks_of(table, unread, data.rows):
        try:
            if timeline := _best_reading(clock, data):
                found.append(timeline)
        except DataError as error:
            errors.append((clock.priority, error))
    best = min(found, key=lambda each: (each.clock.priority, not each.is_regular, each.came), default=None)
    if errors and not may_repeat:
        priority, first_error = min(errors, key=lambda each: each[0])
        # A lesser clock stands in for a faulty one only if it leaves no doubt.
        if best is None or (
            best.clock.priority > priority
            and (best.came == RowOrder.SHUFFLED or (best.warning and not best.is_regular))
        ):
            raise first_error
    if best is None:
        return data, None
    if best.warning:
        _warn(data, f"{best.clock.name}: {best.warning}")
    return _rearranged(data, best, inputs) if best.came or best.dropped.any() else data, best


def _best_reading(clock: Clock, data: Observations) -> Timeline | None:
    """Of day first and month first, the reading whose series is regular, and far fuller or shorter."""
    if not clock.readings:
        return _unused(clock, np.arange(data.rows), "its dates cannot be read. Write them as in 2024-01-31.")
    found = [
        each._replace(times=times) for times in clock.readings if (each := _timeline(clock, times, data))
    ]
    if len(found) > 1:
        found = [each for each in found if each.is_regular] or found
        fewest = min(each.dropped.sum() for each in found)
        found = [each for each in found if each.dropped.sum() <= 2 * fewest + data.rows]
        if found[0].is_regular:
            found = [each for each in found if each.span <= 3 * min(other.span for other in found)]
        found = [each for each in found if each.came != RowOrder.SHUFFLED] or found
    for other in found[1:]:
        if (other.order != found[0].order).any() or (other.dropped != found[0].dropped).any():
            raise DataError(
                f"{_cell(clock, data, 0)} may have its day or its month first, and the rows' steps depend on "
                "which. Write the dates as in 2024-01-31."
            )
    return found[0]._replace(is_doubtful=found[0].is_doubtful or len(found) > 1) if found else None


def _timeline(clock: Clock, times: TimeColumn, data: Observations) -> Timeline | None:
    """The timeline of rows of which some may lack a time; None if the column turns out to be no clock."""
    rows = np.arange(data.rows) if data.order is None else data.order
    owners = np.repeat(np.arange(len(data.lengths)), data.lengths)
    known = np.isfinite(times.elapsed[rows])
    found = _of_rows(clock, times, data, rows[known], owners[known])
    if found is None or known.all():
        return found
    # Rows without a time can stay where they are if no others move, and no dropped row has to be placed.
    is_later = np.diff(owners[known], prepend=-1) == 0
    between = np.diff(np.flatnonzero(known), prepend=-1) - 1
    if not found.came and not (is_later & (between > 0) & (found.dropped > between)).any():
        dropped = np.zeros(len(rows), np.int64)
        dropped[known] = np.where(between > 0, 0, found.dropped)
        return found._replace(order=rows, dropped=dropped)
    raise DataError(
        f"{_cell(clock, data, rows[known.argmin()])} is no time like the others, so the row's place in the "
        "series is unknown. Give it its time, or delete the row."
    )


def _of_rows(
    clock: Clock, times: TimeColumn, data: Observations, rows: np.ndarray, owners: np.ndarray
) -> Timeline | None:
    """The timeline of `rows`, which all have a time. `owners` numbers the sequence of each."""
    later = np.flatnonzero(owners[1:] == owners[:-1]) + 1
    dropped = np.zeros(len(rows), np.int64)

    def intervals_in(order: np.ndarray) -> np.ndarray:
        intervals = times.elapsed[order[later]] - times.elapsed[order[later - 1]]
        if times.local is None or times.has_zone or not len(later) or np.ptp(intervals) == 0:
            return intervals
        return spacing.without_clock_changes(intervals, times.local[order[later]])

    def regular() -> Timeline:
        added = intervals - (times.elapsed[order[later]] - times.elapsed[order[later - 1]])
        ends, warning = None if times.local is None else times.local[order[later]], ""
        if added.min() < -1 and added.max() < 1:  # A repeated hour would show that the clocks do change.
            warning = f"{name_row(order[later[added.argmin()]], data.lines)} {spacing.SKIPPED_HOUR}"
        elif len(later) < 3 and not (dropped.any() or spacing.is_usual_step(intervals, ends)):
            warning = f"so few times do not show whether rows were dropped between them. {_EACH_A_STEP}"
        return Timeline(clock, order, dropped, came, intervals.sum(), True, warning)

    order, came, intervals = rows, RowOrder.FORWARD, intervals_in(rows)
    if not intervals.any():
        return None
    if intervals[0] > 0 and np.ptp(intervals) == 0:
        return regular()
    directions = np.bincount(owners[later], np.sign(intervals), owners[-1] + 1)
    if (directions < 0).any():
        order = rows[np.lexsort((np.where(directions[owners] < 0, -1, 1) * np.arange(len(rows)), owners))]
        came, intervals = RowOrder.BACKWARD, intervals_in(order)
    is_steady = _is_steady(intervals)
    if times.period and _starts_again(times, order, later, intervals):
        cyclic = clock._replace(priority=Priority.CYCLIC)
        return Timeline(cyclic, order, dropped, came, 0, True) if is_steady else None
    if (intervals < 0).any() or (came and (directions > 0).any()):
        order = rows[np.lexsort((times.elapsed[rows], owners))] if (intervals < 0).any() else order
        came, intervals = RowOrder.SHUFFLED, intervals_in(order)

    advances = intervals > 0
    has_repeats = not advances.all()
    ends = None if times.local is None else times.local[order[later]][advances]
    steps = spacing.steps_between(intervals[advances], ends)
    is_series = is_steady or (not has_repeats and steps is not None and steps.sum() <= 2 * len(steps))
    if came == RowOrder.SHUFFLED and clock.priority in (Priority.OTHER_DATES, Priority.YEARS):
        fix = f"If they are the rows' times, name the column 'date'; or {_NUMBER_THEM}."
        if not is_series:
            return None if times.local is None else _unused(clock, rows, f"its dates are in no order. {fix}")
        if not has_repeats:
            raise DataError(f"{clock.name} holds a series of dates, but the rows are not in its order. {fix}")
    if not (clock.is_certain or is_series) and (has_repeats or came == RowOrder.SHUFFLED):
        return None
    if has_repeats and (steps is not None or came == RowOrder.SHUFFLED):
        at = later[advances.argmin()]
        first, second = sorted(order[at - 1 : at + 1].tolist())
        raise DataError(
            f"{_cell(clock, data, second)} repeats the time of {name_row(first, data.lines)}. Delete one of "
            f"them; or if they belong to different series, name those in a column 'sequence'; "
            f"or {_NUMBER_THEM}."
        )
    if steps is None and clock.priority == Priority.STEP and not (has_repeats or (intervals % 1).any()):
        steps = np.minimum(intervals, 2.0**53).astype(np.int64) // np.gcd.reduce(intervals.astype(np.int64))
    if steps is None:
        cause = "some times are repeated" if has_repeats else "the times are uneven"
        warning = f"{cause}. {_EACH_A_STEP}" if has_repeats or not spacing.is_schedule(intervals) else ""
        return Timeline(
            clock, order, dropped, came, intervals.sum(), False, warning, is_doubtful=bool(warning)
        )
    dropped[later] = steps - 1
    return regular()


def _unused(clock: Clock, rows: np.ndarray, reason: str) -> Timeline:
    """The rows as they come, with a warning that is given if no other column is their clock."""
    warning = f"the rows are taken as they come, since {reason}"
    return Timeline(
        clock._replace(priority=Priority.UNUSED), rows, np.zeros_like(rows), warning=warning, is_doubtful=True
    )


def _is_steady(intervals: np.ndarray) -> bool:
    """Whether most rows advance by one and the same amount, as no measurement does."""
    changes = intervals[intervals != 0]
    usual = np.median(changes)
    return bool(len(changes) > 1 and usual > 0 and (np.abs(changes - usual) < 0.02 * usual).mean() > 0.6)


def _starts_again(times: TimeColumn, order: np.ndarray, later: np.ndarray, intervals: np.ndarray) -> bool:
    """Whether a part of a date, such as the month, repeats or wraps round, and so cannot order the rows."""
    values, falls = times.elapsed[order], later[intervals < 0]
    if not len(falls):
        return bool((intervals == 0).mean() >= 0.4)
    sequences = np.cumsum(~np.isin(np.arange(len(order)), later))
    has_repeats = len(np.unique(np.stack([sequences, values]), axis=1).T) < len(values)
    # A day may be of the week, and a year's last trading day is not its last.
    top = 5 if times.period == 31 else 0.8 * times.period
    falls_far = (values[falls - 1] - values[falls] >= 0.75 * np.ptp(values)).all()
    return bool(has_repeats or (falls_far and values.max() >= top))


def _rearranged(data: Observations, timeline: Timeline, inputs: Sequence[str]) -> Observations:
    """`data` in the timeline's order, with a row of missing values for each dropped step."""
    clock, order, dropped = timeline.clock, timeline.order, timeline.dropped
    given, added = data.rows, int(dropped.sum(dtype=float))
    columns = {name: data.as_given(column)[order] for name, column in data.columns.items()}
    if not added:
        return data._replace(columns=columns, order=order)
    at = int(dropped.argmax())
    jump = f"{_cell(clock, data, order[at])} comes {dropped[at] + 1:,} steps after the time before it"
    if inputs:
        needed = f"the inputs ({listing(inputs)}) are needed at every step"
        raise DataError(f"{jump}, but {needed}. Add the rows between; or {_NUMBER_THEM}.")
    if added > _MOST_ADDED_PER_ROW * given + _ADDED_FREELY:
        fix = "Correct it; or if a new series starts there, add a column 'sequence'"
        raise DataError(f"{jump}. {fix}; or {_NUMBER_THEM}.")
    assumed = f"Steps without a row ({added:,} in all) are taken as missing values"
    _warn(data, f"{jump}. {assumed}; {_NUMBER_THEM}.")
    places = np.arange(given) + np.cumsum(dropped)
    for name, column in columns.items():
        blank = np.nan if column.dtype.kind == "f" else MISSING
        columns[name] = np.full((given + added, *column.shape[1:]), blank, column.dtype)
        columns[name][places] = column
    whole = np.full(given + added, -1)
    whole[places] = order
    whole[whole < 0] = np.arange(given, given + added)
    by_sequence = np.add.reduceat(dropped, np.cumsum(data.lengths) - data.lengths)
    data = data._replace(columns=columns, incomplete=frozenset(columns), order=whole)
    return data._replace(lengths=data.lengths + by_sequence, added=by_sequence)


def _cell(clock: Clock, data: Observations, row: int) -> str:
    cell = as_array(clock.column)[row]
    if isinstance(cell, np.datetime64):
        cell = np.datetime_as_string(cell, "auto")
    return f"{clock.name}, {name_row(int(row), data.lines)}: {show(str(cell))}"


def _warn(data: Observations, message: str) -> None:
    warn(f"{data.source}: {message}" if data.source else message)
