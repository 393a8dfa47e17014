"""The filter's progress through some steps, and a step on meshes of its own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid.conditionals import Element
from symbcpd.inference.grid.refinement import MeshTolerances, Wish, gain_outside
from symbcpd.inference.grid.scheme import Scheme
from symbcpd.inference.grid.step import Factors, Leaf, Meshes, Settled, Values, settle, try_step
from symbcpd.inference.grid.tables import (
    DOUBT,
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

Cells = Mapping[Element, np.ndarray]

_DEEP = 100  # a depth past which sums may underflow


class GridMessage(NamedTuple):
    """What one step passes to the next."""

    row: int
    """The next."""
    values: Values
    message: GridTable
    meshes: Meshes


class Stretch(NamedTuple):
    """Successive steps. Its arrays have an entry for each."""

    after: GridMessage
    steps: GridAxis
    joint: GridTable
    """p(hidden values in a step, given the data up to it), over (RULES, steps, ...), in logs."""
    shown: dict[Element, Leaf]
    increments: np.ndarray
    """The log-likelihood of each step, by Kronrod's rule and by Gauss's."""
    gains: np.ndarray
    """By how much a value beyond the meshes may suit the step's data better than those on them."""
    regrets: np.ndarray
    """By how much the best value on the meshes suits it better than those that hold the mass."""
    unresolved: float
    wishes: dict[GridAxis, Wish]
    """For the axes of earlier steps."""
    back: Callable[[int, GridTable], GridTable]
    """From the backward message of one of its steps, that of the step before."""


class Impossible(NoGrid):
    def __init__(self) -> None:
        super().__init__("no point allows this row, which may be impossible given those before it")


def doubt_of(settled: Settled, axes: tuple[GridAxis, ...]) -> np.ndarray:
    shares = scalar(-np.inf)
    for review in settled.reviews.values():
        shares = applied(np.logaddexp, shares, review.doubt())
    return shares.spread(axes)


def stretch_of(
    scheme: Scheme,
    settled: Settled,
    after: GridMessage,
    joint: GridTable,
    increments: np.ndarray,
    back: Callable,
) -> Stretch:
    factors, steps = settled.trial.factors, joint.axes[1]
    known = {
        element: Leaf(value, scalar(0.0))
        for (element, at), value in factors.values.items()
        if at == factors.row
    }
    shown = {key: leaf for key, leaf in (known | factors.leaves).items() if key[0] in scheme.roles.wanted}
    moved = [each for each in factors.sensors if any(axis.mesh is not None for axis in each.logs.axes)]
    gains = sum((gain_outside(sensor, (steps,)) for sensor in moved), np.zeros(steps.size))
    logs = product(sensor.logs for sensor in moved).spread(joint.axes[1:]).reshape(steps.size, -1)
    regrets = logs.max(axis=1) - log_sum(logs + joint.array[KRONROD].reshape(steps.size, -1), 1)
    own = [wish for axis, wish in settled.unmet.items() if axis in factors.born]
    unresolved = sum(float(np.exp(wish.urgency[wish.parts > 1]).sum()) for wish in own)
    wishes = {axis: wish for axis, wish in settled.unmet.items() if axis not in factors.born}
    return Stretch(
        after, steps, joint, shown, increments, np.fmax(gains, -1e3), regrets, unresolved, wishes, back
    )


def message_before(
    factors: Factors, belief: GridMessage, later: GridTable, contract: Contractor, is_deep: bool
) -> GridTable:
    found = contract([later, *factors.transitions], belief.message.axes, is_deep)
    return GridTable(found.axes, found.array - finite_max(found.array, None))


def one_step(
    scheme: Scheme,
    belief: GridMessage,
    cells: Cells,
    pinned: Meshes,
    standard: MeshTolerances,
    contract: Contractor,
) -> Stretch:
    """`cells` has at most one row."""
    seen = {element: scalar(cell[0]) for element, cell in cells.items() if not is_missing(cell[0])}
    make = partial(Factors, scheme, belief.row, belief.values, seen, standard=standard)
    is_deep = standard.depth > _DEEP
    settled = settle(
        lambda meshes: try_step(make(meshes), belief.message, contract, is_deep), pinned, standard, contract
    )
    factors, (axes, whole) = settled.trial.factors, settled.trial.rest
    totals = log_sum(whole.reshape(RULES.size, -1), 1)
    if totals[KRONROD] == -np.inf:
        raise Impossible
    shifts = totals[[KRONROD, GAUSS if totals[GAUSS] > -np.inf else KRONROD, KRONROD]]
    logs = whole - GridTable((RULES,), shifts).along(axes)
    logs[DOUBT] = np.logaddexp(logs[DOUBT], logs[KRONROD] + doubt_of(settled, axes[1:]))
    carried, meshes, born = factors.carried(), factors.meshes, factors.born
    message = marginal(GridTable(axes, logs), {RULES, *axes_of(carried.values())})

    def back(_: int, later: GridTable) -> GridTable:
        again = make(meshes, born=born)
        later = product([later, *(sensor.logs for sensor in again.sensors)])
        return message_before(again, belief, later, Contractor(), is_deep)

    joint = GridTable((RULES, GridAxis("steps", 1), *axes[1:]), logs[:, None])
    after = GridMessage(belief.row + 1, carried, message, meshes)
    return stretch_of(scheme, settled, after, joint, totals[None, :2], back)
