"""One continuous hidden node for each member, such as a random intercept, by the trapezoidal rule.

Each member has a grid of its own, which zooms in on its posterior. On a smooth integrand with negligible
ends the rule converges geometrically, so every second point gives a cautious estimate of the error.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.plates.formulas import Arrays, NeedsGrounding, Setting
from symbcpd.inference.plates.nested import log_densities, log_sum, summed
from symbcpd.inference.plates.predictions import Predictions
from symbcpd.network.linear_gaussian import rows_of

_POINTS, _MOST_POINTS, _MOST_ZOOMS = 49, 1537, 40
_MOST_ENTRIES = 40_000_000
_DEPTH = 32.0  # how far the log of the integrand has fallen where it is negligible
_TOLERANCE = 1e-6  # in one member's log-likelihood, on half of the points
_LINE, _HALF_LINE, _UNIT = (-sp.oo, sp.oo), (0, sp.oo), (0, 1)
_REACH = {_LINE: 1e12, _HALF_LINE: 600.0, _UNIT: 36.0}


class RandomEffects:
    name = "quadrature"

    def __init__(
        self,
        setting: Setting,
        members: Mapping[str, np.ndarray],
        hidden: Sequence[str],
        leaves: Sequence[str] = (),
    ) -> None:
        """As `GaussianPlates`, for one hidden class. It predicts the missing values of the `leaves`."""
        (self._name,) = hidden
        node: Any = setting.network.nodes[self._name]
        supports = {tuple(row.support[:2]) for row in rows_of(node.cpd)}
        is_plain = all(row.entry and not row.entry.periodic for row in rows_of(node.cpd))
        if self._name in setting.columns or not is_plain or len(supports) > 1 or supports - _REACH.keys():
            raise NeedsGrounding(f"the hidden {self._name!r} is partly observed, or of an unusual family")
        self._support, self._size = supports.pop(), setting.size(self._name)
        self._terms = [
            (formulas, setting.linked(setting.home(name), self._name)[formulas.members])
            for name, some in members.items()
            for _, formulas in log_densities(setting, name, some, hidden)
        ]
        self._leaves = {name: Predictions(setting, name, self._name) for name in leaves}
        self._depth = _DEPTH * (4 if leaves else 1)  # A leaf's mean may grow as fast as an exponential.
        self._rows = sum(len(owners) for _, owners in self._terms)
        self._rows += sum(each.rows for each in self._leaves.values())
        self._last: np.ndarray | None = None

    def _values(self, grid: np.ndarray) -> tuple[np.ndarray, Any]:
        """The node's values at points of the line, and the log of their derivative."""
        if self._support == _UNIT:
            return 1 / (1 + np.exp(-grid)), -np.logaddexp(0, grid) - np.logaddexp(0, -grid)
        return (grid, 0) if self._support == _LINE else (np.exp(grid), grid)

    def _logs(self, values: Arrays, grid: np.ndarray) -> tuple[np.ndarray, bool]:
        """The log of the integrand, and whether all distributions were valid."""
        if self._rows * grid.shape[1] > _MOST_ENTRIES:
            raise NeedsGrounding(f"quadrature would take over {_MOST_ENTRIES:,} values")
        points, logs = self._values(grid)
        is_valid = True
        for formulas, owners in self._terms:
            found = np.broadcast_to(formulas(values, points[owners]), (len(owners), grid.shape[1], 2))
            fine = (found[..., 1] > 0) & (found[..., 0] < np.inf)
            logs = logs + summed(owners, np.where(fine, found[..., 0], -np.inf), self._size)
            is_valid &= bool(fine.all())
        return logs, is_valid

    def _integrated(self, values: Arrays, grid: np.ndarray | None, moments: bool) -> tuple[np.ndarray, ...]:
        """A grid that resolves each posterior, its log-weights, and each log-integral with its error.

        For the `moments` of a positive node it also spans the second moment's integrand, further out.
        """
        reach, members, is_even = _REACH[self._support], np.arange(self._size), grid is not None
        moments &= self._support == _HALF_LINE
        if grid is None:
            grid = np.tile(np.sinh(np.linspace(-1, 1, 2 * _POINTS) * np.arcsinh(reach)), (self._size, 1))
        count = grid.shape[1] if is_even else _POINTS
        for _ in range(_MOST_ZOOMS):
            logs, is_valid = self._logs(values, grid)
            top = logs.max(axis=1, keepdims=True)
            if not np.isfinite(top).all() or not _has_one_peak(logs):
                raise NeedsGrounding(f"a posterior of {self._name!r} has several peaks, or none")
            inside = logs > top - self._depth
            if moments:
                squares = logs + 2 * grid
                inside |= squares > squares.max(axis=1, keepdims=True) - self._depth
            first, last = inside.argmax(axis=1) - 1, grid.shape[1] - inside[:, ::-1].argmax(axis=1)
            is_open = inside[:, 0] | inside[:, -1]
            if is_open.any() and not is_even:
                break
            if is_even and not is_open.any() and (last - first > 0.6 * grid.shape[1]).all():
                whole = log_sum(logs)
                errors = np.abs(log_sum(logs[:, ::2]) + np.log(2) - whole)[:, 0]
                if is_valid and errors.max() < _TOLERANCE:
                    return grid, logs - whole, whole[:, 0] + np.log(grid[:, 1] - grid[:, 0]), errors
                if (count := 2 * count - 1) > _MOST_POINTS:
                    break
            span = grid[:, -1] - grid[:, 0]
            low = np.where(inside[:, 0], grid[:, 0] - span / 2, grid[members, np.maximum(first, 0)])
            high = np.where(inside[:, -1], grid[:, -1] + span / 2, grid[members, last % grid.shape[1]])
            grid, is_even = np.linspace(np.maximum(low, -reach), np.minimum(high, reach), count, axis=1), True
        raise NeedsGrounding(f"a posterior of {self._name!r} has heavy tails or corners")

    def __call__(
        self, values: Arrays, targets: Sequence[str], gradient: Arrays | None
    ) -> tuple[float, float, dict[str, Any]]:
        """As `GaussianPlates`. Within a fit, the search for the grids starts from the last ones."""
        start, self._last = self._last if gradient is not None else None, None
        grid, log_weights, logs, errors = self._integrated(values, start, bool(targets))
        points, weights, self._last = self._values(grid)[0], np.exp(log_weights), grid
        for formulas, owners in self._terms if gradient else ():
            formulas.add_gradient(values, points[owners], weights[owners][..., None], gradient or {})
        mean = (weights * points).sum(axis=1)
        spreads = np.exp(log_weights + 2 * np.log(np.abs(points - mean[:, None])))  # A square could overflow.
        moments = MeanCov(mean, spreads.sum(axis=1))
        return (
            float(logs.sum()),
            float(errors.sum()),
            {self._name: moments} | self._predicted(values, grid, weights),
        )

    def _predicted(self, values: Arrays, grid: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
        """The leaves' posteriors, on a grid that is refined until it resolves them too."""
        while True:
            found = {
                name: each(values, self._values(grid)[0], weights) for name, each in self._leaves.items()
            }
            if all(each is not None for each in found.values()):
                return found
            if grid.shape[1] >= _MOST_POINTS:
                raise NeedsGrounding(f"a prediction from {self._name!r} has jumps or corners")
            finer = np.linspace(grid[:, 0], grid[:, -1], 2 * grid.shape[1] - 1, axis=1)
            grid, log_weights, *_ = self._integrated(values, finer, True)
            weights = np.exp(log_weights)


def _has_one_peak(logs: np.ndarray) -> bool:
    """Whether each row rises to its maximum and then falls, but for rounding."""
    logs = np.maximum(logs, -1e300)
    signs = np.where(np.arange(logs.shape[1] - 1) < logs.argmax(axis=1)[:, None], 1, -1)
    return bool((np.diff(logs, axis=1) * signs >= -1e-6 * (1 + np.abs(logs[:, 1:]))).all())
