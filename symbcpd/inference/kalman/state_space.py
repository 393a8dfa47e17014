"""Builds the state-space `System` of a network's Gaussian nodes, and its coefficients, from their CPDs."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, located
from symbcpd.inference.core.cases import cases_of, data_conditions, select
from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.missing import ParentRead
from symbcpd.inference.core.problem import Situation, column_of
from symbcpd.inference.kalman.recognition import Division
from symbcpd.inference.kalman.starts import stationary_starts
from symbcpd.inference.kalman.system import Matrix, Patch, Problem, Scalar, System, start_tensors
from symbcpd.kernels.ir.program import Entry, missing, t, where
from symbcpd.kernels.ir.tensors import Where
from symbcpd.network.accuracy import is_accurate
from symbcpd.network.autoregressions import autoregression_of
from symbcpd.network.cpds import MAX_ENTRIES, Cpd, Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Node
from symbcpd.network.linear_gaussian import linear, rows_of
from symbcpd.network.variables import Variable, lowered
from symbcpd.symbolic.floats.error_bounds import amplifications
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.values import symbols_of

SMALLEST_SD = sp.Rational(1, 10**150)
"""The smallest positive sd that a model may have, since the recursions hold its square in a double."""
MAX_SCALARS = 1000
"""The most scalars that a slice, or a state, may have."""

Slot = tuple[str, tuple[int, ...]]
"""A matrix's name, and an index into it."""


def check_size(count: int) -> None:
    if count > MAX_SCALARS:
        raise LimitError(
            f"its Gaussian nodes and their lags come to {count:,} numbers a step, past the limit of "
            f"{MAX_SCALARS:,}. Shorten the lags, or ask for fewer `nodes`."
        )


def build_problem(division: Division, situation: Situation) -> Problem:
    """The system and coefficients for these nodes, with `situation.wanted` included in the state.

    The system is cached, so new values of the parameters derive nothing again.
    """
    network, nodes = division.network, division.nodes
    cpds = tuple((node.cpd, node.initial, node.prior) for node in nodes)
    form = cpds, division.random, network.declared_order
    with located(network.source):
        known = _derived(_Question(form, situation, division))
        found = {name: replace(each, values=network.values) for name, each in known.coefficients.items()}
        _fill_stationary_starts(problem := replace(known, network=network, coefficients=found))
    return problem


@dataclass(frozen=True)
class _Question:
    """A cache key, equal for networks that differ only in their parameters' values."""

    form: Hashable
    situation: Situation
    division: Division = field(compare=False)


@lru_cache(maxsize=64)
def _derived(question: _Question) -> Problem:
    return _Builder(question.division, question.situation).problem()


def _fill_stationary_starts(problem: Problem) -> None:
    """Put each stationary start's mean and covariance, at the current values, in the coefficients."""
    for start in stationary_starts(problem):
        tensors = start_tensors(problem.plan.memory)
        formulas = {each.name: problem.coefficients[each.name].formulas.copy() for each in tensors}
        start.write(autoregression_of(problem.network, start.nodes), formulas)
        for name, filled in formulas.items():
            problem.coefficients[name] = replace(problem.coefficients[name], formulas=filled)


def _scalars(node: Variable, lag: int = 0) -> list[Scalar]:
    return [(node.name, lag, element) for element in range(node.size or 1)]


def _value(variable: Variable, element: int = 0) -> Entry:
    return column_of(variable)[(t - variable.lag, *[element] * (variable.size is not None))]


