"""Segments, which are the filter's results for one step, or for a run of steps on one mesh.

Runs are fast paths. Over 200 steps, a shared transition matrix makes stochastic volatility 29 times quicker,
and adding up log-densities makes a random intercept 19 times quicker.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid import tables
from symbcpd.inference.grid.conditionals import ConditionalMoments, Element
from symbcpd.inference.grid.mesh import ORDER
from symbcpd.inference.grid.model import GridModel
from symbcpd.inference.grid.refinement import MeshChange, MeshTolerances, gain_outside
from symbcpd.inference.grid.step import Assessed, Factors, Meshes, Trial, Values, adapt_meshes
from symbcpd.inference.grid.tables import ERROR, GAUSS, KRONROD, RULES, Contractor, GridAxis, GridTable

Columns = Mapping[Element, np.ndarray]
Seen = Mapping[Element, GridTable]

_NEGLIGIBLE = np.log(1e-9)  # a smaller probability of breaking a constraint is ignored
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


class Impossible(tables.NoGrid):
    def __init__(self) -> None:
        super().__init__("no point allows this row, which may be impossible given those before it")


class Start(NamedTuple):
    """What the next segment is made from. `columns` has the data from its first step on."""

    model: GridModel
    belief: GridMessage
    columns: Columns
    tolerances: MeshTolerances
    contract: Contractor

    def factors(self, seen: Seen, meshes: Meshes, new_axes: Sequence[GridAxis] = ()) -> Factors:
        belief = self.belief
        return Factors(self.model, belief.row, belief.values, seen, meshes, self.tolerances, new_axes)

    def seen(self, steps: GridAxis) -> Seen:
        return {key: GridTable((steps,), column[: steps.size]) for key, column in self.columns.items()}

    def message_before(self, factors: Factors, later: GridTable) -> GridTable:
        """The backward message of the step before, from `later`, which includes this step's observations."""
        found = Contractor()([later, *factors.transitions], self.belief.message.axes, self.tolerances.is_deep)
        return GridTable(found.axes, found.array - tables.finite_max(found.array, None))


def _segment(
    assessed: Assessed, after: GridMessage, joint: GridTable, increments: np.ndarray, back: Callable
) -> FilterSegment:
    factors, steps = assessed.trial.factors, joint.axes[1]
    informative = [each for each in factors.observations if each.logs.has_mesh]
    gains = sum((gain_outside(observation, (steps,)) for observation in informative), np.zeros(steps.size))
    logs = tables.product(each.logs for each in informative).spread(joint.axes[1:]).reshape(steps.size, -1)
    regrets = logs.max(axis=1) - tables.log_sum(logs + joint.array[KRONROD].reshape(steps.size, -1), 1)
    own = [change for axis, change in assessed.unmet.items() if axis in factors.new_axes]
    unresolved = sum(float(np.exp(change.priority[change.parts > 1]).sum()) for change in own)
    changes = {axis: change for axis, change in assessed.unmet.items() if axis not in factors.new_axes}
    wanted, gains = factors.wanted(), np.fmax(gains, -1e3)
    return FilterSegment(after, steps, joint, wanted, increments, gains, regrets, unresolved, changes, back)


def _try_step(start: Start, seen: Seen, meshes: Meshes) -> Trial:
    """Predict and update on these meshes. `rest` is the unnormalised joint by all the rules."""
    factors, message, contract = start.factors(seen, meshes), start.belief.message, start.contract
    kept = (RULES, *factors.kept())
    prediction = contract([message, *factors.transitions], kept, start.tolerances.is_deep)
    for invalid in factors.invalid:
        earlier = [each for each in factors.transitions if set(each.axes) <= {*message.axes, *invalid.axes}]
        if contract([message, *earlier, invalid], [RULES]).array[KRONROD] > _NEGLIGIBLE:
            raise tables.NoGrid("some node has a point mass, or breaks a constraint")
    whole = GridTable(kept, tables.product([prediction, factors.likelihood()]).spread(kept))
    before, after = prediction.at(RULES, KRONROD), whole.at(RULES, KRONROD)
    shift = total if (total := tables.log_sum(after.array.ravel(), 0)) > -np.inf else 0.0
    before, after = (GridTable(each.axes, each.array - shift) for each in (before, after))
    return Trial(factors, before, after, whole)


