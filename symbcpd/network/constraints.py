"""Checks of distributions' arguments: an sd is not negative, a row sums to 1, a covariance is semidefinite.

They run whenever parameters are given values. What depends on a continuous parent is refused here only if it
is false for all the parent's values; the kernels check it again at the data's values.
"""

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.cpds import Cpd, Formulas, Positions, TableCpd
from symbcpd.network.distributions.base import Distribution, FamilyMember, Matrix, Vector
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Network, place_of
from symbcpd.network.probes import probes, spelled
from symbcpd.network.rows import Rescaling, needs_rescaling, note_on, total_of
from symbcpd.network.tabulate import tabulate_all, to_floats
from symbcpd.network.variables import Exact, Parameter, Variable, lowered, shown
from symbcpd.symbolic.balls import sign, to_float
from symbcpd.symbolic.constants import Delicate, is_complex
from symbcpd.symbolic.numbers import build, is_polynomial, real_values, substitute, symbolic
from symbcpd.symbolic.values import object_array, symbols_of

_MAX_CHECKED_ROWS = 1_000_000
_MOST_ROWS_AT_ONCE = 256
_ROUNDING = 1e-13  # what a covariance computed in floats may be off by, relative to its variances
_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_RELATIONS |= {"==": operator.eq, "!=": operator.ne}


def bound(written: Network, earlier: Network | None = None, changed: Collection[str] = ()) -> Network:
    """The network checked at its parameters' values, with rows of formulas that nearly sum to 1 rescaled.

    Given the `earlier` result for the same nodes, only what uses a `changed` parameter is looked at again.
    """
    start = earlier or written
    parameters = {**start.parameters, **{name: written.parameters[name] for name in changed}}
    network, nodes, notes = replace(written, parameters=parameters), dict(start.nodes), dict(start.notes)
    for name, node in written.nodes.items():
        for key, cpd in node.cpds():
            if earlier and cpd.names.isdisjoint(changed):
                continue
            place = place_of(name, key)
            with located(place), real_values():
                inexact = _Checker(network, cpd).inexact_rows()
                notes.pop(place, None)
                notes |= {place: written.notes[place]} if place in written.notes else {}
                notes |= note_on(place, inexact)
            if inexact and all(_parameter_row(each, parameters) for each in inexact):
                # Rescaling the parameters' values leaves the formulas as they were written.
                parameters = _with_rescaled_rows(parameters, inexact)
                network = replace(network, parameters=parameters)
            elif inexact:
                cpd = _rescaled(cpd)
            changes: dict[str, Any] = {key: cpd}
            nodes[name] = replace(nodes[name], **changes)
    return replace(network, nodes=nodes, notes=notes)


def checked(distribution: Distribution) -> Distribution:
    if isinstance(distribution, FamilyMember) and all(part.is_Rational for part in distribution.args):
        relations = (condition.relation for condition in distribution.entry.conditions)
        if not any(_fails(each, *map(lowered, map(distribution.filled, each.args))) for each in relations):
            return distribution
    cpd = Formulas(Variable("", distribution.kind), (), (distribution,))
    with real_values():
        inexact = _Checker(Network({}), cpd).inexact_rows()
    note_on(distribution.family, inexact)
    return distribution.rescaled() if inexact else distribution


class _ParentStates(NamedTuple):
    """A row of a CPD, named by the states of only those finite parents that a formula uses."""

    cpd: Cpd
    parents: Sequence[Variable]
    positions: Positions

    def __str__(self) -> str:
        chosen = dict(zip(self.parents, self.positions, strict=True))
        return self.cpd.place([chosen.get(parent) for parent in self.cpd.finite])


def _parameter_row(inexact: Rescaling, parameters: dict[str, Parameter]) -> tuple[str, Positions] | None:
    """Where the entries are one whole row of an array parameter: its name, and the row's index."""
    row, _, entries = inexact
    if not isinstance(first := entries[0], sp.Indexed):
        return None
    name, above = first.base.name, first.indices[:-1]
    whole = [(first.base, *above, at) for at in range(parameters[name].shape[-1])]
    if [entry.args for entry in entries] != whole:
        return None
    chosen = {parent.position: at for parent, at in zip(row.parents, row.positions, strict=True)}
    return name, tuple(int(chosen.get(index, index)) for index in above)


