"""Smoothing by backward simulation: draws paths backward through the generations of a filter.

A path stays with its ancestor, or moves to a particle proposed by the filter's weights, as the Metropolis
rule decides (Bunch and Godsill, 2013). So a step costs the same for each path whatever the number of
particles, and a transition without noise does no harm: there the paths follow their ancestors.

What a particle holds as a distribution is integrated out of that rule, and then drawn given the particle and
the rest of the path.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.problem import axis_of, column_of
from symbcpd.inference.core.runtime import KEY, Arrays
from symbcpd.inference.kalman.views import axes_for, counting, size_of
from symbcpd.inference.particles.joint import JointGaussian, RankedLogDensity
from symbcpd.inference.particles.log_densities import WeightWriter, exponentials, highest_rank, product_of
from symbcpd.inference.particles.population import Population
from symbcpd.inference.particles.propagate import WEIGHT, gaussian_state
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.running import ANCESTOR, DataSequence, Derivation, Stage, Stages, record_of
from symbcpd.inference.particles.tiles import TILE, Size, sweep
from symbcpd.inference.sampling.drawing import Value, elements_of
from symbcpd.inference.sampling.draws import GRIDS, ProgramDraws
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Draw, Entry, Program, Scan, Tensor, length, t, where
from symbcpd.kernels.passes.vmap import Vmap, batch_index, split_invariant
from symbcpd.network.cpds import Cpd
from symbcpd.network.graph import Node
from symbcpd.network.variables import Variable

PATHS_AT_ONCE = 512
LONGEST_LINK = 16
"""With longer lags hardly any proposal would fit, so paths follow their ancestors."""

_PROPOSALS = 3
_SIZE = Size(8, PATHS_AT_ONCE // 8, 1)
_OPTION = Tensor("option", integer=True)[()]
"""Which particle is tried: the ancestor, and then each proposal."""
_SOURCE = tuple(Tensor(f"source {part}", integer=True)[()] for part in ("tile", "lane"))
"""The tile and lane of that particle."""
_PATH = TILE * _SIZE.lanes + batch_index(_SIZE.lane)


def reach_of(roles: Roles) -> int:
    """How many later steps read what a particle holds."""
    return max((roles.core[name] for name in roles.latent), default=0)


def _paths_of(node: Node) -> Tensor:
    shape = (_SIZE.tiles, node.size or 1, _SIZE.lanes)
    return Tensor(f"paths of {node.name}", shape, integer=bool(node.states), rows=True)


class _Link(WeightWriter):
    """For one path and one particle: the density of the path's later steps, and its values in this step."""

    def __init__(self, population: Population) -> None:
        self.population, self.roles = population, (roles := population.roles)
        super().__init__(roles.network, ProgramDraws(Block(), (), GRIDS[0]))
        readers = list(self._readers())
        if roles.held:
            for tensor in gaussian_state(roles):
                scope = axes_for(tensor.shape)
                self.block.set(tensor[scope], self._held(tensor, *scope))
            joining = (node for later, node, cpd, _ in readers if self._reads_gaussian(later, cpd))
            capacity = sum(node.size or 1 for node in joining)
            self.joint = JointGaussian(self.block, *roles.gaussian_elements(1), capacity, roles.lacks_noise)
        weights = [weight for reader in readers for weight in self._weigh_later(*reader)]
        self.weight = RankedLogDensity(*map(self.block.name, product_of(weights)))
        self._later, nodes = 0, roles.network.nodes
        self.values = self._draw_summed() if roles.summed else {}
        if roles.held:
            key = KEY[()], t, _OPTION
            drawn = self.joint.sample(lambda c: ProgramDraws(self.block, key, GRIDS[0], (c, _PATH)).normal())
            for name in roles.held:
                self.values[name] = tuple(drawn[each] for each in self.value(nodes[name]))
        self.values |= {name: self.value(nodes[name]) for name in roles.latent if name not in self.values}

    def _readers(self) -> Iterator[tuple[int, Node, Cpd, sp.Basic]]:
        """Each (steps later, node, CPD, condition) such that the CPD then reads the particle's values."""
        roles = self.roles
        for later in range(1, reach_of(roles) + 1) if reach_of(roles) <= LONGEST_LINK else ():
            for node in roles.nodes:
                cpds = [roles.cpd(node.name, step) for step in range(roles.reach + 1)]
                for cpd in filter(None, dict.fromkeys(cpds)):
                    if any(each.lag >= later and each.name in roles.latent for each in cpd.parents):
                        first, count = cpds.index(cpd), cpds.count(cpd)
                        applies = less(first - 1, t + later) & less(t + later, length)
                        yield later, node, cpd, applies & (cpd == cpds[-1] or less(t + later, first + count))

    def _reads_gaussian(self, later: int, cpd: Cpd) -> bool:
        held = (each for each in cpd.numeric if each.lag >= later and each.name in self.roles.held)
        return any(symbol.name in cpd.names for parent in held for symbol in parent.symbols)

    def _weigh_later(self, later: int, node: Node, cpd: Cpd, applies: sp.Basic) -> list[RankedLogDensity]:
        self._later = later
        label, value = f"{self.roles.cpds(node.name).index(cpd)} {node.name}", self.value(node)
        if self._reads_gaussian(later, cpd):
            seen = tuple(self.block.name(where(applies, each, sp.nan)) for each in value)
            return self.join(node, cpd, label, seen, True, applies)
        is_incomplete = node.name in self.roles.incomplete and node.name not in self.roles.latent
        parts = self.weigh(cpd, label, value, is_incomplete)
        return [RankedLogDensity(*(part if part == 0 else where(applies, part, 0) for part in parts))]

    def _held(self, tensor: Tensor, *index: sp.Expr | int) -> Entry:
        stack, (tile, lane) = self.population.stack_of(tensor), _SOURCE
        return record_of(stack.tensor)[(t, tile, 0, stack.members.index(tensor), *index, lane)]

    def value(self, variable: Variable) -> Value:
        roles, node, ahead = self.roles, self.network.nodes[variable.name], self._later - variable.lag
        span = range(node.size or 1)
        if node.name not in roles.latent:
            return elements_of(column_of(node), t + ahead)
        if ahead > 0:
            paths, lane = _paths_of(node), batch_index(_SIZE.lane)
            return tuple(self._copy(paths[t + ahead, TILE, at, lane]) for at in span)
        if node.name in roles.held:
            return node.lagged(1 - ahead).symbols
        if node.name in roles.summed:
            return (axis_of(node.lagged(1 - ahead)),)
        return tuple(self._copy(self._held(roles.past_of(node), -ahead, at)) for at in span)

    def _copy(self, entry: Entry) -> Entry:
        return self.block.set(self.block.new("value", (), integer=entry.tensor.integer), entry)

    def _draw_summed(self) -> dict[str, Value]:
        """Sum the particle's finite states out of the weight, and draw them given the path."""
        block, states = self.block, self.population.summed
        own = block.let("own", states, self._held(WEIGHT, *states))
        log_weight, rank = highest_rank(block, block.name(own + self.weight.log_weight), self.weight.rank)
        weights, top = exponentials(block, log_weight, ())
        own_weights, own_top = exponentials(block, own, ())
        ratio = block.let("sum", (), weights, "sum") / block.let("sum", (), own_weights, "sum")
        self.weight = RankedLogDensity(block.name(top - own_top + sp.log(ratio)), rank)
        rates = block.let("rates", states, weights / -sp.log(Draw(KEY[()], t, _OPTION, -1, *states, _PATH)))
        found = {}
        for name in self.roles.summed:
            best = block.let("best", (axis_of(self.network.nodes[name].lagged(1)),), rates, "max")
            found[name] = (block.let("state", (), best, "argmax"),)
        return found


