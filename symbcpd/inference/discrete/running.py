"""Running a job on data once read: its outputs, or an error that names the row and node at fault."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core import runtime
from symbcpd.inference.core.cases import Case, holds
from symbcpd.inference.core.missing import Place, check_missing
from symbcpd.inference.core.runtime import KEY, LOGLIK, Arrays, Attempt, Fault, Settings, program_of
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.inference.discrete.recursions.programs import running_likelihood
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.inference.discrete.time_parallel import ParallelInTime
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Program, Scan, Tensor, missing, t, where
from symbcpd.network.observations import Observations
from symbcpd.symbolic.totals import NO_TOTAL

_BLOCKS = 256  # independent rows are cut into this many sequences, to fill vectors and threads
_SHORTEST_BLOCK = 64
_FAULT = Tensor("fault", integer=True, rows=True)
_OVERFLOW = Fault("the likelihood is past the range of floats. Rescale the data, or pass exact=True.")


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
    further: Arrays | None = None,
    resume: bool = False,
) -> tuple[Any, Arrays]:
    """As `run`, once missing values are checked. `further` has inputs that are given per sequence."""
    problem, inputs = job.problem, inputs_of(job.problem, data) | (further or {})
    loglik, outputs = job(inputs, lengths, data.rows)
    if runtime.is_faulty(loglik, logliks := outputs[LOGLIK.name], allow_zero):
        running = Attempt(problem, job.settings, running_likelihood, safest_semiring(problem), resume)
        skipped = len(problem.plan.first) if resume else 0
        runtime.refuse(running, inputs, lengths, logliks, place, skipped, partial(_diagnose, problem, inputs))
    return loglik, outputs


def inputs_of(problem: Problem, data: Observations) -> Arrays:
    return {name: data.columns[node] for name, node in problem.columns.items()}


def sequences_of(problem: Problem, data: Observations) -> np.ndarray:
    """The lengths of the data's sequences; or for one of independent rows, of equal blocks."""
    if problem.plan.first or len(data.lengths) > 1:
        return data.lengths
    rows = data.rows
    size = max(_SHORTEST_BLOCK, -(-rows // _BLOCKS))
    return np.array([size] * (rows // size) + [rows % size] * bool(rows % size))


def _diagnose(problem: Problem, inputs: Arrays, row: int, step: int, _: Arrays) -> Fault:
    """The first check that fails in this row of the data, which is `step` in its sequence."""
    # The last row of this window runs the same statements as the faulty one.
    count = min(step, len(problem.plan.first)) + 1
    window = {name: inputs[name][row + 1 - count : row + 1] for name in problem.columns}
    attempt = Attempt(problem, Settings("numpy"), _first_fault, Semiring())
    found = int(attempt(window, np.array([count]), count)[_FAULT.name][-1])
    return [*_checks(Block(), problem.plan.step(step))][found][0] if found >= 0 else _OVERFLOW


def _checks(block: Block, step: StepPlan) -> Iterator[tuple[Fault, sp.Expr]]:
    """Each possible fault, with an expression that is 1 for the states in which it occurs."""
    for term in step.terms:
        node, fix = f"node {term.node!r}", "Correct the formula or the data."
        for broken in term.cases:
            for condition in broken.conditions:
                relation = holds(condition, block.name)

                def fails(case: Case, broken: Case = broken, relation: sp.Basic = relation) -> sp.Expr:
                    return where(relation, 0, 1) if case is broken else sp.S.Zero

                yield Fault(f"{node}: {condition.message} but is not here. {fix}"), term.over_cases(fails, 0)
        log_density = block.name(term.log_density(block.name, ranked=True)[0])
        undefined = f"{node}: its density is not a number at these values. {fix}"
        if term.has_totals:
            undefined += f" {NO_TOTAL}"
        infinite = f"{node}: its density is infinite at this value. Correct the value, or mark it as missing."
        yield Fault(undefined), where(missing(log_density), 1, 0)
        yield Fault(infinite), where(equal(log_density, sp.oo), 1, 0)


def _first_fault(plan: Plan, _: Semiring) -> Program:
    """For each step, the position among its `_checks` of the first that fails, or -1."""
    names = Block()
    bodies = {}
    for step in plan.steps:
        block = names.sibling()
        failures = [block.let("any", (), each, "max") for _, each in _checks(block, step)]
        block.set(_FAULT[t], -1)
        for at, failure in reversed(list(enumerate(failures))):
            block.set(_FAULT[t], where(less(0, failure), at, _FAULT[t]))
        bodies[id(step)] = block.statements
    scan = Scan(bodies[id(plan.steady)], first=[bodies[id(step)] for step in plan.first])
    return program_of("faults", [scan], plan.columns, [_FAULT])
