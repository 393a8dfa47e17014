"""Operations that floats must compute as a whole, such as log(exp(a) + exp(b)), as SymPy functions.

Each has an exact `definition` in elementary terms. Where floats need another formula for the same value,
that is `in_floats`. Choices are functions too, so that SymPy leaves them whole; each is printed as a select.
"""

from functools import lru_cache, reduce

import sympy as sp
from sympy.codegen.cfunctions import log1p

_ONE, _ZERO = sp.S.One, sp.S.Zero


def either(value: sp.Expr, condition: sp.Basic, otherwise: sp.Expr) -> sp.Expr:
    """A choice that SymPy does not try to simplify."""
    if condition in (sp.true, sp.false):
        return value if condition else otherwise
    return sp.Piecewise((value, condition), (otherwise, True), evaluate=False)


class Final(sp.Function):
    """A function whose arguments are already in their form for floats, so that no rewriting enters it."""


class IfSmall(sp.Function):
    """`near` where |size| < |limit|, and else `far`: two formulas for one value, of which `far` is exact."""

    @classmethod
    def eval(cls, size: sp.Expr, limit: sp.Expr, near: sp.Expr, far: sp.Expr) -> sp.Expr | None:
        return far if near == far else None

    @property
    def definition(self) -> sp.Expr:
        return self.args[3]

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return IfSmall(*self.args[:2], *(branch.diff(symbol) for branch in self.args[2:]))


class IfCancelling(IfSmall):
    """An `IfSmall` whose `far` is a sum as typed, and whose `near` serves where its terms cancel.

    They do not cancel in the derivative in a variable that occurs only once, so `far` gives that everywhere.
    """


