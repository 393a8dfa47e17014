"""Segments, which are the filter's results for one step, or for a run of steps on one mesh.

Runs are fast paths. Over 200 steps, a shared transition matrix makes stochastic volatility 29 times quicker,
and adding up log-densities makes a random intercept 19 times quicker.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid.conditionals import Element
from symbcpd.inference.grid.mesh import ORDER
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.refinement import MeshChange, MeshTolerances, gain_outside
from symbcpd.inference.grid.step import (
    Assessed,
    ConditionalMoments,
    Factors,
    Meshes,
    Trial,
    Values,
    adapt_meshes,
    assess,
    try_step,
)
from symbcpd.inference.grid.tables import (
    ERROR,
    GAUSS,
    KRONROD,
    RULES,
    Contractor,
    GridAxis,
    GridTable,
    NoGrid,
    applied,
    axes_of,
    finite_max,
    log_sum,
    marginal,
    product,
    scalar,
    size_of,
)

Columns = Mapping[Element, np.ndarray]

_DEEP = 100  # a depth past which sums may underflow
_MAX_STATES = 1200  # of a shared matrix


class GridMessage(NamedTuple):
    """The forward message: the log-mass over the hidden values that later steps read, by each rule."""

    row: int
    """The step that it goes to."""
    values: Values
    message: GridTable
    meshes: Meshes


class FilterSegment(NamedTuple):
    """The filter's results for successive steps. Its arrays have an entry for each step."""

    after: GridMessage
    steps: GridAxis
    joint: GridTable
    """p(hidden values in a step, given the data up to it), over (RULES, steps, ...), in logs."""
    wanted: dict[Element, ConditionalMoments]
    increments: np.ndarray
    """The log-likelihood of each step, by Kronrod's rule and by Gauss's."""
    gains: np.ndarray
    """The log-likelihood ratio of the best value beyond the meshes to the best on them."""
    regrets: np.ndarray
    """The log-likelihood ratio of the best value on the meshes to the posterior's average."""
    unresolved: float
    """The mass that may be wrong because the limit on panels stopped a refinement."""
    changes: dict[GridAxis, MeshChange]
    """The refinements that it needs in the meshes of earlier steps."""
    back: Callable[[int, GridTable], GridTable]
    """Given one of its steps and that step's backward message, returns that of the step before."""


class Impossible(NoGrid):
    def __init__(self) -> None:
        super().__init__("no point allows this row, which may be impossible given those before it")


def error_shares(assessed: Assessed, axes: tuple[GridAxis, ...]) -> np.ndarray:
    """The log of the share of each node's mass that may be wrong, summed over the meshes."""
    shares = scalar(-np.inf)
    for assessment in assessed.assessments.values():
        shares = applied(np.logaddexp, shares, assessment.error_shares())
    return shares.spread(axes)


def segment_of(
    model: GridModel,
    assessed: Assessed,
    after: GridMessage,
    joint: GridTable,
    increments: np.ndarray,
    back: Callable,
) -> FilterSegment:
    factors, steps = assessed.trial.factors, joint.axes[1]
    known = {
        element: ConditionalMoments(value, scalar(0.0))
        for (element, at), value in factors.values.items()
        if at == factors.row
    }
    wanted = {key: leaf for key, leaf in (known | factors.leaves).items() if key[0] in model.roles.wanted}
    informative = [each for each in factors.observations if each.logs.has_mesh]
    gains = sum((gain_outside(observation, (steps,)) for observation in informative), np.zeros(steps.size))
    logs = product(each.logs for each in informative).spread(joint.axes[1:]).reshape(steps.size, -1)
    regrets = logs.max(axis=1) - log_sum(logs + joint.array[KRONROD].reshape(steps.size, -1), 1)
    own = [change for axis, change in assessed.unmet.items() if axis in factors.new_axes]
    unresolved = sum(float(np.exp(change.priority[change.parts > 1]).sum()) for change in own)
    changes = {axis: change for axis, change in assessed.unmet.items() if axis not in factors.new_axes}
    return FilterSegment(
        after, steps, joint, wanted, increments, np.fmax(gains, -1e3), regrets, unresolved, changes, back
    )


def message_before(
    factors: Factors, belief: GridMessage, later: GridTable, contract: Contractor, is_deep: bool
) -> GridTable:
    """The backward message of the step before, from `later`, which includes this step's observations."""
    found = contract([later, *factors.transitions], belief.message.axes, is_deep)
    return GridTable(found.axes, found.array - finite_max(found.array, None))


