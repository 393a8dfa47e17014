"""A formula in parameters and finite parents, evaluated exactly in every row at once."""

import operator
from collections.abc import Sequence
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


def table_of(cpd: Cpd, values: Values) -> np.ndarray:
    if isinstance(cpd, TableCpd):
        entries = cpd.entries.copy() if cpd.formula_rows else cpd.entries
        for row in cpd.formula_rows:
            entries[row] = [lowered(substitute(symbolic(entry), values)) for entry in entries[row]]
        return entries
    cpd.check_size()
    rows: Any = cpd.distributions if isinstance(cpd, Formulas) else ()
    if len(rows) == 1:
        columns = [tabulate(probability, cpd.finite, values) for probability in rows[0].probabilities]
        return np.stack([np.broadcast_to(column, cpd.shape) for column in columns], axis=-1)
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
