"""Zeros and signs. Arb settles those of constants; one that depends on a symbol is recorded as a case."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sympy as sp
from flint import arb, ctx

from symbcpd.errors import LimitError
from symbcpd.symbolic.balls import MAX_BITS, precision, sharp, sign
from symbcpd.symbolic.constants import vanishes

_MAX_EXPANDED = 2000
_MAX_FACTORED = 400
_ASSUMED: ContextVar[list[sp.Expr] | None] = ContextVar("assumed", default=None)


def uncancelled(value: sp.Expr) -> arb:
    """`value` as a ball of full working precision, over a common denominator if its terms cancel."""
    ball = sharp(value, 128)
    if ball.rel_accuracy_bits() >= ctx.prec - 8:
        return ball
    top, bottom = value.as_numer_denom()
    return sharp(sp.expand_mul(top) / bottom if top.count_ops() < _MAX_EXPANDED else value, MAX_BITS)


def is_zero(value: sp.Expr) -> bool:
    """Whether `value` is zero. For a constant, that is proved either way.

    With symbols, False means that it is not zero for all their values. The factors whose zeros make it zero
    are then added to the list of the enclosing `recording`, if there is one.
    """
    if value.is_Rational:
        return value == 0
    if value.free_symbols:
        factors = vanishing_factors(value)
        if factors and (assumed := _ASSUMED.get()) is not None:
            assumed += [factor for factor in factors if factor not in assumed]
        return factors is None
    if sign(value):
        return False
    if vanishes(value):
        return True
    with precision(64):
        if uncancelled(value).contains(0):
            raise LimitError(f"it cannot be told whether {value!s:.120} is zero. Simplify that constant.")
    return False


@contextmanager
def recording() -> Iterator[list[sp.Expr]]:
    """A context that collects the expressions that `is_zero` has assumed to be nonzero."""
    assumed: list[sp.Expr] = []
    token = _ASSUMED.set(assumed)
    try:
        yield assumed
    finally:
        _ASSUMED.reset(token)


def vanishing_factors(value: sp.Expr) -> list[sp.Expr] | None:
    """Expressions of which one is zero wherever `value` is; None if it is zero everywhere.

    >>> n, p = sp.symbols("n p")
    >>> vanishing_factors(sp.sqrt(n) * (1 - p) * sp.exp(p))
    [n, p - 1]
    """
    if not value.free_symbols:
        return None if is_zero(value) else []
    if isinstance(value, sp.exp) or known_sign(value) or (value.is_Pow and known_sign(value.exp) == -1):
        return []
    if value.is_Pow or isinstance(value, sp.Abs):
        return vanishing_factors(value.args[0])
    is_short_sum = value.is_Add and value.count_ops() < _MAX_FACTORED
    value = sp.factor(value) if is_short_sum else value
    if value.is_Add or not (value.is_Mul or is_short_sum):
        return [-value if value.could_extract_minus_sign() else value]
    found: list[Any] = list(map(vanishing_factors, sp.Mul.make_args(value)))
    return None if None in found else list(dict.fromkeys(each for factors in found for each in factors))


def known_sign(value: sp.Expr) -> int | None:
    """-1, 0 or 1 if that is the sign at all real values that its symbols are declared to take; else None."""
    if not value.free_symbols:
        return sign(value) or (0 if vanishes(value) else None)
    masked = _masked(value, {})
    return 1 if masked.is_positive else -1 if masked.is_negative else None


def _masked(value: sp.Expr, names: dict[sp.Expr, sp.Expr]) -> sp.Expr:
    """A stand-in whose sign SymPy may judge: each irrational constant is a symbol of Arb's sign for it."""
    if value.is_Rational:
        return value
    if value not in names:
        if not value.free_symbols:
            side = sign(value)
            names[value] = sp.Dummy(real=True) if side is None else side * sp.Dummy(positive=True)
        elif value.is_Add or value.is_Mul:
            constant, rest = value.as_independent(*value.free_symbols, as_Add=value.is_Add)
            names[value] = value.func(*(_masked(part, names) for part in (constant, *value.make_args(rest))))
        elif value.is_Pow or isinstance(value, sp.exp | sp.Abs | sp.cosh | sp.gamma):
            names[value] = value.func(*(_masked(part, names) for part in value.args))
        else:
            names[value] = sp.Dummy(**(value.assumptions0 if value.is_Symbol else {}) | {"real": True})
    return names[value]


def known_order(a: sp.Expr, b: sp.Expr) -> int | None:
    """The `known_sign` of a - b, either of which may be infinite."""
    if a == b:
        return 0
    if a is sp.oo or b is -sp.oo:
        return 1
    return -1 if a is -sp.oo or b is sp.oo else known_sign(a - b)


def at_most(a: sp.Expr, b: sp.Expr) -> sp.Basic:
    if (side := known_order(a, b)) is not None:
        return sp.S(side <= 0)
    if not (a - b).free_symbols:
        raise LimitError(f"it cannot be told which of {a} and {b} is larger. Write them in the same form.")
    return sp.Le(a, b, evaluate=False)


def all_positive(values: Iterable[sp.Expr]) -> sp.Basic:
    """True, false, or with symbols the condition."""
    conditions = []
    for value in values:
        if (side := known_sign(value)) is None and not value.free_symbols:
            raise LimitError(f"it cannot be told whether {value!s:.120} is zero. Simplify that constant.")
        if side in (0, -1):
            return sp.false
        minus, plus = sp.sift(
            sp.Add.make_args(value), lambda term: term.could_extract_minus_sign(), binary=True
        )
        conditions += [] if side else [sp.Gt(sp.Add(*plus), -sp.Add(*minus), evaluate=False)]
    return sp.And(*conditions)


def held_log(value: sp.Expr) -> sp.Expr:
    """log(value), left as it is where SymPy would judge the sign of a constant in floats."""
    is_plain = value.is_Atom or (isinstance(value, sp.exp) and value.args[0].is_Rational)
    return sp.log(value, evaluate=is_plain or bool(value.free_symbols))
