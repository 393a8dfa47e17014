"""The values of a density's arguments, where they depend on the parameters alone."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import DensityTerm
from symbcpd.kernels.ir.program import Entry
from symbcpd.kernels.ir.tensors import Scope
from symbcpd.network.distributions.base import Distribution


def plain_distribution(term: DensityTerm) -> Distribution | None:
    """The term's one distribution; None if it has several, missing values, or constraints on the data."""
    case, *others = term.cases
    return None if others or case.conditions or term.absent is not sp.false else case.distribution


def table_of(
    expr: sp.Expr, scope: Scope, coefficients: Mapping[str, Coefficient], exact: bool = False
) -> np.ndarray:
    """The values of `expr` over `scope`; NaN unless it is a sum of coefficients that no data indexes."""
    shape = [axis.size for axis in scope]
    grids, total = (
        dict(zip(scope, np.indices(shape, sparse=True), strict=True)),
        np.zeros(shape, object if exact else float),
    )
    for part in sp.Add.make_args(expr):
        if not (isinstance(part, Entry) and part.tensor.name in coefficients and {*part.index} <= {*scope}):
            return total + np.nan
        coefficient = coefficients[part.tensor.name]
        total += (coefficient.exact if exact else coefficient.floats)[
            tuple(grids[axis] for axis in part.index)
        ]
    return total
