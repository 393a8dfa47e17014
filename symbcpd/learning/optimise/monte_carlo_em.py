"""Fitting where no recursion is exact: Monte Carlo EM, on draws from the particle smoother.

Only the nodes that prevent exact inference are drawn. EM stops far short where the draws hold most of the
information, so another method finishes. For a static network that is Monte Carlo maximum likelihood (Geyer
and Thompson), which reweights the draws. For a dynamic one it is a response surface through estimates of the
likelihood, by the grid where that is quick and else by particles.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from symbcpd.errors import CollapseWarning, DataError, Error
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.dispatch import Dispatcher, EstimateOptions
from symbcpd.inference.grid.tables import NoGrid
from symbcpd.learning.optimise import response_surface
from symbcpd.learning.optimise.ascent import OptimiserRun, hessian_diagonal, maximise
from symbcpd.learning.optimise.maxima import off_plateaus
from symbcpd.learning.optimise.objective import FitProblem, Objective
from symbcpd.learning.optimise.standard_errors import standard_errors
from symbcpd.learning.parallel import Workers
from symbcpd.network.constraints import bound
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.progress import tracked

MAX_SURFACE_SCALARS = 20
"""The most scalars for which a response surface is fitted."""
_MIN_PARTICLES, _PARTICLES, _MAX_PARTICLES = 250, 1000, 16_000
_MAX_NOISE = 0.5  # a larger standard error of the log-likelihood calls for more particles
_NOISE_OF_A_COLLAPSE = 5.0  # the standard error assumed where the filter states none
_DRAWN_ROWS, _MIN_DRAWS, _MAX_DRAWS = 20_000, 4, 32
_FINAL_DRAWS = 16  # times as many draws, for Monte Carlo maximum likelihood
_CASES_AT_ONCE = 1000
_ROUNDS_A_CHECK, _STEPS_A_ROUND = 4, 8
_MAX_CHECKS, _MAX_ROUNDS = 15, 40
_WIDEST = 0.7  # the largest sd of the design points, in a coordinate that is a log
_RARE = 0.02  # a probability that makes fewer events in all rows is as good as zero
_FASTEST_FALL = 16  # the factor by which a probability may shrink in a round
_MAX_ESCAPES, _ESCAPE = 3, 0.1  # a gain on the draws that shows a plateau
_QUICK = 0.02  # of the work that the grid is usually allowed: a fit runs it hundreds of times

Estimate = tuple[float, float]
"""A log-likelihood and its standard error."""


class LikelihoodEstimator:
    """Estimates the likelihood of fixed data, and draws its hidden values, under any network."""

    def __init__(self, data: Observations, settings: Settings, dynamic: bool) -> None:
        if not dynamic:  # cases are independent, and the smoother's memory grows with the length
            data = data._replace(lengths=np.diff(np.arange(0, data.rows, _CASES_AT_ONCE), append=data.rows))
        self._data, self._settings = data, settings

    def _dispatcher(self, network: Network) -> Any:
        return Dispatcher(bound(network), self._settings)

    def on_grid(self, network: Network, patience: float) -> Estimate | None:
        """The grid's log-likelihood and error; None if it gives up or its error is unknown."""
        with suppress(NoGrid):
            grid = self._dispatcher(network).estimator(self._data, EstimateOptions("grid", patience=patience))
            if (stderr := float((answer := grid.loglik(self._data)).accuracy.facts["stderr"])) < math.inf:
                return answer.loglik, stderr
        return None

    def loglik(self, network: Network, particles: int | None, seed: int, patience: float) -> Estimate:
        """Unless `patience` is 0, the grid is tried first."""
        if patience and (found := self.on_grid(network, patience)):
            return found
        answer = self._dispatcher(network).particle_filter(self._data, particles, seed).loglik(self._data)
        return answer.loglik, float(answer.accuracy.facts["stderr"])

    def paths(self, network: Network, particles: int | None, count: int, seed: int) -> Answer:
        method = self._dispatcher(network).particle_filter(self._data, particles, None)
        return method.sample_paths(self._data, count, seed)


def _loglik(estimator: LikelihoodEstimator, *arguments: Any) -> Estimate:
    try:
        return estimator.loglik(*arguments)
    except Error:  # values that the model does not allow
        return -math.inf, math.inf


