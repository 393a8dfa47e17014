"""The one test for whether a distribution is Gaussian, and for whether a formula is linear."""

from collections.abc import Iterator, Set
from itertools import chain
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.network.cpds import Cpd, Formulas
from symbcpd.network.distributions.base import Distribution
from symbcpd.network.distributions.gaussians import diagonal
from symbcpd.symbolic.values import symbols_of

Terms = dict[sp.Symbol | None, sp.Expr]  # the coefficient of each unknown, and under None all the rest


class Linear(NamedTuple):
    """For each element of a Gaussian, the terms of its mean and its row of the covariance."""

    means: tuple[Terms, ...]
    covariance: tuple[tuple[sp.Expr, ...], ...]


def affine(expr: sp.Expr, unknown: Set[sp.Symbol]) -> Terms | None:
    """The terms of `expr`, or None if it is not linear in `unknown`.

    >>> a, x = sp.symbols("a x")
    >>> affine(a * (x - 1), {x}), affine(x**2, {x})
    ({None: -a, x: a}, None)
    """
    if expr in unknown:
        return {expr: sp.S.One}
    if expr.is_Mul and len(expr.args) == 2 and expr.args[1].is_Indexed and expr.args[0] in unknown:
        return {expr.args[0]: expr.args[1]}  # a term of a matrix product, of which there may be 100,000
    if expr.is_Indexed or (not expr.is_Add and expr.free_symbols.isdisjoint(unknown)):
        return {None: expr}
    if expr.is_Mul:
        moving = [factor for factor in expr.args if not factor.free_symbols.isdisjoint(unknown)]
        if len(moving) > 1 or (terms := affine(moving[0], unknown)) is None:
            return None
        scale = sp.Mul(*(factor for factor in expr.args if factor is not moving[0]))
        return {key: scale * term for key, term in terms.items()}
    is_choice = isinstance(expr, sp.Piecewise) and not any(c.cond.free_symbols & unknown for c in expr.args)
    if not (expr.is_Add or is_choice):
        return None
    parts: Any = [affine(part.expr if is_choice else part, unknown) for part in expr.args]
    if None in parts:
        return None
    found: dict[Any, list[sp.Expr]] = {}
    for part in parts:
        for key, term in part.items():
            found.setdefault(key, []).append(term)
    if is_choice:
        cases = list(zip(parts, expr.args, strict=True))
        return {key: sp.Piecewise(*((part.get(key, 0), case.cond) for part, case in cases)) for key in found}
    return {key: each[0] if len(each) == 1 else sp.Add(*each) for key, each in found.items()}


def is_gaussian(distribution: Distribution) -> bool:
    return distribution.family in ("Normal", "MultivariateNormal")


def linear(distribution: Distribution, unknown: Set[sp.Symbol]) -> Linear | None:
    """Its mean's terms and its covariance; None unless it is linear-Gaussian in `unknown`."""
    if not is_gaussian(distribution):
        return None
    mean, spread = distribution.args if distribution.size else ((part,) for part in distribution.args)
    means: Any = tuple(affine(each, unknown) for each in mean)
    is_diagonal = distribution.family == "Normal"
    if None in means or not symbols_of(spread if is_diagonal else chain(*spread)).isdisjoint(unknown):
        return None
    return Linear(means, diagonal([sd**2 for sd in spread]) if is_diagonal else spread)


def rows_of(cpd: Cpd) -> Iterator[Distribution]:
    """The distribution that serves all rows, or else each row's."""
    return iter(cpd.distributions) if isinstance(cpd, Formulas) else map(cpd.row, cpd.positions())


def is_linear_gaussian(cpd: Cpd, names: Set[str]) -> bool:
    """Whether every row is `linear` in the values of the nodes in `names`."""
    unknown = {symbol for parent in cpd.numeric if parent.name in names for symbol in parent.symbols}
    return isinstance(cpd, Formulas) and all(linear(row, unknown) for row in cpd.distributions)
