"""Parallel-in-time inference: one long sequence as a batch of overlapping pieces, for vectors and threads.

Most chains forget their start. So each piece starts as a sequence would, a margin of steps before its own,
and a backward pass also runs a margin past them. This is checked: at each seam between two pieces their
messages must agree to rounding, or else the sequence is run whole. On one thread, the log-likelihood of a
4-state HMM is 2.4x faster.
"""

import math

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Attempt, Variant
from symbcpd.inference.discrete.fallbacks import Job
from symbcpd.inference.discrete.plan.elimination_order import entries
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.passes import SEAM_BACKWARD, SEAM_CHOICE, SEAM_FORWARD, SEAM_LOGLIK
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT, Scaled
from symbcpd.kernels.ir.tensors import WINDOW

_FORWARD = (programs.likelihood, programs.filtering, programs.stepping_in_bulk)
_LOOKING_BACK = (programs.smoothing, programs.decoding)
_MARGINS = (160, 1280)
_ROUNDING = 2.0**-44
_LARGEST_LOG = 2.0**20
"""A message of larger logs is rounded too coarsely for agreement to show anything."""
_LEAST_SIDE_BY_SIDE = 8
_MOST_GROUPS = 64
# A piece's own steps, in margins. Pieces share each reading of a table too large for the first-level cache,
# which is worth a greater overlap.
_USUAL, _BESIDE_LARGE_TABLE = 16, 4
_LARGE_TABLE = 2**12 + 1
SHORTEST = _LEAST_SIDE_BY_SIDE * _BESIDE_LARGE_TABLE * _MARGINS[0]
"""No sequence with fewer steps is cut."""


class _SeamMismatch(Exception):
    """Two pieces disagree at their seam."""


class ParallelInTime:
    """Runs a job on one sequence. How it is cut depends on its length, and not on the number of threads."""

    def __init__(self, job: Job) -> None:
        self._job, self._semiring, problem = job, job.semirings[0], job.problem
        can_cut = (
            job.recursion in (*_FORWARD, *_LOOKING_BACK)
            and (type(self._semiring) is Scaled or (self._semiring.best and not self._semiring.ranked))
            and job.settings.may_compile
            and not problem.situation.exact
            and bool(problem.plan.carried)
            and not problem.has_zero_transition
        )
        self._margins = [each for each in _MARGINS if can_cut and each > 4 * len(problem.plan.first)]
        """Those that have not yet proved too narrow; for a best path, all of them."""
        is_large = any(entries(each.scope) >= _LARGE_TABLE for each in problem.plan.steady.factors)
        self._least = _BESIDE_LARGE_TABLE if is_large else _USUAL

    @cached_property
    def _attempt(self) -> Attempt:
        job, native = self._job, self._job.settings._replace(backend="native")
        return Attempt(job.problem, native, Variant(job.recursion, "seams"), self._semiring, *job.options)

    def __call__(self, inputs: Arrays, rows: int) -> tuple[float, Arrays] | None:
        """As a call of the job; or None if the sequence must be run whole."""
        for margin in self._margins:
            if rows < _LEAST_SIDE_BY_SIDE * self._least * margin:
                break
            try:
                return self._run(self._attempt, inputs, rows, margin)
            except _SeamMismatch:
                # A sum may depend on earlier calls in its last bits, but a best path's ties may not.
                if not self._semiring.best:
                    self._margins = [each for each in self._margins if each > margin]
        return None

    def _run(self, attempt: Attempt, inputs: Arrays, rows: int, margin: int) -> tuple[float, Arrays] | None:
        looks_back = self._job.recursion in _LOOKING_BACK
        lanes = max(attempt.lanes, _LEAST_SIDE_BY_SIDE)
        starts, lengths, windows = _cut(rows, margin, margin * looks_back, lanes)
        run = attempt.ready_for(lengths, rows)
        messages = (each.name for each in attempt.program.inputs if not each.rows and each != WINDOW)
        own = {name: inputs[name].repeat(len(lengths), 0) for name in messages} | {WINDOW.name: windows}
        found = run.overlapping(inputs | own, starts, lengths, self._job.settings.threads)
        if not (np.abs(found[LOGLIK.name]) < -FAR_OUT).all():
            return None

        def sides(name: str) -> tuple[np.ndarray, np.ndarray]:
            both = found[name].reshape(len(lengths), 2, -1)
            return both[:-1, 1], both[1:, 0]

        if not all(np.array_equal(*sides(name)) for name in found if name.startswith(SEAM_CHOICE)):
            raise _SeamMismatch
        if SEAM_BACKWARD in found:
            _log_ratios(*sides(SEAM_BACKWARD))
        scales = (_offsets if self._semiring.best else _log_ratios)(*sides(SEAM_FORWARD))
        up_to_seams = sides(SEAM_LOGLIK)[0].ravel()
        total = math.fsum([*scales.tolist(), *up_to_seams.tolist(), found[LOGLIK.name][-1]])
        return total, found | {LOGLIK.name: np.array([total])}


def _cut(rows: int, before: int, after: int, lanes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pieces' first rows, their lengths, and the two seams of each. The last takes the remainder."""
    groups = max(rows // (lanes * _USUAL * before), 1)
    # Short pieces leave little to store for a backward pass; without one, they gain nothing.
    count = lanes * (groups if after else min(groups, _MOST_GROUPS))
    size, remainder = divmod(rows - before - after, count)
    lengths = np.full(count, before + size + after)
    lengths[-1] += remainder
    windows = np.tile([before - 1, before + size - 1], (count, 1))
    windows[0, 0], windows[-1, 1] = -1, lengths[-1] - 1
    return np.arange(count) * size, lengths, windows


def _log_ratios(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The log of the constant by which each pair of messages differs, if they differ by no more."""
    with np.errstate(all="ignore"):
        sizes = [each.sum(axis=1, keepdims=True) for each in (earlier, later)]
        earlier, later = earlier / sizes[0], later / sizes[1]
        if not (np.abs(earlier - later) <= _ROUNDING * later).all():
            raise _SeamMismatch
        return (np.log(sizes[0]) - np.log(sizes[1])).ravel()


def _offsets(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """As `_log_ratios`, for logs, whose rounding grows with their size."""
    tops = [each.max(axis=1, keepdims=True) for each in (earlier, later)]
    if not (np.abs(tops) <= _LARGEST_LOG).all():
        raise _SeamMismatch
    with np.errstate(invalid="ignore"):
        miss = np.abs((earlier - tops[0]) - (later - tops[1]))
        is_close = miss < _ROUNDING * (1 + np.abs(earlier) + np.abs(later))
        if not (is_close | (np.isneginf(earlier) & np.isneginf(later))).all():
            raise _SeamMismatch
    return (tops[0] - tops[1]).ravel()
