"""One step of the extended or the unscented Kalman filter, as statements.

The two differ only in how they linearise a stage. The extended filter takes its Jacobian at the mean. The
unscented one takes central differences between its sigma points, and counts their curvature as further noise,
which gives exactly the textbook's weighted sums with alpha = 1, beta = 2 and kappa = 0.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy as sp

from symbcpd.inference.core.conditions import equal, less
from symbcpd.inference.core.factors import partials
from symbcpd.inference.nonlinear import factors
from symbcpd.inference.nonlinear.arrays import Array, Writer, either, identity, joined, zeros
from symbcpd.inference.nonlinear.factors import Factor
from symbcpd.inference.nonlinear.state_space import VECTOR, Case, Stage, StateSpace
from symbcpd.kernels.ir.program import Axis, Entry, t, where
from symbcpd.symbolic.numbers import substitute

_BETA = 2


class Gaussian(NamedTuple):
    mean: Array
    factor: Factor
    is_triangular: bool = False


class Linearised(NamedTuple):
    """A stage's result: its mean, its loading on the parts that it started from, and its own noise."""

    mean: Array
    loading: Array
    noise: Factor
    jacobian: Array


class Filtered(NamedTuple):
    """What a step gives: the state given its readings, and their log-likelihood given earlier ones."""

    state: Gaussian
    loglik: sp.Expr
    predicted: Gaussian
    observation: Linearised
    update: factors.Update


def wrapped(angle: sp.Expr, period: sp.Expr) -> sp.Expr:
    """The angle, moved by whole periods to within half a period of 0. A period of 0 leaves it."""
    return angle - period * sp.floor(angle / period + sp.S.Half, evaluate=False) if period != 0 else angle


