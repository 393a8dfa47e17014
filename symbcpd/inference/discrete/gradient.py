"""The score of a finite model: a kernel's gradient in each coefficient, followed by the chain rule."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from symbcpd.inference.core.coefficients import Coefficient, row_formulas
from symbcpd.inference.core.parameter_map import ParameterMap, ParameterVector, pulled_back
from symbcpd.inference.core.problem import stationary_label
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Arrays, Memo, Settings, gradient_of
from symbcpd.inference.discrete.fallbacks import Job, semirings_for
from symbcpd.inference.discrete.high_precision import guarded
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import run
from symbcpd.inference.discrete.wide_gaussians import WideProblem
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.graph import Network, Node
from symbcpd.network.observations import Observations
from symbcpd.network.stationary import Chain, chain_of


class Differentiation:
    """Called on data, it gives the log-likelihood and its derivative in each parameter."""

    def __init__(self, wide: WideProblem, settings: Settings) -> None:
        self._wide, self._settings, problem = wide, settings, wide.problem
        self._chains = stationary_chains(problem)
        nodes = (node for chain in self._chains for node in chain.group)
        starts = {stationary_label(node.name, row) for node in nodes for row in range(node.reach)}
        coefficients = problem.coefficients.values()
        self._varying = [each for each in coefficients if each.name in starts or any(each.symbolic_entries())]
        self._memo = Memo()

    def _job(self, *tables: Tensor) -> Job:
        problem, tensors = self._wide.problem, (*(each.tensor for each in self._varying), *tables)
        semirings = guarded(problem, semirings_for(problem))
        return Job(problem, self._settings, programs.gradient, tensors, semirings=semirings)

    @np.errstate(all="ignore")
    def __call__(self, data: Observations) -> Answer:
        network = self._wide.problem.network
        parameters = ParameterMap(ParameterVector(network.parameters))
        positions = {name: at for cpd in self._wide.cpds for name, at in cpd.positions(parameters).items()}
        values = parameters.values(parameters.vector.given())
        arrays = {name: values[at] for name, at in positions.items()}
        densities, columns = self._wide.densities(data)
        tables = {tensor: density(arrays) for tensor, density in densities.items()}
        columns |= {tensor.name: each.table for tensor, each in tables.items()}
        loglik, outputs = run(self._memo(self._job, *tables), data._replace(columns=columns))
        found = [(each, outputs[gradient_of(each.tensor).name].sum(axis=0)) for each in self._varying]
        gradients = {each.name: gradient for each, gradient in found}
        passed = (pair for chain in self._chains for pair in through_start(chain, gradients))
        found += [(table_of_node(node, network), gradient) for node, gradient in passed]
        pairs = [(parameters.array(coefficient), gradient) for coefficient, gradient in found]
        for tensor, table in tables.items():
            own = densities[tensor].gradients(table, outputs[gradient_of(tensor).name])
            pairs += [(positions[name], each.reshape(positions[name].shape)) for name, each in own.items()]
        return Answer(loglik, pulled_back(parameters, pairs))


def stationary_chains(problem: Problem) -> list[Chain]:
    """The Markov chains whose stationary distributions start the problem's finite nodes."""
    network = problem.network
    finite = (name for name, node in network.nodes.items() if node.states)
    starting = (name for name in finite if stationary_label(name, 0) in problem.coefficients)
    chains = (chain_of(network, name, floats=True) for name in starting)
    return list({chain.group[0].name: chain for chain in chains}.values())


def table_of_node(node: Any, network: Network) -> Coefficient:
    """A finite node's CPD as a table, whether or not it is written as one."""
    cpd = node.cpd
    return Coefficient(node.name, (*cpd.finite, cpd.variable), row_formulas(cpd), network.values)


def through_start(chain: Chain, gradients: Arrays) -> Iterator[tuple[Node, np.ndarray]]:
    """Each node of a chain, with the gradient that reaches its table through the stationary distribution.

    Where p M = p, a change of M that keeps its rows' sums changes p by p dM (I - M + 1 p)^-1.
    """
    law, count = chain.stationary, chain.stationary.size
    in_law = np.zeros(law.shape)
    for axis in range(law.ndim):
        row, at = divmod(axis, len(chain.group))
        if (gradient := gradients.get(stationary_label(chain.group[at].name, row))) is not None:
            # That step's table is a marginal of the stationary distribution, conditioned on its parents.
            joint = law.sum(axis=tuple(range(axis + 1, law.ndim)))
            gradient, totals = gradient[..., : joint.shape[-1]], joint.sum(axis=-1, keepdims=True)
            centred = gradient - (gradient * joint).sum(axis=-1, keepdims=True) / totals
            spare = (1,) * (law.ndim - axis - 1)
            in_law += np.where(totals == 0, 0, centred / totals).reshape(joint.shape + spare)
    adjoint = np.linalg.solve(np.eye(count) - chain.transitions + law.ravel(), in_law.ravel())
    padding = (1,) * len(chain.group)
    in_step = law.reshape(law.shape + padding) * adjoint.reshape(padding + law.shape)
    for at, (node, axes) in enumerate(zip(chain.group, chain.axes, strict=True)):
        product = reduce(np.multiply, chain.factors[:at] + chain.factors[at + 1 :], in_step)
        yield node, np.moveaxis(product, axes, range(len(axes))).sum(tuple(range(len(axes), product.ndim)))
