"""The logarithms of special functions, which stay in range and keep their digits where the functions do not.

Each has an exact `definition`, a derivative in every argument, and a routine in `kernels/special` for floats.
"""

from typing import Any

import sympy as sp
from sympy.codegen.cfunctions import log1p
from sympy.core.symbol import Str

from symbcpd.symbolic.floats.operations import Final, LogErfc, either

_EXACT_STEP, _FLOAT_STEP = sp.Rational(1, 2**100), sp.Rational(1, 2**10)
_SIXTH_ORDER = {1: sp.Rational(3, 4), 2: sp.Rational(-3, 20), 3: sp.Rational(1, 60)}


class Routine(sp.Expr):
    """`Routine("name[i]", *arguments)`: element i of what a routine of `kernels/special` gives."""

    is_commutative = True
    is_number = False

    def __new__(cls, op: str | Str, *arguments: Any) -> "Routine":
        return super().__new__(cls, Str(op) if isinstance(op, str) else op, *map(sp.sympify, arguments))


class Slope(Final):
    """Slope(Lambda(t, f), a): the derivative of f at a, where no function of the table expresses it.

    Floats take it from f's routine if that gives it, and else from differences, to about 10 digits.
    In higher precision it is a central difference too, to about 60 digits.
    """

    @staticmethod
    def of(call: sp.Expr, argument: sp.Expr, value: sp.Expr) -> sp.Expr:
        """The derivative of `call` in the symbol `argument`, where that has this value."""
        return Slope(sp.Lambda(argument, call), value)

    def _difference(self, step: sp.Expr) -> sp.Expr:
        from symbcpd.symbolic.numbers import substitute  # which imports this module

        (t,), call = self.args[0].args
        above, below = (substitute(call, {t: self.args[1] + way * step}) for way in (1, -1))
        return above - below

    @property
    def definition(self) -> sp.Expr:
        return self._difference(_EXACT_STEP) / (2 * _EXACT_STEP)

    @property
    def in_floats(self) -> sp.Expr:
        (t,), call = self.args[0].args
        if isinstance(call, ByRoutine) and call.args.count(t) == 1:
            at = call.args.index(t)
            if (element := call.slopes[at]) is not None:
                return call.element(element, *call.args[:at], self.args[1], *call.args[at + 1 :])
        if isinstance(call, sp.zeta) and call.args[0] == t and call.count(t) == 1:  # it has a pole at 1
            return Routine("hurwitz_zeta_slope[0]", self.args[1], *call.args[1:] or [1])
        terms = (weight * self._difference(k * _FLOAT_STEP) for k, weight in _SIXTH_ORDER.items())
        return sp.Add(*terms) / _FLOAT_STEP

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return Slope.of(self.xreplace({symbol: (t := sp.Dummy(real=True))}), t, symbol)


