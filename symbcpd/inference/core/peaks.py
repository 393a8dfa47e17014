"""Where a distribution's mass lies, from its formulas."""

from collections.abc import Iterator

import sympy as sp

from symbcpd.network.distributions.base import Distribution, FamilyMember, Vector
from symbcpd.network.distributions.mixtures import components_of


def peaks_of(distribution: Distribution) -> Iterator[tuple[sp.Expr, Vector, Vector]]:
    """The weight of each component but a `Density`, with each element's location and scale."""
    for weight, part in components_of(distribution):
        if part.size:
            yield weight, part.mean, tuple(sp.sqrt(row[at]) for at, row in enumerate(part.variance))
        elif isinstance(part, FamilyMember):
            place, width = part.entry.peak or (part.entry.mean, sp.sqrt(part.entry.variance))
            yield weight, (part.filled(place),), (part.filled(width),)
