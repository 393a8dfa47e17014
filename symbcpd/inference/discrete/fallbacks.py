"""Running a recursion in the fastest semiring, and again in safer ones for the sequences where it fails.

A fast semiring bounds its own error, and gives a NaN log-likelihood where that bound is too large.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core import runtime
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Attempt, BoundProblem, Recursion, Settings
from symbcpd.inference.discrete import high_precision
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.log_semirings import Watchful, Wide
from symbcpd.inference.discrete.recursions.programs import likelihood
from symbcpd.inference.discrete.recursions.semirings import FAR_OUT, NEAR_TIES, Bracketed, Scaled, Semiring
from symbcpd.kernels.ir.program import Program
from symbcpd.kernels.runners import fastest_backend


class BestPath(Attempt):
    """A Viterbi `Attempt` whose path does not depend on earlier calls, although its backend does.

    Backends round differently, so they may break a tie differently. One backend, chosen by the job's size
    alone, therefore decides all ties. The other counts the near ties on its path, and is used only if there
    are none.
    """

    def __init__(
        self, problem: BoundProblem, settings: Settings, recursion: Recursion, *options: Any
    ) -> None:
        super().__init__(problem, settings, recursion, *options)
        self._counting: tuple[Any, ...] = (settings, runtime.Variant(recursion, "ties"), *options)
        self._counter: Attempt | None = None

    def rebound(self, numbers: BoundProblem) -> Attempt:
        attempt: Any = super().rebound(numbers)
        attempt._counter = None
        return attempt

    @property
    def native(self) -> Any:
        """None unless native code is what decides ties, for sequences of every length."""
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
    """The semiring that cannot underflow, so that a NaN from it is the model's fault."""
    atomic = any(term.atomic for step in problem.plan.steps for term in step.terms)
    return (Semiring if problem.situation.exact else Wide)(best=best, ranked=atomic)


def semirings_for(problem: Problem, *, best: bool = False) -> list[Semiring]:
    """The semirings to try, fastest first. With `best` they take maxima in place of sums."""
    safest = safest_semiring(problem, best=best)
    if problem.situation.exact:
        return [safest] if problem.has_point_mass else list(dict.fromkeys([Semiring(best=best), safest]))
    semirings: list[Semiring] = []
    if not (best or problem.has_point_mass):
        # A state that cannot be reached would fail the plain test in every sequence.
        semirings += [Scaled()] * (not problem.has_zero_transition)
        semirings += [Bracketed()] * bool(problem.plan.carried)
    return [*semirings, Watchful(best=best, ranked=problem.has_point_mass), safest]


