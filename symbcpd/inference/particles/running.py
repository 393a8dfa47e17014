"""Binds the particle programs to their numbers, and runs them over one sequence, whole or in pieces."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.errors import CollapseError, DataError, ModelError, located
from symbcpd.inference.core.missing import Place, is_missing
from symbcpd.inference.core.runtime import KEY, Arrays, Compiled, Memo, Settings
from symbcpd.inference.particles.degeneracy import (
    DOUBTED,
    HEALTH,
    SOUND,
    VARIANCE,
    MissedPeaks,
    extremes_of,
    with_hindsight,
)
from symbcpd.inference.particles.log_densities import WeightWriter
from symbcpd.inference.particles.population import Population
from symbcpd.inference.particles.rao_blackwell import PRIOR_STEP, Roles
from symbcpd.inference.particles.resampling import fearnhead_clifford, resample
from symbcpd.inference.particles.tiles import Size, sweep
from symbcpd.inference.particles.weights import ESS, FAULT, INCREMENT, Candidates
from symbcpd.inference.sampling.draws import GRIDS, SamplingGrid
from symbcpd.inference.sampling.sampler import OFFSET
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Program, Scan, Tensor, t, where

ANCESTOR = "ancestor"
_PARTICLES_A_CALL = 2**22  # summed over its steps; between calls, Ctrl-C is heard


class Derivation:
    """A program, and how to read its numbers from a network that differs only in its values.

    `joined` has, for each output that stacks several results along its second axis, the name of each.
    """

    def __init__(self, program: Program, writer: WeightWriter, roles: Roles, joined: Any = None) -> None:
        self.compiled, self.joined = _compiled(program), joined or {}
        self.faults = [check.fault for check in writer.checks]
        """The fault for each code that the program may report."""
        places = {cpd: (n.name, at) for n in roles.nodes for at, cpd in enumerate(roles.cpds(n.name))}
        self._readings = [
            (read, label, [places[cpd] for cpd in cpds], structure)
            for (read, label, *cpds), structure in writer.readings.items()
        ]

    def numbers(self, roles: Roles) -> dict[Tensor, np.ndarray] | None:
        """The program's parameters for this network; None if its structure needs another program."""
        arrays: dict[Tensor, np.ndarray] = {}
        for read, label, places, structure in self._readings:
            with located(f"node {places[0][0]!r}"):
                found, own = read(label, roles.network.values, *(roles.cpds(name)[at] for name, at in places))
            if found != structure:
                return None
            arrays |= own
        return arrays


_compiled = lru_cache(maxsize=64)(Compiled)


@lru_cache(maxsize=64)
def _latest_derivation(structure: Hashable, question: Hashable) -> list[Derivation]:
    return []


class Stage:
    """A program, ready to run. `derive` gives it and its numbers, from `roles` and `question` alone.

    Reusing it makes a call with new values of the parameters 4 times as fast (`volatility`, 200 steps).
    """

    def __init__(self, roles: Roles, settings: Settings, question: Hashable, derive: Callable) -> None:
        latest = _latest_derivation(roles.structure, question)
        with located(roles.network.source):
            derivation: Any = next(iter(latest), None)
            numbers = derivation and derivation.numbers(roles)
            if numbers is None:
                derivation, numbers = derive()
                latest[:] = [derivation]
        self.derivation = derivation
        runner = derivation.compiled.runner(settings.backend)
        self._run = runner.bind({tensor.name: array for tensor, array in numbers.items()})

    def check_memory(self, steps: int) -> None:
        if steps >= (compiled := self.derivation.compiled).safe_rows:
            advice = "Use fewer particles or rows, or smooth with a short `lag`."
            compiled.check_memory(np.array([steps]), steps, advice)

    def __call__(self, inputs: Arrays, steps: int) -> Arrays:
        outputs = self._run(inputs, np.array([steps]))
        for whole, names in self.derivation.joined.items():
            outputs |= zip(names, outputs.pop(whole).swapaxes(0, 1), strict=True)
        return outputs


def record_of(tensor: Tensor) -> Tensor:
    """The output with a population's tensor, or each particle's `ANCESTOR`, after each step."""
    return Tensor(f"record of {tensor.name}", tensor.shape, integer=tensor.integer, rows=True)


class Stages:
    """The programs for a population, whatever its number of particles. `records` keeps every generation."""

    def __init__(self, roles: Roles, size: Size, settings: Settings, records: bool) -> None:
        self.population, self.settings, self._records = Population(roles, size), settings, records
        self._memo = Memo()

    def __call__(self, step: int, reported: tuple[str, ...], grid: SamplingGrid) -> Stage:
        return self._memo(self._stage, self.population.roles.first_like(step), reported, grid)

    def _stage(self, *asked: Any) -> Stage:
        question = self.population.size, self._records, *asked
        return Stage(self.population.roles, self.settings, question, partial(self._derive, *asked))

    def _derive(self, step: int, reported: tuple[str, ...], grid: SamplingGrid) -> tuple[Derivation, Any]:
        population, roles = self.population, self.population.roles
        each = Candidates(population, step, reported, grid)
        if roles.exhaustive:  # A Gaussian-sum filter merges the candidates itself.
            each.block.set(HEALTH[t], where(less(0, each.doubt), DOUBTED, SOUND))
            outputs = [HEALTH, *(stack.tensor for stack in each.stacks)]
        else:
            outputs = self._resample(each)
        program = Program(
            parameters=list(each.step.parameters),
            inputs=[KEY, OFFSET, *roles.columns.values(), *population.state],
            body=[Scan(each.block.statements)],
            outputs=list(dict.fromkeys([*each.outputs, *population.state, *outputs])),
            name="particles",
        )
        return Derivation(program, each.step, roles, each.joined), each.step.parameters

    def _resample(self, each: Candidates) -> list[Tensor]:
        ancestor = fearnhead_clifford(each) if each.roles.is_discrete else resample(each, self._records)
        if not self._records:
            return [HEALTH, VARIANCE]
        kept = {record_of(Tensor(ANCESTOR, ancestor.tensor.shape, integer=True)): ancestor}
        kept |= {record_of(stack.tensor): stack.whole() for stack in self.population.stacks}
        with sweep(each.block, each.size) as tile:
            for record, entry in kept.items():
                tile.set(record[(t, *entry.index)], entry)
        return [HEALTH, VARIANCE, *kept]


