"""Vectors of any family, grouped by the set on which they have a density, and the method for each group."""

from collections import defaultdict
from functools import partial
from operator import sub
from typing import Any

import sympy as sp

from symbcpd.divergence.comparisons import Comparison, Masses, Union
from symbcpd.divergence.gaussian.algebra import Normal, with_full_rank
from symbcpd.divergence.gaussian.comparisons import compared_gaussians, lumped
from symbcpd.divergence.measures import KL, TOTAL_VARIATION, Measure
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.signs import is_zero
from symbcpd.divergence.vectors.compositions import DirichletPair, MultinomialPair, outcomes
from symbcpd.divergence.vectors.student import StudentKl, by_radius
from symbcpd.divergence.vectors.variation import MultinomialVariation
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.linear_gaussian import is_gaussian


def compared_vectors(shares: Shares[Distribution], request: PrecisionRequest, measure: Measure) -> Comparison:
    groups: defaultdict[Any, Shares[Distribution]] = defaultdict(Shares)
    for part, share in shares.items():
        if part.kind == "count":
            key = next((n for n in groups if is_zero(n - part.args[0])), part.args[0])
        elif is_gaussian(part):
            key = "space" if with_full_rank(Shares([(part, share)])) else "subspaces"
        else:
            key = "simplex" if part.on_simplex else "space"
        groups[key][part] = share
    if "simplex" in groups and any(
        is_zero(sp.Add(*Normal.of(g).covariance)) for g in groups.get("subspaces", ())
    ):
        raise LimitError(
            "a Gaussian lies in the plane of the Dirichlet's simplex. Compare one family at a time."
        )
    return Union(list(map(partial(_of_group, request, measure), groups.values())))


def _of_group(request: PrecisionRequest, measure: Measure, group: Shares[Distribution]) -> Comparison:
    (p, q), first = group.sides(), next(iter(group))
    if len(group) == 1 or not p or not q or (first.kind == "count" and is_zero(first.args[0])):
        return lumped(group, request, "some values")
    if all(map(is_gaussian, group)):
        return compared_gaussians(Shares((Normal.of(part), share) for part, share in group.items()), request)
    pair: tuple[Distribution, Distribution, ComponentWeights, PrecisionRequest] | None = None
    if len(p) == len(q) == 1:
        pair = p[0], q[0], group[p[0]].plus(group[q[0]]), request
    if first.kind == "count":
        if pair and measure is not TOTAL_VARIATION:
            return MultinomialPair(*pair)
        if pair and not group.symbols() and not all(map(is_zero, map(sub, p[0].args[1], q[0].args[1]))):
            return MultinomialVariation(*pair)
        if (listed := outcomes(group)) is not None:
            return Masses(listed, request)
    elif first.on_simplex:
        if pair:
            return DirichletPair(*pair)
    elif pair and measure is KL and is_gaussian(q[0]):
        return StudentKl(*pair)
    elif not group.symbols() and (radii := by_radius(group)) is not None:
        return ScalarMixtures(radii, request)
    elif pair and measure is KL:
        return StudentKl(*pair)
    from symbcpd.divergence.vectors.sampled import SampledVectors  # SciPy's statistics are slow to import

    return SampledVectors(group, request)
