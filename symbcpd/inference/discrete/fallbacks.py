"""Running a recursion in the fastest ring that vouches for its result, and in safer ones where it cannot."""

import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import LimitError
from symbcpd.inference.discrete import high_precision
from symbcpd.inference.discrete.plan.planner import Problem, Situation
from symbcpd.inference.discrete.recursions.log_semirings import Watchful, Wide
from symbcpd.inference.discrete.recursions.semirings import LOGLIK, NEAR_TIES, Bracketed, Scaled, Semiring
from symbcpd.kernels.ir.program import Let, Program, Tensor, walk
from symbcpd.kernels.runners import Run, Runner, fastest_backend, prepare

Recursion = Callable[..., Program]
Arrays = dict[str, np.ndarray]
Made = TypeVar("Made")

# NumPy takes about a microsecond for a statement, or for this many entries.
_ENTRIES_A_STATEMENT = 300
# In those units, what it takes to compile any program, and each statement of a long one.
_COMPILING, _COMPILING_A_STATEMENT = 20_000, 1000
# A program that is called this often will be called again, and is compiled if that takes only seconds.
_CALLS_WORTH_COMPILING = 3
_SECONDS_OF_COMPILING = 600 * _COMPILING_A_STATEMENT
_TO_SAVE_MEMORY = (
    "Pass less data at a time, ask for fewer `nodes`, or use `stream`; a very large model needs particles."
)
_JOBS_KEPT = 256
_FEW = 256  # Python sums a short list faster than NumPy starts


class Settings(NamedTuple):
    backend: str | None = None
    """Either "native" or "numpy"; None runs the first small jobs on NumPy, and compiles for any other."""
    threads: int | None = None

    @property
    def may_compile(self) -> bool:
        """Whether a large job runs as native code."""
        return (self.backend or fastest_backend()) == "native"


class BoundProblem(Protocol):
    """A problem: a plan that holds no numbers, and the values of its programs' parameters."""

    @property
    def plan(self) -> Hashable: ...

    @property
    def situation(self) -> Situation: ...

    def values(self, tensors: Sequence[Tensor]) -> Arrays: ...


@dataclass(frozen=True)
class Variant:
    """A recursion with one of its keywords set. Unlike a `partial`, it compares by value."""

    recursion: Recursion
    keyword: str

    def __call__(self, *arguments: Any) -> Program:
        return self.recursion(*arguments, **{self.keyword: True})


class Memo:
    """Calls a method once for each choice of arguments, and keeps a bounded number of its results."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__(self, make: Callable[..., Made], *arguments: Any) -> Made:
        key = (make.__name__, *arguments)
        if (found := self._made.get(key, self)) is self:
            if len(self._made) >= _JOBS_KEPT:
                self._made.clear()
            found = self._made[key] = make(*arguments)
        return found


class Compiled:
    """A program with its runners, which all models of one structure share."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._runners: dict[str, Runner] = {}
        self._calls = self._rows = 0
        self.safe_rows = _memory() // self._bytes(1, 1, 1)
        """A number of rows that fits in memory however they are cut into sequences."""
        costs = [
            1 + math.prod(axis.size for axis in (*each.kept, *each.reduced)) / _ENTRIES_A_STATEMENT
            for scan in program.body
            for each in walk(getattr(scan, "body", ()))
            if isinstance(each, Let)
        ]
        self._row_cost = sum(costs)
        self._compiling = max(_COMPILING, _COMPILING_A_STATEMENT * len(costs))

    def runner(self, backend: str | None) -> Runner:
        backend = backend or fastest_backend()
        if backend not in self._runners:
            self._runners[backend] = prepare(self.program, backend)
        return self._runners[backend]

    def backend_for(self, rows: int) -> str:
        """NumPy, until it would have cost as much as compiling."""
        if "native" in self._runners:
            return "native"
        self._calls, self._rows = self._calls + 1, self._rows + rows
        return fastest_backend() if self.is_worth_compiling(self._rows, self._calls) else "numpy"

    def is_worth_compiling(self, rows: int, calls: int = _CALLS_WORTH_COMPILING) -> bool:
        is_habit = calls >= _CALLS_WORTH_COMPILING and self._compiling <= _SECONDS_OF_COMPILING
        return is_habit or rows * self._row_cost >= self._compiling

    def check_memory(self, lengths: np.ndarray, rows: int, advice: str = _TO_SAVE_MEMORY) -> None:
        needed = self._bytes(len(lengths), rows, int(lengths.max()))
        if needed > _memory():
            raise LimitError(
                f"this needs {needed / 2**30:,.1f} GiB, and the machine has {_memory() / 2**30:,.1f}. "
                + advice
            )

    def _bytes(self, sequences: int, rows: int, longest: int) -> int:
        outputs = self.program.outputs
        scratch = set(self.program.tensors) - {*self.program.inputs, *outputs}
        given_back = sum(tensor.size * (rows if tensor.rows else sequences) for tensor in outputs)
        return 8 * (given_back + sum(tensor.size * (longest if tensor.rows else 1) for tensor in scratch))


