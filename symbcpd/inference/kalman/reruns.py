"""Runs a Kalman program in doubles, and again in higher precision for each sequence that fails its checks.

The precision doubles until two runs agree. A sum is taken as 0 only below a fraction of its terms that falls
with the precision, so their ranks have to agree too.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from symbcpd.errors import LimitError
from symbcpd.inference.core.problem import Planned
from symbcpd.inference.core.runtime import KEY, LOGLIK, Arrays, Attempt, Memo, Recursion, Settings
from symbcpd.inference.kalman import programs
from symbcpd.inference.kalman.blocked_runs import BlockedRun
from symbcpd.inference.kalman.filtering import CARRIED
from symbcpd.inference.kalman.rounding import DOUBT, UNFACTORED, has_shrunk, rounded_state
from symbcpd.inference.kalman.system import ExtendedProblem, Mode, System, factor_tensors, start_tensors
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes
from symbcpd.kernels.backends.multiprecision import Precise
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Tensor

_FEWEST_BITS, _MOST_BITS = 192, 2**16
_BITS_PER_SPAN = 4  # a loading can be a product of several ratios of the model's numbers
_LEAST_SAVING = 4
_AGREEMENT = 2.0**-44
_QUICK = 0.05  # seconds, which a precise start takes too


@lru_cache(maxsize=64)
def _precise(recursion: Recursion, system: System, piece: str, *options: Any) -> Precise:
    return Precise(recursion(system, Mode(precise=True, piece=piece), *options))


@lru_cache(maxsize=64)
def _factoring(covariance: Tensor) -> Precise:
    lead = axes("p"[: len(covariance.shape) - 2], *covariance.shape[:-2])
    algebra, outputs = UdFactorWriter(Block(), exact=False, precise=True), factor_tensors(covariance)
    algebra.measure_precision()
    for tensor, found in zip(outputs, algebra.over(*lead).factored(View(covariance, lead))[0], strict=True):
        algebra.set(View(tensor, lead).whole, found.whole)
    return Precise(Program(parameters=[covariance], body=algebra.block.statements, outputs=outputs))


def _span(arrays: Sequence[np.ndarray]) -> int:
    """How many powers of two the sizes of these numbers, and 1, range over."""
    sizes = np.concatenate([np.ravel(each).astype(float) for each in arrays])
    exponents = np.frexp(sizes[np.isfinite(sizes)])[1]
    return int(exponents.max(initial=0) - exponents.min(initial=0))


def _converged(
    program: Precise, numbers: Any, inputs: Arrays, steps: int, bits: int = 0, fewest: int = _FEWEST_BITS
) -> Arrays:
    """The program's outputs at the first precision that agrees with half as many bits.

    It starts at `bits`: by default `fewest`, plus more the more the numbers differ in size.
    """
    parameters = program.program.parameters
    given = {each: inputs.get(each.name, np.zeros(each.shape)) for each in program.program.inputs}
    rounded = numbers.values(parameters)
    span = _span([*given.values(), *rounded.values()])
    bits = bits or 1 << (fewest + _BITS_PER_SPAN * span - 1).bit_length()
    is_exact = isinstance(numbers, Planned)
    for each in parameters:
        given[each] = numbers.coefficients[each.name].exact if is_exact else rounded[each.name]
    rough = program(given, steps, bits)
    while bits < _MOST_BITS:
        fine = program(given, steps, 2 * bits)
        if all(_agree(rough[name], each, bits) for name, each in fine.items() if name not in CARRIED):
            return fine
        rough, bits = fine, 2 * bits
    raise LimitError(
        f"the Gaussian nodes' results still change with {_MOST_BITS:,} bits of precision. "
        "Give the nodes without noise a small sd, or pass exact=True."
    )


def _agree(rough: np.ndarray, fine: np.ndarray, bits: int) -> bool:
    """Whether two results agree to about 13 digits. One that is truly 0 need only be negligible."""
    rough, fine = rough.astype(float), fine.astype(float)
    negligible = 2.0 ** -(bits // 2) * np.abs(fine[np.isfinite(fine)]).max(initial=1.0)
    return bool(np.isclose(rough, fine, _AGREEMENT, negligible, equal_nan=True).all())


def _with_factors(problem: Any, system: System) -> ExtendedProblem:
    """The problem with its constant covariances factored in high precision, and only then rounded.

    An ARMA model's singular noise can then stay in doubles, which is 17 times as fast even on NumPy.
    """
    noise = [system.noise.tables[0][0]] if system.correlated and not system.noise.reads else []
    factors: Arrays = {}
    for covariance in (*noise, start_tensors(system.memory)[1]):
        factors |= _converged(_factoring(covariance), problem, {}, 0)
    return ExtendedProblem(problem, {name: each.astype(float) for name, each in factors.items()})


class CheckedAttempt(Attempt):
    """A Kalman recursion in doubles, with reruns in higher precision where its checks fail."""

    def __init__(
        self, problem: Any, settings: Settings, recursion: Recursion, *options: Any, piece: str = ""
    ) -> None:
        self._mode = Mode(piece=piece)
        self._system: Any = problem.plan
        super().__init__(problem, settings, recursion, self._mode, *options)
        self._settings, self._recursion, self._options = settings, recursion, options
        self._factored: Attempt | None = None
        self._memo = Memo()

    def _variant(self, piece: str, *program: Any) -> "CheckedAttempt":
        return CheckedAttempt(self._problem, self._settings, *program, piece=piece)

    def rebound(self, numbers: Any) -> Attempt:
        attempt: Any = super().rebound(numbers)
        attempt._factored, attempt._memo = None, Memo()
        return attempt

    def __call__(
        self, inputs: Mapping[str, Any], lengths: np.ndarray, steps: int, floor: float = -np.inf
    ) -> Arrays:
        """The outputs. A case with a log-likelihood below `floor` is not rerun for its means alone."""
        outputs, doubts = self.in_doubles(inputs, lengths, steps)
        if self._system.may_cancel:  # A patch that has lost its digits is NaN.
            logliks = outputs[programs.CASE_LOGLIK.name if self._recursion is programs.cases else LOGLIK.name]
            doubts = doubts + np.isnan(logliks)
        if not doubts.any():
            return outputs
        if self._recursion is programs.cases:  # Its cases are independent.
            is_far = (doubts == float(programs.OF_MEANS)) & (outputs[programs.CASE_LOGLIK.name] < floor)
            chosen = np.flatnonzero((doubts > 0) & ~is_far)
            if len(chosen):
                self._rerun(inputs, outputs, {True: chosen, False: 0}, len(chosen))
            return outputs
        ends = np.cumsum(lengths)
        for at in np.flatnonzero(doubts):
            own = slice(ends[at] - lengths[at], ends[at])
            self._rerun(inputs, outputs, {True: own, False: at}, int(lengths[at]))
        return outputs

    def in_doubles(
        self, inputs: Mapping[str, Any], lengths: np.ndarray, steps: int
    ) -> tuple[Arrays, np.ndarray]:
        """The outputs, and the `DOUBT` about each sequence or case."""
        run: Callable[..., Arrays] = self._factored or super().__call__
        outputs = run(inputs, lengths, steps)
        doubts = outputs[programs.CASE_DOUBT.name if self._recursion is programs.cases else DOUBT.name]
        if not self._factored and doubts.any() and (doubts == UNFACTORED).any():
            numbers, mode = _with_factors(self._problem, self._system), self._mode._replace(factored=True)
            self._factored = Attempt(numbers, self._settings, self._recursion, mode, *self._options)
            return self.in_doubles(inputs, lengths, steps)
        if has_shrunk(outputs):
            smoother = self._memo(self._variant, self._mode.piece, programs.smoothing, (), None)
            columns = {each.name: inputs[each.name] for each in smoother.program.inputs}
            doubts = doubts + smoother.in_doubles(columns, lengths, steps)[1]
        return outputs, doubts

    def precisely(self, inputs: Arrays, steps: int, *bits: Any, piece: str = "") -> Arrays:
        """The outputs for one sequence, in high precision."""
        program = _precise(self._recursion, self._system, piece, *self._options)
        return _converged(program, self._problem, inputs, steps, *bits)

    def _part(self, inputs: Mapping[str, Any], part: dict[bool, Any]) -> Arrays:
        """The program's inputs: those with steps indexed by `part[True]`, and the others by `part[False]`."""
        return {each.name: inputs[each.name][part[each.rows]] for each in self.program.inputs}

    def _rerun(self, inputs: Mapping[str, Any], outputs: Arrays, part: dict[bool, Any], steps: int) -> None:
        """Overwrite the outputs of one sequence, which is that `_part`."""
        own = self._part(inputs, part)
        found = self._in_blocks(own, steps, -np.inf, _QUICK) or self._precise_start(own, steps)
        found = found or self._in_blocks(own, steps, _QUICK, np.inf) or self.precisely(own, steps)
        for tensor in self.program.outputs:
            if tensor.name in found:
                outputs[tensor.name][part[tensor.rows]] = found[tensor.name].astype(tensor.dtype)

    def _in_blocks(self, inputs: Arrays, steps: int, least: float, most: float) -> Arrays | None:
        """The outputs by another method in doubles, if it takes so many seconds. It suits ARMA models."""
        blocks = BlockedRun(self._problem, self._settings, self._recursion, self._options)
        is_tried = blocks.is_served and least <= blocks.excess_cost(lengths := np.array([steps])) < most
        if not (is_tried and (found := blocks(inputs, lengths, steps))):
            return None
        given = (each for each in self.program.outputs if each.name in found)
        return {each.name: found[each.name] if each.rows else found[each.name][0] for each in given}

    def _precise_start(self, inputs: Arrays, steps: int) -> Arrays | None:
        """The outputs with only the first steps in high precision, as a diffuse start needs.

        It takes as many as leave the later steps free of doubt, and gives None if that would save little.
        Filtering 1,000 steps of three states is then 40 times as fast.
        """
        system, problem, options = self._system, self._problem, self._options
        if self._recursion in (programs.cases, programs.diagnosis):
            return None
        last = options[1] or 0 if self._recursion is programs.filtering and options[1:] else 0
        cut = system.history + 2 * system.memory + 2
        while _LEAST_SAVING * cut < steps - last:
            head = self._part(inputs, {True: slice(cut), False: ...})
            tail = self._part(inputs, {True: slice(cut - system.history, None), False: ...})
            state = _converged(_precise(programs.stepping, system, "", (), None, False), problem, head, cut)
            if not abs(state[LOGLIK.name]) < np.inf:  # The rest cannot mend that.
                return {LOGLIK.name: state[LOGLIK.name]}
            rest = self._memo(self._variant, "tail", self._recursion, *options)
            tail |= rounded_state(state, system.memory)
            given = rest._part(tail, {True: ..., False: None})
            count = steps - cut + system.history
            later, doubts = rest.in_doubles(given, np.array([count]), count)
            if not doubts.any():
                return self._joined(head, cut, state, later)
            cut *= _LEAST_SAVING
        return None

    def _joined(self, head: Arrays, cut: int, state: Arrays, later: Arrays) -> Arrays:
        """A sequence's outputs, from its `head`'s inputs, the `state` after those and the `later` outputs."""
        if KEY.name in head:  # Both pieces count their steps from 0, so each needs draws of its own.
            head[KEY.name] = np.asarray(head[KEY.name] + 1)
        first = state
        if self._recursion is not programs.likelihood:
            first = self.precisely({name: each[0] for name, each in later.items()} | head, cut, piece="head")
        found = {}
        for tensor in (each for each in self.program.outputs if each.name in first):
            own, rest = first[tensor.name].astype(float), later[tensor.name]
            if tensor.rows:
                found[tensor.name] = np.concatenate([own, rest[self._system.history :]])
            else:  # A filter's are the moments in its last steps. All others are sums over the steps.
                is_sum = tensor == LOGLIK or self._recursion is not programs.filtering
                found[tensor.name] = np.asarray(own + rest[0] if is_sum else rest[0])
        return found
