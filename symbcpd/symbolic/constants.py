"""Constants that SymPy would misjudge, hidden from it.

SymPy takes signs and orders from floating point. It tracks the error of a sum, but assumes that every other
operation keeps the accuracy of its arguments, so it finds log(1 + 1e-10) = 0. `guarded` therefore measures
each operation's condition number with Arb, and wraps an ill-conditioned one in a `Delicate`: an atom whose
sign and digits come from balls. Whatever SymPy then builds is made of parts whose stated accuracy is true.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import sympy as sp
from flint import arb
from sympy.printing.precedence import PRECEDENCE, precedence

from symbcpd.errors import FormulaError, LimitError
from symbcpd.symbolic.balls import calls_in, compare, enclose, evaluate, narrowest, precision, sign

_EXTREMES = (sp.Max, sp.Min)
_ORDERED = (sp.Abs, sp.sign, sp.floor, sp.ceiling, *_EXTREMES)
_PROBE_BITS = 40  # an operation's arguments are widened to this accuracy, to see how many bits it loses
_HARMLESS_LOSS = 5  # the guard bits with which SymPy evaluates a function's arguments
_RECOVERED_LOSS = {sp.Add: 16, sp.log: 20}  # bits by which SymPy raises its precision for these
_MAX_EXACT = 1 << 12  # smaller whole numbers are exact at any precision that it uses
_MAX_ARGUMENT = 1 << 64  # past this mpmath is slow, or loses what it takes off an exponent

_ball = lru_cache(maxsize=4096)(narrowest)


class OpaqueConstant(sp.AtomicExpr):
    """A constant that SymPy treats as an unknown, without looking at its `definition`. It prints as that."""

    is_commutative = True
    is_number = False
    definition: sp.Expr

    def __new__(cls, definition: sp.Expr) -> Self:
        self = super().__new__(cls)
        self.definition = definition
        return self

    def __getnewargs__(self) -> tuple[sp.Expr]:
        return (self.definition,)

    def _hashable_content(self) -> tuple[sp.Expr]:
        return (self.definition,)

    @classmethod
    def class_key(cls) -> tuple[Any, ...]:
        return 4, 10_000, cls.__name__  # a power of it is printed after the symbols, as a function's is

    def sort_key(self, order: Any = None) -> tuple[Any, ...]:
        return self.definition.sort_key(order)

    @property
    def precedence(self) -> int:
        is_quotient = self.definition.is_Pow and self.definition.exp.could_extract_minus_sign()
        return PRECEDENCE["Mul"] if is_quotient else precedence(self.definition)

    def _eval_evalf(self, bits: int) -> sp.Float | None:
        found = _digits(self.definition, math.ceil(bits / 64) * 20)
        return None if found is None else sp.Float(found, precision=bits)

    def _sympystr(self, printer: Any) -> str:
        return printer._print(self.definition)

    def _sympyrepr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer._print(self.definition)})"

    def _latex(self, printer: Any) -> str:
        text = printer._print(self.definition)
        return f"{{{text}}}" if self.definition.is_Function else rf"\left({text}\right)"


class Delicate(OpaqueConstant):
    """An opaque constant whose sign and digits SymPy may use, since they come from balls."""

    is_number = True

    def doit(self, **hints: Any) -> sp.Expr:
        # SymPy would multiply out a binomial coefficient of a fraction or an irrational, factor by factor.
        is_slow = any(not call.args[0].is_Integer for call in self.definition.atoms(sp.binomial))
        return self if is_slow else self.definition.doit(**hints)

    def _eval_is_extended_positive(self) -> bool | None:
        return compare(_ball(self.definition), ">", arb(0))

    def _eval_is_extended_negative(self) -> bool | None:
        return compare(_ball(self.definition), "<", arb(0))

    def _eval_is_real(self) -> bool | None:
        return _ball(self.definition).is_finite() or None


@lru_cache(maxsize=256)
def _digits(constant: sp.Expr, count: int) -> Any:
    """`count` digits of a constant, or None. Only exp and log are quick enough to try past `narrowest`."""
    with suppress(LimitError):
        if calls_in(constant) <= {sp.exp, sp.log} or _ball(constant).rel_accuracy_bits() > 0:
            return evaluate(constant, count)
    return None


def guarded(value: Any) -> Any:
    """`value`, with each ill-conditioned operation on constants made a `Delicate`.

    >>> float(guarded(sp.log(1 + sp.exp(-400))))
    1.9151695967140057e-174
    """
    return _guarded(value) if isinstance(value, sp.Expr) and value.args else value


@lru_cache(maxsize=8192)
def _guarded(value: sp.Expr) -> sp.Expr:
    is_constant, is_arithmetic = value.is_number, value.is_Add or value.is_Mul or value.is_Pow
    if not (is_arithmetic or (is_constant and isinstance(value, (sp.Function, *_EXTREMES)))):
        return value
    if (args := tuple(map(guarded, value.args))) != value.args:
        value = value.func(*args) if value.is_Add or value.is_Mul else unevaluated(value.func, *args)
    if is_constant:
        return Delicate(value) if _is_ill_conditioned(value) else value
    terms = [term for term in value.args if term.is_number] if value.is_Add else []
    if len(terms) > 1 and _is_ill_conditioned(constant := sp.Add(*terms)):
        return sp.Add(Delicate(constant), *(term for term in value.args if not term.is_number))
    return value


def _is_ill_conditioned(operation: sp.Expr) -> bool:
    """Whether it loses more of its arguments' accuracy than SymPy allows for."""
    if operation.is_Mul or not operation.args:
        return False
    if isinstance(operation, sp.hyper):  # SymPy sums it as if no terms cancelled
        return _ball(operation).is_finite()
    balls = {part: _ball(part) for part in operation.args}
    if not all(ball.is_finite() for ball in balls.values()):
        return False
    if any(ball.rel_accuracy_bits() < _PROBE_BITS for ball in balls.values()):
        return _ball(operation).is_finite() or any(ball.contains(0) for ball in balls.values())
    if operation.is_Pow or isinstance(operation, sp.exp):  # SymPy adds the bits that an exponent costs
        return abs(balls[operation.exp]) > _MAX_ARGUMENT
    if operation.func not in _RECOVERED_LOSS and any(abs(ball) > _MAX_ARGUMENT for ball in balls.values()):
        return _ball(operation).is_finite()
    with precision(2 * _PROBE_BITS):
        widening = arb(1, arb(2) ** -_PROBE_BITS)
        inexact = (part for part in balls if not (part.is_Integer and abs(part) < _MAX_EXACT))
        found = enclose(operation, {part: balls[part] * widening for part in inexact})
    allowed_loss = _RECOVERED_LOSS.get(operation.func, _HARMLESS_LOSS)
    return found.rel_accuracy_bits() < _PROBE_BITS - allowed_loss and _ball(operation).is_finite()


