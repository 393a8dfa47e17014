"""The types of number in which a tree is evaluated: at a point, on an interval, and on a complex region."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import mpmath
from flint import acb, acb_series, arb, arb_series, ctx

from symbcpd.caching import cached_property
from symbcpd.quadrature import log_erfc
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.programs import Arithmetic, bind
from symbcpd.quadrature.trees import Tree
from symbcpd.symbolic.balls import precision, to_mpf
from symbcpd.symbolic.functions import IRREDUCIBLE, FunctionEntry

_ZERO, _ONE = arb(0), arb(1)


def finite(value: Any) -> Any:
    """A ball, or `Undefined` if it is not finite."""
    if not value.is_finite():
        raise Undefined
    return value


def is_positive(x: Any) -> bool | None:
    """False if it is negative, and None if it may be zero."""
    return True if x > 0 else False if x < 0 else None


def _softplus(x: arb) -> arb:
    return x + (-x).exp().log1p() if x > _ZERO else x.exp().log1p()


def _logsumexp(terms: list[Any], exp: Callable[[Any], Any], log1p: Callable[[Any], Any]) -> Any:
    top, *others = sorted(terms, key=lambda term: term.mid() if isinstance(term, arb) else term, reverse=True)
    return top + log1p(sum(exp(term - top) for term in others))


_POWERS = {"reciprocal": lambda x: 1 / x, "square": lambda x: x * x}
_ON_BALLS = (
    {name: entry.ball for name, entry in IRREDUCIBLE.items()}
    | _POWERS
    | {"softplus": _softplus, "log_erfc": log_erfc.on_ball}
)
_ON_BALLS |= {
    "expm1": arb.expm1,
    "log1p": arb.log1p,
    "logsumexp": partial(_logsumexp, exp=arb.exp, log1p=arb.log1p),
}
BALLS = Arithmetic(lambda ball: ball, _ON_BALLS, is_positive, arb.union)


@cache
def mpmath_context(bits: int) -> Any:
    """A private mpmath context, so that the caller's `mp` is never touched."""
    context = mpmath.MPContext()
    context.prec = bits
    return context


def mpmath_numbers(bits: int) -> Arithmetic:
    """The arithmetic of mpmath's floats at this precision."""
    mp = mpmath_context(bits)
    functions = {name: entry.in_mpmath(mp) for name, entry in IRREDUCIBLE.items()} | _POWERS
    functions["softplus"] = lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(x)))
    functions["log_erfc"] = lambda x: mp.log(mp.erfc(x))
    functions |= {
        "expm1": mp.expm1,
        "log1p": mp.log1p,
        "logsumexp": partial(_logsumexp, exp=mp.exp, log1p=mp.log1p),
    }
    return Arithmetic(lambda ball: mp.mpf(to_mpf(ball)), functions, is_positive, max)


class Range:
    """A real interval held by its ends. A ball around [e^100, e^200] would contain zero."""

    __slots__ = ("high", "low")

    def __init__(self, low: arb, high: arb) -> None:
        self.low, self.high = low.lower(), high.upper()
        if not (low.is_finite() and high.is_finite()):
            raise Undefined

    @classmethod
    def around(cls, ball: arb) -> "Range":
        return cls(ball, ball)

    @property
    def size(self) -> arb:
        """The largest absolute value in it."""
        return max(-self.low, self.high).abs_upper()

    def __add__(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high)

    def __mul__(self, other: "Range") -> "Range":
        a, b, c, d = self.low, self.high, other.low, other.high
        if c >= _ZERO:
            return Range(a * (c if a >= _ZERO else d), b * (d if b >= _ZERO else c))
        if d <= _ZERO:
            return Range(b * (c if b >= _ZERO else d), a * (d if a >= _ZERO else c))
        corners = [a * c, a * d, b * c, b * d]
        return Range(min(map(arb.lower, corners)), max(map(arb.upper, corners)))

    def square(self) -> "Range":
        least = max(self.low, -self.high, _ZERO)
        return Range(least * least, self.size * self.size)

    def reciprocal(self) -> "Range":
        if self.low <= 0 <= self.high:
            raise Undefined
        return Range(1 / self.high, 1 / self.low)

    def softplus(self) -> "Range":
        return Range(_softplus(self.low), _softplus(self.high))

    def log_erfc(self) -> "Range":
        return Range(log_erfc.on_ball(self.high), log_erfc.on_ball(self.low))

    def loggamma(self) -> "Range":
        ends = finite(self.low.lgamma()), finite(self.high.lgamma())
        if self.low <= 0:
            raise Undefined
        # It is convex, and its least value is -0.1215 at 1.46.
        least = arb(-0.125) if self.low < 1.5 and self.high > 1.4 else min(map(arb.lower, ends))
        return Range(least, max(map(arb.upper, ends)))


