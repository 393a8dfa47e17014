"""Expressions exactly as written.

SymPy rewrites what it builds: x/x becomes 1, an integral minus itself 0, and the modulus of an integral
is settled by quadrature. So a claim is read with evaluation off, and each part is evaluated only once
it is known to be defined.
"""

import itertools
from collections.abc import Callable, Collection, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanFunction

from symbcpd.errors import Error, FormulaError
from symbcpd.symbolic.constants import OpaqueConstant, guarded, opened, unevaluated
from symbcpd.symbolic.numbers import build
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import FormulaReader, parse
from symbcpd.symbolic.values import scalar
from symbcpd.symbolic.writing import write


class Unproved(Exception):
    """A step that does not go through. `condition`, if any, is what could not be shown."""

    def __init__(self, reason: str, condition: sp.Basic | None = None) -> None:
        super().__init__(reason)
        self.condition = condition

    @classmethod
    def for_want_of(cls, condition: sp.Basic) -> "Unproved":
        """The failure of a step that needs this condition."""
        return cls("it cannot show that", condition)

    def __str__(self) -> str:
        return self.args[0] + (f" {write(shown(self.condition))}" if self.condition is not None else "")


class _Ranged(sp.Expr):
    """One variable over one range, never evaluated. `args` are the body and (variable, lo, hi)."""

    is_commutative = True
    is_number = False  # or SymPy would call its quadrature to sort terms and to find signs
    template: str  # of its LaTeX

    def __new__(cls, body: sp.Expr, span: tuple[sp.Expr, ...]) -> "_Ranged":
        return sp.Expr.__new__(cls, body, sp.Tuple(*span))

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        body, (variable, lo, hi) = self.args
        return (body.free_symbols - {variable}) | lo.free_symbols | hi.free_symbols

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer._print(self.args[0])}, {printer._print(self.args[1])})"

    def _latex(self, printer: Any) -> str:
        body, x, lo, hi = map(printer._print, (self.args[0], *self.args[1]))
        body = rf"\left({body}\right)" if self.args[0].is_Add else body
        return self.template.format(body=body, x=x, lo=lo, hi=hi)


class Integral(_Ranged):
    template = r"\int_{{{lo}}}^{{{hi}}} {body}\, d{x}"


class Sum(_Ranged):
    template = r"\sum_{{{x}={lo}}}^{{{hi}}} {body}"


RANGED = (Integral, Sum)


class IsInteger(BooleanFunction):
    """The condition integer(n)."""

    def __new__(cls, value: sp.Expr) -> "IsInteger":
        return sp.Basic.__new__(cls, value)

    def _sympystr(self, printer: Any) -> str:
        return f"integer({printer._print(self.args[0])})"

    def _latex(self, printer: Any) -> str:
        return rf"{printer._print(self.args[0])} \in \mathbb{{Z}}"


def sealed(value: sp.Expr) -> sp.Expr:
    """`value` with its functions of constants made opaque, except exp and log of a fraction.

    SymPy would find their signs in floating point, and so take log(erf(40)) for zero.
    """
    value = guarded(value)
    if value.is_Function:
        is_plain = value.func in (sp.exp, sp.log) and value.args[0].is_Rational
        return OpaqueConstant(value) if value.is_number and not is_plain else value
    if value.is_Add or value.is_Mul:
        args = tuple(map(sealed, value.args))
        return value if args == value.args else value.func(*args)
    return value


class Enclosed(sp.Function):
    """Enclosed(step, lower, upper): the value that this step's quadrature put between these bounds."""

    is_number = False

    def _sympystr(self, printer: Any) -> str:
        """Decimals, rounded outwards to as many digits as the bounds have."""
        _, lower, upper = self.args
        digits = max(abs(end.p).bit_length() for end in (lower, upper)) // 3 + 1
        ends = ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
        return f"[{', '.join(str(Context(digits, way).divide(end.p, end.q)) for end, way in ends)}]"

    def _latex(self, printer: Any, exp: str = "") -> str:
        return rf"\text{{{self._sympystr(printer)}}}" + (f"^{{{exp}}}" if exp else "")


def relation(value: sp.Expr, mark: str, other: sp.Expr = sp.S.Zero) -> sp.Basic:
    """The unevaluated comparison `value mark other`."""
    return sp.Rel(value, other, mark, evaluate=False)


def negation(condition: sp.Basic) -> sp.Basic:
    return literal(sp.Not, condition) if not condition.is_Relational else condition.negated


