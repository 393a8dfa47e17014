"""Where a formula can be zero on more than a null set of the values of some nodes.

An analytic formula that is zero on such a set is zero everywhere, so a few values tell. Any other is taken
apart into its analytic branches. What cannot be taken apart may be zero anywhere.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy as sp

from symbcpd.network.graph import Network
from symbcpd.network.probes import Point, support_of
from symbcpd.network.variables import Variable
from symbcpd.symbolic.functions import WITH_CORNERS
from symbcpd.symbolic.numbers import substitute

_BRANCHED = (sp.Piecewise, sp.Max, sp.Min, sp.Abs, sp.sign)
_MOST_BRANCHINGS = 8


class Zero(NamedTuple):
    """The formula may be zero where the counts have these values and the analytic `condition` is zero."""

    counts: Point
    condition: sp.Expr = sp.S.Zero


class Unknowns:
    """The elements of some continuous and count nodes, each ranging over its support."""

    def __init__(self, network: Network, nodes: list[Variable]) -> None:
        self.symbols = {symbol for node in nodes for symbol in node.symbols}
        self._counts = {node.symbol for node in nodes if node.kind == "count"}
        self._ranges = {symbol: _ranging(network, node) for node in nodes for symbol in node.symbols}

    def is_analytic(self, formula: sp.Basic) -> bool:
        """Whether the formula is an analytic function of the unknowns throughout their supports."""
        if formula.free_symbols & self._counts:
            return False
        roots = (power for power in formula.atoms(sp.Pow) if not power.exp.is_integer)
        corners = [
            *formula.atoms(*_BRANCHED, *WITH_CORNERS),
            *(angle for angle in formula.atoms(sp.atan) if not self._ranged(angle.args[0]).is_real),
            *(power.base for power in roots if not self._ranged(power.base).is_positive),
        ]
        return not any(part.free_symbols & self.symbols for part in corners)

    def zeros(self, formula: sp.Expr, branchings: int = _MOST_BRANCHINGS) -> Iterator[Zero]:
        """Cases that cover all sets of positive measure on which the formula is zero. They may cover more."""
        if (ranged := self._ranged(formula)).is_zero is False:
            return
        if formula.is_Mul:
            yield from (zero for factor in formula.args for zero in self.zeros(factor, branchings))
        elif formula.is_Pow or isinstance(formula, sp.Abs | sp.sign):
            yield from self.zeros(formula.args[0], branchings)
        elif self.is_analytic(formula):
            yield Zero({}, formula)
        elif formula.is_Add and all(self._ranged(term).is_nonnegative for term in formula.args):
            yield from min((list(self.zeros(term, branchings)) for term in formula.args), key=len)
        elif ranged.is_zero or not branchings:
            yield Zero({})
        elif branches := self._branches(formula):
            yield from (zero for branch in branches for zero in self.zeros(branch, branchings - 1))
        else:
            yield from self._at_counts(formula, branchings - 1)

    def branch_formulas(self, formula: sp.Basic, branchings: int = _MOST_BRANCHINGS) -> Iterator[sp.Basic]:
        """`formula` on each branch of its Piecewise, Abs, sign, Max and Min, up to a limit on their depth."""
        if branchings and (branches := self._branches(formula)):
            yield from (each for branch in branches for each in self.branch_formulas(branch, branchings - 1))
        else:
            yield formula

    def _branches(self, formula: sp.Basic) -> list[sp.Basic]:
        """`formula` with each form that one of its branched parts can take; none if it has no such part."""
        for part in sp.preorder_traversal(formula):
            if isinstance(part, _BRANCHED) and part.free_symbols & self.symbols:
                if isinstance(part, sp.Piecewise):
                    forms = [value for value, test in part.args if self._ranged(test) is not sp.false]
                elif isinstance(part, sp.Abs):
                    forms = [part.args[0], -part.args[0]]
                else:
                    forms = [-1, 0, 1] if isinstance(part, sp.sign) else list(part.args)
                return [substitute(formula, {part: sp.S(form)}) for form in forms]
        return []

    def _at_counts(self, formula: sp.Expr, branchings: int) -> Iterator[Zero]:
        """The zeros of a formula that is never zero where some count is positive; else zeros anywhere."""
        for count in sp.ordered(formula.free_symbols & self._counts):
            if self._ranged(formula, {count: sp.Dummy(integer=True, positive=True)}).is_zero is False:
                at: Point = {count: sp.S.Zero}
                zeros = self.zeros(substitute(formula, at), branchings)
                yield from (zero._replace(counts=at | zero.counts) for zero in zeros)
                return
        yield Zero({})

    def _ranged(self, formula: sp.Basic, others: Mapping[sp.Basic, sp.Basic] = {}) -> sp.Basic:
        """The formula in symbols that range over the supports, so that SymPy can tell its sign."""
        real = {symbol: sp.Dummy(real=True) for symbol in formula.free_symbols}
        return substitute(formula, {**real, **self._ranges, **others})


def _ranging(network: Network, node: Variable) -> sp.Expr:
    """A formula that takes every value of the node, but for the ends of an interval."""
    if node.kind == "count":
        return sp.Dummy(integer=True, nonnegative=support_of(network, node.name)[0].is_nonnegative or None)
    (lo, hi), reach = support_of(network, node.name), sp.Dummy(positive=True)
    if lo.is_finite:
        return lo + ((hi - lo) / (1 + reach) if hi.is_finite else reach)
    return hi - reach if hi.is_finite else sp.Dummy(real=True)
