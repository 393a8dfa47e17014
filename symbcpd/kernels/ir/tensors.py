"""The SymPy terms that array programs add to ordinary formulas: axes, tensors and their entries."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from inspect import getattr_static
from math import prod
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray
from sympy.functions.elementary.piecewise import ExprCondPair

t = sp.Symbol("t", integer=True, nonnegative=True)
"""The step that a `Scan` is at, counted from 0 in each sequence."""

length = sp.Symbol("T", integer=True, nonnegative=True)
"""The number of steps in the sequence."""

_REMEMBERED = 2**14


class Interned(sp.Basic):
    """A term that is reused while its `key` is recent, so that what is known of it is worked out once.

    Passes look terms up all the time, and most comparisons then end at `is`.
    """

    key: tuple[Any, ...]
    symbols: frozenset[sp.Symbol]
    """The free symbols of a term that has parts."""

    @classmethod
    @lru_cache(maxsize=_REMEMBERED)
    def intern(cls, *key: Any) -> Any:
        term = cls._build(*key)
        term.key = key
        return term

    @classmethod
    def _build(cls, *key: Any) -> Any:
        return sp.Basic.__new__(cls, *key)

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.key

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.key == other.key)

    __hash__ = sp.Basic.__hash__


class Axis(Interned, sp.Symbol):
    """An index that runs over `range(size)`. Two axes are the same if their names and sizes are."""

    size: int

    def __new__(cls, name: str, size: int) -> "Axis":
        if size < 1:
            raise ValueError(f"axis {name!r} has size {size}")
        return cls.intern(name, int(size))

    @classmethod
    def _build(cls, name: str, size: int) -> "Axis":
        axis = sp.Symbol.__xnew__(cls, name, integer=True, nonnegative=True)
        axis.size = size
        return axis

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.key, {}


Scope = tuple[Axis, ...]
"""The axes of a table, in order."""
Sizes = Iterable[int]


class Tensor(Interned, sp.Symbol):
    """An array of float64, or of int64 if `integer`. Formulas use its entries: `x[i, 0]`, or `x[()]`.

    The name is any text, and is unique in a program. With `rows`, it has one row, an array of `shape`, for
    each step of a sequence, and an entry's first index is `t` plus a constant: `y[t]`, `alpha[t - 1, i]`.
    A step outside the sequence reads as missing.

    Any other index is an integer expression: a constant, an axis, `i + 1`, or another tensor's entry
    (a gather). An index out of range, such as the missing marker -1, stands for the last position, so
    one extra row at the end of a table serves missing data at no cost.
    """

    shape: tuple[int, ...]
    integer: bool
    rows: bool
    content: bytes
    dtype: np.dtype
    # Indexing would otherwise make Python and SymPy take a tensor for a sequence.
    __iter__ = None
    _iterable = False

    def __new__(
        cls, name: str, shape: Sizes = (), *, integer: bool = False, rows: bool = False, content: bytes = b""
    ) -> "Tensor":
        return cls.intern(name, tuple(map(int, shape)), bool(integer), bool(rows), content)

    @classmethod
    def _build(cls, name: str, shape: tuple[int, ...], integer: bool, rows: bool, content: bytes) -> "Tensor":
        tensor = sp.Symbol.__xnew__(cls, name)
        tensor.shape, tensor.integer, tensor.rows, tensor.content = shape, integer, rows, content
        tensor.dtype = np.dtype(np.int64 if integer else np.float64)
        if any(size < 1 for size in tensor.shape):
            raise ValueError(f"tensor {name!r} has shape {tensor.shape}")
        return tensor

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.name, self.shape), {"integer": self.integer, "rows": self.rows, "content": self.content}

    def __getitem__(self, index: Any) -> "Entry":
        return Entry(self, *(index if isinstance(index, tuple) else (index,)))

    def _sympystr(self, printer: Any) -> Any:
        # SymPy's printers go by class name, and have a `Tensor` of their own.
        return printer._print_Symbol(self)

    _latex = _pretty = _sympyrepr = _sympystr

    @property
    def size(self) -> int:
        """The number of entries (in one row, if it has rows)."""
        return prod(self.shape)

    @property
    def values(self) -> NDArray[np.int64]:
        """The entries of a `constant`."""
        return np.frombuffer(self.content, np.int64).reshape(self.shape)


WINDOW = Tensor("window", [2], integer=True)
"""An input for sequences that overlap: native code outputs only the steps with WINDOW[0] < t <= WINDOW[1]."""
SPARE_ROWS = 64
"""The other steps' outputs go to this many spare rows before the first, so that threads seldom share one."""


