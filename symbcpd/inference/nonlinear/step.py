"""One step of the extended or the unscented Kalman filter, as statements.

The two differ only in how they linearise a stage. The extended filter takes its Jacobian at the mean. The
unscented one takes central differences between its sigma points, and counts their curvature as further noise,
which gives exactly the textbook's weighted sums with alpha = 1, beta = 2 and kappa = 0.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.inference.core.factors import partials
from symbcpd.inference.kalman.views import size_of
from symbcpd.inference.nonlinear import factors
from symbcpd.inference.nonlinear.arrays import Array, Style, Writer, either, identity, joined, zeros
from symbcpd.inference.nonlinear.bierman import Bierman, Readings
from symbcpd.inference.nonlinear.factors import Factor
from symbcpd.inference.nonlinear.state_space import VECTOR, Case, Stage, StateSpace
from symbcpd.kernels.ir.conditions import equal, less
from symbcpd.kernels.ir.program import Axis, Entry, missing, t, where
from symbcpd.symbolic.balls import to_float
from symbcpd.symbolic.numbers import substitute

_BETA = 2


class Gaussian(NamedTuple):
    mean: Array
    factor: Factor
    is_triangular: bool = False


class Linearised(NamedTuple):
    """A stage's result: its mean, its Jacobian, and its own noise."""

    mean: Array
    jacobian: Array
    noise: Factor
    differences: Array | None
    """From sigma points, its further loading on the parts that it started from."""


class Filtered(NamedTuple):
    """What a step gives: the state given its readings, and their log-likelihood given earlier ones."""

    state: Gaussian
    loglik: sp.Expr
    predicted: Gaussian
    observation: Linearised
    variances: Array | None
    """Those of the innovations, unless the readings are taken in a loop."""


class Mode(NamedTuple):
    """The variant of a program."""

    unscented: bool = False
    resume: bool = False
    """Whether the state is an input, and the first `history` steps only supply lagged values."""
    exact: bool = True
    """Whether a node may have no noise, so that a variance of 0 must be allowed for."""
    style: Style | None = None
    dtype: str = "float64"
    branches: bool = False
    """Whether it runs as C, so that a branch may skip a missing reading."""


def wrapped(angle: sp.Expr, period: sp.Expr, rarely: bool = False) -> sp.Expr:
    """The angle, moved by whole periods to within half a period of 0. A period of 0 leaves it."""
    if period == 0:
        return angle
    period, inverse = (sp.Float(to_float(each)) if each.is_number else each for each in (period, 1 / period))
    moved = angle - period * sp.floor(angle * inverse + sp.S.Half, evaluate=False)
    return where(less(size_of(angle), period / 2), angle, moved) if rarely else moved


