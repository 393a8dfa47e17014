"""The Kalman recursions as array programs: likelihood, filter, smoothers, most probable path and sampler."""

from collections.abc import Sequence
from functools import lru_cache

import sympy as sp

from symbcpd.inference.core.runtime import KEY, LOGLIK, RUNNING
from symbcpd.inference.kalman.filtering import ATOMS, KalmanFilterWriter, nothing
from symbcpd.inference.kalman.rounding import SHRINKAGE
from symbcpd.inference.kalman.smoother import BackwardMonitor, Smoother
from symbcpd.inference.kalman.system import Mode, System
from symbcpd.inference.kalman.ud_factors import Factor, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, axes_for, identity, larger, size_of
from symbcpd.inference.sampling.draws import GRIDS, ProgramDraws
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Program, Tensor, constant, length, t, where

Places = tuple[int, ...]
"""The indices of some elements of the state, whose joint distribution is wanted."""

CASE_LOGLIK, CASE_RANK = Tensor("level", rows=True), Tensor("rank", rows=True)
"""A case's log-likelihood, and its number of atoms."""
CASE_DOUBT = Tensor("doubt of the case", rows=True)
OF_MEANS = sp.S.Half
"""The value of `CASE_DOUBT` if only the means are in doubt. Its other values are those of `DOUBT`."""
FAULTY = Tensor("fault", integer=True, rows=True)


@lru_cache(maxsize=1024)
def moments_of(places: Places, last: int | None = None) -> tuple[Tensor, Tensor]:
    """The tensors for the mean and covariance in every step; or in the `last` steps, plus a spare entry."""
    lead, size, rows = [] if last is None else [last + 1], len(places), last is None
    mean = Tensor(f"mean {list(places)}", [*lead, size], rows=rows)
    return mean, Tensor(f"covariance {list(places)}", [*lead, size, size], rows=rows)


def path_of(places: Places, draws: Sequence[Axis] = ()) -> Tensor:
    return Tensor(f"path {list(places)}", [*(axis.size for axis in draws), len(places)], rows=True)


def chosen(places: Sequence[int], letter: str = "i") -> tuple[Axis, sp.Expr]:
    """An axis as long as `places`, and the expression for `places[axis]`."""
    axis = Axis(letter, len(places))
    if list(places) == list(range(places[0], places[0] + len(places))):
        return axis, axis + places[0]
    return axis, constant(f"places {list(places)}", places)[axis]


class _Moments:
    """Writes the moments of each of `wanted`. A covariance is reused in each step until it is `set` again."""

    def __init__(
        self, forward: KalmanFilterWriter, wanted: Sequence[Places], last: int | None = None
    ) -> None:
        body, self._wanted, self._last = forward.body, wanted, last
        own = () if forward.mode.capacity else wanted
        self._kept = {places: body.new("covariance", len(places), len(places)) for places in own}
        self.tensors = [moments_of(places, last)[0] for places in wanted]
        self.tensors += [moments_of(places, last)[1] for places in own]

    def set(self, step: UdFactorWriter, state: Factor) -> None:
        for places, kept in self._kept.items():
            (i, place), c = chosen(places), Axis("c", state.variance.shape[0])
            loading = step.let("loading", (c, i), state.loading[c, place])
            step.covariance(kept, Factor(loading, state.variance))

    def write(self, step: UdFactorWriter, state: View) -> None:
        at = t if self._last is None else t - length + self._last
        for places in self._wanted:
            (i, place), j = chosen(places), Axis("j", len(places))
            mean, covariance = moments_of(places, self._last)
            step.set(mean[at, i], state[place])
            if places in self._kept:
                step.set(covariance[at, i, j], self._kept[places][i, j])


def likelihood(system: System, mode: Mode) -> Program:
    """The log-likelihood, in memory that does not grow with the number of steps."""
    forward = KalmanFilterWriter(system, mode)
    forward.run()
    return forward.program("loglik")


def path_likelihood(system: System, mode: Mode) -> Program:
    """The log-density of a path that the smoother gave, whose atoms need no check."""
    return likelihood(system, mode._replace(trusts=True))


