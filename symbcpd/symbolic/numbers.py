"""Exact numbers, and arithmetic that refuses to build one too large to hold.

SymPy evaluates eagerly, so `9^9^9`, or `a^a^a` once a is 9, would never return. Whatever joins
users' numbers goes through `build` or `substitute`.
"""

import math
import numbers
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any

import gmpy2
import numpy as np
import sympy as sp
from flint import arb, fmpz

from symbcpd.errors import FormulaError, LimitError
from symbcpd.symbolic.balls import narrowest, sign
from symbcpd.symbolic.constants import Delicate, constant_calls, guarded, opened, safe_exponent, settled
from symbcpd.symbolic.functions import FUNCTIONS

MAX_DIGITS = 20_000
MAX_FACTORIAL = 1_000_000
_MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
_MAX_ROOT_BITS = 8192
_MAX_FACTORED_BITS = 2048  # SymPy tries to factor whatever stands under a root
_MAX_ARGUMENT_DIGITS = 1000
_MAX_ARGUMENT = arb(10**_MAX_ARGUMENT_DIGITS)
_LEAST = 1 / arb(10**MAX_DIGITS)
_MAX_WORKED = 2000  # special functions of larger numbers are left unevaluated
_FACTORIALS = (sp.gamma, sp.factorial, sp.binomial, sp.beta, sp.loggamma, sp.polygamma, sp.zeta)
_MAX_ALGEBRAIC = 10**30  # to tell a higher root from 1, SymPy would seek its minimal polynomial
_MAX_ORDER = 100
_MAX_DEGREE = 64
_MAX_CASES = 1024
_HYPERBOLIC = (sp.sinh, sp.cosh, sp.tanh, sp.coth, sp.sech, sp.csch)
_SLOW_ON_SUMS = (*_HYPERBOLIC, sp.sin, sp.cos, sp.tan, sp.atan, sp.erf)  # SymPy examines each term, in vain
_BAD_VALUES = (TypeError, ValueError, ArithmeticError, AttributeError, LookupError)
_ANY_ARGUMENT = (sp.log, sp.Abs, sp.sign, sp.Piecewise)


def decimal(value: float | np.floating | sp.Float) -> Decimal:
    """The shortest decimal that reads back as `value` in its own precision."""
    if isinstance(value, sp.Float) and sp.Float(float(value)) == value:
        value = float(value)
    return Decimal(str(value))


def exact(value: Any) -> Fraction:
    """A number as a fraction; a float means its shortest decimal.

    >>> exact(0.3)
    Fraction(3, 10)
    """
    if type(value) is not Decimal and isinstance(value, float | np.floating | sp.Float):
        value = decimal(value)
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise FormulaError(f"{value} is not a finite number. Give a number.")
        if abs(value.adjusted()) > MAX_DIGITS or len(str(value)) > MAX_DIGITS:
            raise _too_large()
        return Fraction(*value.as_integer_ratio())
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        return Fraction(int(value.numerator), int(value.denominator))
    raise FormulaError(f"{value!r:.80} is not a number. Give a number.")


def symbolic(value: Any) -> sp.Expr:
    """An exact number, or an expression, as SymPy."""
    if isinstance(value, sp.Basic) and not isinstance(value, sp.Float):
        return value
    fraction = value if isinstance(value, Fraction) else exact(value)
    return sp.Rational(fraction.numerator, fraction.denominator)


