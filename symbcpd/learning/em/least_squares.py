"""The M-step of Gaussian regressions.

The cells fall into blocks, in each of which every coefficient is linear while the others are held. The
expected log-density is then quadratic in a block, and weighted least squares gives its maximum. The spreads
follow from the residuals.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.factors import derivative
from symbcpd.learning.em.closed_forms import ClosedFormUpdate, derive
from symbcpd.learning.em.sufficient_statistics import SufficientStatistics
from symbcpd.learning.parameters.constraints import UNSEEN, Space, thinness
from symbcpd.learning.parameters.parameter_map import Cells
from symbcpd.learning.parameters.regressions import Regression
from symbcpd.learning.parameters.roles import form_of

_COLLINEAR = 1e-12
_NOISELESS = 1e-13  # the least eigenvalue of a correlation matrix


def slopes_in(formula: sp.Expr, cells: Cells) -> dict[sp.Expr, sp.Expr]:
    """The formula's derivative in each of its leaves."""
    if cells.is_leaf(formula):
        return {formula: sp.S.One}
    plain = {leaf: sp.Dummy(real=True) for leaf in cells.leaves(formula)}
    back, hidden = {symbol: leaf for leaf, symbol in plain.items()}, formula.xreplace(plain)
    return {leaf: derivative(hidden, symbol).xreplace(back) for leaf, symbol in plain.items()}


class _Layout:
    """Where a regression's numbers stand in the sheet. Each array has one entry for each row of the CPD."""

    def __init__(self, regression: Regression, space: Space) -> None:
        use, cells = regression.use, space.cells

        def positions(formulas: Sequence[sp.Expr]) -> np.ndarray:
            found = [space.sheet.add(formula, use.finite).ravel() for formula in formulas]
            return np.array(found, int).reshape(len(formulas), -1 if formulas else 0).T

        def table(formulas: Sequence[Sequence[sp.Expr]]) -> np.ndarray:
            return np.stack([positions(line) for line in formulas], axis=1)

        self.coefficients, self.covariance = table(regression.coefficients), table(regression.covariance)
        links = [
            (element, feature, leaf, slope)
            for element, line in enumerate(regression.coefficients)
            for feature, coefficient in enumerate(line)
            for leaf, slope in slopes_in(coefficient, cells).items()
            if space.moves(use, leaf)
        ]
        self.elements, self.features = ([link[at] for link in links] for at in (0, 1))
        self.cells, self.slopes = (positions([link[at] for link in links]) for at in (2, 3))
        """For each link from a leaf to a coefficient: the leaf's cell, and the coefficient's slope in it."""
        self.rivals = [positions([leaf, other]) for *_, leaf, slope in links for other in cells.leaves(slope)]
        """Pairs of cells that multiply each other."""
        self.rivals += [
            positions([leaf, leaf])
            for line in regression.coefficients
            for coefficient in line
            for part in coefficient.atoms(sp.Function)
            for leaf in cells.leaves(part)
            if not part.is_Piecewise or any(pair.cond.has(leaf) for pair in part.args)
        ]
        self.spread: tuple[np.ndarray, ClosedFormUpdate] | None = None
        found = None if regression.sd is None else form_of(regression.sd, cells)
        if found and (update := derive("Normal", 1, found[1])):
            self.spread = positions(found[:1])[:, 0], update
        known = {each.tobytes() for group in space.covariances for each in group}
        self.is_full = regression.sd is None and all(each.tobytes() in known for each in self.covariance)
        """Whether its covariances are matrices of free cells."""

    def residuals(self, roots: np.ndarray, values: np.ndarray) -> np.ndarray:
        features = self.coefficients.shape[2]
        return roots[..., features:] - roots[..., :features] @ values[self.coefficients].swapaxes(1, 2)


class _System(NamedTuple):
    """Cells that are solved for together, and by regression the rows of its CPD that hold them."""

    cells: np.ndarray
    rows: dict[int, list[int]]


