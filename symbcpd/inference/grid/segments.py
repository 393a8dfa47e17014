"""Segments, which are the filter's results for successive steps; and the general case of one step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid.conditionals import Element
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.refinement import MeshChange, MeshTolerances, gain_outside
from symbcpd.inference.grid.step import (
    Assessed,
    ConditionalMoments,
    Factors,
    Meshes,
    Values,
    adapt_meshes,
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
)

Columns = Mapping[Element, np.ndarray]

_DEEP = 100  # a depth past which sums may underflow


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
    informative = [
        each for each in factors.observations if any(axis.mesh is not None for axis in each.logs.axes)
    ]
    gains = sum((gain_outside(observation, (steps,)) for observation in informative), np.zeros(steps.size))
    logs = (
        product(observation.logs for observation in informative)
        .spread(joint.axes[1:])
        .reshape(steps.size, -1)
    )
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
        later = product([later, *(observation.logs for observation in again.observations)])
        return message_before(again, belief, later, Contractor(), is_deep)

    joint = GridTable((RULES, GridAxis("steps", 1), *axes[1:]), logs[:, None])
    after = GridMessage(belief.row + 1, carried, message, meshes)
    return segment_of(model, assessed, after, joint, totals[None, :2], back)
