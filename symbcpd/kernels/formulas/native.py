"""Plain formulas as native code: a loop over arrays, and a function of one point.

Both take the same operations in the same order, so they agree bit for bit.
"""

import ctypes
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.kernels.formulas.plain import PlainFormulas
from symbcpd.kernels.ir.primitives import Apply, kind_of
from symbcpd.kernels.ir.tensors import symbols_of
from symbcpd.kernels.llvm import jit
from symbcpd.kernels.llvm.printer import DATA_POINTER, LlvmFunction, LlvmModule
from symbcpd.kernels.loops.form import Buffer, Builder, Number, Operand, Value
from symbcpd.kernels.loops.tracing import Register, Traced, trace

_CALL_SIZE = 40  # operations, in a typical function of the C library
_MOST_INLINED = 2400  # operations; past this, calls of subroutines halve the time to compile
_MOST_UNROLLED = 1200  # instructions in a loop; more are no faster
_AT_ONCE = 2**20  # points between two looks for Ctrl-C
_BODY = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)


class _Lowering:
    """Writes plain formulas as instructions. `values` has those that are known, the inputs first."""

    def __init__(self, module: LlvmModule, formulas: PlainFormulas) -> None:
        self.build, self.values, self._module = Builder(), dict[sp.Basic, Operand](), module
        self.operations = formulas.operations()
        self._uses = Counter(part for each in self.operations for part in each.operands)
        self._uses.update((*formulas.outputs, formulas.holds))
        self.size = sum(map(_size, self.operations))
        self.lanes = 1
        """The width of the values that are being written."""
        self._inlines = self.size <= _MOST_INLINED

    def __call__(self, plain: sp.Basic) -> Operand:
        if (value := self.values.get(plain)) is None:
            kind = kind_of(plain)
            if isinstance(plain, Apply):
                value = self._operation(plain)
            else:
                value = Number(kind, {"real": float, "integer": int, "truth": bool}[kind](plain))
            self.values[plain] = value
        return value

    def _operation(self, plain: Apply) -> Operand:
        do = self.build.apply
        if plain.op in ("add", "sub") and plain.kind == "real":
            for at, product in enumerate(plain.operands):
                # A product that is fused here and rounded elsewhere would no longer cancel against itself.
                if getattr(product, "op", "") == "mul" and self._uses[product] == 1:
                    (a, b), c = map(self, product.operands), self(plain.operands[1 - at])
                    if plain.op == "sub":
                        a, c = (do("neg", a), c) if at else (a, do("neg", c))
                    return do("fma", a, b, c)
        if plain.op == "where":
            condition = self(plain.operands[0])
            sides = zip(plain.operands[1:], (condition, do("not", condition)), strict=True)
            return do("where", condition, *(self._if_needed(*side) for side in sides))
        operands = list(map(self, plain.operands))
        if plain.is_call and (code := self._module.vector_code(plain.op)):
            if self._inlines:
                return trace(self.build, code, operands).value
            return do(f"vector {plain.op}", *operands)
        return do(plain.op, *operands)

    def _if_needed(self, side: sp.Basic, is_taken: Operand) -> Operand:
        """One side of a choice. If it alone needs much work, that is skipped where no lane takes it."""
        seen, pending, size = Counter[sp.Basic](), [side], 0
        while pending:
            if isinstance(part := pending.pop(), Apply) and part not in self.values:
                seen[part] += 1
                if seen[part] == self._uses[part]:
                    pending += part.operands
                    size += _size(part)
        if size < _CALL_SIZE or kind_of(side) != "real":
            return self(side)
        for shared in (part for part, count in seen.items() if count < self._uses[part]):
            self(shared)
        taken = Traced(self.build, is_taken, self.lanes)
        result = Register(taken, "side", 0.0)
        with self.build.branch(taken.anywhere()):
            result.set(self(side))
        return result.get().value


def _size(plain: Apply) -> int:
    return _CALL_SIZE if plain.is_call and plain.op != "sqrt" else 1


