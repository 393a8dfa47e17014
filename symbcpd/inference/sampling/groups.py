"""The nodes that one program draws. A large network is drawn node by node, with a program for each form."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import located
from symbcpd.inference.sampling.drawing import bounds_of, coefficients_of
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.stationary import cpd_at

_MOST_NODES_TOGETHER = 32


def is_supplied(node: Node) -> bool:
    """Whether the user must give some of the node's values, since they have no distribution."""
    return node.input or node.initial == "given"


class NodeGroup:
    """Nodes in topological order. `steps` has their CPDs in each of the first steps, and then in the rest."""

    def __init__(self, network: Network, names: Sequence[str]) -> None:
        self.network, self.names = network, dict.fromkeys(names)
        nodes = [network.nodes[name] for name in names]
        rows = range(max(node.reach for node in nodes) + 1)
        self.steps = [
            tuple(cpd_at(network, name, row, floats=True, jointly=True) for name in names) for row in rows
        ]
        cpds = dict.fromkeys(x for each in (*self.steps, (node.prior for node in nodes)) for x in each if x)
        self.labels = {cpd: str(at) for at, cpd in enumerate(cpds)}
        self.parents = {x.name: None for cpd in cpds for x in cpd.parents if x.name not in self.names}
        self.sources = [*self.parents, *(node.name for node in nodes if is_supplied(node))]
        """The nodes whose columns the program takes."""
        self.parameters: dict[Tensor, np.ndarray] = {}
        self.readings: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def form(self) -> Hashable:
        """Equal for groups whose programs differ only in names. It fills `parameters` and `readings`."""
        places = {name: at for at, name in enumerate([*self.names, *self.sources])}
        columns = tuple((not x.states, x.size) for x in map(self.network.node, places))
        steps = tuple(tuple([x and self.labels[x] for x in cpds]) for cpds in self.steps)
        return columns, steps, tuple(self._read(cpd, places) for cpd in self.labels)

    def _read(self, cpd: Cpd, places: dict[str, int]) -> Hashable:
        parents, label = tuple((places[each.name], each.lag) for each in cpd.parents), self.labels[cpd]
        for reader in (bounds_of, coefficients_of):
            with located(f"node {cpd.variable.name!r}"):
                found, arrays = reader(label, self.network.values, cpd)
            self.readings[reader, label, cpd] = found
            self.parameters |= arrays
            if isinstance(found, Tensor):
                return parents, found
        symbols = (symbol for parent in cpd.numeric for symbol in parent.symbols)
        plain = {symbol: sp.Symbol(f"`{at}`") for at, symbol in enumerate(symbols)}
        forms = ((form.map(lambda x: x.xreplace(plain)), *own.items()) for form, own in found.cases.forms)
        return parents, found.cases.which, *forms


def groups_of(network: Network) -> list[NodeGroup]:
    """A group for each node, parents first; or just one, for a small network or one with feedback."""
    nodes = network.nodes
    # A value before the first step is drawn once, so only its own node's program can read it.
    shared = (x.lag and x.name != y.name for y in nodes.values() if not y.initial for x in y.parents)
    if len(nodes) > _MOST_NODES_TOGETHER and not any(shared):
        groups = {name: NodeGroup(network, [name]) for name in nodes}
        with suppress(CycleError):
            sorter = TopologicalSorter({name: group.parents for name, group in groups.items()})
            return [groups[name] for name in sorter.static_order()]
    return [NodeGroup(network, network.order)]
