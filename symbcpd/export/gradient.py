"""The exported `gradient`: a recursion's in its coefficients, then the chain rule through `prepare`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.export.library import Argument, Column, Example, ExportLibrary, Output
from symbcpd.inference.core.adjoints import write_adjoints
from symbcpd.inference.core.runtime import LOGLIK, gradient_of
from symbcpd.inference.kalman.rounding import SHRINKAGE
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal
from symbcpd.kernels.ir.program import (
    Axis,
    Let,
    Statement,
    Tensor,
    While,
    map_lets,
    mentioned,
    where,
    written,
)
from symbcpd.kernels.ir.tensors import axes_over, whole
from symbcpd.kernels.runners import prepare
from symbcpd.network.stationary import Chain

_DOUBLINGS = 64


class StationaryStart(NamedTuple):
    """What `prepare` wrote for the stationary distribution `law` of a chain."""

    chain: Chain
    tables: Sequence[Tensor]
    step: Tensor
    """The transition matrix between windows."""
    law: Tensor
    marginals: list[list[Let]]
    """For each first step of each node, the statements that take its table from `law`."""


class ChainRule(NamedTuple):
    """Statements that go on from the gradient in the coefficients, and those for `prepare` that they need."""

    statements: list[Statement]
    kept: list[Let]


def chain_rule(
    body: Sequence[Statement],
    arguments: Sequence[Argument],
    starts: Iterable[StationaryStart],
    gradients: Collection[Tensor],
) -> ChainRule:
    """The reverse of `prepare`'s `body`, from these `gradients` to that in each argument."""
    block, sources, reached = Block(), {each.tensor for each in arguments}, {*gradients}
    for each in arguments:
        block.set(whole(gradient_of(each.tensor)), 0)
    for start in starts:
        _through_start(block, start, gradients)
        reached |= set(map(gradient_of, start.tables))
    # Each entry of a coefficient is one formula in the arguments, so the statements may go in any order.
    for let in (each for each in body if isinstance(each, Let) and each.reads & sources):
        if gradient_of(let.out.tensor) in reached:
            write_adjoints(block, [let.with_expr(let.expr.xreplace({let.out: 0}))], sources, {let.out.tensor})
    fixed = {*gradients, *map(gradient_of, sources)}
    own = written(block.statements) - fixed
    read = sorted((x for x in mentioned(block.statements) - own - fixed if not x.content), key=str)
    names = {each: Tensor(f"kept {each.name}", each.shape) for each in read}
    names |= {each: Tensor(f"chain {each.name}", each.shape) for each in own}
    renamed = map_lets(block.statements, lambda x: [Let(x.out.xreplace(names), x.expr.xreplace(names), x.op)])
    return ChainRule(renamed, [Let(whole(names[each]), whole(each)) for each in read])


def _through_start(block: Block, start: StationaryStart, gradients: Collection[Tensor]) -> None:
    """Where p M = p, a gradient g in p gives the gradient p' h in M, for h = sum over k of M^k (g - p g).

    The sum is taken by doubling, in the lazy chain (M + I) / 2, whose own sum is 2 h.
    """
    law, chain = start.law, start.chain
    i, j, k = (Axis(name, law.size) for name in "ijk")
    block.set(gradient_of(law)[j], 0)
    for statements in (each for each in start.marginals if gradient_of(each[-1].out.tensor) in gradients):
        write_adjoints(block, statements, {law}, {statements[-1].out.tensor})
    total = block.let("series", (j,), gradient_of(law)[j] / 2).tensor
    power = block.let("lazy", (i, j), (start.step[i, j] + where(equal(i, j), 1, 0)) / 2).tensor
    again = block.sibling()
    again.set(total[j], total[j] - again.let("mean", (), law[k] * total[k], "sum"))
    again.set(total[i], total[i] + again.let("further", (i,), power[i, k] * total[k], "sum"))
    square = again.let("squared", (i, j), power[i, k] * power[k, j], "sum")
    again.set(power[i, j], square / again.let("row", (i,), square, "sum"))
    block.statements.append(While(sp.true, again.statements, _DOUBLINGS))
    # Where the rows' sums change, the library's stationary distribution keeps its own.
    block.set(total[j], total[j] - block.let("mean", (), law[k] * total[k], "sum"))

    shape = chain.stationary.shape
    axes = axes_over([*shape, *shape[: len(chain.group)]])
    before, after = (
        sum(axis * prod(shape[at + 1 :]) for at, axis in enumerate(window))
        for window in (axes[: len(shape)], axes[len(chain.group) :])
    )
    entries = [
        table[tuple(axes[at] for at in own)] for table, own in zip(start.tables, chain.axes, strict=True)
    ]
    for at, entry in enumerate(entries):
        others = sp.Mul(*entries[:at], *entries[at + 1 :])
        block.set(gradient_of(entry.tensor)[entry.index], law[before] * total[after] * others, "sum")


def with_gradient(library: ExportLibrary, rule: ChainRule) -> ExportLibrary:
    """The library, with its attempts at the gradient in the coefficients carried on to the arguments."""
    given = [each for each in library.columns if each.is_loglik]
    sources: list[Argument | Column] = [*library.coefficients.arguments, *given]
    derivatives = [Output(each.label, gradient_of(each.tensor), "the derivative in it") for each in sources]
    attempts = [
        replace(
            program,
            name=program.name if " " in program.name else f"{program.name} factored",
            parameters=[*program.parameters, *(each.out.tensor for each in rule.kept)],
            body=[*program.body, *rule.statements],
            outputs=[
                LOGLIK,
                *(each.tensor for each in derivatives),
                *[SHRINKAGE] * bool(library.gradient_check),
            ],
        )
        for program in library.gradient
    ]
    library = replace(library, gradient=attempts, derivatives=derivatives)
    return replace(library, example=_with_expected_gradient(library))


def _with_expected_gradient(library: ExportLibrary) -> Example:
    """The self-test, with the gradient that the library's NumPy backend gets from the same programs."""
    example, (arguments, constants, program, *_) = library.example, library.coefficients
    values: Mapping = {each.tensor.name: each.trial for each in arguments}
    values = {**values, **{tensor.name: each for tensor, each in constants.items()}}
    prepared = prepare(program, "numpy").bind(values)({}, [1])
    data = {each.tensor.name: example.data[each.label] for each in library.columns}
    for attempt in library.gradient:
        run = prepare(attempt, "numpy").bind({x.name: prepared[x.name][0] for x in attempt.parameters})
        found = run({each.name: data[each.name] for each in attempt.inputs})
        if np.isfinite(loglik := found[LOGLIK.name].item()):
            break
    parts = (
        (x.label, found[x.tensor.name] if x.tensor.rows else found[x.tensor.name][0])
        for x in library.derivatives
    )
    outputs = {label: np.asarray(each) for label, each in parts if np.isfinite(each).all()}
    return example._replace(
        logliks={**example.logliks, "gradient": loglik}, outputs={**example.outputs, "gradient": outputs}
    )
