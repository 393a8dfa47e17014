"""The mutual information of one continuous or count node Z, of any distribution, and finite nodes F.

With all other hidden nodes finite, p(f, z, evidence) is a sum of formulas in z. So the information is
the sum over f of the integral of p(f, z) log(p(f, z)/p(z)), plus the entropy of F.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import prod

import sympy as sp
from flint import arb

from symbcpd.divergence.integrands.base import Mass, Term
from symbcpd.divergence.integrands.log_ratios import LOG_RATIO
from symbcpd.divergence.result import Divergence, PrecisionRequest, TrialValue, refine
from symbcpd.divergence.scalar import Intervals
from symbcpd.divergence.shapes import log_pieces_of, smooth_intervals
from symbcpd.divergence.shares import ComponentWeights, components, require_numbers
from symbcpd.inference.compare.joints import Known, States, row_of
from symbcpd.network.graph import Network

_MAX_STATES = 256
_ONE = sp.S.One


def by_quadrature(
    network: Network,
    groups: Sequence[list[str]],
    hidden: set[str],
    relevant: set[str],
    states: States,
    known: Known,
    request: PrecisionRequest,
) -> Divergence | None:
    """None unless one group is the only hidden node that is not finite, and a scalar."""
    nodes = network.nodes
    finite = sorted(name for name in hidden if nodes[name].states)
    alone, group = sorted(groups, key=lambda names: any(nodes[name].states for name in names))
    sizes = [len(nodes[name].coordinates) for name in finite]
    if (
        hidden - {*finite} != {*alone}
        or len(alone) > 1
        or not {*group} <= {*finite}
        or prod(sizes) > _MAX_STATES
    ):
        return None
    if (node := nodes[alone[0]]).size or any(nodes[name].input for name in hidden):
        return None
    by_state = defaultdict(list)
    for index in product(*map(range, sizes)):
        here = {**states, **dict(zip(finite, index, strict=True))}
        factors = []
        for other in (nodes[name] for name in sorted(relevant - {node.name}) if not nodes[name].input):
            value = sp.Integer(here[other.name]) if other.states else other.value
            value = [known[each] for each in value] if other.size else known.get(value, value)
            factors.append(row_of(network, other.name, here, known).density(value))
        for weight, part in components(_ONE, row_of(network, node.name, here, known)):
            likelihood = weight * sp.Mul(*factors)
            require_numbers((part.free_symbols | likelihood.free_symbols) - {node.symbol})
            if (pieces := log_pieces_of(part, likelihood, node.symbol)) is None:
                return None
            by_state[tuple(here[name] for name in group)].append(pieces)

    def against_all(own: tuple[int, ...], in_q: sp.Expr) -> Intervals:
        parts = [
            (each, ComponentWeights(sp.S(int(at == own)), in_q)) for at in by_state for each in by_state[at]
        ]
        intervals = smooth_intervals([part for part in parts if part[1] != ComponentWeights()])
        return Intervals(intervals, node.kind != "continuous", request)

    masses, ratios = ([against_all(own, in_q) for own in by_state] for in_q in (sp.S.Zero, _ONE))
    whole: Term = Mass(_ONE)

    def attempt(bits: int) -> TrialValue:
        each = [part.total(whole, bits + 8, arb(0)).ball for part in masses if part.intervals]
        total = sum(each, arb(0))
        within = sum((part.total(LOG_RATIO, bits + 8, total).ball for part in ratios), arb(0))
        return TrialValue((within - sum(mass * (mass / total).log() for mass in each)) / total, "quadrature")

    return refine(attempt, request)
