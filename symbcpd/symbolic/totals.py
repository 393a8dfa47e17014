"""Integrals and sums that have no closed form, as functions of their formulas' symbols.

The variable of integration is hidden in the function's class, so that substitution, differentiation and
rewriting treat a total as they do any other function. At constants it is enclosed in ball arithmetic. Kernels
compute it by the rule of `kernels/totals`.
"""

import hashlib
import math
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

import sympy as sp
from flint import arb, ctx

from symbcpd.errors import LimitError
from symbcpd.symbolic.balls import precision, to_mpf
from symbcpd.symbolic.floats.operations import either
from symbcpd.symbolic.floats.stable_forms import is_steep
from symbcpd.symbolic.functions import IfLess
from symbcpd.symbolic.leibniz import boundary_terms, hidden_jumps
from symbcpd.symbolic.numbers import substitute, symbolic

VARIABLE = sp.Dummy("u", real=True, dummy_index=2)
_PAST_FLOATS, _MOST_BITS = 1150, 4200  # at the first, a ball around 0 rounds to 0
_SECONDS = 20.0
NO_TOTAL = (
    "Its normalising constant is not a number where the integral or sum diverges, where the formula is "
    "negative, or where floats cannot give it to 9 digits."
)


@cache
def argument(at: int) -> sp.Symbol:
    return sp.Dummy(f"a{at}", real=True, dummy_index=100_000 + at)


class Integrand(NamedTuple):
    """A formula that is not negative, in `VARIABLE` and each `argument`, and its range."""

    formula: sp.Expr
    lo: sp.Expr
    hi: sp.Expr
    is_sum: bool
    weight: sp.Expr = sp.S.One
    """What an `Average` is the average of."""


class Total(sp.Function):
    integrand: ClassVar[Integrand]

    def filled(self, formula: sp.Basic) -> sp.Expr:
        return substitute(formula, {argument(at): each for at, each in enumerate(self.args)})

    def _written(self, weight: sp.Expr = sp.S.One) -> sp.Expr:
        """The integral or the sum of the formula times `weight`, in SymPy's terms."""
        formula, lo, hi, is_sum, _ = self.integrand
        taken = {str(each) for each in self.free_symbols}
        x = sp.Symbol(next(name for count in range(1, 99) if (name := "u" * count) not in taken))
        body = substitute(self.filled(sp.Add(*products(formula, weight))), {VARIABLE: x})
        return (sp.Sum if is_sum else sp.Integral)(body, (x, self.filled(lo), self.filled(hi)))

    @property
    def unevaluated(self) -> sp.Expr:
        raise NotImplementedError

    def ball(self) -> arb:
        """Its value at the working precision; NaN if it has symbols, diverges or cannot be bounded."""
        if self.free_symbols:
            return arb.nan()
        if ctx.prec > _PAST_FLOATS:
            with precision(_PAST_FLOATS):
                if not (found := self._ball()).is_finite() or found.contains(0):  # as it may be by symmetry
                    return found
        with precision(min(ctx.prec, _MOST_BITS)):
            return self._ball()

    def _ball(self) -> arb:
        raise NotImplementedError

    def _enclosed(self, weight: sp.Expr = sp.S.One) -> arb:
        total = self._written(weight)
        return _enclosed(total.xreplace({x: symbolic(x) for x in total.atoms(sp.Float)}), ctx.prec)

    def _eval_evalf(self, bits: int) -> sp.Float | None:
        with precision(max(128, 64 * math.ceil(bits / 64) + 64)):
            ball = self.ball()
        return sp.Float(to_mpf(ball), precision=bits) if ball.is_finite() else None

    def _eval_is_real(self) -> bool:
        return True

    def _sympystr(self, printer: Any) -> str:
        return printer._print(self.unevaluated)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = printer._print(self.unevaluated)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _call, (type(self).__base__, self.integrand, self.args)


class LogTotal(Total):
    """The log of the integral or the sum."""

    @property
    def total(self) -> sp.Expr:
        return self._written()

    @property
    def unevaluated(self) -> sp.Expr:
        return sp.log(self.total, evaluate=False)

    def _ball(self) -> arb:
        return self._enclosed().log()

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """The average of the score, and what a moving end or jump adds (Leibniz's rule)."""
        (formula, lo, hi, is_sum, _), symbol = self.integrand, argument(argindex - 1)
        formula = formula.replace(sp.sign, lambda x: either(-sp.S.One, x < 0, sp.S.One))
        logs = (
            power * sp.log(base) for base, power in (each.as_base_exp() for each in sp.Mul.make_args(formula))
        )
        score = sp.Add(*(each.diff(symbol) for each in logs))
        found = _call(Average, self.integrand._replace(weight=score), self.args) if score != 0 else sp.S.Zero
        if is_sum:
            return found
        for term, counts in boundary_terms(formula, VARIABLE, lo, hi, symbol):
            found += either(self.filled(term) * sp.exp(-self), self.filled(counts), sp.S.Zero)
        for part in hidden_jumps(formula, VARIABLE, symbol):  # This mean is infinite if the part has a zero.
            mean = _call(Average, self.integrand._replace(weight=part**-2), self.args)
            found += IfLess(mean, sp.oo, 0, sp.nan)
        return found


