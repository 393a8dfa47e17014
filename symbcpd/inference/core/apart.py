"""An engine that solves the independent parts of a network apart, each by its own engine."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import reduce
from operator import methodcaller
from typing import Any

import numpy as np

from symbcpd.errors import Error
from symbcpd.inference.core.description import Read, Recursions
from symbcpd.inference.core.engine import Engine, ExactEngine, OnlineFilter, Seed
from symbcpd.inference.core.results import Accuracy, Answer, Names, added
from symbcpd.inference.core.runtime import Arrays
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.network.parts import Part

_PARTS_DESCRIBED = 3
_MOST_EXACT = {"forward-backward": 0, "Kalman": 1, "grid": 2}


def _joined(network: Network, parts: Iterable[Part], answers: list[Answer]) -> Answer:
    found, withheld = dict[str, Any](), dict[str, str]()
    for part, answer in zip(parts, answers, strict=True):
        found |= answer.nodes
        withheld |= {name: reason for name, reason in answer.withheld.items() if name in part.own}
    nodes = {name: found[name] for name in network.nodes if name in found}
    logs = [answer.loglik for answer in answers]

    def total() -> Any:
        return sum(each() if callable(each) else each for each in logs)

    logliks = reduce(added, (answer.logliks for answer in answers))
    accuracy = _accuracy([answer.accuracy for answer in answers if answer.accuracy])
    return Answer(total if any(map(callable, logs)) else total(), nodes, withheld, accuracy, logliks)


def _accuracy(parts: list[Accuracy]) -> Accuracy | None:
    """The errors of random draws add in squares, and others plainly. The worst part gives the `ess`."""
    if not parts:
        return None
    drawn = [each.facts for each in parts if "ess" in each.facts]
    stderr = sum(each.facts["stderr"] for each in parts if "ess" not in each.facts)
    facts = {"stderr": np.asarray(stderr + math.hypot(*(each["stderr"] for each in drawn)))}
    for name, worst in (("ess", np.min), ("collapsed", np.max)) if drawn else ():
        facts[name] = worst([each[name] for each in drawn], axis=0)
    return Accuracy("estimated", facts, {name: x for each in parts for name, x in each.nodes.items()})


class FirstThatApplies:
    """Stands for whichever engine `ask` gives each question to. It has that engine's `name` afterwards."""

    name = ""

    def __init__(self, ask: Callable[[Callable[[Engine], Any]], tuple[str, Any]]) -> None:
        self._ask = ask

    def __getattr__(self, question: str) -> Callable[..., Any]:
        def answer(*arguments: Any) -> Any:
            self.name, found = self._ask(methodcaller(question, *arguments))
            return found

        return answer


class Apart:
    """`engines` has one for each of `parts`. It is an `ExactEngine` if they all are.

    `open_ended` gives the whole network's engine for when any value may be missing, which can join parts.
    `whole` gives the one that takes no parts apart.
    """

    def __init__(
        self,
        network: Network,
        parts: list[Part],
        engines: list[Any],
        open_ended: Callable[[], Engine],
        whole: Callable[[], ExactEngine],
    ) -> None:
        self._network, self._parts, self._engines = network, parts, engines
        self._open_ended, self._whole = open_ended, whole

    @property
    def name(self) -> str:
        """That of the least exact engine."""
        names = (each.name for each in self._engines)
        return max(names, key=lambda name: _MOST_EXACT.get(name, len(_MOST_EXACT)))

    def _each(self, data: Observations) -> Iterator[tuple[Part, ExactEngine, Observations]]:
        return (
            (part, engine, part.share(data)) for part, engine in zip(self._parts, self._engines, strict=True)
        )

    def _join(self, answers: Iterable[Answer]) -> Answer:
        return _joined(self._network, self._parts, list(answers))

    def _asked(self, data: Observations, nodes: Names) -> Iterator[tuple[ExactEngine, Observations, Names]]:
        """Each engine, with its data and its share of `nodes`."""
        wanted = {self._network.node(name).name for name in nodes or ()}
        for name in (name for name in nodes or () if self._network.nodes[name].input):
            raise Error(f"node {name!r} is an input, and has no posterior to give. Leave it out of `nodes`.")
        for part, engine, rows in self._each(data):
            yield engine, rows, None if nodes is None else tuple(sorted(part.own & wanted))

    def loglik(self, data: Observations) -> Answer:
        return self._join(engine.loglik(rows) for _, engine, rows in self._each(data))

    def filter(self, data: Observations, nodes: Names) -> Answer:
        return self._join(engine.filter(rows, own) for engine, rows, own in self._asked(data, nodes))

    def smooth(self, data: Observations, nodes: Names, lag: int | None) -> Answer:
        return self._join(engine.smooth(rows, own, lag) for engine, rows, own in self._asked(data, nodes))

    def pairwise(self, data: Observations, nodes: Names) -> Answer:
        return self._join(engine.pairwise(rows, own) for engine, rows, own in self._asked(data, nodes))

    def viterbi(self, data: Observations) -> Answer:
        return self._join(engine.viterbi(rows) for _, engine, rows in self._each(data))

    def sample_paths(self, data: Observations, count: int, seed: Seed) -> Answer:
        seeds = iter(np.random.default_rng(seed).spawn(len(self._parts)))
        return self._join(
            engine.sample_paths(rows, count, next(seeds)) for _, engine, rows in self._each(data)
        )

    def gradient(self, data: Observations) -> Answer:
        loglik, totals = 0.0, {name: np.zeros(each.shape) for name, each in self._network.parameters.items()}
        for _, engine, rows in self._each(data):
            answer = engine.gradient(rows)
            loglik += answer.loglik
            for name, derivative in answer.nodes.items():
                totals[name] += derivative
        return Answer(loglik, totals)

    def predict(self, data: Observations, steps: int, inputs: Arrays) -> Answer:
        if self._shares_random_nodes:
            return self._open_ended().predict(data, steps, inputs)
        return self._join(
            engine.predict(rows, steps, {name: inputs[name] for name in part.observed if name in inputs})
            for part, engine, rows in self._each(data)
        )

    def stream(self, lag: int) -> OnlineFilter:
        if self._shares_random_nodes:
            return self._open_ended().stream(lag)
        return _Stream(self._network, self._parts, [engine.stream(lag) for engine in self._engines])

    @property
    def _shares_random_nodes(self) -> bool:
        """Whether a part takes another's node as an input, which it is not in steps to come."""
        borrowed = (name for part in self._parts for name in part.observed if name not in part.own)
        return not all(self._network.nodes[name].input for name in borrowed)

    def describe(self) -> str:
        count, shown = len(self._parts), self._engines[:_PARTS_DESCRIBED]
        heading = f"{'parts':<12}{count:,}, independent given the data, of which these are the first"
        return "\n\n".join([heading, *(engine.describe() for engine in shown)])

    def recursions(self, read: Read) -> Recursions:
        return self._whole().recursions(read)


class _Stream:
    def __init__(self, network: Network, parts: list[Part], filters: list[OnlineFilter]) -> None:
        self._network, self._parts, self._filters = network, parts, filters

    def update(self, data: Observations) -> Answer:
        filters = list(map(copy, self._filters))  # If one refuses a row, none may have changed.
        answers = [each.update(part.share(data)) for part, each in zip(self._parts, filters, strict=True)]
        self._filters = filters
        return _joined(self._network, self._parts, answers)
