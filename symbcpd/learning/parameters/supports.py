"""Refuses, before any fitting, an observed value that no values of the parameters suit."""

import numpy as np
import sympy as sp

from symbcpd.errors import DataError
from symbcpd.inference.core.missing import steps_of
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.distributions.base import FamilyMember
from symbcpd.network.distributions.record import X
from symbcpd.network.observations import Observations


def check_supports(space: ParameterSpace, data: Observations) -> None:
    """Raise a DataError for a value that every distribution of its node rules out, as a Gamma does 0."""
    by_node: dict[str, list[LikelihoodTerm]] = {}
    for term in space.model.terms:
        if term.node.name in data.columns and term.distribution.family != "Mixture":
            by_node.setdefault(term.node.name, []).append(term)
    for name, terms in by_node.items():
        if terms[0].node.states or not all(isinstance(term.distribution, FamilyMember) for term in terms):
            continue
        node, values = terms[0].node, data.columns[name]
        rows = np.flatnonzero(steps_of(data.lengths) >= (node.reach if node.initial == "given" else 0))
        for term in terms:
            rows = rows[_is_ruled_out(space, term, values[rows])] if len(rows) else rows
        if len(rows):
            families = " or ".join(dict.fromkeys(term.distribution.family for term in terms))
            raise DataError(
                f"{data.place(rows[0])}: node {name!r} is {values[rows[0]]:g}, where its {families} density "
                "is 0 or infinite, so the likelihood has no maximum. Correct the value, leave it missing, or "
                "give it a point mass in a Mixture."
            )


def _is_ruled_out(space: ParameterSpace, term: LikelihoodTerm, values: np.ndarray) -> np.ndarray:
    """Which values lie beyond a fixed end of the support, or on one where the density has a power of 0."""
    (part,), found = term.factors, np.zeros(len(values), bool)
    *ends, is_open = part.entry.support
    for end, is_beyond in zip(ends, (np.less, np.greater), strict=True):
        if end.is_number and end.is_finite and not part.entry.periodic:
            found |= is_beyond(values, float(end))
            if part.kind == "continuous" and (is_on := values == float(end)).any():
                powers = (each for each in sp.Mul.make_args(part.entry.density) if each.is_Pow)
                exponents = [part.filled(each.exp) for each in powers if each.base.subs(X, end) == 0]
                is_singular = (
                    space.has_free(term, each) or (each.is_number and each != 0) for each in exponents
                )
                found |= is_on & (is_open or any(is_singular))
    return found
