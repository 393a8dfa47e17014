"""The location and scale of each component of a distribution, which tell integrators where to look."""

from collections.abc import Iterator

import sympy as sp

from symbcpd.network.distributions.base import (
    BOUND,
    Density,
    Distribution,
    FamilyMember,
    Vector,
    VectorFamily,
)
from symbcpd.network.distributions.mixtures import components_of


def peaks_of(distribution: Distribution) -> Iterator[tuple[sp.Expr, Vector, Vector]]:
    """(weight, locations, scales) for each mixture component, except any that is a `Density`."""
    for weight, part in components_of(distribution):
        if isinstance(part, VectorFamily):
            yield weight, *part.peak
        elif isinstance(part, FamilyMember):
            place, width = part.entry.peak or (part.entry.mean, sp.sqrt(part.entry.variance))
            yield weight, (part.filled(place),), (part.filled(width),)


def residuals_in(distribution: Distribution) -> Iterator[tuple[sp.Expr, Density, sp.Expr]]:
    """The weight of each `Density` component, the component, and each residual in its formula.

    A residual, such as `x - X` or `log(x/X)`, is squared or loses its sign, so a peak may lie where it is 0.
    """
    for weight, part in components_of(distribution):
        if isinstance(part, Density):
            even = [each.base for each in part.args[0].atoms(sp.Pow) if each.exp.is_even]
            even += [each.args[0] for each in part.args[0].atoms(sp.Abs, sp.cosh)]
            residuals = {each for each in even if each.has(BOUND) and each != BOUND}
            for each in sorted(residuals, key=sp.default_sort_key):
                if not any(each.has(inner) for inner in residuals - {each}):
                    yield weight, part, each
