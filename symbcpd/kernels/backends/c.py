"""A program as one C99 function, printed from its loop form. It is valid C++ too."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symbcpd.kernels.backends.c_rewrites import for_c, is_wide
from symbcpd.kernels.backends.c_syntax import Identifiers, Syntax, comment, governed, listed, statement
from symbcpd.kernels.ir.program import Program, Scan, Tensor
from symbcpd.kernels.loops import form
from symbcpd.kernels.loops.cleanup import merged, operands_of, pruned, walk, without_copies
from symbcpd.kernels.loops.form import Buffer, Compute, For, Instruction, Load, Number, Operand, Store
from symbcpd.kernels.loops.lowering import Lowered
from symbcpd.kernels.loops.scalars import most_live, promoted, simplified, with_counters

_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(7)
# The operators of each precedence, and the least precedence that their left and right operands need.
_LEVELS = (
    ({"or": "||", "and": "&&"}, _LOGIC, _COMPARISON, _COMPARISON),
    ({"lt": "<", "le": "<=", "eq": "==", "ne": "!="}, _COMPARISON, _SUM, _SUM),
    ({"add": "+", "sub": "-"}, _SUM, _SUM, _PRODUCT),
    ({"mul": "*", "div": "/", "quot": "/"}, _PRODUCT, _PRODUCT, _UNARY),
)
_INFIX = {op: (sign, levels) for signs, *levels in _LEVELS for op, sign in signs.items()}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}
_HELPERS = {"max": "larger", "min": "smaller", "integer": "whole", "mod": "modulo"}
_HELPERS |= {each: each for each in ("clamp", "exp_nonpositive", "log_add")}
_NAMES = {
    "first": "is_first",
    "isnan": "missing",
    "sqrt": "root",
    "div": "ratio",
    "mul": "product",
    "add": "sum",
    "sub": "difference",
}
"""For a value that the program does not name."""
_LARGEST_ON_STACK = {
    4: 128,
    8: 2048,
}  # the bytes of an array, by those of a real: floats are for small devices
_FRAME = 96  # bytes for saved registers and the return address, and for rounding up
_LONGEST_INLINED, _LONGEST_NAMED, _LONGEST_TWIN = (
    90,
    44,
    76,
)  # characters of a value that stands where it is used


class Place(NamedTuple):
    """Where a buffer is, in C: a variable if `scalar`, and else an array.

    A store to a `latch` is of `where(condition, 0, code)`, and leaves it as it was if the condition holds.
    """

    name: str
    scalar: bool = False
    latch: bool = False


class Text(NamedTuple):
    """A C expression. `at(least)` brackets it if its precedence is below `least`."""

    source: str
    precedence: int = _ATOM
    op: str = ""
    parts: tuple["Text", ...] = ()

    def at(self, least: int) -> str:
        return self.source if self.precedence >= least else f"({self.source})"


class CFunction:
    """The body (`lines`) of a C function that runs the program on `T` steps, where T is at least 1.

    `places` says where the parameters, inputs and outputs are. The one output that has no place is returned.
    The body takes its large buffers from an array `work`, of `fixed + per_step * T` reals, if it may use one.
    `headings` has a comment for the statements that make a tensor, by that tensor's name.
    """

    def __init__(
        self,
        program: Program,
        places: Mapping[Tensor, Place],
        syntax: Syntax,
        has_work: bool = True,
        headings: Mapping[str, str] | None = None,
    ) -> None:
        # What has a place and no rows is used there, and not copied in and out.
        plain = for_c(
            program.rewritten(inputs=[each for each in program.inputs if each.rows]), syntax.is_single
        )
        lowered = Lowered(plain, form.Target(), many=False, hoists=False)
        self.is_wide, self._syntax = is_wide(program), syntax
        syntax.helpers |= {"WIDE"} if self.is_wide else set()
        self.fixed = self.per_step = 0
        self._names = Identifiers(place.name for place in places.values())
        self._texts: dict[Operand, Text] = {lowered.arguments[0]: Text("T")}
        self._reads: dict[Operand, set[Buffer]] = {}
        """For each value without a name, the buffers in its text that may change."""
        self._headings, self._heading = headings or {}, ""
        self._loops: list[str] = []
        self._members = {each.name: place.name.rpartition(">")[2] for each, place in places.items()}

        by_name = {tensor.name: tensor for tensor in (*lowered.program.tensors, *places)}
        buffers = (*lowered.buffers, *lowered.inputs, *lowered.outputs)
        self._places = {
            each: places[by_name[each.name]] for each in buffers if by_name.get(each.name) in places
        }
        returned = [
            each for each, own in zip(lowered.outputs, program.outputs, strict=True) if own not in places
        ]
        assert len(returned) <= 1, f"{program.name} has several outputs without a place"
        self._places |= dict.fromkeys(returned, Place("return", scalar=True))
        body = simplified(
            with_counters([*lowered.prelude, *lowered.body]), {lowered.arguments[0]: (1, 2**63)}
        )
        kept = set(self._places)
        body = merged(pruned(promoted(without_copies(body, kept), kept), kept)[0], kept)
        body, used = pruned(promoted(without_copies(body, kept), kept), kept)
        self._uses = Counter(operand for each in walk(body) for operand in operands_of(each))
        self._stored = {each.buffer for each in walk(body) if isinstance(each, Store)}
        self.stack = _FRAME + syntax.size * most_live(body)
        """About how many bytes of stack it needs."""
        declarations, variables = [], dict[str, list[str]]()
        start = " = {0}" if any(isinstance(each, Scan) for each in program.body) else ""
        late = _declared_where_set(body)
        # In a recursion, a total that starts at 0 is declared with the arrays.
        zeroed = [
            x
            for x in body
            if start and isinstance(x, Store) and x.buffer in late - kept and x.value == Number("real", 0)
            if x.buffer in lowered.buffers  # a routine's registers are declared only where they are set
        ]
        zeroed = [
            x for x in zeroed if x is next(y for y in body if isinstance(y, Store) and y.buffer is x.buffer)
        ]
        body, late = [x for x in body if not any(x is y for y in zeroed)], late - {x.buffer for x in zeroed}
        # Those with rows come last in `work`, so that the others have fixed places.
        for buffer in sorted(
            (x for x in lowered.buffers if x in used - kept), key=lambda x: x.role == "rows"
        ):
            name, kind = self._names(buffer, self._label(buffer.name)), syntax.types[buffer.kind]
            size = buffer.size * (syntax.size if buffer.kind == "real" else 8)
            if buffer.role == "constant":
                declarations += syntax.array(
                    f"static const {kind} {name}", by_name[buffer.name].values.ravel().tolist(), "integer"
                )
            elif buffer.role == "rows" or (
                has_work and size > _LARGEST_ON_STACK[syntax.size] and buffer.kind == "real"
            ):
                declarations.append(self._in_work(buffer, name))
            elif buffer in late:
                self.stack += size
                continue
            else:
                self.stack += size
                variables.setdefault(kind, []).append(
                    f"{name} = 0" if buffer.size == 1 else f"{name}[{buffer.size}]{start}"
                )
            self._places[buffer] = Place(name, buffer.size == 1 and buffer.role not in ("rows", "constant"))
        declarations += [line for kind, each in variables.items() for line in listed(f"{kind} ", each, ";")]
        self.lines = [*declarations, *self._block(body)]
        if (
            returned
            and len(self.lines) > 1
            and (last := self.lines[-1][len("return ") : -1])
            and self.lines[-2].startswith(f"{last} = ")
        ):
            self.lines[-2:] = (
                [self.lines[-2].replace(f"{last} =", "return", 1)]
                if self.lines[-2][-1] == ";"
                else self.lines[-2:]
            )

    def _label(self, name: str) -> str:
        """A table is named after the place of the parameter that it is made from."""
        source, table, number = name.rpartition("_table")
        return self._members.get(source, source) + table + number

    def _in_work(self, buffer: Buffer, name: str) -> str:
        start = f"work + {self.fixed}" if self.fixed else "work"
        start += f" + {self.per_step} * T" if self.per_step else ""
        self.per_step += buffer.size * (buffer.role == "rows")
        self.fixed += buffer.size * (buffer.role != "rows")
        self._syntax.helpers.add("restrict")
        return f"{self._syntax.real} *restrict {name} = {start};"

    def _block(self, body: Sequence[Instruction]) -> list[str]:
        lines: list[str] = []
        for at, instruction in enumerate(body):
            heading = [] if self._loops else self._headed(instruction)
            match instruction:
                case Load() | Compute():
                    found = self._define(instruction, body, at)
                case Store(value, _, buffer) if buffer not in self._places:
                    self._places[buffer] = Place(name := self._names(buffer, buffer.name), scalar=True)
                    found = statement(
                        f"{self._syntax.types[buffer.kind]} {name} = {self._text(value).source};"
                    )
                case Store(value, _, buffer, None, offset) if (
                    at and _is_twin(body[at - 1], instruction) and _is_plain(lines)
                ):
                    first, _, rest = lines.pop().partition(" = ")
                    found = [f"{first} = {self._element(buffer, None, offset)} = {rest}"]
                case Store(value, _, buffer, base, offset):
                    found = self._store(self._text(value), buffer, self._element(buffer, base, offset))
                case For():
                    found = self._loop(instruction)
                case form.If(condition, _, inner):
                    found = governed(f"if ({self._text(condition).source})", self._block(inner) or ["{}"])
                case form.Break(condition):
                    found = [f"if ({self._text(condition).source}) break;"]
            lines += [*heading, *found]
        return lines

    def _heading_of(self, instruction: Instruction) -> str:
        names = (
            x.buffer.name if isinstance(x, Store) else getattr(getattr(x, "result", x), "name", "")
            for x in walk([instruction])
        )
        return next((self._headings[name] for name in names if name in self._headings), "")

    def _headed(self, instruction: Instruction) -> list[str]:
        """A comment, if the instruction is the first under a new heading."""
        heading = (
            "" if not self._headings or isinstance(instruction, form.If) else self._heading_of(instruction)
        )
        if heading in ("", self._heading) or (
            isinstance(instruction, For) and instruction.counter.name == "t"
        ):
            return []
        self._heading = heading
        return comment([heading])

    def _loop(self, loop: For) -> list[str]:
        # A loop over several axes has no name, and takes a letter by its depth.
        label = loop.counter.name or "ijklmn"[min(len(self._loops), 5)]
        stem = label.partition(" ")[0].lower()
        name = "t" if label == "t" else self._names(("counter", stem, self._loops.count(stem)), stem)
        self._texts[loop.counter] = Text(name)
        start, stop = (self._text(each).at(_SUM) for each in (loop.start, loop.stop))
        kind = "int" if isinstance(loop.stop, Number) and label != "t" else "int64_t"
        head = f"for ({kind} {name} = {start}; {name} < {stop}; {name}++)"
        if loop.reverse:
            head = f"for ({kind} {name} = {stop} - 1; {name} >= {start}; {name}--)"
        self._loops += [stem] * (label != "t")
        lines = self._block(loop.body) or ["{}"]
        self._loops = self._loops[:-1] if label != "t" else self._loops
        return governed(head, lines, sum(not line.startswith((" ", "}")) for line in lines) == 1)

    def _define(self, instruction: Load | Compute, body: Sequence[Instruction], at: int) -> list[str]:
        """Name the value, unless it can stand where it is used."""
        value, operands = instruction.result, operands_of(instruction)
        reads = set[Buffer]().union(*(self._reads.get(each, ()) for each in operands))
        if isinstance(instruction, Load):
            text, is_cheap = self._load(instruction), True
            reads |= {instruction.buffer} & self._stored
        else:
            text = self._compute(instruction)
            is_cheap = value.kind == "integer" and instruction.op in ("add", "sub", "mul")
        uses, following = self._uses[value], body[at + 1 : at + 3]
        is_stored = bool(following) and isinstance(following[0], Store) and following[0].value is value
        if (
            is_stored
            and uses == len(following) == 2
            and _is_twin(*following)
            and len(text.source) <= _LONGEST_TWIN
        ):
            uses, is_cheap = 2, True
        longest = _LONGEST_NAMED if value.name and not is_cheap else _LONGEST_INLINED
        fits = len(text.source) <= longest or (is_stored and uses == 1)
        later = (body[k] for k in range(at + 1, len(body)))
        if fits and (
            (is_cheap and not reads) or ((is_cheap or uses == 1) and _is_used_up(value, uses, reads, later))
        ):
            self._texts[value], self._reads[value] = text, reads
            return []
        op = instruction.op if isinstance(instruction, Compute) else instruction.buffer.name
        op = "first" if text.source.endswith("steps < 1") else op
        unnamed = _NAMES.get(
            op, "holds" if value.kind == "truth" else "part" if isinstance(instruction, Compute) else op
        )
        self._texts[value] = Text(name := self._names(value, self._label(value.name) or unnamed))
        return statement(f"const {self._syntax.types[value.kind]} {name} = {text.source};")

    def _text(self, operand: Operand) -> Text:
        if isinstance(operand, Number):
            is_real = operand.kind == "real"
            source = (
                self._syntax.constant(operand.value)
                if is_real
                else self._syntax.literal(operand.value, "integer")
            )
            return Text(source, _UNARY if source.startswith("-") else _ATOM, "number")
        return self._texts[operand]

    def _element(self, buffer: Buffer, base: Operand | None, offset: int) -> str:
        name, scalar, _ = self._places[buffer]
        if scalar:
            return name
        if base is None:
            return f"{name}[{offset}]"
        shift = f" + {offset}" if offset > 0 else f" - {-offset}" if offset else ""
        return f"{name}[{self._text(base).at(_SUM) if offset else self._text(base).source}{shift}]"

    def _load(self, load: Load) -> Text:
        element = self._element(load.buffer, load.base, load.offset)
        return Text(f"(int64_t){element}", _UNARY) if _is_cast(load.buffer) else Text(element)

    def _store(self, text: Text, buffer: Buffer, element: str) -> list[str]:
        if element == "return":
            return statement(f"return {text.source};")
        if self._places[buffer].latch and text.op == "where":
            return governed(f"if (!{text.parts[0].at(_ATOM)})", [f"{element} = {text.parts[2].source};"])
        if _is_cast(buffer):
            return [f"{element} = ({self._syntax.real}){text.at(_UNARY)};"]
        if text.op in ("add", "sub", "mul"):
            for own, other in (text.parts, text.parts[::-1])[: 1 + (text.op != "sub")]:
                if own.source == element:
                    return statement(f"{element} {_INFIX[text.op][0]}= {other.source};")
        return [] if text.source == element else statement(f"{element} = {text.source};")

    def _compute(self, compute: Compute) -> Text:
        op, texts, syntax = compute.op, list(map(self._text, compute.operands)), self._syntax
        if op == "fma":
            op, texts = "add", [texts[2], _infix("mul", *texts[:2])]
        if op in _INFIX:
            return _infix(op, *texts)
        if op in ("neg", "not", "real"):
            prefix = {"neg": "-", "not": "!", "real": f"({syntax.real})"}[op]
            return Text(f"{prefix}{texts[0].at(_ATOM)}", _UNARY)
        if compute.result.kind == "integer" and op in ("min", "max", "abs"):
            a, b = texts[0].at(_SUM), texts[1].at(_SUM) if op != "abs" else f"-{texts[0].at(_ATOM)}"
            return Text(f"{a} {'<' if op == 'min' else '>'} {b} ? {a} : {b}", _CHOICE)
        if op == "where":
            return Text(
                "{} ? {} : {}".format(*(text.at(_LOGIC) for text in texts)), _CHOICE, op, tuple(texts)
            )
        function = _HELPERS.get(op) or (
            op if op == "isnan" else ("fabs" if op == "abs" else op) + syntax.suffix
        )
        syntax.helpers.add(function)
        return Text(f"{function}({', '.join(text.source for text in texts)})")


def _infix(op: str, first: Text, second: Text) -> Text:
    """With a number last in a sum or a comparison, and a difference for the sum with a negative."""
    sign, (precedence, left, right) = _INFIX[op]
    if first.op == "number" and (op == "add" or sign in _MIRRORED):
        first, second, sign = second, first, _MIRRORED.get(sign, sign)
    if op == "add" and second.source.startswith("-") and second.precedence >= _PRODUCT:
        return _infix("sub", first, Text(second.source[1:], second.precedence))
    return Text(f"{first.at(left)} {sign} {second.at(right)}", precedence, op, (first, second))


def _is_twin(earlier: Instruction, store: Instruction) -> bool:
    """Whether both store one computed value, in fixed places of one array."""
    if not (isinstance(store, Store) and store.base is None):
        return False
    is_alike = isinstance(earlier, Store) and (earlier.value, earlier.buffer, earlier.base) == (
        store.value,
        store.buffer,
        None,
    )
    return is_alike and not isinstance(store.value, Number)


def _is_plain(lines: Sequence[str]) -> bool:
    """Whether the last line is a whole assignment to an array."""
    return bool(lines) and re.fullmatch(r"[\w>-]+\[\d+] = [^;]*;", lines[-1]) is not None


def _is_cast(buffer: Buffer) -> bool:
    """Whether the buffer holds integers in `work`, which is an array of reals."""
    return buffer.role == "rows" and buffer.kind == "integer"


def _declared_where_set(body: Sequence[Instruction]) -> set[Buffer]:
    """The scalars that are set before all their uses, in a block that holds all of those."""
    accesses = Counter(each.buffer for each in walk(body) if isinstance(each, Load | Store))
    found = set()
    for block in (body, *(each.body for each in walk(body) if isinstance(each, For | form.If))):
        own, first = Counter[Buffer](), dict[Buffer, bool]()
        for each in block:
            for access in (x for x in walk([each]) if isinstance(x, Load | Store)):
                own[access.buffer] += 1
                first.setdefault(access.buffer, access is each and isinstance(each, Store))
        found |= {x for x, is_set in first.items() if is_set and x.size == 1 and own[x] == accesses[x]}
    return found


def _is_used_up(value: Operand, uses: int, reads: set[Buffer], later: Iterable[Instruction]) -> bool:
    """Whether all `uses` of the value come before a loop, a branch, or a store to what its text `reads`.

    A loop's bounds are read again after its body has run, so they do not count.
    """
    for each in later:
        if not isinstance(each, For):
            uses -= operands_of(each).count(value)
        if not uses or isinstance(each, For | form.If) or (isinstance(each, Store) and each.buffer in reads):
            break
    return not uses
