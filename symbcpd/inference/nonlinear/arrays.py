"""Arrays given by a function of their indices, which are written either entry by entry or as loops."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sympy as sp

from symbcpd.inference.kalman.views import counting
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, where
from symbcpd.kernels.ir.tensors import axes_of, axes_over, symbols_of

Style = Literal["scalars", "arrays", "loops"]
"""With "scalars" each entry is a statement, and zeros and ones cost nothing. With "loops" each array is one,
and the loop over pivots works in place. "arrays" unrolls that loop and overwrites nothing, for `adjoints`."""
Formula = Callable[..., Any]


@dataclass(frozen=True)
class Array:
    """`entry` takes indices, which are integers, axes or a loop's counter."""

    shape: tuple[int, ...]
    entry: Formula

    def __getitem__(self, index: Any) -> sp.Expr:
        return sp.S(self.entry(*index) if isinstance(index, tuple) else self.entry(index))

    def __len__(self) -> int:
        return self.shape[0]

    def part(self, *spans: range) -> "Array":
        def entry(*index: Any) -> sp.Expr:
            return self[tuple(at + span.start for at, span in zip(index, spans, strict=True))]

        return Array(tuple(map(len, spans)), entry)


def stored(tensor: Tensor, *lead: sp.Expr) -> Array:
    return Array(tensor.shape, lambda *index: tensor[(*lead, *index)])


def zeros(*shape: int) -> Array:
    return Array(shape, lambda *_: 0)


def identity(rows: int, columns: int) -> Array:
    return Array((rows, columns), lambda i, j: either(sp.Eq(i, j, evaluate=_are_numbers(i, j)), 1, 0))


def either(condition: sp.Basic, then: Any, otherwise: Any) -> sp.Expr:
    return sp.S(then) if then == otherwise else where(condition, then, otherwise)


def before(i: Any, j: Any) -> sp.Basic:
    """`i < j` for two indices, decided at once if they are numbers."""
    return sp.Lt(i, j, evaluate=_are_numbers(i, j))


def _are_numbers(*indices: Any) -> bool:
    return all(isinstance(each, int | sp.Integer) for each in indices)


def _is_entry(expr: sp.Expr) -> bool:
    """Whether it is an entry, or the negative of one."""
    return isinstance(expr.args[1] if expr.is_Mul and expr.args[:-1] == (-1,) else expr, Entry)


def joined(first: Array, second: Array, axis: int = 0) -> Array:
    """The two arrays end to end along `axis`."""
    size = first.shape[axis]
    if not (size and second.shape[axis]):
        return first if size else second

    def entry(*index: Any) -> sp.Expr:
        at = index[axis]
        shifted = (*index[:axis], at - size, *index[axis + 1 :])
        if _are_numbers(at):
            return first[index] if at < size else second[shifted]
        return either(less(at, size), first[index], second[shifted])

    return Array((*first.shape[:axis], size + second.shape[axis], *first.shape[axis + 1 :]), entry)


