"""A Gaussian whose mean is a sum over many chains, as in a factorial model, with far fewer exponentials.

Cut the chains into two groups, so that the mean is a[A] + b[B], where b averages 0 and a averages c. The
log-density l is quadratic in the mean, so

    l(a + b) = l(a) + l(c + b) - l(c) + h[A, B]

for a table h that the data does not enter. A step then takes an exp for each A and each B, not for each pair,
which makes the log-likelihood of 8 binary chains 1.4x faster.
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
"""The bound on h. The factor's largest entry may be exp(-2 h), which brings underflow that much nearer."""
_WIDEST, _FARTHEST = 2**5, 2**10
"""In sds: how far a mean may lie from the means' average, and from 0.

The parts of the log-density cancel by up to the square of the first, and rounding grows with the second.
"""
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
            errors = np.abs(means - means[0, 0] - down - across)
            if axes_of(sd) or not errors.max() <= _ROUNDING * np.abs(means).max():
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

    def log_density(mean: Sequence[sp.Expr], value: Sequence[sp.Expr]) -> sp.Expr:
        moved = replace(case, distribution=replace(case.distribution, args=(shaped(mean), spread)))
        return replace(term, value=shaped(value), cases=(moved,)).log_density(block.part, ranked=False)[0]

    def averaged(expr: sp.Expr, kept: Scope) -> Entry:
        whole = root.let("mean", factor.scope, expr)
        return root.let("mean", kept, whole * sp.Rational(entries(kept), entries(factor.scope)), "sum")

    whole, by_first, by_second, centre = (
        [averaged(mean, kept) for mean in _elements(means)] for kept in (factor.scope, first, second, ())
    )
    parts = [root.name(log_density(mean, centre)) for mean in (whole, by_first, by_second, centre)]
    tables = [
        block.let("log_density", first, log_density(by_first, term.elements)),
        block.let("log_density", second, log_density(by_second, term.elements)),
        root.let("cross", factor.scope, parts[0] - parts[1] - parts[2] + parts[3]),
    ]
    return tables, -block.name(log_density(centre, term.elements))


def _halves(scope: Scope) -> tuple[Scope, Scope]:
    """The scope cut into two groups of about equal size."""
    root = isqrt(entries(scope))
    at = min(range(1, len(scope)), key=lambda at: abs(entries(scope[at:]) - root))
    return scope[:at], scope[at:]


def _elements(argument: sp.Expr | tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
    return argument if isinstance(argument, tuple) else (argument,)
