"""The filter over one sequence, which goes back and looks further out when lost mass may have come to matter.

Two things show that. The mass that has passed through the ends of the meshes, or through panels that were
too coarse, is carried along as a message of its own, and its share of the whole grows. Or the data keeps
suiting some value far from the mass better than those that hold it, until the sum of those gains, a CUSUM,
nears the depth at which mass was dropped.
"""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.grid.estimates import DISCREPANCY, SHARE, UNKNOWN, estimates_of, pooled
from symbcpd.inference.grid.refinement import MeshTolerances, Wish
from symbcpd.inference.grid.runs import constant_steps, shared_steps
from symbcpd.inference.grid.scheme import Scheme
from symbcpd.inference.grid.step import Meshes
from symbcpd.inference.grid.stretches import Cells, GridMessage, Impossible, Stretch, one_step
from symbcpd.inference.grid.tables import DOUBT, KRONROD, RULES, Contractor, GridAxis, GridTable, scalar
from symbcpd.inference.particles.running import joined

_DEPTH, _DEEPENING, _LEVELS = 30.0, 3, 6
_FADING = 0.25  # of the CUSUM in each step
_LEAST_REGRET = 4.0
_ALARM = 3e-4  # the growth in a step of the share in doubt
_LONGEST_RUN, _SHORTEST_RUN = 256, 4
_REMEMBERED = 512  # steps to which it can go back, besides the first
_MOST_PASSES = 12


class Tally(NamedTuple):
    """Of the steps so far."""

    loglik: float = 0.0
    difference: float = 0.0
    """By Gauss's rule, less that."""
    squares: float = 0.0
    """Of each step's difference."""
    share: float = 0.0
    lost: float = 0.0
    """The share that the doubted message does not carry."""
    cusum: float = 0.0
    onset: int = 0
    """The step from which the CUSUM has been above 0."""
    level: int = 0
    worst: float = 0.0
    """Of the steps' differences."""
    banked: float = 0.0
    """The doubt that all points came to share, which cancels in every later posterior."""

    @property
    def stderr(self) -> float:
        doubt = self.share + self.lost
        is_known = max(doubt, self.worst) < UNKNOWN
        return (
            max(abs(self.difference), math.sqrt(self.squares)) + doubt + self.banked if is_known else math.inf
        )


class Record(NamedTuple):
    row: int
    """Its first."""
    before: tuple[GridMessage, Tally] | None
    outputs: Arrays
    stretch: Stretch | None