def one_step(start: Start, pinned: Meshes) -> FilterSegment:
    """Filter one step, on meshes adapted to it. The `pinned` meshes lose no panels."""
    first = {key: column[0] for key, column in start.columns.items()}
    seen = {key: tables.scalar(value) for key, value in first.items() if not is_missing(value)}
    assessed = adapt_meshes(partial(_try_step, start, seen), pinned, start.tolerances, start.contract)
    factors, (axes, whole) = assessed.trial.factors, assessed.trial.rest
    totals = tables.log_sum(whole.reshape(RULES.size, -1), 1)
    if totals[KRONROD] == -np.inf:
        raise Impossible
    shifts = totals[[KRONROD, GAUSS if totals[GAUSS] > -np.inf else KRONROD, KRONROD]]
    logs = whole - GridTable((RULES,), shifts).along(axes)
    logs[ERROR] = np.logaddexp(logs[ERROR], logs[KRONROD] + assessed.error_shares())
    carried, meshes, new_axes = factors.carried(), factors.meshes, factors.new_axes
    message = GridTable(axes, logs).marginal({RULES, *tables.axes_of(carried.values())})

    def back(_: int, later: GridTable) -> GridTable:
        again = start.factors(seen, meshes, new_axes)
        return start.message_before(again, tables.product([later, again.likelihood()]))

    joint = GridTable((RULES, GridAxis("steps", 1), *axes[1:]), logs[:, None])
    after = GridMessage(start.belief.row + 1, carried, message, meshes)
    return _segment(assessed, after, joint, totals[None, :2], back)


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


def _try_run(start: Start, steps: GridAxis, seen: Seen, meshes: Meshes) -> Trial:
    """Filter all the steps on these meshes by Kronrod's rule, in plain probabilities and not in logs."""
    model, belief, _, tolerances, contract = start
    factors, first = start.factors(seen, meshes), start.seen(GridAxis("steps", 1))
    following = Factors(model, belief.row + 1, factors.carried(), first, factors.meshes, tolerances)
    axes, size = tuple(factors.new_axes), tables.size_of(factors.new_axes)
    is_varying = steps in tables.axes_of(factors.transitions)
    if factors.invalid or following.invalid or size > _MAX_STATES or is_varying:
        raise _Unshared
    transition = tables.product(each for each in following.transitions if RULES not in each.axes)
    matrix = np.exp(transition.spread((*axes, *following.new_axes)).reshape(size, size))
    matrix[matrix < 1e-290] = 0
    densities = (each for each in factors.transitions if RULES not in each.axes)
    entry = contract([belief.message, *densities], (RULES, *axes))
    entering = np.exp(entry.spread((RULES, *axes)).reshape(-1, size))
    weights = tables.product(each for each in factors.transitions if RULES in each.axes)
    log_weights = weights.spread((RULES, *axes)).reshape(-1, size)
    logs = factors.likelihood().spread((steps, *axes)).reshape(-1, size)
    top = tables.finite_max(logs, 1)
    evidence = np.exp(logs - top)
    weighed, ahead = evidence * np.exp(log_weights[KRONROD]), np.empty((steps.size + 1, size))
    totals, ahead[0] = np.empty(steps.size), entering[KRONROD]
    for at, likelihood in enumerate(weighed):
        np.multiply(ahead[at], likelihood, out=likelihood)
        totals[at] = total = likelihood.sum()
        likelihood /= total
        np.dot(likelihood, matrix, out=ahead[at + 1])
    if not totals.min() > 1e-60:
        raise _Unshared
    contract.spend(matrix.size * (1 + steps.size / 100))
    increments = np.log(totals)[:, None] + top
    prediction = np.log(ahead[:-1]) + log_weights[KRONROD] - increments
    evidence /= totals[:, None]
    run = _SharedMatrixSteps(entering, matrix, np.exp(log_weights), evidence, weighed, increments[:, 0])
    before, after = (tables.shaped((steps, *axes), each) for each in (prediction, prediction + logs))
    return Trial(factors, before, after, run)


