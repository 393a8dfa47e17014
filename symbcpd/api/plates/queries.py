"""A query of a model with plates: on arrays where they can answer, and else on the ground network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symbcpd.api.model import Model
from symbcpd.api.plates.results import MemberMarginal, MemberMoments, PlateBeliefs
from symbcpd.api.results import EstimatedLoglik, Loglik
from symbcpd.errors import DataError, Error, LimitError
from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.plates.formulas import Arrays, NeedsGrounding
from symbcpd.inference.plates.method import PlateAnswer, PlateMethod
from symbcpd.network.graph import Network, Node
from symbcpd.network.plates.grounding import ground_names, ground_size, grounded
from symbcpd.network.plates.structure import Population
from symbcpd.network.reading import read_parameter
from symbcpd.network.tabulate import to_floats

MAX_QUERIED = 2000


def values_of(network: Network, population: Population) -> Arrays:
    """The parameters' values as floats, with NaN where there is none."""

    def floats(value: np.ndarray | None, shape: tuple[int, ...] = ()) -> np.ndarray:
        return np.full(shape, np.nan) if value is None else np.asarray(to_floats(value))

    found = {name: floats(each.value, each.shape) for name, each in network.parameters.items()}
    for name in population.plates.own_values:
        written = population.own_values(name)
        numbers = {
            each: np.nan if each is None else floats(read_parameter(name, each).value)
            for each in set(written)
        }
        found[name] = np.array([numbers[each] for each in written])
    return found


def loglik_of(method: PlateMethod, answer: PlateAnswer) -> Any:
    return Loglik(answer.loglik) if method.is_exact else EstimatedLoglik(answer.loglik, answer.error)


def ground(network: Network, population: Population, reason: str, limit: int) -> tuple[Model, dict[str, Any]]:
    """The ground network, which is needed for this `reason`, and the value of each of its observed nodes."""
    if (size := ground_size(network, population)) > limit:
        raise LimitError(
            f"it needs the ground network, since {reason}; and that has {size:,} nodes, past the limit of "
            f"{limit:,}. Use fewer rows, or change the model."
        )
    evidence = {}
    for name, column in population.columns.items():
        node, lacking = network.nodes[name], is_missing(column).reshape(len(column), -1).all(axis=1)
        names = ground_names(population, name)
        for at in np.flatnonzero(~lacking):
            evidence[names[at]] = node.shown_states[column[at]] if node.states else column[at].tolist()
    return Model(grounded(network, population), network.source), evidence


def query(
    network: Network, population: Population, targets: Sequence[str], options: Mapping[str, Any]
) -> PlateBeliefs:
    """See `PlateModel.query`."""
    try:
        if options.get("exact") or options.get("method"):
            raise NeedsGrounding("`exact` or `method` is given")
        method, values = PlateMethod(network, population, targets), values_of(network, population)
        if unset := [name for name in method.used & values.keys() if np.isnan(values[name]).any()]:
            raise NeedsGrounding(f"the parameter {min(unset)!r} has no value")
        answer = method(values)
    except NeedsGrounding as reason:
        return _on_ground(network, population, targets, options, str(reason))
    if targets and answer.loglik == -np.inf:
        raise DataError("the evidence is impossible under the model. Correct one or the other.")
    nodes = {}
    for name in targets:
        node = network.nodes[name]
        found = answer.nodes[name] if name in answer.nodes else _certain(node, population.columns[name])
        if name in method.gaussian and not node.size:
            found = found.mean[:, 0], found.cov[:, 0, 0]
        nodes[name] = _labelled(node, population, found, None, name in method.gaussian)
    return PlateBeliefs(population, nodes, loglik_of(method, answer), method.name)


def _certain(node: Node, column: np.ndarray) -> Any:
    """The posterior of values that are observed."""
    if node.states:
        return (column[:, None] == np.arange(len(node.states))).astype(float)
    return column.copy(), np.zeros(column.shape + column.shape[1:])


def _labelled(node: Node, population: Population, found: Any, stderr: Any, is_gaussian: bool) -> Any:
    members = list(population.labels.get(population.plates.home[node.name], ()))
    if node.states:
        return MemberMarginal(node.shown_states, found, stderr, members)
    return MemberMoments(*found, stderr=stderr, is_gaussian=is_gaussian, members=members)


def _on_ground(
    network: Network, population: Population, targets: Sequence[str], options: Mapping[str, Any], reason: str
) -> PlateBeliefs:
    model, evidence = ground(network, population, reason, MAX_QUERIED)
    names = {name: ground_names(population, name) for name in targets}
    asked = [each for name in targets for each in names[name] if each not in evidence]
    beliefs, nodes = model.query(asked, evidence, **options), {}
    for name in targets:
        node, column = network.nodes[name], population.columns.get(name)
        if (
            node.size
            and column is not None
            and (np.isnan(column).any(axis=1) != np.isnan(column).all(axis=1)).any()
        ):
            raise Error(f"a value of {name!r} lacks only some elements. Ask the model that `unroll` gives.")
        found = [None if each in evidence else beliefs[each] for each in names[name]]
        known = None if column is None else _certain(node, column)
        if node.states:
            stacked: Any = _stacked(found, "probabilities", known)
        else:
            stacked = [_stacked(found, key, known and known[at]) for at, key in enumerate(("mean", "cov"))]
        errors = [getattr(each, "stderr", None) for each in found]
        zero = np.zeros(np.shape(stacked if node.states else stacked[0])[1:])
        stderr = np.array([zero if each is None else each for each in errors])
        nodes[name] = _labelled(node, population, stacked, stderr if stderr.any() else None, False)
    return PlateBeliefs(population, nodes, beliefs.loglik, beliefs.method)


def _stacked(posteriors: list[Any], key: str, known: Any) -> np.ndarray:
    return np.array([known[at] if each is None else getattr(each, key) for at, each in enumerate(posteriors)])
