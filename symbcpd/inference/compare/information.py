"""The mutual information of two groups of nodes in a static network: KL(p(x, y) ‖ p(x) p(y)), given evidence.

By the chain rule it is that of their finite nodes, plus for each joint state of those the divergence between
two mixtures of their other nodes. No part is negative, so none cancels.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symbcpd.divergence import pairs, tables
from symbcpd.divergence.comparisons import Masses, measured
from symbcpd.divergence.gaussian.algebra import Normal
from symbcpd.divergence.measures import KL
from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly, refine, sum_of
from symbcpd.divergence.shares import ComponentWeights, Shares
from symbcpd.errors import LimitError
from symbcpd.inference.compare.joints import Known, NotGaussian, States, gaussian_joint, row_of, up_to_finite
from symbcpd.inference.core.problem import NoExactRecursion
from symbcpd.network.ancestry import ancestors, closure
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.graph import Network
from symbcpd.symbolic.numbers import symbolic

Ask = Callable[[tuple[str, ...], bool], tuple[np.ndarray, Any]]
"""The posterior table of finite nodes, exact if so asked, and the standard errors of an estimate."""
Cell = tuple[tuple[int, ...], tuple[int, ...]]  # the states of the finite nodes of each group
_MAX_CELLS, _MAX_MIXED = 2**16, 2**8
_STANDARD_ERRORS, _ROUNDING = 6, 1e-12


def mutual_information(
    network: Network,
    groups: Sequence[Sequence[str]],
    states: States,
    known: Known,
    ask: Ask,
    request: PrecisionRequest,
) -> Divergence:
    """`states` and `known` are the evidence on the finite nodes and on the others."""
    nodes = network.nodes
    observed = {
        *states,
        *(name for name, node in nodes.items() if not node.states and known.keys() >= {*node.symbols}),
    }
    x, y = ([name for name in group if name not in observed] for group in groups)
    touched = observed | {name for name, node in nodes.items() if not known.keys().isdisjoint(node.symbols)}
    if _are_separated(network, x, y, observed, touched):
        return exactly(sp.S.Zero, request, "the graph makes them independent")
    finite = [[name for name in group if nodes[name].states] for group in (x, y)]
    others = [[name for name in group if not nodes[name].states] for group in (x, y)]
    if not any(others):
        return _of_finite(network, finite, ask, request)
    relevant = ancestors(network, [*x, *y, *touched])
    hidden = [name for name in network.order if name in relevant - observed and not nodes[name].states]
    try:
        # Given a finite child, a Gaussian node is no longer Gaussian.
        if bent := [
            n for n in relevant if nodes[n].states and any(p.name in hidden for p in nodes[n].parents)
        ]:
            raise NotGaussian(min(bent))
        mixtures = _Mixtures(network, finite, others, states, known, touched - {*states}, ask)
        return sum_of(list(mixtures.parts()), request)
    except NotGaussian as node:
        from symbcpd.inference.compare.one_continuous import by_quadrature

        if found := by_quadrature(network, (x, y), relevant - observed, relevant, states, known, request):
            return found
        raise LimitError(
            f"node {str(node)!r} is neither a table nor linear-Gaussian. The mutual information then needs "
            "that one side is finite, and that the other is the only hidden node that is not. Give evidence "
            "on the others, or ask about finite nodes."
        ) from None


def _are_separated(
    network: Network, x: list[str], y: list[str], observed: set[str], touched: set[str]
) -> bool:
    """d-separation: whether the observed nodes part them in the moral graph of all their ancestors."""
    links = defaultdict(set)
    for name in ancestors(network, [*x, *y, *touched]):
        for a, b in combinations({name, *(each.name for each in network.nodes[name].parents)} - observed, 2):
            links[a].add(b)
            links[b].add(a)
    return closure(x, links.__getitem__).isdisjoint(y)


def _table(network: Network, names: Sequence[str], ask: Ask, limit: int, exact: bool = True) -> Any:
    if (cells := prod(len(network.nodes[name].coordinates) for name in names)) > limit:
        raise LimitError(
            f"this mutual information depends on {cells:,} joint states of finite nodes, past the limit of "
            f"{limit:,}. Ask about fewer nodes."
        )
    return ask(tuple(names), exact) if names else (np.array(sp.S.One), None)


def _cell(finite: Sequence[Sequence[str]], states: States) -> Cell:
    first, second = (tuple(states[name] for name in group) for group in finite)
    return first, second


def _against_product(joint: dict[Cell, Any]) -> dict[Cell, tuple[Any, Any]]:
    """Each cell's mass, and the product of its two marginals."""
    margins: list[defaultdict[tuple[int, ...], Any]] = [defaultdict(int), defaultdict(int)]
    for cell, mass in joint.items():
        for margin, index in zip(margins, cell, strict=True):
            margin[index] += mass
    return {(a, b): (joint.get((a, b), 0), margins[0][a] * margins[1][b]) for a, b in product(*margins)}


