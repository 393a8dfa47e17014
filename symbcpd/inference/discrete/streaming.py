"""The steps of a stream whose hidden nodes are finite."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symbcpd.inference.core.missing import Place, is_missing
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Memo, Settings
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT, Scaled
from symbcpd.inference.discrete.running import inputs_of, run_sequences
from symbcpd.inference.discrete.specialise import specialised
from symbcpd.inference.discrete.time_parallel import SHORTEST, ParallelInTime
from symbcpd.network.observations import Observations

InBulk = Callable[[frozenset[str], bool], tuple[Job, ParallelInTime]]
"""The job of `stepping_in_bulk`, for these nodes with missing values, and for whether it resumes."""

_FEWEST_IN_BULK = 128  # rows


class FiniteSteps:
    """The `Steps` of a stream. Messages are in the safest semiring, since a past row cannot be run again."""

    def __init__(
        self, problem: Problem, settings: Settings, withheld: Mapping[str, str], in_bulk: InBulk
    ) -> None:
        self.history, self.readings = len(problem.plan.first), problem.readings
        self._problem, self._settings, self._withheld = problem, settings, withheld
        self._in_bulk = in_bulk
        semiring, self._memo = safest_semiring(problem), Memo()
        self._scopes = tuple(map(problem.scope, problem.situation.wanted))
        self._outputs = {scope[0].name: programs.posterior_of(scope).name for scope in self._scopes}
        self._message = [tensor.name for tensor in semiring.message(problem.plan.carried).tensors]

    def _job(self, *program: Any) -> Job:
        return specialised(self._problem, self._settings, *program, safest=True)

    def _run(self, rows: Observations, message: Arrays, place: Place, *program: Any) -> tuple[float, Arrays]:
        job = self._memo(self._job, *program, bool(message))
        return run_sequences(job, rows, rows.lengths, place, False, message, bool(message))

    def _answer(self, loglik: float, outputs: Arrays) -> Answer:
        return Answer(loglik, {name: outputs[each] for name, each in self._outputs.items()}, self._withheld)

    def filter(self, rows: Observations, message: Arrays, place: Place) -> tuple[Answer, Arrays]:
        found = rows.rows >= _FEWEST_IN_BULK + self.history and self._scaled(rows, message, place)
        loglik, outputs = found or self._run(rows, message, place, programs.stepping, self._scopes, None)
        return self._answer(loglik, outputs), {name: outputs[name] for name in self._message}

    def _scaled(self, rows: Observations, message: Arrays, place: Place) -> tuple[float, Arrays] | None:
        """The same in scaled floats; None if they do not apply, or if underflow may have mattered.

        Their check shows that what underflow took from a message does not reach the next prediction. So the
        last step, taken again in logs, leaves a message of which every entry is accurate.
        """
        lacking = {name for name, each in rows.columns.items() if is_missing(each[: self.history]).any()}
        job, in_parallel = self._in_bulk(rows.incomplete | lacking, bool(message))
        plan, own = job.problem.plan, self._problem.plan
        if plan.carried != own.carried or len(plan.first) != self.history:  # the messages would not match
            job, in_parallel = self._in_bulk(self._problem.situation.incomplete, bool(message))
        if type(job.semirings[0]) is not Scaled or self._problem.has_point_mass:
            return None
        inputs, (fine, *ranks, coarse) = inputs_of(job.problem, rows), self._message
        if message:
            inputs[fine] = np.exp(message[fine] + message[coarse])
        found = in_parallel(inputs, rows.rows) if rows.rows >= SHORTEST else None
        outputs = found[1] if found else job.attempt(0)(inputs, rows.lengths, rows.rows)
        if not abs(loglik := outputs[LOGLIK.name].item()) < -FAR_OUT:
            return None
        with np.errstate(divide="ignore"):
            entering = np.log(outputs[programs.ENTERING][-1:])
        count = self.history + 1
        last = Observations({name: each[-count:] for name, each in rows.columns.items()}, np.array([count]))
        before = {fine: entering - entering.max(), coarse: np.zeros_like(entering)}
        before |= {rank: np.where(entering == -np.inf, entering, 0) for rank in ranks}
        after = self.filter(last, before, lambda row: place(rows.rows - count + row))[1]
        return loglik, outputs | after

    def smooth(self, rows: Observations, message: Arrays, place: Place, lag: int | None) -> Answer:
        if lag is None or not self._problem.plan.carried:
            return self._answer(*self._run(rows, message, place, programs.smoothing, self._scopes))
        return self._answer(*self._run(rows, message, place, programs.lagged_smoothing, self._scopes, lag))

    def advance(self, rows: Observations, message: Arrays, place: Place) -> tuple[float, Arrays]:
        loglik, outputs = self._run(rows, message, place, programs.stepping, (), None)
        return loglik, {name: outputs[name] for name in self._message}
