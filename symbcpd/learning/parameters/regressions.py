"""Gaussian CPDs read as linear regressions: mean = sum of coefficient(parameters) * feature(parents).

The log-density is then quadratic in the coefficients, and its sufficient statistics are the sums of products
of the features and the node's own value.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.problem import Joint
from symbcpd.learning.parameters.parameterise import MAX_COUNTED_ROWS, LikelihoodTerm, form_of
from symbcpd.learning.parameters.space import ParameterSpace
from symbcpd.network.ancestry import closure
from symbcpd.network.autoregressions import started_jointly
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute


class Design(NamedTuple):
    """The columns of a regression. The E-step sums their products by row of the CPD, or for one `row`."""

    own: Variable
    finite: tuple[Variable, ...]
    row: Positions | None
    numeric: tuple[Variable, ...]
    columns: tuple[sp.Expr, ...]
    """The features and then the node's own elements, each divided by the regression's `scale`."""
    first: int
    stop: int | None
    """It applies to the steps from `first` up to this in each sequence; None means to the end."""

    def joint(self, names: Collection[str]) -> Joint:
        """Those of its numeric variables whose nodes are among `names`."""
        return tuple((each.name, each.lag) for each in (self.own, *self.numeric) if each.name in names)


@dataclass(frozen=True, eq=False)
class Regression:
    """A regression for one element of a diagonal Gaussian, or for the whole of a multivariate one."""

    term: LikelihoodTerm
    design: Design
    targets: tuple[sp.Symbol, ...]
    means: tuple[sp.Expr, ...]
    coefficients: tuple[tuple[sp.Expr, ...], ...]
    """By element and then by feature."""
    sd: sp.Expr | None
    """For a single element, the sd is this times `scale`, which depends on the data alone."""
    scale: sp.Expr
    covariance: tuple[tuple[sp.Expr, ...], ...]


def regressions_of(space: ParameterSpace, ragged: set[str]) -> list[Regression]:
    """The regressions that need sufficient statistics, and those that share a parameter with them.

    The others get their M-step from the gradient alone. `ragged` names the vectors that are partly missing in
    some step, so that their products cannot be summed.
    """
    read = {term: found for term in space.model.terms if (found := _read(term, space, ragged))}
    names = {term: set(_free_parameters(term, space)) for term in read}
    holders: dict[str, list[LikelihoodTerm]] = {}
    for term, own in names.items():
        for name in own:
            holders.setdefault(name, []).append(term)
    needy = (name for term in read if not _is_plain(term, space) for name in names[term])
    tied = closure(needy, lambda name: (other for term in holders[name] for other in names[term]))
    return [each for term, found in read.items() if names[term] & tied for each in found]


def _free_parameters(term: LikelihoodTerm, space: ParameterSpace) -> Iterator[str]:
    vector = space.vector
    is_moved = np.zeros(vector.count, bool)
    is_moved[space.indices_in(term, *term.distribution.expressions())] = True
    is_moved &= space.free[: vector.count]
    return (name for name, places in vector.places.items() if is_moved[places].any())


def _is_plain(term: LikelihoodTerm, space: ParameterSpace) -> bool:
    """Whether the gradient gives its M-step: it is counted, and each mean has one scalar and one spread."""
    if term.counter is None:
        return False
    if isinstance(whole := term.distribution, MultivariateNormal):
        means = {mean for mean in whole.mean if space.has_free(term, mean)}
        states = _states(term, *(entry for line in whole.args[1] for entry in line))
        return len(means) in (0, len(whole.mean)) and all(
            space.vector.is_leaf(mean) and states <= _states(term, mean) for mean in means
        )
    pairs = [part.args for part in term.factors]
    return (
        not term.reads_data(*whole.spreads)
        and all(form_of(each, space.vector) for pair in pairs for each in pair if space.has_free(term, each))
        and all(_states(term, sd) <= _states(term, mean) for mean, sd in pairs if space.has_free(term, mean))
    )


def _states(term: LikelihoodTerm, *formulas: sp.Expr) -> set[Variable]:
    """The finite parents that the formulas vary with."""
    return {each for each in term.finite if any(part.has(each.symbol, each.position) for part in formulas)}


def _read(term: LikelihoodTerm, space: ParameterSpace, ragged: set[str]) -> list[Regression]:
    """The term's regressions; none unless it is a regression in every element and every row."""
    node, distribution = term.node, term.distribution
    has_unseen_past = node.initial is None and any(parent.lag for parent in term.cpd.finite)
    if (
        not is_gaussian(distribution)
        or term.is_component
        or node.initial == "stationary"
        or node.name in started_jointly(space.model.network)
        or has_unseen_past
        or prod(term.cpd.shape) > MAX_COUNTED_ROWS
        or not any(_free_parameters(term, space))
    ):
        return []
    if isinstance(distribution, MultivariateNormal):
        if node.name in ragged or any(term.reads_data(*line) for line in distribution.args[1]):
            return []
        found = [_regression(term, space, slice(None), distribution)]
    else:
        found = [_regression(term, space, slice(at, at + 1), part) for at, part in enumerate(term.factors)]
    return [each for each in found if each] if all(found) else []


def _split(term: LikelihoodTerm, space: ParameterSpace, product: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """(a factor free of the data, a factor free of fitted parameters), if the product splits so."""
    if not term.reads_data(product):
        return product, sp.S.One
    data = [symbol for parent in term.cpd.numeric for symbol in parent.symbols]
    coefficient, feature = product.as_independent(*data, as_Add=False)
    if space.has_free(term, feature):
        return None
    feature = substitute(feature, space.model.network.values)
    return (coefficient, feature) if feature.free_symbols <= {*data} else None


def _regression(term: LikelihoodTerm, space: ParameterSpace, elements: slice, part: Any) -> Regression | None:
    """The regression of some elements, whose distribution is `part`; None if it is no regression."""
    if isinstance(part, MultivariateNormal):
        means, sd, scale, covariance = part.mean, None, sp.S.One, part.args[1]
    elif parts := _split(term, space, part.args[1]):
        means, (sd, scale), covariance = part.args[:1], parts, ((parts[0] ** 2,),)
    else:
        return None
    summands: dict[sp.Expr, list[sp.Expr]] = {}
    for at, mean in enumerate(means):
        for summand in sp.Add.make_args(sp.expand_mul(mean)) if term.reads_data(mean) else [mean]:
            if (parts := _split(term, space, summand)) is None:
                return None
            summands.setdefault(parts[1], [sp.S.Zero] * len(means))[at] += parts[0]
    own = term.node.lagged(1 if term.key == "prior" else 0)
    start, targets = 0 if term.node.initial is None else term.node.reach, own.symbols[elements]
    steps = {"cpd": (start, None), "initial": (0, start), "prior": (0, 1)}[term.key]
    columns = tuple(column / scale for column in (*summands, *targets))
    design = Design(own, term.cpd.finite, term.row, term.cpd.numeric, columns, *steps)
    coefficients = tuple(zip(*summands.values(), strict=True))
    return Regression(term, design, targets, tuple(means), coefficients, sd, scale, covariance)
