"""The CPDs of a node's first steps, among them the stationary ones, derived from its transitions."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat
from sympy.polys.matrices import DomainMatrix

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.ancestry import ancestors
from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import linear
from symbcpd.network.tabulate import table_of, to_floats
from symbcpd.network.variables import lowered
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import object_array

MAX_JOINT_STATES = 2048

_chains: WeakKeyDictionary[Network, dict[Any, "Chain"]] = WeakKeyDictionary()
_processes: WeakKeyDictionary[Network, dict[str, "Autoregression"]] = WeakKeyDictionary()
_lowered, _symbolic = np.frompyfunc(lowered, 1, 1), np.frompyfunc(symbolic, 1, 1)
# FLINT's rationals are ten times as fast as Python's.
_rational = np.frompyfunc(lambda x: x if isinstance(x, int | fmpq) else fmpq(*x.as_integer_ratio()), 1, 1)


def cpd_at(network: Network, name: str, step: int, *, floats: bool = False) -> Cpd | None:
    """The node's CPD at a step counted from 0; None for an input, or where the start is "given".

    Where this is the node's own CPD and a lag reaches before step 0, the parent's `prior` holds. A stationary
    CPD has the parameters' values put in, and its parents are the earlier values that it depends on, which
    need not be the node's own. With `floats`, a stationary table is solved for and given in floats.
    """
    node = network.nodes[name]
    if step >= node.reach or node.initial is None:
        return node.cpd
    if node.initial != "stationary":
        return node.initial if isinstance(node.initial, Cpd) else None
    with located(f'node {name!r}, initial = "stationary"'):
        if not node.states:
            return _stationary_gaussian(network, node, step)
        chain = chain_of(network, name, floats)
    entries, group = start_entries(chain, name, step), chain.group
    parents = tuple(group[at % len(group)].lagged(step - at // len(group)) for at in range(entries.ndim - 1))
    return TableCpd(node.lagged(0), parents, entries if floats else np.frompyfunc(_tidied, 1, 1)(entries))


def stationary_parameters(network: Network) -> set[str]:
    """The parameters whose values go into a stationary start."""
    started = (name for name, node in network.nodes.items() if node.initial == "stationary")
    nodes = (network.nodes[each] for each in ancestors(network, started))
    return {name for node in nodes if node.cpd for name in node.cpd.names if name in network.parameters}


def _coupled(network: Network, name: str) -> list[Node]:
    """The nodes whose joint stationary distribution this node's start is taken from, in order."""
    group = ancestors(network, [name])
    started = (node for node in network.nodes.values() if node.initial == "stationary" and node.states)
    others = [ancestors(network, [node.name]) for node in started]
    while joining := [other for other in others if other & group and not other <= group]:
        group = group.union(*joining)
    nodes = [network.nodes[member] for member in network.order if member in group]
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


def _tidied(entry: Any) -> Any:
    if not isinstance(entry, sp.Basic):
        return entry
    return lowered(sp.factor(entry) if entry.free_symbols else entry)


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
    tidy = np.frompyfunc(_tidied, 1, 1) if transitions.dtype == object else np.asarray
    for last in range(len(matrix) - 1, 0, -1):
        matrix[:last, last] = tidy(matrix[:last, last] / matrix[last, :last].sum())
        matrix[:last, :last] += np.outer(matrix[:last, last], matrix[last, :last])
    weights = np.zeros_like(transitions[0])
    weights[recurrent[0]] = Fraction(1)
    for at in range(1, len(matrix)):
        weights[recurrent[at]] = weights[recurrent[:at]] @ matrix[:at, at]
    return weights / weights.sum()


_MOST_IN_SYMBOLS = 4


class Autoregression(NamedTuple):
    """A stationary Gaussian process, over a window of its last values with the newest first."""

    transition: np.ndarray  # the companion matrix in floats, which takes one window to the mean of the next
    mean: np.ndarray  # of a whole window, exactly
    covariance: np.ndarray


def _past(node: Node) -> list[sp.Symbol]:
    return [symbol for lag in range(1, node.reach + 1) for symbol in node.lagged(lag).symbols]


def transition_of(node: Node) -> sp.Matrix:
    """The companion matrix of a node's autoregression, as formulas in the parameters."""
    step: Any = getattr(node.cpd, "shared", None)
    weights = sp.Matrix(step.mean if node.size else [step.mean]).jacobian(_past(node))
    return sp.Matrix(_companion(np.array(weights)))


def _companion(weights: np.ndarray) -> np.ndarray:
    return np.vstack([weights, np.eye(weights.shape[1], dtype=int)[: -len(weights)]])


