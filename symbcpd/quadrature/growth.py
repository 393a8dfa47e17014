"""Asymptotic expansions with error bounds that hold for all t past a horizon: how tails are bounded.

A `TailGrowth` is a sum of coefficients times monomials, and a monomial is t^q exp(c1 m1 + c2 m2 + ...) with
exact q and c and with monomials m of its own. A coefficient is exact, or a ball in which it lies at each t.
"""

import itertools
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias, cast
from weakref import WeakValueDictionary

import sympy as sp
from flint import arb, arb_series

from symbcpd.quadrature.arithmetics import finite, is_positive
from symbcpd.quadrature.errors import Undefined
from symbcpd.quadrature.programs import Arithmetic, Deferred, ball_of, bind
from symbcpd.quadrature.trees import Tree, log_of, plus, times
from symbcpd.symbolic.balls import enclose, precision, to_rational
from symbcpd.symbolic.functions import IRREDUCIBLE

Coefficient: TypeAlias = sp.Expr | arb
_ZERO, _ONE = sp.S.Zero, sp.S.One
_UP_TO_ONE = arb(0).union(arb(1))
FAR = 2**20  # a horizon whose exponential is past every number that can be written
_POINT = sp.Dummy()
_MAX_TERMS = 24
_MAX_EXPONENT = 100_000  # of two, in a coefficient that is made exact


class Monomial:
    """t^power * exp(the sum of multiple * monomial over `exponent`). Equal ones are one object."""

    __slots__ = ("__weakref__", "exponent", "power")
    power: sp.Expr
    exponent: frozenset[tuple["Monomial", sp.Expr]]

    def __new__(
        cls, power: sp.Expr, exponent: frozenset[tuple["Monomial", sp.Expr]] = frozenset()
    ) -> "Monomial":
        made = object.__new__(cls)
        made.power, made.exponent = power, exponent
        return _MONOMIALS.setdefault((power, exponent), made)

    def times(self, other: "Monomial") -> "Monomial":
        return self if other is _UNIT else other if self is _UNIT else _product(self, other)

    def inverse(self) -> "Monomial":
        return _inverse(self)

    def over(self, other: "Monomial") -> "Monomial":
        return self.times(other.inverse())


_MONOMIALS: WeakValueDictionary[Any, Monomial] = WeakValueDictionary()
_UNIT, _T = Monomial(_ZERO), Monomial(_ONE)


@lru_cache(maxsize=4096)
def _product(first: Monomial, second: Monomial) -> Monomial:
    exponent = dict(first.exponent)
    for part, multiple in second.exponent:
        exponent[part] = plus(exponent.get(part, _ZERO), multiple)
    kept = frozenset(item for item in exponent.items() if item[1] is not _ZERO)
    return Monomial(plus(first.power, second.power), kept)


@lru_cache(maxsize=4096)
def _inverse(monomial: Monomial) -> Monomial:
    return Monomial(-monomial.power, frozenset((part, -multiple) for part, multiple in monomial.exponent))


def _ball(coefficient: Coefficient) -> arb:
    return coefficient if isinstance(coefficient, arb) else finite(ball_of(coefficient, 512))


def _times(a: Coefficient, b: Coefficient) -> Coefficient:
    if isinstance(a, arb):
        return a if b is _ONE else a * _ball(b)
    return _ball(a) * b if isinstance(b, arb) else times(a, b)


def _plus(a: Coefficient, b: Coefficient) -> Coefficient:
    if isinstance(a, arb) or isinstance(b, arb):
        return _ball(a) + _ball(b)
    return _ZERO if (total := a + b).is_Add and _cancels(total) else total


@lru_cache(maxsize=1024)
def _cancels(total: sp.Expr) -> bool:
    """Whether a constant sum is zero over a common denominator, as where a density vanishes at an end."""
    with precision(64):
        return (
            not total.has(Deferred)
            and enclose(total, {}).contains(0)
            and sp.expand_mul(total.as_numer_denom()[0]) == 0
        )


def _exponential(exponent: Coefficient) -> Coefficient:
    """exp of a coefficient: exact for the log of a fraction, so that it can cancel."""
    if not isinstance(exponent, arb):
        multiple, rest = exponent.as_coeff_Mul()
        if isinstance(rest, sp.log) and rest.args[0].is_Rational and multiple in range(-8, 9):
            return rest.args[0] ** multiple
    return finite(_ball(exponent).exp())


