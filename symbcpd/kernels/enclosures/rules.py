"""Enclosures of a function on many boxes at once, in floats: intervals with first-order Taylor models.

Each box is mapped onto [-1, 1]^d. The interval holds the function on the box. The Taylor model holds its
analytic continuation on the complex polydisc of radius `REACH`, which is what bounds a Gauss rule's error.
Rounding is to nearest, not outward. Callers silence NumPy's warnings, since infinities are ordinary here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from symbcpd.caching import cached_property
from symbcpd.kernels.enclosures.tracing import Traced

REACH = 2.0
_LOG_OF_LARGEST = 709.782712893384  # what has overflowed is only known to be larger
_ROUNDING = 2.0**-48  # of the terms of a sum, which may cancel
_LEAST_OF_GAMMA = 1.4616321449683623


@dataclass
class Enclosure:
    """lo <= f <= hi on the box, and |f(t) - mid - slopes . t| <= rest on the polydisc.

    The arrays broadcast. `rest` is not finite where f may not be analytic. Where f is defined nowhere on a
    box, `lo` and `hi` are NaN.
    """

    lo: Any
    hi: Any
    mid: Any
    slopes: dict[int, Any] = field(default_factory=dict)
    rest: Any = 0.0
    known_log: Callable[[], "Enclosure"] | None = None
    """Its logarithm, where that is known better than from its own model."""

    @staticmethod
    def of(value: Any) -> "Enclosure":
        """A constant, which may differ between boxes."""
        if isinstance(value, Enclosure):
            return value
        value = value if isinstance(value, Traced) else np.asarray(value, float)
        return Enclosure(value, value, value)

    @staticmethod
    def between(lo: Any, hi: Any, axis: int = 0) -> "Enclosure":
        """The coordinate along one axis of the boxes."""
        return Enclosure(lo, hi, (lo + hi) / 2, {axis: (hi - lo) / 2})

    @property
    def is_constant(self) -> bool:
        return self.lo is self.hi

    @cached_property
    def swing(self) -> Any:
        """The largest size of the linear part, slopes . t, on the box."""
        return sum(map(np.abs, self.slopes.values()), np.float64(0))

    @property
    def radius(self) -> Any:
        """A bound on |f - mid| on the polydisc."""
        return REACH * self.swing + self.rest

    def _tightened(self) -> "Enclosure":
        """Narrow the interval to what the Taylor model allows."""
        spread = self.swing + self.rest / REACH**2  # by Schwarz's lemma
        spread = spread + 4e-16 * (np.abs(self.mid) + spread)
        self.lo, self.hi = np.fmax(self.lo, self.mid - spread), np.fmin(self.hi, self.mid + spread)
        return self

    def __neg__(self) -> "Enclosure":
        if self.is_constant:
            return Enclosure.of(-self.mid)
        return Enclosure(-self.hi, -self.lo, -self.mid, {at: -x for at, x in self.slopes.items()}, self.rest)

    def __add__(self, other: Any) -> "Enclosure":
        a, b = self, Enclosure.of(other)
        if a.is_constant and b.is_constant:
            return Enclosure.of(a.mid + b.mid)
        shared = {axis: a.slopes[axis] + b.slopes[axis] for axis in a.slopes.keys() & b.slopes.keys()}
        lo, hi = a.lo + b.lo, a.hi + b.hi
        if np.isnan(lo + hi).any():  # opposite infinities leave one side unknown
            is_empty = np.isnan(lo) & np.isnan(hi)
            lo, hi = (np.where(is_empty, np.nan, end) for end in (np.fmax(lo, -np.inf), np.fmin(hi, np.inf)))
        rest = a.rest + b.rest + _ROUNDING * np.minimum(np.abs(a.mid), np.abs(b.mid))
        total = Enclosure(lo, hi, a.mid + b.mid, a.slopes | b.slopes | shared, rest)
        return total._tightened() if shared else total

    def __sub__(self, other: Any) -> "Enclosure":
        return self + -Enclosure.of(other)

    def __mul__(self, other: Any) -> "Enclosure":
        """Zero times anything is zero, as in 0 log 0."""
        a, b = self, Enclosure.of(other)
        if a.is_constant:
            a, b = b, a
        if a.is_constant:
            return Enclosure.of(np.where((a.mid == 0) | (b.mid == 0), 0, a.mid * b.mid))
        slopes = {axis: slope * b.mid for axis, slope in a.slopes.items()}
        ends = a.lo * b.lo, a.hi * b.hi
        lo, hi, rest = np.fmin(*ends), np.fmax(*ends), a.rest * np.abs(b.mid)
        is_zero = (b.lo == 0) & (b.hi == 0)
        if not b.is_constant:
            ends = a.lo * b.hi, a.hi * b.lo
            lo, hi = np.fmin(lo, np.fmin(*ends)), np.fmax(hi, np.fmax(*ends))
            slopes |= {axis: slopes.get(axis, 0) + slope * a.mid for axis, slope in b.slopes.items()}
            rest = rest + b.rest * np.abs(a.mid) + a.radius * b.radius
            is_zero = is_zero | ((a.lo == 0) & (a.hi == 0))
        product = Enclosure(lo, hi, a.mid * b.mid, slopes, rest)
        if is_zero.any():
            product = chosen(is_zero, ZERO, product)
        if (a.known_log or b.known_log) and np.all(a.lo >= 0) and np.all(b.lo >= 0):
            product.known_log = lambda: log(a) + log(b)
        return product

    def __truediv__(self, other: Any) -> "Enclosure":
        return self * power(Enclosure.of(other), -1)


ZERO, ONE = Enclosure.of(0), Enclosure.of(1)


class Truth(NamedTuple):
    """Whether a condition holds on all of each box, and whether it may hold somewhere in it."""

    surely: Any
    maybe: Any

    def __invert__(self) -> "Truth":
        return Truth(~self.maybe, ~self.surely)

    def __and__(self, other: "Truth") -> "Truth":
        return Truth(self.surely & other.surely, self.maybe & other.maybe)

    def __or__(self, other: "Truth") -> "Truth":
        return Truth(self.surely | other.surely, self.maybe | other.maybe)


def less(a: Enclosure, b: Enclosure) -> Truth:
    """Whether a < b."""
    gap = b - a
    return Truth((a.hi < b.lo) | (gap.lo > 0), (a.lo < b.hi) & (gap.hi > 0))


def chosen(mask: Any, a: Enclosure, b: Enclosure) -> Enclosure:
    """`a` on the boxes in `mask`, and `b` on the others."""
    if np.all(mask) or not np.any(mask):
        return a if np.all(mask) else b
    if a.is_constant and b.is_constant:
        return Enclosure.of(np.where(mask, a.mid, b.mid))
    lo, hi, mid, rest = (np.where(mask, getattr(a, at), getattr(b, at)) for at in ("lo", "hi", "mid", "rest"))
    slopes = {at: np.where(mask, a.slopes.get(at, 0), b.slopes.get(at, 0)) for at in a.slopes | b.slopes}
    has_log = (a.known_log or b.known_log) and np.all(lo >= 0)
    known_log = (lambda: chosen(mask, log(a), log(b))) if has_log else None
    return Enclosure(lo, hi, mid, slopes, rest, known_log)


def within(lo: Any, hi: Any) -> Enclosure:
    """A function of which only the range is known."""
    return Enclosure(lo, hi + 0, lo, {}, np.where(lo == hi, 0, np.inf))


def where(condition: Truth, a: Enclosure, b: Enclosure) -> Enclosure:
    """`a` where the condition holds, and `b` elsewhere."""
    decided, is_open = chosen(condition.surely, a, b), condition.maybe & ~condition.surely
    if not np.any(is_open):
        return decided
    return chosen(is_open, within(np.fmin(a.lo, b.lo), np.fmax(a.hi, b.hi)), decided)


def maximum(a: Enclosure, b: Enclosure) -> Enclosure:
    found = where(Truth(~less(a, b).maybe, less(b, a).maybe), a, b)
    return found if found.is_constant else replace(found, lo=np.fmax(found.lo, np.maximum(a.lo, b.lo)))


def absolute(x: Enclosure) -> Enclosure:
    if x.is_constant:
        return Enclosure.of(np.abs(x.mid))
    most = np.maximum(-x.lo, x.hi)
    return chosen(x.lo >= 0, x, chosen(x.hi <= 0, -x, within(np.minimum(most, 0), most)))


def _applied(x: Enclosure, lo: Any, hi: Any, mid: Any, derivative: Any, remainder: Any) -> Enclosure:
    """g(x), from g's range, and from its value, derivative and Taylor remainder at `x.mid`."""
    if x.is_constant:
        return Enclosure.of(mid)
    slopes = {axis: derivative * slope for axis, slope in x.slopes.items()}
    found = Enclosure(lo, hi, mid, slopes, np.abs(derivative) * x.rest + remainder)
    is_flat = lo == hi
    return chosen(is_flat, Enclosure.of(lo), found) if np.any(is_flat) else found


