"""The Kalman filter inside each particle: a joint Gaussian, in UD factors, of the elements not yet drawn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.kalman.rounding import TINY
from symbcpd.inference.kalman.ud_factors import Factor, Pivot, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, larger, size_of
from symbcpd.inference.particles.ranks import RankCheck
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, constant, where
from symbcpd.network.distributions.base import Matrix
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.linear_gaussian import Terms
from symbcpd.network.rounding import RESIDUAL_TOLERANCE, size_of_sum

Symbols = Sequence[sp.Symbol]

CANCELLED = sp.Rational(1, 2**45)
"""Where the model lacks noise, a loading below this fraction of its terms is taken as 0. See `ranks`."""
_MOST_LOST = 2**72
"""The largest ratio of a variance's error to the variance (see `kalman.ud_factors`): 5 digits remain."""
_MOST_LOST_WITHOUT_NOISE = 2**52
"""Stricter, so that what is lost cannot pass for a variance later."""
_MOST_BESIDE_NOISE = 2**80
"""The largest ratio of a mean's square to a reading's variance: 4 digits of its residual remain."""


class RankedLogDensity(NamedTuple):
    """A log-density, and its rank: the number of its dimensions that are point masses."""

    log_weight: sp.Expr
    rank: sp.Expr = sp.S.Zero


def carried_gaussian(core: int, trail: int, lacks_noise: bool) -> tuple[Tensor, ...]:
    """The tensors for the mean, loading and variance that pass from step to step; none if `core` is 0.

    Later steps read the first `core` elements. The `trail` elements after them are kept only for fixed-lag
    smoothing, and only the part of them that the core explains. If the model `lacks_noise`, the covariance of
    the means' rounding errors comes last.
    """
    if not core:
        return ()
    size = core + trail
    moments = Tensor("mean", [size]), Tensor("loading", [core, size]), Tensor("variance", [core])
    return (*moments, *[Tensor("rounding", [size, size])] * lacks_noise)