def _exactly(number: arb) -> sp.Rational:
    if abs(finite(number).man_exp()[1]) > _MAX_EXPONENT:
        raise Undefined
    return to_rational(number)


@cache
def _derivative(name: str) -> sp.Expr:
    return IRREDUCIBLE[name].sympy(_POINT).diff(_POINT)


class Horizon:
    """The half-line t >= start, where start is at least 1."""

    def __init__(self, start: arb) -> None:
        self.start = start.lower()
        # The largest that log(t)/t can be.
        self.log_ratio = (self.start.log() / self.start if self.start >= 3 else arb(-1).exp()).upper()
        self._decays: dict[Monomial, tuple[arb, arb] | None] = {}

    def constant(self, value: Coefficient) -> "TailGrowth":
        return TailGrowth(self, [(_UNIT, value)])

    def growth(self, tree: Tree, *, rounded: bool = False) -> "TailGrowth":
        """The expansion of `tree` here. `rounded` makes irrational constants balls: quick, but inexact."""
        exact = (
            (lambda value: self.constant(value if value.is_Rational else _ball(value)))
            if rounded
            else self.constant
        )
        arithmetic = Arithmetic(self.constant, _FUNCTIONS, TailGrowth.is_positive, _either, exact)
        return bind(tree, arithmetic)(TailGrowth(self, [(_T, _ONE)]))

    def decay(self, monomial: Monomial) -> tuple[arb, arb] | None:
        if monomial not in self._decays:
            self._decays[monomial] = self._decay(monomial)
        return self._decays[monomial]

    def _decay(self, monomial: Monomial) -> tuple[arb, arb] | None:
        """(c, r) with monomial(t) <= c exp(-r (t - start)) and r >= 0, if such are found."""
        if not monomial.exponent:
            power = _ball(monomial.power)
            return ((self.start**power).upper(), arb(0)) if power <= 0 else None
        found = [self._decay_led_by(lead, monomial) for lead, _ in monomial.exponent]
        return min(filter(None, found), key=lambda pair: pair[0], default=None)

    def _decay_led_by(self, lead: Monomial, monomial: Monomial) -> tuple[arb, arb] | None:
        """`decay`, by bounding log(monomial) by slope * lead + rest, with slope < 0 and lead/t increasing."""
        multiples = {part: _ball(multiple).upper() for part, multiple in monomial.exponent}
        slope, power = multiples.pop(lead), _ball(monomial.power).upper()
        if not slope < 0 or (lag := self.most(_T.over(lead))) is None:
            return None
        rest = power * self.start.log() if power < 0 else arb(0)
        slope += power * self.log_ratio * lag if power > 0 else 0
        for part, multiple in multiples.items():
            if multiple <= 0:
                rest += multiple * self.least(part)
            elif (ratio := self.most(part.over(lead))) is not None:
                slope += multiple * ratio
            else:
                return None
        if not slope < 0:
            return None
        rate = (-slope / lag).lower()
        size = (rest - rate * self.start).upper().exp()
        return (size.upper(), rate) if size.is_finite() and rate > 0 else None

    def most(self, monomial: Monomial) -> arb | None:
        """An upper bound on a monomial here, or None."""
        return found[0] if (found := self.decay(monomial)) else None

    def least(self, monomial: Monomial) -> arb:
        """A lower bound on a monomial here, perhaps 0."""
        most = self.most(monomial.inverse())
        return arb(0) if most is None else (1 / most).lower()


