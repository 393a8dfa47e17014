"""The Fisher information of observed nodes, which unlike the observed information exists at a kink."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp
from scipy import special

from symbcpd.inference.core.factors import derivative
from symbcpd.kernels.callables import vectorise
from symbcpd.learning.optimise.kinks import own_formulas
from symbcpd.learning.parameters.constraints import Space
from symbcpd.learning.parameters.parameter_map import Cells, placeholder
from symbcpd.learning.parameters.parameterise import Use
from symbcpd.learning.parameters.roles import scalars
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.graph import Network
from symbcpd.network.observations import MISSING, Observations
from symbcpd.symbolic.numbers import substitute

Entries = dict[tuple[int, int], Any]
"""The upper triangle of a matrix over a family's arguments, without its zeros."""


def _trigamma(x: np.ndarray) -> np.ndarray:
    return special.polygamma(1, x)


def _location_scale(location: float, scale: float) -> Callable[..., Entries]:
    return lambda _, s: {(0, 0): location / s**2, (1, 1): scale / s**2}


def _student(nu: np.ndarray, _: np.ndarray, s: np.ndarray) -> Entries:
    """Lange, Little and Taylor (1989), appendix B."""
    own = (_trigamma(nu / 2) - _trigamma((nu + 1) / 2)) / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    spread = {(1, 1): (nu + 1) / (nu + 3) / s**2, (2, 2): 2 * nu / (nu + 3) / s**2}
    return {(0, 0): own, (0, 2): -2 / ((nu + 1) * (nu + 3) * s), **spread}


def _weibull(scale: np.ndarray, k: np.ndarray) -> Entries:
    rest = 1 - np.euler_gamma
    return {(0, 0): (k / scale) ** 2, (0, 1): -rest / scale, (1, 1): (np.pi**2 / 6 + rest**2) / k**2}


def _beta(a: np.ndarray, b: np.ndarray) -> Entries:
    both = _trigamma(a + b)
    return {(0, 0): _trigamma(a) - both, (0, 1): -both, (1, 1): _trigamma(b) - both}


OF_ONE_VALUE: dict[str, Callable[..., Entries]] = {
    "Normal": _location_scale(1, 2),
    "LogNormal": _location_scale(1, 2),
    "Laplace": _location_scale(1, 1),
    "Cauchy": _location_scale(1 / 2, 1 / 2),
    "Logistic": _location_scale(1 / 3, (np.pi**2 + 3) / 9),
    "StudentT": _student,
    "Weibull": _weibull,
    "Beta": _beta,
    "Gamma": lambda k, scale: {(0, 0): _trigamma(k), (0, 1): 1 / scale, (1, 1): k / scale**2},
    "Exponential": lambda rate: {(0, 0): 1 / rate**2},
    "Poisson": lambda rate: {(0, 0): 1 / rate},
    "Binomial": lambda n, p: {(1, 1): n / (p * (1 - p))},
    "Categorical": lambda *row: {(at, at): 1 / chance for at, chance in enumerate(row)},
}
"""The information in one value, by family."""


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
    families = {family for family, _ in _parts(use)}
    return bool(families) and families <= OF_ONE_VALUE.keys() and use.node.initial != "stationary"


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
            for (a, b), weight in OF_ONE_VALUE[family](*values[: len(forms)]).items():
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