class _Builder:
    def __init__(self, division: Division, situation: Situation) -> None:
        self.network, self.situation, self.random = division.network, situation, division.random
        self.nodes = division.nodes
        self.coefficients: dict[str, Coefficient] = {}
        self.readings: list[ParentRead] = []
        self.tables: dict[tuple[str, tuple[tuple[str, int], ...], bool], dict[Any, sp.Expr]] = {}
        self.patches: dict[str, list[Patch]] = {"offsets": [], "weights": [], "noise": []}
        self.correlated = False
        self.incomplete = {column_of(self.network.nodes[name]) for name in situation.incomplete}

        self.generation: dict[str, int] = {}
        for node in self.nodes:
            within = (each.name for each in node.parents if not each.lag and each.name in self.random)
            self.generation[node.name] = max((self.generation[name] + 1 for name in within), default=0)
        deepest_first = sorted(self.nodes, key=lambda node: -self.generation[node.name])
        self.slice = [scalar for node in deepest_first for scalar in _scalars(node)]
        self.memory, reported = self._state()
        self.state = self.memory + reported
        check_size(max(len(self.slice), len(self.state)))
        older = [(name, lag + 1, element) for name, lag, element in self.memory]
        self.place = {scalar: at for at, scalar in enumerate((*self.slice, *older))}
        self.ends = sorted({self._first_steps(node) for node in self.nodes} - {0})
        """The steps at which each phase but the last ends."""
        rows, columns = len(self.slice), len(self.place)
        self.shapes = {"offsets": (rows,), "weights": (rows, columns), "noise": (rows, rows)}

    def _state(self) -> tuple[list[Scalar], list[Scalar]]:
        """The scalars that the next step reads (at least one), and the other wanted scalars."""
        wanted = [variable for joint in self.situation.wanted for variable in joint]
        parents = (each for node in self.nodes for each in node.parents)
        read = [(each.name, each.lag) for each in parents if each.name in self.random]
        depth = {node.name: 0 for node in self.nodes}
        for name, lag in (*read, *wanted):
            depth[name] = max(depth[name], lag)
        deepest = max(depth.values())
        if deepest > MAX_SCALARS:
            return [(self.nodes[0].name, 0, 0)] * deepest, []
        kept = ((node, lag) for lag in range(deepest) for node in self.nodes if lag < depth[node.name])
        memory = [scalar for node, lag in kept for scalar in _scalars(node, lag)]
        last = (node for node in self.nodes if (node.name, depth[node.name]) in wanted)
        reported = [scalar for node in last for scalar in _scalars(node, depth[node.name])]
        return (memory, reported) if memory else (reported[:1] or self.slice[:1], reported[1:])

    def _first_steps(self, node: Node) -> int:
        """How many first steps use `initial` in place of the node's CPD. A stationary start uses none."""
        return 0 if node.initial in (None, "stationary") else node.reach

    def problem(self) -> Problem:
        observed = self.situation.observed
        for node in self.nodes:
            count = len([end for end in self.ends if end <= self._first_steps(node)])
            with located(f"node {node.name!r}"):
                if node.initial == "given":
                    self._add_given(node, range(count))
                elif isinstance(node.initial, Cpd) and count:
                    self._add(node, "initial", node.initial, range(count), 0, node.reach)
                phases = range(count, len(self.ends) + 1)
                self._add(node, "cpd", node.cpd, phases, self._first_steps(node), None)
        self._add_priors()
        own = {node.name: node for node in self.nodes if node.name in observed}
        seen = [own[name] for name in self.network.declared_order if name in own]
        known = [each for node in self.nodes for each in node.parents if each.name not in self.random]
        reach = max([0, *self.ends, *(each.lag for each in known)])
        depths = [self.generation[name] for name, _, _ in self.slice]
        system = System(
            slice=tuple(self.slice),
            generations=tuple(sum(depth > least for depth in depths) for least in range(max(depths))),
            state=tuple(self.state),
            memory=len(self.memory),
            weight_columns=tuple(self.place),
            observed=tuple(scalar for node in seen for scalar in _scalars(node)),
            incomplete=not seen or any(node.name in self.situation.incomplete for node in seen),
            phases=tuple(sum(end <= step for end in self.ends) for step in range(reach + 1)),
            offsets=self._matrix("offsets"),
            weights=self._matrix("weights"),
            noise=self._matrix("noise"),
            correlated=self.correlated,
            columns=tuple({each.name: column_of(each) for each in (*seen, *known)}.items()),
        )
        return Problem(self.network, self.situation, system, self.coefficients, tuple(self.readings))

    def _add_given(self, node: Node, phases: range) -> None:
        """Make the first steps of a node that starts as "given" point masses at their observed values."""
        for scalar in _scalars(node):
            value = _value(node, scalar[2])
            formula = where(missing(value), 0, value)
            self.patches["offsets"] += [Patch(phase, (self.place[scalar],), formula) for phase in phases]
        if node.name in self.random and node.name in self.situation.incomplete:
            self.readings.append(ParentRead(node.name, None, 0, None, False, 0, node.reach))

    def _entries(self, node: Node, cpd: Cpd, row: Distribution) -> dict[Slot, sp.Expr]:
        """The formula of each matrix entry that one row of a CPD fills."""
        columns = {
            symbol: self.place[scalar]
            for parent in (each for each in cpd.numeric if each.name in self.random)
            for symbol, scalar in zip(parent.symbols, _scalars(parent, parent.lag), strict=True)
        }
        parts: Any = linear(row, columns.keys())
        entries: dict[Slot, sp.Expr] = {}
        first = self.place[node.name, 0, 0]
        for i, (terms, covariances) in enumerate(zip(*parts, strict=True), first):
            for symbol, term in terms.items():
                entries[("offsets", (i,)) if symbol is None else ("weights", (i, columns[symbol]))] = term
            entries |= {("noise", (i, j)): entry for j, entry in enumerate(covariances, first)}
        entries = {slot: formula for slot, formula in entries.items() if formula != 0}
        known = {symbol for parent in cpd.numeric for symbol in parent.symbols}
        # A negative sd would go unseen in its square.
        for relation, *_ in data_conditions(row, known, digits=None) if row.family == "Normal" else ():
            for slot, formula in entries.items():
                if slot[0] == "noise" and formula.free_symbols >= relation.free_symbols:
                    entries[slot] = where(relation, formula, sp.nan)
        for at, sd in enumerate(row.spreads if row.family == "Normal" else (), first):
            if sd.free_symbols & known:  # Its square would underflow, and pass for no noise.
                is_lost = sp.Lt(0, sd, evaluate=False) & sp.Lt(sd, SMALLEST_SD, evaluate=False)
                entries["noise", (at, at)] = where(is_lost, sp.nan, entries["noise", (at, at)])
        self.correlated |= any(matrix == "noise" and len(set(index)) > 1 for matrix, index in entries)
        return entries

    def _add(self, node: Node, key: str, cpd: Any, phases: range, first: int, stop: int | None) -> None:
        """Add a CPD that serves these `phases`, which are the steps from `first` to before `stop`."""
        rows = [self._entries(node, cpd, row) for row in rows_of(cpd)]
        known = [parent for parent in cpd.numeric if parent.name not in self.random]
        data = {symbol: _value(parent, at) for parent in known for at, symbol in enumerate(parent.symbols)}
        slots = (slot for row in rows for slot in row if row[slot].free_symbols & data.keys())
        varying = dict.fromkeys(sorted(slots) if data else ())
        is_listed = len(rows) > 1
        for positions, row in zip(np.ndindex(cpd.shape if is_listed else ()), rows, strict=True):
            for (matrix, index), formula in row.items():
                if (matrix, index) in varying:
                    continue
                finite = [each for each in cpd.finite if is_listed or formula.has(each.symbol, each.position)]
                lagged = tuple((each.name, each.lag) for each in finite)
                table = self.tables.setdefault((matrix, lagged, is_listed), {})
                table |= {(*(positions or [0] * len(finite)), phase, *index): formula for phase in phases}
        wanted = (name for joint in self.situation.wanted for name, _ in joint)
        is_optional = node.name not in self.random and node.name not in wanted
        if varying:
            formulas = [tuple(_with_unit(row, slot) for slot in varying) for row in rows]
            own = sp.And(*(missing(_value(node, at)) for at in range(node.size or 1)))
            is_skipped = own if is_optional and node.name in self.situation.incomplete else sp.false
            gapped = [each for each in data.values() if each.tensor in self.incomplete]
            patches = self._patches(f"{key} {node.name}", cpd, formulas, data)
            for (matrix, index), formula in zip(varying, patches, strict=True):
                # `readings` refuses a missing parent that matters; any other must not spread its NaN.
                absent = sp.Or(is_skipped, *(missing(each) for each in gapped if formula.has(each)))
                self.patches[matrix] += [Patch(phase, index, where(absent, 0, formula)) for phase in phases]
        used = symbols_of(formula for row in rows for formula in row.values()) if data else set()
        for parent in (*cpd.finite, *known):
            for at, symbol in enumerate(parent.symbols) if parent.name in self.situation.incomplete else ():
                if parent.states or symbol in used:
                    read = parent.name, at if parent.size else None, parent.lag
                    self.readings.append(ParentRead(*read, node.name, is_optional, first, stop))

    def _patches(self, label: str, cpd: Cpd, rows: list[Any], data: dict[Any, Entry]) -> Iterator[sp.Expr]:
        """Formulas in the data, one list for each row of the CPD, as one list over tensors."""
        by_row = Formulas(cpd.variable, cpd.parents, tuple(Distribution("entries", row) for row in rows))
        cases, coefficients = cases_of(by_row, label, self.network.values)
        self.coefficients |= coefficients
        by_form = (
            [substitute(_checked(frozenset(data), *part), entries) for part in form.args]
            for form, entries in cases.filled(cpd, _value, data)
        )
        return (select(cases.selector(cpd, _value), options) for options in zip(*by_form, strict=True))

    def _matrix(self, name: str) -> Matrix:
        shape = len(self.ends) + 1, *self.shapes[name]
        self.tables.setdefault((name, (), False), {})
        tables: list[Any] = []
        for key in sorted(key for key in self.tables if key[0] == name):
            finite = tuple(self.network.nodes[node].lagged(lag) for node, lag in key[1])
            sizes = [len(each.coordinates) if key[2] else 1 for each in finite]
            label = f"{name} {len(tables)}" if tables else name
            tensor = self._coefficient(label, shape, self.tables[key], finite, sizes).tensor
            tables.append((tensor, tuple(map(_value, finite))))
        return Matrix(self.shapes[name], tuple(tables), tuple(self.patches[name]))

    def _coefficient(
        self, name: str, shape: Sequence[int], entries: dict, finite: Sequence[Variable], sizes: list[int]
    ) -> Coefficient:
        if (count := prod(len(each.coordinates) for each in finite) * prod(shape)) > MAX_ENTRIES:
            raise LimitError(
                f"its Gaussian nodes need a table of {count:,} coefficients, past the limit of "
                f"{MAX_ENTRIES:,}. Give them fewer finite parents."
            )
        formulas = np.full((*sizes, *shape), Fraction(0), object)
        for index, formula in entries.items():
            formulas[index] = lowered(formula)
        # No formula can hold a name with a backquote in it.
        ranges = (tuple(map(Fraction, range(size))) for size in shape)
        counting = (Variable(f"`axis {at}`", "finite", states) for at, states in enumerate(ranges))
        self.coefficients[name] = Coefficient(name, (*finite, *counting), formulas, self.network.values)
        return self.coefficients[name]

    def _add_priors(self) -> None:
        means: dict[Any, Any] = {}
        covariances: dict[Any, Any] = {}
        for node in self.nodes:
            scalars = _scalars(node)
            if node.prior is None or scalars[-1] not in self.memory:
                continue
            terms, covariance = linear(node.prior.row(()), set())  # type: ignore[misc]
            places = list(map(self.memory.index, scalars))
            for i, mean, row in zip(places, terms, covariance, strict=True):
                means[i] = mean[None]
                covariances |= {(i, j): entry for j, entry in zip(places, row, strict=True)}
        for tensor, entries in zip(start_tensors(len(self.memory)), (means, covariances), strict=True):
            self._coefficient(tensor.name, tensor.shape, entries, (), [])


def _checked(data: frozenset[sp.Symbol], formula: sp.Expr, unit: sp.Expr = sp.S.Zero) -> sp.Expr:
    """The formula for floats, which is NaN where it has cancelled to too few digits."""
    valid = formula.replace(Where, lambda _, then, otherwise: otherwise if then is sp.nan else then)
    return where(sp.And(*map(is_accurate, amplifications(valid, data, unit))), stable(formula), sp.nan)


def _with_unit(entries: dict[Slot, sp.Expr], slot: Slot) -> tuple[sp.Expr, ...]:
    """The slot's formula; and for an offset that may cancel, the sd that its error is judged against."""
    formula, variance = entries.get(slot, sp.S.Zero), entries.get(("noise", slot[1] * 2))
    has_unit = slot[0] == "offsets" and variance is not None and formula.has(sp.Function, sp.Pow)
    return (formula, sp.sqrt(variance)) if has_unit else (formula,)
