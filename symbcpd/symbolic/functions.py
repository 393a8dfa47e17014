"""The function table: one `FunctionEntry` for each named function, which every layer reads.

To add a function, add an entry to `_ENTRIES`, and an `OwnFunction` class if SymPy has none for it. The
reader, the balls, both integrators, every kernel backend and every export then know it. Two other files
may say more about it: `proof/checker/meaning.py`, without which a claim about it is undecided, and
`floats/identities.py`, for differences that lose digits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from operator import methodcaller
from typing import Any

import gmpy2
import mpmath
import numpy as np
import sympy as sp
from flint import acb, arb, arb_series
from sympy.codegen.cfunctions import expm1, log1p
from sympy.functions.elementary.piecewise import ExprCondPair

Formula = Callable[..., sp.Expr]
ARGUMENTS = sp.symbols("u v", cls=sp.Dummy)


@dataclass(frozen=True)
class FunctionEntry:
    """What is known of one function. A kernel needs one of `c`, `in_floats` and `definition`."""

    sympy: sp.FunctionClass
    """Its SymPy class, which gives it its name, its derivative and its LaTeX."""
    ball: Callable[..., arb]
    """Its value in Arb's ball arithmetic; not finite outside its domain."""
    arity: int = 1
    synonyms: tuple[str, ...] = ()
    in_language: bool = True
    """False for a function that derivations produce but users do not type."""
    undefined: Callable[[arb], bool] | None = None
    """True for a ball that lies wholly outside its domain."""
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
    in_floats: Callable[..., sp.Expr | None] | None = None
    """A formula that is right to double precision, where C has no function and `definition` will not do."""
    is_steep: bool = False
    """Whether it, or its distance from its limit, leaves the range of floats at ordinary arguments."""
    log_in_floats: Formula | None = None
    """For a positive steep function: an exact formula for its logarithm that stays in range."""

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

    # For an `OwnFunction`
    derivative: Formula | None = None
    """Gradients need it: it is not derived from `definition`."""
    special_values: Mapping[sp.Expr, sp.Expr] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.sympy.__name__

    def in_mpmath(self, context: Any) -> Callable[..., Any]:
        return partial(self.mpmath, context) if self.mpmath else getattr(context, self.name)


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
        return (FUNCTIONS[type(self).__name__].analytic is _everywhere and self.args[0].is_real) or None


class IfLess(sp.Function):
    """IfLess(x, bound, below, otherwise): a two-way `Piecewise` that SymPy does not try to simplify."""

    @property
    def definition(self) -> sp.Expr:
        x, bound, below, otherwise = self.args
        branches = (below, sp.Lt(x, bound, evaluate=False)), (otherwise, sp.true)
        return sp.Basic.__new__(sp.Piecewise, *(sp.Basic.__new__(ExprCondPair, *pair) for pair in branches))

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return IfLess(*self.args[:2], *(branch.diff(symbol) for branch in self.args[2:]))


def _everywhere(box: acb) -> bool:
    return True


def _right_of_zero(box: acb) -> bool:
    return box.real > 0


def _polygamma_ball(order: arb, x: arb) -> arb:
    return x.digamma() if order == 0 else (-1) ** (order + 1) * (order + 1).gamma() * (order + 1).zeta(x)


def _digamma_in_floats(x: sp.Expr) -> sp.Expr:
    """Reflect a negative argument, step up by 10, and sum the asymptotic series."""
    near = IfLess(x, 0, 1 - x, x)
    far = near + 10
    series = sp.S.Zero
    for n in range(14, 0, -2):
        series = (series + sp.bernoulli(n) / n) / far**2
    steps = sp.Add(*(1 / (near + k) for k in range(10)))
    reflection = IfLess(x, 0, sp.pi / sp.tan(sp.pi * x, evaluate=False), sp.S.Zero)
    return sp.log(far, evaluate=False) - 1 / (2 * far) - series - steps - reflection


