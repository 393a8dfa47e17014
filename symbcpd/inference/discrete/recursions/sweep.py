"""One step's contractions as statements: up the elimination tree to the new message, and back down it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import sympy as sp

from symbcpd.inference.discrete.plan.elimination_order import MESSAGE
from symbcpd.inference.discrete.plan.steps import StepPlan
from symbcpd.inference.discrete.recursions.semirings import Semiring, SemiringElement
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry
from symbcpd.kernels.ir.tensors import Scope


class ContractionSweep:
    """The upward pass: the table in each slot of a step. Only the tables that are asked for are written."""

    def __init__(
        self,
        block: Block,
        semiring: Semiring,
        step: StepPlan,
        message: SemiringElement,
        known: Mapping[int, SemiringElement] | None = None,
    ) -> None:
        self.block, self.semiring, self.step, self.order = block, semiring, step, step.order
        self.shifts: list[sp.Expr] = []
        """The logs of the constants that were divided out of the factors."""
        self._tables = {MESSAGE: message if step.continues else semiring.one, **(known or {})}

    def table(self, slot: int) -> SemiringElement:
        """The table in this slot, after writing the statements that it needs."""
        needed = [slot]
        for each in needed:
            if each not in self._tables and each >= len(self.order.leaves):
                needed.extend(self.order.contraction(each).inputs)
        for each in sorted(each for each in set(needed) if each not in self._tables):
            self._tables[each] = self._lift(each) if each < len(self.order.leaves) else self._contract(each)
        return self._tables[slot]

    def product(self, slots: Sequence[int], *others: SemiringElement) -> SemiringElement:
        return self.semiring.times(*map(self.table, slots), *others)

    def support(self, slots: Sequence[int]) -> Entry | None:
        """The mask of nonzero entries of one of these tables, if any is sparse."""
        known = (self.step.factor(slot).support for slot in slots if MESSAGE < slot < len(self.order.leaves))
        return next((support for support in known if support is not None), None)

    def _lift(self, slot: int) -> SemiringElement:
        weight, shift = self.semiring.lift(self.block, self.step.factor(slot))
        self.shifts.append(shift)
        return weight

    def _contract(self, slot: int) -> SemiringElement:
        contraction = self.order.contraction(slot)
        # Even a best path sums over the state before the first step.
        semiring = self.semiring.summing if contraction.summed in self.step.prior else self.semiring
        inputs = contraction.inputs
        return semiring.total(self.block, contraction.scope, self.product(inputs), self.support(inputs))


class Adjoints:
    """The downward pass: the derivative of the likelihood in each slot's table, in reverse mode.

    It starts from the derivative in the outgoing message, which is the backward message. That may have
    `extra` axes, which every result then has too.
    """

    def __init__(self, sweep: ContractionSweep, backward: SemiringElement, extra: Scope = ()) -> None:
        self._sweep, self._extra = sweep, extra
        self._adjoints = {sweep.order.root: backward}

    def adjoint(self, slot: int) -> SemiringElement:
        """The derivative in this slot's table. For the slot `MESSAGE`, it is the earlier backward message."""
        sweep = self._sweep
        path = sweep.order.path(slot, self._adjoints)
        for below, above in reversed(list(pairwise(path))):
            others = [used for used in sweep.order.contraction(above).inputs if used != below]
            self._adjoints[below] = self._total(sweep.order.scope(below), others, above)
        return self._adjoints[slot]

    def joint(self, scope: Scope) -> SemiringElement:
        """The posterior over `scope`, up to a constant."""
        slot = self._sweep.order.covering(scope)
        self.adjoint(slot)
        return self._total(scope, self._sweep.order.contraction(slot).inputs, slot)

    def _total(self, scope: Scope, slots: Sequence[int], above: int) -> SemiringElement:
        sweep = self._sweep
        product = sweep.product(slots, self._adjoints[above])
        return sweep.semiring.total(sweep.block, (*self._extra, *scope), product, sweep.support(slots))
