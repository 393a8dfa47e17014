"""Gaussian CPDs read as regressions: coefficients, which hold the parameters, times features of the parents.

The log-density is then quadratic in the coefficients, and the data enters it only through the sums of
products of the features and the node's own value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import sympy as sp

from symbcpd.learning.parameters.constraints import Space
from symbcpd.learning.parameters.parameterise import MAX_COUNTED_ROWS, Lifted, Use
from symbcpd.learning.parameters.roles import form_of, scalars
from symbcpd.network.ancestry import closure
from symbcpd.network.cpds import Positions
from symbcpd.network.distributions.gaussians import MultivariateNormal
from symbcpd.network.linear_gaussian import is_gaussian
from symbcpd.network.variables import Variable
from symbcpd.symbolic.numbers import substitute


class Design(NamedTuple):
    """Whose products a regression needs summed, for each combination of `finite`, or for one `row`."""

    own: Variable
    finite: tuple[Variable, ...]
    row: Positions | None
    numeric: tuple[Variable, ...]
    columns: tuple[sp.Expr, ...]
    """The features and then the node's own elements, all over whatever part of the sd the data sets."""
    first: int
    stop: int | None
    """The steps of each sequence that it serves."""


@dataclass(frozen=True, eq=False)
class Regression:
    """One element of a diagonal Gaussian, or the whole of a full one."""

    use: Use
    design: Design
    targets: tuple[sp.Symbol, ...]
    means: tuple[sp.Expr, ...]
    coefficients: tuple[tuple[sp.Expr, ...], ...]
    """For each element, one for each feature."""
    sd: sp.Expr | None
    """A single element's, but for the factor `scale` that the data sets."""
    scale: sp.Expr
    covariance: tuple[tuple[sp.Expr, ...], ...]


def regressions_of(lifted: Lifted, space: Space, ragged: set[str]) -> list[Regression]:
    """Those whose M-step the slopes alone do not give, and those that share a parameter with one.

    `ragged` names the vectors that lack some elements in a row, and so have no complete products.
    """
    read = {use: found for use in lifted.uses if (found := _read(use, lifted, space, ragged))}
    names = {
        use: {str(leaf.base if leaf.is_Indexed else leaf) for leaf in _moving(use, space)} for use in read
    }
    holders: dict[str, list[Use]] = {}
    for use, own in names.items():
        for name in own:
            holders.setdefault(name, []).append(use)
    needy = (name for use in read if not _is_plain(use, space) for name in names[use])
    tied = closure(needy, lambda name: (other for use in holders[name] for other in names[use]))
    return [each for use, found in read.items() if names[use] & tied for each in found]


def _moving(use: Use, space: Space) -> Iterator[sp.Expr]:
    leaves = (leaf for formula in use.distribution.expressions() for leaf in space.cells.leaves(formula))
    return (leaf for leaf in leaves if space.moves(use, leaf))


def _is_plain(use: Use, space: Space) -> bool:
    """Whether its values are counted, and each mean is set by one parameter alone, and meets one spread."""
    if use.mass is None:
        return False
    if isinstance(whole := use.distribution, MultivariateNormal):
        means = {mean for mean in whole.mean if space.moves(use, mean)}
        spreads = [entry for line in whole.args[1] for entry in line]
        return len(means) in (0, len(whole.mean)) and all(
            space.cells.is_leaf(mean) and _states(use, *spreads) <= _states(use, mean) for mean in means
        )
    pairs = [part.args for part in scalars(use)]
    return (
        not any(map(use.reads_data, whole.spreads))
        and all(form_of(each, space.cells) for pair in pairs for each in pair if space.moves(use, each))
        and all(_states(use, sd) <= _states(use, mean) for mean, sd in pairs if space.moves(use, mean))
    )


def _states(use: Use, *formulas: sp.Expr) -> set[Variable]:
    """The finite parents that the formulas vary with."""
    return {each for each in use.finite for formula in formulas if formula.has(each.symbol, each.position)}


def _read(use: Use, lifted: Lifted, space: Space, ragged: set[str]) -> list[Regression]:
    """None, if the use is no regression in all its rows."""
    node, distribution = use.node, use.distribution
    has_unseen_past = node.initial is None and any(parent.lag for parent in use.cpd.finite)
    if (
        not is_gaussian(distribution)
        or use.is_component
        or node.initial == "stationary"
        or has_unseen_past
        or prod(use.cpd.shape) > MAX_COUNTED_ROWS
        or not any(_moving(use, space))
    ):
        return []
    reader = _Reader(use, lifted, space)
    if isinstance(distribution, MultivariateNormal):
        if node.name in ragged or any(
            use.reads_data(entry) for line in distribution.args[1] for entry in line
        ):
            return []
        found = [reader.regression(reader.own.symbols, distribution.mean, None, distribution.args[1])]
    else:
        found = [
            reader.regression((target,), part.args[:1], part.args[1], ())
            for target, part in zip(reader.own.symbols, scalars(use), strict=True)
        ]
    return [each for each in found if each] if all(found) else []


class _Reader:
    def __init__(self, use: Use, lifted: Lifted, space: Space) -> None:
        self._use, self._values, self._space = use, lifted.network.values, space
        self._data = [symbol for parent in use.cpd.numeric for symbol in parent.symbols]
        self.own = use.node.lagged(1 if use.key == "prior" else 0)
        start = 0 if use.node.initial is None else use.node.reach
        self._steps = {"cpd": (start, None), "initial": (0, start), "prior": (0, 1)}[use.key]

    def _split(self, product: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """(what is free of the data, what depends on the data alone), if the two are apart."""
        if not self._use.reads_data(product):
            return product, sp.S.One
        coefficient, feature = product.as_independent(*self._data, as_Add=False)
        if self._space.moves(self._use, feature):
            return None
        feature = substitute(feature, self._values)
        return (coefficient, feature) if feature.free_symbols <= {*self._data} else None

    def regression(
        self,
        targets: tuple[sp.Symbol, ...],
        means: tuple[sp.Expr, ...],
        sd: sp.Expr | None,
        covariance: tuple[tuple[sp.Expr, ...], ...],
    ) -> Regression | None:
        use, scale = self._use, sp.S.One
        if sd is not None:
            if (parts := self._split(sd)) is None:
                return None
            sd, scale = parts
            covariance = ((sd**2,),)
        terms: dict[sp.Expr, list[sp.Expr]] = {}
        for at, mean in enumerate(means):
            for term in sp.Add.make_args(sp.expand_mul(mean)) if use.reads_data(mean) else [mean]:
                if (parts := self._split(term)) is None:
                    return None
                terms.setdefault(parts[1], [sp.S.Zero] * len(means))[at] += parts[0]
        columns = tuple(column / scale for column in (*terms, *targets))
        design = Design(self.own, use.cpd.finite, use.row, use.cpd.numeric, columns, *self._steps)
        coefficients = tuple(zip(*terms.values(), strict=True))
        return Regression(use, design, targets, tuple(means), coefficients, sd, scale, covariance)
