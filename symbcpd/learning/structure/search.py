"""Hill climbing over directed acyclic graphs, with restarts from perturbed graphs (iterated local search).

A move adds, removes or reverses one arc. A graph is a Boolean matrix, in which `arcs[i, j]` says that
variable i is a parent of node j. Its square part holds the arcs within a step.
"""

from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from symbcpd.learning.parallel import Workers
from symbcpd.learning.structure.complete_data import Parents
from symbcpd.learning.structure.scores import Scorer
from symbcpd.progress import tracked

_MIN_GAIN = 1e-7  # equivalent graphs differ by rounding
_RESTARTS_IN_A_CHAIN = 16


class Found(NamedTuple):
    score: float
    arcs: np.ndarray


def parents_of(arcs: np.ndarray, node: int) -> Parents:
    return tuple(arcs[:, node].nonzero()[0].tolist())


def reachable(arcs: np.ndarray) -> np.ndarray:
    """Whether a path of one or more arcs leads from node i to node j."""
    paths = arcs[: arcs.shape[1]].astype(np.float32)
    while ((longer := np.minimum(paths + paths @ paths, 1)) != paths).any():
        paths = longer
    return paths


def search(scorer: Scorer, start: np.ndarray, restarts: int, seed: int, executor: Any) -> Found:
    """The best graph that is found. Restarts run in chains, so the executor has no bearing on the result."""
    first = _HillClimber(scorer, start).climb()
    counts = [min(_RESTARTS_IN_A_CHAIN, restarts - at) for at in range(0, restarts, _RESTARTS_IN_A_CHAIN)]
    workers = Workers(executor)
    chain = workers.place(partial, _chain, scorer, first)
    jobs = [(chain, count, seed, at) for at, count in enumerate(counts)]
    chains = tracked(workers.map(call, jobs), "searching", len(jobs))
    return max([first, *chains], key=lambda found: found.score)


def _chain(scorer: Scorer, best: Found, restarts: int, seed: int, number: int) -> Found:
    """A chain of restarts, each of which perturbs the best graph so far and climbs again."""
    generator = np.random.default_rng([seed, number])
    for _ in range(restarts):
        climber = _HillClimber(scorer, best.arcs)
        climber.perturb(generator)
        if (found := climber.climb()).score > best.score - _MIN_GAIN:
            best = found
    return best


class _HillClimber:
    def __init__(self, scorer: Scorer, arcs: np.ndarray) -> None:
        self._scorer, self._limits, self._arcs = scorer, scorer.limits, arcs.copy()
        self._nodes = arcs.shape[1]
        self._gains = np.empty(arcs.shape)
        self._stale = set(range(self._nodes))

    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the arcs that may be added or removed, and of those that may be reversed."""
        arcs, nodes, limits = self._arcs, self._nodes, self._limits
        paths = reachable(arcs)
        may_add = limits.allowed & ~arcs & (arcs.sum(axis=0) < limits.max_parents)
        may_remove = arcs & ~limits.required
        may_reverse = may_remove[:nodes] & may_add[:nodes].T & (arcs[:nodes] @ paths == 0)
        may_add[:nodes] &= paths.T == 0
        return may_add | may_remove, may_reverse

    def _toggle(self, parent: int, node: int) -> None:
        self._arcs[parent, node] ^= True
        self._stale.add(node)

    def climb(self) -> Found:
        arcs, gains, nodes = self._arcs, self._gains, self._nodes
        while True:
            for node in self._stale:
                gains[:, node] = self._scorer.gains(node, parents_of(arcs, node))
            self._stale.clear()
            may_toggle, may_reverse = self._moves()
            toggles = np.where(may_toggle, gains, -np.inf)
            reversals = np.where(may_reverse, gains[:nodes] + gains[:nodes].T, -np.inf)
            if max(toggles.max(), reversals.max()) < _MIN_GAIN:
                return Found(sum(self._scorer.score(at, parents_of(arcs, at)) for at in range(nodes)), arcs)
            if toggles.max() >= reversals.max():
                self._toggle(*divmod(int(toggles.argmax()), nodes))
            else:
                self._toggle(*(arc := divmod(int(reversals.argmax()), nodes)))
                self._toggle(*reversed(arc))

    def perturb(self, generator: np.random.Generator) -> None:
        """Reverse the arcs into one random node, favouring nodes with many parents.

        Greedy search mostly errs in the direction of an arc, and then adds parents to make up for it.
        """
        arcs, nodes = self._arcs, self._nodes
        weights = (arcs & ~self._limits.required).sum(axis=0) ** 2
        if not weights.any():
            return
        node = int(generator.choice(nodes, p=weights / weights.sum()))
        former = [each for each in parents_of(arcs, node) if not self._limits.required[each, node]]
        for parent in former:
            self._toggle(parent, node)
        for child in (each for each in former if each < nodes):
            wider = tuple(sorted((*parents_of(arcs, child), node)))
            if self._moves()[0][node, child] and self._scorer.admits(child, wider):
                self._toggle(node, child)
