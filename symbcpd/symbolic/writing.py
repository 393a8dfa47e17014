"""SymPy as text of the formula language, which reads back as the same expression."""

from collections.abc import Container, Mapping
from decimal import Decimal
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

from symbcpd.errors import FormulaError
from symbcpd.symbolic.numbers import decimal, real_values
from symbcpd.symbolic.reader import CONSTANTS


def write(expr: sp.Basic, names: Mapping[sp.Basic, str] | None = None) -> str:
    """The text of `expr`, with `names` for any symbols that are not to go by their own.

    >>> write(sp.Eq(sp.E * sp.Symbol("heart rate") ** 2, 0.3, evaluate=False))
    'exp(1)*`heart rate`**2 == 0.3'
    """
    with real_values():  # SymPy evaluates the terms, to put them in order
        return Writer(names).doprint(expr)


def name_of(symbol: sp.Basic) -> str:
    """A symbol's name; a Dummy's has its serial number too."""
    return f"{symbol.name}_{symbol.dummy_index}" if isinstance(symbol, sp.Dummy) else symbol.name


def quoted(name: str) -> str:
    """A name as a formula spells it."""
    if name.isidentifier() and name not in (*CONSTANTS, "π", "True", "False", "true", "false"):
        return name
    if "`" in name or not name:
        raise FormulaError(f"the name {name!r} cannot stand in a formula. Rename it without backquotes.")
    return f"`{name}`"


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores after it as it takes to differ from those taken."""
    while name in taken:
        name += "_"
    return name


def _digits(whole: int) -> str:
    return f"{Decimal(whole):f}"  # str() refuses integers of more than 4,300 digits


class TolerantOrder(Printer):
    """SymPy orders terms by their values in floats. Where those divide by a false 0, they stay unordered."""

    def doprint(self, expr: Any) -> str:
        try:
            return super().doprint(expr)
        except ZeroDivisionError:
            self._settings["order"] = "none"
            return super().doprint(expr)


class Writer(TolerantOrder, StrPrinter):
    """SymPy's plain printer, changed wherever the formula language differs from Python."""

    def __init__(self, names: Mapping[sp.Basic, str] | None = None) -> None:
        super().__init__()
        self.names = names or {}

    def _print_Symbol(self, expr: sp.Symbol) -> str:
        symbol = expr.label if isinstance(expr, sp.IndexedBase | sp.Idx) else expr
        return quoted(self.names.get(symbol) or name_of(symbol))

    _print_MatrixSymbol = _print_Dummy = _print_Symbol

    def _print_Rational(self, expr: sp.Rational) -> str:
        return _digits(expr.p) + (f"/{_digits(expr.q)}" if expr.q != 1 else "")

    _print_Integer = _print_Rational

    def _print_Float(self, expr: sp.Float) -> str:
        return str(decimal(expr))

    def _print_Exp1(self, expr: sp.Expr) -> str:
        return "exp(1)"

    def _print_Catalan(self, expr: sp.Expr) -> str:
        return "((polygamma(1, 1/4) - pi**2)/8)"

    def _print_GoldenRatio(self, expr: sp.Expr) -> str:
        return f"({self._print(sp.expand_func(expr))})"

    _print_TribonacciConstant = _print_GoldenRatio

    def _print_catalan(self, expr: sp.Expr) -> str:
        return f"({self._print(expr.rewrite(sp.catalan, sp.gamma))})"

    def _print_Relational(self, expr: sp.Rel) -> str:
        return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"

    def _print_Limit(self, expr: sp.Limit) -> str:
        return f"Limit({self.stringify(expr.args[:3], ', ')}, '{expr.args[3]}')"

    def _print_Function(self, expr: sp.Function) -> str:
        """An operation on arrays of symbolic size is held as an undefined function."""
        if (name := expr.func.__name__) not in ("MatMul", "Transpose", "Index"):
            return super()._print_Function(expr)
        first, *rest = (self.parenthesize(part, PRECEDENCE["Pow"]) for part in expr.args)
        if name == "MatMul":
            return f"({first} @ {rest[0]})"
        return f"{first}.T" if name == "Transpose" else f"{first}[{', '.join(rest)}]"

    def _print_ITE(self, expr: sp.ITE) -> str:
        return f"({self._print(expr.to_nnf(simplify=False))})"

    def _print_Heaviside(self, expr: sp.Expr) -> str:
        return self._print(expr.rewrite(sp.Piecewise))

    def _print_KroneckerDelta(self, expr: sp.Expr) -> str:
        return f"({self._print(sp.Eq(*expr.args, evaluate=False))})"

    def _print_MatrixBase(self, expr: sp.MatrixBase) -> str:
        rows = [f"[{self.stringify(row, ', ')}]" for row in expr.tolist()]
        return f"[{self.stringify(list(expr), ', ')}]" if expr.cols == 1 else f"[{', '.join(rows)}]"

    def _print_MatMul(self, expr: sp.MatMul) -> str:
        factor, matrices = expr.as_coeff_matrices()
        product = " @ ".join(f"({self._print(matrix)})" for matrix in matrices)
        return f"{self.parenthesize(factor, PRECEDENCE['Mul'])}*({product})"

    def _not_real(self, expr: sp.Expr) -> str:
        raise FormulaError(
            f"it holds {expr}, which is not a real number. For a variable of that name, use a SymPy Symbol."
        )

    _print_ImaginaryUnit = _print_NaN = _print_ComplexInfinity = _not_real

    def _print(self, expr: Any, **settings: Any) -> str:
        # These two print themselves, and would leave their names unquoted.
        if isinstance(expr, sp.Indexed):
            return f"{self._print(expr.base)}[{self.stringify(expr.indices, ', ')}]"
        if isinstance(expr, sp.IndexedBase | sp.Idx):
            return self._print_Symbol(expr)
        return super()._print(expr, **settings)