def _propose(block: Block, bounds: Tensor) -> Entry:
    """Draw a particle for each lane, by bisection of the cumulative weights `bounds`."""
    lane, rounds = _SIZE.lane, bounds.size.bit_length() - 1
    number = block.set(block.new("number", (lane,), integer=True), 0)
    uniform = block.let("uniform", (lane,), Draw(KEY[()], t, _OPTION, -2, _SIZE.number))
    step = block.set(block.new("step", (), integer=True), bounds.size)
    with counting(block, block.new("round", (), integer=True), 0, rounds, rounds) as each:
        each.set(step, step / 2)
        each.set(number, where(less(uniform, bounds[t, number + step - 1]), number, number + step))
    return number


def _derive(population: Population) -> tuple[Derivation, Any]:
    """The program that draws up to `PATHS_AT_ONCE` paths from a filter's records."""
    roles, size, lane, link = population.roles, population.size, _SIZE.lane, _Link(population)
    lift = Vmap(link.block.statements, [lane], {part.tensor: (lane,) for part in _SOURCE})
    source = tuple(map(lift, _SOURCE))
    varying = {TILE.tensor, _OPTION.tensor, *(part.tensor for part in source)}
    for_all, own = split_invariant(lift.statements, varying)
    block = link.block.sibling()
    block.statements += for_all
    bounds = Tensor("bounds", [size.tiles * size.lanes], rows=True)
    ancestors = record_of(Tensor(ANCESTOR, (size.tiles, size.lanes), integer=True))
    chosen = tuple(_SIZE.new(block, "chosen", integer=True) for _ in source)
    log_weight, rank = (block.new(name, (lane,)) for name in ("log weight", "rank"))
    options = 1 + _PROPOSALS * (reach_of(roles) <= LONGEST_LINK)
    with sweep(block, _SIZE) as tile, counting(tile, _OPTION, 0, options, options) as each:
        number, is_first = _propose(each, bounds), equal(_OPTION, 0)
        each.set(number, where(is_first & less(t + 1, length), ancestors[(t + 1, *chosen)], number))
        each.set(source[0], (number + sp.S.Half) / size.lanes)
        each.set(source[1], number - source[0] * size.lanes)
        each.statements += own
        new = RankedLogDensity(*map(lift, link.weight))
        threshold = -sp.log(Draw(KEY[()], t, _OPTION, -3, _SIZE.number))
        is_likelier = less(log_weight, new.log_weight + threshold)
        is_better = less(rank, new.rank) | (equal(rank, new.rank) & is_likelier)
        # Rounding may hide that a point mass fits the ancestor, and then that path stays.
        is_finite = less(size_of(log_weight), sp.oo) & less(size_of(new.log_weight), sp.oo)
        accepted = each.let("accepted", (lane,), where(is_first, 1, where(is_finite & is_better, 1, 0)))
        changes = [*zip(chosen, source, strict=True), (log_weight, new.log_weight), (rank, new.rank)]
        for name, value in link.values.items():
            paths = _paths_of(roles.network.nodes[name])
            changes += [(paths[t, TILE, at, lane], lift(element)) for at, element in enumerate(value)]
        for old, value in changes:
            each.set(old, where(less(0, accepted), value, old))
    records = [record_of(stack.tensor) for stack in population.stacks]
    program = Program(
        parameters=list(link.parameters),
        inputs=[KEY, _SIZE.bounds, bounds, ancestors, *records, *roles.columns.values()],
        body=[Scan(block.statements, reverse=True)],
        outputs=[_paths_of(roles.network.nodes[name]) for name in roles.latent],
        name="paths",
    )
    return Derivation(program, link, roles), link.parameters