class erfcx(OwnFunction):
    """The scaled complementary error function, exp(x^2) erfc(x)."""


class erfcx_derivative(OwnFunction):
    """2 x erfcx(x) - 2/sqrt(pi), kept whole because its terms cancel for large x."""


def _erfcx_ball(x: arb) -> arb:
    if x > 8:  # Tricomi's function loses no digits to exp(x^2)
        return (x * x).hypgeom_u(0.5, 0.5) / arb.pi().sqrt()
    return (x * x).exp() * x.erfc()


def _erfcx_in_mpmath(mp: Any, x: Any) -> Any:
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if mp.re(x) > 8 else mp.exp(x * x) * mp.erfc(x)


def _erfcx_excess(x: sp.Expr) -> sp.Expr:
    """sqrt(pi) x erfcx(x) - 1 by its asymptotic series, which reaches double precision for x >= 8."""
    series = sp.S.Zero
    for n in range(20, 0, -1):
        series = (1 - 2 * n) / (2 * x**2) * (1 + series)
    return series


def _erfcx_curvature(centre: Any, radius: Any) -> Any:
    """erfcx is a Laplace transform of a positive function, so |f''(z)| <= f''(Re z), which decreases."""
    x = centre - radius
    return np.where(x > 1, 2 / (np.sqrt(np.pi) * x**3), 8 * (1 + x**2) * np.exp(np.minimum(x, 0) ** 2))


def _elementary(function: sp.FunctionClass, **facts: Any) -> FunctionEntry:
    """The entry of a function that Arb and C have under its SymPy name, with FLINT's series if it has one."""
    name = function.__name__
    numpy = "np.arc" + name[1:] if name.startswith("a") else f"np.{name}"
    usual = {"c": name, "numpy": numpy, "series": methodcaller(name) if hasattr(arb_series, name) else None}
    return FunctionEntry(function, getattr(arb, name), **usual | facts)


def _hyperbolic(function: sp.FunctionClass, formula: Callable[..., Any], **facts: Any) -> FunctionEntry:
    """The entry of a function that is `formula(x, exp)`, for SymPy's exp or that of a power series."""
    definition, series = (partial(formula, exp=exp) for exp in (sp.exp, methodcaller("exp")))
    return _elementary(function, definition=definition, series=series, is_steep=True, **facts)


def _of_gammas(function: sp.FunctionClass, arity: int, formula: Callable[..., Any]) -> FunctionEntry:
    """The entry of `formula(gamma, 1/gamma, *arguments)`. Arb's 1/gamma is finite at the poles of gamma."""
    ball = partial(formula, arb.gamma, arb.rgamma)
    definition = partial(formula, sp.gamma, lambda x: 1 / sp.gamma(x))
    return FunctionEntry(function, ball, arity, definition=definition, is_steep=True)


def _of_reciprocal(function: sp.FunctionClass, outer: sp.FunctionClass) -> FunctionEntry:
    """The entry of outer(1/x), such as acot."""
    ball, definition = getattr(arb, outer.__name__), lambda x: outer(1 / x)
    return FunctionEntry(function, lambda x: ball(1 / x), in_language=False, definition=definition)


