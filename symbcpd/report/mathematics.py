"""Formulas as people read them: on one line of text, or in LaTeX with users' names kept as text."""

import re
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, greek_letters_set

from symbcpd.report.document import EquationLine, printable
from symbcpd.symbolic.writing import TolerantOrder, Writer

LATEX_MARKS = {"==": "=", "!=": r"\ne", "<": "<", "<=": r"\le", ">": ">", ">=": r"\ge", "+": "+", "-": "-"}
LATEX_MARKS |= {"*": r"\times", "/": r"\div"}
_LAGGED = re.compile(r"(.+?)\[(t(?:[-+]\d+)?)\]((?:\[\d+\])?)")
_NUMBERED = re.compile(r"([A-Za-z]+?)_?(\d+)")
_TWO_PI = sp.Dummy("(2*pi)", positive=True)
_MACROS = {mark: mark for mark in "#%&_{}$"} | {"\\": "backslash", "^": "wedge", "~": "sim"}
_MACROS |= {"<": "lt", ">": "gt", "|": "vert", "[": "lbrack", "]": "rbrack"}
_SPECIAL = {mark: rf"}}\{macro}\text{{" for mark, macro in _MACROS.items()} | {"`": "'"}


def _with_root_two_pi(product: sp.Mul) -> sp.Expr:
    """SymPy takes √(2π) apart into √2 √π; readers know it whole."""
    half = next((part.exp for part in product.args if part.is_Pow and part.base is sp.pi), sp.S.One)
    if sp.sqrt(2) not in product.args or not (half.is_Rational and half.q == 2):
        return product
    return product / (sp.sqrt(2) * sp.pi**half) * _TWO_PI**half * (sp.sqrt(2) / 2**half)


class _Readable(Writer):
    def _print_Mul(self, expr: sp.Mul) -> str:
        whole = _with_root_two_pi(expr)
        return super()._print_Mul(whole) if whole is expr else self._print(whole)

    def _print_Symbol(self, expr: sp.Symbol) -> str:
        return expr.name

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _print_MatMul(self, expr: sp.MatMul) -> str:
        return sp.StrPrinter._print_MatMul(self, expr)

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        return super()._print_Pow(expr, rational).replace("**", "^").replace("((2*pi))", "(2*pi)")

    def _not_real(self, expr: sp.Expr) -> str:
        return str(expr)

    _print_ImaginaryUnit = _print_NaN = _print_ComplexInfinity = _not_real


def plain(expr: sp.Basic) -> str:
    """A formula on one line of text.

    >>> plain(sp.Symbol("X[t-1]") ** 2 / 2)
    'X[t-1]^2/2'
    """
    return printable(_Readable().doprint(expr))


def number(value: sp.Expr) -> str:
    """A constant as its decimal where that is exact, and else as a short fraction or cut short.

    >>> number(sp.Rational(3, 10)), number(sp.Rational(1, 3))
    ('0.3', '1/3')
    """
    if not value.is_Rational or value.is_Integer or not 1e-300 < abs(value) < 1e300:
        return plain(value)
    if sp.Rational(shortest := repr(float(value))) == value:
        return shortest
    return plain(value) if value.q < 10**6 else f"{float(value):.12g}…"


def latex_text(text: str) -> str:
    r"""Any text, safe inside mathematics.

    >>> latex_text("a_b")
    '\\text{a}\\_\\text{b}'
    """
    escaped = "".join(_SPECIAL.get(character, character) for character in printable(text))
    return rf"\text{{{escaped}}}".replace(r"\text{}", "{}").removeprefix("{}").removesuffix("{}")


def _name(name: str) -> str:
    """A name in LaTeX, with its lag or number as a subscript."""
    if lagged := _LAGGED.fullmatch(name):
        return f"{{{_name(lagged[1])}}}_{{{lagged[2]}}}{lagged[3]}"
    if numbered := _NUMBERED.fullmatch(name):
        return f"{{{_name(numbered[1])}}}_{{{numbered[2]}}}"
    if name in greek_letters_set and name != "omicron":
        return "\\" + name
    return name if len(name) == 1 and name.isascii() and name.isalpha() else latex_text(name)


class _Latex(TolerantOrder, LatexPrinter):
    def _print_Mul(self, expr: sp.Mul) -> str:
        whole = _with_root_two_pi(expr)
        return super()._print_Mul(whole) if whole is expr else self._print(whole)

    def _print_Symbol(self, expr: sp.Symbol, style: str = "plain") -> str:
        return r"\left(2 \pi\right)" if expr is _TWO_PI else f"{{{_name(expr.name)}}}"

    def _print_Pow(self, expr: sp.Pow) -> str:
        return super()._print_Pow(expr).replace(r"\sqrt{\left(2 \pi\right)}", r"\sqrt{2 \pi}")

    _print_Dummy = _print_Symbol

    def _hprint_Function(self, name: str) -> str:
        return _name(name)

    def _print_Rational(self, expr: sp.Rational) -> str:
        top, _, bottom = plain(abs(expr)).partition("/")
        return "- " * (expr.p < 0) + (rf"\frac{{{top}}}{{{bottom}}}" if bottom else top)

    def _print_ExpBase(self, expr: Any, exp: str | None = None) -> str:
        power = self._print(expr.args[0])
        small = r"\frac" not in power and "^" not in power
        return self._do_exponent(f"e^{{{power}}}" if small else rf"\exp\left({power}\right)", exp)


@lru_cache(maxsize=4096)
def latex(expr: sp.Basic) -> str:
    r"""A formula in LaTeX.

    >>> latex(sp.Symbol("Rain[t-1]") * sp.Symbol("sigma"))
    '{{\\text{Rain}}_{t-1}}\\,{\\sigma}'
    >>> print(latex(1 / sp.sqrt(2 * sp.pi)), latex(1 / (1 + sp.pi)))
    \frac{1}{\sqrt{2 \pi}} \frac{1}{1 + \pi}
    """
    return _Latex({"mul_symbol": r"\,"}).doprint(expr)


def latex_line(line: EquationLine) -> tuple[str, str]:
    """A line of a chain in LaTeX: what stands before the place of alignment, and what after."""
    mark = r"\qquad {}" * (line.mark in ("+", "-", "*", "/")) + LATEX_MARKS.get(line.mark, "")
    return "" if line.left is None else latex(line.left), f"{mark} {latex(line.right)}".strip()


def latex_terms(expr: sp.Basic) -> list[str]:
    """As `latex`, in parts between which a line may break: a sum's terms, and an equation's sides."""
    if isinstance(expr, sp.Equality):
        return [*latex_terms(expr.lhs), "=", *latex_terms(expr.rhs)]
    if not expr.is_Add:
        return [latex(expr)]
    first, *rest = map(latex, expr.as_ordered_terms())
    return [first, *("{} " + ("" if term.startswith("-") else "+ ") + term for term in rest)]
