"""The loop form: loops, loads, stores and operations, in static single assignment.

A value has a width. Where the operands of an operation differ, those of width 1 are repeated across the
lanes. The operations are those of `primitives.Apply`, and:

fma(a, b, c)      a * b + c, with one rounding or two
quot(n, m)        the quotient that goes with mod(n, m), for n >= 0
stopped()         whether the caller has asked for the work to end

and, only where the target has vectors:

pick(v, *lanes)   those lanes of v            pack(a, b, ...)   the operands end to end
any(v)            whether any lane is true    opaque(x)         x, hidden from the optimiser
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal

from symbcpd.kernels import special
from symbcpd.kernels.ir.primitives import Kind, result_kind


@dataclass(frozen=True)
class Target:
    """`width` floats fill a vector register, and `lanes` sequences run side by side.

    With width 1 nothing is unrolled, and the result reads as a person would write it.
    """

    width: int = 1
    lanes: int = 1

    @property
    def along_axes(self) -> bool:
        """Whether vectors must be filled from the axes of one sequence."""
        return self.width > 1 and self.lanes == 1

    @property
    def span(self) -> int:
        """The widest value. Operating on several registers at once interleaves their chains of work."""
        return 1 if self.width == 1 else 4 * self.width


# Values and instructions never change, but are not `frozen`, which would triple the time to make each.
@dataclass(eq=False, slots=True)
class Value:
    kind: Kind
    width: int = 1
    name: str = ""


@dataclass(frozen=True, slots=True)
class Number:
    kind: Kind
    value: float
    width = 1


Operand = Value | Number
Source = Operand | float
Role = Literal["input", "output", "parameter", "constant", "table", "local", "rows", "register"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """`size` elements of memory; for "rows", and for data, that many for each step or sequence.

    The caller owns inputs and outputs. Parameters, constants and tables (the prelude's results) last from
    one call to the next. A register holds one value of width `size`, and is always used whole.
    """

    name: str
    kind: Kind
    size: int
    role: Role


@dataclass(slots=True)
class Compute:
    result: Value
    op: str
    operands: tuple[Operand, ...]


@dataclass(slots=True)
class Load:
    """`result.width` elements, from position `base + offset` on."""

    result: Value
    buffer: Buffer
    base: Operand | None
    offset: int


@dataclass(slots=True)
class Store:
    value: Operand
    width: int
    buffer: Buffer
    base: Operand | None
    offset: int


@dataclass(frozen=True)
class For:
    """`counter` runs over `range(start, stop)`, which may be empty."""

    counter: Value
    start: Operand
    stop: Operand
    reverse: bool
    body: list["Instruction"] = field(default_factory=list)


@dataclass(frozen=True)
class If:
    condition: Operand
    rare: bool
    body: list["Instruction"] = field(default_factory=list)


@dataclass(frozen=True)
class Break:
    """Leave the innermost loop if `condition` holds."""

    condition: Operand


Instruction = Compute | Load | Store | For | If | Break

_RESULTS: dict[str, Kind] = {"bits": "integer", "truncate": "integer", "from_bits": "real", "any": "truth"}
_READ_ONLY = ("input", "parameter", "constant")


def operand(value: Source) -> Operand:
    if isinstance(value, Operand):
        return value
    return Number("integer" if isinstance(value, int) else "real", value)


class Builder:
    """Appends instructions to `body`, and reuses whatever is already computed (local value numbering)."""

    def __init__(self) -> None:
        self.body: list[Instruction] = []
        self._block = self.body
        self._known: dict[tuple[object, ...], Value] = {}
        self._loaded: dict[Buffer, dict[tuple[object, ...], Value]] = {}
        self._origins: dict[Operand, Compute] = {}

    def apply(self, op: str, *values: Source) -> Operand:
        operands = tuple(map(operand, values))
        if special.is_routine(op):
            return self._routine(*special.split(op), operands)
        kind = _RESULTS.get(op) or result_kind(op, operands[-1].kind)
        return self._compute(op, operands, kind, 1 if op == "any" else max(each.width for each in operands))

    def _routine(self, name: str, element: int, operands: tuple[Operand, ...]) -> Operand:
        """Its instructions are written in place, and once for all of its results."""
        from symbcpd.kernels.loops.tracing import trace

        if (name, element, operands) not in self._known:
            for at, result in enumerate(trace(self, special.routines()[name], operands)):
                self._known[name, at, operands] = result.value
        return self._known[name, element, operands]

    def pick(self, value: Operand, lanes: Sequence[int]) -> Operand:
        if value.width == 1 or list(lanes) == list(range(value.width)):
            return value
        origin = self._origins.get(value)
        if origin and origin.op == "pack" and len(origin.operands) == value.width and len(lanes) == 1:
            return origin.operands[lanes[0]]
        return self._compute("pick", (value, *map(operand, lanes)), value.kind, len(lanes))

    def pack(self, parts: Sequence[Operand]) -> Operand:
        width = sum(part.width for part in parts)
        return parts[0] if len(parts) == 1 else self._compute("pack", tuple(parts), parts[0].kind, width)

    def widen(self, value: Operand, width: int) -> Operand:
        return value if value.width == width else self._compute("pack", (value,) * width, value.kind, width)

    def _compute(self, op: str, operands: tuple[Operand, ...], kind: Kind, width: int) -> Value:
        if (result := self._known.get(key := (op, operands))) is None:
            result = self._known[key] = Value(kind, width)
            self._origins[result] = step = Compute(result, op, operands)
            self._block.append(step)
        return result

    def load(self, buffer: Buffer, base: Operand | None = None, offset: int = 0, width: int = 1) -> Value:
        known = self._known if buffer.role in _READ_ONLY else self._loaded.setdefault(buffer, {})
        key = (buffer, base, offset, width)
        if key not in known:
            known[key] = Value(buffer.kind, width)
            self._block.append(Load(known[key], buffer, base, offset))
        return known[key]

    def store(self, value: Operand, width: int, buffer: Buffer, base: Operand | None, offset: int) -> None:
        self._loaded.pop(buffer, None)
        self._block.append(Store(value, width, buffer, base, offset))

    def leave_if(self, condition: Operand) -> None:
        self._block.append(Break(condition))

    def leave_if_stopped(self) -> None:
        self._block.append(Compute(stopped := Value("truth"), "stopped", ()))
        self.leave_if(stopped)

    @contextmanager
    def loop(self, name: str, start: Source, stop: Source, reverse: bool = False) -> Iterator[Value]:
        counter = Value("integer", name=name)
        with self._inside(For(counter, operand(start), operand(stop), reverse)):
            yield counter

    def branch(self, condition: Operand, rare: bool = False) -> AbstractContextManager[None]:
        return self._inside(If(condition, rare))

    @contextmanager
    def _inside(self, statement: For | If) -> Iterator[None]:
        outer, known = self._block, len(self._known)
        outer.append(statement)
        self._block, self._loaded = statement.body, {}
        yield
        self._block, self._loaded = outer, {}
        while len(self._known) > known:
            self._known.popitem()
