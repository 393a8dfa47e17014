"""What an argument of a family says about the data: where it lies, or how widely it spreads."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.kernels.callables import vectorise
from symbcpd.learning.parameters.parameter_map import Cells, placeholder
from symbcpd.learning.parameters.parameterise import Use
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.gaussians import DiagonalNormal, MultivariateNormal
from symbcpd.network.distributions.record import LOCATION, SPREAD
from symbcpd.symbolic.numbers import substitute

Role = Literal["location", "spread"]

_VALUE = placeholder(0)


class ElementRole(NamedTuple):
    """Cells that set the location or spread of one element of a node. `cell_at` maps that to their value."""

    use: Use
    element: int
    role: Role
    cells: np.ndarray
    cell_at: Callable[[np.ndarray], np.ndarray]
    scale: sp.Expr
    """A spread's factor that the parents set, which `cell_at` leaves out."""


def scalars(use: Use) -> list[FamilyMember]:
    """The use's distribution as independent scalars; none if it is not made of such."""
    distribution = use.distribution
    if isinstance(distribution, DiagonalNormal):
        return distribution.factors()
    return [distribution] if isinstance(distribution, FamilyMember) else []


def form_of(expr: sp.Expr, cells: Cells) -> tuple[sp.Expr, sp.Expr] | None:
    """(leaf, formula in a placeholder), if `expr` depends on one leaf and on nothing else."""
    leaves = cells.leaves(expr)
    form = substitute(expr, dict.fromkeys(leaves, _VALUE))
    return (leaves[0], form) if len(leaves) == 1 and form.free_symbols == {_VALUE} else None


def steps_in(use: Use) -> list[sp.Basic]:
    """The parts of its formulas that jump. A slope does not show what moving one would gain."""
    jumps = sp.Rel, sp.floor, sp.ceiling, sp.sign
    return [part for formula in use.distribution.expressions() for part in formula.atoms(*jumps)]


def guides(use: Use, cells: Cells) -> Iterator[ElementRole]:
    parts = scalars(use)
    if isinstance(whole := use.distribution, MultivariateNormal):
        parts = [
            FamilyMember("Normal", (mean, sp.sqrt(whole.args[1][at][at])))
            for at, mean in enumerate(whole.mean)
        ]
    for element, part in enumerate(parts):
        for parameter, start in part.entry.starts.items():
            role: Role = "location" if start.has(LOCATION) else "spread"
            argument, typical = part.filled(parameter), start.xreplace({LOCATION: _VALUE, SPREAD: _VALUE})
            if isinstance(argument, sp.exp) and role == "location":
                argument, typical = argument.args[0], sp.log(typical)
            scale = sp.S.One
            if role == "spread" and use.reads_data(argument):
                parents = (symbol for parent in use.cpd.numeric for symbol in parent.symbols)
                argument, scale = argument.as_independent(*parents, as_Add=False)
            # A location that is a sum is shared out among the terms that are single parameters.
            terms = sp.Add.make_args(argument) if role == "location" else [argument]
            forms = [found for term in terms if (found := form_of(term, cells))]
            for leaf, form in forms:
                if inverse := _inverse(form, typical / len(forms)):
                    yield ElementRole(use, element, role, cells.of(leaf, use.finite), inverse, scale)


@lru_cache(maxsize=256)
def _inverse(form: sp.Expr, typical: sp.Expr) -> Callable[[np.ndarray], np.ndarray] | None:
    """The value at which `form` is `typical`, for the few forms that are plainly invertible."""
    factor, rest = form.as_independent(_VALUE, as_Add=False)
    target = typical / factor
    base, exponent = rest.as_base_exp()
    if base == _VALUE and exponent.is_Rational:
        return vectorise([_VALUE], target ** (1 / exponent))
    if base == sp.E and (exponent / _VALUE).is_Rational:
        return vectorise([_VALUE], sp.log(target) * _VALUE / exponent)
    return None
