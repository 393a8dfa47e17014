"""Any measure between two static networks.

p/q depends only on the families of the nodes whose CPDs differ, so the divergence is that between the two
joint distributions of those families: a table of masses, with a Gaussian in each cell if some are continuous.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import sympy as sp

from symbcpd.divergence.comparisons import Comparison, Masses, Union, measured
from symbcpd.divergence.gaussian.comparisons import compared_gaussians
from symbcpd.divergence.measures import CROSS_ENTROPY, KL, Measure
from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.errors import LimitError
from symbcpd.inference.compare import network_kl
from symbcpd.inference.compare.joints import exact_joints, gaussian_joint, up_to_finite
from symbcpd.network.graph import Network
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import spell

_MAX_CELLS, _MAX_GAUSSIANS = 2**14, 2**10


def network_divergence(measure: Measure, p: Network, q: Network, request: PrecisionRequest) -> Divergence:
    """Both must be static, with the same nodes and states in any order."""
    if measure is KL:
        return network_kl.network_kl(p, q, request)
    network_kl.check_alike(p, q)
    if measure is CROSS_ENTROPY:
        return network_kl.network_cross_entropy(p, q, request)
    differing = network_kl.differing_nodes(p, q)
    families = {
        each.name
        for net in (p, q)
        for name in differing
        for each in (net.nodes[name], *net.nodes[name].parents)
    }
    finite = sorted(name for net in (p, q) for name in up_to_finite(net, families) if p.nodes[name].states)
    finite, continuous = list(dict.fromkeys(finite)), sorted(families - set(finite))
    if not differing:
        return exactly(sp.S.Zero, request, network_kl.SAME)
    cells = prod(len(p.nodes[name].coordinates) for name in finite)
    if continuous and cells > _MAX_GAUSSIANS:
        raise LimitError(
            f"the nodes that differ depend on {cells:,} joint states of finite nodes, past the limit of "
            f"{_MAX_GAUSSIANS:,} for this measure. Use `kl`, or compare smaller networks."
        )
    if cells > _MAX_CELLS:
        from symbcpd.inference.compare.elimination import FiniteNetworks

        return measured(measure, FiniteNetworks(p, q, finite, request), request)
    if continuous:
        return measured(measure, Union(list(_gaussians(p, q, finite, continuous, request))), request)

    def place(index: tuple[int, ...]) -> str:
        return ", ".join(
            f"{name}={p.nodes[name].shown_states[at]}" for name, at in zip(finite, index, strict=True)
        )

    return measured(measure, Masses(_cells(p, q, finite), request, place), request)


def _positions(p: Network, q: Network, name: str) -> list[int]:
    """The position in q of each state of a node in p."""
    return [q.nodes[name].index(spell(state)) for state in p.nodes[name].states or ()]


def _cells(p: Network, q: Network, names: Sequence[str]) -> Shares[tuple[int, ...]]:
    """The mass in p and in q of each joint state, by its positions in p."""
    if not names:
        return Shares([((), ComponentWeights(sp.S.One, sp.S.One))])
    own, other = (exact_joints(each, [tuple(names)])[tuple(names)] for each in (p, q))
    other = other[np.ix_(*(_positions(p, q, name) for name in names))]
    cells = ((index, mass, other[index]) for index, mass in np.ndenumerate(own))
    return Shares((at, ComponentWeights(symbolic(a), symbolic(b))) for at, a, b in cells if a != 0 or b != 0)


def _gaussians(
    p: Network, q: Network, finite: list[str], continuous: list[str], request: PrecisionRequest
) -> Iterator[Comparison]:
    for index, share in _cells(p, q, finite).items():
        request.deadline.check()
        in_p = dict(zip(finite, index, strict=True))
        in_q = {name: _positions(p, q, name)[at] for name, at in in_p.items()}
        sides = (p, in_p, ComponentWeights(p=share.p)), (q, in_q, ComponentWeights(q=share.q))
        parts = (
            (gaussian_joint(net, continuous, states, {}), w) for net, states, w in sides if w.p + w.q != 0
        )
        yield compared_gaussians(Shares(parts), request)
