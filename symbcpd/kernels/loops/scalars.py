"""Passes over the loop form before C is printed, which simplify indices and keep scalars out of memory."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import pairwise
from typing import Any

from symbcpd.kernels.loops.cleanup import operands_of, rounds_of, substituted, walk
from symbcpd.kernels.loops.form import (
    Break,
    Buffer,
    Compute,
    For,
    If,
    Instruction,
    Load,
    Number,
    Operand,
    Store,
    Value,
)

Bounds = tuple[float, float]
_ANY = -math.inf, math.inf


def _integer(value: float) -> Number:
    return Number("integer", int(value))


def with_counters(body: Sequence[Instruction]) -> list[Instruction]:
    """Turn each `While` that counts from 0 to its limit into a plain loop, whose counter needs no clamp."""
    result: list[Instruction] = []
    for each in body:
        if isinstance(each, For | If):
            each = replace(each, body=with_counters(each.body))
        if isinstance(each, For) and result and (loop := _counted(result[-1], each)):
            result[-1] = loop
        else:
            result.append(each)
    return result


def _counted(start: Instruction, loop: For) -> For | None:
    match start, loop.body:
        case (
            Store(Number("integer", 0), _, counter, None),
            [
                Load(count, source),
                Compute(_, "lt", (tested, limit)),
                Compute(op="not"),
                Break(),
                *inner,
                Compute(more, "add", terms),
                Store(stored, _, target),
            ],
        ) if (
            source is counter is target
            and tested is count
            and limit == loop.stop
            and stored is more
            and _integer(1) in terms
        ):
            if not any(isinstance(each, Store) and each.buffer is counter for each in walk(inner)):
                own = Value("integer", name=counter.name.rstrip("0123456789"))
                loads = [x.result for x in walk(inner) if isinstance(x, Load) and x.buffer is counter]
                return replace(
                    loop, counter=own, body=substituted(inner, dict.fromkeys([count, *loads], own))
                )
    return None


def simplified(body: Sequence[Instruction], bounds: Mapping[Operand, Bounds]) -> list[Instruction]:
    """Range analysis: drop the clamps, tests and branches that the `bounds` of integers decide.

    A loop whose body tests its counter against a constant is first split there (index-set splitting).
    """
    return list(_Ranges(dict(bounds)).block(body))


class _Ranges:
    def __init__(self, bounds: dict[Operand, Bounds]) -> None:
        self._bounds = bounds
        self._changes: dict[Any, Operand] = {}
        self._origins: dict[Operand, Compute] = {}

    def of(self, operand: Operand) -> Bounds:
        return (operand.value,) * 2 if isinstance(operand, Number) else self._bounds.get(operand, _ANY)

    def block(self, body: Sequence[Instruction]) -> Iterator[Instruction]:
        for each in body:
            if isinstance(each, For):
                yield from self._loop(each)
            elif isinstance(each, If):
                if isinstance(condition := self._changes.get(each.condition, each.condition), Number):
                    yield from self.block(each.body) if condition.value else ()
                else:
                    yield If(condition, each.rare, list(self.block(each.body)))
            elif isinstance(each, Compute):
                each = replace(each, operands=tuple(self._changes.get(x, x) for x in each.operands))
                yield from self._computed(each)
            elif not (
                isinstance(each, Break) and self._changes.get(each.condition) == Number("truth", False)
            ):
                (each,) = substituted([each], self._changes)
                if isinstance(each, Load):  # A split loop repeats its instructions, so each gets a new value.
                    self._changes[each.result] = result = replace(each.result)
                    each = replace(each, result=result)
                yield each

    def _loop(self, loop: For) -> Iterator[Instruction]:
        start, stop = (self._changes.get(each, each) for each in (loop.start, loop.stop))
        tests = (x.operands for x in walk(loop.body) if isinstance(x, Compute) and x.op == "lt")
        cuts = {
            b.value
            for a, b in tests
            if a is loop.counter and isinstance(b, Number) and 0 < b.value < rounds_of(loop)
        }
        ends = [start, *map(_integer, sorted(cuts)), stop]
        for first, last in pairwise(ends):
            self._changes[loop.counter] = counter = replace(loop.counter)
            self._bounds[counter] = self.of(first)[0], self.of(last)[1] - 1
            yield For(counter, first, last, loop.reverse, list(self.block(loop.body)))

    def _computed(self, compute: Compute) -> Iterator[Compute]:
        if (known := self._decided(compute)) is not None:
            self._changes[compute.result] = known
            return
        self._changes[compute.result] = result = replace(compute.result)
        compute = replace(compute, result=result)
        if (
            compute.op == "real"
            and (choice := self._origins.get(compute.operands[0]))
            and choice.op == "where"
        ):
            condition, *sides = choice.operands
            reals = [Number("real", float(each.value)) for each in sides if isinstance(each, Number)]
            if len(reals) == len(sides):
                compute = Compute(result, "where", (condition, *reals))
        self._origins[result] = compute
        if result.kind == "integer" and compute.op in ("add", "sub", "min", "max"):
            (a, b), (c, d) = map(self.of, compute.operands)
            found = {
                "add": (a + c, b + d),
                "sub": (a - d, b - c),
                "min": (min(a, c), min(b, d)),
                "max": (max(a, c), max(b, d)),
            }
            self._bounds[result] = found[compute.op]
        yield compute

    def _decided(self, compute: Compute) -> Operand | None:
        op, (first, *others) = compute.op, compute.operands
        if op == "not" and isinstance(first, Number):
            return Number("truth", not first.value)
        if op == "real" and isinstance(first, Number):
            return Number("real", float(first.value))
        if op == "eq" and first.kind == "integer" and first is others[0]:
            return Number("truth", True)
        if op == "where" and isinstance(first, Number):
            return others[not first.value]
        if op in ("and", "or") and (
            known := next((x for x in compute.operands if isinstance(x, Number)), None)
        ):
            return known if bool(known.value) == (op == "or") else compute.operands[known is first]
        if first.kind != "integer" or len(others) != 1:
            return None
        (a, b), (c, d) = map(self.of, compute.operands)
        if op in ("add", "sub") and c == d == 0:
            return first
        if op == "clamp" and a >= 0 and b <= c:
            return first
        if op == "min" and (b <= c or d <= a):
            return compute.operands[b > c]
        if op in ("lt", "le") and (b < c or d < a or (d == a if op == "lt" else b == c)):
            return Number("truth", b < c if op == "lt" else b <= c)
        return Number("truth", False) if op == "eq" and (b < c or d < a) else None


def promoted(body: Sequence[Instruction], kept: Set[Buffer]) -> list[Instruction]:
    """Scalar replacement: drop a buffer whose every read follows the write of that place in one block.

    A value takes the name of the buffer that held it. A store that is overwritten unread is dropped too.
    """
    accesses = Counter(each.buffer for each in walk(body) if isinstance(each, Load | Store))

    def block(instructions: Sequence[Instruction]) -> list[Instruction]:
        latest: dict[Buffer, Store] = {}
        served: dict[Buffer, int] = Counter()
        forwarded: dict[Any, tuple[Buffer, Operand]] = {}
        unread: dict[Buffer, int] = {}
        dead = set[int]()
        for at, each in enumerate(instructions):
            if isinstance(each, Store):
                if each.buffer in unread and _is_same_place(each, latest[each.buffer]):
                    dead.add(unread[each.buffer])
                latest[each.buffer], unread[each.buffer] = each, at
                served[each.buffer] += 1
                continue
            inner = [x for x in walk([each]) if isinstance(x, Load | Store)]
            for access in inner:
                unread.pop(access.buffer, None)
                if isinstance(access, Store):
                    latest.pop(access.buffer, None)
            for load in (x for x in inner if isinstance(x, Load) and x.buffer in latest):
                if _is_same_place(load, latest[load.buffer]):
                    forwarded[load.result] = load.buffer, latest[load.buffer].value
                    served[load.buffer] += 1
        gone = {
            x
            for x, count in served.items()
            if count == accesses[x] and x.role in ("local", "table") and x not in kept
        }
        changes: dict[Any, Any] = {}
        for result, (buffer, value) in forwarded.items():
            if buffer in gone:
                changes[result] = value = changes.get(value, value)
                if isinstance(value, Value) and not value.name:
                    value.name = buffer.name
        rest = [
            x
            for at, x in enumerate(instructions)
            if at not in dead and not (isinstance(x, Store) and x.buffer in gone)
        ]
        return [
            replace(x, body=block(x.body)) if isinstance(x, For | If) else x
            for x in substituted(rest, changes)
        ]

    return block(body)


def _is_same_place(first: Load | Store, second: Store) -> bool:
    return (first.base, first.offset) == (second.base, second.offset)


def most_live(body: Sequence[Instruction]) -> int:
    """The largest number of values that are needed at once, which bounds what a compiler must spill."""
    live, most = set[Operand](), 0
    for each in reversed(list(walk(body))):
        live.discard(getattr(each, "result", None) or getattr(each, "counter", None))
        live.update(x for x in operands_of(each) if isinstance(x, Value))
        most = max(most, len(live))
    return most
