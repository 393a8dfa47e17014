"""Formulas evaluated in Arb's ball arithmetic.

A ball is a midpoint and a radius. Each result contains the true value, or else is not finite.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce, wraps
from typing import Any, TypeVar

import mpmath
import sympy as sp
from flint import arb, ctx, fmpq

from symbcpd.errors import LimitError
from symbcpd.symbolic.functions import FUNCTIONS
from symbcpd.symbolic.precision import compare, precision, whole_power

Kept = TypeVar("Kept")
MAX_BITS = 1 << 17
_MAX_ZETA_BITS = 2048  # at more, Arb takes seconds over these
_ZETAS = frozenset((sp.zeta, sp.polygamma, sp.polylog, sp.harmonic))

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: entry.ball for name, entry in FUNCTIONS.items()},
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": lambda *values: reduce(arb.max, values),
    "Min": lambda *values: reduce(arb.min, values),
    "Pow": operator.pow,
    "TupleArg": lambda *parts: parts,
    "Pi": arb.pi,
    "Exp1": arb.const_e,
    "EulerGamma": arb.const_euler,
    "Catalan": arb.const_catalan,
    "Infinity": arb.pos_inf,
    "NegativeInfinity": arb.neg_inf,
}
"""Each function, operator and constant on balls, by the name of its SymPy class."""


def per_precision(method: Callable[[Any], Kept]) -> Callable[[Any], Kept]:
    """Cache a method without arguments, for each object and each working precision."""

    @wraps(method)
    def kept(self: Any) -> Kept:
        known, key = vars(self).setdefault("_per_precision", {}), (method.__name__, ctx.prec)
        if key not in known:
            known[key] = method(self)
        return known[key]

    return kept


def enclose(expr: sp.Expr, values: Mapping[sp.Expr, arb] | None = None) -> arb:
    """A ball around `expr` at flint's working precision; NaN where it is not real or not known.

    >>> enclose(sp.pi - 3) > 0
    True
    """
    return _enclose(expr, dict(values or {}))


def decide(condition: sp.Basic, values: Mapping[sp.Expr, arb] | None = None) -> bool | None:
    """Whether `condition` holds on the whole of the balls; None where they cannot tell."""
    return _decide(condition, dict(values or {}))


def _enclose(expr: sp.Basic, known: dict[sp.Expr, arb]) -> arb:
    if expr not in known:
        name = type(expr).__name__
        if expr.is_Rational:
            known[expr] = arb(fmpq(expr.p, expr.q))
        elif isinstance(expr, sp.Piecewise):
            known[expr] = _branches(expr, known)
        elif expr.is_Pow and expr.exp.is_Integer:
            known[expr] = whole_power(_enclose(expr.base, known), int(expr.exp))
        elif hasattr(expr, "definition"):
            known[expr] = _enclose(expr.definition, known)
        elif hasattr(expr, "ball"):
            known[expr] = expr.ball()
        elif name in OPERATIONS:
            known[expr] = OPERATIONS[name](*(_enclose(part, known) for part in expr.args))
        else:
            known[expr] = arb.nan()
    return known[expr]


def _branches(expr: sp.Piecewise, known: dict[sp.Expr, arb]) -> arb:
    """The union of the branches that may be taken."""
    possible = []
    for value, condition in expr.args:
        taken = _decide(condition, known)
        if taken is not False:
            possible.append(_enclose(value, known))
        if taken:
            return reduce(arb.union, possible)
    return arb.nan()


def _decide(condition: sp.Basic, known: dict[sp.Expr, arb]) -> bool | None:
    if condition in (sp.true, sp.false):
        return bool(condition)
    if condition.is_Relational:
        left, right = (_enclose(side, known) for side in condition.args)
        return None if left.is_nan() or right.is_nan() else compare(left, condition.rel_op, right)
    if isinstance(condition, sp.And | sp.Or):
        settling = isinstance(condition, sp.Or)
        parts = [_decide(part, known) for part in condition.args]
        return settling if settling in parts else None if None in parts else not settling
    if isinstance(condition, sp.Not | sp.ITE):
        plain = condition.to_nnf(simplify=False)
        return None if plain == condition else _decide(plain, known)
    return None


def sharp(constant: sp.Expr, limit: int = 8192) -> arb:
    """A ball with the working precision's relative accuracy, spending up to `limit` extra bits to get it."""
    wanted = ctx.prec
    ball, extra = enclose(constant), 64
    while not (ball.is_finite() and ball.rel_accuracy_bits() >= wanted - 8) and extra <= limit:
        with precision(wanted + extra):
            ball = enclose(constant)
        extra *= 2
    return ball


