"""The Kalman filter inside each particle: a joint Gaussian, in UD factors, of the elements not yet drawn."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import sympy as sp

from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.kalman.agreement import MOST_HIDDEN
from symbcpd.inference.kalman.rounding import TINY
from symbcpd.inference.kalman.ud_factors import Factor, Pivot, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, root, size_of
from symbcpd.inference.particles.log_densities import Check, RankedLogDensity, WeightWriter
from symbcpd.inference.particles.ranks import RankCheck
from symbcpd.inference.sampling.drawing import Value, fault_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, constant, missing, where
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Matrix
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.graph import Node
from symbcpd.network.linear_gaussian import Terms, linear
from symbcpd.network.rounding import RESIDUAL_TOLERANCE, size_of_sum
from symbcpd.symbolic.floats.stable_forms import stable

Symbols = Sequence[sp.Symbol]

CANCELLED = sp.Rational(1, 2**45)
"""Where the model lacks noise, a loading below this fraction of its terms is taken as 0. See `ranks`."""
_KEPT = sp.Rational(1, 2**40)  # the fraction of its terms below which a variance of rounding never falls
_MOST_LOST = 2**72
"""The largest ratio of a variance's error to the variance (see `kalman.ud_factors`): 5 digits remain."""
_MOST_LOST_WITHOUT_NOISE = 2**52
"""Stricter, so that what one step loses cannot pass for a variance in the next."""
_LOST = (
    "its variance cancels to less than floats can hold, beside those of its hidden parents. "
    "Narrow the widest priors, or widen the narrowest noise."
)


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
    The rounding of the means is then followed as an infinitesimal noise, as in `kalman.agreement`.
    """

    def __init__(self, block: Block, core: Symbols, trail: Symbols, capacity: int, lacks_noise: bool) -> None:
        self._block, self._algebra, self._trail = block, UdFactorWriter(block, exact=False), len(trail)
        self.places = {symbol: at for at, symbol in enumerate([*core, *trail])}
        self._filled = len(self.places)
        self._c, self._i = c, i = axes("ci", len(core) + capacity, len(self.places) + capacity)
        self._j = j = Axis("j", i.size)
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
        self._lacks_noise = lacks_noise
        self._sizes = let("sizes", (c, i), size_of(self._factor.loading[c, i]))
        """The largest terms that each loading has had in this step."""
        self._rounding = let("roundings", (i, j), start[3]) if lacks_noise else None
        """The covariance of the means' errors, in units of the unit roundoff."""
        self._hidden = let("hidden", (i,), 0) if lacks_noise else None
        """The sd that each new element would have if none of its terms cancelled."""
        self.ranks = RankCheck(block, i) if lacks_noise else None

    def add(self, symbols: Symbols, means: Sequence[Terms], covariance: Matrix) -> None:
        """Add elements whose `means` are linear in the old ones, with noise of this `covariance`."""
        block, c, (loading, variance) = self._block, self._c, self._factor
        noise = MultivariateNormal("MultivariateNormal", ((sp.S.Zero,) * len(symbols), covariance))
        first, sizes = self._filled - self._trail, self._sizes
        for symbol, terms, lower, pivot in zip(symbols, means, *noise.decomposed(block.name), strict=True):
            k = self.places[symbol] = self._filled
            self._filled += 1
            parents = {self.places[key]: block.name(a) for key, a in terms.items() if key is not None}
            shift = terms.get(None, sp.S.Zero)
            block.set(self.mean[k], sp.Add(shift, *(a * self.mean[j] for j, a in parents.items())))
            own = [
                where(equal(c, first + at), share, 0) for at, share in enumerate([*lower, 1]) if share != 0
            ]
            parts = [*own, *(a * loading[c, j] for j, a in parents.items())]
            block.set(loading[c, k], sp.Add(*parts))
            block.set(sizes[c, k], _largest(*own, *(a * sizes[c, j] for j, a in parents.items())))
            if self.ranks:
                self.ranks.add(k, parents, covariance[len(lower)][len(lower)], pivot)
                self._round(k, shift, parents)
                self._clean(self._algebra, sp.Integer(k))
            # Rounding can leave a pivot of a singular covariance just below zero.
            block.set(variance[k - self._trail], where(less(pivot, 0), 0, pivot))

    def _round(self, k: int, shift: sp.Expr, parents: dict[int, sp.Expr]) -> None:
        """Extend the covariance of the means' rounding errors to the new element `k`."""
        block, c, i = self._block, self._c, self._i
        rounding, hidden = cast(View, self._rounding), cast(View, self._hidden)
        terms = size_of_sum(shift) + sp.Add(*(size_of(a * self.mean[j]) for j, a in parents.items()))
        shared = self._algebra.let("shared", (i,), sp.Add(*(a * rounding[j, i] for j, a in parents.items())))
        own = sp.Add(*(a * shared[j] for j, a in parents.items()))
        least = _KEPT * sp.Add(*(a**2 * rounding[j, j] for j, a in parents.items()))
        block.set(rounding[k, i], shared[i])
        block.set(rounding[i, k], shared[i])
        block.set(rounding[k, k], own + least + terms**2)
        spread = block.let("spread", (), self._factor.variance[c] * self._sizes[c, k] ** 2, "sum")
        block.set(hidden[k], root(spread))

    def _clean(self, algebra: UdFactorWriter, element: sp.Expr) -> None:
        """Set to 0 the loadings of an element, or of all along an axis, that have `CANCELLED`."""
        loading, size = self._factor.loading[self._c, element], self._sizes[self._c, element]
        algebra.set(loading, where(less(size_of(loading), CANCELLED * size), 0, loading))
        lost = where(equal(loading, 0), self._factor.variance[self._c] * size**2, 0)
        cast(RankCheck, self.ranks).drop(algebra, element, lost)
        algebra.set(size, where(equal(loading, 0), 0, size))

    def _explain(
        self, algebra: UdFactorWriter, k: sp.Expr, usable: sp.Basic, spared: sp.Basic = sp.false
    ) -> Pivot:
        """Condition the covariance on element `k`. The pivot's variance is NaN if it has lost its digits."""
        pivot = algebra.reflect(self._factor, self._sizes, k, usable, spared)
        for view in (self._factor.loading, self._sizes):
            algebra.set(view[self._c, k], where(usable, 0, view[self._c, k]))
        is_lost = less(_MOST_LOST * pivot.variance + TINY, pivot.error)
        if self._lacks_noise:
            self._clean(algebra, Axis("i", self._sizes.shape[1]))
            is_lost = less(0, pivot.variance) & less(
                _MOST_LOST_WITHOUT_NOISE * pivot.variance + TINY, pivot.error
            )
        return pivot._replace(variance=algebra.let("own", (), where(is_lost, sp.nan, pivot.variance))[()])

    def observe(
        self, symbol: sp.Symbol, value: sp.Expr, present: sp.Basic
    ) -> tuple[RankedLogDensity, sp.Expr]:
        """Condition on an element's value where it is `present`. Gives its log-density and its variance."""
        k, name = self.places[symbol], self._block.name
        innovation = name(where(present, value - self.mean[k], 0))
        gain, own, *_ = self._explain(self._algebra, sp.Integer(k), present)
        error = value**2 + self.mean[k] ** 2
        if self._rounding and self._hidden and self.ranks:
            fresh = name(value**2 + sp.Min(self._hidden[k] ** 2, MOST_HIDDEN**2 * error, evaluate=False))
            error = name(self._rounding[k, k] + fresh)
            self.ranks.observe(k, present, own, error)
            # A value that is already fixed corrects the means, which keeps their rounding from growing.
            correction = where(less(0, error), self._rounding[k, self._i] / error, 0)
            moved = where(equal(own, 0), correction, gain[self._i])
            gain = self._algebra.let(
                "gain", (self._i,), where(present, where(equal(self._i, k), 1, moved), 0)
            )
            self._move_rounding(k, gain, where(present, fresh, 0))
        missed = less(RESIDUAL_TOLERANCE**2 * error, innovation**2)
        log_weight = where(
            equal(own, 0), where(missed, -sp.oo, 0), -(innovation**2 / own + sp.log(2 * sp.pi * own)) / 2
        )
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
        if (rounding := self._rounding) and self.ranks:
            self.ranks.fix(k, sp.true)
            self._block.set(
                rounding[self._i, self._i], rounding[self._i, self._i] + (gain[self._i] * innovation) ** 2
            )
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

    def _move_rounding(self, k: int, gain: View, fresh: sp.Expr) -> None:
        """Joseph's update of the rounding's covariance; `fresh` is the variance of the reading's rounding."""
        let, i, j, rounding = self._algebra.let, self._i, self._j, cast(View, self._rounding)
        shared = let("shared", (i,), rounding[k, i])
        least = let("least", (i,), _KEPT * (rounding[i, i] + gain[i] ** 2 * shared[k]) + self.mean[i] ** 2)
        change = gain[i] * gain[j] * (shared[k] + fresh) - gain[i] * shared[j] - shared[i] * gain[j]
        self._block.set(rounding[i, j], rounding[i, j] + change + where(equal(i, j), least[i], 0))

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
        kept = self._places_of([*core, *trail])[i]
        self._factor = Factor(
            algebra.let("kept", (c, i), self._factor.loading[c, kept]), self._factor.variance
        )
        self._sizes = algebra.let("kept", (c, i), self._sizes[c, kept])
        self.places = {symbol: at for at, symbol in enumerate([*core, *trail])}
        self.mean = algebra.let("kept", (i,), self.mean[kept])
        loading, variance = algebra.new("loading", len(core), i.size), algebra.new("variance", len(core))
        with algebra.count(len(core)) as (each, k):
            gain, own, *_ = self._explain(each, k, sp.true, less(i, k))
            each.set(loading[k, i], gain[i])
            each.set(variance[k], own)
        moments = self.mean.tensor, loading.tensor, variance.tensor
        if not self._rounding:
            return moments
        j = Axis("j", i.size)
        return (*moments, algebra.let("kept", (i, j), self._rounding[kept, kept.xreplace({i: j})]).tensor)


