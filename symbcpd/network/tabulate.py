"""A formula in parameters and finite parents, evaluated exactly in every row at once."""

import operator
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.graph import Values
from symbcpd.network.variables import Variable, lowered
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import object_array


def tabulate(expr: sp.Expr, finite: Sequence[Variable], values: Values) -> np.ndarray:
    """An object array with one axis for each of `finite`, of length 1 where `expr` does not depend on it.

    An entry is a Fraction, or else an expression: an irrational constant, or a formula in what has no value.
    """
    leaves: dict[sp.Basic, np.ndarray] = {}
    for axis, variable in enumerate(finite):
        if expr.has(variable.symbol, variable.position):
            shape = [-1 if other == axis else 1 for other in range(len(finite))]
            leaves[variable.position] = np.arange(len(variable.coordinates)).astype(object).reshape(shape)
            if variable.position != variable.symbol:
                coordinates = object_array(list(map(lowered, variable.coordinates)))
                leaves[variable.symbol] = coordinates.reshape(shape)

    def visit(part: sp.Basic) -> Any:
        if part in leaves:
            return leaves[part] + Fraction(0)
        if isinstance(part, sp.Indexed) and part.base in values.arrays:
            index = (leaves[at].astype(int) if at in leaves else int(at) for at in part.indices)
            return values.arrays[part.base][tuple(index)]
        if part.is_Add or part.is_Mul:
            return reduce(operator.add if part.is_Add else operator.mul, map(visit, part.args))
        used = [symbol for symbol in leaves if part.has(symbol)]

        def one(*states: Any) -> Any:
            row = dict(zip(used, map(symbolic, states), strict=True))
            return lowered(substitute(substitute(part, row), values))

        return np.frompyfunc(one, len(used), 1)(*(leaves[symbol] for symbol in used)) if used else one()

    lower = np.frompyfunc(lambda entry: lowered(entry) if isinstance(entry, sp.Basic) else entry, 1, 1)
    found = lower(visit(expr))
    return found if isinstance(found, np.ndarray) else np.full([1] * len(finite), found, dtype=object)


def tabulate_all(formulas: Iterable[Any], finite: Sequence[Variable], values: Values) -> np.ndarray:
    """`tabulate` for each of `formulas`, along a last axis. The elements of an array are gathered at once."""
    flat, parts = object_array(list(formulas)), []
    gathers: dict[tuple[Any, ...], list[list[int]]] = {}
    for at, formula in enumerate(flat):
        if type(formula) is sp.Indexed:
            pattern = tuple([None if part.is_Integer else part for part in formula.args])
            gathers.setdefault(pattern, []).append(
                [at, *[part.p for part in formula.args if part.is_Integer]]
            )
        elif isinstance(formula, sp.Rational):
            flat[at] = lowered(formula)
        elif isinstance(formula, sp.Basic):
            parts.append(([at], tabulate(formula, finite, values)[..., None]))
    for (base, *axes), members in gathers.items():
        places, *numbers = np.array(members).T
        if base not in values.arrays:
            parts += [([at], tabulate(flat[at], finite, values)[..., None]) for at in places]
            continue
        index = [numbers.pop(0) if at is None else tabulate(at, finite, values)[..., None] for at in axes]
        parts.append((places, values.arrays[base][tuple(each.astype(int) for each in index)]))
    shape = np.broadcast_shapes((1,) * len(finite), *(part.shape[:-1] for _, part in parts))
    table = np.broadcast_to(flat, (*shape, len(flat))).copy()
    for places, part in parts:
        table[..., places] = part
    return table


def table_of(cpd: Cpd, values: Values) -> np.ndarray:
    if isinstance(cpd, TableCpd):
        entries = cpd.entries.copy() if cpd.formula_rows else cpd.entries
        for row in cpd.formula_rows:
            entries[row] = [lowered(substitute(symbolic(entry), values)) for entry in entries[row]]
        return entries
    cpd.check_size()
    rows: Any = cpd.distributions if isinstance(cpd, Formulas) else ()
    if len(rows) == 1:
        table = tabulate_all(rows[0].probabilities, cpd.finite, values)
        return np.broadcast_to(table, (*cpd.shape, table.shape[-1])).copy()
    flat = [lowered(substitute(probability, values)) for row in rows for probability in row.probabilities]
    return object_array(flat).reshape(*cpd.shape, -1)


def to_floats(entries: np.ndarray) -> np.ndarray:
    """Exact entries rounded to floats; NaN where one is not a real constant."""

    def rounded(entry: Any) -> float:
        try:
            return to_float(entry) if isinstance(entry, sp.Basic) else float(entry)
        except OverflowError:
            return np.inf if entry > 0 else -np.inf

    return np.fromiter(map(rounded, entries.flat), dtype=float, count=entries.size).reshape(entries.shape)
