"""The interface that every engine for sequences meets, and that `dispatch` calls.

An engine is made for one network and one choice of observed nodes, and keeps the programs that it compiles.
Below, x is a hidden node and y the data. Engines for static queries meet `questions.Method`.
"""

from typing import Protocol

import numpy as np

from symbcpd.inference.core.equations import Read, Recursions
from symbcpd.inference.core.results import Answer, Names
from symbcpd.inference.core.runtime import Arrays
from symbcpd.network.observations import Observations

Seed = int | np.random.Generator | None


class OnlineFilter(Protocol):
    """The state of a stream."""

    def update(self, data: Observations, /) -> Answer:
        """The posteriors of these steps and of up to `lag` before them. An error changes nothing."""


class Engine(Protocol):
    """What every engine answers. An approximate one gives its errors in `Answer.accuracy`."""

    name: str
    """Results show this as their `method`."""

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
