"""Mixtures as hidden finite nodes, so that a kernel loops over the components and writes only one out."""

from collections.abc import Callable, Collection
from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy as sp

from symbcpd.network.cpds import Formulas, TableCpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network, Node
from symbcpd.network.variables import Variable, lowered
from symbcpd.symbolic.values import object_array

_FEWEST = 4  # components of each family, since the loop evaluates every family for every component


def without_counter(distribution: Distribution) -> tuple[sp.Expr, Distribution]:
    """A distribution as its *counter*, or 1, and the rest. A fit wraps each in a mixture of one component."""
    if isinstance(distribution, Mixture) and len(distribution.weights) == 1:
        return distribution.weights[0], distribution.components[0]
    return sp.S.One, distribution


def with_component_nodes(
    network: Network, observed: Collection[str], is_wide: Callable[[Distribution], bool]
) -> Network:
    """The network with a further parent for each observed mixture of many or of wide components."""
    nodes = dict(network.nodes)
    for node in (network.nodes[name] for name in observed if name in network.nodes):
        if _has_many_components(node, is_wide):
            nodes |= {each.name: each for each in _split(node)}
    return replace(network, nodes=nodes) if len(nodes) > len(network.nodes) else network


def _has_many_components(node: Node, is_wide: Callable[[Distribution], bool]) -> bool:
    cpd: Any = node.cpd
    rows: Any = cpd.distributions if isinstance(cpd, Formulas) else ()
    if not rows or not all(isinstance(row, Mixture) and len(row.weights) > 1 for row in rows):
        return False
    data = {symbol for parent in cpd.numeric for symbol in parent.symbols}
    if node.initial == "stationary" or any(parent.lag for parent in cpd.finite):
        return False
    if any(len(row.weights) != len(rows[0].weights) for row in rows):
        return False
    if data and any(weight.free_symbols & data for row in rows for weight in row.weights):
        return False
    parts = [without_counter(part)[1] for row in rows for part in row.components]
    return len(rows[0].weights) >= _FEWEST * len({part.family for part in parts}) or all(map(is_wide, parts))


def _split(node: Node) -> tuple[Node, Node]:
    """The node that chooses a component, and the mixture's own node given that."""
    cpd: Any = node.cpd
    rows = [cpd.row(positions) for positions in cpd.positions()]
    # No name of a user's holds a backquote.
    name, states = f"`component of {node.name}`", tuple(map(Fraction, range(len(rows[0].weights))))
    which = Variable(name, "finite", states)
    weights = object_array([lowered(weight) for row in rows for weight in row.weights])
    table = TableCpd(which, cpd.finite, weights.reshape(*cpd.shape, -1))
    given = Formulas(cpd.variable, (*cpd.parents, which), tuple(p for row in rows for p in row.components))
    chooser = Node(name, "finite", states, parents=cpd.finite, cpd=table)
    return chooser, replace(node, parents=(*node.parents, which), cpd=given)