def cases(system: System, mode: Mode, wanted: Sequence[Places]) -> Program:
    """For a static network: the log-likelihood and posterior moments of each case on its own.

    Consecutive cases with the same missing values share their covariances.
    """
    forward = KalmanFilterWriter(system, mode._replace(brief=True), reports=bool(wanted))
    moments, monitor, agreement = _Moments(forward, wanted), forward.monitor, forward.agreement

    def forget_means(step: UdFactorWriter) -> None:
        step.clear(LOGLIK[()], ATOMS[()], forward.mean, *agreement.carried if agreement else ())
        step.clear(*monitor.left_by_means if monitor else ())

    def forget_covariances(step: UdFactorWriter) -> None:
        step.clear(*forward.update.state, *monitor.left_by_update if monitor else ())

    def settle(step: UdFactorWriter) -> None:
        moments.set(step, forward.update.state)
        step.set(forward.stale[()], 0)

    def record(step: UdFactorWriter) -> None:
        step.set(CASE_LOGLIK[t], forward.checked(step, doubts=False))
        step.set(CASE_RANK[t], ATOMS[()])
        moments.write(step, forward.mean)
        if monitor:
            step.set(CASE_DOUBT[t], larger(monitor.of_covariances, monitor.of_means * OF_MEANS))

    forward.run(first=forget_means, before=forget_covariances, after=settle, last=record)
    return forward.program("cases", [CASE_LOGLIK, CASE_RANK, *moments.tensors, *[CASE_DOUBT] * bool(monitor)])


def diagnosis(system: System, mode: Mode, resume: bool) -> Program:
    """The log-likelihood after each step, and the first scalar of the slice whose CPD is not valid there."""
    forward = KalmanFilterWriter(system, mode._replace(brief=True, resume=resume))
    p = forward.slice_size
    i = Axis("i", p)

    def record(step: UdFactorWriter) -> None:
        step.set(RUNNING[t], forward.checked(step))
        sizes = []
        for matrix in (system.offsets, system.weights, system.noise):
            entries = forward.matrices.assemble(step, "entries", matrix)
            row = entries[(i, *axes_for(matrix.shape)[1:])]
            sizes.append(step.let("size", (i,), size_of(row))[i])
        # One bad entry spoils all of the noise's factors, so those count only where there is none.
        is_factored = less(size_of(forward.matrices.noise(step)[1][i]), sp.oo)
        rank = where(less(sp.Add(*sizes), sp.oo), where(is_factored, 2 * p, 2 * p - 1 - i), p - 1 - i)
        first = step.let("first", (), rank, "min")[()]
        step.set(FAULTY[t], where(less(first, p), p, 2 * p) - 1 - first)

    forward.run(last=record)
    return forward.program("diagnosis", [RUNNING, FAULTY])


def filtering(system: System, mode: Mode, wanted: Sequence[Places], last: int | None = None) -> Program:
    """The filtered moments, p(x_t given y_1..t), in every step or only in the `last` steps."""
    forward = KalmanFilterWriter(system, mode, reports=True)
    return forward.program("filter", _filter(forward, wanted, last))


def stepping(system: System, mode: Mode, wanted: Sequence[Places], last: int | None, resume: bool) -> Program:
    """The outputs of `filtering`, and the state from which later steps can resume."""
    forward = KalmanFilterWriter(system, mode._replace(resume=resume), reports=bool(wanted))
    return forward.program("step", [*_filter(forward, wanted, last), *forward.carried])


def _filter(forward: KalmanFilterWriter, wanted: Sequence[Places], last: int | None) -> list[Tensor]:
    moments = _Moments(forward, wanted, last)
    forward.run(
        after=lambda step: moments.set(step, forward.update.state),
        last=lambda step: moments.write(step, forward.mean),
    )
    return moments.tensors


