"""Rewriting a `Mixture` of Gaussians as a Gaussian with a hidden finite parent that selects the component."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy as sp

from symbcpd.network.cpds import Formulas
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian

Parts = list[tuple[sp.Expr, Distribution]]


def _parts(row: Distribution) -> Parts:
    """Each component with its weight, with nested mixtures flattened."""
    if not isinstance(row, Mixture):
        return [(sp.S.One, row)]
    pairs = zip(row.weights, row.components, strict=True)
    return [(weight * share, part) for weight, component in pairs for share, part in _parts(component)]


def _mixes_gaussians(node: Node) -> bool:
    rows = node.cpd.distributions if isinstance(node.cpd, Formulas) else ()
    has_mixture = any(isinstance(row, Mixture) for row in rows)
    return has_mixture and all(is_gaussian(part) for row in rows for _, part in _parts(row))


def _split(node: Node) -> tuple[Node, Node]:
    """The new selector node, and `node` as its child."""
    cpd: Any = node.cpd
    rows = [_parts(cpd.row(positions)) for positions in cpd.positions()]
    count = max(map(len, rows))
    rows = [row + [(sp.S.Zero, row[0][1])] * (count - len(row)) for row in rows]
    read = set().union(*(weight.free_symbols for row in rows for weight, _ in row))
    parents = tuple(each for each in cpd.parents if each.states or read.intersection(each.symbols))
    # No name of a user's has a backquote in it.
    selector = Node(
        f"component of `{node.name}`", "finite", tuple(map(Fraction, range(count))), parents=parents
    )
    weights = tuple(Categorical("Categorical", (tuple(weight for weight, _ in row),)) for row in rows)
    wider = (*cpd.parents, selector.lagged(0))
    components = Formulas(cpd.variable, wider, tuple(part for row in rows for _, part in row))
    return replace(selector, cpd=Formulas(selector.lagged(0), parents, weights)), replace(
        node, parents=wider, cpd=components
    )


def with_selectors(network: Network) -> Network:
    """The same distribution, in which no node is a mixture of Gaussians."""
    nodes = [
        each
        for node in network.nodes.values()
        for each in (_split(node) if _mixes_gaussians(node) else [node])
    ]
    return (
        network
        if len(nodes) == len(network.nodes)
        else replace(network, nodes={node.name: node for node in nodes})
    )
