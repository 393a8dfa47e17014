"""Divides a network into the nodes that the Kalman filter integrates out, and the rest."""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.network.ancestry import closure, descendants
from symbcpd.network.autoregressions import started_jointly
from symbcpd.network.diffuse import refuse_diffuse
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_linear_gaussian, linear
from symbcpd.network.tabulate import tabulate, to_floats

_NEARLY_ZERO = 2.0**-20
"""The limit for the ratio of an sd to its mean, and for an eigenvalue of a correlation matrix."""
# Models that differ only in their parameters' values share their CPDs.
_is_linear_gaussian = lru_cache(maxsize=4096)(is_linear_gaussian)


@dataclass(frozen=True, eq=False)
class Division:
    """A choice of the `random` nodes, which the Kalman filter integrates out.

    They are hidden nodes, and observed ones in the steps where they are missing. Every other parent of theirs
    is known from the data, and may enter their formulas in any way.
    """

    network: Network
    observed: tuple[str, ...]
    random: frozenset[str]

    def parents(self, name: str) -> set[str]:
        return {parent.name for parent in self.network.nodes[name].parents}

    @cached_property
    def gaussian(self) -> tuple[str, ...]:
        """The random nodes and their observed children, parents first."""
        chosen = self.random | {name for name in self.observed if self.random & self.parents(name)}
        return tuple(filter(chosen.__contains__, self.network.order))

    @property
    def nodes(self) -> list[Node]:
        return [self.network.nodes[name] for name in self.gaussian]

    @cached_property
    def rest(self) -> Network:
        """The network without the `gaussian` nodes, the observed ones staying as inputs.

        The whole likelihood is the product of this network's and the Kalman filter's.
        """
        given = {name for name in self.gaussian if name in self.observed}
        nodes = dict(self.network.nodes)
        for name in given:
            nodes[name] = replace(nodes[name], parents=(), cpd=None, initial=None, prior=None)
        network = replace(self.network, nodes=nodes)
        gone = descendants(network, set(self.gaussian) - given)
        return replace(network, nodes={name: node for name, node in nodes.items() if name not in gone})

    def with_random(self, names: Set[str]) -> "Division":
        """This division, with each of `names` made random if the Kalman filter still applies then."""
        division, ordered = self, filter(names.__contains__, self.network.order)
        # A hidden node joins with its hidden ancestors, or not at all. It may need an observed one first.
        for name in sorted(ordered, key=lambda name: name not in self.observed):
            if name not in division.random:
                unseen = closure([name], lambda child: self.parents(child) - {*self.observed})
                wider = replace(division, random=division.random | unseen)
                division = division if wider.obstacle(since=division) else wider
        return division

    def obstacle(self, since: "Division | None" = None) -> str | None:
        """Why the Kalman filter does not apply, or None. Nodes unchanged `since` a division are skipped."""
        new = self.random - (since.random if since else set())
        for node in self.nodes:
            if new & {node.name, *self.parents(node.name)} and (reason := self._objection(node)):
                return f"node {node.name!r} {reason}"
        return None

    def _objection(self, node: Node) -> str | None:
        if node.input or (node.initial == "given" and node.name not in self.observed):
            return 'is an input, or starts as "given", and has no column'
        for parent in node.parents:
            if parent.name not in self.random and parent.name not in self.observed:
                is_input = self.network.nodes[parent.name].input
                kind = "an input with no column" if is_input else "hidden and finite"
                return f"is not finite and depends on {parent.name!r}, which is {kind}"
            if parent.lag and node.initial is None and parent.name not in self.random:
                return f"reads {parent.name!r} before the first step, where it is hidden and not Gaussian"
        if node.initial == "stationary" and node.prior is not None:
            return "has both a stationary start and a prior"
        for key, cpd in node.cpds():
            if not _is_linear_gaussian(cpd, self.random):
                part = "" if key == "cpd" else f"has a start ({key}) that "
                return f"{part}is not Gaussian with a linear mean and a fixed spread, given the hidden nodes"
        return None

    def needs(self, wanted: Iterable[str]) -> "Division":
        """This division without the hidden nodes that neither the data nor the `wanted` nodes depend on."""
        asked = [*wanted, *(name for name in self.gaussian if name in self.observed)]
        read = closure(asked, lambda name: self.random & self.parents(name))
        return replace(self, random=self.random & read)


