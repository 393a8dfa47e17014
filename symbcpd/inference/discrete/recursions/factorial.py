"""A Gaussian whose mean is a sum over many chains, as in a factorial model, with far fewer exponentials.

Cut the chains into two groups, so that the mean is a[A] + b[B], where b averages 0 and a averages c. The
log-density l is quadratic in the mean, so

    l(a + b) = l(a) + l(c + b) - l(c) + h[A, B]

for a table h that the data does not enter. A row then takes an exp for each A and each B, not for each pair.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isqrt

import numpy as np
import sympy as sp

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import Densities, Factor
from symbcpd.inference.discrete.plan.elimination_order import entries
from symbcpd.inference.discrete.recursions.constant_terms import plain_distribution, table_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Entry
from symbcpd.kernels.ir.tensors import Scope, axes_of

_FEWEST_STATES = 64
_MOST_ELEMENTS = 8  # each is written out seven times, which for more takes seconds to compile
_LARGEST_CROSS_TERM = 50
"""The product of the three tables may be short of 1 by twice this much, in logs, which narrows the range."""
_WIDEST, _FARTHEST = 2**5, 2**10
"""In sds, how far a mean may lie from their average, and from 0. The parts of a level cancel by up to the
square of the first, and the averages are rounded in proportion to the second."""
_ROUNDING = 2.0**-50


def is_separable(factor: Factor, coefficients: Mapping[str, Coefficient]) -> bool:
    """Whether the identity holds at these coefficients' values, and is safe in floats."""
    if not isinstance(factor, Densities) or len(factor.scope) < 2 or entries(factor.scope) < _FEWEST_STATES:
        return False
    distribution = plain_distribution(factor.terms[0])
    if len(factor.terms) > 1 or distribution is None or distribution.family != "Normal":
        return False
    if len(factor.terms[0].elements) > _MOST_ELEMENTS:
        return False
    table = partial(table_of, scope=factor.scope, coefficients=coefficients)
    cross = 0.0
    with np.errstate(all="ignore"):
        for mean, sd in zip(*map(_elements, distribution.args), strict=True):
            means = table(mean).reshape(entries(_halves(factor.scope)[0]), -1)
            down, across = means[:, :1] - means[0, 0], means[:1] - means[0, 0]
            misses = np.abs(means - means[0, 0] - down - across)
            if axes_of(sd) or not misses.max() <= _ROUNDING * np.abs(means).max():
                return False
            unit = table(sd).flat[0]
            if np.abs(means - means.mean()).max() > _WIDEST * unit or np.abs(means).max() > _FARTHEST * unit:
                return False
            cross += np.abs((down - down.mean()) / unit * ((across - across.mean()) / unit)).max()
    return bool(cross <= _LARGEST_CROSS_TERM)


def separate(block: Block, factor: Densities) -> tuple[list[Entry], sp.Expr]:
    """Three tables of logs and a number, which add up to the factor's log-density."""
    (term,), (first, second), root = factor.terms, _halves(factor.scope), block.root
    (case,) = term.cases
    means, spread = case.distribution.args

    def shaped(elements: Sequence[sp.Expr]) -> sp.Expr | tuple[sp.Expr, ...]:
        return tuple(elements) if isinstance(means, tuple) else elements[0]

    def level(mean: Sequence[sp.Expr], value: Sequence[sp.Expr]) -> sp.Expr:
        moved = replace(case, distribution=replace(case.distribution, args=(shaped(mean), spread)))
        return replace(term, value=shaped(value), cases=(moved,)).log_density(block.part, ranked=False)[0]

    def averaged(expr: sp.Expr, kept: Scope) -> Entry:
        whole = root.let("mean", factor.scope, expr)
        return root.let("mean", kept, whole * sp.Rational(entries(kept), entries(factor.scope)), "sum")

    whole, by_first, by_second, centre = (
        [averaged(mean, kept) for mean in _elements(means)] for kept in (factor.scope, first, second, ())
    )
    parts = [root.name(level(mean, centre)) for mean in (whole, by_first, by_second, centre)]
    tables = [
        block.let("level", first, level(by_first, term.elements)),
        block.let("level", second, level(by_second, term.elements)),
        root.let("cross", factor.scope, parts[0] - parts[1] - parts[2] + parts[3]),
    ]
    return tables, -block.name(level(centre, term.elements))


def _halves(scope: Scope) -> tuple[Scope, Scope]:
    root = isqrt(entries(scope))
    at = min(range(1, len(scope)), key=lambda at: abs(entries(scope[at:]) - root))
    return scope[:at], scope[at:]


def _elements(argument: sp.Expr | tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
    return argument if isinstance(argument, tuple) else (argument,)
