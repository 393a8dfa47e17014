"""The loop form printed as LLVM IR. No name that a user chose appears in it.

`prelude` and `body` each take one pointer, to a frame of 64-bit words: the first group, the group to stop
at, the greatest length of a sequence; the scratch block, the shared block, the flag that stops the work; and
for `body` the schedule, the inputs and the outputs. An array is passed as the address of its NumPy object,
which Python has at hand, while asking it for its data costs a microsecond.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any

from symbcpd.kernels.ir.primitives import Kind
from symbcpd.kernels.llvm.buffers import ALIGNMENT, Placement
from symbcpd.kernels.llvm.intrinsics import NEEDED, UNFUSED, Expansions, faster
from symbcpd.kernels.loops import form
from symbcpd.kernels.loops.form import Buffer, Builder, Instruction, Number, Operand, Value
from symbcpd.kernels.loops.tracing import trace

if TYPE_CHECKING:
    from symbcpd.kernels.llvm.jit import Processor
    from symbcpd.kernels.loops.lowering import Lowered

_SCALARS = {"real": "double", "integer": "i64", "truth": "i1"}
_INSTRUCTIONS = {
    "real": {
        **{op: f"f{op}" for op in ("add", "sub", "mul", "div")},
        **{op: f"fcmp o{op}" for op in ("lt", "le", "eq")},
        "ne": "fcmp une",
    },
    "integer": {
        **{op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
        **{op: f"icmp s{op}" for op in ("lt", "le")},
        **{op: f"icmp {op}" for op in ("eq", "ne")},
        "shr": "lshr",
        "quot": "udiv",
        "rem": "srem",
    },
    "truth": {op: op for op in ("and", "or", "xor")},
}
_OF_THE_SAME_NAME = {op: op for op in ("sqrt", "floor", "ceil", "copysign")}
_INTRINSICS = {
    "real": {"opaque": "arithmetic.fence", "fma": "fma", "abs": "fabs"} | _OF_THE_SAME_NAME,
    "integer": {"min": "smin", "max": "smax", "clamp": "umin"},
    "truth": {},
}
_CASTS = {"real": "sitofp", "truncate": "fptosi", "bits": "bitcast", "from_bits": "bitcast"}
_LONGEST_BLOCK = 1000  # lines; LLVM's selection and scheduling take time quadratic in a block's length
# NumPy's C interface fixes an array's data pointer just after Python's object header.
DATA_POINTER = object.__basicsize__


def llvm_source(lowered: "Lowered", placement: Placement, processor: "Processor") -> str:
    """Every rounding is spelt out, so that no level of optimisation changes a result."""
    module = LlvmModule(processor)
    arrays = [*lowered.schedule, *lowered.inputs, *lowered.outputs]
    prelude = LlvmFunction(module, module.needed, placement)
    body = LlvmFunction(module, module.needed | faster(processor.divides_quickly), placement)
    functions = [
        prelude.inner("prelude", lowered.prelude, lowered.arguments, []),
        body.inner("body", lowered.body, lowered.arguments, arrays),
        _unpacker("prelude", 0),
        _unpacker("body", len(arrays)),
    ]
    return module.source(functions)


class LlvmModule:
    """What the functions of one module share: their declarations, and the subroutines that they call."""

    def __init__(self, processor: "Processor") -> None:
        self.fuses, self.scales = processor.fuses, processor.width == 8
        self.needed = NEEDED if self.fuses else NEEDED | UNFUSED
        self.accurate = self.needed | {op: faster(False)[op] for op in ("log", "log1p")}
        """The expansions that are within 2 units in the last place."""
        self.shared: dict[str, str] = {}

    def source(self, functions: Sequence[str]) -> str:
        # Without the last two, LLVM would halve 512-bit vectors on some processors.
        attributes = 'nounwind "no-builtins" "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        rarely = '!0 = !{!"branch_weights", i32 1, i32 100}'
        return "\n".join([*functions, *self.shared.values(), f"attributes #0 = {{ {attributes} }}", rarely])

    def vector_code(self, op: str) -> Callable[..., Any] | None:
        """The function in `elementary` that stands in for the C library's."""
        return import_module("symbcpd.kernels.llvm.elementary").FUNCTIONS.get(op) if self.fuses else None

    def subroutine(self, op: str, widths: Sequence[int], is_vector: bool) -> str:
        """The name of a function that computes `op`: by vector code, or by the C library for each lane."""
        name = f"{op}.{'vector' if is_vector else 'lanes'}.{'.'.join(map(str, widths))}"
        if name not in self.shared:
            function, build = LlvmFunction(self, self.accurate), Builder()
            operands = [Value("real", width) for width in widths]
            code = self.vector_code(op) if is_vector else None
            result = trace(build, code, operands).value if code else _by_lanes(build, op, operands)
            function.names.update({each: f"%x{at}" for at, each in enumerate(operands)})
            function.instructions(build.body)
            head = (
                f"internal {_type('real', result.width)} @{name}({', '.join(map(function.typed, operands))})"
            )
            self.shared[name] = function.definition(
                head + " noinline" * (not is_vector), function.typed(result)
            )
        return name