_ARC: dict[str, Any] = {"undefined": lambda x: abs(x) > 1, "has_corners": True}
_ENTRIES = (
    # Exponentials and logarithms
    _elementary(sp.exp, analytic=_everywhere, monotone=1, is_steep=True),
    _elementary(sp.log, synonyms=("ln",), undefined=lambda x: x <= 0, monotone=1, analytic=_right_of_zero),
    _elementary(expm1, in_language=False, definition=lambda x: sp.exp(x) - 1, monotone=1),
    _elementary(log1p, in_language=False, definition=lambda x: sp.log(1 + x), monotone=1),
    # Jumps and kinks
    FunctionEntry(sp.Abs, abs, synonyms=("abs",), has_corners=True),
    FunctionEntry(sp.sign, arb.sgn, has_corners=True),
    _elementary(sp.floor, has_corners=True),
    FunctionEntry(sp.ceiling, arb.ceil, synonyms=("ceil",), c="ceil", numpy="np.ceil", has_corners=True),
    # Trigonometric functions
    _elementary(sp.sin, analytic=_everywhere),
    _elementary(sp.cos, analytic=_everywhere),
    _elementary(sp.tan, definition=lambda x: sp.sin(x) / sp.cos(x)),
    FunctionEntry(sp.cot, arb.cot, definition=lambda x: sp.cos(x) / sp.sin(x)),
    FunctionEntry(sp.sec, arb.sec, definition=lambda x: 1 / sp.cos(x)),
    FunctionEntry(sp.csc, arb.csc, definition=lambda x: 1 / sp.sin(x)),
    _elementary(sp.asin, definition=lambda x: 2 * sp.atan(x / (1 + sp.sqrt(1 - x**2))), monotone=1, **_ARC),
    _elementary(sp.acos, definition=lambda x: sp.pi / 2 - sp.asin(x), monotone=-1, **_ARC),
    _elementary(
        sp.atan, synonyms=("arctan",), monotone=1, analytic=lambda z: abs(z.imag) < 1 or abs(z.real) > 0
    ),
    _elementary(sp.atan2, arity=2, has_corners=True),
    _of_reciprocal(sp.acot, sp.atan),
    _of_reciprocal(sp.asec, sp.acos),
    _of_reciprocal(sp.acsc, sp.asin),
    # Hyperbolic functions
    _hyperbolic(sp.sinh, lambda x, exp: (exp(x) - exp(-x)) / 2, monotone=1),
    _hyperbolic(sp.cosh, lambda x, exp: (exp(x) + exp(-x)) / 2),
    _hyperbolic(sp.tanh, lambda x, exp: 1 - 2 / (exp(2 * x) + 1), monotone=1),
    FunctionEntry(sp.coth, arb.coth, definition=lambda x: 1 / sp.tanh(x)),
    FunctionEntry(sp.sech, arb.sech, definition=lambda x: 1 / sp.cosh(x), is_steep=True),
    FunctionEntry(sp.csch, arb.csch, definition=lambda x: 1 / sp.sinh(x)),
    _elementary(
        sp.asinh,
        definition=lambda x: IfLess(x, 0, -sp.log(sp.sqrt(x**2 + 1) - x), sp.log(sp.sqrt(x**2 + 1) + x)),
        monotone=1,
        series=lambda x: (x + (x * x + 1).sqrt()).log(),
    ),
    _elementary(
        sp.acosh,
        undefined=lambda x: x < 1,
        definition=lambda x: sp.log(x + sp.sqrt(x**2 - 1)),
        monotone=1,
        has_corners=True,
    ),
    _elementary(
        sp.atanh,
        undefined=lambda x: abs(x) >= 1,
        definition=lambda x: (log1p(x) - log1p(-x)) / 2,
        monotone=1,
        series=lambda x: ((1 + x) / (1 - x)).log() / 2,
    ),
    _of_reciprocal(sp.acoth, sp.atanh),
    _of_reciprocal(sp.asech, sp.acosh),
    _of_reciprocal(sp.acsch, sp.asinh),
    # Error functions
    _elementary(sp.erf, analytic=_everywhere, numpy="special.erf", is_steep=True, monotone=1),
    _elementary(sp.erfc, analytic=_everywhere, numpy="special.erfc", is_steep=True, monotone=-1),
    FunctionEntry(
        erfcx,
        _erfcx_ball,
        definition=lambda x: sp.exp(x**2) * sp.erfc(x, evaluate=False),
        numpy="special.erfcx",
        mpmath=_erfcx_in_mpmath,
        in_floats=lambda x: IfLess(
            x, 8, sp.exp(x**2) * sp.erfc(x, evaluate=False), (1 + _erfcx_excess(x)) / (sp.sqrt(sp.pi) * x)
        ),
        is_steep=True,
        log_in_floats=lambda x: IfLess(x, -8, x**2 + sp.log(sp.erfc(x, evaluate=False)), sp.log(erfcx(x))),
        monotone=-1,
        series=lambda x: (x * x).exp() * x.erfc(),
        analytic=_everywhere,
        curvature=_erfcx_curvature,
        derivative=erfcx_derivative,
        special_values={sp.S.Zero: sp.S.One, sp.oo: sp.S.Zero, -sp.oo: sp.oo},
    ),
    FunctionEntry(
        erfcx_derivative,
        lambda x: 2 * x * _erfcx_ball(x) - 2 / arb.pi().sqrt(),
        in_language=False,
        definition=lambda x: 2 * x * erfcx(x) - 2 / sp.sqrt(sp.pi),
        in_floats=lambda x: (
            2 / sp.sqrt(sp.pi) * IfLess(x, 8, sp.sqrt(sp.pi) * x * erfcx(x) - 1, _erfcx_excess(x))
        ),
        derivative=lambda x: 2 * erfcx(x) + 2 * x * erfcx_derivative(x),
    ),
    # The gamma function and its relatives
    _elementary(
        sp.gamma,
        undefined=lambda x: x <= 0 and x.is_integer(),
        c="tgamma",
        numpy="special.gamma",
        mpfr=gmpy2.gamma,
        is_steep=True,
    ),
    FunctionEntry(
        sp.loggamma,
        arb.lgamma,
        c="lgamma",
        numpy="special.gammaln",
        mpfr=lambda x: gmpy2.lgamma(x)[0],
        series=methodcaller("lgamma"),
        analytic=_right_of_zero,
    ),
    _of_gammas(sp.factorial, 1, lambda gamma, _, n: gamma(n + 1)),
    _of_gammas(sp.binomial, 2, lambda gamma, rgamma, n, k: gamma(n + 1) * rgamma(k + 1) * rgamma(n - k + 1)),
    _of_gammas(sp.beta, 2, lambda gamma, rgamma, a, b: gamma(a) * gamma(b) * rgamma(a + b)),
    FunctionEntry(
        sp.polygamma,
        _polygamma_ball,
        arity=2,
        numpy="special.polygamma",
        in_floats=lambda order, x: _digamma_in_floats(x) if order == 0 else None,
    ),
    FunctionEntry(sp.zeta, arb.zeta, numpy="special.zeta"),
)

