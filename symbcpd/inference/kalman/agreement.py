"""Checks, in high precision, that values without noise are consistent, allowing for the data's rounding.

Each value, and each sum that could have produced it, is taken to have an infinitesimal noise in proportion to
its terms. A second Kalman filter follows the covariance of the error that this noise causes in the mean. A
value that earlier ones determine is possible if that noise can explain its innovation, and then it corrects
the mean. So redundant sensors keep rounding from growing, though they add nothing to the log-likelihood.
"""

import sympy as sp

from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.kalman.matrices import Shocks
from symbcpd.inference.kalman.rounding import Means, terms_of
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, identity, root
from symbcpd.inference.kalman.workspace import FilterWorkspace
from symbcpd.kernels.ir.program import Tensor, where
from symbcpd.network.rounding import RESIDUAL_TOLERANCE

MOST_HIDDEN = 2**13
"""A hidden parent counts as a term the size of its sd, but as at most this many times the other terms."""


class Agreement:
    """Writes that second filter. It has the same hooks as `RoundingMonitor`, which serves doubles."""

    def __init__(self, forward: FilterWorkspace) -> None:
        self.forward = forward
        self.covariance = View(Tensor("covariance of rounding", [forward.memory] * 2))
        self._hidden = View(Tensor("hidden terms", [forward.observed_size + forward.size]))
        self._lacks_noise = Tensor("lacks noise")[()]

    def before_step(self, step: UdFactorWriter, shocks: Shocks) -> None:
        forward, sizes = self.forward, self.forward.response_sizes
        p, old = forward.slice_size, range(forward.memory)
        u, v, x, k = axes("uvxk", p, len(old), self._hidden.shape[0], forward.observed_size)
        past = step.diagonal(forward.update.state.part(old, old))
        spread = step.let("spread", (x,), shocks.noise.variance[u] * sizes[u, x] ** 2)[x]
        step.set(self._hidden[x], root(spread + step.let("spread", (x,), past[v] * sizes[p + v, x] ** 2)[x]))
        # A step with noise may come before one without.
        if fixed := forward.matrices.fixed_noise:
            own = fixed.variance[forward.matrices.observed_place(k)]
            step.block.set(self._lacks_noise, where(equal(own, 0), 1, 0), "max")
        else:
            step.set(self._lacks_noise, 1)

    def means(self, step: UdFactorWriter, means: Means, atom: View) -> None:
        with step.when(differs(self._lacks_noise, 0)) as rarely:
            self._follow(rarely, means, atom)

    def _follow(self, step: UdFactorWriter, means: Means, atom: View) -> None:
        forward, update, innovation = self.forward, self.forward.update, self.forward.innovation
        p, n, m, old = forward.sizes
        u, v, x, y, z, i, j, k = axes("uvxyzijk", old, old, m + n, m + n, m + n, n, m, m)
        terms = terms_of(step, forward, means)
        step.set(terms[x], terms[x] + sp.Min(self._hidden[x], MOST_HIDDEN * terms[x], evaluate=False))
        # How an error in the predictions moves the innovations and the new mean.
        corrected = step.let("corrected", (j, i), update.whitening[j, k] * update.gain[k, i])
        of_observed = -where(less(y, m), update.whitening[x, y], corrected[x, y - m])
        effect = step.let("effect", (x, y), where(less(x, m), of_observed, identity(x, y)))
        carried = step.let("carried", (v, y), update.response[p + v, x] * effect[x, y])
        half = step.let("half", (u, y), self.covariance[u, v] * carried[v, y])
        fresh = step.let("fresh", (x, y), terms[x] * effect[x, y])
        joint = step.let("joint", (y, z), carried[u, y] * half[u, z])
        step.set(joint[y, z], joint[y, z] + step.let("joint", (y, z), fresh[x, y] * fresh[x, z])[y, z])
        with step.count(m) as (each, at), each.when(differs(atom[at], 0)) as fixed:
            miss, column = fixed.let("miss", (), innovation[at])[()], fixed.let("column", (x,), joint[at, x])
            is_off = less(RESIDUAL_TOLERANCE**2 * column[at], miss**2) & differs(atom[at], 0)
            if not forward.mode.trusts:
                fixed.set(LOGLIK[()], where(is_off, -sp.oo, LOGLIK[()]))
            gain = fixed.let("gain", (x,), where(less(0, atom[at] * column[at]), column[x] / column[at], 0))
            fixed.set(innovation[k], innovation[k] - gain[k] * miss)
            fixed.set(means.mean[i], means.mean[i] - gain[m + i] * miss)
            fixed.set(joint[y, z], joint[y, z] - gain[y] * column[z])
        step.set(self.covariance[u, v], joint[m + u, m + v])
