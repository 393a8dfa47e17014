"""Formulas computed as typed wherever their parts stay in the range of floats.

`within_range` works in logs, which never overflows, but takes longer and costs digits at ordinary arguments.
So each product, power and logarithm that it would change gets a test instead: are its steep parts moderate?
"""

from collections.abc import Callable, Sequence
from functools import cache

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, fold
from symbcpd.kernels.ir.tensors import Where
from symbcpd.symbolic.floats.cancellation import by_parts
from symbcpd.symbolic.floats.identities import AS_GAMMAS
from symbcpd.symbolic.floats.operations import (
    Final,
    Held,
    IfNegative,
    IfSmall,
    LogAddExp,
    LogErfc,
    Magnitude,
    pivoted,
)
from symbcpd.symbolic.floats.stable_forms import is_steep, within_range

_DECADES = {"float64": 280, "float32": 32}  # of the 308 and the 38 that they have
_TYPICAL_POWER = 4
_HUGE_EXPONENT, _LAST_EXPONENT = 2**26, 750  # where half the digits are lost, and where floats end
_HARMLESS = sp.Float(2.0**20)  # beside factors no larger, one that underflows takes the product with it


class RangeTests:
    """Rewrites formulas. If `careful`, each test chooses between the two forms; else they go into `tests`.

    `real` reduces a formula to a plain one. `for_derivatives` also tests the parts that a derivative squares.
    """

    def __init__(
        self, real: Callable[[sp.Basic], sp.Basic], careful: bool, dtype: str, for_derivatives: bool
    ) -> None:
        self._real, self._is_careful, self._decades = real, careful, _DECADES[dtype]
        self._for_derivatives = for_derivatives
        self.tests: dict[sp.Basic, None] = {}
        self.rewrite = cache(self._rewrite)

    def _rewrite(self, expr: sp.Basic) -> sp.Basic:
        if not expr.args or isinstance(expr, Final) or not is_steep(expr) or expr.is_number:
            return expr
        if isinstance(expr, IfSmall) and isinstance(far := self.rewrite(expr.args[3]), LogErfc):
            return far  # which is right near 0 by itself
        if isinstance(expr, sp.log):
            if not any(map(_is_mixture, sp.Mul.make_args(expr.args[0]))):
                return _in_logs(expr)  # which is the shorter formula too
            return self._tested(expr, by_parts(expr, self.rewrite), self._moderate(expr.args, 1))
        if expr.is_Pow and not expr.exp.is_Integer and is_steep(expr.base):
            return self._tested(expr, by_parts(expr, self.rewrite), self._moderate_base(expr))
        if isinstance(expr, sp.binomial | sp.beta):
            gammas = [(sp.gamma(x, evaluate=False), power) for x, power in AS_GAMMAS[type(expr)](*expr.args)]
            typed = sp.Mul(*(self.rewrite(gamma) ** power for gamma, power in gammas))
            return self._tested(expr, typed, self._moderate([gamma for gamma, _ in gammas], len(gammas)))
        if isinstance(expr, sp.asinh | sp.atan2) or (self._for_derivatives and isinstance(expr, sp.atan)):
            size = fold("add", list(map(self._size, expr.args)))
            test = Apply("lt", size, sp.Float(10.0 ** (self._decades / 2)))
            return self._tested(_for_huge_arguments(expr), by_parts(expr, self.rewrite), test)
        return self._product(expr) if expr.is_Mul or expr.is_Pow else by_parts(expr, self.rewrite)

    def _product(self, expr: sp.Expr) -> sp.Basic:
        factors = sp.Mul.make_args(expr)
        steep = list(filter(is_steep, factors))
        if len(steep) > 1 and all(isinstance(each, sp.exp) for each in steep):
            exponent = sp.Add(*(self.rewrite(each.exp) for each in steep))
            return sp.Mul(*(each for each in factors if each not in steep), sp.exp(Held(exponent)))
        divisors = filter(_is_steep_divisor, steep if self._for_derivatives else ())
        tests = list(map(self._moderate_base, divisors))
        if len(steep) > 1:
            small = Apply("lt", fold("add", list(map(self._size, steep))), _HARMLESS)
            tests.append(Apply("or", small, self._moderate(steep, 2 * len(steep))))
        typed = by_parts(expr, self._factor if expr.is_Mul else self.rewrite)
        return self._tested(expr, typed, fold("and", tests)) if tests else typed

    def _factor(self, part: sp.Basic) -> sp.Basic:
        """A divisor is tested with its product, so that the differentiator still sees a quotient."""
        return by_parts(part, self.rewrite) if _is_steep_divisor(part) else self.rewrite(part)

    def _size(self, part: sp.Basic) -> sp.Basic:
        value = self._real(self._factor(part))
        return value if isinstance(part, sp.exp) else Apply("abs", value)

    def _moderate(self, parts: Sequence[sp.Basic], count: int) -> sp.Basic:
        """Whether a product of `count` numbers the size of these parts is surely in range."""
        low, high = (sp.Float(10.0 ** (way * self._decades / count)) for way in (-1, 1))
        sizes = list(map(self._size, parts))
        return Apply("and", Apply("lt", low, fold("min", sizes)), Apply("lt", fold("add", sizes), high))

    def _moderate_base(self, power: sp.Pow) -> sp.Basic:
        """Whether its base is in range, and also the power of the base that its derivative takes."""
        count = int(sp.ceiling(abs(power.exp - 1))) if power.exp.is_Rational else _TYPICAL_POWER
        return self._moderate([power.base], count if self._for_derivatives else 1)

    def _tested(self, expr: sp.Basic, typed: sp.Basic, test: sp.Basic) -> sp.Basic:
        if self._is_careful:
            return Where(test, typed, _in_logs(expr))
        self.tests[test] = None
        return typed