def monotone(x: Enclosure, function: Any, derivative: Any, curvature: Any) -> Enclosure:
    """A monotone function of x, whose second derivative is at most `curvature` on the disc that x covers."""
    ends = function(x.lo), function(x.hi)
    remainder = curvature * x.radius**2 / 2
    return _applied(x, np.minimum(*ends), np.maximum(*ends), function(x.mid), derivative, remainder)


def _not_negative(x: Enclosure) -> tuple[Any, Any]:
    """The ends of the part of x that is not negative; NaN if there is none."""
    return np.where(x.hi < 0, np.nan, np.maximum(x.lo, 0)), np.where(x.hi < 0, np.nan, x.hi + 0.0)


def exp(x: Enclosure) -> Enclosure:
    mid, r = np.exp(x.mid), x.radius
    remainder = np.where(r < 50, mid * (np.expm1(r) - r), np.exp(x.mid + r))
    return replace(_applied(x, np.exp(x.lo), np.exp(x.hi), mid, mid, remainder), known_log=lambda: x)


def log(x: Enclosure) -> Enclosure:
    if x.known_log:
        return x.known_log()
    ratio = x.radius / x.mid
    remainder = np.where((ratio < 1) & (x.mid > 0), -np.log1p(-ratio) - ratio, np.inf)
    lo, hi = map(np.log, _not_negative(x))
    return _applied(x, np.minimum(lo, _LOG_OF_LARGEST), hi, np.log(x.mid), 1 / x.mid, remainder)


