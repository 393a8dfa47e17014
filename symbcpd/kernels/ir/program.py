"""The array form: a program is a few statements over tensors, each statement a SymPy formula.

A program describes the work for one sequence of steps; a runner applies it to many. This one is a
discounted sum, `s_t = rate * s_(t-1) + sum_i y_t[i]`, that skips missing entries and can be resumed,
since `s` is both an input and an output:

>>> i = Axis("i", 3)
>>> rate, s, step = Tensor("rate"), Tensor("s"), Tensor("step")
>>> y, history = Tensor("y", [3], rows=True), Tensor("history", rows=True)
>>> each_step = [
...     Let(step[()], where(missing(y[t, i]), 0, y[t, i]), "sum"),
...     Let(s[()], rate[()] * s[()] + step[()]),
...     Let(history[t], s[()]),
... ]
>>> program = Program(parameters=[rate], inputs=[y, s], body=[Scan(each_step)], outputs=[history, s])

Formulas may use arithmetic, powers, the table in `symbolic.functions`, `Mod`, `Min`, `Max`, `Piecewise`
over comparisons joined by `And`, `Or` and `Not`, the constants `oo` and `nan`, and any function with a
`.definition` in those terms. Floats follow IEEE 754, except that `Min`, `Max` and the reductions that
compare may either keep or drop a NaN. SymPy reorders sums and products; a `Let` fixes an order.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, groupby, pairwise
from typing import Any, Literal, NamedTuple

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.kernels.ir.tensors import (  # noqa: F401 (engines import these from here)
    Axis,
    Draw,
    Entry,
    Tensor,
    axes_of,
    constant,
    entries,
    in_memory_order,
    length,
    missing,
    symbols_of,
    t,
    tensors_of,
    term_of,
    where,
)

Reduction = Literal["sum", "max", "min", "argmax", "argmin"]


@dataclass(frozen=True)
class Let:
    """`out = expr` for every value of the axes in `out`; `op` reduces the axes that only `expr` has.

    Each index of `out` is an axis of its own, or an integer expression with no axis (`L[1, 0]`,
    `counts[y[t], k]`), and its step, if it has rows, is `t`. The right side is read whole before anything
    is written, so it may use `out`'s tensor freely. A real value stored in an integer tensor is rounded
    toward zero; NaN, or a number too large, becomes -1. "argmax" and "argmin" reduce exactly one axis,
    and give the first position of the best value.

    `support` tells of known zeros: it is an entry of a `constant` over axes, such as `nonzero[i, j]`,
    and promises that where it is 0 the term cannot change the reduction (it is 0 in a sum, -oo in a
    maximum). Runners skip those terms when that pays.
    """

    out: Entry
    expr: sp.Expr
    op: Reduction | None = None
    support: Entry | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "expr", term_of(self.expr))
        if self.op in ("argmax", "argmin") and len(self.reduced) != 1:
            raise ValueError(f"{self}: {self.op} needs exactly one axis to reduce")
        if self.reduced and not self.op:
            raise ValueError(f"{self}: nothing reduces {self.reduced}")
        if len(set(self.kept)) != len(self.kept) or set(self.kept) != set(axes_of(self.out)):
            raise ValueError(f"{self}: an axis on the left must stand alone, and once")
        for index, size in zip(self.out.index, self.out.tensor.shape, strict=True):
            if isinstance(index, Axis) and index.size > size:
                raise ValueError(f"{self}: axis {index} is longer than its place")
        if any(self.out.tensor in tensors_of(index) for index in self.out.index):
            raise ValueError(f"{self}: the place that is written cannot depend on its own tensor")
        if self.out.tensor.rows and self.out.args[1] != t:
            raise ValueError(f"{self}: only step t can be written")

    @cached_property
    def kept(self) -> tuple[Axis, ...]:
        """The axes of `out`, in its order."""
        return tuple(index for index in self.out.index if isinstance(index, Axis))

    @cached_property
    def reduced(self) -> tuple[Axis, ...]:
        """The axes that only `expr` has."""
        return in_memory_order([axis for axis in axes_of(self.expr) if axis not in self.kept], self.expr)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.kept + self.reduced

    @cached_property
    def fills(self) -> bool:
        """Whether this writes the whole of a tensor without rows."""
        return tuple(axis.size for axis in self.kept) == self.out.tensor.shape and not self.out.tensor.rows

    @cached_property
    def reads(self) -> set[Tensor]:
        return tensors_of(self.expr).union(*map(tensors_of, self.out.index))

    def with_expr(self, expr: sp.Basic) -> "Let":
        return self if expr is self.expr else Let(self.out, expr, self.op, self.support)

    def __str__(self) -> str:
        over = ", ".join(axis.name for axis in self.reduced)
        return f"{self.out} = {self.op} over {over} of {self.expr}" if over else f"{self.out} = {self.expr}"


@dataclass(frozen=True)
class Scan:
    """Run `body` once for each step `t` of the sequence, from the last step down if `reverse`.

    Step `k < len(first)` runs `first[k]` instead, in either direction. A tensor without rows keeps its
    value from one step to the next. Scans stand only at the top of a program's body.
    """

    body: Sequence["Statement"]
    reverse: bool = False
    first: Sequence[Sequence["Statement"]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "body", tuple(self.body))
        object.__setattr__(self, "first", tuple(map(tuple, self.first)))

    @cached_property
    def parts(self) -> tuple["ScanSegment", ...]:
        """The runs of steps that have the same statements, in order. The last is that of `body`."""
        parts, start = [], 0
        for body, run in groupby(self.first):
            parts.append(ScanSegment(start, start := start + len(list(run)), body))
        return (*parts, ScanSegment(start, None, self.body))

    def map(self, change: Callable[[Sequence["Statement"], int], Sequence["Statement"]]) -> "Scan":
        """With each part's statements replaced by `change(statements, first step)`."""
        *early, (start, _, body) = self.parts
        first = [each for begin, stop, own in early for each in [change(own, begin)] * (stop - begin)]
        return Scan(change(body, start), self.reverse, first)


