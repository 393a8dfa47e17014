"""Writes the backward pass of the Rauch-Tung-Striebel smoother on UD factors, and its rounding checks.

It works on the independent parts e of the filtered state, where state = mean + e @ loading. The forward pass
regresses the previous step's e on this step's, so going back only adds independent parts: no covariance is
inverted or subtracted, and no step amplifies an error.
"""

from symbcpd.inference.kalman.filtering import Hook, KalmanFilterWriter
from symbcpd.inference.kalman.innovations import CovarianceStep, innovations
from symbcpd.inference.kalman.rounding import (
    CANCELLED,
    HARMLESS,
    MOST_OFF,
    TINY,
    RoundingMonitor,
    flag,
    if_lost,
)
from symbcpd.inference.kalman.ud_factors import MOST_LOST, Factor, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, larger, root, size_of
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, t, where


class Smoother:
    """Writes a forward pass that stores what a backward pass needs, and then that backward pass.

    The gains, and the `kept` tensors, are stored only in the steps that overwrite them, so a steady state
    costs no memory traffic.
    """

    def __init__(self, forward: KalmanFilterWriter, *kept: View) -> None:
        self.forward, update = forward, forward.update
        views = (update.state.loading, update.lag_gain, update.smoother_gain, *kept)
        self._stored = {} if forward.mode.capacity else {view: self._history(view) for view in views}
        # Rounding is all 0 but after a careful step, and is stored only then.
        monitor = forward.monitor if forward.has_residuals and not forward.mode.capacity else None
        self._careful = monitor and monitor.is_careful
        self._rounding = {view: self._history(view) for view in (monitor.rounding if monitor else ())}
        self._stored |= {self._careful: self._history(self._careful)} if self._careful else {}
        self._replaced = Tensor("replaced", rows=True)
        self.mean, self.innovation = self._history(forward.mean), self._history(forward.innovation)

        def put_aside(step: UdFactorWriter) -> None:
            step.set(self._replaced[t], 1)
            for view, history in self._stored.items():
                step.set(history.whole, view.whole)
            if self._careful:
                with step.when(differs(self._careful[()], 0)) as rarely:
                    for view, history in self._rounding.items():
                        rarely.set(history.whole, view.whole)

        def record(step: UdFactorWriter) -> None:
            step.set(self.mean.whole, forward.mean.whole)
            step.set(self.innovation.whole, forward.innovation.whole)

        forward.body.clear(*(view for view in self._stored if view not in (*update.state, self._careful)))
        forward.run(first=lambda step: step.set(self._replaced[t], 0), before=put_aside, last=record)
        self.stale = forward.body.scalar("stale", 1)
        """Whether what the backward pass derives from the covariances may be out of date."""

    @staticmethod
    def _history(view: View) -> View:
        return View(Tensor(f"history of {view.tensor.name}", view.shape, rows=True), (t,))

    def backward(self, refresh: Hook, each_step: Hook) -> None:
        """Write the backward loop, which runs `each_step`, and before it `refresh` while `stale` is set.

        `refresh` updates what depends on the covariances alone, and clears `stale` once that has converged.
        """
        body, was_replaced = self.forward.body, differs(self._replaced[t], 0)
        step = body.within(body.block.sibling())
        if self._stored:
            with step.when(differs(self.stale, 0)) as fresh:
                refresh(fresh)
        each_step(step)
        if self._stored:
            with step.when(was_replaced) as earlier:
                if self._careful:
                    was_careful = self._stored[self._careful][()]
                    with earlier.when(differs(was_careful, 0) | differs(self._careful[()], 0)) as rarely:
                        for view, history in self._rounding.items():
                            stored = where(equal(was_careful, 0), 0, history.whole)
                            rarely.set(view.whole, where(was_replaced, stored, view.whole))
                for view, history in self._stored.items():
                    earlier.set(view.whole, where(was_replaced, history.whole, view.whole))
                earlier.set(self.stale, 1)
        self.forward.scan(step, reverse=True)

    def zeros(self, *lead: Axis) -> View:
        forward = self.forward
        return forward.going_back(forward.body.over(*lead).let("smoothed", (Axis("i", forward.size),), 0))

    def state(self, step: UdFactorWriter, mean: View) -> View:
        """The state at step `t`, given the `mean` of its parts."""
        c, i = axes("ci", self.forward.size, self.forward.size)
        shift = step.let("shift", (i,), mean[c] * self.forward.update.state.loading[c, i])
        return step.let("state", (i,), step.tidy(self.mean[i] + shift[i]))

    def earlier(self, step: UdFactorWriter, mean: View) -> View:
        """The mean of the previous state's `memory` parts, given the data and the `mean` of this one's."""
        n, m, update = self.forward.size, self.forward.observed_size, self.forward.update
        c, k, i = axes("cki", n, m, self.forward.memory)
        lag_gain = step.over().let("lag gain", (i,), self.innovation[k] * update.lag_gain[k, i])
        smoother_gain = step.let("smoother gain", (i,), mean[c] * update.smoother_gain[c, i])
        return step.let("earlier", (i,), step.tidy(lag_gain[i] + smoother_gain[i]))

    def earlier_factor(self, step: UdFactorWriter, later: Factor, before: Factor) -> Factor:
        """The smoothed covariance of the previous state's parts, given the `later` one.

        It sets `stale` unless the result equals `before`.
        """
        update, old = self.forward.update, range(self.forward.memory)
        later_parts = Factor(update.smoother_gain, update.state.variance)
        unread = later_parts.part(range(len(old), self.forward.size), old)
        noises = [update.residual, unread] if self.forward.size > len(old) else [update.residual]
        vector = CovarianceStep(later, update.smoother_gain.part(old, old), noises, [len(old)])
        (earlier,), moved = innovations(step, vector, before, 0, shortcut=self.forward.shortcut)
        step.set(self.stale, moved)
        return earlier