class JointGaussian:
    """Writes one step's updates of the `carried_gaussian`, to which `capacity` elements can be added.

    Where the model `lacks_noise`, what cancels must come to exactly 0, or rounding would pass for a variance.
    Then `ranks` follows the rounding.
    """

    def __init__(self, block: Block, core: Symbols, trail: Symbols, capacity: int, lacks_noise: bool) -> None:
        self._block, self._algebra, self._trail = block, UdFactorWriter(block, exact=False), len(trail)
        self.places = {symbol: at for at, symbol in enumerate([*core, *trail])}
        self._filled = len(self.places)
        self._c, self._i = c, i = axes("ci", len(core) + capacity, len(self.places) + capacity)
        j = Axis("j", i.size)
        start = [sp.S.Zero] * 4
        if core:
            mean, loading, variance, *rounding = carried_gaussian(len(core), len(trail), lacks_noise)
            is_old, has_noise = less(i, len(self.places)), less(c, len(core))
            start = [
                where(is_old, mean[i], 0),
                where(is_old & has_noise, loading[c, i], 0),
                where(has_noise, variance[c], 0),
                *(where(is_old & less(j, len(self.places)), each[i, j], 0) for each in rounding),
            ]
        let = self._algebra.let
        self.mean = let("means", (i,), start[0])
        self._factor = Factor(let("loadings", (c, i), start[1]), let("variances", (c,), start[2]))
        self._sizes = let("sizes", (c, i), size_of(self._factor.loading[c, i]))
        """The largest terms that each loading has had in this step."""
        self.ranks = RankCheck(self._algebra, i, j, start[3]) if lacks_noise else None
        self._noises: dict[int, sp.Expr] = {}
        self.doubts = self.ranks.doubts if self.ranks else []
        """For each reading, 1 if rounding may have decided its weight or the next means, else 0."""

    def add(self, symbols: Symbols, means: Sequence[Terms], covariance: Matrix) -> None:
        """Add elements whose `means` are linear in the old ones, with noise of this `covariance`."""
        block, c, (loading, variance) = self._block, self._c, self._factor
        noise = MultivariateNormal("MultivariateNormal", ((sp.S.Zero,) * len(symbols), covariance))
        first, sizes = self._filled - self._trail, self._sizes
        for symbol, mean, lower, pivot in zip(symbols, means, *noise.decomposed(block.name), strict=True):
            k = self.places[symbol] = self._filled
            self._filled += 1
            parents = {self.places[key]: block.name(a) for key, a in mean.items() if key is not None}
            shift = mean.get(None, sp.S.Zero)
            block.set(self.mean[k], sp.Add(shift, *(a * self.mean[j] for j, a in parents.items())))
            own = [where(equal(c, at), share, 0) for at, share in enumerate([*lower, 1], first) if share != 0]
            parts = [*own, *(a * loading[c, j] for j, a in parents.items())]
            block.set(loading[c, k], sp.Add(*parts))
            terms = [*own, *(a * sizes[c, j] for j, a in parents.items())]
            block.set(sizes[c, k], larger(*map(size_of, terms)))
            if self.ranks:
                self.ranks.add(k, parents, covariance[len(lower)][len(lower)], pivot)
                size = size_of_sum(shift) + sp.Add(*(size_of(a * self.mean[j]) for j, a in parents.items()))
                self.ranks.round(k, parents, size, variance[c] * sizes[c, k] ** 2)
                self._clean(self._algebra, self.ranks, sp.Integer(k))
            # Rounding can leave a pivot of a singular covariance just below zero.
            block.set(variance[k - self._trail], where(less(pivot, 0), 0, pivot))
            self._noises[k] = pivot
            if self.ranks:
                total = self._algebra.scalar("total", variance[c] * loading[c, k] ** 2)
                self.ranks.judge(k, self.mean[k] ** 2 + total)

    def _clean(self, algebra: UdFactorWriter, ranks: RankCheck, element: sp.Expr) -> None:
        """Set to 0 the loadings of an element, or of all along an axis, that have `CANCELLED`."""
        loading, size = self._factor.loading[self._c, element], self._sizes[self._c, element]
        algebra.set(loading, where(less(size_of(loading), CANCELLED * size), 0, loading))
        ranks.drop(algebra, element, where(equal(loading, 0), self._factor.variance[self._c] * size**2, 0))
        algebra.set(size, where(equal(loading, 0), 0, size))

    def _explain(self, algebra: UdFactorWriter, k: Any, usable: sp.Basic, spared: Any = sp.false) -> Pivot:
        """Condition the covariance on element `k`. The pivot's variance is NaN if it has lost its digits.

        Where elements are `spared`, it is only carried on, and `ranks` notices if a reading depends on it.
        """
        pivot = algebra.reflect(self._factor, self._sizes, k, usable, spared)
        for view in (self._factor.loading, self._sizes):
            algebra.set(view[self._c, k], where(usable, 0, view[self._c, k]))
        is_lost = less(_MOST_LOST * pivot.variance + TINY, pivot.error)
        if self.ranks:
            self._clean(algebra, self.ranks, Axis("i", self._sizes.shape[1]))
            is_lost = less(_MOST_LOST_WITHOUT_NOISE * pivot.variance + TINY, pivot.error)
            is_lost &= less(0, pivot.variance)
            if spared != sp.false:
                self.ranks.drop(algebra, k, where(is_lost, pivot.error, 0))
                return pivot
        return pivot._replace(variance=algebra.scalar("own", where(is_lost, sp.nan, pivot.variance)))

    def observe(self, symbol: sp.Symbol, value: Any, present: sp.Basic) -> tuple[RankedLogDensity, sp.Expr]:
        """Condition on an element's value where it is `present`. Gives its log-density and its variance."""
        k, name = self.places[symbol], self._block.name
        innovation = name(where(present, value - self.mean[k], 0))
        gain, own, *_ = self._explain(self._algebra, sp.Integer(k), present)
        error = value**2 + self.mean[k] ** 2
        if self.ranks:
            gain, error = self.ranks.observe(k, value, present, self.mean, gain, own)
        # The residual may be lost in the reading's size, or the new means in the size of the old.
        noise = self._noises[k]
        is_lost = less(_MOST_BESIDE_NOISE * own, value**2 + self.mean[k] ** 2)
        is_lost |= less(0, noise) & less(_MOST_BESIDE_NOISE * (noise + value**2), self.mean[k] ** 2)
        self.doubts.append(name(where(present & less(0, own) & is_lost, 1, 0)))
        if_fixed = where(less(RESIDUAL_TOLERANCE**2 * error, innovation**2), -sp.oo, 0)
        log_weight = where(equal(own, 0), if_fixed, -(innovation**2 / own + sp.log(2 * sp.pi * own)) / 2)
        found = RankedLogDensity(name(log_weight), name(where(present & equal(own, 0), 1, 0)))
        self._shift(gain, innovation)
        self._block.set(self.mean[k], where(present, value, self.mean[k]))
        return found, own

    def draw(self, symbol: sp.Symbol, normal: sp.Expr) -> Entry:
        """Draw an element, from a standard `normal` variate, and condition the others on it."""
        k = self.places[symbol]
        gain, own, *_ = self._explain(self._algebra, sp.Integer(k), sp.true)
        innovation = self._block.name(sp.sqrt(own) * normal)
        self._shift(gain, innovation)
        if self.ranks:
            self.ranks.draw(k, gain[self._i] * innovation)
        return self._block.let("drawn", (), self.mean[k])

    def sample(self, normal: Callable[[Axis], sp.Expr]) -> dict[sp.Symbol, Entry]:
        """Draw all elements at once, from standard `normal` variates along an axis. It changes nothing."""
        c, i, (loading, variance) = self._c, self._i, self._factor
        noise = self._block.name(sp.sqrt(variance[c]) * normal(c))
        offsets = self._algebra.let("offsets", (i,), loading[c, i] * noise)
        values = self._algebra.let("values", (i,), self.mean[i] + offsets[i])
        return {symbol: values[at] for symbol, at in self.places.items()}

    def _shift(self, gain: View, innovation: sp.Expr) -> None:
        """Add the gain times the innovation to the means."""
        self._block.set(self.mean[self._i], self.mean[self._i] + gain[self._i] * innovation)

    def _places_of(self, elements: Any) -> Tensor:
        """A constant tensor with the index of each of `elements`, which are nested lists of symbols."""
        places = np.vectorize(self.places.__getitem__)(np.array(elements, object))
        return constant(self._block.new("places", ()).tensor.name, places)

    def means(self, window: Sequence[Symbols]) -> Entry:
        """The means of the symbols in `window`, by (lag, element)."""
        scope = axes("li", *(places := self._places_of(window)).shape)
        return self._block.let("own means", scope, self.mean[places[scope]])

    def covariances(self, window: Sequence[Symbols]) -> Entry:
        """By (lag, element, element). After `carry`, it is only the part that the core does not explain."""
        c, places, (loading, variance) = self._c, self._places_of(window), self._factor
        lag, i, j = axes("lij", *places.shape, places.shape[1])
        term = loading[c, places[lag, i]] * variance[c] * loading[c, places[lag, j]]
        return self._block.let("own covariances", (lag, i, j), term, "sum")

    def carry(self, core: Symbols, trail: Symbols = ()) -> tuple[Tensor, ...]:
        """Marginalise out all other elements, and give the tensors of the next `carried_gaussian`."""
        algebra, (i,), c = self._algebra, axes("i", len(core) + len(trail)), self._c
        kept, (loading, variance) = self._places_of([*core, *trail])[i], self._factor
        self._factor = Factor(algebra.let("kept", (c, i), loading[c, kept]), variance)
        self._sizes = algebra.let("kept", (c, i), self._sizes[c, kept])
        self.places = {symbol: at for at, symbol in enumerate([*core, *trail])}
        self.mean = algebra.let("kept", (i,), self.mean[kept])
        if self.ranks:
            self.ranks.keep(i, kept)
        loading, variance = algebra.new("loading", len(core), i.size), algebra.new("variance", len(core))
        with algebra.count(len(core)) as (each, k):
            gain, own, *_ = self._explain(each, k, sp.true, less(i, k))
            each.set(loading[k, i], gain[i])
            each.set(variance[k], own)
        moments = self.mean.tensor, loading.tensor, variance.tensor
        return (*moments, self.ranks.carry(i, kept)) if self.ranks else moments
