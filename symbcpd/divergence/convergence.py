"""For which values of its symbols an integral or a series converges, by comparison with powers at its ends.

Toward an end, the variable is written in a u that grows without bound. A scale (e, k, j) stands for
exp(e u) u^k log(u)^j, and scales are compared in that order.
"""

from collections.abc import Iterable
from functools import cmp_to_key
from typing import NamedTuple

import sympy as sp

from symbcpd.divergence.signs import all_positive, known_sign

Scale = tuple[sp.Expr, sp.Expr, sp.Expr]
Span = tuple[sp.Symbol, sp.Expr, sp.Expr]
_U = sp.Dummy("u", positive=True)
_ZERO, _ONE = sp.S.Zero, sp.S.One
_CONSTANT, _LOG, _LINEAR = (_ZERO, _ZERO, _ZERO), (_ZERO, _ZERO, _ONE), (_ZERO, _ONE, _ZERO)


class Convergence(NamedTuple):
    """Conditions on the symbols. Where neither holds, nothing is known."""

    converges: sp.Basic = sp.true
    diverges: sp.Basic = sp.false


class _Unknown(Exception):
    """The order of two terms, or the growth of a function, is not known."""


def convergence(
    log_size: sp.Expr, factor: sp.Expr, span: Span, positive: Iterable[sp.Basic], is_sum: bool = False
) -> Convergence:
    """Of the integral of exp(`log_size`) times `factor`, where the symbols in `positive` are so.

    An end that cannot be judged adds no condition: the prover must still show that it converges.

    >>> x, a = sp.symbols("x a")
    >>> convergence(-a * sp.log(x), x, (x, 1, sp.oo), [a])
    Convergence(converges=a > 2, diverges=a <= 2)
    """
    x, lo, hi = span
    named = {symbol: sp.Dummy(positive=True) for symbol in positive}
    found = []
    for end, side in ((sp.S(lo), 1), (sp.S(hi), -1)):
        if is_sum and not end.is_infinite:
            continue
        place, jacobian = (-side * _U, 1) if end.is_infinite else (end.xreplace(named) + side / _U, -1)
        size, multiple = (each.xreplace(named).xreplace({x: place}) for each in (log_size, factor))
        try:
            found.append(_at_end(size + jacobian * sp.log(_U), multiple))
        except _Unknown:
            continue
    back = {dummy: symbol for symbol, dummy in named.items()}
    converges, diverges = sp.And(*(each[0] for each in found)), sp.Or(*(each[1] for each in found))
    return Convergence(converges.xreplace(back), diverges.xreplace(back))


def _at_end(log_size: sp.Expr, factor: sp.Expr) -> Convergence:
    """Of the integral in log u."""
    if growing := _growing(factor):
        (rate, power, _), multiple = growing[0]
        if not known_sign(multiple) and (rate, power) != (0, 0):
            raise _Unknown
        log_size += rate * _U + power * sp.log(_U)
    if not (terms := _growing(log_size)):
        return Convergence(sp.false, sp.S(factor == 1 or bool(growing and known_sign(growing[0][1]))))
    (scale, multiple), *others = terms
    if side := known_sign(multiple):
        return Convergence(sp.S(side < 0), sp.S(side > 0))
    below = _negative(multiple)
    if scale == _LOG or not others or known_sign(others[0][1]) == 1:
        return Convergence(below, below.negated)
    return Convergence(below, _negative(-multiple))


def _negative(value: sp.Expr) -> sp.Basic:
    """value < 0, with a positive denominator cleared."""
    powers = [term.as_coeff_Mul() for term in sp.Add.make_args(value)]
    if all(isinstance(call, sp.log) for _, call in powers):  # the ratio of a geometric series
        sides = (sp.Mul(*(call.args[0] ** abs(k) for k, call in powers if k * side > 0)) for side in (1, -1))
        return sp.Lt(*sides, evaluate=False)
    top, bottom = sp.factor_terms(sp.together(value)).as_numer_denom()
    factors = sp.Mul.make_args(top) if known_sign(bottom) == 1 else (value,)
    return all_positive([-sp.expand(sp.Mul(*(known_sign(each) or each for each in factors)))])


def _compare(a: Scale, b: Scale) -> int:
    for first, second in zip(a, b, strict=True):
        if (difference := sp.expand(first - second)) != 0:
            if (side := known_sign(difference)) is None:
                raise _Unknown
            return side
    return 0


