"""Rao-Blackwellisation: decides which nodes a particle samples, and which it integrates out exactly."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.errors import ModelError
from symbcpd.inference.core.mixture_reduction import roots_of
from symbcpd.inference.core.peaks import peaks_of, residuals_in
from symbcpd.inference.core.problem import column_of
from symbcpd.inference.sampling.drawing import table_of
from symbcpd.kernels.ir.program import Tensor
from symbcpd.network.ancestry import closure
from symbcpd.network.cpds import Cpd
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import components_of
from symbcpd.network.graph import Network, Node
from symbcpd.network.linear_gaussian import affine, is_gaussian, is_linear_gaussian, linear, rows_of
from symbcpd.network.stationary import cpd_at
from symbcpd.network.tabulate import tabulate, to_floats
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import symbolic

PRIOR_STEP = -1
"""The step before the first, which holds only the nodes that have a `prior`."""

MOST_SUMMED = 256
MOST_ENUMERATED = 16
_RARE = 1e-3


@dataclass(frozen=True, eq=False)
class Roles:
    """The treatment of each node that the data or the `wanted` nodes depend on.

    Each `inner` node is `gaussian` (in a Kalman filter), `summed` (in a forward recursion), `enumerated`
    (each state is tried) or `sampled`.
    """

    network: Network
    observed: tuple[str, ...]
    incomplete: frozenset[str]
    wanted: tuple[str, ...]
    as_values: frozenset[str] = frozenset()
    """Nodes that pass from step to step as values, though within a step they may be treated exactly."""
    bootstrap: bool = False
    """Whether every node is sampled from its CPD."""
    memory: int = 0
    """For how many steps particles remember the wanted nodes."""
    exhaustive: bool = False
    """Whether every finite node is enumerated and no leaf is sampled, as in the Gaussian-sum filter."""
    overlaps: bool = False
    """Whether continuous nodes are carried for one step more than they are read, for its smoother."""

    @cached_property
    def reach(self) -> int:
        """The first step in which no node uses its initial CPD."""
        return max(node.reach if node.initial is not None else 0 for node in self.network.nodes.values())

    @cached_property
    def _cpds(self) -> dict[str, list[Cpd | None]]:
        steps, nodes = range(self.reach + 1), self.network.nodes
        later = {name: [cpd_at(self.network, name, step, floats=True) for step in steps] for name in nodes}
        return {name: [node.prior, *later[name]] for name, node in nodes.items()}

    def cpd(self, name: str, step: int) -> Cpd | None:
        return self._cpds[name][min(step, self.reach) - PRIOR_STEP]

    def first_like(self, step: int) -> int:
        """The first step with the same CPDs as this one."""
        return step if step == PRIOR_STEP else self._first_steps[min(step, self.reach)]

    @cached_property
    def _first_steps(self) -> list[int]:
        firsts: dict[tuple[Cpd | None, ...], int] = {}
        steps = list(zip(*self._cpds.values(), strict=True))[-PRIOR_STEP:]
        return [firsts.setdefault(cpds, step) for step, cpds in enumerate(steps)]

    def cpds(self, name: str) -> list[Cpd]:
        return list(filter(None, dict.fromkeys(self._cpds[name])))

    def _parents(self, name: str) -> list[Variable]:
        return [parent for cpd in self.cpds(name) for parent in cpd.parents]

    @cached_property
    def _all_cpds(self) -> list[Cpd]:
        return [cpd for node in self.nodes for cpd in self.cpds(node.name)]

    @cached_property
    def columns(self) -> dict[str, Tensor]:
        return {node.name: column_of(node) for node in self.nodes if node.name in self.observed}

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Parents first, and linear-Gaussian evidence early, so that draws are conditioned on it."""
        needed = closure([*self.observed, *self.wanted], lambda name: (p.name for p in self._parents(name)))
        nodes = tuple(self.network.nodes[name] for name in self.network.order if name in needed)
        for node in nodes:
            if node.name not in self.observed and (node.input or node.initial == "given"):
                reason = "is an input" if node.input else 'starts as "given"'
                raise ModelError(f"node {node.name!r} {reason}, so it cannot be hidden. Give it a column.")
        turns: dict[str, int] = {}
        for at, node in enumerate(nodes):
            cpds, parents = self.cpds(node.name), {p.name for p in self._parents(node.name) if not p.lag}
            is_early = node.name in self.observed and all(is_linear_gaussian(cpd, parents) for cpd in cpds)
            turns[node.name] = max(map(turns.__getitem__, parents), default=at) if is_early else at
        return tuple(sorted(nodes, key=lambda node: turns[node.name]))

    @cached_property
    def children(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {node.name: set() for node in self.nodes}
        for name in found:
            for parent in self._parents(name):
                found[parent.name].add(name)
        return found

    @cached_property
    def depth(self) -> dict[str, int]:
        """For how many steps each node is carried."""
        return self.core | {name: max(self.core[name], self.memory) for name in self.wanted}

    @cached_property
    def core(self) -> dict[str, int]:
        """For how many of those steps later ones read each node; in a smoother, at least one."""
        found = {node.name: 0 for node in self.nodes}
        for parent in (parent for cpd in self._all_cpds for parent in cpd.parents):
            found[parent.name] = max(found[parent.name], parent.lag)
        for name in self.latent if self.memory else ():
            found[name] = max(found[name], 1) + (self.overlaps and not self._count(name))
        return found

    @cached_property
    def latent(self) -> tuple[str, ...]:
        """The nodes whose values the data lacks, in some step, and a child or the question needs."""
        needed = {*self.wanted, *(name for name in self.incomplete if self.children.get(name))}
        known = {name for name in self.observed if self.network.nodes[name].prior is None} - needed
        return tuple(node.name for node in self.nodes if node.name not in known)

    @cached_property
    def inner(self) -> tuple[str, ...]:
        """The latent nodes that have children, or are remembered."""
        is_read = {name for name in self.latent if self.children[name] or self.depth[name]}
        return tuple(name for name in self.latent if name in is_read or self.exhaustive)

    @cached_property
    def gaussian(self) -> tuple[str, ...]:
        """The nodes that stay in a particle's joint Gaussian until something needs their values."""
        real = () if self.bootstrap else (name for name in self.inner if not self.network.nodes[name].states)
        held = [name for name in real if all(is_gaussian(r) for cpd in self.cpds(name) for r in rows_of(cpd))]
        while idle := self._idle(held):
            held = [name for name in held if name not in idle]
        return tuple(held)

    @cached_property
    def held(self) -> tuple[str, ...]:
        """The Gaussian nodes that pass from step to step as Gaussians, and not as values."""
        return tuple(name for name in self.gaussian if name not in self.as_values)

    def _idle(self, held: list[str]) -> set[str]:
        """The nodes that gain nothing from being `held`: they are drawn before evidence reads them."""
        steady = {node.name: cpd for node in self.nodes if (cpd := self.cpd(node.name, self.reach))}
        uses = {name: self.uses(cpd, held) for name, cpd in steady.items()}
        drawn = set().union(*(forced for _, forced in uses.values()))
        conditioned = set().union(*(free for name, (free, _) in uses.items() if name in self.observed))
        idle = set()
        for name in held:
            is_drawn = set(self.network.nodes[name].symbols) <= drawn - conditioned
            pairs = (zip(p.symbols, p.lagged(0).symbols, strict=True) for p in steady[name].numeric)
            if is_drawn and uses[name][0] <= {lagged for lagged, now in chain(*pairs) if now in drawn}:
                idle.add(name)
        return idle

    def uses(self, cpd: Cpd, held: Collection[str] | None = None) -> tuple[set[sp.Symbol], set[sp.Symbol]]:
        """The Gaussian (or `held`) elements that the CPD is linear-Gaussian in, and those it needs drawn."""
        parents = (each for each in cpd.numeric if each.name in (self.gaussian if held is None else held))
        parents = (each for each in parents if not (each.lag and each.name in self.as_values))
        used = [symbol for parent in parents for symbol in parent.symbols if symbol.name in cpd.names]
        free: set[sp.Symbol] = set()
        for symbol in () if cpd.variable.states else used:
            if all(linear(row, free | {symbol}) for row in rows_of(cpd)):
                free.add(symbol)
        return free, set(used) - free

    @cached_property
    def summed(self) -> tuple[str, ...]:
        """The finite nodes that form a Markov chain given a particle, which carries their distribution."""
        if self.as_values or self.bootstrap or self.exhaustive:
            return ()
        found = {name for name in self.inner if self.network.nodes[name].states}
        joining = {cpd.variable.name for cpd in self._all_cpds if self.uses(cpd)[0]}
        while spoilt := {name for name in found if self.children[name] & {*self.inner, *joining} - found}:
            found -= spoilt
        size = prod(self._count(name) ** (self.depth[name] + 1) for name in found)
        return tuple(name for name in self.inner if name in found) if size <= MOST_SUMMED else ()

    @cached_property
    def enumerated(self) -> tuple[str, ...]:
        """The finite nodes whose every state a particle tries: all if few, else those with rare states."""
        finite = [name for name in self.inner if self._count(name) and name not in self.summed]
        if self.bootstrap or self.exhaustive or prod(map(self._count, finite)) <= MOST_ENUMERATED:
            return () if self.bootstrap else tuple(finite)
        chosen: list[str] = []
        for name in sorted(finite, key=self._rarest):
            if self._rarest(name) < _RARE and prod(map(self._count, [*chosen, name])) <= MOST_ENUMERATED:
                chosen.append(name)
        return tuple(chosen)

    @cached_property
    def sampled(self) -> tuple[str, ...]:
        treated = {*self.gaussian, *self.summed, *self.enumerated}
        return tuple(name for name in self.inner if name not in treated)

    @cached_property
    def drawn_late(self) -> tuple[str, ...]:
        """The Gaussian nodes of which some element is drawn when first needed, given the evidence so far."""
        cpds = self._all_cpds
        names = {each.name for cpd in cpds for each in cpd.numeric if self.uses(cpd)[1] & set(each.symbols)}
        return tuple(name for name in self.gaussian if name in names or name in self.as_values)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether nothing is sampled: a particle is a history of enumerated states, with exact filters."""
        leaves = (cpd for name in self.latent if name not in self.inner for cpd in self.cpds(name))
        is_drawn = self.sampled or self.drawn_late or any(not self.uses(cpd)[0] for cpd in leaves)
        return bool(self.enumerated and (self.held or self.summed)) and not is_drawn

    @cached_property
    def is_linked(self) -> bool:
        """Whether anything hidden passes from step to step."""
        return any(self.depth[name] for name in self.latent)

    @cached_property
    def drifts(self) -> bool:
        """Whether particles carry sampled continuous values, which can fall behind the data."""
        return any(self.core[name] and not self._count(name) for name in (*self.sampled, *self.drawn_late))

    @cached_property
    def recovers(self) -> bool:
        """Whether particles regain lost mass in time. They do not regain a constant, or a lost mode."""
        drawn = [name for name in (*self.sampled, *self.drawn_late) if not self._count(name)]
        for cpd in self._all_cpds if self.drifts else ():
            unknown = {symbol for each in cpd.numeric if each.name in drawn for symbol in each.symbols}
            is_real = not cpd.variable.states and cpd.variable.kind != "count"
            for row in rows_of(cpd) if unknown and is_real else ():
                places = {at for _, at, _ in peaks_of(row) if any(each.free_symbols & unknown for each in at)}
                places |= {(each,) for *_, each in residuals_in(row) if each.free_symbols & unknown}
                if len(places) > 1 or any(affine(each, unknown) is None for at in places for each in at):
                    return False
        return not self.constants

    @cached_property
    def constants(self) -> frozenset[str]:
        """The nodes whose values are drawn at the start and then only passed on, so never forgotten."""
        steady = {name: cpd for name in self.latent if (cpd := self.cpd(name, self.reach))}
        parents = {name: steady.keys() & {each.name for each in cpd.parents} for name, cpd in steady.items()}
        certain = {name for name, cpd in steady.items() if name in self.inner and self._is_certain(cpd)}
        found = set()
        for name in certain & {*self.sampled, *self.drawn_late, *self.enumerated}:
            sources = closure(parents[name], parents.__getitem__)
            starts = (cpd for each in sources for cpd in self.cpds(each))
            if name in sources and sources <= certain and not all(map(self._is_certain, starts)):
                found.add(name)
        return frozenset(found)

    @cached_property
    def meanless(self) -> set[str]:
        """The nodes whose CPD has no mean, and those that may inherit its tails."""
        real = {name for name in self.latent if not self._count(name)}
        rows = ((name, row) for name in real for cpd in self.cpds(name) for row in rows_of(cpd))
        heavy = ((n, x) for n, row in rows for _, x in components_of(row) if x.power_tails)
        means = ((name, sp.flatten([x.substitute(self.network.values).mean])) for name, x in heavy)
        names = (name for name, mean in means if mean[0] in (sp.nan, sp.oo))
        return closure(names, lambda name: real & self.children[name])

    @cached_property
    def rarest_components(self) -> dict[str, float]:
        """The least positive weight in any mixture that a node is drawn from, or that it may inherit."""
        real, found = {name for name in self.latent if not self._count(name)}, dict[str, float]()
        for cpd in (cpd for name in real for cpd in self.cpds(name)):
            varying = {symbol for parent in cpd.numeric for symbol in parent.symbols}
            for weight, _ in (each for row in rows_of(cpd) for each in components_of(row)):
                if weight != 1 and varying.isdisjoint(weight.free_symbols):
                    weights = to_floats(tabulate(weight, cpd.finite, self.network.values))
                    for name in closure([cpd.variable.name], lambda each: real & self.children[each]):
                        found[name] = weights.min(where=weights > 0, initial=found.get(name, 1))
        return found

    @cached_property
    def exact_readers(self) -> list[str]:
        """The observed nodes that can have no noise, and read a number that particles draw."""
        drawn, found = {name for name in (*self.sampled, *self.drawn_late) if not self._count(name)}, []
        for cpd in (cpd for name in self.observed if name in self.children for cpd in self.cpds(name)):
            is_drawn = any(each.name in drawn and not each.lag for each in cpd.numeric)
            if is_drawn and not self.uses(cpd)[0] and not cpd.variable.states and self._is_certain(cpd):
                found.append(cpd.variable.name)
        return found

    def _is_certain(self, cpd: Cpd) -> bool:
        """Whether the parents leave only one value."""
        values = self.network.values
        if table := table_of("", values, cpd):
            return bool(np.isin(table.floats, (0, 1)).all())
        forms: list[Any] = [linear(row, set()) for row in rows_of(cpd)]
        variances = (row[at] for form in forms for at, row in enumerate(form.covariance))
        return all(forms) and all(np.all(tabulate(each, cpd.finite, values) == 0) for each in variances)

    @cached_property
    def lacks_noise(self) -> bool:
        """Whether a node that joins a particle's Gaussian may have no noise in some direction."""
        joining = (cpd for cpd in self._all_cpds if cpd.variable.name in self.gaussian or self.uses(cpd)[0])
        return not all(self._is_noisy(cpd, row) for cpd in joining for row in rows_of(cpd))

    def _is_noisy(self, cpd: Cpd, row: Distribution) -> bool:
        """Whether a Gaussian's covariance is sure to have full rank."""
        form: Any = linear(row, set())
        size, values = len(form.covariance), self.network.values
        tables = (tabulate(each, cpd.finite, values) for each in chain(*form.covariance))
        entries = np.stack(np.broadcast_arrays(*tables), axis=-1).reshape(-1, size, size)
        if np.isfinite(covs := to_floats(entries)).all():
            return bool(roots_of(covs)[0].any(axis=-2).all())
        reals = {symbol: sp.Dummy(real=True) for parent in cpd.numeric for symbol in parent.symbols}
        variances = map(symbolic, entries.diagonal(axis1=1, axis2=2).flat)
        return row.family == "Normal" and all(each.xreplace(reals).is_positive for each in variances)

    @cached_property
    def structure(self) -> Hashable:
        """A cache key with all that a program depends on, except the formulas of the CPDs."""

        def outlines(name: str) -> list[Hashable]:
            cpds = self._cpds[name]
            return [cpd and (cpds.index(cpd), *(parent.label for parent in cpd.parents)) for cpd in cpds]

        nodes = tuple((n.name, n.kind, n.size, n.coordinates, *outlines(n.name)) for n in self.nodes)
        given = (getattr(self, each.name) for each in fields(self) if each.name != "network")
        roles = self.gaussian, self.summed, self.enumerated, self.drawn_late, self.constants
        return self.network.order, nodes, *given, *roles, self.is_discrete, self.recovers, self.lacks_noise

    def _count(self, name: str) -> int:
        return len(self.network.nodes[name].coordinates)

    def _rarest(self, name: str) -> float:
        """The least probability in the node's tables that is not 0."""
        tables = filter(None, (table_of("", self.network.values, cpd) for cpd in self.cpds(name)))
        return min((table.floats[table.floats > 0].min() for table in tables), default=1.0)

    def guides(self, name: str, step: int) -> list[str]:
        """The observed children on which a sampled finite node's draw can be conditioned in this step."""
        is_hidden = name not in self.observed and step != PRIOR_STEP
        if self.bootstrap or not is_hidden or not 0 < self._count(name) <= MOST_SUMMED:
            return []
        place, integrated = self._places, {*self.gaussian, *self.summed}
        found = []
        for child in sorted(self.children[name], key=place.__getitem__):
            if child not in self.observed or (cpd := self.cpd(child, step)) is None:
                continue
            last = max((place[each.name] for each in cpd.parents if not each.lag), default=-1)
            if last == place[name] and not any(each.name in integrated for each in cpd.parents):
                found.append(child)
        return found

    def past_of(self, node: Node) -> Tensor:
        """The tensor with a node's earlier values, by (lag - 1, element)."""
        return Tensor(f"past {node.name}", (self.depth[node.name], node.size or 1), integer=bool(node.states))

    def remembered(self, latent: bool | None = None) -> list[Node]:
        """The nodes that are carried as values: all, or those that are or are not `latent`."""
        integrated = {*self.summed, *self.held}
        nodes = (node for node in self.nodes if self.depth[node.name] and node.name not in integrated)
        return [node for node in nodes if latent in (None, node.name in self.latent)]

    def lagged(self, names: Sequence[str], first: int) -> list[Variable]:
        """Each of these nodes at as many lags as are carried, from lag `first` on."""
        nodes = self.network.nodes
        return [nodes[name].lagged(first + lag) for name in names for lag in range(self.depth[name])]

    def gaussian_elements(self, first: int) -> tuple[list[sp.Symbol], list[sp.Symbol]]:
        """The symbols of the core and the trail of the `carried_gaussian`, with lags from `first` on."""
        core: list[sp.Symbol] = []
        trail: list[sp.Symbol] = []
        for node in map(self.network.node, self.held):
            for lag in range(self.depth[node.name]):
                (core if lag < self.core[node.name] else trail).extend(node.lagged(first + lag).symbols)
        return core, trail

    def trailing(self) -> list[Node]:
        """The Gaussian nodes that are remembered for longer than they are read."""
        return [self.network.nodes[name] for name in self.held if self.depth[name] > self.core[name]]

    def rest_of(self, node: Node) -> Tensor:
        """By (lag - 1, element, element), the part of a trailing node's covariance that no data reduces."""
        return Tensor(f"rest {node.name}", (self.depth[node.name], *[node.size or 1] * 2))

    def choices(self) -> list[tuple[int, ...]]:
        """The joint states of the enumerated nodes."""
        return list(np.ndindex(*(len(self.network.nodes[name].coordinates) for name in self.enumerated)))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {node.name: at for at, node in enumerate(self.nodes)}
