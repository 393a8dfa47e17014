"""Lowering one `Let` or condition: its tiles, its accumulators, and which axes its lanes lie along."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply, Kind, kind_of
from symbcpd.kernels.ir.program import Let
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, axes_of, count_of, entries, in_memory_order
from symbcpd.kernels.loops.evaluation import VectorEvaluator
from symbcpd.kernels.loops.form import Buffer, Number, Operand
from symbcpd.kernels.loops.loop_fusion import reads_other_entries
from symbcpd.kernels.loops.memory import Index, lay_out
from symbcpd.kernels.loops.tiling import Cut, Lanes, Tile, coalesced, cut, is_whole, tiles, vectors, width_of

# Counts of vector registers. Processors start two multiply-adds a cycle and take four cycles over each,
# so eight sums must be under way at once; and the smallest register file has sixteen.
_BUSY = 8
_ACCUMULATORS = 12
_LOOPED = 4
_UNROLLED_TERMS = 64
_UNROLLED_LOOKUPS = 512

_IDENTITIES: dict[Kind, dict[str, float]] = {
    "real": {"add": 0.0, "max": -math.inf, "min": math.inf},
    "integer": {"add": 0, "max": -(2**63), "min": 2**63 - 1},
    "truth": {"or": False},
}


class _Style(NamedTuple):
    """How one statement's loops are written."""

    across: bool
    """The lanes lie along the axes that are reduced."""
    unroll: bool = False
    backwards: bool = False