def safe_exponent(exponent: sp.Expr) -> sp.Expr:
    """With the log in each large c*log(b) hidden, since SymPy's exp would write out b^c, however deep."""

    def is_large_multiple(part: sp.Basic) -> bool:
        return part.is_Mul and part.args[0].is_Rational and abs(part.args[0].p) >= _MAX_EXACT * part.args[0].q

    def hidden(part: sp.Expr) -> sp.Expr:
        return sp.Mul(*(Delicate(x) if isinstance(x, sp.log) and x.is_number else x for x in part.args))

    return exponent.replace(is_large_multiple, hidden) if exponent.has(sp.log) else exponent


def opened(term: sp.Expr) -> sp.Expr:
    """Unwrap a multiple of a `Delicate` sum, so that its terms can cancel in a larger sum."""
    multiple, rest = term.as_coeff_Mul() if term.is_Mul else (sp.S.One, term)
    return multiple * rest.definition if isinstance(rest, Delicate) and rest.definition.is_Add else term


def as_arithmetic(value: sp.Expr) -> sp.Expr:
    """Unwrap each `Delicate` sum, product and integer power, for algebra that asks for no sign."""
    inner = value.definition if isinstance(value, Delicate) else value
    if inner.is_Add or inner.is_Mul or (inner.is_Pow and inner.exp.is_Integer):
        args = tuple(map(as_arithmetic, inner.args))
        return inner if args == inner.args else inner.func(*args)
    return value


