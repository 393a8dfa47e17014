"""A program as one C99 function, printed from its loop form."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from symbcpd.kernels.backends.c_syntax import TYPES, Identifiers, array, listed, literal, type_of
from symbcpd.kernels.backends.numpy import indent
from symbcpd.kernels.ir.primitives import Apply, substitute
from symbcpd.kernels.ir.program import Axis, Let, Program, Tensor, lets, map_lets
from symbcpd.kernels.ir.tensors import count_of
from symbcpd.kernels.loops import form
from symbcpd.kernels.loops.cleanup import merged, operands_of, pruned, walk, without_copies
from symbcpd.kernels.loops.form import Buffer, Compute, For, Instruction, Load, Number, Operand, Store
from symbcpd.kernels.loops.lowering import Lowered
from symbcpd.kernels.passes.fusion import fuse
from symbcpd.kernels.passes.hoisting import make_plain, prune_and_hoist

HELPERS = {
    "WIDE": """/* Where it can, GCC also compiles such a function for AVX2, and chooses at run time. */
#if defined(__GLIBC__) && !defined(__UCLIBC__) && defined(__x86_64__) && !defined(__AVX2__) && \\
    defined(__OPTIMIZE__) && __GNUC__ >= 12
#define WIDE __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define WIDE
#endif""",
    "larger": "static double larger(double a, double b) { return a > b ? a : b; }",
    "smaller": "static double smaller(double a, double b) { return a < b ? a : b; }",
    "clamp": """/* An index out of range, such as a missing value's -1, stands for the last position. */
static int64_t clamp(int64_t index, int64_t last) { return index >= 0 && index < last ? index : last; }""",
    "whole": "static int64_t whole(double x) { return fabs(x) < 9e18 ? (int64_t)x : -1; }",
    "modulo": "static int64_t modulo(int64_t n, int64_t m) { return (n % m + m) % m; }",
}

_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(7)
# The operators of each precedence, and the least precedence that their left and right operands need.
_LEVELS = (
    ({"or": "||", "and": "&&"}, _LOGIC, _COMPARISON, _COMPARISON),
    ({"lt": "<", "le": "<=", "eq": "==", "ne": "!="}, _COMPARISON, _SUM, _SUM),
    ({"add": "+", "sub": "-"}, _SUM, _SUM, _PRODUCT),
    ({"mul": "*", "div": "/", "quot": "/"}, _PRODUCT, _PRODUCT, _UNARY),
)
_INFIX = {op: (sign, levels) for signs, *levels in _LEVELS for op, sign in signs.items()}
_PREFIX = {"neg": "-", "not": "!", "real": "(double)"}
_CALLS = {"abs": "fabs", "max": "larger", "min": "smaller", "integer": "whole", "mod": "modulo"}
_LARGEST_ON_STACK = 256
_LARGE_SIDE = 48  # For a matrix this large, AVX2 and four terms a round gain 2x (at 64 states).
_LONGEST_INLINED = 110


class Place(NamedTuple):
    """Where a buffer is, in C: a variable if `scalar`, and else an array."""

    name: str
    scalar: bool = False


class Text(NamedTuple):
    """A C expression. `at(least)` brackets it if its precedence is below `least`."""

    source: str
    precedence: int = _ATOM
    terms: tuple[str, ...] = ()
    """If it is a sum, its two parts."""

    def at(self, least: int) -> str:
        return self.source if self.precedence >= least else f"({self.source})"


