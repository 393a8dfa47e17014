"""The forward and backward passes over a sequence, from which every recursion is built."""

from collections.abc import Callable, Sequence
from functools import cache

import sympy as sp

from symbcpd.inference.core.conditions import equal
from symbcpd.inference.core.factors import Densities
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, entries
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.inference.discrete.recursions.semirings import Semiring, SemiringElement, assign
from symbcpd.inference.discrete.recursions.sweep import Adjoints, ContractionSweep
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import (
    Axis,
    Entry,
    Program,
    Scan,
    Statement,
    Tensor,
    length,
    mentioned,
    t,
    where,
    written,
)
from symbcpd.kernels.ir.tensors import WINDOW, Scope

SEAM_LOGLIK, SEAM_FORWARD, SEAM_BACKWARD, SEAM_CHOICE = (
    f"at seams: {name}" for name in ("loglik", "forward", "backward", "choice")
)
_SEAM = Axis("seam of a piece", 2)


def posterior_of(scope: Scope, last: int | None = None) -> Tensor:
    """The output for the posterior over `scope` in every step; or in the `last` steps, then a spare row."""
    name, shape = f"posterior {[axis.name for axis in scope]}", [axis.size for axis in scope]
    return Tensor(name, shape, rows=True) if last is None else Tensor(name, [last + 1, *shape])


Marginals = Callable[[Scope], SemiringElement]


def marginals_of(block: Block, semiring: Semiring, carried: Scope, table: SemiringElement) -> Marginals:
    """A function that sums a table over the message's axes down to any scope, and writes each sum once."""
    return cache(lambda scope: table if len(scope) == len(carried) else semiring.total(block, scope, table))


class Passes:
    """Builds one program: call `forward`, perhaps `backward`, and then `program`.

    With `resume`, the forward message is an input, and the first rows only supply lagged values. With
    `seams`, it runs on a piece of a sequence (see `time_parallel`), and also outputs its messages at the two
    steps in `WINDOW`. `LOGLIK` then counts from the first of those.
    """

    def __init__(self, plan: Plan, semiring: Semiring, resume: bool = False, seams: bool = False) -> None:
        self.plan, self.semiring, self.resume = plan, semiring, resume
        self._seams, self._marks = seams, list[Tensor]()
        self.body = Block()
        self.message = semiring.message(plan.carried)
        self._history = semiring.store("history", plan.carried, rows=True)

    def forward(
        self, *, remember: bool = False, read: Callable[[ContractionSweep], None] | None = None
    ) -> SemiringElement:
        """Write the forward pass, and return the final message's sum.

        `remember` stores each step's message for a backward pass. `read` is called with each step's tables.
        """
        semiring, message = self.semiring, self.message

        def store(block: Block) -> None:
            if remember:
                assign(block, self.remembered, message)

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
            store(block)

        semiring.start(self.body)
        if not self.resume:
            assign(self.body, message, semiring.one)
        self.scan(each_step, skipped=store)
        whole = semiring.total(self.body, (), message)
        semiring.finish(self.body, whole)
        return whole

    def mark(self, block: Block, tables: dict[str, Entry]) -> None:
        """With `seams`, output these tables under these names at the two steps in `WINDOW`."""
        if not self._seams:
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

    def backward(self, each_step: Callable[[ContractionSweep], None]) -> None:
        """Write a pass from the last step to the first, in which `each_step` gets each step's tables."""
        before = self._history.at(t - 1, *self.plan.incoming) if self.plan.carried else self.semiring.one
        self.scan(
            lambda block, step: each_step(
                ContractionSweep(block, self.semiring, step, before, self._kept(step))
            ),
            reverse=True,
        )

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

    def scan(
        self,
        each_step: Callable[[Block, StepPlan], None],
        *,
        reverse: bool = False,
        skipped: Callable[[Block], None] = lambda block: None,
    ) -> None:
        """Write a loop over the steps. With `resume`, the first get `skipped` in place of `each_step`."""

        @cache
        def statements(step: StepPlan | None) -> list[Statement]:
            block = self.body.sibling()
            if step is None:
                skipped(block)
            else:
                each_step(block, step)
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
        return marginals_of(block, self.semiring, self.plan.carried, table)

    def write_posteriors(
        self,
        sweep: ContractionSweep,
        belief: Marginals,
        backward: SemiringElement,
        scopes: Sequence[Scope],
        last: int | None = None,
    ) -> None:
        """Output this step's normalised posterior over each of `scopes`."""
        semiring, block = self.semiring, sweep.block
        adjoints = Adjoints(sweep, backward)
        for scope in scopes:
            out = posterior_of(scope, last)[(t if last is None else t - length + last, *scope)]
            if set(scope) == set(self.plan.carried):
                block.set(out, semiring.share(belief(scope), belief(())))
            elif set(scope) <= sweep.step.variables:
                joint = belief(scope) if set(scope) <= set(self.plan.carried) else adjoints.joint(scope)
                block.set(out, semiring.share(joint, semiring.total(block, (), joint)))
            else:  # it reaches back before the first step
                block.set(out, sp.nan)

    def program(self, name: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()) -> Program:
        carried = self.message.tensors if self.resume else []
        given = [*self.plan.columns, *carried, *inputs, *[WINDOW] * self._seams]
        return program_of(name, self.body.statements, given, [LOGLIK, *outputs, *self._marks])


def program_of(
    name: str, body: Sequence[Statement], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Program:
    """A program whose parameters are whatever else it reads."""
    arguments = mentioned(body) - written(body) - set(inputs)
    parameters = sorted(
        (tensor for tensor in arguments if not tensor.content), key=lambda tensor: tensor.name
    )
    return Program(name=name, parameters=parameters, inputs=inputs, body=body, outputs=outputs)
