"""Starting points drawn from the data, and the least spread that the data can support."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from symbcpd.errors import DataError
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.parameters.constraints import Space
from symbcpd.learning.parameters.parameterise import Lifted, Use
from symbcpd.learning.parameters.roles import ElementRole, guides, scalars
from symbcpd.network.ancestry import descendants
from symbcpd.network.cpds import Positions
from symbcpd.network.observations import Observations

_FLOOR = 1e-9  # of the data's own spread
_RESOLUTION = 1e-14  # of the data's size
_SAMPLED_ROWS = 20_000


def _scaled(guide: ElementRole, size: float) -> ElementRole:
    return guide._replace(cell_at=lambda typical: guide.cell_at(typical / size), scale=sp.S.One)


class Guesser:
    def __init__(self, lifted: Lifted, space: Space, data: Observations) -> None:
        self._lifted, self._space, self._data = lifted, space, data
        self._samples: dict[str, np.ndarray | None] = {}
        found = (guide for use in lifted.uses for guide in guides(use, space.cells))
        self.guides = [
            _scaled(guide, size)
            for guide in found
            if self._column(guide) is not None and 0 < (size := self._size(guide)) < np.inf
        ]

    def _size(self, guide: ElementRole) -> float:
        """The root mean square of its `scale`; 0 if the data does not show that."""
        if guide.scale == 1:
            return 1
        data = self._data
        columns = {
            symbol: data.columns[parent.name].reshape(data.rows, -1)[:, at]
            for parent in guide.use.cpd.numeric
            for at, symbol in enumerate(parent.symbols)
            if parent.name in data.columns
        }
        if not guide.scale.free_symbols <= columns.keys():
            return 0
        with np.errstate(all="ignore"):
            squares = vectorise([*columns], guide.scale)(*columns.values()) ** 2
            return float(np.sqrt(np.nansum(squares) / np.isfinite(squares).sum()))

    def _sample(self, name: str) -> np.ndarray | None:
        """Rows of the node's column; for a hidden node, of the first observed number that it affects."""
        if name not in self._samples:
            network, columns = self._lifted.original, self._data.columns
            reached = [name] if name in columns else descendants(network, [name])
            seen = (columns[each] for each in columns if each in reached and not network.nodes[each].states)
            column = next(seen, None)
            if column is not None:
                column = column.reshape(len(column), -1)
                column = column[~np.isnan(column).all(axis=1)]
                column = column[:: len(column) // _SAMPLED_ROWS + 1]
            self._samples[name] = column
        return self._samples[name]

    def _column(self, guide: ElementRole) -> np.ndarray | None:
        sample = self._sample(guide.use.node.name)
        column = None if sample is None else sample[:, min(guide.element, sample.shape[1] - 1)]
        return None if column is None or np.isnan(column).all() else column

    def _summary(self, guide: ElementRole) -> tuple[np.ndarray, float]:
        """The values, with their mean in the gaps; and their spread, or else their size."""
        column = np.asarray(self._column(guide))
        column = np.where(np.isnan(column), np.nanmean(column), column)
        return column, float(column.std() if np.ptp(column) else abs(column[0]) or 1)

    def set_floors(self) -> None:
        """Bound each spread below: the likelihood grows without end as one shrinks onto a single value."""
        for guide in self.guides:
            if guide.role == "spread" and guide.use.node.name in self._data.columns:
                column, spread = self._summary(guide)
                least = max(_FLOOR * spread, _RESOLUTION * np.abs(column).max())
                floor, above = guide.cell_at(np.array([least, 2 * least]))
                if floor < above:
                    self._space.set_floor(guide.cells, floor, above)

    def bound_ends(self) -> None:
        """A support's ends must enclose the values. As bounds, they are edges that an ascent can reach."""
        space = self._space
        for use in self._lifted.uses:
            for element, part in enumerate(scalars(use)):
                if not part.entry.has_moving_edge:
                    continue
                for index, values in self._certainly_drawn(use, element):
                    edges = (space.upper, min, values.min()), (space.lower, max, values.max())
                    for end, (bounds, tighter, edge) in zip(part.support[:2], edges, strict=True):
                        if space.cells.is_leaf(end):
                            cell = space.cells.of(end, use.finite)[index]
                            bounds[cell] = tighter(bounds[cell], edge)

    def _certainly_drawn(self, use: Use, element: int) -> Iterator[tuple[Positions, np.ndarray]]:
        """For each of the use's rows, the values that the data shows to have come from it."""
        node, data, parents = use.node, self._data, use.cpd.finite
        if (
            use.is_component
            or node.reach
            or not {node.name, *(each.name for each in parents)} <= set(data.columns)
        ):
            return
        column = data.columns[node.name].reshape(data.rows, -1)[:, element]
        for row in use.cpd.positions() if use.row is None else [use.row]:
            chosen = ~np.isnan(column)
            for parent, position in zip(parents, row, strict=True):
                chosen &= data.columns[parent.name] == position
            if chosen.any() and np.ptp(column[chosen]):
                yield row if use.row is None else (), column[chosen]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Locations and spreads from the data, random rows, and all else near the model's values."""
        space = self._space
        base = space.coordinates(self._plain_values())
        noise = rng.normal(size=len(base)) * np.where(space.bounded, 0.5, 0.1 + 0.3 * np.abs(base))
        for matrices in space.covariances:
            noise[matrices] = 0
        point = space.point(base + noise)
        weights = rng.exponential(size=len(space.members))
        point[space.members] = space.shares(weights + 0.1)
        for use in self._lifted.uses:
            self._favour_staying(use, point, rng.uniform(0, 8))
        point[space.members] = space.shares(point[space.members])
        picks: dict[Use, np.ndarray] = {}
        for matrices in space.covariances:
            point[matrices] *= np.eye(matrices.shape[-1])
        for guide in self.guides:
            column, spread = self._summary(guide)
            rows = picks.setdefault(guide.use, rng.integers(len(column), size=guide.cells.shape))
            if guide.role == "location":
                # Drawn a little toward the mean, no two are equal and none lies on the support's edge.
                typical = column[rows] + rng.uniform(0.05, 0.3, rows.shape) * (column.mean() - column[rows])
            else:
                typical = spread * rng.uniform(0.3, 1, rows.shape)
            value, cells = guide.cell_at(typical), guide.cells
            allowed = space.free[cells] & (space.lower[cells] < value) & (value < space.upper[cells])
            point[cells] = np.where(allowed, value, point[cells])
        return point

    def _favour_staying(self, use: Use, point: np.ndarray, extra: float) -> None:
        """Hidden chains tend to persist, and a start that does so too finds that sooner."""
        own = [at for at, parent in enumerate(use.finite) if parent.name == use.node.name and parent.lag == 1]
        if use.distribution.family == "Categorical" and own:
            for state, entry in enumerate(use.distribution.args[0]):
                if self._space.cells.is_leaf(entry):
                    cells = np.take(self._space.cells.of(entry, use.finite), state, axis=own[0])
                    point[cells] += extra * np.isin(cells, self._space.members)

    def _plain_values(self) -> np.ndarray:
        """The model's values; where it has none, 0, or 1 if positive, or even shares, or the identity."""
        space = self._space
        if (lacking := np.flatnonzero(np.isnan(space.given) & ~space.free)).size:
            raise DataError(
                f"parameter {space.cells.name(lacking[0])!r} is not fitted, but has no value. Give it one."
            )
        neutral = np.zeros(len(space.given))
        return space.inside(np.where(np.isnan(space.given), space.point(neutral), space.given))

    def own(self, rng: np.random.Generator) -> np.ndarray:
        """The model's own values, with a draw for those that it lacks."""
        space = self._space
        lacking = np.isnan(space.given)
        return space.inside(np.where(lacking, self.draw(rng), space.given) if lacking.any() else space.given)
