"""Discovering hidden nodes: an omitted common cause leaves a dense cluster of arcs, so each gets a trial.

This is the semi-clique heuristic of Elidan, Lotner, Friedman and Koller.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from symbcpd.errors import DataError
from symbcpd.inference.core.engine import Evidence, Question
from symbcpd.inference.core.missing import UnsummableMissingValue, steps_of
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.dispatch import Dispatcher, EstimateOptions
from symbcpd.inference.hybrid.mixtures import Mixtures
from symbcpd.learning.structure.complete_data import CompleteData, Variables
from symbcpd.learning.structure.learner import Structure, StructureOptions, layout_of
from symbcpd.learning.structure.search import parents_of
from symbcpd.learning.structure.structural_em import hot_deck_imputed, method_for, structural_em, structure_of
from symbcpd.network.ancestry import closure
from symbcpd.network.layout import Layout
from symbcpd.network.observations import Observations
from symbcpd.network.reading import read_network
from symbcpd.network.variables import Variable

MAX_STATES = 12
_MIN_ROWS = 40
_CLUSTERS_TRIED = 2
_ROUNDS_OF_A_TRIAL = 3
BLOCKS = 20
"""The rows are cut into so many consecutive blocks, some of which are held out."""


class _Candidate(NamedTuple):
    variables: Variables
    structure: Structure
    held_out: float
    """The log-likelihood of the held-out rows; if there are none, `bic`."""
    bic: float


def with_hidden(
    variables: Variables, data: Observations, options: StructureOptions, most: int, held_out: float
) -> Structure:
    """The best structure found with up to `most` new finite nodes. `held_out` is the share of test rows."""
    if held_out and data.rows < _MIN_ROWS:
        raise DataError(
            f"hidden nodes are tested on held-out rows. Give {_MIN_ROWS} rows or more, or held_out=0."
        )
    trials = _Trials(data, options, held_out)
    best = trials.judged(variables, structure_of(variables, trials.training, trials.options))
    for _ in range(most):
        tried = (trials.grown(best, cluster) for cluster in _dense_clusters(best, options))
        if not (better := [*filter(None, tried)]):
            break
        best = max(better, key=lambda candidate: candidate.held_out)
    if best.variables == variables:
        return structure_of(variables, data, options)
    found = structural_em(best.variables, data, options, best.structure)
    return _pruned(best.variables, found, data)[1]


def _pruned(variables: Variables, found: Structure, data: Observations) -> tuple[Variables, Structure]:
    """The variables and structure, less the hidden nodes that have no observed descendant."""
    nodes = found.layout["nodes"]
    parents = {name: node.get("parents", ()) for name, node in nodes.items()}
    needed = closure(data.columns, lambda name: (label.removesuffix("[t-1]") for label in parents[name]))
    kept = np.array([variable.name in needed for variable in variables])
    arcs = found.arcs[np.resize(kept, len(found.arcs))][:, kept]
    layout = {"nodes": {name: node for name, node in nodes.items() if name in needed}}
    return tuple(each for each in variables if each.name in needed), found._replace(layout=layout, arcs=arcs)


def _named(variables: Variables, states: int) -> Variable:
    taken = {variable.name for variable in variables}
    name = next(name for at in count(1) if (name := f"Hidden{at}") not in taken)
    return Variable(name, "finite", tuple(range(states)))


def _dense_clusters(found: _Candidate, options: StructureOptions) -> Iterator[list[int]]:
    """A few sets of a node and its neighbours, those with the most arcs among them first."""
    variables, nodes = found.variables, len(found.variables)
    within = found.structure.arcs[:nodes]
    has_room = found.structure.arcs.sum(axis=0) - within.sum(axis=0) < options.max_parents
    neighbours = within | within.T | np.eye(nodes, dtype=bool)
    groups = [np.flatnonzero(near & has_room).tolist() for near in neighbours]
    covered: set[int] = set()
    tried = 0
    for group in sorted(groups, key=lambda group: -within[np.ix_(group, group)].sum()):
        # A cause of two finite nodes explains nothing that an arc between them does not.
        telling = len(group) > 2 or options.dynamic or not all(variables[at].states for at in group)
        if telling and 2 * len(covered.intersection(group)) < len(group) and tried < _CLUSTERS_TRIED:
            covered.update(group)
            tried += 1
            yield group


class _Trials:
    """Fits candidate structures to the training rows, and scores them."""

    def __init__(self, data: Observations, options: StructureOptions, share: float) -> None:
        # Without a prior, one held-out row of a new kind would make every candidate impossible.
        self.options = options._replace(prior=options.prior or 1)
        chosen = np.diff(np.arange(BLOCKS + 1) * round(share * BLOCKS) // BLOCKS) > 0
        held_out = chosen[np.arange(data.rows) * BLOCKS // data.rows]
        self.training, self._test = _rows_of(data, ~held_out), _rows_of(data, held_out) if share else None

    def judged(self, variables: Variables, structure: Structure) -> _Candidate:
        loglik = _likelihood(structure.layout, self.training)
        numbers = 0
        for at, variable in enumerate(variables):
            parents = [variables[each % len(variables)] for each in parents_of(structure.arcs, at)]
            size, slopes = variable.size or 1, sum(each.size or 1 for each in parents if not each.states)
            each_row = len(variable.states) - 1 if variable.states else size * slopes + size * (size + 3) // 2
            numbers += each_row * math.prod(len(parent.states or [0]) for parent in parents)
        bic = loglik(self.training) - numbers * math.log(self.training.rows) / 2
        return _Candidate(variables, structure, loglik(self._test) if self._test else bic, bic)

    def grown(self, base: _Candidate, cluster: list[int]) -> _Candidate | None:
        """The best hidden parent of `cluster`, with states added while BIC rises; None if none helps."""
        best = None
        for states in range(2, MAX_STATES + 1):
            try:
                found = self._tried(base, cluster, states)
            except DataError:  # a state has too few rows for a variance
                break
            if best is not None and found.bic <= best.bic:
                break
            best = found
        # It must win on both the held-out rows and BIC. Either alone admits too many false nodes.
        wins = best and best.held_out > base.held_out and best.bic > base.bic
        return best if best and wins and best.variables != base.variables else None

    def _tried(self, base: _Candidate, cluster: list[int], states: int) -> _Candidate:
        """Replace the arcs in `cluster` by a new hidden parent with so many states, and run structural EM."""
        options, data, nodes = self.options, self.training, len(base.variables)
        variables = (*base.variables, cause := _named(base.variables, states))
        arcs = np.insert(base.structure.arcs, [nodes, 2 * nodes][: 1 + options.dynamic], False, axis=0)
        arcs = np.insert(arcs, nodes, False, axis=1)
        arcs[np.ix_(cluster, cluster)] = False
        arcs[nodes, cluster] = True
        if options.dynamic:
            arcs[np.ix_([nodes + 1 + at for at in cluster], cluster)] = False
            arcs[-1, nodes] = options.max_parents > 0
        generator = np.random.default_rng(options.seed)
        columns = dict(hot_deck_imputed(data, generator).columns)
        if len(columns) < nodes:
            filled = Observations(columns, data.lengths)
            drawn = method_for(base.structure.layout, filled).sample_paths(filled, 1, options.seed).nodes
            columns |= {name: draws[:, 0] for name, draws in drawn.items()}
        columns[cause.name] = _kmeans_labels([variables[at] for at in cluster], columns, states, generator)
        first = CompleteData(variables, Observations(columns, data.lengths), options.dynamic)
        layout = layout_of(first, arcs, options.prior)[0]
        guess = Structure(layout, score=-math.inf, arcs=arcs, gain=math.inf)
        found = structural_em(variables, data, options, guess, _ROUNDS_OF_A_TRIAL)
        return self.judged(*_pruned(variables, found, data))


def _likelihood(layout: Layout, data: Observations) -> Callable[[Observations], float]:
    """A function that gives the log-likelihood of data with the same missing columns as `data`."""
    network, observed = read_network(layout), tuple(data.columns)
    is_finite = all(network.nodes[name].states for name in data.incomplete)
    if not is_finite and not network.dynamic:
        mixtures = Mixtures(network, Question((), observed, data.incomplete), Settings())
        return lambda rows: float(mixtures(Evidence(rows, {}, single=False)).loglik.sum())
    methods = Dispatcher(network, Settings())

    def loglik(rows: Observations) -> float:
        try:
            return methods.exact_engine(observed, rows.incomplete).loglik(rows).loglik
        except (NoExactRecursion, UnsummableMissingValue):
            return methods.estimator(rows, EstimateOptions("mixture", seed=0)).loglik(rows).loglik

    return loglik


def _rows_of(data: Observations, chosen: np.ndarray) -> Observations:
    """The `chosen` rows. A sequence is split where rows are left out of it."""
    starts = (steps_of(data.lengths) == 0) | np.append(True, ~chosen[:-1])
    lengths = np.diff(np.flatnonzero(starts[chosen]), append=chosen.sum())
    columns = {name: column[chosen] for name, column in data.columns.items()}
    return Observations(columns, lengths, data.incomplete)


def _kmeans_labels(
    members: list[Variable], columns: dict[str, np.ndarray], states: int, generator: np.random.Generator
) -> np.ndarray:
    """A first guess at the state of the hidden parent of `members` in each row, by k-means."""
    from scipy.cluster.vq import kmeans, vq

    def features(member: Variable) -> np.ndarray:
        column = columns[member.name]
        return np.eye(len(member.states))[column] if member.states else column / column.std(axis=0)

    points = np.column_stack([*map(features, members)])
    centres, _ = kmeans(points[:: len(points) // 2000 + 1], states, iter=8, seed=generator)
    return vq(points, centres)[0].astype(np.int64)