def calls_in(expr: sp.Basic) -> set[type]:
    """The functions in `expr`, with those inside atoms that have a `definition`."""
    found: set[type] = set()
    for part in sp.preorder_traversal(expr):
        if isinstance(part, sp.Function):
            found.add(part.func)
        elif not part.args and hasattr(part, "definition"):
            found |= calls_in(part.definition)
    return found


def _narrowing(constant: sp.Expr) -> Iterator[arb]:
    """Balls around a constant, at rising precisions."""
    for bits in (128, 512, _MAX_ZETA_BITS, 8192):
        if bits <= _MAX_ZETA_BITS or not calls_in(constant) & _ZETAS:
            with precision(bits):
                ball = enclose(constant)
            yield ball


def sign(constant: sp.Expr) -> int | None:
    """-1, 0 or 1; None if `constant` is not real, or is too near zero to tell.

    >>> sign(sp.sqrt(2 * sp.pi) - sp.Rational(5, 2))
    1
    """
    if constant.is_Rational:
        return (constant.p > 0) - (constant.p < 0)
    for ball in _narrowing(constant):
        if ball > 0 or ball < 0 or ball.is_zero():
            return (ball > 0) - (ball < 0)
    return None


def to_mpf(ball: arb) -> Any:
    """The midpoint as an mpmath number, unrounded whatever mpmath's working precision."""
    mantissa, exponent = ball.mid().man_exp()
    return mpmath.mp.make_mpf(mpmath.libmp.from_man_exp(int(mantissa), int(exponent)))


def to_rational(ball: arb) -> sp.Rational:
    """The midpoint, exactly."""
    mantissa, exponent = ball.mid().man_exp()
    return sp.Integer(int(mantissa)) * sp.Integer(2) ** int(exponent)


def narrowest(constant: sp.Expr, *, exact: bool = False) -> arb:
    """A ball with 64 correct bits (with `exact`, of radius 0), or else the best at the highest precision."""
    for ball in _narrowing(constant):
        if ball.is_exact() or (not exact and ball.rel_accuracy_bits() >= 64):
            break
    return ball


def to_float(constant: sp.Expr) -> float:
    """`constant` rounded to a float; NaN if it is not real, or cancels too deeply to tell.

    >>> to_float(sp.exp(sp.Rational(1, 10**30)) - 1)
    1e-30
    """
    ball = narrowest(constant)
    if ball.rel_accuracy_bits() >= 53 or ball.is_exact():
        return float(ball)
    return 0.0 if float(ball.abs_upper()) == 0 else math.nan


def evaluate(constant: sp.Expr, digits: int) -> Any:
    """`constant` as an mpmath number that is right to `digits` significant digits.

    >>> mpmath.nstr(evaluate(sp.log(1 + sp.exp(-1000)), 10), 10)
    '5.075958898e-435'
    """
    wanted = math.ceil(digits * math.log2(10)) + 32
    bits = wanted + 32
    most = max(2 * _MAX_ZETA_BITS if calls_in(constant) & _ZETAS else MAX_BITS, 2 * wanted)
    while bits <= most:
        with precision(bits):
            ball = enclose(constant)
        if ball.is_finite() and ball.rel_accuracy_bits() >= wanted:
            return to_mpf(ball)
        bits *= 2
    raise LimitError(
        f"{digits} digits of a constant are out of reach within {most:,} bits: "
        "it is not a real number, or cancels to nearly zero. Simplify the formula."
    )
