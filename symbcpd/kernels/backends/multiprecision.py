"""An interpreter in MPFR floats of any precision, for one sequence.

Each statement is compiled once to a closure, which computes all its entries in NumPy object arrays.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import gmpy2
import numpy as np
import sympy as sp
from flint import arb

from symbcpd.kernels.backends.numpy_helpers import HELPERS
from symbcpd.kernels.ir.derivatives import generalised
from symbcpd.kernels.ir.primitives import Apply, Reducer, convert, kind_of
from symbcpd.kernels.ir.program import (
    Axis,
    Entry,
    Let,
    Program,
    Scan,
    Statement,
    Tensor,
    When,
    While,
    length,
    read_before_written,
    t,
    written,
)
from symbcpd.kernels.ir.tensors import axes_of
from symbcpd.symbolic.balls import enclose, precision
from symbcpd.symbolic.floats.special import ByRoutine, Slope
from symbcpd.symbolic.functions import IN_C, entry_of

_CONSTANT_DIGITS = 700  # of an irrational number that is written in a formula


def _each(function: Callable[..., Any], dtype: type = object, arity: int = 1) -> Callable[..., np.ndarray]:
    elementwise = np.frompyfunc(function, arity, 1)
    return lambda *arrays: np.asarray(elementwise(*arrays), dtype)


def _by_arb(call: sp.Expr, symbols: Sequence[sp.Symbol], *numbers: Any) -> Any:
    """A call that MPFR has no function for, where its symbols are these numbers, at gmpy2's precision."""
    if not all(map(gmpy2.is_finite, numbers)):
        return gmpy2.nan()
    return _enclosed(call, tuple(symbols), numbers, gmpy2.get_context().precision)


@lru_cache(maxsize=256)  # a call in parameters alone is the same at every step
def _enclosed(call: sp.Expr, symbols: tuple[sp.Symbol, ...], numbers: tuple[Any, ...], bits: int) -> Any:
    parts = [gmpy2.mpfr(x).as_mantissa_exp() for x in numbers]
    for multiple in (2, 8, 32):
        with precision(multiple * bits):
            ball = enclose(call, dict(zip(symbols, (arb((int(m), int(e))) for m, e in parts), strict=True)))
        if ball.is_finite() and (ball.rel_accuracy_bits() >= bits or ball.rad() < arb(2) ** (-24 * bits)):
            mantissa, exponent = map(int, ball.mid().man_exp())
            return gmpy2.mpfr(mantissa) * gmpy2.exp2(exponent)
    return gmpy2.nan()


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "pow", "mod")},
    **{op: getattr(operator, op) for op in ("lt", "le", "eq", "ne")},
    **{op: getattr(np, f"logical_{op}") for op in ("and", "or", "not")},
    **{op: _each(entry.mpfr or getattr(gmpy2, op), arity=entry.arity) for op, entry in IN_C.items()},
    "hash": HELPERS["hash"],
    "unit": lambda state: _each(gmpy2.mpfr)(HELPERS["unit"](state)),
    "div": operator.truediv,
    "sqrt": _each(gmpy2.sqrt),
    "isnan": _each(gmpy2.is_nan, bool),
    "real": _each(lambda x: gmpy2.mpfr(int(x))),
    "integer": _each(lambda x: int(gmpy2.trunc(x)) if abs(x) < 2**63 else -1, np.int64),
    "clamp": HELPERS["clamp"],
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
}