class ArrayCode:
    """The formulas over arrays. An input that does not `vary` is one number."""

    def __init__(self, formulas: PlainFormulas, varies: Sequence[bool]) -> None:
        source, self._lanes = _loop_source(formulas, varies)
        self._handle = jit.link(source, jit.host(), ["body"], jit.LIGHT)
        self._body = _BODY(self._handle["body"])
        self._frame = struct.Struct(f"4Q{''.join('Q' if each else 'd' for each in varies)}").pack

    def __call__(self, out: np.ndarray, count: int, inputs: Sequence[Any]) -> bool:
        """Fill `out`, which has a row of `count` for each output. All arrays are contiguous floats.

        True if the formulas do not hold at some point. The first output is NaN there.
        """
        if count < self._lanes:
            places = np.arange(self._lanes)
            padded = [each if type(each) is float else each.take(places, mode="clip") for each in inputs]
            failed = self(room := np.empty((len(out), self._lanes)), self._lanes, padded)
            out.reshape(-1, count)[...] = room[:, :count]
            return failed
        words, failed = [each if type(each) is float else id(each) for each in inputs], False
        for start in range(0, count, _AT_ONCE):
            failed |= self._body(self._frame(start, min(start + _AT_ONCE, count), count, id(out), *words))
        return failed


def _loop_source(formulas: PlainFormulas, varies: Sequence[bool]) -> tuple[str, int]:
    """The function `i1 @body(ptr frame)`, and the least number of points that it takes.

    The frame has the first point, the one to stop at, the length of a row, the output, and each input.
    """
    module = LlvmModule(jit.host())
    lower, function = _Lowering(module, formulas), LlvmFunction(module, module.accurate)
    build, do, width = lower.build, lower.build.apply, jit.host().width
    # Several vectors at a time hide the latency of a short formula.
    lanes = width * next((n for n in (4, 2) if n * lower.size <= _MOST_UNROLLED), 1)
    frame, numbers = Buffer("frame", "integer", 1, "input"), Buffer("numbers", "real", 1, "input")
    out, address, arrays = Buffer("out", "real", 1, "output"), Value("integer"), {}
    function.names.update({frame: "%frame", numbers: "%frame", out: _data_of(function, 3)})
    function.names[address] = function.emit(f"ptrtoint ptr {function.names[out]} to i64", function.entry)
    start, stop, stride = (build.load(frame, None, at) for at in range(3))
    for at, (tensor, is_array) in enumerate(zip(formulas.inputs, varies, strict=True), 4):
        if is_array:
            arrays[tensor] = Buffer(tensor.name, "real", 1, "input")
            function.names[arrays[tensor]] = _data_of(function, at)
        else:
            lower.values[tensor[()]] = build.load(numbers, None, at)
    for each in lower.operations:
        if arrays.keys().isdisjoint(symbols_of(each)):
            lower(each)

    # Many entries of a Jacobian are 0, and memset writes a row of those twice as fast as the loop would.
    zeros = [at for at, each in enumerate(formulas.outputs) if at and each.is_Number and each.is_zero]
    rows = [do("add", start, do("mul", stride, at)) for at in zeros]
    size = do("mul", do("sub", stop, start), 8)
    function.instructions(build.body)
    build.body.clear()
    for row in rows:
        first = function.emit(f"getelementptr double, ptr {function.names[out]}, {function.typed(row)}")
        function.lines.append(
            f"call void @llvm.memset.p0.i64(ptr {first}, i8 0, {function.typed(size)}, i1 false)"
        )

    lower.lanes = lanes
    failed = Buffer("failed", "truth", lanes, "register")
    build.store(Number("truth", False), lanes, failed, None, 0)
    # The first and last vectors overlap their neighbours, so that the others are stored at aligned addresses.
    origin = do("sub", start, do("and", do("shr", address, 3), width - 1))
    with build.loop("round", 0, do("quot", do("add", do("sub", stop, origin), lanes - 1), lanes)) as counter:
        place = do("max", start, do("add", origin, do("mul", counter, lanes)))
        place = do("min", place, do("sub", stop, lanes))
        lower.values.update({each[()]: build.load(array, place, 0, lanes) for each, array in arrays.items()})
        for at, output in enumerate(formulas.outputs):
            if at not in zeros:
                value = lower(output)
                value = value if at else do("where", lower(formulas.holds), value, np.nan)
                build.store(value, lanes, out, do("add", place, do("mul", stride, at)), 0)
        so_far = build.load(failed, width=lanes)
        build.store(do("or", so_far, do("not", lower(formulas.holds))), lanes, failed, None, 0)
    result = do("any", build.load(failed, width=lanes))
    function.instructions(build.body)
    return module.source([function.definition("zeroext i1 @body(ptr %frame)", function.typed(result))]), lanes