def substitute(expr: sp.Basic, values: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """`expr` with `values` put in, all at once and from the leaves up, so that `mu[i]` can become a number.

    >>> a = sp.Symbol("a")
    >>> substitute(a**a, {a: sp.Integer(3)})
    27
    """
    done: dict[sp.Basic, sp.Basic] = {}

    def visit(part: sp.Basic) -> sp.Basic:
        if (found := values.get(part)) is not None:
            return found
        if not part.args or isinstance(part, sp.IndexedBase):
            return part
        if part not in done:
            done[part] = branches(part) if isinstance(part, sp.Piecewise) else rebuild(part)
        return done[part]

    def rebuild(part: sp.Basic) -> sp.Basic:
        if isinstance(part, sp.Integral | sp.Sum) and any(bound in values for bound in part.variables):
            return substitute(part, {key: at for key, at in values.items() if key not in part.variables})
        if (args := tuple(map(visit, part.args))) == part.args:
            return part
        rebuilt = build(part.func, *args)
        return values.get(rebuilt, rebuilt) if isinstance(part, sp.Indexed) else rebuilt

    def branches(part: sp.Piecewise) -> sp.Basic:
        # A branch that is not taken may hold what cannot be evaluated.
        kept = []
        for value, condition in part.args:
            if (condition := visit(condition)) is not sp.false:
                kept.append((visit(value), condition))
            if condition is sp.true:
                break
        if kept == [pair.args for pair in part.args]:
            return part
        return build(sp.Piecewise, *kept) if kept else sp.nan

    return visit(expr)


def is_polynomial(formula: sp.Expr) -> bool:
    """Whether it only adds and multiplies symbols and rationals."""
    if formula.is_Add or formula.is_Mul:
        return all(map(is_polynomial, formula.args))
    return bool(formula.is_Symbol or formula.is_Indexed or formula.is_Rational)


def relabelled(expr: sp.Expr, names: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    """Sums and products with their leaves renamed. Unlike `substitute`, it neither evaluates nor sorts."""
    if expr.is_Add or expr.is_Mul:
        return expr._from_args([relabelled(part, names) for part in expr.args], is_commutative=True)
    return names.get(expr, expr)


_ON_FRACTIONS: dict[Any, Callable[[tuple[sp.Basic, ...]], sp.Basic]] = {
    sp.Add: partial(reduce, operator.add),
    sp.Mul: partial(reduce, operator.mul),
    sp.Max: max,
    sp.Min: min,
    sp.floor: lambda args: args[0].floor(),
}
"""Short cuts past SymPy's general constructors, which take 10 to 100 times as long."""


def _is_short_fraction(value: Any) -> bool:
    return isinstance(value, sp.Rational) and _bits(value) < 256


def build(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """`function(*args)`, with no sign or order left to floating point.

    It raises a LimitError where SymPy would take without end.
    """
    if function in _ON_FRACTIONS and 0 < len(args) <= 8 and all(map(_is_short_fraction, args)):
        return _ON_FRACTIONS[function](args)
    args = tuple(map(opened if function is sp.Add else guarded, args))
    if function in (sp.Add, sp.Mul):
        if sum(_bits(part) for part in args) > 64 * _MAX_BITS or _bits(joined := function(*args)) > _MAX_BITS:
            raise _too_large()
        return guarded(joined)
    with real_values():
        found = settled(function, args)
        return guarded(_built(function, *args) if found is None else found)


@contextmanager
def real_values() -> Iterator[None]:
    """Turn the many exceptions that SymPy raises on values that are not real into one `FormulaError`."""
    try:
        yield
    except (*_BAD_VALUES, AssertionError, RecursionError) as error:
        *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("sympy", "mpmath")):
            raise
        raise FormulaError(
            "it has a value that is undefined or not real. Check its divisions, roots and logarithms."
        ) from None


def _built(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """`function(*args)`, after the checks of size that this function needs."""
    if function is sp.Pow:
        return _power(*args)
    if function is sp.exp:
        return _exponential(*args)
    if function is sp.Piecewise:
        return sp.Piecewise(*((value, without_choices(condition)) for value, condition in args))
    if isinstance(function, sp.FunctionClass) and function not in _ANY_ARGUMENT:
        for part in args:
            _check_argument(part)
    if function in (sp.digamma, sp.trigamma):
        function, args = sp.polygamma, (sp.Integer(function is sp.trigamma), *args)
    if function in _FACTORIALS:
        return sp.nan if sp.zoo in args else _special(function, *args)
    if (entry := FUNCTIONS.get(getattr(function, "__name__", ""))) and entry.evaluates:
        return function(*args, evaluate=entry.evaluates(*args))
    if function in _HYPERBOLIC and _degree(args[0]) > _MAX_DEGREE:
        raise LimitError(
            f"it takes {function} of a power past the limit of {_MAX_DEGREE}. Write it with exp."
        )
    if function in _SLOW_ON_SUMS and args[0].is_Add and len(args[0].args) > 8 and args[0].free_symbols:
        return function(*args, evaluate=False)
    built = function(*args)
    return sp.nan if any(part in (sp.oo, -sp.oo) for part in args) and built.has(sp.AccumBounds) else built


def _special(function: Callable[..., sp.Basic], *args: sp.Expr) -> sp.Expr:
    """A function of the gamma family, left unevaluated where its exact value would be slow to find."""
    if function is sp.polygamma and args[0].is_number and args[0] not in range(_MAX_ORDER + 1):
        raise LimitError(f"polygamma's order is limited to the whole numbers up to {_MAX_ORDER}. Use one.")
    if any(part.is_number and 0 < abs(narrowest(part)) < _LEAST for part in args):
        raise _too_large()  # SymPy would write it out, to see whether it is whole
    largest = max((abs(part) for part in args if part.is_Rational), default=0)
    if largest > MAX_FACTORIAL and all(part.is_number for part in args):
        raise LimitError(
            f"it takes a factorial or the like past the limit of {MAX_FACTORIAL:,}. Use a smaller number."
        )
    if function is sp.binomial and (found := _binomial(*args)) is not None:
        return found
    work = largest * (args[0] + 1 if function is sp.polygamma and args[0].is_Integer else 1)
    work *= 10 if function is sp.loggamma else 1  # SymPy makes it the log of a factorial
    built = function(*args, evaluate=bool(work <= _MAX_WORKED))
    if work > _MAX_WORKED and built.is_number and narrowest(built).is_finite():
        return Delicate(built)  # or SymPy would work it out whenever it rebuilds the formula
    # SymPy makes beta(a, a + 1) a Catalan number, which nothing else here knows.
    return built.rewrite(sp.catalan, sp.gamma) if built.has(sp.catalan) else built


def _binomial(n: sp.Expr, k: sp.Expr) -> sp.Expr | None:
    """The cases in which SymPy would multiply k factors, though there is a shortcut or k is too large."""
    if not k.is_Integer or k < 0:
        return None
    if n.is_Integer and n < 0:  # here the gamma functions that Arb would use have poles
        return (-1) ** k * _special(sp.binomial, k - n - 1, k)
    if n.is_Integer and min(k, n - k) <= _MAX_ORDER:
        return sp.binomial(n, k)
    if k > _MAX_ORDER and (not n.is_Rational or n.q.bit_length() * k > _MAX_BITS):
        long = sp.binomial(n, k, evaluate=False)
        return Delicate(long) if n.is_number else long
    return None


def _degree(expr: sp.Basic) -> int:
    """The highest power of a variable. SymPy multiplies out a hyperbolic function's argument."""
    if expr.is_number or not expr.args:
        return int(not expr.is_number)
    if expr.is_Pow and expr.exp.is_Integer:
        return abs(int(expr.exp)) * _degree(expr.base)
    return max(map(_degree, expr.args))


@lru_cache(maxsize=4096)
def without_choices(condition: sp.Basic) -> sp.Basic:
    """The same condition with no Piecewise in it. SymPy would get there by solving for its symbols."""
    if isinstance(condition, sp.And | sp.Or | sp.Not | sp.ITE):
        parts = tuple(map(without_choices, condition.args))
        return condition if parts == condition.args else condition.func(*parts)
    if not condition.is_Relational:
        return condition
    if all(side.is_Rational for side in condition.args):
        return condition.func(*condition.args)
    if not condition.has(sp.Piecewise):
        return condition if (found := settled(condition.func, condition.args)) is None else found
    if math.prod(len(choice.args) for choice in condition.atoms(sp.Piecewise)) > _MAX_CASES:
        raise LimitError(
            f"one of its comparisons has more than {_MAX_CASES:,} cases, the limit. "
            "Give a part of it a node of its own."
        )
    choice = next(part for part in sp.preorder_traversal(condition) if isinstance(part, sp.Piecewise))
    result = sp.false
    for value, test in reversed(choice.args):
        result = sp.ITE(*map(without_choices, (test, substitute(condition, {choice: value}))), result)
    return result


def _too_large() -> LimitError:
    return LimitError(
        f"it makes an exact number of more than {MAX_DIGITS:,} digits, which is the limit. "
        "Use a smaller number or power."
    )


def _bits(expr: sp.Basic) -> int:
    """The size of the numbers that a product or a power of `expr` would work on."""
    if expr.is_Rational:
        return max(abs(expr.p), expr.q).bit_length() - 1
    if isinstance(expr, sp.Piecewise):
        return max(_bits(value) for value, _ in expr.args)
    return sum(map(_bits, expr.args)) if expr.is_Mul else _bits(expr.base) if expr.is_Pow else 0


def _check_argument(value: sp.Basic) -> None:
    """Refuse a constant argument that is too large, or a root of a negative number."""
    if isinstance(value, sp.Tuple):
        for part in value:
            _check_argument(part)
        return
    # A complex constant has no ball to show its size, and mpmath can end the process over a huge one.
    powers = (call for call in constant_calls(value) if call.is_Pow) if value.is_number else ()
    for power in powers:
        if not power.exp.is_Integer and sign(power.base) == -1 and not narrowest(power).is_finite():
            raise FormulaError("a constant in it is not a finite real number. Check its roots and powers.")
    if value.is_number and value.is_finite is not False and narrowest(value).abs_lower() > _MAX_ARGUMENT:
        limit = f"1e{_MAX_ARGUMENT_DIGITS}"
        raise LimitError(f"it has an exponent or argument past the limit of {limit}. Use a smaller number.")


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """base^exponent, kept from SymPy wherever it would factor or multiply out huge integers."""
    if exponent.is_Integer and abs(exponent.p) <= 2:
        return build(sp.Mul, sp.Pow(base, exponent))
    _check_argument(exponent)
    for factor in sp.Mul.make_args(base):
        root, inner = factor.as_base_exp()
        whole, rest = (inner * exponent).as_coeff_Add()
        # 2^(x + n) is left as it is, though later algebra may take 2^n out of it.
        if whole.is_Rational and _bits(root) * abs(whole) > _MAX_BITS * (1 if rest == 0 else 64):
            raise _too_large()
    if not exponent.is_Rational or exponent.is_Integer:
        return sp.Pow(base, safe_exponent(exponent) if base.has(sp.E, sp.exp) else exponent)
    if exponent.q > _MAX_ALGEBRAIC and base.is_number and sign(base) == 1:
        return Delicate(sp.Pow(base, exponent, evaluate=False))
    if isinstance(base, sp.Piecewise):
        return build(sp.Piecewise, *((build(sp.Pow, value, exponent), test) for value, test in base.args))
    number, rest = base.as_coeff_Mul()
    if _bits(number) > (_MAX_ROOT_BITS if exponent.q <= 100 else 160):
        raise LimitError("it takes a root of a number with too many digits. Round the number.")
    if number.is_Rational and number > 0 and _is_hard_to_factor(number, exponent.q):
        return Delicate(sp.Pow(number, exponent, evaluate=False)) * sp.Pow(rest, exponent)
    if exponent.q <= 100 or not number.is_Rational or number == 0:
        return sp.Pow(base, exponent)
    # SymPy would raise the primes to powers as large as the denominator; one at a time it does not.
    primes = [*fmpz(abs(number.p)).factor(), *((prime, -count) for prime, count in fmpz(number.q).factor())]
    powers = (sp.Integer(int(prime)) ** (count * exponent) for prime, count in primes)
    return sp.Mul(*powers, sp.Pow(rest * sp.sign(number), exponent))


def _is_hard_to_factor(number: sp.Rational, root: int) -> bool:
    cores = (gmpy2.remove(gmpy2.remove(side, 2)[0], 5)[0] for side in (number.p, number.q))
    return any(core.bit_length() > _MAX_FACTORED_BITS and not gmpy2.iroot(core, root)[1] for core in cores)


def _exponential(exponent: sp.Expr) -> sp.Expr:
    """exp(exponent), with each c*log(b) in it checked as the power b^c that SymPy makes of it."""
    _check_argument(exponent)
    terms = sp.Add.make_args(exponent)
    logs, others = sp.sift(terms, lambda term: isinstance(term.as_coeff_Mul()[1], sp.log), binary=True)
    powers = (_power(log.args[0], multiple) for multiple, log in (term.as_coeff_Mul() for term in logs))
    return build(sp.Mul, *powers, sp.exp(safe_exponent(sp.Add(*others))))
