"""Functions that are their first argument, and only tell floats how to compute it."""

import sympy as sp


class Identity(sp.Function):
    @property
    def definition(self) -> sp.Expr:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Integer(argindex == 1)


class Grouped(Identity):
    """A sum that is computed before it joins another."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return None if x.is_Add else x


class Clamped(Identity):
    """Clamped(x, lo, hi), for ends past which the result overflows anyway. It avoids oo - oo and 0 oo."""

    @property
    def in_floats(self) -> sp.Expr:
        x, lo, hi = self.args
        return sp.Min(sp.Max(x, lo, evaluate=False), hi, evaluate=False)


class Nil(Identity):
    """A term whose like sum to 0 in all. Floats leave them out, so that they count only in a gradient."""

    in_floats = sp.S.Zero


class Part(Identity):
    """A value that a formula reads several times, or only in some branch. A kernel gives it a name."""


class Unit(Identity):
    """A scale that a formula divides by and multiplies by again. It has no part in the gradient."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero
