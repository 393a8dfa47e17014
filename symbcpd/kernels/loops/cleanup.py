"""Passes over the loop form before C is printed: loop collapsing and fusion, copy propagation, dead code."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from symbcpd.kernels.ir.primitives import LIBRARY
from symbcpd.kernels.loops import form
from symbcpd.kernels.loops.form import Buffer, Compute, For, If, Instruction, Load, Number, Operand, Store

_ZERO = Number("integer", 0)
_SHORT = 2  # rounds
_OPERAND_FIELDS = ("value", "base", "start", "stop", "condition")  # of all instructions but `Compute`


def operands_of(instruction: Instruction) -> tuple[Operand, ...]:
    if isinstance(instruction, Compute):
        return instruction.operands
    if isinstance(instruction, Load):
        return (instruction.base,) if instruction.base else ()
    return tuple(each for name in _OPERAND_FIELDS if (each := getattr(instruction, name, None)))


def walk(body: Sequence[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, For | If):
            yield from walk(instruction.body)


def pruned(body: list[Instruction], outputs: set[Buffer]) -> tuple[list[Instruction], set[Buffer]]:
    """The instructions that the outputs need, and the buffers that they touch. Compilers warn of the rest."""
    needed = _needed_by(body, outputs)

    def kept(block: Sequence[Instruction]) -> list[Instruction]:
        result: list[Instruction] = []
        for each in block:
            if isinstance(each, For | If):
                inner = kept(each.body)
                if not all(isinstance(step, form.Break | Load | Compute) for step in inner):
                    result.append(replace(each, body=inner))
            elif isinstance(each, form.Break) or _written_by(each) in needed:
                result.append(each)
        return result

    return kept(body), {each for each in needed if isinstance(each, Buffer)}


def _written_by(instruction: Load | Compute | Store) -> Operand | Buffer:
    return instruction.buffer if isinstance(instruction, Store) else instruction.result


def _needed_by(body: list[Instruction], outputs: set[Buffer]) -> set[Any]:
    """The values and buffers on which the outputs depend, through data or through loops and branches."""
    sources: defaultdict[Any, list[Any]] = defaultdict(list)

    def visit(block: Sequence[Instruction], around: Any) -> None:
        for each in block:
            if isinstance(each, For | If):
                sources[place := object()] += [around, *operands_of(each)]
                visit(each.body, place)
            elif isinstance(each, form.Break):
                sources[around].append(each.condition)
            else:
                also = each.buffer if isinstance(each, Load) else around if isinstance(each, Store) else None
                sources[_written_by(each)] += [also, *operands_of(each)]

    visit(body, None)
    needed: set[Any] = set()
    pending = list(outputs)
    while pending:
        if (each := pending.pop()) not in needed:
            needed.add(each)
            pending += sources.get(each, ())
    return needed


def merged(body: Sequence[Instruction], kept: set[Buffer]) -> list[Instruction]:
    """Collapse nested loops that run straight through memory, and fuse neighbouring loops of one length.

    A table over many chains would else be a deep nest of short loops, which compilers take minutes to unroll.
    For 8 binary chains this takes 40% off the source.
    """
    result: list[Instruction] = []
    for instruction in body:
        if isinstance(instruction, For | If):
            instruction = replace(instruction, body=merged(instruction.body, kept))
        if isinstance(instruction, For):
            instruction = _joined(instruction)
            if result and isinstance(last := result[-1], For) and _are_in_step(last, instruction, kept):
                more = substituted(instruction.body, {instruction.counter: last.counter})
                result[-1] = replace(last, body=[*last.body, *more])
                continue
        result.append(instruction)
    return result


def _are_in_step(first: For, second: For, kept: set[Buffer]) -> bool:
    """Whether two loops can be fused: what either writes is touched only at the counter (1.15x, Kalman)."""
    if not 0 < rounds_of(first) == rounds_of(second):
        return False
    steps = [(loop.counter, each) for loop in (first, second) for each in loop.body]
    has_call = any(getattr(each, "op", "") in LIBRARY for _, each in steps)  # which would prevent vectors
    if (has_call and rounds_of(first) > _SHORT) or any(
        isinstance(each, For | If | form.Break) for _, each in steps
    ):
        return False
    stored = {each.buffer for _, each in steps if isinstance(each, Store)}
    early, late = ({x.buffer for x in loop.body if isinstance(x, Load | Store)} for loop in (first, second))
    if rounds_of(first) <= _SHORT and not early & late & stored - kept:  # Apart, they take fewer lines.
        return False
    accesses = ((counter, each) for counter, each in steps if isinstance(each, Load | Store))
    return all((each.base, each.offset) == (at, 0) for at, each in accesses if each.buffer in stored)


def without_copies(body: Sequence[Instruction], kept: set[Buffer]) -> list[Instruction]:
    """Read a parameter in place of a table that only copies it, and accumulate a total in its destination.

    The `kept` buffers stay. 1.2x for 64 states, and 4% to 9% less source.
    """
    homes: dict[Buffer, Buffer] = {}
    stores = Counter(each.buffer for each in walk(body) if isinstance(each, Store))

    def visit(block: Sequence[Instruction]) -> None:
        for at, each in enumerate(block):
            match each:
                case For(body=[Load() as load, Store() as store]):
                    if (
                        _is_whole_copy(each, load, store)
                        and stores[store.buffer] == 1
                        and store.buffer not in kept
                    ):
                        homes[store.buffer] = load.buffer
                case For() | If():
                    visit(each.body)
                case Store(value, _, Buffer(role="local", size=1) as home) if at > 1:
                    loop, total = block[at - 2 : at]
                    if isinstance(total, Load) and total.result is value and total.buffer.role == "register":
                        used = {getattr(inner, "buffer", None) for inner in walk([loop])}
                        if isinstance(loop, For) and total.buffer in used and home not in used:
                            homes[total.buffer] = home

    def moved(block: Sequence[Instruction]) -> Iterator[Instruction]:
        for each in block:
            if isinstance(each, For | If):
                yield replace(each, body=list(moved(each.body)))
            elif not (isinstance(each, Load | Store) and each.buffer in homes):
                yield each
            elif isinstance(each, Load) or each.buffer.role == "register":
                yield replace(each, buffer=homes[each.buffer])

    visit(body)
    return list(moved(body))


def _is_whole_copy(loop: For, load: Load, store: Store) -> bool:
    return (
        (load.buffer.role, store.buffer.role) == ("parameter", "table")
        and store.value is load.result
        and (load.base, load.offset) == (store.base, store.offset) == (loop.counter, 0)
        and rounds_of(loop) == store.buffer.size
    )


def _joined(outer: For) -> For:
    """One loop in place of `outer` and the loop within it, if each address advances as if they were one."""
    *before, inner = outer.body or [outer]
    if inner is outer or not isinstance(inner, For) or not all(map(_is_linear, before)):
        return outer
    count, run = rounds_of(outer), rounds_of(inner)
    if not (count and run) or any(isinstance(each, form.Break) for each in inner.body):
        return outer
    # How much each index grows with the outer counter, beyond what a whole inner loop adds to it.
    excess: dict[Operand, float] = {outer.counter: 1, inner.counter: -run}
    for each in walk([*before, *inner.body]):
        if isinstance(each, Compute) and _is_linear(each):
            (a, b), (x, y) = each.operands, (excess.get(operand, 0) for operand in each.operands)
            factor = a.value if isinstance(a, Number) else b.value if isinstance(b, Number) else 1
            excess[each.result] = (x + y) * (factor if each.op == "mul" else 1)
        elif any(excess.get(operand) for operand in operands_of(each)):
            return outer
    counter = form.Value("integer")
    body = substituted([*before, *inner.body], {outer.counter: _ZERO, inner.counter: counter})
    return For(counter, _ZERO, Number("integer", count * run), False, body)


def rounds_of(loop: For) -> int:
    """The number of rounds if it counts up from 0 to a constant, and else 0."""
    is_plain = loop.start == _ZERO and not loop.reverse
    return int(loop.stop.value) if is_plain and isinstance(loop.stop, Number) else 0


def _is_linear(instruction: Instruction) -> bool:
    """Whether it is index arithmetic: an integer sum, or a product with a constant."""
    if not isinstance(instruction, Compute) or instruction.result.kind != "integer":
        return False
    by_constant = instruction.op == "mul" and any(isinstance(each, Number) for each in instruction.operands)
    return by_constant or instruction.op == "add"


def substituted(body: Sequence[Instruction], changes: dict[Operand | None, Any]) -> list[Instruction]:
    """With the operands changed, and sums and products with 0 left out."""
    result: list[Instruction] = []
    for each in body:
        if isinstance(each, Compute):
            each = replace(each, operands=tuple(changes.get(operand, operand) for operand in each.operands))
            if _is_linear(each) and _ZERO in each.operands:
                changes[each.result] = _ZERO if each.op == "mul" else each.operands[each.operands[0] == _ZERO]
                continue
        else:
            known = {name: getattr(each, name, None) for name in _OPERAND_FIELDS}
            each = replace(each, **{name: changes[old] for name, old in known.items() if old in changes})
        if isinstance(each, For | If):
            each = replace(each, body=substituted(each.body, changes))
        result.append(each)
    return result
