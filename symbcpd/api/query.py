"""Questions about a static network, and their results."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from symbcpd.api.results import (
    EstimatedLoglik,
    Marginal,
    Path,
    Posterior,
    Result,
    Value,
    as_loglik,
    simplified,
)
from symbcpd.api.tabular import Tabular, formatted
from symbcpd.errors import Error, ModelError
from symbcpd.formats import output
from symbcpd.formats.data import DataReader
from symbcpd.formats.evidence import EvidenceReader
from symbcpd.inference.core.questions import Evidence, Method, Question, Target, members
from symbcpd.inference.core.results import Answer
from symbcpd.inference.core.runtime import Memo, Settings
from symbcpd.inference.discrete.variable_elimination import Explanation
from symbcpd.inference.hybrid.choice import DEFAULTS, QueryOptions, choose, is_worth_sampling, worst_error
from symbcpd.network.graph import Network
from symbcpd.report.document import Block, DocumentTable, Paragraph

Targets = tuple[Target, ...] | None


def heading(target: Target) -> str:
    return ",".join(members(target))


class _Cases(Result[Value], Tabular):
    """Results for one case; or for many, with one more leading axis."""

    _LOGS: str
    """The name of the log probability that it has for each case."""

    def __init__(self, network: Network, method: Method, answer: Answer, evidence: Evidence) -> None:
        super().__init__(network, method.name, answer, evidence.cases)
        self._method, self._evidence = method, evidence
        self.single = evidence.single
        """Whether there is one case, and no axis of cases."""
        self.facts: dict[str, Any] = {}
        """What an approximate method reports, such as `ess` or `converged`. Each is an attribute too."""
        if answer.accuracy:
            self.guarantee = answer.accuracy.guarantee
            self.facts = {
                name: self._as_given(each).tolist() if self.single else self._as_given(each)
                for name, each in answer.accuracy.facts.items()
            }
            vars(self).update(self.facts)

    def _as_given(self, array: np.ndarray) -> Any:
        return array[0] if self.single else super()._as_given(array)

    @property
    def _logs(self) -> Any:
        logs = self._as_given(self._answer.loglik)
        return (
            EstimatedLoglik(logs, self.facts["stderr"])
            if self.single and self.guarantee != "exact"
            else as_loglik(logs)
        )

    @property
    def plan(self) -> str:
        """What ran, as text that prints."""
        return self._method.describe()

    def _many(self) -> "_Cases[Value]":
        many = self._evidence._replace(single=False)
        return type(self)(self._network, self._method, self._answer, many) if self.single else self

    def _by_step(self) -> Mapping[str, Any]:
        return {heading(name): _flattened(name, found) for name, found in self._many().items()}

    def columns(self) -> list[output.Block]:
        return [*super().columns(), ([self._LOGS], self._many()._logs)]

    def blocks(self) -> list[Block]:
        if not self.single:
            return super().blocks()
        summary = Paragraph(f"{repr(self).strip('<>')}.")
        lines = [[name, formatted(values[0])] for name, values in self._named_columns()]
        lines += [[name, formatted(value)] for name, value in self.facts.items()]
        return [summary, DocumentTable(["result", "value"], lines)]


def _flattened(target: Target, found: Any) -> Any:
    """A joint as one node, whose states are the combinations."""
    if isinstance(target, str):
        return found
    states = tuple(",".join(map(str, each)) for each in product(*found.states))
    return Marginal(states, found.probabilities.reshape(-1, len(states)))


class Beliefs(_Cases[Any], Posterior):
    """The posterior of each node that was asked for; under a tuple of names, their joint `Marginal`."""

    _LOGS = "loglik"

    @property
    def loglik(self) -> Any:
        """The log of the evidence's probability or density; with many cases, an array with one for each."""
        return self._logs

    def _wrap(self, name: Target, found: Any) -> Any:
        if isinstance(name, str):
            return super()._wrap(name, found)
        states = tuple(self._network.nodes[each].shown_states for each in name)
        return Marginal(states, simplified(self._as_given(found)), self._stderr(name))