def one_step(
    model: GridModel,
    belief: GridMessage,
    columns: Columns,
    pinned: Meshes,
    tolerances: MeshTolerances,
    contract: Contractor,
) -> FilterSegment:
    """Filter the first step of `columns`, on meshes adapted to it. The `pinned` meshes lose no panels."""
    seen = {element: scalar(column[0]) for element, column in columns.items() if not is_missing(column[0])}
    make = partial(Factors, model, belief.row, belief.values, seen, tolerances=tolerances)
    is_deep = tolerances.depth > _DEEP
    assessed = adapt_meshes(
        lambda meshes: try_step(make(meshes), belief.message, contract, is_deep), pinned, tolerances, contract
    )
    factors, (axes, whole) = assessed.trial.factors, assessed.trial.rest
    totals = log_sum(whole.reshape(RULES.size, -1), 1)
    if totals[KRONROD] == -np.inf:
        raise Impossible
    shifts = totals[[KRONROD, GAUSS if totals[GAUSS] > -np.inf else KRONROD, KRONROD]]
    logs = whole - GridTable((RULES,), shifts).along(axes)
    logs[ERROR] = np.logaddexp(logs[ERROR], logs[KRONROD] + error_shares(assessed, axes[1:]))
    carried, meshes, new_axes = factors.carried(), factors.meshes, factors.new_axes
    message = marginal(GridTable(axes, logs), {RULES, *axes_of(carried.values())})

    def back(_: int, later: GridTable) -> GridTable:
        again = make(meshes, new_axes=new_axes)
        later = product([later, again.likelihood()])
        return message_before(again, belief, later, Contractor(), is_deep)

    joint = GridTable((RULES, GridAxis("steps", 1), *axes[1:]), logs[:, None])
    after = GridMessage(belief.row + 1, carried, message, meshes)
    return segment_of(model, assessed, after, joint, totals[None, :2], back)


class _SharedMatrixSteps(NamedTuple):
    """The forward pass of steps that share a transition matrix. All axes are flattened into one."""

    first: np.ndarray
    """The first step's prediction, by all the rules."""
    matrix: np.ndarray
    weights: np.ndarray
    evidence: np.ndarray
    """Each step's observation density at each state, divided by that step's likelihood."""
    filtered: np.ndarray
    increments: np.ndarray


class _Unshared(Exception):
    """The steps need meshes of their own."""


def _try_run(
    model: GridModel,
    belief: GridMessage,
    seen: Mapping[Element, GridTable],
    steps: GridAxis,
    tolerances: MeshTolerances,
    contract: Contractor,
    meshes: Meshes,
) -> Trial:
    """Filter all the steps on these meshes by Kronrod's rule, in plain probabilities and not in logs."""
    factors = Factors(model, belief.row, belief.values, seen, meshes, tolerances)
    one = GridAxis("steps", 1)
    first = {element: GridTable((one,), value.array[:1]) for element, value in seen.items()}
    following = Factors(model, belief.row + 1, factors.carried(), first, factors.meshes, tolerances)
    axes, size = tuple(factors.new_axes), size_of(factors.new_axes)
    if factors.invalid or following.invalid or size > _MAX_STATES or steps in axes_of(factors.transitions):
        raise _Unshared
    transition = product(each for each in following.transitions if RULES not in each.axes)
    matrix = np.exp(transition.spread((*axes, *following.new_axes)).reshape(size, size))
    matrix[matrix < 1e-290] = 0
    entry = contract(
        [belief.message, *(each for each in factors.transitions if RULES not in each.axes)], (RULES, *axes)
    )
    start = np.exp(entry.spread((RULES, *axes)).reshape(-1, size))
    weights = product(each for each in factors.transitions if RULES in each.axes)
    log_weights = weights.spread((RULES, *axes)).reshape(-1, size)
    logs = factors.likelihood().spread((steps, *axes)).reshape(-1, size)
    top = finite_max(logs, 1)
    evidence = np.exp(logs - top)
    weighed, ahead = evidence * np.exp(log_weights[KRONROD]), np.empty((steps.size + 1, size))
    totals, ahead[0] = np.empty(steps.size), start[KRONROD]
    for at, likelihood in enumerate(weighed):
        np.multiply(ahead[at], likelihood, out=likelihood)
        totals[at] = total = likelihood.sum()
        likelihood /= total
        np.dot(likelihood, matrix, out=ahead[at + 1])
    if not totals.min() > 1e-60:
        raise _Unshared
    contract.spend(matrix.size * (1 + steps.size / 100))
    increments, shape = np.log(totals)[:, None] + top, [axis.size for axis in (steps, *axes)]
    prediction = np.log(ahead[:-1]) + log_weights[KRONROD] - increments
    run = _SharedMatrixSteps(
        start, matrix, np.exp(log_weights), evidence / totals[:, None], weighed, increments[:, 0]
    )
    before, after = (
        GridTable((steps, *axes), each.reshape(shape)) for each in (prediction, prediction + logs)
    )
    return Trial(factors, before, after, run)


