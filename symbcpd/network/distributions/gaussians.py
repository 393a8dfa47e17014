"""Gaussian vectors. Each is factorised into scalar normals, by the LDL' decomposition of its covariance."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.network.distributions import base
from symbcpd.network.distributions.base import FamilyMember, Let, Matrix, Present, Ranked, Vector, inline
from symbcpd.network.distributions.record import Condition, Draws, at_least_zero
from symbcpd.network.rounding import CheckedPivot, ConditionalVariance, Residual, size_of_sum
from symbcpd.symbolic.floats.operations import either
from symbcpd.symbolic.floats.stable_forms import stable

_MAX_EXPLICIT = 3


class GaussianVector(base.VectorFamily):
    """What the diagonal and the full Gaussian share: `args[0]` is the mean."""

    @property
    def size(self) -> int:
        return len(self.args[0])

    @property
    def mean(self) -> Vector:
        return self.args[0]

    def factors(self, x: Sequence[sp.Expr], let: Let = inline, present: Present = None) -> list[FamilyMember]:
        """The distribution of each element of `x`, given the elements before it that are present."""
        raise NotImplementedError

    def density(self, x: Sequence[sp.Expr], *, inside: bool = False) -> sp.Expr:
        return sp.Mul(*(part.density(value) for part, value in zip(self.factors(x), x, strict=True)))

    def log_density(self, x: Any, let: Let = inline, present: Present = None) -> sp.Expr:
        parts = zip(self.factors(x, let, present), x, strict=True)
        return _sum_of_present([part.log_density(value, let) for part, value in parts], present)

    def ranked(self, x: Any, let: Let = inline, present: Present = None) -> Ranked:
        parts = zip(self.factors(x, let, present), x, strict=True)
        ranks, logs = zip(*(part.ranked(value, let) for part, value in parts), strict=True)
        return _sum_of_present(ranks, present), _sum_of_present(logs, present)


class DiagonalNormal(GaussianVector):
    """`Normal` on vectors: `args` is (means, sds)."""

    def factors(self, x: Any = (), let: Let = inline, present: Present = None) -> list[FamilyMember]:
        return [FamilyMember("Normal", pair) for pair in zip(*self.args, strict=True)]

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        parts = (FamilyMember("Normal", (sp.S.Zero, sd)) for sd in dict.fromkeys(self.spreads))
        return tuple(condition for part in parts for condition in part.conditions)

    @property
    def spreads(self) -> Vector:
        return self.args[1]

    @cached_property
    def variance(self) -> Matrix:
        return diagonal([sd**2 for sd in self.spreads])

    def sample(self, draws: Draws) -> Vector:
        return tuple(part.sample(draws) for part in self.factors())


class MultivariateNormal(GaussianVector):
    signature = (("mean", 1), ("cov", 2))

    @classmethod
    def of(cls, mean: Iterable[sp.Expr], rows: Iterable[Iterable[sp.Expr]]) -> "MultivariateNormal":
        return cls("MultivariateNormal", (tuple(mean), tuple(map(tuple, rows))))

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(at_least_zero(row[at], "a variance") for at, row in enumerate(self.args[1]))

    @property
    def covariances(self) -> tuple[Matrix, ...]:
        return (self.args[1],)

    @cached_property
    def variance(self) -> Matrix:
        """The lower triangle, mirrored: a computed covariance is symmetric only up to rounding."""
        lines = zip(self.args[1], zip(*self.args[1], strict=True), strict=True)
        return tuple(row[:at] + column[at:] for at, (row, column) in enumerate(lines))

    def decomposed(
        self, let: Let = inline, present: Present = None, pivot: type[sp.Function] = ConditionalVariance
    ) -> tuple[list[list[sp.Expr]], list[sp.Expr]]:
        """The LDL' decomposition (L, d); row i of L holds its i entries below the unit diagonal.

        d[i] is the variance of element i given those before it. An element that is missing, or that those
        before it determine, gets zero weight in the later rows.
        """
        lower: list[list[sp.Expr]] = []
        pivots: list[sp.Expr] = []
        sizes: list[sp.Expr] = []  # of the terms that each pivot came from
        for i, row in enumerate(self.variance):
            lower.append([])
            for j in range(i + 1):
                explained = sp.Add(*(lower[i][k] * lower[j][k] * pivots[k] for k in range(j)))
                rest = let(stable(row[j]) - explained)
                if j == i:
                    is_exact = i == 0 or let is inline or rest.is_number
                    sizes.append(let(stable(row[i]) + _dot([each**2 for each in lower[i]], sizes)))
                    pivots.append(rest if is_exact else let(pivot(rest, sizes[i])))
                else:
                    informs = sp.Ne(pivots[j], 0) & (sp.true if present is None else present[j])
                    lower[i].append(let(base.select(informs, rest / pivots[j], 0)))
        return lower, pivots

    def factors(self, x: Sequence[sp.Expr], let: Let = inline, present: Present = None) -> list[FamilyMember]:
        return [factor for _, factor, _ in self.conditionals(x, let, present)]

    def conditionals(
        self, x: Sequence[sp.Expr], let: Let, present: Present
    ) -> Iterator[tuple[list[sp.Expr], FamilyMember, sp.Expr]]:
        """For each element: its row of L, its conditional distribution, and its innovation x - mean."""
        innovations: list[sp.Expr] = []
        for i, (weights, pivot) in enumerate(zip(*self.decomposed(let, present, CheckedPivot), strict=True)):
            mean = let(stable(self.mean[i]) + _dot(weights, innovations))
            innovations.append(let(_if_present(x[i] - mean, present, i)))
            yield weights, FamilyMember("Normal", (mean, sp.sqrt(pivot))), innovations[-1]

    def ranked(self, x: Any, let: Let = inline, present: Present = None) -> Ranked:
        """An element of conditional variance 0 is on its point mass if its innovation is only rounding."""
        if let is inline:
            return super().ranked(x, let, present)
        found, sizes = [], list[sp.Expr]()
        for i, (weights, part, innovation) in enumerate(self.conditionals(x, let, present)):
            size = let(size_of_sum(x[i]) + size_of_sum(stable(self.mean[i])))
            terms = size + _dot([sp.Abs(weight, evaluate=False) for weight in weights], sizes)
            residual = let(either(Residual(innovation, terms), sp.Eq(part.variance, 0), innovation))
            found.append(FamilyMember("Normal", (sp.S.Zero, *part.spreads)).ranked(residual, let))
            sizes.append(size if present is None else let(_if_present(size, present, i)))
        ranks, logs = zip(*found, strict=True)
        return _sum_of_present(ranks, present), _sum_of_present(logs, present)

    def density(self, x: Sequence[sp.Expr], *, inside: bool = False) -> sp.Expr:
        covariance = sp.ImmutableMatrix(self.variance)
        if not covariance.free_symbols and covariance.det() == 0:
            return super().density(x)
        square, determinant = self.quadratic_form(x)
        return sp.exp(-square / 2) / sp.sqrt((2 * sp.pi) ** self.size * determinant)

    def quadratic_form(self, x: Sequence[sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
        """The squared Mahalanobis distance of `x`, and the covariance's determinant."""
        covariance = sp.ImmutableMatrix(self.variance)
        offset = sp.ImmutableMatrix(x) - sp.ImmutableMatrix(self.mean)
        if not covariance.free_symbols:
            determinant, inverse = covariance.det(), covariance.inv()
        elif self.size <= _MAX_EXPLICIT:
            determinant = covariance.det(method="berkowitz")
            inverse = covariance.adjugate() / determinant
        else:
            determinant, whole = sp.Determinant(covariance), sp.Inverse(covariance)
            element = sp.matrices.expressions.matexpr.MatrixElement
            inverse = sp.ImmutableMatrix(*covariance.shape, lambda i, j: element(whole, i, j))
        span = range(self.size)
        return sp.Add(*(inverse[i, j] * (offset[i] * offset[j]) for i in span for j in span)), determinant

    def sample(self, draws: Draws) -> Vector:
        lower, pivots = self.decomposed(draws.let)
        # Rounding can leave a pivot of a singular covariance just below zero.
        noise = [draws.let(sp.sqrt(sp.Max(pivot, 0)) * draws.normal()) for pivot in pivots]
        return tuple(stable(self.mean[i]) + _dot(row, noise[:i]) + noise[i] for i, row in enumerate(lower))


def diagonal(entries: Sequence[sp.Expr]) -> Matrix:
    zeros = (sp.S.Zero,) * len(entries)
    return tuple((*zeros[:at], entry, *zeros[at + 1 :]) for at, entry in enumerate(entries))


def _dot(left: Sequence[sp.Expr], right: Sequence[sp.Expr]) -> sp.Expr:
    return sp.Add(*(a * b for a, b in zip(left, right, strict=True)))


def _if_present(term: sp.Expr, present: Present, at: int) -> sp.Expr:
    return term if present is None else base.select(present[at], term, 0)


def _sum_of_present(terms: Sequence[sp.Expr], present: Present) -> sp.Expr:
    return sp.Add(*(_if_present(term, present, at) for at, term in enumerate(terms)))
