"""The Kalman steps of a stream. A step that fails its rounding checks is rerun from a checkpoint."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.inference.core.missing import Place
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Memo, Recursion, Settings
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.filtering import CARRIED
from symbcpd.inference.kalman.rounding import rounded_state
from symbcpd.inference.kalman.running import Joints, Reporter
from symbcpd.inference.kalman.system import Problem
from symbcpd.network.observations import Observations

_CHECKPOINT = "checkpoint"
_LONGEST_BACKLOG = 1024
_FEWEST_BITS = 1024  # a precise state cannot gain digits later
_ROUNDOFF = 2.0**-52
_AGREEMENT = 1e-8


class _Checkpoint(NamedTuple):
    """Where a rerun starts: the start of the stream if `state` is empty, or a state in either precision."""

    state: Arrays
    backlog: tuple[Arrays, ...] = ()
    """The data since then. After a `state`, the first `history` steps only supply lagged values."""
    steps: int = 0
    loglik: float = 0.0
    """The log-likelihood of the backlog."""

    @property
    def is_rounded(self) -> bool:
        return bool(self.state) and self.state["mean"].dtype != object


class KalmanSteps:
    """The filter, smoother and state update that a stream's `Window` calls."""

    def __init__(
        self, problem: Problem, joints: Joints, settings: Settings, withheld: Mapping[str, str]
    ) -> None:
        self.history, self.readings, self._withheld = problem.plan.history, problem.readings, withheld
        self._problem, self._joints, self._settings, self._memo = problem, joints, settings, Memo()

    def _question(self, recursion: Recursion, lag: int | None, reports: bool, resume: bool) -> Reporter:
        joints = self._joints if reports else {}
        return Reporter(self._problem, joints, self._settings, recursion, lag, resume)

    def filter(self, data: Observations, message: Arrays, place: Place) -> tuple[Answer, Arrays]:
        return self._run(data, message, place, programs.stepping, None, True)

    def smooth(self, data: Observations, message: Arrays, place: Place, lag: int | None) -> Answer:
        return self._run(data, message, place, programs.smoothing, lag, True)[0]

    def advance(self, data: Observations, message: Arrays, place: Place) -> tuple[float, Arrays]:
        answer, after = self._run(data, message, place, programs.stepping, None, False)
        return answer.loglik, after

    def _run(self, data: Observations, message: Any, place: Place, *asked: Any) -> tuple[Answer, Any]:
        """The answer to the `_question` that is `asked`, and the next message if its program gives one."""
        question = self._memo(self._question, *asked, bool(message))
        task: Any = question.task
        columns, state = task.inputs(data), dict(message)
        checkpoint = state.pop(_CHECKPOINT, None) or _Checkpoint({})
        outputs, doubts = task.attempt.in_doubles(columns | state, data.lengths, data.rows)
        skipped = self.history if checkpoint.backlog else 0
        loglik, precise = outputs[LOGLIK.name].item(), None
        if doubts.item():
            backlog = [*checkpoint.backlog, {name: each[skipped:] for name, each in columns.items()}]
            rerun = self._memo(self._question, *asked, bool(checkpoint.state)).task
            precise = self._rerun(rerun, checkpoint, backlog, place)
            loglik = float(precise[LOGLIK.name]) - checkpoint.loglik
            for tensor in (each for each in task.attempt.program.outputs if each.name in precise):
                values = precise[tensor.name]
                outputs[tensor.name][:] = values[-data.rows :] if tensor.rows else values
        if not math.isfinite(loglik):
            task.refuse(columns | state, data.lengths, np.array([loglik]), place, bool(message))
        answer = Answer(loglik, question.spreads(outputs), self._withheld)
        after: Any = {name: outputs[name] for name in CARRIED if name in outputs}
        if not after:
            return answer, after
        if precise:
            rounded = rounded_state(precise, self._problem.plan.memory)
            after = {name: each[None] for name, each in rounded.items()}
        if precise and not checkpoint.is_rounded:
            checkpoint = _Checkpoint({name: precise[name] for name in CARRIED if name in precise})
        elif precise or checkpoint.steps + data.rows > _LONGEST_BACKLOG:
            checkpoint = _Checkpoint({name: each[0] for name, each in after.items()})
        else:
            backlog = [*checkpoint.backlog, {name: each[skipped:].copy() for name, each in columns.items()}]
            count = checkpoint.steps + data.rows - skipped
            checkpoint = _Checkpoint(checkpoint.state, tuple(backlog), count, checkpoint.loglik + loglik)
        return answer, after | {_CHECKPOINT: checkpoint}

    def _rerun(self, task: Any, checkpoint: _Checkpoint, backlog: list[Arrays], place: Place) -> Arrays:
        """The backlog's outputs in high precision. Raises if they depend on a rounded state's last digits."""
        columns = {name: np.concatenate([each[name] for each in backlog]) for name in backlog[0]}
        steps, state = len(next(iter(columns.values()))), checkpoint.state
        if not checkpoint.is_rounded:
            bits = state["mean"].flat[0].precision // 2 if state else 0
            return task.attempt.precisely(columns | state, steps, bits, _FEWEST_BITS)
        found = task.attempt.precisely(columns | state, steps)
        perturbed, skipped = task.attempt.precisely(columns | _perturbed(state), steps), self.history
        for tensor in (each for each in task.attempt.program.outputs if each.name in found.keys() - CARRIED):
            own, other = (each[tensor.name].astype(float) for each in (found, perturbed))
            own, other = (own[skipped:], other[skipped:]) if tensor.rows else (own, other)
            # A mean is measured by its sd too.
            spread = found.get(tensor.name.replace("mean [", "covariance [")) if own.ndim == 2 else None
            slack = 0 if spread is None else np.sqrt(spread[skipped:].astype(float).diagonal(0, -2, -1))
            if not np.allclose(own, other, _AGREEMENT, _AGREEMENT * slack, True):
                raise LimitError(
                    f"{place(skipped)}: its result depends on digits that the stream has not kept. "
                    "Pass the whole series to `filter` or `smooth`."
                )
        return found


def _perturbed(state: Arrays) -> Arrays:
    """A state in doubles, moved by about as much as rounding may have moved it."""

    def jitter(shape: tuple[int, ...]) -> np.ndarray:
        return _ROUNDOFF * (2 + np.sin(np.arange(math.prod(shape)) ** 2)).reshape(shape)

    mean, sizes = state["mean"], np.abs(np.triu(state["loading"], 1))
    sizes[: len(state["cancelled"]), : len(state["cancelled"])] += state["cancelled"]
    return state | {
        "mean": mean + jitter(mean.shape) * (np.abs(mean) + np.abs(state["probe"])),
        "loading": state["loading"] + jitter(sizes.shape) * sizes,
    }
