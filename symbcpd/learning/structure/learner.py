"""Structure learning on complete data: check the user's limits on arcs, search, and estimate the CPDs."""

from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import Error, LimitError
from symbcpd.learning.structure.complete_data import CompleteData
from symbcpd.learning.structure.estimates import determined_nodes, layout_of, no_variance
from symbcpd.learning.structure.scores import MAX_TABLE, Scorer
from symbcpd.learning.structure.search import Limits, parents_of, reachable, search
from symbcpd.learning.structure.tables import Score
from symbcpd.network.layout import Layout
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable
from symbcpd.symbolic.reader import suggestion

Arcs = tuple[tuple[str, str], ...]


class StructureOptions(NamedTuple):
    """See `symbcpd.learn`."""

    dynamic: bool
    score: Score
    required: Arcs
    forbidden: Arcs
    max_parents: int
    prior: float
    restarts: int
    seed: int
    executor: Any


class Structure(NamedTuple):
    layout: Layout
    score: float
    arcs: np.ndarray
    gain: float
    """How much better it scores than the graph that the search began with."""
    fixed: tuple[str, ...] = ()
    """The nodes that their parents determine, so that their variances are floors."""


def from_complete(
    variables: tuple[Variable, ...],
    data: Observations,
    options: StructureOptions,
    start: np.ndarray | None = None,
    copies: int = 1,
) -> Structure:
    """The best structure found for data without missing values, in which each case appears `copies` times."""
    cases = CompleteData.of(variables, data, options.dynamic, copies)
    limits = _limits(cases, options)
    scorer = Scorer(cases, limits.allowed, options.score, options.prior, options.seed)
    if start is None or reachable(start | limits.required).diagonal().any():
        start = limits.required
    start = start | limits.required
    for node in range(cases.nodes):
        if not scorer.admits(node, parents_of(start, node)):
            start = np.where(np.arange(cases.nodes) == node, limits.required, start)
        if not scorer.admits(node, parents_of(start, node)):
            raise no_variance(cases, node)
    found = search(scorer, limits, start, options.restarts, options.seed, options.executor)
    before = sum(scorer.score(node, parents_of(start, node)) for node in range(cases.nodes))
    layout = layout_of(cases, found.arcs, data, options.prior)
    return Structure(layout, *found, found.score - before, determined_nodes(cases, found.arcs))


def _limits(cases: CompleteData, options: StructureOptions) -> Limits:
    finite = np.array([bool(variable.states) for variable in cases.variables])
    possible = finite[:, None] | ~finite[None, : cases.nodes]
    np.fill_diagonal(possible, False)
    allowed, required = possible & ~_matrix(cases, options.forbidden), _matrix(cases, options.required)
    for parent, child in np.argwhere(required & ~allowed):
        why = (
            "forbidden"
            if possible[parent, child]
            else "a loop, or leads from a continuous node to a finite one"
        )
        arc = f"{cases.variables[parent].label} -> {cases.variables[child].label}"
        raise Error(f"the required arc {arc} is {why}. Leave it out of `required`.")
    for node in np.flatnonzero(reachable(required).diagonal()).tolist():
        raise Error(f"the required arcs make a cycle through {cases.variables[node].name!r}. Leave one out.")
    for node, variable in enumerate(cases.variables[: cases.nodes]):
        parents = parents_of(required, node)
        if len(parents) > options.max_parents or (
            parents and cases.combinations((*parents, node)) > MAX_TABLE
        ):
            raise LimitError(
                f"the required parents of {variable.name!r} are more than `max_parents`, or make a table "
                f"past the limit of {MAX_TABLE:,} entries. Require fewer."
            )
    return Limits(allowed, required, options.max_parents)


def _matrix(cases: CompleteData, arcs: Arcs) -> np.ndarray:
    places = {variable.label: at for at, variable in enumerate(cases.variables)}
    matrix = np.zeros((len(places), cases.nodes), bool)
    for parent, child in arcs:
        for name, count in ((parent, len(places)), (child, cases.nodes)):
            if places.get(name, count) >= count:
                raise Error(
                    f"the arc {parent} -> {child} cannot have the end {name!r}.{suggestion(name, places)} "
                    "Name a column; in a dynamic model a parent may also be as in X[t-1]."
                )
        matrix[places[parent], places[child]] = True
    return matrix
