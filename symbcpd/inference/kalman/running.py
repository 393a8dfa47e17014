"""Runs a Kalman program on data, and gives its outputs or an error that names the row and node at fault."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError, located
from symbcpd.inference.core.missing import Place, check_missing, steps_of
from symbcpd.inference.core.problem import Joint
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.core.runtime import (
    LOGLIK,
    Arrays,
    Attempt,
    BoundProblem,
    Fault,
    Recursion,
    Settings,
    is_faulty,
    refuse,
    total_of,
)
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.blocked_runs import BlockedRun
from symbcpd.inference.kalman.reruns import CheckedAttempt
from symbcpd.inference.kalman.rounding import has_shrunk
from symbcpd.inference.kalman.state_space import SMALLEST_SD
from symbcpd.inference.kalman.system import ExtendedProblem, Mode, Problem, System, start_tensors
from symbcpd.inference.kalman.workspace import TABLE
from symbcpd.network.observations import Observations

_FEWEST_TO_SHARE = 16  # fewer sequences do not repay a second program
_LEAST_SAVING = 4
_LARGEST_TABLES = 2**21  # entries; longer sequences spend few of their steps on covariances, if those settle
_SMALLEST_CAPACITY = 128
_FEWEST_LAGS = 8
_COMPILING = 0.3  # seconds
Joints = dict[str, Joint]
_CAUSAL = programs.likelihood, programs.path_likelihood, programs.filtering, programs.decoding
"""Recursions whose covariances depend on earlier steps alone. A batch can share those, or a smoother's."""


class SharedCovarianceBatch(NamedTuple):
    """A recursion that computes only the means, for sequences of certain lengths with no missing values.

    Their covariances are the same, and come from running the full recursion on dummy *samples*, one of each
    length. Smoothing 1,000 sequences of 50 steps is then 20 to 40 times as fast, with 4 to 12 states.
    """

    means: Attempt
    sampled: Arrays
    """The output covariances at the samples' steps."""
    steps: np.ndarray | None
    """For each step of the data, the matching step of the samples; None if all lengths are equal."""

    def __call__(self, inputs: Arrays, lengths: np.ndarray, steps: int) -> Arrays:
        outputs = self.means(inputs, lengths, steps)
        for name, values in self.sampled.items():
            if self.steps is None:
                outputs[name] = values[None].repeat(len(lengths), axis=0).reshape(-1, *values.shape[1:])
            else:
                outputs[name] = values.take(self.steps, axis=0)
        return outputs


def is_mostly_lags(system: System) -> bool:
    return system.memory >= max(_FEWEST_LAGS, 2 * len(system.slice))


@lru_cache(maxsize=256)
def _savings(system: System, recursion: Recursion, backend: str | None) -> list[float]:
    """The seconds that blocks may still cost beyond the program, before compiling that would have paid."""
    return [0.0 if backend else _COMPILING]


class _BlocksFirst(Attempt):
    """Runs in blocks while that is cheaper than a `CheckedAttempt`, whose program is written only then."""

    def __init__(self, blocks: BlockedRun, savings: list[float]) -> None:
        self._blocks, self._savings, self._is_long = blocks, savings, is_mostly_lags(blocks.problem.plan)

    def rebound(self, numbers: BoundProblem) -> Attempt:
        if self._is_long or self._savings[0] > 0:
            return _BlocksFirst(self._blocks._replace(problem=numbers), self._savings)
        return self._checked.rebound(numbers)

    @cached_property
    def _checked(self) -> Attempt:
        problem, settings, recursion, options = self._blocks
        if self._savings[0] <= 0 and settings.may_compile:
            settings = settings._replace(backend="native")
        return CheckedAttempt(problem, settings, recursion, *options)

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays:
        if self._is_long or self._savings[0] > 0:
            excess = self._blocks.excess_cost(lengths)
            # As with any small program, a third call shows that more will come.
            self._savings[0] -= max(excess, 0 if self._is_long else 0.4 * _COMPILING)
            pays = excess < 0 or self._savings[0] > 0 or not self._blocks.settings.may_compile
            if pays and excess < np.inf and (outputs := self._blocks(inputs, lengths, rows)):
                return outputs
        return self._checked(inputs, lengths, rows)


