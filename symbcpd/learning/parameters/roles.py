"""Which scalars set the location or the spread of a node, so that the data can suggest values for them."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.parameter_map import ParameterVector, placeholder
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.gaussians import DiagonalNormal, MultivariateNormal
from symbcpd.network.distributions.record import LOCATION, SPREAD
from symbcpd.symbolic.numbers import substitute

Role = Literal["location", "spread"]

_VALUE = placeholder(0)


class ElementRole(NamedTuple):
    """The scalars that set the location or spread of one element of a node."""

    term: LikelihoodTerm
    element: int
    kind: Role
    indices: np.ndarray
    value_for: Callable[[np.ndarray], np.ndarray]
    """From a typical location or spread of the data, the scalars' value that gives it."""
    scale: sp.Expr
    """A spread's factor that the parents set, which `value_for` leaves out."""


def scalar_factors(term: LikelihoodTerm) -> list[FamilyMember]:
    """The term's distribution as independent scalar distributions; none if it does not factor so."""
    distribution = term.distribution
    if isinstance(distribution, DiagonalNormal):
        return distribution.factors()
    return [distribution] if isinstance(distribution, FamilyMember) else []


def form_of(expr: sp.Expr, vector: ParameterVector) -> tuple[sp.Expr, sp.Expr] | None:
    """(leaf, formula in a placeholder), if `expr` depends on one leaf and on nothing else."""
    leaves = vector.leaves(expr)
    form = substitute(expr, dict.fromkeys(leaves, _VALUE))
    return (leaves[0], form) if len(leaves) == 1 and form.free_symbols == {_VALUE} else None


def jumps_in(term: LikelihoodTerm) -> list[sp.Basic]:
    """The comparisons and step functions in the term's formulas, whose jumps no gradient shows."""
    jumps = sp.Rel, sp.floor, sp.ceiling, sp.sign
    return [part for formula in term.distribution.expressions() for part in formula.atoms(*jumps)]


def roles(term: LikelihoodTerm, vector: ParameterVector) -> Iterator[ElementRole]:
    """The roles of the term's scalars, from the starting values in its family's record."""
    parts = scalar_factors(term)
    if isinstance(whole := term.distribution, MultivariateNormal):
        parts = [
            FamilyMember("Normal", (mean, sp.sqrt(whole.args[1][at][at])))
            for at, mean in enumerate(whole.mean)
        ]
    for element, part in enumerate(parts):
        for parameter, start in part.entry.starts.items():
            kind: Role = "location" if start.has(LOCATION) else "spread"
            argument, typical = part.filled(parameter), start.xreplace({LOCATION: _VALUE, SPREAD: _VALUE})
            if isinstance(argument, sp.exp) and kind == "location":
                argument, typical = argument.args[0], sp.log(typical)
            scale = sp.S.One
            if kind == "spread" and term.reads_data(argument):
                parents = (symbol for parent in term.cpd.numeric for symbol in parent.symbols)
                argument, scale = argument.as_independent(*parents, as_Add=False)
            # A location that is a sum is shared out among the terms that are single parameters.
            summands = sp.Add.make_args(argument) if kind == "location" else [argument]
            forms = [found for summand in summands if (found := form_of(summand, vector))]
            for leaf, form in forms:
                if inverse := _inverse(form, typical / len(forms)):
                    yield ElementRole(term, element, kind, vector.indices(leaf, term.finite), inverse, scale)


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
