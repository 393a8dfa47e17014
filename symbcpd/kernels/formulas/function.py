"""Formulas as a function of numbers and arrays, which compiles what each kind of call needs."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.garbage import collection_paused
from symbcpd.kernels.callables import in_numpy
from symbcpd.kernels.formulas.layout import Arguments, Block, Layout, arranged
from symbcpd.kernels.formulas.plain import Formulas, PlainFormulas
from symbcpd.kernels.ir.arguments import allocate
from symbcpd.kernels.runners import can_compile
from symbcpd.progress import waiting

Code = Callable[[np.ndarray, int, Sequence[Any]], bool]
"""See `native.ArrayCode`."""

_FLOAT = np.dtype(float)
_MOST_COMPILED = 20_000  # operations; LLVM would take many seconds over more


class FlatFunction:
    """Takes one number or array for each variable, and gives the formulas or their Jacobian in a layout."""

    def __init__(
        self, formulas: Formulas, layout: Layout, names: Sequence[str], jacobian: bool = False
    ) -> None:
        self.formulas, self.layout, self.names, self.is_jacobian = formulas, layout, names, jacobian
        self.size = len(formulas.formulas) * (len(names) if jacobian else 1)
        self._codes: dict[tuple[bool, ...], Code] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatFunction, (self.formulas, self.layout, self.names, self.is_jacobian)

    def plain(self, careful: bool) -> PlainFormulas:
        return self.formulas.plain(careful, self.is_jacobian)

    @waiting("Compiling")
    @collection_paused()
    def at_points(self, arguments: Arguments, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """The same function, but quick for numbers. It passes any other call to `fallback`."""
        if not _compiles(self.plain(careful=False)):
            return fallback
        from symbcpd.kernels.formulas.builtin import builtin

        return builtin(self.plain(careful=False), arguments, self.layout, fallback)

    def __call__(self, values: Sequence[Any]) -> Any:
        inputs, shape, is_ready = list[Any](), None, True
        for value in values:
            if type(value) is not float:
                if type(value) is not np.ndarray or value.dtype is not _FLOAT:
                    value = as_floats(value, self.names[len(inputs)])
                shape = value.shape if shape is None else shape
                if value.shape != shape or value.size == 1 or not value.flags.carray:
                    shape, is_ready = common_shape(shape, value.shape), False
            inputs.append(value)
        shape = shape or ()
        out = allocate((self.size, *shape), _FLOAT)
        if out.size:
            inputs = inputs if is_ready else [_spread(each, shape) for each in inputs]
            self._fill(out, prod(shape), inputs, careful=False)
        if self.layout == 0 and shape:
            return out[0]
        return arranged(self.layout, out.__getitem__ if shape else out.item, partial(_block, out))

    def _fill(self, out: np.ndarray, count: int, inputs: Sequence[Any], careful: bool) -> None:
        key = (careful, *[type(each) is not float for each in inputs])
        if (code := self._codes.get(key)) is None:
            code = self._codes[key] = self._compiled(careful, key[1:])
        if code(out, count, inputs):
            rows = out.reshape(-1, count)
            again = np.flatnonzero(np.isnan(rows[0]))
            some = [each if type(each) is float else each.ravel()[again] for each in inputs]
            self._fill(found := np.empty((self.size, len(again))), len(again), some, careful=True)
            rows[:, again] = found

    @waiting("Compiling")
    @collection_paused()
    def _compiled(self, careful: bool, varies: Sequence[bool]) -> Code:
        if not _compiles(self.plain(careful=False)):
            return partial(_on_numpy, in_numpy(*self.plain(careful=True)[:2]))
        from symbcpd.kernels.formulas.native import ArrayCode

        return ArrayCode(self.plain(careful), varies)


def _compiles(formulas: PlainFormulas) -> bool:
    return can_compile() and len(formulas.operations()) <= _MOST_COMPILED


def _on_numpy(function: Callable[..., Any], out: np.ndarray, count: int, inputs: Sequence[Any]) -> bool:
    with np.errstate(all="ignore"):  # branches that are not taken are computed too
        for at, result in enumerate(function(*map(np.asarray, inputs))):
            out[at] = result
    return False


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(each)) for each in dict.fromkeys(shapes))
        raise DataError(
            f"the arguments' shapes {listed} do not broadcast together. Give them one shape."
        ) from None


def as_floats(value: Any, name: str) -> np.ndarray:
    """An argument as an array of floats; NaN where it is masked."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or (array.dtype == object and all(map(_is_real, array.flat))):
            floats = array.astype(float, copy=False)
            return np.where(value.mask, np.nan, floats) if type(value).__name__ == "MaskedArray" else floats
    except (TypeError, ValueError, OverflowError):
        pass
    raise DataError(f"argument {name!r}: {value!r:.80} is not real and numeric. Give real numbers.")


def _is_real(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str | bytes | complex)


def _spread(value: Any, shape: tuple[int, ...]) -> Any:
    """One number as a float, and else a contiguous array of this shape."""
    if type(value) is float:
        return value
    if value.size == 1:
        return value.item()
    if value.shape == shape and value.flags.c_contiguous and value.flags.aligned:
        return value
    return np.broadcast_to(value, shape).copy()


def _block(out: np.ndarray, block: Block) -> np.ndarray:
    array, count = (
        out[block.start : block.start + block.size].reshape(block.shape + out.shape[1:]),
        len(block.shape),
    )
    return array.transpose(*range(count, array.ndim), *range(count)) if block.lead else array