class Precise:
    """A program, made ready once for each precision that it is run in."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._tensors = {each.name: each for each in program.tensors}
        self._plain = _Unrounded(frozenset())
        self._closures: dict[int, Closure] = {}

    def __call__(self, given: Mapping[Tensor, np.ndarray], rows: int, bits: int) -> dict[str, np.ndarray]:
        """Its outputs by name, as gmpy2's floats. `given` has exact values for its parameters and inputs.

        A Python float means its shortest decimal.
        """
        with gmpy2.context(precision=bits), np.errstate(all="ignore"):
            if bits not in self._closures:
                self._closures[bits] = self._block(self.program.statements)
            memory, converted = _Memory(self._tensors, rows), _each(to_mpfr)
            for each, array in given.items():
                memory[each.name] = np.array(array) if each.integer else converted(np.asarray(array, object))
            self._closures[bits](memory)
            return {each.name: memory[each.name] for each in self.program.outputs}

    def _block(self, body: Sequence[Statement]) -> "Closure":
        steps = list(map(self._statement, body))

        def run(memory: _Memory) -> None:
            for step in steps:
                step(memory)

        return run

    def _statement(self, statement: Statement) -> "Closure":
        if isinstance(statement, Let):
            return self._assignment(statement)
        if isinstance(statement, While) and statement.in_floats:
            return _in_floats(statement)
        body = self._block(statement.body)
        if isinstance(statement, Scan):
            first, direction = list(map(self._block, statement.first)), -1 if statement.reverse else 1

            def scan(memory: _Memory) -> None:
                for row in range(memory.rows)[::direction]:
                    memory.row = row
                    (first[row] if row < len(first) else body)(memory)

            return scan
        holds = _formula(self._plain(statement.condition), axes_of(statement.condition))
        limit = 1 if isinstance(statement, When) else statement.limit

        def repeat(memory: _Memory) -> None:
            for _ in range(limit):
                if not np.count_nonzero(holds(memory)):
                    break
                body(memory)

        return repeat

    def _assignment(self, let: Let) -> "Closure":
        axes, plain, tensor = let.axes, self._plain(let.expr), let.out.tensor.name
        is_position = let.op in ("argmax", "argmin")
        formula = _formula(plain if is_position else convert(plain, kind_of(let.out)), axes)
        place, shape = _place(self._plain.place(let.out), let.kept), tuple(axis.size for axis in axes)
        flat, reduction = (*shape[: len(let.kept)], -1), let.reduced and getattr(np.ndarray, str(let.op))

        def assign(memory: _Memory) -> None:
            value = formula(memory)
            if reduction:
                value = np.asarray(value)
                terms = value if value.shape == shape else np.broadcast_to(value, shape)
                value = reduction(terms.reshape(flat), -1)
            memory[tensor][place(memory)] = value[()] if type(value) is np.ndarray else value

        return assign


class _Memory(dict[str, np.ndarray]):
    """The tensors' arrays by name, each made when it is first used."""

    def __init__(self, tensors: Mapping[str, Tensor], rows: int) -> None:
        self._tensors, self.rows, self.row = tensors, rows, 0

    def __missing__(self, name: str) -> np.ndarray:
        tensor = self._tensors[name]
        shape, marker = (self.rows,) * tensor.rows + tensor.shape, -1 if tensor.integer else gmpy2.nan()
        self[name] = tensor.values if tensor.content else np.full(shape, marker)
        return self[name]


_NOTHING = _Memory({}, 0)
Closure = Callable[[_Memory], Any]


def _in_floats(loop: While) -> Closure:
    """The loop, as a program of its own in doubles."""
    from symbcpd.kernels.runners import prepare

    inputs = sorted(read_before_written([loop]), key=lambda each: each.name)
    outputs = sorted(written([loop]).intersection(inputs), key=lambda each: each.name)
    run = prepare(Program(inputs=inputs, body=[loop], outputs=outputs), tiered=True).bind({})

    def apply(memory: _Memory) -> None:
        found = run({each.name: memory[each.name].astype(each.dtype)[None] for each in inputs}, [1])
        memory.update({name: _each(gmpy2.mpfr)(values[0]) for name, values in found.items()})

    return apply


