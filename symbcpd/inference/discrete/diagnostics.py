"""Which node, and which of its constraints, made the likelihood undefined in a given step."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from symbcpd.inference.core.cases import Case, holds
from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.core.faults import Fault
from symbcpd.inference.core.runtime import Arrays, Attempt, Settings
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.inference.discrete.recursions.passes import program_of
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Tensor, missing, t, where

_FAULT = Tensor("fault", integer=True, rows=True)
_OVERFLOW = Fault("the likelihood is past the range of floats. Rescale the data, or pass exact=True.")


def diagnose(problem: Problem, inputs: Arrays, row: int, step: int) -> Fault:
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
