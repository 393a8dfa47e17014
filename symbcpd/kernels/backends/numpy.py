"""A program as the source of a NumPy module, which depends on nothing of ours.

The module has `prepare(*parameters)`, which runs the prelude and gives a dict, and
`run(shared, T, *inputs)`, which takes that dict and one sequence of `T` rows and gives the outputs.
"""

import builtins
import keyword
from collections import Counter
from collections.abc import Iterable, Sequence

import sympy as sp

from symbcpd.kernels.ir.names import Names
from symbcpd.kernels.ir.primitives import Apply, kind_of
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, When, While, lets, mentioned
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, axes_of
from symbcpd.kernels.passes.hoisting import hoist, make_plain, tidy
from symbcpd.symbolic.functions import IN_C

Order = tuple[Axis, ...]
"""The axes of a statement. Each array in it broadcasts against an array of these."""

# Each operator with its precedence.
_INFIX = {
    "lt": ("<", 1),
    "le": ("<=", 1),
    "eq": ("==", 1),
    "ne": ("!=", 1),
    "or": ("|", 2),
    "and": ("&", 3),
    "add": ("+", 4),
    "sub": ("-", 4),
    "mul": ("*", 5),
    "div": ("/", 5),
    "mod": ("%", 5),
}
_ATOM = 6
_FUNCTIONS = {
    **{op: entry.numpy for op, entry in IN_C.items()},
    "pow": "np.power",
    "min": "np.minimum",
    "max": "np.maximum",
    "not": "np.logical_not",
}
HELPERS = {
    "clamp": '''
def _clamp(index, last):
    """An index out of range, such as the missing marker -1, stands for the last position."""
    return np.where((index >= 0) & (index < last), index, last)
''',
    "real": """
def _real(x):
    return np.asarray(x, float)[()]
""",
    "integer": """
def _integer(x):
    return np.where(np.abs(x) < 2.0**63, x, -1).astype(np.int64)
""",
    "hash": '''
def _hash(state, counter):
    """One round of SplitMix64."""
    z = np.uint64(state) + (np.int64(counter) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
''',
    "unit": """
def _unit(state):
    return ((state >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52
""",
}
_RESERVED = (*keyword.kwlist, *dir(builtins), "np", "special", "prepare", "run", "shared", "t", "T")


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class NumpySource:
    """The printer. A dialect overrides the methods on control flow and storing; formulas stay the same."""

    def __init__(self, program: Program, reserved: Iterable[str] = ()) -> None:
        self.program = hoist(make_plain(tidy(program)), rearrange=False)
        self.names = Names([*_RESERVED, *reserved])
        self.used: set[str] = set()
        for tensor in (*program.parameters, *program.inputs, *program.outputs):
            self.name(tensor)
        statements = (*self.program.prelude, *self.program.body)
        self.in_place = {let.out.tensor for let in lets(statements) if not let.fills}

    def module(self) -> str:
        functions = ["\n".join(self.prepare()), "\n".join(self.run())]
        helpers = [source.strip() for op, source in HELPERS.items() if op in self.used]
        constants = [
            f"{self.name(tensor)} = np.array({tensor.values.tolist()})"
            for tensor in self.program.tensors
            if tensor.content
        ]
        return "\n\n\n".join(["\n".join([*self.imports(), *constants]), *helpers, *functions]) + "\n"

    def imports(self) -> list[str]:
        return ["import numpy as np", *(["from scipy import special"] if self.needs_special else [])]

    @property
    def needs_special(self) -> bool:
        return any(_FUNCTIONS.get(op, "").startswith("special.") for op in self.used)

    def name(self, tensor: Tensor) -> str:
        return self.names(tensor, tensor.name)

    def prepare(self) -> list[str]:
        program = self.program
        derived = program.shared - set(program.parameters)
        made = [each for each in program.tensors if each in derived]
        kept = ", ".join(f"{self.name(tensor)!r}: {self.name(tensor)}" for tensor in self._kept())
        body = [
            *(self.allocate(tensor) for tensor in made if not tensor.content),
            *self.block(program.prelude),
            f"return {{{kept}}}",
        ]
        return self.function("prepare", list(map(self.name, program.parameters)), body)

    def run(self) -> list[str]:
        program = self.program
        given = program.shared.union(program.inputs)
        own = [each for each in program.tensors if each not in given]
        overwritten = [self.name(tensor) for tensor in program.inputs if tensor in self.in_place]
        body = [
            *(f"{name} = shared[{name!r}]" for name in map(self.name, self._kept())),
            *(f"{name} = np.array({name})" for name in overwritten),
            *map(self.allocate, own),
            *self.block(program.body),
            f"return ({''.join(f'{self.name(tensor)}, ' for tensor in program.outputs).rstrip()})",
        ]
        return self.function("run", ["shared", "T", *map(self.name, program.inputs)], body)

    def _kept(self) -> list[Tensor]:
        needed = mentioned(self.program.body) & self.program.shared
        return [tensor for tensor in self.program.tensors if tensor in needed and not tensor.content]

    def function(self, name: str, arguments: Sequence[str], body: Sequence[str]) -> list[str]:
        # Both sides of a `where` are computed, and the one not taken may well divide by zero.
        return ['@np.errstate(all="ignore")', f"def {name}({', '.join(arguments)}):", *indent(body)]

    def allocate(self, tensor: Tensor) -> str:
        shape = _tuple(["T"] * tensor.rows + list(tensor.shape))
        return f"{self.name(tensor)} = np.full({shape}, {'-1' if tensor.integer else 'np.nan'})"

    def block(self, body: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in body:
            match statement:
                case Let():
                    lines += self.let(statement)
                case Scan():
                    lines += self.scan(statement)
                case When():
                    lines += self.when(statement)
                case While():
                    lines += self.repeat(statement)
        return lines

    def scan(self, scan: Scan) -> list[str]:
        lines = []
        for start, stop, body in reversed(scan.parts) if scan.reverse else scan.parts:
            end = "T" if stop is None else f"min({stop}, T)"
            rows = f"range({start}, {end})" if start else f"range({end})"
            lines += [f"for t in {f'reversed({rows})' if scan.reverse else rows}:", *indent(self.block(body))]
        return lines

    def when(self, when: When) -> list[str]:
        steps, test = self.test(when.condition)
        return [*steps, f"if {test}:", *indent(self.block(when.body))]

    def repeat(self, loop: While) -> list[str]:
        steps, test = self.test(loop.condition)
        body = [*steps, f"if not ({test}):", "    break", *self.block(loop.body)]
        return [f"for _ in range({loop.limit}):", *indent(body)]

    def test(self, condition: sp.Basic) -> tuple[list[str], str]:
        """Statements to run first, and the source of whether the condition holds anywhere."""
        formula = _Formula(self, condition, axes_of(condition))
        source = formula.source(condition)
        return formula.steps, f"np.any({source})" if formula.order else source

    def let(self, let: Let) -> list[str]:
        formula = _Formula(self, let.expr, (*let.kept, *let.reduced))
        value = formula.reduction(let) if let.reduced else formula.source(let.expr)
        if let.out.tensor in self.in_place:
            index = _Formula(self, let.out, let.kept)
            line = self.store(self.name(let.out.tensor), index.slices(let.out) or "...", value)
            return [*index.steps, *formula.steps, line]
        is_new_array = isinstance(let.expr, Apply) or let.reduced
        if not (is_new_array and set(let.kept) <= set(axes_of(let.expr))):
            value = f"np.full({_tuple(let.out.tensor.shape)}, {value})"
        return [*formula.steps, f"{self.name(let.out.tensor)} = {value}"]

    def store(self, name: str, index: str, value: str) -> str:
        return f"{name}[{index}] = {value}"

    def row(self, shift: int) -> str:
        if shift == 0:
            return "t"
        return f"max(t - {-shift}, 0)" if shift < 0 else f"min(t + {shift}, T - 1)"


class _Formula:
    """Prints the parts of one formula. Those that it uses twice are named first, in `steps`."""

    def __init__(self, module: NumpySource, whole: sp.Basic, order: Order) -> None:
        self.module, self.order = module, order
        self.steps: list[str] = []
        self._named: dict[sp.Basic, str] = {}
        self._uses: Counter[sp.Basic] = Counter()
        self._count(whole)

    def _count(self, plain: sp.Basic) -> None:
        self._uses[plain] += 1
        if self._uses[plain] == 1:
            for part in set(plain.args) if _is_square(plain) else plain.args:
                self._count(part)

    def reduction(self, let: Let) -> str:
        factors = _factors(let.expr)
        if let.op == "sum" and len(factors) > 1 and set(let.kept) <= set(axes_of(let.expr)):
            return self._contraction(factors, let)
        axes = range(-len(let.reduced), 0)
        return f"np.{let.op}({self.source(let.expr)}, axis={axes[0] if len(axes) == 1 else tuple(axes)})"

    def _contraction(self, factors: Sequence[sp.Basic], let: Let) -> str:
        operands, orders = [], []
        for factor in factors:
            own = tuple(axis for axis in self.order if axis in axes_of(factor))
            if isinstance(factor, Entry) and _is_sliced(factor):
                own = tuple(index for index in factor.index if isinstance(index, Axis))
            part = _Formula(self.module, factor, own)
            operands.append(part.source(factor, _ATOM))
            orders.append(own)
            self.steps += part.steps
        if len(factors) == 2 and len(let.reduced) == 1 and max(map(len, orders)) <= 2:
            for left, right in ((0, 1), (1, 0)):
                meet = orders[left][-1:] == orders[right][:1] == let.reduced
                if meet and orders[left][:-1] + orders[right][1:] == let.kept:
                    return f"{operands[left]} @ {operands[right]}"
        labels = [[self.order.index(axis) for axis in order] for order in (*orders, let.kept)]
        pairs = (f"{operand}, {label}" for operand, label in zip(operands, labels, strict=False))
        return f"np.einsum({', '.join(pairs)}, {labels[-1]})"

    def source(self, plain: sp.Basic, context: int = 0) -> str:
        """In brackets if it binds less tightly than `context`."""
        if plain in self._named:
            return self._named[plain]
        if not isinstance(plain, Apply):
            return self._leaf(plain)
        text, precedence = self._operation(plain)
        if self._uses[plain] > 1:
            self._named[plain] = self.module.names(object(), "part")
            self.steps.append(f"{self._named[plain]} = {text}")
            return self._named[plain]
        return f"({text})" if precedence < context else text

    def _operation(self, plain: Apply) -> tuple[str, int]:
        self.module.used.add(plain.op)
        if plain.op == "neg":
            return f"-{self.source(plain.operands[0], _ATOM)}", 5
        if _is_square(plain):
            return f"np.square({self.source(plain.operands[0])})", _ATOM
        if plain.op in _INFIX:
            sign, precedence = _INFIX[plain.op]
            left, right = plain.operands
            return f"{self.source(left, precedence)} {sign} {self.source(right, precedence + 1)}", precedence
        function = f"_{plain.op}" if plain.op in HELPERS else _FUNCTIONS.get(plain.op, f"np.{plain.op}")
        return f"{function}({', '.join(map(self.source, plain.operands))})", _ATOM

    def _leaf(self, plain: sp.Basic) -> str:
        if isinstance(plain, Entry):
            return self._entry(plain)
        if isinstance(plain, Axis):
            return f"np.arange({plain.size}){self._spread([plain])}"
        if kind_of(plain) != "real":
            return str(plain)
        return repr(float(plain)).replace("inf", "np.inf").replace("nan", "np.nan")

    def _entry(self, entry: Entry) -> str:
        name = self.module.name(entry.tensor)
        if not _is_sliced(entry):
            return f"{name}[{', '.join([*self._row(entry), *map(self.source, entry.index)])}]"
        view = f"{name}[{index}]" if (index := self.slices(entry)) else name
        own = [index for index in entry.index if isinstance(index, Axis)]
        wanted = [own.index(axis) for axis in self.order if axis in own]
        if wanted != sorted(wanted):
            view += ".T" if len(own) == 2 else f".transpose({', '.join(map(str, wanted))})"
        return view + self._spread(own)

    def slices(self, entry: Entry) -> str:
        """The subscript that leaves one dimension for each axis; empty if that is the whole tensor."""
        parts = self._row(entry)
        for index, size in zip(entry.index, entry.tensor.shape, strict=True):
            if isinstance(index, Axis):
                parts.append(":" if index.size == size else f":{index.size}")
            else:
                parts.append(self.source(index))
        while parts[-1:] == [":"]:
            parts.pop()
        return ", ".join(parts)

    def _row(self, entry: Entry) -> list[str]:
        return [self.module.row(entry.shift)] if entry.tensor.rows else []

    def _spread(self, own: Sequence[Axis]) -> str:
        """The subscript that makes an array over `own` broadcast in the statement."""
        parts = [":" if axis in own else "None" for axis in self.order]
        while parts[:1] == ["None"]:
            parts.pop(0)
        return f"[{', '.join(parts)}]" if "None" in parts else ""


def _is_square(plain: sp.Basic) -> bool:
    return isinstance(plain, Apply) and plain.op == "mul" and plain.operands[0] == plain.operands[1]


def _factors(plain: sp.Basic) -> list[sp.Basic]:
    if isinstance(plain, Apply) and plain.op == "mul" and not _is_square(plain):
        return [factor for operand in plain.operands for factor in _factors(operand)]
    return [plain]


def _is_sliced(entry: Entry) -> bool:
    """Whether each axis of the entry stands alone and once, so that slices can take it."""
    moving = [index for index in entry.index if axes_of(index)]
    return all(isinstance(index, Axis) for index in moving) and len(set(moving)) == len(moving)


def _tuple(items: Sequence[object]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(map(str, items))})"
