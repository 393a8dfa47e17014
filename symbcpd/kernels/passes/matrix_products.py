"""Tensor contractions as matrix products, for NumPy.

In a factorial model each chain's transition contracts one axis of the joint state. NumPy spends more on
starting a product than on a small one, so neighbouring transitions are merged into their Kronecker product
(3.0x for 8 binary chains).
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.program import Entry, Let, Program, Scan, Statement, Tensor, lets
from symbcpd.kernels.ir.tensors import count_of
from symbcpd.kernels.passes.hoisting import Temporaries, prune_and_hoist

_MAX_STATES = 32  # of a Kronecker product


class MatrixProduct(NamedTuple):
    """out[a, j, b] = the sum over i of matrix[i, j] * operand[a, i, b]. Each letter may be several axes."""

    matrix: Entry
    operand: Entry
    trailing: int
    """The number of values that b takes."""


def _factors(let: Let, shared: Set[Tensor]) -> tuple[Entry, Entry] | None:
    """(matrix, operand), if the statement sums the product of a whole shared tensor and another whole one."""
    if not (let.op == "sum" and let.fills and isinstance(let.expr, Apply) and let.expr.op == "mul"):
        return None
    whole = [each for each in let.expr.operands if isinstance(each, Entry) and each.is_whole]
    by_sharing = {each.tensor in shared: each for each in whole}
    return (by_sharing[True], by_sharing[False]) if len(by_sharing) == 2 else None


def as_matrix_product(let: Let, shared: Set[Tensor]) -> MatrixProduct | None:
    if (factors := _factors(let, shared)) is None:
        return None
    matrix, operand = factors
    summed, new = matrix.index[: len(let.reduced)], matrix.index[len(let.reduced) :]
    if set(summed) != set(let.reduced) or summed[0] not in operand.index:
        return None
    start = operand.index.index(summed[0])
    before, after = operand.index[:start], operand.index[start + len(summed) :]
    fits = operand.index == (*before, *summed, *after) and let.kept == (*before, *new, *after)
    return MatrixProduct(matrix, operand, count_of(after)) if fits else None


def merge_products(program: Program) -> Program:
    """Make each run of small products in a plain program one product, whose matrix the prelude computes."""
    temporaries, shared, prelude = Temporaries(program), set(program.shared), list(program.prelude)
    statements = set(lets(program.body))

    def merged(first: Let, second: Let) -> Let | None:
        one, other = _factors(first, shared), _factors(second, shared)
        if not (one and other) or other[1] != first.out or first.out.tensor in program.outputs:
            return None
        axes = {*one[0].index, *other[0].index}
        if (
            len(axes) < len(one[0].index) + len(other[0].index)
            or count_of({*first.reduced, *second.reduced}) > _MAX_STATES
            or sum(first.out.tensor in each.reads for each in statements) > 1
        ):
            return None
        order = [axis for axis in dict.fromkeys((*one[1].index, *second.kept)) if axis in axes]
        matrix = temporaries.entry("kronecker", order, "real")
        prelude.append(Let(matrix, Apply("mul", one[0], other[0])))
        shared.add(matrix.tensor)
        return replace(second, expr=Apply("mul", matrix, one[1]), support=None)

    def block(body: Sequence[Statement], _: int) -> list[Statement]:
        result = list(body[:1])
        for each in body[1:]:
            if isinstance(last := result[-1], Let) and isinstance(each, Let) and (both := merged(last, each)):
                result[-1] = both
            else:
                result.append(each)
        return result

    body = [each.map(block) if isinstance(each, Scan) else each for each in program.body]
    return prune_and_hoist(program.rewritten(prelude=prelude, body=body))
