"""A running estimate of the rounding error of a forward pass in doubles. If it matters, `DOUBT` is set.

An error in the mean that is small beside every conditional sd of the state stays so, since a Kalman step
never expands it in that norm. So most steps need only one *cheap test*, that their own errors are that small.
Larger errors are *followed* from step to step: those of loadings by their sizes (see `ud_factors`), and those
of means by a *probe*, an artificial error of the same size that passes through the filter as the mean does.
All errors are in units of the unit roundoff.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.runtime import LOGLIK, Arrays
from symbcpd.inference.kalman.innovations import Sizes
from symbcpd.inference.kalman.ud_factors import MOST_LOST, VANISHED, Factor, Rounding, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, identity, larger, root, size_of
from symbcpd.inference.kalman.workspace import FilterWorkspace, Shocks, with_dropped_pivots
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, length, t, where
from symbcpd.network.rounding import RESIDUAL_TOLERANCE

DOUBT = Tensor("doubt")
"""0 if the results are accurate; `UNFACTORED` if a covariance of the model is too near singular; else 1."""
UNFACTORED = 2
SHRINKAGE = Tensor("shrinkage")
"""About the largest factor by which one step's data reduced a variance."""
MOST_SHRINKAGE = 2**30
"""Past this `SHRINKAGE`, paths and gradients are trusted only if the smoother's checks pass too."""
MOST_OFF = 2**26
"""The largest ratio of a mean's terms to its sd or its own size. It is then right to 1e-8 of that."""
TINY = 2**100 * VANISHED
"""An error in a variance that underflow explains, and that is therefore ignored."""
CANCELLED = 2**6  # a loading this much smaller than its size has that size followed
HARMLESS = 2**28  # as `MOST_LOST`, for an error that is no longer followed
_SQUARINGS = 12  # so a contraction by 0.9996 a step is found
_AGREES = sp.Rational(1, 2**45)  # an atom's innovation, relative to its terms, that is surely rounding
_DISAGREES = sp.Rational(1, 2**24)  # and one that surely is not
MOST_HIDDEN = 2**13
"""A hidden parent counts as a term the size of its sd, but as at most this many times the other terms."""


class Means(NamedTuple):
    """The tensors of one step's update of the mean, before the filter's own mean is overwritten."""

    observed: View
    present: Any
    """By axis k: 1 where a value is observed, else 0."""
    offsets: View
    offset_sizes: View
    square: sp.Expr
    """The sum of the squares of the standardised innovations."""
    correction: View
    mean: View


def has_shrunk(outputs: Arrays) -> bool:
    """Whether a program that reports its `SHRINKAGE` found that too large."""
    return SHRINKAGE.name in outputs and not (outputs[SHRINKAGE.name] < MOST_SHRINKAGE).all()


def flag(algebra: UdFactorWriter, doubt: sp.Expr, condition: sp.Basic) -> None:
    """Raise `doubt` to 1 if the condition holds anywhere."""
    algebra.set(doubt, larger(doubt, algebra.any("doubtful", condition)))


def if_lost(error: sp.Expr, variance: sp.Expr) -> sp.Expr:
    """The `error` if it has cost the `variance` its digits; else 0, as it then shrinks with that."""
    return where(less(MOST_LOST * variance, error), error, 0)


def terms_of(step: UdFactorWriter, forward: FilterWorkspace, means: Means) -> View:
    """The size of the terms in each observed value's prediction error, and in each predicted state."""
    p, m, sizes = forward.slice_size, forward.observed_size, forward.response_sizes
    u, v, i, k = axes("uvik", p, forward.memory, m + forward.size, m)
    terms = step.let("terms", (i,), size_of(forward.mean[v]) * sizes[p + v, i])
    step.set(terms[i], terms[i] + step.let("terms", (i,), size_of(means.offset_sizes[u]) * sizes[u, i])[i])
    step.set(terms[k], where(equal(means.present, 0), 0, terms[k] + size_of(means.observed[k])))
    return terms


def rounded_state(state: Mapping[str, np.ndarray], memory: int) -> dict[str, np.ndarray]:
    """The state from which a pass in doubles resumes, given the state of one in high precision."""
    mean, loading, variance = (state[name].astype(float) for name in ("mean", "loading", "variance"))
    is_vanished = (variance < float(VANISHED)) & (state["variance"] != 0)
    moments = {"mean": mean, "loading": loading, "variance": variance}
    errors = {"probe": np.abs(mean), "peak": np.abs(mean), "cancelled": np.zeros((memory, memory))}
    return moments | errors | {"rank in doubt": np.array(float(is_vanished.any()))}


