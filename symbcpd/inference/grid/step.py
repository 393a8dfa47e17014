"""One step of the filter: its factors on given meshes, and the loop that adapts the meshes to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid.conditionals import Element, ElementCpd, Peak, Read
from symbcpd.inference.grid.mesh import ORDER, Mesh, counting, covering
from symbcpd.inference.grid.model import MAX_NUMBERS, GridModel
from symbcpd.inference.grid.refinement import MeshAssessment, MeshChange, MeshTolerances, Observation
from symbcpd.inference.grid.tables import (
    KRONROD,
    RULES,
    Contractor,
    GridAxis,
    GridTable,
    NoGrid,
    applied,
    axes_of,
    log_sum,
    product,
    scalar,
)

Values = dict[tuple[Element, int], GridTable]
"""By element and step."""
Meshes = dict[Element, Mesh]

_MAX_ROUNDS = 32
_NEGLIGIBLE = np.log(1e-9)  # a smaller probability of breaking a constraint is ignored
_MAX_COUNTS = 4000


class ConditionalMoments(NamedTuple):
    """An element's mean and variance given its parents. If nothing reads it, it needs no axis."""

    mean: GridTable
    variance: GridTable


class Factors:
    """The log-densities of one step on the grid. `seen` has the observed values, and `past` earlier ones.

    A hidden number that is not in `meshes` is given a first mesh.
    """

    def __init__(
        self,
        model: GridModel,
        row: int,
        past: Values,
        seen: Mapping[Element, GridTable],
        meshes: Meshes,
        tolerances: MeshTolerances,
        new_axes: Sequence[GridAxis] = (),
    ) -> None:
        """Pass the `new_axes` of an earlier instance to get the same factors again, over the same axes."""
        self._again = {axis.key: axis for axis in new_axes}
        self.row, self.values, self.meshes = row, dict(past), dict(meshes)
        self.new_axes: list[GridAxis] = []
        self.transitions: list[GridTable] = []
        """The log-densities of the hidden elements, and the log quadrature weights of their axes."""
        self.observations: list[Observation] = []
        self.leaves: dict[Element, ConditionalMoments] = {}
        self._hidden: list[ElementCpd] = []
        self.invalid: list[GridTable] = []
        """Log-indicators of the parents' values at which some node has no density."""
        self._model, self._tolerances = model, tolerances
        for element, conditional in model.step(row):
            if element in seen:
                self._observe(element, conditional, seen[element])
            elif conditional is None:
                raise NoGrid(f"a value of {element[0]!r} is missing where the model takes it as given")
            elif element in model.memory or element[0] in model.roles.wanted:
                self._hide(element, conditional)

    def read(self, element: Element, lag: int) -> GridTable:
        return self.values[element, self.row - lag]

    def _logs(
        self, conditional: ElementCpd, own: GridTable, incomplete: GridTable | None = None
    ) -> GridTable:
        logs = conditional.log_density(self.read)
        if incomplete is not None:
            logs = applied(np.where, incomplete, scalar(0.0), logs)
        if not logs.array.max() < np.inf:
            is_sound = logs.array < np.inf
            invalid = GridTable(logs.axes, np.where(is_sound, -np.inf, 0.0))
            for axis in set(own.axes) & set(self.new_axes):
                rest = tuple(each for each in invalid.axes if each is not axis)
                invalid = GridTable(rest, invalid.array.max(axis=invalid.axes.index(axis)))
            self.invalid.append(invalid)
            logs = GridTable(logs.axes, np.where(is_sound, logs.array, -np.inf))
        return logs

    def _observe(self, element: Element, conditional: ElementCpd | None, value: GridTable) -> None:
        """Add an observation. If `value` has an axis of steps or sequences, some entries may be missing."""
        self.values[element, self.row] = value
        if conditional is None:
            node = self._model.network.nodes[element[0]]
            if node.kind == "count" and node.initial == "given":
                logs = GridTable(value.axes, np.where(value.array < 0, -np.inf, 0.0))
                self.observations.append(Observation(logs, value, [], []))
            return
        missing = is_missing(value.array)
        incomplete = GridTable(value.axes, missing) if missing.any() else None
        logs = self._logs(conditional, value, incomplete)
        reads_grid = logs.has_mesh
        peaks, features = (
            (conditional.peaks(self.read), conditional.features(self.read)) if reads_grid else ([], ())
        )
        self.observations.append(Observation(logs, value, peaks, list(features)))
        if incomplete is not None and element[0] in self._model.roles.wanted:
            mean, variance = conditional.moments(self.read)
            self.leaves[element] = ConditionalMoments(
                applied(np.where, incomplete, mean, value),
                applied(np.where, incomplete, variance, scalar(0.0)),
            )

    def _hide(self, element: Element, conditional: ElementCpd) -> None:
        """Add an unobserved element: as a function of its parents, as moments, or as a new axis."""
        key, states = (element, self.row), conditional.variable.states
        self._hidden.append(conditional)
        if conditional.is_deterministic:
            self.values[key] = conditional.moments(self.read)[0]
            return
        if not states and element not in self._model.memory:
            self.leaves[element] = ConditionalMoments(*conditional.moments(self.read))
            return
        if states:
            axis = self._again.get(key) or GridAxis(key, len(states))
            self.values[key] = GridTable((axis,), np.arange(axis.size))
        else:
            if element not in self.meshes:
                self.meshes[element] = self._first_mesh(conditional)
            mesh = self.meshes[element]
            axis = self._again.get(key) or GridAxis(key, len(mesh.nodes), mesh)
            self.values[key] = GridTable((axis,), mesh.nodes)
            self.transitions.append(GridTable((RULES, axis), mesh.log_weights))
        self.new_axes.append(axis)
        if sum(axis.mesh is not None for axis in self.new_axes) > MAX_NUMBERS:
            raise NoGrid(f"more than {MAX_NUMBERS} numbers are hidden in a step")
        self.transitions.append(self._logs(conditional, self.values[key]))

    def _first_mesh(self, conditional: ElementCpd) -> Mesh:
        """A coarse mesh that covers the element's peaks at all values of its parents."""
        support = self._model.supports[conditional.element[0]]
        peaks = conditional.peaks(self.read)
        if conditional.has_density or not peaks:
            peaks = _guessed_peaks(conditional, self.read, peaks)
        locations, scales = _places(peaks)
        if not len(scales):
            raise NoGrid(f"node {conditional.element[0]!r} has no density")
        reach = np.sqrt(2 * self._tolerances.depth) * scales
        locations = np.clip(locations, *support)
        least, most = (locations - reach).min(), (locations + reach).max()
        if conditional.variable.kind == "count":
            if not most - least < _MAX_COUNTS:
                raise NoGrid(f"node {conditional.element[0]!r} has too many likely values")
            return counting(least, most, support)
        widths = self._tolerances.span * scales.min() * 2 ** np.floor(np.log2(scales / scales.min()))
        while True:
            columns = np.unique(np.floor(locations / widths) + 1j * widths)
            edges = np.unique((columns.real[:, None] + np.arange(-1, 3)) * columns.imag[:, None])
            if len(edges) <= min(self._tolerances.panels * 3 // 4, 1.6 * self._tolerances.depth):
                break
            widths = np.maximum(widths, 2 * widths.min())
        margin = widths.min()
        least, most = min(least, edges[0] - margin), max(most, edges[-1] + margin)
        mesh = covering(np.concatenate([edges, [least, most]]), support)
        if not (len(mesh) and mesh.widths.max() < np.inf and mesh.widths.max() > 2.0**-40 * abs(most)):
            raise NoGrid(f"floats cannot tell the likely values of {conditional.element[0]!r} apart")
        return mesh

    def likelihood(self) -> GridTable:
        """The log-density of all the observations."""
        return product(each.logs for each in self.observations)

    def carried(self) -> Values:
        """The values that later steps read."""
        memory = self._model.memory
        return {key: value for key, value in self.values.items() if key[1] + memory.get(key[0], 0) > self.row}

    def passes_on(self, past: Values) -> bool:
        """Whether the step draws nothing, and each hidden value equals its value in the step before."""
        pairs = (
            (self.read(each.element, 0), past.get((each.element, self.row - 1)))
            for each in self._model.hidden
        )
        return not (self.invalid or self.new_axes) and all(
            old and new.axes == old.axes and np.array_equal(new.array, old.array) for new, old in pairs
        )

    def kept(self) -> tuple[GridAxis, ...]:
        """The axes of the step's joint distribution."""
        own = (value for (_, row), value in self.values.items() if row == self.row)
        tables = [*own, *self.carried().values(), *(observation.logs for observation in self.observations)]
        axes = axes_of([*tables, *(part for leaf in self.leaves.values() for part in leaf)])
        if sum(axis.mesh is not None for axis in axes) > MAX_NUMBERS:
            raise NoGrid(f"more than {MAX_NUMBERS} numbers are hidden in a step")
        return axes

    def _read_ahead(self, element: Element, lag: int) -> GridTable:
        """Like `read` in the next step, with this step's values standing in for that step's own."""
        return self.read(element, max(lag - 1, 0))

    def _next(self) -> list[ElementCpd]:
        return [
            each
            for _, each in self._model.step(self.row + 1)
            if each and all((parent, self.row - max(lag - 1, 0)) in self.values for parent, lag in each.reads)
        ]

    def next_peaks(self) -> list[Peak]:
        """The peaks of the next step's hidden numbers, as functions of this step's values."""
        return [
            peak
            for each in self._next()
            if not (each.is_deterministic or each.variable.states)
            if each.element in self.meshes or each.element in (other.element for other in self._model.gridded)
            for peak in each.peaks(self._read_ahead)
        ]

    def own_features(self) -> Iterator[tuple[GridAxis, GridTable]]:
        """The possible narrow features of each hidden Density, along its own axis."""
        for each in self._hidden:
            if each.has_density and each.element in self.meshes:
                own = self.read(each.element, 0).axes
                yield from (found for found in each.features(self.read) if found[0] in own)

    def parent_features(self) -> Iterator[tuple[GridAxis, GridTable]]:
        """The possible narrow features of this step's and the next's CPDs, along their parents' axes."""
        for each in self._hidden:
            yield from each.features(self.read, has_value=False)
        for each in self._next():
            if any(lag for _, lag in each.reads):
                yield from each.features(self._read_ahead, has_value=False)


def _guessed_peaks(conditional: ElementCpd, read: Read, peaks: list[Peak]) -> list[Peak]:
    """A Density's `peaks` may be none of its modes, so the search also starts near 0 and near its parents."""
    places = [scalar(0.0), *(read(*each) for each in sorted(conditional.reads))]
    peaks = [peak._replace(scale=applied(np.minimum, peak.scale, scalar(1.0))) for peak in peaks]
    return peaks + [Peak(scalar(1.0), place, scalar(1.0)) for place in places]


def _places(peaks: list[Peak]) -> tuple[np.ndarray, np.ndarray]:
    """The locations and scales of the peaks that have any weight, as flat arrays."""
    parts = [[each.spread(axes_of(peak)).ravel() for each in peak] for peak in peaks]
    weights, locations, scales = map(np.concatenate, zip(*parts, strict=True))
    applies = (weights > 0) & (scales > 0) & np.isfinite(locations + scales)
    return locations[applies], scales[applies]


class Trial(NamedTuple):
    """A step, or a run of steps, evaluated on some meshes that may yet be refined."""

    factors: Factors
    prediction: GridTable
    """The log-mass before the observations, by Kronrod's rule, divided by their likelihood."""
    joint: GridTable
    """The log-mass after the observations; normalised, unless they are impossible."""
    rest: Any
    """Whatever else its maker needs in order to finish the step."""


def try_step(factors: Factors, message: GridTable, contract: Contractor, is_deep: bool) -> Trial:
    """Predict and update on the meshes of `factors`. `rest` is the unnormalised joint by all the rules."""
    kept = (RULES, *factors.kept())
    prediction = contract([message, *factors.transitions], kept, is_deep)
    for invalid in factors.invalid:
        earlier = [each for each in factors.transitions if set(each.axes) <= {*message.axes, *invalid.axes}]
        if contract([message, *earlier, invalid], [RULES]).array[KRONROD] > _NEGLIGIBLE:
            raise NoGrid("some node has a point mass, or breaks a constraint")
    whole = GridTable(kept, product([prediction, factors.likelihood()]).spread(kept))
    joint = whole.at(RULES, KRONROD)
    total = log_sum(joint.array.ravel(), 0)
    prediction = prediction.at(RULES, KRONROD)
    shift = total if total > -np.inf else 0.0
    return Trial(
        factors,
        GridTable(prediction.axes, prediction.array - shift),
        GridTable(joint.axes, joint.array - shift),
        whole,
    )


def assess_axes(trial: Trial, tolerances: MeshTolerances) -> dict[GridAxis, MeshAssessment]:
    factors, joint = trial.factors, trial.joint
    assessments = {
        axis: MeshAssessment(joint, axis, tolerances) for axis in joint.axes if axis.mesh is not None
    }
    for peak in factors.next_peaks():
        for assessment in assessments.values():
            assessment.check_transition(peak)
    for axis, bounds in factors.own_features():
        assessments[axis].check_own_feature(bounds)
    for axis, bounds in factors.parent_features():
        if axis in assessments:
            assessments[axis].check_parent_feature(bounds)
    for observation in factors.observations:
        others = [each.logs for each in factors.observations if each is not observation]
        for axis, bounds in observation.features:
            assessments[axis].check_peak(product([trial.prediction, *others, bounds]))
        for residual, height in observation.residuals():
            for assessment in assessments.values():
                if (width := assessment.steep(residual)) is not None:
                    assessment.check_peak(product([trial.prediction, *others, height, width]))
    return assessments


class Assessed(NamedTuple):
    """A trial, with the assessment and the proposed change of each of its meshes."""

    trial: Trial
    assessments: dict[GridAxis, MeshAssessment]
    changes: dict[GridAxis, MeshChange]

    @property
    def unmet(self) -> dict[GridAxis, MeshChange]:
        """The refinements that remain: those of earlier steps' meshes, or beyond the limit on panels."""
        return {axis: change for axis, change in self.changes.items() if change.refines}


def assess(trial: Trial, tolerances: MeshTolerances) -> Assessed:
    assessments = assess_axes(trial, tolerances)
    changes = {axis: assessment.change() for axis, assessment in assessments.items()}
    return Assessed(trial, assessments, changes)


def _covering(run: Trial, axis: GridAxis, tolerances: MeshTolerances) -> MeshChange:
    """The panels that cover all predictions of a run, since a likelihood may peak again past a valley."""
    highest = GridTable(run.prediction.axes[1:], run.prediction.array.max(axis=0))
    change = MeshAssessment(highest, axis, tolerances).change()
    return MeshChange(np.minimum(change.parts, 1), np.full(len(change.parts), -np.inf), change.grown)


def adapt_meshes(
    attempt: Callable[[Meshes], Trial],
    meshes: Meshes,
    tolerances: MeshTolerances,
    contract: Contractor,
    is_strict: bool = False,
) -> Assessed:
    """Run `attempt` on ever better meshes until they meet the tolerances, and return the last trial.

    The `meshes` given lose no panels. With `is_strict`, for runs of steps or sequences, they may, and it
    gives up as soon as too many panels are needed.
    """
    pinned = () if is_strict else tuple(meshes)
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        trial = attempt(meshes)
        contract.spend(10 * trial.joint.array.size + 50_000)
        while True:
            changes = (assessed := assess(trial, tolerances)).changes
            if is_strict:
                changes |= {
                    axis: change.joined(_covering(trial, axis, tolerances))
                    for axis, change in changes.items()
                }
            needed = max(
                (changes[axis].parts.sum() for axis in trial.factors.new_axes if axis in changes), default=0
            )
            if is_strict or needed <= tolerances.panels or tolerances.modes < 10:
                break
            tolerances = tolerances._replace(modes=tolerances.modes / 4)  # the lightest modes make room
        meshes = dict(trial.factors.meshes)
        for axis in (axis for axis in trial.factors.new_axes if axis.mesh is not None):
            element, change = axis.key[0], changes[axis]
            if element in pinned or (is_strict and 2 * (change.parts == 0).sum() < len(change.parts)):
                change = change._replace(parts=np.maximum(change.parts, 1))
            if is_strict and change.parts.sum() > tolerances.panels:
                rounds_left = 0
            most = _MAX_COUNTS // ORDER if meshes[element].is_count else tolerances.panels
            meshes[element] = change.applied_to(meshes[element], most)
        if not rounds_left or meshes == trial.factors.meshes:
            break
    return assessed
