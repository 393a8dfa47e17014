"""The standard errors that are stated beside a particle filter's estimates.

They start from the disagreement between blocks of particles (see `population`). Here they are widened where
that is known to be too small, and made infinite where the particles have collapsed.
"""

import math
import warnings

import numpy as np
import sympy as sp

from symbcpd.errors import CollapseWarning
from symbcpd.inference.core.results import Accuracy
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.particles.degeneracy import COLLAPSED, HEALTH, NEAREST_COLLAPSE, SOUND, VARIANCE
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import ParticleFilter, Place, Progress
from symbcpd.inference.particles.weights import ESS, INCREMENT, estimate_of
from symbcpd.network.ancestry import closure
from symbcpd.network.linear_gaussian import rows_of

COALESCENCE = "coalescence"
"""For each estimate at a lag, the probability that two particles share an ancestor within that lag."""
_FEWEST = "least effective size"
_MOST_COALESCENCE = 0.3
_FEW_IF_DISCRETE, _LONG_LAG = 500, 12
_DRAWS_FOR_A_MEAN = 400  # times the squared coefficient of variation
_LEAST_DRAWS = 7  # a component that is expected so often is missed in under 1 run of 1,000
_ROUNDING = 2.0**-40  # the relative error that is stated where the particles happen to be exact


def accuracy_of(
    run: ParticleFilter, ends: list[Progress], outputs: Arrays, place: Place, steps: slice | np.ndarray
) -> Accuracy:
    """The errors and diagnostics for `steps`, with a warning for any collapse.

    The estimates in `outputs` are for `steps` alone, and its diagnostics are for all steps.
    """
    if run.roles.exhaustive:  # What merging Gaussians has cost is not known.
        if len(doubted := np.flatnonzero(outputs[HEALTH.name] != SOUND)):
            message = (
                f"{place(int(doubted[0]))}: rounding may decide the Gaussian mixture's results from here on, "
                "since its scales differ too much or a reading is redundant. Narrow the widest priors, "
                "or give the sensors more noise."
            )
            warnings.warn(message, CollapseWarning, stacklevel=2)
        return Accuracy("estimated", {"stderr": np.array(math.nan)}, {})
    roles, ess, health = run.roles, outputs[ESS.name], outputs[HEALTH.name]
    coalescence = eldest = outputs.get(COALESCENCE, np.zeros_like(ess[steps]))
    if VARIANCE.name in outputs and roles.constants & {*roles.wanted}:
        eldest = np.fmax(coalescence, outputs[VARIANCE.name][steps])
    collapsed, is_lost = (health == COLLAPSED) | (ess == 0), eldest > _MOST_COALESCENCE
    if count := int(collapsed.sum()):
        others = f" and in {count - 1:,} later rows" * (count > 1)
        what = f"collapsed here{others}, so that few of them or of their ancestors count"
        _warn(place(int(collapsed.argmax())), what, "give the model heavier tails")
    elif is_lost.any():
        what = "have collapsed onto a few ancestors, too few to tell of values drawn so long ago"
        _warn(place(int(np.arange(len(ess))[steps][is_lost.argmax()])), what, "shorten any `lag`")
    errors, is_known = {}, (health[steps] == SOUND) & ~is_lost
    is_scarce = roles.is_discrete and run.count < _FEW_IF_DISCRETE
    worst = worst_so_far(roles, outputs) if is_scarce or (roles.drifts and not roles.recovers) else {}
    inflation = max(_inflation(run, end) for end in ends)
    for name in roles.wanted:
        if (error := outputs.get(estimate_of(name, "stderr"))) is not None:
            error = error * _widening(eldest if name in roles.constants else coalescence, run.blocks)[:, None]
            error = np.hypot(inflation * error, _ROUNDING * outputs[estimate_of(name, "mean")])
            if _is_counted(roles, name) or (is_scarce and roles.network.nodes[name].states):
                # A state that no particle holds may still have about one particle's share.
                error = np.hypot(error, 1 / ess[steps, None])
            elif (widest := worst.get(estimate_of(name, "widest"))) is not None:
                # A mode with a few particles' share may have been lost, when they were fewest and widest.
                error = np.hypot(error, 3 * np.sqrt(widest) / np.fmax(worst[_FEWEST][steps, None], 1))
            is_wild = _is_skewed(roles, name, outputs, ess[steps]) | _hides_mean(run, name, outputs, steps)
            errors[name] = np.where(is_known[:, None] & ~is_wild, error, np.inf)
    stderr = np.array(_error_of_loglik(run, ends))
    facts = {"stderr": stderr, "ess": ess[steps], "collapsed": collapsed[steps] | is_lost}
    return Accuracy("estimated", facts, errors)


