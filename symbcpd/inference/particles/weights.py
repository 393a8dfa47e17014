"""Writes one step for all particles: propagates candidates, normalises weights, and forms estimates."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import sympy as sp

from symbcpd.inference.core.problem import axis_of
from symbcpd.inference.kalman.views import axes, axes_for, counting
from symbcpd.inference.particles.degeneracy import extremes_of
from symbcpd.inference.particles.log_densities import exponentials, if_highest, shift_for
from symbcpd.inference.particles.population import NORM, Population
from symbcpd.inference.particles.propagate import CHOICE, WEIGHT, ParticleStep
from symbcpd.inference.particles.tiles import BLOCK, TILE, Stack, TileSweep, stacked, sweep
from symbcpd.inference.sampling.draws import SamplingGrid
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, t, where
from symbcpd.kernels.ir.tensors import axes_of
from symbcpd.kernels.passes.vmap import Vmap, batch_index, split_invariant

INCREMENT = Tensor("increment", rows=True)
"""The log-likelihood of a step given those before it: -oo if no particle allows it, NaN on a fault."""
ESS = Tensor("effective size", rows=True)
"""The effective sample size, (sum of weights)^2 / (sum of squared weights)."""
FAULT = Tensor("first fault", integer=True, rows=True)
"""The index of the first check that failed, or the number of checks."""


def estimate_of(name: str, part: str) -> str:
    """The output, by (step, lag, ...), with a node's "mean" (or probabilities), "stderr" or "cov"."""
    return f"{part} of {name}"


class _Kind(NamedTuple):
    """What the reported nodes in one stack have in common."""

    shape: tuple[int, ...]
    """Lags, elements, and then the `summed` axes that the values depend on."""
    is_finite: bool
    states: int
    summed: tuple[Axis, ...]
    has_covariance: bool


