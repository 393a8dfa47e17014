"""Notices when rounding may have decided that a reading without noise is redundant.

A particle's Kalman filter sets a loading to 0 when it cancels to rounding error. The true loading may be 0,
or merely tiny, and doubles cannot tell which. That matters only to a reading whose own variance is as small:
it is then a point mass in one case, and in the other a tall density that determines another direction of the
state. After such a reading the filter's errors are unknown, unless the pattern of zeros proves it redundant.
"""

import sympy as sp

from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import differs, larger
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, where
from symbcpd.network.rounding import UNRELIABLE_PIVOT

_SAFE = sp.Rational(1, 2**70)
"""The least variance, relative to the squares of its terms, that zeroed loadings change by under 1e-6."""


class RankCheck:
    """Follows one step of a `JointGaussian`, whose elements lie along the axis `i`."""

    def __init__(self, block: Block, i: Axis) -> None:
        self._block = block
        self._free = block.let("free", (i,), 1).tensor
        """0 for an element that the pattern of zeros proves to be known exactly, else 1."""
        self._dropped = block.let("dropped", (i,), 0).tensor
        """The variance of the terms whose sum was taken as 0, by element."""
        self._added: dict[int, tuple[dict[int, sp.Expr], sp.Expr, sp.Basic]] = {}
        self.doubts: list[sp.Expr] = []
        """For each reading, 1 if rounding may have decided its weight, else 0."""

    def _free_parents(self, parents: dict[int, sp.Expr]) -> sp.Expr:
        return self._block.name(sp.Add(*(where(equal(a, 0), 0, self._free[j]) for j, a in parents.items())))

    def add(self, k: int, parents: dict[int, sp.Expr], noise: sp.Expr, pivot: sp.Expr) -> None:
        """Element `k` is the sum of `parents[j]` times element j, plus noise of the variance `noise`.

        `pivot` is the variance of that noise given the noise of the node's earlier elements.
        """
        is_spoilt = sp.false if pivot == noise else less(pivot, UNRELIABLE_PIVOT * noise)
        self._added[k] = parents, noise, is_spoilt
        inherited = sp.Add(*(a**2 * self._dropped[j] for j, a in parents.items()))
        self._block.set(self._dropped[k], inherited + where(is_spoilt, UNRELIABLE_PIVOT / _SAFE * noise, 0))
        self._block.set(self._free[k], where(equal(self._free_parents(parents) + noise, 0), 0, 1))

    def drop(self, algebra: UdFactorWriter, element: sp.Expr, variances: sp.Expr) -> None:
        """Record that terms with these `variances` were taken as 0 in an element, or in each of an axis."""
        scope = (element,) if isinstance(element, Axis) else ()
        dropped = self._dropped[element]
        algebra.set(dropped, larger(dropped, algebra.let("lost", scope, variances)[scope]))

    def fix(self, k: int, condition: sp.Basic) -> None:
        """Record that element `k` is known exactly, where the condition holds."""
        self._block.set(self._free[k], where(condition, 0, self._free[k]))

    def observe(self, k: int, present: sp.Basic, variance: sp.Expr, terms: sp.Expr) -> None:
        """Judge a reading of element `k`, given its variance and the sum of the squares of its terms."""
        parents, noise, is_spoilt = self._added[k]
        free = self._free_parents(parents)
        is_small = where(less(_SAFE * (terms + self._dropped[k]), variance), 0, 1)
        self.doubts.append(self._block.name(where(present & (less(0, free) | is_spoilt), is_small, 0)))
        for j, a in parents.items():  # A reading without noise of one unknown element determines it.
            self.fix(j, present & equal(noise, 0) & equal(free, 1) & differs(a, 0))
        self.fix(k, present)
