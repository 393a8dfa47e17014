"""Ancestors and descendants in the graph, and guesses at which nodes are observed."""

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


def coupled(network: Network, name: str) -> list[Node]:
    """A stationary node's ancestors, with those of each like it that shares some. Parents come first."""
    group, is_finite = ancestors(network, [name]), bool(network.nodes[name].states)
    started = (x for x in network.nodes.values() if x.initial == "stationary" and bool(x.states) == is_finite)
    others = [ancestors(network, [node.name]) for node in started if _reads_others(node)]
    while joining := [other for other in others if other & group and not other <= group]:
        group = group.union(*joining)
    return [network.nodes[member] for member in network.order if member in group]


def _reads_others(node: Node) -> bool:
    return any(each.name != node.name for each in node.parents)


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
    """`usually_observed`, less the continuous states: nodes with a lagged parent and a child of their own."""
    nodes = (network.nodes[name] for name in _parents_of_others(network))
    states = {node.name for node in nodes if node.reach and not node.states and node.initial != "given"}
    return tuple(name for name in usually_observed(network) if name not in states)


def beyond_finite(network: Network, observed: Collection[str]) -> set[str]:
    """The nodes that the finite engine cannot handle: hidden ones that are not finite, and descendants."""
    hidden = (node for name, node in network.nodes.items() if name not in observed)
    return descendants(network, (node.name for node in hidden if node.input or not node.states))
