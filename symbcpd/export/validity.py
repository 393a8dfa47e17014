"""The checks of parameters in exported code: families' constraints, tables' rows, and stationary starts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import sympy as sp

from symbcpd.export.library import FAULT, Argument
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Axis, Entry, While, where
from symbcpd.kernels.ir.tensors import axes_over, whole
from symbcpd.network.autoregressions import transition_of
from symbcpd.network.cpds import Cpd, Formulas, TableCpd
from symbcpd.network.distributions.base import BOUND, Distribution
from symbcpd.network.graph import Network, place_of
from symbcpd.network.rows import SILENT_MISS
from symbcpd.network.variables import Variable

Tabulate = Callable[[Sequence[Variable], Any], Entry]
"""Computes nested lists of formulas for each state of some parents, which are the result's first axes."""

_ROUNDING = sp.Rational(1, 10**12)  # of a correlation
_SINGLE_ROUNDING = sp.Rational(1, 10**5)  # of a correlation or a row's sum, in float32
_FEW = 4  # conditions, which are tested without a loop
_LEAST_VARIANCE = sp.Rational(1, 10**300)
# After 2^45 steps, what is left of a root of modulus 1 - 1e-12, the library's limit.
_SQUARINGS, _DECAYED = 45, sp.Rational(5, 10**16)
_SIGNS = {"positive": sp.Gt, "nonnegative": sp.Ge, "negative": sp.Lt, "nonpositive": sp.Le, "nonzero": sp.Ne}
_SEMIDEFINITE = "the covariance must be positive semidefinite"
_size = partial(sp.Abs, evaluate=False)


class Checks:
    """Writes checks into a block. `FAULT` ends as 0, or as the number, from 1, of the last that failed."""

    def __init__(self, block: Block, tabulate: Tabulate, single: bool = False) -> None:
        self._miss = _SINGLE_ROUNDING if single else SILENT_MISS
        self._rounding = _SINGLE_ROUNDING if single else _ROUNDING
        self.faults: list[str] = []
        self._block, self._tabulate = block, tabulate
        block.set(FAULT[()], 0)

    def require(self, holds: sp.Basic, fault: str) -> None:
        """Report `fault` unless the condition holds at every value of its axes."""
        self.faults += [fault] * (self.faults[-1:] != [fault])
        self._block.set(FAULT[()], where(holds, FAULT[()], len(self.faults)), "max")

    def of_network(self, network: Network, arguments: Sequence[Argument]) -> None:
        """Check all that depends on these arguments alone. The simplest checks are last, and so reported."""
        given = {each.label for each in arguments} & network.parameters.keys()
        for node in network.nodes.values():
            if node.initial == "stationary" and not node.states and node.cpd and node.cpd.names & given:
                fault = f"node {node.name!r} has no stationary start: the process does not settle down"
                self._decays(self._tabulate((), transition_of(node).tolist()), fault)
            for key, cpd in node.cpds():
                if cpd.names & given:
                    self._of_cpd(cpd, place_of(node.name, key), network.parameters.keys() - given)
        self._of_tables([each for each in arguments if each.label not in given])
        for label, tensor, *_ in (each for each in arguments if each.label in given):
            value = whole(tensor)
            relations = {**_SIGNS, "integer": _is_whole}
            tests = {fact: relation(value, 0, evaluate=False) for fact, relation in relations.items()}
            for fact in (each for each in network.parameters[label].facts if each in tests):
                self.require(tests[fact], f"parameter {label!r} must be {fact}")
            self.require(less(_size(value), sp.oo), f"parameter {label!r} must have a finite value")

    def _of_tables(self, tables: Sequence[Argument]) -> None:
        """Check that each table's rows are distributions. Those of one shape are stacked, to share a loop."""
        for shape in dict.fromkeys(each.tensor.shape for each in tables):
            alike, axes = [each for each in tables if each.tensor.shape == shape], axes_over(shape)
            rows = alike[0].tensor[axes]
            if len(alike) > 1:
                rows = self._block.new("tables", (Axis("table", len(alike)), *axes))
                for at, each in enumerate(alike):
                    self._block.set(rows.tensor[(at, *axes)], each.tensor[axes])
            labels = ", ".join(each.label for each in alike)
            self._is_distribution(rows, f"each row of {labels} must be probabilities that sum to 1")

    def _of_cpd(self, cpd: Cpd, place: str, unused: Collection[str]) -> None:
        """Check a CPD's arguments. Those that depend on data are checked in the recursions instead."""
        unknown = {*unused, *(symbol.name for parent in cpd.numeric for symbol in parent.symbols)}
        states = [symbol for parent in cpd.finite for symbol in (parent.symbol, parent.position)]
        groups: dict[Any, dict[Any, None]] = defaultdict(dict)
        for kind, formulas in (pair for row in _distributions(cpd) for pair in _demands(row, self._rounding)):
            symbols = sp.Tuple(*sp.flatten([formulas])).atoms(sp.Symbol)
            if symbols and not any(each.name in unknown or each == BOUND for each in symbols):
                groups[kind][formulas] = None
        for (kind, *details), group in groups.items():
            if (
                kind not in ("number", "row", "covariance")
                and len(group) <= _FEW
                and not sp.Tuple(*group).has(*states)
            ):
                tests = (kind(self._tabulate((), each), 0, evaluate=False) for each in group)
                self.require(sp.And(*tests), f"{place}: {details[0]}")
                continue
            values = self._tabulate(cpd.finite, list(group))
            if kind == "number":
                is_finite = less(_size(values), sp.oo)
                self.require(is_finite, f"{place}: each argument must be a finite real number")
            elif kind == "row":
                self._is_distribution(values, f"{place}: a row must be probabilities that sum to 1")
            elif kind == "covariance":
                self._is_covariance(values, place)
            else:
                self.require(kind(values, 0, evaluate=False), f"{place}: {details[0]}")

    def _is_distribution(self, rows: Entry, fault: str) -> None:
        self.require(sp.Ge(rows, 0, evaluate=False), fault)
        total = self._block.let("row total", rows.index[:-1], rows, "sum")
        self.require(less(_size(total - 1), self._miss), fault)

    def _is_covariance(self, matrices: Entry, place: str) -> None:
        """Require symmetry, and positive pivots in the Cholesky elimination of the correlation matrix."""
        block, (*lead, i, j) = self._block, matrices.index

        def at(entry: Entry, row: Any, column: Any) -> Entry:
            return entry.tensor[(*lead, row, column)]

        sds = (sp.sqrt(sp.Max(at(matrices, k, k), _LEAST_VARIANCE, evaluate=False)) for k in (i, j))
        scaled = matrices / block.name(next(sds)) / block.name(next(sds))
        is_diagonal = sp.Eq(i, j, evaluate=False)
        rest = block.let("correlation", matrices.index, where(is_diagonal, 1 + self._rounding, scaled))
        skew = _size(rest - at(rest, j, i))
        self.require(
            sp.Le(skew, self._rounding, evaluate=False), f"{place}: the covariance must be symmetric"
        )
        step = block.sibling()
        pivot = at(rest, 0, 0)
        reduced = at(rest, i + 1, j + 1) - at(rest, i + 1, 0) * at(rest, 0, j + 1) / pivot
        is_inside = less(i, i.size - 1) & less(j, j.size - 1)
        reduced = where(is_inside, reduced, where(is_diagonal, 1, 0))
        step.set(rest, step.let("rest", rest.index, where(less(0, pivot), reduced, -1)))
        block.statements.append(While(sp.true, step.statements, i.size))
        self.require(less(0, pivot), f"{place}: {_SEMIDEFINITE}")

    def _decays(self, power: Entry, fault: str) -> None:
        """Require a spectral radius below 1: repeated squaring must take the matrix to 0."""
        (i, j), again = power.index, self._block.sibling()
        k = Axis("k", i.size)
        again.set(power, again.let("square", (i, j), power.tensor[i, k] * power.tensor[k, j], "sum"))
        self._block.statements.append(While(sp.true, again.statements, _SQUARINGS))
        self.require(less(_size(power), _DECAYED), fault)