def literal(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """`function(*args)` with nothing evaluated but arithmetic on plain fractions."""
    if function in (sp.Integral, sp.Sum):
        body = args[0]
        for span in args[1:]:
            body = (Integral if function is sp.Integral else Sum)(body, span)
        return body
    if function in (sp.Tuple, ExprCondPair, IsInteger, *RANGED):
        return sp.Basic.__new__(function, *args)
    if function is sp.Piecewise:
        return sp.Basic.__new__(function, *(literal(ExprCondPair, *pair.args) for pair in args))
    is_exact = function in (sp.Add, sp.Mul) or (function is sp.Pow and args[0] != 0 and args[1].is_Integer)
    if is_exact and all(part.is_Rational for part in args):
        return build(function, *args)
    if function is sp.Mul and args == (-1, sp.oo):
        return -sp.oo
    return unevaluated(function, *args)


def replaced(expr: sp.Basic, values: Mapping[sp.Symbol, sp.Expr]) -> sp.Basic:
    """`expr` with values for symbols that it does not bind, and still unevaluated."""
    if isinstance(expr, RANGED):
        touched = set(values).union(*(value.free_symbols for value in values.values()))
        if expr.args[1][0] in touched:
            raise Unproved(f"the variable {expr.args[1][0]} is already in use")
    if not expr.args:
        return values.get(expr, expr)
    args = tuple(replaced(part, values) for part in expr.args)
    return expr if args == expr.args else literal(expr.func, *args)


def shown(expr: sp.Basic) -> sp.Basic:
    """`expr` for people to read: its arithmetic is tidied, except where that would cancel a symbol."""
    return _bare(_tidied(expr))


def _bare(expr: sp.Basic) -> sp.Basic:
    """`expr` with its opaque constants unwrapped."""
    if isinstance(expr, OpaqueConstant):
        return _bare(expr.definition)
    return literal(expr.func, *map(_bare, expr.args)) if expr.has(OpaqueConstant) else expr


def _tidied(expr: sp.Basic) -> sp.Basic:
    """`expr` with its arithmetic evaluated, wherever no occurrence of a symbol is lost."""
    if not expr.args:
        return expr
    args = [_tidied(part) for part in expr.args]
    if expr.func in (sp.Add, sp.Mul, sp.Pow):
        try:
            tidy = build(expr.func, *args)
        except Error:
            return expr
        if tidy.is_Pow and tidy.exp == sp.S.Half and tidy.base.is_Pow and tidy.base.exp == 2:
            return sp.Abs(tidy.base.base, evaluate=False)
        if not tidy.has(sp.zoo, sp.nan, sp.I) and _mentions(tidy) >= sum(map(_mentions, args)):
            return tidy
    return literal(expr.func, *map(opened, args))


def _mentions(expr: sp.Basic) -> int:
    return 1 if expr.is_Symbol else sum(map(_mentions, expr.args))


def fresh(name: str, taken: Collection[sp.Symbol]) -> sp.Symbol:
    """A symbol of this name, numbered if need be, that is not taken."""
    names = itertools.chain([name], (f"{name}{number}" for number in itertools.count(1)))
    return next(symbol for symbol in map(sp.Symbol, names) if symbol not in taken)


def unshadowed(expr: sp.Basic, taken: frozenset[sp.Symbol]) -> sp.Basic:
    """`expr` with bound variables renamed, so that none has the name of another in scope."""
    if not expr.has(*RANGED):
        return expr
    if not isinstance(expr, RANGED):
        return literal(expr.func, *(unshadowed(part, taken) for part in expr.args))
    body, (variable, *ends) = expr.args
    name = fresh(variable.name, taken | expr.atoms(sp.Symbol)) if variable in taken else variable
    body = replaced(unshadowed(body, taken | {variable, name}), {variable: name})
    return expr.func(body, (name, *(unshadowed(end, taken | {name}) for end in ends)))


class _LiteralReader(FormulaReader):
    reads_claims = True

    def build(self, function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
        return literal(function, *args)

    def _call(self, tree: SyntaxTree) -> Any:
        if tree.text == "integer" and len(tree.parts) == 1:
            return IsInteger(scalar(self.value(tree.parts[0])))
        return super()._call(tree)

    def _index(self, tree: SyntaxTree) -> Any:
        found = super()._index(tree)
        if not isinstance(found, sp.Indexed):
            return found
        if not all(index.is_Integer for index in found.indices):
            raise FormulaError("an index in a claim is not a whole number. Give the entry a plain name.")
        return sp.Symbol(f"{found.base.name}[{', '.join(map(str, found.indices))}]")


def read(text: str) -> sp.Basic:
    """A formula or a condition, with nothing evaluated."""
    return parse(text, _LiteralReader)