def _by_lanes(build: Builder, op: str, operands: Sequence[Operand]) -> Operand:
    """A loop that calls the C library's function for each lane."""
    width = max(each.width for each in operands)
    buffers = [Buffer("lanes", "real", width, "local") for _ in operands]
    for operand, buffer in zip(operands, buffers, strict=True):
        build.store(operand, width, buffer, None, 0)
    with build.loop("lane", 0, width) as lane:
        value = build.apply(f"C {op}", *(build.load(buffer, lane) for buffer in buffers))
        build.store(value, 1, buffers[0], lane, 0)
    return build.load(buffers[0], width=width)


def _unpacker(name: str, arrays: int) -> str:
    """The function that Python calls."""
    lines = [f"define void @{name}(ptr %frame) #0 {{"]
    for at in range(6 + arrays):
        lines.append(f"%at{at} = getelementptr i64, ptr %frame, i64 {at}")
        lines.append(f"%word{at} = load {'i64' if at < 3 else 'ptr'}, ptr %at{at}, align 1")
        if at >= 3:
            lines.append(f"%field{at} = getelementptr i8, ptr %word{at}, i64 {DATA_POINTER}")
            lines.append(f"%data{at} = load ptr, ptr %field{at}")
    lines.append(f"%past = getelementptr i8, ptr %data3, i64 {ALIGNMENT - 1}")
    lines.append(f"%scratch = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 {-ALIGNMENT})")
    pointers = "".join(f", ptr %data{at}" for at in range(4, 6 + arrays))
    call = f"call void @{name}.inner(i64 %word0, i64 %word1, i64 %word2, ptr %scratch{pointers})"
    return "\n".join([*lines, call, "ret void", "}"])


@cache
def _type(kind: Kind, width: int) -> str:
    return _SCALARS[kind] if width == 1 else f"<{width} x {_SCALARS[kind]}>"


def _literal(number: Number) -> str:
    if number.kind == "real":
        return f"0x{struct.pack('>d', number.value).hex()}"
    return str(int(number.value))


def _mask(lanes: Sequence[int | None]) -> str:
    listed = ", ".join(f"i32 {'poison' if lane is None else lane}" for lane in lanes)
    return f"<{len(lanes)} x i32> <{listed}>"