def smoothing(
    system: System, mode: Mode, wanted: Sequence[Places], lag: int | None = None, resume: bool = False
) -> Program:
    """The smoothed moments: p(x_t given all data), or with a `lag`, p(x_t given y_1..t+lag).

    With a lag, the backward pass carries one posterior for each number of steps ahead, from 0 to `lag`.
    """
    forward = KalmanFilterWriter(system, mode._replace(resume=resume), looks_back=True, residuals=True)
    update, lead = forward.update, () if lag is None else (Axis("ahead", lag + 1),)
    is_reported = forward.size > forward.memory
    smoother = Smoother(forward, *update.residual, update.state.variance)
    moments, body = _Moments(forward, wanted), forward.body.over(*lead)
    c, j, i = axes("cji", forward.memory, forward.memory, forward.size)
    mean = smoother.zeros(*lead)
    parts = forward.going_back(body.let("loading", (c, j), identity(c, j)))
    variance = body.let("variance", (c,), 0 if mode.capacity else update.state.variance[c])
    factor = Factor(parts, forward.going_back(variance))
    checks = forward.monitor and BackwardMonitor(forward.monitor, body)
    longest, short = ((), ()) if lag is None else ((sp.Integer(lag),), (Axis("short", lag),))

    def step_back(step: UdFactorWriter, kept: View, earlier: View) -> None:
        """Store `earlier` in `kept`; with a lag, in the entry for one more step ahead."""
        place = axes_for(earlier.shape)
        value = earlier[place]
        for ahead in lead:
            value = where(equal(ahead, 0), kept[place], earlier.at(ahead - 1)[place])
        step.set(kept[place], value)

    def refresh(step: UdFactorWriter) -> None:
        if lead:
            step.set(factor.variance.at(sp.S.Zero)[c], update.state.variance[c])
        own = factor.at(*longest)
        loading = step.product("loading", (c, i), own.loading[c, j] * update.state.loading[j, i])
        state = Factor(loading, own.variance)
        if is_reported:  # Later steps tell nothing of the parts that they do not read.
            state = step.stacked([state, update.state.part(range(c.size, i.size), range(i.size))])
        moments.set(step, state)
        before = factor.at(*(axis + 1 for axis in short))
        earlier = smoother.earlier_factor(step.over(*short), factor.at(*short), before)
        if checks:
            checks.report(step, own, checks.errors.at(*longest), state)
            errors = checks.earlier(step.over(*short), factor.at(*short), checks.errors.at(*short), earlier)
            step_back(step, checks.errors, errors)
        for kept, new in zip(factor, earlier, strict=True):
            step_back(step, kept, new)

    def each_step(step: UdFactorWriter) -> None:
        moments.write(step, state := smoother.state(step, mean.at(*longest)))
        if checks:
            checks.means(step, smoother.mean, mean.at(*longest), state, mean.at(*short))
        step_back(step, mean, smoother.earlier(step.over(*short), mean.at(*short)))

    smoother.backward(refresh, each_step)
    return forward.program("smooth", moments.tensors)


def _write_paths(step: UdFactorWriter, state: View, wanted: Sequence[Places]) -> None:
    for places in wanted:
        i, place = chosen(places)
        step.set(path_of(places, step.lead)[(t, *step.lead, i)], state[place])


def decoding(system: System, mode: Mode, wanted: Sequence[Places]) -> Program:
    """The most probable path, which for a Gaussian is the smoothed mean."""
    forward = KalmanFilterWriter(system, mode, looks_back=True, reports=True)
    smoother = Smoother(forward)
    mean = smoother.zeros()

    def each_step(step: UdFactorWriter) -> None:
        _write_paths(step, smoother.state(step, mean), wanted)
        earlier = smoother.earlier(step, mean).whole
        step.set(mean[earlier.index], earlier)

    smoother.backward(nothing, each_step)
    return forward.program("viterbi", [*map(path_of, wanted), *[SHRINKAGE] * bool(forward.monitor)])


def sampling(system: System, mode: Mode, wanted: Sequence[Places], count: int) -> Program:
    """`count` paths from the posterior, by forward filtering and backward sampling."""
    forward = KalmanFilterWriter(system, mode, looks_back=True, residuals=True, reports=True)
    update, draw = forward.update, Axis("draw", count)
    smoother = Smoother(forward, *update.residual, update.state.variance)
    c, old, i = axes("cvi", forward.memory, forward.memory, forward.size)

    def noise(algebra: UdFactorWriter, variance: View, counter: sp.Expr) -> View:
        j = Axis("i", variance.shape[0])
        normal = ProgramDraws(algebra.block, (KEY[()], counter, draw, j), GRIDS[0]).normal()
        return algebra.let("noise", (j,), sp.sqrt(variance[j], evaluate=False) * normal)

    drawn = forward.going_back(noise(forward.body.over(draw), update.state.variance, length))

    def each_step(step: UdFactorWriter) -> None:
        step = step.over(draw)
        if forward.size > forward.memory:
            unread = noise(step, update.state.variance, length + 1 + t)
            step.set(drawn[i], where(less(i, forward.memory), drawn[i], unread[i]))
        _write_paths(step, smoother.state(step, drawn), wanted)
        unknown = noise(step, update.residual.variance, t)[c] * update.residual.loading[c, old]
        step.set(drawn[old], smoother.earlier(step, drawn)[old] + step.let("unknown", (old,), unknown)[old])

    smoother.backward(nothing, each_step)
    paths = [path_of(places, [draw]) for places in wanted]
    return forward.program("paths", [*paths, *[SHRINKAGE] * bool(forward.monitor)], [KEY])
