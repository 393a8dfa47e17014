"""The joint moments of continuous nodes, as those of one more node that stacks their values."""

from dataclasses import replace
from typing import Any

from symbcpd.inference.core.engine import Target
from symbcpd.inference.core.results import Answer
from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network, Node
from symbcpd.network.sequences import point_mass_at
from symbcpd.network.variables import Variable


def with_stacked_nodes(network: Network, targets: tuple[Target, ...]) -> tuple[Network, dict[Target, Target]]:
    """The network with a node for each joint that has no finite node, and what stands for each target."""
    names, added = dict(zip(targets, targets, strict=True)), {}
    for target in (each for each in targets if each and not isinstance(each, str)):
        parents = tuple(network.node(name).lagged(0) for name in target)
        if len(set(target)) == len(target) and not any(each.states for each in parents):
            size = sum(each.size or 1 for each in parents)
            # No name of a user's holds a backquote.
            own = Variable(
                f"`{'`, `'.join(target)}`", "continuous", size=size if size > 1 else parents[0].size
            )
            cpd = Formulas(own, parents, (point_mass_at(*parents),))
            names[target], added[own.name] = (
                own.name,
                Node(own.name, own.kind, None, own.size, 0, parents, cpd),
            )
    return replace(network, nodes={**network.nodes, **added}) if added else network, names


def renamed(answer: Answer, names: dict[Target, Target]) -> Answer:
    """The answer with its results under the targets that were asked for."""

    def by_target(found: Any) -> dict[Any, Any]:
        return {target: found[name] for target, name in names.items() if name in found}

    accuracy = answer.accuracy and answer.accuracy._replace(nodes=by_target(answer.accuracy.nodes))
    return answer._replace(nodes=by_target(answer.nodes), accuracy=accuracy)
