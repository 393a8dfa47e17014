"""Runs a recursion in `blocks` where the state is mostly lags, and as a program where that is in doubt."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from typing import Any

import numpy as np

from symbcpd.inference.core.runtime import (
    LOGLIK,
    Arrays,
    Attempt,
    Recursion,
    Settings,
    gradient_of,
    program_of,
)
from symbcpd.inference.kalman import gradient, programs
from symbcpd.inference.kalman.blocks import BlockedFilter, InDoubt, Steps
from symbcpd.inference.kalman.reruns import CheckedAttempt
from symbcpd.inference.kalman.system import System, start_tensors
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes_for
from symbcpd.inference.kalman.workspace import assembled, phase_of, size_of_terms
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Program, Scan, Tensor, t
from symbcpd.kernels.ir.tensors import whole

_FEWEST_LAGS, _FEWEST_SCALARS = 8, 48  # of a memory, and of a block's steps
_MOST_ENTRIES = 2**29
_COMPILING = 1.0  # seconds, as are the costs below
_FORWARD = programs.likelihood, programs.path_likelihood, programs.filtering


def is_blocked(system: System, recursion: Recursion, options: Sequence[Any]) -> bool:
    is_served = recursion in (*_FORWARD, programs.decoding, gradient.gradient)
    is_served |= recursion is programs.smoothing and not any(options[1:])
    return is_served and system.memory >= max(_FEWEST_LAGS, 2 * len(system.slice))


def _by_step(system: System, label: str) -> list[Tensor]:
    """Tensors with the shapes of the first four of `Steps`."""
    matrices = system.offsets, system.weights, system.noise, system.offsets
    return [Tensor(f"{label} `{at}`", each.shape, rows=True) for at, each in enumerate(matrices)]


def _matrices(system: System, _: None) -> Program:
    step, outputs = UdFactorWriter(Block(), exact=False), _by_step(system, "matrix")
    of = partial(assembled, step, phase_of(system), "entries")
    parts = of(system.offsets), of(system.weights), of(system.noise), of(system.offsets, size_of_terms)
    for tensor, part in zip(outputs, parts, strict=True):
        step.set(View(tensor, (t,)).whole, part.whole)
    return program_of("matrices", [Scan(step.block.statements)], [*dict(system.columns).values()], outputs)


def _chain_rule(system: System, _: None, parameters: Sequence[Tensor]) -> Program:
    """The gradient in `parameters`, from that in each step's matrices."""
    body, inputs = UdFactorWriter(Block(), exact=False), _by_step(system, "gradient")[:3]
    step, outputs = body.within(body.block.sibling()), list(map(gradient_of, parameters))
    body.clear(*map(whole, outputs))
    for tensor, matrix in zip(inputs, (system.offsets, system.weights, system.noise), strict=True):
        amount = View(tensor, (t,)).whole
        gradient.add_terms(step, phase_of(system), parameters, matrix, axes_for(tensor.shape), amount)
    statements = [*body.block.statements, Scan(step.block.statements)]
    return program_of("chain rule", statements, [*dict(system.columns).values(), *inputs], outputs)


@lru_cache(maxsize=256)
def _savings(system: System, recursion: Recursion) -> list[float]:
    """The time that blocks may still cost beyond the program's, before compiling that would have paid."""
    return [_COMPILING]


