"""Local maximisation from one start: EM, accelerated by SQUAREM, and then BFGS.

EM alone finishes where every scalar has a closed-form M-step. No accepted step lowers the objective.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.bfgs import LONGEST_STEP, MAX_DENSE, bfgs_steps
from symbcpd.learning.optimise.objective import Objective

_PLAIN_STEPS = 20  # of EM, before SQUAREM extrapolates it
# Where BFGS is to finish, EM takes the first steps, and more while each gains `_WORTH_A_STEP`.
_MIN_STEPS, _MAX_STEPS, _WORTH_A_STEP = 3, 30, 2.0
# EM's later gains are taken to average at most twice its last, and to be over within 100 iterations.
_MOST_HASTE, _HORIZON, _NEAR_RIVAL = 2, 100, 1.0
_MAX_PROBES = 100
_ROUNDING = 1e-13  # relative error of the objective
_LONGEST_RUN = 5.0  # in the log of a bounded scalar
_CURVATURE = 0.9  # Wolfe's second constant

Accept = Callable[[LikelihoodValue], None]


class OptimiserRun(NamedTuple):
    """Where a local maximisation ended."""

    point: np.ndarray
    history: tuple[float, ...]
    """The objective at the start, and after each iteration."""
    converged: bool
    unbounded: Sequence[int] = ()
    """The scalars in which the objective has no maximum, but levels off as they tend to infinity."""
    errors: Callable[[], np.ndarray] | None = None
    """Computes the scalars' standard errors on demand, once a whole fit has converged and if it has any."""
    is_untested: bool = False
    """Whether the gains were lost in the noise of estimates, with no way to tell if that is a maximum."""


class _IterationLimit(Exception):
    pass


@np.errstate(all="ignore")
def maximise(
    objective: Objective,
    point: np.ndarray,
    iterations: int,
    tolerance: float,
    rival: float = -np.inf,
    watch: Callable = iter,
) -> OptimiserRun:
    """Take up to `iterations` steps from `point`; fewer once the remaining gain looks below `tolerance`.

    EM gives up once it has collapsed, or has slowed so much that it will not reach the value `rival`.
    `watch` wraps the count of iterations, to show progress.
    """
    now = objective(point)
    history, done, converged = [now.objective], iter(watch(count(1))), False

    def accept(new: LikelihoodValue) -> None:
        nonlocal now
        now = new
        history.append(new.objective)
        if next(done) >= iterations:
            raise _IterationLimit

    def accept_em(new: LikelihoodValue) -> None:
        accept(new)
        if rival > -np.inf and len(history) > 2:
            before, gain = np.diff(history[-3:])
            reach = new.objective + _MOST_HASTE * gain * min(iterations + 1 - len(history), _HORIZON)
            if (gain < before and reach < rival - _NEAR_RIVAL) or objective.space.collapsed(new.point).any():
                raise _IterationLimit

    with suppress(_IterationLimit):
        if iterations and now.objective > -np.inf:
            converged = _em(objective, now, tolerance, accept_em) or _quasi_newton(
                objective, now, tolerance, accept
            )
    # A spread can also drift down to its floor where it does not matter, as under a hidden Gaussian.
    if objective.has_gaussians and (is_low := objective.space.collapsed(now.point)).any():
        lifted = objective(np.where(is_low, 8 * now.point, now.point))
        now = lifted if lifted.objective > now.objective - resolution(tolerance, now) else now
    return OptimiserRun(now.point, tuple(history), converged)


def resolution(tolerance: float, now: LikelihoodValue) -> float:
    """The least gain that counts: `tolerance`, or the objective's rounding error if that is larger."""
    return max(tolerance, _ROUNDING * abs(now.objective))


def _em(objective: Objective, now: LikelihoodValue, tolerance: float, accept: Accept) -> bool:
    """Take EM steps. Returns whether they converged, so that nothing is left for BFGS."""
    gain, steps = np.inf, 0
    while objective.ends_by_em or (
        objective.starts_by_em and steps < (_MAX_STEPS if gain > _WORTH_A_STEP else _MIN_STEPS)
    ):
        new = objective(objective.em_update(now))
        if steps >= _PLAIN_STEPS and new.objective > now.objective:
            new = _squarem(objective, now, new)
        last, gain, steps = gain, new.objective - now.objective, steps + 1
        enough = resolution(tolerance, now)
        if gain < -enough:  # Tied scalars can make the M-step inexact. So does a floor, with no more to gain.
            return objective.ends_by_em and bool(objective.space.collapsed(now.point).any())
        if gain >= 0:
            accept(now := new)
        # Aitken's criterion: gains that shrink by a steady ratio sum to gain / (1 - ratio).
        if gain <= 0 or (steps > 1 and gain < last and gain / (1 - gain / last) < enough):
            return objective.ends_by_em
    return False


def _squarem(objective: Objective, start: LikelihoodValue, first: LikelihoodValue) -> LikelihoodValue:
    """A second EM step, and then Varadhan and Roland's squared extrapolation if that gains more."""
    space = objective.space
    second = objective(objective.em_update(first))
    if not second.objective >= first.objective:
        return first
    a, b, c = (space.coordinates(each.point) for each in (start, first, second))
    step, change = b - a, c - 2 * b + a
    # Each coordinate counts by what it adds to the gain, whatever its units.
    weights = np.abs(np.where(step != 0, space.gradient(start.point, start.gradient) / step, 0))
    length = np.sqrt((weights * step**2).sum() / (weights * change**2).sum())
    while 1.5 < length < np.inf:
        far = objective(space.point(a + 2 * length * step + length**2 * change))
        if far.objective > -np.inf:
            stabilised = objective(objective.em_update(far))
            if stabilised.objective > second.objective:
                return stabilised
        length /= 4
    return second


