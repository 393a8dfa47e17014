"""Maximum likelihood from many starts: choose exact or Monte Carlo fitting, and assemble the result."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import sympy as sp

from symbcpd.errors import Error, ModelError
from symbcpd.inference.core.missing import UnsummableMissingValue
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.dispatch import Dispatcher
from symbcpd.learning.em.imputation import nodes_to_impute
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.notes import (
    bound_notes,
    convergence_notes,
    nonsmoothness_notes,
    rows_without_data,
)
from symbcpd.learning.optimise.ascent import OptimiserRun, maximise
from symbcpd.learning.optimise.maxima import SAME_MAXIMUM, checked_maximum, search_thresholds
from symbcpd.learning.optimise.monte_carlo_em import LikelihoodEstimator, MonteCarloEm
from symbcpd.learning.optimise.objective import FitOptions, FitProblem, Objective
from symbcpd.learning.optimise.standard_errors import standard_errors
from symbcpd.learning.parallel import Workers
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.progress import tracked

_TRIAL_ITERATIONS = 15
_FINALISTS = 4
_ONE_STEP = 3  # entries in the history: the start, the step, and one that finds no more
_MAX_RESTARTS, _MIN_RESTARTS = 32, 4
_ROWS_OF_RESTARTS = 200_000  # the default is as many restarts as make this many rows in all


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    """The outcome of a fit, which `api.fit.Fit` presents."""

    network: Network
    loglik: float
    stderr: float | None
    """The standard error of `loglik` if that is estimated; None if it is exact."""
    history: tuple[float, ...]
    converged: bool
    notes: tuple[str, ...]
    """Warnings for the user, such as a spread that collapsed or a row of a CPD with no data."""
    starts: int
    point: np.ndarray = field(repr=False)
    problem: FitProblem = field(repr=False)
    errors: Callable[[], np.ndarray] | None = field(repr=False)
    """Computes each scalar's standard error on demand; None if the fit did not converge."""

    @property
    def updates(self) -> Mapping[sp.Expr, sp.Expr]:
        """The closed-form M-steps that were derived, by parameter."""
        return self.problem.m_step.formulas if isinstance(self.problem, Objective) else {}


def fit(network: Network, data: Observations, options: FitOptions) -> FittedNetwork:
    workers = Workers(options.executor)
    problem = _problem(network, data, replace(options, executor=None))
    if not problem.space.free.any():
        raise ModelError("there is nothing to fit. Declare parameters, or leave some out of `fixed`.")
    rng = np.random.default_rng(options.seed)
    restarts = _default_restarts(problem, data) if options.restarts is None else options.restarts
    own = problem.initialiser.own(rng)
    if options.restarts is None and (found := _in_one_step(problem, data, own, options, workers)):
        return found
    points = [own, *(problem.initialiser.draw(rng) for _ in range(restarts))]
    if isinstance(problem, Objective) and problem.parts:
        return _exact(problem, data, points, options, workers)
    return _estimated(MonteCarloEm(problem, data, options, rng), problem, data, points, options)


def _in_one_step(
    problem: FitProblem, data: Observations, start: np.ndarray, options: FitOptions, workers: Workers
) -> FittedNetwork | None:
    """The fit, if the data is complete and one M-step reaches the maximum, which is then unique.

    Otherwise None: a mean that two spreads share needs several steps, and can have several maxima.
    """
    if not (isinstance(problem, Objective) and _has_one_step(problem)):
        return None
    found = _exact(problem, data, [start], options, workers)
    return found if len(found.history) <= _ONE_STEP else None


def _has_one_step(objective: Objective) -> bool:
    return objective.is_complete and objective.ends_by_em and len(objective.m_step.regressions.blocks) <= 1


def _problem(network: Network, data: Observations, options: FitOptions) -> FitProblem:
    """An `Objective` if the likelihood is exact, perhaps once some nodes are imputed; else a bare problem."""
    try:
        return Objective(network, data, options)
    except (NoExactRecursion, UnsummableMissingValue):
        problem = FitProblem(network, data, options)
    filled = nodes_to_impute(problem.network_at(problem.start), data, options.settings)
    return problem if filled is None else Objective(network, data, options, filled)


def _exact(
    objective: Objective, data: Observations, points: list[np.ndarray], options: FitOptions, workers: Workers
) -> FittedNetwork:
    """Fit an exact likelihood. Workers share out the data if it has several shards, and else the starts."""
    parts, portable = objective.parts, replace(options, executor=None)
    if len(parts) == 1:
        arguments = objective.model.original, data, portable, objective.imputer.names
        placed = workers.place(Objective, *arguments) if workers.is_remote else objective
        best = _best(objective, placed, points, options, workers)
    else:
        with ThreadPoolExecutor(options.settings.threads or os.cpu_count()) as threads:
            objective.hold(parts, Workers(threads) if options.executor is None else workers)
            best = _best(objective, objective, points, portable, Workers(None))
        objective.hold(parts, Workers(None))
    if best.history[-1] == -math.inf:
        _explain(objective, data, options)
    with np.errstate(all="ignore"):
        now = _restored(objective, best.point)
        converged, notes = convergence_notes(objective, now.point, best, rows_without_data(objective, now))
        if converged:
            notes += nonsmoothness_notes(objective, now.point) + bound_notes(objective, now)
    errors = partial(standard_errors, objective, now.point, best.unbounded) if converged else None
    network, converged = objective.network_at(now.point), converged and not best.unbounded
    point = objective.space.off_zero(now.point)
    return FittedNetwork(
        network, now.loglik, None, best.history, converged, (*notes,), len(points), point, objective, errors
    )


