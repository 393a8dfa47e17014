"""The exported `prepare`: a program that computes each `Coefficient` from the caller's parameters.

The library evaluates the same coefficients in Python. Exported code cannot, so here they become statements.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, located
from symbcpd.export.gradient import ChainRule, StationaryStart, chain_rule
from symbcpd.export.library import FAULT, Argument, Coefficients
from symbcpd.export.validity import Checks
from symbcpd.inference.core.coefficients import Coefficient, row_formulas
from symbcpd.inference.core.factors import logs_of, partials
from symbcpd.inference.core.problem import stationary_label
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import (
    Axis,
    Entry,
    Let,
    Program,
    Statement,
    Tensor,
    While,
    constant,
    lets,
    mentioned,
    where,
)
from symbcpd.kernels.ir.program import written as written_by
from symbcpd.kernels.ir.tensors import axes_of, axes_over, whole
from symbcpd.network.accuracy import guarded
from symbcpd.network.graph import Network, Values
from symbcpd.network.stationary import Chain, chain_of
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Parameter, Variable, lowered
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import Total
from symbcpd.symbolic.writing import unused_name

MAX_STATIONARY_STATES = 128
_SQUARINGS = 64  # 2^64 steps settle any chain whose transitions a float can tell from the identity
_TABLE_KEYS = ("cpd", "initial", "prior")
Cell = tuple[tuple[slice, ...], sp.Expr]
"""A part of a coefficient's array, and the formula that fills it."""


def derive_coefficients(
    network: Network,
    written: Network,
    known: Mapping[str, Coefficient],
    programs: Iterable[Program],
    single: bool = False,
    prelude: Sequence[Statement] = (),
    gradients: Collection[Tensor] = (),
) -> tuple[Coefficients, ChainRule]:
    """Derive the parameters of `programs`, and the chain rule back from these `gradients` in them.

    `network` has trial values, and `written` the user's.
    With `single`, the checks allow for the rounding of float32. The `prelude` derives further parameters.
    """
    deriver = _Deriver(network, written.parameters, single, bool(gradients))
    needed = sorted({tensor for each in programs for tensor in each.parameters}, key=lambda each: each.name)
    _refuse_lost_digits(network, known.values())
    logged = {logs_of(each.tensor): each for each in known.values()}
    for tensor in sorted(
        {*needed, *mentioned(prelude)} - written_by(prelude) - {FAULT}, key=lambda each: each.name
    ):
        if tensor in logged:
            deriver.block.set(whole(tensor), sp.log(whole(deriver.tensor(logged[tensor]))))
        elif not tensor.content:
            deriver.tensor(known[tensor.name])
    body = deriver.block.statements
    body += prelude
    used = mentioned(body)
    arguments = [each for each in deriver.arguments.values() if each.tensor in used]
    deriver.checks.of_network(network, arguments)
    formulas = [deriver.tangents.get(id(each), each) for each in body]
    rule = (
        chain_rule(formulas, arguments, deriver.starts.values(), gradients)
        if gradients
        else ChainRule([], [])
    )
    body += rule.kept
    parameters = [*(each.tensor for each in arguments), *deriver.constants]
    inner = mentioned(prelude)
    filled = (x.tensor for x in known.values() if x.name in deriver.done and x.tensor not in inner)
    outputs = dict.fromkeys([*needed, *filled, *(each.out.tensor for each in rule.kept)])
    program = Program(name="prepare", parameters=parameters, body=body, outputs=[*(outputs | {FAULT: None})])
    names = _names(known.values())
    return Coefficients(arguments, deriver.constants, program, deriver.checks.faults, names), rule


def _names(coefficients: Iterable[Coefficient]) -> dict[Tensor, str]:
    found: dict[Tensor, str] = {}
    for coefficient in coefficients:
        first, *others = {getattr(each, "base", each) for each in coefficient.formulas.flat}
        if not others and isinstance(first, sp.Symbol | sp.IndexedBase):
            found |= {coefficient.tensor: first.name, logs_of(coefficient.tensor): f"log {first.name}"}
    return found


