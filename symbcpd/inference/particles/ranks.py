"""Follows rounding where a model lacks noise, and notices when it may have made a reading redundant.

A particle's Kalman filter sets a loading to 0 when it cancels to rounding error. The true loading may be 0,
or merely tiny, and doubles cannot tell which. That matters only to a reading whose own variance is as small:
it is then a point mass in one case, and in the other a tall density that determines another direction of the
state. After such a reading the filter's errors are unknown, unless the pattern of zeros proves it redundant.
"""

import sympy as sp

from symbcpd.inference.kalman.rounding import MOST_HIDDEN
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, differs, larger
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, where
from symbcpd.network.rounding import UNRELIABLE_PIVOT

_SAFE = sp.Rational(1, 2**70)
"""The least variance, relative to the squares of its terms, that zeroed loadings change by under 1e-6."""
_KEPT = sp.Rational(1, 2**40)  # the fraction of its terms below which a variance of rounding never falls


class RankCheck:
    """Follows one step of a `JointGaussian`, whose elements lie along the axes `i` and `j`.

    The rounding of the means is followed as an infinitesimal noise, as in `kalman.rounding.Agreement`.
    """

    def __init__(self, algebra: UdFactorWriter, i: Axis, j: Axis, rounding: sp.Expr) -> None:
        self._algebra, self._block, self._i, self._j = algebra, algebra.block, i, j
        self._rounding = algebra.let("roundings", (i, j), rounding)
        """The covariance of the means' errors, in units of the unit roundoff."""
        self._hidden = algebra.let("hidden", (i,), 0)
        """The variance that each new element would have if none of its terms cancelled."""
        self._free = algebra.let("free", (i,), 1)
        """0 for an element that the pattern of zeros proves to be known exactly, else 1."""
        self._dropped = algebra.let("dropped", (i,), 0)
        """The variance of the terms whose sum was taken as 0, by element."""
        self._added: dict[int, tuple[dict[int, sp.Expr], sp.Expr, sp.Basic]] = {}
        self.doubts: list[sp.Expr] = []
        """For each reading and new element, 1 if rounding may have decided it, else 0."""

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

    def round(self, k: int, parents: dict[int, sp.Expr], terms: sp.Expr, variances: sp.Expr) -> None:
        """Extend the rounding to element `k`, given the `terms` of its mean and its parts' `variances`."""
        block, i, rounding = self._block, self._i, self._rounding
        shared = self._algebra.let("shared", (i,), sp.Add(*(a * rounding[j, i] for j, a in parents.items())))
        own = sp.Add(*(a * shared[j] for j, a in parents.items()))
        least = _KEPT * sp.Add(*(a**2 * rounding[j, j] for j, a in parents.items()))
        block.set(rounding[k, i], shared[i])
        block.set(rounding[i, k], shared[i])
        block.set(rounding[k, k], own + least + terms**2)
        self._algebra.set(self._hidden[k], variances)

    def drop(self, algebra: UdFactorWriter, element: sp.Expr, variances: sp.Expr) -> None:
        """Record that terms with these `variances` were taken as 0 in an element, or in each of an axis."""
        scope = (element,) if isinstance(element, Axis) else ()
        dropped = self._dropped[element]
        algebra.set(dropped, larger(dropped, algebra.let("lost", scope, variances)[scope]))

    def _fix(self, k: int, condition: sp.Basic) -> None:
        """Record that element `k` is known exactly, where the condition holds."""
        self._block.set(self._free[k], where(condition, 0, self._free[k]))

    def draw(self, k: int, shift: sp.Expr) -> None:
        """Record that element `k` was drawn, which moved the means by `shift`."""
        self._fix(k, sp.true)
        own = self._rounding[self._i, self._j]
        self._block.set(own, own + where(equal(self._i, self._j), shift**2, 0))

    def judge(self, k: int, square: sp.Expr) -> None:
        """Doubt an element with this mean `square`, if what was dropped from it may be all that it is."""
        self.doubts.append(self._block.name(where(less(square, _SAFE * self._dropped[k]), 1, 0)))

    def observe(
        self, k: int, value: sp.Expr, present: sp.Basic, mean: View, gain: View, variance: sp.Expr
    ) -> tuple[View, sp.Expr]:
        """Judge a reading of element `k`. Gives the gain to use, and the variance of its rounding."""
        name, let, i, j, rounding = self._block.name, self._algebra.let, self._i, self._j, self._rounding
        hidden = sp.Min(self._hidden[k], MOST_HIDDEN**2 * (value**2 + mean[k] ** 2), evaluate=False)
        fresh = name(value**2 + hidden)
        error, (parents, noise, is_spoilt) = name(rounding[k, k] + fresh), self._added[k]
        free = self._free_parents(parents)
        is_small = where(less(_SAFE * (error + self._dropped[k]), variance), 0, 1)
        self.doubts.append(name(where(present & (less(0, free) | is_spoilt), is_small, 0)))
        for parent, a in parents.items():  # A reading without noise of one unknown element determines it.
            self._fix(parent, present & equal(noise, 0) & equal(free, 1) & differs(a, 0))
        self._fix(k, present)
        # A value that is already fixed corrects the means, which keeps their rounding from growing.
        moved = where(equal(variance, 0), where(less(0, error), rounding[k, i] / error, 0), gain[i])
        gain = let("gain", (i,), where(present, where(equal(i, k), 1, moved), 0))
        # Joseph's update of the rounding's covariance.
        shared = let("shared", (i,), rounding[k, i])
        least = let("least", (i,), _KEPT * (rounding[i, i] + gain[i] ** 2 * shared[k]) + mean[i] ** 2)
        total = shared[k] + where(present, fresh, 0)
        change = gain[i] * gain[j] * total - gain[i] * shared[j] - shared[i] * gain[j]
        self._block.set(rounding[i, j], rounding[i, j] + change + where(equal(i, j), least[i], 0))
        return gain, error

    def keep(self, i: Axis, kept: sp.Expr) -> None:
        """Reindex the dropped variances for the next step, whose element `i` is this step's `kept`."""
        self._dropped = self._algebra.let("kept", (i,), self._dropped[kept])

    def carry(self, i: Axis, kept: sp.Expr) -> Tensor:
        """The rounding of the `kept` elements, plus what was dropped, since later steps may magnify that."""
        j = Axis("j", i.size)
        dropped = where(equal(i, j) & differs(self._free[kept], 0), self._dropped[i], 0)
        return self._algebra.let("kept", (i, j), self._rounding[kept, kept.xreplace({i: j})] + dropped).tensor
