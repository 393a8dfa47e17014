"""Loop rerolling: formulas that differ only in their entries' indices become one formula over axes.

A vector's elements, a mixture's components and a long sum's terms are then derived and compiled once.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.cases import select
from symbcpd.inference.core.coefficients import MANY
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Axis, Entry, While, constant, where
from symbcpd.kernels.ir.tensors import Scope, axes_of
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.record import Condition
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.rounding import ConditionalVariance, size_of_sum
from symbcpd.symbolic.numbers import substitute

_MOST_WRITTEN = 64  # terms in a distribution's arguments, or tensors that one gather chooses among
_WITH_COVARIANCE = 150  # 12 elements; written out, 8 run twice as fast


def is_wide(whole: Distribution) -> bool:
    """Whether it is a vector or a mixture that would compile slowly if it were written out."""
    terms = accumulate(len(sp.Add.make_args(each)) for each in whole.expressions())
    is_mixture, most = isinstance(whole, Mixture), _WITH_COVARIANCE if whole.covariances else _MOST_WRITTEN
    has_many = is_mixture and len(whole.args[0]) >= MANY
    return has_many or (bool(whole.size or is_mixture) and any(total >= most for total in terms))


class Unalike(Exception):
    """The formulas differ in more than indices, and must stay written out."""


def axes_of_vector(size: int) -> tuple[Axis, Axis]:
    """Axes for a vector's elements and its covariance's columns. No node's name has a backquote."""
    return Axis("`element`", size), Axis("`other`", size)


class Loops:
    """Rerolls formulas, and writes to `block` the sums that the results read."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._terms: dict[Entry, sp.Expr] = {}

    def arguments(self, whole: Distribution) -> tuple[Scope, sp.Expr, Distribution]:
        """A mixture's axis, if it is one; a weight; and a component with one formula for each argument."""
        weights, parts = whole.args if isinstance(whole, Mixture) else ((sp.S.One,), (whole,))
        if (
            len({part.family for part in parts}) > 1
            or parts[0].rows
            or (whole.size and not is_gaussian(parts[0]))
        ):
            raise Unalike
        outer = (Axis("`component`", len(parts)),) if isinstance(whole, Mixture) else ()
        inner, args = axes_of_vector(whole.size or 1), []
        for own in zip(*(part.args for part in parts), strict=True):
            table = np.array(own, object)
            args.append(self.rolled(table.flat, (*outer, *inner[: table.ndim - 1])))
        kind = type(parts[0].factors()[0] if parts[0].family == "Normal" and whole.size else parts[0])
        return outer, self.rolled(weights, outer), kind(parts[0].family, tuple(args))

    def conditions(self, conditions: Sequence[Condition]) -> Iterator[Condition]:
        """The same conditions, with those of one shape along an axis."""
        for group in _grouped((_shape(each.relation), *each[1:]) for each in conditions).values():
            relation, *words = conditions[group[0]]
            axes = (Axis("`condition`", len(group)),)
            sides = zip(*(conditions[at].relation.args for at in group), strict=True)
            yield Condition(relation.func(*(self.rolled(x, axes) for x in sides), evaluate=False), *words)

    def rolled(self, formulas: Any, axes: Scope) -> sp.Expr:
        """One formula for all, which are listed with the last axis changing fastest."""
        formulas, changes = list(formulas), dict[sp.Basic, sp.Basic]()

        def visit(parts: Sequence[Any]) -> None:
            first = parts[0]
            if not first.args and len(set(parts)) == 1:
                return
            if all(isinstance(part, Entry) for part in parts):
                found = self._gather(parts, axes)
            elif not first.args or len({(part.func, len(part.args)) for part in parts}) > 1:
                raise Unalike
            elif first.is_Add and len(first.args) >= MANY:
                found = self._sum(parts, axes[:0] if len(set(parts)) == 1 else axes)
            else:
                for column in zip(*(part.args for part in parts), strict=True):
                    visit(column)
                return
            if changes.setdefault(first, found) != found:
                raise Unalike

        visit(formulas)
        return substitute(formulas[0], changes)

    def size_of(self, formula: sp.Expr) -> sp.Expr:
        """`size_of_sum`, which also looks into the sums that were rerolled."""
        own = (each for each in self._terms if formula.has(each))
        sizes = {x: self.block.let("size", x.index, self.size_of(self._terms[x]), "sum") for x in own}
        return size_of_sum(formula.xreplace(sizes))

    def _sum(self, sums: Sequence[sp.Expr], axes: Scope) -> sp.Expr:
        sums, found = sums if axes else sums[:1], []
        for group in _grouped(map(_shape, sums[0].args)).values():
            if len(group) == 1:
                found.append(self.rolled([each.args[group[0]] for each in sums], axes))
                continue
            inner = Axis(f"`term {len(axes)}.{len(self._terms)}`", len(group))
            term = self.rolled([each.args[at] for each in sums for at in group], (*axes, inner))
            found.append(self.block.let("total", tuple(x for x in axes_of(term) if x != inner), term, "sum"))
            self._terms[found[-1]] = term
        return sp.Add(*found)

    def _gather(self, entries: Sequence[Entry], axes: Scope) -> sp.Expr:
        shape, options = [axis.size for axis in axes], list[Entry]()
        which = np.empty(len(entries), np.int64)
        if len(groups := _grouped(map(_shape, entries))) > _MOST_WRITTEN:
            raise Unalike

        def index(values: np.ndarray) -> sp.Expr:
            values = values.reshape(shape)
            for axis, steps in zip((sp.S.Zero, *axes), (0, *np.indices(shape, sparse=True)), strict=True):
                if (values == values.flat[0] + steps).all():
                    return axis + int(values.flat[0])
            return constant(self.block.new("index", ()).tensor.name, values)[axes]

        for (tensor, *pattern), group in groups.items():
            numbers = np.zeros((len(entries), pattern.count(None)), np.int64)
            numbers[group] = [[each.p for each in entries[at].args if each.is_Integer] for at in group]
            columns, which[group] = map(index, numbers.T), len(options)
            options.append(Entry(tensor, *(next(columns) if each is None else each for each in pattern)))
        return select(index(which), options)


