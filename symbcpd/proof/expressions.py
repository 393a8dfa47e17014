"""Claims as SymPy objects, exactly as written, for display. SymPy itself would rewrite x/x as 1."""

import itertools
from collections.abc import Callable, Collection
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanFunction

from symbcpd.errors import Error, FormulaError
from symbcpd.proof.checker.reading import SIDES
from symbcpd.proof.checker.terms import Term
from symbcpd.symbolic.constants import OpaqueConstant, opened, unevaluated
from symbcpd.symbolic.functions import FUNCTIONS
from symbcpd.symbolic.numbers import build
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import FormulaReader, parse
from symbcpd.symbolic.values import scalar
from symbcpd.symbolic.writing import write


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


class Product(_Ranged):
    template = r"\prod_{{{x}={lo}}}^{{{hi}}} {body}"


RANGED = (Integral, Sum, Product)
_OWN = {sp.Integral: Integral, sp.Sum: Sum, sp.Product: Product}


class IsInteger(BooleanFunction):
    """The condition integer(n)."""

    def __new__(cls, value: sp.Expr) -> "IsInteger":
        return sp.Basic.__new__(cls, value)

    def _sympystr(self, printer: Any) -> str:
        return f"integer({printer._print(self.args[0])})"

    def _latex(self, printer: Any) -> str:
        return rf"{printer._print(self.args[0])} \in \mathbb{{Z}}"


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


def literal(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """`function(*args)` with nothing evaluated but arithmetic on plain fractions."""
    if function in _OWN:
        body = args[0]
        for span in args[1:]:
            body = _OWN[function](body, span)
        return body
    if function is sp.Derivative and args[-1].is_Symbol:
        args = (args[0], sp.Tuple(args[1], 1))
    if function in (sp.Tuple, ExprCondPair, IsInteger, sp.Limit, sp.Derivative, *RANGED):
        return sp.Basic.__new__(function, *args)
    if function is sp.Piecewise:
        return sp.Basic.__new__(function, *(literal(ExprCondPair, *pair.args) for pair in args))
    is_exact = function in (sp.Add, sp.Mul) or (function is sp.Pow and args[0] != 0 and args[1].is_Integer)
    if is_exact and all(part.is_Rational for part in args):
        return build(function, *args)
    if function is sp.Mul and args == (-1, sp.oo):
        return -sp.oo
    return unevaluated(function, *args)


def as_sympy(term: Term) -> sp.Basic:
    """One of the checker's terms, with nothing evaluated."""
    if term.is_number:
        return sp.Rational(int(term.number.p), int(term.number.q))
    if not term.args:
        return sp.Symbol(term.name) if term.name else _LEAVES[term.head]
    head, args = term.head, [as_sympy(part) for part in term.args]
    if term.is_relation:
        return relation(args[0], head, args[1])
    if head in ("Integral", "Sum", "Product") and len(args) == 4:
        args[1:] = [sp.Tuple(*args[1:])]
    elif head == "Piecewise":
        args = list(map(sp.Tuple, args[::2], args[1::2]))
    elif head == "hyper":
        return sp.hyper(args[1 : args[0] + 1], args[args[0] + 1 : -1], args[-1], evaluate=False)
    elif head == "lowerbeta":
        head, args = "betainc", [*args[:2], sp.S.Zero, args[2]]
    elif head == "Limit":
        args[3] = sp.Symbol(next(mark for mark, side in SIDES.items() if side == args[3]))
    elif head == "Derivative":
        plain = literal(sp.Derivative, *args[:2])
        return plain if args[1] == args[2] else sp.Subs(plain, *args[1:])
    elif head not in _HEADS and head not in FUNCTIONS:
        return sp.Function(head)(*args)
    return literal(
        _HEADS.get(head) or (FUNCTIONS[head].sympy if head in FUNCTIONS else getattr(sp, head)), *args
    )


def readable(term: Term) -> str:
    """A term's text, in SymPy's order of terms and factors."""
    return write(shown(as_sympy(term)))


_LEAVES = {
    "pi": sp.pi,
    "EulerGamma": sp.EulerGamma,
    "oo": sp.oo,
    "-oo": -sp.oo,
    "True": sp.true,
    "False": sp.false,
}
_HEADS = {name: getattr(sp, name) for name in ("Add", "Mul", "Pow", "And", "Or", "Not", "Max", "Min")}
_HEADS |= {"integer": IsInteger, "Enclosed": Enclosed, "List": sp.Tuple}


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
