"""Shares covariances and gains among sequences with no missing values, for which they are all the same.

Smoothing 1,000 sequences of 50 steps is then 20 to 40 times as fast, with 4 to 12 states.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symbcpd.inference.core.missing import steps_of
from symbcpd.inference.core.runtime import LOGLIK, Arrays, Attempt, Recursion, Settings
from symbcpd.inference.kalman.rounding import MOST_SHRINKAGE, SHRINKAGE
from symbcpd.inference.kalman.system import ExtendedProblem, Mode, Problem
from symbcpd.inference.kalman.workspace import TABLE

_FEWEST = 16  # fewer sequences do not repay a second program
_LEAST_SAVING = 4
_LARGEST_TABLES = 2**21  # entries; longer sequences spend few of their steps on covariances, if those settle
_SMALLEST_CAPACITY = 128


@dataclass(frozen=True)
class SharedCovarianceBatch:
    """A recursion for sequences of certain lengths, which computes only their means.

    The covariances come from running the full recursion on dummy *samples*, one of each length.
    """

    means: Attempt
    sampled: Arrays
    """The output covariances at the samples' steps."""
    steps: np.ndarray | None
    """For each step of the data, the matching step of the samples; None if all lengths are equal."""

    def __call__(self, inputs: Arrays, lengths: np.ndarray, steps: int) -> Arrays:
        outputs = self.means(inputs, lengths, steps)
        for name, values in self.sampled.items():
            if self.steps is None:
                outputs[name] = values[None].repeat(len(lengths), axis=0).reshape(-1, *values.shape[1:])
            else:
                outputs[name] = values.take(self.steps, axis=0)
        return outputs


def could_share(problem: Problem, settings: Settings, lengths: np.ndarray) -> bool:
    if len(lengths) < _FEWEST or problem.situation.exact or not settings.may_compile:
        return False
    return not (problem.plan.incomplete or problem.plan.weights.reads or problem.plan.noise.reads)


def batch_of(
    problem: Problem,
    settings: Settings,
    lengths: np.ndarray,
    recursion: Recursion,
    *options: Any,
    is_causal: bool,
) -> SharedCovarianceBatch | None:
    """The batch for these lengths, or None if sharing would not pay.

    If the recursion `is_causal`, no step depends on later ones, so the longest sample serves every length.
    """
    system, longest = problem.plan, int(lengths.max())
    samples, sequences = np.unique(
        np.full_like(lengths, longest) if is_causal else lengths, return_inverse=True
    )
    capacity = _SMALLEST_CAPACITY
    while capacity < longest:
        capacity *= 4
    entries = capacity * (len(system.observed) + 2 * len(system.state)) ** 2
    if _LEAST_SAVING * samples.sum() > lengths.sum() or entries > _LARGEST_TABLES:
        return None
    whole = Attempt(problem, settings, recursion, Mode(tabulates=True), *options)
    blank = {each.name: np.zeros((samples.sum(), *each.shape), each.dtype) for each in whole.program.inputs}
    outputs = whole(blank, samples, int(samples.sum()))
    # Whatever is in doubt, has overflowed, or the blank data has spoilt, is for the full recursion to judge.
    if np.isnan(outputs[LOGLIK.name]).any() or not np.all(outputs.get(SHRINKAGE.name, 0) < MOST_SHRINKAGE):
        return None
    tables: Arrays = {}
    means = Attempt(
        ExtendedProblem(problem, tables),
        settings,
        recursion,
        Mode(capacity=capacity),
        *options,
    )
    for tensor in means.program.parameters:
        if tensor.name in outputs:
            tables[tensor.name] = np.zeros(tensor.shape)
            tables[tensor.name][:longest] = outputs[tensor.name][-longest:]
    left = {each.name for each in (*means.program.outputs, *means.program.parameters)}
    sampled = [
        each for each in whole.program.outputs if each.name not in left and not each.name.startswith(TABLE)
    ]
    starts = (np.cumsum(samples) - samples)[sequences]
    steps = None if lengths.min() == longest else np.repeat(starts, lengths) + steps_of(lengths)
    return SharedCovarianceBatch(means, {each.name: outputs[each.name] for each in sampled}, steps)
