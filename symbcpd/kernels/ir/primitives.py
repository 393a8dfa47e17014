"""Formulas reduced to the few typed operations that every backend has.

A *plain* formula is a tree of `Apply` over entries, axes, `t`, `length` and numbers. SymPy never
rearranges it, each conversion between integers and reals is written out, and no index leaves its range.
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal

import sympy as sp
from sympy.core.symbol import Str

from symbcpd.errors import FormulaError
from symbcpd.kernels.ir.tensors import (
    Axis,
    Draw,
    Entry,
    Interned,
    Missing,
    Tensor,
    axes_of,
    length,
    symbols_of,
    t,
    where,
)
from symbcpd.kernels.special import is_routine
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.floats.operations import Held, IfNegative, IfSmall, for_floats
from symbcpd.symbolic.floats.special import Routine
from symbcpd.symbolic.functions import IN_C, entry_of

Kind = Literal["real", "integer", "truth"]

LIBRARY = (*IN_C, "pow", "sqrt")
"""Functions of reals, under their names in C."""

_TESTS = {"lt", "le", "eq", "ne", "isnan"}
_TO_REAL = {"real", "unit", "div", *LIBRARY}
_TO_INTEGER = {"integer", "clamp", "hash", "mod"}
_COMPARISONS = {"<": "lt", ">": "lt", "<=": "le", ">=": "le", "==": "eq", "!=": "ne"}
_LARGEST_UNROLLED_POWER = 16
_LONGEST_CHAIN = 8
_ONE = sp.Float(1)


def result_kind(op: str, last_operand: Kind) -> Kind:
    """The type of an operation's result."""
    if op in _TESTS:
        return "truth"
    return "real" if op in _TO_REAL or is_routine(op) else "integer" if op in _TO_INTEGER else last_operand


class Apply(Interned, sp.Expr):
    """One operation: a function of `LIBRARY`; a routine of `special`;
    add, sub, mul, div, neg, abs, min, max, lt, le, eq, ne,
    isnan, and, or, not, where; or one of these.

    real(n), integer(x)   conversions; `integer` rounds toward zero, and gives -1 where it cannot
    clamp(n, last)        n if 0 <= n <= last, else last
    mod(n, m)             the remainder from 0 to m - 1, for a positive constant m
    exp_nonpositive(x)    exp(x), where x is not above 0; only native code has it
    in_row(n, entry)      the entry at step n, or at the last if there is none; only native code has it
    hash(state, n)        one round of the generator; unit(state) is its number between 0 and 1
    """

    op: str
    operands: tuple[sp.Basic, ...]
    kind: Kind
    is_commutative = True
    is_number = False

    def __new__(cls, op: str | Str, *operands: sp.Basic) -> "Apply":
        return cls.intern(op if isinstance(op, str) else op.name, *operands)

    @classmethod
    def _build(cls, op: str, *operands: sp.Basic) -> "Apply":
        term = super()._build(Str(op), *operands)
        term.op, term.operands, term.kind = op, operands, result_kind(op, kind_of(operands[-1]))
        term.symbols = frozenset().union(*map(symbols_of, operands))
        return term

    @property
    def is_call(self) -> bool:
        return self.op in LIBRARY or is_routine(self.op)

    @property
    def free_symbols(self) -> frozenset[sp.Symbol]:
        return self.symbols

    def _sympystr(self, printer: Any) -> str:
        return f"{self.op}({', '.join(map(printer._print, self.operands))})"


def kind_of(plain: sp.Basic) -> Kind:
    """The type of a plain formula."""
    if isinstance(plain, Apply):
        return plain.kind
    if isinstance(plain, Entry):
        return "integer" if plain.tensor.integer else "real"
    if plain is sp.true or plain is sp.false:
        return "truth"
    return "integer" if plain.is_Integer or plain.is_Symbol else "real"


