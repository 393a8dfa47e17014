"""Maximum likelihood from many starts: choose exact or Monte Carlo fitting, and assemble the result."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy as sp

from symbcpd.errors import Error, ModelError
from symbcpd.inference.core.missing import UnsummableMissingValue
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.dispatch import Dispatcher
from symbcpd.inference.kalman.recognition import divide
from symbcpd.learning.em.imputation import nodes_to_impute
from symbcpd.learning.notes import bound_notes, convergence_notes, nonsmoothness_notes, rows_without_data
from symbcpd.learning.optimise.ascent import OptimiserRun, maximise
from symbcpd.learning.optimise.maxima import SAME_MAXIMUM, checked_maximum, search_thresholds
from symbcpd.learning.optimise.objective import FitOptions, FitProblem, Objective
from symbcpd.learning.optimise.standard_errors import standard_errors
from symbcpd.learning.parallel import Workers
from symbcpd.network.diffuse import WIDE, is_diffuse, refuse_diffuse, widened
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.progress import tracked

Points = list[np.ndarray]

_TRIAL_ITERATIONS = 15
_FINALISTS = 4
_ONE_STEP = 3  # entries in the history: the start, the step, and one that finds no more
_MAX_RESTARTS, _MIN_RESTARTS, _MAX_CLUSTERED = 32, 4, 3
_WORK_OF_RESTARTS = 1_000_000  # by default, restarts x rows x values that are not probabilities
_LEAST_VALUES = 5
_WIDENING = 2**9
_MOST_BIAS = 1e-5  # of a wide start's log-likelihood, for each diffuse value; the maximum loses its square


class FittedNetwork(NamedTuple):
    """The outcome of a fit, which `api.fit.Fit` presents."""

    problem: FitProblem
    run: OptimiserRun
    loglik: float
    stderr: float | None
    """The standard error of `loglik` if that is estimated; None if it is exact."""
    notes: list[str]
    """Warnings for the user, such as a spread that collapsed or a row of a CPD with no data."""
    starts: int

    @property
    def updates(self) -> Mapping[sp.Expr, sp.Expr]:
        """The closed-form M-steps that were derived, by parameter."""
        return self.problem.m_step.formulas if isinstance(self.problem, Objective) else {}


@np.errstate(all="ignore")
def fit(network: Network, data: Observations, options: FitOptions) -> FittedNetwork:
    if is_diffuse(network):
        return _diffuse(network, data, options)
    workers = Workers(options.executor)
    problem = _problem(network, data, replace(options, executor=None))
    if not problem.space.free.any():
        raise ModelError("there is nothing to fit. Declare parameters, or leave some out of `fixed`.")
    exact = problem if isinstance(problem, Objective) and problem.parts else None
    rng = np.random.default_rng(options.seed)
    points = [problem.initialiser.own(rng)]
    # A maximum that one M-step reaches is unique. A mean that two spreads share takes more, and may not be.
    if options.restarts is None and exact and _has_one_step(exact):
        found = _exact(exact, points, [], workers)
        if len(found.run.history) <= _ONE_STEP:
            return found
    restarts = _default_restarts(exact) if options.restarts is None else options.restarts
    if exact and restarts >= _MIN_RESTARTS:
        points += islice(problem.initialiser.clustered(rng), min(restarts // 2, _MAX_CLUSTERED))
    drawn = [problem.initialiser.draw(rng) for _ in range(restarts + 1 - len(points))]
    return (
        _exact(exact, points, drawn, workers) if exact else _estimated(problem, points + drawn, workers, rng)
    )


def _diffuse(network: Network, data: Observations, options: FitOptions) -> FittedNetwork:
    """Fit under a start that is just wide enough to have the diffuse maximum, which spares most reruns."""
    form = tuple(data.columns), data.incomplete
    if options.method or not _has_recursion(widened(network), *form):
        refuse_diffuse(network)
    seen = (column for name, column in data.columns.items() if not network.nodes[name].input)
    largest = max((np.nan_to_num(abs(column)).max() for column in seen), default=0)
    sd = min(Fraction(2) ** math.frexp(largest)[1] * _WIDENING, Fraction(WIDE))
    starts = {name: node for name, node in network.nodes.items() if node.initial == "diffuse"}
    while True:
        found = fit(widened(network, sd), data, options)
        fitted = found.problem.network_at(found.run.point)
        dispatcher = Dispatcher(replace(fitted, nodes={**fitted.nodes, **starts}), options.settings)
        engine: Any = dispatcher.exact_engine(*form)
        shift, rank = engine.loglik(data).loglik - found.loglik, engine.rank(data)
        if sd >= WIDE or abs(shift - rank * math.log(sd)) <= _MOST_BIAS * max(rank, 1):
            run = found.run._replace(history=tuple(each + shift for each in found.run.history))
            return found._replace(run=run, loglik=found.loglik + shift)
        sd *= _WIDENING


def _has_recursion(network: Network, observed: tuple[str, ...], incomplete: frozenset[str]) -> bool:
    with suppress(NoExactRecursion):
        return bool(divide(network, observed, incomplete))
    return False


def _has_one_step(objective: Objective) -> bool:
    return objective.is_complete and objective.ends_by_em and len(objective.m_step.regressions.blocks) <= 1


def _problem(network: Network, data: Observations, options: FitOptions) -> FitProblem:
    """An `Objective` if the likelihood is exact, perhaps once some nodes are imputed; else a bare problem."""
    if options.method is not None:
        from symbcpd.learning.optimise.linearised import LinearisedObjective

        return LinearisedObjective(network, data, options)
    try:
        return Objective(network, data, options)
    except (NoExactRecursion, UnsummableMissingValue):
        problem = FitProblem(network, data, options, ())
    filled = nodes_to_impute(problem.network_at(problem.start), data, options.settings)
    return problem if filled is None else Objective(network, data, options, filled)


def _exact(objective: Objective, favoured: Points, drawn: Points, workers: Workers) -> FittedNetwork:
    """Fit an exact likelihood. Workers share out the data if it has several shards, and else the starts."""
    if len(parts := objective.parts) == 1:
        best = _best(objective, favoured, drawn, workers)
    else:
        with ThreadPoolExecutor(objective.options.settings.threads or os.cpu_count()) as threads:
            objective.hold(parts, Workers(threads) if workers.is_serial else workers)
            best = _best(objective, favoured, drawn, Workers(None))
        objective.hold(parts, Workers(None))
    if best.history[-1] == -math.inf:
        _explain(objective)
    now = objective.restored(objective(best.point))
    best = best._replace(point=now.point)
    converged, notes = convergence_notes(objective, best, rows_without_data(objective, now))
    if converged:
        notes += nonsmoothness_notes(objective, now.point) + bound_notes(objective, now)
    errors = partial(standard_errors, objective, now.point, best.unbounded) if converged else None
    point, converged = objective.space.off_zero(now.point), converged and not best.unbounded
    best = best._replace(point=point, converged=converged, errors=errors)
    starts, stderr = len(favoured) + len(drawn), None if objective.options.method is None else math.nan
    return FittedNetwork(objective, best, now.loglik, stderr, notes, starts)


def _estimated(
    problem: FitProblem, points: list[np.ndarray], workers: Workers, rng: np.random.Generator
) -> FittedNetwork:
    """Fit a likelihood that can only be estimated, by Monte Carlo EM."""
    from symbcpd.learning.optimise.monte_carlo_em import MonteCarloEm

    monte_carlo = MonteCarloEm(problem, workers, rng)
    best, unseen = monte_carlo(points), []
    if best.history[-1] == -math.inf:
        _explain(problem)
    if isinstance(problem, Objective) and problem.parts:
        now = problem(best.point)
        unseen = rows_without_data(problem, now) if now.objective > -math.inf else []
    converged, notes = convergence_notes(problem, best, unseen)
    loglik, stderr = monte_carlo.final_loglik(problem.network_at(best.point))
    errors = best.errors if converged else None
    if isinstance(errors, partial):  # from the draws' Hessian, and not from a response surface
        notes += nonsmoothness_notes(*errors.args)
    if best.unbounded:
        converged, errors = False, errors and partial(_without, errors, best.unbounded)
    best = best._replace(converged=converged, errors=errors)
    return FittedNetwork(problem, best, loglik, stderr, notes, len(points))


def _without(errors: Callable[[], np.ndarray], indices: Sequence[int]) -> np.ndarray:
    found = errors()
    found[list(indices)] = np.nan
    return found


def _best(objective: Objective, favoured: Points, drawn: Points, workers: Workers) -> OptimiserRun:
    """Run a few iterations from each `drawn` start, then finish the most promising and the `favoured`.

    The first of those is the model's own values, and any others come from clusters.
    """
    options = objective.options
    placed = workers.place(type(objective), *objective.arguments) if workers.is_remote else objective

    def merit(found: OptimiserRun) -> tuple[bool, float]:
        is_sound = found.history[-1] > -math.inf and not objective.space.collapsed(found.point).any()
        return is_sound, found.history[-1]

    def heats(starts: Points, iterations: int, kept: int) -> Iterator[OptimiserRun]:
        """The runs, in heats of doubling size. One is dropped if it cannot beat `kept` of earlier heats."""
        ends, done = [-math.inf] * kept, 0
        while heat := starts[done : max(2 * done, kept, len(favoured) - 1)]:
            calls = [(placed, start, iterations, options.tolerance, sorted(ends)[-kept]) for start in heat]
            for run in workers.map(maximise, calls):
                ends += run.history[-1:] if merit(run)[0] else ()
                yield run
            done += len(heat)

    def runs(starts: Points, iterations: int, stage: str, kept: int) -> list[OptimiserRun]:
        if len(starts) == 1 and workers.is_serial:
            watch = partial(tracked, description=stage)
            return [maximise(objective, starts[0], iterations, options.tolerance, watch=watch)]
        return list(tracked(heats(starts, iterations, kept), stage, len(starts)))

    if len(drawn) > _FINALISTS and options.iterations > _TRIAL_ITERATIONS:
        trials = runs(drawn, _TRIAL_ITERATIONS, "Trying starts", _FINALISTS)
        ranked = sorted(range(len(trials)), key=lambda at: merit(trials[at]), reverse=True)
        drawn = [drawn[at] for at in ranked[:_FINALISTS]]
    # Cheap runs are all finished. So are those that a search for thresholds may yet lift.
    is_race = len(drawn) > _FINALISTS or (len(favoured) > 1 and _affordable(objective) < _MAX_RESTARTS)
    kept = 1 if is_race and not objective.kinks.jumping.any() else len(favoured + drawn)
    finished = runs([*favoured[1:], favoured[0], *drawn], options.iterations, "Fitting", kept)
    others = [search_thresholds(objective, run) for run in finished]
    own = others.pop(len(favoured) - 1)
    best = max([own, *others], key=merit)
    # Where the model's own values lead to the same maximum, their states keep their meanings.
    is_tied = merit(own)[0] == merit(best)[0] and own.history[-1] >= best.history[-1] - SAME_MAXIMUM
    best = own if is_tied else best
    is_solved = _has_one_step(objective) and len(best.history) <= _ONE_STEP
    return best if is_solved else checked_maximum(objective, best)


def _default_restarts(problem: Objective | None) -> int:
    """As many as a fixed budget of work allows; few for Gaussian models, which seldom have several maxima."""
    if problem is None:
        return _MIN_RESTARTS
    nodes = problem.model.network.nodes
    hides_states = any(node.states and name not in problem.data.columns for name, node in nodes.items())
    most = _MIN_RESTARTS if problem.has_gaussians and not hides_states else _MAX_RESTARTS
    return min(max(_affordable(problem), _MIN_RESTARTS), most)


def _affordable(problem: Objective) -> int:
    values = max(int(problem.space.free.sum()) - len(problem.space.simplex), _LEAST_VALUES)
    return _WORK_OF_RESTARTS // (sum(part.data.rows for part in problem.parts) * values)


def _explain(problem: FitProblem) -> NoReturn:
    """Raise the error that inference gives at the model's own values, which names the step at fault."""
    network, data, options = problem.network_at(problem.start), problem.data, problem.options
    dispatcher = Dispatcher(network, options.settings)
    try:
        dispatcher.gradient(data, options.method)
    except (NoExactRecursion, UnsummableMissingValue):
        from symbcpd.learning.optimise.monte_carlo_em import LikelihoodEstimator

        LikelihoodEstimator(data, options.settings, network.dynamic).paths(network, options.particles, 1, 0)
    raise Error(
        "the data has no finite log-likelihood at any start. Give the parameters values that suit it."
    )
