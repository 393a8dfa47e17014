"""`Block`, the builder with which engines write a program's statements one after another."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy as sp

from symbcpd.kernels.ir.program import Entry, Let, Statement, Tensor, When
from symbcpd.kernels.ir.tensors import Scope, axes_of, tensors_of, term_of
from symbcpd.symbolic.totals import Total


class Block:
    """A list of statements under construction, which gives each new tensor a name of its own."""

    def __init__(self, root: "Block | None" = None) -> None:
        self.statements: list[Statement] = []
        self.root: Block = root or self
        """The program's own statements, before the scan that is being written."""
        self._names: Counter[str] = root._names if root else Counter()
        self._fixed: dict[sp.Expr, Entry] = root._fixed if root else {}
        self._moving: set[Tensor] = root._moving if root else set()

    def sibling(self) -> "Block":
        """An empty block for the same program."""
        return Block(self.root)

    def set(self, out: Entry, expr: Any, op: Any = None, support: Entry | None = None) -> Entry:
        """Append `out = expr`, and give `out`. `op` reduces the axes that `out` lacks, if there are any."""
        expr = self.without_totals(term_of(expr))
        reduces = not set(axes_of(expr)) <= set(axes_of(out))
        keeps_op = reduces or op == "argmax"
        self.statements.append(Let(out, expr, op if keeps_op else None, support if reduces else None))
        return out

    def without_totals(self, expr: sp.Expr) -> sp.Expr:
        """With an entry for each integral or sum, whose statements are written first."""
        if not expr.has(Total):
            return expr
        from symbcpd.kernels.totals.adaptive import written_out

        return expr.xreplace(written_out(self, expr.atoms(Total)))

    def new(self, name: str, scope: Scope, *, integer: bool = False) -> Entry:
        """A tensor over `scope` that nothing has written yet."""
        self._names[name] += 1
        return Tensor(f"{name}{self._names[name]}", [axis.size for axis in scope], integer=integer)[scope]

    def let(self, name: str, scope: Scope, expr: Any, op: Any = None, support: Entry | None = None) -> Entry:
        """A new tensor over `scope` that holds `expr`, reduced by `op` over its other axes."""
        return self.set(self.new(name, scope, integer=op == "argmax"), expr, op, support)

    def name(self, expr: sp.Expr) -> sp.Expr:
        """An entry that holds `expr`, so that it is computed once. A number or an entry stays as it is."""
        return expr if expr.is_number or isinstance(expr, Entry) else self.let("part", axes_of(expr), expr)

    def part(self, expr: sp.Expr) -> sp.Expr:
        """As `name`, for a formula in parameters, data and other parts.

        One that parameters alone decide is written once for the whole program, in its first block.
        """
        if expr.is_number or isinstance(expr, Entry):
            return expr
        if any(tensor.rows or tensor in self._moving for tensor in tensors_of(expr)):
            self._moving.add((named := self.name(expr)).tensor)
            return named
        if expr not in self._fixed:
            self._fixed[expr] = self.root.name(expr)
        return self._fixed[expr]

    @property
    def fixed_parts(self) -> dict[Entry, sp.Expr]:
        """The parts that parameters alone decide, in the order in which they are computed."""
        return {name: expr for expr, name in self._fixed.items()}

    @contextmanager
    def when(self, condition: sp.Basic) -> Iterator["Block"]:
        """A block that becomes the body of a `When`."""
        branch = self.sibling()
        yield branch
        self.statements.append(When(condition, branch.statements))