class GridFilter:
    """With `keeps`, it holds what smoothing needs."""

    def __init__(self, scheme: Scheme, contract: Contractor, keeps: bool) -> None:
        self.scheme, self._contract, self._keeps = scheme, contract, keeps
        self.belief = GridMessage(scheme.first, {}, GridTable((RULES,), np.array([0, 0, -np.inf])), {})
        self.tally = Tally()
        self.records: list[Record] = []
        self._cells: Cells = {}
        self._offset = self._furthest = self.rows = 0
        self._levels: dict[int, int] = {}
        self._troubles: dict[int, float] = {}
        self._tolerated = _ALARM
        self._pinned: dict[int, Meshes] = {}
        self._wishes: dict[GridAxis, Wish] = {}
        self._run, self._patience, self._next_run = _LONGEST_RUN // 4, 1, 0

    def copy(self) -> Self:
        other = copy(self)
        other.records, other._levels, other._troubles = [*self.records], {**self._levels}, {**self._troubles}
        other._wishes = {}
        return other

    def take(self, cells: Cells, rows: int, is_whole: bool = True) -> None:
        """Filter `rows` more. If they are the `is_whole` sequence, early meshes may be made anew for them."""
        self._cells = (
            {key: np.append(self._cells[key], new) for key, new in cells.items()} if self.rows else cells
        )
        self.rows += rows
        for passes_left in reversed(range(_MOST_PASSES if is_whole else 1)):
            while self.belief.row < self.rows:
                self._advance(can_wait=passes_left > 0)
            if not (passes_left and self.tally.stderr > _ALARM / 10 and self._grant()):
                break

    def forget(self, kept: int) -> None:
        """All but the last `kept` steps, and those to which it can go back."""
        first = self.rows - max(kept, _REMEMBERED // 4)
        while len(self.records) > 1 and self.records[1].row <= first:
            del self.records[0]
        first = max(self.records[0].row, 0)
        self._cells = {key: cell[first - self._offset :] for key, cell in self._cells.items()}
        self._offset = first
        self._levels = {row: level for row, level in self._levels.items() if row >= first}
        self._troubles = {row: trouble for row, trouble in self._troubles.items() if row >= first}

    def _grant(self) -> bool:
        """Give the values that later steps read the meshes which those asked for. Whether any changed."""
        changed = []
        for axis, wish in self._wishes.items():
            (element, row), mesh = axis.key, axis.mesh
            assert mesh is not None
            wish = wish._replace(parts=np.maximum(wish.parts, 1))
            if (finer := wish.granted(mesh, 2 * self._standard(0).panels)) is not mesh:
                self._pinned.setdefault(row, {})[element] = finer
                changed.append(row)
        self._wishes = {}
        if changed:
            self._go_back(min(changed))
        return bool(changed)

    def _go_back(self, row: int) -> None:
        while len(self.records) > 1 and (self.records[-1].row > row or self.records[-1].before is None):
            self.records.pop()
        if self.records:
            before = self.records.pop().before
            assert before is not None
            self.belief, self.tally = before
        self._wishes = {axis: wish for axis, wish in self._wishes.items() if axis.key[1] < self.belief.row}

    def _standard(self, level: int) -> MeshTolerances:
        depth = _DEPTH * _DEEPENING**level
        if self.scheme.numbers < 2:
            return MeshTolerances(depth, 4.5 if level < 2 else 6, 112 + 32 * level)
        return MeshTolerances(depth * 0.8, 6, 12 + level if self.scheme.is_coupled else 32 + 8 * level)

    def _next(self, level: int) -> Stretch:
        scheme, belief, row = self.scheme, self.belief, self.belief.row
        cells = {key: cell[row - self._offset :] for key, cell in self._cells.items()} if row >= 0 else {}
        if scheme.is_homogeneous and row >= max(scheme.steady, self._next_run, 1) and not level:
            count = self._shareable(cells)
            if count >= (_SHORTEST_RUN if scheme.gridded else 1):
                steps = shared_steps if scheme.gridded else constant_steps
                if found := steps(scheme, belief, cells, count, self._standard(0), self._contract):
                    self._run, self._patience = min(4 * self._run, _LONGEST_RUN), 1
                    return found
                self._run = max(count // 4, _SHORTEST_RUN)
                if count < 4 * _SHORTEST_RUN:
                    self._patience *= 4
                    self._next_run = row + self._patience
        return one_step(
            scheme, belief, cells, self._pinned.get(row, {}), self._standard(level), self._contract
        )

    def _shareable(self, cells: Cells) -> int:
        """How many steps from here have the same axes, and the usual standard."""
        scheme, row = self.scheme, self.belief.row
        count = min(self._run, self.rows - row)
        count = (
            next((at for at in range(count) if row + at in self._levels), count) if self._levels else count
        )
        for element, cell in cells.items():
            node = scheme.network.nodes[element[0]]
            if element in scheme.memory or (node.states and node.name in scheme.roles.wanted):
                count = int(np.argmax(np.append(is_missing(cell[:count]), True)))
        return count

    def _advance(self, can_wait: bool) -> None:
        """Take some steps, or go back. If it `can_wait`, it leaves to the next pass what that may cure."""
        row, before = self.belief.row, self.tally
        level = max(self._levels.get(row, 0), before.level if before.cusum > _DEPTH / 3 else 0)
        try:
            stretch = self._next(level)
        except Impossible:
            if level >= 2:
                raise
            self._deepen(row, level, row)
            return
        for axis, wish in stretch.wishes.items():
            self._wishes[axis] = wish.joined(self._wishes.get(axis, wish))
        count, differences = stretch.steps.size, stretch.increments[:, 1] - stretch.increments[:, 0]
        shares = np.exp(stretch.joint.array[DOUBT]).reshape(count, -1).sum(axis=1)
        cusums = _cusums(before.cusum, stretch)
        onsets = np.maximum.accumulate(np.where(cusums > 0, before.onset, row + np.arange(count)))
        revived = np.exp(np.minimum(cusums - self._standard(level).depth, 0))
        troubles = np.diff(shares, prepend=before.share) + np.abs(differences) / 100
        troubles = np.where(can_wait and bool(self._wishes), 0, troubles) + (revived > before.lost) * revived
        if (alarms := np.flatnonzero(~(troubles <= self._tolerated))).size:
            at, trouble = int(alarms[0]), float(troubles[alarms[0]])
            is_stuck = trouble > self._troubles.get(row + at, np.inf) / 2 and trouble < UNKNOWN
            # Looking further out is no use where there are no panels to spare.
            is_stuck |= stretch.unresolved > trouble / 100 and (trouble < UNKNOWN or level >= 2)
            if not (is_stuck or level + 1 == _LEVELS or before.stderr == np.inf):
                self._troubles[row + at] = trouble
                self._deepen(row + at, level, int(onsets[at]) if revived[at] > _ALARM else row + at)
                return
            self._tolerated = max(self._tolerated, 4 * min(trouble, UNKNOWN / 40))
        lost = np.maximum(before.lost, np.maximum.accumulate(np.maximum(revived, stretch.unresolved)))
        message, common = _without_common_doubt(stretch.after.message)
        self.tally = Tally(
            before.loglik + stretch.increments[:, 0].sum(),
            before.difference + differences.sum(),
            before.squares + differences @ differences,
            max(shares[-1] - common, 0),
            lost[-1],
            cusums[-1],
            int(onsets[-1]),
            level,
            max(before.worst, np.abs(differences).max()),
            before.banked + (common if shares[-1] < UNKNOWN else math.inf),
        )
        outputs = {DISCREPANCY: np.zeros(count), SHARE: shares + lost}
        if row >= 0 and self.scheme.roles.wanted:
            outputs |= estimates_of(self.scheme, stretch, stretch.joint.array)
        outputs[DISCREPANCY] = np.fmax(outputs[DISCREPANCY], np.abs(differences))
        self.records.append(Record(row, (self.belief, before), outputs, stretch if self._keeps else None))
        self.belief = stretch.after._replace(message=message)
        self._contract.earn(max(self.belief.row - self._furthest, 0))
        self._furthest = max(self._furthest, self.belief.row)
        if len(self.records) > _REMEMBERED + 1:
            self.records[-_REMEMBERED - 1] = self.records[-_REMEMBERED - 1]._replace(before=None)

    def _deepen(self, row: int, level: int, onset: int) -> None:
        # A value that is only passed on has the mesh of the step that drew it.
        births = [] if self.scheme.can_stream else [axis.key[1] for axis in self.belief.message.axes[1:]]
        first = max(
            min([onset - 6 * 2**level, *births]), self.scheme.first, self._offset - (not self._offset)
        )
        for at in range(first, row + 4 * 2**level):
            self._levels[at] = max(self._levels.get(at, 0), level + 1)
        self._pinned = {at: meshes for at, meshes in self._pinned.items() if at < first}
        if first < self.belief.row:
            self._go_back(first)

    def filtered(self) -> Arrays:
        """For the steps that it holds."""
        outputs = dict(joined([each.outputs for each in self.records if each.row >= 0]))
        return outputs | {DISCREPANCY: pooled(outputs[DISCREPANCY])}

    def smoothed(self, lag: int | None, first: int = 0) -> Arrays:
        """For the steps from `first` on, each given those up to `lag` later."""
        if lag == 0:
            return {name: each[first - self.rows :] for name, each in self.filtered().items()}
        steps = [
            (each.stretch, at)
            for each in self.records
            if each.stretch
            for at in range(each.stretch.steps.size)
        ]
        steps = steps[first - self.rows :]
        early = 0 if lag is None else max(len(steps) - lag - 1, 0)
        laters = [list(_backward(steps[at : at + (lag or 0) + 1]))[-1] for at in range(early)]
        laters += reversed(list(_backward(steps[early:])))
        parts, done = [], 0
        while done < len(steps):
            stretch, at = steps[done]
            axes, count = (RULES, *stretch.joint.axes[2:]), stretch.steps.size - at
            logs = np.stack([each.spread(axes) for each in laters[done : done + count]], axis=1)
            parts.append(
                estimates_of(self.scheme, stretch, stretch.joint.array[:, at:] + logs, slice(at, None))
            )
            done += count
        outputs, filtered = dict(joined(parts)), self.smoothed(0, first)
        span = done if lag is None else min(lag + 1, done)
        shares = maximum_filter1d(filtered[SHARE], span, mode="nearest", origin=-(span // 2))
        discrepancies = np.maximum(pooled(outputs[DISCREPANCY]), filtered[DISCREPANCY])
        return outputs | {DISCREPANCY: discrepancies, SHARE: shares}


def _cusums(cusum: float, stretch: Stretch) -> np.ndarray:
    """A peak that the meshes have reached, but the mass has not, counts as one beyond them."""
    gains, found = np.where(stretch.regrets > _LEAST_REGRET, stretch.regrets, -np.inf), []
    for gain in np.maximum(gains, stretch.gains).tolist():
        found.append(cusum := max(cusum + gain - _FADING, 0.0))
    return np.array(found)


def _without_common_doubt(message: GridTable) -> tuple[GridTable, float]:
    """With the share that is taken out: the least at any point, unless the error is past knowing."""
    logs = message.array.copy()
    ratios = np.where(logs[KRONROD] > -np.inf, logs[DOUBT] - logs[KRONROD], np.inf)
    if not -np.inf < (least := ratios.min()) < math.log(UNKNOWN):
        return message, 0.0
    logs[DOUBT] += np.log(-np.expm1(least - ratios))
    return GridTable(message.axes, logs), math.exp(least)


def _backward(steps: list[tuple[Stretch, int]]) -> Iterator[GridTable]:
    """The backward message of each of these steps, from the last."""
    yield (later := scalar(0.0))
    for stretch, at in steps[:0:-1]:
        yield (later := stretch.back(at, later))
