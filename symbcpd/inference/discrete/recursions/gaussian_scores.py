"""The score of a `looped` Gaussian, or of a mixture of them, in closed form.

With the precision K of the elements that are seen, and u = K (y - mean), the score is u in the mean and
(u u' - K) / 2 in the covariance. The chain rule goes on from there to the coefficients.
"""

from collections.abc import Set

import sympy as sp

from symbcpd.inference.core.adjoints import write_adjoints
from symbcpd.inference.core.factors import DensityTerm, chained, rewritten
from symbcpd.inference.core.loops import Loops, axes_of_vector, elimination
from symbcpd.inference.core.runtime import gradient_of
from symbcpd.inference.discrete.recursions.gaussians import (
    axes_read,
    factor_tensors,
    mirrored,
    mixed,
    of_components,
)
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Tensor, lets, missing, where
from symbcpd.kernels.ir.tensors import Missing, Scope
from symbcpd.symbolic.floats.operations import Held


def precision_of(weights: Tensor) -> Tensor:
    """The tensor for the inverses of the covariances that have these `factor_tensors`."""
    return Tensor(weights.name.replace("weights", "precision", 1), weights.shape)


def factorise(
    block: Block, covariance: sp.Expr, scope: Scope, size: int, present: sp.Basic = sp.true
) -> tuple[Entry, Entry]:
    """The d and L^-1 of L diag(d) L', by elimination on an identity. An absent element informs no other."""
    row, column = axes_of_vector(size)
    pivots = block.let("pivots", (*scope, row), 0)
    inverse = block.let("inverse", (*scope, row, column), where(equal(row, column), 1, 0))
    with elimination(block, mirrored(covariance, size), size, present) as (each, at, pivot, weights):
        each.set(pivots, where(equal(row, at), pivot, pivots))
        each.set(inverse, inverse - weights * each.let("line", (*scope, column), inverse.xreplace({row: at})))
    return pivots, inverse


def write_precision(block: Block, out: Entry, pivots: Entry, inverse: Entry, absent: sp.Basic) -> None:
    """From the results of `factorise`. Its rows and columns are 0 for `absent` elements."""
    row, column = inverse.index[-2:]
    inner = Axis("`pivot`", row.size)
    scaled = block.let("scaled", inverse.index, where(absent, 0, inverse / pivots))
    block.set(out, scaled.xreplace({row: inner, column: row}) * inverse.xreplace({row: inner}), "sum")


def add_scores(block: Block, term: DensityTerm, posterior: Entry, sources: Set[Tensor]) -> None:
    """Add the term's score, weighed by `posterior`, to the `gradient_of` each of `sources`."""
    whole, first = term.cases[0].distribution, len(block.statements)
    loops, (row, column) = Loops(block), axes_of_vector(whole.size or 1)
    outer, formula, part = loops.arguments(whole)
    own, is_full = (*axes_read(term.symbols, posterior.index), *outer), bool(whole.covariances)
    mean = block.let("mean", (*own, row), rewritten(part.args[0]))
    spread = block.let("spread", (*own, row, *[column] * is_full), rewritten(part.args[1]))
    weight = block.let("weight", own, rewritten(formula)) if outer else None
    statements = list(lets(block.statements[first:]))

    value = loops.rolled(term.elements, (row,))
    absent = sp.false if term.absent is sp.false else missing(value)
    offset = block.let("offset", mean.index, where(absent, 0, value - mean))
    share = block.let("share", own, posterior, "sum")
    scores = {}
    if weight is not None:  # No division by the weight, which may be zero.
        logs = block.let("component", own, of_components(block, term, posterior.index, outer, part, value))
        ratio = sp.exp(Held(logs - block.name(mixed(block, own, formula, logs))))
        is_seen = less(0, block.let("seen", (), where(absent, 0, 1), "sum"))
        scores[weight] = block.let("score", own, where(is_seen, chained(share, ratio), 0))
        share = block.let("share", own, chained(weight, scores[weight]))
    if is_full:
        read, _, weights = factor_tensors(whole, posterior.index)
        precision = _precision(block, precision_of(weights)[(*read, *outer, row, column)], part.args[1], term)
        pull = block.let("pull", mean.index, precision * offset.xreplace({row: column}), "sum")
        # As in the written-out density, a covariance is read from its lower triangle.
        counted = where(less(column, row), 1, where(equal(column, row), sp.S.Half, 0))
        in_spread = counted * (pull * pull.xreplace({row: column}) - precision)
    else:
        whitened = block.let("whitened", mean.index, offset / spread)
        pull, in_spread = whitened / spread, where(absent, 0, (whitened**2 - 1) / spread)
    scores |= {mean: chained(share, pull), spread: chained(share, in_spread)}
    for entry, score in scores.items():
        block.set(gradient_of(entry.tensor)[entry.index], score)
    write_adjoints(block, statements, sources, {each.tensor for each in scores})


def _precision(block: Block, complete: Entry, covariance: sp.Expr, term: DensityTerm) -> sp.Expr:
    """`complete`; but in a step that lacks some elements, the precision of the others."""
    if term.absent is sp.false:
        return complete
    *scope, row, _ = complete.index
    value = Loops(block).rolled(term.elements, (row,))
    gaps, found = block.let("gaps", (), Missing(value), "sum"), block.let("precision", complete.index, 0)
    with block.when(less(0, gaps) & less(gaps, row.size)) as rarely:
        factors = factorise(rarely, covariance, tuple(scope), row.size, ~missing(value))
        write_precision(rarely, found, *factors, missing(value))
    return where(equal(gaps, 0), complete, found)