def _with_rescaled_rows(parameters: dict[str, Parameter], inexact: list[Rescaling]) -> dict[str, Parameter]:
    """The parameters, with each inexact row of an array divided by its sum."""
    totals: dict[Any, Exact] = {_parameter_row(each, parameters): each.total for each in inexact}
    values = {name: np.array(parameters[name].value) for name in {name for name, _ in totals}}
    for (name, index), total in totals.items():
        values[name][index] /= total
    return parameters | {name: replace(parameters[name], value=value) for name, value in values.items()}


def _rescaled(cpd: Any) -> Cpd:
    """The CPD, with each row of formulas divided by its sum."""
    if isinstance(cpd, Formulas):
        return replace(cpd, distributions=tuple(part.rescaled() for part in cpd.distributions))
    entries = cpd.entries.copy()
    for row in cpd.formula_rows:
        entries[row] = list(map(lowered, cpd.row(row).rescaled().probabilities))
    return replace(cpd, entries=entries)


class _Checker(NamedTuple):
    """Checks one CPD at the network's values."""

    network: Network
    cpd: Cpd

    def inexact_rows(self) -> list[Rescaling]:
        """The rows that need rescaling. A broken constraint raises `ModelError`."""
        cpd = self.cpd
        if isinstance(cpd, Formulas) and cpd.shared is not None:
            return self.distribution(cpd.shared, None)
        rows = cpd.formula_rows if isinstance(cpd, TableCpd) else cpd.positions()
        return [each for row in rows for each in self.distribution(cpd.row(row), row)]

    def distribution(self, distribution: Distribution, row: Positions | None) -> list[Rescaling]:
        """Check one row's distribution; or with `row` None, the one that all rows share."""
        for part in dict.fromkeys(distribution.numbers()):
            self.argument(part, row)
        for condition in self.doubtful(list(dict.fromkeys(distribution.conditions)), row):
            self.condition(condition, row)
        for matrix in distribution.matrices:
            self.covariance(matrix, row, matrix not in distribution.covariances)
        return [each for entries in distribution.rows for each in self.total(entries, row)]

    def table(self, formulas: Sequence[sp.Expr], row: Positions | None) -> Iterator[tuple[Any, Any]]:
        """The values of `formulas` in one row; or, if `row` is None, in every row where they can differ."""
        cpd, values = self.cpd, self.network.values
        if row is not None or not cpd.finite:
            if all(part.is_Indexed or part.is_Rational for part in formulas):
                found = tabulate_all(formulas, (), values).tolist()
            else:
                found = [lowered(substitute(part, values)) for part in formulas]
            yield _ParentStates(cpd, cpd.finite, row or ()), found
            return
        symbols = symbols_of(formulas)
        used = [parent for parent in cpd.finite if symbols & {parent.symbol, parent.position}]
        if math.prod(len(parent.coordinates) for parent in used) <= _MAX_CHECKED_ROWS:
            table = tabulate_all(formulas, used, values)
            rows = table.reshape(-1, len(formulas)).tolist()
            for positions, found in zip(np.ndindex(table.shape[:-1]), rows, strict=True):
                yield _ParentStates(cpd, used, positions), found

    def argument(self, part: sp.Expr, row: Positions | None) -> None:
        if is_polynomial(part):  # It is a finite real number at any values.
            return
        for place, (value,) in self.table([part], row):
            if isinstance(value, sp.Basic):
                with located(place):
                    _check_finite(part, value)

    def doubtful(self, conditions: list[Condition], row: Positions | None) -> list[Condition]:
        """`conditions`, less those that one table of them all shows to hold."""
        if len(conditions) < 2 or (row is None and math.prod(self.cpd.shape) > _MOST_ROWS_AT_ONCE):
            return conditions
        sides = [side for each in conditions for side in each.relation.args]
        rows = [zip(found[::2], found[1::2], strict=True) for _, found in self.table(sides, row)]
        by_condition = zip(conditions, *rows, strict=True)
        return [each for each, *pairs in by_condition if any(_fails(each.relation, *pair) for pair in pairs)]

    def condition(self, condition: Condition, row: Positions | None) -> None:
        relation = condition.relation
        for place, (left, right) in self.table(relation.args, row):
            if _fails(relation, left, right):
                value = symbolic(left)
                origin = "" if relation.lhs.is_number or relation.lhs == value else f" (from {relation.lhs})"
                with located(place):
                    raise ModelError(
                        f"{condition.subject} is {shown(value) if value.is_number else value}{origin}. "
                        f"Make it {condition.demand}."
                    )

    def total(self, entries: Vector, row: Positions | None) -> Iterator[Rescaling]:
        """Refuse probabilities whose sum is far from 1, and yield the rows where it is only near."""
        if build(sp.Add, *entries) == 1:
            return
        for place, found in self.table(entries, row):
            with located(place):
                for point, numbers in self.at_probe_points(found):
                    with located(spelled(point)):
                        rescale = needs_rescaling(numbers, total := total_of(numbers))
                    if rescale:
                        yield Rescaling(place, total, entries)
                        break

    def at_probe_points(self, row: list[Exact]) -> Iterator[tuple[dict[sp.Basic, sp.Basic], list[Exact]]]:
        """A row as constants: itself, or if it depends on continuous parents, at a few of their values."""
        free = set().union(*(entry.free_symbols for entry in row if isinstance(entry, sp.Basic)))
        if not free:
            yield {}, row
        elif free <= {symbol for parent in self.cpd.numeric for symbol in parent.symbols}:
            for point in probes(self.network, self.cpd.numeric):
                numbers = [substitute(symbolic(entry), point) for entry in row]
                if all(sign(number) in (0, 1) for number in numbers):
                    yield {s: v for s, v in point.items() if s in free}, list(map(lowered, numbers))

    def covariance(self, matrix: Matrix, row: Positions | None, is_shape: bool) -> None:
        if (first := matrix[0][0]).is_Indexed and first.base not in self.network.values.arrays:
            return  # It has no value yet.
        for place, flat in self.table([entry for line in matrix for entry in line], row):
            floats = to_floats(object_array(flat)).reshape(len(matrix), -1)
            if np.isfinite(floats).all():
                with located(place):
                    _check_covariance(floats, is_shape)


