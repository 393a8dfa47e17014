"""The tensors of a Kalman filter's forward pass, which the filter and its rounding checks share."""

from typing import NamedTuple

import sympy as sp

from symbcpd.inference.kalman.matrices import Matrices
from symbcpd.inference.kalman.system import Mode, System
from symbcpd.inference.kalman.ud_factors import Factor, UdFactorWriter
from symbcpd.inference.kalman.views import View
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.program import Axis, Tensor, constant, t

TABLE = "table of "


class CovarianceUpdate(NamedTuple):
    """The factors and gains of one step. Its innovations are the observed values', then the state's."""

    response: View
    """See `Matrices.response`."""
    whitening: View
    """[j, k]: the coefficient of observed value j's prediction error in innovation k."""
    precision: View
    """1 over the variance of each observed innovation; 0 if the value is missing or an atom."""
    gain: View
    """[k, i]: the Kalman gain of state i on observed innovation k."""
    state: Factor
    """The triangular UD factors of the filtered covariance."""
    lag_gain: View
    """[k, i]: the regression coefficient of the previous state's part i on observed innovation k."""
    smoother_gain: View
    """[c, i]: the regression coefficient of the previous state's part i on this state's part c."""
    residual: Factor
    """The covariance of the previous state's parts given this step's observed values and state."""


class FilterWorkspace:
    """The blocks and tensors of a program under construction. `KalmanFilterWriter` explains the options."""

    def __init__(self, system: System, mode: Mode, resume: bool, looks_back: bool, residuals: bool) -> None:
        resume = resume or mode.piece == "tail"
        self.system, self.mode, self.resume, self.looks_back = system, mode, resume, looks_back
        self.has_residuals = residuals
        self.body = UdFactorWriter(Block(), mode.exact, precise=mode.precise)
        self.prelude = self.body.within(self.body.block.sibling())
        if mode.precise:
            self.prelude.measure_precision()
        self.sizes = p, n, m, old = len(system.slice), len(system.state), len(system.measured), system.memory
        """The sizes of the slice, the state, the observed values and the memory."""
        self.slice_size, self.size, self.observed_size, self.memory = self.sizes
        self.phase = sp.Integer(system.phases[-1])
        if system.phases[-1] and not resume:
            self.phase = constant("phase", system.phases)[t]

        self.counts = [m, n, old] if residuals else [m, n]
        self._tables: dict[View, View] = {}
        named = self.named
        self.mean, self.innovation = View(Tensor("mean", [n])), View(Tensor("innovation", [m]))
        self.matrices = Matrices(system, mode, self.prelude, self.phase, m + n + old * looks_back)
        response, self.response_sizes = self.matrices.fixed_response or (
            named("response", p + old, m + n),
            named("sizes of the response", p + old, m + n, is_shared=False),
        )
        self.readings = self.matrices.fixed_readings or View(Tensor("readings", [m, n]))
        """See `Matrices.readings`."""
        self.update = CovarianceUpdate(
            response,
            named("whitening", m, m),
            named("precision", m),
            named("gain", m, n),
            Factor(named("loading", n, n), named("variance", n)),
            named("lag gain", m, old, is_shared=looks_back),
            named("smoother gain", n, old, is_shared=looks_back),
            Factor(
                named("residual loading", old, old, is_shared=False), named("residual", old, is_shared=False)
            ),
        )
        self.stale = View(Tensor("stale"))
        """Not 0 while the covariances have not converged."""

    def named(self, name: str, *shape: int, is_shared: bool = True) -> View:
        """A tensor for one result of the covariance update. In a batch, shared ones pass through tables."""
        if self.mode.capacity:
            return View(Tensor(TABLE + name, [self.mode.capacity, *shape]), (t,))
        view = View(Tensor(name, shape))
        if self.mode.tabulates and is_shared:
            self._tables[view] = View(Tensor(TABLE + name, shape, rows=True), (t,))
        return view

    def place_among_observed(self, i: Axis) -> sp.Expr:
        """The index of the state's scalar `i` among the observed values, or -1."""
        observed = self.system.observed
        places = [observed.index(each) if each in observed else -1 for each in self.system.state]
        return constant("place among the seen", places)[i]