def _refuse_lost_digits(network: Network, coefficients: Iterable[Coefficient]) -> None:
    """Refuse values, such as p = 1 - 1e-20, at which rounding the parameters changes a coefficient."""
    to_nearest = np.frompyfunc(lambda entry: Fraction(to_floats(np.asarray(entry)).item()), 1, 1)
    formulas = [
        each for each in coefficients if any(x.has(sp.Add, sp.Function) for _, x in each.symbolic_entries())
    ]
    parameters = network.parameters.items() if formulas else ()
    rounded = Values({key: replace(p, value=np.asarray(to_nearest(p.value))) for key, p in parameters})
    for coefficient in formulas:
        exact, found = coefficient.floats, replace(coefficient, values=rounded).floats
        is_lost = (exact != 0) & ~np.isclose(found, exact, rtol=1e-6, atol=0, equal_nan=True)
        for part, formula in coefficient.symbolic_entries():
            if is_lost[part].any():
                raise LimitError(
                    f"exported code takes its parameters as floats, and from those {formula} has fewer than "
                    "6 right digits. Make the small difference a parameter of its own, as q for 1 - p."
                )


class _Deriver:
    """Writes `prepare` into `block`, and collects the `arguments` and `constants` that it reads."""

    def __init__(
        self, network: Network, defaults: Mapping[str, Parameter], single: bool, differentiates: bool
    ) -> None:
        self.network, self._differentiates = network, differentiates
        self.block = Block()
        self.checks = Checks(self.block, self._tabulated, single)
        self.done: set[str] = set()
        self.tangents: dict[int, Let] = {}
        """By the id of a statement, a linear one that has the same derivatives in the parameters."""
        self.constants: dict[Tensor, np.ndarray] = {}
        self.arguments: dict[str, Argument] = {}
        self._parameters: dict[sp.Expr, Tensor] = {}
        self.starts: dict[str, StationaryStart] = {}
        for name, parameter in network.parameters.items():
            trial, value = to_floats(np.asarray(parameter.value)), defaults[name].value
            tensor = self._parameters[parameter.symbol] = Tensor(f"parameter {name}", parameter.shape)
            self.arguments[name] = Argument(name, tensor, trial * np.nan if value is None else trial, trial)
        self._starts = {
            stationary_label(node.name, row): node.name
            for node in network.nodes.values()
            for row in range(node.reach if node.states and node.initial == "stationary" else 0)
        }

    def tensor(self, coefficient: Coefficient) -> Tensor:
        """Write the statements that fill the coefficient's tensor, unless that is done."""
        tensor, axes = coefficient.tensor, axes_over(coefficient.shape)
        if coefficient.name in self.done:
            return tensor
        self.done.add(coefficient.name)
        if coefficient.padded:
            self.block.set(tensor[(*axes[:-1], axes[-1].size)], 1)
        if coefficient.name in self._starts:
            self._fill_start(tensor[axes], self._starts[coefficient.name])
        else:
            self._fill(coefficient, tensor[axes])
        return tensor

    def _tabulated(self, parents: Sequence[Variable], lists: Any) -> Entry:
        """A `validity.Tabulate`."""
        if isinstance(lists, sp.Basic):
            return self.block.let("checked", (), self._formula(lists, (), ()))
        formulas = np.frompyfunc(lowered, 1, 1)(np.array(lists, object))
        symbols = set().union(*(each.free_symbols for each in formulas.flat if isinstance(each, sp.Basic)))
        finite = [each for each in parents if symbols & {each.symbol, each.position}]
        # No formula can hold a name with a backquote in it.
        states = (tuple(map(Fraction, range(size))) for size in formulas.shape)
        counting = (Variable(f"`axis {at}`", "finite", each) for at, each in enumerate(states))
        name, formulas = f"checked {len(self.block.statements)}", formulas[(None,) * len(finite)]
        coefficient = Coefficient(name, (*finite, *counting), formulas, self.network.values)
        self._fill(coefficient, out := whole(coefficient.tensor))
        return out

    def _fill(self, coefficient: Coefficient, out: Entry) -> None:
        """Write a coefficient's numbers in one statement, and then its formulas."""
        tensor, axes, formulas = out.tensor, out.index, coefficient.formulas
        cells = [(part, formula) for part, formula in coefficient.symbolic_entries() if formula.free_symbols]
        if len(cells) < formulas.size:
            is_symbolic = np.frompyfunc(lambda each: bool(getattr(each, "free_symbols", ())), 1, 1)
            numbers = np.where(np.asarray(is_symbolic(formulas), bool), 0, formulas) if cells else formulas
            numbers = np.broadcast_to(to_floats(np.asarray(numbers)), coefficient.shape)
            self.block.set(out, self._numbers(coefficient, numbers, is_whole=not cells)[axes])
        elif (formula := _one_formula(formulas, axes)) is not None:
            cells = [((slice(None),) * len(axes), formula)]
        for part, formula in self._copy_blocks(tensor, cells):
            index = tuple(axis if at.start is None else at.start for axis, at in zip(axes, part, strict=True))
            self._set(tensor[index], self._formula(formula, coefficient.finite, index))

    def _set(self, out: Entry, formula: sp.Expr) -> None:
        """An integral or a sum takes a loop, which reverse mode cannot follow. So it gives the slopes too."""
        if not (self._differentiates and formula.has(Total)):
            self.block.set(out, formula)
            return
        slopes = {x: slope for x, slope in partials(formula).items() if x.tensor in self._parameters.values()}
        value, *found = self.block.without_totals(sp.Tuple(formula, *slopes.values()))
        tangent = sp.Add(
            *(
                self.block.let("slope", axes_of(out), slope) * x
                for x, slope in zip(slopes, found, strict=True)
            )
        )
        self.block.set(out, value)
        self.tangents[id(self.block.statements[-1])] = Let(out, tangent)

    def _copy_blocks(self, tensor: Tensor, cells: list[Cell]) -> list[Cell]:
        """Copy in one statement each parameter that stands whole among the cells; give the others."""
        groups: dict[Any, list[Cell]] = defaultdict(list)
        for cell in cells:
            groups[_corner(*cell, tensor.shape)].append(cell)
        others = groups.pop(None, [])
        for (base, corner), members in groups.items():
            source = self._parameters[base]
            if len(members) < source.size:
                others += members
                continue
            lead, starts = corner[: -len(source.shape)], corner[-len(source.shape) :]
            axes = axes_over(start + size for start, size in zip(starts, source.shape, strict=True))
            inner = [axis - start for axis, start in zip(axes, starts, strict=True)]
            is_inside = sp.And(*(sp.Ge(at, 0, evaluate=False) for at in inner if not isinstance(at, Axis)))
            out = tensor[(*lead, *axes)]
            self.block.set(out, where(is_inside, source[tuple(inner)], out))
        return others

    def _numbers(self, coefficient: Coefficient, numbers: np.ndarray, is_whole: bool) -> Tensor:
        """The tensor with these numbers: an argument if they are a node's whole table, else a constant."""
        key, _, node = coefficient.name.partition(" ")
        own = coefficient.finite[-1:]
        if is_whole and key in _TABLE_KEYS and own and (own[0].name, own[0].lag) == (node, 0):
            label = unused_name(f"{node}.{key}", self.network.parameters)
            tensor = Tensor(f"given {coefficient.name}", numbers.shape)
            return self.arguments.setdefault(label, Argument(label, tensor, numbers, numbers)).tensor
        return self._constant(f"numbers of {coefficient.name}", numbers)

    def _constant(self, name: str, numbers: np.ndarray) -> Tensor:
        tensor = Tensor(name, numbers.shape)
        self.constants[tensor] = numbers
        return tensor

    def _formula(self, formula: sp.Expr, finite: Collection[Variable], index: tuple[Any, ...]) -> sp.Expr:
        """The formula over tensors, with the `finite` variables in the states that `index` gives."""
        places: dict[sp.Basic, sp.Basic] = {}
        for variable, at in zip(finite, index, strict=True):
            places[variable.position] = sp.sympify(at, strict=True)
            if variable.symbol != variable.position and formula.has(variable.symbol):
                states = np.array(list(map(float, variable.coordinates)))
                places[variable.symbol] = self._constant(f"states of {variable.name}", states)[at]
        formula = guarded(formula)
        entries = {
            each: self._parameters[each.base][tuple(at.xreplace(places) for at in each.indices)]
            for each in formula.atoms(sp.Indexed)
        }
        scalars = {symbol: tensor[()] for symbol, tensor in self._parameters.items() if not tensor.shape}
        return substitute(formula, places | scalars | entries)

    def _fill_start(self, out: Entry, name: str) -> None:
        """Fill `out` with the stationary distribution of its last axis, given the others."""
        block, chain = self.block, chain_of(self.network, name, floats=True)
        if (key := chain.group[0].name) not in self.starts:
            with located(f"node {name!r}"):
                self.starts[key] = self._solve_stationary(chain)
        axes, shape = out.index, chain.stationary.shape
        place = sum(axis * prod(shape[at + 1 :]) for at, axis in enumerate(axes))
        rest = Axis("rest", prod(shape[len(axes) :]))
        joint = block.let("joint", axes, self.starts[key].law[place + rest], "sum")
        total = block.let("total", axes[:-1], joint, "sum")
        block.set(out, where(less(0, total), joint / total, sp.Rational(1, axes[-1].size)))
        self.starts[key].marginals.append([*lets(block.statements[-3:])])

    def _solve_stationary(self, chain: Chain) -> StationaryStart:
        """The stationary distribution, by squaring the transition matrix, in which nothing is subtracted."""
        block, count, key = self.block, chain.stationary.size, chain.group[0].name
        if count > MAX_STATIONARY_STATES:
            raise LimitError(
                f"exported code finds a stationary start for at most {MAX_STATIONARY_STATES} joint states, "
                f"and this has {count}. Give `initial` as a CPD."
            )
        sizes = [len(node.coordinates) for node in chain.group]
        i, j, k, new = Axis("i", count), Axis("j", count), Axis("k", count), Axis("new", prod(sizes))
        states = np.indices([*chain.stationary.shape, *sizes]).reshape(-1, count, new.size)
        place = constant(f"states with {key}", states)
        probability, tables = sp.S.One, []
        for node, axes in zip(chain.group, chain.axes, strict=True):
            cpd: Any = node.cpd
            finite = (*cpd.finite, cpd.variable)
            table = Coefficient(f"cpd {node.name}", finite, row_formulas(cpd), self.network.values)
            transition = Tensor(f"transition {node.name}", table.shape)
            self._fill(table, whole(transition))
            tables.append(transition)
            probability *= transition[tuple(place[at, i, new] for at in axes)]
        arrives = sp.Eq(sp.Mod(i * new.size + new, count, evaluate=False), j, evaluate=False)
        step = block.let("step", (i, j), where(arrives, probability, 0), "sum")
        # The lazy chain, which may also stay put, has the same stationary distribution and is aperiodic.
        power = block.let("power", (i, j), step + where(sp.Eq(i, j, evaluate=False), 1, 0))
        again = block.sibling()
        square = again.let("square", (i, j), power.tensor[i, k] * power.tensor[k, j], "sum")
        again.set(power, square / again.let("total", (i,), square, "sum"))
        block.statements.append(While(sp.true, again.statements, _SQUARINGS))
        is_reached_from_all = block.let("least", (j,), power, "min")
        fault = f"node {key!r} has no single stationary start: some states never reach others"
        self.checks.require(less(0, block.let("most", (), is_reached_from_all, "max")), fault)
        law = block.let("stationary", (j,), power.tensor[0, j])
        return StationaryStart(chain, tables, step.tensor, law.tensor, [])