def _quasi_newton(objective: Objective, now: LikelihoodValue, tolerance: float, accept: Accept) -> bool:
    """Restart BFGS with fresh scales until it gains no more. Returns whether the gradient vanishes."""
    while True:
        scales, enough = hessian_diagonal(objective, now) ** -0.5, resolution(tolerance, now)
        start, is_done = now, False
        if objective.space.free.sum() <= MAX_DENSE:
            now, is_done = _scaled_bfgs(objective, now, scales, enough, accept)
        else:
            now = _scaled_lbfgs(objective, now, scales, enough, accept)
        if is_done:
            return True
        if now.objective - start.objective < enough:
            gradient = objective.space.gradient(start.point, start.gradient)
            # A line search can also fail at a kink or an edge, where the gradient stays steep.
            predicted_gain = ((scales * gradient) ** 2).sum() / 2
            # Two scalars that a point mass pins may still be able to move together.
            return bool(predicted_gain < max(1e-3, enough) and (scales == 0).sum() < 2)


def _scaled_bfgs(
    objective: Objective, now: LikelihoodValue, scales: np.ndarray, enough: float, accept: Accept
) -> tuple[LikelihoodValue, bool]:
    """One run of BFGS, and whether it converged near enough to its start for the scales to hold."""
    space, origin = objective.space, objective.space.coordinates(now.point)
    indices = np.flatnonzero(space.free & (scales > 0))
    for new, predicted_gain in bfgs_steps(objective, now, indices, scales[indices], _CURVATURE):
        gain = new.objective - now.objective
        accept(now := new)
        if max(gain, 100 * predicted_gain) < enough:
            is_near = np.abs(space.coordinates(now.point) - origin)[space.bounded] < LONGEST_STEP
            return now, bool(is_near.all() and scales.all())
    return now, False


def _scaled_lbfgs(
    objective: Objective, start: LikelihoodValue, scales: np.ndarray, enough: float, accept: Accept
) -> LikelihoodValue:
    """One run of L-BFGS-B, in unconstrained coordinates divided by `scales`. Returns its best point."""
    from scipy.optimize import Bounds, minimize

    space, best, accepted = objective.space, start, start
    origin = space.coordinates(start.point)

    def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        new = objective(space.point(origin + scales * shift)) if shift.any() else start
        best = new if new.objective > best.objective else best
        # The line search cannot back away from an infinite or a vast loss, but does from this one.
        if not new.objective > start.objective - abs(start.objective) - 1e3:
            return 1.0, np.zeros(len(shift))
        return start.objective - new.objective, -scales * space.gradient(new.point, new.gradient)

    def after_iteration(_: object = None) -> None:
        nonlocal accepted
        if best is not accepted:
            accept(accepted := best)

    options = {"maxcor": 30, "ftol": 0.0, "gtol": np.sqrt(enough / len(scales)) / 10}
    # As a bounded scalar nears its bound the objective goes flat, and one step could overshoot by far.
    reach = np.where(space.bounded, _LONGEST_RUN / scales, np.inf)
    bounds = Bounds(-reach, reach)
    minimize(loss, 0 * scales, (), "L-BFGS-B", True, bounds=bounds, callback=after_iteration, options=options)
    after_iteration()
    return best


def hessian_diagonal(
    objective: Objective, now: LikelihoodValue, probes: int = _MAX_PROBES, columns: dict | None = None
) -> np.ndarray:
    """Roughly, |d^2 objective / d coordinate^2| for each coordinate, by differences of the gradient.

    It is infinite for a scalar that is pinned: any change of it makes the data impossible, as where it sets
    the mean of an observed value that has no noise. `columns` gets the Hessian's column for each coordinate
    that is probed alone.
    """
    space = objective.space
    here, gradient = space.coordinates(now.point), space.gradient(now.point, now.gradient)
    found = np.ones(len(here))
    found[space.simplex] += np.abs(now.point * now.gradient)[space.simplex]
    probed = np.setdiff1d(np.flatnonzero(space.free), space.simplex, assume_unique=True)
    # With many scalars, neighbours are probed together; they are mostly elements of one parameter.
    for indices in np.array_split(probed, min(len(probed), probes)) if len(probed) else ():
        sizes = np.where(here[indices] == 0, 1, np.abs(here[indices]))
        steps, refusals = np.where(space.bounded[indices], 1e-3, 1e-4 * sizes), 0
        for _ in range(4 if sizes.min() > 1e-6 else 8):  # a value next to 0 gives no hint of its units
            there = here.copy()
            there[indices] += steps
            new = objective(space.point(there))
            if new.objective == -np.inf:
                steps, refusals = -1e-3 * steps, refusals + 1
                continue
            change = space.gradient(new.point, new.gradient) - gradient
            falls = np.abs(change[indices] * steps)
            # A step that left a plateau far behind says nothing of the curvature on it.
            if columns is not None and len(indices) == 1 and (falls[0] < 1 or space.bounded[indices[0]]):
                columns[indices[0]] = change / steps
            found[indices] = np.where(falls > 0, falls / steps**2, 1)
            if space.bounded[indices].all() or 1e-12 < falls.max() < 1:
                break
            steps *= np.where(falls > 0, np.sqrt(1e-4 / falls), 1e4)
        if refusals >= 3 and len(indices) == 1:  # the last step is within rounding
            found[indices] = np.inf
    return np.where(space.bounded, np.maximum(found, np.abs(gradient) / LONGEST_STEP + 1e-8), found)