def _data_of(function: LlvmFunction, word: int) -> str:
    """The data of the array whose address is this word of the frame."""
    place = function.emit(f"getelementptr i64, ptr %frame, i64 {word}", function.entry)
    array = function.emit(f"load ptr, ptr {place}, align 1", function.entry)
    field = function.emit(f"getelementptr i8, ptr {array}, i64 {DATA_POINTER}", function.entry)
    return function.emit(f"load ptr, ptr {field}", function.entry)


def point_source(module: LlvmModule, formulas: PlainFormulas) -> str:
    """The function `i1 @point(double x0, ..., ptr out)`, which says whether the formulas hold there."""
    lower, function = _Lowering(module, formulas), LlvmFunction(module, module.accurate)
    out = Buffer("out", "real", 1, "output")
    for tensor in formulas.inputs:
        lower.values[tensor[()]] = value = Value("real")
        function.names[value] = f"%{tensor.name}"
    for at, output in enumerate(formulas.outputs):
        lower.build.store(lower(output), 1, out, None, at)
    holds = lower(formulas.holds)
    function.names[out] = "%out"
    function.instructions(lower.build.body)
    formals = "".join(f"double %{tensor.name}, " for tensor in formulas.inputs)
    return function.definition(f"internal i1 @point({formals}ptr %out)", function.typed(holds))


class PointerCode:
    """Formulas that hold everywhere, as C functions.

    `plain` is `double f(double, ...)` if they are `single`, and else `void f(double, ..., double *out)`.
    `packed` is `double f(int n, double *x)`, which gives the first formula, or NaN if n is wrong.
    """

    def __init__(self, formulas: PlainFormulas, single: bool) -> None:
        module, count = LlvmModule(jit.host()), len(formulas.inputs)
        formals = [f"double %x{at}" for at in range(count)]
        room = f"%out = alloca [{len(formulas.outputs)} x double]"
        call = f"call i1 @point({', '.join([*formals, 'ptr %out'])})"
        first = [call, "%value = load double, ptr %out", "ret double %value", "}"]
        if single:
            plain = [f"define double @plain({', '.join(formals)}) #0 {{", room, *first]
        else:
            plain = [f"define void @plain({', '.join([*formals, 'ptr %out'])}) #0 {{", call, "ret void", "}"]
        packed = [
            "define double @packed(i32 %n, ptr %x) #0 {",
            room,
            f"%fits = icmp eq i32 %n, {count}",
            "br i1 %fits, label %right, label %wrong",
            "wrong:\nret double 0x7FF8000000000000\nright:",
            *(f"%at{at} = getelementptr double, ptr %x, i64 {at}" for at in range(count)),
            *(f"%x{at} = load double, ptr %at{at}" for at in range(count)),
            *first,
        ]
        source = module.source([point_source(module, formulas), *plain, *packed])
        handle, real = jit.link(source, jit.host(), ["plain", "packed"]), ctypes.c_double
        reals = ctypes.POINTER(real)
        signature: Any = (real, *[real] * count) if single else (None, *[real] * count, reals)
        self.plain: Any = ctypes.CFUNCTYPE(*signature)(handle["plain"])
        self.packed: Any = ctypes.CFUNCTYPE(real, ctypes.c_int, reals)(handle["packed"])
        vars(self.plain)["handle"] = vars(self.packed)["handle"] = handle  # which keeps the code mapped
