"""Lowering: the passes in their order, then the control flow of a program as loops. See `Lowered`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sympy as sp

from symbcpd.kernels.ir.primitives import Apply
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, When, read_before_written, written
from symbcpd.kernels.ir.tensors import Tensor, whole
from symbcpd.kernels.loops.evaluation import Group, VectorEvaluator
from symbcpd.kernels.loops.form import Buffer, Number, Operand, Role, Target, Value
from symbcpd.kernels.loops.loop_fusion import in_passes
from symbcpd.kernels.loops.memory import MemoryLayout, lay_out
from symbcpd.kernels.loops.statements import Statements
from symbcpd.kernels.passes import hoisting
from symbcpd.kernels.passes.fusion import buffer_owners, fuse
from symbcpd.kernels.passes.lookahead import look_ahead
from symbcpd.kernels.passes.reductions import choose_by_comparing, rewrite_reductions

_LARGE = 64  # A temporary of this many floats cannot stay in registers.


class Lowered:
    """A program in the loop form. `prelude` fills the tables, and `body` then does the work.

    With one sequence to a call, `arguments` is its number of steps. With `many`, it is a range of groups:
    `schedule` holds three arrays, which list the sequences in groups of `target.lanes`, longest first
    within each, and give every sequence's first row and length.
    """

    def __init__(self, program: Program, target: Target, *, many: bool, hoists: bool = True) -> None:
        self.program = plain = _rewrite(program, target, hoists)
        """As rewritten; its constants are those of `buffers`."""
        layouts = _layouts(plain, target.lanes)
        for tensor, owner in buffer_owners(plain, _LARGE // target.lanes).items():
            layouts[tensor] = layouts[tensor]._replace(buffer=layouts[owner].buffer)
        self.inputs = [layouts[tensor].buffer for tensor in plain.inputs]
        self.outputs = [layouts[tensor].buffer for tensor in plain.outputs]
        arrays, numbers = (("order", "starts", "lengths"), ("first", "stop")) if many else ((), ("T",))
        self.schedule = [Buffer(name, "integer", 1, "input") for name in arrays]
        self.arguments = tuple(Value("integer", name=name) for name in numbers)

        # The body goes first, since it decides how the tables are laid out.
        body = _Lowering(plain, target, layouts, interruptible=many)
        if many:
            body.groups(self.schedule, *self.arguments)
        else:
            body.group(Group((Number("integer", 0),), (Number("integer", 0),), self.arguments))
        prelude = _Lowering(plain, Target(), layouts, interruptible=False)
        prelude.block(plain.prelude)
        self.prelude, self.body = prelude.build.body, body.build.body
        own = (each.buffer for each in layouts.values() if each.buffer.role not in ("input", "output"))
        self.buffers = (*dict.fromkeys(own), *prelude.statements.registers, *body.statements.registers)
        """All that are not the caller's. One that holds a tensor has its name."""


def _rewrite(program: Program, target: Target, hoists: bool) -> Program:
    plain = hoisting.make_plain(hoisting.prune_and_hoist(program) if hoists else program)
    plain = rewrite_reductions(plain, target)
    plain = hoisting.compute_once(hoisting.hoist(plain, rearrange=True) if hoists else plain)
    if target.along_axes:
        plain = look_ahead(plain, steps=2 * target.width, largest=4 * target.width)
    if target.lanes > 1:
        plain = choose_by_comparing(plain)
    if target.width > 1:
        plain = fuse(plain.rewritten(body=hoisting.mark_bounded_exps(plain.body)))
    return _copy_in_and_out(plain)


def _layouts(program: Program, lanes: int) -> dict[Tensor, MemoryLayout]:
    roles: dict[Tensor, Role] = {each: "constant" if each.content else "table" for each in program.shared}
    roles.update(dict.fromkeys(program.parameters, "parameter"))
    roles.update(dict.fromkeys(program.inputs, "input"))
    roles.update(dict.fromkeys(program.outputs, "output"))
    return {
        each: lay_out(each, roles[each])
        if each in roles
        else lay_out(each, "rows" if each.rows else "local", lanes)
        for each in program.tensors
    }


def _copy_in_and_out(program: Program) -> Program:
    """Keep each sequence's values in tensors of its own, apart from the caller's arrays."""
    temporaries = hoisting.Temporaries(program)
    inputs = {each: each if each.rows else temporaries.like(each, "in") for each in program.inputs}
    outputs = {each: each if each.rows else temporaries.like(each, "out") for each in program.outputs}
    before = [Let(whole(own), whole(given)) for own, given in inputs.items() if not own.rows]
    after = [Let(whole(given), whole(own)) for own, given in outputs.items() if not own.rows]
    body = [*before, *program.body, *after]
    return program.rewritten(inputs=list(inputs.values()), body=body, outputs=list(outputs.values()))


class _Lowering:
    """Writes scans, branches and loops. Each `Let` and condition goes to `Statements`."""

    def __init__(self, program: Program, target: Target, layouts: dict, interruptible: bool) -> None:
        self.program, self.lanes, self.interruptible = program, target.lanes, interruptible
        self.evaluator = VectorEvaluator(target, layouts, program.shared)
        self.build, self.statements = self.evaluator.build, Statements(self.evaluator)
        self._temporaries = hoisting.Temporaries(program)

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
                    holds = self.statements.holds_anywhere(statement.condition)
                    self.build.leave_if(self.build.apply("not", holds))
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
        twin = self._temporaries.like(tensor, "aside")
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
