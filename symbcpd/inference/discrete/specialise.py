"""Jobs that use the `factorial` and `whitening` forms wherever the parameters' present values allow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from symbcpd.errors import located
from symbcpd.inference.core.factors import Densities
from symbcpd.inference.core.runtime import Arrays, Recursion, Settings
from symbcpd.inference.discrete.fallbacks import Job, semirings_for
from symbcpd.inference.discrete.high_precision import guarded
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.factorial import is_separable
from symbcpd.inference.discrete.recursions.semirings import Scaled
from symbcpd.inference.discrete.recursions.whitening import whitening
from symbcpd.kernels.ir.program import Tensor


@dataclass(frozen=True, eq=False)
class _Specialised(Problem):
    """A problem with further arrays, derived from its coefficients' values."""

    derived: Arrays

    def values(self, tensors: Sequence[Tensor]) -> Arrays:
        return super().values([each for each in tensors if each.name not in self.derived]) | self.derived


def specialised(
    problem: Problem, settings: Settings, recursion: Recursion, *options: Any, best: bool = False
) -> Job:
    """The job for a recursion. It may be faster than a plain `Job`, but cannot be rebound to other values."""
    semirings = guarded(problem, semirings_for(problem, best=best))
    if problem.situation.exact:
        return Job(problem, settings, recursion, *options, semirings=semirings)
    factors = [each for each in problem.plan.steady.factors if isinstance(each, Densities)]
    coefficients = problem.coefficients
    with located(problem.network.source):
        wide = {term: whitening(term, each.scope, coefficients) for each in factors for term in each.terms}
        if isinstance(semirings[0], Scaled):
            separable = frozenset(each for each in factors if is_separable(each, coefficients))
            semirings[0] = replace(semirings[0], separated=separable)
    looped = frozenset(term for term, arrays in wide.items() if arrays)
    semirings = [semiring if semiring.ranked else replace(semiring, looped=looped) for semiring in semirings]
    derived = {name: array for arrays in wide.values() for name, array in arrays.items()}
    own = {field.name: getattr(problem, field.name) for field in fields(problem)}
    return Job(_Specialised(**own, derived=derived), settings, recursion, *options, semirings=semirings)
