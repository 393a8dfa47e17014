"""One step of the covariances: the innovations of a linear function of one vector, plus noise.

Orthogonalising the factors copes with any scales. Multiplying the factors out and eliminating in the
covariance takes a fraction of the time, but loses as many digits as cancel in a variance. So a step tries
that shortcut, estimates what it lost, and is done again the careful way unless that is next to nothing.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import sympy as sp

from symbcpd.inference.kalman.ud_factors import (
    SETTLED,
    Factor,
    Rounding,
    UdFactorWriter,
    View,
    axes,
    differs,
    equal,
    identity,
    less,
    size_of,
)
from symbcpd.kernels.ir.program import Axis, where

_MOST_CANCELLED = 2**14
"""How many times larger than a variance the terms that made it may be."""
_NEAR_UNDERFLOW = sp.Rational(1, 2**900)


class Sizes(NamedTuple):
    """The sizes of the terms that a step's entries came from."""

    past: View
    """Of its loadings, where that is more than their own; else 0."""
    is_blurred: sp.Expr
    """Not 0 if any of those is not."""
    slopes: View
    noise: View
    noise_errors: View
    """Each element's error from the noise."""


class CovarianceStep(NamedTuple):
    """The vector `past @ slopes`, followed if `noises` are wider by the past's own parts, plus `noises`.

    Its first elements fall into blocks of the sizes `counts`, whose innovations are wanted.
    """

    past: Factor
    slopes: View
    noises: Sequence[Factor]
    counts: Sequence[int]
    present: View | None = None
    """Which elements of the first block tell anything; by default, all."""
    unknown: View | None = None
    """Which elements of the second block are not copies of those; by default, all."""
    noise_covariance: View | None = None
    """If it is already known."""
    sizes: Sizes | None = None
    """By default, those of the entries themselves."""
    record: Callable[[UdFactorWriter, Factor, Rounding], None] | None = None
    """What to do with the rounding of all innovations, after a careful step in doubles."""

    @property
    def width(self) -> int:
        return self.noises[0].loading.shape[1]

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.counts[:-1])]


def innovations(
    row: UdFactorWriter, step: CovarianceStep, before: Factor, place: int, *, shortcut: bool
) -> tuple[list[Factor], sp.Expr]:
    """For each block, the loading on its innovations of the elements from its first on, and their variances.

    The second result is 0 if the block at `place` has not moved from `before`, and else 1. It is 0 only
    after a careful step, so the covariances that are reused have all their digits.
    """
    (c, j), (i, every) = axes("cj", *step.past.loading.shape), axes("ii", step.slopes.shape[1], step.width)
    term, loading = step.past.loading[c, j] * step.slopes[j, i], row.new("carried", c.size, step.width)
    if i != every:
        row.set(loading[c, every], identity(c + i.size, every))
    row.set(loading[c, i], term)
    carried = Factor(loading, step.past.variance)
    moved = row.block.let("moved", (), 1)

    def careful(row: UdFactorWriter) -> list[Factor]:
        row.clean(loading, (c, i), term)
        blocks = _orthogonalise(row, step, [carried, *step.noises])
        row.set(moved, row.has_moved(before, blocks[place]))
        return blocks

    if not shortcut:
        return careful(row), moved
    blocks, terms, doubts = _eliminate(row, step, carried)
    k = Axis("k", step.counts[place])
    change = size_of(blocks[place].variance[k] - before.variance[k])
    is_moving = row.block.let("moving", (), where(less(SETTLED * terms[place][k], change), 1, 0), "max")
    with row.when(
        differs(sp.Add(*doubts, step.sizes.is_blurred if step.sizes else 0), 0) | equal(is_moving, 0)
    ) as rarely:
        for block, redone in zip(blocks, careful(rarely), strict=True):
            rarely.put(block, redone)
    return blocks, moved


def _orthogonalise(row: UdFactorWriter, step: CovarianceStep, sources: Sequence[Factor]) -> list[Factor]:
    def usable(k: sp.Expr) -> sp.Basic:
        conditions = []
        for mask, start, count in zip((step.present, step.unknown), step.starts, step.counts, strict=False):
            if mask is not None:
                conditions.append(less(k, start) | less(start + count - 1, k) | differs(mask[k - start], 0))
        return sp.And(*conditions)

    sizes = _sizes(row, step, sources) if row.doubles else None
    found, rounding = row.triangular(row.stacked(sources), sizes, usable, sum(step.counts))
    if step.record:
        step.record(row, found, rounding)
    return [
        found.part(range(start, start + count), range(start, step.width))
        for start, count in zip(step.starts, step.counts, strict=True)
    ]


def _sizes(row: UdFactorWriter, step: CovarianceStep, sources: Sequence[Factor]) -> View:
    """Of the stacked loadings of the `sources`."""
    (c, j), i, known = axes("cj", *step.past.loading.shape), Axis("i", step.slopes.shape[1]), step.sizes
    carried, past = row.sizes(sources[0].loading), size_of(step.past.loading[c, j])
    if known:
        row.set(carried[c, i], row.let("sizes", (c, j), past + known.past[c, j])[c, j] * known.slopes[j, i])
    else:
        row.set(carried[c, i], past * size_of(step.slopes[j, i]))
    noises = [known.noise] if known else [row.sizes(each.loading) for each in step.noises]
    parts = zip([carried, *noises], sources, strict=True)
    return row.stacked([Factor(sizes, each.variance) for sizes, each in parts]).loading