def divide(network: Network, observed: tuple[str, ...], incomplete: Set[str]) -> Division:
    """The division in which every continuous node that can be random is. There may be no such node.

    Raises `NoExactRecursion` if the likelihood depends on a hidden continuous node that is not
    linear-Gaussian.
    """
    refuse_diffuse(network)
    parents = Division(network, observed, frozenset()).parents
    ancestors = closure(observed, parents)  # the nodes that the likelihood depends on
    evidence = [network.nodes[name] for name in network.order if name in ancestors]
    hidden = {node.name for node in evidence if node.name not in observed and not (node.states or node.input)}
    read = (parent for node in evidence if node.initial is None for parent in node.parents)
    early = {parent.name for parent in read if parent.lag and not parent.states}
    division = Division(network, observed, frozenset(hidden | early | started_jointly(network)))
    finite = [node.name for node in evidence if node.states]
    for name in finite:
        if unknown := division.random & parents(name):
            raise _no_recursion(f"node {name!r} is finite and depends on the hidden node {min(unknown)!r}")
    if obstacle := division.obstacle():
        raise _no_recursion(obstacle)
    filled = incomplete & set().union(*map(parents, ancestors)) | ill_conditioned_nodes(network, observed)
    filled -= set().union(*map(parents, finite))
    real = (name for name, node in network.nodes.items() if node.kind == "continuous" and not node.input)
    return division.with_random({name for name in real if name in filled or name not in observed})


def _no_recursion(obstacle: str) -> NoExactRecursion:
    return NoExactRecursion(
        f"{obstacle}, so there is no exact recursion: that takes hidden nodes that are finite, or "
        "linear-Gaussian with no hidden finite parent. Give more nodes a column of data."
    )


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


def is_nearly_singular(covariances: np.ndarray) -> np.ndarray:
    """Whether each covariance is finite and nearly singular, apart from its variances of 0."""
    known = np.where(np.isfinite(covariances).all(axis=(1, 2), keepdims=True), covariances, 0)
    variances = known.diagonal(axis1=1, axis2=2)
    sds = np.sqrt(np.where(variances > 0, variances, 1))
    filler = np.eye(known.shape[1]) * (variances <= 0)[:, None]
    correlations = known / sds[:, :, None] / sds[:, None, :] + filler
    return np.linalg.eigvalsh(correlations).min(axis=1, initial=1) < _NEARLY_ZERO


def ill_conditioned_nodes(network: Network, observed: Collection[str]) -> set[str]:
    """The observed Gaussian nodes, with observed parents, whose density is not safe as a formula in doubles.

    Such a node has no noise in some direction, or hardly any beside its mean. The Kalman filter takes it
    over, since that checks its rounding. This only chooses between two methods, and decides no answer.
    """

    def forms(node: Node) -> list[Any]:
        return [] if node.cpd is None or node.states else _forms(node.cpd)

    seen = (node for name, node in network.nodes.items() if name in observed)
    candidates = {node.name for node in seen if all(p.name in observed for p in node.parents) and forms(node)}
    found: set[str] = set()
    magnitude: dict[str, float] = {}  # about how large each Gaussian node's values are
    for node in map(network.node, network.order if candidates else ()):
        cpd: Any = node.cpd
        for means, covariance in forms(node):
            size = len(means)
            scales = {symbol: magnitude.get(p.name, 1.0) for p in cpd.numeric for symbol in p.symbols}
            covariances = _floats(network, cpd, [each for line in covariance for each in line])
            sds = np.sqrt(np.abs(covariances[:, :: size + 1]))
            keys, terms = zip(*(term for mean in means for term in mean.items()), strict=True)
            with np.errstate(all="ignore"):
                sizes = np.abs(_floats(network, cpd, list(terms))) * [scales.get(key, 1.0) for key in keys]
            largest = float(np.nan_to_num(sizes, nan=1.0).max())
            magnitude[node.name] = max(magnitude.get(node.name, 0.0), largest, np.nan_to_num(sds).max())
            if node.name in candidates and (
                ((sds <= _NEARLY_ZERO * largest) & (bool(cpd.numeric) | (sds > 0))).any()
                or (size > 1 and is_nearly_singular(covariances.reshape(-1, size, size)).any())
            ):
                found.add(node.name)
    return found
