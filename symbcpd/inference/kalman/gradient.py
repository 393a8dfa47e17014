"""The gradient of the log-likelihood in every coefficient of a system, by Koopman and Shephard's method.

Let the *score* u be the derivative of the log-likelihood in a shift of one step's scalars, and N the variance
of u over all possible data. Then the gradient in the offsets is u; in the noise's covariance, (u u' - N) / 2;
and in the weight of a parent x, u E[x | data] - Cov(u, x). None of these divides by a variance of the model,
so they hold where one is zero.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import sympy as sp

from symbcpd.inference.core.coefficients import Coefficient
from symbcpd.inference.core.factors import partials
from symbcpd.inference.core.runtime import Arrays, gradient_of
from symbcpd.inference.kalman.filtering import KalmanFilterWriter
from symbcpd.inference.kalman.programs import chosen
from symbcpd.inference.kalman.rounding import SHRINKAGE
from symbcpd.inference.kalman.smoother import Smoother
from symbcpd.inference.kalman.starts import stationary_starts
from symbcpd.inference.kalman.system import Matrix, Mode, Problem, System, start_tensors
from symbcpd.inference.kalman.ud_factors import Factor, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, larger
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, Program, Tensor, where
from symbcpd.kernels.ir.tensors import Scope, whole
from symbcpd.network.autoregressions import autoregression_of


class _Adjoint:
    """Writes the score's backward pass. The state must hold every parent, for its smoothed mean."""

    def __init__(self, system: System, mode: Mode, parameters: Sequence[Tensor]) -> None:
        self.system, self.parameters = system, parameters
        self.forward = forward = KalmanFilterWriter(system, mode, looks_back=True)
        update, body = forward.update, forward.body
        moving = [update.response] * bool(system.weights.reads)
        kept = update.whitening, update.precision, update.gain, update.state.variance
        p, n, m, old = forward.sizes

        def zeros(name: str, *shape: int) -> View:
            return body.let(name, axes("ij"[: len(shape)], *shape), 0)

        self._corrections, self._peak, self._most_information = (
            zeros("most", m + n),
            zeros("peak", n),
            zeros("most", n),
        )
        if forward.monitor:
            forward.monitor.corrections = self._corrections
        self.smoother = Smoother(forward, *kept, *moving)
        self.mean, self.score = self.smoother.zeros(), forward.going_back(zeros("score", old))
        # The variance of the memory's score, and its covariance with the memory's parts.
        self.information = forward.going_back(zeros("information", old, old))
        self.link = forward.going_back(zeros("link", old, old))
        # The effect of a shift in each scalar on this step's innovations, and on the filtered memory.
        self.on_observed, self.on_state = zeros("on seen", m, p + old), zeros("on state", old, p + old)
        # The variance of the slice's score, and its covariance with the state.
        self.own_information, self.own_link = zeros("information", p, p), zeros("link", p, n)
        for tensor in parameters:
            body.set(whole(gradient_of(tensor)), 0)

    def refresh(self, step: UdFactorWriter) -> None:
        """Update the score's variance and covariances, which do not depend on the observed values."""
        forward, update = self.forward, self.forward.update
        (p, _, m, n), on_observed, on_state = forward.sizes, self.on_observed, self.on_state
        v, w, own, other, c, i, j, k = axes("vwvwcijk", p + n, p + n, p, p, n, n, m, m)
        step.set(on_observed[k, v], update.whitening[j, k] * update.response[v, j])
        absorbed = step.let("absorbed", (i, v), update.gain[k, i] * on_observed[k, v])
        step.set(on_state[i, v], update.response[v, m + i] - absorbed[i, v])

        weighted = step.weighted(Factor(on_observed, update.precision))
        now = step.let("now", (v, w), on_observed[k, v] * weighted[k, w])
        half = step.let("half", (c, w), self.information[c, i] * on_state[i, w])
        later = step.let("later", (v, w), on_state[c, v] * half[c, w])
        step.set(self.own_information[own, other], now[own, other] + later[own, other])
        information = step.let("information", (c, i), now[p + c, p + i] + later[p + c, p + i])

        step.set(self._most_information[c], larger(self._most_information[c], self.information[c, c]))

        ahead = step.let("ahead", (v, c), on_state[i, v] * self.link[i, c])

        def covariance(first: int, rows: Axis, columns: Axis, on_innovation: View, on_next: View) -> sp.Expr:
            """The covariance of the score, from scalar `first` on, with a vector of these loadings."""
            scope = (rows, columns)
            lag_gain = step.let("lag gain", scope, on_observed[k, first + rows] * on_innovation[k, columns])
            later = step.let("smoother gain", scope, ahead[first + rows, c] * on_next[c, columns])
            return lag_gain[scope] + later[scope]

        every, old = axes("iv", forward.size, n)
        step.set(self.own_link[own, every], covariance(0, own, every, update.gain, update.state.loading))
        link = step.let("link", (old, i), covariance(p, old, i, update.lag_gain, update.smoother_gain))

        scale = step.settled**2 * information[c, c]
        moved = less(scale * information[i, i], (information[c, i] - self.information[c, i]) ** 2)
        moved |= less(scale * update.state.variance[i], (link[c, i] - self.link[c, i]) ** 2)
        step.set(self.smoother.stale, step.let("moved", (), where(moved, 1, 0), "max")[()])
        step.set(self.information.whole, information.whole)
        step.set(self.link.whole, link.whole)

    def each_step(self, step: UdFactorWriter) -> None:
        """Find one step's score, and add its terms to the gradients."""
        forward, system = self.forward, self.system
        p, n, m = forward.slice_size, forward.memory, forward.observed_size
        v, i, j, c, k = axes("vijck", p + n, p, p, n, m)
        weighted = self.smoother.innovation[k] * forward.update.precision[k]
        now = step.let("now", (v,), weighted * self.on_observed[k, v])
        later = step.let("later", (v,), self.score[c] * self.on_state[c, v])
        score = step.let("score", (v,), now[v] + later[v])
        state = self.smoother.state(step, self.mean)
        step.set(self._peak.whole, larger(self._peak.whole, state.whole**2))
        # A scalar that the state lacks is no parent, and any place will do for it.
        places = {scalar: at for at, scalar in enumerate(system.state)}
        parent, place = chosen([places.get(scalar, 0) for scalar in system.weight_columns], "j")
        add = partial(add_terms, step, forward.phase, self.parameters)
        add(system.offsets, (i,), score[i])
        add(system.weights, (i, parent), score[i] * state[place] - self.own_link[i, place])
        add(system.noise, (i, j), (score[i] * score[j] - self.own_information[i, j]) / 2)
        step.set(self.score[c], score[p + c])
        step.set(self.mean[c], self.smoother.earlier(step, self.mean)[c])

    def sharpen(self, body: UdFactorWriter) -> None:
        """Lower `SHRINKAGE` where a state's small variance, as in an ARMA model, costs the gradient nothing.

        A correction's rounding reaches it through the later score and the smoothed mean. So it is measured
        against the sd of the one and the size of the other, and not against the sd of the state.
        """
        m, most = self.forward.observed_size, self._corrections
        k, i = axes("ki", m, self.forward.size)
        ratio = most[m + i] * (self._most_information[i] + 1 / self._peak[i])
        total = body.scalar("total", most[k]) + body.scalar("total", where(equal(most[m + i], 0), 0, ratio))
        plain = where(less(SHRINKAGE[()], sp.oo), SHRINKAGE[()], sp.oo)  # NaN once a variance has underflowed
        body.set(SHRINKAGE[()], where(less(total, plain), total, plain))