def with_start_open(network: Network) -> Network:
    """Without values for the parameters of a stationary start, so that it is solved in symbols."""
    names: set[str] = set()
    for node in network.nodes.values():
        if node.initial == "stationary" and node.cpd is not None and node.cpd.names & {*network.parameters}:
            if (node.size or 1) * node.reach > _MOST_IN_SYMBOLS:
                raise LimitError(
                    f"node {node.name!r}: a stationary start is derived in symbols for at most "
                    f"{_MOST_IN_SYMBOLS} values (size times lag). Give `initial` as a CPD."
                )
            names |= node.cpd.names
    opened = {name: replace(each, value=None) for name, each in network.parameters.items() if name in names}
    return replace(network, parameters={**network.parameters, **opened})


def autoregression_of(network: Network, name: str) -> Autoregression:
    """The process of a continuous node with a stationary start, at the parameters' values."""
    node, known = network.nodes[name], _processes.setdefault(network, {})
    if name in known:
        return known[name]
    past, shared = _past(node), getattr(node.cpd, "shared", None)
    reads_only_itself = all(parent.name == node.name for parent in node.parents)
    step = shared.substitute(network.values) if shared and reads_only_itself else None
    if step is None or (found := linear(step, set(past))) is None:
        raise ModelError(
            "a continuous node has one only if it is Gaussian and linear in its own past alone. "
            'Give `initial` as a CPD, or "given".'
        )
    terms = _lowered([[terms.get(each, sp.S.Zero) for each in (None, *past)] for terms in found.means])
    return known.setdefault(name, autoregression(terms[:, 0], terms[:, 1:], _lowered(found.covariance)))


def autoregression(offsets: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> Autoregression:
    """The process x = offsets + weights @ window + noise. Entries are floats, fractions or formulas.

    The window's covariance solves the Lyapunov equation P = A P A' + Q. It is symmetric and block Toeplitz,
    so only its first rows are unknown, as in the Yule-Walker equations.
    """
    (size, whole), rounded = weights.shape, _companion(to_floats(weights))
    if not np.isnan(rounded).any() and (
        np.isinf(rounded).any() or max(abs(np.linalg.eigvals(rounded))) > 1 - 1e-12
    ):
        raise ModelError('the process does not settle down. Give `initial` as a CPD, or "given".')
    parts = offsets, weights, noise
    is_rational = not any(isinstance(entry, sp.Basic) for part in parts for entry in part.flat)
    offsets, weights, noise = map(_rational if is_rational else _symbolic, parts)
    mean = _solve(np.eye(size, dtype=int) - weights.reshape(size, -1, size).sum(axis=1), offsets[:, None])

    unknowns, places = np.triu_indices(size, m=whole), np.empty((whole, whole), int)
    places[unknowns] = np.arange(count := len(unknowns[0]))
    for row in range(whole):
        places[row, :row] = places[:row, row]
        places[row, row:] = places[row % size, row % size : whole - row + row % size]
    transition, equations = _companion(weights), np.eye(count, dtype=int).astype(object)
    read = [np.flatnonzero(row) for row in transition != 0]
    for equation, i, j in zip(equations, *unknowns, strict=True):
        products = transition[i, read[i], None] * transition[j, read[j]]
        np.subtract.at(equation, places[read[i][:, None], read[j]], products)
    right = np.hstack([noise, np.zeros((size, whole - size), int)])[unknowns]
    return Autoregression(rounded, np.resize(mean, whole), _solve(equations, right[:, None])[places, 0])


def _stationary_gaussian(network: Network, node: Node, step: int) -> Formulas:
    """An autoregression's stationary distribution at one step, conditioned on the steps before it."""
    size, past = node.size or 1, _past(node)
    _, long_run, window = autoregression_of(network, node.name)
    seen = slice(size, size * (step + 1))
    gain = _solve(window[seen, seen], window[seen, :size]).T if step else np.zeros((size, 0), object)
    mean = _symbolic(long_run[:size] + gain @ (past[: step * size] - long_run[: step * size]))
    covariance = _symbolic(np.frompyfunc(_tidied, 1, 1)(window[:size, :size] - gain @ window[seen, :size]))
    start: Distribution = FamilyMember("Normal", (mean[0], sp.sqrt(covariance[0, 0])))
    if node.size:
        start = MultivariateNormal.of(mean, covariance.tolist())
    return Formulas(node.lagged(0), tuple(node.lagged(lag) for lag in range(1, step + 1)), (start,))


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """An exact solution, in fractions or formulas."""
    both = np.hstack([matrix, right])
    if not any(isinstance(entry, sp.Basic) for entry in both.flat):
        with suppress(ZeroDivisionError):  # singular
            found = fmpq_mat(_rational(matrix).tolist()).solve(fmpq_mat(_rational(right).tolist()))
            return object_array([Fraction(int(x.p), int(x.q)) for x in found.entries()]).reshape(right.shape)
    reduced, _ = DomainMatrix.from_Matrix(sp.Matrix(_symbolic(both))).to_field().rref()
    return _lowered(np.array(reduced.to_Matrix()[:, len(matrix) :]))
