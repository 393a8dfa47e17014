"""The runtime that all engines share: compile a program once, bind a model's numbers to it, and run it."""

import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import sympy as sp

from symbcpd.errors import Error, LimitError
from symbcpd.inference.core.problem import Situation
from symbcpd.kernels.ir.program import Let, Program, Tensor, walk
from symbcpd.kernels.runners import Run, Runner, fastest_backend, prepare

Recursion = Callable[..., Program]
"""Writes a program from a plan, a semiring and any further options."""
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
_MEMO_SIZE = 256
_SHORT_LIST = 256  # Python sums these before NumPy has started, which saves 12% of a small batch's call


class Settings(NamedTuple):
    """Where and on how many threads programs run."""

    backend: str | None = None
    """"native" or "numpy". With None, a small job's first calls use NumPy, and all else is compiled."""
    threads: int | None = None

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

    def values(self, tensors: Sequence[Tensor]) -> Arrays: ...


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
        self._compiling = max(_LEAST_COMPILING, _COMPILING_PER_STATEMENT * len(costs))

    def runner(self, backend: str | None) -> Runner:
        backend = backend or fastest_backend()
        if backend not in self._runners:
            self._runners[backend] = prepare(self.program, backend)
        return self._runners[backend]

    def backend_for(self, rows: int) -> str:
        """NumPy, until the calls so far have cost about as much as compiling would."""
        if "native" in self._runners:
            return "native"
        self._calls, self._rows = self._calls + 1, self._rows + rows
        return fastest_backend() if self.is_worth_compiling(self._rows, self._calls) else "numpy"

    def is_worth_compiling(self, rows: int, calls: int = _CALLS_WORTH_COMPILING) -> bool:
        is_repeated = calls >= _CALLS_WORTH_COMPILING and self._compiling <= _LONGEST_COMPILING
        return is_repeated or rows * self._row_cost >= self._compiling

    def check_memory(self, lengths: np.ndarray, rows: int, advice: str = _TO_SAVE_MEMORY) -> None:
        """Raise `LimitError` if the outputs and scratch arrays for this data exceed the machine's memory."""
        needed = self._bytes(len(lengths), rows, int(lengths.max()))
        if needed > _memory():
            raise LimitError(
                f"this needs {needed / 2**30:,.1f} GiB, and the machine has {_memory() / 2**30:,.1f}. "
                + advice
            )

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


@lru_cache(maxsize=256)
def compiled(recursion: Recursion, plan: Hashable, semiring: Hashable, *options: Any) -> Compiled:
    """The program that `recursion` writes for these arguments, which is written only once."""
    return Compiled(recursion(plan, semiring, *options))


class Attempt:
    """A recursion in one semiring, bound to a problem's numbers. Calling it on data gives its outputs.

    It is an attempt since fast arithmetic may give a NaN log-likelihood, on which the caller tries a safer
    one.
    """

    def __init__(
        self,
        problem: BoundProblem,
        settings: Settings,
        recursion: Recursion,
        semiring: Hashable,
        *options: Any,
    ) -> None:
        self._problem, self._threads = problem, settings.threads
        self._backend = "exact" if problem.situation.exact else settings.backend
        self._compiled = compiled(recursion, problem.plan, semiring, *options)
        self._runs: dict[str, Run] = {}
        self.program = self._compiled.program

    def rebound(self, numbers: BoundProblem) -> "Attempt":
        """The same program with other numbers."""
        attempt = copy(self)
        attempt._problem, attempt._runs = numbers, {}
        return attempt

    @property
    def lanes(self) -> int:
        """How many sequences native code runs side by side."""
        runner: Any = self._compiled.runner("native")
        return runner.lanes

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
            self._runs[backend] = self._compiled.runner(backend).bind(values)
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


def is_undefined(loglik: Any) -> bool:
    """Whether it is NaN or +inf. A log-likelihood of -inf is defined: the data is impossible."""
    if isinstance(loglik, sp.Basic):
        return loglik.has(sp.nan, sp.zoo) or loglik is sp.oo
    return not loglik < math.inf


def undefined_among(logliks: np.ndarray) -> np.ndarray:
    """`is_undefined` for each entry."""
    return np.array([*map(is_undefined, logliks)]) if logliks.dtype == object else ~(logliks < np.inf)


def gradient_of(parameter: Tensor) -> Tensor:
    """The output that holds the derivative of the log-likelihood in each entry of `parameter`."""
    return Tensor(f"gradient {parameter.name}", parameter.shape)


def generator(seed: Any) -> np.random.Generator:
    """The NumPy generator for a user's `seed`."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise Error(
            f"`seed` is {seed!r:.40}. Give a whole number, 0 or more, or a NumPy Generator."
        ) from None