class GaussianWeightWriter(WeightWriter):
    """Also weighs nodes whose means are linear in the elements of a `joint` Gaussian."""

    joint: JointGaussian

    def join(
        self,
        node: Node,
        cpd: Cpd | None,
        label: str,
        data: Value | None,
        *,
        is_incomplete: bool,
        needed: sp.Basic,
    ) -> list[RankedLogDensity]:
        """Add the node to the joint Gaussian, and give the log-density of each element in `data`.

        Where the node is not `needed`, invalid parameters are no fault.
        """
        span = range(node.size or 1)
        means: list[Terms] = [{None: data[at]} if data and cpd is None else {} for at in span]
        covariance = [[sp.S.Zero for _ in span] for _ in span]
        may_be_atom = False
        for distribution, applies in self.cases(cpd, label, needed) if cpd else ():
            form: Any = linear(distribution, set(self.joint.places))
            may_be_atom |= self.may_be_atom(distribution)
            for i in span:
                for key in form.means[i] | means[i]:
                    means[i][key] = _chosen(applies & needed, form.means[i].get(key, 0), means[i].get(key, 0))
                for j in span:
                    covariance[i][j] = _chosen(applies & needed, form.covariance[i][j], covariance[i][j])
        self.joint.add(node.symbols, means, tuple(tuple(map(self.block.name, row)) for row in covariance))
        if cpd is None:
            return []
        for symbol in node.symbols:
            start = self.block.let("start", (), self.joint.mean[self.joint.places[symbol]])
            self.demand_finite(start, sp.true, cpd)
        weights = []
        for symbol, seen in zip(node.symbols, data or (), strict=False):
            weight, variance = self.joint.observe(symbol, seen, ~missing(seen) if is_incomplete else sp.true)
            self.checks.append(Check(fault_of(cpd, _LOST), where(missing(variance), 1, 0), False))
            weights.append(weight if may_be_atom else RankedLogDensity(weight.log_weight))
            self.watch(cpd, weight.log_weight)
        return weights


def _largest(*terms: sp.Expr) -> sp.Expr:
    return sp.Max(*map(size_of, terms), evaluate=False)


def _chosen(applies: sp.Basic, new: Any, old: Any) -> sp.Expr:
    """`new` where it `applies`, else `old`. Two zeros give a plain 0, so that nothing is computed with it."""
    return sp.S.Zero if new == old == 0 else where(applies, stable(sp.S(new)), old)
