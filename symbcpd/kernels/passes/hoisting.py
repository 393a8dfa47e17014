"""The passes that every backend runs: dead-code elimination, reduction to primitives, and hoisting.

Hoisting is loop-invariant code motion: what parameters alone decide moves to the prelude.
"""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cache, partial

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.kernels.ir.primitives import Apply, Kind, Reducer, convert, is_fixed, kind_of, substitute
from symbcpd.kernels.ir.program import Let, Program, Scan, Statement, formulas, lets, map_lets, walk, written
from symbcpd.kernels.ir.tensors import (
    Axis,
    Entry,
    Tensor,
    axes_of,
    count_of,
    parts_of,
    symbols_of,
    tensors_of,
)

# A table of fixed values may outgrow the tensors that it is made from up to this many entries.
_SMALL_TABLE = 2**12


class Temporaries:
    """Makes tensors and axes whose names the program does not use."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._tried: dict[str, int] = {}

    @cached_property
    def _taken(self) -> set[str]:
        statements = walk(self._program.statements)
        axes = (axis for each in statements for formula in formulas(each) for axis in axes_of(formula))
        return {tensor.name for tensor in self._program.tensors} | {axis.name for axis in axes}

    def name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._tried[stem] = self._tried.get(stem, 1) + 1
            name = f"{stem}{self._tried[stem]}"
        self._taken.add(name)
        return name

    def axis(self, stem: str, size: int) -> Axis:
        return Axis(self.name(stem), size)

    def entry(self, stem: str, axes: Sequence[Axis], kind: Kind) -> Entry:
        return Tensor(self.name(stem), [axis.size for axis in axes], integer=kind == "integer")[*axes]

    def like(self, tensor: Tensor, suffix: str, *more: int) -> Tensor:
        """A tensor without rows, of the same type and shape, and with `more` dimensions after those."""
        return Tensor(self.name(f"{tensor.name} {suffix}"), (*tensor.shape, *more), integer=tensor.integer)


def prune_and_hoist(program: Program) -> Program:
    """Drop the statements that no output needs, and move to the prelude those that parameters decide."""
    writers: dict[Tensor, dict[Let, None]] = {}
    for let in lets(program.statements):
        writers.setdefault(let.out.tensor, {})[let] = None
    tests = (each.condition for each in walk(program.statements) if not isinstance(each, Let | Scan))
    pending, needed = set(program.outputs).union(*map(tensors_of, tests)), set()
    while pending:
        needed.add(tensor := pending.pop())
        pending |= set().union(*(let.reads for let in writers.get(tensor, ()))) - needed

    prelude = map_lets(program.prelude, lambda let: [let] if let.out.tensor in needed else [])
    shared, passed = set(program.shared), {*program.inputs, *program.outputs}

    def remaining(let: Let) -> list[Let]:
        tensor = let.out.tensor
        if tensor not in needed or tensor in shared:
            return []
        if len(writers[tensor]) == 1 and let.fills and tensor not in passed and is_fixed(let.expr, shared):
            prelude.append(let)
            shared.add(tensor)
            return []
        return [let]

    return program.rewritten(body=map_lets(program.body, remaining), prelude=prelude)


def make_plain(program: Program) -> Program:
    """The program with plain formulas, each of the same kind as the tensor that receives it."""
    temporaries = Temporaries(program)

    def assignments(let: Let, reduce: Reducer) -> list[Statement]:
        out, expr = reduce.place(let.out), reduce(let.expr)
        kind: Kind = "integer" if let.op in ("argmax", "argmin") else kind_of(expr)
        if not let.reduced:
            return [Let(out, convert(expr, kind_of(out)))]
        if kind == kind_of(out):
            return [Let(out, expr, let.op, let.support)]
        result = temporaries.entry("result", let.kept, kind)
        return [Let(result, expr, let.op, let.support), Let(out, convert(result, kind_of(out)))]

    def block(body: Sequence[Statement], reduce: Reducer) -> list[Statement]:
        return map_lets(body, partial(assignments, reduce=reduce), reduce)

    prelude = block(program.prelude, outside := Reducer(program.shared))
    body: list[Statement] = []
    for each in program.body:
        if isinstance(each, Scan):
            body.append(each.map(lambda inner, start: block(inner, Reducer(program.shared, start))))
        else:
            body.extend(block([each], outside))
    return program.rewritten(prelude=prelude, body=body)


def hoist(program: Program, *, rearrange: bool) -> Program:
    """Move to the prelude each part of a plain program's formulas that parameters alone decide.

    A part that also looks its parameters up by data, as `log(sd[state[t]])` does, is tabulated over
    the positions. Each table's axes are in the order in which the statement runs through them;
    with `rearrange`, so are those of the parameters that it reads directly (3x for smoothing 50 states).
    """
    tables = _Tables(program, rearrange)
    body = map_lets(program.body, lambda let: [let.with_expr(tables.replace_in(let))])
    return program.rewritten(prelude=[*program.prelude, *tables.prelude], body=body)


def compute_once(program: Program) -> Program:
    """Give its own statement to a costly function that lacks some of the axes of the statement it is in.

    Such is the log-factorial of a Poisson count, which all states share: 1.6x for 8 states, and 2x in C.
    """
    temporaries = Temporaries(program)

    def change(let: Let) -> list[Let]:
        axes = (*let.reduced, *let.kept)
        for part in parts_of(let.expr):
            if isinstance(part, Apply) and part.is_call and count_of(axes_of(part)) < count_of(axes):
                own = temporaries.entry(part.op, [axis for axis in axes if axis in axes_of(part)], part.kind)
                rest = let.with_expr(substitute(let.expr, {part: own}))
                return [*change(Let(own, part)), *change(rest)]
        return [let]

    return program.rewritten(body=map_lets(program.body, change))


def independent_lets(
    body: Sequence[Statement], given: Set[Tensor], accept: Callable[[Let], bool]
) -> list[Let]:
    """The accepted statements that are their tensors' only writers, and read only `given` and each other."""
    writes = Counter(let.out.tensor for let in lets(body))
    known, found = set(given), []
    for let in body:
        if isinstance(let, Let) and writes[let.out.tensor] == 1 and let.reads <= known and accept(let):
            found.append(let)
            known |= set() if let.out.tensor.rows else {let.out.tensor}
    return found