def convert(plain: sp.Basic, kind: Kind) -> sp.Basic:
    """A plain formula converted to another type."""
    if kind_of(plain) == kind:
        return plain
    if kind == "truth":
        return Apply("ne", plain, convert(sp.S.Zero, kind_of(plain)))
    if kind_of(plain) == "truth":
        return Apply("where", plain, convert(sp.S.One, kind), convert(sp.S.Zero, kind))
    return sp.Float(float(plain)) if plain.is_Integer else Apply(kind, plain)


def is_fixed(expr: sp.Basic, shared: Set[Tensor]) -> bool:
    """Whether `expr` is the same at every step of every sequence."""
    return all(type(symbol) is Axis or symbol in shared for symbol in symbols_of(expr))


def substitute(plain: sp.Basic, changes: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """As `xreplace`, but a part that occurs many times is visited once."""
    done = dict(changes)

    def visit(part: sp.Basic) -> sp.Basic:
        if part not in done:
            args = tuple(map(visit, part.args))
            done[part] = part if args == part.args else part.func(*args)
        return done[part]

    return visit(plain)


class Reducer:
    """Makes formulas plain. They will be evaluated only from step `earliest` on.

    `shared` has the tensors that are the same for all steps and sequences.
    """

    def __init__(self, shared: Set[Tensor], earliest: int = 0) -> None:
        self._shared, self._earliest = shared, earliest
        self._done: dict[sp.Basic, sp.Basic] = {}

    def __call__(self, expr: sp.Basic) -> sp.Basic:
        if (plain := self._done.get(expr)) is None:
            plain = self._done[expr] = self._reduce(expr)
        return plain

    def place(self, entry: Entry) -> Entry:
        """The entry with plain indices that stay in range."""
        row = entry.args[1 : 1 + entry.tensor.rows]
        return Entry(entry.tensor, *row, *map(self._index, entry.index, entry.tensor.shape))

    def _index(self, index: sp.Expr, size: int) -> sp.Basic:
        if type(index) is Axis and index.size <= size:
            return index
        plain = convert(self(index), "integer")
        low, high = _bounds(plain)
        if 0 <= low <= high < size:
            return plain
        return sp.Integer(size - 1) if plain.is_Integer else Apply("clamp", plain, sp.Integer(size - 1))

    def _real(self, expr: sp.Basic) -> sp.Basic:
        return convert(self(expr), "real")

    def _truth(self, expr: sp.Basic) -> sp.Basic:
        return convert(self(expr), "truth")

    def _reduce(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, Apply) or expr.is_Symbol or expr is sp.true or expr is sp.false:
            return expr
        if isinstance(expr, Entry):
            return self._entry(expr)
        if isinstance(expr, sp.Expr) and expr.is_number and (number := _number(expr)) is not None:
            return number
        if expr.is_Add:
            return fold("add", [fold("add", list(map(self, each))) for each in self._in_groups(expr.args)])
        if expr.is_Mul:
            return self._product(expr.args)
        if expr.is_Pow:
            return self._product([expr]) if _is_divisor(expr) else self._power(*expr.args)
        if isinstance(expr, sp.Piecewise):
            branches = [(self._truth(condition), self(value)) for value, condition in expr.args]
            is_total = expr.args[-1][1] is sp.true
            return first_that_holds(branches if is_total else [*branches, (sp.true, sp.nan)])
        if isinstance(expr, sp.logic.boolalg.Boolean):
            return self._condition(expr)
        return self._function(expr)

    def _entry(self, entry: Entry) -> sp.Basic:
        """An entry of a tensor. One before the first step or after the last is missing."""
        place = self.place(entry)
        if not entry.tensor.rows or -self._earliest <= entry.shift <= 0:
            return place
        if entry.shift < 0:
            inside = Apply("le", sp.Integer(-entry.shift), t)
        else:
            inside = Apply("lt", Apply("add", t, sp.Integer(entry.shift)), length)
        return Apply("where", inside, place, sp.S.NegativeOne if entry.tensor.integer else sp.nan)

    def _in_groups(self, parts: Sequence[sp.Expr]) -> list[list[sp.Expr]]:
        """The parts that are fixed, that vary by step alone, and the rest, so that each can be hoisted."""
        groups: list[list[sp.Expr]] = [[], [], []]
        for part in parts:
            groups[0 if is_fixed(part, self._shared) else 1 + bool(axes_of(part))].append(part)
        return [group for group in groups if group]

    def _product(self, factors: Sequence[sp.Expr]) -> sp.Basic:
        if factors[0] is sp.S.NegativeOne:
            return Apply("neg", self._product(factors[1:]))
        result: list[sp.Basic] = []
        for group in self._in_groups(factors):
            above = result + [self(factor) for factor in group if not _is_divisor(factor)]
            below = [self._power(factor.base, -factor.exp) for factor in group if _is_divisor(factor)]
            product = fold("mul", above or [_ONE])
            for divisor in below:
                product = Apply("div", convert(product, "real"), divisor)
            result = [product]
        return result[0]

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> sp.Basic:
        x = self._real(base)
        if not (exponent.is_Rational and exponent.q <= 2 and 0 < exponent <= _LARGEST_UNROLLED_POWER):
            return Apply("pow", x, self._real(exponent))
        return fold("mul", [x] * int(exponent) + [Apply("sqrt", x)] * (exponent.q - 1))

    def _condition(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, sp.Ne) and isinstance(expr.lhs, Missing) and expr.rhs == 0:
            return self._missing(*expr.lhs.args)
        if expr.is_Relational:
            sides = _alike(self(expr.lhs), self(expr.rhs))
            return Apply(_COMPARISONS[expr.rel_op], *(sides[::-1] if ">" in expr.rel_op else sides))
        if isinstance(expr, sp.Not):
            return Apply("not", self._truth(expr.args[0]))
        if isinstance(expr, sp.And | sp.Or):
            return fold(type(expr).__name__.lower(), list(map(self._truth, expr.args)))
        return self(expr.to_nnf(simplify=False))

    def _missing(self, expr: sp.Expr) -> sp.Basic:
        value = self(expr)
        return Apply("isnan", value) if kind_of(value) == "real" else Apply("lt", value, sp.S.Zero)

    def _function(self, expr: sp.Expr) -> sp.Basic:
        if (entry := entry_of(expr)) and entry.c:
            return Apply(entry.c, *map(self._real, expr.args))
        if isinstance(expr, Routine):
            return Apply(expr.args[0], *map(self._real, expr.args[1:]))
        if isinstance(expr, sp.Min | sp.Max):
            return fold(type(expr).__name__.lower(), list(map(self, expr.args)))
        if isinstance(expr, sp.Abs):
            return Apply("abs", self(expr.args[0]))
        if isinstance(expr, IfNegative):
            x, value = map(self._real, expr.args)
            return Apply("where", Apply("lt", x, sp.Float(0)), value, _ONE)
        if isinstance(expr, IfSmall):
            size, limit, near, far = map(self._real, expr.args)
            limit = sp.Float(abs(float(limit))) if limit.is_Number else Apply("abs", limit)
            return Apply("where", Apply("lt", Apply("abs", size), limit), near, far)
        if isinstance(expr, Missing):
            return convert(self._missing(*expr.args), "integer")
        if isinstance(expr, Draw):
            state = sp.S.Zero
            for counter in expr.args:
                state = Apply("hash", state, convert(self(counter), "integer"))
            return Apply("unit", state)
        if isinstance(expr, sp.Mod) and expr.args[1].is_Integer and expr.args[1] > 0:
            dividend = self(expr.args[0])
            if kind_of(dividend) == "integer":
                return Apply("mod", dividend, expr.args[1])
        return self(_definition(expr))


def _definition(expr: sp.Expr) -> sp.Expr:
    """A function in terms of simpler ones."""
    if hasattr(expr, "definition"):
        return for_floats(expr)
    x = expr.args[0]
    if isinstance(expr, sp.Mod):
        return x - expr.args[1] * sp.floor(x / expr.args[1], evaluate=False)
    if isinstance(expr, sp.sign):
        return where(sp.Gt(x, 0, evaluate=False), 1, where(sp.Lt(x, 0, evaluate=False), -1, x))
    if isinstance(expr, sp.KroneckerDelta):
        return where(sp.Eq(*expr.args, evaluate=False), 1, 0)
    if isinstance(expr, sp.Heaviside):
        return where(sp.Gt(x, 0, evaluate=False), 1, where(sp.Lt(x, 0, evaluate=False), 0, expr.args[1]))
    if (entry := entry_of(expr)) and (formula := entry.in_floats or entry.definition):
        return formula(*expr.args)
    if entry and entry.split:
        factor, log = entry.split(*expr.args)
        return factor * sp.exp(Held(log))
    raise FormulaError(f"{type(expr).__name__} cannot be computed in a kernel. Write {expr} in other terms.")


def _number(expr: sp.Expr) -> sp.Expr | None:
    """A constant as a 64-bit integer or a float; None if SymPy cannot evaluate it."""
    if expr.is_Integer and abs(expr) < 2**63:
        return expr
    if not math.isnan(rounded := to_float(expr)):
        return sp.Float(rounded)
    value = expr.evalf(30)
    if value.is_Number:
        return sp.Float(float(value))
    return None if value.has(sp.Function) else sp.nan


def _is_divisor(factor: sp.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Rational and factor.exp < 0)


def _alike(a: sp.Basic, b: sp.Basic) -> tuple[sp.Basic, sp.Basic]:
    """Two operands converted to one type."""
    kind: Kind = "real" if "real" in (kind_of(a), kind_of(b)) else "integer"
    return convert(a, kind), convert(b, kind)


def fold(op: str, parts: Sequence[sp.Basic]) -> sp.Basic:
    """`op` of all parts as a balanced tree, so that a long sum is neither slow nor deep."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    a, b = fold(op, parts[:half]), fold(op, parts[half:])
    for first, second in ((a, b), (b, a)):
        if op == "add" and isinstance(second, Apply) and second.op == "neg":
            return Apply("sub", *_alike(first, *second.operands))
    return Apply(op, a, b) if op in ("and", "or") else Apply(op, *_alike(a, b))


def first_that_holds(branches: Sequence[tuple[sp.Basic, sp.Basic]]) -> sp.Basic:
    """The value of the first (condition, value) that holds, or else the last, as a shallow tree."""
    if len(branches) == 1:
        return branches[0][1]
    half = 1 if len(branches) <= _LONGEST_CHAIN else len(branches) // 2
    is_early = fold("or", [condition for condition, _ in branches[:half]])
    return Apply("where", is_early, *_alike(*map(first_that_holds, (branches[:half], branches[half:]))))


def _bounds(plain: sp.Basic) -> tuple[int, int]:
    """The least and greatest values of an integer formula, as far as they are evident."""
    if plain.is_Integer:
        return int(plain), int(plain)
    if isinstance(plain, Axis):
        return 0, plain.size - 1
    if isinstance(plain, Entry) and plain.tensor.content:
        return int(plain.tensor.values.min()), int(plain.tensor.values.max())
    if isinstance(plain, Apply) and plain.op == "mod":
        return 0, int(plain.operands[1]) - 1
    if isinstance(plain, Apply) and plain.op in ("add", "sub", "mul"):
        left, right = map(_bounds, plain.operands)
        corners = [{"add": a + b, "sub": a - b, "mul": a * b}[plain.op] for a in left for b in right]
        if max(map(abs, corners)) < 2**62:
            return min(corners), max(corners)
    return -(2**63), 2**63 - 1
