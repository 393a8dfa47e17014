"""Detects weight and path degeneracy: a *collapse*, after which particles cannot measure their own error.

A collapse is sudden if a few particles take all the weight. It is gradual if the data keeps pulling one way:
each step's weights look even, while all particles descend from the few that lay farthest out. Then the
estimated variance of the log-likelihood, which grows by about 1 over the effective number of ancestors, rises
quickly.

A heavy-tailed sensor gives even weights to particles that are all far from its reading. Yet a path that no
particle took may suit a run of such readings so much better that it holds most of the mass: a *missed peak*.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import sympy as sp

from symbcpd.inference.core.peaks import peaks_of, residuals_in
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.tiles import Size
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, t, where
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import BOUND, Density, Distribution
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.network.linear_gaussian import is_gaussian, rows_of
from symbcpd.symbolic.numbers import substitute

SOUND, DOUBTED, COLLAPSED = range(3)
HEALTH = Tensor("health", integer=True, rows=True)
"""`COLLAPSED` at a collapse, then `DOUBTED` until the particles have had time to forget it; else `SOUND`."""
VARIANCE = Tensor("variance so far", rows=True)
"""The estimated variance of the log-likelihood, as of the last resampling."""

_FEW_PARTICLES, _FEW_BLOCKS = 10, 3
# Counted in resamplings, whose rate follows the speed at which the model forgets.
_WINDOW, _RECOVERY, _FOR_GOOD = 6, 8, 2**60
_MOST_GROWTH, _MOST_UNEXPLAINED = sp.Rational(1, 10), sp.Rational(1, 40)
_USUAL_GROWTH = 60  # over the number of particles; sound filters seldom pass it
_EXPLAINED = 6  # times the growth that the weights of single resamplings account for

COLLAPSES, _DOUBT = Tensor("collapses", integer=True), Tensor("resamplings in doubt", integer=True)
_RECENT = Tensor("recent variances", [_WINDOW])
_SHARES = Tensor("recent reciprocals of ess", [_WINDOW])
NEAREST_COLLAPSE = Tensor("nearest miss")
"""The fastest growth of `VARIANCE` that was no collapse, as a fraction of the growth that is one."""
WATCHED = (COLLAPSES, _DOUBT, _RECENT, _SHARES, NEAREST_COLLAPSE)
"""The tensors that `watch` carries from step to step. All start at 0."""
_MOST_PEAKS = 8  # of one sensor
_STEPS_TO_RECOVER = 16  # from a missed peak
_LEAST_LOSS = -3.0  # the log of the share of the mass
_COST_OF_A_JUMP = 12.0  # in logs, at most, where transitions have heavy tails too


def watch(
    block: Block, roles: Roles, size: Size, ess: sp.Expr, resampled: sp.Basic, variance: Any, doubt: sp.Expr
) -> None:
    """Write a step's `HEALTH`, given the `variance` of the log-likelihood so far.

    A positive `doubt` makes all errors unknown from this step on.
    """
    if doubt != 0:
        block.set(_DOUBT[()], where(less(0, doubt), _FOR_GOOD, _DOUBT[()]))
        block.set(COLLAPSES[()], COLLAPSES[()] + where(less(0, doubt), 1, 0))
    if roles.is_discrete:
        has_collapsed = less(ess * size.blocks, _FEW_BLOCKS * size.count)
    else:
        has_collapsed = less(ess, _FEW_PARTICLES) & less(4 * ess, size.count)
    quiet = where(resampled, 1, 0)
    if roles.drifts or roles.constants:
        earlier = 0 if roles.constants else _RECENT[_WINDOW - 1]
        i, most = Axis("i", _WINDOW), _MOST_GROWTH + _USUAL_GROWTH / size.count
        if not roles.constants:
            block.set(_SHARES[i], where(resampled, where(equal(i, 0), 1 / ess, _SHARES[i - 1]), _SHARES[i]))
            explained = _MOST_UNEXPLAINED + _EXPLAINED * sum(_SHARES[at] for at in range(_WINDOW))
            most = where(less(explained, most), explained, most)
        growth = block.name((variance - earlier) / most)
        is_nearer = resampled & less(NEAREST_COLLAPSE[()], growth) & less(growth, 1)
        block.set(NEAREST_COLLAPSE[()], where(is_nearer, growth, NEAREST_COLLAPSE[()]))
        # A sudden collapse starts the window anew, so that it is reported once.
        shifted = where(equal(i, 0) | has_collapsed, variance, _RECENT[i - 1])
        block.set(_RECENT[i], where(resampled, shifted, _RECENT[i]))
        has_collapsed |= less(1, growth) & resampled
        quiet = where(less(4 * growth, 3), quiet, 0)
    health = block.new("health", (), integer=True)
    block.set(health, where(has_collapsed, COLLAPSED, where(less(0, _DOUBT[()]), DOUBTED, SOUND)))
    block.set(HEALTH[t], health)
    block.set(COLLAPSES[()], COLLAPSES[()] + where(equal(health, COLLAPSED), 1, 0))
    if roles.is_linked:
        left = _DOUBT[()] - (quiet if roles.recovers else 0)
        block.set(_DOUBT[()], where(equal(health, COLLAPSED) & less(left, _RECOVERY), _RECOVERY, left))


def with_hindsight(health: np.ndarray, ess: np.ndarray, count: int) -> np.ndarray:
    """`health`, with the steps that led up to a gradual collapse doubted too, since that shows late."""
    resamplings = np.cumsum(ess < count / 2)
    noticed = np.where((health == COLLAPSED) & (ess >= _FEW_PARTICLES), resamplings, np.inf)
    is_near = np.minimum.accumulate(noticed[::-1])[::-1] - resamplings < _WINDOW
    return np.maximum(health, np.where(is_near, DOUBTED, SOUND))


def with_later_doubts(health: np.ndarray, last: np.ndarray | int) -> np.ndarray:
    """`health` for smoothed estimates: each step is doubted if any later one up to its `last` is."""
    doubts = np.cumsum(health != SOUND)
    return np.maximum(health, np.where(doubts[last] > doubts, DOUBTED, SOUND))


def _is_heavy_tailed(row: Distribution) -> bool:
    """Whether it is a mixture or a `Density`, has power tails, or is a non-Gaussian location family."""
    if row.entry is None or is_gaussian(row):
        return row.family == "Mixture" or isinstance(row, Density) or row.power_tails
    return row.entry.power_tails or row.entry.location is not None


def sensors_of(roles: Roles) -> list[str]:
    """The heavy-tailed observed nodes that have a sampled continuous parent."""
    drawn = {*roles.sampled, *roles.drawn_late}
    return [
        node.name
        for node in roles.nodes
        if node.name in roles.observed and node.cpd and not node.states
        if any(parent.name in drawn for parent in node.cpd.numeric)
        if any(map(_is_heavy_tailed, rows_of(node.cpd)))
    ]


def has_unwatched_peak(cpd: Cpd) -> bool:
    """Whether a sensor may have a peak that `probes` does not find, so that a miss would go unnoticed.

    A `Density` that is a plain product of powers and exponentials has no floor, so missing its peak makes the
    weights uneven. Any other must show its peaks as residuals.
    """
    parents = {symbol for parent in cpd.numeric for symbol in parent.symbols}
    for row in rows_of(cpd):
        residuals = [each for *_, each in residuals_in(row)]
        if len([*peaks_of(row), *residuals]) > _MOST_PEAKS:
            return True
        for _, part in components_of(row):
            if isinstance(part, Density):
                rest = part.args[0].xreplace({each: sp.Dummy() for each in residuals})
                factors = (each.as_base_exp()[0] for each in sp.Mul.make_args(rest))
                if any(each.has(BOUND) and each.free_symbols & parents for each in factors):
                    return True
    return False


def extremes_of(sensors: int) -> Tensor:
    """The output with, for each peak, the maximum over the particles of each of its four `probes`."""
    return Tensor("extremes", [sensors * _MOST_PEAKS, 4], rows=True)


def probes(
    sensor: int, cases: list[Distribution], value: tuple[sp.Expr, ...], log_weight: sp.Expr, block: Block
) -> Iterator[tuple[int, tuple[sp.Expr, ...]]]:
    """For each peak: its index in `extremes_of`, and one particle's r, -r, e and -e.

    r is the reading's residual from the peak, and e is its log-density less that at the peak.
    """
    peaks = []
    for weight, locations, scales in (peak for case in cases for peak in peaks_of(case)):
        residuals = [(y - mean) / sd for y, mean, sd in zip(value, locations, scales, strict=True)]
        residual = residuals[0] if len(value) == 1 else sp.sqrt(sp.Add(*(each**2 for each in residuals)))
        peaks.append((residual, sp.log(weight) - sp.Add(*(sp.log(5 * sd / 2) for sd in scales))))
    for weight, part, residual in (each for case in cases for each in residuals_in(case)):
        # SymPy must not see the 0, lest it divide by it.
        top = substitute(part.args[0].xreplace({residual: block.let("zero", (), 0)}), {BOUND: value[0]})
        peaks.append((substitute(residual, {BOUND: value[0]}), sp.log(weight * top, evaluate=False)))
    for at, (residual, height) in enumerate(peaks[:_MOST_PEAKS], sensor * _MOST_PEAKS):
        excess = block.name(log_weight - height)
        yield at, (residual, -residual, excess, -excess)


class MissedRun(NamedTuple):
    """Consecutive steps in which no particle was near one peak."""

    first: int
    last: int
    gain: float
    """How much more log-likelihood than the worst particle a path at the peak would have had."""
    distance: float
    """The peak's least distance from the particles, in their sds."""


