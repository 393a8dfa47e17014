"""Splitting one query into several: by target, by conditional independence, or by which nodes are missing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.engine import Evidence, Method, Question, Target, members
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.results import Accuracy, Answer, MeanCov
from symbcpd.inference.core.runtime import Memo
from symbcpd.inference.hybrid.conditional import select
from symbcpd.inference.hybrid.structure import cutset, parents_of, pruned, restricted, with_inputs
from symbcpd.network.ancestry import linked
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
    families = [{name} | (parents_of(node) - known) for name, node in network.nodes.items()]
    groups = linked(cutset(network, question), families + [{*members(each)} for each in question.targets])
    if len(groups) < 2:
        return [(network, question)]
    groups[0] = set(network.nodes).difference(*groups[1:])
    return [_subquestion(network, question, group) for group in groups]


def _subquestion(network: Network, question: Question, names: set[str]) -> tuple[Network, Question]:
    """The network and the question restricted to these nodes, with their other parents as inputs."""
    kept = names.union(*(parents_of(network.nodes[name]) for name in names))
    return with_inputs(restricted(network, kept), kept - names), Question(
        tuple(target for target in question.targets if members(target)[0] in names),
        tuple(name for name in question.observed if name in kept),
        question.incomplete & names,
        tuple(name for name in question.soft if name in names),
    )


class Parts:
    """Joins methods that each answer for some of the targets.

    The log-likelihood is the first one's; or if they answer `independent` questions, the sum of theirs.
    """

    def __init__(self, methods: Sequence[Method], question: Question, apart: Sequence[Question] = ()) -> None:
        self._methods, self._targets, self._apart = methods, question.targets, apart
        names = (name for method in methods for name in method.name.split(" and "))
        self.name = " and ".join(dict.fromkeys(names))

    def __call__(self, evidence: Evidence) -> Answer:
        shares = [_share(evidence, part) for part in self._apart] or [evidence] * len(self._methods)
        answers = [method(share) for method, share in zip(self._methods, shares, strict=True)]
        nodes, facts, errors = dict[Any, Any](), dict[str, Any](), dict[Any, Any]()
        for answer in reversed(answers):
            nodes |= answer.nodes
            facts |= answer.accuracy.facts if answer.accuracy else {"stderr": np.zeros(len(answer.loglik))}
            errors |= answer.accuracy.nodes if answer.accuracy else {}
        loglik = answers[0].loglik
        if self._apart:
            loglik = np.sum([each.loglik for each in answers], axis=0)
            facts["stderr"] = sum(each.accuracy.facts["stderr"] for each in answers if each.accuracy)
            if self._targets and (impossible := np.flatnonzero(loglik == -np.inf)).size:
                raise DataError(
                    f"{evidence.place(int(impossible[0]))} is impossible, or too unlikely to sample. Correct "
                    "the evidence, or the model's zeros and supports."
                )
        ordered: dict[Any, Any] = {target: nodes[target] for target in self._targets}
        return Answer(loglik, ordered, accuracy=Accuracy("estimated", facts, errors))

    def describe(self) -> str:
        return "\n\n".join(method.describe() for method in self._methods)


def _share(evidence: Evidence, part: Question) -> Evidence:
    """What `part` asks of the evidence."""
    columns = {name: evidence.cases.columns[name] for name in part.observed}
    cases = evidence.cases._replace(columns=columns, incomplete=part.incomplete)
    return evidence._replace(cases=cases, soft={name: evidence.soft[name] for name in part.soft})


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
        places, parts = zip(*self._groups(evidence), strict=True)
        answers = [self._memo(self.method, self._seen(each), each.cases.incomplete)(each) for each in parts]
        order = np.argsort(np.concatenate(places))

        def joined(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], Mapping):
                return {key: joined([part[key] for part in parts]) for key in parts[0]}
            if isinstance(parts[0], tuple):
                return MeanCov(joined([part.mean for part in parts]), joined([part.cov for part in parts]))
            return np.concatenate(parts)[order]

        guarantees, facts, errors = zip(*(answer.accuracy for answer in answers), strict=True)
        guarantee = "exact" if {*guarantees} == {"exact"} else "estimated"
        logliks, nodes, *_ = zip(*answers, strict=True)
        accuracy = Accuracy(guarantee, joined(facts), joined(errors))
        return Answer(joined(logliks), joined(nodes), accuracy=accuracy)

    def _seen(self, evidence: Evidence) -> tuple[str, ...]:
        return tuple(name for name in self._question.observed if name in evidence.cases.columns)

    def _groups(self, evidence: Evidence) -> Iterator[tuple[np.ndarray, Evidence]]:
        """For each pattern of missing nodes: its cases' positions, and their evidence."""
        whole, names = evidence.cases, sorted(self._question.incomplete)
        missing = {name: is_missing(whole.columns[name]).reshape(whole.rows, -1) for name in names}
        patterns = np.stack([each.all(axis=1) for each in missing.values()], axis=1)
        patterns, groups = np.unique(patterns, axis=0, return_inverse=True)
        for at, pattern in enumerate(patterns):
            cases, hidden = np.flatnonzero(groups == at), {*compress(names, pattern)}
            incomplete = frozenset(name for name in names if missing[name][cases].any()) - hidden
            part = select(evidence, cases)
            kept = {name: column for name, column in part.cases.columns.items() if name not in hidden}
            # The cases keep their places in the user's data, for messages.
            order = cases if whole.order is None else whole.order[cases]
            rows = whole._replace(
                columns=kept, lengths=part.cases.lengths, incomplete=incomplete, order=order
            )
            yield cases, evidence._replace(cases=rows, soft=part.soft)
