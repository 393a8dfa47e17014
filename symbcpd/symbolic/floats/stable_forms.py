"""Formulas rewritten so that floating point neither overflows nor underflows on the way to the value.

`stable` and `stable_log` are the way into floats for every backend. They first remove cancellation.
Then each formula is split as `factor * exp(log_scale)`; the factor is of ordinary size and has the sign.
"""

from functools import lru_cache
from itertools import compress

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.constants import Delicate
from symbcpd.symbolic.floats import operations as ops
from symbcpd.symbolic.floats.cancellation import by_parts, without_cancellation
from symbcpd.symbolic.floats.expansion import is_mild
from symbcpd.symbolic.floats.identities import AS_GAMMAS, Expm1, with_paired_gammas
from symbcpd.symbolic.floats.operations import Final, Held, IfNegative, IfSmall, Magnitude, log_of, log_sum
from symbcpd.symbolic.functions import STEEP, entry_of

_ONE, _ZERO = sp.S.One, sp.S.Zero
_TINY = sp.Rational(1, 10**100)
_ORDINARY = 1e150
_MODERATE = sp.Integer(60)  # a log-scale at which plain arithmetic is still safe

Split = tuple[sp.Expr, sp.Expr]
"""(factor, log_scale), for factor * exp(log_scale)."""


def stable_log(expr: sp.Expr, *, positive: bool = False) -> sp.Expr:
    """log(expr): -oo at zero and NaN below it. `positive` promises that no factor is negative.

    >>> x = sp.Symbol("x")
    >>> stable_log(sp.exp(x) / (1 + sp.exp(x)))
    x - LogAddExp(0, x)
    """
    return _log_in_range(without_cancellation(expr), positive)


def _log_in_range(expr: sp.Expr, positive: bool = False) -> sp.Expr:
    if isinstance(expr, sp.Piecewise):
        return _by_branch(expr, [_log_in_range(value, positive) for value, _ in expr.args])
    factor, log_scale = split_scale(expr, positive)
    for part in sp.Mul.make_args(factor):
        if isinstance(part, ops.LogAddExp) and _ZERO in part.args:  # log(1 + exp(x)) underflows with exp(x)
            factor /= part
            log_scale += IfSmall(part, _TINY, sp.Add(*part.args), sp.log(part))
    return log_scale + log_of(factor) if factor is not _ZERO else sp.S.NegativeInfinity


def log_of_density(expr: sp.Expr, *, positive: bool = False) -> sp.Expr:
    """As `stable_log`, for values at any distance and scales of any size, whose squares need not be floats.

    >>> x, s = sp.symbols("x s", positive=True)
    >>> log_of_density(sp.exp(-(x**2) / s**2) / (1 + x**2))
    -Log1pSquare(x, 1) - Ratio(x, s)**2
    """

    def without_overflow(part: sp.Expr) -> sp.Expr:
        if not isinstance(part, sp.Expr) or part.is_number:
            return part
        if part.is_Add and len(part.args) == 2:
            for base, square in (part.args, part.args[::-1]):
                if base.is_positive and not square.is_number and (root := _root(square / base)):
                    return base * sp.exp(ops.Log1pSquare(*root))
        if isinstance(part, sp.exp):
            return sp.exp(sp.Add(*map(_as_square, sp.Add.make_args(part.exp))))
        if part.is_Pow:
            return without_overflow(part.base) ** part.exp
        return sp.Mul(*map(without_overflow, part.args)) if part.is_Mul else part

    return stable_log(without_overflow(expr), positive=positive)


