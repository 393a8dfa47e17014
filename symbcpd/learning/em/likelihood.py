"""The log-likelihood and its gradient at any point. Kernels are planned once, and rebound at each point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symbcpd.inference.core.parameter_map import ParameterMap
from symbcpd.inference.core.problem import stationary_label
from symbcpd.inference.core.runtime import Arrays, Settings
from symbcpd.inference.discrete.gradient import stationary_chains, table_of_node, through_start
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions.programs import sparse_tables
from symbcpd.inference.discrete.wide_gaussians import WideProblem
from symbcpd.learning.em.e_step import Designs, InferenceProblems, Shard
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.observations import Observations
from symbcpd.network.stationary import Chain, chain_from, start_entries

Gradients = Iterator[tuple[np.ndarray, np.ndarray]]
"""Pairs of positions in the parameter map and the gradient in each."""
PullBack = Callable[[Arrays], Gradients]
"""The chain rule, from the gradients in the coefficients."""


class LikelihoodValue(NamedTuple):
    """The objective and its derivatives at one point."""

    point: np.ndarray
    loglik: float
    objective: float
    """`loglik` plus the log of the prior; -inf where the point is not allowed."""
    gradient: np.ndarray
    """The objective's derivative in each scalar."""
    values: np.ndarray
    gradients: np.ndarray
    """The log-likelihood's partial derivative in each of `values`, the entries of the parameter map."""


class _Finite:
    """Maps between the parameter map and the coefficients of the sum over finite nodes."""

    def __init__(self, wide: WideProblem, parameter_map: ParameterMap) -> None:
        problem: Problem = wide.problem
        self._chains = [chain.group for chain in stationary_chains(problem)]
        self._starts = {
            label: (at, node, row, problem.coefficients[label].tensor.shape)
            for at, group in enumerate(self._chains)
            for node in group
            for row in range(node.reach)
            if (label := stationary_label(node.name, row)) in problem.coefficients
        }
        own = {name: each for name, each in problem.coefficients.items() if name not in self._starts}
        self._positions = {name: parameter_map.array(each) for name, each in own.items()}
        self.tables = {
            node.name: parameter_map.array(table_of_node(node, problem.network))
            for group in self._chains
            for node in group
        }
        """The positions of the transition tables from which a stationary start is derived, by node."""
        masks = {table.name: mask for table, mask in sparse_tables(problem.plan).items()}
        moving = (name for name, each in own.items() if any(each.symbolic_entries()))
        self._moving = {name: self._positions[name][masks.get(name, ...)] for name in moving}
        self.moving = (*self._moving, *self._starts)
        for cpd in wide.cpds:
            self._positions |= (positions := cpd.positions(parameter_map))
            self._moving |= positions
        self._masks = {name: masks[name] for name in masks.keys() & self._starts.keys()}

    def arrays(self, point: np.ndarray, values: np.ndarray) -> tuple[Arrays, PullBack]:
        arrays = {name: values[positions] for name, positions in self._positions.items()}
        chains = [
            chain_from(group, [values[self.tables[node.name]] for node in group]) for group in self._chains
        ]
        for label, (at, node, row, shape) in self._starts.items():
            entries = start_entries(chains[at], node.name, row)
            arrays[label] = np.ones(shape)
            arrays[label][..., : entries.shape[-1]] = entries
        return arrays, partial(self._gradients, chains)

    def _gradients(self, chains: list[Chain], found: Arrays) -> Gradients:
        yield from ((positions, found[name]) for name, positions in self._moving.items())
        for name, mask in self._masks.items():
            nonzero, found[name] = found[name], np.zeros(mask.shape)
            found[name][mask] = nonzero
        for chain in chains:
            yield from ((self.tables[node.name], gradient) for node, gradient in through_start(chain, found))


class _Gaussian:
    """Like `_Finite`, for the Kalman recursions. A stationary start is solved for anew at each point."""

    def __init__(self, problem: Any, parameter_map: ParameterMap) -> None:
        from symbcpd.inference.kalman import gradient
        from symbcpd.inference.kalman.starts import stationary_starts

        self._positions = {name: parameter_map.array(each) for name, each in problem.coefficients.items()}
        self._starts = stationary_starts(problem)
        self._moving = [each.name for each in gradient.differentiable(problem)]

    def arrays(self, point: np.ndarray, values: np.ndarray) -> tuple[Arrays, PullBack]:
        arrays = {name: values[positions] for name, positions in self._positions.items()}
        return arrays, partial(self._gradients, arrays, [start.fill(arrays) for start in self._starts])

    def _gradients(self, arrays: Arrays, processes: list[Any], found: Arrays) -> Gradients:
        for start, process in zip(self._starts, processes, strict=True):
            start.pull_back(process, arrays, found)
        return ((self._positions[name], found[name]) for name in self._moving)


class Likelihood:
    """The log-likelihood of any data with the same columns as `data`. `shard` builds kernels for a part."""

    def __init__(
        self, space: ParameterSpace, at: np.ndarray, data: Observations, designs: Designs, settings: Settings
    ) -> None:
        network, values = space.model.network, space.exactly(at) if (at != space.given).any() else {}
        changed = {name: replace(network.parameters[name], value=value) for name, value in values.items()}
        network = replace(network, parameters={**network.parameters, **changed})
        problems = InferenceProblems(network, data, settings, designs)
        self.check = problems.check
        finite = [_Finite(each, space.map) for each in problems.finite]
        self.stationary = {name for each in finite for name in each.tables}
        self._parts: list[Any] = [*finite]
        if problems.gaussian:
            self._parts.append(_Gaussian(problems.gaussian, space.map))
        self.shard = partial(Shard, problems, [each.moving for each in finite])

    def arrays(self, point: np.ndarray, values: np.ndarray) -> tuple[Arrays, list[PullBack]]:
        """The coefficients by name, and each part's chain rule back from them."""
        found = [part.arrays(point, values) for part in self._parts]
        return {name: array for own, _ in found for name, array in own.items()}, [back for _, back in found]

    def __call__(self, point: np.ndarray, values: np.ndarray, shards: Any) -> tuple[float, np.ndarray]:
        """The log-likelihood, and its partial derivative in each of the parameter map's `values`."""
        arrays, pull_backs = self.arrays(point, values)
        loglik, found = shards(arrays)
        if not (math.isfinite(loglik) and (pairs := [pair for back in pull_backs for pair in back(found)])):
            return loglik, np.zeros(len(values))
        positions, gradients = (np.concatenate(part, axis=None) for part in zip(*pairs, strict=True))
        return loglik, np.bincount(positions, gradients, len(values))
