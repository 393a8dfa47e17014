"""What an entry of the function table says, and the SymPy classes that entries build on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any

import mpmath
import sympy as sp
from flint import acb, arb, arb_series
from sympy.functions.elementary.piecewise import ExprCondPair

Formula = Callable[..., sp.Expr]
ARGUMENTS = sp.symbols("u v w z", cls=sp.Dummy)


@dataclass(frozen=True)
class FunctionEntry:
    """What is known of one function. A kernel needs one of `c`, `in_floats`, `definition` and `split`."""

    sympy: sp.FunctionClass
    """Its SymPy class, which gives it its name, its derivative and its LaTeX."""
    ball: Callable[..., arb]
    """Its value in Arb's ball arithmetic; not finite outside its domain."""
    arity: int = 1
    optional_arguments: int = 0
    """How many more it may be given."""
    lists: int = 0
    """How many of its first arguments are lists."""
    synonyms: tuple[str, ...] = ()
    in_language: bool = True
    """False for a function that derivations produce but users do not type."""
    undefined: Callable[[arb], bool] | None = None
    """True for a ball that lies wholly outside its domain."""
    evaluates: Callable[..., bool] | None = None
    """False for arguments at which SymPy's own value would be slow to find, lose digits or not be real."""
    definition: Formula | None = None
    """An exact formula in other entries, for each layer with no rule for it. Kernels take it as written."""

    # Floating point
    c: str = ""
    """Its name in C's <math.h>. Native code calls the same function."""
    numpy: str = ""
    """Its name in `np` or in SciPy's `special`. With `c`, JAX must have that name too."""
    mpfr: Callable[..., Any] | None = None
    """gmpy2's function, if its name is not `c`."""
    mpmath: Callable[..., Any] | None = None
    """(context, *arguments) to its value, if mpmath has no function of its name."""
    in_floats: Formula | None = None
    """A formula that is right to double precision, where C has no function and `definition` will not do."""
    is_steep: bool = False
    """Whether it, or its distance from its limit, leaves the range of floats at ordinary arguments."""
    split: Callable[..., tuple[sp.Expr, sp.Expr]] | None = None
    """For a steep function: (factor, log), exact formulas that stay in range, for factor * exp(log)."""

    # Bounds
    monotone: int = 0
    """1 if it is continuous and strictly increasing on its domain, -1 if decreasing, and otherwise 0."""
    has_corners: bool = False
    """Whether it has a jump, a kink or a branch point at which its value is finite."""
    series: Callable[[Any], Any] | None = None
    """Its value on one of FLINT's power series, real or complex."""
    analytic: Callable[[acb], bool] | None = None
    """True for a complex box on which it is analytic. The integrator needs this or a `definition`."""
    curvature: Callable[[Any, Any], Any] | None = None
    """For a monotone function: a bound on |f''| on each complex disc (real centre, radius), in NumPy."""

    derivative: Formula | None = None
    """For an `OwnFunction`, whose `definition` is not differentiated; or if SymPy's formula cancels."""
    special_values: Mapping[sp.Expr, sp.Expr] = field(default_factory=dict)
    """For an `OwnFunction`."""

    @property
    def name(self) -> str:
        return self.sympy.__name__

    def in_mpmath(self, context: Any) -> Callable[..., Any]:
        return partial(self.mpmath, context) if self.mpmath else getattr(context, self.name)


FUNCTIONS: dict[str, FunctionEntry] = {}
"""Every entry by its name. The package fills it."""


class OwnFunction(sp.Function):
    """A function of one real argument that SymPy lacks. It takes all its behaviour from its entry."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return x if x is sp.nan else FUNCTIONS[cls.__name__].special_values.get(x)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        derivative = FUNCTIONS[type(self).__name__].derivative
        return derivative(*self.args) if derivative else super().fdiff(argindex)

    def _eval_evalf(self, bits: int) -> sp.Expr | None:
        entry = FUNCTIONS[type(self).__name__]
        if entry.mpmath is None and entry.definition:
            return entry.definition(*self.args).evalf(mpmath.libmp.prec_to_dps(bits) + 2)
        return super()._eval_evalf(bits)

    def _eval_mpmath(self) -> tuple[Callable[..., Any], tuple[sp.Expr, ...]]:
        return FUNCTIONS[type(self).__name__].in_mpmath(mpmath.mp), self.args

    def _eval_is_real(self) -> bool | None:
        return (FUNCTIONS[type(self).__name__].analytic is everywhere and self.args[0].is_real) or None


class IfLess(sp.Function):
    """IfLess(x, bound, below, otherwise): a two-way `Piecewise` that SymPy does not try to simplify."""

    @property
    def definition(self) -> sp.Expr:
        x, bound, below, otherwise = self.args
        branches = (below, sp.Lt(x, bound, evaluate=False)), (otherwise, sp.true)
        return sp.Basic.__new__(sp.Piecewise, *(sp.Basic.__new__(ExprCondPair, *pair) for pair in branches))

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return IfLess(*self.args[:2], *(branch.diff(symbol) for branch in self.args[2:]))


def everywhere(box: acb) -> bool:
    return True


def right_of_zero(box: acb) -> bool:
    return box.real > 0


def in_c_library(function: sp.FunctionClass, **facts: Any) -> FunctionEntry:
    """The entry of a function that Arb and C have under its SymPy name, with FLINT's series if it has one."""
    name = function.__name__
    numpy = "np.arc" + name[1:] if name.startswith("a") else f"np.{name}"
    usual = {"c": name, "numpy": numpy, "series": methodcaller(name) if hasattr(arb_series, name) else None}
    return FunctionEntry(function, getattr(arb, name), **usual | facts)
