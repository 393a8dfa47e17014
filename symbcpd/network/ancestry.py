"""Ancestors and descendants in the graph, and guesses at which nodes are observed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from symbcpd.network.graph import Network, Node


def closure(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """`names`, with every name that can be reached from them through `neighbours`."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += neighbours(name)
    return found


def linked(names: Iterable[str], families: Iterable[set[str]]) -> list[set[str]]:
    """The distinct groups that `names` are in, where each of `families` links its members."""
    neighbours, groups, seen = defaultdict[str, set[str]](set), [], set[str]()
    for family in families:
        for name in family:
            neighbours[name] |= family
    for name in (name for name in names if name not in seen):
        groups.append(closure([name], neighbours.__getitem__))
        seen |= groups[-1]
    return groups


def ancestors(network: Network, names: Iterable[str]) -> set[str]:
    """`names`, with all that they depend on at any lag."""
    return closure(names, lambda name: (parent.name for parent in network.nodes[name].parents))


def descendants(network: Network, names: Iterable[str]) -> set[str]:
    """`names`, with all that depends on them at any lag."""
    children: dict[str, list[str]] = {name: [] for name in network.nodes}
    for name, node in network.nodes.items():
        for parent in node.parents:
            children[parent.name].append(name)
    return closure(names, children.__getitem__)


def started_together(network: Network, finite: bool) -> list[list[Node]]:
    """The finite, or the other, stationary nodes with their ancestors, in groups that share none."""
    nodes, places = network.nodes, {name: at for at, name in enumerate(network.order)}
    started = [x for x, node in nodes.items() if node.initial == "stationary" and bool(node.states) == finite]
    groups = linked(started, (ancestors(network, [name]) for name in started))
    return [[nodes[name] for name in sorted(group, key=places.__getitem__)] for group in groups]


def _parents_of_others(network: Network) -> set[str]:
    return {each.name for node in network.nodes.values() for each in node.parents if each.name != node.name}


def usually_observed(network: Network) -> tuple[str, ...]:
    """A guess for when there is no data: inputs, "given" starts, nodes that are not finite, and leaves."""
    parents = _parents_of_others(network)

    def is_observed(node: Node) -> bool:
        is_sensor = node.name not in parents and any(each.name != node.name for each in node.parents)
        return is_sensor or not node.states or node.input or node.initial == "given"

    return tuple(name for name, node in network.nodes.items() if is_observed(node))


def guess_observed(network: Network) -> tuple[str, ...]:
    """`usually_observed`, less continuous nodes with a lag and a child, and an ARMA model's shocks."""
    nodes = (network.nodes[name] for name in _parents_of_others(network))
    states = {node.name for node in nodes if node.reach and not node.states and node.initial != "given"}
    started = (node for node in network.nodes.values() if node.initial == "stationary" and not node.states)
    states |= {each.name for node in started for each in node.parents if each.name != node.name}
    return tuple(name for name in usually_observed(network) if name not in states)


def beyond_finite(network: Network, observed: Collection[str]) -> set[str]:
    """The nodes that the finite engine cannot handle: hidden ones that are not finite, and descendants."""
    hidden = (node for name, node in network.nodes.items() if name not in observed)
    return descendants(network, (node.name for node in hidden if node.input or not node.states))
