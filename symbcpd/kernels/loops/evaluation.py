"""Lowering one plain formula: the instructions that give its value in the lanes of one vector."""

from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, is_fixed, kind_of
from symbcpd.kernels.ir.tensors import SPARE_ROWS, WINDOW, Axis, Entry, Tensor, axes_of, length, t
from symbcpd.kernels.loops.form import Builder, Number, Operand, Target
from symbcpd.kernels.loops.memory import Index, Memory, MemoryLayout, index_of
from symbcpd.kernels.loops.tiling import Lanes, width_of


class Group(NamedTuple):
    """The sequences that run side by side, longest first: each one's number, first row and length."""

    numbers: tuple[Operand, ...]
    starts: tuple[Operand, ...]
    lengths: tuple[Operand, ...]
    step: Operand = Number("integer", 0)
    """The value of `t`."""
    earliest: int = 0
    """A lower bound on `step`."""
    descends: bool = False
    """Whether the scan is in reverse."""

    def at(self, step: Operand, earliest: int, descends: bool = False) -> "Group":
        return self._replace(step=step, earliest=earliest, descends=descends)


class VectorEvaluator:
    """Writes the loads and operations of formulas, and reuses their values until told to `forget`."""

    def __init__(self, target: Target, layouts: dict[Tensor, MemoryLayout], shared: frozenset[Tensor]):
        self.build, self.target, self.layouts, self.shared = Builder(), target, layouts, shared
        self.memory = Memory(self.build, target.width)
        self.sequence = Axis("", target.lanes)
        """The axis over a group's sequences."""
        self.group = Group((), (), ())
        self.placed: set[Tensor] = set()
        """The tensors whose layout some instruction already relies on."""
        self._same_in_all = shared | {t}
        self._values: dict[tuple[object, ...], Operand] = {}
        self._axes: dict[sp.Basic, tuple[Axis, ...]] = {}

    def forget(self) -> None:
        """Call after a store, and on entering or leaving a loop."""
        self._values.clear()

    def axes(self, plain: sp.Basic) -> tuple[Axis, ...]:
        """The axes along which the formula may vary, `sequence` among them."""
        if (axes := self._axes.get(plain)) is None:
            by_sequence = not is_fixed(plain, self._same_in_all)
            axes = self._axes[plain] = (*axes_of(plain), *[self.sequence] * by_sequence)
        return axes

    def value(self, plain: sp.Basic, lanes: Lanes) -> Operand:
        """The formula's value in these lanes; of width 1 if it is the same in all."""
        key = (plain, *map(lanes.__getitem__, self.axes(plain)))
        if (value := self._values.get(key)) is None:
            value = self._values[key] = self._value(plain, lanes)
        return value

    def _value(self, plain: sp.Basic, lanes: Lanes) -> Operand:
        if isinstance(plain, Apply):
            return self._operation(plain, lanes)
        if isinstance(plain, Entry):
            return self._entry(plain, lanes)
        if isinstance(plain, Axis):
            return self.memory.number(lanes[plain])
        if plain == length:
            return self._by_sequence(self.group.lengths, lanes)
        if plain == t:
            return self.group.step
        kind = kind_of(plain)
        return Number(kind, {"real": float, "integer": int, "truth": bool}[kind](plain))

    def _operation(self, plain: Apply, lanes: Lanes) -> Operand:
        if plain.op == "in_row":
            return self._in_row(plain.operands[0], plain.operands[1], lanes)
        if plain.op == "add":
            first, second = plain.operands
            first, second = (second, first) if _is_product(first) else (first, second)
            return self.add(self.value(first, lanes), second, lanes)
        return self.build.apply(plain.op, *(self.value(operand, lanes) for operand in plain.operands))

    def _in_row(self, row: sp.Basic, entry: Entry, lanes: Lanes) -> Operand:
        """The entry at step `row`, which differs by lane, and so is loaded lane by lane."""
        group, values = self.group, []
        last = self.build.apply("sub", group.lengths[0], 1)
        for one in _one_by_one(lanes):
            self.group = group.at(self.build.apply("clamp", self.value(row, one), last), 0)
            values.append(self._entry(entry, one))
            self.group = group
        return self.build.pack(values)

    def add(self, total: Operand, term: sp.Basic, lanes: Lanes) -> Operand:
        """total + term, by a fused multiply-add if the term is a product."""
        if _is_product(term):
            return self.build.apply("fma", *(self.value(factor, lanes) for factor in term.operands), total)
        return self.build.apply("add", total, self.value(term, lanes))

    def _entry(self, entry: Entry, lanes: Lanes) -> Operand:
        place = self.place(entry, lanes)
        if entry.tensor.content and not place.terms:
            values = entry.tensor.values.reshape(-1)[list(place.offsets)].tolist()
            return self.build.pack([Number("integer", value) for value in values])
        return self.memory.load(self.layouts[entry.tensor].buffer, place)

    def place(self, entry: Entry, lanes: Lanes) -> Index:
        """The entry's position in its buffer."""
        self.placed.add(entry.tensor)
        layout = self.layouts[entry.tensor]
        position = self.memory.position(layout, [self._index(index, lanes) for index in entry.index])
        if entry.tensor in self.shared:
            return position
        if layout.buffer.role in ("local", "rows"):
            position = position.plus(lanes[self.sequence])
            if not entry.tensor.rows:
                return position
            before = self._shifted_row(entry.shift, self.group.lengths[0])
        elif entry.tensor.rows:
            sequences = lanes[self.sequence].offsets
            rows = [self._shifted_row(entry.shift, self.group.lengths[each]) for each in sequences]
            if layout.buffer.role == "output" and WINDOW in self.layouts:
                before = self._each_lane(list(map(self._in_window, sequences, rows)))
            else:
                before = index_of(self._by_sequence(self.group.starts, lanes))
                before = before.plus(self._each_lane(list(map(self.memory.number, rows))))
        else:
            before = index_of(self._by_sequence(self.group.numbers, lanes))
        return Index().plus(before, layout.buffer.size).plus(position)

    def _in_window(self, sequence: int, row: Index) -> Operand:
        """Where a sequence's row of an output lies: in the caller's rows, or else in a spare one."""
        do, step = self.build.apply, self.memory.number(row)
        before, last = (self._entry(WINDOW[at], {self.sequence: Index((), (sequence,))}) for at in range(2))
        is_inside = do("and", do("lt", before, step), do("le", step, last))
        spare = do("sub", -1, do("and", self.group.numbers[sequence], SPARE_ROWS - 1))
        return do("where", is_inside, do("add", self.group.starts[sequence], step), spare)

    def _shifted_row(self, shift: int, rows: Operand) -> Index:
        """Row `t + shift`, or some row of the sequence if that one is outside it."""
        row = index_of(self.group.step).plus(Index((), (shift,)))
        if -self.group.earliest <= shift <= 0:
            return row
        return index_of(self.build.apply("clamp", self.memory.number(row), self.build.apply("sub", rows, 1)))

    def _by_sequence(self, values: tuple[Operand, ...], lanes: Lanes) -> Operand:
        return self.build.pack([values[each] for each in lanes[self.sequence].offsets])

    def _index(self, plain: sp.Basic, lanes: Lanes) -> Index:
        if isinstance(plain, Axis):
            return lanes[plain]
        if isinstance(plain, Apply) and plain.op in ("add", "sub"):
            first, second = (self._index(operand, lanes) for operand in plain.operands)
            return first.plus(second, 1 if plain.op == "add" else -1)
        if isinstance(plain, Apply) and plain.op == "mul" and plain.operands[0].is_Integer:
            return Index().plus(self._index(plain.operands[1], lanes), int(plain.operands[0]))
        # A gather needs each lane's address apart, so its index is computed lane by lane.
        own = {axis: lanes[axis] for axis in self.axes(plain)}
        return self._each_lane([self.value(plain, lane) for lane in _one_by_one(own)])

    def _each_lane(self, values: list[Operand]) -> Index:
        if len(set(values)) == 1:
            return index_of(values[0])
        if all(isinstance(value, Number) for value in values):
            return Index((), tuple(index_of(value).offsets[0] for value in values))
        return index_of(self.build.pack(values))


def _one_by_one(lanes: Lanes) -> list[Lanes]:
    return [{axis: index.lane(lane) for axis, index in lanes.items()} for lane in range(width_of(lanes))]


def _is_product(plain: sp.Basic) -> bool:
    return isinstance(plain, Apply) and plain.op == "mul" and plain.kind == "real"