class TailGrowth:
    """A function of t past a horizon. Each method raises `Undefined` where it finds no expansion."""

    def __init__(self, horizon: Horizon, terms: Iterable[tuple[Monomial, Coefficient]]) -> None:
        merged: dict[Monomial, Coefficient] = {}
        for monomial, coefficient in terms:
            merged[monomial] = value = (
                _plus(merged[monomial], coefficient) if monomial in merged else coefficient
            )
            if value is _ZERO or (isinstance(value, arb) and value.is_zero()):
                del merged[monomial]
        self.horizon, self.terms = horizon, merged

    def _like(self, terms: Iterable[tuple[Monomial, Coefficient]]) -> "TailGrowth":
        return TailGrowth(self.horizon, terms)

    def __add__(self, other: "TailGrowth") -> "TailGrowth":
        return self._like([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> "TailGrowth":
        return self.scaled(-_ONE)

    def __sub__(self, other: "TailGrowth") -> "TailGrowth":
        return self + -other

    def __mul__(self, other: "TailGrowth") -> "TailGrowth":
        pairs = itertools.product(self.terms.items(), other.terms.items())
        product = self._like([(second.times(first), _times(b, a)) for (first, a), (second, b) in pairs])
        return product if len(product.terms) <= _MAX_TERMS else product.collapsed()

    def plus(self, value: Coefficient) -> "TailGrowth":
        return self + self.horizon.constant(value)

    def scaled(self, multiple: Coefficient, by: Monomial = _UNIT) -> "TailGrowth":
        return self._like([(own.times(by), _times(value, multiple)) for own, value in self.terms.items()])

    def hull(self) -> arb | None:
        """A ball that holds all its values, if it is bounded."""
        ball = arb(0)
        for monomial, value in self.terms.items():
            if (most := self.horizon.most(monomial)) is None:
                return None
            ball += _ball(value) * self.horizon.least(monomial).union(most)
        return ball

    def _lead(self) -> tuple[Monomial, arb]:
        """The monomial that outgrows the others, and a ball that holds the function divided by it."""
        for monomial in self.terms:
            if (ball := self.scaled(_ONE, monomial.inverse()).hull()) is not None:
                return monomial, ball
        if self.terms:
            raise Undefined
        return _UNIT, arb(0)

    def collapsed(self) -> "TailGrowth":
        """A coarser expansion with one term."""
        return self._like([self._lead()])

    def is_positive(self) -> bool | None:
        return is_positive(self._lead()[1])

    def _factored(self) -> tuple[Coefficient, Monomial, "TailGrowth", arb]:
        """(c, m, s, b) where the function is c m (1 + s), and the positive ball b holds both 1 and 1 + s."""
        lead, ball = self._lead()
        if is_positive(ball) is None or not (between := (ball / _ball(self.terms[lead])).union(arb(1))) > 0:
            raise Undefined
        value, others = self.terms[lead], self._like(term for term in self.terms.items() if term[0] != lead)
        return value, lead, others.scaled(1 / value, lead.inverse()), between

    def reciprocal(self) -> "TailGrowth":
        value, lead, small, between = self._factored()
        return small.scaled(-1 / between).plus(_ONE).scaled(1 / value, lead.inverse())

    def log(self) -> "TailGrowth":
        value, lead, small, between = self._factored()
        if not _ball(value) > 0:
            raise Undefined
        terms = [*lead.exponent, (_UNIT, value.log() if isinstance(value, arb) else log_of(value))]
        if lead.power is not _ZERO:
            terms.append((_T, _ball(lead.power) * self.horizon.log_ratio * _UP_TO_ONE))
        return self._like(terms) + small + (small * small).scaled(-1 / (2 * between * between))

    def exp(self, *, at_least: bool = False, roughly: bool = False) -> "TailGrowth":
        """Its exponential, `roughly` in one term; or with `at_least`, a function nowhere above that."""
        scale = _exponential(self.terms[_UNIT]) if _UNIT in self.terms else _ONE
        exponent, small = [], []
        for monomial, value in (term for term in self.terms.items() if term[0] is not _UNIT):
            if self.horizon.most(monomial) is not None:
                small.append((monomial, value))
            elif self.horizon.most(monomial.inverse()) is None:
                raise Undefined
            elif isinstance(value, arb):
                exponent.append((monomial, _exactly(value.lower() if at_least else value.upper())))
                scale = scale if at_least else _ball(scale) * _UP_TO_ONE
            else:
                exponent.append((monomial, value))
        growing = Monomial(_ZERO, frozenset(term for term in exponent if term[1] != 0))
        if roughly:
            return self._like([(growing, _times(finite(cast(arb, self._like(small).hull()).exp()), scale))])
        return (self._like(small).taylor("exp") if small else self.horizon.constant(_ONE)).scaled(
            scale, growing
        )

    def taylor(self, name: str) -> "TailGrowth":
        """A function of this bounded argument, by Taylor's theorem, so that its zeros keep their order."""
        ball, centre = self.hull(), self.terms.get(_UNIT, _ZERO)
        entry = IRREDUCIBLE[name]
        if ball is None or entry.series is None:
            raise Undefined
        if isinstance(centre, arb) or ball.rad() > 0.5:
            return self.horizon.constant(finite(entry.ball(ball)))
        small = self.plus(-centre)
        slope = _derivative(name).xreplace({_POINT: centre}) if name != "exp" else _ONE
        curvature = entry.series(arb_series([ball.union(_ball(centre)), 1], prec=3))
        if curvature.prec < 3:
            raise Undefined
        return (small.scaled(slope) + (small * small).scaled(finite(curvature[2]))).plus(entry.sympy(centre))

    def _exceeds_one(self) -> bool:
        lead, ball = self._lead()
        return ball > 0 and ball.lower() * self.horizon.least(lead) >= 1

    def softplus(self) -> "TailGrowth":
        return self + (-self).exp().plus(_ONE).log() if self.is_positive() else self.exp().plus(_ONE).log()

    def sine_or_cosine(self, name: str) -> "TailGrowth":
        return self.horizon.constant(arb(0, 1)) if self.hull() is None else self.taylor(name)

    def erfc(self) -> "TailGrowth":
        if self.hull() is not None:
            return self.taylor("erfc")
        if self._exceeds_one():  # z exp(z^2) erfc(z) rises from 0.4276 at 1 to 0.5642
            return ((-(self * self)).exp() * self.reciprocal()).scaled(arb(0.5, 0.075))
        if (-self)._exceeds_one():
            return (-(-self).erfc()).plus(sp.Integer(2))
        return self.horizon.constant(arb(1, 1))

    def log_erfc(self) -> "TailGrowth":
        if self.hull() is None and self._exceeds_one():
            return (-(self * self) - self.log()).plus(arb(0.5, 0.075).log())
        if (-self).is_positive():
            return self.horizon.constant(_UP_TO_ONE * 0.7) if self.hull() is None else self.erfc().log()
        return self.erfc().log()

    def erf(self) -> "TailGrowth":
        return (-self.erfc()).plus(_ONE)

    def atan(self) -> "TailGrowth":
        if self.hull() is not None:
            return self.taylor("atan")
        side = 1 if self.is_positive() else -1
        return (-self.reciprocal().taylor("atan")).plus(side * sp.pi / 2)

    def loggamma(self) -> "TailGrowth":
        if (ball := self.hull()) is not None:
            if ball > 0:
                return self.horizon.constant(finite(ball.lgamma()))
            return self.horizon.constant(finite((ball + 1).lgamma())) - self.log()
        # Stirling's formula, whose remainder lies between 0 and 1/(12 z) for every positive z.
        stirling = self.plus(-sp.S.Half) * self.log() - self + self.reciprocal().scaled(_UP_TO_ONE / 12)
        return stirling.plus(sp.log(2 * sp.pi) / 2)

    def integral_bound(self) -> arb:
        """A bound on the integral of its absolute value, from a decaying exponential that lies above it."""
        bound = arb(0)
        for monomial, value in self.terms.items():
            size, rate = self.horizon.decay(monomial) or (None, 0)
            if size is None or not rate > 0:
                raise Undefined
            bound += _ball(value).abs_upper() * size / rate
        return bound.upper()

    def is_endless(self) -> bool:
        """Whether its size provably grows without bound."""
        lead, ball = self._lead()
        _, rate = self.horizon.decay(lead.inverse()) or (None, arb(0))
        return not ball.contains(0) and rate > 0

    def diverges(self) -> bool:
        """Whether it provably stays above a positive multiple of 1/t."""
        lead, ball = self._lead()
        return ball > 0 and self.horizon.most(lead.times(_T).inverse()) is not None


def _either(first: TailGrowth, second: TailGrowth) -> TailGrowth:
    return first + (second - first).scaled(_UP_TO_ONE)


_NAMES = ("reciprocal", "softplus", "log_erfc", *IRREDUCIBLE)
_FUNCTIONS = {name: getattr(TailGrowth, name, partial(TailGrowth.taylor, name=name)) for name in _NAMES}
_FUNCTIONS |= {name: partial(TailGrowth.sine_or_cosine, name=name) for name in ("sin", "cos")}
_FUNCTIONS["square"] = lambda x: x * x
