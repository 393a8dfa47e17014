"""Standard errors from the observed information, which is found by differencing the exact gradient.

A difference across a kink means nothing. There the expected (Fisher) information is used, if it is known.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.missing import is_missing, steps_of
from symbcpd.inference.core.parameter_map import placeholder
from symbcpd.kernels.callables import vectorise
from symbcpd.kernels.ir.derivatives import derivative
from symbcpd.learning.em.likelihood import LikelihoodValue
from symbcpd.learning.optimise.ascent import hessian_diagonal
from symbcpd.learning.optimise.objective import Objective
from symbcpd.learning.parameters.parameterise import LikelihoodTerm
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.distributions.base import Categorical
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.graph import Network
from symbcpd.network.observations import Observations
from symbcpd.symbolic.numbers import substitute

_MAX_SCALARS = 500
_STEP = 1e-3  # in standard errors, roughly
_FLAT, _ROUNDING = 1e-6, 1e-14
_AT_EDGE = 1e-3
Terms = list[LikelihoodTerm]
Entries = dict[tuple[int, int], Any]
"""The upper triangle of a matrix over a family's arguments, without its zeros."""


class Nonsmoothness(NamedTuple):
    """Masks of the scalars whose standard errors cannot come from differences."""

    held: np.ndarray
    """On a kink, or placing a jump. A jump is estimated so precisely that it counts as known."""
    linked: np.ndarray
    """The kinked scalars, and all whose errors depend on theirs."""
    terms: Terms | None
    """The terms that read the linked scalars, if their Fisher information is known."""


def nonsmoothness(objective: Objective, point: np.ndarray) -> Nonsmoothness:
    space, kinks = objective.space, objective.kinks
    held = kinks.jumping | kinks.touched(point)
    if not kinks.kinked.any():
        return Nonsmoothness(held, kinks.kinked, None)
    group, terms = _linked(space, kinks.kinked)
    if not all(_is_observed(term, objective.model.network, objective.data) for term in terms):
        return Nonsmoothness(held, space.free, None)
    is_usable = all(map(_is_known, terms)) and not group[space.simplex].any() and group.sum() <= _MAX_SCALARS
    return Nonsmoothness(held, group, terms if is_usable else None)


@np.errstate(all="ignore")
def standard_errors(objective: Objective, point: np.ndarray, unbounded: Sequence[int] = ()) -> np.ndarray:
    """Each scalar's standard error; NaN if it is fixed, on a bound, or not identified by the data."""
    space, rough = objective.space, nonsmoothness(objective, point)
    now = objective(point)
    # With complete data, probabilities are frequencies, and have binomial errors.
    (is_counted, at_edge), errors = np.zeros((2, len(point)), bool), np.full(len(point), np.nan)
    is_counted[space.simplex] = objective.m_step.solved[space.simplex] & objective.is_complete
    at_edge[space.simplex] = objective.expected_counts(now) < _AT_EDGE
    probabilities = point[space.simplex]
    counts = space.row_sums(now.values[space.entries] * now.gradients[space.entries] + objective.prior)
    errors[space.simplex] = np.sqrt(probabilities * (space.totals[space.group] - probabilities) / counts)
    errors[~(is_counted & (errors > 0)) | at_edge | rough.linked | rough.held] = np.nan
    is_open = space.independent(point) & ~at_edge & ~is_counted & ~rough.held
    is_open[list(unbounded)] = False
    found = _from_differences(objective, now, np.flatnonzero(is_open & ~rough.linked))
    if rough.terms:
        chosen = np.flatnonzero(is_open & rough.linked)
        found[chosen] = _from_fisher(objective, point, rough.terms, chosen)
    return np.where(_has_room(objective, point, found) & (found > 0) & ~at_edge, found, errors)


