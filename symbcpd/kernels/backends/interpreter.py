"""An interpreter over SymPy values: rationals stay exact, and symbols give formulas.

It works on the program as written, one entry at a time, and shares no rewriting with the other backends.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise, product
from operator import add, mul
from typing import Any

import numpy as np
import sympy as sp
from gmpy2 import mpq

from symbcpd.errors import FormulaError, LimitError
from symbcpd.kernels.ir.program import Let, Scan, Statement, When
from symbcpd.kernels.ir.tensors import Axis, Draw, Entry, Missing, Tensor, axes_of, count_of, length, t
from symbcpd.progress import tracked
from symbcpd.symbolic.balls import narrowest, sign
from symbcpd.symbolic.constants import vanishes
from symbcpd.symbolic.numbers import build

Arrays = dict[Tensor, np.ndarray]
Point = dict[sp.Symbol, int]

_BEST: dict[str, Callable[..., sp.Expr]] = {"max": sp.Max, "min": sp.Min}
_WORD = 2**64
_MANY_PRODUCTS = 256
_GAIN_IN_BULK = 20
_TREND = 7  # steps; a cost that has grown in each of so many goes on growing
_MOST_WORK = 2e6  # operations on small fractions, which take a minute or two


def to_exact(values: Any) -> np.ndarray:
    """An object array of SymPy values. A float means its shortest decimal."""

    def one(value: Any) -> sp.Expr:
        if isinstance(value, float | np.floating) and np.isfinite(value):
            return sp.Rational(repr(float(value)))
        return sp.sympify(value, strict=True)

    array = np.asarray(values, dtype=object)
    result = np.empty(array.shape, object)
    result.flat[:] = [one(value) for value in array.flat]
    return result


def interpret(body: Sequence[Statement], given: Arrays, rows: int, wanted: Iterable[Tensor]) -> Arrays:
    """Run `body` for `rows` steps, and give the `wanted` tensors. It may overwrite the `given` ones."""
    interpreter = _Interpreter(dict(given), rows)
    interpreter.run(body, {length: rows})
    return {tensor: interpreter.array(tensor) for tensor in wanted}


def _cost(let: Let, value: Any) -> float:
    """About how many operations on small fractions one on this value is worth."""
    if getattr(value, "is_Rational", False):
        return 1 + (value.q.bit_length() / 4000) ** 1.5
    per_term = 6 if let.reduced else 0.5  # a sum of products is multiplied out
    return per_term * len(value.args) if getattr(value, "is_Add", False) else 1


class _Interpreter:
    def __init__(self, arrays: Arrays, rows: int) -> None:
        self.arrays, self.rows, self.work = arrays, rows, 0.0

    def run(self, body: Sequence[Statement], at: Point) -> None:
        for statement in body:
            if isinstance(statement, Let):
                self.assign(statement, at)
            elif isinstance(statement, Scan):
                self.scan(statement, at)
            else:
                for _ in range(1 if isinstance(statement, When) else statement.limit):
                    if not self.may_hold(statement.condition, at):
                        break
                    self.run(statement.body, at)

    def scan(self, scan: Scan, at: Point) -> None:
        """Exact values grow, so the latest steps show the least that the rest will cost."""
        costs = [0.0]
        for row in tracked(range(self.rows)[:: -1 if scan.reverse else 1], "Exact steps", self.rows):
            before = self.work
            self.run(scan.first[row] if row < len(scan.first) else scan.body, {**at, t: row})
            costs.append(self.work - before)
            left, growth = self.rows + 1 - len(costs), min(b - a for a, b in pairwise(costs[-_TREND:]))
            mean = min(costs[-2:]) + max(growth, 0) * left / 2 * (len(costs) > _TREND)
            if mean * left > _MOST_WORK:
                raise LimitError(
                    f"exact arithmetic on {self.rows:,} steps is past the limit of work, as its formulas "
                    "and digits grow with each. Leave out exact=True, or pass a shorter series."
                )

    def may_hold(self, condition: sp.Basic, at: Point) -> bool:
        """Whether it holds anywhere. If symbols leave that open, it counts as true (see `When`)."""
        return any(self.value(condition, point) is not sp.false for point in _points(axes_of(condition), at))

    def array(self, tensor: Tensor) -> np.ndarray:
        if tensor not in self.arrays:
            unwritten = np.full((self.rows,) * tensor.rows + tensor.shape, _marker(tensor), object)
            self.arrays[tensor] = to_exact(tensor.values) if tensor.content else unwritten
        return self.arrays[tensor]

    def assign(self, let: Let, at: Point) -> None:
        if (whole := self.contraction(let, at)) is not None:
            self.array(let.out.tensor)[...] = whole
            self.work += count_of(let.axes) * _cost(let, np.ravel(whole)[0]) / _GAIN_IN_BULK
            return
        results = [(self.position(let.out, point), self.total(let, point)) for point in _points(let.kept, at)]
        array = self.array(let.out.tensor)
        self.work += count_of(let.reduced) * sum(_cost(let, value) for _, value in results)
        for position, value in results:
            array[position] = _integer(value) if let.out.tensor.integer else value

    def contraction(self, let: Let, at: Point) -> np.ndarray | None:
        """A large sum of products of rationals, on gmpy2's numbers; None for anything else.

        A function with the attribute `keeps_numbers` is the identity on numbers, and is skipped.
        """
        is_plain = let.op in ("sum", None) and let.fills and not let.out.tensor.integer
        if not is_plain or count_of(let.axes) < _MANY_PRODUCTS:
            return None
        expr = let.expr.args[0] if getattr(let.expr, "keeps_numbers", False) else let.expr
        tables = [self.table(factor, let.axes, at) for factor in sp.Mul.make_args(expr)]
        if not all(value.is_Rational for table in tables for value in table.flat):
            return None
        fractions = map(np.frompyfunc(lambda value: mpq(value.p, value.q), 1, 1), sorted(tables, key=np.size))
        sums = reduce(mul, fractions).sum(axis=tuple(range(len(let.kept), len(let.axes))))
        return np.frompyfunc(_rational, 1, 1)(sums)

    def table(self, expr: sp.Expr, axes: Sequence[Axis], at: Point) -> np.ndarray:
        """`expr` with a dimension for each of `axes`, of length 1 where it does not depend on that."""
        own = [axis for axis in axes if axis in axes_of(expr)]
        if isinstance(expr, Entry) and expr.is_whole:
            values = self.array(expr.tensor).transpose([expr.index.index(axis) for axis in own])
        else:
            values = np.fromiter((self.value(expr, point) for point in _points(own, at)), object)
        return values.reshape([axis.size if axis in own else 1 for axis in axes])

    def total(self, let: Let, at: Point) -> sp.Expr:
        if not let.op or not let.reduced:
            return self.value(let.expr, at)
        terms = [self.value(let.expr, point) for point in _points(let.reduced, at)]
        if let.op == "sum":
            return reduce(add, terms) if all(term.is_Number for term in terms) else sp.Add(*terms)
        best = _extreme(_BEST[let.op[-3:]], terms)
        if not let.op.startswith("arg"):
            return best
        if best not in terms:
            raise FormulaError(f"which of {terms} is best depends on their symbols. Give those values.")
        return sp.Integer(terms.index(best))

    def position(self, entry: Entry, at: Point) -> tuple[int, ...]:
        position = [at[t] + entry.shift] if entry.tensor.rows else []
        for index, size in zip(entry.index, entry.tensor.shape, strict=True):
            place = at[index] if isinstance(index, Axis) else int(_integer(self.value(index, at)))
            position.append(place if 0 <= place < size else size - 1)
        return tuple(position)

    def value(self, expr: sp.Basic, at: Point) -> sp.Basic:
        if isinstance(expr, Entry):
            position = self.position(expr, at)
            if expr.tensor.rows and not 0 <= position[0] < self.rows:
                return _marker(expr.tensor)
            return self.array(expr.tensor)[position]
        if not expr.args:
            return sp.Integer(at[expr]) if expr.is_Symbol else expr
        if isinstance(expr, sp.Piecewise):
            return self.choice(expr, at)
        if hasattr(expr, "definition"):
            return self.value(expr.definition, at)
        return _apply(expr, [self.value(arg, at) for arg in expr.args])

    def choice(self, expr: sp.Piecewise, at: Point) -> sp.Expr:
        open_branches = []
        for value, condition in expr.args:
            holds = self.value(condition, at)
            if holds is not sp.false:
                open_branches.append((self.value(value, at), holds))
            if holds is sp.true:
                break
        return sp.Piecewise(*open_branches) if open_branches else sp.nan


def _rational(value: Any) -> sp.Rational:
    return sp.Rational.from_coprime_ints(int(value.numerator), int(value.denominator))


def _apply(expr: sp.Basic, args: list[sp.Basic]) -> sp.Basic:
    """`expr`'s function of `args`, with the infinities and NaN that floats would give."""
    if expr.is_Add or expr.is_Mul:
        return reduce(add if expr.is_Add else mul, args)
    if isinstance(expr, Missing):
        negative = expr.args[0].is_integer and args[0].is_negative
        return sp.Integer(bool(args[0] is sp.nan or negative))
    if isinstance(expr, Draw):
        return _draw(args)
    if sp.nan in args:
        return sp.sympify(isinstance(expr, sp.Ne)) if expr.is_Relational else sp.nan
    if expr.is_Relational and (side := _order(*args)) is not None:
        return expr.func(side, 0)
    if isinstance(expr, sp.Max | sp.Min):
        return _extreme(expr.func, args)
    result = build(expr.func, *args) if expr.is_Pow or expr.is_Function else expr.func(*args)
    if result is sp.zoo:
        return -sp.oo if isinstance(expr, sp.log) or type(expr).__name__ == "log1p" else sp.oo
    if not isinstance(result, sp.Expr) or result.is_Number:
        return result
    return sp.nan if result.is_number and result.is_extended_real is False else result