def _corner(part: tuple[slice, ...], formula: sp.Expr, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    """If the cell is one element of a parameter: that parameter, and where a whole copy of it would start."""
    if not isinstance(formula, sp.Indexed) or not all(at.is_Integer for at in formula.indices):
        return None
    is_spread = any(at.start is None and size > 1 for at, size in zip(part, shape, strict=True))
    if is_spread or len(part) < formula.rank:
        return None
    within = [0] * (len(part) - formula.rank) + list(map(int, formula.indices))
    return formula.base, tuple((at.start or 0) - own for at, own in zip(part, within, strict=True))


def _one_formula(formulas: np.ndarray, axes: tuple[Axis, ...]) -> sp.Expr | None:
    """For cells that spell out a parameter element by element: one formula for them all, over `axes`."""
    bases = {each.base if isinstance(each, sp.Indexed) else None for each in formulas.flat}
    if formulas.size == 1 or len(bases) > 1 or (base := bases.pop()) is None:
        return None
    indices = []
    grids = np.indices(formulas.shape).reshape(formulas.ndim, -1).tolist()
    for place in zip(*(each.indices for each in formulas.flat), strict=True):
        if len(set(place)) == 1:
            indices.append(place[0])
        elif list(place) in grids:
            indices.append(axes[grids.index(list(place))])
        else:
            return None
    return base[tuple(indices)]