@cache
def _memory() -> int:
    """The machine's memory in bytes; where the system does not say, more than any job should take."""
    known = hasattr(os, "sysconf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else 2**38


@lru_cache(maxsize=256)
def compiled(recursion: Recursion, plan: Hashable, semiring: Hashable, *options: Any) -> Compiled:
    return Compiled(recursion(plan, semiring, *options))


class Attempt:
    """A recursion in one ring, with a problem's numbers."""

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
        """The compiled program with these numbers, once it has run."""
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


class BestPath(Attempt):
    """A best path that does not depend on earlier calls, although the backend does.

    Backends round differently, so each may turn its own way at a tie. One of them, chosen by the job's size
    alone, decides all ties. The other counts the near ties on its path, and stands only if there are none.
    """

    def __init__(
        self, problem: BoundProblem, settings: Settings, recursion: Recursion, *arguments: Any
    ) -> None:
        super().__init__(problem, settings, recursion, *arguments)
        self._counting: tuple[Any, ...] = (settings, Variant(recursion, "ties"), *arguments)
        self._counter: Attempt | None = None

    def rebound(self, numbers: BoundProblem) -> Attempt:
        attempt: Any = super().rebound(numbers)
        attempt._counter = None
        return attempt

    @property
    def native(self) -> Any:
        """Only if it decides the ties of sequences of every length."""
        return super().native if self._compiled.is_worth_compiling(0) else None

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays:
        backend, ties_are_native = self._compiled.backend_for(rows), self._compiled.is_worth_compiling(rows)
        # Asking for the fastest backend loads LLVM, which a first small call should not wait for.
        if (backend == "native") != ties_are_native:
            self._counter = self._counter or Attempt(self._problem, *self._counting)
            outputs = self._counter.ready_for(lengths, rows, backend)(inputs, lengths, self._threads)
            if not outputs.pop(NEAR_TIES.name).any():
                return outputs
            backend = fastest_backend() if ties_are_native else "numpy"
        return self.ready_for(lengths, rows, backend)(inputs, lengths, self._threads)


def safest_semiring(problem: Problem, *, best: bool = False) -> Semiring:
    """The ring whose NaN is the model's fault, and never the arithmetic's."""
    atomic = any(term.atomic for step in problem.plan.steps for term in step.terms)
    return (Semiring if problem.situation.exact else Wide)(best=best, ranked=atomic)


def semirings_for(problem: Problem, *, best: bool = False) -> list[Semiring]:
    """The rings to try, fastest first."""
    safest = safest_semiring(problem, best=best)
    if problem.situation.exact:
        return [safest] if problem.has_point_mass else list(dict.fromkeys([Semiring(best=best), safest]))
    semirings: list[Semiring] = []
    if not (best or problem.has_point_mass):
        # A state that cannot be reached would fail the plain test in every sequence.
        semirings += [Scaled()] * (not problem.forbids_moves) + [Bracketed()] * bool(problem.plan.carried)
    return [*semirings, Watchful(best=best, ranked=problem.has_point_mass), safest]


class Job:
    """A recursion that runs each sequence in the first of `semirings` that vouches for it."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        recursion: Recursion,
        *options: Any,
        semirings: Sequence[Semiring] = (),
    ) -> None:
        self.problem, self.settings = problem, settings
        self.semirings = list(semirings or semirings_for(problem))
        self.recursion, self._options = recursion, options
        self._attempts: dict[int, Attempt] = {}
        self._numbers: BoundProblem = problem

    def rebound(self, numbers: BoundProblem) -> "Job":
        """The same job with other numbers, at no cost in planning."""
        job = copy(self)
        job._attempts = {0: self.attempt(0).rebound(numbers)}
        job._numbers = numbers
        return job

    def attempt(self, tier: int) -> Attempt:
        if tier not in self._attempts:
            semiring = self.semirings[tier]
            switches = self.settings.backend is None and not self.problem.situation.exact
            make = BestPath if semiring.best and switches else Attempt
            self._attempts[tier] = make(
                self._numbers, self.settings, self.recursion, semiring, *self._options
            )
        return self._attempts[tier]

    def variant(self, recursion: Recursion) -> Attempt:
        """Another recursion with the same options, compiled in the first ring."""
        settings = self.settings._replace(backend="native")
        return Attempt(self._numbers, settings, recursion, self.semirings[0], *self._options)

    def __call__(self, inputs: Arrays, lengths: np.ndarray, rows: int, tier: int = 0) -> tuple[Any, Arrays]:
        """The total log-likelihood, and the program's outputs. The total is NaN if the model is at fault."""
        attempt = self._attempts.get(tier) or self.attempt(tier)
        outputs = attempt(inputs, lengths, rows)
        logliks = outputs[LOGLIK.name]
        if tier + 1 == len(self.semirings) and self._may_need_precision:
            self._redo_precisely(attempt.program, inputs, lengths, outputs)
        total = total_of(logliks)
        if type(total) is float and math.isfinite(total):
            return total, outputs
        failed = (
            ~np.isfinite(logliks) if isinstance(self.semirings[tier], Scaled) else undefined_among(logliks)
        )
        if tier + 1 == len(self.semirings) or not failed.any():
            return total, outputs
        if failed.all():
            del outputs
            return self(inputs, lengths, rows, tier + 1)
        chosen = {True: np.repeat(failed, lengths), False: failed}
        again = {each.name: inputs[each.name][chosen[each.rows]] for each in attempt.program.inputs}
        _, redone = self(again, lengths[failed], int(lengths[failed].sum()), tier + 1)
        for tensor in attempt.program.outputs:
            outputs[tensor.name][chosen[tensor.rows]] = redone[tensor.name]
        return total_of(logliks), outputs

    @cached_property
    def _may_need_precision(self) -> bool:
        is_delicate = bool(self.semirings[-1].guarded) or high_precision.has_covariances(self.problem)
        return is_delicate and not self.problem.situation.exact

    @cached_property
    def _hides_noise(self) -> bool:
        return high_precision.hides_noise(self.problem)

    def _redo_precisely(self, program: Program, inputs: Arrays, lengths: np.ndarray, outputs: Arrays) -> None:
        is_own = self._numbers is self.problem
        chosen = undefined_among(outputs[LOGLIK.name])
        if chosen.any() and not high_precision.has_covariances(self.problem):
            semiring = replace(self.semirings[-1], guarded=frozenset())
            plain = Attempt(self._numbers, self.settings, self.recursion, semiring, *self._options)
            if undefined_among(plain(inputs, lengths, int(lengths.sum()))[LOGLIK.name]).any():
                return  # The model is at fault, and no precision mends that.
        chosen |= is_own and self._hides_noise
        if chosen.any():
            values, known = self._numbers.values(program.parameters), self.problem.coefficients
            values |= {name: known[name].exact for name in values if is_own and name in known}
            high_precision.redo(program, values, inputs, lengths, outputs, chosen)


def total_of(logliks: np.ndarray) -> Any:
    if len(logliks) == 1:
        return logliks.item()
    if logliks.dtype == object:
        return sp.Add(*logliks)
    if len(logliks) <= _FEW:
        return sum(logliks.tolist(), 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        return float(logliks.sum())


def is_undefined(loglik: Any) -> bool:
    if isinstance(loglik, sp.Basic):
        return loglik.has(sp.nan, sp.zoo) or loglik is sp.oo
    return not loglik < math.inf


def undefined_among(logliks: np.ndarray) -> np.ndarray:
    return np.array([*map(is_undefined, logliks)]) if logliks.dtype == object else ~(logliks < np.inf)
