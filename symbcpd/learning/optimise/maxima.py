"""Testing that an optimiser stopped at a maximum, and moving on from a plateau, a saddle point or a kink.

The gradient is small at all of these. So each coordinate is probed until the objective changes. Unless the
Hessian settles it, the optimiser is restarted from a perturbed point, and returns only to a maximum.
"""

from typing import NamedTuple

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import OptimiserRun, hessian_diagonal, maximise, resolution
from symbcpd.learning.optimise.nonsmooth import nonsmooth_bfgs
from symbcpd.learning.optimise.objective import Objective

SAME_MAXIMUM = 1e-5
_MAX_ROUNDS = 20
_MAX_LINES = 100
_PROBES_AFTER_EM = 16  # there the widths only scale a perturbation
_MAX_HALVINGS = 40
_MAX_RETRIALS, _RETRIAL_ITERATIONS = 5, 200
_SMALL_FALL = 1e-2  # a larger fall may have stepped over a rise
_FLAT, _PLAINLY_CURVED = 1e-6, 1e-2  # curvatures, relative to those along the coordinates
_FIRM = 4
_WIDEST_LOG = 700.0
_RARE = 1e-2  # an expected count at which EM raises a probability too slowly to notice
_STRIDES = 2.0 ** np.arange(12, -16, -0.5)  # as multiples of the value, or of 1 if that is 0


class _LineProbe(NamedTuple):
    """What a probe along a line found: a better point, a fall of the objective, or neither."""

    better: LikelihoodValue | None = None
    falls: bool = False
    starts_flat: bool = False


def checked_maximum(objective: Objective, found: OptimiserRun) -> OptimiserRun:
    """Carry on the run until it passes the tests of a maximum; if it never does, it is not converged."""
    kinks, options = objective.kinks, objective.options
    for _ in range(_MAX_ROUNDS):
        if found.history[-1] == -np.inf or objective.space.collapsed(found.point).any():
            return found
        if len(found.history) > options.iterations and not found.converged:
            break
        now = objective(found.point)
        if (kinks.kinked | kinks.switched).any():
            now, has_settled = nonsmooth_bfgs(objective, now)
            is_stationary = found.converged if kinks.ends.any() else has_settled
            found = search_thresholds(objective, _moved(found, now)._replace(converged=is_stationary))
            now = objective(found.point)
        found = _moved(found, now := objective.restored(now))  # What is tested must be what is reported.
        test = _MaximumTest(objective, now, options.tolerance)
        is_peak = test.is_peak()
        if (better := test.along_lines(is_peak) or (None if is_peak else test.after_perturbing())) is None:
            return found._replace(unbounded=test.unbounded)
        found = search_thresholds(objective, _continued(objective, found, better.point))
    return found._replace(converged=False)


def _moved(run: OptimiserRun, now: LikelihoodValue) -> OptimiserRun:
    return run._replace(
        point=now.point, history=run.history + (now.objective,) * (now.objective > run.history[-1])
    )


def _continued(objective: Objective, run: OptimiserRun, point: np.ndarray) -> OptimiserRun:
    """The run, carried on from a better `point` for the iterations that are left."""
    options = objective.options
    onward = maximise(objective, point, max(options.iterations - len(run.history), 0), options.tolerance)
    return onward._replace(history=run.history + onward.history)


def off_plateaus(objective: Objective, now: LikelihoodValue, tolerance: float) -> OptimiserRun:
    """Like `checked_maximum`, but with line probes only, since an objective made of draws is costly."""
    found = OptimiserRun(now.point, (now.objective,), True)
    for _ in range(_MAX_ROUNDS):
        test = _MaximumTest(objective, objective(found.point), tolerance)
        if (better := test.along_lines()) is None:
            return found._replace(unbounded=test.unbounded)
        found = maximise(objective, better.point, _RETRIAL_ITERATIONS, tolerance)
    return found


