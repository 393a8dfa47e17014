"""The filter and smoother over one sequence. It backtracks to wider meshes if dropped mass comes to matter.

Two alarms detect that. The error message carries the mass that has passed through coarse panels or the ends
of meshes, and its share of the whole may grow. And a CUSUM adds up how much better the data suits values far
from the mass, which may approach the depth at which mass was dropped. Each backtrack raises the `level` of
the steps that are redone, and each level triples their depth.
"""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.grid import segments
from symbcpd.inference.grid.estimates import DISCREPANCY, ERROR_SHARE, UNKNOWN, estimates_of, pooled
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.refinement import MeshChange, MeshTolerances
from symbcpd.inference.grid.segments import Columns, FilterSegment, GridMessage, Impossible
from symbcpd.inference.grid.step import Meshes
from symbcpd.inference.grid.tables import ERROR, KRONROD, RULES, Contractor, GridAxis, GridTable, NoGrid
from symbcpd.inference.particles.running import Place, joined

_DEPTH, _DEEPENING, _LEVELS = 30.0, 3, 6
_FADING = 0.25  # subtracted from the CUSUM in each step
_MIN_REGRET = 4.0
_ALARM = 3e-4  # a larger growth of the error share in one step sets off a backtrack
_LONGEST_RUN, _SHORTEST_RUN = 256, 4
_REMEMBERED = 512  # steps to which it can go back, besides the first
_MAX_PASSES = 12


class RunningTotals(NamedTuple):
    """The log-likelihood of the steps so far, and what is known of its error."""

    loglik: float = 0.0
    difference: float = 0.0
    """The log-likelihood by Gauss's rule, minus `loglik`, which is by Kronrod's."""
    squares: float = 0.0
    """The sum of the squares of each step's difference."""
    share: float = 0.0
    """The mass of the error message, as a share of the whole."""
    lost: float = 0.0
    """A bound on the share that was dropped or left unresolved, which the error message does not carry."""
    cusum: float = 0.0
    onset: int = 0
    """The step from which the CUSUM has been above 0."""
    level: int = 0
    worst: float = 0.0
    """The largest difference in a step."""
    common_error: float = 0.0
    """Relative error that all nodes came to share. It affects the likelihood, and no later posterior."""

    @property
    def stderr(self) -> float:
        error = self.share + self.lost
        is_known = max(error, self.worst) < UNKNOWN
        difference = max(abs(self.difference), math.sqrt(self.squares))
        return difference + error + self.common_error if is_known else math.inf


class Record(NamedTuple):
    """A finished segment, with the state `before` it for as long as the filter may go back there."""

    row: int
    """The segment's first step."""
    before: tuple[GridMessage, RunningTotals] | None
    outputs: Arrays
    segment: FilterSegment | None


