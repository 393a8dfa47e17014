"""Proofs that the divergence stays under a limit: for all widths in a range, or for all parent values.

It need not rise with the width, since far bumps may cancel near ones. But it is quasi-convex in the bumps'
weights, and between two widths those lie in a simplex: its vertices give the nearest k shells the weights of
the wider bump, and the others those of the narrower. So the largest value at a vertex bounds the range.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.kl import between
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.network.cpds import Positions
from symbcpd.network.variables import Exact
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.symbolic.numbers import build, symbolic
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import grid_of, sort_key
from symbcpd.ucpd.leak.rows import RowLeak, row_leak
from symbcpd.ucpd.leak.tables import TableLeak, summed, surpluses, table_leak

Weight = Callable[[Exact], sp.Expr]
_DIGITS, _BITS = 10, 192
_NEGLIGIBLE = 2.0**-30


def _weight_at(width: sp.Expr) -> Weight:
    if width in (0, sp.oo):
        return lambda _: sp.Integer(width != 0)
    return cache(lambda distance: build(sp.exp, -symbolic(distance) / (2 * width**2)))


class RowLimit:
    """One row's divergence against a limit. `ucpd` has one width for all axes."""

    def __init__(self, ucpd: Ucpd, row: Positions, point: Mapping[sp.Basic, sp.Basic], limit: arb) -> None:
        self.leak = (table_leak if ucpd.node.states else row_leak)(ucpd, tuple(point.items()))
        self.row, self.limit = row, limit
        self.is_proved = True  # False once an estimate has stood in for a bound

    def holds(self, low: sp.Expr, high: sp.Expr) -> bool:
        """Whether it is shown to stay within the limit at every width from `low` to `high`."""
        narrow, wide, count = _weight_at(low), _weight_at(high), self.leak.grid.count
        with precision(_BITS):
            # Bumps of total weight d add at most d, so far ones are bounded and not summed.
            reach = sp.oo if high is sp.oo else self._reach(high)
            if isinstance(self.leak, TableLeak):
                shells, left = self.leak.shells(self.row, reach)
                vertices = self._of_table(self.leak, shells, narrow, wide)
            else:
                shells, left = self._rows_within(self.leak, reach)
                vertices = self._of_rows(self.leak, shells, narrow, wide)
            distances = sorted(shells, key=sort_key)
            far = arb(0) if left is None else count * sharp(wide(left))
            for at in range(len(distances)):
                if not (most := next(vertices) + far) < self.limit:
                    return False
                if at + 1 < len(distances) and most + count * sharp(wide(distances[at + 1])) < self.limit:
                    break
            return bool(far < self.limit)

    def _reach(self, width: sp.Expr) -> sp.Expr:
        """The distance beyond which all bumps together are negligible beside the limit."""
        nats = (self.leak.grid.count / (self.limit * _NEGLIGIBLE)).log().max(arb(1))
        return 2 * width**2 * math.ceil(float(nats))

    def _rows_within(self, leak: RowLeak, reach: sp.Expr) -> tuple[dict[Exact, list[Any]], Exact | None]:
        bumps, left = leak.grid.near(self.row, reach)
        shells = defaultdict(list)
        for positions, distance in bumps[1:]:
            shells[distance].append(leak.row(positions))
        return shells, left

    def _of_rows(self, leak: RowLeak, shells: Any, narrow: Weight, wide: Weight) -> Iterator[arb]:
        """The divergence at each vertex of the simplex, for a continuous or count node."""
        own, weights = leak.row(self.row), {distance: narrow(distance) for distance in shells}
        for distance in sorted(shells, key=sort_key):
            weights[distance] = wide(distance)
            parts = [(sp.S.One, own), *((weights[d], row) for d, rows in shells.items() for row in rows)]
            found = between(own, parts, PrecisionRequest.of(_DIGITS, certify=True))
            is_estimate = found.digits == _DIGITS and found.guarantee == "estimated"
            relies_on_it = is_estimate and not arb(found.upper) < self.limit
            self.is_proved &= not relies_on_it
            yield arb(found.value if relies_on_it else found.upper)

    def _of_table(self, leak: TableLeak, shells: Any, narrow: Weight, wide: Weight) -> Iterator[arb]:
        """The divergence at each vertex of the simplex, for a finite node."""

        def balls(entries: Any) -> np.ndarray:
            return np.array([sharp(symbolic(entry)) for entry in entries], dtype=object)

        @cache
        def leaked(distance: Exact) -> np.ndarray:
            return np.array([balls(shells[distance]), balls(surpluses(own, shells[distance]))])

        own = leak.entries[self.row]
        p, sums = balls(own), np.full((2, len(own)), arb(0), dtype=object)
        for distance in (each for each in shells if narrow(each) != 0):
            sums += leaked(distance) * sharp(narrow(distance))
        for distance in sorted(shells, key=sort_key):
            sums += leaked(distance) * sharp(wide(distance) - narrow(distance))
            yield summed(p, *sums).ball


def divergence_bound(ucpd: Ucpd) -> Callable[[sp.Expr], arb]:
    """An increasing function of the width that bounds KL in every row, at all parent values.

    The UCPD is the row plus what leaks in, over their total mass Z, so the divergence is at most log Z. It
    comes near that wherever the rows lie far apart. An axis along which no row changes cancels.
    """
    cpd, axes = ucpd.cpd, grid_of(ucpd).axes
    rows = {positions: ucpd.row(positions, {}) for positions in cpd.positions()}
    varying = list(axes[len(cpd.finite) :])
    for at in range(len(cpd.finite)):
        if any(rows[row] != rows[(*row[:at], 0, *row[at + 1 :])] for row in rows):
            varying.append(axes[at])

    def at_width(width: sp.Expr) -> arb:
        total = arb(0)
        with precision(_BITS):
            rate = arb(0) if width is sp.oo else sharp(1 / (2 * width**2))
            for axis in varying:
                leaked = axis.leak_along(np.full(len(axis.order), arb(1), dtype=object), rate, arb(1))
                total += max(map(arb.upper, leaked)).log1p()
        return total

    return at_width
