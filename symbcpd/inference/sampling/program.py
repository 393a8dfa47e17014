"""The program for ancestral sampling: it draws each node given its parents, step after step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import located
from symbcpd.inference.core.faults import Fault
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import KEY
from symbcpd.inference.sampling.densities import SamplingGrid
from symbcpd.inference.sampling.drawing import Drawing, Value, elements_of
from symbcpd.inference.sampling.draws import ProgramDraws
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Statement, Tensor, t, where
from symbcpd.network.graph import Network, Node
from symbcpd.network.stationary import cpd_at
from symbcpd.network.variables import Variable

OFFSET = Tensor("offset", integer=True)
"""The number of rows before this sequence. A draw depends on its row's place in the whole sample."""
FAULT = Tensor("fault", integer=True)
"""The index in `SamplerDerivation.faults` of the first fault that occurred, or -1."""
FAULTY_STEP = Tensor("faulty step", integer=True)
"""The step in which that fault occurred."""


@dataclass(frozen=True, eq=False)
class SamplerDerivation:
    """A sampling program, the arrays that it reads, and the faults that it can report."""

    program: Program
    parameters: dict[str, np.ndarray]
    faults: list[Fault]


def drawn(variable: Variable) -> Tensor:
    """The output that holds a node's sample."""
    column = column_of(variable)
    return Tensor(f"drawn {variable.name}", column.shape, integer=column.integer, rows=True)


def is_supplied(node: Node) -> bool:
    """Whether the user must give some of the node's values, since they have no distribution."""
    return node.input or node.initial == "given"


def derive(network: Network, grid: SamplingGrid) -> SamplerDerivation:
    """The network's sampling program, with each `Density` sampled on this grid."""
    with located(network.source):
        return _Writer(network, grid).derivation()


class _Writer:
    """Assembles the program from a `_StepSampler` for each distinct step."""

    def __init__(self, network: Network, grid: SamplingGrid) -> None:
        self.network, self.grid = network, grid
        self.parameters: dict[Tensor, np.ndarray] = {}
        self.faults: dict[Fault, int] = {}
        self.start = Block()
        nodes = network.nodes.values()
        self.reach = max(node.reach for node in nodes)
        self.cpds = {
            (node.name, row): cpd_at(network, node.name, row, floats=True)
            for node in nodes
            for row in range(self.reach + 1)
        }

    def derivation(self) -> SamplerDerivation:
        self.start.set(FAULT[()], -1)
        self.start.set(FAULTY_STEP[()], 0)
        bodies: dict[Any, list[Statement]] = {}
        rows = []
        for row in range(self.reach + 1):
            key = (row == 0, *(self.cpds[name, row] for name in self.network.order))
            if key not in bodies:
                bodies[key] = _StepSampler(self, row, f"{len(bodies)}").statements()
            rows.append(bodies[key])
        nodes = self.network.nodes.values()
        program = Program(
            parameters=list(self.parameters),
            inputs=[KEY, OFFSET, *(column_of(node) for node in nodes if is_supplied(node))],
            body=[*self.start.statements, Scan(rows[-1], first=rows[:-1])],
            outputs=[FAULT, FAULTY_STEP, *map(drawn, nodes)],
            name="sample",
        )
        values = {tensor.name: array for tensor, array in self.parameters.items()}
        return SamplerDerivation(program, values, list(self.faults))


class _StepSampler(Drawing):
    """Writes the statements for one of the first steps, or for all that follow them."""

    def __init__(self, writer: _Writer, row: int, label: str) -> None:
        self.writer, self.row, self.label = writer, row, label
        draws = ProgramDraws(writer.start.sibling(), (KEY[()], OFFSET[()] + t), writer.grid)
        super().__init__(writer.network, draws, writer.parameters)
        self.values: dict[tuple[str, int], Value] = {}

    def statements(self) -> list[Statement]:
        network = self.writer.network
        for node in map(network.node, network.order):
            cpd = self.writer.cpds[node.name, self.row]
            if cpd is None:
                value = elements_of(column_of(node), t)
            else:
                value = self.draw(cpd, f"{self.label} {node.name}")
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
