"""Guards that give NaN in exported code where the library would rerun an observed Gaussian precisely.

Floats cannot tell a singular covariance from a nearly singular one. So once its parameters change, a
covariance may have only as many tiny pivots as it has zero pivots at all values of those parameters.
"""

import random
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from sympy.polys.matrices import DomainMatrix

from symbcpd.errors import LimitError
from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.inference.discrete.high_precision import covariances, hides_noise, tables_of, thin_covariances
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import constant, length, where
from symbcpd.kernels.ir.tensors import tensors_of
from symbcpd.network.distributions.base import Let
from symbcpd.network.graph import Values
from symbcpd.network.rounding import UNRELIABLE_PIVOT
from symbcpd.network.variables import Parameter
from symbcpd.symbolic.floats.stable_forms import stable


class NoiseGuards:
    """A semiring's `guarded` and `guard`; and `coefficients`, the problem's with those that they add."""

    def __init__(self, problem: Problem, steps: Any = length, looped: Set[DensityTerm] = frozenset()) -> None:
        if hides_noise(problem):
            raise LimitError(
                "a covariance is too nearly singular for exported code, which computes in floats. "
                "Write its node as scalar nodes, each given those before it."
            )
        self._steps, self._network = steps, problem.network
        self.coefficients = dict(problem.coefficients)
        terms = {term for step in problem.plan.steps for term in step.terms} - looped
        settable = {term for term in terms if any(map(self._parameters, term.cases))}
        singular = settable & {term for term, _ in thin_covariances(problem)}
        self._regular = settable - singular
        self.guarded = frozenset(term for term in terms if term.may_lose_noise or term in settable)
        self._most_tiny: dict[DensityTerm, dict[Case, sp.Expr]] = defaultdict(dict)
        unset = {name: replace(each, values=Values({})) for name, each in problem.coefficients.items()}
        for at, (term, case, scope) in enumerate(covariances(problem)):
            if term in singular and self._parameters(case):
                matrices = tables_of(case.distribution.variance, scope, unset, exact=True)
                counts = np.reshape([*map(_least_nullity, matrices)], [axis.size for axis in scope])
                nullity = constant(f"nullity {at}", counts.astype(float))[scope]
                is_changed = less(0, self._changes(f"changes {at}", case))
                self._most_tiny[term][case] = where(is_changed, nullity, matrices.shape[-1])

    def guard(self, term: DensityTerm, let: Let) -> sp.Expr:
        found = term.noise_guard(let, self._steps, term in self._regular)
        if not (most_tiny := self._most_tiny.get(term)):
            return found

        def guard_of(case: Case) -> sp.Expr:
            if case not in most_tiny:
                return sp.S.Zero
            return where(less(most_tiny[case], let(_tiny_pivots(case.distribution, let))), sp.nan, 0)

        return found + term.over_cases(guard_of, 0)

    def _parameters(self, case: Case) -> dict[str, Parameter]:
        """Those that a case's covariance reads."""
        tensors = tensors_of(sp.Tuple(*sp.flatten(case.distribution.covariances)))
        read = (each for each in self.coefficients.values() if each.tensor in tensors)
        formulas = sp.Tuple(*(formula for each in read for _, formula in each.symbolic_entries()))
        names = {each.name for each in formulas.atoms(sp.Symbol)}
        return {name: each for name, each in self._network.parameters.items() if name in names}

    def _changes(self, name: str, case: Case) -> sp.Expr:
        """How many elements of those parameters differ from their values at export."""
        same = (sp.Eq(*pair, evaluate=False) for pair in Values(self._parameters(case)).items())
        count = sp.Add(*(sp.Piecewise((0, each), (1, True)) for each in same))
        self.coefficients[name] = Coefficient(name, (), np.full((), count, object), self._network.values)
        return self.coefficients[name].tensor[()]


def _tiny_pivots(gaussian: Any, let: Let) -> sp.Expr:
    named = gaussian.map(lambda each: let(stable(each)))
    pivots = enumerate(named.decomposed(let)[1])
    return sp.Add(*(where(less(UNRELIABLE_PIVOT * named.variance[k][k], each), 0, 1) for k, each in pivots))


def _least_nullity(matrix: np.ndarray) -> int:
    """A nullity that a matrix of formulas has at all values, by the Schwartz-Zippel lemma.

    Each part that is not a rational function counts as a further unknown, which can only raise the rank.
    """
    generator = random.Random(0)
    drawn: dict[sp.Basic, sp.Expr] = defaultdict(lambda: sp.Integer(generator.getrandbits(64)))

    def at_random(formula: sp.Expr) -> sp.Expr:
        if formula.is_Add or formula.is_Mul or (formula.is_Pow and formula.exp.is_Integer):
            return formula.func(*map(at_random, formula.args))
        return formula if formula.is_Rational else drawn[formula]

    if not all(isinstance(entry, sp.Basic | Fraction | int) for entry in matrix.flat):  # it depends on data
        return 0
    numbers = sp.Matrix(matrix).applyfunc(at_random)
    return len(matrix) - DomainMatrix.from_Matrix(numbers).rank()