def _extreme(best: Callable[..., sp.Expr], terms: list[sp.Expr]) -> sp.Expr:
    if sp.nan in terms:
        return sp.nan
    if all(term.is_Number for term in terms):
        return max(terms) if best is sp.Max else min(terms)
    kept, worse = [terms[0]], -1 if best is sp.Max else 1
    for term in terms[1:]:  # of equal constants, the first stays
        side = _order(kept[-1], term)
        kept = [*kept, term] if side is None else [*kept[:-1], term] if side == worse else kept
    return best(*kept)


def _order(first: sp.Basic, second: sp.Basic) -> int | None:
    """The sign of first - second, by Arb. None for two fractions, or for symbols or infinities."""
    if (first.is_Number and second.is_Number) or not (first.is_number and second.is_number):
        return None
    if not narrowest(diff := first - second).is_finite():
        return None
    if (side := sign(diff)) is None and not vanishes(diff):
        raise LimitError(f"it cannot be told whether {diff!s:.120} is zero. Simplify the model's constants.")
    return side or 0


def _draw(counters: Sequence[sp.Basic]) -> sp.Rational:
    state = 0
    for counter in counters:
        state = (state + (int(_integer(counter)) + 1) * 0x9E3779B97F4A7C15) % _WORD
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % _WORD
        state = (state ^ state >> 27) * 0x94D049BB133111EB % _WORD
        state ^= state >> 31
    return sp.Rational(2 * (state >> 12) + 1, 2**53)


def _integer(value: sp.Expr) -> sp.Expr:
    if value.is_Integer and -(2**63) <= value.p < 2**63:
        return value
    if not value.is_number:
        raise FormulaError(f"the whole number {value} depends on symbols. Give them values.")
    return sp.Integer(int(value)) if value.is_finite and abs(value) < 2**63 else sp.S.NegativeOne


def _marker(tensor: Tensor) -> sp.Expr:
    return sp.S.NegativeOne if tensor.integer else sp.nan


def _points(axes: Sequence[Axis], at: Point) -> Iterator[Point]:
    for values in product(*(range(axis.size) for axis in axes)):
        yield {**at, **dict(zip(axes, values, strict=True))}