class _MaximumTest:
    """Searches around one point for a better one."""

    def __init__(self, objective: Objective, now: LikelihoodValue, tolerance: float) -> None:
        self._objective, self._now, self._tolerance = objective, now, tolerance
        space = self._space = objective.space
        self._here, self._gradient = space.coordinates(now.point), space.gradient(now.point, now.gradient)
        probes = _PROBES_AFTER_EM if objective.ends_by_em else _MAX_LINES
        self._columns: dict[int, np.ndarray] = {}
        self._widths = hessian_diagonal(objective, now, probes, self._columns) ** -0.5
        """Standard errors with all other coordinates held, roughly."""
        self._noticed = 10 * resolution(tolerance, now)
        self.unbounded: list[int] = []

    def along_lines(self, is_peak: bool = False) -> LikelihoodValue | None:
        """A better point along some coordinate, if there is one. Also fills in `unbounded`."""
        space, here = self._space, self._here
        # First the probabilities that are next to 0, but whose gradient says that they should rise.
        counts = self._objective.expected_counts(self._now)
        is_pulled = (counts < _RARE) & (self._gradient[space.simplex] > 1e-3 * counts)
        for index in space.simplex[is_pulled][:_MAX_LINES].tolist():
            if better := self._follow(self._unit(index), 1, _WIDEST_LOG).better:
                return better
        indices, is_loose = self._doubtful_scalars(is_peak), self._widths > 30 * np.abs(here)
        for index in indices.tolist():
            size, width = abs(here[index]) or 1, self._widths[index]
            reach = _WIDEST_LOG if space.bounded[index] else max(4096 * size, 100 * width)
            first = min(0.03 * width, 0.1 if space.bounded[index] else 0.01 * size)
            up, down = (self._follow(way * self._unit(index), first, reach) for way in (1, -1))
            better = up.better or down.better or (None if up.falls and down.falls else self._near_zero(index))
            if better:
                return better
            is_loose[index] |= up.starts_flat and down.starts_flat
            if up.falls != down.falls and np.isinf((space.lower if up.falls else space.upper)[index]):
                self._note_unbounded([index])
        # Weights that separate classes must grow together.
        loose = indices[(is_loose & ~space.bounded)[indices]]
        ray = np.where(np.isin(np.arange(len(here)), loose), here, 0)
        for direction in (ray, self._flat_part(indices[~space.bounded[indices]])):
            if np.count_nonzero(direction) > 1:
                outward, inward = self._follow(direction, 1 / 64, 64), self._follow(-direction, 1 / 64, 1)
                if better := outward.better or inward.better:
                    return better
                if inward.falls and not outward.falls:
                    self._note_unbounded(np.flatnonzero(np.abs(direction) > 1e-3 * np.abs(here)).tolist())
        return None

    def _hessian(self, indices: np.ndarray, units: np.ndarray) -> np.ndarray:
        found = np.array([self._columns[at][indices] for at in indices]).T * np.outer(units, units)
        return np.nan_to_num(found, posinf=0, neginf=0)

    def is_peak(self) -> bool:
        """Whether the objective is smooth and plainly concave here, and a Newton step gains nothing."""
        kinks, indices = self._objective.kinks, np.flatnonzero(self._space.independent(self._now.point))
        if (kinks.kinked | kinks.switched | kinks.jumping).any() or not {*indices} <= self._columns.keys():
            return False
        units = np.abs([self._columns[at][at] for at in indices.tolist()]) ** -0.5
        hessian, gradient = self._hessian(indices, units), self._gradient[indices] * units
        # Its asymmetry shows the error of the differences.
        least = np.linalg.eigvalsh(-hessian).min(initial=1) - np.linalg.norm(hessian - hessian.T)
        return bool(least > _PLAINLY_CURVED and gradient @ gradient / least < self._noticed)

    def _flat_part(self, indices: np.ndarray) -> np.ndarray:
        """The point's projection on the null space of the Hessian in these coordinates.

        Weights run off that way where only some cases are separated, and the others fix all other directions.
        """
        indices, found = indices[np.isin(indices, [*self._columns])], np.zeros(len(self._here))
        if len(widths := self._widths[indices]) > 1:
            # The gradient has no part in that space at any probe, so its left singular vectors are accurate.
            vectors, values, _ = np.linalg.svd(self._hessian(indices, widths))
            flat = vectors[:, values < _FLAT]
            found[indices] = widths * (flat @ (self._here[indices] / widths @ flat))
        return found

    def _note_unbounded(self, indices: list[int]) -> None:
        kinks = self._objective.kinks  # Beyond a kink, as in Max(0, a), a flat stretch is a maximum.
        is_smooth = ~(kinks.kinked | kinks.switched)
        self.unbounded += [at for at in indices if is_smooth[at] and at not in self.unbounded]

    def _unit(self, index: int) -> np.ndarray:
        return 1.0 * (np.arange(len(self._here)) == index)

    def _doubtful_scalars(self, is_peak: bool) -> np.ndarray:
        """The scalars to probe, least well determined first; none if EM alone did the fitting.

        At a peak, the Hessian answers for those that are several widths from 0.
        """
        objective, space = self._objective, self._space
        is_doubtful = space.independent(self._now.point) & ~objective.kinks.jumping
        is_doubtful[space.simplex] = False
        is_doubtful &= (self._widths > 0) & (not objective.ends_by_em)
        indices = np.flatnonzero(is_doubtful)
        firmness = np.where(space.bounded, 1, np.abs(self._here))[indices] / self._widths[indices]
        order = np.argsort(firmness, kind="stable")[:_MAX_LINES]
        return indices[order[firmness[order] < _FIRM] if is_peak else order]

    def _at(self, shift: np.ndarray) -> LikelihoodValue:
        return self._objective(self._space.point(self._here + shift))

    def _gains(self, new: LikelihoodValue, least: float) -> bool:
        return new.objective > self._now.objective + least and not self._space.collapsed(new.point).any()

    def _near_zero(self, index: int) -> LikelihoodValue | None:
        """A better point with this coordinate near 0, which is the middle of a saturated sigmoid."""
        here, centred = self._here[index], self._here * (1 - self._unit(index))
        places = (each for each in (0, 1, 2, 4, 8, 16) if each < abs(here))
        points = (self._space.point(centred + np.sign(here) * each * self._unit(index)) for each in places)
        return next((new for new in map(self._objective, points) if self._gains(new, self._noticed)), None)

    def _follow(self, direction: np.ndarray, step: float, reach: float) -> _LineProbe:
        """A line search for a better point along `direction`, at distances from `step` up to `reach`.

        It lengthens the step until the objective falls or its gradient turns, and then bisects back.
        """
        space, flat_to, beyond = self._space, 0.0, np.inf
        is_rising, halvings, has_fallen = self._gradient @ direction > 0, 0, False
        # A turn of the gradient within this distance is only the maximum itself.
        vicinity = np.where(space.bounded, 1, np.abs(self._here))[direction != 0].max() / 10
        while halvings < _MAX_HALVINGS:
            new = self._at(step * direction)
            if self._gains(new, self._noticed):
                return _LineProbe(new)
            fall = self._now.objective - new.objective
            if fall == np.inf and flat_to >= reach / 64:  # out of the range of floats
                break
            has_fallen |= fall > self._noticed
            if self._noticed < fall < max(_SMALL_FALL, 100 * self._noticed):
                break
            slope = space.gradient(new.point, new.gradient) @ direction if fall < np.inf else -np.inf
            # Far out in a log the gradient underflows, which is no turn.
            rises = slope > 0 or (
                slope == 0 and is_rising and step > 100 and space.bounded[direction != 0].all()
            )
            has_turned = is_rising and not rises and step * np.abs(direction).max() > vicinity
            if fall > self._noticed or has_turned:
                beyond = step
            elif step >= reach:
                break
            else:
                flat_to, is_rising = step, rises
            halvings += beyond < np.inf
            if halvings == _MAX_HALVINGS and not has_fallen:  # the turn was this maximum itself, so go on
                flat_to, beyond, is_rising, halvings = beyond, np.inf, False, 0
            step = (flat_to + beyond) / 2 if beyond < np.inf else min(4 * step, reach)
        return _LineProbe(None, has_fallen, flat_to > 0)

    def after_perturbing(self) -> LikelihoodValue | None:
        """A better point reached from a random one nearby, as at a saddle or if two states are equal."""
        space = self._space
        widths = np.minimum(self._widths, np.where(space.bounded, 1, np.maximum(np.abs(self._here), 1)))
        shift = np.random.default_rng(0).normal(size=len(widths)) * widths / 2
        shift[~space.free | self._objective.kinks.jumping] = 0
        starts = (self._at(share * shift) for share in (1, 1e-1, 1e-2, 1e-4))
        start = next((each for each in starts if each.objective > -np.inf), None)
        for _ in range(_MAX_RETRIALS):
            if start is None or start.objective == -np.inf:
                break
            run = maximise(self._objective, start.point, _RETRIAL_ITERATIONS, self._tolerance)
            new = self._objective(run.point)
            if self._gains(new, max(self._noticed, SAME_MAXIMUM)):
                return new
            # If the run did not return, the objective is flat that way, and may rise further on.
            left = space.coordinates(new.point) - self._here
            left[self._widths > 10 * widths] = 0
            is_flat = new.objective > self._now.objective - _SMALL_FALL
            start = self._at(4 * left) if is_flat and (np.abs(left) > 0.02 * widths).any() else None
        return None


def search_thresholds(objective: Objective, found: OptimiserRun) -> OptimiserRun:
    """Try other values for each threshold, such as c in a*(X > c), whose gradient is 0, and refit."""
    space = objective.space
    is_threshold = np.zeros(len(space.free), bool)
    for term in objective.model.terms:
        is_threshold[space.indices_in(term, *term.jumps)] = True
    is_threshold[space.simplex] = False
    is_threshold &= space.free
    while found.converged and is_threshold.any():
        best = now = objective(found.point)
        for index in np.flatnonzero(is_threshold & (now.gradient == 0)).tolist():
            # Shift the scalar both ways, in ever smaller strides.
            unit = abs(best.point[index]) or 1
            for stride in np.outer(_STRIDES, [unit, -unit]).ravel():
                point = best.point.copy()
                point[index] += stride
                if space.lower[index] < point[index] < space.upper[index]:
                    best = max(best, objective(point), key=lambda each: each.objective)
        if best.objective <= now.objective + objective.options.tolerance:
            break
        found = _continued(objective, found, best.point)
    return found
