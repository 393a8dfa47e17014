"""Forward-backward, Viterbi, backward sampling and the gradient as array programs, over any semiring.

All share one forward pass. A backward pass reads the stored forward messages from the last step to the first,
and recomputes whichever of a step's tables it needs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from symbcpd.inference.core.factors import Lookup, Tabulated, chained, partials
from symbcpd.inference.core.runtime import KEY, LOGLIK, RUNNING, gradient_of
from symbcpd.inference.discrete.plan.elimination_order import MESSAGE, entries
from symbcpd.inference.discrete.plan.steps import Plan, StepPlan
from symbcpd.inference.discrete.recursions import passes
from symbcpd.inference.discrete.recursions.gaussian_scores import add_scores
from symbcpd.inference.discrete.recursions.passes import Adjoints, ContractionSweep, Passes
from symbcpd.inference.discrete.recursions.passes import posterior_of as posterior_of
from symbcpd.inference.discrete.recursions.semirings import NEAR_TIES, Semiring, SemiringElement, assign
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Draw, Entry, Program, Tensor, constant, t, where
from symbcpd.kernels.ir.tensors import Scope, axes_of

Scopes = Sequence[Scope]

ENTERING = "entering"
_FEW_STATES = 4  # up to this many, back pointers: 1.5x faster for one sequence of 2 states
_SPARSE = 0.1  # below this share of nonzero entries, gathering them beats a dense product
# Far more than the backends' log weights differ by: an absolute margin, and one relative to their size.
_NEAR, _RELATIVELY_NEAR = sp.Rational(1, 2**20), sp.Rational(1, 2**36)


def path_of(axis: Axis, draws: Scope = ()) -> Tensor:
    """The output for a variable's state in each step of a path, or of each of several `draws`."""
    return Tensor(f"path {axis.name}", [each.size for each in draws], integer=True, rows=True)


def likelihood(plan: Plan, semiring: Semiring, *, seams: bool = False) -> Program:
    """The forward algorithm: the log-likelihood, in memory that does not grow with the length."""
    recursion = Passes(plan, semiring, seams=seams)
    recursion.forward()
    return recursion.program("loglik")


def one_step(plan: Plan, semiring: Semiring, forward: bool) -> Program:
    """One forward or backward step on a given message. `LOGLIK` has the log of what it divides out."""

    def each_step(block: Block, step: StepPlan) -> None:
        sweep = ContractionSweep(block, semiring, step, message.at(*plan.incoming))
        if forward:
            assign(block, message, sweep.table(step.order.root))
        else:
            assign(block, message.at(*plan.incoming), Adjoints(sweep, message).adjoint(MESSAGE))
        block.set(LOGLIK[()], sp.Add(*sweep.shifts))

    recursion = Passes(plan, semiring, resume=True)
    message = recursion.message
    recursion.scan(each_step)
    return recursion.program("one_step", message.tensors)


def running_likelihood(plan: Plan, semiring: Semiring, resume: bool = False) -> Program:
    """The log-likelihood after each step, which shows where a sequence goes wrong."""

    def read(sweep: ContractionSweep) -> None:
        whole = semiring.total(sweep.block, (), sweep.table(sweep.order.root))
        sweep.block.set(RUNNING[t], LOGLIK[()] + semiring.log(whole.value))

    recursion = Passes(plan, semiring, resume)
    recursion.forward(read=read)
    return recursion.program("running_loglik", [RUNNING])


def filtering(
    plan: Plan, semiring: Semiring, scopes: Scopes, last: int | None = None, *, seams: bool = False
) -> Program:
    """p(x_t | y_1..t) for the variables x of each of `scopes`, in every step or the `last` steps."""
    recursion = Passes(plan, semiring, False, seams, scopes, last)
    _filter(recursion)
    return recursion.program("filter")


def stepping(plan: Plan, semiring: Semiring, scopes: Scopes, last: int | None, resume: bool) -> Program:
    """As `filtering`, with the normalised forward message from which a stream's later steps can resume."""
    recursion = Passes(plan, semiring, resume, scopes=scopes, last=last)
    semiring.renormalise(recursion.body, recursion.message, _filter(recursion))
    return recursion.program("step", recursion.message.tensors)