class ScanSegment(NamedTuple):
    """The steps from `start` up to `stop` of a scan, which all run `body`."""

    start: int
    stop: Any
    """None for the rest of the sequence."""
    body: Sequence["Statement"]


@dataclass(frozen=True)
class _Conditional:
    condition: sp.Basic
    body: Sequence["Statement"]

    def __post_init__(self) -> None:
        object.__setattr__(self, "condition", term_of(self.condition))
        object.__setattr__(self, "body", tuple(self.body))


@dataclass(frozen=True)
class When(_Conditional):
    """A rarely taken branch: run `body` if `condition` holds for any value of its axes.

    A runner may also run the body when the condition fails (sequences that share a vector branch
    together), so that must be harmless, as rescaling is. Use `where` for a choice that matters.
    """


@dataclass(frozen=True)
class While(_Conditional):
    """Repeat `body` while `condition` holds for any value of its axes, at most `limit` times.

    As with `When`, further rounds must be harmless: keep a finished value with `where`.
    """

    limit: int
    in_floats: bool = False
    """Whether it is an approximation made for doubles, which a run in high precision leaves to them."""


Statement = Let | Scan | When | While


@dataclass(frozen=True, kw_only=True)
class Program:
    """The work for one sequence, given parameters that all sequences share.

    `prelude` runs once for each set of parameter values; it sees no input, and `body` only reads what it
    writes. Runners move there whatever else depends on parameters alone, and drop what no output needs.
    An input with rows is data, and is only read. An input without rows is a value for each sequence, which
    the body may overwrite; listed in `outputs` too, it is state carried from call to call. Every other
    tensor that the body writes belongs to one sequence, and its entries are unspecified until written.
    """

    parameters: Sequence[Tensor] = ()
    inputs: Sequence[Tensor] = ()
    prelude: Sequence[Statement] = ()
    body: Sequence[Statement]
    outputs: Sequence[Tensor]
    name: str = field(default="kernel", compare=False)

    def __post_init__(self) -> None:
        for part in ("parameters", "inputs", "prelude", "body", "outputs"):
            object.__setattr__(self, part, tuple(getattr(self, part)))
        _check_tensors(self)
        _check_rows(self.prelude, known={*self.tensors}, scans=False)
        _check_rows(self.body, known={*self.tensors, length}, scans=True)

    @property
    def statements(self) -> tuple[Statement, ...]:
        return (*self.prelude, *self.body)

    def rewritten(self, **parts: Sequence[Any]) -> "Program":
        """With these parts replaced, by a rewrite that needs no second check."""
        program = object.__new__(Program)
        vars(program).update({each.name: getattr(self, each.name) for each in fields(self)})
        vars(program).update({name: tuple(part) for name, part in parts.items()})
        return program

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every tensor, in order of name."""
        found = {*self.parameters, *self.inputs, *self.outputs, *mentioned(self.statements)}
        return tuple(sorted(found, key=lambda tensor: tensor.name))

    @cached_property
    def shared(self) -> frozenset[Tensor]:
        """The tensors that are the same for all sequences: parameters, constants, the prelude's results."""
        constants = (tensor for tensor in self.tensors if tensor.content)
        return frozenset({*self.parameters, *constants, *written(self.prelude)})

    @cached_property
    def in_place(self) -> frozenset[Tensor]:
        """The tensors of which some statement writes only a part."""
        return frozenset(let.out.tensor for let in lets(self.statements) if not let.fills)

    @cached_property
    def carried(self) -> frozenset[Tensor]:
        """The tensors whose values may matter after the step that writes them."""
        blocks = (_blocks(each) if isinstance(each, Scan) else [[each]] for each in self.statements)
        return self.in_place.union(self.outputs, *map(read_before_written, chain(*blocks)))