def shared_steps(start: Start, steps: GridAxis) -> FilterSegment | None:
    """The `steps` on one mesh with one transition matrix; None if no mesh of a usable size will do."""
    belief, count, seen = start.belief, steps.size, start.seen(steps)
    states = tables.size_of(axis for axis in belief.message.axes[1:] if axis.mesh is None)
    panels = min(start.tolerances.panels, _MAX_STATES // ORDER // states)
    start = start._replace(tolerances=start.tolerances._replace(panels=panels))
    attempt = partial(_try_run, start, steps, seen)
    # A transition with several peaks may lead far from the last mesh, so the search starts afresh.
    (number,) = start.model.gridded
    meshes = {number.element: belief.meshes[number.element]} if number.has_one_peak else {}
    try:
        assessed = adapt_meshes(attempt, meshes, start.tolerances, start.contract, is_strict=True)
    except _Unshared:
        return None
    if assessed.unmet:
        return None
    factors, run, axes = assessed.trial.factors, assessed.trial.rest, assessed.trial.joint.axes[1:]
    masses = np.zeros((count, RULES.size, tables.size_of(axes)))
    masses[:, KRONROD] = run.filtered
    masses[:, ERROR] = run.filtered * np.exp(assessed.error_shares()).reshape(count, -1)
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
    joint = tables.shaped((RULES, steps, *axes), np.log(masses).swapaxes(0, 1))
    last = belief.row + count - 1
    carried = {(element, last): value for (element, _), value in factors.carried().items()}
    message = joint.at(steps, -1).marginal({RULES, *tables.axes_of(carried.values())})
    matrix, evidence, weights, meshes = run.matrix, run.evidence, run.weights, factors.meshes
    entering = cache(partial(start.factors, seen, meshes, factors.new_axes))

    def back(at: int, later: GridTable) -> GridTable:
        logs = later.spread((RULES, *axes)).reshape(RULES.size, -1) + np.log(evidence[at])
        if at == 0:
            return start.message_before(entering(), tables.shaped((RULES, *axes), logs))
        earlier = (np.exp(logs - tables.finite_max(logs, 1)) * weights) @ matrix.T
        return tables.shaped((RULES, *axes), np.log(earlier))

    after = GridMessage(last + 1, carried, message._replace(array=message.array.copy()), meshes)
    return _segment(assessed, after, joint, increments, back)


def constant_steps(start: Start, steps: GridAxis) -> FilterSegment | None:
    """The `steps`, if the hidden values stay the same in them; else None."""
    belief, count, factors = start.belief, steps.size, start.factors(start.seen(steps), {})
    carried = {each.element: factors.read(each.element, 0) for each in start.model.hidden}
    axes = (RULES, steps, *belief.message.axes[1:])
    if not factors.passes_on(belief.values) or tables.size_of(axes) > _MAX_STATES**2:
        return None
    logs = factors.likelihood().spread(axes[1:])
    whole = belief.message.along(axes) + np.cumsum(logs, axis=0)
    totals = tables.log_sum(whole.reshape(RULES.size, count, -1), 2)
    if not np.isfinite(totals[:ERROR]).all():
        return None
    whole -= GridTable(axes[:2], totals[[KRONROD, GAUSS, KRONROD]]).along(axes)
    increments = np.diff(totals[:ERROR], prepend=0).T
    previous = np.concatenate([belief.message.array[KRONROD, None], whole[KRONROD, :-1]])
    prediction = previous - GridTable((steps,), increments[:, KRONROD]).along(axes[1:])
    start.contract.spend(10 * whole.size)
    trial = Trial(factors, GridTable(axes[1:], prediction), GridTable(axes[1:], whole[KRONROD]), None)
    assessed = Assessed(trial, start.tolerances)
    whole[ERROR] = np.maximum(whole[ERROR], whole[KRONROD] + assessed.error_shares())
    row, message = belief.row + count, GridTable(belief.message.axes, whole[:, -1].copy())
    after = GridMessage(row, {(element, row - 1): value for element, value in carried.items()}, message, {})

    def back(at: int, later: GridTable) -> GridTable:
        return tables.product([later, GridTable(axes[2:], logs[at] - increments[at, KRONROD])])

    return _segment(assessed, after, GridTable(axes, whole), increments, back)
