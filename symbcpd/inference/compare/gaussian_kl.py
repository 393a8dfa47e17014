"""A Gaussian node's term in the divergence between two conditional linear Gaussian networks.

Given the finite nodes, p is Gaussian, so it gives the exact second moment S of the node's distance from its
mean under q. The term is then (log det Q - log det P + trace(S / Q) - size) / 2, for the covariances P and Q.
"""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.divergence.closed import Values, by_cases
from symbcpd.divergence.gaussian.algebra import determinant_of, inverted
from symbcpd.divergence.signs import is_zero, recording
from symbcpd.divergence.tables import held_log
from symbcpd.errors import LimitError, ModelError
from symbcpd.network.ancestry import closure
from symbcpd.network.graph import Network
from symbcpd.network.linear_gaussian import linear
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.values import spell

MAX_STATES = 2**14

States = Mapping[str, int]
"""The position in p of each finite node's state."""
Loadings = dict[str | None, sp.Matrix]
"""A Gaussian vector as a linear map of independent noises: a matrix for each node, and under None the mean.
"""


class NodeDivergence(NamedTuple):
    """The term (log(in_q / in_p) + rest) / 2, where `in_p` and `in_q` are the covariances' determinants."""

    in_p: sp.Expr
    in_q: sp.Expr
    rest: sp.Expr

    @property
    def formula(self) -> sp.Expr:
        return (held_log(self.in_q / self.in_p) + self.rest) / 2


class _GaussianRow(NamedTuple):
    """One row of a CPD: its mean is `offset` plus each parent times its `weights`."""

    offset: sp.Matrix
    weights: dict[str, sp.Matrix]
    covariance: sp.Matrix


class Gaussians:
    """The terms of the Gaussian nodes in KL(p ‖ q)."""

    def __init__(self, p: Network, q: Network) -> None:
        self.p, self.q = p, q
        self._rows: dict[Any, _GaussianRow] = {}
        self._loadings: dict[Any, Loadings] = {}
        self._above: dict[str, list[str]] = {}

    def differ(self, name: str) -> bool:
        """Whether the node's CPD differs between the networks. If not, its term is 0."""

        def written(network: Network) -> Any:
            cpd: Any = network.nodes[name].cpd
            return [(each.name, each.states) for each in cpd.parents], [
                row.substitute(network.values) for row in cpd.distributions
            ]

        return bool(written(self.p) != written(self.q))

    def switches(self, name: str) -> tuple[str, ...]:
        """The finite nodes that the term depends on."""
        nodes = self.p.nodes
        found = {
            each
            for parent in (nodes[name], *self.q.nodes[name].parents)
            for each in self._switches_in_p(parent.name)
        }
        if (count := prod(len(nodes[each].coordinates) for each in found)) > MAX_STATES:
            raise LimitError(
                f"node {name!r} depends on {count:,} joint states of finite nodes, past the limit of "
                f"{MAX_STATES:,} for a divergence. Compare smaller networks."
            )
        return tuple(sorted(found))

    def _switches_in_p(self, name: str) -> list[str]:
        nodes = self.p.nodes
        if name not in self._above:
            above = closure(
                [name],
                lambda child: () if nodes[child].states else (each.name for each in nodes[child].parents),
            )
            self._above[name] = sorted(each for each in above if nodes[each].states)
        return self._above[name]

    def _row(self, network: Network, name: str, states: States) -> _GaussianRow:
        cpd: Any = network.nodes[name].cpd
        positions = tuple(
            each.index(spell((self.p.nodes[each.name].states or ())[states[each.name]]))
            for each in cpd.finite
        )
        if (key := (network, name, positions)) not in self._rows:
            unknown = {symbol for each in cpd.numeric for symbol in each.symbols}
            parts: Any = linear(cpd.row(positions).substitute(network.values), unknown)

            def matrix(keys: Any) -> sp.Matrix:
                return sp.Matrix([[terms.get(each, 0) for each in keys] for terms in parts.means])

            weights = {each.name: matrix(each.symbols) for each in cpd.numeric}
            self._rows[key] = _GaussianRow(matrix([None]), weights, sp.Matrix(parts.covariance))
        return self._rows[key]

    def _mean(self, row: _GaussianRow, states: States) -> Loadings:
        total: Loadings = {None: row.offset}
        for parent, weight in row.weights.items():
            for source, loading in self._value(parent, states).items():
                total[source] = total[source] + weight * loading if source in total else weight * loading
        return total

    def _value(self, name: str, states: States) -> Loadings:
        """The node's value under p, given the finite states."""

        def key(node: str) -> tuple[Any, ...]:
            return (node, *(states[each] for each in self._switches_in_p(node)))

        if key(name) not in self._loadings:
            nodes = self.p.nodes
            above = closure(
                [name], lambda child: (each.name for each in nodes[child].parents if not each.states)
            )
            # Parents go first, so that a long chain needs no deep recursion.
            for node in (each for each in self.p.order if each in above and key(each) not in self._loadings):
                row = self._row(self.p, node, states)
                self._loadings[key(node)] = self._mean(row, states) | {node: sp.eye(row.offset.rows)}
        return self._loadings[key(name)]

    def term(self, name: str, states: States, deadline: Deadline) -> NodeDivergence | sp.Expr:
        """The node's term given the finite states: oo if q has no mass there, a Piecewise if that is open."""
        own, other = self._row(self.p, name, states).covariance, self._row(self.q, name, states)
        value, mean = self._value(name, states), self._mean(other, states)
        moments = []  # one for each source of noise, and one for the mean
        for source in {**value, **mean}:
            apart = (
                value[source] - mean[source] if source in value and source in mean else (value | mean)[source]
            )
            moments.append(
                apart
                * (sp.eye(1) if source is None else self._row(self.p, source, states).covariance)
                * apart.T
            )
        matrices = own, other.covariance, *moments
        with recording() as assumed:
            found = self._term(name, *matrices)

        def formula(values: Values) -> sp.Expr:
            there = self._term(
                name, *(m.applyfunc(lambda entry: substitute(entry, values)) for m in matrices)
            )
            return there.formula if isinstance(there, NodeDivergence) else there

        return by_cases(formula, deadline) if assumed else found

    def _term(
        self, name: str, own: sp.Matrix, covariance: sp.Matrix, *moments: sp.Matrix
    ) -> NodeDivergence | sp.Expr:
        second = sum(moments, sp.zeros(own.rows))
        if is_zero(determinant_of(own)) or is_zero(determinant_of(covariance)):
            self._check_order(name)
            free = list(covariance.rref(iszerofunc=is_zero)[1])
            across = covariance.nullspace(iszerofunc=is_zero)
            if len(own.rref(iszerofunc=is_zero)[1]) != len(free) or not all(
                is_zero((each.T * moment * each)[0]) for each in across for moment in moments
            ):
                return sp.oo
            own, covariance, second = (each.extract(free, free) for each in (own, covariance, second))
        inverse, determinant = inverted(sp.ImmutableMatrix(covariance))
        return NodeDivergence(determinant_of(own), determinant, (inverse * second).trace() - own.rows)

    def _check_order(self, name: str) -> None:
        """Without noise, a node's term means something only if one order of the nodes suits both networks."""
        parents = {
            child: [
                each.name
                for network in (self.p, self.q)
                for each in network.nodes[child].parents
                if not each.states
            ]
            for child in self.p.nodes
        }
        try:
            TopologicalSorter(parents).prepare()
        except CycleError:
            raise ModelError(
                f"node {name!r} has a variance of 0, and the models' links between continuous nodes run in "
                "opposite directions. Give those nodes the same order in both."
            ) from None
