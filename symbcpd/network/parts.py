"""The parts of a dynamic network that are independent given what is observed. Their likelihoods multiply."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from symbcpd.network.ancestry import ancestors, linked
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations

# Each part has programs of its own, which cost more than a joint state of up to this size does.
_MOST_STATES_TOGETHER, _MOST_NUMBERS_TOGETHER = 256, 64


class Part(NamedTuple):
    """The nodes in `own`, in a network that has their other parents as inputs."""

    network: Network
    own: frozenset[str]
    observed: tuple[str, ...]

    def share(self, data: Observations) -> Observations:
        columns = {name: data.columns[name] for name in self.observed}
        return data._replace(columns=columns, incomplete=data.incomplete.intersection(columns))


def parts_of(
    network: Network, observed: Collection[str], incomplete: Collection[str], estimated: bool = False
) -> list[Part]:
    """Two or more parts, or none if the network is better solved whole.

    Where results are `estimated`, any two chains are better apart, since particles fail in many dimensions.
    """
    nodes = network.nodes
    known = {name for name in observed if nodes[name].input or not (name in incomplete or nodes[name].prior)}
    unknown = [node for name, node in nodes.items() if name not in known]
    if not network.dynamic or not (estimated or _is_large(unknown, nodes)):
        return []
    groups = linked((node.name for node in unknown), _families(network, known))
    chains = [group for group in groups if any(nodes[name].reach for name in group)]
    if len(chains if estimated else groups) < 2:
        return []
    others = {name for name, node in nodes.items() if not node.input}.difference(*groups)
    places, seen = {name: at for at, name in enumerate(nodes)}, set(observed)
    return [_part(network, group, places, seen) for group in (*groups, others) if group]


def _is_large(unknown: list[Node], nodes: Mapping[str, Node]) -> bool:
    """Whether the message between steps is, if it holds all of these nodes."""
    depth = defaultdict[str, int](int)
    for parent in (parent for node in nodes.values() for parent in node.parents):
        depth[parent.name] = max(depth[parent.name], parent.lag)
    states = prod(len(node.states) ** depth[node.name] for node in unknown if node.states)
    numbers = sum((node.size or 1) * depth[node.name] for node in unknown if not node.states)
    return states > _MOST_STATES_TOGETHER or numbers > _MOST_NUMBERS_TOGETHER


def _families(network: Network, known: set[str]) -> Iterator[set[str]]:
    """Nodes that must be in one part. A stationary start is derived from all ancestors, known or not."""
    for name, node in network.nodes.items():
        if node.initial == "stationary":
            yield ancestors(network, [name])
        else:
            yield {name, *(each.name for each in node.parents if each.name not in known)}


def _part(network: Network, own: set[str], places: dict[str, int], observed: set[str]) -> Part:
    nodes = {name: network.nodes[name] for name in own}
    used = {name for node in nodes.values() for _, cpd in node.cpds() for name in cpd.names}
    for name in {each.name for node in nodes.values() for each in node.parents} - own:
        nodes[name] = replace(network.nodes[name], parents=(), cpd=None, initial=None)
    nodes = {name: nodes[name] for name in sorted(nodes, key=places.__getitem__)}
    parameters = {name: network.parameters[name] for name in sorted(used) if name in network.parameters}
    seen = tuple(name for name in nodes if name in observed)
    return Part(replace(network, nodes=nodes, parameters=parameters), frozenset(own), seen)