class RoundingMonitor:
    """Writes the rounding checks of a forward pass. If it `reports`, filtered moments are checked too."""

    def __init__(self, forward: FilterWorkspace, reports: bool) -> None:
        self.forward, self.reports = forward, reports
        (p, n, m, old), named = forward.sizes, forward.named
        self._sensitivity, self._shrinkage = named("sensitivity", p + old), named("shrinkage here")
        self._base = named("base risk")
        self.corrections: View | None = None
        """If set: for each observed value and state, the largest squared effect of one step's innovations."""
        self.of_covariances, self.of_means = Tensor("doubt of covariances")[()], Tensor("doubt of means")[()]
        self.is_careful = View(Tensor("careful"))
        """Whether the last update was careful (see `innovations`). If not, `rounding` is all 0."""
        count = sum(forward.counts)
        sizes = View(Tensor("sizes of innovations", [count, m + n + old * forward.looks_back]))
        self.rounding = Rounding(sizes, View(Tensor("errors of innovations", [count])))
        self._unsure = View(Tensor("unsure", [n]))
        """The error, as an sd, of each of the state's variances that has lost its digits."""
        self._cancelled, self._has_cancelled = View(Tensor("cancelled", [old, old])), Tensor("blurred")[()]
        self._probe, self._is_probing = View(Tensor("probe", [n])), Tensor("probing")[()]
        self.peak = View(Tensor("peak", [n]))
        """The largest size that each mean has had in the steps that were followed."""
        self._tolerance, self._floor = View(Tensor("tolerance", [n])), View(Tensor("floor of the probe", [n]))
        """The variance in whose units an error of each mean is measured, and the least size of the probe."""
        self._rank_in_doubt = Tensor("rank in doubt")[()]
        """1 once a variance of the state has been too small to tell from 0."""
        self.lacks_noise = Tensor("lacks noise")[()]
        self._ranks_hold = Tensor("ranks hold")[()]
        self.was_followed = Tensor("followed", rows=True)[t]
        self.innovation_errors = View(Tensor("errors of the innovation", [m], rows=True), (t,))
        self.mean_errors = View(Tensor("errors of the mean", [n], rows=True), (t,))
        """For a smoother: the errors in each step that was followed, less what `peak` excuses."""
        self.doubt = larger(self.of_covariances, self.of_means)
        self.carried = [self._cancelled, self._probe, self.peak, View(self._rank_in_doubt.tensor)]
        # What one step leaves to the next, which independent cases must clear.
        self.left_by_update = self.of_covariances, self._cancelled, self._has_cancelled, self._rank_in_doubt
        self.left_by_means = self.of_means, self._probe, self._is_probing, self.peak

    def start(self, body: UdFactorWriter, lost: Any) -> None:
        body.set(self.of_covariances, UNFACTORED * lost)
        body.clear(self.of_means, SHRINKAGE[()])
        if self.forward.mode.capacity:
            return
        body.clear(self.is_careful, *self.rounding, self._unsure, self._floor)
        body.clear(*() if self.forward.resume else self.carried)
        if self.forward.mode.rounded and not self.forward.resume:
            old, (u, v) = range(self.forward.memory), self._cancelled.whole.index
            variance, sizes = with_dropped_pivots(body, self.forward.update.state.part(old, old))
            body.set(self._cancelled[u, v], sizes[u, v])
            body.set(self.forward.update.state.variance[u], variance[u])
        body.block.set(self._has_cancelled, self._cancelled.whole, "max")
        body.block.set(self._is_probing, size_of(self._probe.whole), "max")

    def before_step(self, step: UdFactorWriter, shocks: Shocks) -> Sizes:
        forward = self.forward
        p, m, old = forward.slice_size, forward.observed_size, forward.memory
        with step.when(differs(self.is_careful[()], 0)) as rarely:
            rarely.clear(self.is_careful, *self.rounding, self._unsure)
        step.set(self.of_covariances, larger(self.of_covariances, UNFACTORED * shocks.noise.lost))
        step.set(self._ranks_hold, 1 - self._rank_in_doubt)
        own = shocks.noise.variance[forward.matrices.observed_place(Axis("k", m))]
        step.block.set(self.lacks_noise, where(equal(own, 0), 1, 0), "max")
        weights = forward.response_sizes.part(range(p, p + old), range(m + forward.size))
        return Sizes(self._cancelled, self._has_cancelled, weights, shocks.sizes, shocks.errors)

    def record(self, step: UdFactorWriter, found: Factor, rounding: Rounding, unknown: View) -> None:
        """Check the factors that a careful update `found`. A state that is not `unknown` is exact."""
        forward, (sizes, errors), (loading, variance) = self.forward, self.rounding, found
        n, m, old = forward.size, forward.observed_size, forward.memory
        k, c, i, u, v, x = axes("kciuvx", m, n, n, old, old, sizes.shape[1])
        step.set(self.is_careful[()], 1)
        step.set(errors.whole, rounding.errors.whole)
        is_state = less(m - 1, x) & less(x, m + n)
        y = Axis("y", sizes.shape[0])
        step.set(sizes[y, x], rounding.sizes[y, x] * where(is_state & less(m - 1, y), unknown[x - m], 1))
        flag(step, self.of_covariances, less(MOST_LOST * variance[k], errors[k]))
        step.set(self._unsure[i], root(if_lost(errors[m + i], variance[m + i])))
        flag(step, self._rank_in_doubt, less(0, self._unsure[i]))
        size = sizes[m + u, m + v]
        matters = less(CANCELLED * size_of(loading[m + u, m + v]), size) & less(u, v)
        matters &= less(HARMLESS * variance[m + v], variance[m + u] * size**2)
        step.set(self._cancelled[u, v], where(matters, size, 0))
        step.block.set(self._has_cancelled, self._cancelled[u, v], "max")
        if self.reports:
            total = step.let("total", (i,), variance[m + c] * loading[m + c, m + i] ** 2)
            error = step.let("error", (i,), variance[m + c] * sizes[m + c, m + i] ** 2)
            flag(step, self.of_covariances, less(MOST_LOST * total[i] + TINY, error[i] + errors[m + i]))

    def after_step(self, step: UdFactorWriter, atoms: sp.Expr, offsets: View | None) -> None:
        """Find the coefficients of the cheap test, which sums the squares of a mean's terms in sds."""
        forward, update = self.forward, self.forward.update
        p, n, m, _ = forward.sizes
        v, x, i, j, k = axes("vxijk", p + forward.memory, m + n, n, m, m)
        others = step.let("others", (), self._unsure[i])[()] + atoms
        step.set(self._tolerance[i], update.state.variance[i])
        precision = step.let("precision", (x,), 1 / self._tolerance[x - m])
        step.set(precision[j], update.whitening[j, k] ** 2 * update.precision[k])
        if not (forward.mode.brief or forward.mode.rounded or forward.mode.tabulates):
            self._measure_known_state(step, others, precision)
        step.set(self._sensitivity[v], forward.response_sizes[v, x] ** 2 * precision[x])
        gain = size_of(update.gain[k, i]) + self.rounding.sizes[k, m + i]
        effect = step.let("effect", (k,), gain**2 * precision[m + i])[k] + precision[k]
        shrinkage = self._shrinkage[()]
        step.set(shrinkage, where(equal(update.precision[k], 0), 0, effect / update.precision[k]))
        step.set(SHRINKAGE[()], where(less(shrinkage, SHRINKAGE[()]), SHRINKAGE[()], shrinkage))
        if most := self.corrections:
            spread = where(equal(update.precision[k], 0), 0, 1 / update.precision[k])
            own, moved = (
                step.let("own", (k,), precision[k] * spread),
                step.let("moved", (i,), gain**2 * spread),
            )
            step.set(most[x], larger(most[x], where(less(x, m), own[x], moved[x - m])))
        step.set(self._base[()], where(equal(others, 0), 0, sp.oo))
        if offsets:
            step.set(self._base[()], self._base[()] + self._offsets_risk(step, offsets))

    def _measure_known_state(self, step: UdFactorWriter, others: sp.Expr, precision: View) -> None:
        """Extend the cheap test to a steady state with no variance, as in ARMA models: 2.5 times as fast.

        There an error e of the mean becomes e A in the next step, for a fixed A. If A contracts, all later
        errors are at most `growth` times e, so the tolerance is each mean's `peak` over that growth.
        """
        forward, update, peak = self.forward, self.forward.update, self.peak
        p, n, m, old = forward.sizes
        u, v, w, i, j, k, x = axes("uvwijkx", old, old, old, n, m, m, m + n)
        was_known = step.let("floor", (), self._floor[i], "max")[()]
        step.set(self._is_probing, larger(self._is_probing, was_known))
        step.set(self._floor[i], 0)
        spread = step.scalar("spread", update.state.variance[i])
        with step.when(is_known := equal(spread + others + forward.stale[()], 0)) as known:
            on_data, on_state = update.response[p + v, j], update.response[p + v, m + i]
            on_innovation = known.let("on innovation", (v, k), on_data * update.whitening[j, k])
            corrected = known.let("corrected", (v, i), on_innovation[v, k] * update.gain[k, i])
            loop = known.let("loop", (v, i), (on_state - corrected[v, i]) * peak[v] / peak[i])
            effect = size_of(on_innovation[v, k]) * peak[v] * root(update.precision[k])
            growth = known.scalar("growth", size_of(loop[v, i]))
            known.set(growth, 1 + growth + known.let("effect", (), effect)[()])
            # The sum of |A^s| over all s is at most the product of 1 + |A^(2^r)| over all r.
            power, norm = known.let("power", (u, v), loop[u, v]), known.new("norm")[()]
            with known.count(_SQUARINGS) as (each, _):
                each.block.set(norm, each.let("sums", (v,), size_of(power[u, v]))[v], "max")
                each.set(growth, growth * (1 + norm))
                each.set(power[u, v], each.let("square", (u, v), power[u, w] * power[w, v])[u, v])
            contracts = is_known & less(2 * norm, 1) & less(growth, MOST_OFF)
            known.set(self._floor[i], where(contracts, peak[i], 0))
            known.set(self._tolerance[i], where(contracts, (peak[i] / (2 * growth)) ** 2, self._tolerance[i]))
            gain = known.let("gain", (j, i), size_of(update.whitening[j, k] * update.gain[k, i]))
            through = known.let("through", (j,), gain[j, i] ** 2 / self._tolerance[i])
            own = where(less(x, m), precision[x] + through[x], 1 / self._tolerance[x - m])
            known.set(precision[x], where(contracts, own, precision[x]))
            known.set(self._is_probing, where(contracts, 1, self._is_probing))
            known.set(SHRINKAGE[()], where(contracts, sp.oo, SHRINKAGE[()]))

    def _offsets_risk(self, step: UdFactorWriter, offsets: View) -> sp.Expr:
        u = Axis("u", self.forward.slice_size)
        return step.scalar("risk", offsets[u] ** 2 * self._sensitivity[u])

    def means(self, step: UdFactorWriter, means: Means, atom: View) -> None:
        """Write the cheap test, and follow the errors in a step that fails it."""
        forward, v = self.forward, Axis("v", self.forward.memory)
        risk = step.scalar("risk", forward.mean[v] ** 2 * self._sensitivity[forward.slice_size + v])
        risk += means.square * self._shrinkage[()] + self._base[()]
        if forward.system.offsets.reads:
            risk += self._offsets_risk(step, means.offset_sizes)
        if forward.mode.capacity:
            step.set(self.of_means, where(less(risk, MOST_OFF**2), self.of_means, 1))
            return
        if forward.has_residuals:
            j, k = axes("jk", forward.observed_size, forward.observed_size)
            observed = step.let("size", (k,), where(equal(means.present, 0), 0, size_of(means.observed[k])))
            terms = step.let("terms", (k,), observed[j] * size_of(forward.update.whitening[j, k]))
            step.set(self.innovation_errors[k], terms[k] + size_of(forward.innovation[k]))
            step.set(self.was_followed, 0)
        is_safe = less(risk, MOST_LOST) & equal(self._is_probing, 0)
        with step.when(equal(where(is_safe, 1, 0), 0)) as rarely:
            self._follow(rarely, means, atom)

    def _follow(self, step: UdFactorWriter, means: Means, atom: View) -> None:
        """Propagate the estimated error of the mean (the probe) through one step, and flag it if too large.

        An observed value without noise (an atom) that clearly differs from its prediction makes the log-
        likelihood -oo. One that rounding leaves unclear is flagged.
        """
        forward, update, probe, sizes = self.forward, self.forward.update, self._probe, self.rounding.sizes
        (p, n, m, _), innovation = forward.sizes, forward.innovation
        v, x, i, j, k = axes("vxijk", forward.memory, m + n, n, m, m)
        terms = terms_of(step, forward, means)
        moved = step.let("moved", (x,), probe[v] * update.response[p + v, x])
        spread = step.let("spread", (x,), size_of(innovation[k]) * sizes[k, x])
        step.set(terms[x], terms[x] + spread[x])
        slack = step.let("slack", (k,), terms[j] * size_of(update.whitening[j, k]))
        propagated = step.let("propagated", (k,), moved[j] * update.whitening[j, k])
        error, miss = slack[k] + size_of(propagated[k]), size_of(innovation[k])
        # Errors in a log-likelihood add up as the root of the length. Brief programs may take steps as cases.
        most = MOST_OFF if forward.mode.brief else MOST_OFF * root(length)
        is_off = less(most, (error - sp.sqrt(MOST_LOST) * miss) * root(update.precision[k]))
        is_unclear = equal(self._ranks_hold, 0)
        if not forward.mode.trusts:
            is_impossible = less(_DISAGREES * error, miss)
            is_possible = less(miss, sp.oo) & equal(where(is_impossible, 1, 0), 0)
            is_unclear |= is_possible & less(_AGREES * slack[k], miss)
            misses = step.scalar("misses", where(is_impossible, atom[k], 0))
            step.set(LOGLIK[()], where(equal(misses, 0), LOGLIK[()], -sp.oo))
        flag(step, self.of_means, is_off | (differs(atom[k], 0) & is_unclear))

        local = step.let("local", (i,), slack[k] * size_of(update.gain[k, i]))
        step.set(local[i], local[i] + terms[m + i])
        step.set(probe[i], moved[m + i] - step.let("corrected", (i,), propagated[k] * update.gain[k, i])[i])
        self._read_off(step, means, local)
        # Without noise, a value that happens to be near 0 is measured against the others of its series.
        step.set(self.peak[i], larger(self.peak[i], size_of(means.mean[i])))
        if self.reports:
            variance = step.diagonal(update.state)[i]
            is_known = differs(self.lacks_noise, 0) | equal(variance, 0)
            scale = root(variance) + where(is_known, self.peak[i], size_of(means.mean[i]))
            flag(step, self.of_means, less(MOST_OFF * scale + root(TINY), local[i] + size_of(probe[i])))
        if forward.has_residuals:
            step.set(self.was_followed, 1)
            step.set(self.innovation_errors[k], error)
            excused = MOST_OFF * self.lacks_noise * self.peak[i]
            step.set(self.mean_errors[i], local[i] + size_of(probe[i]) - excused)
        # Signs that depend on the data make the errors add up like a random walk, as real ones do.
        new = (local[i] + self._unsure[i]) * (1 + 1 / (i + sp.S(2)))
        step.set(probe[i], probe[i] + where(less(means.correction[i], 0), -new, new))
        is_large = less(MOST_LOST * self._tolerance[i], probe[i] ** 2)
        step.block.set(self._is_probing, where(is_large, 1, 0), "max")
        step.set(probe[i], where(equal(self._is_probing, 0), self._floor[i], probe[i]))

    def _read_off(self, step: UdFactorWriter, means: Means, local: View) -> None:
        """Set each state that is read without noise from its reading, in which nothing cancels."""
        forward, system = self.forward, self.forward.system
        k, i = axes("ki", forward.observed_size, forward.size)
        own, weight = forward.matrices.observed_place(k), forward.readings[k, i]
        is_read = differs(weight, 0) & differs(means.present, 0)
        last = step.let("reader", (i,), where(is_read, k, -1), "max")[i]
        reading = (means.observed[k] - means.offsets[own]) * weight
        value = step.let("value", (i,), where(equal(k, last), reading, 0))[i]
        terms = (size_of(means.observed[k]) + size_of(means.offset_sizes[own])) * size_of(weight)
        size = step.let("size", (i,), where(equal(k, last), terms, 0))[i]
        is_known = less(-1, last)
        if not {*system.state}.isdisjoint(system.observed):
            place = forward.place_among_observed(i)
            is_copy = less(-1, place) & differs(means.present.xreplace({k: place}), 0)
            value = where(is_copy, means.observed[place], value)
            size = where(is_copy, size_of(means.observed[place]), size)
            is_known |= is_copy
        step.set(means.mean[i], where(is_known, value, means.mean[i]))
        step.set(local[i], where(is_known, size, local[i]))
        step.set(self._probe[i], where(is_known, 0, self._probe[i]))


class Agreement:
    """Checks, in high precision, that values without noise are consistent, allowing for the data's rounding.

    Each value, and each sum that could have produced it, is taken to have an infinitesimal noise in
    proportion to its terms. A second Kalman filter follows the covariance of the error that this causes in
    the mean. A value that earlier ones determine is possible if that noise can explain its innovation, and
    then it corrects the mean. So redundant sensors keep rounding from growing, though they add nothing to the
    log-likelihood. It has the same hooks as `RoundingMonitor`, which serves doubles.
    """

    def __init__(self, forward: FilterWorkspace) -> None:
        self.forward = forward
        self.covariance = View(Tensor("rounding", [forward.memory] * 2))
        self.carried = [self.covariance]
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