class DataSequence(NamedTuple):
    """One sequence of the data, with its own random numbers."""

    columns: Arrays
    steps: int
    place: Place
    rng: np.random.Generator


class Progress(NamedTuple):
    """The filter's state after `steps` steps. If no particle allowed the last, `loglik` is -inf."""

    key: int
    state: Arrays
    steps: int = 0
    loglik: float = 0.0
    misses: MissedPeaks = MissedPeaks({})

    def check_alive(self, place: Place, roles: Roles) -> None:
        if self.loglik == -math.inf and roles.exact_readers:
            raise CollapseError(
                f"{place(self.steps - 1)}: node {roles.exact_readers[0]!r} reads a sampled number without "
                "noise, and no particle can hit its value. Give it a small sd."
            )
        if self.loglik == -math.inf:
            raise CollapseError(
                f"{place(self.steps - 1)}: the particles collapsed, since none of them allows this row. "
                "Either it is impossible given those before it, or too unlikely for this many: correct the "
                "row or the model's zeros and supports, or use more particles."
            )


Outcome = tuple[Progress, Arrays]
"""The state after some steps, and the outputs for each of them."""


class ParticleFilter:
    """The filter with `count` particles."""

    def __init__(self, stages: Stages, count: int) -> None:
        self.stages, self.count = stages, count
        self.population, self.roles = stages.population, stages.population.roles
        self._columns, size = self.roles.columns, self.population.size
        incomplete = (node for node in self.roles.nodes if node.name in self.roles.incomplete)
        self._given = [node for node in incomplete if node.initial == "given"]
        self.blocks = min(size.blocks, -(-count // size.lanes))
        """How many blocks hold particles."""
        self.steps_a_call = max(_PARTICLES_A_CALL // count, 8)

    @cached_property
    def _first_state(self) -> Arrays:
        return self.population.first_state(self.count)

    def step(self, stage: Stage, inputs: Arrays, steps: int) -> Arrays:
        """The outputs for some steps, and the state after them."""
        return stage(inputs, steps)

    def start(self, rng: np.random.Generator) -> Progress:
        """The state before the first step, with any `prior` drawn. `rng` seeds all random numbers."""
        if self.count > _PARTICLES_A_CALL:  # so many may not fit even before the first step
            self.stages(0, (), GRIDS[0]).check_memory(1)
        progress = Progress(int(rng.integers(2**63)), self._first_state)
        if all(node.prior is None for node in self.roles.nodes):
            return progress
        blank = {name: np.zeros((1, *each.shape), each.dtype) for name, each in self._columns.items()}
        before = progress._replace(steps=PRIOR_STEP)
        return self._chunk(before, blank, 1, (), lambda _: "before the first row")[0]

    def filter(self, sequence: DataSequence, reported: tuple[str, ...]) -> Outcome:
        """Filter a whole sequence, with estimates of the `reported` nodes. Raises if every particle dies."""
        progress, outputs = self.advance(self.start(sequence.rng), *sequence[:2], reported, sequence.place)
        progress.check_alive(sequence.place, self.roles)
        if not self.roles.is_discrete:
            outputs[HEALTH.name] = with_hindsight(outputs[HEALTH.name], outputs[ESS.name], self.count)
        return progress, outputs

    def advance(
        self,
        progress: Progress,
        columns: Mapping[str, Any],
        steps: int,
        reported: tuple[str, ...],
        place: Place,
    ) -> Outcome:
        """Filter `steps` more steps, or up to one that no particle allows. `place` names one in messages."""
        for node in self._given:
            early = is_missing(columns[node.name][: max(node.reach - progress.steps, 0)])
            if early.any():
                raise DataError(
                    f"{place(progress.steps + int(np.argwhere(early)[0, 0]))}: {node.name!r} is missing, "
                    "but the model takes it as given there. Fill it in."
                )
        self.stages(progress.steps + steps - 1, reported, GRIDS[0]).check_memory(steps)
        # A step with initial CPDs has a call of its own.
        parts, first = [], min(max(self.roles.reach - progress.steps, 0), steps)
        for start, stop in pairwise([*range(first), *range(first, steps, self.steps_a_call), steps]):
            own = {name: column[start:stop] for name, column in columns.items()}
            progress, outputs = self._chunk(progress, own, stop - start, reported, place)
            parts.append(outputs)
            if progress.loglik == -math.inf:
                break
        return progress, joined(parts)

    def _chunk(
        self, progress: Progress, data: Arrays, steps: int, reported: tuple[str, ...], place: Place
    ) -> Outcome:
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
            faults = stage.derivation.faults
            fault = faults[code] if code < len(faults) else None
            if not (fault and fault.finer_grid_may_cure):
                break
        unknown = "the weights are past the range of floats. Rescale the data or the model."
        raise ModelError(f"{place(progress.steps + at)}: {fault.message if fault else unknown}")


def joined(parts: list[Arrays]) -> Arrays:
    """The outputs for successive steps, concatenated."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
