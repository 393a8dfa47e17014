"""The KL divergence between finite or conditional linear Gaussian networks, by the chain rule.

KL(p ‖ q) is the sum over nodes of p's mean of log p(node | parents in p) - log q(node | parents in q).
A finite node's term needs only one family's joint, which variable elimination gives in rationals. Given the
finite nodes, p is Gaussian, so it gives the second moment S of a Gaussian node's distance from its mean under
q. That node's term is (log det Q - log det P + trace(S / Q) - size) / 2, for the covariances P and Q.
"""

from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy as sp

from symbcpd.divergence.cases import by_cases
from symbcpd.divergence.closed import Values
from symbcpd.divergence.gaussian.algebra import Normal, determinant_of, inverted
from symbcpd.divergence.measures import CROSS_ENTROPY
from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly
from symbcpd.divergence.shares import ComponentWeights
from symbcpd.divergence.signs import held_log, is_zero, recording, vanishing_factors
from symbcpd.divergence.tables import closed_form, unless_zero
from symbcpd.errors import LimitError, ModelError, located
from symbcpd.inference.compare.joints import States, exact_joints, up_to_finite
from symbcpd.network.ancestry import closure
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_linear_gaussian, linear
from symbcpd.network.tabulate import table_of
from symbcpd.network.variables import Exact, lowered
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.balls import enclose, precision
from symbcpd.symbolic.numbers import substitute, symbolic
from symbcpd.symbolic.values import spell

SAME = "the networks give the same distribution"
_BITS_BEFORE_PROVING_ZERO = 1024
MAX_STATES = 2**14

Loadings = dict[str | None, sp.Matrix]
"""A Gaussian vector as a linear map of independent noises: a matrix for each node, and for None the mean."""


class _Family(NamedTuple):
    """A node's table, over `names` in alphabetical order, with the states in p's order."""

    names: tuple[str, ...]
    table: np.ndarray


def network_kl(p: Network, q: Network, job: PrecisionRequest) -> Divergence:
    """KL(p ‖ q) as an exact formula. Both must be static, with the same nodes and states in any order."""
    check_alike(p, q)
    differing, gaussians = differing_nodes(p, q), Gaussians(p, q)
    pairs = [(family_of(p, p, name), family_of(q, p, name)) for name in differing if p.nodes[name].states]
    switches = {name: gaussians.switches(name) for name in differing if not p.nodes[name].states}
    targets = [*(family.names for pair in pairs for family in pair), *filter(None, switches.values())]
    joints = exact_joints(p, targets)
    weights: defaultdict[Exact, list[sp.Expr]] = defaultdict(list)
    by_cases = []  # terms that symbols may make infinite
    for pair in pairs:
        job.deadline.check()
        for sign, family in zip((1, -1), pair, strict=True):
            for index, weight in np.ndenumerate(joints[family.names]):
                if _is_zero(weight):
                    continue
                if not _is_zero(family.table[index]):
                    weights[family.table[index]].append(sign * weight)
                elif vanishing_factors(symbolic(weight)):
                    by_cases.append(unless_zero(_factored(weight), sp.oo))
                else:
                    return exactly(sp.oo, job, f"p has mass where q has none: at {_place(p, family, index)}")
    rest = sp.S.Zero
    for name, names in switches.items():
        for index, weight in np.ndenumerate(joints[names] if names else np.array(sp.S.One)):
            job.deadline.check()
            if _is_zero(weight):
                continue
            term = gaussians.term(name, dict(zip(names, index, strict=True)), job.deadline)
            if isinstance(term, NodeDivergence):
                weights[lowered(term.in_q)].append(weight / 2)
                weights[lowered(term.in_p)].append(-weight / 2)
                rest += weight * term.rest / 2
            elif term is sp.oo and not vanishing_factors(symbolic(weight)):
                return exactly(sp.oo, job, f"p has mass where q has none: node {name!r} lacks noise in one")
            else:
                weight = _factored(symbolic(weight))
                by_cases.append(unless_zero(weight, term if term is sp.oo else weight * term))
    terms = {symbolic(entry): sp.Add(*parts) for entry, parts in weights.items() if entry != 1}
    total = sp.Add(*(_times_log(_factored(weight), entry) for entry, weight in terms.items()), *by_cases)
    if (rest := _factored(rest)) == 0 and (total == 0 or (not by_cases and _cancels(total, terms, job))):
        return exactly(sp.S.Zero, job, SAME)
    return exactly(total + rest, job)


