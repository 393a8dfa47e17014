"""Operations on Gaussian vectors in factored form, in which no variance can turn negative."""
# ruff: noqa: B023 (a writer calls each function of indices at once)

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.conditions import less
from symbcpd.inference.nonlinear.arrays import Array, Writer, before, either, identity, joined, zeros
from symbcpd.kernels.ir.program import where

# In units of the roundoff, relative to its diagonal entry: a pivot that rounding explains.
ROUNDED_PIVOT = 16
# And a negative one, relative to that entry, that it does not.
INDEFINITE_PIVOT = sp.Rational(1, 1000)


class Factor(NamedTuple):
    """The covariance loading @ diag(variance) @ loading.T."""

    loading: Array
    variance: Array

    def plus(self, other: "Factor") -> "Factor":
        """That of the sum of two independent vectors. The shorter is padded with zeros."""
        rows = max(len(self.loading), len(other.loading))
        loadings = (
            joined(each.loading, zeros(rows - len(each.loading), len(each.variance)))
            for each in (self, other)
        )
        return Factor(joined(*loadings, axis=1), joined(self.variance, other.variance))  # type: ignore[misc]

    def block(self, span: range) -> "Factor":
        return Factor(self.loading.part(span, span), self.variance.part(span))


class Update(NamedTuple):
    """A state given some readings, with the variance and the value of each reading's innovation."""

    mean: Array
    factor: Factor
    variances: Array
    innovations: Array


def reciprocal(write: Writer, name: str, variance: sp.Expr) -> sp.Expr:
    """1 / variance, or 0 for a part that does not vary."""
    if variance == 0:
        return variance
    return write.scalar(
        name, 1 / variance if variance.is_number else where(less(write.tiny, variance), 1 / variance, 0)
    )


def factored(
    write: Writer, name: str, covariance: Sequence[Sequence[sp.Expr]], order: Sequence[int]
) -> Factor:
    """The LDL' factors of a matrix of formulas. It may be singular; an indefinite one gets a NaN."""
    table, size = np.array(covariance, object), len(covariance)
    write = write.for_formulas(table)
    if all(each == 0 for (i, j), each in np.ndenumerate(table) if i != j):
        return Factor(identity(size, size), write.listed(f"{name} variance", list(table.diagonal())))
    return eliminated(write, name, write.listed(name, table), order)


def eliminated(write: Writer, name: str, given: Array, order: Sequence[int]) -> Factor:
    """As `factored`, for an array."""
    size, done = len(given), set[int]()

    def symmetric(i: Any, j: Any) -> sp.Expr:
        """Both halves count, so that a gradient is symmetric too."""
        i, j = sorted((i, j)) if write.is_scalar else (i, j)
        return given[i, j] if write.style == "loops" else (given[i, j] + given[j, i]) / 2

    rest = write.variable(f"{name} rest", Array(given.shape, symmetric))
    result = Factor(write.blank(f"{name} loading", size, size), write.blank(f"{name} variance", size))
    for k in write.pivots(order):
        own, first = rest[k, k], given[k, k]
        if own != first:
            floor = ROUNDED_PIVOT * write.roundoff * first
            own = where(
                less(floor, own), own, where(sp.Le(-INDEFINITE_PIVOT * first, own, evaluate=False), 0, sp.nan)
            )
        own = write.scalar(f"{name} variance", own)
        column = write.array(f"{name} column", (size,), lambda i, k=k: rest[i, k])
        gain = _gains(write, f"{name} loading", column, own, k, done)
        write.put(result.loading, k, gain)
        write.put(result.variance, k, own)
        rest = write.changed(f"{name} rest", rest, lambda i, j: rest[i, j] - gain[i] * column[j])
    return result


def _gains(write: Writer, name: str, shared: Array, own: sp.Expr, k: Any, done: set[int]) -> Array:
    """Each element's regression on pivot `k`: 1 for itself, and 0 for the pivots that are `done`."""
    inverse, unit = reciprocal(write, "precision", own), identity(len(shared), len(shared))

    def gain(i: Any) -> sp.Expr:
        is_later = sp.S(i not in done) if write.is_scalar else before(k, i)
        return unit[i, k] if is_later is sp.false else either(is_later, shared[i] * inverse, unit[i, k])

    done.add(k)
    return write.array(name, shared.shape, gain)


def triangular(write: Writer, factor: Factor, order: Sequence[int]) -> Factor:
    """The same covariance with one part for each element: its innovation, given those before it in `order`.

    This is Thornton's modified weighted Gram-Schmidt process.
    """
    (size, count), done = factor.loading.shape, set[int]()
    weights = write.array("weight", (count,), factor.variance.entry)
    if write.is_scalar:  # A part without variance would spoil the zeros.
        given = factor.loading
        factor = factor._replace(
            loading=Array(given.shape, lambda i, c: given[i, c] if weights[c] != 0 else 0)
        )
    rest = write.variable("rest", factor.loading)
    result = Factor(write.blank("loading", size, size), write.blank("variance", size))

    def eliminate(rest: Array, k: Any) -> Array:
        pivot = write.array("element", (count,), lambda c: rest[k, c])
        weighted = write.array("weighted", (count,), lambda c: weights[c] * pivot[c])
        shared = write.array(
            "covariance", (size,), lambda i, c: 0 if i in done else rest[i, c] * weighted[c], count
        )
        gain = _gains(write, "regression", shared, own := shared[k], k, done)
        write.put(result.loading, k, gain)
        write.put(result.variance, k, own)
        return write.changed("rest", rest, lambda i, c: 0 if i in done else rest[i, c] - gain[i] * pivot[c])

    for k in write.pivots(order):
        rest = eliminate(rest, k)
    return result


