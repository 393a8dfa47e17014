"""The leak into a finite node's table.

The bumps are separable, so the leak into every entry is found one axis at a time, from terms that are all
positive. Where a row's first-order terms cancel, as beside an equal row, it is summed again shell by shell
with exact coefficients.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence import tables
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.tabulate import table_of
from symbcpd.network.variables import Exact, lowered
from symbcpd.symbolic.balls import per_precision, sharp
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import object_array
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import StateGrid, grid_of, size_of

Point = tuple[tuple[sp.Basic, sp.Basic], ...]
"""A value for each continuous parent, as pairs that can key a cache."""
Shells = Mapping[Any, Sequence[Exact]]
"""For each distance, the probability that the bumps so far away bring to each state."""

_MAX_SPELLED_OUT = 4096  # terms in a closed form
_MAX_TIDIED = 120


class TableLeak:
    def __init__(self, entries: np.ndarray, grid: StateGrid) -> None:
        self.entries, self.grid = entries, grid
        self.symbols = grid.rate.free_symbols.union(
            *(e.free_symbols for e in entries.flat if isinstance(e, sp.Basic))
        )
        # A parent that changes nothing multiplies a whole row by one number, which normalising takes out.
        self._varying = [at for at in range(entries.ndim - 1) if _varies(entries, at)]
        self._reduced = StateGrid([grid.axes[at] for at in (*self._varying, -1)], grid.rate)
        self._core = entries[
            tuple(slice(None) if at in self._varying else 0 for at in range(entries.ndim - 1))
        ]

    @per_precision
    def balls(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries, and what all other bumps add to each."""
        table = np.frompyfunc(cache(lambda entry: sharp(symbolic(entry))), 1, 1)(self.entries)
        return table, self.grid.brought(table, most=arb(1))

    def shells(self, row: Positions, limit: Any) -> tuple[Shells, Exact | None]:
        """The shells within `limit` of a row's states, and the distance of the next."""
        states, nearest_left = self.entries.shape[-1], []
        found: dict[Any, list[Any]] = defaultdict(lambda: [0] * states)
        for state in range(states):
            bumps, left = self._reduced.near((*(row[at] for at in self._varying), state), limit)
            nearest_left += [] if left is None else [left]
            for positions, distance in bumps[1:]:
                found[distance][state] += self._core[positions]
        return found, min(nearest_left, key=size_of, default=None)

    def widening(self, row: Positions) -> Iterator[tuple[Shells, Exact | None]]:
        """More and more shells, until there is none left."""
        limit: Any = 0
        left = self.shells(row, limit)[1]
        while left is not None:
            limit = max(left, 2 * limit, key=size_of)
            found, left = self.shells(row, limit)
            yield found, left

    def is_zero(self, row: Positions) -> bool:
        """Whether every shell brings to the states in proportion to what they have."""
        p = self.entries[row]
        return not any(
            any(surpluses(p, shell)) for found, _ in self.widening(row) for shell in found.values()
        )

    def attempt(self, row: Positions, job: PrecisionRequest, bits: int) -> TrialValue:
        p, leak = (array[row] for array in self.balls())
        found = summed(p, leak, leak - p * leak.sum(), job.in_mpmath)
        if found.ball.rel_accuracy_bits() >= bits:
            return found
        for shells, left in self.widening(row):
            job.deadline.check()
            unknown = arb(0, self._reduced.beyond(left))
            leak, surplus = (np.full(len(p), share * unknown, dtype=object) for share in (1, len(p) + 1))
            for distance, shell in shells.items():
                weight = sharp(self.grid.weight(distance))
                leak += [weight * sharp(symbolic(part)) for part in shell]
                surplus += [weight * sharp(symbolic(part)) for part in surpluses(self.entries[row], shell)]
            found = summed(p, leak, surplus, job.in_mpmath)
            if found.ball.rel_accuracy_bits() >= bits or unknown.rad() < found.ball.rad() * arb(2) ** -bits:
                break
        return found

    def closed(self, row: Positions) -> Closed:
        if self._core.size * self._core.shape[-1] > _MAX_SPELLED_OUT:
            return Closed()
        p, shells = list(map(symbolic, self.entries[row])), self.shells(row, math.inf)[0]
        leaks = [
            sp.Add(*(self.grid.weight(d) * symbolic(shell[at]) for d, shell in shells.items()))
            for at in range(len(p))
        ]
        total = 1 + sp.Add(*leaks)
        shares = (ComponentWeights(own, own + leak, total) for own, leak in zip(p, leaks, strict=True))
        return Closed(tables.closed_form(shares, covered=True))

    def leading(self, row: Positions) -> sp.Expr | None:
        p = self.entries[row]
        for shells, _ in self.widening(row):
            if uneven := [distance for distance, shell in shells.items() if any(surpluses(p, shell))]:
                reach = 2 * min(uneven, key=size_of)
                return first_order(p, shells if all(p) else self.shells(row, reach)[0], self.grid)
        return None


@lru_cache(maxsize=32)
def table_leak(ucpd: Ucpd, point: Point) -> TableLeak:
    if not point:
        return TableLeak(table_of(ucpd.cpd, ucpd.network.values), grid_of(ucpd))
    rows = (cast(Categorical, ucpd.row(positions, dict(point))) for positions in ucpd.cpd.positions())
    flat = [lowered(chance) for row in rows for chance in row.probabilities]
    return TableLeak(object_array(flat).reshape(*ucpd.cpd.shape, -1), grid_of(ucpd))


def _varies(entries: np.ndarray, at: int) -> bool:
    lines = np.moveaxis(entries, at, 0)
    return any(a != b for line in lines[1:] for a, b in zip(lines[0].flat, line.flat, strict=True))


def summed(p: np.ndarray, leak: np.ndarray, surplus: np.ndarray, in_mpmath: bool = False) -> TrialValue:
    """The divergence of a row from what leaks into it, and the `surpluses` of that."""
    total = 1 + leak.sum()
    return tables.summed(list(zip(p, (p + leak) / total, surplus / total, strict=True)), in_mpmath=in_mpmath)


def surpluses(p: Sequence[Exact], shell: Sequence[Exact]) -> list[Exact]:
    """What a shell brings to each state beyond that state's share of the whole; exactly 0 where it is."""
    whole: Any = sum(shell)
    found = [brought - own * whole for own, brought in zip(p, shell, strict=True)]
    return [0 if isinstance(part, sp.Basic) and vanishes(part) else part for part in found]


def first_order(p: Sequence[Exact], shells: Shells, grid: StateGrid) -> sp.Expr | None:
    """The term that falls slowest as the bumps narrow: mass where p is 0, or else half of chi-squared."""
    terms: dict[Any, Any] = defaultdict(int)
    for distance, shell in shells.items():
        for own, surplus in zip(p, surpluses(p, shell), strict=True):
            if surplus != 0 and own == 0:
                terms[distance] += surplus
            elif surplus != 0:
                terms[2 * distance] += surplus**2 / (2 * own)
    if not terms:
        return None
    nearest = min(terms, key=size_of)
    coefficient = symbolic(terms[nearest])
    is_short = not coefficient.is_Rational and coefficient.count_ops() < _MAX_TIDIED
    tidied = min(sp.factor(coefficient), coefficient, key=sp.count_ops) if is_short else coefficient
    return tidied * grid.weight(nearest)