class BackwardMonitor:
    """Follows, going back, the rounding error of the smoothed variances. `rounding` defines the terms."""

    def __init__(self, monitor: RoundingMonitor, body: UdFactorWriter) -> None:
        self._monitor, forward = monitor, monitor.forward
        self.errors = body.let("errors", (Axis("c", forward.memory),), 0)
        self._sensitivity = body.let("sensitivity", (Axis("x", forward.observed_size + forward.size),), 0)
        """The squared error, in smoothed sds, that a unit error of each innovation causes a step earlier."""
        self._precision = forward.body.let("smoothed precision", (Axis("i", forward.size),), 0)
        self._variance = forward.body.let("smoothed variance", (Axis("i", forward.size),), 0)

    def _spread(self, step: UdFactorWriter, smoothed: Factor) -> View:
        """The smoothed variance of each of the state's parts; the filtered one if later steps ignore it."""
        forward = self._monitor.forward
        spread = step.let("spread", (i := Axis("i", forward.size),), forward.update.state.variance[i])
        step.set(spread[(c := Axis("c", forward.memory))], step.diagonal(smoothed)[c])
        return spread

    def _carried(self, step: UdFactorWriter, parts: Factor, errors: View, loading: View, first: int) -> View:
        """The error of the variance of each element that has this `loading` on the state's parts."""
        forward, sizes = self._monitor.forward, self._monitor.rounding.sizes
        c, v, i = axes("cvi", forward.size, forward.memory, loading.shape[1])
        size = larger(size_of(loading[c, i]), sizes[forward.observed_size + c, first + i])
        own = step.let("error", (i,), self._spread(step, parts)[c] * size**2)
        step.set(own[i], own[i] + step.let("error", (i,), errors[v] * loading[v, i] ** 2)[i])
        return own

    def report(self, step: UdFactorWriter, smoothed: Factor, errors: View, state: Factor) -> None:
        """Check the covariance `state`, which comes from the `smoothed` parts with these `errors`."""
        monitor, forward = self._monitor, self._monitor.forward
        i, m, loading = (Axis("i", forward.size), forward.observed_size, forward.update.state.loading)
        error = self._carried(step, smoothed, errors, loading, m)[i]
        error += if_lost(monitor.rounding.errors[m + i], forward.update.state.variance[i])
        step.set(self._variance[i], step.diagonal(state)[i])
        # The backward pass does not move a mean that the filter already knew.
        is_known = equal(step.diagonal(forward.update.state)[i], 0)
        step.set(self._precision[i], where(is_known, 0, 1 / self._variance[i]))
        flag(step, monitor.of_covariances, less(MOST_LOST * self._variance[i] + TINY, error))

    def earlier(self, step: UdFactorWriter, smoothed: Factor, errors: View, earlier: Factor) -> View:
        """The errors of the `earlier` state's parts; 0 where they are too small to be worth following."""
        forward, (sizes, rest) = self._monitor.forward, self._monitor.rounding
        (_, n, m, old), update = forward.sizes, forward.update
        first, (c, j, x) = m + n, axes("cjx", old, old, m + n)
        error = self._carried(step, smoothed, errors, update.smoother_gain, first)
        left = step.let("error", (j,), update.residual.variance[c] * sizes[first + c, first + j] ** 2)
        step.set(error[j], error[j] + left[j] + if_lost(rest[first + j], update.residual.variance[j]))
        total = step.diagonal(earlier)
        variance = where(less(0, earlier.variance[j]), earlier.variance[j], total[j]) + TINY
        gain = where(less(x, m), update.lag_gain[x, j], update.smoother_gain[x - m, j])
        size = larger(size_of(gain), sizes[x, first + j])
        precision = step.let("precision", (j,), 1 / variance)
        step.set(self._sensitivity.at(*step.lead)[x], size**2 * precision[j])
        is_small = less(error[j], CANCELLED**2 * total[j] + HARMLESS * earlier.variance[j])
        step.set(error[j], where(is_small, 0, error[j]))
        return error

    def means(self, step: UdFactorWriter, filtered: View, shifts: View, smoothed: View, ahead: View) -> None:
        """Check the `smoothed` mean, which is the `filtered` one plus the `shifts` times the loadings.

        Also check the step back, which combines the observed innovations and the parts' means `ahead`.
        """
        monitor, forward = self._monitor, self._monitor.forward
        k, c, i = axes("kci", forward.observed_size, forward.size, forward.size)
        if forward.mode.capacity:
            flag(step, monitor.of_means, less(MOST_OFF * size_of(smoothed[i]), size_of(filtered[i])))
            return
        sensitivity = self._sensitivity.at(*ahead.lead)
        of_observed = step.scalar("risk", monitor.innovation_errors[k] ** 2 * sensitivity[k])
        of_state = ahead[i] ** 2 * sensitivity[k.size + i]
        # With the filtered mean in bounds, only a shift that is far more than an sd can have lost digits.
        risk = step.scalar("risk", of_state + (filtered[i] ** 2 + shifts[i] ** 2) * self._precision[i])
        is_safe = less(risk + of_observed, MOST_LOST) & equal(monitor.was_followed, 0)
        with step.when(equal(where(is_safe, 1, 0), 0)) as rarely:
            flag(rarely, monitor.of_means, less(MOST_OFF**2, of_observed + rarely.scalar("risk", of_state)))
            loading = forward.update.state.loading
            terms = rarely.let("terms", (i,), size_of(shifts[c]) * size_of(loading[c, i]))
            scale = root(self._variance[i]) + size_of(smoothed[i])
            scale += where(less(0, self._variance[i]), 0, monitor.peak[i])
            own_terms = larger(terms[i] - MOST_OFF * monitor.lacks_noise * monitor.peak[i], 0)
            before = where(equal(monitor.was_followed, 0), size_of(filtered[i]), monitor.mean_errors[i])
            flag(rarely, monitor.of_means, less(MOST_OFF * scale + root(TINY), own_terms + before))
