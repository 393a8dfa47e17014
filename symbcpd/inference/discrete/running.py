"""Running a job on data that has been read: its outputs, or an error that names the row at fault."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symbcpd.inference.core.faults import is_faulty, refuse
from symbcpd.inference.core.missing import Place, check_missing
from symbcpd.inference.core.runtime import KEY, LOGLIK, Arrays, Attempt
from symbcpd.inference.discrete.diagnostics import diagnose
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.programs import running_likelihood
from symbcpd.inference.discrete.time_parallel import ParallelInTime
from symbcpd.network.observations import Observations

_BLOCKS = 256  # independent rows are cut into this many sequences, to fill vectors and threads
_SHORTEST_BLOCK = 64


def run(
    job: Job,
    data: Observations,
    *,
    allow_zero: bool = False,
    draws: np.random.Generator | None = None,
    in_parallel: ParallelInTime | None = None,
) -> tuple[Any, Arrays]:
    """The log-likelihood and the job's outputs. Impossible data is an error, unless `allow_zero`."""
    problem = job.problem
    if problem.readings:
        check_missing(problem.readings, data, data.place)
    if in_parallel and (found := in_parallel(inputs_of(problem, data), data.rows)):
        return found
    lengths = sequences_of(problem, data)
    keys = None if draws is None else {KEY.name: draws.integers(2**52, size=len(lengths))}
    return run_sequences(job, data, lengths, data.place, allow_zero, keys)


def run_sequences(
    job: Job,
    data: Observations,
    lengths: np.ndarray,
    place: Place,
    allow_zero: bool = False,
    further: Mapping[str, np.ndarray] | None = None,
    resume: bool = False,
) -> tuple[Any, Arrays]:
    """As `run`, once missing values are checked. `further` has inputs that are given per sequence."""
    problem = job.problem
    inputs = inputs_of(problem, data)
    if further:
        inputs.update(further)
    loglik, outputs = job(inputs, lengths, data.rows)
    if is_faulty(loglik, logliks := outputs[LOGLIK.name], allow_zero):
        running = Attempt(problem, job.settings, running_likelihood, safest_semiring(problem), resume)
        skipped = len(problem.plan.first) if resume else 0
        refuse(
            running,
            inputs,
            lengths,
            logliks,
            place,
            skipped,
            lambda row, step, _: diagnose(problem, inputs, row, step),
        )
    return loglik, outputs


def inputs_of(problem: Problem, data: Observations) -> Arrays:
    """The data's columns, by the names of the program's inputs."""
    return {name: data.columns[node] for name, node in problem.columns.items()}


def sequences_of(problem: Problem, data: Observations) -> np.ndarray:
    """The lengths of the data's sequences; or if the rows are independent, of equal blocks."""
    if problem.plan.first:
        return data.lengths
    rows = data.rows
    size = max(_SHORTEST_BLOCK, -(-rows // _BLOCKS))
    return np.array([size] * (rows // size) + [rows % size] * bool(rows % size))