def _has_room(objective: Objective, point: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Whether each scalar is far enough from its bounds, relative to its error, for that error to hold."""
    space = objective.space
    return np.minimum(point - space.lower, space.upper - point) ** 2 > _AT_EDGE * errors**2


def _from_differences(objective: Objective, now: LikelihoodValue, moving: np.ndarray) -> np.ndarray:
    """Standard errors from the Hessian in the `moving` coordinates, carried to the scalars."""
    space, unknown = objective.space, np.full(len(now.point), np.nan)
    if not 0 < len(moving) <= _MAX_SCALARS:
        return unknown
    here, steps = space.coordinates(now.point), _STEP / np.sqrt(hessian_diagonal(objective, now)[moving])
    information, jacobian = np.empty((len(moving), len(moving))), np.empty((len(here), len(moving)))
    for at, (index, step) in enumerate(zip(moving, steps, strict=True)):
        shift = np.zeros(len(here))
        shift[index] = step
        up, down = objective(space.point(here + shift)), objective(space.point(here - shift))
        if -np.inf in (up.objective, down.objective) or objective.kinks.lies_between(up.point, down.point):
            return unknown
        change = space.gradient(down.point, down.gradient) - space.gradient(up.point, up.gradient)
        information[at], jacobian[:, at] = change[moving] * steps / 2, (up.point - down.point) / 2

    def fall(direction: np.ndarray) -> float:
        shift = np.zeros(len(here))
        shift[moving] = direction * steps / _STEP
        return (
            now.objective - sum(objective(space.point(here + each)).objective for each in (shift, -shift)) / 2
        )

    return _inverted((information + information.T) / (2 * _STEP**2), jacobian / _STEP, fall)


def _from_fisher(objective: Objective, point: np.ndarray, terms: Terms, chosen: np.ndarray) -> np.ndarray:
    information = _information(objective, point, terms, chosen)
    widths = np.full(len(point), np.nan)
    widths[chosen] = np.diag(information) ** -0.5
    inside = np.flatnonzero((_has_room(objective, point, widths) & (widths > 0))[chosen])
    scales, errors = widths[chosen][inside], np.full(len(chosen), np.nan)
    if np.isfinite(scaled := information[np.ix_(inside, inside)] * np.outer(scales, scales)).all():
        errors[inside] = _inverted(scaled, np.diag(scales))
    return errors


def _inverted(
    information: np.ndarray, jacobian: np.ndarray, fall: Callable[[np.ndarray], float] | None = None
) -> np.ndarray:
    """sqrt(diag(J I^-1 J')), the delta method, for coordinates scaled to about one standard error each.

    `fall` gives the log-likelihood's mean loss at a displacement and its opposite. A nearly flat direction,
    as of an intercept and a slope in the year, counts as curved if one standard error along it loses 1/2.
    """
    sizes, directions = np.linalg.eigh(information)
    loadings, curved = jacobian @ directions, sizes > _FLAT
    for at in np.flatnonzero((sizes > _ROUNDING) & ~curved)[::-1]:
        if not (fall and abs(fall(directions[:, at] / np.sqrt(sizes[at])) - 0.5) < 0.05):
            break
        curved[at] = True
    # A scalar that moves along a flat direction is not determined.
    determined = (loadings[:, ~curved] ** 2).sum(axis=1) <= 1e-4 * (loadings**2).sum(axis=1)
    return np.where(determined, np.sqrt((loadings[:, curved] ** 2 / sizes[curved]).sum(axis=1)), np.nan)


def information_in_one_value(family: str, *arguments: np.ndarray) -> Entries:
    """From the family's record; for a row of probabilities p it is diag(1 / p)."""
    if family == "Categorical":
        return {(at, at): 1 / probability for at, probability in enumerate(arguments)}
    symbols, information = FAMILIES[family].parameters, FAMILIES[family].information
    return {
        (symbols.index(a), symbols.index(b)): vectorise(symbols, formula)(*arguments)
        for (a, b), formula in (information() if information else {}).items()
    }


def _linked(space: ParameterSpace, start: np.ndarray) -> tuple[np.ndarray, Terms]:
    """A mask of the free scalars that are connected to `start` through shared terms; and those terms."""
    held = {term: space.indices_in(term, *term.formulas) for term in space.model.terms}
    group, found = start.copy(), []
    while joining := [term for term in held if term not in found and group[held[term]].any()]:
        found += joining
        group[np.concatenate([held[term] for term in joining])] = True
        group &= space.free
    return group, found


def _parts(term: LikelihoodTerm) -> Iterator[tuple[str, Sequence[sp.Expr]]]:
    if isinstance(term.distribution, Categorical):
        yield "Categorical", term.distribution.probabilities
    yield from ((part.family, part.args) for part in term.factors)


def _is_observed(term: LikelihoodTerm, network: Network, data: Observations) -> bool:
    """Whether the term's node and parents are observed, so that it is a separate factor of the likelihood."""
    node, whole = term.node, data.columns.keys() - data.incomplete
    is_leaf = not any(parent.name == node.name for each in network.nodes.values() for parent in each.parents)
    may_skip_missing = node.name in data.columns and is_leaf and node.size is None
    has_parents = all(
        parent.name in whole and not (parent.lag and node.initial is None) for parent in term.cpd.parents
    )
    is_seen = node.name in whole or may_skip_missing
    return is_seen and has_parents and term.key != "prior" and not term.is_component


def _is_known(term: LikelihoodTerm) -> bool:
    """Whether the information in one value has a closed form for the term's families."""
    known = [family == "Categorical" or FAMILIES[family].information for family, _ in _parts(term)]
    return bool(known) and all(known) and term.node.initial != "stationary"


def _information(objective: Objective, point: np.ndarray, terms: Terms, chosen: np.ndarray) -> np.ndarray:
    """The Fisher information of the `chosen` scalars: the sum over the data of J' I J.

    I is the information in one value about the family's arguments, and J their Jacobian in the scalars.
    """
    vector = objective.space.vector
    places = np.full(len(point), len(chosen))  # all other scalars share one further row and column
    places[chosen] = np.arange(len(chosen))
    total = np.zeros((len(chosen) + 1, len(chosen) + 1))
    for term in terms:
        known, rows, states = _served(term, objective.data)
        for family, arguments in _parts(term):
            leaves = vector.leaves(sp.Tuple(*arguments))
            held = [np.broadcast_to(vector.indices(leaf, term.finite)[states], rows) for leaf in leaves]
            inputs = {each: placeholder(at) for at, each in enumerate((*leaves, *known))}
            forms = [substitute(each, inputs) for each in arguments]
            gradients = [derivative(form, inputs[leaf]) for form in forms for leaf in leaves]
            function = AccurateFormulas(list(inputs.values()), forms, derived=gradients)
            values = function(*(point[each] for each in held), *known.values()).T
            jacobian = values[len(forms) :].reshape(len(forms), len(leaves), *values.shape[1:])
            for (a, b), weight in information_in_one_value(family, *values[: len(forms)]).items():
                for i, j in np.ndindex(len(leaves), len(leaves)):
                    product = jacobian[a, i] * jacobian[b, j]
                    products = np.where(product == 0, 0, product * weight) * (1 if a == b else 2)
                    np.add.at(total, (places[held[i]], places[held[j]]), products)
    return ((total + total.T) / 2)[:-1, :-1]


def _served(term: LikelihoodTerm, data: Observations) -> tuple[dict[sp.Expr, np.ndarray], int, tuple]:
    """For the steps where the term applies: the parents' values by symbol, the count, and their states."""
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
    return known, len(rows), tuple(states)
