"""The runtime that all engines share: compile a program once, bind a model's numbers to it, and run it.

A fast program only says that a log-likelihood is NaN or -inf; `refuse` then finds the step and node at fault.
"""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar, cast

import numpy as np
import sympy as sp

from symbcpd.errors import DataError, Error, LimitError, ModelError
from symbcpd.garbage import collection_paused
from symbcpd.inference.core.missing import Place
from symbcpd.inference.core.problem import Situation
from symbcpd.kernels.ir.program import (
    Let,
    Program,
    Statement,
    Tensor,
    mentioned,
    needs_doubles,
    walk,
    written,
)
from symbcpd.kernels.runners import Run, Runner, fastest_backend, prepare
from symbcpd.progress import waiting

Recursion = Callable[..., Program]
"""Writes a program from a plan, a semiring and any further options."""
Tensors = Sequence[Tensor]
Arrays = dict[str, np.ndarray]
Made = TypeVar("Made")

LOGLIK = Tensor("loglik")
"""The sum of the logs of the normalising constants so far; at the end, the log-likelihood."""
RUNNING = Tensor("running", rows=True)
"""In step t, log p(y_1..t)."""
KEY = Tensor("key", integer=True)
"""The key from which one sequence's random draws are hashed."""

# Costs are in microseconds, roughly. NumPy takes one for each statement, and one for each so many entries.
_ENTRIES_PER_MICROSECOND = 300
_LEAST_COMPILING, _COMPILING_PER_STATEMENT = 20_000, 1000
# A program that is called this often will be called again, so it is compiled unless it is very long.
_CALLS_WORTH_COMPILING, _LONGEST_COMPILING = 3, 600_000
_TO_SAVE_MEMORY = (
    "Pass less data at a time, ask for fewer `nodes`, or use `stream`; a very large model needs particles."
)
_LARGEST_SQUARED = 1e140  # leaves room to divide by a small sd
_MEMO_SIZE = 256
_SHORT_LIST = 256  # Python sums these before NumPy has started, which saves 12% of a small batch's call


class Settings(NamedTuple):
    """Where and on how many threads programs run."""

    backend: str | None = None
    """"native" or "numpy". With None, a small job's first calls use NumPy, and all else is compiled."""
    threads: int | None = None
    tiered: bool = True
    """Whether native code is optimised only once its work has earned that."""

    @property
    def may_compile(self) -> bool:
        """Whether a large job runs as native code."""
        return (self.backend or fastest_backend()) == "native"


class BoundProblem(Protocol):
    """A plan, which holds no numbers, together with the values of its programs' parameters."""

    @property
    def plan(self) -> Hashable: ...

    @property
    def situation(self) -> Situation: ...

    def values(self, tensors: Tensors) -> Arrays: ...


@dataclass(frozen=True)
class Variant:
    """A recursion with one keyword set to True. Unlike a `partial` it compares by value, for the cache."""

    recursion: Recursion
    keyword: str

    def __call__(self, *arguments: Any) -> Program:
        return self.recursion(*arguments, **{self.keyword: True})


