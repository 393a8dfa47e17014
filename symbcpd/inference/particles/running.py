"""Runs the particle programs over one sequence, whole or a few steps at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import DataError, ModelError
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.core.runtime import KEY, Arrays, Memo, Settings
from symbcpd.inference.particles.degeneracy import HEALTH, VARIANCE
from symbcpd.inference.particles.missed_peaks import MissedPeaks, extremes_of
from symbcpd.inference.particles.population import Population
from symbcpd.inference.particles.rao_blackwell import PRIOR_STEP
from symbcpd.inference.particles.resampling import fearnhead_clifford, resample
from symbcpd.inference.particles.stages import Stage, StageDerivation
from symbcpd.inference.particles.tiles import sweep
from symbcpd.inference.particles.weights import ESS, FAULT, INCREMENT, Candidates
from symbcpd.inference.sampling.draws import GRIDS, SamplingGrid
from symbcpd.inference.sampling.sampler import OFFSET
from symbcpd.kernels.ir.program import Tensor, t

Place = Callable[[int], str]

ANCESTOR = "ancestor"
_PARTICLES_A_CALL = 2**22  # summed over its steps; between calls, Ctrl-C is heard


def record_of(name: str) -> str:
    """The name of the output with a population's tensor, or each particle's `ANCESTOR`, after each step."""
    return f"record of {name}"


class Stages:
    """The programs for a population, whatever its number of particles. `records` keeps every generation."""

    def __init__(self, population: Population, settings: Settings, records: bool) -> None:
        self.population, self.settings, self._records = population, settings, records
        self._memo = Memo()

    def __call__(self, step: int, reported: tuple[str, ...], grid: SamplingGrid) -> Stage:
        return self._memo(self._stage, self.population.roles.first_like(step), reported, grid)

    def _stage(self, step: int, reported: tuple[str, ...], grid: SamplingGrid) -> Stage:
        def derive() -> StageDerivation:
            return self.derive(Candidates(self.population, step, reported, grid))

        question = (type(self).__name__, self.population.size, self._records, step, reported, grid)
        return Stage(self.population.roles, self.settings, question, derive)

    def derive(self, each: Candidates) -> StageDerivation:
        ancestor = fearnhead_clifford(each) if each.roles.is_discrete else resample(each, self._records)
        if not self._records:
            return each.derivation([HEALTH, VARIANCE])
        kept = {ANCESTOR: ancestor} | {stack.tensor.name: stack.whole() for stack in each.population.stacks}
        with sweep(each.block, each.size) as tile:
            records = []
            for name, entry in kept.items():
                own = entry.tensor
                records.append(Tensor(record_of(name), own.shape, integer=own.integer, rows=True))
                tile.set(records[-1][(t, *entry.index)], entry)
        return each.derivation([HEALTH, VARIANCE, *records])


class Progress(NamedTuple):
    """The filter's state after `steps` steps. If no particle allowed the last, `loglik` is -inf."""

    key: int
    state: Arrays
    steps: int = 0
    loglik: float = 0.0
    misses: MissedPeaks = MissedPeaks({})