def stepping_in_bulk(
    plan: Plan, semiring: Semiring, scopes: Scopes, resume: bool, *, seams: bool = False
) -> Program:
    """As `filtering`, with the forward message that entered the last step, up to a constant."""
    recursion = Passes(plan, semiring, resume, seams, scopes)
    entering = semiring.store(ENTERING, plan.carried).at(*plan.carried)
    assign(recursion.body, entering, semiring.one)
    _filter(recursion, entering)
    return recursion.program("bulk_step", entering.tensors)


def _filter(recursion: Passes, entering: SemiringElement | None = None) -> SemiringElement:
    plan, semiring = recursion.plan, recursion.semiring

    def read(sweep: ContractionSweep) -> None:
        block, backward = sweep.block, semiring.one
        belief = recursion.marginals(block, sweep.table(sweep.order.root))
        whole = belief(())
        semiring.audit(block, whole)
        if not all(set(scope) <= set(plan.carried) for scope in recursion.scopes):
            backward = SemiringElement(block.let("backward", (), semiring.one.value))
            semiring.renormalise(block, backward, whole)
        recursion.write_posteriors(sweep, belief, backward)
        if entering:
            assign(block, entering, recursion.message)

    return recursion.forward(read=read)


def smoothing(
    plan: Plan, semiring: Semiring, scopes: Scopes, resume: bool = False, *, seams: bool = False
) -> Program:
    """Forward-backward: p(x_t | y_1..T) for the variables x of each of `scopes`."""

    def each_step(sweep: ContractionSweep) -> None:
        if sweep.step is plan.steady:
            recursion.mark(sweep.block, {passes.SEAM_BACKWARD: backward.value})
        belief = recursion.belief(sweep.block, backward)
        semiring.renormalise(sweep.block, backward, belief(()))
        recursion.write_posteriors(sweep, belief, backward)
        if sweep.step.continues:
            assign(sweep.block, backward.at(*plan.incoming), Adjoints(sweep, backward).adjoint(MESSAGE))

    recursion = Passes(plan, semiring, resume, seams, scopes)
    recursion.forward(remember=True)
    backward = recursion.ones()
    recursion.backward(each_step)
    return recursion.program("smooth")


def lagged_smoothing(
    plan: Plan, semiring: Semiring, scopes: Scopes, lag: int, resume: bool = False
) -> Program:
    """Fixed-lag smoothing: p(x_t | y_1..t+lag) for the variables x of each of `scopes`.

    There is one backward message for each number of steps ahead, from 0 to `lag`.
    """
    ahead = Axis("steps ahead", lag + 1)

    def audit(sweep: ContractionSweep) -> None:
        semiring.audit(sweep.block, semiring.total(sweep.block, (), sweep.table(sweep.order.root)))

    def each_step(sweep: ContractionSweep) -> None:
        block = sweep.block
        totals = semiring.total(block, (ahead,), semiring.times(recursion.remembered, backward))
        semiring.renormalise(block, backward, totals)
        longest = backward.replace({ahead: sp.Integer(lag)})
        recursion.write_posteriors(sweep, recursion.belief(block, longest), longest)
        if sweep.step.continues:
            longer = Adjoints(sweep, backward, (ahead,)).adjoint(MESSAGE).replace({ahead: ahead - 1})
            shifted = map(partial(where, equal(ahead, 0)), semiring.one, longer)
            assign(block, backward.at(ahead, *plan.incoming), SemiringElement(*shifted))

    recursion = Passes(plan, semiring, resume, scopes=scopes)
    recursion.forward(remember=True, read=audit)
    backward = recursion.ones((ahead,))
    recursion.backward(each_step)
    return recursion.program("lagged_smooth")


