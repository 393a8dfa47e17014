"""Nodes and the network that they form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any, Literal

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import BOUND
from symbcpd.network.variables import Parameter, Variable
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.reader import suggestion

STEP = "t"
"""In formulas, the number of the step, counted from 0, unless a node or a parameter has this name."""


@dataclass(frozen=True, eq=False)
class Node(Variable):
    """A variable with its conditional distribution; an input has none.

    `initial` replaces `cpd` in the first `reach` steps, and depends only on parents that are not lagged. A
    node with lagged parents and no `initial` reads them, in the first step, from their `prior`s.
    """

    parents: tuple[Variable, ...] = ()
    cpd: Cpd | None = None
    initial: Cpd | Literal["stationary", "given", "diffuse"] | None = None
    prior: Cpd | None = None
    static: bool = False
    """Whether it has one value in a sequence. Its written CPD is then `initial`, and `cpd` copies it."""
    counts_steps: bool = False
    """Whether it is the input that holds `STEP`, which no user declares or supplies."""

    @property
    def input(self) -> bool:
        return self.cpd is None

    @property
    def reach(self) -> int:
        """The largest lag among the parents."""
        return max((parent.lag for parent in self.parents), default=0)

    @property
    def written(self) -> Cpd | None:
        """What a model file has under `cpd`."""
        return self.initial if self.static and isinstance(self.initial, Cpd) else self.cpd

    def as_written(self, key: str) -> str | None:
        """The key under which a model file has one of the `cpds`, if it does."""
        return {"initial": "cpd"}.get(key) if self.static else key

    def cpds(self) -> Iterator[tuple[str, Cpd]]:
        """Each CPD that was written for it, with its key: cpd, initial or prior."""
        for key in ("cpd", "initial", "prior"):
            if isinstance(found := getattr(self, key), Cpd):
                yield key, found


def place_of(name: str, key: str = "cpd") -> str:
    return f"node {name!r}" + ("" if key == "cpd" else f", {key}")


class Values(Mapping[sp.Basic, sp.Basic]):
    """Parameters' values as a substitution, which makes SymPy numbers only of the elements asked for."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.arrays = {p.symbol: p.value for p in parameters.values() if p.value is not None}

    def get(self, key: sp.Basic, default: Any = None) -> Any:
        base, index = (key.base, key.indices) if isinstance(key, sp.Indexed) else (key, ())
        array = self.arrays.get(base)
        if array is None or array.ndim != len(index) or not all(at.is_Integer for at in index):
            return default
        return symbolic(array[tuple(map(int, index))])

    def __getitem__(self, key: sp.Basic) -> sp.Basic:
        if (found := self.get(key)) is None:
            raise KeyError(key)
        return found

    def __iter__(self) -> Iterator[sp.Basic]:
        for symbol, array in self.arrays.items():
            yield from (symbol[index] if index else symbol for index in np.ndindex(array.shape))

    def __len__(self) -> int:
        return sum(array.size for array in self.arrays.values())


@dataclass(frozen=True, eq=False)
class Network:
    """A model. `notes` says, by a CPD's place, how its rows were rescaled; `source` is the model's file."""

    nodes: Mapping[str, Node]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    title: str = ""
    source: str = ""
    notes: Mapping[str, str] = field(default_factory=dict)
    plates: Any = None  # if the nodes are classes, their `Plates`

    def check_ground(self, question: str) -> None:
        """Refuse a question that has no answer for classes of nodes."""
        if self.plates:
            raise ModelError(
                f"a model with plates has no {question}. Use loglik, query, sample or fit; "
                "or ask the ground network, which unroll(data) gives."
            )

    def node(self, name: str) -> Node:
        if not isinstance(name, str) or name not in self.nodes:
            raise ModelError(
                f"the model has no node {name!r:.80}.{suggestion(str(name), self.nodes)} "
                f"Use one of {', '.join(self.nodes):.200}."
            )
        return self.nodes[name]

    @cached_property
    def dynamic(self) -> bool:
        return any(node.reach or node.static or node.counts_steps for node in self.nodes.values())

    @cached_property
    def counts_steps(self) -> bool:
        return STEP in self.nodes and self.nodes[STEP].counts_steps

    @cached_property
    def declared(self) -> Mapping[str, Node]:
        """The nodes that the model's author wrote."""
        return {name: node for name, node in self.nodes.items() if not node.counts_steps}

    @cached_property
    def has_densities(self) -> bool:
        """Whether some distribution is a user's own formula, which may or may not have mass 1."""
        cpds = (cpd for node in self.nodes.values() for _, cpd in node.cpds())
        return any(BOUND in row.expressions() for cpd in cpds for row in getattr(cpd, "distributions", ()))

    @cached_property
    def values(self) -> Values:
        return Values(self.parameters)

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The nodes of one time step in topological order: each after its parents."""
        within = {name: [p.name for p in node.parents if not p.lag] for name, node in self.nodes.items()}
        try:
            return tuple(TopologicalSorter(within).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise ModelError(
                f"node {cycle[1]!r}: its parents form the cycle {' -> '.join(cycle):.400}. "
                f"Remove one of these links, or lag it, as in {cycle[0]}[t-1]."
            ) from None

    @cached_property
    def declared_order(self) -> tuple[str, ...]:
        """The topological order that stays closest to the order in which the nodes were declared."""
        places, taken = {name: at for at, name in enumerate(self.nodes)}, []
        within = {name: [p.name for p in self.nodes[name].parents if not p.lag] for name in self.order}
        sorter = TopologicalSorter(within)
        sorter.prepare()
        ready: list[tuple[int, str]] = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heappush(ready, (places[name], name))
            taken.append(heappop(ready)[1])
            sorter.done(taken[-1])
        return tuple(taken)
