"""Adaptive mesh refinement: each panel's quadrature error, and which panels to split, drop or add."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from symbcpd.inference.grid.conditionals import Peak
from symbcpd.inference.grid.mesh import AT_EDGES, LEGENDRE, MARGIN, NULL_RULES, ORDER, Mesh
from symbcpd.inference.grid.tables import GridAxis, GridTable, applied, finite_max, log_sum, shaped, size_of

_RELATIVE_ERROR, _ABSOLUTE_ERROR = np.log([1e-5, 1e-6])
_MAX_CURVATURE = 6  # the quadratic Legendre coefficient of a Gaussian's log over 8.5 sds
_WIDEST = 12  # in scales of a density: beyond this even Kronrod's rule is far off
_END_NODES = 3
_LIGHT_MODES = 8  # so many modes are kept even if their mass is negligible


class MeshTolerances(NamedTuple):
    """The accuracy that a mesh must reach, and the most `panels` that it may have."""

    depth: float
    """Each mode is covered until its log-density has fallen by this much."""
    span: float
    """The greatest width of a panel, in scales of the next transition."""
    panels: int
    modes: float = 500.0
    """A mode is kept while the log of its share of the mass is above -(depth + modes)."""

    @property
    def is_deep(self) -> bool:
        """Whether sums may underflow at this depth."""
        return self.depth > 100


class Observation(NamedTuple):
    """An observed value, with its log-density on the grid and where that may have narrow peaks."""

    logs: GridTable
    value: GridTable
    peaks: list[Peak]
    features: list[tuple[GridAxis, GridTable]]

    def residuals(self) -> list[tuple[GridTable, GridTable]]:
        """For each peak that a hidden number moves: the standardised residual, and the log of its height."""
        return [
            (
                applied(lambda y, mean, sd: (y - mean) / sd, self.value, location, scale),
                applied(lambda share, sd: np.log(0.4 * share / sd), weight, scale),
            )
            for weight, location, scale in self.peaks
            if location.has_mesh
        ]


class MeshChange(NamedTuple):
    """A proposed change to a mesh. Each array has an entry for each panel."""

    parts: np.ndarray
    """The number of panels into which to split it: 1 keeps it, and 0 drops it."""
    priority: np.ndarray
    """The log of the mass by which it may be wrong."""
    grown: np.ndarray
    """(panels, 2): the open ends that still have mass, beyond which to add panels."""

    def joined(self, other: "MeshChange") -> "MeshChange":
        return MeshChange(*(np.maximum(a, b) for a, b in zip(self, other, strict=True)))

    @property
    def refines(self) -> bool:
        return bool((self.parts > 1).any() or self.grown.any())

    def applied_to(self, mesh: Mesh, most: int) -> Mesh:
        """The new mesh, with splits by priority up to `most` panels; the same object if nothing changes."""
        parts = np.minimum(self.parts, 1)
        room = most - parts.sum()
        grown = self.grown & (room > -most // 2)
        order = np.argsort(-self.priority)
        order = order[np.cumsum((self.parts - parts)[order]) <= room]
        parts[order] = self.parts[order]
        return mesh.changed(parts, grown) if (parts != 1).any() or grown.any() else mesh


class MeshAssessment:
    """The errors of one axis of a normalised log `joint`, for each joint state of the finite axes.

    The `check_` methods add reasons to refine. `change` and `error_shares` then give the outcome.
    """

    def __init__(self, joint: GridTable, axis: GridAxis, tolerances: MeshTolerances) -> None:
        assert axis.mesh is not None
        self._axis, self._mesh, self._tolerances = axis, axis.mesh, tolerances
        self._finite = tuple(each for each in joint.axes if each.mesh is None)
        self._others = tuple(each for each in joint.axes if each.mesh is not None and each is not axis)
        self._logs = logs = self._by_panel(joint)
        top = finite_max(logs, (1, 3))
        masses, top = np.exp(logs - top), top[:, 0, :, 0]
        nodes = masses.sum(axis=1)
        self._mass = np.log(nodes.sum(axis=2)) + top
        self._ends = np.log(nodes[..., [0, -1]]) + top[..., None] - np.log(MARGIN)
        densities = np.log(nodes) - self._mesh.log_weights[0].reshape(-1, ORDER)
        self._reference, self._lightest = self._of_modes(densities + top[..., None])
        self._priority = self._error = np.full_like(top, -np.inf)
        self._parts = (self._mass > self._reference - tolerances.depth).astype(int)
        if self._mesh.is_count:
            return
        nulls = np.abs(masses.reshape(-1, ORDER) @ NULL_RULES).reshape(*masses.shape[:3], 2)
        error = np.log((nulls[..., 0] + nulls[..., 1]).sum(axis=1)) + top
        # A tail may be too steep for the rules, yet serve once later data flattens it, if its log is smooth.
        terms = np.abs(densities @ LEGENDRE)
        roughness = np.where(terms[..., 0] < _MAX_CURVATURE, terms[..., 1] + terms[..., 2], np.inf)
        self._error = np.fmin(error, np.log(roughness) + self._mass)
        self._add_jumps(densities + top[..., None], roughness < 0.01)
        least = np.maximum(self._mass + _RELATIVE_ERROR, self._reference - tolerances.depth / 2)
        is_rough = self._error > least
        is_rough |= error > np.maximum(least, self._reference + _ABSOLUTE_ERROR)
        self._priority = np.where(is_rough, error, -np.inf)
        self._parts[is_rough] = 2
        self._parts[self._error > np.maximum(least + 9, self._mass - 3)] = 4

    def _of_modes(self, densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each panel's reference log-mass, to which tolerances are relative; and the least of a kept mode.

        The first is about that of the panel's own mode, so a light mode keeps its shape for later data.
        """
        mesh, depth = self._mesh, self._tolerances.depth
        line = densities.reshape(len(self._mass), -1)
        rises, valleys = line[:, 1:] > line[:, :-1], np.zeros(line.shape, bool)
        valleys[:, 1:-1] = rises[:, 1:] & ~rises[:, :-1]
        valleys[:, ORDER::ORDER] &= mesh.joined
        valleys[:, ORDER - 1 : -1 : ORDER] &= mesh.joined
        starts = valleys.reshape(densities.shape).any(axis=2) | mesh.open_ends[:, 0]
        starts[:, 0] = True
        tops = np.maximum.reduceat(self._mass.ravel(), np.flatnonzero(starts))
        tops = tops[np.cumsum(starts) - 1].reshape(self._mass.shape)
        ranked = np.sort(np.where(starts, tops, -np.inf), axis=1)
        last = ranked[:, -_LIGHT_MODES, None] if ranked.shape[1] > _LIGHT_MODES else -np.inf
        least = np.maximum(np.minimum(last, -2 * depth), -depth - self._tolerances.modes)
        references = np.where(tops >= least, np.minimum(tops + 6, 0), 0)
        # A valley belongs to the modes on both its sides.
        references[:, 1:] = np.minimum(references[:, 1:], np.where(mesh.joined, references[:, :-1], 0))
        return references, least

    def _by_panel(self, table: GridTable) -> np.ndarray:
        shape = (size_of(self._finite), size_of(self._others), len(self._mesh), ORDER)
        return table.spread((*self._finite, *self._others, self._axis)).reshape(shape)

    def _add_jumps(self, logs: np.ndarray, is_smooth: np.ndarray) -> None:
        """Add the error of a jump beyond a panel's last node, which shows against the next panel."""
        edges = np.where(is_smooth[..., None], logs @ AT_EDGES, logs[..., [0, -1]])
        below, above = edges[:, :-1, 1], edges[:, 1:, 0]
        jumps = np.maximum(below, above) + np.log(-np.expm1(-np.abs(below - above)) * self._mesh.joined)
        margins = np.log(MARGIN * self._mesh.widths)
        for side, other in permutations((slice(None, -1), slice(1, None))):
            # A rough panel's edge is not known until it has been split.
            is_known = (is_smooth | (self._mass == -np.inf))[:, other]
            missed = np.where(is_known, jumps + margins[side], np.nan)
            self._error[:, side] = np.fmax(self._error[:, side], missed)

    def check_transition(self, peak: Peak) -> None:
        """Refine where the next step's density varies too quickly as a function of this axis."""
        if self._mesh.is_count or self._axis not in (*peak.location.axes, *peak.scale.axes):
            return
        axes = (*self._finite, *self._others, self._axis)
        weight, location, scale = (each.in_panels(axes) for each in peak)
        least, most = scale.min(axis=-1), scale.max(axis=-1)
        spans = np.maximum(np.ptp(location, axis=-1) / least, 2 * np.log(most / least))
        spans = np.where(weight.max(axis=-1) > 0, spans, 0)
        if not (spans > self._tolerances.span).any():
            return
        masses = log_sum(self._logs, 3)
        spans = np.broadcast_to(spans, (*(axis.size for axis in axes[:-1]), len(self._mesh)))
        spans = spans.reshape(masses.shape)
        wide, too_wide = (
            log_sum(np.where(spans > limit, masses, -np.inf), 1) for limit in (self._tolerances.span, _WIDEST)
        )
        depth = self._tolerances.depth
        self._ask(wide > self._reference - depth / 2, 2, wide + _RELATIVE_ERROR)
        self._ask(too_wide > self._reference - depth, 2, too_wide)
        self._error = np.maximum(self._error, too_wide)

    def steep(self, residual: GridTable) -> GridTable | None:
        """Where a peak may lie between nodes, log(its width / their spacing); elsewhere -inf."""
        if self._mesh.is_count or self._axis not in residual.axes:
            return None
        axes = (*(each for each in residual.axes if each is not self._axis), self._axis)
        z = residual.along(axes)
        steps = np.zeros((*z.shape[:-1], z.shape[-1] + 1))
        steps[..., 1:-1] = np.abs(np.diff(z))
        steps[..., ORDER:-1:ORDER] *= self._mesh.joined
        gradients = np.maximum(steps[..., 1:], steps[..., :-1])
        is_steep = (gradients > 1.5) & (np.abs(z) < gradients) & (gradients < np.inf)
        return GridTable(axes, np.where(is_steep, -np.log(gradients), -np.inf)) if is_steep.any() else None

    def check_peak(self, masses: GridTable) -> None:
        """Refine where a peak between nodes may matter. `masses` bounds the log of its mass."""
        logs = self._by_panel(masses)
        hidden = np.where(logs < np.inf, logs, -np.inf).max(axis=(1, 3))
        self._ask(hidden > (-self._tolerances.depth if self._others else self._lightest), 4, hidden)

    def check_own_feature(self, bounds: GridTable) -> None:
        """Refine where this axis's own density may have a narrow feature, as high as `bounds`."""
        masses = self._highest(bounds) + np.log(self._mesh.widths)
        self._ask(masses > -self._tolerances.depth, 4, np.minimum(masses, 0))

    def check_parent_feature(self, bounds: GridTable) -> None:
        """Refine where `bounds` is finite: a hidden child's CPD may have a narrow feature there."""
        is_kept = self._mass > self._reference - self._tolerances.depth
        self._ask(is_kept & (self._highest(bounds) > -np.inf), 4, self._mass)

    def _highest(self, bounds: GridTable) -> np.ndarray:
        return np.fmax.reduce(bounds.array[..., ::ORDER].reshape(-1, len(self._mesh)))

    def _ask(self, where: np.ndarray, parts: int, error: np.ndarray) -> None:
        self._parts = np.maximum(self._parts, where * parts)
        self._error = np.maximum(self._error, np.where(where, error, -np.inf))

    def change(self) -> MeshChange:
        mesh, parts = self._mesh, self._parts.max(axis=0)
        has_mass = (self._ends > (self._reference - self._tolerances.depth)[..., None]).any(axis=0)
        parts = np.where(mesh.divisible, parts, np.minimum(parts, 1))
        # A panel stays while its neighbour would only ask for it again.
        parts = np.maximum(parts, has_mass.any(axis=1))
        parts[1:] = np.maximum(parts[1:], has_mass[:-1, 1] & mesh.joined)
        parts[:-1] = np.maximum(parts[:-1], has_mass[1:, 0] & mesh.joined)
        if not parts.any():
            parts += 1
        priority = np.maximum(self._error, self._priority).max(axis=0)
        return MeshChange(parts, priority, has_mass & mesh.open_ends)

    def error_shares(self) -> GridTable:
        """The log of the share of each node's mass that may be wrong; all of it at an open end."""
        shares = np.repeat(np.fmin(self._error - self._mass, 30.0), ORDER, axis=1)
        ends = np.zeros((len(self._mesh), ORDER), bool)
        ends[:, :_END_NODES], ends[:, -_END_NODES:] = np.hsplit(self._mesh.open_ends, 2)
        return shaped((*self._finite, self._axis), np.where(ends.ravel(), np.maximum(shares, 0), shares))


