"""Taylor polynomials for sums whose leading terms cancel, such as exp(x) - 1 - x."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import add, mul
from typing import NamedTuple

import sympy as sp
from flint import arb, arb_series, ctx

from symbcpd.symbolic.balls import precision
from symbcpd.symbolic.functions import FUNCTIONS

_TERMS = 24
_BITS = 256
_NEGLIGIBLE = 2.0**-56
_REMAINDER = 2.0**-44  # for a bound that balls overestimate
_RADII = [sp.Rational(1, 2**power) for power in range(2, 200)]
_SMALL = sp.Dummy("u", real=True)
_FUNCTIONS = {name: entry.series for name, entry in FUNCTIONS.items() if entry.series}


class Polynomial(sp.Function):
    """c0 + c1 x + ..., for the arguments (x, c0, c1, ...), by Horner's rule."""

    @property
    def definition(self) -> sp.Expr:
        x, *coefficients = self.args
        return reduce(lambda rest, each: each + sp.Mul(x, rest, evaluate=False), reversed(coefficients))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, _, *higher = self.args
        return Polynomial(x, *(power * each for power, each in enumerate(higher, 1))) if higher else sp.S.Zero


class TaylorPolynomial(NamedTuple):
    """`value` equals a sum to double precision while `variable` is within `radius` of 0."""

    value: sp.Expr
    variable: sp.Expr
    radius: sp.Rational
    lost: int
    """How many orders in the variable cancel among the sum's terms."""


def taylor(expr: sp.Add) -> TaylorPolynomial | None:
    """For a sum that is a function of one quantity, up to a factor, and cancels where that is 0."""
    if not _candidates(expr):
        return None
    expr = expr.replace(sp.coth, lambda x: 1 / sp.tanh(x)).replace(sp.cot, lambda x: sp.cos(x) / sp.sin(x))
    expr = expr.replace(sp.sech, lambda x: 1 / sp.cosh(x)).replace(sp.csch, lambda x: 1 / sp.sinh(x))
    if any(type(part).__name__ not in _FUNCTIONS for part in expr.atoms(sp.Function)):
        return None
    for variable, in_small in _in_one_variable(expr):
        if len({_foreign_calls(term) for term in sp.Add.make_args(in_small)}) > 1:
            continue  # they are no common factor, as factor_terms would take long to find
        above, below = in_small.as_numer_denom()
        factor, rest = sp.factor_terms(above).as_independent(_SMALL, as_Add=False)
        sums = [part for part in sp.Mul.make_args(rest) if part.is_Add]
        if len(sums) == 1 and sums[0].free_symbols == {_SMALL} and (found := _expanded(sums[0])):
            value = (found.value * rest / sums[0]).xreplace({_SMALL: variable})
            value = factor * value / below.xreplace({_SMALL: variable})
            return found._replace(value=value, variable=variable)
    return None


def _foreign_calls(term: sp.Expr) -> frozenset[sp.Expr]:
    return frozenset(each for each in term.atoms(sp.Function) if each.free_symbols - {_SMALL})


@lru_cache(maxsize=4096)
def _inside(expr: sp.Basic) -> tuple[frozenset[sp.Basic], frozenset[sp.Expr]]:
    """The symbols in a formula, and the quantities that its functions and powers are taken of."""
    if not expr.args or expr.is_Indexed:
        return frozenset(expr.free_symbols), frozenset()
    symbols, arguments = zip(*map(_inside, expr.args), strict=True)
    is_call = isinstance(expr, sp.Function) or (expr.is_Pow and expr.base.is_Add)
    return frozenset().union(*symbols), frozenset(expr.args[:1] if is_call else ()).union(*arguments)


