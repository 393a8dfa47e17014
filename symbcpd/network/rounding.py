"""Differences that are exactly 0 at a point mass, as functions that allow for rounding in floats."""

import sympy as sp

from symbcpd.symbolic.floats.operations import either

RESIDUAL_TOLERANCE = sp.Rational(1, 2**43)  # how far, relatively, a noiseless value may miss its prediction
_SINGULAR = sp.Rational(1, 2**50)  # relative to its terms, a Cholesky pivot this small is only rounding error
_INDEFINITE = sp.Rational(1, 2**40)  # and so is a negative one this small
UNRELIABLE_PIVOT = sp.Rational(1, 2**28)  # one this small has fewer than 7 correct digits in doubles


class _Remainder(sp.Function):
    """_Remainder(rest, size) is `rest`, a difference of terms whose absolute values sum to `size`."""

    @property
    def definition(self) -> sp.Expr:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Integer(argindex == 1)

    def _is_under(self, fraction: sp.Expr) -> sp.Basic:
        rest, size = self.args
        return sp.Lt(sp.Abs(rest, evaluate=False), fraction * size, evaluate=False)


class Residual(_Remainder):
    """A value less its prediction. In floats it is 0 if rounding can explain it."""

    @property
    def in_floats(self) -> sp.Expr:
        return either(sp.S.Zero, self._is_under(RESIDUAL_TOLERANCE), self.definition)


class ConditionalVariance(_Remainder):
    """A pivot of the LDL' decomposition. In floats it is 0 if it is only rounding error."""

    @property
    def in_floats(self) -> sp.Expr:
        return self._or_zero(self._is_under(_SINGULAR), self.definition)

    @property
    def in_high_precision(self) -> sp.Expr:
        """At any working precision, it is 0 if more than half of the bits cancel."""
        rest, size = self.args
        return self._or_zero(sp.Le(size**2 + rest**2, size**2, evaluate=False), rest)

    def _or_zero(self, is_rounding: sp.Basic, value: sp.Expr) -> sp.Expr:
        is_indefinite = self._is_under(_INDEFINITE) & sp.Lt(self.definition, 0, evaluate=False)
        return either(sp.S.Zero, is_rounding | is_indefinite, value)


class CheckedPivot(ConditionalVariance):
    """A pivot of a density. In doubles it is NaN if too many digits are lost, which asks for a rerun."""

    @property
    def in_floats(self) -> sp.Expr:
        checked = either(sp.nan, self._is_under(UNRELIABLE_PIVOT), self.definition)
        return self._or_zero(self._is_under(_SINGULAR), checked)


class Excess(sp.Function):
    """How far the rounding error in doubles exceeds its tolerance. In any finer arithmetic, it is 0."""

    definition = in_high_precision = sp.S.Zero

    @property
    def in_floats(self) -> sp.Expr:
        return self.args[0]


def size_of_sum(formula: sp.Expr) -> sp.Expr:
    """The formula with each term's absolute value, to which its rounding error is proportional."""
    if formula.is_Add or formula.is_Mul:
        return formula.func(*map(size_of_sum, formula.args))
    return abs(formula) if formula.is_Number else sp.Abs(formula, evaluate=False)
