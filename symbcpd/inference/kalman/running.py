"""Runs a Kalman program on data, and gives its outputs or an error that names the row and node at fault."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError, located
from symbcpd.inference.core.missing import Place, check_missing
from symbcpd.inference.core.problem import Joint
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.core.runtime import (
    LOGLIK,
    Arrays,
    Attempt,
    Fault,
    Recursion,
    Settings,
    is_faulty,
    refuse,
    total_of,
)
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.batches import SharedCovarianceBatch, batch_of, could_share
from symbcpd.inference.kalman.reruns import CheckedAttempt
from symbcpd.inference.kalman.system import SMALLEST_SD, Mode, Problem, start_tensors
from symbcpd.network.observations import Observations

Joints = dict[str, Joint]
_SHARING: dict[Recursion, bool] = {
    programs.likelihood: True,
    programs.path_likelihood: True,
    programs.filtering: True,
    programs.smoothing: False,
    programs.decoding: True,
}
"""The recursions whose covariances a batch can share, and whether those depend on earlier steps alone."""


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
            return Attempt(self.problem, self._settings, self._recursion, Mode(exact=True), *self._options)
        return CheckedAttempt(self.problem, self._settings, self._recursion, *self._options)

    def __call__(self, data: Observations, *, allow_zero: bool = False, **further: Any) -> tuple[Any, Arrays]:
        """The log-likelihood and the outputs. `further` holds inputs that are given for each sequence."""
        if self.problem.readings:
            check_missing(self.problem.readings, data, data.place)
        return self.run(data, data.place, further, allow_zero=allow_zero)

    def run(
        self, data: Observations, place: Place, further: Mapping[str, np.ndarray], *, allow_zero: bool = False
    ) -> tuple[Any, Arrays]:
        """As a call, without the check that no needed parent is missing."""
        inputs = self.inputs(data)
        inputs.update(further)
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
        is_causal = (
            _SHARING.get(self._recursion) if could_share(self.problem, self._settings, lengths) else None
        )
        if is_causal is None or any(self._options[1:]):
            return self.attempt
        known, batch = self._batch
        if known != (key := lengths.tobytes()):
            batch = batch_of(
                self.problem, self._settings, lengths, self._recursion, *self._options, is_causal=is_causal
            )
            self._batch = key, batch
        return batch or self.attempt

    def refuse(
        self, inputs: Arrays, lengths: np.ndarray, logliks: np.ndarray, place: Place, resume: bool = False
    ) -> NoReturn:
        """Find the first step whose log-likelihood is not finite, and raise an error that says why."""
        system = self.problem.plan
        diagnosis = Task(self.problem, self._settings, programs.diagnosis, resume).attempt

        def diagnose(row: int, step: int, outputs: Arrays) -> Fault:
            if (faulty := int(outputs[programs.FAULTY.name][step])) < 0:
                return Fault(
                    "a mean or variance has grown past the range of floats. "
                    "Rescale the data, or pass exact=True."
                )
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
