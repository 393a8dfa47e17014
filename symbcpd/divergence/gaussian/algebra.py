"""The exact algebra of Gaussians in any number of dimensions. A scalar normal is a vector of length one."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import mul, sub
from typing import Any, NamedTuple

import sympy as sp
from flint import arb_mat, fmpq, fmpq_mat

from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.divergence.signs import held_log, is_zero
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.symbolic.balls import precision, sharp
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.numbers import build


class Normal(NamedTuple):
    mean: sp.ImmutableMatrix
    covariance: sp.ImmutableMatrix

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, distribution: Distribution) -> "Normal":
        """The Gaussian that has the distribution's mean and covariance."""
        if distribution.size is None:
            return cls(sp.ImmutableMatrix([distribution.mean]), sp.ImmutableMatrix([distribution.variance]))
        return cls(sp.ImmutableMatrix(distribution.mean), sp.ImmutableMatrix(distribution.variance))

    @property
    def size(self) -> int:
        return self.mean.rows

    def entropy(self) -> sp.Expr:
        return (self.size * (1 + sp.log(2 * sp.pi)) + held_log(determinant_of(self.covariance))) / 2

    def cross_entropy(self, p: "Normal") -> sp.Expr:
        """The mean of -log of this density, under any distribution with the mean and covariance of p."""
        inverse, determinant = inverted(self.covariance)
        square = sp.Add(*p.covariance.multiply_elementwise(inverse)) + quadratic_form(
            inverse, self.mean - p.mean
        )
        return (self.size * sp.log(2 * sp.pi) + held_log(determinant) + square) / 2

    def scalar(self) -> FamilyMember:
        return FamilyMember("Normal", (self.mean[0], build(sp.Pow, self.covariance[0], sp.S.Half)))

    def vector(self) -> MultivariateNormal:
        return MultivariateNormal.of(self.mean, self.covariance.tolist())


def as_scalars(shares: Shares[Distribution]) -> Shares[Distribution]:
    """The same mixtures as scalars, where one element of each vector fixes the rest."""
    sizes, families = {part.size for part in shares}, {part.family for part in shares}
    is_two_way = sizes == {2} and (
        families == {"Dirichlet"}
        or (families == {"Multinomial"} and len({part.args[0] for part in shares}) == 1)
    )
    if 1 not in sizes and not is_two_way:
        return shares
    return Shares((_first_element(part) if part.size else part, share) for part, share in shares.items())


def _first_element(part: Distribution) -> Distribution:
    if part.family == "Multinomial":
        return FamilyMember("Binomial", (part.args[0], part.args[1][0]))
    if part.family == "MultivariateT":
        return FamilyMember(
            "StudentT", (part.args[2], part.args[0][0], build(sp.Pow, part.args[1][0][0], sp.S.Half))
        )
    return (
        FamilyMember("Beta", part.args[0]) if part.on_simplex and part.size == 2 else Normal.of(part).scalar()
    )


def balls(matrix: sp.MatrixBase) -> arb_mat:
    return arb_mat(matrix.rows, matrix.cols, list(map(sharp, matrix.flat())))


def fractions(matrix: sp.MatrixBase) -> fmpq_mat:
    return fmpq_mat(matrix.rows, matrix.cols, [fmpq(entry.p, entry.q) for entry in matrix.flat()])


def _from_flint(number: fmpq) -> sp.Rational:
    return sp.Rational(int(number.p), int(number.q))


def is_rational(matrix: sp.MatrixBase) -> bool:
    return all(entry.is_Rational for entry in matrix.flat())


def is_diagonal(matrix: sp.MatrixBase) -> bool:
    """Whether the entries off the diagonal are written as 0. SymPy's own test would judge them in floats."""
    return all(matrix[i, j] == 0 for i in range(matrix.rows) for j in range(i))


def determinant_of(covariance: sp.MatrixBase) -> sp.Expr:
    """The exact determinant. Irrational entries need Berkowitz's method, which chooses no pivots."""
    if is_diagonal(covariance):
        return sp.Mul(*(covariance[at, at] for at in range(covariance.rows)))
    return (
        _from_flint(fractions(covariance).det())
        if is_rational(covariance)
        else covariance.det(method="berkowitz")
    )


@lru_cache(maxsize=256)
def inverted(covariance: sp.ImmutableMatrix) -> tuple[sp.ImmutableMatrix, sp.Expr]:
    """The inverse and the determinant."""
    determinant = determinant_of(covariance)
    if is_diagonal(covariance):
        reciprocals = (1 / covariance[at, at] for at in range(covariance.rows))
        return sp.ImmutableMatrix(sp.diag(*reciprocals)), determinant
    if not is_rational(covariance):
        return covariance.adjugate() / determinant, determinant
    entries = list(map(_from_flint, fractions(covariance).inv().entries()))
    return sp.ImmutableMatrix(*covariance.shape, entries), determinant


def quadratic_form(matrix: sp.MatrixBase, vector: sp.MatrixBase) -> sp.Expr:
    return sp.Add(*(vector * vector.T).multiply_elementwise(matrix))


def divergence_formula(p: Normal, q: Normal) -> sp.Expr:
    """KL(p ‖ q), for covariances of full rank."""
    inverse, determinant = inverted(q.covariance)
    apart = q.mean - p.mean
    trace = sp.Add(*p.covariance.multiply_elementwise(inverse))
    return (
        trace + quadratic_form(inverse, apart) - p.size + held_log(determinant / inverted(p.covariance)[1])
    ) / 2


