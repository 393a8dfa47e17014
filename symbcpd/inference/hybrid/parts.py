"""Splitting one query into several: by target, by conditional independence, or by which nodes are missing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.engine import Evidence, Method, Question, Target, members
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov
from symbcpd.inference.core.runtime import Memo
from symbcpd.inference.hybrid.conditional import select
from symbcpd.inference.hybrid.structure import cutset, pruned, restricted, with_inputs
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network


def by_cutset(network: Network, question: Question) -> list[tuple[Target, ...]]:
    """The targets, grouped by the cutset that each alone would need, with the smallest cutsets first."""
    groups: dict[tuple[str, ...], list[Target]] = {}
    for target in question.targets:
        own = question._replace(targets=(target,))
        groups.setdefault(cutset(pruned(network, own), own), []).append(target)
    return [tuple(groups[key]) for key in sorted(groups, key=len)]


def independent(network: Network, question: Question) -> list[tuple[Network, Question]]:
    """Questions that are independent given the evidence, so that their likelihoods multiply.

    Each has its own part of the cutset. The nodes that need no cutset go with the first.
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
    for name in cutset(network, question):
        if not any(name in group for group in groups):
            groups.append(closure([name], links.__getitem__))
    if len(groups) < 2:
        return [(network, question)]
    groups[0] = set(network.nodes).difference(*groups[1:])
    return [_subquestion(network, question, group) for group in groups]


def _subquestion(network: Network, question: Question, names: set[str]) -> tuple[Network, Question]:
    """The network and the question restricted to these nodes, with their other parents as inputs."""
    kept = names.union(each.name for name in names for each in network.nodes[name].parents)
    return with_inputs(restricted(network, kept), kept - names), Question(
        tuple(target for target in question.targets if members(target)[0] in names),
        tuple(name for name in question.observed if name in kept),
        question.incomplete & names,
        tuple(name for name in question.soft if name in names),
    )


class Parts:
    """Joins methods that each answer for some of the targets. The log-likelihood is the first one's."""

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

    def describe(self) -> str:
        return "\n\n".join(method.describe() for method in self._methods)


class Product(Parts):
    """Joins methods for `independent` questions. Their log-likelihoods are added, and so are their errors."""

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
        if self._targets and (impossible := np.flatnonzero(loglik == -np.inf)).size:
            raise DataError(
                f"{evidence.place(int(impossible[0]))} is impossible, or too unlikely to sample. Correct the "
                "evidence, or the model's zeros and supports."
            )
        merged: Any = self._merged(answers)
        stderr = sum(each.accuracy.facts["stderr"] for each in answers if each.accuracy)
        accuracy = merged.accuracy._replace(facts={**merged.accuracy.facts, "stderr": stderr})
        return merged._replace(loglik=loglik, accuracy=accuracy)


class ByPattern:
    """Applies a method that needs complete cases to each group of cases that lack the same nodes."""

    def __init__(self, make: Callable[[Question], Method], question: Question) -> None:
        self._make, self._question, self._memo = make, question, Memo()
        seen = tuple(name for name in question.observed if name not in question.incomplete)
        # The group that lacks most is the hardest, so a method that cannot serve says so now.
        self._hardest = self._memo(self.method, seen, frozenset())
        self.name = self._hardest.name

    def method(self, observed: tuple[str, ...], incomplete: frozenset[str]) -> Method:
        return self._make(self._question._replace(observed=observed, incomplete=incomplete))

    def describe(self) -> str:
        return self._hardest.describe()

    def __call__(self, evidence: Evidence) -> Answer:
        groups = list(self._groups(evidence))
        answers = [
            self._memo(self.method, observed, part.cases.incomplete)(part) for _, observed, part in groups
        ]
        order = np.argsort(np.concatenate([cases for cases, _, _ in groups]))

        def joined(parts: list[Any]) -> Any:
            if isinstance(parts[0], Mapping):
                return {key: joined([part[key] for part in parts]) for key in parts[0]}
            if isinstance(parts[0], tuple):
                return MeanCov(joined([part.mean for part in parts]), joined([part.cov for part in parts]))
            return np.concatenate(parts)[order]

        known: list[Any] = [answer.accuracy for answer in answers]
        guarantee = "exact" if all(each.guarantee == "exact" for each in known) else "estimated"
        accuracy = Accuracy(
            guarantee, joined([each.facts for each in known]), joined([each.nodes for each in known])
        )
        return Answer(
            joined([each.loglik for each in answers]),
            joined([each.nodes for each in answers]),
            accuracy=accuracy,
        )

    def _groups(self, evidence: Evidence) -> Iterator[tuple[np.ndarray, tuple[str, ...], Evidence]]:
        """For each pattern of missing nodes: its cases' positions, observed nodes and evidence."""
        columns, names = evidence.cases.columns, sorted(self._question.incomplete)
        missing = [is_missing(columns[name]).reshape(evidence.cases.rows, -1) for name in names]
        patterns, groups = np.unique(
            np.stack([each.all(axis=1) for each in missing], axis=1), axis=0, return_inverse=True
        )
        for at, pattern in enumerate(patterns):
            cases, hidden = (
                np.flatnonzero(groups == at),
                {name for name, lacks in zip(names, pattern, strict=True) if lacks},
            )
            incomplete = frozenset(
                name
                for name, each in zip(names, missing, strict=True)
                if name not in hidden and each[cases].any()
            )
            part = select(evidence, cases)
            kept = {name: column for name, column in part.cases.columns.items() if name not in hidden}
            # The cases keep their places in the user's data, for messages.
            places = cases if evidence.cases.order is None else evidence.cases.order[cases]
            rows = evidence.cases._replace(
                columns=kept, lengths=part.cases.lengths, incomplete=incomplete, order=places
            )
            observed = tuple(name for name in self._question.observed if name not in hidden)
            yield cases, observed, part._replace(cases=rows, single=evidence.single, seed=evidence.seed)