class Candidates:
    """One step's statements up to resampling.

    Afterwards `stacks` hold each candidate's next state and `weights` its weight. Those sum to `totals` by
    block, and to `total` in all. Where nothing is enumerated, `stacks` are the population's own.
    """

    def __init__(
        self, population: Population, step: int, reported: Sequence[str], grid: SamplingGrid
    ) -> None:
        self.population, self.roles, self.size = population, population.roles, population.size
        roles, size = self.roles, self.size
        self.step = ParticleStep(roles, step, reported, TILE * size.lanes + batch_index(size.lane), grid)
        self.block = self.step.block.sibling()
        self.choices = len(roles.choices())
        self.choice = CHOICE if roles.enumerated else sp.S.Zero
        """The counter of a loop over the choices."""
        nodes = [roles.network.nodes[name] for name in roles.summed]
        variables = (node.lagged(lag) for node in nodes for lag in range(roles.depth[node.name] + 1))
        self._summed = tuple(map(axis_of, variables))
        members = (tensor for stack in population.values for tensor in stack.members)
        spans = dict.fromkeys(members, (size.lane,)) | {WEIGHT: (*population.summed, size.lane)}
        self._lift = Vmap(self.step.block.statements, [*self._summed, size.lane], spans)
        self.stacks = population.stacks
        if roles.enumerated:
            self.stacks = [stack.widened("tried", self.choices) for stack in self.stacks]
        self._kinds = {name: self._kind(name) for name in reported}
        self._reported = stacked("reported", size, self._kinds, self.choices)
        self._joint_weights = self.new("log weight", self._summed)
        self.weights = self.new("weights") if self._summed else self._joint_weights
        self.outputs, self.joined = [INCREMENT, ESS, FAULT], dict[str, list[str]]()
        self._weigh(self._propagate())

    def new(self, name: str, scope: Sequence[Axis] = ()) -> Entry:
        """A new tensor with a value for each candidate, as its entry for the current tile and choice."""
        entry = self.size.new(self.block, name, (Axis("choice", self.choices), *scope))
        return entry.tensor[(TILE, self.choice, *entry.index[2:])]

    def each_choice(self, block: Block) -> AbstractContextManager[Block]:
        return counting(block, self.choice, 0, self.choices, self.choices)

    def _lifted(self, tensor: Tensor) -> Entry:
        return self._lift(tensor[axes_for(tensor.shape)])

    def _kind(self, name: str) -> _Kind:
        node, (values, covariance) = self.roles.network.nodes[name], self.step.reported[name]
        used = {axis for each in filter(None, (values, covariance)) for axis in axes_of(self._lifted(each))}
        summed = tuple(axis for axis in self._summed if axis in used)
        shape = (*values.shape, *(axis.size for axis in summed))
        return _Kind(shape, bool(node.states), len(node.coordinates), summed, covariance is not None)

    def _propagate(self) -> sp.Expr:
        """Run the step for every candidate. Gives the shift that brings their log weights into range."""
        block, lift, step = self.block, self._lift, self.step
        state = [(stack, tensor) for stack in self.population.stacks for tensor in stack.members]
        varying = {TILE.tensor, CHOICE.tensor, *(self._lifted(tensor).tensor for _, tensor in state)}
        for_all, own = split_invariant(lift.statements, varying)
        for_each, tried = split_invariant(own, {CHOICE.tensor})
        block.statements += for_all
        fault = block.set(block.new("fault", (), integer=True), len(step.checks))
        log_weight, rank = lift(step.log_weight), lift(step.rank)
        with sweep(block, self.size) as tile:
            for stack, tensor in state:
                local = self._lifted(tensor)
                stored = stack.member(tensor, local.index[:-1])
                tile.set(local, stored - NORM[()] if tensor == WEIGHT else stored)
            tile.statements += for_each
            with self.each_choice(tile) as each:
                each.statements += tried
                each.set(self._joint_weights, log_weight)
                self._find_fault(each, fault)
                self._store(each)
                is_alive = less(-sp.oo, log_weight)
                extremes = {
                    (peak, at): tile.total((), where(is_alive, lift(probe), -sp.oo), "max", each)
                    for peak, own in step.probes.items()
                    for at, probe in enumerate(own)
                }
                self.doubt = step.doubt
                if step.doubt != 0:
                    doubt = where(less(-sp.oo, lift(step.possible)), lift(step.doubt), 0)
                    self.doubt = tile.total((), doubt, "max", each)
                if rank.is_number:
                    top = tile.total((), log_weight, "max", each)
                else:
                    ranks = each.set(self.new("rank", self._summed), rank)
                    top = tile.total((), where(is_alive, rank, 0), "max", each)
        block.set(FAULT[t], fault)
        if step.sensors:
            self.outputs.append(tensor := extremes_of(len(step.sensors)))
            block.set(tensor[(t, *axes_for(tensor.shape))], sp.nan)
            for place, extreme in extremes.items():
                block.set(tensor[(t, *place)], extreme)
        for tensor in self.population.shared:
            block.set(self._lifted(tensor), self._lifted(step.next[tensor]))
        return shift_for(block, top if rank.is_number else self._keep_highest_rank(ranks, top))

    def _keep_highest_rank(self, ranks: Entry, highest: Entry) -> Entry:
        """Give weight 0 to candidates of a rank below the `highest`. Gives the largest log weight left."""
        log_weight = self._joint_weights
        with sweep(self.block, self.size) as tile, self.each_choice(tile) as each:
            each.set(log_weight, if_highest(log_weight, ranks, highest))
            return tile.total((), log_weight, "max", each)

    def _find_fault(self, block: Block, fault: Entry) -> None:
        lift, possible = self._lift, self._lift(self.step.possible)
        with block.when(sp.Not(less(lift(self.step.log_weight), sp.oo), evaluate=False)) as branch:
            for at, check in enumerate(self.step.checks):
                broken = branch.let("any", (), where(equal(possible, -sp.oo), 0, lift(check.broken)), "max")
                branch.set(fault, where(less(0, broken) & less(at, fault), at, fault))

    def _store(self, block: Block) -> None:
        def store(stack: Stack, key: Hashable, tensor: Tensor, *summed: Axis) -> None:
            index = *axes_for(tensor.shape), *summed
            block.set(stack.member(key, index, self.choice), self._lifted(tensor))

        for stack in self.stacks[:-1]:
            for old in stack.members:
                store(stack, old, self.step.next[old])
        for stack in self._reported:
            for name in stack.members:
                (values, covariance), summed = self.step.reported[name], self._kinds[name].summed
                store(stack, name, values, *summed)
                if covariance is not None:
                    store(self._covariances(stack), name, covariance, *summed)

    def _covariances(self, means: Stack) -> Stack:
        shape = means.tensor.shape
        return Stack(Tensor(f"spread {means.tensor.name}", (*shape[:5], *shape[4:])), means.members)

    def _weigh(self, shift: sp.Expr) -> None:
        """Turn the log weights into weights, and sum those and the reported values by block."""
        block, size = self.block, self.size
        self.totals, squares = block.new("totals", (size.block,)), block.let("squares", (), 0)
        sums = [block.new("sums", (*self._scope(stack), size.block)) for stack in self._reported]
        with counting(block, BLOCK, 0, size.blocks, size.blocks) as each_block:
            with sweep(each_block, size, BLOCK) as tile:
                with self.each_choice(tile) as each:
                    self._exponentiate(each, shift)
                    parts = [self._sum(tile, each, stack, self._value(stack)) for stack in self._reported]
                every = self.weights.tensor[TILE, Axis("choice", self.choices), size.lane]
                own = tile.let("own", (size.lane,), every, "sum")
                total, square = tile.total((), own), tile.total((), own**2)
            each_block.set(squares, squares + square)
            for out, part in zip([self.totals, *sums], [total, *parts], strict=True):
                each_block.set(out.xreplace({size.block: BLOCK}), part)
        self.total = block.let("total", (), self.totals, "sum")
        self.ess = block.set(ESS[t], self.total**2 / squares)
        block.set(NORM[()], sp.log(self.total))
        block.set(INCREMENT[t], shift + NORM[()])
        for stack, own_sums in zip(self._reported, sums, strict=True):
            self._estimate(stack, own_sums)

    def _exponentiate(self, block: Block, shift: sp.Expr) -> None:
        lanes = (*self._summed, self.size.lane)
        log_weight = weight = block.let("log weight", lanes, self._joint_weights - shift)
        states = tuple(map(axis_of, self.roles.lagged(self.roles.summed, 0)))
        if len(states) < len(self._summed):
            weights, top = exponentials(block, log_weight, (*states, self.size.lane))
            weight = top + sp.log(block.let("weights", (*states, self.size.lane), weights, "sum"))
        block.set(self.stacks[-1].member(WEIGHT, states, self.choice), weight)
        block.set(self._joint_weights, sp.exp(log_weight))
        if self._summed:
            block.set(self.weights, self._joint_weights, "sum")

    def _scope(self, stack: Stack) -> tuple[Axis, ...]:
        """The axes of a stack's estimates: the node, the lag, and the element or state."""
        kind = self._kinds[stack.members[0]]
        return axes("kli", len(stack.members), kind.shape[0], kind.states or kind.shape[1])

    def _value(self, stack: Stack) -> sp.Expr:
        (k, lag, i), kind = self._scope(stack), self._kinds[stack.members[0]]
        index = (TILE, self.choice, k, lag, 0 if kind.is_finite else i, *kind.summed, self.size.lane)
        return where(equal(stack.tensor[index], i), 1, 0) if kind.is_finite else stack.tensor[index]

    def _sum(self, tile: TileSweep, block: Block, stack: Stack, value: sp.Expr, *more: Axis) -> Entry:
        summed, weights = self._kinds[stack.members[0]].summed, self.weights
        if summed:
            weights = block.let("weights", (*summed, self.size.lane), self._joint_weights, "sum")
        term = where(less(0, weights), weights * value, 0)
        return tile.total((*self._scope(stack), *more), term, "sum", block)

    def _estimate(self, stack: Stack, sums: Entry) -> None:
        """Output the weighted mean, its standard error from the blocks' `sums`, and any covariance."""
        block, kind = self.block, self._kinds[stack.members[0]]
        k, lag, i = scope = self._scope(stack)
        mean = block.let("mean", scope, sums / self.total, "sum")
        # A block's own part in the mean hides that much of its error.
        rest = self.total - self.totals
        error = where(less(0, rest), (sums - mean * self.totals) ** 2 / (rest * self.total), sp.oo)
        self._emit(stack, "mean", scope, mean)
        self._emit(stack, "stderr", scope, sp.sqrt(block.let("error", scope, error, "sum")))
        if kind.is_finite:
            return
        j, offset = Axis("j", i.size), self._value(stack) - mean
        square = offset * offset.xreplace({i: j})
        if kind.has_covariance:
            index = (TILE, self.choice, *scope, j, *kind.summed, self.size.lane)
            square += self._covariances(stack).tensor[index]
        with sweep(block, self.size) as tile, self.each_choice(tile) as each:
            squares = self._sum(tile, each, stack, square, j)
        self._emit(stack, "cov", (k, lag, i, j), squares / self.total)

    def _emit(self, stack: Stack, part: str, scope: tuple[Axis, ...], value: sp.Expr) -> None:
        tensor = Tensor(f"{part} in {stack.tensor.name}", [axis.size for axis in scope], rows=True)
        self.outputs.append(tensor)
        self.joined[tensor.name] = [estimate_of(name, part) for name in stack.members]
        self.block.set(tensor[(t, *scope)], value)
