"""The results of queries of a static network."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from symbcpd.api.display import Description, Tabular, formatted
from symbcpd.api.results import EstimatedLoglik, Marginal, Path, Posterior, Result, as_loglik, simplified
from symbcpd.errors import Error
from symbcpd.formats import output
from symbcpd.inference.core.engine import Evidence, Method, Target, members
from symbcpd.inference.core.results import Answer
from symbcpd.inference.dispatch import Targets
from symbcpd.network.graph import Network
from symbcpd.report.document import Block, DocumentTable, Paragraph


def heading(target: Target) -> str:
    return ",".join(members(target))


class _Cases(Result[Any], Tabular):
    """A result for one case; or for many, with a leading axis of cases in every array."""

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
            facts = {name: self._as_given(each) for name, each in answer.accuracy.facts.items()}
            self.facts = {name: each.tolist() if self.single else each for name, each in facts.items()}
            vars(self).update(self.facts)

    def _as_given(self, array: np.ndarray) -> Any:
        return array[0] if self.single else super()._as_given(array)

    @property
    def _logs(self) -> Any:
        logs = self._as_given(self._answer.loglik)
        is_estimate = self.single and self.guarantee != "exact"
        return EstimatedLoglik(logs, self.facts["stderr"]) if is_estimate else as_loglik(logs)

    @property
    def plan(self) -> str:
        """What ran, as text: the method and its cost."""
        return Description(self._method.describe())

    def _many(self) -> "_Cases":
        """The same result with an axis of cases, even if there is one case."""
        many = self._evidence._replace(single=False)
        return type(self)(self._network, self._method, self._answer, many) if self.single else self

    def _by_step(self) -> Mapping[str, Any]:
        return {heading(name): _flattened(name, found) for name, found in self._many().items()}

    def columns(self) -> list[output.ColumnGroup]:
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
    if isinstance(target, str) or not isinstance(found, Marginal):
        return found
    states = tuple(",".join(map(str, each)) for each in product(*found.states))
    return Marginal(states, found.probabilities.reshape(-1, len(states)))


class Beliefs(_Cases, Posterior):
    """What `query` returns: p(x | evidence) for each node x that was asked for.

    A finite node has a `Marginal`, and any other its `Moments`. A tuple of names has their joint `Marginal`,
    with an axis for each; or if none is finite, the `Moments` of their values as one vector. For many cases,
    every array has a leading axis of cases.

    >>> import symbcpd as sc
    >>> beliefs = sc.load("umbrella").unroll(1).query(["Rain[0]"], {"Umbrella[0]": "yes"})
    >>> beliefs["Rain[0]"].probabilities.round(3), round(beliefs.loglik, 3)
    (array([0.818, 0.182]), -0.598)
    """

    _LOGS = "loglik"

    @property
    def loglik(self) -> Any:
        """log p(evidence); for many cases, an array with one for each."""
        return self._logs

    @property
    def logliks(self) -> np.ndarray:
        """The same, as an array even for one case."""
        return np.atleast_1d(self._logs)

    def _wrap(self, name: Target, found: Any) -> Any:
        if isinstance(name, str) or not isinstance(found, np.ndarray):
            return super()._wrap(name, found)
        states = tuple(self._network.nodes[each].shown_states for each in name)
        return Marginal(states, simplified(self._as_given(found)), self._stderr(name))


class Explained(_Cases, Path):
    """What `explain` returns: the state of each finite node in the x that maximises p(x, evidence).

    For many cases, each node has an array of states.
    """

    _LOGS = "log_joint"

    @property
    def log_joint(self) -> Any:
        """log p(x, evidence) at these states; for many cases, an array with one for each."""
        return self._logs

    def _wrap(self, name: str, found: np.ndarray) -> Any:
        if self.single:
            return self._network.nodes[name].shown_states[int(found[0])]
        return super()._wrap(name, found)


def targets_of(nodes: Any) -> Targets:
    if nodes is None or isinstance(nodes, str):
        return nodes if nodes is None else (nodes,)
    if type(nodes) is list and {str}.issuperset(map(type, nodes)):  # the usual case, and the quickest
        return tuple(nodes)
    if np.iterable(nodes) and not isinstance(nodes, dict):
        targets = tuple([tuple(each) if isinstance(each, list) else each for each in nodes])
        names = (name for each in targets for name in (each if type(each) is tuple else [each]))
        if all(isinstance(name, str) for name in names):
            return targets
    raise Error(
        f"the nodes to ask about are {nodes!r:.80}. Give a list of names, with a tuple of names for each "
        "joint, and pass what is known as evidence=."
    )
