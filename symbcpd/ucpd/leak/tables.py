"""The leak into a finite node's table.

The bumps are separable, so the leak into every entry is found one axis at a time, from terms that are all
positive. Where a row's first-order terms cancel, as beside an equal row, it is summed again shell by shell
with exact coefficients. A *shell* is all the bumps at one distance from a state (see `grid`).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence import tables
from symbcpd.divergence.cases import by_cases
from symbcpd.divergence.closed import IllegalValues, Values
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import is_zero, known_sign
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.tabulate import table_of
from symbcpd.network.variables import Exact, lowered
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.balls import per_precision, sharp
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import object_array
from symbcpd.ucpd.construction import Ucpd
from symbcpd.ucpd.leak.grid import StateGrid, grid_of, sort_key

Point = tuple[tuple[sp.Basic, sp.Basic], ...]  # a value for each continuous parent, as a cache's key
Shells = Mapping[Any, Sequence[Exact]]  # by distance, the probability that its bumps leak to each state

_MAX_SPELLED_OUT = 4096  # terms in a closed form
_MAX_TIDIED = 120


class TableLeak:
    """The table of a finite node, at one value of each continuous parent."""

    def __init__(self, entries: np.ndarray, grid: StateGrid) -> None:
        self.entries, self.grid = entries, grid
        formulas = (entry for entry in entries.flat if isinstance(entry, sp.Basic))
        self.symbols = grid.rate.free_symbols.union(*(entry.free_symbols for entry in formulas))
        # A parent that changes nothing multiplies a whole row by one number, which normalising takes out.
        parents = range(entries.ndim - 1)
        self._varying = varying(entries, parents)
        self._reduced = StateGrid([grid.axes[at] for at in (*self._varying, -1)], grid.rate)
        self._core = entries[tuple(slice(None) if at in self._varying else 0 for at in parents)]

    @per_precision
    def table(self) -> np.ndarray:
        """The entries as balls."""
        return np.frompyfunc(cache(lambda entry: sharp(symbolic(entry))), 1, 1)(self.entries)

    @per_precision
    def balls(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries, and what all other bumps add to each."""
        return self.table(), self.grid.leak_into(self.table(), most=arb(1))

    def shells(self, row: Positions, limit: Any) -> tuple[Shells, Exact | None]:
        """For each distance up to `limit`, the summed entries of the other bumps that far from each state.

        The second result is the least distance beyond `limit`, or None if no bump lies there.
        """
        states, nearest_left = self.entries.shape[-1], []
        found: dict[Any, list[Any]] = defaultdict(lambda: [0] * states)
        for state in range(states):
            bumps, left = self._reduced.near((*(row[at] for at in self._varying), state), limit)
            nearest_left += [] if left is None else [left]
            for positions, distance in bumps[1:]:
                found[distance][state] += self._core[positions]
        return found, min(nearest_left, key=sort_key, default=None)

    def widening(self, row: Positions) -> Iterator[tuple[Shells, Exact | None]]:
        """The results of `shells` as its limit at least doubles each time, until it covers every bump."""
        limit: Any = 0
        left = self.shells(row, limit)[1]
        while left is not None:
            limit = max(left, 2 * limit, key=sort_key)
            found, left = self.shells(row, limit)
            yield found, left

    def is_zero(self, row: Positions) -> bool:
        """Whether the divergence is 0, as every shell leaks to the states in proportion to the row."""
        shells = (shell for found, _ in self.widening(row) for shell in found.values())
        return not any(any(surpluses(self.entries[row], shell)) for shell in shells)

    def attempt(self, row: Positions, request: PrecisionRequest, bits: int) -> TrialValue:
        """One row's divergence, to about so many bits."""
        p, leak = (array[row] for array in self.balls())
        found = summed(p, leak, leak - p * leak.sum(), request.in_mpmath)
        if found.ball.rel_accuracy_bits() >= bits:
            return found
        for shells, left in self.widening(row):
            request.deadline.check()
            unknown = arb(0, self._reduced.beyond(left))
            leak, surplus = (np.full(len(p), share * unknown, dtype=object) for share in (1, len(p) + 1))
            for distance, shell in shells.items():
                weight = sharp(self.grid.weight(distance))
                leak += [weight * sharp(symbolic(part)) for part in shell]
                surplus += [weight * sharp(symbolic(part)) for part in surpluses(self.entries[row], shell)]
            found = summed(p, leak, surplus, request.in_mpmath)
            if found.ball.rel_accuracy_bits() >= bits or unknown.rad() < found.ball.rad() * arb(2) ** -bits:
                break
        return found

    def closed(self, row: Positions) -> Closed:
        """One row's divergence as a formula, unless that has too many terms."""
        if self._core.size * self._core.shape[-1] > _MAX_SPELLED_OUT:
            return Closed()
        p, shells = list(map(symbolic, self.entries[row])), self.shells(row, math.inf)[0]
        weighted = [(self.grid.weight(distance), shell) for distance, shell in shells.items()]
        leaks = [sp.Add(*(w * symbolic(shell[at]) for w, shell in weighted)) for at in range(len(p))]
        total = 1 + sp.Add(*leaks)
        shares = (ComponentWeights(own, own + leak, total) for own, leak in zip(p, leaks, strict=True))
        return Closed(tables.closed_form(shares, covered=True))

    def leading(self, row: Positions) -> sp.Expr | None:
        """One row's first-order term. With symbols it holds where those that `is_zero` records are not 0."""
        p = self.entries[row]
        for shells, _ in self.widening(row):
            if differing := [distance for distance, shell in shells.items() if any(surpluses(p, shell))]:
                reach = 2 * min(differing, key=sort_key)
                return first_order(p, shells if all(p) else self.shells(row, reach)[0], self.grid)
        return None

    def leading_by_cases(self, row: Positions, seconds: float) -> sp.Expr | None:
        """`leading` for a table with symbols: a Piecewise, as another term leads where one of them is 0."""

        def formula(values: Values) -> sp.Expr | None:
            entries = [substitute(symbolic(entry), values) for entry in self.entries.flat]
            if any(entry.has(sp.nan, sp.zoo) or known_sign(entry) == -1 for entry in entries):
                raise IllegalValues
            leak = TableLeak(object_array(list(map(lowered, entries))).reshape(self.entries.shape), self.grid)
            return sp.S.Zero if leak.is_zero(row) else leak.leading(row)

        return None if self.leading(row) is None else by_cases(formula, Deadline.after(seconds))


