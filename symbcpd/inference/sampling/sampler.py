"""Ancestral sampling: a program draws each node given its parents, on finer grids where a `Density` fails."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.core.cases import Case
from symbcpd.inference.core.coefficients import MANY
from symbcpd.inference.core.factors import rewritten
from symbcpd.inference.core.loops import Loops, Unalike, axes_of_vector, elimination, is_wide
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import KEY, Arrays, Fault
from symbcpd.inference.sampling.drawing import Drawing, Value, elements_of
from symbcpd.inference.sampling.draws import GRIDS, ProgramDraws, SamplingGrid
from symbcpd.inference.sampling.groups import NodeGroup, groups_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import Axis, Program, Scan, Statement, Tensor, t, tensors_of, where
from symbcpd.kernels.runners import Run, Runner, prepare
from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.record import Condition
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable

MAX_VALUES = 10**9
_CASES_AT_ONCE = 256
OFFSET = Tensor("offset", integer=True)
"""The number of rows before this sequence. A draw depends on its row's place in the whole sample."""
FAULT = Tensor("fault", integer=True)
"""The index in `_Writer.faults` of the first fault that occurred, or -1."""
FAULTY_STEP = Tensor("faulty step", integer=True)


class Sampler:
    """Draws from one network. It compiles when first used."""

    def __init__(self, network: Network, backend: str | None, threads: int | None) -> None:
        self.network, self.backend, self.threads = network, backend, threads
        self._programs: dict[Any, tuple[Runner, Program, list[Fault]]] = {}
        self._runs: dict[Any, tuple[Run, Program, list[Fault]]] = {}

    def check_size(self, rows: int) -> None:
        values = rows * sum(node.size or 1 for node in self.network.nodes.values())
        if values > MAX_VALUES:
            raise LimitError(
                f"a sample of {values:,} values is past the limit of {MAX_VALUES:,}. "
                "Draw several smaller ones, with different seeds."
            )

    def draw(self, key: int, lengths: np.ndarray, supplied: Mapping[str, np.ndarray]) -> Arrays:
        """Every node's column, as `Observations` holds them. `supplied` has inputs and given first rows.

        The values in a row depend only on `key`, the row's place, and the rows before it in its sequence.
        """
        parts, columns = lengths, dict(supplied)
        if not self.network.dynamic:
            # Cases are independent, so they are dealt out to vector lanes and threads.
            parts = np.diff(np.arange(0, lengths.sum(), _CASES_AT_ONCE), append=lengths.sum())
        offsets = np.cumsum(parts) - parts
        for at, group in enumerate(self._groups):
            given = [np.full(len(parts), key ^ at), offsets, *(columns[name] for name in group.sources)]
            for grid in GRIDS:
                run, program, faults = self._run(group, grid)
                inputs = {tensor.name: each for tensor, each in zip(program.inputs, given, strict=True)}
                outputs = run(inputs, parts, self.threads)
                codes, steps, *own = (outputs[tensor.name] for tensor in program.outputs)
                part = int(np.argmax(codes >= 0))
                if codes[part] < 0 or not faults[codes[part]].finer_grid_may_cure:
                    break
            if codes[part] >= 0:
                # A shared program's messages name the node that it was written for.
                fault = list(_Writer(group, grid).faults)[codes[part]]
                place = Observations({}, lengths).place(int(offsets[part] + steps[part]))
                with located(self.network.source):
                    raise ModelError(f"{place} of the sample: {fault.message}")
            columns |= zip(group.names, own, strict=True)
        return {name: columns[name] for name in self.network.nodes}

    @cached_property
    def _groups(self) -> list[NodeGroup]:
        with located(self.network.source):
            return groups_of(self.network)

    def _run(self, group: NodeGroup, grid: SamplingGrid) -> tuple[Run, Program, list[Fault]]:
        if (group, grid) not in self._runs:
            with located(self.network.source):
                form = group.form if len(self._groups) > 1 else None
                if (form, grid) not in self._programs:
                    writer = _Writer(group, grid)
                    runner = prepare(writer.program, self.backend, tiered=self.backend is None)
                    self._programs[form, grid] = runner, writer.program, list(writer.faults)
            runner, program, faults = self._programs[form, grid]
            values = {tensor.name: array for tensor, array in group.parameters.items()}
            self._runs[group, grid] = runner.bind(values), program, faults
        return self._runs[group, grid]


def drawn(variable: Variable) -> Tensor:
    column = column_of(variable)
    return Tensor(f"drawn {variable.name}", column.shape, integer=column.integer, rows=True)


def _is_long(cpd: Cpd) -> bool:
    """Whether the node is a vector that is drawn along an axis."""
    rows = cpd.distributions if isinstance(cpd, Formulas) and cpd.variable.size else ()
    return (cpd.variable.size or 1) >= MANY or any(map(is_wide, rows))


class _Writer:
    def __init__(self, group: NodeGroup, grid: SamplingGrid) -> None:
        self.group, self.grid, nodes = group, grid, group.network.nodes
        self.faults: dict[Fault, int] = {}
        self.start, self.prelude = Block(), list[Statement]()
        self.start.set(FAULT[()], -1)
        self.start.set(FAULTY_STEP[()], 0)
        bodies: dict[Any, list[Statement]] = {}
        rows = []
        for row, cpds in enumerate(group.steps):
            if (key := (row == 0, *cpds)) not in bodies:
                bodies[key] = _StepSampler(self, row).statements()
            rows.append(bodies[key])
        self.program = Program(
            parameters=list(group.parameters),
            inputs=[KEY, OFFSET, *(column_of(nodes[name]) for name in group.sources)],
            prelude=self.prelude,
            body=[*self.start.statements, Scan(rows[-1], first=rows[:-1])],
            outputs=[FAULT, FAULTY_STEP, *(drawn(nodes[name]) for name in group.names)],
            name="sample",
        )


