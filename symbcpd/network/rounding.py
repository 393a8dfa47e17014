"""Differences that rounding may spoil: whether a value is a point mass, and how far data is from its mean."""

import sympy as sp

from symbcpd.symbolic.floats.stable_forms import either

RESIDUAL_TOLERANCE = sp.Rational(1, 2**43)
"""How far, relative to its terms, a value without noise may lie from its prediction: about 1e-13."""
_SINGULAR = sp.Rational(1, 2**50)  # of its terms, a pivot that the rounding of the entries explains
UNRELIABLE_PIVOT = sp.Rational(1, 2**28)
"""Of its terms, a pivot that has fewer than 7 digits left in doubles."""
_INDEFINITE = sp.Rational(1, 2**40)


class _Remainder(sp.Function):
    """Its first argument, which is what is left of terms whose size is the second."""

    @property
    def definition(self) -> sp.Expr:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Integer(argindex == 1)

    def _is_under(self, share: sp.Expr) -> sp.Basic:
        rest, size = self.args
        return sp.Lt(sp.Abs(rest, evaluate=False), share * size, evaluate=False)


class Miss(_Remainder):
    """A value less its prediction. In floats it is 0 if rounding can explain it."""

    @property
    def in_floats(self) -> sp.Expr:
        return either(sp.S.Zero, self._is_under(RESIDUAL_TOLERANCE), self.definition)


class ConditionalVariance(_Remainder):
    """A conditional variance. It is 0 if rounding is all that is left of it, or has made it negative."""

    @property
    def in_floats(self) -> sp.Expr:
        return self._or_zero(self._is_under(_SINGULAR), self.definition)

    @property
    def in_high_precision(self) -> sp.Expr:
        """It is 0 if half of the bits cancel, however many there are."""
        rest, size = self.args
        return self._or_zero(sp.Le(size**2 + rest**2, size**2, evaluate=False), rest)

    def _or_zero(self, is_rounding: sp.Basic, value: sp.Expr) -> sp.Expr:
        is_indefinite = self._is_under(_INDEFINITE) & sp.Lt(self.definition, 0, evaluate=False)
        return either(sp.S.Zero, is_rounding | is_indefinite, value)


class CheckedPivot(ConditionalVariance):
    """One for a density. In doubles it is NaN if it is not 0 and has lost too many digits."""

    @property
    def in_floats(self) -> sp.Expr:
        checked = either(sp.nan, self._is_under(UNRELIABLE_PIVOT), self.definition)
        return self._or_zero(self._is_under(_SINGULAR), checked)


class Excess(sp.Function):
    """How far rounding in doubles goes past what is allowed. In any finer arithmetic, it is 0."""

    definition = in_high_precision = sp.S.Zero

    @property
    def in_floats(self) -> sp.Expr:
        return self.args[0]


def size_of_sum(formula: sp.Expr) -> sp.Expr:
    """Its size if nothing in its sums cancelled."""
    if formula.is_Add or formula.is_Mul:
        return formula.func(*map(size_of_sum, formula.args))
    return abs(formula) if formula.is_Number else sp.Abs(formula, evaluate=False)
