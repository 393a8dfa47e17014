"""A UCPD as compiled formulas. The bumps are separable, so the sum is taken one axis at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import DataError, LimitError, located
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.formulas.function import FlatFunction, as_floats, common_shape
from symbcpd.kernels.formulas.layout import Arguments, Block
from symbcpd.kernels.formulas.plain import Formulas, PlainFormulas
from symbcpd.kernels.ir.tensors import where
from symbcpd.network.accuracy import accuracy_guard
from symbcpd.network.cpds import TableCpd
from symbcpd.network.distributions.base import Categorical, select
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Variable
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.operations import Held, Magnitude, Ratio, Times
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.totals import Total
from symbcpd.ucpd.construction import Ucpd

_MOST_WRITTEN_OUT = 512  # bumps; a product of matrices sums more of them faster
_ENTRIES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class UcpdArguments(Arguments):
    """The node, its parents, then any symbols that have no value.

    A vector's elements lie on a last axis, and a state may be given as its label.
    """

    variables: tuple[Variable, ...] = ()

    def flattened(self, values: Sequence[Any]) -> Sequence[Any]:
        own = (each for pair in zip(self.variables, values, strict=False) for each in _elements(*pair))
        return [*own, *values[len(self.variables) :]]

    def sources(self, names: Sequence[str]) -> list[str]:
        return [f"np.asarray({names[at]})[..., {k[0]}]" if k else names[at] for at, *k in self.places]


def as_function(ucpd: Ucpd) -> tuple[FlatFunction, UcpdArguments]:
    variables = (ucpd.node, *ucpd.cpd.parents)
    height, *widths = (substitute(part, ucpd.network.values) for part in (ucpd.height, *ucpd.widths))
    table = ucpd.cpd.entries if isinstance(ucpd.cpd, TableCpd) and not ucpd.cpd.formula_rows else None
    values = _formulas(ucpd) if table is None else []
    every, own = sp.Tuple(height, *widths, *values), [each for v in variables for each in v.symbols]
    arrays = {element.base.label for element in every.atoms(sp.Indexed)}
    free = sorted((every.free_symbols | every.atoms(sp.Indexed)) - arrays - set(own), key=str)

    names = (*(variable.label for variable in variables), *map(str, free))
    places = [(at, k) if v.size else (at,) for at, v in enumerate(variables) for k in range(v.size or 1)]
    places += [(at,) for at in range(len(variables), len(names))]
    labels = tuple(names[at] + "".join(f"[{k}]" for k in rest) for at, *rest in places)
    lengths = tuple(((at,), v.size) for at, v in enumerate(variables) if v.size)
    arguments = UcpdArguments(names, labels, tuple(places), lengths, variables)

    renamed = {each: sp.Symbol(f"x{at}", real=True) for at, each in enumerate([*own, *free])}
    shape, symbols = tuple(len(axis.coordinates) for axis in ucpd.axes), list(renamed.values())
    floats = None if table is None else to_floats(table).ravel()
    if math.prod(shape) > _MOST_WRITTEN_OUT or every.has(Total):
        formulas = Formulas(symbols, [substitute(each, renamed) for each in every])
        axes = [(own.index(axis.symbol), np.array(axis.coordinates, float)) for axis in ucpd.axes]
        return _Contracted(formulas, labels, axes, floats), arguments
    bumps = (
        _bump(axis.symbol - symbolic(centre), width)
        for axis, width in zip(ucpd.axes, widths, strict=True)
        for centre in axis.coordinates
    )
    parts = [substitute(each, renamed) for each in (height, *bumps, *values)]
    return FlatFunction(_written_out(symbols, parts, shape, floats), 0, labels), arguments


def _bump(offset: sp.Expr, width: sp.Expr) -> sp.Expr:
    if width.is_number and 1e-100 < to_float(width) < 1e100:
        return sp.exp(sp.Mul(-1 / (2 * width**2), offset**2))
    distance = Ratio(Magnitude(offset), width)  # which SymPy cannot multiply out
    return where(sp.Eq(offset, 0, evaluate=False), 1, sp.exp(-(distance**2) / 2))


def _written_out(
    symbols: Sequence[sp.Symbol], parts: Sequence[sp.Expr], shape: tuple[int, ...], table: np.ndarray | None
) -> Formulas:
    """The whole sum as one formula. `parts` are the height, the bumps, and any values not in `table`."""
    names = [each if each.is_Number else sp.Dummy(real=True) for each in parts]
    end = 1 + sum(shape)
    terms = names[end:] if table is None else list(map(sp.Rational, table))
    # A bump that has died away adds nothing, even where its density has a pole.
    times = Times if table is None else sp.Mul
    for size in reversed(shape):
        bumps, end = names[end - size : end], end - size
        terms = [sp.Add(*map(times, bumps, terms[at : at + size])) for at in range(0, len(terms), size)]
    is_moderate = parts[0].is_number and math.isfinite(to_float(parts[0]))
    whole = names[0] * terms[0] if is_moderate else Times(terms[0], names[0])
    return Formulas(
        symbols, [whole], {name: part for name, part in zip(names, parts, strict=True) if name.is_Symbol}
    )


class _Contracted(FlatFunction):
    """A UCPD whose sum NumPy takes. `parts` are its height, its widths, and any values not in `table`.

    `axes` has the position of each finite variable, and its states.
    """

    def __init__(
        self,
        parts: Formulas,
        names: Sequence[str],
        axes: Sequence[tuple[int, np.ndarray]],
        table: np.ndarray | None,
    ) -> None:
        super().__init__(parts, 0, names)
        self._axes, self._table, count, self.size = axes, table, self.size, 1
        self._parts: Callable[..., Any] = FlatFunction(parts, Block(0, (count,), count, lead=True), names)
        if any(each.has(Total) for each in parts.formulas):
            self._parts = partial(_spread_over, vectorise(parts.variables, parts.formulas))
        offset, width = symbols = sp.symbols("offset width", real=True)
        self._bump = FlatFunction(Formulas(symbols, [_bump(offset, width)]), 0, ("offset", "width"))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Contracted, (self.formulas, self.names, self._axes, self._table)

    def plain(self, careful: bool) -> PlainFormulas:
        raise LimitError(
            f"this UCPD has more than {_MOST_WRITTEN_OUT} bumps or an integral, so it is not one formula. "
            "Use the UCPD's own `export`, and differentiate that in JAX."
        )

    def at_points(self, arguments: Arguments, fallback: Callable[..., Any]) -> Callable[..., Any]:
        return fallback

    def __call__(self, values: Sequence[Any]) -> Any:
        arrays = list(map(as_floats, values, self.names))
        shape = common_shape(*(each.shape for each in arrays))
        columns, result = (
            [np.broadcast_to(each, shape).ravel() for each in arrays],
            np.empty(math.prod(shape)),
        )
        step = max(1, _ENTRIES_AT_ONCE // math.prod(len(centres) for _, centres in self._axes))
        for start in range(0, len(result), step):
            result[start : start + step] = self._sum([x[start : start + step] for x in columns])
        return result.reshape(shape)[()]

    @np.errstate(all="ignore")
    def _sum(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        parts = self._parts(columns)
        total: Any = parts[:, 1 + len(self._axes) :] if self._table is None else self._table
        for at, (variable, centres) in reversed(list(enumerate(self._axes, 1))):
            bumps, size = self._bump([columns[variable][:, None] - centres, parts[:, at, None]]), len(centres)
            if self._table is not None and total is self._table:
                total = bumps @ total.reshape(-1, size).T
            else:
                terms = total.reshape(len(parts), -1, size) * bumps[:, None, :]
                total = np.where(bumps[:, None, :] == 0, 0, terms).sum(axis=-1)
        return np.where(total[:, 0] == 0, 0, parts[:, 0] * total[:, 0])


def _spread_over(function: Callable[..., np.ndarray], values: Sequence[Any]) -> np.ndarray:
    return function(*values)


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


def _elements(variable: Variable, value: Any) -> list[Any]:
    if variable.states and _has_labels(value):

        @lru_cache(maxsize=None, typed=True)
        def coordinate(entry: Any) -> Any:
            is_label = isinstance(entry, str | bool | np.bool_)
            return float(variable.coordinates[variable.index(entry)]) if is_label else entry

        with (
            located(f"argument {variable.label!r}"),
            suppress(TypeError),
        ):  # what is no number is refused later
            value = np.frompyfunc(coordinate, 1, 1)(np.asarray(value, dtype=object))
    if variable.size is None:
        return [value]
    array = as_floats(value, variable.label)
    if array.shape[-1:] != (variable.size,):
        raise DataError(
            f"argument {variable.label!r}: its shape is {list(array.shape)}. "
            f"Put its {variable.size} elements on the last axis."
        )
    return list(np.moveaxis(array, -1, 0))


def _has_labels(value: Any) -> bool:
    with suppress(ValueError):  # ragged
        return np.asarray(value).dtype.kind in "UbO"
    return False
