"""Substituting hidden nodes without noise into their children, since they have no density to integrate."""

from dataclasses import replace
from typing import Any

import sympy as sp

from symbcpd.inference.core.engine import Question
from symbcpd.inference.hybrid.structure import cutset, pruned
from symbcpd.network.cpds import Formulas, TableCpd
from symbcpd.network.graph import Network, Node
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
            formula = _formula(node := network.nodes[name])
            if formula is None:
                continue
            children = [each for each in network.nodes.values() if name in {p.name for p in each.parents}]
            changed = {each.name: _written_out(each, node, formula) for each in children}
            network = replace(network, nodes={**network.nodes, **changed})
    return network
