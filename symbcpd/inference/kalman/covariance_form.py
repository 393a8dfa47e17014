"""The log-likelihood and its gradient by the covariance form of the filter, which a fit tries first.

The *joint* vector is (slice, memory). A step adds the slice's scalars to it one at a time, parents first, and
then conditions on the observed ones in turn, so a state of n lags costs n^2 a step, and the program is short.
Scalars keep their *slots* in the covariance matrix as they age, and new ones take those of the forgotten.
The backward pass undoes those operations on the score r and its variance N; see `gradient`.

This form subtracts covariances. But (r r' - N) / 2 is the log-likelihood's gradient in a covariance, so the
backward pass also finds what rounding has cost, to first order. Where that is too much, UD factors take over.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symbcpd.inference.core.runtime import (
    LOGLIK,
    Arrays,
    Attempt,
    Settings,
    gradient_of,
    program_of,
    total_of,
)
from symbcpd.inference.kalman.gradient import add_terms
from symbcpd.inference.kalman.system import Matrix, Problem, System, start_tensors
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, identity, size_of
from symbcpd.inference.kalman.workspace import assembled, observed_at, phase_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import less
from symbcpd.kernels.ir.program import Program, Scan, Tensor, constant, missing, t, where
from symbcpd.kernels.ir.tensors import whole

ROUNDING = Tensor("rounding")
"""The error of the log-likelihood, in units of roundoff; infinite or NaN if first order does not hold."""
_MOST_ROUNDING = 1e-9 * 2**53  # for each unit of the log-likelihood
_MOST_CANCELLED = 2**30  # the terms of an innovation's variance, over that variance
_SMALLEST, _LARGEST = sp.Rational(1, 2**400), sp.Integer(2**400)  # variances whose squares are floats
_MOST_WORK, _MOST_ENTRIES = 2e6, 2**25


def _by_step(name: str, *shape: int) -> View:
    return View(Tensor(name, shape, rows=True), (t,))


class _Writer:
    """Writes both passes. Vectors and matrices are indexed by slot, and the system's matrices by scalar."""

    def __init__(self, system: System, parameters: Sequence[Tensor]) -> None:
        self.system, self.parameters, self.phase = system, parameters, phase_of(system)
        self.body = body = UdFactorWriter(Block(), exact=False)
        self.p, self.n, self.m = p, n, m = len(system.slice), system.memory, len(system.observed)
        self.joint = a, _ = axes("ab", p + n, p + n)
        self.seen = constant("seen", system.sources(system.observed))
        self.predicted_mean, self.predicted = _by_step("means", p + n), _by_step("covariances", p + n, p + n)
        self.sizes, self.gain = _by_step("sizes", p + n), _by_step("gains", m, p + n)
        self.innovation, self.precision = _by_step("innovations", m), _by_step("precisions", m)
        self.slot, self.scalar = (Tensor(name, [p + n], integer=True) for name in ("slot", "scalar"))
        """Each scalar's slot, and each slot's scalar."""
        body.set(self.slot[a], a)
        body.set(self.scalar[a], a)
        kept = system.sources(system.state[:n])
        self._takes = np.array(sorted({*range(p + n)} - {*kept}) + kept)
        """For each scalar, the previous step's scalar whose slot it takes."""

    def _shift(self, step: UdFactorWriter, *, back: bool) -> None:
        """Relabel the slots for the next step, or the previous one."""
        a, takes = self.joint[0], self._takes
        orders = [constant("takes", takes.tolist()), constant("gives to", np.argsort(takes).tolist())]
        slots, scalars = orders[::-1] if back else orders
        step.set(self.slot[a], self.slot[slots[a]])
        step.set(self.scalar[a], scalars[self.scalar[a]])

    def _matrix(self, step: UdFactorWriter, matrix: Matrix) -> View:
        return assembled(step, self.phase, "entries", matrix)

    def forward(self) -> None:
        system, body, p, (a, b) = self.system, self.body, self.p, self.joint
        start_mean, start_covariance = start_tensors(self.n)
        # The slice starts as copies of the memory's first scalar, which no weight reads before it is set.
        source = constant("source", [0] * p + list(range(self.n)))
        mean = body.let("mean", (a,), start_mean[source[a]])
        covariance = body.let("covariance", (a, b), start_covariance[source[a], source[b]])
        body.clear(LOGLIK[()], ROUNDING[()])

        step = body.within(body.block.sibling())
        offsets, weights, noise = (self._matrix(step, each) for each in system.matrices)
        observed = observed_at(step, system)
        sizes = step.let("sizes", (a,), size_of(covariance[a, a]))
        with step.count(p) as (each, at):
            c = p - 1 - at
            own, weight = self.slot[c], each.let("weight", (a,), weights[c, self.scalar[a]])
            row = each.let("row", (b,), weight[a] * covariance[a, b])
            each.set(row[own], each.scalar("variance", weight[b] * row[b]) + noise[c, c])
            each.set(covariance[own, b], row[b])
            each.set(covariance[a, own], row[a])
            each.set(mean[own], each.scalar("mean", weight[a] * mean[a]) + offsets[c])
            terms = each.scalar("terms", weight[a] ** 2 * sizes[a])
            each.set(sizes[own], where(less(noise[c, c], 0), sp.nan, terms + noise[c, c]))
        step.set(self.predicted_mean[a], mean[a])
        step.set(self.predicted[a, b], covariance[a, b])
        step.set(self.sizes[a], sizes[a])
        with step.count(self.m) as (each, k):
            own, is_missing = self.slot[self.seen[k]], missing(observed[k])
            row = each.let("row", (b,), covariance[own, b])
            variance = each.scalar("variance", where(is_missing, 1, row[own]))
            precision = each.scalar("precision", where(is_missing, 0, 1 / variance))
            innovation = each.scalar("innovation", where(is_missing, 0, observed[k] - mean[own]))
            gain = each.let("gain", (a,), row[a] * precision)
            each.set(mean[a], mean[a] + gain[a] * innovation)
            each.set(covariance[a, b], covariance[a, b] - gain[a] * row[b])
            term = sp.log(variance) + sp.log(2 * sp.pi) + innovation**2 * precision
            each.set(LOGLIK[()], LOGLIK[()] - where(is_missing, 0, term / 2))
            is_sound = less(_SMALLEST, variance) & less(variance, _LARGEST)
            is_sound &= less(sizes[own] * precision, _MOST_CANCELLED)
            each.set(ROUNDING[()], where(is_sound, ROUNDING[()], sp.oo))
            each.set(self.gain[k, a], gain[a])
            each.set(self.innovation[k], innovation)
            each.set(self.precision[k], precision)
        self._shift(step, back=False)
        body.block.statements.append(Scan(step.block.statements))

    def backward(self) -> None:
        system, body, p, (a, b) = self.system, self.body, self.p, self.joint
        score, information = body.let("score", (a,), 0), body.let("information", (a, b), 0)
        body.clear(*(whole(gradient_of(each)) for each in self.parameters))
        step = body.within(body.block.sibling())
        self._shift(step, back=True)

        def add_rounding() -> None:
            in_covariance = self.sizes[a] * (score[a] ** 2 + size_of(information[a, a]))
            cost = step.scalar("cost", in_covariance + size_of(score[a] * self.predicted_mean[a]))
            step.set(ROUNDING[()], ROUNDING[()] + cost)

        add_rounding()
        with step.count(self.m) as (each, at):
            k = self.m - 1 - at
            own, gain = self.slot[self.seen[k]], each.let("gain", (a,), self.gain[k, a])
            absorbed = each.scalar("absorbed", gain[a] * score[a])
            each.set(score[own], score[own] + self.innovation[k] * self.precision[k] - absorbed)
            row = each.let("row", (b,), gain[a] * information[a, b])
            corner = each.scalar("corner", gain[b] * row[b])
            each.set(information[own, b], information[own, b] - row[b])
            each.set(information[a, own], information[a, own] - row[a])
            each.set(information[own, own], information[own, own] + corner + self.precision[k])
        add_rounding()

        weights = self._matrix(step, system.weights)
        in_offsets, in_noise, in_weights = step.new("in", p), step.new("in", p), step.new("in", p, a.size)
        with step.count(p) as (each, c):
            own, weight = self.slot[c], each.let("weight", (a,), weights[c, self.scalar[a]])
            u, row = each.scalar("own score", score[own]), each.let("row", (b,), information[own, b])
            each.set(in_offsets[c], u)
            each.set(in_noise[c], (u**2 - row[own]) / 2)
            through = each.let("through", (b,), (u * score[a] - row[a]) * self.predicted[a, b])
            each.set(in_weights[c, b], u * self.predicted_mean[b] + through[b])
            each.set(score[a], score[a] + u * weight[a])
            half = each.let("half", (b,), row[b] + row[own] * weight[b] / 2)
            each.set(information[a, b], information[a, b] + weight[a] * half[b] + half[a] * weight[b])
            each.clear(score[own], information[own, b], information[a, own])
        c, d, i, j = axes("cdij", p, p, self.n, self.n)
        add = partial(add_terms, step, self.phase, self.parameters)
        add(system.offsets, (c,), in_offsets[c])
        add(system.weights, (c, a), in_weights[c, self.slot[a]])
        add(system.noise, (c, d), identity(c, d) * in_noise[c])
        body.block.statements.append(Scan(step.block.statements, reverse=True))

        in_mean, in_covariance = map(gradient_of, start_tensors(self.n))
        body.set(in_mean[i], score[p + i])
        body.set(in_covariance[i, j], (score[p + i] * score[p + j] - information[p + i, p + j]) / 2)


