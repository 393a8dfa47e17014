"""Finding the rows of CPDs that have no noise at the parameters' values."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.network.distributions.base import Distribution, Matrix
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import rows_of
from symbcpd.network.reading import read_distribution
from symbcpd.network.tabulate import tabulate, to_floats

_LARGEST_DETERMINANT = 4
_SINGULAR = 1e-12  # an eigenvalue of a matrix of correlations


def atomic_rows(network: Network, node: Node) -> Iterator[Distribution]:
    """The node's rows, or their components, that lack variance in some direction in some state."""
    cpd: Any = node.cpd

    def floats(formula: sp.Expr) -> np.ndarray:
        return to_floats(tabulate(formula, cpd.finite, network.values))

    def is_singular(covariance: Matrix) -> bool:
        """Whether it is, with no variance of 0, in a state in which it is all numbers."""
        entries, size = np.broadcast_arrays(*map(floats, sp.flatten(covariance))), len(covariance)
        matrices = np.stack(entries, axis=-1).reshape(-1, size, size)
        return bool(may_be_singular(matrices[np.isfinite(matrices).all(axis=(1, 2))]).any())

    rows = rows_of(cpd) if cpd and not node.states else ()
    for row in (part for each in rows for _, part in components_of(each)):
        small = [each for each in row.covariances if len(each) <= _LARGEST_DETERMINANT]
        spreads = [*row.spreads, *(each[at][at] for each in row.covariances for at in range(len(each)))]
        spreads += [sp.Matrix(each).det(method="berkowitz") for each in small]
        large = (each for each in row.covariances if each not in small)
        if any((floats(spread) == 0).any() for spread in spreads) or any(map(is_singular, large)):
            yield row


def may_be_singular(covariances: np.ndarray) -> np.ndarray:
    """For each covariance, whether its correlation matrix has an eigenvalue below 1e-12."""
    variances = covariances.diagonal(axis1=-2, axis2=-1)
    sds = np.sqrt(np.where(variances > 0, variances, 1))
    return np.linalg.eigvalsh(covariances / sds[..., None] / sds[..., None, :])[..., 0] < _SINGULAR


def with_noise(network: Network, names: Collection[str], points: Collection[str]) -> Network:
    """The network with unit noise in each row of `names` that reads a continuous node of `points`.

    Evidence hits fewer point masses in it exactly when the place of one depends on those nodes.
    """
    nodes = dict(network.nodes)
    for node in map(network.node, names):
        cpd: Any = node.cpd
        continuous = [each for each in node.parents if each.name in points and each.kind == "continuous"]
        if symbols := {symbol for each in continuous for symbol in each.symbols}:
            noisy = read_distribution(f"Normal({[0] * node.size if node.size else 0}, 1)")
            rows = tuple(noisy if row.free_symbols & symbols else row for row in rows_of(cpd))
            nodes[node.name] = replace(node, cpd=replace(cpd, distributions=rows))
    return replace(network, nodes=nodes)


def deciding_nodes(network: Network, observed: Collection[str], points: Collection[str]) -> dict[str, Any]:
    """For each observed node that may have no noise given `points`, the hidden nodes that determine it."""
    found: dict[str, set[str]] = {}
    for node in map(network.node, network.order):
        for row in atomic_rows(network, node) if node.name not in points else ():
            hidden = [each for each in node.parents if each.name not in observed]
            read = [each for each in hidden if not each.states and row.free_symbols & {*each.symbols}]
            if all(each.name in points or each.name in found for each in read):
                sources = (found.get(each.name, [each.name]) for each in read if each.kind != "count")
                own = found.setdefault(node.name, set())
                own.update((each.name for each in hidden if each.states), *sources)
    return {name: each for name, each in found.items() if name in observed}
