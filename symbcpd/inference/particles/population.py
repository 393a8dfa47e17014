"""The state of the whole population of particles, which passes from step to step."""

from dataclasses import dataclass

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core.problem import axis_of
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.particles.degeneracy import COLLAPSES, WATCHED
from symbcpd.inference.particles.propagate import WEIGHT, gaussian_state
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.tiles import Size, Stack, stacked
from symbcpd.kernels.ir.program import Axis, Tensor

NORM = Tensor("log of all weights")
"""The log of the sum of the weights."""
SETTLED_VARIANCE = Tensor("banked variance")
"""The variance of the log-likelihood up to the last time that the families were formed anew."""


@dataclass(frozen=True, eq=False)
class Population:
    """The tensors that hold the particles, and the genealogy from which standard errors are estimated.

    Particles lie in blocks, and resampling keeps relatives together. The blocks are then nearly independent,
    so their disagreement gives each estimate's standard error. A *family* is the descendants of what was once
    a block; how unevenly families fare gives the variance of the log-likelihood, as in Chan and Lai's
    estimator.
    """

    roles: Roles
    size: Size

    @cached_property
    def summed(self) -> tuple[Axis, ...]:
        """The axes of the earlier states of the nodes that are summed out."""
        return tuple(map(axis_of, self.roles.lagged(self.roles.summed, 1)))

    @cached_property
    def shared(self) -> list[Tensor]:
        """The earlier values that the data gives, and so are the same for all particles."""
        return [self.roles.past_of(node) for node in self.roles.remembered(latent=False)]

    @cached_property
    def values(self) -> list[Stack]:
        """All that a particle carries but its weight."""
        tensors = [self.roles.past_of(node) for node in self.roles.remembered(latent=True)]
        tensors += gaussian_state(self.roles)
        return stacked("state", self.size, {tensor: (tensor.shape, tensor.integer) for tensor in tensors})

    @cached_property
    def weights(self) -> Stack:
        """The log weights, whose exponentials sum to exp(`NORM`)."""
        return stacked("weights", self.size, {WEIGHT: (tuple(axis.size for axis in self.summed), False)})[0]

    @property
    def stacks(self) -> list[Stack]:
        return [*self.values, self.weights]

    def stack_of(self, tensor: Tensor) -> Stack:
        return next(stack for stack in self.stacks if tensor in stack.members)

    @property
    def edges(self) -> Tensor:
        """The index of each family's first particle."""
        return Tensor("edges", [self.size.blocks + 1], integer=True)

    @property
    def state(self) -> list[Tensor]:
        own = [NORM, SETTLED_VARIANCE, *WATCHED, self.edges, self.size.bounds, self.size.firsts]
        return [*self.shared, *(stack.tensor for stack in self.stacks), *own]

    def first_state(self, count: int) -> Arrays:
        """The state before any step, with zeros for values that do not exist yet.

        Copies are of no use to a discrete filter, so there each block starts with one particle.
        """
        state = {tensor: np.zeros(tensor.shape, tensor.dtype) for tensor in self.state}
        state |= self.size.divided(count)
        state[self.edges] = firsts = state[self.size.firsts]
        sizes, is_discrete = np.diff(firsts), self.roles.is_discrete
        alive, shares = (firsts[:-1][sizes > 0], sizes[sizes > 0]) if is_discrete else (np.arange(count), 1)
        tiles, *_, lanes = self.weights.where(WEIGHT, alive)
        state[self.weights.tensor] -= np.inf
        weights = state[self.weights.tensor].reshape(self.size.tiles, -1, self.size.lanes)
        weights[tiles, 0, lanes] = np.log(shares / count)
        return {tensor.name: array[None] for tensor, array in state.items()}

    def variance(self, state: Arrays) -> float:
        """The variance of the log-likelihood, from the changes in the families' shares of the weight."""
        if state[COLLAPSES.name][0]:
            return np.inf
        firsts, tiles = state[self.size.firsts.name][0], state[self.size.bounds.name][0, -1]
        logs = state[self.weights.tensor.name][0, :tiles].reshape(tiles, -1, self.size.lanes)
        weights = np.exp(logs).sum(axis=1).ravel()
        before = np.append(0, np.cumsum(weights / weights.sum()))
        shares = np.diff(firsts) / firsts[-1]
        excess, freedom = np.diff(before[state[self.edges.name][0]]) - shares, 1 - shares @ shares
        return float(state[SETTLED_VARIANCE.name][0] + excess @ excess / freedom) if freedom else np.inf
