"""Writes one particle's step in scalars: its draws, its weight, and the state that it carries on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.problem import axis_of, column_of
from symbcpd.inference.core.runtime import KEY
from symbcpd.inference.kalman.views import axes
from symbcpd.inference.particles.degeneracy import has_unwatched_peak, probes, sensors_of
from symbcpd.inference.particles.joint import JointGaussian, RankedLogDensity, carried_gaussian
from symbcpd.inference.particles.log_densities import WeightWriter, exponentials, highest_rank, product_of
from symbcpd.inference.particles.rao_blackwell import PRIOR_STEP, Roles
from symbcpd.inference.sampling.drawing import OptimalProposal, Value, elements_of, guide_of
from symbcpd.inference.sampling.draws import ProgramDraws, SamplingGrid
from symbcpd.inference.sampling.sampler import OFFSET
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, constant, missing, t, where
from symbcpd.kernels.passes.vmap import batch_index
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Node
from symbcpd.network.variables import Variable

WEIGHT = Tensor("weight")
"""The log weight of a particle, jointly with the earlier states of the nodes that are summed out."""
CHOICE = Tensor("choice", integer=True)[()]
"""The index among the `choices` of the one that is being tried."""


class Reported(NamedTuple):
    """A wanted node's values or means by (lag, element), and its covariances if it was not drawn."""

    values: Tensor
    covariance: Tensor | None


def gaussian_state(roles: Roles) -> list[Tensor]:
    """The tensors of the `carried_gaussian`, and then each `rest_of`."""
    core, trail = roles.gaussian_elements(1)
    carried = carried_gaussian(len(core), len(trail), roles.lacks_noise)
    return [*carried, *(roles.rest_of(node) for node in roles.trailing())]


