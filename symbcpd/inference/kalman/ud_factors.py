"""Writes statements on UD factors (Bierman; Thornton): a covariance as U' D U, with no root and no inverse.

A Gaussian vector is held as x[i] = sum over c of loading[c, i] * z[c], where the *parts* z[c] are
independent, with mean 0 and variance[c]. A variance may be zero or huge. Every variance derived from these is
a sum of terms that are not negative, and no result depends on the units of an element.

In doubles, each loading comes with a *size*: that of the largest terms summed into it. Its rounding error is
about u times that size, for the unit roundoff u. The *error* of a variance is the same sum of squares taken
over sizes in place of loadings, so rounding adds about u^2 times the error to the variance.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.divergence.signs import is_zero
from symbcpd.inference.kalman.views import (
    View,
    axes,
    axes_for,
    counting,
    differs,
    identity,
    larger,
    root,
    size_of,
)
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, where
from symbcpd.symbolic.constants import as_arithmetic, guarded

MOST_LOST = 2**44
"""The largest ratio of a variance's error to the variance. The sd is then right to about 5e-10."""
SETTLED = sp.Rational(1, 2**48)
"""A recursion in doubles has converged when its relative change in a step is below this."""
VANISHED = sp.Rational(1, 2**1000)
"""Below this, products of a variance lose digits to underflow."""
NEGLIGIBLE = Tensor("negligible")
"""In high precision, a sum below this fraction of its terms is taken as 0. It is u^(2/3)."""
_ALL_LOST = 2**92  # as `MOST_LOST`, for a variance that may be rounding and nothing else
_ROUNDED = sp.Rational(1, 2**48)  # a pivot, relative to its terms, that rounding the entries explains
_INDEFINITE = sp.Rational(1, 2**20)  # a correlation that is left over, and that rounding does not explain


class Factor(NamedTuple):
    """The covariance sum over c of variance[c] * loading[c, i] * loading[c, j]."""

    loading: View
    variance: View

    def at(self, *lead: sp.Expr) -> "Factor":
        return Factor(self.loading.at(*lead), self.variance.at(*lead))

    def part(self, parts: range, elements: range) -> "Factor":
        return Factor(self.loading.part(parts, elements), self.variance.part(parts))


class Pivot(NamedTuple):
    """One element's variance, and the regression coefficient (`gain`) of each element on it."""

    gain: View
    variance: sp.Expr
    gain_size: View | None = None
    error: sp.Expr = sp.S.Zero


class Rounding(NamedTuple):
    """The sizes of a factor's loadings, and the errors of its variances."""

    sizes: View
    errors: View


class _Lowest(sp.Function):
    """An exact value in lowest terms, so that a formula which is always zero shows as 0."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        if value.is_Number or value.has(Entry):
            return value if value.is_Number else None
        lowest = sp.cancel(as_arithmetic(value))
        is_constant = lowest.is_number and not lowest.has(sp.nan, sp.zoo, sp.oo, -sp.oo)
        return sp.S.Zero if is_constant and is_zero(guarded(lowest)) else lowest


class _Vanishes(sp.Function):
    """1 for an exact value that is 0, and otherwise 0: a formula counts as its value in general position."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return None if value.has(Entry) else sp.Integer(_Lowest(value) == 0)


