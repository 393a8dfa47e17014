"""Finds observed Gaussian nodes whose density is not safe to evaluate as one formula in doubles.

Such a node has no noise in some direction, or hardly any beside its mean. The Kalman filter takes it over,
since that checks its rounding. This only chooses between two methods, and decides no answer.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_linear_gaussian, linear
from symbcpd.network.tabulate import tabulate, to_floats

_NEARLY_ZERO = 2.0**-20
"""The limit for the ratio of an sd to its mean, and for an eigenvalue of a correlation matrix."""


@lru_cache(maxsize=4096)
def _forms(cpd: Any) -> list[Any]:
    """A Gaussian CPD's rows as means and covariances, linear in its parents if they can be; else []."""
    if not is_linear_gaussian(cpd, set()):
        return []
    parents = {symbol for parent in cpd.numeric for symbol in parent.symbols}
    return [linear(row, parents) or linear(row, set()) for row in cpd.distributions]


def _floats(network: Network, cpd: Any, formulas: list[sp.Expr]) -> np.ndarray:
    """The formulas' values for each state of the finite parents; NaN where they are not yet known."""
    arrays, data = network.values.arrays, {symbol for parent in cpd.numeric for symbol in parent.symbols}

    def table(formula: sp.Expr) -> Any:
        if formula.is_Rational:
            return formula.p / formula.q if abs(formula) < 1e300 else np.inf
        if formula.is_Indexed and formula.base in arrays and all(at.is_Integer for at in formula.indices):
            return to_floats(np.array([arrays[formula.base][tuple(map(int, formula.indices))]]))[0]
        if formula.free_symbols & data:
            return np.nan
        return to_floats(tabulate(formula, cpd.finite, network.values))

    return np.stack(np.broadcast_arrays(*map(table, formulas)), axis=-1).reshape(-1, len(formulas))


def _is_nearly_singular(covariances: np.ndarray) -> bool:
    """Whether any of these covariances is nearly singular, apart from its variances of 0."""
    known = covariances[np.isfinite(covariances).all(axis=(1, 2))]
    variances = known.diagonal(axis1=1, axis2=2)
    sds = np.sqrt(np.where(variances > 0, variances, 1))
    correlations = (
        known / sds[:, :, None] / sds[:, None, :] + np.eye(known.shape[1]) * (variances <= 0)[:, None]
    )
    return bool((np.linalg.eigvalsh(correlations) < _NEARLY_ZERO).any())


def ill_conditioned_nodes(network: Network, observed: Collection[str]) -> set[str]:
    """The names of such nodes, among the observed ones whose parents are all observed."""

    def is_candidate(node: Node) -> bool:
        if (
            node.states
            or node.name not in observed
            or any(each.name not in observed for each in node.parents)
        ):
            return False
        return node.cpd is not None and bool(_forms(node.cpd))

    candidates = {name for name, node in network.nodes.items() if is_candidate(node)}
    found: set[str] = set()
    magnitude: dict[str, float] = {}  # about how large each Gaussian node's values are
    for node in map(network.node, network.order if candidates else ()):
        cpd: Any = node.cpd
        for means, covariance in _forms(cpd) if cpd is not None and not node.states else ():
            size, owners = (
                len(means),
                {each: parent.name for parent in cpd.numeric for each in parent.symbols},
            )
            covariances = _floats(network, cpd, [each for line in covariance for each in line])
            sds = np.sqrt(np.abs(covariances[:, :: size + 1]))
            terms = [
                (magnitude.get(owners.get(key, ""), 1.0), term)
                for mean in means
                for key, term in mean.items()
            ]
            with np.errstate(all="ignore"):
                sizes = np.abs(_floats(network, cpd, [term for _, term in terms])) * [
                    each for each, _ in terms
                ]
            largest = float(np.nan_to_num(sizes, nan=1.0).max())
            magnitude[node.name] = max(magnitude.get(node.name, 0.0), largest, np.nan_to_num(sds).max())
            if node.name in candidates and (
                ((sds <= _NEARLY_ZERO * largest) & (bool(cpd.numeric) | (sds > 0))).any()
                or (size > 1 and _is_nearly_singular(covariances.reshape(-1, size, size)))
            ):
                found.add(node.name)
    return found
