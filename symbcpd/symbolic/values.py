"""The values that a piece of a formula can have (numbers, arrays, states), indexed and compared."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, LimitError
from symbcpd.symbolic.numbers import real_values, symbolic

MAX_ELEMENTS = 100_000

State = str | bool | int | Fraction


def is_label(state: State) -> bool:
    """Whether a state is a name or a truth value, not a number."""
    return isinstance(state, str | bool)


def spell(state: State) -> str:
    """A state as a message or a table shows it."""
    if isinstance(state, Fraction):
        shortest = repr(float(state))
        return shortest if Fraction(shortest) == state else str(state)
    return str(state)


@dataclass(frozen=True)
class Choice:
    """A finite variable. In arithmetic it is `value`; as an index it is `position`."""

    value: sp.Symbol
    position: sp.Symbol
    states: tuple[State, ...]

    @property
    def labelled(self) -> bool:
        return any(map(is_label, self.states))


@dataclass(frozen=True)
class NamedArray:
    """An array parameter, or the part of it below the indices in `chosen`."""

    base: sp.IndexedBase
    shape: tuple[int, ...]
    chosen: tuple[sp.Expr, ...] = ()

    def elements(self) -> np.ndarray:
        """Its indexed symbols. They share one set of assumptions, which SymPy would deduce for each."""
        check_elements(int(np.prod(self.shape)))
        indices = product(*(map(sp.Integer, range(size)) for size in self.shape))
        elements = [sp.Basic.__new__(sp.Indexed, self.base, *self.chosen, *index) for index in indices]
        assumptions = self.base[elements[0].indices]._assumptions
        for each in elements:
            each._assumptions = assumptions
        return object_array(elements).reshape(self.shape)


def shape_of(value: Any) -> tuple[int, ...]:
    """As `np.shape`, which would ask an indexed symbol for a shape of its own."""
    return value.shape if isinstance(value, np.ndarray) else ()


def describe(value: Any) -> str:
    """The kind of a value, in words for a message."""
    if isinstance(value, NamedArray | np.ndarray):
        return f"an array of shape {list(value.shape)}"
    if isinstance(value, slice):
        return "a slice"
    if isinstance(value, str):
        return f"the label {value!r}"
    return "a single number" if isinstance(value, sp.Basic | Choice) else "a distribution"


def quantity(value: Any) -> Any:
    """`value` as arithmetic takes it: an expression, or an object array of expressions."""
    if isinstance(value, sp.Expr):
        return value
    if isinstance(value, np.ndarray):
        return np.frompyfunc(quantity, 1, 1)(value)
    if isinstance(value, sp.logic.boolalg.Boolean):
        with real_values():
            return sp.Piecewise((1, value), (0, True))
    if isinstance(value, NamedArray):
        return value.elements()
    if isinstance(value, Choice) and value.labelled:
        name = value.value.name
        raise FormulaError(
            f"{name!r} has labels, so it cannot stand in arithmetic. "
            f'Write {name} == "{value.states[0]}", which is 1 or 0, or use it as an index, as in mu[{name}].'
        )
    if isinstance(value, Choice):
        return value.value
    raise FormulaError(f"{describe(value)} stands where a number belongs. Give a number or a formula.")


def scalar(value: Any) -> sp.Expr:
    """As `quantity`, but an array is an error."""
    found = quantity(value)
    if isinstance(found, np.ndarray):
        raise FormulaError(f"{describe(found)} stands where a single number belongs. Index it.")
    return found


def truth(value: Any) -> sp.Basic:
    """`value`, which must be a condition."""
    if not isinstance(value, sp.logic.boolalg.Boolean) or isinstance(value, sp.Symbol):
        raise FormulaError(f"{describe(value)} stands where a condition belongs. Compare it, as in x > 0.")
    return value


def check_elements(count: int) -> None:
    if count > MAX_ELEMENTS:
        raise LimitError(
            f"it works on {count:,} array elements at once, past the limit of {MAX_ELEMENTS:,}. "
            "Index the array first."
        )


def symbols_of(formulas: Iterable[sp.Basic]) -> set[sp.Symbol]:
    """The symbols in any of `formulas`, with the names of arrays. What they share is visited once."""
    found, parts = set(), set(formulas)
    while parts:
        found |= {part for part in parts if part.is_Symbol}
        parts = {inner for part in parts for inner in part.args}
    return found


def object_array(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))


def stack(items: list[Any]) -> np.ndarray:
    """A bracketed list: a vector of its items, or a matrix of its rows."""
    items = [quantity(item) if isinstance(item, NamedArray) else item for item in items]
    shapes = {shape_of(item) for item in items}
    if len(shapes) > 1:
        raise FormulaError("the rows of a list differ in length. Give each row the same number of entries.")
    return object_array(items) if shapes == {()} else np.stack(items)


def indexed(array: Any, indices: list[Any]) -> Any:
    """`array[i, j, ...]`. A slice keeps its axis, and must lie within it."""
    if not indices:
        return array
    span, *rest = indices
    if not (isinstance(span, slice) and isinstance(array, NamedArray | np.ndarray)):
        return indexed(element(array, span), rest)
    size = array.shape[0]
    if max(abs(span.start), abs(span.stop or 0)) > size or not range(size)[span]:
        raise FormulaError(f"a slice is empty, or reaches past the array's {size} entries. Correct its ends.")
    return stack([indexed(element(array, sp.Integer(at)), rest) for at in range(size)[span]])


def element(array: Any, index: Any) -> Any:
    """`array[index]`, where the index is an integer or a finite variable."""
    if not isinstance(array, NamedArray | np.ndarray):
        raise FormulaError(f"{describe(array)} takes no index. Remove the index, or declare an array.")
    size = array.shape[0]
    name = repr(array.base.name) if isinstance(array, NamedArray) else "the array"
    if isinstance(index, Choice):
        if len(index.states) != size:
            raise FormulaError(
                f"{name} has {size} entries on that axis, but {index.value.name!r} has "
                f"{len(index.states)} states. Give one entry for each state."
            )
        position = index.position
    elif isinstance(index, sp.Integer):
        if not 0 <= index < size:
            raise FormulaError(
                f"{name} has no entry {Decimal(index.p):.12g}. Its indices run from 0 to {size - 1}."
            )
        position = index
    else:
        raise FormulaError(f"an index of {name} is neither an integer nor a bare finite parent. Use one.")
    if isinstance(array, NamedArray):
        below = replace(array, shape=array.shape[1:], chosen=(*array.chosen, position))
        return below if below.shape else below.base[below.chosen]
    if position.is_Integer:
        return array[int(position)]

    def pick(options: np.ndarray) -> np.ndarray:
        cases = [(option, sp.Eq(position, at)) for at, option in enumerate(options[:-1])]
        return object_array([sp.Piecewise(*cases, (options[-1], True))])

    return np.apply_along_axis(pick, 0, quantity(array))[0]


def compare(left: Any, mark: str, right: Any) -> sp.Basic:
    """The comparison, left unevaluated; one with a state checks that the variable has that state."""
    if mark in ("==", "!="):
        if isinstance(right, Choice) and not isinstance(left, Choice):
            left, right = right, left
        if isinstance(left, Choice) and (same := _same_state(left, right)) is not None:
            return same if mark == "==" else sp.Not(same)
    return sp.Rel(scalar(left), scalar(right), mark, evaluate=False)


def _same_state(choice: Choice, other: Any) -> sp.Basic | None:
    """The condition that a finite variable is in the state `other`; None if that is no state."""
    if isinstance(other, Choice):
        if not (choice.labelled and other.labelled):
            return None
        if choice.states == other.states:
            return sp.Eq(choice.position, other.position)
        shared = [state for state in choice.states if state in other.states]
        sides = ([sp.Eq(side.position, side.states.index(x)) for x in shared] for side in (choice, other))
        return sp.Or(*map(sp.And, *sides))
    if isinstance(other, str) or other is sp.true or other is sp.false:
        matches = [is_label(state) and spell(state) == str(other) for state in choice.states]
    elif isinstance(other, sp.Rational):
        matches = [not is_label(state) and symbolic(state) == other for state in choice.states]
    else:
        return None
    if not any(matches):
        known = ", ".join(f'"{state}"' if isinstance(state, str) else spell(state) for state in choice.states)
        shown = f'"{other}"' if isinstance(other, str) else other
        raise FormulaError(f"{choice.value.name!r} has no state {shown}. Use one of {known:.200}.")
    return sp.Eq(choice.position, matches.index(True))
