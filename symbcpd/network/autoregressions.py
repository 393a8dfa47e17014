"""The stationary distribution of linear-Gaussian nodes, which together are one vector autoregression."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat
from sympy.polys.matrices import DomainMatrix

from symbcpd.errors import LimitError, ModelError, located
from symbcpd.network.ancestry import started_together
from symbcpd.network.cpds import Formulas
from symbcpd.network.distributions.base import Distribution, FamilyMember
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import linear
from symbcpd.network.tabulate import to_floats
from symbcpd.network.variables import Variable, lowered, tidied
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import object_array

_MOST_IN_SYMBOLS = 4

_groups: WeakKeyDictionary[Network, list[list[Node]]] = WeakKeyDictionary()
_processes: WeakKeyDictionary[Network, dict[tuple[str, ...], "Autoregression"]] = WeakKeyDictionary()
_lowered, _symbolic = np.frompyfunc(lowered, 1, 1), np.frompyfunc(symbolic, 1, 1)
# FLINT's rationals are ten times as fast as Python's.
_rational = np.frompyfunc(lambda x: x if isinstance(x, int | fmpq) else fmpq(*x.as_integer_ratio()), 1, 1)


class Autoregression(NamedTuple):
    """A stationary Gaussian process, over a window of its last values with the newest first."""

    transition: np.ndarray  # the companion matrix in floats, which takes one window to the mean of the next
    mean: np.ndarray  # of a whole window, exactly
    covariance: np.ndarray


def processes_of(network: Network) -> list[list[Node]]:
    """Each group of continuous nodes that has one stationary start, parents first."""
    if network not in _groups:
        _groups[network] = list(map(_checked, started_together(network, False)))
    return _groups[network]


def started_jointly(network: Network) -> set[str]:
    """The nodes whose stationary start is that of several continuous nodes."""
    return {node.name for group in processes_of(network) if len(group) > 1 for node in group}


def refuse_joint_starts(network: Network) -> None:
    """For what takes the stationary start of a single node alone."""
    for name in sorted(started_jointly(network))[:1]:
        raise ModelError(
            f"node {name!r} has one stationary start with other nodes, which only the Kalman filter takes, "
            "and no export. Write them as one vector node, or give `initial` as a CPD."
        )


def _checked(group: list[Node]) -> list[Node]:
    name = next(node.name for node in group if node.initial == "stationary" and not node.states)
    for node in group if len(group) > 1 else ():
        is_started = node.initial == "stationary" or not node.reach
        if node.kind != "continuous" or node.input or node.prior or not is_started:
            raise ModelError(
                f"node {name!r} has one stationary start with {node.name!r}, which must then be Gaussian, "
                'with no `prior`, and "stationary" if it has lags. Give `initial` as a CPD, or "given".'
            )
    return group


def window_of(group: Sequence[Node], first: int = 0) -> list[Variable]:
    """The group's nodes in as many steps as its longest lag, from the lag `first` back."""
    reach = max(node.reach for node in group)
    return [node.lagged(lag) for lag in range(first, first + reach) for node in group]


def _symbols(variables: Sequence[Variable]) -> list[sp.Symbol]:
    return [symbol for each in variables for symbol in each.symbols]


def transition_of(node: Node) -> sp.Matrix:
    """The companion matrix of a node's autoregression, as formulas in the parameters."""
    step: Any = getattr(node.cpd, "shared", None)
    weights = sp.Matrix(step.mean if node.size else [step.mean]).jacobian(_symbols(window_of([node], 1)))
    return sp.Matrix(_companion(np.array(weights)))


def _companion(weights: np.ndarray) -> np.ndarray:
    return np.vstack([weights, np.eye(weights.shape[1], dtype=int)[: -len(weights)]])


def with_start_open(network: Network) -> Network:
    """Without values for the parameters of a stationary start, so that it is solved in symbols."""
    refuse_joint_starts(network)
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


