"""The tensors of a Kalman filter's forward pass, which the filter and its rounding checks share.

A system's matrices are written once for each phase, or in each step if they depend on data.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.inference.kalman.system import Matrix, Mode, System, factor_tensors
from symbcpd.inference.kalman.ud_factors import Factor, UdFactorWriter
from symbcpd.inference.kalman.views import View, axes, differs, identity, size_of
from symbcpd.kernels.ir.builder import Block
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Tensor, constant, t, where
from symbcpd.kernels.ir.tensors import Where

TABLE = "table of "
_NARROW = 8


class Noise(NamedTuple):
    """The UD factors of the noise of the slice's scalars."""

    loading: View | None
    """None for the identity, where the noise is uncorrelated."""
    variance: View
    lost: Any = 0
    """1 if factoring it in doubles lost digits."""


class Shocks(NamedTuple):
    """The effect of one step's noise on the observed values and the state, and its rounding."""

    factor: Factor
    sizes: View
    errors: View
    noise: Noise
    covariance: View | None = None
    """`factor` multiplied out, if it does not depend on data."""


def size_of_terms(formula: sp.Expr) -> sp.Expr:
    """The formula with each term made positive: its size if nothing cancelled."""
    if isinstance(formula, Where):
        return where(formula.args[0], *map(size_of_terms, formula.args[1:]))
    if formula.is_Add or formula.is_Mul:
        return formula.func(*map(size_of_terms, formula.args))
    return abs(formula) if formula.is_Number else size_of(formula)


def with_dropped_pivots(algebra: UdFactorWriter, factor: Factor) -> tuple[View, View]:
    """The factor's variances, and sizes to add to those of its loadings, if a pivot of 0 may be rounding.

    Such a pivot hides a variance of up to 2^-48 of its element's, which matters beside 2^-22 of that. So its
    innovation takes the element's variance. Its loading stays 0, with the rounding error of a number of 2^11.
    """
    c, j = axes("cj", *factor.loading.shape)
    is_dropped = sp.Eq(factor.variance[c], 0, evaluate=False)
    variance = where(is_dropped, algebra.diagonal(factor)[c], factor.variance[c])
    variance = algebra.let("variance", (c,), variance)
    return variance, algebra.let("sizes", (c, j), where(is_dropped & sp.Eq(c, j, evaluate=False), 2**11, 0))


def phase_of(system: System) -> sp.Expr:
    """The phase of step `t`."""
    return constant("phase", system.phases)[t] if system.phases[-1] else sp.S.Zero


def assembled(step: UdFactorWriter, phase: sp.Expr, name: str, matrix: Matrix, of: Any = sp.S) -> View:
    """The matrix in step `t`, with the function `of` applied to each table's entry and each patch."""
    index = axes("ij"[: len(matrix.shape)], *matrix.shape)
    total = sp.Add(*(of(table[(*places, phase, *index)]) for table, places in matrix.tables))
    values = step.let(name, index, total)
    for own, place, formula in matrix.patches:
        step.set(values[place], where(sp.Eq(phase, own), of(formula), values[place]))
    return values


def observed_at(step: UdFactorWriter, system: System) -> View:
    """The `measured` values of step `t`."""
    columns, scalars = dict(system.columns), system.observed
    if len({name for name, _, _ in scalars}) == 1 and columns[scalars[0][0]].shape:
        return step.let("observed", (k := Axis("k", len(scalars)),), columns[scalars[0][0]][t, k])
    observed = step.new("observed", len(system.measured))
    for at, (name, _, element) in enumerate(scalars):
        step.set(observed[at], columns[name][(t, *[element] * len(columns[name].shape))])
    if not scalars:
        step.set(observed[0], sp.nan)
    return observed