def network_cross_entropy(p: Network, q: Network, job: PrecisionRequest) -> Divergence:
    """The mean of -log q under p, as an exact formula, by the same sum over nodes."""
    gaussians, families = Gaussians(p, q), [family_of(q, p, name) for name in p.nodes if p.nodes[name].states]
    switches = {name: gaussians.switches(name) for name in p.nodes if not p.nodes[name].states}
    joints = exact_joints(p, [*(family.names for family in families), *filter(None, switches.values())])
    terms, has_spike = [], False
    for family in families:
        job.deadline.check()
        cells = ((weight, family.table[index]) for index, weight in np.ndenumerate(joints[family.names]))
        shares = (ComponentWeights(symbolic(weight), symbolic(entry)) for weight, entry in cells)
        terms.append(closed_form(shares, CROSS_ENTROPY.careful.term))
    for name, names in switches.items():
        for index, weight in np.ndenumerate(joints[names] if names else np.array(sp.S.One)):
            job.deadline.check()
            if not _is_zero(weight):
                term = gaussians.cross_entropy(name, dict(zip(names, index, strict=True)), job.deadline)
                has_spike |= term is -sp.oo
                terms.append(sp.S.Zero if term is -sp.oo else symbolic(weight) * term)
    if sp.oo in terms:
        return exactly(sp.oo, job, "p has mass where q has none")
    if has_spike:
        return exactly(-sp.oo, job, "a node of q has no noise, so its density is infinitely high")
    return exactly(sp.Add(*terms), job)


def differing_nodes(p: Network, q: Network) -> list[str]:
    """Those whose CPDs are not written alike. The others cancel in p/q."""

    def written(network: Network, name: str) -> Any:
        if p.nodes[name].states:
            names, table = family_of(network, p, name)
            return names, table.tolist()
        cpd: Any = network.nodes[name].cpd
        parents = [(each.name, each.states) for each in cpd.parents]
        return parents, [row.substitute(network.values) for row in cpd.distributions]

    return [name for name in p.nodes if written(p, name) != written(q, name)]


def _is_zero(entry: Exact) -> bool:
    return is_zero(entry) if isinstance(entry, sp.Basic) else entry == 0


def _times_log(weight: sp.Expr, probability: sp.Expr) -> sp.Expr:
    """weight * log(probability), with cases for where symbols make the probability 0.

    It is then 0 if the weight is too. Otherwise the entry is q's and p has mass there, so it is infinite.
    """
    usual = weight * held_log(probability)
    if weight == 0 or not probability.free_symbols or not (zeros := vanishing_factors(probability)):
        return usual
    if set(zeros) <= set(vanishing_factors(weight) or ()):
        return unless_zero(probability, usual)
    return unless_zero(weight, unless_zero(probability, usual, sp.oo))


def check_alike(p: Network, q: Network) -> None:
    for label, network, other in (("p", p, q), ("q", q, p)):
        with located(network.source or label):
            if network.dynamic:
                raise ModelError("the model is dynamic. Compare `model.unroll(T)` with the other's.")
            for name, node in network.nodes.items():
                if name not in other.nodes:
                    raise ModelError(f"the other model has no node {name!r}. Give both the same nodes.")
                if not _is_conditional_gaussian(node):
                    raise ModelError(
                        f"node {name!r} is neither finite with finite parents nor linear-Gaussian, and the "
                        "divergence between networks needs that. Compare single distributions instead."
                    )
                twin = other.nodes[name]
                if (node.kind, node.size) != (twin.kind, twin.size):
                    raise ModelError(f"node {name!r} takes other values in the other model. Make them alike.")
                if lacking := [state for state in node.states or () if twin.find(spell(state)) is None]:
                    raise ModelError(
                        f"node {name!r} has no state {spell(lacking[0])} in the other model. "
                        "Give it the same states in both."
                    )


def _is_conditional_gaussian(node: Node) -> bool:
    if node.cpd is None or node.states:
        return node.cpd is not None and not node.cpd.numeric
    return is_linear_gaussian(node.cpd, {each.name for each in node.parents})


def family_of(network: Network, p: Network, name: str) -> _Family:
    """The node's table in `network`, laid out for comparison with `p`."""
    cpd: Cpd = network.nodes[name].cpd  # type: ignore[assignment]
    variables = (*cpd.finite, cpd.variable)
    places = ([each.index(spell(state)) for state in p.nodes[each.name].states or ()] for each in variables)
    table = table_of(cpd, network.values)[np.ix_(*places)]
    names = [each.name for each in variables]
    return _Family(tuple(sorted(names)), table.transpose([names.index(each) for each in sorted(names)]))


def _place(p: Network, family: _Family, index: tuple[int, ...]) -> str:
    pairs = zip(family.names, index, strict=True)
    return ", ".join(f"{name}={p.nodes[name].shown_states[at]}" for name, at in pairs)


def _factored(weight: sp.Expr) -> sp.Expr:
    return weight if weight.is_Number else sp.factor(weight)