class IfNegative(sp.Function):
    """`value` where x < 0, and else 1. SymPy would take a Piecewise apart inside a condition."""

    @classmethod
    def eval(cls, x: sp.Expr, value: sp.Expr) -> sp.Expr | None:
        return _ONE if x.is_extended_nonnegative or value is _ONE else value if x.is_negative else None

    @property
    def definition(self) -> sp.Expr:
        return sp.Piecewise((self.args[1], sp.Lt(self.args[0], 0, evaluate=False)), (1, True), evaluate=False)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class Magnitude(sp.Function):
    """|x|, for a real x. SymPy's own would bring in conjugates of the functions here."""

    is_extended_nonnegative = True

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return x if x.is_nonnegative or isinstance(x, cls) else sp.Abs(x) if x.is_number else None

    @property
    def definition(self) -> sp.Expr:
        return sp.Abs(self.args[0], evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return IfNegative(self.args[0], -1)


class Held(sp.Function):
    """x itself, hidden from SymPy, which would turn exp(400 log(10) - x) into a product that overflows."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return None if x.has(sp.log) else x

    @property
    def definition(self) -> sp.Expr:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return _ONE


class LogAddExp(sp.Function):
    """log(exp(a) + exp(b))."""

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        return b if a is sp.S.NegativeInfinity else a if b is sp.S.NegativeInfinity else None

    @property
    def definition(self) -> sp.Expr:
        a, b = self.args
        # Equal infinities have no difference.
        distance = either(_ZERO, sp.Eq(a, b, evaluate=False), sp.Abs(a - b, evaluate=False))
        return sp.Max(a, b, evaluate=False) + log1p(sp.exp(-distance, evaluate=False), evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(Held(self.args[argindex - 1] - self))


def _product(x: sp.Expr, log: sp.Expr) -> sp.Expr:
    """0 wherever x is. It stays a product where the log is finite, for the autodiff of exported code."""
    return x * IfSmall(log, sp.oo, log, IfSmall(0, x, log, _ZERO))


class XLogY(sp.Function):
    """x log(y), which is 0 wherever x is 0."""

    @classmethod
    def eval(cls, x: sp.Expr, y: sp.Expr) -> sp.Expr | None:
        if x is _ZERO or y is _ONE:
            return _ZERO
        if y is _ZERO:
            return None
        return x * sp.log(y) if x.is_Rational or y.is_positive else None

    @property
    def definition(self) -> sp.Expr:
        x, y = self.args
        return either(_ZERO, sp.Eq(x, 0, evaluate=False), x * log_of(y))

    @property
    def in_floats(self) -> sp.Expr:
        return _product(self.args[0], log_of(self.args[1]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, y = self.args
        return log_of(y) if argindex == 1 else either(_ZERO, sp.Eq(x, 0), x / y)


class Times(sp.Function):
    """x times a logarithm, defined as 0 wherever x is 0, even if the logarithm is -oo."""

    @classmethod
    def eval(cls, x: sp.Expr, log_scale: sp.Expr) -> sp.Expr | None:
        return _ZERO if x is _ZERO or log_scale is _ZERO else x * log_scale if x.is_Rational else None

    @property
    def definition(self) -> sp.Expr:
        x, log_scale = self.args
        return either(_ZERO, sp.Eq(x, 0, evaluate=False), x * log_scale)

    @property
    def in_floats(self) -> sp.Expr:
        return _product(*self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self.args[2 - argindex]


class Ratio(sp.Function):
    """a / b, hidden from SymPy, which would write its square as a^2 / b^2, where either can overflow."""

    @property
    def definition(self) -> sp.Expr:
        return self.args[0] / self.args[1]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 if argindex == 1 else -self) / self.args[1]


class Log1pSquare(sp.Function):
    """log(1 + (a / b)^2), by one logarithm, also where the square or the ratio overflows."""

    @property
    def definition(self) -> sp.Expr:
        return sp.log(1 + (self.args[0] / self.args[1]) ** 2)

    @property
    def in_floats(self) -> sp.Expr:
        above, below = (sp.Abs(side, evaluate=False) for side in self.args)
        ratio = sp.Abs(Ratio(*self.args), evaluate=False)
        mild, finite = (sp.Lt(ratio, bound, evaluate=False) for bound in (sp.Integer(2) ** 500, sp.oo))
        inner = either(Ratio(*self.args) ** 2, mild, either(ratio, finite, above - 1))
        log_scale, excess = log1p(inner, evaluate=False), 2 * sp.log(below, evaluate=False)
        return either(log_scale, mild, 2 * log_scale - either(_ZERO, finite, excess))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        a, b = self.args
        # In this form a ratio of 0 or of infinity gives the limit.
        return 2 / (b * (Ratio(a, b) + Ratio(b, a))) if argindex == 1 else -2 / (b * (1 + Ratio(b, a) ** 2))


class LogGamma(sp.Function):
    """log |gamma(x)|. SymPy's own would compute the factorial of a large integer."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.loggamma(x) if x.is_Integer and x <= 20 else None

    @property
    def definition(self) -> sp.Expr:
        return sp.loggamma(self.args[0], evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.polygamma(0, self.args[0], evaluate=False)

    def _eval_evalf(self, bits: int) -> sp.Expr | None:
        value = self.definition._eval_evalf(bits)
        return None if value is None else sp.re(value)


class LogErfc(sp.Function):
    """log(erfc(x)), to double precision also where erfc itself underflows."""

    is_extended_real = True

    @property
    def definition(self) -> sp.Expr:
        return sp.log(sp.erfc(self.args[0]), evaluate=False)

    @property
    def in_floats(self) -> sp.Expr:
        (x,) = self.args
        large = sp.Max(x, 25, evaluate=False)  # Even where it is not taken, 1/0 would spoil JAX's derivative.
        series = sp.Add(
            *((-1) ** n * sp.factorial2(2 * n - 1) / 2**n * Ratio(1, large) ** (2 * n) for n in range(1, 8))
        )
        far = -(Ratio(large, 1) ** 2) - sp.log(large * sp.sqrt(sp.pi)) + log1p(series, evaluate=False)
        near = either(log1p(-sp.erf(x), evaluate=False), x < sp.S.Half, sp.log(sp.erfc(abs(x))))
        return either(far, x > 25, near)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        from symbcpd.symbolic.functions import erfcx  # the table imports this module

        return -2 / (sp.sqrt(sp.pi) * erfcx(self.args[0]))


def for_floats(function: sp.Expr) -> sp.Expr:
    """What a backend in floats computes for a function that has a `definition`."""
    return function.in_floats if hasattr(type(function), "in_floats") else function.definition


def log_of(value: sp.Expr) -> sp.Expr:
    """log(value), with log 0 as -oo where SymPy has complex infinity."""
    return sp.S.NegativeInfinity if value is _ZERO else sp.log(value)


def log_sum(log_scales: list[sp.Expr]) -> sp.Expr:
    """log(sum(exp(log_scale))), as a balanced tree so that long sums do not nest deeply."""
    if len(log_scales) <= 2:
        return reduce(LogAddExp, log_scales, sp.S.NegativeInfinity)
    return LogAddExp(log_sum(log_scales[: len(log_scales) // 2]), log_sum(log_scales[len(log_scales) // 2 :]))


def _summands(log_total: sp.Expr) -> list[sp.Expr]:
    """The a, b, ... of a nested log(e^a + e^b + ...)."""
    if not isinstance(log_total, LogAddExp):
        return [log_total]
    return [part for each in log_total.args for part in _summands(each)]


@lru_cache(maxsize=4096)
def pivoted(total: sp.Add) -> sp.Expr | None:
    """a - log(e^a + e^b) as -log(1 + e^(b - a)), in which a is not subtracted from itself."""
    for term in total.args:
        factor, function = term.as_coeff_Mul()
        summands = _summands(function) if isinstance(function, LogAddExp) else []
        shared = (
            sp.Add(*(part for part in sp.Add.make_args(each) if -factor * part in total.args))
            for each in summands
        )
        for pivot in (*summands, *shared):
            rest = total - term + factor * pivot
            if len(sp.Add.make_args(rest)) - (rest == 0) < len(total.args) - 1:
                return rest + factor * log_sum([each - pivot for each in summands])
    return None