def _check_range(problem: Problem) -> None:
    """Refuse a variance of the model's that a float would turn into 0 or infinity."""
    system = problem.plan
    holders = [(table, system.slice) for table, _ in system.noise.tables]
    for tensor, scalars in (*holders, (start_tensors(system.memory)[1], system.state)):
        exact, rounded = problem.coefficients[tensor.name].exact, problem.values([tensor])[tensor.name]
        variances = rounded.diagonal(0, -2, -1)
        is_lost = (variances < float(SMALLEST_SD**2)) & (exact.diagonal(0, -2, -1) != 0)
        for *_, at in np.argwhere(is_lost | (variances == np.inf))[:1]:
            with located(problem.network.source):
                raise LimitError(
                    f"node {scalars[at][0]!r}: it has an sd that is neither 0 nor between 1e-150 and 1e154, "
                    "so floats cannot hold its square. Choose other units, or pass exact=True."
                )


class Task:
    """One recursion with a problem's numbers. It picks the arithmetic, and shares covariances if it can."""

    def __init__(self, problem: Problem, settings: Settings, recursion: Recursion, *options: Any) -> None:
        self.problem, self._settings = problem, settings
        self._recursion, self._options = recursion, options
        self._batch: tuple[bytes, SharedCovarianceBatch | None] = (b"", None)
        if not problem.situation.exact:
            _check_range(problem)

    @cached_property
    def attempt(self) -> Attempt:
        if self.problem.situation.exact:
            return self._attempt(self.problem, Mode(exact=True))
        blocks = BlockedRun(self.problem, self._settings, self._recursion, self._options)
        savings = _savings(self.problem.plan, self._recursion, self._settings.backend)
        if blocks.is_served and (savings[0] > 0 or is_mostly_lags(self.problem.plan)):
            return _BlocksFirst(blocks, savings)
        return CheckedAttempt(self.problem, self._settings, self._recursion, *self._options)

    def __call__(self, data: Observations, *, allow_zero: bool = False, **further: Any) -> tuple[Any, Arrays]:
        """The log-likelihood and the outputs. `further` holds inputs that are given for each sequence."""
        if self.problem.readings:
            check_missing(self.problem.readings, data, data.place)
        return self.run(data, data.place, further, allow_zero=allow_zero)

    def run(
        self, data: Observations, place: Place, further: Arrays, allow_zero: bool = False
    ) -> tuple[Any, Arrays]:
        """As a call, without the check that no needed parent is missing."""
        inputs = {**self.inputs(data), **further}
        runner = self._runner(data.lengths)
        outputs = runner(inputs, data.lengths, data.rows)
        if isinstance(runner, SharedCovarianceBatch) and np.isnan(outputs[LOGLIK.name]).any():
            # Shared covariances come with only the cheap test of the means.
            self._batch = self._batch[0], None
            outputs = self.attempt(inputs, data.lengths, data.rows)
        loglik = total_of(outputs[LOGLIK.name])
        if is_faulty(loglik, outputs[LOGLIK.name], allow_zero):
            self.refuse(inputs, data.lengths, outputs[LOGLIK.name], place)
        return loglik, outputs

    def inputs(self, data: Observations) -> Arrays:
        return {column.name: data.columns[name] for name, column in self.problem.plan.columns}

    def _runner(self, lengths: np.ndarray) -> Attempt | SharedCovarianceBatch:
        """A batch if sharing covariances pays for these lengths, else the plain attempt."""
        system, options = self.problem.plan, self._options
        if len(lengths) < _FEWEST_TO_SHARE or self.problem.situation.exact or not self._settings.may_compile:
            return self.attempt
        is_varying = system.incomplete or system.weights.reads or system.noise.reads
        if is_varying or self._recursion not in (*_CAUSAL, programs.smoothing) or any(options[1:]):
            return self.attempt
        known, batch = self._batch
        if known != (key := lengths.tobytes()):
            self._batch = key, (batch := self._batch_for(lengths))
        return batch or self.attempt

    def _batch_for(self, lengths: np.ndarray) -> SharedCovarianceBatch | None:
        """None if sharing would not pay. In a causal recursion, the longest sample serves every length."""
        system, longest = self.problem.plan, int(lengths.max())
        needed = np.full_like(lengths, longest) if self._recursion in _CAUSAL else lengths
        samples, sequences = np.unique(needed, return_inverse=True)
        capacity = _SMALLEST_CAPACITY
        while capacity < longest:
            capacity *= 4
        entries = capacity * (len(system.observed) + 2 * len(system.state)) ** 2
        if _LEAST_SAVING * (rows := int(samples.sum())) > lengths.sum() or entries > _LARGEST_TABLES:
            return None
        whole, tables = self._attempt(self.problem, Mode(tabulates=True)), Arrays()
        blank = {each.name: np.zeros((rows, *each.shape), each.dtype) for each in whole.program.inputs}
        outputs = whole(blank, samples, rows)
        # Whatever is in doubt, has overflowed, or the blank data has spoilt, is left to the full recursion.
        if np.isnan(outputs[LOGLIK.name]).any() or has_shrunk(outputs):
            return None
        means = self._attempt(ExtendedProblem(self.problem, tables), Mode(capacity=capacity))
        for tensor in (each for each in means.program.parameters if each.name in outputs):
            tables[tensor.name] = np.zeros(tensor.shape)
            tables[tensor.name][:longest] = outputs[tensor.name][-longest:]
        left = outputs.keys() - {each.name for each in (*means.program.outputs, *means.program.parameters)}
        sampled = {name: outputs[name] for name in left if not name.startswith(TABLE)}
        starts = (np.cumsum(samples) - samples)[sequences]
        steps = None if lengths.min() == longest else np.repeat(starts, lengths) + steps_of(lengths)
        return SharedCovarianceBatch(means, sampled, steps)

    def _attempt(self, problem: BoundProblem, mode: Mode) -> Attempt:
        return Attempt(problem, self._settings, self._recursion, mode, *self._options)

    def refuse(
        self, inputs: Arrays, lengths: np.ndarray, logliks: np.ndarray, place: Place, resume: bool = False
    ) -> NoReturn:
        """Find the first step whose log-likelihood is not finite, and raise an error that says why."""
        system = self.problem.plan
        diagnosis = Task(self.problem, self._settings, programs.diagnosis, resume).attempt

        def diagnose(row: int, step: int, outputs: Arrays) -> Fault:
            if (faulty := int(outputs[programs.FAULTY.name][step])) < 0:
                advice = "Rescale the data, or pass exact=True."
                return Fault(f"a mean or variance has grown past the range of floats. {advice}")
            return Fault(
                f"node {system.slice[faulty][0]!r}: at these values its mean or spread is not a "
                "finite number, an sd is negative or under 1e-150, or its covariance is not semidefinite. "
                "Correct the formula or the data."
            )

        refuse(diagnosis, inputs, lengths, logliks, place, system.history * resume, diagnose)


class Reporter:
    """A `Task` for the moments or paths of some joint variables, each labelled with a node's name."""

    def __init__(
        self, problem: Problem, joints: Joints, settings: Settings, recursion: Recursion, *options: Any
    ) -> None:
        self.places = {name: tuple(problem.plan.positions(joint)) for name, joint in joints.items()}
        self.task = Task(problem, settings, recursion, tuple(dict.fromkeys(self.places.values())), *options)

    def spreads(self, outputs: Arrays, last: int | None = None) -> dict[str, MeanCov]:
        """The means and covariances in the task's `outputs`, by label."""
        tensors = ((name, *programs.moments_of(places, last)) for name, places in self.places.items())
        return {name: MeanCov(outputs[mean.name], outputs[cov.name]) for name, mean, cov in tensors}