def diagonal(write: Writer, factor: Factor) -> Array:
    loading, variance = factor
    return write.array(
        "spread", loading.shape[:1], lambda i, c: variance[c] * loading[i, c] ** 2, len(variance)
    )


def covariance(write: Writer, factor: Factor, span: range) -> Array:
    """The covariance matrix of some elements, exactly symmetric."""
    count = len(factor.variance)
    loading = factor.loading.part(span, range(count))
    weighted = write.array("scaled", loading.shape, lambda i, c: loading[i, c] * factor.variance[c])

    def term(i: Any, j: Any, c: Any) -> sp.Expr:
        return 0 if write.is_scalar and i < j else weighted[i, c] * loading[j, c]

    lower = write.array("cov", (len(span), len(span)), term, count)
    return Array(lower.shape, lambda i, j: either(before(i, j), lower[j, i], lower[i, j]))


def conditioned(
    write: Writer, mean: Array, state: Factor, errors: Array, loading: Array, noise: Factor
) -> Update:
    """Condition the state on readings, which exceed their predictions by `errors`.

    They have this `loading` on the state's parts, and this `noise`. One `triangular` of the joint vector,
    with the readings first, does it all.
    """
    count, size = len(errors), len(errors) + len(mean)
    joint = Factor(joined(loading, state.loading), state.variance).plus(noise)
    found = triangular(write, joint, range(size))
    rest = write.variable("update", joined(Array(errors.shape, lambda k: -errors[k]), mean))
    for k in write.pivots(range(count)):
        own = write.scalar("innovation", rest[k])
        rest = write.changed(
            "update", rest, lambda i: rest[i] - either(before(k, i), found.loading[i, k], 0) * own
        )
    readings, elements = range(count), range(count, size)
    return Update(
        rest.part(elements), found.block(elements), found.variance.part(readings), rest.part(readings)
    )


def bierman(
    write: Writer,
    mean: Array,
    state: Factor,
    errors: Array,
    loading: Array,
    noise: Factor,
    order: Sequence[int],
    exact: bool,
) -> Update:
    """As `conditioned`, by Bierman's update for one reading at a time, which has a third of the operations.

    It is for the style "scalars", and for factors that are triangular, the state's in this `order`. Only with
    `exact` may a reading have no noise.
    """
    count, parts = len(errors), range(len(state.variance))
    rows = [[each[i, c] for c in parts] for each in (loading, state.loading) for i in range(len(each))]
    values = [*(-errors[k] for k in range(count)), *(mean[i] for i in range(len(mean)))]
    for k, j in ((a, b) for a in range(count) for b in range(a)):  # Make the readings' noises independent.
        share = noise.loading[k, j]
        rows[k] = [
            write.scalar("white", own - share * other) for own, other in zip(rows[k], rows[j], strict=True)
        ]
        values[k] = write.scalar("white error", values[k] - share * values[j])
    variances, totals = [state.variance[c] for c in parts], []

    def inverse_of(total: sp.Expr) -> sp.Expr:
        return reciprocal(write, "precision", total) if exact else write.scalar("precision", 1 / total)

    for k in range(count):
        write.section = f"Bierman's update of the mean and the factors, by reading {k}."
        later, total = range(k + 1, len(rows)), noise.variance[k]
        inverse, gain = inverse_of(total), dict.fromkeys(later, sp.S.Zero)
        for c in (each for each in reversed(order) if rows[k][each] != 0):
            weighted = write.scalar("weighted", variances[c] * rows[k][c])
            shift = write.scalar("shift", rows[k][c] * inverse)
            for i in later:
                old, rows[i][c] = rows[i][c], write.scalar("loading", rows[i][c] - gain[i] * shift)
                gain[i] = write.scalar("gain", gain[i] + old * weighted)
            earlier, total = total, write.scalar("total", total + weighted * rows[k][c])
            ratio = earlier * (inverse := inverse_of(total))
            ratio = where(less(write.tiny, total), ratio, 1) if exact else ratio
            variances[c] = write.scalar("variance", variances[c] * ratio)
        totals.append(total)
        values[k] = write.scalar("innovation", values[k])
        score = write.scalar("score", values[k] * inverse)
        for i in later:
            values[i] = write.scalar("updated", values[i] - gain[i] * score)

    def listed(entries: Any) -> Array:
        table = np.array(entries, object)
        return Array(table.shape, lambda *index: table[index])

    factor = Factor(listed(rows[count:]), listed(variances))
    return Update(listed(values[count:]), factor, listed(totals), listed(values[:count]))
