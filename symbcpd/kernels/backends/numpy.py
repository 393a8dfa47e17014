"""The NumPy printer. The "numpy" backend, `callables.vectorise` and the Python exports all print with it.

`NumpyFormula` prints one formula, and `NumpySource` the statements of a program.
"""

import builtins
import inspect
import keyword
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from importlib import import_module
from itertools import dropwhile
from typing import Any

import sympy as sp

from symbcpd.kernels import special
from symbcpd.kernels.backends import numpy_helpers
from symbcpd.kernels.backends.numpy_helpers import HELPERS
from symbcpd.kernels.ir.names import Names
from symbcpd.kernels.ir.primitives import Apply, kind_of
from symbcpd.kernels.ir.program import Let, Program, Scan, ScanSegment, Statement, When, While, mentioned
from symbcpd.kernels.ir.tensors import Axis, Entry, Tensor, axes_of, t
from symbcpd.kernels.passes.hoisting import hoist, make_plain, prune_and_hoist
from symbcpd.symbolic.functions import IN_C

Order = tuple[Axis, ...]
"""The axes of a statement. Each array in it broadcasts against an array of these."""

_BY_PRECEDENCE = (
    {"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
    {"or": "|"},
    {"and": "&"},
    {"add": "+", "sub": "-"},
    {"mul": "*", "div": "/", "mod": "%"},
)
_INFIX = {op: (sign, level) for level, signs in enumerate(_BY_PRECEDENCE, 1) for op, sign in signs.items()}
_ATOM = 6
_FUNCTIONS = {op: entry.numpy for op, entry in IN_C.items()}
_FUNCTIONS |= {"pow": "np.power", "min": "np.minimum", "max": "np.maximum", "not": "np.logical_not"}
_RESERVED = (*keyword.kwlist, *dir(builtins), "np", "special", "prepare", "run", "shared", "t", "T")


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def tuple_of(items: Iterable[object]) -> str:
    """The source of a tuple."""
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def _function_of(op: str) -> str:
    """An operation whose name has a dot, such as `special.zeta`, is that function."""
    if special.is_routine(op):
        return f"_{special.split(op)[0]}"
    return op if "." in op else f"_{op}" if op in HELPERS else _FUNCTIONS.get(op, f"np.{op}")


def needs_scipy(operations: Collection[str]) -> bool:
    texts = [*map(_function_of, operations), *special.sources(operations)]
    return any("special." in text for text in texts)


def helper_definitions(operations: Collection[str], loops: Sequence[list[str]] = ()) -> list[list[str]]:
    """The source of each helper and routine that these operations call.

    `loops` defines `_elementwise` and `_repeat`, for an array library that NumPy's do not suit.
    """
    helpers = [inspect.getsource(helper).splitlines() for op, helper in HELPERS.items() if op in operations]
    if routines := special.sources(operations):
        own = (numpy_helpers._elementwise, numpy_helpers._repeat)
        helpers += loops or [special.source_of(each).splitlines() for each in own]
    return helpers + [each.splitlines() for each in routines]


class NumpyScope:
    """What the formulas of one function or module share: their names, and the operations that they use."""

    reserved: Sequence[str] = ()
    step_is_traced = False
    """Whether `t` may be an array, and not a Python integer."""

    def __init__(self) -> None:
        self.names = Names([*_RESERVED, *self.reserved])
        self.operations: set[str] = set()

    def name(self, tensor: Tensor) -> str:
        return self.names(tensor, tensor.name)

    def extent(self, axis: Axis) -> str:
        return str(axis.size)

    def step(self, shift: int) -> str:
        """The source of step `t + shift`, moved into the sequence if it is outside."""
        if shift == 0:
            return "t"
        return f"max(t - {-shift}, 0)" if shift < 0 else f"min(t + {shift}, T - 1)"

    def execute(self, lines: Iterable[str]) -> dict[str, Any]:
        """Run source that was printed in this scope, and give what it defines."""
        defined = {"np": import_module("numpy")} | {f"_{op}": helper for op, helper in HELPERS.items()}
        if any(map(special.is_routine, self.operations)):
            defined |= {f"_{name}": each for name, each in special.routines().items()}
        if any(_function_of(op).startswith("special.") for op in self.operations):  # slow to import
            defined["special"] = import_module("scipy.special")
        exec("\n".join(lines), defined)
        return defined


class NumpySource(NumpyScope):
    """The printer of statements. A dialect, such as JAX's, overrides those on control flow and storing."""

    # Both sides of a `where` are computed, and the one not taken may well divide by zero.
    decorators: Sequence[str] = ('@np.errstate(all="ignore")',)

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = hoist(make_plain(prune_and_hoist(program)), rearrange=False)
        for tensor in (*program.parameters, *program.inputs, *program.outputs):
            self.name(tensor)  # These have first choice of names.
        self.in_place = self.program.in_place

    def module(self) -> list[str]:
        """Two functions. `prepare(*parameters)` runs the prelude, and gives a tuple of shared tensors.

        `run(shared, T, *inputs)` takes that tuple and one sequence of `T` steps, and gives the outputs.
        """
        program, name = self.program, self.name
        needed, given = mentioned(program.body) & program.shared, {*program.parameters, *program.inputs}
        shared = tuple_of(name(each) for each in program.tensors if each in needed and not each.content)
        made = [each for each in program.tensors if each not in given and not each.content]
        prepare = [self.allocate(each) for each in made if each in program.shared]
        prepare += [*self.block(program.prelude), f"return {shared}"]
        run = [
            f"{shared} = shared",
            *(f"{name(each)} = np.array({name(each)})" for each in program.inputs if each in self.in_place),
            *(self.allocate(each) for each in made if each not in program.shared),
            *self.block(program.body),
            f"return {tuple_of(map(name, program.outputs))}",
        ]
        first = self.function("prepare", list(map(name, program.parameters)), prepare)
        second = self.function("run", ["shared", "T", *map(name, program.inputs)], run)
        return [*self.constants(), *first, *second]

    def function(self, name: str, arguments: Sequence[str], body: Sequence[str]) -> list[str]:
        return [*self.decorators, f"def {name}({', '.join(arguments)}):", *indent(body)]

    def constants(self) -> list[str]:
        tensors = (each for each in self.program.tensors if each.content)
        return [f"{self.name(each)} = np.array({each.values.tolist()})" for each in tensors]

    def allocate(self, tensor: Tensor) -> str:
        shape = tuple_of(["T"] * tensor.rows + list(tensor.shape))
        return f"{self.name(tensor)} = np.full({shape}, {'-1' if tensor.integer else 'np.nan'})"

    def shape(self, axes: Iterable[Axis]) -> str:
        return tuple_of(map(self.extent, axes))

    def block(self, body: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in body:
            match statement:
                case Let():
                    lines += self.let(statement)
                case Scan(reverse=reverse):
                    for segment in statement.parts[:: -1 if reverse else 1]:
                        lines += self.segment(segment, reverse)
                case When():
                    lines += self.when(statement)
                case While():
                    lines += self.repeat(statement)
        return lines

    def segment(self, segment: ScanSegment, reverse: bool) -> list[str]:
        return self.loop("t", self.bounds(segment), reverse, self.block(segment.body))

    def bounds(self, segment: ScanSegment) -> str:
        """The arguments of `range` that give the segment's steps."""
        return f"{segment.start}, {'T' if segment.stop is None else f'min({segment.stop}, T)'}"

    def loop(self, counter: str, bounds: str, reverse: bool, body: Sequence[str]) -> list[str]:
        values = f"reversed(range({bounds}))" if reverse else f"range({bounds})"
        return [f"for {counter} in {values}:", *indent(body)]

    def when(self, when: When) -> list[str]:
        before, test = self._test(when.condition)
        return [*before, f"if {test}:", *indent(self.block(when.body))]

    def repeat(self, loop: While) -> list[str]:
        before, test = self._test(loop.condition)
        body = [*before, f"if not ({test}):", "    break", *self.block(loop.body)]
        return self.loop("_", str(loop.limit), False, body)

    def _test(self, condition: sp.Basic) -> tuple[list[str], str]:
        """Statements to run first, and the source of whether the condition holds anywhere."""
        formula = NumpyFormula(self, condition, axes_of(condition))
        source = formula.source(condition)
        # On a few numbers np.any is slower: 1.1x for the exported likelihood of 8 chains.
        return formula.assignments, f"np.count_nonzero({source})" if formula.order else source

    def let(self, let: Let) -> list[str]:
        formula = NumpyFormula(self, let.expr, let.axes)
        value = formula.reduction(let) if let.reduced else formula.source(let.expr)
        if let.out.tensor in self.in_place:
            index = NumpyFormula(self, let.out, let.kept)
            line = self.store(self.name(let.out.tensor), index.slices(let.out) or "...", value)
            return [*index.assignments, *formula.assignments, line]
        is_new_array = isinstance(let.expr, Apply) or let.reduced
        if not (is_new_array and set(let.kept) <= set(axes_of(let.expr))):
            value = f"np.full({self.shape(let.kept)}, {value})"
        return [*formula.assignments, f"{self.name(let.out.tensor)} = {value}"]

    def store(self, name: str, index: str, value: str) -> str:
        return f"{name}[{index}] = {value}"


class NumpyFormula:
    """Prints the parts of one plain formula. A part that occurs twice is named first, in `assignments`."""

    def __init__(self, scope: NumpyScope, whole: sp.Basic, order: Order = ()) -> None:
        self.scope, self.order = scope, order
        self.assignments: list[str] = []
        self._named: dict[sp.Basic, str] = {}
        self._uses: Counter[sp.Basic] = Counter()
        self._elements: Counter[tuple[Any, ...]] = Counter()  # how many of a routine's results are read
        self._results: dict[tuple[Any, ...], str] = {}
        self._count(whole)

    def _count(self, plain: sp.Basic) -> None:
        self._uses[plain] += 1
        if self._uses[plain] == 1:
            parts = plain.operands if isinstance(plain, Apply) else plain.args[1:]
            if isinstance(plain, Apply) and special.is_routine(plain.op):
                self._elements[_function_of(plain.op), *parts] += 1
            for part in parts[:1] if _is_square(plain) else parts:
                self._count(part)

    def reduction(self, let: Let) -> str:
        factors = _factors(let.expr)
        if let.op == "sum" and len(factors) > 1 and set(let.kept) <= set(axes_of(let.expr)):
            return self._contraction(factors, let)
        axes = range(-len(let.reduced), 0)
        return f"np.{let.op}({self.source(let.expr)}, axis={axes[0] if len(axes) == 1 else tuple(axes)})"

    def _contraction(self, factors: Sequence[sp.Basic], let: Let) -> str:
        """A sum of products, by `@` where the axes allow, and else by `einsum`."""
        operands, orders = [], []
        for factor in factors:
            own = tuple(axis for axis in self.order if axis in axes_of(factor))
            if isinstance(factor, Entry) and _is_sliced(factor):
                own = tuple(index for index in factor.index if isinstance(index, Axis))
            part = NumpyFormula(self.scope, factor, own)
            operands.append(part.source(factor, _ATOM))
            orders.append(own)
            self.assignments += part.assignments
        if len(factors) == 2 and len(let.reduced) == 1 and max(map(len, orders)) <= 2:
            for left, right in ((0, 1), (1, 0)):
                meet = orders[left][-1:] == orders[right][:1] == let.reduced
                if meet and orders[left][:-1] + orders[right][1:] == let.kept:
                    return f"{operands[left]} @ {operands[right]}"
        labels = [[self.order.index(axis) for axis in order] for order in (*orders, let.kept)]
        pairs = (f"{operand}, {label}" for operand, label in zip(operands, labels, strict=False))
        return f"np.einsum({', '.join(pairs)}, {labels[-1]})"

    def source(self, plain: sp.Basic, context: int = 0) -> str:
        """The formula's source, in brackets if its precedence is below `context`."""
        if plain in self._named:
            return self._named[plain]
        if not isinstance(plain, Apply):
            return self._leaf(plain)
        text, precedence = self._operation(plain)
        if self._uses[plain] > 1:
            self._named[plain] = self.scope.names(object(), "part")
            self.assignments.append(f"{self._named[plain]} = {text}")
            return self._named[plain]
        return f"({text})" if precedence < context else text

    def _operation(self, plain: Apply) -> tuple[str, int]:
        if plain.op == "clamp" and plain.operands[0] == t and not self.scope.step_is_traced:
            return f"min(t, {plain.operands[1]})", _ATOM
        self.scope.operations.add(plain.op)
        if plain.op == "neg":
            return f"-{self.source(plain.operands[0], _ATOM)}", 5
        if _is_square(plain):
            return f"np.square({self.source(plain.operands[0])})", _ATOM
        if plain.op in _INFIX:
            sign, precedence = _INFIX[plain.op]
            left, right = plain.operands
            return f"{self.source(left, precedence)} {sign} {self.source(right, precedence + 1)}", precedence
        element = f"[{special.split(plain.op)[1]}]" if special.is_routine(plain.op) else ""
        return self._call(_function_of(plain.op), plain.operands) + element, _ATOM

    def _call(self, function: str, operands: Sequence[sp.Basic]) -> str:
        """A routine is called once for all of its results."""
        if (key := (function, *operands)) in self._results:
            return self._results[key]
        call = f"{function}({', '.join(map(self.source, operands))})"
        if self._elements[key] < 2:
            return call
        self._results[key] = self.scope.names(object(), "results")
        self.assignments.append(f"{self._results[key]} = {call}")
        return self._results[key]

    def _leaf(self, plain: sp.Basic) -> str:
        if isinstance(plain, Entry):
            return self._entry(plain)
        if isinstance(plain, Axis):
            return f"np.arange({self.scope.extent(plain)}){self._spread([plain])}"
        if kind_of(plain) != "real":
            return str(plain)
        return repr(float(plain)).replace("inf", "np.inf").replace("nan", "np.nan")

    def _entry(self, entry: Entry) -> str:
        name = self.scope.name(entry.tensor)
        if not _is_sliced(entry):
            return f"{name}[{', '.join([*self._row(entry), *map(self.source, entry.index)])}]"
        view = f"{name}[{index}]" if (index := self.slices(entry)) else name
        own = [index for index in entry.index if isinstance(index, Axis)]
        wanted = [own.index(axis) for axis in self.order if axis in own]
        if wanted != sorted(wanted):
            view = f"{view}.T" if len(own) == 2 else f"np.transpose({view}, {tuple_of(wanted)})"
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
        return [self.scope.step(entry.shift)] if entry.tensor.rows else []

    def _spread(self, own: Sequence[Axis]) -> str:
        """The subscript that makes an array over `own` broadcast in the statement."""
        parts = [":" if axis in own else "None" for axis in dropwhile(lambda at: at not in own, self.order)]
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