def by_subspace(shares: Iterable[tuple[Normal, ComponentWeights]]) -> list[Shares[Normal]]:
    """The parts grouped by the affine subspace that each is supported on, in coordinates that span it.

    Parts on different subspaces are mutually singular, so the divergence is a sum over the groups.
    """
    groups: dict[tuple[sp.Expr, ...], list[tuple[Normal, ComponentWeights]]] = {}
    for normal, share in shares:
        key: tuple[sp.Expr, ...] = ()
        if not _has_full_rank(normal.covariance):
            across = normal.covariance.nullspace(iszerofunc=is_zero)
            key = tuple(entry for direction in across for entry in (*direction, direction.dot(normal.mean)))
            same = (old for old in groups if len(old) == len(key) and all(map(is_zero, map(sub, key, old))))
            key = key if key in groups else next(same, key)  # equal by value, however it is written
            free = list(normal.covariance.rref(iszerofunc=is_zero)[1])
            normal = Normal(normal.mean.extract(free, [0]), normal.covariance.extract(free, free))
        groups.setdefault(key, []).append((normal, share))
    return list(map(Shares, groups.values()))


def with_full_rank(shares: Shares[Distribution]) -> Shares[Normal] | None:
    """The parts as Gaussians; None if any has a singular covariance, and so no density."""
    group, *others = by_subspace((Normal.of(part), share) for part, share in shares.items())
    return None if others or next(iter(group)).size < (next(iter(shares)).size or 1) else group


def _has_full_rank(covariance: sp.ImmutableMatrix) -> bool:
    if not covariance.free_symbols:
        return _is_invertible(covariance)
    has_zero = any(map(is_zero, covariance.diagonal()))
    return not has_zero and (is_diagonal(covariance) or not is_zero(determinant_of(covariance)))


@lru_cache(maxsize=256)
def _is_invertible(covariance: sp.ImmutableMatrix) -> bool:
    with precision(256):
        return not balls(covariance).det().contains(0)


def projected(shares: Shares[Normal]) -> Shares[Normal]:
    """The parts projected on the directions in which they differ: a sufficient statistic, so KL is kept."""
    first, *others = shares
    apart = (normal.covariance - first.covariance for normal in others)
    if any(not each.free_symbols and _is_invertible(each) for each in apart):
        return shares  # Then the precisions differ in every direction too.
    precisions = {normal: inverted(normal.covariance)[0] for normal in shares}
    stacked, base = sp.zeros(0, first.size), precisions[first]
    for normal in others:
        shift = precisions[normal] * normal.mean - base * first.mean
        stacked = sp.Matrix.vstack(stacked, precisions[normal] - base, shift.T)
    reduced = stacked.rref()[0] if is_rational(stacked) else stacked
    rows = [row for row in reduced.tolist() if not all(map(vanishes, row))]
    if not 0 < len(rows) < first.size:
        return shares
    matrix = sp.ImmutableMatrix(rows)
    images = (Normal(matrix * each.mean, matrix * each.covariance * matrix.T) for each in shares)
    return by_subspace(zip(images, shares.values(), strict=True))[0]


class QuadraticForm(NamedTuple):
    """Up to a constant, a Gaussian's -2 log-density is this form in (x, 1), less `log_determinant`."""

    matrix: list[list[Any]]
    log_determinant: Any

    @classmethod
    def exact(cls, normal: Normal, origin: sp.ImmutableMatrix) -> "QuadraticForm":
        inverse, determinant = inverted(normal.covariance)
        return cls._about(inverse.tolist(), list(map(sub, origin, normal.mean)), -held_log(determinant))

    @classmethod
    def in_balls(cls, normal: Normal, origin: sp.ImmutableMatrix) -> "QuadraticForm":
        covariance, offset = balls(normal.covariance), map(sub, origin.flat(), normal.mean.flat())
        inverse = covariance.inv(nonstop=True).tolist()
        return cls._about(inverse, list(map(sharp, offset)), -covariance.det().log())

    @classmethod
    def _about(cls, inverse: list[list[Any]], offset: list[Any], log_determinant: Any) -> "QuadraticForm":
        """With x measured from the point that lies at `offset` from the mean."""
        gradient = [sum(map(mul, row, offset)) for row in inverse]
        rows = [[*row, last] for row, last in zip(inverse, gradient, strict=True)]
        return cls([*rows, [*gradient, sum(map(mul, gradient, offset))]], log_determinant)


def log_overlap(powers: Sequence[tuple[Any, QuadraticForm]], log: Callable[[Any], Any]) -> Any:
    """The log of the integral of a product of powers of Gaussians, whose exponents sum to 1.

    The numbers may be balls or formulas. `log` gets each pivot; the integral converges if all are positive.
    """
    size = len(powers[0][1].matrix)
    rows = [[sum(n * form.matrix[i][j] for n, form in powers) for j in range(i + 1)] for i in range(size)]
    total = sum(power * form.log_determinant for power, form in powers)
    for k in range(size - 1):
        total -= log(rows[k][k])
        for i in range(k + 1, size):
            if not rows[i][k] == 0:  # noqa: SIM201
                factor = rows[i][k] / rows[k][k]
                rows[i][k + 1 :] = [rows[i][j] - factor * rows[j][k] for j in range(k + 1, i + 1)]
    return (total - rows[-1][-1]) / 2
