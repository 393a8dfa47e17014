"""The native backend: a program compiled on first use, for one sequence at a time or for several.

Compilation may be tiered. Unoptimised code takes a third of the time to make and up to twice as long to run,
and is replaced once that has lost as much time as optimising takes. Both give the same results, bit for bit.
"""

import math
import struct
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.garbage import collection_paused
from symbcpd.kernels.ir import arguments
from symbcpd.kernels.ir.arguments import Values, allocate, is_machine, read_inputs, to_machine
from symbcpd.kernels.ir.program import Program
from symbcpd.kernels.ir.tensors import SPARE_ROWS, WINDOW
from symbcpd.kernels.llvm import jit, scheduling
from symbcpd.kernels.llvm.buffers import ALIGNMENT, Placement
from symbcpd.kernels.llvm.printer import llvm_source
from symbcpd.kernels.llvm.scheduling import LONG_JOB, SHORT_JOB
from symbcpd.kernels.loops.form import Target
from symbcpd.kernels.loops.lowering import Lowered
from symbcpd.kernels.passes.hoisting import prune_and_hoist
from symbcpd.progress import waiting

_WORD = np.dtype(np.int64)
_ZERO = np.zeros(1, _WORD)
_COUNTS = np.arange(2**11, dtype=_WORD)
_ZERO.flags.writeable = _COUNTS.flags.writeable = False
_PATIENCE_PER_LINE = 120_000  # nanoseconds: optimising takes up to half that, and saves up to half the time
_UNDERESTIMATE = 8  # how many times its estimated work a call may well take
# In lines, each of which takes up to 9 bytes of the stack.
_LONGEST_UNOPTIMISED = 100_000 if sys.platform == "win32" else 500_000
# The C library hands large blocks back to the system, and faulting one in again can double a smoother's time.
_LEAST_KEPT, _MOST_KEPT = 2**20, 2**25  # in words
_spare: deque[np.ndarray] = deque(maxlen=1)


def _scratch(size: int) -> np.ndarray:
    """A block of at least `size` words: the last large one, if that fits and no other thread has it."""
    if size >= _LEAST_KEPT:
        with suppress(IndexError):
            if len(block := _spare.pop()) >= size:
                return block
    return allocate((size,), _WORD)


