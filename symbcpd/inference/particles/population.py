"""What all particles carry from row to row."""

from dataclasses import dataclass

import numpy as np

from symbcpd.caching import cached_property
from symbcpd.inference.core.problem import axis_of
from symbcpd.inference.core.runtime import Arrays
from symbcpd.inference.particles.degeneracy import COLLAPSES, WATCHED
from symbcpd.inference.particles.propagate import WEIGHT, gaussian_state, lagged, past_of, remembered
from symbcpd.inference.particles.rao_blackwell import Roles
from symbcpd.inference.particles.tiles import Size, Stack, stacked
from symbcpd.kernels.ir.program import Axis, Tensor

NORM = Tensor("log of all weights")
SETTLED_VARIANCE = Tensor("banked variance")
"""The variance of the log-likelihood up to the last time that the families were formed anew."""


@dataclass(frozen=True, eq=False)
class Population:
    """Particles lie in blocks, and resampling keeps relatives together.

    The blocks are then nearly independent, and their disagreement gives each standard error. A family is the
    descendants of what was once a block.
    """

    roles: Roles
    size: Size

    @cached_property
    def summed(self) -> tuple[Axis, ...]:
        """The axes of the earlier states of the nodes that are summed out."""
        return tuple(map(axis_of, lagged(self.roles, self.roles.summed, 1)))

    @cached_property
    def shared(self) -> list[Tensor]:
        """The earlier values that the data gives, and so are the same for all particles."""
        return [
            past_of(self.roles, node) for node in remembered(self.roles) if node.name not in self.roles.latent
        ]

    @cached_property
    def values(self) -> list[Stack]:
        """All that a particle carries but its weight."""
        tensors = [
            past_of(self.roles, node) for node in remembered(self.roles) if node.name in self.roles.latent
        ]
        tensors += gaussian_state(self.roles)
        return stacked("state", self.size, {tensor: (tensor.shape, tensor.integer) for tensor in tensors})

    @cached_property
    def weights(self) -> Stack:
        """The logs, whose exponentials sum to that of `NORM`."""
        return stacked("weights", self.size, {WEIGHT: (tuple(axis.size for axis in self.summed), False)})[0]

    @property
    def stacks(self) -> list[Stack]:
        return [*self.values, self.weights]

    def stack_of(self, tensor: Tensor) -> Stack:
        return next(stack for stack in self.stacks if tensor in stack.members)

    @property
    def edges(self) -> Tensor:
        """Each family's first particle."""
        return Tensor("edges", [self.size.blocks + 1], integer=True)

    @property
    def state(self) -> list[Tensor]:
        own = [NORM, SETTLED_VARIANCE, *WATCHED, self.edges, self.size.bounds, self.size.firsts]
        return [*self.shared, *(stack.tensor for stack in self.stacks), *own]

    def first_state(self, count: int) -> Arrays:
        """Before any row. A state that does not exist yet is 0.

        Where the particles are sifted there is no use in copies, so each block starts with one.
        """
        state = {tensor: np.zeros(tensor.shape, tensor.dtype) for tensor in self.state}
        state |= self.size.divided(count)
        state[self.edges] = firsts = state[self.size.firsts]
        sizes = np.diff(firsts)
        alive, shares = (
            (firsts[:-1][sizes > 0], sizes[sizes > 0]) if self.roles.is_discrete else (np.arange(count), 1)
        )
        tiles, *_, lanes = self.weights.where(WEIGHT, alive)
        state[self.weights.tensor] -= np.inf
        weights = state[self.weights.tensor].reshape(self.size.tiles, -1, self.size.lanes)
        weights[tiles, 0, lanes] = np.log(shares / count)
        return {tensor.name: array[None] for tensor, array in state.items()}

    def variance(self, state: Arrays) -> float:
        """Of the log-likelihood, from how far the families' weights have moved from their first shares."""
        if state[COLLAPSES.name][0]:
            return np.inf
        firsts, tiles = state[self.size.firsts.name][0], state[self.size.bounds.name][0, -1]
        logs = state[self.weights.tensor.name][0, :tiles].reshape(tiles, -1, self.size.lanes)
        weights = np.exp(logs).sum(axis=1).ravel()
        before = np.append(0, np.cumsum(weights / weights.sum()))
        shares = np.diff(firsts) / firsts[-1]
        excess, freedom = np.diff(before[state[self.edges.name][0]]) - shares, 1 - shares @ shares
        return float(state[SETTLED_VARIANCE.name][0] + excess @ excess / freedom) if freedom else np.inf
