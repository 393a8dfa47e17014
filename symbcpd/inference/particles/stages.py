"""Binds particle programs to their numbers. Networks that differ only in values share a derivation."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from symbcpd.errors import located
from symbcpd.inference.core.runtime import Arrays, Compiled, Fault, Settings
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.sampling.drawing import Drawing
from symbcpd.kernels.ir.program import Program, Tensor


@dataclass(frozen=True, eq=False)
class StageDerivation:
    """A program, the writer that holds its parameters, and the fault for each code that it may report."""

    program: Program
    writer: Drawing
    faults: list[Fault] = field(default_factory=list)
    joined: dict[str, list[str]] = field(default_factory=dict)
    """For each output that stacks several results along its second axis, the name of each."""


class _Recipe:
    """A program, and how to read its numbers from another network."""

    def __init__(self, derivation: StageDerivation, roles: Roles) -> None:
        self.compiled, self.faults, self.joined = (
            _compiled(derivation.program),
            derivation.faults,
            derivation.joined,
        )
        places = {
            cpd: (node.name, at) for node in roles.nodes for at, cpd in enumerate(roles.cpds(node.name))
        }
        self._readings = [
            (read, label, [places[cpd] for cpd in cpds], structure)
            for (read, label, *cpds), structure in derivation.writer.readings.items()
        ]

    def numbers(self, roles: Roles) -> Arrays | None:
        """The program's parameters for this network; None if its structure needs another program."""
        arrays: dict[Tensor, np.ndarray] = {}
        for read, label, places, structure in self._readings:
            with located(f"node {places[0][0]!r}"):
                found, own = read(label, roles.network.values, *(roles.cpds(name)[at] for name, at in places))
            if found != structure:
                return None
            arrays |= own
        return {tensor.name: array for tensor, array in arrays.items()}


_compiled = lru_cache(maxsize=64)(Compiled)


@lru_cache(maxsize=64)
def _latest_recipe(structure: Hashable, question: Hashable) -> list[_Recipe]:
    return []


class Stage:
    """The program that `derive` writes, ready to run. It must depend only on `roles` and `question`.

    Reusing it makes a call with new values of the parameters 4 times as fast (`volatility`, 200 steps).
    """

    def __init__(
        self, roles: Roles, settings: Settings, question: Hashable, derive: Callable[[], StageDerivation]
    ) -> None:
        latest = _latest_recipe(roles.structure, question)
        with located(roles.network.source):
            recipe: Any = next(iter(latest), None)
            numbers = recipe and recipe.numbers(roles)
            if numbers is None:
                recipe = _Recipe(derivation := derive(), roles)
                numbers = {tensor.name: array for tensor, array in derivation.writer.parameters.items()}
                latest[:] = [recipe]
        self.faults, self._joined, self._compiled = recipe.faults, recipe.joined, recipe.compiled
        self._run = self._compiled.runner(settings.backend).bind(numbers)

    def check_memory(self, steps: int) -> None:
        if steps >= self._compiled.safe_rows:
            advice = "Use fewer particles or rows, or smooth with a short `lag`."
            self._compiled.check_memory(np.array([steps]), steps, advice)

    def __call__(self, inputs: Arrays, steps: int) -> Arrays:
        outputs = self._run(inputs, np.array([steps]))
        for whole, names in self._joined.items():
            outputs |= zip(names, outputs.pop(whole).swapaxes(0, 1), strict=True)
        return outputs