def unevaluated(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """`function(*args)` as it stands. SymPy evaluates the arguments of Max even when told not to."""
    if function not in _EXTREMES:
        return function(*args, evaluate=False)
    parts = frozenset(part for each in args for part in (each.args if each.func is function else [each]))
    if len(parts) == 1:
        return next(iter(parts))
    extreme = sp.Expr.__new__(function, *sp.ordered(parts))
    extreme._argset = parts
    return extreme


def constant_calls(value: sp.Basic) -> Iterator[sp.Expr]:
    """The functions and powers of constants in `value`, those inside a `Delicate` included."""
    for part in value.atoms(sp.Function, sp.Pow, Delicate):
        if isinstance(part, Delicate):
            yield from constant_calls(part.definition)
        elif part.is_number:
            yield part


def is_complex(value: sp.Basic) -> bool:
    """Whether some constant in it is shown not to be real, as log(-1) and asin(2) are."""
    return value.has(sp.I) or any(map(_leaves_the_reals, constant_calls(value)))


def _leaves_the_reals(call: sp.Expr) -> bool:
    """Whether a call is shown not to be real. SymPy is asked only if Arb can enclose its arguments."""
    if isinstance(call, sp.hyper):
        return False
    if _ball(call).is_finite() or not all(part.is_Number or _ball(part).is_finite() for part in call.args):
        return False
    if call.is_Pow and _ball(call.base) < 0 and sign(sp.sin(sp.pi * call.exp, evaluate=False)):
        return True
    return call.is_extended_real is False


def vanishes(value: sp.Expr) -> bool:
    """Whether `value` is shown to be zero, by Arb or by SymPy's `simplify`. False proves nothing."""
    if value.is_Rational or value.free_symbols:
        return value == 0
    if (side := sign(value)) is not None:
        return side == 0
    return sp.simplify(sp.expand_log(sp.expand_func(_for_algebra(value, {})), force=True)) == 0


def expands_to_zero(constant: sp.Expr) -> bool:
    """Whether multiplying it out over one denominator gives 0. Unlike `vanishes`, it never searches."""
    expanded = _with_logs_expanded(sp.expand_func(_for_algebra(constant, {})))
    return sp.expand(expanded.as_numer_denom()[0]) == 0


def _with_logs_expanded(constant: sp.Expr) -> sp.Expr:
    is_short = all(max(abs(each.p), each.q) < 2**64 for each in constant.atoms(sp.Rational))
    return sp.expand_log(constant, factor=is_short)  # longer numbers are slow to factor


def _for_algebra(constant: sp.Expr, names: dict[sp.Expr, sp.Dummy]) -> sp.Expr:
    """Unwrap a constant, with a symbol for each part that depends on a sign, so that none is guessed."""
    if isinstance(constant, OpaqueConstant):
        return _for_algebra(constant.definition, names)
    is_root = constant.is_Pow and not constant.exp.is_Integer
    if isinstance(constant, (*_ORDERED, sp.Piecewise)) or (is_root and sign(constant.base) is None):
        return names.setdefault(constant, sp.Dummy())
    args = tuple(_for_algebra(part, names) for part in constant.args)
    return constant if args == constant.args else constant.func(*args)


def settled(function: Callable[..., sp.Basic], args: Sequence[sp.Basic]) -> sp.Basic | None:
    """A comparison, Abs, sign, floor, ceiling, Max or Min of constants, decided by Arb; else None."""
    is_relation = isinstance(function, type) and issubclass(function, sp.Rel)
    if not (is_relation or function in _ORDERED) or all(part.is_Number for part in args):
        return None
    if function in _EXTREMES:
        return _extreme(function, args)
    if function in (sp.floor, sp.ceiling):
        rest = sp.Add(*(term for term in sp.Add.make_args(args[0]) if term.is_number or not term.is_integer))
        return args[0] - rest + _rounded(function, rest) if rest.is_number else None
    if not all(part.is_number for part in args):
        return None
    if not is_relation:
        side = sign(args[0])
        return None if side is None else side * (args[0] if function is sp.Abs else sp.S.One)
    if any(map(is_complex, args)):
        raise FormulaError("it compares a value that is not real. Check its roots and logarithms.")
    if (side := sign(gap := opened(args[0]) - opened(args[1]))) is not None:
        return function(side, 0)
    # Left to itself, SymPy would divide by the gap, which it takes for zero, without end.
    if gap.args or isinstance(gap, Delicate):
        return function(Delicate(gap) if gap.args else gap, 0, evaluate=False)
    return None


def _extreme(function: Callable[..., sp.Expr], args: Sequence[sp.Expr]) -> sp.Expr | None:
    """Max or Min, without the arguments that another one beats by a constant."""
    parts = [part for each in args for part in (each.args if each.func is function else [each])]
    kept = dict.fromkeys(parts)
    for first, second in itertools.combinations(list(kept), 2):
        is_alike = first in kept and second in kept and first.free_symbols == second.free_symbols
        gap = opened(first) - opened(second) if is_alike else None
        if gap is not None and gap.is_number and (side := sign(gap)) is not None:
            del kept[second if (side > 0) == (function is sp.Max) else first]
    if len(kept) == 1:
        return next(iter(kept))
    constants = [part for part in kept if part.is_number and not part.has(sp.oo, -sp.oo, sp.zoo, sp.nan)]
    others = [part for part in kept if part not in constants]
    if len(constants) > 1 or any(part.is_Function and not part.is_comparable for part in constants):
        constants = [Delicate(unevaluated(function, *constants))]
    if others and any(_ball(part).contains(0) and not part.is_Number for part in constants):
        raise LimitError("it compares with a constant that is too near zero to tell. Simplify the constant.")
    return function(*constants, *others) if others else constants[0]


def _rounded(function: Callable[..., sp.Expr], constant: sp.Expr) -> sp.Expr:
    """The floor or ceiling of a constant."""
    if constant.is_Number or not _ball(constant).is_finite():
        return function(constant)
    if (whole := narrowest(function(constant, evaluate=False), exact=True).unique_fmpz()) is not None:
        return sp.Integer(int(whole))
    if (plain := _with_logs_expanded(constant)).is_Number:  # log(8)/log(2) is whole
        return function(plain)
    raise LimitError("it rounds a constant that is too near a whole number to tell. Simplify the constant.")
