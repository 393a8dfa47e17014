"""Maximum likelihood for a model with plates, by BFGS on the gradient that its arrays give."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError, LimitError
from symbcpd.inference.plates.formulas import Arrays, NeedsGrounding
from symbcpd.inference.plates.method import PlateMethod
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.bfgs import bfgs_steps
from symbcpd.learning.optimise.objective import FitOptions
from symbcpd.learning.parallel import Workers
from symbcpd.learning.parameters.parameterise import ParameterisedNetwork
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.graph import Network
from symbcpd.network.plates.structure import Population

MAX_FITTED = 3000
_MOST_DIFFERENCED = 200  # the numbers for which the Hessian is worth its gradients
_RESTARTS = 8  # where a finite node is hidden
_ROUNDING = 1e-13  # of a log-likelihood, as a share of it
_NOTHING = np.empty(0)


class PlateRun(NamedTuple):
    end: LikelihoodValue
    history: list[float]
    converged: bool


class PlateObjective:
    """The log-likelihood at a point of `space`, in which a parameter in a plate is an array."""

    def __init__(self, network: Network, population: Population, values: Arrays, fixed: tuple[str, ...]):
        method = PlateMethod(network, population)
        self.anew = partial(PlateObjective, network, population, values, fixed)
        """Makes another like it, in any process."""
        # The CPDs show the bounds of such a parameter on one scalar, which its array then takes over.
        own = {name: f"`{name}`" for name in network.plates.own_values}
        arrays = {
            key: replace(
                network.parameters[name],
                name=key,
                shape=values[name].shape,
                value=np.ones(values[name].shape, int).astype(object),
            )
            for name, key in own.items()
        }
        extended = replace(network, parameters={**network.parameters, **arrays})
        self.model = ParameterisedNetwork(extended, (*fixed, *network.nodes), ())
        self.space, self.method = ParameterSpace(self.model), method
        space, places = self.space, self.space.vector.places
        self.places = {name: places[own.get(name, name)] for name in network.parameters}
        self.start, moving = space.given.copy(), space.free.copy()
        for name, key in own.items():
            space.lower[places[key]], space.upper[places[key]] = (
                space.lower[places[name]],
                space.upper[places[name]],
            )
            self.start[places[key]] = space.given[places[key]] = values[name]
            moving[places[key]], moving[places[name]] = space.free[places[name]], False
        for name, at in self.places.items():
            moving[at] &= name in method.used
        if moving.sum() > MAX_FITTED:
            raise LimitError(
                f"it has {moving.sum():,} numbers to fit, past the limit of {MAX_FITTED:,}. "
                "Make a parameter in a plate a hidden node."
            )
        self.moving = np.flatnonzero(moving)
        self.fitted = [name for name, at in self.places.items() if moving[at].any()]
        usual = np.where(np.isfinite(space.lower), space.lower + 1, np.minimum(space.upper - 1, 0))
        both = np.isfinite(space.upper - space.lower)
        usual[both] = (space.lower[both] + space.upper[both]) / 2
        self.start = np.where(np.isnan(self.start) & space.free, usual, self.start)
        self.start[space.simplex] = space.normalised(self.start[space.simplex])
        self.start = np.where(moving, space.interior(self.start), self.start)

    def values(self, point: np.ndarray) -> Arrays:
        return {name: np.asarray(point[at]) for name, at in self.places.items()}

    def at(self, point: np.ndarray) -> LikelihoodValue:
        slopes, gradient = (
            {name: np.zeros(self.places[name].shape) for name in self.fitted},
            np.zeros(len(point)),
        )
        loglik = self.method(self.values(point), slopes).loglik
        for name, each in slopes.items():
            gradient[self.places[name]] = each
        is_finite = math.isfinite(loglik) and np.isfinite(gradient[self.moving]).all()
        return LikelihoodValue(
            point, loglik, loglik if is_finite else -math.inf, gradient, _NOTHING, _NOTHING
        )

    def __call__(self, point: np.ndarray) -> LikelihoodValue:
        try:
            return self.at(point)
        except NeedsGrounding:
            return LikelihoodValue(point, -math.inf, -math.inf, np.zeros(len(point)), _NOTHING, _NOTHING)

    def moved(self, now: LikelihoodValue, indices: Any, steps: Any) -> LikelihoodValue:
        coordinates = self.space.coordinates(now.point)
        coordinates[indices] += steps
        return self(self.space.point(coordinates))

    def slopes(self, now: LikelihoodValue) -> np.ndarray:
        return self.space.gradient(now.point, now.gradient)

    def widths(self, now: LikelihoodValue) -> np.ndarray:
        """Each moving coordinate's scale, from its curvature. The members of a plate are moved together."""
        here, widths = self.space.coordinates(now.point), np.ones(len(now.point))
        together = [
            self.places[name] for name in self.fitted if name in self.model.original.plates.own_values
        ]
        alone = np.setdiff1d(self.moving, np.concatenate([np.zeros(0, int), *together]))
        for at in (*alone[:, None], *together):
            steps = 1e-5 * np.where(self.space.bounded[at], 1, 1 + np.abs(here[at]))
            if (near := self.moved(now, at, steps)).objective > -math.inf:
                curvatures = np.abs(self.slopes(near) - self.slopes(now))[at] / steps
                widths[at] = np.where(curvatures > 0, curvatures, 1) ** -0.5
        return np.where(self.space.bounded, np.minimum(widths, 2), widths)[self.moving]

    def independent(self, point: np.ndarray) -> np.ndarray:
        return self.moving[self.space.independent(point)[self.moving]]

    @np.errstate(all="ignore")
    def standard_errors(self, end: LikelihoodValue) -> np.ndarray:
        """From the observed information, by central differences of the gradient; else NaN."""
        errors, indices = np.full(len(end.point), np.nan), self.independent(end.point)
        if not 0 < len(indices) <= _MOST_DIFFERENCED:
            return errors
        steps = 1e-3 * self.widths(end)[np.searchsorted(self.moving, indices)]
        sides = [
            [self.moved(end, at, sign * step) for sign in (1, -1)]
            for at, step in zip(indices, steps, strict=True)
        ]
        information = np.array([(self.slopes(b) - self.slopes(a))[indices] for a, b in sides]) * steps / 2
        jacobian = np.array([a.point - b.point for a, b in sides]).T / 2
        # A coordinate along which the likelihood is flat, as at a bound, has no error.
        curved = information.diagonal() > np.where(self.space.bounded[indices], 1e-9, 0)
        information = (information + information.T)[np.ix_(curved, curved)] / 2
        scale = np.sqrt(information.diagonal())
        is_allowed = all(each.objective > -math.inf for pair in sides for each in pair)
        if is_allowed and curved.any() and np.linalg.eigvalsh(information / np.outer(scale, scale))[0] > 1e-7:
            errors = np.sqrt(
                (jacobian[:, curved] @ np.linalg.inv(information) * jacobian[:, curved]).sum(axis=1)
            )
            errors[indices[~curved]] = np.nan
        return errors


