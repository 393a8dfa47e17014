"""Probabilities of named values, and the positions at which two such lists are compared."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.writing import write

MAX_VALUE = 100_000


class Listed(NamedTuple):
    """A finite distribution. A probability is a number, a SymPy expression or a formula."""

    states: tuple[Any, ...]
    probabilities: tuple[Any, ...]

    def text(self) -> str:
        """A row in the order of its states."""
        return f"Categorical({text_of(self.probabilities)})"

    def over(self, states: Sequence[Any]) -> "Listed":
        """The same over `states`, which hold its own."""
        known = dict(zip(self.states, self.probabilities, strict=True))
        return Listed(tuple(states), tuple(known.get(state, 0) for state in states))

    @property
    def are_numbers(self) -> bool:
        return all(isinstance(state, Real) for state in self.states)

    def in_order(self) -> "Listed":
        """With values that are numbers in increasing order, as a list has them and a mapping need not."""
        return self.over(sorted(self.states)) if self.are_numbers else self

    def by_value(self) -> "Listed":
        """As a count, or a row in which each value is its own position."""
        if not (self.are_numbers and all(0 <= at <= MAX_VALUE and at == int(at) for at in self.states)):
            raise ModelError(
                f"its values {list(self.states)!s:.80} are not counts up to {MAX_VALUE:,}. Compare it with "
                f"a list of {len(self.states)} probabilities, or a mapping from each value to its own."
            )
        return self.over(range(int(max(self.states)) + 1))


def common_states(p: Listed, q: Listed) -> list[Any]:
    """The values of both. Labels that one side lacks are more likely a slip than a probability of 0."""
    if not (p.are_numbers and q.are_numbers) and (odd := set(p.states) ^ set(q.states)):
        raise ModelError(
            f"only one of p and q has the state {min(odd, key=str)!r:.80}. "
            "Give both the same states, with a probability of 0 where need be."
        )
    return list(dict.fromkeys([*p.states, *q.states]))


def text_of(value: Any) -> str:
    """A number, a formula or an array of them in the model language. A float means its shortest decimal."""
    if isinstance(value, str):
        return f"({value})"
    if isinstance(value, list | tuple) or np.ndim(value):
        return f"[{', '.join(map(text_of, value))}]"
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, float | np.floating) and np.isinf(value):
        return "oo" if value > 0 else "-oo"
    return write(value if isinstance(value, sp.Basic) else symbolic(value))