class BlockedAttempt(Attempt):
    """Has the outputs of a `CheckedAttempt`, whose program is written only if it is needed."""

    def __init__(self, problem: Any, settings: Settings, recursion: Recursion, *options: Any) -> None:
        self._problem, self._settings, self._recursion, self._options = problem, settings, recursion, options
        self._system: System = problem.plan
        self._checked: Attempt | None = None

    def rebound(self, numbers: Any) -> Attempt:
        attempt = copy(self)
        attempt._problem, attempt._checked = numbers, None
        return attempt

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays:
        size = -(-max(self._system.memory // 2, _FEWEST_SCALARS) // len(self._system.slice))
        # Fewer digits cancel in a short block, if variances grow quickly.
        for steps in dict.fromkeys((size, -(-size // 8))):
            if self._pays(steps, lengths):
                with suppress(InDoubt, np.linalg.LinAlgError), np.errstate(all="ignore"):
                    return self._in_blocks(inputs, lengths, rows, steps)
        if self._checked is None:
            self._checked = CheckedAttempt(self._problem, self._settings, self._recursion, *self._options)
        return self._checked(inputs, lengths, rows)

    def _pays(self, steps: int, lengths: np.ndarray) -> bool:
        system, n, looks_back = self._system, self._system.memory, self._recursion not in _FORWARD
        blocks, width = (-(-lengths // steps)).sum(), n + steps * len(system.slice)
        if lengths.sum() * len(system.slice) * n + looks_back * 4 * blocks * width**2 > _MOST_ENTRIES:
            return False
        is_varying = system.incomplete or system.weights.reads or system.noise.reads
        unsettled = (lengths if is_varying else np.minimum(lengths, 30 * n)).sum()
        cost = blocks * (4e-4 + 4e-10 * width**3) * (1 + looks_back)
        excess = cost - (unsettled * 5e-10 * n**3 + lengths.sum() * 3e-10 * n**2) * (1 + 3 * looks_back)
        savings = _savings(system, self._recursion)
        if excess <= 0 or not self._settings.may_compile:
            return True
        savings[0] -= excess
        return savings[0] > 0 and self._settings.backend is None

    def _in_blocks(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int, steps: int) -> Arrays:
        system, columns, starts = self._system, dict(self._system.columns), start_tensors(self._system.memory)
        matrices = Attempt(self._problem, self._settings, _matrices, None)(inputs, lengths, rows).values()
        observed = np.empty((rows, len(system.observed)))
        for at, (name, _, element) in enumerate(system.observed):
            observed[:, at] = inputs[columns[name].name].reshape(rows, -1)[:, element]
        given, ends = self._problem.values(starts), np.cumsum(lengths)[:-1]
        parts = zip(*(np.split(each, ends) for each in (*matrices, observed)), strict=True)
        start = [given[each.name] for each in starts]
        found = [self._outputs(BlockedFilter(system, Steps(*part), start, steps)) for part in parts]
        outputs = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
        if self._recursion is gradient.gradient:
            own = tuple(each for each in self._options[0] if each not in starts)
            by_step = {each.name: outputs.pop(each.name) for each in _by_step(system, "gradient")[:3]}
            outputs |= Attempt(self._problem, self._settings, _chain_rule, None, own)(
                {**inputs, **by_step}, lengths, rows
            )
        return outputs

    def _outputs(self, run: BlockedFilter) -> Arrays:
        """The outputs for one sequence, which have a first axis for it or for its steps."""
        system, recursion, found = self._system, self._recursion, dict[Tensor, Any]()
        if recursion is gradient.gradient:
            tensors = *_by_step(system, "gradient")[:3], *map(gradient_of, start_tensors(system.memory))
            found |= zip(tensors, run.gradients(), strict=True)
        else:
            wanted, last = self._options[0] if self._options else (), sum(filter(None, self._options[1:]))
            sources = [system.sources([system.state[at] for at in places]) for places in wanted]
            blocks = list(run.filtered(sources) if recursion in _FORWARD else run.smoothed(sources))
            for places, *own in zip(wanted, *blocks, strict=True):
                tensors = programs.moments_of(places, last or None)
                tensors = (programs.path_of(places),) if recursion is programs.decoding else tensors
                for tensor, part in zip(tensors, map(np.concatenate, zip(*own, strict=True)), strict=False):
                    found[tensor] = part[np.arange(-last, 1) % len(part)] if last else part
        found[LOGLIK] = np.array(run.loglik)
        return {tensor.name: values if tensor.rows else values[None] for tensor, values in found.items()}
