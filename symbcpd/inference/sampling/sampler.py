"""Ancestral sampling: a program draws each node given its parents, on finer grids where a `Density` fails."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import KEY, Arrays, Fault
from symbcpd.inference.sampling.drawing import Drawing, Value, elements_of
from symbcpd.inference.sampling.draws import GRIDS, ProgramDraws, SamplingGrid
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Statement, Tensor, t, where
from symbcpd.kernels.runners import Run, prepare
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations
from symbcpd.network.stationary import cpd_at
from symbcpd.network.variables import Variable

MAX_VALUES = 10**9
_CASES_AT_ONCE = 256
_MOST_NODES_IN_LANES = 32  # past this, vector code is no faster, and takes four times as long to compile
OFFSET = Tensor("offset", integer=True)
"""The number of rows before this sequence. A draw depends on its row's place in the whole sample."""
FAULT = Tensor("fault", integer=True)
"""The index in `_Writer.faults` of the first fault that occurred, or -1."""
FAULTY_STEP = Tensor("faulty step", integer=True)


class Sampler:
    """Draws from one network. It compiles when first used."""

    def __init__(self, network: Network, backend: str | None, threads: int | None) -> None:
        self.network, self.backend, self.threads = network, backend, threads
        self._runs: dict[SamplingGrid, tuple[Run, list[Fault]]] = {}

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
        nodes, parts = self.network.nodes, lengths
        if not self.network.dynamic:
            # Cases are independent, so they are dealt out to vector lanes and threads.
            rows = int(lengths.sum())
            step = _CASES_AT_ONCE if len(nodes) <= _MOST_NODES_IN_LANES else rows
            parts = np.diff(np.arange(0, rows, step), append=rows)
        offsets = np.cumsum(parts) - parts
        inputs = {KEY.name: np.full(len(parts), key), OFFSET.name: offsets}
        inputs |= {column_of(nodes[name]).name: column for name, column in supplied.items()}

        for grid in GRIDS:
            run, faults = self._run(grid)
            outputs = run(inputs, parts, self.threads)
            codes = outputs[FAULT.name]
            if codes.max() < 0:
                return {name: outputs[drawn(node).name] for name, node in nodes.items()}
            part = int(np.argmax(codes >= 0))
            fault = faults[codes[part]]
            if not fault.finer_grid_may_cure:
                break
        row = int(offsets[part] + outputs[FAULTY_STEP.name][part])
        with located(self.network.source):
            raise ModelError(f"{Observations({}, lengths).place(row)} of the sample: {fault.message}")

    def _run(self, grid: SamplingGrid) -> tuple[Run, list[Fault]]:
        if grid not in self._runs:
            writer = _Writer(self.network, grid)
            with located(self.network.source):
                program = writer.program()
            values = {tensor.name: array for tensor, array in writer.parameters.items()}
            self._runs[grid] = prepare(program, self.backend).bind(values), list(writer.faults)
        return self._runs[grid]


def drawn(variable: Variable) -> Tensor:
    column = column_of(variable)
    return Tensor(f"drawn {variable.name}", column.shape, integer=column.integer, rows=True)


def is_supplied(node: Node) -> bool:
    """Whether the user must give some of the node's values, since they have no distribution."""
    return node.input or node.initial == "given"


class _Writer:
    def __init__(self, network: Network, grid: SamplingGrid) -> None:
        self.network, self.grid = network, grid
        self.parameters: dict[Tensor, np.ndarray] = {}
        self.faults: dict[Fault, int] = {}
        self.start = Block()
        self.cpd_at = cache(partial(cpd_at, network, floats=True))

    def program(self) -> Program:
        self.start.set(FAULT[()], -1)
        self.start.set(FAULTY_STEP[()], 0)
        bodies: dict[Any, list[Statement]] = {}
        rows, nodes = [], self.network.nodes.values()
        for row in range(max(node.reach for node in nodes) + 1):
            key = (row == 0, *(self.cpd_at(name, row) for name in self.network.order))
            if key not in bodies:
                bodies[key] = _StepSampler(self, row, f"{len(bodies)}").statements()
            rows.append(bodies[key])
        return Program(
            parameters=list(self.parameters),
            inputs=[KEY, OFFSET, *(column_of(node) for node in nodes if is_supplied(node))],
            body=[*self.start.statements, Scan(rows[-1], first=rows[:-1])],
            outputs=[FAULT, FAULTY_STEP, *map(drawn, nodes)],
            name="sample",
        )


class _StepSampler(Drawing):
    """Writes the statements for one of the first steps, or for all that follow them."""

    def __init__(self, writer: _Writer, row: int, label: str) -> None:
        self.writer, self.row, self.label = writer, row, label
        draws = ProgramDraws(writer.start.sibling(), (KEY[()], OFFSET[()] + t), writer.grid)
        super().__init__(writer.network, draws, writer.parameters)
        self.values: dict[tuple[str, int], Value] = {}

    def statements(self) -> list[Statement]:
        for node in map(self.network.node, self.network.order):
            cpd = self.writer.cpd_at(node.name, self.row)
            label = f"{self.label} {node.name}"
            value = elements_of(column_of(node), t) if cpd is None else self.draw(cpd, label)
            self.values[node.name, 0] = value
            for place, element in zip(elements_of(drawn(node), t), value, strict=True):
                self.block.set(place, element)
        self.block.set(FAULTY_STEP[()], where(sp.Lt(FAULT[()], 0), t + 1, FAULTY_STEP[()]))
        return self.block.statements

    def value(self, variable: Variable) -> Value:
        if 0 < variable.lag <= self.row:
            return elements_of(drawn(variable), t - variable.lag)
        if (key := (variable.name, variable.lag)) not in self.values:
            prior: Any = self.writer.network.nodes[variable.name].prior
            self.values[key] = self.draw(prior, f"prior {variable.name}")
        return self.values[key]

    def demand(self, relation: sp.Basic, applies: sp.Basic, fault: Fault) -> None:
        code = self.writer.faults.setdefault(fault, len(self.writer.faults))
        found = where(applies, where(relation, -1, code), -1)
        self.block.set(FAULT[()], where(sp.Lt(FAULT[()], 0), found, FAULT[()]))