class ParticleStep(WeightWriter):
    """The statements for one particle at one `step`, which `weights` then maps over all particles.

    `particle` is its number, which keys its random draws. A hidden node without children gets a value only if
    it is `reported`.
    """

    def __init__(
        self, roles: Roles, step: int, reported: Sequence[str], particle: sp.Expr, grid: SamplingGrid
    ) -> None:
        super().__init__(roles.network, ProgramDraws(Block(), (), grid))
        self.roles, self.step, self._particle = roles, step, particle
        self._values: dict[str, Value] = {}
        self._drawn: dict[sp.Symbol, sp.Expr] = {}
        self._log_probabilities: list[sp.Expr] = [WEIGHT[()]]
        self._weights: list[RankedLogDensity] = []
        self._guides: set[str] = set()
        self._doubts: list[sp.Expr] = []
        self.sensors, self.probes = sensors_of(roles), dict[int, list[Entry]]()
        self._needed = needed = {*roles.inner, *reported}
        nodes = [node for node in roles.nodes if node.name in needed or node.name in roles.observed]
        self._joined = [node for node in nodes if self._joins(node)]
        if capacity := sum(node.size or 1 for node in self._joined):
            self.joint = JointGaussian(self.block, *roles.gaussian_elements(1), capacity, roles.lacks_noise)
        numbers = {name: at for at, name in enumerate(roles.network.order)}
        for node in nodes:
            self._use_draws_of(numbers[node.name])
            self._visit(node)
        self._use_draws_of(len(numbers))
        as_values = (node for node in self._joined if node.name in needed & roles.as_values)
        self._draw_elements([symbol for node in as_values for symbol in node.symbols])
        self.reported = {name: self._reported(roles.network.nodes[name]) for name in reported}
        windows = ((node, self._window(node, roles.depth[node.name])) for node in roles.remembered())
        self.next = {roles.past_of(node): window for node, window in windows}
        """The next value of each tensor that is carried, but for the weight."""
        if state := gaussian_state(roles):
            carried = self.joint.carry(*roles.gaussian_elements(0))
            rests = (self._covariances(node, roles.depth[node.name]) for node in roles.trailing())
            self.next |= zip(state, [*carried, *rests], strict=True)
        self.possible = self.block.let("possible", (), sp.Add(*self._log_probabilities))
        """The log weight from the finite states alone. Where it is -oo, invalid parameters are no fault."""
        spoilt = (where(equal(check.broken, 0), 0, sp.nan) for check in self.checks if check.is_silent)
        evidence, self.rank = product_of(self._weights)
        log_weight = where(equal(self.possible, -sp.oo), -sp.oo, sp.Add(self.possible, evidence, *spoilt))
        self.log_weight = self.block.let("log weight", (), log_weight)
        self._doubts += self.joint.doubts if capacity else []
        self.doubt = self.block.name(sp.Add(*self._doubts))
        """Positive if a weight may be wrong in a way that nothing can measure."""

    def _use_draws_of(self, number: int) -> None:
        """Each node has draws of its own, so asking for one more node changes no other's."""
        counters = (KEY[()], OFFSET[()] + t, sp.Integer(number))
        self.draws = ProgramDraws(self.block, counters, self.draws.grid, (self._particle,))

    def _joins(self, node: Node) -> bool:
        cpd = self.roles.cpd(node.name, self.step)
        return node.name in self.roles.gaussian or (cpd is not None and bool(self.roles.uses(cpd)[0]))

    def value(self, variable: Variable) -> Value:
        """A parent's value in this particle. An element that is still Gaussian is its own symbol."""
        roles, node = self.roles, self.network.nodes[variable.name]
        if node.name in roles.summed:
            return (batch_index(axis_of(variable)),)
        if not variable.lag and node.name in self._values:
            return self._values[node.name]
        if not variable.lag or node.name in roles.held:
            return tuple(self._drawn.get(symbol, symbol) for symbol in variable.symbols)
        return tuple(roles.past_of(node)[variable.lag - 1, at] for at in range(node.size or 1))

    def _data(self, node: Node) -> Value | None:
        is_seen = node.name in self.roles.observed and self.step != PRIOR_STEP
        return elements_of(column_of(node), t) if is_seen else None

    def _visit(self, node: Node) -> None:
        """Write one node's part of the step, according to its role."""
        roles, name = self.roles, node.name
        cpd, data = roles.cpd(name, self.step), self._data(node)
        is_incomplete = name in roles.incomplete
        if cpd is not None:
            self._draw_elements(sorted(roles.uses(cpd)[1], key=str))
        if name in roles.summed or name in roles.enumerated:
            self._try_each_state(node, cpd, data)
        elif node in self._joined:
            is_skipped = data is not None and is_incomplete and name not in self._needed
            needed = ~sp.And(*map(missing, data or ())) if is_skipped else sp.true
            self._weights += self.join(node, cpd, name, data, is_incomplete, needed)
            if name in roles.inner and name not in roles.gaussian:
                self._draw_elements(node.symbols)
            elif name not in roles.latent:
                self._values[name] = data or ()
        elif cpd is None:
            self._values[name] = data or (sp.S.Zero,) * (node.size or 1)
            if data and node.kind == "count" and node.initial == "given":
                self._weights.append(RankedLogDensity(where(sp.Lt(data[0], 0, evaluate=False), -sp.oo, 0)))
        elif data is None:
            guides = [child for child in roles.guides(name, self.step) if child not in self._needed]
            self._values[name] = self._guided(node, cpd, guides) if guides else self.draw(cpd, name)
        elif is_incomplete and name in self._needed:
            self._values[name] = self._filled(node, cpd, data)
            self._probe(cpd, name, data, self._weights[-1].log_weight)
        else:
            self._values[name] = data
            if name not in self._guides:
                self._weights.append(self.weigh(cpd, name, data, is_incomplete))
                self._probe(cpd, name, data, self._weights[-1].log_weight)

    def _probe(self, cpd: Cpd, name: str, data: Value, log_weight: sp.Expr) -> None:
        if name in self.sensors:
            cases = [distribution for distribution, _ in self.cases(cpd, name, sp.false)]
            if has_unwatched_peak(cpd):
                self._doubts.append(where(sp.And(*map(missing, data)), 0, 1))
            for at, found in probes(self.sensors.index(name), cases, data, log_weight, self.block):
                self.probes[at] = [self.block.let("probe", (), each) for each in found]

    def _try_each_state(self, node: Node, cpd: Cpd | None, data: Value | None) -> None:
        if node.name in self.roles.summed:
            state = batch_index(axis_of(node))
        else:
            states = np.array(self.roles.choices())[:, self.roles.enumerated.index(node.name)]
            state = constant(f"choices {node.name}", states)[CHOICE]
        self._values[node.name] = (state,)
        if cpd is not None:
            self._log_probabilities.append(self.weigh(cpd, node.name, (state,)).log_weight)
        if cpd is None or data is not None:
            (seen,) = data or (sp.S.Zero,)
            allowed = equal(state, seen) | (sp.false if data is None else missing(seen))
            self._log_probabilities.append(where(allowed, 0, -sp.oo))

    def _guided(self, node: Node, cpd: Cpd, guides: list[str]) -> Value:
        """Draw a state from the locally optimal proposal: its posterior given the observed children `guides`.

        The weight is then the marginal likelihood of those children.
        """
        block, state = self.block, Axis("state", len(node.coordinates))
        children: list[Any] = [self.roles.cpd(name, self.step) for name in guides]
        self._guides.update(guides)
        if (table := self.read(guide_of, node.name, cpd, *children)) is not None:
            return self._looked_up(table)
        self._values[node.name], earlier = (state,), len(self.checks)
        prior = block.name(self.weigh(cpd, node.name, (state,)).log_weight)
        own, evidence = len(self.checks), []
        for name, child in zip(guides, children, strict=True):
            data = self._data(self.network.nodes[name]) or ()
            evidence.append(self.weigh(child, name, data, name in self.roles.incomplete))
        impossible = equal(prior, -sp.oo)
        for at, check in enumerate(self.checks[earlier:], earlier):
            broken = check.broken if at < own else where(impossible, 0, check.broken)
            self.checks[at] = check._replace(broken=block.let("broken", (), broken, "max"))
        fit, rank = product_of(evidence)
        log_weight, rank = highest_rank(block, block.name(where(impossible, -sp.oo, prior + fit)), rank)
        weights, top = exponentials(block, log_weight, ())
        total = block.name(top + sp.log(block.let("sum", (), weights, "sum")))
        self._weights.append(RankedLogDensity(total, rank))
        return (self.draws.position(weights, state),)

    def _looked_up(self, guide: OptimalProposal) -> Value:
        """As `_guided`, from a table made beforehand: 4.5 times as fast for ten coupled chains."""
        block, place = self.block, sp.S.Zero
        for name, lag, count in guide.given:
            variable = self.network.nodes[name].lagged(lag)
            is_child = count > len(variable.coordinates)
            place = place * count + (column_of(variable)[t] + 1 if is_child else self.value(variable)[0])
        place = block.set(block.new("place", (), integer=True), place)
        self._weights.append(RankedLogDensity(block.let("evidence", (), guide.evidence[place])))
        return (self.passed(guide.bounds[place, Axis("state", guide.bounds.shape[1])]),)

    def _filled(self, node: Node, cpd: Cpd, data: Value) -> Value:
        """The node's data, with draws in place of its missing elements."""
        block, is_finite = self.block, bool(node.states)
        pairs = list(zip(data, self.draw(cpd, node.name, sp.Or(*map(missing, data))), strict=True))
        filled = (where(missing(seen), own, seen) for seen, own in pairs)
        value = tuple(block.set(block.new("filled", (), integer=is_finite), each) for each in filled)
        if len(data) == 1:
            self._weights.append(self.weigh(cpd, node.name, data, is_incomplete=True))
            return value
        # The missing elements came from their marginal, which the weight must undo.
        unobserved = tuple(block.name(where(missing(seen), own, sp.nan)) for seen, own in pairs)
        whole, unseen = self.weigh(cpd, node.name, value), sp.And(*map(missing, data))
        parts = zip(whole, self.weigh(cpd, node.name, unobserved, is_incomplete=True), strict=True)
        self._weights.append(RankedLogDensity(*(block.name(where(unseen, 0, a - b)) for a, b in parts)))
        return value

    def _draw_elements(self, symbols: Sequence[sp.Symbol]) -> None:
        for symbol in symbols:
            if symbol not in self._drawn:
                self._drawn[symbol] = self.joint.draw(symbol, self.draws.normal())

    def _window(self, node: Node, steps: int) -> Tensor:
        """A tensor with the node's value in this step and the earlier ones, by (lag, element)."""
        lag, i = axes("li", steps, node.size or 1)
        *others, value = self.value(node)
        for at, element in enumerate(others):
            value = where(equal(i, at), element, value)
        if node.name in self.roles.summed:
            for at in range(1, steps):
                value = where(equal(lag, at), self.value(node.lagged(at))[0], value)
        elif steps > 1:
            value = where(equal(lag, 0), value, self.roles.past_of(node)[lag - 1, i])
        return self.block.set(self.block.new("window", (lag, i), integer=bool(node.states)), value).tensor

    def _reported(self, node: Node) -> Reported:
        lags = max(self.roles.memory, 1)
        if node not in self._joined or node.name in self.roles.as_values:
            return Reported(self._window(node, lags), None)
        return Reported(self.joint.means(_elements(node, lags)).tensor, self._covariances(node, lags))

    def _covariances(self, node: Node, lags: int) -> Tensor:
        """A node's covariance by (lag, element, element).

        For lags that only a smoother keeps, it adds the part that the joint Gaussian does not carry.
        """
        found = self.joint.covariances(_elements(node, lags))
        if node not in self.roles.trailing():
            return found.tensor
        lag, i, j = found.index
        earlier = where(equal(lag, 0), 0, self.roles.rest_of(node)[lag - 1, i, j])
        return self.block.let("covariances", found.index, found + earlier).tensor


def _elements(node: Node, lags: int) -> list[tuple[sp.Symbol, ...]]:
    return [node.lagged(lag).symbols for lag in range(lags)]