def _on_ranges(entry: FunctionEntry) -> Callable[[Range], Range]:
    """A function's range on an interval: from the ends if it is monotone, and otherwise by Arb."""
    f = entry.ball
    if entry.monotone > 0:
        return lambda x: Range(f(x.low), f(x.high))
    if entry.monotone < 0:
        return lambda x: Range(f(x.high), f(x.low))
    return lambda x: Range.around(f(x.low.union(x.high)))


RANGES = Arithmetic(
    Range.around,
    {name: _on_ranges(entry) for name, entry in IRREDUCIBLE.items()}
    | {name: getattr(Range, name) for name in ("square", "reciprocal", "softplus", "log_erfc", "loggamma")},
    lambda x: True if x.low > 0 else False if x.high < 0 else None,
    lambda a, b: Range(min(a.low, b.low), max(a.high, b.high)),
)


def _where(test: Callable[[acb], bool], f: Callable[[acb_series], acb_series]) -> Callable[..., acb_series]:
    """`f`, on regions where `test` shows it to be analytic."""

    def guarded(x: acb_series) -> acb_series:
        if not test(x[0]):
            raise Undefined
        return f(x)

    return guarded


def _not_analytic(first: acb_series, second: acb_series) -> acb_series:
    raise Undefined


def _series_softplus(x: acb_series) -> acb_series:
    log = _ON_SERIES["log"]
    return x + log(1 + (-x).exp()) if x[0].real.mid() > 0 else log(1 + x.exp())


_ON_SERIES = {n: _where(f.analytic, f.series) for n, f in IRREDUCIBLE.items() if f.analytic and f.series}
_ON_SERIES["reciprocal"] = _where(lambda z: z.real > 0 or z.real < 0, operator.methodcaller("inv"))
_ON_SERIES |= {"square": _POWERS["square"], "softplus": _series_softplus, "log_erfc": log_erfc.on_series}
# Taylor series whose coefficients hold the derivatives on the whole of a complex box.
SERIES = Arithmetic(
    lambda c: acb_series([finite(c)], prec=3), _ON_SERIES, lambda x: is_positive(x[0].real), _not_analytic
)


def _on_boxes(test: Callable[[acb], bool], f: Callable[[acb], acb]) -> Callable[[acb], acb]:
    def guarded(z: acb) -> acb:
        if not test(z):
            raise Undefined
        return f(z)

    return guarded


def _box_exp(z: acb) -> acb:
    """exp(z), with a real part that stays positive where it is."""
    x, height = z.real, z.imag.abs_upper()
    if not height < 1.5:
        return z.exp()
    top = x.upper().exp()
    return acb((x.lower().exp() * height.cos()).union(top), arb(0, top * height.sin()))


def _box_softplus(z: acb) -> acb:
    """log(1 + exp(z)), which is analytic unless exp(z) can be -1."""
    x, height = z.real, z.imag.abs_upper()
    if height < 3:  # there |1 + exp(z)| is at least sin(3) and at least sin(3) |exp(z)|
        least = x.lower().max(_ZERO) + (0 if height < 1.57 else height.sin().log())
        return acb(
            least.union(_softplus(x.upper())),
            arb(0, height * (_ONE if x.upper() > -1 else 2 * x.upper().exp())),
        )
    return z + _ON_BOXES["log"](1 + (-z).exp()) if x.mid() > 0 else _ON_BOXES["log"](1 + z.exp())


def _box_by_series(f: Callable[[acb_series], acb_series]) -> Callable[[acb], acb]:
    return lambda z: f(acb_series([z], prec=1))[0]


_ON_BOXES = {name: _box_by_series(f) for name, f in _ON_SERIES.items()}
_ON_BOXES |= {
    "exp": _box_exp,
    "cos": acb.cos,
    "sin": acb.sin,
    "square": log_erfc.box_square,
    "softplus": _box_softplus,
}
_ON_BOXES |= {
    "log": _on_boxes(lambda z: z.real > _ZERO, acb.log),
    "log_erfc": lambda z: log_erfc.on_box(z)[0],
}
# Complex boxes that are symmetric about the real axis: quicker than `SERIES`, and looser where terms cancel.
BOXES = Arithmetic(acb, _ON_BOXES, lambda z: is_positive(z.real), _not_analytic)


