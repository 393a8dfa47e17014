"""A UCPD as a function of NumPy arrays. The bumps are separable, so the sum is taken one axis at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import DataError, located
from symbcpd.kernels.callables import vectorise
from symbcpd.network.accuracy import accuracy_guard
from symbcpd.network.cpds import TableCpd
from symbcpd.network.distributions.base import Categorical, select
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Variable
from symbcpd.symbolic.floats.operations import Held
from symbcpd.symbolic.numbers import substitute
from symbcpd.ucpd.construction import Ucpd

_ENTRIES_AT_ONCE = 1 << 20


class UcpdFunction:
    """Takes `arguments` in order or by name: the node, its parents, then any symbols that have no value.

    They broadcast together. A vector's elements lie on a last axis, and a state may be given as its label.
    """

    def __init__(self, ucpd: Ucpd) -> None:
        self._ucpd = ucpd
        self._variables = (ucpd.node, *ucpd.cpd.parents)
        self._numeric = [symbol for v in self._variables if not v.states for symbol in v.symbols]
        self._shape = tuple(len(axis.coordinates) for axis in ucpd.axes)
        self._centres = [np.array(list(map(float, axis.coordinates))) for axis in ucpd.axes]
        scales = [substitute(part, ucpd.network.values) for part in (ucpd.height, *ucpd.widths)]
        table = ucpd.cpd.entries if isinstance(ucpd.cpd, TableCpd) and not ucpd.cpd.formula_rows else None
        formulas = _formulas(ucpd) if table is None else []
        every = sp.Tuple(*scales, *formulas)
        arrays = {element.base.label for element in every.atoms(sp.Indexed)}
        self._free = sorted(
            (every.free_symbols | every.atoms(sp.Indexed)) - arrays - set(self._numeric), key=str
        )
        self._scales = vectorise(self._free, scales)
        floats = None if table is None else to_floats(table).ravel()
        arguments = [*self._numeric, *self._free]
        self._values = vectorise(arguments, formulas) if floats is None else lambda *_: floats
        self.arguments = (*(variable.label for variable in self._variables), *map(str, self._free))

    def __call__(self, /, *values: Any, **named: Any) -> np.ndarray:
        given = dict(zip(self.arguments, values, strict=False)) | named
        if set(given) != set(self.arguments) or len(values) + len(named) != len(self.arguments):
            raise DataError(f"this UCPD is a function of {', '.join(self.arguments)}. Give each one once.")
        columns: dict[sp.Expr, np.ndarray] = {}
        for symbol in self._free:
            with _argument(str(symbol), given[str(symbol)]):
                columns[symbol] = np.asarray(given[str(symbol)], dtype=float)
        for variable in self._variables:
            with _argument(variable.label, given[variable.label]):
                columns |= zip(variable.symbols, _elements(variable, given[variable.label]), strict=True)
        try:
            shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        except ValueError:
            raise DataError("the arguments' shapes do not broadcast together. Give them one shape.") from None
        flat = {symbol: np.broadcast_to(column, shape).ravel() for symbol, column in columns.items()}
        result = np.empty(math.prod(shape))
        step = max(1, _ENTRIES_AT_ONCE // math.prod(self._shape))
        for start in range(0, len(result), step):
            result[start : start + step] = self._at({s: c[start : start + step] for s, c in flat.items()})
        return result.reshape(shape)[()]

    def _at(self, columns: dict[sp.Expr, np.ndarray]) -> np.ndarray:
        free = [columns[symbol] for symbol in self._free]
        height, *widths = np.moveaxis(self._scales(*free), -1, 0)
        total = np.atleast_2d(self._values(*(columns[symbol] for symbol in self._numeric), *free))
        axes = list(zip(self._ucpd.axes, self._centres, widths, strict=True))
        with np.errstate(all="ignore"):
            for axis, centres, width in reversed(axes):
                offsets = columns[axis.symbol][:, None] - centres
                weights = np.exp(-np.square(np.where(offsets == 0, 0, offsets / width[..., None])) / 2)
                weights, total = weights[:, None, :], total.reshape(len(total), -1, len(centres))
                # A bump that has died away adds nothing, even where its density has a pole.
                total = np.where(weights == 0, 0, total * weights).sum(axis=-1)
            return np.where(total[:, 0] == 0, 0, height * total[:, 0])


def _formulas(ucpd: Ucpd) -> list[sp.Expr]:
    """The probability or density behind each bump; a point mass is infinite at its point."""
    formulas: list[sp.Expr] = []
    parents = [symbol for parent in ucpd.cpd.numeric for symbol in parent.symbols]
    for positions in ucpd.cpd.positions():
        row = ucpd.row(positions, {})
        check = accuracy_guard(row, parents, ucpd.node.value)
        if isinstance(row, Categorical):
            formulas += [each + check for each in row.probabilities]
        else:
            rank, log_density = row.ranked(ucpd.node.value)
            value = sp.exp(Held(log_density)) + check
            formulas.append(value if rank == 0 else select((rank > 0) & (value > 0), sp.oo, value))
    return formulas


@contextmanager
def _argument(name: str, value: Any) -> Iterator[None]:
    with located(f"argument {name!r}"):
        try:
            yield
        except (TypeError, ValueError):
            raise DataError(f"{value!r:.80} is not numeric. Give numbers.") from None


def _elements(variable: Variable, value: Any) -> list[np.ndarray]:
    if variable.states and np.asarray(value).dtype.kind in "UbO":

        @lru_cache(maxsize=None, typed=True)
        def coordinate(entry: Any) -> Any:
            is_label = isinstance(entry, str | bool | np.bool_)
            return float(variable.coordinates[variable.index(entry)]) if is_label else entry

        value = np.frompyfunc(coordinate, 1, 1)(np.asarray(value, dtype=object))
    array = np.asarray(value, dtype=float)
    if variable.size is None:
        return [array]
    if array.shape[-1:] != (variable.size,):
        raise DataError(
            f"its shape is {list(array.shape)}. Put its {variable.size} elements on the last axis."
        )
    return list(np.moveaxis(array, -1, 0))