class _StepSampler(Drawing):
    """Writes the statements for one of the first steps, or for all that follow them."""

    def __init__(self, writer: _Writer, row: int) -> None:
        self.writer, self.group, self.row = writer, writer.group, row
        draws = ProgramDraws(writer.start.sibling(), (KEY[()], OFFSET[()] + t), writer.grid)
        super().__init__(self.group.network, draws, self.group.parameters)
        self.readings = self.group.readings
        self.values: dict[tuple[str, int], Value] = {}

    def statements(self) -> list[Statement]:
        nodes = map(self.network.node, self.group.names)
        for node, cpd in zip(nodes, self.group.steps[self.row], strict=True):
            value = elements_of(column_of(node), t) if cpd is None else self.draw(cpd, self.group.labels[cpd])
            self.values[node.name, 0] = value
            if len(value) >= MANY:
                every = axes_of_vector(len(value))[0]
                self.block.set(drawn(node)[t, every], Loops(self.block).rolled(value, (every,)))
                continue
            for place, element in zip(elements_of(drawn(node), t), value, strict=True):
                self.block.set(place, element)
        self.block.set(FAULTY_STEP[()], where(sp.Lt(FAULT[()], 0), t + 1, FAULTY_STEP[()]))
        return self.block.statements

    def value(self, variable: Variable) -> Value:
        if variable.name not in self.group.names:
            return elements_of(column_of(variable), t - variable.lag)
        if 0 < variable.lag <= self.row:
            return elements_of(drawn(variable), t - variable.lag)
        if (key := (variable.name, variable.lag)) not in self.values:
            prior: Any = self.network.nodes[variable.name].prior
            self.values[key] = self.draw(prior, self.group.labels[prior])
        return self.values[key]

    def demand(self, relation: sp.Basic, applies: sp.Basic, fault: Fault) -> None:
        code = self.writer.faults.setdefault(fault, len(self.writer.faults))
        found = where(applies, where(relation, -1, code), -1)
        self.block.set(FAULT[()], where(sp.Lt(FAULT[()], 0), found, FAULT[()]), "max")

    def draw(self, cpd: Cpd, label: str, needed: sp.Basic = sp.true) -> Value:
        value = super().draw(cpd, label, needed)
        if not _is_long(cpd):
            return value
        vector = self.block.let("vector", axes_of_vector(cpd.variable.size or 1)[:1], value[0])
        return tuple(vector.tensor[at] for at in range(vector.tensor.size))

    def to_check(self, case: Case) -> Iterable[Condition]:
        with suppress(Unalike):
            if is_wide(case.distribution):
                return list(Loops(self.block).conditions(case.conditions))
        return case.conditions

    def _sample(self, distribution: Distribution, applies: sp.Basic, cpd: Cpd) -> Value:
        """As the base class's, but a long vector is one formula over the axis of its elements."""
        with suppress(Unalike):
            if _is_long(cpd) if distribution.size else is_wide(distribution):
                return self._in_loops(distribution, applies, cpd)
        value = super()._sample(distribution, applies, cpd)
        if not _is_long(cpd):
            return value
        vector = self.block.new("elements", axes_of_vector(len(value))[:1])
        for at, element in enumerate(value):
            self.block.set(vector.tensor[at], element)
        return (vector,)

    def _in_loops(self, whole: Distribution, applies: sp.Basic, cpd: Cpd) -> Value:
        outer, weight, part = Loops(self.block).arguments(whole)
        chosen = {axis: self.draws.position(rewritten(weight), axis) for axis in outer}
        row, column = axes_of_vector(whole.size or 1)
        self.draws.lane = (row,) if whole.size else ()
        try:
            if not whole.covariances:
                return super()._sample(part.substitute(chosen), applies, cpd)
            mean, root = rewritten(part.args[0]), self._root(part.args[1], cpd)
            noise = root * self.draws.normal().xreplace({row: column})
            noise = self.block.let("noise", (row,), noise.xreplace(chosen), "sum")
            return (self.draws.let(mean.xreplace(chosen) + noise),)
        finally:
            self.draws.lane = ()

    def _root(self, covariance: sp.Expr, cpd: Cpd) -> sp.Expr:
        """An entry of the covariance's Cholesky factor, which the prelude finds for every row of the CPD."""
        pairs = zip(self.positions(cpd.finite), cpd.shape, strict=True)
        axes = {place: Axis(f"parent {at}", count) for at, (place, count) in enumerate(pairs)}
        prelude, (row, column) = self.writer.start.sibling(), axes_of_vector(cpd.variable.size or 1)
        covariance = covariance.xreplace(axes)
        if not all(each.content or each in self.parameters for each in tensors_of(covariance)):
            raise Unalike
        with elimination(prelude, rewritten(covariance), row.size) as (each, at, pivot, weights):
            root = prelude.new("root", (*weights.index, column))
            # Rounding can leave a pivot of a singular covariance just below zero.
            sd = sp.sqrt(sp.Max(pivot, 0, evaluate=False))
            each.set(root.xreplace({column: at}), where(equal(row, at), 1, weights) * sd)
        self.writer.prelude += prelude.statements
        return root.xreplace({axis: place for place, axis in axes.items()})
