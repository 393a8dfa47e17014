"""Which nodes an extended or unscented Kalman filter integrates out, and which of them are angles."""

from collections.abc import Sequence, Set
from typing import Any

import sympy as sp

from symbcpd.errors import ModelError
from symbcpd.inference.kalman.recognition import Division
from symbcpd.network.ancestry import ancestors, descendants
from symbcpd.network.autoregressions import refuse_joint_starts
from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.diffuse import refuse_diffuse
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.gaussians import diagonal
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import is_gaussian, rows_of

_FAMILIES = ("Normal", "MultivariateNormal", "VonMises")
_TURN = 2 * sp.pi
_CONVERSIONS = (sp.S.One, 180 / sp.pi, sp.pi / 180)


def moments_of(row: Distribution) -> tuple[Sequence[sp.Expr], Any]:
    """The means and the covariance. VonMises(mu, k) counts as a Gaussian of variance 1/k."""
    mean, spread = row.args if row.size else ((part,) for part in row.args)
    if row.family == "MultivariateNormal":
        return mean, spread
    return mean, diagonal([each**2 if is_gaussian(row) else 1 / each for each in spread])


def divide(network: Network, observed: tuple[str, ...], filled: Set[str] = frozenset()) -> Division:
    """The division whose random nodes are the hidden Gaussian ones, and the observed parents among `filled`.

    Raises `ModelError` if the data depends on a hidden node that the filters cannot take.
    """
    refuse_diffuse(network)
    refuse_joint_starts(network)
    nodes, needed = network.nodes, ancestors(network, observed)
    gaussian = {name for name, node in nodes.items() if _is_gaussian(node)}
    parents = {parent.name for name in gaussian for parent in nodes[name].parents}
    early = {x.name for name in gaussian if nodes[name].initial is None for x in nodes[name].parents if x.lag}
    hidden = {
        name for name, node in nodes.items() if name not in observed and not (node.states or node.input)
    }
    random = hidden | (gaussian & (early | (parents & filled)))
    division = Division(network, observed, frozenset(random))
    objections = {node.name: why for node in division.nodes if (why := _objection(node, division))}
    for name in (each for each in objections if each in needed):
        raise ModelError(
            f"node {name!r} {objections[name]}, so there is no extended or unscented Kalman filter. "
            "Leave `method` out, or use particles."
        )
    division = Division(network, observed, frozenset(random - descendants(network, objections)))
    if not any(name in observed for name in division.gaussian):
        raise ModelError(
            "no observed node depends on a hidden Gaussian one, so there is nothing for an extended or "
            "unscented Kalman filter to do. Leave `method` out."
        )
    return division


def _is_gaussian(node: Node) -> bool:
    rows = (each.distributions if isinstance(each, Formulas) else [None] for _, each in node.cpds())
    return not node.input and all(row and row.family in _FAMILIES for each in rows for row in each)


def _objection(node: Node, division: Division) -> str | None:
    if not _is_gaussian(node):
        return "is hidden or has a hidden parent, and is not Normal, MultivariateNormal or VonMises"
    if node.initial == "given" and node.name not in division.observed:
        return 'starts as "given", and has no column'
    for parent in (each for each in node.parents if each.name not in division.random):
        if parent.name not in division.observed:
            kind = (
                "an input with no column"
                if division.network.nodes[parent.name].input
                else "hidden and finite"
            )
            return f"depends on {parent.name!r}, which is {kind}"
        if parent.lag and node.initial is None:
            return f"reads {parent.name!r} before the first step, where it is hidden and not Gaussian"
    return None


class Periods:
    """The period of each element of a node that is an angle, and else 0."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._known: dict[tuple[str, int], sp.Expr] = {}

    def _terms(self, name: str, element: int) -> list[tuple[sp.Expr, sp.Expr]]:
        """The terms of the element's mean, each as a factor that no parent enters and the rest."""
        cpd: Any = self._network.nodes[name].cpd
        parents = [
            symbol for each in cpd.parents for symbol in (*each.symbols, *[each.position] * bool(each.states))
        ]
        pending, found = [(sp.S.One, moments_of(row)[0][element]) for row in rows_of(cpd)], []
        while pending:
            scale, term = pending.pop()
            factor, rest = term.as_independent(*parents, as_Add=False) if parents else (term, sp.S.One)
            if rest.is_Add:
                pending += [(scale * factor, each) for each in rest.args]
            else:
                found.append((scale * factor, rest))
        return found

    def jump(self, name: str, element: int) -> sp.Expr:
        """The period of a term c*atan2(y, x) or c*Mod(x, p) of the mean, which jumps by that much."""
        cpd: Any = self._network.nodes[name].cpd
        if not any(each.has(sp.atan2, sp.Mod) for each in cpd.formulas()):
            return sp.S.Zero
        for scale, term in self._terms(name, element):
            if isinstance(term, sp.atan2) or (isinstance(term, sp.Mod) and term.args[1].is_number):
                return abs(scale) * (_TURN if isinstance(term, sp.atan2) else term.args[1])
        return sp.S.Zero

    def of(self, name: str, element: int) -> sp.Expr:
        """It is an angle if it is VonMises, if its mean has a `jump`, or if a term of that is an angle."""
        if (name, element) not in self._known:
            self._known[name, element] = sp.S.Zero  # for a node that is its own ancestor
            self._known[name, element] = self._find(name, element)
        return self._known[name, element]

    def _find(self, name: str, element: int) -> sp.Expr:
        if not _is_gaussian(node := self._network.nodes[name]):
            return sp.S.Zero
        cpd: Cpd = node.cpd  # type: ignore[assignment]
        if any(row.family == "VonMises" for row in rows_of(cpd)):
            return _TURN
        if jump := self.jump(name, element):
            return jump
        angles = {
            symbol: period
            for parent in cpd.numeric
            for at, symbol in enumerate(parent.symbols)
            if (period := self.of(parent.name, at))
        }
        for scale, term in self._terms(name, element) if angles else ():
            if term in angles and abs(scale) in _CONVERSIONS:
                return abs(scale) * angles[term]
        return sp.S.Zero