def autoregression_of(network: Network, group: Sequence[Node]) -> Autoregression:
    """The process of nodes that hold all their own parents, at the parameters' values."""
    key, known = tuple(node.name for node in group), _processes.setdefault(network, {})
    if key in known:
        return known[key]
    now, past = _symbols(group), _symbols(window_of(group, 1))
    size, rows = len(now), list[Any]()
    noise = np.full((size, size), Fraction(0), object)
    for node in group:
        shared = getattr(node.cpd, "shared", None)
        if shared is None or (found := linear(shared.substitute(network.values), {*now, *past})) is None:
            raise ModelError(
                f"a continuous node has a stationary start only if it is Gaussian and linear, and "
                f'{node.name!r} is not. Give `initial` as a CPD, or "given".'
            )
        own = slice(len(rows), len(rows) + len(found.means))
        noise[own, own] = _lowered(found.covariance)
        rows += [[terms.get(each, sp.S.Zero) for each in (None, *now, *past)] for terms in found.means]
    terms = _lowered(rows)
    parts = reduced_form(terms[:, 0], terms[:, 1 : size + 1], terms[:, size + 1 :], noise)[1:]
    return known.setdefault(key, autoregression(*parts))


def reduced_form(
    offsets: np.ndarray, within: np.ndarray, weights: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Solve x = offsets + within @ x + weights @ window + noise for x, where parents come first.

    The result is the inverse of I - within, and then the other three as `autoregression` takes them.
    """
    inverse = np.eye(len(within), dtype=int).astype(within.dtype)
    if not (links := np.argwhere(within != 0).tolist()):
        return inverse, offsets, weights, noise
    for child, parent in links:
        inverse[child] += within[child, parent] * inverse[parent]
    return inverse, inverse @ offsets, inverse @ weights, inverse @ noise @ inverse.T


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


def start_at(network: Network, node: Node, step: int) -> Formulas:
    """A node's stationary distribution at one of its first steps, given all that precedes it in its group."""
    with located(f'node {node.name!r}, initial = "stationary"'):
        group = next(each for each in processes_of(network) if node in each)
        _, means, covariances = autoregression_of(network, group)
    window, own = window_of(group), group.index(node)
    given = [*window[:own], *window[len(group) : len(group) * (step + 1)]]
    places = {symbol: at for at, symbol in enumerate(_symbols(window))}
    seen, new = ([places[symbol] for symbol in _symbols(each)] for each in (given, [node]))
    across = covariances[np.ix_(seen, new)]
    gain = _solve(covariances[np.ix_(seen, seen)], across).T if seen else across.T
    mean = _symbolic(means[new] + gain @ (object_array(_symbols(given)) - means[seen]))
    covariance = _symbolic(np.frompyfunc(tidied, 1, 1)(covariances[np.ix_(new, new)] - gain @ across))
    start: Distribution = FamilyMember("Normal", (mean[0], sp.sqrt(covariance[0, 0])))
    if node.size:
        start = MultivariateNormal.of(mean, covariance.tolist())
    return Formulas(node.lagged(0), tuple(given), (start,))


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """An exact solution, in fractions or formulas. Unknowns that a singular matrix leaves free are 0."""
    both = np.hstack([matrix, right])
    if not any(isinstance(entry, sp.Basic) for entry in both.flat):
        with suppress(ZeroDivisionError):  # singular
            found = fmpq_mat(_rational(matrix).tolist()).solve(fmpq_mat(_rational(right).tolist()))
            return object_array([Fraction(int(x.p), int(x.q)) for x in found.entries()]).reshape(right.shape)
    reduced, pivots = DomainMatrix.from_Matrix(sp.Matrix(_symbolic(both))).to_field().rref()
    solution, fixed = np.full(right.shape, Fraction(0), object), [at for at in pivots if at < len(matrix)]
    solution[fixed] = _lowered(np.array(reduced.to_Matrix()))[: len(fixed), len(matrix) :]
    return solution
