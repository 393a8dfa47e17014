"""The names that formulas use: variables of the network, and parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import DataError
from symbcpd.network.distributions.record import Kind
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import exact, symbolic
from symbcpd.symbolic.reader import lagged_name, suggestion
from symbcpd.symbolic.values import Choice, NamedArray, State, is_label, object_array, spell

Exact: TypeAlias = Fraction | sp.Expr  # a number of a table or a parameter: a fraction where it is rational


def lowered(value: sp.Expr) -> Exact:
    """A SymPy rational as a `Fraction`; any other expression as it is."""
    return Fraction(value.p, value.q) if value.is_Rational else value


def tidied(entry: Any) -> Any:
    """A formula factored, or `lowered`; any other number as it is."""
    if not isinstance(entry, sp.Basic):
        return entry
    return lowered(sp.factor(entry) if entry.free_symbols else entry)


def shown(value: Exact) -> str:
    """A constant as a message gives it."""
    return "not a real number" if math.isnan(number := to_float(symbolic(value))) else f"{number:.12g}"


def friendly(value: Any) -> Any:
    """A fraction as a float, if that float's shortest decimal is exactly the fraction; else unchanged."""
    if isinstance(value, Fraction) and abs(value) < 1e308 and exact(float(value)) == value:
        return float(value)
    return value


@dataclass(frozen=True, eq=False)
class Variable:
    """A node's value, `lag` steps back."""

    name: str
    kind: Kind
    states: tuple[State, ...] | None = None
    size: int | None = None
    lag: int = 0

    @property
    def label(self) -> str:
        """As a model file spells it, such as `Rain[t-1]`."""
        return lagged_name(self.name, self.lag)

    def lagged(self, lag: int) -> "Variable":
        return Variable(self.name, self.kind, self.states, self.size, lag)

    @property
    def symbol(self) -> sp.Symbol:
        """A scalar's value; for a finite variable, one of its `coordinates`."""
        return sp.Symbol(self.label)

    @cached_property
    def symbols(self) -> tuple[sp.Symbol, ...]:
        """One for each element of a vector; else just `symbol`."""
        if self.size is None:
            return (self.symbol,)
        return tuple(sp.Symbol(f"{self.label}[{at}]") for at in range(self.size))

    @property
    def value(self) -> Any:
        """What a distribution takes as this variable's value."""
        return self.position if self.states else self.symbol if self.size is None else self.symbols

    @cached_property
    def coordinates(self) -> tuple[sp.Rational, ...]:
        """Where the states lie on the real line: numbers are themselves, and labels count 0, 1, …"""
        states = self.states or ()
        return tuple(map(symbolic, range(len(states)) if any(map(is_label, states)) else states))

    @cached_property
    def position(self) -> sp.Symbol:
        """A finite variable's state as an index: `symbol` itself, where the two agree."""
        counts = all(coordinate == at for at, coordinate in enumerate(self.coordinates))
        return self.symbol if counts else sp.Symbol(f"position({self.label})")

    def at(self, position: int) -> dict[sp.Basic, sp.Basic]:
        """The substitution that puts a finite variable in one state."""
        return {self.position: sp.Integer(position), self.symbol: self.coordinates[position]}

    def in_formulas(self) -> dict[str, Any]:
        """The names by which a formula may refer to it, and what each stands for."""
        if self.states:
            return {self.label: Choice(self.symbol, self.position, self.states)}
        whole = {} if self.size is None else {self.label: object_array(list(self.symbols))}
        return whole | {symbol.name: symbol for symbol in self.symbols}

    @cached_property
    def shown_states(self) -> tuple[Any, ...]:
        """The states as results give them."""
        return tuple(map(friendly, self.states or ()))

    def decode(self, positions: np.ndarray) -> np.ndarray:
        """The states at `positions`: a numeric or boolean array if all states are such, else objects."""
        return positions if self._decoded is None else self._decoded[positions]

    @cached_property
    def _decoded(self) -> np.ndarray | None:
        """The states as an array; None if each is its own position."""
        kinds = set(map(type, self.shown_states))
        if kinds == {int} and self.position == self.symbol:
            return None
        return np.array(self.shown_states, dtype=None if kinds <= {int, float} or kinds == {bool} else object)

    @cached_property
    def _spellings(self) -> dict[Any, int]:
        states = list(enumerate(self.states or ()))
        loose = {spell(state).lower(): at for at, state in states if isinstance(state, bool)}
        numbers = {state: at for at, state in states if not is_label(state)}
        return loose | numbers | {spell(state): at for at, state in states}

    def find(self, state: Any) -> int | None:
        """The position of a state, given as itself or as text that spells it."""
        if isinstance(state, bool | np.bool_):
            state = str(state)
        if isinstance(state, str) and state in self._spellings:
            return self._spellings[state]
        has_huge_exponent = len(str(state).lower().partition("e")[2]) >= 5
        try:
            return None if has_huge_exponent else self._spellings.get(Fraction(str(state)))
        except (ValueError, ZeroDivisionError):
            return None

    def index(self, state: Any) -> int:
        """As `find`, but a state that the variable lacks is an error."""
        if (position := self.find(state)) is None:
            known = list(map(spell, self.states or ()))
            hint = suggestion(state, known) if isinstance(state, str) else ""
            fix = f"Use one of {', '.join(known):.200}"
            raise DataError(f"{self.label!r} has no state {state!r:.80}.{hint} {fix}.")
        return position


def counting(shape: Sequence[int]) -> tuple[Variable, ...]:
    """A variable for each axis of an array. No formula can hold their names, which have backquotes."""
    return tuple(Variable(f"`axis {at}`", "finite", tuple(range(size))) for at, size in enumerate(shape))


@dataclass(frozen=True, eq=False)
class Parameter:
    """A named constant. `value` is an object array of `shape` holding `Exact` numbers, or None.

    `facts` are what it is declared to be, in the words of SymPy's assumptions, such as "positive".
    """

    name: str
    shape: tuple[int, ...] = ()
    value: np.ndarray | None = None
    facts: tuple[str, ...] = ()
    fixed: bool = False

    @cached_property
    def symbol(self) -> sp.Expr:
        """A Symbol, or for an array an IndexedBase."""
        symbol = sp.Symbol(self.name, **dict.fromkeys(self.facts, True))
        return sp.IndexedBase(symbol) if self.shape else symbol

    def in_formulas(self) -> dict[str, Any]:
        return {self.name: NamedArray(self.symbol, self.shape) if self.shape else self.symbol}
