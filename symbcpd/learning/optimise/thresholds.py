"""Values that only place a jump, as c does in `a*(X > c)`. They have no slope, so they are tried out."""

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import Climb, climb
from symbcpd.learning.optimise.objective import FitOptions, Objective
from symbcpd.learning.parameters.roles import steps_in

_STRIDES = 2.0 ** np.arange(12, -16, -0.5)  # as multiples of the value, or of 1 if that is 0


def across_jumps(objective: Objective, found: Climb, options: FitOptions) -> Climb:
    """Move the thresholds and climb again, until no move gains."""
    space = objective.space
    in_steps = np.zeros(len(space.free), bool)
    for use in objective.lifted.uses:
        for leaf in (leaf for step in steps_in(use) for leaf in space.cells.leaves(step)):
            in_steps[space.cells.of(leaf, use.finite)] = True
    in_steps[space.members] = False
    while found.converged and (in_steps & space.free).any():
        with np.errstate(all="ignore"):
            best = now = objective(found.point)
            for cell in np.flatnonzero(in_steps & space.free & (now.gradient == 0)).tolist():
                best = _moved(objective, best, cell)
        if best.objective <= now.objective + options.tolerance:
            break
        onward = climb(
            objective, best.point, max(options.iterations - len(found.history), 0), options.tolerance
        )
        found = onward._replace(history=found.history + onward.history)
    return found


def _moved(objective: Objective, now: LikelihoodValue, cell: int) -> LikelihoodValue:
    space, unit = objective.space, abs(now.point[cell]) or 1
    for stride in np.outer(_STRIDES, [unit, -unit]).ravel():
        point = now.point.copy()
        point[cell] += stride
        if space.lower[cell] < point[cell] < space.upper[cell]:
            now = max(now, objective(point), key=lambda each: each.objective)
    return now