class _Code:
    """The program compiled for one number of lanes."""

    @waiting("Compiling")
    @collection_paused()
    def __init__(self, program: Program, target: Target, work: float) -> None:
        lowered = Lowered(program, target, many=True)
        self._placement = placement = Placement(lowered.buffers)
        source = llvm_source(lowered, placement, jit.host())
        lines = source.count("\n")
        self._patience = lines * _PATIENCE_PER_LINE if lines <= _LONGEST_UNOPTIMISED else -1
        optimised = work * _UNDERESTIMATE > self._patience
        self._library = jit.load(source, jit.host(), optimised)
        self._pending = "" if optimised else source
        """The source, until it has been optimised."""
        offsets = {buffer.name: offset for buffer, offset in placement.shared.items()}
        self._parameters = [offsets[tensor.name] for tensor in program.parameters]
        constants = (each for each in lowered.program.tensors if each.content)
        self._constants = [(offsets[each.name], each.values.ravel().view(_WORD)) for each in constants]
        self._frame = struct.Struct(f"{9 + len(program.inputs) + len(program.outputs)}Q").pack

    def expect(self, work: float) -> None:
        """Optimise the code if its runs so far, with this much more work, have earned that."""
        if work * _UNDERESTIMATE > self._patience and (source := self._pending):
            self._pending = ""  # other threads go on meanwhile
            with waiting("Compiling"):
                self._library = jit.load(source, jit.host())

    def share(self, parameters: Sequence[np.ndarray]) -> np.ndarray:
        """The block of memory that holds the parameters and what the prelude makes of them."""
        memory = allocate((self._placement.shared_size + ALIGNMENT // 8,), _WORD)
        shared = memory[-memory.ctypes.data % ALIGNMENT // 8 :]
        for offset, values in zip(self._parameters, parameters, strict=True):
            shared[offset : offset + values.size] = values.ravel().view(_WORD)
        for offset, words in self._constants:
            shared[offset : offset + len(words)] = words
        scratch = allocate((self._placement.scratch_size(0),), _WORD)
        library = self._library  # which must stay mapped, though another thread may replace it
        library.prelude(struct.pack("6Q", 0, 0, 0, id(scratch), id(shared), id(_ZERO)))
        return shared

    def run(self, shared: np.ndarray, first: int, stop: int, rows: int, arrays: Sequence[np.ndarray]) -> None:
        """Groups `first` up to `stop`, none longer than `rows`.

        `arrays` are the flag that ends the work, the schedule, the inputs and the outputs.
        """
        scratch = _scratch(self._placement.scratch_size(rows)) if self._placement.scratch else _ZERO
        if self._patience < 0:
            self.expect(0)
        library, start = self._library, self._pending and time.thread_time_ns()
        library.body(self._frame(first, stop, rows, id(scratch), id(shared), *map(id, arrays)))
        if start:
            self._patience -= time.thread_time_ns() - start
        if _LEAST_KEPT <= len(scratch) <= _MOST_KEPT:
            _spare.append(scratch)


class NativeRunner:
    """A `Runner` that compiles its program once for each number of lanes that it comes to need."""

    def __init__(self, program: Program, width: int | None = None, tiered: bool = False) -> None:
        """Vectors have `width` floats; by default, as many as this processor's registers."""
        self.program, self._width, self._is_tiered = program, width, tiered
        self._compiled: dict[int, _Code] = {}
        self.cost = scheduling.estimate_cost(program)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeRunner, (self.program, self._width, self._is_tiered)

    @cached_property
    def width(self) -> int:
        return self._width or jit.host().width

    @cached_property
    def lanes(self) -> int:
        return scheduling.lanes_for(prune_and_hoist(self.program), self.width)

    def optimise(self) -> None:
        """Use only optimised code from now on."""
        self._is_tiered = False
        for code in [*self._compiled.values()]:
            code.expect(math.inf)

    def code(self, lanes: int, work: float = 0) -> _Code:
        """The code for a call of about `work` nanoseconds."""
        work = work if self._is_tiered else math.inf
        if lanes not in self._compiled:
            # Two threads may both compile, but must then agree on whose tables are whose.
            self._compiled.setdefault(lanes, _Code(self.program, Target(self.width, lanes), work))
        self._compiled[lanes].expect(work)
        return self._compiled[lanes]

    def bind(self, parameters: Values) -> "_NativeRun":
        arrays = arguments.read_parameters(self.program.parameters, parameters, to_machine)
        return self.adopt([array.copy() for array in arrays])

    def adopt(self, arrays: list[np.ndarray]) -> "_NativeRun":
        """As `bind`, unchecked: for machine arrays in the parameters' order, which nothing else changes."""
        return _NativeRun(self, arrays)


class _NativeRun:
    """A native program with its parameters bound: a `Run`, and two special ways to call it."""

    def __init__(self, runner: NativeRunner, parameters: list[np.ndarray]) -> None:
        self._runner, self._parameters = runner, parameters
        self._bound: dict[int, tuple[_Code, np.ndarray]] = {}
        self._outputs = [(each.name, each.rows, each.shape, each.dtype) for each in runner.program.outputs]
        self._has_windows = WINDOW in runner.program.inputs
        self._short = min(len(_COUNTS) - 1, int(SHORT_JOB // max(runner.cost.per_step, 1)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _NativeRun, (self._runner, self._parameters)

    def _code(self, lanes: int, work: float = 0) -> tuple[_Code, np.ndarray]:
        code = self._runner.code(lanes, work)
        if lanes not in self._bound:
            self._bound[lanes] = code, code.share(self._parameters)
        return self._bound[lanes]

    def __call__(self, inputs: Values, lengths: Any = None, threads: int | None = 1) -> dict[str, np.ndarray]:
        runner = self._runner
        if self._has_windows:
            raise ValueError("a program with a window needs spare rows, which only `overlapping` has")
        arrays, lengths, rows = read_inputs(runner.program.inputs, inputs, lengths, to_machine)
        count, outputs = len(lengths), {}
        for name, has_rows, shape, dtype in self._outputs:
            outputs[name] = allocate((rows if has_rows else count, *shape), dtype)
        per_step, per_sequence = runner.cost
        work = rows * per_step + count * per_sequence
        if count == 1 and work < SHORT_JOB:
            code, shared = self._bound.get(1) or self._code(1)
            code.run(shared, 0, 1, rows, (_ZERO, _ZERO, _ZERO, lengths, *arrays, *outputs.values()))
        else:
            self._run_all(lengths, [*arrays, *outputs.values()], threads, work)
        return outputs

    def at_once(self, inputs: Iterable[Any]) -> list[np.ndarray] | None:
        """The outputs of one short sequence, for inputs that all have rows; both in the program's order.

        None, where a call would have to convert an input, refuse it, or stay open to Ctrl-C.
        """
        arrays: list[np.ndarray] = []
        rows = 0
        for array, tensor in zip(inputs, self._runner.program.inputs, strict=True):
            if not (is_machine(tensor, array) and array.ndim and array.shape[1:] == tensor.shape):
                return None
            if not tensor.rows or (arrays and len(array) != rows):
                return None
            arrays.append(array)
            rows = len(array)
        if not 0 < rows <= self._short:
            return None
        outputs = []
        for _, has_rows, shape, dtype in self._outputs:
            outputs.append(np.empty((rows if has_rows else 1, *shape), dtype))
        code, shared = self._bound.get(1) or self._code(1)
        code.run(shared, 0, 1, rows, (_ZERO, _ZERO, _ZERO, _COUNTS[rows : rows + 1], *arrays, *outputs))
        return outputs

    def overlapping(
        self, inputs: Values, starts: np.ndarray, lengths: np.ndarray, threads: int | None
    ) -> dict[str, np.ndarray]:
        """As a call, for sequences that begin at `starts` and write only the rows in their `WINDOW`."""
        tensors, outputs = self._runner.program.inputs, {}
        arrays, starts, lengths, rows = arguments.read_overlapping(tensors, inputs, starts, lengths)
        for name, has_rows, shape, dtype in self._outputs:
            whole = allocate((SPARE_ROWS + rows if has_rows else len(lengths), *shape), dtype)
            outputs[name] = whole[SPARE_ROWS:] if has_rows else whole
        work = float(lengths.sum()) * self._runner.cost.per_step
        self._run_all(lengths, [*arrays, *outputs.values()], threads, work, starts)
        return outputs

    def _run_all(
        self, lengths: np.ndarray, arrays: list, threads: int | None, work: float, starts: Any = None
    ) -> None:
        threads = scheduling.count_threads(threads) if work > 2 * SHORT_JOB else 1
        flag = np.zeros(1, np.uint8)
        end_to_end, parts = scheduling.schedule(lengths, self._runner.lanes, self._runner.cost, threads)
        jobs = []
        for batch, groups, longest in parts:
            code, shared = self._code(batch.lanes, work)
            passed = (flag, batch.order, end_to_end if starts is None else starts, lengths, *arrays)
            jobs.append(partial(code.run, shared, groups.start, groups.stop, longest, passed))
        scheduling.run_in_threads(jobs, threads, flag, is_long=work > LONG_JOB)
