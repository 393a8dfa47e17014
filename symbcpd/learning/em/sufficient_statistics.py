"""The sufficient statistics of a regression: posterior sums of products, stored as a QR factor.

For the weighted data Z, the triangular R with R'R = Z'Z is kept. Not forming Z'Z saves half the digits.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.accurate_formulas import AccurateFormulas
from symbcpd.inference.core.missing import steps_of
from symbcpd.inference.core.mixture_reduction import roots_of
from symbcpd.inference.core.problem import Joint
from symbcpd.inference.core.results import MeanCov
from symbcpd.learning.parameters.regressions import Design
from symbcpd.network.observations import Observations
from symbcpd.network.variables import Variable

_ENTRIES_AT_ONCE = 2**21


class SufficientStatistics(NamedTuple):
    """For each row of a CPD: the expected number of values, and the QR factor of the design's columns."""

    counts: np.ndarray
    factors: np.ndarray

    def joined(self, other: "SufficientStatistics") -> "SufficientStatistics":
        rows = np.concatenate([self.factors, other.factors], axis=1)
        return SufficientStatistics(self.counts + other.counts, _qr_factor(rows))


Statistics = dict[int, SufficientStatistics]
"""By the position of the regression."""


def _qr_factor(rows: np.ndarray) -> np.ndarray:
    """A square matrix R for each stack of rows Z, with R'R = Z'Z."""
    root = np.asarray(np.linalg.qr(rows, mode="r"))
    return np.pad(root, [(0, 0), (0, rows.shape[2] - root.shape[1]), (0, 0)])


class StatisticsAccumulator:
    """Sums one design over some data, given the posterior means and covariances of `random` nodes."""

    def __init__(self, design: Design, data: Observations, random: Collection[str]) -> None:
        self._design, self._data, self.gaussian = design, data, design.joint(random)
        whole, numeric = data.columns.keys() - data.incomplete, (design.own, *design.numeric)
        uncertain = tuple((each.name, each.lag) for each in design.finite if each.name not in whole)
        self.finite = () if self.gaussian else uncertain
        """The finite parents whose posterior it needs. `gaussian` is the same for the numeric variables."""
        used = set().union(*(column.free_symbols for column in design.columns))
        self._known = {
            symbol: self._earlier(each).reshape(data.rows, -1)[:, at]
            for each in numeric
            for at, symbol in enumerate(each.symbols)
            if each.name not in random and symbol in used
        }
        unseen = [symbol for each in numeric if each.name in random for symbol in each.symbols]
        self._columns = AccurateFormulas([*self._known, *unseen], design.columns)
        # Each column is linear in the hidden values, so a Jacobian carries their covariance to it.
        reals = {symbol: sp.Dummy(real=True) for symbol in (*self._known, *unseen)}
        gradients = [column.xreplace(reals).diff(reals[each]) for column in design.columns for each in unseen]
        self._read = [each for each in self._known if sp.Tuple(*gradients).has(reals[each])]
        self._gradients = (
            AccurateFormulas([reals[each] for each in self._read], gradients) if gradients else None
        )
        steps = steps_of(data.lengths)
        self._served = (design.first <= steps) & (steps < (np.inf if design.stop is None else design.stop))

    def _earlier(self, variable: Variable) -> np.ndarray:
        return np.roll(self._data.columns[variable.name], variable.lag, axis=0)

    def _probabilities(self, rows: np.ndarray, posterior: np.ndarray | None) -> np.ndarray:
        """For each of these CPD rows and each step, the posterior probability that the row applies."""
        found, uncertain = np.ones((len(rows), self._data.rows)), []
        for parent, positions in zip(self._design.finite, rows.T, strict=True):
            if (parent.name, parent.lag) in self.finite:
                uncertain.append(positions)
            else:
                found *= self._earlier(parent) == positions[:, None]
        return found if posterior is None else found * posterior[(slice(None), *uncertain)].T

    def __call__(
        self, weights: np.ndarray, posteriors: Mapping[Joint, np.ndarray], spreads: Mapping[Joint, MeanCov]
    ) -> SufficientStatistics:
        design, size = self._design, len(self._design.columns)
        spread = spreads.get(self.gaussian)
        values = self._columns(*self._known.values(), *(() if spread is None else spread.mean.T))
        counts = self._served & (weights > 0) & np.isfinite(values).all(axis=1)
        values, covariances = np.where(counts[:, None], values, 0), None
        if spread is not None and self._gradients is not None:
            gradients = self._gradients(*(self._known[each] for each in self._read))
            gradients = gradients.reshape(-1, size, spread.mean.shape[1])
            covariances = gradients @ spread.cov @ gradients.swapaxes(1, 2)
            covariances = np.where(counts[:, None, None], covariances, 0)
        shape = [len(parent.coordinates) for parent in design.finite]
        rows = np.array(list(np.ndindex(*shape)) if design.row is None else [design.row], int)
        totals, factors, posterior = [], [], posteriors.get(self.finite)
        for some in np.array_split(rows, min(len(rows), 1 + values.size * len(rows) // _ENTRIES_AT_ONCE)):
            shares = np.where(counts, weights * self._probabilities(some, posterior), 0)
            weighted = np.sqrt(shares)[:, :, None] * values
            if covariances is not None:
                roots, _ = roots_of(np.tensordot(shares, covariances, 1))
                weighted = np.concatenate([weighted, roots.swapaxes(1, 2)], axis=1)
            totals.append(shares.sum(axis=1))
            factors.append(_qr_factor(weighted))
        return SufficientStatistics(np.concatenate(totals), np.concatenate(factors))