def mark_bounded_exps(body: Sequence[Statement]) -> list[Statement]:
    """Mark each exp(x - max x) in plain statements. It cannot overflow, and so has a quicker form.

    With `intrinsics._exp_by_division`, that gains 1.07x to 1.12x on Gaussian emissions.
    """
    differences: dict[Tensor, Apply] = {}  # by the tensor that holds the maximum
    dependants: dict[Tensor, list[Tensor]] = {}
    result: list[Statement] = []
    for each in body:
        if isinstance(each, Let):
            known = (differences[tensor] for tensor in each.reads if tensor in differences)
            marked = {Apply("exp", x): Apply("exp_nonpositive", x) for x in known}
            result.append(each.with_expr(substitute(each.expr, marked)) if marked else each)
        elif isinstance(each, Scan):
            result.append(each.map(lambda inner, _: mark_bounded_exps(inner)))
        else:
            result.append(replace(each, body=mark_bounded_exps(each.body)))
        changed = written([each])
        for outdated in [maximum for tensor in changed for maximum in dependants.pop(tensor, ())]:
            differences.pop(outdated, None)
        if isinstance(each, Let) and each.op == "max" and changed.isdisjoint(each.reads):
            differences[each.out.tensor] = Apply("sub", each.expr, each.out)
            for tensor in (each.out.tensor, *each.reads):
                dependants.setdefault(tensor, []).append(each.out.tensor)
    return result


Lookups = dict[tuple[sp.Basic, int], None]
"""An ordered set of indices that depend on data, each with the size of the dimension that it indexes."""


class _Tables:
    """Replaces parts of formulas by entries of tables, and collects the `prelude` that fills those."""

    def __init__(self, program: Program, rearrange: bool) -> None:
        self.prelude: list[Let] = []
        self._shared, self._rearrange = program.shared, rearrange
        self._temporaries = Temporaries(program)
        self._made: dict[tuple[sp.Basic, tuple[Axis, ...]], Tensor] = {}
        self._position = cache(lambda _, size: self._temporaries.axis("position", size))
        self._lookups = cache(self._find_lookups)

    def replace_in(self, let: Let) -> sp.Basic:
        return self._replaced(let.expr, let, {})

    def _replaced(self, plain: sp.Basic, let: Let, done: dict[sp.Basic, sp.Basic]) -> sp.Basic:
        if self._shared.isdisjoint(symbols_of(plain)):
            return plain
        if plain not in done:
            new = self._tabulated(plain, let)
            if new is None and isinstance(plain, Apply):
                new = Apply(plain.op, *(self._replaced(each, let, done) for each in plain.operands))
            done[plain] = plain if new is None else new
        return done[plain]

    def _find_lookups(self, plain: sp.Basic) -> Lookups | None:
        """The formula's indices that depend on data; None if data also enters it in another way."""
        if is_fixed(plain, self._shared):
            return {}
        if isinstance(plain, Entry) and plain.tensor in self._shared:
            places = zip(plain.index, plain.tensor.shape, strict=True)
            return {place: None for place in places if not is_fixed(place[0], self._shared)}
        if not isinstance(plain, Apply):
            return None
        found: Lookups = {}
        for operand in plain.operands:
            if (lookups := self._lookups(operand)) is None:
                return None
            found |= lookups
        return found

    def _tabulated(self, plain: sp.Basic, let: Let) -> Entry | None:
        """The table entry to read in place of `plain`; None if it cannot be tabulated, or need not be."""
        sources = {tensor for tensor in tensors_of(plain) & self._shared if not tensor.content}
        lookups = self._lookups(plain) if sources and kind_of(plain) != "truth" else None
        if lookups is None:
            return None
        positions = {index: self._position(at, size) for at, (index, size) in enumerate(lookups)}
        if len(positions) < len(lookups):
            return None
        fixed = substitute(plain, positions)
        own = [axis for axis in (*let.reduced, *let.kept) if axis in axes_of(fixed)]
        axes = (*positions.values(), *own)
        if isinstance(plain, Entry) and not self._is_worth_copying(fixed, axes, let):
            return None
        if count_of(axes) > max(_SMALL_TABLE, count_of(let.kept), *(each.size for each in sources)):
            return None
        if (fixed, axes) not in self._made:
            stem = f"{min(tensor.name for tensor in sources)}_table"
            self.prelude.append(Let(self._temporaries.entry(stem, axes, kind_of(plain)), fixed))
            self._made[fixed, axes] = self.prelude[-1].out.tensor
        return Entry(self._made[fixed, axes], *positions, *own)

    def _is_worth_copying(self, entry: Entry, axes: tuple[Axis, ...], let: Let) -> bool:
        """Whether a copy of a parameter would turn a gather or a strided read into a contiguous one."""
        if any(axes_of(index) and not isinstance(index, Axis) for index in entry.index):
            return True
        in_order = not axes or entry.index[-1] == axes[-1]
        is_matrix = len(axes) > 1 and bool(let.reduced)
        return self._rearrange and (is_matrix or not in_order)