class CFunction:
    """The `arguments` and the body (`lines`) of a C function that runs the program on `T` steps.

    `places` says where the parameters are, and any outputs that are not to be arguments. The body takes its
    large buffers from an array `work`, of `fixed + per_step * T` doubles.
    """

    def __init__(self, program: Program, places: Mapping[Tensor, Place], reserved: Iterable[str] = ()):
        lowered = Lowered(_compact(program), form.Target(), many=False)
        self.is_wide = any(map(_is_large_product, lets(program.body)))
        """Whether it would gain much from wider vectors."""
        self.helpers = {"WIDE"} if self.is_wide else set()
        self.fixed = self.per_step = 0
        self._names = Identifiers(reserved)
        self._places: dict[Buffer, Place] = {}
        self._texts: dict[Operand, Text] = {lowered.arguments[0]: Text("T")}
        self._uses: Counter[Operand] = Counter()
        self._fixed: set[Operand] = set(lowered.arguments)
        """The values whose text means the same wherever it stands."""
        self._temporaries = self._depth = 0

        tensors = (*program.inputs, *program.outputs)
        passed = dict(zip(lowered.inputs + lowered.outputs, tensors, strict=True))
        by_name = {tensor.name: tensor for tensor in lowered.program.tensors}
        # An output that has a place is computed there, and not copied out at the end.
        local = (each for each in lowered.buffers if each.role == "local")
        direct = {each for each in local if by_name.get(each.name) in places}
        copied = {each for each in lowered.outputs if passed[each] not in places}
        body, read = pruned(without_copies(merged([*lowered.prelude, *lowered.body])), direct | copied)
        self.arguments = []
        for buffer, tensor in passed.items():
            if tensor not in places:
                self._places[buffer] = Place(self._names(buffer, buffer.name))
                constness = "const " if buffer.role == "input" else ""
                self.arguments.append(f"{constness}{type_of(tensor)} *{self._places[buffer].name}")
        declarations = []
        self._variables: dict[str, list[str]] = {}
        # Those with rows come last in `work`, so that the others have fixed places.
        for buffer in sorted(filter(read.__contains__, lowered.buffers), key=lambda one: one.role == "rows"):
            if buffer.role == "parameter" or buffer in direct:
                self._places[buffer] = places[by_name[buffer.name]]
            elif buffer.role != "register":  # An accumulator is declared where it is first set.
                declarations += self._declare(buffer, by_name.get(buffer.name), in_work=not direct)
        self._uses.update(operand for each in walk(body) for operand in operands_of(each))
        variables = [line for kind, each in self._variables.items() for line in listed(f"{kind} ", each, ";")]
        self.lines = [*declarations, *variables, *self._block(body)]

    def _declare(self, buffer: Buffer, tensor: Tensor | None, in_work: bool) -> list[str]:
        """Give a buffer its place: a static array, a part of `work`, or a variable on the stack."""
        name, kind = self._names(buffer, buffer.name), TYPES[buffer.kind]
        self._places[buffer] = Place(name, buffer.size == 1 and buffer.role not in ("rows", "constant"))
        if buffer.role == "constant" and tensor is not None:
            return array(f"static const {kind} {name}", tensor.values.ravel().tolist(), "integer")
        if buffer.role == "rows" or (in_work and buffer.size > _LARGEST_ON_STACK and buffer.kind == "real"):
            start = f"work + {self.fixed}" if self.fixed else "work"
            start += f" + {self.per_step} * T" if self.per_step else ""
            self.per_step += buffer.size * (buffer.role == "rows")
            self.fixed += buffer.size * (buffer.role != "rows")
            return [f"double *restrict {name} = {start};"]
        variable = f"{name} = 0" if buffer.size == 1 else f"{name}[{buffer.size}] = {{0}}"
        self._variables.setdefault(kind, []).append(variable)
        return []

    def _block(self, body: Sequence[Instruction]) -> list[str]:
        lines: list[str] = []
        for at, instruction in enumerate(body):
            match instruction:
                case Load() | Compute():
                    lines += self._define(instruction, body, at)
                case Store(value, _, buffer) if buffer not in self._places:
                    self._places[buffer] = Place(name := self._names(buffer, buffer.name), scalar=True)
                    lines.append(f"{TYPES[buffer.kind]} {name} = {self._text(value).source};")
                case Store(value, _, buffer, base, offset):
                    lines += self._store(value, buffer, self._element(buffer, base, offset))
                case For():
                    lines += self._loop(instruction)
                case form.If(condition, _, inner):
                    head = f"if ({self._text(condition).source}) {{"
                    lines += [head, *indent(self._block(inner) or [";"]), "}"]
                case form.Break(condition):
                    lines.append(f"if ({self._text(condition).source}) break;")
        return lines

    def _loop(self, loop: For) -> list[str]:
        # A loop over several axes has no name, and takes a letter by its depth among such.
        label = loop.counter.name or "ijklmn"[min(self._depth, 5)] * max(self._depth - 4, 1)
        key = ("counter", label, not loop.counter.name)
        name = "t" if label == "t" else self._names(key, label.partition(" ")[0])
        self._texts[loop.counter] = Text(name)
        self._fixed.add(loop.counter)
        start, stop = (self._text(each).at(_SUM) for each in (loop.start, loop.stop))
        head = f"for (int64_t {name} = {start}; {name} < {stop}; {name}++)"
        if loop.reverse:
            head = f"for (int64_t {name} = {stop} - 1; {name} >= {start}; {name}--)"
        self._depth += not loop.counter.name
        lines = self._block(loop.body) or [";"]
        self._depth -= not loop.counter.name
        is_one_statement = len(lines) == 1 or (len(loop.body) == 1 and isinstance(loop.body[0], For))
        return [head, *indent(lines)] if is_one_statement else [f"{head} {{", *indent(lines), "}"]

    def _define(self, instruction: Load | Compute, body: Sequence[Instruction], at: int) -> list[str]:
        """Name the value, unless it can stand where it is used."""
        value = instruction.result
        if isinstance(instruction, Load):
            text, is_index = self._load(instruction), False
            is_fixed = instruction.buffer.role in ("input", "parameter")
        else:
            text = self._compute(instruction)
            is_fixed = is_index = value.kind == "integer" and instruction.op in ("add", "mul")
        is_fixed &= all(isinstance(each, Number) or each in self._fixed for each in operands_of(instruction))
        later = range(at + 1, len(body))
        is_short = isinstance(instruction, Load) or is_index or self._uses[value] == 1
        uses, fits = self._uses[value], len(text.source) <= _LONGEST_INLINED
        if not fits and uses == 1:
            following = next((body[k] for k in later if not isinstance(body[k], Load | Compute)), None)
            fits = isinstance(following, Store) and following.value is value
        if fits and (is_fixed or (is_short and _is_used_up(instruction, uses, (body[k] for k in later)))):
            self._texts[value] = text
            if is_fixed:
                self._fixed.add(value)
            return []
        self._temporaries += 1
        name = self._names(value, f"v{self._temporaries}")
        self._texts[value] = Text(name)
        self._fixed.add(value)
        return [f"const {TYPES[value.kind]} {name} = {text.source};"]

    def _text(self, operand: Operand) -> Text:
        if isinstance(operand, Number):
            source = literal(operand.value, operand.kind)
            return Text(source, _UNARY if source.startswith("-") else _ATOM)
        return self._texts[operand]

    def _element(self, buffer: Buffer, base: Operand | None, offset: int) -> str:
        name, scalar = self._places[buffer]
        if scalar:
            return name
        if base is None:
            return f"{name}[{offset}]"
        shift = f" + {offset}" if offset > 0 else f" - {-offset}" if offset else ""
        return f"{name}[{self._text(base).at(_SUM) if offset else self._text(base).source}{shift}]"

    def _load(self, load: Load) -> Text:
        element = self._element(load.buffer, load.base, load.offset)
        return Text(f"(int64_t){element}", _UNARY) if _is_cast(load.buffer) else Text(element)

    def _store(self, value: Operand, buffer: Buffer, element: str) -> list[str]:
        text = self._text(value)
        if _is_cast(buffer):
            return [f"{element} = (double){text.at(_UNARY)};"]
        if len(text.terms) == 2 and element in text.terms:
            return [f"{element} += {text.terms[text.terms[0] == element]};"]
        return [] if text.source == element else [f"{element} = {text.source};"]

    def _compute(self, compute: Compute) -> Text:
        op, texts = compute.op, list(map(self._text, compute.operands))
        if op == "fma":
            op, texts = "add", [texts[2], Text(f"{texts[0].at(_PRODUCT)} * {texts[1].at(_UNARY)}", _PRODUCT)]
        if op in _INFIX:
            sign, (precedence, left, right) = _INFIX[op]
            terms = tuple(text.source for text in texts) if op == "add" else ()
            return Text(f"{texts[0].at(left)} {sign} {texts[1].at(right)}", precedence, terms)
        if op in _PREFIX:
            return Text(f"{_PREFIX[op]}{texts[0].at(_ATOM)}", _UNARY)
        if compute.result.kind == "integer" and op in ("min", "max", "abs"):
            a, b = texts[0].at(_SUM), texts[1].at(_SUM) if op != "abs" else f"-{texts[0].at(_ATOM)}"
            return Text(f"{a} {'<' if op == 'min' else '>'} {b} ? {a} : {b}", _CHOICE)
        if op == "where":
            return Text("{} ? {} : {}".format(*(text.at(_LOGIC) for text in texts)), _CHOICE)
        function = _CALLS.get(op, op)
        self.helpers |= {function} & set(HELPERS)
        return Text(f"{function}({', '.join(text.source for text in texts)})")


