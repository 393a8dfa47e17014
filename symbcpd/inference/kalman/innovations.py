"""The covariance half of a Kalman step: triangular UD factors of a linear function of a vector, plus noise.

The *careful* way orthogonalises the factors, and copes with any scales. The *shortcut* multiplies them out
and takes the LDL' factors of the covariance. It is 3 to 6 times as fast (4 to 12 states), but loses as many
digits as cancel in a variance. So a step tries the shortcut, estimates that loss, and is redone the careful
way unless it is negligible.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import sympy as sp

from symbcpd.inference.kalman.ud_factors import SETTLED, Factor, Rounding, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, identity, size_of
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, where

_MOST_CANCELLED = 2**14
"""How many times larger than a variance the terms that made it may be."""
_NEAR_UNDERFLOW = sp.Rational(1, 2**900)


class Sizes(NamedTuple):
    """The sizes (see `ud_factors`) of the entries of a `CovarianceStep`."""

    past: View
    """The size of each of the past's loadings that came from a cancellation; 0 for the others."""
    has_cancelled: sp.Expr
    """Not 0 if any entry of `past` is not 0."""
    weights: View
    noise: View
    noise_errors: View
    """Each element's error from the noise."""


class CovarianceStep(NamedTuple):
    """The random vector `past @ weights` plus the independent `noises`, whose factors are wanted.

    If the noises are wider than that product, the further elements are the past's own parts, as a smoother
    needs. The elements fall into blocks of the sizes `counts`: observed values, then the state, then those
    parts.
    """

    past: Factor
    weights: View
    noises: Sequence[Factor]
    counts: Sequence[int]
    present: View | None = None
    """1 for each element of the first block that is observed; by default, all."""
    unknown: View | None = None
    """1 for each element of the second block that no observed value fixes; by default, all."""
    noise_covariance: View | None = None
    """The covariance of the sum of the noises, if it is already known."""
    sizes: Sizes | None = None
    """By default, the entries' absolute values."""
    record: Callable[[UdFactorWriter, Factor, Rounding], None] | None = None
    """Called with the factors and their rounding after a careful step in doubles."""

    @property
    def width(self) -> int:
        return self.noises[0].loading.shape[1]

    @property
    def spans(self) -> list[range]:
        """The elements of each block."""
        return [range(*ends) for ends in pairwise([0, *accumulate(self.counts)])]


def innovations(
    step: UdFactorWriter, vector: CovarianceStep, before: Factor, place: int, *, shortcut: bool
) -> tuple[list[Factor], sp.Expr]:
    """The triangular factors of `vector`, one for each block, over the elements from the block's first on.

    The second result is 0 if block number `place` equals `before` to within rounding, else 1. It is 0 only
    after a careful step, so covariances that are reused in a steady state have all their digits.
    """
    c, j = axes("cj", *vector.past.loading.shape)
    i, every = axes("ii", vector.weights.shape[1], vector.width)
    term, loading = vector.past.loading[c, j] * vector.weights[j, i], step.new("carried", c.size, every.size)
    if i != every:
        step.set(loading[c, every], identity(c + i.size, every))
    step.set(loading[c, i], term)
    carried = Factor(loading, vector.past.variance)
    moved = step.block.let("moved", (), 1)

    def careful(step: UdFactorWriter) -> list[Factor]:
        step.clean(loading, (c, i), term)
        blocks = _orthogonalise(step, vector, [carried, *vector.noises])
        step.set(moved, step.has_moved(before, blocks[place]))
        return blocks

    if not shortcut:
        return careful(step), moved
    blocks, terms, doubts = _eliminate(step, vector, carried)
    k = Axis("k", vector.counts[place])
    change = size_of(blocks[place].variance[k] - before.variance[k])
    is_moving = step.any("moving", less(SETTLED * terms[place][k], change))
    doubt = sp.Add(*doubts, vector.sizes.has_cancelled if vector.sizes else 0)
    with step.when(differs(doubt, 0) | equal(is_moving, 0)) as rarely:
        for block, redone in zip(blocks, careful(rarely), strict=True):
            rarely.put(block, redone)
    return blocks, moved


def _orthogonalise(step: UdFactorWriter, vector: CovarianceStep, sources: Sequence[Factor]) -> list[Factor]:
    def usable(k: sp.Expr) -> sp.Basic:
        masks = zip((vector.present, vector.unknown), vector.spans, strict=False)
        masked = [(mask, span[0], span[-1]) for mask, span in masks if mask]
        return sp.And(*(less(k, a) | less(b, k) | differs(mask[k - a], 0) for mask, a, b in masked))

    sizes = _sizes(step, vector, sources) if step.doubles else None
    found, rounding = step.triangular(step.stacked(sources), sizes, usable, sum(vector.counts))
    if vector.record:
        vector.record(step, found, rounding)
    return [found.part(span, range(span.start, vector.width)) for span in vector.spans]


def _sizes(step: UdFactorWriter, vector: CovarianceStep, sources: Sequence[Factor]) -> View:
    """For each loading of the stacked `sources`, the size of the terms summed into it (see `ud_factors`)."""
    (c, j, i), known = axes("cji", *vector.past.loading.shape, vector.weights.shape[1]), vector.sizes
    carried, past = step.sizes(sources[0].loading), size_of(vector.past.loading[c, j])
    if known:
        past = step.let("sizes", (c, j), past + known.past[c, j])[c, j]
    step.set(carried[c, i], past * (known.weights[j, i] if known else size_of(vector.weights[j, i])))
    noises = [known.noise] if known else [step.sizes(each.loading) for each in vector.noises]
    parts = zip([carried, *noises], sources, strict=True)
    return step.stacked([Factor(sizes, each.variance) for sizes, each in parts]).loading


