"""The forward and backward passes over a sequence, from which every recursion is built.

Each step of a pass is a sweep of its elimination tree: up to the new message, and back down in reverse mode.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

import sympy as sp

from symbcpd.inference.core.factors import Densities
from symbcpd.inference.core.runtime import LOGLIK, program_of
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, entries
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.inference.discrete.recursions.semirings import Semiring, SemiringElement, assign
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import Axis, Entry, Program, Scan, Statement, Tensor, length, t, where
from symbcpd.kernels.ir.tensors import WINDOW, Scope

Tables = Mapping[int, SemiringElement] | None
SEAM_LOGLIK, SEAM_FORWARD, SEAM_BACKWARD, SEAM_CHOICE = (
    f"at seams: {name}" for name in ("loglik", "forward", "backward", "choice")
)
EachStep = Callable[["ContractionSweep"], None]
Marginals = Callable[[Scope], SemiringElement]
_SEAM = Axis("seam of a piece", 2)


class ContractionSweep:
    """The upward pass: the table in each slot of a step. Only the tables that are asked for are written."""

    def __init__(
        self, block: Block, semiring: Semiring, step: StepPlan, message: SemiringElement, known: Tables = None
    ) -> None:
        self.block, self.semiring, self.step, self.order = block, semiring, step, step.order
        self.shifts: list[sp.Expr] = []
        """The logs of the constants that were divided out of the factors."""
        self._tables = {MESSAGE: message if step.continues else semiring.one, **(known or {})}

    def table(self, slot: int) -> SemiringElement:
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
        is_prior = contraction.summed in self.step.prior
        semiring = replace(self.semiring, best=False) if is_prior else self.semiring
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

    def adjoint_at(self, slot: int, entry: Axis, places: dict[Axis, sp.Expr]) -> SemiringElement:
        """As `adjoint`, for some entries only: `places` has each axis's position as a function of `entry`."""
        sweep = self._sweep
        above = sweep.order.path(slot)[1]
        others = [used for used in sweep.order.contraction(above).inputs if used != slot]
        product = sweep.product(others, self.adjoint(above)).replace(places)
        return sweep.semiring.total(sweep.block, (entry,), product)

    def joint(self, scope: Scope) -> SemiringElement:
        """The posterior over `scope`, up to a constant."""
        slot = self._sweep.order.covering(scope)
        self.adjoint(slot)
        return self._total(scope, self._sweep.order.contraction(slot).inputs, slot)

    def _total(self, scope: Scope, slots: Sequence[int], above: int) -> SemiringElement:
        sweep = self._sweep
        product = sweep.product(slots, self._adjoints[above])
        return sweep.semiring.total(sweep.block, (*self._extra, *scope), product, sweep.support(slots))


def posterior_of(scope: Scope, last: int | None = None) -> Tensor:
    """The output for the posterior over `scope` in every step; or in the `last` steps, then a spare row."""
    name, shape = f"posterior {[axis.name for axis in scope]}", [axis.size for axis in scope]
    return Tensor(name, shape, rows=True) if last is None else Tensor(name, [last + 1, *shape])


