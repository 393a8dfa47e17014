"""The ground network: a node such as `Ability[ann]` for each member of each class."""

import math
import re
from collections.abc import Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.network.cpds import Cpd
from symbcpd.network.entries import EntryReader
from symbcpd.network.graph import Network, Node
from symbcpd.network.layout import Layout, plain
from symbcpd.network.plates.reading import each_formula
from symbcpd.network.plates.structure import TOP, Population
from symbcpd.network.unrolling import MAX_NODES
from symbcpd.network.variables import Variable
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import lagged_name
from symbcpd.symbolic.trees import call, joined, number, substituted

MAX_ROWS = 2**16
_AWKWARD = re.compile(r"^\s*t\s*($|[-+−])|[]`['\\]")  # labels that would read as a lag, or end a name


def _spelled(label: Hashable) -> str:
    text = str(label)
    return repr(text).replace("`", r"\x60").replace("[", r"\x5b") if _AWKWARD.search(text) else text


def ground_names(population: Population, name: str) -> list[str]:
    """The name that a node or a parameter has for each member of its plate."""
    if (plate := population.plates.home[name]) == TOP:
        return [name]
    return [f"{name}[{_spelled(label)}]" for label in population.labels[plate]]


def ground_size(network: Network, population: Population) -> int:
    plates = population.plates
    return sum(population.size(plates.home[name]) for name in network.nodes if name not in plates.aggregates)


def grounded(network: Network, population: Population) -> Layout:
    """The layout of the ground network."""
    if (size := ground_size(network, population)) > MAX_NODES:
        raise LimitError(
            f"that makes {size:,} nodes, past the limit of {MAX_NODES:,}. Unroll fewer rows, or give the "
            "data to `loglik`, `query` or `fit`."
        )
    plates, parameters, nodes = population.plates, {}, dict[str, Any]()
    grounder = _Grounder(network, population)
    for name, given in plates.classes["parameters"].items():
        if name not in plates.own_values:
            parameters[name] = given
            continue
        for each, value in zip(grounder.names(name), population.own_values(name), strict=True):
            parameters[each] = given if value is None else given | {"value": value}
    for name in plates.classes["nodes"]:
        if name not in plates.aggregates:
            nodes |= grounder.members(network.nodes[name])
    kept = {key: value for key, value in plates.classes.items() if key != "parameters"}
    return kept | ({"parameters": parameters} if parameters else {}) | {"nodes": nodes}


class _Grounder:
    def __init__(self, network: Network, population: Population) -> None:
        self._network, self._population, self._plates = network, population, population.plates
        self.names = cache(lambda name: ground_names(population, name))
        self._below = cache(self._members_below)

    def _members_below(self, name: str) -> list[np.ndarray]:
        owners = self._population.below(name)
        counts = np.bincount(owners, minlength=self._population.size(self._plates.home[name]))
        return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])

    def _name(self, name: str, plate: str, member: int) -> str:
        return self.names(name)[self._population.of(plate, self._plates.home[name])[member]]

    def members(self, node: Node) -> dict[str, Any]:
        given = dict(self._plates.classes["nodes"][node.name])
        given |= {"states": plain(node.states)} if node.states else {"size": node.size} if node.size else {}
        if node.cpd is None:
            return dict.fromkeys(self.names(node.name), given)
        plate, aggregates = self._plates.home[node.name], self._plates.aggregates
        # A static node's copy of itself, and the step number, are added again when the ground node is read.
        parents = [
            each
            for each in node.parents
            if each.name in self._plates.classes["nodes"] and not (given.get("static") and each.lag)
        ]
        direct = [each for each in parents if each.name not in aggregates]
        used = {each for _, cpd in node.cpds() for each in cpd.names}
        renamed = [node.name, *(each.name for each in direct), *self._plates.own_values.keys() & used]
        frames = {"cpd": parents, "initial": [each for each in parents if not each.lag], "prior": []}
        frames = {key: frame for key, frame in frames.items() if key in given}
        rows = {
            key: self._rows(node, frame, given[key])
            for key, frame in frames.items()
            if len(direct) < len(parents)
        }
        found = {}
        for member, name in enumerate(self.names(node.name)):
            values = {each: SyntaxTree("quoted", self._name(each, plate, member)) for each in renamed}
            own = {each.label: lagged_name(values[each.name].text, each.lag) for each in direct}
            values |= {label: SyntaxTree("quoted", text) for label, text in own.items()}
            read: dict[str, Variable] = {}
            for parent in (each for each in parents if each.name in aggregates):
                values[parent.label] = self._aggregate(parent, member, read)
            read = {label: each for label, each in read.items() if label not in own.values()}
            finite = [len(each.states) for each in read.values() if each.states]
            if (
                finite
                and math.prod(finite) * math.prod(len(each.states or [0]) for each in direct) > MAX_ROWS
            ):
                raise LimitError(
                    f"node {name!r} aggregates {len(finite):,} finite nodes, so its ground table has over "
                    f"{MAX_ROWS:,} rows, the limit. Observe all of those classes, or use fewer members."
                )
            found[name] = given | ({"parents": [*read, *own.values()]} if parents else {})
            for key in frames:
                written = each_formula(rows.get(key) or given[key], partial(substituted, values=values))
                if rows.get(key):
                    axes = [
                        each for each in read.values() if key == "cpd" or (key == "initial" and not each.lag)
                    ]
                    written = written * math.prod(len(each.states or [0]) for each in axes)
                found[name][key] = written
        return found

    def _rows(self, node: Node, parents: list[Variable], written: Any) -> list[Any] | None:
        """A CPD's rows in order, to repeat for the states of aggregated nodes; None if one serves for all."""
        reader = EntryReader(frame := Cpd(node.lagged(0), tuple(parents)), self._network, "probabilities")
        if isinstance(written, dict) and not frame.finite and node.states:
            keyed = {node.find(state): entry for state, entry in written.items()}
            return [[keyed.get(at, 0) for at in range(len(node.states))]]
        if isinstance(written, str) and written in self._network.parameters and frame.finite and node.states:
            places = (", ".join(map(str, each)) for each in frame.positions())
            return [f"`{written}`[{place}]" for place in places]
        if reader.is_entry(written):
            return None
        return reader.keyed(written) if isinstance(written, dict) else reader.flattened(written)

    def _aggregate(self, whole: Variable, member: int, read: dict[str, Variable]) -> SyntaxTree:
        """One member's aggregate, written out. `read` gains each node that it reads, by its label."""
        function, plate, argument, formula, parents = self._plates.aggregates[name := whole.name]
        below, terms = self._below(name)[member].tolist(), []
        if formula == 1 and function == "count":
            return number(len(below))
        for each in below:
            names = {parent: lagged_name(self._name(parent, plate, each), whole.lag) for parent in parents}
            read |= {names[parent]: self._network.nodes[parent].lagged(whole.lag) for parent in parents}
            terms.append(substituted(argument, {key: SyntaxTree("quoted", to) for key, to in names.items()}))
        if function in ("max", "min"):
            return call(function.title(), *terms)
        total = SyntaxTree("sum", "", (number(0), *terms), ("+",) * len(terms)) if terms else number(0)
        return joined(total, "/", number(len(terms))) if function == "mean" else total