def _refuse_constants(network: Network, data: Observations) -> None:
    """Raise on a constant column: a hidden node could narrow onto it, with unbounded likelihood."""
    for name, column in data.columns.items():
        if network.nodes[name].kind != "continuous" or network.nodes[name].input:
            continue
        for element in column.reshape(data.rows, -1).T:
            if len(seen := element[~np.isnan(element)]) > 1 and not np.ptp(seen):
                raise DataError(
                    f"column {name!r} is constant, so the likelihood may have no maximum, and an estimated "
                    "fit could not tell. Give data that varies, or leave the column out."
                )


def _can_draw(objective: Objective) -> bool:
    """Whether EM on draws can work: no free scalar sets a support or a threshold that drawn nodes meet."""
    drawn = set(objective.imputer.names)
    return not any(
        objective.space.has_free(term, edge)
        for term in objective.model.terms
        if drawn.intersection([term.node.name, *(parent.name for parent in term.cpd.parents)])
        for edge in (*term.distribution.support[:2], *term.jumps)
    )


class MonteCarloEm:
    """A Monte Carlo fit. Without an `Objective` there are no draws, and only the response surface runs."""

    def __init__(self, problem: FitProblem, workers: Workers, rng: np.random.Generator) -> None:
        data, options = problem.data, problem.options
        _refuse_constants(problem.model.original, data)
        self._problem, self._options, self._rng = problem, options, rng
        self._dynamic = problem.model.original.dynamic
        self._particles = options.particles or (_MIN_PARTICLES if self._dynamic else _PARTICLES)
        self._may_use_grid, self._patience = self._dynamic and not options.particles, 0.0
        self._workers, self._rows = workers, data.rows
        self._estimator = LikelihoodEstimator(data, options.settings, self._dynamic)
        self._placed = self._workers.place(LikelihoodEstimator, data, options.settings, self._dynamic)
        self._objective = problem if isinstance(problem, Objective) and _can_draw(problem) else None
        if self._objective:
            incomplete_units = self._objective.imputer.incomplete_units()
            self._sampler = LikelihoodEstimator(incomplete_units, options.settings, self._dynamic)
            self._draws = min(max(_DRAWN_ROWS // incomplete_units.rows, _MIN_DRAWS), _MAX_DRAWS)

    def final_loglik(self, network: Network) -> Estimate:
        """A fresh estimate with its error, since those that chose the point are biased upwards."""
        count = self._particles if self._options.particles or self._particles > _PARTICLES else None
        return self._estimator.loglik(network, count, self._seed(), float(self._may_use_grid))

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _estimates(self, points: list[np.ndarray]) -> np.ndarray:
        """A row for each point: the objective, and its standard error."""
        problem, space = self._problem, self._problem.space
        found = np.tile([-math.inf, math.inf], (len(points), 1))
        allowed = [at for at, point in enumerate(points) if space.allows(point, space.map.values(point))]
        calls = [
            (self._placed, problem.network_at(points[at]), self._particles, self._seed(), self._patience)
            for at in allowed
        ]
        for at, (loglik, stderr) in zip(allowed, self._workers.map(_loglik, calls), strict=True):
            found[at] = loglik + problem.log_prior(points[at]), min(stderr, _NOISE_OF_A_COLLAPSE)
        return found

    def _round(self, point: np.ndarray, draws: int, steps: int) -> tuple[np.ndarray, float]:
        """Draw at `point` and maximise on the draws. Returns the new point and the gain; NaN if no draws."""
        objective: Any = self._objective
        try:
            paths = self._sampler.paths(objective.network_at(point), self._particles, draws, self._seed())
        except Error:  # no particle allows some row
            return point, math.nan
        parts = objective.imputer.drawn(paths.nodes, grouped=not self._dynamic)
        objective.hold([objective.relative_to(point, part) for part in parts], Workers(None))
        found = maximise(objective, point, steps, max(self._options.tolerance, 1e-4))
        return found.point, found.history[-1] - found.history[0]

    def _checkpoints(self, point: np.ndarray) -> Iterator[tuple[np.ndarray, float, float]]:
        """After every few rounds of EM: the mean of their later half, its objective, and that one's error."""
        space = self._problem.space
        while self._objective:
            trail = []
            for _ in range(_ROUNDS_A_CHECK):
                # A transition that no draw happened to make must stay possible.
                least = np.maximum(point[space.simplex], _RARE / self._rows) / _FASTEST_FALL
                point = self._round(point, self._draws, _STEPS_A_ROUND)[0].copy()
                point[space.simplex] = space.normalised(np.maximum(point[space.simplex], least))
                point = space.interior(point)
                trail.append(space.coordinates(point))
            mean = space.point(np.mean(trail[len(trail) // 2 :], axis=0))
            ((value, stderr),) = self._estimates([mean])
            yield mean, value, stderr

    def __call__(self, starts: list[np.ndarray]) -> OptimiserRun:
        with warnings.catch_warnings(action="ignore", category=CollapseWarning):
            found = self._maximised(starts)
            for _ in range(_MAX_ESCAPES):
                if not (found.converged and self._objective):
                    return found
                better, unbounded = self._tested(found.point)
                if better is None:
                    return found._replace(unbounded=unbounded)
                onward = self._maximised([better])
                found = onward._replace(history=found.history + onward.history)
            return found._replace(converged=False)

    def _maximised(self, starts: list[np.ndarray]) -> OptimiserRun:
        point, history, has_stalled = self._by_em(starts)
        if history[-1] == -math.inf:
            return OptimiserRun(point, tuple(history), False)
        point, uninformed = self._restored(point)
        if self._objective and not self._dynamic and (found := self._by_importance_weights(point, history)):
            return found
        if self._may_use_grid and self._estimator.on_grid(self._problem.network_at(point), _QUICK):
            self._patience = 4 * _QUICK
        return self._by_response_surface(point, history, has_stalled, uninformed)

    def _tested(self, point: np.ndarray) -> tuple[np.ndarray | None, list[int]]:
        """A better point beyond a plateau, if there is one; and the scalars that have no maximum.

        The test runs on fixed draws, whose objective has no noise. A gain on it is a gain in likelihood too.
        """
        objective: Any = self._objective
        near = self._round(point, self._draws, self._options.iterations)[0] if self._dynamic else point
        if not objective.parts or (now := objective(near)).objective == -math.inf:
            return None, []
        checked = off_plateaus(objective, now, 1e-4)
        if checked.history[-1] > now.objective + _ESCAPE:
            return checked.point, []
        if unbounded := list(checked.unbounded):  # A few draws can favour the limit by chance.
            far = point.copy()
            far[unbounded] = checked.point[unbounded]
            (before, error), (after, _) = self._estimates([point, far])
            unbounded *= bool(after > before - 4 * error - _ESCAPE)
        return None, unbounded

    def _restored(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point with the model's own values where the data says nothing; and a mask of those."""
        objective, none = self._objective, np.zeros(len(point), bool)
        if not (objective and objective.parts) or (now := objective(point)).objective == -math.inf:
            return point, none
        uninformed = objective.uninformed(now) & objective.space.free
        if np.array_equal(restored := np.where(uninformed, objective.start, point), point):
            return point, uninformed
        # The draws may have missed those scalars by chance.
        (before, error), (after, _) = self._estimates([point, restored])
        return (restored, uninformed) if after >= before - 4 * error else (point, none)

    def _by_em(self, starts: list[np.ndarray]) -> tuple[np.ndarray, list[float], bool]:
        """EM from the most promising start: the point, the history, and whether the gains sank into noise."""
        trials, estimates = [], zip(starts, self._estimates(starts), strict=True)
        for start, (value, error) in tracked(estimates, "Trying starts", len(starts)):
            checkpoints = self._checkpoints(start)
            found = next(checkpoints, (start, value, error))
            trials.append((found if found[1] >= value else (start, value, error), value, checkpoints))

        def merit(trial: Any) -> tuple[bool, float]:
            (point, value, stderr), *_ = trial
            # The model's own values win a tie, so that its states keep their meanings.
            bonus = 2 * min(stderr, _MAX_NOISE) * (trial is trials[0])
            return value > -math.inf and not self._problem.space.collapsed(point).any(), value + bonus

        (point, value, stderr), first, checkpoints = max(trials, key=merit)
        history = [float(first), float(value)]
        # Where another method finishes the fit, that is quicker than EM's last steps.
        size = self._problem.space.independent(point).sum()
        least_gain = size if size <= MAX_SURFACE_SCALARS or not self._dynamic else 0.1
        most = min(_MAX_CHECKS, self._options.iterations - 1)
        for reached, value, stderr in tracked(islice(checkpoints, most), "Monte Carlo EM"):
            if not value > history[-1]:
                return point, history, True
            point = reached
            history.append(float(value))
            if history[-1] - history[-2] < max(stderr, least_gain):
                return point, history, True
        return point, history, False

    def _by_importance_weights(self, point: np.ndarray, history: list[float]) -> OptimiserRun | None:
        """Maximise the importance-sampling likelihood, and redraw until the gain is only noise."""
        objective: Any = self._objective
        draws, converged = _FINAL_DRAWS * self._draws, False
        noise = 0.05 + 2 * objective.space.independent(point).sum() / draws
        for _ in tracked(range(min(_MAX_CHECKS, self._options.iterations)), "Reweighting draws"):
            point, gain = self._round(objective.space.interior(point), draws, self._options.iterations)
            if math.isnan(gain):
                return None
            history.append(float(self._estimates([point])[0, 0]))
            if converged := bool(gain < noise):
                break
        return OptimiserRun(point, tuple(history), converged, (), partial(standard_errors, objective, point))

    def _add_particles(self, point: np.ndarray) -> bool:
        """Add particles until the estimate at `point` is precise enough. Returns whether it added any."""
        before = self._particles
        while not self._options.particles and self._particles < _MAX_PARTICLES:
            if self._estimates([point])[0, 1] <= _MAX_NOISE:
                break
            self._particles *= 4
        return self._particles > before

    def _by_response_surface(
        self, point: np.ndarray, history: list[float], has_stalled: bool, uninformed: np.ndarray
    ) -> OptimiserRun:
        """Finish on quadratics fitted to estimates, whose curvature also gives the standard errors."""
        space, objective = self._problem.space, self._objective
        moving, base = space.independent(point) & ~uninformed, space.coordinates(point)
        rare = space.simplex[point[space.simplex] < _RARE / self._rows]
        moving[rare] = False
        if not 0 < moving.sum() <= MAX_SURFACE_SCALARS:
            is_untested = has_stalled and moving.any()
            return OptimiserRun(point, tuple(history), has_stalled and not is_untested, (), None, is_untested)

        def point_at(centre: np.ndarray) -> np.ndarray:
            coordinates = base.copy()
            coordinates[moving] = centre
            return space.point(coordinates)

        scales = np.where(space.bounded | (base == 0), 0.1, 0.1 * np.abs(base))
        if objective and objective.parts and (now := objective(point)).objective > -math.inf:
            widths = hessian_diagonal(objective, now) ** -0.5
            scales = np.where(widths > 0, widths, scales)
        centre, widest = base[moving], np.where(space.bounded, _WIDEST, np.inf)[moving]
        scales = scales[moving]
        self._add_particles(point)
        while True:
            rounds = response_surface.rounds(
                lambda centres: self._estimates([*map(point_at, centres)]), centre, scales, widest, self._rng
            )
            most = min(_MAX_ROUNDS, self._options.iterations)
            for last in tracked(islice(rounds, most), "Fitting a response surface"):
                history.append(last.value)
            if not (last.converged and self._add_particles(point_at(centre := last.centre))):
                break
            scales = np.linalg.norm(np.hstack([last.curved, last.flat]), axis=1) / 2

        def variances(roots: np.ndarray) -> np.ndarray:
            steps = (point_at(last.centre + each) - point_at(last.centre - each) for each in 1e-4 * roots.T)
            return sum(((each / 2e-4) ** 2 for each in steps), np.zeros(len(point)))

        curved, flat = variances(last.curved), variances(last.flat)
        errors = np.where(curved > 3 * flat, np.sqrt(curved + flat), np.nan)
        errors[rare] = np.nan
        # Without draws, nothing tells a flat direction from a plateau.
        is_untested = last.converged and not objective and last.flat.size > 0
        converged = last.converged and not is_untested
        return OptimiserRun(point_at(last.centre), tuple(history), converged, (), errors.copy, is_untested)
