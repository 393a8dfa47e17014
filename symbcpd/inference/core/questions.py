"""A query of a static network, its evidence, and the interface of every method that answers one."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from symbcpd.inference.core.results import Answer
from symbcpd.network.observations import Observations

Target = str | tuple[str, ...]
"""A node, or finite nodes whose joint distribution is wanted."""


class Question(NamedTuple):
    """The form of a query: all that a method's plan depends on besides the network."""

    targets: tuple[Target, ...]
    observed: tuple[str, ...]
    incomplete: frozenset[str] = frozenset()
    """The observed nodes that some case lacks."""
    soft: tuple[str, ...] = ()
    exact: bool = False


class Evidence(NamedTuple):
    """The values that a query conditions on, with one case in each row."""

    cases: Observations
    soft: Mapping[str, np.ndarray]
    """By finite node, the likelihood of each state in each case: floats, or in exact work fractions."""
    single: bool
    """Whether the user gave one case alone, and expects results without an axis of cases."""
    seed: int | None = None
    """The seed of a method that samples."""

    def place(self, case: int) -> str:
        """How an error names this case."""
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
    """The nodes in a target."""
    return (target,) if isinstance(target, str) else target
