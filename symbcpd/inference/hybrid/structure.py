"""Which nodes a static question depends on, and which of those keep it from being conditionally Gaussian."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.affine import is_linear_gaussian
from symbcpd.inference.ancestry import closure
from symbcpd.inference.questions import Question, members
from symbcpd.network.graph import Network, Node

_MONOTONE = (sp.exp, sp.log, sp.tanh, sp.sinh, sp.asinh, sp.atan, sp.atanh, sp.erf, sp.erfc)
_NOT_LOG_CONCAVE = ("Mixture", "Density", "Cauchy", "StudentT")


def ancestors(network: Network, names: Iterable[str]) -> set[str]:
    return closure(names, lambda name: (each.name for each in network.nodes[name].parents))


def asked(question: Question) -> set[str]:
    return {name for target in question.targets for name in members(target)}


def pruned(network: Network, question: Question) -> Network:
    """Without the nodes that sum or integrate to 1."""
    kept = ancestors(network, [*asked(question), *question.observed, *question.soft])
    for name, node in network.nodes.items():
        if name in kept and node.input and name not in question.observed:
            raise ModelError(f"node {name!r} is an input, and the question depends on it. Give it a value.")
    return replace(network, nodes={name: node for name, node in network.nodes.items() if name in kept})


def with_inputs(network: Network, names: Collection[str]) -> Network:
    """With these nodes given, and their CPDs gone."""
    nodes = {
        name: replace(node, parents=(), cpd=None) if name in names else node
        for name, node in network.nodes.items()
    }
    return replace(network, nodes=nodes)


def unknown(network: Network, question: Question) -> list[Node]:
    """The nodes that are not finite, and that some case lacks where they are read or asked for."""
    needed = asked(question).union(each.name for node in network.nodes.values() for each in node.parents)
    lacking = (needed - {*question.observed}) | (needed & question.gaps)
    return [
        network.nodes[name] for name in network.order if name in lacking and not network.nodes[name].states
    ]


def obstacles(network: Network, question: Question) -> tuple[str, ...]:
    """Few unknown nodes of a pruned network such that, given them, the others are linear-Gaussian."""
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
    """Whether a hidden number is read by a mixture, a heavy tail or a function with several roots."""
    for node in network.nodes.values():
        hidden = [each for each in node.parents if each.name not in observed]
        symbols = {symbol for each in hidden if not each.states for symbol in each.symbols}
        if not (node.cpd and symbols):
            continue
        families = {row.family for row in getattr(node.cpd, "distributions", ())}
        if node.name in observed and (families & {*_NOT_LOG_CONCAVE} or any(each.states for each in hidden)):
            return True
        for part in (each for formula in node.cpd.formulas() for each in formula.atoms(sp.Function, sp.Pow)):
            is_monotone = not part.exp.is_even if part.is_Pow else isinstance(part, _MONOTONE)
            if part.free_symbols & symbols and not is_monotone:
                return True
    return False
