"""The KL divergence between finite or conditional linear Gaussian networks, by the chain rule.

KL(p ‖ q) is the sum over nodes of p's mean of log p(node | parents in p) - log q(node | parents in q).
Each term needs only one family's joint distribution, which variable elimination gives in rationals.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import gcd
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly
from symbcpd.divergence.signs import is_zero, vanishing_factors
from symbcpd.divergence.tables import held_log, unless_zero
from symbcpd.errors import ModelError, located
from symbcpd.inference.compare.gaussian_kl import Gaussians, NodeDivergence
from symbcpd.inference.core.questions import Evidence, Question
from symbcpd.inference.core.runtime import Settings
from symbcpd.inference.discrete.variable_elimination import VariableElimination
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_linear_gaussian
from symbcpd.network.observations import Observations
from symbcpd.network.tabulate import table_of
from symbcpd.network.variables import Exact, lowered
from symbcpd.symbolic.balls import enclose, precision
from symbcpd.symbolic.numbers import symbolic
from symbcpd.symbolic.values import spell

_NOTHING = Evidence(Observations({}, np.ones(1, np.int64)), {}, single=True)
_BITS_BEFORE_PROVING_ZERO = 1024


class _Family(NamedTuple):
    """A node's table, over `names` in alphabetical order, with the states in p's order."""

    names: tuple[str, ...]
    table: np.ndarray


def network_kl(p: Network, q: Network, job: PrecisionRequest) -> Divergence:
    """KL(p ‖ q) as an exact formula. Both must be static, with the same nodes and states in any order."""
    _check_alike(p, q)
    pairs = [(_family(p, p, name), _family(q, p, name)) for name in p.nodes if p.nodes[name].states]
    pairs = [(a, b) for a, b in pairs if a.names != b.names or (a.table != b.table).any()]
    gaussians = Gaussians(p, q)
    switches = {
        name: gaussians.switches(name)
        for name, node in p.nodes.items()
        if not node.states and gaussians.differ(name)
    }
    targets = tuple(
        dict.fromkeys(
            [*(family.names for pair in pairs for family in pair), *filter(None, switches.values())]
        )
    )
    joints: Mapping[Any, np.ndarray] = VariableElimination(p, Question(targets, (), exact=True), Settings())(
        _NOTHING
    ).nodes
    weights: defaultdict[Exact, list[sp.Expr]] = defaultdict(list)
    by_cases = []  # terms that symbols may make infinite
    for pair in pairs:
        job.deadline.check()
        for sign, family in zip((1, -1), pair, strict=True):
            for index, weight in np.ndenumerate(joints[family.names][0]):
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
        for index, weight in np.ndenumerate(joints[names][0] if names else np.array(sp.S.One)):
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
    terms = {
        symbolic(probability): sp.Add(*parts) for probability, parts in weights.items() if probability != 1
    }
    total = sp.Add(
        *(_times_log(_factored(weight), probability) for probability, weight in terms.items()), *by_cases
    )
    if (rest := _factored(rest)) == 0 and (total == 0 or (not by_cases and _cancels(total, terms, job))):
        return exactly(sp.S.Zero, job, "the networks give the same distribution")
    return exactly(total + rest, job)


def _is_zero(entry: Exact) -> bool:
    return is_zero(entry) if isinstance(entry, sp.Basic) else entry == 0


def _times_log(weight: sp.Expr, probability: sp.Expr) -> sp.Expr:
    """weight * log(probability), with cases for where symbols make the probability 0.

    The term is then 0 if the weight is too. Otherwise the entry is q's and p has mass there, so it is
    infinite.
    """
    usual = weight * held_log(probability)
    if weight == 0 or not probability.free_symbols or not (zeros := vanishing_factors(probability)):
        return usual
    is_covered = set(zeros) <= set(vanishing_factors(weight) or ())
    return (
        unless_zero(probability, usual)
        if is_covered
        else unless_zero(weight, unless_zero(probability, usual, sp.oo))
    )


def _check_alike(p: Network, q: Network) -> None:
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
                if (node.kind, node.size) != (other.nodes[name].kind, other.nodes[name].size):
                    raise ModelError(
                        f"node {name!r} takes other values in the other model. Make the two alike."
                    )
                if lacking := [
                    state for state in node.states or () if other.nodes[name].find(spell(state)) is None
                ]:
                    raise ModelError(
                        f"node {name!r} has no state {spell(lacking[0])} in the other model. "
                        "Give it the same states in both."
                    )


def _is_conditional_gaussian(node: Node) -> bool:
    if node.cpd is None or node.states:
        return node.cpd is not None and not node.cpd.numeric
    return is_linear_gaussian(node.cpd, {each.name for each in node.parents})


def _family(network: Network, p: Network, name: str) -> _Family:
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
    pending = [
        part
        for probability, weight in terms.items()
        for part in ((probability.p, weight), (probability.q, -weight))
    ]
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