def fit(objective: PlateObjective, options: FitOptions) -> tuple[PlateRun, int]:
    """The best run that converged, or else the best of all; and the number of starts."""
    random, space, workers = np.random.default_rng(options.seed), objective.space, Workers(options.executor)
    with np.errstate(all="ignore"):
        starts = [first := objective.at(objective.start)]
        restarts = _RESTARTS * objective.method.has_classes if options.restarts is None else options.restarts
        scales = np.where(space.bounded, 1, np.maximum(np.abs(first.point), 1))[objective.moving]
        for _ in range(restarts):
            starts.append(objective.moved(first, objective.moving, scales * random.normal(size=len(scales))))
    possible = [(each,) for each in starts if each.objective > -math.inf]
    # A method remembers its last grids, so each start has its own, and no run depends on which came before.
    make = objective.anew if restarts or not workers.is_serial else lambda: objective
    if not (runs := list(workers.map(partial(_ascend, make, replace(options, executor=None)), possible))):
        raise DataError(
            "the data is impossible at the model's values. Correct it, or start from other values."
        )
    # A run that does not converge may be climbing a spike, where one class shrinks onto one value.
    runs = [run for run in runs if run.converged] or runs
    best = max(run.end.objective for run in runs)
    return next(run for run in runs if run.end.objective >= best - 100 * options.tolerance), len(starts)


@np.errstate(all="ignore")
def _ascend(make: Callable[[], PlateObjective], options: FitOptions, now: LikelihoodValue) -> PlateRun:
    """BFGS, started afresh until that gains nothing."""
    now = (objective := make())(now.point)
    history, moving = [now.objective], objective.moving
    while len(history) <= options.iterations:
        before, widths = now.objective, objective.widths(now)
        tolerance = max(options.tolerance, _ROUNDING * abs(before))
        if (ahead := ((objective.slopes(now)[moving] * widths) ** 2).sum() / 2) > tolerance:
            steps = bfgs_steps(objective, now, moving, widths, 0.9)  # type: ignore[arg-type]
            for now, gain in islice(steps, options.iterations + 1 - len(history)):
                history.append(now.objective)
                if gain < tolerance / 10:
                    break
        if now.objective - before <= tolerance:
            if (freed := _off_bounds(objective, now, moving[widths >= 2], tolerance)) is None:
                return PlateRun(now, history, bool(ahead < max(1e-4, 1000 * tolerance)))
            history.append((now := freed).objective)
    return PlateRun(now, history, False)


def _off_bounds(
    objective: PlateObjective, now: LikelihoodValue, flat: np.ndarray, tolerance: float
) -> LikelihoodValue | None:
    """A better point, if a scalar is so near a bound that its log hides a slope that leads away from it."""
    here, slopes = objective.space.coordinates(now.point), objective.slopes(now)
    for at in flat[objective.space.bounded[flat]][:_MOST_DIFFERENCED]:
        for share in (1, 0.75, 0.5, 0.25) if slopes[at] * here[at] <= 0 else ():
            if (found := objective.moved(now, at, -share * here[at])).objective > now.objective + tolerance:
                return found
    return None
