"""A diffuse start: the limit of a Gaussian start whose sd grows without bound."""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import numpy as np
import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.network.cpds import Formulas
from symbcpd.network.graph import Network
from symbcpd.network.sequences import normal
from symbcpd.network.variables import Variable

WIDE = 2**130
"""An sd at which the limit is reached to the last digit, for values up to 1e30."""


def is_diffuse(network: Network) -> bool:
    return any(node.initial == "diffuse" for node in network.nodes.values())


def refuse_diffuse(network: Network) -> None:
    """For what needs a distribution of the first steps."""
    for name in (name for name, node in network.nodes.items() if node.initial == "diffuse"):
        raise ModelError(
            f'node {name!r} starts as "diffuse", which is no distribution. Only exact inference and fits in '
            "floats take it. For samples, estimates, exports and the rest, give `initial` as a CPD."
        )


def widened(network: Network, sd: int | Fraction = WIDE) -> Network:
    """The network with Normal(0, sd) for each diffuse start."""
    nodes = dict(network.nodes)
    for name, node in network.nodes.items():
        if node.initial == "diffuse":
            nodes[name] = replace(node, initial=_start(name, node.size, sd))
    return replace(network, nodes=nodes)


@lru_cache(maxsize=1024)  # Plans are kept by CPD, so new values of the parameters derive nothing again.
def _start(name: str, size: int | None, sd: int | Fraction) -> Formulas:
    mean = sp.S.Zero if size is None else np.full(size, sp.S.Zero)
    return Formulas(Variable(name, "continuous", size=size), (), (normal(mean, sp.Rational(sd)),))