def _root(term: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """(a, b) with term == (a / b)^2, if it is a product of even powers and of what is plainly positive."""
    above = below = _ONE
    for factor in sp.Mul.make_args(term):
        base, power = factor.as_base_exp()
        if factor.is_number and factor.is_positive:
            below /= sp.sqrt(factor)
        elif not (power.is_Integer and (power.is_even or base.is_positive)):
            return None
        elif power > 0:
            above *= base ** (power / 2)
        else:
            below *= base ** (-power / 2)
    return above, below


def _as_square(term: sp.Expr) -> sp.Expr:
    """-(a / b)^2 as one `Ratio` squared, if the term has that form."""
    root = None if term.is_number else _root(-term)
    return -(ops.Ratio(*root) ** 2) if root else term


def stable(expr: sp.Basic) -> sp.Basic:
    """`expr` itself, in a form that does not cancel, and whose intermediate values stay in range.

    >>> x = sp.Symbol("x")
    >>> stable(sp.exp(x) / (1 + sp.exp(x)))
    exp(x - LogAddExp(0, x))
    """
    return within_range(without_cancellation(expr))


@lru_cache(maxsize=4096)
def within_range(expr: sp.Basic) -> sp.Basic:
    """`expr`, with no intermediate value past the range of floats. It does nothing about cancellation."""
    if not expr.args or isinstance(expr, Final) or not is_steep(expr):
        return expr
    if isinstance(expr, sp.log):
        return _log_in_range(expr.args[0])
    if expr.is_Mul and isinstance(expr.as_coeff_Mul()[1], Expm1) and not is_steep(expr.args[0]):
        return expr.args[0] * within_range(expr.args[1])
    if expr.is_Mul or isinstance(expr, (sp.erfc, *AS_GAMMAS)) or (expr.is_Pow and is_steep(expr.base)):
        factor, log_scale = split_scale(expr, False)
        return factor * sp.exp(Held(log_scale))
    return by_parts(expr, within_range)


@lru_cache(maxsize=4096)
def is_steep(expr: sp.Basic) -> bool:
    """Whether some part of `expr` can leave the range of floats at ordinary arguments."""
    if expr.is_number and expr.is_finite is not False:  # backends round a constant once, correctly
        return expr != 0 and not 1 / _ORDINARY < abs(to_float(expr)) < _ORDINARY
    is_high_power = expr.is_Pow and not is_mild(expr.exp)
    return is_high_power or isinstance(expr, (Expm1, *STEEP)) or any(map(is_steep, expr.args))


def _by_branch(expr: sp.Piecewise, options: list[sp.Expr]) -> sp.Expr:
    """The same choice among other values."""
    if len(set(options)) == 1 and expr.args[-1].cond is sp.true:
        return options[0]
    return sp.Piecewise(*zip(options, (within_range(pair.cond) for pair in expr.args), strict=True))


def split_scale(expr: sp.Expr, positive: bool) -> Split:
    """(factor, log_scale) with expr == factor * exp(log_scale), and differences of log-gammas paired."""
    factor, log_scale = _split(expr, positive)
    return factor, with_paired_gammas(log_scale, ops.LogGamma)


@lru_cache(maxsize=4096)
def _split(expr: sp.Expr, positive: bool) -> Split:
    """(factor, log_scale) with expr == factor * exp(log_scale)."""
    if isinstance(expr, sp.exp):
        return _ONE, within_range(expr.args[0])
    if expr.is_Mul:
        factors, log_scales = zip(*(_split(part, positive) for part in expr.args), strict=True)
        return sp.Mul(*factors), sp.Add(*log_scales)
    if expr.is_Pow and (positive or is_steep(expr)):
        return _split_power(expr.base, within_range(expr.exp), positive)
    if expr.is_Rational and expr != 0 and (positive or is_steep(expr)):
        return sp.sign(expr), sp.log(abs(expr.p)) - sp.log(expr.q)
    if not is_steep(expr):
        return (_ONE, log_of(expr)) if positive else (expr, _ZERO)
    if isinstance(expr, Delicate) and (expr.is_positive or expr.is_negative):
        return sp.sign(expr), Delicate(sp.log(abs(expr), evaluate=False))
    if expr.is_Add:
        return _split_sum(expr.args)
    if isinstance(expr, IfSmall):
        size, limit = map(within_range, expr.args[:2])
        return _split_choice(size, limit, *(_split(each, positive) for each in expr.args[2:]))
    if isinstance(expr, Expm1):
        return _split_expm1(expr.args[0])
    if isinstance(expr, log1p) and _may_underflow(x := expr.args[0]):
        return _split_choice(within_range(x), _TINY, _split(x, False), (within_range(expr), _ZERO))
    if type(expr) in AS_GAMMAS:
        return _split_gamma(AS_GAMMAS[type(expr)](*expr.args), positive)
    if isinstance(expr, sp.erfc):
        return _ONE, ops.LogErfc(within_range(expr.args[0]))
    if (entry := entry_of(expr)) and entry.split:
        return entry.split(*map(within_range, expr.args))
    if isinstance(expr, sp.sinh):
        factor, log_scale = _split_expm1(2 * expr.args[0])
        return factor / 2, log_scale - within_range(expr.args[0])
    if isinstance(expr, sp.cosh | sp.sech):
        return _split(expr.rewrite(sp.exp, deep=False), False)
    if isinstance(expr, sp.Abs | Magnitude):
        factor, log_scale = _split(expr.args[0], False)
        return Magnitude(factor), log_scale
    if isinstance(expr, sp.Piecewise):
        factors, log_scales = zip(*(_split(value, False) for value, _ in expr.args), strict=True)
        return _by_branch(expr, list(factors)), _by_branch(expr, list(log_scales))
    return within_range(expr), _ZERO


def _split_choice(size: sp.Expr, limit: sp.Expr, near: Split, far: Split) -> Split:
    """The two halves must take the same branch, but one that is constant would count as its `far`."""
    if size.is_number and limit.is_number:
        return near if abs(to_float(size)) < abs(to_float(limit)) else far
    return IfSmall(size, limit, near[0], far[0]), IfSmall(size, limit, near[1], far[1])


def _split_expm1(exponent: sp.Expr) -> Split:
    """exp(x) - 1, which for large x is (1 - exp(-x)) exp(x)."""
    x = within_range(exponent)
    is_moderate = IfNegative(40 - x, 2), sp.Rational(3, 2)  # SymPy is slow to build a Max
    found = _split_choice(*is_moderate, (Expm1(x), _ZERO), (-Expm1(-x), x))
    return _split_choice(x, _TINY, _split(exponent, False), found) if _may_underflow(exponent) else found


def _may_underflow(expr: sp.Expr) -> bool:
    """Whether each of its terms falls off exponentially, so that it can be too small for a float."""
    if isinstance(expr, IfSmall | log1p):
        return _may_underflow(expr.args[2 if isinstance(expr, IfSmall) else 0])
    if expr.is_Add or expr.is_Mul:
        return (all if expr.is_Add else any)(map(_may_underflow, expr.args))
    return isinstance(expr, sp.exp | sp.erfc)


def _split_power(base: sp.Expr, exponent: sp.Expr, positive: bool) -> Split:
    factor, log_scale = _split(base, False)
    if positive or factor.is_extended_nonnegative or (exponent.is_Rational and not exponent.is_Integer):
        return _ONE, exponent * log_scale + ops.XLogY(exponent, factor)
    sign = IfNegative(factor, (-_ONE) ** exponent) if not exponent.is_even else _ONE
    return sign, exponent * log_scale + ops.XLogY(exponent, Magnitude(factor))


def _split_gamma(powers: list[tuple[sp.Expr, int]], positive: bool) -> Split:
    """A product of powers of gamma functions."""
    signs, log_scales = [], []
    for argument, power in powers:
        argument = within_range(argument)
        log_scales.append(power * ops.LogGamma(argument))
        if not (positive or argument.is_positive):
            sine = IfNegative(sp.sin(sp.pi * argument), -1)
            signs.append(IfNegative(argument, IfNegative(sp.floor(argument) - argument, sine)))  # 1 at a pole
    return sp.Mul(*signs), sp.Add(*log_scales)


def _split_sum(terms: tuple[sp.Expr, ...]) -> Split:
    """A sum as (factor, log_scale), by the log-sum-exp trick."""
    parts = [split_scale(term, False) for term in terms]
    found = _sum_in_logs(parts)
    if all(factor.is_number for factor, _ in parts):
        return found
    # The log of a factor that is 0 has no derivative, so the plain sum serves wherever it is in range.
    return _split_choice(found[1], _MODERATE, (sp.Add(*map(within_range, terms)), _ZERO), found)


def _sum_in_logs(parts: list[Split]) -> Split:
    signs = [IfNegative(factor, -1) for factor, _ in parts]
    log_scales = [log_scale + log_of(Magnitude(factor)) for factor, log_scale in parts]
    if set(signs) == {_ONE} or set(signs) == {-_ONE}:
        return signs[0], log_sum(log_scales)
    floor = sp.Integer(-(10**300))  # keeps a sum of zeros from -oo + oo
    if set(signs) == {_ONE, -_ONE}:
        up, down = (log_sum(list(compress(log_scales, (x == side for x in signs)))) for side in (1, -1))
        top = sp.Max(up, down, floor, evaluate=False)
        return expm1(Held(up - top)) - expm1(Held(down - top)), top
    top = sp.Max(*log_scales, floor, evaluate=False)
    scaled = (sign * sp.exp(Held(log_scale - top)) for sign, log_scale in zip(signs, log_scales, strict=True))
    return sp.Add(*scaled), top
