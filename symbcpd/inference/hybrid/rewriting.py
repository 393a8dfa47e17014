"""Networks with the same distribution, in a form that the methods can take.

Hidden nodes without noise are substituted into their children, since they have no density to integrate.
A `Mixture` of Gaussians becomes a Gaussian with a hidden finite parent that selects the component.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy as sp

from symbcpd.inference.core.engine import Question
from symbcpd.inference.hybrid.structure import cutset, parents_of, pruned
from symbcpd.network.cpds import Formulas, TableCpd
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.distributions.mixtures import Mixture, components_of
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.symbolic.numbers import substitute, symbolic

_MOST_OPERATIONS = 40
_MOST_PASSES = 4  # along a chain of such nodes, a formula may double in each


def _formula(node: Node) -> sp.Expr | None:
    """What a scalar node equals, if that is one short formula in parents that are not finite."""
    row = node.cpd.shared if isinstance(node.cpd, Formulas) and not node.cpd.finite else None
    if row is None or node.size or row.family != "Normal" or row.args[1] != 0:
        return None
    return row.args[0] if sp.count_ops(row.args[0]) <= _MOST_OPERATIONS else None


def _written_out(child: Node, node: Node, formula: sp.Expr) -> Node:
    """`child`, with `formula` in place of its parent `node`, whose parents become its own."""
    cpd: Any = child.cpd
    values: Any = {node.symbol: formula}
    parents = {each.name: each for each in (*cpd.parents, *node.parents) if each.name != node.name}
    if isinstance(cpd, TableCpd):
        entries = cpd.entries.copy()
        for row in cpd.formula_rows:
            entries[row] = [substitute(symbolic(entry), values) for entry in entries[row]]
        cpd = replace(cpd, entries=entries)
    else:
        cpd = replace(cpd, distributions=tuple(row.substitute(values) for row in cpd.distributions))
    return replace(child, parents=(*parents.values(),), cpd=replace(cpd, parents=(*parents.values(),)))


def inlined(network: Network, question: Question) -> Network:
    """The same joint distribution, in which no noise-free node of the cutset has children."""
    for _ in range(_MOST_PASSES):
        hidden = (node for node in network.nodes.values() if node.name not in question.observed)
        formulas = {node.name: formula for node in hidden if (formula := _formula(node)) is not None}
        cut = cutset(pruned(network, question), question) if formulas else ()
        if not (names := [name for name in cut if name in formulas]):
            break
        for name in names:
            if (formula := _formula(node := network.nodes[name])) is not None:
                children = (each for each in network.nodes.values() if name in parents_of(each))
                changed = {each.name: _written_out(each, node, formula) for each in children}
                network = replace(network, nodes={**network.nodes, **changed})
    return network


def _mixes_gaussians(node: Node) -> bool:
    rows = node.cpd.distributions if isinstance(node.cpd, Formulas) else ()
    has_mixture = any(isinstance(row, Mixture) for row in rows)
    return has_mixture and all(is_gaussian(part) for row in rows for _, part in components_of(row))


def _split(node: Node) -> tuple[Node, Node]:
    """The new selector node, and `node` as its child."""
    cpd: Any = node.cpd
    rows = [list(components_of(cpd.row(positions))) for positions in cpd.positions()]
    count = max(map(len, rows))
    rows = [row + [(sp.S.Zero, row[0][1])] * (count - len(row)) for row in rows]
    read = set().union(*(weight.free_symbols for row in rows for weight, _ in row))
    parents = tuple(each for each in cpd.parents if each.states or read.intersection(each.symbols))
    name = f"component of `{node.name}`"  # No name of a user's has a backquote in it.
    selector = Node(name, "finite", tuple(map(Fraction, range(count))), parents=parents)
    weights = tuple(Categorical("Categorical", (tuple(weight for weight, _ in row),)) for row in rows)
    wider = (*cpd.parents, selector.lagged(0))
    components = Formulas(cpd.variable, wider, tuple(part for row in rows for _, part in row))
    selector = replace(selector, cpd=Formulas(selector.lagged(0), parents, weights))
    return selector, replace(node, parents=wider, cpd=components)


def with_selectors(network: Network) -> Network:
    """The same distribution, in which no node is a mixture of Gaussians."""
    groups = (_split(node) if _mixes_gaussians(node) else [node] for node in network.nodes.values())
    nodes = {node.name: node for group in groups for node in group}
    return network if len(nodes) == len(network.nodes) else replace(network, nodes=nodes)