def gain_outside(observation: Observation, kept: tuple[GridAxis, ...]) -> np.ndarray:
    """log(an observation's best density beyond the meshes / its best on them), over the `kept` axes."""

    def best(table: GridTable) -> np.ndarray:
        inner = tuple(axis for axis in table.axes if axis not in kept)
        return table.spread((*kept, *inner)).reshape(size_of(kept), -1).max(axis=1)

    logs, outside = observation.logs, np.full(size_of(kept), -np.inf)
    for axis in logs.axes:
        if axis.mesh is not None:
            panels, sides = np.nonzero(axis.mesh.open_ends)
            ends = np.take(logs.array, panels * ORDER + sides * (ORDER - 1), logs.axes.index(axis))
            edge = ends.max(axis=logs.axes.index(axis), initial=-np.inf)
            outside = np.maximum(outside, best(GridTable(tuple(a for a in logs.axes if a is not axis), edge)))
    for residual, height in observation.residuals():
        misses = applied(
            lambda z, top: np.where((top > -np.inf) & ~np.isnan(z), -abs(z), -np.inf), residual, height
        )
        nearest = best(misses)
        is_nearest = applied(np.equal, misses, shaped(kept, nearest))
        at_nearest = applied(lambda at, top: np.where(at & (top < np.inf), top, -np.inf), is_nearest, height)
        is_unreached = (nearest < -3) & (nearest > -np.inf)  # -inf for a missing value
        outside = np.where(is_unreached, np.maximum(outside, best(at_nearest)), outside)
    return outside - best(logs)