def log1p(x: Enclosure) -> Enclosure:
    lo, hi = np.where(x.hi < -1, np.nan, np.maximum(x.lo, -1)), x.hi
    ratio = x.radius / (1 + x.mid)
    remainder = np.where((ratio < 1) & (x.mid > -1), -np.log1p(-ratio) - ratio, np.inf)
    return _applied(x, np.log1p(lo), np.log1p(hi), np.log1p(x.mid), 1 / (1 + x.mid), remainder)


def expm1(x: Enclosure) -> Enclosure:
    return monotone(x, np.expm1, np.exp(x.mid), np.exp(x.mid + x.radius))


def power(x: Enclosure, p: float) -> Enclosure:
    if x.is_constant:
        return Enclosure.of(x.mid**p)
    if x.known_log:
        return exp(x.known_log() * p)
    is_whole, size, r = p == round(p), np.abs(x.mid), x.radius
    lo, hi = (x.lo, x.hi) if is_whole else _not_negative(x)
    ends = np.where(lo == 0, 0.0, lo) ** p, np.where(hi == 0, -0.0 if is_whole else 0.0, hi) ** p
    least, most, holds_zero = np.minimum(*ends), np.maximum(*ends), (lo < 0) & (hi > 0)
    if is_whole and p > 0:
        least = np.where(holds_zero, 0, least) if p % 2 == 0 else least
        remainder = p * (p - 1) / 2 * (size + r) ** (p - 2) * r**2
    else:
        least, most = np.where(holds_zero & (p % 2 == 1), -np.inf, least), np.where(holds_zero, np.inf, most)
        ratio = r / size
        growth = np.expm1(-abs(p) * np.log1p(-ratio)) - abs(p) * ratio
        remainder = np.where(ratio < 1, size**p * growth, np.inf)
    return _applied(x, least, most, x.mid**p, p * x.mid ** (p - 1), remainder)


