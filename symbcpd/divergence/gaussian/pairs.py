"""Two single Gaussians of full rank, in any number of dimensions, under every measure."""

from typing import Any, NamedTuple

import sympy as sp
from flint import acb, arb, ctx, fmpq_mat, fmpq_poly

from symbcpd.divergence.chernoff import ChernoffPair, Continuation
from symbcpd.divergence.gaussian.algebra import (
    Normal,
    determinant_of,
    divergence_formula,
    fractions,
    inverted,
    is_diagonal,
    is_rational,
    quadratic_form,
)
from symbcpd.divergence.integrands.base import Term
from symbcpd.divergence.integrands.difference import Excess
from symbcpd.divergence.result import Closed, PrecisionRequest, TrialValue
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import all_positive, held_log, is_zero, known_sign
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp, to_rational
from symbcpd.symbolic.numbers import build


class GaussianPair(ChernoffPair):
    def __init__(self, p: Normal, q: Normal, weights: ComponentWeights, request: PrecisionRequest) -> None:
        super().__init__(weights, request)
        self.p, self.q, self.apart = p, q, q.mean - p.mean

    def symbols(self) -> set[sp.Basic]:
        return set().union(*(each.free_symbols for each in (*self.p, *self.q, self.of_p, self.of_q)))

    def kl(self) -> sp.Expr:
        return divergence_formula(self.p, self.q)

    def log_coefficient(self, order: sp.Expr) -> sp.Expr:
        blend = order * self.q.covariance + (1 - order) * self.p.covariance
        converges = _is_positive_definite(blend) if known_sign(order - 1) == 1 else sp.true
        if converges is sp.false:
            return sp.oo
        inverse, determinant = inverted(blend)
        of_p, of_q = (held_log(determinant_of(each.covariance) / determinant) for each in (self.p, self.q))
        value = (
            order * (order - 1) * quadratic_form(inverse, self.apart) + (1 - order) * of_p + order * of_q
        ) / 2
        return value if converges is sp.true else sp.Piecewise((value, converges), (sp.oo, True))

    def largest_ratio(self, bits: int) -> sp.Expr:
        p, q = self.p.covariance, self.q.covariance
        wider = q - p
        level = [] if wider.free_symbols else wider.nullspace(iszerofunc=is_zero)
        if not all(is_zero(direction.dot(self.apart)) for direction in level):  # equal variances, other means
            return sp.oo
        kept = list(range(wider.rows) if wider.free_symbols else wider.rref(iszerofunc=is_zero)[1])
        wider, apart = wider.extract(kept, kept), self.apart.extract(kept, [0])
        if (is_bounded := _is_positive_definite(wider)) is sp.false:
            return sp.oo
        heights = held_log(determinant_of(q) / determinant_of(p))
        value = (quadratic_form(inverted(wider)[0], apart) + heights) / 2 + held_log(self.of_p / self.of_q)
        if is_bounded is sp.true:
            return value
        return sp.Piecewise((value, is_bounded), (sp.oo, sp.Ne(determinant_of(wider), 0)))

    def is_exact(self, term: Term) -> bool:
        return super().is_exact(term) or self._has_crossings(term)

    def _has_crossings(self, term: Term) -> bool:
        """Whether the total variation has a formula: on the line, from where the two densities cross."""
        return isinstance(term, Excess) and self.p.size == 1 and self.of_p == self.of_q

    def formula(self, term: Term) -> Closed:
        if not self._has_crossings(term):
            return super().formula(term)
        (apart,), (own,), (other,) = self.apart, self.p.covariance, self.q.covariance

        def erf(offset: sp.Expr, variance: sp.Expr) -> sp.Expr:
            return sp.erf(offset / build(sp.Pow, 2 * variance, sp.S.Half), evaluate=False)

        if is_zero(other - own):
            return Closed(self.of_p * erf(build(sp.Abs, apart) / 2, own))
        square = own * other * (apart**2 + (other - own) * held_log(other / own))
        places = (
            (side * sp.Pow(square, sp.S.Half, evaluate=False) - apart * own) / (other - own)
            for side in (1, -1)
        )
        first, second = (erf(place, own) - erf(place - apart, other) for place in places)
        return Closed(self.of_p * sp.Abs(first - second, evaluate=False) / 2)

    def total(self, term: Term, bits: int, known: arb) -> TrialValue:
        if self._has_crossings(term):
            excess = sharp(self.formula(term).expr, MAX_BITS)
            return TrialValue(excess if term.is_gap else sharp(self.of_p) - excess, "closed form")
        return super().total(term, bits, known)

    def continuation(self) -> Continuation:
        matrices = self.p.covariance, self.q.covariance, self.apart
        is_proved = all(map(is_diagonal, matrices[:2])) or all(map(is_rational, matrices))
        with precision(2 * ctx.prec):
            if not is_proved:
                matrices = tuple(each.applyfunc(lambda x: to_rational(sharp(x))) for each in matrices)
            spectrum = _Spectrum.of(*matrices)
            return Continuation(spectrum.coefficient, spectrum.drift(), spectrum.beyond, is_proved)