def _eliminate(
    step: UdFactorWriter, vector: CovarianceStep, carried: Factor
) -> tuple[list[Factor], list[View], list[sp.Expr]]:
    """The shortcut. Gives, by block: its factor, the terms of each variance, and 1 if it lost digits.

    The terms are found by statistical condition estimation: the elimination is also applied to two probe
    vectors, which give each element an arbitrary value of about one sd.
    """
    known = vector.noise_covariance
    sources = [carried, *vector.noises] if known is None else [carried]
    # Each adds left[c, i] * right[c, j] to the covariance of the elements from its first on.
    parts = [(0, step.weighted(each), each.loading) for each in sources]
    spread = _spread(step, vector, sources)
    r, every = axes("ri", 2, vector.width)
    arbitrary = step.over().let("arbitrary", (r, every), sp.sin((r + 1) * (every + 1) ** 2))
    probes = step.let("probes", (r, every), arbitrary[r, every] * sp.sqrt(spread[every], evaluate=False))
    blocks: list[Factor] = []
    terms, doubts = [], []
    for at, (start, count) in enumerate((span.start, len(span)) for span in vector.spans):
        mask = (vector.present, vector.unknown)[at] if at < 2 else _any_left(step, vector, blocks, count)
        i, j = axes("ij", count, vector.width - start)
        loading = step.let("loading", (i, j), 0 if known is None else known[start + i, start + j])
        for first, left, right in parts:
            c, shift = Axis("c", left.shape[0]), start - first
            shared = step.let("shared", (i, j), left[c, shift + i] * right[c, shift + j])
            step.set(loading[i, j], loading[i, j] + shared[i, j])
        if start:
            probes = step.let("probes", (r, j), probes[r, probes.shape[1] - j.size + j])
        blocks.append(Factor(loading, step.new("variance", count)))
        parts.append((start, _pivot(step, blocks[-1], probes, mask), loading))
        terms.append(step.let("terms", (i,), spread[start + i] + probes[0, i] ** 2 + probes[1, i] ** 2))
        doubts.append(_doubt(step, blocks[-1].variance, terms[-1], mask))
    return blocks, terms, doubts


def _any_left(step: UdFactorWriter, vector: CovarianceStep, blocks: Sequence[Factor], count: int) -> View:
    """A mask for the last block: 0 if the earlier `blocks` have used up the rank of the sources, else 1."""

    def parts(factors: Sequence[Factor]) -> sp.Expr:
        varying = (where(equal(each.variance.whole, 0), 0, 1) for each in factors)
        return sp.Add(*(step.let("parts", (), each)[()] for each in varying))

    is_left = less(parts(blocks), parts([vector.past, *vector.noises]))
    return step.let("any left", axes("k", count), where(is_left, 1, 0))


def _spread(step: UdFactorWriter, vector: CovarianceStep, sources: Sequence[Factor]) -> View:
    """Each element's variance; or more, if its loading is the small difference of large terms."""
    every, known = Axis("i", vector.width), vector.noise_covariance
    own = sp.Add(*(step.diagonal(each)[every] for each in sources))
    spread = step.let("spread", (every,), own if known is None else own + known[every, every])
    j, i = axes("ji", *vector.weights.shape)
    weights = vector.sizes.weights if vector.sizes else vector.weights
    noise = vector.sizes.noise_errors[i] if vector.sizes else 0
    terms = step.let("terms", (i,), step.diagonal(vector.past)[j] * weights[j, i] ** 2)
    step.set(spread[i], spread[i] + (terms[i] + noise) / _MOST_CANCELLED)
    return spread


def _pivot(step: UdFactorWriter, block: Factor, probes: View, mask: View | None) -> View:
    """Turn the block's rows of the covariance into LDL' factors, in place. Gives -variance * loading."""
    loading, variance = block
    r, c, j = axes("rcj", 2, *loading.shape)
    explained = step.let("explained", (c, j), 0)
    with step.count(c.size) as (each, k):
        taken = each.let("taken", (j,), explained[c, k] * loading[c, j])
        rest = each.let("rest", (j,), loading[k, j] + taken[j])
        each.set(explained[k, j], -rest[j])
        own = each.scalar("own", rest[k] if mask is None else rest[k] * mask[k])
        each.set(variance[k], own)
        inverse = each.scalar("inverse", where(less(0, own), 1 / own, 0))
        gain = each.let("gain", (j,), where(less(j, k), 0, rest[j] * inverse))
        each.set(loading[k, j], gain[j])
        probed = each.let("probed", (r,), probes[r, k])
        each.set(probes[r, j], probes[r, j] - probed[r] * where(less(k, j), gain[j], 0))
    return explained


def _doubt(step: UdFactorWriter, variance: View, terms: View, mask: View | None) -> sp.Expr:
    """1 if any of these variances has lost digits or is near the ends of the floats, and else 0."""
    k = Axis("k", variance.shape[0])
    is_sure = less(terms[k], _MOST_CANCELLED * variance[k]) & less(_NEAR_UNDERFLOW, variance[k])
    is_sure |= equal(terms[k], 0) & equal(variance[k], 0)
    if mask is not None:
        is_sure |= equal(mask[k], 0)
    return step.block.let("doubt", (), where(is_sure, 0, 1), "max")