class LlvmFunction:
    """The printer of one function. `entry` holds its allocations, and `lines` the rest."""

    def __init__(
        self, module: LlvmModule, expansions: Expansions, placement: Placement | None = None
    ) -> None:
        self.module, self.expansions, self.placement = module, expansions, placement or Placement([])
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Value | Buffer, str] = {}
        self.serial = count()
        self.block, self.block_start = "begin", 0
        self.exits: list[str] = []

    def inner(self, name: str, body: list[Instruction], groups: Sequence[Value], arrays: list[Buffer]) -> str:
        """The function that does the work. Its pointers are known not to overlap."""
        self.names.update(zip(groups, ("%first", "%last"), strict=True))
        self.names.update({array: f"%array{at}" for at, array in enumerate(arrays)})
        self.instructions(body)
        formals = ["i64 %first", "i64 %last", "i64 %rows", "ptr noalias %scratch", "ptr noalias %shared"]
        # Another thread writes to the flag.
        formals += ["ptr %stop", *(f"ptr noalias {self.names[array]}" for array in arrays)]
        return self.definition(f"internal void @{name}.inner({', '.join(formals)}) noinline")

    def definition(self, head: str, result: str = "void") -> str:
        lines = [*self.entry, "br label %begin", "begin:", *self.lines, f"ret {result}"]
        return "\n".join([f"define {head} #0 {{", *lines, "}"])

    def emit(self, instruction: str, into: list[str] | None = None) -> str:
        name = f"%v{next(self.serial)}"
        (self.lines if into is None else into).append(f"{name} = {instruction}")
        return name

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block, self.block_start = label, len(self.lines)

    def get(self, operand: Operand, width: int = 1) -> str:
        """The operand, repeated if need be to `width` lanes."""
        if isinstance(operand, Number):
            literal = _literal(operand)
            return literal if width == 1 else f"splat ({_type(operand.kind, 1)} {literal})"
        if operand.width == width:
            return self.names[operand]
        single = f"<1 x {_type(operand.kind, 1)}>"
        lane = self.emit(f"insertelement {single} poison, {self.typed(operand)}, i32 0")
        return self.emit(f"shufflevector {single} {lane}, {single} poison, <{width} x i32> zeroinitializer")

    def typed(self, operand: Operand, width: int | None = None) -> str:
        return f"{_type(operand.kind, width or operand.width)} {self.get(operand, width or operand.width)}"

    def address(self, buffer: Buffer, base: Operand | None, offset: int) -> str:
        """With its alignment, since LLVM would assume a whole vector's, which NumPy does not promise."""
        if buffer not in self.names:
            self.names[buffer] = self.emit(self.allocation(buffer), self.entry)
        pointer = self.names[buffer]
        if base:
            pointer = self.emit(f"getelementptr i64, ptr {pointer}, i64 {self.get(base)}")
        pointer = self.emit(f"getelementptr i64, ptr {pointer}, i64 {offset}") if offset else pointer
        return f"ptr {pointer}, align {1 if buffer.kind == 'truth' else 8}"

    def allocation(self, buffer: Buffer) -> str:
        """The instruction that gives the buffer's address."""
        if buffer.role == "register":
            return f"alloca {_type(buffer.kind, buffer.size)}"
        if buffer in self.placement.shared:
            return f"getelementptr i64, ptr %shared, i64 {self.placement.shared[buffer]}"
        if buffer in self.placement.scratch:
            fixed, per_step = self.placement.scratch[buffer]
            rows = self.emit(f"mul i64 %rows, {per_step}", self.entry)
            return f"getelementptr i64, ptr %scratch, i64 {self.emit(f'add i64 {rows}, {fixed}', self.entry)}"
        return f"alloca [{buffer.size} x {_type(buffer.kind, 1)}], align {ALIGNMENT}"

    def instructions(self, body: list[Instruction]) -> None:
        for each in body:
            match each:
                case form.Compute(result):
                    self.names[result] = self.compute(each)
                case form.Load(result, buffer, base, offset):
                    address = self.address(buffer, base, offset)
                    self.names[result] = self.emit(f"load {_type(result.kind, result.width)}, {address}")
                case form.Store(value, width, buffer, base, offset):
                    address = self.address(buffer, base, offset)
                    self.lines.append(f"store {self.typed(value, width)}, {address}")
                    if len(self.lines) - self.block_start > _LONGEST_BLOCK:
                        self.lines.append(f"br label %{(label := f'more{next(self.serial)}')}")
                        self.begin(label)
                case form.For():
                    self.loop(each)
                case form.If(condition, rare, inner):
                    label = f"if{next(self.serial)}"
                    self.fork(self.get(condition), label, f"{label}.end", rare)
                    self.begin(label)
                    self.instructions(inner)
                    self.lines.append(f"br label %{label}.end")
                    self.begin(f"{label}.end")
                case form.Break(condition):
                    label = f"stay{next(self.serial)}"
                    self.fork(self.get(condition), self.exits[-1], label)
                    self.begin(label)

    def fork(self, condition: str, then: str, otherwise: str, rare: bool = False) -> None:
        self.lines.append(f"br i1 {condition}, label %{then}, label %{otherwise}" + ", !prof !0" * rare)

    def loop(self, loop: form.For) -> None:
        label = f"for{next(self.serial)}"
        start, stop = self.get(loop.start), self.get(loop.stop)
        first = self.emit(f"add i64 {stop}, -1") if loop.reverse else start
        before = self.block
        self.fork(self.emit(f"icmp slt i64 {start}, {stop}"), label, f"{label}.end")
        self.begin(label)
        counter = self.emit(f"phi i64 [{first}, %{before}], [%{label}.next, %{label}.again]")
        self.names[loop.counter] = counter
        self.exits.append(f"{label}.end")
        self.instructions(loop.body)
        self.lines.append(f"br label %{label}.again")
        self.begin(f"{label}.again")
        self.lines.append(f"%{label}.next = add nsw i64 {counter}, {-1 if loop.reverse else 1}")
        test = f"sgt i64 {counter}, {start}" if loop.reverse else f"slt i64 %{label}.next, {stop}"
        self.fork(self.emit(f"icmp {test}"), label, f"{label}.end")
        self.begin(self.exits.pop())

    def compute(self, step: form.Compute) -> str:
        op, operands, width = step.op, step.operands, step.result.width
        if op == "stopped":
            return self.emit(f"icmp ne i8 {self.emit('load volatile i8, ptr %stop')}, 0")
        if op in ("pick", "pack", "any"):
            return getattr(self, op)(*operands)
        kind = operands[-1].kind
        of = _type(kind, width)
        if op in _INSTRUCTIONS[kind]:
            values = ", ".join(self.get(operand, width) for operand in operands)
            return self.emit(f"{_INSTRUCTIONS[kind][op]} {of} {values}")
        if op in _INTRINSICS[kind] and not (op == "fma" and op in self.expansions):
            suffix = f"{f'v{width}' if width > 1 else ''}{'f64' if kind == 'real' else 'i64'}"
            arguments = [self.get(operand, width) for operand in operands]
            return self.call(f"llvm.{_INTRINSICS[kind][op]}.{suffix}", of, arguments)
        if op in _CASTS:
            return self.emit(f"{_CASTS[op]} {self.typed(operands[0])} to {_type(step.result.kind, width)}")
        if op == "where":
            # Unless it is marked, LLVM may turn a choice that depends on data into a branch.
            values = ", ".join(self.typed(operand, width) for operand in operands)
            return self.emit(f"select {values}, !unpredictable !{{}}")
        if op == "scale" and self.module.scales and width % 8 == 0:
            return self.scale(operands, width)
        if op in self.expansions:
            result = self.expansions[op]((build := Builder()).apply, *operands)
            self.instructions(build.body)
            return self.get(result, width)
        return self.library_call(op, operands, width)

    def call(self, function: str, of: str, values: Sequence[str]) -> str:
        signature = ", ".join([of] * len(values))
        self.module.shared[function] = (
            f"declare {of} @{function}({signature}) nounwind willreturn memory(none)"
        )
        return self.emit(f"call {of} @{function}({', '.join(f'{of} {value}' for value in values)})")

    def library_call(self, op: str, operands: Sequence[Operand], width: int) -> str:
        """A function of the C library. Vectors take `elementary`'s code for it, and numbers the library's.

        The operations "C name" and "vector name" insist on one of the two.
        """
        prefix, _, name = op.rpartition(" ")
        if width == 1 and prefix != "vector":
            return self.call(name, "double", list(map(self.get, operands)))
        is_vector = prefix != "C" and self.module.vector_code(name) is not None
        function = self.module.subroutine(name, [each.width for each in operands], is_vector)
        return self.emit(f"call {_type('real', width)} @{function}({', '.join(map(self.typed, operands))})")

    def scale(self, operands: Sequence[Operand], width: int) -> str:
        """By AVX-512's own instruction, register by register."""
        of, name = _type("real", 8), "llvm.x86.avx512.mask.scalef.pd.512"
        self.module.shared[name] = f"declare {of} @{name}({of}, {of}, {of}, i8, i32)"
        parts = [Value("real", 8) for _ in range(width // 8)]
        for at, part in enumerate(parts):
            x, n = (self.shuffle(each, range(8 * at, 8 * at + 8)) for each in operands)
            self.names[part] = self.emit(f"call {of} @{name}({of} {x}, {of} {n}, {of} poison, i8 -1, i32 4)")
        return self.pack(*parts)

    def pick(self, vector: Operand, *lanes: Number) -> str:
        if len(lanes) == 1:
            return self.emit(f"extractelement {self.typed(vector)}, i32 {lanes[0].value}")
        return self.shuffle(vector, [int(lane.value) for lane in lanes])

    def shuffle(self, vector: Operand, lanes: Sequence[int | None]) -> str:
        of = _type(vector.kind, vector.width)
        return self.emit(f"shufflevector {self.typed(vector)}, {of} poison, {_mask(lanes)}")

    def pack(self, *parts: Operand) -> str:
        kind, width = parts[0].kind, sum(part.width for part in parts)
        if len(parts) == width and len(set(parts)) == 1:
            return self.get(parts[0], width)
        of, result, at = _type(kind, width), "poison", 0
        if all(isinstance(part, Number) for part in parts):
            return f"<{', '.join(map(self.typed, parts))}>"
        if len(parts) == 2 and parts[0].width == parts[1].width > 1:
            return self.emit(f"shufflevector {', '.join(map(self.typed, parts))}, {_mask(range(width))}")
        for part in parts:
            if part.width == 1:
                result = self.emit(f"insertelement {of} {result}, {self.typed(part)}, i32 {at}")
            else:
                wide = self.shuffle(part, [lane if lane < part.width else None for lane in range(width)])
                lanes = [width + lane - at if at <= lane < at + part.width else lane for lane in range(width)]
                result = self.emit(f"shufflevector {of} {result}, {of} {wide}, {_mask(lanes)}")
            at += part.width
        return result

    def any(self, vector: Operand) -> str:
        bits = f"i{vector.width}"
        return self.emit(f"icmp ne {bits} {self.emit(f'bitcast {self.typed(vector)} to {bits}')}, 0")