class Explained(_Cases[Any], Path):
    """The most probable joint state of the finite nodes that are not given."""

    _LOGS = "log_joint"

    @property
    def log_joint(self) -> Any:
        """The log of the joint probability, or density, of these states and the evidence."""
        return self._logs

    def _wrap(self, name: str, found: np.ndarray) -> Any:
        if self.single:
            return self._network.nodes[name].shown_states[int(found[0])]
        return super()._wrap(name, found)


class Queries:
    """The static questions put to one kernel. It keeps the plan of each."""

    def __init__(
        self, network: Network, reader: DataReader, observed: tuple[str, ...] | None, settings: Settings
    ) -> None:
        if network.dynamic:
            raise ModelError(
                "the model is dynamic, and this question is for static ones. Ask it of `model.unroll(T)`, "
                "or use `filter`, `smooth` or `viterbi`."
            )
        self._network, self._settings = network, settings
        self._evidence = EvidenceReader(network, reader, observed)
        self._memo = Memo()

    def query(self, nodes: Any, evidence: Any, soft: Any, exact: bool, options: QueryOptions) -> Beliefs:
        given = self._evidence.read(evidence, soft, exact)
        if options.seed is not None:  # one plan serves all seeds
            given, options = given._replace(seed=options.seed), options._replace(seed=None)
        chosen = self._memo(self.method, _targets(nodes), _situation(given, exact), options)
        answer = chosen(given)
        if answer.accuracy and options.method is None and is_worth_sampling(chosen, answer):
            with suppress(Error):  # the first answer then stands
                options = options._replace(method="importance")
                sampling = self._memo(self.method, _targets(nodes), _situation(given, exact), options)
                if worst_error(sampled := sampling(given)) < worst_error(answer):
                    answer, chosen = sampled, sampling
        return Beliefs(self._network, chosen, answer, given)

    def explain(self, evidence: Any, soft: Any, exact: bool) -> Explained:
        given = self._evidence.read(evidence, soft, exact)
        chosen = self._memo(self._explanation, _situation(given, exact))
        return Explained(self._network, chosen, chosen(given), given)

    def method(self, targets: Targets, known: Question, options: QueryOptions = DEFAULTS) -> Method:
        return choose(self._network, self._question(targets, known), self._settings, options)

    def _explanation(self, known: Question) -> Method:
        question = self._question(None, known)
        finite = tuple(name for name in question.targets if self._network.nodes[str(name)].states)
        return Explanation(self._network, question._replace(targets=finite), self._settings)

    def _question(self, targets: Targets, known: Question) -> Question:
        """`known` with its targets, which by default are all that some case lacks."""
        nodes, observed = self._network.nodes, set(known.observed)
        if targets is None:
            targets = tuple(name for name in nodes if name not in observed or name in known.incomplete)
        for target in targets:
            joined = [self._network.node(name) for name in members(target)]
            if not isinstance(target, str) and (
                len(set(joined)) != len(joined) or not joined or not all(node.states for node in joined)
            ):
                raise Error(f"{target!r:.200} has no joint table. List finite nodes in it, each once.")
        return known._replace(
            targets=tuple(dict.fromkeys(targets)), observed=tuple(name for name in nodes if name in observed)
        )


def _targets(nodes: Any) -> Targets:
    if nodes is None or isinstance(nodes, str):
        return nodes if nodes is None else (nodes,)
    if type(nodes) is list and {str}.issuperset(map(type, nodes)):  # the usual case, and the quickest
        return tuple(nodes)
    if np.iterable(nodes) and not isinstance(nodes, dict):
        targets = tuple([tuple(each) if isinstance(each, list) else each for each in nodes])
        if all(
            isinstance(name, str) for each in targets for name in (each if type(each) is tuple else [each])
        ):
            return targets
    raise Error(
        f"the nodes to ask about are {nodes!r:.80}. Give a list of names, with a tuple of names for each "
        "joint, and pass what is known as evidence=."
    )


def _situation(evidence: Evidence, exact: bool) -> Question:
    """A question with no targets yet."""
    cases = evidence.cases
    return Question((), tuple(cases.columns), cases.incomplete, tuple(evidence.soft), bool(exact))
