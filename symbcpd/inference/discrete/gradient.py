"""The gradient: a kernel gives each coefficient's slope, and the chain rule takes it to the parameters."""

import numpy as np

from symbcpd.inference.core.chain_rule import chain_rule, table_of_node, through_start
from symbcpd.inference.core.problem import stationary_label
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Settings, gradient_of
from symbcpd.inference.discrete.fallbacks import Job, semirings_for
from symbcpd.inference.discrete.high_precision import guarded
from symbcpd.inference.discrete.plan.planner import Problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import run
from symbcpd.network.observations import Observations
from symbcpd.network.stationary import Chain, chain_of


class Differentiation:
    """Gives the log-likelihood of data, and its derivative in each parameter."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._network = problem.network
        self._chains = stationary_chains(problem)
        nodes = (node for chain in self._chains for node in chain.group)
        starts = {stationary_label(node.name, row) for node in nodes for row in range(node.reach)}
        self._moving = [
            each for name, each in problem.coefficients.items() if name in starts or any(each.cells())
        ]
        tensors, semirings = (
            tuple(each.tensor for each in self._moving),
            guarded(problem, semirings_for(problem)),
        )
        self._job = Job(problem, settings, programs.gradient, tensors, semirings=semirings)

    def __call__(self, data: Observations) -> Answer:
        loglik, outputs = run(self._job, data)
        with np.errstate(all="ignore"):
            slopes = {each.name: outputs[gradient_of(each.tensor).name].sum(axis=0) for each in self._moving}
            found = [(each, slopes[each.name]) for each in self._moving]
            passed = (pair for chain in self._chains for pair in through_start(chain, slopes))
            found += [(table_of_node(node, self._network), slope) for node, slope in passed]
        return Answer(loglik, chain_rule(self._network, found))


def stationary_chains(problem: Problem) -> list[Chain]:
    """The chains from which the problem's finite nodes start."""
    network = problem.network
    starting = (name for name, node in network.nodes.items() if node.states)
    chains = (
        chain_of(network, name, floats=True)
        for name in starting
        if stationary_label(name, 0) in problem.coefficients
    )
    return list({chain.group[0].name: chain for chain in chains}.values())