def _merged(terms: Iterable[tuple[Scale, sp.Expr]]) -> list[tuple[Scale, sp.Expr]]:
    """The terms with equal scales added, and the largest first. The others are in order where it is known."""
    found: dict[Scale, sp.Expr] = {}
    for scale, multiple in terms:
        found[scale] = sp.expand(found.get(scale, _ZERO) + multiple)
    order = sorted((scale for scale in found if found[scale] != 0), key=cmp_to_key(_compare), reverse=True)
    return [(scale, found[scale]) for scale in order]


def _growing(value: sp.Expr) -> list[tuple[Scale, sp.Expr]]:
    """The terms of `value` that grow without bound. What is left is bounded."""
    terms: list[tuple[Scale, sp.Expr]] = []
    for term in sp.Add.make_args(sp.expand(value, deep=False, power_exp=False)):
        multiple, rest = term.as_independent(_U, as_Add=False)
        if rest.is_Add or (spread := sp.expand_multinomial(sp.expand_mul(rest, deep=False))).is_Add:
            terms += [(scale, multiple * own) for scale, own in _growing(rest if rest.is_Add else spread)]
        elif (simpler := _simpler(rest)) is not None:
            terms += [(scale, multiple * own) for scale, own in _growing(simpler)]
        elif _compare((leading := _leading(rest))[0], _CONSTANT) > 0:
            if not _is_monomial(rest):
                raise _Unknown
            terms.append((leading[0], multiple * leading[1]))
    return _merged(terms)


def _simpler(call: sp.Expr) -> sp.Expr | None:
    """A function of u that differs from `call` by a bounded amount, if it is a log or an absolute value."""
    if isinstance(call, sp.Abs):
        if not (side := known_sign(_leading(call.args[0])[1])):
            raise _Unknown
        return side * call.args[0]
    if not isinstance(call, sp.log) or call.args[0] == _U:
        return None
    inner = call.args[0]
    if isinstance(inner, sp.gamma | sp.factorial):
        z = inner.args[0] + int(isinstance(inner, sp.factorial))
        if not _growing(z):
            return _ZERO
        if z.diff(_U) != 1:
            raise _Unknown
        return (z - sp.S.Half) * sp.log(_U) - _U  # Stirling's formula
    (rate, power, logs), _ = _leading(inner)
    if logs != 0:
        raise _Unknown
    return rate * _U + power * sp.log(_U)


def _is_monomial(value: sp.Expr) -> bool:
    def is_plain(base: sp.Expr, exponent: sp.Expr) -> bool:
        if base is sp.E:
            return not exponent.diff(_U).has(_U)
        return not exponent.has(_U) and (base in (_U, sp.log(_U)) or (base != value and _is_monomial(base)))

    factors = (factor for factor in sp.Mul.make_args(value) if factor.has(_U))
    return all(not factor.is_Add and is_plain(*factor.as_base_exp()) for factor in factors)


def _leading(value: sp.Expr) -> tuple[Scale, sp.Expr]:
    """A scale, and the nonzero limit of `value` divided by it."""
    if not value.has(_U):
        return _CONSTANT, value
    if value in (_U, sp.log(_U)):
        return _LINEAR if value == _U else _LOG, _ONE
    if value.is_Mul:
        scales, multiples = zip(*map(_leading, value.args), strict=True)
        rate, power, logs = (sp.Add(*column) for column in zip(*scales, strict=True))
        return (rate, power, logs), sp.Mul(*multiples)
    if value.is_Pow and not value.exp.has(_U):
        (rate, power, logs), multiple = _leading(value.base)
        return (rate * value.exp, power * value.exp, logs * value.exp), multiple**value.exp
    if isinstance(value, sp.exp) and not (rate := value.exp.diff(_U)).has(_U):
        return (rate, _ZERO, _ZERO), sp.exp(value.exp.xreplace({_U: _ZERO}))
    if value.is_Add:
        parts = list(map(_leading, value.args))
        top = max((scale for scale, _ in parts), key=cmp_to_key(_compare))
        if known_sign(multiple := sp.Add(*(own for scale, own in parts if _compare(scale, top) == 0))):
            return top, multiple
    raise _Unknown