def _estimated(
    monte_carlo: MonteCarloEm,
    problem: FitProblem,
    data: Observations,
    points: list[np.ndarray],
    options: FitOptions,
) -> FittedNetwork:
    """Fit a likelihood that can only be estimated, by Monte Carlo EM."""
    best, unseen = monte_carlo(points), []
    if best.history[-1] == -math.inf:
        _explain(problem, data, options)
    if isinstance(problem, Objective) and problem.parts:
        with np.errstate(all="ignore"):
            now = problem(best.point)
            unseen = rows_without_data(problem, now) if now.objective > -math.inf else []
    converged, notes = convergence_notes(problem, best.point, best, unseen)
    network = problem.network_at(best.point)
    loglik, stderr = monte_carlo.final_loglik(network)
    errors = best.errors if converged else None
    if isinstance(errors, partial) and errors.func is standard_errors:  # and not from a response surface
        notes += nonsmoothness_notes(*errors.args)
    if errors and best.unbounded:
        converged, errors = False, partial(_without, errors, best.unbounded)
    return FittedNetwork(
        network, loglik, stderr, best.history, converged, (*notes,), len(points), best.point, problem, errors
    )


def _without(errors: Callable[[], np.ndarray], indices: Sequence[int]) -> np.ndarray:
    found = errors()
    found[list(indices)] = np.nan
    return found


def _best(
    objective: Objective, placed: Any, points: list[np.ndarray], options: FitOptions, workers: Workers
) -> OptimiserRun:
    """Run a few iterations from each start, then finish the first start and the most promising others."""

    def runs(starts: list[np.ndarray], iterations: int, stage: str) -> list[OptimiserRun]:
        if len(starts) == 1 and options.executor is None:
            watch = partial(tracked, description=stage)
            return [maximise(objective, starts[0], iterations, options.tolerance, watch)]
        calls = [(placed, start, iterations, options.tolerance) for start in starts]
        return list(tracked(workers.map(maximise, calls), stage, len(calls)))

    def merit(found: OptimiserRun) -> tuple[bool, float]:
        is_sound = found.history[-1] > -math.inf and not objective.space.collapsed(found.point).any()
        return is_sound, found.history[-1]

    if len(points) > _FINALISTS + 1 and options.iterations > _TRIAL_ITERATIONS:
        trials = runs(points[1:], _TRIAL_ITERATIONS, "Trying starts")
        ranked = sorted(range(len(trials)), key=lambda at: merit(trials[at]), reverse=True)
        points = [points[0], *(points[1 + at] for at in ranked[:_FINALISTS])]
    own, *others = (
        search_thresholds(objective, each, options) for each in runs(points, options.iterations, "Fitting")
    )
    best = max([own, *others], key=merit)
    # Where the model's own values lead to the same maximum, their states keep their meanings.
    is_tied = merit(own)[0] == merit(best)[0] and own.history[-1] >= best.history[-1] - SAME_MAXIMUM
    best = own if is_tied else best
    is_solved = _has_one_step(objective) and len(best.history) <= _ONE_STEP
    return best if is_solved else checked_maximum(objective, best, options)


def _default_restarts(problem: FitProblem, data: Observations) -> int:
    """As many as a fixed budget of rows allows; few for Gaussian models, which seldom have several maxima."""
    if not (isinstance(problem, Objective) and problem.parts):
        return _MIN_RESTARTS
    model, rows = problem.model, sum(part.data.rows for part in problem.parts)
    hides_states = any(node.states and name not in data.columns for name, node in model.network.nodes.items())
    most = _MIN_RESTARTS if problem.has_gaussians and not hides_states else _MAX_RESTARTS
    return min(max(_ROWS_OF_RESTARTS // rows, _MIN_RESTARTS), most)


def _explain(problem: FitProblem, data: Observations, options: FitOptions) -> NoReturn:
    """Raise the error that inference gives at the model's own values, which names the step at fault."""
    network = problem.network_at(problem.start)
    dispatcher = Dispatcher(network, options.settings)
    try:
        dispatcher.exact_engine(tuple(data.columns), data.incomplete).gradient(data)
    except (NoExactRecursion, UnsummableMissingValue):
        LikelihoodEstimator(data, options.settings, network.dynamic).paths(network, options.particles, 1, 0)
    raise Error(
        "the data has no finite log-likelihood at any start. Give the parameters values that suit it."
    )


def _restored(objective: Objective, point: np.ndarray) -> LikelihoodValue:
    """Reset the scalars that the data does not inform to the model's own values, whichever start won."""
    now = objective(point)
    restored = objective(np.where(objective.uninformed(now), objective.start, point))
    return restored if restored.objective >= now.objective else now