def _blocks(statement: Scan | When | While) -> list[Sequence[Statement]]:
    return [part.body for part in statement.parts] if isinstance(statement, Scan) else [statement.body]


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, each before those nested in it."""
    for statement in body:
        yield statement
        if not isinstance(statement, Let):
            for block in _blocks(statement):
                yield from walk(block)


def needs_doubles(program: Program) -> bool:
    """Whether one of its loops is `in_floats`."""
    return any(isinstance(each, While) and each.in_floats for each in walk(program.statements))


def lets(body: Sequence[Statement]) -> Iterator[Let]:
    return (statement for statement in walk(body) if isinstance(statement, Let))


def map_lets(
    body: Sequence[Statement], change: Callable[[Let], Iterable[Statement]], test: Callable = lambda old: old
) -> list[Statement]:
    """`body` with each `Let`, however deep, replaced by `change(let)`, and each condition by its `test`."""
    result: list[Statement] = []
    for each in body:
        if isinstance(each, Let):
            result += change(each)
        elif isinstance(each, Scan):
            result.append(each.map(lambda inner, _: map_lets(inner, change, test)))
        else:
            condition = test(each.condition)
            result.append(replace(each, condition=condition, body=map_lets(each.body, change, test)))
    return result


def map_scans(program: Program, change: Callable[[Scan, set[Tensor]], Scan]) -> Program:
    """Replace each scan by `change(scan, live)`. A `live` tensor is read after the step that sets it."""
    body = list(program.body)
    for at, each in enumerate(body):
        if isinstance(each, Scan):
            body[at] = change(each, read_before_written(body[at:]) | {*program.outputs})
    return program.rewritten(body=body)


def formulas(statement: Statement) -> tuple[sp.Basic, ...]:
    """The SymPy objects that the statement itself holds."""
    if isinstance(statement, Let):
        return (statement.out, statement.expr)
    return () if isinstance(statement, Scan) else (statement.condition,)


def mentioned(body: Sequence[Statement]) -> set[Tensor]:
    """The tensors that the statements read or write."""
    found: set[Tensor] = set()
    for statement in walk(body):
        if isinstance(statement, Let):
            found.update(statement.reads, [statement.out.tensor])
        else:
            found.update(*map(tensors_of, formulas(statement)))
    return found


def written(body: Sequence[Statement]) -> set[Tensor]:
    return {let.out.tensor for let in lets(body)}


def read_before_written(body: Sequence[Statement]) -> set[Tensor]:
    """The tensors whose values on entry may matter."""
    read: set[Tensor] = set()
    filled: set[Tensor] = set()
    for statement in body:
        if isinstance(statement, Let):
            read |= statement.reads - filled
            filled |= {statement.out.tensor} if statement.fills else set()
        else:
            inner = map(read_before_written, _blocks(statement))
            read |= set().union(*map(tensors_of, formulas(statement)), *inner) - filled
    return read


def _check_tensors(program: Program) -> None:
    names = [tensor.name for tensor in program.tensors]
    own = written(program.body)
    constants = {tensor for tensor in program.tensors if tensor.content}
    faults = {
        "two tensors share a name": {a for a, b in pairwise(names) if a == b},
        "nothing gives a value to": set(program.tensors) - program.shared - own - set(program.inputs),
        "the prelude uses what belongs to a sequence": mentioned(program.prelude) - program.shared,
        "the prelude overwrites": written(program.prelude) & {*program.parameters, *constants},
        "the body overwrites": own & (program.shared | {each for each in program.inputs if each.rows}),
        "a shared tensor has rows": {tensor for tensor in program.shared if tensor.rows},
        "a shared tensor is an input or output": program.shared & {*program.inputs, *program.outputs},
        "an output is never written": {each for each in program.outputs if each.rows} - own,
    }
    for fault, culprits in faults.items():
        if culprits:
            raise ValueError(f"program {program.name!r}: {fault}: {sorted(map(str, culprits))}")


def _check_rows(body: Sequence[Statement], known: set[sp.Symbol], scans: bool) -> None:
    """Scans stand at the top, and only inside one is there a step `t`."""
    for statement in body:
        for formula in formulas(statement):
            if unknown := (symbols_of(formula) - known).difference(axes_of(formula)):
                raise ValueError(f"{formula}: {sorted(map(str, unknown))} has no value here")
            has_rows = any(tensor.rows for tensor in tensors_of(formula))
            for entry in entries(formula) if has_rows else ():
                if entry.tensor.rows and entry.args[1] is not t and not (entry.args[1] - t).is_Integer:
                    raise ValueError(f"{entry}: a step is t plus a constant")
        if (is_scan := isinstance(statement, Scan)) and not scans:
            raise ValueError("a Scan stands only at the top of a program's body")
        for block in () if isinstance(statement, Let) else _blocks(statement):
            _check_rows(block, known | {t} if is_scan else known, scans=False)