def add_terms(
    step: UdFactorWriter,
    phase: sp.Expr,
    parameters: Sequence[Tensor],
    matrix: Matrix,
    index: Scope,
    amount: sp.Expr,
) -> None:
    """Add to the gradients of `parameters` one step's gradient in a matrix, which is `amount`."""
    derivative = step.let("slope", index, amount)

    def add(entry: Entry, amount: sp.Expr) -> None:
        if entry.tensor in parameters:
            total = gradient_of(entry.tensor)[entry.index]
            step.set(total, total + amount)

    for table, places in matrix.tables:
        add(table[(*places, phase, *index)], derivative[index])
    for patch in matrix.patches:
        for entry, inner in partials(patch.formula).items():
            slope = derivative[patch.place] * step.block.name(inner)
            add(entry, where(sp.Eq(phase, patch.phase), slope, 0))


def gradient(system: System, mode: Mode, parameters: Sequence[Tensor]) -> Program:
    """The program for the derivative in each entry of `parameters`, which include the start's tensors."""
    adjoint = _Adjoint(system, mode, parameters)
    forward, score, (i, j) = adjoint.forward, adjoint.score, axes("ij", system.memory, system.memory)
    adjoint.smoother.backward(adjoint.refresh, adjoint.each_step)
    if forward.monitor:
        adjoint.sharpen(forward.body)
    if not forward.resume:
        mean, covariance = map(gradient_of, start_tensors(system.memory))
        forward.body.set(mean[i], score[i])
        forward.body.set(covariance[i, j], (score[i] * score[j] - adjoint.information[i, j]) / 2)
    return forward.program("gradient", [*map(gradient_of, parameters), *[SHRINKAGE] * bool(forward.monitor)])


def differentiable(problem: Problem) -> tuple[Tensor, ...]:
    """The coefficients that depend on parameters, or that a stationary start does."""
    always = {"offsets", "noise", *(tensor.name for tensor in start_tensors(1))}
    if any(problem.network.node(name).initial == "stationary" for name, _, _ in problem.plan.slice):
        always.add("weights")
    coefficients = problem.coefficients.items()
    return tuple(each.tensor for name, each in coefficients if name in always or any(each.symbolic_entries()))


def coefficient_gradients(problem: Problem, outputs: Arrays) -> Iterator[tuple[Coefficient, np.ndarray]]:
    """Each coefficient, with the gradient in it summed over all sequences."""
    gradients = {each.name: outputs[gradient_of(each).name].sum(axis=0) for each in differentiable(problem)}
    for start in stationary_starts(problem):
        arrays = {name: problem.coefficients[name].floats for name in ("offsets", "weights", "noise")}
        start.pull_back(autoregression_of(problem.network, start.nodes), arrays, gradients)
    return ((problem.coefficients[name], derivative) for name, derivative in gradients.items())
