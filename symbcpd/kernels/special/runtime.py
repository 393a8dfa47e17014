"""What routines are built from. Each piece takes NumPy's arrays or `Traced` values.

An export target defines its own `_elementwise` and `_repeat`; NumPy's are those of `numpy_helpers`.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Any

from symbcpd.kernels.backends import numpy_helpers
from symbcpd.kernels.loops.tracing import Traced

Array = Any
Arrays = Sequence[Array]
Function = Callable[..., Any]


def elementwise(routine: Function) -> Function:
    """Marks a routine. Its arguments become arrays of floats, of one shape."""
    on_arrays = numpy_helpers._elementwise(routine)

    @wraps(routine)
    def either(*args: Array) -> Arrays:
        traced = next((each for each in args if isinstance(each, Traced)), None)
        return on_arrays(*args) if traced is None else routine(*map(traced.beside, args))

    return either


def repeat(step: Function, state: Arrays, going: Array, limit: int = 100_000) -> Arrays:
    """`going, *state = step(k, *state)` for k = 0, 1, ..., in each element for as long as it is `going`.

    The state is NaN in an element that is still going after `limit` steps.
    """
    if isinstance(going, Traced):
        return going.repeat(step, state, limit)
    return numpy_helpers._repeat(step, state, going, limit)


class special:
    """Stands for `scipy.special`, which is slow to import."""

    @staticmethod
    def gammaln(x: Array) -> Array:
        return x.apply("lgamma", x) if isinstance(x, Traced) else import_module("scipy.special").gammaln(x)