def _grouped(keys: Iterable[Any]) -> dict[Any, list[int]]:
    groups: dict[Any, list[int]] = {}
    for at, key in enumerate(keys):
        groups.setdefault(key, []).append(at)
    return groups


def _shape(formula: sp.Basic) -> Any:
    """The formula without its entries' constant indices."""
    if isinstance(formula, Entry):
        return tuple([None if each.is_Integer else each for each in formula.args])
    return (formula.func, *map(_shape, formula.args)) if formula.args else formula


@contextmanager
def elimination(
    block: Block, covariance: sp.Expr, size: int, present: sp.Basic = sp.true
) -> Iterator[tuple[Block, Entry, sp.Expr, sp.Expr]]:
    """`MultivariateNormal.decomposed` as a loop over the columns, to which the caller adds statements.

    It gives the loop's body, the column's position, its pivot, and its entries of L below the diagonal.
    """
    row, column = axes_of_vector(size)
    scope = tuple(axis for axis in axes_of(covariance) if axis not in (row, column))
    rest = block.let("rest", (*scope, row, column), covariance)
    sizes = block.let("sizes", (*scope, row), rest.xreplace({column: row}))
    at, each = block.set(block.new("column", (), integer=True), 0), block.sibling()
    own = {row: at, column: at}
    pivot = each.name(ConditionalVariance(rest.xreplace(own), sizes.xreplace(own)))
    informs = sp.Ne(pivot, 0, evaluate=False) & present.xreplace(own) & less(at, row)
    weights = each.let("weights", (*scope, row), where(informs, rest.xreplace({column: at}) / pivot, 0))
    yield each, at, pivot, weights
    each.set(rest, rest - weights * each.let("line", (*scope, column), rest.xreplace({row: at})))
    each.set(sizes, sizes + weights**2 * each.let("size", scope, sizes.xreplace(own)))
    each.set(at, at + 1)
    block.statements.append(While(less(at, sp.Integer(size)), each.statements, size))