def softplus(x: Enclosure) -> Enclosure:
    """log(1 + exp(x)), whose nearest singular points are at plus and minus i pi."""
    r = x.radius
    small = np.exp(r - np.abs(x.mid))
    near_zero = np.where(r < np.pi, 0.25 / np.cos(r / 2) ** 2, np.inf)
    far_out = np.where(small < 1, small / (1 - small) ** 2, np.inf)
    return monotone(x, partial(np.logaddexp, 0), scipy.special.expit(x.mid), np.minimum(near_zero, far_out))


def logaddexp(a: Enclosure, b: Enclosure) -> Enclosure:
    if a.is_constant and b.is_constant:
        return Enclosure.of(np.logaddexp(a.mid, b.mid))
    larger, smaller = chosen(a.mid >= b.mid, a, b), chosen(a.mid >= b.mid, b, a)
    found = larger + softplus(smaller - larger)
    return replace(found, lo=np.logaddexp(a.lo, b.lo), hi=np.logaddexp(a.hi, b.hi))


def tanh(x: Enclosure) -> Enclosure:
    r = x.radius
    least_cosh = np.maximum(np.where(r < np.pi / 2, np.cos(r), 0), np.sinh(np.maximum(np.abs(x.mid) - r, 0)))
    return monotone(x, np.tanh, np.cosh(x.mid) ** -2, 2 * (1 + 1 / least_cosh) / least_cosh**2)


def sinh(x: Enclosure) -> Enclosure:
    r, slope = x.radius, np.cosh(x.mid)
    remainder = np.abs(np.sinh(x.mid)) * 2 * np.sinh(r / 2) ** 2 + slope * np.abs(np.sinh(r) - r)
    return _applied(x, np.sinh(x.lo), np.sinh(x.hi), np.sinh(x.mid), slope, remainder)


def cosh(x: Enclosure) -> Enclosure:
    size, mid = absolute(x), np.cosh(x.mid)
    remainder = mid * (np.expm1(x.radius) - x.radius)
    return _applied(x, np.cosh(size.lo), np.cosh(size.hi), mid, np.sinh(x.mid), remainder)


def sin(x: Enclosure) -> Enclosure:
    def passes(angle: float) -> Any:
        return np.floor((x.hi - angle) / (2 * np.pi)) >= np.ceil((x.lo - angle) / (2 * np.pi))

    ends = np.sin(x.lo), np.sin(x.hi)
    lo = np.where(passes(-np.pi / 2), -1, np.minimum(*ends))
    hi = np.where(passes(np.pi / 2), 1, np.maximum(*ends))
    return _applied(x, lo, hi, np.sin(x.mid), np.cos(x.mid), np.expm1(x.radius) - x.radius)


def _clearance(x: Enclosure) -> Any:
    """The distance from the disc that x covers to the singular points i and -i."""
    return np.maximum(np.hypot(x.mid, 1) - x.radius, 0)


def atan(x: Enclosure) -> Enclosure:
    return monotone(x, np.arctan, 1 / (1 + x.mid**2), 2 * (np.abs(x.mid) + x.radius) / _clearance(x) ** 4)


def asinh(x: Enclosure) -> Enclosure:
    return monotone(x, np.arcsinh, 1 / np.hypot(x.mid, 1), (np.abs(x.mid) + x.radius) / _clearance(x) ** 3)


