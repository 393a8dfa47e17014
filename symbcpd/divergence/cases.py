"""Formulas that hold at every legal value of their symbols.

A formula is derived with each sd, weight or determinant that has symbols taken to be nonzero, and
`signs.is_zero` records which. Each is then set to zero in turn, and the formula is derived again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations

import sympy as sp

from symbcpd.divergence.closed import IllegalValues, Values, mass_of, root_of
from symbcpd.divergence.result import Divergence, PrecisionRequest, exactly
from symbcpd.divergence.signs import known_sign, recording, vanishing_factors
from symbcpd.errors import Error
from symbcpd.network.distributions.base import Density, Distribution
from symbcpd.quadrature.errors import Deadline
from symbcpd.symbolic.numbers import substitute

Formula = Callable[[Values], sp.Expr | None]  # the closed form with these values put in, if one is found
_MAX_CASES = 128


def in_all_cases(
    compute: Callable[[Values], Divergence], parts: Iterable[Distribution], request: PrecisionRequest
) -> Divergence:
    """The result of `compute`, with a branch for each special case and the conditions of `parts`."""
    with recording() as assumed:
        found = compute({})
    if assumed and found.expr is not None:
        cases = _SpecialCases(lambda values: compute(values).expr, request.deadline)
        if (expr := cases.joined(found.expr, assumed, {}, [])) != found.expr:
            found = replace(exactly(expr, request), proving=found.proving or found.closed)
    return replace(found, conditions=tuple(dict.fromkeys(each for p in parts for each in _conditions(p))))


def by_cases(formula: Formula, deadline: Deadline) -> sp.Expr:
    """`formula` as a Piecewise. It has no branch, and so no value, for a case that could not be derived."""
    with recording() as assumed:
        usual = formula({})
    return _SpecialCases(formula, deadline).joined(usual, assumed, {}, [])


def _conditions(distribution: Distribution) -> Iterator[sp.Basic]:
    """What the distribution requires of its symbols."""
    yield from (each.relation for each in distribution.conditions if each.relation.free_symbols)
    for total in (sp.Add(*row) for row in distribution.rows):
        if total.free_symbols and vanishing_factors(total - 1) is not None:
            yield sp.Eq(total, 1, evaluate=False)
    for matrix in map(sp.Matrix, distribution.covariances):
        if matrix.free_symbols and not matrix.is_diagonal():
            yield from _semidefinite(matrix)
    is_unchecked = isinstance(distribution, Density) and distribution.free_symbols
    if is_unchecked and (mass := mass_of(distribution)).has(sp.Integral, sp.Sum):
        yield sp.Eq(mass, 1, evaluate=False)


def _semidefinite(matrix: sp.Matrix) -> Iterator[sp.Basic]:
    """The conditions for a covariance: symmetry, and no negative sum of the principal minors of a size."""
    for i, j in combinations(range(matrix.rows), 2):
        if (matrix[i, j] - matrix[j, i]).free_symbols:
            yield sp.Eq(matrix[i, j], matrix[j, i], evaluate=False)
    for minors in (-matrix).charpoly(sp.Dummy(), simplify=sp.expand_mul).all_coeffs()[2:]:
        if minors != 0 and known_sign(minors) != 1:
            yield sp.Ge(minors, 0, evaluate=False)


class _SpecialCases:
    """Derives `formula` again at each special case, up to a limit on their number and on the time."""

    def __init__(self, formula: Formula, deadline: Deadline) -> None:
        self.formula, self.deadline, self.left = formula, deadline, _MAX_CASES

    def joined(self, usual: sp.Expr, assumed: list[sp.Expr], values: Values, known: list[sp.Expr]) -> sp.Expr:
        """A Piecewise: `usual` where none of `assumed` is zero, and a branch for each that can be.

        Those in `known` are nonzero here, since an earlier branch has covered them.
        """
        known, special, branches = list(known), [], []
        for factor in assumed:
            if factor in known:
                continue
            try:
                value = self._at_zero(factor, values, known)
            except IllegalValues:
                known.append(factor)
                continue
            special.append(factor)
            if value is not None:
                branches.append((value, sp.Eq(factor, 0, evaluate=False)))
                known.append(factor)
        while branches and branches[-1][0] == usual:
            special.remove(branches.pop()[1].lhs)
        if branches and len(branches) == len(special):
            last = branches.pop()[0]
            branches += last.args if isinstance(last, sp.Piecewise) else [(last, sp.true)]
        holds = sp.And(*(sp.Ne(each, 0, evaluate=False) for each in special))
        if isinstance(usual, sp.Piecewise) and len(usual.args) == 2 and branches == [usual.args[1].args]:
            usual, holds = usual.args[0].expr, holds & usual.args[0].cond  # both fail to the same value
        return sp.Piecewise((usual, holds), *branches)

    def _at_zero(self, factor: sp.Expr, values: Values, known: list[sp.Expr]) -> sp.Expr | None:
        """The formula where `factor` is zero; None if it cannot be derived."""
        if self.left == 0 or (root := root_of(factor, known)) is None:
            return None
        self.left -= 1
        try:
            self.deadline.check()
            still = [vanishing_factors(substitute(each, root)) for each in known]
            if None in still:
                raise IllegalValues
            values = {symbol: substitute(value, root) for symbol, value in values.items()} | root
            with recording() as assumed:
                usual = self.formula(values)
        except Error:
            return None
        known = [each for factors in still for each in factors or ()]
        return None if usual is None else self.joined(usual, assumed, values, known)
