"""One question as several, so that a node which needs sampling does not bring it upon the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.description import Description
from symbcpd.inference.core.questions import Evidence, Method, Question, Target, members
from symbcpd.inference.core.results import Accuracy, Answer
from symbcpd.inference.hybrid.structure import obstacles, pruned, with_inputs
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network


def by_obstacles(network: Network, question: Question) -> list[tuple[Target, ...]]:
    """The targets, grouped by the nodes that keep them from being exact; those with the fewest come first."""
    groups: dict[tuple[str, ...], list[Target]] = {}
    for target in question.targets:
        own = question._replace(targets=(target,))
        groups.setdefault(obstacles(pruned(network, own), own), []).append(target)
    return [tuple(groups[key]) for key in sorted(groups, key=len)]


def independent(network: Network, question: Question) -> list[tuple[Network, Question]]:
    """Questions that the evidence separates, so that their likelihoods multiply.

    Each has hidden numbers of its own to integrate. All that is exact goes with the first.
    """
    network, known = pruned(network, question), {*question.observed} - question.incomplete
    links: dict[str, set[str]] = {name: set() for name in network.nodes}
    pairs = [(name, each.name) for name, node in network.nodes.items() for each in node.parents]
    pairs = [pair for pair in pairs if pair[1] not in known]
    for a, b in pairs + [
        (members(target)[0], each) for target in question.targets for each in members(target)
    ]:
        links[a].add(b)
        links[b].add(a)
    groups: list[set[str]] = []
    for name in obstacles(network, question):
        if not any(name in group for group in groups):
            groups.append(closure([name], links.__getitem__))
    if len(groups) < 2:
        return [(network, question)]
    groups[0] = set(network.nodes).difference(*groups[1:])
    return [_restricted(network, question, group) for group in groups]


def _restricted(network: Network, question: Question, names: set[str]) -> tuple[Network, Question]:
    """To these nodes, with their other parents as inputs."""
    kept = names.union(each.name for name in names for each in network.nodes[name].parents)
    nodes = {name: node for name, node in network.nodes.items() if name in kept}
    return with_inputs(replace(network, nodes=nodes), kept - names), Question(
        tuple(target for target in question.targets if members(target)[0] in names),
        tuple(name for name in question.observed if name in kept),
        question.incomplete & names,
        tuple(name for name in question.soft if name in names),
    )


class Parts:
    """Methods for different targets. The log-likelihood is the first one's."""

    def __init__(self, methods: Sequence[Method], question: Question) -> None:
        self._methods, self._targets = methods, question.targets
        names = (name for method in methods for name in method.name.split(" and "))
        self.name = " and ".join(dict.fromkeys(names))

    def __call__(self, evidence: Evidence) -> Answer:
        return self._merged([method(evidence) for method in self._methods])

    def _merged(self, answers: Sequence[Answer]) -> Answer:
        nodes: dict[Any, Any] = {}
        facts: dict[str, Any] = {}
        errors: dict[Any, Any] = {}
        for answer in reversed(answers):
            nodes |= answer.nodes
            facts |= answer.accuracy.facts if answer.accuracy else {"stderr": np.zeros(len(answer.loglik))}
            errors |= answer.accuracy.nodes if answer.accuracy else {}
        ordered: dict[Any, Any] = {target: nodes[target] for target in self._targets}
        return Answer(answers[0].loglik, ordered, accuracy=Accuracy("estimated", facts, errors))

    def describe(self) -> Description:
        return Description("\n\n".join(method.describe() for method in self._methods))


class Product(Parts):
    """Methods for `independent` questions. Their log-likelihoods add up, and so at worst do the errors."""

    def __init__(self, methods: Sequence[Method], parts: Sequence[Question], question: Question) -> None:
        super().__init__(methods, question)
        self._parts = parts

    def __call__(self, evidence: Evidence) -> Answer:
        answers = []
        for method, part in zip(self._methods, self._parts, strict=True):
            columns = {name: evidence.cases.columns[name] for name in part.observed}
            cases = evidence.cases._replace(columns=columns, incomplete=part.incomplete)
            soft = {name: evidence.soft[name] for name in part.soft}
            answers.append(method(evidence._replace(cases=cases, soft=soft)))
        loglik = np.sum([each.loglik for each in answers], axis=0)
        if self._targets and (void := np.flatnonzero(loglik == -np.inf)).size:
            raise DataError(
                f"{evidence.place(int(void[0]))} is impossible, or too unlikely to sample. Correct the "
                "evidence, or the model's zeros and supports."
            )
        merged: Any = self._merged(answers)
        stderr = sum(each.accuracy.facts["stderr"] for each in answers if each.accuracy)
        accuracy = merged.accuracy._replace(facts={**merged.accuracy.facts, "stderr": stderr})
        return merged._replace(loglik=loglik, accuracy=accuracy)
