"""Wide Gaussian emissions as loops over their elements, with their covariances factored in `prepare`."""

import numpy as np
import sympy as sp

from symbcpd.export.library import InDoubles
from symbcpd.inference.core.factors import Densities, DensityTerm
from symbcpd.inference.core.loops import Loops, Unalike, axes_of_vector, is_wide
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.recursions.gaussian_scores import factorise, precision_of, write_precision
from symbcpd.inference.discrete.recursions.gaussians import factor_tensors, looped, regular_factors, table_of
from symbcpd.inference.discrete.recursions.log_semirings import Wide
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Entry, Let, Statement, Tensor, map_lets, where, written
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.kernels.runners import prepare
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.rounding import UNRELIABLE_PIVOT

_FEWEST_ELEMENTS = {"Normal": 8, "MultivariateNormal": 5}  # fewer are written out, which runs faster


class WideTerms:
    """The `terms` taken as loops: Gaussians and their mixtures, with no point mass at the model's values."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._arrays = problem, dict[str, np.ndarray]()
        factors = (x for step in problem.plan.steps for x in step.factors if isinstance(x, Densities))
        placed = dict.fromkeys((term, each.scope) for each in factors for term in each.terms)
        self._placed = [pair for pair in placed if self._admit(*pair)]
        self.terms = frozenset(term for term, _ in self._placed)

    def _admit(self, term: DensityTerm, scope: Scope) -> bool:
        whole, coefficients = term.cases[0].distribution, self._problem.coefficients
        parts = whole.components if isinstance(whole, Mixture) else (whole,)
        if len(term.cases) > 1 or any(part.family not in _FEWEST_ELEMENTS for part in parts):
            return False
        if (whole.size or 1) < _FEWEST_ELEMENTS[parts[0].family] and not is_wide(whole):
            return False
        try:
            looped(Block(), term, scope)
        except Unalike:
            return False
        if not whole.covariances:
            is_fixed = all(isinstance(x, Entry) and x.tensor.name in coefficients for x in whole.spreads)
            return is_fixed and all((coefficients[x.tensor.name].floats > 0).all() for x in whole.spreads)
        read, *tensors = factor_tensors(whole, scope)
        table = table_of([part.variance for part in parts], read, coefficients)
        if not np.isfinite(table).all() or (factors := regular_factors(table)) is None:
            return False
        self._arrays |= {x.name: each.reshape(x.shape) for x, each in zip(tensors, factors, strict=True)}
        return True

    def prelude(self, precisions: bool) -> list[Statement]:
        """Statements that fill the `factor_tensors`, with NaN where a covariance is nearly singular."""
        block, outputs = Block(), set[Tensor]()
        for term, scope in self._placed:
            whole = term.cases[0].distribution
            if not whole.covariances:
                continue
            read, sds, weights = factor_tensors(whole, scope)
            if sds in outputs:
                continue
            outputs |= {sds, weights, precision_of(weights)}
            outer, _, part = Loops(block).arguments(whole)
            own, (row, column) = (*read, *outer), axes_of_vector(size := whole.size or 1)
            pivots, inverse = factorise(block, part.args[1], own, size)
            is_sound = less(UNRELIABLE_PIVOT * part.args[1].xreplace({column: row}), pivots)
            tiny = block.let("tiny", own, where(is_sound, 0, 1), "sum")
            block.set(sds[pivots.index], sp.sqrt(block.name(where(less(0, tiny), sp.nan, pivots))))
            block.set(weights[inverse.index], inverse)
            if precisions:
                write_precision(block, precision_of(weights)[inverse.index], pivots, inverse, sp.false)
        # The rest of `prepare` is written in another block, whose names these must not take.
        local = written(block.statements) - outputs
        names = {x: Tensor(f"factor {x.name}", x.shape, integer=x.integer) for x in local}
        return map_lets(
            block.statements,
            lambda x: [Let(x.out.xreplace(names), x.expr.xreplace(names), x.op)],
            lambda condition: condition.xreplace(names),
        )

    def in_doubles(self, scopes: programs.Scopes, ranked: bool) -> InDoubles:
        """The self-test's expected values: from LAPACK's factors, and in logs of two parts."""
        problem = self._problem

        def run(name: str, data: Arrays) -> Arrays:
            # Paths may tie, so only the best one's probability is compared.
            semiring = Wide(best=name == "viterbi", ranked=ranked, looped=self.terms)
            recursion = {"filter": programs.filtering, "smooth": programs.smoothing}.get(name)
            plan = problem.plan
            program = recursion(plan, semiring, scopes) if recursion else programs.likelihood(plan, semiring)
            values = problem.values([x for x in program.parameters if x.name not in self._arrays])
            values |= {x.name: self._arrays[x.name] for x in program.parameters if x.name in self._arrays}
            columns = {x.name: data[problem.columns[x.name]] for x in program.inputs}
            return prepare(program, "numpy").bind(values)(columns)

        return run