def _warn(place: str, what: str, remedy: str) -> None:
    effect = "Estimates may be far off, and standard errors that are not known are inf."
    message = f"{place}: the particles {what}. {effect} Use more particles, or {remedy}."
    warnings.warn(message, CollapseWarning, stacklevel=2)


def _inflation(run: ParticleFilter, end: Progress) -> float:
    """The factor by which standard errors were measured to be too small where the weights have heavy tails.

    That is so near a gradual collapse, in a discrete filter with few particles, and with long lags.
    """
    roles = run.roles
    if roles.is_discrete:
        return max(math.sqrt(_FEW_IF_DISCRETE / 4 / run.count), 1)
    is_long = roles.drifts and any(roles.core[name] >= _LONG_LAG for name in roles.sampled)
    return max(1 + 20 * max(float(end.state[NEAREST_COLLAPSE.name][0]) - 0.2, 0) ** 2, 1.5 if is_long else 1)


def _widening(coalescence: np.ndarray, blocks: int) -> np.ndarray:
    """The factor by which the blocks' disagreement understates an error, since blocks share ancestors.

    It sees only the related pairs that lie in one block. Relatives lie in runs of exponential length.
    """
    runs = 2 / blocks / np.fmax(coalescence, _ROUNDING)
    return (1 + np.expm1(-runs) / runs) ** -0.5


def worst_so_far(roles: Roles, outputs: Arrays) -> Arrays:
    """Up to each step: the least effective sample size, and each node's largest variances.

    They continue from any earlier values in `outputs`.
    """
    found = {_FEWEST: np.fmin(np.fmin.accumulate(outputs[ESS.name]), outputs.get(_FEWEST, np.inf))}
    for name in roles.wanted:
        if (covs := outputs.get(estimate_of(name, "cov"))) is not None:
            variances, key = covs.diagonal(axis1=1, axis2=2), estimate_of(name, "widest")
            found[key] = np.fmax(np.fmax.accumulate(variances), outputs.get(key, 0))
    return found


def _is_skewed(roles: Roles, name: str, outputs: Arrays, ess: np.ndarray) -> np.ndarray:
    """Where a few particles make the mean of a positive node, so that rarer ones may make far more."""
    rows = [row for cpd in roles.cpds(name) if not cpd.variable.states for row in rows_of(cpd)]
    if not (rows and all(row.support.lo.is_nonnegative and row.support.hi == sp.oo for row in rows)):
        return np.array(False)
    variances = outputs[estimate_of(name, "cov")].diagonal(axis1=1, axis2=2)
    # A count that is seldom above 0 is only as skewed as an indicator.
    means = np.fmax(outputs[estimate_of(name, "mean")], rows[0].kind == "count")
    return variances > np.fmax(9, ess[:, None] / _DRAWS_FOR_A_MEAN) * means**2


def _hides_mean(run: ParticleFilter, name: str, outputs: Arrays, steps: slice | np.ndarray) -> np.ndarray:
    """Where a node has tails like Cauchy's, or a component that no particle may draw, and no reading."""
    roles = run.roles
    if name not in roles.meanless and roles.rarest_components.get(name, 1) * run.count > _LEAST_DRAWS:
        return np.array(False)
    sensors = closure(roles.children[name], roles.children.__getitem__) & {*roles.observed}
    others = {each for each in roles.observed if not roles.network.nodes[each].input} - sensors
    # The outputs show whether a step had a reading, but not whose.
    if not sensors or (others and sensors <= roles.incomplete):
        variances = outputs[estimate_of(name, "cov")].diagonal(axis1=1, axis2=2)
        return variances > (_ROUNDING * outputs[estimate_of(name, "mean")]) ** 2  # unless it was observed
    return np.abs(outputs[INCREMENT.name][steps, None]) < _ROUNDING


def _is_counted(roles: Roles, name: str) -> bool:
    """Whether a node's probabilities come from counting the particles or paths in each state.

    A constant's count as such, since a state that it loses never comes back.
    """
    is_weighed = name in {*roles.enumerated, *roles.summed} - roles.constants and not roles.memory
    return bool(roles.network.nodes[name].states) and not is_weighed


def _error_of_loglik(run: ParticleFilter, ends: list[Progress]) -> float:
    """The root-mean-square error. The log of an unbiased estimate is low by half its variance."""
    loglik = sum(end.loglik for end in ends)
    if not (loglik > -math.inf and all(end.misses.latest == -math.inf for end in ends)):
        return math.inf
    variance = sum(run.population.variance(end.state) * _inflation(run, end) ** 2 for end in ends)
    return math.hypot(math.sqrt(variance), variance / 2, _ROUNDING * loglik)
