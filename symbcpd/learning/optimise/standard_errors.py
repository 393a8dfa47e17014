"""Standard errors from the observed information, which is found by differencing the exact gradient.

A difference across a kink means nothing. There the expected (Fisher) information is used, if it is known.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import hessian_diagonal
from symbcpd.learning.optimise.fisher_information import fisher_information, is_known, is_observed, linked
from symbcpd.learning.optimise.objective import Objective
from symbcpd.learning.parameters.parameterise import LikelihoodTerm

_MAX_SCALARS = 500
_STEP = 1e-3  # in standard errors, roughly
_FLAT = 1e-6
_AT_EDGE = 1e-3


class Nonsmoothness(NamedTuple):
    """Masks of the scalars whose standard errors cannot come from differences."""

    held: np.ndarray
    """On a kink, or placing a jump. A jump is estimated so precisely that it counts as known."""
    linked: np.ndarray
    """The kinked scalars, and all whose errors depend on theirs."""
    terms: list[LikelihoodTerm] | None
    """The terms that read the linked scalars, if their Fisher information is known."""


def nonsmoothness(objective: Objective, point: np.ndarray) -> Nonsmoothness:
    space, kinks = objective.space, objective.kinks
    held = kinks.jumping | kinks.touched(point)
    if not kinks.kinked.any():
        return Nonsmoothness(held, kinks.kinked, None)
    group, terms = linked(objective.model.terms, space, kinks.kinked)
    if not all(is_observed(term, objective.model.network, objective.data) for term in terms):
        return Nonsmoothness(held, space.free, None)
    is_usable = all(map(is_known, terms)) and not group[space.simplex].any() and group.sum() <= _MAX_SCALARS
    return Nonsmoothness(held, group, terms if is_usable else None)


def standard_errors(objective: Objective, point: np.ndarray, unbounded: Sequence[int] = ()) -> np.ndarray:
    """Each scalar's standard error; NaN if it is fixed, on a bound, or not identified by the data."""
    space, rough = objective.space, nonsmoothness(objective, point)
    with np.errstate(all="ignore"):
        now = objective(point)
        is_counted, errors = _from_counts(objective, now)
        is_open = space.independent(point) & ~_at_edge(objective, now) & ~is_counted & ~rough.held
        is_open[list(unbounded)] = False
        found = _from_differences(objective, now, np.flatnonzero(is_open & ~rough.linked))
        if rough.terms:
            chosen = np.flatnonzero(is_open & rough.linked)
            found[chosen] = _from_fisher(objective, point, rough.terms, chosen)
    is_sound = _has_room(objective, point, found) & (found > 0) & ~_at_edge(objective, now)
    return np.where(is_sound, found, np.where(rough.linked | rough.held, np.nan, errors))


def _has_room(objective: Objective, point: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Whether each scalar is far enough from its bounds, relative to its error, for that error to hold."""
    space = objective.space
    return np.minimum(point - space.lower, space.upper - point) ** 2 > _AT_EDGE * errors**2


def _from_differences(objective: Objective, now: LikelihoodValue, moving: np.ndarray) -> np.ndarray:
    """Standard errors from the Hessian in the `moving` coordinates, carried to the scalars."""
    space, unknown = objective.space, np.full(len(now.point), np.nan)
    if not 0 < len(moving) <= _MAX_SCALARS:
        return unknown
    here, steps = space.coordinates(now.point), _STEP / np.sqrt(hessian_diagonal(objective, now)[moving])
    information, jacobian = np.empty((len(moving), len(moving))), np.empty((len(here), len(moving)))
    for at, (index, step) in enumerate(zip(moving, steps, strict=True)):
        shift = np.zeros(len(here))
        shift[index] = step
        up, down = objective(space.point(here + shift)), objective(space.point(here - shift))
        if -np.inf in (up.objective, down.objective) or objective.kinks.lies_between(up.point, down.point):
            return unknown
        change = space.gradient(down.point, down.gradient) - space.gradient(up.point, up.gradient)
        information[at], jacobian[:, at] = change[moving] * steps / 2, (up.point - down.point) / 2
    return _inverted((information + information.T) / (2 * _STEP**2), jacobian / _STEP)


def _from_fisher(
    objective: Objective, point: np.ndarray, terms: list[LikelihoodTerm], chosen: np.ndarray
) -> np.ndarray:
    information = fisher_information(terms, objective.space.vector, objective.data, point, chosen)
    widths = np.full(len(point), np.nan)
    widths[chosen] = np.diag(information) ** -0.5
    inside = np.flatnonzero((_has_room(objective, point, widths) & (widths > 0))[chosen])
    scales, errors = widths[chosen][inside], np.full(len(chosen), np.nan)
    if np.isfinite(scaled := information[np.ix_(inside, inside)] * np.outer(scales, scales)).all():
        errors[inside] = _inverted(scaled, np.diag(scales))
    return errors


def _inverted(information: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """sqrt(diag(J I^-1 J')), the delta method, for coordinates scaled to about one standard error each."""
    sizes, directions = np.linalg.eigh(information)
    loadings, curved = jacobian @ directions, sizes > _FLAT
    # A scalar that moves along a flat direction is not determined.
    determined = (loadings[:, ~curved] ** 2).sum(axis=1) <= 1e-4 * (loadings**2).sum(axis=1)
    return np.where(determined, np.sqrt((loadings[:, curved] ** 2 / sizes[curved]).sum(axis=1)), np.nan)


def _from_counts(objective: Objective, now: LikelihoodValue) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the probabilities that are frequencies in complete data, and their binomial errors."""
    space, errors = objective.space, np.full(len(now.point), np.nan)
    is_counted = np.zeros(len(errors), bool)
    is_counted[space.simplex] = objective.m_step.solved[space.simplex] & objective.is_complete
    probabilities = now.point[space.simplex]
    counts = space.row_sums(now.values[space.entries] * now.gradients[space.entries] + objective.prior)
    errors[space.simplex] = np.sqrt(probabilities * (space.totals[space.group] - probabilities) / counts)
    return is_counted, np.where(is_counted & (errors > 0) & ~_at_edge(objective, now), errors, np.nan)


def _at_edge(objective: Objective, now: LikelihoodValue) -> np.ndarray:
    """A mask of the probabilities whose expected count is next to 0."""
    edge = np.zeros(len(now.point), bool)
    edge[objective.space.simplex] = objective.expected_counts(now) < _AT_EDGE
    return edge