class StepWriter:
    """Writes a step. The state may have further elements after the model's, which are carried along.

    `resolve` replaces the step `t` and the data's entries in a formula. Only with `exact` may a reading have
    no noise.
    """

    def __init__(
        self, space: StateSpace, write: Writer, unscented: bool, exact: bool = True, resolve: Callable = sp.S
    ) -> None:
        self.space, self.write, self._resolve = space, write, resolve
        self._unscented, self._exact = unscented, exact
        self._carried = 0

    def order(self, size: int) -> Sequence[int]:
        """The order of the pivots. Sigma points need the model's own; the reverse keeps more zeros."""
        own = size - self._carried
        is_reversed = self.write.is_scalar and not self._unscented
        return [*reversed(range(own)), *range(own, size)] if is_reversed else range(size)

    def start(self) -> Gaussian:
        _, means, covariance = self.space.start
        factor = factors.factored(self.write, "start", covariance, self.order(len(means)))
        return Gaussian(self.write.listed("start mean", means), factor, True)

    def __call__(self, state: Gaussian) -> Filtered:
        space, write = self.space, self.write
        self._carried = len(state.mean) - len(space.state)
        for stage in space.stages:
            write.section = (
                "Predict: the mean, and the loadings of the new state on the old parts and the noise."
            )
            state = self._ready(state, stage)
            found = self._linearised(state, _with_copies(stage, self._carried), "process")
            state = Gaussian(found.mean, Factor(found.loading, state.factor.variance).plus(found.noise))
        state = self._triangular(state) if write.is_scalar else self._ready(state, space.observation)
        write.section = "The readings' predictions and loadings. A missing one has none, and a variance of 1."
        absent = list(map(self._resolve, space.absent))
        seen = write.listed("seen", [where(each, 0, 1) for each in absent])
        is_absent = Array(seen.shape, lambda k: absent[k] if write.is_scalar else equal(seen[k], 0))
        found = self._linearised(
            state, _with_copies(space.observation, 0, self._carried), "sensor", is_absent
        )
        update = self._updated(state, found, self._errors(found.mean, is_absent))
        write.section = "The log-likelihood of the readings."
        variances, innovations, count = update.variances, update.innovations, len(seen)
        scale = write.total("normaliser", count, lambda k: sp.log(variances[k]) + seen[k] * sp.log(2 * sp.pi))
        precisions = write.array("inverse", (count,), lambda k: 1 / variances[k])
        square = write.total("square", count, lambda k: innovations[k] ** 2 * precisions[k])
        loglik = write.scalar("step loglik", sp.Mul(-sp.S.Half, scale + square, evaluate=False))
        self._carried = 0
        return Filtered(Gaussian(update.mean, update.factor, True), loglik, state, found, update)

    def _errors(self, predicted: Array, is_absent: Array) -> Array:
        space, write = self.space, self.write
        readings = write.listed("reading", list(map(self._resolve, space.readings)))
        if not any(space.periods):
            return write.array(
                "error", readings.shape, lambda k: where(is_absent[k], 0, readings[k] - predicted[k])
            )
        errors = (write.scalar("difference", readings[k] - predicted[k]) for k in range(len(readings)))
        pairs = enumerate(zip(errors, space.periods, strict=True))
        return write.listed("error", [where(is_absent[k], 0, wrapped(*pair)) for k, pair in pairs])

    def _updated(self, state: Gaussian, found: Linearised, errors: Array) -> factors.Update:
        write, noise = self.write, found.noise
        write.section = "Update: triangular factors of the readings and the state together, by Gram-Schmidt."
        if not write.is_scalar:
            return factors.conditioned(write, state.mean, state.factor, errors, found.loading, noise)
        if len(noise.variance) > len(errors):
            noise = factors.triangular(write, noise, range(len(errors)))
        order = self.order(len(state.mean))
        return factors.bierman(
            write, state.mean, state.factor, errors, found.loading, noise, order, self._exact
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
        write, (mean, (loading, _), _), size = self.write, state, len(stage.weights)

        def masked(array: Array) -> Array:
            if is_absent is None:
                return array
            return Array(array.shape, lambda k, *rest: either(is_absent[k], 0, array[(k, *rest)]))

        def at_mean(formulas: Sequence[sp.Expr]) -> list[sp.Expr]:
            return [self._at(each, mean.__getitem__) for each in formulas]

        jacobian = weights = write.listed(f"{name} weight", [at_mean(row) for row in stage.weights])
        noise = self._noise(
            stage.cases, [[at_mean(row) for row in x.noise] for x in stage.cases], name, is_absent
        )
        means = [self._by_case(stage.cases, row) for row in zip(*(x.means for x in stage.cases), strict=True)]
        if is_absent is not None:
            weights = (
                masked(weights)
                if any(not write.is_fixed(x) for row in stage.weights for x in row)
                else weights
            )
        further = zeros(size, loading.shape[1])
        if stage.is_linear:
            rest = self._chosen(
                stage.cases, [write.listed(f"{name} offset", at_mean(x.means)) for x in stage.cases]
            )
        elif self._unscented:
            means = [
                each if is_absent is None else either(is_absent[k], 0, each) for k, each in enumerate(means)
            ]
            rest, further, curvature = self._unscented_transform(state, stage, means)
            noise = curvature.plus(noise)
        else:
            means = [
                each if is_absent is None else either(is_absent[k], 0, each) for k, each in enumerate(means)
            ]
            rest, derivatives = write.listed(f"{name} mean", at_mean(means)), map(partials, means)
            slopes = [
                at_mean([row.get(VECTOR[j], sp.S.Zero) for j in range(len(mean))]) for row in derivatives
            ]
            curved = write.listed(f"{name} slope", slopes)
        jacobian = masked(jacobian)
        if not (stage.is_linear or self._unscented):
            straight = jacobian
            jacobian = Array(jacobian.shape, lambda i, j: straight[i, j] + curved[i, j])
        jacobian = (
            write.array(f"{name} jacobian", jacobian.shape, jacobian.entry) if write.is_scalar else jacobian
        )
        moved = write.product(f"{name} loading", jacobian, loading)
        linear = write.product("moved", weights, mean)
        return Linearised(
            write.array(
                "predicted" if is_absent is None else "expected", (size,), lambda i: linear[i] + rest[i]
            ),
            Array(moved.shape, lambda i, c: moved[i, c] + further[i, c]),
            noise,
            jacobian,
        )

    def _noise(
        self, cases: Sequence[Case], covariances: Sequence[Any], name: str, is_absent: Array | None
    ) -> Factor:
        write, size = self.write, len(covariances[0])
        order = (
            range(size)
            if is_absent is not None or self._unscented or not write.is_scalar
            else range(size)[::-1]
        )
        is_diagonal = all(
            x == 0 for each in covariances for i, row in enumerate(each) for j, x in enumerate(row) if i != j
        )
        may_lack = is_absent is not None and any(each is not sp.false for each in self.space.absent)
        if may_lack and not is_diagonal:
            whole, unit = (
                self._chosen(cases, [write.listed(name, each) for each in covariances]),
                identity(size, size),
            )

            def present(i: Any, j: Any) -> sp.Expr:
                return either(is_absent[i] | is_absent[j], unit[i, j], whole[i, j])  # type: ignore[index]

            masked = Array(whole.shape, present)
            masked = write.array(name, whole.shape, present) if write.is_scalar else masked
            return factors.eliminated(write, name, masked, order)
        names = [*["initial"] * (len(cases) - 1), name]
        found = [
            factors.factored(write, own, each, order) for own, each in zip(names, covariances, strict=True)
        ]
        loading, variance = (self._chosen(cases, parts) for parts in zip(*found, strict=True))
        own = Array(
            variance.shape, lambda k: where(is_absent[k], 1, variance[k]) if may_lack else variance[k]
        )  # type: ignore[index]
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
