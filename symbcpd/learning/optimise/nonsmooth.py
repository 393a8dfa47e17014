"""Maximisation where there are kinks, by BFGS restarted from beside the best point."""

from itertools import islice

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import resolution
from symbcpd.learning.optimise.bfgs import MAX_DENSE, bfgs_steps
from symbcpd.learning.optimise.objective import Objective

_MAX_RESTARTS = 10
_MAX_TRIALS = 40


def nonsmooth_bfgs(objective: Objective, now: LikelihoodValue) -> tuple[LikelihoodValue, bool]:
    """The best point found, and whether it converged: a restart from beside it gained no more."""
    space, tolerance, rng = objective.space, objective.options.tolerance, np.random.default_rng(0)
    indices = np.flatnonzero(space.independent(now.point))
    if len(indices) > MAX_DENSE:
        return now, False
    widths = np.array([_width(objective, now, index) for index in indices.tolist()])
    for _ in range(_MAX_RESTARTS):
        # On a kink itself the gradient may point nowhere useful.
        start = space.coordinates(now.point)
        start[indices] += 1e-3 * widths * rng.normal(size=len(indices))
        reached = _bfgs(objective, objective(space.point(start)), indices, widths, resolution(tolerance, now))
        gain = reached.objective - now.objective
        now = reached if gain > 0 else now
        if gain < 100 * resolution(tolerance, now):
            return now, True
    return now, False


def _width(objective: Objective, now: LikelihoodValue, index: int) -> float:
    """A step in one coordinate that lowers the objective by about 1. It stands in for a standard error."""
    space = objective.space
    here = space.coordinates(now.point)
    step = first = 0.1 * (1 if space.bounded[index] else abs(here[index]) or 1)
    factor = 1.0
    for _ in range(_MAX_TRIALS):
        shift = step * (np.arange(len(here)) == index)
        fall = now.objective - min(objective(space.point(here + way * shift)).objective for way in (1, -1))
        if factor == (4 if fall > 1 else 1 / 4) or (space.bounded[index] and step > 1):
            return step
        factor = 1 / 4 if fall > 1 else 4
        step *= factor
    return first


def _bfgs(
    objective: Objective, now: LikelihoodValue, indices: np.ndarray, widths: np.ndarray, enough: float
) -> LikelihoodValue:
    if now.objective == -np.inf:
        return now
    recent, patience = [now.objective], 10 + 2 * len(indices)
    for new, _ in islice(bfgs_steps(objective, now, indices, widths, 0.5), 50 * patience):
        recent.append((now := new).objective)
        if len(recent) > patience and recent[-1] - recent[-patience] < enough:
            break
    return now
