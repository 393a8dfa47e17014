"""The M-step: each cell that has one kind of use, with a closed form, goes straight to its best value."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.learning.em.closed_forms import ClosedFormUpdate, correction, derive
from symbcpd.learning.em.least_squares import LeastSquares
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.em.normal_equations import normal_equations
from symbcpd.learning.em.sufficient_statistics import SufficientStatistics
from symbcpd.learning.parameters.constraints import UNSEEN, Space, symmetric_slopes
from symbcpd.learning.parameters.parameter_map import Cells, ParameterMap
from symbcpd.learning.parameters.parameterise import Lifted, Use, lift
from symbcpd.learning.parameters.regressions import Regression, regressions_of
from symbcpd.learning.parameters.roles import form_of, scalars
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.graph import Network


@dataclass(frozen=True)
class _Batch:
    """Like distributions, one for each last index: their updates, cells, arguments' positions and weights."""

    updates: tuple[ClosedFormUpdate | None, ...]
    cells: np.ndarray
    arguments: np.ndarray
    masses: np.ndarray


class Maximiser:
    """`solved` marks the free cells that it moves. `formulas` shows how, by parameter."""

    def __init__(
        self, lifted: Lifted, space: Space, regressions: Sequence[Regression], stationary: set[str]
    ) -> None:
        self._space, self._cells = space, space.cells
        self._kinds: dict[Hashable, np.ndarray] = {}
        self._scalars: dict[tuple[ClosedFormUpdate | None, ...], list[tuple[np.ndarray, ...]]] = {}
        self._vectors: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._shown: dict[sp.Expr, tuple[np.ndarray, ClosedFormUpdate, list[Any]]] = {}
        self.regressions = LeastSquares(regressions, space, self._mark_cells)
        regressed = {each.use for each in regressions}
        for use in (use for use in lifted.uses if use not in regressed):
            self._read(use, use.node.name in stationary)
        kinds = sum(self._kinds.values(), np.zeros(len(space.free), int))
        self.solved = space.free & (kinds <= 1) & ~self._kinds.get(None, np.False_)
        self.solved[space.members] = space.sums(~self.solved[space.members]) == 0
        for matrices in space.covariances:
            self.solved[matrices] = self.solved[matrices].all(axis=(1, 2), keepdims=True)
        self._leave_tangled_means()
        self._batches = [
            _Batch(updates, *(np.concatenate(parts, axis=-1) for parts in zip(*rows, strict=True)))
            for updates, rows in self._scalars.items()
        ]
        self.regressions.settle(self.solved)

    def _leave_tangled_means(self) -> None:
        """A mean vector is solved whole, so it must be unbounded, meet one covariance, and share no cell."""
        vectors = {
            (tuple(mean), matrix.tobytes()): mean
            for means, matrices, _ in self._vectors
            for mean, matrix in zip(means.tolist(), matrices, strict=True)
            if max(mean) < self._cells.count
        }.values()
        claims = np.bincount([cell for mean in vectors for cell in mean], minlength=len(self.solved))
        is_alone = self.solved & (claims == 1) & ~self._space.bounded
        for mean in vectors:
            self.solved[mean] = is_alone[mean].all()

    @cached_property
    def formulas(self) -> dict[sp.Expr, sp.Expr]:
        found = {
            leaf: update.shown(uses)
            for leaf, (cells, update, uses) in self._shown.items()
            if self.solved[cells].any()
        }
        return found | normal_equations(self.regressions, self._cells, self.solved)

    def _mark_cells(self, kind: Hashable, cells: np.ndarray) -> None:
        """Take note of a kind of use; None is any that has no closed form."""
        self._kinds.setdefault(kind, np.zeros(len(self._space.free), bool))[cells] = True

    def _mark(self, kind: Hashable, use: Use, *formulas: sp.Expr) -> None:
        for leaf in (leaf for formula in formulas for leaf in self._cells.leaves(formula)):
            self._mark_cells(kind, self._cells.of(leaf, use.finite))

    def _read(self, use: Use, is_stationary: bool) -> None:
        distribution = use.distribution
        if distribution.family in ("Categorical", "Mixture"):
            row = distribution.args[0]
            self._mark("row" if self._is_counted(use, row) and not is_stationary else None, use, *row)
        elif use.mass is not None and isinstance(distribution, MultivariateNormal):
            self._read_vector(use, distribution)
        elif use.mass is not None and (parts := scalars(use)):
            for part, value in zip(parts, use.node.symbols, strict=True):
                self._read_scalar(use, part, value)
        else:
            self._mark(None, use, *distribution.expressions())

    def _is_counted(self, use: Use, row: tuple[sp.Expr, ...]) -> bool:
        """Whether each of its entries is held, or is a member of one of the space's rows."""
        moving = [entry for entry in row if self._space.moves(use, entry)]
        if any(map(use.reads_data, row)):
            return False
        positions = np.array([self._space.sheet.add(entry, use.finite) for entry in moving], int)
        held = np.flatnonzero(~self._space.free[: self._cells.count])
        return bool(np.isin(positions, [*self._space.entries, *held]).all())

    def _read_scalar(self, use: Use, part: FamilyMember, value: sp.Symbol) -> None:
        updates: list[ClosedFormUpdate | None] = []
        cells = np.zeros((len(part.args), *(len(each.coordinates) for each in use.finite)), int)
        known = [not use.reads_data(argument) for argument in part.args]
        unknown = [symbol for symbol, fine in zip(part.entry.parameters, known, strict=True) if not fine]
        for at, argument in enumerate(part.args):
            found = form_of(argument, self._cells) if self._space.moves(use, argument) else None
            update = found and derive(part.family, at, found[1])
            if update and (
                update.weight.has(*unknown) or not all(correction(each, update) for each in updates if each)
            ):
                update = None
            self._mark(update or None, use, argument)
            updates.append(update or None)
            if found and update:
                cells[at] = self._cells.of(found[0], use.finite)
                self._shown.setdefault(found[0], (cells[at], update, []))[2].append((value, part.args))
        if any(updates):
            sheet = self._space.sheet
            arguments = [
                sheet.add(each if fine else sp.S.One, use.finite)
                for each, fine in zip(part.args, known, strict=True)
            ]
            masses = self._cells.of(use.mass, use.finite).ravel()
            flat = (len(part.args), -1)
            self._scalars.setdefault(tuple(updates), []).append(
                (cells.reshape(flat), np.reshape(arguments, flat), masses)
            )

    def _read_vector(self, use: Use, distribution: MultivariateNormal) -> None:
        means, entries = distribution.mean, [entry for line in distribution.args[1] for entry in line]
        size, sheet = len(means), self._space.sheet
        if any(map(use.reads_data, entries)):
            self._mark(None, use, *means, *entries)
            return
        matrices = np.stack([sheet.add(entry, use.finite) for entry in entries], -1).reshape(-1, size, size)
        known = {each.tobytes() for group in self._space.covariances for each in group}
        self._mark("covariance" if all(each.tobytes() in known for each in matrices) else None, use, *entries)
        plain = len(set(means)) == size and all(map(self._cells.is_leaf, means))
        self._mark("mean" if plain else None, use, *means)
        vectors = np.stack([sheet.add(each if plain else sp.S.Zero, use.finite) for each in means], -1)
        self._vectors.append(
            (vectors.reshape(-1, size), matrices, self._cells.of(use.mass, use.finite).ravel())
        )

    def __call__(
        self,
        now: LikelihoodValue,
        prior: np.ndarray,
        moments: Callable[[LikelihoodValue], Mapping[int, SufficientStatistics]],
    ) -> np.ndarray:
        """The next point. `prior` holds each member's pseudo-count, and `moments` gives the regressions'."""
        space, point = self._space, now.point.copy()
        counts = now.values[space.entries] * now.slopes[space.entries] + prior
        moves = self.solved[space.members] & (space.sums(counts) > UNSEEN)
        point[space.members[moves]] = space.shares(counts)[moves]
        gradient = now.gradient.copy()
        for at in range(max((len(batch.updates) for batch in self._batches), default=0)):
            self._move_scalars(at, now, point, gradient)
        self._move_vectors(now, point)
        if self.regressions.moves:
            self.regressions(point, moments(now))
        return point

    def _move_scalars(self, at: int, now: LikelihoodValue, point: np.ndarray, gradient: np.ndarray) -> None:
        """Update the cells in argument `at`, and the slopes in later arguments to match."""
        space, size = self._space, len(point)
        found = [
            (batch, update) for batch in self._batches for update in batch.updates[at : at + 1] if update
        ]
        masses = [now.gradient[batch.masses] for batch, _ in found]
        weights = [
            mass * update.weight_of(*now.values[batch.arguments])
            for (batch, update), mass in zip(found, masses, strict=True)
        ]
        totals, counts = (
            sum(
                (
                    np.bincount(batch.cells[at], each, size)
                    for (batch, _), each in zip(found, parts, strict=True)
                ),
                np.zeros(size),
            )
            for parts in (weights, masses)
        )
        for batch, update in found:
            cells = batch.cells[at]
            cells = cells[self.solved[cells] & (counts[cells] > UNSEEN)]
            point[cells] = space.clipped(
                cells, update.moved(now.point[cells], gradient[cells], totals[cells])
            )
        for (batch, update), mass, weight in zip(found, masses, weights, strict=True):
            cells = batch.cells[at]
            for later in filter(None, batch.updates[at + 1 :]):
                change: Any = correction(update, later)
                new = space.sheet.values(point)[batch.arguments[at]]
                own = np.where(weight > 0, gradient[cells] * weight / totals[cells], 0)
                ratio, rest = change(
                    *now.values[batch.arguments], new, now.point[cells], now.point[batch.cells[later.at]]
                ).T
                np.add.at(gradient, batch.cells[later.at], ratio * own + rest * mass)

    def _move_vectors(self, now: LikelihoodValue, point: np.ndarray) -> None:
        """Means solve (sum of n P) d = g; a covariance C becomes C + (2 C G C - sum of n d d') / n."""
        size = len(now.values)
        counts, shifts = np.zeros(size), np.zeros(size)
        for means, matrices, masses in self._sized():
            mass, covariance = now.gradient[masses], now.values[matrices]
            distinct, which = np.unique(means, axis=0, return_inverse=True)
            information = np.zeros((len(distinct), *covariance.shape[1:]))
            np.add.at(
                information, which, mass[:, None, None] * np.linalg.pinv(covariance, 1e-300, hermitian=True)
            )
            moves = (distinct < self._cells.count).all(axis=1) & (np.bincount(which, mass) > UNSEEN)
            moves[moves] = self.solved[distinct[moves]].all(axis=1)
            steps = np.zeros(distinct.shape)
            steps[moves] = np.linalg.solve(information[moves], now.gradient[distinct[moves]][..., None])[
                ..., 0
            ]
            point[distinct[moves]] += steps[moves]
            lower = np.tri(means.shape[1], dtype=bool)
            outer = mass[:, None, None] * steps[which][:, :, None] * steps[which][:, None, :]
            np.add.at(shifts, matrices[:, lower], outer[:, lower])
            np.add.at(counts, matrices[:, 0, 0], mass)
        for matrices in self._space.covariances:
            matrices = matrices[self.solved[matrices[:, 0, 0]] & (counts[matrices[:, 0, 0]] > UNSEEN)]
            old, shift = now.point[matrices], np.tril(shifts[matrices])
            spread = (
                2 * old @ symmetric_slopes(matrices, now.gradient) @ old
                - shift
                - np.triu(shift.swapaxes(1, 2), 1)
            )
            new = old + spread / counts[matrices[:, :1, :1]]
            point[matrices] = self._space.floored(matrices, (new + new.swapaxes(1, 2)) / 2)

    def _sized(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The vectors of each size together."""
        for size in {means.shape[1] for means, _, _ in self._vectors}:
            alike = [each for each in self._vectors if each[0].shape[1] == size]
            yield tuple(map(np.concatenate, zip(*alike, strict=True)))


def derived_updates(network: Network) -> Mapping[sp.Expr, sp.Expr]:
    """The closed-form M-steps of the network's densities, by parameter."""
    if not network.parameters:
        return {}
    lifted = lift(network, [name for name in network.nodes if name not in network.parameters], network.nodes)
    try:
        space = Space(lifted, ParameterMap(Cells(lifted.network.parameters)))
    except ModelError:  # a row that fitting cannot keep to
        return {}
    return Maximiser(lifted, space, regressions_of(lifted, space, set()), set()).formulas