@dataclass
class Passes:
    """Builds one program: call `forward`, perhaps `backward`, and then `program`.

    With `resume`, the forward message is an input, and the first rows only supply lagged values. With
    `seams`, it runs on a piece of a sequence (see `time_parallel`), and also outputs its messages at the two
    steps in `WINDOW`. `LOGLIK` then counts from the first of those.
    Each of `scopes` gets an output, `posterior_of(scope, last)`.
    """

    plan: Plan
    semiring: Semiring
    resume: bool = False
    seams: bool = False
    scopes: Sequence[Scope] = ()
    last: int | None = None

    def __post_init__(self) -> None:
        self.body, self.message = Block(), self.semiring.message(self.plan.carried)
        self._history = self.semiring.store("history", self.plan.carried, rows=True)
        self._marks, self._remembers = list[Tensor](), False

    def forward(self, *, remember: bool = False, read: EachStep | None = None) -> SemiringElement:
        """Write the forward pass, and return the final message's sum.

        `remember` stores each step's message for a backward pass. `read` is called with each step's tables.
        """
        semiring, message, self._remembers = self.semiring, self.message, remember

        def each_step(block: Block, step: StepPlan) -> None:
            sweep = ContractionSweep(block, semiring, step, message.at(*self.plan.incoming))
            if step.continues:
                semiring.rescale(block, sweep.table(step.cut))
            if step is self.plan.steady:
                past = sweep.table(step.cut).value
                self.mark(block, {SEAM_FORWARD: past, SEAM_LOGLIK: LOGLIK[()]})
            outgoing = sweep.table(step.order.root)
            block.set(LOGLIK[()], LOGLIK[()] + sp.Add(*sweep.shifts))
            if read:
                read(sweep)
            for slot, kept in self._kept(step).items() if remember else ():
                assign(block, kept, sweep.table(slot))
            assign(block, message, outgoing)

        semiring.start(self.body)
        if not self.resume:
            assign(self.body, message, semiring.one)
        self.scan(each_step)
        whole = semiring.total(self.body, (), message)
        semiring.finish(self.body, whole)
        return whole

    def mark(self, block: Block, tables: dict[str, Entry]) -> None:
        """With `seams`, output these tables under these names at the two steps in `WINDOW`."""
        if not self.seams:
            return
        is_due = equal(WINDOW[_SEAM], t)
        with block.when(is_due) as rarely:
            for name, table in tables.items():
                kept = Tensor(name, [2, *table.tensor.shape])[(_SEAM, *table.index)]
                self.body.set(kept, sp.nan)
                rarely.set(kept, where(is_due, table, kept))
                self._marks.append(kept.tensor)
            if SEAM_LOGLIK in tables:
                # A piece starts as a sequence would, and its margin's log-likelihood could swamp its own.
                rarely.set(LOGLIK[()], where(equal(WINDOW[0], t), 0, LOGLIK[()]))

    def backward(self, each_step: EachStep) -> None:
        """Write a pass from the last step to the first, in which `each_step` gets each step's tables."""
        before = self._history.at(t - 1, *self.plan.incoming) if self.plan.carried else self.semiring.one
        sweep_of = partial(ContractionSweep, semiring=self.semiring, message=before)
        self.scan(lambda block, step: each_step(sweep_of(block, step=step, known=self._kept(step))), True)

    def _kept(self, step: StepPlan) -> dict[int, SemiringElement]:
        """The densities that the forward pass stores for the backward: smoothing is 1.2x to 1.5x faster."""
        factors = enumerate(step.factors if step is self.plan.steady else (), MESSAGE + 1)
        return {
            slot: self.semiring.store(f"kept{slot}", factor.scope, rows=True).at(t, *factor.scope)
            for slot, factor in factors
            if isinstance(factor, Densities)
            and factor.reads_data
            and factor not in self.semiring.separated
            and 1 < entries(factor.scope) <= entries(self.plan.carried)
        }

    @property
    def remembered(self) -> SemiringElement:
        """The forward message that left step `t`."""
        return self._history.at(t, *self.plan.carried)

    def scan(self, each_step: Callable[[Block, StepPlan], None], reverse: bool = False) -> None:
        """Write a loop over the steps. With `resume`, the first only store the message, if it is kept."""

        @cache
        def statements(step: StepPlan | None) -> list[Statement]:
            block = self.body.sibling()
            if step is not None:
                each_step(block, step)
            if self._remembers and not reverse:
                assign(block, self.remembered, self.message)
            return block.statements

        first = [statements(None if self.resume else step) for step in self.plan.first]
        self.body.statements.append(Scan(statements(self.plan.steady), reverse, first))

    def ones(self, extra: Scope = ()) -> SemiringElement:
        """A backward message of ones, as at the end of a sequence."""
        scope = (*extra, *self.plan.carried)
        backward = self.semiring.store("backward", scope).at(*scope)
        assign(self.body, backward, self.semiring.one)
        return backward

    def belief(self, block: Block, backward: SemiringElement) -> Marginals:
        """The product of the forward and backward messages."""
        table = self.semiring.total(block, self.plan.carried, self.semiring.times(self.remembered, backward))
        return self.marginals(block, table)

    def marginals(self, block: Block, table: SemiringElement) -> Marginals:
        """A function that sums a table over the message's axes to any scope, writing each sum once.

        It starts from the smallest sum over leading axes that holds the scope: 1.2x for ten chains.
        """
        axes = self.plan.carried

        @cache
        def marginal(scope: Scope) -> SemiringElement:
            if len(scope) == len(axes):
                return table
            first = min(map(axes.index, scope), default=len(axes))
            return self.semiring.total(
                block, scope, marginal(axes[first - (len(scope) == len(axes) - first) :])
            )

        return marginal

    def write_posteriors(self, sweep: ContractionSweep, belief: Marginals, backward: SemiringElement) -> None:
        """Output this step's normalised posterior over each of the `scopes`."""
        semiring, block, adjoints, last = self.semiring, sweep.block, Adjoints(sweep, backward), self.last
        for scope in self.scopes:
            out = posterior_of(scope, last)[(t if last is None else t - length + last, *scope)]
            if set(scope) == set(self.plan.carried):
                block.set(out, semiring.share(belief(scope), belief(())))
            elif set(scope) <= sweep.step.variables:
                joint = belief(scope) if set(scope) <= set(self.plan.carried) else adjoints.joint(scope)
                block.set(out, semiring.share(joint, semiring.total(block, (), joint)))
            else:  # it reaches back before the first step
                block.set(out, sp.nan)

    def program(self, name: str, outputs: Sequence[Tensor] = (), inputs: Sequence[Tensor] = ()) -> Program:
        carried = self.message.tensors if self.resume else []
        given = [*self.plan.columns, *carried, *inputs, *[WINDOW] * self.seams]
        posteriors = [posterior_of(scope, self.last) for scope in self.scopes]
        return program_of(name, self.body.statements, given, [LOGLIK, *posteriors, *outputs, *self._marks])
