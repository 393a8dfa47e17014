"""Starting points drawn from the data, and the bounds that the data puts on spreads and supports."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import DataError
from symbcpd.inference.core.parameter_map import ParameterVector, placeholder
from symbcpd.inference.core.runtime import Memo
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.parameters.clustering import clusters
from symbcpd.learning.parameters.parameterise import LikelihoodTerm, ParameterisedNetwork, form_of
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.ancestry import descendants
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Density, FamilyMember, VectorFamily
from symbcpd.network.distributions.record import LOCATION, SPREAD
from symbcpd.network.observations import Observations

_VALUE = placeholder(0)
_FLOOR = 1e-9  # of the data's own spread
_RESOLUTION = 1e-14  # of the data's size
_SAMPLED_ROWS = 20_000


class ElementRole(NamedTuple):
    """The scalars that set the location or spread of one element of a node."""

    term: LikelihoodTerm
    element: int
    kind: str
    """Either "location" or "spread"."""
    indices: np.ndarray
    value_for: Callable[[np.ndarray], np.ndarray]
    """From a typical location or spread of the data, the scalars' value that gives it."""
    size: float
    """The typical size of a spread's factor that the parents set, which `value_for` leaves out."""
    column: np.ndarray
    """Some of the element's values; for a hidden node, those of its first observed numeric descendant."""
    spread: float
    """Their sd, or their size if they are constant."""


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


@lru_cache(maxsize=4)
def _role_forms(model: ParameterisedNetwork, vector: ParameterVector) -> list[tuple[Any, ...]]:
    return [form for term in model.terms for form in _forms_in(term, vector)]


def _forms_in(term: LikelihoodTerm, vector: ParameterVector) -> Iterator[tuple[Any, ...]]:
    """Each `ElementRole` up to `value_for`, and the factor whose `size` it needs."""
    parts = term.factors
    if isinstance(whole := term.distribution, VectorFamily) and whole.matrices:
        parts = [FamilyMember("Normal", pair) for pair in zip(*whole.peak, strict=True)]
    for element, part in enumerate(parts):
        for parameter, start in part.entry.starts.items():
            kind, scale = "location" if start.has(LOCATION) else "spread", None
            argument, typical = part.filled(parameter), start.xreplace({LOCATION: _VALUE, SPREAD: _VALUE})
            if isinstance(argument, sp.exp) and kind == "location":
                argument, typical = argument.args[0], sp.log(typical)
            if kind == "spread" and term.reads_data(argument):
                parents = (symbol for parent in term.cpd.numeric for symbol in parent.symbols)
                argument, scale = argument.as_independent(*parents, as_Add=False)
            # A location that is a sum is shared out among the terms that are single parameters.
            summands = sp.Add.make_args(argument) if kind == "location" else [argument]
            forms = [found for summand in summands if (found := form_of(summand, vector))]
            for leaf, form in forms:
                if inverse := _inverse(form, typical / len(forms)):
                    yield term, element, kind, vector.indices(leaf, term.finite), inverse, scale


def _unwrapped(angles: np.ndarray) -> np.ndarray:
    """The angles in the period that starts at their widest gap, so that no cluster lies on both ends."""
    ordered = np.sort(angles[~np.isnan(angles)] % math.tau)
    gaps = np.diff(ordered, append=ordered[0] + math.tau)
    start = ordered[gaps.argmax()] + gaps.max() / 2 - math.tau
    return start + (angles - start) % math.tau


def _scalars(roles: list[ElementRole], kind: str, element: int) -> list[int]:
    own = (role for role in roles if role.element == element and role.kind == kind)
    return sorted({index for role in own for index in role.indices.ravel().tolist()})