def _check_covariance(matrix: np.ndarray, is_shape: bool) -> None:
    """A covariance may be singular, and a shape matrix may not."""
    noun, kind, least = (
        ("shape", "definite", _ROUNDING) if is_shape else ("covariance", "semidefinite", -_ROUNDING)
    )
    sds = np.sqrt(np.diag(matrix))
    if (abs(matrix - matrix.T) > _ROUNDING * np.outer(sds, sds)).any():
        raise ModelError(f"the {noun} is not symmetric. Make entry [i, j] equal entry [j, i].")
    scale = np.where(sds > 0, sds, 1)
    if matrix[sds == 0].any() or np.linalg.eigvalsh(matrix / scale / scale[:, None])[0] < least:
        fix = "Make its off-diagonal entries smaller"
        raise ModelError(f"the {noun} is not positive {kind}. {fix}.")


def _check_finite(part: sp.Expr, value: sp.Expr) -> None:
    if value.has(sp.nan, sp.zoo) or is_complex(value) or (value.has(sp.oo, -sp.oo) and value.is_infinite):
        raise ModelError(f"{part} is not a finite real number. Correct the formula or its values.")
    # Arb cannot evaluate some constants, such as the sign of an unrecognised zero.
    constants = value.atoms(Delicate)
    if any(math.isnan(to_float(c)) for c in (constants if value.free_symbols or not constants else [value])):
        raise LimitError(f"{part!s:.200} turns on a constant too near zero to tell. Simplify the constant.")


def _fails(relation: sp.Rel, left: Exact, right: Exact) -> bool:
    """Whether `relation` is certainly false of these two sides."""
    if type(left) is Fraction and type(right) is Fraction:
        return not _RELATIONS[relation.rel_op](left, right)
    difference = build(sp.Add, symbolic(left), -symbolic(right))
    if difference.is_number:
        side = 0 if difference.is_zero else sign(difference)
        return side is not None and not _RELATIONS[relation.rel_op](side, 0)
    if difference.has(sp.Indexed):
        return False
    real = {symbol: sp.Dummy(real=True) for symbol in difference.free_symbols if not symbol.is_real}
    return relation.func(substitute(difference, real), 0) is sp.false
