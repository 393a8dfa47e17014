"""Choices between formulas, as functions that SymPy leaves whole. Each backend prints them as a select."""

import sympy as sp


def either(value: sp.Expr, condition: sp.Basic, otherwise: sp.Expr) -> sp.Expr:
    """A choice that SymPy does not try to simplify."""
    if condition in (sp.true, sp.false):
        return value if condition else otherwise
    return sp.Piecewise((value, condition), (otherwise, True), evaluate=False)


class Final(sp.Function):
    """A function whose arguments are already in their form for floats, so that no rewriting enters it."""


class IfSmall(sp.Function):
    """`near` where |size| < |limit|, and else `far`: two formulas for one value, of which `far` is exact."""

    @classmethod
    def eval(cls, size: sp.Expr, limit: sp.Expr, near: sp.Expr, far: sp.Expr) -> sp.Expr | None:
        return far if near == far else None

    @property
    def definition(self) -> sp.Expr:
        return self.args[3]

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return IfSmall(*self.args[:2], *(branch.diff(symbol) for branch in self.args[2:]))


class IfNegative(sp.Function):
    """`value` where x < 0, and else 1. SymPy would take a Piecewise apart inside a condition."""

    @classmethod
    def eval(cls, x: sp.Expr, value: sp.Expr) -> sp.Expr | None:
        return (
            sp.S.One if x.is_extended_nonnegative or value is sp.S.One else value if x.is_negative else None
        )

    @property
    def definition(self) -> sp.Expr:
        return sp.Piecewise((self.args[1], sp.Lt(self.args[0], 0, evaluate=False)), (1, True), evaluate=False)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class Magnitude(sp.Function):
    """|x|, for a real x. SymPy's own would bring in conjugates of the functions here."""

    is_extended_nonnegative = True

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return x if x.is_nonnegative or isinstance(x, cls) else sp.Abs(x) if x.is_number else None

    @property
    def definition(self) -> sp.Expr:
        return sp.Abs(self.args[0], evaluate=False)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return IfNegative(self.args[0], -1)