def _in_logs(expr: sp.Basic) -> sp.Basic:
    found = within_range(expr)
    if found.has(LogAddExp):
        found = found.replace(lambda part: part.is_Add and pivoted(part) is not None, pivoted)
    return sp.Mul(*(_unless_cancelled(each) for each in sp.Mul.make_args(found)))


def _unless_cancelled(factor: sp.Expr) -> sp.Expr:
    """NaN in place of an exponential whose moderate exponent is what remains of the log of a huge sum."""
    if not isinstance(factor, sp.exp):
        return factor
    terms = sp.Add.make_args(factor.exp.args[0] if isinstance(factor.exp, Held) else factor.exp)
    logs = [each for each in terms if isinstance(each.as_coeff_Mul()[1], LogAddExp | IfSmall | sp.Max)]
    if not logs or len(terms) < 2:
        return factor
    size = sp.Add(*map(Magnitude, logs))
    return factor * IfSmall(size, _HUGE_EXPONENT, 1, IfSmall(factor.exp, _LAST_EXPONENT, sp.nan, 1))


def _for_huge_arguments(call: sp.Expr) -> sp.Expr:
    """atan, atan2 or asinh, in a form that `within_range` keeps from overflow."""
    if isinstance(call, sp.atan2):
        size = sp.Add(*map(Magnitude, call.args))
        return sp.atan2(*(each / size for each in call.args), evaluate=False)
    (x,) = call.args
    sign = IfNegative(x, -1)
    return sign * sp.pi / 2 - 1 / x if isinstance(call, sp.atan) else sign * sp.log(2 * Magnitude(x))


def _is_steep_divisor(factor: sp.Basic) -> bool:
    is_divisor = factor.is_Pow and factor.exp.is_Integer and factor.exp < 0
    return bool(is_divisor and is_steep(factor.base) and not factor.is_number)


def _is_mixture(factor: sp.Expr) -> bool:
    """Whether it is a power of a steep sum, other than that of two bare exponentials."""
    terms = sp.Add.make_args(factor.base if factor.is_Pow else factor)
    are_bare = all(term.is_number or isinstance(term.as_coeff_Mul()[1], sp.exp) for term in terms)
    return len(terms) > 1 and is_steep(factor) and (len(terms) > 2 or not are_bare)
