"""What an engine says of itself: the text of `Kernel.plan`, and its recursions as SymPy equations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sympy as sp

from symbcpd.inference.core.runtime import Settings
from symbcpd.network.observations import Observations

_BACKENDS = {
    None: "native vector code, but NumPy for the first calls of a small job",
    "native": "native vector code",
    "numpy": "NumPy",
}
Read = Callable[[Mapping[str, Any]], Observations]
"""Checks columns of data against the network."""


def listing(facts: Mapping[str, object], settings: Settings) -> str:
    """The facts that are not empty, and the backend, as aligned lines of label and text."""
    facts = {**facts, "backend": _BACKENDS[settings.backend if settings.may_compile else "numpy"]}
    return "\n".join(f"{label:<12}{fact}" for label, fact in facts.items() if fact)


class Equation(sp.Eq):
    """One step of a recursion. A finite variable stands for its state's position."""

    _step: Any
    """The callable that computes the right side."""

    @classmethod
    def of(cls, left: sp.Expr, right: sp.Expr, step: Callable[..., Any]) -> Self:
        equation = cls(left, right, evaluate=False)
        equation._step = step
        return equation

    @property
    def func(self) -> type:
        """What SymPy derives from an equation is a plain `Eq`, since it is no longer the step that runs."""
        return sp.Eq

    def explicit(self) -> sp.Eq:
        """The equation with the model's own formulas in place of the names that stand for them."""
        raise NotImplementedError

    def lambdify(self) -> Callable[..., np.ndarray]:
        """The step as `function(message, values)`, which returns the message on the left, unnormalised.

        A message is an array with an axis for each variable that it lists. `values`, or keywords, give the
        observed variables by their names in the equation.
        """
        return self._step


@dataclass(frozen=True)
class Recursions:
    """The forward and backward equations, in alpha = P(x_t, y_1..t) and beta = P(y_t+1..T | x_t).

    Here x is the listed variables, and y the data of the `observed` nodes. The equations hold once every lag
    reaches back to a step of the sequence; earlier steps use `initial` or `prior`.
    """

    forward: Equation
    backward: Equation
    observed: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(f"{each.lhs} = {each.rhs}" for each in (self.forward, self.backward))

    def _repr_latex_(self) -> str:
        return rf"$$\begin{{gathered}}{sp.latex(self.forward)} \\ {sp.latex(self.backward)}\end{{gathered}}$$"
