"""What rounding may have cost a smoother's backward pass in doubles, in the terms of `rounding`."""

from symbcpd.inference.kalman.rounding import BLURRED, HARMLESS, MOST_OFF, TINY, Watch, flag, if_lost
from symbcpd.inference.kalman.ud_factors import (
    MOST_LOST,
    Factor,
    UdFactorWriter,
    View,
    axes,
    equal,
    larger,
    less,
    root,
    size_of,
)
from symbcpd.kernels.ir.program import Axis, where


class BackwardWatch:
    """The checks of a smoother. It follows the error of each innovation of the state, going back."""

    def __init__(self, watch: Watch, body: UdFactorWriter) -> None:
        self._watch, forward = watch, watch.forward
        self.errors = body.let("errors", (Axis("c", forward.memory),), 0)
        self._weights = body.let("weights", (Axis("x", forward.seen_size + forward.size),), 0)
        """What the square of each innovation of a row adds to the errors of the means of those before."""
        self._precision = forward.body.let("smoothed precision", (Axis("i", forward.size),), 0)
        self._variance = forward.body.let("smoothed variance", (Axis("i", forward.size),), 0)

    def _spread(self, row: UdFactorWriter, smoothed: Factor) -> View:
        """The variance of each innovation of the state. Those that later rows do not read keep theirs."""
        forward = self._watch.forward
        spread = row.let("spread", (i := Axis("i", forward.size),), forward.update.state.variance[i])
        row.set(spread[(c := Axis("c", forward.memory))], row.diagonal(smoothed)[c])
        return spread

    def _carried(
        self, row: UdFactorWriter, smoothed: Factor, errors: View, loading: View, first: int
    ) -> View:
        """The error of each element that has this `loading` on the state's innovations."""
        forward, sizes = self._watch.forward, self._watch.rounding.sizes
        c, v, i = axes("cvi", forward.size, forward.memory, loading.shape[1])
        size = larger(size_of(loading[c, i]), sizes[forward.seen_size + c, first + i])
        own = row.let("error", (i,), self._spread(row, smoothed)[c] * size**2)
        row.set(own[i], own[i] + row.let("error", (i,), errors[v] * loading[v, i] ** 2)[i])
        return own

    def report(self, row: UdFactorWriter, smoothed: Factor, errors: View, state: Factor) -> None:
        """Check the `state`, which comes from the `smoothed` innovations with these `errors`."""
        watch, forward = self._watch, self._watch.forward
        i, m, loading = (
            Axis("i", forward.size),
            forward.seen_size,
            forward.update.state.loading,
        )
        error = self._carried(row, smoothed, errors, loading, m)[i]
        error += if_lost(watch.rounding.errors[m + i], forward.update.state.variance[i])
        row.set(self._variance[i], row.diagonal(state)[i])
        row.set(self._precision[i], 1 / self._variance[i])
        flag(row, watch.of_covariances, less(MOST_LOST * self._variance[i] + TINY, error))

    def earlier(self, row: UdFactorWriter, smoothed: Factor, errors: View, earlier: Factor) -> View:
        """The errors of the `earlier` innovations; 0 where the next step's own will be as large."""
        forward, (sizes, residual) = self._watch.forward, self._watch.rounding
        first, (c, j) = forward.seen_size + forward.size, axes("cj", forward.memory, forward.memory)
        error = self._carried(row, smoothed, errors, forward.update.passed, first)
        left = row.let("error", (j,), forward.update.residual.variance[c] * sizes[first + c, first + j] ** 2)
        row.set(
            error[j], error[j] + left[j] + if_lost(residual[first + j], forward.update.residual.variance[j])
        )
        total, x = row.diagonal(earlier), Axis("x", first)
        variance = where(less(0, earlier.variance[j]), earlier.variance[j], total[j]) + TINY
        slope = where(
            less(x, forward.seen_size),
            forward.update.told[x, j],
            forward.update.passed[x - forward.seen_size, j],
        )
        size, precision = (
            larger(size_of(slope), sizes[x, first + j]),
            row.let("precision", (j,), 1 / variance),
        )
        row.set(self._weights.at(*row.lead)[x], size**2 * precision[j])
        is_small = less(error[j], BLURRED**2 * total[j] + HARMLESS * earlier.variance[j])
        row.set(error[j], where(is_small, 0, error[j]))
        return error

    def means(self, row: UdFactorWriter, filtered: View, shifts: View, smoothed: View, ahead: View) -> None:
        """Check the `smoothed` mean, which is the `filtered` one moved by the `shifts` of its innovations.

        Check the step back too, from the innovations that were seen and those with the means `ahead`.
        """
        watch, forward = self._watch, self._watch.forward
        k, c, i = axes("kci", forward.seen_size, forward.size, forward.size)
        if forward.mode.capacity:
            flag(row, watch.of_means, less(MOST_OFF * size_of(smoothed[i]), size_of(filtered[i])))
            return
        weights = self._weights.at(*ahead.lead)
        of_seen = row.let("risk", (), watch.innovation_errors[k] ** 2 * weights[k])[()]
        of_state = ahead[i] ** 2 * weights[k.size + i]
        # With the filtered mean in bounds, only a shift that is far more than an sd can have lost digits.
        risk = row.let("risk", (), of_state + (filtered[i] ** 2 + shifts[i] ** 2) * self._precision[i])[()]
        is_safe = less(risk + of_seen, MOST_LOST) & equal(watch.was_followed, 0)
        with row.when(equal(where(is_safe, 1, 0), 0)) as rarely:
            flag(rarely, watch.of_means, less(MOST_OFF**2, of_seen + rarely.let("risk", (), of_state)[()]))
            loading = forward.update.state.loading
            terms = rarely.let("terms", (i,), size_of(shifts[c]) * size_of(loading[c, i]))
            scale = root(self._variance[i]) + size_of(smoothed[i])
            scale += where(less(0, self._variance[i]), 0, watch.peak[i])
            row_terms = larger(terms[i] - MOST_OFF * watch.lacks_noise * watch.peak[i], 0)
            before = where(equal(watch.was_followed, 0), size_of(filtered[i]), watch.mean_errors[i])
            flag(rarely, watch.of_means, less(MOST_OFF * scale + root(TINY), row_terms + before))
