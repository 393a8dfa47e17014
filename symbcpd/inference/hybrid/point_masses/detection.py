"""Finding the rows of CPDs that have no noise at the parameters' values."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import rows_of
from symbcpd.network.reading import read_distribution
from symbcpd.network.tabulate import tabulate, to_floats

_LARGEST_DETERMINANT = 4
_SINGULAR = 1e-12  # an eigenvalue of a matrix of correlations


def components(rows: Iterable[Distribution]) -> Iterator[Distribution]:
    """The distributions, with each mixture replaced by its components."""
    for row in rows:
        yield from components(row.components) if isinstance(row, Mixture) else [row]


def atomic_rows(network: Network, node: Node) -> Iterator[Distribution]:
    """The node's rows, or their components, that lack variance in some direction in some state."""
    cpd: Any = node.cpd

    def floats(formula: sp.Expr) -> np.ndarray:
        return to_floats(tabulate(formula, cpd.finite, network.values))

    for row in components(rows_of(cpd)) if cpd and not node.states else ():
        spreads = [*row.spreads, *(each[at][at] for each in row.covariances for at in range(len(each)))]
        spreads += [
            sp.Matrix(each).det(method="berkowitz")
            for each in row.covariances
            if len(each) <= _LARGEST_DETERMINANT
        ]
        large = [each for each in row.covariances if len(each) > _LARGEST_DETERMINANT]
        if any((floats(spread) == 0).any() for spread in spreads) or any(
            _is_singular([floats(entry) for line in each for entry in line], len(each)) for each in large
        ):
            yield row


def _is_singular(entries: list[np.ndarray], size: int) -> bool:
    """Whether a covariance with no variance of 0 is singular in a state in which it is all numbers."""
    matrices = np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, size, size)
    return bool(may_be_singular(matrices[np.isfinite(matrices).all(axis=(1, 2))]).any())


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


def deciding_nodes(
    network: Network, observed: Collection[str], points: Collection[str]
) -> dict[str, set[str]]:
    """For each observed node that may have no noise given `points`, the hidden nodes that determine it."""
    found: dict[str, set[str]] = {}
    for node in map(network.node, network.order):
        for row in atomic_rows(network, node) if node.name not in points else ():
            hidden = [each for each in node.parents if each.name not in observed]
            read = [
                each for each in hidden if not each.states and row.free_symbols.intersection(each.symbols)
            ]
            if all(each.name in points or each.name in found for each in read):
                own = found.setdefault(node.name, set())
                own.update(each.name for each in hidden if each.states)
                own.update(
                    name
                    for each in read
                    if each.kind != "count"
                    for name in found.get(each.name, [each.name])
                )
    return {name: each for name, each in found.items() if name in observed}