class MissedPeaks(NamedTuple):
    """The current run for each peak, by its index."""

    runs: dict[int, MissedRun]
    latest: float = -np.inf
    """The last step in which mass may have been lost."""

    def after(self, extremes: np.ndarray, first: int, roles: Roles, count: int) -> tuple[Self, np.ndarray]:
        """The runs after the steps from `first` on, and the `HEALTH` of those steps."""
        health, runs, latest = np.full(len(extremes), SOUND), dict(self.runs), self.latest
        recovery = _STEPS_TO_RECOVER if roles.recovers else 2**62
        health[first + np.arange(len(health)) <= latest + recovery] = DOUBTED
        above, below, best, gains = np.moveaxis(extremes, 2, 0)
        edge = np.sqrt(2 * np.log(count)) - 0.4  # of the particles, in their sds
        with np.errstate(all="ignore"):
            distances = edge * np.abs(above - below) / (above + below)
            is_missed = np.isfinite(distances + gains) & ((best < -1) | (distances > edge))
        hidden = [name for name in roles.inner if name not in roles.observed]
        jumps = not all(is_gaussian(row) for name in hidden for row in rows_of(roles.cpds(name)[-1]))
        is_followed = is_missed.any(axis=0) | np.isin(np.arange(gains.shape[1]), [*runs])
        for at, peak in np.argwhere(is_missed | (is_followed & ~np.isfinite(gains))).tolist():
            step, run = first + at, runs.get(peak)
            if not is_missed[at, peak]:  # a missing value does not end a run
                if run is not None:
                    runs[peak] = run._replace(last=run.last + 1)
                continue
            if run is None or step > run.last + 3:
                run = MissedRun(step, step, 0.0, np.inf)
            gain, distance = run.gain + gains[at, peak], min(run.distance, distances[at, peak])
            runs[peak] = run = MissedRun(run.first, step, gain, distance)
            # A Gaussian random walk goes that far most cheaply in equal steps.
            cost = distance**2 / 2 / (step - run.first + 1)
            if gain > 1 and gain - min(cost, _COST_OF_A_JUMP if jumps else np.inf) > _LEAST_LOSS:
                doubted = slice(max(run.first - first, 0), at + recovery + 1)
                health[doubted] = np.maximum(health[doubted], DOUBTED)
                health[at], latest = COLLAPSED, step
        return self._replace(runs=runs, latest=latest), health
