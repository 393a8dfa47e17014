"""Climbing from one start. No step is kept unless the objective has not fallen."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.parameters.constraints import ParameterSpace

_PLAIN_STEPS = 20  # of EM, before it is extrapolated
# Where L-BFGS is to finish, EM takes the first steps, and more while they gain this much.
_MIN_STEPS, _MAX_STEPS, _WORTH_A_STEP = 3, 30, 2.0
_MEMORY = 30
_MAX_PROBES = 100
_ROUNDING = 1e-13
_LONGEST_STEP = 2.0  # in the log of a bounded cell


class ObjectiveProtocol(Protocol):
    space: ParameterSpace
    solved: np.ndarray
    prior: np.ndarray
    ends_by_em: bool
    is_complete: bool

    def __call__(self, point: np.ndarray) -> LikelihoodValue: ...

    def em_update(self, now: LikelihoodValue) -> np.ndarray: ...


class OptimiserRun(NamedTuple):
    point: np.ndarray
    loglik: float
    history: tuple[float, ...]
    """The objective at the start, and after each iteration."""
    converged: bool


def maximise(
    objective: ObjectiveProtocol,
    point: np.ndarray,
    iterations: int,
    tolerance: float,
    watch: Callable[..., Any] = iter,
) -> OptimiserRun:
    """Up to `iterations` steps; fewer once the gain still to come looks smaller than `tolerance`."""
    with np.errstate(all="ignore"):
        now = objective(point)
        history = [now.objective]
        if now.objective == -np.inf:
            return OptimiserRun(point, now.loglik, tuple(history), False)
        settled: list[bool] = []
        for reached in watch(islice(_steps(objective, now, tolerance, settled), iterations)):
            now = reached
            history.append(now.objective)
    return OptimiserRun(now.point, now.loglik, tuple(history), any(settled))


def _steps(
    objective: ObjectiveProtocol, now: LikelihoodValue, tolerance: float, settled: list[bool]
) -> Iterator[LikelihoodValue]:
    """Each iteration's result. At the end, `settled` gets whether that is a maximum."""
    complete = objective.ends_by_em
    gain, count = np.inf, 0
    while complete or (
        objective.solved.any() and count < (_MAX_STEPS if gain > _WORTH_A_STEP else _MIN_STEPS)
    ):
        new = objective(objective.em_update(now))
        if count >= _PLAIN_STEPS and new.objective > now.objective:
            new = _squarem(objective, now, new)
        last, gain, count = gain, new.objective - now.objective, count + 1
        enough = resolution(tolerance, now)
        if gain < -enough:  # tied cells can make the step inexact
            break
        if gain >= 0:
            yield (now := new)
        # Gains that shrink by a steady ratio have a known sum.
        if gain <= 0 or (count > 1 and gain < last and gain / (1 - gain / last) < enough):
            if complete:
                settled.append(True)
                return
            break
    yield from _quasi_newton(objective, now, tolerance, settled)


def resolution(tolerance: float, now: LikelihoodValue) -> float:
    return max(tolerance, _ROUNDING * abs(now.objective))


def _squarem(objective: ObjectiveProtocol, start: LikelihoodValue, first: LikelihoodValue) -> LikelihoodValue:
    """Two steps of EM, and then Varadhan and Roland's squared extrapolation, if that gains more."""
    space = objective.space
    second = objective(objective.em_update(first))
    if not second.objective >= first.objective:
        return first
    a, b, c = (space.coordinates(each.point) for each in (start, first, second))
    step, curvature = b - a, c - 2 * b + a
    # Each coordinate counts by what it adds to the gain, whatever its units.
    weights = np.abs(np.where(step != 0, space.gradient(start.point, start.gradient) / step, 0))
    length = np.sqrt((weights * step**2).sum() / (weights * curvature**2).sum())
    while 1.5 < length < np.inf:
        leap = objective(space.point(a + 2 * length * step + length**2 * curvature))
        if (
            leap.objective > -np.inf
            and (landed := objective(objective.em_update(leap))).objective > second.objective
        ):
            return landed
        length /= 4
    return second