def to_mpfr(value: Any) -> Any:
    if isinstance(value, float):
        return gmpy2.mpfr(str(value))
    if isinstance(value, sp.Rational):
        value = gmpy2.mpq(value.p, value.q)
    elif isinstance(value, sp.Basic):
        digits = gmpy2.get_context().precision // 3
        return gmpy2.mpfr(str(sp.N(value, digits)).replace("oo", "inf"))
    return gmpy2.mpfr(value if isinstance(value, gmpy2.mpfr) else gmpy2.mpq(value))


class _Unrounded(Reducer):
    """A `Reducer` that does not round constants to doubles, nor use forms that suit only doubles."""

    def _reduce(self, expr: sp.Basic) -> sp.Basic:
        if getattr(expr, "keeps_numbers", False):
            return self(expr.args[0])
        if hasattr(type(expr), "in_high_precision"):
            return self(expr.in_high_precision)
        is_special = (entry := entry_of(expr)) and (entry.in_floats or (entry.split and not entry.definition))
        if (is_special or isinstance(expr, ByRoutine | Slope)) and not expr.is_number:
            return self._in_balls(expr)
        plain = super()._reduce(expr)
        return sp.N(expr, _CONSTANT_DIGITS) if plain.is_Float and getattr(expr, "is_number", False) else plain

    def _in_balls(self, call: sp.Expr) -> Apply:
        """A new operation that encloses the call, given the values of its arguments."""
        general, arguments = generalised(call)
        op = str(general)
        _OPERATIONS[op] = _each(partial(_by_arb, general, list(arguments)), arity=len(arguments))
        return Apply(op, *(convert(self(part), "real") for part in arguments.values()))


def _is_constant(plain: sp.Basic) -> bool:
    return all(isinstance(symbol, Axis) for symbol in plain.free_symbols)


def _formula(plain: sp.Basic, axes: Sequence[Axis]) -> Closure:
    """A closure that computes the formula, with a dimension for each of `axes`."""
    if isinstance(plain, Entry):
        tensor, place = plain.tensor.name, _place(plain, axes)
        return lambda memory: memory[tensor][place(memory)]
    if plain in (t, length):
        return operator.attrgetter("row" if plain == t else "rows")
    if isinstance(plain, Apply):
        operation, operands = _OPERATIONS[plain.op], [_formula(each, axes) for each in plain.operands]
        if not _is_constant(plain):
            return _applied(operation, *operands)
        value = operation(*(each(_NOTHING) for each in operands))
    elif isinstance(plain, Axis):
        value = np.indices([axis.size for axis in axes], sparse=True)[axes.index(plain)]
    elif kind_of(plain) == "real":
        value = to_mpfr(plain)
    else:
        value = int(plain) if plain.is_Integer else bool(plain)
    return lambda _: value


def _applied(operation: Callable[..., Any], first: Closure, *others: Closure) -> Closure:
    """A closure that applies `operation`. `where` skips a side if it can."""
    if not others:
        return lambda memory: operation(first(memory))
    second, third = others[0], others[-1]
    if len(others) == 1:
        return lambda memory: operation(first(memory), second(memory))
    if operation is not np.where:
        return lambda memory: operation(first(memory), *(each(memory) for each in others))

    def choice(memory: _Memory) -> Any:
        condition = first(memory)
        if isinstance(condition, np.ndarray):
            return operation(condition, second(memory), third(memory))
        return (second if condition else third)(memory)

    return choice


def _place(entry: Entry, axes: Sequence[Axis]) -> Closure:
    """A closure that computes the entry's subscript."""
    indices = [_formula(index, axes) for index in entry.index]
    if not entry.tensor.rows and all(map(_is_constant, entry.index)):
        subscript = tuple(each(_NOTHING) for each in indices)
        return lambda _: subscript
    if entry.tensor.rows:
        shift = entry.shift
        indices.insert(0, lambda memory: min(max(memory.row + shift, 0), memory.rows - 1))
    return lambda memory: tuple([each(memory) for each in indices])
