"""The plan: the variables that the message carries between steps, and each step's factors and contractions.

A plan holds no numbers, so networks that differ only in their values have equal plans and share programs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from symbcpd.caching import cached_property
from symbcpd.inference.core.factors import Densities, DensityTerm, Factor
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, EliminationTree, entries
from symbcpd.kernels.ir.program import Axis, Tensor
from symbcpd.kernels.ir.tensors import Scope


@dataclass(frozen=True)
class StepPlan:
    """One step's work. Unless it `continues` a sequence, its message is 1 and it sums out `prior`."""

    factors: tuple[Factor, ...]
    order: EliminationTree
    continues: bool
    prior: frozenset[Axis]

    def factor(self, slot: int) -> Factor:
        return self.factors[slot - MESSAGE - 1]

    @property
    def cut(self) -> int:
        """The last slot before the root that depends on the whole past: in an HMM, the prediction."""
        return self.order.path(MESSAGE)[-2]

    @cached_property
    def variables(self) -> frozenset[Axis]:
        return frozenset(axis for scope in self.order.leaves for axis in scope)

    @property
    def terms(self) -> Iterator[DensityTerm]:
        return (term for factor in self.factors if isinstance(factor, Densities) for term in factor.terms)


@dataclass(frozen=True)
class Plan:
    """Step `k` of a sequence runs `first[k]`, and every step after those runs `steady`."""

    first: tuple[StepPlan, ...]
    steady: StepPlan
    layout: Scope
    """Every axis, in the order that tables hold them."""
    current: Scope
    """The variables of the present step that are summed over."""
    carried: Scope
    """The axes of the message that leaves a step."""
    incoming: Scope
    """The same axes as the next step names them, each lagged by one more."""
    columns: tuple[Tensor, ...]

    def step(self, time: int) -> StepPlan:
        return self.first[time] if time < len(self.first) else self.steady

    @cached_property
    def steps(self) -> tuple[StepPlan, ...]:
        return tuple({id(step): step for step in (*self.first, self.steady)}.values())

    @cached_property
    def largest(self) -> int:
        """The number of entries in the largest table."""
        return max(entries(each.scope) for step in self.steps for each in step.order.contractions)