def _is_polynomial(formula: sp.Expr) -> bool:
    exponents = (each.exp for each in formula.atoms(sp.Pow))
    return not formula.atoms(sp.Function) and all(each.is_Integer and each > 0 for each in exponents)


def _distributions(cpd: Cpd) -> Iterable[Distribution]:
    if isinstance(cpd, TableCpd):
        return map(cpd.row, cpd.formula_rows)
    return cpd.distributions if isinstance(cpd, Formulas) else ()


def _is_square(formula: sp.Expr) -> bool:
    """Whether it is plainly 0 or more: a product of even powers."""
    factors = sp.Mul.make_args(formula)
    return all(
        each.is_nonnegative if each.is_Number else each.is_Pow and each.exp.is_even for each in factors
    )


def _blocks(matrix: Sequence[Sequence[sp.Expr]]) -> Iterator[tuple[tuple[sp.Expr, ...], ...]]:
    """The diagonal blocks of a covariance, whose elements are independent of those in the others."""
    left = dict.fromkeys(range(len(matrix)))
    while left:
        block = [next(iter(left))]
        for i in block:
            left.pop(i)
            block += [j for j in left if j not in block and (matrix[i][j] != 0 or matrix[j][i] != 0)]
        yield tuple(tuple(matrix[i][j] for j in sorted(block)) for i in sorted(block))


def _is_whole(value: sp.Expr, _: object, evaluate: bool) -> sp.Basic:
    """It is called as SymPy's relations are."""
    return sp.Eq(value, sp.floor(value, evaluate=evaluate), evaluate=evaluate)


def _demands(distribution: Distribution, rounding: sp.Expr) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each constraint, as (its kind, the formulas). Those of one kind can be checked together."""
    bounded = {
        x.relation.lhs
        for x in distribution.conditions
        if x.relation.rel_op in (">", ">=") and x.relation.rhs == 0
    }
    for block in (block for matrix in distribution.matrices for block in _blocks(matrix)):
        if len(block) > 2 or block[0][-1] != block[-1][0]:
            yield ("covariance", len(block)), block
            continue
        (a, *_), (*_, d), b = block[0], block[-1], block[0][-1]
        sides = [each for each in (a, d) if each not in bounded]
        sides += [(1 + rounding) * a * d - b**2] * (len(block) == 2 and not _is_square(a * d - b**2))
        yield from (((sp.Ge, _SEMIDEFINITE), each) for each in sides)
    yield from ((("row", len(row)), row) for row in distribution.rows if sp.Add(*row) != 1)
    for condition in distribution.conditions:
        relation = condition.relation
        if relation.rel_op == "==":  # As a difference, a whole number's would be taken for a cancellation.
            yield (_is_whole, condition.message), relation.lhs
        else:
            yield (relation.func, condition.message), relation.lhs - relation.rhs
    yield from ((("number",), part) for part in distribution.numbers() if not _is_polynomial(part))
