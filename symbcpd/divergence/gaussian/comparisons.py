"""Mixtures of Gaussian vectors under any measure but KL, subspace by subspace."""

import math
from collections import Counter
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence.comparisons import Comparison, Masses, Union
from symbcpd.divergence.gaussian.algebra import Normal, QuadraticForm, by_subspace, log_overlap, projected
from symbcpd.divergence.gaussian.mixtures import GaussiansInSpace
from symbcpd.divergence.gaussian.pairs import GaussianPair
from symbcpd.divergence.gaussian.plane import power_integral
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.log_ratios import GENERALISED_KL
from symbcpd.divergence.integrands.powers import Overlap, PowerGap, ShannonGap, ShannonOverlap
from symbcpd.divergence.result import PrecisionRequest, TrialValue, added
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shares import ComponentWeights, Infinite, Shares, require_numbers
from symbcpd.errors import LimitError
from symbcpd.network.distributions.base import Distribution

_MAX_PRODUCTS = 5000


def compared_gaussians(shares: Shares[Normal], request: PrecisionRequest) -> Comparison:
    return Union([_on_subspace(group, request) for group in by_subspace(shares.items())])


def lumped(group: Shares[Any], request: PrecisionRequest, place: str) -> Masses:
    """Parts on which p and q are proportional, as one mass."""
    return Masses(Shares((place, share) for share in group.values()), request)


def _on_subspace(group: Shares[Normal], request: PrecisionRequest) -> Comparison:
    p, q = group.sides()
    if len(group) == 1 or not p or not q:
        return lumped(group, request, "a point, line or space")
    if len(p) == len(q) == 1:
        return GaussianPair(p[0], q[0], group[p[0]].plus(group[q[0]]), request)
    require_numbers(
        set().union(*(each.free_symbols for pair in group.items() for side in pair for each in side))
    )
    group = projected(group)
    if next(iter(group)).size == 1:
        return ScalarMixtures(Shares((normal.scalar(), share) for normal, share in group.items()), request)
    return MixturesInSpace(group, request)


class MixturesInSpace(Comparison):
    """Mixtures of full rank that differ in two directions or more."""

    def __init__(self, shares: Shares[Normal], request: PrecisionRequest) -> None:
        self.shares, self.request, self.size = shares, request, next(iter(shares)).size

    def counts(self, term: Term) -> bool:
        return term.counts(self.shares.values())

    def are_near(self) -> bool:
        return self.shares.are_nearly_equal()

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        of_p, of_q = (sum(column, arb(0)) for column in list(zip(*self.shares.balls(), strict=True))[:2])
        if isinstance(term, ShannonGap | ShannonOverlap):
            gap = added(self._to_middle(side, bits) for side in (0, 1)).mapped(lambda ball: ball / 2)
            return gap if term.is_gap else gap.negated().plus((of_p + of_q) * arb.const_log2() / 2)
        if term is GENERALISED_KL:
            return self._kl(self.shares, bits)
        if isinstance(term, Overlap) and term.order == 0:
            return TrialValue(of_q, "sum")
        if isinstance(term, Overlap) and term.is_above_one:
            overlap = self._whole_order(term)
            rest = 1 - term.exponents[0]
            return TrialValue(
                of_q - of_p + (of_p - overlap) / rest if term.is_gap else overlap, "closed form"
            )
        if isinstance(term, Overlap) and self.size == 2:
            return power_integral(self.shares, term, bits, known, self.request)
        limit = f"for these Gaussians in {self.size} dimensions no rule here gives more digits"
        from symbcpd.divergence.gaussian.sampled.estimate import by_sampling

        ball = by_sampling(self.shares, self.request, lambda p, q: in_floats(term, p, q))
        return TrialValue(ball, "quasi-Monte Carlo", proved=False, limit=limit)

    def _to_middle(self, side: int, bits: int) -> TrialValue:
        """The KL divergence of p, or of q, from their mean."""
        pairs = ((normal, (share.p, share.q / share.total)) for normal, share in self.shares.items())
        return self._kl(Shares((normal, ComponentWeights(w[side], sum(w) / 2)) for normal, w in pairs), bits)

    def _kl(self, shares: Shares[Normal], bits: int) -> TrialValue:
        vectors = Shares[Distribution]((normal.vector(), share) for normal, share in shares.items())
        return GaussiansInSpace(vectors, self.request).attempt(bits)

    def _whole_order(self, term: Overlap) -> arb:
        """The overlap of a whole order with one Gaussian q: a sum of products, which have closed forms."""
        p, (q, *others) = self.shares.sides()
        if not others:  # it diverges if any one part's does
            for own in (each for each in p if each != q):
                if GaussianPair(own, q, self.shares[q], self.request).log_coefficient(term.order) is sp.oo:
                    raise Infinite("q falls so fast that the integral diverges")
        order = int(term.order)
        if others or order != term.order or math.comb(len(p) + order - 1, order) > _MAX_PRODUCTS:
            raise LimitError(
                f"for mixtures that differ in {self.size} dimensions, an order over 1 must be a small whole "
                "number, and q one Gaussian. Give an order of 1 or less."
            )
        weights = dict(zip(self.shares, self.shares.balls(), strict=True))
        forms, total = {normal: QuadraticForm.in_balls(normal, q.mean) for normal in self.shares}, arb(0)
        for counts in map(Counter, combinations_with_replacement(p, order)):
            self.request.deadline.check()
            ways = math.factorial(order) // math.prod(map(math.factorial, counts.values()))
            log = log_overlap(
                [(1 - order, forms[q]), *((n, forms[own]) for own, n in counts.items())], arb.log
            )
            total += ways * log.exp() * math.prod(weights[own][0] ** n for own, n in counts.items())
        return total * weights[q][1] ** (1 - order)


def in_floats(term: Term, log_p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
    """A bounded term from the logs of p and q, where p + q is 1."""
    p, q = np.exp(log_p), np.exp(log_q)
    if not isinstance(term, Overlap):
        return np.maximum(p - q, 0) if term.is_gap else np.minimum(p, q)
    if isinstance(term, ShannonGap | ShannonOverlap):
        entropy = -np.where(p > 0, p * log_p, 0) - np.where(q > 0, q * log_q, 0)
        return (math.log(2) - entropy) / 2 if term.is_gap else entropy / 2
    order = float(term.order)
    overlap = np.exp(order * log_p + (1 - order) * log_q) if order else q * (p > 0)
    return q - p + (p - overlap) / (1 - order) if isinstance(term, PowerGap) else overlap
