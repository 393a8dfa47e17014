"""The filter's progress through some steps: one on meshes of its own, or many that share a matrix."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from symbcpd.inference.gaps import is_missing
from symbcpd.inference.grid.conditionals import Element
from symbcpd.inference.grid.mesh import ORDER
from symbcpd.inference.grid.review import Standard, Wish, gain_outside
from symbcpd.inference.grid.scheme import Scheme
from symbcpd.inference.grid.step import Factors, Leaf, Meshes, Settled, Trial, Values, settle, try_step
from symbcpd.inference.grid.tables import (
    DOUBT,
    GAUSS,
    KRONROD,
    RULES,
    Axis,
    Contractor,
    NoGrid,
    Table,
    applied,
    axes_of,
    finite_max,
    log_sum,
    marginal,
    product,
    scalar,
    size_of,
)

Cells = Mapping[Element, np.ndarray]

_DEEP = 100  # a depth past which sums may underflow
_MOST_STATES = 1200  # of a shared matrix


class Belief(NamedTuple):
    """What one step passes to the next."""

    row: int
    """The next."""
    values: Values
    message: Table
    meshes: Meshes


class Stretch(NamedTuple):
    """Successive steps. Its arrays have an entry for each."""

    after: Belief
    steps: Axis
    joint: Table
    """p(hidden values in a step, given the data up to it), over (RULES, steps, ...), in logs."""
    shown: dict[Element, Leaf]
    increments: np.ndarray
    """The log-likelihood of each step, by Kronrod's rule and by Gauss's."""
    gains: np.ndarray
    """By how much a value beyond the meshes may suit the step's data better than those on them."""
    unresolved: float
    wishes: dict[Axis, Wish]
    """For the axes of earlier steps."""
    back: Callable[[int, Table], Table]
    """From the backward message of one of its steps, that of the step before."""


class Impossible(NoGrid):
    def __init__(self) -> None:
        super().__init__("no point allows this row, which may be impossible given those before it")


def _doubt(settled: Settled, axes: tuple[Axis, ...]) -> np.ndarray:
    shares = scalar(-np.inf)
    for each in settled.doubts:
        shares = applied(np.logaddexp, shares, each)
    return shares.spread(axes)


