"""Jobs that are specialised to the present values of a model's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from symbcpd.errors import located
from symbcpd.inference.core.factors import Densities
from symbcpd.inference.core.runtime import Arrays, Recursion, Settings
from symbcpd.inference.discrete.fallbacks import Job, safest_semiring, semirings_for
from symbcpd.inference.discrete.high_precision import guarded, hides_noise
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.gaussians import arrays_for_loops, is_separable
from symbcpd.inference.discrete.recursions.semirings import Scaled
from symbcpd.kernels.ir.program import Tensor


@dataclass(frozen=True, eq=False)
class _Specialised(Problem):
    """A problem with further arrays, derived from its coefficients' values."""

    derived: Arrays

    def values(self, tensors: Sequence[Tensor]) -> Arrays:
        return super().values([each for each in tensors if each.name not in self.derived]) | self.derived


def specialised(
    problem: Problem,
    settings: Settings,
    recursion: Recursion,
    *options: Any,
    best: bool = False,
    safest: bool = False,
) -> Job:
    """The job that uses the forms in `gaussians` where the present values allow. It cannot be rebound.

    With `safest`, all its semirings have the messages of the safest.
    """
    semirings = guarded(problem, [safest_semiring(problem)] if safest else semirings_for(problem, best=best))
    if problem.situation.exact:
        return Job(problem, settings, recursion, *options, semirings=semirings)
    factors = [each for step in problem.plan.steps for each in step.factors if isinstance(each, Densities)]
    coefficients = problem.coefficients
    with located(problem.network.source):
        scopes = {term: each.scope for each in factors for term in each.terms}
        wide = {term: arrays_for_loops(term, scope, coefficients) for term, scope in scopes.items()}
        if isinstance(semirings[0], Scaled):
            separable = frozenset(x for x in problem.plan.steady.factors if is_separable(x, coefficients))
            semirings[0] = replace(semirings[0], separated=separable)
    looped = frozenset(term for term, arrays in wide.items() if arrays is not None)
    semirings = [semiring if semiring.ranked else replace(semiring, looped=looped) for semiring in semirings]
    if looped and safest and semirings[0].ranked and not (problem.has_point_mass or hides_noise(problem)):
        semirings.insert(0, replace(semirings[0], looped=looped))  # A loop gives NaN at a point mass.
    derived = {name: array for arrays in wide.values() for name, array in (arrays or {}).items()}
    own = {field.name: getattr(problem, field.name) for field in fields(problem)}
    return Job(_Specialised(**own, derived=derived), settings, recursion, *options, semirings=semirings)