class Memo:
    """`memo(make, *arguments)` is `make(*arguments)`, cached by the name of `make` in bounded memory."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__(self, make: Callable[..., Made], *arguments: Any) -> Made:
        key = (make.__name__, *arguments)
        if (found := self._made.get(key, self)) is self:
            if len(self._made) >= _MEMO_SIZE:
                self._made.clear()
            with collection_paused():
                found = self._made[key] = make(*arguments)
        return found


class Compiled:
    """A program with its runner on each backend. Models that differ only in their numbers share one."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._runners: dict[str, Runner] = {}
        self._calls = self._rows = 0
        self.safe_rows = _memory() // self._bytes(1, 1, 1)
        """A number of rows that fits in memory however they are cut into sequences."""
        costs = [
            1 + math.prod(axis.size for axis in (*each.kept, *each.reduced)) / _ENTRIES_PER_MICROSECOND
            for scan in program.body
            for each in walk(getattr(scan, "body", ()))
            if isinstance(each, Let)
        ]
        self._row_cost = sum(costs)
        # On NumPy, one adaptive integral can take longer than compiling it.
        self._integrates = needs_doubles(program)
        self._compiling = max(_LEAST_COMPILING, _COMPILING_PER_STATEMENT * len(costs))

    def runner(self, backend: str | None, tiered: bool = False) -> Runner:
        backend = backend or fastest_backend()
        if backend not in self._runners:
            self._runners[backend] = prepare(self.program, backend, tiered=True)
        if backend == "native" and not tiered:
            cast(Any, self._runners[backend]).optimise()
        return self._runners[backend]

    def backend_for(self, rows: int) -> str:
        """NumPy, until the calls so far have cost about as much as compiling would."""
        if "native" in self._runners:
            return "native"
        self._calls, self._rows = self._calls + 1, self._rows + rows
        return fastest_backend() if self.is_worth_compiling(self._rows, self._calls) else "numpy"

    def is_worth_compiling(self, rows: int, calls: int = _CALLS_WORTH_COMPILING) -> bool:
        is_repeated = calls >= _CALLS_WORTH_COMPILING and self._compiling <= _LONGEST_COMPILING
        return self._integrates or is_repeated or rows * self._row_cost >= self._compiling

    def check_memory(self, lengths: np.ndarray, rows: int, advice: str = _TO_SAVE_MEMORY) -> None:
        """Raise `LimitError` if the outputs and scratch arrays for this data exceed the machine's memory."""
        needed = self._bytes(len(lengths), rows, int(lengths.max()))
        if needed > _memory():
            need, have = (f"{size / 2**30:,.1f}" for size in (needed, _memory()))
            raise LimitError(f"this needs {need} GiB, and the machine has {have}. {advice}")

    def _bytes(self, sequences: int, rows: int, longest: int) -> int:
        outputs = self.program.outputs
        scratch = set(self.program.tensors) - {*self.program.inputs, *outputs}
        returned = sum(tensor.size * (rows if tensor.rows else sequences) for tensor in outputs)
        return 8 * (returned + sum(tensor.size * (longest if tensor.rows else 1) for tensor in scratch))


