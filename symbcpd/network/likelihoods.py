"""Emissions that the caller supplies, as one more observed child of a finite node."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.network.cpds import Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.graph import Network, Node
from symbcpd.network.variables import Variable

SUPPLIED = "LogLikelihoods"


@dataclass(frozen=True, eq=False)
class LogLikelihoods:
    """Data for a finite node that stays hidden: `values[t, k]` is log p(what step t shows | state k).

    So any model of your own, such as a neural network, can supply the emissions. A value may be -inf, and a
    step is missing if all its values are NaN.

    >>> import symbcpd as sc
    >>> seen = LogLikelihoods(np.log([[0.9, 0.2], [0.9, 0.2]]))
    >>> sc.load("umbrella").smooth({"Rain": seen})["Rain"].probabilities[:, 0].round(3)
    array([0.883, 0.883])
    """

    values: Any
    """An array of shape (steps, states), or anything that NumPy or PyTorch can make one of."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self.values.detach().cpu().double() if hasattr(self.values, "detach") else self.values
        try:
            return np.asarray(values, dtype)
        except ValueError:
            raise DataError(
                "its log-likelihoods are no array of shape (steps, states). "
                "For several sequences, join their rows and add lengths=."
            ) from None


def weighed_by(variable: Variable) -> Variable | None:
    """The finite node whose log-likelihoods this one's values are, if they are."""
    shared = getattr(getattr(variable, "cpd", None), "shared", None)
    return (
        variable.parents[0] if isinstance(variable, Node) and shared and shared.family == SUPPLIED else None
    )


def with_likelihoods(network: Network, names: tuple[str, ...]) -> Network:
    """The network with a child for the log-likelihoods of each of these nodes."""
    nodes = dict(network.nodes)
    for node in map(network.node, names):
        if not node.states or node.input or node.initial == "given":
            raise DataError(
                f"node {node.name!r} cannot take LogLikelihoods, which are for a finite node that may be "
                "hidden. Give it its values."
            )
        # No name of a user's holds a backquote.
        own, parents = (
            Variable(f"log-likelihoods of `{node.name}`", "continuous", size=len(node.states)),
            (node.lagged(0),),
        )
        cpd = Formulas(own, parents, (Distribution(SUPPLIED, ()),))
        nodes[own.name] = Node(own.name, own.kind, size=own.size, parents=parents, cpd=cpd)
    return replace(network, nodes=nodes) if len(nodes) > len(network.nodes) else network


def without_likelihoods(network: Network) -> Network:
    nodes = {name: node for name, node in network.nodes.items() if not weighed_by(node)}
    return replace(network, nodes=nodes) if len(nodes) < len(network.nodes) else network


def given_as_likelihoods(data: Any) -> tuple[str, ...]:
    """The names under which a mapping holds `LogLikelihoods`."""
    pairs = data.items() if isinstance(data, Mapping) else ()
    return tuple(name for name, column in pairs if isinstance(column, LogLikelihoods))