def _of_table(joint: dict[Cell, Any], request: PrecisionRequest) -> Divergence:
    cells = ((cell, map(_simple, masses)) for cell, masses in _against_product(joint).items())
    found = measured(
        KL, Masses(Shares((cell, ComponentWeights(*masses)) for cell, masses in cells), request), request
    )
    return exactly(sp.S.Zero, request, "they are independent") if found.value == 0 else found


def _simple(mass: Any) -> sp.Expr:
    return sp.factor(value) if (value := symbolic(mass)).free_symbols else value


def _of_finite(network: Network, finite: list[list[str]], ask: Ask, request: PrecisionRequest) -> Divergence:
    names = list(dict.fromkeys(finite[0] + finite[1]))

    def by_cell(table: np.ndarray) -> dict[Cell, Any]:
        masses = (
            (dict(zip(names, at, strict=True)), mass) for at, mass in np.ndenumerate(table) if mass != 0
        )
        return {_cell(finite, states): mass for states, mass in masses}

    try:
        table = _table(network, names, ask, _MAX_CELLS)[0]
    except (NoExactRecursion, LimitError):
        table, errors = _table(network, names, ask, _MAX_CELLS, exact=False)
    else:
        return _of_table(by_cell(table), request)
    radii = _ROUNDING * table + (0 if errors is None else _STANDARD_ERRORS * errors)
    joint = by_cell(np.frompyfunc(arb, 2, 1)(table, radii))
    masses = [(arb(p), q, q - p) for p, q in _against_product(joint).values()]
    limit = "the posterior has no exact form, and is known only to so many digits"
    return refine(lambda bits: tables.summed(masses)._replace(proved=False, limit=limit), request)


class _Mixtures:
    """The groups' other nodes, as a mixture for each cell, over the finite nodes that they depend on."""

    def __init__(
        self,
        network: Network,
        finite: list[list[str]],
        others: list[list[str]],
        states: States,
        known: Known,
        measured_nodes: set[str],
        ask: Ask,
    ) -> None:
        self.network, self.others, self.known = network, others, known
        above = up_to_finite(network, [*others[0], *others[1], *measured_nodes])
        switches = sorted(name for name in above if network.nodes[name].states and name not in states)
        names = list(dict.fromkeys(finite[0] + finite[1] + switches))
        try:
            table = _table(network, names, ask, _MAX_MIXED)[0]
        except NoExactRecursion:
            raise NotGaussian(min(measured_nodes or above)) from None
        self.cells: defaultdict[Cell, list[tuple[sp.Expr, States]]] = defaultdict(list)
        for index, mass in np.ndenumerate(table):
            if mass != 0:
                here = {**states, **dict(zip(names, index, strict=True))}
                self.cells[_cell(finite, here)].append((_simple(mass), here))

    def parts(self) -> Iterator[tuple[sp.Expr, Callable[[PrecisionRequest], Divergence]]]:
        masses = {cell: sp.Add(*(mass for mass, _ in rows)) for cell, rows in self.cells.items()}
        yield sp.S.One, partial(_of_table, masses)
        for cell, rows in self.cells.items():
            joint = _mixture(
                [(mass, self._law(self.others[0] + self.others[1], here)) for mass, here in rows]
            )
            sides = [self._margin(side, cell[side]) for side in (0, 1) if self.others[side]]
            apart = [
                (prod(mass for mass, _ in each), _side_by_side(*(law for _, law in each)))
                for each in product(*sides)
            ]
            yield masses[cell], partial(pairs.divergence, KL, joint, _mixture(apart))

    def _margin(self, side: int, index: tuple[int, ...]) -> list[tuple[sp.Expr, Distribution]]:
        rows = (row for cell, rows in self.cells.items() if cell[side] == index for row in rows)
        laws = Shares((self._law(self.others[side], here), ComponentWeights(mass)) for mass, here in rows)
        return [(share.p, law) for law, share in laws.items()]

    def _law(self, names: list[str], states: States) -> Distribution:
        try:
            return gaussian_joint(self.network, names, states, self.known).vector()
        except NotGaussian:
            nodes, (name, *more) = self.network.nodes, self.others[0] + self.others[1]
            seen = [each for each, node in nodes.items() if not self.known.keys().isdisjoint(node.symbols)]
            is_read = name in ancestors(self.network, seen)
            numeric = [each for parent in nodes[name].parents if not parent.states for each in parent.symbols]
            if more or is_read or nodes[name].input or not self.known.keys() >= {*numeric}:
                raise
            return row_of(self.network, name, states, self.known)


def _mixture(parts: list[tuple[sp.Expr, Distribution]]) -> Distribution:
    weights, laws = zip(*parts, strict=True)
    total = sp.Add(*weights)
    return laws[0] if len(laws) == 1 else Mixture("Mixture", (tuple(each / total for each in weights), laws))


def _side_by_side(*laws: Distribution) -> Distribution:
    """Independent Gaussians as one vector."""
    if len(laws) == 1:
        return laws[0]
    means, covariances = zip(*map(Normal.of, laws), strict=True)
    return Normal(sp.ImmutableMatrix.vstack(*means), sp.ImmutableMatrix(sp.diag(*covariances))).vector()
