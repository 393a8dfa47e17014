"""The M-step: each scalar that has a closed-form update gets it. BFGS is left to fit the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.learning.em.closed_forms import ClosedFormUpdate, correction, derive
from symbcpd.learning.em.least_squares import LeastSquares
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.em.normal_equations import normal_equations
from symbcpd.learning.em.sufficient_statistics import Statistics
from symbcpd.learning.parameters.parameterise import LikelihoodTerm, ParameterisedNetwork, form_of
from symbcpd.learning.parameters.regressions import Regression, regressions_of
from symbcpd.learning.parameters.space import NEGLIGIBLE_COUNT, ParameterSpace, symmetric_gradients
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.graph import Network

EStep = Callable[[LikelihoodValue], Statistics]


class _Batch(NamedTuple):
    """Terms with the same `updates`, one for each argument. Arrays have an entry for each of their CPD rows.

    `indices` has the scalar in each argument, and `arguments` that argument's position in the parameter map.
    """

    updates: tuple[ClosedFormUpdate | None, ...]
    indices: np.ndarray
    arguments: np.ndarray
    counters: np.ndarray


class MStep:
    """The closed-form updates. `solved` masks the scalars for which all terms agree on one kind of update."""

    def __init__(self, space: ParameterSpace, regressions: list[Regression], stationary: set[str]) -> None:
        self._space, self._vector = space, space.vector
        self._kinds: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros_like(space.free))
        """For each kind of update, a mask of the scalars that need it. None stands for no closed form."""
        self._scalars: dict[tuple[ClosedFormUpdate | None, ...], list[tuple[np.ndarray, ...]]] = {}
        self._vectors: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._shown: dict[sp.Expr, tuple[np.ndarray, ClosedFormUpdate, list[Any]]] = {}
        self.regressions = LeastSquares(regressions, space, self._kinds)
        regressed = {each.term for each in regressions}
        for term in (term for term in space.model.terms if term not in regressed):
            self._read(term, term.node.name in stationary)
        kinds = sum(self._kinds.values(), np.zeros(len(space.free), int))
        self.solved = space.free & (kinds <= 1) & ~self._kinds[None]
        self.solved[space.simplex] = space.row_sums(~self.solved[space.simplex]) == 0
        for matrices in space.covariances:
            self.solved[matrices] = self.solved[matrices].all(axis=(1, 2), keepdims=True)
        self._exclude_shared_means()
        self._batches = [
            _Batch(updates, *(np.concatenate(parts, axis=-1) for parts in zip(*rows, strict=True)))
            for updates, rows in self._scalars.items()
        ]
        self.regressions.plan(self.solved)

    def _exclude_shared_means(self) -> None:
        """A mean vector is solved whole, so it must be unbounded, with one covariance and its own scalars."""
        vectors = {
            (tuple(mean), matrix.tobytes()): mean
            for means, matrices, _ in self._vectors
            for mean, matrix in zip(means.tolist(), matrices, strict=True)
            if max(mean) < self._vector.count
        }.values()
        claims = np.bincount([index for mean in vectors for index in mean], minlength=len(self.solved))
        is_alone = self.solved & (claims == 1) & ~self._space.bounded
        for mean in vectors:
            self.solved[mean] = is_alone[mean].all()

    @cached_property
    def formulas(self) -> dict[sp.Expr, sp.Expr]:
        """The updates as formulas, by parameter, for display."""
        found = {
            leaf: update.shown(terms)
            for leaf, (indices, update, terms) in self._shown.items()
            if self.solved[indices].any()
        }
        return found | normal_equations(self.regressions, self._vector, self.solved)

    def _mark(self, kind: Hashable, term: LikelihoodTerm, *formulas: sp.Expr) -> None:
        self._kinds[kind][self._space.indices_in(term, *formulas)] = True

    def _read(self, term: LikelihoodTerm, is_stationary: bool) -> None:
        distribution = term.distribution
        if distribution.rows:
            row = distribution.rows[0]
            self._mark("row" if self._is_counted(term, row) and not is_stationary else None, term, *row)
        elif term.counter is not None and isinstance(distribution, MultivariateNormal):
            self._read_vector(term, distribution)
        elif term.counter is not None and (parts := term.factors):
            for part, value in zip(parts, term.node.symbols, strict=True):
                self._read_scalar(term, part, value)
        else:
            self._mark(None, term, *distribution.expressions())

    def _is_counted(self, term: LikelihoodTerm, row: tuple[sp.Expr, ...]) -> bool:
        """Whether each probability of the row is fixed or in a simplex, so that expected counts give it."""
        if term.reads_data(*row):
            return False
        space, count = self._space, self._vector.count
        entries = [each for each in row if self._vector.is_leaf(each) or space.has_free(term, each)]
        positions = space.positions(term, entries)
        is_counted = np.append(~space.free[:count], np.zeros(space.map.size - count, bool))
        is_counted[space.entries] = True
        return bool(is_counted[positions].all())

    def _read_scalar(self, term: LikelihoodTerm, part: FamilyMember, value: sp.Symbol) -> None:
        updates: list[ClosedFormUpdate | None] = []
        counters = self._space.indices_in(term, term.counter)
        indices = np.zeros((len(part.args), len(counters)), int)
        known = [not term.reads_data(argument) for argument in part.args]
        unknown = [symbol for symbol, fine in zip(part.entry.parameters, known, strict=True) if not fine]
        for at, argument in enumerate(part.args):
            found = form_of(argument, self._vector) if self._space.has_free(term, argument) else None
            update = found and derive(part.family, at, found[1])
            is_exact = update and not update.weight.has(*unknown)
            is_exact = is_exact and all(correction(each, update) for each in updates if each)
            updates.append(update := update if is_exact else None)
            self._mark(update, term, argument)
            if found and update:
                indices[at] = self._space.indices_in(term, found[0])
                self._shown.setdefault(found[0], (indices[at], update, []))[2].append((value, part.args))
        if any(updates):
            arguments = [each if fine else sp.S.One for each, fine in zip(part.args, known, strict=True)]
            positions = self._space.positions(term, arguments).T
            self._scalars.setdefault(tuple(updates), []).append((indices, positions, counters))

    def _read_vector(self, term: LikelihoodTerm, distribution: MultivariateNormal) -> None:
        means, entries = distribution.mean, [entry for line in distribution.args[1] for entry in line]
        if term.reads_data(*entries):
            self._mark(None, term, *means, *entries)
            return
        matrices = self._space.matrix_positions(term, distribution.args[1])
        self._mark("covariance" if self._space.are_covariances(matrices) else None, term, *entries)
        plain = len(set(means)) == len(means) and all(map(self._vector.is_leaf, means))
        self._mark("mean" if plain else None, term, *means)
        vectors = self._space.positions(term, [each if plain else sp.S.Zero for each in means])
        self._vectors.append((vectors, matrices, self._space.indices_in(term, term.counter)))

    def within(self, space: ParameterSpace) -> "MStep":
        """The same updates in a copy of the space, with other bounds."""
        twin = copy(self)
        twin._space = space
        return twin

    def __call__(self, now: LikelihoodValue, prior: np.ndarray, statistics: EStep) -> np.ndarray:
        """The next point. `prior` has the pseudo-counts, and `statistics` runs the regressions' E-step."""
        space, point = self._space, now.point.copy()
        counts = now.values[space.entries] * now.gradients[space.entries] + prior
        is_updated = self.solved[space.simplex] & (space.row_sums(counts) > NEGLIGIBLE_COUNT)
        point[space.simplex[is_updated]] = space.normalised(counts)[is_updated]
        gradient = now.gradient.copy()
        for at in range(max((len(batch.updates) for batch in self._batches), default=0)):
            self._update_scalars(at, now, point, gradient)
        self._update_vectors(now, point)
        if self.regressions.is_needed:
            self.regressions(space, point, statistics(now))
        return point

    def _update_scalars(self, at: int, now: LikelihoodValue, point: np.ndarray, gradient: np.ndarray) -> None:
        """Update the scalars in argument `at`, and correct the gradient in later arguments to match."""
        space, found = self._space, []
        totals, counts = np.zeros((2, len(point)))
        for batch in self._batches:
            for update in filter(None, batch.updates[at : at + 1]):
                count = now.gradient[batch.counters]
                weight = count * update.weight_of(*now.values[batch.arguments])
                totals += np.bincount(batch.indices[at], weight, len(point))
                counts += np.bincount(batch.indices[at], count, len(point))
                found.append((batch, update, count, weight))
        for batch, update, *_ in found:
            indices = batch.indices[at]
            indices = indices[self.solved[indices] & (counts[indices] > NEGLIGIBLE_COUNT)]
            new = update.updated(now.point[indices], gradient[indices], totals[indices])
            point[indices] = space.clipped(indices, new)
        for batch, update, count, weight in found:
            indices = batch.indices[at]
            for later in filter(None, batch.updates[at + 1 :]):
                change: Any = correction(update, later)
                new = space.map.values(point)[batch.arguments[at]]
                own = np.where(weight > 0, gradient[indices] * weight / totals[indices], 0)
                scalars = now.point[indices], now.point[batch.indices[later.at]]
                ratio, rest = change(*now.values[batch.arguments], new, *scalars).T
                np.add.at(gradient, batch.indices[later.at], ratio * own + rest * count)

    def _update_vectors(self, now: LikelihoodValue, point: np.ndarray) -> None:
        """Update the means and covariances of multivariate Gaussians, from their gradients g and G.

        With expected counts n, a mean moves by d = C g / (sum of n), and a covariance C becomes
        C + (2 C G C - sum of n d d') / n.
        """
        counts, shifts = np.zeros((2, len(now.values)))
        for size in {means.shape[1] for means, _, _ in self._vectors}:
            alike = [each for each in self._vectors if each[0].shape[1] == size]
            means, matrices, counters = map(np.concatenate, zip(*alike, strict=True))
            count = now.gradient[counters]
            # A mean that is solved for has one covariance, so one of its rows can stand for all.
            _, first, which = np.unique(means[:, 0], return_index=True, return_inverse=True)
            distinct, totals = means[first], np.bincount(which, count)
            free = (distinct < self._vector.count).all(axis=1) & (totals > NEGLIGIBLE_COUNT)
            free[free] = self.solved[distinct[free]].all(axis=1)
            steps, own = np.zeros(distinct.shape), now.values[matrices[first[free]]]
            own = np.tril(own) + np.tril(own, -1).swapaxes(1, 2)
            steps[free] = (own @ now.gradient[distinct[free], None])[..., 0] / totals[free, None]
            point[distinct[free]] += steps[free]
            lower = np.tri(means.shape[1], dtype=bool)
            outer = count[:, None, None] * steps[which][:, :, None] * steps[which][:, None, :]
            shifts += np.bincount(matrices[:, lower].ravel(), outer[:, lower].ravel(), len(shifts))
            np.add.at(counts, matrices[:, 0, 0], count)
        for matrices in self._space.covariances:
            corners = matrices[:, 0, 0]
            matrices = matrices[self.solved[corners] & (counts[corners] > NEGLIGIBLE_COUNT)]
            old, shift = now.point[matrices], np.tril(shifts[matrices])
            shift += np.triu(shift.swapaxes(1, 2), 1)
            spread = 2 * old @ symmetric_gradients(matrices, now.gradient) @ old - shift
            new = old + spread / counts[matrices[:, :1, :1]]
            point[matrices] = self._space.floored(matrices, (new + new.swapaxes(1, 2)) / 2)


def derived_updates(network: Network) -> Mapping[sp.Expr, sp.Expr]:
    """The closed-form M-steps of the network's densities, by parameter."""
    if not network.parameters:
        return {}
    tables = [name for name in network.nodes if name not in network.parameters]
    model = ParameterisedNetwork(network, fixed=tables, counted=network.nodes)
    try:
        space = ParameterSpace(model)
    except ModelError:  # a row of probabilities that cannot be constrained to sum to 1
        return {}
    return MStep(space, regressions_of(space, set()), set()).formulas