def _compact(program: Program) -> Program:
    """The plain program, with its reductions of two terms unrolled and its temporaries fused."""

    def written_out(let: Let) -> list[Let]:
        if len(let.reduced) != 1 or let.op not in ("sum", "max", "min"):
            return [let]
        (axis,), op = let.reduced, "add" if let.op == "sum" else let.op

        def pair(first: sp.Basic) -> Apply:
            second = first + 1 if first.is_Integer else Apply("add", first, sp.S.One)
            return Apply(op, *(substitute(let.expr, {axis: at}) for at in (first, second)))

        if axis.size == 2:
            return [Let(let.out, pair(sp.S.Zero))]
        if _is_large_product(let) and axis.size % 4 == 0:  # Four terms a round save stores.
            first = Apply("mul", sp.Integer(4), Axis(axis.name, axis.size // 4))
            return [Let(let.out, Apply(op, pair(first), pair(Apply("add", first, sp.Integer(2)))), let.op)]
        return [let]

    plain = make_plain(prune_and_hoist(program))
    # A temporary with two uses has one, once those have been joined.
    return fuse(fuse(plain.rewritten(body=map_lets(plain.body, written_out))))


def _is_large_product(let: Let) -> bool:
    is_product = let.op == "sum" and (let.expr.is_Mul or getattr(let.expr, "op", "") == "mul")
    is_large = min(count_of(let.kept), count_of(let.reduced)) >= _LARGE_SIDE
    return is_product and is_large and let.support is None


def _is_cast(buffer: Buffer) -> bool:
    """Whether the buffer holds integers in `work`, which is an array of doubles."""
    return buffer.role == "rows" and buffer.kind == "integer"


def _is_used_up(definition: Load | Compute, uses: int, later: Iterable[Instruction]) -> bool:
    """Whether all `uses` of its value come before a store or a loop could change what its text means.

    A loop's bounds are read again after its body has run, so they do not count.
    """
    source = definition.buffer if isinstance(definition, Load) and definition.base is None else None
    for each in later:
        if not isinstance(each, For):
            uses -= operands_of(each).count(definition.result)
        is_elsewhere = isinstance(each, Store) and source not in (None, each.buffer)
        if not uses or not (isinstance(each, Load | Compute) or is_elsewhere):
            break
    return not uses