@dataclass(frozen=True)
class UdFactorWriter:
    """Appends statements to `block`. New tensors get the leading axes `lead`, to batch many problems."""

    block: Block
    exact: bool
    lead: tuple[Axis, ...] = ()
    precise: bool = False
    """Whether the program runs on multiprecision floats."""

    @property
    def doubles(self) -> bool:
        return not (self.exact or self.precise)

    @property
    def settled(self) -> sp.Expr:
        return root(NEGLIGIBLE[()]) if self.precise else SETTLED

    def measure_precision(self) -> None:
        """Set `NEGLIGIBLE` from the unit roundoff, which Kahan's 3*(4/3 - 1) - 1 finds."""
        three = self.scalar("three", 3)
        third = self.scalar("third", self.scalar("four thirds", 1 + 1 / three) - 1)
        self.set(NEGLIGIBLE[()], size_of(third * three - 1) ** sp.Rational(2, 3))

    def within(self, block: Block) -> "UdFactorWriter":
        return replace(self, block=block)

    def over(self, *lead: Axis) -> "UdFactorWriter":
        return replace(self, lead=lead)

    def new(self, name: str, *shape: int) -> View:
        return View(self.block.new(name, (*self.lead, *axes_for(shape))).tensor, self.lead)

    def set(self, out: Entry, expr: Any) -> None:
        """`out` = `expr`, summed over the axes that `out` lacks."""
        self.block.set(out, expr, "sum")

    def let(self, name: str, scope: tuple[Axis, ...], expr: Any, op: str = "sum") -> View:
        return View(self.block.let(name, (*self.lead, *scope), expr, op).tensor, self.lead)

    def scalar(self, name: str, term: Any) -> Entry:
        """A new tensor with the sum of `term` over all its axes but `lead`."""
        return self.let(name, (), term)[()]

    def any(self, name: str, condition: sp.Basic) -> Entry:
        """1 if the condition holds anywhere, even along `lead`; else 0."""
        return self.block.let(name, (), where(condition, 1, 0), "max")

    def clear(self, *targets: View | Entry) -> None:
        for each in targets:
            self.set(each.whole if isinstance(each, View) else each, 0)

    def put(self, out: Factor, factor: Factor) -> None:
        """Copy `factor` into the leading entries of `out`."""
        for own, new in zip(out, factor, strict=True):
            self.set(own[axes_for(new.shape)], new.whole)

    def stacked(self, factors: Sequence[Factor]) -> Factor:
        """The factor of a sum of independent vectors, whose parts are concatenated."""
        ends = list(accumulate(each.variance.shape[0] for each in factors))
        width = factors[0].loading.shape[1]
        whole = Factor(self.new("joint", ends[-1], width), self.new("variance", ends[-1]))
        # Only a tensor's first entries can be written, so each factor overwrites those before the next.
        for end, (loading, variance) in reversed(list(zip(ends, factors, strict=True))):
            (c, i), start = axes("ci", end, loading.shape[1]), end - variance.shape[0]
            self.set(whole.loading[c, i], loading[c - start, i])
            self.set(whole.variance[c], variance[c - start])
        return whole

    @contextmanager
    def when(self, condition: sp.Basic) -> Iterator["UdFactorWriter"]:
        with self.block.when(condition) as branch:
            yield self.within(branch)

    @contextmanager
    def count(self, limit: int) -> Iterator[tuple["UdFactorWriter", sp.Expr]]:
        """A loop of `limit` rounds: gives a writer for its body, and its counter."""
        counter = sp.S.Zero if limit == 1 else self.block.new("pivot", (), integer=True)
        with counting(self.block, counter, 0, limit, limit) as body:
            yield self.within(body), counter

    def tidy(self, value: sp.Expr) -> sp.Expr:
        return _Lowest(value) if self.exact else value

    def cleaned(self, value: sp.Expr, terms: sp.Expr) -> sp.Expr:
        """`value` in lowest terms if exact; in high precision, 0 if it is `NEGLIGIBLE` beside `terms`."""
        if self.precise:
            return where(less(size_of(value), NEGLIGIBLE[()] * terms), 0, value)
        return self.tidy(value)

    def is_zero(self, value: sp.Expr) -> sp.Basic:
        return equal(_Vanishes(value), 1) if self.exact else equal(value, 0)

    def product(self, name: str, scope: tuple[Axis, ...], term: sp.Expr) -> View:
        """The `cleaned` sum of `term` over the axes outside `scope`."""
        total = self.let(name, scope, term)
        self.clean(total, scope, term)
        return total

    def clean(self, total: View, scope: tuple[Axis, ...], term: sp.Expr) -> None:
        """Replace `total`, which holds the sum of `term`, by its `cleaned` value."""
        if not self.doubles:
            sizes = sp.Mul(*map(size_of, sp.Mul.make_args(term)))
            terms = sp.S.Zero if self.exact else self.let("terms", scope, sizes)[scope]
            self.set(total[scope], self.cleaned(total[scope], terms))

    def sizes(self, view: View) -> View:
        """The absolute values, which are the sizes of entries in which nothing has cancelled."""
        return self.let("sizes", axes_for(view.shape), size_of(view.whole))

    def triangular(
        self, factor: Factor, sizes: View | None, usable: Callable[[sp.Expr], sp.Basic], count: int
    ) -> tuple[Factor, Rounding]:
        """Triangular UD factors of the first `count` elements: part k is the innovation of element k.

        It overwrites the factor's loading, and the `sizes` that doubles need. An element that earlier ones
        determine, or that is not `usable`, gets variance 0 and loading 0.
        """
        i = Axis("i", factor.loading.shape[1])
        result = Factor(self.new("loading", count, i.size), self.new("variance", count))
        rounding = Rounding(self.new("sizes", count, i.size), self.new("errors", count))
        with self.count(count) as (each, k):
            masks = usable(k), less(i, k)
            pivot = each.reflect(factor, sizes, k, *masks) if sizes else each.project(factor, k, *masks)
            each.set(result.loading[k, i], pivot.gain[i])
            each.set(result.variance[k], pivot.variance)
            if pivot.gain_size:
                each.set(rounding.sizes[k, i], pivot.gain_size[i])
                each.set(rounding.errors[k], pivot.error)
        return result, rounding

    def project(self, factor: Factor, k: sp.Expr, usable: sp.Basic, spared: sp.Basic) -> Pivot:
        """Condition each element i that is not `spared` on element `k`, in place.

        This is one step of Thornton's modified weighted Gram-Schmidt process.
        """
        loading, variance = factor
        c, i = axes("ci", *loading.shape)
        pivot = self.let("element", (c,), loading[c, k])
        weighted = self.let("weighted", (c,), variance[c] * pivot[c])
        shared = self.product("covariance", (i,), loading[c, i] * weighted[c])
        own = self.scalar("own", where(usable, shared[k], 0))
        gain = self.let("gain", (i,), where(self.is_zero(own) | spared, 0, self.tidy(shared[i] / own)))
        self.set(loading[c, i], self.cleaned(loading[c, i] - pivot[c] * gain[i], size_of(loading[c, i])))
        return Pivot(gain, own)

    def reflect(
        self, factor: Factor, sizes: View, k: sp.Expr, usable: sp.Basic, spared: sp.Basic = sp.false
    ) -> Pivot:
        """As `project`, for doubles: a Householder reflection with Powell and Reid's row pivoting.

        It sets to exactly 0 the part that contributes most to the element's variance. So once the data has
        determined every diffuse part, not even their rounding is left, and a rank that follows from the
        number of parts is exact.
        """
        loading, variance = factor
        c, i = axes("ci", *loading.shape)
        pivot = self.let("element", (c,), loading[c, k])
        pivot_size = self.let("element size", (c,), sizes[c, k])
        weighted = self.let("weighted", (c,), variance[c] * pivot[c])
        share = self.let("share", (c,), weighted[c] * pivot[c])
        shared = self.let("covariance", (i,), loading[c, i] * weighted[c])
        underflow = where(less(0, variance[c]) & less(0, pivot_size[c]), VANISHED, 0)
        weighted_size = self.let("weighted", (c,), variance[c] * pivot_size[c])
        error = self.scalar("error", weighted_size[c] * pivot_size[c] + underflow)
        self.set(error, where(usable, error, 0))
        is_lost = less(shared[k], VANISHED) | less(shared[k], error / _ALL_LOST)
        own = self.scalar("own", where(usable, where(is_lost, 0, shared[k]), 0))
        is_idle = equal(own, 0) | spared
        gain = self.let("gain", (i,), where(is_idle, 0, shared[i] / own))
        gain_size = self.let("gain size", (i,), sizes[c, i] * size_of(weighted[c]), "max")
        self.set(gain_size[i], where(is_idle, 0, gain_size[i] / own))

        largest = self.let("largest", (), share[c], "max")[()]
        top = self.let("top", (), where(equal(share[c], largest) & differs(own, 0), c, -1), "max")[()]
        chosen = self.let("lead", (c,), identity(c, top) * weighted[c])
        lead = self.let("lead", (i,), loading[c, i] * chosen[c])
        between = self.scalar("between", root(own) * root(largest))
        ratio = (lead[i] + between * gain[i]) / (between + largest)
        reflector = self.let("reflector", (i,), where(is_idle, 0, ratio))
        size = larger(sizes[c, i], pivot_size[c] * size_of(reflector[i]), size_of(pivot[c]) * gain_size[i])
        self.set(sizes[c, i], where(equal(c, top), 0, size))
        self.set(loading[c, i], where(equal(c, top), 0, loading[c, i] - pivot[c] * reflector[i]))
        return Pivot(gain, own, gain_size, error)

    def factored(self, covariance: View, *, check: bool = False, rounded: bool = False) -> tuple[Factor, Any]:
        """The UD factors of a covariance, which may be singular; and 1 if doubles lost digits, else 0.

        With `check`, an element gets the variance NaN if its row keeps the matrix from being semidefinite. A
        matrix that is singular to within the rounding of its entries counts as singular if `rounded` is set,
        and in high precision if it is indefinite as it stands.
        """
        i, j = axes("ij", *covariance.shape)
        result, rest, lost = self._eliminated(covariance, 0 if self.precise else _ROUNDED, rounded)
        if self.precise:
            is_left = less(result.variance[i], 0) | differs(rest[i, j], 0)
            floor = self.let("floor", (), where(is_left, 2**8 * _ROUNDED, 0), "max")[()]
            result, rest, _ = self._eliminated(covariance, floor, rounded)
        if check:
            scale = self.let("sd", (i,), root(covariance[i, i]))
            slack = 0 if self.exact else _INDEFINITE * scale[i] * scale[j]
            is_left = less(slack, size_of(rest[i, j])) | less(result.variance[i], 0)
            fault = self.let("fault", (i,), where(is_left, sp.nan, 0))
            self.set(result.variance[i], result.variance[i] + fault[i])
        elif not self.exact:  # The model's checks have passed it.
            self.set(result.variance[i], where(less(result.variance[i], 0), 0, result.variance[i]))
        return result, lost

    def _eliminated(self, covariance: View, floor: Any, rounded: bool) -> tuple[Factor, View, Any]:
        """The LDL' factors, the remainder of the matrix, and 1 if digits were lost.

        A pivot below `floor` times its terms is taken as 0.
        """
        i, j = axes("ij", *covariance.shape)
        result = Factor(self.new("loading", i.size, i.size), self.new("variance", i.size))
        rest = self.let("rest", axes_for(covariance.shape), covariance.whole)
        terms = self.let("terms", (i,), covariance[i, i])
        with self.count(i.size) as (each, k):
            row = each.let("row", (j,), rest[k, j])
            own = row[k] if self.exact else where(less(size_of(row[k]), floor * terms[k]), 0, row[k])
            own = each.scalar("own", own)
            gain = each.let("gain", (j,), where(self.is_zero(own) | less(j, k), 0, self.tidy(row[j] / own)))
            each.set(rest[i, j], self.cleaned(rest[i, j] - row[i] * gain[j], size_of(rest[i, j])))
            if not self.exact:
                each.set(terms[j], larger(terms[j], gain[j] ** 2 * each.let("terms", (), terms[k])[()]))
            each.set(result.loading[k, j], gain[j])
            each.set(result.variance[k], own)
        if not self.doubles:
            return result, rest, sp.S.Zero
        is_lost = less(sp.sqrt(MOST_LOST) * size_of(result.variance[i]), terms[i])
        is_lost &= differs(result.variance[i], 0) if rounded else sp.true
        return result, rest, self.any("lost", is_lost)

    def weighted(self, factor: Factor) -> View:
        """The covariance of each independent part with each element."""
        c, i = axes("ci", *factor.loading.shape)
        return self.let("weighted", (c, i), factor.variance[c] * factor.loading[c, i])

    def diagonal(self, factor: Factor) -> View:
        """Each element's variance."""
        c, i = axes("ci", *factor.loading.shape)
        return self.let("diagonal", (i,), factor.variance[c] * factor.loading[c, i] ** 2)

    def covariance(self, out: View, factor: Factor) -> None:
        """Set `out` to the factor's covariance matrix, exactly symmetric."""
        c, i, j = axes("cij", *factor.loading.shape, factor.loading.shape[1])
        full = self.let("covariance", (i, j), factor.loading[c, i] * self.weighted(factor)[c, j])
        self.set(out[i, j], where(less(i, j), full[j, i], full[i, j]))

    def has_moved(self, before: Factor, after: Factor) -> sp.Expr:
        """1 if the factors `after` differ from those `before` by more than rounding, else 0."""
        if self.exact:
            return sp.S.One
        c, i = axes("ci", *after.variance.shape * 2)
        change = self.let("change", (c, i), size_of(after.loading[c, i] - before.loading[c, i]))[c, i]
        # A loading may be zero but for rounding, so a change far below its element's sd does not count.
        self.set(change, where(less(self.settled * size_of(after.loading[c, i]), change), change**2, 0))
        effect = self.let("effect", (i,), after.variance[c] * change, "max")[i]
        moved = less(self.settled**2 * after.variance[i], effect)
        moved |= less(self.settled * after.variance[i], size_of(after.variance[i] - before.variance[i]))
        return self.any("moved", moved)