def _quasi_newton(
    objective: ObjectiveProtocol, now: LikelihoodValue, tolerance: float, settled: list[bool]
) -> Iterator[LikelihoodValue]:
    """L-BFGS in the space's coordinates, which backs away from any point that is not allowed.

    It stops when a fresh estimate of the curvatures finds no more to gain.
    """
    space = objective.space
    while True:
        began, here, gradient = (
            now.objective,
            space.coordinates(now.point),
            space.gradient(now.point, now.gradient),
        )
        scales = 1 / hessian_diagonal(objective, now)
        promise = (scales * gradient**2).sum() / 2
        pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        while (direction := _direction(gradient, pairs, scales)) @ gradient > resolution(tolerance, now) / 10:
            direction /= max(1, np.abs(direction[space.bounded]).max(initial=0) / _LONGEST_STEP)
            if (found := _search(objective, now, here, direction, direction @ gradient)) is None:
                break
            step, now = found
            change = gradient - (gradient := space.gradient(now.point, now.gradient))
            here = here + step
            if step @ change > 0:
                pairs.append((step, change))
            yield now
        if now.objective - began < (enough := resolution(tolerance, now)):
            # A line search can also fail at a kink or an edge, where the slope stays steep.
            settled.append(bool(promise < max(1e-3, enough)))
            return


def _direction(
    gradient: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]], scales: np.ndarray
) -> np.ndarray:
    direction, shares = gradient.copy(), []
    for step, change in reversed(pairs):
        shares.append(step @ direction / (step @ change))
        direction -= shares[-1] * change
    direction *= scales
    if pairs:
        step, change = pairs[-1]
        direction *= step @ change / (change @ (scales * change))
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - change @ direction / (step @ change)) * step
    return direction


def _search(
    objective: ObjectiveProtocol, now: LikelihoodValue, here: np.ndarray, direction: np.ndarray, rise: float
) -> tuple[np.ndarray, LikelihoodValue] | None:
    """A step along `direction` that gains a fair share of the `rise` that its slope promises."""
    space, length = objective.space, 1.0
    while length * rise > _ROUNDING * abs(now.objective) and length > 1e-12:
        new = objective(space.point(here + length * direction))
        if new.objective >= now.objective + 1e-4 * length * rise:
            # Where the slope has hardly eased, the objective is not concave, and a longer step gains more.
            while (
                length >= 1
                and length < 1e3
                and space.gradient(new.point, new.gradient) @ direction > 0.9 * rise
            ):
                if (
                    not (further := objective(space.point(here + 3 * length * direction))).objective
                    > new.objective
                ):
                    break
                new, length = further, 3 * length
            return length * direction, new
        length /= 4
    return None


def hessian_diagonal(objective: ObjectiveProtocol, now: LikelihoodValue) -> np.ndarray:
    """The size of the second derivative in each coordinate, roughly, so that units do not matter."""
    space = objective.space
    here, gradient = space.coordinates(now.point), space.gradient(now.point, now.gradient)
    found = np.ones(len(here))
    found[space.simplex] += np.abs(now.point * now.gradient)[space.simplex]
    probed = np.setdiff1d(np.flatnonzero(space.free), space.simplex)
    # With many cells, neighbours are probed together; they are mostly elements of one parameter.
    for indices in np.array_split(probed, min(len(probed), _MAX_PROBES)) if len(probed) else ():
        steps = np.where(
            space.bounded[indices], 1e-3, 1e-4 * np.where(here[indices] == 0, 1, np.abs(here[indices]))
        )
        for _ in range(4):
            there = here.copy()
            there[indices] += steps
            new = objective(space.point(there))
            if new.objective == -np.inf:
                steps *= -1e-3
                continue
            curvature = np.abs((space.gradient(new.point, new.gradient) - gradient)[indices] * steps)
            found[indices] = np.where(curvature > 0, curvature / steps**2, 1)
            if space.bounded[indices].all() or 1e-12 < curvature.max() < 1:
                break
            steps *= np.where(curvature > 0, np.sqrt(1e-4 / curvature), 1e4)
    return np.where(space.bounded, np.maximum(found, np.abs(gradient) / _LONGEST_STEP + 1e-8), found)
