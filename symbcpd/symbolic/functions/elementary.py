"""The entries of the elementary functions."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import sympy as sp
from flint import arb
from sympy.codegen.cfunctions import expm1, log1p

from symbcpd.symbolic.functions.entry import FunctionEntry, IfLess, everywhere, in_c_library, right_of_zero


def _hyperbolic(function: sp.FunctionClass, formula: Callable[..., Any], **facts: Any) -> FunctionEntry:
    """The entry of a function that is `formula(x, exp)`, for SymPy's exp or that of a power series."""
    definition, series = (partial(formula, exp=exp) for exp in (sp.exp, methodcaller("exp")))
    return in_c_library(function, definition=definition, series=series, is_steep=True, **facts)


def _of_reciprocal(function: sp.FunctionClass, outer: sp.FunctionClass) -> FunctionEntry:
    """The entry of outer(1/x), such as acot."""
    ball, definition = getattr(arb, outer.__name__), lambda x: outer(1 / x)
    return FunctionEntry(function, lambda x: ball(1 / x), in_language=False, definition=definition)


_ARC: dict[str, Any] = {"undefined": lambda x: abs(x) > 1, "has_corners": True}
ENTRIES = (
    # Exponentials and logarithms
    in_c_library(sp.exp, analytic=everywhere, monotone=1, is_steep=True),
    in_c_library(sp.log, synonyms=("ln",), undefined=lambda x: x <= 0, monotone=1, analytic=right_of_zero),
    in_c_library(expm1, in_language=False, definition=lambda x: sp.exp(x) - 1, monotone=1),
    in_c_library(log1p, in_language=False, definition=lambda x: sp.log(1 + x), monotone=1),
    # Jumps and kinks
    FunctionEntry(sp.Abs, abs, synonyms=("abs",), has_corners=True),
    FunctionEntry(sp.sign, arb.sgn, has_corners=True),
    in_c_library(sp.floor, has_corners=True),
    FunctionEntry(sp.ceiling, arb.ceil, synonyms=("ceil",), c="ceil", numpy="np.ceil", has_corners=True),
    # Trigonometric functions
    in_c_library(sp.sin, analytic=everywhere),
    in_c_library(sp.cos, analytic=everywhere),
    in_c_library(sp.tan, definition=lambda x: sp.sin(x) / sp.cos(x)),
    FunctionEntry(sp.cot, arb.cot, definition=lambda x: sp.cos(x) / sp.sin(x)),
    FunctionEntry(sp.sec, arb.sec, definition=lambda x: 1 / sp.cos(x)),
    FunctionEntry(sp.csc, arb.csc, definition=lambda x: 1 / sp.sin(x)),
    in_c_library(sp.asin, definition=lambda x: 2 * sp.atan(x / (1 + sp.sqrt(1 - x**2))), monotone=1, **_ARC),
    in_c_library(sp.acos, definition=lambda x: sp.pi / 2 - sp.asin(x), monotone=-1, **_ARC),
    in_c_library(
        sp.atan, synonyms=("arctan",), monotone=1, analytic=lambda z: abs(z.imag) < 1 or abs(z.real) > 0
    ),
    in_c_library(sp.atan2, arity=2, has_corners=True),
    _of_reciprocal(sp.acot, sp.atan),
    _of_reciprocal(sp.asec, sp.acos),
    _of_reciprocal(sp.acsc, sp.asin),
    # Hyperbolic functions
    _hyperbolic(sp.sinh, lambda x, exp: (exp(x) - exp(-x)) / 2, monotone=1),
    _hyperbolic(sp.cosh, lambda x, exp: (exp(x) + exp(-x)) / 2),
    _hyperbolic(
        sp.tanh, lambda x, exp: 1 - 2 / (exp(2 * x) + 1), monotone=1, derivative=lambda x: sp.cosh(x) ** -2
    ),
    FunctionEntry(sp.coth, arb.coth, definition=lambda x: 1 / sp.tanh(x)),
    FunctionEntry(sp.sech, arb.sech, definition=lambda x: 1 / sp.cosh(x), is_steep=True),
    FunctionEntry(sp.csch, arb.csch, definition=lambda x: 1 / sp.sinh(x)),
    in_c_library(
        sp.asinh,
        definition=lambda x: IfLess(x, 0, -sp.log(sp.sqrt(x**2 + 1) - x), sp.log(sp.sqrt(x**2 + 1) + x)),
        monotone=1,
        series=lambda x: (x + (x * x + 1).sqrt()).log(),
    ),
    in_c_library(
        sp.acosh,
        undefined=lambda x: x < 1,
        definition=lambda x: sp.log(x + sp.sqrt(x**2 - 1)),
        monotone=1,
        has_corners=True,
    ),
    in_c_library(
        sp.atanh,
        undefined=lambda x: abs(x) >= 1,
        definition=lambda x: (log1p(x) - log1p(-x)) / 2,
        monotone=1,
        series=lambda x: ((1 + x) / (1 - x)).log() / 2,
    ),
    _of_reciprocal(sp.acoth, sp.atanh),
    _of_reciprocal(sp.asech, sp.acosh),
    _of_reciprocal(sp.acsch, sp.asinh),
)
