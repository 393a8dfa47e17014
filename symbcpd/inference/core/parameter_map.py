"""The map from a model's parameters to a kernel's coefficients, and the chain rule back through it.

The scalar parameters lie end to end in a `ParameterVector`. A `ParameterMap` extends that vector with
constants and with formulas in the parameters, so that any array of formulas is an array of positions in it.
A few array operations then evaluate all formulas, or take a gradient back to the parameters.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from fractions import Fraction
from functools import lru_cache
from itertools import compress
from math import isfinite, prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.runtime import Arrays
from symbcpd.kernels.ir.derivatives import derivative
from symbcpd.network.graph import Network
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Parameter, Variable
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.totals import Total


def placeholder(at: int) -> sp.Symbol:
    return sp.Symbol(f"`input {at}`", real=True)


_SQUARE = placeholder(0) ** 2


class ParameterVector:
    """The index of each element of each parameter, in one flat vector."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        ends = np.cumsum([0, *(prod(each.shape) for each in parameters.values())])
        self.count = int(ends[-1])
        self.places = {
            name: np.arange(start, stop).reshape(each.shape)
            for (name, each), start, stop in zip(parameters.items(), ends, ends[1:], strict=False)
        }
        self._by_symbol = {each.symbol: self.places[name] for name, each in parameters.items()}
        self._addresses: dict[sp.Expr, tuple[int, int]] = {}
        self._origins: dict[tuple[Any, ...], int] = {}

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
        """The leaf's index for each combination of the states of `finite`."""
        return self.indices_of([leaf], finite)[..., 0]

    def indices_of(self, leaves: Sequence[sp.Expr], finite: Sequence[Variable]) -> np.ndarray:
        """Like `indices`, with a last axis for the leaves."""
        addresses = [self._addresses.get(leaf) or self._address(leaf) for leaf in leaves]
        kinds, offsets = np.array(addresses, int).reshape(-1, 2).T
        shape, origins = [len(variable.coordinates) for variable in finite], list(self._origins)
        found = np.empty((*shape, len(leaves)), int)
        found[...] = offsets
        for kind in {kind for kind, _ in addresses}:
            for symbol, stride in origins[kind]:
                axis = [each.position for each in finite].index(symbol)
                strides = stride * np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis))
                found += strides * (kinds == kind)
        return found

    def _address(self, leaf: sp.Expr) -> tuple[int, int]:
        """The number in `_origins` of the states that index the leaf, and its index where those are all 0."""
        base, *indices = leaf.args if isinstance(leaf, sp.Indexed) else [leaf]
        places = self._by_symbol[base]
        strides = zip(indices, places.strides, strict=True)
        states = tuple((at, stride // places.itemsize) for at, stride in strides if not at.is_Integer)
        first = places.item(tuple(at.p if at.is_Integer else 0 for at in indices))
        return self._addresses.setdefault(leaf, (self._origins.setdefault(states, len(self._origins)), first))

    def name(self, index: int) -> str:
        name, places = next(pair for pair in self.places.items() if index <= pair[1].max())
        return name + "".join(f"[{at}]" for at in np.argwhere(places == index)[0])


class ParameterMap:
    """Positions for parameters, constants and formulas. Equal formulas in equal inputs share one."""

    def __init__(self, vector: ParameterVector) -> None:
        self.vector, self.size = vector, vector.count
        self._constants: dict[float, int] = {}
        self._formulas: dict[sp.Expr, dict[tuple[int, ...], int]] = {}
        self._indices: list[tuple[np.ndarray, np.ndarray]] | None = None

    def copy(self) -> "ParameterMap":
        """A map with the same positions, to which others can be added apart."""
        twin = copy(self)
        twin._constants = dict(self._constants)
        twin._formulas = {form: dict(known) for form, known in self._formulas.items()}
        return twin

    def _position(self, known: dict[Any, int], key: Any) -> int:
        if key not in known:
            known[key], self.size, self._indices = self.size, self.size + 1, None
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

    def add_all(self, formulas: Sequence[sp.Expr], finite: Sequence[Variable]) -> np.ndarray:
        """Like `add`, with a last axis for the formulas."""
        is_leaf = list(map(self.vector.is_leaf, formulas))
        found = np.empty((*(len(variable.coordinates) for variable in finite), len(formulas)), int)
        found[..., is_leaf] = self.vector.indices_of(list(compress(formulas, is_leaf)), finite)
        others: dict[sp.Expr, np.ndarray] = {}
        for at in np.flatnonzero(np.logical_not(is_leaf)).tolist():
            if formulas[at] not in others:
                others[formulas[at]] = self.add(formulas[at], finite)
            found[..., at] = others[formulas[at]]
        return found

    def array(self, coefficient: Coefficient) -> np.ndarray:
        """The position of each entry of a coefficient's tensor."""
        only_numbers = np.frompyfunc(lambda each: 0 if isinstance(each, sp.Basic) else each, 1, 1)
        numbers = to_floats(only_numbers(coefficient.formulas[None]))
        positions = np.full(coefficient.tensor.shape, self.constants(np.array(1.0)))
        own = positions[..., :-1] if coefficient.padded else positions
        own[...] = self.constants(numbers[0, ...])
        for part, formula in coefficient.symbolic_entries():
            # Along an axis that has a formula for each state, none names the state.
            finite = list(compress(coefficient.finite, [span == slice(None) for span in part]))
            own[part] = self.add(formula, finite).reshape(own[part].shape)
        return positions

    def _uses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each formula: the positions of its inputs, of shape (inputs, uses), and of its results."""
        if self._indices is None:
            by_formula = self._formulas.values()
            self._indices = [(np.array(list(known)).T, np.array([*known.values()])) for known in by_formula]
            self._blank = np.zeros(self.size)
            self._blank[list(self._constants.values())] = list(self._constants)
        return self._indices

    def _partials(self, values: np.ndarray) -> Iterable[np.ndarray]:
        """For each formula, its partial derivatives in each use."""
        for form, (inputs, _) in zip(self._formulas, self._uses(), strict=True):
            given = values[inputs]
            yield 2 * given.T if form == _SQUARE else _with_derivatives(form, len(inputs))(*given)[:, 1:]

    def values(self, point: np.ndarray) -> np.ndarray:
        """The value at every position, given the parameter vector `point`."""
        uses = self._uses()
        values = self._blank.copy()
        values[: self.vector.count] = point[: self.vector.count]
        for form, (inputs, outputs) in zip(self._formulas, uses, strict=True):
            if form == _SQUARE:  # a variance, which is ten times as quick this way
                values[outputs] = [x * x for x in values[inputs[0]].tolist()]
            else:
                values[outputs] = _with_derivatives(form, len(inputs))(*values[inputs])[:, 0]
        return values

    def diverges(self, values: np.ndarray) -> bool:
        """Whether an integral or a sum, such as a normalising constant, has no finite value."""
        totals = (known for form, known in self._formulas.items() if isinstance(form, Total))
        return not all(np.isfinite(values[list(known.values())]).all() for known in totals)

    def pull_back(self, values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradient in the parameter vector, from the partial derivative in each position at `values`."""
        return self._accumulate(self._partials(values), gradients)

    def pull_back_exactly(self, gradients: np.ndarray) -> np.ndarray:
        """As `pull_back` at the parameters' own values, whose formulas are differentiated before rounding."""
        exact: Any = {at: Fraction(value) for value, at in self._constants.items() if isfinite(value)}
        for name, parameter in self.vector.parameters.items() if self._formulas else ():
            if parameter.value is not None:
                exact.update(zip(self.vector.places[name].flat, parameter.value.flat, strict=True))

        def partials_at(form: sp.Expr, inputs: tuple[int, ...]) -> np.ndarray:
            if form.has(Total):  # Its derivatives are integrals, which floats give sooner, and check.
                given = ([float(exact.get(at, np.nan))] for at in inputs)
                return _with_derivatives(form, len(inputs))(*given)[0, 1:]
            point = {placeholder(k): symbolic(exact[at]) for k, at in enumerate(inputs) if at in exact}
            return to_floats(
                np.array([substitute(x, point) for x in _derivatives(form, len(inputs))], object)
            )

        tables = ([partials_at(form, inputs) for inputs in known] for form, known in self._formulas.items())
        return self._accumulate(map(np.array, tables), gradients)

    def _accumulate(self, partials: Iterable[np.ndarray], gradients: np.ndarray) -> np.ndarray:
        """`partials` has an array for each formula, of shape (uses, inputs)."""
        total = gradients.copy()
        for (inputs, outputs), inner in zip(self._uses(), partials, strict=True):
            outer = gradients[outputs]
            with np.errstate(invalid="ignore"):
                np.add.at(total, inputs, np.where(outer == 0, 0, outer * inner.T))
        return total[: self.vector.count]


def chain_rule(network: Network, gradients: Iterable[tuple[Coefficient, np.ndarray]]) -> Arrays:
    """The gradient in each parameter, from that in each entry of some coefficients."""
    parameters = ParameterMap(ParameterVector(network.parameters))
    return pulled_back(parameters, [(parameters.array(each), gradient) for each, gradient in gradients])


def pulled_back(parameters: ParameterMap, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Arrays:
    """The gradient in each parameter, from pairs of positions and the gradient in each."""
    by_position = np.zeros(parameters.size)
    with np.errstate(all="ignore"):
        for positions, gradient in pairs:
            np.add.at(by_position, positions, gradient)
        totals = parameters.vector.split(parameters.pull_back_exactly(by_position))
    for name, total in totals.items():
        if np.isnan(total).any():
            raise ModelError(
                f"the log-likelihood has no derivative in {name!r} at these values. "
                "Move it away from the edge of what it may be."
            )
    return totals


@lru_cache(maxsize=1024)
def _derivatives(form: sp.Expr, count: int) -> tuple[sp.Expr, ...]:
    return tuple(derivative(form, placeholder(at)) for at in range(count))


@lru_cache(maxsize=1024)
def _with_derivatives(form: sp.Expr, count: int) -> Callable[..., np.ndarray]:
    return AccurateFormulas(list(map(placeholder, range(count))), [form], derived=_derivatives(form, count))