class Writer:
    """Writes statements into `block`, except that what parameters alone decide goes into `prelude`."""

    def __init__(self, style: Style, parameters: Sequence[Tensor], dtype: str, exact: bool) -> None:
        self.exact = exact
        """Whether a variance may be 0."""
        self.style, self.is_scalar = style, style == "scalars"
        self.prelude = Block()
        self.block = self.prelude.sibling()
        limits = np.finfo(dtype)
        self.roundoff, self.tiny = (sp.Float(float(each)) for each in (limits.eps, limits.tiny))
        self.fixed = set(parameters)
        self.section = ""
        """A heading for the statements that follow."""
        self.sections: dict[str, str] = {}
        """The heading under which each tensor was made, by its name."""
        self.eliminations: list[tuple[Array, Array]] = []
        """Each covariance that was factored, with its pivots."""
        self._names: Counter[str] = Counter()
        self._taken: set[str] = set()
        self._known: dict[sp.Expr, Entry] = {}
        self._is_looping = False

    def is_fixed(self, expr: sp.Basic) -> bool:
        return all(type(each) is Axis or each in self.fixed for each in symbols_of(expr))

    def _unique(self, name: str) -> str:
        """The name, with a number before its indices if it is taken: "gain 0", "gain2 0"."""
        stem, own = name.rstrip(" 0123456789") if " " in name and name.split()[-1].isdigit() else name, name
        while own in self._taken:
            self._names[name] += 1
            own = f"{stem}{self._names[name] + 1}{name[len(stem) :]}"
        self._taken.add(own)
        return own

    def tensor(self, name: str, shape: Sequence[int] = (), fixed: bool = False) -> Tensor:
        tensor = Tensor(self._unique(name), shape)
        if fixed:
            self.fixed.add(tensor)
        else:
            self.sections[tensor.name] = self.section
        return tensor

    def let(self, name: str, scope: tuple[Axis, ...], expr: sp.Expr) -> Entry:
        """A new tensor over `scope` with the sum of `expr` over its other axes."""
        is_fixed = self.block is self.prelude or (not self._is_looping and self.is_fixed(expr))
        out = self.tensor(name, [axis.size for axis in scope], is_fixed)[scope]
        return (self.prelude if is_fixed else self.block).set(out, expr, "sum")

    def scalar(self, name: str, expr: Any) -> sp.Expr:
        expr = sp.S(expr)
        is_plain = expr.is_number or (self.is_scalar and _is_entry(expr))
        if is_plain or expr in self._known:
            return self._known.get(expr, expr)
        found = self.let(name, (), expr)
        if found.tensor in self.fixed and self.is_scalar:
            self._known[expr] = found
        return found

    def total(self, name: str, count: int, term: Formula) -> sp.Expr:
        """The sum of `term(k)` for k below `count`."""
        return self.array(name, (), term, over=count)[()]

    def array(self, name: str, shape: Sequence[int], entry: Formula, over: int | None = None) -> Array:
        """Compute each entry. With `over`, `entry` takes a further index, and is summed over so many."""
        shape = tuple(shape)
        if self.is_scalar:
            table, stem = np.empty(shape, object), ""
            for index in np.ndindex(shape):
                value = entry(*index) if over is None else sp.Add(*(entry(*index, k) for k in range(over)))
                if not (stem or isinstance(value := sp.S(value), Entry) or value.is_number):
                    stem = self._unique(name) if shape else name
                table[index] = self.scalar(" ".join([stem, *map(str, index)]), value)
            return Array(shape, lambda *index: table[index])
        if 0 in shape:
            return zeros(*shape)
        scope, summed = axes_over(shape), () if over is None else (Axis("k", over),)
        expr = sp.S(entry(*scope, *summed))
        expr *= over if summed and summed[0] not in axes_of(expr) else 1
        return Array(shape, lambda *_: expr) if expr.is_number else stored(self.let(name, scope, expr).tensor)

    def product(self, name: str, left: Array, right: Array) -> Array:
        """A matrix times a matrix or a vector."""
        shape = len(left), *right.shape[1:]
        return self.array(name, shape, lambda i, *j: left[i, j[-1]] * right[(j[-1], *j[:-1])], len(right))

    def variable(self, name: str, array: Array) -> Array:
        """A copy that `changed` may overwrite."""
        if self.style != "loops":
            return self.array(name, array.shape, array.entry)
        tensor = self.tensor(name, array.shape, self.block is self.prelude)
        self.block.set(tensor[axes_over(array.shape)], array[axes_over(array.shape)])
        return stored(tensor)

    def changed(self, name: str, old: Array, entry: Formula) -> Array:
        """The next value of a `variable`."""
        if self.style != "loops":
            return self.array(name, old.shape, entry)
        self.block.set(old[axes_over(old.shape)], entry(*axes_over(old.shape)))
        return old

    def blank(self, name: str, *shape: int) -> Array:
        """An array whose entries are then `put`, each once."""
        if self.is_scalar:
            return Array(shape, _Table())
        return stored(self.tensor(name, shape, self.block is self.prelude))

    def put(self, array: Array, at: Any, value: Any) -> None:
        """Set one entry of a `blank` vector, or from an `Array` one column of a matrix."""
        if isinstance(table := array.entry, _Table):
            is_column = isinstance(value, Array)
            table |= {(i, at): value[i] for i in range(len(value))} if is_column else {(at,): value}
        elif isinstance(value, Array):
            self.block.set(array[(i := Axis("i", len(value))), at], value[i])
        else:
            self.block.set(array[at], value)

    def pivots(self, order: Sequence[int]) -> Iterator[Any]:
        """Each of `order`; or in the style "loops", where it must count from 0, a loop's counter."""
        if self.style != "loops" or len(order) == 1:
            yield from order
            return
        yield from self.loop("pivot", len(order))

    def loop(self, name: str, count: int) -> Iterator[sp.Expr]:
        """Gives its counter once, while the loop's body is being written."""
        outer, prelude, counter = self.block, self.prelude, self.block.new(name, (), integer=True)
        with counting(outer, counter, 0, count, count) as self.block:
            self._is_looping, self.prelude = True, self.block if outer is prelude else prelude
            yield counter
        self.block, self.prelude, self._is_looping = outer, prelude, False

    @contextmanager
    def branch(self, condition: sp.Basic) -> Iterator[None]:
        outer = self.block
        with outer.when(condition) as self.block:
            yield
        self.block = outer

    def for_formulas(self, formulas: Any) -> "Writer":
        """This writer; or if these formulas are fixed, one that writes everything into the prelude."""
        other = copy(self)
        other.block = self.prelude
        return other if all(map(self.is_fixed, np.ravel(formulas))) else self

    def listed(self, name: str, formulas: Any) -> Array:
        """Nested lists of formulas."""
        table = np.array(formulas, object)
        if self.is_scalar:
            return self.array(name, table.shape, lambda *index: table[index])
        return self.tabled(name, table)

    def tabled(self, name: str, formulas: Any) -> Array:
        """As `listed`, for any index. A parameter that stands whole among the formulas is not taken apart."""
        table = np.array(formulas, object)
        if all(each == table.flat[0] for each in table.flat):
            value = self.scalar(name, table.flat[0])
            return Array(table.shape, lambda *_: value)
        blocks = list(_whole_tensors(table))
        if blocks and blocks[0][0].shape == table.shape:
            return stored(blocks[0][0])
        writer, axes = self.for_formulas(table), axes_over(table.shape)
        tensor, value, table = self.tensor(name, table.shape, writer is not self), sp.S.Zero, table.copy()
        for source, corner in blocks:
            spans = [range(start, start + size) for start, size in zip(corner, source.shape, strict=True)]
            inside = (
                less(at.start - 1, axis) & less(axis, at.stop) for axis, at in zip(axes, spans, strict=True)
            )
            entry = source[tuple(axis - start for axis, start in zip(axes, corner, strict=True))]
            value, table[np.ix_(*spans)] = where(sp.And(*inside), entry, value), sp.S.Zero
        if blocks or 0 in table:
            writer.block.set(tensor[axes], value)
        for index in (each for each in np.ndindex(table.shape) if table[each] != 0):
            writer.block.set(tensor[index], table[index])
        return stored(tensor)


class _Table(dict[tuple[int, ...], sp.Expr]):
    def __call__(self, *index: int) -> sp.Expr:
        return self[index]


def _whole_tensors(table: np.ndarray) -> Iterator[tuple[Tensor, tuple[int, ...]]]:
    """Each tensor whose entries fill a block of the table in order, with that block's first index."""
    for corner, first in np.ndenumerate(table):
        if isinstance(first, Entry) and first.index == (0,) * table.ndim and not first.tensor.rows:
            tensor = first.tensor
            block = table[tuple(slice(at, at + size) for at, size in zip(corner, tensor.shape, strict=True))]
            if block.shape == tensor.shape and all(x == tensor[at] for at, x in np.ndenumerate(block)):
                yield tensor, corner
