"""Shorthand for writing array programs: views of tensors, unevaluated functions, and counted loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, While, where


@dataclass(frozen=True)
class View:
    """A tensor with its first indices fixed to `lead`; or, for reading only, a `window` of it."""

    tensor: Tensor
    lead: tuple[sp.Expr, ...] = ()
    window: tuple[range, ...] = ()

    def __getitem__(self, index: Any) -> Entry:
        index = index if isinstance(index, tuple) else (index,)
        if self.window:
            index = tuple(span.start + at for span, at in zip(self.window, index, strict=True))
        return self.tensor[(*self.lead, *index)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.window)) or self.tensor.shape[len(self.lead) - self.tensor.rows :]

    def at(self, *lead: sp.Expr) -> "View":
        return View(self.tensor, lead, self.window)

    def part(self, *window: range) -> "View":
        spans = zip(self.window or map(range, self.shape), window, strict=True)
        return View(self.tensor, self.lead, tuple(whole[part.start : part.stop] for whole, part in spans))

    @property
    def whole(self) -> Entry:
        return self[axes_for(self.shape)]


def axes(letters: str, *sizes: int) -> tuple[Axis, ...]:
    return tuple(Axis(letter, size) for letter, size in zip(letters, sizes, strict=True))


def differs(a: Any, b: Any) -> sp.Basic:
    return sp.Ne(a, b, evaluate=False)


def size_of(value: sp.Expr) -> sp.Expr:
    return sp.Abs(value, evaluate=False)


def larger(*values: Any) -> sp.Expr:
    return sp.Max(*values, evaluate=False)


def root(value: sp.Expr) -> sp.Expr:
    return sp.sqrt(value, evaluate=False)


def identity(i: sp.Expr, j: sp.Expr) -> sp.Expr:
    return where(equal(i, j), 1, 0)


@contextmanager
def counting(block: Block, counter: Any, start: Any, stop: Any, limit: int) -> Iterator[Block]:
    """Gives the body of a loop in which `counter` runs from `start` to before `stop`, at most `limit` times.

    With the number 0 in place of a tensor's entry as `counter`, there is no loop, and the body is `block`.
    """
    if counter == 0:
        yield block
        return
    body = block.sibling()
    yield body
    body.set(counter, counter + 1)
    block.set(counter, start)
    block.statements.append(While(less(counter, stop), body.statements, limit))


def axes_for(shape: Sequence[int]) -> tuple[Axis, ...]:
    """An axis for each dimension of a tensor of this shape."""
    return axes("xyz"[: len(shape)], *shape)
