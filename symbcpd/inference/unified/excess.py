"""Where a hidden node is not finite: the model, and its excess as a second model, put to the usual engines.

The unified joint is (P + L R) / (1 + L). R is a network with one more node, which says where the first leak
happens: the nodes before that have their CPDs, that one its excess, and those after it their UCPDs. Neither P
nor R is small, so floats keep the digits of L times their difference.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence import pairs
from symbcpd.divergence.measures import TOTAL_VARIATION
from symbcpd.divergence.result import PrecisionRequest
from symbcpd.errors import DataError, ModelError
from symbcpd.inference.core.results import MixtureMoments
from symbcpd.inference.unified import estimates
from symbcpd.inference.unified.changes import IMPOSSIBLE, Change, change_in
from symbcpd.inference.unified.elimination import Findings
from symbcpd.inference.unified.estimates import SDS_OF_ERROR, Asked
from symbcpd.network.constraints import bound
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.foreign.objects import gaussian_mixture
from symbcpd.network.graph import Network
from symbcpd.network.layout import plain
from symbcpd.network.reading import read_distribution, read_network
from symbcpd.quadrature.errors import Deadline, TimeLimitError
from symbcpd.symbolic.balls import precision, sharp, to_rational
from symbcpd.symbolic.writing import unused_name
from symbcpd.ucpd.construction import Ucpd, axes_of, unify
from symbcpd.ucpd.leak.bounds import BITS, own_log_mass
from symbcpd.ucpd.whole import layout as layouts
from symbcpd.ucpd.whole.network import Family

_ANY_SHARE = arb(0.5, 0.5)
_SAMPLED_DIGITS, _MOST_COMPONENTS = 3, 100
_GRAIN = 10**18


def estimated_changes(
    families: Sequence[Family],
    names: Sequence[str],
    leaking: set[str],
    findings: Findings,
    network: Network,
    request: PrecisionRequest,
) -> tuple[list[Change], str]:
    """The change in the posterior of each of `names`, and the methods that ran."""
    own, finite = Asked(network, findings), tuple(name for name in names if network.nodes[name].states)
    if (first := own.ask(finite)).loglik[0] == -np.inf:
        raise DataError(IMPOSSIBLE)
    if not leaking:
        return [], ""
    ucpds = {family.name: _in_network(family, network) for family in families if family.name in leaking}
    excess = excess_of(network, [f.name for f in families if not f.node.counts_steps], ucpds)
    second = (other := Asked(excess.network, findings)).ask(finite)
    logs = [float(each.loglik[0]) for each in (first, second)]
    error = SDS_OF_ERROR * sum(float(estimates.loglik_error(each)[0]) for each in (first, second))
    changes = []
    with precision(BITS):
        odds = excess.odds * arb(logs[1] - logs[0], error).exp()
        for name in names:
            if not odds.is_finite():
                changes.append(Change(name, _ANY_SHARE))
            elif name in finite:
                p, r = (estimates.probabilities(each, name) for each in (first, second))
                changes.append(change_in(name, p, odds * r))
            else:
                apart = _between_densities(own, other, name, logs, error, request.deadline)
                changes.append(Change(name, odds / (1 + odds) * apart))
    return changes, " and ".join(own.methods | other.methods)


def _in_network(family: Family, network: Network) -> Ucpd:
    """The family's UCPD, as that of the node in the static network."""
    assert family.ucpd
    cpd: Any = network.nodes[family.name].cpd
    widths = {axis.label: width for axis, width in zip(axes_of(cpd), family.ucpd.widths, strict=True)}
    ucpd = unify(network, family.name, widths)
    if not ucpd.node.states and any(0 in ucpd.row(row, {}).spreads for row in cpd.positions()):
        raise ModelError(
            f"node {family.name!r} has a row without noise, whose leak outweighs any density that it meets. "
            "Give the row some noise, or compare the posteriors of the model and of `u.model`."
        )
    return ucpd


def _between_densities(
    own: Asked, other: Asked, name: str, logs: list[float], error: float, deadline: Deadline
) -> arb:
    """The total variation between two posteriors that are not finite; failing that, anything from 0 to 1."""

    def integrand(x: np.ndarray, *_: Any) -> np.ndarray:
        (p, p_error), (r, r_error) = (each.log_densities({name: x}, deadline) for each in (own, other))
        p, r = p - logs[0], r - logs[1]
        top = np.maximum(p, r)
        with np.errstate(all="ignore"):
            apart = np.where(top > -np.inf, top + np.log(-np.expm1(-abs(p - r)) / 2), -np.inf)
            return np.array([apart, top + np.log(SDS_OF_ERROR * (p_error + r_error) + error), p, r])

    try:
        if own.network.nodes[name].size:
            return _between_vectors(own, other, name, deadline)
        edges = np.concatenate([each.edges(name) for each in (own, other)])
        log, relative = estimates.integrate(integrand, own, name, edges, deadline)
    except (estimates.Unresolved, TimeLimitError):
        return _ANY_SHARE
    return arb(math.exp(log), math.exp(log) * relative + estimates.ROUNDING)