def gradient(system: System, _: None, parameters: Sequence[Tensor]) -> Program:
    """As `gradient.gradient`, with the output `ROUNDING`."""
    writer = _Writer(system, parameters)
    writer.forward()
    writer.backward()
    outputs = [LOGLIK, ROUNDING, *map(gradient_of, parameters)]
    return program_of("gradient", writer.body.block.statements, [*dict(system.columns).values()], outputs)


def suits(problem: Problem, settings: Settings, lengths: np.ndarray) -> bool:
    """Whether it serves this system, and is quicker than UD factors, whose covariances may settle."""
    system = problem.plan
    if system.correlated or system.may_cancel or not (system.observed and settings.may_compile):
        return False
    p, n, rows = len(system.slice), system.memory, int(lengths.sum())
    work = rows * (p + len(system.observed)) * (p + n) ** 2
    return n > 0 and lengths.max() * (p + n) ** 2 < _MOST_ENTRIES and (work < _MOST_WORK or n > 2 * p)


def is_accurate(loglik: float, rounding: float) -> bool:
    return rounding < _MOST_ROUNDING * (1 + abs(loglik))


class CovarianceFormFirst(NamedTuple):
    """An `Attempt` of the gradient, which falls back on the one that `checked` gives for these numbers."""

    fast: Attempt
    checked: Callable[[], Attempt]
    numbers: Any = None

    def rebound(self, numbers: Any) -> "CovarianceFormFirst":
        return CovarianceFormFirst(self.fast.rebound(numbers), self.checked, numbers)

    def __call__(self, inputs: Mapping[str, Any], lengths: np.ndarray, rows: int) -> Arrays:
        outputs = self.fast(inputs, lengths, rows)
        if is_accurate(total_of(outputs[LOGLIK.name]), total_of(outputs[ROUNDING.name])):
            return outputs
        return self.checked().rebound(self.numbers)(inputs, lengths, rows)