@cache
def _memory() -> int:
    """The machine's memory in bytes; where the system does not say, more than any job should take."""
    known = hasattr(os, "sysconf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else 2**38


@lru_cache(maxsize=2048)  # enough for a program for each of many independent parts
@waiting("Deriving")
@collection_paused()
def compiled(recursion: Recursion, plan: Hashable, semiring: Hashable, *options: Any) -> Compiled:
    """The program that `recursion` writes for these arguments, which is written only once."""
    return Compiled(recursion(plan, semiring, *options))


class Attempt:
    """A recursion in one semiring, bound to a problem's numbers. Calling it on data gives its outputs.

    Fast arithmetic may give a NaN log-likelihood, on which the caller attempts a safer kind.
    """

    def __init__(
        self, problem: BoundProblem, settings: Settings, recursion: Recursion, *options: Any
    ) -> None:
        """The first of `options` is the semiring."""
        self._problem, self._threads, self._is_tiered = problem, settings.threads, settings.tiered
        self._backend = "exact" if problem.situation.exact else settings.backend
        self._compiled = compiled(recursion, problem.plan, *options)
        self._runs: dict[str, Run] = {}
        self.program = self._compiled.program

    def rebound(self, numbers: BoundProblem) -> "Attempt":
        attempt = copy(self)
        attempt._problem, attempt._runs = numbers, {}
        return attempt

    @property
    def lanes(self) -> int:
        """How many sequences native code runs side by side."""
        return cast(Any, self._compiled.runner("native", tiered=True)).lanes

    @property
    def native(self) -> Any:
        """The native `Run` with these numbers; None until that has been used."""
        return self._runs.get("native")

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays:
        return self.ready_for(lengths, rows)(inputs, lengths, self._threads)

    def ready_for(self, lengths: np.ndarray, rows: int, backend: str | None = None) -> Any:
        """The `Run` for a job of this size, if it fits in memory."""
        if rows > self._compiled.safe_rows:
            self._compiled.check_memory(lengths, rows)
        backend = backend or self._backend or self._compiled.backend_for(rows)
        if backend not in self._runs:
            values = self._problem.values(self.program.parameters)
            self._runs[backend] = self._compiled.runner(backend, self._is_tiered).bind(values)
        return self._runs[backend]


def total_of(logliks: np.ndarray) -> Any:
    """The sum of the sequences' log-likelihoods: a float, or in exact work a SymPy expression."""
    if len(logliks) == 1:
        return logliks.item()
    if logliks.dtype == object:
        return sp.Add(*logliks)
    if len(logliks) <= _SHORT_LIST:
        return sum(logliks.tolist(), 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        return float(logliks.sum())


def undefined_among(logliks: np.ndarray) -> np.ndarray:
    """Which are NaN or +inf. A log-likelihood of -inf is defined: the data is impossible."""
    if logliks.dtype != object:
        return ~(logliks < np.inf)
    return np.array([each.has(sp.nan, sp.zoo) or each is sp.oo for each in map(sp.S, logliks)])


def gradient_of(parameter: Tensor) -> Tensor:
    """The output that holds the derivative of the log-likelihood in each entry of `parameter`."""
    return Tensor(f"gradient {parameter.name}", parameter.shape, rows=parameter.rows)


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        advice = "Give a whole number, 0 or more, or a NumPy Generator."
        raise Error(f"`seed` is {seed!r:.40}. {advice}") from None


def program_of(name: str, body: Sequence[Statement], inputs: Tensors, outputs: Tensors) -> Program:
    """A program whose parameters are whatever else it reads."""
    arguments = mentioned(body) - written(body) - set(inputs)
    parameters = sorted((each for each in arguments if not each.content), key=lambda each: each.name)
    return Program(name=name, parameters=parameters, inputs=inputs, body=body, outputs=outputs)


class Fault(NamedTuple):
    """A way in which a model can be invalid at the values that its parents take."""

    message: str
    finer_grid_may_cure: bool = False
    """Whether to blame first the grid on which a `Density` is sampled."""


def is_faulty(total: Any, logliks: np.ndarray, allow_zero: bool = False) -> bool:
    """Whether any sequence's log-likelihood is undefined; or is -inf, unless that is allowed."""
    if type(total) is float and math.isfinite(total):
        return False
    return bool(undefined_among(logliks).any() or (not allow_zero and (logliks == -np.inf).any()))


def refuse(
    running: Attempt,
    inputs: Arrays,
    lengths: np.ndarray,
    logliks: np.ndarray,
    place: Place,
    skipped: int,
    diagnose: Callable[[int, int, Arrays], Fault],
) -> NoReturn:
    """Raise for the first step at which the likelihood is undefined, or else at which it is zero.

    `running` gives the `RUNNING` log-likelihood, and the first `skipped` steps only supply lagged values.
    `diagnose` takes the row of the data, its step in its sequence, and that sequence's outputs.
    """
    is_undefined = undefined_among(logliks).any()
    is_bad = undefined_among if is_undefined else lambda values: values == -np.inf
    sequence = int(np.argmax(is_bad(logliks)))
    start, count = int(lengths[:sequence].sum()), int(lengths[sequence])
    part = {True: slice(start, start + count), False: slice(sequence, sequence + 1)}
    own = {tensor.name: inputs[tensor.name][part[tensor.rows]] for tensor in running.program.inputs}
    outputs = running(own, lengths[part[False]], count)
    step = skipped + int(np.argmax(is_bad(outputs[RUNNING.name][skipped:])))
    if is_undefined:
        raise ModelError(f"{place(start + step)}: {diagnose(start + step, step, outputs).message}")
    values = (own[tensor.name][step] for tensor in running.program.inputs if tensor.rows)
    check_not_overflowed(values, place(start + step))
    raise DataError(
        f"{place(start + step)}: this row is impossible given those before it, so the data has probability "
        "zero and there is no posterior. Correct the row, or the model's zeros and supports."
    )


def check_not_overflowed(values: Iterable[Any], place: str) -> None:
    """Before data is called impossible: a log-density of -inf may be a square that overflowed."""
    for column in map(np.asarray, values):
        if (
            column.dtype.kind == "f"
            and (huge := column[np.isfinite(column) & (np.abs(column) > _LARGEST_SQUARED)]).size
        ):
            raise DataError(
                f"{place}: {huge.flat[0]:g} is impossible, or so far out that the log of its density is not "
                "a float. If it stands for a missing value, leave it out."
            )
