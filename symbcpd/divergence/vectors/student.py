"""Student's t in many dimensions, against another or against a Gaussian."""

import math

import sympy as sp
from flint import arb

from symbcpd.divergence.comparisons import Comparison
from symbcpd.divergence.gaussian.algebra import Normal, determinant_of, inverted
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights, Infinite, Shares
from symbcpd.divergence.signs import all_positive, held_log, is_zero
from symbcpd.network.distributions.base import BOUND, Density, Distribution, FamilyMember
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.quadrature.formulas import enclose_integral
from symbcpd.symbolic.balls import MAX_BITS, sharp


def shape_of(part: Distribution) -> tuple[Normal, sp.Expr]:
    """Its centre and shape as a Gaussian, and its degrees of freedom, which for a Gaussian are infinite."""
    return (Normal.of(part), sp.oo) if is_gaussian(part) else (Normal.of(part.gaussian), part.args[2])  # type: ignore[attr-defined]


def _log_height(normal: Normal, nu: sp.Expr) -> sp.Expr:
    """The log of the t density at its centre."""
    gammas = sp.loggamma((nu + normal.size) / 2, evaluate=False) - sp.loggamma(nu / 2, evaluate=False)
    return gammas - (normal.size * held_log(nu * sp.pi) + held_log(determinant_of(normal.covariance))) / 2


def entropy_of(part: Distribution) -> sp.Expr:
    normal, nu = shape_of(part)
    if nu is sp.oo:
        return normal.entropy()
    whole, half = (sp.polygamma(0, each / 2, evaluate=False) for each in (nu + normal.size, nu))
    return (nu + normal.size) / 2 * (whole - half) - _log_height(normal, nu)


def by_radius(shares: Shares[Distribution]) -> Shares[Distribution] | None:
    """The laws of the squared radius, if all parts have one centre and one shape: that is then sufficient."""
    (first, _), radii = shape_of(next(iter(shares))), []
    for part, share in shares.items():
        normal, nu = shape_of(part)
        scale, half = normal.covariance[0] / first.covariance[0], sp.Rational(first.size, 2)
        if not all(
            map(is_zero, (*(normal.mean - first.mean), *(normal.covariance - scale * first.covariance)))
        ):
            return None
        radius: Distribution = FamilyMember("Gamma", (half, 2 * scale))
        if nu is not sp.oo:
            height = sp.gamma(nu / 2 + half) / (sp.gamma(nu / 2) * sp.gamma(half) * (nu * scale) ** half)
            formula = height * BOUND ** (half - 1) * (1 + BOUND / (nu * scale)) ** (-nu / 2 - half)
            radius = Density("Density", (formula, BOUND, sp.S.Zero, sp.oo))
        radii.append((radius, share))
    return Shares(radii)


class StudentKl(Comparison):
    """For KL alone. Against a Gaussian it needs only p's moments, and against a t one integral."""

    def __init__(
        self, p: Distribution, q: Distribution, weights: ComponentWeights, request: PrecisionRequest
    ):
        self.parts, self.request, self.of_p, self.of_q = (p, q), request, weights.p, weights.q / weights.total
        (self.p, self.nu_p), (self.q, self.nu_q) = shape_of(p), shape_of(q)

    def symbols(self) -> set[sp.Basic]:
        return set().union(*(each.free_symbols for each in (*self.parts, self.of_p, self.of_q)))

    def counts(self, term: Term) -> bool:
        return True

    def is_exact(self, term: Term) -> bool:
        return self.nu_q is sp.oo

    def formula(self, term: Term) -> Closed:
        if self.nu_q is not sp.oo:
            return Closed()
        if (has_variance := all_positive([self.nu_p - 2])) is sp.false:
            return Closed(sp.oo)
        moments = Normal(self.p.mean, self.p.covariance * self.nu_p / (self.nu_p - 2))
        return Closed(
            sp.Piecewise((self._weighted(self.q.cross_entropy(moments)), has_variance), (sp.oo, True))
        )

    def _weighted(self, cross_entropy: sp.Expr) -> sp.Expr:
        return self.of_p * (cross_entropy - entropy_of(self.parts[0]) + held_log(self.of_p / self.of_q))

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        surplus = self.of_q - self.of_p if term.is_gap else sp.S.Zero
        if (total := self.formula(term).expr) is sp.oo:
            raise Infinite("p has no variance, and q is Gaussian")
        if total is not None:
            return TrialValue(sharp(total + surplus, MAX_BITS), "closed form")
        rest = sharp(self._weighted(-_log_height(self.q, self.nu_q)) + surplus, MAX_BITS)
        mean_log = self._mean_log(math.ceil(bits * math.log10(2)))
        return TrialValue(rest + sharp(self.of_p * (self.nu_q + self.q.size) / 2) * mean_log, "quadrature")

    def _mean_log(self, digits: int) -> arb:
        """E log(1 + Q/nu) for q's quadratic form Q, by Frullani's integral over the Laplace transform of Q.

        Given the gamma variable that scales p, that is a Gaussian's; and the mean over it has a closed form.
        """
        t, inverse, apart = sp.Dummy("t"), inverted(self.q.covariance)[0], self.p.mean - self.q.mean

        def determinant(second: sp.MatrixBase) -> sp.Expr:  # of I + 2 t inverse second
            return sp.Add(
                *(each * t**k for k, each in enumerate((-2 * inverse * second).charpoly().all_coeffs()))
            )

        def mean_exp(rate: sp.Expr) -> sp.Expr:  # of -rate/2 times the gamma variable
            return sp.exp(-rate / 2) if self.nu_p is sp.oo else (1 + rate / self.nu_p) ** (-self.nu_p / 2)

        plain = determinant(self.p.covariance)
        shift = (determinant(self.p.covariance + apart * apart.T) - plain) / plain
        body = mean_exp(2 * t * self.nu_q) - mean_exp(2 * t * self.nu_q + shift) / sp.sqrt(plain)
        # The body is integrated over log t. It is at most `slope` times t, which bounds what is left out.
        slope = sharp((inverse * (self.p.covariance + apart * apart.T)).trace())
        first = -math.ceil(digits * math.log(10) + float((slope + sharp(self.nu_q)).log()) + 8)
        seconds = self.request.deadline.seconds
        found = enclose_integral(body.xreplace({t: sp.exp(t)}), t, first, sp.oo, digits, seconds=seconds)
        return found + (slope * arb(first).exp()).union(arb(0))
