"""The divergence between Gaussian mixtures, by the quickest method that gives the digits."""

import math
from dataclasses import replace

import mpmath
import sympy as sp
from flint import arb

from symbcpd.caching import cached_property
from symbcpd.divergence import tables
from symbcpd.divergence.gaussian.algebra import Normal, by_subspace, divergence_formula, projected
from symbcpd.divergence.gaussian.line import GaussianTerm, log_ratio_integral
from symbcpd.divergence.gaussian.moments import Contamination
from symbcpd.divergence.gaussian.space import jensen_bounds, plane_integral
from symbcpd.divergence.result import Divergence, PrecisionRequest, TrialValue, added, ends
from symbcpd.divergence.scalar import ScalarMixtures
from symbcpd.divergence.shares import Infinite, Shares
from symbcpd.network.distributions.base import Distribution
from symbcpd.symbolic.balls import sharp

_SAMPLED_DIGITS = 2
_SMALL = 2.0**-70  # a plain integral would have to cancel by this much


class GaussiansOnLine:
    """KL between mixtures of scalar normals, none of them a point mass."""

    def __init__(self, shares: Shares[Distribution], request: PrecisionRequest) -> None:
        self.shares, self.request = shares, request

    @cached_property
    def _proved(self) -> ScalarMixtures:
        return ScalarMixtures(self.shares, self.request)

    def attempt(self, bits: int) -> TrialValue:
        found = None
        if not self.shares.are_nearly_equal():
            found = None if self.request.certify else self._in_floats(bits)
        elif Contamination.applies_to(self.shares) and not self.request.in_mpmath:  # 25 times as fast
            normals = Shares((Normal.of(part), share) for part, share in self.shares.items())
            ball = Contamination(normals).by_series(bits)
            found = TrialValue(ball, "series") if ball.rel_accuracy_bits() >= bits - 2 else None
        return found or self._proved.attempt(bits)

    def _in_floats(self, bits: int) -> TrialValue | None:
        """By `line`, standardised to p's narrowest part so that floats can hold the others."""
        sds = {part: sharp(part.args[1]) for part in self.shares}
        narrowest = min(self.shares.sides()[0], key=lambda part: sds[part].mid())
        unit, root = sds[narrowest], (2 * arb.pi()).sqrt()
        p, q = list[GaussianTerm](), list[GaussianTerm]()
        for (part, sd), row in zip(sds.items(), self.shares.balls(), strict=True):
            mean, ratio = sharp(part.args[0] - narrowest.args[0]) / unit, unit / sd
            for side, weight in zip((p, q), row, strict=False):
                if weight != 0:
                    side.append(GaussianTerm((weight * ratio / root).log(), mean, ratio * ratio / 2))
        # The more digits, the more panels there are to share the error.
        found = log_ratio_integral(p, q, bits * math.log(2) + math.log(bits), self.request)
        return found and found.plus(self.shares.surplus())


class GaussiansInSpace:
    """KL between mixtures of Gaussian vectors. Constructing it raises `Infinite` if that is the value."""

    def __init__(self, shares: Shares[Distribution], request: PrecisionRequest) -> None:
        groups = by_subspace((Normal.of(part), share) for part, share in shares.items())
        if not all(group.sides()[1] for group in groups):
            raise Infinite("p has mass on a point, line or space on which q has none")
        self.request = request
        self.groups = [group for group in groups if not group.are_same()]
        self.bounds: arb | None = None  # proved, where the value is only sampled

    @cached_property
    def formula(self) -> sp.Expr | None:
        """The closed form, if no subspace holds two parts of p or of q."""
        terms = []
        for group in self.groups:
            p, q = group.sides()
            if len(p) > 1 or (p and len(q) > 1):
                return None
            for own, other in zip(p, q, strict=False):
                between = divergence_formula(own, other) if own != other else 0
                terms += [group[own].p * between, tables.closed_form([group[own]._replace(q=group[other].q)])]
        return sp.Add(*terms)

    @cached_property
    def _reduced(self) -> list[Shares[Normal]]:
        return [projected(group) if len(group) > 1 else group for group in self.groups]

    def attempt(self, bits: int) -> TrialValue:
        parts = [self._on_subspace(group, bits) for group in self._reduced]
        found = added(parts)
        if not found.proved and (found.limit or self.request.certify):
            pairs = zip(self._reduced, parts, strict=True)
            balls = (part.ball if part.proved else jensen_bounds(on) + on.surplus() for on, part in pairs)
            self.bounds = sum(balls, arb(0))
        return found

    def _on_subspace(self, group: Shares[Normal], bits: int) -> TrialValue:
        if len(group) == 1 or not group.sides()[0]:
            return tables.summed(group.balls(), in_mpmath=self.request.in_mpmath)
        if (size := next(iter(group)).size) == 1:
            scalars = Shares[Distribution]((normal.scalar(), share) for normal, share in group.items())
            return GaussiansOnLine(scalars, self.request).attempt(bits)
        limit = f"for these Gaussians in {size} dimensions no rule here gives more digits"
        if Contamination.applies_to(group):
            leaks = Contamination(group)
            leak = TrialValue(leaks.by_series(bits), "series")
            if leak.ball.rel_accuracy_bits() < bits - 2:
                contour = leaks.by_contours(bits, self.request.deadline)
                leak = TrialValue(contour, "contour integral") if contour.rad() < leak.ball.rad() else leak
            if leak.digits > self.request.digits or (len(group) == 2 and leak.digits > _SAMPLED_DIGITS):
                return leak
            beats_sampling = leak.digits > _SAMPLED_DIGITS or group.are_nearly_equal()
            if leak.ball.upper() < _SMALL or (size > 2 and beats_sampling):
                return leak._replace(limit=limit)
        if size == 2:
            return plane_integral(group, bits * math.log(2) - 1, self.request).plus(group.surplus())
        from symbcpd.divergence.gaussian.sampled.estimate import by_sampling

        return TrialValue(by_sampling(group, self.request), "quasi-Monte Carlo", proved=False, limit=limit)


def with_bounds(found: Divergence, bounds: arb | None, least: float = -math.inf) -> Divergence:
    """A sampled value with proved bounds beside it; or the bounds alone, if it has no digit between them."""
    lower, upper = (found.lower, found.upper) if bounds is None else ends(bounds, 15)
    if lower is None:
        return found
    ball = None if found.value is None else arb(found.value) * arb(1, arb(10) ** -found.digits)
    if bounds is not None and (ball is None or not ball.overlaps(bounds)):
        found = replace(
            found, value=None, error=None, digits=0, guarantee="bounded", method="Jensen's inequality"
        )
    lower = max(lower, mpmath.mpf(least))
    value = None if found.value is None else min(max(found.value, lower), upper)  # a bound may be that tight
    return replace(found, value=value, lower=lower, upper=upper)
