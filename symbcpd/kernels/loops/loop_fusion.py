"""Loop fusion: which plain statements share one pass over their axes (1.2x for 128 banded states).

A pass has a *leader*, whose loops it runs, and *followers*. A follower either computes one entry for each of
the leader's, or reduces all those entries to one number.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from symbcpd.kernels.ir.program import Let, Scan, Statement, When, While
from symbcpd.kernels.ir.tensors import Entry, Tensor, entries
from symbcpd.kernels.loops.memory import MemoryLayout

_LONGEST = 8  # statements in a pass


def in_passes(
    body: Sequence[Statement], layouts: Mapping[Tensor, MemoryLayout], can_lead: Callable[[Let], bool]
) -> Iterator[list[Let] | Scan | When | While]:
    """The statements in an equivalent order, with the `Let`s in lists that each share one loop nest."""
    current: list[Let] = []
    for statement in body:
        if current and isinstance(statement, Let):
            clashes = [pair for each in current for pair in _clashes(each, statement, layouts)]
            # In one pass, each place must be finished with before the next is touched.
            is_in_step = all(_are_in_step(one, other, current[0]) for one, other in clashes)
            if is_in_step and len(current) < _LONGEST and _can_follow(statement, current[0]):
                current.append(statement)
                continue
            if not clashes and not statement.kept:
                yield [statement]
                continue
        if current:
            yield current
        current = [statement] if isinstance(statement, Let) and can_lead(statement) else []
        if not current:
            yield [statement] if isinstance(statement, Let) else statement
    if current:
        yield current


def reads_other_entries(let: Let) -> bool:
    """Whether one tile could read what another has already overwritten."""
    out = let.out
    same_row = (each for each in entries(let.expr) if not (each.tensor.rows and each.shift))
    return any(each.tensor == out.tensor and each != out for each in same_row)


def _can_follow(let: Let, leader: Let) -> bool:
    fits = not let.kept and set(let.reduced) == set(leader.kept) if let.reduced else let.kept == leader.kept
    return fits and not reads_other_entries(let)


def _are_in_step(one: Entry, other: Entry, leader: Let) -> bool:
    """Whether two entries of one buffer are the same place, and a new one at each step of the pass."""
    is_same = one.args[1:] == other.args[1:] and one.tensor.shape == other.tensor.shape
    return is_same and one.index == leader.kept


def _clashes(first: Let, second: Let, layouts: Mapping[Tensor, MemoryLayout]) -> Iterator[tuple[Entry, ...]]:
    """The pairs of entries in the same memory, of which one statement writes one and the other uses one."""
    for writer, user in ((first, second), (second, first)):
        home, used = layouts[writer.out.tensor].buffer, (*entries(user.out), *entries(user.expr))
        yield from ((writer.out, entry) for entry in used if layouts[entry.tensor].buffer is home)
