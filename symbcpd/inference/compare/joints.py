"""The joint distribution of continuous nodes, given the finite nodes that they depend on. All is exact."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.divergence.gaussian.algebra import Normal
from symbcpd.divergence.signs import is_zero
from symbcpd.inference.core.engine import Evidence, Question, Target
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.network.ancestry import closure
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network
from symbcpd.network.linear_gaussian import linear
from symbcpd.network.observations import Observations

States = Mapping[str, int]
"""The position of each finite node's state."""
Known = Mapping[sp.Basic, sp.Basic]
"""The observed value of each element of the other nodes, by its symbol."""
_NOTHING = Evidence(Observations({}, np.ones(1, np.int64)), {}, single=True)


class NotGaussian(Exception):
    """The node of this name is not linear-Gaussian."""


def exact_joints(network: Network, targets: Iterable[Target]) -> Mapping[Any, np.ndarray]:
    """The table of each tuple of finite nodes, in fractions."""
    question = Question(tuple(dict.fromkeys(targets)), (), exact=True)
    return {
        key: table[0]
        for key, table in VariableElimination(network, question, Settings())(_NOTHING).nodes.items()
    }


def up_to_finite(network: Network, names: Iterable[str]) -> set[str]:
    """`names`, with all that they depend on through nodes that are not finite."""
    nodes = network.nodes
    return closure(
        names, lambda name: () if nodes[name].states else (each.name for each in nodes[name].parents)
    )


def row_of(network: Network, name: str, states: States, known: Known) -> Distribution:
    cpd: Any = network.nodes[name].cpd
    return cpd.row([states[each.name] for each in cpd.finite]).substitute(network.values).substitute(known)


def gaussian_joint(network: Network, names: Sequence[str], states: States, known: Known) -> Normal:
    """The elements of `names` in one vector, given `states` and what is `known`; or `NotGaussian`."""
    nodes = network.nodes
    observed = [
        name for name, node in nodes.items() if not node.states and not known.keys().isdisjoint(node.symbols)
    ]
    hidden = {each for node in nodes.values() if not node.states for each in node.symbols} - known.keys()
    relevant = up_to_finite(network, [*names, *observed])
    means: dict[sp.Basic, sp.Expr] = {}
    covariance: dict[sp.Basic, dict[sp.Basic, sp.Expr]] = {}
    for node in (nodes[name] for name in network.order if name in relevant and not nodes[name].states):
        if hidden.isdisjoint(each for member in (node, *node.parents) for each in member.symbols):
            continue
        if node.input or (parts := linear(row_of(network, node.name, states, known), hidden)) is None:
            raise NotGaussian(node.name)
        for at, (symbol, terms) in enumerate(zip(node.symbols, parts.means, strict=True)):
            weights = [(parent, weight) for parent, weight in terms.items() if parent is not None]
            noise = dict(zip(node.symbols, parts.covariance[at], strict=True))
            means[symbol] = terms.get(None, 0) + sp.Add(*(weight * means[each] for each, weight in weights))
            covariance[symbol] = {}
            for other in means:  # itself comes last, when its covariances with the others are in
                shared = sp.Add(*(weight * covariance[each][other] for each, weight in weights))
                covariance[symbol][other] = covariance[other][symbol] = shared + noise.get(other, 0)
    for seen in (each for each in list(means) if each in known):
        column, innovation = dict(covariance[seen]), known[seen] - means[seen]
        for first in () if is_zero(column[seen]) else means:
            gain = column[first] / column[seen]
            means[first] += gain * innovation
            covariance[first] = {
                other: _short(own - gain * column[other]) for other, own in covariance[first].items()
            }
    wanted = [each for name in names for each in nodes[name].symbols if each not in known]
    rows = [[covariance[first][second] for second in wanted] for first in wanted]
    return Normal(sp.ImmutableMatrix([means[each] for each in wanted]), sp.ImmutableMatrix(rows))


def _short(value: sp.Expr) -> sp.Expr:
    return sp.factor(value) if value.free_symbols else value