def _cancels(total: sp.Expr, terms: dict[sp.Expr, sp.Expr], job: PrecisionRequest) -> bool:
    """Whether a sum of rational multiples of logs of rationals is 0, as when an arc is only reversed.

    The logs of coprime numbers are independent over the rationals, so the multiples of each must cancel.
    """
    if not all(probability.is_Rational and weight.is_Rational for probability, weight in terms.items()):
        return False
    with precision(_BITS_BEFORE_PROVING_ZERO):
        if not enclose(total).contains(0):
            return False
    pending = [part for entry, weight in terms.items() for part in ((entry.p, weight), (entry.q, -weight))]
    coprime: dict[int, sp.Expr] = {}
    while pending:
        job.deadline.check()
        whole, multiple = pending.pop()
        if whole == 1 or multiple == 0:
            continue
        other = next((each for each in coprime if gcd(each, whole) > 1), None)
        if other is None:
            coprime[whole] = multiple
            continue
        common, theirs = gcd(other, whole), coprime.pop(other)
        pending += [(common, multiple + theirs), (whole // common, multiple), (other // common, theirs)]
    return not coprime


class NodeDivergence(NamedTuple):
    """The term (log(in_q / in_p) + rest) / 2, where `in_p` and `in_q` are the covariances' determinants."""

    in_p: sp.Expr
    in_q: sp.Expr
    rest: sp.Expr

    @property
    def formula(self) -> sp.Expr:
        return (held_log(self.in_q / self.in_p) + self.rest) / 2


Term: TypeAlias = NodeDivergence | sp.Expr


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
        self._switches_in_p = cache(self._finite_above)

    def switches(self, name: str) -> tuple[str, ...]:
        """The finite nodes that the term depends on."""
        nodes = self.p.nodes
        family = (nodes[name], *self.q.nodes[name].parents)
        found = {each for member in family for each in self._switches_in_p(member.name)}
        if (count := prod(len(nodes[each].coordinates) for each in found)) > MAX_STATES:
            raise LimitError(
                f"node {name!r} depends on {count:,} joint states of finite nodes, past the limit of "
                f"{MAX_STATES:,} for a divergence. Compare smaller networks."
            )
        return tuple(sorted(found))

    def _finite_above(self, name: str) -> list[str]:
        return sorted(each for each in up_to_finite(self.p, [name]) if self.p.nodes[each].states)

    def _row(self, network: Network, name: str, states: States) -> _GaussianRow:
        cpd: Any = network.nodes[name].cpd
        in_p = ((self.p.nodes[each.name].states or ())[states[each.name]] for each in cpd.finite)
        positions = tuple(each.index(spell(state)) for each, state in zip(cpd.finite, in_p, strict=True))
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
            above = closure([name], lambda child: _gaussian_parents(child, self.p))
            # Parents go first, so that a long chain needs no deep recursion.
            for node in (each for each in self.p.order if each in above and key(each) not in self._loadings):
                row = self._row(self.p, node, states)
                self._loadings[key(node)] = self._mean(row, states) | {node: sp.eye(row.offset.rows)}
        return self._loadings[key(name)]

    def _moments(self, name: str, states: States) -> list[sp.Matrix]:
        """The second moment under p of the node's distance from its mean under q, as a list of terms."""
        value, mean = self._value(name, states), self._mean(self._row(self.q, name, states), states)
        moments = []  # one for each source of noise, and one for the mean
        for source in {**value, **mean}:
            is_shared = source in value and source in mean
            apart = value[source] - mean[source] if is_shared else (value | mean)[source]
            noise = sp.eye(1) if source is None else self._row(self.p, source, states).covariance
            moments.append(apart * noise * apart.T)
        return moments

    def cross_entropy(self, name: str, states: States, deadline: Deadline) -> sp.Expr:
        covariance = sp.ImmutableMatrix(self._row(self.q, name, states).covariance)
        if is_zero(determinant_of(covariance)):
            return sp.oo if self.term(name, states, deadline) is sp.oo else -sp.oo
        origin, second = sp.zeros(covariance.rows, 1), sum(self._moments(name, states), 0 * covariance)
        return Normal(origin, covariance).cross_entropy(Normal(origin, second))

    def term(self, name: str, states: States, deadline: Deadline) -> Term:
        """The node's term given the finite states: oo if q has no mass there, a Piecewise if that is open."""
        own, other = self._row(self.p, name, states).covariance, self._row(self.q, name, states)
        matrices = own, other.covariance, *self._moments(name, states)
        with recording() as assumed:
            found = self._term(name, *matrices)

        def formula(values: Values) -> sp.Expr:
            there = self._term(name, *(m.applyfunc(lambda each: substitute(each, values)) for m in matrices))
            return there.formula if isinstance(there, NodeDivergence) else there

        return by_cases(formula, deadline) if assumed else found

    def _term(self, name: str, own: sp.Matrix, covariance: sp.Matrix, *moments: sp.Matrix) -> Term:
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
        parents = {child: _gaussian_parents(child, self.p, self.q) for child in self.p.nodes}
        try:
            TopologicalSorter(parents).prepare()
        except CycleError:
            raise ModelError(
                f"node {name!r} has a variance of 0, and the models' links between continuous nodes run in "
                "opposite directions. Give those nodes the same order in both."
            ) from None


def _gaussian_parents(name: str, *networks: Network) -> list[str]:
    return [each.name for network in networks for each in network.nodes[name].parents if not each.states]
