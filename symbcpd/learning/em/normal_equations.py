"""The M-step of regressions as formulas for display: each normal equation, solved for its own parameter."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import sympy as sp

from symbcpd.inference.core.parameter_map import ParameterVector
from symbcpd.learning.em.closed_forms import TOTAL
from symbcpd.learning.em.least_squares import LeastSquares, derivatives_in
from symbcpd.learning.parameters.regressions import Regression

Derivatives = dict[Regression, dict[int, sp.Expr]]
"""The derivatives of some regressions' means in one leaf, by element."""


def normal_equations(
    steps: LeastSquares, vector: ParameterVector, solved: np.ndarray
) -> dict[sp.Expr, sp.Expr]:
    """The update of each `solved` leaf of the regressions. E in a formula is a posterior-weighted sum."""
    dependences: dict[sp.Expr, Derivatives] = {}
    for regression in steps.regressions:
        for element, mean in enumerate(regression.means):
            for leaf, derivative in derivatives_in(mean, vector).items():
                if solved[vector.indices(leaf, regression.term.finite)].any():
                    dependences.setdefault(leaf, {}).setdefault(regression, {})[element] = derivative
    leaves: dict[sp.Expr, list[sp.Expr]] = {}
    for leaf in sorted(dependences, key=sp.default_sort_key):
        leaves.setdefault(leaf.base if leaf.is_Indexed else leaf, []).append(leaf)
    found = {}
    for parameter, alike in leaves.items():
        if any(_may_coincide(*pair) for pair in combinations(alike, 2)):
            for index in np.argwhere(solved[vector.places[parameter.name]]).tolist():
                element = parameter[tuple(index)]
                found[element] = element + _ratio(element, _gathered(element, alike, dependences), vector, {})
        else:
            found |= {leaf: _ratio(leaf, dependences[leaf], vector, {leaf: 0}) for leaf in alike}
    return found | dict(_spreads(steps, vector, solved))


def _may_coincide(first: sp.Indexed, second: sp.Indexed) -> bool:
    pairs = zip(first.indices, second.indices, strict=True)
    return not any(i.is_Integer and j.is_Integer and i != j for i, j in pairs)


def _gathered(element: sp.Expr, leaves: list[sp.Expr], known: dict[sp.Expr, Derivatives]) -> Derivatives:
    """The dependences on one element of a parameter, summed over the leaves that equal it in some states."""
    found: Derivatives = {}
    for leaf in leaves:
        is_it = sp.Mul(*map(sp.KroneckerDelta, leaf.indices, element.indices))
        for regression, derivatives in known[leaf].items() if is_it != 0 else ():
            total = found.setdefault(regression, {})
            total |= {at: total.get(at, 0) + is_it * derivative for at, derivative in derivatives.items()}
    return found


def _ratio(leaf: sp.Expr, dependences: Derivatives, vector: ParameterVector, without: dict) -> sp.Expr:
    """E(J' W r) / E(J' W J), for derivatives J, precisions W, and residuals r with `without` substituted."""
    spreads = {(each.covariance, each.scale) for each in dependences}
    cancels = len(spreads) == 1 and all(_weight_cancels(leaf, each, vector) for each in dependences)
    above, below = list[sp.Expr](), list[sp.Expr]()
    for regression, derivatives in dependences.items():
        pairs = zip(regression.targets, regression.means, strict=True)
        residuals = [target - mean.xreplace(without) for target, mean in pairs]
        weights = {
            (i, j): (sp.S.One if cancels else _precision(regression, i, j)) / regression.scale**2
            for i in derivatives
            for j in ([i] if cancels else range(len(residuals)))
        }
        for sums, other in ((above, dict(enumerate(residuals))), (below, derivatives)):
            terms = (sp.Mul(derivatives[i], weights[i, j], other[j]) for i, j in weights if j in other)
            sums.append(TOTAL(sp.Add(*terms)))
    return sp.Add(*above) / sp.Add(*below)


def _weight_cancels(leaf: sp.Expr, regression: Regression, vector: ParameterVector) -> bool:
    """Whether the precision cancels in `_ratio`: it is constant for the leaf, and couples no elements."""
    states = {symbol for parent in regression.term.finite for symbol in (parent.symbol, parent.position)}
    varies = states & set().union(*(entry.free_symbols for line in regression.covariance for entry in line))
    coefficients = [each for line in regression.coefficients for each in line]
    is_free = len(set(coefficients)) == len(coefficients) and all(map(vector.is_leaf, coefficients))
    return varies <= leaf.free_symbols and (len(regression.means) == 1 or is_free)


def _precision(regression: Regression, i: int, j: int) -> sp.Expr:
    if len(regression.means) == 1:
        return 1 / regression.covariance[0][0]
    return sp.Function("precision")(regression.targets[i], regression.targets[j])


def _spreads(steps: LeastSquares, vector: ParameterVector, solved: np.ndarray) -> Iterator[tuple]:
    squares: dict[sp.Expr, list[sp.Expr]] = {}
    updates = {}
    for regression, layout in zip(steps.regressions, steps.layouts, strict=True):
        pairs = zip(regression.targets, regression.means, strict=True)
        residuals = [(target - mean) / regression.scale for target, mean in pairs]
        if layout.spread and solved[layout.spread[0]].any():
            (leaf,) = vector.leaves(regression.sd)
            squares.setdefault(leaf, []).append(residuals[0] ** 2)
            updates[leaf] = layout.spread[1]
        elif layout.is_full and solved[layout.covariance].any():
            for i, j in zip(*np.tril_indices(len(residuals)), strict=True):
                squares.setdefault(regression.covariance[i][j], []).append(residuals[i] * residuals[j])
    for leaf, summands in squares.items():
        total, count = sp.Add(*map(TOTAL, summands)), len(summands) * TOTAL(1)
        yield leaf, updates[leaf].root_at(total, count) if leaf in updates else total / count
