"""Any measure between two distributions: the choice of how to compare them."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import sympy as sp

from symbcpd.divergence import kl
from symbcpd.divergence.closed import MANY_DIGITS, closed_form, patience
from symbcpd.divergence.comparisons import SAME, Comparison, Masses, measured
from symbcpd.divergence.counts import CountPair
from symbcpd.divergence.gaussian.algebra import Normal, as_scalars
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.measures import CROSS_ENTROPY, JENSEN_SHANNON, KL, Measure
from symbcpd.divergence.result import Closed, Divergence, PrecisionRequest, exactly
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shapes import is_listed, split, takes
from symbcpd.divergence.shares import Shares, require_numbers
from symbcpd.errors import LimitError, ModelError
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.linear_gaussian import is_gaussian

_ONE = sp.S.One


def divergence(measure: Measure, p: Distribution, q: Distribution, request: PrecisionRequest) -> Divergence:
    """A measure between two distributions that have passed their own checks, in nats."""
    if (p.kind == "continuous") != (q.kind == "continuous"):
        kinds = "a density and q is a count" if p.kind == "continuous" else "a count and q is a density"
        raise ModelError(f"p is {kinds}. Compare counts with counts, and densities with densities.")
    if (own := p.size or 1) != (other := q.size or 1):
        raise ModelError(f"p has {own} dimensions and q has {other}. Give both the same number.")
    is_plain_sum = p.kind == "count" and measure.order not in (0, sp.oo) and request.digits <= MANY_DIGITS
    if is_plain_sum and (counts := CountPair.of(p, q, request)):
        return _of_counts(measure, p, q, counts)
    return _by_parts(measure, p, q, request)


def _of_counts(measure: Measure, p: Distribution, q: Distribution, counts: CountPair) -> Divergence:
    """The value from a plain sum. Its formula, if that is asked for, comes from the general method."""
    found, request = measured(measure, counts, counts.request), counts.request

    def closed() -> Closed:
        with suppress(LimitError):
            return _by_parts(measure, p, q, request._replace(deadline=request.deadline.renewed())).closed()
        return Closed()

    proving = partial(closed_form, p, q) if measure is KL and found.guarantee == "exact" else None
    return found if found.reason else replace(found, closed=closed, proving=proving)


def _by_parts(measure: Measure, p: Distribution, q: Distribution, request: PrecisionRequest) -> Divergence:
    if measure is KL:
        return kl.between(p, [(_ONE, q)], request)
    if measure is CROSS_ENTROPY:
        from symbcpd.divergence.entropy import cross_entropy

        return kl.for_all_values(cross_entropy, p, [(_ONE, q)], request)
    return kl.for_all_values(partial(_of_shares, measure), p, [(_ONE, q)], request)


def _of_shares(measure: Measure, shares: Shares[Distribution], request: PrecisionRequest) -> Divergence:
    if (shares := as_scalars(shares)).are_same():
        return exactly(sp.S.Zero, request, SAME)
    return measured(measure, compared(shares, request, measure), request)


def compared(shares: Shares[Distribution], request: PrecisionRequest, measure: Measure) -> Comparison:
    """The comparison that suits these parts."""
    pair, has_symbols = kl.single_pair(shares), bool(shares.symbols())
    # On the line, quadrature is quicker than the contour integral.
    is_normal = pair and kl.are_plain_normals(shares) and (has_symbols or measure is not JENSEN_SHANNON)
    if next(iter(shares)).size is not None and not all(map(is_gaussian, shares)):
        from symbcpd.divergence.vectors.choice import compared_vectors

        return compared_vectors(shares, request, measure)
    if next(iter(shares)).size is not None or is_normal:
        from symbcpd.divergence.gaussian.comparisons import compared_gaussians

        return compared_gaussians(Shares((Normal.of(part), share) for part, share in shares.items()), request)
    listed = {part for part in shares if is_listed(part)}
    if len(listed) == len(shares):
        return ScalarMixtures(shares, request)
    if has_symbols and any(listed == set(side) for side in shares.sides()):
        return Masses(at_listed_values(shares, listed), request)
    if pair is not None:
        return _Formulas(*pair, request) if has_symbols else _Pair(shares, pair, request)
    require_numbers(shares.symbols())
    return ScalarMixtures(shares, request)


def at_listed_values(shares: Shares[Distribution], listed: set[Distribution]) -> Shares[Any]:
    """Where one side is a list of masses: both sides at its values, and all other values as one."""
    found: Shares[Any] = split(Shares((part, shares[part]) for part in listed))[0]
    entries = list(found.items())
    for part, share in (each for each in shares.items() if each[0] not in listed):
        masses = {} if part.kind == "continuous" else {place: _mass_at(part, place) for place in found}
        entries += [(place, share.times(mass)) for place, mass in masses.items()]
        entries.append(("other values", share.times(1 - sp.Add(*masses.values()))))
    return Shares(entries)


def _mass_at(count: Distribution, value: sp.Expr) -> sp.Expr:
    return count.density(value, inside=takes(count, value) is sp.true)


class _Formulas(Comparison):
    """Two single densities or counts with symbols, which have only their closed forms."""

    def __init__(self, p: Distribution, q: Distribution, request: PrecisionRequest) -> None:
        self.p, self.q, self.request = p, q, request

    def symbols(self) -> set[sp.Basic]:
        return self.p.free_symbols | self.q.free_symbols

    def counts(self, term: Term) -> bool:
        return True

    def formula(self, term: Term) -> Closed:
        return closed_form(self.p, self.q, patience(self.request, True), term)


class _Pair(ScalarMixtures):
    """The same with numbers, for which quadrature is usually quicker."""

    def __init__(self, shares: Shares[Distribution], pair: kl.Pair, request: PrecisionRequest) -> None:
        super().__init__(shares, request)
        self.pair, self.request = pair, request

    def prefers_formula(self) -> bool:
        return kl.prefers_formula(self.pair, self.request)

    def formula(self, term: Term) -> Closed:
        return closed_form(*self.pair, patience(self.request, False), term)
