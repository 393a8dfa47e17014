"""Operations on Gaussian vectors in factored form, in which no variance can turn negative."""
# ruff: noqa: B023 (a writer calls each function of indices at once)

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.nonlinear.arrays import Array, Writer, before, either, identity, joined, zeros
from symbcpd.kernels.ir.conditions import less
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
        left, right = (
            joined(each.loading, zeros(rows - len(each.loading), len(each.variance)))
            for each in (self, other)
        )
        return Factor(joined(left, right, axis=1), joined(self.variance, other.variance))

    def block(self, span: range) -> "Factor":
        return Factor(self.loading.part(span, span), self.variance.part(span))


class Update(NamedTuple):
    """A state given some readings, with the variance and the value of each reading's innovation."""

    mean: Array
    factor: Factor
    variances: Array
    innovations: Array


def reciprocal(write: Writer, name: str, variance: sp.Expr, may_vanish: bool) -> sp.Expr:
    """1 / variance, or 0 for a part that does not vary."""
    if variance == 0:
        return variance
    is_plain = variance.is_number or not may_vanish
    return write.scalar(
        name, 1 / variance if is_plain else where(less(write.tiny, variance), 1 / variance, 0)
    )


def is_diagonal(matrix: Sequence[Sequence[sp.Expr]]) -> bool:
    return all(each == 0 for i, row in enumerate(matrix) for j, each in enumerate(row) if i != j)


def factored(
    write: Writer, name: str, covariance: Sequence[Sequence[sp.Expr]], order: Sequence[int]
) -> Factor:
    """The LDL' factors of a matrix of formulas. It may be singular; an indefinite one gets a NaN."""
    table, size = np.array(covariance, object), len(covariance)
    write = write.for_formulas(table)
    if is_diagonal(covariance):
        return Factor(identity(size, size), write.listed(f"{name} variance", list(table.diagonal())))
    return eliminated(write, name, write.listed(name, table), order)


def eliminated(write: Writer, name: str, given: Array, order: Sequence[int]) -> Factor:
    """As `factored`, for an array."""
    size, done = len(given), set[int]()

    def symmetric(i: Any, j: Any) -> sp.Expr:
        """Both halves count, so that a gradient is symmetric too."""
        i, j = sorted((i, j)) if write.is_scalar else (i, j)
        return (
            given[i, j]
            if write.style == "loops" or given[i, j] == given[j, i]
            else (given[i, j] + given[j, i]) / 2
        )

    rest = write.variable(f"{name} rest", Array(given.shape, symmetric))
    result = Factor(write.blank(f"{name} loading", size, size), write.blank(f"{name} variance", size))
    for k in write.pivots(order):
        own, first = rest[k, k], given[k, k]
        if own != first:
            is_rounding = sp.Le(-INDEFINITE_PIVOT * first, own, evaluate=False)
            # The model's own checks have passed a fixed covariance.
            otherwise = 0 if write.block is write.prelude else where(is_rounding, 0, sp.nan)
            own = where(less(ROUNDED_PIVOT * write.roundoff * first, own), own, otherwise)
        own = write.scalar(f"{name} variance", own)
        column = write.array(f"{name} column", (size,), lambda i, k=k: rest[i, k])
        gain = _gains(write, f"{name} loading", column, own, k, done)
        write.put(result.loading, k, gain)
        write.put(result.variance, k, own)
        rest = write.changed(f"{name} rest", rest, lambda i, j: rest[i, j] - gain[i] * column[j])
    write.eliminations.append((given, result.variance))
    return result


def _gains(
    write: Writer, name: str, shared: Array, own: sp.Expr, k: Any, done: set[int], may_vanish: bool = True
) -> Array:
    """Each element's regression on pivot `k`: 1 for itself, and 0 for the pivots that are `done`."""
    inverse, unit = reciprocal(write, "precision", own, may_vanish), identity(len(shared), len(shared))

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
    # A part's loadings lie side by side, so that each sum over the parts runs in vectors.
    rest = write.variable("rest", Array((count, size), lambda c, i: factor.loading[i, c]))
    result = Factor(write.blank("loading", size, size), write.blank("variance", size))

    def eliminate(rest: Array, k: Any) -> Array:
        pivot = write.array("element", (count,), lambda c: rest[c, k])
        weighted = write.array("weighted", (count,), lambda c: weights[c] * pivot[c])
        shared = write.array(
            "covariance", (size,), lambda i, c: 0 if i in done else rest[c, i] * weighted[c], count
        )
        gain = _gains(write, "regression", shared, own := shared[k], k, done, write.exact)
        write.put(result.loading, k, gain)
        write.put(result.variance, k, own)
        return write.changed("rest", rest, lambda c, i: 0 if i in done else rest[c, i] - gain[i] * pivot[c])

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

    shape = len(span), len(span)
    if write.is_scalar:
        return Array(shape, lambda *at: sum(weighted[max(at), c] * loading[min(at), c] for c in range(count)))
    lower = write.array("cov", shape, lambda i, j, c: weighted[i, c] * loading[j, c], count)
    return Array(shape, lambda i, j: either(before(i, j), lower[j, i], lower[i, j]))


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
