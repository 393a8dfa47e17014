"""The expected (Fisher) information of observed nodes, which unlike the observed one exists at a kink."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.factors import derivative
from symbcpd.inference.core.missing import is_missing, steps_of
from symbcpd.inference.core.parameter_map import ParameterVector, placeholder
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.optimise.kinks import own_formulas
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.learning.parameters.roles import scalar_factors
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.symbolic.numbers import substitute

Entries = dict[tuple[int, int], Any]
"""The upper triangle of a matrix over a family's arguments, without its zeros."""


def information_in_one_value(family: str, *arguments: np.ndarray) -> Entries:
    """From the family's record; for a row of probabilities p it is diag(1 / p)."""
    if family == "Categorical":
        return {(at, at): 1 / probability for at, probability in enumerate(arguments)}
    symbols, information = FAMILIES[family].parameters, FAMILIES[family].information
    return {
        (symbols.index(a), symbols.index(b)): vectorise(symbols, formula)(*arguments)
        for (a, b), formula in (information() if information else {}).items()
    }


def linked(
    terms: Sequence[LikelihoodTerm], space: ParameterSpace, start: np.ndarray
) -> tuple[np.ndarray, list[LikelihoodTerm]]:
    """A mask of the free scalars that are connected to `start` through shared terms; and those terms."""
    held = {term: space.indices_in(term, *own_formulas(term)) for term in terms}
    group, found = start.copy(), []
    while joining := [term for term in terms if term not in found and group[held[term]].any()]:
        found += joining
        group[np.concatenate([held[term] for term in joining])] = True
        group &= space.free
    return group, found


def _parts(term: LikelihoodTerm) -> Iterator[tuple[str, Sequence[sp.Expr]]]:
    if isinstance(term.distribution, Categorical):
        yield "Categorical", term.distribution.probabilities
    yield from ((part.family, part.args) for part in scalar_factors(term))


def is_observed(term: LikelihoodTerm, network: Network, data: Observations) -> bool:
    """Whether the term's node and parents are observed, so that it is a separate factor of the likelihood."""
    node, whole = term.node, data.columns.keys() - data.incomplete
    is_leaf = not any(parent.name == node.name for each in network.nodes.values() for parent in each.parents)
    may_skip_missing = node.name in data.columns and is_leaf and node.size is None
    has_parents = all(
        parent.name in whole and not (parent.lag and node.initial is None) for parent in term.cpd.parents
    )
    return (
        (node.name in whole or may_skip_missing)
        and has_parents
        and term.key != "prior"
        and not term.is_component
    )


def is_known(term: LikelihoodTerm) -> bool:
    """Whether the information in one value has a closed form for the term's families."""
    known = [family == "Categorical" or FAMILIES[family].information for family, _ in _parts(term)]
    return bool(known) and all(known) and term.node.initial != "stationary"


def fisher_information(
    terms: Sequence[LikelihoodTerm],
    vector: ParameterVector,
    data: Observations,
    point: np.ndarray,
    chosen: np.ndarray,
) -> np.ndarray:
    """The information matrix of the `chosen` scalars: the sum over the data of J' I J.

    I is the information in one value about the family's arguments, and J their Jacobian in the scalars.
    """
    places = np.full(len(point), len(chosen))  # all other scalars share one further row and column
    places[chosen] = np.arange(len(chosen))
    total = np.zeros((len(chosen) + 1, len(chosen) + 1))
    for term in terms:
        known, states = _served(term, data)
        for family, arguments in _parts(term):
            leaves = vector.leaves(sp.Tuple(*arguments))
            held = [
                np.broadcast_to(vector.indices(leaf, term.finite)[states[1:]], states[0].shape)
                for leaf in leaves
            ]
            inputs = {each: placeholder(at) for at, each in enumerate((*leaves, *known))}
            forms = [substitute(each, inputs) for each in arguments]
            gradients = [derivative(form, inputs[leaf]) for form in forms for leaf in leaves]
            function = vectorise(list(inputs.values()), [*forms, *gradients])
            values = function(*(point[each] for each in held), *known.values()).T
            jacobian = values[len(forms) :].reshape(len(forms), len(leaves), *values.shape[1:])
            for (a, b), weight in information_in_one_value(family, *values[: len(forms)]).items():
                for i, j in np.ndindex(len(leaves), len(leaves)):
                    product = jacobian[a, i] * jacobian[b, j]
                    products = np.where(product == 0, 0, product * weight) * (1 if a == b else 2)
                    np.add.at(total, (places[held[i]], places[held[j]]), products)
    return ((total + total.T) / 2)[:-1, :-1]


def _served(
    term: LikelihoodTerm, data: Observations
) -> tuple[dict[sp.Expr, np.ndarray], tuple[np.ndarray, ...]]:
    """For the steps where the term applies: the parents' values by symbol, and (steps, *parents' states)."""
    is_served = (steps_of(data.lengths) < term.node.reach) == (term.key == "initial")
    for parent, position in zip(term.cpd.finite, term.row or (), strict=False):
        is_served &= np.roll(data.columns[parent.name], parent.lag) == position
    if term.node.name in data.incomplete:
        is_served &= ~is_missing(data.columns[term.node.name])
    rows = np.flatnonzero(is_served)
    known: dict[sp.Expr, np.ndarray] = {}
    for parent in term.cpd.numeric:
        column = data.columns[parent.name][rows - parent.lag]
        known |= dict(zip(parent.symbols, column.reshape(len(rows), len(parent.symbols)).T, strict=True))
    states = [data.columns[parent.name][rows - parent.lag] for parent in term.finite]
    for parent, positions in zip(term.finite, states, strict=True):
        known |= {parent.position: positions, parent.symbol: np.array(parent.coordinates, float)[positions]}
    return known, (rows, *states)