FUNCTIONS = {entry.name: entry for entry in _ENTRIES}
IN_C = {entry.c: entry for entry in _ENTRIES if entry.c}
"""The functions that kernels call directly, by their names in C."""
IRREDUCIBLE = {entry.name: entry for entry in _ENTRIES if entry.analytic and not entry.definition}
"""The functions to which the integrator reduces all others."""

# SymPy classes, for `isinstance` and `atoms`.
MONOTONE = tuple(entry.sympy for entry in _ENTRIES if entry.monotone)
ENTIRE = tuple(entry.sympy for entry in _ENTRIES if entry.analytic is _everywhere)
WITH_CORNERS = tuple(entry.sympy for entry in _ENTRIES if entry.has_corners)
STEEP = tuple(entry.sympy for entry in _ENTRIES if entry.is_steep)


def entry_of(expr: sp.Basic) -> FunctionEntry | None:
    """The entry of the function that `expr` is a call of.

    >>> entry_of(sp.loggamma(sp.Symbol("x"))).c
    'lgamma'
    """
    return FUNCTIONS.get(type(expr).__name__)


@cache
def generic_definition(name: str) -> sp.Expr | None:
    """A function's `definition` in the symbols `ARGUMENTS`, so that SymPy never sees the real arguments."""
    entry = FUNCTIONS[name]
    return entry.definition(*ARGUMENTS[: entry.arity]) if entry.definition else None
