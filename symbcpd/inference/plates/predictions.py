"""The missing values of a class without children, averaged over the grid of its random effect."""

from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.plates.formulas import Arrays, MemberFormulas, NeedsGrounding, Setting, validity
from symbcpd.inference.plates.nested import log_densities
from symbcpd.network.distributions.base import BOUND, Distribution, select
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.truncated import TruncatedMember
from symbcpd.symbolic.totals import average

_TOLERANCE = 1e-6  # on half of the points: in a probability, or as a share of an sd or a variance
_CENTRE = sp.Dummy("centre", real=True)
_MOMENTS = BOUND, (BOUND - _CENTRE) ** 2
_MOST_CUT = 32  # terms, each of which is written out


class Predictions:
    def __init__(self, setting: Setting, name: str, effect: str) -> None:
        self._node, plate = setting.network.nodes[name], setting.home(name)
        blank = np.full(setting.size(name), -1 if self._node.states else np.nan)
        self._column, self._owners = setting.columns.get(name, blank), setting.linked(plate, effect)
        self._lacking = is_missing(self._column)
        members = np.flatnonzero(self._lacking)
        self.rows = len(members)
        self._states = log_densities(setting, name, members, [name, effect]) if self._node.states else []
        cases = () if self._node.states else setting.cases(self._node, members, ())
        self._rows = [_RowMoments(setting, name, effect, row, some) for _, row, some in cases]

    def __call__(self, values: Arrays, points: np.ndarray, weights: np.ndarray) -> Any:
        """Each member's probabilities or moments; None if the grid is too coarse for them."""
        if not (node := self._node).states:
            moments = MeanCov(np.where(self._lacking, 0.0, self._column), np.zeros(len(self._column)))
            return moments if all(row.fill(moments, values, points, weights) for row in self._rows) else None
        found = (self._column[:, None] == np.arange(len(node.states))).astype(float)
        for states, formulas in self._states:
            owners = self._owners[formulas.members]
            terms = weights[owners] * np.exp(_valid(node.name, formulas(values, points[owners])))
            if not _is_resolved(terms, 1):
                return None
            found[formulas.members, states[node.name]] = terms.sum(axis=1)
        return found


class _RowMoments:
    """The members that have one row of the CPD. Those with the same effect and arguments are done once."""

    def __init__(self, setting: Setting, name: str, effect: str, row: Distribution, members: np.ndarray):
        node: Any = setting.network.nodes[name]
        self._setting, self._name, self._plate, self._members = setting, name, setting.home(name), members
        given = [each for each in node.parents if each.name != effect and not each.states]
        data = setting.data(self._plate, members, given)
        linked = (effect, *node.cpd.names.intersection(setting.population.plates.own_values))
        owners = [setting.linked(self._plate, each)[members] for each in linked]
        keys = np.column_stack([*owners, *data.values()])
        _, first, self._place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self._distinct, self._owners = members[first], owners[0][first]
        self._data = {symbol: column[first] for symbol, column in data.items()}
        self._validity, (self._mean, self._square) = validity(row), _moments(name, row)

    def fill(self, moments: MeanCov, values: Arrays, points: np.ndarray, weights: np.ndarray) -> bool:
        """Write their means and variances, and say whether the grid resolves those."""
        points, shares = points[self._owners], weights[self._owners]

        def terms(formula: sp.Expr, data: dict[Any, np.ndarray]) -> np.ndarray:
            formulas = MemberFormulas(
                self._setting, self._plate, self._distinct, [formula, self._validity], data
            )
            return shares * _valid(self._name, formulas(values, points))

        # Far out, a sum may need too many terms. Those points are left out, as the ones beyond the grid are.
        means = terms(self._mean, self._data)
        mean = np.nansum(means, axis=1)
        squares = terms(self._square, self._data | {_CENTRE: mean})
        is_unknown = np.pad(np.isnan(means + squares), ((0, 0), (1, 1)), constant_values=True)
        squares, deviations = (
            np.where(is_unknown[:, 1:-1], 0, x) for x in (squares, means - shares * mean[:, None])
        )
        variance, outermost = squares.sum(axis=1), squares * (is_unknown[:, :-2] | is_unknown[:, 2:])
        is_light = (outermost.sum(axis=1) <= 1e-12 * variance) & (variance < np.inf)
        if not (is_light & ((shares * is_unknown[:, 1:-1]).sum(axis=1) <= 1e-12)).all():
            raise NeedsGrounding(f"a prediction of {self._name!r} has heavy tails")
        moments.mean[self._members], moments.cov[self._members] = (
            x[self._place.ravel()] for x in (mean, variance)
        )
        return _is_resolved(squares, variance) and _is_resolved(deviations, np.sqrt(variance))


def _moments(name: str, row: Distribution) -> tuple[sp.Expr, ...]:
    """The mean, and the mean square about `_CENTRE`. Without a closed form they are integrals or sums."""
    if row.mean is not None and row.variance is not None:
        if any(each.has(sp.oo, sp.nan) for each in (row.mean, row.variance)):
            raise NeedsGrounding(f"{name!r} has no formula for a finite mean and variance")
        return row.mean, row.variance + (row.mean - _CENTRE) ** 2
    if isinstance(row, Mixture):
        means, squares = zip(*(_moments(name, part) for part in row.components), strict=True)
        return sp.Add(*map(sp.Mul, row.weights, means)), sp.Add(*map(sp.Mul, row.weights, squares))
    shape = row.density(BOUND, inside=True).as_independent(BOUND, as_Add=False)[1]
    (lo, hi), is_count = row.support[:2], row.kind == "count"
    if not (is_count and isinstance(row, TruncatedMember) and lo in range(_MOST_CUT) and hi is sp.oo):
        return tuple(average(each, shape, BOUND, lo, hi, is_count) for each in _MOMENTS)
    # A large rate would need too many terms. There the few that are cut off are subtracted instead.
    cut = {k: row.whole.density(sp.S(k), inside=True) for k in range(row.whole.support.lo, lo)}
    kept = 1 - sp.Add(*cut.values())
    return tuple(
        select(
            kept > sp.S.Half,
            (whole - sp.Add(*(each.subs(BOUND, k) * mass for k, mass in cut.items()))) / kept,
            average(each, shape, BOUND, lo, select(kept > sp.S.Half, lo, hi), is_count),
        )
        for each, whole in zip(_MOMENTS, _moments(name, row.whole), strict=True)
    )


def _valid(name: str, numbers: np.ndarray) -> np.ndarray:
    """The first formula's values, where the last says whether the arguments are allowed."""
    if not (numbers[..., -1] > 0).all():
        raise NeedsGrounding(f"an argument of {name!r} is not valid")
    return numbers[..., 0]


def _is_resolved(terms: np.ndarray, scale: Any) -> bool:
    return bool((np.abs(2 * terms[:, ::2].sum(axis=1) - terms.sum(axis=1)) <= _TOLERANCE * scale).all())
