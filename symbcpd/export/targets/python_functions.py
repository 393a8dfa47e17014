"""A program as one function of a NumPy or a JAX module."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp

from symbcpd.kernels.backends.numpy import NumpySource, indent
from symbcpd.kernels.ir.primitives import kind_of, substitute
from symbcpd.kernels.ir.program import (
    Axis,
    Entry,
    Let,
    Program,
    Scan,
    ScanSegment,
    Statement,
    Tensor,
    When,
    While,
    lets,
    mentioned,
    read_before_written,
    t,
    walk,
    written,
)
from symbcpd.kernels.ir.tensors import axes_of, count_of, entries, tensors_of
from symbcpd.kernels.passes.hoisting import Temporaries, map_lets
from symbcpd.kernels.passes.matrix_products import as_move, grouped, is_all_of

_RESERVED = ("model", "data", "jax", "row", "carry", "start", "stop", "rows")
_ROWS_AT_ONCE = 2048
_ENTRIES_AT_ONCE = 2**18
# An axis has a size, but this one's is known only at run time: the digits are replaced in the source.
_BLOCK = Axis("t", 7**20)


class _PythonFunction(NumpySource):
    """`name(model, T, data)` takes its parameters from `model`, and its inputs from `data`."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, _RESERVED)

    def definition(self, name: str, labels: Mapping[Tensor, str]) -> list[str]:
        program = self.program
        statements = (*program.prelude, *program.body)
        used = mentioned(statements)
        early = self.in_place | read_before_written(statements) | self.carried()
        unset = written(statements) & early - _set_first(statements).difference(self.in_place)
        body = [
            *(
                f"{self.name(each)} = model[{labels.get(each, each.name)!a}]"
                for each in program.parameters
                if each in used
            ),
            *(f"{self.name(each)} = data[{labels[each]!a}]" for each in program.inputs if each in used),
            *(
                f"{self.name(each)} = np.array({each.values.tolist()})"
                for each in program.tensors
                if each.content
            ),
            *(self.allocate(each) for each in program.tensors if each in unset),
            *self.block(statements),
            f"return ({''.join(f'{self.name(each)}, ' for each in program.outputs).rstrip()})",
        ]
        return self.function(name, ["model", "T", "data"], body)

    def carried(self) -> set[Tensor]:
        """The tensors that must exist before any loop that writes them."""
        return set()

    def let(self, let: Let) -> list[str]:
        source, out = let.expr, let.out
        if source == out:
            return []
        is_whole = (
            isinstance(source, Entry) and not source.tensor.rows and source.tensor.shape == out.tensor.shape
        )
        if is_whole and source.index == out.index and not {source.tensor, out.tensor} & self.in_place:
            return [f"{self.name(out.tensor)} = {self.name(source.tensor)}"]
        return super().let(let)


def _set_first(statements: Sequence[Statement]) -> set[Tensor]:
    """The tensors that a statement outside every loop is the first to write."""
    found: set[Tensor] = set()
    seen: set[Tensor] = set()
    for statement in statements:
        found |= written([statement]) - seen if isinstance(statement, Let) else set()
        seen |= written([statement])
    return found