class Backward:
    """Draws paths from the records of a filter whose particles remember every latent node."""

    def __init__(self, forward: Stages) -> None:
        self._population = population = forward.population
        self._stage = Stage(population.roles, forward.settings, population.size, partial(_derive, population))

    def __call__(self, records: Arrays, sequence: DataSequence, particles: int, count: int) -> Arrays:
        """`count` paths of each wanted node, by (step, element, path)."""
        roles, bounds = self._population.roles, self._bounds(records, particles)
        inputs = {column.name: sequence.columns[name] for name, column in roles.columns.items()}
        inputs |= records | {"bounds": bounds}
        found: dict[str, list[np.ndarray]] = {name: [] for name in roles.wanted}
        for done in range(0, count, PATHS_AT_ONCE):
            tiles = _SIZE.divided(min(count - done, PATHS_AT_ONCE))[_SIZE.bounds]
            inputs |= {KEY.name: sequence.rng.integers(2**63, size=1), _SIZE.bounds.name: tiles[None]}
            outputs = self._stage(inputs, len(bounds))
            for name, parts in found.items():
                paths = outputs[_paths_of(roles.network.nodes[name]).name][:, : tiles[-1]].swapaxes(1, 2)
                parts.append(paths.reshape(*paths.shape[:2], -1)[..., : count - done])
        return {name: np.concatenate(parts, axis=2) for name, parts in found.items()}

    def _bounds(self, records: Arrays, particles: int) -> np.ndarray:
        """The cumulative weights in each step, which end in exactly 1."""
        size = self._population.size
        logs = records[record_of(self._population.weights.tensor).name][:, : -(-particles // size.lanes)]
        weights = np.exp(logs).reshape(*logs.shape[:2], -1, size.lanes).sum(axis=2)
        sums = weights.reshape(len(logs), -1).cumsum(axis=1)
        bounds = np.ones((len(logs), size.tiles * size.lanes))
        bounds[:, : sums.shape[1]] = sums / sums[:, -1:]
        return bounds


def path_moments(node: Node, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The frequencies of a finite node's states in these paths, or a numeric node's mean and covariance."""
    if node.states:
        frequencies = [(paths[:, 0] == state).mean(axis=1) for state in range(len(node.states))]
        return np.stack(frequencies, axis=1), None
    offsets = paths - (mean := paths.mean(axis=2))[..., None]
    return mean, offsets @ offsets.swapaxes(1, 2) / paths.shape[2]


def pooled(replicas: list[Any], paths: int) -> Arrays:
    """The "mean", its "stderr" and any "cov", from the `path_moments` of independent filters."""
    means, covs = zip(*replicas, strict=True)
    mean = np.mean(means, axis=0)
    found = {"mean": mean, "stderr": np.std(means, axis=0, ddof=1) / math.sqrt(len(means))}
    if covs[0] is None:  # a state that no path took may still have about one path's share
        found["stderr"] = np.hypot(found["stderr"], 1 / (paths * len(means)))
    else:
        offsets = np.array(means) - mean
        found["cov"] = np.mean(np.array(covs) + offsets[..., None] * offsets[..., None, :], axis=0)
    return found
