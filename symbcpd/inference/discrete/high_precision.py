"""Rerunning a finite recursion in high precision, where doubles have lost too many digits.

That happens if a Gaussian's covariance is nearly singular, if its mean is a sum of terms far larger than its
sd, if an argument cancels in a way that no rewriting removes (see `network.accuracy`), or if an outlier is so
far out that several states' log-densities round alike.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import gmpy2
import numpy as np
import sympy as sp

from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import Densities, DensityTerm
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Attempt, BoundProblem, Settings, program_of
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.plan.steps import Plan
from symbcpd.inference.discrete.recursions.gaussians import regular_factors, table_of
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Tensor, t
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.accuracy import MOST_RERUNS, too_many_reruns
from symbcpd.network.distributions.base import Matrix
from symbcpd.network.rounding import UNRELIABLE_PIVOT

_BITS = 2304  # enough for terms at the top of the range of floats to cancel down to its bottom
_GROWTH = 8
_LOST = Tensor("lost", rows=True)

_precise = lru_cache(maxsize=16)(Precise)


def guarded(problem: Problem, semirings: Sequence[Semiring]) -> list[Semiring]:
    """The semirings, made to give NaN where a mean or another argument has lost digits."""
    terms = frozenset(term for term in _terms(problem) if term.is_guarded)
    return [
        semiring if problem.situation.exact else replace(semiring, guarded=terms) for semiring in semirings
    ]


def may_fail_in_floats(problem: Problem) -> bool:
    """Whether rounding can make a valid model's likelihood NaN even without the `guarded` semirings."""
    return any(
        term.may_cancel or any(case.distribution.matrices for case in term.cases) for term in _terms(problem)
    )


def _terms(problem: Problem) -> Iterator[DensityTerm]:
    return (term for step in problem.plan.steps for term in step.terms)


def hides_noise(problem: Problem) -> bool:
    """Whether a covariance has a positive pivot so small that doubles may take it for 0."""
    for _, covariance in thin_covariances(problem):
        if not all(isinstance(entry, Fraction | int) for entry in covariance.flat):
            continue
        rest = np.frompyfunc(gmpy2.mpq, 1, 1)(covariance)
        for at in range(len(rest)):
            if 0 < rest[at, at] < gmpy2.mpq(UNRELIABLE_PIVOT.p, UNRELIABLE_PIVOT.q) * covariance[at, at]:
                return True
            if rest[at, at] > 0:
                rest = rest - np.outer(rest[at], rest[at]) / rest[at, at]
    return False


def covariances(problem: Problem) -> Iterator[tuple[DensityTerm, Case, Scope]]:
    """Each case that has a covariance, with its term and the axes of the hidden nodes that it reads."""
    factors = (each for step in problem.plan.steps for each in step.factors if isinstance(each, Densities))
    for term, scope in {term: each.scope for each in factors for term in each.terms}.items():
        own = tuple(axis for axis in scope if axis in term.symbols)
        yield from ((term, case, own) for case in term.cases if case.distribution.covariances)


def thin_covariances(problem: Problem) -> Iterator[tuple[DensityTerm, np.ndarray]]:
    """Each covariance that depends only on parameters and looks singular in doubles: its term and entries."""
    for term, case, scope in covariances(problem):
        table = partial(tables_of, case.distribution.variance, scope, problem.coefficients)
        if np.isfinite(floats := table(exact=False)).all() and regular_factors(floats) is None:
            yield from ((term, each) for each in table(exact=True))


def tables_of(
    matrix: Matrix, scope: Scope, coefficients: Mapping[str, Coefficient], exact: bool
) -> np.ndarray:
    """A matrix's values in each joint state of `scope`, along one first axis."""
    return table_of(matrix, scope, coefficients, exact).reshape(-1, len(matrix), len(matrix))


def cancelling(
    problem: Problem, numbers: BoundProblem, settings: Settings, inputs: Arrays, lengths: np.ndarray
) -> np.ndarray:
    """For each sequence, whether some argument loses its digits in it."""
    if not any(term.may_cancel for term in _terms(problem)):
        return np.zeros(len(lengths), bool)
    attempt = Attempt(numbers, settings, _lost_digits, None)
    by_step = attempt(
        {each.name: inputs[each.name] for each in attempt.program.inputs}, lengths, lengths.sum()
    )
    return np.maximum.reduceat(by_step[_LOST.name], np.cumsum(lengths) - lengths) > 0


def _lost_digits(plan: Plan, _: None) -> Program:
    """A program whose output is positive in each step where some argument loses its digits."""
    names, bodies = Block(), {}
    for step in plan.steps:
        block = names.sibling()
        losses = (term.lost_digits(block.name) for term in step.terms)
        block.set(_LOST[t], sp.Add(*(block.let("any", (), each, "max") for each in losses)))
        bodies[id(step)] = block.statements
    scan = Scan(bodies[id(plan.steady)], first=[bodies[id(step)] for step in plan.first])
    return program_of("cancellation", [scan], plan.columns, [_LOST])


def redo(
    program: Program,
    parameters: Mapping[str, np.ndarray],
    inputs: Arrays,
    lengths: np.ndarray,
    outputs: Arrays,
    chosen: np.ndarray,
    cancels: np.ndarray,
) -> None:
    """Correct the `outputs` of the `chosen` sequences.

    After one in which the model itself is at fault, only those that `cancels` marks are still worth the time.
    """
    if (count := np.count_nonzero(chosen & cancels)) > MOST_RERUNS:
        raise too_many_reruns(int(count))
    precise, starts = _precise(program), np.cumsum(lengths) - lengths
    given = {each: parameters[each.name] for each in program.parameters}
    is_faulty = False
    for at in np.flatnonzero(chosen):
        steps = 1
        while cancels[at] or not is_faulty:  # Ever longer prefixes, so that invalid parameters cost little.
            steps = min(steps * _GROWTH, int(lengths[at]))
            part: dict[bool, Any] = {True: slice(starts[at], starts[at] + steps), False: at}
            own = {each: inputs[each.name][part[each.rows]] for each in program.inputs}
            found = precise(given | own, steps, _BITS)
            if not float(found[LOGLIK.name][()]) < np.inf:
                outputs[LOGLIK.name][at], is_faulty = np.nan, True
                break
            if steps == lengths[at]:
                for tensor in program.outputs:
                    outputs[tensor.name][part[tensor.rows]] = found[tensor.name].astype(tensor.dtype)
                break
