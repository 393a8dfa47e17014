"""The warnings of a fit: no convergence, no maximum, a maximum on a bound, or values that no data informs."""

from collections.abc import Iterable, Iterator

import numpy as np
import sympy as sp

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import OptimiserRun
from symbcpd.learning.optimise.objective import FitProblem, Objective
from symbcpd.learning.optimise.standard_errors import nonsmoothness
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.learning.parameters.space import NEGLIGIBLE_COUNT

_NAMED = 5


def convergence_notes(problem: FitProblem, best: OptimiserRun, places: list[str]) -> tuple[bool, list[str]]:
    """Whether the run ended at a maximum, and notes on why not. `places` names the CPD rows without data."""
    collapses, unseen = _listed(_collapses(problem, best.point)), _listed(places)
    notes = []
    if collapses:
        notes.append(
            f"The likelihood has no maximum: the spread shrinks onto single values in {collapses}. "
            "It is held at a floor: 1e-9 of the data's for an sd, and 1e-10 for the least eigenvalue of a "
            "correlation matrix. Tie or fix that spread, or use fewer states."
        )
    if unseen:
        notes.append(f"No data reaches {unseen}, so the values there are not estimates.")
    if best.is_untested and not collapses:
        from symbcpd.learning.optimise.monte_carlo_em import MAX_SURFACE_SCALARS  # which made the run

        notes.append(
            "The fit ended where its gains were lost in the noise of the estimates, which can be short of "
            f"the maximum. Fit {MAX_SURFACE_SCALARS} values or fewer at a time, each of which the data "
            "determines."
        )
    elif not best.converged and not collapses:
        notes.append(f"The fit stopped after {len(best.history) - 1} iterations, before it had converged.")
    if best.unbounded:
        notes.append(
            f"The fit found no maximum: the likelihood levels off as {_named(problem, best.unbounded)} grows "
            "without bound, so that value is no estimate. Fix it, or use the simpler model that is its limit."
        )
    return best.converged and not collapses, notes


def bound_notes(objective: Objective, now: LikelihoodValue) -> list[str]:
    """Names the scalars whose best value is 0, although they are declared positive or negative."""
    space = objective.space

    def is_best_at_zero(index: int) -> bool:
        nearer = now.point.copy()
        nearer[index] /= 1000
        return not nearer[index] or objective(nearer).objective >= now.objective

    # At the bound the gradient points towards 0, and little is left to gain by going there.
    gains = -now.point * now.gradient
    suspects = space.excludes_zero & space.free & (now.gradient != 0) & (gains >= 0) & (gains < 1e-3)
    if not (indices := [*filter(is_best_at_zero, np.flatnonzero(suspects).tolist())]):
        return []
    return [
        f"The likelihood is highest where {_named(objective, indices)} is 0, which its declared sign rules "
        "out. It is left next to 0, with no standard error. Fix it at 0, or drop the declaration."
    ]


def nonsmoothness_notes(objective: Objective, point: np.ndarray) -> list[str]:
    """Names the scalars that lack a standard error because of a kink or a jump in the likelihood."""
    rough, notes = nonsmoothness(objective, point), []
    if (held := rough.held & ~objective.kinks.ends).any():
        notes.append(
            f"There is no standard error for {_named(objective, np.flatnonzero(held))}: the likelihood has "
            "a jump or a kink there. Refit to resampled data to see how it varies."
        )
    if rough.linked.any() and rough.terms is None:
        notes.append(
            "There are no standard errors for what is fitted along with "
            f"{_named(objective, np.flatnonzero(objective.kinks.kinked))}: the likelihood has kinks in that, "
            "and this model's Fisher information has no closed form. Refit to resampled data instead."
        )
    return notes


def _named(problem: FitProblem, indices: Iterable[int]) -> str:
    return _listed([problem.space.vector.name(index) for index in indices])


def _collapses(problem: FitProblem, point: np.ndarray) -> Iterator[str]:
    """The CPD rows whose spread has shrunk to its floor."""
    collapsed = problem.space.collapsed(point)
    for role in (role for role in problem.initialiser.roles if role.kind == "spread"):
        yield from (role.term.place(tuple(at)) for at in np.argwhere(collapsed[role.indices]).tolist())


def rows_without_data(objective: Objective, now: LikelihoodValue) -> list[str]:
    """The CPD rows whose expected count is 0, and which have a free scalar that no other row informs."""
    space, vector = objective.space, objective.space.vector
    counts = dict(_counts(objective, now))
    if all((each > NEGLIGIBLE_COUNT).all() for each in counts.values()):
        return []
    unsettled, holdings = space.free.copy(), {}
    unsettled[space.simplex[space.row_sums(np.ones(len(space.simplex))) == 1]] = False  # alone in its row
    for term in objective.model.terms:
        leaves = vector.leaves(sp.Tuple(*term.formulas))
        holdings[term] = [vector.indices(leaf, term.finite) for leaf in leaves]
        for held in holdings[term]:
            unsettled[held[counts[term] > NEGLIGIBLE_COUNT] if term in counts else held] = False
    return [
        term.place(tuple(at))
        for term in counts
        for at in np.argwhere(np.any([unsettled[held] for held in holdings[term]], axis=0)).tolist()
    ]


def _counts(objective: Objective, now: LikelihoodValue) -> Iterator[tuple[LikelihoodTerm, np.ndarray]]:
    """Each term that has free scalars, with the expected number of values from each row of its CPD."""
    space, vector = objective.space, objective.space.vector
    uncounted = {at: each.term for at, each in enumerate(objective.regressions) if each.term.counter is None}
    statistics = objective.statistics(now) if any(term.cpd.finite for term in uncounted.values()) else {}
    regressed = dict.fromkeys(uncounted.values() if statistics else (), 0)
    for at in uncounted.keys() & statistics.keys():
        regressed[uncounted[at]] += statistics[at].counts
    for term in objective.model.terms:
        if term not in space.fitted_terms:
            continue
        if term.counter is not None:
            yield term, now.gradient[space.fitted_terms[term]]
        elif term in regressed:
            yield term, np.resize(regressed[term], [len(parent.coordinates) for parent in term.finite])
        elif term.distribution.family == "Categorical":
            formulas = [each for each in term.formulas if space.has_free(term, each)]
            if all(map(vector.is_leaf, formulas)):
                yield (
                    term,
                    np.abs(now.point * now.gradient)[vector.indices_of(formulas, term.finite)].sum(axis=-1),
                )


def _listed(names: Iterable[str]) -> str:
    places = list(dict.fromkeys(names))
    return "; ".join(places[:_NAMED]) + f" and {len(places) - _NAMED} more" * (len(places) > _NAMED)