class ParticleFilter:
    """The filter with `count` particles."""

    def __init__(self, stages: Stages, count: int) -> None:
        self.stages, self.count = stages, count
        self.population, self.roles = stages.population, stages.population.roles
        observed = [self.roles.network.nodes[name] for name in self.roles.observed]
        self._columns = {node.name: column_of(node) for node in observed}
        self._given = [
            node for node in observed if node.initial == "given" and node.name in self.roles.incomplete
        ]
        size = self.population.size
        self.blocks = min(size.blocks, -(-count // size.lanes))
        """How many blocks hold particles."""
        self.steps_a_call = max(_PARTICLES_A_CALL // count, 8)

    @cached_property
    def _first_state(self) -> Arrays:
        return self.population.first_state(self.count)

    def step(self, stage: Stage, inputs: Arrays, steps: int) -> Arrays:
        """The outputs for some steps, and the state after them."""
        return stage(inputs, steps)

    def start(self, key: int) -> Progress:
        """The state before the first step, with any `prior` drawn. `key` seeds all random numbers."""
        if self.count > _PARTICLES_A_CALL:  # so many may not fit even before the first step
            self.stages(0, (), GRIDS[0]).check_memory(1)
        progress = Progress(key, self._first_state)
        if all(node.prior is None for node in self.roles.nodes):
            return progress
        blank = {name: np.zeros((1, *each.shape), each.dtype) for name, each in self._columns.items()}
        before = progress._replace(steps=PRIOR_STEP)
        return self._chunk(before, blank, 1, (), lambda _: "before the first row")[0]

    def advance(
        self,
        progress: Progress,
        columns: Mapping[str, np.ndarray],
        steps: int,
        reported: tuple[str, ...],
        place: Place,
    ) -> tuple[Progress, Arrays]:
        """Filter `steps` more steps, and give the outputs for each. `place` names a step in messages.

        It stops after a step that no particle allows.
        """
        for node in self._given:
            early = is_missing(columns[node.name][: max(node.reach - progress.steps, 0)])
            if early.any():
                raise DataError(
                    f"{place(progress.steps + int(np.argwhere(early)[0, 0]))}: {node.name!r} is missing, "
                    "but the model takes it as given there. Fill it in."
                )
        self.stages(progress.steps + steps - 1, reported, GRIDS[0]).check_memory(steps)
        parts = []
        for start, stop in self._chunks(progress.steps, steps):
            own = {name: column[start:stop] for name, column in columns.items()}
            progress, outputs = self._chunk(progress, own, stop - start, reported, place)
            parts.append(outputs)
            if progress.loglik == -math.inf:
                break
        return progress, joined(parts)

    def _chunks(self, first: int, steps: int) -> Iterator[tuple[int, int]]:
        """The ranges of these steps that take one call each. A step with initial CPDs has its own."""
        early = min(max(self.roles.reach - first, 0), steps)
        yield from ((at, at + 1) for at in range(early))
        yield from ((at, min(at + self.steps_a_call, steps)) for at in range(early, steps, self.steps_a_call))

    def _chunk(
        self,
        progress: Progress,
        data: Mapping[str, np.ndarray],
        steps: int,
        reported: tuple[str, ...],
        place: Place,
    ) -> tuple[Progress, Arrays]:
        """Run one call's steps, again on a finer grid if a `Density` could not be sampled."""
        inputs = {each.name: data[name] for name, each in self._columns.items()} | progress.state
        inputs |= {KEY.name: np.array([progress.key]), OFFSET.name: np.array([progress.steps])}
        for grid in GRIDS:
            stage = self.stages(progress.steps, reported, grid)
            outputs = self.step(stage, inputs, steps)
            state = {name: outputs.pop(name) for name in progress.state}
            increments, extremes = outputs[INCREMENT.name], outputs.pop(extremes_of(1).name, None)
            if np.isfinite(increments).all():
                loglik, misses = progress.loglik + increments.sum(), progress.misses
                if extremes is not None:
                    misses, health = misses.after(extremes, progress.steps, self.roles, self.count)
                    outputs[HEALTH.name] = np.maximum(outputs[HEALTH.name], health)
                return Progress(progress.key, state, progress.steps + steps, loglik, misses), outputs
            at = int(np.argmin(np.isfinite(increments)))
            if increments[at] == -np.inf:
                outputs = {name: output[: at + 1] for name, output in outputs.items()}
                outputs[ESS.name][at] = 0
                return Progress(progress.key, state, progress.steps + at + 1, -math.inf), outputs
            code = outputs[FAULT.name][at]
            fault = stage.faults[code] if code < len(stage.faults) else None
            if not (fault and fault.finer_grid_may_cure):
                break
        unknown = "the weights are past the range of floats. Rescale the data or the model."
        raise ModelError(f"{place(progress.steps + at)}: {fault.message if fault else unknown}")


def joined(parts: list[Arrays]) -> Arrays:
    """The outputs for successive steps, concatenated."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