def _candidates(expr: sp.Expr) -> set[sp.Expr]:
    """Those quantities that hold every symbol in which the sum's terms differ."""
    terms = [set(sp.Mul.make_args(term)) for term in sp.Add.make_args(expr)]
    differing = frozenset().union(*(_inside(x)[0] for x in set.union(*terms) - set.intersection(*terms)))
    return {each for each in _inside(expr)[1] if differing <= _inside(each)[0]}


def _in_one_variable(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each quantity that a function or power is taken of, and the sum with `_SMALL` in its place."""
    arguments = _candidates(expr)
    sums = [each for each in arguments if each.is_Add]
    candidates = arguments.union(*((each.as_coeff_Add()[1], each - 1) for each in sums))
    for variable in sp.ordered({each.as_coeff_Mul()[1] for each in candidates if not each.is_number}):
        term = next(each for each in sp.Add.make_args(variable) if not each.is_number)
        for factor in (each for each in sp.Mul.make_args(term) if not each.is_number):
            solved = (_SMALL - (variable - term)) * factor / term
            base, power = factor.as_base_exp()
            yield variable, expr.xreplace({base: 1 / solved} if power == -1 else {factor: solved})


def _expanded(expr: sp.Add) -> TaylorPolynomial | None:
    """The sum's Taylor polynomial at 0, with its radius of accuracy; None if no leading term cancels."""
    if (found := _coefficients([expr, *expr.args], arb(0))) is None:
        return None
    total, *terms = found
    order = _order(total)
    lost = order - min(map(_order, terms))
    if lost <= 0 or order > _TERMS // 3 or not all(each.is_finite() for each in total):
        return None
    coefficients = [0.0 if each.contains(0) else float(each) for each in total[order:]]
    for radius in _RADII:
        sizes = [abs(each / coefficients[0]) * float(radius) ** at for at, each in enumerate(coefficients)]
        needed = max(at for at, size in enumerate(sizes) if size > _NEGLIGIBLE) + 1
        if needed > _TERMS - order - 4 or sum(sizes) >= 2:
            continue
        # Lagrange's remainder sees what is negligible at 0 and not nearby, such as exp(1000 x - 200).
        around = _coefficients([expr], arb(0, float(radius)))
        if around and abs(around[0][-1]) * arb(float(radius)) ** (_TERMS - 1 - order) < _REMAINDER * abs(
            total[order]
        ):
            polynomial = Polynomial(_SMALL, *map(sp.Rational, coefficients[:needed]))
            return TaylorPolynomial(_SMALL**order * polynomial, _SMALL, radius, lost)
    return None


def _coefficients(formulas: list[sp.Expr], origin: arb) -> list[list[arb]] | None:
    """Each one's Taylor coefficients at any point of a ball; None if it is not analytic there."""
    with precision(_BITS):
        cap, ctx.cap = ctx.cap, _TERMS
        try:
            found = [_series(each, origin).coeffs() for each in formulas]
        except (KeyError, ValueError, ZeroDivisionError):
            return None
        finally:
            ctx.cap = cap
    return [each + [arb(0)] * (_TERMS - len(each)) for each in found]


def _order(coefficients: list[arb]) -> int:
    """The position of the first coefficient that is not 0."""
    return next((at for at, each in enumerate(coefficients) if not each.contains(0)), _TERMS)


def _series(expr: sp.Expr, origin: arb) -> arb_series:
    if expr == _SMALL:
        return arb_series([origin, 1])
    if expr.is_Rational:
        return arb_series([arb(expr.p) / expr.q])
    if expr in (sp.pi, sp.E):
        return arb_series([arb.pi() if expr is sp.pi else arb.const_e()])
    parts = [_series(each, origin) for each in expr.args]
    if expr.is_Add or expr.is_Mul:
        return reduce(add if expr.is_Add else mul, parts)
    if expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp <= _TERMS:
        return reduce(mul, parts[:1] * int(expr.exp))
    if expr.is_Pow:
        return (parts[1] * parts[0].log()).exp()
    return _FUNCTIONS[type(expr).__name__](*parts)