def decoding(
    plan: Plan, semiring: Semiring, draws: Scope = (), *, seams: bool = False, ties: bool = False
) -> Program:
    """Viterbi in a `best` semiring; otherwise forward filtering, backward sampling of each of `draws`.

    Each variable is chosen given those summed out after it. Sampling uses the Gumbel-max trick. With `ties`,
    Viterbi in logs also outputs `NEAR_TIES`.
    """
    recursion = Passes(plan, semiring, seams=seams)
    variables = {axis: at for at, axis in enumerate(plan.layout)}
    shape = [each.size for each in draws]
    chosen = {axis: Tensor(f"chosen {axis.name}", shape, integer=True)[draws] for axis in variables}

    def choose(block: Block, axis: Axis, weight: SemiringElement, time: sp.Expr) -> None:
        draw = Draw(KEY[()], variables[axis], time, *draws, axis)
        noise = None if semiring.best else -sp.log(-sp.log(draw))
        others = {other: entry for other, entry in chosen.items() if other != axis}
        given = tuple(other for other in axes_of(weight.value) if other != axis)
        if ties:
            _count_near_tie(block, semiring.choose(block, chosen[axis], weight.replace(others)))
        elif semiring.best and entries(given) <= _FEW_STATES:
            # A back pointer for every case takes the argmax off the chain of dependent steps.
            pointer = block.new("pointer", given, integer=True)
            semiring.choose(block, pointer, weight)
            block.set(chosen[axis], pointer.xreplace(others))
        else:
            semiring.choose(block, chosen[axis], weight.replace(others), noise)

    def each_step(sweep: ContractionSweep) -> None:
        block, step = sweep.block, sweep.step
        if step is plan.steady:
            recursion.mark(
                block, {f"{passes.SEAM_CHOICE} {axis.name}": chosen[axis] for axis in plan.carried}
            )
        for contraction in reversed(step.order.contractions):
            if contraction.summed is not None and contraction.summed not in step.prior:
                choose(block, contraction.summed, sweep.product(contraction.inputs), t + 1)
        for axis in plan.current:
            block.set(path_of(axis, draws)[(t, *draws)], chosen[axis])
        if step.continues:
            # The least lag comes last, and must be read before it is overwritten.
            for later, earlier in zip(plan.carried[::-1], plan.incoming[::-1], strict=True):
                block.set(chosen[later], chosen[earlier])

    recursion.forward(remember=True)
    if ties:
        recursion.body.set(NEAR_TIES[()], 0)
    final = recursion.marginals(recursion.body, recursion.message._replace(slack=sp.S.Zero))
    for at in reversed(range(len(plan.carried))):
        choose(recursion.body, plan.carried[at], final(plan.carried[at:]), sp.S.Zero)
    recursion.backward(each_step)
    outputs = [path_of(axis, draws) for axis in plan.current] + [NEAR_TIES] * ties
    return recursion.program("viterbi" if semiring.best else "paths", outputs, [] if semiring.best else [KEY])


def _count_near_tie(block: Block, score: sp.Expr) -> None:
    top = block.let("top", (), score, "max")
    is_near = less(top - _NEAR - _RELATIVELY_NEAR * sp.Abs(top, evaluate=False), score)
    rivals = block.let("rivals", (), where(is_near, 1, 0), "sum")
    block.set(NEAR_TIES[()], NEAR_TIES[()] + where(less(sp.S.One, rivals), 1, 0))


def sparse_tables(plan: Plan) -> dict[Tensor, np.ndarray]:
    """The tables that are nearly all zeros, each with a mask of its other entries."""
    lookups = [each for step in plan.steps for each in step.factors if isinstance(each, Lookup)]
    dense = set().union(*(each.tensors for each in lookups if each.support is None))
    masks = {each.probability.tensor: each.support.tensor.values != 0 for each in lookups if each.support}
    return {table: mask for table, mask in masks.items() if table not in dense and 0 < mask.mean() < _SPARSE}


