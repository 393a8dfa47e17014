"""Scheduling a batch: which sequences share a vector's lanes, and on which thread each group runs.

The grouping can change a result's rounding. The number of threads cannot.
"""

import os
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, While, lets
from symbcpd.kernels.ir.tensors import Tensor, count_of, entries
from symbcpd.kernels.loops.tiling import run_of

SHORT_JOB = 1e6
"""In nanoseconds: less than this does not repay a thread's start."""
LONG_JOB = 1e8
"""More than this runs off the main thread, so that it can be interrupted."""
_SHARES_A_THREAD = 4
_MOST_KEPT = 4096
_MOST_SIDE_BY_SIDE = 2**13  # entries of one tensor; a group's would no longer fit the cache


class LaneBatch(NamedTuple):
    """Sequences, by number, that run `lanes` at a time."""

    lanes: int
    order: np.ndarray


class Cost(NamedTuple):
    """A rough running time, in nanoseconds."""

    per_step: float
    per_sequence: float


def estimate_cost(program: Program) -> Cost:
    def cost(body: Sequence[Statement]) -> float:
        points = sum(count_of(each.axes) / 6 + 1 for each in body if isinstance(each, Let))
        return points + sum(3 * cost(each.body) for each in body if isinstance(each, While))

    per_step = sum(cost(each.body) for each in program.body if isinstance(each, Scan))
    return Cost(per_step, cost(program.body) + 10)


def lanes_for(program: Program, width: int) -> int:
    """How many sequences should run side by side.

    That always fills the vectors, and reads a shared matrix once for all of them. But it multiplies the
    state, which a large one that fills vectors by itself cannot afford.
    """
    largest = max((tensor.size for tensor in program.tensors if tensor not in program.shared), default=1)
    if largest < 16 * width:
        return 2 * width
    if largest > _MOST_SIDE_BY_SIDE:
        return 1
    statements = list(lets(program.body))
    side_by_side = sum(count_of(let.axes) for let in statements) / width
    alone = sum(_operations_alone(let, program.shared, width) for let in statements)
    return 2 * width if alone > 1.3 * side_by_side else 1


def _operations_alone(let: Let, shared: Set[Tensor], width: int) -> float:
    """About how many vector operations the statement takes with lanes along its own axes."""
    is_across = count_of(let.kept) <= width and count_of(let.reduced) >= 16 * width
    axes = let.reduced if is_across or not let.kept else let.kept
    run = run_of([axis.size for axis in axes])
    operations = count_of(let.axes) / run * -(-run // width)
    for entry in entries(let.expr):
        if entry.tensor in shared:
            is_slow = let.support is None and entry.tensor.size >= 16 * count_of(axes) >= 256
        else:
            is_slow = bool(axes) and axes[-1] in entry.index[:-1]
        if is_slow:  # a large matrix to read, or entries to fetch one by one
            return 2 * operations
    return operations


Schedule = tuple[np.ndarray, list[tuple[LaneBatch, range, int]]]
"""Each sequence's first row; and the calls: a batch, some of its groups, and their greatest length."""


def schedule(lengths: np.ndarray, lanes: int, cost: Cost, threads: int) -> Schedule:
    """The calls that run all sequences. Small schedules are cached, since a fit repeats the same one."""
    plan = _schedule if len(lengths) <= _MOST_KEPT else _schedule.__wrapped__
    return plan(lengths.tobytes(), lanes, cost, threads)


@lru_cache(maxsize=32)
def _schedule(packed: bytes, lanes: int, cost: Cost, threads: int) -> Schedule:
    lengths = np.frombuffer(packed, np.int64)
    return lengths.cumsum() - lengths, [
        (batch, groups, int(lengths[batch.order[groups.start * batch.lanes]]))
        for batch in batches(lengths, lanes)
        for groups in shares(batch, lengths, cost, threads)
    ]


def batches(lengths: np.ndarray, lanes: int) -> list[LaneBatch]:
    """The sequences that run alone, and those in groups that keep half their lanes busy; longest first."""
    count = len(lengths)
    is_sorted = not (lengths[1:] > lengths[:-1]).any()
    order = np.arange(count) if is_sorted else np.argsort(-lengths, kind="stable")
    alone = 0 if lanes > 1 else count
    while alone < count:
        group = lengths[order[alone : alone + lanes]].tolist()
        if 2 * sum(group) >= lanes * group[0]:
            break
        alone += 1
    # The last group is filled up with its last sequence, which writes the same results again.
    grouped = np.concatenate([order[alone:], order[-1:].repeat((alone - count) % lanes)])
    return [batch for batch in (LaneBatch(1, order[:alone]), LaneBatch(lanes, grouped)) if len(batch.order)]


def shares(batch: LaneBatch, lengths: np.ndarray, cost: Cost, threads: int) -> list[range]:
    """Ranges of groups, of about equal work, a few for each thread so that a slow one can take fewer."""
    groups = len(batch.order) // batch.lanes
    if threads == 1:
        return [range(groups)]
    work = np.cumsum(lengths[batch.order[:: batch.lanes]] * cost.per_step + cost.per_sequence) * batch.lanes
    parts = int(max(1, min(_SHARES_A_THREAD * threads, work[-1] // SHORT_JOB)))
    cuts = np.searchsorted((work + np.append(0, work[:-1])) / 2, work[-1] * np.arange(1, parts) / parts)
    return [range(first, stop) for first, stop in pairwise([0, *cuts.tolist(), groups]) if first < stop]


def count_threads(threads: int | None) -> int:
    """The number of threads to use; for None, one for each core that this process may run on."""
    if threads is not None:
        return max(threads, 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_threads(jobs: Sequence[Callable[[], None]], threads: int, stop: np.ndarray, is_long: bool) -> None:
    """Do the jobs; on Ctrl-C, set `stop`, which they check at every step. No thread outlives this.

    The caller is one of the threads, unless the work is so long that it must stay free to be interrupted.
    """
    if not is_long and min(threads, len(jobs)) <= 1:
        for job in jobs:
            job()
        return
    with ThreadPoolExecutor(threads if is_long else threads - 1) as pool:
        try:
            futures = [pool.submit(job) for job in jobs]
            for job, future in zip(reversed(jobs), reversed(futures), strict=True):
                if not is_long and future.cancel():
                    job()
            started = [future for future in futures if not future.cancelled()]
            # A wait without a time limit cannot be interrupted on every system.
            while wait(started, timeout=0.1).not_done:
                pass
            for future in started:
                future.result()
        except BaseException:
            stop[0] = 1
            raise