class ByRoutine(sp.Function):
    """A function that floats take from a `routine`, as element `value` of its result."""

    routine: str
    value = 0
    slopes: tuple[int | None, ...] = (None, None)
    """For each argument, the element of the routine's result that is the derivative in it."""
    is_extended_real = True

    @classmethod
    def element(cls, at: int, *arguments: sp.Expr) -> Routine:
        return Routine(f"{cls.routine}[{at}]", *arguments)

    @property
    def in_floats(self) -> sp.Expr:
        return self.element(self.value, *self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        at, t = argindex - 1, sp.Symbol(f"`argument {self.count(sp.Lambda)}`", real=True)
        return Slope.of(self.func(*self.args[:at], t, *self.args[at + 1 :]), t, self.args[at])

    def _eval_evalf(self, bits: int) -> None:
        return None  # only balls are trusted with these


def _log(value: sp.Expr) -> sp.Expr:
    return sp.log(value, evaluate=False)


def _log_gamma(x: sp.Expr) -> sp.Expr:
    return sp.loggamma(x, evaluate=False)


class LogGammaP(ByRoutine):
    """log P(a, x), of the regularised lower incomplete gamma function."""

    routine, slopes = "log_gamma_tails", (1, 2)

    @classmethod
    def eval(cls, a: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return {sp.S.Zero: -sp.oo, sp.oo: sp.S.Zero}.get(x)

    @property
    def definition(self) -> sp.Expr:
        return _log(sp.lowergamma(*self.args, evaluate=False)) - _log_gamma(self.args[0])


class LogGammaQ(ByRoutine):
    """log(1 - P(a, x))."""

    routine, value, slopes = "log_gamma_tails", 3, (4, 5)

    @classmethod
    def eval(cls, a: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return {sp.S.Zero: sp.S.Zero, sp.oo: -sp.oo}.get(x)

    @property
    def definition(self) -> sp.Expr:
        return _log(sp.uppergamma(*self.args, evaluate=False)) - _log_gamma(self.args[0])


class LogBetaI(ByRoutine):
    """log I_x(a, b), of the regularised incomplete beta function, for the arguments (a, b, x)."""

    routine, slopes = "log_beta_tails", (1, 2, 3)

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return {sp.S.Zero: -sp.oo, sp.S.One: sp.S.Zero}.get(x)

    @property
    def definition(self) -> sp.Expr:
        a, b, x = self.args
        return _log(sp.betainc(a, b, 0, x)) + _log_gamma(a + b) - _log_gamma(a) - _log_gamma(b)


class LogBetaUpper(ByRoutine):
    """log(1 - I_x(a, b)), with no rounding of 1 - x."""

    routine, value, slopes = "log_beta_tails", 4, (5, 6, 7)

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return {sp.S.Zero: sp.S.Zero, sp.S.One: -sp.oo}.get(x)

    @property
    def definition(self) -> sp.Expr:
        a, b, x = self.args
        return LogBetaI(b, a, 1 - x)


class LogExpint(ByRoutine):
    """log(expint(n, x)), for n >= 0."""

    routine = "log_expint"

    @property
    def definition(self) -> sp.Expr:
        return _log(sp.expint(*self.args, evaluate=False))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        n, x = self.args
        return super().fdiff(1) if argindex == 1 else -sp.expint(n - 1, x, evaluate=False) * sp.exp(-self)


class LogBesselI(ByRoutine):
    """log |I(order, x)| - x."""

    routine, slopes = "log_bessel_i", (None, 1)

    @property
    def definition(self) -> sp.Expr:
        return _log(sp.Abs(sp.besseli(*self.args, evaluate=False), evaluate=False)) - self.args[1]


class SignOfBesselI(ByRoutine):
    """The sign of I(order, x), which is 1 where that is 0."""

    routine, value = "log_bessel_i", 2

    @classmethod
    def eval(cls, order: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return sp.S.One if order.is_even or (x.is_nonnegative and (order + 1).is_positive) else None

    @property
    def definition(self) -> sp.Expr:
        is_negative = sp.Lt(sp.besseli(*self.args, evaluate=False), 0, evaluate=False)
        return sp.Piecewise((-1, is_negative), (1, True), evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero


class LogBesselK(ByRoutine):
    """log K(order, x) + x."""

    routine = "log_bessel_k"

    @property
    def definition(self) -> sp.Expr:
        return _log(sp.besselk(*self.args, evaluate=False)) + self.args[1]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        order, x = self.args
        if argindex == 1:
            return super().fdiff(1)
        return 1 - sp.Add(*(sp.exp(LogBesselK(order + way, x) - self) for way in (1, -1))) / 2


def LogBesselI0e(k: sp.Expr) -> sp.Expr:
    """log I0(k) - k. Its derivative, I1/I0 - 1, keeps its digits too."""
    return LogBesselI(0, k)


class LogPhi(sp.Function):
    """The log of the standard normal distribution function."""

    @property
    def definition(self) -> sp.Expr:
        return LogErfc(-self.args[0] / sp.sqrt(2)) - sp.log(2)

    @property
    def in_floats(self) -> sp.Expr:
        (x,) = self.args
        size = sp.Abs(x, evaluate=False) / sp.sqrt(2)
        upper = log1p(-sp.erfc(size, evaluate=False) / 2, evaluate=False)
        return either(LogErfc(size) - sp.log(2), sp.Lt(x, 0, evaluate=False), upper)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -LogErfc(-self.args[0] / sp.sqrt(2)).fdiff() / sp.sqrt(2)
