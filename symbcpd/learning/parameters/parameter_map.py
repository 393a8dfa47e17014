"""Formulas in parameters, laid out so that a few array operations give all their values and slopes.

The parameters' elements, or cells, lie end to end in one vector. Constants and formulas follow them in a
longer one, so that any array of formulas is an array of positions in it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import derivative
from symbcpd.kernels.callables import vectorise
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Parameter, Variable
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute


def placeholder(at: int) -> sp.Symbol:
    return sp.Symbol(f"`input {at}`", real=True)


class ParameterVector:
    """Where each parameter's elements lie."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        ends = np.cumsum([0, *(prod(each.shape) for each in parameters.values())])
        self.count = int(ends[-1])
        self.places = {
            name: np.arange(start, stop).reshape(each.shape)
            for (name, each), start, stop in zip(parameters.items(), ends, ends[1:], strict=False)
        }
        self._by_symbol = {each.symbol: self.places[name] for name, each in parameters.items()}

    def given(self) -> np.ndarray:
        """The parameters' own values; NaN where there is none."""
        values = np.full(self.count, np.nan)
        for name, parameter in self.parameters.items():
            if parameter.value is not None:
                values[self.places[name]] = to_floats(parameter.value)
        return values

    def split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.asarray(values[places]) for name, places in self.places.items()}

    def is_leaf(self, expr: sp.Basic) -> bool:
        """Whether this is a parameter, or an element of one."""
        return (expr.base if isinstance(expr, sp.Indexed) else expr) in self._by_symbol

    def leaves(self, expr: sp.Basic) -> list[sp.Expr]:
        if self.is_leaf(expr):
            return [expr]
        return list(dict.fromkeys(leaf for part in expr.args for leaf in self.leaves(part)))

    def indices(self, leaf: sp.Expr, finite: Sequence[Variable]) -> np.ndarray:
        """The leaf's cell for each combination of the states of `finite`."""
        shape = tuple(len(variable.coordinates) for variable in finite)
        if not isinstance(leaf, sp.Indexed):
            return np.broadcast_to(self._by_symbol[leaf], shape)
        grids = dict(zip((each.position for each in finite), np.indices(shape, sparse=True), strict=True))
        index = tuple(grids[at] if at in grids else int(at) for at in leaf.indices)
        return np.broadcast_to(self._by_symbol[leaf.base][index], shape)

    def name(self, index: int) -> str:
        name, places = next(pair for pair in self.places.items() if index <= pair[1].max())
        return name + "".join(f"[{at}]" for at in np.argwhere(places == index)[0])


class ParameterMap:
    """Equal formulas of equal cells share a position."""

    def __init__(self, vector: ParameterVector) -> None:
        self.vector, self.size = vector, vector.count
        self._constants: dict[float, int] = {}
        self._formulas: dict[sp.Expr, dict[tuple[int, ...], int]] = {}
        self._steps: list[tuple[Callable[..., np.ndarray], np.ndarray, np.ndarray]] | None = None

    def _position(self, known: dict[Any, int], key: Any) -> int:
        if key not in known:
            known[key], self.size, self._steps = self.size, self.size + 1, None
        return known[key]

    def constants(self, values: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(values, return_inverse=True)
        positions = np.array([self._position(self._constants, each) for each in distinct.tolist()])
        return positions[which].reshape(values.shape)

    def add(self, expr: sp.Expr, finite: Sequence[Variable]) -> np.ndarray:
        """The formula's position for each combination of the states of `finite`."""
        shape = tuple(len(variable.coordinates) for variable in finite)
        if self.vector.is_leaf(expr):
            return self.vector.indices(expr, finite)
        if expr.is_number:
            return np.broadcast_to(self.constants(np.array(to_float(expr))), shape)
        inputs = {leaf: self.vector.indices(leaf, finite) for leaf in self.vector.leaves(expr)}
        form = substitute(expr, {leaf: placeholder(at) for at, leaf in enumerate(inputs)})
        for variable, grid in zip(finite, np.indices(shape), strict=True):
            coordinates = np.array(variable.coordinates, float)[grid]
            for symbol, values in {variable.symbol: coordinates, variable.position: grid * 1.0}.items():
                if form.has(symbol):
                    form = substitute(form, {symbol: placeholder(len(inputs))})
                    inputs[symbol] = self.constants(values)
        known = self._formulas.setdefault(form, {})
        keys = zip(*(inputs_at.ravel().tolist() for inputs_at in inputs.values()), strict=True)
        return np.array([self._position(known, key) for key in keys]).reshape(shape)

    def array(self, coefficient: Coefficient) -> np.ndarray:
        """The position of each entry of a coefficient's tensor."""
        formulas = coefficient.formulas
        numbers = to_floats(
            np.frompyfunc(lambda each: 0 if isinstance(each, sp.Basic) else each, 1, 1)(formulas[None])
        )
        positions = np.full(coefficient.tensor.shape, self.constants(np.array(1.0)))
        own = positions[..., :-1] if coefficient.padded else positions
        own[...] = self.constants(numbers[0, ...])
        for part, formula in coefficient.cells():
            # Along an axis that has a formula for each state, none names the state.
            finite = [
                each for each, span in zip(coefficient.finite, part, strict=True) if span == slice(None)
            ]
            own[part] = self.add(formula, finite).reshape(own[part].shape)
        return positions

    def _compiled(self) -> list[tuple[Callable[..., np.ndarray], np.ndarray, np.ndarray]]:
        if self._steps is None:
            self._steps = [
                (
                    _with_derivatives(form, len(next(iter(known)))),
                    np.array(list(known)).T,
                    np.array([*known.values()]),
                )
                for form, known in self._formulas.items()
            ]
            self._blank = np.zeros(self.size)
            self._blank[list(self._constants.values())] = list(self._constants)
        return self._steps

    def values(self, point: np.ndarray) -> np.ndarray:
        """What stands at every position, given the cells' values."""
        steps = self._compiled()
        values = self._blank.copy()
        values[: self.vector.count] = point[: self.vector.count]
        for function, inputs, outputs in steps:
            values[outputs] = function(*values[inputs])[:, 0]
        return values

    def pull_back(self, values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The slope in each cell, from the slope in each position with all the others held."""
        total = gradients.copy()
        for function, inputs, outputs in self._compiled():
            outer = gradients[outputs]
            with np.errstate(invalid="ignore"):
                np.add.at(total, inputs, np.where(outer == 0, 0, outer * function(*values[inputs])[:, 1:].T))
        return total[: self.vector.count]


@lru_cache(maxsize=1024)
def _with_derivatives(form: sp.Expr, count: int) -> Callable[..., np.ndarray]:
    inputs = list(map(placeholder, range(count)))
    return vectorise(inputs, [form, *(derivative(form, each) for each in inputs)])