class StepWriter:
    """Writes a step. The state may have further elements after the model's, which are carried along.

    `resolve` replaces the step `t` and the data's entries in a formula.
    """

    def __init__(self, space: StateSpace, write: Writer, mode: Mode, resolve: Callable = sp.S) -> None:
        self.space, self.write, self._resolve = space, write, resolve
        self._mode, self._unscented = mode, mode.unscented
        self._carried, self._read = 0, self._read_by_all(space.observation)

    def order(self, size: int) -> Sequence[int]:
        """The order of the pivots. Sigma points need the model's own.

        The reverse keeps most zeros, and so is shortest. With the elements that are read first, Bierman's
        update waits for only those pivots, which is a tenth faster where operations overlap.
        """
        own = size - self._carried
        if self._unscented or not self.write.is_scalar:
            return range(size)
        first = [j for j in self._read if j < own] if self._mode.dtype == "float64" else []
        return [*first, *(j for j in reversed(range(own)) if j not in first), *range(own, size)]

    def start(self) -> Gaussian:
        _, means, covariance = self.space.start
        factor = factors.factored(self.write, "start", covariance, self.order(len(means)))
        return Gaussian(self.write.listed("start mean", means), factor, True)

    def __call__(self, state: Gaussian) -> Filtered:
        space, write = self.space, self.write
        self._carried = len(state.mean) - len(space.state)
        for stage in space.stages:
            state = self._ready(state, stage)
            write.section = "Predict: the mean, and its loadings on the old parts and on the noise."
            found = self._linearised(state, _with_copies(stage, self._carried), "process")
            moved = Factor(self._loading("moved", found, state), state.factor.variance)
            state = Gaussian(found.mean, moved.plus(found.noise))
        state, stage = (
            self._ready(state, space.observation),
            _with_copies(space.observation, 0, self._carried),
        )
        result = (self._update_in_a_loop if self._read else self._update)(state, stage)
        self._carried = 0
        return result

    def _read_by_all(self, stage: Stage) -> list[int]:
        """If one loop serves the readings as well as a formula for each, the elements that they read."""
        if not (self._mode.branches and self.write.is_scalar) or (self._unscented and not stage.is_linear):
            return []
        first, *others = (
            [
                j
                for j, x in enumerate(row)
                if x != 0 or any(case.means[k].has(VECTOR[j]) for case in stage.cases)
            ]
            for k, row in enumerate(stage.weights)
        )
        are_alike = others and all(each == first for each in others)
        return first if are_alike and all(factors.is_diagonal(case.noise) for case in stage.cases) else []

    def _update_in_a_loop(self, state: Gaussian, stage: Stage) -> Filtered:
        self.write.section = "The readings' errors, and their slopes in the state."
        found, space = self._linearised(state, stage, "sensor"), self.space
        errors = self._errors(found.mean, Array(found.mean.shape, lambda _: sp.false))
        values = (
            x if absent in (sp.false, missing(x)) else where(absent, sp.nan, x)
            for x, absent in zip(space.readings, space.absent, strict=True)
        )
        every, tabled, read = range(len(errors)), self.write.tabled, self._read
        readings = Readings(
            tabled("reading", list(map(self._resolve, values))),
            tabled("error", [errors[k] for k in every]),
            tabled("sensor noise", [found.noise.variance[k] for k in every]),
            tabled("slope", [[found.jacobian[k, j] for j in read] for k in every]),
            read,
        )
        state = self._triangular(state)
        bierman = Bierman(self.write, self.order(len(state.mean)))
        mean, factor, loglik = bierman.in_a_loop(state.mean, state.factor, readings)
        return Filtered(Gaussian(mean, factor, True), loglik, state, found, None)

    def _update(self, state: Gaussian, stage: Stage) -> Filtered:
        write, absent = self.write, list(map(self._resolve, self.space.absent))
        write.section = "The readings' errors and slopes. A missing one has none, and a variance of 1."
        seen = write.listed("seen", [where(each, 0.0, 1.0) for each in absent])
        is_absent = Array(seen.shape, lambda k: absent[k] if write.is_scalar else equal(seen[k], 0))
        found = self._linearised(state, stage, "sensor", is_absent)
        errors, noise, count = self._errors(found.mean, is_absent), found.noise, len(seen)
        state = self._triangular(state) if write.is_scalar else state
        write.section = "Update the mean and the factors."
        loading = self._loading("on part", found, state)
        if write.is_scalar:
            noise = factors.triangular(write, noise, range(count)) if len(noise.variance) > count else noise
            bierman = Bierman(write, self.order(len(state.mean)))
            mean, factor, variances, innovations = bierman.unrolled(
                state.mean, state.factor, errors, loading, noise
            )
        else:
            mean, factor, variances, innovations = factors.conditioned(
                write, state.mean, state.factor, errors, loading, noise
            )
        write.section = "The log-likelihood of the readings."
        scale = write.total("normaliser", count, lambda k: sp.log(variances[k]) + seen[k] * sp.log(2 * sp.pi))
        precisions = write.array("inverse", (count,), lambda k: 1 / variances[k])
        square = write.total("square", count, lambda k: innovations[k] ** 2 * precisions[k])
        loglik = write.scalar("step loglik", sp.Mul(-sp.S.Half, scale + square, evaluate=False))
        return Filtered(Gaussian(mean, factor, True), loglik, state, found, variances)

    def _loading(self, name: str, found: Linearised, state: Gaussian) -> Array:
        """That of a stage's result on the parts that it started from."""
        moved, further = self.write.product(name, found.jacobian, state.factor.loading), found.differences
        return moved if further is None else Array(moved.shape, lambda i, c: moved[i, c] + further[i, c])

    def _errors(self, predicted: Array, is_absent: Array) -> Array:
        space, write = self.space, self.write
        readings = write.listed("reading", list(map(self._resolve, space.readings)))
        if not any(space.periods):
            return write.array(
                "residual", readings.shape, lambda k: where(is_absent[k], 0, readings[k] - predicted[k])
            )
        errors = (write.scalar(f"difference {k}", readings[k] - predicted[k]) for k in range(len(readings)))
        pairs = enumerate(zip(errors, space.periods, strict=True))
        return write.listed(
            "residual", [where(is_absent[k], 0, wrapped(*pair, self._mode.branches)) for k, pair in pairs]
        )

    def _ready(self, state: Gaussian, stage: Stage) -> Gaussian:
        """Sigma points lie along the columns of the Cholesky factor."""
        return self._triangular(state) if self._unscented and not stage.is_linear else state

    def _triangular(self, state: Gaussian) -> Gaussian:
        if state.is_triangular:
            return state
        self.write.section = "Make the factors triangular again, by Thornton's weighted Gram-Schmidt process."
        return Gaussian(
            state.mean, factors.triangular(self.write, state.factor, self.order(len(state.mean))), True
        )

    def _by_case(self, cases: Sequence[Case], options: Sequence[Any]) -> sp.Expr:
        step = self._resolve(t)
        earlier = reversed(list(zip(cases[:-1], options, strict=False)))
        return reduce(
            lambda rest, pair: either(less(step, pair[0].stop), pair[1], rest), earlier, sp.S(options[-1])
        )

    def _chosen(self, cases: Sequence[Case], arrays: Sequence[Array]) -> Array:
        return Array(arrays[0].shape, lambda *at: self._by_case(cases, [each[at] for each in arrays]))

    def _at(self, formula: sp.Expr, vector: Callable[[int], sp.Expr]) -> sp.Expr:
        values = {each: vector(int(each.index[0])) for each in formula.atoms(Entry) if each.tensor == VECTOR}
        return self._resolve(substitute(formula, values) if values else formula)

    def _linearised(
        self, state: Gaussian, stage: Stage, name: str, is_absent: Array | None = None
    ) -> Linearised:
        """An element that `is_absent` has no slope, whatever its formulas give."""
        write, mean, cases, size = self.write, state.mean, stage.cases, len(stage.weights)

        def at_mean(formulas: Sequence[sp.Expr]) -> list[sp.Expr]:
            return [self._at(each, mean.__getitem__) for each in formulas]

        def masked(k: Any, value: sp.Expr) -> sp.Expr:
            return value if is_absent is None else either(is_absent[k], 0, value)

        weights = write.listed(f"{name} weight", [at_mean(row) for row in stage.weights])
        straight = Array(weights.shape, lambda i, j: masked(i, weights[i, j]))
        noise = self._noise(cases, [[at_mean(row) for row in x.noise] for x in cases], name, is_absent)
        by_element = enumerate(zip(*(each.means for each in cases), strict=True))
        means = [masked(k, self._by_case(cases, options)) for k, options in by_element]
        curved, differences = zeros(*weights.shape), None
        if stage.is_linear:
            rest = self._chosen(cases, [write.listed(f"{name} offset", at_mean(x.means)) for x in cases])
        elif self._unscented:
            rest, differences, curvature = self._unscented_transform(state, stage, means)
            noise = curvature.plus(noise)
        else:
            slopes = (
                [row.get(VECTOR[j], sp.S.Zero) for j in range(len(mean))] for row in map(partials, means)
            )
            rest = write.listed(f"{name} mean", at_mean(means))
            curved = write.listed(f"{name} slope", list(map(at_mean, slopes)))
        jacobian = Array(weights.shape, lambda i, j: straight[i, j] + curved[i, j])
        if write.is_scalar or not stage.is_linear:
            jacobian = write.array(f"{name} jacobian", jacobian.shape, jacobian.entry)
        is_fixed = all(write.is_fixed(each) for row in stage.weights for each in row)
        linear = write.product("linear part", weights if is_fixed else straight, mean)
        total = write.array(
            "predicted" if name == "process" else "expected", (size,), lambda i: linear[i] + rest[i]
        )
        return Linearised(total, jacobian, noise, differences)

    def _noise(
        self, cases: Sequence[Case], covariances: Sequence[Any], name: str, is_absent: Array | None
    ) -> Factor:
        write, size = self.write, len(covariances[0])
        order = range(size) if name == "sensor" else [j for j in self.order(size + self._carried) if j < size]
        if all(each is sp.false for each in self.space.absent):
            is_absent = None
        if is_absent is not None and not all(map(factors.is_diagonal, covariances)):
            whole, unit = (
                self._chosen(cases, [write.listed(name, each) for each in covariances]),
                identity(size, size),
            )

            def present(i: Any, j: Any) -> sp.Expr:
                return either(is_absent[i] | is_absent[j], unit[i, j], whole[i, j])

            masked = Array(whole.shape, present)
            masked = write.array(name, whole.shape, present) if write.is_scalar else masked
            return factors.eliminated(write, name, masked, order)
        names = [*["initial"] * (len(cases) - 1), name]
        found = [
            factors.factored(write, own, each, order) for own, each in zip(names, covariances, strict=True)
        ]
        loading, variance = (self._chosen(cases, parts) for parts in zip(*found, strict=True))
        own = Array(
            variance.shape,
            lambda k: variance[k] if is_absent is None else where(is_absent[k], 1, variance[k]),
        )
        if not write.is_scalar:
            return Factor(loading, own)
        return Factor(
            write.array("noise loading", loading.shape, loading.entry),
            write.array("noise", own.shape, own.entry),
        )

    def _unscented_transform(
        self, state: Gaussian, stage: Stage, means: Sequence[sp.Expr]
    ) -> tuple[Array, Array, Factor]:
        """The mean of `means`, its loading on the state's parts, and the factor of what those leave out."""
        write, (mean, (loading, variance), _), count = self.write, state, stage.spanned
        size, n, is_spread = (
            len(means),
            stage.dimension,
            Array((count,), lambda c: less(write.tiny, variance[c])),
        )
        reach = write.array("reach", (count,), lambda c: where(is_spread[c], sp.sqrt(n * variance[c]), 0))
        half = write.array("half", (count,), lambda c: where(is_spread[c], 1 / (2 * reach[c]), 0))
        steps = write.array("sigma step", (len(mean), count), lambda i, c: loading[i, c] * reach[c])
        centre = write.listed("centre", [self._at(each, mean.__getitem__) for each in means])

        def change(i: int, c: Any, sign: int) -> sp.Expr:
            """From the centre to a sigma point."""
            if not means[i].has(VECTOR):
                return sp.S.Zero
            moved = self._at(means[i], lambda j: mean[j] + sign * steps[j, c])
            if moved == self._at(means[i], mean.__getitem__):
                return sp.S.Zero
            scope = (c,) if isinstance(c, Axis) else ()
            return wrapped(write.let("change", scope, moved - centre[i]), stage.jumps[i])

        def changes(name: str, sign: int) -> Array:
            if write.is_scalar:
                return write.array(name, (size, count), lambda i, c: change(i, c, sign))
            found, c = write.blank(name, size, count), Axis("c", count)
            for i in range(size):
                write.block.set(found[i, c], change(i, c, sign))
            return found

        up, down = changes("up", 1), changes("down", -1)
        even = write.array("even", up.shape, lambda i, c: (up[i, c] + down[i, c]) / 2)
        bias = write.array("bias", (size,), lambda i, c: even[i, c] / n, count)
        slope = write.array("slope", up.shape, lambda i, c: (up[i, c] - down[i, c]) * half[c])
        curved = joined(
            Array(up.shape, lambda i, c: even[i, c] - bias[i]), Array((size, 1), lambda i, _: bias[i]), 1
        )
        weights = joined(
            Array((count,), lambda _: sp.Rational(1, n)),
            Array((1,), lambda _: _BETA + 1 - sp.Rational(count, n)),
        )
        padded = joined(slope, zeros(size, len(variance) - count), 1)
        return Array((size,), lambda i: centre[i] + bias[i]), padded, Factor(curved, weights)


def _with_copies(stage: Stage, copies: int, columns: int | None = None) -> Stage:
    """For a vector with further `columns`, of which so many are copied to the end of the result."""
    columns = copies if columns is None else columns
    zero, width = (sp.S.Zero,), len(stage.weights[0])
    further = (zero * (width + at) + (sp.S.One,) + zero * (copies - at - 1) for at in range(copies))
    weights = (*(row + zero * columns for row in stage.weights), *further)
    cases = tuple(case._replace(means=case.means + zero * copies) for case in stage.cases)
    return stage._replace(weights=weights, cases=cases, jumps=stage.jumps + zero * copies)