def constant(name: str, values: ArrayLike) -> Tensor:
    """An integer table that is part of the program's structure, such as a map from states to positions."""
    array = np.asarray(values, np.int64)
    return Tensor(name, array.shape, integer=True, content=array.tobytes())


class Entry(Interned, sp.Expr):
    """One entry of a tensor, made by indexing it. It may be infinite or missing."""

    tensor: Tensor
    index: tuple[sp.Expr, ...]
    """The indices, without the step."""
    is_commutative = True
    is_extended_real = True
    is_number = False
    _diff_wrt = True

    def __new__(cls, tensor: Tensor, *index: Any) -> "Entry":
        if len(index) != len(tensor.shape) + tensor.rows:
            raise ValueError(f"{tensor.name!r} takes {len(tensor.shape) + tensor.rows} indices, not {index}")
        return cls.intern(tensor, *map(term_of, index))

    @classmethod
    def _build(cls, tensor: Tensor, *index: sp.Expr) -> "Entry":
        entry = super()._build(tensor, *index)
        entry.tensor, entry.index = tensor, index[tensor.rows :]
        entry.symbols = frozenset([tensor]).union(*map(symbols_of, index))
        return entry

    @property
    def is_whole(self) -> bool:
        """Whether its indices are distinct axes that span a tensor without rows."""
        sizes = tuple(getattr(index, "size", None) for index in dict.fromkeys(self.index))
        return sizes == self.tensor.shape and not self.tensor.rows

    @property
    def shift(self) -> int:
        """The `k` of its step `t + k`."""
        return 0 if self.args[1] is t else int(self.args[1] - t)

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return set(self.symbols)  # SymPy's callers may change the set

    def _eval_is_integer(self) -> bool | None:
        return self.tensor.integer or None

    def _eval_derivative(self, other: sp.Expr) -> sp.Expr:
        return sp.S.One if other == self else sp.S.Zero

    def _sympystr(self, printer: Any) -> str:
        index = ", ".join(printer._print(each) for each in self.args[1:])
        return f"{self.tensor.name}[{index}]" if index else self.tensor.name


class Missing(sp.Function):
    """1 if the argument is the missing marker (NaN, or for an integer any negative number), else 0."""

    nargs = 1
    is_integer = True
    is_nonnegative = True


def missing(value: sp.Expr) -> sp.Basic:
    """The condition that `value` is missing. Any other comparison with NaN is false, except `Ne`."""
    return sp.Ne(Missing(value), 0, evaluate=False)


class Where(sp.Function):
    """A two-way `Piecewise` that SymPy leaves alone; its own attempts to simplify one can take minutes."""

    is_commutative = True
    is_extended_real = True

    @classmethod
    def eval(cls, condition: sp.Basic, then: sp.Expr, otherwise: sp.Expr) -> sp.Expr | None:
        return then if condition is sp.true else otherwise if condition is sp.false else None

    @property
    def definition(self) -> sp.Expr:
        condition, then, otherwise = self.args
        pairs = (sp.Basic.__new__(ExprCondPair, *pair) for pair in ((then, condition), (otherwise, sp.true)))
        return sp.Basic.__new__(sp.Piecewise, *pairs)

    def _eval_is_integer(self) -> bool | None:
        return all(side.is_integer for side in self.args[1:]) or None

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        derivatives = [side.diff(variable) for side in self.args[1:]]
        return sp.S.Zero if derivatives == [0, 0] else Where(self.args[0], *derivatives)


