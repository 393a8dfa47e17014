"""The M-step of Gaussian regressions, by conditional maximisation (ECM).

The scalars fall into blocks, such that every coefficient is linear in one block while the others are held.
Weighted least squares maximises over each block in turn, and the spreads then follow from the residuals.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.parameter_map import ParameterVector
from symbcpd.kernels.ir.derivatives import derivative
from symbcpd.learning.em.closed_forms import ClosedFormUpdate, derive
from symbcpd.learning.em.sufficient_statistics import Statistics, SufficientStatistics
from symbcpd.learning.parameters.parameterise import form_of
from symbcpd.learning.parameters.regressions import Regression
from symbcpd.learning.parameters.space import NEGLIGIBLE_COUNT, ParameterSpace, least_eigenvalue

_COLLINEAR = 1e-12
_NOISELESS = 1e-13  # a correlation matrix with a smaller eigenvalue counts as singular


def derivatives_in(formula: sp.Expr, vector: ParameterVector) -> dict[sp.Expr, sp.Expr]:
    """The formula's derivative in each of its leaves."""
    if vector.is_leaf(formula):
        return {formula: sp.S.One}
    plain = {leaf: sp.Dummy(real=True) for leaf in vector.leaves(formula)}
    back, hidden = {symbol: leaf for leaf, symbol in plain.items()}, formula.xreplace(plain)
    return {leaf: derivative(hidden, symbol).xreplace(back) for leaf, symbol in plain.items()}


