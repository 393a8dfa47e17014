"""A node's conditional distribution: a table of exact entries, or formulas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import spell, symbols_of

MAX_ENTRIES = 4_000_000
_MAX_SPELLED_OUT = 1024

Positions = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Cpd:
    """The distribution of `variable` given `parents`. A row is a combination of finite parents' states."""

    variable: Variable
    parents: tuple[Variable, ...]

    @cached_property
    def finite(self) -> tuple[Variable, ...]:
        """The parents that have states. Each is one axis of the rows."""
        return tuple(parent for parent in self.parents if parent.states)

    @cached_property
    def numeric(self) -> tuple[Variable, ...]:
        """The other parents: continuous ones and counts."""
        return tuple(parent for parent in self.parents if not parent.states)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(parent.states or ()) for parent in self.finite)

    @property
    def symbol(self) -> sp.IndexedBase:
        """A name for its entries, for formulas in which they are too many to spell out."""
        return sp.IndexedBase(sp.Symbol(f"P({self.variable.name})"))

    def check_size(self) -> None:
        """Refuse a CPD too large to go through row by row."""
        rows = math.prod(self.shape)
        if rows * len(self.variable.states or [0]) > MAX_ENTRIES:
            raise LimitError(
                f"its finite parents make {rows:,} rows, past the limit of {MAX_ENTRIES:,} entries "
                "in a table. Give it fewer parents, or sum them up in nodes between."
            )

    def positions(self) -> Iterator[Positions]:
        """Every row, with the last parent changing fastest."""
        self.check_size()
        return np.ndindex(self.shape)

    def at(self, positions: Sequence[int]) -> dict[sp.Basic, sp.Basic]:
        """The substitution that gives the finite parents their states in one row."""
        pairs = zip(self.finite, positions, strict=True)
        return {key: value for parent, position in pairs for key, value in parent.at(position).items()}

    def place(self, positions: Sequence[int | None]) -> str:
        """A row as a message names it; a parent whose position is None is left out."""
        given = ((parent, at) for parent, at in zip(self.finite, positions, strict=True) if at is not None)
        states = (f"{parent.label}={spell((parent.states or ())[at])}" for parent, at in given)
        return f"row [{joined}]" if (joined := ", ".join(states)) else ""

    def row(self, positions: Sequence[int]) -> Distribution:
        """The distribution in one row; its arguments hold only parameters and `numeric` parents."""
        raise NotImplementedError

    def formulas(self) -> Iterator[sp.Expr]:
        """Every scalar argument in it, except the entries of a table's rows of plain fractions."""
        raise NotImplementedError

    @cached_property
    def names(self) -> frozenset[str]:
        """The parameters and parents that its formulas use."""
        return frozenset(symbol.name for symbol in symbols_of(self.formulas()))

    @cached_property
    def expr(self) -> sp.Expr:
        """The whole CPD as one expression, with finite variables at their coordinates."""
        cases = []
        for positions in self.positions():
            row, pairs = self.row(positions), zip(self.finite, positions, strict=True)
            here = [sp.Eq(parent.symbol, parent.coordinates[at], evaluate=False) for parent, at in pairs]
            if isinstance(row, Categorical):
                for probability, at in zip(row.probabilities, self.variable.coordinates, strict=True):
                    state = sp.Eq(self.variable.symbol, at, evaluate=False)
                    cases.append((probability, sp.And(state, *here)))
            elif here:
                cases.append((row.density(self.variable.value), sp.And(*here)))
            else:
                return row.density(self.variable.value)
        return sp.Piecewise(*cases, (0, True), evaluate=False)


@dataclass(frozen=True, eq=False)
class TableCpd(Cpd):
    """`entries[*row, state]` is a Fraction, or a formula in parameters and `numeric` parents."""

    entries: np.ndarray

    def row(self, positions: Sequence[int]) -> Categorical:
        return Categorical.of(self.entries[tuple(positions)])

    def formulas(self) -> Iterator[sp.Expr]:
        return (symbolic(entry) for row in self.formula_rows for entry in self.entries[row])

    @cached_property
    def formula_rows(self) -> list[Positions]:
        """The rows that hold anything but fractions."""
        formulas = np.fromiter((type(entry) is not Fraction for entry in self.entries.flat), dtype=bool)
        return list(map(tuple, np.argwhere(formulas.reshape(self.entries.shape).any(axis=-1)).tolist()))

    @property
    def indexed(self) -> bool:
        """Whether `expr` is one indexed symbol that stands for `entries`, as for a large table of numbers."""
        return self.entries.size > _MAX_SPELLED_OUT and not self.formula_rows

    @cached_property
    def expr(self) -> sp.Expr:
        if not self.indexed:
            return super().expr
        return self.symbol[tuple(variable.position for variable in (*self.finite, self.variable))]


@dataclass(frozen=True, eq=False)
class Formulas(Cpd):
    """One distribution for each row, in order; or one for all, which may use the finite parents' symbols."""

    distributions: tuple[Distribution, ...]

    @property
    def shared(self) -> Distribution | None:
        """The distribution that serves every row, if there is one."""
        return self.distributions[0] if len(self.distributions) == 1 else None

    def formulas(self) -> Iterator[sp.Expr]:
        return (part for distribution in self.distributions for part in distribution.expressions())

    def row(self, positions: Sequence[int]) -> Distribution:
        if self.shared is not None:
            return self.shared.substitute(self.at(positions))
        return self.distributions[np.ravel_multi_index(tuple(positions), self.shape)]

    @cached_property
    def expr(self) -> sp.Expr:
        involved = (self.variable, *self.finite)
        if self.shared is None or any(v.states and v.position != v.symbol for v in involved):
            return super().expr
        return super().expr if self._has_row_without_spread else self.shared.density(self.variable.value)

    @property
    def _has_row_without_spread(self) -> bool:
        """Whether some parents' states make a point mass, at which the general density is 0 / 0."""
        spreads = [each for row in self.distributions for each in row.spreads if each.free_symbols]
        rows = islice(self.positions(), _MAX_SPELLED_OUT) if spreads and self.finite else ()
        return any(substitute(each, self.at(row)) == 0 for row in rows for each in spreads)
