"""Networks with the same distribution, in a form that the methods can take.

Hidden nodes without noise are substituted into their children, since they have no density to integrate.
A `Mixture` of Gaussians becomes a Gaussian with a hidden finite parent that selects the component.
A hidden Dirichlet becomes a function of Beta nodes, by stick breaking.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy as sp

from symbcpd.errors import LimitError
from symbcpd.inference.core.engine import Question
from symbcpd.inference.hybrid.structure import cutset, parents_of, pruned, refuse_partial, unknown
from symbcpd.network.cpds import Formulas, TableCpd
from symbcpd.network.distributions.base import Categorical, FamilyMember
from symbcpd.network.distributions.gaussians import DiagonalNormal
from symbcpd.network.distributions.mixtures import Mixture, components_of
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.symbolic.numbers import substitute, symbolic

_MOST_OPERATIONS = 40
_MOST_PASSES = 4  # along a chain of such nodes, a formula may double in each


def _formula(node: Node) -> dict[sp.Basic, sp.Basic] | None:
    """What each element of a node equals, if that is one short formula in parents that are not finite."""
    row = node.cpd.shared if isinstance(node.cpd, Formulas) and not node.cpd.finite else None
    if row is None or row.family != "Normal" or any(spread != 0 for spread in row.spreads):
        return None
    found = dict(zip(node.symbols, row.mean if node.size else [row.mean], strict=True))
    return found if all(sp.count_ops(each) <= _MOST_OPERATIONS for each in found.values()) else None


def _written_out(child: Node, node: Node, values: dict[sp.Basic, sp.Basic]) -> Node:
    """`child`, with `values` in place of its parent `node`, whose parents become its own."""
    cpd: Any = child.cpd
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


def _sticks(node: Node) -> list[Node]:
    """A Dirichlet node as a function of independent Beta nodes: the share that each takes of what is left."""
    cpd: Any = node.cpd
    sticks, elements, left = [], [], sp.S.One
    for at in range(len(node.symbols) - 1):
        stick = Node(f"share {at} of `{node.name}`", "continuous", parents=node.parents)
        shapes = ((row.weights[at], sp.Add(*row.weights[at + 1 :])) for row in cpd.distributions)
        rows = tuple(FamilyMember("Beta", pair) for pair in shapes)
        sticks.append(replace(stick, cpd=Formulas(stick.lagged(0), cpd.parents, rows)))
        elements.append(left * stick.symbol)
        left *= 1 - stick.symbol
    parents = tuple(stick.lagged(0) for stick in sticks)
    value = DiagonalNormal("Normal", ((*elements, left), (sp.S.Zero,) * len(node.symbols)))
    return [*sticks, replace(node, parents=parents, cpd=Formulas(cpd.variable, parents, (value,)))]


def with_sticks(network: Network, question: Question) -> Network:
    """The same distribution, without hidden Dirichlet nodes, which have no density in all their elements."""
    for node in unknown(pruned(network, question), question):
        rows = node.cpd.distributions if isinstance(node.cpd, Formulas) else ()
        if not any(part.on_simplex for row in rows for _, part in components_of(row)):
            continue
        refuse_partial({node.name} & {*question.observed})
        if not all(row.on_simplex for row in rows):
            raise LimitError(
                f"node {node.name!r} is hidden, and only sometimes a Dirichlet. Give it a value."
            )
        *selector, node = _split(node) if any(isinstance(row, Mixture) for row in rows) else [node]
        added = {each.name: each for each in (*selector, *_sticks(node))}
        network = replace(network, nodes={**network.nodes, **added})
    return network


def in_one_period(network: Network, question: Question) -> Network:
    """The same distribution, in which the density of a hidden angle is 0 outside of its support."""
    nodes = dict(network.nodes)
    for name, node in network.nodes.items():
        if name in question.observed or not isinstance(cpd := node.cpd, Formulas):
            continue
        if (rows := tuple(row.unrepeated() for row in cpd.distributions)) != cpd.distributions:
            nodes[name] = replace(node, cpd=replace(cpd, distributions=rows))
    return network if nodes == network.nodes else replace(network, nodes=nodes)


def with_selectors(network: Network) -> Network:
    """The same distribution, in which no node is a mixture of Gaussians."""
    groups = (_split(node) if _mixes_gaussians(node) else [node] for node in network.nodes.values())
    nodes = {node.name: node for group in groups for node in group}
    return network if len(nodes) == len(network.nodes) else replace(network, nodes=nodes)