def _stretch(
    scheme: Scheme, settled: Settled, after: Belief, joint: Table, increments: np.ndarray, back: Callable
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
    own = [wish for axis, wish in settled.wishes.items() if axis in factors.born]
    unresolved = sum(float(np.exp(wish.urgency[wish.parts > 1]).sum()) for wish in own)
    wishes = {axis: wish for axis, wish in settled.wishes.items() if axis not in factors.born}
    return Stretch(after, steps, joint, shown, increments, np.fmax(gains, -1e3), unresolved, wishes, back)


def _before(factors: Factors, belief: Belief, later: Table, contract: Contractor, is_deep: bool) -> Table:
    found = contract([later, *factors.transitions], belief.message.axes, is_deep)
    return Table(found.axes, found.array - finite_max(found.array, None))


def one_step(
    scheme: Scheme, belief: Belief, cells: Cells, pinned: Meshes, standard: Standard, contract: Contractor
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
    logs = whole - Table((RULES,), shifts).along(axes)
    logs[DOUBT] = np.logaddexp(logs[DOUBT], logs[KRONROD] + _doubt(settled, axes[1:]))
    carried, meshes, born = factors.carried(), factors.meshes, factors.born
    message = marginal(Table(axes, logs), {RULES, *axes_of(carried.values())})

    def back(_: int, later: Table) -> Table:
        again = make(meshes, born=born)
        later = product([later, *(sensor.logs for sensor in again.sensors)])
        return _before(again, belief, later, Contractor(), is_deep)

    joint = Table((RULES, Axis("steps", 1), *axes[1:]), logs[:, None])
    after = Belief(belief.row + 1, carried, message, meshes)
    return _stretch(scheme, settled, after, joint, totals[None, :2], back)


class _Run(NamedTuple):
    """Steps that share a matrix, with the states of all axes in one."""

    first: np.ndarray
    """The first step's prediction, by all the rules."""
    matrix: np.ndarray
    weights: np.ndarray
    evidence: np.ndarray
    """Over each step's likelihood."""
    filtered: np.ndarray
    increments: np.ndarray


class _Unshared(Exception):
    """The steps need meshes of their own."""


def _try_run(
    scheme: Scheme,
    belief: Belief,
    seen: Mapping[Element, Table],
    steps: Axis,
    standard: Standard,
    contract: Contractor,
    meshes: Meshes,
) -> Trial:
    factors = Factors(scheme, belief.row, belief.values, seen, meshes, standard)
    one = Axis("steps", 1)
    first = {element: Table((one,), value.array[:1]) for element, value in seen.items()}
    following = Factors(scheme, belief.row + 1, factors.carried(), first, meshes, standard)
    axes, size = tuple(factors.born), size_of(factors.born)
    if factors.broken or following.broken or size > _MOST_STATES or steps in axes_of(factors.transitions):
        raise _Unshared
    transition = product(each for each in following.transitions if RULES not in each.axes)
    matrix = np.exp(transition.spread((*axes, *following.born)).reshape(size, size))
    matrix[matrix < 1e-290] = 0
    entry = contract(
        [belief.message, *(each for each in factors.transitions if RULES not in each.axes)], (RULES, *axes)
    )
    start = np.exp(entry.spread((RULES, *axes)).reshape(-1, size))
    weights = product(each for each in factors.transitions if RULES in each.axes)
    log_weights = weights.spread((RULES, *axes)).reshape(-1, size)
    logs = product(sensor.logs for sensor in factors.sensors).spread((steps, *axes)).reshape(-1, size)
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
    run = _Run(start, matrix, np.exp(log_weights), evidence / totals[:, None], weighed, increments[:, 0])
    return Trial(
        factors,
        *(Table((steps, *axes), each.reshape(shape)) for each in (prediction, prediction + logs)),
        run,
    )


def shared_steps(
    scheme: Scheme, belief: Belief, cells: Cells, count: int, standard: Standard, contract: Contractor
) -> Stretch | None:
    """`count` steps on one mesh; None if that would be too large."""
    steps = Axis("steps", count)
    seen = {element: Table((steps,), cell[:count]) for element, cell in cells.items()}
    states = size_of(axis for axis in belief.message.axes[1:] if axis.mesh is None)
    standard = standard._replace(panels=min(standard.panels, _MOST_STATES // ORDER // states))
    attempt = partial(_try_run, scheme, belief, seen, steps, standard, contract)
    try:
        settled = settle(
            attempt,
            {each.element: belief.meshes[each.element] for each in scheme.gridded},
            standard,
            contract,
            True,
        )
    except _Unshared:
        return None
    if settled.wishes:
        return None
    factors, run, axes = settled.trial.factors, settled.trial.rest, settled.trial.joint.axes[1:]
    shape = [axis.size for axis in axes]
    masses = np.zeros((count, RULES.size, size_of(axes)))
    masses[:, KRONROD] = run.filtered
    masses[:, DOUBT] = run.filtered * np.exp(_doubt(settled, (steps, *axes))).reshape(count, -1)
    ahead = run.first[1:]
    for own, likelihood in zip(masses[:, 1:], run.evidence[:, None] * run.weights[1:], strict=True):
        own += ahead * likelihood
        ahead = own @ run.matrix
    drifts = masses[:, GAUSS].sum(axis=1)
    if not (drifts.min() > 0.5 and masses.max() < 1e100):
        return None
    masses[:, GAUSS] /= drifts[:, None]
    increments = np.stack([run.increments, run.increments + np.diff(np.log(drifts), prepend=0)], axis=1)
    joint = Table((RULES, steps, *axes), np.log(masses).swapaxes(0, 1).reshape(RULES.size, count, *shape))
    last = belief.row + count - 1
    carried = {(element, last): value for (element, _), value in factors.carried().items()}
    message = marginal(joint.at(steps, -1), {RULES, *axes_of(carried.values())})
    matrix, evidence, weights = run.matrix, run.evidence, run.weights
    meshes, born = factors.meshes, factors.born
    entering = cache(partial(Factors, scheme, belief.row, belief.values, seen, meshes, standard, born))

    def back(at: int, later: Table) -> Table:
        logs = later.spread((RULES, *axes)).reshape(RULES.size, -1) + np.log(evidence[at])
        if at == 0:
            return _before(
                entering(), belief, Table((RULES, *axes), logs.reshape(-1, *shape)), Contractor(), False
            )
        earlier = (np.exp(logs - finite_max(logs, 1)) * weights) @ matrix.T
        return Table((RULES, *axes), np.log(earlier).reshape(-1, *shape))

    after = Belief(last + 1, carried, message._replace(array=message.array.copy()), meshes)
    return _stretch(scheme, settled, after, joint, increments, back)