class Statements:
    """Writes statements through the evaluator's builder, and collects the `registers` that they use."""

    def __init__(self, evaluator: VectorEvaluator) -> None:
        self.evaluator, self.build, self.target = evaluator, evaluator.build, evaluator.target
        self.registers: list[Buffer] = []

    def can_lead(self, let: Let) -> bool:
        """Whether its results take a loop over vectors, which other statements could share."""
        is_long = count_of(let.kept) * self.target.lanes > _BUSY * self.target.width > _BUSY
        return is_long and not self._runs_across(let) and not reads_other_entries(let)

    def assign(self, let: Let, *followers: Let) -> None:
        """Write `let`, and in the same loops its `followers` (see `loop_fusion`)."""
        evaluator, op = self.evaluator, _operation(let)
        backwards = self._runs_backwards(let, *followers)
        style = _Style(self._runs_across(let), self._needs_unrolling(let), backwards)
        cuts = self._cut_results(let, style)
        is_by_rows = self.target.width == 1 and let.reduced and count_of(let.kept) > 2
        in_parts = not is_whole(cuts)
        if (is_by_rows and let.out.tensor in let.reads) or (in_parts and reads_other_entries(let)):
            self._assign_through_copy(let)
            return
        if is_by_rows:
            self._add_row_by_row(let, op)
            return
        if let.reduced and let.kept and not style.across:
            self._lay_out_tables(let, cuts[len(let.kept) - 1])
        span = 1 if style.across else self.target.span
        # A follower that reduces has a running total for each lane of a vector, or for each sequence.
        width = self.target.width if self.target.lanes == 1 else self.target.lanes
        reducing = (each for each in followers if each.reduced)
        totals = {each: self._register(_identity(_operation(each), each.expr), width) for each in reducing}
        formulas = [formula for each in (let, *followers) for formula in (each.out, each.expr)]
        for tile in tiles(self.build, self._coalesced(cuts, style, formulas), style.unroll, style.backwards):
            evaluator.forget()
            outputs = self._vectors(tile, span)
            if let.reduced:
                values = self._reduce(op, let.expr, let.reduced, outputs, style)
            else:
                values = [evaluator.value(let.expr, lanes) for lanes in outputs]
            self._store(let.out, outputs, values)
            for each in followers:
                if each.reduced:
                    self._gather(each, tile, totals[each])
                else:
                    self._store(each.out, outputs, [evaluator.value(each.expr, lanes) for lanes in outputs])
        for each, register in totals.items():
            total: Operand = self.build.load(register, width=register.size)
            total = self._fold_lanes(_operation(each), total) if self.target.lanes == 1 else total
            self._store(each.out, self._everyone(self.target.lanes), [total])

    def _gather(self, let: Let, tile: Tile, register: Buffer) -> None:
        """Take a tile's terms into a running total."""
        op, width = _operation(let), register.size
        terms = [self._include(op, None, let.expr, each, width) for each in self._vectors(tile, width)]
        total = self.build.apply(op, self._fold(op, terms), self.build.load(register, width=width))
        self.build.store(total, width, register, None, 0)

    def _everyone(self, span: int) -> list[Lanes]:
        """The vectors that cover the group's sequences, and no other axis."""
        return self._vectors({self.evaluator.sequence: (Index(), self.target.lanes)}, span)

    def holds_anywhere(self, condition: sp.Basic) -> Operand:
        """Whether the condition holds for any value of its axes, in any sequence of the group."""
        axes = in_memory_order(axes_of(condition), condition)
        everyone = self._everyone(self.target.width)
        style = _Style(across=self.target.along_axes and bool(axes))
        return self._fold_lanes("or", self._fold("or", self._reduce("or", condition, axes, everyone, style)))

    def _vectors(self, tile: Tile, span: int) -> list[Lanes]:
        first = {self.evaluator.sequence: Index()}
        return [first | lanes for lanes in vectors(tile, self.target.width, span)]

    def _store(self, out: Entry, outputs: Sequence[Lanes], values: Sequence[Operand]) -> None:
        places = [self.evaluator.place(out, lanes) for lanes in outputs]
        buffer = self.evaluator.layouts[out.tensor].buffer
        self.evaluator.memory.store(buffer, list(zip(places, values, strict=True)))
        self.evaluator.forget()

    def _cut_results(self, let: Let, style: _Style) -> list[Cut]:
        width = self.target.width
        kept = (*let.kept, self.evaluator.sequence) if self.target.lanes > 1 else let.kept
        if width == 1 or style.across:
            return cut(kept, _LOOPED if style.across else 1, 1)
        if let.reduced:
            return cut(kept, _ACCUMULATORS, width)
        # Without a loop, a small tensor can stay in registers from one statement to the next.
        return cut(kept, _BUSY if count_of(kept) <= _BUSY * width else _LOOPED, width)

    def _runs_across(self, let: Let) -> bool:
        """Whether the lanes should lie along the axes that are reduced, as in a dot product."""
        return self.target.along_axes and bool(let.reduced) and count_of(let.kept) == 1

    def _runs_backwards(self, *lets: Let) -> bool:
        """Whether a reverse scan goes through rows here. The prefetcher needs addresses that run one way.

        1.65x for the smoother of 128 banded states.
        """
        has_rows = any(tensor.rows for let in lets for tensor in (let.out.tensor, *let.reads))
        return self.target.width > 1 and self.evaluator.group.descends and has_rows

    def _needs_unrolling(self, let: Let) -> bool:
        """Whether it gathers by a constant table, which makes whole vectors only unrolled (2.9x, banded)."""
        is_short = count_of(let.axes) <= _UNROLLED_LOOKUPS * self.target.width
        return self.target.along_axes and is_short and any(tensor.content for tensor in let.reads)

    def _lay_out_tables(self, let: Let, last: Cut) -> None:
        """Pack each table that is first read here into tile-wide panels, as BLAS does (1.3x, 50 states)."""
        layouts = self.evaluator.layouts
        for entry in entries(let.expr):
            tensor = entry.tensor
            is_free = layouts[tensor].buffer.role == "table" and tensor not in self.evaluator.placed
            if is_free and len(entry.index) > 1 and entry.index[-1] == last.axis:
                unit = self.target.width if self.target.along_axes and last.side > 2 else 1
                layouts[tensor] = lay_out(tensor, "table", panel=-(-last.side // unit) * unit)

    def _assign_through_copy(self, let: Let) -> None:
        """For a statement that would overwrite entries which it has yet to read."""
        shape = [axis.size for axis in let.kept]
        copy = Tensor(f"next {let.out.tensor.name}", shape, integer=let.out.tensor.integer)
        self.evaluator.layouts.setdefault(copy, lay_out(copy, "local", self.target.lanes))
        self.assign(Let(copy[let.kept], let.expr, let.op))
        self.assign(Let(let.out, copy[let.kept]))

    def _coalesced(self, cuts: list[Cut], style: _Style, formulas: list[sp.Basic]) -> list[Cut]:
        own = [each for each in cuts if each.axis != self.evaluator.sequence]
        if style.unroll or self.target.width == 1 or is_whole(cuts) or len(own) < 2:
            return cuts
        return [*coalesced(own, formulas), *cuts[len(own) :]]

    def _add_row_by_row(self, let: Let, op: str) -> None:
        """A reduction for C: the kept axes are the innermost loops, which C compilers can vectorise."""
        self.assign(Let(let.out, _identity(op, let.out).value))
        for tile in tiles(self.build, cut((*let.reduced, *let.kept), 1, 1)):
            outputs = self._vectors(tile, 1)
            self._store(let.out, outputs, [self.evaluator.value(Apply(op, let.out, let.expr), *outputs)])

    def _reduce(
        self, op: str, expr: sp.Basic, axes: Sequence[Axis], outputs: Sequence[Lanes], style: _Style
    ) -> list[Operand]:
        """For each vector of outputs, `op` of `expr` over `axes`."""
        build, width = self.build, self.target.width
        used = sum(-(-width_of(lanes) // width) for lanes in outputs)
        terms = 1 if width == 1 else max(_UNROLLED_TERMS // used, 1)
        step_width = width if style.across else 1
        cuts = cut(axes, terms, step_width)
        if looped := not is_whole(cuts):
            cuts = self._coalesced(cut(axes, max(terms // 3, 1), step_width), style, [expr])
        steps = vectors({axis: (Index(), side) for axis, side, _ in cuts}, width, step_width)

        # Each output has several running totals, which take the terms in turn.
        turns = max(1, min(_ACCUMULATORS // used, -(-_BUSY // used), (len(steps) + 1) // 2))
        widths = [max(width_of(lanes), width_of(steps[0])) for lanes in outputs for _ in range(turns)]
        identity = _identity(op, expr)
        registers = [self._register(identity, each) for each in widths] if looped else []
        totals: list[Operand | None] = [None] * len(widths)
        for tile in tiles(build, cuts, style.unroll, style.backwards):
            self.evaluator.forget()
            if looped:
                totals = [build.load(register, width=register.size) for register in registers]
            for turn, step in enumerate(vectors(tile, width, step_width)):
                for number, lanes in enumerate(outputs):
                    at = number * turns + turn % turns
                    totals[at] = self._include(op, totals[at], expr, lanes | step, widths[at])
            for register, total in zip(registers, totals, strict=False):
                build.store(total or identity, register.size, register, None, 0)
        self.evaluator.forget()
        if looped:
            totals = [build.load(register, width=register.size) for register in registers]
        finished = [total or identity for total in totals]
        results = [self._fold(op, finished[at : at + turns]) for at in range(0, len(finished), turns)]
        return [self._fold_lanes(op, result) for result in results] if style.across else results

    def _include(self, op: str, total: Operand | None, expr: sp.Basic, lanes: Lanes, width: int) -> Operand:
        """`op` of `total` and one vector of terms, padded to `width` lanes with its identity."""
        filled = width_of(lanes)
        if total and op == "add" and filled == width:
            return self.evaluator.add(total, expr, lanes)
        if op == "max" and filled > 1 and isinstance(expr, Apply) and (expr.op, expr.kind) == ("add", "real"):
            # a * 1 + b runs on the idle multipliers, and leaves the adders to the maxima (1.5x, Viterbi).
            a, b = (self.evaluator.value(operand, lanes) for operand in expr.operands)
            term = self.build.apply("fma", a, self.build.apply("opaque", 1.0), b)
        else:
            term = self.evaluator.value(expr, lanes)
        term = self.build.widen(term, filled)
        if filled < width:
            term = self.build.pack([term, self.build.widen(_identity(op, expr), width - filled)])
        return self.build.apply(op, term, total) if total else term

    def _register(self, initial: Number, width: int) -> Buffer:
        register = Buffer("total", initial.kind, width, "register")
        self.registers.append(register)
        self.build.store(initial, width, register, None, 0)
        return register

    def _fold(self, op: str, values: Sequence[Operand]) -> Operand:
        """`op` of all values, as a balanced tree."""
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self.build.apply(op, self._fold(op, values[:half]), self._fold(op, values[half:]))

    def _fold_lanes(self, op: str, value: Operand) -> Operand:
        """`op` of a vector's lanes: a horizontal reduction."""
        if value.width == 1:
            return value
        if op == "or":
            return self.build.apply("any", value)
        part = 1 if value.width % 2 else value.width // 2
        pieces = [self.build.pick(value, range(at, at + part)) for at in range(0, value.width, part)]
        return self._fold_lanes(op, self._fold(op, pieces))


def _operation(let: Let) -> str:
    return "add" if let.op in ("sum", None) else let.op


def _identity(op: str, expr: sp.Basic) -> Number:
    return Number(kind_of(expr), _IDENTITIES[kind_of(expr)][op])
