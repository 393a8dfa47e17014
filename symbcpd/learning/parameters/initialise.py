"""Starting points drawn from the data, and the bounds that the data puts on spreads and supports."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import DataError
from symbcpd.inference.core.parameter_map import ParameterVector, placeholder
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.parameters.parameterise import (
    LikelihoodTerm,
    ParameterisedNetwork,
    form_of,
    scalar_factors,
)
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.ancestry import descendants
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.distributions.record import LOCATION, SPREAD
from symbcpd.network.observations import Observations

Role = Literal["location", "spread"]

_VALUE = placeholder(0)
_FLOOR = 1e-9  # of the data's own spread
_RESOLUTION = 1e-14  # of the data's size
_SAMPLED_ROWS = 20_000


class ElementRole(NamedTuple):
    """The scalars that set the location or spread of one element of a node."""

    term: LikelihoodTerm
    element: int
    kind: Role
    indices: np.ndarray
    value_for: Callable[[np.ndarray], np.ndarray]
    """From a typical location or spread of the data, the scalars' value that gives it."""
    scale: sp.Expr
    """A spread's factor that the parents set, which `value_for` leaves out."""


def roles(term: LikelihoodTerm, vector: ParameterVector) -> Iterator[ElementRole]:
    """The roles of the term's scalars, from the starting values in its family's record."""
    parts = scalar_factors(term)
    if isinstance(whole := term.distribution, MultivariateNormal):
        parts = [
            FamilyMember("Normal", (mean, sp.sqrt(whole.args[1][at][at])))
            for at, mean in enumerate(whole.mean)
        ]
    for element, part in enumerate(parts):
        for parameter, start in part.entry.starts.items():
            kind: Role = "location" if start.has(LOCATION) else "spread"
            argument, typical = part.filled(parameter), start.xreplace({LOCATION: _VALUE, SPREAD: _VALUE})
            if isinstance(argument, sp.exp) and kind == "location":
                argument, typical = argument.args[0], sp.log(typical)
            scale = sp.S.One
            if kind == "spread" and term.reads_data(argument):
                parents = (symbol for parent in term.cpd.numeric for symbol in parent.symbols)
                argument, scale = argument.as_independent(*parents, as_Add=False)
            # A location that is a sum is shared out among the terms that are single parameters.
            summands = sp.Add.make_args(argument) if kind == "location" else [argument]
            forms = [found for summand in summands if (found := form_of(summand, vector))]
            for leaf, form in forms:
                if inverse := _inverse(form, typical / len(forms)):
                    yield ElementRole(term, element, kind, vector.indices(leaf, term.finite), inverse, scale)


@lru_cache(maxsize=256)
def _inverse(form: sp.Expr, typical: sp.Expr) -> Callable[[np.ndarray], np.ndarray] | None:
    """The value at which `form` is `typical`, for the few forms that are plainly invertible."""
    factor, rest = form.as_independent(_VALUE, as_Add=False)
    target = typical / factor
    base, exponent = rest.as_base_exp()
    if base == _VALUE and exponent.is_Rational:
        return vectorise([_VALUE], target ** (1 / exponent))
    if base == sp.E and (exponent / _VALUE).is_Rational:
        return vectorise([_VALUE], sp.log(target) * _VALUE / exponent)
    return None


def _scaled(role: ElementRole, size: float) -> ElementRole:
    return role._replace(value_for=lambda typical: role.value_for(typical / size), scale=sp.S.One)


