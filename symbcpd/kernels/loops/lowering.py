"""Lowering: the passes in their order, then the control flow of a program as loops. `lower` is the entry."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, When, read_before_written, written
from symbcpd.kernels.ir.target import Target
from symbcpd.kernels.ir.tensors import Tensor, whole
from symbcpd.kernels.loops.evaluation import Group, VectorEvaluator
from symbcpd.kernels.loops.form import Buffer, Builder, Instruction, Number, Operand, Role, Value
from symbcpd.kernels.loops.loop_fusion import in_passes
from symbcpd.kernels.loops.memory import MemoryLayout, lay_out
from symbcpd.kernels.loops.statements import Statements
from symbcpd.kernels.passes.fusion import buffer_owners, fuse
from symbcpd.kernels.passes.hoisting import (
    Temporaries,
    compute_once,
    hoist,
    make_plain,
    mark_bounded_exps,
    prune_and_hoist,
)
from symbcpd.kernels.passes.lookahead import look_ahead
from symbcpd.kernels.passes.reductions import choose_by_comparing, rewrite_reductions


@dataclass(frozen=True)
class Lowered:
    """`prelude` fills the tables from the parameters and constants, and `body` then does the work.

    With one sequence to a call, `arguments` is its number of steps. Otherwise it is a range of groups:
    `schedule` holds three arrays, which list the sequences in groups of `target.lanes`, longest first
    within each, and give every sequence's first row and length.
    """

    program: Program
    """As rewritten; its constants are those of `buffers`."""
    prelude: list[Instruction]
    body: list[Instruction]
    arguments: tuple[Value, ...]
    schedule: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    buffers: tuple[Buffer, ...]
    """All the rest. One that holds a tensor has its name."""


_LARGE = 64  # A temporary of this many floats cannot stay in registers.


def lower(program: Program, target: Target, *, many: bool) -> Lowered:
    """The program in the loop form, for `many` sequences to a call, or for one."""
    plain = _rewrite(program, target)
    passed: dict[Tensor, Role] = {
        **dict.fromkeys(plain.inputs, "input"),
        **dict.fromkeys(plain.outputs, "output"),
    }
    layouts = {}
    for tensor in plain.tensors:
        role = _role(tensor, plain, passed)
        layouts[tensor] = lay_out(tensor, role, target.lanes if role in ("local", "rows") else 1)
    for tensor, owner in buffer_owners(plain, _LARGE // target.lanes).items():
        layouts[tensor] = replace(layouts[tensor], buffer=layouts[owner].buffer)

    # The body goes first, since it decides how the tables are laid out.
    body = _Lowering(plain, target, layouts, interruptible=many)
    schedule = tuple(Buffer(name, "integer", 1, "input") for name in ("order", "starts", "lengths") if many)
    arguments = tuple(Value("integer", name=name) for name in (("first", "stop") if many else ("T",)))
    if many:
        body.groups(schedule, *arguments)
    else:
        body.group(Group((Number("integer", 0),), (Number("integer", 0),), arguments))
    prelude = _Lowering(plain, Target(), layouts, interruptible=False)
    prelude.block(plain.prelude)

    buffers = dict.fromkeys(layout.buffer for tensor, layout in layouts.items() if tensor not in passed)
    return Lowered(
        program=plain,
        prelude=prelude.build.body,
        body=body.build.body,
        arguments=arguments,
        schedule=schedule,
        inputs=tuple(layouts[tensor].buffer for tensor in plain.inputs),
        outputs=tuple(layouts[tensor].buffer for tensor in plain.outputs),
        buffers=(*buffers, *prelude.statements.registers, *body.statements.registers),
    )


def _rewrite(program: Program, target: Target) -> Program:
    plain = rewrite_reductions(make_plain(prune_and_hoist(program)), target)
    plain = compute_once(hoist(plain, rearrange=True))
    if target.along_axes:
        plain = look_ahead(plain, steps=2 * target.width, largest=4 * target.width)
    if target.lanes > 1:
        plain = choose_by_comparing(plain)
    if target.width > 1:
        plain = fuse(plain.rewritten(body=mark_bounded_exps(plain.body)))
    return _copy_in_and_out(plain)


def _role(tensor: Tensor, program: Program, passed: dict[Tensor, Role]) -> Role:
    if tensor in passed:
        return passed[tensor]
    if tensor in program.shared:
        return "constant" if tensor.content else "parameter" if tensor in program.parameters else "table"
    return "rows" if tensor.rows else "local"


def _copy_in_and_out(program: Program) -> Program:
    """Keep each sequence's values in tensors of its own, apart from the caller's arrays."""
    temporaries = Temporaries(program)

    def outside(tensor: Tensor, suffix: str) -> Tensor:
        if tensor.rows:
            return tensor
        return Tensor(temporaries.name(f"{tensor.name} {suffix}"), tensor.shape, integer=tensor.integer)

    inputs = {tensor: outside(tensor, "in") for tensor in program.inputs}
    outputs = {tensor: outside(tensor, "out") for tensor in program.outputs}
    before = [Let(whole(own), whole(given)) for own, given in inputs.items() if not own.rows]
    after = [Let(whole(given), whole(own)) for own, given in outputs.items() if not own.rows]
    body = [*before, *program.body, *after]
    return program.rewritten(inputs=list(inputs.values()), body=body, outputs=list(outputs.values()))


class _Lowering:
    """Writes scans, branches and loops. Each `Let` and condition goes to `Statements`."""

    def __init__(
        self, program: Program, target: Target, layouts: dict[Tensor, MemoryLayout], interruptible: bool
    ):
        self.program, self.lanes, self.interruptible = program, target.lanes, interruptible
        self.build = Builder()
        self.evaluator = VectorEvaluator(self.build, target, layouts, program.shared)
        self.statements = Statements(self.evaluator)
        self._temporaries = Temporaries(program)

    def groups(self, schedule: Sequence[Buffer], first: Value, stop: Value) -> None:
        """The loop over the groups from `first` up to `stop`."""
        build, (order, *columns) = self.build, schedule
        with build.loop("group", first, stop) as group:
            base = build.apply("mul", group, self.lanes)
            numbers = tuple(build.load(order, base, lane) for lane in range(self.lanes))
            starts, lengths = (tuple(build.load(column, number) for number in numbers) for column in columns)
            self.group(Group(numbers, starts, lengths))
            build.leave_if_stopped()

    def group(self, group: Group) -> None:
        for at, statement in enumerate(self.program.body):
            self.evaluator.group = group
            if not isinstance(statement, Scan):
                self.block([statement])
            elif self.lanes == 1:
                self.scan(statement, Number("integer", 0), group.lengths[0])
            else:
                self.ragged_scan(statement, read_before_written(self.program.body[at:]))

    def block(self, body: Sequence[Statement]) -> None:
        for statement in in_passes(body, self.evaluator.layouts, self.statements.can_lead):
            assert not isinstance(statement, Scan)
            if isinstance(statement, list):
                self.statements.assign(*statement)
            elif isinstance(statement, When):
                with self.build.branch(self.statements.holds_anywhere(statement.condition), rare=True):
                    self.block(statement.body)
            else:
                with self.build.loop("round", 0, statement.limit):
                    self.build.leave_if(
                        self.build.apply("not", self.statements.holds_anywhere(statement.condition))
                    )
                    self.block(statement.body)

    def scan(self, scan: Scan, start: Operand, stop: Operand) -> None:
        """The steps from `start` up to `stop`."""
        build, group = self.build, self.evaluator.group
        for part in reversed(scan.parts) if scan.reverse else scan.parts:
            first = part.start if isinstance(start, Number) else build.apply("max", start, part.start)
            end = stop if part.stop is None else build.apply("min", stop, part.stop)
            if part.stop == part.start + 1:
                with build.branch(build.apply("lt", first, end)):
                    self.evaluator.group = group.at(Number("integer", part.start), part.start)
                    self.block(part.body)
                continue
            with build.loop("t", first, end, scan.reverse) as row:
                self.evaluator.group = group.at(row, part.start, scan.reverse)
                self.block(part.body)
                if self.interruptible:
                    build.leave_if_stopped()

    def ragged_scan(self, scan: Scan, live: set[Tensor]) -> None:
        """A scan for sequences of different lengths, with no mask in its inner loop.

        The steps fall into stretches in which the same sequences are active. An inactive lane reads and
        writes the rows of the first lane, whose own stores come last. What the scan carries is saved after
        each stretch for the active lanes, and restored for the others.
        """
        carried = sorted((tensor for tensor in live & written([scan]) if not tensor.rows), key=str)
        pairs = [(whole(tensor), whole(self._spare_like(tensor))) for tensor in carried]
        active = self._spare_like(Tensor("active", integer=True))
        took_part = Apply("ne", active[()], sp.S.Zero)
        self.block([Let(aside, state) for state, aside in pairs])
        with self._stretches(scan.reverse, self.evaluator.layouts[active].buffer) as (start, stop):
            self.scan(scan, start, stop)
            for state, aside in pairs:
                self.block([Let(aside, Apply("where", took_part, state, aside)), Let(state, aside)])

    def _spare_like(self, tensor: Tensor) -> Tensor:
        twin = Tensor(self._temporaries.name(f"{tensor.name} aside"), tensor.shape, integer=tensor.integer)
        self.evaluator.layouts[twin] = lay_out(twin, "local", self.lanes)
        return twin

    @contextmanager
    def _stretches(self, reverse: bool, active: Buffer) -> Iterator[tuple[Operand, Operand]]:
        """A loop over the ranges of steps in which lanes 0 to `last` are active, and no others."""
        build, group = self.build, self.evaluator.group

        ends = self.evaluator.layouts[self._spare_like(Tensor("ends", [2], integer=True))].buffer
        for lane, rows in enumerate((*group.lengths, Number("integer", 0))):
            build.store(rows, 1, ends, None, lane)

        with build.loop("last", 0, self.lanes, reverse=not reverse) as last:
            start, stop = build.load(ends, last, 1), build.load(ends, last)
            with build.branch(build.apply("lt", start, stop)):
                under_way = [build.apply("le", lane, last) for lane in range(self.lanes)]
                flags = build.pack([build.apply("where", each, 1, 0) for each in under_way])
                build.store(flags, self.lanes, active, None, 0)
                starts, lengths = (
                    tuple(build.apply("where", *pair, own[0]) for pair in zip(under_way, own, strict=True))
                    for own in (group.starts, group.lengths)
                )
                self.evaluator.group = Group(group.numbers, starts, lengths)
                yield start, stop
