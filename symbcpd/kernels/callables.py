"""SymPy formulas as vectorised NumPy functions, printed as the formulas of kernels are."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError
from symbcpd.kernels.backends.numpy import NumpyFormula, NumpyScope, indent, tuple_of
from symbcpd.kernels.ir.primitives import Apply, Reducer, convert
from symbcpd.kernels.ir.tensors import Tensor
from symbcpd.symbolic.floats.stable_forms import stable
from symbcpd.symbolic.functions import entry_of
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.totals import Total


class OverScalars(Reducer):
    """Takes each symbol for a tensor without axes."""

    def __init__(self, tensors: Mapping[sp.Basic, Tensor]) -> None:
        super().__init__(frozenset())
        self._tensors = tensors

    def _reduce(self, expr: sp.Basic) -> sp.Basic:
        return self._tensors[expr][()] if expr in self._tensors else super()._reduce(expr)


class _OverArrays(OverScalars):
    """Calls SciPy for those functions that C lacks and it has."""

    def _function(self, expr: sp.Expr) -> sp.Basic:
        if (entry := entry_of(expr)) and entry.numpy and not entry.c:
            return Apply(entry.numpy, *map(self._real, expr.args))
        return super()._function(expr)


def in_numpy(inputs: Iterable[Tensor], plain: Sequence[sp.Basic]) -> Callable[..., tuple[Any, ...]]:
    """A function that takes an array for each of these scalar tensors, and gives each formula's value."""
    scope = NumpyScope()
    head = f"def formula({', '.join(map(scope.name, inputs))}):"
    printer = NumpyFormula(scope, sp.Tuple(*plain))
    result = f"return {tuple_of(map(printer.source, plain))}"
    return scope.execute([head, *indent([*printer.assignments, result])])["formula"]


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
    symbols = [sp.Symbol(f"x{at}", real=True) for at in range(len(arguments))]
    renamed = dict(zip(arguments, symbols, strict=True))
    outputs = [stable(part.xreplace(renamed)) for part in ([expr] if isinstance(expr, sp.Basic) else expr)]
    if free := set().union(*(part.free_symbols for part in outputs)) - set(symbols):
        raise FormulaError(f"{min(map(str, free))!r} has no value. Give it one first.")
    if any(part.has(Total) for part in outputs):
        return _as_program(symbols, outputs, several)
    tensors = {symbol: Tensor(symbol.name) for symbol in symbols}
    plain = [convert(part, "real") for part in map(_OverArrays(tensors), outputs)]
    formula = in_numpy(tensors.values(), plain)

    def function(*values: Any) -> np.ndarray:
        arrays = [np.asarray(value, dtype=float) for value in values]
        shape = np.broadcast_shapes(*{array.shape for array in arrays})
        results = np.empty((*shape, len(plain)))
        with np.errstate(all="ignore"):  # branches that are not taken are computed too
            for at, result in enumerate(formula(*arrays)):
                results[..., at] = result
        return results if several else results[..., 0][()]

    return function


def _as_program(
    symbols: Sequence[sp.Symbol], outputs: Sequence[sp.Expr], several: bool
) -> Callable[..., np.ndarray]:
    """As `vectorise`, for formulas with integrals or sums, which need loops. Each point is one sequence."""
    from symbcpd.kernels.ir.builder import Block
    from symbcpd.kernels.ir.program import Program
    from symbcpd.kernels.runners import prepare

    block, inputs, found = Block(), [Tensor(each.name) for each in symbols], Tensor("found", [len(outputs)])
    entries = {symbol: tensor[()] for symbol, tensor in zip(symbols, inputs, strict=True)}
    whole = block.without_totals(sp.Tuple(*(substitute(each, entries) for each in outputs)))
    for at, part in enumerate(whole):
        block.set(found[at], part)
    run = prepare(Program(inputs=inputs, body=block.statements, outputs=[found]), tiered=True).bind({})

    def function(*values: Any) -> np.ndarray:
        shape = np.broadcast_shapes(*map(np.shape, values))
        given = {
            x.name: np.broadcast_to(each, shape).astype(float).ravel()
            for x, each in zip(inputs, values, strict=True)
        }
        results = run(given, [1] * math.prod(shape))[found.name].reshape(*shape, len(outputs))
        return results if several else results[..., 0][()]

    return function
