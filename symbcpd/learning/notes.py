"""What the user should know of a fit: spreads that collapsed, and rows that the data never reached."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import Climb
from symbcpd.learning.optimise.monte_carlo_em import MAX_CLIMBED, Simulated
from symbcpd.learning.optimise.objective import Objective, Terrain
from symbcpd.learning.optimise.standard_errors import roughness
from symbcpd.learning.parameters.constraints import UNSEEN
from symbcpd.learning.parameters.parameterise import Use

_NAMED = 5


def verdict(
    terrain: Terrain, point: np.ndarray, best: Climb | Simulated, places: list[str]
) -> tuple[bool, tuple[str, ...]]:
    """Whether this is a maximum, and the notes. `places` are the rows that no data reached."""
    collapses, unseen = _listed(list(_collapses(terrain, point))), _listed(list(dict.fromkeys(places)))
    notes = []
    if collapses:
        notes.append(
            f"The likelihood has no maximum: the spread shrinks onto single values in {collapses}. "
            "It is held at a floor of 1e-9 of the data's spread. Tie or fix that spread, or use fewer states."
        )
    if unseen:
        notes.append(f"No data reaches {unseen}, so the values there are not estimates.")
    if isinstance(best, Simulated) and best.is_untested and not collapses:
        notes.append(
            "The fit ended where its gains were lost in the noise of the estimates, which can be short of "
            f"the maximum. Fit {MAX_CLIMBED} values or fewer at a time, each of which the data determines."
        )
    elif not best.converged and not collapses:
        notes.append(f"The fit stopped after {len(best.history) - 1} iterations, before it had converged.")
    return best.converged and not collapses, tuple(notes)


def endless_notes(terrain: Terrain, cells: Sequence[int]) -> list[str]:
    if not cells:
        return []
    return [
        f"The fit found no maximum: the likelihood levels off as {_named(terrain, cells)} grows without "
        "bound, so that value is no estimate. Fix it, or use the simpler model that is its limit."
    ]


def roughness_notes(objective: Objective, point: np.ndarray) -> Iterator[str]:
    """Why standard errors are missing. The end of a support is on its bound, which needs no note."""
    rough = roughness(objective, point)
    if (held := rough.held & ~objective.kinks.ends).any():
        yield (
            f"There is no standard error for {_named(objective, np.flatnonzero(held))}: the likelihood has "
            "a jump or a kink there. Refit to resampled data to see how it varies."
        )
    if rough.linked.any() and rough.uses is None:
        yield (
            "There are no standard errors for what is fitted along with "
            f"{_named(objective, np.flatnonzero(objective.kinks.kinked))}: the likelihood has kinks in that, "
            "and this model's Fisher information has no closed form. Refit to resampled data instead."
        )


def _named(terrain: Terrain, cells: Iterable[int]) -> str:
    return _listed([terrain.space.cells.name(cell) for cell in cells])


def _collapses(terrain: Terrain, point: np.ndarray) -> Iterator[str]:
    collapsed = terrain.space.collapsed(point)
    spreads = (guide for guide in terrain.guesser.guides if guide.role == "spread")
    places = (
        guide.use.place(tuple(at)) for guide in spreads for at in np.argwhere(collapsed[guide.cells]).tolist()
    )
    return iter(dict.fromkeys(places))


def unseen_rows(objective: Objective, now: LikelihoodValue) -> list[str]:
    """The rows of CPDs whose expected count is zero, and which hold a free cell that no other row informs."""
    space, cells = objective.space, objective.space.cells
    counts = dict(_counts(objective, now))
    if all((each > UNSEEN).all() for each in counts.values()):
        return []
    unsettled, holdings = space.free.copy(), {}
    unsettled[space.members[space.sums(np.ones(len(space.members))) == 1]] = False  # alone in its row
    for use in objective.lifted.uses:
        whole = use.distribution
        formulas = whole.args[0] if whole.family == "Mixture" else whole.expressions()
        holdings[use] = [cells.of(leaf, use.finite) for each in formulas for leaf in cells.leaves(each)]
        for held in holdings[use]:
            unsettled[held[counts[use] > UNSEEN] if use in counts else held] = False
    return [
        use.place(tuple(at))
        for use in counts
        for at in np.argwhere(np.any([unsettled[held] for held in holdings[use]], axis=0)).tolist()
    ]


def _counts(objective: Objective, now: LikelihoodValue) -> Iterator[tuple[Use, np.ndarray]]:
    """The expected number of values from each row, for the uses that hold free cells and are counted."""
    space, cells = objective.space, objective.space.cells
    uncounted = {at: each.use for at, each in enumerate(objective.regressions) if each.use.mass is None}
    moments = objective.moments(now) if any(use.cpd.finite for use in uncounted.values()) else {}
    regressed = dict.fromkeys(uncounted.values() if moments else (), 0)
    for at in uncounted.keys() & moments.keys():
        regressed[uncounted[at]] += moments[at].counts
    for use in objective.lifted.uses:
        formulas = [each for each in use.distribution.expressions() if space.moves(use, each)]
        if use.mass is not None and formulas:
            yield use, now.gradient[cells.of(use.mass, use.finite)]
        elif use in regressed:
            yield use, np.resize(regressed[use], [len(parent.coordinates) for parent in use.finite])
        elif use.distribution.family == "Categorical" and formulas and all(map(cells.is_leaf, formulas)):
            sizes = np.abs(now.point * now.gradient)
            yield use, np.sum([sizes[cells.of(each, use.finite)] for each in formulas], axis=0)


def _listed(places: list[str]) -> str:
    return "; ".join(places[:_NAMED]) + f" and {len(places) - _NAMED} more" * (len(places) > _NAMED)