class LeastSquares:
    """`mark` is told of each kind of use that the regressions make of some cells; None has no closed form."""

    def __init__(
        self, regressions: Sequence[Regression], space: Space, mark: Callable[[Hashable, np.ndarray], None]
    ) -> None:
        self.regressions, self._space = regressions, space
        self.layouts = [_Layout(each, space) for each in regressions]
        self._solved = np.zeros_like(space.free)
        self.blocks: list[list[_System]] = []
        self.moves = False
        """Whether it solves for any cell."""
        self._own = np.zeros_like(space.free)
        for regression, layout in zip(regressions, self.layouts, strict=True):
            mark("coefficient", layout.cells)
            self._own[layout.cells] = True
            mark(None, layout.cells[space.bounded[layout.cells]])
            for pairs in layout.rivals:
                mark(None, pairs[pairs[:, 0] == pairs[:, 1], 0])
            kind = (
                ("residual", layout.spread[1]) if layout.spread else "residuals" if layout.is_full else None
            )
            entries = (entry for line in regression.covariance for entry in line)
            for leaf in (leaf for entry in entries for leaf in space.cells.leaves(entry)):
                mark(kind, cells := space.cells.of(leaf, regression.use.finite))
                self._own[cells] = True

    def settle(self, solved: np.ndarray) -> None:
        """Plan the steps, now that it is known which cells have no other use."""
        self._solved = solved
        rivals: dict[int, set[int]] = {
            cell: set() for layout in self.layouts for cell in layout.cells[solved[layout.cells]].tolist()
        }
        for first, second in (
            pair for each in self.layouts for pairs in each.rivals for pair in pairs.tolist()
        ):
            if first in rivals:
                rivals[first].add(second)
        colours: dict[int, int] = {}
        for cell in sorted(rivals):
            taken = {colours.get(other) for other in rivals[cell]}
            colours[cell] = next(colour for colour in count() if colour not in taken)
        self.moves = bool((solved & self._own).any())
        self.blocks = [
            list(self._systems({cell for cell, own in colours.items() if own == colour}))
            for colour in sorted(set(colours.values()))
        ]

    def _systems(self, block: set[int]) -> Iterator[_System]:
        """The block's cells, cut where no row of a CPD holds cells of both sides."""
        lines = [
            (at, row, cells)
            for at, layout in enumerate(self.layouts)
            for row, line in enumerate(layout.cells.tolist())
            if (cells := block.intersection(line))
        ]
        groups = {cell: frozenset([cell]) for cell in block}
        for *_, cells in lines:
            if len(apart := {groups[cell] for cell in cells}) > 1:
                groups |= dict.fromkeys(joined := frozenset().union(*apart), joined)
        systems = {group: _System(np.array(sorted(group)), {}) for group in groups.values()}
        for at, row, cells in lines:
            systems[groups[min(cells)]].rows.setdefault(at, []).append(row)
        return iter(systems.values())

    def __call__(self, point: np.ndarray, moments: Mapping[int, SufficientStatistics]) -> None:
        """Move the point's cells. `moments` is by regression, and lacks those that no data depends on."""
        sheet = self._space.sheet
        seen = {
            at: each._replace(roots=np.where(each.counts[:, None, None] > UNSEEN, each.roots, 0))
            for at, each in moments.items()
        }
        for block in self.blocks:
            values = sheet.values(point)
            for system in block:
                point[system.cells] += self._step(system, values, seen)
        self._move_spreads(point, sheet.values(point), seen)

    def _step(
        self, system: _System, values: np.ndarray, moments: Mapping[int, SufficientStatistics]
    ) -> np.ndarray | int:
        designs, misses, pinned = [], [], np.zeros(len(system.cells), bool)
        for at, rows in system.rows.items():
            if at not in moments:
                continue
            layout, roots = self.layouts[at], moments[at].roots
            covariances, whiten = values[layout.covariance[rows]], np.zeros(layout.covariance[rows].shape)
            has_noise = thinness(covariances) > _NOISELESS
            whiten[has_noise] = np.linalg.inv(np.linalg.cholesky(covariances[has_noise]))
            misses.append((layout.residuals(roots, values)[rows] @ whiten.swapaxes(1, 2)).ravel())
            pulls = roots[rows][:, :, layout.features] * values[layout.slopes[rows]][:, None]
            links = pulls[:, :, None] * whiten[:, None][..., layout.elements]
            belongs = (layout.cells[rows][..., None] == system.cells).astype(float)
            designs.append((links @ belongs[:, None]).reshape(-1, len(system.cells)))
            # Without noise, the posterior fits only the present values.
            pinned |= (np.abs(pulls) @ belongs)[~has_noise].any(axis=(0, 1))
        if not designs or not np.isfinite(design := np.concatenate(designs)).all():
            return 0
        design[:, pinned] = 0
        units = np.linalg.norm(design, axis=0)
        units[units == 0] = 1
        return np.linalg.lstsq(design / units, np.concatenate(misses), _COLLINEAR)[0] / units * ~pinned

    def _move_spreads(
        self, point: np.ndarray, values: np.ndarray, moments: Mapping[int, SufficientStatistics]
    ) -> None:
        space = self._space
        squares, counts = np.zeros((2, len(point)))
        for at, (numbers, roots) in moments.items():
            layout = self.layouts[at]
            if layout.spread or layout.is_full:
                cells = layout.spread[0][:, None, None] if layout.spread else layout.covariance
                residuals = layout.residuals(roots, values)
                np.add.at(squares, cells, residuals.swapaxes(1, 2) @ residuals)
                np.add.at(counts, cells, numbers[:, None, None])
        moves = self._solved & (counts > UNSEEN)
        for cells, update in filter(None, (layout.spread for layout in self.layouts)):
            cells = cells[moves[cells]]
            point[cells] = space.clipped(cells, update.solved(squares[cells], counts[cells]))
        for matrices in space.covariances:
            matrices = matrices[moves[matrices[:, 0, 0]]]
            point[matrices] = space.floored(matrices, squares[matrices] / counts[matrices])