class Average(Total):
    """The mean of `weight`, under the density that is proportional to the formula."""

    @property
    def unevaluated(self) -> sp.Expr:
        return sp.UnevaluatedExpr(self._written(self.integrand.weight) / self._written())

    def _ball(self) -> arb:
        return self._enclosed(self.integrand.weight) / self._enclosed()


def products(formula: sp.Expr, weight: sp.Expr) -> list[sp.Expr]:
    """The terms of their product. A score's term that is over a factor of the formula cancels it."""
    factors = {each.as_base_exp()[0] for each in sp.Mul.make_args(formula)}

    def stands_alone(term: sp.Expr) -> bool:
        return is_steep(term) or any(
            1 / each in sp.Mul.make_args(term) for each in factors if each.is_Function
        )

    alone, others = sp.sift(sp.Add.make_args(weight), stands_alone, binary=True)
    return [formula * each for each in (*alone, sp.Add(*others)) if each != 0]


def log_total(formula: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_sum: bool) -> sp.Expr:
    """The log of the integral or the sum of a formula that is not negative.

    >>> x, a = sp.symbols("x a")
    >>> print(found := log_total(sp.exp(-a * x**2), x, -sp.oo, sp.oo, False))
    log(Integral(exp(-a*u**2), (u, -oo, oo)))
    >>> round(float(found.subs(a, sp.pi / 4)), 10)
    0.6931471806
    """
    return _total(LogTotal, x, Integrand(formula, lo, hi, is_sum))


def average(
    weight: sp.Expr, formula: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr, is_sum: bool
) -> sp.Expr:
    """The mean of `weight`, under the density or the mass that is proportional to the formula."""
    return _total(Average, x, Integrand(formula, lo, hi, is_sum, weight))


def _total(kind: type[Total], x: sp.Symbol, given: Integrand) -> sp.Expr:
    leaves: dict[sp.Basic, sp.Basic] = {}

    def generic(part: sp.Basic) -> sp.Basic:
        if part == x or not part.free_symbols:
            return VARIABLE if part == x else part
        if isinstance(part, sp.Symbol | sp.Indexed):
            return leaves.setdefault(part, argument(len(leaves)))
        if part.is_Add and _may_cancel(fixed := part.as_independent(x)[0]):
            sign = -1 if fixed.could_extract_minus_sign() else 1
            return sign * leaves.setdefault(sign * fixed, argument(len(leaves))) + generic(part - fixed)
        return part.func(*map(generic, part.args))

    formula, lo, hi, is_sum, weight = given
    integrand = Integrand(generic(formula), generic(lo), generic(hi), is_sum, generic(weight))
    return _call(kind, integrand, tuple(leaves) or (sp.S.Zero,))  # SymPy's functions need an argument


def _may_cancel(part: sp.Expr) -> bool:
    """Whether it is a sum of more than monomials. As an argument, it is guarded as any other is."""
    powers = (each for each in part.atoms(sp.Pow) if not (each.base.is_Atom and each.exp.is_Integer))
    return (
        part.is_Add and not part.is_number and (part.has(sp.Function) or any(x.free_symbols for x in powers))
    )


def _call(kind: Any, integrand: Integrand, args: tuple[sp.Basic, ...]) -> sp.Expr:
    return _function(kind, integrand)(*args)


@cache
def _function(kind: type[Total], integrand: Integrand) -> type[Total]:
    digest = hashlib.sha256(sp.srepr(tuple(integrand)).encode()).hexdigest()[:12]  # SymPy sorts by name
    return type(f"{kind.__name__}_{digest}", (kind,), {"integrand": integrand})


@lru_cache(maxsize=1024)
def _enclosed(total: sp.Expr, bits: int) -> arb:
    from symbcpd.quadrature.formulas import enclose_integral, enclose_sum

    if not isinstance(total, sp.Sum | sp.Integral):  # SymPy found that its formula is undefined
        return arb.nan()
    enclose = enclose_sum if isinstance(total, sp.Sum) else enclose_integral
    x, lo, hi = total.limits[0]
    try:
        return enclose(total.function, x, lo, hi, math.ceil(bits * math.log10(2)), seconds=_SECONDS)
    except LimitError:
        return arb.nan()