class Initialiser:
    """Draws starting points, in which locations and spreads have values typical of the data."""

    def __init__(self, model: ParameterisedNetwork, space: ParameterSpace, data: Observations) -> None:
        self._model, self._space, self._data = model, space, data
        self._samples: dict[str, np.ndarray | None] = {}
        found = (role for term in model.terms for role in roles(term, space.vector))
        self.roles = [
            _scaled(role, size)
            for role in found
            if self._column(role) is not None and 0 < (size := self._size(role)) < np.inf
        ]

    def _size(self, role: ElementRole) -> float:
        """The root mean square of the role's `scale` over the data; 0 if its parents are not observed."""
        if role.scale == 1:
            return 1
        data = self._data
        columns = {
            symbol: data.columns[parent.name].reshape(data.rows, -1)[:, at]
            for parent in role.term.cpd.numeric
            for at, symbol in enumerate(parent.symbols)
            if parent.name in data.columns
        }
        if not role.scale.free_symbols <= columns.keys():
            return 0
        with np.errstate(all="ignore"):
            squares = vectorise([*columns], role.scale)(*columns.values()) ** 2
            return float(np.sqrt(np.nansum(squares) / np.isfinite(squares).sum()))

    def _sample(self, name: str) -> np.ndarray | None:
        """Some of the node's values; for a hidden node, those of its first observed numeric descendant."""
        if name not in self._samples:
            network, columns = self._model.original, self._data.columns
            reached = [name] if name in columns else descendants(network, [name])
            seen = (columns[each] for each in columns if each in reached and not network.nodes[each].states)
            column = next(seen, None)
            if column is not None:
                column = column.reshape(len(column), -1)
                column = column[~np.isnan(column).all(axis=1)]
                column = column[:: len(column) // _SAMPLED_ROWS + 1]
            self._samples[name] = column
        return self._samples[name]

    def _column(self, role: ElementRole) -> np.ndarray | None:
        sample = self._sample(role.term.node.name)
        column = None if sample is None else sample[:, min(role.element, sample.shape[1] - 1)]
        return None if column is None or np.isnan(column).all() else column

    def _summary(self, role: ElementRole) -> tuple[np.ndarray, float]:
        """The role's column, with missing values set to the mean; and its sd, or its size if constant."""
        column = np.asarray(self._column(role))
        column = np.where(np.isnan(column), np.nanmean(column), column)
        return column, float(column.std() if np.ptp(column) else abs(column[0]) or 1)

    def set_floors(self) -> None:
        """Bound each spread below: the likelihood grows without end as one shrinks onto a single value."""
        for role in self.roles:
            if role.kind == "spread" and role.term.node.name in self._data.columns:
                column, spread = self._summary(role)
                least = max(_FLOOR * spread, _RESOLUTION * np.abs(column).max())
                floor, above = role.value_for(np.array([least, 2 * least]))
                if floor < above:
                    self._space.set_floor(role.indices, floor, above)

    def bound_ends(self) -> None:
        """Bound the ends of a support, such as a Uniform's, by the least and greatest observed values."""
        space = self._space
        for term in self._model.terms:
            for element, part in enumerate(scalar_factors(term)):
                if not part.entry.has_moving_edge:
                    continue
                for state, values in self._certainly_drawn(term, element):
                    edges = (space.upper, min, values.min()), (space.lower, max, values.max())
                    for end, (bounds, tighter, edge) in zip(part.support[:2], edges, strict=True):
                        if space.vector.is_leaf(end):
                            index = space.vector.indices(end, term.finite)[state]
                            bounds[index] = tighter(bounds[index], edge)

    def _certainly_drawn(self, term: LikelihoodTerm, element: int) -> Iterator[tuple[Positions, np.ndarray]]:
        """For each row of the term's CPD, the observed values that are known to come from that row."""
        node, data, parents = term.node, self._data, term.cpd.finite
        is_observed = {node.name, *(each.name for each in parents)} <= set(data.columns)
        if term.is_component or node.reach or not is_observed:
            return
        column = data.columns[node.name].reshape(data.rows, -1)[:, element]
        for row in term.cpd.positions() if term.row is None else [term.row]:
            chosen = ~np.isnan(column)
            for parent, position in zip(parents, row, strict=True):
                chosen &= data.columns[parent.name] == position
            if chosen.any() and np.ptp(column[chosen]):
                yield row if term.row is None else (), column[chosen]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A random start: locations and spreads from the data, and other scalars near the model's values."""
        space = self._space
        base = space.coordinates(self._plain_values())
        noise = rng.normal(size=len(base)) * np.where(space.bounded, 0.5, 0.1 + 0.3 * np.abs(base))
        for matrices in space.covariances:
            noise[matrices] = 0
        point = space.point(base + noise)
        weights = rng.exponential(size=len(space.simplex))
        point[space.simplex] = space.normalised(weights + 0.1)
        for term in self._model.terms:
            self._favour_staying(term, point, rng.uniform(0, 8))
        point[space.simplex] = space.normalised(point[space.simplex])
        picks: dict[LikelihoodTerm, np.ndarray] = {}
        for matrices in space.covariances:
            point[matrices] *= np.eye(matrices.shape[-1])
        for role in self.roles:
            column, spread = self._summary(role)
            rows = picks.setdefault(role.term, rng.integers(len(column), size=role.indices.shape))
            if role.kind == "location":
                # Shrinking towards the mean breaks ties, and keeps off the edge of the support.
                typical = column[rows] + rng.uniform(0.05, 0.3, rows.shape) * (column.mean() - column[rows])
            else:
                typical = spread * rng.uniform(0.3, 1, rows.shape)
            value, indices = role.value_for(typical), role.indices
            allowed = space.free[indices] & (space.lower[indices] < value) & (value < space.upper[indices])
            point[indices] = np.where(allowed, value, point[indices])
        return point

    def _favour_staying(self, term: LikelihoodTerm, point: np.ndarray, extra: float) -> None:
        """Add `extra` to the diagonal of a transition table, since hidden chains tend to persist."""
        own = [at for at, each in enumerate(term.finite) if each.name == term.node.name and each.lag == 1]
        if term.distribution.family == "Categorical" and own:
            for state, entry in enumerate(term.distribution.args[0]):
                if self._space.vector.is_leaf(entry):
                    indices = np.take(self._space.vector.indices(entry, term.finite), state, axis=own[0])
                    point[indices] += extra * np.isin(indices, self._space.simplex)

    def _plain_values(self) -> np.ndarray:
        """The model's values. One that it lacks is 0, or 1 if positive, or uniform, or the identity."""
        space = self._space
        if (lacking := np.flatnonzero(np.isnan(space.given) & ~space.free)).size:
            raise DataError(
                f"parameter {space.vector.name(lacking[0])!r} is not fitted, but has no value. Give it one."
            )
        neutral = np.zeros(len(space.given))
        return space.interior(np.where(np.isnan(space.given), space.point(neutral), space.given))

    def own(self, rng: np.random.Generator) -> np.ndarray:
        """The model's own values, with a draw for those that it lacks."""
        given, lacking = self._space.given, np.isnan(self._space.given)
        return self._space.interior(np.where(lacking, self.draw(rng), given) if lacking.any() else given)
