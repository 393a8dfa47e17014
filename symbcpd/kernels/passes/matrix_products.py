"""Chains that move one at a time, as a few products of matrices.

NumPy spends more on starting an operation than on a small one, so it is better off moving several at once.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.program import Entry, Let, Program, Scan, Statement, Tensor, lets
from symbcpd.kernels.ir.tensors import count_of
from symbcpd.kernels.passes.hoisting import Temporaries, tidy

_MOST_STATES = 32


class Move(NamedTuple):
    """A sum of `source` times `matrix`, in which some neighbouring axes of the source give way to others."""

    matrix: Entry
    """Over the axes that go, and then those that come."""
    source: Entry
    after: int
    """The number of entries along the source's later axes."""


def is_all_of(entry: Entry) -> bool:
    """Whether it runs through a whole tensor that has no rows."""
    sizes = tuple(getattr(index, "size", 0) for index in dict.fromkeys(entry.index))
    return sizes == entry.tensor.shape and not entry.tensor.rows


def _factors(let: Let, shared: Set[Tensor]) -> tuple[Entry, Entry] | None:
    """The table and the other tensor, if the statement fills its own with a sum of their products."""
    if not (let.op == "sum" and let.fills and isinstance(let.expr, Apply) and let.expr.op == "mul"):
        return None
    if not all(isinstance(each, Entry) and is_all_of(each) for each in let.expr.operands):
        return None
    table, other = sorted(let.expr.operands, key=lambda each: each.tensor not in shared)
    return (table, other) if table.tensor in shared and other.tensor not in shared else None


def as_move(let: Let, shared: Set[Tensor]) -> Move | None:
    if (factors := _factors(let, shared)) is None:
        return None
    matrix, source = factors
    gone, new = matrix.index[: len(let.reduced)], matrix.index[len(let.reduced) :]
    if set(gone) != set(let.reduced) or gone[0] not in source.index:
        return None
    start = source.index.index(gone[0])
    before, after = source.index[:start], source.index[start + len(gone) :]
    is_move = source.index == (*before, *gone, *after) and let.kept == (*before, *new, *after)
    return Move(matrix, source, count_of(after)) if is_move else None


def grouped(program: Program) -> Program:
    """For a plain program: each run of small moves as one, whose matrix is made in the prelude."""
    temporaries, shared, prelude = Temporaries(program), set(program.shared), list(program.prelude)
    readers: dict[Tensor, set[Let]] = {}
    for let in lets(program.body):
        for tensor in let.reads:
            readers.setdefault(tensor, set()).add(let)

    def joined(first: Let, second: Let) -> Let | None:
        one, other = _factors(first, shared), _factors(second, shared)
        if not (one and other) or other[1] != first.out or first.out.tensor in program.outputs:
            return None
        axes, gone = {*one[0].index, *other[0].index}, {*first.reduced, *second.reduced}
        is_apart = len(axes) == len(one[0].index) + len(other[0].index)
        if not is_apart or len(readers[first.out.tensor]) > 1 or count_of(gone) > _MOST_STATES:
            return None
        order = [axis for axis in dict.fromkeys((*one[1].index, *second.kept)) if axis in axes]
        matrix = temporaries.entry("moves", order, "real")
        prelude.append(Let(matrix, Apply("mul", one[0], other[0])))
        shared.add(matrix.tensor)
        return replace(second, expr=Apply("mul", matrix, one[1]), support=None)

    def block(body: Sequence[Statement], _: int) -> list[Statement]:
        result: list[Statement] = []
        for each in body:
            last = result[-1] if result else None
            both = joined(last, each) if isinstance(last, Let) and isinstance(each, Let) else None
            result[len(result) - bool(both) :] = [both or each]
        return result

    body = [each.map(block) if isinstance(each, Scan) else each for each in program.body]
    return tidy(program.rewritten(prelude=prelude, body=body))
