"""Forecasts: the filter run on through steps with no data, and from it the continuous nodes' moments."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.missing import check_missing, extend
from symbcpd.inference.core.moments import Future, moments, uncertain_parents
from symbcpd.inference.core.problem import Joint, Situation
from symbcpd.inference.core.results import Answer, Intractable
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.plan.planner import build_problem
from symbcpd.inference.discrete.recursions import programs
from symbcpd.inference.discrete.running import run_sequences
from symbcpd.inference.discrete.specialise import specialised
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network
from symbcpd.network.likelihoods import weighed_by
from symbcpd.network.observations import Observations

_MAX_JOINT = 2**16
_NEEDS_PARTICLES = (
    "it depends on a node that is not finite and not known by then. "
    "Estimate it (particles=, --particles), or if that node is lagged, predict fewer steps"
)


class Forecast:
    """Predicts `steps` steps after each sequence, for one choice of observed and incomplete nodes."""

    def __init__(
        self, network: Network, situation: Situation, settings: Settings, beyond: set[str], steps: int
    ) -> None:
        self.network, self.steps, self.observed = network, steps, situation.observed
        self.withheld = dict.fromkeys(network.nodes, _NEEDS_PARTICLES)
        self.withheld |= {name: "it is an input" for name, node in network.nodes.items() if node.input}
        known = self._reachable(beyond)
        finite = [name for name, node in network.nodes.items() if node.states and name in known]
        self.joints: dict[str, Joint] = {name: ((name, 0),) for name in finite}
        for name, node in network.nodes.items():
            is_drawn = not (node.states or node.input or weighed_by(node))
            if is_drawn and (joint := self._context(name, finite)) is not None:
                self.joints[name] = joint
        incomplete = situation.incomplete | {name for name in self.observed if not network.nodes[name].input}
        wanted = tuple(joint for joint in dict.fromkeys(self.joints.values()) if joint)
        self.problem = build_problem(network, situation._replace(incomplete=incomplete, wanted=wanted))
        # A program serves every number of steps up to the next power of two.
        self.capacity = 1 << (steps - 1).bit_length()
        scopes = tuple(map(self.problem.scope, wanted))
        self.job = specialised(self.problem, settings, programs.filtering, scopes, self.capacity)

    def _reachable(self, beyond: set[str]) -> set[str]:
        """The finite nodes whose distribution needs no integral in any step to be predicted."""
        nodes = self.network.nodes
        # The first step at which each node depends on a future value that is not finite.
        limit = {name: np.inf if node.states or node.input else 0 for name, node in nodes.items()}
        limit |= dict.fromkeys(beyond, 0)
        for _ in nodes:
            tighter = {
                name: min([limit[name], *(limit[each.name] + each.lag for each in node.parents)])
                for name, node in nodes.items()
            }
            if tighter == limit:
                break
            limit = tighter
        return {name for name in nodes if limit[name] >= self.steps and not nodes[name].input}

    def _context(self, name: str, finite: list[str]) -> Joint | None:
        """The finite variables that fix a continuous node's moments; None if they cannot be predicted."""
        nodes = self.network.nodes

        def finite_parents(children: Iterable[str]) -> set[tuple[str, int]]:
            parents = (each for child in children for each in nodes[child].parents if each.states)
            return {(each.name, each.lag) for each in parents if not nodes[each.name].input}

        group = uncertain_parents(self.network, name, self.steps)
        joint = finite_parents(group)
        if any(each.lag for parents in group.values() for each in parents):
            # Past values are correlated with future states through those states' ancestors.
            sources = closure(dict(joint), lambda child: dict(finite_parents([child])))
            joint |= finite_parents(sources)
            joint = {(node, lag) for node, most in joint for lag in range(most + 1)}
        fits = prod(len(nodes[node].coordinates) for node, _ in joint) <= _MAX_JOINT
        return tuple(sorted(joint)) if fits and {node for node, _ in joint} <= set(finite) else None

    def __call__(self, data: Observations, inputs: Mapping[str, np.ndarray]) -> Answer:
        """`inputs` holds the input nodes' columns: `steps` rows for each sequence."""
        extended, ahead, place = extend(data, self.steps, inputs)
        columns, lengths = extended.columns, extended.lengths
        check_missing(self.problem.readings, extended, place, ahead=ahead)
        loglik, outputs = run_sequences(self.job, extended, lengths, place)
        results, withheld = dict[str, Any](), dict(self.withheld)
        ends, one = np.cumsum(lengths), sp.S.One if self.problem.situation.exact else 1.0
        for name in (name for name in self.network.nodes if name in self.joints):
            joint = self.joints[name]
            probabilities = np.full((len(lengths), self.steps), one)
            if joint:
                tensor = programs.posterior_of(self.problem.scope(joint), self.capacity)
                probabilities = outputs[tensor.name][:, self.capacity - self.steps : self.capacity]
            if self.network.nodes[name].states:
                results[name] = probabilities.reshape(-1, probabilities.shape[-1])
                continue
            try:
                future = Future(joint, probabilities, columns, ends - self.steps, data.lengths)
                results[name] = moments(self.network, name, future)
            except Intractable as reason:
                withheld[name] = str(reason)
        return Answer(loglik, results, withheld)
