"""Fewer passes over memory: a temporary that is used once is not stored, and a copy is not made."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial

import sympy as sp

from symbcpd.kernels.ir.primitives import substitute
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, mentioned, read_before_written, written
from symbcpd.kernels.ir.tensors import Tensor, axes_of, entries

_SMALLEST = 4  # anything smaller stays in registers


def fuse(program: Program) -> Program:
    """For a plain program."""

    def block(live: Set[Tensor], body: Sequence[Statement], start: int = 0) -> list[Statement]:
        return _drop_copies(_inline(body, live), live)

    body: list[Statement] = []
    for at, statement in enumerate(program.body):
        if isinstance(statement, Scan):
            live = read_before_written(program.body[at:]) | set(program.outputs)
            statement = statement.map(partial(block, live))
        body.append(statement)
    return program.rewritten(body=block(set(program.outputs), body))


def positions(body: Sequence[Statement]) -> dict[Tensor, list[int]]:
    """The statements in which each tensor occurs."""
    found = defaultdict(list)
    for at, statement in enumerate(body):
        for tensor in mentioned([statement]):
            found[tensor].append(at)
    return found


def is_temporary(statement: Statement, live: Set[Tensor]) -> bool:
    """Whether the statement gives a fresh value to a tensor that does not outlive its block."""
    if not isinstance(statement, Let):
        return False
    return (
        statement.fills and statement.out.tensor not in live and statement.out.tensor not in statement.reads
    )


def _inline(body: Sequence[Statement], live: Set[Tensor]) -> list[Statement]:
    statements, uses, kept = list(body), positions(body), []
    for at, maker in enumerate(statements):
        if isinstance(maker, Let) and is_temporary(maker, live) and maker.out.tensor.size >= _SMALLEST:
            first, *later = uses[maker.out.tensor]
            movable = first == at and len(later) == 1 and not maker.reads & written(statements[at : later[0]])
            if movable and (merged := _merged(maker, statements[later[0]])):
                statements[later[0]] = merged
                continue
        kept.append(maker)
    return kept


def _merged(maker: Let, user: Statement) -> Let | None:
    """`user` with `maker`'s formula in place of its entry, if each entry is still computed only once."""
    tensor = maker.out.tensor
    if not isinstance(user, Let) or user.out.has(tensor) or user.support is not None:
        return None
    entry, *others = (each for each in entries(user.expr) if each.tensor == tensor)
    if others or maker.reduced or axes_of(maker.expr) != axes_of(maker.out):
        return None
    if set(entry.index) != {*user.kept, *user.reduced} or len(set(entry.index)) < len(entry.index):
        return None
    formula = substitute(maker.expr, dict(zip(maker.kept, entry.index, strict=True)))
    return replace(user, expr=substitute(user.expr, {entry: formula}))


def _drop_copies(body: Sequence[Statement], live: Set[Tensor]) -> list[Statement]:
    """Where a temporary ends as a copy in another tensor, make it there in the first place."""
    statements = list(body)
    for at in reversed(range(len(statements))):
        copy = statements[at]
        if not (isinstance(copy, Let) and copy.fills and getattr(copy.expr, "index", None) == copy.kept):
            continue
        source, target = copy.expr.tensor, copy.out.tensor
        uses = positions(statements)
        made, last = uses[source][0], uses[source][-1]
        if (
            (source.shape, source.integer) == (target.shape, target.integer)
            and source in written(statements[made : made + 1])
            and is_temporary(statements[made], live)
            and not any(made < use < at for use in uses[target])
            and not {source, target} & written(statements[at + 1 : last + 1])
        ):
            del statements[at]
            statements[made:last] = _renamed(statements[made:last], source, target)
    return statements


def _renamed(body: Sequence[Statement], old: Tensor, new: Tensor) -> list[Statement]:
    def change(plain: sp.Basic) -> sp.Basic:
        return substitute(plain, {old: new})

    result: list[Statement] = []
    for each in body:
        if isinstance(each, Let):
            result.append(replace(each, out=change(each.out), expr=change(each.expr)))
        elif isinstance(each, Scan):
            result.append(each.map(lambda rows, _: _renamed(rows, old, new)))
        else:
            result.append(replace(each, condition=change(each.condition), body=_renamed(each.body, old, new)))
    return result


def lodgings(program: Program, smallest: int) -> dict[Tensor, Tensor]:
    """For each temporary of `smallest` entries or more, whose memory it can share, and so stay in cache."""
    scans = [statement for statement in program.body if isinstance(statement, Scan)]
    blocks = [program.body, *(part.body for scan in scans for part in scan.parts)]
    homes = Counter(tensor for body in blocks for tensor in mentioned(_outside_scans(body)))
    hosts: dict[Tensor, Tensor] = {}
    # What the top of the body makes may be needed after a scan, so scans share only with each other.
    for group in (blocks[:1], blocks[1:]):
        known: list[Tensor] = []
        for body in group:
            uses, busy_until = positions(body), dict.fromkeys(known, -1)
            for at, statement in enumerate(body):
                if not (isinstance(statement, Let) and is_temporary(statement, set(program.outputs))):
                    continue
                tensor = statement.out.tensor
                if tensor.size < smallest or homes[tensor] > 1 or uses[tensor][0] < at:
                    continue
                alike = (
                    each for each in busy_until if (each.size, each.integer) == (tensor.size, tensor.integer)
                )
                hosts[tensor] = next((each for each in alike if busy_until[each] < at), tensor)
                busy_until[hosts[tensor]] = uses[tensor][-1]
            known = list(busy_until)
    return hosts


def _outside_scans(body: Sequence[Statement]) -> list[Statement]:
    return [statement for statement in body if not isinstance(statement, Scan)]