def gradient(plan: Plan, semiring: Semiring, parameters: Sequence[Tensor], sparse: bool = False) -> Program:
    """The derivative of the log-likelihood in each entry of `parameters`, by Fisher's identity.

    Each step adds its posterior mean of the score. Parts that the parameters alone decide, such as a
    covariance's factors, collect their own gradients, and the chain rule goes on from those once, at the end.
    A parameter with rows is a `Tabulated` log-density, and its gradient is the posterior. With `sparse`, the
    gradient of each of `sparse_tables` is a vector for the nonzero entries alone.
    """
    masks = sparse_tables(plan) if sparse else {}
    outputs = {each: gradient_of(each) for each in parameters}
    outputs |= {each: Tensor(outputs[each].name, [masks[each].sum()]) for each in masks.keys() & outputs}

    def add_sparse(block: Block, adjoints: Adjoints, slot: int, table: Entry, whole: SemiringElement) -> None:
        out, name = outputs[table.tensor], table.tensor.name
        entry = Axis(f"entry of {name}", out.size)
        positions = enumerate(zip(table.index, np.nonzero(masks[table.tensor]), strict=True))
        places = {axis: constant(f"place {at} in {name}", each)[entry] for at, (axis, each) in positions}
        block.set(out[entry], out[entry] + semiring.share(adjoints.adjoint_at(slot, entry, places), whole))

    def add(block: Block, entry: Entry, amount: sp.Expr) -> None:
        if entry.tensor in tracked:
            gradient = gradient_of(entry.tensor)[entry.index]
            scope = tuple(index for index in entry.index if isinstance(index, Axis))
            if not set(axes_of(amount)) <= set(scope):
                amount = block.let("gradient", scope, amount, "sum")
            block.set(gradient, gradient + amount)
            reached.add(entry.tensor)

    def each_step(sweep: ContractionSweep) -> None:
        block = sweep.block
        total = semiring.total(block, (), semiring.times(recursion.remembered, backward))
        semiring.renormalise(block, backward, total)
        adjoints = Adjoints(sweep, backward)
        whole = adjoints.joint(())
        for slot, factor in enumerate(sweep.step.factors, MESSAGE + 1):
            if not set(parameters) & factor.tensors:
                continue
            if isinstance(factor, Lookup) and factor.tensors & masks.keys():
                add_sparse(block, adjoints, slot, factor.probability, whole)
                continue
            adjoint = adjoints.adjoint(slot)
            if isinstance(factor, Lookup):  # no division by the entry, which may be zero
                add(block, factor.probability, semiring.share(adjoint, whole))
                continue
            joint = semiring.times(adjoint, sweep.table(slot))
            posterior = block.let("posterior", factor.scope, semiring.share(joint, whole))
            for term in (term for term in factor.terms if isinstance(term.cases[0].distribution, Tabulated)):
                table, *index = term.cases[0].distribution.args[0].args
                if table in outputs:
                    block.set(outputs[table][tuple(index)], where(term.absent, 0, posterior), "sum")
            for term in (term for term in factor.terms if term in semiring.looped):
                add_scores(block, term, posterior, {each for each in parameters if not each.rows})
            rest = replace(factor, terms=tuple(term for term in factor.terms if term not in semiring.looped))
            for entry, score in rest.scores(block, semiring.ranked).items() if rest.terms else ():
                add(block, entry, chained(posterior, score))
        if sweep.step.continues:
            assign(block, backward.at(*plan.incoming), adjoints.adjoint(MESSAGE))

    recursion = Passes(plan, semiring)
    recursion.forward(remember=True)
    body, backward = recursion.body, recursion.ones()
    parts = body.fixed_parts
    tracked, reached = outputs | {part.tensor: gradient_of(part.tensor) for part in parts}, set[Tensor]()
    for tensor in (each for each in tracked.values() if not each.rows):
        body.set(tensor[tuple(Axis(f"axis {at}", size) for at, size in enumerate(tensor.shape))], 0)
    recursion.backward(each_step)
    for part, formula in reversed(parts.items()):
        for entry, inner in partials(formula).items() if part.tensor in reached else ():
            add(body, entry, chained(gradient_of(part.tensor)[part.index], inner))
    return recursion.program("gradient", list(outputs.values()))
