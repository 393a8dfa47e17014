"""An upper bound on the number of point masses that evidence can hit, over all values of some hidden nodes.

A value that hits more point masses is infinitely more likely, however rare it is under the prior, so random
draws cannot rule one out. A set of weighted points represents the posterior only if each reaches this bound.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from flint import arb_mat

from symbcpd.caching import cached_property
from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.hybrid.point_masses.detection import atomic_rows, may_be_singular
from symbcpd.inference.hybrid.point_masses.zeros import Unknowns
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.gaussians import GaussianVector
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import affine
from symbcpd.network.observations import Observations
from symbcpd.network.probes import probes
from symbcpd.network.variables import Variable
from symbcpd.symbolic.balls import enclose, precision
from symbcpd.symbolic.numbers import substitute

_MOST_MEANS = 256
_LARGEST_FACTORED = 4
_ROUNDING = 1e-12

States = dict[Variable, int]


class PossiblePointMass(NamedTuple):
    """An element may equal `mean` exactly, if its finite parents are in `states` and `condition` is 0."""

    states: States
    condition: sp.Expr
    mean: sp.Expr


class RankBound:
    """The bound for evidence on `observed`, as the hidden nodes in `points` range over their supports."""

    def __init__(self, network: Network, observed: Collection[str], points: Collection[str]) -> None:
        self._network, self._observed, self._points = network, observed, points
        self._ranging: list[Variable] = [node for node in map(network.node, points) if not node.states]
        self._unknowns = Unknowns(network, self._ranging)
        given = (node for node in map(network.node, observed) if not node.states)
        self._places = {symbol: (node.name, at) for node in given for at, symbol in enumerate(node.symbols)}
        self._function = cache(AccurateFormulas)
        self._atoms: dict[sp.Symbol, list[PossiblePointMass]] = defaultdict(list)
        self._large_covariances: dict[str, list[sp.Tuple]] = defaultdict(list)
        """By node, covariances too large to factor as formulas, which some evidence may make singular."""
        for node in network.nodes.values():
            if node.cpd and node.kind == "continuous":
                self._find_atoms(node)

    def may_lack_noise(self, name: str) -> bool:
        """Whether some element of the node is a point mass at some values of its parents."""
        symbols = self._network.nodes[name].symbols
        return name in self._large_covariances or not self._atoms.keys().isdisjoint(symbols)

    def lacks_density(self, name: str) -> bool:
        """Whether the node may be a point mass whatever the evidence is."""
        symbols = self._network.nodes[name].symbols
        return any(atom.condition == 0 for symbol in symbols for atom in self._atoms.get(symbol, ()))

    def has_constant_rank(self, names: Collection[str]) -> bool:
        """Whether these nodes make the same point masses at almost all values of the points."""
        cpds = [cpd for name in names if (cpd := self._network.nodes[name].cpd)]
        is_switched = any(each.name in self._points for cpd in cpds for each in cpd.finite)
        return not is_switched and all(self._unknowns.is_analytic(x) for cpd in cpds for x in cpd.formulas())

    def count(self, names: Collection[str], cases: Observations) -> np.ndarray:
        """For each case, how many elements of these nodes may hit a point mass.

        It is infinite if such a mass's place depends on a continuous hidden node, since no finite set of
        points hits it.
        """
        total = np.zeros(cases.rows)
        for symbol in (each for name in names for each in self._network.nodes[name].symbols):
            atoms = [atom for atom in self._atoms.get(symbol, ()) if not self._inherits_noise(symbol, atom)]
            hits = [np.where(self._may_hit(symbol, atom, cases), self._rank_of(atom), 0) for atom in atoms]
            total += np.max(hits, axis=0, initial=0)
        for covariance in (each for name in names for each in self._large_covariances.get(name, ())):
            total[self._may_be_singular(covariance, cases)] = np.inf
        return total

    def _may_be_singular(self, covariance: sp.Tuple, cases: Observations) -> np.ndarray:
        """For each case, False if the covariance is clearly regular at one of the probe points."""
        entries = [self._evaluated(entry, cases, self._probes or [{}]) for entry in sp.flatten(covariance)]
        matrices = np.stack(entries, axis=-1).reshape(-1, cases.rows, len(covariance), len(covariance))
        is_known = np.isfinite(matrices).all(axis=(-2, -1))
        is_singular = may_be_singular(np.nan_to_num(matrices) * is_known[..., None, None])
        return is_known.any(axis=0) & is_singular.all(axis=0)

    def _rank_of(self, atom: PossiblePointMass) -> float:
        """1, or infinity if the point mass's place depends on a continuous hidden node."""
        continuous = (node for node in self._ranging if node.kind == "continuous")
        return np.inf if any(atom.mean.has(*node.symbols) for node in continuous) else 1

    def _find_atoms(self, node: Node) -> None:
        """Record each way in which an element of this node can have an sd of 0."""
        cpd: Any = node.cpd
        read = set().union(*(part.free_symbols for row in cpd.distributions for part in _spreads(row)))
        reads_parents = any(read.intersection(each.symbols) for each in cpd.numeric)
        if not reads_parents and not any(atomic_rows(self._network, node)):
            return
        used = cpd.finite if cpd.shared is None else _among(cpd.finite, read)
        for at, states in enumerate(_joint_states(used)):
            row = cpd.distributions[at] if cpd.shared is None else cpd.shared
            if _spreads(row):
                row = row.substitute(_values(states)).substitute(self._network.values)
                for symbol, mean, spread in self._normals(row, node):
                    for counts, condition in self._unknowns.zeros(spread):
                        atom = PossiblePointMass(states, condition, substitute(mean, counts))
                        self._atoms[symbol].append(atom)

    def _normals(self, row: Distribution, node: Node) -> Iterator[tuple[sp.Expr, ...]]:
        """Each element with a mean and sd that it can have, given the elements before it."""
        for _, part in components_of(row):
            if not isinstance(part, GaussianVector):
                yield from ((node.symbol, part.mean, spread) for spread in part.spreads)
            elif not (part.covariances and self._has_full_rank(part, node)):
                for symbol, factor in zip(node.symbols, part.factors(node.symbols), strict=True):
                    yield symbol, *factor.args
            elif part.size > _LARGEST_FACTORED:
                branch_formulas = self._unknowns.branch_formulas(sp.Tuple(*part.variance))
                for version in (each for each in branch_formulas if each.free_symbols & self._places.keys()):
                    self._large_covariances[node.name].append(version)

    def _has_full_rank(self, row: GaussianVector, node: Node) -> bool:
        """Whether each branch of the covariance is analytic, and regular at one point, so nearly all."""
        # Observed parents stay symbols, unless the factors' formulas would then grow past reach.
        numeric = [each for each in node.parents if not each.states]
        points = list(probes(self._network, numeric if row.size > _LARGEST_FACTORED else self._ranging))

        def is_regular(covariance: sp.Tuple) -> bool:
            with precision(256):
                determinant = arb_mat([list(map(enclose, line)) for line in covariance]).det()
            return bool(determinant > 0 or determinant < 0)

        return all(
            self._unknowns.is_analytic(version) and any(is_regular(substitute(version, at)) for at in points)
            for version in self._unknowns.branch_formulas(sp.Tuple(*row.variance))
        )

    @cached_property
    def _probes(self) -> list[dict[sp.Basic, sp.Basic]]:
        return list(probes(self._network, self._ranging))

    @cached_property
    def _readers(self) -> dict[sp.Basic, set[sp.Symbol]]:
        """For each symbol, the elements that may be noise-free functions of it."""
        readers = defaultdict(set)
        for symbol, atoms in self._atoms.items():
            for source in set().union(*(atom.mean.free_symbols for atom in atoms)):
                readers[source].add(symbol)
        return readers

    @cached_property
    def _gaussians(self) -> set[sp.Symbol]:
        symbols = {each for node in self._network.nodes.values() if not node.states for each in node.symbols}
        return symbols - self._places.keys() - self._unknowns.symbols

    def _inherits_noise(self, symbol: sp.Symbol, atom: PossiblePointMass) -> bool:
        """Whether the mean surely holds the noise of a hidden Gaussian that no other point mass reveals."""
        return any(
            source is not None
            and self._readers[source] == {symbol}
            and not any(self._unknowns.zeros(coefficient))
            and all(self._inherits_noise(source, each) for each in self._atoms.get(source, ()))
            for source, coefficient in (affine(atom.mean, self._gaussians) or {}).items()
        )

    def _may_hit(self, symbol: sp.Symbol, atom: PossiblePointMass, cases: Observations) -> np.ndarray:
        """For each case, whether the element's value may lie on this point mass."""
        conditions = self._evaluated(atom.condition, cases, self._probes)
        possible = ((conditions == 0).sum(axis=0) > 1) | ~(np.abs(conditions) > 0).any(axis=0)
        possible &= self._agrees(atom.states, cases)
        if not possible.any() or symbol not in self._places:
            return possible
        value = self._column(symbol, cases)
        finite = _among(self._network.nodes[self._places[symbol][0]].parents, atom.mean.free_symbols)
        if prod(len(each.coordinates) for each in finite) > _MOST_MEANS:
            return possible & ~np.isnan(value)
        hits = np.zeros(cases.rows, bool)
        for states in _joint_states(finite):
            mean = substitute(substitute(atom.mean, _values(states)), self._network.values)
            distance = np.abs(self._evaluated(mean, cases, [{}])[0] - value)
            hits |= self._agrees(states, cases) & ~(distance > _ROUNDING * np.abs(value))
        return possible & hits & ~np.isnan(value)

    def _agrees(self, states: States, cases: Observations) -> np.ndarray:
        """For each case, whether its observed finite nodes are in these states, or missing."""
        agrees = np.ones(cases.rows, bool)
        for parent in (each for each in states if each.name in self._observed):
            agrees &= (cases.columns[parent.name] == states[parent]) | (cases.columns[parent.name] < 0)
        return agrees

    def _column(self, symbol: sp.Basic, cases: Observations) -> np.ndarray:
        name, at = self._places[symbol]
        return cases.columns[name].reshape(cases.rows, -1)[:, at]

    def _evaluated(self, formula: sp.Expr, cases: Observations, points: Sequence[Any]) -> np.ndarray:
        """The formula at each of `points` and in each case; NaN if it depends on anything else."""
        symbols = tuple(sp.ordered(formula.free_symbols))
        if not all(symbol in self._places or symbol in points[0] for symbol in symbols):
            return np.full((len(points), cases.rows), np.nan)
        values = [
            self._column(symbol, cases) if symbol in self._places else [[float(at[symbol])] for at in points]
            for symbol in symbols
        ]
        found = self._function(symbols, (formula,))(*values)[..., 0]
        return np.broadcast_to(found, (len(points), cases.rows))


def _spreads(row: Distribution) -> list[sp.Expr]:
    return [*row.spreads, *(entry for each in row.covariances for line in each for entry in line)]


def _among(parents: Sequence[Variable], symbols: set[sp.Basic]) -> list[Variable]:
    return [each for each in parents if each.states and symbols & {each.symbol, each.position}]


def _joint_states(finite: Sequence[Variable]) -> Iterator[States]:
    for positions in product(*(range(len(each.coordinates)) for each in finite)):
        yield dict(zip(finite, positions, strict=True))


def _values(states: States) -> dict[sp.Basic, sp.Basic]:
    return {key: value for parent, at in states.items() for key, value in parent.at(at).items()}
