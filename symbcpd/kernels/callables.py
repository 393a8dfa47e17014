"""Formulas as NumPy source and as vectorised functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from symbcpd.errors import FormulaError
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.stable_forms import for_floats, stable
from symbcpd.symbolic.functions import entry_of


class ArrayPrinter(SciPyPrinter):
    """NumPy source for an expression over broadcasting float arrays. Each constant is rounded once."""

    def _call(self, function: str, *args: Any) -> str:
        return f"{self._module_format(function)}({', '.join(map(self._print, args))})"

    def _fold(self, function: str, args: Sequence[sp.Basic]) -> str:
        first, *rest = map(self._print, args)
        for other in rest:
            first = f"{self._module_format(function)}({first}, {other})"
        return first

    def _print(self, expr: Any, **settings: Any) -> str:
        if isinstance(expr, sp.Expr) and expr.is_number and math.isfinite(value := to_float(expr)):
            return repr(value)
        if isinstance(expr, sp.Rational):
            return self._print(sp.sign(expr) * sp.oo)
        if hasattr(expr, "definition") and not hasattr(self, f"_print_{type(expr).__name__}"):
            return f"({self._print(for_floats(expr))})"
        if (entry := entry_of(expr)) and entry.numpy:
            module, name = entry.numpy.split(".")
            return self._call(f"{'numpy' if module == 'np' else 'scipy.special'}.{name}", *expr.args)
        if entry and (formula := entry.in_floats or entry.definition):
            return f"({self._print(formula(*expr.args))})"
        return super()._print(expr, **settings)

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        if expr.exp is sp.S.Half:
            return self._call("numpy.sqrt", expr.base)
        return (
            self._call("numpy.square", expr.base) if expr.exp == 2 else self._call("numpy.power", *expr.args)
        )

    def _print_Mul(self, expr: sp.Mul) -> str:
        below = [part.base for part in expr.args if part.is_Pow and part.exp == -1]
        above = [part for part in expr.args if not (part.is_Pow and part.exp == -1)] or [sp.S.One]
        product = "*".join(f"({self._print(part)})" if part.is_Add else self._print(part) for part in above)
        return product + "".join(f"/({self._print(part)})" for part in below)

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        source = self._module_format("numpy.nan")
        for value, condition in reversed(expr.args):
            branch = self._print(value)
            where = self._module_format("numpy.where")
            source = (
                branch if condition is sp.true else f"{where}({self._print(condition)}, {branch}, {source})"
            )
        return source

    def _print_IfSmall(self, expr: sp.Expr) -> str:
        size, limit, near, far = expr.args
        is_small = f"{self._call('numpy.abs', size)} < {self._call('numpy.abs', limit)}"
        return f"{self._module_format('numpy.where')}({is_small}, {self._print(near)}, {self._print(far)})"

    def _print_IfNegative(self, expr: sp.Expr) -> str:
        x, value = map(self._print, expr.args)
        return f"{self._module_format('numpy.where')}({x} < 0, {value}, 1.0)"

    def _print_And(self, expr: sp.And) -> str:
        return self._fold("numpy.logical_and", expr.args)

    def _print_Or(self, expr: sp.Or) -> str:
        return self._fold("numpy.logical_or", expr.args)

    def _print_ITE(self, expr: sp.ITE) -> str:
        return self._call("numpy.where", *expr.args)

    def _print_Max(self, expr: sp.Max) -> str:
        return self._fold("numpy.maximum", expr.args)

    def _print_Min(self, expr: sp.Min) -> str:
        return self._fold("numpy.minimum", expr.args)

    def _print_LogAddExp(self, expr: sp.Expr) -> str:
        return self._call("numpy.logaddexp", *expr.args)

    def _print_ComplexInfinity(self, expr: sp.Expr) -> str:
        return self._module_format("numpy.nan")

    _print_ImaginaryUnit = _print_ComplexInfinity


def vectorise(arguments: Sequence[sp.Expr], expr: sp.Expr | Sequence[sp.Expr]) -> Callable[..., np.ndarray]:
    """A function of `arguments` whose result has their broadcast shape, even where `expr` is constant.

    Several expressions add a last axis. Nothing overflows on the way to a value that is in range.

    >>> x = sp.Symbol("x")
    >>> vectorise([x], [sp.exp(x) / (1 + sp.exp(x)), sp.Rational(1, 4)])([0, 800])
    array([[0.5 , 0.25],
           [1.  , 0.25]])
    """
    several = not isinstance(expr, sp.Basic)
    # Users' names never reach the source.
    plain = {argument: sp.Symbol(f"x{at}", real=True) for at, argument in enumerate(arguments)}
    outputs = [stable(part.xreplace(plain)) for part in ([expr] if isinstance(expr, sp.Basic) else expr)]
    if free := set().union(*(part.free_symbols for part in outputs)) - set(plain.values()):
        raise FormulaError(f"{min(map(str, free))!r} has no value. Give it one first.")
    steps, outputs = sp.cse(outputs, symbols=sp.numbered_symbols("v", real=True), order="none")
    printer = ArrayPrinter({"order": "none"})
    lines = [f"def formula({', '.join(symbol.name for symbol in plain.values())}):"]
    lines += [f"    {name} = {printer.doprint(value)}" for name, value in steps]
    lines += [f"    return [{', '.join(map(printer.doprint, outputs))}]"]
    scope: dict[str, Any] = {}
    exec("\n".join([*(f"import {module}" for module in printer.module_imports), *lines]), scope)

    def function(*values: Any) -> np.ndarray:
        arrays = [np.asarray(value, dtype=float) for value in values]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        with np.errstate(all="ignore"):  # branches that are not taken are computed too
            results = [np.broadcast_to(result, shape) for result in scope["formula"](*arrays)]
        return np.stack(results, axis=-1) if several else np.array(results[0], dtype=float)[()]

    return function
