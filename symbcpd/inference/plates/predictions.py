"""The missing values of a class without children, averaged over the grid of its random effect."""

from typing import Any

import numpy as np
import sympy as sp

from symbcpd.inference.core.missing import is_missing
from symbcpd.inference.core.results import MeanCov
from symbcpd.inference.plates.formulas import Arrays, MemberFormulas, NeedsGrounding, Setting, validity
from symbcpd.inference.plates.nested import log_densities

_TOLERANCE = 1e-6  # on half of the points: in a probability, or as a share of an sd or a variance


class Predictions:
    def __init__(self, setting: Setting, name: str, effect: str) -> None:
        self._node, plate = setting.network.nodes[name], setting.home(name)
        blank = np.full(setting.size(name), -1 if self._node.states else np.nan)
        self._column, self._owners = setting.columns.get(name, blank), setting.linked(plate, effect)
        self._lacking = is_missing(self._column)
        members = np.flatnonzero(self._lacking)
        self.rows = len(members)
        if self._node.states:
            self._cases = log_densities(setting, name, members, [name, effect])
            return
        self._cases = []
        given = [each for each in self._node.parents if each.name != effect and not each.states]
        for states, row, some in setting.cases(self._node, members, ()):
            exprs = [row.mean, row.variance, validity(row)]
            if not all(isinstance(each, sp.Expr) and not each.has(sp.oo, sp.nan) for each in exprs[:2]):
                raise NeedsGrounding(f"{name!r} has no formula for a finite mean and variance")
            formulas = MemberFormulas(setting, plate, some, exprs, setting.data(plate, some, given))
            self._cases.append((states, formulas))

    def __call__(self, values: Arrays, points: np.ndarray, weights: np.ndarray) -> Any:
        """Each member's probabilities or moments; None if the grid is too coarse for them."""
        node, known = self._node, np.where(self._lacking, 0.0, self._column)
        found = (self._column[:, None] == np.arange(len(node.states or ()))).astype(float)
        moments = MeanCov(known, np.zeros(len(known)))
        for states, formulas in self._cases:
            members = formulas.members
            shares, numbers = weights[self._owners[members]], formulas(values, points[self._owners[members]])
            if not (numbers[..., -1] > 0).all():
                raise NeedsGrounding(f"an argument of {node.name!r} is not valid")
            if node.states:
                terms = shares * np.exp(numbers[..., 0])
                found[members, states[node.name]], is_resolved = terms.sum(axis=1), _is_resolved(terms, 1)
            else:
                terms = shares * numbers[..., 0]
                moments.mean[members] = mean = terms.sum(axis=1)
                squares = shares * (numbers[..., 1] + (numbers[..., 0] - mean[:, None]) ** 2)
                moments.cov[members] = variance = squares.sum(axis=1)
                is_resolved = _is_resolved(squares, variance) and _is_resolved(
                    terms - shares * mean[:, None], np.sqrt(variance)
                )
                if not (squares[:, [0, -1]].sum(axis=1) <= 1e-12 * variance).all():
                    raise NeedsGrounding(f"a prediction of {node.name!r} has heavy tails")
            if not is_resolved:
                return None
        return found if node.states else moments


def _is_resolved(terms: np.ndarray, scale: Any) -> bool:
    return bool((np.abs(2 * terms[:, ::2].sum(axis=1) - terms.sum(axis=1)) <= _TOLERANCE * scale).all())