class NumpyFunction(_PythonFunction):
    """What a row computes from its data alone is computed for a block of rows at once."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.program = grouped(self.program)
        temporaries, shared = Temporaries(self.program), self.program.shared
        given = shared | {each for each in program.inputs if each.rows}

        def with_lookups_named(let: Let) -> list[Let]:
            """So that a table's entries for the data can be fetched a block at a time."""
            found = (each for each in entries(let.expr) if each.tensor in shared and each != let.expr)
            lookups = [each for each in found if not tensors_of(each) <= shared and tensors_of(each) <= given]
            names = {each: temporaries.entry("lookup", axes_of(each), kind_of(each)) for each in lookups}
            named = [Let(name, each) for each, name in names.items()]
            return [*named, replace(let, expr=substitute(let.expr, names))] if named else [let]

        self.program = self.program.rewritten(body=map_lets(self.program.body, with_lookups_named))

    def let(self, let: Let) -> list[str]:
        """In the forms that cost NumPy least on small arrays, where a call's own time is most of it."""
        name, is_whole = self.name(let.out.tensor), let.out.tensor not in self.in_place
        if is_whole and len(let.kept) > 2 and (move := as_move(let, self.program.shared)):
            matrix, source = (self.name(each.tensor) for each in (move.matrix, move.source))
            rows, columns = count_of(let.reduced), move.matrix.tensor.size // count_of(let.reduced)
            matrix += f".reshape({rows}, {columns})" * (len(move.matrix.index) > 2)
            product = f"{source}.reshape(-1, {rows}) @ {matrix}"
            if move.after > 1:
                product = f"{matrix}.T @ {source}.reshape(-1, {rows}, {move.after})"
            return [f"{name} = ({product}).reshape({let.out.tensor.shape})"]
        source = let.expr
        is_total = let.op in ("sum", "min", "max") and not let.kept
        if is_whole and is_total and isinstance(source, Entry) and is_all_of(source):
            return [f"{name} = {self.name(source.tensor)}.{let.op}()"]
        return super().let(let)

    def scan(self, scan: Scan) -> list[str]:
        parts = reversed(scan.parts) if scan.reverse else scan.parts
        # The row is a plain integer here, and never negative.
        lines = (line for part in parts for line in self._part(part, scan.reverse))
        return [line.replace("_clamp(t, ", "min(t, ") for line in lines]

    def _part(self, part: ScanSegment, reverse: bool) -> list[str]:
        def over(*bounds: object) -> str:
            numbers = f"range({', '.join(map(str, bounds))})"
            return f"reversed({numbers})" if reverse else numbers

        early = self._independent(part) if part.stop is None else []
        if not early:
            end = "T" if part.stop is None else f"min({part.stop}, T)"
            return [f"for t in {over(part.start, end)}:", *indent(self.block(part.body))]
        rest = [statement for statement in part.body if statement not in early]
        largest = max(count_of((*let.kept, *let.reduced)) for let in early)
        rows = min(_ROWS_AT_ONCE, -(-_ENTRIES_AT_ONCE // largest))
        lines = [f"stop = min(start + {rows}, T)", *self._ahead(early)]
        fetched = [
            let.out.tensor for let in early if let.out.tensor in mentioned(rest) and not let.out.tensor.rows
        ]
        if rest:
            fetch = [f"{self.name(each)} = {self.name(_in_block(each))}[t - start]" for each in fetched]
            lines += [f"for t in {over('start', 'stop')}:", *indent([*fetch, *self.block(rest)])]
        return [f"for start in {over(part.start, 'T', rows)}:", *indent(lines)]

    def _independent(self, part: ScanSegment) -> list[Let]:
        program = self.program
        writes = Counter(let.out.tensor for let in lets(part.body))
        live = read_before_written(part.body) | {each for each in program.outputs if not each.rows}
        elsewhere = [
            each for statement in program.body for each in _bodies(statement) if each is not part.body
        ]
        live = live.union(*map(read_before_written, elsewhere))
        known, found = {*program.shared, *(each for each in program.inputs if each.rows)}, []
        for let in part.body:
            if not isinstance(let, Let) or writes[tensor := let.out.tensor] > 1 or not let.reads <= known:
                continue
            is_whole = let.out.index == let.kept and tuple(axis.size for axis in let.kept) == tensor.shape
            stays_in_rows = all(
                -part.start <= each.shift <= 0 for each in entries(let.expr) if each.tensor.rows
            )
            if (
                is_whole
                and stays_in_rows
                and (tensor.rows or tensor not in live | self.in_place)
                and t not in self._blocked(let.expr).free_symbols
            ):
                found.append(let)
                known |= set() if tensor.rows else {tensor}
        return found

    def _blocked(self, plain: sp.Basic) -> sp.Basic:
        """The formula over a block of rows."""
        moving = (each for each in entries(plain) if each.tensor not in self.program.shared)
        changes = {
            each: Entry(
                _in_block(each.tensor, each.shift if each.tensor.rows else 0),
                _BLOCK,
                *map(self._blocked, each.index),
            )
            for each in moving
        }
        return substitute(plain, changes)

    def _ahead(self, early: Sequence[Let]) -> list[str]:
        lines = []
        read = (each for let in early for each in entries(let.expr) if each.tensor.rows)
        for tensor, shift in sorted({(each.tensor, each.shift) for each in read}, key=str):
            rows = f"start - {-shift} : stop - {-shift}" if shift else "start:stop"
            lines.append(f"{self.name(_in_block(tensor, shift))} = {self.name(tensor)}[{rows}]")
        for let in early:
            tensor, block = let.out.tensor, _in_block(let.out.tensor)
            lines += self.let(Let(block[(_BLOCK, *let.kept)], self._blocked(let.expr), let.op))
            if tensor.rows:
                lines.append(f"{self.name(tensor)}[start:stop] = {self.name(block)}")
        return [line.replace(str(_BLOCK.size), "stop - start") for line in lines]

    def test(self, condition: sp.Basic) -> tuple[list[str], str]:
        steps, source = super().test(condition)
        # On a few numbers, counting is several times quicker.
        return steps, source.replace("np.any(", "np.count_nonzero(", 1)


def _in_block(tensor: Tensor, shift: int = 0) -> Tensor:
    suffix = f" {-shift} back" if shift else ""
    return Tensor(f"{tensor.name} rows{suffix}", (_BLOCK.size, *tensor.shape), integer=tensor.integer)


def _bodies(statement: Statement) -> list[Sequence[Statement]]:
    return [part.body for part in statement.parts] if isinstance(statement, Scan) else [[statement]]


class JaxFunction(_PythonFunction):
    """Loops are scans of a fixed length, and a rare branch is always taken, so all of it can be traced."""

    def function(self, name: str, arguments: Sequence[str], body: Sequence[str]) -> list[str]:
        return [f"def {name}({', '.join(arguments)}):", *indent(body)]

    def store(self, name: str, index: str, value: str) -> str:
        return f"{name} = {name}.at[{index}].set({value})"

    def row(self, shift: int) -> str:
        return f"np.clip(t + {shift}, 0, T - 1)".replace("+ -", "- ") if shift else "t"

    def when(self, when: When) -> list[str]:
        return self.block(when.body)

    def repeat(self, loop: While) -> list[str]:
        return self._loop(loop.body, "_", f"np.arange({loop.limit})", reverse=False)

    def scan(self, scan: Scan) -> list[str]:
        lines = []
        for start, stop, body in reversed(scan.parts) if scan.reverse else scan.parts:
            rows = f"np.arange({start}, {'T' if stop is None else f'min({stop}, T)'})"
            lines += self._loop(body, "t", rows, scan.reverse)
        return lines

    def carried(self) -> set[Tensor]:
        statements = (*self.program.prelude, *self.program.body)
        bodies = (each for statement in statements for each in _bodies(statement))
        repeated = written([each for each in walk(statements) if isinstance(each, While)])
        return self.in_place.union(self.program.outputs, repeated, *map(read_before_written, bodies))

    def _loop(self, body: Sequence[Statement], counter: str, values: str, reverse: bool) -> list[str]:
        carried = sorted(map(self.name, written(body) & self.carried()))
        carry = f"({''.join(f'{name}, ' for name in carried).rstrip()})"
        backward = ", reverse=True" * reverse
        return [
            "",
            f"def row(carry, {counter}):",
            *indent([f"{carry} = carry", *self.block(body), f"return {carry}, None"]),
            "",
            f"{carry}, _ = jax.lax.scan(row, {carry}, {values}{backward})",
        ]
