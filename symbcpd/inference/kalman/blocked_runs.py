"""Gives a Kalman program's outputs by the recursions in `blocks`, which need nothing compiled."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.runtime import (
    KEY,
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
from symbcpd.inference.kalman.system import System, start_tensors
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes_for
from symbcpd.inference.kalman.workspace import assembled, phase_of, size_of_terms
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Program, Scan, Tensor, t
from symbcpd.kernels.ir.tensors import whole

_FEWEST_SCALARS = 48  # of a block's steps
_MOST_ENTRIES = 2**29
_FORWARD = programs.likelihood, programs.path_likelihood, programs.filtering


def _by_step(system: System, label: str) -> list[Tensor]:
    """Tensors with the shapes of the first four of `Steps`."""
    matrices = *system.matrices, system.offsets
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
    for tensor, matrix in zip(inputs, system.matrices, strict=True):
        amount = View(tensor, (t,)).whole
        gradient.add_terms(step, phase_of(system), parameters, matrix, axes_for(tensor.shape), amount)
    statements = [*body.block.statements, Scan(step.block.statements)]
    return program_of("chain rule", statements, [*dict(system.columns).values(), *inputs], outputs)


class BlockedRun(NamedTuple):
    """A recursion with a problem's numbers."""

    problem: Any
    settings: Settings
    recursion: Recursion
    options: Sequence[Any]

    @property
    def is_served(self) -> bool:
        if self.recursion is programs.smoothing:  # but not at a fixed lag, or in a stream
            return self.options[1:] in ((), (None,))
        if self.recursion is programs.sampling:  # A seed's draws must not depend on earlier calls.
            return self.problem.plan.memory >= max(_FEWEST_SCALARS, 2 * len(self.problem.plan.slice))
        return self.recursion in (*_FORWARD, programs.decoding, gradient.gradient)

    @property
    def _steps(self) -> int:
        return -(-max(self.problem.plan.memory // 2, _FEWEST_SCALARS) // len(self.problem.plan.slice))

    def excess_cost(self, lengths: np.ndarray) -> float:
        """About how many more seconds it takes than the compiled program; infinite if it is too large."""
        system, looks_back = self.problem.plan, self.recursion not in _FORWARD
        n, p, rows = system.memory, len(system.slice), float(lengths.sum())
        blocks, width = np.ceil(lengths / self._steps).sum(), n + self._steps * p
        if rows * p * (n + 2 * p) + looks_back * 4 * blocks * width**2 > _MOST_ENTRIES:
            return np.inf
        if self.recursion is programs.sampling:
            return -np.inf if (rows * p + width) * self.options[1] < _MOST_ENTRIES else np.inf
        is_varying = system.incomplete or system.weights.reads or system.noise.reads
        unsettled = rows if is_varying else np.minimum(lengths, 30 * n).sum()
        cost = 5e-4 + blocks * (4e-4 + 4e-10 * width**3) * (1 + looks_back)
        return cost - (unsettled * 5e-10 * n**3 + rows * 3e-10 * n**2) * (1 + 3 * looks_back)

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays | None:
        """The outputs; or None if rounding may have spoilt them."""
        # Fewer digits cancel in a short block, if variances grow quickly.
        for steps in dict.fromkeys((self._steps, -(-self._steps // 8))):
            with suppress(InDoubt, np.linalg.LinAlgError), np.errstate(all="ignore"):
                return self._in_blocks(inputs, lengths, rows, steps)
        return None

    def _in_blocks(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int, steps: int) -> Arrays:
        system, attempt = self.problem.plan, partial(Attempt, self.problem, self.settings)
        columns, starts = dict(system.columns), start_tensors(system.memory)
        matrices = attempt(_matrices, None)(inputs, lengths, rows).values()
        observed = np.empty((rows, len(system.observed)))
        for at, (name, _, element) in enumerate(system.observed):
            observed[:, at] = inputs[columns[name].name].reshape(rows, -1)[:, element]
        given, ends = self.problem.values(starts), np.cumsum(lengths)[:-1]
        parts = zip(*(np.split(each, ends) for each in (*matrices, observed)), strict=True)
        start = [given[each.name] for each in starts]
        runs = (BlockedFilter(system, Steps(*part), start, steps) for part in parts)
        found = list(map(self._outputs, runs, np.ravel(inputs.get(KEY.name, lengths))))
        outputs = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
        if self.recursion is gradient.gradient:
            own = tuple(each for each in self.options[0] if each not in starts)
            by_step = {each.name: outputs.pop(each.name) for each in _by_step(system, "gradient")[:3]}
            outputs |= attempt(_chain_rule, None, own)({**inputs, **by_step}, lengths, rows)
        return outputs

    def _outputs(self, run: BlockedFilter, key: int) -> Arrays:
        """The outputs for one sequence, which have a first axis for it or for its steps."""
        system, recursion, found = self.problem.plan, self.recursion, dict[Tensor, Any]()
        if recursion is gradient.gradient:
            tensors = [*_by_step(system, "gradient")[:3], *map(gradient_of, start_tensors(system.memory))]
            found |= zip(tensors, run.gradients(), strict=True)
        else:
            wanted, *further = self.options or [()]
            count, last = (*further, None) if recursion is programs.sampling else (0, *(further or [None]))
            sources = [system.sources([system.state[at] for at in places]) for places in wanted]
            smoothed = partial(run.smoothed, key=key, count=count or 0)
            blocks = list((run.filtered if recursion in _FORWARD else smoothed)(sources))
            for places, *own in zip(wanted, *blocks, strict=True):
                tensors = [*programs.moments_of(places, last)]
                if recursion in (programs.decoding, programs.sampling):
                    tensors = [programs.path_of(places, [Axis("draw", count)] if count else ())]
                for tensor, part in zip(tensors, map(np.concatenate, zip(*own, strict=True)), strict=False):
                    found[tensor] = part[np.arange(-last, 1) % len(part)] if last else part
        found[LOGLIK] = np.array(run.loglik)
        return {tensor.name: values if tensor.rows else values[None] for tensor, values in found.items()}
