"""Writes the Kalman filter's forward pass, with which every recursion starts.

A step's covariances depend on its data only through which values are missing, and through any data in the
weights or the noise. They are recomputed only while those change or the covariances have not converged. In
the steady state a step costs three matrix-vector products.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import sympy as sp

from symbcpd.inference.core.runtime import LOGLIK
from symbcpd.inference.kalman.innovations import CovarianceStep, innovations
from symbcpd.inference.kalman.rounding import DOUBT, Agreement, Means, RoundingMonitor
from symbcpd.inference.kalman.system import Mode, System, start_tensors
from symbcpd.inference.kalman.ud_factors import UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, identity, size_of
from symbcpd.inference.kalman.workspace import FilterWorkspace, observed_at, size_of_terms
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Program, Scan, Tensor, mentioned, missing, t, where, written
from symbcpd.kernels.ir.tensors import Missing

ATOMS = Tensor("atoms")
"""How many observed values had no noise, and so contributed a probability and not a density."""
CARRIED = ("mean", "loading", "variance", "cancelled", "probe", "peak", "rank in doubt", "rounding")
"""The names of the tensors, in any arithmetic, that make up the state from which a filter can resume."""
_SMALLEST_FOR_LDL = 3  # observed values and state together
Hook = Callable[[UdFactorWriter], None]


def nothing(_: UdFactorWriter) -> None:
    """The hook that writes no statement."""


class KalmanFilterWriter(FilterWorkspace):
    """Writes a program that starts with the forward pass. `options` are those of a `FilterWorkspace`.

    If it `reports`, the filtered moments are results, so their rounding is checked too.
    """

    def __init__(self, system: System, mode: Mode, *, reports: bool = False, **options: bool) -> None:
        super().__init__(system, mode, **options)
        (p, n, m, _), named = self.sizes, self.named
        self.shortcut = self.body.doubles and not (mode.brief or mode.tabulates) and m + n > _SMALLEST_FOR_LDL
        self._handed: list[Tensor] = []
        self._present = View(Tensor("present", [m]))
        self._atom, self._atoms, self._constant = named("atom", m), named("atoms here"), named("constant")
        self._drift = View(Tensor("drift", [m + n])) if system.offsets.reads else named("drift", m + n)
        self._offsets = View(Tensor("offsets here", [p]))
        sizes = View(Tensor("sizes of the offsets", [p]))
        self._offset_sizes = sizes if system.offsets.patches else self._offsets
        self.monitor = RoundingMonitor(self, reports) if self.body.doubles else None
        self.agreement = Agreement(self) if mode.precise else None
        self._checks = self.monitor or self.agreement

    def going_back(self, first: View) -> View:
        """A tensor that a backward pass carries from step to step, which starts as `first`."""
        tensor = Tensor(f"handed back {len(self._handed)}", first.tensor.shape)
        self._handed.append(tensor)
        view = View(tensor, first.lead)
        if self.mode.piece != "head":
            self.body.set(view.whole, first.whole)
        return view

    @property
    def carried(self) -> list[Tensor]:
        """The tensors that are `CARRIED`."""
        errors = self._checks.carried if self._checks else []
        return [view.tensor for view in (self.mean, *self.update.state, *errors)]

    def _start(self) -> None:
        body, lost = self.body, 0
        body.clear(LOGLIK[()], ATOMS[()])
        mean, covariance = map(View, start_tensors(self.memory))

        def begin(own: View, first: View) -> None:
            if own.shape != first.shape:
                body.clear(own)
            body.set(own[first.whole.index], first.whole)

        if not self.resume:
            begin(self.mean, mean)
            body.clear(*self.agreement.carried if self.agreement else ())
        if not self.mode.capacity:
            body.set(self.stale[()], 1)
            body.clear(self._present)
        if not (self.mode.capacity or self.resume):
            factor, lost = self.matrices.factored(self.prelude, covariance)
            for own, first in zip(self.update.state, factor, strict=True):
                begin(own, first)
        if self.monitor:
            self.monitor.start(body, lost)

    def run(
        self, *, before: Hook = nothing, after: Hook = nothing, first: Hook = nothing, last: Hook = nothing
    ) -> None:
        """Write the loop over all steps.

        The hooks `first` and `last` add statements around each step, and `before` and `after` around each
        covariance update.
        """
        self._start()
        step = self.body.within(self.body.block.sibling())
        first(step)
        observed, k = observed_at(step, self.system), Axis("k", self.observed_size)
        changes = [differs(self.stale[()], 0)]
        changes += [equal(Missing(observed[k]), self._present[k])] * self.system.incomplete
        for entry in dict.fromkeys((*self.system.weights.reads, *self.system.noise.reads)):
            changes.append(differs(entry, entry.xreplace({t: t - 1})))
        if not self.mode.capacity:
            with step.when(sp.Or(*changes)) as fresh:
                before(fresh)
                fresh.set(self._present[k], 1 - Missing(observed[k]) if self.system.incomplete else 1)
                self._covariances(fresh)
                after(fresh)
        for view, table in self._tables.items():
            step.set(table.whole, view.whole)
        self._means(step, observed)
        last(step)
        self.scan(step)
        self.body.set(LOGLIK[()], self.checked(self.body))

    def scan(self, step: UdFactorWriter, *, reverse: bool = False) -> None:
        skipped = [()] * self.system.history * self.resume
        self.body.block.statements.append(Scan(step.block.statements, reverse, skipped))

    def checked(self, algebra: UdFactorWriter, *, doubts: bool = True) -> sp.Expr:
        """The log-likelihood so far; or NaN if it is in doubt, or the state is past the range of doubles."""
        i = Axis("i", self.size)
        total = self.mean[i] + (0 if self.mode.capacity else self.update.state.variance[i])
        is_finite = less(size_of(total), sp.Float(sys.float_info.max))
        faults = where(missing(total), 1, 0) if algebra.exact else where(is_finite, 0, 1)
        doubt = self.monitor.doubt if self.monitor and doubts else 0
        return where(equal(algebra.scalar("faults", faults) + doubt, 0), LOGLIK[()], sp.nan)

    def _joint(self, step: UdFactorWriter) -> CovarianceStep:
        """The joint vector of the observed values, the state, and perhaps the previous state's parts."""
        (p, n, m, _), response, state = self.sizes, self.update.response, self.update.state
        if self.matrices.fixed_response is None:
            for own, new in zip((response, self.response_sizes), self.matrices.response(step), strict=True):
                step.set(own.whole, new.whole)
        shocks = self.matrices.shocks(step, response, self.response_sizes)
        if self.agreement:
            self.agreement.before_step(step, shocks)
        unknown = self._unknown(step)
        old, present = range(self.memory), self._present if self.system.incomplete else None
        weights = response.part(range(p, p + self.memory), range(m + n))
        return CovarianceStep(
            past=state.part(old, old),
            weights=weights,
            noises=[shocks.factor],
            counts=self.counts,
            present=present,
            unknown=unknown,
            noise_covariance=shocks.covariance,
            sizes=self.monitor.before_step(step, shocks) if self.monitor else None,
            record=partial(self.monitor.record, unknown=unknown) if self.monitor else None,
        )

    def _unknown(self, step: UdFactorWriter) -> View:
        """0 for each scalar of the state that is observed, or in doubles read without noise; else 1."""
        system, (k, i) = self.system, axes("ki", self.observed_size, self.size)
        unknown = step.let("unknown", (i,), 1)
        if self.monitor:
            if not self.matrices.fixed_readings:
                step.set(self.readings[k, i], self.matrices.readings(step)[k, i])
            read = step.let("read", (i,), size_of(self.readings[k, i]) * self._present[k])
            step.set(unknown[i], where(equal(read[i], 0), 1, 0))
        if not {*system.state}.isdisjoint(system.observed):
            place = self.place_among_observed(i)
            step.set(unknown[i], unknown[i] * where(less(place, 0), 1, 1 - self._present[place]))
        return unknown

    def _covariances(self, step: UdFactorWriter) -> None:
        n, m, update, present = self.size, self.observed_size, self.update, self._present
        joint = self._joint(step)
        blocks, moved = innovations(step, joint, update.state, 1, shortcut=self.shortcut)
        (loading, variance), state, *residuals = blocks
        j, k, c, i, old = axes("jkciv", m, m, n, n, self.memory)
        step.set(self.stale[()], where(less(t, self.system.history), 1, moved))
        step.set(update.gain[k, i], loading[k, m + i])
        step.set(update.state.loading[c, i], state.loading[c, i] * (joint.unknown[i] if joint.unknown else 1))
        step.set(update.state.variance[i], state.variance[i])
        if self.looks_back:
            step.set(update.lag_gain[k, old], loading[k, m + n + old])
            step.set(update.smoother_gain[c, old], state.loading[c, n + old])
        for residual in residuals:
            step.put(update.residual, residual)

        whitening = update.whitening
        step.set(whitening[j, k], identity(j, k))
        if m > 1:
            with step.count(m - 1) as (each, at):
                term = where(less(at, k), whitening[j, at] * loading[at, k], 0)
                each.set(whitening[j, k], step.tidy(whitening[j, k] - term))
        is_atom = step.is_zero(variance[k])
        step.set(update.precision[k], where(is_atom, 0, 1 / variance[k]))
        step.set(self._atom[k], where(is_atom, present[k], 0))
        step.set(self._atoms[()], self._atom[k])
        step.set(self._constant[()], where(is_atom, 0, -(sp.log(variance[k]) + sp.log(2 * sp.pi)) / 2))
        offsets = None if self.system.offsets.reads else self._offsets
        if offsets:
            self._set_drift(step)
        if self.monitor:
            self.monitor.after_step(step, self._atoms[()], offsets)

    def _set_drift(self, step: UdFactorWriter) -> None:
        """Find the effect of the offsets on the observed values and the state."""
        v, i = axes("vi", self.slice_size, self.observed_size + self.size)
        offsets = self.matrices.assemble(step, "offsets", self.system.offsets)
        step.set(self._offsets[v], offsets[v])
        if self.system.offsets.patches and not step.exact:
            sizes = self.matrices.assemble(step, "sizes", self.system.offsets, size_of_terms)
            step.set(self._offset_sizes[v], sizes[v])
        step.set(self._drift[i], offsets[v] * self.update.response[v, i])

    def _means(self, step: UdFactorWriter, observed: View) -> None:
        p, n, m, update = self.slice_size, self.size, self.observed_size, self.update
        if self.system.offsets.reads:
            self._set_drift(step)
        v, i, j, k = axes("vijk", self.memory, n, m, m)
        response = update.response
        expected = step.let("expected", (k,), self.mean[v] * response[p + v, k])[k] + self._drift[k]
        predicted = step.let("predicted", (i,), self.mean[v] * response[p + v, m + i])[i] + self._drift[m + i]
        is_missing = missing(observed[k]) if self.system.incomplete else sp.false
        deviation = step.let("deviation", (k,), where(is_missing, 0, observed[k] - expected))
        step.set(self.innovation[k], deviation[j] * update.whitening[j, k])
        score = step.let("score", (k,), self.innovation[k] * update.precision[k])
        square = step.scalar("square", score[k] * self.innovation[k])
        step.set(LOGLIK[()], LOGLIK[()] + self._constant[()] - step.tidy(square) / 2)
        correction = step.let("correction", (i,), self.innovation[k] * update.gain[k, i])
        mean = step.let("mean", (i,), step.tidy(predicted + correction[i]))
        step.set(ATOMS[()], ATOMS[()] + self._atoms[()])
        present = self._present[k] if self.system.incomplete else sp.S.One
        if self._checks:
            means = Means(observed, present, self._offsets, self._offset_sizes, square, correction, mean)
            self._checks.means(step, means, self._atom)
        elif not self.mode.trusts:
            misses = step.scalar("misses", where(step.is_zero(self.innovation[k]), 0, self._atom[k]))
            step.set(LOGLIK[()], where(equal(misses, 0), LOGLIK[()], -sp.oo))
        step.set(self.mean[i], mean[i])

    def program(self, name: str, outputs: Sequence[Tensor] = (), inputs: Sequence[Tensor] = ()) -> Program:
        inputs = [*inputs, *self._handed * (self.mode.piece == "head")]
        outputs = [*outputs, *self._handed * (self.mode.piece == "tail")]
        if self.monitor:
            self.body.set(DOUBT[()], self.monitor.doubt)
            self.body.set(LOGLIK[()], where(equal(DOUBT[()], 0), LOGLIK[()], sp.nan))
            if self.mean.tensor in outputs:  # Exported code goes on from this state, and must not forget.
                self.body.set(self.mean.whole, where(equal(DOUBT[()], 0), self.mean.whole, sp.nan))
            outputs = [*outputs, DOUBT]
        prelude, body = self.prelude.block.statements, self.body.block.statements
        inputs = [*(column for _, column in self.system.columns), *self.carried * self.resume, *inputs]
        outputs = [LOGLIK, *outputs, *(table.tensor for table in self._tables.values())]
        arguments = mentioned([*prelude, *body]) - written([*prelude, *body]) - set(inputs)
        own = sorted((each for each in arguments if not each.content), key=lambda each: each.name)
        return Program(name=name, parameters=own, inputs=inputs, prelude=prelude, body=body, outputs=outputs)
