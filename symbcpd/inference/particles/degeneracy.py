"""Detects weight and path degeneracy: a *collapse*, after which particles cannot measure their own error.

A collapse is sudden if a few particles take all the weight. It is gradual if the data keeps pulling one way:
each step's weights look even, while all particles descend from the few that lay farthest out. Then the
estimated variance of the log-likelihood, which grows by about 1 over the effective number of ancestors, rises
quickly.
"""

import warnings

import numpy as np
import sympy as sp

from symbcpd.errors import CollapseError, CollapseWarning
from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.tiles import Size
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Tensor, t, where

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


def watch(
    block: Block,
    roles: Roles,
    size: Size,
    ess: sp.Expr,
    resampled: sp.Basic,
    variance: sp.Expr,
    doubt: sp.Expr,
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


def all_particles_died(place: str) -> CollapseError:
    """The error for a step in which every particle has weight 0."""
    return CollapseError(
        f"{place}: the particles collapsed, since none of them allows this row. Either it is impossible "
        "given those before it, or too unlikely for this many: correct the row or the model's zeros and "
        "supports, or use more particles."
    )


def warn_of_collapse(place: str, collapsed: np.ndarray) -> None:
    count = int(collapsed.sum())
    others = f" and in {count - 1:,} later rows" * (count > 1)
    message = (
        f"{place}: the particles collapsed here{others}, so that few of them or of their ancestors count. "
        "Estimates may be far off, and standard errors that are not known are inf. Use more particles, "
        "or give the model heavier tails."
    )
    warnings.warn(message, CollapseWarning, stacklevel=2)


def warn_of_few_ancestors(place: str) -> None:
    message = (
        f"{place}: the particles have collapsed onto a few ancestors, too few to tell of values drawn so "
        "long ago. Estimates may be far off, and standard errors that are not known are inf. Use more "
        "particles, or shorten any `lag`."
    )
    warnings.warn(message, CollapseWarning, stacklevel=2)