def _series_loggamma(x: arb_series) -> arb_series:
    """Each derivative is monotone, so its values at the ends bound it, far more tightly than Arb does."""
    if not (z := x[0]) > 0:
        raise Undefined
    if z.rel_accuracy_bits() > ctx.prec // 2:
        return x.lgamma()
    length = min(x.prec, ctx.cap)
    low, high = (arb_series([end, 1], prec=length).lgamma() for end in (z.lower(), z.upper()))
    values = Range.around(z).loggamma()
    outer = [values.low.union(values.high), *(low[k].union(high[k]) for k in range(1, length))]
    return arb_series(outer, prec=length)(arb_series([0, *x.coeffs()[1:]], prec=length))


_ANY_LENGTH = 1 << 20
REAL_SERIES = SERIES._replace(
    ball=lambda c: arb_series([finite(c)], prec=_ANY_LENGTH),
    functions=_ON_SERIES | {"loggamma": _series_loggamma},
)


@contextmanager
def real_series(length: int) -> Iterator[None]:
    """Let FLINT's series be so long. Like the precision, that is one setting for the whole process."""
    with precision(ctx.prec):
        before, ctx.cap = ctx.cap, length
        try:
            yield
        finally:
            ctx.cap = before


class Ellipse(NamedTuple):
    """An ellipse about a real point, as complex boxes that hold w and w^2 for each offset w from there."""

    centre: arb
    offset: acb
    offset_squared: acb

    @classmethod
    def with_axes(cls, centre: arb, along: arb, across: arb) -> "Ellipse":
        squared = acb((along * along).union(-across * across), arb(0, along * across))
        return cls(centre, acb(arb(0, along), arb(0, across)), squared)


class TaylorModel(NamedTuple):
    """f(centre + w) lies in value + slope w + curvature w^2 for every w in an ellipse."""

    value: acb
    slope: acb
    curvature: acb

    def minus(self, other: "TaylorModel") -> "TaylorModel":
        return TaylorModel(*map(operator.sub, self, other))

    def plus(self, other: "TaylorModel") -> "TaylorModel":
        return TaylorModel(*map(operator.add, self, other))

    def times(self, factor: arb) -> "TaylorModel":
        return TaylorModel(self.value * factor, self.slope * factor, self.curvature * factor)

    def shifted(self, constant: arb) -> "TaylorModel":
        return TaylorModel(self.value + constant, self.slope, self.curvature)

    def on(self, ellipse: Ellipse) -> acb:
        return self.value + self.slope * ellipse.offset + self.curvature * ellipse.offset_squared


class Box(NamedTuple):
    """A `TaylorModel` of order 0."""

    value: acb

    def minus(self, other: "Box") -> "Box":
        return Box(self.value - other.value)

    def plus(self, other: "Box") -> "Box":
        return Box(self.value + other.value)

    def times(self, factor: arb) -> "Box":
        return Box(self.value * factor)

    def shifted(self, constant: arb) -> "Box":
        return Box(self.value + constant)

    def on(self, ellipse: Ellipse) -> acb:
        return self.value


class TreeFunction:
    """A tree evaluated `at` a ball, `over` an interval or `within` an ellipse, at one precision."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def at(self) -> Callable[[arb], arb]:
        return bind(self.tree, BALLS)

    @cached_property
    def over(self) -> Callable[[Range], Range]:
        return bind(self.tree, RANGES)

    @cached_property
    def series(self) -> Callable[[arb_series], arb_series]:
        """On a real power series, within `real_series`."""
        return bind(self.tree, REAL_SERIES)

    @cached_property
    def on_box(self) -> Callable[[acb], acb]:
        return bind(self.tree, BOXES)

    @cached_property
    def _series(self) -> Callable[[acb_series], acb_series]:
        return bind(self.tree, SERIES)

    def within(self, ellipse: Ellipse) -> acb:
        """A box that holds its values on `ellipse`; `Undefined` unless it is analytic there."""
        return finite(self._series(acb_series([ellipse.centre + ellipse.offset], prec=1))[0])

    def taylor(self, ellipse: Ellipse) -> TaylorModel:
        """A second-order Taylor model on `ellipse`: tighter than `within` where terms nearly cancel."""
        around = self._series(acb_series([ellipse.centre + ellipse.offset, 1], prec=3))
        centre = self._series(acb_series([ellipse.centre, 1], prec=2))
        finite(around[0])
        if around.prec < 3:  # flint's `cap` on the length of series was lowered
            raise Undefined
        return TaylorModel(finite(centre[0]), finite(centre[1]), finite(around[2]))