def _between_vectors(own: Asked, other: Asked, name: str, deadline: Deadline) -> arb:
    """It is known only where both posteriors are Gaussian mixtures."""

    def mixture(asked: Asked) -> Distribution:
        found = asked.ask((name,)).nodes[name]
        if not isinstance(found, MixtureMoments) or found.weights.size > _MOST_COMPONENTS:
            raise estimates.Unresolved
        return read_distribution(gaussian_mixture(found.weights[0], *(each[0] for each in found.components)))

    request = PrecisionRequest.of(_SAMPLED_DIGITS)._replace(deadline=deadline)
    found = pairs.divergence(TOTAL_VARIATION, mixture(own), mixture(other), request)
    if found.value is None:
        raise estimates.Unresolved
    return arb(found.value) + arb(
        0, found.error or found.value * 10.0**-found.digits / 4 + estimates.ROUNDING
    )


class Excess(NamedTuple):
    """The network R, and L."""

    network: Network
    odds: arb


def excess_of(network: Network, names: Sequence[str], leaking: Mapping[str, Ucpd]) -> Excess:
    """R over the nodes in `names`, which come each after its parents."""
    switch, count = unused_name("leak", {*network.nodes, *network.parameters}), len(leaking)
    nodes: dict[str, Any] = {}
    leaks: list[arb] = []
    with precision(BITS):
        for name in names:
            node = network.nodes[name]
            nodes[name] = {"states": plain(node.states)} if node.states else {"size": node.size}
            nodes[name] = {key: value for key, value in nodes[name].items() if value is not None}
            if node.cpd is None:
                nodes[name]["input"] = True
                continue
            parents = [parent.label for parent in node.cpd.parents]
            cpd = layouts.written_cpd(node.cpd, network)
            if ucpd := leaking.get(name):
                # Any number above the leak will do, and a whole power of e is short and joins the weights.
                power = sp.ceiling(to_rational((2 * own_log_mass(ucpd).expm1()).log().upper()))
                leaks.append(sharp(sp.exp(power)))
                own, after = _rows(cpd, node), _rows(layouts.unified_cpd(ucpd, network), node)
                at = len(leaks) - 1
                cpd = [*after * at, *_excess_rows(ucpd, sp.exp(power)), *own * (count - at - 1)]
                parents = [switch, *parents]
            nodes[name] |= {"parents": parents, "cpd": cpd}
        shares, odds = list[arb](), arb(0)
        for leak in reversed(leaks):
            shares.insert(0, leak * (1 + odds))
            odds += shares[0]
        logits = ", ".join((share / odds).log().str(20, radius=False) for share in shares)
    nodes[switch] = {"states": count, "cpd": f"Softmax([{logits}])"}
    return Excess(bound(read_network({"nodes": nodes})), odds)


def _rows(written: Any, node: Any) -> list[Any]:
    return written if math.prod(node.cpd.shape) > 1 else [written]


def _excess_rows(ucpd: Ucpd, most: sp.Expr) -> list[Any]:
    """Each row of ((1 + most) q - p) / most, as terms that are not negative."""
    rows: list[Any] = []
    if ucpd.node.states:
        for own, leaks, mass in layouts.table_leaks(ucpd, ucpd.network.values, most, max):
            spare, entries = _rounded(1 - mass), zip(own, leaks, strict=True)
            parts = [_rounded(1 + most) * _rounded(leak) + spare * p for p, leak in entries]
            whole = _rounded(1 + most * mass) if mass.is_number else sp.Add(*parts)
            rows.append([layouts.quotient(part, whole) for part in parts])
        return rows
    for row, others in layouts.row_leaks(ucpd, ucpd.network):
        mass = sp.Add(*(weight / most for weight, _ in others))
        weighted = [(1 - mass, row), *(((1 + most) * (weight / most), other) for weight, other in others)]
        rows.append(layouts.mixture(weighted, 1 + most * mass))
    return rows


def _rounded(total: sp.Expr) -> sp.Expr:
    """A sum with each constant as one power of e, so that the kernels see no subtraction to guard against."""
    constant, rest = total.as_independent(*total.free_symbols, as_Add=True)
    terms = [term.as_independent(*total.free_symbols, as_Add=False) for term in sp.Add.make_args(rest)]
    found = sp.S.Zero
    for factor, formula in [(constant, sp.S.One), *terms]:
        if not (ball := sharp(factor)).contains(0):
            power = sp.floor(to_rational(abs(ball).log() * _GRAIN))
            found += (1 if ball > 0 else -1) * sp.exp(power / _GRAIN) * formula
    return found
