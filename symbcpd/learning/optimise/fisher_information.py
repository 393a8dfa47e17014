"""The Fisher information of observed nodes, which unlike the observed information exists at a kink."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.factors import derivative
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.optimise.kinks import own_formulas
from symbcpd.learning.parameters.constraints import Space
from symbcpd.learning.parameters.parameter_map import Cells, placeholder
from symbcpd.learning.parameters.parameterise import Use
from symbcpd.learning.parameters.roles import scalars
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.graph import Network
from symbcpd.network.observations import MISSING, Observations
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


def linked(uses: Sequence[Use], space: Space, start: np.ndarray) -> tuple[np.ndarray, list[Use]]:
    """The free cells that share a distribution with `start`, or with those in turn; and the distributions."""
    held = {use: _cells_of(use, space.cells) for use in uses}
    group, found = start.copy(), []
    while joining := [use for use in uses if use not in found and group[held[use]].any()]:
        found += joining
        group[np.concatenate([held[use] for use in joining])] = True
        group &= space.free
    return group, found


def _cells_of(use: Use, cells: Cells) -> np.ndarray:
    leaves = (leaf for formula in own_formulas(use) for leaf in cells.leaves(formula))
    return np.concatenate([np.zeros(0, int), *(cells.of(leaf, use.finite).ravel() for leaf in leaves)])


def _parts(use: Use) -> Iterator[tuple[str, Sequence[sp.Expr]]]:
    if isinstance(use.distribution, Categorical):
        yield "Categorical", use.distribution.probabilities
    yield from ((part.family, part.args) for part in scalars(use))


def is_observed(use: Use, network: Network, data: Observations) -> bool:
    """Whether its values and parents are seen, so that it is a factor of the likelihood on its own."""
    node, whole = use.node, data.columns.keys() - data.incomplete
    is_leaf = not any(parent.name == node.name for each in network.nodes.values() for parent in each.parents)
    may_skip_gaps = node.name in data.columns and is_leaf and node.size is None
    has_parents = all(
        parent.name in whole and not (parent.lag and node.initial is None) for parent in use.cpd.parents
    )
    return (
        (node.name in whole or may_skip_gaps) and has_parents and use.key != "prior" and not use.is_component
    )


def is_known(use: Use) -> bool:
    known = [family == "Categorical" or FAMILIES[family].information for family, _ in _parts(use)]
    return bool(known) and all(known) and use.node.initial != "stationary"


def fisher_information(
    uses: Sequence[Use], cells: Cells, data: Observations, point: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """Among the `chosen` cells: the sum of J' I J over the values, where J is the arguments' Jacobian."""
    places = np.full(len(point), len(chosen))  # all other cells share one further row and column
    places[chosen] = np.arange(len(chosen))
    total = np.zeros((len(chosen) + 1, len(chosen) + 1))
    for use in uses:
        known, states = _served(use, data)
        for family, arguments in _parts(use):
            leaves = cells.leaves(sp.Tuple(*arguments))
            held = [
                np.broadcast_to(cells.of(leaf, use.finite)[states[1:]], states[0].shape) for leaf in leaves
            ]
            inputs = {each: placeholder(at) for at, each in enumerate((*leaves, *known))}
            forms = [substitute(each, inputs) for each in arguments]
            slopes = [derivative(form, inputs[leaf]) for form in forms for leaf in leaves]
            function = vectorise(list(inputs.values()), [*forms, *slopes])
            values = function(*(point[each] for each in held), *known.values()).T
            jacobian = values[len(forms) :].reshape(len(forms), len(leaves), *values.shape[1:])
            for (a, b), weight in information_in_one_value(family, *values[: len(forms)]).items():
                for i, j in np.ndindex(len(leaves), len(leaves)):
                    product = jacobian[a, i] * jacobian[b, j]
                    terms = np.where(product == 0, 0, product * weight) * (1 if a == b else 2)
                    np.add.at(total, (places[held[i]], places[held[j]]), terms)
    return ((total + total.T) / 2)[:-1, :-1]


def _served(use: Use, data: Observations) -> tuple[dict[sp.Expr, np.ndarray], tuple[np.ndarray, ...]]:
    """The parents' values by symbol; and the rows of data that the use serves, then its parents' states."""
    steps = np.arange(data.rows) - (np.cumsum(data.lengths) - data.lengths).repeat(data.lengths)
    is_served = (steps < use.node.reach) == (use.key == "initial")
    for parent, position in zip(use.cpd.finite, use.row or (), strict=False):
        is_served &= np.roll(data.columns[parent.name], parent.lag) == position
    if use.node.name in data.incomplete:
        column = data.columns[use.node.name]
        is_served &= column != MISSING if use.node.states else ~np.isnan(column)
    rows = np.flatnonzero(is_served)
    known: dict[sp.Expr, np.ndarray] = {}
    for parent in use.cpd.numeric:
        column = data.columns[parent.name][rows - parent.lag]
        known |= dict(zip(parent.symbols, column.reshape(len(rows), len(parent.symbols)).T, strict=True))
    states = [data.columns[parent.name][rows - parent.lag] for parent in use.finite]
    for parent, positions in zip(use.finite, states, strict=True):
        known |= {parent.position: positions, parent.symbol: np.array(parent.coordinates, float)[positions]}
    return known, (rows, *states)
