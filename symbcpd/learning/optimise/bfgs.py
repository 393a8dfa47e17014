"""BFGS with a weak Wolfe line search, which follows the ridges that kinks make (Lewis and Overton, 2013).

SciPy's optimisers require the strong Wolfe condition, which no step across a kink may meet.
"""

from collections.abc import Iterator

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.objective import Objective

MAX_DENSE = 500
"""The most coordinates for which a dense inverse Hessian is kept."""
LONGEST_STEP = 2.0
"""In the log of a bounded scalar. Near its bound the objective goes flat, and a step could overshoot."""
_MAX_TRIALS = 40


def bfgs_steps(
    objective: Objective, now: LikelihoodValue, indices: np.ndarray, widths: np.ndarray, curvature: float
) -> Iterator[tuple[LikelihoodValue, float]]:
    """Ever better points, each with the gain predicted beyond it. `widths` scales the moving `indices`."""
    space, inverse = objective.space, np.diag(widths**2)
    here, gradient = space.coordinates(now.point), space.gradient(now.point, now.gradient)[indices]
    reach, direction = np.where(space.bounded[indices], LONGEST_STEP, np.inf), np.zeros(len(here))
    while True:
        direction[indices] = inverse @ gradient
        longest = np.min(reach / np.abs(direction[indices]), initial=np.inf)
        rise = direction[indices] @ gradient
        if (found := _weak_wolfe(objective, now, here, direction, rise, longest, curvature)) is None:
            return
        length, now, slope = found
        step, here = length * direction[indices], here + length * direction
        change = gradient - (gradient := slope[indices])
        if (overlap := step @ change) > 0:
            pulled = inverse @ change
            cross = np.outer((1 + change @ pulled / overlap) / 2 * step - pulled, step / overlap)
            inverse += cross + cross.T
        yield now, gradient @ inverse @ gradient / 2


def _weak_wolfe(
    objective: Objective,
    now: LikelihoodValue,
    here: np.ndarray,
    direction: np.ndarray,
    rise: float,
    longest: float,
    curvature: float,
) -> tuple[float, LikelihoodValue, np.ndarray] | None:
    """A step that gains enough, and cuts the slope below `curvature` times `rise`; its end and gradient.

    If there is none, as at an edge, it is the longest step that gains enough.
    """
    space, low, high, length, found = objective.space, 0.0, np.inf, min(1.0, longest), None
    for _ in range(_MAX_TRIALS):
        if not now.objective + length * rise / 16 > now.objective:  # any gain is lost in rounding
            break
        new = objective(space.point(here + length * direction))
        if (gain := new.objective - now.objective) > 1e-4 * length * rise:
            low, found = length, (length, new, slope := space.gradient(new.point, new.gradient))
            if slope @ direction <= curvature * rise or length == longest:
                break
            length = min((low + high) / 2, 4 * length, longest)
        else:  # towards the top of a parabola
            high = length
            length = (low + high) / 2 if low else length * max(0.1, 0.5 / (1 - gain / (length * rise)))
    return found
