"""The one check of what callers hand to a program. Native code relies on it for every size."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbcpd.errors import DataError, LimitError
from symbcpd.kernels.ir.tensors import Tensor

Values = Mapping[str, Any]
Convert = Callable[[Tensor, Any], np.ndarray]

_LENGTHS = Tensor("lengths", integer=True)
_FEW = 100  # Python sums a short list faster than NumPy starts
_MOST_ROWS = 2**48


def is_machine(tensor: Tensor, values: Any) -> bool:
    """Whether `values` is an aligned, C-contiguous array of the tensor's type."""
    if type(values) is not np.ndarray or values.dtype is not tensor.dtype:
        return False
    flags = values.flags
    return flags.c_contiguous and flags.aligned


def to_machine(tensor: Tensor, values: Any) -> np.ndarray:
    """An array that native code can read: the caller's own if it already is one."""
    if is_machine(tensor, values):
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind not in ("biu" if tensor.integer and array.size else "biufO"):
            raise TypeError(f"it holds {array.dtype}")
        return np.require(array, tensor.dtype, ["C", "A"])
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "integers" if tensor.integer else "real numbers"
        raise DataError(f"{tensor.name!r} must be an array of {wanted}, but {error}.") from None


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise LimitError(
            f"this needs an array of {8 * prod(shape) / 2**30:.3g} GiB, and there is no room for it. "
            "Work on fewer steps at a time."
        ) from None


def read_parameters(tensors: Sequence[Tensor], values: Values, convert: Convert) -> list[np.ndarray]:
    """Each tensor's value, converted and checked for its shape."""
    return _shaped(tensors, values, convert, rows=0)


def read_inputs(
    tensors: Sequence[Tensor], values: Values, lengths: Any, convert: Convert
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """The arrays, the sequences' lengths, and their sum."""
    if lengths is None:
        given = (_lookup(tensor, values, convert) for tensor in tensors if tensor.rows)
        lengths = next(given, np.empty(0)).shape[:1] or [1]
    lengths = to_machine(_LENGTHS, lengths)
    rows = _total(lengths)
    return _shaped(tensors, values, convert, rows, len(lengths)), lengths, rows


def read_overlapping(
    tensors: Sequence[Tensor], values: Values, starts: Any, lengths: Any
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, int]:
    """The arrays, the sequences' first rows and lengths, and the number of rows up to the last one's end."""
    starts, lengths = to_machine(_LENGTHS, starts), to_machine(_LENGTHS, lengths)
    if starts.shape != lengths.shape or starts.min() < 0 or max(starts.max(), _total(lengths)) >= _MOST_ROWS:
        raise ValueError("each sequence needs a first row, from 0 up")
    rows = int((starts + lengths).max())
    return _shaped(tensors, values, to_machine, rows, len(lengths)), starts, lengths, rows


def _shaped(tensors: Sequence[Tensor], values: Values, convert: Convert, rows: int, *count: int) -> list:
    """The arrays, checked. One without rows has a first axis of `count` sequences, if that is given."""
    arrays = []
    for tensor in tensors:
        array = _lookup(tensor, values, convert)
        if array.shape != (shape := ((rows,) if tensor.rows else count) + tensor.shape):
            raise DataError(f"{tensor.name!r} has shape {array.shape}. Give it shape {shape}.")
        arrays.append(array)
    return arrays


def _total(lengths: np.ndarray) -> int:
    """The sum of the lengths, which are checked."""
    if lengths.ndim == 1:
        if len(lengths) < _FEW:
            counts = lengths.tolist()
            least, total = min(counts, default=0), sum(counts)
        else:
            least, total = lengths.min(), lengths.sum(dtype=float)  # an integer sum could wrap
        if least >= 0 and total < _MOST_ROWS:
            return int(total)
    raise DataError("`lengths` must be a flat list with each sequence's number of rows.")


def _lookup(tensor: Tensor, values: Values, convert: Convert) -> np.ndarray:
    if tensor.name not in values:
        raise DataError(f"{tensor.name!r} has no value. Give one.")
    return convert(tensor, values[tensor.name])
