"""A question about a static network, and its evidence: what every method of answering one takes."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from symbcpd.inference.core.results import Answer
from symbcpd.network.observations import Observations

Target = str | tuple[str, ...]
"""A node, or finite nodes whose joint distribution is wanted."""


class Question(NamedTuple):
    """All that a plan depends on besides the network."""

    targets: tuple[Target, ...]
    observed: tuple[str, ...]
    incomplete: frozenset[str] = frozenset()
    """The observed nodes that some case lacks."""
    soft: tuple[str, ...] = ()
    exact: bool = False


class Evidence(NamedTuple):
    """One case for each row."""

    cases: Observations
    soft: Mapping[str, np.ndarray]
    """By finite node, the likelihood of each state in each case: floats, or in exact work fractions."""
    single: bool
    """Whether the user gave one case alone, and expects results without an axis of cases."""
    seed: int | None = None
    """What fixes a method's random draws, if it makes any."""

    def place(self, case: int) -> str:
        return "the evidence" if self.single else self.cases.place(case)


class Method(Protocol):
    """A way of answering one question. Making it does the planning, and fails if it does not apply."""

    name: str

    def __call__(self, evidence: Evidence) -> Answer:
        """Each target's result, and in `loglik` an array with one entry for each case.

        A case of probability zero is an error, unless there are no targets.
        """

    def describe(self) -> str: ...


def members(target: Target) -> tuple[str, ...]:
    return (target,) if isinstance(target, str) else target
