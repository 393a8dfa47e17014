"""Running a program: `prepare(program, backend).bind(parameters)(inputs, lengths)`.

>>> from symbcpd.kernels.ir.program import Let, Scan, Tensor, t
>>> rate, s, y = Tensor("rate"), Tensor("s"), Tensor("y", rows=True)
>>> step = Let(s[()], rate[()] * s[()] + y[t])
>>> program = Program(parameters=[rate], inputs=[y, s], body=[Scan([step])], outputs=[s])
>>> run = prepare(program, "exact").bind({"rate": 0.1})
>>> run({"y": [1, 2, 3, 4], "s": [0, 0]}, lengths=[3, 1])["s"]
array([321/100, 4], dtype=object)
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import Error
from symbcpd.garbage import collection_paused
from symbcpd.kernels.backends.interpreter import interpret, to_exact
from symbcpd.kernels.backends.numpy_blocks import BlockedSource
from symbcpd.kernels.ir.arguments import Values, allocate, read_inputs, read_parameters, to_machine
from symbcpd.kernels.ir.program import Program
from symbcpd.progress import waiting

_LLVMLITE = "0.50"  # as in pyproject.toml
Arrays = dict[str, np.ndarray]


class Run(Protocol):
    def __call__(self, inputs: Values, lengths: Any = None, threads: int | None = 1) -> Arrays:
        """The outputs by name, for sequences whose rows lie end to end; without `lengths` there is one.

        A tensor with rows has shape `(rows, *shape)`, and any other `(sequences, *shape)`. Inputs are
        never changed. At most `threads` threads work, or with None one for each core; the results are
        the same for any number.
        """


class Runner(Protocol):
    def bind(self, parameters: Values) -> Run:
        """Fix the parameters' values. The prelude's results are kept between calls of what comes back."""


@cache
@collection_paused()
def can_compile() -> bool:
    """Whether the right llvmlite loads. Where it has no wheel, Numba may have brought an older one."""
    try:
        is_right = import_module("llvmlite").__version__.startswith(f"{_LLVMLITE}.")
        return is_right and bool(import_module("llvmlite.binding"))
    except (ImportError, OSError):
        return False


def fastest_backend() -> str:
    return "native" if can_compile() else "numpy"


def prepare(program: Program, backend: str | None = None, tiered: bool = False) -> Runner:
    """A runner, which generates its code when first used and can be pickled.

    "native" compiles vector code, "numpy" runs generated NumPy source, and "exact" computes with
    SymPy values, in object arrays. None is "native" where there is a compiler, and "numpy" elsewhere.
    If `tiered`, native code is optimised only once its work has earned that.
    """
    backend = fastest_backend() if backend is None else backend
    if backend == "native":
        if not can_compile():
            raise Error(
                f"backend 'native' needs llvmlite {_LLVMLITE}, which is not installed or does not load. "
                "Leave `backend` out to run on NumPy, or install that version."
            )
        from symbcpd.kernels.llvm.native import NativeRunner

        return NativeRunner(program, tiered=tiered)
    if backend == "numpy":
        return _NumpyRunner(program)
    if backend == "exact":
        return _ExactRunner(program)
    raise Error(f"there is no backend {backend!r}. Choose 'native', 'numpy' or 'exact'.")


class _SerialRunner(ABC):
    """A runner that takes one sequence at a time."""

    dtype: type | None = None
    convert = staticmethod(to_machine)

    def __init__(self, program: Program) -> None:
        self.program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.program,)

    @abstractmethod
    def prelude(self, parameters: Sequence[np.ndarray]) -> Any: ...

    @abstractmethod
    def body(self, shared: Any, rows: int, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]: ...

    def bind(self, parameters: Values) -> Run:
        arrays = read_parameters(self.program.parameters, parameters, self.convert)
        return partial(self._run, self.prelude([array.copy() for array in arrays]))

    def _run(self, shared: Any, inputs: Values, lengths: Any = None, threads: int | None = 1) -> Arrays:
        program = self.program
        arrays, lengths, rows = read_inputs(program.inputs, inputs, lengths, self.convert)
        outputs = {
            each.name: allocate((rows if each.rows else len(lengths), *each.shape), self.dtype or each.dtype)
            for each in program.outputs
        }
        start = 0
        for sequence, count in enumerate(lengths.tolist()):
            part: dict[bool, Any] = {True: np.s_[start : start + count], False: np.s_[sequence, ...]}
            given = [array[part[each.rows]] for each, array in zip(program.inputs, arrays, strict=True)]
            for tensor, result in zip(program.outputs, self.body(shared, count, given), strict=True):
                outputs[tensor.name][part[tensor.rows]] = result
            start += count
        return outputs


class _NumpyRunner(_SerialRunner):
    @cached_property
    @waiting("Compiling")
    @collection_paused()
    def _module(self) -> dict[str, Any]:
        printer = BlockedSource(self.program)
        return printer.execute(printer.module())

    def prelude(self, parameters: Sequence[np.ndarray]) -> Any:
        return self._module["prepare"](*parameters)

    def body(self, shared: Any, rows: int, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self._module["run"](shared, rows, *inputs)


class _ExactRunner(_SerialRunner):
    dtype = object
    convert = staticmethod(lambda tensor, values: to_exact(values))

    def prelude(self, parameters: Sequence[np.ndarray]) -> Any:
        arrays = dict(zip(self.program.parameters, parameters, strict=True))
        return interpret(self.program.prelude, arrays, 0, self.program.shared)

    def body(self, shared: Any, rows: int, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        own = dict(zip(self.program.inputs, (array.copy() for array in inputs), strict=True))
        return list(interpret(self.program.body, shared | own, rows, self.program.outputs).values())