class Initialiser:
    """Draws starting points, in which locations and spreads have values typical of the data.

    It also narrows the bounds of `space` to what the data allows.
    """

    def __init__(self, space: ParameterSpace, data: Observations) -> None:
        self._space, self._data, self._memo = space, data, Memo()
        self.roles = list(self._roles())
        self._set_floors()
        self._bound_ends()

    def _roles(self) -> Iterator[ElementRole]:
        forms = _role_forms(self._space.model, self._space.vector)
        for term, element, kind, indices, inverse, scale in forms:
            size = 1.0 if scale is None else self._size(term, scale)
            is_angle = bool((entry := term.distribution.entry) and entry.periodic)
            if 0 < size < np.inf and (sample := self._memo(self._sample, term.node.name, element, is_angle)):
                yield ElementRole(term, element, kind, indices, inverse, size, *sample)

    @np.errstate(all="ignore")
    def _size(self, term: LikelihoodTerm, scale: sp.Expr) -> float:
        """The root mean square of `scale` over the data; 0 if its parents are not observed."""
        data = self._data
        columns = {
            symbol: data.columns[parent.name].reshape(data.rows, -1)[:, at]
            for parent in term.cpd.numeric
            for at, symbol in enumerate(parent.symbols)
            if parent.name in data.columns
        }
        if not scale.free_symbols <= columns.keys():
            return 0
        squares = vectorise([*columns], scale)(*columns.values()) ** 2
        return float(np.sqrt(np.nansum(squares) / np.isfinite(squares).sum()))

    def _sample(self, name: str, element: int, is_angle: bool) -> tuple[np.ndarray, float] | None:
        """A role's `column`, with missing values set to the mean, and `spread`; None if there is no data."""
        network, columns = self._space.model.original, self._data.columns
        reached = [name] if name in columns else descendants(network, [name])
        if not (seen := [each for each in columns if each in reached and not network.nodes[each].states]):
            return None
        rows = columns[seen[0]].reshape(self._data.rows, -1)
        rows = rows[~np.isnan(rows).all(axis=1)] if seen[0] in self._data.incomplete else rows
        if np.isnan(column := rows[:: len(rows) // _SAMPLED_ROWS + 1, min(element, rows.shape[1] - 1)]).all():
            return None
        column = _unwrapped(column) if is_angle and seen[0] == name else column
        if seen[0] in self._data.incomplete:
            column = np.where(np.isnan(column), np.nanmean(column), column)
        column = column.copy()
        return column, float(column.std() if np.ptp(column) else abs(column[0]) or 1)

    def _set_floors(self) -> None:
        """Bound each spread below: the likelihood grows without end as one shrinks onto a single value."""
        alike = defaultdict(list)
        for role in self.roles:
            if role.kind == "spread" and role.term.node.name in self._data.columns:
                alike[role.term.node.name, role.element, role.value_for, role.size].append(role)
        for role, *others in alike.values():
            least = max(_FLOOR * role.spread, _RESOLUTION * np.abs(role.column).max())
            floor, above = role.value_for(np.array([least, 2 * least]) / role.size)
            if floor < above:
                indices = np.concatenate([each.indices for each in (role, *others)], axis=None)
                self._space.set_floor(indices, floor, above)

    def _bound_ends(self) -> None:
        """Bound the ends of a support, such as a Uniform's, by the least and greatest observed values."""
        space = self._space
        for term in space.model.terms:
            is_formula = isinstance(whole := term.distribution, Density) and whole.kind == "continuous"
            for element, part in enumerate([whole] if is_formula else term.factors):
                if part.entry and not part.entry.has_moving_edge:
                    continue
                for state, values in self._certainly_drawn(term, element):
                    edges = (space.upper, min, values.min()), (space.lower, max, values.max())
                    for end, (bounds, tighter, edge) in zip(part.support[:2], edges, strict=True):
                        # A truncated family's end is kept within its support by a Max or a Min.
                        options = end.args if isinstance(end, sp.Max | sp.Min) else [end]
                        for leaf in filter(space.vector.is_leaf, options):
                            index = space.vector.indices(leaf, term.finite)[state]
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
        base = space.coordinates(self._plain_values)
        noise = rng.normal(size=len(base)) * np.where(space.bounded, 0.5, 0.1 + 0.3 * np.abs(base))
        for matrices in space.covariances:
            noise[matrices] = 0
        point = space.point(base + noise)
        point[space.simplex] = space.normalised(rng.exponential(size=len(space.simplex)) + 0.1)
        for term in space.model.terms:
            self._favour_staying(term, point, rng.uniform(0, 8))
        point[space.simplex] = space.normalised(point[space.simplex])
        picks: dict[LikelihoodTerm, np.ndarray] = {}
        for matrices in space.covariances:
            point[matrices] *= np.eye(matrices.shape[-1])
        for role in self.roles:
            column = role.column
            rows = picks.setdefault(role.term, rng.integers(len(column), size=role.indices.shape))
            if role.kind == "location":
                # Shrinking towards the mean breaks ties, and keeps off the edge of the support.
                typical = column[rows] + rng.uniform(0.05, 0.3, rows.shape) * (column.mean() - column[rows])
            else:
                typical = role.spread * rng.uniform(0.3, 1, rows.shape)
            self._set(point, role, typical)
        return point

    def _set(self, point: np.ndarray, role: ElementRole, typical: np.ndarray) -> None:
        space, value, indices = self._space, role.value_for(typical / role.size), role.indices
        allowed = space.free[indices] & (space.lower[indices] < value) & (value < space.upper[indices])
        point[indices] = np.where(allowed, value, point[indices])

    def clustered(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Starts with a cluster of the data for each hidden state or component, if those choose a location.

        They serve the node that has the most locations to choose from, and leave others at their values.
        """
        by_node: dict[str, list[ElementRole]] = {}
        for role in self.roles:
            term, columns = role.term, self._data.columns
            is_hidden = term.is_component or any(each.name not in columns for each in term.cpd.finite)
            if is_hidden and term.node.name in columns and not term.cpd.numeric:
                by_node.setdefault(term.node.name, []).append(role)
        roles = max(by_node.values(), key=lambda own: len(_scalars(own, "location", 0)), default=[])
        count, by_element = len(_scalars(roles, "location", 0)), defaultdict(list)
        for role in roles:
            by_element[role.kind, role.element].append(role)
        scaled = {role.element: (role.column - role.column.mean()) / role.spread for role in roles}
        while count > 1:
            labels, point = (
                clusters(np.stack([*scaled.values()], axis=1), count, rng),
                self._plain_values.copy(),
            )
            sizes = np.bincount(labels, minlength=count)
            for matrices in self._space.covariances:
                point[matrices] *= np.eye(matrices.shape[-1])
            for (kind, element), own in by_element.items():
                column, scalars = own[0].column, _scalars(own, kind, element)
                means = np.bincount(labels, column, count) / np.maximum(sizes, 1)
                squares = np.bincount(labels, (column - means[labels]) ** 2, count)
                pooled = squares.sum() / len(column)
                typical = means if kind == "location" else np.sqrt((squares + pooled) / (sizes + 1))
                if len(scalars) != count:
                    typical = np.full(len(scalars), column.mean() if kind == "location" else np.sqrt(pooled))
                for role in own:
                    self._set(point, role, typical[np.searchsorted(scalars, role.indices)])
            yield point

    def _favour_staying(self, term: LikelihoodTerm, point: np.ndarray, extra: float) -> None:
        """Add `extra` to the diagonal of a transition table, since hidden chains tend to persist."""
        own = [at for at, each in enumerate(term.finite) if each.name == term.node.name and each.lag == 1]
        if term.distribution.family == "Categorical" and own:
            indices = self._space.map.add_all(term.distribution.args[0], term.finite).diagonal(0, own[0], -1)
            indices = indices[indices < self._space.vector.count]
            point[indices[np.isin(indices, self._space.simplex)]] += extra

    @cached_property
    def _plain_values(self) -> np.ndarray:
        """The model's values. One that it lacks is 0, or 1 if positive, or uniform, or the identity."""
        space = self._space
        if (lacking := np.flatnonzero(np.isnan(space.given) & ~space.free)).size:
            name = space.vector.name(lacking[0])
            raise DataError(f"parameter {name!r} is not fitted, but has no value. Give it one.")
        neutral = np.zeros(len(space.given))
        return space.interior(np.where(np.isnan(space.given), space.point(neutral), space.given))

    def own(self, rng: np.random.Generator) -> np.ndarray:
        """The model's own values, with a draw for those that it lacks."""
        given, lacking = self._space.given, np.isnan(self._space.given)
        return self._space.interior(np.where(lacking, self.draw(rng), given) if lacking.any() else given)
