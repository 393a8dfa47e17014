"""What the graph and the formulas say of a static query: which nodes matter, and which are not Gaussian."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import sympy as sp

from symbcpd.errors import ModelError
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
    nodes = {
        name: replace(node, parents=(), cpd=None) if name in names else node
        for name, node in network.nodes.items()
    }
    return replace(network, nodes=nodes)


def unknown(network: Network, question: Question) -> list[Node]:
    """The continuous and count nodes that are targets or parents, and that some case has no value for."""
    needed = asked(question).union(each.name for node in network.nodes.values() for each in node.parents)
    lacking = (needed - {*question.observed}) | (needed & question.incomplete)
    return [
        network.nodes[name] for name in network.order if name in lacking and not network.nodes[name].states
    ]


def cutset(network: Network, question: Question) -> tuple[str, ...]:
    """Some `unknown` nodes of a pruned network, such that given their values the others are linear-Gaussian.

    It is chosen greedily, and is empty for a conditional linear Gaussian network.
    """
    names = [node.name for node in unknown(network, question)]
    free = {name for name in names if (cpd := network.nodes[name].cpd) and is_linear_gaussian(cpd, set())}
    for node in network.nodes.values():
        linear: set[str] = set()
        for parent in (each.name for each in node.parents if each.name in free):
            if node.cpd and is_linear_gaussian(node.cpd, linear | {parent}):
                linear.add(parent)
            else:
                free.remove(parent)
    return tuple(name for name in names if name not in free)


def may_have_several_peaks(network: Network, observed: Collection[str]) -> bool:
    """Whether a hidden number is read by a mixture, a heavy-tailed family or a non-monotone function."""
    for node, symbols in _readers(network, observed):
        is_not_log_concave = any(
            row.entry.power_tails if row.entry else row.family in ("Mixture", "Density")
            for row in getattr(node.cpd, "distributions", ())
        )
        is_switched = any(each.states and each.name not in observed for each in node.parents)
        if node.name in observed and (is_not_log_concave or is_switched):
            return True
        for part in _parts(node, symbols, sp.Function, sp.Pow):
            if part.exp.is_even if part.is_Pow else not isinstance(part, MONOTONE):
                return True
        for part in _parts(node, symbols, sp.Add, sp.Mul):
            if any(part.count(x) > 1 and part.is_polynomial(x) and not affine(part, {x}) for x in symbols):
                return True
    return False


def is_curved(network: Network, observed: Collection[str]) -> bool:
    """Whether a formula combines hidden numbers nonlinearly, which may give several solutions."""
    for node, symbols in _readers(network, observed):
        for part in _parts(node, symbols, sp.Add, sp.Mul, sp.Pow):
            dependent = [each for each in part.args if each.free_symbols & symbols]
            if len(dependent) > 1 and (not part.is_Add or any(_parts_of(part, symbols, sp.Function, sp.Pow))):
                return True
    return False


def has_mixed_prior(network: Network, observed: Collection[str]) -> bool:
    """Whether a hidden node's own density may have several peaks."""
    hidden = (node for name, node in network.nodes.items() if name not in observed)
    rows = (row for node in hidden for row in getattr(node.cpd, "distributions", ()))
    return any(row.family in ("Mixture", "Density") for row in rows)


def _readers(network: Network, observed: Collection[str]) -> Iterator[tuple[Node, set[sp.Symbol]]]:
    """Each node that has hidden continuous or count parents, with those parents' symbols."""
    for node in network.nodes.values():
        hidden = (each for each in node.parents if each.name not in observed and not each.states)
        if symbols := {symbol for each in hidden for symbol in each.symbols}:
            yield node, symbols


def _parts(node: Node, symbols: set[sp.Symbol], *kinds: type) -> Iterator[sp.Expr]:
    for formula in node.cpd.formulas() if node.cpd else ():
        yield from _parts_of(formula, symbols, *kinds)


def _parts_of(formula: sp.Expr, symbols: set[sp.Symbol], *kinds: type) -> Iterator[sp.Expr]:
    return (part for part in formula.atoms(*kinds) if part.free_symbols & symbols)