def varying(entries: np.ndarray, axes: Iterable[int]) -> list[int]:
    """Those of `axes` along which the entries change."""
    return [at for at in axes if (entries != entries.take([0], axis=at)).any()]


@lru_cache(maxsize=32)
def table_leak(ucpd: Ucpd, point: Point) -> TableLeak:
    if not point:
        return TableLeak(table_of(ucpd.cpd, ucpd.network.values), grid_of(ucpd))
    rows = (cast(Categorical, ucpd.row(positions, dict(point))) for positions in ucpd.cpd.positions())
    flat = [lowered(probability) for row in rows for probability in row.probabilities]
    return TableLeak(object_array(flat).reshape(*ucpd.cpd.shape, -1), grid_of(ucpd))


def summed(p: np.ndarray, leak: np.ndarray, surplus: np.ndarray, in_mpmath: bool = False) -> TrialValue:
    """The divergence of a row from what leaks into it, and the `surpluses` of that."""
    total = 1 + leak.sum()
    return tables.summed(list(zip(p, (p + leak) / total, surplus / total, strict=True)), in_mpmath=in_mpmath)


def surpluses(p: Sequence[Exact], shell: Sequence[Exact]) -> list[Exact]:
    """What a shell leaks to each state, less p times all that it leaks; exactly 0 where that vanishes."""
    whole: Any = sum(shell)
    found = [leaked - own * whole for own, leaked in zip(p, shell, strict=True)]
    return [0 if isinstance(part, sp.Basic) and vanishes(part) else part for part in found]


def first_order(p: Sequence[Exact], shells: Shells, grid: StateGrid) -> sp.Expr | None:
    """The term of KL that falls slowest as the bumps narrow: leak where p is 0, or half of chi-squared."""
    terms: dict[Any, Any] = defaultdict(int)
    is_empty = [is_zero(symbolic(own)) for own in p]
    for distance, shell in shells.items():
        for own, empty, surplus in zip(p, is_empty, surpluses(p, shell), strict=True):
            if surplus != 0 and empty:
                terms[distance] += surplus
            elif surplus != 0:
                terms[2 * distance] += surplus**2 / (2 * own)
    if not terms:
        return None
    nearest = min(terms, key=sort_key)
    coefficient = symbolic(terms[nearest])
    is_short = not coefficient.is_Rational and coefficient.count_ops() < _MAX_TIDIED
    tidied = min(sp.factor(coefficient), coefficient, key=sp.count_ops) if is_short else coefficient
    return None if is_zero(tidied) else tidied * grid.weight(nearest)