class GridFilter:
    """The state of the filter in one sequence. With `keeps`, it stores the segments for smoothing."""

    def __init__(self, model: GridModel, contract: Contractor, keeps: bool) -> None:
        self.model, self._contract, self._keeps = model, contract, keeps
        self.belief = GridMessage(model.first, {}, GridTable((RULES,), np.array([0, 0, -np.inf])), {})
        self.totals = RunningTotals()
        self.records: list[Record] = []
        self._columns: Columns = {}
        self._offset = self._furthest = self.rows = 0
        self._levels: dict[int, int] = {}
        self._error_growths: dict[int, float] = {}
        self._tolerated = _ALARM
        self._pinned: dict[int, Meshes] = {}
        self._changes: dict[GridAxis, MeshChange] = {}
        self._run, self._backoff, self._next_run = _LONGEST_RUN // 4, 1, 0

    def copy(self) -> Self:
        other = copy(self)
        other.records, other._levels = [*self.records], {**self._levels}
        other._error_growths, other._changes = {**self._error_growths}, {}
        return other

    def take(self, columns: Columns, rows: int, place: Place, start: int, is_whole: bool = True) -> None:
        """Filter `rows` more steps. If they end the sequence (`is_whole`), it may redo it on finer meshes.

        An error is prefixed with the `place` of its row, counted from `start`.
        """
        if self.rows:
            columns = {key: np.append(self._columns[key], new) for key, new in columns.items()}
        self._columns, self.rows = columns, self.rows + rows
        for passes_left in reversed(range(_MAX_PASSES if is_whole else 1)):
            try:
                while self.belief.row < self.rows:
                    self._advance(can_wait=passes_left > 0)
            except NoGrid as error:
                error.args = (f"{place(start + max(self.belief.row, 0))}: {error}",)
                raise
            if not (passes_left and self.totals.stderr > _ALARM / 10 and self._apply_changes()):
                break

    def forget(self, kept: int) -> None:
        """Drop all but the last `kept` steps and those to which it may still go back."""
        first = self.rows - max(kept, _REMEMBERED // 4)
        while len(self.records) > 1 and self.records[1].row <= first:
            del self.records[0]
        first = max(self.records[0].row, 0)
        self._columns = {key: column[first - self._offset :] for key, column in self._columns.items()}
        self._offset = first
        self._levels = {row: level for row, level in self._levels.items() if row >= first}
        self._error_growths = {row: growth for row, growth in self._error_growths.items() if row >= first}

    def _apply_changes(self) -> bool:
        """Refine the earlier meshes that later steps found too coarse, and go back. Returns if any were."""
        changed = []
        for axis, change in self._changes.items():
            (element, row), mesh = axis.key, axis.mesh
            assert mesh is not None
            change = change._replace(parts=np.maximum(change.parts, 1))
            if (finer := change.applied_to(mesh, 2 * self._tolerances(0).panels)) is not mesh:
                self._pinned.setdefault(row, {})[element] = finer
                changed.append(row)
        self._changes = {}
        if changed:
            self._go_back(min(changed))
        return bool(changed)

    def _go_back(self, row: int) -> None:
        while len(self.records) > 1 and (self.records[-1].row > row or self.records[-1].before is None):
            self.records.pop()
        if self.records:
            before = self.records.pop().before
            assert before is not None
            self.belief, self.totals = before
        self._changes = {axis: each for axis, each in self._changes.items() if axis.key[1] < self.belief.row}

    def _tolerances(self, level: int) -> MeshTolerances:
        depth = _DEPTH * _DEEPENING**level
        if self.model.numbers < 2:
            return MeshTolerances(depth, 4.5 if level < 2 else 6, 112 + 32 * level)
        return MeshTolerances(depth * 0.8, 6, 12 + level if self.model.is_coupled else 32 + 8 * level)

    def _next(self, level: int) -> FilterSegment:
        """The next segment: a run of steps on one mesh if possible, and else one step."""
        model, belief, row = self.model, self.belief, self.belief.row
        columns = {key: column[row - self._offset :] for key, column in self._columns.items() if row >= 0}
        start = segments.Start(model, belief, columns, self._tolerances(level), self._contract)
        if model.is_homogeneous and row >= max(model.steady, self._next_run, 1) and not level:
            count = self._shareable(columns)
            if count >= (_SHORTEST_RUN if model.gridded else 1):
                run = segments.shared_steps if model.gridded else segments.constant_steps
                if found := run(start, GridAxis("steps", count)):
                    self._run, self._backoff = min(4 * self._run, _LONGEST_RUN), 1
                    return found
                self._run = max(count // 4, _SHORTEST_RUN)
                if count < 4 * _SHORTEST_RUN:
                    self._backoff *= 4
                    self._next_run = row + self._backoff
        return segments.one_step(start, self._pinned.get(row, {}))

    def _shareable(self, columns: Columns) -> int:
        """How many steps from here have the same axes and need no raised level."""
        model, row = self.model, self.belief.row
        count = min(self._run, self.rows - row)
        count = next((at for at in range(count) if row + at in self._levels), count)
        for element, column in columns.items():
            node = model.network.nodes[element[0]]
            if element in model.memory or (node.states and node.name in model.roles.wanted):
                count = int(np.argmax(np.append(is_missing(column[:count]), True)))
        return count

    def _advance(self, can_wait: bool) -> None:
        """Take a segment, or go back on an alarm. With `can_wait`, a later pass may cure coarse meshes."""
        row, before = self.belief.row, self.totals
        level = max(self._levels.get(row, 0), before.level if before.cusum > _DEPTH / 3 else 0)
        try:
            segment = self._next(level)
        except Impossible:
            if level >= 2:
                raise
            self._deepen(row, level, row)
            return
        for axis, change in segment.changes.items():
            self._changes[axis] = change.joined(self._changes.get(axis, change))
        count, differences = segment.steps.size, segment.increments[:, 1] - segment.increments[:, 0]
        shares = np.exp(segment.joint.array[ERROR]).reshape(count, -1).sum(axis=1)
        cusums = _cusums(before.cusum, segment)
        onsets = np.maximum.accumulate(np.where(cusums > 0, before.onset, row + np.arange(count)))
        revived = np.exp(np.minimum(cusums - self._tolerances(level).depth, 0))
        growths = np.diff(shares, prepend=before.share) + np.abs(differences) / 100
        growths = np.where(can_wait and bool(self._changes), 0, growths) + (revived > before.lost) * revived
        if (alarms := np.flatnonzero(~(growths <= self._tolerated))).size:
            at, growth = int(alarms[0]), float(growths[alarms[0]])
            is_stuck = growth > self._error_growths.get(row + at, np.inf) / 2 and growth < UNKNOWN
            # A wider mesh is no use where there are no panels to spare.
            is_stuck |= segment.unresolved > growth / 100 and (growth < UNKNOWN or level >= 2)
            if not (is_stuck or level + 1 == _LEVELS or before.stderr == np.inf):
                self._error_growths[row + at] = growth
                self._deepen(row + at, level, int(onsets[at]) if revived[at] > _ALARM else row + at)
                return
            self._tolerated = max(self._tolerated, 4 * min(growth, UNKNOWN / 40))
        lost = np.maximum(before.lost, np.maximum.accumulate(np.maximum(revived, segment.unresolved)))
        message, common = _without_common_error(segment.after.message)
        self.totals = RunningTotals(
            before.loglik + segment.increments[:, 0].sum(),
            before.difference + differences.sum(),
            before.squares + differences @ differences,
            max(shares[-1] - common, 0),
            lost[-1],
            cusums[-1],
            int(onsets[-1]),
            level,
            max(before.worst, np.abs(differences).max()),
            before.common_error + (common if shares[-1] < UNKNOWN else math.inf),
        )
        outputs = {DISCREPANCY: np.zeros(count), ERROR_SHARE: shares + lost}
        if row >= 0 and self.model.roles.wanted:
            outputs |= estimates_of(self.model, segment, segment.joint.array)
        outputs[DISCREPANCY] = np.fmax(outputs[DISCREPANCY], np.abs(differences))
        self.records.append(Record(row, (self.belief, before), outputs, segment if self._keeps else None))
        self.belief = segment.after._replace(message=message)
        self._contract.allow(max(self.belief.row - self._furthest, 0))
        self._furthest = max(self._furthest, self.belief.row)
        if len(self.records) > _REMEMBERED + 1:
            self.records[-_REMEMBERED - 1] = self.records[-_REMEMBERED - 1]._replace(before=None)

    def _deepen(self, row: int, level: int, onset: int) -> None:
        """Raise the level of the steps from before `onset` to after `row`, and go back to redo them."""
        # A value that is only passed on has the mesh of the step that drew it.
        first_steps = [] if self.model.can_stream else [axis.key[1] for axis in self.belief.message.axes[1:]]
        earliest = max(self.model.first, self._offset - (not self._offset))
        first = max(min([onset - 6 * 2**level, *first_steps]), earliest)
        for at in range(first, row + 4 * 2**level):
            self._levels[at] = max(self._levels.get(at, 0), level + 1)
        self._pinned = {at: meshes for at, meshes in self._pinned.items() if at < first}
        if first < self.belief.row:
            self._go_back(first)

    def smoothed(self, lag: int | None, first: int = 0) -> Arrays:
        """The estimates of the steps from `first` on, each given the data up to `lag` steps later."""
        if lag == 0:
            outputs = dict(joined([each.outputs for each in self.records if each.row >= 0]))
            outputs[DISCREPANCY] = pooled(outputs[DISCREPANCY])
            return {name: each[first - self.rows :] for name, each in outputs.items()}
        kept = [each.segment for each in self.records if each.segment]
        steps = [(segment, at) for segment in kept for at in range(segment.steps.size)][first - self.rows :]
        early = 0 if lag is None else max(len(steps) - lag - 1, 0)
        laters = [list(_backward(steps[at : at + (lag or 0) + 1]))[-1] for at in range(early)]
        laters += reversed(list(_backward(steps[early:])))
        parts, done = [], 0
        while done < len(steps):
            segment, at = steps[done]
            axes, count = (RULES, *segment.joint.axes[2:]), segment.steps.size - at
            logs = np.stack([each.spread(axes) for each in laters[done : done + count]], axis=1)
            logs = segment.joint.array[:, at:] + logs
            parts.append(estimates_of(self.model, segment, logs, slice(at, None)))
            done += count
        outputs, filtered = dict(joined(parts)), self.smoothed(0, first)
        span = done if lag is None else min(lag + 1, done)
        shares = maximum_filter1d(filtered[ERROR_SHARE], span, mode="nearest", origin=-(span // 2))
        discrepancies = np.maximum(pooled(outputs[DISCREPANCY]), filtered[DISCREPANCY])
        return outputs | {DISCREPANCY: discrepancies, ERROR_SHARE: shares}


def _cusums(cusum: float, segment: FilterSegment) -> np.ndarray:
    """The CUSUM after each step. A peak that is on the meshes but far from the mass counts as beyond them."""
    gains, found = np.where(segment.regrets > _MIN_REGRET, segment.regrets, -np.inf), []
    for gain in np.maximum(gains, segment.gains).tolist():
        found.append(cusum := max(cusum + gain - _FADING, 0.0))
    return np.array(found)


def _without_common_error(message: GridTable) -> tuple[GridTable, float]:
    """The message less the relative error that all its nodes share, and that error."""
    logs = message.array.copy()
    ratios = np.where(logs[KRONROD] > -np.inf, logs[ERROR] - logs[KRONROD], np.inf)
    if not -np.inf < (least := ratios.min()) < math.log(UNKNOWN):
        return message, 0.0
    logs[ERROR] += np.log(-np.expm1(least - ratios))
    return GridTable(message.axes, logs), math.exp(least)


def _backward(steps: list[tuple[FilterSegment, int]]) -> Iterator[GridTable]:
    """The backward message of each of these steps, from the last."""
    yield (later := GridTable((), np.zeros(())))
    for segment, at in steps[:0:-1]:
        yield (later := segment.back(at, later))
