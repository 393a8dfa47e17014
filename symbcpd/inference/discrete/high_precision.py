"""A finite recursion in high precision, where doubles lose a Gaussian's noise.

That happens if its covariance is nearly singular, or its mean is a sum of terms far larger than its sd.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import gmpy2
import numpy as np

from symbcpd.inference.core.factors import Densities
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.constant_terms import table_of
from symbcpd.inference.discrete.recursions.semirings import Semiring
from symbcpd.inference.discrete.recursions.whitening import regular_factors
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.ir.program import Program
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.distributions.base import Matrix
from symbcpd.network.rounding import UNRELIABLE_PIVOT

_BITS = 1024
_GROWTH = 8

_precise = lru_cache(maxsize=16)(Precise)


def guarded(problem: Problem, semirings: Sequence[Semiring]) -> list[Semiring]:
    """The rings, made to notice a mean that has lost digits."""
    terms = frozenset(term for step in problem.plan.steps for term in step.terms if term.is_guarded)
    return [
        semiring if problem.situation.exact else replace(semiring, guarded=terms) for semiring in semirings
    ]


def has_covariances(problem: Problem) -> bool:
    terms = (term for step in problem.plan.steps for term in step.terms)
    return any(case.distribution.covariances for term in terms for case in term.cases)


def hides_noise(problem: Problem) -> bool:
    """Whether the parameters leave a conditional variance that is not 0, though doubles may say so."""
    for covariance in _thin_covariances(problem):
        if not all(isinstance(entry, Fraction | int) for entry in covariance.flat):
            continue
        rest = np.frompyfunc(gmpy2.mpq, 1, 1)(covariance)
        for at in range(len(rest)):
            if 0 < rest[at, at] < gmpy2.mpq(UNRELIABLE_PIVOT.p, UNRELIABLE_PIVOT.q) * covariance[at, at]:
                return True
            if rest[at, at] > 0:
                rest = rest - np.outer(rest[at], rest[at]) / rest[at, at]
    return False


def _thin_covariances(problem: Problem) -> Iterator[np.ndarray]:
    """The exact entries of those that the parameters decide, and that may be singular."""
    factors = (each for step in problem.plan.steps for each in step.factors if isinstance(each, Densities))
    for term, scope in {term: each.scope for each in factors for term in each.terms}.items():
        own = tuple(axis for axis in scope if axis in term.symbols)
        for matrix in (each.distribution.variance for each in term.cases if each.distribution.covariances):
            floats = _tables(problem, matrix, own, False)
            if np.isfinite(floats).all() and regular_factors(floats) is None:
                yield from _tables(problem, matrix, own, True)


def _tables(problem: Problem, matrix: Matrix, scope: Scope, exact: bool) -> np.ndarray:
    tables = [table_of(each, scope, problem.coefficients, exact) for row in matrix for each in row]
    return np.stack(tables, axis=-1).reshape(-1, len(matrix), len(matrix))


def redo(
    program: Program,
    parameters: Mapping[str, np.ndarray],
    inputs: Mapping[str, Any],
    lengths: np.ndarray,
    outputs: Mapping[str, np.ndarray],
    chosen: np.ndarray,
) -> None:
    """Put right the `outputs` of the `chosen` sequences, up to the first in which the model is at fault."""
    precise, ends = _precise(program), np.cumsum(lengths)
    given = {each: parameters[each.name] for each in program.parameters}
    for at in np.flatnonzero(chosen):
        first, rows = ends[at] - lengths[at], 1
        while True:  # Ever longer starts of it, so that invalid parameters cost little.
            rows = min(rows * _GROWTH, int(lengths[at]))
            part: dict[bool, Any] = {True: slice(first, first + rows), False: at}
            own = {each: inputs[each.name][part[each.rows]] for each in program.inputs}
            found = precise(given | own, rows, _BITS)
            if not float(found[LOGLIK.name][()]) < np.inf:
                outputs[LOGLIK.name][at] = np.nan
                return
            if rows == lengths[at]:
                break
        for tensor in program.outputs:
            outputs[tensor.name][part[tensor.rows]] = found[tensor.name].astype(tensor.dtype)