def where(condition: sp.Basic, then: Any, otherwise: Any) -> sp.Expr:
    """Both sides may be computed, but nothing of the side not taken, NaN included, reaches the result."""
    return Where(*map(term_of, (condition, then, otherwise)))


class Draw(sp.Function):
    """`Draw(key, counter, ...)`: a uniform number strictly between 0 and 1, hashed from integers.

    It is a pure function, the same on every backend, so two draws are independent exactly when their
    arguments differ: give each its own constant, and `t`, the axes and any attempt counter.
    Arguments that change least go first, since the hash of a common prefix is computed once.
    """

    is_positive = True

    def _eval_evalf(self, precision: int) -> None:
        return None

    @property
    def is_number(self) -> bool:
        return False


def axes_over(shape: Sizes) -> tuple[Axis, ...]:
    """An axis for each of these sizes: i, j, k, l, i4, ..."""
    return tuple(Axis("ijkl"[at] if at < 4 else f"i{at}", size) for at, size in enumerate(shape))


def whole(tensor: Tensor) -> Entry:
    """The entry that runs over all of a tensor without rows."""
    return tensor[axes_over(tensor.shape)]


def term_of(value: Any) -> sp.Basic:
    """A SymPy object or a number as the former; never text."""
    return value if isinstance(value, sp.Basic) else sp.sympify(value, strict=True)


def symbols_of(expr: sp.Basic) -> frozenset[sp.Symbol]:
    """As `free_symbols`, which SymPy would work out again for each part at each call."""
    return expr.symbols if isinstance(expr, Interned) and expr.args else _symbols_of(expr)


@lru_cache(maxsize=_REMEMBERED)
def _symbols_of(expr: sp.Basic) -> frozenset[sp.Symbol]:
    # On the class of a function, a plain look-up finds the `free_symbols` of SymPy's metaclass.
    if expr.args and getattr_static(expr, "free_symbols") is sp.Basic.free_symbols:
        return frozenset().union(*map(symbols_of, expr.args))
    return frozenset(expr.free_symbols)


def axes_of(expr: sp.Basic) -> tuple[Axis, ...]:
    """The axes that occur in `expr`, in order of name."""
    return _axes_among(symbols_of(expr))


@lru_cache(maxsize=_REMEMBERED)
def _axes_among(symbols: frozenset[sp.Symbol]) -> tuple[Axis, ...]:
    return tuple(sorted((each for each in symbols if type(each) is Axis), key=lambda axis: axis.key))


def tensors_of(expr: sp.Basic) -> set[Tensor]:
    return {symbol for symbol in symbols_of(expr) if type(symbol) is Tensor}


def parts_of(expr: sp.Basic) -> list[sp.Basic]:
    """Each distinct part of a formula, those in indices too, in a fixed order."""
    seen: dict[sp.Basic, None] = {}
    pending = [expr]
    while pending:
        if (part := pending.pop()) not in seen:
            seen[part] = None
            pending += part.args
    return list(seen)


def entries(expr: sp.Basic) -> list[Entry]:
    return [part for part in parts_of(expr) if isinstance(part, Entry)]


def count_of(axes: Iterable[Axis]) -> int:
    """The number of combinations of these axes' values."""
    return prod(axis.size for axis in axes)


def in_memory_order(axes: Sequence[Axis], expr: sp.Basic) -> tuple[Axis, ...]:
    """`axes`, with those of the largest tensor in `expr` last and in its order."""
    if len(axes) < 2:
        return tuple(axes)
    largest = max(entries(expr), key=lambda entry: (entry.tensor.size, entry.tensor.name), default=None)
    order = () if largest is None else largest.index
    return tuple(sorted(axes, key=lambda axis: order.index(axis) if axis in order else -1))
