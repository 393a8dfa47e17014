"""Why a sequence has no likelihood, or no posterior: the row, and where there is one, the node."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.core.factors import Case, DensityTerm, holds
from symbcpd.inference.core.faults import first_fault, refuse_impossible
from symbcpd.inference.core.runtime import Arrays, Attempt, Settings
from symbcpd.inference.discrete.fallbacks import safest_semiring
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import Plan
from symbcpd.inference.discrete.recursions.passes import program_of
from symbcpd.inference.discrete.recursions.programs import running_likelihood
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Tensor, missing, t, where

_FAULT = Tensor("fault", integer=True, rows=True)


def locate(
    problem: Problem,
    settings: Settings,
    inputs: Arrays,
    lengths: np.ndarray,
    logliks: np.ndarray,
    resume: bool = False,
) -> tuple[int, int, bool]:
    """(row, its step in its sequence, whether the likelihood is undefined there and not just zero)."""
    attempt = Attempt(problem, settings, running_likelihood, safest_semiring(problem), resume)
    return first_fault(attempt, inputs, lengths, logliks, len(problem.plan.first) if resume else 0)[:3]


def refuse(problem: Problem, inputs: Arrays, place: str, row: int, step: int, undefined: bool) -> NoReturn:
    if not undefined:
        refuse_impossible(place)
    # The last row of this window runs the same step as the faulty one.
    count = min(step, len(problem.plan.first)) + 1
    window = {name: inputs[name][row + 1 - count : row + 1] for name in problem.columns}
    attempt = Attempt(problem, Settings("numpy"), _first_fault, Semiring())
    fault = int(attempt(window, np.array([count]), count)[_FAULT.name][-1])
    complaints = [text for term in problem.plan.step(step).terms for text in _complaints(term)]
    unknown = "the likelihood is past the range of floats. Rescale the data, or pass exact=True."
    raise ModelError(f"{place}: {complaints[fault] if fault >= 0 else unknown}")


def _complaints(term: DensityTerm) -> Iterator[str]:
    """One for each of `_symptoms`."""
    node = f"node {term.node!r}"
    for case in term.cases:
        for condition in case.conditions:
            yield f"{node}: {condition.message} but is not here. Correct the formula or the data."
    yield f"{node}: its density is not a number at these values. Correct the formula or the data."
    yield f"{node}: its density is infinite at this value. Correct the value, or mark it as missing."


def _symptoms(block: Block, term: DensityTerm) -> Iterator[sp.Expr]:
    """Expressions that are 1 for the states in which something is wrong."""
    for broken in term.cases:
        for condition in broken.conditions:
            relation = holds(condition, block.name)

            def fails(case: Case, broken: Case = broken, relation: sp.Basic = relation) -> sp.Expr:
                return where(relation, 0, 1) if case is broken else sp.S.Zero

            yield term.over_cases(fails, 0)
    level = block.name(term.log_density(block.name, ranked=True)[0])
    yield where(missing(level), 1, 0)
    yield where(sp.Eq(level, sp.oo, evaluate=False), 1, 0)


def _first_fault(plan: Plan, _: Semiring) -> Program:
    """For each row, the position of its first symptom, or -1."""
    names = Block()
    bodies = {}
    for step in plan.steps:
        block = names.sibling()
        symptoms = [
            block.let("any", (), each, "max") for term in step.terms for each in _symptoms(block, term)
        ]
        block.set(_FAULT[t], -1)
        for at, symptom in reversed(list(enumerate(symptoms))):
            block.set(_FAULT[t], where(sp.Gt(symptom, 0, evaluate=False), at, _FAULT[t]))
        bodies[id(step)] = block.statements
    scan = Scan(bodies[id(plan.steady)], first=[bodies[id(step)] for step in plan.first])
    return program_of("faults", [scan], plan.columns, [_FAULT])
