"""Structure learning on complete data: check the user's limits on arcs, search, and estimate the CPDs."""

import math
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np

from symbcpd.errors import DataError, Error, LimitError
from symbcpd.inference.core.missing import steps_of
from symbcpd.learning.structure.complete_data import CompleteData, Parents
from symbcpd.learning.structure.counts import Score, table
from symbcpd.learning.structure.regressions import RegressionEstimate, RegressionScores
from symbcpd.learning.structure.scores import MAX_TABLE, Limits, Scorer
from symbcpd.learning.structure.search import parents_of, reachable, search
from symbcpd.network.layout import Layout, plain
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable
from symbcpd.symbolic.reader import suggestion
from symbcpd.symbolic.writing import quoted

Arcs = tuple[tuple[str, str], ...]
_ENOUGH_STARTS = 30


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


def from_complete(cases: CompleteData, options: StructureOptions, start: np.ndarray | None) -> Structure:
    """The best structure found for data without missing values, by a search from the arcs `start`."""
    limits = _limits(cases, options)
    scorer = Scorer(cases, limits, options.score, options.prior, options.seed)
    if start is None or reachable(start | limits.required).diagonal().any():
        start = limits.required
    start = start | limits.required
    for node in range(cases.nodes):
        if not scorer.admits(node, parents_of(start, node)):
            start = np.where(np.arange(cases.nodes) == node, limits.required, start)
        if not scorer.admits(node, parents_of(start, node)):
            raise _no_variance(cases, node)
    found = search(scorer, start, options.restarts, options.seed, options.executor)
    before = sum(scorer.score(node, parents_of(start, node)) for node in range(cases.nodes))
    layout, fixed = layout_of(cases, found.arcs, options.prior)
    return Structure(layout, *found, found.score - before, fixed)


def _limits(cases: CompleteData, options: StructureOptions) -> Limits:
    finite = np.array([bool(variable.states) for variable in cases.variables])
    possible = finite[:, None] | ~finite[None, : cases.nodes]
    np.fill_diagonal(possible, False)
    allowed, required = possible & ~_matrix(cases, options.forbidden), _matrix(cases, options.required)
    for parent, child in np.argwhere(required & ~allowed):
        why = "a loop, or leads from a continuous node to a finite one"
        why = "forbidden" if possible[parent, child] else why
        arc = f"{cases.variables[parent].label} -> {cases.variables[child].label}"
        raise Error(f"the required arc {arc} is {why}. Leave it out of `required`.")
    for node in np.flatnonzero(reachable(required).diagonal()).tolist():
        raise Error(f"the required arcs make a cycle through {cases.variables[node].name!r}. Leave one out.")
    for node, variable in enumerate(cases.variables[: cases.nodes]):
        parents = parents_of(required, node)
        is_large = parents and cases.combinations((*parents, node)) > MAX_TABLE
        if is_large or len(parents) > options.max_parents:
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


def layout_of(cases: CompleteData, arcs: np.ndarray, prior: float) -> tuple[Layout, tuple[str, ...]]:
    """The model with these arcs and estimated CPDs; and its nodes whose variance is at its floor in some row.

    Initial CPDs are estimated from first steps if there are enough sequences, and else from all steps.
    """
    variables, data = cases.variables[: cases.nodes], cases.data
    steady, starts, nodes = _Estimator(cases, prior), [], {}
    if arcs[cases.nodes :].any():
        starts = [_Estimator(CompleteData(variables, data, False, cases.copies), prior)]
        if len(data.lengths) >= _ENOUGH_STARTS * cases.copies:
            first = {name: column[steps_of(data.lengths) == 0] for name, column in data.columns.items()}
            rows = Observations(first, np.ones_like(data.lengths))
            starts.insert(0, _Estimator(CompleteData(variables, rows, False, cases.copies), prior))
    for at, variable in enumerate(variables):
        parents = parents_of(arcs, at)
        node = nodes[variable.name] = {"states": plain(variable.states)} if variable.states else {}
        node |= {"size": variable.size} if variable.size else {}
        node |= {"parents": [cases.variables[each].label for each in parents]} if parents else {}
        within = tuple(each for each in parents if each < cases.nodes)
        if within != parents:
            node["initial"] = _first_that_fits(starts, at, within)
        node["cpd"] = _first_that_fits([steady], at, parents)
    return {"nodes": nodes}, tuple(steady.floored)


class _Estimator:
    def __init__(self, cases: CompleteData, prior: float) -> None:
        self.cases, self._prior, self._regressions = cases, prior, RegressionScores(cases)
        self.floored: list[str] = []

    def entries(self, node: int, parents: Parents) -> list[Any]:
        """A row or a distribution for each combination of the finite parents; none if there is no fit."""
        cases = self.cases
        if cases.size(node):
            return _rows(table(cases, node, parents, self._prior))
        names = [name for at in parents if not cases.size(at) for name in _elements(cases.variables[at])]
        variable, estimates = cases.variables[node], self._regressions.estimates(node, parents)
        if any(estimate.is_floored for estimate in estimates):
            self.floored.append(variable.name)
        return [_normal(estimate, names, variable.size) for estimate in estimates]


def _rows(probabilities: np.ndarray) -> list[list[Decimal]]:
    """Rows of decimals that sum to exactly 1, which the reader would else normalise into long fractions."""
    rows = plain(probabilities)
    with localcontext(prec=MAX_PREC):
        for row, largest in zip(rows, probabilities.argmax(axis=1).tolist(), strict=True):
            row[largest] += 1 - sum(row)
    return rows


def _elements(variable: Variable) -> list[str]:
    name = quoted(variable.label)
    return [name] if variable.size is None else [f"{name}[{at}]" for at in range(variable.size)]


def _normal(estimate: RegressionEstimate, names: list[str], size: int | None) -> str:
    pairs = zip(estimate.intercepts.tolist(), estimate.coefficients.tolist(), strict=True)
    means = [f"{intercept!r}{''.join(map(_term, coefficients, names))}" for intercept, coefficients in pairs]
    if size is None:
        return f"Normal({means[0]}, {math.sqrt(estimate.covariance.item())!r})"
    return f"MultivariateNormal([{', '.join(means)}], {estimate.covariance.tolist()!r})"


def _term(coefficient: float, name: str) -> str:
    return f" {'-' if coefficient < 0 else '+'} {abs(coefficient)!r}*{name}"


def _first_that_fits(estimators: list[_Estimator], node: int, parents: Parents) -> Any:
    for estimator in estimators:
        if entries := estimator.entries(node, parents):
            return entries if estimator.cases.finite(parents) else entries[0]
    raise _no_variance(estimators[-1].cases, node)


def _no_variance(cases: CompleteData, node: int) -> DataError:
    return DataError(
        f"column {cases.variables[node].name!r} has too few rows or no spread, given any parents that it is "
        "required to have, so no variance can be estimated. Give it more rows, or `states`, or leave it out."
    )
