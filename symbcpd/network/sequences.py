"""What belongs to a whole sequence, written as ordinary nodes: `static` ones, and the step number `t`."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError, located
from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import STEP, Network, Node
from symbcpd.network.language import DistributionReader
from symbcpd.network.variables import Variable

_CLOCK = Node(STEP, "count", counts_steps=True)


def rewritten(network: Network) -> dict[str, Node]:
    """The nodes as engines take them. A static one copies itself, and the step number is an input."""
    nodes, is_free = {}, STEP not in network.nodes and STEP not in network.parameters
    for name, node in network.nodes.items():
        with located(f"node {name!r}"):
            if is_free and any(STEP in cpd.names for _, cpd in node.cpds()):
                node = _reading_clock(node)
            nodes[name] = _copying(node, network.nodes) if node.static else node
    is_read = is_free and any(each.name == STEP for node in nodes.values() for each in node.parents)
    return nodes | {STEP: _CLOCK} if is_read else nodes


def _reading_clock(node: Node) -> Node:
    if node.static or (node.prior and STEP in node.prior.names):
        what = "a static node" if node.static else "a `prior`"
        raise ModelError(f"{what} belongs to no step, so it cannot use the step number t. Leave it out.")
    parent = _CLOCK.lagged(0)
    cpds = ((key, cpd) for key, cpd in node.cpds() if key != "prior")
    changes: dict[str, Any] = {key: replace(cpd, parents=(*cpd.parents, parent)) for key, cpd in cpds}
    return replace(node, parents=(*node.parents, parent), **changes)


def _copying(node: Node, nodes: Mapping[str, Node]) -> Node:
    """A static node as one that starts with its CPD, and then keeps its value."""
    if node.input:
        return node
    for parent in (each for each in node.parents if each.lag or not nodes[each.name].static):
        raise ModelError(
            f"it is static, but its parent {parent.label!r} belongs to a step. "
            "Give it only static parents, with no lag."
        )
    if node.prior is not None:
        raise ModelError("it is static, so its `cpd` is all that it needs. Remove `prior`.")
    if node.kind == "count":
        raise ModelError("a static node is finite or continuous, and this is a count. Give it `states`.")
    return replace(node, parents=(node.lagged(1), *node.parents), initial=node.cpd, cpd=_copy_of(node))


def _copy_of(node: Node) -> Cpd:
    own, before = node.lagged(0), node.lagged(1)
    if not node.states:
        return Formulas(own, (before,), (point_mass_at(before),))
    Cpd(own, (before,)).check_size()
    entries = np.where(np.eye(len(node.states), dtype=bool), np.array(Fraction(1)), np.array(Fraction(0)))
    entries.flags.writeable = False
    return TableCpd(own, (before,), entries)


def point_mass_at(*variables: Variable) -> Distribution:
    """At the value of a variable, or at the vector of the values of several."""
    symbols = [symbol for each in variables for symbol in each.symbols]
    is_scalar = len(variables) == 1 and variables[0].size is None
    return normal(symbols[0] if is_scalar else np.array(symbols, object), sp.S.Zero)


def normal(mean: Any, sd: sp.Expr) -> Distribution:
    """A Gaussian about an expression, or about an array of them."""
    return DistributionReader({"mean": mean, "sd": sd}, closed=True).read("Normal(mean, sd)")
