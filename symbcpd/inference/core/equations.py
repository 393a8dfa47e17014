"""An exact engine's recursions as SymPy equations, which can be printed and called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sympy as sp

from symbcpd.network.observations import Observations

Read = Callable[[Mapping[str, Any]], Observations]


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
        """What is derived from an equation is no longer the step that runs."""
        return sp.Eq

    def explicit(self) -> sp.Eq:
        """The equation with the model's own formulas in place of the names that stand for them."""
        raise NotImplementedError

    def lambdify(self) -> Callable[..., np.ndarray]:
        """The step as `function(message, values)`, which gives the message on the left, unnormalised.

        A message is an array with an axis for each variable that it lists. `values`, or keywords, give the
        observed variables by their names in the equation.
        """
        return self._step


@dataclass(frozen=True)
class Recursions:
    """alpha is P(x_t, e_1..t) and beta is P(e_t+1.. | x_t), for the listed variables x and the data e.

    The equations hold once every lag reaches a row; earlier rows use `initial` or `prior`.
    """

    forward: Equation
    backward: Equation
    observed: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(f"{each.lhs} = {each.rhs}" for each in (self.forward, self.backward))

    def _repr_latex_(self) -> str:
        return rf"$$\begin{{gathered}}{sp.latex(self.forward)} \\ {sp.latex(self.backward)}\end{{gathered}}$$"
