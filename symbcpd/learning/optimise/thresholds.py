"""A search over thresholds, such as c in `a*(X > c)`, in which the likelihood has zero gradient."""

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import OptimiserRun
from symbcpd.learning.optimise.objective import FitOptions, Objective
from symbcpd.learning.parameters.roles import jumps_in

_STRIDES = 2.0 ** np.arange(12, -16, -0.5)  # as multiples of the value, or of 1 if that is 0


def search_thresholds(objective: Objective, found: OptimiserRun, options: FitOptions) -> OptimiserRun:
    """Try other values for each threshold and maximise again, until that gains nothing."""
    space = objective.space
    is_threshold = np.zeros(len(space.free), bool)
    for term in objective.model.terms:
        is_threshold[space.indices_in(term, *jumps_in(term))] = True
    is_threshold[space.simplex] = False
    while found.converged and (is_threshold & space.free).any():
        with np.errstate(all="ignore"):
            best = now = objective(found.point)
            for index in np.flatnonzero(is_threshold & space.free & (now.gradient == 0)).tolist():
                best = _moved(objective, best, index)
        if best.objective <= now.objective + options.tolerance:
            break
        found = found.continued(objective, best.point, options)
    return found


def _moved(objective: Objective, now: LikelihoodValue, index: int) -> LikelihoodValue:
    """The best point found by shifting one scalar both ways, in ever smaller strides."""
    space, unit = objective.space, abs(now.point[index]) or 1
    for stride in np.outer(_STRIDES, [unit, -unit]).ravel():
        point = now.point.copy()
        point[index] += stride
        if space.lower[index] < point[index] < space.upper[index]:
            now = max(now, objective(point), key=lambda each: each.objective)
    return now
