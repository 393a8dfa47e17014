"""The finite recursions as the `Steps` of a stream."""

from collections.abc import Mapping
from typing import Any

from symbcpd.inference.core.missing import Place
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Arrays, Memo, Settings
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring
from symbcpd.inference.discrete.high_precision import guarded
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import run_sequences
from symbcpd.network.observations import Observations


class FiniteSteps:
    """These run in the safest semiring from the start, since a past row cannot be run again."""

    def __init__(
        self, problem: Problem, settings: Settings, names: tuple[str, ...], withheld: Mapping[str, str]
    ) -> None:
        self.history, self.readings = len(problem.plan.first), problem.readings
        self._problem, self._settings, self._withheld = problem, settings, withheld
        self._semiring, self._memo = safest_semiring(problem), Memo()
        self._scopes = tuple(problem.scope(((name, 0),)) for name in names)
        posteriors = map(programs.posterior_of, self._scopes)
        self._outputs = {name: tensor.name for name, tensor in zip(names, posteriors, strict=True)}
        self._message = [tensor.name for tensor in self._semiring.message(problem.plan.carried).tensors]

    def _job(self, *program: Any) -> Job:
        return Job(
            self._problem, self._settings, *program, semirings=guarded(self._problem, [self._semiring])
        )

    def _run(self, rows: Observations, message: Arrays, place: Place, *program: Any) -> tuple[float, Arrays]:
        job = self._memo(self._job, *program, bool(message))
        return run_sequences(job, rows, rows.lengths, place, False, message, bool(message))

    def _answer(self, loglik: float, outputs: Arrays) -> Answer:
        return Answer(loglik, {name: outputs[each] for name, each in self._outputs.items()}, self._withheld)

    def filter(self, rows: Observations, message: Arrays, place: Place) -> tuple[Answer, Arrays]:
        loglik, outputs = self._run(rows, message, place, programs.stepping, self._scopes, None)
        return self._answer(loglik, outputs), {name: outputs[name] for name in self._message}

    def smooth(self, rows: Observations, message: Arrays, place: Place, lag: int | None) -> Answer:
        if lag is None or not self._problem.plan.carried:
            return self._answer(*self._run(rows, message, place, programs.smoothing, self._scopes))
        return self._answer(*self._run(rows, message, place, programs.lagged_smoothing, self._scopes, lag))

    def advance(self, rows: Observations, message: Arrays, place: Place) -> tuple[float, Arrays]:
        loglik, outputs = self._run(rows, message, place, programs.advance)
        return loglik, {name: outputs[name] for name in self._message}
