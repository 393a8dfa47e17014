"""Stand-ins for NumPy arrays that record the arithmetic done on them, so that a kernel can repeat it.

>>> x, block = Traced(Tensor("x")[()]), Block()
>>> written(block, [np.where(x < 0, x, np.exp(1 * x) * np.exp(x))]), str(*block.statements)
([where(lt(x, 0.0), x, mul(part1, part1))], 'part1 = exp(x)')
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.primitives import Apply, Reducer, convert, kind_of, substitute
from symbcpd.kernels.ir.tensors import Tensor
from symbcpd.symbolic.floats.operations import LogAddExp
from symbcpd.symbolic.floats.special import LogPhi
from symbcpd.symbolic.functions import FUNCTIONS

_PLACES = [Tensor(f"`operand{at}`")[()] for at in range(8)]


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """An array of floats or of truths: a primitive operation on `operands`, or a formula in their places.

    Its values are unknown, so `any` is true and `all` is false: code that looks at them to save work then
    takes its general path.
    """

    ndim = 1
    _serials = count()

    def __init__(self, operation: str | sp.Expr, *operands: Any) -> None:
        self.operation = operation
        self.operands: list[Traced] = list(map(_traced, operands))
        self.serial = next(self._serials)

    def any(self) -> bool:
        return True

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until its kernel runs")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        return _OPERATIONS[ufunc.__name__](*operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return _OPERATIONS[function.__name__](*operands)


def _traced(value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced(sp.Float(float(value)))


def traced_formula(symbols: Sequence[sp.Symbol], formula: sp.Expr, *values: Any) -> Traced:
    """The formula at these values of its symbols."""
    return Traced(formula.xreplace(dict(zip(symbols, _PLACES, strict=False))), *values)


def written(block: Block, values: Sequence[Any]) -> list[sp.Basic]:
    """The values' plain formulas, after a statement for each part that is needed more than once."""
    roots = list(map(_traced, values))
    needed, pending = {}, [*roots]
    while pending:
        if (each := pending.pop()).serial not in needed:
            needed[each.serial] = each
            pending += each.operands
    # Value numbering: equal operations on equal operands are one.
    numbers: dict[int, int] = {}
    steps: dict[tuple[Any, ...], int] = {}
    for serial, each in sorted(needed.items()):
        step = (each.operation, *(numbers[x.serial] for x in each.operands))
        numbers[serial] = steps.setdefault(step, len(steps))
    uses = Counter(numbers[each.serial] for each in roots)
    for operation, *operands in steps:  # A formula may repeat an operand, and a test cannot be stored.
        uses.update(operands * (1 if isinstance(operation, str) and operation not in _TESTS.values() else 2))
    terms: list[sp.Basic] = []
    for at, (operation, *operands) in enumerate(steps):
        given = [terms[each] for each in operands]
        if isinstance(operation, str):
            term = Apply(operation, *given)
        else:
            plain = convert(Reducer(frozenset())(operation), "real")
            term = substitute(plain, dict(zip(_PLACES, given, strict=False)))
        terms.append(block.name(term) if uses[at] > 1 and kind_of(term) == "real" else term)
    return [terms[numbers[each.serial]] for each in roots]


def _call(function: Callable[..., sp.Expr], *operands: Any) -> Traced:
    return Traced(function(*_PLACES[: len(operands)]), *operands)


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Traced) and bool(value == number)


def _commuting(op: str, identity: float, absorbing: float, a: Any, b: Any) -> Any:
    for one, other in ((a, b), (b, a)):
        if _is(one, identity) or _is(other, absorbing):
            return other if isinstance(other, Traced) else np.asarray(other)[()]
    return Traced(op, a, b)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Traced) or 2 * exponent % 1:
        return Traced("pow", base, exponent)
    return _call(lambda x: x ** sp.Rational(exponent), base) if exponent else 1.0


def _where(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Traced):
        return a if condition else b
    return a if a is b else Traced("where", condition, a, b)


def _extreme(is_before: np.ufunc, keeps_nan: bool, a: Any, b: Any) -> Any:
    """A minimum or a maximum. Those of a kernel may either keep or drop a NaN, so this is a choice."""
    if a is b:
        return a
    a, b = (a, b) if isinstance(b, Traced) == keeps_nan else (b, a)
    return _where(is_before(b, a) | np.isnan(b if keeps_nan else a), b, a)


def _hypot(a: Any, b: Any) -> Any:
    small, large = np.minimum(abs(a), abs(b)), np.maximum(abs(a), abs(b))
    return large * np.sqrt(1 + (small / large) ** 2)


_TESTS = {"less": "lt", "less_equal": "le", "equal": "eq", "isnan": "isnan"}
_PRIMITIVES = {
    "subtract": "sub",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "sqrt": "sqrt",
    **_TESTS,
    "invert": "not",
    **{entry.numpy.rpartition(".")[2]: entry.c for entry in FUNCTIONS.values() if entry.c},
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(Traced, op) for name, op in _PRIMITIVES.items()},
    "add": partial(_commuting, "add", 0, np.nan),
    "multiply": partial(_commuting, "mul", 1, 0),
    "bitwise_and": partial(_commuting, "and", True, False),
    "bitwise_or": partial(_commuting, "or", False, True),
    "greater": lambda a, b: Traced("lt", b, a),
    "greater_equal": lambda a, b: Traced("le", b, a),
    "power": _power,
    "where": _where,
    "minimum": partial(_extreme, np.less, True),
    "maximum": partial(_extreme, np.greater, True),
    "fmin": partial(_extreme, np.less, False),
    "fmax": partial(_extreme, np.greater, False),
    "clip": lambda x, lo, hi: np.minimum(np.maximum(x, lo), hi),
    "any": lambda _: True,
    "all": lambda _: False,
    "hypot": _hypot,
    "sign": partial(_call, sp.sign),
    "logaddexp": partial(_call, LogAddExp),
    "log_ndtr": partial(_call, LogPhi),
    "erfcx": partial(_call, FUNCTIONS["erfcx"].sympy),
    "psi": partial(_call, sp.digamma),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}
"""By NumPy's and SciPy's names."""
