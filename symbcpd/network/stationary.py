"""The CPDs of a node's first steps, among them the stationary ones, derived from its transitions."""

from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.ancestry import ancestors, started_together
from symbcpd.network.autoregressions import refuse_joint_starts, start_at, started_jointly
from symbcpd.network.cpds import Cpd, TableCpd
from symbcpd.network.diffuse import refuse_diffuse
from symbcpd.network.graph import Network, Node
from symbcpd.network.tabulate import table_of, to_floats
from symbcpd.network.variables import tidied

MAX_JOINT_STATES = 2048

_groups: WeakKeyDictionary[Network, dict[str, list[Node]]] = WeakKeyDictionary()
_chains: WeakKeyDictionary[Network, dict[Any, "Chain"]] = WeakKeyDictionary()


def cpd_at(
    network: Network, name: str, step: int, *, floats: bool = False, jointly: bool = False
) -> Cpd | None:
    """The node's CPD at a step counted from 0; None for an input, or where the start is "given".

    Where this is the node's own CPD and a lag reaches before step 0, the parent's `prior` holds. A stationary
    CPD has the parameters' values put in, and its parents are the earlier values that it depends on, which
    need not be the node's own. With `floats`, a stationary table is solved for and given in floats.
    Only a caller that takes each step after the last may ask for continuous nodes that start `jointly`.
    """
    node = network.nodes[name]
    if step >= node.reach or node.initial is None:
        return node.cpd
    if node.initial == "diffuse":
        refuse_diffuse(network)
    if node.initial != "stationary":
        return node.initial if isinstance(node.initial, Cpd) else None
    if not node.states:
        if not jointly and name in started_jointly(network):
            refuse_joint_starts(network)
        return start_at(network, node, step)
    with located(f'node {name!r}, initial = "stationary"'):
        chain = chain_of(network, name, floats)
    entries, group = start_entries(chain, name, step), chain.group
    parents = tuple(group[at % len(group)].lagged(step - at // len(group)) for at in range(entries.ndim - 1))
    return TableCpd(node.lagged(0), parents, entries if floats else np.frompyfunc(tidied, 1, 1)(entries))


def stationary_parameters(network: Network) -> set[str]:
    """The parameters whose values go into a stationary start."""
    started = (name for name, node in network.nodes.items() if node.initial == "stationary")
    nodes = (network.nodes[each] for each in ancestors(network, started))
    return {name for node in nodes if node.cpd for name in node.cpd.names if name in network.parameters}


def _coupled(network: Network, name: str) -> list[Node]:
    """The nodes whose joint stationary distribution this node's start is taken from, in order."""
    if network not in _groups:
        _groups[network] = {x.name: group for group in started_together(network, True) for x in group}
    nodes = _groups[network][name]
    for node in nodes:
        if not node.states or node.input or (node.reach and node.initial != "stationary"):
            raise ModelError(
                f"it depends on {node.name!r}, which is not a finite node with a stationary start. "
                "Give `initial` as a CPD."
            )
    return nodes


class Chain(NamedTuple):
    """Coupled nodes as one Markov chain, whose state is a window of as many slices as their longest lag."""

    group: list[Node]
    axes: list[list[int]]  # where each node's table has its axes, in a window followed by one more slice
    factors: list[np.ndarray]  # each node's table, laid out over those axes
    transitions: np.ndarray  # the transition matrix between windows
    stationary: np.ndarray  # the stationary distribution: one axis for each slice and node


def chain_of(network: Network, name: str, floats: bool) -> Chain:
    """The chain from which a finite node takes its stationary start."""
    group = _coupled(network, name)
    known = _chains.setdefault(network, {})
    if (key := (group[0].name, floats)) not in known:
        tables = (table_of(node.cpd, network.values) for node in group if node.cpd)
        known[key] = chain_from(group, map(to_floats, tables) if floats else tables)
    return known[key]


def start_entries(chain: Chain, name: str, step: int) -> np.ndarray:
    """A node's stationary table at one of the first steps, given all that precedes it in the chain."""
    count = step * len(chain.group) + [node.name for node in chain.group].index(name) + 1
    joint = chain.stationary.sum(axis=tuple(range(count, chain.stationary.ndim)))
    totals = joint.sum(axis=-1, keepdims=True)
    # A row that is never reached gets any distribution at all.
    joint = np.where(totals == 0, np.array(Fraction(1), dtype=joint.dtype), joint)
    return joint / joint.sum(axis=-1, keepdims=True)


def chain_from(group: list[Node], tables: Iterable[np.ndarray]) -> Chain:
    reach = max(node.reach for node in group)
    sizes = [len(node.coordinates) for node in group]
    count = int(np.prod(sizes, dtype=object)) ** reach
    if count > MAX_JOINT_STATES:
        raise LimitError(
            f"it has more than {MAX_JOINT_STATES:,} joint states, the limit. Give `initial` as a CPD."
        )
    slots = product(range(reach, -1, -1), group)
    axes = {(node.name, lag): axis for axis, (lag, node) in enumerate(slots)}
    places, factors = [], []
    for node, table in zip(group, tables, strict=True):
        cpd: Any = node.cpd
        own = [axes[variable.name, variable.lag] for variable in (*cpd.finite, node)]
        places.append(own)
        table = np.expand_dims(table, tuple(range(table.ndim, len(axes))))
        factors.append(np.moveaxis(table, range(len(own)), own))
    step = np.broadcast_to(reduce(np.multiply, factors), sizes * (reach + 1)).reshape(count, -1)
    transitions = np.zeros((count, count), dtype=step.dtype)
    following = (np.arange(step.size) % count).reshape(step.shape)
    np.put_along_axis(transitions, following, step, axis=1)
    return Chain(group, places, factors, transitions, _stationary(transitions).reshape(sizes * reach))


def _stationary(transitions: np.ndarray) -> np.ndarray:
    """The stationary distribution, by Grassmann, Taksar and Heyman's method, which never subtracts."""
    reaches = ((transitions != 0) | np.eye(len(transitions), dtype=bool)).astype(np.float32)
    for _ in range(len(transitions).bit_length()):
        reaches = np.minimum(reaches @ reaches, 1)
    recurrent = np.flatnonzero(reaches.all(axis=0))
    if not len(recurrent):
        raise ModelError(
            "the chain has more than one stationary distribution, since some states never reach others. "
            "Give `initial` as a CPD."
        )
    matrix = transitions[np.ix_(recurrent, recurrent)]
    tidy = np.frompyfunc(tidied, 1, 1) if transitions.dtype == object else np.asarray
    for last in range(len(matrix) - 1, 0, -1):
        matrix[:last, last] = tidy(matrix[:last, last] / matrix[last, :last].sum())
        matrix[:last, :last] += np.outer(matrix[:last, last], matrix[last, :last])
    weights = np.zeros_like(transitions[0])
    weights[recurrent[0]] = Fraction(1)
    for at in range(1, len(matrix)):
        weights[recurrent[at]] = weights[recurrent[:at]] @ matrix[:at, at]
    return weights / weights.sum()