def atan2(y: Enclosure, x: Enclosure) -> Enclosure:
    if y.is_constant and x.is_constant:
        return Enclosure.of(np.arctan2(y.mid, x.mid))
    is_near_x_axis = (x.lo > 0) & ((x.mid > np.abs(y.mid)) | (y.lo * y.hi <= 0))
    near_y_axis = -atan(x / y) + np.sign(y.mid) * np.pi / 2
    elsewhere = chosen((y.lo > 0) | (y.hi < 0), near_y_axis, within(-np.pi, np.pi))
    return chosen(is_near_x_axis, atan(y / x), elsewhere)


def _erf_derivatives(x: Enclosure) -> tuple[Any, Any]:
    """erf' at the centre, and a bound on |erf''| on the disc that x covers."""
    size, r, scale = np.abs(x.mid), x.radius, 2 / np.sqrt(np.pi)
    return scale * np.exp(-(size**2)), 2 * scale * (size + r) * np.exp(r**2 - np.maximum(size - r, 0) ** 2)


def erf(x: Enclosure) -> Enclosure:
    return monotone(x, scipy.special.erf, *_erf_derivatives(x))


def erfc(x: Enclosure) -> Enclosure:
    derivative, curvature = _erf_derivatives(x)
    return monotone(x, scipy.special.erfc, -derivative, curvature)


def log_erfc(x: Enclosure) -> Enclosure:
    def function(each: Any) -> Any:
        return scipy.special.log_ndtr(-np.sqrt(2) * each) + np.log(2)

    # erfc has no zeros in the right half-plane, where the second derivative of its log stays near -2.
    right = monotone(x, function, -2 / np.sqrt(np.pi) / scipy.special.erfcx(x.mid), 4.0)
    return replace(chosen(x.mid > x.radius, right, log(erfc(x))), lo=right.lo, hi=right.hi)


def loggamma(x: Enclosure) -> Enclosure:
    """log |gamma(x)|; for negative x, only a bound from below."""
    if x.is_constant:
        return Enclosure.of(scipy.special.gammaln(x.mid))
    nearest = np.maximum(x.mid - x.radius, 0)
    lo = np.where(x.lo < 0, -np.inf, scipy.special.gammaln(np.clip(_LEAST_OF_GAMMA, x.lo, x.hi)))
    hi = np.where(x.lo < 0, np.inf, np.maximum(scipy.special.gammaln(x.lo), scipy.special.gammaln(x.hi)))
    remainder = (1 / nearest + 1 / nearest**2) * x.radius**2 / 2
    return _applied(x, lo, hi, scipy.special.gammaln(x.mid), scipy.special.digamma(x.mid), remainder)


def poisson_log_probability(plain: Enclosure, k: Enclosure, gap: Enclosure, extra: Enclosure) -> Enclosure:
    """Tighten the range of `plain` = `extra` + log Poisson(k; mean k - gap), whose own terms cancel."""
    if plain.is_constant:
        return plain
    size, least, most = absolute(gap), np.maximum(k.lo, 0), k.hi + np.maximum(-gap.lo, 0)
    # The greatest probability of k is between 1/sqrt(2 pi k + 2) and 1/sqrt(2 pi k + 1).
    hi = extra.hi - np.log(2 * np.pi * least + 1) / 2 - np.fmax(size.lo * (size.lo / most) / 2, 0)
    lo = extra.lo - np.log(2 * np.pi * k.hi + 2) / 2 - size.hi**2 / np.maximum(least - gap.hi, 0)
    return replace(plain, lo=np.fmax(plain.lo, lo), hi=np.fmin(plain.hi, hi))


def stepped(function: Callable[[Any], Any], x: Enclosure) -> Enclosure:
    """A nondecreasing step function of x, such as floor."""
    return Enclosure.of(function(x.mid)) if x.is_constant else within(function(x.lo), function(x.hi))
