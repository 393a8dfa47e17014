"""What the graph and the formulas say of a static query: which nodes matter, and which are not Gaussian."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import sympy as sp

from symbcpd.errors import LimitError, ModelError
from symbcpd.inference.core.engine import Question, members
from symbcpd.network.ancestry import ancestors
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import affine, is_linear_gaussian
from symbcpd.symbolic.functions import MONOTONE


def asked(question: Question) -> set[str]:
    """The nodes in the question's targets."""
    return {name for target in question.targets for name in members(target)}


def pruned(network: Network, question: Question) -> Network:
    """Only the ancestors of the targets and the evidence. The other, barren, nodes sum or integrate to 1."""
    kept = ancestors(network, [*asked(question), *question.observed, *question.soft])
    for name, node in network.nodes.items():
        if name in kept and node.input and name not in question.observed:
            raise ModelError(f"node {name!r} is an input, and the question depends on it. Give it a value.")
    return restricted(network, kept)


def restricted(network: Network, names: Collection[str]) -> Network:
    return replace(network, nodes={name: node for name, node in network.nodes.items() if name in names})


def with_inputs(network: Network, names: Collection[str]) -> Network:
    """The network with these nodes turned into inputs, which have no parents and no CPD."""
    inputs = {
        name: replace(network.nodes[name], parents=(), cpd=None) for name in network.nodes.keys() & names
    }
    return replace(network, nodes={**network.nodes, **inputs})


def parents_of(node: Node) -> set[str]:
    return {each.name for each in node.parents}


def elements(network: Network, names: Iterable[str]) -> list[tuple[str, int]]:
    """The name and position of each number in these nodes. Finite nodes have none."""
    nodes = (node for node in map(network.node, names) if not node.states)
    return [(node.name, at) for node in nodes for at in range(node.size or 1)]


def refuse_partial(names: Collection[str]) -> None:
    if names:
        raise LimitError(
            f"node {min(names)!r} is given in part, and only an exact method can integrate over the "
            "rest. Give all its elements, or none."
        )


def unknown(network: Network, question: Question) -> list[Node]:
    """The continuous and count nodes that are targets or parents, and that some case has no value for."""
    needed = asked(question).union(*map(parents_of, network.nodes.values()))
    lacking = (needed - {*question.observed}) | (needed & question.incomplete)
    return [node for node in map(network.node, network.order) if node.name in lacking and not node.states]


def cutset(network: Network, question: Question) -> tuple[str, ...]:
    """Some `unknown` nodes of a pruned network, such that given their values the others are linear-Gaussian.

    It is chosen greedily, and is empty for a conditional linear Gaussian network.
    """
    names = [node.name for node in unknown(network, question)]
    free = {name for name in names if (cpd := network.nodes[name].cpd) and is_linear_gaussian(cpd, set())}
    for node in network.nodes.values():
        if node.cpd and is_linear_gaussian(node.cpd, parents_of(node) & free):
            continue
        linear: set[str] = set()
        for parent in (each.name for each in node.parents if each.name in free):
            if node.cpd and is_linear_gaussian(node.cpd, linear | {parent}):
                linear.add(parent)
            else:
                free.remove(parent)
    return tuple(name for name in names if name not in free)


def may_have_several_peaks(network: Network, observed: Collection[str]) -> bool:
    """Whether a hidden number is read by a mixture, a heavy-tailed family or a non-monotone function."""
    for node, formulas, symbols in _readers(network, observed):
        is_not_log_concave = any(
            row.power_tails or row.family in ("Mixture", "Density", "Mass")
            for row in getattr(node.cpd, "distributions", ())
        )
        is_switched = any(each.states and each.name not in observed for each in node.parents)
        if node.name in observed and (is_not_log_concave or is_switched):
            return True
        for part in _parts(formulas, symbols, sp.Function, sp.Pow):
            if part.exp.is_even if part.is_Pow else not isinstance(part, MONOTONE):
                return True
        for part in _parts(formulas, symbols, sp.Add, sp.Mul):
            if any(part.count(x) > 1 and part.is_polynomial(x) and not affine(part, {x}) for x in symbols):
                return True
    return False


def may_lose_peak(network: Network, observed: Collection[str]) -> bool:
    """Whether a formula combines hidden numbers nonlinearly, or a hidden node's prior has several peaks."""
    for _, formulas, symbols in _readers(network, observed):
        for part in _parts(formulas, symbols, sp.Add, sp.Mul, sp.Pow):
            dependent = [each for each in part.args if each.free_symbols & symbols]
            if len(dependent) > 1 and (not part.is_Add or any(_parts(part, symbols, sp.Function, sp.Pow))):
                return True
    hidden = (node for name, node in network.nodes.items() if name not in observed)
    rows = (row for node in hidden for row in getattr(node.cpd, "distributions", ()))
    return any(row.family in ("Mixture", "Density", "Mass") for row in rows)


def _readers(network: Network, observed: Collection[str]) -> Iterator[tuple[Node, sp.Tuple, set[Any]]]:
    """Each node that has hidden continuous or count parents, with its formulas and their symbols."""
    for node in network.nodes.values():
        hidden = (each for each in node.parents if each.name not in observed and not each.states)
        if symbols := {symbol for each in hidden for symbol in each.symbols}:
            yield node, sp.Tuple(*node.cpd.formulas() if node.cpd else ()), symbols


def _parts(formula: sp.Basic, symbols: set[sp.Symbol], *kinds: type) -> Iterator[sp.Expr]:
    return (part for part in formula.atoms(*kinds) if part.free_symbols & symbols)