class Matrices:
    """The matrices of step `t`, which is in `phase`. Shocks are padded with zeros to `width` elements."""

    def __init__(
        self, system: System, mode: Mode, prelude: UdFactorWriter, phase: sp.Expr, width: int
    ) -> None:
        self.system, self.phase, self._mode, self._width = system, phase, mode, width
        each = prelude.over(Axis("phase", system.phases[-1] + 1))
        weights, noise = (View(matrix.tables[0][0], each.lead) for matrix in (system.weights, system.noise))
        response = None if system.weights.reads else self._response(each, weights)
        self.fixed_response = response and tuple(part.at(phase) for part in response)
        self.fixed_noise = None if system.noise.reads else self._noise(each, noise, check=False)
        self._fixed_shocks = self.fixed_readings = None
        if response and self.fixed_noise:
            factor, sizes, errors, *_ = self._shocks(each, *response, self.fixed_noise)
            each.covariance(covariance := each.new("shock covariance", width, width), factor)
            parts = factor.at(phase), sizes.at(phase), errors.at(phase)
            self._fixed_shocks = Shocks(*parts, self.noise(each), covariance.at(phase))
            self.fixed_readings = self._readings(each, weights, noise).at(phase)

    def response(self, step: UdFactorWriter) -> tuple[View, View]:
        """[v, i]: the effect on observed value or state i of a unit shift in scalar v of (slice, memory).

        The second result has the sizes of its terms.
        """
        return self._response(step, self.assemble(step, "weights", self.system.weights))

    def shocks(self, step: UdFactorWriter, response: View, sizes: View) -> Shocks:
        return self._fixed_shocks or self._shocks(step, response, sizes, self.noise(step))

    def readings(self, step: UdFactorWriter) -> View:
        """[k, i]: 1/w if observed value k is its offset plus w times state i, with no noise; else 0."""
        weights = self.assemble(step, "weights", self.system.weights)
        return self._readings(step, weights, self.assemble(step, "noise", self.system.noise))

    def assemble(self, step: UdFactorWriter, name: str, matrix: Matrix, of: Any = sp.S) -> View:
        return assembled(step, self.phase, name, matrix, of)

    def observed_place(self, k: Axis) -> sp.Expr:
        """The index in the slice of observed value `k`."""
        return constant("place in the slice", self.system.sources(self.system.measured))[k]

    def _readings(self, algebra: UdFactorWriter, weights: View, noise: View) -> View:
        system = self.system
        k, i, v = axes("kiv", len(system.measured), len(system.state), weights.shape[1])
        own, source = self.observed_place(k), constant("source of the state", system.sources(system.state))[i]
        parents = algebra.let("parents", (k,), where(equal(weights[own, v], 0), 0, 1))
        is_reading = equal(parents[k], 1) & equal(noise[own, own], 0) & differs(weights[own, source], 0)
        return algebra.let("readings", (k, i), where(is_reading, 1 / weights[own, source], 0))

    def _response(self, algebra: UdFactorWriter, weights: View) -> tuple[View, View]:
        """Compute `response` by substituting parents into children, a generation at a time."""
        p, total = weights.shape
        s, v = axes("sv", total, total)
        effect = algebra.let("effect", (s, v), identity(s, v))
        own, parent = axes("ij", p, p)
        direct = where(less(v, p), identity(own, v), weights[own, v])
        algebra.set(effect[own, v], direct)
        sizes = effect if algebra.exact else algebra.sizes(effect)
        children: list[Any] = []
        for count, deeper in pairwise((*self.system.generations, 0)):
            # An axis starts at 0, and so spans all deeper rows too, which in a chain would cost size^4.
            is_narrow = deeper > _NARROW * (count - deeper)
            children += map(sp.Integer, range(deeper, count)) if is_narrow else [Axis("i", count)]
        for child in children:
            start, scope = direct.xreplace({own: child}), (v,) if child.is_Integer else (child, v)
            through = algebra.product("through", scope, weights[child, parent] * effect[parent, v])[scope]
            algebra.set(effect[child, v], algebra.cleaned(start + through, size_of(through)))
            if not algebra.exact:
                terms = algebra.let("terms", scope, size_of(weights[child, parent]) * sizes[parent, v])
                algebra.set(sizes[child, v], size_of(start) + terms[scope])
        scalars = [*self.system.measured, *self.system.state]
        source, i = constant("source", self.system.sources(scalars)), Axis("i", len(scalars))
        response = algebra.let("response", (v, i), effect[source[i], v])
        return response, response if algebra.exact else algebra.let("sizes", (v, i), sizes[source[i], v])

    def factored(self, algebra: UdFactorWriter, covariance: View, check: bool = False) -> tuple[Factor, Any]:
        """As `UdFactorWriter.factored`. Only a covariance that reads data is checked."""
        if self._mode.factored and not check:
            return Factor(*(View(each, covariance.lead) for each in factor_tensors(covariance.tensor))), 0
        return algebra.factored(covariance, check=check, rounded=self._mode.rounded)

    def _noise(self, algebra: UdFactorWriter, covariance: View, check: bool) -> Noise:
        if self.system.correlated:
            factor, lost = self.factored(algebra, covariance, check)
            return Noise(*factor, lost)
        i = Axis("i", len(self.system.slice))
        variance = where(less(covariance[i, i], 0) if check else sp.false, sp.nan, covariance[i, i])
        return Noise(None, algebra.let("variance", (i,), variance))

    def _shocks(self, algebra: UdFactorWriter, response: View, response_sizes: View, noise: Noise) -> Shocks:
        p = len(self.system.slice)
        c, j, i, every = axes("cjii", p, p, response.shape[1], self._width)

        def spread(name: str, effect: View, of: Any) -> View:
            loading = algebra.new(name, c.size, every.size)
            if every != i:
                algebra.set(loading[c, every], 0)
            algebra.set(loading[c, i], effect[c, i] if noise.loading is None else of * effect[j, i])
            return loading

        own = noise.loading[c, j] if noise.loading else sp.S.One
        loading = spread("shocks", response, own)
        if noise.loading:
            algebra.clean(loading, (c, i), own * response[j, i])
        factor = Factor(loading, noise.variance)
        if not algebra.doubles:
            return Shocks(factor, loading, noise.variance, noise)
        variance, size = noise.variance, size_of(own)
        if self._mode.rounded and noise.loading:
            variance, extra = with_dropped_pivots(algebra, Factor(noise.loading, variance))
            size += extra[c, j]
        sizes = spread("sizes", response_sizes, size)
        return Shocks(Factor(loading, variance), sizes, algebra.diagonal(Factor(sizes, variance)), noise)

    def noise(self, step: UdFactorWriter) -> Noise:
        if self.fixed_noise is None:
            return self._noise(step, self.assemble(step, "noise", self.system.noise), check=True)
        loading, variance, lost = self.fixed_noise
        return Noise(loading and loading.at(self.phase), variance.at(self.phase), lost)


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
    """The blocks and tensors of a program under construction.

    With `looks_back`, each step also finds the gains that a backward pass needs; and with `residuals`, the
    residual covariance.
    """

    def __init__(self, system: System, mode: Mode, looks_back: bool = False, residuals: bool = False) -> None:
        resume = mode.resume or mode.piece == "tail"
        self.system, self.mode, self.resume, self.looks_back = system, mode, resume, looks_back
        self.has_residuals = residuals
        self.body = UdFactorWriter(Block(), mode.exact, precise=mode.precise)
        self.prelude = self.body.within(self.body.block.sibling())
        if mode.precise:
            self.prelude.measure_precision()
        self.sizes = p, n, m, old = len(system.slice), len(system.state), len(system.measured), system.memory
        """The sizes of the slice, the state, the observed values and the memory."""
        self.slice_size, self.size, self.observed_size, self.memory = self.sizes
        self.phase = sp.Integer(system.phases[-1]) if resume else phase_of(system)

        self.counts = [m, n, old] if residuals else [m, n]
        self._tables: dict[View, View] = {}
        named, unshared = self.named, partial(self.named, is_shared=False)
        self.mean, self.innovation = View(Tensor("mean", [n])), View(Tensor("innovation", [m]))
        self.matrices = Matrices(system, mode, self.prelude, self.phase, m + n + old * looks_back)
        response, self.response_sizes = self.matrices.fixed_response or (
            named("response", p + old, m + n),
            unshared("sizes of the response", p + old, m + n),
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
            Factor(unshared("residual loading", old, old), unshared("residual", old)),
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