def shared_steps(
    model: GridModel,
    belief: GridMessage,
    columns: Columns,
    count: int,
    tolerances: MeshTolerances,
    contract: Contractor,
) -> FilterSegment | None:
    """`count` steps on one mesh with one transition matrix; None if no mesh of a usable size will do."""
    steps = GridAxis("steps", count)
    seen = {element: GridTable((steps,), column[:count]) for element, column in columns.items()}
    states = size_of(axis for axis in belief.message.axes[1:] if axis.mesh is None)
    tolerances = tolerances._replace(panels=min(tolerances.panels, _MAX_STATES // ORDER // states))
    attempt = partial(_try_run, model, belief, seen, steps, tolerances, contract)
    # A transition with several peaks may lead far from the last mesh, so the search starts afresh.
    (number,) = model.gridded
    meshes = {number.element: belief.meshes[number.element]} if number.has_one_peak else {}
    try:
        assessed = adapt_meshes(attempt, meshes, tolerances, contract, is_strict=True)
    except _Unshared:
        return None
    if assessed.unmet:
        return None
    factors, run, axes = assessed.trial.factors, assessed.trial.rest, assessed.trial.joint.axes[1:]
    shape = [axis.size for axis in axes]
    masses = np.zeros((count, RULES.size, size_of(axes)))
    masses[:, KRONROD] = run.filtered
    masses[:, ERROR] = run.filtered * np.exp(error_shares(assessed, (steps, *axes))).reshape(count, -1)
    for rule in (GAUSS, ERROR):
        used = np.flatnonzero(run.weights[rule])
        own, matrix, ahead = masses[:, rule, used], run.matrix[np.ix_(used, used)], run.first[rule, used]
        own = np.ascontiguousarray(own)
        for mass, likelihood in zip(own, (run.evidence * run.weights[rule]).take(used, 1), strict=True):
            ahead *= likelihood
            mass += ahead
            np.dot(mass, matrix, out=ahead)
        masses[:, rule, used] = own
    drifts = masses[:, GAUSS].sum(axis=1)
    if not (drifts.min() > 0.5 and masses.max() < 1e100):
        return None
    masses[:, GAUSS] /= drifts[:, None]
    increments = np.stack([run.increments, run.increments + np.diff(np.log(drifts), prepend=0)], axis=1)
    joint = GridTable((RULES, steps, *axes), np.log(masses).swapaxes(0, 1).reshape(RULES.size, count, *shape))
    last = belief.row + count - 1
    carried = {(element, last): value for (element, _), value in factors.carried().items()}
    message = marginal(joint.at(steps, -1), {RULES, *axes_of(carried.values())})
    matrix, evidence, weights = run.matrix, run.evidence, run.weights
    meshes, new_axes = factors.meshes, factors.new_axes
    entering = cache(partial(Factors, model, belief.row, belief.values, seen, meshes, tolerances, new_axes))

    def back(at: int, later: GridTable) -> GridTable:
        logs = later.spread((RULES, *axes)).reshape(RULES.size, -1) + np.log(evidence[at])
        if at == 0:
            return message_before(
                entering(), belief, GridTable((RULES, *axes), logs.reshape(-1, *shape)), Contractor(), False
            )
        earlier = (np.exp(logs - finite_max(logs, 1)) * weights) @ matrix.T
        return GridTable((RULES, *axes), np.log(earlier).reshape(-1, *shape))

    after = GridMessage(last + 1, carried, message._replace(array=message.array.copy()), meshes)
    return segment_of(model, assessed, after, joint, increments, back)


def constant_steps(
    model: GridModel,
    belief: GridMessage,
    columns: Columns,
    count: int,
    tolerances: MeshTolerances,
    contract: Contractor,
) -> FilterSegment | None:
    """`count` steps in which the hidden values stay the same; None if they do not."""
    steps = GridAxis("steps", count)
    seen = {element: GridTable((steps,), column[:count]) for element, column in columns.items()}
    factors = Factors(model, belief.row, belief.values, seen, {}, tolerances)
    carried = {each.element: factors.read(each.element, 0) for each in model.hidden}
    axes = (RULES, steps, *belief.message.axes[1:])
    if not factors.passes_on(belief.values) or size_of(axes) > _MAX_STATES**2:
        return None
    logs = factors.likelihood().spread(axes[1:])
    whole = belief.message.along(axes) + np.cumsum(logs, axis=0)
    totals = log_sum(whole.reshape(RULES.size, count, -1), 2)
    if not np.isfinite(totals[:ERROR]).all():
        return None
    whole -= GridTable(axes[:2], totals[[KRONROD, GAUSS, KRONROD]]).along(axes)
    increments = np.diff(totals[:ERROR], prepend=0).T
    previous = np.concatenate([belief.message.array[KRONROD, None], whole[KRONROD, :-1]])
    prediction = previous - GridTable((steps,), increments[:, KRONROD]).along(axes[1:])
    contract.spend(10 * whole.size)
    trial = Trial(factors, GridTable(axes[1:], prediction), GridTable(axes[1:], whole[KRONROD]), None)
    assessed = assess(trial, tolerances)
    whole[ERROR] = np.maximum(whole[ERROR], whole[KRONROD] + error_shares(assessed, axes[1:]))
    row, message = belief.row + count, GridTable(belief.message.axes, whole[:, -1].copy())
    after = GridMessage(row, {(element, row - 1): value for element, value in carried.items()}, message, {})

    def back(at: int, later: GridTable) -> GridTable:
        return product([later, GridTable(axes[2:], logs[at] - increments[at, KRONROD])])

    return segment_of(model, assessed, after, GridTable(axes, whole), increments, back)