class _Layout:
    """The positions of a regression's numbers in the parameter map, by row of the CPD."""

    def __init__(self, regression: Regression, space: ParameterSpace) -> None:
        term, vector = regression.term, space.vector
        positions = partial(space.positions, term)
        self.coefficients = space.matrix_positions(term, regression.coefficients)
        self.covariance = space.matrix_positions(term, regression.covariance)
        links = [
            (element, feature, leaf, factor)
            for element, line in enumerate(regression.coefficients)
            for feature, coefficient in enumerate(line)
            for leaf, factor in derivatives_in(coefficient, vector).items()
            if space.has_free(term, leaf)
        ]
        self.elements, self.features = ([link[at] for link in links] for at in (0, 1))
        self.indices, self.derivatives = (positions([link[at] for link in links]) for at in (2, 3))
        """For each free leaf of each coefficient: the leaf, and the coefficient's derivative in it."""
        products = [(leaf, other) for *_, leaf, factor in links for other in vector.leaves(factor)]
        products += [
            (leaf, leaf)
            for part in sp.Tuple(*chain(*regression.coefficients)).atoms(sp.Function)
            for leaf in vector.leaves(part)
            if not part.is_Piecewise or any(pair.cond.has(leaf) for pair in part.args)
        ]
        self.conflicts = [*map(positions, products)]
        """Pairs of scalars that multiply each other. One that enters nonlinearly is paired with itself."""
        self.spread: tuple[np.ndarray, ClosedFormUpdate] | None = None
        found = None if regression.sd is None else form_of(regression.sd, vector)
        if found and (update := derive("Normal", 1, found[1])):
            self.spread = positions(found[:1])[:, 0], update
        self.is_full = regression.sd is None and space.are_covariances(self.covariance)
        """Whether its covariances are unrestricted matrices of free scalars."""

    def residuals(self, factors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A QR factor of the residuals' sums of products, from that of the design's columns."""
        features = self.coefficients.shape[2]
        return factors[..., features:] - factors[..., :features] @ values[self.coefficients].swapaxes(1, 2)


class _System(NamedTuple):
    """The scalars of one least-squares problem, and by regression the CPD rows that depend on them."""

    indices: np.ndarray
    rows: dict[int, list[int]]


class LeastSquares:
    """The M-step of all regressions. In `kinds` it marks each scalar under the kind of update it needs."""

    def __init__(self, regressions: Sequence[Regression], space: ParameterSpace, kinds: Mapping) -> None:
        self.regressions = regressions
        self.layouts = [_Layout(each, space) for each in regressions]
        self._own = np.zeros_like(space.free)
        for regression, layout in zip(regressions, self.layouts, strict=True):
            spreads = space.indices_in(regression.term, *chain(*regression.covariance))
            kind = ("sd", layout.spread[1]) if layout.spread else "residuals" if layout.is_full else None
            kinds["coefficient"][layout.indices] = kinds[kind][spreads] = True
            self._own[layout.indices] = self._own[spreads] = True
            kinds[None][layout.indices[space.bounded[layout.indices]]] = True
            for pairs in layout.conflicts:
                kinds[None][pairs[pairs[:, 0] == pairs[:, 1], 0]] = True

    def plan(self, solved: np.ndarray) -> None:
        """Divide the `solved` scalars into blocks, by greedy colouring of the graph of their conflicts."""
        self._solved = solved
        indices = [index for each in self.layouts for index in each.indices[solved[each.indices]].tolist()]
        conflicts: dict[int, set[int]] = {index: set() for index in indices}
        for first, second in chain(*(pairs.tolist() for each in self.layouts for pairs in each.conflicts)):
            if first in conflicts:
                conflicts[first].add(second)
        colours: dict[int, int] = {}
        for index in sorted(conflicts):
            taken = {colours.get(other) for other in conflicts[index]}
            colours[index] = next(colour for colour in count() if colour not in taken)
        self.is_needed = bool((solved & self._own).any())
        """Whether it updates any scalar."""
        self.blocks = [
            list(self._systems({index for index, own in colours.items() if own == colour}))
            for colour in sorted(set(colours.values()))
        ]

    def _systems(self, block: set[int]) -> Iterator[_System]:
        """The block, split into independent problems: no CPD row depends on scalars of two of them."""
        lines = [
            (at, row, indices)
            for at, layout in enumerate(self.layouts)
            for row, line in enumerate(layout.indices.tolist())
            if (indices := block.intersection(line))
        ]
        groups = {index: frozenset([index]) for index in block}
        for *_, indices in lines:
            if len(apart := {groups[index] for index in indices}) > 1:
                groups |= dict.fromkeys(joined := frozenset().union(*apart), joined)
        systems = {group: _System(np.array(sorted(group)), {}) for group in groups.values()}
        for at, row, indices in lines:
            systems[groups[min(indices)]].rows.setdefault(at, []).append(row)
        return iter(systems.values())

    def __call__(self, space: ParameterSpace, point: np.ndarray, statistics: Statistics) -> None:
        """Update `point` in place. `statistics` is by regression, and lacks any that has no data."""
        seen = {
            at: SufficientStatistics(counts, np.where(counts[:, None, None] > NEGLIGIBLE_COUNT, factors, 0))
            for at, (counts, factors) in statistics.items()
        }
        for block in self.blocks:
            values = space.map.values(point)
            for system in block:
                point[system.indices] += self._step(system, values, seen)
        self._update_spreads(space, point, seen)

    def _step(self, system: _System, values: np.ndarray, statistics: Statistics) -> np.ndarray | int:
        """The change in the system's scalars that minimises the whitened residuals."""
        designs, residuals, pinned = [], [], np.zeros(len(system.indices), bool)
        for at, rows in system.rows.items():
            if at not in statistics:
                continue
            layout, factors = self.layouts[at], statistics[at].factors
            covariances, whiten = values[layout.covariance[rows]], np.zeros(layout.covariance[rows].shape)
            has_noise = least_eigenvalue(covariances) > _NOISELESS
            whiten[has_noise] = np.linalg.inv(np.linalg.cholesky(covariances[has_noise]))
            residuals.append((layout.residuals(factors, values)[rows] @ whiten.swapaxes(1, 2)).ravel())
            jacobian = factors[rows][:, :, layout.features] * values[layout.derivatives[rows]][:, None]
            links = jacobian[:, :, None] * whiten[:, None][..., layout.elements]
            belongs = (layout.indices[rows][..., None] == system.indices).astype(float)
            designs.append((links @ belongs[:, None]).reshape(-1, len(system.indices)))
            # A row without noise fits only the present values, so it pins the scalars that it reads.
            pinned |= (np.abs(jacobian) @ belongs)[~has_noise].any(axis=(0, 1))
        if not designs or not np.isfinite(design := np.concatenate(designs)).all():
            return 0
        design[:, pinned] = 0
        units = np.linalg.norm(design, axis=0)
        units[units == 0] = 1
        return np.linalg.lstsq(design / units, np.concatenate(residuals), _COLLINEAR)[0] / units * ~pinned

    def _update_spreads(self, space: ParameterSpace, point: np.ndarray, statistics: Statistics) -> None:
        values = space.map.values(point)
        squares, counts = np.zeros((2, len(point)))
        for at, (numbers, factors) in statistics.items():
            layout = self.layouts[at]
            if layout.spread or layout.is_full:
                indices = layout.spread[0][:, None, None] if layout.spread else layout.covariance
                residuals = layout.residuals(factors, values)
                np.add.at(squares, indices, residuals.swapaxes(1, 2) @ residuals)
                np.add.at(counts, indices, numbers[:, None, None])
        is_updated = self._solved & (counts > NEGLIGIBLE_COUNT)
        for indices, update in filter(None, (layout.spread for layout in self.layouts)):
            indices = indices[is_updated[indices]]
            point[indices] = space.clipped(indices, update.solved(squares[indices], counts[indices]))
        for matrices in space.covariances:
            matrices = matrices[is_updated[matrices[:, 0, 0]]]
            point[matrices] = space.floored(matrices, squares[matrices] / counts[matrices])
