"""Formulas with the dominant growth factored out of each sum, for interval bounds where |x| >= 1.

On a wide interval, x^5 - x^6 has no useful upper bound, and past 1e62 it is oo - oo. As |x|^6 (1/x - 1) it
has a sharp one. So each part is written as factor * exp(log_scale), with a factor that varies little.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from symbcpd.symbolic.floats.identities import AS_GAMMAS
from symbcpd.symbolic.floats.operations import LogGamma
from symbcpd.symbolic.floats.stable_forms import split_scale
from symbcpd.symbolic.functions import IfLess, entry_of, erfcx
from symbcpd.symbolic.numbers import substitute

SIGN, LOG_SIZE = sp.Dummy("sign", real=True), sp.Dummy("log_size", nonnegative=True)
"""x is SIGN * exp(LOG_SIZE)."""

Split = tuple[sp.Expr, sp.Expr]
"""(factor, log_scale). The factor is rewritten already. The log-scale is not, so that its terms cancel."""
_ONE, _ZERO = sp.S.One, sp.S.Zero
_MOST_PLAIN_POWER = 16
_OPPOSITE = {sp.Max: sp.Min, sp.Min: sp.Max}
_BY_DEFINITION = (sp.sinh, sp.cosh, sp.sech, sp.csch)


class DominantTerms:
    """Rewrites formulas in `x` as formulas in SIGN and LOG_SIZE.

    They are equal to the originals where all the `positives` are so, for some values of the `remainders`
    between 0 and 1.

    >>> x = sp.Symbol("x")
    >>> DominantTerms(x).log_size(sp.exp(x - x**2))
    (_sign*exp(-_log_size) - 1)*exp(2*_log_size)
    """

    def __init__(self, x: sp.Symbol) -> None:
        self._x, self._split, self._value = x, cache(self._split_anew), cache(self._value_anew)
        self.positives: list[sp.Expr] = []
        self.remainders: dict[sp.Expr, sp.Symbol] = {}

    def log_size(self, formula: sp.Expr) -> sp.Expr:
        """log |formula|."""
        factor, log_scale = self._split(formula)
        return self._value(log_scale) + _log(factor if factor is _ONE else sp.Abs(factor, evaluate=False))

    def _value_anew(self, expr: sp.Expr) -> sp.Expr:
        if not self._moves(expr):
            return expr
        for term in sp.Add.make_args(expr):
            weight, choice = term.as_independent(self._x, as_Add=False)
            if isinstance(choice, sp.Max | sp.Min | sp.Piecewise):
                return self._by_option(expr - term, weight, choice)
        factor, log_scale = self._split(expr)
        return factor if log_scale is _ZERO else factor * _exp(self._value(log_scale))

    def _by_option(self, rest: sp.Expr, weight: sp.Expr, choice: sp.Expr) -> sp.Expr:
        """rest + weight * choice, with the choice made last, since another term may dominate in each case."""
        if isinstance(choice, sp.Piecewise):
            return self._by_branch(choice, (self._value(rest + weight * each.expr) for each in choice.args))
        options = [self._value(rest + weight * each) for each in choice.args]
        same, other = (kind(*options, evaluate=False) for kind in (choice.func, _OPPOSITE[choice.func]))
        return (same if weight > 0 else other) if weight.is_Rational else IfLess(weight, 0, other, same)

    def _moves(self, expr: sp.Basic) -> bool:
        return expr.has(self._x)

    def _split_anew(self, expr: sp.Expr) -> Split:
        if expr == self._x:
            return SIGN, LOG_SIZE
        if not self._moves(expr):
            return (expr, _ZERO) if expr.has(SIGN, LOG_SIZE) else split_scale(expr, False)
        if expr.is_Mul:
            factors, log_scales = zip(*map(self._split, expr.args), strict=True)
            return sp.Mul(*factors), sp.Add(*log_scales)
        if expr.is_Add:
            return self._joined(sp.Add, expr.args)
        if isinstance(expr, sp.Max | sp.Min | sp.Abs):
            return self._joined(lambda *parts: expr.func(*parts, evaluate=False), expr.args)
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sp.exp):
            return _ONE, expr.exp
        if isinstance(expr, sp.log):
            factor, log_scale = self._split(expr.args[0])
            return self._split(log_scale + _log(factor))
        if isinstance(expr, sp.loggamma):
            self.positives.append(self._split(expr.args[0])[0])
            return self._split(self._log_gamma(expr.args[0]))
        if type(expr) in AS_GAMMAS:
            powers = AS_GAMMAS[type(expr)](*expr.args)
            self.positives += [self._split(z)[0] for z, _ in powers]
            return _ONE, sp.Add(*(power * self._log_gamma(z) for z, power in powers))
        if isinstance(expr, sp.erfc):
            return self._erfc(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            factors, log_scales = zip(*(self._split(each.expr) for each in expr.args), strict=True)
            return self._by_branch(expr, factors), _piecewise(log_scales, (each.cond for each in expr.args))
        if (entry := entry_of(expr)) and entry.definition and (entry.split or type(expr) in _BY_DEFINITION):
            return self._split(entry.definition(*expr.args))
        return expr.func(*map(self._value, expr.args), evaluate=False), _ZERO

    def _joined(self, join: Callable[..., sp.Expr], parts: Sequence[sp.Expr]) -> Split:
        """A function that is homogeneous of degree 1, with the largest of its arguments' scales taken out."""
        splits = list(map(self._split, parts))
        scales = list(dict.fromkeys(log_scale for _, log_scale in splits))
        shares = {own: _exp(-self._value(_largest([each - own for each in scales]))) for own in scales}
        return join(*(factor * shares[own] for factor, own in splits)), _largest(scales)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Split:
        factor, log_scale = self._split(base)
        if factor is SIGN and exponent.is_Integer:
            return SIGN ** (exponent % 2), exponent * log_scale
        if not (exponent.is_Rational and abs(exponent) <= _MOST_PLAIN_POWER):
            self.positives.append(factor)
            return _ONE, exponent * (log_scale + _log(_ONE if factor is SIGN else factor))
        is_plain = bool(exponent.is_Integer or factor is _ONE)
        return sp.Pow(factor, exponent, evaluate=is_plain), exponent * log_scale

    def _log_gamma(self, z: sp.Expr) -> sp.Expr:
        """log(gamma(z)). For any positive z, Stirling's formula falls short by less than 1/(12 z)."""
        if not self._moves(z):
            return LogGamma(z)
        remainder = self.remainders.setdefault(z, sp.Dummy("remainder", real=True))
        return (z - sp.S.Half) * sp.log(z, evaluate=False) - z + sp.log(2 * sp.pi) / 2 + remainder / (12 * z)

    def _erfc(self, z: sp.Expr) -> Split:
        """erfc(z) is erfcx(z) exp(-z^2), whose first factor is at most 1 for a positive z."""
        value, excess = self._value(z), sp.Max(z, 0, evaluate=False)
        scaled = erfcx(sp.Abs(value, evaluate=False))
        return IfLess(value, 0, sp.erfc(value, evaluate=False), scaled), -(excess**2)

    def _by_branch(self, choice: sp.Piecewise, values: Iterable[sp.Expr]) -> sp.Expr:
        conditions = (substitute(each.cond, {self._x: SIGN * sp.exp(LOG_SIZE)}) for each in choice.args)
        return _piecewise(values, conditions)


def _piecewise(values: Iterable[sp.Expr], conditions: Iterable[sp.Basic]) -> sp.Expr:
    """One that SymPy does not try to simplify."""
    pairs = (sp.Basic.__new__(ExprCondPair, *pair) for pair in zip(values, conditions, strict=True))
    return sp.Basic.__new__(sp.Piecewise, *pairs)


def _log(factor: sp.Expr) -> sp.Expr:
    return _ZERO if factor is _ONE else sp.log(factor, evaluate=False)


def _exp(exponent: sp.Expr) -> sp.Expr:
    """SymPy would take logs out of the exponent, as powers that overflow."""
    return sp.exp(exponent, evaluate=not exponent.has(sp.log))


def _largest(log_scales: Sequence[sp.Expr]) -> sp.Expr:
    """Their maximum. Among powers of x, it is that of the exponents."""
    if len(log_scales) == 1:
        return log_scales[0]
    orders = [sp.Add(*(term / LOG_SIZE for term in sp.Add.make_args(each))) for each in log_scales]
    if not any(each.has(LOG_SIZE) for each in orders):
        return sp.Max(*orders, evaluate=all(each.is_Rational for each in orders)) * LOG_SIZE
    return sp.Max(*log_scales, evaluate=False)
