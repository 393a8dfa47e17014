"""BFGS with a weak Wolfe line search, which follows the ridges that kinks make (Lewis and Overton, 2013).

SciPy's optimisers require the strong Wolfe condition, which no step across a kink may meet.
"""

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import resolution
from symbcpd.learning.optimise.objective import Objective

_MAX_SCALARS = 500
_MAX_RESTARTS = 10
_MAX_TRIALS = 40


def nonsmooth_bfgs(objective: Objective, now: LikelihoodValue) -> tuple[LikelihoodValue, bool]:
    """The best point found, and whether it converged: a restart from beside it gained no more."""
    space, tolerance, rng = objective.space, objective.options.tolerance, np.random.default_rng(0)
    indices = np.flatnonzero(space.independent(now.point))
    if len(indices) > _MAX_SCALARS:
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
    space, inverse, recent = objective.space, np.diag(widths**2), [now.objective]
    here, gradient = space.coordinates(now.point), space.gradient(now.point, now.gradient)[indices]
    patience = 10 + 2 * len(indices)
    for _ in range(50 * patience):
        direction = np.zeros(len(here))
        direction[indices] = inverse @ gradient
        if (found := _weak_wolfe(objective, now, here, direction, direction[indices] @ gradient)) is None:
            break
        length, now = found
        step, here = length * direction[indices], here + length * direction
        change = gradient - (gradient := space.gradient(now.point, now.gradient)[indices])
        pulled, overlap = inverse @ change, step @ change
        inverse += (1 + change @ pulled / overlap) * np.outer(step, step) / overlap
        inverse -= (np.outer(pulled, step) + np.outer(step, pulled)) / overlap
        recent.append(now.objective)
        if len(recent) > patience and recent[-1] - recent[-patience] < enough:
            break
    return now


def _weak_wolfe(
    objective: Objective, now: LikelihoodValue, here: np.ndarray, direction: np.ndarray, rise: float
) -> tuple[float, LikelihoodValue] | None:
    """A step that gains enough, and after which the directional derivative is below half of `rise`."""
    space, low, high, length = objective.space, 0.0, np.inf, 1.0
    for _ in range(_MAX_TRIALS if rise > 0 else 0):
        new = objective(space.point(here + length * direction))
        if not new.objective > now.objective + 1e-4 * length * rise:
            high = length
        elif space.gradient(new.point, new.gradient) @ direction > rise / 2:
            low = length
        else:
            return length, new
        length = (low + high) / 2 if high < np.inf else 2 * length
    return None