def _eliminate(
    row: UdFactorWriter, step: CovarianceStep, carried: Factor
) -> tuple[list[Factor], list[View], list[sp.Expr]]:
    """The blocks, from the covariance; the size of the terms that each variance came from; and each doubt.

    An innovation is a sum of elements, whose squares are those terms. To estimate them, the elimination is
    also applied to two probes, which give each element an arbitrary value of about one sd.
    """
    known = step.noise_covariance
    sources = [carried, *step.noises] if known is None else [carried]
    # Each adds left[c, i] * right[c, j] to the covariance of the elements from its first on.
    parts = [(0, row.weighted(each), each.loading) for each in sources]
    spread = _spread(row, step, sources)
    r, every = axes("ri", 2, step.width)
    arbitrary = row.over().let("arbitrary", (r, every), sp.sin((r + 1) * (every + 1) ** 2))
    probes = row.let("probes", (r, every), arbitrary[r, every] * sp.sqrt(spread[every], evaluate=False))
    blocks: list[Factor] = []
    terms, doubts = [], []
    for at, (start, count) in enumerate(zip(step.starts, step.counts, strict=True)):
        mask = (step.present, step.unknown)[at] if at < 2 else _any_left(row, step, blocks, count)
        i, j = axes("ij", count, step.width - start)
        loading = row.let("loading", (i, j), 0 if known is None else known[start + i, start + j])
        for first, left, right in parts:
            c, shift = Axis("c", left.shape[0]), start - first
            shared = row.let("shared", (i, j), left[c, shift + i] * right[c, shift + j])
            row.set(loading[i, j], loading[i, j] + shared[i, j])
        if start:
            probes = row.let("probes", (r, j), probes[r, probes.shape[1] - j.size + j])
        blocks.append(Factor(loading, row.new("variance", count)))
        parts.append((start, _pivot(row, blocks[-1], probes, mask), loading))
        terms.append(row.let("terms", (i,), spread[start + i] + probes[0, i] ** 2 + probes[1, i] ** 2))
        doubts.append(_doubt(row, blocks[-1].variance, terms[-1], mask))
    return blocks, terms, doubts


def _any_left(row: UdFactorWriter, step: CovarianceStep, blocks: Sequence[Factor], count: int) -> View:
    """Zeros if the blocks have as many innovations as the step has sources, so that no more can vary."""

    def parts(factors: Sequence[Factor]) -> sp.Expr:
        varying = (where(equal(each.variance.whole, 0), 0, 1) for each in factors)
        return sp.Add(*(row.let("parts", (), each)[()] for each in varying))

    return row.let(
        "any left", axes("k", count), where(less(parts(blocks), parts([step.past, *step.noises])), 1, 0)
    )


def _spread(row: UdFactorWriter, step: CovarianceStep, sources: Sequence[Factor]) -> View:
    """Each element's variance; or more, if its loading is the small difference of large terms."""
    every, known = Axis("i", step.width), step.noise_covariance
    own = sp.Add(*(row.diagonal(each)[every] for each in sources))
    spread = row.let("spread", (every,), own if known is None else own + known[every, every])
    j, i = axes("ji", *step.slopes.shape)
    slopes, noise = (step.sizes.slopes, step.sizes.noise_errors[i]) if step.sizes else (step.slopes, 0)
    terms = row.let("terms", (i,), row.diagonal(step.past)[j] * slopes[j, i] ** 2)
    row.set(spread[i], spread[i] + (terms[i] + noise) / _MOST_CANCELLED)
    return spread


def _pivot(row: UdFactorWriter, block: Factor, probes: View, mask: View | None) -> View:
    """Turn the block's rows of covariances into its factor. Gives minus its weighted loading."""
    loading, variance = block
    r, c, j = axes("rcj", 2, *loading.shape)
    explained = row.let("explained", (c, j), 0)
    with row.count(c.size) as (each, k):
        taken = each.let("taken", (j,), explained[c, k] * loading[c, j])
        rest = each.let("rest", (j,), loading[k, j] + taken[j])
        each.set(explained[k, j], -rest[j])
        own = each.let("own", (), rest[k] if mask is None else rest[k] * mask[k])[()]
        each.set(variance[k], own)
        inverse = each.let("inverse", (), where(less(0, own), 1 / own, 0))[()]
        gain = each.let("gain", (j,), where(less(j, k), 0, rest[j] * inverse))
        each.set(loading[k, j], gain[j])
        probed = each.let("probed", (r,), probes[r, k])
        each.set(probes[r, j], probes[r, j] - probed[r] * where(less(k, j), gain[j], 0))
    return explained


def _doubt(row: UdFactorWriter, variance: View, terms: View, mask: View | None) -> sp.Expr:
    """1 if any of these variances has lost digits or is near the ends of the floats, and else 0."""
    k = Axis("k", variance.shape[0])
    is_sure = less(terms[k], _MOST_CANCELLED * variance[k]) & less(_NEAR_UNDERFLOW, variance[k])
    is_sure |= equal(terms[k], 0) & equal(variance[k], 0)
    if mask is not None:
        is_sure |= equal(mask[k], 0)
    return row.block.let("doubt", (), where(is_sure, 0, 1), "max")
