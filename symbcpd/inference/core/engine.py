"""The interfaces that `dispatch` calls: `Engine` for sequences, and `Method` for queries of a static network.

An engine is made for one network and one choice of observed nodes, and keeps the programs that it compiles.
Below, x is a hidden node and y the data.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from symbcpd.errors import Error
from symbcpd.inference.core.description import Read, Recursions
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import Arrays
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations

Seed = int | np.random.Generator | None
Target = str | tuple[str, ...]
"""A node, or finite nodes whose joint distribution is wanted."""


class OnlineFilter(Protocol):
    """The state of a stream."""

    def update(self, data: Observations, /) -> Answer:
        """The posteriors of these steps and of up to `lag` before them. An error changes nothing."""


class Engine(Protocol):
    """What every engine answers. An approximate one gives its errors in `Answer.accuracy`."""

    @property
    def name(self) -> str:
        """Results show it as their `method`."""

    def loglik(self, data: Observations, /) -> Answer:
        """log p(y_1..T), which is -inf for impossible data. The other questions raise on such data."""

    def filter(self, data: Observations, nodes: Names, /) -> Answer:
        """p(x_t | y_1..t) for each of `nodes`; by default, for the hidden nodes and missing values."""

    def smooth(self, data: Observations, nodes: Names, lag: int | None, /) -> Answer:
        """p(x_t | y_1..T); or with a `lag`, p(x_t | y_1..t+lag)."""

    def predict(self, data: Observations, steps: int, inputs: Arrays, /) -> Answer:
        """p(x_T+k | y_1..T) for k = 1..`steps`. `inputs` has the input nodes' columns for those steps."""

    def stream(self, lag: int, /) -> OnlineFilter:
        """A filter, or fixed-lag smoother, that has seen no data yet."""

    def describe(self) -> str:
        """What will run, for `Kernel.plan`."""


class PathSampler(Engine, Protocol):
    """An engine that also draws from the joint posterior."""

    def sample_paths(self, data: Observations, count: int, seed: Seed, /) -> Answer:
        """`count` draws from p(x_1..T | y_1..T), on an axis after that of the steps."""


class ExactEngine(PathSampler, Protocol):
    """An engine that approximates nothing. It raises `NoExactRecursion` where it would have to."""

    def viterbi(self, data: Observations, /) -> Answer:
        """The path that maximises p(x_1..T, y_1..T). `loglik` is the log of that, or a function giving it."""

    def pairwise(self, data: Observations, nodes: Names, /) -> Answer:
        """p(x_t-1, x_t | y_1..T) for every step but each sequence's first."""

    def gradient(self, data: Observations, /) -> Answer:
        """The derivative of the log-likelihood, by the name of each parameter."""

    def recursions(self, read: Read, /) -> Recursions:
        """The forward and backward steps as equations. `read` checks the data that they are called on."""


class Question(NamedTuple):
    """The form of a query: all that a method's plan depends on besides the network."""

    targets: tuple[Target, ...]
    observed: tuple[str, ...]
    incomplete: frozenset[str] = frozenset()
    """The observed nodes that some case lacks."""
    soft: tuple[str, ...] = ()
    exact: bool = False

    def about(self, network: Network, targets: tuple[Target, ...] | None) -> "Question":
        """The question with these targets, checked; by default, all nodes that some case has no value for."""
        nodes, observed = network.nodes, set(self.observed)
        if targets is None:
            targets = tuple(name for name in nodes if name not in observed or name in self.incomplete)
        for target in targets:
            joined = [network.node(name) for name in members(target)]
            has_table = joined and len(set(joined)) == len(joined) and all(node.states for node in joined)
            if not isinstance(target, str) and not has_table:
                raise Error(f"{target!r:.200} has no joint table. List finite nodes or others, each once.")
        in_order = tuple(name for name in nodes if name in observed)
        return self._replace(targets=tuple(dict.fromkeys(targets)), observed=in_order)


class Evidence(NamedTuple):
    """The values that a query conditions on, with one case in each row."""

    cases: Observations
    soft: Mapping[str, np.ndarray]
    """By finite node, the likelihood of each state in each case: floats, or in exact work fractions."""
    single: bool
    """Whether the user gave one case alone, and expects results without an axis of cases."""
    seed: int | None = None

    def question(self, exact: bool) -> Question:
        """Its form, as a question with no targets yet."""
        return Question((), tuple(self.cases.columns), self.cases.incomplete, tuple(self.soft), bool(exact))

    def place(self, case: int) -> str:
        return "the evidence" if self.single else self.cases.place(case)


class Method(Protocol):
    """A way of answering one `Question`. Its constructor plans, and raises if the method does not apply."""

    name: str

    def __call__(self, evidence: Evidence) -> Answer:
        """Each target's result, and in `loglik` an array with one entry for each case.

        A case of probability zero is an error, unless there are no targets.
        """

    def describe(self) -> str: ...


def members(target: Target) -> tuple[str, ...]:
    return (target,) if isinstance(target, str) else target