def _is_positive_definite(matrix: sp.ImmutableMatrix) -> sp.Basic:
    """Sylvester's criterion: true, false, or with symbols the condition."""
    minors = (determinant_of(matrix[:n, :n]) for n in range(1, matrix.rows + 1))
    return all_positive(matrix.diagonal() if is_diagonal(matrix) else minors)


class _Spectrum(NamedTuple):
    """In axes where q is standard and p is diagonal. A variance v of p is held as its gap, 1 - v."""

    variances: list[tuple[arb, int]]  # with how often each occurs
    shifts: list[tuple[arb, arb]]  # with the squared distance between the means along its axes

    @classmethod
    def of(cls, p: sp.MatrixBase, q: sp.MatrixBase, apart: sp.MatrixBase) -> "_Spectrum":
        if is_diagonal(p) and is_diagonal(q):
            gaps = [
                arb(0) if is_zero(b - a) else sharp(1 - a / b)
                for a, b in zip(p.diagonal(), q.diagonal(), strict=True)
            ]
            squares = (sharp(each**2 / b) for each, b in zip(apart, q.diagonal(), strict=True))
            return cls([(gap, 1) for gap in gaps if gap != 0], list(zip(gaps, squares, strict=True)))
        # The gaps are eigenvalues, and the shifts the residues of a ratio of characteristic polynomials.
        inverse, column = fractions(q).inv(), fractions(apart)
        gap: fmpq_mat = inverse * fractions(q - p)
        whole = gap.charpoly()
        top = (gap - inverse * column * column.transpose()).charpoly() - whole
        common = whole.gcd(top)
        top, bottom = top // common, whole // common
        residues = [(root, _at(top, root) / _at(bottom.derivative(), root)) for root, _ in _roots(bottom)]
        return cls([(root, count) for root, count in _roots(whole) if root != 0], residues)

    def coefficient(self, s: acb, shift: acb) -> acb:
        rest = 1 - s
        total = sum((square / (1 - gap * rest) for gap, square in self.shifts), acb(0)) * (s * rest)
        for gap, count in self.variances:
            total += count * ((1 - gap * rest).log(analytic=True) - rest * (-gap).log1p())
        return (shift - total / 2).exp()

    def drift(self) -> arb:
        means = sum((shift / gap for gap, shift in self.shifts if gap != 0), arb(0))
        return (means - sum(count * (-gap).log1p() for gap, count in self.variances)) / 2

    def beyond(self, s: acb) -> arb:
        total = arb(0)
        for gap, count in self.variances:
            total += count * ((-gap).log1p() - (abs(gap) * s.imag).log())
        for gap, shift in self.shifts:
            far = (s * (s - 1)).real if gap == 0 else ((1 - gap) / (abs(gap) * s.imag) - 1) / (gap * gap)
            total += shift * far
        return total / 2


def _roots(polynomial: fmpq_poly) -> list[tuple[arb, int]]:
    """The roots, which are real, with 0 as an exact ball."""
    zeros = next(at for at, coefficient in enumerate(polynomial.coeffs()) if coefficient != 0)
    with precision(ctx.prec + 8 * polynomial.degree()):
        others: list[Any] = fmpq_poly(polynomial.coeffs()[zeros:]).complex_roots()
    return [(arb(0), zeros)] * bool(zeros) + [(root.real, count) for root, count in others]


def _at(polynomial: fmpq_poly, x: arb) -> arb:
    with precision(ctx.prec + 8 * polynomial.degree()):
        return sum((coefficient * x**k for k, coefficient in enumerate(polynomial.coeffs())), arb(0))