class Job:
    """A recursion that runs each sequence in the first of `semirings` that gives it a valid likelihood."""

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
        self.recursion, self.options = recursion, options
        self._attempts: dict[int, Attempt] = {}
        self._numbers: BoundProblem = problem

    def rebound(self, numbers: BoundProblem) -> "Job":
        """The same job with other numbers, at no cost in planning."""
        job = copy(self)
        job._attempts, job._numbers = {0: self.attempt(0).rebound(numbers)}, numbers
        return job

    def attempt(self, tier: int) -> Attempt:
        if tier not in self._attempts:
            semiring = self.semirings[tier]
            switches = self.settings.backend is None and not self.problem.situation.exact
            make = BestPath if semiring.best and switches else Attempt
            attempt = make(self._numbers, self.settings, self.recursion, semiring, *self.options)
            self._attempts[tier] = attempt
        return self._attempts[tier]

    def __call__(self, inputs: Arrays, lengths: np.ndarray, rows: int) -> tuple[Any, Arrays]:
        """The total log-likelihood, and the program's outputs. The total is NaN if the model is at fault."""
        total, outputs = self._run(inputs, lengths, rows, 0)
        if type(total) is float and total < FAR_OUT and self._weighs_states:
            self._redo_ties(inputs, lengths, rows, outputs)
        return total, outputs

    def _run(self, inputs: Arrays, lengths: np.ndarray, rows: int, tier: int) -> tuple[Any, Arrays]:
        attempt = self._attempts.get(tier) or self.attempt(tier)
        outputs = attempt(inputs, lengths, rows)
        logliks = outputs[LOGLIK.name]
        if tier + 1 == len(self.semirings) and self._may_need_precision:
            self._redo_precisely(attempt.program, inputs, lengths, outputs)
        total = runtime.total_of(logliks)
        if type(total) is float and math.isfinite(total):
            return total, outputs
        is_scaled = isinstance(self.semirings[tier], Scaled)
        failed = ~np.isfinite(logliks) if is_scaled else runtime.undefined_among(logliks)
        if tier + 1 == len(self.semirings) or not failed.any():
            return total, outputs
        if failed.all():
            del outputs
            return self._run(inputs, lengths, rows, tier + 1)
        chosen = {True: np.repeat(failed, lengths), False: failed}
        again = {each.name: inputs[each.name][chosen[each.rows]] for each in attempt.program.inputs}
        _, redone = self._run(again, lengths[failed], int(lengths[failed].sum()), tier + 1)
        for tensor in attempt.program.outputs:
            outputs[tensor.name][chosen[tensor.rows]] = redone[tensor.name]
        return runtime.total_of(logliks), outputs

    @property
    def _weighs_states(self) -> bool:
        """A likelihood keeps its digits at any outlier, and a fit only passes through such values."""
        return self.recursion is not likelihood and self._numbers is self.problem

    def _redo_ties(self, inputs: Arrays, lengths: np.ndarray, rows: int, outputs: Arrays) -> None:
        """Overwrite in high precision the outputs of sequences with an outlier that doubles cannot assign."""
        semiring = replace(self.semirings[-1], best=False, doubts_ties=True)
        watch = Attempt(self.problem, self.settings, likelihood, semiring)
        found = watch({each.name: inputs[each.name] for each in watch.program.inputs}, lengths, rows)
        chosen = np.isnan(found[LOGLIK.name]) & np.isfinite(outputs[LOGLIK.name])
        if chosen.any():
            program = self.attempt(len(self.semirings) - 1).program
            values = self._precise_values(program)
            high_precision.redo(program, values, inputs, lengths, outputs, chosen, chosen)

    def _precise_values(self, program: Program) -> Arrays:
        values, known = self._numbers.values(program.parameters), self.problem.coefficients
        is_own = self._numbers is self.problem
        return values | {name: known[name].exact for name in values if is_own and name in known}

    @cached_property
    def _may_need_precision(self) -> bool:
        may_fail = bool(self.semirings[-1].guarded) or high_precision.may_fail_in_floats(self.problem)
        return may_fail and not self.problem.situation.exact

    @cached_property
    def _hides_noise(self) -> bool:
        return high_precision.hides_noise(self.problem)

    def _redo_precisely(self, program: Program, inputs: Arrays, lengths: np.ndarray, outputs: Arrays) -> None:
        """Overwrite in high precision the outputs of sequences where doubles lost a Gaussian's noise."""
        chosen = runtime.undefined_among(outputs[LOGLIK.name])
        if chosen.any() and not high_precision.may_fail_in_floats(self.problem):
            semiring = replace(self.semirings[-1], guarded=frozenset())
            plain = Attempt(self._numbers, self.settings, self.recursion, semiring, *self.options)
            if runtime.undefined_among(plain(inputs, lengths, int(lengths.sum()))[LOGLIK.name]).any():
                return  # The model is at fault, and more precision cannot help.
        chosen |= self._numbers is self.problem and self._hides_noise
        if chosen.any():
            values = self._precise_values(program)
            cancels = high_precision.cancelling(self.problem, self._numbers, self.settings, inputs, lengths)
            high_precision.redo(program, values, inputs, lengths, outputs, chosen, cancels)
