"""One step of the filter: its factors on given meshes, and the loop that adapts the meshes to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.grid import tables
from symbcpd.inference.grid.conditionals import ConditionalMoments, Element, ElementCpd, Peak, Read
from symbcpd.inference.grid.mesh import ORDER, Mesh, counting, covering
from symbcpd.inference.grid.model import GridModel, check_numbers
from symbcpd.inference.grid.refinement import MeshAssessment, MeshChange, MeshTolerances, Observation
from symbcpd.inference.grid.tables import RULES, Contractor, GridAxis, GridTable, NoGrid, applied, scalar

Values = dict[tuple[Element, int], GridTable]
"""By element and step."""
Meshes = dict[Element, Mesh]

_MAX_ROUNDS = 32
_MAX_COUNTS = 4000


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

    def _logs(self, conditional: ElementCpd, own: GridTable, missing: GridTable | None = None) -> GridTable:
        logs = conditional.log_density(self.read)
        if missing is not None:
            logs = applied(np.where, missing, scalar(0.0), logs)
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
        missing = GridTable(value.axes, mask) if (mask := is_missing(value.array)).any() else None
        logs = self._logs(conditional, value, missing)
        peaks = conditional.peaks(self.read) if logs.has_mesh else []
        features = list(conditional.features(self.read)) if logs.has_mesh else []
        self.observations.append(Observation(logs, value, peaks, features))
        if missing is not None and element[0] in self._model.roles.wanted:
            pairs = zip(conditional.moments(self.read), (value, scalar(0.0)), strict=True)
            self.leaves[element] = ConditionalMoments(*(applied(np.where, missing, *two) for two in pairs))

    def _hide(self, element: Element, conditional: ElementCpd) -> None:
        """Add an unobserved element: as a function of its parents, as moments, or as a new axis."""
        key, states = (element, self.row), conditional.variable.states
        self._hidden.append(conditional)
        if conditional.is_deterministic:
            self.values[key] = conditional.moments(self.read).mean
            return
        if not states and element not in self._model.memory:
            self.leaves[element] = conditional.moments(self.read)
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
        check_numbers(sum(axis.mesh is not None for axis in self.new_axes))
        self.transitions.append(self._logs(conditional, self.values[key]))

    def _first_mesh(self, conditional: ElementCpd) -> Mesh:
        """A coarse mesh that covers the element's peaks at all values of its parents."""
        support = self._model.supports[conditional.element[0]]
        locations, scales = _places(conditional, self.read)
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
        return tables.product(each.logs for each in self.observations)

    def carried(self) -> Values:
        """The values that later steps read."""
        memory = self._model.memory
        return {key: value for key, value in self.values.items() if key[1] + memory.get(key[0], 0) > self.row}

    def wanted(self) -> dict[Element, ConditionalMoments]:
        own = {element: value for (element, row), value in self.values.items() if row == self.row}
        found = {key: ConditionalMoments(value, scalar(0.0)) for key, value in own.items()} | self.leaves
        return {key: each for key, each in found.items() if key[0] in self._model.roles.wanted}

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
        read = [*own, *self.carried().values(), *(observation.logs for observation in self.observations)]
        axes = tables.axes_of([*read, *(part for leaf in self.leaves.values() for part in leaf)])
        check_numbers(sum(axis.mesh is not None for axis in axes))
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


def _places(conditional: ElementCpd, read: Read) -> tuple[np.ndarray, np.ndarray]:
    """The locations and scales of the peaks that have any weight, as flat arrays."""
    peaks, one = conditional.peaks(read), scalar(1.0)
    # A Density's peaks may be none of its modes, so the search also starts near 0 and near its parents.
    if conditional.has_density or not peaks:
        places = [scalar(0.0), *(read(*each) for each in sorted(conditional.reads))]
        peaks = [peak._replace(scale=applied(np.minimum, peak.scale, one)) for peak in peaks]
        peaks += [Peak(one, place, one) for place in places]
    parts = [[each.spread(tables.axes_of(peak)).ravel() for each in peak] for peak in peaks]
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


class Assessed:
    """A trial, with the assessment and the proposed change of each of its meshes."""

    def __init__(self, trial: Trial, tolerances: MeshTolerances) -> None:
        factors, meshed = trial.factors, [axis for axis in trial.joint.axes if axis.mesh is not None]
        by_axis = {axis: MeshAssessment(trial.joint, axis, tolerances) for axis in meshed}
        for peak in factors.next_peaks():
            for assessment in by_axis.values():
                assessment.check_transition(peak)
        for axis, bounds in factors.own_features():
            by_axis[axis].check_own_feature(bounds)
        for axis, bounds in factors.parent_features():
            if axis in by_axis:
                by_axis[axis].check_parent_feature(bounds)
        for observation in factors.observations:
            others = [each.logs for each in factors.observations if each is not observation]
            for axis, bounds in observation.features:
                by_axis[axis].check_peak(tables.product([trial.prediction, *others, bounds]))
            for residual, height in observation.residuals():
                for assessment in by_axis.values():
                    if (width := assessment.steep(residual)) is not None:
                        assessment.check_peak(tables.product([trial.prediction, *others, height, width]))
        self.trial, self._assessments = trial, by_axis.values()
        self.changes = {axis: assessment.change() for axis, assessment in by_axis.items()}

    @property
    def unmet(self) -> dict[GridAxis, MeshChange]:
        """The refinements that remain: those of earlier steps' meshes, or beyond the limit on panels."""
        return {axis: change for axis, change in self.changes.items() if change.refines}

    def error_shares(self) -> np.ndarray:
        """The log of the share of each node's mass that may be wrong, summed over the meshes."""
        shares = (assessment.error_shares() for assessment in self._assessments)
        return reduce(partial(applied, np.logaddexp), shares, scalar(-np.inf)).spread(self.trial.joint.axes)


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
        new_axes = [axis for axis in trial.factors.new_axes if axis.mesh is not None]
        contract.spend(10 * trial.joint.array.size + 50_000)
        while True:
            changes = (assessed := Assessed(trial, tolerances)).changes
            for axis in changes if is_strict else ():
                changes[axis] = changes[axis].joined(_covering(trial, axis, tolerances))
            needed = max((changes[axis].parts.sum() for axis in new_axes if axis in changes), default=0)
            if is_strict or needed <= tolerances.panels or tolerances.modes < 10:
                break
            tolerances = tolerances._replace(modes=tolerances.modes / 4)  # the lightest modes make room
        meshes = dict(trial.factors.meshes)
        for axis in new_axes:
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
